/* ---- Rounding, inlining and loads in OpenCL C ---- */
#ifndef TBVHI_DIALECT_OPENCL_CL
#define TBVHI_DIALECT_OPENCL_CL

#include "../settings.cl"

/* The triangle test depends on each rounding, so fused operations are written out as fma. */
#pragma OPENCL FP_CONTRACT OFF

#define TBVHI_INLINE static inline __attribute__((always_inline))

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

#endif
