/* ---- The space in which a ray meets triangles ----
 *
 * The axes are turned so that z is the ray's longest, and sheared so that the ray runs from 0 along z (Woop, Benthin
 * and Wald 2013). A distance along z is a depth. */
#ifndef TBVHI_CORE_SHEAR_CL
#define TBVHI_CORE_SHEAR_CL

#include "../../format.h"
#include "../settings.cl"
#include "../dialect/opencl.cl"
#include "../dialect/pointers.cl"
#include "vectors.cl"

/* Before the shear, the ray runs from `origin` along (slope.x, slope.y, 1). */
typedef struct tbvhi_shear {
    float3 origin;
    float2 slope;
    float t_per_z, t_at_origin;
    uint3 rows; /* the quads of slot 0 that become x, y and z */
    tbvhi_top notes;
} tbvhi_shear;

TBVHI_INLINE float tbvhi_t_at(const tbvhi_shear *shear, float depth) {
    return tbvhi_mad(depth, shear->t_per_z, shear->t_at_origin);
}

/* A triangle's three coordinates on one axis, and its number. `row` is one of the shear's. */
TBVHI_INLINE uint4 tbvhi_load_row(tbvhi_quads bvh, uint slot, uint row) {
    return tbvhi_load(bvh + (slot * TBVHI_TRIANGLE_QUADS + row));
}

TBVHI_INLINE uint tbvhi_load_prim(tbvhi_quads bvh, uint slot, const tbvhi_shear *shear) {
    return tbvhi_load_w(bvh + (slot * TBVHI_TRIANGLE_QUADS + shear->rows.x));
}

/* Shears three vertices along one axis. A vertex must round alike in each of its triangles, so this is no tbvhi_mad. */
TBVHI_INLINE float3 tbvhi_shear_axis(float3 from_origin, float slope, float3 depths) {
#if TBVH_USE_FMA
    return fma(tbvhi_splat(-slope), depths, from_origin);
#else
    return from_origin - slope * depths;
#endif
}

#endif
