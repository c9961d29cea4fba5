/* ---- A large memcpy, shared among tasks ---- */
#ifndef TOCLI_BASE_COPY_H
#define TOCLI_BASE_COPY_H

#include "../api.h"
#include "basics.h"

#if defined(__SSE2__) || defined(_M_X64) && !defined(_M_ARM64EC)
#include <emmintrin.h>

#define TOCLI_CACHE_LINE ((size_t)64)
#define TOCLI_PREFETCH_BYTES ((size_t)2048)

/* Ordinary stores would first read the lines that they fill, and then leave them in this core's cache, from where a
 * device fetches them slowly. */
static void tocli_copy_past_cache(char *to, const char *from, size_t size) {
    size_t at = tocli_min((TOCLI_CACHE_LINE - (uintptr_t)to % TOCLI_CACHE_LINE) % TOCLI_CACHE_LINE, size);
    memcpy(to, from, at);
    for (; at + TOCLI_CACHE_LINE <= size; at += TOCLI_CACHE_LINE) {
        _mm_prefetch(from + tocli_min(at + TOCLI_PREFETCH_BYTES, size), _MM_HINT_T1);
        __m128i line[TOCLI_CACHE_LINE / sizeof(__m128i)], *target = (__m128i *)(void *)(to + at);
        memcpy(line, from + at, sizeof line);
        _mm_stream_si128(target, line[0]);
        _mm_stream_si128(target + 1, line[1]);
        _mm_stream_si128(target + 2, line[2]);
        _mm_stream_si128(target + 3, line[3]);
    }
    memcpy(to + at, from + at, size - at);
    _mm_sfence();
}
#else
static void tocli_copy_past_cache(char *to, const char *from, size_t size) { memcpy(to, from, size); }
#endif

#define TOCLI_BYTES_PER_TASK ((size_t)1 << 16)

/* A shorter copy is done before other threads have woken. */
#define TOCLI_LEAST_SHARED_COPY ((size_t)1 << 18)

typedef struct tocli_copy {
    char *to;
    const char *from;
    size_t size;
} tocli_copy;

static void tocli_copy_task(void *job, unsigned index) {
    const tocli_copy *copy = (const tocli_copy *)job;
    const size_t offset = index * TOCLI_BYTES_PER_TASK;
    tocli_copy_past_cache(copy->to + offset, copy->from + offset, tocli_min(TOCLI_BYTES_PER_TASK, copy->size - offset));
}

static void tocli_copy_bytes(const tbvh_tasks *tasks, char *to, const char *from, size_t size) {
    tocli_copy copy = {to, from, size};
    if (tasks->run && size >= TOCLI_LEAST_SHARED_COPY)
        tasks->run(tasks->user, tocli_copy_task, &copy, (unsigned)((size - 1) / TOCLI_BYTES_PER_TASK + 1));
    else
        memcpy(to, from, size);
}

#endif
