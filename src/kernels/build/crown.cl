/* ---- The crown of a binary tree: its largest nodes, copied into local memory so that a group can rearrange them ----
 */
#ifndef TBVHI_BUILD_CROWN_CL
#define TBVHI_BUILD_CROWN_CL

#include "../../format.h"
#include "../settings.cl"
#include "../dialect/opencl.cl"
#include "task.cl"
#include "bounds.cl"
#include "links.cl"
#include "binary.cl"

/* As many nodes as fit in the 32 KiB of local memory that every device has. */
#define TBVHI_CROWN_SIZE 768u

/* Node 0 stands above the root, which is its first child. A tip is a node whose children are not in the crown. */
#define TBVHI_ABOVE_ROOT 0u
#define TBVHI_TIP 0u

typedef struct tbvhi_crown {
    float corners[TBVHI_CROWN_SIZE][6];
    uint subtrees[TBVHI_CROWN_SIZE];
    uint marks[TBVHI_CROWN_SIZE]; /* for the work in hand */
    ushort parents[TBVHI_CROWN_SIZE], children[TBVHI_CROWN_SIZE][2];
    uint chosen[TBVHI_SET_WORDS(TBVHI_CROWN_SIZE)];
    uint most; /* a maximum over the group */
} tbvhi_crown;

#define TBVHI_EACH_CROWN_NODE(node) for (uint node = tbvhi_lane(); node < TBVHI_CROWN_SIZE; node += TBVH_GROUP_SIZE)

TBVHI_INLINE bool tbvhi_is_tip(__local const tbvhi_crown *crown, uint node) {
    return crown->children[node][0] == TBVHI_TIP;
}

TBVHI_INLINE tbvhi_bounds tbvhi_crown_box(__local const tbvhi_crown *crown, uint node) {
    return tbvhi_make_bounds(vload3(0, crown->corners[node]), vload3(1, crown->corners[node]));
}

TBVHI_INLINE void tbvhi_set_crown_box(__local tbvhi_crown *crown, uint node, tbvhi_bounds box) {
    vstore3(box.lo, 0, crown->corners[node]);
    vstore3(box.hi, 1, crown->corners[node]);
}

/* A tip's mark is its area plus one, or 0 if it cannot be opened. */
TBVHI_INLINE void tbvhi_add_tip(const tbvhi_task *task, __local tbvhi_crown *crown, uint node, uint parent, uint side,
                                uint subtree) {
    const tbvhi_bounds box = tbvhi_subtree_bounds(task, subtree);
    tbvhi_set_crown_box(crown, node, box);
    crown->subtrees[node] = subtree;
    crown->marks[node] = tbvhi_is_leaf(subtree) ? 0 : as_uint(tbvhi_area(box)) + 1;
    crown->parents[node] = (ushort)parent;
    crown->children[node][0] = TBVHI_TIP;
    crown->children[parent][side] = (ushort)node;
}

/* A step opens the tips that have at least half the area of the largest. */
#define TBVHI_HALF_THE_AREA (1u << TBVHI_MANTISSA_BITS)

/* The whole group calls this. The tree must have enough nodes to fill the crown. */
TBVHI_INLINE void tbvhi_grow_crown(const tbvhi_task *task, __local tbvhi_crown *crown) {
    __global const tbvhi_binary_node *tree = tbvhi_binary_tree(task);
    TBVHI_EACH_CROWN_NODE(node) {
        crown->marks[node] = 0;
        if (node == 1) tbvhi_add_tip(task, crown, node, TBVHI_ABOVE_ROOT, 0, tree->left);
    }
    for (uint count = 2;;) {
        tbvhi_clear_set(crown->chosen, TBVHI_CROWN_SIZE);
        if (tbvhi_lane() == 0) crown->most = 0;
        tbvhi_sync_local();
        TBVHI_EACH_CROWN_NODE(node)
            if (crown->marks[node]) atomic_max(&crown->most, crown->marks[node]);
        tbvhi_sync_local();
        const uint least = sub_sat(crown->most, TBVHI_HALF_THE_AREA);
        TBVHI_EACH_CROWN_NODE(node)
            if (crown->marks[node] > least) tbvhi_add_member(crown->chosen, node);
        tbvhi_sync_local();
        TBVHI_EACH_CROWN_NODE(node) {
            if (!tbvhi_is_member(crown->chosen, node)) continue;
            const uint first = count + 2 * tbvhi_members_below(crown->chosen, node);
            if (first >= TBVHI_CROWN_SIZE) continue;
            const uint left = tree[crown->subtrees[node]].left, right = tree[crown->subtrees[node]].right;
            tbvhi_add_tip(task, crown, first, node, 0, left);
            tbvhi_add_tip(task, crown, first + 1, node, 1, right);
            crown->marks[node] = 0;
        }
        count += 2 * tbvhi_members_below(crown->chosen, count);
        tbvhi_sync_local();
        if (count >= TBVHI_CROWN_SIZE) break;
    }
}

TBVHI_INLINE uint tbvhi_nodes_above(__local const tbvhi_crown *crown, uint node) {
    uint count = 0;
    for (node = crown->parents[node]; node != TBVHI_ABOVE_ROOT; node = crown->parents[node]) count++;
    return count;
}

/* The whole group calls this. It fits the inner nodes around their children, a level at a time. With `write_back` it
 * also makes them those of the binary tree, unless the tree would then be too deep. */
TBVHI_INLINE void tbvhi_fit_crown(const tbvhi_task *task, __local tbvhi_crown *crown, bool write_back) {
    if (tbvhi_lane() == 0) crown->most = 0;
    tbvhi_sync_local();
    TBVHI_EACH_CROWN_NODE(node) {
        crown->marks[node] = 0;
        if (node == TBVHI_ABOVE_ROOT) continue;
        const bool is_tip = tbvhi_is_tip(crown, node);
        const uint above = is_tip && !write_back ? 0 : tbvhi_nodes_above(crown, node);
        if (!is_tip) crown->marks[node] = above + 1;
        if (!is_tip) atomic_max(&crown->most, above + 1);
        if (is_tip && write_back && above + tbvhi_subtree_height(task, crown->subtrees[node]) > TBVHI_MAX_DEPTH)
            atomic_max(&crown->most, TBVHI_NONE);
    }
    tbvhi_sync_local();
    const uint levels = crown->most == TBVHI_NONE ? 0 : crown->most;
    for (uint level = levels;; level--) {
        TBVHI_EACH_CROWN_NODE(node) {
            if (level == 0 || crown->marks[node] != level) continue;
            const uint left = crown->children[node][0], right = crown->children[node][1];
            const tbvhi_bounds left_box = tbvhi_crown_box(crown, left), right_box = tbvhi_crown_box(crown, right);
            tbvhi_set_crown_box(crown, node, tbvhi_union(left_box, right_box));
            if (!write_back) continue;
            tbvhi_binary_tree(task)[crown->subtrees[node]] =
                tbvhi_join(task, crown->subtrees[left], left_box, crown->subtrees[right], right_box);
            if (level == 1) tbvhi_binary_tree(task)->left = crown->subtrees[node];
        }
        tbvhi_sync_all();
        if (level <= 1) break;
    }
}

#endif
