/* ---- Exactly which side of an edge or a triangle a point is on ----
 *
 * Only an instance gives a point a low part. */
#ifndef TBVHI_GEOMETRY_SIDES_CL
#define TBVHI_GEOMETRY_SIDES_CL

#include "../settings.cl"
#include "../dialect/opencl.cl"
#include "../core/vectors.cl"
#include "../core/wide.cl"
#include "exact.cl"

TBVHI_INLINE int tbvhi_compare(float a, float b) { return (a > b) - (a < b); }

/* The z of (a - from) x (b - from), in the form of tbvhi_exact_triple_product. */
static inline float tbvhi_exact_area(tbvhi_wide from, float3 a, float3 b, int *exponent) {
    /* It is the sum of the products across each of these five pairs. */
    const float2 pairs[][2] = {
        {a.xy, b.xy}, {b.xy, from.high.xy}, {from.high.xy, a.xy}, {b.xy, from.low.xy}, {from.low.xy, a.xy}};
    long digits[TBVHI_DIGITS] = {0};
#pragma unroll 1
    for (int i = 0; i < (TBVH_INSTANCES ? 5 : 3); i++) {
        tbvhi_add_product(digits, as_uint(pairs[i][0].x), as_uint(pairs[i][1].y), as_uint(1.0f), false);
        tbvhi_add_product(digits, as_uint(pairs[i][0].y), as_uint(pairs[i][1].x), as_uint(1.0f), true);
    }
    return tbvhi_total(digits, exponent);
}

/* A triangle of the winding data. */
TBVHI_INLINE void tbvhi_load_corners(tbvhi_quads triangle, float3 corners[3]) {
    for (int i = 0; i < 3; i++) corners[i] = as_float4(tbvhi_load(triangle + i)).xyz;
}

/* Positive if the point is in front of the triangle, negative behind it, and 0 in its plane. */
static inline float tbvhi_exact_side(tbvhi_wide point, tbvhi_quads triangle) {
    float3 corners[3];
    tbvhi_load_corners(triangle, corners);
    long digits[TBVHI_DIGITS] = {0};
#pragma unroll 1
    for (int part = 0; part <= TBVH_INSTANCES; part++)
        tbvhi_add_triple_product(digits, corners[0], corners[1], corners[2], part ? tbvhi_splat(0.0f) : corners[0],
                                 part ? point.low : point.high);
    int exponent;
    return tbvhi_total(digits, &exponent);
}

/* Between these sizes, a product of two floats and its error neither underflow nor overflow. */
#define TBVHI_LEAST_FACTOR 0x1p-36f
#define TBVHI_GREATEST_FACTOR 0x1p60f

/* Whether x and y of the way from a point to a corner are plain floats of such sizes, or 0. */
TBVHI_INLINE bool tbvhi_is_plain_step(float3 point, float3 corner) {
    const tbvhi_wide step = tbvhi_wide_difference(corner, point);
    const float2 size = fabs(step.high.xy);
    return all((corner.xy == point.xy) |
               ((step.low.xy == 0.0f) & (size > TBVHI_LEAST_FACTOR) & (size < TBVHI_GREATEST_FACTOR)));
}

/* The sign of tbvhi_exact_area, for a ray along z. One that meets the edge counts as moved a little along x, and far
 * less along y, so that all triangles agree. On a lattice most rays do, and the steps to the corners are then nearly
 * always plain, so that two products decide. */
TBVHI_INLINE int tbvhi_side_along_z(tbvhi_wide point, float3 from, float3 to) {
    int side, exponent;
    if (all(point.low.xy == 0.0f) && tbvhi_is_plain_step(point.high, from) && tbvhi_is_plain_step(point.high, to)) {
        const float3 a = from - point.high, b = to - point.high;
        side = tbvhi_compare(a.x * b.y, a.y * b.x);
        if (side == 0) side = tbvhi_compare(tbvhi_product_error(a.x, b.y), tbvhi_product_error(a.y, b.x));
    } else {
        side = tbvhi_compare(tbvhi_exact_area(point, from, to, &exponent), 0.0f);
    }
    return side != 0 ? side : from.y != to.y ? tbvhi_compare(from.y, to.y) : tbvhi_compare(to.x, from.x);
}

#endif
