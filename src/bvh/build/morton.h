/* ---- The FAST builder: sort along a Morton curve, and split where the codes differ (Lauterbach et al. 2009) ----
 *
 * A run of equal codes is coded again on a grid of its own, so detail survives on a very large ground plane. */

#define TBVHI_MORTON_CELLS 1024u

typedef struct tbvhi_morton_task {
    uint32_t begin, end, node, depth;
} tbvhi_morton_task;

typedef struct tbvhi_morton {
    tbvhi_builder *builder;
    uint64_t *keys, *unsorted; /* the code above the primitive */
    uint32_t *radix_offsets;
    tbvhi_morton_task *tasks;
    uint32_t task_count;
    uint32_t spread[TBVHI_MORTON_CELLS]; /* a number with two zeros before each of its bits */
} tbvhi_morton;

typedef struct tbvhi_coding {
    const tbvhi_morton *morton;
    tbvhi_binning grid;
    uint32_t first;
    bool is_first_pass; /* the keys are not yet there, and the primitives are in order */
} tbvhi_coding;

TBVHI_INLINE const tbvhi_ref *tbvhi_ref_of_key(const tbvhi_morton *morton, uint32_t index) {
    return &morton->builder->refs[(uint32_t)morton->keys[index]];
}

static void tbvhi_code_chunk(void *context, uint32_t begin, uint32_t end) {
    const tbvhi_coding coding = *(const tbvhi_coding *)context;
    const tbvhi_ref *refs = coding.morton->builder->refs;
    const uint32_t *spread = coding.morton->spread;
    const uint64_t *keys = coding.morton->keys;
    uint64_t *unsorted = coding.morton->unsorted;
    for (uint32_t index = coding.first + begin; index < coding.first + end; index++) {
        const uint32_t prim = coding.is_first_pass ? index : (uint32_t)keys[index];
        uint32_t cell[4];
        tbvhi_f4_truncate(tbvhi_bin_position(&coding.grid, tbvhi_bounds_centroid(tbvhi_ref_bounds(&refs[prim]))), cell);
        unsorted[index] = (uint64_t)(spread[cell[0]] << 2 | spread[cell[1]] << 1 | spread[cell[2]]) << 32 | prim;
    }
}

/* The cells are cubes, so that a long scene is cut across before it is cut along. A short run gets a coarse grid, which
 * sorts in one pass. */
static void tbvhi_sort_by_code(const tbvhi_morton *morton, tbvhi_pool *pool, uint32_t begin, uint32_t end,
                               tbvhi_bounds centroids, bool is_first_pass) {
    uint32_t own_offsets[TBVHI_RADIX];
    const unsigned axis_bits = end - begin > 2048 ? 10 : end - begin > 128 ? 3 : 2;
    const unsigned cells = 1u << axis_bits;
    tbvhi_coding coding = {morton, tbvhi_binning_over(centroids, cells), begin, is_first_pass};
    const float side = tbvhi_f4_lane(tbvhi_f4_largest(tbvhi_bounds_size(centroids)), 0);
    coding.grid.scale = tbvhi_f4_xyz0(tbvhi_f4_splat(0.9999f * (float)cells / tbvhi_maxf(side, 1e-34f)));
    tbvhi_parallel_for(pool, end - begin, 4096, tbvhi_code_chunk, &coding);
    tbvhi_radix_sort(pool, morton->unsorted + begin, morton->keys + begin, end - begin, 3 * axis_bits,
                     pool ? morton->radix_offsets : own_offsets);
}

/* The first index of the right side. */
TBVHI_INLINE uint32_t tbvhi_morton_middle(const tbvhi_morton *morton, tbvhi_pool *pool, uint32_t begin, uint32_t end,
                                          uint32_t depth) {
    const uint64_t *keys = morton->keys;
    if (TBVHI_RARELY(tbvhi_must_halve(depth, end - begin))) return begin + (end - begin) / 2;
    if ((keys[begin] ^ keys[end - 1]) >> 32 == 0) {
        tbvhi_bounds centroids = tbvhi_bounds_empty();
        for (uint32_t index = begin; index < end; index++)
            centroids =
                tbvhi_bounds_grow(centroids, tbvhi_bounds_centroid(tbvhi_ref_bounds(tbvhi_ref_of_key(morton, index))));
        if (tbvhi_f4_less(centroids.lo, centroids.hi) & 7u)
            tbvhi_sort_by_code(morton, pool, begin, end, centroids, false);
    }
    const uint32_t difference = (uint32_t)((keys[begin] ^ keys[end - 1]) >> 32);
    if (difference == 0) return begin + (end - begin) / 2;
    const uint64_t bit = (uint64_t)1 << (32 + tbvhi_highest_bit(difference));
    uint32_t last_left = begin;
    for (uint32_t span = end - begin; span > 1; span -= span / 2)
        last_left += keys[last_left + span / 2] & bit ? 0 : span / 2;
    return last_left + 1;
}

typedef struct tbvhi_morton_progress {
    tbvhi_node_run run;
    uint32_t end, depth;
} tbvhi_morton_progress;

static tbvhi_bounds tbvhi_morton_subtree(const tbvhi_morton *morton, uint32_t begin, uint32_t end, uint32_t node,
                                         uint32_t depth, tbvhi_morton_progress *task) {
    tbvhi_binary *tree = &morton->builder->tree;
    tbvhi_bounds bounds = tbvhi_bounds_empty();
    uint32_t link = TBVHI_LEAF | begin;
    if (end - begin <= morton->builder->costs.max_leaf) {
        for (uint32_t index = begin; index < end; index++) {
            tbvhi_prefetch(&morton->keys[tbvhi_minu(index + 512, task->end - 1)]);
            tbvhi_prefetch(tbvhi_ref_of_key(morton, tbvhi_minu(index + 48, task->end - 1)));
            bounds = tbvhi_bounds_union(bounds, tbvhi_ref_bounds(tbvhi_ref_of_key(morton, index)));
            tree->prims[index] = (uint32_t)morton->keys[index];
        }
        task->depth = tbvhi_maxu(task->depth, depth);
    } else {
        const uint32_t middle = tbvhi_morton_middle(morton, NULL, begin, end, depth);
        link = tbvhi_claim_pair(tree, &task->run);
        bounds = tbvhi_morton_subtree(morton, begin, middle, link, depth + 1, task);
        bounds = tbvhi_bounds_union(bounds, tbvhi_morton_subtree(morton, middle, end, link + 1, depth + 1, task));
    }
    tbvhi_set_binary(&tree->nodes[node], bounds, link, end - begin);
    return bounds;
}

/* Returns the depth of its deepest leaf. */
static uint32_t tbvhi_run_morton_task(const tbvhi_morton *morton, tbvhi_morton_task task) {
    tbvhi_morton_progress walk = {{0, 0, task.end - task.begin - 1}, task.end, 0};
    (void)tbvhi_morton_subtree(morton, task.begin, task.end, task.node, task.depth, &walk);
    return walk.depth;
}

static void tbvhi_morton_loop(void *context, uint32_t begin, uint32_t end) {
    const tbvhi_morton *morton = (const tbvhi_morton *)context;
    for (uint32_t i = begin; i < end; i++) morton->tasks[i].depth = tbvhi_run_morton_task(morton, morton->tasks[i]);
}

/* Links the nodes above the tasks. Their boxes follow in tbvhi_fit_morton_top. */
static void tbvhi_split_morton_top(tbvhi_morton *morton, tbvhi_morton_task range) {
    tbvhi_binary *tree = &morton->builder->tree;
    const uint32_t total = morton->builder->source->count, count = range.end - range.begin;
    if (count <= tbvhi_task_size(total)) {
        if (morton->task_count < tbvhi_task_limit(total))
            morton->tasks[morton->task_count++] = range;
        else
            tree->depth = tbvhi_maxu(tree->depth, tbvhi_run_morton_task(morton, range));
        return;
    }
    const uint32_t middle = tbvhi_morton_middle(morton, morton->builder->pool, range.begin, range.end, range.depth);
    const uint32_t pair = tbvhi_claim_one_pair(tree);
    const tbvhi_morton_task left = {range.begin, middle, pair, range.depth + 1},
                            right = {middle, range.end, pair + 1, range.depth + 1};
    tbvhi_set_binary(&tree->nodes[range.node], tbvhi_bounds_empty(), pair, count);
    tbvhi_split_morton_top(morton, left);
    tbvhi_split_morton_top(morton, right);
}

static tbvhi_bounds tbvhi_fit_morton_top(tbvhi_binary_node *nodes, uint32_t index) {
    tbvhi_binary_node *node = &nodes[index];
    if (node->count <= tbvhi_task_size(nodes[0].count)) return tbvhi_binary_bounds(node);
    const tbvhi_bounds bounds =
        tbvhi_bounds_union(tbvhi_fit_morton_top(nodes, node->link), tbvhi_fit_morton_top(nodes, node->link + 1));
    tbvhi_set_binary(node, bounds, node->link, node->count);
    return bounds;
}

static tbvh_status tbvhi_build_morton(tbvhi_builder *builder) {
    const uint32_t count = builder->source->count;
    tbvhi_morton morton = {builder, NULL, NULL, NULL, NULL, 0, {0}};
    for (uint32_t i = 1; i < TBVHI_MORTON_CELLS; i++) morton.spread[i] = morton.spread[i / 2] << 3 | i % 2;
    morton.keys = (uint64_t *)builder->scratch;
    morton.radix_offsets = TBVHI_NEW(builder->allocator, uint32_t, (size_t)builder->pool->threads * TBVHI_RADIX);
    morton.tasks = TBVHI_NEW(builder->allocator, tbvhi_morton_task, tbvhi_task_limit(count));
    const bool allocated = morton.radix_offsets && morton.tasks;
    if (allocated) {
        const tbvhi_morton_task root = {0, count, 0, 0};
        morton.unsorted = morton.keys + count;
        tbvhi_sort_by_code(&morton, builder->pool, 0, count, builder->centroids, true);
        tbvhi_split_morton_top(&morton, root);
        tbvhi_parallel_for(builder->pool, morton.task_count, 1, tbvhi_morton_loop, &morton);
        for (uint32_t i = 0; i < morton.task_count; i++)
            builder->tree.depth = tbvhi_maxu(builder->tree.depth, morton.tasks[i].depth);
        (void)tbvhi_fit_morton_top(builder->tree.nodes, 0);
    }
    tbvhi_release(builder->allocator, morton.radix_offsets);
    tbvhi_release(builder->allocator, morton.tasks);
    return allocated ? TBVH_OK : TBVH_ERROR_MEMORY;
}
