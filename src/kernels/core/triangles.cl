/* ---- Testing a ray against a triangle ---- */
#ifndef TBVHI_CORE_TRIANGLES_CL
#define TBVHI_CORE_TRIANGLES_CL

#include "../../format.h"
#include "../constants.cl"
#include "../api.cl"
#include "../settings.cl"
#include "../dialect/opencl.cl"
#include "../dialect/pointers.cl"
#include "../dialect/instructions.cl"
#include "vectors.cl"
#include "rules.cl"
#include "motion.cl"
#include "shear.cl"
#include "edges.cl"

/* Below this area, a product may have underflowed. */
#define TBVHI_LEAST_SURE_AREA 0x1p-90f

/* Rough weights tell nothing once their sum is less than this share of the products that they came from. */
#define TBVHI_LEAST_SURE_SHARE 0x1p-16f

/* A plane that the ray meets at a smaller angle than this tells no more than the weights do. */
#define TBVHI_LEAST_SURE_ANGLE 0x1p-18f

/* The depth by the equation of the triangle's plane, or else the interpolated one. Its error on each axis counts only
 * as much as the normal does, so a triangle that lies along two axes may be of any size. */
TBVHI_INLINE float tbvhi_meet_plane(tbvhi_quads bvh, uint slot, const tbvhi_shear *shear, float interpolated,
                                    const bool careful) {
    const float3 x = as_float3(tbvhi_load_row(bvh, slot, shear, 0).xyz),
                 y = as_float3(tbvhi_load_row(bvh, slot, shear, 1).xyz),
                 z = as_float3(tbvhi_load_row(bvh, slot, shear, 2).xyz);
    const float3 vertex = (float3)(x.x, y.x, z.x);
    const float3 first = (float3)(x.y, y.y, z.y) - vertex, second = (float3)(x.z, y.z, z.z) - vertex;
    const float3 normal = careful ? tbvhi_normal(first, second) : tbvhi_cross(first, second);
    const float first_term = normal.x * shear->slope.x,
                rate = first_term + tbvhi_mad(normal.y, shear->slope.y, normal.z);
    const float depth = tbvhi_dot(normal * tbvhi_reciprocal(rate), vertex - shear->origin);
    /* If the rate's three terms cancel, any two of them show how large they were. */
    return fabs(rate) > tbvhi_mad(fabs(first_term) + fabs(normal.z), TBVHI_LEAST_SURE_ANGLE, FLT_MIN) ? depth
                                                                                                      : interpolated;
}

/* An interpolated depth loses precision as its terms cancel. It is kept if their sizes add up to at most SURE_SPREAD
 * times the result. Its error is below SPREAD_ERROR times that sum, which rules out most surfaces that a ray leaves. */
#define TBVHI_SURE_SPREAD 3.0f
#define TBVHI_SPREAD_ERROR (64.0f * TBVHI_ROUNDING)

/* Makes the triangle the hit, if it is hit, beats *hit and meets the query. `ray` is in the world. */
TBVHI_INLINE bool tbvhi_trace_triangle(tbvhi_quads bvh, tbvhi_quads header, uint slot, const tbvhi_shear *shear,
                                       const tbvh_ray *ray, uint instance, const tbvh_query *query, const int goal,
                                       const bool careful, tbvh_hit *hit) {
    const uint4 x_row = tbvhi_load_row(bvh, slot, shear, 0), y_row = tbvhi_load_row(bvh, slot, shear, 1);
    uint4 z_row = tbvhi_load_row(bvh, slot, shear, 2);
    float3 z = as_float3(z_row.xyz) - shear->origin.z, weights;
    const float3 x = tbvhi_shear_axis(as_float3(x_row.xyz) - shear->origin.x, shear->slope.x, z);
    const float3 y = tbvhi_shear_axis(as_float3(y_row.xyz) - shear->origin.y, shear->slope.y, z);
    const bool rough = !TBVH_USE_FMA && !careful;
    float3 terms = tbvhi_splat(0.0f);
    bool by_margin = false;
    if (rough) {
        if (!tbvhi_weigh_roughly(x, y, &weights, &terms)) return false;
    } else if (!careful) {
        if (!tbvhi_weigh(x, y, &weights)) return false;
    } else {
        if (!tbvhi_weigh_with_margin(x, y, z, shear->slope, &weights, &by_margin)) return false;
        z_row = tbvhi_load_row(bvh, tbvhi_anew(slot), shear, 2);
        z = as_float3(z_row.xyz) - shear->origin.z;
    }

    const float area = weights.x + weights.y + weights.z, per_area = tbvhi_reciprocal(area);
    float least_area = TBVHI_LEAST_SURE_AREA;
    if (rough) least_area = tbvhi_mad(TBVHI_LEAST_SURE_SHARE, terms.x + terms.y + terms.z, least_area);
    const bool has_area = careful || fabs(area) > least_area;
    weights *= per_area;
    const float depth = tbvhi_dot(weights, z);
    /* The margin grows with the farthest vertex, however little that weighs. */
    float spread = by_margin ? tbvhi_largest(fabs(z)) : tbvhi_dot(weights, fabs(z));
    /* The error of a rough weight moves the depth towards that vertex, or away from it. */
    if (rough) spread = tbvhi_mad(tbvhi_dot(terms, fabs(z - depth)), fabs(per_area), spread);
    float t = tbvhi_t_at(shear, depth);
    if (!tbvhi_both(has_area, spread <= TBVHI_SURE_SPREAD * fabs(depth))) {
        if (!has_area) {
            tbvhi_write_note(shear->notes, TBVHI_NOTE_IN_DOUBT, 1);
            return false;
        }
        if (tbvhi_mad(TBVHI_SPREAD_ERROR * spread, fabs(shear->t_per_z), t) <= ray->tmin) return false;
        slot = tbvhi_anew(slot);
        t = tbvhi_t_at(shear, tbvhi_meet_plane(bvh, slot, shear, depth, careful));
        z_row.w = tbvhi_load_prim(bvh, slot, shear); /* so that it need not wait in a register */
    }

    const tbvh_hit candidate = {t, weights.y, weights.z, z_row.w, instance};
    /* The front's number follows the back's. */
    const uint side = TBVH_CULL_BACK + ((as_uint(area) ^ as_uint(shear->t_per_z)) >> TBVHI_SIGN_SHIFT);
    const bool wins = tbvhi_both(tbvhi_both(t > ray->tmin, tbvhi_beats(&candidate, hit, goal)), side != query->cull);
    if (!tbvhi_both(wins, !tbvhi_is_skipped(query, candidate.prim, instance))) return false;
#if TBVH_MOTION
    if (shear->held_moves && tbvhi_is_collapsed(shear->held)) {
        tbvhi_write_note(shear->notes, TBVHI_NOTE_IN_DOUBT, 1);
        return false;
    }
#endif
    if (!tbvhi_accepts(header, query, ray, &candidate)) return false;
    tbvhi_keep(&candidate, goal, hit, shear->notes);
    return true;
}

#endif
