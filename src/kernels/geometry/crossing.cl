/* ---- Whether a ray crosses a triangle, in exact arithmetic ----
 *
 * The test of core/triangles.cl loses no ray, but gives one that is near an edge to the triangles on both sides. A
 * count needs it to go to just one. So floats decide here only what their rounding cannot have changed, and a ray that
 * is exactly on an edge passes beside it in the same way as on the CPU. */
#ifndef TBVHI_GEOMETRY_CROSSING_CL
#define TBVHI_GEOMETRY_CROSSING_CL

#include "../../format.h"
#include "../constants.cl"
#include "../api.cl"
#include "../settings.cl"
#include "../dialect/opencl.cl"
#include "../dialect/pointers.cl"
#include "../core/vectors.cl"
#include "../core/wide.cl"
#include "../core/motion.cl"
#include "../core/shear.cl"
#include "../core/level.cl"
#include "exact.cl"
#include "sides.cl"

/* A ray and a triangle. The axes are in the order of the shear, so the direction is largest in z. */
typedef struct tbvhi_encounter {
    float3 a, b, c, origin, dir;
    uint prim;
} tbvhi_encounter;

TBVHI_INLINE float3 tbvhi_turn_axes(float3 v, uint main_axis) {
    return main_axis == 0 ? v.yzx : main_axis == 1 ? v.zxy : v;
}

/* The origin is the ray's own, since that of the shear may have been moved, and so rounded. False for a slot that
 * nothing may find. */
TBVHI_INLINE bool tbvhi_load_encounter(const tbvhi_level *level, tbvhi_quads bvh, uint slot, tbvhi_encounter *met) {
    const tbvhi_moment *moment = &level->box_test.moment;
    const uint main_axis = level->shear.rows.z - level->slots;
    uint4 rows[3];
    tbvhi_load_triangle(bvh + (level->slots + slot * tbvhi_triangle_quads(moment)), level->data, moment, rows);
    met->a = tbvhi_turn_axes(as_float3((uint3)(rows[0].x, rows[1].x, rows[2].x)), main_axis);
    met->b = tbvhi_turn_axes(as_float3((uint3)(rows[0].y, rows[1].y, rows[2].y)), main_axis);
    met->c = tbvhi_turn_axes(as_float3((uint3)(rows[0].z, rows[1].z, rows[2].z)), main_axis);
    met->origin = tbvhi_turn_axes(tbvhi_vector(level->ray.origin), main_axis);
    met->dir = tbvhi_turn_axes(tbvhi_vector(level->ray.dir), main_axis);
    met->prim = rows[0].w;
    return (rows[0].x | rows[0].y | rows[1].x | rows[1].y | rows[2].x | rows[2].y) != 0;
}

/* The three edge functions, each with the most that rounding can have changed it, and the depths of the vertices. An
 * overflow makes the errors infinite or NaN, so that nothing passes for sure. */
typedef struct tbvhi_weights {
    float3 of, errors, depths;
} tbvhi_weights;

/* A sheared coordinate is off by at most this share of its two terms. Most of it is for the slope, which a device need
 * not round exactly. A slope counts as steeper by the second number, in case it has underflowed. */
#define TBVHI_SHEARED_ERROR (10.0f * TBVHI_ROUNDING)
#define TBVHI_LEAST_STEEPNESS 0.0625f

TBVHI_INLINE tbvhi_weights tbvhi_weigh_with_errors(const tbvhi_encounter *met, float2 slope) {
    const float3 a = met->a - met->origin, b = met->b - met->origin, c = met->c - met->origin;
    const float3 z = (float3)(a.z, b.z, c.z);
    float3 x = tbvhi_shear_axis((float3)(a.x, b.x, c.x), slope.x, z);
    float3 y = tbvhi_shear_axis((float3)(a.y, b.y, c.y), slope.y, z);
    const float across = tbvhi_largest(fmax(fabs(x), fabs(y))), rescale = tbvhi_normalizer(across);
    const float along = tbvhi_largest(fabs(z)) * (fmax(fabs(slope.x), fabs(slope.y)) + TBVHI_LEAST_STEEPNESS);
    const float blur = tbvhi_mad(TBVHI_SHEARED_ERROR, across + along, 8.0f * FLT_MIN) * rescale;
    x *= rescale;
    y *= rescale;
    const float3 sizes = fabs(x) + fabs(y) + blur;
    const tbvhi_weights weights = {x.yzx * y.zxy - x.zxy * y.yzx, blur * (sizes.yzx + sizes.zxy), z};
    return weights;
}

/* A number with the sign of the edge function from a to b. A ray that is exactly on the edge counts as moved by
 * (e, e * e) for a vanishingly small e, so this is 0 only for an edge along the ray. */
TBVHI_INLINE float tbvhi_side_of_edge(const tbvhi_encounter *met, float3 a, float3 b) {
    if (met->dir.x == 0.0f && met->dir.y == 0.0f) return (float)tbvhi_side_along_z(tbvhi_widen(met->origin), a, b);
    const float3 zero = tbvhi_splat(0.0f);
    int exponent;
    float side = tbvhi_exact_triple_product(a, b, met->origin, zero, met->dir, &exponent);
#pragma unroll 1
    for (int axis = 0; axis < 2 && side == 0.0f; axis++)
        side = tbvhi_exact_triple_product(zero, (float3)(axis == 0, axis == 1, 0.0f), met->dir, a, b, &exponent);
    return met->dir.z < 0.0f ? -side : side;
}

/* The sign that the three edge functions share if the ray's line passes through the triangle, and otherwise 0. */
TBVHI_INLINE int tbvhi_common_sign(const tbvhi_encounter *met, const tbvhi_weights *weights) {
    const int3 above = weights->of > weights->errors, below = weights->of < -weights->errors;
    if (any(above) && any(below)) return 0;
    if (all(above) || all(below)) return above.x ? 1 : -1;
    int3 signs = below - above; /* a comparison of vectors gives -1 for true */
    float3 a = met->a, b = met->b, c = met->c;
#pragma unroll 1
    for (int turn = 0; turn < 3; turn++) {
        if (signs.x == 0) signs.x = (int)sign(tbvhi_side_of_edge(met, b, c));
        const float3 done = a;
        a = b;
        b = c;
        c = done;
        signs = signs.yzx;
    }
    return signs.x == signs.y && signs.y == signs.z ? signs.x : 0;
}

/* The quotient of two exact triple products. A device need not round it exactly, so it is corrected once, which
 * makes it exact where it can be. */
TBVHI_INLINE float tbvhi_divide_products(float above, float below, int exponent) {
    const float rough = above / below, rest = (above - rough * below) - tbvhi_product_error(rough, below);
    return ldexp(rough + rest / below, exponent);
}

/* Gives t to within a few roundings, however wide the triangle is. Only a filter needs u and v. */
TBVHI_INLINE void tbvhi_place_exactly(const tbvhi_encounter *met, tbvh_hit *hit) {
    const float3 zero = tbvhi_splat(0.0f);
    int above, below;
    const float rate = tbvhi_exact_triple_product(met->a, met->b, met->c, zero, met->dir, &below);
    const float height = tbvhi_exact_triple_product(met->a, met->b, met->c, met->origin, met->a, &above);
    hit->t = tbvhi_divide_products(height, rate, above - below);
    if (!TBVH_FILTER) return;
    const float u = tbvhi_exact_triple_product(met->c, met->a, met->origin, zero, met->dir, &above);
    hit->u = fabs(tbvhi_divide_products(u, rate, above - below));
    const float v = tbvhi_exact_triple_product(met->a, met->b, met->origin, zero, met->dir, &above);
    hit->v = fabs(tbvhi_divide_products(v, rate, above - below));
}

/* Floats will do if they cannot be off by more than this share of t, or of the range of u and v. */
#define TBVHI_COARSEST_CROSSING 0x1p-8f

/* Places the crossing by its weights. False if that is too coarse, or cannot tell it from an end of the ray. */
TBVHI_INLINE bool tbvhi_place_roughly(const tbvhi_weights *weights, float t_per_z, const tbvh_ray *ray, tbvh_hit *hit) {
    const float area = tbvhi_sum_of_sizes(weights->of), share_error = tbvhi_sum_of_sizes(weights->errors) / area;
    const float3 shares = fabs(weights->of) / area, z = weights->depths;
    const float depth_error =
        tbvhi_mad(share_error, tbvhi_largest(fabs(z - z.yzx)), tbvhi_mad(TBVHI_PAD, tbvhi_largest(fabs(z)), FLT_MIN));
    const float t_error = depth_error * fabs(t_per_z);
    hit->t = tbvhi_dot(shares, z) * t_per_z;
    hit->u = shares.y;
    hit->v = shares.z;
    if (TBVH_FILTER && !(share_error < TBVHI_COARSEST_CROSSING)) return false;
    return t_error < TBVHI_COARSEST_CROSSING * fabs(hit->t) &&
           t_error < fmin(fabs(hit->t - ray->tmin), fabs(hit->t - ray->tmax));
}

/* Whether the line of the level's ray crosses the triangle in a slot, on a side that is not culled. `ray` has the ends
 * that hit->t will be compared with. */
TBVHI_INLINE bool tbvhi_cross_triangle(const tbvhi_level *level, tbvhi_quads bvh, uint slot, const tbvh_ray *ray,
                                       uint cull, tbvh_hit *hit) {
    tbvhi_encounter met;
    if (!tbvhi_load_encounter(level, bvh, slot, &met)) return false;
    const tbvhi_weights weights = tbvhi_weigh_with_errors(&met, level->shear.slope);
    const int common_sign = tbvhi_common_sign(&met, &weights);
    const bool is_front = (common_sign < 0) != (met.dir.z < 0.0f);
    if (common_sign == 0 || cull == (is_front ? TBVH_CULL_FRONT : TBVH_CULL_BACK)) return false;
    if (!tbvhi_place_roughly(&weights, level->shear.t_per_z, ray, hit)) tbvhi_place_exactly(&met, hit);
    hit->prim = met.prim;
    hit->instance = level->instance;
    return true;
}

#endif
