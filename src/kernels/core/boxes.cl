/* ---- Box tests ----
 *
 * A test gives a key, and the child with the lowest is visited first. It is the bits of the box's distance. For any hit
 * it is their negative: most such rays start on a surface, whose boxes are the nearest and the least likely to block
 * them. */

#define TBVHI_MISSED 0x7fffffff

/* Rounding errors that grow along the ray are covered by ending each slab this much later; the boxes' padding covers
 * the rest. See TBVHI_PAD in tiny_bvh.h. */
#define TBVHI_SLACK 0x1p-18f

/* More than a plane can move when a product underflows, even the size of a grid's cell, which counts 255 times. */
#define TBVHI_UNDERFLOW 0x1p-115f

/* For a ray: a plane is reached at plane * scale + offset, in a parameter that is 0 at tmin. `slack` covers the errors
 * up to there. For a point: `offset` is the point, and `limit` a squared distance. */
typedef struct tbvhi_probe {
    float3 scale, offset;
    float slack;
    int limit;
} tbvhi_probe;

/* Integer minima and maxima take three operands on recent GPUs. They err only among negative distances, and towards a
 * hit. */
TBVHI_INLINE bool tbvhi_clip(const tbvhi_probe *probe, float3 enters, float3 leaves, const int goal, int *key) {
    const int enter = max(max(max(as_int(enters.x), as_int(enters.y)), as_int(enters.z)), 0);
    const float last = as_float(min(min(as_int(leaves.x), as_int(leaves.y)), as_int(leaves.z)));
    const int leave = min(as_int(fma(last, 1.0f + TBVHI_SLACK, probe->slack)), probe->limit);
    *key = goal == TBVHI_ANY_HIT ? -enter : enter;
    return enter <= leave;
}

TBVHI_INLINE bool tbvhi_gap_within(const tbvhi_probe *probe, float3 gap, int *key) {
    gap = fmax(gap, 0.0f);
    *key = as_int(tbvhi_dot(gap, gap)) & TBVHI_MISSED;
    return *key <= probe->limit;
}

TBVHI_INLINE bool tbvhi_test_centered(const tbvhi_probe *probe, float3 center, float3 half_size, const int goal,
                                      int *key) {
    if (goal == TBVHI_CLOSEST_POINT)
        return tbvhi_gap_within(probe, fabs(center - probe->offset) - half_size, key) && half_size.x >= 0.0f;
#if SIMD_AABBTEST
    const float3 middle = fma(center, probe->scale, probe->offset), rate = fabs(probe->scale);
    return tbvhi_clip(probe, fma(-half_size, rate, middle), fma(half_size, rate, middle), goal, key);
#else
    const float x = fma(center.x, probe->scale.x, probe->offset.x), x_rate = fabs(probe->scale.x);
    const float y = fma(center.y, probe->scale.y, probe->offset.y), y_rate = fabs(probe->scale.y);
    const float z = fma(center.z, probe->scale.z, probe->offset.z), z_rate = fabs(probe->scale.z);
    return tbvhi_clip(
        probe, (float3)(fma(-half_size.x, x_rate, x), fma(-half_size.y, y_rate, y), fma(-half_size.z, z_rate, z)),
        (float3)(fma(half_size.x, x_rate, x), fma(half_size.y, y_rate, y), fma(half_size.z, z_rate, z)), goal, key);
#endif
}

/* A quantised node's grid, as the probe sees it: biased byte * step + base is a ray's parameter, or a point's offset.
 */
typedef struct tbvhi_grid {
    float3 step, near_base, far_base;
} tbvhi_grid;

TBVHI_INLINE tbvhi_grid tbvhi_enter_grid(const tbvhi_probe *probe, float3 origin, float3 cell, const int goal) {
    tbvhi_grid grid;
    if (goal == TBVHI_CLOSEST_POINT) {
        grid.step = cell;
        grid.near_base = grid.far_base = origin - probe->offset;
        return grid;
    }
    const float3 base = fma(origin, probe->scale, probe->offset);
    grid.step = cell * probe->scale;
    grid.near_base = fma(grid.step, (float3)(-TBVHI_NEAR_BIAS), base);
    grid.far_base = fma(grid.step, (float3)(-TBVHI_FAR_BIAS), base);
    return grid;
}

/* Four children's planes, a byte each. For a point, the low ones are the near ones. */
typedef struct tbvhi_planes {
    uint3 near_bytes, far_bytes;
} tbvhi_planes;

TBVHI_INLINE tbvhi_planes tbvhi_face_planes(const tbvhi_probe *probe, uint3 lo, uint3 hi, const int goal) {
    const int3 backward = goal == TBVHI_CLOSEST_POINT ? (int3)(0) : as_int3(probe->scale);
    const tbvhi_planes planes = {select(lo, hi, backward), select(hi, lo, backward)};
    return planes;
}

TBVHI_INLINE bool tbvhi_test_quantized(const tbvhi_probe *probe, const tbvhi_grid *grid, const tbvhi_planes *planes,
                                       const uint child, const int goal, int *key) {
    const float3 first =
        (float3)(tbvhi_near_byte(planes->near_bytes.x, child), tbvhi_near_byte(planes->near_bytes.y, child),
                 tbvhi_near_byte(planes->near_bytes.z, child));
    const float3 last = (float3)(tbvhi_far_byte(planes->far_bytes.x, child), tbvhi_far_byte(planes->far_bytes.y, child),
                                 tbvhi_far_byte(planes->far_bytes.z, child));
    if (goal == TBVHI_CLOSEST_POINT)
        return tbvhi_gap_within(probe,
                                fmax(fma(first - TBVHI_NEAR_BIAS, grid->step, grid->near_base),
                                     -fma(last - TBVHI_FAR_BIAS, grid->step, grid->far_base)),
                                key);
#if SIMD_AABBTEST
    return tbvhi_clip(probe, fma(first, grid->step, grid->near_base), fma(last, grid->step, grid->far_base), goal, key);
#else
    return tbvhi_clip(probe,
                      (float3)(fma(first.x, grid->step.x, grid->near_base.x),
                               fma(first.y, grid->step.y, grid->near_base.y),
                               fma(first.z, grid->step.z, grid->near_base.z)),
                      (float3)(fma(last.x, grid->step.x, grid->far_base.x), fma(last.y, grid->step.y, grid->far_base.y),
                               fma(last.z, grid->step.z, grid->far_base.z)),
                      goal, key);
#endif
}
