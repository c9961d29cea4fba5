/* ---- The top of a finished tree, for sharing a pass from its leaves up among threads ---- */
#ifndef TBVHI_TREE_TOP_H
#define TBVHI_TREE_TOP_H

#include "../api.h"
#include "../base/scalar.h"
#include "node.h"
#include "tree.h"

#define TBVHI_MAX_TOP_NODES 256u
#define TBVHI_PRIMS_PER_TOP_NODE 512u

/* The nodes are listed breadth first. The first `opened` have their inner children in the list; the rest are the roots
 * of the tasks. */
typedef struct tbvhi_tree_top {
    uint32_t nodes[TBVHI_MAX_TOP_NODES], first_child[TBVHI_MAX_TOP_NODES];
    uint32_t count, opened;
} tbvhi_tree_top;

/* Lists the top of the tree, until there are enough tasks. */
static void tbvhi_open_top(const tbvh_bvh *bvh, tbvhi_tree_top *top) {
    const uint32_t wanted =
        tbvhi_minu(bvh->block.header->prim_count / TBVHI_PRIMS_PER_TOP_NODE, TBVHI_MAX_TOP_NODES - TBVHI_MAX_WIDTH);
    top->nodes[0] = 0;
    top->count = 1;
    for (top->opened = 0; top->opened < top->count && top->count < wanted; top->opened++) {
        tbvhi_node buffer;
        const uint32_t *links = tbvhi_read_node(bvh, top->nodes[top->opened], &buffer)->links;
        top->first_child[top->opened] = top->count;
        for (unsigned child = 0; child < TBVHI_MAX_WIDTH; child++)
            if (!tbvhi_is_leaf(links[child])) top->nodes[top->count++] = links[child];
    }
}

#endif
