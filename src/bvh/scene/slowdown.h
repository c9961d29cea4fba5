/* ---- Estimating how much refits have slowed a tree ----
 *
 * The SAH cost is that of a random line through the whole tree's bounds. If a few huge or distant primitives set those
 * bounds, the line misses the rest, and the cost says nothing about it. But every subtree has an SAH cost of its own,
 * for lines through its own bounds. A subtree's local cost is the greater of that cost and the mean of its children's
 * local costs, weighted by their primitives. The slowdown is the root's local cost now over that after the build.
 *
 * A build measures none of this. The first refit measures the boxes that it is about to replace. */
#ifndef TBVHI_SCENE_SLOWDOWN_H
#define TBVHI_SCENE_SLOWDOWN_H

#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/bounds.h"
#include "../tree/node.h"
#include "../tree/block.h"
#include "../tree/write.h"

/* These are sums, so that subtrees can be added. */
typedef struct tbvhi_subtree_cost {
    double areas; /* of tbvhi_node_cost */
    double local; /* the local cost, times the number of slots */
} tbvhi_subtree_cost;

TBVHI_INLINE void tbvhi_add_subtree_cost(tbvhi_subtree_cost *sum, tbvhi_subtree_cost child) {
    sum->areas += child.areas;
    sum->local += child.local;
}

/* Turns the sum over a node's inner children into the cost of the node's subtree, which has `slots` in all. */
TBVHI_INLINE void tbvhi_add_node_cost(tbvhi_subtree_cost *cost, double node_cost, tbvhi_bounds bounds, uint32_t slots) {
    cost->areas += node_cost;
    const double own = tbvhi_sah_cost(bounds, cost->areas) * slots;
    cost->local = own > cost->local ? own : cost->local;
}

/* The same for a node as it was stored. */
TBVHI_NOINLINE tbvhi_subtree_cost tbvhi_stored_cost(tbvhi_subtree_cost cost, const tbvhi_node *node, unsigned width,
                                                    uint32_t slots) {
    tbvhi_bounds boxes[TBVHI_MAX_WIDTH], bounds = tbvhi_bounds_empty();
    for (unsigned child = 0; child < width; child++) {
        boxes[child] = tbvhi_child_bounds(node, child);
        if (!tbvhi_bounds_is_empty(boxes[child])) bounds = tbvhi_bounds_union(bounds, boxes[child]);
    }
    tbvhi_add_node_cost(&cost, tbvhi_node_cost(boxes, node->links, width), bounds, slots);
    return cost;
}

TBVHI_INLINE bool tbvhi_knows_local_cost(const tbvhi_header *header) { return header->built_local_cost > 0; }

/* Stores the root's local cost, while the header still has its old bounds. `stored` counts only in the first refit.
 * Stored boxes may be rounded outward, and release 1.0.0 may have refitted them. The SAH cost tells by how much they
 * differ from those of the build. */
static void tbvhi_set_local_cost(tbvhi_header *header, tbvhi_subtree_cost fitted, tbvhi_subtree_cost stored) {
    const uint32_t slots = header->slot_count - 1;
    if (slots == 0) return;
    header->local_cost = tbvhi_saturate(fitted.local / slots);
    if (tbvhi_knows_local_cost(header)) return;
    const double stored_sah_cost = tbvhi_sah_cost(tbvhi_bounds_from_box(&header->bounds), stored.areas);
    header->built_local_cost = tbvhi_saturate(stored.local / slots * header->built_sah_cost / stored_sah_cost);
}

/* Until the first refit, the SAH costs stand in. They are equal, unless release 1.0.0 refitted the tree. */
static float tbvhi_slowdown(const tbvhi_header *header) {
    if (tbvhi_knows_local_cost(header)) return header->local_cost / header->built_local_cost;
    return header->built_sah_cost > 0 ? header->sah_cost / header->built_sah_cost : 1.0f;
}

#endif
