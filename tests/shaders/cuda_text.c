/* For cuda_test.sh, which needs no GPU: compiles one of the tests' CUDA programs with NVRTC, and prints its text.
 *     cuda_text LAYOUT INSTANCES CALLBACKS QUERY ALL   the numbers of a batch_variant. A query of 3 is the surface's
 *                                                      program, and ALL is 1 for all the other features.
 *     cuda_text                                        the safe origin's program */
#include "sources.h"
#include "support/compute/compute.h"
#include "support/compute/cubin.h"
#include "support/compute/source.h"
#include "support/compute/text.h"
#include "tiny_bvh.h"

#include <stdio.h>
#include <stdlib.h>

enum { VARIANT_ARGUMENTS = 5, OLDEST_ARCHITECTURE = 75 };

static long number(const char *text) { return strtol(text, NULL, 10); }

int main(int argc, char **argv) {
    compute_source source = safe_origin_source(COMPUTE_CUDA);
    if (argc == 1 + VARIANT_ARGUMENTS) {
        const bool is_surface = number(argv[4]) == BATCH_QUERIES, has_all = number(argv[5]) != 0;
        const batch_variant variant = {(tbvh_layout)number(argv[1]),
                                       number(argv[2]) != 0,
                                       number(argv[3]) != 0,
                                       is_surface ? BATCH_INTERSECT : (batch_query)number(argv[4]),
                                       has_all ? ALL_FEATURES : source.features,
                                       has_all};
        source = is_surface ? surface_source(COMPUTE_CUDA, variant) : batch_source(COMPUTE_CUDA, variant);
    }
    char *text = compute_source_text(&source);
    const blob code = cubin_compile(OLDEST_ARCHITECTURE, text, "");
    fputs(text, stdout);
    free(text);
    free(code.data);
    return code.size ? EXIT_SUCCESS : EXIT_FAILURE;
}
