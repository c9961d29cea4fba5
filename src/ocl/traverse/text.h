/* ---- The text of traverse.cl, and its hash ---- */
#ifndef TOCLI_TRAVERSE_TEXT_H
#define TOCLI_TRAVERSE_TEXT_H

#include "../base/basics.h"

/* Each line is a string of its own, because compilers limit the length of one. */
static const char *const tocli_traverse_lines[] = {
    "", /* @embed traverse.cl */
};

#define TOCLI_FNV_OFFSET_BASIS 2166136261u
#define TOCLI_FNV_PRIME 16777619u

/* The 32-bit FNV-1a hash of the text, by which the tuning file says which kernels were measured. */
static uint32_t tocli_traverse_hash(void) {
    uint32_t hash = TOCLI_FNV_OFFSET_BASIS;
    for (size_t i = 0; i < TOCLI_COUNT(tocli_traverse_lines); i++)
        for (const char *c = tocli_traverse_lines[i]; *c; c++) hash = (hash ^ (unsigned char)*c) * TOCLI_FNV_PRIME;
    return hash;
}

/* The hash of each release's traverse.cl, oldest first. Even a new comment changes the hash, so without this list every
 * update would discard the user's tunings. */
static const uint32_t tocli_released_hashes[] = {
    0x3a62586fu, /* 1.0.0 */
    0x34d4619du, /* 1.1.0 */
};

#endif
