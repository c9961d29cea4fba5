/* ---- The shares of all directions that a far multipole and a near triangle cover, as a point sees them ---- */
#ifndef TBVHI_GEOMETRY_SOLID_ANGLES_CL
#define TBVHI_GEOMETRY_SOLID_ANGLES_CL

#include "../../winding_format.h"
#include "../dialect/opencl.cl"
#include "../core/vectors.cl"
#include "../core/wide.cl"
#include "exact.cl"
#include "sides.cl"
#include "viewpoint.cl"

/* The polynomial of src/winding_format.h. */
TBVHI_INLINE float tbvhi_sum_terms(const float terms[TBVHI_TERMS], float3 v) {
    const float xx = v.x * v.x, yy = v.y * v.y, zz = v.z * v.z, third = zz * (1.0f / 3);
    float3 by = (float3)(tbvhi_mad(terms[TBVHI_XXX], xx - 3 * zz, terms[TBVHI_X]),
                         tbvhi_mad(terms[TBVHI_YYY], yy - 3 * zz, terms[TBVHI_Y]),
                         tbvhi_mad(terms[TBVHI_XXZ], xx - third, terms[TBVHI_Z]));
    by.x = tbvhi_mad(tbvhi_mad(terms[TBVHI_XYZ], v.z, terms[TBVHI_XY]), v.y, by.x);
    by.z += tbvhi_dot((float3)(terms[TBVHI_XZ], terms[TBVHI_YZ], terms[TBVHI_YYZ]), (float3)(v.xy, yy - third));
    const float by_xx = tbvhi_mad(terms[TBVHI_XXY], v.y, terms[TBVHI_XX]);
    const float by_yy = tbvhi_mad(terms[TBVHI_XYY], v.x, terms[TBVHI_YY]);
    return tbvhi_mad(by_xx, xx - zz, tbvhi_mad(by_yy, yy - zz, tbvhi_dot(by, v)));
}

/* Adds a record's multipole to *sum, unless it is within `accuracy` of its radii. */
TBVHI_INLINE bool tbvhi_add_if_far(const tbvhi_viewpoint *view, tbvhi_quads record, float accuracy, float *sum) {
    const float4 sphere = as_float4(tbvhi_load(record + TBVHI_RECORD_SPHERE));
    const float3 to_center = tbvhi_way_to(view, sphere.xyz) * sphere.w;
    const bool is_warped = tbvhi_is_warped(view);
    const float3 seen = is_warped ? tbvhi_transform(view->warp, to_center, 0.0f) : to_center;
    const float squared = tbvhi_dot(seen, seen), limit = is_warped ? accuracy * TBVHI_UNEVEN_ACCURACY : accuracy;
    if (!(squared > limit * limit)) return false;
    float terms[TBVHI_TERMS + 1];
#pragma unroll
    for (int i = 0; i < TBVHI_RECORD_QUADS - TBVHI_RECORD_TERMS; i++) {
        const float4 four = as_float4(tbvhi_load(record + TBVHI_RECORD_TERMS + i));
        terms[4 * i] = four.x;
        terms[4 * i + 1] = four.y;
        terms[4 * i + 2] = four.z;
        terms[4 * i + 3] = four.w;
    }
    const float nearness = rsqrt(squared), inverse = nearness * nearness;
    const float3 dipole = (float3)(terms[TBVHI_X], terms[TBVHI_Y], terms[TBVHI_Z]);
    const float share =
        is_warped ? tbvhi_dot(dipole, to_center) * view->volume * inverse : tbvhi_sum_terms(terms, to_center * inverse);
    if (inverse > 0.0f) *sum = tbvhi_mad(share, nearness, *sum); /* at a distance that overflows, it is a NaN */
    return true;
}

/* The normal in the world of the plane through the point and an edge, with a length of 1. */
static inline float3 tbvhi_plane_of_edge(const tbvhi_viewpoint *view, float3 from, float3 to) {
    tbvhi_wide at = view->at;
    float3 normal = tbvhi_splat(0.0f);
    int highest = 3 * TBVHI_LEAST_EXPONENT;
#pragma unroll 1
    for (int axis = 0; axis < 3; axis++) {
        at = tbvhi_make_wide(at.high.yzx, at.low.yzx);
        from = from.yzx;
        to = to.yzx;
        int exponent;
        const float area = tbvhi_exact_area(at, from, to, &exponent);
        const int common = area != 0.0f ? max(highest, exponent) : highest;
        normal = (float3)(ldexp(normal.yz, highest - common), ldexp(area, exponent - common));
        highest = common;
    }
    if (tbvhi_is_warped(view)) {
        const float3 x = view->warp[0].xyz, y = view->warp[1].xyz, z = view->warp[2].xyz;
        normal = (float3)(tbvhi_dot(tbvhi_cross(y, z), normal), tbvhi_dot(tbvhi_cross(z, x), normal),
                          tbvhi_dot(tbvhi_cross(x, y), normal));
    }
    return tbvhi_unit(normal);
}

/* From however near, a triangle's solid angle is a full turn less the angles between those normals (Girard). */
static inline float tbvhi_careful_share(const tbvhi_viewpoint *view, tbvhi_quads triangle) {
    float3 corners[3], normals[3];
    tbvhi_load_corners(triangle, corners);
    const float side = tbvhi_exact_side(view->at, triangle);
    if (side == 0.0f) return 0.0f;
#pragma unroll 1
    for (int i = 0; i < 3; i++) normals[i] = tbvhi_plane_of_edge(view, corners[i], corners[(i + 1) % 3]);
    float angle = 2 * M_PI_F;
#pragma unroll 1
    for (int i = 0; i < 3; i++) {
        const float3 next = normals[(i + 1) % 3];
        angle -= atan2(tbvhi_length(tbvhi_cross(normals[i], next)), tbvhi_dot(normals[i], next));
    }
    return (side < 0.0f ? angle : -angle) * (M_1_PI_F / 4);
}

TBVHI_INLINE float tbvhi_share_of_triangle(const tbvhi_viewpoint *view, tbvhi_quads triangle) {
    float3 to[3];
    tbvhi_load_corners(triangle, to);
    for (int i = 0; i < 3; i++) {
        to[i] = tbvhi_way_to(view, to[i]);
        if (tbvhi_is_warped(view)) to[i] = tbvhi_transform(view->warp, to[i], 0.0f);
    }
    const float3 squared = (float3)(tbvhi_dot(to[0], to[0]), tbvhi_dot(to[1], to[1]), tbvhi_dot(to[2], to[2]));
    const float3 lengths = squared * rsqrt(squared);
    const float3 products = (float3)(tbvhi_dot(to[1], to[2]), tbvhi_dot(to[2], to[0]), tbvhi_dot(to[0], to[1]));
    const float size = lengths.x * lengths.y * lengths.z, cosine = size + tbvhi_dot(products, lengths);
    const float sine = tbvhi_dot(to[0], to[1].yzx * to[2].zxy - to[1].zxy * to[2].yzx);
    const float sure_share =
        TBVHI_SURE_SOLID_ANGLE + (tbvhi_is_warped(view) ? TBVHI_SQUEEZED_SOLID_ANGLE / view->volume : 0.0f);
    const bool is_sure = size * sure_share < fmax(fabs(sine), cosine) &&
                         -tbvhi_largest(-squared) > TBVHI_NEAREST_CORNER &&
                         tbvhi_largest(squared) < TBVHI_FARTHEST_CORNER;
    return is_sure ? atan2(sine, cosine) * (M_1_PI_F / 2) : tbvhi_careful_share(view, triangle);
}

#endif
