/* ---- Collapsing a binary tree to any width (Ylitie, Karras and Laine 2017) ----
 *
 * A wide node is the top of a binary subtree, cut where it has enough children. Here a 4-way node gives three children
 * to the left side of R and one to the right side:
 *
 *            R
 *          /   \                   R
 *         .     d      =>      / |   | \
 *        / \                  a  b   c  d
 *       .   c
 *      / \
 *     a   b
 *
 * Dynamic programming finds the cheapest cuts. From the leaves up, each node learns its least cost as one child of a
 * wide node, as two, and so on, and notes in its plan how that divides between its sides. */
#ifndef TBVHI_BUILD_COLLAPSE_H
#define TBVHI_BUILD_COLLAPSE_H

#include "../api.h"
#include "../../format.h"
#include "../../building.h"
#include "../base/platform.h"
#include "../base/assertions.h"
#include "../base/scalar.h"
#include "../base/keys.h"
#include "../base/bounds.h"
#include "../base/memory.h"
#include "../base/pool.h"
#include "../tree/node.h"
#include "presets.h"
#include "refs.h"
#include "binary.h"
#include "builder.h"
#include "tasks.h"

/* What a subtree costs as a forest: cost[i] is its least cost as at most i + 1 children of one wide node. It cannot use
 * more than `most` children. */
typedef struct tbvhi_forest {
    float cost[TBVHI_MAX_WIDTH];
    uint32_t nodes[TBVHI_MAX_WIDTH]; /* the wide nodes that this takes */
    uint32_t most, prim_count;
} tbvhi_forest;

typedef struct tbvhi_collapse_task {
    tbvhi_forest forest;
    uint32_t node;
} tbvhi_collapse_task;

/* How an inner node is collapsed. `choices` has a hexadecimal digit for each number of children that it may become,
 * counting from 1 at the low end:
 *
 *     digit 1       TBVHI_CHOOSE_LEAF if as one child it is a leaf
 *     digit n       the left side's share of n children, or 0 if it does best as one child
 *     digit width   the same, for when it is a wide node itself: R above has 3 there */
typedef struct tbvhi_plan {
    uint32_t choices;
    uint32_t nodes, prims; /* the wide nodes and the primitives that it takes as one child */
} tbvhi_plan;

#define TBVHI_CHOICE_BITS 4u
#define TBVHI_CHOOSE_LEAF 1u

TBVHI_INLINE uint32_t tbvhi_choice(uint32_t children, uint32_t left_share) {
    return left_share << TBVHI_CHOICE_BITS * (children - 1);
}
TBVHI_INLINE uint32_t tbvhi_left_share(uint32_t choices, uint32_t children) {
    return choices >> TBVHI_CHOICE_BITS * (children - 1) & TBVHI_CHILD_MASK;
}

typedef struct tbvhi_collapse {
    const tbvhi_binary *tree;
    tbvhi_costs costs;
    tbvhi_plan *plans; /* of the inner nodes, by their link / 2 */
    tbvhi_collapse_task *tasks;
    uint32_t task_count, total;
} tbvhi_collapse;

TBVHI_INLINE float tbvhi_leaf_cost(const tbvhi_costs *costs, float area, uint32_t count) {
    return area * (costs->preset.leaf_cost + costs->preset.prim_cost * (float)count);
}

/* Makes an inner node's forest from those of its two sides, and returns its plan. */
TBVHI_INLINE tbvhi_plan tbvhi_plan_node(const tbvhi_costs *costs, float area, const tbvhi_forest *left,
                                        const tbvhi_forest *right, tbvhi_forest *forest) {
    /* divided[i] is the cheapest division into i + 1 children, as a key of its cost and the left side's share. */
    uint32_t divided[2 * TBVHI_MAX_WIDTH];
    memset(divided, 0xff, sizeof divided);
    for (uint32_t i = 0; i < left->most; i++)
        for (uint32_t j = 0; j < right->most; j++)
            divided[i + j + 1] =
                tbvhi_minu(divided[i + j + 1], tbvhi_key(left->cost[i] + right->cost[j], i + 1, TBVHI_CHILD_BITS));
    const uint32_t most = tbvhi_minu(left->most + right->most, costs->width);
    const uint32_t widest = divided[most - 1];

    forest->prim_count = left->prim_count + right->prim_count;
    forest->most = tbvhi_minu(most, costs->width - 1);
    const float as_node = area + tbvhi_key_value(widest, TBVHI_CHILD_BITS),
                as_leaf = tbvhi_leaf_cost(costs, area, forest->prim_count);
    const bool is_leaf = forest->prim_count <= costs->max_leaf && as_leaf <= as_node;
    const float as_one = forest->cost[0] = is_leaf ? as_leaf : as_node;
    const uint32_t widest_share = tbvhi_key_index(widest, TBVHI_CHILD_BITS);
    forest->nodes[0] = is_leaf ? 0 : 1 + left->nodes[widest_share - 1] + right->nodes[most - widest_share - 1];
    tbvhi_plan plan = {(is_leaf ? TBVHI_CHOOSE_LEAF : 0u) | tbvhi_choice(costs->width, widest_share), forest->nodes[0],
                       forest->prim_count};
    /* At equal cost, a leaf stays whole and a node is dissolved. The next float up lets such a tie through.
     */
    const float threshold = is_leaf ? as_one * TBVHI_LEAF_DIVISION_RATIO : tbvhi_float(tbvhi_bits(as_one) + 1);
    for (uint32_t i = 1; i < forest->most; i++) {
        const float cost = tbvhi_key_value(divided[i], TBVHI_CHILD_BITS);
        const uint32_t share = tbvhi_key_index(divided[i], TBVHI_CHILD_BITS),
                       nodes = left->nodes[share - 1] + right->nodes[i - share];
        const uint32_t divide = cost < threshold ? ~0u : 0u; /* a mask, as a branch here is hard to predict */
        forest->cost[i] = tbvhi_minf(cost, as_one);
        forest->nodes[i] = (nodes & divide) | (plan.nodes & ~divide);
        plan.choices |= tbvhi_choice(i + 1, share & divide);
    }
    /* With more children to spare than it can use, the right side gets those left over. */
    const uint32_t last_share = forest->most > 1 ? tbvhi_left_share(plan.choices, forest->most) : 0u;
    for (uint32_t i = forest->most; i + 1 < costs->width; i++) plan.choices |= tbvhi_choice(i + 1, last_share);
    return plan;
}

/* Plans a subtree from the leaves up. Inside a task, `next_task` is NULL. Above the tasks it counts those that this
 * pass has met, and it meets them in the order in which they are listed. */
static void tbvhi_plan_subtree(const tbvhi_collapse *collapse, uint32_t index, uint32_t *next_task,
                               tbvhi_forest *forest) {
    if (next_task && *next_task < collapse->task_count && collapse->tasks[*next_task].node == index) {
        *forest = collapse->tasks[(*next_task)++].forest;
        return;
    }
    const tbvhi_binary_node *node = &collapse->tree->nodes[index];
    const float area = tbvhi_bounds_area(tbvhi_binary_bounds(node));
    if (tbvhi_is_leaf(node->link)) {
        forest->cost[0] = tbvhi_leaf_cost(&collapse->costs, area, node->count);
        forest->nodes[0] = 0;
        forest->most = 1;
        forest->prim_count = node->count;
        return;
    }
    tbvhi_prefetch(node + TBVHI_NODES_AHEAD);
    tbvhi_forest left, right;
    tbvhi_plan_subtree(collapse, node->link, next_task, &left);
    tbvhi_plan_subtree(collapse, node->link + 1, next_task, &right);
    collapse->plans[node->link / 2] = tbvhi_plan_node(&collapse->costs, area, &left, &right, forest);
}

static void tbvhi_list_collapse_tasks(tbvhi_collapse *collapse, uint32_t index) {
    const tbvhi_binary_node *node = &collapse->tree->nodes[index];
    if (tbvhi_is_leaf(node->link) || collapse->task_count == tbvhi_task_limit(collapse->total)) return;
    if (tbvhi_is_task_sized(node->count, collapse->total)) {
        collapse->tasks[collapse->task_count++].node = index;
    } else if (node->count > tbvhi_task_size(collapse->total)) {
        tbvhi_list_collapse_tasks(collapse, node->link);
        tbvhi_list_collapse_tasks(collapse, node->link + 1);
    }
}

static void tbvhi_collapse_loop(void *context, uint32_t begin, uint32_t end) {
    const tbvhi_collapse *collapse = (const tbvhi_collapse *)context;
    for (uint32_t i = begin; i < end; i++)
        tbvhi_plan_subtree(collapse, collapse->tasks[i].node, NULL, &collapse->tasks[i].forest);
}

/* The caller releases collapse->plans, whatever the status. */
static tbvh_status tbvhi_plan_collapse(const tbvhi_builder *builder, tbvhi_collapse *collapse) {
    collapse->tree = &builder->tree;
    collapse->costs = builder->costs;
    collapse->total = builder->tree.nodes[0].count;
    collapse->task_count = 0;
    collapse->plans = TBVHI_NEW(builder->allocator, tbvhi_plan, tbvhi_binary_size(&builder->tree) / 2);
    collapse->tasks = TBVHI_NEW(builder->allocator, tbvhi_collapse_task, tbvhi_task_limit(collapse->total));
    const bool allocated = collapse->plans && collapse->tasks;
    if (allocated) {
        tbvhi_forest root;
        uint32_t next_task = 0;
        /* No link leads to the first plan. tbvhi_wide_children reads it for a leaf, to spare a branch. */
        memset(collapse->plans, 0, sizeof *collapse->plans);
        tbvhi_list_collapse_tasks(collapse, 0);
        tbvhi_parallel_for(builder->pool, collapse->task_count, 1, tbvhi_collapse_loop, collapse);
        tbvhi_plan_subtree(collapse, 0, &next_task, &root);
    }
    tbvhi_release(builder->allocator, collapse->tasks);
    return allocated ? TBVH_OK : TBVH_ERROR_MEMORY;
}

/* A leaf of the binary tree has no stored plan, so it gets that of a node that becomes a leaf. */
TBVHI_INLINE tbvhi_plan tbvhi_plan_of(const tbvhi_collapse *collapse, uint32_t index) {
    const tbvhi_binary_node *node = &collapse->tree->nodes[index];
    const tbvhi_plan leaf = {TBVHI_CHOOSE_LEAF, 0, node->count};
    return tbvhi_is_leaf(node->link) ? leaf : collapse->plans[node->link / 2];
}

/* Lists the binary nodes that become the children of the wide node at `index`, and returns how many. */
TBVHI_INLINE unsigned tbvhi_wide_children(const tbvhi_collapse *collapse, uint32_t index, uint32_t *children) {
    const tbvhi_binary_node *nodes = collapse->tree->nodes;
    if (nodes[index].count == 0) return 0;
    children[0] = index;
    if (tbvhi_plan_of(collapse, index).nodes == 0) return 1; /* The whole tree is one leaf. */
    /* Each waiting node has a share of the children, and either becomes one or divides its share between its sides. The
     * loop is breadth first and has no branch, so that the cache misses overlap. */
    uint32_t waiting[2 * TBVHI_MAX_WIDTH + 1] = {index}, shares[2 * TBVHI_MAX_WIDTH + 1] = {collapse->costs.width};
    unsigned count = 0;
    for (unsigned next = 0, end = 1; next < end; next++) {
        const uint32_t link = nodes[waiting[next]].link, share = shares[next];
        const uint32_t may_divide = 0u - (uint32_t)((share > 1) & !tbvhi_is_leaf(link));
        const uint32_t left_share =
            tbvhi_left_share(collapse->plans[link / 2 & may_divide].choices, share) & may_divide;
        tbvhi_prefetch(&nodes[waiting[next] + TBVHI_NODES_AHEAD]);
        TBVHI_ASSERT(count < collapse->costs.width && left_share < share);
        children[count] = waiting[next];
        waiting[end] = link;
        waiting[end + 1] = link + 1;
        shares[end] = left_share;
        shares[end + 1] = share - left_share;
        count += left_share == 0;
        end += left_share ? 2 : 0;
    }
    return count;
}

/* Counts and lists the primitives of a subtree that becomes a leaf. It may write TBVHI_MAX_RUN entries too many. */
TBVHI_INLINE uint32_t tbvhi_gather_prims(const tbvhi_binary *tree, uint32_t index, uint32_t *prims) {
    uint32_t waiting[TBVHI_MAX_LEAF], waiting_count = 0, count = 0;
    for (;; index = waiting[--waiting_count]) {
        for (; !tbvhi_is_leaf(tree->nodes[index].link); index = tree->nodes[index].link)
            waiting[waiting_count++] = tree->nodes[index].link + 1;
        const uint32_t *id = tree->prims + (tree->nodes[index].link & ~TBVHI_LEAF);
        for (const uint32_t end = count + tree->nodes[index].count; count < end; count += tbvhi_run_length(*id++)) {
            TBVHI_UNROLL
            for (uint32_t i = 0; i < TBVHI_MAX_RUN; i++) prims[count + i] = tbvhi_first_of_run(*id) + i;
        }
        TBVHI_ASSERT(count <= TBVHI_MAX_LEAF);
        if (waiting_count == 0) return count;
    }
}

#endif
