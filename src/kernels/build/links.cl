/* ---- A node's children and their links, which src/format.h draws ---- */
#ifndef TBVHI_BUILD_LINKS_CL
#define TBVHI_BUILD_LINKS_CL

#include "../../format.h"
#include "../../jobs.h"
#include "../settings.cl"
#include "../dialect/opencl.cl"

#define TBVHI_WIDTH TBVHI_LAYOUT_WIDTH(TBVH_LAYOUT)

/* The loop is unrolled, so that arrays of children stay in registers. */
#define TBVHI_EACH_CHILD(child) _Pragma("unroll") for (uint child = 0; child < TBVHI_WIDTH; child++)

TBVHI_INLINE bool tbvhi_is_leaf(uint link) { return link >= TBVHI_LEAF; }
TBVHI_INLINE uint tbvhi_leaf_first(uint link) { return (link & ~TBVHI_LEAF) >> TBVHI_LEAF_COUNT_BITS; }
TBVHI_INLINE uint tbvhi_leaf_count(uint link) {
    return link == TBVHI_NO_CHILD ? 0 : (link & TBVHI_LEAF_COUNT_MASK) + 1;
}

TBVHI_INLINE uint tbvhi_leaf_link(uint first, uint count) {
    return TBVHI_LEAF | first << TBVHI_LEAF_COUNT_BITS | (count - 1);
}

#endif
