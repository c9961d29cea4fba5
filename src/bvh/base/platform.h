/* ---- What differs between compilers and processors, and the parts of the C library that all files use ---- */
#ifndef TBVHI_BASE_PLATFORM_H
#define TBVHI_BASE_PLATFORM_H

#include "../api.h"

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
#if defined(__clang__) || __GNUC__ < 8
#define TBVHI_NOINLINE static __attribute__((noinline))
#else
/* When gcc knows which registers a function leaves alone, it calls it from AVX code without a vzeroupper. Each SSE
 * instruction in the function then pays for the change of state. */
#define TBVHI_NOINLINE static __attribute__((noipa))
#endif
#define TBVHI_TARGET(features) __attribute__((target(features)))
#define TBVHI_RARELY(condition) __builtin_expect(!!(condition), 0)
#define TBVHI_UNROLL _Pragma("GCC unroll 8")
#ifdef __NVCC_DIAG_PRAGMA_SUPPORT__
#pragma nv_diag_suppress 1675 /* nvcc hands that pragma to the host's compiler, but warns that it does not know it. */
#endif
#define TBVHI_ON_A_CACHE_LINE __attribute__((aligned(64)))
#else
#define TBVHI_NOINLINE static __declspec(noinline)
#define TBVHI_TARGET(features)
#define TBVHI_RARELY(condition) (condition)
#define TBVHI_UNROLL
#define TBVHI_ON_A_CACHE_LINE __declspec(align(64))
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

/* With -ffast-math, x86 compilers divide vectors by an estimate and a Newton step, which turns x / 0 into NaN. */
#if defined(TBVHI_GNU) && defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__
#define TBVHI_ESTIMATES_DIVISION
#endif

/* Hides from the compiler where a pointer came from. It then loads through the pointer at each use, and does not tie up
 * registers with the values or the addresses behind it. */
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

/* The index of the lowest and of the highest bit that is set. `bits` must not be 0. */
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

#endif
