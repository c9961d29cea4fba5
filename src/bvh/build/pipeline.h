/* ---- A build from end to end: boxes -> binary tree -> reinsertion -> collapse -> encode ---- */
#ifndef TBVHI_BUILD_PIPELINE_H
#define TBVHI_BUILD_PIPELINE_H

#include "../api.h"
#include "../../format.h"
#include "../base/assertions.h"
#include "../base/scalar.h"
#include "../base/memory.h"
#include "../base/pool.h"
#include "../base/pages.h"
#include "../tree/node.h"
#include "../tree/block.h"
#include "../tree/source.h"
#include "../tree/kinds.h"
#include "presets.h"
#include "refs.h"
#include "binary.h"
#include "builder.h"
#include "sah.h"
#include "morton.h"
#include "reinsert.h"
#include "collapse.h"
#include "encode.h"

/* The references stop this far short of the most that links can name. */
#define TBVHI_SPARE_SLOTS 64u
TBVHI_STATIC_ASSERT(every_prim_has_a_slot, TBVH_MAX_PRIMS <= TBVHI_MAX_SLOTS - TBVHI_SPARE_SLOTS);

/* How many nodes of the binary tree are likely to be written. A builder that stops before single primitives leaves its
 * leaves about two fifths full, which makes five nodes for each leaf's worth of primitives. */
static size_t tbvhi_likely_binary_nodes(const tbvhi_builder *builder) {
    const tbvhi_costs *costs = &builder->costs;
    const bool stops_early =
        builder->quality->builder == TBVHI_BUILDER_MORTON || costs->preset.leaf_fill < (float)costs->max_leaf;
    const size_t count = builder->source->count;
    return stops_early && costs->max_leaf > 2 ? count / costs->max_leaf * 5 : 2 * count;
}

/* The caller releases builder->tree, whatever the status. */
static tbvh_status tbvhi_build_binary(tbvhi_builder *builder) {
    const bool is_morton = builder->quality->builder == TBVHI_BUILDER_MORTON;
    const uint32_t refs_per_prim =
        tbvhi_kind_of(&builder->source->header)->is_splittable ? builder->quality->refs_per_prim : 1;
    tbvhi_binary *tree = &builder->tree;
    tree->capacity = tbvhi_minu(refs_per_prim * builder->source->count, TBVHI_MAX_SLOTS - TBVHI_SPARE_SLOTS);
    tree->nodes = TBVHI_NEW(builder->allocator, tbvhi_binary_node,
                            TBVHI_FIRST_PAIR + 2 * (size_t)tree->capacity + TBVHI_NODES_AHEAD);
    tree->prims = TBVHI_NEW(builder->allocator, uint32_t, (size_t)tree->capacity + TBVHI_MAX_LEAF);
    builder->refs = TBVHI_NEW(builder->allocator, tbvhi_ref, tree->capacity);
    const size_t scratch_each = is_morton ? 2 * sizeof(uint64_t) : sizeof(tbvhi_ref);
    builder->scratch = tbvhi_allocate(builder->allocator, tree->capacity, scratch_each);
    tbvh_status status = TBVH_ERROR_MEMORY;
    if (tree->nodes && tree->prims && builder->refs && builder->scratch) {
        const tbvhi_fresh_arrays fresh = {{builder->refs, builder->scratch, tree->prims, tree->nodes},
                                          {tree->capacity * sizeof(tbvhi_ref), tree->capacity * scratch_each,
                                           tree->capacity * sizeof(uint32_t),
                                           tbvhi_likely_binary_nodes(builder) * sizeof(tbvhi_binary_node)}};
        tbvhi_touch_pages(builder->pool, fresh);
        tbvhi_make_refs(builder);
        status = is_morton ? tbvhi_build_morton(builder) : tbvhi_build_sah(builder);
    }
    tbvhi_release(builder->allocator, builder->refs);
    tbvhi_release(builder->allocator, builder->scratch);
    return status;
}

static tbvhi_builder tbvhi_start_builder(const tbvh_options *options, tbvhi_pool *pool, const tbvhi_source *source) {
    tbvhi_builder builder;
    memset(&builder, 0, sizeof builder);
    builder.allocator = &options->allocator;
    builder.pool = pool;
    builder.source = source;
    builder.quality = &tbvhi_quality_presets[options->quality];
    builder.costs = tbvhi_costs_for(options->layout, tbvhi_kind_of(&source->header));
    return builder;
}

/* Collapses and encodes the binary tree, if `status` says that there is one, and releases it. */
static tbvh_status tbvhi_finish_block(const tbvh_options *options, const tbvhi_builder *builder, tbvh_status status,
                                      tbvhi_block *block) {
    tbvhi_collapse collapse;
    collapse.plans = NULL;
    if (status == TBVH_OK) status = tbvhi_plan_collapse(builder, &collapse);
    if (status == TBVH_OK) {
        tbvhi_header header = builder->source->header;
        header.format = (header.format & ~TBVHI_LAYOUT_MASK) | (uint32_t)options->layout;
        header.quality = (uint32_t)options->quality;
        header.left_out = builder->left_out;
        status = tbvhi_encode(builder, &collapse, &header, block);
    }
    tbvhi_release(builder->allocator, collapse.plans);
    tbvhi_release(builder->allocator, builder->tree.nodes);
    tbvhi_release(builder->allocator, builder->tree.prims);
    return status;
}

static tbvh_status tbvhi_build_block(const tbvh_options *options, tbvhi_pool *pool, const tbvhi_source *source,
                                     tbvhi_block *block) {
    tbvhi_builder builder = tbvhi_start_builder(options, pool, source);
    tbvh_status status = tbvhi_check_source(pool, source);
    if (status == TBVH_OK) status = tbvhi_build_binary(&builder);
    if (status == TBVH_OK) status = tbvhi_reinsert(&builder);
    return tbvhi_finish_block(options, &builder, status, block);
}

#endif
