/* ---- Writing the structure of the collapsed tree: its header, its links, and the order of its slots ----
 *
 * The order is depth first, with siblings side by side, and the plan tells how many nodes and slots each subtree takes.
 * So a work-item finds the node of its own index by going down from the root, and needs nothing from any other. */
#ifndef TBVHI_BUILD_LINK_CL
#define TBVHI_BUILD_LINK_CL

#include "../../format.h"
#include "../../jobs.h"
#include "../constants.cl"
#include "../api.cl"
#include "../settings.cl"
#include "../dialect/opencl.cl"
#include "task.cl"
#include "bounds.cl"
#include "links.cl"
#include "layout_pairs.cl"
#include "layout_cwbvh.cl"
#include "binary.cl"

/* A subtree as one child of a wide node. It is unused if it has no primitives, and else a leaf if it has no nodes. */
typedef struct tbvhi_branch {
    uint subtree, prims, nodes;
    uint next_node, next_slot; /* where the nodes and slots below it start */
} tbvhi_branch;

TBVHI_INLINE tbvhi_branch tbvhi_branch_of(__global const tbvhi_binary_node *tree, uint subtree) {
    tbvhi_branch branch = {subtree, subtree != TBVHI_NONE, 0, 0, 0};
    if (tbvhi_is_leaf(subtree)) return branch;
    branch.prims = tree[subtree].prims;
    branch.nodes = tree[subtree].nodes[0];
    return branch;
}

/* Follows the shares down to the children of a wide node. A subtree that stays whole takes the first child of its
 * share. */
TBVHI_INLINE void tbvhi_find_children(__global const tbvhi_binary_node *tree, uint parent, uint *subtrees) {
    uint shares[TBVHI_WIDTH];
    TBVHI_EACH_CHILD(child) {
        subtrees[child] = child == 0 ? parent : TBVHI_NONE;
        shares[child] = child == 0 ? TBVHI_WIDTH : 0;
    }
    TBVHI_EACH_CHILD(child) {
        while (child + 1 < TBVHI_WIDTH && shares[child] > 1 && !tbvhi_is_leaf(subtrees[child])) {
            __global const tbvhi_binary_node *node = &tree[subtrees[child]];
            const uint left = node->left, right = node->right;
            /* The min changes no share. It prevents a switch on three bits, which Oclgrind 21.10 runs wrongly. */
            const uint left_share = min(tbvhi_left_share(node, shares[child]), TBVHI_WIDTH - 1u);
            if (left_share == 0) break;
            TBVHI_EACH_CHILD(later) {
                if (later <= child || later != child + left_share) continue;
                subtrees[later] = right;
                shares[later] = shares[child] - left_share;
            }
            subtrees[child] = left;
            shares[child] = left_share;
        }
    }
}

/* Returns the index after the last inner child. */
TBVHI_INLINE uint tbvhi_list_children(__global const tbvhi_binary_node *tree, tbvhi_branch parent,
                                      tbvhi_branch *children) {
    uint subtrees[TBVHI_WIDTH], node = parent.next_node, slot = parent.next_slot;
    tbvhi_find_children(tree, parent.subtree, subtrees);
    TBVHI_EACH_CHILD(child) {
        children[child] = tbvhi_branch_of(tree, subtrees[child]);
        node += children[child].nodes > 0;
        slot += children[child].nodes > 0 ? 0 : children[child].prims;
    }
    const uint end = node;
    TBVHI_EACH_CHILD(child) {
        if (children[child].nodes == 0) continue;
        children[child].next_node = node;
        children[child].next_slot = slot;
        node += children[child].nodes - 1;
        slot += children[child].prims;
    }
    return end;
}

#if TBVH_LAYOUT == TBVH_LAYOUT_CWBVH

/* Moves each child to the corner that it lies towards, as tbvhi_cwbvh_arrange does on the CPU. The pairing with the
 * most to gain is made first. */
TBVHI_INLINE void tbvhi_arrange(const tbvhi_task *task, uint parent, tbvhi_branch *children) {
    if (tbvhi_is_leaf(parent)) return;
    __global const tbvhi_binary_node *tree = tbvhi_binary_tree(task);
    const tbvhi_branch unused = tbvhi_branch_of(tree, TBVHI_NONE);
    const float3 middle = tbvhi_center(tbvhi_subtree_bounds(task, parent));
    tbvhi_branch given[TBVHI_WIDTH];
    float3 offsets[TBVHI_WIDTH];
    uint waiting = 0, free_corners = (1u << TBVHI_WIDTH) - 1;
    TBVHI_EACH_CHILD(child) {
        const uint subtree = children[child].subtree;
        const float3 center = subtree == TBVHI_NONE ? middle : tbvhi_center(tbvhi_subtree_bounds(task, subtree));
        offsets[child] = 0.125f * center - 0.125f * middle; /* scaled down, so that three add up without overflow */
        waiting |= (uint)(subtree != TBVHI_NONE) << child;
        given[child] = children[child];
        children[child] = unused;
    }
    while (waiting) {
        uint best_child = 0, best_corner = 0;
        float best_gain = -INFINITY;
        TBVHI_EACH_CHILD(child) {
            if (!(waiting >> child & 1)) continue;
            const float3 offset = offsets[child];
            TBVHI_EACH_CHILD(corner) {
                const float gain = (corner & 1 ? offset.x : -offset.x) + (corner & 2 ? offset.y : -offset.y) +
                                   (corner & 4 ? offset.z : -offset.z);
                const bool is_best = (free_corners >> corner & 1) && gain > best_gain;
                best_child = is_best ? child : best_child;
                best_corner = is_best ? corner : best_corner;
                best_gain = is_best ? gain : best_gain;
            }
        }
        TBVHI_EACH_CHILD(corner)
            if (corner == best_corner) children[corner] = given[best_child];
        waiting &= ~(1u << best_child);
        free_corners &= ~(1u << best_corner);
    }
}

#else

TBVHI_INLINE void tbvhi_arrange(const tbvhi_task *task, uint parent, tbvhi_branch *children) {
    (void)task, (void)parent, (void)children;
}

#endif

TBVHI_INLINE uint tbvhi_nth_prim(const tbvhi_task *task, uint subtree, uint n) {
    __global const tbvhi_binary_node *tree = tbvhi_binary_tree(task);
    while (!tbvhi_is_leaf(subtree)) {
        const tbvhi_branch left = tbvhi_branch_of(tree, tree[subtree].left);
        subtree = n < left.prims ? left.subtree : tree[subtree].right;
        n -= n < left.prims ? 0 : left.prims;
    }
    return tbvhi_sorted_prim(task, subtree);
}

TBVHI_INLINE void tbvhi_link_node(const tbvhi_task *task, uint index, tbvhi_branch parent,
                                  const tbvhi_branch *children) {
    __global uint *order = TBVHI_SCRATCH(task, uint, TBVHI_SCRATCH_ORDER, 0);
    uint links[TBVHI_WIDTH], node = parent.next_node, slot = parent.next_slot;
    TBVHI_EACH_CHILD(child) {
        const tbvhi_branch branch = children[child];
        links[child] = branch.nodes ? node++ : branch.prims ? tbvhi_leaf_link(slot, branch.prims) : TBVHI_NO_CHILD;
        for (uint i = 0; i < branch.prims && !branch.nodes; i++)
            order[slot++ - 1] = tbvhi_nth_prim(task, branch.subtree, i);
    }
    tbvhi_write_links(task->block + (TBVHI_HEADER_QUADS + index * TBVHI_NODE_QUADS), links);
}

TBVHI_INLINE uint tbvhi_align_section(uint quads) {
    return (quads + TBVHI_SECTION_QUADS - 1) & ~(TBVHI_SECTION_QUADS - 1);
}

TBVHI_INLINE void tbvhi_zero_quads(__global uint4 *block, uint start, uint end) {
    for (uint quad = start; quad < end; quad++) block[quad] = 0;
}

/* Writes slot 0, the gaps, and all of the header that a refit does not. */
TBVHI_INLINE void tbvhi_start_block(const tbvhi_task *task, uint node_count) {
    __global const tbvhi_job *job = task->job;
    const uint nodes_end = TBVHI_HEADER_QUADS + node_count * TBVHI_NODE_QUADS, slots = tbvhi_align_section(nodes_end);
    const uint slot_quads = TBVHI_SLOT_QUADS(job->kind), slots_end = slots + (job->prims + 1) * slot_quads;
    tbvhi_zero_quads(task->block, 0, TBVHI_HEADER_QUADS);
    tbvhi_zero_quads(task->block, nodes_end, slots + slot_quads);
    tbvhi_zero_quads(task->block, slots_end, tbvhi_align_section(slots_end + TBVHI_TAIL_QUADS));
    __global tbvhi_block_header *header = tbvhi_header_of(task);
    header->layout = TBVH_LAYOUT;
    header->kind = job->kind;
    header->slot_offset = slots;
    header->node_count = node_count;
    header->slot_count = job->prims + 1;
    header->prim_count = job->prims;
    header->quality = TBVHI_DEVICE_QUALITY;
}

TBVHI_BUILD_KERNEL(tbvhi_link) {
    TBVHI_FIND_TASK();
    __global const tbvhi_binary_node *tree = tbvhi_binary_tree(&task);
    tbvhi_branch parent = tbvhi_branch_of(tree, tree->left), children[TBVHI_WIDTH];
    const uint target = tbvhi_item(&task), node_count = max(parent.nodes, 1u);
    if (target >= node_count) return;
    if (target == 0) tbvhi_start_block(&task, node_count);
    parent.next_node = parent.next_slot = 1;
    for (bool arrived = target == 0;;) {
        /* The children's order matters only in the target and in its parent. */
        if (target < tbvhi_list_children(tree, parent, children)) tbvhi_arrange(&task, parent.subtree, children);
        if (arrived) break;
        uint node = parent.next_node;
        TBVHI_EACH_CHILD(child) {
            const tbvhi_branch branch = children[child];
            if (branch.nodes == 0) continue;
            if (node == target || target - branch.next_node < branch.nodes - 1) parent = branch;
            arrived |= node++ == target;
        }
    }
    tbvhi_link_node(&task, target, parent, children);
}

#endif
