/* ---- Sweeps of spheres and capsules ------------------------------------------------------------------------------ */
#ifndef TBVHI_API_SWEEPS_H
#define TBVHI_API_SWEEPS_H

#include "../api.h"

/* The points within `radius` of the segment from origin to origin + axis, moved by t dir for t from 0 to tmax. With a
 * zero axis it is a sphere. `dir` need not be normalised, and tmax may be INFINITY. */
typedef struct tbvh_sweep {
    float origin[3], radius, dir[3], tmax, axis[3];
} tbvh_sweep;

/* `position` is on the triangle, and `normal` is of length 1 and points from there towards the sphere or capsule.
 * u, v, prim and instance are as in a hit. A miss has t = tmax and both numbers TBVH_NONE. */
typedef struct tbvh_contact {
    float t, position[3], normal[3];
    float depth; /* how far the two overlap at t = 0, or else 0 */
    float u, v;
    uint32_t prim, instance;
} tbvh_contact;

TBVH_API tbvh_status tbvh_first_contact(const tbvh_bvh *bvh, const tbvh_sweep *sweep, tbvh_contact *contact,
                                        const tbvh_query *query);
TBVH_API tbvh_status tbvh_first_contact_batch(const tbvh_bvh *bvh, const tbvh_sweep *sweeps, size_t count,
                                              tbvh_contact *contacts, const tbvh_query *query);

#endif
