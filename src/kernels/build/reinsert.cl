/* ---- Moving the largest nodes to where they shrink the tree most (Meister and Bittner 2018) ----
 *
 * Clustering joins a large triangle to whatever happens to be near it in Morton order, and most rays pay for that. Here
 * one group mends the crown of the tree. In a round, many nodes search for their best places at once, and those whose
 * moves touch no better one make them. src/bvh/build/reinsert.h draws a move. */
#ifndef TBVHI_BUILD_REINSERT_CL
#define TBVHI_BUILD_REINSERT_CL

#include "../../building.h"
#include "../../jobs.h"
#include "../settings.cl"
#include "../dialect/opencl.cl"
#include "task.cl"
#include "bounds.cl"
#include "crown.cl"

/* Every third node searches in a round. */
#define TBVHI_REINSERTION_ROUNDS 9u
#define TBVHI_SEARCHER_SPACING 3u
#define TBVHI_SEARCHERS (TBVHI_CROWN_SIZE / TBVHI_SEARCHER_SPACING)

/* A search passes over what does not fit its stack. It ends after so many visits, as a round waits for its longest. */
#define TBVHI_SEARCH_STACK 16u
#define TBVHI_SEARCH_VISITS 40u

/* A node becomes the sibling of `target`. The gain is the area that the tree loses. */
typedef struct tbvhi_move {
    uint target;
    float gain;
} tbvhi_move;

TBVHI_INLINE uint tbvhi_sibling(__local const tbvhi_crown *crown, uint node) {
    __local const ushort *pair = crown->children[crown->parents[node]];
    return (uint)pair[0] + pair[1] - node;
}

/* Goes up from the node, and searches down the other side of each ancestor. `saved` is the area that the way up loses
 * without the node, and `left` what remains of that after the growth on the way down. */
TBVHI_INLINE tbvhi_move tbvhi_find_move(__local const tbvhi_crown *crown, uint node) {
    const tbvhi_bounds box = tbvhi_crown_box(crown, node);
    const uint parent = crown->parents[node];
    const float area = tbvhi_area(box);
    float saved = tbvhi_area(tbvhi_crown_box(crown, parent));
    tbvhi_move best = {TBVHI_ABOVE_ROOT, saved * TBVHI_LEAST_MOVE_GAIN};
    tbvhi_move stack[TBVHI_SEARCH_STACK], visit = {tbvhi_sibling(crown, node), saved};
    tbvhi_bounds rest = tbvhi_crown_box(crown, visit.target); /* the ancestor's box without the node */
    uint top = 0, ancestor = parent;
    for (uint visits = 0; visits < TBVHI_SEARCH_VISITS; visits++) {
        const tbvhi_bounds other = tbvhi_crown_box(crown, visit.target);
        const tbvhi_move move = {visit.target, visit.gain - tbvhi_area(tbvhi_union(other, box))};
        if (move.gain > best.gain) best = move;
        const float left = move.gain + tbvhi_area(other);
        if (!tbvhi_is_tip(crown, move.target) && left - area > best.gain && top < TBVHI_SEARCH_STACK) {
            const tbvhi_move first = {crown->children[move.target][0], left},
                             second = {crown->children[move.target][1], left};
            visit = first;
            stack[top++] = second;
        } else if (top > 0) {
            visit = stack[--top];
        } else {
            const tbvhi_move above = {ancestor, saved - tbvhi_area(rest)};
            if (ancestor != parent && above.gain > best.gain) best = above;
            if (ancestor != parent) saved = above.gain + tbvhi_area(tbvhi_crown_box(crown, ancestor));
            if (crown->parents[ancestor] == TBVHI_ABOVE_ROOT) break;
            visit.target = tbvhi_sibling(crown, ancestor);
            visit.gain = saved;
            rest = tbvhi_union(rest, tbvhi_crown_box(crown, visit.target));
            ancestor = crown->parents[ancestor];
        }
    }
    return best;
}

/* A move marks the nodes whose links it changes with its key, and the highest key keeps each mark. The key is the top
 * of the gain, with the node's number to break ties. */
#define TBVHI_TOUCHED_NODES 6
#define TBVHI_CROWN_NODE_MASK 1023u

TBVHI_INLINE void tbvhi_list_touched(__local const tbvhi_crown *crown, uint node, uint target, uint *touched) {
    touched[0] = node;
    touched[1] = tbvhi_sibling(crown, node);
    touched[2] = crown->parents[node];
    touched[3] = crown->parents[touched[2]];
    touched[4] = target;
    touched[5] = crown->parents[target];
}

/* The key of the move of each searcher, and its target, which is TBVHI_ABOVE_ROOT if it stays. */
typedef struct tbvhi_moves {
    uint keys[TBVHI_SEARCHERS];
    ushort targets[TBVHI_SEARCHERS];
} tbvhi_moves;

TBVHI_INLINE void tbvhi_claim(__local tbvhi_crown *crown, uint node, __local uint *key, __local ushort *target) {
    const tbvhi_move move = tbvhi_find_move(crown, node);
    if (move.target == TBVHI_ABOVE_ROOT) return;
    uint touched[TBVHI_TOUCHED_NODES];
    tbvhi_list_touched(crown, node, move.target, touched);
    *key = (as_uint(move.gain) & ~TBVHI_CROWN_NODE_MASK) | node;
    *target = (ushort)move.target;
#pragma unroll
    for (uint i = 0; i < TBVHI_TOUCHED_NODES; i++) atomic_max(&crown->marks[touched[i]], *key);
}

/* Two subtrees must not move into each other. So a move also gives way if a better one takes its target along. */
TBVHI_INLINE bool tbvhi_may_move(__local const tbvhi_crown *crown, uint key, uint target) {
    uint touched[TBVHI_TOUCHED_NODES];
    tbvhi_list_touched(crown, key & TBVHI_CROWN_NODE_MASK, target, touched);
    bool may_move = true;
#pragma unroll
    for (uint i = 0; i < TBVHI_TOUCHED_NODES; i++) may_move &= crown->marks[touched[i]] == key;
    for (uint above = target; above != TBVHI_ABOVE_ROOT; above = crown->parents[above])
        may_move &= crown->marks[above] <= key || (crown->marks[above] & TBVHI_CROWN_NODE_MASK) != above;
    return may_move;
}

TBVHI_INLINE void tbvhi_replace_child(__local tbvhi_crown *crown, uint old, uint replacement) {
    const ushort parent = crown->parents[old];
    crown->children[parent][crown->children[parent][0] != old] = (ushort)replacement;
    crown->parents[replacement] = parent;
}

/* The node's parent goes with it, and becomes that of the target too. */
TBVHI_INLINE void tbvhi_make_move(__local tbvhi_crown *crown, uint node, uint target) {
    const ushort parent = crown->parents[node];
    tbvhi_replace_child(crown, parent, tbvhi_sibling(crown, node));
    tbvhi_replace_child(crown, target, parent);
    crown->children[parent][0] = (ushort)target;
    crown->children[parent][1] = (ushort)node;
    crown->parents[target] = parent;
}

#define TBVHI_EACH_SEARCHER(i) for (uint i = tbvhi_lane(); i < TBVHI_SEARCHERS; i += TBVH_GROUP_SIZE)

TBVHI_BUILD_KERNEL(tbvhi_reinsert) {
    __local tbvhi_crown crown;
    __local tbvhi_moves moves;
    TBVHI_FIND_TASK();
    if (task.group > 0 || job->prims < TBVHI_REINSERT_FROM) return;
    tbvhi_grow_crown(&task, &crown);
    for (uint round = 0; round < TBVHI_REINSERTION_ROUNDS; round++) {
        TBVHI_EACH_CROWN_NODE(node) crown.marks[node] = 0;
        tbvhi_sync_local();
        TBVHI_EACH_SEARCHER(i) {
            const uint node = i * TBVHI_SEARCHER_SPACING + round % TBVHI_SEARCHER_SPACING;
            moves.targets[i] = TBVHI_ABOVE_ROOT;
            if (node != TBVHI_ABOVE_ROOT && crown.parents[node] != TBVHI_ABOVE_ROOT)
                tbvhi_claim(&crown, node, &moves.keys[i], &moves.targets[i]);
        }
        tbvhi_sync_local();
        TBVHI_EACH_SEARCHER(i) {
            if (moves.targets[i] != TBVHI_ABOVE_ROOT && !tbvhi_may_move(&crown, moves.keys[i], moves.targets[i]))
                moves.targets[i] = TBVHI_ABOVE_ROOT;
        }
        tbvhi_sync_local();
        TBVHI_EACH_SEARCHER(i) {
            if (moves.targets[i] != TBVHI_ABOVE_ROOT)
                tbvhi_make_move(&crown, moves.keys[i] & TBVHI_CROWN_NODE_MASK, moves.targets[i]);
        }
        tbvhi_fit_crown(&task, &crown, round + 1 == TBVHI_REINSERTION_ROUNDS);
    }
}

#endif
