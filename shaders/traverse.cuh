/* DO NOT EDIT. -*- buffer-read-only: t -*- vim: set readonly:
 * @generated from src/kernels/traverse.cuh by `make generate`. Make changes there. */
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
 *   TBVH_FILTER        1: the program defines tbvh_filter.
 *   TBVH_SHAPES        1: the program defines tbvh_shape_intersect.
 *   TBVH_SHAPE_POINTS  1: the program defines tbvh_shape_closest_point.
 *   TBVH_NODE_STEPS, TBVH_PRIM_STEPS  the most nodes, and then primitives, that one turn of the loop visits.
 *
 * Nothing is found in a tree of another layout, or in instances or shapes that the program was not built for.
 * Names that start with tbvhi or TBVHI_ are private. */
#ifndef TBVHI_TRAVERSE_CUH
#define TBVHI_TRAVERSE_CUH

#ifdef __HIPCC__
#include <hip/hip_runtime.h>
#endif

/* ---- Types: the first four are those of tiny_bvh.h, which NVRTC cannot read. ------------------------------------ */

#if !defined(__CUDACC_RTC__) && defined(__has_include)
#if __has_include("tiny_bvh.h")
#include "tiny_bvh.h"
#endif
#endif

#ifndef TINY_BVH_H
struct tbvh_ray {
    float origin[3], tmin, dir[3], tmax;
};

struct tbvh_hit {
    float t, u, v;
    unsigned prim, instance;
};

struct tbvh_sphere {
    float center[3], radius;
};

struct tbvh_point {
    float position[3], distance, u, v;
    unsigned prim, instance;
};
#endif

/* Zero means the default, and a null pointer all defaults. Later versions may add fields at the end. */
struct tbvh_device_query {
    unsigned mask;          /* 0 = all bits */
    unsigned cull;          /* TBVH_CULL_NONE, TBVH_CULL_BACK or TBVH_CULL_FRONT */
    unsigned index;         /* for the program's own functions */
    const void *buffers[4]; /* for the program's own functions */
};

/* ---- Functions for your kernels: each does what its namesake in tiny_bvh.h does. -------------------------------- */

#define TBVHI_DEVICE static __device__ __forceinline__

TBVHI_DEVICE tbvh_ray tbvh_make_ray(float3 origin, float3 dir, float tmin, float tmax);
TBVHI_DEVICE bool tbvh_intersect(const uint4 *bvh, const tbvh_ray *ray, tbvh_hit *hit, const tbvh_device_query *query);
TBVHI_DEVICE bool tbvh_occluded(const uint4 *bvh, const tbvh_ray *ray, const tbvh_device_query *query);
TBVHI_DEVICE bool tbvh_closest_point(const uint4 *bvh, const tbvh_sphere *sphere, tbvh_point *point,
                                     const tbvh_device_query *query);
/* `transform` is 12 floats, or null. */
TBVHI_DEVICE float3 tbvh_safe_origin(float3 v0, float3 v1, float3 v2, const float *transform, const tbvh_hit *hit,
                                     float3 dir);

/* ---- Functions that your program defines, after this file, if it sets their macro. -------------------------------
 * Their contracts are those of tbvh_query.filter and tbvh_shape_callbacks in tiny_bvh.h. `query` is never null. */

#if defined(TBVH_FILTER) && TBVH_FILTER
static __device__ bool tbvh_filter(const tbvh_device_query *query, const tbvh_ray *ray, const tbvh_hit *candidate);
#endif
#if defined(TBVH_SHAPES) && TBVH_SHAPES
static __device__ bool tbvh_shape_intersect(const tbvh_device_query *query, unsigned tag, unsigned prim,
                                            const tbvh_ray *ray, tbvh_hit *hit);
#endif
#if defined(TBVH_SHAPE_POINTS) && TBVH_SHAPE_POINTS
static __device__ bool tbvh_shape_closest_point(const tbvh_device_query *query, unsigned tag, unsigned prim,
                                                float3 from, tbvh_point *point);
#endif

#if !defined(TBVH_USE_PTX) && defined(__CUDA_ARCH__) && !defined(__HIP_DEVICE_COMPILE__) && __CUDA_ARCH__ >= 610
#define TBVH_USE_PTX 1
#endif

/* Every such GPU fuses. The other path needs a compiler that does not fuse by itself. */
#if defined(TBVH_USE_FMA) && !TBVH_USE_FMA
#error TBVH_USE_FMA must be 1 in CUDA
#endif

/* The core's constants are macros, so that #if can read them. Those of tiny_bvh.h come back at the end of this file. */
#undef TBVH_NONE

/* ---- Constants, with the values that they have in tiny_bvh.h ---- */

#define TBVH_LAYOUT_BVH2 TBVHI_LAYOUT_BVH2
#define TBVH_LAYOUT_BVH4 TBVHI_LAYOUT_BVH4
#define TBVH_LAYOUT_CWBVH TBVHI_LAYOUT_CWBVH

#define TBVH_NONE TBVHI_NONE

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
/* A moving instance's matrices are worked out anew for each ray, so OBJECT counts this many times. */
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

/* The most nodes on a path through the root's tree and then an instance's. tiny_ocl.h lowers it for a scene that it
 * knows. */
#ifndef TBVHI_STACK_DEPTH
#define TBVHI_STACK_DEPTH ((1 + TBVH_INSTANCES) * TBVHI_MAX_DEPTH)
#endif

/* One entry may wait at each of those nodes, or three in BVH4, and one marks the bottom of each tree's part. */
#define TBVHI_STACK_ENTRIES ((TBVH_LAYOUT == TBVH_LAYOUT_BVH4 ? 3 : 1) * TBVHI_STACK_DEPTH + 1 + TBVH_INSTANCES)

/* CWBVH's node test leaves AMD and Intel too few registers to hold the world's ray while the walk is in an instance. */
#if (defined(ISAMD) || defined(ISINTEL)) && TBVH_INSTANCES && TBVH_LAYOUT == TBVH_LAYOUT_CWBVH
#define TBVHI_RAY_IN_NOTES 1
#else
#define TBVHI_RAY_IN_NOTES 0
#endif

/* The words below the stack, for a walk's notes. They are an even number, which keeps the pairs above them aligned. */
#define TBVHI_NOTE_WORDS (4 + 6 * TBVHI_RAY_IN_NOTES)

/* ---- The limits that OpenCL C has built in ---- */

#define TBVHI_FLT_MIN 1.175494351e-38f
#define TBVHI_FLT_MAX 3.402823466e38f
#define TBVHI_INT_MAX 0x7fffffff
#define TBVHI_INFINITY as_float(0x7f800000u)

/* ---- The prelude of CUDA: the vectors of OpenCL C, in a namespace that keeps them from the program's own ---- */

namespace tbvhi {
namespace {

typedef unsigned uint;
typedef tbvh_device_query tbvh_query;

/* One type serves for two, three and four lanes, as the compiler drops those that are not read. */
template <typename T> struct lanes {
    T x, y, z, w;
    lanes() = default;
    __device__ lanes(T all) : x(all), y(all), z(all), w(all) {}
    __device__ lanes(T x, T y, T z = 0, T w = 0) : x(x), y(y), z(z), w(w) {}
    __device__ lanes(::float3 v) : x(v.x), y(v.y), z(v.z), w(0) {}
    __device__ operator ::float3() const { return make_float3(x, y, z); }
    __device__ T lane(int i) const { return i == 0 ? x : i == 1 ? y : i == 2 ? z : w; }
    __device__ lanes swizzle(int a, int b, int c = 0) const { return lanes(lane(a), lane(b), lane(c)); }
};

typedef lanes<float> float2, float3, float4;
typedef lanes<uint> uint2, uint3, uint4;

/* The triangle test and the wide numbers depend on each rounding, so a product of vectors is never fused with a sum. */
TBVHI_DEVICE float product(float a, float b) {
#ifdef __HIP_DEVICE_COMPILE__
#pragma clang fp contract(off)
    return a * b;
#else
    return __fmul_rn(a, b);
#endif
}

/* Each defines a function of scalars, and the same of vectors. */
#define TBVHI_UNARY(To, name, From, value)                                                                             \
    TBVHI_DEVICE To name(From a) { return value; }                                                                     \
    TBVHI_DEVICE lanes<To> name(lanes<From> a) { return lanes<To>(name(a.x), name(a.y), name(a.z), name(a.w)); }
#define TBVHI_BINARY(T, name, each)                                                                                    \
    TBVHI_DEVICE lanes<T> name(lanes<T> a, lanes<T> b) {                                                               \
        return lanes<T>(each(a.x, b.x), each(a.y, b.y), each(a.z, b.z), each(a.w, b.w));                               \
    }
#define TBVHI_OPERATOR(T, sign)                                                                                        \
    TBVHI_DEVICE lanes<T> operator sign(lanes<T> a, lanes<T> b) {                                                      \
        return lanes<T>(a.x sign b.x, a.y sign b.y, a.z sign b.z, a.w sign b.w);                                       \
    }

TBVHI_UNARY(float, as_float, uint, __uint_as_float(a))
TBVHI_UNARY(uint, as_uint, float, __float_as_uint(a))
TBVHI_UNARY(float, fabs, float, fabsf(a))
TBVHI_UNARY(float, sqrt, float, sqrtf(a))
TBVHI_UNARY(float, reciprocal_root, float, rsqrtf(a))
TBVHI_BINARY(float, fmin, fminf)
TBVHI_BINARY(float, fmax, fmaxf)
TBVHI_BINARY(float, operator*, product)
TBVHI_OPERATOR(float, +)
TBVHI_OPERATOR(float, -)
TBVHI_OPERATOR(float, /)
TBVHI_OPERATOR(uint, +)
TBVHI_OPERATOR(uint, &)
TBVHI_OPERATOR(uint, |)
TBVHI_OPERATOR(uint, <<)
TBVHI_OPERATOR(uint, >>)

TBVHI_DEVICE float3 operator-(float3 a) { return float3(-a.x, -a.y, -a.z, -a.w); }
TBVHI_DEVICE void operator+=(float3 &a, float3 b) { a = a + b; }
TBVHI_DEVICE void operator-=(float3 &a, float3 b) { a = a - b; }
TBVHI_DEVICE void operator*=(float3 &a, float3 b) { a = a * b; }
TBVHI_DEVICE void operator+=(uint3 &a, uint3 b) { a = a + b; }

TBVHI_DEVICE float copysign(float size, float model) { return copysignf(size, model); }
TBVHI_DEVICE float fmin(float a, float b) { return fminf(a, b); }
TBVHI_DEVICE float fmax(float a, float b) { return fmaxf(a, b); }
TBVHI_DEVICE float fma(float a, float b, float c) { return fmaf(a, b, c); }
TBVHI_DEVICE float3 fma(float3 a, float3 b, float3 c) {
    return float3(fma(a.x, b.x, c.x), fma(a.y, b.y, c.y), fma(a.z, b.z, c.z));
}

typedef const ::uint4 *tbvhi_quads;

TBVHI_DEVICE uint4 tbvhi_load(tbvhi_quads quad) {
    const ::uint4 words = __ldg(quad);
    return uint4(words.x, words.y, words.z, words.w);
}

TBVHI_DEVICE uint tbvhi_load_w(tbvhi_quads quad) { return __ldg((const uint *)quad + 3); }
TBVHI_DEVICE uint tbvhi_highest_bit(uint bits) { return 31 - (uint)__clz((int)bits); }

/* ---- What OpenCL C and CUDA do alike, and the shading languages otherwise ---- */

/* Unlike && and ||, these ask for no branch. */
TBVHI_DEVICE bool tbvhi_both(bool a, bool b) { return a & b; }
TBVHI_DEVICE bool tbvhi_either(bool a, bool b) { return a | b; }

/* A vector of one of the public structs. */
TBVHI_DEVICE float3 tbvhi_vector(const float *xyz) { return float3(xyz[0], xyz[1], xyz[2]); }

/* A walk's memory holds a few notes, and above them a stack of words or of pairs. */
typedef uint *tbvhi_top;

#define TBVHI_DECLARE_MEMORY(name, entry_words)                                                                        \
    uint name[TBVHI_NOTE_WORDS + TBVHI_STACK_ENTRIES * (entry_words)] __attribute__((aligned(8)))

TBVHI_DEVICE void tbvhi_write_note(volatile uint *memory, int which, uint word) { memory[which] = word; }
TBVHI_DEVICE uint tbvhi_read_note(const volatile uint *memory, int which) { return memory[which]; }

/* If the pointer moved first, NVIDIA's compiler would keep a copy of it, which costs each push an instruction. */
TBVHI_DEVICE void tbvhi_push_word(tbvhi_top *top, uint word) {
    **top = word;
    *top += 1;
}

TBVHI_DEVICE uint tbvhi_pop_word(tbvhi_top *top) { return *--*top; }

/* The alignment lets a compiler move both words at once. A vector would too, but Mesa's rusticl crashes on that. */
typedef struct __attribute__((aligned(8))) tbvhi_pair {
    uint x, y;
} tbvhi_pair;

TBVHI_DEVICE void tbvhi_push_pair(tbvhi_top *top, uint2 words) {
    tbvhi_pair *pair = (tbvhi_pair *)*top;
    pair->x = words.x;
    pair->y = words.y;
    *top += 2;
}

TBVHI_DEVICE uint2 tbvhi_pop_pair(tbvhi_top *top) {
    const tbvhi_pair *pair = (const tbvhi_pair *)(*top -= 2);
    return uint2(pair->x, pair->y);
}

/* Gives the slot in a way that a compiler cannot see through. So it loads the triangle again, where it would otherwise
 * hold every triangle in registers for the sake of a rare case. */
TBVHI_DEVICE uint tbvhi_anew(uint slot) {
    const volatile uint same = slot;
    return same;
}

/* ---- Vectors and transforms ---- */

TBVHI_DEVICE float3 tbvhi_splat(float value) { return float3(value, value, value); }
TBVHI_DEVICE float tbvhi_largest(float3 v) { return fmax(fmax(v.x, v.y), v.z); }
TBVHI_DEVICE float tbvhi_sum_of_sizes(float3 v) { return fabs(v.x) + fabs(v.y) + fabs(v.z); }
TBVHI_DEVICE float tbvhi_dot(float3 a, float3 b) { return fma(a.x, b.x, fma(a.y, b.y, a.z * b.z)); }
TBVHI_DEVICE bool tbvhi_same(float3 a, float3 b) { return tbvhi_both(tbvhi_both(a.x == b.x, a.y == b.y), a.z == b.z); }

/* It looks at the bits, as a shader's compiler may assume that all numbers are finite. */
TBVHI_DEVICE bool tbvhi_is_finite(float3 v) {
    const uint3 exponents = as_uint(v) & TBVHI_EXPONENT_MASK;
    return max(max(exponents.x, exponents.y), exponents.z) != TBVHI_EXPONENT_MASK;
}

/* Gives `size`, which is not negative, the sign of `model`. Shaders have this for copysign. */
TBVHI_DEVICE float tbvhi_with_sign(float size, float model) {
    return as_float(as_uint(size) | (as_uint(model) & ~TBVHI_MAGNITUDE_MASK));
}

TBVHI_DEVICE tbvh_ray tbvh_make_ray(float3 origin, float3 dir, float tmin, float tmax) {
    const tbvh_ray ray = {{origin.x, origin.y, origin.z}, tmin, {dir.x, dir.y, dir.z}, tmax};
    return ray;
}

/* Three rows of a matrix times v, plus their last column times w. */
TBVHI_DEVICE float3 tbvhi_transform(const float4 rows[3], float3 v, float w) {
    return float3(fma(rows[0].w, w, tbvhi_dot(rows[0].swizzle(0, 1, 2), v)),
                    fma(rows[1].w, w, tbvhi_dot(rows[1].swizzle(0, 1, 2), v)),
                    fma(rows[2].w, w, tbvhi_dot(rows[2].swizzle(0, 1, 2), v)));
}

TBVHI_DEVICE void tbvhi_load_rows(tbvhi_quads quads, float4 rows[3]) {
    rows[0] = as_float(tbvhi_load(quads));
    rows[1] = as_float(tbvhi_load(quads + 1));
    rows[2] = as_float(tbvhi_load(quads + 2));
}

/* A world vector or point in the space of the instance with these inverse rows. */
TBVHI_DEVICE float3 tbvhi_to_object(const float4 inverse[3], float3 v, const bool is_point) {
    if (is_point) v -= float3(inverse[0].w, inverse[1].w, inverse[2].w);
    return float3(tbvhi_dot(inverse[0].swizzle(0, 1, 2), v), tbvhi_dot(inverse[1].swizzle(0, 1, 2), v), tbvhi_dot(inverse[2].swizzle(0, 1, 2), v));
}

#if TBVH_USE_FMA

/* Exactly what rounding takes from a * b. */
TBVHI_DEVICE float tbvhi_product_error(float a, float b) { return fma(a, b, -(a * b)); }

/* a.x * b.y - a.y * b.x with the right sign, by Kahan's method. */
TBVHI_DEVICE float tbvhi_edge(float2 a, float2 b) {
    const float product = a.y * b.x;
    return fma(a.x, b.y, -product) + fma(-a.y, b.x, product);
}

#else

/* This keeps 12 of a float's 24 bits. The products of such halves are exact, fused or not (Dekker 1971). */
#define TBVHI_HIGH_HALF 0xfffff000u

/* The order of the sums matters, so none is a tbvhi_mad, which a shader's compiler may rearrange. */
TBVHI_DEVICE float tbvhi_product_error(float a, float b) {
    const float a_high = as_float(as_uint(a) & TBVHI_HIGH_HALF), a_low = a - a_high;
    const float b_high = as_float(as_uint(b) & TBVHI_HIGH_HALF), b_low = b - b_high;
    return (((a_high * b_high - a * b) + a_high * b_low) + a_low * b_high) + a_low * b_low;
}

/* Swapping a and b negates this to the bit. */
TBVHI_DEVICE float tbvhi_edge(float2 a, float2 b) {
    return (a.x * b.y - b.x * a.y) + (tbvhi_product_error(a.x, b.y) - tbvhi_product_error(b.x, a.y));
}

#endif

/* Each component is accurate to its last bits, which the normal of a sliver needs. */
TBVHI_DEVICE float3 tbvhi_cross(float3 a, float3 b) {
    return float3(tbvhi_edge(a.swizzle(1, 2), b.swizzle(1, 2)), tbvhi_edge(a.swizzle(2, 0), b.swizzle(2, 0)), tbvhi_edge(a.swizzle(0, 1), b.swizzle(0, 1)));
}

/* The power of two that brings `size` to between 1 and 4, so that fourth powers stay in range. Taking a float's
 * exponent from that of 2^127 negates it. The largest exponent is passed over, since its inverse would be a denormal,
 * which a device may flush to zero. */
TBVHI_DEVICE float tbvhi_normalizer(float size) {
    return as_float(as_uint(1.701411835e+38f) - min(as_uint(size) & TBVHI_EXPONENT_MASK, as_uint(8.507059173e+37f)));
}

/* Its squares neither overflow nor underflow. */
TBVHI_DEVICE float tbvhi_length(float3 v) {
    const float rescale = tbvhi_normalizer(fmax(tbvhi_largest(fabs(v)), 7.523163845e-37f));
    return sqrt(tbvhi_dot(v * rescale, v * rescale)) / rescale;
}

/* The normal of a triangle with these edges, with a largest component between 1 and 4. */
TBVHI_DEVICE float3 tbvhi_normal(float3 first, float3 second) {
    const float rescale = tbvhi_normalizer(tbvhi_largest(fmax(fabs(first), fabs(second))));
    const float3 normal = tbvhi_cross(first * rescale, second * rescale);
    return normal * tbvhi_normalizer(tbvhi_largest(fabs(normal)));
}

/* ---- What a query looks for, which candidates it accepts, and which of them wins ---- */

/* The goal of a walk. It is always a constant, so that each query gets a loop of its own. */
#define TBVHI_CLOSEST_HIT 0
#define TBVHI_ANY_HIT 1
#define TBVHI_CLOSEST_POINT 2

/* Ties go to the lower numbers, so that the order of the visits does not show. As an int, TBVH_NONE is the lowest of
 * all, so a miss wins a tie at tmax. */
TBVHI_DEVICE bool tbvhi_wins_tie(uint instance, uint prim, uint best_instance, uint best_prim) {
    return TBVH_INSTANCES && instance != best_instance ? (int)instance < (int)best_instance
                                                       : (int)prim < (int)best_prim;
}

TBVHI_DEVICE bool tbvhi_beats(const tbvh_hit *candidate, const tbvh_hit *best, const int goal) {
    const bool wins_tie = goal != TBVHI_ANY_HIT && candidate->t == best->t &&
                          tbvhi_wins_tie(candidate->instance, candidate->prim, best->instance, best->prim);
    return tbvhi_either(candidate->t < best->t, wins_tie);
}

TBVHI_DEVICE bool tbvhi_passes_filter(const tbvh_query *query, const tbvh_ray *ray, const tbvh_hit *candidate) {
#if TBVH_FILTER
    return tbvh_filter(query, ray, candidate);
#else
    (void)query, (void)ray, (void)candidate;
    return true;
#endif
}

/* A ray's walk writes these notes seldom, and reads them only at its end. They are not worth registers, so they lie in
 * the words below its stack. */
#define TBVHI_NOTE_U 0 /* of the best hit */
#define TBVHI_NOTE_V 1
#define TBVHI_NOTE_IN_DOUBT 2 /* whether anything is left to a careful walk: see walk.cl */
#define TBVHI_NOTE_RAY 3      /* the world's origin and direction, with TBVHI_RAY_IN_NOTES */

TBVHI_DEVICE void tbvhi_note_ray(tbvhi_top notes, const tbvh_ray *ray) {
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
TBVHI_DEVICE tbvh_ray tbvhi_recall_ray(tbvhi_top notes, const tbvh_ray *ray) {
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
TBVHI_DEVICE void tbvhi_keep(const tbvh_hit *candidate, const int goal, tbvh_hit *best, tbvhi_top notes) {
    best->prim = candidate->prim;
    if (goal == TBVHI_ANY_HIT) return;
    *best = *candidate;
    tbvhi_write_note(notes, TBVHI_NOTE_U, as_uint(candidate->u));
    tbvhi_write_note(notes, TBVHI_NOTE_V, as_uint(candidate->v));
}

/* ---- The few instructions that differ by vendor, each with a portable twin ---- */

/* AMD's compiler moves no instruction across this. Interleaving two long computations would cost it registers. */
TBVHI_DEVICE void tbvhi_keep_order(void) {
#if defined(__AMDGCN__) && defined(__clang_major__)
#if __has_builtin(__builtin_amdgcn_sched_barrier)
    __builtin_amdgcn_sched_barrier(0);
#endif
#endif
}

/* Goes at the end of a loop, so that all its paths meet there. NVIDIA's compiler would otherwise give the usual path a
 * loop of its own, and a ray that leaves an instance would wait until its neighbours had left theirs. */
TBVHI_DEVICE void tbvhi_end_turn(void) {
#if TBVH_USE_PTX
    asm volatile("");
#endif
}

#if TBVH_USE_PTX

/* Both x and 1 / x must be normal floats, which spares the range checks of a division. */
TBVHI_DEVICE float tbvhi_reciprocal(float x) {
    float result;
    asm("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
    return result;
}

/* These two give byte `which` of a word as a float, plus a bias. Putting the byte into the mantissa of the bias is
 * faster than converting it. There are two ways to, on two pipelines, so near planes take one and far planes the other.
 * With the byte 0x2a, which is 42:
 *
 *     near   prmt makes it the second byte of 0x47000000   0x47002a00 = 32768 + 42
 *     far    dp4a adds 128 times it to 0x47800000          0x47801500 = 65536 + 42 */
#define TBVHI_NEAR_BIAS 32768.0f
TBVHI_DEVICE float tbvhi_near_byte(uint bytes, const uint which) {
    uint bits;
    asm("prmt.b32 %0, %1, %2, %3;" : "=r"(bits) : "r"(bytes), "r"(0x47000000u), "r"(0x7404u | which << 4));
    return as_float(bits);
}

#define TBVHI_FAR_BIAS 65536.0f
TBVHI_DEVICE float tbvhi_far_byte(uint bytes, const uint which) {
    uint bits;
    asm("dp4a.u32.u32 %0, %1, %2, %3;" : "=r"(bits) : "r"(bytes), "r"(128u << 8 * which), "r"(0x47800000u));
    return as_float(bits);
}

/* Only the low five bits of `by` count, as in OpenCL C. This instruction ignores the others without a mask. */
TBVHI_DEVICE uint tbvhi_shift_left(uint bits, uint by) {
    uint result;
    asm("shf.l.wrap.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(0u), "r"(bits), "r"(by));
    return result;
}

#else

#define TBVHI_NEAR_BIAS 0.0f
#define TBVHI_FAR_BIAS 0.0f
TBVHI_DEVICE float tbvhi_reciprocal(float x) { return 1.0f / x; }
TBVHI_DEVICE float tbvhi_near_byte(uint bytes, const uint which) { return (float)(bytes >> 8 * which & 255u); }
TBVHI_DEVICE float tbvhi_far_byte(uint bytes, const uint which) { return tbvhi_near_byte(bytes, which); }
TBVHI_DEVICE uint tbvhi_shift_left(uint bits, uint by) { return bits << (by & 31u); }

#endif

/* ---- Vectors of about twice a float's precision, each the sum of two (Dekker 1971) ---- */

/* The error of a few operations on them, as a share of the largest operand. */
#define TBVHI_WIDE_ERROR 2.842170943e-14f

typedef struct tbvhi_wide {
    float3 high, low;
} tbvhi_wide;

TBVHI_DEVICE tbvhi_wide tbvhi_make_wide(float3 high, float3 low) {
    const tbvhi_wide wide = {high, low};
    return wide;
}

TBVHI_DEVICE tbvhi_wide tbvhi_widen(float3 a) { return tbvhi_make_wide(a, tbvhi_splat(0.0f)); }

TBVHI_DEVICE tbvhi_wide tbvhi_wide_add(tbvhi_wide a, tbvhi_wide b) {
    const float3 sum = a.high + b.high, from_b = sum - a.high;
    return tbvhi_make_wide(sum, ((a.high - (sum - from_b)) + (b.high - from_b)) + (a.low + b.low));
}

TBVHI_DEVICE tbvhi_wide tbvhi_wide_subtract(tbvhi_wide a, tbvhi_wide b) {
    return tbvhi_wide_add(a, tbvhi_make_wide(-b.high, -b.low));
}

TBVHI_DEVICE tbvhi_wide tbvhi_wide_difference(float3 a, float3 b) {
    return tbvhi_wide_subtract(tbvhi_widen(a), tbvhi_widen(b));
}

TBVHI_DEVICE tbvhi_wide tbvhi_wide_scale(tbvhi_wide a, float3 factor) {
    const float3 error = float3(tbvhi_product_error(a.high.x, factor.x), tbvhi_product_error(a.high.y, factor.y),
                                  tbvhi_product_error(a.high.z, factor.z));
    return tbvhi_make_wide(a.high * factor, fma(a.low, factor, error));
}

/* A vector or a point of an instance, in the world. `instance` is its slot, or null for none. */
TBVHI_DEVICE tbvhi_wide tbvhi_wide_to_world(tbvhi_quads instance, tbvhi_wide v, const bool is_point) {
    if (!TBVH_INSTANCES || instance == 0) return v;
    float4 rows[3];
    tbvhi_load_rows(instance + TBVHI_INSTANCE_TRANSFORM_QUAD, rows);
    const tbvhi_wide x =
        tbvhi_wide_scale(tbvhi_make_wide(v.high.swizzle(0, 0, 0), v.low.swizzle(0, 0, 0)), float3(rows[0].x, rows[1].x, rows[2].x));
    const tbvhi_wide y =
        tbvhi_wide_scale(tbvhi_make_wide(v.high.swizzle(1, 1, 1), v.low.swizzle(1, 1, 1)), float3(rows[0].y, rows[1].y, rows[2].y));
    const tbvhi_wide z =
        tbvhi_wide_scale(tbvhi_make_wide(v.high.swizzle(2, 2, 2), v.low.swizzle(2, 2, 2)), float3(rows[0].z, rows[1].z, rows[2].z));
    const tbvhi_wide sum = tbvhi_wide_add(tbvhi_wide_add(x, y), z);
    if (!is_point) return sum;
    return tbvhi_wide_add(sum, tbvhi_widen(float3(rows[0].w, rows[1].w, rows[2].w)));
}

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
#define TBVHI_LENGTH_ERROR 1.907348633e-06f

/* This is more than a key loses when its products underflow. */
#define TBVHI_LEAST_LIMIT 1.880790961e-37f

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

TBVHI_DEVICE float3 tbvhi_times(const float3 rows[3], float3 v) {
    return float3(tbvhi_dot(rows[0], v), tbvhi_dot(rows[1], v), tbvhi_dot(rows[2], v));
}

/* A vector of the tree, in the world. */
TBVHI_DEVICE float3 tbvhi_world_step(const tbvhi_gauge *gauge, float3 step) {
    return TBVH_INSTANCES ? tbvhi_times(gauge->rows, step) : step;
}

/* The half sizes of the box in the world around a box of the tree. */
TBVHI_DEVICE float3 tbvhi_world_size(const tbvhi_gauge *gauge, float3 size) {
    const float3 rows[3] = {fabs(gauge->rows[0]), fabs(gauge->rows[1]), fabs(gauge->rows[2])};
    return TBVH_INSTANCES ? tbvhi_times(rows, size) : size;
}

/* From a point of the tree to the centre, in the world. */
TBVHI_DEVICE float3 tbvhi_to_center(const tbvhi_gauge *gauge, float3 position) {
    return TBVH_INSTANCES ? tbvhi_world_step(gauge, gauge->anchor - position) - gauge->away : gauge->center - position;
}

/* The key for these gaps between a box and the anchor. fmax also turns a NaN into 0. */
TBVHI_DEVICE float tbvhi_key_of_gaps(const tbvhi_gauge *gauge, float3 gaps) {
    gaps = fmax(gaps, 0.0f);
    if (!TBVH_INSTANCES) return tbvhi_dot(gaps, fma(tbvhi_splat(2.0f), fabs(gauge->away), gaps));
    return fmax(tbvhi_dot(gaps, fma(gaps, gauge->weight, gauge->slope)), 0.0f);
}

/* The key of a box whose middle is given from the anchor. It is widened a little, for the rounding of that middle. */
TBVHI_DEVICE float tbvhi_key_of_centered(const tbvhi_gauge *gauge, float3 middle, float3 half_size) {
    if (TBVH_INSTANCES && gauge->sheared) {
        half_size = tbvhi_world_size(gauge, fma(fabs(middle), tbvhi_splat(TBVHI_KEY_ERROR), half_size));
        half_size = fma(fabs(gauge->shift), tbvhi_splat(TBVHI_KEY_ERROR), half_size);
        middle = tbvhi_world_step(gauge, middle) + gauge->shift;
    }
    return tbvhi_key_of_gaps(gauge, fma(half_size, tbvhi_splat(-1.0f - TBVHI_LENGTH_ERROR), fabs(middle)));
}

/* The key of a box whose corners are given from the anchor. */
TBVHI_DEVICE float tbvhi_key_of_corners(const tbvhi_gauge *gauge, float3 lo, float3 hi) {
    if (TBVH_INSTANCES && gauge->sheared) return tbvhi_key_of_centered(gauge, 0.5f * (lo + hi), 0.5f * (hi - lo));
    return tbvhi_key_of_gaps(gauge, fmax(lo, -hi));
}

/* An upper bound on a point's squared distance, less the anchor's. The point is `step` from the anchor, and `terms` is
 * the sum of the magnitudes that were added to find that. */
TBVHI_DEVICE float tbvhi_rise_to(const tbvhi_gauge *gauge, float3 step, float3 terms) {
    const float3 error = TBVHI_KEY_ERROR * tbvhi_world_size(gauge, terms);
    step = tbvhi_world_step(gauge, step);
    return tbvhi_dot(step, fma(tbvhi_splat(2.0f), gauge->away, step)) +
           tbvhi_dot(error, fma(tbvhi_splat(2.0f), fabs(step) + fabs(gauge->away), error));
}

/* A limit as an integer. It is never negative, as a pop would then run off the stack, and a NaN becomes infinity. */
TBVHI_DEVICE int tbvhi_limit_of(float key) {
    const float limit = fma(key, 1.0f + TBVHI_KEY_ERROR, TBVHI_LEAST_LIMIT);
    if (limit < TBVHI_LEAST_LIMIT) return __float_as_int(TBVHI_LEAST_LIMIT);
    return (int)(min(as_uint(limit), TBVHI_EXPONENT_MASK));
}

/* Loads a box that is stored as six floats. */
TBVHI_DEVICE void tbvhi_load_box(tbvhi_quads quads, float3 *lo, float3 *hi) {
    const uint4 first = tbvhi_load(quads), second = tbvhi_load(quads + 1);
    *lo = as_float(first.swizzle(0, 1, 2));
    *hi = as_float(uint3(first.w, second.x, second.y));
}

TBVHI_DEVICE float3 tbvhi_clamp_to_box(tbvhi_quads box, float3 position) {
    float3 lo, hi;
    tbvhi_load_box(box, &lo, &hi);
    return fmin(fmax(position, lo), hi);
}

TBVHI_DEVICE void tbvhi_gauge_root(tbvhi_gauge *gauge, tbvhi_quads header, float3 center) {
    gauge->center = center;
    gauge->anchor = tbvhi_clamp_to_box(header + TBVHI_HEADER_BOUNDS_QUAD, center);
    gauge->away = gauge->anchor - center;
    gauge->weight = tbvhi_splat(1.0f);
    gauge->slope = 2.0f * fabs(gauge->away);
    gauge->rows[0] = float3(1.0f, 0.0f, 0.0f);
    gauge->rows[1] = float3(0.0f, 1.0f, 0.0f);
    gauge->rows[2] = float3(0.0f, 0.0f, 1.0f);
    gauge->shift = tbvhi_splat(0.0f);
    gauge->excess = gauge->lift = 0.0f;
    gauge->sheared = false;
}

/* Finds weights such that a step's squared length in the world is at least the weighted sum of its squares in the tree.
 * Each is its axis's squared scale, less a share for the cosines between the axes (Gershgorin). False under a shear. */
TBVHI_DEVICE bool tbvhi_weigh_axes(const float3 rows[3], float3 *weights) {
    const float3 squares = fma(rows[0], rows[0], fma(rows[1], rows[1], rows[2] * rows[2]));
    const float3 products = fma(rows[0], rows[0].swizzle(1, 2, 0), fma(rows[1], rows[1].swizzle(1, 2, 0), rows[2] * rows[2].swizzle(1, 2, 0)));
    const float3 cosines = fabs(products) * reciprocal_root(squares * squares.swizzle(1, 2, 0));
    const float skew = cosines.x + cosines.y + cosines.z + 2.0f * TBVHI_KEY_ERROR;
    *weights = squares * (1.0f - skew);
    return skew < TBVHI_MAX_SKEW && -tbvhi_largest(-squares) > 1.0f / TBVHI_MAX_WEIGHT &&
           tbvhi_largest(squares) < TBVHI_MAX_WEIGHT;
}

/* The least that the distance rises with a step along one axis, from an anchor between lo and hi. */
TBVHI_DEVICE float tbvhi_least_rise(float rise, float anchor, float lo, float hi) {
    const bool only_uphill = rise > 0.0f ? anchor <= lo : anchor >= hi;
    return only_uphill ? fabs(rise) : -fabs(rise);
}

/* Turns the root's gauge into that of the instance in a slot, whose tree has this header and sees the centre at
 * `local_center`. Returns what must be added to an excess to make it a key. */
TBVHI_DEVICE float tbvhi_gauge_instance(tbvhi_gauge *gauge, tbvhi_quads instance, tbvhi_quads header,
                                        float3 local_center) {
    float3 lo, hi, weights;
    float4 rows[3];
    tbvhi_load_box(header + TBVHI_HEADER_BOUNDS_QUAD, &lo, &hi);
    tbvhi_load_rows(instance + TBVHI_INSTANCE_TRANSFORM_QUAD, rows);
    const float3 anchor = fmin(fmax(local_center, lo), hi);
    const tbvhi_wide placed = tbvhi_wide_to_world(instance, tbvhi_widen(anchor), true);
    const float3 shift = (placed.high - gauge->anchor) + placed.low, away = (placed.high - gauge->center) + placed.low;
    const float excess = tbvhi_dot(shift, fma(tbvhi_splat(2.0f), gauge->away, shift));
    const float error = TBVHI_KEY_ERROR * tbvhi_dot(fabs(shift), fabs(shift) + gauge->slope);
    gauge->anchor = anchor;
    gauge->away = away;
    gauge->shift = shift;
    gauge->rows[0] = rows[0].swizzle(0, 1, 2);
    gauge->rows[1] = rows[1].swizzle(0, 1, 2);
    gauge->rows[2] = rows[2].swizzle(0, 1, 2);
    gauge->excess = gauge->lift = excess + error;
    gauge->sheared = !tbvhi_weigh_axes(gauge->rows, &weights);
    if (gauge->sheared) return 0.0f;

    /* Rounding leaves the anchor a little beside the nearest point, so a step may also lead downhill. */
    const float3 x = rows[0].swizzle(0, 1, 2) * away.x, y = rows[1].swizzle(0, 1, 2) * away.y, z = rows[2].swizzle(0, 1, 2) * away.z, rise = x + y + z;
    const float3 least =
        float3(tbvhi_least_rise(rise.x, anchor.x, lo.x, hi.x), tbvhi_least_rise(rise.y, anchor.y, lo.y, hi.y),
                 tbvhi_least_rise(rise.z, anchor.z, lo.z, hi.z)) -
        TBVHI_KEY_ERROR * (fabs(x) + fabs(y) + fabs(z));
    const float3 downhill = fmin(least, 0.0f);
    gauge->weight = weights;
    gauge->slope = 2.0f * fmin(least, TBVHI_FLT_MAX / 2.0f);
    gauge->lift = tbvhi_dot(downhill, downhill / weights);
    return gauge->lift + (error - excess);
}

/* ---- Box tests ----
 *
 * A test gives each child a key, and the child with the lowest is visited first. The key is the bits of the box's
 * distance. For any hit it is negated, so that the farthest comes first: most such rays start on a surface, whose own
 * boxes are the nearest and the least likely to block them. */

/* The key that comes after all others. */
#define TBVHI_MISSED TBVHI_INT_MAX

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
} tbvhi_box_test;

/* The boxes allow for one rounding of the origin's coordinates, which a fused multiply-add keeps to. Without one, the
 * origin is not part of the offset, and is taken from each plane first. */
TBVHI_DEVICE float3 tbvhi_ray_planes(const tbvhi_box_test *box_test, float3 planes) {
    return TBVH_USE_FMA ? planes : planes - box_test->origin;
}

/* Whether a ray is inside all three slabs at once. It compares the floats' bits as integers, whose minima and maxima
 * take three operands on recent GPUs. That order is wrong only among negative distances, where it errs towards a hit
 * and so loses no ray. */
TBVHI_DEVICE bool tbvhi_clip(const tbvhi_box_test *box_test, float3 enters, float3 exits, const int goal, int *key) {
    const int enter = max(max(max(__float_as_int(enters.x), __float_as_int(enters.y)), __float_as_int(enters.z)), 0);
    const int last = min(min(__float_as_int(exits.x), __float_as_int(exits.y)), __float_as_int(exits.z));
    const int leave = min((int)((uint)last + box_test->slack), box_test->limit);
    *key = goal == TBVHI_ANY_HIT ? -enter : enter;
    return enter <= leave;
}

TBVHI_DEVICE bool tbvhi_key_within(const tbvhi_box_test *box_test, float value, int *key) {
    *key = __float_as_int(value);
    return *key <= box_test->limit;
}

/* Tests a box of BVH2 or BVH4. An empty one has negative half sizes. */
TBVHI_DEVICE bool tbvhi_test_centered(const tbvhi_box_test *box_test, float3 center, float3 half_size, const int goal,
                                      int *key) {
    if (goal == TBVHI_CLOSEST_POINT)
        return tbvhi_key_within(box_test,
                                tbvhi_key_of_centered(&box_test->gauge, center - box_test->gauge.anchor, half_size),
                                key) &&
               half_size.x >= 0.0f;
    center = tbvhi_ray_planes(box_test, center);
#if SIMD_AABBTEST
    const float3 middle = fma(center, box_test->scale, box_test->offset), rate = fabs(box_test->scale);
    return tbvhi_clip(box_test, fma(-half_size, rate, middle), fma(half_size, rate, middle), goal, key);
#else
    const float x = fma(center.x, box_test->scale.x, box_test->offset.x), x_rate = fabs(box_test->scale.x);
    const float y = fma(center.y, box_test->scale.y, box_test->offset.y), y_rate = fabs(box_test->scale.y);
    const float z = fma(center.z, box_test->scale.z, box_test->offset.z), z_rate = fabs(box_test->scale.z);
    return tbvhi_clip(box_test,
                      float3(fma(-half_size.x, x_rate, x), fma(-half_size.y, y_rate, y),
                               fma(-half_size.z, z_rate, z)),
                      float3(fma(half_size.x, x_rate, x), fma(half_size.y, y_rate, y),
                               fma(half_size.z, z_rate, z)),
                      goal, key);
#endif
}

/* A CWBVH node's grid. With a plane's biased byte, byte * step + base is where a ray meets that plane, or how far it
 * lies from a point's anchor. */
typedef struct tbvhi_grid {
    float3 step, near_base, far_base;
} tbvhi_grid;

TBVHI_DEVICE tbvhi_grid tbvhi_enter_grid(const tbvhi_box_test *box_test, float3 origin, float3 cell, const int goal) {
    tbvhi_grid grid;
    if (goal == TBVHI_CLOSEST_POINT) {
        grid.step = cell;
        grid.near_base = grid.far_base = origin - box_test->gauge.anchor;
        return grid;
    }
    const float3 base = fma(tbvhi_ray_planes(box_test, origin), box_test->scale, box_test->offset);
    grid.step = cell * box_test->scale;
    grid.near_base = fma(grid.step, tbvhi_splat(-TBVHI_NEAR_BIAS), base);
    grid.far_base = fma(grid.step, tbvhi_splat(-TBVHI_FAR_BIAS), base);
    return grid;
}

/* Four children's planes, a byte each. For a point, the low ones are the near ones. */
typedef struct tbvhi_planes {
    uint3 near_bytes, far_bytes;
} tbvhi_planes;

TBVHI_DEVICE tbvhi_planes tbvhi_face_planes(const tbvhi_box_test *box_test, uint3 lo, uint3 hi, const int goal) {
    const bool is_ray = goal != TBVHI_CLOSEST_POINT;
    const bool flip_x = is_ray && __float_as_int(box_test->scale.x) < 0, flip_y = is_ray && __float_as_int(box_test->scale.y) < 0,
               flip_z = is_ray && __float_as_int(box_test->scale.z) < 0;
    const tbvhi_planes planes = {uint3(flip_x ? hi.x : lo.x, flip_y ? hi.y : lo.y, flip_z ? hi.z : lo.z),
                                 uint3(flip_x ? lo.x : hi.x, flip_y ? lo.y : hi.y, flip_z ? lo.z : hi.z)};
    return planes;
}

/* Tests the box of one of those four children. */
TBVHI_DEVICE bool tbvhi_test_quantized(const tbvhi_box_test *box_test, const tbvhi_grid *grid,
                                       const tbvhi_planes *planes, const uint child, const int goal, int *key) {
    const float3 first =
        float3(tbvhi_near_byte(planes->near_bytes.x, child), tbvhi_near_byte(planes->near_bytes.y, child),
                 tbvhi_near_byte(planes->near_bytes.z, child));
    const float3 last = float3(tbvhi_far_byte(planes->far_bytes.x, child), tbvhi_far_byte(planes->far_bytes.y, child),
                                 tbvhi_far_byte(planes->far_bytes.z, child));
    if (goal == TBVHI_CLOSEST_POINT)
        return tbvhi_key_within(box_test,
                                tbvhi_key_of_corners(&box_test->gauge,
                                                     fma(first - TBVHI_NEAR_BIAS, grid->step, grid->near_base),
                                                     fma(last - TBVHI_FAR_BIAS, grid->step, grid->far_base)),
                                key);
#if SIMD_AABBTEST
    return tbvhi_clip(box_test, fma(first, grid->step, grid->near_base),
                      fma(last, grid->step, grid->far_base), goal, key);
#else
    return tbvhi_clip(box_test,
                      float3(fma(first.x, grid->step.x, grid->near_base.x),
                               fma(first.y, grid->step.y, grid->near_base.y),
                               fma(first.z, grid->step.z, grid->near_base.z)),
                      float3(fma(last.x, grid->step.x, grid->far_base.x),
                               fma(last.y, grid->step.y, grid->far_base.y),
                               fma(last.z, grid->step.z, grid->far_base.z)),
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
 *
 * Here the cursor is a link. */

#if TBVH_LAYOUT == TBVH_LAYOUT_BVH2 || TBVH_LAYOUT == TBVH_LAYOUT_BVH4

typedef uint tbvhi_cursor;

/* With keys on the stack, a pop skips entries that a hit has since put out of reach. For rays in the 2-way layout,
 * storing the keys costs as much as that saves. */
#if TBVH_LAYOUT == TBVH_LAYOUT_BVH2
#define TBVHI_ENTRY_WORDS(goal) ((goal) == TBVHI_CLOSEST_POINT ? 2 : 1)
#else
#define TBVHI_ENTRY_WORDS(goal) ((goal) == TBVHI_ANY_HIT ? 1 : 2)
#endif

TBVHI_DEVICE void tbvhi_push(tbvhi_top *top, uint link, int key, const int goal) {
    if (TBVHI_ENTRY_WORDS(goal) == 1)
        tbvhi_push_word(top, link);
    else
        tbvhi_push_pair(top, uint2(link, (uint)key));
}

TBVHI_DEVICE uint tbvhi_pop(tbvhi_top *top, const tbvhi_box_test *box_test, const int goal) {
    if (TBVHI_ENTRY_WORDS(goal) == 1) return tbvhi_pop_word(top);
    uint2 entry;
    do entry = tbvhi_pop_pair(top);
    while ((int)entry.y > box_test->limit);
    return entry.x;
}

TBVHI_DEVICE tbvhi_cursor tbvhi_begin(tbvhi_top *top, const int goal) {
    tbvhi_push(top, TBVHI_DONE, 0, goal);
    return 0;
}

TBVHI_DEVICE tbvhi_cursor tbvhi_done(void) { return TBVHI_DONE; }

/* As an int, a link to a leaf is negative, and TBVHI_DONE is -1. */
TBVHI_DEVICE bool tbvhi_at_node(const tbvhi_cursor *cursor) { return (int)*cursor >= 0; }
TBVHI_DEVICE bool tbvhi_at_slot(const tbvhi_cursor *cursor) { return (int)*cursor < -1; }
TBVHI_DEVICE bool tbvhi_is_done(const tbvhi_cursor *cursor) { return *cursor == TBVHI_DONE; }
TBVHI_DEVICE uint tbvhi_slot(const tbvhi_cursor *cursor) { return *cursor << 1 >> (1 + TBVHI_LEAF_COUNT_BITS); }

/* One addition moves a leaf's link on by a slot and takes one off its count: 0x8000002a, for slots 5 to 7, becomes
 * 0x80000031, for slots 6 and 7. */
TBVHI_DEVICE void tbvhi_next_slot(tbvhi_cursor *cursor, tbvhi_top *top, const tbvhi_box_test *box_test,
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

/* A pair is three quads: a centre and a link for each child, and then the half sizes of both. */
TBVHI_DEVICE void tbvhi_test_pair(tbvhi_quads pair, const tbvhi_box_test *box_test, const int goal, tbvhi_child *a,
                                  tbvhi_child *b) {
    const uint4 first = tbvhi_load(pair), second = tbvhi_load(pair + 1), half_sizes = tbvhi_load(pair + 2);
    a->hit = tbvhi_test_centered(box_test, as_float(first.swizzle(0, 1, 2)), as_float(half_sizes.swizzle(0, 1, 2) << TBVHI_HALF_SIZE_BITS),
                                 goal, &a->key);
    b->hit = tbvhi_test_centered(box_test, as_float(second.swizzle(0, 1, 2)), as_float(half_sizes.swizzle(0, 1, 2)), goal, &b->key);
    a->link = first.w;
    b->link = second.w;
}

#if TBVH_LAYOUT == TBVH_LAYOUT_BVH2

TBVHI_DEVICE void tbvhi_visit_node(tbvhi_cursor *cursor, tbvhi_top *top, tbvhi_quads nodes,
                                   const tbvhi_box_test *box_test, const int goal) {
    tbvhi_child a, b;
    tbvhi_test_pair(nodes + (size_t)*cursor * TBVHI_PAIR_QUADS, box_test, goal, &a, &b);
    const bool b_first = tbvhi_either(!a.hit, tbvhi_both(b.hit, b.key < a.key));
    *cursor = b_first ? b.link : a.link;
    if (tbvhi_both(a.hit, b.hit)) tbvhi_push(top, b_first ? a.link : b.link, max(a.key, b.key), goal);
    if (!tbvhi_either(a.hit, b.hit)) *cursor = tbvhi_pop(top, box_test, goal);
}

#else

TBVHI_DEVICE void tbvhi_order_pair(tbvhi_child *a, tbvhi_child *b) {
    const tbvhi_child first = *a, second = *b;
    const bool swap = second.key < first.key;
    a->key = min(first.key, second.key);
    b->key = max(first.key, second.key);
    a->link = swap ? second.link : first.link;
    b->link = swap ? first.link : second.link;
}

TBVHI_DEVICE void tbvhi_visit_node(tbvhi_cursor *cursor, tbvhi_top *top, tbvhi_quads nodes,
                                   const tbvhi_box_test *box_test, const int goal) {
    tbvhi_child children[4];
    const tbvhi_quads node = nodes + (size_t)*cursor * (2 * TBVHI_PAIR_QUADS);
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

TBVHI_DEVICE bool tbvhi_has_nodes(uint2 group) { return group.y > TBVHI_SLOT_BITS; }

/* A group with no inner mask leads to its first node in any order, here the root. An empty group marks the bottom of
 * the stack. */
TBVHI_DEVICE tbvhi_cursor tbvhi_begin(tbvhi_top *top, const int goal) {
    (void)goal;
    const tbvhi_cursor root = {uint2(0, 1u << 31), uint2(0, 0)};
    tbvhi_push_pair(top, uint2(0, 0));
    return root;
}

TBVHI_DEVICE tbvhi_cursor tbvhi_done(void) {
    const tbvhi_cursor done = {uint2(0, 0), uint2(0, 0)};
    return done;
}

TBVHI_DEVICE bool tbvhi_at_slot(const tbvhi_cursor *cursor) { return cursor->slots.y != 0; }
TBVHI_DEVICE bool tbvhi_at_node(const tbvhi_cursor *cursor) {
    return !tbvhi_at_slot(cursor) && tbvhi_has_nodes(cursor->nodes);
}
TBVHI_DEVICE bool tbvhi_is_done(const tbvhi_cursor *cursor) { return (cursor->nodes.y | cursor->slots.y) == 0; }
TBVHI_DEVICE uint tbvhi_slot(const tbvhi_cursor *cursor) {
    return cursor->slots.x + tbvhi_highest_bit(cursor->slots.y);
}

TBVHI_DEVICE void tbvhi_next_slot(tbvhi_cursor *cursor, tbvhi_top *top, const tbvhi_box_test *box_test,
                                  const int goal) {
    (void)top, (void)box_test, (void)goal;
    cursor->slots.y ^= 1u << tbvhi_highest_bit(cursor->slots.y);
}

/* Multiplying a byte by this puts it in all four bytes of a word. */
#define TBVHI_EACH_BYTE 0x01010101u

/* Tests four children, and returns the bits of those that are hit: a leaf's slots in the low 24, and an inner child at
 * its position XOR `order`. For a point it also keeps the key of the nearest child, with that child's index in its low
 * bits. */
TBVHI_DEVICE uint tbvhi_test_four(const tbvhi_box_test *box_test, const tbvhi_grid *grid, uint3 lo, uint3 hi, uint meta,
                                  uint order, const uint first, const int goal, int *nearest) {
    const tbvhi_planes planes = tbvhi_face_planes(box_test, lo, hi, goal);
    /* Four meta bytes are decoded at once. Only an inner child's position, 24 or more, has both bits 3 and 4. */
    const uint is_inner = meta >> 3 & meta >> 4 & TBVHI_EACH_BYTE;
    const uint positions = meta ^ is_inner * order;
    const uint unary = meta >> TBVHI_CWBVH_POSITION_BITS & (255u >> TBVHI_CWBVH_POSITION_BITS) * TBVHI_EACH_BYTE;
    uint bits = 0;
#pragma unroll
    for (uint child = 0; child < 4; child++) {
        int key;
        const bool hit = tbvhi_test_quantized(box_test, grid, &planes, child, goal, &key);
        if (hit) bits |= tbvhi_shift_left(unary >> 8 * child & 255u, positions >> 8 * child);
        if (goal == TBVHI_CLOSEST_POINT)
            *nearest = min(*nearest, (key & ~(int)TBVHI_CHILD_MASK) | (int)(first + child));
    }
    return bits;
}

/* Moves bit 24 + i to bit 24 + (i XOR order), by swapping neighbouring bits, then pairs, then fours. */
TBVHI_DEVICE uint tbvhi_reorder(uint bits, uint order) {
    if ((order & 1u) != 0) bits = (bits & 0x55000000u) << 1 | (bits >> 1 & 0x55000000u);
    if ((order & 2u) != 0) bits = (bits & 0x33000000u) << 2 | (bits >> 2 & 0x33000000u);
    if ((order & 4u) != 0) bits = (bits & 0x0f000000u) << 4 | (bits >> 4 & 0x0f000000u);
    return bits;
}

TBVHI_DEVICE void tbvhi_visit_node(tbvhi_cursor *cursor, tbvhi_top *top, tbvhi_quads nodes,
                                   const tbvhi_box_test *box_test, const int goal) {
    const uint3 signs = as_uint(box_test->scale) >> TBVHI_SIGN_SHIFT;
    uint order = goal == TBVHI_CLOSEST_POINT
                     ? cursor->nodes.y >> TBVHI_ORDER_SHIFT & TBVHI_CHILD_MASK
                     : (signs.x | signs.y << 1 | signs.z << 2) ^ (goal == TBVHI_ANY_HIT ? 0u : TBVHI_CHILD_MASK);
    const uint bit = tbvhi_highest_bit(cursor->nodes.y), child = (bit - TBVHI_CWBVH_INNER) ^ order;
    const uint inner_before = __popc(cursor->nodes.y & ~(~0u << child));
    const tbvhi_quads node = nodes + (size_t)(cursor->nodes.x + inner_before) * TBVHI_CWBVH_QUADS;
    /* The quads hold the fields below, with two words, of four children each, for each row of planes.
     *
     *     quad0   origin x     origin y     origin z     exponents, inner mask
     *     quad1   first node   first slot   meta bytes   meta bytes
     *     quad2   low x        low x        low y        low y
     *     quad3   low z        low z        high x       high x
     *     quad4   high y       high y       high z       high z */
    const uint4 quad0 = tbvhi_load(node), quad1 = tbvhi_load(node + 1), quad2 = tbvhi_load(node + 2),
                quad3 = tbvhi_load(node + 3), quad4 = tbvhi_load(node + 4);
    cursor->nodes.y ^= 1u << bit;

    const uint3 exponents = uint3(quad0.w << TBVHI_MANTISSA_BITS, quad0.w << (TBVHI_MANTISSA_BITS - 8),
                                    quad0.w << (TBVHI_MANTISSA_BITS - 16));
    const float3 cell = as_float(exponents & TBVHI_EXPONENT_MASK);
    const tbvhi_grid grid = tbvhi_enter_grid(box_test, as_float(quad0.swizzle(0, 1, 2)), cell, goal);
    int nearest = TBVHI_MISSED;
    if (goal == TBVHI_CLOSEST_POINT) order = 0;
    uint bits = tbvhi_test_four(box_test, &grid, uint3(quad2.x, quad2.z, quad3.x), uint3(quad3.z, quad4.x, quad4.z),
                                quad1.z, order, 0, goal, &nearest);
    tbvhi_keep_order();
    bits |= tbvhi_test_four(box_test, &grid, uint3(quad2.y, quad2.w, quad3.y), uint3(quad3.w, quad4.y, quad4.w),
                            quad1.w, order, 4, goal, &nearest);
    uint children = bits & ~TBVHI_SLOT_BITS;
    if (goal == TBVHI_CLOSEST_POINT && children != 0) {
        order = ((uint)nearest & TBVHI_CHILD_MASK) ^ TBVHI_CHILD_MASK;
        children = tbvhi_reorder(children, order) | order << TBVHI_ORDER_SHIFT;
    }

    cursor->slots = uint2(quad1.y, bits & TBVHI_SLOT_BITS);
    if (children != 0) {
        if (tbvhi_has_nodes(cursor->nodes)) tbvhi_push_pair(top, cursor->nodes);
        const uint inner_mask = quad0.w >> 24;
        cursor->nodes = uint2(quad1.x, children | inner_mask);
    } else if (!tbvhi_has_nodes(cursor->nodes)) {
        cursor->nodes = tbvhi_pop_pair(top);
    }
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
TBVHI_DEVICE tbvhi_foot tbvhi_foot_on_edge(tbvhi_corner start, tbvhi_corner end, float3 along, float rescale) {
    const float ahead = tbvhi_dot(start.to_center, along), behind = -tbvhi_dot(end.to_center, along);
    const bool backward = behind < ahead;
    const float nearer = backward ? behind : ahead;
    const float share = nearer > 0.0f ? fmin(nearer / tbvhi_dot(along, along), 1.0f) : 0.0f;
    const float step = backward ? -share : share, u = backward ? share : 1.0f - share, v = 1.0f - u;
    const float3 at = backward ? end.at : start.at, to_center = backward ? end.to_center : start.to_center;
    const float3 offset = step * (end.at - start.at);
    const tbvhi_foot foot = {at,       offset, fabs(offset), fma(tbvhi_splat(-step), along, to_center),
                             1.0f - v, v,      rescale};
    return foot;
}

TBVHI_DEVICE tbvhi_foot tbvhi_find_foot(const tbvhi_gauge *gauge, float3 a, float3 b, float3 c) {
    float3 ab = tbvhi_world_step(gauge, b - a), ac = tbvhi_world_step(gauge, c - a), from_a = tbvhi_to_center(gauge, a);
    const float rescale = tbvhi_normalizer(tbvhi_largest(fmax(fmax(fabs(ab), fabs(ac)), fabs(from_a))));
    ab *= rescale;
    ac *= rescale;
    from_a *= rescale;
    const float3 from_b = tbvhi_to_center(gauge, b) * rescale, from_c = tbvhi_to_center(gauge, c) * rescale;
    const float3 area = tbvhi_cross(ab, ac), normal = area * tbvhi_normalizer(tbvhi_largest(fabs(area)));

    /* In a sliver, v has a large error. Taking u from it cancels that along the sliver's length. */
    const float3 inward = fma(normal.swizzle(1, 2, 0), ab.swizzle(2, 0, 1), -normal.swizzle(2, 0, 1) * ab.swizzle(1, 2, 0));
    const float v = tbvhi_dot(from_a, inward) / (tbvhi_dot(area, normal) + TBVHI_FLT_MIN);
    const float u = tbvhi_dot(fma(tbvhi_splat(-v), ac, from_a), ab) / (tbvhi_dot(ab, ab) + TBVHI_FLT_MIN);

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

/* ---- Which of two points is nearer to the query's centre ----
 *
 * Their distances nearly always tell. Two that are too close for floats to order are compared in wide numbers. */

/* The error of u and v, as a share of themselves, when the centre is near. */
#define TBVHI_FOOT_BLUR (2.0f * TBVHI_ROUNDING)

typedef struct tbvhi_candidate {
    tbvh_hit hit;        /* t is the distance */
    float error;         /* of the distance */
    float3 position;     /* in its tree's space */
    uint slot, instance; /* its own slot and its instance's, in quads from the start of the buffer. A shape's is 0. */
} tbvhi_candidate;

/* One coordinate of a candidate, in every lane. `blur` is how far the rounding of u and v may have moved it. */
typedef struct tbvhi_coordinate {
    tbvhi_wide value;
    float blur;
} tbvhi_coordinate;

TBVHI_DEVICE float3 tbvhi_spread_axis(float3 v, uint axis) { return axis == 0 ? v.swizzle(0, 0, 0) : axis == 1 ? v.swizzle(1, 1, 1) : v.swizzle(2, 2, 2); }

/* Rounding takes a position off its triangle, which changes its distance by more than a long step along the triangle
 * would. So this finds it again from u and v. */
TBVHI_DEVICE tbvhi_coordinate tbvhi_local_coordinate(tbvhi_quads bvh, const tbvhi_candidate *candidate, uint axis) {
    if (TBVH_SHAPE_POINTS && candidate->slot == 0) {
        const tbvhi_coordinate given = {tbvhi_widen(tbvhi_spread_axis(candidate->position, axis)), 0.0f};
        return given;
    }
    const float3 corners = as_float(tbvhi_load(bvh + candidate->slot + axis).swizzle(0, 1, 2));
    const tbvhi_wide to_b =
        tbvhi_wide_scale(tbvhi_wide_difference(corners.swizzle(1, 1, 1), corners.swizzle(0, 0, 0)), tbvhi_splat(candidate->hit.u));
    const tbvhi_wide to_c =
        tbvhi_wide_scale(tbvhi_wide_difference(corners.swizzle(2, 2, 2), corners.swizzle(0, 0, 0)), tbvhi_splat(candidate->hit.v));
    const tbvhi_coordinate coordinate = {tbvhi_wide_add(tbvhi_wide_add(tbvhi_widen(corners.swizzle(0, 0, 0)), to_b), to_c),
                                         TBVHI_FOOT_BLUR * (fabs(to_b.high.x) + fabs(to_c.high.x))};
    return coordinate;
}

TBVHI_DEVICE tbvhi_coordinate tbvhi_world_coordinate(tbvhi_quads bvh, const tbvhi_candidate *candidate, uint axis) {
    if (!TBVH_INSTANCES || candidate->instance == 0) return tbvhi_local_coordinate(bvh, candidate, axis);
    const float4 row = as_float(tbvhi_load(bvh + candidate->instance + TBVHI_INSTANCE_TRANSFORM_QUAD + axis));
    tbvhi_coordinate sum = {tbvhi_widen(row.swizzle(3, 3, 3)), 0.0f};
#pragma unroll 1
    for (uint i = 0; i < 3; i++) {
        const tbvhi_coordinate term = tbvhi_local_coordinate(bvh, candidate, i);
        const float3 factor = tbvhi_spread_axis(row.swizzle(0, 1, 2), i);
        sum.value = tbvhi_wide_add(sum.value, tbvhi_wide_scale(term.value, factor));
        sum.blur = fma(fabs(factor.x), term.blur, sum.blur);
    }
    return sum;
}

/* Negative if the first is nearer, positive if it is farther, and 0 for a tie. The squared distances from c to p and to
 * q differ by (p - q) . (p + q - 2c), and an axis on which the two agree adds no error to that. The axes are taken in
 * turn, so that this rare path needs no more registers than the common one. */
TBVHI_DEVICE float tbvhi_compare_closely(tbvhi_quads bvh, float3 center, const tbvhi_candidate *first,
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
        excess.low = fma(step.high + step.low, sum.low, excess.low);
        const float blur = (p.blur + q.blur) * rescale, size = fabs(p.value.high.x) * rescale + fabs(step.high.x);
        doubt += fma(blur, blur, TBVHI_WIDE_ERROR * size * fabs(sum.high.x));
    }
    const float farther = excess.high.x + excess.low.x;
    return fabs(farther) > doubt ? farther : 0.0f;
}

/* Triangles that meet at the foot agree on it to the bit, so the commonest ties need no wide numbers. */
TBVHI_DEVICE bool tbvhi_is_nearer(tbvhi_quads bvh, float3 center, const tbvhi_candidate *candidate,
                                  const tbvhi_candidate *best) {
    if (best->hit.prim == TBVH_NONE) return true;
    float farther = candidate->hit.t - best->hit.t;
    if (fabs(farther) > candidate->error + best->error) return farther < 0.0f;
    const bool same = candidate->instance == best->instance && tbvhi_same(candidate->position, best->position);
    farther = 0.0f;
    if (!same) farther = tbvhi_compare_closely(bvh, center, candidate, best);
    return farther < 0.0f || (farther == 0.0f && tbvhi_wins_tie(candidate->hit.instance, candidate->hit.prim,
                                                                best->hit.instance, best->hit.prim));
}

/* ---- Closest points ----
 *
 * Primitives are measured in the world, so that an unevenly scaled instance gives the true nearest point. */

/* This share of a squared distance is far more than its rounding. */
#define TBVHI_CLEAR_MARGIN 7.629394531e-06f

/* What one query keeps from tree to tree. */
typedef struct tbvhi_search {
    tbvhi_quads bvh;
    float radius;
    float excess; /* beyond which nothing can win */
    tbvhi_candidate best;
    float3 center, local_center; /* in the world, and in the space of the instance that the walk is in */
    uint instance;               /* that instance's slot, or 0 */
} tbvhi_search;

TBVHI_DEVICE tbvhi_search tbvhi_begin_search(tbvhi_quads bvh, float3 center, float radius) {
    const float3 away = tbvhi_clamp_to_box(bvh + TBVHI_HEADER_BOUNDS_QUAD, center) - center;
    const float reach = radius * (1.0f + 2.0f * TBVHI_LENGTH_ERROR);
    const tbvhi_candidate none = {{radius, 0.0f, 0.0f, TBVH_NONE, TBVH_NONE}, 0.0f, center, 0, 0};
    const tbvhi_search search = {bvh, radius, reach * reach - tbvhi_dot(away, away), none, center, center, 0};
    return search;
}

/* `instance` is the slot of the instance that the tree is seen through, or null. False if nothing in it can win. */
TBVHI_DEVICE bool tbvhi_prepare_point(tbvhi_search *search, tbvhi_quads instance, tbvhi_quads header,
                                      tbvhi_box_test *box_test) {
    float key = search->excess;
    search->instance = instance != 0 ? (uint)(instance - search->bvh) : 0;
    search->local_center = search->center;
    tbvhi_gauge_root(&box_test->gauge, search->bvh, search->center);
    if (instance != 0) {
        float4 inverse[3];
        tbvhi_load_rows(instance, inverse);
        search->local_center = tbvhi_to_object(inverse, search->center, true);
        key += tbvhi_gauge_instance(&box_test->gauge, instance, header, search->local_center);
    }
    box_test->limit = tbvhi_limit_of(key);
    return !(key < -TBVHI_LEAST_LIMIT) && tbvhi_is_finite(search->center) && search->radius >= 0.0f;
}

TBVHI_DEVICE float3 tbvhi_world_position(const tbvhi_search *search, const tbvhi_candidate *candidate) {
    if (!TBVH_INSTANCES || candidate->instance == 0) return candidate->position;
    float4 rows[3];
    tbvhi_load_rows(search->bvh + candidate->instance + TBVHI_INSTANCE_TRANSFORM_QUAD, rows);
    return tbvhi_transform(rows, candidate->position, 1.0f);
}

/* Takes the candidate and narrows the search, if it is the nearest so far and the filter agrees. `rise` is what
 * tbvhi_rise_to gives for it. */
TBVHI_DEVICE bool tbvhi_offer_point(tbvhi_search *search, tbvhi_box_test *box_test, const tbvhi_candidate *candidate,
                                    float rise, const tbvh_query *query) {
    if (!(candidate->hit.t <= search->radius)) return false;
    if (!tbvhi_is_nearer(search->bvh, search->center, candidate, &search->best)) return false;
    const tbvh_ray ray =
        tbvh_make_ray(search->center, tbvhi_world_position(search, candidate) - search->center, 0.0f, TBVHI_FLT_MAX);
    tbvh_hit shown = candidate->hit;
    shown.t = 1.0f;
    if (!tbvhi_passes_filter(query, &ray, &shown)) return false;
    search->best = *candidate;
    search->excess = rise + box_test->gauge.excess;
    box_test->limit = tbvhi_limit_of(rise + box_test->gauge.lift);
    return true;
}

/* Whether all three corners lie clearly farther than `reach` in the direction of the first, which rules out most of the
 * triangles that their boxes let through. Overflow and underflow make it false. */
TBVHI_DEVICE bool tbvhi_is_beyond(const tbvhi_gauge *gauge, float3 a, float3 b, float3 c, float reach) {
    a = tbvhi_to_center(gauge, a);
    b = tbvhi_to_center(gauge, b);
    c = tbvhi_to_center(gauge, c);
    const float squared = tbvhi_dot(a, a), least = fmin(squared, fmin(tbvhi_dot(a, b), tbvhi_dot(a, c)));
    const float margin = fma(TBVHI_CLEAR_MARGIN, squared + tbvhi_dot(b, b) + tbvhi_dot(c, c), TBVHI_LEAST_LIMIT);
    return least > fma(reach, sqrt(squared), margin);
}

/* A triangle's own box is not padded as its leaf's is, and from afar that rules out most of a plane's triangles. */
TBVHI_DEVICE bool tbvhi_is_box_within(const tbvhi_box_test *box_test, float3 a, float3 b, float3 c) {
    const float3 lo = fmin(fmin(a, b), c), size = fmax(fmax(a, b), c) - lo;
    const float3 middle = fma(tbvhi_splat(0.5f), size, lo - box_test->gauge.anchor);
    return __float_as_int(tbvhi_key_of_centered(&box_test->gauge, middle, 0.5f * size)) <= box_test->limit;
}

/* `slot` is in quads from the start of the buffer. */
TBVHI_DEVICE bool tbvhi_measure_triangle(tbvhi_search *search, tbvhi_box_test *box_test, uint slot, uint instance,
                                         const tbvh_query *query) {
    const tbvhi_gauge *gauge = &box_test->gauge;
    const tbvhi_quads quads = search->bvh + slot;
    const uint4 x = tbvhi_load(quads), y = tbvhi_load(quads + 1), z = tbvhi_load(quads + 2);
    const uint3 any_bits = x.swizzle(0, 1, 2) | y.swizzle(0, 1, 2) | z.swizzle(0, 1, 2);
    if ((any_bits.x | any_bits.y | any_bits.z) == 0) return false;
    const float3 a = as_float(uint3(x.x, y.x, z.x)), b = as_float(uint3(x.y, y.y, z.y)),
                 c = as_float(uint3(x.z, y.z, z.z));
    if (tbvhi_is_beyond(gauge, a, b, c, search->best.hit.t + search->best.error)) return false;

    /* The radius is a limit on the rounded distance, which may be less than that of the box. */
    if (search->best.hit.prim != TBVH_NONE && !tbvhi_is_box_within(box_test, a, b, c)) return false;
    const tbvhi_foot foot = tbvhi_find_foot(gauge, a, b, c);

    /* Only the error along `apart` changes the distance, so a floor's width does not blur the height above it. */
    const float3 to_corner = foot.corner - gauge->anchor, terms = fabs(to_corner) + foot.terms;
    const float3 errors = TBVHI_KEY_ERROR * (tbvhi_world_size(gauge, terms) + fabs(gauge->away));
    const float length = sqrt(tbvhi_dot(foot.apart, foot.apart));
    const float error = tbvhi_dot(fabs(foot.apart), errors) * tbvhi_reciprocal(length + TBVHI_FLT_MIN);
    const tbvh_hit hit = {length / foot.rescale, foot.u, foot.v, x.w, instance};
    const tbvhi_candidate candidate = {hit, error, foot.corner + foot.offset, slot, search->instance};
    const float rise = tbvhi_rise_to(gauge, to_corner + foot.offset, terms);
    return tbvhi_offer_point(search, box_test, &candidate, rise, query);
}

/* Rounding in the shape's function can leave its point just outside the box, where a search would not look for it. */
TBVHI_DEVICE bool tbvhi_measure_shape(tbvhi_search *search, tbvhi_box_test *box_test, uint slot, uint tag,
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
    const tbvhi_candidate candidate = {hit, error, position, 0, search->instance};
    return tbvhi_offer_point(search, box_test, &candidate, tbvhi_rise_to(gauge, step, fabs(step)), query);
#else
    (void)search, (void)box_test, (void)slot, (void)tag, (void)instance, (void)query;
    return false;
#endif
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
} tbvhi_shear;

TBVHI_DEVICE float tbvhi_t_at(const tbvhi_shear *shear, float depth) {
    return fma(depth, shear->t_per_z, shear->t_at_origin);
}

/* A triangle's three coordinates on one axis, and its number. `row` is one of the shear's. */
TBVHI_DEVICE uint4 tbvhi_load_row(tbvhi_quads bvh, uint slot, uint row) {
    return tbvhi_load(bvh + (slot * TBVHI_TRIANGLE_QUADS + row));
}

TBVHI_DEVICE uint tbvhi_load_prim(tbvhi_quads bvh, uint slot, const tbvhi_shear *shear) {
    return tbvhi_load_w(bvh + (slot * TBVHI_TRIANGLE_QUADS + shear->rows.x));
}

/* Shears three vertices along one axis. A vertex must round alike in each of its triangles, so this is no tbvhi_mad. */
TBVHI_DEVICE float3 tbvhi_shear_axis(float3 from_origin, float slope, float3 depths) {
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
TBVHI_DEVICE bool tbvhi_signs_differ(float3 v) {
    const uint3 bits = as_uint(v);
    return tbvhi_both(max(max((int)bits.x, (int)bits.y), (int)bits.z) > 0,
                      max(max(bits.x, bits.y), bits.z) > ~TBVHI_MAGNITUDE_MASK);
}

/* False if the line misses. */
TBVHI_DEVICE bool tbvhi_weigh(float3 x, float3 y, float3 *weights) {
    *weights = tbvhi_cross(x, y);
    return !tbvhi_signs_differ(*weights);
}

/* As tbvhi_weigh, without the exact products that are dear where nothing fuses. Each weight is off by up to two
 * roundings of its part of *terms. Rounding never reverses the order of an edge function's two products, and a tie
 * counts as a hit. They are compared and not subtracted, which leaves a compiler nothing to fuse. */
TBVHI_DEVICE bool tbvhi_weigh_roughly(float3 x, float3 y, float3 *weights, float3 *terms) {
    const float3 first = x.swizzle(1, 2, 0) * y.swizzle(2, 0, 1), second = x.swizzle(2, 0, 1) * y.swizzle(1, 2, 0);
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
TBVHI_DEVICE bool tbvhi_touches(float2 a, float2 b, float2 depths, float2 slope) {
    const float steepness = fabs(slope.x) + fabs(slope.y);
    const float a_error = TBVHI_SHEAR_ERROR * (fma(steepness, depths.x, fabs(a.x)) + fabs(a.y));
    const float b_error = TBVHI_SHEAR_ERROR * (fma(steepness, depths.y, fabs(b.x)) + fabs(b.y));
    const float error =
        fma(a_error, fmax(fabs(b.x), fabs(b.y)), b_error * (fmax(fabs(a.x), fabs(a.y)) + a_error));
    /* The line must be in line with the two ends, and between them. */
    return fabs(tbvhi_edge(a, b)) <= error && fma(a.x, b.x, a.y * b.y) <= error;
}

/* As tbvhi_weigh for a triangle of any size. A line that passes within rounding of an edge hits that edge, and sets
 * *by_margin.
 *
 * A triangle without area may be all that joins two others. The shear's rounding can open it, and as its slot holds no
 * coordinates, it is then a crack. The margin of its neighbours closes that. */
TBVHI_DEVICE bool tbvhi_weigh_with_margin(float3 x, float3 y, float3 z, float2 slope, float3 *weights,
                                          bool *by_margin) {
    /* A power of two keeps the products in range, and changes no sign. */
    const float rescale = tbvhi_normalizer(tbvhi_largest(fmax(fabs(x), fabs(y))));
    x *= rescale;
    y *= rescale;
    z = fabs(z) * rescale;
    *by_margin = !tbvhi_weigh(x, y, weights);
    const float area = weights->x + weights->y + weights->z;
    if (!(fabs(area) >= TBVHI_FLT_MIN)) return false;
    if (!*by_margin) return true;

    /* The vertices turn until the last two end an edge that the line touches. A kernel pays for the registers of its
     * rarest code, so the loop is not unrolled. */
    int turns = 0;
#pragma unroll 1
    for (; turns < 3; turns++) {
        if (tbvhi_touches(float2(x.y, y.y), float2(x.z, y.z), z.swizzle(1, 2), slope)) break;
        x = x.swizzle(1, 2, 0);
        y = y.swizzle(1, 2, 0);
        z = z.swizzle(1, 2, 0);
    }
    const float2 ends = fabs(x.z - x.y) > fabs(y.z - y.y) ? x.swizzle(1, 2) : y.swizzle(1, 2);
    const float share = fmin(fmax(ends.x * tbvhi_reciprocal(ends.x - ends.y), 0.0f), 1.0f);
    const float3 on_edge = float3(0.0f, 1.0f - share, share) * tbvhi_with_sign(1.0f, area);
    *weights = turns == 0 ? on_edge : turns == 1 ? on_edge.swizzle(2, 0, 1) : on_edge.swizzle(1, 2, 0);
    return turns < 3;
}

/* ---- Testing a ray against a triangle ---- */

/* Below this area, a product may have underflowed. */
#define TBVHI_LEAST_SURE_AREA 8.077935669e-28f

/* Rough weights tell nothing once their sum is less than this share of the products that they came from. */
#define TBVHI_LEAST_SURE_SHARE 1.525878906e-05f

/* A plane that the ray meets at a smaller angle than this tells no more than the weights do. */
#define TBVHI_LEAST_SURE_ANGLE 3.814697266e-06f

/* The depth by the equation of the triangle's plane, or else the interpolated one. Its error on each axis counts only
 * as much as the normal does, so a triangle that lies along two axes may be of any size. */
TBVHI_DEVICE float tbvhi_meet_plane(tbvhi_quads bvh, uint slot, const tbvhi_shear *shear, float interpolated,
                                    const bool careful) {
    const float3 x = as_float(tbvhi_load_row(bvh, slot, shear->rows.x).swizzle(0, 1, 2)),
                 y = as_float(tbvhi_load_row(bvh, slot, shear->rows.y).swizzle(0, 1, 2)),
                 z = as_float(tbvhi_load_row(bvh, slot, shear->rows.z).swizzle(0, 1, 2));
    const float3 vertex = float3(x.x, y.x, z.x);
    const float3 first = float3(x.y, y.y, z.y) - vertex, second = float3(x.z, y.z, z.z) - vertex;
    const float3 normal = careful ? tbvhi_normal(first, second) : tbvhi_cross(first, second);
    const float first_term = normal.x * shear->slope.x,
                rate = first_term + fma(normal.y, shear->slope.y, normal.z);
    const float depth = tbvhi_dot(normal * tbvhi_reciprocal(rate), vertex - shear->origin);
    /* If the rate's three terms cancel, any two of them show how large they were. */
    return fabs(rate) > fma(fabs(first_term) + fabs(normal.z), TBVHI_LEAST_SURE_ANGLE, TBVHI_FLT_MIN) ? depth
                                                                                                      : interpolated;
}

/* An interpolated depth loses precision as its terms cancel. It is kept if their sizes add up to at most SURE_SPREAD
 * times the result. Its error is below SPREAD_ERROR times that sum, which rules out most surfaces that a ray leaves. */
#define TBVHI_SURE_SPREAD 3.0f
#define TBVHI_SPREAD_ERROR (64.0f * TBVHI_ROUNDING)

/* Makes the triangle the hit, if it is hit, beats *hit and meets the query. `ray` is in the world. */
TBVHI_DEVICE bool tbvhi_trace_triangle(tbvhi_quads bvh, uint slot, const tbvhi_shear *shear, const tbvh_ray *ray,
                                       uint instance, const tbvh_query *query, const int goal, const bool careful,
                                       tbvh_hit *hit) {
    const uint4 x_row = tbvhi_load_row(bvh, slot, shear->rows.x), y_row = tbvhi_load_row(bvh, slot, shear->rows.y);
    uint4 z_row = tbvhi_load_row(bvh, slot, shear->rows.z);
    float3 z = as_float(z_row.swizzle(0, 1, 2)) - shear->origin.z, weights;
    const float3 x = tbvhi_shear_axis(as_float(x_row.swizzle(0, 1, 2)) - shear->origin.x, shear->slope.x, z);
    const float3 y = tbvhi_shear_axis(as_float(y_row.swizzle(0, 1, 2)) - shear->origin.y, shear->slope.y, z);
    const bool rough = !TBVH_USE_FMA && !careful;
    float3 terms = tbvhi_splat(0.0f);
    bool by_margin = false;
    if (rough) {
        if (!tbvhi_weigh_roughly(x, y, &weights, &terms)) return false;
    } else if (!careful) {
        if (!tbvhi_weigh(x, y, &weights)) return false;
    } else {
        if (!tbvhi_weigh_with_margin(x, y, z, shear->slope, &weights, &by_margin)) return false;
        z_row = tbvhi_load_row(bvh, tbvhi_anew(slot), shear->rows.z);
        z = as_float(z_row.swizzle(0, 1, 2)) - shear->origin.z;
    }

    const float area = weights.x + weights.y + weights.z, per_area = tbvhi_reciprocal(area);
    float least_area = TBVHI_LEAST_SURE_AREA;
    if (rough) least_area = fma(TBVHI_LEAST_SURE_SHARE, terms.x + terms.y + terms.z, least_area);
    const bool has_area = careful || fabs(area) > least_area;
    weights *= per_area;
    const float depth = tbvhi_dot(weights, z);
    /* The margin grows with the farthest vertex, however little that weighs. */
    float spread = by_margin ? tbvhi_largest(fabs(z)) : tbvhi_dot(weights, fabs(z));
    /* The error of a rough weight moves the depth towards that vertex, or away from it. */
    if (rough) spread = fma(tbvhi_dot(terms, fabs(z - depth)), fabs(per_area), spread);
    float t = tbvhi_t_at(shear, depth);
    if (!tbvhi_both(has_area, spread <= TBVHI_SURE_SPREAD * fabs(depth))) {
        if (!has_area) {
            tbvhi_write_note(shear->notes, TBVHI_NOTE_IN_DOUBT, 1);
            return false;
        }
        if (fma(TBVHI_SPREAD_ERROR * spread, fabs(shear->t_per_z), t) <= ray->tmin) return false;
        slot = tbvhi_anew(slot);
        t = tbvhi_t_at(shear, tbvhi_meet_plane(bvh, slot, shear, depth, careful));
        z_row.w = tbvhi_load_prim(bvh, slot, shear); /* so that it need not wait in a register */
    }

    const tbvh_hit candidate = {t, weights.y, weights.z, z_row.w, instance};
    /* The front's number follows the back's. */
    const uint side = TBVH_CULL_BACK + ((as_uint(area) ^ as_uint(shear->t_per_z)) >> TBVHI_SIGN_SHIFT);
    if (!tbvhi_both(tbvhi_both(t > ray->tmin, tbvhi_beats(&candidate, hit, goal)), side != query->cull)) return false;
    if (!tbvhi_passes_filter(query, ray, &candidate)) return false;
    tbvhi_keep(&candidate, goal, hit, shear->notes);
    return true;
}

/* ---- Preparing a ray for the tests of boxes and triangles ---- */

/* How t becomes the parameter of the box test, which is t * unit - start. The unit is negated while the test runs
 * backward from the origin, where t does not shorten it. */
typedef struct tbvhi_range {
    float unit, start;
} tbvhi_range;

TBVHI_DEVICE bool tbvhi_runs_backward(const tbvhi_range *range) { return range->unit < 0.0f; }

TBVHI_DEVICE void tbvhi_shorten(tbvhi_box_test *box_test, const tbvhi_range *range, float t) {
    box_test->limit = __float_as_int(fmax(fma(t, range->unit, -range->start), TBVHI_FLT_MIN));
}

/* The slack of a box test, in floats. It is at least as many roundings of the parameter. */
#define TBVHI_SLACK_STEPS 64u
#define TBVHI_SLACK (TBVHI_SLACK_STEPS * TBVHI_ROUNDING)

/* A test that does not start at its origin has rounding errors from the outset. So it starts early by this share of the
 * way, and takes more slack. */
#define TBVHI_RUN_UP 0.125f
#define TBVHI_RUN_UP_SLACK_STEPS 256u

/* Any test starts early by this. Its slack then exceeds what underflow does to a plane, even to one of a CWBVH grid. */
#define TBVHI_LEAST_RUN_UP 1.262177448e-29f

/* Sets up a box test that runs from `first` to t. `first` counts from `origin`, which lies `ahead` of the ray's. */
TBVHI_DEVICE void tbvhi_aim(tbvhi_box_test *box_test, tbvhi_range *range, float3 origin, float3 scale, float first,
                            float ahead, float length, float t) {
    const float run_up = fma(TBVHI_RUN_UP, fabs(first), TBVHI_LEAST_RUN_UP), start = first - run_up;
    box_test->scale = scale;
    box_test->origin = origin;
    box_test->offset = TBVH_USE_FMA ? fma(-origin, scale, tbvhi_splat(-start)) : tbvhi_splat(-start);
    box_test->slack = first == 0.0f ? TBVHI_SLACK_STEPS : TBVHI_RUN_UP_SLACK_STEPS;
    range->unit = length * (1.0f + TBVHI_SLACK);
    range->start = fma(run_up, -2.0f * TBVHI_SLACK / TBVHI_RUN_UP, ahead + start);
    tbvhi_shorten(box_test, range, t);
}

/* Turns a test that starts at its origin to the other part of the ray. */
TBVHI_DEVICE void tbvhi_turn_round(tbvhi_box_test *box_test, tbvhi_range *range, float t) {
    box_test->scale = -box_test->scale;
    box_test->offset = 2.0f * TBVHI_LEAST_RUN_UP - box_test->offset;
    range->unit = -range->unit;
    tbvhi_shorten(box_test, range, t);
}

/* From far away, the slack is as large as a tree's boxes. So an origin that is more than FAR_WIDTHS of the tree's
 * widths from it on any axis is moved along the ray, by all but STOP_SHORT of the way. That rounds the origin, so it is
 * only done if the way is longer than LEAST_WAY times the new coordinates. */
#define TBVHI_FAR_WIDTHS 128.0f
#define TBVHI_STOP_SHORT 1.525878906e-05f
#define TBVHI_LEAST_WAY 0.125f

/* Returns how far ahead the origin went, in multiples of `unit_dir`. `scale` is the reciprocal of that. */
TBVHI_DEVICE float tbvhi_approach(float3 *origin, float3 unit_dir, float3 scale, tbvhi_quads header) {
    const float4 first = as_float(tbvhi_load(header + TBVHI_HEADER_BOUNDS_QUAD)),
                 second = as_float(tbvhi_load(header + TBVHI_HEADER_BOUNDS_QUAD + 1));
    const float3 low = first.swizzle(0, 1, 2) - *origin, high = float3(first.w, second.x, second.y) - *origin;
    if (!(tbvhi_largest(fma(tbvhi_splat(TBVHI_FAR_WIDTHS), low - high, fabs(low))) > 0.0f)) return 0.0f;
    const float enter = tbvhi_largest(fmin(low * scale, high * scale)),
                leave = -tbvhi_largest(-fmax(low * scale, high * scale));
    const float ahead = fmin(fmax(enter, 0.0f), leave) * (1.0f - TBVHI_STOP_SHORT);
    const float3 moved = fma(unit_dir, tbvhi_splat(ahead), *origin);
    if (!(fabs(ahead) > TBVHI_LEAST_WAY * tbvhi_largest(fabs(moved)))) return 0.0f;
    *origin = moved;
    return ahead;
}

/* No component of a direction counts as less than this share of the largest in the box test. */
#define TBVHI_LEAST_SLOPE 8.271806126e-25f

TBVHI_DEVICE float tbvhi_box_scale(float step) {
    return tbvhi_reciprocal(tbvhi_with_sign(fmax(fabs(step), TBVHI_LEAST_SLOPE), step));
}

/* A coordinate beyond this could overflow when divided by that slope, so the box test is scaled down. */
#define TBVHI_FAR_COORDINATE 3.435973837e+10f

/* If tmin lies behind the origin by more than this share of its coordinates, the slack for the way from there would
 * blur the boxes. The test then runs from the origin, backward and afterwards forward. */
#define TBVHI_FARTHEST_BEHIND 7.812500000e-03f

/* False if the ray can hit nothing, or is left to a careful walk. `t` is where it ends, and `magnitude` the largest
 * coordinate of the tree. */
TBVHI_DEVICE bool tbvhi_prepare_ray(const tbvh_ray *ray, float t, tbvhi_quads header, float magnitude,
                                    const bool careful, tbvhi_box_test *box_test, tbvhi_range *range,
                                    tbvhi_shear *shear) {
    float3 origin = tbvhi_vector(ray->origin);
    const float3 dir = tbvhi_vector(ray->dir);
    const float length = tbvhi_largest(fabs(dir)), per_length = tbvhi_reciprocal(length);
    const float3 unit_dir = dir * per_length;
    const float3 scale =
        float3(tbvhi_box_scale(unit_dir.x), tbvhi_box_scale(unit_dir.y), tbvhi_box_scale(unit_dir.z));
    float ahead = tbvhi_approach(&origin, unit_dir, scale, header), first = ray->tmin * length;
    shear->t_at_origin = ahead * per_length;
    if (ahead != 0.0f) {
        first -= fma(TBVHI_PAD, fabs(ahead), ahead);
        if (ahead > 0.0f)
            first = fmax(first, 0.0f); /* all of the tree is still ahead */
        else
            ahead *= 1.0f + 2.0f * TBVHI_SLACK; /* outweighs the slack in `unit`, which ends a negative t early */
    }

    const bool along_x = fabs(dir.x) == length, along_y = !along_x && fabs(dir.y) == length;
    shear->rows = along_x ? uint3(1, 2, 0) : along_y ? uint3(2, 0, 1) : uint3(0, 1, 2);
    shear->origin = along_x ? origin.swizzle(1, 2, 0) : along_y ? origin.swizzle(2, 0, 1) : origin;
    /* With tbvhi_with_sign here, NVIDIA's OpenCL compiler makes the walk 2% slower. */
    shear->t_per_z = copysign(per_length, along_x ? dir.x : along_y ? dir.y : dir.z);
    shear->slope = (along_x ? dir.swizzle(1, 2) : along_y ? dir.swizzle(2, 0) : dir.swizzle(0, 1)) * shear->t_per_z;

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
              fmax(length * rescale, TBVHI_FLT_MIN), t);
    if (both_ways && usable) {
        tbvhi_turn_round(box_test, range, t);
        box_test->limit = __float_as_int(fma(-first, rescale * (1.0f + TBVHI_SLACK), 2.0f * TBVHI_LEAST_RUN_UP));
    }
    return usable && careful;
}

/* ---- Testing a ray against a custom shape ---- */

/* The float after a finite one. After zero comes the least that no device flushes. */
TBVHI_DEVICE float tbvhi_next_float(float value) {
    if (value == 0.0f) return TBVHI_FLT_MIN;
    return as_float(value > 0.0f ? as_uint(value) + 1 : as_uint(value) - 1);
}

/* Asks the program's function for the shape's hits, nearest first, until the filter accepts one. `local_ray` is `ray`
 * in the shape's space. */
TBVHI_DEVICE bool tbvhi_trace_shape(tbvhi_quads shape, uint tag, tbvh_ray local_ray, const tbvh_ray *ray, uint instance,
                                    const tbvh_query *query, const int goal, tbvh_hit *hit, tbvhi_top notes) {
#if TBVH_SHAPES
    const uint4 ids = tbvhi_load(shape + TBVHI_SHAPE_IDS_QUAD);
    const uint prim = ids.z, live = ids.w;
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

/* Where a walk is: in the top level or a lone tree, or in the tree of an instance. */
typedef struct tbvhi_level {
    tbvhi_quads header;
    uint slots; /* in quads from the start of the buffer */
    uint kind, instance;
    tbvh_ray ray; /* in this tree's space */
    tbvhi_box_test box_test;
    tbvhi_range range;
    tbvhi_shear shear;
} tbvhi_level;

/* Enters the tree of the instance in a slot, or the root if `instance` is null. `ids` is the slot's quad of numbers:
 * the instance's own, its mask, and the offset of its tree. False if nothing can be found in the tree. */
TBVHI_DEVICE bool tbvhi_enter(tbvhi_level *level, tbvhi_quads bvh, tbvhi_quads instance, uint4 ids, const tbvh_ray *ray,
                              float t, tbvhi_search *search, const int goal, const bool careful) {
    level->header = instance != 0 ? bvh + ids.z : bvh;
    const uint4 header = tbvhi_load(level->header); /* layout, kind, offset of the slots, largest coordinate */
    level->slots = (instance != 0 ? ids.z : 0) + header.z;
    level->kind = header.y;
    level->instance = instance != 0 ? ids.x : TBVH_NONE;
    const bool has_shapes = goal == TBVHI_CLOSEST_POINT ? TBVH_SHAPE_POINTS : TBVH_SHAPES;
    const bool has_kind =
        header.y == TBVHI_KIND_TRIANGLES || (header.y == TBVHI_KIND_SHAPES ? has_shapes : TBVH_INSTANCES);
    const bool known = tbvhi_both(header.x == TBVH_LAYOUT, has_kind);
    if (goal == TBVHI_CLOSEST_POINT)
        return tbvhi_both(tbvhi_prepare_point(search, instance, level->header, &level->box_test), known);
    level->ray = tbvhi_recall_ray(level->shear.notes, ray);
    if (instance != 0) {
        float4 inverse[3];
        tbvhi_load_rows(instance, inverse);
        level->ray = tbvh_make_ray(tbvhi_to_object(inverse, tbvhi_vector(level->ray.origin), true),
                                   tbvhi_to_object(inverse, tbvhi_vector(level->ray.dir), false), ray->tmin, ray->tmax);
    }
    const bool usable = tbvhi_prepare_ray(&level->ray, known ? t : -TBVHI_INFINITY, level->header, as_float(header.w),
                                          careful, &level->box_test, &level->range, &level->shear);
    level->shear.rows += level->slots;
    return usable;
}

TBVHI_DEVICE bool tbvhi_enter_root(tbvhi_level *level, tbvhi_quads bvh, const tbvh_ray *ray, float t,
                                   tbvhi_search *search, const int goal, const bool careful) {
    return tbvhi_enter(level, bvh, 0, uint4(0, 0, 0, 0), ray, t, search, goal, careful);
}

/* Tests one triangle or shape, and narrows the search if it is the best so far. */
TBVHI_DEVICE bool tbvhi_test_slot(tbvhi_level *level, tbvhi_quads bvh, uint slot, const tbvh_ray *ray,
                                  const tbvh_query *query, const int goal, const bool careful, tbvh_hit *hit,
                                  tbvhi_search *search) {
    const bool is_shape = (TBVH_SHAPES || TBVH_SHAPE_POINTS) && level->kind == TBVHI_KIND_SHAPES;
    const uint offset = level->slots + slot * (is_shape ? TBVHI_SHAPE_QUADS : TBVHI_TRIANGLE_QUADS);
    const uint tag = is_shape ? tbvhi_load(level->header + TBVHI_HEADER_TAG_QUAD).x : 0;
    if (goal == TBVHI_CLOSEST_POINT) {
        if (is_shape) return tbvhi_measure_shape(search, &level->box_test, offset, tag, level->instance, query);
        return tbvhi_measure_triangle(search, &level->box_test, offset, level->instance, query);
    }
    if (is_shape) {
        if (!tbvhi_trace_shape(bvh + offset, tag, level->ray, ray, level->instance, query, goal, hit,
                               level->shear.notes))
            return false;
    } else if (!tbvhi_trace_triangle(bvh, slot, &level->shear, ray, level->instance, query, goal, careful, hit)) {
        return false;
    }
    if (goal == TBVHI_CLOSEST_HIT && !(careful && tbvhi_runs_backward(&level->range)))
        tbvhi_shorten(&level->box_test, &level->range, hit->t);
    return true;
}

/* Walks on from the root, which `level` has entered. An instance's entries go on the same stack, above the top level's.
 *
 * Work-items that run in step pay for a primitive test whenever one of them needs it, so each turn of a quick walk
 * visits up to TBVH_NODE_STEPS nodes and then up to TBVH_PRIM_STEPS primitives. */
TBVHI_DEVICE void tbvhi_traverse(tbvhi_level *level, tbvhi_quads bvh, tbvhi_top top, const tbvh_ray *ray,
                                 const tbvh_query *query, const int goal, const bool careful, tbvh_hit *hit,
                                 tbvhi_search *search) {
    tbvhi_cursor cursor = tbvhi_begin(&top, goal), outside = cursor; /* the top level's, while in an instance */
    bool outside_backward = false;
    for (;;) {
#pragma unroll
        for (int step = 0; step < TBVH_NODE_STEPS; step++)
            if ((step == 0 || !careful) && tbvhi_at_node(&cursor))
                tbvhi_visit_node(&cursor, &top, level->header + TBVHI_HEADER_QUADS, &level->box_test, goal);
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
                    outside_backward = careful && tbvhi_runs_backward(&level->range);
                    cursor = tbvhi_done();
                    if (tbvhi_enter(level, bvh, instance, ids, ray, hit->t, search, goal, careful))
                        cursor = tbvhi_begin(&top, goal);
                }
            } else {
                const bool found = tbvhi_test_slot(level, bvh, slot, ray, query, goal, careful, hit, search);
                tbvhi_next_slot(&cursor, &top, &level->box_test, goal);
                if (found && goal == TBVHI_ANY_HIT) cursor = outside = tbvhi_done();
            }
        }
        if (tbvhi_is_done(&cursor)) {
            if (careful && goal == TBVHI_ANY_HIT && hit->prim != TBVH_NONE) break;
            if (careful && tbvhi_runs_backward(&level->range)) {
                tbvhi_turn_round(&level->box_test, &level->range, hit->t);
                cursor = tbvhi_begin(&top, goal);
                continue;
            }
            if (!TBVH_INSTANCES || level->instance == TBVH_NONE || (tbvhi_is_done(&outside) && !outside_backward))
                break;
            cursor = outside;
            (void)tbvhi_enter_root(level, bvh, ray, hit->t, search, goal, careful);
            if (careful && tbvhi_runs_backward(&level->range) && !outside_backward)
                tbvhi_turn_round(&level->box_test, &level->range, hit->t);
        }
        if (TBVH_INSTANCES) tbvhi_end_turn();
    }
}

/* A point's query and result are in `search`, which a ray leaves alone. `memory` holds the notes and the stack. */
TBVHI_DEVICE bool tbvhi_walk(tbvhi_quads bvh, const tbvh_ray *ray, const tbvh_query *query, const int goal,
                             tbvh_hit *hit, tbvhi_search *search, tbvhi_top memory) {
    const tbvh_hit miss = {ray->tmax, 0.0f, 0.0f, TBVH_NONE, TBVH_NONE};
    *hit = miss;
    tbvhi_level level;
    level.shear.notes = memory;
    if (goal != TBVHI_CLOSEST_POINT) {
        tbvhi_write_note(memory, TBVHI_NOTE_IN_DOUBT, 0);
        tbvhi_note_ray(memory, ray);
    }

    if (tbvhi_enter_root(&level, bvh, ray, hit->t, search, goal, false))
        tbvhi_traverse(&level, bvh, memory + TBVHI_NOTE_WORDS, ray, query, goal, false, hit, search);
    const bool finished = goal == TBVHI_CLOSEST_POINT || (goal == TBVHI_ANY_HIT && hit->prim != TBVH_NONE);
    if (!finished && tbvhi_read_note(memory, TBVHI_NOTE_IN_DOUBT) != 0) {
        /* Without instances, the level is still the root, so the ray need not stay in registers. */
        if (TBVH_INSTANCES) (void)tbvhi_enter_root(&level, bvh, ray, hit->t, search, goal, true);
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

TBVHI_DEVICE bool tbvhi_intersect(tbvhi_quads bvh, const tbvh_ray *ray, tbvh_hit *hit, const tbvh_query *query) {
    TBVHI_DECLARE_MEMORY(memory, TBVHI_ENTRY_WORDS(TBVHI_CLOSEST_HIT));
    tbvhi_search no_search;
    return tbvhi_walk(bvh, ray, query, TBVHI_CLOSEST_HIT, hit, &no_search, memory);
}

TBVHI_DEVICE bool tbvhi_occluded(tbvhi_quads bvh, const tbvh_ray *ray, const tbvh_query *query) {
    TBVHI_DECLARE_MEMORY(memory, TBVHI_ENTRY_WORDS(TBVHI_ANY_HIT));
    tbvhi_search no_search;
    tbvh_hit hit;
    return tbvhi_walk(bvh, ray, query, TBVHI_ANY_HIT, &hit, &no_search, memory);
}

TBVHI_DEVICE bool tbvhi_closest_point(tbvhi_quads bvh, const tbvh_sphere *sphere, tbvh_point *found,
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
TBVHI_DEVICE float3 tbvhi_object_error(const float4 rows[3], float3 apart) {
    float3 columns[3] = {float3(rows[0].x, rows[1].x, rows[2].x), float3(rows[0].y, rows[1].y, rows[2].y),
                         float3(rows[0].z, rows[1].z, rows[2].z)};
    for (int i = 0; i < 3; i++) columns[i] *= tbvhi_normalizer(tbvhi_largest(fabs(columns[i])));
    float3 error = tbvhi_splat(0.0f);
    for (int i = 0; i < 3; i++) {
        const float3 inverse_row = tbvhi_cross(columns[(i + 1) % 3], columns[(i + 2) % 3]);
        const float determinant = fmax(fabs(tbvhi_dot(inverse_row, columns[i])), TBVHI_FLT_MIN);
        error += fabs(columns[i]) * (tbvhi_dot(fabs(inverse_row), fabs(apart)) / determinant);
    }
    return TBVHI_SAFE_OBJECT * error;
}

/* The move that takes a point of the triangle away from each edge that it is too near. It first goes straight in from
 * those edges, and then, for what that lacks in a corner, towards the opposite vertices. In a triangle that is too
 * narrow for the clearance, the middle half is the aim. The edges must be about 1 long. */
TBVHI_DEVICE float3 tbvhi_clear_edges(float3 first, float3 second, float u, float v, float clearance) {
    const float3 edges[3] = {first - second, second, -first};
    const float3 sides = float3(tbvhi_length(edges[0]), tbvhi_length(edges[1]), tbvhi_length(edges[2]));
    const float area = fmax(tbvhi_length(tbvhi_cross(first, second)), TBVHI_FLT_MIN), outline = sides.x + sides.y + sides.z;
    clearance = fmin(clearance, area / outline / 2.0f);
    const float3 least = clearance / area * sides;
    const float3 pushes = fmax(least - float3(1.0f - u - v, u, v), 0.0f) / fmax(sides * sides, TBVHI_FLT_MIN);
    const float3 push = pushes.x * edges[0] + pushes.y * edges[1] + pushes.z * edges[2];
    const float2 straight = float2(tbvhi_dot(push, edges[1]), tbvhi_dot(push, edges[2]));
    u += straight.x;
    v += straight.y;

    const float3 shortfalls = fmax(least - float3(1.0f - u - v, u, v), 0.0f);
    const float sum = shortfalls.x + shortfalls.y + shortfalls.z;
    const float3 move = (shortfalls.y - sum * u) * first + (shortfalls.z - sum * v) * second;
    return straight.x * first + straight.y * second +
           move * fmin((TBVHI_SAFE_LONGEST_MOVE * clearance) / tbvhi_length(move), 1.0f);
}

/* `rows` is the transform of the triangle's instance, and counts only if it has one. */
TBVHI_DEVICE float3 tbvhi_safe_origin(float3 v0, float3 v1, float3 v2, bool in_instance, const float4 rows[3],
                                      const tbvh_hit *hit, float3 dir) {
    float3 first = v1 - v0, second = v2 - v0, error = tbvhi_splat(0.0f);
    float3 position = v0 + fma(tbvhi_splat(hit->u), first, hit->v * second);
    const float extent = tbvhi_largest(fmax(fabs(first), fabs(second)));
    if (in_instance) {
        error = tbvhi_object_error(rows, tbvhi_transform(rows, position, 0.0f));
        position = tbvhi_transform(rows, position, 1.0f);
        first = tbvhi_transform(rows, first, 0.0f);
        second = tbvhi_transform(rows, second, 0.0f);
    }
    error += TBVHI_SAFE_POINT * fabs(position);
    const float3 normal = tbvhi_normal(first, second);
    const float longest = tbvhi_largest(fmax(fabs(first), fabs(second)));
    const float rescale = tbvhi_normalizer(longest), size = tbvhi_length(normal);
    if (!(size > 0.0f)) return position;

    /* How far rounding in the triangle's own space can move its plane. */
    const float3 rise =
        fabs(in_instance ? normal.x * rows[0].swizzle(0, 1, 2) + normal.y * rows[1].swizzle(0, 1, 2) + normal.z * rows[2].swizzle(0, 1, 2) : normal);
    const float tilt = fmin(rise.x, rise.y) + fmin(fmax(rise.x, rise.y), rise.z);
    const float blur = TBVHI_SAFE_TILT * extent * tilt / size;
    const float step = (tbvhi_dot(fabs(normal), error) / size + blur + TBVHI_SAFE_LONGEST * longest) / size;
    const float largest_error = fmax(fmax(tbvhi_largest(error), blur), TBVHI_ROUNDING * longest);
    const float3 move = tbvhi_clear_edges(first * rescale, second * rescale, hit->u, hit->v,
                                          TBVHI_SAFE_CLEARANCE * largest_error * rescale);
    return position + fma(tbvhi_splat(tbvhi_dot(normal, dir) < 0.0f ? -step : step), normal, move / rescale);
}

/* ---- The queries that a program's own kernels call ---- */

TBVHI_DEVICE tbvh_query tbvhi_or_defaults(const tbvh_query *given) {
    const tbvh_query defaults = {0, TBVH_CULL_NONE, 0, {0, 0, 0, 0}};
    return given ? *given : defaults;
}

TBVHI_DEVICE bool tbvh_intersect(tbvhi_quads bvh, const tbvh_ray *ray, tbvh_hit *hit, const tbvh_query *given) {
    const tbvh_query query = tbvhi_or_defaults(given);
    return tbvhi_intersect(bvh, ray, hit, &query);
}

TBVHI_DEVICE bool tbvh_occluded(tbvhi_quads bvh, const tbvh_ray *ray, const tbvh_query *given) {
    const tbvh_query query = tbvhi_or_defaults(given);
    return tbvhi_occluded(bvh, ray, &query);
}

TBVHI_DEVICE bool tbvh_closest_point(tbvhi_quads bvh, const tbvh_sphere *sphere, tbvh_point *point,
                                     const tbvh_query *given) {
    const tbvh_query query = tbvhi_or_defaults(given);
    return tbvhi_closest_point(bvh, sphere, point, &query);
}

TBVHI_DEVICE float3 tbvh_safe_origin(float3 v0, float3 v1, float3 v2, const float *transform, const tbvh_hit *hit,
                                     float3 dir) {
    float4 rows[3];
    for (int i = 0; i < 3; i++)
        rows[i] = transform
                      ? float4(transform[4 * i], transform[4 * i + 1], transform[4 * i + 2], transform[4 * i + 3])
                      : float4(0.0f, 0.0f, 0.0f, 0.0f);
    return tbvhi_safe_origin(v0, v1, v2, transform != 0, rows, hit, dir);
}

} /* namespace */
} /* namespace tbvhi */

/* ---- The same queries, outside the namespace ---- */

TBVHI_DEVICE tbvh_ray tbvh_make_ray(float3 origin, float3 dir, float tmin, float tmax) {
    return tbvhi::tbvh_make_ray(origin, dir, tmin, tmax);
}

TBVHI_DEVICE bool tbvh_intersect(const uint4 *bvh, const tbvh_ray *ray, tbvh_hit *hit, const tbvh_device_query *query) {
    return tbvhi::tbvh_intersect(bvh, ray, hit, query);
}

TBVHI_DEVICE bool tbvh_occluded(const uint4 *bvh, const tbvh_ray *ray, const tbvh_device_query *query) {
    return tbvhi::tbvh_occluded(bvh, ray, query);
}

TBVHI_DEVICE bool tbvh_closest_point(const uint4 *bvh, const tbvh_sphere *sphere, tbvh_point *point,
                                     const tbvh_device_query *query) {
    return tbvhi::tbvh_closest_point(bvh, sphere, point, query);
}

TBVHI_DEVICE float3 tbvh_safe_origin(float3 v0, float3 v1, float3 v2, const float *transform, const tbvh_hit *hit,
                                     float3 dir) {
    return tbvhi::tbvh_safe_origin(v0, v1, v2, transform, hit, dir);
}

/* In tiny_bvh.h these are the values of enums, which host code needs with their types. */
#ifdef TINY_BVH_H
#undef TBVH_LAYOUT_BVH2
#undef TBVH_LAYOUT_BVH4
#undef TBVH_LAYOUT_CWBVH
#undef TBVH_CULL_NONE
#undef TBVH_CULL_BACK
#undef TBVH_CULL_FRONT
#endif

#endif
