/* Trapping every floating-point exception. A program that uses this defines _GNU_SOURCE first. Where the
 * system cannot trap, the checks are ordinary ones. */
#ifndef TRAPPING_H
#define TRAPPING_H

#include "check.h"

#include <stdlib.h>

#if defined(__GLIBC__) && defined(_GNU_SOURCE) && (defined(__x86_64__) || defined(__i386__))
#include <fenv.h>

/* Checks a condition that calls the library and does no arithmetic of its own, and that it leaves the mode alone. */
#define CHECK_TRAPPING(condition)                                                                                      \
    do {                                                                                                               \
        fenv_t before;                                                                                                 \
        feholdexcept(&before);                                                                                         \
        feenableexcept(FE_ALL_EXCEPT);                                                                                 \
        const bool held = (condition) && still_traps();                                                                \
        fesetenv(&before);                                                                                             \
        CHECKF(held, "%s", #condition);                                                                                \
    } while (0)

/* Whether every trap is on, with no flag raised. fegetexcept sees only the x87 unit. */
static inline bool still_traps(void) {
#ifdef __SSE__
    enum { MXCSR_MASK_SHIFT = 7 };
    if (__builtin_ia32_stmxcsr() >> MXCSR_MASK_SHIFT & FE_ALL_EXCEPT) return false;
#endif
    return fegetexcept() == FE_ALL_EXCEPT && fetestexcept(FE_ALL_EXCEPT) == 0;
}

#else
#define CHECK_TRAPPING(condition) CHECK(condition)
#endif

#endif
