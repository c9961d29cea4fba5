/* ---- Where a ray enters and leaves a curve's segment ----
 *
 * The ray meets the sphere at s at the depth z(s) -+ sqrt(h(s)), where h is the squared radius less the squared
 * distance of the centre from the ray. It enters the segment at the least of those depths: on an end, or where the
 * derivative is 0. All is measured across the ray and in doubles, so a hair may be thin and far away. */
#ifndef TBVHI_TRACE_SEGMENT_H
#define TBVHI_TRACE_SEGMENT_H

#include "../api.h"
#include "../../format.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/cone.h"
#include "../base/exact.h"
#include "../base/time.h"
#include "../base/vector3.h"
#include "../tree/indexed_slots.h"
#include "../tree/tree.h"
#include "rules.h"

/* Three directions at right angles and of length 1, of which the last is the ray's. */
typedef struct tbvhi_ray_space {
    double origin[3], axes[3][3];
    double t_per_depth;
    float rough_axes[3][3];
    float depth_per_t;
} tbvhi_ray_space;

TBVHI_INLINE void tbvhi_enter_ray_space(const tbvh_ray *ray, tbvhi_ray_space *space) {
    const double dir[3] = {ray->dir[0], ray->dir[1], ray->dir[2]}, length = sqrt(tbvhi_dot(dir, dir));
    space->t_per_depth = 1 / length;
    space->depth_per_t = tbvhi_saturate(length);
    tbvhi_scale(dir, space->t_per_depth, space->axes[2]);
    tbvhi_complete_basis(space->axes[2], space->axes[0], space->axes[1]);
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        space->origin[i] = ray->origin[i];
        TBVHI_UNROLL
        for (unsigned axis = 0; axis < 3; axis++) space->rough_axes[i][axis] = (float)space->axes[i][axis];
    }
}

/* A cone in the ray's space. */
TBVHI_INLINE tbvhi_cone tbvhi_cone_from_ray(const tbvhi_ray_space *space, const tbvhi_cone *cone) {
    tbvhi_cone seen = *cone;
    double apart[3];
    tbvhi_subtract(cone->start, space->origin, apart);
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        seen.start[i] = tbvhi_dot(space->axes[i], apart);
        seen.along[i] = tbvhi_dot(space->axes[i], cone->along);
    }
    return seen;
}

/* A point where the ray meets the sphere at s. `rise` is its depth less that of the sphere's centre. */
typedef struct tbvhi_contact {
    double s, rise, depth;
} tbvhi_contact;

/* `side` is -1 for the entry and 1 for the exit. */
TBVHI_INLINE tbvhi_contact tbvhi_contact_at(const tbvhi_cone *seen, double s, double h, double side) {
    const double rise = h > 0 ? side * sqrt(h) : 0;
    const tbvhi_contact contact = {s, rise, seen->start[2] + s * seen->along[2] + rise};
    return contact;
}

/* False if the ray's line misses. */
TBVHI_INLINE bool tbvhi_meet_cone(const tbvhi_cone *seen, double side, tbvhi_contact *contact) {
    const double x = seen->start[0], y = seen->start[1], dx = seen->along[0], dy = seen->along[1], dz = seen->along[2];
    const double r = seen->radius, dr = seen->growth;
    /* h(s) is gamma + 2 beta s - alpha s^2. `spread` is beta^2 + alpha gamma, in a form that a thin hair does not
     * cancel. */
    const double alpha = dx * dx + dy * dy - dr * dr, beta = r * dr - x * dx - y * dy, gamma = r * r - x * x - y * y;
    const double wide_x = r * dx - dr * x, wide_y = r * dy - dr * y, aside = x * dy - y * dx;
    const double spread = wide_x * wide_x + wide_y * wide_y - aside * aside, slant2 = alpha + dz * dz;
    const double at_ends[2] = {gamma, (r + dr) * (r + dr) - (x + dx) * (x + dx) - (y + dy) * (y + dy)};
    /* A ray that is steeper than the cone's side, and goes this way towards its narrow end, cannot miss that side. */
    const bool faces_tip = alpha < 0 && side * dz * dr < 0;
    if (slant2 > 0 && (spread > 0 || faces_tip)) {
        const double h = spread > 0 ? spread / slant2 : 0, lean = -side * dz * sqrt(h);
        const double s =
            beta * lean > 0 ? (beta * beta - dz * dz * gamma) / (slant2 * (beta + lean)) : (beta - lean) / alpha;
        const bool on_side = s > 0 && s < 1, on_tip = faces_tip && (dr > 0 ? s <= 0 : s >= 1);
        if (on_side || on_tip) {
            *contact =
                on_side ? tbvhi_contact_at(seen, s, h, side) : tbvhi_contact_at(seen, dr < 0, at_ends[dr < 0], side);
            return true;
        }
    }
    if (!(at_ends[0] > 0 || at_ends[1] > 0)) return false;
    const tbvhi_contact first = tbvhi_contact_at(seen, 0, at_ends[0], side),
                        second = tbvhi_contact_at(seen, 1, at_ends[1], side);
    *contact = at_ends[1] > 0 && (!(at_ends[0] > 0) || side * second.depth > side * first.depth) ? second : first;
    return true;
}

/* A point counts as inside a neighbour if it is deeper than these shares of the radius and of the coordinates. As the
 * first entry into a strand is never that deep, no joint has a gap. */
#define TBVHI_JOINT_DEPTH (TBVHI_ROUNDING / 4096.0)
#define TBVHI_JOINT_ERROR (64 * TBVHI_DOUBLE_ROUNDING)

/* Whether a hit is left to a neighbour, or hidden in one. The sphere at a joint belongs to the segment before it. */
static bool tbvhi_lies_in_joint(const tbvhi_vertices *vertices, const tbvhi_segment *segment, bool at_start,
                                const double point[3], double depth) {
    if (segment->flags & TBVHI_JOINS_PREVIOUS) {
        const tbvhi_cone previous = tbvhi_cone_between(tbvhi_vertex_at(vertices, segment->vertex - 1),
                                                       tbvhi_vertex_at(vertices, segment->vertex));
        if (at_start || tbvhi_cone_holds(&previous, point, depth)) return true;
    }
    if (!(segment->flags & TBVHI_JOINS_NEXT)) return false;
    const tbvhi_cone next = tbvhi_cone_between(tbvhi_vertex_at(vertices, segment->vertex + 1),
                                               tbvhi_vertex_at(vertices, segment->vertex + 2));
    return tbvhi_cone_holds(&next, point, depth);
}

/* One ray's view of a tree of curves. */
typedef struct tbvhi_curve_walk {
    tbvhi_ray_space space;
    tbvhi_vertices vertices;
    const tbvh_bvh *bvh;
    const tbvh_ray *ray;
    const tbvhi_rules *rules;
} tbvhi_curve_walk;

TBVHI_NOINLINE void tbvhi_start_curve_walk(tbvhi_curve_walk *walk, const tbvh_bvh *bvh, const tbvh_ray *ray,
                                           const tbvhi_rules *rules, tbvhi_moment moment) {
    tbvhi_enter_ray_space(ray, &walk->space);
    walk->vertices = tbvhi_vertices_of(bvh, moment);
    walk->bvh = bvh;
    walk->ray = ray;
    walk->rules = rules;
}

/* Makes the segment's entry or else its exit the hit, if that beats *hit and meets the rules. */
TBVHI_NOINLINE bool tbvhi_offer_segment(const tbvhi_curve_walk *walk, const tbvhi_segment *segment, tbvh_hit *hit) {
    const tbvhi_ray_space *space = &walk->space;
    const tbvhi_rules *rules = walk->rules;
    const tbvhi_cone cone = tbvhi_cone_of(&walk->vertices, segment), seen = tbvhi_cone_from_ray(space, &cone);
    for (int side = -1; side <= 1; side += 2) {
        tbvhi_contact contact = {0, 0, 0};
        if (!tbvhi_meet_cone(&seen, side, &contact)) return false;
        tbvh_hit candidate = {(float)(contact.depth * space->t_per_depth), 0.0f, 0.0f, segment->prim,
                              rules ? rules->instance : TBVH_NONE};
        if (!tbvhi_beats(&candidate, hit)) return false;
        if (!(candidate.t > walk->ray->tmin)) continue;
        double center[3], outward[3], point[3], size = fabs(contact.depth);
        (void)tbvhi_sphere_at(&seen, contact.s, center);
        const double radius = tbvhi_sphere_at(&cone, contact.s, point);
        for (unsigned axis = 0; axis < 3; axis++) {
            outward[axis] = contact.rise * space->axes[2][axis] - center[0] * space->axes[0][axis] -
                            center[1] * space->axes[1][axis];
            point[axis] += outward[axis];
            size += fabs(point[axis]) + fabs(cone.along[axis]);
        }
        tbvhi_name_point(&cone, contact.s, outward, &candidate);
        /* Both segments have the ring where that sphere meets the cone, unless each edge must count once. */
        const bool at_start = rules && rules->edges_once ? contact.s < TBVHI_JOINT_ERROR : candidate.u < -TBVHI_PAD;
        if (tbvhi_lies_in_joint(&walk->vertices, segment, at_start, point,
                                TBVHI_JOINT_DEPTH * radius + TBVHI_JOINT_ERROR * size))
            continue;
        if (rules && rules->query && !tbvhi_meets_rules(rules, walk->bvh, candidate, side < 0)) continue;
        *hit = candidate;
        return true;
    }
    return false;
}

#endif
