/* ---- References: the boxes that the builders sort ---- */
#ifndef TBVHI_BUILD_REFS_H
#define TBVHI_BUILD_REFS_H

#include "../api.h"
#include "../base/platform.h"
#include "../base/assertions.h"
#include "../base/simd4.h"
#include "../base/bounds.h"
#include "../tree/triangle_slots.h"

/* The padded box of a primitive, of a fragment of one, or of a run of consecutive triangles that are to share a leaf.
 */
typedef struct tbvhi_ref {
    float lo[3];
    uint32_t id; /* the number of its first primitive, above that the run's length less one, and TBVHI_ID_TAG */
    float hi[3];
    float padding; /* by how much each plane was moved outward */
} tbvhi_ref;

#define TBVHI_RUN_SHIFT 28
#define TBVHI_MAX_RUN 4u
TBVHI_STATIC_ASSERT(runs_fit_in_an_id,
                    TBVH_MAX_PRIMS >> TBVHI_RUN_SHIFT == 0 && TBVHI_MAX_RUN << TBVHI_RUN_SHIFT == TBVHI_ID_TAG);

TBVHI_INLINE uint32_t tbvhi_first_of_run(uint32_t id) { return id & ((1u << TBVHI_RUN_SHIFT) - 1); }
TBVHI_INLINE uint32_t tbvhi_run_length(uint32_t id) { return (id >> TBVHI_RUN_SHIFT) % TBVHI_MAX_RUN + 1; }

TBVHI_INLINE uint32_t tbvhi_ref_prim(const tbvhi_ref *ref) { return tbvhi_first_of_run(ref->id); }

TBVHI_INLINE tbvhi_bounds tbvhi_ref_bounds(const tbvhi_ref *ref) {
    return tbvhi_bounds_make(tbvhi_f4_load(ref), tbvhi_f4_load((const char *)ref + offsetof(tbvhi_ref, hi)));
}

TBVHI_INLINE void tbvhi_set_ref(tbvhi_ref *ref, tbvhi_bounds bounds, uint32_t id, float padding) {
    tbvhi_f4_store(ref, bounds.lo);
    tbvhi_f4_store((char *)ref + offsetof(tbvhi_ref, hi), bounds.hi);
    ref->id = id;
    ref->padding = padding;
}

TBVHI_INLINE tbvhi_bounds tbvhi_centroid_bounds(const tbvhi_ref *refs, uint32_t count) {
    tbvhi_bounds centroids = tbvhi_bounds_empty();
    for (uint32_t i = 0; i < count; i++)
        centroids = tbvhi_bounds_grow(centroids, tbvhi_bounds_centroid(tbvhi_ref_bounds(&refs[i])));
    return centroids;
}

#endif
