/* ---- The prelude of OpenCL C: rounding, inlining and loads ---- */
#ifndef TBVHI_DIALECT_OPENCL_CL
#define TBVHI_DIALECT_OPENCL_CL

#include "../settings.cl"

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

#endif
