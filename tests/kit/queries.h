/* A backend's answers, asked for in each way that the API offers. */
#ifndef QUERIES_H
#define QUERIES_H

#include "backends.h"
#include "device.h"
#include "geometry.h"
#include "tiny_bvh.h"

/* The query that sees what `data` says. It points to `data`, which must outlive it. */
tbvh_query query_for(query_data *data);

/* Both give the backend's answers. They also check that single, batched, threaded and packet queries agree to the bit,
 * that occlusion agrees with the closest hit, and that nothing is written outside the results. */
void trace(const backend *b, const tbvh_ray *rays, size_t count, visibility v, tbvh_hit *hits);
void find_points(const backend *b, const tbvh_sphere *spheres, size_t count, visibility v, tbvh_point *points);

#endif
