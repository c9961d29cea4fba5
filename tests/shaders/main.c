/* shader_tests [NAME]... runs those of the tests below, or all of them. They are one program here, so that each shader
 * is compiled once. shaders.mk compiles each with its `main` renamed to NAME_main. */
#include "tests/kit/check.h"

#include <stdlib.h>
#include <string.h>

/* clang-format off */
#define EACH_SUITE(X)                                                                                                  \
    X(watertight) X(no_ray_lost) X(random) X(features) X(instances) X(points) X(safe_origin) X(seals) X(small)         \
    X(precision) X(far) X(adverse) X(editing) X(buffers) X(files) X(meshes) X(surfaces) X(per_ray) X(nested)         \
    X(curves) X(motion) X(combinations)
/* clang-format on */

#define DECLARE(name) int name##_main(void);
#define ROW(name) {#name, name##_main},

EACH_SUITE(DECLARE)

typedef struct suite {
    const char *name;
    int (*run)(void);
} suite;

static const suite SUITES[] = {EACH_SUITE(ROW)};

static const suite *suite_named(const char *name) {
    for (size_t i = 0; i < COUNT(SUITES); i++)
        if (strcmp(SUITES[i].name, name) == 0) return &SUITES[i];
    check_abort(__FILE__, __LINE__, "the name of a test that has backends on a device");
}

/* The harness counts on from one suite to the next, so the last status is that of all. */
int main(int argc, char **argv) {
    const size_t count = argc > 1 ? (size_t)argc - 1 : COUNT(SUITES);
    int status = EXIT_FAILURE;
    for (size_t i = 0; i < count; i++) status = (argc > 1 ? suite_named(argv[i + 1]) : &SUITES[i])->run();
    return status;
}
