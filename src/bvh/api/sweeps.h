/* ---- Sweeps of spheres and capsules ------------------------------------------------------------------------------ */
#ifndef TBVHI_API_SWEEPS_H
#define TBVHI_API_SWEEPS_H

#include "../api.h"

/* A body, which is the points within `radius` of the segment from origin to origin + axis, moved by t dir for t from 0
 * to tmax. With a zero axis it is a sphere. `dir` need not be normalised, and tmax may be INFINITY. tmax has no
 * default: at 0, the body stays where it is. */
typedef struct tbvh_sweep {
    float origin[3], radius, dir[3], tmax, axis[3];
} tbvh_sweep;

/* `position` is on the triangle, and `normal` is of length 1 and points from there towards the body. u, v, prim and
 * instance are as in a hit. A miss has t = tmax and both numbers TBVH_NONE. Its other floats are 0, but if the body
 * starts in overlap, they describe the deepest one. So a sweep with a zero `dir` tells how to get free. */
typedef struct tbvh_contact {
    float t, position[3], normal[3];
    float depth; /* how far the body must move from its start along the normal to be clear; 0 if t > 0 */
    float u, v;
    uint32_t prim, instance;
} tbvh_contact;

/* Where the body first touches a triangle that it is moving into, from either side. docs/sweeps.md has all the rules.
 *
 * A body that starts in contact or in overlap is stopped at t = 0 if it moves further in, and not if it moves away or
 * along. It passes what it would only graze by a few roundings of its coordinates, so it slides over inner edges. The
 * radius counts as at least eight such roundings, so that origin + t dir, in floats, is never beyond a triangle.
 *
 * The filter gets the ray of the origin, and the contact's t. A moving triangle counts even while it has no area.
 * Curves and custom shapes are refused; in a scene, that is if the mask sees an outermost instance that holds any. A
 * number that is not finite, or a negative radius or tmax, gives TBVH_ERROR_VALUE. Either way that sweep gets a miss,
 * and the rest of a batch is still answered. */
TBVH_API tbvh_status tbvh_first_contact(const tbvh_bvh *bvh, const tbvh_sweep *sweep, tbvh_contact *contact,
                                        const tbvh_query *query);
TBVH_API tbvh_status tbvh_first_contact_batch(const tbvh_bvh *bvh, const tbvh_sweep *sweeps, size_t count,
                                              tbvh_contact *contacts, const tbvh_query *query);

#endif
