/* ---- A ray, prepared for the box test and the triangle test ---- */
#ifndef TBVHI_TRACE_RAY_H
#define TBVHI_TRACE_RAY_H

#include "../api.h"
#include "../../format.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/simd4.h"
#include "../tree/node.h"

/* The box test measures along the ray by s, which is the distance on the direction's main axis, so that no length of
 * direction overflows. It looks only where s is not negative, so that distances compare as integers.
 *
 * The ray meets a plane at s = plane * scale + offset. The offset is -origin * scale, so its rounding moves the origin
 * on that axis alone. The near and the far offsets allow for that, by TBVHI_ORIGIN_SLACK. The other errors grow with s,
 * and the test allows for them by leaving each box later, by TBVHI_SLAB_SLACK. anchor.h has another form of the test,
 * for the rays that this one does not suit. */
typedef struct tbvhi_slabs {
    float scale[4], near_offset[4], far_offset[4];
    uint32_t near_row[4], far_row[4]; /* by axis: the byte offsets of the rows of planes in a node */
    float from, to;                   /* the ends of the ray, in s */
    float unit;                       /* s for each unit of t */
    bool is_anchored;
    float anchor[3];
} tbvhi_slabs;

/* An anchored ray scales all coordinates by this, so that their differences cannot overflow. */
#define TBVHI_ANCHOR_SCALE 0.125f

/* This covers a rounding in the offset, one in adding the slack, and one in a product that is not fused. */
#define TBVHI_ORIGIN_SLACK (4.0f * TBVHI_ROUNDING)

/* The entry and the exit each have three roundings. This many steps of a float are at least as many roundings. */
#define TBVHI_SLAB_SLACK_STEPS 8
#define TBVHI_SLAB_SLACK (1.0f + TBVHI_SLAB_SLACK_STEPS * TBVHI_ROUNDING)

/* The box test runs past the ends of the ray by this share, which is more than rounding can move a hit out of its box.
 * So which hit wins does not depend on the order of the visits. */
#define TBVHI_END_SLACK (256.0f * TBVHI_ROUNDING)

/* The space of Woop, Benthin and Wald, "Watertight ray/triangle intersection", 2013, in which the ray runs from 0 along
 * z. `axes` are the world's axes that become x, y and z; `origin` is in that order. */
typedef struct tbvhi_shear {
    float origin[3], tmin;
    float slope[2], dir_z, t; /* t shrinks with each hit */
    uint32_t axes[4];
    bool edges_once; /* as in tbvhi_rules */
} tbvhi_shear;

/* No component of a direction counts as less than 2^-80 of the largest in the box test. */
#define TBVHI_LARGEST_SCALE 1.2089258e24f

TBVHI_INLINE uint32_t tbvhi_largest_magnitude_bits(const float v[3]) {
    return tbvhi_maxu(tbvhi_maxu(tbvhi_magnitude_bits(v[0]), tbvhi_magnitude_bits(v[1])), tbvhi_magnitude_bits(v[2]));
}

/* The first axis on which the direction has its largest component. */
TBVHI_INLINE uint32_t tbvhi_main_axis(const float dir[3]) {
    const uint32_t largest = tbvhi_largest_magnitude_bits(dir);
    const uint32_t not_x = tbvhi_magnitude_bits(dir[0]) != largest, not_y = tbvhi_magnitude_bits(dir[1]) != largest;
    return not_x + (not_x & not_y);
}

/* The main axis becomes z, and the two after it x and y. Each constant is a table of three answers, at two bits each,
 * which is quicker than a remainder. */
#define TBVHI_NEXT_AXIS (1u | 2u << 2 | 0u << 4)
#define TBVHI_PREVIOUS_AXIS (2u | 0u << 2 | 1u << 4)

TBVHI_INLINE void tbvhi_set_axes(uint32_t axes[3], uint32_t main_axis) {
    axes[0] = TBVHI_NEXT_AXIS >> 2 * main_axis & 3u;
    axes[1] = TBVHI_PREVIOUS_AXIS >> 2 * main_axis & 3u;
    axes[2] = main_axis;
}

#define TBVHI_ROW_BYTES (TBVHI_MAX_WIDTH * (uint32_t)sizeof(float))

/* A ray that runs backward along an axis meets the high planes first. */
TBVHI_INLINE void tbvhi_set_rows(tbvhi_slabs *slabs, const float dir[3]) {
    TBVHI_UNROLL
    for (uint32_t axis = 0; axis < 3; axis++) {
        const uint32_t row = (2 * axis + tbvhi_sign_bit(dir[axis])) * TBVHI_ROW_BYTES;
        slabs->near_row[axis] = row;
        slabs->far_row[axis] = row ^ TBVHI_ROW_BYTES;
    }
}

TBVHI_INLINE const float *tbvhi_row(const tbvhi_node *node, uint32_t byte_offset) {
    return (const float *)(const void *)((const char *)node + byte_offset);
}

/* Ends the box test at `t`. FLT_MIN covers a product that underflows. */
TBVHI_INLINE void tbvhi_shorten(tbvhi_slabs *slabs, float t) {
    slabs->to = t * slabs->unit * (1.0f + TBVHI_END_SLACK) + FLT_MIN;
}

/* Whether the ray can hit anything before `t`. */
TBVHI_INLINE bool tbvhi_ray_is_usable(const tbvh_ray *ray, float t) {
    const uint32_t length_bits = tbvhi_largest_magnitude_bits(ray->dir),
                   origin_bits = tbvhi_largest_magnitude_bits(ray->origin);
    return length_bits != 0 && tbvhi_maxu(length_bits, origin_bits) < TBVHI_INFINITY_BITS && !tbvhi_is_nan(ray->tmin) &&
           !tbvhi_is_nan(t) && ray->tmin < t;
}

/* Whether a ray is usable and needs no anchor. `near_limit` is the tree's. */
TBVHI_INLINE bool tbvhi_ray_is_ordinary(const tbvh_ray *ray, float t, float near_limit) {
    return tbvhi_ray_is_usable(ray, t) && ray->tmin >= 0.0f &&
           tbvhi_largest_magnitude_bits(ray->origin) < tbvhi_bits(near_limit);
}

/* These two prepare a usable ray that ends at `t`. */
TBVHI_INLINE void tbvhi_prepare_shear(const tbvh_ray *ray, float t, tbvhi_shear *shear) {
    const uint32_t main_axis = tbvhi_main_axis(ray->dir);
    tbvhi_set_axes(shear->axes, main_axis);
    shear->origin[0] = ray->origin[shear->axes[0]];
    shear->origin[1] = ray->origin[shear->axes[1]];
    shear->origin[2] = ray->origin[main_axis];
    shear->dir_z = ray->dir[main_axis];
    shear->tmin = ray->tmin;
    shear->t = t;
    shear->slope[0] = ray->dir[shear->axes[0]] / shear->dir_z;
    shear->slope[1] = ray->dir[shear->axes[1]] / shear->dir_z;
}

/* Sets all of the slabs but their rows. `lengths` has the direction's largest size in each lane. */
TBVHI_INLINE void tbvhi_prepare_planes(const tbvh_ray *ray, tbvhi_f4 lengths, float t, tbvhi_slabs *slabs) {
    const float length = tbvhi_f4_lane(lengths, 0);
    const tbvhi_f4 origin = tbvhi_f4_load(ray), dir = tbvhi_f4_load((const char *)ray + offsetof(tbvh_ray, dir));
    const tbvhi_f4 scale =
        tbvhi_f4_clamp(tbvhi_f4_xyz0(tbvhi_f4_div(lengths, dir)), -TBVHI_LARGEST_SCALE, TBVHI_LARGEST_SCALE);
    slabs->is_anchored = false;
    slabs->unit = length;
    slabs->from = fabsf(ray->tmin * length) * (1.0f - TBVHI_END_SLACK);
    tbvhi_shorten(slabs, t);

    /* The near planes are measured from an origin moved forward, and the far ones from one moved back. */
    const tbvhi_f4 ahead = tbvhi_f4_mul(tbvhi_f4_xyz0(origin), scale);
    tbvhi_f4_store(slabs->scale, scale);
    tbvhi_f4_store(slabs->near_offset, tbvhi_f4_sub(tbvhi_f4_scale(tbvhi_f4_abs(ahead), -TBVHI_ORIGIN_SLACK), ahead));
    tbvhi_f4_store(slabs->far_offset, tbvhi_f4_sub(tbvhi_f4_scale(tbvhi_f4_abs(ahead), TBVHI_ORIGIN_SLACK), ahead));
}

/* The slabs serve only an ordinary ray as they are. */
TBVHI_INLINE void tbvhi_prepare_slabs(const tbvh_ray *ray, float t, tbvhi_slabs *slabs) {
    tbvhi_prepare_planes(ray, tbvhi_f4_splat(tbvhi_float(tbvhi_largest_magnitude_bits(ray->dir))), t, slabs);
    tbvhi_set_rows(slabs, ray->dir);
}

/* Prepares a ray that ends at `t`, or returns false if it is not ordinary. `shear` is NULL for boxes alone. */
typedef bool tbvhi_preparation(const tbvh_ray *ray, float t, float near_limit, tbvhi_slabs *slabs, tbvhi_shear *shear);

TBVHI_STEP bool tbvhi_prepare_ray(const tbvh_ray *ray, float t, float near_limit, tbvhi_slabs *slabs,
                                  tbvhi_shear *shear) {
    if (TBVHI_RARELY(!tbvhi_ray_is_ordinary(ray, t, near_limit))) return false;
    if (shear) tbvhi_prepare_shear(ray, t, shear);
    tbvhi_prepare_slabs(ray, t, slabs);
    return true;
}

/* The ray in an instance's own space, with the same t. `inverse` has the three rows of four of its slot. No product is
 * fused, so that single rays, streams and packets get the same ray. */
TBVHI_INLINE void tbvhi_to_object(const void *inverse, const tbvh_ray *ray, tbvh_ray *local) {
    const float *rows = (const float *)inverse;
    tbvhi_f4 columns[4] = {tbvhi_f4_load(rows), tbvhi_f4_load(rows + 4), tbvhi_f4_load(rows + 8), tbvhi_f4_splat(0.0f)};
    tbvhi_f4_transpose(columns);
    const tbvhi_f4 from = tbvhi_f4_sub(tbvhi_f4_load(ray), columns[3]);
    /* The columns are 0 in w, so the ray's ends pass through the sums. Whole vectors are stored, because
     * tbvhi_prepare_slabs would stall on loading single floats as vectors. */
    tbvhi_f4 origin = tbvhi_f4_set(0.0f, 0.0f, 0.0f, ray->tmin), dir = tbvhi_f4_set(0.0f, 0.0f, 0.0f, ray->tmax);
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        origin = tbvhi_f4_add(origin, tbvhi_f4_rounded(tbvhi_f4_scale(columns[axis], tbvhi_f4_lane(from, axis))));
        dir = tbvhi_f4_add(dir, tbvhi_f4_rounded(tbvhi_f4_scale(columns[axis], ray->dir[axis])));
    }
    tbvhi_f4_store(local, origin);
    tbvhi_f4_store((char *)local + offsetof(tbvh_ray, dir), dir);
}

#endif
