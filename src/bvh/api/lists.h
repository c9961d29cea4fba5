/* ---- Batches of counts and lists --------------------------------------------------------------------------------- */
#ifndef TBVHI_API_LISTS_H
#define TBVHI_API_LISTS_H

#include "../api.h"

/* The number of hits that tbvh_intersect_all finds for each ray. It allocates only if primitives are split, which
 * tbvh_stats.references shows, or if a ray's tmin is negative. */
TBVH_API tbvh_status tbvh_count_hits_batch(const tbvh_bvh *bvh, const tbvh_ray *rays, size_t count, uint32_t *counts,
                                           const tbvh_query *query);

/* The lists of the single calls, one after another. `offsets` has count + 1 entries, and the list of input i runs from
 * offsets[i] up to offsets[i + 1]. All the offsets are written, and the first `capacity` results. So if offsets[count]
 * is above `capacity`, call again with that much room. A capacity of 0 only counts, and allocates no more than the
 * call above. After an error, the offsets and the results mean nothing. */
TBVH_API tbvh_status tbvh_intersect_all_batch(const tbvh_bvh *bvh, const tbvh_ray *rays, size_t count, tbvh_hit *hits,
                                              size_t capacity, size_t *offsets, const tbvh_query *query);
TBVH_API tbvh_status tbvh_overlap_box_batch(const tbvh_bvh *bvh, const tbvh_box *boxes, size_t count,
                                            tbvh_overlap *found, size_t capacity, size_t *offsets,
                                            const tbvh_query *query);
TBVH_API tbvh_status tbvh_overlap_sphere_batch(const tbvh_bvh *bvh, const tbvh_sphere *spheres, size_t count,
                                               tbvh_overlap *found, size_t capacity, size_t *offsets,
                                               const tbvh_query *query);

#endif
