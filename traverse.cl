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
 *   TBVH_FILTER        1: the program defines tbvh_filter.
 *   TBVH_SHAPES        1: the program defines tbvh_shape_intersect.
 *   TBVH_SHAPE_POINTS  1: the program defines tbvh_shape_closest_point.
 * Nothing is found in a tree of another layout, or in instances or shapes that the program was not built for.
 *
 * How it traces, with the same hits either way:
 *   ISNVIDIA, ISAMD, ISINTEL, ISAPPLE or ISOTHER, defined as anything: the vendor, which gives the next two defaults.
 *   SIMD_AABBTEST      1: slab tests on vectors. 0: on scalars.
 *   USE_VLOAD_VSTORE   1: memory is read with vload and written with vstore. 0: through typed pointers.
 *   TBVH_USE_PTX       1: inline PTX, which needs the "NVIDIA CUDA" platform and compute capability 6.1.
 *   TBVH_GROUP_SIZE    the work-group size that the batch kernels are launched with; 64 by default.
 *   TBVH_NODE_STEPS, TBVH_PRIM_STEPS  the most nodes, and then primitives, that one turn of the loop visits.
 *   TBVH_NO_BATCH_KERNELS  1: leave the batch kernels out, which shortens the build of a program that has its own.
 *
 * Do not build with -cl-fast-relaxed-math, -cl-unsafe-math-optimizations or -cl-finite-math-only: rays would leak. */

#define TBVH_LAYOUT_BVH2 1
#define TBVH_LAYOUT_BVH4 2
#define TBVH_LAYOUT_CWBVH 3

#define TBVH_NONE 0xffffffffu

#define TBVH_CULL_NONE 0u
#define TBVH_CULL_BACK 1u
#define TBVH_CULL_FRONT 2u

/* ---- Types: the first four have the bytes and the meaning that they have in tiny_bvh.h. ------------------------- */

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

/* A kernel takes a tree, or a whole instanced scene, as one argument: `__global const tbvh_bvh *`. */
typedef uint4 tbvh_bvh;

/* Zero means the default, and a null pointer (0) all defaults. Later versions may add fields at the end. */
typedef struct tbvh_query {
    uint mask;  /* 0 = all bits */
    uint cull;  /* TBVH_CULL_NONE, TBVH_CULL_BACK or TBVH_CULL_FRONT */
    uint index; /* for the program's own functions; the batch kernels give the ray's place in the batch */
    __global const void *buffers[4]; /* for the program's own functions */
} tbvh_query;

/* ---- Functions for your kernels: each does what its namesake in tiny_bvh.h does. -------------------------------- */

static inline tbvh_ray tbvh_make_ray(float3 origin, float3 dir, float tmin, float tmax);
static inline bool tbvh_intersect(__global const tbvh_bvh *bvh, const tbvh_ray *ray, tbvh_hit *hit,
                                  const tbvh_query *query);
static inline bool tbvh_occluded(__global const tbvh_bvh *bvh, const tbvh_ray *ray, const tbvh_query *query);
static inline bool tbvh_closest_point(__global const tbvh_bvh *bvh, const tbvh_sphere *sphere, tbvh_point *point,
                                      const tbvh_query *query);
/* `transform` is 12 floats in private memory, or 0. */
static inline float3 tbvh_safe_origin(float3 v0, float3 v1, float3 v2, const float *transform, const tbvh_hit *hit,
                                      float3 dir);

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
 * will not change: a query that needs more will get a kernel of another name. */

/* ---- Defaults, memory access, and the few instructions that differ by vendor ---- */

/* The triangle test depends on each rounding; fused operations are written out as fma. */
#pragma OPENCL FP_CONTRACT OFF

#ifndef TBVH_LAYOUT
#define TBVH_LAYOUT TBVH_LAYOUT_BVH2
#endif
#if TBVH_LAYOUT < TBVH_LAYOUT_BVH2 || TBVH_LAYOUT > TBVH_LAYOUT_CWBVH
#error "TBVH_LAYOUT must be TBVH_LAYOUT_BVH2, TBVH_LAYOUT_BVH4 or TBVH_LAYOUT_CWBVH"
#endif

#if defined(ISNVIDIA) || defined(ISAMD)
#define TBVHI_PREFERS_VLOAD 1
#else
#define TBVHI_PREFERS_VLOAD 0
#endif
#ifndef USE_VLOAD_VSTORE
#define USE_VLOAD_VSTORE TBVHI_PREFERS_VLOAD
#endif
#ifndef SIMD_AABBTEST
#define SIMD_AABBTEST (!TBVHI_PREFERS_VLOAD)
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
#ifndef TBVH_GROUP_SIZE
#define TBVH_GROUP_SIZE 64
#endif
#ifndef TBVH_NODE_STEPS
#define TBVH_NODE_STEPS (TBVH_LAYOUT == TBVH_LAYOUT_CWBVH ? 1 : 2)
#endif
#ifndef TBVH_PRIM_STEPS
#define TBVH_PRIM_STEPS (TBVH_LAYOUT == TBVH_LAYOUT_CWBVH ? 2 : 1)
#endif

#define TBVHI_INLINE static inline __attribute__((always_inline))

/* As in tiny_bvh.h and docs/formats.md. Offsets and sizes count 16-byte words. */
#define TBVHI_MAX_DEPTH 64
#define TBVHI_HEADER_WORDS 8u
#define TBVHI_TRIANGLES 0u
#define TBVHI_SHAPES 1u
#define TBVHI_INSTANCES 2u
#define TBVHI_TRIANGLE_WORDS 3u
#define TBVHI_SHAPE_WORDS 2u
#define TBVHI_INSTANCE_WORDS 8u
#define TBVHI_PAD 0x1p-20f

/* What a walk looks for. Always a constant, so that each query gets a loop of its own. */
#define TBVHI_CLOSEST_HIT 0
#define TBVHI_ANY_HIT 1
#define TBVHI_CLOSEST_POINT 2

typedef __global const uint4 *tbvhi_words;

/* Words are loaded as integers, since a device may flush a small integer that passes through a float. The pointer's
 * type tells the compiler that a vload is aligned. */
TBVHI_INLINE uint4 tbvhi_load(tbvhi_words word) {
#if USE_VLOAD_VSTORE
    return vload4(0, (__global const uint *)word);
#else
    return *word;
#endif
}

#if TBVH_USE_PTX

/* For x and 1 / x both normal, which spares the range checks of a division. */
TBVHI_INLINE float tbvhi_reciprocal(float x) {
    float result;
    __asm__("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
    return result;
}

/* Byte `which` of a word, plus a bias. Placing a byte in a mantissa is faster than converting it, and there are two
 * ways to, on two pipelines: near planes take one, and far planes the other. */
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

/* By the low five bits of `by`. */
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
TBVHI_INLINE uint tbvhi_shift_left(uint bits, uint by) { return bits << by; }

#endif

TBVHI_INLINE float tbvhi_largest(float3 v) { return fmax(fmax(v.x, v.y), v.z); }
TBVHI_INLINE float tbvhi_dot(float3 a, float3 b) { return fma(a.x, b.x, fma(a.y, b.y, a.z * b.z)); }
TBVHI_INLINE float3 tbvhi_vector(const float *xyz) { return (float3)(xyz[0], xyz[1], xyz[2]); }

/* Three rows of a matrix times v, plus their last column times w. */
TBVHI_INLINE float3 tbvhi_transform(const float4 *rows, float3 v, float w) {
    return (float3)(fma(rows[0].w, w, tbvhi_dot(rows[0].xyz, v)), fma(rows[1].w, w, tbvhi_dot(rows[1].xyz, v)),
                    fma(rows[2].w, w, tbvhi_dot(rows[2].xyz, v)));
}

TBVHI_INLINE void tbvhi_load_rows(tbvhi_words words, float4 *rows) {
    rows[0] = as_float4(tbvhi_load(words));
    rows[1] = as_float4(tbvhi_load(words + 1));
    rows[2] = as_float4(tbvhi_load(words + 2));
}

/* A world vector or point in the space of the instance with these inverse rows. */
TBVHI_INLINE float3 tbvhi_to_object(const float4 *inverse, float3 v, const bool is_point) {
    if (is_point) v -= (float3)(inverse[0].w, inverse[1].w, inverse[2].w);
    return (float3)(tbvhi_dot(inverse[0].xyz, v), tbvhi_dot(inverse[1].xyz, v), tbvhi_dot(inverse[2].xyz, v));
}

/* ---- Box tests ----
 *
 * A test gives a key, and the child with the lowest is visited first. It is the bits of the box's distance. For any hit
 * it is their negative: most such rays start on a surface, whose boxes are the nearest and the least likely to block
 * them. */

#define TBVHI_MISSED 0x7fffffff

/* Rounding errors that grow along the ray are covered by ending each slab this much later; the boxes' padding covers
 * the rest. See TBVHI_PAD in tiny_bvh.h. */
#define TBVHI_SLACK 0x1p-18f

/* More than a plane can move when a product underflows, even the size of a grid's cell, which counts 255 times. */
#define TBVHI_UNDERFLOW 0x1p-115f

/* For a ray: a plane is reached at plane * scale + offset, in a parameter that is 0 at tmin. `slack` covers the errors
 * up to there. For a point: `offset` is the point, and `limit` a squared distance. */
typedef struct tbvhi_probe {
    float3 scale, offset;
    float slack;
    int limit;
} tbvhi_probe;

/* Integer minima and maxima take three operands on recent GPUs. They err only among negative distances, and towards a
 * hit. */
TBVHI_INLINE bool tbvhi_clip(const tbvhi_probe *probe, float3 enters, float3 leaves, const int goal, int *key) {
    const int enter = max(max(max(as_int(enters.x), as_int(enters.y)), as_int(enters.z)), 0);
    const float last = as_float(min(min(as_int(leaves.x), as_int(leaves.y)), as_int(leaves.z)));
    const int leave = min(as_int(fma(last, 1.0f + TBVHI_SLACK, probe->slack)), probe->limit);
    *key = goal == TBVHI_ANY_HIT ? -enter : enter;
    return enter <= leave;
}

TBVHI_INLINE bool tbvhi_gap_within(const tbvhi_probe *probe, float3 gap, int *key) {
    gap = fmax(gap, 0.0f);
    *key = as_int(tbvhi_dot(gap, gap)) & TBVHI_MISSED;
    return *key <= probe->limit;
}

TBVHI_INLINE bool tbvhi_test_centered(const tbvhi_probe *probe, float3 center, float3 half_size, const int goal,
                                      int *key) {
    if (goal == TBVHI_CLOSEST_POINT)
        return tbvhi_gap_within(probe, fabs(center - probe->offset) - half_size, key) && half_size.x >= 0.0f;
#if SIMD_AABBTEST
    const float3 middle = fma(center, probe->scale, probe->offset), rate = fabs(probe->scale);
    return tbvhi_clip(probe, fma(-half_size, rate, middle), fma(half_size, rate, middle), goal, key);
#else
    const float x = fma(center.x, probe->scale.x, probe->offset.x), x_rate = fabs(probe->scale.x);
    const float y = fma(center.y, probe->scale.y, probe->offset.y), y_rate = fabs(probe->scale.y);
    const float z = fma(center.z, probe->scale.z, probe->offset.z), z_rate = fabs(probe->scale.z);
    return tbvhi_clip(
        probe, (float3)(fma(-half_size.x, x_rate, x), fma(-half_size.y, y_rate, y), fma(-half_size.z, z_rate, z)),
        (float3)(fma(half_size.x, x_rate, x), fma(half_size.y, y_rate, y), fma(half_size.z, z_rate, z)), goal, key);
#endif
}

/* A quantised node's grid, as the probe sees it: biased byte * step + base is a ray's parameter, or a point's offset.
 */
typedef struct tbvhi_grid {
    float3 step, near_base, far_base;
} tbvhi_grid;

TBVHI_INLINE tbvhi_grid tbvhi_enter_grid(const tbvhi_probe *probe, float3 origin, float3 cell, const int goal) {
    tbvhi_grid grid;
    if (goal == TBVHI_CLOSEST_POINT) {
        grid.step = cell;
        grid.near_base = grid.far_base = origin - probe->offset;
        return grid;
    }
    const float3 base = fma(origin, probe->scale, probe->offset);
    grid.step = cell * probe->scale;
    grid.near_base = fma(grid.step, (float3)(-TBVHI_NEAR_BIAS), base);
    grid.far_base = fma(grid.step, (float3)(-TBVHI_FAR_BIAS), base);
    return grid;
}

/* Four children's planes, a byte each. For a point, the low ones are the near ones. */
typedef struct tbvhi_planes {
    uint3 near_bytes, far_bytes;
} tbvhi_planes;

TBVHI_INLINE tbvhi_planes tbvhi_face_planes(const tbvhi_probe *probe, uint3 lo, uint3 hi, const int goal) {
    const int3 backward = goal == TBVHI_CLOSEST_POINT ? (int3)(0) : as_int3(probe->scale);
    const tbvhi_planes planes = {select(lo, hi, backward), select(hi, lo, backward)};
    return planes;
}

TBVHI_INLINE bool tbvhi_test_quantized(const tbvhi_probe *probe, const tbvhi_grid *grid, const tbvhi_planes *planes,
                                       const uint child, const int goal, int *key) {
    const float3 first =
        (float3)(tbvhi_near_byte(planes->near_bytes.x, child), tbvhi_near_byte(planes->near_bytes.y, child),
                 tbvhi_near_byte(planes->near_bytes.z, child));
    const float3 last = (float3)(tbvhi_far_byte(planes->far_bytes.x, child), tbvhi_far_byte(planes->far_bytes.y, child),
                                 tbvhi_far_byte(planes->far_bytes.z, child));
    if (goal == TBVHI_CLOSEST_POINT)
        return tbvhi_gap_within(probe,
                                fmax(fma(first - TBVHI_NEAR_BIAS, grid->step, grid->near_base),
                                     -fma(last - TBVHI_FAR_BIAS, grid->step, grid->far_base)),
                                key);
#if SIMD_AABBTEST
    return tbvhi_clip(probe, fma(first, grid->step, grid->near_base), fma(last, grid->step, grid->far_base), goal, key);
#else
    return tbvhi_clip(probe,
                      (float3)(fma(first.x, grid->step.x, grid->near_base.x),
                               fma(first.y, grid->step.y, grid->near_base.y),
                               fma(first.z, grid->step.z, grid->near_base.z)),
                      (float3)(fma(last.x, grid->step.x, grid->far_base.x), fma(last.y, grid->step.y, grid->far_base.y),
                               fma(last.z, grid->step.z, grid->far_base.z)),
                      goal, key);
#endif
}

/* ---- The 2-way and 4-way layouts, whose nodes hold a link to each child ----
 *
 * A layout gives the walk a cursor and the top of a stack, with the functions from tbvhi_begin to tbvhi_next_slot, and
 * tbvhi_visit_node. */

#if TBVH_LAYOUT != TBVH_LAYOUT_CWBVH

#define TBVHI_DONE 0xffffffffu

typedef uint tbvhi_cursor;

typedef uint *tbvhi_top;

#if TBVH_LAYOUT == TBVH_LAYOUT_BVH2
#define TBVHI_STACK_SIZE (TBVHI_MAX_DEPTH + 1)
#else
#define TBVHI_STACK_SIZE (3 * TBVHI_MAX_DEPTH + 1)
#endif

/* With keys on the stack, a pop skips entries that a hit has since put out of reach. For rays in the 2-way layout, the
 * traffic costs as much as that saves. */
TBVHI_INLINE bool tbvhi_keeps_keys(const int goal) {
    return goal == TBVHI_CLOSEST_POINT || ((goal == TBVHI_CLOSEST_HIT) & (TBVH_LAYOUT == TBVH_LAYOUT_BVH4));
}

TBVHI_INLINE void tbvhi_push(tbvhi_top *top, uint link, int key, const int goal) {
    if (tbvhi_keeps_keys(goal))
        *(uint2 *)*top = (uint2)(link, (uint)key);
    else
        **top = link;
    *top += tbvhi_keeps_keys(goal) ? 2 : 1;
}

TBVHI_INLINE uint tbvhi_pop(tbvhi_top *top, const tbvhi_probe *probe, const int goal) {
    if (!tbvhi_keeps_keys(goal)) return *--*top;
    uint2 entry;
    do entry = *(const uint2 *)(*top -= 2);
    while ((int)entry.y > probe->limit);
    return entry.x;
}

TBVHI_INLINE tbvhi_cursor tbvhi_begin(tbvhi_top *top, const int goal) {
    tbvhi_push(top, TBVHI_DONE, 0, goal);
    return 0;
}

TBVHI_INLINE tbvhi_cursor tbvhi_done(void) { return TBVHI_DONE; }
TBVHI_INLINE bool tbvhi_at_node(const tbvhi_cursor *cursor) { return (int)*cursor >= 0; }
TBVHI_INLINE bool tbvhi_at_slot(const tbvhi_cursor *cursor) { return (int)*cursor < -1; }
TBVHI_INLINE bool tbvhi_is_done(const tbvhi_cursor *cursor) { return *cursor == TBVHI_DONE; }
TBVHI_INLINE uint tbvhi_slot(const tbvhi_cursor *cursor) { return *cursor << 1 >> 4; }

/* One slot on and one fewer to go is 8 - 1. */
TBVHI_INLINE void tbvhi_next_slot(tbvhi_cursor *cursor, tbvhi_top *top, const tbvhi_probe *probe, const int goal) {
    if (*cursor & 7u)
        *cursor += 7;
    else
        *cursor = tbvhi_pop(top, probe, goal);
}

typedef struct tbvhi_child {
    uint link;
    int key;
    bool hit;
} tbvhi_child;

/* Three words hold two children: a centre and a link for each, and their half sizes, 16 bits each. */
TBVHI_INLINE void tbvhi_test_pair(tbvhi_words pair, const tbvhi_probe *probe, const int goal, tbvhi_child *a,
                                  tbvhi_child *b) {
    const uint4 first = tbvhi_load(pair), second = tbvhi_load(pair + 1), half_sizes = tbvhi_load(pair + 2);
    a->hit = tbvhi_test_centered(probe, as_float3(first.xyz), as_float3(half_sizes.xyz << 16), goal, &a->key);
    b->hit = tbvhi_test_centered(probe, as_float3(second.xyz), as_float3(half_sizes.xyz), goal, &b->key);
    a->link = first.w;
    b->link = second.w;
}

#if TBVH_LAYOUT == TBVH_LAYOUT_BVH2

TBVHI_INLINE void tbvhi_visit_node(tbvhi_cursor *cursor, tbvhi_top *top, tbvhi_words nodes, const tbvhi_probe *probe,
                                   const int goal) {
    tbvhi_child a, b;
    tbvhi_test_pair(nodes + (size_t)*cursor * 3, probe, goal, &a, &b);
    const bool b_first = !a.hit | (b.hit & (b.key < a.key));
    *cursor = b_first ? b.link : a.link;
    if (a.hit & b.hit) tbvhi_push(top, b_first ? a.link : b.link, max(a.key, b.key), goal);
    if (!(a.hit | b.hit)) *cursor = tbvhi_pop(top, probe, goal);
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

TBVHI_INLINE void tbvhi_visit_node(tbvhi_cursor *cursor, tbvhi_top *top, tbvhi_words nodes, const tbvhi_probe *probe,
                                   const int goal) {
    tbvhi_child children[4];
    const tbvhi_words node = nodes + (size_t)*cursor * 6;
    tbvhi_test_pair(node, probe, goal, &children[0], &children[1]);
    tbvhi_test_pair(node + 3, probe, goal, &children[2], &children[3]);
#pragma unroll
    for (int i = 0; i < 4; i++) children[i].key = children[i].hit ? children[i].key : TBVHI_MISSED;

    tbvhi_order_pair(&children[0], &children[1]);
    tbvhi_order_pair(&children[2], &children[3]);
    tbvhi_order_pair(&children[0], &children[2]);
    tbvhi_order_pair(&children[1], &children[3]);
    tbvhi_order_pair(&children[1], &children[2]);

#pragma unroll
    for (int i = 3; i > 0; i--)
        if (children[i].key != TBVHI_MISSED) tbvhi_push(top, children[i].link, children[i].key, goal);
    *cursor = children[0].link;
    if (children[0].key == TBVHI_MISSED) *cursor = tbvhi_pop(top, probe, goal);
}

#endif
#endif

/* ---- CWBVH (Ylitie, Karras and Laine 2017): siblings wait as one group, in the order of the ray's octant ---- */

#if TBVH_LAYOUT == TBVH_LAYOUT_CWBVH

/* A group of nodes is the first inner child, and a word with a bit for each one left to visit in its top byte, the
 * order in bits 8 to 10 and the node's inner mask in its low byte. A group of slots is the first slot, and a bit for
 * each to test. */
typedef struct tbvhi_cursor {
    uint2 nodes, slots;
} tbvhi_cursor;

typedef uint2 *tbvhi_top;
#define TBVHI_STACK_SIZE (TBVHI_MAX_DEPTH + 1)

TBVHI_INLINE bool tbvhi_has_nodes(uint2 group) { return group.y > 0x00ffffffu; }

TBVHI_INLINE tbvhi_cursor tbvhi_begin(tbvhi_top *top, const int goal) {
    (void)goal;
    const tbvhi_cursor root = {(uint2)(0, 0x80000000u), (uint2)(0)};
    *(*top)++ = (uint2)(0);
    return root;
}

TBVHI_INLINE tbvhi_cursor tbvhi_done(void) {
    const tbvhi_cursor done = {(uint2)(0), (uint2)(0)};
    return done;
}

TBVHI_INLINE bool tbvhi_at_slot(const tbvhi_cursor *cursor) { return cursor->slots.y != 0; }
TBVHI_INLINE bool tbvhi_at_node(const tbvhi_cursor *cursor) {
    return !tbvhi_at_slot(cursor) && tbvhi_has_nodes(cursor->nodes);
}
TBVHI_INLINE bool tbvhi_is_done(const tbvhi_cursor *cursor) { return (cursor->nodes.y | cursor->slots.y) == 0; }
TBVHI_INLINE uint tbvhi_slot(const tbvhi_cursor *cursor) { return cursor->slots.x + 31 - clz(cursor->slots.y); }

TBVHI_INLINE void tbvhi_next_slot(tbvhi_cursor *cursor, tbvhi_top *top, const tbvhi_probe *probe, const int goal) {
    (void)top, (void)probe, (void)goal;
    cursor->slots.y ^= 1u << (31 - clz(cursor->slots.y));
}

/* Tests four children, and returns their bits: a leaf's in the low 24, an inner child's at 24 + its place. A point also
 * keeps the nearest, as its key with its place in the low bits. */
TBVHI_INLINE uint tbvhi_test_four(const tbvhi_probe *probe, const tbvhi_grid *grid, uint3 lo, uint3 hi, uint meta,
                                  uint order, const uint first, const int goal, int *nearest) {
    const tbvhi_planes planes = tbvhi_face_planes(probe, lo, hi, goal);
    const uint positions = meta ^ (meta >> 3 & meta >> 4 & 0x01010101u) * order, unary = meta >> 5 & 0x07070707u;
    uint bits = 0;
#pragma unroll
    for (uint child = 0; child < 4; child++) {
        int key;
        const bool hit = tbvhi_test_quantized(probe, grid, &planes, child, goal, &key);
        if (hit) bits |= tbvhi_shift_left(unary >> 8 * child & 255u, positions >> 8 * child);
        if (goal == TBVHI_CLOSEST_POINT) *nearest = min(*nearest, (key & ~7) | (int)(first + child));
    }
    return bits;
}

/* Moves each bit of the top byte from its place to that place XOR `order`. */
TBVHI_INLINE uint tbvhi_reorder(uint bits, uint order) {
    if (order & 1u) bits = (bits & 0x55000000u) << 1 | (bits >> 1 & 0x55000000u);
    if (order & 2u) bits = (bits & 0x33000000u) << 2 | (bits >> 2 & 0x33000000u);
    if (order & 4u) bits = (bits & 0x0f000000u) << 4 | (bits >> 4 & 0x0f000000u);
    return bits;
}

TBVHI_INLINE void tbvhi_visit_node(tbvhi_cursor *cursor, tbvhi_top *top, tbvhi_words nodes, const tbvhi_probe *probe,
                                   const int goal) {
    const uint3 signs = as_uint3(probe->scale) >> 31;
    uint order = goal == TBVHI_CLOSEST_POINT
                     ? cursor->nodes.y >> 8 & 7u
                     : (signs.x | signs.y << 1 | signs.z << 2) ^ (goal == TBVHI_ANY_HIT ? 0u : 7u);
    const uint bit = 31 - clz(cursor->nodes.y), place = (bit - 24) ^ order;
    const tbvhi_words node =
        nodes + (size_t)(cursor->nodes.x + popcount(cursor->nodes.y & ~(0xffffffffu << place))) * 5;
    const uint4 word0 = tbvhi_load(node), word1 = tbvhi_load(node + 1), word2 = tbvhi_load(node + 2),
                word3 = tbvhi_load(node + 3), word4 = tbvhi_load(node + 4);
    cursor->nodes.y ^= 1u << bit;

    const float3 cell = as_float3((uint3)(word0.w << 23, word0.w << 15, word0.w << 7) & 0x7f800000u);
    const tbvhi_grid grid = tbvhi_enter_grid(probe, as_float3(word0.xyz), cell, goal);
    int nearest = TBVHI_MISSED;
    if (goal == TBVHI_CLOSEST_POINT) order = 0;
    const uint bits = tbvhi_test_four(probe, &grid, (uint3)(word2.xz, word3.x), (uint3)(word3.z, word4.xz), word1.z,
                                      order, 0, goal, &nearest) |
                      tbvhi_test_four(probe, &grid, (uint3)(word2.yw, word3.y), (uint3)(word3.w, word4.yw), word1.w,
                                      order, 4, goal, &nearest);
    uint children = bits & 0xff000000u;
    if (goal == TBVHI_CLOSEST_POINT && children) {
        order = ((uint)nearest & 7u) ^ 7u;
        children = tbvhi_reorder(children, order) | order << 8;
    }

    cursor->slots = (uint2)(word1.y, bits & 0x00ffffffu);
    if (children) {
        if (tbvhi_has_nodes(cursor->nodes)) *(*top)++ = cursor->nodes;
        cursor->nodes = (uint2)(word1.x, children | word0.w >> 24);
    } else if (!tbvhi_has_nodes(cursor->nodes)) {
        cursor->nodes = *--*top;
    }
}

#endif

/* ---- Rays: preparing one, and testing it against a triangle or a shape ---- */

/* The ray in the space of the tree that it is in. `origin`, `slope` and `t_per_z` are in the sheared space of Woop,
 * Benthin and Wald (2013), whose x, y and z are a triangle's words number `rows`. */
typedef struct tbvhi_tracer {
    float3 origin;
    float2 slope;
    float t_per_z;
    uint3 rows;
    float unit, start; /* the probe's limit is t * unit - start */
} tbvhi_tracer;

static inline tbvh_ray tbvh_make_ray(float3 origin, float3 dir, float tmin, float tmax) {
    const tbvh_ray ray = {{origin.x, origin.y, origin.z}, tmin, {dir.x, dir.y, dir.z}, tmax};
    return ray;
}

TBVHI_INLINE void tbvhi_shorten(tbvhi_probe *probe, const tbvhi_tracer *tracer, float t) {
    probe->limit = as_int(fmax(fma(t, tracer->unit, -tracer->start), FLT_MIN));
}

/* False if the ray can hit nothing. `t` is where it ends, and `magnitude` the tree's largest coordinate. */
TBVHI_INLINE bool tbvhi_prepare_ray(const tbvh_ray *ray, float t, float magnitude, tbvhi_probe *probe,
                                    tbvhi_tracer *tracer) {
    const float3 origin = tbvhi_vector(ray->origin), dir = tbvhi_vector(ray->dir);
    const float length = tbvhi_largest(fabs(dir)), reach = fmax(tbvhi_largest(fabs(origin)), magnitude);
    const float per_length = 1.0f / length;
    const float3 unit_dir = dir * per_length;
    const bool along_x = fabs(dir.x) == length, along_y = !along_x && fabs(dir.y) == length;
    tracer->rows = along_x ? (uint3)(1, 2, 0) : along_y ? (uint3)(2, 0, 1) : (uint3)(0, 1, 2);
    tracer->origin = along_x ? origin.yzx : along_y ? origin.zxy : origin;
    tracer->t_per_z = copysign(per_length, along_x ? dir.x : along_y ? dir.y : dir.z);
    tracer->slope = (along_x ? dir.yz : along_y ? dir.zx : dir.xy) * tracer->t_per_z;

    /* No component counts as less than 2^-80 of the largest, and vast scenes are scaled down, so that nothing
     * overflows. */
    const float rescale = reach > 0x1p35f ? 0x1p-93f : 1.0f;
    const float start = fmax(ray->tmin * length * rescale, -2.5f * rescale * reach);
    const float3 steps = copysign(fmax(fabs(unit_dir), 0x1p-80f), dir);
    probe->scale = rescale * (float3)(tbvhi_reciprocal(steps.x), tbvhi_reciprocal(steps.y), tbvhi_reciprocal(steps.z));
    probe->offset = fma(-origin, probe->scale, (float3)(-start));
    probe->slack = fma(2.0f * TBVHI_SLACK, fabs(start), TBVHI_UNDERFLOW);
    tracer->unit = length * rescale * (1.0f + TBVHI_SLACK);
    tracer->start = start - probe->slack;
    tbvhi_shorten(probe, tracer, t);
    /* The sum is a NaN if the direction is zero, or if it or the origin is not finite. */
    return tbvhi_dot(origin * 0.0f, unit_dir) == 0.0f && ray->tmin < t;
}

/* a.x * b.y - a.y * b.x with the right sign, by Kahan's method. */
TBVHI_INLINE float tbvhi_edge(float2 a, float2 b) {
    const float product = a.y * b.x;
    return fma(a.x, b.y, -product) + fma(-a.y, b.x, product);
}

TBVHI_INLINE float3 tbvhi_edges(float3 x, float3 y) {
    const float2 a = (float2)(x.x, y.x), b = (float2)(x.y, y.y), c = (float2)(x.z, y.z);
    return (float3)(tbvhi_edge(b, c), tbvhi_edge(c, a), tbvhi_edge(a, b));
}

TBVHI_INLINE bool tbvhi_signs_differ(float3 v) {
    return (fmin(fmin(v.x, v.y), v.z) < 0.0f) & (tbvhi_largest(v) > 0.0f);
}

/* Ties go to the lower numbers, so that the order of the visits does not show. A miss wins a tie at tmax. */
TBVHI_INLINE bool tbvhi_wins_tie(uint instance, uint prim, uint best_instance, uint best_prim) {
    return TBVH_INSTANCES && instance != best_instance ? (int)instance < (int)best_instance
                                                       : (int)prim < (int)best_prim;
}

TBVHI_INLINE bool tbvhi_beats(const tbvh_hit *candidate, const tbvh_hit *best, const int goal) {
    return (candidate->t < best->t) |
           (goal != TBVHI_ANY_HIT && candidate->t == best->t &&
            tbvhi_wins_tie(candidate->instance, candidate->prim, best->instance, best->prim));
}

TBVHI_INLINE bool tbvhi_passes_filter(const tbvh_query *query, const tbvh_ray *ray, const tbvh_hit *candidate) {
#if TBVH_FILTER
    return tbvh_filter(query, ray, candidate);
#else
    (void)query, (void)ray, (void)candidate;
    return true;
#endif
}

/* Makes the triangle the hit, if it is hit, beats *hit and meets the query. `ray` is in the world. */
TBVHI_INLINE bool tbvhi_trace_triangle(tbvhi_words bvh, uint triangle, const tbvhi_tracer *tracer, const tbvh_ray *ray,
                                       uint instance, const tbvh_query *query, const int goal, tbvh_hit *hit) {
    const uint4 x_row = tbvhi_load(bvh + (triangle + tracer->rows.x)),
                y_row = tbvhi_load(bvh + (triangle + tracer->rows.y)),
                z_row = tbvhi_load(bvh + (triangle + tracer->rows.z));
    const float3 z = as_float3(z_row.xyz) - tracer->origin.z;
    const float3 x = fma((float3)(-tracer->slope.x), z, as_float3(x_row.xyz) - tracer->origin.x);
    const float3 y = fma((float3)(-tracer->slope.y), z, as_float3(y_row.xyz) - tracer->origin.y);
    float3 weights = tbvhi_edges(x, y);
    if (tbvhi_signs_differ(weights)) return false;
    float sum = weights.x + weights.y + weights.z;

    if (!(fabs(sum) > 0x1p-90f && fabs(sum) < 0x1p120f)) {
        /* The products left the range of floats. A power of two brings them back, and changes no sign. */
        const float largest = fmax(tbvhi_largest(fabs(x)), tbvhi_largest(fabs(y)));
        const float rescale = largest > 0x1p50f ? 0x1p-70f : largest < 0x1p-20f ? 0x1p75f : 1.0f;
        weights = tbvhi_edges(x * rescale, y * rescale);
        sum = weights.x + weights.y + weights.z;
        if (tbvhi_signs_differ(weights) || !(fabs(sum) >= FLT_MIN)) return false;
    }
    const float per_sum = tbvhi_reciprocal(sum), u = weights.y * per_sum, v = weights.z * per_sum;
    const tbvh_hit candidate = {fma(u, z.y - z.x, fma(v, z.z - z.x, z.x)) * tracer->t_per_z, u, v, z_row.w, instance};
    const uint side = (as_uint(sum) ^ as_uint(tracer->t_per_z)) >> 31 ? TBVH_CULL_FRONT : TBVH_CULL_BACK;
    if (!((candidate.t > ray->tmin) & tbvhi_beats(&candidate, hit, goal) & (side != query->cull)) ||
        !tbvhi_passes_filter(query, ray, &candidate))
        return false;
    *hit = candidate;
    return true;
}

/* `local_ray` is `ray` in the shape's space. */
TBVHI_INLINE bool tbvhi_trace_shape(tbvhi_words shape, uint tag, tbvh_ray local_ray, const tbvh_ray *ray, uint instance,
                                    const tbvh_query *query, const int goal, tbvh_hit *hit) {
#if TBVH_SHAPES
    const uint4 ids = tbvhi_load(shape + 1);
    local_ray.tmax = hit->prim == TBVH_NONE ? hit->t : nextafter(hit->t, FLT_MAX); /* lets a tie through */
    for (tbvh_hit candidate = {0.0f, 0.0f, 0.0f, 0, 0}; ids.w; local_ray.tmin = candidate.t) {
        if (!tbvh_shape_intersect(query, tag, ids.z, &local_ray, &candidate)) break;
        candidate.prim = ids.z;
        candidate.instance = instance;
        if (!(candidate.t > local_ray.tmin) || !tbvhi_beats(&candidate, hit, goal)) break;
        if (!tbvhi_passes_filter(query, ray, &candidate)) continue;
        *hit = candidate;
        return true;
    }
#else
    (void)shape, (void)tag, (void)local_ray, (void)ray, (void)instance, (void)query, (void)goal, (void)hit;
#endif
    return false;
}

/* ---- Closest points. Boxes are measured in the tree's own space, as lower bounds, and primitives in the world. ----
 */

typedef struct tbvhi_seeker {
    float4 transform[3];
    float shrink; /* no length in the world is less than this times its length in the tree */
    float slack;  /* how far rounding may have moved the centre in the tree's space */
} tbvhi_seeker;

TBVHI_INLINE void tbvhi_narrow(tbvhi_probe *probe, const tbvhi_seeker *seeker, float distance) {
    const float reach = (distance / seeker->shrink + seeker->slack) * (1.0f + TBVHI_SLACK);
    probe->limit =
        as_int(fmin(fma(reach, reach, FLT_MIN), INFINITY)); /* a NaN could be negative, and pop the whole stack */
}

/* `instance` is the slot that places the tree, or null. */
TBVHI_INLINE void tbvhi_prepare_point(float3 center, float distance, tbvhi_words instance, tbvhi_probe *probe,
                                      tbvhi_seeker *seeker) {
    probe->offset = center;
    seeker->shrink = 1.0f;
    seeker->slack = 0.0f;
    if (instance) {
        float4 inverse[3];
        tbvhi_load_rows(instance, inverse);
        tbvhi_load_rows(instance + 4, seeker->transform);
        const float3 apart = fabs(center - (float3)(inverse[0].w, inverse[1].w, inverse[2].w));
        probe->offset = tbvhi_to_object(inverse, center, true);
        seeker->shrink = as_float(tbvhi_load(instance + 7).x);
        seeker->slack =
            TBVHI_PAD * tbvhi_dot(fabs(inverse[0].xyz) + fabs(inverse[1].xyz) + fabs(inverse[2].xyz), apart);
    }
    tbvhi_narrow(probe, seeker, distance);
}

/* Keeps the point of the edge from a to b if it is nearer to 0 than `best`, which holds u, v and a squared distance. */
TBVHI_INLINE float3 tbvhi_try_edge(float3 best, float3 a, float3 b, float2 a_uv, float2 b_uv) {
    const float3 edge = b - a;
    const float share = clamp(-tbvhi_dot(a, edge) / fmax(tbvhi_dot(edge, edge), FLT_MIN), 0.0f, 1.0f);
    const float3 point = fma((float3)(share), edge, a);
    const float squared = tbvhi_dot(point, point);
    return squared < best.z ? (float3)(a_uv + share * (b_uv - a_uv), squared) : best;
}

/* Accurate to the last bits in each component, which the normal of a sliver needs. */
TBVHI_INLINE float3 tbvhi_cross(float3 a, float3 b) {
    return (float3)(tbvhi_edge(a.yz, b.yz), tbvhi_edge(a.zx, b.zx), tbvhi_edge(a.xy, b.xy));
}

/* The power of two that brings `size` to between 1 and 4, so that fourth powers stay in range. */
TBVHI_INLINE float tbvhi_normalizer(float size) {
    return as_float(0x7f000000u - min(as_uint(size) & 0x7f800000u, 0x7e800000u));
}

/* u and v of the triangle's point nearest to 0, and its distance. */
TBVHI_INLINE float3 tbvhi_nearest_on_triangle(float3 a, float3 b, float3 c) {
    const float rescale = tbvhi_normalizer(tbvhi_largest(fmax(fmax(fabs(a), fabs(b)), fabs(c))));
    a *= rescale;
    b *= rescale;
    c *= rescale;
    const float3 first = b - a, second = c - a;
    float3 normal = tbvhi_cross(first, second);
    normal *= tbvhi_normalizer(tbvhi_largest(fabs(normal)));
    const float3 weights = (float3)(tbvhi_dot(tbvhi_cross(b, c - b), normal), tbvhi_dot(tbvhi_cross(second, a), normal),
                                    tbvhi_dot(tbvhi_cross(a, first), normal));
    float3 best = (float3)(0.0f, 0.0f, INFINITY);
    if (weights.x > 0.0f && weights.y > 0.0f && weights.z > 0.0f) {
        const float height = tbvhi_dot(a, normal);
        best = (float3)(weights.yz / (weights.x + weights.y + weights.z), height * height / tbvhi_dot(normal, normal));
    } else {
        best = tbvhi_try_edge(best, a, b, (float2)(0.0f, 0.0f), (float2)(1.0f, 0.0f));
        best = tbvhi_try_edge(best, b, c, (float2)(1.0f, 0.0f), (float2)(0.0f, 1.0f));
        best = tbvhi_try_edge(best, c, a, (float2)(0.0f, 1.0f), (float2)(0.0f, 0.0f));
    }
    return (float3)(best.xy, sqrt(best.z) / rescale);
}

/* The walk keeps the best point as a hit whose t is the distance, with its position beside it. */
TBVHI_INLINE bool tbvhi_offer_point(const tbvh_hit *candidate, float3 position, float3 center, const tbvh_query *query,
                                    tbvh_hit *best, float3 *best_position) {
    const bool first_at_radius = best->prim == TBVH_NONE && candidate->t == best->t;
    if (!first_at_radius && !tbvhi_beats(candidate, best, TBVHI_CLOSEST_POINT)) return false;
    const tbvh_ray ray = tbvh_make_ray(center, position - center, 0.0f, FLT_MAX);
    const tbvh_hit shown = {1.0f, candidate->u, candidate->v, candidate->prim, candidate->instance};
    if (!tbvhi_passes_filter(query, &ray, &shown)) return false;
    *best = *candidate;
    *best_position = position;
    return true;
}

TBVHI_INLINE float3 tbvhi_seen_in_world(const tbvhi_seeker *seeker, uint instance, float3 point) {
    return TBVH_INSTANCES && instance != TBVH_NONE ? tbvhi_transform(seeker->transform, point, 1.0f) : point;
}

TBVHI_INLINE bool tbvhi_seek_triangle(tbvhi_words triangle, const tbvhi_seeker *seeker, float3 center, uint instance,
                                      const tbvh_query *query, tbvh_hit *best, float3 *best_position) {
    const uint4 x = tbvhi_load(triangle), y = tbvhi_load(triangle + 1), z = tbvhi_load(triangle + 2);
    const uint3 any_bits = x.xyz | y.xyz | z.xyz;
    if (!(any_bits.x | any_bits.y | any_bits.z)) return false;
    const float3 a = tbvhi_seen_in_world(seeker, instance, as_float3((uint3)(x.x, y.x, z.x)));
    const float3 b = tbvhi_seen_in_world(seeker, instance, as_float3((uint3)(x.y, y.y, z.y)));
    const float3 c = tbvhi_seen_in_world(seeker, instance, as_float3((uint3)(x.z, y.z, z.z)));
    const float3 nearest = tbvhi_nearest_on_triangle(a - center, b - center, c - center);
    const tbvh_hit candidate = {nearest.z, nearest.x, nearest.y, x.w, instance};
    return tbvhi_offer_point(&candidate, fma((float3)(nearest.x), b - a, fma((float3)(nearest.y), c - a, a)), center,
                             query, best, best_position);
}

TBVHI_INLINE bool tbvhi_seek_shape(tbvhi_words shape, uint tag, const tbvhi_seeker *seeker, float3 center,
                                   float3 local_center, uint instance, const tbvh_query *query, tbvh_hit *best,
                                   float3 *best_position) {
#if TBVH_SHAPE_POINTS
    const uint4 ids = tbvhi_load(shape + 1);
    tbvh_point point = {{0.0f, 0.0f, 0.0f}, 0.0f, 0.0f, 0.0f, 0, 0};
    if (!ids.w || !tbvh_shape_closest_point(query, tag, ids.z, local_center, &point)) return false;
    const float3 position = tbvhi_seen_in_world(seeker, instance, tbvhi_vector(point.position));
    const tbvh_hit candidate = {distance(position, center), point.u, point.v, ids.z, instance};
    return tbvhi_offer_point(&candidate, position, center, query, best, best_position);
#else
    (void)shape, (void)tag, (void)seeker, (void)center, (void)local_center, (void)instance, (void)query, (void)best,
        (void)best_position;
    return false;
#endif
}

/* ---- The traversal loop, for every layout and every query ---- */

/* Where a walk is: in the top level or a lone tree, or in the tree of an instance. */
typedef struct tbvhi_level {
    tbvhi_words header;
    uint slots; /* from the start of the buffer */
    uint kind, instance;
    tbvh_ray ray; /* in this tree's space; for a point, only the origin counts */
    tbvhi_probe probe;
    tbvhi_tracer tracer;
    tbvhi_seeker seeker;
} tbvhi_level;

/* Enters the tree that the slot `instance` places, or with null the root. False if nothing can be found there. */
TBVHI_INLINE bool tbvhi_enter(tbvhi_level *level, tbvhi_words bvh, tbvhi_words instance, uint4 ids, const tbvh_ray *ray,
                              float t, const int goal) {
    level->header = instance ? bvh + ids.z : bvh;
    const uint4 header = tbvhi_load(level->header);
    level->slots = (instance ? ids.z : 0) + header.z;
    level->kind = header.y;
    level->instance = instance ? ids.x : TBVH_NONE;
    level->ray = *ray;
    const bool has_shapes = goal == TBVHI_CLOSEST_POINT ? TBVH_SHAPE_POINTS : TBVH_SHAPES;
    const bool known = header.x == TBVH_LAYOUT &&
                       (header.y == TBVHI_TRIANGLES || (header.y == TBVHI_SHAPES ? has_shapes : TBVH_INSTANCES));
    if (goal == TBVHI_CLOSEST_POINT) {
        const float3 center = tbvhi_vector(ray->origin);
        tbvhi_prepare_point(center, t, instance, &level->probe, &level->seeker);
        return known && all(isfinite(center)) && t >= 0.0f;
    }
    if (instance) {
        float4 inverse[3];
        tbvhi_load_rows(instance, inverse);
        level->ray = tbvh_make_ray(tbvhi_to_object(inverse, tbvhi_vector(ray->origin), true),
                                   tbvhi_to_object(inverse, tbvhi_vector(ray->dir), false), ray->tmin, ray->tmax);
    }
    return tbvhi_prepare_ray(&level->ray, t, as_float(header.w), &level->probe, &level->tracer) & known;
}

/* Tests one triangle or shape, and narrows the search if it is the best so far. */
TBVHI_INLINE bool tbvhi_test_slot(tbvhi_level *level, tbvhi_words bvh, uint slot, const tbvh_ray *ray,
                                  const tbvh_query *query, const int goal, tbvh_hit *hit, float3 *position) {
    const bool is_shape = (TBVH_SHAPES || TBVH_SHAPE_POINTS) && level->kind == TBVHI_SHAPES;
    const uint word = level->slots + slot * (is_shape ? TBVHI_SHAPE_WORDS : TBVHI_TRIANGLE_WORDS);
    const uint tag = is_shape ? tbvhi_load(level->header + 1).x : 0;
    if (goal == TBVHI_CLOSEST_POINT) {
        const float3 center = tbvhi_vector(ray->origin);
        if (is_shape ? !tbvhi_seek_shape(bvh + word, tag, &level->seeker, center, level->probe.offset, level->instance,
                                         query, hit, position)
                     : !tbvhi_seek_triangle(bvh + word, &level->seeker, center, level->instance, query, hit, position))
            return false;
        tbvhi_narrow(&level->probe, &level->seeker, hit->t);
        return true;
    }
    if (is_shape ? !tbvhi_trace_shape(bvh + word, tag, level->ray, ray, level->instance, query, goal, hit)
                 : !tbvhi_trace_triangle(bvh, word, &level->tracer, ray, level->instance, query, goal, hit))
        return false;
    tbvhi_shorten(&level->probe, &level->tracer, hit->t);
    return true;
}

/* Work-items that run in step pay for a primitive test whenever one of them needs it, so each turn of the loop visits
 * up to TBVH_NODE_STEPS nodes and then up to TBVH_PRIM_STEPS primitives. */
TBVHI_INLINE bool tbvhi_walk(tbvhi_words bvh, const tbvh_ray *ray, const tbvh_query *given, const int goal,
                             tbvh_hit *hit, float3 *position) {
    const tbvh_query defaults = {0, TBVH_CULL_NONE, 0, {0, 0, 0, 0}};
    const tbvh_query query = given ? *given : defaults;
    const tbvh_hit miss = {ray->tmax, 0.0f, 0.0f, TBVH_NONE, TBVH_NONE};
    *hit = miss;
    tbvhi_level level;
    if (!tbvhi_enter(&level, bvh, 0, (uint4)(0), ray, hit->t, goal)) return false;

    uint2 stack[(1 + TBVH_INSTANCES) * TBVHI_STACK_SIZE];
    tbvhi_top top = (tbvhi_top)stack;
    tbvhi_cursor cursor = tbvhi_begin(&top, goal), outside = cursor;
    for (;;) {
#pragma unroll
        for (int step = 0; step < TBVH_NODE_STEPS; step++)
            if (tbvhi_at_node(&cursor))
                tbvhi_visit_node(&cursor, &top, level.header + TBVHI_HEADER_WORDS, &level.probe, goal);
#pragma unroll
        for (int step = 0; step < TBVH_PRIM_STEPS; step++) {
            if (!tbvhi_at_slot(&cursor)) continue;
            const uint slot = tbvhi_slot(&cursor);
            if (TBVH_INSTANCES && level.kind == TBVHI_INSTANCES) {
                const tbvhi_words instance = bvh + (level.slots + slot * TBVHI_INSTANCE_WORDS);
                const uint4 ids = tbvhi_load(instance + 3);
                tbvhi_next_slot(&cursor, &top, &level.probe, goal);
                if (ids.y & (query.mask ? query.mask : ~0u)) {
                    outside = cursor;
                    cursor = tbvhi_enter(&level, bvh, instance, ids, ray, hit->t, goal) ? tbvhi_begin(&top, goal)
                                                                                        : tbvhi_done();
                }
            } else {
                const bool found = tbvhi_test_slot(&level, bvh, slot, ray, &query, goal, hit, position);
                tbvhi_next_slot(&cursor, &top, &level.probe, goal);
                if (found && goal == TBVHI_ANY_HIT) cursor = outside = tbvhi_done();
            }
        }
        if (tbvhi_is_done(&cursor)) {
            if (!TBVH_INSTANCES || level.instance == TBVH_NONE || tbvhi_is_done(&outside)) break;
            cursor = outside;
            (void)tbvhi_enter(&level, bvh, 0, (uint4)(0), ray, hit->t, goal);
        }
    }
    return hit->prim != TBVH_NONE;
}

static inline bool tbvh_intersect(__global const tbvh_bvh *bvh, const tbvh_ray *ray, tbvh_hit *hit,
                                  const tbvh_query *query) {
    return tbvhi_walk(bvh, ray, query, TBVHI_CLOSEST_HIT, hit, 0);
}

static inline bool tbvh_occluded(__global const tbvh_bvh *bvh, const tbvh_ray *ray, const tbvh_query *query) {
    tbvh_hit hit;
    return tbvhi_walk(bvh, ray, query, TBVHI_ANY_HIT, &hit, 0);
}

static inline bool tbvh_closest_point(__global const tbvh_bvh *bvh, const tbvh_sphere *sphere, tbvh_point *point,
                                      const tbvh_query *query) {
    float3 position = tbvhi_vector(sphere->center);
    const tbvh_ray around = tbvh_make_ray(position, (float3)(0.0f), 0.0f, sphere->radius);
    tbvh_hit hit;
    const bool found = tbvhi_walk(bvh, &around, query, TBVHI_CLOSEST_POINT, &hit, &position);
    const tbvh_point result = {{position.x, position.y, position.z}, hit.t, hit.u, hit.v, hit.prim, hit.instance};
    *point = result;
    return found;
}

/* ---- A safe origin for secondary rays: as in tiny_bvh.h, with room for the rounding of these floats too ---- */

static inline float3 tbvh_safe_origin(float3 v0, float3 v1, float3 v2, const float *transform, const tbvh_hit *hit,
                                      float3 dir) {
    float3 first = v1 - v0, second = v2 - v0;
    float3 point = v0 + fma((float3)(hit->u), first, hit->v * second);
    const float size = tbvhi_largest(fmax(fabs(first), fabs(second)));
    float3 error = 0.5f * fabs(point) + size;
    if (transform) {
        const float4 rows[3] = {vload4(0, transform), vload4(1, transform), vload4(2, transform)};
        const float4 sizes[3] = {fabs(rows[0]), fabs(rows[1]), fabs(rows[2])};
        const float reach = tbvhi_largest(fabs(v0)) + size;
        error = fabs(tbvhi_transform(rows, point, 0.0f)) + tbvhi_transform(sizes, (float3)(size + 0.5f * reach), 0.0f);
        point = tbvhi_transform(rows, point, 1.0f);
        error += 0.5f * fabs(point);
        first = tbvhi_transform(rows, first, 0.0f);
        second = tbvhi_transform(rows, second, 0.0f);
    }
    const float rescale = tbvhi_normalizer(tbvhi_largest(fmax(fabs(first), fabs(second))));
    float3 normal = tbvhi_cross(first * rescale, second * rescale);
    normal *= tbvhi_normalizer(tbvhi_largest(fabs(normal)));
    const float along = TBVHI_PAD * tbvhi_dot(fabs(normal), error) / fmax(tbvhi_dot(normal, normal), FLT_MIN);
    return fma((float3)(tbvhi_dot(normal, dir) < 0.0f ? -along : along), normal, point);
}

/* ---- The batch kernels ---- */

#if !defined(TBVH_NO_BATCH_KERNELS) || !TBVH_NO_BATCH_KERNELS

#define TBVHI_BATCH_KERNEL(name, result_type)                                                                          \
    __kernel __attribute__((reqd_work_group_size(TBVH_GROUP_SIZE, 1, 1))) void name(                                   \
        __global const tbvh_bvh *restrict bvh, __global const uint4 *restrict inputs,                                  \
        __global result_type *restrict results, uint count, uint first_index, uint mask, uint cull,                    \
        __global const void *buffer0, __global const void *buffer1, __global const void *buffer2,                      \
        __global const void *buffer3)

#define TBVHI_BATCH_QUERY                                                                                              \
    {                                                                                                                  \
        mask, cull, first_index, { buffer0, buffer1, buffer2, buffer3 }                                                \
    }

TBVHI_INLINE tbvh_ray tbvhi_load_ray(tbvhi_words rays, uint index) {
    const float4 origin = as_float4(tbvhi_load(rays + (size_t)index * 2)),
                 dir = as_float4(tbvhi_load(rays + (size_t)index * 2 + 1));
    return tbvh_make_ray(origin.xyz, dir.xyz, origin.w, dir.w);
}

TBVHI_INLINE void tbvhi_store_hit(__global tbvh_hit *to, const tbvh_hit *hit) {
#if USE_VLOAD_VSTORE
    vstore3((float3)(hit->t, hit->u, hit->v), 0, &to->t);
    vstore2((uint2)(hit->prim, hit->instance), 0, &to->prim);
#else
    *to = *hit;
#endif
}

/* One of `hits` and `occluded` is used, by the goal. */
TBVHI_INLINE void tbvhi_trace_entry(tbvhi_words bvh, tbvhi_words rays, uint count, tbvh_query query, const int goal,
                                    __global tbvh_hit *hits, __global uchar *occluded) {
    const uint index = (uint)get_global_id(0);
    if (index >= count) return;
    const tbvh_ray ray = tbvhi_load_ray(rays, index);
    tbvh_hit hit;
    query.index += index;
    const bool found = tbvhi_walk(bvh, &ray, &query, goal, &hit, 0);
    if (goal == TBVHI_ANY_HIT)
        occluded[index] = found;
    else
        tbvhi_store_hit(&hits[index], &hit);
}

TBVHI_BATCH_KERNEL(tbvh_intersect_batch, tbvh_hit) {
    const tbvh_query query = TBVHI_BATCH_QUERY;
    tbvhi_trace_entry(bvh, inputs, count, query, TBVHI_CLOSEST_HIT, results, 0);
}

TBVHI_BATCH_KERNEL(tbvh_occluded_batch, uchar) {
    const tbvh_query query = TBVHI_BATCH_QUERY;
    tbvhi_trace_entry(bvh, inputs, count, query, TBVHI_ANY_HIT, 0, results);
}

TBVHI_BATCH_KERNEL(tbvh_closest_point_batch, tbvh_point) {
    const uint index = (uint)get_global_id(0);
    if (index >= count) return;
    tbvh_query query = TBVHI_BATCH_QUERY;
    query.index += index;
    const float4 given = as_float4(tbvhi_load(inputs + index));
    const tbvh_sphere sphere = {{given.x, given.y, given.z}, given.w};
    tbvh_point point;
    (void)tbvh_closest_point(bvh, &sphere, &point, &query);
    results[index] = point;
}

#endif

#pragma OPENCL FP_CONTRACT DEFAULT
#endif
