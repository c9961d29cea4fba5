/* ---- The table of layouts ---- */
#ifndef TBVHI_TREE_LAYOUTS_H
#define TBVHI_TREE_LAYOUTS_H

#include "../../building.h"
#include "../base/bounds.h"
#include "node.h"
#include "layout_pairs.h"
#include "layout_cwbvh.h"

typedef struct tbvhi_layout {
    size_t node_size;
    unsigned width;    /* the most children of a node */
    unsigned max_leaf; /* the most primitives in a leaf */
    /* Encodes a node, and reads only its first `width` children. */
    void (*write)(void *bytes, const tbvhi_node *node);
    /* Decodes a node, whose boxes may come out larger than they went in. It fills all eight children, so a narrower
     * layout starts with tbvhi_clear_node. NULL if the bytes are a tbvhi_node. */
    void (*read)(const void *bytes, tbvhi_node *node);
    /* Says which child of the node each box becomes. NULL if any order will do. */
    void (*arrange)(const tbvhi_bounds *boxes, unsigned count, unsigned *children);
    /* Checks the fields of a loaded node that a kernel reads and `read` does not. NULL if there are none. */
    bool (*is_valid)(const void *bytes);
} tbvhi_layout;

static void tbvhi_cpu_write(void *bytes, const tbvhi_node *node) { memcpy(bytes, node, sizeof *node); }

/* The rows are in the order of tbvh_layout. */
static const tbvhi_layout tbvhi_layouts[] = {
    {sizeof(tbvhi_node), 8, TBVHI_MAX_LEAF, tbvhi_cpu_write, NULL, NULL, NULL},
    {sizeof(tbvhi_pair), 2, TBVHI_MAX_LEAF, tbvhi_bvh2_write, tbvhi_bvh2_read, NULL, NULL},
    {2 * sizeof(tbvhi_pair), 4, TBVHI_MAX_LEAF, tbvhi_bvh4_write, tbvhi_bvh4_read, NULL, NULL},
    {sizeof(tbvhi_cwbvh_node), 8, TBVHI_CWBVH_MAX_LEAF, tbvhi_cwbvh_write, tbvhi_cwbvh_read, tbvhi_cwbvh_arrange,
     tbvhi_cwbvh_is_valid},
};

#endif
