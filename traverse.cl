/* DO NOT EDIT. -*- buffer-read-only: t -*- vim: set readonly:
 * @generated from src/kernels/traverse.cl by `make generate`. Make changes there. */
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

/* ---- Constants, with the values that they have in tiny_bvh.h ---- */

#define TBVH_LAYOUT_BVH2 TBVHI_LAYOUT_BVH2
#define TBVH_LAYOUT_BVH4 TBVHI_LAYOUT_BVH4
#define TBVH_LAYOUT_CWBVH TBVHI_LAYOUT_CWBVH

#define TBVH_NONE TBVHI_NONE
#define TBVH_MAX_LEVELS TBVHI_MAX_LEVELS

#define TBVH_CULL_NONE TBVHI_CULL_NONE
#define TBVH_CULL_BACK TBVHI_CULL_BACK
#define TBVH_CULL_FRONT TBVHI_CULL_FRONT

/* ---- The constants that tiny_bvh.h and traverse.cl share ----
 *
 * docs/formats.md describes a tree's bytes. A word is 32 bits, and a quad is four words. A device loads a quad at a
 * time, so sizes and offsets count quads. The C source asserts that its structs and public values agree. */

#define TBVHI_NONE 0xffffffffu
#define TBVHI_MAX_DEPTH 64
#define TBVHI_MAX_LEVELS 8

#define TBVHI_LAYOUT_BVH2 1
#define TBVHI_LAYOUT_BVH4 2
#define TBVHI_LAYOUT_CWBVH 3

#define TBVHI_KIND_TRIANGLES 0u
#define TBVHI_KIND_SHAPES 1u
#define TBVHI_KIND_INSTANCES 2u
#define TBVHI_KIND_CURVES 3u

/* A header's first word has the layout in its low byte, and above it a bit for each feature that a walk must know. So a
 * kernel that lacks the feature takes the tree for one of another layout, and finds nothing in it. */
#define TBVHI_LAYOUT_MASK 0xffu
#define TBVHI_HAS_CURVES 0x100u
#define TBVHI_HAS_MOTION 0x200u
#define TBVHI_HAS_MASKS 0x400u
#define TBVHI_HAS_SCENES 0x800u

#define TBVHI_CULL_NONE 0u
#define TBVHI_CULL_BACK 1u
#define TBVHI_CULL_FRONT 2u

/* The sizes of the header, the nodes and the slots. */
#define TBVHI_QUAD_BYTES 16u
#define TBVHI_HEADER_QUADS 8u
#define TBVHI_PAIR_QUADS 3u
#define TBVHI_CWBVH_QUADS 5u
#define TBVHI_TRIANGLE_QUADS 3u
#define TBVHI_SHAPE_QUADS 2u
#define TBVHI_INSTANCE_QUADS 8u
#define TBVHI_INDEXED_QUADS 1u /* of a curve's segment or a moving triangle */
#define TBVHI_POSE_QUADS 4u

/* The quads in which a kernel finds the fields that do not come first. */
#define TBVHI_HEADER_TAG_QUAD 1u
#define TBVHI_HEADER_BOUNDS_QUAD 2u
#define TBVHI_HEADER_SECTIONS_QUAD 6u /* key frames, and the offsets of the data, the meshes and the index */
#define TBVHI_HEADER_COUNTS_QUAD 7u   /* levels, records of data, meshes, and paths */
#define TBVHI_SHAPE_IDS_QUAD 1u
#define TBVHI_INSTANCE_IDS_QUAD 3u
#define TBVHI_INSTANCE_TRANSFORM_QUAD 4u
#define TBVHI_INSTANCE_SCALE_QUAD 7u

/* A moving instance has its first pose above this many bits, which hold its number of key frames less one. */
#define TBVHI_POSE_COUNT_BITS 8

/* The flags of a curve's slot. A long segment has several slots, each of which bounds one of its equal pieces. */
#define TBVHI_IS_SEGMENT 1u /* and not a sphere */
#define TBVHI_JOINS_PREVIOUS 2u
#define TBVHI_JOINS_NEXT 4u
#define TBVHI_PIECE_BITS 12
#define TBVHI_PIECE_SHIFT 8       /* the number of the piece */
#define TBVHI_LAST_PIECE_SHIFT 20 /* that of the segment's last */

/* A link leads to a child. To a node, it is the node's index. To a leaf, it has three fields:
 *
 *      31   30                           3   2       0
 *     [ 1 ][          first slot          ][ count - 1 ]      0x8000002a leads to slots 5, 6 and 7.
 *
 * Slot 0 holds a primitive that nothing finds, and an unused child links to it. So whatever a ray makes of the boxes,
 * every link is safe to follow. No leaf has the link TBVHI_DONE, which marks the bottom of a walk's stack. */
#define TBVHI_LEAF 0x80000000u
#define TBVHI_LEAF_COUNT_BITS 3
#define TBVHI_LEAF_COUNT_MASK ((1u << TBVHI_LEAF_COUNT_BITS) - 1)
#define TBVHI_NO_CHILD TBVHI_LEAF
#define TBVHI_DONE 0xffffffffu

/* A node has up to eight children, so three bits number them. */
#define TBVHI_CHILD_BITS 3
#define TBVHI_CHILD_MASK ((1u << TBVHI_CHILD_BITS) - 1)

/* In BVH2 and BVH4, the half sizes of two children share a word, with the first child's in the low bits. */
#define TBVHI_HALF_SIZE_BITS 16

/* A CWBVH child has a meta byte, with a count in unary above a position of five bits:
 *
 *     111 00100   a leaf of three slots, which start 4 after the node's first slot
 *     001 11010   child 2 as an inner node: its position is TBVHI_CWBVH_INNER + 2
 *     000 00000   no child
 *
 * Shifting the count left by the position gives the child's bits in a word that has 24 for slots and 8 for nodes. */
#define TBVHI_CWBVH_POSITION_BITS 5
#define TBVHI_CWBVH_INNER 24u

/* A closest-point query gives each box a key, whose relative error is at most this: 2^-21, which is eight roundings. */
#define TBVHI_KEY_ERROR 4.76837158203125e-7f

/* That query weighs an instance's axes by their squared scales. It treats the instance as sheared if a weight or its
 * inverse is above the first number, or if the cosines between the axes add up to the second. */
#define TBVHI_MAX_WEIGHT 1e18f
#define TBVHI_MAX_SKEW 1e-4f

/* The fields of a float. */
#define TBVHI_SIGN_SHIFT 31
#define TBVHI_MAGNITUDE_MASK 0x7fffffffu
#define TBVHI_EXPONENT_MASK 0x7f800000u
#define TBVHI_MANTISSA_BITS 23

/* Errors are counted in roundings. One is 2^-24 of a float's value, the most that rounding can change it. */
#define TBVHI_ROUNDING 5.9604644775390625e-8f

/* A margin that is ample for the roundings of a short formula, as a share of its terms. */
#define TBVHI_PAD (16.0f * TBVHI_ROUNDING)

/* A safe origin clears its triangle's plane by the sum of these. The first two are errors on each axis, which count as
 * much as the normal does there.
 *
 *     POINT      times the coordinate, for the roundings of the origin itself
 *     OBJECT     times the terms that an instance's transform and its inverse add up
 *     TILT       times the triangle's largest extent and its normal's two lesser components, in its own space. That is
 *                for a kernel's shear, which does not move a plane that lies along two axes.
 *     LONGEST    times its largest extent, so that the origin is never in the plane
 *
 * It also keeps away from the edges by CLEARANCE times the largest error, or times a rounding of the largest extent.
 * That clears a face that meets its own at 25 degrees or more. Out of a sharp corner, it moves at most LONGEST_MOVE
 * times that distance. */
#define TBVHI_SAFE_POINT (3.0f * TBVHI_ROUNDING)
#define TBVHI_SAFE_OBJECT (10.0f * TBVHI_ROUNDING)
#define TBVHI_SAFE_TILT (16.0f * TBVHI_ROUNDING)
#define TBVHI_SAFE_LONGEST (TBVHI_ROUNDING / 65536.0f)
#define TBVHI_SAFE_CLEARANCE 6.0f
#define TBVHI_SAFE_LONGEST_MOVE 32.0f

/* On a curve, this times the sum of the segment's length and its larger radius takes the place of TILT and LONGEST. */
#define TBVHI_SAFE_CURVE (32.0f * TBVHI_ROUNDING)
/* A moving instance's matrices are worked out anew for each ray, so OBJECT counts this many times. The errors of its
 * rotation reach every axis, so each also gets that of the point's largest coordinate before the translation. */
#define TBVHI_SAFE_MOVING 4.0f

/* ---- The defaults of the settings, which traverse.cl and tiny_ocl.h share ---- */

#define TBVHI_DEFAULT_GROUP_SIZE 64

/* How many nodes a walk may visit, and then how many primitives it may test, in one turn of its loop. */
#define TBVHI_DEFAULT_NODE_STEPS(is_cwbvh) ((is_cwbvh) ? 1 : 2)
#define TBVHI_DEFAULT_PRIM_STEPS(is_cwbvh) ((is_cwbvh) ? 2 : 1)

/* Whether a vendor's GPUs load quads with vload4 (USE_VLOAD_VSTORE). */
#define TBVHI_VLOAD_ON_NVIDIA 1
#define TBVHI_VLOAD_ON_AMD 1
#define TBVHI_VLOAD_ON_INTEL 0
#define TBVHI_VLOAD_ON_APPLE 0
#define TBVHI_VLOAD_ON_OTHER 0

/* Whether they test boxes with vector types (SIMD_AABBTEST). */
#define TBVHI_VECTOR_BOXES_ON_NVIDIA 0
#define TBVHI_VECTOR_BOXES_ON_AMD 0
#define TBVHI_VECTOR_BOXES_ON_INTEL 1
#define TBVHI_VECTOR_BOXES_ON_APPLE 1
#define TBVHI_VECTOR_BOXES_ON_OTHER 1

/* ---- The settings that the program left undefined ---- */

#ifndef TBVH_LAYOUT
#define TBVH_LAYOUT TBVH_LAYOUT_BVH2
#endif
#if TBVH_LAYOUT < TBVH_LAYOUT_BVH2 || TBVH_LAYOUT > TBVH_LAYOUT_CWBVH
#error TBVH_LAYOUT must be TBVH_LAYOUT_BVH2, TBVH_LAYOUT_BVH4 or TBVH_LAYOUT_CWBVH
#endif

#if defined(ISNVIDIA)
#define TBVHI_DEFAULT_VLOAD TBVHI_VLOAD_ON_NVIDIA
#define TBVHI_DEFAULT_VECTOR_BOXES TBVHI_VECTOR_BOXES_ON_NVIDIA
#elif defined(ISAMD)
#define TBVHI_DEFAULT_VLOAD TBVHI_VLOAD_ON_AMD
#define TBVHI_DEFAULT_VECTOR_BOXES TBVHI_VECTOR_BOXES_ON_AMD
#elif defined(ISINTEL)
#define TBVHI_DEFAULT_VLOAD TBVHI_VLOAD_ON_INTEL
#define TBVHI_DEFAULT_VECTOR_BOXES TBVHI_VECTOR_BOXES_ON_INTEL
#elif defined(ISAPPLE)
#define TBVHI_DEFAULT_VLOAD TBVHI_VLOAD_ON_APPLE
#define TBVHI_DEFAULT_VECTOR_BOXES TBVHI_VECTOR_BOXES_ON_APPLE
#else
#define TBVHI_DEFAULT_VLOAD TBVHI_VLOAD_ON_OTHER
#define TBVHI_DEFAULT_VECTOR_BOXES TBVHI_VECTOR_BOXES_ON_OTHER
#endif

#ifndef USE_VLOAD_VSTORE
#define USE_VLOAD_VSTORE TBVHI_DEFAULT_VLOAD
#endif
#ifndef SIMD_AABBTEST
#define SIMD_AABBTEST TBVHI_DEFAULT_VECTOR_BOXES
#endif
#ifndef TBVH_INSTANCES
#define TBVH_INSTANCES 0
#endif
#ifndef TBVH_FILTER
#define TBVH_FILTER 0
#endif
#ifndef TBVH_SHAPES
#define TBVH_SHAPES 0
#endif
#ifndef TBVH_SHAPE_POINTS
#define TBVH_SHAPE_POINTS 0
#endif
#ifndef TBVH_CURVES
#define TBVH_CURVES 0
#endif
#ifndef TBVH_MOTION
#define TBVH_MOTION 0
#endif
#ifndef TBVH_MESH_MASKS
#define TBVH_MESH_MASKS 0
#endif
#ifndef TBVH_LEVELS
#define TBVH_LEVELS 1
#endif
#if TBVH_LEVELS < 1 || TBVH_LEVELS > TBVHI_MAX_LEVELS
#error TBVH_LEVELS must be from 1 to 8
#endif
#ifndef TBVH_USE_PTX
#define TBVH_USE_PTX 0
#endif
#ifndef TBVH_USE_FMA
#define TBVH_USE_FMA 1
#endif
#ifndef TBVH_GROUP_SIZE
#define TBVH_GROUP_SIZE TBVHI_DEFAULT_GROUP_SIZE
#endif
#if !defined(TBVH_NODE_STEPS) && defined(TBVHI_BVH2_NODE_STEPS) && TBVH_LAYOUT == TBVH_LAYOUT_BVH2
#define TBVH_NODE_STEPS TBVHI_BVH2_NODE_STEPS
#elif !defined(TBVH_NODE_STEPS)
#define TBVH_NODE_STEPS TBVHI_DEFAULT_NODE_STEPS(TBVH_LAYOUT == TBVH_LAYOUT_CWBVH)
#endif
#ifndef TBVH_PRIM_STEPS
#define TBVH_PRIM_STEPS TBVHI_DEFAULT_PRIM_STEPS(TBVH_LAYOUT == TBVH_LAYOUT_CWBVH)
#endif

/* The most instances on a path. */
#if TBVH_INSTANCES
#define TBVHI_LEVELS TBVH_LEVELS
#else
#define TBVHI_LEVELS 0
#endif

/* The bits of a header's first word that the program can deal with. */
#define TBVHI_FEATURES                                                                                                 \
    ((TBVH_CURVES ? TBVHI_HAS_CURVES : 0u) | (TBVH_MOTION ? TBVHI_HAS_MOTION : 0u) |                                   \
     (TBVH_MESH_MASKS ? TBVHI_HAS_MASKS : 0u) | (TBVHI_LEVELS > 1 ? TBVHI_HAS_SCENES : 0u))

/* The most nodes on a path through the root's tree and then those of its instances. tiny_ocl.h lowers it for a scene
 * that it knows. */
#ifndef TBVHI_STACK_DEPTH
#define TBVHI_STACK_DEPTH ((1 + TBVHI_LEVELS) * TBVHI_MAX_DEPTH)
#endif

/* One entry may wait at each of those nodes, or three in BVH4, and one marks the bottom of each tree's part. */
#define TBVHI_STACK_ENTRIES ((TBVH_LAYOUT == TBVH_LAYOUT_BVH4 ? 3 : 1) * TBVHI_STACK_DEPTH + 1 + TBVHI_LEVELS)

/* While the walk is in an instance, the world's ray waits in memory. That lets NVIDIA's GPUs run more walks at once,
 * and CWBVH's node test leaves AMD's and Intel's too few registers to hold it. */
#if TBVHI_LEVELS == 1 &&                                                                                               \
    (defined(ISNVIDIA) || TBVH_USE_PTX || ((defined(ISAMD) || defined(ISINTEL)) && TBVH_LAYOUT == TBVH_LAYOUT_CWBVH))
#define TBVHI_RAY_IN_NOTES 1
#else
#define TBVHI_RAY_IN_NOTES 0
#endif

/* Whether a ray that needs any hit goes all the way down to a leaf in each turn, which pays on NVIDIA's GPUs. */
#define TBVHI_ANY_HIT_DESCENDS (TBVH_USE_PTX && TBVH_LAYOUT == TBVH_LAYOUT_BVH2 && !TBVH_INSTANCES)

/* With nested instances, the notes have this many words about each scene that the walk is in: see core/nesting.cl. */
#define TBVHI_SCENE_WORDS 22

/* The words below the stack, for a walk's notes. They are an even number, which keeps the pairs above them aligned. */
#define TBVHI_NOTE_WORDS (4 + (TBVHI_LEVELS > 1 ? TBVHI_LEVELS * TBVHI_SCENE_WORDS : 6 * TBVHI_RAY_IN_NOTES))

/* ---- The prelude of OpenCL C: rounding, inlining and loads ---- */

/* The triangle test depends on each rounding, so the compiler may fuse nothing by itself. */
#pragma OPENCL FP_CONTRACT OFF

/* a * b + c, wherever it may be rounded once or twice. */
#if TBVH_USE_FMA
#define tbvhi_mad(a, b, c) fma(a, b, c)
#else
#define tbvhi_mad(a, b, c) ((a) * (b) + (c))
#endif

#define TBVHI_INLINE static inline __attribute__((always_inline))
#define TBVHI_PUBLIC static inline

typedef __global const uint4 *tbvhi_quads;

/* A quad is loaded as integers, since a device may flush to zero a small integer that passes through a float. The
 * pointer's type tells the compiler that a vload is aligned. */
TBVHI_INLINE uint4 tbvhi_load(tbvhi_quads quad) {
#if USE_VLOAD_VSTORE
    return vload4(0, (__global const uint *)quad);
#else
    return *quad;
#endif
}

/* The same for a quad that is read only once, and so should not take a tree's place in the caches. */
TBVHI_INLINE uint4 tbvhi_load_once(tbvhi_quads quad) {
#if TBVH_USE_PTX
    uint x, y, z, w;
    __asm__("ld.global.cs.v4.u32 {%0, %1, %2, %3}, [%4];" : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "l"((ulong)quad));
    return (uint4)(x, y, z, w);
#else
    return tbvhi_load(quad);
#endif
}

TBVHI_INLINE uint tbvhi_load_w(tbvhi_quads quad) { return ((__global const uint *)quad)[3]; }

TBVHI_INLINE uint tbvhi_highest_bit(uint bits) { return 31 - clz(bits); }

/* ---- What OpenCL C and CUDA do alike, and the shading languages otherwise ---- */

/* Unlike && and ||, these ask for no branch. */
TBVHI_INLINE bool tbvhi_both(bool a, bool b) { return a & b; }
TBVHI_INLINE bool tbvhi_either(bool a, bool b) { return a | b; }

/* A vector of one of the public structs. */
TBVHI_INLINE float3 tbvhi_vector(const float *xyz) { return (float3)(xyz[0], xyz[1], xyz[2]); }

/* A walk's memory holds a few notes, and above them a stack of words or of pairs. */
typedef uint *tbvhi_top;

#define TBVHI_DECLARE_MEMORY(name, entry_words)                                                                        \
    uint name[TBVHI_NOTE_WORDS + TBVHI_STACK_ENTRIES * (entry_words)] __attribute__((aligned(8)))

TBVHI_INLINE void tbvhi_write_note(volatile uint *memory, int which, uint word) { memory[which] = word; }
TBVHI_INLINE uint tbvhi_read_note(const volatile uint *memory, int which) { return memory[which]; }

/* If the pointer moved first, NVIDIA's compiler would keep a copy of it, which costs each push an instruction. */
TBVHI_INLINE void tbvhi_push_word(tbvhi_top *top, uint word) {
    **top = word;
    *top += 1;
}

TBVHI_INLINE uint tbvhi_pop_word(tbvhi_top *top) { return *--*top; }

/* The alignment lets a compiler move both words at once. A vector would too, but Mesa's rusticl crashes on that. */
typedef struct __attribute__((aligned(8))) tbvhi_pair {
    uint x, y;
} tbvhi_pair;

TBVHI_INLINE void tbvhi_push_pair(tbvhi_top *top, uint2 words) {
    tbvhi_pair *pair = (tbvhi_pair *)*top;
    pair->x = words.x;
    pair->y = words.y;
    *top += 2;
}

TBVHI_INLINE uint2 tbvhi_pop_pair(tbvhi_top *top) {
    const tbvhi_pair *pair = (const tbvhi_pair *)(*top -= 2);
    return (uint2)(pair->x, pair->y);
}

/* Gives the slot in a way that a compiler cannot see through. So it loads the triangle again, where it would otherwise
 * hold every triangle in registers for the sake of a rare case. */
TBVHI_INLINE uint tbvhi_anew(uint slot) {
    const volatile uint same = slot;
    return same;
}

/* ---- Vectors and transforms ---- */

TBVHI_INLINE float3 tbvhi_splat(float value) { return (float3)(value, value, value); }
TBVHI_INLINE float tbvhi_largest(float3 v) { return fmax(fmax(v.x, v.y), v.z); }
TBVHI_INLINE float tbvhi_sum_of_sizes(float3 v) { return fabs(v.x) + fabs(v.y) + fabs(v.z); }
TBVHI_INLINE float tbvhi_dot(float3 a, float3 b) { return tbvhi_mad(a.x, b.x, tbvhi_mad(a.y, b.y, a.z * b.z)); }
TBVHI_INLINE bool tbvhi_same(float3 a, float3 b) { return tbvhi_both(tbvhi_both(a.x == b.x, a.y == b.y), a.z == b.z); }

/* It looks at the bits, as a shader's compiler may assume that all numbers are finite. */
TBVHI_INLINE bool tbvhi_is_finite(float3 v) {
    const uint3 exponents = as_uint3(v) & TBVHI_EXPONENT_MASK;
    return max(max(exponents.x, exponents.y), exponents.z) != TBVHI_EXPONENT_MASK;
}

/* Gives `size`, which is not negative, the sign of `model`. Shaders have this for copysign. */
TBVHI_INLINE float tbvhi_with_sign(float size, float model) {
    return as_float(as_uint(size) | (as_uint(model) & ~TBVHI_MAGNITUDE_MASK));
}

TBVHI_PUBLIC tbvh_ray tbvh_make_ray(float3 origin, float3 dir, float tmin, float tmax) {
    const tbvh_ray ray = {{origin.x, origin.y, origin.z}, tmin, {dir.x, dir.y, dir.z}, tmax};
    return ray;
}

/* Three rows of a matrix times v, plus their last column times w. */
TBVHI_INLINE float3 tbvhi_transform(const float4 rows[3], float3 v, float w) {
    return (float3)(tbvhi_mad(rows[0].w, w, tbvhi_dot(rows[0].xyz, v)),
                    tbvhi_mad(rows[1].w, w, tbvhi_dot(rows[1].xyz, v)),
                    tbvhi_mad(rows[2].w, w, tbvhi_dot(rows[2].xyz, v)));
}

TBVHI_INLINE void tbvhi_load_rows(tbvhi_quads quads, float4 rows[3]) {
    rows[0] = as_float4(tbvhi_load(quads));
    rows[1] = as_float4(tbvhi_load(quads + 1));
    rows[2] = as_float4(tbvhi_load(quads + 2));
}

TBVHI_INLINE void tbvhi_set_identity(float4 rows[3]) {
    rows[0] = (float4)(1.0f, 0.0f, 0.0f, 0.0f);
    rows[1] = (float4)(0.0f, 1.0f, 0.0f, 0.0f);
    rows[2] = (float4)(0.0f, 0.0f, 1.0f, 0.0f);
}

/* A world vector or point in the space of the instance with these inverse rows. */
TBVHI_INLINE float3 tbvhi_to_object(const float4 inverse[3], float3 v, const bool is_point) {
    if (is_point) v -= (float3)(inverse[0].w, inverse[1].w, inverse[2].w);
    return (float3)(tbvhi_dot(inverse[0].xyz, v), tbvhi_dot(inverse[1].xyz, v), tbvhi_dot(inverse[2].xyz, v));
}

#if TBVH_USE_FMA

/* Exactly what rounding takes from a * b. */
TBVHI_INLINE float tbvhi_product_error(float a, float b) { return fma(a, b, -(a * b)); }

/* a.x * b.y - a.y * b.x with the right sign, by Kahan's method. */
TBVHI_INLINE float tbvhi_edge(float2 a, float2 b) {
    const float product = a.y * b.x;
    return fma(a.x, b.y, -product) + fma(-a.y, b.x, product);
}

#else

/* This keeps 12 of a float's 24 bits. The products of such halves are exact, fused or not (Dekker 1971). */
#define TBVHI_HIGH_HALF 0xfffff000u

/* The order of the sums matters, so none is a tbvhi_mad, which a shader's compiler may rearrange. */
TBVHI_INLINE float tbvhi_product_error(float a, float b) {
    const float a_high = as_float(as_uint(a) & TBVHI_HIGH_HALF), a_low = a - a_high;
    const float b_high = as_float(as_uint(b) & TBVHI_HIGH_HALF), b_low = b - b_high;
    return (((a_high * b_high - a * b) + a_high * b_low) + a_low * b_high) + a_low * b_low;
}

/* Swapping a and b negates this to the bit. */
TBVHI_INLINE float tbvhi_edge(float2 a, float2 b) {
    return (a.x * b.y - b.x * a.y) + (tbvhi_product_error(a.x, b.y) - tbvhi_product_error(b.x, a.y));
}

#endif

/* Each component is accurate to its last bits, which the normal of a sliver needs. */
TBVHI_INLINE float3 tbvhi_cross(float3 a, float3 b) {
    return (float3)(tbvhi_edge(a.yz, b.yz), tbvhi_edge(a.zx, b.zx), tbvhi_edge(a.xy, b.xy));
}

/* The power of two that brings `size` to between 1 and 4, so that fourth powers stay in range. Taking a float's
 * exponent from that of 2^127 negates it. The largest exponent is passed over, since its inverse would be a denormal,
 * which a device may flush to zero. */
TBVHI_INLINE float tbvhi_normalizer(float size) {
    return as_float(as_uint(0x1p127f) - min(as_uint(size) & TBVHI_EXPONENT_MASK, as_uint(0x1p126f)));
}

/* Its squares neither overflow nor underflow. */
TBVHI_INLINE float tbvhi_length(float3 v) {
    const float rescale = tbvhi_normalizer(fmax(tbvhi_largest(fabs(v)), 0x1p-120f));
    return sqrt(tbvhi_dot(v * rescale, v * rescale)) / rescale;
}

/* `v` with a length of 1, or else 0. */
TBVHI_INLINE float3 tbvhi_unit(float3 v) {
    v *= tbvhi_normalizer(tbvhi_largest(fabs(v)));
    return v / sqrt(fmax(tbvhi_dot(v, v), FLT_MIN));
}

/* The normal of a triangle with these edges, with a largest component between 1 and 4. */
TBVHI_INLINE float3 tbvhi_normal(float3 first, float3 second) {
    const float rescale = tbvhi_normalizer(tbvhi_largest(fmax(fabs(first), fabs(second))));
    const float3 normal = tbvhi_cross(first * rescale, second * rescale);
    return normal * tbvhi_normalizer(tbvhi_largest(fabs(normal)));
}

/* ---- A tree's header, and its table of meshes. docs/formats.md describes their bytes. ---- */

/* Whether the program was built for the layout and the features in a header's first word. */
TBVHI_INLINE bool tbvhi_can_read(uint first_word) { return (first_word & ~TBVHI_FEATURES) == TBVH_LAYOUT; }

typedef struct tbvhi_sections {
    uint key_frames;          /* 0 without motion */
    uint data, meshes, index; /* in quads from the header, or 0 for one that is absent */
    uint paths;               /* 0 except in a scene of scenes */
    uint mesh_count, prim_count;
} tbvhi_sections;

/* A compiler drops the loads of the fields that are not read. */
TBVHI_INLINE tbvhi_sections tbvhi_sections_of(tbvhi_quads header) {
    const uint4 starts = tbvhi_load(header + TBVHI_HEADER_SECTIONS_QUAD);
    const uint4 counts = tbvhi_load(header + TBVHI_HEADER_COUNTS_QUAD);
    const uint prim_count = tbvhi_load_w(header + TBVHI_HEADER_TAG_QUAD);
    const tbvhi_sections sections = {starts.x, starts.y, starts.z, starts.w, counts.w, counts.z, prim_count};
    return sections;
}

/* The last mesh that starts at or before the primitive, which passes over empty ones. A mesh is a quad that begins with
 * its first primitive and its mask. */
TBVHI_INLINE uint tbvhi_find_mesh(tbvhi_quads meshes, uint count, uint prim) {
    uint first = 0;
    while (count > 1) {
        const uint before = count / 2;
        if (tbvhi_load(meshes + (first + before)).x <= prim) first += before;
        count -= before;
    }
    return first;
}

/* Whether the query's mask shares a bit with that of the primitive's mesh. No mesh has a mask of 0. */
TBVHI_INLINE bool tbvhi_sees_mesh(tbvhi_quads header, const tbvh_query *query, uint prim) {
    if (!TBVH_MESH_MASKS || query->mask == 0) return true;
    if ((tbvhi_load(header).x & TBVHI_HAS_MASKS) == 0) return true;
    const tbvhi_sections sections = tbvhi_sections_of(header);
    const tbvhi_quads meshes = header + sections.meshes;
    return (tbvhi_load(meshes + tbvhi_find_mesh(meshes, sections.mesh_count, prim)).y & query->mask) != 0;
}

/* ---- What a query looks for, which candidates it accepts, and which of them wins ---- */

/* The goal of a walk. It is always a constant, so that each query gets a loop of its own. */
#define TBVHI_CLOSEST_HIT 0
#define TBVHI_ANY_HIT 1
#define TBVHI_CLOSEST_POINT 2

/* Ties go to the lower numbers, so that the order of the visits does not show. As an int, TBVH_NONE is the lowest of
 * all, so a miss wins a tie at tmax. */
TBVHI_INLINE bool tbvhi_wins_tie(uint instance, uint prim, uint best_instance, uint best_prim) {
    return TBVH_INSTANCES && instance != best_instance ? (int)instance < (int)best_instance
                                                       : (int)prim < (int)best_prim;
}

TBVHI_INLINE bool tbvhi_beats(const tbvh_hit *candidate, const tbvh_hit *best, const int goal) {
    const bool wins_tie = goal != TBVHI_ANY_HIT && candidate->t == best->t &&
                          tbvhi_wins_tie(candidate->instance, candidate->prim, best->instance, best->prim);
    return tbvhi_either(candidate->t < best->t, wins_tie);
}

/* It has no branch, so a query that is known to skip nothing leaves no trace of it in the code. */
TBVHI_INLINE bool tbvhi_is_skipped(const tbvh_query *query, uint prim, uint instance) {
    return tbvhi_both(query->skip != 0, tbvhi_both(prim == query->skip_prim, instance == query->skip_instance));
}

TBVHI_INLINE bool tbvhi_passes_filter(const tbvh_query *query, const tbvh_ray *ray, const tbvh_hit *candidate) {
#if TBVH_FILTER
    return tbvh_filter(query, ray, candidate);
#else
    (void)query, (void)ray, (void)candidate;
    return true;
#endif
}

/* The last test of a candidate that would win, since finding its mesh takes a search. `header` is that of its tree. */
TBVHI_INLINE bool tbvhi_accepts(tbvhi_quads header, const tbvh_query *query, const tbvh_ray *ray,
                                const tbvh_hit *candidate) {
    if (!tbvhi_sees_mesh(header, query, candidate->prim)) return false;
    return tbvhi_passes_filter(query, ray, candidate);
}

/* A ray's walk writes these notes seldom, and reads them only at its end. They are not worth registers, so they lie in
 * the words below its stack. */
#define TBVHI_NOTE_U 0 /* of the best hit */
#define TBVHI_NOTE_V 1
#define TBVHI_NOTE_IN_DOUBT 2 /* whether anything is left to a careful walk: see walk.cl */
#define TBVHI_NOTE_RAY 3      /* the world's origin and direction, with TBVHI_RAY_IN_NOTES */

TBVHI_INLINE void tbvhi_note_ray(tbvhi_top notes, const tbvh_ray *ray) {
#if TBVHI_RAY_IN_NOTES
    for (int axis = 0; axis < 3; axis++) {
        tbvhi_write_note(notes, TBVHI_NOTE_RAY + axis, as_uint(ray->origin[axis]));
        tbvhi_write_note(notes, TBVHI_NOTE_RAY + 3 + axis, as_uint(ray->dir[axis]));
    }
#else
    (void)notes, (void)ray;
#endif
}

/* A copy of the ray that tbvhi_note_ray was given. */
TBVHI_INLINE tbvh_ray tbvhi_recall_ray(tbvhi_top notes, const tbvh_ray *ray) {
    tbvh_ray copy = *ray;
#if TBVHI_RAY_IN_NOTES
    for (int axis = 0; axis < 3; axis++) {
        copy.origin[axis] = as_float(tbvhi_read_note(notes, TBVHI_NOTE_RAY + axis));
        copy.dir[axis] = as_float(tbvhi_read_note(notes, TBVHI_NOTE_RAY + 3 + axis));
    }
#else
    (void)notes;
#endif
    return copy;
}

/* For any hit, it only matters that there is one. */
TBVHI_INLINE void tbvhi_keep(const tbvh_hit *candidate, const int goal, tbvh_hit *best, tbvhi_top notes) {
    best->prim = candidate->prim;
    if (goal == TBVHI_ANY_HIT) return;
    *best = *candidate;
    tbvhi_write_note(notes, TBVHI_NOTE_U, as_uint(candidate->u));
    tbvhi_write_note(notes, TBVHI_NOTE_V, as_uint(candidate->v));
}

/* ---- Vectors of about twice a float's precision, each the sum of two (Dekker 1971) ---- */

/* The error of a few operations on them, as a share of the largest operand. */
#define TBVHI_WIDE_ERROR 0x1p-45f

typedef struct tbvhi_wide {
    float3 high, low;
} tbvhi_wide;

TBVHI_INLINE tbvhi_wide tbvhi_make_wide(float3 high, float3 low) {
    const tbvhi_wide wide = {high, low};
    return wide;
}

TBVHI_INLINE tbvhi_wide tbvhi_widen(float3 a) { return tbvhi_make_wide(a, tbvhi_splat(0.0f)); }

TBVHI_INLINE tbvhi_wide tbvhi_wide_add(tbvhi_wide a, tbvhi_wide b) {
    const float3 sum = a.high + b.high, from_b = sum - a.high;
    return tbvhi_make_wide(sum, ((a.high - (sum - from_b)) + (b.high - from_b)) + (a.low + b.low));
}

TBVHI_INLINE tbvhi_wide tbvhi_wide_subtract(tbvhi_wide a, tbvhi_wide b) {
    return tbvhi_wide_add(a, tbvhi_make_wide(-b.high, -b.low));
}

TBVHI_INLINE tbvhi_wide tbvhi_wide_difference(float3 a, float3 b) {
    return tbvhi_wide_subtract(tbvhi_widen(a), tbvhi_widen(b));
}

TBVHI_INLINE tbvhi_wide tbvhi_wide_scale(tbvhi_wide a, float3 factor) {
    const float3 error = (float3)(tbvhi_product_error(a.high.x, factor.x), tbvhi_product_error(a.high.y, factor.y),
                                  tbvhi_product_error(a.high.z, factor.z));
    return tbvhi_make_wide(a.high * factor, tbvhi_mad(a.low, factor, error));
}

TBVHI_INLINE tbvhi_wide tbvhi_wide_transform(const float4 rows[3], tbvhi_wide v) {
    const tbvhi_wide x =
        tbvhi_wide_scale(tbvhi_make_wide(v.high.xxx, v.low.xxx), (float3)(rows[0].x, rows[1].x, rows[2].x));
    const tbvhi_wide y =
        tbvhi_wide_scale(tbvhi_make_wide(v.high.yyy, v.low.yyy), (float3)(rows[0].y, rows[1].y, rows[2].y));
    const tbvhi_wide z =
        tbvhi_wide_scale(tbvhi_make_wide(v.high.zzz, v.low.zzz), (float3)(rows[0].z, rows[1].z, rows[2].z));
    const tbvhi_wide sum = tbvhi_wide_add(tbvhi_wide_add(x, y), z);
    return tbvhi_wide_add(sum, tbvhi_widen((float3)(rows[0].w, rows[1].w, rows[2].w)));
}

TBVHI_INLINE float3 tbvhi_narrow(tbvhi_wide a) { return a.high + a.low; }

/* Makes `inner` the transform that applies `outer` after it. The translations may all but cancel. */
TBVHI_INLINE void tbvhi_compose(const float4 outer[3], float4 inner[3]) {
    const float3 shift =
        tbvhi_narrow(tbvhi_wide_transform(outer, tbvhi_widen((float3)(inner[0].w, inner[1].w, inner[2].w))));
    const float3 x = tbvhi_transform(outer, (float3)(inner[0].x, inner[1].x, inner[2].x), 0.0f);
    const float3 y = tbvhi_transform(outer, (float3)(inner[0].y, inner[1].y, inner[2].y), 0.0f);
    const float3 z = tbvhi_transform(outer, (float3)(inner[0].z, inner[1].z, inner[2].z), 0.0f);
    inner[0] = (float4)(x.x, y.x, z.x, shift.x);
    inner[1] = (float4)(x.y, y.y, z.y, shift.y);
    inner[2] = (float4)(x.z, y.z, z.z, shift.z);
}

/* ---- Key frames, and the vertices between them ---- */

/* A time among `count` key frames: `share` of the way from frame `first` to the next. What stands still has one. */
typedef struct tbvhi_moment {
    uint count, first;
    float share;
} tbvhi_moment;

TBVHI_INLINE tbvhi_moment tbvhi_moment_at(float time, uint count) {
    const tbvhi_moment still = {1, 0, 0.0f};
    if (!TBVH_MOTION || count < 2) return still;
    /* As bits, negative numbers and NaNs lie above infinity. */
    const uint bits = as_uint(time) > TBVHI_EXPONENT_MASK ? 0u : min(as_uint(time), as_uint(1.0f));
    /* This is a product of vectors so that CUDA rounds it. */
    const float3 frames = tbvhi_splat(as_float(bits)) * (float)(count - 1);
    const uint first = min((uint)frames.x, count - 2);
    const tbvhi_moment moment = {count, first, frames.x - (float)first};
    return moment;
}

TBVHI_INLINE bool tbvhi_has_motion(const tbvhi_moment *moment) { return TBVH_MOTION && moment->count > 1; }

/* Nodes and vertices are stored once for each key frame, in a row. This is the earlier of the two to blend. */
TBVHI_INLINE uint tbvhi_record_of(const tbvhi_moment *moment, uint index) {
    return TBVH_MOTION ? index * moment->count + moment->first : index;
}

/* Both products are rounded, so that a vertex has the same bits wherever this is compiled. */
TBVHI_INLINE float4 tbvhi_blend(uint4 earlier, uint4 later, float share) {
    return as_float4(earlier) * (1.0f - share) + as_float4(later) * share;
}

/* A position and a radius from a tree's data. */
TBVHI_INLINE float4 tbvhi_load_vertex(tbvhi_quads data, const tbvhi_moment *moment, uint vertex) {
    const tbvhi_quads record = data + tbvhi_record_of(moment, vertex);
    const uint4 earlier = tbvhi_load(record);
    if (!tbvhi_has_motion(moment)) return as_float4(earlier);
    return tbvhi_blend(earlier, tbvhi_load(record + 1), moment->share);
}

TBVHI_INLINE uint tbvhi_triangle_quads(const tbvhi_moment *moment) {
    return tbvhi_has_motion(moment) ? TBVHI_INDEXED_QUADS : TBVHI_TRIANGLE_QUADS;
}

/* Gives any triangle in the form of a static one's slot: a row for each axis, with the number last. */
TBVHI_INLINE void tbvhi_load_triangle(tbvhi_quads slot, tbvhi_quads data, const tbvhi_moment *moment, uint4 rows[3]) {
    rows[0] = tbvhi_load(slot);
    if (!tbvhi_has_motion(moment)) {
        rows[1] = tbvhi_load(slot + 1);
        rows[2] = tbvhi_load(slot + 2);
        return;
    }
    const uint4 ids = rows[0];
    const uint3 a = as_uint3(tbvhi_load_vertex(data, moment, ids.x).xyz),
                b = as_uint3(tbvhi_load_vertex(data, moment, ids.y).xyz),
                c = as_uint3(tbvhi_load_vertex(data, moment, ids.z).xyz);
    rows[0] = (uint4)(a.x, b.x, c.x, ids.w);
    rows[1] = (uint4)(a.y, b.y, c.y, ids.w);
    rows[2] = (uint4)(a.z, b.z, c.z, ids.w);
}

/* Whether a triangle's vertices surely lie on one line. The builder has left out the static ones that do, but a moving
 * one may collapse for an instant. */
TBVHI_INLINE bool tbvhi_is_collapsed(const uint4 rows[3]) {
    const float3 a = as_float3((uint3)(rows[0].x, rows[1].x, rows[2].x));
    const tbvhi_wide first = tbvhi_wide_difference(as_float3((uint3)(rows[0].y, rows[1].y, rows[2].y)), a);
    const tbvhi_wide second = tbvhi_wide_difference(as_float3((uint3)(rows[0].z, rows[1].z, rows[2].z)), a);
    const bool are_exact = tbvhi_same(fabs(first.low) + fabs(second.low), tbvhi_splat(0.0f));
    const bool are_one = tbvhi_same(first.high, second.high) && tbvhi_same(first.low, second.low);
    const bool lacks_edge = fmin(tbvhi_sum_of_sizes(first.high), tbvhi_sum_of_sizes(second.high)) == 0.0f;
    return are_one || lacks_edge || (are_exact && tbvhi_same(tbvhi_normal(first.high, second.high), tbvhi_splat(0.0f)));
}

/* ---- The few instructions that differ by vendor, each with a portable twin ---- */

/* AMD's compiler moves no instruction across this. Interleaving two long computations would cost it registers. */
TBVHI_INLINE void tbvhi_keep_order(void) {
#if defined(__AMDGCN__) && defined(__clang_major__)
#if __has_builtin(__builtin_amdgcn_sched_barrier)
    __builtin_amdgcn_sched_barrier(0);
#endif
#endif
}

/* Goes at the end of a loop, so that all its paths meet there. NVIDIA's compiler would otherwise give the usual path a
 * loop of its own, and a ray that leaves an instance would wait until its neighbours had left theirs. */
TBVHI_INLINE void tbvhi_end_turn(void) {
#if TBVH_USE_PTX
    __asm__ volatile("");
#endif
}

#if TBVH_USE_PTX

/* Both x and 1 / x must be normal floats, which spares the range checks of a division. */
TBVHI_INLINE float tbvhi_reciprocal(float x) {
    float result;
    __asm__("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
    return result;
}

/* These two give byte `which` of a word as a float, plus a bias. Putting the byte into the mantissa of the bias is
 * faster than converting it. There are two ways to, on two pipelines, so near planes take one and far planes the other.
 * With the byte 0x2a, which is 42:
 *
 *     near   prmt makes it the second byte of 0x47000000   0x47002a00 = 32768 + 42
 *     far    dp4a adds 128 times it to 0x47800000          0x47801500 = 65536 + 42 */
#define TBVHI_NEAR_BIAS 32768.0f
TBVHI_INLINE float tbvhi_near_byte(uint bytes, const uint which) {
    uint bits;
    __asm__("prmt.b32 %0, %1, %2, %3;" : "=r"(bits) : "r"(bytes), "r"(0x47000000u), "r"(0x7404u | which << 4));
    return as_float(bits);
}

#define TBVHI_FAR_BIAS 65536.0f
TBVHI_INLINE float tbvhi_far_byte(uint bytes, const uint which) {
    uint bits;
    __asm__("dp4a.u32.u32 %0, %1, %2, %3;" : "=r"(bits) : "r"(bytes), "r"(128u << 8 * which), "r"(0x47800000u));
    return as_float(bits);
}

/* Only the low five bits of `by` count, as in OpenCL C. This instruction ignores the others without a mask. */
TBVHI_INLINE uint tbvhi_shift_left(uint bits, uint by) {
    uint result;
    __asm__("shf.l.wrap.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(0u), "r"(bits), "r"(by));
    return result;
}

#else

#define TBVHI_NEAR_BIAS 0.0f
#define TBVHI_FAR_BIAS 0.0f
TBVHI_INLINE float tbvhi_reciprocal(float x) { return 1.0f / x; }
TBVHI_INLINE float tbvhi_near_byte(uint bytes, const uint which) { return (float)(bytes >> 8 * which & 255u); }
TBVHI_INLINE float tbvhi_far_byte(uint bytes, const uint which) { return tbvhi_near_byte(bytes, which); }
TBVHI_INLINE uint tbvhi_shift_left(uint bits, uint by) { return bits << (by & 31u); }

#endif

/* ---- Lower bounds on the distance from a point to a tree's boxes ----
 *
 * From afar, all the boxes have much the same distance, and floats cannot tell them apart. So a box is measured from
 * the anchor, which is the point of the tree's bounds that is nearest to the query's centre. Its key is its squared
 * distance in the world, less the anchor's. While the tree's axes are at right angles in the world, whatever their
 * scales, that is the sum over the axes of gap * (weight * gap + slope). Under a shear they are not. Each box is then
 * bounded in the world, and measured as the boxes of the top level are.
 *
 * A key in the root's tree is called an excess. It serves to carry a limit from one tree to the next. */

/* The error of a length, as a share of itself. Division and roots may each be off by several roundings. */
#define TBVHI_LENGTH_ERROR 0x1p-19f

/* This is more than a key loses when its products underflow. */
#define TBVHI_LEAST_LIMIT 0x1p-122f

typedef struct tbvhi_gauge {
    float3 center; /* in the world */
    float3 anchor, weight, slope;
    float3 rows[3]; /* the transform, without its translation */
    float3 away;    /* from the centre to the anchor, in the world */
    float3 shift;   /* from the root's anchor to this one, in the world */
    float excess;   /* an upper bound on the anchor's excess */
    float lift;     /* the most by which a key can exceed the true value */
    bool sheared;
} tbvhi_gauge;

TBVHI_INLINE float3 tbvhi_times(const float3 rows[3], float3 v) {
    return (float3)(tbvhi_dot(rows[0], v), tbvhi_dot(rows[1], v), tbvhi_dot(rows[2], v));
}

/* A vector of the tree, in the world. */
TBVHI_INLINE float3 tbvhi_world_step(const tbvhi_gauge *gauge, float3 step) {
    return TBVH_INSTANCES ? tbvhi_times(gauge->rows, step) : step;
}

/* The half sizes of the box in the world around a box of the tree. */
TBVHI_INLINE float3 tbvhi_world_size(const tbvhi_gauge *gauge, float3 size) {
    const float3 rows[3] = {fabs(gauge->rows[0]), fabs(gauge->rows[1]), fabs(gauge->rows[2])};
    return TBVH_INSTANCES ? tbvhi_times(rows, size) : size;
}

/* From a point of the tree to the centre, in the world. */
TBVHI_INLINE float3 tbvhi_to_center(const tbvhi_gauge *gauge, float3 position) {
    return TBVH_INSTANCES ? tbvhi_world_step(gauge, gauge->anchor - position) - gauge->away : gauge->center - position;
}

/* The key for these gaps between a box and the anchor. fmax also turns a NaN into 0. */
TBVHI_INLINE float tbvhi_key_of_gaps(const tbvhi_gauge *gauge, float3 gaps) {
    gaps = fmax(gaps, 0.0f);
    if (!TBVH_INSTANCES) return tbvhi_dot(gaps, tbvhi_mad(tbvhi_splat(2.0f), fabs(gauge->away), gaps));
    return fmax(tbvhi_dot(gaps, tbvhi_mad(gaps, gauge->weight, gauge->slope)), 0.0f);
}

/* The key of a box whose middle is given from the anchor. It is widened a little, for the rounding of that middle. */
TBVHI_INLINE float tbvhi_key_of_centered(const tbvhi_gauge *gauge, float3 middle, float3 half_size) {
    if (TBVH_INSTANCES && gauge->sheared) {
        half_size = tbvhi_world_size(gauge, tbvhi_mad(fabs(middle), tbvhi_splat(TBVHI_KEY_ERROR), half_size));
        half_size = tbvhi_mad(fabs(gauge->shift), tbvhi_splat(TBVHI_KEY_ERROR), half_size);
        middle = tbvhi_world_step(gauge, middle) + gauge->shift;
    }
    return tbvhi_key_of_gaps(gauge, tbvhi_mad(half_size, tbvhi_splat(-1.0f - TBVHI_LENGTH_ERROR), fabs(middle)));
}

/* The key of a box whose corners are given from the anchor. */
TBVHI_INLINE float tbvhi_key_of_corners(const tbvhi_gauge *gauge, float3 lo, float3 hi) {
    if (TBVH_INSTANCES && gauge->sheared) return tbvhi_key_of_centered(gauge, 0.5f * (lo + hi), 0.5f * (hi - lo));
    return tbvhi_key_of_gaps(gauge, fmax(lo, -hi));
}

/* An upper bound on a point's squared distance, less the anchor's. The point is `step` from the anchor, and `terms` is
 * the sum of the magnitudes that were added to find that. */
TBVHI_INLINE float tbvhi_rise_to(const tbvhi_gauge *gauge, float3 step, float3 terms) {
    const float3 error = TBVHI_KEY_ERROR * tbvhi_world_size(gauge, terms);
    step = tbvhi_world_step(gauge, step);
    return tbvhi_dot(step, tbvhi_mad(tbvhi_splat(2.0f), gauge->away, step)) +
           tbvhi_dot(error, tbvhi_mad(tbvhi_splat(2.0f), fabs(step) + fabs(gauge->away), error));
}

/* A limit as an integer. It is never negative, as a pop would then run off the stack, and a NaN becomes infinity. */
TBVHI_INLINE int tbvhi_limit_of(float key) {
    const float limit = tbvhi_mad(key, 1.0f + TBVHI_KEY_ERROR, TBVHI_LEAST_LIMIT);
    if (limit < TBVHI_LEAST_LIMIT) return as_int(TBVHI_LEAST_LIMIT);
    return (int)(min(as_uint(limit), TBVHI_EXPONENT_MASK));
}

/* Loads a box that is stored as six floats. */
TBVHI_INLINE void tbvhi_load_box(tbvhi_quads quads, float3 *lo, float3 *hi) {
    const uint4 first = tbvhi_load(quads), second = tbvhi_load(quads + 1);
    *lo = as_float3(first.xyz);
    *hi = as_float3((uint3)(first.w, second.x, second.y));
}

TBVHI_INLINE float3 tbvhi_clamp_to_box(tbvhi_quads box, float3 position) {
    float3 lo, hi;
    tbvhi_load_box(box, &lo, &hi);
    return fmin(fmax(position, lo), hi);
}

TBVHI_INLINE void tbvhi_gauge_root(tbvhi_gauge *gauge, tbvhi_quads header, float3 center) {
    gauge->center = center;
    gauge->anchor = tbvhi_clamp_to_box(header + TBVHI_HEADER_BOUNDS_QUAD, center);
    gauge->away = gauge->anchor - center;
    gauge->weight = tbvhi_splat(1.0f);
    gauge->slope = 2.0f * fabs(gauge->away);
    gauge->rows[0] = (float3)(1.0f, 0.0f, 0.0f);
    gauge->rows[1] = (float3)(0.0f, 1.0f, 0.0f);
    gauge->rows[2] = (float3)(0.0f, 0.0f, 1.0f);
    gauge->shift = tbvhi_splat(0.0f);
    gauge->excess = gauge->lift = 0.0f;
    gauge->sheared = false;
}

/* Finds weights such that a step's squared length in the world is at least the weighted sum of its squares in the tree.
 * Each is its axis's squared scale, less a share for the cosines between the axes (Gershgorin). False under a shear. */
TBVHI_INLINE bool tbvhi_weigh_axes(const float3 rows[3], float3 *weights) {
    const float3 squares = tbvhi_mad(rows[0], rows[0], tbvhi_mad(rows[1], rows[1], rows[2] * rows[2]));
    const float3 products = tbvhi_mad(rows[0], rows[0].yzx, tbvhi_mad(rows[1], rows[1].yzx, rows[2] * rows[2].yzx));
    const float3 cosines = fabs(products) * rsqrt(squares * squares.yzx);
    const float skew = cosines.x + cosines.y + cosines.z + 2.0f * TBVHI_KEY_ERROR;
    *weights = squares * (1.0f - skew);
    return skew < TBVHI_MAX_SKEW && -tbvhi_largest(-squares) > 1.0f / TBVHI_MAX_WEIGHT &&
           tbvhi_largest(squares) < TBVHI_MAX_WEIGHT;
}

/* The least that the distance rises with a step along one axis, from an anchor between lo and hi. */
TBVHI_INLINE float tbvhi_least_rise(float rise, float anchor, float lo, float hi) {
    const bool only_uphill = rise > 0.0f ? anchor <= lo : anchor >= hi;
    return only_uphill ? fabs(rise) : -fabs(rise);
}

/* Turns the root's gauge into that of an instance with this transform, whose tree has this header and sees the centre
 * at `local_center`. Returns what must be added to an excess to make it a key. */
TBVHI_INLINE float tbvhi_gauge_instance(tbvhi_gauge *gauge, const float4 rows[3], tbvhi_quads header,
                                        float3 local_center) {
    float3 lo, hi, weights;
    tbvhi_load_box(header + TBVHI_HEADER_BOUNDS_QUAD, &lo, &hi);
    const float3 anchor = fmin(fmax(local_center, lo), hi);
    const tbvhi_wide placed = tbvhi_wide_transform(rows, tbvhi_widen(anchor));
    const float3 shift = (placed.high - gauge->anchor) + placed.low, away = (placed.high - gauge->center) + placed.low;
    const float excess = tbvhi_dot(shift, tbvhi_mad(tbvhi_splat(2.0f), gauge->away, shift));
    const float error = TBVHI_KEY_ERROR * tbvhi_dot(fabs(shift), fabs(shift) + gauge->slope);
    gauge->anchor = anchor;
    gauge->away = away;
    gauge->shift = shift;
    gauge->rows[0] = rows[0].xyz;
    gauge->rows[1] = rows[1].xyz;
    gauge->rows[2] = rows[2].xyz;
    gauge->excess = gauge->lift = excess + error;
    gauge->sheared = !tbvhi_weigh_axes(gauge->rows, &weights);
    if (gauge->sheared) return 0.0f;

    /* Rounding leaves the anchor a little beside the nearest point, so a step may also lead downhill. */
    const float3 x = rows[0].xyz * away.x, y = rows[1].xyz * away.y, z = rows[2].xyz * away.z, rise = x + y + z;
    const float3 least =
        (float3)(tbvhi_least_rise(rise.x, anchor.x, lo.x, hi.x), tbvhi_least_rise(rise.y, anchor.y, lo.y, hi.y),
                 tbvhi_least_rise(rise.z, anchor.z, lo.z, hi.z)) -
        TBVHI_KEY_ERROR * (fabs(x) + fabs(y) + fabs(z));
    const float3 downhill = fmin(least, 0.0f);
    gauge->weight = weights;
    gauge->slope = 2.0f * fmin(least, FLT_MAX / 2.0f);
    gauge->lift = tbvhi_dot(downhill, downhill / weights);
    return gauge->lift + (error - excess);
}

/* ---- Box tests ----
 *
 * A test gives each child a key, and the child with the lowest is visited first. The key is the bits of the box's
 * distance. For any hit it is negated, so that the farthest comes first: most such rays start on a surface, whose own
 * boxes are the nearest and the least likely to block them. */

/* The key that comes after all others. */
#define TBVHI_MISSED INT_MAX

/* A ray or a point, prepared for the box test. `limit` is the key beyond which nothing can win.
 *
 * A ray meets a plane at plane * scale + offset, in a parameter that is 0 a little before tmin. Each slab ends `slack`
 * floats later, which covers the rounding errors that grow along the ray. The boxes' padding covers the rest. A point
 * has only the limit and the gauge, which gives the keys. */
typedef struct tbvhi_box_test {
    float3 origin, scale, offset;
    uint slack;
    int limit;
    tbvhi_gauge gauge;
    tbvhi_moment moment; /* among the key frames of the tree that the walk is in */
} tbvhi_box_test;

/* The boxes allow for one rounding of the origin's coordinates, which a fused multiply-add keeps to. Without one, the
 * origin is not part of the offset, and is taken from each plane first. */
TBVHI_INLINE float3 tbvhi_ray_planes(const tbvhi_box_test *box_test, float3 planes) {
    return TBVH_USE_FMA ? planes : planes - box_test->origin;
}

/* A ray often starts in two boxes at once, or enters them together. So its key also has this share of the distance at
 * which it leaves, except where a hit culls the stack by its keys. */
#define TBVHI_EXIT_SHARE 0.25f
#define TBVHI_CULLS_BY_KEY(goal) (TBVH_LAYOUT == TBVH_LAYOUT_BVH4 && (goal) == TBVHI_CLOSEST_HIT)

/* Whether a ray is inside all three slabs at once. It compares the floats' bits as integers, whose minima and maxima
 * take three operands on recent GPUs. That order is wrong only among negative distances, where it errs towards a hit
 * and so loses no ray. */
TBVHI_INLINE bool tbvhi_clip(const tbvhi_box_test *box_test, float3 enters, float3 exits, const int goal, int *key) {
    const int enter = max(max(max(as_int(enters.x), as_int(enters.y)), as_int(enters.z)), 0);
    const int last = min(min(as_int(exits.x), as_int(exits.y)), as_int(exits.z));
    const int leave = min((int)((uint)last + box_test->slack), box_test->limit);
    int rank = enter;
    if (!TBVHI_CULLS_BY_KEY(goal)) rank = as_int(tbvhi_mad(as_float(leave), TBVHI_EXIT_SHARE, as_float(enter)));
    *key = goal == TBVHI_ANY_HIT ? (int)(0u - (uint)rank) : rank;
    return enter <= leave;
}

TBVHI_INLINE bool tbvhi_key_within(const tbvhi_box_test *box_test, float value, int *key) {
    *key = as_int(value);
    return *key <= box_test->limit;
}

/* A moving box's centre, size or origin. Unlike a vertex, it may be rounded in any way. */
TBVHI_INLINE float3 tbvhi_blend_box(const tbvhi_box_test *box_test, float3 earlier, uint3 later) {
    const float share = box_test->moment.share;
    return tbvhi_mad(as_float3(later), tbvhi_splat(share), earlier * (1.0f - share));
}

/* Tests a box of BVH2 or BVH4. An empty one has negative half sizes. */
TBVHI_INLINE bool tbvhi_test_centered(const tbvhi_box_test *box_test, float3 center, float3 half_size, const int goal,
                                      int *key) {
    if (goal == TBVHI_CLOSEST_POINT)
        return tbvhi_key_within(box_test,
                                tbvhi_key_of_centered(&box_test->gauge, center - box_test->gauge.anchor, half_size),
                                key) &&
               half_size.x >= 0.0f;
    center = tbvhi_ray_planes(box_test, center);
#if SIMD_AABBTEST
    const float3 middle = tbvhi_mad(center, box_test->scale, box_test->offset), rate = fabs(box_test->scale);
    return tbvhi_clip(box_test, tbvhi_mad(-half_size, rate, middle), tbvhi_mad(half_size, rate, middle), goal, key);
#else
    const float x = tbvhi_mad(center.x, box_test->scale.x, box_test->offset.x), x_rate = fabs(box_test->scale.x);
    const float y = tbvhi_mad(center.y, box_test->scale.y, box_test->offset.y), y_rate = fabs(box_test->scale.y);
    const float z = tbvhi_mad(center.z, box_test->scale.z, box_test->offset.z), z_rate = fabs(box_test->scale.z);
    return tbvhi_clip(box_test,
                      (float3)(tbvhi_mad(-half_size.x, x_rate, x), tbvhi_mad(-half_size.y, y_rate, y),
                               tbvhi_mad(-half_size.z, z_rate, z)),
                      (float3)(tbvhi_mad(half_size.x, x_rate, x), tbvhi_mad(half_size.y, y_rate, y),
                               tbvhi_mad(half_size.z, z_rate, z)),
                      goal, key);
#endif
}

/* A CWBVH node's grid. With a plane's biased byte, byte * step + base is where a ray meets that plane, or how far it
 * lies from a point's anchor. */
typedef struct tbvhi_grid {
    float3 step, near_base, far_base;
} tbvhi_grid;

TBVHI_INLINE tbvhi_grid tbvhi_enter_grid(const tbvhi_box_test *box_test, float3 origin, float3 cell, const int goal) {
    tbvhi_grid grid;
    if (goal == TBVHI_CLOSEST_POINT) {
        grid.step = cell;
        grid.near_base = grid.far_base = origin - box_test->gauge.anchor;
        return grid;
    }
    const float3 base = tbvhi_mad(tbvhi_ray_planes(box_test, origin), box_test->scale, box_test->offset);
    grid.step = cell * box_test->scale;
    grid.near_base = tbvhi_mad(grid.step, tbvhi_splat(-TBVHI_NEAR_BIAS), base);
    grid.far_base = tbvhi_mad(grid.step, tbvhi_splat(-TBVHI_FAR_BIAS), base);
    return grid;
}

/* Four children's planes, a byte each. For a point, the low ones are the near ones. */
typedef struct tbvhi_planes {
    uint3 near_bytes, far_bytes;
} tbvhi_planes;

TBVHI_INLINE tbvhi_planes tbvhi_face_planes(const tbvhi_box_test *box_test, uint3 lo, uint3 hi, const int goal) {
    const bool is_ray = goal != TBVHI_CLOSEST_POINT;
    const bool flip_x = is_ray && as_int(box_test->scale.x) < 0, flip_y = is_ray && as_int(box_test->scale.y) < 0,
               flip_z = is_ray && as_int(box_test->scale.z) < 0;
    const tbvhi_planes planes = {(uint3)(flip_x ? hi.x : lo.x, flip_y ? hi.y : lo.y, flip_z ? hi.z : lo.z),
                                 (uint3)(flip_x ? lo.x : hi.x, flip_y ? lo.y : hi.y, flip_z ? lo.z : hi.z)};
    return planes;
}

TBVHI_INLINE float3 tbvhi_near_bytes(const tbvhi_planes *planes, const uint child) {
    return (float3)(tbvhi_near_byte(planes->near_bytes.x, child), tbvhi_near_byte(planes->near_bytes.y, child),
                    tbvhi_near_byte(planes->near_bytes.z, child));
}

TBVHI_INLINE float3 tbvhi_far_bytes(const tbvhi_planes *planes, const uint child) {
    return (float3)(tbvhi_far_byte(planes->far_bytes.x, child), tbvhi_far_byte(planes->far_bytes.y, child),
                    tbvhi_far_byte(planes->far_bytes.z, child));
}

/* In a moving node, the grid has the blend of two origins and the earlier key frame's share of its cells. This is what
 * the later one adds to four children's planes. */
typedef struct tbvhi_drift {
    bool moves;
    float3 step;
    tbvhi_planes planes;
} tbvhi_drift;

TBVHI_INLINE bool tbvhi_test_drifting(const tbvhi_box_test *box_test, const tbvhi_grid *grid,
                                      const tbvhi_planes *planes, const tbvhi_drift *drift, const uint child,
                                      const int goal, int *key) {
    const bool is_point = goal == TBVHI_CLOSEST_POINT; /* whose bases have no bias */
    float3 first = tbvhi_near_bytes(planes, child), last = tbvhi_far_bytes(planes, child);
    first = tbvhi_mad(is_point ? first - TBVHI_NEAR_BIAS : first, grid->step, grid->near_base);
    last = tbvhi_mad(is_point ? last - TBVHI_FAR_BIAS : last, grid->step, grid->far_base);
    first = tbvhi_mad(tbvhi_near_bytes(&drift->planes, child) - TBVHI_NEAR_BIAS, drift->step, first);
    last = tbvhi_mad(tbvhi_far_bytes(&drift->planes, child) - TBVHI_FAR_BIAS, drift->step, last);
    if (is_point) return tbvhi_key_within(box_test, tbvhi_key_of_corners(&box_test->gauge, first, last), key);
    return tbvhi_clip(box_test, first, last, goal, key);
}

/* Tests the box of one of four children that stand still. */
TBVHI_INLINE bool tbvhi_test_quantized(const tbvhi_box_test *box_test, const tbvhi_grid *grid,
                                       const tbvhi_planes *planes, const uint child, const int goal, int *key) {
    const float3 first = tbvhi_near_bytes(planes, child), last = tbvhi_far_bytes(planes, child);
    if (goal == TBVHI_CLOSEST_POINT)
        return tbvhi_key_within(box_test,
                                tbvhi_key_of_corners(&box_test->gauge,
                                                     tbvhi_mad(first - TBVHI_NEAR_BIAS, grid->step, grid->near_base),
                                                     tbvhi_mad(last - TBVHI_FAR_BIAS, grid->step, grid->far_base)),
                                key);
#if SIMD_AABBTEST
    return tbvhi_clip(box_test, tbvhi_mad(first, grid->step, grid->near_base),
                      tbvhi_mad(last, grid->step, grid->far_base), goal, key);
#else
    return tbvhi_clip(box_test,
                      (float3)(tbvhi_mad(first.x, grid->step.x, grid->near_base.x),
                               tbvhi_mad(first.y, grid->step.y, grid->near_base.y),
                               tbvhi_mad(first.z, grid->step.z, grid->near_base.z)),
                      (float3)(tbvhi_mad(last.x, grid->step.x, grid->far_base.x),
                               tbvhi_mad(last.y, grid->step.y, grid->far_base.y),
                               tbvhi_mad(last.z, grid->step.z, grid->far_base.z)),
                      goal, key);
#endif
}

/* ---- The 2-way and 4-way layouts, whose nodes hold a link to each child ----
 *
 * The walk knows a layout through these names alone:
 *
 *     tbvhi_cursor                  what to visit next
 *     TBVHI_ENTRY_WORDS             the size of an entry of the stack, which is 1 or 2
 *     tbvhi_begin, tbvhi_done       a cursor at the root, and one at the end
 *     tbvhi_at_node, tbvhi_at_slot, tbvhi_is_done   where a cursor is
 *     tbvhi_visit_node              tests the node's children, and moves on
 *     tbvhi_slot, tbvhi_next_slot   the slot to test, and moving on from it
 *     tbvhi_pack_cursor, tbvhi_unpack_cursor   a cursor as a quad, of which TBVHI_CURSOR_WORDS count
 *
 * Here the cursor is a link. */

#if TBVH_LAYOUT == TBVH_LAYOUT_BVH2 || TBVH_LAYOUT == TBVH_LAYOUT_BVH4

typedef uint tbvhi_cursor;

/* With keys on the stack, a pop skips entries that a hit has since put out of reach. For rays in the 2-way layout,
 * storing the keys costs as much as that saves. */
#define TBVHI_ENTRY_WORDS(goal) ((goal) == TBVHI_CLOSEST_POINT || TBVHI_CULLS_BY_KEY(goal) ? 2 : 1)

TBVHI_INLINE void tbvhi_push(tbvhi_top *top, uint link, int key, const int goal) {
    if (TBVHI_ENTRY_WORDS(goal) == 1)
        tbvhi_push_word(top, link);
    else
        tbvhi_push_pair(top, (uint2)(link, (uint)key));
}

TBVHI_INLINE uint tbvhi_pop(tbvhi_top *top, const tbvhi_box_test *box_test, const int goal) {
    if (TBVHI_ENTRY_WORDS(goal) == 1) return tbvhi_pop_word(top);
    uint2 entry;
    do entry = tbvhi_pop_pair(top);
    while ((int)entry.y > box_test->limit);
    return entry.x;
}

TBVHI_INLINE tbvhi_cursor tbvhi_begin(tbvhi_top *top, const int goal) {
    tbvhi_push(top, TBVHI_DONE, 0, goal);
    return 0;
}

TBVHI_INLINE tbvhi_cursor tbvhi_done(void) { return TBVHI_DONE; }

TBVHI_INLINE uint4 tbvhi_pack_cursor(const tbvhi_cursor *cursor) { return (uint4)(*cursor, 0, 0, 0); }
TBVHI_INLINE tbvhi_cursor tbvhi_unpack_cursor(uint4 words) { return words.x; }
#define TBVHI_CURSOR_WORDS 1

/* As an int, a link to a leaf is negative, and TBVHI_DONE is -1. */
TBVHI_INLINE bool tbvhi_at_node(const tbvhi_cursor *cursor) { return (int)*cursor >= 0; }
TBVHI_INLINE bool tbvhi_at_slot(const tbvhi_cursor *cursor) { return (int)*cursor < -1; }
TBVHI_INLINE bool tbvhi_is_done(const tbvhi_cursor *cursor) { return *cursor == TBVHI_DONE; }
TBVHI_INLINE uint tbvhi_slot(const tbvhi_cursor *cursor) { return *cursor << 1 >> (1 + TBVHI_LEAF_COUNT_BITS); }

/* One addition moves a leaf's link on by a slot and takes one off its count: 0x8000002a, for slots 5 to 7, becomes
 * 0x80000031, for slots 6 and 7. */
TBVHI_INLINE void tbvhi_next_slot(tbvhi_cursor *cursor, tbvhi_top *top, const tbvhi_box_test *box_test,
                                  const int goal) {
    if ((*cursor & TBVHI_LEAF_COUNT_MASK) != 0)
        *cursor += (1u << TBVHI_LEAF_COUNT_BITS) - 1;
    else
        *cursor = tbvhi_pop(top, box_test, goal);
}

typedef struct tbvhi_child {
    uint link;
    int key;
    bool hit;
} tbvhi_child;

#define TBVHI_LINKED_NODE_QUADS ((TBVH_LAYOUT == TBVH_LAYOUT_BVH4 ? 2 : 1) * TBVHI_PAIR_QUADS)

/* A pair is three quads: a centre and a link for each child, and then the half sizes of both. */
TBVHI_INLINE void tbvhi_test_pair(tbvhi_quads pair, const tbvhi_box_test *box_test, const int goal, tbvhi_child *a,
                                  tbvhi_child *b) {
    const uint4 first = tbvhi_load(pair), second = tbvhi_load(pair + 1), half_sizes = tbvhi_load(pair + 2);
#if TBVH_MOTION
    float3 a_center = as_float3(first.xyz), a_size = as_float3(half_sizes.xyz << TBVHI_HALF_SIZE_BITS);
    float3 b_center = as_float3(second.xyz), b_size = as_float3(half_sizes.xyz);
    if (tbvhi_has_motion(&box_test->moment)) {
        const tbvhi_quads later = pair + TBVHI_LINKED_NODE_QUADS;
        const uint3 later_sizes = tbvhi_load(later + 2).xyz;
        a_center = tbvhi_blend_box(box_test, a_center, tbvhi_load(later).xyz);
        b_center = tbvhi_blend_box(box_test, b_center, tbvhi_load(later + 1).xyz);
        a_size = tbvhi_blend_box(box_test, a_size, later_sizes << TBVHI_HALF_SIZE_BITS);
        b_size = tbvhi_blend_box(box_test, b_size, later_sizes);
    }
    a->hit = tbvhi_test_centered(box_test, a_center, a_size, goal, &a->key);
    b->hit = tbvhi_test_centered(box_test, b_center, b_size, goal, &b->key);
#else
    a->hit = tbvhi_test_centered(box_test, as_float3(first.xyz), as_float3(half_sizes.xyz << TBVHI_HALF_SIZE_BITS),
                                 goal, &a->key);
    b->hit = tbvhi_test_centered(box_test, as_float3(second.xyz), as_float3(half_sizes.xyz), goal, &b->key);
#endif
    a->link = first.w;
    b->link = second.w;
}

#if TBVH_LAYOUT == TBVH_LAYOUT_BVH2

TBVHI_INLINE void tbvhi_visit_node(tbvhi_cursor *cursor, tbvhi_top *top, tbvhi_quads nodes,
                                   const tbvhi_box_test *box_test, const int goal) {
    tbvhi_child a, b;
    const uint record = tbvhi_record_of(&box_test->moment, *cursor);
    tbvhi_test_pair(nodes + (size_t)record * TBVHI_LINKED_NODE_QUADS, box_test, goal, &a, &b);
    const bool b_first = tbvhi_either(!a.hit, tbvhi_both(b.hit, b.key < a.key));
    *cursor = b_first ? b.link : a.link;
    if (tbvhi_both(a.hit, b.hit)) tbvhi_push(top, b_first ? a.link : b.link, max(a.key, b.key), goal);
    if (!tbvhi_either(a.hit, b.hit)) *cursor = tbvhi_pop(top, box_test, goal);
}

#else

TBVHI_INLINE void tbvhi_order_pair(tbvhi_child *a, tbvhi_child *b) {
    const tbvhi_child first = *a, second = *b;
    const bool swap = second.key < first.key;
    a->key = min(first.key, second.key);
    b->key = max(first.key, second.key);
    a->link = swap ? second.link : first.link;
    b->link = swap ? first.link : second.link;
}

TBVHI_INLINE void tbvhi_visit_node(tbvhi_cursor *cursor, tbvhi_top *top, tbvhi_quads nodes,
                                   const tbvhi_box_test *box_test, const int goal) {
    tbvhi_child children[4];
    const uint record = tbvhi_record_of(&box_test->moment, *cursor);
    const tbvhi_quads node = nodes + (size_t)record * TBVHI_LINKED_NODE_QUADS;
    tbvhi_test_pair(node, box_test, goal, &children[0], &children[1]);
    tbvhi_test_pair(node + TBVHI_PAIR_QUADS, box_test, goal, &children[2], &children[3]);
#pragma unroll
    for (int i = 0; i < 4; i++) children[i].key = children[i].hit ? children[i].key : TBVHI_MISSED;

    /* A sorting network puts the lowest key first. */
    tbvhi_order_pair(&children[0], &children[1]);
    tbvhi_order_pair(&children[2], &children[3]);
    tbvhi_order_pair(&children[0], &children[2]);
    tbvhi_order_pair(&children[1], &children[3]);
    tbvhi_order_pair(&children[1], &children[2]);

#pragma unroll
    for (int i = 3; i > 0; i--)
        if (children[i].key != TBVHI_MISSED) tbvhi_push(top, children[i].link, children[i].key, goal);
    *cursor = children[0].link;
    if (children[0].key == TBVHI_MISSED) *cursor = tbvhi_pop(top, box_test, goal);
}

#endif
#endif

/* ---- CWBVH (Ylitie, Karras and Laine 2017) ----
 *
 * Siblings are not sorted, and wait on the stack as one group. They are visited in the order of the ray's octant.
 * layout_links.cl describes what the walk needs from a layout. */

#if TBVH_LAYOUT == TBVH_LAYOUT_CWBVH

/* A group of slots is a node's first slot, and a bit for each slot still to test. A group of nodes is a node's first
 * inner child, and this word:
 *
 *      31        24             10     8  7          0
 *     [  to visit  ]    ...    [ order  ][ inner mask ]
 *
 * The highest bit is visited first, and bit 24 + i stands for child i XOR order. A ray has one order for all nodes,
 * from its octant. A point chooses an order at each node, which starts with the nearest child, and keeps it in the
 * word. */
typedef struct tbvhi_cursor {
    uint2 nodes, slots;
} tbvhi_cursor;

#define TBVHI_ENTRY_WORDS(goal) 2

#define TBVHI_SLOT_BITS ((1u << TBVHI_CWBVH_INNER) - 1)
#define TBVHI_ORDER_SHIFT 8

TBVHI_INLINE bool tbvhi_has_nodes(uint2 group) { return group.y > TBVHI_SLOT_BITS; }

/* A group with no inner mask leads to its first node in any order, here the root. An empty group marks the bottom of
 * the stack. */
TBVHI_INLINE tbvhi_cursor tbvhi_begin(tbvhi_top *top, const int goal) {
    (void)goal;
    const tbvhi_cursor root = {(uint2)(0, 1u << 31), (uint2)(0, 0)};
    tbvhi_push_pair(top, (uint2)(0, 0));
    return root;
}

TBVHI_INLINE tbvhi_cursor tbvhi_done(void) {
    const tbvhi_cursor done = {(uint2)(0, 0), (uint2)(0, 0)};
    return done;
}

TBVHI_INLINE uint4 tbvhi_pack_cursor(const tbvhi_cursor *cursor) {
    return (uint4)(cursor->nodes.x, cursor->nodes.y, cursor->slots.x, cursor->slots.y);
}

TBVHI_INLINE tbvhi_cursor tbvhi_unpack_cursor(uint4 words) {
    const tbvhi_cursor cursor = {words.xy, words.zw};
    return cursor;
}
#define TBVHI_CURSOR_WORDS 4

TBVHI_INLINE bool tbvhi_at_slot(const tbvhi_cursor *cursor) { return cursor->slots.y != 0; }
TBVHI_INLINE bool tbvhi_at_node(const tbvhi_cursor *cursor) {
    return !tbvhi_at_slot(cursor) && tbvhi_has_nodes(cursor->nodes);
}
TBVHI_INLINE bool tbvhi_is_done(const tbvhi_cursor *cursor) { return (cursor->nodes.y | cursor->slots.y) == 0; }
TBVHI_INLINE uint tbvhi_slot(const tbvhi_cursor *cursor) {
    return cursor->slots.x + tbvhi_highest_bit(cursor->slots.y);
}

TBVHI_INLINE void tbvhi_next_slot(tbvhi_cursor *cursor, tbvhi_top *top, const tbvhi_box_test *box_test,
                                  const int goal) {
    (void)top, (void)box_test, (void)goal;
    cursor->slots.y ^= 1u << tbvhi_highest_bit(cursor->slots.y);
}

/* A node's quads hold the fields below, with two words, of four children each, for each row of planes.
 *
 *     grid      origin x     origin y     origin z     exponents, inner mask
 *     links     first node   first slot   meta bytes   meta bytes
 *     lows      low x        low x        low y        low y
 *     mixed     low z        low z        high x       high x
 *     highs     high y       high y       high z       high z */
typedef struct tbvhi_node {
    uint4 grid, links, lows, mixed, highs;
} tbvhi_node;

TBVHI_INLINE tbvhi_node tbvhi_load_node(tbvhi_quads quads) {
    const tbvhi_node node = {tbvhi_load(quads), tbvhi_load(quads + 1), tbvhi_load(quads + 2), tbvhi_load(quads + 3),
                             tbvhi_load(quads + 4)};
    return node;
}

TBVHI_INLINE float3 tbvhi_cell_of(const tbvhi_node *node) {
    const uint3 exponents = (uint3)(node->grid.w << TBVHI_MANTISSA_BITS, node->grid.w << (TBVHI_MANTISSA_BITS - 8),
                                    node->grid.w << (TBVHI_MANTISSA_BITS - 16));
    return as_float3(exponents & TBVHI_EXPONENT_MASK);
}

/* The planes of the four children from `first` on, which is 0 or 4. */
TBVHI_INLINE tbvhi_planes tbvhi_planes_of(const tbvhi_node *node, const tbvhi_box_test *box_test, const uint first,
                                          const int goal) {
    if (first == 0)
        return tbvhi_face_planes(box_test, (uint3)(node->lows.x, node->lows.z, node->mixed.x),
                                 (uint3)(node->mixed.z, node->highs.x, node->highs.z), goal);
    return tbvhi_face_planes(box_test, (uint3)(node->lows.y, node->lows.w, node->mixed.y),
                             (uint3)(node->mixed.w, node->highs.y, node->highs.w), goal);
}

/* Multiplying a byte by this puts it in all four bytes of a word. */
#define TBVHI_EACH_BYTE 0x01010101u

/* Tests four children, and returns the bits of those that are hit: a leaf's slots in the low 24, and an inner child at
 * its position XOR `order`. For a point it also keeps the key of the nearest child, with that child's index in its low
 * bits. */
TBVHI_INLINE uint tbvhi_test_four(const tbvhi_box_test *box_test, const tbvhi_grid *grid, const tbvhi_node *node,
                                  const tbvhi_drift *drift, uint order, const uint first, const int goal,
                                  int *nearest) {
    const uint meta = first == 0 ? node->links.z : node->links.w;
    const tbvhi_planes planes = tbvhi_planes_of(node, box_test, first, goal);
    /* Four meta bytes are decoded at once. Only an inner child's position, 24 or more, has both bits 3 and 4. */
    const uint is_inner = meta >> 3 & meta >> 4 & TBVHI_EACH_BYTE;
    const uint positions = meta ^ is_inner * order;
    const uint unary = meta >> TBVHI_CWBVH_POSITION_BITS & (255u >> TBVHI_CWBVH_POSITION_BITS) * TBVHI_EACH_BYTE;
    uint bits = 0;
#pragma unroll
    for (uint child = 0; child < 4; child++) {
        int key;
        bool hit;
        if (TBVH_MOTION && drift->moves)
            hit = tbvhi_test_drifting(box_test, grid, &planes, drift, child, goal, &key);
        else
            hit = tbvhi_test_quantized(box_test, grid, &planes, child, goal, &key);
        if (hit) bits |= tbvhi_shift_left(unary >> 8 * child & 255u, positions >> 8 * child);
        if (goal == TBVHI_CLOSEST_POINT)
            *nearest = min(*nearest, (key & ~(int)TBVHI_CHILD_MASK) | (int)(first + child));
    }
    return bits;
}

/* As tbvhi_test_four, for all of a node. If that `moves`, which is a constant, `later` is its next key frame. */
TBVHI_INLINE uint tbvhi_test_eight(const tbvhi_box_test *box_test, const tbvhi_node *node, const tbvhi_node *later,
                                   const bool moves, uint order, const int goal, int *nearest) {
    float3 origin = as_float3(node->grid.xyz), cell = tbvhi_cell_of(node);
    tbvhi_drift drift;
    drift.moves = moves;
    if (moves) {
        origin = tbvhi_blend_box(box_test, origin, later->grid.xyz);
        cell *= 1.0f - box_test->moment.share;
        drift.step = tbvhi_enter_grid(box_test, origin, tbvhi_cell_of(later) * box_test->moment.share, goal).step;
        drift.planes = tbvhi_planes_of(later, box_test, 0, goal);
    }
    const tbvhi_grid grid = tbvhi_enter_grid(box_test, origin, cell, goal);
    const uint bits = tbvhi_test_four(box_test, &grid, node, &drift, order, 0, goal, nearest);
    tbvhi_keep_order();
    if (moves) drift.planes = tbvhi_planes_of(later, box_test, 4, goal);
    return bits | tbvhi_test_four(box_test, &grid, node, &drift, order, 4, goal, nearest);
}

/* Moves bit 24 + i to bit 24 + (i XOR order), by swapping neighbouring bits, then pairs, then fours. */
TBVHI_INLINE uint tbvhi_reorder(uint bits, uint order) {
    if ((order & 1u) != 0) bits = (bits & 0x55000000u) << 1 | (bits >> 1 & 0x55000000u);
    if ((order & 2u) != 0) bits = (bits & 0x33000000u) << 2 | (bits >> 2 & 0x33000000u);
    if ((order & 4u) != 0) bits = (bits & 0x0f000000u) << 4 | (bits >> 4 & 0x0f000000u);
    return bits;
}

TBVHI_INLINE void tbvhi_visit_node(tbvhi_cursor *cursor, tbvhi_top *top, tbvhi_quads nodes,
                                   const tbvhi_box_test *box_test, const int goal) {
    const uint3 signs = as_uint3(box_test->scale) >> TBVHI_SIGN_SHIFT;
    uint order = goal == TBVHI_CLOSEST_POINT
                     ? cursor->nodes.y >> TBVHI_ORDER_SHIFT & TBVHI_CHILD_MASK
                     : (signs.x | signs.y << 1 | signs.z << 2) ^ (goal == TBVHI_ANY_HIT ? 0u : TBVHI_CHILD_MASK);
    const uint bit = tbvhi_highest_bit(cursor->nodes.y), child = (bit - TBVHI_CWBVH_INNER) ^ order;
    const uint inner_before = popcount(cursor->nodes.y & ~(~0u << child));
    const uint record = tbvhi_record_of(&box_test->moment, cursor->nodes.x + inner_before);
    const tbvhi_quads quads = nodes + (size_t)record * TBVHI_CWBVH_QUADS;
    const tbvhi_node node = tbvhi_load_node(quads);
    cursor->nodes.y ^= 1u << bit;

    int nearest = TBVHI_MISSED;
    if (goal == TBVHI_CLOSEST_POINT) order = 0;
    uint bits;
#if TBVH_MOTION
    if (tbvhi_has_motion(&box_test->moment)) {
        const tbvhi_node later = tbvhi_load_node(quads + TBVHI_CWBVH_QUADS);
        bits = tbvhi_test_eight(box_test, &node, &later, true, order, goal, &nearest);
    } else
#endif
        bits = tbvhi_test_eight(box_test, &node, &node, false, order, goal, &nearest);
    uint children = bits & ~TBVHI_SLOT_BITS;
    if (goal == TBVHI_CLOSEST_POINT && children != 0) {
        order = ((uint)nearest & TBVHI_CHILD_MASK) ^ TBVHI_CHILD_MASK;
        children = tbvhi_reorder(children, order) | order << TBVHI_ORDER_SHIFT;
    }

    cursor->slots = (uint2)(node.links.y, bits & TBVHI_SLOT_BITS);
    if (children != 0) {
        if (tbvhi_has_nodes(cursor->nodes)) tbvhi_push_pair(top, cursor->nodes);
        const uint inner_mask = node.grid.w >> 24;
        cursor->nodes = (uint2)(node.links.x, children | inner_mask);
    } else if (!tbvhi_has_nodes(cursor->nodes)) {
        cursor->nodes = tbvhi_pop_pair(top);
    }
}

#endif

/* ---- An instance's matrices, which for a moving one come from two of its poses ---- */

#if TBVH_MOTION

/* sin(x) / x up to a right angle, by its series. A shader's own sine may have only 11 good bits. */
TBVHI_INLINE float tbvhi_sinc(float x) {
    float sum = 1.0f;
#pragma unroll
    for (int n = 12; n > 0; n -= 2) sum = 1.0f - x * x * (1.0f / (float)(n * (n + 1))) * sum;
    return sum;
}

/* The rows of the rotation by a quaternion of any length. */
TBVHI_INLINE void tbvhi_rotation_rows(float4 q, float3 rows[3]) {
    const float3 axis = q.xyz, scaled = axis * (2.0f / tbvhi_mad(q.w, q.w, tbvhi_dot(axis, axis)));
    const float3 squares = axis * scaled, mixed = axis.yzx * scaled.zxy, turned = scaled * q.w;
    const float3 diagonal = 1.0f - (squares.yzx + squares.zxy), more = mixed + turned, less = mixed - turned;
    rows[0] = (float3)(diagonal.x, less.z, more.y);
    rows[1] = (float3)(more.z, diagonal.y, less.x);
    rows[2] = (float3)(less.y, more.x, diagonal.z);
}

/* The transform T R S, `share` of the way from a pose to the next. A pose's quads hold R, then T and the angle to the
 * next R, then the diagonal of S, and then the rest of it. */
TBVHI_INLINE void tbvhi_blend_poses(tbvhi_quads pose, float share, float4 rows[3]) {
    const tbvhi_quads next = pose + TBVHI_POSE_QUADS;
    const uint4 start = tbvhi_load(pose + 1);
    const float angle = as_float(start.w), rest = 1.0f - share;
    float3 rotation[3];
    tbvhi_rotation_rows(as_float4(tbvhi_load(pose)) * (rest * tbvhi_sinc(rest * angle)) +
                            as_float4(tbvhi_load(next)) * (share * tbvhi_sinc(share * angle)),
                        rotation);
    const float4 shift = tbvhi_blend(start, tbvhi_load(next + 1), share);
    const float4 scale = tbvhi_blend(tbvhi_load(pose + 2), tbvhi_load(next + 2), share);
    const float4 skew = tbvhi_blend(tbvhi_load(pose + 3), tbvhi_load(next + 3), share);
#pragma unroll
    for (int i = 0; i < 3; i++)
        rows[i] = (float4)(tbvhi_dot(rotation[i], (float3)(scale.x, skew.z, skew.y)),
                           tbvhi_dot(rotation[i], (float3)(skew.z, scale.y, skew.x)),
                           tbvhi_dot(rotation[i], (float3)(skew.y, skew.x, scale.z)),
                           i == 0   ? shift.x
                           : i == 1 ? shift.y
                                    : shift.z);
}

/* The inverse in the form that a slot has. It is that of the rows as they were rounded, and not the product of the
 * inverses of S and R, so that a safe origin comes back to the side that it was put on. */
TBVHI_INLINE void tbvhi_invert_rows(const float4 rows[3], float4 inverse[3]) {
    const float3 sizes = fmax(fmax(fabs(rows[0].xyz), fabs(rows[1].xyz)), fabs(rows[2].xyz));
    const float3 rescale = (float3)(tbvhi_normalizer(sizes.x), tbvhi_normalizer(sizes.y), tbvhi_normalizer(sizes.z));
    const float3 a = rows[0].xyz * rescale, b = rows[1].xyz * rescale, c = rows[2].xyz * rescale;
    const float3 cofactors = tbvhi_cross(b, c), factors = rescale / tbvhi_dot(a, cofactors);
    const float3 x = cofactors * factors, y = tbvhi_cross(c, a) * factors, z = tbvhi_cross(a, b) * factors;
    inverse[0] = (float4)(x.x, y.x, z.x, rows[0].w);
    inverse[1] = (float4)(x.y, y.y, z.y, rows[1].w);
    inverse[2] = (float4)(x.z, y.z, z.z, rows[2].w);
}

#endif

/* Gives the transform and the inverse of the instance in a slot of `scene`, and returns whether it moves. */
TBVHI_INLINE bool tbvhi_load_matrices(tbvhi_quads scene, tbvhi_quads instance, float time, float4 rows[3],
                                      float4 inverse[3]) {
#if TBVH_MOTION
    const uint poses = tbvhi_load(instance + TBVHI_INSTANCE_SCALE_QUAD).z;
    const tbvhi_moment moment = tbvhi_moment_at(time, (poses & ((1u << TBVHI_POSE_COUNT_BITS) - 1)) + 1);
    if (tbvhi_has_motion(&moment)) {
        const uint pose = (poses >> TBVHI_POSE_COUNT_BITS) + moment.first;
        tbvhi_blend_poses(scene + (tbvhi_sections_of(scene).data + pose * TBVHI_POSE_QUADS), moment.share, rows);
        tbvhi_invert_rows(rows, inverse);
        return true;
    }
#else
    (void)scene, (void)time;
#endif
    tbvhi_load_rows(instance, inverse);
    tbvhi_load_rows(instance + TBVHI_INSTANCE_TRANSFORM_QUAD, rows);
    return false;
}

/* ---- Which of two points is nearer to the query's centre ----
 *
 * Their distances nearly always tell. Two that are too close for floats to order are compared in wide numbers. */

/* The error of u and v, as a share of themselves, when the centre is near. */
#define TBVHI_FOOT_BLUR (2.0f * TBVHI_ROUNDING)

/* A static triangle in at most one static instance can be loaded again for the rare close comparison. In a program
 * for more than that, a candidate holds its place in the world. */
#if TBVH_CURVES || TBVH_MOTION || TBVHI_LEVELS > 1
#define TBVHI_HOLDS_PLACE 1
#else
#define TBVHI_HOLDS_PLACE 0
#endif

typedef struct tbvhi_candidate {
    tbvh_hit hit;        /* t is the distance */
    float error;         /* of the distance */
    float3 position;     /* in its tree's space */
    uint slot, instance; /* its own slot and its instance's, in quads from the start of the buffer. A shape's is 0. */
#if TBVHI_HOLDS_PLACE
    float3 in_world;  /* `position`, transformed */
    tbvhi_wide place; /* the same, as it follows from u and v */
    float3 blur;
#endif
} tbvhi_candidate;

TBVHI_INLINE tbvhi_candidate tbvhi_make_candidate(tbvh_hit hit, float error, float3 position, uint slot,
                                                  uint instance) {
#if TBVHI_HOLDS_PLACE
    const tbvhi_candidate candidate = {
        hit, error, position, slot, instance, position, tbvhi_widen(position), tbvhi_splat(0.0f)};
#else
    const tbvhi_candidate candidate = {hit, error, position, slot, instance};
#endif
    return candidate;
}

/* One coordinate of a candidate, in every lane. `blur` is how far the rounding of u and v may have moved it. */
typedef struct tbvhi_coordinate {
    tbvhi_wide value;
    float blur;
} tbvhi_coordinate;

TBVHI_INLINE float3 tbvhi_spread_axis(float3 v, uint axis) { return axis == 0 ? v.xxx : axis == 1 ? v.yyy : v.zzz; }

#if TBVHI_HOLDS_PLACE

TBVHI_INLINE tbvhi_coordinate tbvhi_world_coordinate(tbvhi_quads bvh, const tbvhi_candidate *candidate, uint axis) {
    (void)bvh;
    const tbvhi_coordinate coordinate = {
        tbvhi_make_wide(tbvhi_spread_axis(candidate->place.high, axis), tbvhi_spread_axis(candidate->place.low, axis)),
        tbvhi_spread_axis(candidate->blur, axis).x};
    return coordinate;
}

#else

/* Rounding takes a position off its triangle, which changes its distance by more than a long step along the triangle
 * would. So this finds it again from u and v. */
TBVHI_INLINE tbvhi_coordinate tbvhi_local_coordinate(tbvhi_quads bvh, const tbvhi_candidate *candidate, uint axis) {
    if (TBVH_SHAPE_POINTS && candidate->slot == 0) {
        const tbvhi_coordinate given = {tbvhi_widen(tbvhi_spread_axis(candidate->position, axis)), 0.0f};
        return given;
    }
    const float3 corners = as_float3(tbvhi_load(bvh + candidate->slot + axis).xyz);
    const tbvhi_wide to_b =
        tbvhi_wide_scale(tbvhi_wide_difference(corners.yyy, corners.xxx), tbvhi_splat(candidate->hit.u));
    const tbvhi_wide to_c =
        tbvhi_wide_scale(tbvhi_wide_difference(corners.zzz, corners.xxx), tbvhi_splat(candidate->hit.v));
    const tbvhi_coordinate coordinate = {tbvhi_wide_add(tbvhi_wide_add(tbvhi_widen(corners.xxx), to_b), to_c),
                                         TBVHI_FOOT_BLUR * (fabs(to_b.high.x) + fabs(to_c.high.x))};
    return coordinate;
}

TBVHI_INLINE tbvhi_coordinate tbvhi_world_coordinate(tbvhi_quads bvh, const tbvhi_candidate *candidate, uint axis) {
    if (!TBVH_INSTANCES || candidate->instance == 0) return tbvhi_local_coordinate(bvh, candidate, axis);
    const float4 row = as_float4(tbvhi_load(bvh + candidate->instance + TBVHI_INSTANCE_TRANSFORM_QUAD + axis));
    tbvhi_coordinate sum = {tbvhi_widen(row.www), 0.0f};
#pragma unroll 1
    for (uint i = 0; i < 3; i++) {
        const tbvhi_coordinate term = tbvhi_local_coordinate(bvh, candidate, i);
        const float3 factor = tbvhi_spread_axis(row.xyz, i);
        sum.value = tbvhi_wide_add(sum.value, tbvhi_wide_scale(term.value, factor));
        sum.blur = tbvhi_mad(fabs(factor.x), term.blur, sum.blur);
    }
    return sum;
}

#endif

/* Negative if the first is nearer, positive if it is farther, and 0 for a tie. The squared distances from c to p and to
 * q differ by (p - q) . (p + q - 2c), and an axis on which the two agree adds no error to that. The axes are taken in
 * turn, so that this rare path needs no more registers than the common one. */
TBVHI_INLINE float tbvhi_compare_closely(tbvhi_quads bvh, float3 center, const tbvhi_candidate *first,
                                         const tbvhi_candidate *second) {
    const float rescale = tbvhi_normalizer(second->hit.t + second->error);
    tbvhi_wide excess = tbvhi_widen(tbvhi_splat(0.0f));
    float doubt = 0.0f;
#pragma unroll 1
    for (uint axis = 0; axis < 3; axis++) {
        const tbvhi_coordinate p = tbvhi_world_coordinate(bvh, first, axis),
                               q = tbvhi_world_coordinate(bvh, second, axis);
        const tbvhi_wide twice_center = tbvhi_widen(2.0f * tbvhi_spread_axis(center, axis));
        const tbvhi_wide step = tbvhi_wide_scale(tbvhi_wide_subtract(p.value, q.value), tbvhi_splat(rescale));
        const tbvhi_wide sum =
            tbvhi_wide_scale(tbvhi_wide_subtract(tbvhi_wide_add(p.value, q.value), twice_center), tbvhi_splat(rescale));
        if (step.high.x == -step.low.x) continue;
        excess = tbvhi_wide_add(excess, tbvhi_wide_scale(step, sum.high));
        excess.low = tbvhi_mad(step.high + step.low, sum.low, excess.low);
        const float blur = (p.blur + q.blur) * rescale, size = fabs(p.value.high.x) * rescale + fabs(step.high.x);
        doubt += tbvhi_mad(blur, blur, TBVHI_WIDE_ERROR * size * fabs(sum.high.x));
    }
    const float farther = excess.high.x + excess.low.x;
    return fabs(farther) > doubt ? farther : 0.0f;
}

/* Triangles that meet at the foot agree on it to the bit, so the commonest ties need no wide numbers. */
TBVHI_INLINE bool tbvhi_is_nearer(tbvhi_quads bvh, float3 center, const tbvhi_candidate *candidate,
                                  const tbvhi_candidate *best) {
    if (best->hit.prim == TBVH_NONE) return true;
    float farther = candidate->hit.t - best->hit.t;
    if (fabs(farther) > candidate->error + best->error) return farther < 0.0f;
    bool same = candidate->instance == best->instance && tbvhi_same(candidate->position, best->position);
    /* One slot of an inner scene serves many paths. */
    if (TBVHI_LEVELS > 1 && candidate->instance != 0) same = same && candidate->hit.instance == best->hit.instance;
    farther = 0.0f;
    if (!same) farther = tbvhi_compare_closely(bvh, center, candidate, best);
    return farther < 0.0f || (farther == 0.0f && tbvhi_wins_tie(candidate->hit.instance, candidate->hit.prim,
                                                                best->hit.instance, best->hit.prim));
}

/* ---- A search for the closest point: how it sees each tree, and what it keeps ---- */

/* What one query keeps from tree to tree. */
typedef struct tbvhi_search {
    tbvhi_quads bvh;
    float radius;
    float excess; /* beyond which nothing can win */
    tbvhi_candidate best;
    float3 center, local_center; /* in the world, and in the space of the instance that the walk is in */
    uint instance;               /* that instance's slot, or 0 */
    float4 rows[3];              /* from that space to the world */
    tbvhi_quads header;          /* of the tree that the walk is in */
} tbvhi_search;

TBVHI_INLINE tbvhi_search tbvhi_begin_search(tbvhi_quads bvh, float3 center, float radius) {
    const float3 away = tbvhi_clamp_to_box(bvh + TBVHI_HEADER_BOUNDS_QUAD, center) - center;
    const float reach = radius * (1.0f + 2.0f * TBVHI_LENGTH_ERROR);
    const tbvh_hit miss = {radius, 0.0f, 0.0f, TBVH_NONE, TBVH_NONE};
    tbvhi_search search;
    search.bvh = bvh;
    search.radius = radius;
    search.excess = reach * reach - tbvhi_dot(away, away);
    search.best = tbvhi_make_candidate(miss, 0.0f, center, 0, 0);
    search.center = center;
    return search;
}

TBVHI_INLINE void tbvhi_view_root(tbvhi_search *search) {
    search->instance = 0;
    search->local_center = search->center;
    tbvhi_set_identity(search->rows);
}

/* Goes on from the space of a scene into that of the instance in one of its slots. */
TBVHI_INLINE void tbvhi_view_instance(tbvhi_search *search, tbvhi_quads scene, tbvhi_quads instance, float time) {
    float4 rows[3];
    float4 inverse[3];
    (void)tbvhi_load_matrices(scene, instance, time, rows, inverse);
    if (TBVHI_LEVELS > 1) tbvhi_compose(search->rows, rows);
    search->local_center = tbvhi_to_object(inverse, search->local_center, true);
    search->rows[0] = rows[0];
    search->rows[1] = rows[1];
    search->rows[2] = rows[2];
}

/* Prepares for a tree. That of an instance is in the search's space, or else one step further in, through the slot
 * `instance` of `scene`. Without that step, `instance` is null. False if nothing in the tree can win. */
TBVHI_INLINE bool tbvhi_prepare_point(tbvhi_search *search, bool in_instance, tbvhi_quads scene, tbvhi_quads instance,
                                      float time, tbvhi_quads header, tbvhi_box_test *box_test) {
    float key = search->excess;
    search->header = header;
    if (instance != 0) search->instance = (uint)(instance - search->bvh);
    tbvhi_gauge_root(&box_test->gauge, search->bvh, search->center);
    if (in_instance) {
        if (instance != 0) tbvhi_view_instance(search, scene, instance, time);
        key += tbvhi_gauge_instance(&box_test->gauge, search->rows, header, search->local_center);
    }
    box_test->limit = tbvhi_limit_of(key);
    return !(key < -TBVHI_LEAST_LIMIT) && tbvhi_is_finite(search->center) && search->radius >= 0.0f;
}

/* Gives a candidate its place in the world, if it must hold that. `place` and `blur` are in its tree's space. */
TBVHI_INLINE void tbvhi_hold_place(const tbvhi_search *search, const tbvhi_gauge *gauge, tbvhi_wide place, float3 blur,
                                   tbvhi_candidate *candidate) {
#if TBVHI_HOLDS_PLACE
    candidate->place = place;
    candidate->blur = tbvhi_world_size(gauge, blur);
    if (!TBVH_INSTANCES || search->instance == 0) return;
    candidate->place = tbvhi_wide_transform(search->rows, place);
    candidate->in_world = tbvhi_transform(search->rows, candidate->position, 1.0f);
#else
    (void)search, (void)gauge, (void)place, (void)blur, (void)candidate;
#endif
}

TBVHI_INLINE float3 tbvhi_world_position(const tbvhi_search *search, const tbvhi_candidate *candidate) {
#if TBVHI_HOLDS_PLACE
    (void)search;
    return candidate->in_world;
#else
    if (!TBVH_INSTANCES || candidate->instance == 0) return candidate->position;
    float4 rows[3];
    tbvhi_load_rows(search->bvh + candidate->instance + TBVHI_INSTANCE_TRANSFORM_QUAD, rows);
    return tbvhi_transform(rows, candidate->position, 1.0f);
#endif
}

/* Takes the candidate and narrows the search, if it is the nearest so far and the filter agrees. `rise` is what
 * tbvhi_rise_to gives for it. */
TBVHI_INLINE bool tbvhi_offer_point(tbvhi_search *search, tbvhi_box_test *box_test, const tbvhi_candidate *candidate,
                                    float rise, const tbvh_query *query) {
    const bool is_skipped = tbvhi_is_skipped(query, candidate->hit.prim, candidate->hit.instance);
    if (!tbvhi_both(candidate->hit.t <= search->radius, !is_skipped)) return false;
    if (!tbvhi_is_nearer(search->bvh, search->center, candidate, &search->best)) return false;
    const tbvh_ray ray =
        tbvh_make_ray(search->center, tbvhi_world_position(search, candidate) - search->center, 0.0f, FLT_MAX);
    tbvh_hit shown = candidate->hit;
    shown.t = 1.0f;
    if (!tbvhi_accepts(search->header, query, &ray, &shown)) return false;
    search->best = *candidate;
    search->excess = rise + box_test->gauge.excess;
    box_test->limit = tbvhi_limit_of(rise + box_test->gauge.lift);
    return true;
}

/* ---- The space in which a ray meets triangles ----
 *
 * The axes are turned so that z is the ray's longest, and sheared so that the ray runs from 0 along z (Woop, Benthin
 * and Wald 2013). A distance along z is a depth. */

/* Before the shear, the ray runs from `origin` along (slope.x, slope.y, 1). */
typedef struct tbvhi_shear {
    float3 origin;
    float2 slope;
    float t_per_z, t_at_origin;
    uint3 rows; /* the quads of slot 0 that become x, y and z */
    tbvhi_top notes;
#if TBVH_MOTION
    uint4 held[3]; /* the rows of the triangle that is being tested, in that order */
    bool held_moves;
#endif
} tbvhi_shear;

TBVHI_INLINE float tbvhi_t_at(const tbvhi_shear *shear, float depth) {
    return tbvhi_mad(depth, shear->t_per_z, shear->t_at_origin);
}

#if TBVH_MOTION

/* A moving triangle is dear to load, so a program with motion loads each triangle once, before its test. `slots` is
 * where the tree's slots start. */
TBVHI_INLINE void tbvhi_hold_triangle(tbvhi_shear *shear, tbvhi_quads slot, uint slots, tbvhi_quads data,
                                      const tbvhi_moment *moment) {
    uint4 rows[3];
    tbvhi_load_triangle(slot, data, moment, rows);
    const bool along_x = shear->rows.z == slots, along_y = shear->rows.z == slots + 1;
    shear->held[0] = along_x ? rows[1] : along_y ? rows[2] : rows[0];
    shear->held[1] = along_x ? rows[2] : along_y ? rows[0] : rows[1];
    shear->held[2] = along_x ? rows[0] : along_y ? rows[1] : rows[2];
    shear->held_moves = tbvhi_has_motion(moment);
}

TBVHI_INLINE uint4 tbvhi_load_row(tbvhi_quads bvh, uint slot, const tbvhi_shear *shear, const int axis) {
    (void)bvh, (void)slot;
    return shear->held[axis];
}

TBVHI_INLINE uint tbvhi_load_prim(tbvhi_quads bvh, uint slot, const tbvhi_shear *shear) {
    return tbvhi_load_row(bvh, slot, shear, 0).w;
}

#else

/* A triangle's three coordinates on one of the turned axes, and its number. */
TBVHI_INLINE uint4 tbvhi_load_row(tbvhi_quads bvh, uint slot, const tbvhi_shear *shear, const int axis) {
    const uint row = axis == 0 ? shear->rows.x : axis == 1 ? shear->rows.y : shear->rows.z;
    return tbvhi_load(bvh + (slot * TBVHI_TRIANGLE_QUADS + row));
}

TBVHI_INLINE uint tbvhi_load_prim(tbvhi_quads bvh, uint slot, const tbvhi_shear *shear) {
    return tbvhi_load_w(bvh + (slot * TBVHI_TRIANGLE_QUADS + shear->rows.x));
}

#endif

/* Shears three vertices along one axis. A vertex must round alike in each of its triangles, so this is no tbvhi_mad. */
TBVHI_INLINE float3 tbvhi_shear_axis(float3 from_origin, float slope, float3 depths) {
#if TBVH_USE_FMA
    return fma(tbvhi_splat(-slope), depths, from_origin);
#else
    return from_origin - slope * depths;
#endif
}

/* ---- Whether a ray's line passes between a triangle's edges ----
 *
 * x, y and z hold the three vertices in the sheared space. The edge function opposite a vertex is that vertex's weight
 * in the hit point, and the three have one sign if the line hits. Triangles that share an edge round it alike, so no
 * line slips between them. */

/* It compares the floats' bits as integers, whose maxima take three operands on recent GPUs. */
TBVHI_INLINE bool tbvhi_signs_differ(float3 v) {
    const uint3 bits = as_uint3(v);
    return tbvhi_both(max(max((int)bits.x, (int)bits.y), (int)bits.z) > 0,
                      max(max(bits.x, bits.y), bits.z) > ~TBVHI_MAGNITUDE_MASK);
}

/* False if the line misses. */
TBVHI_INLINE bool tbvhi_weigh(float3 x, float3 y, float3 *weights) {
    *weights = tbvhi_cross(x, y);
    return !tbvhi_signs_differ(*weights);
}

/* As tbvhi_weigh, without the exact products that are dear where nothing fuses. Each weight is off by up to two
 * roundings of its part of *terms. Rounding never reverses the order of an edge function's two products, and a tie
 * counts as a hit. They are compared and not subtracted, which leaves a compiler nothing to fuse. */
TBVHI_INLINE bool tbvhi_weigh_roughly(float3 x, float3 y, float3 *weights, float3 *terms) {
    const float3 first = x.yzx * y.zxy, second = x.zxy * y.yzx;
    *weights = first - second;
    *terms = fabs(first);
    return !tbvhi_both(tbvhi_either(tbvhi_either(first.x < second.x, first.y < second.y), first.z < second.z),
                       tbvhi_either(tbvhi_either(first.x > second.x, first.y > second.y), first.z > second.z));
}

/* A sheared coordinate is off by at most this share of its two terms. */
#if TBVH_USE_FMA
#define TBVHI_SHEAR_ERROR (2.125f * TBVHI_ROUNDING)
#else
#define TBVHI_SHEAR_ERROR (3.125f * TBVHI_ROUNDING)
#endif

/* Whether the line is within rounding of the edge from a to b. `depths` are the sizes of their z. */
TBVHI_INLINE bool tbvhi_touches(float2 a, float2 b, float2 depths, float2 slope) {
    const float steepness = fabs(slope.x) + fabs(slope.y);
    const float a_error = TBVHI_SHEAR_ERROR * (tbvhi_mad(steepness, depths.x, fabs(a.x)) + fabs(a.y));
    const float b_error = TBVHI_SHEAR_ERROR * (tbvhi_mad(steepness, depths.y, fabs(b.x)) + fabs(b.y));
    const float error =
        tbvhi_mad(a_error, fmax(fabs(b.x), fabs(b.y)), b_error * (fmax(fabs(a.x), fabs(a.y)) + a_error));
    /* The line must be in line with the two ends, and between them. */
    return fabs(tbvhi_edge(a, b)) <= error && tbvhi_mad(a.x, b.x, a.y * b.y) <= error;
}

/* As tbvhi_weigh for a triangle of any size. A line that passes within rounding of an edge hits that edge, and sets
 * *by_margin.
 *
 * A triangle without area may be all that joins two others. The shear's rounding can open it, and as its slot holds no
 * coordinates, it is then a crack. The margin of its neighbours closes that. */
TBVHI_INLINE bool tbvhi_weigh_with_margin(float3 x, float3 y, float3 z, float2 slope, float3 *weights,
                                          bool *by_margin) {
    /* A power of two keeps the products in range, and changes no sign. */
    const float rescale = tbvhi_normalizer(tbvhi_largest(fmax(fabs(x), fabs(y))));
    x *= rescale;
    y *= rescale;
    z = fabs(z) * rescale;
    *by_margin = !tbvhi_weigh(x, y, weights);
    const float area = weights->x + weights->y + weights->z;
    if (!(fabs(area) >= FLT_MIN)) return false;
    if (!*by_margin) return true;

    /* The vertices turn until the last two end an edge that the line touches. A kernel pays for the registers of its
     * rarest code, so the loop is not unrolled. */
    int turns = 0;
#pragma unroll 1
    for (; turns < 3; turns++) {
        if (tbvhi_touches((float2)(x.y, y.y), (float2)(x.z, y.z), z.yz, slope)) break;
        x = x.yzx;
        y = y.yzx;
        z = z.yzx;
    }
    const float2 ends = fabs(x.z - x.y) > fabs(y.z - y.y) ? x.yz : y.yz;
    const float share = fmin(fmax(ends.x * tbvhi_reciprocal(ends.x - ends.y), 0.0f), 1.0f);
    const float3 on_edge = (float3)(0.0f, 1.0f - share, share) * tbvhi_with_sign(1.0f, area);
    *weights = turns == 0 ? on_edge : turns == 1 ? on_edge.zxy : on_edge.yzx;
    return turns < 3;
}

/* ---- Testing a ray against a triangle ---- */

/* Below this area, a product may have underflowed. */
#define TBVHI_LEAST_SURE_AREA 0x1p-90f

/* Rough weights tell nothing once their sum is less than this share of the products that they came from. */
#define TBVHI_LEAST_SURE_SHARE 0x1p-16f

/* A plane that the ray meets at a smaller angle than this tells no more than the weights do. */
#define TBVHI_LEAST_SURE_ANGLE 0x1p-18f

/* The depth by the equation of the triangle's plane, or else the interpolated one. Its error on each axis counts only
 * as much as the normal does, so a triangle that lies along two axes may be of any size. */
TBVHI_INLINE float tbvhi_meet_plane(tbvhi_quads bvh, uint slot, const tbvhi_shear *shear, float interpolated,
                                    const bool careful) {
    const float3 x = as_float3(tbvhi_load_row(bvh, slot, shear, 0).xyz),
                 y = as_float3(tbvhi_load_row(bvh, slot, shear, 1).xyz),
                 z = as_float3(tbvhi_load_row(bvh, slot, shear, 2).xyz);
    const float3 vertex = (float3)(x.x, y.x, z.x);
    const float3 first = (float3)(x.y, y.y, z.y) - vertex, second = (float3)(x.z, y.z, z.z) - vertex;
    const float3 normal = careful ? tbvhi_normal(first, second) : tbvhi_cross(first, second);
    const float first_term = normal.x * shear->slope.x,
                rate = first_term + tbvhi_mad(normal.y, shear->slope.y, normal.z);
    const float depth = tbvhi_dot(normal * tbvhi_reciprocal(rate), vertex - shear->origin);
    /* If the rate's three terms cancel, any two of them show how large they were. */
    return fabs(rate) > tbvhi_mad(fabs(first_term) + fabs(normal.z), TBVHI_LEAST_SURE_ANGLE, FLT_MIN) ? depth
                                                                                                      : interpolated;
}

/* An interpolated depth loses precision as its terms cancel. It is kept if their sizes add up to at most SURE_SPREAD
 * times the result. Its error is below SPREAD_ERROR times that sum, which rules out most surfaces that a ray leaves. */
#define TBVHI_SURE_SPREAD 3.0f
#define TBVHI_SPREAD_ERROR (64.0f * TBVHI_ROUNDING)

/* Makes the triangle the hit, if it is hit, beats *hit and meets the query. `ray` is in the world. */
TBVHI_INLINE bool tbvhi_trace_triangle(tbvhi_quads bvh, tbvhi_quads header, uint slot, const tbvhi_shear *shear,
                                       const tbvh_ray *ray, uint instance, const tbvh_query *query, const int goal,
                                       const bool careful, tbvh_hit *hit) {
    const uint4 x_row = tbvhi_load_row(bvh, slot, shear, 0), y_row = tbvhi_load_row(bvh, slot, shear, 1);
    uint4 z_row = tbvhi_load_row(bvh, slot, shear, 2);
    float3 z = as_float3(z_row.xyz) - shear->origin.z, weights;
    const float3 x = tbvhi_shear_axis(as_float3(x_row.xyz) - shear->origin.x, shear->slope.x, z);
    const float3 y = tbvhi_shear_axis(as_float3(y_row.xyz) - shear->origin.y, shear->slope.y, z);
    const bool rough = !TBVH_USE_FMA && !careful;
    float3 terms = tbvhi_splat(0.0f);
    bool by_margin = false;
    if (rough) {
        if (!tbvhi_weigh_roughly(x, y, &weights, &terms)) return false;
    } else if (!careful) {
        if (!tbvhi_weigh(x, y, &weights)) return false;
    } else {
        if (!tbvhi_weigh_with_margin(x, y, z, shear->slope, &weights, &by_margin)) return false;
        z_row = tbvhi_load_row(bvh, tbvhi_anew(slot), shear, 2);
        z = as_float3(z_row.xyz) - shear->origin.z;
    }

    const float area = weights.x + weights.y + weights.z, per_area = tbvhi_reciprocal(area);
    float least_area = TBVHI_LEAST_SURE_AREA;
    if (rough) least_area = tbvhi_mad(TBVHI_LEAST_SURE_SHARE, terms.x + terms.y + terms.z, least_area);
    const bool has_area = careful || fabs(area) > least_area;
    weights *= per_area;
    const float depth = tbvhi_dot(weights, z);
    /* The margin grows with the farthest vertex, however little that weighs. */
    float spread = by_margin ? tbvhi_largest(fabs(z)) : tbvhi_dot(weights, fabs(z));
    /* The error of a rough weight moves the depth towards that vertex, or away from it. */
    if (rough) spread = tbvhi_mad(tbvhi_dot(terms, fabs(z - depth)), fabs(per_area), spread);
    float t = tbvhi_t_at(shear, depth);
    if (!tbvhi_both(has_area, spread <= TBVHI_SURE_SPREAD * fabs(depth))) {
        if (!has_area) {
            tbvhi_write_note(shear->notes, TBVHI_NOTE_IN_DOUBT, 1);
            return false;
        }
        if (tbvhi_mad(TBVHI_SPREAD_ERROR * spread, fabs(shear->t_per_z), t) <= ray->tmin) return false;
        slot = tbvhi_anew(slot);
        t = tbvhi_t_at(shear, tbvhi_meet_plane(bvh, slot, shear, depth, careful));
        z_row.w = tbvhi_load_prim(bvh, slot, shear); /* so that it need not wait in a register */
    }

    const tbvh_hit candidate = {t, weights.y, weights.z, z_row.w, instance};
    /* The front's number follows the back's. */
    const uint side = TBVH_CULL_BACK + ((as_uint(area) ^ as_uint(shear->t_per_z)) >> TBVHI_SIGN_SHIFT);
    const bool wins = tbvhi_both(tbvhi_both(t > ray->tmin, tbvhi_beats(&candidate, hit, goal)), side != query->cull);
    if (!tbvhi_both(wins, !tbvhi_is_skipped(query, candidate.prim, instance))) return false;
#if TBVH_MOTION
    if (shear->held_moves && tbvhi_is_collapsed(shear->held)) {
        tbvhi_write_note(shear->notes, TBVHI_NOTE_IN_DOUBT, 1);
        return false;
    }
#endif
    if (!tbvhi_accepts(header, query, ray, &candidate)) return false;
    tbvhi_keep(&candidate, goal, hit, shear->notes);
    return true;
}

/* ---- Preparing a ray for the tests of boxes and triangles ---- */

/* How t becomes the parameter of the box test, which is t * unit - start. The unit is negated while the test runs
 * backward from the origin, where t does not shorten it. */
typedef struct tbvhi_range {
    float unit, start;
} tbvhi_range;

TBVHI_INLINE bool tbvhi_runs_backward(const tbvhi_range *range) { return range->unit < 0.0f; }

TBVHI_INLINE void tbvhi_shorten(tbvhi_box_test *box_test, const tbvhi_range *range, float t) {
    box_test->limit = as_int(fmax(tbvhi_mad(t, range->unit, -range->start), FLT_MIN));
}

/* The slack of a box test, in floats. It is at least as many roundings of the parameter. */
#define TBVHI_SLACK_STEPS 64u
#define TBVHI_SLACK (TBVHI_SLACK_STEPS * TBVHI_ROUNDING)

/* A test that does not start at its origin has rounding errors from the outset. So it starts early by this share of the
 * way, and takes more slack. */
#define TBVHI_RUN_UP 0.125f
#define TBVHI_RUN_UP_SLACK_STEPS 256u

/* Any test starts early by this. Its slack then exceeds what underflow does to a plane, even to one of a CWBVH grid. */
#define TBVHI_LEAST_RUN_UP 0x1p-96f

/* Sets up a box test that runs from `first` to t. `first` counts from `origin`, which lies `ahead` of the ray's. */
TBVHI_INLINE void tbvhi_aim(tbvhi_box_test *box_test, tbvhi_range *range, float3 origin, float3 scale, float first,
                            float ahead, float length, float t) {
    const float run_up = tbvhi_mad(TBVHI_RUN_UP, fabs(first), TBVHI_LEAST_RUN_UP), start = first - run_up;
    box_test->scale = scale;
    box_test->origin = origin;
    box_test->offset = TBVH_USE_FMA ? tbvhi_mad(-origin, scale, tbvhi_splat(-start)) : tbvhi_splat(-start);
    box_test->slack = first == 0.0f ? TBVHI_SLACK_STEPS : TBVHI_RUN_UP_SLACK_STEPS;
    range->unit = length * (1.0f + TBVHI_SLACK);
    range->start = tbvhi_mad(run_up, -2.0f * TBVHI_SLACK / TBVHI_RUN_UP, ahead + start);
    tbvhi_shorten(box_test, range, t);
}

/* Turns a test that starts at its origin to the other part of the ray. */
TBVHI_INLINE void tbvhi_turn_round(tbvhi_box_test *box_test, tbvhi_range *range, float t) {
    box_test->scale = -box_test->scale;
    box_test->offset = 2.0f * TBVHI_LEAST_RUN_UP - box_test->offset;
    range->unit = -range->unit;
    tbvhi_shorten(box_test, range, t);
}

/* From far away, the slack is as large as a tree's boxes. So an origin that is more than FAR_WIDTHS of the tree's
 * widths from it on any axis is moved along the ray, by all but STOP_SHORT of the way. That rounds the origin, so it is
 * only done if the way is longer than LEAST_WAY times the new coordinates. */
#define TBVHI_FAR_WIDTHS 128.0f
#define TBVHI_STOP_SHORT 0x1p-16f
#define TBVHI_LEAST_WAY 0.125f

/* Returns how far ahead the origin went, in multiples of `unit_dir`. `scale` is the reciprocal of that. */
TBVHI_INLINE float tbvhi_approach(float3 *origin, float3 unit_dir, float3 scale, tbvhi_quads header) {
    const float4 first = as_float4(tbvhi_load(header + TBVHI_HEADER_BOUNDS_QUAD)),
                 second = as_float4(tbvhi_load(header + TBVHI_HEADER_BOUNDS_QUAD + 1));
    const float3 low = first.xyz - *origin, high = (float3)(first.w, second.x, second.y) - *origin;
    if (!(tbvhi_largest(tbvhi_mad(tbvhi_splat(TBVHI_FAR_WIDTHS), low - high, fabs(low))) > 0.0f)) return 0.0f;
    const float enter = tbvhi_largest(fmin(low * scale, high * scale)),
                leave = -tbvhi_largest(-fmax(low * scale, high * scale));
    const float ahead = fmin(fmax(enter, 0.0f), leave) * (1.0f - TBVHI_STOP_SHORT);
    const float3 moved = tbvhi_mad(unit_dir, tbvhi_splat(ahead), *origin);
    if (!(fabs(ahead) > TBVHI_LEAST_WAY * tbvhi_largest(fabs(moved)))) return 0.0f;
    *origin = moved;
    return ahead;
}

/* No component of a direction counts as less than this share of the largest in the box test. */
#define TBVHI_LEAST_SLOPE 0x1p-80f

TBVHI_INLINE float tbvhi_box_scale(float step) {
    return tbvhi_reciprocal(tbvhi_with_sign(fmax(fabs(step), TBVHI_LEAST_SLOPE), step));
}

/* A coordinate beyond this could overflow when divided by that slope, so the box test is scaled down. */
#define TBVHI_FAR_COORDINATE 0x1p35f

/* If tmin lies behind the origin by more than this share of its coordinates, the slack for the way from there would
 * blur the boxes. The test then runs from the origin, backward and afterwards forward. */
#define TBVHI_FARTHEST_BEHIND 0x1p-7f

/* False if the ray can hit nothing, or is left to a careful walk. `t` is where it ends, and `magnitude` the largest
 * coordinate of the tree. */
TBVHI_INLINE bool tbvhi_prepare_ray(const tbvh_ray *ray, float t, tbvhi_quads header, float magnitude,
                                    const bool careful, tbvhi_box_test *box_test, tbvhi_range *range,
                                    tbvhi_shear *shear) {
    float3 origin = tbvhi_vector(ray->origin);
    const float3 dir = tbvhi_vector(ray->dir);
    const float length = tbvhi_largest(fabs(dir)), per_length = tbvhi_reciprocal(length);
    const float3 unit_dir = dir * per_length;
    const float3 scale =
        (float3)(tbvhi_box_scale(unit_dir.x), tbvhi_box_scale(unit_dir.y), tbvhi_box_scale(unit_dir.z));
    float ahead = tbvhi_approach(&origin, unit_dir, scale, header), first = ray->tmin * length;
    shear->t_at_origin = ahead * per_length;
    if (ahead != 0.0f) {
        first -= tbvhi_mad(TBVHI_PAD, fabs(ahead), ahead);
        if (ahead > 0.0f)
            first = fmax(first, 0.0f); /* all of the tree is still ahead */
        else
            ahead *= 1.0f + 2.0f * TBVHI_SLACK; /* outweighs the slack in `unit`, which ends a negative t early */
    }

    const bool along_x = fabs(dir.x) == length, along_y = !along_x && fabs(dir.y) == length;
    shear->rows = along_x ? (uint3)(1, 2, 0) : along_y ? (uint3)(2, 0, 1) : (uint3)(0, 1, 2);
    shear->origin = along_x ? origin.yzx : along_y ? origin.zxy : origin;
    /* With tbvhi_with_sign here, NVIDIA's OpenCL compiler makes the walk 2% slower. */
    shear->t_per_z = copysign(per_length, along_x ? dir.x : along_y ? dir.y : dir.z);
    shear->slope = (along_x ? dir.yz : along_y ? dir.zx : dir.xy) * shear->t_per_z;

    const float origin_size = tbvhi_sum_of_sizes(origin);
    const bool both_ways = first < -TBVHI_FARTHEST_BEHIND * origin_size;
    /* This sum is not finite if the direction is zero, or if it or the origin is not finite. */
    if (tbvhi_both(!both_ways, origin_size + magnitude + tbvhi_sum_of_sizes(unit_dir) < TBVHI_FAR_COORDINATE)) {
        tbvhi_aim(box_test, range, origin, scale, first, ahead, length, t);
        return ray->tmin < t;
    }

    const bool usable = tbvhi_is_finite(origin) && tbvhi_is_finite(unit_dir) && ray->tmin < t;
    if (usable) tbvhi_write_note(shear->notes, TBVHI_NOTE_IN_DOUBT, 1);
    const float reach = fmax(tbvhi_largest(fabs(origin)), magnitude);
    const float rescale = fmin(TBVHI_FAR_COORDINATE * tbvhi_normalizer(reach), 1.0f);
    /* A length that is too large only makes the test end late. One that underflowed would end it at once. */
    tbvhi_aim(box_test, range, origin, scale * rescale, both_ways ? 0.0f : first * rescale, ahead * rescale,
              fmax(length * rescale, FLT_MIN), t);
    if (both_ways && usable) {
        tbvhi_turn_round(box_test, range, t);
        box_test->limit = as_int(tbvhi_mad(-first, rescale * (1.0f + TBVHI_SLACK), 2.0f * TBVHI_LEAST_RUN_UP));
    }
    return usable && careful;
}

/* ---- Testing a ray against a custom shape ---- */

/* The float after a finite one. After zero comes the least that no device flushes. */
TBVHI_INLINE float tbvhi_next_float(float value) {
    if (value == 0.0f) return FLT_MIN;
    return as_float(value > 0.0f ? as_uint(value) + 1 : as_uint(value) - 1);
}

/* Asks the program's function for the shape's hits, nearest first, until the filter accepts one. `local_ray` is `ray`
 * in the shape's space. */
TBVHI_INLINE bool tbvhi_trace_shape(tbvhi_quads shape, uint tag, tbvh_ray local_ray, const tbvh_ray *ray, uint instance,
                                    const tbvh_query *query, const int goal, tbvh_hit *hit, tbvhi_top notes) {
#if TBVH_SHAPES
    const uint4 ids = tbvhi_load(shape + TBVHI_SHAPE_IDS_QUAD);
    const uint prim = ids.z, live = tbvhi_is_skipped(query, prim, instance) ? 0u : ids.w;
    local_ray.tmax = hit->prim == TBVH_NONE ? hit->t : tbvhi_next_float(hit->t); /* lets a tie through */
    tbvh_hit candidate = {0.0f, 0.0f, 0.0f, 0, 0};
    for (; live != 0; local_ray.tmin = candidate.t) {
        if (!tbvh_shape_intersect(query, tag, prim, &local_ray, &candidate)) break;
        candidate.prim = prim;
        candidate.instance = instance;
        if (!(candidate.t > local_ray.tmin) || !tbvhi_beats(&candidate, hit, goal)) break;
        if (!tbvhi_passes_filter(query, ray, &candidate)) continue;
        tbvhi_keep(&candidate, goal, hit, notes);
        return true;
    }
#else
    (void)shape, (void)tag, (void)local_ray, (void)ray, (void)instance, (void)query, (void)goal, (void)hit, (void)notes;
#endif
    return false;
}

/* ---- A curve's segment: its shape, and the meaning of u and v on it ----
 *
 * It is the convex hull of two spheres, which is also the union of the spheres that are interpolated between them. A
 * cone touches the two along a rim on each, and beyond the rims lie the caps. A lone sphere is a segment of length 0.
 */

#if TBVH_CURVES

typedef struct tbvhi_segment {
    float4 start, end; /* each with its radius last */
} tbvhi_segment;

/* `slot` holds the first vertex, the segment's number and its flags. */
TBVHI_INLINE tbvhi_segment tbvhi_load_segment(uint4 slot, tbvhi_quads data, const tbvhi_moment *moment) {
    const uint last = slot.x + ((slot.z & TBVHI_IS_SEGMENT) != 0 ? 1u : 0u);
    const tbvhi_segment segment = {tbvhi_load_vertex(data, moment, slot.x), tbvhi_load_vertex(data, moment, last)};
    return segment;
}

/* Three unit vectors at right angles. */
typedef struct tbvhi_basis {
    float3 x, y, z;
} tbvhi_basis;

/* The basis whose z is along `dir`, or is the z axis if that is 0 (Duff and others 2017). */
TBVHI_INLINE tbvhi_basis tbvhi_basis_along(float3 dir) {
    const float3 z = tbvhi_same(dir, tbvhi_splat(0.0f)) ? (float3)(0.0f, 0.0f, 1.0f) : tbvhi_unit(dir);
    const float side = z.z < 0.0f ? -1.0f : 1.0f, factor = -1.0f / (side + z.z), mixed = z.x * z.y * factor;
    const tbvhi_basis basis = {(float3)(1.0f + side * z.x * z.x * factor, side * mixed, -side * z.x),
                               (float3)(mixed, side + z.y * z.y * factor, -z.y), z};
    return basis;
}

TBVHI_INLINE float3 tbvhi_into_basis(const tbvhi_basis *basis, float3 v) {
    return (float3)(tbvhi_dot(basis->x, v), tbvhi_dot(basis->y, v), tbvhi_dot(basis->z, v));
}

TBVHI_INLINE float3 tbvhi_out_of_basis(const tbvhi_basis *basis, float3 v) {
    return v.x * basis->x + v.y * basis->y + v.z * basis->z;
}

/* The cone's unit normal, as its parts along the axis and across it. `span` is the end less the start. If one sphere
 * holds the other, all of the surface is that one's cap. */
TBVHI_INLINE float2 tbvhi_rim_of(float4 span) {
    const float size = tbvhi_length(span.xyz);
    const float along = fabs(span.w) < size ? -span.w / size : span.w > 0.0f ? -1.0f : 1.0f;
    return (float2)(along, sqrt(fmax((1.0f - along) * (1.0f + along), 0.0f)));
}

/* The share of the way to the sphere whose surface is nearest to a position, which is given from the start. */
TBVHI_INLINE float tbvhi_nearest_share(float4 span, float3 position) {
    const float2 rim = tbvhi_rim_of(span);
    if (rim.y == 0.0f) return rim.x < 0.0f ? 1.0f : 0.0f;
    const float3 axis = tbvhi_unit(span.xyz);
    const float along = tbvhi_dot(position, axis), across = tbvhi_length(position - along * axis);
    return fmin(fmax((along - across * rim.x / rim.y) / tbvhi_length(span.xyz), 0.0f), 1.0f);
}

/* u and v measure angles on the square |x| + |y| = 1, so that they need no trigonometry. This goes from 1 along +x to
 * -1 along -x. */
TBVHI_INLINE float tbvhi_square_cosine(float2 v) {
    const float size = fabs(v.x) + fabs(v.y);
    return size > 0.0f ? v.x / size : 1.0f;
}

/* The u and v of the point with this normal on the sphere at `share` of the way. At 0 and 1, that is on a cap. */
TBVHI_INLINE float2 tbvhi_coordinates_on(float4 span, float share, float3 normal) {
    const tbvhi_basis basis = tbvhi_basis_along(span.xyz);
    const float3 local_normal = tbvhi_into_basis(&basis, normal);
    const float across = sqrt(local_normal.x * local_normal.x + local_normal.y * local_normal.y);
    const float past_rim =
        tbvhi_square_cosine((float2)(local_normal.z, across)) - tbvhi_square_cosine(tbvhi_rim_of(span));
    /* A device need not round a quotient exactly, so this may come out above 1. */
    const float turn = fmin(fmax(tbvhi_square_cosine(local_normal.xy), -1.0f), 1.0f);
    const float u = share <= 0.0f ? fmin(past_rim, 0.0f) : share >= 1.0f ? 1.0f + fmax(past_rim, 0.0f) : share;
    return (float2)(u, 0.25f * (local_normal.y >= 0.0f ? 1.0f - turn : 3.0f + turn));
}

/* The unit normal at u and v. */
TBVHI_INLINE float3 tbvhi_normal_at(float4 span, float u, float v) {
    const float past_rim = u - fmin(fmax(u, 0.0f), 1.0f);
    const float latitude = fmin(fmax(tbvhi_square_cosine(tbvhi_rim_of(span)) + past_rim, -1.0f), 1.0f);
    const float turn = v <= 0.5f ? 1.0f - 4.0f * v : 4.0f * v - 3.0f, rest = 1.0f - fabs(turn);
    const float3 around = tbvhi_unit((float3)(turn, v <= 0.5f ? rest : -rest, 0.0f)) * (1.0f - fabs(latitude));
    const tbvhi_basis basis = tbvhi_basis_along(span.xyz);
    return tbvhi_unit(tbvhi_out_of_basis(&basis, (float3)(around.x, around.y, latitude)));
}

#endif

/* ---- Testing a ray against a curve's segment ----
 *
 * The test works in a basis whose z runs along the ray. There the sphere with the centre c and the radius r is met at
 * the depths c.z - sqrt(h) and c.z + sqrt(h), where h = r^2 - c.x^2 - c.y^2. The ray enters the segment at the least of
 * these over all its spheres, and leaves at the greatest. */

#if TBVH_CURVES

/* A segment as a ray sees it. The pivot is the sphere whose centre is nearest to the ray. It is measured from the
 * ray's point beside it, so the numbers that matter are no larger than the radius, however long and far the segment. */
typedef struct tbvhi_passage {
    float4 pivot, span; /* times `rescale`, each with its radius last */
    float2 radii;       /* of the two ends, likewise */
    float share;        /* of the way from the start to the pivot */
    float rescale;
    float t_at_pivot, t_per_z;
} tbvhi_passage;

TBVHI_INLINE float tbvhi_flat_dot(float2 a, float2 b) { return tbvhi_mad(a.x, b.x, a.y * b.y); }
TBVHI_INLINE float4 tbvhi_with_radius(float3 center, float radius) {
    return (float4)(center.x, center.y, center.z, radius);
}

/* A plain cross product. It keeps the part of `v` across `dir`, turned by a right angle. */
TBVHI_INLINE float3 tbvhi_across(float3 v, float3 dir) { return tbvhi_mad(v.yzx, dir.zxy, -v.zxy * dir.yzx); }

/* False if the ray clearly passes the segment by, which plain floats can tell. Otherwise *share places the pivot. */
TBVHI_INLINE bool tbvhi_comes_near(const tbvhi_segment *segment, float3 origin, float3 dir, float *share) {
    const float3 from = segment->start.xyz - origin, span = segment->end.xyz - segment->start.xyz;
    const float radius = fmax(segment->start.w, segment->end.w), size = tbvhi_sum_of_sizes(span) + radius;
    const float reach = tbvhi_mad(TBVHI_PAD, size + tbvhi_sum_of_sizes(from), radius);
    const float3 scaled = dir * tbvhi_normalizer(fmax(size + reach, 0x1p-120f));
    const float3 flat_from = tbvhi_across(from, scaled), flat_span = tbvhi_across(span, scaled), limit = reach * scaled;
    const float nearest =
        -tbvhi_dot(flat_from, flat_span) * tbvhi_reciprocal(tbvhi_dot(flat_span, flat_span) + FLT_MIN);
    *share = fmin(fmax(nearest, 0.0f), 1.0f);
    const float3 gap = tbvhi_mad(tbvhi_splat(*share), flat_span, flat_from);
    return radius > 0.0f && tbvhi_dot(gap, gap) <= tbvhi_dot(limit, limit);
}

/* `dir` is the ray's direction times `per_dir`. */
TBVHI_INLINE tbvhi_passage tbvhi_find_passage(const tbvhi_segment *segment, float3 origin, float3 dir, float per_dir,
                                              float share) {
    /* The way from the origin to the pivot, less the way along the ray, cancels all but its last bits. */
    const tbvhi_wide span = tbvhi_wide_difference(segment->end.xyz, segment->start.xyz);
    const tbvhi_wide to_pivot =
        tbvhi_wide_add(tbvhi_wide_difference(segment->start.xyz, origin), tbvhi_wide_scale(span, tbvhi_splat(share)));
    const float per_speed = 1.0f / sqrt(tbvhi_dot(dir, dir)),
                ahead = tbvhi_dot(to_pivot.high, dir * per_speed) * per_speed;
    const float3 pivot =
        tbvhi_narrow(tbvhi_wide_subtract(to_pivot, tbvhi_wide_scale(tbvhi_widen(dir), tbvhi_splat(ahead))));

    const tbvhi_basis basis = tbvhi_basis_along(dir);
    tbvhi_passage passage;
    passage.share = share;
    passage.rescale = tbvhi_normalizer(tbvhi_sum_of_sizes(span.high) + fmax(segment->start.w, segment->end.w));
    passage.radii = (float2)(segment->start.w, segment->end.w) * passage.rescale;
    passage.pivot = tbvhi_with_radius(tbvhi_into_basis(&basis, pivot * passage.rescale),
                                      (1.0f - share) * passage.radii.x + share * passage.radii.y);
    passage.span =
        tbvhi_with_radius(tbvhi_into_basis(&basis, span.high * passage.rescale), passage.radii.y - passage.radii.x);
    passage.t_at_pivot = ahead * per_dir;
    passage.t_per_z = per_speed * per_dir;
    return passage;
}

/* Where a ray meets one of a segment's spheres, in the units of the passage. */
typedef struct tbvhi_contact {
    bool exists;
    float share, depth;
    float3 outward; /* from the sphere's centre */
} tbvhi_contact;

/* `side` is -1 for the entry and 1 for the exit. */
TBVHI_INLINE tbvhi_contact tbvhi_meet_end(const tbvhi_passage *passage, float share, float radius, float side) {
    const float3 center = passage->pivot.xyz + (share - passage->share) * passage->span.xyz;
    const float height = radius * radius - tbvhi_flat_dot(center.xy, center.xy), rise = side * sqrt(fmax(height, 0.0f));
    const tbvhi_contact contact = {height > 0.0f, share, center.z + rise, (float3)(-center.x, -center.y, rise)};
    return contact;
}

/* At a step s from the pivot, h = gamma + 2 beta s - alpha s^2. The cone is met where the depth has a turning point. */
TBVHI_INLINE tbvhi_contact tbvhi_meet_cone(const tbvhi_passage *passage, float side) {
    const float4 pivot = passage->pivot, span = passage->span;
    const float alpha = tbvhi_flat_dot(span.xy, span.xy) - span.w * span.w, slant = alpha + span.z * span.z;
    const float beta = pivot.w * span.w - tbvhi_flat_dot(pivot.xy, span.xy);
    const float gamma = pivot.w * pivot.w - tbvhi_flat_dot(pivot.xy, pivot.xy);
    /* This form of beta^2 + alpha gamma has no terms that cancel in a thin cone. */
    const float2 width = pivot.w * span.xy - span.w * pivot.xy;
    const float miss = tbvhi_edge(pivot.xy, span.xy), discriminant = tbvhi_flat_dot(width, width) - miss * miss;
    const float rise = side * sqrt(fmax(discriminant, 0.0f) / fmax(slant, FLT_MIN)), lean = rise * span.z;
    /* Of the two forms of the root, this takes the one that does not cancel. */
    const bool opposed = beta * lean < 0.0f;
    const float above = opposed ? beta * beta - span.z * span.z * gamma : beta + lean;
    const float below = opposed ? slant * (beta - lean) : alpha;
    const bool is_near = slant > 0.0f && discriminant > 0.0f && fabs(above) < fabs(below);
    const float way = is_near ? above / below : 0.0f;
    const float3 center = pivot.xyz + way * span.xyz;
    const tbvhi_contact contact = {is_near && way > -passage->share && way < 1.0f - passage->share,
                                   passage->share + way, center.z + rise, (float3)(-center.x, -center.y, rise)};
    return contact;
}

/* Whether the ray is within rounding of an end's sphere. The passage's size is about 1. */
TBVHI_INLINE bool tbvhi_grazes(const tbvhi_contact *contact, float radius) {
    return tbvhi_flat_dot(contact->outward.xy, contact->outward.xy) <= (radius + TBVHI_PAD) * (radius + TBVHI_PAD);
}

TBVHI_INLINE tbvhi_contact tbvhi_meet_segment(const tbvhi_passage *passage, float side) {
    const tbvhi_contact cone = tbvhi_meet_cone(passage, side);
    if (cone.exists) return cone;
    const tbvhi_contact start = tbvhi_meet_end(passage, 0.0f, passage->radii.x, side);
    const tbvhi_contact end = tbvhi_meet_end(passage, 1.0f, passage->radii.y, side);
    /* In a short segment the two depths may tie, so this asks on which side of the rims the points lie. */
    const float past_rims = tbvhi_dot(start.outward + end.outward, passage->span.xyz) +
                            (passage->radii.x + passage->radii.y) * passage->span.w;
    /* A ray through a pointed tip only touches that end's sphere, and the cone has no turning point for it. */
    const bool may_start = start.exists || (end.exists && tbvhi_grazes(&start, passage->radii.x));
    const bool may_end = end.exists || (start.exists && tbvhi_grazes(&end, passage->radii.y));
    tbvhi_contact contact = start;
    if (may_end && (!may_start || past_rims > 0.0f)) contact = end;
    contact.exists = may_start || may_end;
    return contact;
}

/* Whether a position, given from the sphere at a joint, lies clearly inside the segment from there to `other`. The
 * position has the errors of a segment of this `size`. */
TBVHI_INLINE bool tbvhi_is_buried(float3 position, float4 joint, float4 other, float size) {
    const float4 span = other - joint;
    const float share = tbvhi_nearest_share(span, position);
    const float depth = tbvhi_mad(share, span.w, joint.w) - tbvhi_length(position - share * span.xyz);
    return depth > TBVHI_PAD * (size + tbvhi_length(span.xyz) + other.w);
}

/* Whether a point of a segment is no part of the outside of its strand, or is left for the segment before to report.
 * Near a seam both segments keep their hits, so that no ray slips in between them. */
TBVHI_INLINE bool tbvhi_is_hidden(const tbvhi_segment *segment, uint4 slot, tbvhi_quads data,
                                  const tbvhi_moment *moment, float share, float3 outward) {
    const float4 span = segment->end - segment->start;
    const float size = tbvhi_length(span.xyz) + fmax(segment->start.w, segment->end.w);
    if ((slot.z & TBVHI_JOINS_PREVIOUS) != 0 && share <= 0.0f) {
        const float along = tbvhi_dot(outward, tbvhi_basis_along(span.xyz).z);
        if (tbvhi_rim_of(span).x * segment->start.w - along > TBVHI_PAD * size) return true;
    }
#pragma unroll 1
    for (int next = 0; next < 2; next++) {
        if ((slot.z & (next == 0 ? TBVHI_JOINS_PREVIOUS : TBVHI_JOINS_NEXT)) == 0) continue;
        const float4 other = tbvhi_load_vertex(data, moment, next == 0 ? slot.x - 1 : slot.x + 2);
        const float3 position = (share - (float)next) * span.xyz + outward;
        if (tbvhi_is_buried(position, next == 0 ? segment->start : segment->end, other, size)) return true;
    }
    return false;
}

/* A compiler must work out anew what follows from this, and cannot hold that in registers throughout the walk. */
TBVHI_INLINE float3 tbvhi_afresh(float3 v) { return (float3)(as_float(tbvhi_anew(as_uint(v.x))), v.y, v.z); }

/* Makes the segment's entry, or else its exit, the hit, if that beats *hit and meets the query. `local_ray` is `ray` in
 * the space of the tree. */
TBVHI_INLINE bool tbvhi_trace_segment(uint4 slot, tbvhi_quads header, tbvhi_quads data, const tbvhi_moment *moment,
                                      const tbvh_ray *local_ray, const tbvh_ray *ray, uint instance,
                                      const tbvh_query *query, const int goal, tbvh_hit *hit, tbvhi_top notes) {
    tbvhi_segment segment = tbvhi_load_segment(slot, data, moment);
    const float per_dir = tbvhi_normalizer(tbvhi_largest(fabs(tbvhi_vector(local_ray->dir))));
    const float3 origin = tbvhi_vector(local_ray->origin), dir = tbvhi_vector(local_ray->dir) * per_dir;
    float share;
    if (slot.x == 0 || tbvhi_is_skipped(query, slot.y, instance)) return false;
    if (!tbvhi_comes_near(&segment, origin, dir, &share)) return false;
    const tbvhi_passage passage = tbvhi_find_passage(&segment, origin, tbvhi_afresh(dir), per_dir, share);
#pragma unroll 1
    for (uint face = TBVH_CULL_FRONT; face >= TBVH_CULL_BACK; face--) {
        const tbvhi_contact contact = tbvhi_meet_segment(&passage, face == TBVH_CULL_FRONT ? -1.0f : 1.0f);
        const float t = tbvhi_mad(contact.depth / passage.rescale, passage.t_per_z, passage.t_at_pivot);
        tbvh_hit candidate = {t, 0.0f, 0.0f, slot.y, instance};
        if (!contact.exists || face == query->cull || !(t > ray->tmin) || !tbvhi_beats(&candidate, hit, goal)) continue;
        slot.x = tbvhi_anew(slot.x);
        segment = tbvhi_load_segment(slot, data, moment);
        const tbvhi_basis basis = tbvhi_basis_along(tbvhi_afresh(dir));
        const float3 outward = tbvhi_out_of_basis(&basis, contact.outward);
        if (tbvhi_is_hidden(&segment, slot, data, moment, contact.share, outward / passage.rescale)) continue;
        const float2 coordinates =
            tbvhi_coordinates_on(segment.end - segment.start, contact.share, tbvhi_unit(outward));
        candidate.u = coordinates.x;
        candidate.v = coordinates.y;
        if (!tbvhi_accepts(header, query, ray, &candidate)) continue;
        tbvhi_keep(&candidate, goal, hit, notes);
        return true;
    }
    return false;
}

#endif

/* ---- The foot: a triangle's point that is nearest to the query's centre ----
 *
 * It is found by the signs of dot products, and never by comparing distances, which tie from afar. The edges are taken
 * from the corners themselves, since the vectors to a far centre have lost the bits for them. */

/* The foot is `corner` + `offset`, in the tree's space. */
typedef struct tbvhi_foot {
    float3 corner, offset;
    float3 terms; /* the sum of the magnitudes that were added to find `offset` */
    float3 apart; /* from the foot to the centre, in the world and times `rescale` */
    float u, v, rescale;
} tbvhi_foot;

/* A corner in the tree's space, and the vector from it to the centre, in the world and rescaled. */
typedef struct tbvhi_corner {
    float3 at, to_center;
} tbvhi_corner;

/* The nearest point of an edge, which is `along` in the world. Here u is the weight of `start` and v that of `end`, and
 * their sum is exactly 1. It works from the nearer end, so that triangles that share the point get the same bits. */
TBVHI_INLINE tbvhi_foot tbvhi_foot_on_edge(tbvhi_corner start, tbvhi_corner end, float3 along, float rescale) {
    const float ahead = tbvhi_dot(start.to_center, along), behind = -tbvhi_dot(end.to_center, along);
    const bool backward = behind < ahead;
    const float nearer = backward ? behind : ahead;
    const float share = nearer > 0.0f ? fmin(nearer / tbvhi_dot(along, along), 1.0f) : 0.0f;
    const float step = backward ? -share : share, u = backward ? share : 1.0f - share, v = 1.0f - u;
    const float3 at = backward ? end.at : start.at, to_center = backward ? end.to_center : start.to_center;
    const float3 offset = step * (end.at - start.at);
    const tbvhi_foot foot = {at,       offset, fabs(offset), tbvhi_mad(tbvhi_splat(-step), along, to_center),
                             1.0f - v, v,      rescale};
    return foot;
}

TBVHI_INLINE tbvhi_foot tbvhi_find_foot(const tbvhi_gauge *gauge, float3 a, float3 b, float3 c) {
    float3 ab = tbvhi_world_step(gauge, b - a), ac = tbvhi_world_step(gauge, c - a), from_a = tbvhi_to_center(gauge, a);
    const float rescale = tbvhi_normalizer(tbvhi_largest(fmax(fmax(fabs(ab), fabs(ac)), fabs(from_a))));
    ab *= rescale;
    ac *= rescale;
    from_a *= rescale;
    const float3 from_b = tbvhi_to_center(gauge, b) * rescale, from_c = tbvhi_to_center(gauge, c) * rescale;
    const float3 area = tbvhi_cross(ab, ac), normal = area * tbvhi_normalizer(tbvhi_largest(fabs(area)));

    /* In a sliver, v has a large error. Taking u from it cancels that along the sliver's length. */
    const float3 inward = tbvhi_mad(normal.yzx, ab.zxy, -normal.zxy * ab.yzx);
    const float v = tbvhi_dot(from_a, inward) / (tbvhi_dot(area, normal) + FLT_MIN);
    const float u = tbvhi_dot(tbvhi_mad(tbvhi_splat(-v), ac, from_a), ab) / (tbvhi_dot(ab, ab) + FLT_MIN);

    /* A centre that is on a corner must be at a distance of exactly 0. */
    const bool on_b_or_c = tbvhi_either(tbvhi_same(from_b, tbvhi_splat(0.0f)), tbvhi_same(from_c, tbvhi_splat(0.0f)));
    if (u > 0.0f && v > 0.0f && u + v < 1.0f && !on_b_or_c) {
        const float3 to_b = u * (b - a), to_c = v * (c - a);
        const float height = tbvhi_dot(from_a, normal) / tbvhi_dot(normal, normal);
        const tbvhi_foot inside = {a, to_b + to_c, fabs(to_b) + fabs(to_c), height * normal, u, v, rescale};
        return inside;
    }

    /* The foot is on an edge that the centre lies beyond, unless the way along that edge ends at a corner from which
     * the next edge leads nearer still. */
    const float3 bc = tbvhi_world_step(gauge, c - b) * rescale;
    const bool turns_at_a = tbvhi_dot(from_a, ab) <= 0.0f && tbvhi_dot(from_a, ac) > 0.0f;
    const bool turns_at_b = tbvhi_dot(from_b, ab) >= 0.0f && tbvhi_dot(from_b, bc) > 0.0f;
    const bool turns_at_c = tbvhi_dot(from_c, ac) >= 0.0f && tbvhi_dot(from_c, bc) < 0.0f;
    const bool beyond_ab = !(v > 0.0f), on_ac = beyond_ab ? turns_at_a : !(u > 0.0f);
    const bool on_bc = tbvhi_either(on_b_or_c, on_ac ? turns_at_c : tbvhi_either(!beyond_ab, turns_at_b));
    const bool on_ab = !tbvhi_either(on_ac, on_bc);
    const tbvhi_corner start = {on_bc ? b : a, on_bc ? from_b : from_a}, end = {on_ab ? b : c, on_ab ? from_b : from_c};
    const float3 along = on_bc ? bc : on_ac ? ac : ab;
    tbvhi_foot foot = tbvhi_foot_on_edge(start, end, along, rescale);
    foot.u = on_bc ? foot.u : on_ac ? 0.0f : foot.v;
    foot.v = on_ab ? 0.0f : foot.v;
    return foot;
}

/* ---- Closest points ----
 *
 * Primitives are measured in the world, so that an unevenly scaled instance gives the true nearest point. */

/* This share of a squared distance is far more than its rounding. */
#define TBVHI_CLEAR_MARGIN 0x1p-17f

/* Whether all three corners lie clearly farther than `reach` in the direction of the first, which rules out most of the
 * triangles that their boxes let through. Overflow and underflow make it false. */
TBVHI_INLINE bool tbvhi_is_beyond(const tbvhi_gauge *gauge, float3 a, float3 b, float3 c, float reach) {
    a = tbvhi_to_center(gauge, a);
    b = tbvhi_to_center(gauge, b);
    c = tbvhi_to_center(gauge, c);
    const float squared = tbvhi_dot(a, a), least = fmin(squared, fmin(tbvhi_dot(a, b), tbvhi_dot(a, c)));
    const float margin = tbvhi_mad(TBVHI_CLEAR_MARGIN, squared + tbvhi_dot(b, b) + tbvhi_dot(c, c), TBVHI_LEAST_LIMIT);
    return least > tbvhi_mad(reach, sqrt(squared), margin);
}

/* A triangle's own box is not padded as its leaf's is, and from afar that rules out most of a plane's triangles. */
TBVHI_INLINE bool tbvhi_is_box_within(const tbvhi_box_test *box_test, float3 a, float3 b, float3 c) {
    const float3 lo = fmin(fmin(a, b), c), size = fmax(fmax(a, b), c) - lo;
    const float3 middle = tbvhi_mad(tbvhi_splat(0.5f), size, lo - box_test->gauge.anchor);
    return as_int(tbvhi_key_of_centered(&box_test->gauge, middle, 0.5f * size)) <= box_test->limit;
}

/* `slot` is in quads from the start of the buffer. */
TBVHI_INLINE bool tbvhi_measure_triangle(tbvhi_search *search, tbvhi_box_test *box_test, uint slot, tbvhi_quads data,
                                         uint instance, const tbvh_query *query) {
    const tbvhi_gauge *gauge = &box_test->gauge;
    uint4 rows[3];
    tbvhi_load_triangle(search->bvh + slot, data, &box_test->moment, rows);
    const uint4 x = rows[0], y = rows[1], z = rows[2];
    const uint3 any_bits = x.xyz | y.xyz | z.xyz;
    if ((any_bits.x | any_bits.y | any_bits.z) == 0) return false;
    const float3 a = as_float3((uint3)(x.x, y.x, z.x)), b = as_float3((uint3)(x.y, y.y, z.y)),
                 c = as_float3((uint3)(x.z, y.z, z.z));
    if (tbvhi_is_beyond(gauge, a, b, c, search->best.hit.t + search->best.error)) return false;

    /* The radius is a limit on the rounded distance, which may be less than that of the box. */
    if (search->best.hit.prim != TBVH_NONE && !tbvhi_is_box_within(box_test, a, b, c)) return false;
#if TBVH_MOTION
    if (tbvhi_has_motion(&box_test->moment) && tbvhi_is_collapsed(rows)) return false;
#endif
    const tbvhi_foot foot = tbvhi_find_foot(gauge, a, b, c);

    /* Only the error along `apart` changes the distance, so a floor's width does not blur the height above it. */
    const float3 to_corner = foot.corner - gauge->anchor, terms = fabs(to_corner) + foot.terms;
    const float3 errors = TBVHI_KEY_ERROR * (tbvhi_world_size(gauge, terms) + fabs(gauge->away));
    const float length = sqrt(tbvhi_dot(foot.apart, foot.apart));
    const float error = tbvhi_dot(fabs(foot.apart), errors) * tbvhi_reciprocal(length + FLT_MIN);
    const tbvh_hit hit = {length / foot.rescale, foot.u, foot.v, x.w, instance};
    tbvhi_candidate candidate = tbvhi_make_candidate(hit, error, foot.corner + foot.offset, slot, search->instance);
#if TBVHI_HOLDS_PLACE
    const tbvhi_wide to_b = tbvhi_wide_scale(tbvhi_wide_difference(b, a), tbvhi_splat(foot.u));
    const tbvhi_wide to_c = tbvhi_wide_scale(tbvhi_wide_difference(c, a), tbvhi_splat(foot.v));
    tbvhi_hold_place(search, gauge, tbvhi_wide_add(tbvhi_wide_add(tbvhi_widen(a), to_b), to_c),
                     TBVHI_FOOT_BLUR * (fabs(to_b.high) + fabs(to_c.high)), &candidate);
#endif
    const float rise = tbvhi_rise_to(gauge, to_corner + foot.offset, terms);
    return tbvhi_offer_point(search, box_test, &candidate, rise, query);
}

#if TBVH_CURVES

/* The point is found in the segment's own space. It is taken from the nearer end, so that segments that share a sphere
 * get the same bits for it. */
TBVHI_INLINE bool tbvhi_measure_segment(tbvhi_search *search, tbvhi_box_test *box_test, uint4 slot, tbvhi_quads data,
                                        uint instance, const tbvh_query *query) {
    if (slot.x == 0) return false;
    const tbvhi_gauge *gauge = &box_test->gauge;
    const tbvhi_segment segment = tbvhi_load_segment(slot, data, &box_test->moment);
    const float4 span = segment.end - segment.start;
    const float share = tbvhi_nearest_share(span, search->local_center - segment.start.xyz);
    const float4 end = share > 0.5f ? segment.end : segment.start, along = span * (share > 0.5f ? share - 1.0f : share);
    const float3 outward = (search->local_center - end.xyz) - along.xyz;
    const float radius = end.w + along.w;
    const float3 offset = along.xyz + radius * tbvhi_unit(outward), to_end = end.xyz - gauge->anchor;
    const float3 terms = fabs(to_end) + fabs(along.xyz) + radius;
    const float error = TBVHI_KEY_ERROR * tbvhi_length(tbvhi_world_size(gauge, terms) + fabs(gauge->away));
    tbvh_hit hit = {tbvhi_length(tbvhi_world_step(gauge, to_end + offset) + gauge->away), share, 0.0f, slot.y,
                    instance};
    tbvhi_candidate candidate = tbvhi_make_candidate(hit, error, end.xyz + offset, 0, search->instance);
    tbvhi_hold_place(search, gauge, tbvhi_wide_add(tbvhi_widen(end.xyz), tbvhi_widen(offset)), tbvhi_splat(0.0f),
                     &candidate);
    float rise = tbvhi_rise_to(gauge, to_end + offset, terms);
    if (tbvhi_length(outward) <= radius) {
        /* The centre is inside. The search goes on as far as rounding may take it from there in another instance, which
         * could win the tie. */
        const float blur = TBVHI_LENGTH_ERROR * as_float(tbvhi_load_w(search->bvh));
        hit.t = 0.0f;
        candidate = tbvhi_make_candidate(hit, 0.0f, search->center, 0, 0);
        rise = TBVH_INSTANCES ? blur * blur : 0.0f;
    }
    return tbvhi_offer_point(search, box_test, &candidate, rise, query);
}

#endif

/* Rounding in the shape's function can leave its point just outside the box, where a search would not look for it. */
TBVHI_INLINE bool tbvhi_measure_shape(tbvhi_search *search, tbvhi_box_test *box_test, uint slot, uint tag,
                                      uint instance, const tbvh_query *query) {
#if TBVH_SHAPE_POINTS
    const tbvhi_gauge *gauge = &box_test->gauge;
    const uint4 ids = tbvhi_load(search->bvh + slot + TBVHI_SHAPE_IDS_QUAD);
    const uint prim = ids.z, live = ids.w;
    tbvh_point given = {{0.0f, 0.0f, 0.0f}, 0.0f, 0.0f, 0.0f, 0, 0};
    if (live == 0) return false;
    if (!tbvh_shape_closest_point(query, tag, prim, search->local_center, &given)) return false;
    if (!tbvhi_is_finite(tbvhi_vector(given.position))) return false;
    const float3 position = tbvhi_clamp_to_box(search->bvh + slot, tbvhi_vector(given.position));
    const float3 step = position - gauge->anchor;
    const float error = TBVHI_KEY_ERROR * tbvhi_length(tbvhi_world_size(gauge, fabs(step)) + fabs(gauge->away));
    const tbvh_hit hit = {tbvhi_length(tbvhi_to_center(gauge, position)), given.u, given.v, prim, instance};
    tbvhi_candidate candidate = tbvhi_make_candidate(hit, error, position, 0, search->instance);
    tbvhi_hold_place(search, gauge, tbvhi_widen(position), tbvhi_splat(0.0f), &candidate);
    return tbvhi_offer_point(search, box_test, &candidate, tbvhi_rise_to(gauge, step, fabs(step)), query);
#else
    (void)search, (void)box_test, (void)slot, (void)tag, (void)instance, (void)query;
    return false;
#endif
}

/* ---- Entering a tree ---- */

/* Where a walk is: in the top level or a lone tree, or in the tree of an instance. */
typedef struct tbvhi_level {
    tbvhi_quads header, data;
    uint slots; /* in quads from the start of the buffer */
    uint format, kind, instance;
    uint depth;     /* the number of instances around the tree, if they can nest */
    uint magnitude; /* the bits of the tree's largest coordinate */
    tbvh_ray ray;   /* in this tree's space */
    tbvhi_box_test box_test;
    tbvhi_range range;
    tbvhi_shear shear;
} tbvhi_level;

/* Reads the header of the tree that starts `offset` quads into the buffer. */
TBVHI_INLINE void tbvhi_open(tbvhi_level *level, tbvhi_quads header, uint offset, const tbvh_query *query) {
    const uint4 first = tbvhi_load(header); /* layout, kind, offset of the slots, largest coordinate */
    level->header = level->data = header;
    level->slots = offset + first.z;
    level->format = first.x;
    level->kind = first.y;
    level->magnitude = first.w;
    uint key_frames = 0;
    if (TBVH_CURVES || TBVH_MOTION) {
        const tbvhi_sections sections = tbvhi_sections_of(header);
        level->data = header + sections.data;
        key_frames = sections.key_frames;
    }
    level->box_test.moment = tbvhi_moment_at(query->time, key_frames);
}

/* Whether the program was built for the tree that is open. */
TBVHI_INLINE bool tbvhi_knows(const tbvhi_level *level, const int goal) {
    const bool has_shapes = goal == TBVHI_CLOSEST_POINT ? TBVH_SHAPE_POINTS : TBVH_SHAPES;
    bool has_kind =
        level->kind == TBVHI_KIND_TRIANGLES || (level->kind == TBVHI_KIND_SHAPES ? has_shapes : TBVH_INSTANCES);
    if (TBVH_CURVES && level->kind == TBVHI_KIND_CURVES) has_kind = true;

#if TBVHI_LEVELS > 1
    /* This does not read the scene's own count of levels, on which NVIDIA's OpenGL compiler crashes here. */
    if (level->kind == TBVHI_KIND_INSTANCES) has_kind = level->depth < TBVHI_LEVELS;
#endif

    return tbvhi_both(tbvhi_can_read(level->format), has_kind);
}

/* Takes the level's ray from the space of a scene into that of the instance in one of its slots. */
TBVHI_INLINE void tbvhi_transform_ray(tbvhi_level *level, tbvhi_quads scene, tbvhi_quads instance, float time) {
    float4 rows[3];
    float4 inverse[3];
    (void)tbvhi_load_matrices(scene, instance, time, rows, inverse);
    level->ray =
        tbvh_make_ray(tbvhi_to_object(inverse, tbvhi_vector(level->ray.origin), true),
                      tbvhi_to_object(inverse, tbvhi_vector(level->ray.dir), false), level->ray.tmin, level->ray.tmax);
}

/* Prepares the level's ray, which ends at t, for the tree that is open. False if it can hit nothing there. */
TBVHI_INLINE bool tbvhi_prepare_level(tbvhi_level *level, float t, const bool careful) {
    const bool usable = tbvhi_prepare_ray(&level->ray, t, level->header, as_float(level->magnitude), careful,
                                          &level->box_test, &level->range, &level->shear);
    level->shear.rows += level->slots;
    return usable;
}

/* Enters the tree of the instance in a slot of the root, or the root if `instance` is null. `ids` is the slot's quad of
 * numbers: that of its first path, its mask, and the offset of its tree. False if nothing can be found in the tree. */
TBVHI_INLINE bool tbvhi_enter(tbvhi_level *level, tbvhi_quads bvh, tbvhi_quads instance, uint4 ids, const tbvh_ray *ray,
                              const tbvh_query *query, float t, tbvhi_search *search, const int goal,
                              const bool careful) {
    level->depth = 0;
    tbvhi_open(level, instance != 0 ? bvh + ids.z : bvh, instance != 0 ? ids.z : 0, query);
    level->instance = instance != 0 ? ids.x : TBVH_NONE;
    const bool known = tbvhi_knows(level, goal);
    if (goal == TBVHI_CLOSEST_POINT) {
        tbvhi_view_root(search);
        return tbvhi_both(
            tbvhi_prepare_point(search, instance != 0, bvh, instance, query->time, level->header, &level->box_test),
            known);
    }
    level->ray = tbvhi_recall_ray(level->shear.notes, ray);
    if (instance != 0) tbvhi_transform_ray(level, bvh, instance, query->time);
    return tbvhi_prepare_level(level, known ? t : -INFINITY, careful);
}

TBVHI_INLINE bool tbvhi_enter_root(tbvhi_level *level, tbvhi_quads bvh, const tbvh_ray *ray, const tbvh_query *query,
                                   float t, tbvhi_search *search, const int goal, const bool careful) {
    return tbvhi_enter(level, bvh, 0, (uint4)(0, 0, 0, 0), ray, query, t, search, goal, careful);
}

/* ---- Instances within instances ----
 *
 * With one level of instances, a walk keeps its place in the top level in registers. With more, it has notes on each
 * scene that it is in. */

#if TBVHI_LEVELS > 1

/* The words of a scene's notes. The first two are written as the walk leaves for an instance, and the rest as it enters
 * the scene. */
#define TBVHI_SCENE_CURSOR 0
#define TBVHI_SCENE_BACKWARD 4
#define TBVHI_SCENE_OFFSET 5
#define TBVHI_SCENE_INSTANCE 6
#define TBVHI_SCENE_ORIGIN 7 /* of the ray, or the query's centre, in the scene's space */
#define TBVHI_SCENE_DIR 10
#define TBVHI_SCENE_ROWS 10 /* in place of that, for a point */

/* The first word for the scene at the level's depth. The scenes take the place of the ray. */
TBVHI_INLINE int tbvhi_scene_notes(const tbvhi_level *level) {
    return TBVHI_NOTE_RAY + (int)level->depth * TBVHI_SCENE_WORDS;
}

/* These move the first `count` lanes. */
TBVHI_INLINE void tbvhi_write_notes(tbvhi_top notes, int first, uint4 words, const int count) {
    tbvhi_write_note(notes, first, words.x);
    if (count > 1) tbvhi_write_note(notes, first + 1, words.y);
    if (count > 2) tbvhi_write_note(notes, first + 2, words.z);
    if (count > 3) tbvhi_write_note(notes, first + 3, words.w);
}

TBVHI_INLINE uint4 tbvhi_read_notes(tbvhi_top notes, int first, const int count) {
    return (uint4)(tbvhi_read_note(notes, first), count > 1 ? tbvhi_read_note(notes, first + 1) : 0u,
                   count > 2 ? tbvhi_read_note(notes, first + 2) : 0u,
                   count > 3 ? tbvhi_read_note(notes, first + 3) : 0u);
}

TBVHI_INLINE void tbvhi_note_vector(tbvhi_top notes, int first, float3 v) {
    tbvhi_write_notes(notes, first, (uint4)(as_uint(v.x), as_uint(v.y), as_uint(v.z), 0), 3);
}

TBVHI_INLINE float3 tbvhi_recall_vector(tbvhi_top notes, int first) {
    return as_float3(tbvhi_read_notes(notes, first, 3).xyz);
}

/* Notes how the query sees the tree that the level has entered, if that is a scene. */
TBVHI_INLINE void tbvhi_note_scene(const tbvhi_level *level, tbvhi_quads bvh, const tbvhi_search *search,
                                   const int goal) {
    if (level->kind != TBVHI_KIND_INSTANCES) return;
    const tbvhi_top notes = level->shear.notes;
    const int first = tbvhi_scene_notes(level);
    tbvhi_write_note(notes, first + TBVHI_SCENE_OFFSET, (uint)(level->header - bvh));
    tbvhi_write_note(notes, first + TBVHI_SCENE_INSTANCE, level->instance);
    if (goal == TBVHI_CLOSEST_POINT) {
        tbvhi_note_vector(notes, first + TBVHI_SCENE_ORIGIN, search->local_center);
#pragma unroll
        for (int i = 0; i < 3; i++)
            tbvhi_write_notes(notes, first + TBVHI_SCENE_ROWS + 4 * i, as_uint4(search->rows[i]), 4);
    } else {
        tbvhi_note_vector(notes, first + TBVHI_SCENE_ORIGIN, tbvhi_vector(level->ray.origin));
        tbvhi_note_vector(notes, first + TBVHI_SCENE_DIR, tbvhi_vector(level->ray.dir));
    }
}

/* Puts the query back into the space of the scene at the level's depth. */
TBVHI_INLINE void tbvhi_recall_space(tbvhi_level *level, const tbvh_ray *ray, tbvhi_search *search, const int goal) {
    const tbvhi_top notes = level->shear.notes;
    const int first = tbvhi_scene_notes(level);
    const float3 origin = tbvhi_recall_vector(notes, first + TBVHI_SCENE_ORIGIN);
    if (goal == TBVHI_CLOSEST_POINT) {
        search->local_center = origin;
#pragma unroll
        for (int i = 0; i < 3; i++)
            search->rows[i] = as_float4(tbvhi_read_notes(notes, first + TBVHI_SCENE_ROWS + 4 * i, 4));
    } else {
        level->ray = tbvh_make_ray(origin, tbvhi_recall_vector(notes, first + TBVHI_SCENE_DIR), ray->tmin, ray->tmax);
    }
}

/* As tbvhi_enter, for an instance of any scene. `cursor` is where the walk goes on in that scene afterwards. */
TBVHI_INLINE bool tbvhi_descend(tbvhi_level *level, tbvhi_quads bvh, tbvhi_quads instance, uint4 ids,
                                const tbvhi_cursor *cursor, const tbvh_ray *ray, const tbvh_query *query, float t,
                                tbvhi_search *search, const int goal, const bool careful) {
    const int first = tbvhi_scene_notes(level);
    tbvhi_write_notes(level->shear.notes, first + TBVHI_SCENE_CURSOR, tbvhi_pack_cursor(cursor), TBVHI_CURSOR_WORDS);
    if (careful)
        tbvhi_write_note(level->shear.notes, first + TBVHI_SCENE_BACKWARD,
                         tbvhi_runs_backward(&level->range) ? 1u : 0u);
    tbvhi_recall_space(level, ray, search, goal);
    const tbvhi_quads scene = level->header;
    level->instance = level->depth == 0 ? ids.x : level->instance + ids.x;
    level->depth++;
    tbvhi_open(level, bvh + ids.z, ids.z, query);
    const bool known = tbvhi_knows(level, goal);
    bool usable;
    if (goal == TBVHI_CLOSEST_POINT) {
        usable = tbvhi_both(
            tbvhi_prepare_point(search, true, scene, instance, query->time, level->header, &level->box_test), known);
    } else {
        tbvhi_transform_ray(level, scene, instance, query->time);
        usable = tbvhi_prepare_level(level, known ? t : -INFINITY, careful);
    }
    if (usable) tbvhi_note_scene(level, bvh, search, goal);
    return usable;
}

/* Returns to the innermost scene that has more to visit, and gives its cursor. False if there is none. */
TBVHI_INLINE bool tbvhi_ascend(tbvhi_level *level, tbvhi_quads bvh, tbvhi_cursor *cursor, const tbvh_ray *ray,
                               const tbvh_query *query, float t, tbvhi_search *search, const int goal,
                               const bool careful) {
    const tbvhi_top notes = level->shear.notes;
    bool backward = false;
    while (level->depth > 0 && tbvhi_is_done(cursor) && !backward) {
        level->depth--;
        *cursor = tbvhi_unpack_cursor(
            tbvhi_read_notes(notes, tbvhi_scene_notes(level) + TBVHI_SCENE_CURSOR, TBVHI_CURSOR_WORDS));
        backward = careful && tbvhi_read_note(notes, tbvhi_scene_notes(level) + TBVHI_SCENE_BACKWARD) != 0;
    }
    if (tbvhi_is_done(cursor) && !backward) return false;
    const uint offset = tbvhi_read_note(notes, tbvhi_scene_notes(level) + TBVHI_SCENE_OFFSET);
    level->instance = tbvhi_read_note(notes, tbvhi_scene_notes(level) + TBVHI_SCENE_INSTANCE);
    tbvhi_recall_space(level, ray, search, goal);
    tbvhi_open(level, bvh + offset, offset, query);
    if (goal == TBVHI_CLOSEST_POINT) {
        (void)tbvhi_prepare_point(search, level->depth != 0, 0, 0, 0.0f, level->header, &level->box_test);
        return true;
    }
    (void)tbvhi_prepare_level(level, t, careful);
    if (careful && tbvhi_runs_backward(&level->range) && !backward)
        tbvhi_turn_round(&level->box_test, &level->range, t);
    return true;
}

#endif

/* ---- The traversal loop, for every layout and every query ----
 *
 * A GPU pays for each instruction and each register of this loop, so a ray first takes a quick walk, which handles only
 * what is usual. If that meets one of these, it leaves a note, and a careful walk goes over the tree again:
 *
 *     a slot without area, along which its neighbours may leave a crack
 *     a triangle that is tiny as the ray sees it, or edge on
 *     a ray that starts far behind its origin, or coordinates so large that they could overflow
 *
 * Like the goal, `careful` is always a constant. */

/* Tests one primitive, and narrows the search if it is the best so far. */
TBVHI_INLINE bool tbvhi_test_slot(tbvhi_level *level, tbvhi_quads bvh, uint slot, const tbvh_ray *ray,
                                  const tbvh_query *query, const int goal, const bool careful, tbvh_hit *hit,
                                  tbvhi_search *search) {
    const bool is_shape = (TBVH_SHAPES || TBVH_SHAPE_POINTS) && level->kind == TBVHI_KIND_SHAPES;
    const uint offset =
        level->slots + slot * (is_shape ? TBVHI_SHAPE_QUADS : tbvhi_triangle_quads(&level->box_test.moment));
    const uint tag = is_shape ? tbvhi_load(level->header + TBVHI_HEADER_TAG_QUAD).x : 0;
#if TBVH_CURVES
    if (level->kind == TBVHI_KIND_CURVES) {
        const uint4 segment = tbvhi_load(bvh + (level->slots + slot * TBVHI_INDEXED_QUADS));
        if (goal == TBVHI_CLOSEST_POINT)
            return tbvhi_measure_segment(search, &level->box_test, segment, level->data, level->instance, query);
        if (!tbvhi_trace_segment(segment, level->header, level->data, &level->box_test.moment, &level->ray, ray,
                                 level->instance, query, goal, hit, level->shear.notes))
            return false;
    } else
#endif
        if (goal == TBVHI_CLOSEST_POINT) {
        if (is_shape) return tbvhi_measure_shape(search, &level->box_test, offset, tag, level->instance, query);
        return tbvhi_measure_triangle(search, &level->box_test, offset, level->data, level->instance, query);
    } else if (is_shape) {
        if (!tbvhi_trace_shape(bvh + offset, tag, level->ray, ray, level->instance, query, goal, hit,
                               level->shear.notes))
            return false;
    } else {
#if TBVH_MOTION
        tbvhi_hold_triangle(&level->shear, bvh + offset, level->slots, level->data, &level->box_test.moment);
#endif
        if (!tbvhi_trace_triangle(bvh, level->header, slot, &level->shear, ray, level->instance, query, goal, careful,
                                  hit))
            return false;
    }
    if (goal == TBVHI_CLOSEST_HIT && !(careful && tbvhi_runs_backward(&level->range)))
        tbvhi_shorten(&level->box_test, &level->range, hit->t);
    return true;
}

/* Walks on from the root, which `level` has entered. An instance's entries go on the same stack, above its scene's.
 *
 * Work-items that run in step pay for a primitive test whenever one of them needs it, so each turn of a quick walk
 * visits up to TBVH_NODE_STEPS nodes and then up to TBVH_PRIM_STEPS primitives. */
TBVHI_INLINE void tbvhi_traverse(tbvhi_level *level, tbvhi_quads bvh, tbvhi_top top, const tbvh_ray *ray,
                                 const tbvh_query *query, const int goal, const bool careful, tbvh_hit *hit,
                                 tbvhi_search *search) {
    tbvhi_cursor cursor = tbvhi_begin(&top, goal), outside = cursor; /* the scene's, while in an instance */
#if TBVHI_LEVELS > 1
    tbvhi_note_scene(level, bvh, search, goal);
#else
    bool outside_backward = false;
#endif
    for (;;) {
#pragma unroll
        for (int step = 0; step < TBVH_NODE_STEPS; step++)
            if ((step == 0 || !careful) && tbvhi_at_node(&cursor))
                tbvhi_visit_node(&cursor, &top, level->header + TBVHI_HEADER_QUADS, &level->box_test, goal);
#if TBVHI_ANY_HIT_DESCENDS
        if (goal == TBVHI_ANY_HIT && tbvhi_at_node(&cursor)) continue;
#endif
#pragma unroll
        for (int step = 0; step < TBVH_PRIM_STEPS; step++) {
            if (!((step == 0 || !careful) && tbvhi_at_slot(&cursor))) continue;
            const uint slot = tbvhi_slot(&cursor);
            if (TBVH_INSTANCES && level->kind == TBVHI_KIND_INSTANCES) {
                const tbvhi_quads instance = bvh + (level->slots + slot * TBVHI_INSTANCE_QUADS);
                const uint4 ids = tbvhi_load(instance + TBVHI_INSTANCE_IDS_QUAD);
                tbvhi_next_slot(&cursor, &top, &level->box_test, goal);
                if ((ids.y & (query->mask != 0 ? query->mask : ~0u)) != 0) {
                    outside = cursor;
                    cursor = tbvhi_done();
#if TBVHI_LEVELS > 1
                    if (tbvhi_descend(level, bvh, instance, ids, &outside, ray, query, hit->t, search, goal, careful))
#else
                    outside_backward = careful && tbvhi_runs_backward(&level->range);
                    if (tbvhi_enter(level, bvh, instance, ids, ray, query, hit->t, search, goal, careful))
#endif
                        cursor = tbvhi_begin(&top, goal);
                }
            } else {
                const bool found = tbvhi_test_slot(level, bvh, slot, ray, query, goal, careful, hit, search);
                tbvhi_next_slot(&cursor, &top, &level->box_test, goal);
                if (found && goal == TBVHI_ANY_HIT) cursor = outside = tbvhi_done();
            }
        }
        if (tbvhi_is_done(&cursor)) {
            if ((careful || TBVHI_LEVELS > 1) && goal == TBVHI_ANY_HIT && hit->prim != TBVH_NONE) break;
            if (careful && tbvhi_runs_backward(&level->range)) {
                tbvhi_turn_round(&level->box_test, &level->range, hit->t);
                cursor = tbvhi_begin(&top, goal);
                continue;
            }
#if TBVHI_LEVELS > 1
            if (!tbvhi_ascend(level, bvh, &cursor, ray, query, hit->t, search, goal, careful)) break;
#else
            if (!TBVH_INSTANCES || level->instance == TBVH_NONE || (tbvhi_is_done(&outside) && !outside_backward))
                break;
            cursor = outside;
            (void)tbvhi_enter_root(level, bvh, ray, query, hit->t, search, goal, careful);
            if (careful && tbvhi_runs_backward(&level->range) && !outside_backward)
                tbvhi_turn_round(&level->box_test, &level->range, hit->t);
#endif
        }
        if (TBVH_INSTANCES) tbvhi_end_turn();
    }
}

/* A point's query and result are in `search`, which a ray leaves alone. `memory` holds the notes and the stack. */
TBVHI_INLINE bool tbvhi_walk(tbvhi_quads bvh, const tbvh_ray *ray, const tbvh_query *query, const int goal,
                             tbvh_hit *hit, tbvhi_search *search, tbvhi_top memory) {
    const tbvh_hit miss = {ray->tmax, 0.0f, 0.0f, TBVH_NONE, TBVH_NONE};
    *hit = miss;
    tbvhi_level level;
    level.shear.notes = memory;
    if (goal != TBVHI_CLOSEST_POINT) {
        tbvhi_write_note(memory, TBVHI_NOTE_IN_DOUBT, 0);
        tbvhi_note_ray(memory, ray);
    }

    if (tbvhi_enter_root(&level, bvh, ray, query, hit->t, search, goal, false))
        tbvhi_traverse(&level, bvh, memory + TBVHI_NOTE_WORDS, ray, query, goal, false, hit, search);
    const bool finished = goal == TBVHI_CLOSEST_POINT || (goal == TBVHI_ANY_HIT && hit->prim != TBVH_NONE);
    if (!finished && tbvhi_read_note(memory, TBVHI_NOTE_IN_DOUBT) != 0) {
        /* Without instances, the level is still the root, so the ray need not stay in registers. */
        if (TBVH_INSTANCES) (void)tbvhi_enter_root(&level, bvh, ray, query, hit->t, search, goal, true);
        tbvhi_traverse(&level, bvh, memory + TBVHI_NOTE_WORDS, ray, query, goal, true, hit, search);
    }

    const bool found = hit->prim != TBVH_NONE;
    if (goal == TBVHI_CLOSEST_HIT) {
        hit->u = found ? as_float(tbvhi_read_note(memory, TBVHI_NOTE_U)) : 0.0f;
        hit->v = found ? as_float(tbvhi_read_note(memory, TBVHI_NOTE_V)) : 0.0f;
    }
    return found;
}

/* ---- The three walks, each with the stack that it needs ---- */

TBVHI_INLINE bool tbvhi_intersect(tbvhi_quads bvh, const tbvh_ray *ray, tbvh_hit *hit, const tbvh_query *query) {
    TBVHI_DECLARE_MEMORY(memory, TBVHI_ENTRY_WORDS(TBVHI_CLOSEST_HIT));
    tbvhi_search no_search;
    return tbvhi_walk(bvh, ray, query, TBVHI_CLOSEST_HIT, hit, &no_search, memory);
}

TBVHI_INLINE bool tbvhi_occluded(tbvhi_quads bvh, const tbvh_ray *ray, const tbvh_query *query) {
    TBVHI_DECLARE_MEMORY(memory, TBVHI_ENTRY_WORDS(TBVHI_ANY_HIT));
    tbvhi_search no_search;
    tbvh_hit hit;
    return tbvhi_walk(bvh, ray, query, TBVHI_ANY_HIT, &hit, &no_search, memory);
}

TBVHI_INLINE bool tbvhi_closest_point(tbvhi_quads bvh, const tbvh_sphere *sphere, tbvh_point *found,
                                      const tbvh_query *query) {
    TBVHI_DECLARE_MEMORY(memory, TBVHI_ENTRY_WORDS(TBVHI_CLOSEST_POINT));
    tbvhi_search search = tbvhi_begin_search(bvh, tbvhi_vector(sphere->center), sphere->radius);
    const tbvh_ray no_ray = tbvh_make_ray(tbvhi_splat(0.0f), tbvhi_splat(0.0f), 0.0f, 0.0f);
    tbvh_hit hit;
    (void)tbvhi_walk(bvh, &no_ray, query, TBVHI_CLOSEST_POINT, &hit, &search, memory);
    hit = search.best.hit;
    const float3 position = tbvhi_world_position(&search, &search.best);
    const tbvh_point result = {{position.x, position.y, position.z}, hit.t, hit.u, hit.v, hit.prim, hit.instance};
    *found = result;
    return hit.prim != TBVH_NONE;
}

/* ---- A safe origin for secondary rays, as in tiny_bvh.h. src/format.h describes its distances. ---- */

/* What it costs to take a world point into an instance's space, and back. `apart` is the point less the translation. */
TBVHI_INLINE float3 tbvhi_object_error(const float4 rows[3], float3 apart) {
    float3 columns[3] = {(float3)(rows[0].x, rows[1].x, rows[2].x), (float3)(rows[0].y, rows[1].y, rows[2].y),
                         (float3)(rows[0].z, rows[1].z, rows[2].z)};
    for (int i = 0; i < 3; i++) columns[i] *= tbvhi_normalizer(tbvhi_largest(fabs(columns[i])));
    float3 error = tbvhi_splat(0.0f);
    for (int i = 0; i < 3; i++) {
        const float3 inverse_row = tbvhi_cross(columns[(i + 1) % 3], columns[(i + 2) % 3]);
        const float determinant = fmax(fabs(tbvhi_dot(inverse_row, columns[i])), FLT_MIN);
        error += fabs(columns[i]) * (tbvhi_dot(fabs(inverse_row), fabs(apart)) / determinant);
    }
    return TBVHI_SAFE_OBJECT * error;
}

/* The move that takes a point of the triangle away from each edge that it is too near. It first goes straight in from
 * those edges, and then, for what that lacks in a corner, towards the opposite vertices. In a triangle that is too
 * narrow for the clearance, the middle half is the aim. The edges must be about 1 long. */
TBVHI_INLINE float3 tbvhi_clear_edges(float3 first, float3 second, float u, float v, float clearance) {
    const float3 edges[3] = {first - second, second, -first};
    const float3 sides = (float3)(tbvhi_length(edges[0]), tbvhi_length(edges[1]), tbvhi_length(edges[2]));
    const float area = fmax(tbvhi_length(tbvhi_cross(first, second)), FLT_MIN), outline = sides.x + sides.y + sides.z;
    clearance = fmin(clearance, area / outline / 2.0f);
    const float3 least = clearance / area * sides;
    const float3 pushes = fmax(least - (float3)(1.0f - u - v, u, v), 0.0f) / fmax(sides * sides, FLT_MIN);
    const float3 push = pushes.x * edges[0] + pushes.y * edges[1] + pushes.z * edges[2];
    const float2 straight = (float2)(tbvhi_dot(push, edges[1]), tbvhi_dot(push, edges[2]));
    u += straight.x;
    v += straight.y;

    const float3 shortfalls = fmax(least - (float3)(1.0f - u - v, u, v), 0.0f);
    const float sum = shortfalls.x + shortfalls.y + shortfalls.z;
    const float3 move = (shortfalls.y - sum * u) * first + (shortfalls.z - sum * v) * second;
    return straight.x * first + straight.y * second +
           move * fmin((TBVHI_SAFE_LONGEST_MOVE * clearance) / tbvhi_length(move), 1.0f);
}

/* A point of a triangle, on its way from the triangle's own space to the world. */
typedef struct tbvhi_spot {
    float3 position, first, second; /* the last two are the edges from the first vertex */
    float3 error;                   /* what the instances so far cost on each axis */
    float extent;                   /* in the triangle's own space */
} tbvhi_spot;

TBVHI_INLINE tbvhi_spot tbvhi_spot_on(float3 v0, float3 v1, float3 v2, const tbvh_hit *hit) {
    const float3 first = v1 - v0, second = v2 - v0;
    const tbvhi_spot spot = {v0 + tbvhi_mad(tbvhi_splat(hit->u), first, hit->v * second), first, second,
                             tbvhi_splat(0.0f), tbvhi_largest(fmax(fabs(first), fabs(second)))};
    return spot;
}

/* Takes it out of an instance, and replaces its error by that of this instance. */
TBVHI_INLINE void tbvhi_transform_spot(const float4 rows[3], tbvhi_spot *spot) {
    spot->error = tbvhi_object_error(rows, tbvhi_transform(rows, spot->position, 0.0f));
    spot->position = tbvhi_transform(rows, spot->position, 1.0f);
    spot->first = tbvhi_transform(rows, spot->first, 0.0f);
    spot->second = tbvhi_transform(rows, spot->second, 0.0f);
}

/* The spot is in the world. `rows` is the whole transform that took it there, and counts only `in_instance`. */
TBVHI_INLINE float3 tbvhi_leave_spot(const tbvhi_spot *spot, bool in_instance, const float4 rows[3],
                                     const tbvh_hit *hit, float3 dir) {
    const float3 position = spot->position, first = spot->first, second = spot->second;
    const float3 error = spot->error + TBVHI_SAFE_POINT * fabs(position);
    const float3 normal = tbvhi_normal(first, second);
    const float longest = tbvhi_largest(fmax(fabs(first), fabs(second)));
    const float rescale = tbvhi_normalizer(longest), size = tbvhi_length(normal);
    if (!(size > 0.0f)) return position;

    /* How far rounding in the triangle's own space can move its plane. */
    const float3 rise =
        fabs(in_instance ? normal.x * rows[0].xyz + normal.y * rows[1].xyz + normal.z * rows[2].xyz : normal);
    const float tilt = fmin(rise.x, rise.y) + fmin(fmax(rise.x, rise.y), rise.z);
    const float blur = TBVHI_SAFE_TILT * spot->extent * tilt / size;
    const float step = (tbvhi_dot(fabs(normal), error) / size + blur + TBVHI_SAFE_LONGEST * longest) / size;
    const float largest_error = fmax(fmax(tbvhi_largest(error), blur), TBVHI_ROUNDING * longest);
    const float3 move = tbvhi_clear_edges(first * rescale, second * rescale, hit->u, hit->v,
                                          TBVHI_SAFE_CLEARANCE * largest_error * rescale);
    return position + tbvhi_mad(tbvhi_splat(tbvhi_dot(normal, dir) < 0.0f ? -step : step), normal, move / rescale);
}

/* `rows` is the transform of the triangle's instance, and counts only if it has one. */
TBVHI_INLINE float3 tbvhi_safe_origin(float3 v0, float3 v1, float3 v2, bool in_instance, const float4 rows[3],
                                      const tbvh_hit *hit, float3 dir) {
    tbvhi_spot spot = tbvhi_spot_on(v0, v1, v2, hit);
    if (in_instance) tbvhi_transform_spot(rows, &spot);
    return tbvhi_leave_spot(&spot, in_instance, rows, hit, dir);
}

/* ---- From a hit's two numbers to its instances, its mesh and its slot ---- */

/* The way to a hit, in quads from the start of the buffer. trees[i] is the scene with the slot instances[i], and the
 * tree after the last scene holds the primitive. */
typedef struct tbvhi_trail {
    uint trees[TBVH_LEVELS + 1], instances[TBVH_LEVELS];
} tbvhi_trail;

/* Where a primitive's slot starts, in quads from its tree's header. The tree must have an index. */
TBVHI_INLINE uint tbvhi_find_slot(tbvhi_quads header, uint prim, uint slot_quads) {
    const uint4 links = tbvhi_load(header + (tbvhi_sections_of(header).index + prim / 4));
    const uint2 pair = (prim & 2u) != 0 ? links.zw : links.xy;
    const uint link = (prim & 1u) != 0 ? pair.y : pair.x;
    return tbvhi_load(header).z + ((link & ~TBVHI_LEAF) >> TBVHI_LEAF_COUNT_BITS) * slot_quads;
}

/* The last instance of a scene of scenes whose first path is not after `path`. */
TBVHI_INLINE uint tbvhi_find_instance(tbvhi_quads scene, uint count, uint path) {
    uint first = 0;
    while (count > 1) {
        const uint before = count / 2, slot = tbvhi_find_slot(scene, first + before, TBVHI_INSTANCE_QUADS);
        if (tbvhi_load(scene + (slot + TBVHI_INSTANCE_IDS_QUAD)).x <= path) first += before;
        count -= before;
    }
    return first;
}

TBVHI_INLINE void tbvhi_clear_location(tbvh_location *location) {
    location->mesh = location->prim = TBVH_NONE;
    location->levels = 0;
    for (int i = 0; i < TBVH_MAX_LEVELS; i++) location->path[i] = TBVH_NONE;
}

/* Fills in the location's path and the trail. False if the number names no path, or a scene lacks its index. */
TBVHI_INLINE bool tbvhi_follow_path(tbvhi_quads bvh, uint path, tbvh_location *location, tbvhi_trail *trail) {
    uint tree = 0;
    trail->trees[0] = 0;
    for (uint depth = 0;; depth++) {
        const uint4 first = tbvhi_load(bvh + tree);
        if (!tbvhi_can_read(first.x)) return false;
        if (first.y != TBVHI_KIND_INSTANCES) return path == (depth == 0 ? TBVH_NONE : 0u);
        const tbvhi_sections sections = tbvhi_sections_of(bvh + tree);
        const bool has_scenes = (first.x & TBVHI_HAS_SCENES) != 0;
        if (depth == TBVHI_LEVELS || sections.index == 0) return false;
        if (path >= (has_scenes ? sections.paths : sections.prim_count)) return false;
        uint own = path;
        if (has_scenes) own = tbvhi_find_instance(bvh + tree, sections.prim_count, path);
        const uint slot = tree + tbvhi_find_slot(bvh + tree, own, TBVHI_INSTANCE_QUADS);
        const uint4 ids = tbvhi_load(bvh + (slot + TBVHI_INSTANCE_IDS_QUAD));
        if (ids.y == 0) return false; /* It is hidden. */
        path -= ids.x;
        tree = ids.z;
        location->path[depth] = own;
        location->levels = depth + 1;
        trail->instances[depth] = slot;
        trail->trees[depth + 1] = tree;
    }
    return false;
}

TBVHI_INLINE bool tbvhi_locate(tbvhi_quads bvh, const tbvh_hit *hit, tbvh_location *location, tbvhi_trail *trail) {
    tbvhi_clear_location(location);
    if (tbvhi_follow_path(bvh, hit->instance, location, trail)) {
        const tbvhi_quads header = bvh + trail->trees[location->levels];
        const tbvhi_sections sections = tbvhi_sections_of(header);
        location->mesh = tbvhi_find_mesh(header + sections.meshes, sections.mesh_count, hit->prim);
        location->prim = hit->prim;
        if (sections.mesh_count != 0) location->prim -= tbvhi_load(header + (sections.meshes + location->mesh)).x;
        if (hit->prim < sections.prim_count) return true;
    }
    tbvhi_clear_location(location);
    return false;
}

/* ---- Describing a hit. It is found in its own space, and then taken out through its instances one by one. ---- */

/* A curve's spot has no edges. Its `first` is the step along the normal that clears the rounding of the ray's test. */
typedef struct tbvhi_patch {
    tbvhi_spot spot;
    float3 normal, vertices[3];
    float4 rows[3];
} tbvhi_patch;

TBVHI_INLINE void tbvhi_clear_patch(tbvhi_patch *part) {
    const float3 zero = tbvhi_splat(0.0f);
    const tbvhi_spot nowhere = {zero, zero, zero, zero, 0.0f};
    part->spot = nowhere;
    part->normal = zero;
    for (int i = 0; i < 3; i++) {
        part->vertices[i] = zero;
        part->rows[i] = (float4)(0.0f, 0.0f, 0.0f, 0.0f);
    }
}

/* Fills in all but the rows, for a triangle or a segment of a tree that has an index. */
TBVHI_INLINE void tbvhi_read_patch(tbvhi_quads header, const tbvh_hit *hit, float time, tbvhi_patch *part) {
    const tbvhi_sections sections = tbvhi_sections_of(header);
    const tbvhi_moment moment = tbvhi_moment_at(time, sections.key_frames);
#if TBVH_CURVES
    if (tbvhi_load(header).y == TBVHI_KIND_CURVES) {
        const uint4 slot = tbvhi_load(header + tbvhi_find_slot(header, hit->prim, TBVHI_INDEXED_QUADS));
        const tbvhi_segment segment = tbvhi_load_segment(slot, header + sections.data, &moment);
        const float4 span = segment.end - segment.start, along = span * fmin(fmax(hit->u, 0.0f), 1.0f);
        const float size = tbvhi_length(span.xyz) + fmax(segment.start.w, segment.end.w);
        part->normal = tbvhi_normal_at(span, hit->u, hit->v);
        part->spot.position = segment.start.xyz + (along.xyz + (segment.start.w + along.w) * part->normal);
        part->spot.first = TBVHI_SAFE_CURVE * size * part->normal;
        part->vertices[0] = segment.start.xyz;
        part->vertices[1] = segment.end.xyz;
        part->vertices[2] = segment.start.xyz + along.xyz;
        return;
    }
#endif
    uint4 rows[3];
    tbvhi_load_triangle(header + tbvhi_find_slot(header, hit->prim, tbvhi_triangle_quads(&moment)),
                        header + sections.data, &moment, rows);
    part->vertices[0] = as_float3((uint3)(rows[0].x, rows[1].x, rows[2].x));
    part->vertices[1] = as_float3((uint3)(rows[0].y, rows[1].y, rows[2].y));
    part->vertices[2] = as_float3((uint3)(rows[0].z, rows[1].z, rows[2].z));
    part->spot = tbvhi_spot_on(part->vertices[0], part->vertices[1], part->vertices[2], hit);
    part->normal = tbvhi_unit(tbvhi_normal(part->spot.first, part->spot.second));
}

/* Takes a patch out of the instance in a slot of `scene`. The errors of the instances within go along. */
TBVHI_INLINE void tbvhi_lift_patch(tbvhi_quads scene, tbvhi_quads instance, float time, tbvhi_patch *part) {
    float4 rows[3];
    float4 inverse[3];
    const bool moves = tbvhi_load_matrices(scene, instance, time, rows, inverse);
    const float4 sizes[3] = {fabs(rows[0]), fabs(rows[1]), fabs(rows[2])};
    const float3 inner_error = tbvhi_transform(sizes, part->spot.error, 0.0f), normal = part->normal;
    tbvhi_transform_spot(rows, &part->spot);
    const float reach = tbvhi_largest(fabs(part->spot.position - (float3)(rows[0].w, rows[1].w, rows[2].w)));
    if (moves) part->spot.error = TBVHI_SAFE_MOVING * (part->spot.error + TBVHI_SAFE_OBJECT * reach);
    part->spot.error += inner_error;
    part->normal = tbvhi_unit(normal.x * inverse[0].xyz + normal.y * inverse[1].xyz + normal.z * inverse[2].xyz);
    for (int i = 0; i < 3; i++) part->vertices[i] = tbvhi_transform(rows, part->vertices[i], 1.0f);
    tbvhi_compose(rows, part->rows);
}

/* `side` is 1 for the front and -1 for the back. */
TBVHI_INLINE float3 tbvhi_leave_patch(const tbvhi_patch *part, uint kind, const tbvh_hit *hit, float side) {
    if (kind == TBVHI_KIND_TRIANGLES)
        return tbvhi_leave_spot(&part->spot, TBVH_INSTANCES, part->rows, hit, side * part->normal);
    const float3 error = part->spot.error + TBVHI_SAFE_POINT * fabs(part->spot.position);
    return part->spot.position + side * (part->spot.first + tbvhi_dot(fabs(part->normal), error) * part->normal);
}

TBVHI_INLINE void tbvhi_store_vector(float to[3], float3 v) {
    to[0] = v.x;
    to[1] = v.y;
    to[2] = v.z;
}

TBVHI_INLINE bool tbvhi_get_surface(tbvhi_quads bvh, const tbvh_hit *hit, tbvh_surface *surface, float time) {
    tbvhi_trail trail;
    tbvhi_patch part;
    tbvhi_clear_patch(&part);
    uint kind = TBVHI_KIND_SHAPES;
    bool found = tbvhi_locate(bvh, hit, &surface->location, &trail);
    const tbvhi_quads header = bvh + trail.trees[surface->location.levels];
    if (found) kind = tbvhi_load(header).y;
    if (kind != TBVHI_KIND_SHAPES && tbvhi_sections_of(header).index == 0) {
        tbvhi_clear_location(&surface->location);
        found = false;
    }
    if (found) tbvhi_set_identity(part.rows);
    const bool has_patch = found && kind != TBVHI_KIND_SHAPES;
    if (has_patch) tbvhi_read_patch(header, hit, time, &part);
    for (uint depth = TBVH_INSTANCES ? surface->location.levels : 0; depth > 0; depth--)
        tbvhi_lift_patch(bvh + trail.trees[depth - 1], bvh + trail.instances[depth - 1], time, &part);

    for (int i = 0; i < 3; i++) {
        surface->transform[4 * i] = part.rows[i].x;
        surface->transform[4 * i + 1] = part.rows[i].y;
        surface->transform[4 * i + 2] = part.rows[i].z;
        surface->transform[4 * i + 3] = part.rows[i].w;
    }
    if (!has_patch) tbvhi_clear_patch(&part);
    for (int i = 0; i < 3; i++) tbvhi_store_vector(surface->vertices[i], part.vertices[i]);
    tbvhi_store_vector(surface->position, part.spot.position);
    tbvhi_store_vector(surface->normal, part.normal);
    tbvhi_store_vector(surface->front_origin, tbvhi_leave_patch(&part, kind, hit, 1.0f));
    tbvhi_store_vector(surface->back_origin, tbvhi_leave_patch(&part, kind, hit, -1.0f));
    return found;
}

/* ---- The queries that a program's own kernels call ---- */

TBVHI_INLINE tbvh_query tbvhi_or_defaults(const tbvh_query *given) {
    const tbvh_query defaults = {0, TBVH_CULL_NONE, 0, {0, 0, 0, 0}, 0.0f, 0, 0, 0};
    return given ? *given : defaults;
}

TBVHI_PUBLIC bool tbvh_intersect(tbvhi_quads bvh, const tbvh_ray *ray, tbvh_hit *hit, const tbvh_query *given) {
    const tbvh_query query = tbvhi_or_defaults(given);
    return tbvhi_intersect(bvh, ray, hit, &query);
}

TBVHI_PUBLIC bool tbvh_occluded(tbvhi_quads bvh, const tbvh_ray *ray, const tbvh_query *given) {
    const tbvh_query query = tbvhi_or_defaults(given);
    return tbvhi_occluded(bvh, ray, &query);
}

TBVHI_PUBLIC bool tbvh_closest_point(tbvhi_quads bvh, const tbvh_sphere *sphere, tbvh_point *point,
                                     const tbvh_query *given) {
    const tbvh_query query = tbvhi_or_defaults(given);
    return tbvhi_closest_point(bvh, sphere, point, &query);
}

TBVHI_PUBLIC bool tbvh_locate(tbvhi_quads bvh, const tbvh_hit *hit, tbvh_location *location) {
    tbvhi_trail trail;
    return tbvhi_locate(bvh, hit, location, &trail);
}

TBVHI_PUBLIC bool tbvh_get_surface(tbvhi_quads bvh, const tbvh_hit *hit, tbvh_surface *surface,
                                   const tbvh_query *given) {
    return tbvhi_get_surface(bvh, hit, surface, given ? given->time : 0.0f);
}

TBVHI_PUBLIC float3 tbvh_safe_origin(float3 v0, float3 v1, float3 v2, const float *transform, const tbvh_hit *hit,
                                     float3 dir) {
    float4 rows[3];
    for (int i = 0; i < 3; i++)
        rows[i] = transform
                      ? (float4)(transform[4 * i], transform[4 * i + 1], transform[4 * i + 2], transform[4 * i + 3])
                      : (float4)(0.0f, 0.0f, 0.0f, 0.0f);
    return tbvhi_safe_origin(v0, v1, v2, transform != 0, rows, hit, dir);
}

/* ---- The arguments that the kernels of all queries take ---- */

#define TBVHI_KERNEL __kernel __attribute__((reqd_work_group_size(TBVH_GROUP_SIZE, 1, 1))) void

#define TBVHI_BATCH_ARGUMENTS(input_type, result_type)                                                                 \
    __global const tbvh_bvh *restrict bvh, __global const input_type *restrict inputs,                                 \
        __global result_type *restrict results, uint count, uint first_index, uint mask, uint cull,                    \
        __global const void *buffer0, __global const void *buffer1, __global const void *buffer2,                      \
        __global const void *buffer3

#define TBVHI_BATCH_QUERY                                                                                              \
    { mask, cull, first_index, {buffer0, buffer1, buffer2, buffer3}, 0.0f, 0, 0, 0 }

TBVHI_INLINE tbvh_ray tbvhi_load_ray(tbvhi_quads rays, uint index) {
    const float4 origin = as_float4(tbvhi_load_once(rays + (size_t)index * 2)),
                 dir = as_float4(tbvhi_load_once(rays + (size_t)index * 2 + 1));
    return tbvh_make_ray(origin.xyz, dir.xyz, origin.w, dir.w);
}

#define TBVHI_EACH_ARGUMENTS(input_type, result_type)                                                                  \
    TBVHI_BATCH_ARGUMENTS(input_type, result_type), float time, __global const float *times,                           \
        __global const uint *masks, __global const tbvh_hit *skips

/* Adds to a batch's query what is given for this work-item's input. */
TBVHI_INLINE void tbvhi_read_each(tbvh_query *query, uint count, float time, __global const float *times,
                                  __global const uint *masks, __global const tbvh_hit *skips) {
    const uint index = (uint)get_global_id(0);
    if (index >= count) return;
    query->time = times ? times[index] : time;
    if (masks) query->mask = masks[index];
    if (!skips) return;
    query->skip = 1;
    query->skip_prim = skips[index].prim;
    query->skip_instance = skips[index].instance;
}

/* ---- The batch kernels ---- */

#if !defined(TBVH_NO_BATCH_KERNELS) || !TBVH_NO_BATCH_KERNELS

TBVHI_INLINE void tbvhi_store_hit(__global tbvh_hit *to, const tbvh_hit *hit) {
#if USE_VLOAD_VSTORE
    vstore3((float3)(hit->t, hit->u, hit->v), 0, &to->t);
    vstore2((uint2)(hit->prim, hit->instance), 0, &to->prim);
#else
    *to = *hit;
#endif
}

/* One of `hits` and `occluded` is used, by the goal. */
TBVHI_INLINE void tbvhi_trace_entry(tbvhi_quads bvh, tbvhi_quads rays, uint count, tbvh_query query, const int goal,
                                    __global tbvh_hit *hits, __global uchar *occluded) {
    const uint index = (uint)get_global_id(0);
    if (index >= count) return;
    const tbvh_ray ray = tbvhi_load_ray(rays, index);
    query.index += index;
    if (goal == TBVHI_ANY_HIT) {
        occluded[index] = tbvhi_occluded(bvh, &ray, &query);
        return;
    }
    tbvh_hit hit;
    (void)tbvhi_intersect(bvh, &ray, &hit, &query);
    /* Working out the index again spares the walk a register. */
    const uint in_launch = (uint)get_group_id(0) * TBVH_GROUP_SIZE + (uint)get_local_id(0);
    tbvhi_store_hit(&hits[in_launch + (uint)get_global_offset(0)], &hit);
}

TBVHI_INLINE void tbvhi_measure_entry(tbvhi_quads bvh, tbvhi_quads spheres, uint count, tbvh_query query,
                                      __global tbvh_point *points) {
    const uint index = (uint)get_global_id(0);
    if (index >= count) return;
    query.index += index;
    const float4 given = as_float4(tbvhi_load(spheres + index));
    const tbvh_sphere sphere = {{given.x, given.y, given.z}, given.w};
    tbvh_point point;
    (void)tbvh_closest_point(bvh, &sphere, &point, &query);
    points[index] = point;
}

#if defined(TBVH_EACH_KERNELS) && TBVH_EACH_KERNELS

TBVHI_KERNEL tbvh_intersect_each(TBVHI_EACH_ARGUMENTS(uint4, tbvh_hit)) {
    tbvh_query query = TBVHI_BATCH_QUERY;
    tbvhi_read_each(&query, count, time, times, masks, skips);
    tbvhi_trace_entry(bvh, inputs, count, query, TBVHI_CLOSEST_HIT, results, 0);
}

TBVHI_KERNEL tbvh_occluded_each(TBVHI_EACH_ARGUMENTS(uint4, uchar)) {
    tbvh_query query = TBVHI_BATCH_QUERY;
    tbvhi_read_each(&query, count, time, times, masks, skips);
    tbvhi_trace_entry(bvh, inputs, count, query, TBVHI_ANY_HIT, 0, results);
}

TBVHI_KERNEL tbvh_closest_point_each(TBVHI_EACH_ARGUMENTS(uint4, tbvh_point)) {
    tbvh_query query = TBVHI_BATCH_QUERY;
    tbvhi_read_each(&query, count, time, times, masks, skips);
    tbvhi_measure_entry(bvh, inputs, count, query, results);
}

TBVHI_KERNEL tbvh_get_surface_each(TBVHI_EACH_ARGUMENTS(tbvh_hit, tbvh_surface)) {
    const uint index = (uint)get_global_id(0);
    if (index >= count) return;
    tbvh_query query = TBVHI_BATCH_QUERY;
    tbvhi_read_each(&query, count, time, times, masks, skips);
    const tbvh_hit hit = inputs[index];
    tbvh_surface surface;
    (void)tbvh_get_surface(bvh, &hit, &surface, &query);
    results[index] = surface;
}

#else

TBVHI_KERNEL tbvh_intersect_batch(TBVHI_BATCH_ARGUMENTS(uint4, tbvh_hit)) {
    const tbvh_query query = TBVHI_BATCH_QUERY;
    tbvhi_trace_entry(bvh, inputs, count, query, TBVHI_CLOSEST_HIT, results, 0);
}

TBVHI_KERNEL tbvh_occluded_batch(TBVHI_BATCH_ARGUMENTS(uint4, uchar)) {
    const tbvh_query query = TBVHI_BATCH_QUERY;
    tbvhi_trace_entry(bvh, inputs, count, query, TBVHI_ANY_HIT, 0, results);
}

TBVHI_KERNEL tbvh_closest_point_batch(TBVHI_BATCH_ARGUMENTS(uint4, tbvh_point)) {
    const tbvh_query query = TBVHI_BATCH_QUERY;
    tbvhi_measure_entry(bvh, inputs, count, query, results);
}

#endif
#endif

/* ---- What the winding numbers of tiny_bvh.h and traverse.cl share ----
 *
 * A multipole stands for a group of triangles within a sphere. From outside that sphere, the share of all directions
 * that it covers is a sum of terms that fall with the second, third and fourth power of the distance (Barill et al.
 * 2018).
 *
 * Let u lead from the point to the multipole's centre, in units of its radius, and let (x, y, z) = u / |u|^2. The sum
 * is then a polynomial in x, y and z, divided by |u|. That polynomial is harmonic, so its terms without z^2 determine
 * the others. A multipole stores those fifteen, and each stands for the harmonic polynomial that has no other such
 * term:
 *
 *     X    x          XX   x^2 - z^2       XXX  x (x^2 - 3 z^2)      XXZ  z (x^2 - z^2 / 3)
 *     Y    y          YY   y^2 - z^2       YYY  y (y^2 - 3 z^2)      YYZ  z (y^2 - z^2 / 3)
 *     Z    z          XY, XZ, YZ           XXY  y (x^2 - z^2)        XYZ
 *                                          XYY  x (y^2 - z^2) */

/* clang-format off */
enum {
    TBVHI_X, TBVHI_Y, TBVHI_Z,
    TBVHI_XX, TBVHI_YY, TBVHI_XY, TBVHI_XZ, TBVHI_YZ,
    TBVHI_XXX, TBVHI_YYY, TBVHI_XXY, TBVHI_XYY, TBVHI_XXZ, TBVHI_YYZ, TBVHI_XYZ,
    TBVHI_TERMS
};
/* clang-format on */

/* A point is inside if its winding number is beyond this, on either side of 0. */
#define TBVHI_INSIDE 0.5f

/* The default of tbvh_query.winding_accuracy. */
#define TBVHI_WINDING_ACCURACY 2.0f

/* Under an uneven scale or a shear only the first three terms are used, and so from this many times as far away. An
 * instance counts as even if the products of its axes are those of a rotation to within the second number. */
#define TBVHI_UNEVEN_ACCURACY 3.0f
#define TBVHI_MOST_UNEVENNESS 1e-4f

/* A triangle's solid angle is twice the angle of the vector (cosine, sine) (Van Oosterom and Strackee 1983). Floats are
 * not trusted if that vector is close to the negative axis or to 0, as a share of the product of the corners'
 * distances. The point is then beside an edge or the triangle itself. The second share is added for each time that an
 * uneven scale has squeezed the volume. */
#define TBVHI_SURE_SOLID_ANGLE 1e-3f
#define TBVHI_SQUEEZED_SOLID_ANGLE 4e-6f

/* Nor are they if a corner's squared distance is outside this range, where that product could underflow or overflow. */
#define TBVHI_NEAREST_CORNER 1e-22f
#define TBVHI_FARTHEST_CORNER 1e24f

/* A device gets the multipoles as records, in depth-first order, so that it needs no stack. Each tree is there once.
 * A bracket is a quad, and positions count quads.
 *
 *     data        [ TBVHI_WINDING_FORMAT, the root's position, levels, 0 ]  trees ...
 *     tree        [ its end, is it closed, any mask, every mask ]  records ...
 *     record      [ low corner, next ][ high corner, members ]       all that a closed tree's walk reads
 *                 [ next, members, any mask, every mask ][ centre, 1 / radius ][ terms ] x 4
 *                 its children's records if `members` is 0, or that many triangles, or a placement
 *     triangle    [ corner, mask ][ corner, 0 ][ corner, 0 ]
 *     placement   [ its tree's position, mask, is it even, volume ][ the inverse's row, 0 ] x 3
 *                 [ what rounding took from that row, translation ] x 3  [ the warp's row, 0 ] x 3
 *
 * `next` is the position after all that belongs to the record. Any change to this needs a new format number. */
#define TBVHI_WINDING_FORMAT 0x31646e77u
#define TBVHI_ONE_INSTANCE 0xffffffffu /* as `members` */

enum { TBVHI_RECORD_LINKS = 2, TBVHI_RECORD_SPHERE, TBVHI_RECORD_TERMS, TBVHI_RECORD_QUADS = 8 };
enum {
    TBVHI_PLACEMENT_INVERSE = 1,
    TBVHI_PLACEMENT_INVERSE_REST = 4,
    TBVHI_PLACEMENT_WARP = 7,
    TBVHI_PLACEMENT_QUADS = 10
};

/* ---- Exact arithmetic, for decisions that rounding must not change ----
 *
 * A float is an integer times a power of two, and so is a product of three. Such products are added up in one integer
 * that is wide enough for them all (Kulisch's long accumulator). That needs no doubles, and it reads only the floats'
 * bits, so a device that flushes denormals gets the same result. */

/* A digit is as wide as a float's significand. It is kept in a long, so the carries can wait until the end. */
#define TBVHI_DIGIT_BITS (TBVHI_MANTISSA_BITS + 1)
#define TBVHI_DIGIT_BASE (1L << TBVHI_DIGIT_BITS)

/* Every float is a multiple of 2^-149 and less than 2^128, so 36 products of three need 837 bits and a sign. */
#define TBVHI_LEAST_EXPONENT (-149)
#define TBVHI_DIGITS 35

/* The size of the float with these bits is its significand, shifted left by its shift, times 2^TBVHI_LEAST_EXPONENT. */
TBVHI_INLINE uint tbvhi_shift_of(uint bits) { return max((bits & TBVHI_EXPONENT_MASK) >> TBVHI_MANTISSA_BITS, 1u) - 1; }

TBVHI_INLINE long tbvhi_significand_of(uint bits) {
    return (bits & TBVHI_MAGNITUDE_MASK) - (tbvhi_shift_of(bits) << TBVHI_MANTISSA_BITS);
}

/* Adds the product of the three floats with these bits, or subtracts it. */
TBVHI_INLINE void tbvhi_add_product(long digits[TBVHI_DIGITS], uint a, uint b, uint c, bool subtract) {
    const uint shift = tbvhi_shift_of(a) + tbvhi_shift_of(b) + tbvhi_shift_of(c), first = shift / TBVHI_DIGIT_BITS;
    const long sign = ((a ^ b ^ c) > TBVHI_MAGNITUDE_MASK) != subtract ? -1 : 1;
    const long left = tbvhi_significand_of(a) * tbvhi_significand_of(b), right = tbvhi_significand_of(c)
                                                                                 << shift % TBVHI_DIGIT_BITS;
    const long left_low = sign * (left & (TBVHI_DIGIT_BASE - 1)), left_high = sign * (left >> TBVHI_DIGIT_BITS);
    const long right_low = right & (TBVHI_DIGIT_BASE - 1), right_high = right >> TBVHI_DIGIT_BITS;
    digits[first] += left_low * right_low;
    digits[first + 1] += left_low * right_high + left_high * right_low;
    digits[first + 2] += left_high * right_high;
}

/* The carries leave each digit within half the base of 0, so the highest that is not 0 outweighs all the others. */
TBVHI_INLINE float tbvhi_total(const long digits[TBVHI_DIGITS], int *exponent) {
    float total = 0.0f;
    int highest = 0;
    long carry = 0;
#pragma unroll 1
    for (int i = 0; i < TBVHI_DIGITS; i++) {
        const long sum = digits[i] + carry;
        carry = (sum + TBVHI_DIGIT_BASE / 2) >> TBVHI_DIGIT_BITS;
        const int digit = (int)(sum - carry * TBVHI_DIGIT_BASE);
        if (digit == 0) continue;
        total = (float)digit + (i == highest + 1 ? total / TBVHI_DIGIT_BASE : 0.0f);
        highest = i;
    }
    total = frexp(total, exponent);
    if (total != 0.0f) *exponent += highest * TBVHI_DIGIT_BITS + 3 * TBVHI_LEAST_EXPONENT;
    return total;
}

/* Adds the normal (b - a) x (c - a), dotted with to - from. */
TBVHI_INLINE void tbvhi_add_triple_product(long digits[TBVHI_DIGITS], float3 a, float3 b, float3 c, float3 from,
                                           float3 to) {
    /* The normal is a x b + b x c + c x a. The corners and the axes take turns, which keeps the code small. */
    uint3 first = as_uint3(a), second = as_uint3(b), third = as_uint3(c), start = as_uint3(from), end = as_uint3(to);
#pragma unroll 1
    for (int corner = 0; corner < 3; corner++) {
#pragma unroll 1
        for (int axis = 0; axis < 3; axis++) {
#pragma unroll 1
            for (int term = 0; term < 4; term++) {
                const bool swapped = term % 2 != 0, at_start = term >= 2;
                tbvhi_add_product(digits, swapped ? first.y : first.x, swapped ? second.x : second.y,
                                  at_start ? start.z : end.z, swapped != at_start);
            }
            first = first.yzx;
            second = second.yzx;
            start = start.yzx;
            end = end.yzx;
        }
        const uint3 done = first;
        first = second;
        second = third;
        third = done;
    }
}

/* That product is the result times 2^*exponent. For any finite floats the sign is exact, and the value is off by at
 * most three roundings. As with frexp, the result's size is from 1/2 up to 1, or both numbers are 0. This is slow, so
 * it is for what floats have left in doubt. */
static inline float tbvhi_exact_triple_product(float3 a, float3 b, float3 c, float3 from, float3 to, int *exponent) {
    long digits[TBVHI_DIGITS] = {0};
    tbvhi_add_triple_product(digits, a, b, c, from, to);
    return tbvhi_total(digits, exponent);
}

/* ---- Exactly which side of an edge or a triangle a point is on ----
 *
 * Only an instance gives a point a low part. */

TBVHI_INLINE int tbvhi_compare(float a, float b) { return (a > b) - (a < b); }

/* The z of (a - from) x (b - from), in the form of tbvhi_exact_triple_product. */
static inline float tbvhi_exact_area(tbvhi_wide from, float3 a, float3 b, int *exponent) {
    /* It is the sum of the products across each of these five pairs. */
    const float2 pairs[][2] = {
        {a.xy, b.xy}, {b.xy, from.high.xy}, {from.high.xy, a.xy}, {b.xy, from.low.xy}, {from.low.xy, a.xy}};
    long digits[TBVHI_DIGITS] = {0};
#pragma unroll 1
    for (int i = 0; i < (TBVH_INSTANCES ? 5 : 3); i++) {
        tbvhi_add_product(digits, as_uint(pairs[i][0].x), as_uint(pairs[i][1].y), as_uint(1.0f), false);
        tbvhi_add_product(digits, as_uint(pairs[i][0].y), as_uint(pairs[i][1].x), as_uint(1.0f), true);
    }
    return tbvhi_total(digits, exponent);
}

/* A triangle of the winding data. */
TBVHI_INLINE void tbvhi_load_corners(tbvhi_quads triangle, float3 corners[3]) {
    for (int i = 0; i < 3; i++) corners[i] = as_float4(tbvhi_load(triangle + i)).xyz;
}

/* Positive if the point is in front of the triangle, negative behind it, and 0 in its plane. */
static inline float tbvhi_exact_side(tbvhi_wide point, tbvhi_quads triangle) {
    float3 corners[3];
    tbvhi_load_corners(triangle, corners);
    long digits[TBVHI_DIGITS] = {0};
#pragma unroll 1
    for (int part = 0; part <= TBVH_INSTANCES; part++)
        tbvhi_add_triple_product(digits, corners[0], corners[1], corners[2], part ? tbvhi_splat(0.0f) : corners[0],
                                 part ? point.low : point.high);
    int exponent;
    return tbvhi_total(digits, &exponent);
}

/* Between these sizes, a product of two floats and its error neither underflow nor overflow. */
#define TBVHI_LEAST_FACTOR 0x1p-36f
#define TBVHI_GREATEST_FACTOR 0x1p60f

/* Whether x and y of the way from a point to a corner are plain floats of such sizes, or 0. */
TBVHI_INLINE bool tbvhi_is_plain_step(float3 point, float3 corner) {
    const tbvhi_wide step = tbvhi_wide_difference(corner, point);
    const float2 size = fabs(step.high.xy);
    return all((corner.xy == point.xy) |
               ((step.low.xy == 0.0f) & (size > TBVHI_LEAST_FACTOR) & (size < TBVHI_GREATEST_FACTOR)));
}

/* The sign of tbvhi_exact_area, for a ray along z. One that meets the edge counts as moved a little along x, and far
 * less along y, so that all triangles agree. On a lattice most rays do, and the steps to the corners are then nearly
 * always plain, so that two products decide. */
TBVHI_INLINE int tbvhi_side_along_z(tbvhi_wide point, float3 from, float3 to) {
    int side, exponent;
    if (all(point.low.xy == 0.0f) && tbvhi_is_plain_step(point.high, from) && tbvhi_is_plain_step(point.high, to)) {
        const float3 a = from - point.high, b = to - point.high;
        side = tbvhi_compare(a.x * b.y, a.y * b.x);
        if (side == 0) side = tbvhi_compare(tbvhi_product_error(a.x, b.y), tbvhi_product_error(a.y, b.x));
    } else {
        side = tbvhi_compare(tbvhi_exact_area(point, from, to, &exponent), 0.0f);
    }
    return side != 0 ? side : from.y != to.y ? tbvhi_compare(from.y, to.y) : tbvhi_compare(to.x, from.x);
}

/* ---- A point as a tree of the winding data sees it ---- */

/* An uneven instance changes angles. `warp` then takes a direction to the world, but for an even scale and a mirror. It
 * lengthens none, and `volume` is its determinant. */
typedef struct tbvhi_viewpoint {
    tbvhi_wide at; /* wide, so that an instance's transform leaves it on its side of every triangle */
    float4 warp[3];
    float volume;
    bool is_even;
} tbvhi_viewpoint;

TBVHI_INLINE tbvhi_viewpoint tbvhi_view_from(float3 at) {
    tbvhi_viewpoint view;
    view.at = tbvhi_widen(at);
    tbvhi_set_identity(view.warp);
    view.volume = 1.0f;
    view.is_even = true;
    return view;
}

TBVHI_INLINE void tbvhi_view_through(tbvhi_viewpoint *view, tbvhi_quads placement) {
    const uint4 numbers = tbvhi_load(placement);
    float4 inverse[3], rest[3], warp[3];
    tbvhi_load_rows(placement + TBVHI_PLACEMENT_INVERSE, inverse);
    tbvhi_load_rows(placement + TBVHI_PLACEMENT_INVERSE_REST, rest);
    tbvhi_load_rows(placement + TBVHI_PLACEMENT_WARP, warp);
    const tbvhi_wide apart = tbvhi_wide_subtract(view->at, tbvhi_widen((float3)(rest[0].w, rest[1].w, rest[2].w)));
    const tbvhi_wide turned = tbvhi_wide_transform(inverse, apart);
    view->at =
        tbvhi_wide_add(tbvhi_widen(turned.high), tbvhi_widen(turned.low + tbvhi_transform(rest, apart.high, 0.0f)));
    for (int i = 0; i < 3; i++)
        view->warp[i] = view->warp[i].x * warp[0] + view->warp[i].y * warp[1] + view->warp[i].z * warp[2];
    view->volume *= as_float(numbers.w);
    view->is_even &= numbers.z != 0;
}

TBVHI_INLINE bool tbvhi_is_warped(const tbvhi_viewpoint *view) { return TBVH_INSTANCES && !view->is_even; }

TBVHI_INLINE float3 tbvhi_way_to(const tbvhi_viewpoint *view, float3 to) {
    return TBVH_INSTANCES ? to - view->at.high - view->at.low : to - view->at.high;
}

/* ---- Closed meshes, whose winding numbers are counted exactly along a ray that rises along z ---- */

/* The sign that the three edges give a ray that passes through the triangle, and otherwise 0. */
static inline int tbvhi_facing_exactly(tbvhi_wide point, tbvhi_quads triangle) {
    int sides = 0;
#pragma unroll 1
    for (int i = 0; i < 3; i++)
        sides += tbvhi_side_along_z(point, as_float4(tbvhi_load(triangle + i)).xyz,
                                    as_float4(tbvhi_load(triangle + (i + 1) % 3)).xyz);
    return sides / 3;
}

/* 1 if the ray leaves by the triangle, -1 if it enters by it, and 0 if it misses. */
TBVHI_INLINE int tbvhi_rises_through(const tbvhi_viewpoint *view, tbvhi_quads triangle) {
    float3 to[3];
    tbvhi_load_corners(triangle, to);
    for (int i = 0; i < 3; i++) to[i] = tbvhi_way_to(view, to[i]);
    const float3 x = (float3)(to[0].x, to[1].x, to[2].x), y = (float3)(to[0].y, to[1].y, to[2].y);
    const float3 z = (float3)(to[0].z, to[1].z, to[2].z), plus = x.yzx * y.zxy, minus = y.yzx * x.zxy;
    /* The second term is for what underflows. */
    const float least = FLT_MIN * (1.0f + tbvhi_sum_of_sizes(x) + tbvhi_sum_of_sizes(y)) * 4;
    const float3 areas = plus - minus, errors = (fabs(plus) + fabs(minus)) * TBVHI_PAD + least;
    if (any(areas > errors) && any(areas < -errors)) return 0;
    const int facing =
        all(fabs(areas) > errors) ? tbvhi_compare(areas.x, 0.0f) : tbvhi_facing_exactly(view->at, triangle);
    if (facing == 0) return 0;
    float height = tbvhi_dot(areas, z);
    if (!(fabs(height) > tbvhi_dot(errors, fabs(z) + 4 * FLT_MIN / TBVHI_PAD) + least))
        height = -tbvhi_exact_side(view->at, triangle);
    return (float)facing * height > 0.0f ? facing : 0;
}

/* `at` and `end` enclose the records of a closed tree. */
TBVHI_INLINE int tbvhi_count_turns(tbvhi_quads data, uint at, uint end, const tbvhi_viewpoint *view) {
    const float3 point = view->at.high;
    int count = 0;
    while (at < end) {
        uint triangles = 0;
        while (at < end && triangles == 0) {
            const uint4 lo = tbvhi_load(data + at), hi = tbvhi_load(data + at + 1);
            const bool is_met = all(as_float4(lo).xy <= point.xy) & all(point <= as_float4(hi).xyz);
            at = is_met ? at + TBVHI_RECORD_QUADS : lo.w;
            triangles = is_met ? hi.w : 0;
        }
        for (; triangles > 0; triangles--, at += TBVHI_TRIANGLE_QUADS) count += tbvhi_rises_through(view, data + at);
    }
    return count;
}

/* ---- The shares of all directions that a far multipole and a near triangle cover, as a point sees them ---- */

/* The polynomial of src/winding_format.h. */
TBVHI_INLINE float tbvhi_sum_terms(const float terms[TBVHI_TERMS], float3 v) {
    const float xx = v.x * v.x, yy = v.y * v.y, zz = v.z * v.z, third = zz * (1.0f / 3);
    float3 by = (float3)(tbvhi_mad(terms[TBVHI_XXX], xx - 3 * zz, terms[TBVHI_X]),
                         tbvhi_mad(terms[TBVHI_YYY], yy - 3 * zz, terms[TBVHI_Y]),
                         tbvhi_mad(terms[TBVHI_XXZ], xx - third, terms[TBVHI_Z]));
    by.x = tbvhi_mad(tbvhi_mad(terms[TBVHI_XYZ], v.z, terms[TBVHI_XY]), v.y, by.x);
    by.z += tbvhi_dot((float3)(terms[TBVHI_XZ], terms[TBVHI_YZ], terms[TBVHI_YYZ]), (float3)(v.xy, yy - third));
    const float by_xx = tbvhi_mad(terms[TBVHI_XXY], v.y, terms[TBVHI_XX]);
    const float by_yy = tbvhi_mad(terms[TBVHI_XYY], v.x, terms[TBVHI_YY]);
    return tbvhi_mad(by_xx, xx - zz, tbvhi_mad(by_yy, yy - zz, tbvhi_dot(by, v)));
}

/* Adds a record's multipole to *sum, unless it is within `accuracy` of its radii. */
TBVHI_INLINE bool tbvhi_add_if_far(const tbvhi_viewpoint *view, tbvhi_quads record, float accuracy, float *sum) {
    const float4 sphere = as_float4(tbvhi_load(record + TBVHI_RECORD_SPHERE));
    const float3 to_center = tbvhi_way_to(view, sphere.xyz) * sphere.w;
    const bool is_warped = tbvhi_is_warped(view);
    const float3 seen = is_warped ? tbvhi_transform(view->warp, to_center, 0.0f) : to_center;
    const float squared = tbvhi_dot(seen, seen), limit = is_warped ? accuracy * TBVHI_UNEVEN_ACCURACY : accuracy;
    if (!(squared > limit * limit)) return false;
    float terms[TBVHI_TERMS + 1];
#pragma unroll
    for (int i = 0; i < TBVHI_RECORD_QUADS - TBVHI_RECORD_TERMS; i++) {
        const float4 four = as_float4(tbvhi_load(record + TBVHI_RECORD_TERMS + i));
        terms[4 * i] = four.x;
        terms[4 * i + 1] = four.y;
        terms[4 * i + 2] = four.z;
        terms[4 * i + 3] = four.w;
    }
    const float nearness = rsqrt(squared), inverse = nearness * nearness;
    const float3 dipole = (float3)(terms[TBVHI_X], terms[TBVHI_Y], terms[TBVHI_Z]);
    const float share =
        is_warped ? tbvhi_dot(dipole, to_center) * view->volume * inverse : tbvhi_sum_terms(terms, to_center * inverse);
    if (inverse > 0.0f) *sum = tbvhi_mad(share, nearness, *sum); /* at a distance that overflows, it is a NaN */
    return true;
}

/* The normal in the world of the plane through the point and an edge, with a length of 1. */
static inline float3 tbvhi_plane_of_edge(const tbvhi_viewpoint *view, float3 from, float3 to) {
    tbvhi_wide at = view->at;
    float3 normal = tbvhi_splat(0.0f);
    int highest = 3 * TBVHI_LEAST_EXPONENT;
#pragma unroll 1
    for (int axis = 0; axis < 3; axis++) {
        at = tbvhi_make_wide(at.high.yzx, at.low.yzx);
        from = from.yzx;
        to = to.yzx;
        int exponent;
        const float area = tbvhi_exact_area(at, from, to, &exponent);
        const int common = area != 0.0f ? max(highest, exponent) : highest;
        normal = (float3)(ldexp(normal.yz, highest - common), ldexp(area, exponent - common));
        highest = common;
    }
    if (tbvhi_is_warped(view)) {
        const float3 x = view->warp[0].xyz, y = view->warp[1].xyz, z = view->warp[2].xyz;
        normal = (float3)(tbvhi_dot(tbvhi_cross(y, z), normal), tbvhi_dot(tbvhi_cross(z, x), normal),
                          tbvhi_dot(tbvhi_cross(x, y), normal));
    }
    return tbvhi_unit(normal);
}

/* From however near, a triangle's solid angle is a full turn less the angles between those normals (Girard). */
static inline float tbvhi_careful_share(const tbvhi_viewpoint *view, tbvhi_quads triangle) {
    float3 corners[3], normals[3];
    tbvhi_load_corners(triangle, corners);
    const float side = tbvhi_exact_side(view->at, triangle);
    if (side == 0.0f) return 0.0f;
#pragma unroll 1
    for (int i = 0; i < 3; i++) normals[i] = tbvhi_plane_of_edge(view, corners[i], corners[(i + 1) % 3]);
    float angle = 2 * M_PI_F;
#pragma unroll 1
    for (int i = 0; i < 3; i++) {
        const float3 next = normals[(i + 1) % 3];
        angle -= atan2(tbvhi_length(tbvhi_cross(normals[i], next)), tbvhi_dot(normals[i], next));
    }
    return (side < 0.0f ? angle : -angle) * (M_1_PI_F / 4);
}

TBVHI_INLINE float tbvhi_share_of_triangle(const tbvhi_viewpoint *view, tbvhi_quads triangle) {
    float3 to[3];
    tbvhi_load_corners(triangle, to);
    for (int i = 0; i < 3; i++) {
        to[i] = tbvhi_way_to(view, to[i]);
        if (tbvhi_is_warped(view)) to[i] = tbvhi_transform(view->warp, to[i], 0.0f);
    }
    const float3 squared = (float3)(tbvhi_dot(to[0], to[0]), tbvhi_dot(to[1], to[1]), tbvhi_dot(to[2], to[2]));
    const float3 lengths = squared * rsqrt(squared);
    const float3 products = (float3)(tbvhi_dot(to[1], to[2]), tbvhi_dot(to[2], to[0]), tbvhi_dot(to[0], to[1]));
    const float size = lengths.x * lengths.y * lengths.z, cosine = size + tbvhi_dot(products, lengths);
    const float sine = tbvhi_dot(to[0], to[1].yzx * to[2].zxy - to[1].zxy * to[2].yzx);
    const float sure_share =
        TBVHI_SURE_SOLID_ANGLE + (tbvhi_is_warped(view) ? TBVHI_SQUEEZED_SOLID_ANGLE / view->volume : 0.0f);
    const bool is_sure = size * sure_share < fmax(fabs(sine), cosine) &&
                         -tbvhi_largest(-squared) > TBVHI_NEAREST_CORNER &&
                         tbvhi_largest(squared) < TBVHI_FARTHEST_CORNER;
    return is_sure ? atan2(sine, cosine) * (M_1_PI_F / 2) : tbvhi_careful_share(view, triangle);
}

/* ---- Winding numbers: a walk without a stack, which passes over the records below each far multipole ---- */

TBVHI_INLINE bool tbvhi_sees_whole(uint mask, uint any_mask, uint every_mask) {
    return (mask & every_mask) != 0 || (any_mask & ~mask) == 0;
}

/* Adds up one tree's records from *at on. If it comes to an instance that must be entered, it returns true with *at on
 * the instance's placement. */
TBVHI_INLINE bool tbvhi_wind_records(tbvhi_quads data, uint *at, uint end, const tbvhi_viewpoint *view, float accuracy,
                                     uint mask, float *sum) {
    while (*at < end) {
        uint members = 0;
        while (*at < end && members == 0) {
            const uint4 links = tbvhi_load(data + *at + TBVHI_RECORD_LINKS);
            const bool is_done = (mask & links.z) == 0 || (tbvhi_sees_whole(mask, links.z, links.w) &&
                                                           tbvhi_add_if_far(view, data + *at, accuracy, sum));
            *at = is_done ? links.x : *at + TBVHI_RECORD_QUADS;
            members = is_done ? 0 : links.y;
        }
        if (TBVH_INSTANCES && members == TBVHI_ONE_INSTANCE) {
            if ((mask & tbvhi_load(data + *at).y) != 0) return true;
            *at += TBVHI_PLACEMENT_QUADS;
            continue;
        }
        for (; members > 0; members--, *at += TBVHI_TRIANGLE_QUADS)
            if ((mask & tbvhi_load_w(data + *at)) != 0) *sum += tbvhi_share_of_triangle(view, data + *at);
    }
    return false;
}

/* Of the levels above the present tree, it keeps only the instances, and follows them from the world at each change. */
TBVHI_INLINE float tbvhi_winding_number(tbvhi_quads data, float3 point, float accuracy, uint mask) {
    const uint4 header = tbvhi_load(data);
    if (header.x != TBVHI_WINDING_FORMAT || header.z > TBVHI_LEVELS || !tbvhi_is_finite(point)) return NAN;
    uint path[TBVHI_LEVELS + 1], at = header.y + 1;
    int level = 0;
    float sum = 0.0f;
    for (;;) {
        tbvhi_viewpoint view = tbvhi_view_from(point);
        for (int i = 0; TBVH_INSTANCES && i < level; i++) tbvhi_view_through(&view, data + path[i]);
        const uint4 tree = tbvhi_load(data + (level > 0 ? tbvhi_load(data + path[level - 1]).x : header.y));
        if (tree.y != 0 && tbvhi_sees_whole(mask, tree.z, tree.w)) {
            sum += (float)tbvhi_count_turns(data, at, tree.x, &view);
        } else if (tbvhi_wind_records(data, &at, tree.x, &view, accuracy, mask, &sum)) {
            path[level++] = at;
            at = tbvhi_load(data + at).x + 1;
            continue;
        }
        if (level == 0) return sum;
        at = path[--level] + TBVHI_PLACEMENT_QUADS;
    }
}

/* ---- Winding numbers and signed distances, for a program's own kernels and in batches ---- */

TBVHI_PUBLIC float tbvh_winding_number(tbvhi_quads winding, float3 point, float accuracy, const tbvh_query *given) {
    const tbvh_query query = tbvhi_or_defaults(given);
    if (TBVH_FILTER || query.skip != 0 || !(accuracy == 0.0f || accuracy >= 1.0f)) return NAN;
    return tbvhi_winding_number(winding, point, accuracy != 0.0f ? accuracy : TBVHI_WINDING_ACCURACY,
                                query.mask != 0 ? query.mask : ~0u);
}

TBVHI_PUBLIC bool tbvh_signed_distance(tbvhi_quads bvh, tbvhi_quads winding, const tbvh_sphere *sphere,
                                       tbvh_point *point, float accuracy, const tbvh_query *query) {
    const float turns = tbvh_winding_number(winding, tbvhi_vector(sphere->center), accuracy, query);
    const bool found = tbvh_closest_point(bvh, sphere, point, query);
    if (fabs(turns) > TBVHI_INSIDE) point->distance = -point->distance;
    if (isnan(turns) || !(sphere->radius >= 0.0f)) point->distance = NAN;
    return found;
}

#if defined(TBVH_WINDING_NUMBER_KERNEL) && TBVH_WINDING_NUMBER_KERNEL

TBVHI_KERNEL tbvh_winding_number_each(TBVHI_EACH_ARGUMENTS(float, float), tbvhi_quads winding, float accuracy) {
    const uint index = (uint)get_global_id(0);
    if (index >= count) return;
    tbvh_query query = TBVHI_BATCH_QUERY;
    tbvhi_read_each(&query, count, time, times, masks, skips);
    (void)bvh;
    results[index] = tbvh_winding_number(winding, vload3(index, inputs), accuracy, &query);
}

#endif

#if defined(TBVH_SIGNED_DISTANCE_KERNEL) && TBVH_SIGNED_DISTANCE_KERNEL

TBVHI_KERNEL tbvh_signed_distance_each(TBVHI_EACH_ARGUMENTS(tbvh_sphere, tbvh_point), tbvhi_quads winding,
                                       float accuracy) {
    const uint index = (uint)get_global_id(0);
    if (index >= count) return;
    tbvh_query query = TBVHI_BATCH_QUERY;
    tbvhi_read_each(&query, count, time, times, masks, skips);
    const tbvh_sphere sphere = inputs[index];
    tbvh_point point;
    (void)tbvh_signed_distance(bvh, winding, &sphere, &point, accuracy, &query);
    results[index] = point;
}

#endif

/* ---- Whether a ray crosses a triangle, in exact arithmetic ----
 *
 * The test of core/triangles.cl loses no ray, but gives one that is near an edge to the triangles on both sides. A
 * count needs it to go to just one. So floats decide here only what their rounding cannot have changed, and a ray that
 * is exactly on an edge passes beside it in the same way as on the CPU. */

/* A ray and a triangle. The axes are in the order of the shear, so the direction is largest in z. */
typedef struct tbvhi_encounter {
    float3 a, b, c, origin, dir;
    uint prim;
} tbvhi_encounter;

TBVHI_INLINE float3 tbvhi_turn_axes(float3 v, uint main_axis) {
    return main_axis == 0 ? v.yzx : main_axis == 1 ? v.zxy : v;
}

/* The origin is the ray's own, since that of the shear may have been moved, and so rounded. False for a slot that
 * nothing may find. */
TBVHI_INLINE bool tbvhi_load_encounter(const tbvhi_level *level, tbvhi_quads bvh, uint slot, tbvhi_encounter *met) {
    const tbvhi_moment *moment = &level->box_test.moment;
    const uint main_axis = level->shear.rows.z - level->slots;
    uint4 rows[3];
    tbvhi_load_triangle(bvh + (level->slots + slot * tbvhi_triangle_quads(moment)), level->data, moment, rows);
    met->a = tbvhi_turn_axes(as_float3((uint3)(rows[0].x, rows[1].x, rows[2].x)), main_axis);
    met->b = tbvhi_turn_axes(as_float3((uint3)(rows[0].y, rows[1].y, rows[2].y)), main_axis);
    met->c = tbvhi_turn_axes(as_float3((uint3)(rows[0].z, rows[1].z, rows[2].z)), main_axis);
    met->origin = tbvhi_turn_axes(tbvhi_vector(level->ray.origin), main_axis);
    met->dir = tbvhi_turn_axes(tbvhi_vector(level->ray.dir), main_axis);
    met->prim = rows[0].w;
    return (rows[0].x | rows[0].y | rows[1].x | rows[1].y | rows[2].x | rows[2].y) != 0;
}

/* The three edge functions, each with the most that rounding can have changed it, and the depths of the vertices. An
 * overflow makes the errors infinite or NaN, so that nothing passes for sure. */
typedef struct tbvhi_weights {
    float3 of, errors, depths;
} tbvhi_weights;

/* A sheared coordinate is off by at most this share of its two terms. Most of it is for the slope, which a device need
 * not round exactly. A slope counts as steeper by the second number, in case it has underflowed. */
#define TBVHI_SHEARED_ERROR (10.0f * TBVHI_ROUNDING)
#define TBVHI_LEAST_STEEPNESS 0.0625f

TBVHI_INLINE tbvhi_weights tbvhi_weigh_with_errors(const tbvhi_encounter *met, float2 slope) {
    const float3 a = met->a - met->origin, b = met->b - met->origin, c = met->c - met->origin;
    const float3 z = (float3)(a.z, b.z, c.z);
    float3 x = tbvhi_shear_axis((float3)(a.x, b.x, c.x), slope.x, z);
    float3 y = tbvhi_shear_axis((float3)(a.y, b.y, c.y), slope.y, z);
    const float across = tbvhi_largest(fmax(fabs(x), fabs(y))), rescale = tbvhi_normalizer(across);
    const float along = tbvhi_largest(fabs(z)) * (fmax(fabs(slope.x), fabs(slope.y)) + TBVHI_LEAST_STEEPNESS);
    const float blur = tbvhi_mad(TBVHI_SHEARED_ERROR, across + along, 8.0f * FLT_MIN) * rescale;
    x *= rescale;
    y *= rescale;
    const float3 sizes = fabs(x) + fabs(y) + blur;
    const tbvhi_weights weights = {x.yzx * y.zxy - x.zxy * y.yzx, blur * (sizes.yzx + sizes.zxy), z};
    return weights;
}

/* A number with the sign of the edge function from a to b. A ray that is exactly on the edge counts as moved by
 * (e, e * e) for a vanishingly small e, so this is 0 only for an edge along the ray. */
TBVHI_INLINE float tbvhi_side_of_edge(const tbvhi_encounter *met, float3 a, float3 b) {
    if (met->dir.x == 0.0f && met->dir.y == 0.0f) return (float)tbvhi_side_along_z(tbvhi_widen(met->origin), a, b);
    const float3 zero = tbvhi_splat(0.0f);
    int exponent;
    float side = tbvhi_exact_triple_product(a, b, met->origin, zero, met->dir, &exponent);
#pragma unroll 1
    for (int axis = 0; axis < 2 && side == 0.0f; axis++)
        side = tbvhi_exact_triple_product(zero, (float3)(axis == 0, axis == 1, 0.0f), met->dir, a, b, &exponent);
    return met->dir.z < 0.0f ? -side : side;
}

/* The sign that the three edge functions share if the ray's line passes through the triangle, and otherwise 0. */
TBVHI_INLINE int tbvhi_common_sign(const tbvhi_encounter *met, const tbvhi_weights *weights) {
    const int3 above = weights->of > weights->errors, below = weights->of < -weights->errors;
    if (any(above) && any(below)) return 0;
    if (all(above) || all(below)) return above.x ? 1 : -1;
    int3 signs = below - above; /* a comparison of vectors gives -1 for true */
    float3 a = met->a, b = met->b, c = met->c;
#pragma unroll 1
    for (int turn = 0; turn < 3; turn++) {
        if (signs.x == 0) signs.x = (int)sign(tbvhi_side_of_edge(met, b, c));
        const float3 done = a;
        a = b;
        b = c;
        c = done;
        signs = signs.yzx;
    }
    return signs.x == signs.y && signs.y == signs.z ? signs.x : 0;
}

/* The quotient of two exact triple products. A device need not round it exactly, so it is corrected once, which
 * makes it exact where it can be. */
TBVHI_INLINE float tbvhi_divide_products(float above, float below, int exponent) {
    const float rough = above / below, rest = (above - rough * below) - tbvhi_product_error(rough, below);
    return ldexp(rough + rest / below, exponent);
}

/* Gives t to within a few roundings, however wide the triangle is. Only a filter needs u and v. */
TBVHI_INLINE void tbvhi_place_exactly(const tbvhi_encounter *met, tbvh_hit *hit) {
    const float3 zero = tbvhi_splat(0.0f);
    int above, below;
    const float rate = tbvhi_exact_triple_product(met->a, met->b, met->c, zero, met->dir, &below);
    const float height = tbvhi_exact_triple_product(met->a, met->b, met->c, met->origin, met->a, &above);
    hit->t = tbvhi_divide_products(height, rate, above - below);
    if (!TBVH_FILTER) return;
    const float u = tbvhi_exact_triple_product(met->c, met->a, met->origin, zero, met->dir, &above);
    hit->u = fabs(tbvhi_divide_products(u, rate, above - below));
    const float v = tbvhi_exact_triple_product(met->a, met->b, met->origin, zero, met->dir, &above);
    hit->v = fabs(tbvhi_divide_products(v, rate, above - below));
}

/* Floats will do if they cannot be off by more than this share of t, or of the range of u and v. */
#define TBVHI_COARSEST_CROSSING 0x1p-8f

/* Places the crossing by its weights. False if that is too coarse, or cannot tell it from an end of the ray. */
TBVHI_INLINE bool tbvhi_place_roughly(const tbvhi_weights *weights, float t_per_z, const tbvh_ray *ray, tbvh_hit *hit) {
    const float area = tbvhi_sum_of_sizes(weights->of), share_error = tbvhi_sum_of_sizes(weights->errors) / area;
    const float3 shares = fabs(weights->of) / area, z = weights->depths;
    const float depth_error =
        tbvhi_mad(share_error, tbvhi_largest(fabs(z - z.yzx)), tbvhi_mad(TBVHI_PAD, tbvhi_largest(fabs(z)), FLT_MIN));
    const float t_error = depth_error * fabs(t_per_z);
    hit->t = tbvhi_dot(shares, z) * t_per_z;
    hit->u = shares.y;
    hit->v = shares.z;
    if (TBVH_FILTER && !(share_error < TBVHI_COARSEST_CROSSING)) return false;
    return t_error < TBVHI_COARSEST_CROSSING * fabs(hit->t) &&
           t_error < fmin(fabs(hit->t - ray->tmin), fabs(hit->t - ray->tmax));
}

/* Whether the line of the level's ray crosses the triangle in a slot, on a side that is not culled. `ray` has the ends
 * that hit->t will be compared with. */
TBVHI_INLINE bool tbvhi_cross_triangle(const tbvhi_level *level, tbvhi_quads bvh, uint slot, const tbvh_ray *ray,
                                       uint cull, tbvh_hit *hit) {
    tbvhi_encounter met;
    if (!tbvhi_load_encounter(level, bvh, slot, &met)) return false;
    const tbvhi_weights weights = tbvhi_weigh_with_errors(&met, level->shear.slope);
    const int common_sign = tbvhi_common_sign(&met, &weights);
    const bool is_front = (common_sign < 0) != (met.dir.z < 0.0f);
    if (common_sign == 0 || cull == (is_front ? TBVH_CULL_FRONT : TBVH_CULL_BACK)) return false;
    if (!tbvhi_place_roughly(&weights, level->shear.t_per_z, ray, hit)) tbvhi_place_exactly(&met, hit);
    hit->prim = met.prim;
    hit->instance = level->instance;
    return true;
}

/* ---- Counting distinct hits in a fixed amount of memory ----
 *
 * A walk can meet a hit more than once: a split triangle is in several leaves, and a ray that starts behind its origin
 * passes over some boxes twice. So a walk lists the nearest hits in order, which shows the repeats. If the list fills
 * up, another walk goes on from its last entry. */

#define TBVHI_TALLY_ROOM 32u

/* What tells one hit from another, and orders them. */
typedef struct tbvhi_mark {
    float t;
    uint instance, prim;
} tbvhi_mark;

TBVHI_INLINE bool tbvhi_precedes(tbvhi_mark a, tbvhi_mark b) {
    return a.t < b.t || (a.t == b.t && tbvhi_wins_tie(a.instance, a.prim, b.instance, b.prim));
}

typedef struct tbvhi_tally {
    tbvhi_mark *marks; /* room for TBVHI_TALLY_ROOM */
    uint count;
    tbvhi_mark counted; /* the last hit of the earlier walks */
} tbvhi_tally;

TBVHI_INLINE bool tbvhi_is_full(const tbvhi_tally *tally) { return tally->count == TBVHI_TALLY_ROOM; }

/* A full list drops its last entry for a nearer one. */
TBVHI_INLINE void tbvhi_add_to_tally(tbvhi_tally *tally, const tbvh_hit *hit) {
    const tbvhi_mark mark = {hit->t, hit->instance, hit->prim};
    if (!tbvhi_precedes(tally->counted, mark)) return;
    uint place = tally->count;
    while (place > 0 && tbvhi_precedes(mark, tally->marks[place - 1])) place--;
    if (place == TBVHI_TALLY_ROOM || (place > 0 && !tbvhi_precedes(tally->marks[place - 1], mark))) return;
    if (!tbvhi_is_full(tally)) tally->count++;
    for (uint i = tally->count - 1; i > place; i--) tally->marks[i] = tally->marks[i - 1];
    tally->marks[place] = mark;
}

/* ---- Counting a ray's hits ----
 *
 * The loop is the careful walk of core/walk.cl, with other tests for the primitives. It stands apart so that it costs
 * the other queries nothing. */

/* Adds the hits of the primitive in a slot. `ray` is the caller's, so they are the same in every walk. */
TBVHI_INLINE void tbvhi_count_slot(const tbvhi_level *level, tbvhi_quads bvh, uint slot, const tbvh_ray *ray,
                                   const tbvh_query *query, tbvhi_tally *tally) {
    tbvh_hit hit = {0.0f, 0.0f, 0.0f, 0, 0};
#if TBVH_SHAPES
    if (level->kind == TBVHI_KIND_SHAPES) {
        const uint4 ids = tbvhi_load(bvh + (level->slots + slot * TBVHI_SHAPE_QUADS + TBVHI_SHAPE_IDS_QUAD));
        const uint tag = tbvhi_load(level->header + TBVHI_HEADER_TAG_QUAD).x, prim = ids.z, live = ids.w;
        if (live == 0 || tbvhi_is_skipped(query, prim, level->instance)) return;
        tbvh_ray rest = level->ray;
        for (rest.tmin = ray->tmin; tbvh_shape_intersect(query, tag, prim, &rest, &hit); rest.tmin = hit.t) {
            if (!(hit.t > rest.tmin && hit.t < ray->tmax)) break;
            hit.prim = prim;
            hit.instance = level->instance;
            if (tbvhi_passes_filter(query, ray, &hit)) tbvhi_add_to_tally(tally, &hit);
        }
        return;
    }
#endif
    if (tbvhi_cross_triangle(level, bvh, slot, ray, query->cull, &hit) && hit.t > ray->tmin && hit.t < ray->tmax &&
        !tbvhi_is_skipped(query, hit.prim, hit.instance) && tbvhi_accepts(level->header, query, ray, &hit))
        tbvhi_add_to_tally(tally, &hit);
}

/* How far a walk must look past a hit's t to find all that may be listed on this side of it. */
TBVHI_INLINE float tbvhi_margin_at(float t) { return tbvhi_mad(2.0f * TBVHI_COARSEST_CROSSING, fabs(t), FLT_MIN); }

/* Entering a tree from far away moves the origin towards it, and rounds it off the ray's line. The other queries test
 * their triangles from there too. A count tests them from the true origin, so this puts the box test back on the line.
 */
TBVHI_INLINE void tbvhi_stay_on_line(tbvhi_level *level) {
    const float t = level->shear.t_at_origin;
    if (t == 0.0f) return;
    const tbvhi_wide way = tbvhi_wide_scale(tbvhi_widen(tbvhi_vector(level->ray.dir)), tbvhi_splat(t));
    const tbvhi_wide back = tbvhi_wide_difference(tbvhi_vector(level->ray.origin), level->box_test.origin);
    level->box_test.offset -= tbvhi_narrow(tbvhi_wide_add(back, way)) * level->box_test.scale;
}

/* Fills an empty tally with the nearest hits that have not been counted. False if the ray comes to a curve. */
TBVHI_INLINE bool tbvhi_list_hits(tbvhi_quads bvh, const tbvh_ray *ray, const tbvh_query *query, tbvhi_tally *tally,
                                  tbvhi_top memory) {
    const int goal = TBVHI_CLOSEST_HIT;
    tbvh_ray rest = *ray;
    const float start = tally->counted.t - tbvhi_margin_at(tally->counted.t);
    if (start > rest.tmin) rest.tmin = start;
    float end = ray->tmax;
    tbvhi_search no_search;
    tbvhi_level level;
    level.shear.notes = memory;
    if (!tbvhi_enter_root(&level, bvh, &rest, query, end, &no_search, goal, true)) return true;
    tbvhi_stay_on_line(&level);
    tbvhi_top top = memory + TBVHI_NOTE_WORDS;
    tbvhi_cursor cursor = tbvhi_begin(&top, goal), outside = cursor; /* the scene's, while in an instance */
#if TBVHI_LEVELS > 1
    tbvhi_note_scene(&level, bvh, &no_search, goal);
#else
    bool outside_backward = false;
#endif
    for (;; tbvhi_end_turn()) {
        while (tbvhi_at_node(&cursor))
            tbvhi_visit_node(&cursor, &top, level.header + TBVHI_HEADER_QUADS, &level.box_test, goal);
        const bool backward = tbvhi_runs_backward(&level.range);
        if (tbvhi_at_slot(&cursor)) {
            const uint slot = tbvhi_slot(&cursor);
            tbvhi_next_slot(&cursor, &top, &level.box_test, goal);
            if (TBVH_CURVES && level.kind == TBVHI_KIND_CURVES) return false;
            if (!TBVH_INSTANCES || level.kind != TBVHI_KIND_INSTANCES) {
                tbvhi_count_slot(&level, bvh, slot, ray, query, tally);
                if (!tbvhi_is_full(tally)) continue;
                const float last = tally->marks[TBVHI_TALLY_ROOM - 1].t;
                end = fmin(end, last + tbvhi_margin_at(last));
                if (!backward) tbvhi_shorten(&level.box_test, &level.range, end);
                continue;
            }
            const tbvhi_quads instance = bvh + (level.slots + slot * TBVHI_INSTANCE_QUADS);
            const uint4 ids = tbvhi_load(instance + TBVHI_INSTANCE_IDS_QUAD);
            if ((ids.y & (query->mask != 0 ? query->mask : ~0u)) == 0) continue;
            outside = cursor;
#if TBVHI_LEVELS > 1
            const bool entered =
                tbvhi_descend(&level, bvh, instance, ids, &outside, &rest, query, end, &no_search, goal, true);
#else
            outside_backward = backward;
            const bool entered = tbvhi_enter(&level, bvh, instance, ids, &rest, query, end, &no_search, goal, true);
#endif
            tbvhi_stay_on_line(&level);
            cursor = entered ? tbvhi_begin(&top, goal) : tbvhi_done();
        } else if (backward) {
            tbvhi_turn_round(&level.box_test, &level.range, end);
            cursor = tbvhi_begin(&top, goal);
        } else {
#if TBVHI_LEVELS > 1
            if (!tbvhi_ascend(&level, bvh, &cursor, &rest, query, end, &no_search, goal, true)) return true;
#else
            if (!TBVH_INSTANCES || level.instance == TBVH_NONE) return true;
            cursor = outside;
            (void)tbvhi_enter_root(&level, bvh, &rest, query, end, &no_search, goal, true);
            if (tbvhi_runs_backward(&level.range) && !outside_backward)
                tbvhi_turn_round(&level.box_test, &level.range, end);
#endif
            tbvhi_stay_on_line(&level);
        }
    }
}

TBVHI_INLINE uint tbvhi_count_hits(tbvhi_quads bvh, const tbvh_ray *ray, const tbvh_query *query) {
    TBVHI_DECLARE_MEMORY(memory, TBVHI_ENTRY_WORDS(TBVHI_CLOSEST_HIT));
    tbvhi_note_ray(memory, ray);
    tbvhi_mark marks[TBVHI_TALLY_ROOM];
    tbvhi_tally tally = {marks, 0, {-INFINITY, 0, 0}};
    for (uint before = 0;; before += TBVHI_TALLY_ROOM) {
        if (!tbvhi_list_hits(bvh, ray, query, &tally, memory)) return TBVH_NONE;
        if (!tbvhi_is_full(&tally)) return before + tally.count;
        tally.counted = marks[TBVHI_TALLY_ROOM - 1];
        tally.count = 0;
    }
}

/* ---- Counting hits, in a program's own kernels and in a batch ---- */

TBVHI_PUBLIC uint tbvh_count_hits(tbvhi_quads bvh, const tbvh_ray *ray, const tbvh_query *given) {
    const tbvh_query query = tbvhi_or_defaults(given);
    return tbvhi_count_hits(bvh, ray, &query);
}

#if defined(TBVH_COUNT_HITS_KERNEL) && TBVH_COUNT_HITS_KERNEL

TBVHI_KERNEL tbvh_count_hits_each(TBVHI_EACH_ARGUMENTS(uint4, uint)) {
    const uint index = (uint)get_global_id(0);
    if (index >= count) return;
    tbvh_query query = TBVHI_BATCH_QUERY;
    tbvhi_read_each(&query, count, time, times, masks, skips);
    query.index += index;
    const tbvh_ray ray = tbvhi_load_ray(inputs, index);
    results[index] = tbvhi_count_hits(bvh, &ray, &query);
}

#endif

#pragma OPENCL FP_CONTRACT DEFAULT
#endif
