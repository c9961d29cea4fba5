/* traverse.cl: ray tracing on any OpenCL device, for the trees of tiny_bvh.h. OpenCL C 1.2, MIT licence.
 *
 * Put it before your own kernels, or let tiny_ocl.h do that, and call it from them:
 *
 *     __kernel void depth(__global const tbvh_bvh *bvh, __global const tbvh_ray *rays, __global float *out) {
 *         const tbvh_ray ray = rays[get_global_id(0)];
 *         tbvh_hit hit;
 *         tbvh_intersect(bvh, &ray, &hit, 0);
 *         out[get_global_id(0)] = hit.t;
 *     }
 *
 * Names that start with tbvhi_ or TBVHI_ are private. */
#ifndef TBVHI_TRAVERSE_CL
#define TBVHI_TRAVERSE_CL
#include "api.cl"
#include "entry/queries.cl"
#include "entry/batch.cl"
#include "entry/winding.cl"
#include "entry/count.cl"

#pragma OPENCL FP_CONTRACT DEFAULT
#endif
