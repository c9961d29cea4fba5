/* ---- References: the boxes that the builders sort ---- */
#ifndef TBVHI_BUILD_REFS_H
#define TBVHI_BUILD_REFS_H

#include "../base/platform.h"
#include "../base/simd4.h"
#include "../base/bounds.h"
#include "../tree/triangle_slots.h"

/* A primitive's padded box, or after spatial splits a piece of it. */
typedef struct tbvhi_ref {
    float lo[3];
    uint32_t id; /* the primitive's number, with TBVHI_ID_TAG */
    float hi[3];
    float padding; /* by how much each plane was moved outward */
} tbvhi_ref;

TBVHI_INLINE uint32_t tbvhi_ref_prim(const tbvhi_ref *ref) { return ref->id & ~TBVHI_ID_TAG; }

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
