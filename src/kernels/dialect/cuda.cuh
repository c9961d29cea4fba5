/* @replaces opencl.cl */
/* @rename TBVHI_INLINE=TBVHI_DEVICE TBVHI_PUBLIC=TBVHI_DEVICE tbvhi_mad=fma popcount=__popc rsqrt=reciprocal_root */
/* @rename as_float3=as_float as_float4=as_float as_uint3=as_uint as_uint4=as_uint */
/* @rename as_int=__float_as_int __asm__=asm */

#if !defined(TBVH_USE_PTX) && defined(__CUDA_ARCH__) && !defined(__HIP_DEVICE_COMPILE__) && __CUDA_ARCH__ >= 610
#define TBVH_USE_PTX 1
#endif

/* Every such GPU fuses. The other path needs a compiler that does not fuse by itself. */
#if defined(TBVH_USE_FMA) && !TBVH_USE_FMA
#error TBVH_USE_FMA must be 1 in CUDA
#endif

/* The core's constants are macros, so that #if can read them. Those of tiny_bvh.h come back at the end of this file. */
#undef TBVH_NONE
#undef TBVH_MAX_LEVELS
#include "../settings.cl"
#include "limits.inc"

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
