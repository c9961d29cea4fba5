/* Brute force for sweeps. It does not look for the contact, but checks a given one against all that the core has swept
 * over on its way, which is a parallelogram. */
#ifndef ORACLE_SWEEPS_H
#define ORACLE_SWEEPS_H

#include "geometry.h"
#include "oracle.h"
#include "vectors.h"
#include "tiny_bvh.h"

static inline tbvh_sweep sweep_of(vec origin, vec axis, double radius, vec dir, double tmax) {
    tbvh_sweep sweep = {{0, 0, 0}, (float)radius, {0, 0, 0}, (float)tmax, {0, 0, 0}};
    store(sweep.origin, origin);
    store(sweep.axis, axis);
    store(sweep.dir, dir);
    return sweep;
}

/* The distance from the core, at the sweep's start, to the geometry. */
double oracle_clearance(const geometry *g, const tbvh_sweep *sweep, viewpoint v);

/* The geometry must lie within 1,000 lengths of `dir`. */
void oracle_check_contact(const geometry *g, const tbvh_sweep *sweep, viewpoint v, const tbvh_contact *contact);

#endif
