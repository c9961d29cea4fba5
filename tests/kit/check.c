#include "check.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* One fault can fail a million rays, so each context shows only its first few, and each test a page. */
enum { SHOWN_PER_CONTEXT = 2, SHOWN_PER_TEST = 24 };

static unsigned passed, failed;
static unsigned long test_failures, context_failures, shown;
static char context[256], backend_name[64];

void check_context(const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(context, sizeof context, format, arguments);
    va_end(arguments);
    context_failures = 0;
}

void check_backend_name(const char *name) {
    snprintf(backend_name, sizeof backend_name, "%s", name);
    context_failures = 0;
}

static void print_location(const char *file, int line) {
    printf("%s:%d: %s%s%s%s", file, line, context, context[0] ? ": " : "", backend_name, backend_name[0] ? ": " : "");
}

void check_fail(const char *file, int line, const char *format, ...) {
    test_failures++;
    if (((context[0] || backend_name[0]) && ++context_failures > SHOWN_PER_CONTEXT) || ++shown > SHOWN_PER_TEST) return;
    print_location(file, line);
    va_list arguments;
    va_start(arguments, format);
    vprintf(format, arguments);
    va_end(arguments);
    putchar('\n');
    fflush(stdout);
}

void check_abort(const char *file, int line, const char *condition) {
    print_location(file, line);
    printf("cannot go on without %s\n", condition);
    failed++;
    _Exit(check_summary());
}

void check_run(const char *name, void (*test)(void)) {
    const char *only = getenv("TEST");
    if (only && !strstr(name, only)) return;
    test_failures = shown = 0;
    context[0] = backend_name[0] = '\0';
    test();
    if (test_failures) printf("FAILED %s: %lu checks\n", name, test_failures);
    ++*(test_failures ? &failed : &passed);
    fflush(stdout);
}

int check_summary(void) {
    printf("%u passed, %u failed\n", passed, failed);
    fflush(stdout);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

void *check_allocate(size_t count, size_t size) {
    void *memory = calloc(count ? count : 1, size);
    REQUIRE(memory);
    return memory;
}

size_t number_from_environment(const char *name, size_t otherwise) {
    const char *text = getenv(name);
    return text && text[0] ? (size_t)strtod(text, NULL) : otherwise;
}
