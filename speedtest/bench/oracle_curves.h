/* The functions of oracle.h for curves. A hit must name one of the segments. */
#ifndef SPEEDTEST_BENCH_ORACLE_CURVES_H
#define SPEEDTEST_BENCH_ORACLE_CURVES_H

#include "precise.h"
#include "tiny_bvh.h"
#include <stdbool.h>

bool curves_allow_hit(const tbvh_curves *curves, const tbvh_ray *ray, const tbvh_hit *hit, double *latest);
ray_truth curves_trace(const tbvh_curves *curves, const tbvh_ray *ray);
surface_truth curves_surface(const tbvh_curves *curves, const tbvh_ray *ray, const tbvh_hit *hit);

#endif
