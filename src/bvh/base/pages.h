/* ---- Touching the pages of new arrays ----
 *
 * The first write to a huge page can take half a millisecond. Threads that fill an array side by side would all wait
 * for one page after another, so they first take a page each. */
#ifndef TBVHI_BASE_PAGES_H
#define TBVHI_BASE_PAGES_H

#include "platform.h"
#include "advice.h"
#include "memory.h"
#include "pool.h"

#define TBVHI_MAX_FRESH_ARRAYS 4u

/* Unused entries have the size 0. */
typedef struct tbvhi_fresh_arrays {
    void *starts[TBVHI_MAX_FRESH_ARRAYS];
    size_t sizes[TBVHI_MAX_FRESH_ARRAYS];
} tbvhi_fresh_arrays;

/* A last page counts if the array takes at least a quarter of it. */
TBVHI_INLINE uint32_t tbvhi_huge_pages(size_t size) {
    return (uint32_t)((size + TBVHI_HUGE_PAGE / 4 * 3) / TBVHI_HUGE_PAGE);
}

static void tbvhi_touch_page(void *context, uint32_t page, uint32_t end) {
    const tbvhi_fresh_arrays *arrays = (const tbvhi_fresh_arrays *)context;
    unsigned i = 0;
    (void)end;
    while (page >= tbvhi_huge_pages(arrays->sizes[i])) page -= tbvhi_huge_pages(arrays->sizes[i++]);
    ((char *)arrays->starts[i])[page * TBVHI_HUGE_PAGE] = 0;
}

static void tbvhi_touch_pages(tbvhi_pool *pool, tbvhi_fresh_arrays arrays) {
    uint32_t pages = 0;
    for (unsigned i = 0; i < TBVHI_MAX_FRESH_ARRAYS; i++) pages += tbvhi_huge_pages(arrays.sizes[i]);
    if (pool->threads > 1) tbvhi_parallel_for(pool, pages, 1, tbvhi_touch_page, &arrays);
}

#endif
