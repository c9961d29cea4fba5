/* ---- A node's children on their way into a block, in a build or a refit ---- */
#ifndef TBVHI_TREE_CHILDREN_H
#define TBVHI_TREE_CHILDREN_H

#include "../base/platform.h"
#include "../base/assertions.h"
#include "../base/bounds.h"
#include "node.h"

/* The primitives that no query finds. */
typedef struct tbvhi_unfound {
    uint32_t left_out, without_area;
} tbvhi_unfound;

TBVHI_INLINE void tbvhi_add_unfound(tbvhi_unfound *sum, tbvhi_unfound more) {
    sum->left_out += more.left_out;
    sum->without_area += more.without_area;
}

/* The leaves of a node have consecutive slots. Their primitives are listed in one run, so that one loop serves them all
 * and its cache misses overlap. The run has room for one leaf more, because leaves are copied in at their greatest
 * length. */
typedef struct tbvhi_children {
    tbvhi_bounds boxes[TBVHI_MAX_WIDTH];
    uint32_t links[TBVHI_MAX_WIDTH];
    uint32_t prims[(TBVHI_MAX_WIDTH + 1) * TBVHI_MAX_LEAF];
    uint8_t leaf_of[(TBVHI_MAX_WIDTH + 1) * TBVHI_MAX_LEAF]; /* the child that each primitive is in */
    uint32_t prim_count;
    tbvhi_unfound unfound; /* counted as the slots are written */
} tbvhi_children;

/* The slot of the run's first primitive. */
TBVHI_INLINE uint32_t tbvhi_first_slot(const tbvhi_children *children) {
    return tbvhi_leaf_first(children->links[children->leaf_of[0]]);
}

/* Makes a child a leaf. The caller has just written its primitives at the end of the run. */
TBVHI_INLINE void tbvhi_add_leaf(tbvhi_children *children, unsigned child, uint32_t link) {
    TBVHI_ASSERT(children->prim_count == 0 ||
                 tbvhi_leaf_first(link) == tbvhi_first_slot(children) + children->prim_count);
    children->links[child] = link;
    memset(children->leaf_of + children->prim_count, (int)child, TBVHI_MAX_LEAF);
    children->prim_count += tbvhi_leaf_count(link);
}

#endif
