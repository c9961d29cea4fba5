/* Brute force for sweeps. It does not look for the contact, but checks a given one against all that the core has swept
 * over on its way, which is a parallelogram. */
#ifndef ORACLE_SWEEPS_H
#define ORACLE_SWEEPS_H

#include "geometry.h"
#include "oracle.h"
#include "tiny_bvh.h"

/* The distance from the core, at the sweep's start, to the geometry. */
double oracle_clearance(const geometry *g, const tbvh_sweep *sweep, viewpoint v);

/* The geometry must lie within 1,000 lengths of `dir`. */
void oracle_check_contact(const geometry *g, const tbvh_sweep *sweep, viewpoint v, const tbvh_contact *contact);

#endif
