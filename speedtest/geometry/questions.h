/* The rows of the part "geometry". */
#ifndef SPEEDTEST_GEOMETRY_QUESTIONS_H
#define SPEEDTEST_GEOMETRY_QUESTIONS_H

#include "trial.h"

/* Of the spheres that are swept or overlapped, as a share of the diagonal of the scene's bounds. */
#define SPHERE_RADIUS 0.002f

extern const question winding_in_volume, winding_near, distance_in_volume, distance_near;
extern const question sphere_sweeps, capsule_sweeps;
extern const question collision_pairs, any_collision, self_collision, least_distance;
extern const question hit_counts, all_hits, sphere_overlaps, box_overlaps;
extern const question frustum_culling;

#endif
