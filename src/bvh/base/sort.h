/* ---- Sorting. The C library's qsort will not do, as it may call malloc and so bypass the caller's allocator. ---- */
#ifndef TBVHI_BASE_SORT_H
#define TBVHI_BASE_SORT_H

#include "platform.h"
#include "assertions.h"
#include "scalar.h"
#include "keys.h"
#include "simd4.h"
#include "pool.h"

#define TBVHI_MAX_SORTED_SIZE 96u

typedef int tbvhi_compare(const void *a, const void *b);

/* Sinks `item` from the hole at `at` into the heap of `count` items. */
TBVHI_INLINE void tbvhi_sift_down(char *items, size_t at, size_t count, const void *item, size_t size,
                                  tbvhi_compare *compare) {
    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        if (child + 1 < count && compare(items + child * size, items + (child + 1) * size) < 0) child++;
        if (compare(item, items + child * size) >= 0) break;
        memcpy(items + at * size, items + child * size, size);
    }
    memcpy(items + at * size, item, size);
}

/* A heapsort, for items of up to TBVHI_MAX_SORTED_SIZE bytes. */
TBVHI_INLINE void tbvhi_sort(void *array, size_t count, size_t size, tbvhi_compare *compare) {
    char *items = (char *)array;
    TBVHI_ASSERT(size <= TBVHI_MAX_SORTED_SIZE);
    tbvhi_f4 item[TBVHI_MAX_SORTED_SIZE / sizeof(tbvhi_f4)];
    for (size_t at = count / 2; at-- > 0;) {
        memcpy(item, items + at * size, size);
        tbvhi_sift_down(items, at, count, item, size, compare);
    }
    while (count-- > 1) {
        memcpy(item, items + count * size, size);
        memcpy(items + count * size, items, size);
        tbvhi_sift_down(items, 0, count, item, size, compare);
    }
}

static int tbvhi_compare_long_keys(const void *a, const void *b) {
    uint64_t x, y;
    memcpy(&x, a, sizeof x);
    memcpy(&y, b, sizeof y);
    return (x > y) - (x < y);
}

static void tbvhi_sort_long_keys(uint64_t *keys, size_t count) {
    tbvhi_sort(keys, count, sizeof *keys, tbvhi_compare_long_keys);
}

/* A stable radix sort of long keys, by their values. Each pass takes a digit of up to this many bits. */
#define TBVHI_RADIX_BITS 10u
#define TBVHI_RADIX (1u << TBVHI_RADIX_BITS)
#define TBVHI_RADIX_MIN_CHUNK 4096u

typedef struct tbvhi_radix_pass {
    const uint64_t *from;
    uint64_t *to;
    uint32_t *offsets; /* `radix` for each chunk */
    uint32_t chunk_length, radix;
    unsigned shift;
} tbvhi_radix_pass;

static void tbvhi_count_digits(void *context, uint32_t begin, uint32_t end) {
    const tbvhi_radix_pass pass = *(const tbvhi_radix_pass *)context;
    uint32_t *counts = pass.offsets + (size_t)(begin / pass.chunk_length) * pass.radix;
    memset(counts, 0, pass.radix * sizeof *counts);
    for (uint32_t i = begin; i < end; i++) counts[pass.from[i] >> pass.shift & (pass.radix - 1)]++;
}

static void tbvhi_move_by_digit(void *context, uint32_t begin, uint32_t end) {
    const tbvhi_radix_pass pass = *(const tbvhi_radix_pass *)context;
    uint32_t *offsets = pass.offsets + (size_t)(begin / pass.chunk_length) * pass.radix;
    for (uint32_t i = begin; i < end; i++)
        pass.to[offsets[pass.from[i] >> pass.shift & (pass.radix - 1)]++] = pass.from[i];
}

/* Sorts by the lowest `bits` bits of the values. The keys start in `unsorted`, which is overwritten, and move to the
 * other array in each pass; so there must be one pass or three, for them to end in `sorted`. `offsets` has TBVHI_RADIX
 * entries for each of the pool's threads, or for one if there is no pool. */
static void tbvhi_radix_sort(tbvhi_pool *pool, uint64_t *unsorted, uint64_t *sorted, uint32_t count, unsigned bits,
                             uint32_t *offsets) {
    TBVHI_ASSERT(bits <= TBVHI_RADIX_BITS || bits == 3 * TBVHI_RADIX_BITS);
    const uint32_t chunk_length = tbvhi_maxu(tbvhi_div_up(count, pool ? pool->threads : 1), TBVHI_RADIX_MIN_CHUNK);
    const uint32_t radix = 1u << tbvhi_minu(bits, TBVHI_RADIX_BITS);
    const size_t offset_count = (size_t)tbvhi_div_up(count, chunk_length) * radix;
    for (unsigned digit = 0; digit * TBVHI_RADIX_BITS < bits; digit++) {
        tbvhi_radix_pass pass = {digit == 1 ? sorted : unsorted,
                                 digit == 1 ? unsorted : sorted,
                                 offsets,
                                 chunk_length,
                                 radix,
                                 TBVHI_LONG_KEY_SHIFT + digit * TBVHI_RADIX_BITS};
        tbvhi_parallel_for(pool, count, chunk_length, tbvhi_count_digits, &pass);
        uint32_t next = 0;
        for (size_t value = 0; value < radix; value++) {
            for (size_t i = value; i < offset_count; i += radix) {
                const uint32_t found = offsets[i];
                offsets[i] = next;
                next += found;
            }
        }
        tbvhi_parallel_for(pool, count, chunk_length, tbvhi_move_by_digit, &pass);
    }
}

#endif
