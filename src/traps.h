/* ---- Masking the floating-point exceptions that the caller traps ----
 *
 * Slab tests divide by zero, empty boxes overflow, and OpenCL drivers do the like. So a public call that computes masks
 * all traps, and afterwards puts the caller's mode and flags back. If none is on, it only reads the control register.
 *
 * Both tiny_bvh.h and tiny_ocl.h hold this text, so it has a second guard that the generator keeps. */
#ifndef TBVHI_TRAPS_H
#define TBVHI_TRAPS_H

#ifndef TBVHI_TRAPS_DEFINED
#define TBVHI_TRAPS_DEFINED

#include <stdbool.h>
#include <stdint.h>

#if defined(_MSC_VER) && (defined(_M_X64) || (defined(_M_IX86_FP) && _M_IX86_FP >= 1))
#define TBVHI_HAS_MXCSR
#include <intrin.h>
#elif defined(__SSE__) && !defined(__wasm__)
#define TBVHI_HAS_MXCSR
#include <xmmintrin.h>
#endif
#if defined(__GNUC__) && defined(__i386__)
#define TBVHI_HAS_X87
#elif defined(__GNUC__) && defined(__aarch64__)
#define TBVHI_HAS_FPCR
#endif

/* The bits of the six exceptions. On x86 a set bit masks one, and on AArch64 it enables the trap. */
#define TBVHI_MXCSR_MASKS 0x1f80u
#define TBVHI_X87_MASKS 0x3fu
#define TBVHI_FPCR_TRAPS 0x9f00u

/* False on other processors. */
static inline bool tbvhi_traps_are_on(void) {
    bool on = false;
#ifdef TBVHI_HAS_MXCSR
    on |= (~_mm_getcsr() & TBVHI_MXCSR_MASKS) != 0;
#endif
#ifdef TBVHI_HAS_X87
    uint16_t control;
    __asm__ volatile("fnstcw %0" : "=m"(control));
    on |= (control & TBVHI_X87_MASKS) != TBVHI_X87_MASKS;
#endif
#ifdef TBVHI_HAS_FPCR
    uint64_t control;
    __asm__ volatile("mrs %0, fpcr" : "=r"(control));
    on |= (control & TBVHI_FPCR_TRAPS) != 0;
#endif
    return on;
}

#if defined(TBVHI_HAS_MXCSR) || defined(TBVHI_HAS_X87) || defined(TBVHI_HAS_FPCR)
#include <fenv.h>

typedef struct tbvhi_traps {
    bool were_on;
    fenv_t environment;
    unsigned mxcsr; /* MinGW's feholdexcept leaves this register alone */
} tbvhi_traps;

static inline void tbvhi_mask_traps(tbvhi_traps *traps) {
    traps->were_on = tbvhi_traps_are_on();
    if (!traps->were_on) return;
#ifdef TBVHI_HAS_MXCSR
    traps->mxcsr = _mm_getcsr();
    _mm_setcsr(traps->mxcsr | TBVHI_MXCSR_MASKS);
#endif
    feholdexcept(&traps->environment);
}

static inline void tbvhi_restore_traps(const tbvhi_traps *traps) {
    if (!traps->were_on) return;
    fesetenv(&traps->environment);
#ifdef TBVHI_HAS_MXCSR
    _mm_setcsr(traps->mxcsr);
#endif
}

#else

typedef bool tbvhi_traps;
static inline void tbvhi_mask_traps(tbvhi_traps *traps) { *traps = false; }
static inline void tbvhi_restore_traps(const tbvhi_traps *traps) { (void)traps; }

#endif

/* Runs a statement, which must not return, with all traps masked. */
#define TBVHI_WITHOUT_TRAPS(statement)                                                                                 \
    do {                                                                                                               \
        tbvhi_traps tbvhi_callers_traps;                                                                               \
        tbvhi_mask_traps(&tbvhi_callers_traps);                                                                        \
        statement;                                                                                                     \
        tbvhi_restore_traps(&tbvhi_callers_traps);                                                                     \
    } while (0)

#endif

#endif
