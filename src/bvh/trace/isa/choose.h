/* ---- Choosing the instruction set at run time ---- */
#ifndef TBVHI_TRACE_ISA_CHOOSE_H
#define TBVHI_TRACE_ISA_CHOOSE_H

#include "../../api.h"
#include "../../base/platform.h"
#include "../../tree/tree.h"
#include "../dispatch.h"
#include "portable.h"
#include "simd128.h"
#include "avx2.h"
#include "avx512.h"

#ifdef TBVHI_AVX
#ifndef _MSC_VER

/* The compiler's runtime asks the processor once; under a hypervisor each CPUID costs more than a small build. */
static tbvh_isa tbvhi_widest_isa(void) {
    __builtin_cpu_init();
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !__builtin_cpu_supports("bmi") ||
        !__builtin_cpu_supports("bmi2"))
        return TBVH_ISA_SIMD128;
    return __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") ? TBVH_ISA_AVX512 : TBVH_ISA_AVX2;
}

#else

/* Set by Microsoft's C runtime as it starts: 5 with AVX2, and 6 with AVX-512 F, CD, BW, DQ and VL. */
#ifdef __cplusplus
extern "C" int __isa_available;
#else
extern int __isa_available;
#endif

static tbvh_isa tbvhi_widest_isa(void) {
    return __isa_available >= 6 ? TBVH_ISA_AVX512 : __isa_available == 5 ? TBVH_ISA_AVX2 : TBVH_ISA_SIMD128;
}

#endif
#elif defined(TBVHI_SIMD128)
static tbvh_isa tbvhi_widest_isa(void) { return TBVH_ISA_SIMD128; }
#else
static tbvh_isa tbvhi_widest_isa(void) { return TBVH_ISA_PORTABLE; }
#endif

TBVH_API bool tbvh_isa_available(tbvh_isa isa) { return (unsigned)isa <= (unsigned)tbvhi_widest_isa(); }

/* `isa` is available. */
static const tbvhi_isa *tbvhi_find_isa(tbvh_isa isa) {
    switch (isa == TBVH_ISA_AUTO ? tbvhi_widest_isa() : isa) {
#ifdef TBVHI_AVX
    case TBVH_ISA_AVX512: return &tbvhi_isa_avx512;
    case TBVH_ISA_AVX2: return &tbvhi_isa_avx2;
#endif
#ifdef TBVHI_SIMD128
    case TBVH_ISA_SIMD128: return &tbvhi_isa_simd128;
#endif
    default: return &tbvhi_isa_portable;
    }
}

#endif
