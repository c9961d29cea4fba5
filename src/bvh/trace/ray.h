/* ---- A ray, prepared for the box test and the triangle test ---- */
#ifndef TBVHI_TRACE_RAY_H
#define TBVHI_TRACE_RAY_H

#include "../api.h"
#include "../../format.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/simd4.h"
#include "../tree/node.h"
#include "../tree/kind_instances.h"

/* The box test measures along the ray by s = t * unit - shift, and not by t. `unit` is the direction's largest
 * component, so that no length of direction overflows. `shift` is 0 unless the ray starts behind its origin; it keeps s
 * from being negative, so that distances compare as integers. The ray meets a plane at s = plane * scale + offset. */
typedef struct tbvhi_slabs {
    float scale[4], near_offset[4], far_offset[4];
    uint32_t near_row[3], far_row[3]; /* by axis: the byte offsets of the rows of planes in a node */
    float from, to;                   /* the ends of the ray, in s */
    float unit, shift;
} tbvhi_slabs;

/* The space of Woop, Benthin and Wald, "Watertight ray/triangle intersection", 2013, in which the ray runs from 0 along
 * z. `axes` are the world's axes that become x, y and z; `origin` is in that order. */
typedef struct tbvhi_shear {
    float origin[3], slope[2], dir_z;
    float tmin, t; /* the ends of the ray; t shrinks with each hit */
    uint32_t axes[3];
} tbvhi_shear;

/* No component of a direction counts as less than this share of the largest in the box test. It is 2^-26. */
#define TBVHI_LEAST_SLOPE 1.4901161e-8f
/* Origins beyond this would overflow when multiplied by 1 / TBVHI_LEAST_SLOPE. */
#define TBVHI_FAR_ORIGIN 1e30f
/* For those, s is scaled down by 2^-32. */
#define TBVHI_FAR_RESCALE (1.0 / 4294967296.0)
/* Nothing in the tree is farther behind an origin than the sum of their largest coordinates. This goes just past. */
#define TBVHI_JUST_PAST 1.001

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
    slabs->to = fabsf(t * slabs->unit - slabs->shift) + FLT_MIN;
}

/* Sets `unit` and `shift` for a ray that starts behind its origin or very far out. The shift need go back no farther
 * than just past the tree, however low tmin is. Returns the factor by which s was scaled, and adds the shift to
 * `origin_size`, since it is rounded as the origin is. */
TBVHI_INLINE float tbvhi_rescale_slabs(tbvhi_slabs *slabs, const tbvh_ray *ray, float magnitude, float *origin_size) {
    const bool far_out = *origin_size > TBVHI_FAR_ORIGIN || magnitude > TBVHI_FAR_ORIGIN;
    const double rescale = far_out ? TBVHI_FAR_RESCALE : 1.0;
    const double behind =
        ray->tmin < 0.0f ? fmin(-(double)ray->tmin * slabs->unit, TBVHI_JUST_PAST * ((double)*origin_size + magnitude))
                         : 0.0;
    slabs->unit = (float)(slabs->unit * rescale);
    slabs->shift = (float)(-behind * rescale);
    slabs->from = 0.0f;
    *origin_size = (float)fmin(*origin_size + behind, FLT_MAX);
    return (float)rescale;
}

/* False if the ray can hit nothing. `t` is where it ends, and `magnitude` the tree's largest coordinate. */
TBVHI_INLINE bool tbvhi_prepare_ray(const tbvh_ray *ray, float t, float magnitude, tbvhi_slabs *slabs,
                                    tbvhi_shear *shear) {
    const uint32_t length_bits = tbvhi_largest_magnitude_bits(ray->dir),
                   origin_bits = tbvhi_largest_magnitude_bits(ray->origin);
    if (TBVHI_RARELY(length_bits == 0 || tbvhi_maxu(length_bits, origin_bits) >= TBVHI_INFINITY_BITS ||
                     tbvhi_is_nan(ray->tmin) || tbvhi_is_nan(t) || !(ray->tmin < t)))
        return false;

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

    const float length = tbvhi_float(length_bits);
    const tbvhi_f4 origin = tbvhi_f4_xyz0(tbvhi_f4_load(ray)),
                   dir = tbvhi_f4_load((const char *)ray + offsetof(tbvh_ray, dir));
    tbvhi_f4 scale = tbvhi_f4_xyz0(tbvhi_f4_div(tbvhi_f4_splat(length), dir));
    scale = tbvhi_f4_clamp(scale, -1.0f / TBVHI_LEAST_SLOPE, 1.0f / TBVHI_LEAST_SLOPE);
    float origin_size = tbvhi_float(origin_bits);
    slabs->unit = length;
    slabs->shift = 0.0f;
    slabs->from = fabsf(ray->tmin * length);
    if (TBVHI_RARELY(ray->tmin < 0.0f || origin_size > TBVHI_FAR_ORIGIN))
        scale = tbvhi_f4_scale(scale, tbvhi_rescale_slabs(slabs, ray, magnitude, &origin_size));
    tbvhi_shorten(slabs, t);

    /* The near planes are measured from an origin moved forward, and the far ones from one moved back. */
    const tbvhi_f4 offset = tbvhi_f4_sub(tbvhi_f4_splat(-slabs->shift), tbvhi_f4_mul(origin, scale));
    const tbvhi_f4 slack = tbvhi_f4_scale(tbvhi_f4_abs(scale), origin_size * TBVHI_PAD);
    tbvhi_f4_store(slabs->scale, scale);
    tbvhi_f4_store(slabs->near_offset, tbvhi_f4_sub(offset, slack));
    tbvhi_f4_store(slabs->far_offset, tbvhi_f4_add(offset, slack));
    tbvhi_set_rows(slabs, ray->dir);
    return true;
}

/* The ray in an instance's own space, with the same t. */
TBVHI_INLINE void tbvhi_to_object(const tbvhi_instance_slot *instance, const tbvh_ray *ray, tbvh_ray *local) {
    tbvhi_f4 columns[4] = {tbvhi_f4_load(instance->inverse[0]), tbvhi_f4_load(instance->inverse[1]),
                           tbvhi_f4_load(instance->inverse[2]), tbvhi_f4_splat(0.0f)};
    tbvhi_f4_transpose(columns);
    const tbvhi_f4 from = tbvhi_f4_sub(tbvhi_f4_load(ray), columns[3]);
    const tbvhi_f4 origin = tbvhi_f4_add(tbvhi_f4_add(tbvhi_f4_scale(columns[0], tbvhi_f4_lane(from, 0)),
                                                      tbvhi_f4_scale(columns[1], tbvhi_f4_lane(from, 1))),
                                         tbvhi_f4_scale(columns[2], tbvhi_f4_lane(from, 2)));
    const tbvhi_f4 dir =
        tbvhi_f4_add(tbvhi_f4_add(tbvhi_f4_scale(columns[0], ray->dir[0]), tbvhi_f4_scale(columns[1], ray->dir[1])),
                     tbvhi_f4_scale(columns[2], ray->dir[2]));
    /* Whole vectors are stored, because tbvhi_prepare_ray would stall on loading single floats as vectors. */
    tbvhi_f4_store(local, tbvhi_f4_with_w(origin, ray->tmin));
    tbvhi_f4_store((char *)local + offsetof(tbvh_ray, dir), tbvhi_f4_with_w(dir, ray->tmax));
}

#endif
