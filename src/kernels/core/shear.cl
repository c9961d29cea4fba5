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
#include "motion.cl"

/* Before the shear, the ray runs from `origin` along (slope.x, slope.y, 1). */
typedef struct tbvhi_shear {
    float3 origin;
    float2 slope;
    float t_per_z, t_at_origin;
    uint3 rows; /* the quads of slot 0 that become x, y and z */
    tbvhi_top notes;
#if TBVH_MOTION
    uint4 held[3]; /* the rows of the triangle that is being tested, in that order */
    bool held_moves;
#endif
} tbvhi_shear;

TBVHI_INLINE float tbvhi_t_at(const tbvhi_shear *shear, float depth) {
    return tbvhi_mad(depth, shear->t_per_z, shear->t_at_origin);
}

#if TBVH_MOTION

/* A moving triangle is dear to load, so a program with motion loads each triangle once, before its test. `slots` is
 * where the tree's slots start. */
TBVHI_INLINE void tbvhi_hold_triangle(tbvhi_shear *shear, tbvhi_quads slot, uint slots, tbvhi_quads data,
                                      const tbvhi_moment *moment) {
    uint4 rows[3];
    tbvhi_load_triangle(slot, data, moment, rows);
    const bool along_x = shear->rows.z == slots, along_y = shear->rows.z == slots + 1;
    shear->held[0] = along_x ? rows[1] : along_y ? rows[2] : rows[0];
    shear->held[1] = along_x ? rows[2] : along_y ? rows[0] : rows[1];
    shear->held[2] = along_x ? rows[0] : along_y ? rows[1] : rows[2];
    shear->held_moves = tbvhi_has_motion(moment);
}

TBVHI_INLINE uint4 tbvhi_load_row(tbvhi_quads bvh, uint slot, const tbvhi_shear *shear, const int axis) {
    (void)bvh, (void)slot;
    return shear->held[axis];
}

TBVHI_INLINE uint tbvhi_load_prim(tbvhi_quads bvh, uint slot, const tbvhi_shear *shear) {
    return tbvhi_load_row(bvh, slot, shear, 0).w;
}

#else

/* A triangle's three coordinates on one of the turned axes, and its number. */
TBVHI_INLINE uint4 tbvhi_load_row(tbvhi_quads bvh, uint slot, const tbvhi_shear *shear, const int axis) {
    const uint row = axis == 0 ? shear->rows.x : axis == 1 ? shear->rows.y : shear->rows.z;
    return tbvhi_load(bvh + (slot * TBVHI_TRIANGLE_QUADS + row));
}

TBVHI_INLINE uint tbvhi_load_prim(tbvhi_quads bvh, uint slot, const tbvhi_shear *shear) {
    return tbvhi_load_w(bvh + (slot * TBVHI_TRIANGLE_QUADS + shear->rows.x));
}

#endif

/* Shears three vertices along one axis. A vertex must round alike in each of its triangles, so this is no tbvhi_mad. */
TBVHI_INLINE float3 tbvhi_shear_axis(float3 from_origin, float slope, float3 depths) {
#if TBVH_USE_FMA
    return fma(tbvhi_splat(-slope), depths, from_origin);
#else
    return from_origin - slope * depths;
#endif
}

#endif
