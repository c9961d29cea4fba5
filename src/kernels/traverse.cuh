/* traverse.cuh: ray tracing in CUDA and HIP kernels, for the trees of tiny_bvh.h. C++11, MIT licence.
 *
 * Include it under nvcc, NVRTC or hipcc, with any flags. `bvh` is one buffer, filled from tbvh_get_segment:
 *
 *     __global__ void depth(const uint4 *bvh, const tbvh_ray *rays, float *out) {
 *         const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
 *         const tbvh_ray ray = rays[i];
 *         tbvh_hit hit;
 *         tbvh_intersect(bvh, &ray, &hit, nullptr);
 *         out[i] = hit.t;
 *     }
 *
 * Define these settings before this file. They hold for one translation unit.
 *
 *   TBVH_LAYOUT        TBVH_LAYOUT_BVH2 (the default), TBVH_LAYOUT_BVH4 or TBVH_LAYOUT_CWBVH.
 *   TBVH_INSTANCES     1: instanced scenes as well as single trees.
 *   TBVH_LEVELS        with that, the most instances within one another, from 1 (the default) to 8.
 *   TBVH_CURVES        1: curves and spheres.
 *   TBVH_MOTION        1: trees and instances with key frames.
 *   TBVH_MESH_MASKS    1: trees whose meshes or curves have masks.
 *   TBVH_FILTER        1: the program defines tbvh_filter.
 *   TBVH_SHAPES        1: the program defines tbvh_shape_intersect.
 *   TBVH_SHAPE_POINTS  1: the program defines tbvh_shape_closest_point.
 *   TBVH_NODE_STEPS, TBVH_PRIM_STEPS  the most nodes, and then primitives, that one turn of the loop visits.
 *
 * Nothing is found in a tree of another layout, or in one that needs more than the program was built for.
 * Names that start with tbvhi or TBVHI_ are private. */
#ifndef TBVHI_TRAVERSE_CUH
#define TBVHI_TRAVERSE_CUH
#include "api.cuh"
#include "dialect/cuda.cuh"
#include "entry/cuda.cuh"
#endif
