/* ---- Telling Linux how to back a range of memory. Elsewhere, these do nothing. ---- */
#ifndef TBVHI_BASE_ADVICE_H
#define TBVHI_BASE_ADVICE_H

#include "platform.h"

#ifdef __linux__
#include <sys/mman.h>
#ifndef MADV_HUGEPAGE
/* Strict C99 hides the declaration. */
extern int madvise(void *, size_t, int);
#endif
#define TBVHI_HAS_HUGE_PAGES 1
#else
#define TBVHI_HAS_HUGE_PAGES 0
#endif

#define TBVHI_MADV_DONTNEED 4
#define TBVHI_MADV_HUGEPAGE 14
#define TBVHI_MADV_NOHUGEPAGE 15

#define TBVHI_HUGE_PAGE ((size_t)2 << 20)
/* Ordinary pages have at most this size. */
#define TBVHI_LARGEST_SMALL_PAGE ((size_t)64 << 10)

/* The bytes from an address to the next multiple of `alignment`. */
TBVHI_INLINE size_t tbvhi_gap_after(const char *address, size_t alignment) {
    return (alignment - (uintptr_t)address % alignment) % alignment;
}

/* Applies to the pages that lie wholly within the range. */
static void tbvhi_advise(char *start, const char *end, size_t page, int advice) {
    const size_t size = (size_t)(end - start), gap = tbvhi_gap_after(start, page);
    if (size < gap + page) return;
#if TBVHI_HAS_HUGE_PAGES
    (void)madvise(start + gap, (size - gap) / page * page, advice);
#else
    (void)advice;
#endif
}

static void tbvhi_use_huge_pages(char *start, const char *end) {
    tbvhi_advise(start, end, TBVHI_HUGE_PAGE, TBVHI_MADV_HUGEPAGE);
}

/* For a range that will not be touched. It may be resident from an earlier use, and a huge page could make it so. */
static void tbvhi_give_pages_back(char *start, const char *end) {
    tbvhi_advise(start, end, TBVHI_LARGEST_SMALL_PAGE, TBVHI_MADV_NOHUGEPAGE);
    tbvhi_advise(start, end, TBVHI_LARGEST_SMALL_PAGE, TBVHI_MADV_DONTNEED);
}

#endif
