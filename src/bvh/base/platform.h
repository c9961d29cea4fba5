/* ---- What differs between compilers and processors ---- */

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#ifdef _MSC_VER
#include <intrin.h>
#endif

#if defined(__SSE2__) || defined(_M_X64) || (defined(_M_IX86_FP) && _M_IX86_FP >= 2)
#define TBVHI_SSE2
#include <emmintrin.h>
#elif defined(__aarch64__) || defined(_M_ARM64)
#define TBVHI_NEON
#include <arm_neon.h>
#endif

#if defined(TBVHI_SSE2) && (defined(__x86_64__) || defined(_M_X64)) && !defined(_M_ARM64EC)
#define TBVHI_AVX
#include <immintrin.h>
#if defined(_MSC_VER) && defined(__clang__)
/* clang-cl's immintrin.h leaves out what the command line does not enable. The order matters. */
#include <smmintrin.h>
#include <avxintrin.h>
#include <avx2intrin.h>
#include <fmaintrin.h>
#include <avx512fintrin.h>
#include <avx512vlintrin.h>
#endif
#endif

/* On Windows gcc can use aligned 32-byte moves on a stack that it has aligned to 16 (its bug 54412). Some builds of
 * MinGW are patched to emit only the unaligned moves, which are as fast. For the rest, the assembler does it. */
#if defined(TBVHI_AVX) && defined(__MINGW32__) && !defined(__clang__)
#define TBVHI_RESPELL(from, to) ".macro " #from " operands:vararg\n" #to " \\operands\n.endm\n"
__asm__(".ifndef .Ltbvhi_respelled\n.set .Ltbvhi_respelled, 1\n" /* link-time optimisation can join two copies */
        TBVHI_RESPELL(vmovaps, vmovups) TBVHI_RESPELL(vmovapd, vmovupd) TBVHI_RESPELL(vmovdqa, vmovdqu)
            TBVHI_RESPELL(vmovdqa32, vmovdqu32) TBVHI_RESPELL(vmovdqa64, vmovdqu64) ".endif");
#endif

#if defined(__GNUC__) || defined(__clang__)
#define TBVHI_GNU
#define TBVHI_NOINLINE static __attribute__((noinline))
#define TBVHI_TARGET(features) __attribute__((target(features)))
#define TBVHI_RARELY(condition) __builtin_expect(!!(condition), 0)
#define TBVHI_UNROLL _Pragma("GCC unroll 8")
#else
#define TBVHI_NOINLINE static __declspec(noinline)
#define TBVHI_TARGET(features)
#define TBVHI_RARELY(condition) (condition)
#define TBVHI_UNROLL
#endif

/* TBVHI_STEP marks a function that is passed by pointer to an inline loop. gcc resolves such pointers only at some
 * levels of optimisation, and stops with an error if it meets an always_inline function too late. */
#ifndef TBVHI_GNU
#define TBVHI_INLINE static __forceinline
#define TBVHI_STEP static __forceinline
#define TBVHI_FLATTEN
#else
#define TBVHI_INLINE static inline __attribute__((always_inline, unused))
#define TBVHI_STEP static inline
#define TBVHI_FLATTEN __attribute__((flatten))
#endif

/* Makes the compiler round a float or a vector here, and forget how it was computed: it can then neither fuse nor
 * reorder across this point, whatever its flags. MSVC and WebAssembly do neither unless told to. */
#if defined(TBVHI_GNU) && defined(TBVHI_SSE2)
#define TBVHI_OPAQUE(value) __asm__("" : "+x"(value))
#elif defined(TBVHI_GNU) && defined(TBVHI_NEON)
#define TBVHI_OPAQUE(value) __asm__("" : "+w"(value))
#elif defined(TBVHI_GNU) && !defined(__wasm__)
#define TBVHI_OPAQUE(value) __asm__("" : "+m"(value))
#else
#define TBVHI_OPAQUE(value) (void)(value)
#endif

/* With -ffast-math, x86 compilers divide vectors by an estimate and a Newton step, which gives NaN for a divisor of 0.
 */
#if defined(TBVHI_GNU) && defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__
#define TBVHI_ESTIMATES_DIVISION
#endif

/* Makes the compiler forget where a pointer came from, and so read through it instead of juggling what it points to. */
#ifdef TBVHI_GNU
#define TBVHI_FORGET(pointer) __asm__("" : "+r"(pointer))
#else
#define TBVHI_FORGET(pointer) (void)(pointer)
#endif

/* Keeps a branch from becoming a conditional move, which the processor would wait for instead of guessing. */
#ifdef TBVHI_GNU
#define TBVHI_KEEP_BRANCH() __asm__ volatile("")
#else
#define TBVHI_KEEP_BRANCH() (void)0
#endif

TBVHI_INLINE void tbvhi_prefetch(const void *address) {
#if defined(TBVHI_GNU)
    __builtin_prefetch(address);
#elif defined(TBVHI_SSE2)
    _mm_prefetch((const char *)address, _MM_HINT_T0);
#else
    (void)address;
#endif
}

/* Neither takes 0. */
#ifdef TBVHI_GNU
TBVHI_INLINE unsigned tbvhi_lowest_bit(uint32_t bits) { return (unsigned)__builtin_ctz(bits); }
TBVHI_INLINE unsigned tbvhi_highest_bit(uint32_t bits) { return 31u - (unsigned)__builtin_clz(bits); }
#else
TBVHI_INLINE unsigned tbvhi_lowest_bit(uint32_t bits) {
    unsigned long index;
    _BitScanForward(&index, bits);
    return index;
}
TBVHI_INLINE unsigned tbvhi_highest_bit(uint32_t bits) {
    unsigned long index;
    _BitScanReverse(&index, bits);
    return index;
}
#endif

/* See TBVHI_OPAQUE. */
TBVHI_INLINE float tbvhi_rounded(float value) {
    TBVHI_OPAQUE(value);
    return value;
}

TBVHI_INLINE uint32_t tbvhi_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

TBVHI_INLINE float tbvhi_float(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* These look at the bits, so that they still work under -ffast-math. */
#define TBVHI_INFINITY_BITS 0x7f800000u
TBVHI_INLINE uint32_t tbvhi_magnitude_bits(float value) { return tbvhi_bits(value) & 0x7fffffffu; }
TBVHI_INLINE bool tbvhi_is_finite(float value) { return tbvhi_magnitude_bits(value) < TBVHI_INFINITY_BITS; }
TBVHI_INLINE bool tbvhi_is_nan(float value) { return tbvhi_magnitude_bits(value) > TBVHI_INFINITY_BITS; }

TBVHI_INLINE bool tbvhi_all_finite(const float *values, unsigned count) {
    bool finite = true;
    for (unsigned i = 0; i < count; i++) finite &= tbvhi_is_finite(values[i]);
    return finite;
}

/* With a NaN, the result is b. */
TBVHI_INLINE float tbvhi_minf(float a, float b) { return a < b ? a : b; }
TBVHI_INLINE float tbvhi_maxf(float a, float b) { return a > b ? a : b; }
TBVHI_INLINE uint32_t tbvhi_minu(uint32_t a, uint32_t b) { return a < b ? a : b; }
TBVHI_INLINE uint32_t tbvhi_maxu(uint32_t a, uint32_t b) { return a > b ? a : b; }
TBVHI_INLINE uint32_t tbvhi_div_up(uint32_t a, uint32_t b) { return (a + b - 1) / b; }

TBVHI_INLINE double tbvhi_dot(const double a[3], const double b[3]) { return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]; }

TBVHI_INLINE void tbvhi_cross(const double a[3], const double b[3], double out[3]) {
    out[0] = a[1] * b[2] - a[2] * b[1];
    out[1] = a[2] * b[0] - a[0] * b[2];
    out[2] = a[0] * b[1] - a[1] * b[0];
}

TBVHI_INLINE void tbvhi_subtract(const double a[3], const double b[3], double out[3]) {
    for (unsigned axis = 0; axis < 3; axis++) out[axis] = a[axis] - b[axis];
}

/* `transform` is as in tbvh_instance, or NULL for the identity. */
TBVHI_INLINE void tbvhi_to_world(const float *transform, const float point[3], double out[3]) {
    for (size_t axis = 0; axis < 3; axis++) {
        out[axis] = point[axis];
        if (!transform) continue;
        const float *row = transform + 4 * axis;
        out[axis] = (double)row[0] * point[0] + (double)row[1] * point[1] + (double)row[2] * point[2] + row[3];
    }
}
