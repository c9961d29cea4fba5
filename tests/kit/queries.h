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

/* The same with times, masks and skips. */
void trace_each(const backend *b, const tbvh_ray *rays, size_t count, visibility v, per_input each, tbvh_hit *hits);
void find_points_each(const backend *b, const tbvh_sphere *spheres, size_t count, visibility v, per_input each,
                      tbvh_point *points);

/* On the CPU this also checks that batches, single calls and tbvh_locate agree. A device needs general geometry. */
void get_surfaces(const backend *b, const tbvh_hit *hits, size_t count, per_input each, tbvh_surface *surfaces);

#endif
