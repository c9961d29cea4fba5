/* ---- The FAST builder: sort along a Morton curve, and split where the codes differ (Lauterbach et al. 2009) ----
 *
 * A run of equal codes is coded again on a grid of its own, so detail survives on a very large ground plane. */
#ifndef TBVHI_BUILD_MORTON_H
#define TBVHI_BUILD_MORTON_H

#include "../api.h"
#include "../../format.h"
#include "../base/platform.h"
#include "../base/assertions.h"
#include "../base/scalar.h"
#include "../base/keys.h"
#include "../base/simd4.h"
#include "../base/bounds.h"
#include "../base/memory.h"
#include "../base/pool.h"
#include "../base/sort.h"
#include "presets.h"
#include "refs.h"
#include "binary.h"
#include "builder.h"
#include "tasks.h"
#include "bins.h"

#define TBVHI_MORTON_CELLS (1u << TBVHI_MORTON_FINE_BITS)
#define TBVHI_MORTON_CHUNK 4096u

/* The radix sort makes three whole passes or one. */
TBVHI_STATIC_ASSERT(fine_codes_take_three_passes, TBVHI_MORTON_FINE_BITS == TBVHI_RADIX_BITS);
TBVHI_STATIC_ASSERT(other_codes_take_one, 3 * TBVHI_MORTON_MEDIUM_BITS <= TBVHI_RADIX_BITS &&
                                              TBVHI_MORTON_COARSE_BITS <= TBVHI_MORTON_MEDIUM_BITS);

/* The leaves read the references in sorted order, which is random order in memory. So they prefetch a reference this
 * far ahead, and the keys that lead to it farther still. */
#define TBVHI_REFS_AHEAD 48u
#define TBVHI_KEYS_AHEAD 512u

typedef struct tbvhi_morton_task {
    uint32_t begin, end, node, depth;
} tbvhi_morton_task;

typedef struct tbvhi_morton {
    tbvhi_builder *builder;
    uint64_t *keys, *unsorted; /* long keys of a code and a primitive */
    uint32_t *radix_offsets;
    tbvhi_morton_task *tasks;
    uint32_t task_count;
    uint32_t spread[TBVHI_MORTON_CELLS]; /* puts two zeros before each bit: 111 becomes 001001001 */
} tbvhi_morton;

typedef struct tbvhi_coding {
    const tbvhi_morton *morton;
    tbvhi_binning grid;
    uint32_t first;
    bool is_first_pass; /* the keys are not yet there, and the primitives are in order */
} tbvhi_coding;

TBVHI_INLINE const tbvhi_ref *tbvhi_ref_of_key(const tbvhi_morton *morton, uint32_t index) {
    return &morton->builder->refs[tbvhi_long_key_index(morton->keys[index])];
}

static void tbvhi_code_chunk(void *context, uint32_t begin, uint32_t end) {
    const tbvhi_coding coding = *(const tbvhi_coding *)context;
    const tbvhi_ref *refs = coding.morton->builder->refs;
    const uint32_t *spread = coding.morton->spread;
    const uint64_t *keys = coding.morton->keys;
    uint64_t *unsorted = coding.morton->unsorted;
    for (uint32_t index = coding.first + begin; index < coding.first + end; index++) {
        const uint32_t prim = coding.is_first_pass ? index : tbvhi_long_key_index(keys[index]);
        uint32_t cell[4];
        tbvhi_f4_truncate(tbvhi_bin_position(&coding.grid, tbvhi_bounds_centroid(tbvhi_ref_bounds(&refs[prim]))), cell);
        unsorted[index] = tbvhi_long_key(spread[cell[0]] << 2 | spread[cell[1]] << 1 | spread[cell[2]], prim);
    }
}

TBVHI_INLINE unsigned tbvhi_morton_axis_bits(uint32_t count) {
    if (count > TBVHI_MORTON_FINE_ABOVE) return TBVHI_MORTON_FINE_BITS;
    return count > TBVHI_MORTON_MEDIUM_ABOVE ? TBVHI_MORTON_MEDIUM_BITS : TBVHI_MORTON_COARSE_BITS;
}

/* The cells are cubes, so that a long scene is cut across before it is cut along. */
static void tbvhi_sort_by_code(const tbvhi_morton *morton, tbvhi_pool *pool, uint32_t begin, uint32_t end,
                               tbvhi_bounds centroids, bool is_first_pass) {
    uint32_t own_offsets[TBVHI_RADIX];
    const unsigned axis_bits = tbvhi_morton_axis_bits(end - begin);
    const unsigned cells = 1u << axis_bits;
    tbvhi_coding coding = {morton, tbvhi_binning_over(centroids, cells), begin, is_first_pass};
    const float side = tbvhi_f4_lane(tbvhi_f4_largest(tbvhi_bounds_size(centroids)), 0);
    coding.grid.scale =
        tbvhi_f4_xyz0(tbvhi_f4_splat(TBVHI_BIN_SHORTFALL * (float)cells / tbvhi_maxf(side, TBVHI_LEAST_DOMAIN_SIZE)));
    tbvhi_parallel_for(pool, end - begin, TBVHI_MORTON_CHUNK, tbvhi_code_chunk, &coding);
    tbvhi_radix_sort(pool, morton->unsorted + begin, morton->keys + begin, end - begin, 3 * axis_bits,
                     pool ? morton->radix_offsets : own_offsets);
}

/* Splits a sorted range at the highest bit in which its codes differ, and returns the first index of the right side. */
TBVHI_INLINE uint32_t tbvhi_morton_middle(const tbvhi_morton *morton, tbvhi_pool *pool, uint32_t begin, uint32_t end,
                                          uint32_t depth) {
    const uint64_t *keys = morton->keys;
    if (TBVHI_RARELY(tbvhi_must_halve(depth, end - begin))) return begin + (end - begin) / 2;
    if (tbvhi_long_key_value(keys[begin] ^ keys[end - 1]) == 0) {
        tbvhi_bounds centroids = tbvhi_bounds_empty();
        for (uint32_t index = begin; index < end; index++)
            centroids =
                tbvhi_bounds_grow(centroids, tbvhi_bounds_centroid(tbvhi_ref_bounds(tbvhi_ref_of_key(morton, index))));
        if (tbvhi_f4_less(centroids.lo, centroids.hi) & TBVHI_LANES_XYZ)
            tbvhi_sort_by_code(morton, pool, begin, end, centroids, false);
    }
    const uint32_t difference = tbvhi_long_key_value(keys[begin] ^ keys[end - 1]);
    if (difference == 0) return begin + (end - begin) / 2;
    const uint64_t bit = tbvhi_long_key(1u << tbvhi_highest_bit(difference), 0);
    /* A binary search, without a branch, for the last key in which that bit is clear. */
    uint32_t last_left = begin;
    for (uint32_t span = end - begin; span > 1; span -= span / 2)
        last_left += keys[last_left + span / 2] & bit ? 0 : span / 2;
    return last_left + 1;
}

/* What a task keeps while it builds its subtree. */
typedef struct tbvhi_morton_progress {
    tbvhi_node_run run;
    uint32_t end;   /* of its keys */
    uint32_t depth; /* of its deepest leaf so far */
} tbvhi_morton_progress;

static tbvhi_bounds tbvhi_morton_subtree(const tbvhi_morton *morton, uint32_t begin, uint32_t end, uint32_t node,
                                         uint32_t depth, tbvhi_morton_progress *progress) {
    tbvhi_binary *tree = &morton->builder->tree;
    TBVHI_ASSERT(depth <= TBVH_MAX_DEPTH);
    tbvhi_bounds bounds = tbvhi_bounds_empty();
    uint32_t link = TBVHI_LEAF | begin;
    const uint32_t max_leaf = morton->builder->costs.max_leaf;
    uint32_t size = end - begin;
    for (uint32_t index = begin; index < end && size <= max_leaf; index++)
        size += tbvhi_run_length(tbvhi_ref_of_key(morton, index)->id) - 1;
    if (size <= max_leaf) {
        for (uint32_t index = begin; index < end; index++) {
            tbvhi_prefetch(&morton->keys[tbvhi_minu(index + TBVHI_KEYS_AHEAD, progress->end - 1)]);
            tbvhi_prefetch(tbvhi_ref_of_key(morton, tbvhi_minu(index + TBVHI_REFS_AHEAD, progress->end - 1)));
            bounds = tbvhi_bounds_union(bounds, tbvhi_ref_bounds(tbvhi_ref_of_key(morton, index)));
            tree->prims[index] = tbvhi_ref_of_key(morton, index)->id;
        }
        progress->depth = tbvhi_maxu(progress->depth, depth);
    } else {
        const uint32_t middle = tbvhi_morton_middle(morton, NULL, begin, end, depth);
        size = end - begin;
        link = tbvhi_claim_pair(tree, &progress->run);
        bounds = tbvhi_morton_subtree(morton, begin, middle, link, depth + 1, progress);
        bounds = tbvhi_bounds_union(bounds, tbvhi_morton_subtree(morton, middle, end, link + 1, depth + 1, progress));
    }
    tbvhi_set_binary(&tree->nodes[node], bounds, link, size);
    return bounds;
}

/* Returns the depth of its deepest leaf. */
static uint32_t tbvhi_run_morton_task(const tbvhi_morton *morton, tbvhi_morton_task task) {
    tbvhi_morton_progress progress = {{0, 0, task.end - task.begin - 1}, task.end, 0};
    (void)tbvhi_morton_subtree(morton, task.begin, task.end, task.node, task.depth, &progress);
    return progress.depth;
}

static void tbvhi_morton_loop(void *context, uint32_t begin, uint32_t end) {
    const tbvhi_morton *morton = (const tbvhi_morton *)context;
    for (uint32_t i = begin; i < end; i++) morton->tasks[i].depth = tbvhi_run_morton_task(morton, morton->tasks[i]);
}

/* Links the nodes above the tasks. Their boxes follow in tbvhi_fit_morton_top. */
static void tbvhi_split_morton_top(tbvhi_morton *morton, tbvhi_morton_task range) {
    tbvhi_binary *tree = &morton->builder->tree;
    const uint32_t total = morton->builder->ref_count, count = range.end - range.begin;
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
    const uint32_t count = builder->ref_count;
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

#endif
