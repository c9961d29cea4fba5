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
#include "make_refs.h"
#include "sah.h"
#include "morton.h"
#include "reinsert.h"
#include "collapse.h"
#include "encode.h"

/* How many nodes of the binary tree are likely to be written. A builder that stops before single primitives leaves its
 * leaves about two fifths full, which makes five nodes for each leaf's worth of primitives. */
static size_t tbvhi_likely_binary_nodes(const tbvhi_builder *builder) {
    const tbvhi_costs *costs = &builder->costs;
    const bool stops_early =
        builder->quality->builder == TBVHI_BUILDER_MORTON || costs->preset.leaf_fill < (float)costs->max_leaf;
    const size_t most = 2 * (size_t)builder->ref_count, likely = (size_t)builder->source->count / costs->max_leaf * 5;
    return stops_early && likely < most ? likely : most;
}

/* Allocates all the arrays for the drafted references but the scratch. */
static bool tbvhi_allocate_arrays(tbvhi_builder *builder) {
    const uint32_t count = builder->source->count;
    const bool splits = builder->may_cut && builder->quality->spatial_splits;
    tbvhi_binary *tree = &builder->tree;
    tree->capacity = builder->ref_count + (splits ? tbvhi_spare_slots(count) - builder->cuts : 0);
    tree->nodes = TBVHI_NEW(builder->allocator, tbvhi_binary_node,
                            TBVHI_FIRST_PAIR + 2 * (size_t)tree->capacity + TBVHI_NODES_AHEAD);
    tree->prims = TBVHI_NEW(builder->allocator, uint32_t, tree->capacity);
    builder->refs = TBVHI_NEW(builder->allocator, tbvhi_ref, tree->capacity);
    if (!tree->nodes || !tree->prims || !builder->refs) return false;
    const tbvhi_fresh_arrays fresh = {{builder->refs, tree->prims, tree->nodes},
                                      {tree->capacity * sizeof(tbvhi_ref), tree->capacity * sizeof(uint32_t),
                                       tbvhi_likely_binary_nodes(builder) * sizeof(tbvhi_binary_node)}};
    tbvhi_touch_pages(builder->pool, fresh);
    return true;
}

/* The caller releases builder->tree, whatever the status. */
static tbvh_status tbvhi_build_binary(tbvhi_builder *builder) {
    const uint32_t count = builder->source->count;
    tbvhi_ref_maker maker;
    maker.builder = builder;
    builder->scratch = maker.drafts = TBVHI_NEW(builder->allocator, tbvhi_ref, count);
    if (!maker.drafts) return TBVH_ERROR_MEMORY;
    const tbvhi_fresh_arrays fresh = {{maker.drafts}, {count * sizeof(tbvhi_ref)}};
    tbvhi_touch_pages(builder->pool, fresh);
    tbvhi_draft_refs(&maker);
    tbvh_status status = TBVH_ERROR_MEMORY;
    if (tbvhi_allocate_arrays(builder)) {
        tbvhi_finish_refs(&maker);
        /* The drafts' array becomes the scratch, if it is long enough. */
        if (builder->tree.capacity > count) {
            tbvhi_release(builder->allocator, builder->scratch);
            builder->scratch = TBVHI_NEW(builder->allocator, tbvhi_ref, builder->tree.capacity);
        }
        if (builder->scratch)
            status = builder->quality->builder == TBVHI_BUILDER_MORTON ? tbvhi_build_morton(builder)
                                                                       : tbvhi_build_sah(builder);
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
    builder.may_cut = tbvhi_kind_of(&source->header)->is_splittable && !source->keeps_whole;
    builder.quality = tbvhi_quality_for(options);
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
