/* The test harness. A test is a function without arguments, and a program ends with its count:
 *
 *     int main(void) {
 *         RUN(empty_mesh_builds);
 *         return check_summary();
 *     }
 *
 * With TEST=text in the environment, only the tests whose names contain the text are run. */
#ifndef CHECK_H
#define CHECK_H

#include <stdbool.h>
#include <stddef.h>

/* Both give the condition's value, and the test goes on. CHECKF adds a printf message. Not for use from two threads. */
#define CHECK(condition) CHECKF(condition, "%s", #condition)
#define CHECKF(condition, ...) ((condition) ? true : (check_fail(__FILE__, __LINE__, __VA_ARGS__), false))

/* Ends the program, for a failure after which nothing else could be tested. */
#define REQUIRE(condition) ((condition) ? (void)0 : check_abort(__FILE__, __LINE__, #condition))

#define RUN(test) check_run(#test, test)
#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Names what is being tried, for the failures that follow in this test. */
void check_context(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Names the backend that is being tried, which failures print after the context. */
void check_backend_name(const char *name);

/* Prints "N passed, N failed" and returns the exit status. */
int check_summary(void);

/* A number from the environment, such as 5000 or 1e8. */
size_t number_from_environment(const char *name, size_t otherwise);

/* Zeroed memory for free(); never NULL. */
#define NEW(type, count) ((type *)check_allocate(count, sizeof(type)))

void check_run(const char *name, void (*test)(void));
void check_fail(const char *file, int line, const char *format, ...) __attribute__((format(printf, 3, 4)));
void check_abort(const char *file, int line, const char *condition) __attribute__((noreturn));
void *check_allocate(size_t count, size_t size) __attribute__((returns_nonnull));

#endif
