/* ---- The cheapest collapse of a binary tree to any width, by dynamic programming (Ylitie, Karras and Laine 2017) ----
 */

/* cost[i] is the least cost of a subtree as at most i + 1 children of one wide node. Past `most`, more do not help. */
typedef struct tbvhi_forest {
    float cost[TBVHI_MAX_WIDTH];
    uint32_t nodes[TBVHI_MAX_WIDTH]; /* the wide nodes that this takes */
    uint32_t most, prim_count;
} tbvhi_forest;

typedef struct tbvhi_collapse_task {
    tbvhi_forest forest;
    uint32_t node;
} tbvhi_collapse_task;

/* `choices` has four bits for each number of children that an inner node may become. For one, they say whether that is
 * a leaf. For more, they give the left side's share, or 0 to stay one child. The entry for the full width is how the
 * node divides when it is a wide node itself. */
typedef struct tbvhi_plan {
    uint32_t choices;
    uint32_t nodes, prims; /* below it, as one child */
} tbvhi_plan;

typedef struct tbvhi_collapse {
    const tbvhi_binary *tree;
    tbvhi_costs costs;
    tbvhi_plan *plans; /* by the link / 2 */
    tbvhi_collapse_task *tasks;
    uint32_t task_count, total;
} tbvhi_collapse;

TBVHI_INLINE float tbvhi_leaf_cost(const tbvhi_costs *costs, float area, uint32_t count) {
    return area * (costs->leaf + costs->prim * (float)count);
}

TBVHI_INLINE tbvhi_plan tbvhi_plan_node(const tbvhi_costs *costs, float area, const tbvhi_forest *left,
                                        const tbvhi_forest *right, tbvhi_forest *forest) {
    /* Costs order as integers, so their lowest bits can carry the left side's share. */
    uint32_t divided[2 * TBVHI_MAX_WIDTH];
    memset(divided, 0xff, sizeof divided);
    for (uint32_t i = 0; i < left->most; i++)
        for (uint32_t j = 0; j < right->most; j++)
            divided[i + j + 1] =
                tbvhi_minu(divided[i + j + 1], (tbvhi_bits(left->cost[i] + right->cost[j]) & ~7u) | (i + 1));
    const uint32_t most = tbvhi_minu(left->most + right->most, costs->width);
    const uint32_t widest = divided[most - 1];

    forest->prim_count = left->prim_count + right->prim_count;
    forest->most = tbvhi_minu(most, costs->width - 1);
    const float as_node = area + tbvhi_float(widest & ~7u), as_leaf = tbvhi_leaf_cost(costs, area, forest->prim_count);
    const bool is_leaf = forest->prim_count <= costs->max_leaf && as_leaf <= as_node;
    const float as_one = forest->cost[0] = is_leaf ? as_leaf : as_node;
    const uint32_t widest_share = widest & 7u;
    forest->nodes[0] = is_leaf ? 0 : 1 + left->nodes[widest_share - 1] + right->nodes[most - widest_share - 1];
    tbvhi_plan plan = {(is_leaf ? 1u : 0u) | widest_share << 4 * (costs->width - 1), forest->nodes[0],
                       forest->prim_count};
    /* At equal cost, a leaf stays whole and a node is dissolved. */
    const float threshold = is_leaf ? as_one * 0.9999f : tbvhi_float(tbvhi_bits(as_one) + 1);
    for (uint32_t i = 1; i < forest->most; i++) {
        const float cost = tbvhi_float(divided[i] & ~7u);
        const uint32_t share = divided[i] & 7u, nodes = left->nodes[share - 1] + right->nodes[i - share];
        const uint32_t divide = cost < threshold ? ~0u : 0u;
        forest->cost[i] = tbvhi_minf(cost, as_one);
        forest->nodes[i] = (nodes & divide) | (plan.nodes & ~divide);
        plan.choices |= (share & divide) << 4 * i;
    }
    /* With more children to spare than it can use, the right side gets those left over. */
    const uint32_t last_share = forest->most > 1 ? plan.choices >> 4 * (forest->most - 1) & 7u : 0u;
    for (uint32_t i = forest->most; i + 1 < costs->width; i++) plan.choices |= last_share << 4 * i;
    return plan;
}

/* `next_task` is NULL inside a task. Above them, it follows the tasks, which are listed in the order of this walk. */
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
    collapse->total = builder->source->count;
    collapse->task_count = 0;
    collapse->plans = TBVHI_NEW(builder->allocator, tbvhi_plan, tbvhi_binary_size(&builder->tree) / 2);
    collapse->tasks = TBVHI_NEW(builder->allocator, tbvhi_collapse_task, tbvhi_task_limit(collapse->total));
    const bool allocated = collapse->plans && collapse->tasks;
    if (allocated) {
        tbvhi_forest root;
        uint32_t next_task = 0;
        memset(collapse->plans, 0, sizeof *collapse->plans); /* no link leads to it; it is read in place of a branch */
        tbvhi_list_collapse_tasks(collapse, 0);
        tbvhi_parallel_for(builder->pool, collapse->task_count, 1, tbvhi_collapse_loop, collapse);
        tbvhi_plan_subtree(collapse, 0, &next_task, &root);
    }
    tbvhi_release(builder->allocator, collapse->tasks);
    return allocated ? TBVH_OK : TBVH_ERROR_MEMORY;
}

/* A leaf of the binary tree has the plan of a node that becomes one. */
TBVHI_INLINE tbvhi_plan tbvhi_plan_of(const tbvhi_collapse *collapse, uint32_t index) {
    const tbvhi_binary_node *node = &collapse->tree->nodes[index];
    const tbvhi_plan leaf = {1, 0, node->count};
    return tbvhi_is_leaf(node->link) ? leaf : collapse->plans[node->link / 2];
}

/* Lists the binary nodes that become the children of the wide node at `index`, and returns how many. */
TBVHI_INLINE unsigned tbvhi_wide_children(const tbvhi_collapse *collapse, uint32_t index, uint32_t *children) {
    const tbvhi_binary_node *nodes = collapse->tree->nodes;
    if (nodes[index].count == 0) return 0;
    children[0] = index;
    if (tbvhi_plan_of(collapse, index).nodes == 0) return 1; /* a root alone */
    /* Breadth first and without a branch, so that the cache misses overlap. */
    uint32_t waiting[2 * TBVHI_MAX_WIDTH + 1] = {index}, shares[2 * TBVHI_MAX_WIDTH + 1] = {collapse->costs.width};
    unsigned count = 0;
    for (unsigned next = 0, end = 1; next < end; next++) {
        const uint32_t link = nodes[waiting[next]].link, share = shares[next];
        const uint32_t may_divide = 0u - (uint32_t)((share > 1) & !tbvhi_is_leaf(link));
        const uint32_t left_share = collapse->plans[link / 2 & may_divide].choices >> 4 * (share - 1) & 7u & may_divide;
        tbvhi_prefetch(&nodes[waiting[next] + TBVHI_NODES_AHEAD]);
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

/* Counts and lists the primitives below a node that becomes a leaf. It may write
 * TBVHI_MAX_LEAF entries past the last. */
TBVHI_INLINE uint32_t tbvhi_gather_prims(const tbvhi_binary *tree, uint32_t index, uint32_t *prims) {
    uint32_t waiting[TBVHI_MAX_LEAF], waiting_count = 0, count = 0;
    for (;; index = waiting[--waiting_count]) {
        for (; !tbvhi_is_leaf(tree->nodes[index].link); index = tree->nodes[index].link)
            waiting[waiting_count++] = tree->nodes[index].link + 1;
        memcpy(prims + count, tree->prims + (tree->nodes[index].link & ~TBVHI_LEAF), TBVHI_MAX_LEAF * sizeof *prims);
        count += tree->nodes[index].count;
        if (waiting_count == 0) return count;
    }
}
