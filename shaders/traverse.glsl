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
 *   TBVH_FILTER        1: the shader defines tbvh_filter.
 *   TBVH_SHAPES        1: the shader defines tbvh_shape_intersect.
 *   TBVH_SHAPE_POINTS  1: the shader defines tbvh_shape_closest_point.
 *   TBVH_BINDING, TBVH_SET  where the tree's buffer is bound; both are 0 by default. Fill it from tbvh_get_segment.
 *   TBVH_LOAD(index)   gives the buffer's 16 bytes of that index as four uints, if you declare the buffer yourself.
 *   TBVH_NODE_STEPS, TBVH_PRIM_STEPS  the most nodes, and then primitives, that one turn of the loop visits.
 *
 * Nothing is found in a tree of another layout, or in instances or shapes that the shader was not built for.
 *
 * Each function does what its namesake in tiny_bvh.h does. An argument in brackets may be left out.
 *
 *   tbvh_ray tbvh_make_ray(origin, dir, tmin, tmax)
 *   tbvh_query tbvh_default_query()
 *   bool tbvh_intersect(ray, out hit, [query])
 *   bool tbvh_occluded(ray, [query])
 *   bool tbvh_closest_point(sphere, out found, [query])
 *   tbvh_safe_origin(v0, v1, v2, [transform], hit, dir) gives a vector. `transform` is an array of three rows.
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

/* ---- Types: the first four have the bytes and the meaning that they have in tiny_bvh.h. ------------------------- */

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

/* Start from tbvh_default_query(), as later versions may add fields. */
struct tbvh_query {
    uint mask;  /* 0 = all bits */
    uint cull;  /* TBVH_CULL_NONE, TBVH_CULL_BACK or TBVH_CULL_FRONT */
    uint index; /* for the shader's own functions */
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

uint tbvhi_words[TBVHI_NOTE_WORDS + TBVHI_STACK_ENTRIES];
uvec2 tbvhi_pairs[TBVHI_NOTE_WORDS + TBVHI_STACK_ENTRIES];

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
void tbvhi_push_pair(inout uint top, uvec2 words) { tbvhi_pairs[(top)++] = words; }
uvec2 tbvhi_pop_pair(inout uint top) { return tbvhi_pairs[--top]; }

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

/* The normal of a triangle with these edges, with a largest component between 1 and 4. */
vec3 tbvhi_normal(vec3 first, vec3 second) {
    precise const float rescale = tbvhi_normalizer(tbvhi_largest(max(abs(first), abs(second))));
    precise const vec3 normal = tbvhi_cross(first * rescale, second * rescale);
    { precise vec3 returned = normal * tbvhi_normalizer(tbvhi_largest(abs(normal))); return returned; }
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

bool tbvhi_passes_filter(const tbvh_query query, const tbvh_ray ray, const tbvh_hit candidate) {
#if TBVH_FILTER
    return tbvh_filter(query, ray, candidate);
#else
    return true;
#endif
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

/* A vector or a point of an instance, in the world. `instance` is its slot, or null for none. */
tbvhi_wide tbvhi_wide_to_world(uint instance, tbvhi_wide v, const bool is_point) {
    if (!bool(TBVH_INSTANCES) || instance == 0) { precise tbvhi_wide returned = v; return returned; }
    precise vec4 rows[3];
    tbvhi_load_rows(instance + TBVHI_INSTANCE_TRANSFORM_QUAD, rows);
    precise const tbvhi_wide x =
        tbvhi_wide_scale(tbvhi_make_wide(v.high.xxx, v.low.xxx), vec3(rows[0].x, rows[1].x, rows[2].x));
    precise const tbvhi_wide y =
        tbvhi_wide_scale(tbvhi_make_wide(v.high.yyy, v.low.yyy), vec3(rows[0].y, rows[1].y, rows[2].y));
    precise const tbvhi_wide z =
        tbvhi_wide_scale(tbvhi_make_wide(v.high.zzz, v.low.zzz), vec3(rows[0].z, rows[1].z, rows[2].z));
    precise const tbvhi_wide sum = tbvhi_wide_add(tbvhi_wide_add(x, y), z);
    if (!is_point) { precise tbvhi_wide returned = sum; return returned; }
    { precise tbvhi_wide returned = tbvhi_wide_add(sum, tbvhi_widen(vec3(rows[0].w, rows[1].w, rows[2].w))); return returned; }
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

/* Turns the root's gauge into that of the instance in a slot, whose tree has this header and sees the centre at
 * `local_center`. Returns what must be added to an excess to make it a key. */
float tbvhi_gauge_instance(precise inout tbvhi_gauge gauge, uint instance, uint header,
                                        vec3 local_center) {
    precise vec3 lo, hi, weights;
    precise vec4 rows[3];
    tbvhi_load_box(header + TBVHI_HEADER_BOUNDS_QUAD, lo, hi);
    tbvhi_load_rows(instance + TBVHI_INSTANCE_TRANSFORM_QUAD, rows);
    precise const vec3 anchor = min(max(local_center, lo), hi);
    precise const tbvhi_wide placed = tbvhi_wide_to_world(instance, tbvhi_widen(anchor), true);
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
};

/* The boxes allow for one rounding of the origin's coordinates, which a fused multiply-add keeps to. Without one, the
 * origin is not part of the offset, and is taken from each plane first. */
vec3 tbvhi_ray_planes(const tbvhi_box_test box_test, vec3 planes) {
    { precise vec3 returned = bool(TBVH_USE_FMA) ? planes : planes - box_test.origin; return returned; }
}

/* Whether a ray is inside all three slabs at once. It compares the floats' bits as integers, whose minima and maxima
 * take three operands on recent GPUs. That order is wrong only among negative distances, where it errs towards a hit
 * and so loses no ray. */
bool tbvhi_clip(const tbvhi_box_test box_test, vec3 enters, vec3 exits, const int goal, inout int key) {
    const int enter = max(max(max(floatBitsToInt(enters.x), floatBitsToInt(enters.y)), floatBitsToInt(enters.z)), 0);
    const int last = min(min(floatBitsToInt(exits.x), floatBitsToInt(exits.y)), floatBitsToInt(exits.z));
    const int leave = min(int(uint(last) + box_test.slack), box_test.limit);
    key = goal == TBVHI_ANY_HIT ? -enter : enter;
    return enter <= leave;
}

bool tbvhi_key_within(const tbvhi_box_test box_test, float value, inout int key) {
    key = floatBitsToInt(value);
    return key <= box_test.limit;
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

/* Tests the box of one of those four children. */
bool tbvhi_test_quantized(const tbvhi_box_test box_test, const tbvhi_grid grid,
                                       const tbvhi_planes planes, const uint child, const int goal, inout int key) {
    precise const vec3 first =
        vec3(tbvhi_near_byte(planes.near_bytes.x, child), tbvhi_near_byte(planes.near_bytes.y, child),
                 tbvhi_near_byte(planes.near_bytes.z, child));
    precise const vec3 last = vec3(tbvhi_far_byte(planes.far_bytes.x, child), tbvhi_far_byte(planes.far_bytes.y, child),
                                 tbvhi_far_byte(planes.far_bytes.z, child));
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
 *
 * Here the cursor is a link. */

#if TBVH_LAYOUT == TBVH_LAYOUT_BVH2 || TBVH_LAYOUT == TBVH_LAYOUT_BVH4

#define tbvhi_cursor uint

/* With keys on the stack, a pop skips entries that a hit has since put out of reach. For rays in the 2-way layout,
 * storing the keys costs as much as that saves. */
#if TBVH_LAYOUT == TBVH_LAYOUT_BVH2
#define TBVHI_ENTRY_WORDS(goal) ((goal) == TBVHI_CLOSEST_POINT ? 2 : 1)
#else
#define TBVHI_ENTRY_WORDS(goal) ((goal) == TBVHI_ANY_HIT ? 1 : 2)
#endif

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

/* A pair is three quads: a centre and a link for each child, and then the half sizes of both. */
void tbvhi_test_pair(uint pair, const tbvhi_box_test box_test, const int goal, inout tbvhi_child a,
                                  inout tbvhi_child b) {
    const uvec4 first = tbvhi_load(pair), second = tbvhi_load(pair + 1), half_sizes = tbvhi_load(pair + 2);
    a.hit = tbvhi_test_centered(box_test, uintBitsToFloat(first.xyz), uintBitsToFloat(half_sizes.xyz << TBVHI_HALF_SIZE_BITS),
                                 goal, a.key);
    b.hit = tbvhi_test_centered(box_test, uintBitsToFloat(second.xyz), uintBitsToFloat(half_sizes.xyz), goal, b.key);
    a.link = first.w;
    b.link = second.w;
}

#if TBVH_LAYOUT == TBVH_LAYOUT_BVH2

void tbvhi_visit_node(inout tbvhi_cursor cursor, inout uint top, uint nodes,
                                   const tbvhi_box_test box_test, const int goal) {
    tbvhi_child a, b;
    tbvhi_test_pair(nodes + uint(cursor) * TBVHI_PAIR_QUADS, box_test, goal, a, b);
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
    const uint node = nodes + uint(cursor) * (2 * TBVHI_PAIR_QUADS);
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

/* Multiplying a byte by this puts it in all four bytes of a word. */
#define TBVHI_EACH_BYTE 0x01010101u

/* Tests four children, and returns the bits of those that are hit: a leaf's slots in the low 24, and an inner child at
 * its position XOR `order`. For a point it also keeps the key of the nearest child, with that child's index in its low
 * bits. */
uint tbvhi_test_four(const tbvhi_box_test box_test, const tbvhi_grid grid, uvec3 lo, uvec3 hi, uint meta,
                                  uint order, const uint first, const int goal, inout int nearest) {
    const tbvhi_planes planes = tbvhi_face_planes(box_test, lo, hi, goal);
    /* Four meta bytes are decoded at once. Only an inner child's position, 24 or more, has both bits 3 and 4. */
    const uint is_inner = meta >> 3 & meta >> 4 & TBVHI_EACH_BYTE;
    const uint positions = meta ^ is_inner * order;
    const uint unary = meta >> TBVHI_CWBVH_POSITION_BITS & (255u >> TBVHI_CWBVH_POSITION_BITS) * TBVHI_EACH_BYTE;
    uint bits = 0;
    for (uint child = 0; child < 4; child++) {
        int key;
        const bool hit = tbvhi_test_quantized(box_test, grid, planes, child, goal, key);
        if (hit) bits |= tbvhi_shift_left(unary >> 8 * child & 255u, positions >> 8 * child);
        if (goal == TBVHI_CLOSEST_POINT)
            nearest = min(nearest, (key & ~int(TBVHI_CHILD_MASK)) | int(first + child));
    }
    return bits;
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
    const uint node = nodes + uint(cursor.nodes.x + inner_before) * TBVHI_CWBVH_QUADS;
    /* The quads hold the fields below, with two words, of four children each, for each row of planes.
     *
     *     quad0   origin x     origin y     origin z     exponents, inner mask
     *     quad1   first node   first slot   meta bytes   meta bytes
     *     quad2   low x        low x        low y        low y
     *     quad3   low z        low z        high x       high x
     *     quad4   high y       high y       high z       high z */
    const uvec4 quad0 = tbvhi_load(node), quad1 = tbvhi_load(node + 1), quad2 = tbvhi_load(node + 2),
                quad3 = tbvhi_load(node + 3), quad4 = tbvhi_load(node + 4);
    cursor.nodes.y ^= 1u << bit;

    const uvec3 exponents = uvec3(quad0.w << TBVHI_MANTISSA_BITS, quad0.w << (TBVHI_MANTISSA_BITS - 8),
                                    quad0.w << (TBVHI_MANTISSA_BITS - 16));
    precise const vec3 cell = uintBitsToFloat(exponents & TBVHI_EXPONENT_MASK);
    precise const tbvhi_grid grid = tbvhi_enter_grid(box_test, uintBitsToFloat(quad0.xyz), cell, goal);
    int nearest = TBVHI_MISSED;
    if (goal == TBVHI_CLOSEST_POINT) order = 0;
    uint bits = tbvhi_test_four(box_test, grid, uvec3(quad2.x, quad2.z, quad3.x), uvec3(quad3.z, quad4.x, quad4.z),
                                quad1.z, order, 0, goal, nearest);
    tbvhi_keep_order();
    bits |= tbvhi_test_four(box_test, grid, uvec3(quad2.y, quad2.w, quad3.y), uvec3(quad3.w, quad4.y, quad4.w),
                            quad1.w, order, 4, goal, nearest);
    uint children = bits & ~TBVHI_SLOT_BITS;
    if (goal == TBVHI_CLOSEST_POINT && children != 0) {
        order = (uint(nearest) & TBVHI_CHILD_MASK) ^ TBVHI_CHILD_MASK;
        children = tbvhi_reorder(children, order) | order << TBVHI_ORDER_SHIFT;
    }

    cursor.slots = uvec2(quad1.y, bits & TBVHI_SLOT_BITS);
    if (children != 0) {
        if (tbvhi_has_nodes(cursor.nodes)) tbvhi_push_pair(top, cursor.nodes);
        const uint inner_mask = quad0.w >> 24;
        cursor.nodes = uvec2(quad1.x, children | inner_mask);
    } else if (!tbvhi_has_nodes(cursor.nodes)) {
        cursor.nodes = tbvhi_pop_pair(top);
    }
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

/* ---- Which of two points is nearer to the query's centre ----
 *
 * Their distances nearly always tell. Two that are too close for floats to order are compared in wide numbers. */

/* The error of u and v, as a share of themselves, when the centre is near. */
#define TBVHI_FOOT_BLUR (2.0f * TBVHI_ROUNDING)

struct tbvhi_candidate {
    tbvh_hit hit;        /* t is the distance */
    float error;         /* of the distance */
    vec3 position;     /* in its tree's space */
    uint slot, instance; /* its own slot and its instance's, in quads from the start of the buffer. A shape's is 0. */
};

/* One coordinate of a candidate, in every lane. `blur` is how far the rounding of u and v may have moved it. */
struct tbvhi_coordinate {
    tbvhi_wide value;
    float blur;
};

vec3 tbvhi_spread_axis(vec3 v, uint axis) { { precise vec3 returned = axis == 0 ? v.xxx : axis == 1 ? v.yyy : v.zzz; return returned; } }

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
    const bool same = candidate.instance == best.instance && tbvhi_same(candidate.position, best.position);
    farther = 0.0f;
    if (!same) farther = tbvhi_compare_closely(bvh, center, candidate, best);
    return farther < 0.0f || (farther == 0.0f && tbvhi_wins_tie(candidate.hit.instance, candidate.hit.prim,
                                                                best.hit.instance, best.hit.prim));
}

/* ---- Closest points ----
 *
 * Primitives are measured in the world, so that an unevenly scaled instance gives the true nearest point. */

/* This share of a squared distance is far more than its rounding. */
#define TBVHI_CLEAR_MARGIN 7.629394531e-06f

/* What one query keeps from tree to tree. */
struct tbvhi_search {
    uint bvh;
    float radius;
    float excess; /* beyond which nothing can win */
    tbvhi_candidate best;
    vec3 center, local_center; /* in the world, and in the space of the instance that the walk is in */
    uint instance;               /* that instance's slot, or 0 */
};

tbvhi_search tbvhi_begin_search(uint bvh, vec3 center, float radius) {
    precise const vec3 away = tbvhi_clamp_to_box(bvh + TBVHI_HEADER_BOUNDS_QUAD, center) - center;
    precise const float reach = radius * (1.0f + 2.0f * TBVHI_LENGTH_ERROR);
    const tbvhi_candidate none = {{radius, 0.0f, 0.0f, TBVH_NONE, TBVH_NONE}, 0.0f, center, 0, 0};
    precise const tbvhi_search search = {bvh, radius, reach * reach - tbvhi_dot(away, away), none, center, center, 0};
    { precise tbvhi_search returned = search; return returned; }
}

/* `instance` is the slot of the instance that the tree is seen through, or null. False if nothing in it can win. */
bool tbvhi_prepare_point(precise inout tbvhi_search search, uint instance, uint header,
                                      precise inout tbvhi_box_test box_test) {
    precise float key = search.excess;
    search.instance = instance != 0 ? uint(instance - search.bvh) : 0;
    search.local_center = search.center;
    tbvhi_gauge_root(box_test.gauge, search.bvh, search.center);
    if (instance != 0) {
        precise vec4 inverse[3];
        tbvhi_load_rows(instance, inverse);
        search.local_center = tbvhi_to_object(inverse, search.center, true);
        key += tbvhi_gauge_instance(box_test.gauge, instance, header, search.local_center);
    }
    box_test.limit = tbvhi_limit_of(key);
    return !(key < -TBVHI_LEAST_LIMIT) && tbvhi_is_finite(search.center) && search.radius >= 0.0f;
}

vec3 tbvhi_world_position(const tbvhi_search search, const tbvhi_candidate candidate) {
    if (!bool(TBVH_INSTANCES) || candidate.instance == 0) { precise vec3 returned = candidate.position; return returned; }
    precise vec4 rows[3];
    tbvhi_load_rows(search.bvh + candidate.instance + TBVHI_INSTANCE_TRANSFORM_QUAD, rows);
    { precise vec3 returned = tbvhi_transform(rows, candidate.position, 1.0f); return returned; }
}

/* Takes the candidate and narrows the search, if it is the nearest so far and the filter agrees. `rise` is what
 * tbvhi_rise_to gives for it. */
bool tbvhi_offer_point(precise inout tbvhi_search search, precise inout tbvhi_box_test box_test, const tbvhi_candidate candidate,
                                    float rise, const tbvh_query query) {
    if (!(candidate.hit.t <= search.radius)) return false;
    if (!tbvhi_is_nearer(search.bvh, search.center, candidate, search.best)) return false;
    precise const tbvh_ray ray =
        tbvh_make_ray(search.center, tbvhi_world_position(search, candidate) - search.center, 0.0f, TBVHI_FLT_MAX);
    precise tbvh_hit shown = candidate.hit;
    shown.t = 1.0f;
    if (!tbvhi_passes_filter(query, ray, shown)) return false;
    search.best = candidate;
    search.excess = rise + box_test.gauge.excess;
    box_test.limit = tbvhi_limit_of(rise + box_test.gauge.lift);
    return true;
}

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
bool tbvhi_measure_triangle(precise inout tbvhi_search search, precise inout tbvhi_box_test box_test, uint slot, uint instance,
                                         const tbvh_query query) {
    precise const tbvhi_gauge gauge = box_test.gauge;
    const uint quads = search.bvh + slot;
    const uvec4 x = tbvhi_load(quads), y = tbvhi_load(quads + 1), z = tbvhi_load(quads + 2);
    const uvec3 any_bits = x.xyz | y.xyz | z.xyz;
    if ((any_bits.x | any_bits.y | any_bits.z) == 0) return false;
    precise const vec3 a = uintBitsToFloat(uvec3(x.x, y.x, z.x)), b = uintBitsToFloat(uvec3(x.y, y.y, z.y)),
                 c = uintBitsToFloat(uvec3(x.z, y.z, z.z));
    if (tbvhi_is_beyond(gauge, a, b, c, search.best.hit.t + search.best.error)) return false;

    /* The radius is a limit on the rounded distance, which may be less than that of the box. */
    if (search.best.hit.prim != TBVH_NONE && !tbvhi_is_box_within(box_test, a, b, c)) return false;
    precise const tbvhi_foot foot = tbvhi_find_foot(gauge, a, b, c);

    /* Only the error along `apart` changes the distance, so a floor's width does not blur the height above it. */
    precise const vec3 to_corner = foot.corner - gauge.anchor, terms = abs(to_corner) + foot.terms;
    precise const vec3 errors = TBVHI_KEY_ERROR * (tbvhi_world_size(gauge, terms) + abs(gauge.away));
    precise const float length = sqrt(tbvhi_dot(foot.apart, foot.apart));
    precise const float error = tbvhi_dot(abs(foot.apart), errors) * tbvhi_reciprocal(length + TBVHI_FLT_MIN);
    precise const tbvh_hit hit = {length / foot.rescale, foot.u, foot.v, x.w, instance};
    const tbvhi_candidate candidate = {hit, error, foot.corner + foot.offset, slot, search.instance};
    precise const float rise = tbvhi_rise_to(gauge, to_corner + foot.offset, terms);
    return tbvhi_offer_point(search, box_test, candidate, rise, query);
}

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
    const tbvhi_candidate candidate = {hit, error, position, 0, search.instance};
    return tbvhi_offer_point(search, box_test, candidate, tbvhi_rise_to(gauge, step, abs(step)), query);
#else
    return false;
#endif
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
};

float tbvhi_t_at(const tbvhi_shear shear, float depth) {
    { precise float returned = fma(depth, shear.t_per_z, shear.t_at_origin); return returned; }
}

/* A triangle's three coordinates on one axis, and its number. `row` is one of the shear's. */
uvec4 tbvhi_load_row(uint bvh, uint slot, uint row) {
    return tbvhi_load(bvh + (slot * TBVHI_TRIANGLE_QUADS + row));
}

uint tbvhi_load_prim(uint bvh, uint slot, const tbvhi_shear shear) {
    return tbvhi_load_w(bvh + (slot * TBVHI_TRIANGLE_QUADS + shear.rows.x));
}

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
    precise const vec3 x = uintBitsToFloat(tbvhi_load_row(bvh, slot, shear.rows.x).xyz),
                 y = uintBitsToFloat(tbvhi_load_row(bvh, slot, shear.rows.y).xyz),
                 z = uintBitsToFloat(tbvhi_load_row(bvh, slot, shear.rows.z).xyz);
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
bool tbvhi_trace_triangle(uint bvh, uint slot, const tbvhi_shear shear, const tbvh_ray ray,
                                       uint instance, const tbvh_query query, const int goal, const bool careful,
                                       precise inout tbvh_hit hit) {
    const uvec4 x_row = tbvhi_load_row(bvh, slot, shear.rows.x), y_row = tbvhi_load_row(bvh, slot, shear.rows.y);
    uvec4 z_row = tbvhi_load_row(bvh, slot, shear.rows.z);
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
        z_row = tbvhi_load_row(bvh, tbvhi_anew(slot), shear.rows.z);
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
    if (!tbvhi_both(tbvhi_both(t > ray.tmin, tbvhi_beats(candidate, hit, goal)), side != query.cull)) return false;
    if (!tbvhi_passes_filter(query, ray, candidate)) return false;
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
    const uint prim = ids.z, live = ids.w;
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
struct tbvhi_level {
    uint header;
    uint slots; /* in quads from the start of the buffer */
    uint kind, instance;
    tbvh_ray ray; /* in this tree's space */
    tbvhi_box_test box_test;
    tbvhi_range range;
    tbvhi_shear shear;
};

/* Enters the tree of the instance in a slot, or the root if `instance` is null. `ids` is the slot's quad of numbers:
 * the instance's own, its mask, and the offset of its tree. False if nothing can be found in the tree. */
bool tbvhi_enter(inout tbvhi_level level, uint bvh, uint instance, uvec4 ids, const tbvh_ray ray,
                              float t, precise inout tbvhi_search search, const int goal, const bool careful) {
    level.header = instance != 0 ? bvh + ids.z : bvh;
    const uvec4 header = tbvhi_load(level.header); /* layout, kind, offset of the slots, largest coordinate */
    level.slots = (instance != 0 ? ids.z : 0) + header.z;
    level.kind = header.y;
    level.instance = instance != 0 ? ids.x : TBVH_NONE;
    const bool has_shapes = goal == TBVHI_CLOSEST_POINT ? bool(TBVH_SHAPE_POINTS) : bool(TBVH_SHAPES);
    const bool has_kind =
        header.y == TBVHI_KIND_TRIANGLES || (header.y == TBVHI_KIND_SHAPES ? has_shapes : bool(TBVH_INSTANCES));
    const bool known = tbvhi_both(header.x == TBVH_LAYOUT, has_kind);
    if (goal == TBVHI_CLOSEST_POINT)
        return tbvhi_both(tbvhi_prepare_point(search, instance, level.header, level.box_test), known);
    level.ray = tbvhi_recall_ray(level.shear.notes, ray);
    if (instance != 0) {
        precise vec4 inverse[3];
        tbvhi_load_rows(instance, inverse);
        level.ray = tbvh_make_ray(tbvhi_to_object(inverse, (level.ray.origin), true),
                                   tbvhi_to_object(inverse, (level.ray.dir), false), ray.tmin, ray.tmax);
    }
    const bool usable = tbvhi_prepare_ray(level.ray, known ? t : -TBVHI_INFINITY, level.header, uintBitsToFloat(header.w),
                                          careful, level.box_test, level.range, level.shear);
    level.shear.rows += level.slots;
    return usable;
}

bool tbvhi_enter_root(inout tbvhi_level level, uint bvh, const tbvh_ray ray, float t,
                                   precise inout tbvhi_search search, const int goal, const bool careful) {
    return tbvhi_enter(level, bvh, 0, uvec4(0, 0, 0, 0), ray, t, search, goal, careful);
}

/* Tests one triangle or shape, and narrows the search if it is the best so far. */
bool tbvhi_test_slot(inout tbvhi_level level, uint bvh, uint slot, const tbvh_ray ray,
                                  const tbvh_query query, const int goal, const bool careful, precise inout tbvh_hit hit,
                                  precise inout tbvhi_search search) {
    const bool is_shape = (bool(TBVH_SHAPES) || bool(TBVH_SHAPE_POINTS)) && level.kind == TBVHI_KIND_SHAPES;
    const uint offset = level.slots + slot * (is_shape ? TBVHI_SHAPE_QUADS : TBVHI_TRIANGLE_QUADS);
    const uint tag = is_shape ? tbvhi_load(level.header + TBVHI_HEADER_TAG_QUAD).x : 0;
    if (goal == TBVHI_CLOSEST_POINT) {
        if (is_shape) return tbvhi_measure_shape(search, level.box_test, offset, tag, level.instance, query);
        return tbvhi_measure_triangle(search, level.box_test, offset, level.instance, query);
    }
    if (is_shape) {
        if (!tbvhi_trace_shape(bvh + offset, tag, level.ray, ray, level.instance, query, goal, hit,
                               level.shear.notes))
            return false;
    } else if (!tbvhi_trace_triangle(bvh, slot, level.shear, ray, level.instance, query, goal, careful, hit)) {
        return false;
    }
    if (goal == TBVHI_CLOSEST_HIT && !(careful && tbvhi_runs_backward(level.range)))
        tbvhi_shorten(level.box_test, level.range, hit.t);
    return true;
}

/* Walks on from the root, which `level` has entered. An instance's entries go on the same stack, above the top level's.
 *
 * Work-items that run in step pay for a primitive test whenever one of them needs it, so each turn of a quick walk
 * visits up to TBVH_NODE_STEPS nodes and then up to TBVH_PRIM_STEPS primitives. */
void tbvhi_traverse(inout tbvhi_level level, uint bvh, uint top, const tbvh_ray ray,
                                 const tbvh_query query, const int goal, const bool careful, precise inout tbvh_hit hit,
                                 precise inout tbvhi_search search) {
    tbvhi_cursor cursor = tbvhi_begin(top, goal), outside = cursor; /* the top level's, while in an instance */
    bool outside_backward = false;
    for (;;) {
        for (int step = 0; step < TBVH_NODE_STEPS; step++)
            if ((step == 0 || !careful) && tbvhi_at_node(cursor))
                tbvhi_visit_node(cursor, top, level.header + TBVHI_HEADER_QUADS, level.box_test, goal);
        for (int step = 0; step < TBVH_PRIM_STEPS; step++) {
            if (!((step == 0 || !careful) && tbvhi_at_slot(cursor))) continue;
            const uint slot = tbvhi_slot(cursor);
            if (bool(TBVH_INSTANCES) && level.kind == TBVHI_KIND_INSTANCES) {
                const uint instance = bvh + (level.slots + slot * TBVHI_INSTANCE_QUADS);
                const uvec4 ids = tbvhi_load(instance + TBVHI_INSTANCE_IDS_QUAD);
                tbvhi_next_slot(cursor, top, level.box_test, goal);
                if ((ids.y & (query.mask != 0 ? query.mask : ~0u)) != 0) {
                    outside = cursor;
                    outside_backward = careful && tbvhi_runs_backward(level.range);
                    cursor = tbvhi_done();
                    if (tbvhi_enter(level, bvh, instance, ids, ray, hit.t, search, goal, careful))
                        cursor = tbvhi_begin(top, goal);
                }
            } else {
                const bool found = tbvhi_test_slot(level, bvh, slot, ray, query, goal, careful, hit, search);
                tbvhi_next_slot(cursor, top, level.box_test, goal);
                if (found && goal == TBVHI_ANY_HIT) cursor = outside = tbvhi_done();
            }
        }
        if (tbvhi_is_done(cursor)) {
            if (careful && goal == TBVHI_ANY_HIT && hit.prim != TBVH_NONE) break;
            if (careful && tbvhi_runs_backward(level.range)) {
                tbvhi_turn_round(level.box_test, level.range, hit.t);
                cursor = tbvhi_begin(top, goal);
                continue;
            }
            if (!bool(TBVH_INSTANCES) || level.instance == TBVH_NONE || (tbvhi_is_done(outside) && !outside_backward))
                break;
            cursor = outside;
            tbvhi_enter_root(level, bvh, ray, hit.t, search, goal, careful);
            if (careful && tbvhi_runs_backward(level.range) && !outside_backward)
                tbvhi_turn_round(level.box_test, level.range, hit.t);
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

    if (tbvhi_enter_root(level, bvh, ray, hit.t, search, goal, false))
        tbvhi_traverse(level, bvh, memory + TBVHI_NOTE_WORDS, ray, query, goal, false, hit, search);
    const bool finished = goal == TBVHI_CLOSEST_POINT || (goal == TBVHI_ANY_HIT && hit.prim != TBVH_NONE);
    if (!finished && tbvhi_read_note(memory, TBVHI_NOTE_IN_DOUBT) != 0) {
        /* Without instances, the level is still the root, so the ray need not stay in registers. */
        if (bool(TBVH_INSTANCES)) tbvhi_enter_root(level, bvh, ray, hit.t, search, goal, true);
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

/* `rows` is the transform of the triangle's instance, and counts only if it has one. */
vec3 tbvhi_safe_origin(vec3 v0, vec3 v1, vec3 v2, bool in_instance, const vec4 rows[3],
                                      const tbvh_hit hit, vec3 dir) {
    precise vec3 first = v1 - v0, second = v2 - v0, error = tbvhi_splat(0.0f);
    precise vec3 position = v0 + fma(tbvhi_splat(hit.u), first, hit.v * second);
    precise const float extent = tbvhi_largest(max(abs(first), abs(second)));
    if (in_instance) {
        error = tbvhi_object_error(rows, tbvhi_transform(rows, position, 0.0f));
        position = tbvhi_transform(rows, position, 1.0f);
        first = tbvhi_transform(rows, first, 0.0f);
        second = tbvhi_transform(rows, second, 0.0f);
    }
    error += TBVHI_SAFE_POINT * abs(position);
    precise const vec3 normal = tbvhi_normal(first, second);
    precise const float longest = tbvhi_largest(max(abs(first), abs(second)));
    precise const float rescale = tbvhi_normalizer(longest), size = tbvhi_length(normal);
    if (!(size > 0.0f)) { precise vec3 returned = position; return returned; }

    /* How far rounding in the triangle's own space can move its plane. */
    precise const vec3 rise =
        abs(in_instance ? normal.x * rows[0].xyz + normal.y * rows[1].xyz + normal.z * rows[2].xyz : normal);
    precise const float tilt = min(rise.x, rise.y) + min(max(rise.x, rise.y), rise.z);
    precise const float blur = TBVHI_SAFE_TILT * extent * tilt / size;
    precise const float step = (tbvhi_dot(abs(normal), error) / size + blur + TBVHI_SAFE_LONGEST * longest) / size;
    precise const float largest_error = max(max(tbvhi_largest(error), blur), TBVHI_ROUNDING * longest);
    precise const vec3 move = tbvhi_clear_edges(first * rescale, second * rescale, hit.u, hit.v,
                                          TBVHI_SAFE_CLEARANCE * largest_error * rescale);
    { precise vec3 returned = position + fma(tbvhi_splat(tbvhi_dot(normal, dir) < 0.0f ? -step : step), normal, move / rescale); return returned; }
}

/* ---- The queries that a shader calls ---- */

tbvh_query tbvh_default_query() {
    const tbvh_query query = {0, TBVH_CULL_NONE, 0};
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

vec3 tbvh_safe_origin(vec3 v0, vec3 v1, vec3 v2, const vec4 transform[3], tbvh_hit hit, vec3 dir) {
    return tbvhi_safe_origin(v0, v1, v2, true, transform, hit, dir);
}

vec3 tbvh_safe_origin(vec3 v0, vec3 v1, vec3 v2, tbvh_hit hit, vec3 dir) {
    precise const vec4 zero = vec4(0.0f, 0.0f, 0.0f, 0.0f), no_transform[3] = {zero, zero, zero};
    return tbvhi_safe_origin(v0, v1, v2, false, no_transform, hit, dir);
}

#endif
