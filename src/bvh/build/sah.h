/* ---- The top-down SAH builder ----
 *
 * The top of the tree is split a level at a time, with all threads sharing the chunks of that level. The subtrees below
 * it are then built one to a thread, the largest first. Partitions keep the order, so the tree is the same wherever
 * that border lies. */
#ifndef TBVHI_BUILD_SAH_H
#define TBVHI_BUILD_SAH_H

#include "../api.h"
#include "../../format.h"
#include "../base/platform.h"
#include "../base/assertions.h"
#include "../base/scalar.h"
#include "../base/simd4.h"
#include "../base/bounds.h"
#include "../base/memory.h"
#include "../base/pool.h"
#include "../base/sort.h"
#include "presets.h"
#include "refs.h"
#include "binary.h"
#include "builder.h"
#include "split.h"
#include "cluster.h"

/* The top ends at about this many subtrees for each thread. If splits are uneven, more ranges wait, up to a limit. */
#define TBVHI_SUBTREES_PER_THREAD 4u
#define TBVHI_RANGES_PER_THREAD 32u
/* The references in a subtree or in a chunk. */
#define TBVHI_MIN_SUBTREE 1024u
#define TBVHI_MAX_SPLIT_CHUNK 16384u

typedef struct tbvhi_sah {
    tbvhi_builder *builder;
    tbvhi_splitter splitter;
    uint32_t subtree_size, chunk_length;
    /* The level in progress */
    tbvhi_split *splits;
    tbvhi_chunk *chunks;
    uint32_t split_count, chunk_count;
    tbvhi_chunk_step *chunk_step;
    tbvhi_split_step *split_step;
    /* Ranges that wait: for the next level if they are large, or else to become subtrees */
    tbvhi_range *ranges;
    uint32_t range_count, range_limit;
} tbvhi_sah;

TBVHI_INLINE void tbvhi_link_children(tbvhi_binary *tree, tbvhi_split *split, uint32_t pair) {
    tbvhi_set_binary(&tree->nodes[split->range.node], split->range.bounds, pair, split->range.count);
    split->children[0].node = pair;
    split->children[1].node = pair + 1;
}

/* Runs a pair of steps for one split with one chunk. tbvhi_run_level does it for a whole level. */
TBVHI_STEP void tbvhi_run_alone(void *context, tbvhi_chunk_step *chunk_step, tbvhi_split_step *split_step) {
    tbvhi_split *split = (tbvhi_split *)context;
    if (chunk_step) chunk_step(split->chunks);
    split_step(split);
}

/* The primitives of a range whose boxes overlap so much that splitting it would not pay, or else TBVH_NONE. */
TBVHI_INLINE uint32_t tbvhi_leaf_size(const tbvhi_builder *builder, const tbvhi_range *range, const tbvhi_ref *refs) {
    if (range->count > builder->costs.max_leaf) return TBVH_NONE;
    tbvhi_f4 faces = tbvhi_f4_splat(0.0f);
    uint32_t size = 0;
    for (uint32_t i = 0; i < range->count; i++) {
        const uint32_t length = tbvhi_run_length(refs[i].id);
        const float weight = 1.0f + TBVHI_RUN_FILL_SHARE * (float)(length - 1);
        faces = tbvhi_f4_add(faces, tbvhi_f4_scale(tbvhi_bounds_faces(tbvhi_ref_bounds(&refs[i])), weight));
        size += length;
    }
    const float area = tbvhi_bounds_area(range->bounds);
    const bool is_full = area < TBVHI_LARGE_AREA_RATIO * builder->typical_area
                             ? tbvhi_sum_faces(faces) >= builder->costs.preset.leaf_fill * area
                             : size == 2 && tbvhi_sum_faces(faces) >= TBVHI_LARGE_PAIR_FILL * area;
    return range->count < 2 || (is_full && size <= builder->costs.max_leaf) ? size : TBVH_NONE;
}

/* Builds a subtree on this thread, and returns a depth that none of its leaves exceeds. */
TBVHI_FLATTEN static uint32_t tbvhi_build_subtree(const tbvhi_sah *sah, const tbvhi_range *root) {
    tbvhi_binary *tree = &sah->builder->tree;
    tbvhi_node_run run = {0, 0, root->limit - root->begin - 1};
    tbvhi_range waiting[TBVH_MAX_DEPTH];
    tbvhi_split split;
    tbvhi_chunk chunk;
    uint32_t waiting_count = 0, depth = 0;
    split.range = *root;
    for (;;) {
        const tbvhi_range *range = &split.range;
        const tbvhi_ref *refs = sah->splitter.buffers[range->buffer] + range->begin;
        const uint32_t leaf_size = tbvhi_leaf_size(sah->builder, range, refs);
        if (leaf_size != TBVH_NONE) {
            for (uint32_t i = 0; i < range->count; i++) tree->prims[range->begin + i] = refs[i].id;
            tbvhi_set_binary(&tree->nodes[range->node], range->bounds, TBVHI_LEAF | range->begin, leaf_size);
            depth = tbvhi_maxu(depth, range->depth);
        } else if (range->count <= TBVHI_MAX_CLUSTER && range->depth + range->count <= TBVH_MAX_DEPTH) {
            tbvhi_cluster(tree, &run, range->node, refs, range->begin, range->count);
            depth = tbvhi_maxu(depth, range->depth + range->count - 1);
        } else {
            tbvhi_split_begin(&split, &sah->splitter, &chunk, range->count);
            tbvhi_run_split_steps(&split, sah->splitter.mesh != NULL, tbvhi_run_alone);
            tbvhi_link_children(tree, &split, tbvhi_claim_pair(tree, &run));
            TBVHI_ASSERT(split.children[1].depth <= TBVH_MAX_DEPTH && waiting_count < TBVH_MAX_DEPTH);
            waiting[waiting_count++] = split.children[1];
            split.range = split.children[0];
            continue;
        }
        if (waiting_count == 0) return depth;
        split.range = waiting[--waiting_count];
    }
}

static void tbvhi_subtree_loop(void *context, uint32_t begin, uint32_t end) {
    const tbvhi_sah *sah = (const tbvhi_sah *)context;
    for (uint32_t i = begin; i < end; i++) sah->ranges[i].depth = tbvhi_build_subtree(sah, &sah->ranges[i]);
}

static void tbvhi_chunk_loop(void *context, uint32_t begin, uint32_t end) {
    const tbvhi_sah *sah = (const tbvhi_sah *)context;
    for (uint32_t i = begin; i < end; i++) sah->chunk_step(&sah->chunks[i]);
}

static void tbvhi_split_loop(void *context, uint32_t begin, uint32_t end) {
    const tbvhi_sah *sah = (const tbvhi_sah *)context;
    for (uint32_t i = begin; i < end; i++) sah->split_step(&sah->splits[i]);
}

static void tbvhi_run_level(void *context, tbvhi_chunk_step *chunk_step, tbvhi_split_step *split_step) {
    tbvhi_sah *sah = (tbvhi_sah *)context;
    sah->chunk_step = chunk_step;
    sah->split_step = split_step;
    if (chunk_step) tbvhi_parallel_for(sah->builder->pool, sah->chunk_count, 1, tbvhi_chunk_loop, sah);
    tbvhi_parallel_for(sah->builder->pool, sah->split_count, 1, tbvhi_split_loop, sah);
}

/* Splits the large ranges once each, while there is room for their children. False if there were none. */
static bool tbvhi_split_level(tbvhi_sah *sah) {
    uint32_t kept = 0;
    sah->split_count = sah->chunk_count = 0;
    for (uint32_t i = 0; i < sah->range_count; i++) {
        if (sah->ranges[i].count <= sah->subtree_size || sah->range_count + sah->split_count == sah->range_limit) {
            sah->ranges[kept++] = sah->ranges[i];
            continue;
        }
        tbvhi_split *split = &sah->splits[sah->split_count++];
        split->range = sah->ranges[i];
        tbvhi_split_begin(split, &sah->splitter, sah->chunks + sah->chunk_count, sah->chunk_length);
        sah->chunk_count += split->chunk_count;
    }
    tbvhi_run_split_steps(sah, sah->splitter.mesh != NULL, tbvhi_run_level);
    for (uint32_t i = 0; i < sah->split_count; i++) {
        tbvhi_split *split = &sah->splits[i];
        tbvhi_link_children(&sah->builder->tree, split, tbvhi_claim_one_pair(&sah->builder->tree));
        sah->ranges[kept++] = split->children[0];
        sah->ranges[kept++] = split->children[1];
    }
    sah->range_count = kept;
    return sah->split_count > 0;
}

static int tbvhi_larger_range_first(const void *a, const void *b) {
    const tbvhi_range *first = (const tbvhi_range *)a, *second = (const tbvhi_range *)b;
    return (first->count < second->count) - (first->count > second->count);
}

static tbvh_status tbvhi_build_threaded(tbvhi_sah *sah, const tbvhi_range *root) {
    tbvhi_builder *builder = sah->builder;
    const uint32_t threads = builder->pool->threads, capacity = builder->tree.capacity;
    sah->subtree_size = tbvhi_maxu(root->count / (TBVHI_SUBTREES_PER_THREAD * threads), TBVHI_MIN_SUBTREE);
    sah->chunk_length = tbvhi_minu(sah->subtree_size, TBVHI_MAX_SPLIT_CHUNK);
    sah->range_limit = TBVHI_RANGES_PER_THREAD * threads;
    const uint32_t most_splits = capacity / sah->subtree_size;
    sah->ranges = TBVHI_NEW(builder->allocator, tbvhi_range, sah->range_limit);
    sah->splits = TBVHI_NEW(builder->allocator, tbvhi_split, most_splits);
    sah->chunks = TBVHI_NEW(builder->allocator, tbvhi_chunk, most_splits + capacity / sah->chunk_length);
    const bool allocated = sah->ranges && sah->splits && sah->chunks;
    if (allocated) {
        sah->ranges[sah->range_count++] = *root;
        while (tbvhi_split_level(sah)) {
        }
        tbvhi_sort(sah->ranges, sah->range_count, sizeof *sah->ranges, tbvhi_larger_range_first);
        tbvhi_parallel_for(builder->pool, sah->range_count, 1, tbvhi_subtree_loop, sah);
        for (uint32_t i = 0; i < sah->range_count; i++)
            builder->tree.depth = tbvhi_maxu(builder->tree.depth, sah->ranges[i].depth);
    }
    tbvhi_release(builder->allocator, sah->ranges);
    tbvhi_release(builder->allocator, sah->splits);
    tbvhi_release(builder->allocator, sah->chunks);
    return allocated ? TBVH_OK : TBVH_ERROR_MEMORY;
}

/* Spatial splits are made if the tree has room for more references than it starts with. */
static tbvh_status tbvhi_build_sah(tbvhi_builder *builder) {
    const tbvhi_range root = {
        builder->bounds, builder->centroids, 0, builder->ref_count, builder->tree.capacity, 0, 0, 0};
    tbvhi_sah sah;
    memset(&sah, 0, sizeof sah);
    sah.builder = builder;
    sah.splitter.mesh = root.limit > root.count ? &builder->source->mesh : NULL;
    sah.splitter.preset = builder->costs.preset.spatial;
    if (builder->cuts) sah.splitter.preset.share = sah.splitter.preset.top_share = sah.splitter.preset.presplit_share;
    sah.splitter.least_overlap = TBVHI_SPATIAL_MIN_TRIANGLES * builder->triangle_area;
    sah.splitter.buffers[0] = builder->refs;
    sah.splitter.buffers[1] = (tbvhi_ref *)builder->scratch;
    if (builder->pool->threads > 1) return tbvhi_build_threaded(&sah, &root);
    builder->tree.depth = tbvhi_build_subtree(&sah, &root);
    return TBVH_OK;
}

#endif
