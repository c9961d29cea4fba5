/* ---- Assertions ---- */
#ifndef TBVHI_BASE_ASSERTIONS_H
#define TBVHI_BASE_ASSERTIONS_H

/* States an invariant of the library's own, which no input can break. Only the tests define TBVHI_ASSERTIONS, so a
 * user's program never aborts here and pays nothing. */
#ifdef TBVHI_ASSERTIONS
#include <assert.h>
#define TBVHI_ASSERT(condition) assert(condition)
#else
#define TBVHI_ASSERT(condition) ((void)0)
#endif

/* Stops the compiler if the condition is false. C99 has no static_assert, so this declares an array of negative size,
 * and the error message shows `claim`. */
#define TBVHI_STATIC_ASSERT(claim, condition) typedef char tbvhi_assert_##claim[(condition) ? 1 : -1]

#endif
