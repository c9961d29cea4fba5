/* ---- The checksum of a saved file, which docs/formats.md defines ---- */
#ifndef TBVHI_FILE_CHECKSUM_H
#define TBVHI_FILE_CHECKSUM_H

#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/pool.h"

/* The file is hashed in pieces of this size, so that threads can share the work. The size is part of the format. */
#define TBVHI_FILE_PIECE ((size_t)1 << 18)

TBVHI_INLINE uint32_t tbvhi_file_pieces(size_t size) {
    return (uint32_t)(size / TBVHI_FILE_PIECE + (size % TBVHI_FILE_PIECE != 0));
}

/* Four independent states keep up with memory. Each step can be undone, so no change to a single 64-bit value goes
 * unseen. The file's own checksum, which is its fourth such value, counts as 0. */
static uint64_t tbvhi_hash_piece(const char *file, size_t size, size_t start) {
    const size_t end = size - start < TBVHI_FILE_PIECE ? size : start + TBVHI_FILE_PIECE;
    uint64_t states[4] = {1, 2, 3, 4}, values[4];
    for (size_t at = start; at + sizeof values <= end; at += sizeof values) {
        memcpy(values, file + at, sizeof values);
        states[0] = tbvhi_stir(states[0], values[0]);
        states[1] = tbvhi_stir(states[1], values[1]);
        states[2] = tbvhi_stir(states[2], values[2]);
        states[3] = tbvhi_stir(states[3], at ? values[3] : 0);
    }
    return tbvhi_stir(tbvhi_stir(tbvhi_stir(states[0], states[1]), states[2]), states[3]);
}

typedef struct tbvhi_summing {
    const char *file;
    size_t size;
    uint32_t chunk_length;
    uint64_t sums[TBVHI_MAX_CHUNKS];
} tbvhi_summing;

static void tbvhi_sum_pieces(void *context, uint32_t begin, uint32_t end) {
    tbvhi_summing *summing = (tbvhi_summing *)context;
    uint64_t sum = 0;
    for (uint32_t piece = begin; piece < end; piece++)
        sum += (2 * (uint64_t)piece + 1) * tbvhi_hash_piece(summing->file, summing->size, piece * TBVHI_FILE_PIECE);
    summing->sums[begin / summing->chunk_length] = sum;
}

/* The file's size is a multiple of 32. The pieces' hashes are multiplied by the odd numbers, so that their order
 * counts. */
static uint64_t tbvhi_checksum(tbvhi_pool *pool, const void *file, size_t size) {
    const uint32_t pieces = tbvhi_file_pieces(size);
    tbvhi_summing summing = {(const char *)file, size, pieces / TBVHI_MAX_CHUNKS + 1, {0}};
    tbvhi_parallel_for(pool, pieces, summing.chunk_length, tbvhi_sum_pieces, &summing);
    uint64_t sum = 0;
    for (unsigned i = 0; i < TBVHI_MAX_CHUNKS; i++) sum += summing.sums[i];
    return sum;
}

#endif
