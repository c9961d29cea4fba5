/* ---- The state of one build ---- */
#ifndef TBVHI_BUILD_BUILDER_H
#define TBVHI_BUILD_BUILDER_H

#include "../api.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/bounds.h"
#include "../base/pool.h"
#include "../tree/source.h"
#include "presets.h"
#include "refs.h"
#include "binary.h"

typedef struct tbvhi_builder {
    const tbvh_allocator *allocator;
    tbvhi_pool *pool;
    const tbvhi_source *source;
    const tbvhi_quality_preset *quality;
    tbvhi_costs costs;
    bool may_cut; /* whether the primitives are triangles that may get several slots */
    tbvhi_ref *refs;
    uint32_t ref_count, cuts; /* the second counts those that splits before the build have added */
    void *scratch;            /* room for as many references again, or for two Morton keys each */
    tbvhi_bounds bounds, centroids;
    float typical_area;  /* about the geometric mean of the primitives' boxes */
    float triangle_area; /* the same for boxes that a triangle fills half of */
    uint32_t left_out;
    tbvhi_binary tree;
} tbvhi_builder;

/* Sample i of `samples` is somewhere in the i-th equal run of the primitives, so that no period of theirs shows. */
TBVHI_INLINE uint32_t tbvhi_sample(uint32_t i, uint32_t samples, uint32_t count) {
    const uint64_t start = (uint64_t)i * count / samples, end = (uint64_t)(i + 1) * count / samples;
    return (uint32_t)(start + (tbvhi_stir(samples, i) >> 32) % (end - start));
}

#endif
