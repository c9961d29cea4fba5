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
