/* ---- Settings: define these before this file, or with -D. tiny_ocl.h sets them all. ------------------------------
 *
 * What the program traces:
 *   TBVH_LAYOUT        TBVH_LAYOUT_BVH2 (the default), TBVH_LAYOUT_BVH4 or TBVH_LAYOUT_CWBVH.
 *   TBVH_INSTANCES     1: instanced scenes as well as single trees.
 *   TBVH_LEVELS        with that, the most instances within one another, from 1 (the default) to 8.
 *   TBVH_CURVES        1: curves and spheres.
 *   TBVH_MOTION        1: trees and instances with key frames.
 *   TBVH_MESH_MASKS    1: trees whose meshes or curves have masks.
 *   TBVH_FILTER        1: the program defines tbvh_filter.
 *   TBVH_SHAPES        1: the program defines tbvh_shape_intersect.
 *   TBVH_SHAPE_POINTS  1: the program defines tbvh_shape_closest_point.
 * Nothing is found in a tree of another layout, or in one that needs more than the program was built for.
 *
 * How it traces, with the same hits either way:
 *   ISNVIDIA, ISAMD, ISINTEL, ISAPPLE or ISOTHER, defined as anything: the vendor, which gives the next two defaults.
 *   SIMD_AABBTEST      1: slab tests on vectors. 0: on scalars.
 *   USE_VLOAD_VSTORE   1: memory is read with vload and written with vstore. 0: through typed pointers.
 *   TBVH_USE_PTX       1: inline PTX, which needs the "NVIDIA CUDA" platform and compute capability 6.1.
 *   TBVH_GROUP_SIZE    the work-group size that the batch kernels are launched with; 64 by default.
 *   TBVH_NODE_STEPS, TBVH_PRIM_STEPS  the most nodes, and then primitives, that one turn of the loop visits.
 *   TBVH_NO_BATCH_KERNELS  1: leave the batch kernels out, which shortens the build of a program that has its own.
 *   TBVH_EACH_KERNELS  1: the kernels whose names end in _each take the place of those that end in _batch.
 *   TBVH_COUNT_HITS_KERNEL, TBVH_WINDING_NUMBER_KERNEL, TBVH_SIGNED_DISTANCE_KERNEL
 *                      1: add that kernel, whatever the last two say.
 *
 * And one that can change the last bits of a hit. It is watertight either way:
 *   TBVH_USE_FMA       1, the default: fma is fast. 0: it is never called, for a device that lacks CL_FP_FMA.
 *
 * Do not build with -cl-fast-relaxed-math, -cl-unsafe-math-optimizations or -cl-finite-math-only: rays would leak. */

#ifndef TBVHI_API_CL
#define TBVHI_API_CL

/* ---- Types: the first six have the bytes and the meaning that they have in tiny_bvh.h. ------------------------- */

typedef struct tbvh_ray {
    float origin[3], tmin, dir[3], tmax;
} tbvh_ray;

typedef struct tbvh_hit {
    float t, u, v;
    uint prim, instance;
} tbvh_hit;

typedef struct tbvh_sphere {
    float center[3], radius;
} tbvh_sphere;

typedef struct tbvh_point {
    float position[3], distance, u, v;
    uint prim, instance;
} tbvh_point;

typedef struct tbvh_location {
    uint mesh, prim, levels;
    uint path[8]; /* TBVH_MAX_LEVELS */
} tbvh_location;

typedef struct tbvh_surface {
    tbvh_location location;
    float position[3];
    float normal[3];
    float front_origin[3];
    float back_origin[3];
    float vertices[3][3];
    float transform[12];
} tbvh_surface;

/* A kernel takes a tree, or a whole instanced scene, as one argument: `__global const tbvh_bvh *`. */
typedef uint4 tbvh_bvh;

/* Zero means the default, and a null pointer (0) all defaults. Later versions may add fields at the end. */
typedef struct tbvh_query {
    uint mask;  /* 0 = all bits */
    uint cull;  /* TBVH_CULL_NONE, TBVH_CULL_BACK or TBVH_CULL_FRONT */
    uint index; /* for the program's own functions; the batch kernels give the ray's position in the batch */
    __global const void *buffers[4]; /* for the program's own functions */
    float time;                      /* at which moving things are seen, from 0 to 1 */
    uint skip; /* unless this is 0, the query passes over the primitive with the next two numbers */
    uint skip_prim, skip_instance;
} tbvh_query;

/* ---- Functions for your kernels: each does what its namesake in tiny_bvh.h does. -------------------------------- */

static inline tbvh_ray tbvh_make_ray(float3 origin, float3 dir, float tmin, float tmax);
static inline bool tbvh_intersect(__global const tbvh_bvh *bvh, const tbvh_ray *ray, tbvh_hit *hit,
                                  const tbvh_query *query);
static inline bool tbvh_occluded(__global const tbvh_bvh *bvh, const tbvh_ray *ray, const tbvh_query *query);
static inline bool tbvh_closest_point(__global const tbvh_bvh *bvh, const tbvh_sphere *sphere, tbvh_point *point,
                                      const tbvh_query *query);
/* The number of hits that tbvh_intersect_all finds. A ray that comes near a curve gets TBVH_NONE. */
static inline uint tbvh_count_hits(__global const tbvh_bvh *bvh, const tbvh_ray *ray, const tbvh_query *query);
/* These two are false for a miss, for numbers that name nothing, and if they need an index that is not there. A scene
 * has one if it comes from tbvh_build_scene. tbvh_get_surface also needs that of the triangles, which tbvh_build_meshes
 * makes and tbvh_build does not. Of the query, it reads only the time. */
static inline bool tbvh_locate(__global const tbvh_bvh *bvh, const tbvh_hit *hit, tbvh_location *location);
static inline bool tbvh_get_surface(__global const tbvh_bvh *bvh, const tbvh_hit *hit, tbvh_surface *surface,
                                    const tbvh_query *query);
/* `transform` is 12 floats in private memory, or 0. */
static inline float3 tbvh_safe_origin(float3 v0, float3 v1, float3 v2, const float *transform, const tbvh_hit *hit,
                                      float3 dir);

/* `winding` is tocl_winding_buffer, or the bytes of tbvh_export_winding, and `accuracy` is as
 * tbvh_query.winding_accuracy in tiny_bvh.h. The number or the distance is a NaN where those calls would fail, as they
 * do in a program with a filter, and for more levels of instances than the program was built for. */
static inline float tbvh_winding_number(__global const uint4 *winding, float3 point, float accuracy,
                                        const tbvh_query *query);
static inline bool tbvh_signed_distance(__global const tbvh_bvh *bvh, __global const uint4 *winding,
                                        const tbvh_sphere *sphere, tbvh_point *point, float accuracy,
                                        const tbvh_query *query);

/* ---- Functions that your program defines, after this file, if it sets their macro. -------------------------------
 * Their contracts are those of tbvh_query.filter and tbvh_shape_callbacks in tiny_bvh.h. `query` is never null. */

bool tbvh_filter(const tbvh_query *query, const tbvh_ray *ray, const tbvh_hit *candidate);
bool tbvh_shape_intersect(const tbvh_query *query, uint tag, uint prim, const tbvh_ray *ray, tbvh_hit *hit);
bool tbvh_shape_closest_point(const tbvh_query *query, uint tag, uint prim, float3 from, tbvh_point *point);

/* ---- Batch kernels -----------------------------------------------------------------------------------------------
 *
 *   tbvh_intersect_batch      inputs: tbvh_ray     results: tbvh_hit
 *   tbvh_occluded_batch       inputs: tbvh_ray     results: uchar, 0 or 1
 *   tbvh_closest_point_batch  inputs: tbvh_sphere  results: tbvh_point
 *
 * All take (bvh, inputs, results, uint count, uint first_index, uint mask, uint cull, buffer0, ..., buffer3), where the
 * buffers may be null and input i gets query.index = first_index + i. `count` is at most 2^31. Launch them in one
 * dimension, with enough whole groups of TBVH_GROUP_SIZE work-items to give one to each input. These arguments
 * will not change: a query that needs more will get a kernel of another name.
 *
 * With TBVH_EACH_KERNELS, these are there instead:
 *
 *   tbvh_intersect_each, tbvh_occluded_each and tbvh_closest_point_each, as above
 *   tbvh_get_surface_each     inputs: tbvh_hit     results: tbvh_surface
 *
 * They take the same eleven arguments and then (float time, times, masks, skips). The last three are null, or hold a
 * float, a uint and a tbvh_hit for each input, as in the tbvh_query of tiny_bvh.h. So do these, each with its own
 * macro:
 *
 *   tbvh_count_hits_each       inputs: tbvh_ray      results: uint
 *   tbvh_winding_number_each   inputs: three floats  results: float
 *   tbvh_signed_distance_each  inputs: tbvh_sphere   results: tbvh_point
 *
 * The last two end with (winding, float accuracy). */

#include "constants.cl"

#endif
