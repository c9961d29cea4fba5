/* DO NOT EDIT. -*- buffer-read-only: t -*- vim: set readonly:
 * @generated from src/kernels/traverse.glsl by `make generate`. Make changes there. */
/* traverse.glsl: ray tracing in a shader of Vulkan or OpenGL, for the trees of tiny_bvh.h. GLSL 4.50, MIT licence.
 *
 * Put it after your #version line, and call it from any stage that can read a storage buffer:
 *
 *     tbvh_hit hit;
 *     if (tbvh_intersect(tbvh_make_ray(origin, dir, 0.0, 1e30), hit)) depth = hit.t;
 */

/* Define these settings before this file:
 *
 *   TBVH_LAYOUT        TBVH_LAYOUT_BVH2 (the default), TBVH_LAYOUT_BVH4 or TBVH_LAYOUT_CWBVH.
 *   TBVH_INSTANCES     1: instanced scenes as well as single trees.
 *   TBVH_LEVELS        with that, the most instances within one another, from 1 (the default) to 8.
 *   TBVH_CURVES        1: curves and spheres.
 *   TBVH_MOTION        1: trees and instances with key frames.
 *   TBVH_MESH_MASKS    1: trees whose meshes or curves have masks.
 *   TBVH_FILTER        1: the shader defines tbvh_filter.
 *   TBVH_SHAPES        1: the shader defines tbvh_shape_intersect.
 *   TBVH_SHAPE_POINTS  1: the shader defines tbvh_shape_closest_point.
 *   TBVH_BINDING, TBVH_SET  where the tree's buffer is bound; both are 0 by default. Fill it from tbvh_get_segment.
 *   TBVH_LOAD(index)   gives the buffer's 16 bytes of that index as four uints, if you declare the buffer yourself.
 *   TBVH_NODE_STEPS, TBVH_PRIM_STEPS  the most nodes, and then primitives, that one turn of the loop visits.
 *
 * Nothing is found in a tree of another layout, or in one that needs more than the shader was built for.
 *
 * Each function does what its namesake in tiny_bvh.h does. An argument in brackets may be left out.
 *
 *   tbvh_ray tbvh_make_ray(origin, dir, tmin, tmax)
 *   tbvh_query tbvh_default_query()
 *   bool tbvh_intersect(ray, out hit, [query])
 *   bool tbvh_occluded(ray, [query])
 *   bool tbvh_closest_point(sphere, out found, [query])
 *   bool tbvh_locate(hit, out location)
 *   bool tbvh_get_surface(hit, out surface, [query])
 *   tbvh_safe_origin(v0, v1, v2, [transform], hit, dir) gives a vector. `transform` is an array of three rows.
 *
 * tbvh_locate and tbvh_get_surface are false for a miss, for numbers that name nothing, and if they need an index that
 * is not there. A scene has one if it comes from tbvh_build_scene. tbvh_get_surface also needs that of the triangles,
 * which tbvh_build_meshes makes and tbvh_build does not.
 *
 * Names that start with tbvhi_ or TBVHI_ are private. */

#ifndef TBVHI_TRAVERSE_GLSL
#define TBVHI_TRAVERSE_GLSL

/* ---- The settings of a shader ---- */

#ifndef TBVH_BINDING
#define TBVH_BINDING 0
#endif
#ifndef TBVH_SET
#define TBVH_SET 0
#endif

/* A shading language does not promise that a multiply-add is fused, so nothing may rely on that. */
#ifndef TBVH_USE_FMA
#define TBVH_USE_FMA 0
#elif TBVH_USE_FMA
#error TBVH_USE_FMA must be 0 in a shader
#endif

/* A triangle costs a shader more than it does a kernel, so it pays to visit more of the cheapest nodes between two. */
#define TBVHI_BVH2_NODE_STEPS 3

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
    ((bool(TBVH_CURVES) ? TBVHI_HAS_CURVES : 0u) | (bool(TBVH_MOTION) ? TBVHI_HAS_MOTION : 0u) |                                   \
     (bool(TBVH_MESH_MASKS) ? TBVHI_HAS_MASKS : 0u) | (TBVHI_LEVELS > 1 ? TBVHI_HAS_SCENES : 0u))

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

/* ---- The prelude of GLSL ---- */

#ifndef TBVH_LOAD
#ifdef VULKAN
layout(std430, set = TBVH_SET, binding = TBVH_BINDING) readonly restrict buffer tbvhi_block { uvec4 tbvhi_buffer[]; };
#else
layout(std430, binding = TBVH_BINDING) readonly restrict buffer tbvhi_block { uvec4 tbvhi_buffer[]; };
#endif
#define TBVH_LOAD(index) tbvhi_buffer[index]
#endif

uint tbvhi_highest_bit(uint bits) { return uint(findMSB(bits)); }
uint tbvhi_popcount(uint bits) { return uint(bitCount(bits)); }

/* ---- Types: the first six have the bytes and the meaning that they have in tiny_bvh.h. ------------------------- */

struct tbvh_ray {
    vec3 origin;
    float tmin;
    vec3 dir;
    float tmax;
};

struct tbvh_hit {
    float t, u, v;
    uint prim, instance;
};

struct tbvh_sphere {
    vec3 center;
    float radius;
};

struct tbvh_point {
    vec3 position;
    float distance, u, v;
    uint prim, instance;
};

struct tbvh_location {
    uint mesh, prim, levels;
    uint path[TBVH_MAX_LEVELS];
};

struct tbvh_surface {
    tbvh_location location;
    float position[3];
    float normal[3];
    float front_origin[3];
    float back_origin[3];
    float vertices[3][3];
    float transform[12];
};

/* Start from tbvh_default_query(), as later versions may add fields. */
struct tbvh_query {
    uint mask;  /* 0 = all bits */
    uint cull;  /* TBVH_CULL_NONE, TBVH_CULL_BACK or TBVH_CULL_FRONT */
    uint index; /* for the shader's own functions */
    float time; /* at which moving things are seen, from 0 to 1 */
    uint skip;  /* unless this is 0, the query passes over the primitive with the next two numbers */
    uint skip_prim, skip_instance;
};

/* ---- Functions that your shader defines, after this file, if it sets their macro. --------------------------------
 * Their contracts are those of tbvh_query.filter and tbvh_shape_callbacks in tiny_bvh.h. */

#if TBVH_FILTER
bool tbvh_filter(tbvh_query query, tbvh_ray ray, tbvh_hit candidate);
#endif
#if TBVH_SHAPES
bool tbvh_shape_intersect(tbvh_query query, uint tag, uint prim, tbvh_ray ray, inout tbvh_hit hit);
#endif
#if TBVH_SHAPE_POINTS
bool tbvh_shape_closest_point(tbvh_query query, uint tag, uint prim, vec3 from, inout tbvh_point found);
#endif

/* ---- The limits that OpenCL C has built in ---- */

#define TBVHI_FLT_MIN 1.175494351e-38f
#define TBVHI_FLT_MAX 3.402823466e38f
#define TBVHI_INT_MAX 0x7fffffff
#define TBVHI_INFINITY uintBitsToFloat(0x7f800000u)

/* ---- What GLSL and HLSL do alike ----
 *
 * They have no pointers. A quad is known by its index in the buffer, and the top of the stack by its index in one of
 * two arrays, which belong to the invocation. */

bool tbvhi_both(bool a, bool b) { return a && b; }
bool tbvhi_either(bool a, bool b) { return a || b; }

uvec4 tbvhi_load(uint quad) { return TBVH_LOAD(quad); }
uint tbvhi_load_w(uint quad) { return tbvhi_load(quad).w; }

/* NVIDIA's Vulkan refuses a shader whose two arrays are as long as several levels need, so there the pairs lie among
 * the words. */
#if TBVHI_LEVELS > 1
uint tbvhi_words[TBVHI_NOTE_WORDS + 2 * TBVHI_STACK_ENTRIES];
#else
uint tbvhi_words[TBVHI_NOTE_WORDS + TBVHI_STACK_ENTRIES];
uvec2 tbvhi_pairs[TBVHI_NOTE_WORDS + TBVHI_STACK_ENTRIES];
#endif

/* The last of the notes' words is always 0, but a compiler cannot tell that no push writes it. */
#define TBVHI_ZERO_WORD tbvhi_words[TBVHI_NOTE_WORDS - 1]
#define TBVHI_DECLARE_MEMORY(name, entry_words)                                                                        \
    const uint name = 0;                                                                                               \
    TBVHI_ZERO_WORD = 0

/* Hides the slot's number, so that a rare case loads its triangle again and the usual one needs fewer registers. */
uint tbvhi_anew(uint slot) { return slot + TBVHI_ZERO_WORD; }

void tbvhi_write_note(uint memory, int which, uint word) { tbvhi_words[which] = word; }
uint tbvhi_read_note(uint memory, int which) { return tbvhi_words[which]; }

void tbvhi_push_word(inout uint top, uint word) { tbvhi_words[(top)++] = word; }
uint tbvhi_pop_word(inout uint top) { return tbvhi_words[--top]; }

#if TBVHI_LEVELS > 1
void tbvhi_push_pair(inout uint top, uvec2 words) {
    tbvhi_words[(top)++] = words.x;
    tbvhi_words[(top)++] = words.y;
}

uvec2 tbvhi_pop_pair(inout uint top) {
    top -= 2;
    return uvec2(tbvhi_words[top], tbvhi_words[top + 1]);
}
#else
void tbvhi_push_pair(inout uint top, uvec2 words) { tbvhi_pairs[(top)++] = words; }
uvec2 tbvhi_pop_pair(inout uint top) { return tbvhi_pairs[--top]; }
#endif

/* ---- Vectors and transforms ---- */

vec3 tbvhi_splat(float value) { { precise vec3 returned = vec3(value, value, value); return returned; } }
float tbvhi_largest(vec3 v) { { precise float returned = max(max(v.x, v.y), v.z); return returned; } }
float tbvhi_sum_of_sizes(vec3 v) { { precise float returned = abs(v.x) + abs(v.y) + abs(v.z); return returned; } }
float tbvhi_dot(vec3 a, vec3 b) { { precise float returned = fma(a.x, b.x, fma(a.y, b.y, a.z * b.z)); return returned; } }
bool tbvhi_same(vec3 a, vec3 b) { return tbvhi_both(tbvhi_both(a.x == b.x, a.y == b.y), a.z == b.z); }

/* It looks at the bits, as a shader's compiler may assume that all numbers are finite. */
bool tbvhi_is_finite(vec3 v) {
    const uvec3 exponents = floatBitsToUint(v) & TBVHI_EXPONENT_MASK;
    return max(max(exponents.x, exponents.y), exponents.z) != TBVHI_EXPONENT_MASK;
}

/* Gives `size`, which is not negative, the sign of `model`. Shaders have this for copysign. */
float tbvhi_with_sign(float size, float model) {
    { precise float returned = uintBitsToFloat(floatBitsToUint(size) | (floatBitsToUint(model) & ~TBVHI_MAGNITUDE_MASK)); return returned; }
}

tbvh_ray tbvh_make_ray(vec3 origin, vec3 dir, float tmin, float tmax) {
    precise const tbvh_ray ray = {{origin.x, origin.y, origin.z}, tmin, {dir.x, dir.y, dir.z}, tmax};
    { precise tbvh_ray returned = ray; return returned; }
}

/* Three rows of a matrix times v, plus their last column times w. */
vec3 tbvhi_transform(const vec4 rows[3], vec3 v, float w) {
    { precise vec3 returned = vec3(fma(rows[0].w, w, tbvhi_dot(rows[0].xyz, v)),
                    fma(rows[1].w, w, tbvhi_dot(rows[1].xyz, v)),
                    fma(rows[2].w, w, tbvhi_dot(rows[2].xyz, v))); return returned; }
}

void tbvhi_load_rows(uint quads, precise inout vec4 rows[3]) {
    rows[0] = uintBitsToFloat(tbvhi_load(quads));
    rows[1] = uintBitsToFloat(tbvhi_load(quads + 1));
    rows[2] = uintBitsToFloat(tbvhi_load(quads + 2));
}

void tbvhi_set_identity(precise inout vec4 rows[3]) {
    rows[0] = vec4(1.0f, 0.0f, 0.0f, 0.0f);
    rows[1] = vec4(0.0f, 1.0f, 0.0f, 0.0f);
    rows[2] = vec4(0.0f, 0.0f, 1.0f, 0.0f);
}

/* A world vector or point in the space of the instance with these inverse rows. */
vec3 tbvhi_to_object(const vec4 inverse[3], vec3 v, const bool is_point) {
    if (is_point) v -= vec3(inverse[0].w, inverse[1].w, inverse[2].w);
    { precise vec3 returned = vec3(tbvhi_dot(inverse[0].xyz, v), tbvhi_dot(inverse[1].xyz, v), tbvhi_dot(inverse[2].xyz, v)); return returned; }
}

#if TBVH_USE_FMA

/* Exactly what rounding takes from a * b. */
float tbvhi_product_error(float a, float b) { { precise float returned = fma(a, b, -(a * b)); return returned; } }

/* a.x * b.y - a.y * b.x with the right sign, by Kahan's method. */
float tbvhi_edge(vec2 a, vec2 b) {
    precise const float product = a.y * b.x;
    { precise float returned = fma(a.x, b.y, -product) + fma(-a.y, b.x, product); return returned; }
}

#else

/* This keeps 12 of a float's 24 bits. The products of such halves are exact, fused or not (Dekker 1971). */
#define TBVHI_HIGH_HALF 0xfffff000u

/* The order of the sums matters, so none is a tbvhi_mad, which a shader's compiler may rearrange. */
float tbvhi_product_error(float a, float b) {
    precise const float a_high = uintBitsToFloat(floatBitsToUint(a) & TBVHI_HIGH_HALF), a_low = a - a_high;
    precise const float b_high = uintBitsToFloat(floatBitsToUint(b) & TBVHI_HIGH_HALF), b_low = b - b_high;
    { precise float returned = (((a_high * b_high - a * b) + a_high * b_low) + a_low * b_high) + a_low * b_low; return returned; }
}

/* Swapping a and b negates this to the bit. */
float tbvhi_edge(vec2 a, vec2 b) {
    { precise float returned = (a.x * b.y - b.x * a.y) + (tbvhi_product_error(a.x, b.y) - tbvhi_product_error(b.x, a.y)); return returned; }
}

#endif

/* Each component is accurate to its last bits, which the normal of a sliver needs. */
vec3 tbvhi_cross(vec3 a, vec3 b) {
    { precise vec3 returned = vec3(tbvhi_edge(a.yz, b.yz), tbvhi_edge(a.zx, b.zx), tbvhi_edge(a.xy, b.xy)); return returned; }
}

/* The power of two that brings `size` to between 1 and 4, so that fourth powers stay in range. Taking a float's
 * exponent from that of 2^127 negates it. The largest exponent is passed over, since its inverse would be a denormal,
 * which a device may flush to zero. */
float tbvhi_normalizer(float size) {
    { precise float returned = uintBitsToFloat(floatBitsToUint(1.701411835e+38f) - min(floatBitsToUint(size) & TBVHI_EXPONENT_MASK, floatBitsToUint(8.507059173e+37f))); return returned; }
}

/* Its squares neither overflow nor underflow. */
float tbvhi_length(vec3 v) {
    precise const float rescale = tbvhi_normalizer(max(tbvhi_largest(abs(v)), 7.523163845e-37f));
    { precise float returned = sqrt(tbvhi_dot(v * rescale, v * rescale)) / rescale; return returned; }
}

/* `v` with a length of 1, or else 0. */
vec3 tbvhi_unit(vec3 v) {
    v *= tbvhi_normalizer(tbvhi_largest(abs(v)));
    { precise vec3 returned = v / sqrt(max(tbvhi_dot(v, v), TBVHI_FLT_MIN)); return returned; }
}

/* The normal of a triangle with these edges, with a largest component between 1 and 4. */
vec3 tbvhi_normal(vec3 first, vec3 second) {
    precise const float rescale = tbvhi_normalizer(tbvhi_largest(max(abs(first), abs(second))));
    precise const vec3 normal = tbvhi_cross(first * rescale, second * rescale);
    { precise vec3 returned = normal * tbvhi_normalizer(tbvhi_largest(abs(normal))); return returned; }
}

/* ---- A tree's header, and its table of meshes. docs/formats.md describes their bytes. ---- */

/* Whether the program was built for the layout and the features in a header's first word. */
bool tbvhi_can_read(uint first_word) { return (first_word & ~TBVHI_FEATURES) == TBVH_LAYOUT; }

struct tbvhi_sections {
    uint key_frames;          /* 0 without motion */
    uint data, meshes, index; /* in quads from the header, or 0 for one that is absent */
    uint paths;               /* 0 except in a scene of scenes */
    uint mesh_count, prim_count;
};

/* A compiler drops the loads of the fields that are not read. */
tbvhi_sections tbvhi_sections_of(uint header) {
    const uvec4 starts = tbvhi_load(header + TBVHI_HEADER_SECTIONS_QUAD);
    const uvec4 counts = tbvhi_load(header + TBVHI_HEADER_COUNTS_QUAD);
    const uint prim_count = tbvhi_load_w(header + TBVHI_HEADER_TAG_QUAD);
    const tbvhi_sections sections = {starts.x, starts.y, starts.z, starts.w, counts.w, counts.z, prim_count};
    return sections;
}

/* The last mesh that starts at or before the primitive, which passes over empty ones. A mesh is a quad that begins with
 * its first primitive and its mask. */
uint tbvhi_find_mesh(uint meshes, uint count, uint prim) {
    uint first = 0;
    while (count > 1) {
        const uint before = count / 2;
        if (tbvhi_load(meshes + (first + before)).x <= prim) first += before;
        count -= before;
    }
    return first;
}

/* Whether the query's mask shares a bit with that of the primitive's mesh. No mesh has a mask of 0. */
bool tbvhi_sees_mesh(uint header, const tbvh_query query, uint prim) {
    if (!bool(TBVH_MESH_MASKS) || query.mask == 0) return true;
    if ((tbvhi_load(header).x & TBVHI_HAS_MASKS) == 0) return true;
    const tbvhi_sections sections = tbvhi_sections_of(header);
    const uint meshes = header + sections.meshes;
    return (tbvhi_load(meshes + tbvhi_find_mesh(meshes, sections.mesh_count, prim)).y & query.mask) != 0;
}

/* ---- What a query looks for, which candidates it accepts, and which of them wins ---- */

/* The goal of a walk. It is always a constant, so that each query gets a loop of its own. */
#define TBVHI_CLOSEST_HIT 0
#define TBVHI_ANY_HIT 1
#define TBVHI_CLOSEST_POINT 2

/* Ties go to the lower numbers, so that the order of the visits does not show. As an int, TBVH_NONE is the lowest of
 * all, so a miss wins a tie at tmax. */
bool tbvhi_wins_tie(uint instance, uint prim, uint best_instance, uint best_prim) {
    return bool(TBVH_INSTANCES) && instance != best_instance ? int(instance) < int(best_instance)
                                                       : int(prim) < int(best_prim);
}

bool tbvhi_beats(const tbvh_hit candidate, const tbvh_hit best, const int goal) {
    const bool wins_tie = goal != TBVHI_ANY_HIT && candidate.t == best.t &&
                          tbvhi_wins_tie(candidate.instance, candidate.prim, best.instance, best.prim);
    return tbvhi_either(candidate.t < best.t, wins_tie);
}

/* It has no branch, so a query that is known to skip nothing leaves no trace of it in the code. */
bool tbvhi_is_skipped(const tbvh_query query, uint prim, uint instance) {
    return tbvhi_both(query.skip != 0, tbvhi_both(prim == query.skip_prim, instance == query.skip_instance));
}

bool tbvhi_passes_filter(const tbvh_query query, const tbvh_ray ray, const tbvh_hit candidate) {
#if TBVH_FILTER
    return tbvh_filter(query, ray, candidate);
#else
    return true;
#endif
}

/* The last test of a candidate that would win, since finding its mesh takes a search. `header` is that of its tree. */
bool tbvhi_accepts(uint header, const tbvh_query query, const tbvh_ray ray,
                                const tbvh_hit candidate) {
    if (!tbvhi_sees_mesh(header, query, candidate.prim)) return false;
    return tbvhi_passes_filter(query, ray, candidate);
}

/* A ray's walk writes these notes seldom, and reads them only at its end. They are not worth registers, so they lie in
 * the words below its stack. */
#define TBVHI_NOTE_U 0 /* of the best hit */
#define TBVHI_NOTE_V 1
#define TBVHI_NOTE_IN_DOUBT 2 /* whether anything is left to a careful walk: see walk.cl */
#define TBVHI_NOTE_RAY 3      /* the world's origin and direction, with TBVHI_RAY_IN_NOTES */

void tbvhi_note_ray(uint notes, const tbvh_ray ray) {
#if TBVHI_RAY_IN_NOTES
    for (int axis = 0; axis < 3; axis++) {
        tbvhi_write_note(notes, TBVHI_NOTE_RAY + axis, floatBitsToUint(ray.origin[axis]));
        tbvhi_write_note(notes, TBVHI_NOTE_RAY + 3 + axis, floatBitsToUint(ray.dir[axis]));
    }
#else
#endif
}

/* A copy of the ray that tbvhi_note_ray was given. */
tbvh_ray tbvhi_recall_ray(uint notes, const tbvh_ray ray) {
    precise tbvh_ray copy = ray;
#if TBVHI_RAY_IN_NOTES
    for (int axis = 0; axis < 3; axis++) {
        copy.origin[axis] = uintBitsToFloat(tbvhi_read_note(notes, TBVHI_NOTE_RAY + axis));
        copy.dir[axis] = uintBitsToFloat(tbvhi_read_note(notes, TBVHI_NOTE_RAY + 3 + axis));
    }
#else
#endif
    { precise tbvh_ray returned = copy; return returned; }
}

/* For any hit, it only matters that there is one. */
void tbvhi_keep(const tbvh_hit candidate, const int goal, precise inout tbvh_hit best, uint notes) {
    best.prim = candidate.prim;
    if (goal == TBVHI_ANY_HIT) return;
    best = candidate;
    tbvhi_write_note(notes, TBVHI_NOTE_U, floatBitsToUint(candidate.u));
    tbvhi_write_note(notes, TBVHI_NOTE_V, floatBitsToUint(candidate.v));
}

/* ---- Vectors of about twice a float's precision, each the sum of two (Dekker 1971) ---- */

/* The error of a few operations on them, as a share of the largest operand. */
#define TBVHI_WIDE_ERROR 2.842170943e-14f

struct tbvhi_wide {
    vec3 high, low;
};

tbvhi_wide tbvhi_make_wide(vec3 high, vec3 low) {
    precise const tbvhi_wide wide = {high, low};
    { precise tbvhi_wide returned = wide; return returned; }
}

tbvhi_wide tbvhi_widen(vec3 a) { { precise tbvhi_wide returned = tbvhi_make_wide(a, tbvhi_splat(0.0f)); return returned; } }

tbvhi_wide tbvhi_wide_add(tbvhi_wide a, tbvhi_wide b) {
    precise const vec3 sum = a.high + b.high, from_b = sum - a.high;
    { precise tbvhi_wide returned = tbvhi_make_wide(sum, ((a.high - (sum - from_b)) + (b.high - from_b)) + (a.low + b.low)); return returned; }
}

tbvhi_wide tbvhi_wide_subtract(tbvhi_wide a, tbvhi_wide b) {
    { precise tbvhi_wide returned = tbvhi_wide_add(a, tbvhi_make_wide(-b.high, -b.low)); return returned; }
}

tbvhi_wide tbvhi_wide_difference(vec3 a, vec3 b) {
    { precise tbvhi_wide returned = tbvhi_wide_subtract(tbvhi_widen(a), tbvhi_widen(b)); return returned; }
}

tbvhi_wide tbvhi_wide_scale(tbvhi_wide a, vec3 factor) {
    precise const vec3 error = vec3(tbvhi_product_error(a.high.x, factor.x), tbvhi_product_error(a.high.y, factor.y),
                                  tbvhi_product_error(a.high.z, factor.z));
    { precise tbvhi_wide returned = tbvhi_make_wide(a.high * factor, fma(a.low, factor, error)); return returned; }
}

tbvhi_wide tbvhi_wide_transform(const vec4 rows[3], tbvhi_wide v) {
    precise const tbvhi_wide x =
        tbvhi_wide_scale(tbvhi_make_wide(v.high.xxx, v.low.xxx), vec3(rows[0].x, rows[1].x, rows[2].x));
    precise const tbvhi_wide y =
        tbvhi_wide_scale(tbvhi_make_wide(v.high.yyy, v.low.yyy), vec3(rows[0].y, rows[1].y, rows[2].y));
    precise const tbvhi_wide z =
        tbvhi_wide_scale(tbvhi_make_wide(v.high.zzz, v.low.zzz), vec3(rows[0].z, rows[1].z, rows[2].z));
    precise const tbvhi_wide sum = tbvhi_wide_add(tbvhi_wide_add(x, y), z);
    { precise tbvhi_wide returned = tbvhi_wide_add(sum, tbvhi_widen(vec3(rows[0].w, rows[1].w, rows[2].w))); return returned; }
}

vec3 tbvhi_narrow(tbvhi_wide a) { { precise vec3 returned = a.high + a.low; return returned; } }

/* Makes `inner` the transform that applies `outer` after it. The translations may all but cancel. */
void tbvhi_compose(const vec4 outer[3], precise inout vec4 inner[3]) {
    precise const vec3 shift =
        tbvhi_narrow(tbvhi_wide_transform(outer, tbvhi_widen(vec3(inner[0].w, inner[1].w, inner[2].w))));
    precise const vec3 x = tbvhi_transform(outer, vec3(inner[0].x, inner[1].x, inner[2].x), 0.0f);
    precise const vec3 y = tbvhi_transform(outer, vec3(inner[0].y, inner[1].y, inner[2].y), 0.0f);
    precise const vec3 z = tbvhi_transform(outer, vec3(inner[0].z, inner[1].z, inner[2].z), 0.0f);
    inner[0] = vec4(x.x, y.x, z.x, shift.x);
    inner[1] = vec4(x.y, y.y, z.y, shift.y);
    inner[2] = vec4(x.z, y.z, z.z, shift.z);
}

/* ---- Key frames, and the vertices between them ---- */

/* A time among `count` key frames: `share` of the way from frame `first` to the next. What stands still has one. */
struct tbvhi_moment {
    uint count, first;
    float share;
};

tbvhi_moment tbvhi_moment_at(float time, uint count) {
    precise const tbvhi_moment still = {1, 0, 0.0f};
    if (!bool(TBVH_MOTION) || count < 2) { precise tbvhi_moment returned = still; return returned; }
    /* As bits, negative numbers and NaNs lie above infinity. */
    const uint bits = floatBitsToUint(time) > TBVHI_EXPONENT_MASK ? 0u : min(floatBitsToUint(time), floatBitsToUint(1.0f));
    /* This is a product of vectors so that CUDA rounds it. */
    precise const vec3 frames = tbvhi_splat(uintBitsToFloat(bits)) * float(count - 1);
    const uint first = min(uint(frames.x), count - 2);
    precise const tbvhi_moment moment = {count, first, frames.x - float(first)};
    { precise tbvhi_moment returned = moment; return returned; }
}

bool tbvhi_has_motion(const tbvhi_moment moment) { return bool(TBVH_MOTION) && moment.count > 1; }

/* Nodes and vertices are stored once for each key frame, in a row. This is the earlier of the two to blend. */
uint tbvhi_record_of(const tbvhi_moment moment, uint index) {
    return bool(TBVH_MOTION) ? index * moment.count + moment.first : index;
}

/* Both products are rounded, so that a vertex has the same bits wherever this is compiled. */
vec4 tbvhi_blend(uvec4 earlier, uvec4 later, float share) {
    { precise vec4 returned = uintBitsToFloat(earlier) * (1.0f - share) + uintBitsToFloat(later) * share; return returned; }
}

/* A position and a radius from a tree's data. */
vec4 tbvhi_load_vertex(uint data, const tbvhi_moment moment, uint vertex) {
    const uint record = data + tbvhi_record_of(moment, vertex);
    const uvec4 earlier = tbvhi_load(record);
    if (!tbvhi_has_motion(moment)) { precise vec4 returned = uintBitsToFloat(earlier); return returned; }
    { precise vec4 returned = tbvhi_blend(earlier, tbvhi_load(record + 1), moment.share); return returned; }
}

uint tbvhi_triangle_quads(const tbvhi_moment moment) {
    return tbvhi_has_motion(moment) ? TBVHI_INDEXED_QUADS : TBVHI_TRIANGLE_QUADS;
}

/* Gives any triangle in the form of a static one's slot: a row for each axis, with the number last. */
void tbvhi_load_triangle(uint slot, uint data, const tbvhi_moment moment, inout uvec4 rows[3]) {
    rows[0] = tbvhi_load(slot);
    if (!tbvhi_has_motion(moment)) {
        rows[1] = tbvhi_load(slot + 1);
        rows[2] = tbvhi_load(slot + 2);
        return;
    }
    const uvec4 ids = rows[0];
    const uvec3 a = floatBitsToUint(tbvhi_load_vertex(data, moment, ids.x).xyz),
                b = floatBitsToUint(tbvhi_load_vertex(data, moment, ids.y).xyz),
                c = floatBitsToUint(tbvhi_load_vertex(data, moment, ids.z).xyz);
    rows[0] = uvec4(a.x, b.x, c.x, ids.w);
    rows[1] = uvec4(a.y, b.y, c.y, ids.w);
    rows[2] = uvec4(a.z, b.z, c.z, ids.w);
}

/* Whether a triangle's vertices surely lie on one line. The builder has left out the static ones that do, but a moving
 * one may collapse for an instant. */
bool tbvhi_is_collapsed(const uvec4 rows[3]) {
    precise const vec3 a = uintBitsToFloat(uvec3(rows[0].x, rows[1].x, rows[2].x));
    precise const tbvhi_wide first = tbvhi_wide_difference(uintBitsToFloat(uvec3(rows[0].y, rows[1].y, rows[2].y)), a);
    precise const tbvhi_wide second = tbvhi_wide_difference(uintBitsToFloat(uvec3(rows[0].z, rows[1].z, rows[2].z)), a);
    const bool are_exact = tbvhi_same(abs(first.low) + abs(second.low), tbvhi_splat(0.0f));
    const bool are_one = tbvhi_same(first.high, second.high) && tbvhi_same(first.low, second.low);
    const bool lacks_edge = min(tbvhi_sum_of_sizes(first.high), tbvhi_sum_of_sizes(second.high)) == 0.0f;
    return are_one || lacks_edge || (are_exact && tbvhi_same(tbvhi_normal(first.high, second.high), tbvhi_splat(0.0f)));
}

/* ---- The few instructions that differ by vendor, each with a portable twin ---- */

/* AMD's compiler moves no instruction across this. Interleaving two long computations would cost it registers. */
void tbvhi_keep_order() {
#if defined(__AMDGCN__) && defined(__clang_major__)
#if __has_builtin(__builtin_amdgcn_sched_barrier)
    __builtin_amdgcn_sched_barrier(0);
#endif
#endif
}

/* Goes at the end of a loop, so that all its paths meet there. NVIDIA's compiler would otherwise give the usual path a
 * loop of its own, and a ray that leaves an instance would wait until its neighbours had left theirs. */
void tbvhi_end_turn() {
#if TBVH_USE_PTX
    __asm__ volatile("");
#endif
}

#if TBVH_USE_PTX

/* Both x and 1 / x must be normal floats, which spares the range checks of a division. */
float tbvhi_reciprocal(float x) {
    precise float result;
    __asm__("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
    { precise float returned = result; return returned; }
}

/* These two give byte `which` of a word as a float, plus a bias. Putting the byte into the mantissa of the bias is
 * faster than converting it. There are two ways to, on two pipelines, so near planes take one and far planes the other.
 * With the byte 0x2a, which is 42:
 *
 *     near   prmt makes it the second byte of 0x47000000   0x47002a00 = 32768 + 42
 *     far    dp4a adds 128 times it to 0x47800000          0x47801500 = 65536 + 42 */
#define TBVHI_NEAR_BIAS 32768.0f
float tbvhi_near_byte(uint bytes, const uint which) {
    uint bits;
    __asm__("prmt.b32 %0, %1, %2, %3;" : "=r"(bits) : "r"(bytes), "r"(0x47000000u), "r"(0x7404u | which << 4));
    { precise float returned = uintBitsToFloat(bits); return returned; }
}

#define TBVHI_FAR_BIAS 65536.0f
float tbvhi_far_byte(uint bytes, const uint which) {
    uint bits;
    __asm__("dp4a.u32.u32 %0, %1, %2, %3;" : "=r"(bits) : "r"(bytes), "r"(128u << 8 * which), "r"(0x47800000u));
    { precise float returned = uintBitsToFloat(bits); return returned; }
}

/* Only the low five bits of `by` count, as in OpenCL C. This instruction ignores the others without a mask. */
uint tbvhi_shift_left(uint bits, uint by) {
    uint result;
    __asm__("shf.l.wrap.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(0u), "r"(bits), "r"(by));
    return result;
}

#else

#define TBVHI_NEAR_BIAS 0.0f
#define TBVHI_FAR_BIAS 0.0f
float tbvhi_reciprocal(float x) { { precise float returned = 1.0f / x; return returned; } }
float tbvhi_near_byte(uint bytes, const uint which) { { precise float returned = float(bytes >> 8 * which & 255u); return returned; } }
float tbvhi_far_byte(uint bytes, const uint which) { { precise float returned = tbvhi_near_byte(bytes, which); return returned; } }
uint tbvhi_shift_left(uint bits, uint by) { return bits << (by & 31u); }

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
#define TBVHI_LENGTH_ERROR 1.907348633e-06f

/* This is more than a key loses when its products underflow. */
#define TBVHI_LEAST_LIMIT 1.880790961e-37f

struct tbvhi_gauge {
    vec3 center; /* in the world */
    vec3 anchor, weight, slope;
    vec3 rows[3]; /* the transform, without its translation */
    vec3 away;    /* from the centre to the anchor, in the world */
    vec3 shift;   /* from the root's anchor to this one, in the world */
    float excess;   /* an upper bound on the anchor's excess */
    float lift;     /* the most by which a key can exceed the true value */
    bool sheared;
};

vec3 tbvhi_times(const vec3 rows[3], vec3 v) {
    { precise vec3 returned = vec3(tbvhi_dot(rows[0], v), tbvhi_dot(rows[1], v), tbvhi_dot(rows[2], v)); return returned; }
}

/* A vector of the tree, in the world. */
vec3 tbvhi_world_step(const tbvhi_gauge gauge, vec3 step) {
    { precise vec3 returned = bool(TBVH_INSTANCES) ? tbvhi_times(gauge.rows, step) : step; return returned; }
}

/* The half sizes of the box in the world around a box of the tree. */
vec3 tbvhi_world_size(const tbvhi_gauge gauge, vec3 size) {
    precise const vec3 rows[3] = {abs(gauge.rows[0]), abs(gauge.rows[1]), abs(gauge.rows[2])};
    { precise vec3 returned = bool(TBVH_INSTANCES) ? tbvhi_times(rows, size) : size; return returned; }
}

/* From a point of the tree to the centre, in the world. */
vec3 tbvhi_to_center(const tbvhi_gauge gauge, vec3 position) {
    { precise vec3 returned = bool(TBVH_INSTANCES) ? tbvhi_world_step(gauge, gauge.anchor - position) - gauge.away : gauge.center - position; return returned; }
}

/* The key for these gaps between a box and the anchor. fmax also turns a NaN into 0. */
float tbvhi_key_of_gaps(const tbvhi_gauge gauge, vec3 gaps) {
    gaps = max(gaps, 0.0f);
    if (!bool(TBVH_INSTANCES)) { precise float returned = tbvhi_dot(gaps, fma(tbvhi_splat(2.0f), abs(gauge.away), gaps)); return returned; }
    { precise float returned = max(tbvhi_dot(gaps, fma(gaps, gauge.weight, gauge.slope)), 0.0f); return returned; }
}

/* The key of a box whose middle is given from the anchor. It is widened a little, for the rounding of that middle. */
float tbvhi_key_of_centered(const tbvhi_gauge gauge, vec3 middle, vec3 half_size) {
    if (bool(TBVH_INSTANCES) && gauge.sheared) {
        half_size = tbvhi_world_size(gauge, fma(abs(middle), tbvhi_splat(TBVHI_KEY_ERROR), half_size));
        half_size = fma(abs(gauge.shift), tbvhi_splat(TBVHI_KEY_ERROR), half_size);
        middle = tbvhi_world_step(gauge, middle) + gauge.shift;
    }
    { precise float returned = tbvhi_key_of_gaps(gauge, fma(half_size, tbvhi_splat(-1.0f - TBVHI_LENGTH_ERROR), abs(middle))); return returned; }
}

/* The key of a box whose corners are given from the anchor. */
float tbvhi_key_of_corners(const tbvhi_gauge gauge, vec3 lo, vec3 hi) {
    if (bool(TBVH_INSTANCES) && gauge.sheared) { precise float returned = tbvhi_key_of_centered(gauge, 0.5f * (lo + hi), 0.5f * (hi - lo)); return returned; }
    { precise float returned = tbvhi_key_of_gaps(gauge, max(lo, -hi)); return returned; }
}

/* An upper bound on a point's squared distance, less the anchor's. The point is `step` from the anchor, and `terms` is
 * the sum of the magnitudes that were added to find that. */
float tbvhi_rise_to(const tbvhi_gauge gauge, vec3 step, vec3 terms) {
    precise const vec3 error = TBVHI_KEY_ERROR * tbvhi_world_size(gauge, terms);
    step = tbvhi_world_step(gauge, step);
    { precise float returned = tbvhi_dot(step, fma(tbvhi_splat(2.0f), gauge.away, step)) +
           tbvhi_dot(error, fma(tbvhi_splat(2.0f), abs(step) + abs(gauge.away), error)); return returned; }
}

/* A limit as an integer. It is never negative, as a pop would then run off the stack, and a NaN becomes infinity. */
int tbvhi_limit_of(float key) {
    precise const float limit = fma(key, 1.0f + TBVHI_KEY_ERROR, TBVHI_LEAST_LIMIT);
    if (limit < TBVHI_LEAST_LIMIT) return floatBitsToInt(TBVHI_LEAST_LIMIT);
    return int(min(floatBitsToUint(limit), TBVHI_EXPONENT_MASK));
}

/* Loads a box that is stored as six floats. */
void tbvhi_load_box(uint quads, precise inout vec3 lo, precise inout vec3 hi) {
    const uvec4 first = tbvhi_load(quads), second = tbvhi_load(quads + 1);
    lo = uintBitsToFloat(first.xyz);
    hi = uintBitsToFloat(uvec3(first.w, second.x, second.y));
}

vec3 tbvhi_clamp_to_box(uint box, vec3 position) {
    precise vec3 lo, hi;
    tbvhi_load_box(box, lo, hi);
    { precise vec3 returned = min(max(position, lo), hi); return returned; }
}

void tbvhi_gauge_root(precise inout tbvhi_gauge gauge, uint header, vec3 center) {
    gauge.center = center;
    gauge.anchor = tbvhi_clamp_to_box(header + TBVHI_HEADER_BOUNDS_QUAD, center);
    gauge.away = gauge.anchor - center;
    gauge.weight = tbvhi_splat(1.0f);
    gauge.slope = 2.0f * abs(gauge.away);
    gauge.rows[0] = vec3(1.0f, 0.0f, 0.0f);
    gauge.rows[1] = vec3(0.0f, 1.0f, 0.0f);
    gauge.rows[2] = vec3(0.0f, 0.0f, 1.0f);
    gauge.shift = tbvhi_splat(0.0f);
    gauge.excess = gauge.lift = 0.0f;
    gauge.sheared = false;
}

/* Finds weights such that a step's squared length in the world is at least the weighted sum of its squares in the tree.
 * Each is its axis's squared scale, less a share for the cosines between the axes (Gershgorin). False under a shear. */
bool tbvhi_weigh_axes(const vec3 rows[3], precise inout vec3 weights) {
    precise const vec3 squares = fma(rows[0], rows[0], fma(rows[1], rows[1], rows[2] * rows[2]));
    precise const vec3 products = fma(rows[0], rows[0].yzx, fma(rows[1], rows[1].yzx, rows[2] * rows[2].yzx));
    precise const vec3 cosines = abs(products) * inversesqrt(squares * squares.yzx);
    precise const float skew = cosines.x + cosines.y + cosines.z + 2.0f * TBVHI_KEY_ERROR;
    weights = squares * (1.0f - skew);
    return skew < TBVHI_MAX_SKEW && -tbvhi_largest(-squares) > 1.0f / TBVHI_MAX_WEIGHT &&
           tbvhi_largest(squares) < TBVHI_MAX_WEIGHT;
}

/* The least that the distance rises with a step along one axis, from an anchor between lo and hi. */
float tbvhi_least_rise(float rise, float anchor, float lo, float hi) {
    const bool only_uphill = rise > 0.0f ? anchor <= lo : anchor >= hi;
    { precise float returned = only_uphill ? abs(rise) : -abs(rise); return returned; }
}

/* Turns the root's gauge into that of an instance with this transform, whose tree has this header and sees the centre
 * at `local_center`. Returns what must be added to an excess to make it a key. */
float tbvhi_gauge_instance(precise inout tbvhi_gauge gauge, const vec4 rows[3], uint header,
                                        vec3 local_center) {
    precise vec3 lo, hi, weights;
    tbvhi_load_box(header + TBVHI_HEADER_BOUNDS_QUAD, lo, hi);
    precise const vec3 anchor = min(max(local_center, lo), hi);
    precise const tbvhi_wide placed = tbvhi_wide_transform(rows, tbvhi_widen(anchor));
    precise const vec3 shift = (placed.high - gauge.anchor) + placed.low, away = (placed.high - gauge.center) + placed.low;
    precise const float excess = tbvhi_dot(shift, fma(tbvhi_splat(2.0f), gauge.away, shift));
    precise const float error = TBVHI_KEY_ERROR * tbvhi_dot(abs(shift), abs(shift) + gauge.slope);
    gauge.anchor = anchor;
    gauge.away = away;
    gauge.shift = shift;
    gauge.rows[0] = rows[0].xyz;
    gauge.rows[1] = rows[1].xyz;
    gauge.rows[2] = rows[2].xyz;
    gauge.excess = gauge.lift = excess + error;
    gauge.sheared = !tbvhi_weigh_axes(gauge.rows, weights);
    if (gauge.sheared) { precise float returned = 0.0f; return returned; }

    /* Rounding leaves the anchor a little beside the nearest point, so a step may also lead downhill. */
    precise const vec3 x = rows[0].xyz * away.x, y = rows[1].xyz * away.y, z = rows[2].xyz * away.z, rise = x + y + z;
    precise const vec3 least =
        vec3(tbvhi_least_rise(rise.x, anchor.x, lo.x, hi.x), tbvhi_least_rise(rise.y, anchor.y, lo.y, hi.y),
                 tbvhi_least_rise(rise.z, anchor.z, lo.z, hi.z)) -
        TBVHI_KEY_ERROR * (abs(x) + abs(y) + abs(z));
    precise const vec3 downhill = min(least, 0.0f);
    gauge.weight = weights;
    gauge.slope = 2.0f * min(least, TBVHI_FLT_MAX / 2.0f);
    gauge.lift = tbvhi_dot(downhill, downhill / weights);
    { precise float returned = gauge.lift + (error - excess); return returned; }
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
struct tbvhi_box_test {
    vec3 origin, scale, offset;
    uint slack;
    int limit;
    tbvhi_gauge gauge;
    tbvhi_moment moment; /* among the key frames of the tree that the walk is in */
};

/* The boxes allow for one rounding of the origin's coordinates, which a fused multiply-add keeps to. Without one, the
 * origin is not part of the offset, and is taken from each plane first. */
vec3 tbvhi_ray_planes(const tbvhi_box_test box_test, vec3 planes) {
    { precise vec3 returned = bool(TBVH_USE_FMA) ? planes : planes - box_test.origin; return returned; }
}

/* A ray often starts in two boxes at once, or enters them together. So its key also has this share of the distance at
 * which it leaves, except where a hit culls the stack by its keys. */
#define TBVHI_EXIT_SHARE 0.25f
#define TBVHI_CULLS_BY_KEY(goal) (TBVH_LAYOUT == TBVH_LAYOUT_BVH4 && (goal) == TBVHI_CLOSEST_HIT)

/* Whether a ray is inside all three slabs at once. It compares the floats' bits as integers, whose minima and maxima
 * take three operands on recent GPUs. That order is wrong only among negative distances, where it errs towards a hit
 * and so loses no ray. */
bool tbvhi_clip(const tbvhi_box_test box_test, vec3 enters, vec3 exits, const int goal, inout int key) {
    const int enter = max(max(max(floatBitsToInt(enters.x), floatBitsToInt(enters.y)), floatBitsToInt(enters.z)), 0);
    const int last = min(min(floatBitsToInt(exits.x), floatBitsToInt(exits.y)), floatBitsToInt(exits.z));
    const int leave = min(int(uint(last) + box_test.slack), box_test.limit);
    int rank = enter;
    if (!TBVHI_CULLS_BY_KEY(goal)) rank = floatBitsToInt(fma(uintBitsToFloat(leave), TBVHI_EXIT_SHARE, uintBitsToFloat(enter)));
    key = goal == TBVHI_ANY_HIT ? int(0u - uint(rank)) : rank;
    return enter <= leave;
}

bool tbvhi_key_within(const tbvhi_box_test box_test, float value, inout int key) {
    key = floatBitsToInt(value);
    return key <= box_test.limit;
}

/* A moving box's centre, size or origin. Unlike a vertex, it may be rounded in any way. */
vec3 tbvhi_blend_box(const tbvhi_box_test box_test, vec3 earlier, uvec3 later) {
    precise const float share = box_test.moment.share;
    { precise vec3 returned = fma(uintBitsToFloat(later), tbvhi_splat(share), earlier * (1.0f - share)); return returned; }
}

/* Tests a box of BVH2 or BVH4. An empty one has negative half sizes. */
bool tbvhi_test_centered(const tbvhi_box_test box_test, vec3 center, vec3 half_size, const int goal,
                                      inout int key) {
    if (goal == TBVHI_CLOSEST_POINT)
        return tbvhi_key_within(box_test,
                                tbvhi_key_of_centered(box_test.gauge, center - box_test.gauge.anchor, half_size),
                                key) &&
               half_size.x >= 0.0f;
    center = tbvhi_ray_planes(box_test, center);
#if SIMD_AABBTEST
    precise const vec3 middle = fma(center, box_test.scale, box_test.offset), rate = abs(box_test.scale);
    return tbvhi_clip(box_test, fma(-half_size, rate, middle), fma(half_size, rate, middle), goal, key);
#else
    precise const float x = fma(center.x, box_test.scale.x, box_test.offset.x), x_rate = abs(box_test.scale.x);
    precise const float y = fma(center.y, box_test.scale.y, box_test.offset.y), y_rate = abs(box_test.scale.y);
    precise const float z = fma(center.z, box_test.scale.z, box_test.offset.z), z_rate = abs(box_test.scale.z);
    return tbvhi_clip(box_test,
                      vec3(fma(-half_size.x, x_rate, x), fma(-half_size.y, y_rate, y),
                               fma(-half_size.z, z_rate, z)),
                      vec3(fma(half_size.x, x_rate, x), fma(half_size.y, y_rate, y),
                               fma(half_size.z, z_rate, z)),
                      goal, key);
#endif
}

/* A CWBVH node's grid. With a plane's biased byte, byte * step + base is where a ray meets that plane, or how far it
 * lies from a point's anchor. */
struct tbvhi_grid {
    vec3 step, near_base, far_base;
};

tbvhi_grid tbvhi_enter_grid(const tbvhi_box_test box_test, vec3 origin, vec3 cell, const int goal) {
    precise tbvhi_grid grid;
    if (goal == TBVHI_CLOSEST_POINT) {
        grid.step = cell;
        grid.near_base = grid.far_base = origin - box_test.gauge.anchor;
        { precise tbvhi_grid returned = grid; return returned; }
    }
    precise const vec3 base = fma(tbvhi_ray_planes(box_test, origin), box_test.scale, box_test.offset);
    grid.step = cell * box_test.scale;
    grid.near_base = fma(grid.step, tbvhi_splat(-TBVHI_NEAR_BIAS), base);
    grid.far_base = fma(grid.step, tbvhi_splat(-TBVHI_FAR_BIAS), base);
    { precise tbvhi_grid returned = grid; return returned; }
}

/* Four children's planes, a byte each. For a point, the low ones are the near ones. */
struct tbvhi_planes {
    uvec3 near_bytes, far_bytes;
};

tbvhi_planes tbvhi_face_planes(const tbvhi_box_test box_test, uvec3 lo, uvec3 hi, const int goal) {
    const bool is_ray = goal != TBVHI_CLOSEST_POINT;
    const bool flip_x = is_ray && floatBitsToInt(box_test.scale.x) < 0, flip_y = is_ray && floatBitsToInt(box_test.scale.y) < 0,
               flip_z = is_ray && floatBitsToInt(box_test.scale.z) < 0;
    const tbvhi_planes planes = {uvec3(flip_x ? hi.x : lo.x, flip_y ? hi.y : lo.y, flip_z ? hi.z : lo.z),
                                 uvec3(flip_x ? lo.x : hi.x, flip_y ? lo.y : hi.y, flip_z ? lo.z : hi.z)};
    return planes;
}

vec3 tbvhi_near_bytes(const tbvhi_planes planes, const uint child) {
    { precise vec3 returned = vec3(tbvhi_near_byte(planes.near_bytes.x, child), tbvhi_near_byte(planes.near_bytes.y, child),
                    tbvhi_near_byte(planes.near_bytes.z, child)); return returned; }
}

vec3 tbvhi_far_bytes(const tbvhi_planes planes, const uint child) {
    { precise vec3 returned = vec3(tbvhi_far_byte(planes.far_bytes.x, child), tbvhi_far_byte(planes.far_bytes.y, child),
                    tbvhi_far_byte(planes.far_bytes.z, child)); return returned; }
}

/* In a moving node, the grid has the blend of two origins and the earlier key frame's share of its cells. This is what
 * the later one adds to four children's planes. */
struct tbvhi_drift {
    bool moves;
    vec3 step;
    tbvhi_planes planes;
};

bool tbvhi_test_drifting(const tbvhi_box_test box_test, const tbvhi_grid grid,
                                      const tbvhi_planes planes, const tbvhi_drift drift, const uint child,
                                      const int goal, inout int key) {
    const bool is_point = goal == TBVHI_CLOSEST_POINT; /* whose bases have no bias */
    precise vec3 first = tbvhi_near_bytes(planes, child), last = tbvhi_far_bytes(planes, child);
    first = fma(is_point ? first - TBVHI_NEAR_BIAS : first, grid.step, grid.near_base);
    last = fma(is_point ? last - TBVHI_FAR_BIAS : last, grid.step, grid.far_base);
    first = fma(tbvhi_near_bytes(drift.planes, child) - TBVHI_NEAR_BIAS, drift.step, first);
    last = fma(tbvhi_far_bytes(drift.planes, child) - TBVHI_FAR_BIAS, drift.step, last);
    if (is_point) return tbvhi_key_within(box_test, tbvhi_key_of_corners(box_test.gauge, first, last), key);
    return tbvhi_clip(box_test, first, last, goal, key);
}

/* Tests the box of one of four children that stand still. */
bool tbvhi_test_quantized(const tbvhi_box_test box_test, const tbvhi_grid grid,
                                       const tbvhi_planes planes, const uint child, const int goal, inout int key) {
    precise const vec3 first = tbvhi_near_bytes(planes, child), last = tbvhi_far_bytes(planes, child);
    if (goal == TBVHI_CLOSEST_POINT)
        return tbvhi_key_within(box_test,
                                tbvhi_key_of_corners(box_test.gauge,
                                                     fma(first - TBVHI_NEAR_BIAS, grid.step, grid.near_base),
                                                     fma(last - TBVHI_FAR_BIAS, grid.step, grid.far_base)),
                                key);
#if SIMD_AABBTEST
    return tbvhi_clip(box_test, fma(first, grid.step, grid.near_base),
                      fma(last, grid.step, grid.far_base), goal, key);
#else
    return tbvhi_clip(box_test,
                      vec3(fma(first.x, grid.step.x, grid.near_base.x),
                               fma(first.y, grid.step.y, grid.near_base.y),
                               fma(first.z, grid.step.z, grid.near_base.z)),
                      vec3(fma(last.x, grid.step.x, grid.far_base.x),
                               fma(last.y, grid.step.y, grid.far_base.y),
                               fma(last.z, grid.step.z, grid.far_base.z)),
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

#define tbvhi_cursor uint

/* With keys on the stack, a pop skips entries that a hit has since put out of reach. For rays in the 2-way layout,
 * storing the keys costs as much as that saves. */
#define TBVHI_ENTRY_WORDS(goal) ((goal) == TBVHI_CLOSEST_POINT || TBVHI_CULLS_BY_KEY(goal) ? 2 : 1)

void tbvhi_push(inout uint top, uint link, int key, const int goal) {
    if (TBVHI_ENTRY_WORDS(goal) == 1)
        tbvhi_push_word(top, link);
    else
        tbvhi_push_pair(top, uvec2(link, uint(key)));
}

uint tbvhi_pop(inout uint top, const tbvhi_box_test box_test, const int goal) {
    if (TBVHI_ENTRY_WORDS(goal) == 1) return tbvhi_pop_word(top);
    uvec2 entry;
    do entry = tbvhi_pop_pair(top);
    while (int(entry.y) > box_test.limit);
    return entry.x;
}

tbvhi_cursor tbvhi_begin(inout uint top, const int goal) {
    tbvhi_push(top, TBVHI_DONE, 0, goal);
    return 0;
}

tbvhi_cursor tbvhi_done() { return TBVHI_DONE; }

uvec4 tbvhi_pack_cursor(const tbvhi_cursor cursor) { return uvec4(cursor, 0, 0, 0); }
tbvhi_cursor tbvhi_unpack_cursor(uvec4 words) { return words.x; }
#define TBVHI_CURSOR_WORDS 1

/* As an int, a link to a leaf is negative, and TBVHI_DONE is -1. */
bool tbvhi_at_node(const tbvhi_cursor cursor) { return int(cursor) >= 0; }
bool tbvhi_at_slot(const tbvhi_cursor cursor) { return int(cursor) < -1; }
bool tbvhi_is_done(const tbvhi_cursor cursor) { return cursor == TBVHI_DONE; }
uint tbvhi_slot(const tbvhi_cursor cursor) { return cursor << 1 >> (1 + TBVHI_LEAF_COUNT_BITS); }

/* One addition moves a leaf's link on by a slot and takes one off its count: 0x8000002a, for slots 5 to 7, becomes
 * 0x80000031, for slots 6 and 7. */
void tbvhi_next_slot(inout tbvhi_cursor cursor, inout uint top, const tbvhi_box_test box_test,
                                  const int goal) {
    if ((cursor & TBVHI_LEAF_COUNT_MASK) != 0)
        cursor += (1u << TBVHI_LEAF_COUNT_BITS) - 1;
    else
        cursor = tbvhi_pop(top, box_test, goal);
}

struct tbvhi_child {
    uint link;
    int key;
    bool hit;
};

#define TBVHI_LINKED_NODE_QUADS ((TBVH_LAYOUT == TBVH_LAYOUT_BVH4 ? 2 : 1) * TBVHI_PAIR_QUADS)

/* A pair is three quads: a centre and a link for each child, and then the half sizes of both. */
void tbvhi_test_pair(uint pair, const tbvhi_box_test box_test, const int goal, inout tbvhi_child a,
                                  inout tbvhi_child b) {
    const uvec4 first = tbvhi_load(pair), second = tbvhi_load(pair + 1), half_sizes = tbvhi_load(pair + 2);
#if TBVH_MOTION
    precise vec3 a_center = uintBitsToFloat(first.xyz), a_size = uintBitsToFloat(half_sizes.xyz << TBVHI_HALF_SIZE_BITS);
    precise vec3 b_center = uintBitsToFloat(second.xyz), b_size = uintBitsToFloat(half_sizes.xyz);
    if (tbvhi_has_motion(box_test.moment)) {
        const uint later = pair + TBVHI_LINKED_NODE_QUADS;
        const uvec3 later_sizes = tbvhi_load(later + 2).xyz;
        a_center = tbvhi_blend_box(box_test, a_center, tbvhi_load(later).xyz);
        b_center = tbvhi_blend_box(box_test, b_center, tbvhi_load(later + 1).xyz);
        a_size = tbvhi_blend_box(box_test, a_size, later_sizes << TBVHI_HALF_SIZE_BITS);
        b_size = tbvhi_blend_box(box_test, b_size, later_sizes);
    }
    a.hit = tbvhi_test_centered(box_test, a_center, a_size, goal, a.key);
    b.hit = tbvhi_test_centered(box_test, b_center, b_size, goal, b.key);
#else
    a.hit = tbvhi_test_centered(box_test, uintBitsToFloat(first.xyz), uintBitsToFloat(half_sizes.xyz << TBVHI_HALF_SIZE_BITS),
                                 goal, a.key);
    b.hit = tbvhi_test_centered(box_test, uintBitsToFloat(second.xyz), uintBitsToFloat(half_sizes.xyz), goal, b.key);
#endif
    a.link = first.w;
    b.link = second.w;
}

#if TBVH_LAYOUT == TBVH_LAYOUT_BVH2

void tbvhi_visit_node(inout tbvhi_cursor cursor, inout uint top, uint nodes,
                                   const tbvhi_box_test box_test, const int goal) {
    tbvhi_child a, b;
    const uint record = tbvhi_record_of(box_test.moment, cursor);
    tbvhi_test_pair(nodes + uint(record) * TBVHI_LINKED_NODE_QUADS, box_test, goal, a, b);
    const bool b_first = tbvhi_either(!a.hit, tbvhi_both(b.hit, b.key < a.key));
    cursor = b_first ? b.link : a.link;
    if (tbvhi_both(a.hit, b.hit)) tbvhi_push(top, b_first ? a.link : b.link, max(a.key, b.key), goal);
    if (!tbvhi_either(a.hit, b.hit)) cursor = tbvhi_pop(top, box_test, goal);
}

#else

void tbvhi_order_pair(inout tbvhi_child a, inout tbvhi_child b) {
    const tbvhi_child first = a, second = b;
    const bool swap = second.key < first.key;
    a.key = min(first.key, second.key);
    b.key = max(first.key, second.key);
    a.link = swap ? second.link : first.link;
    b.link = swap ? first.link : second.link;
}

void tbvhi_visit_node(inout tbvhi_cursor cursor, inout uint top, uint nodes,
                                   const tbvhi_box_test box_test, const int goal) {
    tbvhi_child children[4];
    const uint record = tbvhi_record_of(box_test.moment, cursor);
    const uint node = nodes + uint(record) * TBVHI_LINKED_NODE_QUADS;
    tbvhi_test_pair(node, box_test, goal, children[0], children[1]);
    tbvhi_test_pair(node + TBVHI_PAIR_QUADS, box_test, goal, children[2], children[3]);
    for (int i = 0; i < 4; i++) children[i].key = children[i].hit ? children[i].key : TBVHI_MISSED;

    /* A sorting network puts the lowest key first. */
    tbvhi_order_pair(children[0], children[1]);
    tbvhi_order_pair(children[2], children[3]);
    tbvhi_order_pair(children[0], children[2]);
    tbvhi_order_pair(children[1], children[3]);
    tbvhi_order_pair(children[1], children[2]);

    for (int i = 3; i > 0; i--)
        if (children[i].key != TBVHI_MISSED) tbvhi_push(top, children[i].link, children[i].key, goal);
    cursor = children[0].link;
    if (children[0].key == TBVHI_MISSED) cursor = tbvhi_pop(top, box_test, goal);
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
struct tbvhi_cursor {
    uvec2 nodes, slots;
};

#define TBVHI_ENTRY_WORDS(goal) 2

#define TBVHI_SLOT_BITS ((1u << TBVHI_CWBVH_INNER) - 1)
#define TBVHI_ORDER_SHIFT 8

bool tbvhi_has_nodes(uvec2 group) { return group.y > TBVHI_SLOT_BITS; }

/* A group with no inner mask leads to its first node in any order, here the root. An empty group marks the bottom of
 * the stack. */
tbvhi_cursor tbvhi_begin(inout uint top, const int goal) {
    const tbvhi_cursor root = {uvec2(0, 1u << 31), uvec2(0, 0)};
    tbvhi_push_pair(top, uvec2(0, 0));
    return root;
}

tbvhi_cursor tbvhi_done() {
    const tbvhi_cursor done = {uvec2(0, 0), uvec2(0, 0)};
    return done;
}

uvec4 tbvhi_pack_cursor(const tbvhi_cursor cursor) {
    return uvec4(cursor.nodes.x, cursor.nodes.y, cursor.slots.x, cursor.slots.y);
}

tbvhi_cursor tbvhi_unpack_cursor(uvec4 words) {
    const tbvhi_cursor cursor = {words.xy, words.zw};
    return cursor;
}
#define TBVHI_CURSOR_WORDS 4

bool tbvhi_at_slot(const tbvhi_cursor cursor) { return cursor.slots.y != 0; }
bool tbvhi_at_node(const tbvhi_cursor cursor) {
    return !tbvhi_at_slot(cursor) && tbvhi_has_nodes(cursor.nodes);
}
bool tbvhi_is_done(const tbvhi_cursor cursor) { return (cursor.nodes.y | cursor.slots.y) == 0; }
uint tbvhi_slot(const tbvhi_cursor cursor) {
    return cursor.slots.x + tbvhi_highest_bit(cursor.slots.y);
}

void tbvhi_next_slot(inout tbvhi_cursor cursor, inout uint top, const tbvhi_box_test box_test,
                                  const int goal) {
    cursor.slots.y ^= 1u << tbvhi_highest_bit(cursor.slots.y);
}

/* A node's quads hold the fields below, with two words, of four children each, for each row of planes.
 *
 *     grid      origin x     origin y     origin z     exponents, inner mask
 *     links     first node   first slot   meta bytes   meta bytes
 *     lows      low x        low x        low y        low y
 *     mixed     low z        low z        high x       high x
 *     highs     high y       high y       high z       high z */
struct tbvhi_node {
    uvec4 grid, links, lows, mixed, highs;
};

tbvhi_node tbvhi_load_node(uint quads) {
    const tbvhi_node node = {tbvhi_load(quads), tbvhi_load(quads + 1), tbvhi_load(quads + 2), tbvhi_load(quads + 3),
                             tbvhi_load(quads + 4)};
    return node;
}

vec3 tbvhi_cell_of(const tbvhi_node node) {
    const uvec3 exponents = uvec3(node.grid.w << TBVHI_MANTISSA_BITS, node.grid.w << (TBVHI_MANTISSA_BITS - 8),
                                    node.grid.w << (TBVHI_MANTISSA_BITS - 16));
    { precise vec3 returned = uintBitsToFloat(exponents & TBVHI_EXPONENT_MASK); return returned; }
}

/* The planes of the four children from `first` on, which is 0 or 4. */
tbvhi_planes tbvhi_planes_of(const tbvhi_node node, const tbvhi_box_test box_test, const uint first,
                                          const int goal) {
    if (first == 0)
        return tbvhi_face_planes(box_test, uvec3(node.lows.x, node.lows.z, node.mixed.x),
                                 uvec3(node.mixed.z, node.highs.x, node.highs.z), goal);
    return tbvhi_face_planes(box_test, uvec3(node.lows.y, node.lows.w, node.mixed.y),
                             uvec3(node.mixed.w, node.highs.y, node.highs.w), goal);
}

/* Multiplying a byte by this puts it in all four bytes of a word. */
#define TBVHI_EACH_BYTE 0x01010101u

/* Tests four children, and returns the bits of those that are hit: a leaf's slots in the low 24, and an inner child at
 * its position XOR `order`. For a point it also keeps the key of the nearest child, with that child's index in its low
 * bits. */
uint tbvhi_test_four(const tbvhi_box_test box_test, const tbvhi_grid grid, const tbvhi_node node,
                                  const tbvhi_drift drift, uint order, const uint first, const int goal,
                                  inout int nearest) {
    const uint meta = first == 0 ? node.links.z : node.links.w;
    const tbvhi_planes planes = tbvhi_planes_of(node, box_test, first, goal);
    /* Four meta bytes are decoded at once. Only an inner child's position, 24 or more, has both bits 3 and 4. */
    const uint is_inner = meta >> 3 & meta >> 4 & TBVHI_EACH_BYTE;
    const uint positions = meta ^ is_inner * order;
    const uint unary = meta >> TBVHI_CWBVH_POSITION_BITS & (255u >> TBVHI_CWBVH_POSITION_BITS) * TBVHI_EACH_BYTE;
    uint bits = 0;
    for (uint child = 0; child < 4; child++) {
        int key;
        bool hit;
        if (bool(TBVH_MOTION) && drift.moves)
            hit = tbvhi_test_drifting(box_test, grid, planes, drift, child, goal, key);
        else
            hit = tbvhi_test_quantized(box_test, grid, planes, child, goal, key);
        if (hit) bits |= tbvhi_shift_left(unary >> 8 * child & 255u, positions >> 8 * child);
        if (goal == TBVHI_CLOSEST_POINT)
            nearest = min(nearest, (key & ~int(TBVHI_CHILD_MASK)) | int(first + child));
    }
    return bits;
}

/* As tbvhi_test_four, for all of a node. If that `moves`, which is a constant, `later` is its next key frame. */
uint tbvhi_test_eight(const tbvhi_box_test box_test, const tbvhi_node node, const tbvhi_node later,
                                   const bool moves, uint order, const int goal, inout int nearest) {
    precise vec3 origin = uintBitsToFloat(node.grid.xyz), cell = tbvhi_cell_of(node);
    tbvhi_drift drift;
    drift.moves = moves;
    if (moves) {
        origin = tbvhi_blend_box(box_test, origin, later.grid.xyz);
        cell *= 1.0f - box_test.moment.share;
        drift.step = tbvhi_enter_grid(box_test, origin, tbvhi_cell_of(later) * box_test.moment.share, goal).step;
        drift.planes = tbvhi_planes_of(later, box_test, 0, goal);
    }
    precise const tbvhi_grid grid = tbvhi_enter_grid(box_test, origin, cell, goal);
    const uint bits = tbvhi_test_four(box_test, grid, node, drift, order, 0, goal, nearest);
    tbvhi_keep_order();
    if (moves) drift.planes = tbvhi_planes_of(later, box_test, 4, goal);
    return bits | tbvhi_test_four(box_test, grid, node, drift, order, 4, goal, nearest);
}

/* Moves bit 24 + i to bit 24 + (i XOR order), by swapping neighbouring bits, then pairs, then fours. */
uint tbvhi_reorder(uint bits, uint order) {
    if ((order & 1u) != 0) bits = (bits & 0x55000000u) << 1 | (bits >> 1 & 0x55000000u);
    if ((order & 2u) != 0) bits = (bits & 0x33000000u) << 2 | (bits >> 2 & 0x33000000u);
    if ((order & 4u) != 0) bits = (bits & 0x0f000000u) << 4 | (bits >> 4 & 0x0f000000u);
    return bits;
}

void tbvhi_visit_node(inout tbvhi_cursor cursor, inout uint top, uint nodes,
                                   const tbvhi_box_test box_test, const int goal) {
    const uvec3 signs = floatBitsToUint(box_test.scale) >> TBVHI_SIGN_SHIFT;
    uint order = goal == TBVHI_CLOSEST_POINT
                     ? cursor.nodes.y >> TBVHI_ORDER_SHIFT & TBVHI_CHILD_MASK
                     : (signs.x | signs.y << 1 | signs.z << 2) ^ (goal == TBVHI_ANY_HIT ? 0u : TBVHI_CHILD_MASK);
    const uint bit = tbvhi_highest_bit(cursor.nodes.y), child = (bit - TBVHI_CWBVH_INNER) ^ order;
    const uint inner_before = tbvhi_popcount(cursor.nodes.y & ~(~0u << child));
    const uint record = tbvhi_record_of(box_test.moment, cursor.nodes.x + inner_before);
    const uint quads = nodes + uint(record) * TBVHI_CWBVH_QUADS;
    const tbvhi_node node = tbvhi_load_node(quads);
    cursor.nodes.y ^= 1u << bit;

    int nearest = TBVHI_MISSED;
    if (goal == TBVHI_CLOSEST_POINT) order = 0;
    uint bits;
#if TBVH_MOTION
    if (tbvhi_has_motion(box_test.moment)) {
        const tbvhi_node later = tbvhi_load_node(quads + TBVHI_CWBVH_QUADS);
        bits = tbvhi_test_eight(box_test, node, later, true, order, goal, nearest);
    } else
#endif
        bits = tbvhi_test_eight(box_test, node, node, false, order, goal, nearest);
    uint children = bits & ~TBVHI_SLOT_BITS;
    if (goal == TBVHI_CLOSEST_POINT && children != 0) {
        order = (uint(nearest) & TBVHI_CHILD_MASK) ^ TBVHI_CHILD_MASK;
        children = tbvhi_reorder(children, order) | order << TBVHI_ORDER_SHIFT;
    }

    cursor.slots = uvec2(node.links.y, bits & TBVHI_SLOT_BITS);
    if (children != 0) {
        if (tbvhi_has_nodes(cursor.nodes)) tbvhi_push_pair(top, cursor.nodes);
        const uint inner_mask = node.grid.w >> 24;
        cursor.nodes = uvec2(node.links.x, children | inner_mask);
    } else if (!tbvhi_has_nodes(cursor.nodes)) {
        cursor.nodes = tbvhi_pop_pair(top);
    }
}

#endif

/* ---- An instance's matrices, which for a moving one come from two of its poses ---- */

#if TBVH_MOTION

/* sin(x) / x up to a right angle, by its series. A shader's own sine may have only 11 good bits. */
float tbvhi_sinc(float x) {
    precise float sum = 1.0f;
    for (int n = 12; n > 0; n -= 2) sum = 1.0f - x * x * (1.0f / float(n * (n + 1))) * sum;
    { precise float returned = sum; return returned; }
}

/* The rows of the rotation by a quaternion of any length. */
void tbvhi_rotation_rows(vec4 q, precise inout vec3 rows[3]) {
    precise const vec3 axis = q.xyz, scaled = axis * (2.0f / fma(q.w, q.w, tbvhi_dot(axis, axis)));
    precise const vec3 squares = axis * scaled, mixed = axis.yzx * scaled.zxy, turned = scaled * q.w;
    precise const vec3 diagonal = 1.0f - (squares.yzx + squares.zxy), more = mixed + turned, less = mixed - turned;
    rows[0] = vec3(diagonal.x, less.z, more.y);
    rows[1] = vec3(more.z, diagonal.y, less.x);
    rows[2] = vec3(less.y, more.x, diagonal.z);
}

/* The transform T R S, `share` of the way from a pose to the next. A pose's quads hold R, then T and the angle to the
 * next R, then the diagonal of S, and then the rest of it. */
void tbvhi_blend_poses(uint pose, float share, precise inout vec4 rows[3]) {
    const uint next = pose + TBVHI_POSE_QUADS;
    const uvec4 start = tbvhi_load(pose + 1);
    precise const float angle = uintBitsToFloat(start.w), rest = 1.0f - share;
    precise vec3 rotation[3];
    tbvhi_rotation_rows(uintBitsToFloat(tbvhi_load(pose)) * (rest * tbvhi_sinc(rest * angle)) +
                            uintBitsToFloat(tbvhi_load(next)) * (share * tbvhi_sinc(share * angle)),
                        rotation);
    precise const vec4 shift = tbvhi_blend(start, tbvhi_load(next + 1), share);
    precise const vec4 scale = tbvhi_blend(tbvhi_load(pose + 2), tbvhi_load(next + 2), share);
    precise const vec4 skew = tbvhi_blend(tbvhi_load(pose + 3), tbvhi_load(next + 3), share);
    for (int i = 0; i < 3; i++)
        rows[i] = vec4(tbvhi_dot(rotation[i], vec3(scale.x, skew.z, skew.y)),
                           tbvhi_dot(rotation[i], vec3(skew.z, scale.y, skew.x)),
                           tbvhi_dot(rotation[i], vec3(skew.y, skew.x, scale.z)),
                           i == 0   ? shift.x
                           : i == 1 ? shift.y
                                    : shift.z);
}

/* The inverse in the form that a slot has. It is that of the rows as they were rounded, and not the product of the
 * inverses of S and R, so that a safe origin comes back to the side that it was put on. */
void tbvhi_invert_rows(const vec4 rows[3], precise inout vec4 inverse[3]) {
    precise const vec3 sizes = max(max(abs(rows[0].xyz), abs(rows[1].xyz)), abs(rows[2].xyz));
    precise const vec3 rescale = vec3(tbvhi_normalizer(sizes.x), tbvhi_normalizer(sizes.y), tbvhi_normalizer(sizes.z));
    precise const vec3 a = rows[0].xyz * rescale, b = rows[1].xyz * rescale, c = rows[2].xyz * rescale;
    precise const vec3 cofactors = tbvhi_cross(b, c), factors = rescale / tbvhi_dot(a, cofactors);
    precise const vec3 x = cofactors * factors, y = tbvhi_cross(c, a) * factors, z = tbvhi_cross(a, b) * factors;
    inverse[0] = vec4(x.x, y.x, z.x, rows[0].w);
    inverse[1] = vec4(x.y, y.y, z.y, rows[1].w);
    inverse[2] = vec4(x.z, y.z, z.z, rows[2].w);
}

#endif

/* Gives the transform and the inverse of the instance in a slot of `scene`, and returns whether it moves. */
bool tbvhi_load_matrices(uint scene, uint instance, float time, precise inout vec4 rows[3],
                                      precise inout vec4 inverse[3]) {
#if TBVH_MOTION
    const uint poses = tbvhi_load(instance + TBVHI_INSTANCE_SCALE_QUAD).z;
    precise const tbvhi_moment moment = tbvhi_moment_at(time, (poses & ((1u << TBVHI_POSE_COUNT_BITS) - 1)) + 1);
    if (tbvhi_has_motion(moment)) {
        const uint pose = (poses >> TBVHI_POSE_COUNT_BITS) + moment.first;
        tbvhi_blend_poses(scene + (tbvhi_sections_of(scene).data + pose * TBVHI_POSE_QUADS), moment.share, rows);
        tbvhi_invert_rows(rows, inverse);
        return true;
    }
#else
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

struct tbvhi_candidate {
    tbvh_hit hit;        /* t is the distance */
    float error;         /* of the distance */
    vec3 position;     /* in its tree's space */
    uint slot, instance; /* its own slot and its instance's, in quads from the start of the buffer. A shape's is 0. */
#if TBVHI_HOLDS_PLACE
    vec3 in_world;  /* `position`, transformed */
    tbvhi_wide place; /* the same, as it follows from u and v */
    vec3 blur;
#endif
};

tbvhi_candidate tbvhi_make_candidate(tbvh_hit hit, float error, vec3 position, uint slot,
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
struct tbvhi_coordinate {
    tbvhi_wide value;
    float blur;
};

vec3 tbvhi_spread_axis(vec3 v, uint axis) { { precise vec3 returned = axis == 0 ? v.xxx : axis == 1 ? v.yyy : v.zzz; return returned; } }

#if TBVHI_HOLDS_PLACE

tbvhi_coordinate tbvhi_world_coordinate(uint bvh, const tbvhi_candidate candidate, uint axis) {
    precise const tbvhi_coordinate coordinate = {
        tbvhi_make_wide(tbvhi_spread_axis(candidate.place.high, axis), tbvhi_spread_axis(candidate.place.low, axis)),
        tbvhi_spread_axis(candidate.blur, axis).x};
    { precise tbvhi_coordinate returned = coordinate; return returned; }
}

#else

/* Rounding takes a position off its triangle, which changes its distance by more than a long step along the triangle
 * would. So this finds it again from u and v. */
tbvhi_coordinate tbvhi_local_coordinate(uint bvh, const tbvhi_candidate candidate, uint axis) {
    if (bool(TBVH_SHAPE_POINTS) && candidate.slot == 0) {
        precise const tbvhi_coordinate given = {tbvhi_widen(tbvhi_spread_axis(candidate.position, axis)), 0.0f};
        { precise tbvhi_coordinate returned = given; return returned; }
    }
    precise const vec3 corners = uintBitsToFloat(tbvhi_load(bvh + candidate.slot + axis).xyz);
    precise const tbvhi_wide to_b =
        tbvhi_wide_scale(tbvhi_wide_difference(corners.yyy, corners.xxx), tbvhi_splat(candidate.hit.u));
    precise const tbvhi_wide to_c =
        tbvhi_wide_scale(tbvhi_wide_difference(corners.zzz, corners.xxx), tbvhi_splat(candidate.hit.v));
    precise const tbvhi_coordinate coordinate = {tbvhi_wide_add(tbvhi_wide_add(tbvhi_widen(corners.xxx), to_b), to_c),
                                         TBVHI_FOOT_BLUR * (abs(to_b.high.x) + abs(to_c.high.x))};
    { precise tbvhi_coordinate returned = coordinate; return returned; }
}

tbvhi_coordinate tbvhi_world_coordinate(uint bvh, const tbvhi_candidate candidate, uint axis) {
    if (!bool(TBVH_INSTANCES) || candidate.instance == 0) { precise tbvhi_coordinate returned = tbvhi_local_coordinate(bvh, candidate, axis); return returned; }
    precise const vec4 row = uintBitsToFloat(tbvhi_load(bvh + candidate.instance + TBVHI_INSTANCE_TRANSFORM_QUAD + axis));
    precise tbvhi_coordinate sum = {tbvhi_widen(row.www), 0.0f};
    for (uint i = 0; i < 3; i++) {
        precise const tbvhi_coordinate term = tbvhi_local_coordinate(bvh, candidate, i);
        precise const vec3 factor = tbvhi_spread_axis(row.xyz, i);
        sum.value = tbvhi_wide_add(sum.value, tbvhi_wide_scale(term.value, factor));
        sum.blur = fma(abs(factor.x), term.blur, sum.blur);
    }
    { precise tbvhi_coordinate returned = sum; return returned; }
}

#endif

/* Negative if the first is nearer, positive if it is farther, and 0 for a tie. The squared distances from c to p and to
 * q differ by (p - q) . (p + q - 2c), and an axis on which the two agree adds no error to that. The axes are taken in
 * turn, so that this rare path needs no more registers than the common one. */
float tbvhi_compare_closely(uint bvh, vec3 center, const tbvhi_candidate first,
                                         const tbvhi_candidate second) {
    precise const float rescale = tbvhi_normalizer(second.hit.t + second.error);
    precise tbvhi_wide excess = tbvhi_widen(tbvhi_splat(0.0f));
    precise float doubt = 0.0f;
    for (uint axis = 0; axis < 3; axis++) {
        precise const tbvhi_coordinate p = tbvhi_world_coordinate(bvh, first, axis),
                               q = tbvhi_world_coordinate(bvh, second, axis);
        precise const tbvhi_wide twice_center = tbvhi_widen(2.0f * tbvhi_spread_axis(center, axis));
        precise const tbvhi_wide step = tbvhi_wide_scale(tbvhi_wide_subtract(p.value, q.value), tbvhi_splat(rescale));
        precise const tbvhi_wide sum =
            tbvhi_wide_scale(tbvhi_wide_subtract(tbvhi_wide_add(p.value, q.value), twice_center), tbvhi_splat(rescale));
        if (step.high.x == -step.low.x) continue;
        excess = tbvhi_wide_add(excess, tbvhi_wide_scale(step, sum.high));
        excess.low = fma(step.high + step.low, sum.low, excess.low);
        precise const float blur = (p.blur + q.blur) * rescale, size = abs(p.value.high.x) * rescale + abs(step.high.x);
        doubt += fma(blur, blur, TBVHI_WIDE_ERROR * size * abs(sum.high.x));
    }
    precise const float farther = excess.high.x + excess.low.x;
    { precise float returned = abs(farther) > doubt ? farther : 0.0f; return returned; }
}

/* Triangles that meet at the foot agree on it to the bit, so the commonest ties need no wide numbers. */
bool tbvhi_is_nearer(uint bvh, vec3 center, const tbvhi_candidate candidate,
                                  const tbvhi_candidate best) {
    if (best.hit.prim == TBVH_NONE) return true;
    precise float farther = candidate.hit.t - best.hit.t;
    if (abs(farther) > candidate.error + best.error) return farther < 0.0f;
    bool same = candidate.instance == best.instance && tbvhi_same(candidate.position, best.position);
    /* One slot of an inner scene serves many paths. */
    if (TBVHI_LEVELS > 1 && candidate.instance != 0) same = same && candidate.hit.instance == best.hit.instance;
    farther = 0.0f;
    if (!same) farther = tbvhi_compare_closely(bvh, center, candidate, best);
    return farther < 0.0f || (farther == 0.0f && tbvhi_wins_tie(candidate.hit.instance, candidate.hit.prim,
                                                                best.hit.instance, best.hit.prim));
}

/* ---- A search for the closest point: how it sees each tree, and what it keeps ---- */

/* What one query keeps from tree to tree. */
struct tbvhi_search {
    uint bvh;
    float radius;
    float excess; /* beyond which nothing can win */
    tbvhi_candidate best;
    vec3 center, local_center; /* in the world, and in the space of the instance that the walk is in */
    uint instance;               /* that instance's slot, or 0 */
    vec4 rows[3];              /* from that space to the world */
    uint header;          /* of the tree that the walk is in */
};

tbvhi_search tbvhi_begin_search(uint bvh, vec3 center, float radius) {
    precise const vec3 away = tbvhi_clamp_to_box(bvh + TBVHI_HEADER_BOUNDS_QUAD, center) - center;
    precise const float reach = radius * (1.0f + 2.0f * TBVHI_LENGTH_ERROR);
    precise const tbvh_hit miss = {radius, 0.0f, 0.0f, TBVH_NONE, TBVH_NONE};
    precise tbvhi_search search;
    search.bvh = bvh;
    search.radius = radius;
    search.excess = reach * reach - tbvhi_dot(away, away);
    search.best = tbvhi_make_candidate(miss, 0.0f, center, 0, 0);
    search.center = center;
    { precise tbvhi_search returned = search; return returned; }
}

void tbvhi_view_root(precise inout tbvhi_search search) {
    search.instance = 0;
    search.local_center = search.center;
    tbvhi_set_identity(search.rows);
}

/* Goes on from the space of a scene into that of the instance in one of its slots. */
void tbvhi_view_instance(precise inout tbvhi_search search, uint scene, uint instance, float time) {
    precise vec4 rows[3];
    precise vec4 inverse[3];
    tbvhi_load_matrices(scene, instance, time, rows, inverse);
    if (TBVHI_LEVELS > 1) tbvhi_compose(search.rows, rows);
    search.local_center = tbvhi_to_object(inverse, search.local_center, true);
    search.rows[0] = rows[0];
    search.rows[1] = rows[1];
    search.rows[2] = rows[2];
}

/* Prepares for a tree. That of an instance is in the search's space, or else one step further in, through the slot
 * `instance` of `scene`. Without that step, `instance` is null. False if nothing in the tree can win. */
bool tbvhi_prepare_point(precise inout tbvhi_search search, bool in_instance, uint scene, uint instance,
                                      float time, uint header, precise inout tbvhi_box_test box_test) {
    precise float key = search.excess;
    search.header = header;
    if (instance != 0) search.instance = uint(instance - search.bvh);
    tbvhi_gauge_root(box_test.gauge, search.bvh, search.center);
    if (in_instance) {
        if (instance != 0) tbvhi_view_instance(search, scene, instance, time);
        key += tbvhi_gauge_instance(box_test.gauge, search.rows, header, search.local_center);
    }
    box_test.limit = tbvhi_limit_of(key);
    return !(key < -TBVHI_LEAST_LIMIT) && tbvhi_is_finite(search.center) && search.radius >= 0.0f;
}

/* Gives a candidate its place in the world, if it must hold that. `place` and `blur` are in its tree's space. */
void tbvhi_hold_place(const tbvhi_search search, const tbvhi_gauge gauge, tbvhi_wide place, vec3 blur,
                                   inout tbvhi_candidate candidate) {
#if TBVHI_HOLDS_PLACE
    candidate.place = place;
    candidate.blur = tbvhi_world_size(gauge, blur);
    if (!bool(TBVH_INSTANCES) || search.instance == 0) return;
    candidate.place = tbvhi_wide_transform(search.rows, place);
    candidate.in_world = tbvhi_transform(search.rows, candidate.position, 1.0f);
#else
#endif
}

vec3 tbvhi_world_position(const tbvhi_search search, const tbvhi_candidate candidate) {
#if TBVHI_HOLDS_PLACE
    { precise vec3 returned = candidate.in_world; return returned; }
#else
    if (!bool(TBVH_INSTANCES) || candidate.instance == 0) { precise vec3 returned = candidate.position; return returned; }
    precise vec4 rows[3];
    tbvhi_load_rows(search.bvh + candidate.instance + TBVHI_INSTANCE_TRANSFORM_QUAD, rows);
    { precise vec3 returned = tbvhi_transform(rows, candidate.position, 1.0f); return returned; }
#endif
}

/* Takes the candidate and narrows the search, if it is the nearest so far and the filter agrees. `rise` is what
 * tbvhi_rise_to gives for it. */
bool tbvhi_offer_point(precise inout tbvhi_search search, precise inout tbvhi_box_test box_test, const tbvhi_candidate candidate,
                                    float rise, const tbvh_query query) {
    const bool is_skipped = tbvhi_is_skipped(query, candidate.hit.prim, candidate.hit.instance);
    if (!tbvhi_both(candidate.hit.t <= search.radius, !is_skipped)) return false;
    if (!tbvhi_is_nearer(search.bvh, search.center, candidate, search.best)) return false;
    precise const tbvh_ray ray =
        tbvh_make_ray(search.center, tbvhi_world_position(search, candidate) - search.center, 0.0f, TBVHI_FLT_MAX);
    precise tbvh_hit shown = candidate.hit;
    shown.t = 1.0f;
    if (!tbvhi_accepts(search.header, query, ray, shown)) return false;
    search.best = candidate;
    search.excess = rise + box_test.gauge.excess;
    box_test.limit = tbvhi_limit_of(rise + box_test.gauge.lift);
    return true;
}

/* ---- The space in which a ray meets triangles ----
 *
 * The axes are turned so that z is the ray's longest, and sheared so that the ray runs from 0 along z (Woop, Benthin
 * and Wald 2013). A distance along z is a depth. */

/* Before the shear, the ray runs from `origin` along (slope.x, slope.y, 1). */
struct tbvhi_shear {
    vec3 origin;
    vec2 slope;
    float t_per_z, t_at_origin;
    uvec3 rows; /* the quads of slot 0 that become x, y and z */
    uint notes;
#if TBVH_MOTION
    uvec4 held[3]; /* the rows of the triangle that is being tested, in that order */
    bool held_moves;
#endif
};

float tbvhi_t_at(const tbvhi_shear shear, float depth) {
    { precise float returned = fma(depth, shear.t_per_z, shear.t_at_origin); return returned; }
}

#if TBVH_MOTION

/* A moving triangle is dear to load, so a program with motion loads each triangle once, before its test. `slots` is
 * where the tree's slots start. */
void tbvhi_hold_triangle(precise inout tbvhi_shear shear, uint slot, uint slots, uint data,
                                      const tbvhi_moment moment) {
    uvec4 rows[3];
    tbvhi_load_triangle(slot, data, moment, rows);
    const bool along_x = shear.rows.z == slots, along_y = shear.rows.z == slots + 1;
    shear.held[0] = along_x ? rows[1] : along_y ? rows[2] : rows[0];
    shear.held[1] = along_x ? rows[2] : along_y ? rows[0] : rows[1];
    shear.held[2] = along_x ? rows[0] : along_y ? rows[1] : rows[2];
    shear.held_moves = tbvhi_has_motion(moment);
}

uvec4 tbvhi_load_row(uint bvh, uint slot, const tbvhi_shear shear, const int axis) {
    return shear.held[axis];
}

uint tbvhi_load_prim(uint bvh, uint slot, const tbvhi_shear shear) {
    return tbvhi_load_row(bvh, slot, shear, 0).w;
}

#else

/* A triangle's three coordinates on one of the turned axes, and its number. */
uvec4 tbvhi_load_row(uint bvh, uint slot, const tbvhi_shear shear, const int axis) {
    const uint row = axis == 0 ? shear.rows.x : axis == 1 ? shear.rows.y : shear.rows.z;
    return tbvhi_load(bvh + (slot * TBVHI_TRIANGLE_QUADS + row));
}

uint tbvhi_load_prim(uint bvh, uint slot, const tbvhi_shear shear) {
    return tbvhi_load_w(bvh + (slot * TBVHI_TRIANGLE_QUADS + shear.rows.x));
}

#endif

/* Shears three vertices along one axis. A vertex must round alike in each of its triangles, so this is no tbvhi_mad. */
vec3 tbvhi_shear_axis(vec3 from_origin, float slope, vec3 depths) {
#if TBVH_USE_FMA
    { precise vec3 returned = fma(tbvhi_splat(-slope), depths, from_origin); return returned; }
#else
    { precise vec3 returned = from_origin - slope * depths; return returned; }
#endif
}

/* ---- Whether a ray's line passes between a triangle's edges ----
 *
 * x, y and z hold the three vertices in the sheared space. The edge function opposite a vertex is that vertex's weight
 * in the hit point, and the three have one sign if the line hits. Triangles that share an edge round it alike, so no
 * line slips between them. */

/* It compares the floats' bits as integers, whose maxima take three operands on recent GPUs. */
bool tbvhi_signs_differ(vec3 v) {
    const uvec3 bits = floatBitsToUint(v);
    return tbvhi_both(max(max(int(bits.x), int(bits.y)), int(bits.z)) > 0,
                      max(max(bits.x, bits.y), bits.z) > ~TBVHI_MAGNITUDE_MASK);
}

/* False if the line misses. */
bool tbvhi_weigh(vec3 x, vec3 y, precise inout vec3 weights) {
    weights = tbvhi_cross(x, y);
    return !tbvhi_signs_differ(weights);
}

/* As tbvhi_weigh, without the exact products that are dear where nothing fuses. Each weight is off by up to two
 * roundings of its part of *terms. Rounding never reverses the order of an edge function's two products, and a tie
 * counts as a hit. They are compared and not subtracted, which leaves a compiler nothing to fuse. */
bool tbvhi_weigh_roughly(vec3 x, vec3 y, precise inout vec3 weights, precise inout vec3 terms) {
    precise const vec3 first = x.yzx * y.zxy, second = x.zxy * y.yzx;
    weights = first - second;
    terms = abs(first);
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
bool tbvhi_touches(vec2 a, vec2 b, vec2 depths, vec2 slope) {
    precise const float steepness = abs(slope.x) + abs(slope.y);
    precise const float a_error = TBVHI_SHEAR_ERROR * (fma(steepness, depths.x, abs(a.x)) + abs(a.y));
    precise const float b_error = TBVHI_SHEAR_ERROR * (fma(steepness, depths.y, abs(b.x)) + abs(b.y));
    precise const float error =
        fma(a_error, max(abs(b.x), abs(b.y)), b_error * (max(abs(a.x), abs(a.y)) + a_error));
    /* The line must be in line with the two ends, and between them. */
    return abs(tbvhi_edge(a, b)) <= error && fma(a.x, b.x, a.y * b.y) <= error;
}

/* As tbvhi_weigh for a triangle of any size. A line that passes within rounding of an edge hits that edge, and sets
 * *by_margin.
 *
 * A triangle without area may be all that joins two others. The shear's rounding can open it, and as its slot holds no
 * coordinates, it is then a crack. The margin of its neighbours closes that. */
bool tbvhi_weigh_with_margin(vec3 x, vec3 y, vec3 z, vec2 slope, precise inout vec3 weights,
                                          inout bool by_margin) {
    /* A power of two keeps the products in range, and changes no sign. */
    precise const float rescale = tbvhi_normalizer(tbvhi_largest(max(abs(x), abs(y))));
    x *= rescale;
    y *= rescale;
    z = abs(z) * rescale;
    by_margin = !tbvhi_weigh(x, y, weights);
    precise const float area = weights.x + weights.y + weights.z;
    if (!(abs(area) >= TBVHI_FLT_MIN)) return false;
    if (!by_margin) return true;

    /* The vertices turn until the last two end an edge that the line touches. A kernel pays for the registers of its
     * rarest code, so the loop is not unrolled. */
    int turns = 0;
    for (; turns < 3; turns++) {
        if (tbvhi_touches(vec2(x.y, y.y), vec2(x.z, y.z), z.yz, slope)) break;
        x = x.yzx;
        y = y.yzx;
        z = z.yzx;
    }
    precise const vec2 ends = abs(x.z - x.y) > abs(y.z - y.y) ? x.yz : y.yz;
    precise const float share = min(max(ends.x * tbvhi_reciprocal(ends.x - ends.y), 0.0f), 1.0f);
    precise const vec3 on_edge = vec3(0.0f, 1.0f - share, share) * tbvhi_with_sign(1.0f, area);
    weights = turns == 0 ? on_edge : turns == 1 ? on_edge.zxy : on_edge.yzx;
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
float tbvhi_meet_plane(uint bvh, uint slot, const tbvhi_shear shear, float interpolated,
                                    const bool careful) {
    precise const vec3 x = uintBitsToFloat(tbvhi_load_row(bvh, slot, shear, 0).xyz),
                 y = uintBitsToFloat(tbvhi_load_row(bvh, slot, shear, 1).xyz),
                 z = uintBitsToFloat(tbvhi_load_row(bvh, slot, shear, 2).xyz);
    precise const vec3 vertex = vec3(x.x, y.x, z.x);
    precise const vec3 first = vec3(x.y, y.y, z.y) - vertex, second = vec3(x.z, y.z, z.z) - vertex;
    precise const vec3 normal = careful ? tbvhi_normal(first, second) : tbvhi_cross(first, second);
    precise const float first_term = normal.x * shear.slope.x,
                rate = first_term + fma(normal.y, shear.slope.y, normal.z);
    precise const float depth = tbvhi_dot(normal * tbvhi_reciprocal(rate), vertex - shear.origin);
    /* If the rate's three terms cancel, any two of them show how large they were. */
    { precise float returned = abs(rate) > fma(abs(first_term) + abs(normal.z), TBVHI_LEAST_SURE_ANGLE, TBVHI_FLT_MIN) ? depth
                                                                                                      : interpolated; return returned; }
}

/* An interpolated depth loses precision as its terms cancel. It is kept if their sizes add up to at most SURE_SPREAD
 * times the result. Its error is below SPREAD_ERROR times that sum, which rules out most surfaces that a ray leaves. */
#define TBVHI_SURE_SPREAD 3.0f
#define TBVHI_SPREAD_ERROR (64.0f * TBVHI_ROUNDING)

/* Makes the triangle the hit, if it is hit, beats *hit and meets the query. `ray` is in the world. */
bool tbvhi_trace_triangle(uint bvh, uint header, uint slot, const tbvhi_shear shear,
                                       const tbvh_ray ray, uint instance, const tbvh_query query, const int goal,
                                       const bool careful, precise inout tbvh_hit hit) {
    const uvec4 x_row = tbvhi_load_row(bvh, slot, shear, 0), y_row = tbvhi_load_row(bvh, slot, shear, 1);
    uvec4 z_row = tbvhi_load_row(bvh, slot, shear, 2);
    precise vec3 z = uintBitsToFloat(z_row.xyz) - shear.origin.z, weights;
    precise const vec3 x = tbvhi_shear_axis(uintBitsToFloat(x_row.xyz) - shear.origin.x, shear.slope.x, z);
    precise const vec3 y = tbvhi_shear_axis(uintBitsToFloat(y_row.xyz) - shear.origin.y, shear.slope.y, z);
    const bool rough = !bool(TBVH_USE_FMA) && !careful;
    precise vec3 terms = tbvhi_splat(0.0f);
    bool by_margin = false;
    if (rough) {
        if (!tbvhi_weigh_roughly(x, y, weights, terms)) return false;
    } else if (!careful) {
        if (!tbvhi_weigh(x, y, weights)) return false;
    } else {
        if (!tbvhi_weigh_with_margin(x, y, z, shear.slope, weights, by_margin)) return false;
        z_row = tbvhi_load_row(bvh, tbvhi_anew(slot), shear, 2);
        z = uintBitsToFloat(z_row.xyz) - shear.origin.z;
    }

    precise const float area = weights.x + weights.y + weights.z, per_area = tbvhi_reciprocal(area);
    precise float least_area = TBVHI_LEAST_SURE_AREA;
    if (rough) least_area = fma(TBVHI_LEAST_SURE_SHARE, terms.x + terms.y + terms.z, least_area);
    const bool has_area = careful || abs(area) > least_area;
    weights *= per_area;
    precise const float depth = tbvhi_dot(weights, z);
    /* The margin grows with the farthest vertex, however little that weighs. */
    precise float spread = by_margin ? tbvhi_largest(abs(z)) : tbvhi_dot(weights, abs(z));
    /* The error of a rough weight moves the depth towards that vertex, or away from it. */
    if (rough) spread = fma(tbvhi_dot(terms, abs(z - depth)), abs(per_area), spread);
    precise float t = tbvhi_t_at(shear, depth);
    if (!tbvhi_both(has_area, spread <= TBVHI_SURE_SPREAD * abs(depth))) {
        if (!has_area) {
            tbvhi_write_note(shear.notes, TBVHI_NOTE_IN_DOUBT, 1);
            return false;
        }
        if (fma(TBVHI_SPREAD_ERROR * spread, abs(shear.t_per_z), t) <= ray.tmin) return false;
        slot = tbvhi_anew(slot);
        t = tbvhi_t_at(shear, tbvhi_meet_plane(bvh, slot, shear, depth, careful));
        z_row.w = tbvhi_load_prim(bvh, slot, shear); /* so that it need not wait in a register */
    }

    precise const tbvh_hit candidate = {t, weights.y, weights.z, z_row.w, instance};
    /* The front's number follows the back's. */
    const uint side = TBVH_CULL_BACK + ((floatBitsToUint(area) ^ floatBitsToUint(shear.t_per_z)) >> TBVHI_SIGN_SHIFT);
    const bool wins = tbvhi_both(tbvhi_both(t > ray.tmin, tbvhi_beats(candidate, hit, goal)), side != query.cull);
    if (!tbvhi_both(wins, !tbvhi_is_skipped(query, candidate.prim, instance))) return false;
#if TBVH_MOTION
    if (shear.held_moves && tbvhi_is_collapsed(shear.held)) {
        tbvhi_write_note(shear.notes, TBVHI_NOTE_IN_DOUBT, 1);
        return false;
    }
#endif
    if (!tbvhi_accepts(header, query, ray, candidate)) return false;
    tbvhi_keep(candidate, goal, hit, shear.notes);
    return true;
}

/* ---- Preparing a ray for the tests of boxes and triangles ---- */

/* How t becomes the parameter of the box test, which is t * unit - start. The unit is negated while the test runs
 * backward from the origin, where t does not shorten it. */
struct tbvhi_range {
    float unit, start;
};

bool tbvhi_runs_backward(const tbvhi_range range) { return range.unit < 0.0f; }

void tbvhi_shorten(precise inout tbvhi_box_test box_test, const tbvhi_range range, float t) {
    box_test.limit = floatBitsToInt(max(fma(t, range.unit, -range.start), TBVHI_FLT_MIN));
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
void tbvhi_aim(precise inout tbvhi_box_test box_test, precise inout tbvhi_range range, vec3 origin, vec3 scale, float first,
                            float ahead, float length, float t) {
    precise const float run_up = fma(TBVHI_RUN_UP, abs(first), TBVHI_LEAST_RUN_UP), start = first - run_up;
    box_test.scale = scale;
    box_test.origin = origin;
    box_test.offset = bool(TBVH_USE_FMA) ? fma(-origin, scale, tbvhi_splat(-start)) : tbvhi_splat(-start);
    box_test.slack = first == 0.0f ? TBVHI_SLACK_STEPS : TBVHI_RUN_UP_SLACK_STEPS;
    range.unit = length * (1.0f + TBVHI_SLACK);
    range.start = fma(run_up, -2.0f * TBVHI_SLACK / TBVHI_RUN_UP, ahead + start);
    tbvhi_shorten(box_test, range, t);
}

/* Turns a test that starts at its origin to the other part of the ray. */
void tbvhi_turn_round(precise inout tbvhi_box_test box_test, precise inout tbvhi_range range, float t) {
    box_test.scale = -box_test.scale;
    box_test.offset = 2.0f * TBVHI_LEAST_RUN_UP - box_test.offset;
    range.unit = -range.unit;
    tbvhi_shorten(box_test, range, t);
}

/* From far away, the slack is as large as a tree's boxes. So an origin that is more than FAR_WIDTHS of the tree's
 * widths from it on any axis is moved along the ray, by all but STOP_SHORT of the way. That rounds the origin, so it is
 * only done if the way is longer than LEAST_WAY times the new coordinates. */
#define TBVHI_FAR_WIDTHS 128.0f
#define TBVHI_STOP_SHORT 1.525878906e-05f
#define TBVHI_LEAST_WAY 0.125f

/* Returns how far ahead the origin went, in multiples of `unit_dir`. `scale` is the reciprocal of that. */
float tbvhi_approach(precise inout vec3 origin, vec3 unit_dir, vec3 scale, uint header) {
    precise const vec4 first = uintBitsToFloat(tbvhi_load(header + TBVHI_HEADER_BOUNDS_QUAD)),
                 second = uintBitsToFloat(tbvhi_load(header + TBVHI_HEADER_BOUNDS_QUAD + 1));
    precise const vec3 low = first.xyz - origin, high = vec3(first.w, second.x, second.y) - origin;
    if (!(tbvhi_largest(fma(tbvhi_splat(TBVHI_FAR_WIDTHS), low - high, abs(low))) > 0.0f)) { precise float returned = 0.0f; return returned; }
    precise const float enter = tbvhi_largest(min(low * scale, high * scale)),
                leave = -tbvhi_largest(-max(low * scale, high * scale));
    precise const float ahead = min(max(enter, 0.0f), leave) * (1.0f - TBVHI_STOP_SHORT);
    precise const vec3 moved = fma(unit_dir, tbvhi_splat(ahead), origin);
    if (!(abs(ahead) > TBVHI_LEAST_WAY * tbvhi_largest(abs(moved)))) { precise float returned = 0.0f; return returned; }
    origin = moved;
    { precise float returned = ahead; return returned; }
}

/* No component of a direction counts as less than this share of the largest in the box test. */
#define TBVHI_LEAST_SLOPE 8.271806126e-25f

float tbvhi_box_scale(float step) {
    { precise float returned = tbvhi_reciprocal(tbvhi_with_sign(max(abs(step), TBVHI_LEAST_SLOPE), step)); return returned; }
}

/* A coordinate beyond this could overflow when divided by that slope, so the box test is scaled down. */
#define TBVHI_FAR_COORDINATE 3.435973837e+10f

/* If tmin lies behind the origin by more than this share of its coordinates, the slack for the way from there would
 * blur the boxes. The test then runs from the origin, backward and afterwards forward. */
#define TBVHI_FARTHEST_BEHIND 7.812500000e-03f

/* False if the ray can hit nothing, or is left to a careful walk. `t` is where it ends, and `magnitude` the largest
 * coordinate of the tree. */
bool tbvhi_prepare_ray(const tbvh_ray ray, float t, uint header, float magnitude,
                                    const bool careful, precise inout tbvhi_box_test box_test, precise inout tbvhi_range range,
                                    precise inout tbvhi_shear shear) {
    precise vec3 origin = (ray.origin);
    precise const vec3 dir = (ray.dir);
    precise const float length = tbvhi_largest(abs(dir)), per_length = tbvhi_reciprocal(length);
    precise const vec3 unit_dir = dir * per_length;
    precise const vec3 scale =
        vec3(tbvhi_box_scale(unit_dir.x), tbvhi_box_scale(unit_dir.y), tbvhi_box_scale(unit_dir.z));
    precise float ahead = tbvhi_approach(origin, unit_dir, scale, header), first = ray.tmin * length;
    shear.t_at_origin = ahead * per_length;
    if (ahead != 0.0f) {
        first -= fma(TBVHI_PAD, abs(ahead), ahead);
        if (ahead > 0.0f)
            first = max(first, 0.0f); /* all of the tree is still ahead */
        else
            ahead *= 1.0f + 2.0f * TBVHI_SLACK; /* outweighs the slack in `unit`, which ends a negative t early */
    }

    const bool along_x = abs(dir.x) == length, along_y = !along_x && abs(dir.y) == length;
    shear.rows = along_x ? uvec3(1, 2, 0) : along_y ? uvec3(2, 0, 1) : uvec3(0, 1, 2);
    shear.origin = along_x ? origin.yzx : along_y ? origin.zxy : origin;
    /* With tbvhi_with_sign here, NVIDIA's OpenCL compiler makes the walk 2% slower. */
    shear.t_per_z = tbvhi_with_sign(per_length, along_x ? dir.x : along_y ? dir.y : dir.z);
    shear.slope = (along_x ? dir.yz : along_y ? dir.zx : dir.xy) * shear.t_per_z;

    precise const float origin_size = tbvhi_sum_of_sizes(origin);
    const bool both_ways = first < -TBVHI_FARTHEST_BEHIND * origin_size;
    /* This sum is not finite if the direction is zero, or if it or the origin is not finite. */
    if (tbvhi_both(!both_ways, origin_size + magnitude + tbvhi_sum_of_sizes(unit_dir) < TBVHI_FAR_COORDINATE)) {
        tbvhi_aim(box_test, range, origin, scale, first, ahead, length, t);
        return ray.tmin < t;
    }

    const bool usable = tbvhi_is_finite(origin) && tbvhi_is_finite(unit_dir) && ray.tmin < t;
    if (usable) tbvhi_write_note(shear.notes, TBVHI_NOTE_IN_DOUBT, 1);
    precise const float reach = max(tbvhi_largest(abs(origin)), magnitude);
    precise const float rescale = min(TBVHI_FAR_COORDINATE * tbvhi_normalizer(reach), 1.0f);
    /* A length that is too large only makes the test end late. One that underflowed would end it at once. */
    tbvhi_aim(box_test, range, origin, scale * rescale, both_ways ? 0.0f : first * rescale, ahead * rescale,
              max(length * rescale, TBVHI_FLT_MIN), t);
    if (both_ways && usable) {
        tbvhi_turn_round(box_test, range, t);
        box_test.limit = floatBitsToInt(fma(-first, rescale * (1.0f + TBVHI_SLACK), 2.0f * TBVHI_LEAST_RUN_UP));
    }
    return usable && careful;
}

/* ---- Testing a ray against a custom shape ---- */

/* The float after a finite one. After zero comes the least that no device flushes. */
float tbvhi_next_float(float value) {
    if (value == 0.0f) { precise float returned = TBVHI_FLT_MIN; return returned; }
    { precise float returned = uintBitsToFloat(value > 0.0f ? floatBitsToUint(value) + 1 : floatBitsToUint(value) - 1); return returned; }
}

/* Asks the program's function for the shape's hits, nearest first, until the filter accepts one. `local_ray` is `ray`
 * in the shape's space. */
bool tbvhi_trace_shape(uint shape, uint tag, tbvh_ray local_ray, const tbvh_ray ray, uint instance,
                                    const tbvh_query query, const int goal, precise inout tbvh_hit hit, uint notes) {
#if TBVH_SHAPES
    const uvec4 ids = tbvhi_load(shape + TBVHI_SHAPE_IDS_QUAD);
    const uint prim = ids.z, live = tbvhi_is_skipped(query, prim, instance) ? 0u : ids.w;
    local_ray.tmax = hit.prim == TBVH_NONE ? hit.t : tbvhi_next_float(hit.t); /* lets a tie through */
    precise tbvh_hit candidate = {0.0f, 0.0f, 0.0f, 0, 0};
    for (; live != 0; local_ray.tmin = candidate.t) {
        if (!tbvh_shape_intersect(query, tag, prim, local_ray, candidate)) break;
        candidate.prim = prim;
        candidate.instance = instance;
        if (!(candidate.t > local_ray.tmin) || !tbvhi_beats(candidate, hit, goal)) break;
        if (!tbvhi_passes_filter(query, ray, candidate)) continue;
        tbvhi_keep(candidate, goal, hit, notes);
        return true;
    }
#else
#endif
    return false;
}

/* ---- A curve's segment: its shape, and the meaning of u and v on it ----
 *
 * It is the convex hull of two spheres, which is also the union of the spheres that are interpolated between them. A
 * cone touches the two along a rim on each, and beyond the rims lie the caps. A lone sphere is a segment of length 0.
 */

#if TBVH_CURVES

struct tbvhi_segment {
    vec4 start, end; /* each with its radius last */
};

/* `slot` holds the first vertex, the segment's number and its flags. */
tbvhi_segment tbvhi_load_segment(uvec4 slot, uint data, const tbvhi_moment moment) {
    const uint last = slot.x + ((slot.z & TBVHI_IS_SEGMENT) != 0 ? 1u : 0u);
    precise const tbvhi_segment segment = {tbvhi_load_vertex(data, moment, slot.x), tbvhi_load_vertex(data, moment, last)};
    { precise tbvhi_segment returned = segment; return returned; }
}

/* Three unit vectors at right angles. */
struct tbvhi_basis {
    vec3 x, y, z;
};

/* The basis whose z is along `dir`, or is the z axis if that is 0 (Duff and others 2017). */
tbvhi_basis tbvhi_basis_along(vec3 dir) {
    precise const vec3 z = tbvhi_same(dir, tbvhi_splat(0.0f)) ? vec3(0.0f, 0.0f, 1.0f) : tbvhi_unit(dir);
    precise const float side = z.z < 0.0f ? -1.0f : 1.0f, factor = -1.0f / (side + z.z), mixed = z.x * z.y * factor;
    precise const tbvhi_basis basis = {vec3(1.0f + side * z.x * z.x * factor, side * mixed, -side * z.x),
                               vec3(mixed, side + z.y * z.y * factor, -z.y), z};
    { precise tbvhi_basis returned = basis; return returned; }
}

vec3 tbvhi_into_basis(const tbvhi_basis basis, vec3 v) {
    { precise vec3 returned = vec3(tbvhi_dot(basis.x, v), tbvhi_dot(basis.y, v), tbvhi_dot(basis.z, v)); return returned; }
}

vec3 tbvhi_out_of_basis(const tbvhi_basis basis, vec3 v) {
    { precise vec3 returned = v.x * basis.x + v.y * basis.y + v.z * basis.z; return returned; }
}

/* The cone's unit normal, as its parts along the axis and across it. `span` is the end less the start. If one sphere
 * holds the other, all of the surface is that one's cap. */
vec2 tbvhi_rim_of(vec4 span) {
    precise const float size = tbvhi_length(span.xyz);
    precise const float along = abs(span.w) < size ? -span.w / size : span.w > 0.0f ? -1.0f : 1.0f;
    { precise vec2 returned = vec2(along, sqrt(max((1.0f - along) * (1.0f + along), 0.0f))); return returned; }
}

/* The share of the way to the sphere whose surface is nearest to a position, which is given from the start. */
float tbvhi_nearest_share(vec4 span, vec3 position) {
    precise const vec2 rim = tbvhi_rim_of(span);
    if (rim.y == 0.0f) { precise float returned = rim.x < 0.0f ? 1.0f : 0.0f; return returned; }
    precise const vec3 axis = tbvhi_unit(span.xyz);
    precise const float along = tbvhi_dot(position, axis), across = tbvhi_length(position - along * axis);
    { precise float returned = min(max((along - across * rim.x / rim.y) / tbvhi_length(span.xyz), 0.0f), 1.0f); return returned; }
}

/* u and v measure angles on the square |x| + |y| = 1, so that they need no trigonometry. This goes from 1 along +x to
 * -1 along -x. */
float tbvhi_square_cosine(vec2 v) {
    precise const float size = abs(v.x) + abs(v.y);
    { precise float returned = size > 0.0f ? v.x / size : 1.0f; return returned; }
}

/* The u and v of the point with this normal on the sphere at `share` of the way. At 0 and 1, that is on a cap. */
vec2 tbvhi_coordinates_on(vec4 span, float share, vec3 normal) {
    precise const tbvhi_basis basis = tbvhi_basis_along(span.xyz);
    precise const vec3 local_normal = tbvhi_into_basis(basis, normal);
    precise const float across = sqrt(local_normal.x * local_normal.x + local_normal.y * local_normal.y);
    precise const float past_rim =
        tbvhi_square_cosine(vec2(local_normal.z, across)) - tbvhi_square_cosine(tbvhi_rim_of(span));
    /* A device need not round a quotient exactly, so this may come out above 1. */
    precise const float turn = min(max(tbvhi_square_cosine(local_normal.xy), -1.0f), 1.0f);
    precise const float u = share <= 0.0f ? min(past_rim, 0.0f) : share >= 1.0f ? 1.0f + max(past_rim, 0.0f) : share;
    { precise vec2 returned = vec2(u, 0.25f * (local_normal.y >= 0.0f ? 1.0f - turn : 3.0f + turn)); return returned; }
}

/* The unit normal at u and v. */
vec3 tbvhi_normal_at(vec4 span, float u, float v) {
    precise const float past_rim = u - min(max(u, 0.0f), 1.0f);
    precise const float latitude = min(max(tbvhi_square_cosine(tbvhi_rim_of(span)) + past_rim, -1.0f), 1.0f);
    precise const float turn = v <= 0.5f ? 1.0f - 4.0f * v : 4.0f * v - 3.0f, rest = 1.0f - abs(turn);
    precise const vec3 around = tbvhi_unit(vec3(turn, v <= 0.5f ? rest : -rest, 0.0f)) * (1.0f - abs(latitude));
    precise const tbvhi_basis basis = tbvhi_basis_along(span.xyz);
    { precise vec3 returned = tbvhi_unit(tbvhi_out_of_basis(basis, vec3(around.x, around.y, latitude))); return returned; }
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
struct tbvhi_passage {
    vec4 pivot, span; /* times `rescale`, each with its radius last */
    vec2 radii;       /* of the two ends, likewise */
    float share;        /* of the way from the start to the pivot */
    float rescale;
    float t_at_pivot, t_per_z;
};

float tbvhi_flat_dot(vec2 a, vec2 b) { { precise float returned = fma(a.x, b.x, a.y * b.y); return returned; } }
vec4 tbvhi_with_radius(vec3 center, float radius) {
    { precise vec4 returned = vec4(center.x, center.y, center.z, radius); return returned; }
}

/* A plain cross product. It keeps the part of `v` across `dir`, turned by a right angle. */
vec3 tbvhi_across(vec3 v, vec3 dir) { { precise vec3 returned = fma(v.yzx, dir.zxy, -v.zxy * dir.yzx); return returned; } }

/* False if the ray clearly passes the segment by, which plain floats can tell. Otherwise *share places the pivot. */
bool tbvhi_comes_near(const tbvhi_segment segment, vec3 origin, vec3 dir, precise inout float share) {
    precise const vec3 from = segment.start.xyz - origin, span = segment.end.xyz - segment.start.xyz;
    precise const float radius = max(segment.start.w, segment.end.w), size = tbvhi_sum_of_sizes(span) + radius;
    precise const float reach = fma(TBVHI_PAD, size + tbvhi_sum_of_sizes(from), radius);
    precise const vec3 scaled = dir * tbvhi_normalizer(max(size + reach, 7.523163845e-37f));
    precise const vec3 flat_from = tbvhi_across(from, scaled), flat_span = tbvhi_across(span, scaled), limit = reach * scaled;
    precise const float nearest =
        -tbvhi_dot(flat_from, flat_span) * tbvhi_reciprocal(tbvhi_dot(flat_span, flat_span) + TBVHI_FLT_MIN);
    share = min(max(nearest, 0.0f), 1.0f);
    precise const vec3 gap = fma(tbvhi_splat(share), flat_span, flat_from);
    return radius > 0.0f && tbvhi_dot(gap, gap) <= tbvhi_dot(limit, limit);
}

/* `dir` is the ray's direction times `per_dir`. */
tbvhi_passage tbvhi_find_passage(const tbvhi_segment segment, vec3 origin, vec3 dir, float per_dir,
                                              float share) {
    /* The way from the origin to the pivot, less the way along the ray, cancels all but its last bits. */
    precise const tbvhi_wide span = tbvhi_wide_difference(segment.end.xyz, segment.start.xyz);
    precise const tbvhi_wide to_pivot =
        tbvhi_wide_add(tbvhi_wide_difference(segment.start.xyz, origin), tbvhi_wide_scale(span, tbvhi_splat(share)));
    precise const float per_speed = 1.0f / sqrt(tbvhi_dot(dir, dir)),
                ahead = tbvhi_dot(to_pivot.high, dir * per_speed) * per_speed;
    precise const vec3 pivot =
        tbvhi_narrow(tbvhi_wide_subtract(to_pivot, tbvhi_wide_scale(tbvhi_widen(dir), tbvhi_splat(ahead))));

    precise const tbvhi_basis basis = tbvhi_basis_along(dir);
    precise tbvhi_passage passage;
    passage.share = share;
    passage.rescale = tbvhi_normalizer(tbvhi_sum_of_sizes(span.high) + max(segment.start.w, segment.end.w));
    passage.radii = vec2(segment.start.w, segment.end.w) * passage.rescale;
    passage.pivot = tbvhi_with_radius(tbvhi_into_basis(basis, pivot * passage.rescale),
                                      (1.0f - share) * passage.radii.x + share * passage.radii.y);
    passage.span =
        tbvhi_with_radius(tbvhi_into_basis(basis, span.high * passage.rescale), passage.radii.y - passage.radii.x);
    passage.t_at_pivot = ahead * per_dir;
    passage.t_per_z = per_speed * per_dir;
    { precise tbvhi_passage returned = passage; return returned; }
}

/* Where a ray meets one of a segment's spheres, in the units of the passage. */
struct tbvhi_contact {
    bool exists;
    float share, depth;
    vec3 outward; /* from the sphere's centre */
};

/* `side` is -1 for the entry and 1 for the exit. */
tbvhi_contact tbvhi_meet_end(const tbvhi_passage passage, float share, float radius, float side) {
    precise const vec3 center = passage.pivot.xyz + (share - passage.share) * passage.span.xyz;
    precise const float height = radius * radius - tbvhi_flat_dot(center.xy, center.xy), rise = side * sqrt(max(height, 0.0f));
    precise const tbvhi_contact contact = {height > 0.0f, share, center.z + rise, vec3(-center.x, -center.y, rise)};
    { precise tbvhi_contact returned = contact; return returned; }
}

/* At a step s from the pivot, h = gamma + 2 beta s - alpha s^2. The cone is met where the depth has a turning point. */
tbvhi_contact tbvhi_meet_cone(const tbvhi_passage passage, float side) {
    precise const vec4 pivot = passage.pivot, span = passage.span;
    precise const float alpha = tbvhi_flat_dot(span.xy, span.xy) - span.w * span.w, slant = alpha + span.z * span.z;
    precise const float beta = pivot.w * span.w - tbvhi_flat_dot(pivot.xy, span.xy);
    precise const float gamma = pivot.w * pivot.w - tbvhi_flat_dot(pivot.xy, pivot.xy);
    /* This form of beta^2 + alpha gamma has no terms that cancel in a thin cone. */
    precise const vec2 width = pivot.w * span.xy - span.w * pivot.xy;
    precise const float miss = tbvhi_edge(pivot.xy, span.xy), discriminant = tbvhi_flat_dot(width, width) - miss * miss;
    precise const float rise = side * sqrt(max(discriminant, 0.0f) / max(slant, TBVHI_FLT_MIN)), lean = rise * span.z;
    /* Of the two forms of the root, this takes the one that does not cancel. */
    const bool opposed = beta * lean < 0.0f;
    precise const float above = opposed ? beta * beta - span.z * span.z * gamma : beta + lean;
    precise const float below = opposed ? slant * (beta - lean) : alpha;
    const bool is_near = slant > 0.0f && discriminant > 0.0f && abs(above) < abs(below);
    precise const float way = is_near ? above / below : 0.0f;
    precise const vec3 center = pivot.xyz + way * span.xyz;
    precise const tbvhi_contact contact = {is_near && way > -passage.share && way < 1.0f - passage.share,
                                   passage.share + way, center.z + rise, vec3(-center.x, -center.y, rise)};
    { precise tbvhi_contact returned = contact; return returned; }
}

/* Whether the ray is within rounding of an end's sphere. The passage's size is about 1. */
bool tbvhi_grazes(const tbvhi_contact contact, float radius) {
    return tbvhi_flat_dot(contact.outward.xy, contact.outward.xy) <= (radius + TBVHI_PAD) * (radius + TBVHI_PAD);
}

tbvhi_contact tbvhi_meet_segment(const tbvhi_passage passage, float side) {
    precise const tbvhi_contact cone = tbvhi_meet_cone(passage, side);
    if (cone.exists) { precise tbvhi_contact returned = cone; return returned; }
    precise const tbvhi_contact start = tbvhi_meet_end(passage, 0.0f, passage.radii.x, side);
    precise const tbvhi_contact end = tbvhi_meet_end(passage, 1.0f, passage.radii.y, side);
    /* In a short segment the two depths may tie, so this asks on which side of the rims the points lie. */
    precise const float past_rims = tbvhi_dot(start.outward + end.outward, passage.span.xyz) +
                            (passage.radii.x + passage.radii.y) * passage.span.w;
    /* A ray through a pointed tip only touches that end's sphere, and the cone has no turning point for it. */
    const bool may_start = start.exists || (end.exists && tbvhi_grazes(start, passage.radii.x));
    const bool may_end = end.exists || (start.exists && tbvhi_grazes(end, passage.radii.y));
    precise tbvhi_contact contact = start;
    if (may_end && (!may_start || past_rims > 0.0f)) contact = end;
    contact.exists = may_start || may_end;
    { precise tbvhi_contact returned = contact; return returned; }
}

/* Whether a position, given from the sphere at a joint, lies clearly inside the segment from there to `other`. The
 * position has the errors of a segment of this `size`. */
bool tbvhi_is_buried(vec3 position, vec4 joint, vec4 other, float size) {
    precise const vec4 span = other - joint;
    precise const float share = tbvhi_nearest_share(span, position);
    precise const float depth = fma(share, span.w, joint.w) - tbvhi_length(position - share * span.xyz);
    return depth > TBVHI_PAD * (size + tbvhi_length(span.xyz) + other.w);
}

/* Whether a point of a segment is no part of the outside of its strand, or is left for the segment before to report.
 * Near a seam both segments keep their hits, so that no ray slips in between them. */
bool tbvhi_is_hidden(const tbvhi_segment segment, uvec4 slot, uint data,
                                  const tbvhi_moment moment, float share, vec3 outward) {
    precise const vec4 span = segment.end - segment.start;
    precise const float size = tbvhi_length(span.xyz) + max(segment.start.w, segment.end.w);
    if ((slot.z & TBVHI_JOINS_PREVIOUS) != 0 && share <= 0.0f) {
        precise const float along = tbvhi_dot(outward, tbvhi_basis_along(span.xyz).z);
        if (tbvhi_rim_of(span).x * segment.start.w - along > TBVHI_PAD * size) return true;
    }
    for (int next = 0; next < 2; next++) {
        if ((slot.z & (next == 0 ? TBVHI_JOINS_PREVIOUS : TBVHI_JOINS_NEXT)) == 0) continue;
        precise const vec4 other = tbvhi_load_vertex(data, moment, next == 0 ? slot.x - 1 : slot.x + 2);
        precise const vec3 position = (share - float(next)) * span.xyz + outward;
        if (tbvhi_is_buried(position, next == 0 ? segment.start : segment.end, other, size)) return true;
    }
    return false;
}

/* A compiler must work out anew what follows from this, and cannot hold that in registers throughout the walk. */
vec3 tbvhi_afresh(vec3 v) { { precise vec3 returned = vec3(uintBitsToFloat(tbvhi_anew(floatBitsToUint(v.x))), v.y, v.z); return returned; } }

/* Makes the segment's entry, or else its exit, the hit, if that beats *hit and meets the query. `local_ray` is `ray` in
 * the space of the tree. */
bool tbvhi_trace_segment(uvec4 slot, uint header, uint data, const tbvhi_moment moment,
                                      const tbvh_ray local_ray, const tbvh_ray ray, uint instance,
                                      const tbvh_query query, const int goal, precise inout tbvh_hit hit, uint notes) {
    precise tbvhi_segment segment = tbvhi_load_segment(slot, data, moment);
    precise const float per_dir = tbvhi_normalizer(tbvhi_largest(abs((local_ray.dir))));
    precise const vec3 origin = (local_ray.origin), dir = (local_ray.dir) * per_dir;
    precise float share;
    if (slot.x == 0 || tbvhi_is_skipped(query, slot.y, instance)) return false;
    if (!tbvhi_comes_near(segment, origin, dir, share)) return false;
    precise const tbvhi_passage passage = tbvhi_find_passage(segment, origin, tbvhi_afresh(dir), per_dir, share);
    for (uint face = TBVH_CULL_FRONT; face >= TBVH_CULL_BACK; face--) {
        precise const tbvhi_contact contact = tbvhi_meet_segment(passage, face == TBVH_CULL_FRONT ? -1.0f : 1.0f);
        precise const float t = fma(contact.depth / passage.rescale, passage.t_per_z, passage.t_at_pivot);
        precise tbvh_hit candidate = {t, 0.0f, 0.0f, slot.y, instance};
        if (!contact.exists || face == query.cull || !(t > ray.tmin) || !tbvhi_beats(candidate, hit, goal)) continue;
        slot.x = tbvhi_anew(slot.x);
        segment = tbvhi_load_segment(slot, data, moment);
        precise const tbvhi_basis basis = tbvhi_basis_along(tbvhi_afresh(dir));
        precise const vec3 outward = tbvhi_out_of_basis(basis, contact.outward);
        if (tbvhi_is_hidden(segment, slot, data, moment, contact.share, outward / passage.rescale)) continue;
        precise const vec2 coordinates =
            tbvhi_coordinates_on(segment.end - segment.start, contact.share, tbvhi_unit(outward));
        candidate.u = coordinates.x;
        candidate.v = coordinates.y;
        if (!tbvhi_accepts(header, query, ray, candidate)) continue;
        tbvhi_keep(candidate, goal, hit, notes);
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
struct tbvhi_foot {
    vec3 corner, offset;
    vec3 terms; /* the sum of the magnitudes that were added to find `offset` */
    vec3 apart; /* from the foot to the centre, in the world and times `rescale` */
    float u, v, rescale;
};

/* A corner in the tree's space, and the vector from it to the centre, in the world and rescaled. */
struct tbvhi_corner {
    vec3 at, to_center;
};

/* The nearest point of an edge, which is `along` in the world. Here u is the weight of `start` and v that of `end`, and
 * their sum is exactly 1. It works from the nearer end, so that triangles that share the point get the same bits. */
tbvhi_foot tbvhi_foot_on_edge(tbvhi_corner start, tbvhi_corner end, vec3 along, float rescale) {
    precise const float ahead = tbvhi_dot(start.to_center, along), behind = -tbvhi_dot(end.to_center, along);
    const bool backward = behind < ahead;
    precise const float nearer = backward ? behind : ahead;
    precise const float share = nearer > 0.0f ? min(nearer / tbvhi_dot(along, along), 1.0f) : 0.0f;
    precise const float step = backward ? -share : share, u = backward ? share : 1.0f - share, v = 1.0f - u;
    precise const vec3 at = backward ? end.at : start.at, to_center = backward ? end.to_center : start.to_center;
    precise const vec3 offset = step * (end.at - start.at);
    precise const tbvhi_foot foot = {at,       offset, abs(offset), fma(tbvhi_splat(-step), along, to_center),
                             1.0f - v, v,      rescale};
    { precise tbvhi_foot returned = foot; return returned; }
}

tbvhi_foot tbvhi_find_foot(const tbvhi_gauge gauge, vec3 a, vec3 b, vec3 c) {
    precise vec3 ab = tbvhi_world_step(gauge, b - a), ac = tbvhi_world_step(gauge, c - a), from_a = tbvhi_to_center(gauge, a);
    precise const float rescale = tbvhi_normalizer(tbvhi_largest(max(max(abs(ab), abs(ac)), abs(from_a))));
    ab *= rescale;
    ac *= rescale;
    from_a *= rescale;
    precise const vec3 from_b = tbvhi_to_center(gauge, b) * rescale, from_c = tbvhi_to_center(gauge, c) * rescale;
    precise const vec3 area = tbvhi_cross(ab, ac), normal = area * tbvhi_normalizer(tbvhi_largest(abs(area)));

    /* In a sliver, v has a large error. Taking u from it cancels that along the sliver's length. */
    precise const vec3 inward = fma(normal.yzx, ab.zxy, -normal.zxy * ab.yzx);
    precise const float v = tbvhi_dot(from_a, inward) / (tbvhi_dot(area, normal) + TBVHI_FLT_MIN);
    precise const float u = tbvhi_dot(fma(tbvhi_splat(-v), ac, from_a), ab) / (tbvhi_dot(ab, ab) + TBVHI_FLT_MIN);

    /* A centre that is on a corner must be at a distance of exactly 0. */
    const bool on_b_or_c = tbvhi_either(tbvhi_same(from_b, tbvhi_splat(0.0f)), tbvhi_same(from_c, tbvhi_splat(0.0f)));
    if (u > 0.0f && v > 0.0f && u + v < 1.0f && !on_b_or_c) {
        precise const vec3 to_b = u * (b - a), to_c = v * (c - a);
        precise const float height = tbvhi_dot(from_a, normal) / tbvhi_dot(normal, normal);
        precise const tbvhi_foot inside = {a, to_b + to_c, abs(to_b) + abs(to_c), height * normal, u, v, rescale};
        { precise tbvhi_foot returned = inside; return returned; }
    }

    /* The foot is on an edge that the centre lies beyond, unless the way along that edge ends at a corner from which
     * the next edge leads nearer still. */
    precise const vec3 bc = tbvhi_world_step(gauge, c - b) * rescale;
    const bool turns_at_a = tbvhi_dot(from_a, ab) <= 0.0f && tbvhi_dot(from_a, ac) > 0.0f;
    const bool turns_at_b = tbvhi_dot(from_b, ab) >= 0.0f && tbvhi_dot(from_b, bc) > 0.0f;
    const bool turns_at_c = tbvhi_dot(from_c, ac) >= 0.0f && tbvhi_dot(from_c, bc) < 0.0f;
    const bool beyond_ab = !(v > 0.0f), on_ac = beyond_ab ? turns_at_a : !(u > 0.0f);
    const bool on_bc = tbvhi_either(on_b_or_c, on_ac ? turns_at_c : tbvhi_either(!beyond_ab, turns_at_b));
    const bool on_ab = !tbvhi_either(on_ac, on_bc);
    const tbvhi_corner start = {on_bc ? b : a, on_bc ? from_b : from_a}, end = {on_ab ? b : c, on_ab ? from_b : from_c};
    precise const vec3 along = on_bc ? bc : on_ac ? ac : ab;
    precise tbvhi_foot foot = tbvhi_foot_on_edge(start, end, along, rescale);
    foot.u = on_bc ? foot.u : on_ac ? 0.0f : foot.v;
    foot.v = on_ab ? 0.0f : foot.v;
    { precise tbvhi_foot returned = foot; return returned; }
}

/* ---- Closest points ----
 *
 * Primitives are measured in the world, so that an unevenly scaled instance gives the true nearest point. */

/* This share of a squared distance is far more than its rounding. */
#define TBVHI_CLEAR_MARGIN 7.629394531e-06f

/* Whether all three corners lie clearly farther than `reach` in the direction of the first, which rules out most of the
 * triangles that their boxes let through. Overflow and underflow make it false. */
bool tbvhi_is_beyond(const tbvhi_gauge gauge, vec3 a, vec3 b, vec3 c, float reach) {
    a = tbvhi_to_center(gauge, a);
    b = tbvhi_to_center(gauge, b);
    c = tbvhi_to_center(gauge, c);
    precise const float squared = tbvhi_dot(a, a), least = min(squared, min(tbvhi_dot(a, b), tbvhi_dot(a, c)));
    precise const float margin = fma(TBVHI_CLEAR_MARGIN, squared + tbvhi_dot(b, b) + tbvhi_dot(c, c), TBVHI_LEAST_LIMIT);
    return least > fma(reach, sqrt(squared), margin);
}

/* A triangle's own box is not padded as its leaf's is, and from afar that rules out most of a plane's triangles. */
bool tbvhi_is_box_within(const tbvhi_box_test box_test, vec3 a, vec3 b, vec3 c) {
    precise const vec3 lo = min(min(a, b), c), size = max(max(a, b), c) - lo;
    precise const vec3 middle = fma(tbvhi_splat(0.5f), size, lo - box_test.gauge.anchor);
    return floatBitsToInt(tbvhi_key_of_centered(box_test.gauge, middle, 0.5f * size)) <= box_test.limit;
}

/* `slot` is in quads from the start of the buffer. */
bool tbvhi_measure_triangle(precise inout tbvhi_search search, precise inout tbvhi_box_test box_test, uint slot, uint data,
                                         uint instance, const tbvh_query query) {
    precise const tbvhi_gauge gauge = box_test.gauge;
    uvec4 rows[3];
    tbvhi_load_triangle(search.bvh + slot, data, box_test.moment, rows);
    const uvec4 x = rows[0], y = rows[1], z = rows[2];
    const uvec3 any_bits = x.xyz | y.xyz | z.xyz;
    if ((any_bits.x | any_bits.y | any_bits.z) == 0) return false;
    precise const vec3 a = uintBitsToFloat(uvec3(x.x, y.x, z.x)), b = uintBitsToFloat(uvec3(x.y, y.y, z.y)),
                 c = uintBitsToFloat(uvec3(x.z, y.z, z.z));
    if (tbvhi_is_beyond(gauge, a, b, c, search.best.hit.t + search.best.error)) return false;

    /* The radius is a limit on the rounded distance, which may be less than that of the box. */
    if (search.best.hit.prim != TBVH_NONE && !tbvhi_is_box_within(box_test, a, b, c)) return false;
#if TBVH_MOTION
    if (tbvhi_has_motion(box_test.moment) && tbvhi_is_collapsed(rows)) return false;
#endif
    precise const tbvhi_foot foot = tbvhi_find_foot(gauge, a, b, c);

    /* Only the error along `apart` changes the distance, so a floor's width does not blur the height above it. */
    precise const vec3 to_corner = foot.corner - gauge.anchor, terms = abs(to_corner) + foot.terms;
    precise const vec3 errors = TBVHI_KEY_ERROR * (tbvhi_world_size(gauge, terms) + abs(gauge.away));
    precise const float length = sqrt(tbvhi_dot(foot.apart, foot.apart));
    precise const float error = tbvhi_dot(abs(foot.apart), errors) * tbvhi_reciprocal(length + TBVHI_FLT_MIN);
    precise const tbvh_hit hit = {length / foot.rescale, foot.u, foot.v, x.w, instance};
    tbvhi_candidate candidate = tbvhi_make_candidate(hit, error, foot.corner + foot.offset, slot, search.instance);
#if TBVHI_HOLDS_PLACE
    precise const tbvhi_wide to_b = tbvhi_wide_scale(tbvhi_wide_difference(b, a), tbvhi_splat(foot.u));
    precise const tbvhi_wide to_c = tbvhi_wide_scale(tbvhi_wide_difference(c, a), tbvhi_splat(foot.v));
    tbvhi_hold_place(search, gauge, tbvhi_wide_add(tbvhi_wide_add(tbvhi_widen(a), to_b), to_c),
                     TBVHI_FOOT_BLUR * (abs(to_b.high) + abs(to_c.high)), candidate);
#endif
    precise const float rise = tbvhi_rise_to(gauge, to_corner + foot.offset, terms);
    return tbvhi_offer_point(search, box_test, candidate, rise, query);
}

#if TBVH_CURVES

/* The point is found in the segment's own space. It is taken from the nearer end, so that segments that share a sphere
 * get the same bits for it. */
bool tbvhi_measure_segment(precise inout tbvhi_search search, precise inout tbvhi_box_test box_test, uvec4 slot, uint data,
                                        uint instance, const tbvh_query query) {
    if (slot.x == 0) return false;
    precise const tbvhi_gauge gauge = box_test.gauge;
    precise const tbvhi_segment segment = tbvhi_load_segment(slot, data, box_test.moment);
    precise const vec4 span = segment.end - segment.start;
    precise const float share = tbvhi_nearest_share(span, search.local_center - segment.start.xyz);
    precise const vec4 end = share > 0.5f ? segment.end : segment.start, along = span * (share > 0.5f ? share - 1.0f : share);
    precise const vec3 outward = (search.local_center - end.xyz) - along.xyz;
    precise const float radius = end.w + along.w;
    precise const vec3 offset = along.xyz + radius * tbvhi_unit(outward), to_end = end.xyz - gauge.anchor;
    precise const vec3 terms = abs(to_end) + abs(along.xyz) + radius;
    precise const float error = TBVHI_KEY_ERROR * tbvhi_length(tbvhi_world_size(gauge, terms) + abs(gauge.away));
    precise tbvh_hit hit = {tbvhi_length(tbvhi_world_step(gauge, to_end + offset) + gauge.away), share, 0.0f, slot.y,
                    instance};
    tbvhi_candidate candidate = tbvhi_make_candidate(hit, error, end.xyz + offset, 0, search.instance);
    tbvhi_hold_place(search, gauge, tbvhi_wide_add(tbvhi_widen(end.xyz), tbvhi_widen(offset)), tbvhi_splat(0.0f),
                     candidate);
    precise float rise = tbvhi_rise_to(gauge, to_end + offset, terms);
    if (tbvhi_length(outward) <= radius) {
        /* The centre is inside. The search goes on as far as rounding may take it from there in another instance, which
         * could win the tie. */
        precise const float blur = TBVHI_LENGTH_ERROR * uintBitsToFloat(tbvhi_load_w(search.bvh));
        hit.t = 0.0f;
        candidate = tbvhi_make_candidate(hit, 0.0f, search.center, 0, 0);
        rise = bool(TBVH_INSTANCES) ? blur * blur : 0.0f;
    }
    return tbvhi_offer_point(search, box_test, candidate, rise, query);
}

#endif

/* Rounding in the shape's function can leave its point just outside the box, where a search would not look for it. */
bool tbvhi_measure_shape(precise inout tbvhi_search search, precise inout tbvhi_box_test box_test, uint slot, uint tag,
                                      uint instance, const tbvh_query query) {
#if TBVH_SHAPE_POINTS
    precise const tbvhi_gauge gauge = box_test.gauge;
    const uvec4 ids = tbvhi_load(search.bvh + slot + TBVHI_SHAPE_IDS_QUAD);
    const uint prim = ids.z, live = ids.w;
    precise tbvh_point given = {{0.0f, 0.0f, 0.0f}, 0.0f, 0.0f, 0.0f, 0, 0};
    if (live == 0) return false;
    if (!tbvh_shape_closest_point(query, tag, prim, search.local_center, given)) return false;
    if (!tbvhi_is_finite((given.position))) return false;
    precise const vec3 position = tbvhi_clamp_to_box(search.bvh + slot, (given.position));
    precise const vec3 step = position - gauge.anchor;
    precise const float error = TBVHI_KEY_ERROR * tbvhi_length(tbvhi_world_size(gauge, abs(step)) + abs(gauge.away));
    precise const tbvh_hit hit = {tbvhi_length(tbvhi_to_center(gauge, position)), given.u, given.v, prim, instance};
    tbvhi_candidate candidate = tbvhi_make_candidate(hit, error, position, 0, search.instance);
    tbvhi_hold_place(search, gauge, tbvhi_widen(position), tbvhi_splat(0.0f), candidate);
    return tbvhi_offer_point(search, box_test, candidate, tbvhi_rise_to(gauge, step, abs(step)), query);
#else
    return false;
#endif
}

/* ---- Entering a tree ---- */

/* Where a walk is: in the top level or a lone tree, or in the tree of an instance. */
struct tbvhi_level {
    uint header, data;
    uint slots; /* in quads from the start of the buffer */
    uint format, kind, instance;
    uint depth;     /* the number of instances around the tree, if they can nest */
    uint magnitude; /* the bits of the tree's largest coordinate */
    tbvh_ray ray;   /* in this tree's space */
    tbvhi_box_test box_test;
    tbvhi_range range;
    tbvhi_shear shear;
};

/* Reads the header of the tree that starts `offset` quads into the buffer. */
void tbvhi_open(inout tbvhi_level level, uint header, uint offset, const tbvh_query query) {
    const uvec4 first = tbvhi_load(header); /* layout, kind, offset of the slots, largest coordinate */
    level.header = level.data = header;
    level.slots = offset + first.z;
    level.format = first.x;
    level.kind = first.y;
    level.magnitude = first.w;
    uint key_frames = 0;
    if (bool(TBVH_CURVES) || bool(TBVH_MOTION)) {
        const tbvhi_sections sections = tbvhi_sections_of(header);
        level.data = header + sections.data;
        key_frames = sections.key_frames;
    }
    level.box_test.moment = tbvhi_moment_at(query.time, key_frames);
}

/* Whether the program was built for the tree that is open. */
bool tbvhi_knows(const tbvhi_level level, const int goal) {
    const bool has_shapes = goal == TBVHI_CLOSEST_POINT ? bool(TBVH_SHAPE_POINTS) : bool(TBVH_SHAPES);
    bool has_kind =
        level.kind == TBVHI_KIND_TRIANGLES || (level.kind == TBVHI_KIND_SHAPES ? has_shapes : bool(TBVH_INSTANCES));
    if (bool(TBVH_CURVES) && level.kind == TBVHI_KIND_CURVES) has_kind = true;

#if TBVHI_LEVELS > 1
    /* This does not read the scene's own count of levels, on which NVIDIA's OpenGL compiler crashes here. */
    if (level.kind == TBVHI_KIND_INSTANCES) has_kind = level.depth < TBVHI_LEVELS;
#endif

    return tbvhi_both(tbvhi_can_read(level.format), has_kind);
}

/* Takes the level's ray from the space of a scene into that of the instance in one of its slots. */
void tbvhi_transform_ray(inout tbvhi_level level, uint scene, uint instance, float time) {
    precise vec4 rows[3];
    precise vec4 inverse[3];
    tbvhi_load_matrices(scene, instance, time, rows, inverse);
    level.ray =
        tbvh_make_ray(tbvhi_to_object(inverse, (level.ray.origin), true),
                      tbvhi_to_object(inverse, (level.ray.dir), false), level.ray.tmin, level.ray.tmax);
}

/* Prepares the level's ray, which ends at t, for the tree that is open. False if it can hit nothing there. */
bool tbvhi_prepare_level(inout tbvhi_level level, float t, const bool careful) {
    const bool usable = tbvhi_prepare_ray(level.ray, t, level.header, uintBitsToFloat(level.magnitude), careful,
                                          level.box_test, level.range, level.shear);
    level.shear.rows += level.slots;
    return usable;
}

/* Enters the tree of the instance in a slot of the root, or the root if `instance` is null. `ids` is the slot's quad of
 * numbers: that of its first path, its mask, and the offset of its tree. False if nothing can be found in the tree. */
bool tbvhi_enter(inout tbvhi_level level, uint bvh, uint instance, uvec4 ids, const tbvh_ray ray,
                              const tbvh_query query, float t, precise inout tbvhi_search search, const int goal,
                              const bool careful) {
    level.depth = 0;
    tbvhi_open(level, instance != 0 ? bvh + ids.z : bvh, instance != 0 ? ids.z : 0, query);
    level.instance = instance != 0 ? ids.x : TBVH_NONE;
    const bool known = tbvhi_knows(level, goal);
    if (goal == TBVHI_CLOSEST_POINT) {
        tbvhi_view_root(search);
        return tbvhi_both(
            tbvhi_prepare_point(search, instance != 0, bvh, instance, query.time, level.header, level.box_test),
            known);
    }
    level.ray = tbvhi_recall_ray(level.shear.notes, ray);
    if (instance != 0) tbvhi_transform_ray(level, bvh, instance, query.time);
    return tbvhi_prepare_level(level, known ? t : -TBVHI_INFINITY, careful);
}

bool tbvhi_enter_root(inout tbvhi_level level, uint bvh, const tbvh_ray ray, const tbvh_query query,
                                   float t, precise inout tbvhi_search search, const int goal, const bool careful) {
    return tbvhi_enter(level, bvh, 0, uvec4(0, 0, 0, 0), ray, query, t, search, goal, careful);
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
int tbvhi_scene_notes(const tbvhi_level level) {
    return TBVHI_NOTE_RAY + int(level.depth) * TBVHI_SCENE_WORDS;
}

/* These move the first `count` lanes. */
void tbvhi_write_notes(uint notes, int first, uvec4 words, const int count) {
    tbvhi_write_note(notes, first, words.x);
    if (count > 1) tbvhi_write_note(notes, first + 1, words.y);
    if (count > 2) tbvhi_write_note(notes, first + 2, words.z);
    if (count > 3) tbvhi_write_note(notes, first + 3, words.w);
}

uvec4 tbvhi_read_notes(uint notes, int first, const int count) {
    return uvec4(tbvhi_read_note(notes, first), count > 1 ? tbvhi_read_note(notes, first + 1) : 0u,
                   count > 2 ? tbvhi_read_note(notes, first + 2) : 0u,
                   count > 3 ? tbvhi_read_note(notes, first + 3) : 0u);
}

void tbvhi_note_vector(uint notes, int first, vec3 v) {
    tbvhi_write_notes(notes, first, uvec4(floatBitsToUint(v.x), floatBitsToUint(v.y), floatBitsToUint(v.z), 0), 3);
}

vec3 tbvhi_recall_vector(uint notes, int first) {
    { precise vec3 returned = uintBitsToFloat(tbvhi_read_notes(notes, first, 3).xyz); return returned; }
}

/* Notes how the query sees the tree that the level has entered, if that is a scene. */
void tbvhi_note_scene(const tbvhi_level level, uint bvh, const tbvhi_search search,
                                   const int goal) {
    if (level.kind != TBVHI_KIND_INSTANCES) return;
    const uint notes = level.shear.notes;
    const int first = tbvhi_scene_notes(level);
    tbvhi_write_note(notes, first + TBVHI_SCENE_OFFSET, uint(level.header - bvh));
    tbvhi_write_note(notes, first + TBVHI_SCENE_INSTANCE, level.instance);
    if (goal == TBVHI_CLOSEST_POINT) {
        tbvhi_note_vector(notes, first + TBVHI_SCENE_ORIGIN, search.local_center);
        for (int i = 0; i < 3; i++)
            tbvhi_write_notes(notes, first + TBVHI_SCENE_ROWS + 4 * i, floatBitsToUint(search.rows[i]), 4);
    } else {
        tbvhi_note_vector(notes, first + TBVHI_SCENE_ORIGIN, (level.ray.origin));
        tbvhi_note_vector(notes, first + TBVHI_SCENE_DIR, (level.ray.dir));
    }
}

/* Puts the query back into the space of the scene at the level's depth. */
void tbvhi_recall_space(inout tbvhi_level level, const tbvh_ray ray, precise inout tbvhi_search search, const int goal) {
    const uint notes = level.shear.notes;
    const int first = tbvhi_scene_notes(level);
    precise const vec3 origin = tbvhi_recall_vector(notes, first + TBVHI_SCENE_ORIGIN);
    if (goal == TBVHI_CLOSEST_POINT) {
        search.local_center = origin;
        for (int i = 0; i < 3; i++)
            search.rows[i] = uintBitsToFloat(tbvhi_read_notes(notes, first + TBVHI_SCENE_ROWS + 4 * i, 4));
    } else {
        level.ray = tbvh_make_ray(origin, tbvhi_recall_vector(notes, first + TBVHI_SCENE_DIR), ray.tmin, ray.tmax);
    }
}

/* As tbvhi_enter, for an instance of any scene. `cursor` is where the walk goes on in that scene afterwards. */
bool tbvhi_descend(inout tbvhi_level level, uint bvh, uint instance, uvec4 ids,
                                const tbvhi_cursor cursor, const tbvh_ray ray, const tbvh_query query, float t,
                                precise inout tbvhi_search search, const int goal, const bool careful) {
    const int first = tbvhi_scene_notes(level);
    tbvhi_write_notes(level.shear.notes, first + TBVHI_SCENE_CURSOR, tbvhi_pack_cursor(cursor), TBVHI_CURSOR_WORDS);
    if (careful)
        tbvhi_write_note(level.shear.notes, first + TBVHI_SCENE_BACKWARD,
                         tbvhi_runs_backward(level.range) ? 1u : 0u);
    tbvhi_recall_space(level, ray, search, goal);
    const uint scene = level.header;
    level.instance = level.depth == 0 ? ids.x : level.instance + ids.x;
    level.depth++;
    tbvhi_open(level, bvh + ids.z, ids.z, query);
    const bool known = tbvhi_knows(level, goal);
    bool usable;
    if (goal == TBVHI_CLOSEST_POINT) {
        usable = tbvhi_both(
            tbvhi_prepare_point(search, true, scene, instance, query.time, level.header, level.box_test), known);
    } else {
        tbvhi_transform_ray(level, scene, instance, query.time);
        usable = tbvhi_prepare_level(level, known ? t : -TBVHI_INFINITY, careful);
    }
    if (usable) tbvhi_note_scene(level, bvh, search, goal);
    return usable;
}

/* Returns to the innermost scene that has more to visit, and gives its cursor. False if there is none. */
bool tbvhi_ascend(inout tbvhi_level level, uint bvh, inout tbvhi_cursor cursor, const tbvh_ray ray,
                               const tbvh_query query, float t, precise inout tbvhi_search search, const int goal,
                               const bool careful) {
    const uint notes = level.shear.notes;
    bool backward = false;
    while (level.depth > 0 && tbvhi_is_done(cursor) && !backward) {
        level.depth--;
        cursor = tbvhi_unpack_cursor(
            tbvhi_read_notes(notes, tbvhi_scene_notes(level) + TBVHI_SCENE_CURSOR, TBVHI_CURSOR_WORDS));
        backward = careful && tbvhi_read_note(notes, tbvhi_scene_notes(level) + TBVHI_SCENE_BACKWARD) != 0;
    }
    if (tbvhi_is_done(cursor) && !backward) return false;
    const uint offset = tbvhi_read_note(notes, tbvhi_scene_notes(level) + TBVHI_SCENE_OFFSET);
    level.instance = tbvhi_read_note(notes, tbvhi_scene_notes(level) + TBVHI_SCENE_INSTANCE);
    tbvhi_recall_space(level, ray, search, goal);
    tbvhi_open(level, bvh + offset, offset, query);
    if (goal == TBVHI_CLOSEST_POINT) {
        tbvhi_prepare_point(search, level.depth != 0, 0, 0, 0.0f, level.header, level.box_test);
        return true;
    }
    tbvhi_prepare_level(level, t, careful);
    if (careful && tbvhi_runs_backward(level.range) && !backward)
        tbvhi_turn_round(level.box_test, level.range, t);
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
bool tbvhi_test_slot(inout tbvhi_level level, uint bvh, uint slot, const tbvh_ray ray,
                                  const tbvh_query query, const int goal, const bool careful, precise inout tbvh_hit hit,
                                  precise inout tbvhi_search search) {
    const bool is_shape = (bool(TBVH_SHAPES) || bool(TBVH_SHAPE_POINTS)) && level.kind == TBVHI_KIND_SHAPES;
    const uint offset =
        level.slots + slot * (is_shape ? TBVHI_SHAPE_QUADS : tbvhi_triangle_quads(level.box_test.moment));
    const uint tag = is_shape ? tbvhi_load(level.header + TBVHI_HEADER_TAG_QUAD).x : 0;
#if TBVH_CURVES
    if (level.kind == TBVHI_KIND_CURVES) {
        const uvec4 segment = tbvhi_load(bvh + (level.slots + slot * TBVHI_INDEXED_QUADS));
        if (goal == TBVHI_CLOSEST_POINT)
            return tbvhi_measure_segment(search, level.box_test, segment, level.data, level.instance, query);
        if (!tbvhi_trace_segment(segment, level.header, level.data, level.box_test.moment, level.ray, ray,
                                 level.instance, query, goal, hit, level.shear.notes))
            return false;
    } else
#endif
        if (goal == TBVHI_CLOSEST_POINT) {
        if (is_shape) return tbvhi_measure_shape(search, level.box_test, offset, tag, level.instance, query);
        return tbvhi_measure_triangle(search, level.box_test, offset, level.data, level.instance, query);
    } else if (is_shape) {
        if (!tbvhi_trace_shape(bvh + offset, tag, level.ray, ray, level.instance, query, goal, hit,
                               level.shear.notes))
            return false;
    } else {
#if TBVH_MOTION
        tbvhi_hold_triangle(level.shear, bvh + offset, level.slots, level.data, level.box_test.moment);
#endif
        if (!tbvhi_trace_triangle(bvh, level.header, slot, level.shear, ray, level.instance, query, goal, careful,
                                  hit))
            return false;
    }
    if (goal == TBVHI_CLOSEST_HIT && !(careful && tbvhi_runs_backward(level.range)))
        tbvhi_shorten(level.box_test, level.range, hit.t);
    return true;
}

/* Walks on from the root, which `level` has entered. An instance's entries go on the same stack, above its scene's.
 *
 * Work-items that run in step pay for a primitive test whenever one of them needs it, so each turn of a quick walk
 * visits up to TBVH_NODE_STEPS nodes and then up to TBVH_PRIM_STEPS primitives. */
void tbvhi_traverse(inout tbvhi_level level, uint bvh, uint top, const tbvh_ray ray,
                                 const tbvh_query query, const int goal, const bool careful, precise inout tbvh_hit hit,
                                 precise inout tbvhi_search search) {
    tbvhi_cursor cursor = tbvhi_begin(top, goal), outside = cursor; /* the scene's, while in an instance */
#if TBVHI_LEVELS > 1
    tbvhi_note_scene(level, bvh, search, goal);
#else
    bool outside_backward = false;
#endif
    for (;;) {
        for (int step = 0; step < TBVH_NODE_STEPS; step++)
            if ((step == 0 || !careful) && tbvhi_at_node(cursor))
                tbvhi_visit_node(cursor, top, level.header + TBVHI_HEADER_QUADS, level.box_test, goal);
#if TBVHI_ANY_HIT_DESCENDS
        if (goal == TBVHI_ANY_HIT && tbvhi_at_node(cursor)) continue;
#endif
        for (int step = 0; step < TBVH_PRIM_STEPS; step++) {
            if (!((step == 0 || !careful) && tbvhi_at_slot(cursor))) continue;
            const uint slot = tbvhi_slot(cursor);
            if (bool(TBVH_INSTANCES) && level.kind == TBVHI_KIND_INSTANCES) {
                const uint instance = bvh + (level.slots + slot * TBVHI_INSTANCE_QUADS);
                const uvec4 ids = tbvhi_load(instance + TBVHI_INSTANCE_IDS_QUAD);
                tbvhi_next_slot(cursor, top, level.box_test, goal);
                if ((ids.y & (query.mask != 0 ? query.mask : ~0u)) != 0) {
                    outside = cursor;
                    cursor = tbvhi_done();
#if TBVHI_LEVELS > 1
                    if (tbvhi_descend(level, bvh, instance, ids, outside, ray, query, hit.t, search, goal, careful))
#else
                    outside_backward = careful && tbvhi_runs_backward(level.range);
                    if (tbvhi_enter(level, bvh, instance, ids, ray, query, hit.t, search, goal, careful))
#endif
                        cursor = tbvhi_begin(top, goal);
                }
            } else {
                const bool found = tbvhi_test_slot(level, bvh, slot, ray, query, goal, careful, hit, search);
                tbvhi_next_slot(cursor, top, level.box_test, goal);
                if (found && goal == TBVHI_ANY_HIT) cursor = outside = tbvhi_done();
            }
        }
        if (tbvhi_is_done(cursor)) {
            if ((careful || TBVHI_LEVELS > 1) && goal == TBVHI_ANY_HIT && hit.prim != TBVH_NONE) break;
            if (careful && tbvhi_runs_backward(level.range)) {
                tbvhi_turn_round(level.box_test, level.range, hit.t);
                cursor = tbvhi_begin(top, goal);
                continue;
            }
#if TBVHI_LEVELS > 1
            if (!tbvhi_ascend(level, bvh, cursor, ray, query, hit.t, search, goal, careful)) break;
#else
            if (!bool(TBVH_INSTANCES) || level.instance == TBVH_NONE || (tbvhi_is_done(outside) && !outside_backward))
                break;
            cursor = outside;
            tbvhi_enter_root(level, bvh, ray, query, hit.t, search, goal, careful);
            if (careful && tbvhi_runs_backward(level.range) && !outside_backward)
                tbvhi_turn_round(level.box_test, level.range, hit.t);
#endif
        }
        if (bool(TBVH_INSTANCES)) tbvhi_end_turn();
    }
}

/* A point's query and result are in `search`, which a ray leaves alone. `memory` holds the notes and the stack. */
bool tbvhi_walk(uint bvh, const tbvh_ray ray, const tbvh_query query, const int goal,
                             precise inout tbvh_hit hit, precise inout tbvhi_search search, uint memory) {
    precise const tbvh_hit miss = {ray.tmax, 0.0f, 0.0f, TBVH_NONE, TBVH_NONE};
    hit = miss;
    tbvhi_level level;
    level.shear.notes = memory;
    if (goal != TBVHI_CLOSEST_POINT) {
        tbvhi_write_note(memory, TBVHI_NOTE_IN_DOUBT, 0);
        tbvhi_note_ray(memory, ray);
    }

    if (tbvhi_enter_root(level, bvh, ray, query, hit.t, search, goal, false))
        tbvhi_traverse(level, bvh, memory + TBVHI_NOTE_WORDS, ray, query, goal, false, hit, search);
    const bool finished = goal == TBVHI_CLOSEST_POINT || (goal == TBVHI_ANY_HIT && hit.prim != TBVH_NONE);
    if (!finished && tbvhi_read_note(memory, TBVHI_NOTE_IN_DOUBT) != 0) {
        /* Without instances, the level is still the root, so the ray need not stay in registers. */
        if (bool(TBVH_INSTANCES)) tbvhi_enter_root(level, bvh, ray, query, hit.t, search, goal, true);
        tbvhi_traverse(level, bvh, memory + TBVHI_NOTE_WORDS, ray, query, goal, true, hit, search);
    }

    const bool found = hit.prim != TBVH_NONE;
    if (goal == TBVHI_CLOSEST_HIT) {
        hit.u = found ? uintBitsToFloat(tbvhi_read_note(memory, TBVHI_NOTE_U)) : 0.0f;
        hit.v = found ? uintBitsToFloat(tbvhi_read_note(memory, TBVHI_NOTE_V)) : 0.0f;
    }
    return found;
}

/* ---- The three walks, each with the stack that it needs ---- */

bool tbvhi_intersect(uint bvh, const tbvh_ray ray, precise inout tbvh_hit hit, const tbvh_query query) {
    TBVHI_DECLARE_MEMORY(memory, TBVHI_ENTRY_WORDS(TBVHI_CLOSEST_HIT));
    precise tbvhi_search no_search;
    return tbvhi_walk(bvh, ray, query, TBVHI_CLOSEST_HIT, hit, no_search, memory);
}

bool tbvhi_occluded(uint bvh, const tbvh_ray ray, const tbvh_query query) {
    TBVHI_DECLARE_MEMORY(memory, TBVHI_ENTRY_WORDS(TBVHI_ANY_HIT));
    precise tbvhi_search no_search;
    precise tbvh_hit hit;
    return tbvhi_walk(bvh, ray, query, TBVHI_ANY_HIT, hit, no_search, memory);
}

bool tbvhi_closest_point(uint bvh, const tbvh_sphere sphere, precise inout tbvh_point found,
                                      const tbvh_query query) {
    TBVHI_DECLARE_MEMORY(memory, TBVHI_ENTRY_WORDS(TBVHI_CLOSEST_POINT));
    precise tbvhi_search search = tbvhi_begin_search(bvh, (sphere.center), sphere.radius);
    precise const tbvh_ray no_ray = tbvh_make_ray(tbvhi_splat(0.0f), tbvhi_splat(0.0f), 0.0f, 0.0f);
    precise tbvh_hit hit;
    tbvhi_walk(bvh, no_ray, query, TBVHI_CLOSEST_POINT, hit, search, memory);
    hit = search.best.hit;
    precise const vec3 position = tbvhi_world_position(search, search.best);
    precise const tbvh_point result = {{position.x, position.y, position.z}, hit.t, hit.u, hit.v, hit.prim, hit.instance};
    found = result;
    return hit.prim != TBVH_NONE;
}

/* ---- A safe origin for secondary rays, as in tiny_bvh.h. src/format.h describes its distances. ---- */

/* What it costs to take a world point into an instance's space, and back. `apart` is the point less the translation. */
vec3 tbvhi_object_error(const vec4 rows[3], vec3 apart) {
    precise vec3 columns[3] = {vec3(rows[0].x, rows[1].x, rows[2].x), vec3(rows[0].y, rows[1].y, rows[2].y),
                         vec3(rows[0].z, rows[1].z, rows[2].z)};
    for (int i = 0; i < 3; i++) columns[i] *= tbvhi_normalizer(tbvhi_largest(abs(columns[i])));
    precise vec3 error = tbvhi_splat(0.0f);
    for (int i = 0; i < 3; i++) {
        precise const vec3 inverse_row = tbvhi_cross(columns[(i + 1) % 3], columns[(i + 2) % 3]);
        precise const float determinant = max(abs(tbvhi_dot(inverse_row, columns[i])), TBVHI_FLT_MIN);
        error += abs(columns[i]) * (tbvhi_dot(abs(inverse_row), abs(apart)) / determinant);
    }
    { precise vec3 returned = TBVHI_SAFE_OBJECT * error; return returned; }
}

/* The move that takes a point of the triangle away from each edge that it is too near. It first goes straight in from
 * those edges, and then, for what that lacks in a corner, towards the opposite vertices. In a triangle that is too
 * narrow for the clearance, the middle half is the aim. The edges must be about 1 long. */
vec3 tbvhi_clear_edges(vec3 first, vec3 second, float u, float v, float clearance) {
    precise const vec3 edges[3] = {first - second, second, -first};
    precise const vec3 sides = vec3(tbvhi_length(edges[0]), tbvhi_length(edges[1]), tbvhi_length(edges[2]));
    precise const float area = max(tbvhi_length(tbvhi_cross(first, second)), TBVHI_FLT_MIN), outline = sides.x + sides.y + sides.z;
    clearance = min(clearance, area / outline / 2.0f);
    precise const vec3 least = clearance / area * sides;
    precise const vec3 pushes = max(least - vec3(1.0f - u - v, u, v), 0.0f) / max(sides * sides, TBVHI_FLT_MIN);
    precise const vec3 push = pushes.x * edges[0] + pushes.y * edges[1] + pushes.z * edges[2];
    precise const vec2 straight = vec2(tbvhi_dot(push, edges[1]), tbvhi_dot(push, edges[2]));
    u += straight.x;
    v += straight.y;

    precise const vec3 shortfalls = max(least - vec3(1.0f - u - v, u, v), 0.0f);
    precise const float sum = shortfalls.x + shortfalls.y + shortfalls.z;
    precise const vec3 move = (shortfalls.y - sum * u) * first + (shortfalls.z - sum * v) * second;
    { precise vec3 returned = straight.x * first + straight.y * second +
           move * min((TBVHI_SAFE_LONGEST_MOVE * clearance) / tbvhi_length(move), 1.0f); return returned; }
}

/* A point of a triangle, on its way from the triangle's own space to the world. */
struct tbvhi_spot {
    vec3 position, first, second; /* the last two are the edges from the first vertex */
    vec3 error;                   /* what the instances so far cost on each axis */
    float extent;                   /* in the triangle's own space */
};

tbvhi_spot tbvhi_spot_on(vec3 v0, vec3 v1, vec3 v2, const tbvh_hit hit) {
    precise const vec3 first = v1 - v0, second = v2 - v0;
    precise const tbvhi_spot spot = {v0 + fma(tbvhi_splat(hit.u), first, hit.v * second), first, second,
                             tbvhi_splat(0.0f), tbvhi_largest(max(abs(first), abs(second)))};
    { precise tbvhi_spot returned = spot; return returned; }
}

/* Takes it out of an instance, and replaces its error by that of this instance. */
void tbvhi_transform_spot(const vec4 rows[3], precise inout tbvhi_spot spot) {
    spot.error = tbvhi_object_error(rows, tbvhi_transform(rows, spot.position, 0.0f));
    spot.position = tbvhi_transform(rows, spot.position, 1.0f);
    spot.first = tbvhi_transform(rows, spot.first, 0.0f);
    spot.second = tbvhi_transform(rows, spot.second, 0.0f);
}

/* The spot is in the world. `rows` is the whole transform that took it there, and counts only `in_instance`. */
vec3 tbvhi_leave_spot(const tbvhi_spot spot, bool in_instance, const vec4 rows[3],
                                     const tbvh_hit hit, vec3 dir) {
    precise const vec3 position = spot.position, first = spot.first, second = spot.second;
    precise const vec3 error = spot.error + TBVHI_SAFE_POINT * abs(position);
    precise const vec3 normal = tbvhi_normal(first, second);
    precise const float longest = tbvhi_largest(max(abs(first), abs(second)));
    precise const float rescale = tbvhi_normalizer(longest), size = tbvhi_length(normal);
    if (!(size > 0.0f)) { precise vec3 returned = position; return returned; }

    /* How far rounding in the triangle's own space can move its plane. */
    precise const vec3 rise =
        abs(in_instance ? normal.x * rows[0].xyz + normal.y * rows[1].xyz + normal.z * rows[2].xyz : normal);
    precise const float tilt = min(rise.x, rise.y) + min(max(rise.x, rise.y), rise.z);
    precise const float blur = TBVHI_SAFE_TILT * spot.extent * tilt / size;
    precise const float step = (tbvhi_dot(abs(normal), error) / size + blur + TBVHI_SAFE_LONGEST * longest) / size;
    precise const float largest_error = max(max(tbvhi_largest(error), blur), TBVHI_ROUNDING * longest);
    precise const vec3 move = tbvhi_clear_edges(first * rescale, second * rescale, hit.u, hit.v,
                                          TBVHI_SAFE_CLEARANCE * largest_error * rescale);
    { precise vec3 returned = position + fma(tbvhi_splat(tbvhi_dot(normal, dir) < 0.0f ? -step : step), normal, move / rescale); return returned; }
}

/* `rows` is the transform of the triangle's instance, and counts only if it has one. */
vec3 tbvhi_safe_origin(vec3 v0, vec3 v1, vec3 v2, bool in_instance, const vec4 rows[3],
                                      const tbvh_hit hit, vec3 dir) {
    precise tbvhi_spot spot = tbvhi_spot_on(v0, v1, v2, hit);
    if (in_instance) tbvhi_transform_spot(rows, spot);
    { precise vec3 returned = tbvhi_leave_spot(spot, in_instance, rows, hit, dir); return returned; }
}

/* ---- From a hit's two numbers to its instances, its mesh and its slot ---- */

/* The way to a hit, in quads from the start of the buffer. trees[i] is the scene with the slot instances[i], and the
 * tree after the last scene holds the primitive. */
struct tbvhi_trail {
    uint trees[TBVH_LEVELS + 1], instances[TBVH_LEVELS];
};

/* Where a primitive's slot starts, in quads from its tree's header. The tree must have an index. */
uint tbvhi_find_slot(uint header, uint prim, uint slot_quads) {
    const uvec4 links = tbvhi_load(header + (tbvhi_sections_of(header).index + prim / 4));
    const uvec2 pair = (prim & 2u) != 0 ? links.zw : links.xy;
    const uint link = (prim & 1u) != 0 ? pair.y : pair.x;
    return tbvhi_load(header).z + ((link & ~TBVHI_LEAF) >> TBVHI_LEAF_COUNT_BITS) * slot_quads;
}

/* The last instance of a scene of scenes whose first path is not after `path`. */
uint tbvhi_find_instance(uint scene, uint count, uint path) {
    uint first = 0;
    while (count > 1) {
        const uint before = count / 2, slot = tbvhi_find_slot(scene, first + before, TBVHI_INSTANCE_QUADS);
        if (tbvhi_load(scene + (slot + TBVHI_INSTANCE_IDS_QUAD)).x <= path) first += before;
        count -= before;
    }
    return first;
}

void tbvhi_clear_location(inout tbvh_location location) {
    location.mesh = location.prim = TBVH_NONE;
    location.levels = 0;
    for (int i = 0; i < TBVH_MAX_LEVELS; i++) location.path[i] = TBVH_NONE;
}

/* Fills in the location's path and the trail. False if the number names no path, or a scene lacks its index. */
bool tbvhi_follow_path(uint bvh, uint path, inout tbvh_location location, inout tbvhi_trail trail) {
    uint tree = 0;
    trail.trees[0] = 0;
    for (uint depth = 0;; depth++) {
        const uvec4 first = tbvhi_load(bvh + tree);
        if (!tbvhi_can_read(first.x)) return false;
        if (first.y != TBVHI_KIND_INSTANCES) return path == (depth == 0 ? TBVH_NONE : 0u);
        const tbvhi_sections sections = tbvhi_sections_of(bvh + tree);
        const bool has_scenes = (first.x & TBVHI_HAS_SCENES) != 0;
        if (depth == TBVHI_LEVELS || sections.index == 0) return false;
        if (path >= (has_scenes ? sections.paths : sections.prim_count)) return false;
        uint own = path;
        if (has_scenes) own = tbvhi_find_instance(bvh + tree, sections.prim_count, path);
        const uint slot = tree + tbvhi_find_slot(bvh + tree, own, TBVHI_INSTANCE_QUADS);
        const uvec4 ids = tbvhi_load(bvh + (slot + TBVHI_INSTANCE_IDS_QUAD));
        if (ids.y == 0) return false; /* It is hidden. */
        path -= ids.x;
        tree = ids.z;
        location.path[depth] = own;
        location.levels = depth + 1;
        trail.instances[depth] = slot;
        trail.trees[depth + 1] = tree;
    }
    return false;
}

bool tbvhi_locate(uint bvh, const tbvh_hit hit, inout tbvh_location location, inout tbvhi_trail trail) {
    tbvhi_clear_location(location);
    if (tbvhi_follow_path(bvh, hit.instance, location, trail)) {
        const uint header = bvh + trail.trees[location.levels];
        const tbvhi_sections sections = tbvhi_sections_of(header);
        location.mesh = tbvhi_find_mesh(header + sections.meshes, sections.mesh_count, hit.prim);
        location.prim = hit.prim;
        if (sections.mesh_count != 0) location.prim -= tbvhi_load(header + (sections.meshes + location.mesh)).x;
        if (hit.prim < sections.prim_count) return true;
    }
    tbvhi_clear_location(location);
    return false;
}

/* ---- Describing a hit. It is found in its own space, and then taken out through its instances one by one. ---- */

/* A curve's spot has no edges. Its `first` is the step along the normal that clears the rounding of the ray's test. */
struct tbvhi_patch {
    tbvhi_spot spot;
    vec3 normal, vertices[3];
    vec4 rows[3];
};

void tbvhi_clear_patch(precise inout tbvhi_patch part) {
    precise const vec3 zero = tbvhi_splat(0.0f);
    precise const tbvhi_spot nowhere = {zero, zero, zero, zero, 0.0f};
    part.spot = nowhere;
    part.normal = zero;
    for (int i = 0; i < 3; i++) {
        part.vertices[i] = zero;
        part.rows[i] = vec4(0.0f, 0.0f, 0.0f, 0.0f);
    }
}

/* Fills in all but the rows, for a triangle or a segment of a tree that has an index. */
void tbvhi_read_patch(uint header, const tbvh_hit hit, float time, precise inout tbvhi_patch part) {
    const tbvhi_sections sections = tbvhi_sections_of(header);
    precise const tbvhi_moment moment = tbvhi_moment_at(time, sections.key_frames);
#if TBVH_CURVES
    if (tbvhi_load(header).y == TBVHI_KIND_CURVES) {
        const uvec4 slot = tbvhi_load(header + tbvhi_find_slot(header, hit.prim, TBVHI_INDEXED_QUADS));
        precise const tbvhi_segment segment = tbvhi_load_segment(slot, header + sections.data, moment);
        precise const vec4 span = segment.end - segment.start, along = span * min(max(hit.u, 0.0f), 1.0f);
        precise const float size = tbvhi_length(span.xyz) + max(segment.start.w, segment.end.w);
        part.normal = tbvhi_normal_at(span, hit.u, hit.v);
        part.spot.position = segment.start.xyz + (along.xyz + (segment.start.w + along.w) * part.normal);
        part.spot.first = TBVHI_SAFE_CURVE * size * part.normal;
        part.vertices[0] = segment.start.xyz;
        part.vertices[1] = segment.end.xyz;
        part.vertices[2] = segment.start.xyz + along.xyz;
        return;
    }
#endif
    uvec4 rows[3];
    tbvhi_load_triangle(header + tbvhi_find_slot(header, hit.prim, tbvhi_triangle_quads(moment)),
                        header + sections.data, moment, rows);
    part.vertices[0] = uintBitsToFloat(uvec3(rows[0].x, rows[1].x, rows[2].x));
    part.vertices[1] = uintBitsToFloat(uvec3(rows[0].y, rows[1].y, rows[2].y));
    part.vertices[2] = uintBitsToFloat(uvec3(rows[0].z, rows[1].z, rows[2].z));
    part.spot = tbvhi_spot_on(part.vertices[0], part.vertices[1], part.vertices[2], hit);
    part.normal = tbvhi_unit(tbvhi_normal(part.spot.first, part.spot.second));
}

/* Takes a patch out of the instance in a slot of `scene`. The errors of the instances within go along. */
void tbvhi_lift_patch(uint scene, uint instance, float time, precise inout tbvhi_patch part) {
    precise vec4 rows[3];
    precise vec4 inverse[3];
    const bool moves = tbvhi_load_matrices(scene, instance, time, rows, inverse);
    precise const vec4 sizes[3] = {abs(rows[0]), abs(rows[1]), abs(rows[2])};
    precise const vec3 inner_error = tbvhi_transform(sizes, part.spot.error, 0.0f), normal = part.normal;
    tbvhi_transform_spot(rows, part.spot);
    precise const float reach = tbvhi_largest(abs(part.spot.position - vec3(rows[0].w, rows[1].w, rows[2].w)));
    if (moves) part.spot.error = TBVHI_SAFE_MOVING * (part.spot.error + TBVHI_SAFE_OBJECT * reach);
    part.spot.error += inner_error;
    part.normal = tbvhi_unit(normal.x * inverse[0].xyz + normal.y * inverse[1].xyz + normal.z * inverse[2].xyz);
    for (int i = 0; i < 3; i++) part.vertices[i] = tbvhi_transform(rows, part.vertices[i], 1.0f);
    tbvhi_compose(rows, part.rows);
}

/* `side` is 1 for the front and -1 for the back. */
vec3 tbvhi_leave_patch(const tbvhi_patch part, uint kind, const tbvh_hit hit, float side) {
    if (kind == TBVHI_KIND_TRIANGLES)
        { precise vec3 returned = tbvhi_leave_spot(part.spot, bool(TBVH_INSTANCES), part.rows, hit, side * part.normal); return returned; }
    precise const vec3 error = part.spot.error + TBVHI_SAFE_POINT * abs(part.spot.position);
    { precise vec3 returned = part.spot.position + side * (part.spot.first + tbvhi_dot(abs(part.normal), error) * part.normal); return returned; }
}

void tbvhi_store_vector(precise inout float to[3], vec3 v) {
    to[0] = v.x;
    to[1] = v.y;
    to[2] = v.z;
}

bool tbvhi_get_surface(uint bvh, const tbvh_hit hit, inout tbvh_surface surface, float time) {
    tbvhi_trail trail;
    precise tbvhi_patch part;
    tbvhi_clear_patch(part);
    uint kind = TBVHI_KIND_SHAPES;
    bool found = tbvhi_locate(bvh, hit, surface.location, trail);
    const uint header = bvh + trail.trees[surface.location.levels];
    if (found) kind = tbvhi_load(header).y;
    if (kind != TBVHI_KIND_SHAPES && tbvhi_sections_of(header).index == 0) {
        tbvhi_clear_location(surface.location);
        found = false;
    }
    if (found) tbvhi_set_identity(part.rows);
    const bool has_patch = found && kind != TBVHI_KIND_SHAPES;
    if (has_patch) tbvhi_read_patch(header, hit, time, part);
    for (uint depth = bool(TBVH_INSTANCES) ? surface.location.levels : 0; depth > 0; depth--)
        tbvhi_lift_patch(bvh + trail.trees[depth - 1], bvh + trail.instances[depth - 1], time, part);

    for (int i = 0; i < 3; i++) {
        surface.transform[4 * i] = part.rows[i].x;
        surface.transform[4 * i + 1] = part.rows[i].y;
        surface.transform[4 * i + 2] = part.rows[i].z;
        surface.transform[4 * i + 3] = part.rows[i].w;
    }
    if (!has_patch) tbvhi_clear_patch(part);
    for (int i = 0; i < 3; i++) tbvhi_store_vector(surface.vertices[i], part.vertices[i]);
    tbvhi_store_vector(surface.position, part.spot.position);
    tbvhi_store_vector(surface.normal, part.normal);
    tbvhi_store_vector(surface.front_origin, tbvhi_leave_patch(part, kind, hit, 1.0f));
    tbvhi_store_vector(surface.back_origin, tbvhi_leave_patch(part, kind, hit, -1.0f));
    return found;
}

/* ---- The queries that a shader calls ---- */

tbvh_query tbvh_default_query() {
    const tbvh_query query = {0, TBVH_CULL_NONE, 0, 0.0f, 0, 0, 0};
    return query;
}

bool tbvh_intersect(tbvh_ray ray, out tbvh_hit hit, tbvh_query query) { return tbvhi_intersect(0, ray, hit, query); }
bool tbvh_intersect(tbvh_ray ray, out tbvh_hit hit) { return tbvh_intersect(ray, hit, tbvh_default_query()); }

bool tbvh_occluded(tbvh_ray ray, tbvh_query query) { return tbvhi_occluded(0, ray, query); }
bool tbvh_occluded(tbvh_ray ray) { return tbvh_occluded(ray, tbvh_default_query()); }

bool tbvh_closest_point(tbvh_sphere sphere, out tbvh_point found, tbvh_query query) {
    return tbvhi_closest_point(0, sphere, found, query);
}

bool tbvh_closest_point(tbvh_sphere sphere, out tbvh_point found) {
    return tbvh_closest_point(sphere, found, tbvh_default_query());
}

bool tbvh_locate(tbvh_hit hit, out tbvh_location location) {
    tbvhi_trail trail;
    return tbvhi_locate(0, hit, location, trail);
}

bool tbvh_get_surface(tbvh_hit hit, out tbvh_surface surface, tbvh_query query) {
    return tbvhi_get_surface(0, hit, surface, query.time);
}

bool tbvh_get_surface(tbvh_hit hit, out tbvh_surface surface) { return tbvhi_get_surface(0, hit, surface, 0.0f); }

vec3 tbvh_safe_origin(vec3 v0, vec3 v1, vec3 v2, const vec4 transform[3], tbvh_hit hit, vec3 dir) {
    return tbvhi_safe_origin(v0, v1, v2, true, transform, hit, dir);
}

vec3 tbvh_safe_origin(vec3 v0, vec3 v1, vec3 v2, tbvh_hit hit, vec3 dir) {
    precise const vec4 zero = vec4(0.0f, 0.0f, 0.0f, 0.0f), no_transform[3] = {zero, zero, zero};
    return tbvhi_safe_origin(v0, v1, v2, false, no_transform, hit, dir);
}

#endif
