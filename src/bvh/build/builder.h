/* ---- The state of one build, and its first step: a reference for each primitive ---- */
#ifndef TBVHI_BUILD_BUILDER_H
#define TBVHI_BUILD_BUILDER_H

#include "../api.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/simd4.h"
#include "../base/bounds.h"
#include "../base/pool.h"
#include "../tree/source.h"
#include "../tree/triangle_slots.h"
#include "../tree/kinds.h"
#include "presets.h"
#include "refs.h"
#include "binary.h"

typedef struct tbvhi_builder {
    const tbvh_allocator *allocator;
    tbvhi_pool *pool;
    const tbvhi_source *source;
    const tbvhi_quality_preset *quality;
    tbvhi_costs costs;
    tbvhi_ref *refs;
    void *scratch; /* room for as many references again, or for two Morton keys each */
    tbvhi_bounds bounds, centroids;
    float typical_area; /* about the geometric mean of the primitives' boxes */
    uint32_t left_out;
    tbvhi_binary tree;
} tbvhi_builder;

#define TBVHI_MIN_REF_CHUNK 4096u

TBVHI_INLINE uint32_t tbvhi_ref_chunk_length(uint32_t count) {
    return tbvhi_maxu(tbvhi_div_up(count, TBVHI_MAX_CHUNKS), TBVHI_MIN_REF_CHUNK);
}

/* The bits of a float grow about as its logarithm, so the mean of `area_bits` is about the geometric mean of the areas.
 * As a sum of integers, it does not depend on how the work was shared. */
typedef struct tbvhi_ref_pass {
    const tbvhi_builder *builder;
    struct {
        tbvhi_bounds bounds, centroids;
        uint64_t area_bits;
        uint32_t left_out;
    } chunks[TBVHI_MAX_CHUNKS];
} tbvhi_ref_pass;

static void tbvhi_make_ref_chunk(void *context, uint32_t begin, uint32_t end) {
    tbvhi_ref_pass *pass = (tbvhi_ref_pass *)context;
    const tbvhi_source source = *pass->builder->source;
    tbvhi_ref *refs = pass->builder->refs;
    tbvhi_bounds all = tbvhi_bounds_empty(), centroids = all;
    uint64_t area_bits = 0;
    uint32_t left_out = 0;
    tbvhi_bounds run[TBVHI_BOUND_RUN];
    for (uint32_t prim = begin; prim < end; prim++) {
        tbvhi_bounds bounds = tbvhi_next_bounds(&source, prim, begin, end, run);
        float padding = 0.0f;
        if (!tbvhi_bounds_is_empty(bounds)) {
            padding = tbvhi_f4_lane(tbvhi_bounds_padding(bounds), 0);
            bounds = tbvhi_bounds_widen(bounds, tbvhi_f4_splat(padding));
        } else {
            left_out++;
        }
        tbvhi_set_ref(&refs[prim], bounds, prim | TBVHI_ID_TAG, padding);
        area_bits += tbvhi_bits(tbvhi_bounds_area(bounds));
        all = tbvhi_bounds_union(all, bounds);
        centroids = tbvhi_bounds_grow(centroids, tbvhi_bounds_centroid(bounds));
    }
    const uint32_t chunk = begin / tbvhi_ref_chunk_length(source.count);
    pass->chunks[chunk].bounds = all;
    pass->chunks[chunk].centroids = centroids;
    pass->chunks[chunk].area_bits = area_bits;
    pass->chunks[chunk].left_out = left_out;
}

static void tbvhi_make_refs(tbvhi_builder *builder) {
    const uint32_t count = builder->source->count, length = tbvhi_ref_chunk_length(count);
    tbvhi_ref_pass pass;
    pass.builder = builder;
    tbvhi_parallel_for(builder->pool, count, length, tbvhi_make_ref_chunk, &pass);
    builder->bounds = builder->centroids = tbvhi_bounds_empty();
    uint64_t area_bits = 0;
    for (uint32_t chunk = 0; chunk < tbvhi_div_up(count, length); chunk++) {
        builder->bounds = tbvhi_bounds_union(builder->bounds, pass.chunks[chunk].bounds);
        builder->centroids = tbvhi_bounds_union(builder->centroids, pass.chunks[chunk].centroids);
        builder->left_out += pass.chunks[chunk].left_out;
        area_bits += pass.chunks[chunk].area_bits;
    }
    builder->typical_area = tbvhi_float((uint32_t)(area_bits / tbvhi_maxu(count - builder->left_out, 1)));
}

#endif
