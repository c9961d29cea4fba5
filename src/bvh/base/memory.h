/* ---- Aligned arrays from the caller's allocator ----
 *
 * Large arrays from malloc ask for huge pages, which spare a build most of its page faults and a traversal most of its
 * TLB misses. */
#ifndef TBVHI_BASE_MEMORY_H
#define TBVHI_BASE_MEMORY_H

#include "../api.h"
#include "platform.h"
#include "advice.h"

#define TBVHI_CACHE_LINE ((size_t)64)

/* What the allocator returned. This record lies just before each array. */
typedef struct tbvhi_allocation {
    void *start;
    size_t size;
} tbvhi_allocation;

static char *tbvhi_allocate_aligned(const tbvh_allocator *allocator, size_t size, size_t alignment) {
    tbvhi_allocation allocation;
    allocation.size = size + sizeof allocation + alignment;
    allocation.start =
        allocator->allocate ? allocator->allocate(allocator->user, allocation.size) : malloc(allocation.size);
    if (!allocation.start) return NULL;
    char *array = (char *)allocation.start + sizeof allocation;
    array += tbvhi_gap_after(array, alignment);
    memcpy(array - sizeof allocation, &allocation, sizeof allocation);
    return array;
}

TBVHI_INLINE tbvhi_allocation tbvhi_allocation_of(const void *array) {
    tbvhi_allocation allocation;
    memcpy(&allocation, (const char *)array - sizeof allocation, sizeof allocation);
    return allocation;
}

TBVHI_INLINE bool tbvhi_wants_huge_pages(const tbvh_allocator *allocator, size_t size) {
    return TBVHI_HAS_HUGE_PAGES && !allocator->allocate && size >= TBVHI_HUGE_PAGE / 2;
}

/* Rounds up to whole huge pages, if that adds no more than `most`. */
TBVHI_INLINE size_t tbvhi_fill_last_page(size_t size, size_t most) {
    const size_t gap = (TBVHI_HUGE_PAGE - size % TBVHI_HUGE_PAGE) % TBVHI_HUGE_PAGE;
    return gap <= most ? size + gap : size;
}

/* Returns an array that is aligned to a cache line, or NULL. */
static void *tbvhi_allocate(const tbvh_allocator *allocator, size_t count, size_t item_size) {
    if (count > SIZE_MAX / 2 / item_size) return NULL;
    size_t size = count * item_size;
    if (!tbvhi_wants_huge_pages(allocator, size)) return tbvhi_allocate_aligned(allocator, size, TBVHI_CACHE_LINE);
    size = tbvhi_fill_last_page(size, TBVHI_HUGE_PAGE / 2);
    char *array = tbvhi_allocate_aligned(allocator, size, TBVHI_HUGE_PAGE);
    if (array) tbvhi_use_huge_pages(array, array + size);
    return array;
}

#define TBVHI_NEW(allocator, type, count) ((type *)tbvhi_allocate(allocator, count, sizeof(type)))

/* A lasting array starts on a huge page from this size on. A smaller one gets those that happen to lie within it. */
#define TBVHI_LEAST_ALIGNED_SIZE (4 * TBVHI_HUGE_PAGE)
/* Its last page may add one part in this many to its size. */
#define TBVHI_LAST_PAGE_SHARE 16u

/* As tbvhi_allocate, for an array that outlives the call. A program may hold many, so little memory around it stays
 * resident. */
static char *tbvhi_allocate_lasting(const tbvh_allocator *allocator, size_t size) {
    const bool is_huge = tbvhi_wants_huge_pages(allocator, size);
    const bool is_aligned = is_huge && size >= TBVHI_LEAST_ALIGNED_SIZE;
    if (is_aligned) size = tbvhi_fill_last_page(size, size / TBVHI_LAST_PAGE_SHARE);
    char *array = tbvhi_allocate_aligned(allocator, size, is_aligned ? TBVHI_HUGE_PAGE : TBVHI_CACHE_LINE);
    if (array && is_huge) tbvhi_use_huge_pages(array, array + size);
    if (array && is_aligned) {
        const tbvhi_allocation allocation = tbvhi_allocation_of(array);
        tbvhi_give_pages_back((char *)allocation.start, array - sizeof allocation);
        tbvhi_give_pages_back(array + size, (char *)allocation.start + allocation.size);
    }
    return array;
}

static void tbvhi_release(const tbvh_allocator *allocator, void *array) {
    if (!array) return;
    const tbvhi_allocation allocation = tbvhi_allocation_of(array);
    if (allocator->release)
        allocator->release(allocator->user, allocation.start, allocation.size);
    else
        free(allocation.start);
}

#endif
