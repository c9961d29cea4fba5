/* ---- The C library, assertions and small macros ---- */
#ifndef TOCLI_BASE_BASICS_H
#define TOCLI_BASE_BASICS_H

#include "../api.h"
#include "../../traps.h"

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* States an invariant of this header, never a demand on its caller. Only the tests' builds evaluate it. */
#ifdef TBVHI_ASSERTIONS
#include <assert.h>
#define TOCLI_ASSERT(condition) assert(condition)
#else
#define TOCLI_ASSERT(condition) ((void)0)
#endif

/* C99 has no static_assert, but it refuses an array of negative size. The error message shows the `name`. */
#define TOCLI_STATIC_ASSERT(name, condition) typedef char tocli_assert_##name[(condition) ? 1 : -1]

#define TOCLI_COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Returns from the enclosing function if the call fails, so it suits only functions that have nothing to release. */
#define TOCLI_TRY(call)                                                                                                \
    do {                                                                                                               \
        const tocl_status tocli_tried = (call);                                                                        \
        if (tocli_tried != TOCL_OK) return tocli_tried;                                                                \
    } while (0)

/* Returns the status of a call that runs with floating-point traps masked. Every public function that reaches the
 * driver masks them, and the threads that the driver starts inherit that. */
#define TOCLI_RETURN_WITHOUT_TRAPS(call)                                                                               \
    do {                                                                                                               \
        tocl_status tocli_returned;                                                                                    \
        TBVHI_WITHOUT_TRAPS(tocli_returned = (call));                                                                  \
        return tocli_returned;                                                                                         \
    } while (0)

static size_t tocli_min(size_t a, size_t b) { return a < b ? a : b; }
static size_t tocli_max(size_t a, size_t b) { return a > b ? a : b; }

#endif
