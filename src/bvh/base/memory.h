/* ---- Aligned arrays from the caller's allocator ---- */
#ifndef TBVHI_BASE_MEMORY_H
#define TBVHI_BASE_MEMORY_H

#include "../api.h"
#include "platform.h"

#ifdef __linux__
#include <sys/mman.h>
#ifndef MADV_HUGEPAGE
/* Strict C99 hides the declaration. */
extern int madvise(void *, size_t, int);
#endif
#define TBVHI_MADV_HUGEPAGE 14
#endif

#define TBVHI_CACHE_LINE ((size_t)64)
#define TBVHI_HUGE_PAGE ((size_t)2 << 20)

/* What the allocator returned. This record lies just before each array. */
typedef struct tbvhi_allocation {
    void *start;
    size_t size;
} tbvhi_allocation;

/* Returns an array that is aligned to a cache line, or NULL. Large arrays from malloc ask for huge pages, which spare a
 * build most of its page faults and a traversal most of its TLB misses. */
static void *tbvhi_allocate(const tbvh_allocator *allocator, size_t count, size_t item_size) {
    if (count > SIZE_MAX / 2 / item_size) return NULL;
    size_t size = count * item_size, alignment = TBVHI_CACHE_LINE;
#ifdef TBVHI_MADV_HUGEPAGE
    if (!allocator->allocate && size >= TBVHI_HUGE_PAGE / 2) {
        alignment = TBVHI_HUGE_PAGE;
        /* A last page that is at least half full is rounded up to a whole one. */
        size = (size + alignment / 2) / alignment * alignment > size ? (size / alignment + 1) * alignment : size;
    }
#endif
    tbvhi_allocation allocation;
    allocation.size = size + sizeof allocation + alignment;
    allocation.start =
        allocator->allocate ? allocator->allocate(allocator->user, allocation.size) : malloc(allocation.size);
    if (!allocation.start) return NULL;
    char *array = (char *)allocation.start + sizeof allocation;
    array += (alignment - (uintptr_t)array % alignment) % alignment;
    memcpy(array - sizeof allocation, &allocation, sizeof allocation);
#ifdef TBVHI_MADV_HUGEPAGE
    if (alignment == TBVHI_HUGE_PAGE) (void)madvise(array, size, TBVHI_MADV_HUGEPAGE);
#endif
    return array;
}

#define TBVHI_NEW(allocator, type, count) ((type *)tbvhi_allocate(allocator, count, sizeof(type)))

static void tbvhi_release(const tbvh_allocator *allocator, void *array) {
    if (!array) return;
    tbvhi_allocation allocation;
    memcpy(&allocation, (char *)array - sizeof allocation, sizeof allocation);
    if (allocator->release)
        allocator->release(allocator->user, allocation.start, allocation.size);
    else
        free(allocation.start);
}

#endif
