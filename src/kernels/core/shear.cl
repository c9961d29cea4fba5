/* ---- The space in which a ray meets triangles ----
 *
 * The axes are turned so that z is the ray's longest, and sheared so that the ray runs from 0 along z (Woop, Benthin
 * and Wald 2013). A distance along z is a depth. */
#ifndef TBVHI_CORE_SHEAR_CL
#define TBVHI_CORE_SHEAR_CL

#include "../../format.h"
#include "../dialect/opencl.cl"
#include "rules.cl"

/* Before the shear, the ray runs from `origin` along (slope.x, slope.y, 1). */
typedef struct tbvhi_shear {
    float3 origin;
    float2 slope;
    float t_per_z, t_at_origin;
    uint3 rows; /* the quads of slot 0 that become x, y and z */
    volatile tbvhi_notes *notes;
} tbvhi_shear;

TBVHI_INLINE float tbvhi_t_at(const tbvhi_shear *shear, float depth) {
    return fma(depth, shear->t_per_z, shear->t_at_origin);
}

/* A triangle's three coordinates on one axis, and its number. `row` is one of the shear's. */
TBVHI_INLINE uint4 tbvhi_load_row(tbvhi_quads bvh, uint slot, uint row) {
    return tbvhi_load(bvh + (slot * TBVHI_TRIANGLE_QUADS + row));
}

TBVHI_INLINE uint tbvhi_load_prim(tbvhi_quads bvh, uint slot, const tbvhi_shear *shear) {
    return ((__global const uint *)(bvh + (slot * TBVHI_TRIANGLE_QUADS + shear->rows.x)))[3];
}

/* Gives the slot in a way that a compiler cannot see through. So it loads the triangle again, where it would otherwise
 * hold every triangle in registers for the sake of a rare case. */
TBVHI_INLINE uint tbvhi_anew(uint slot) {
    const volatile uint same = slot;
    return same;
}

#endif
