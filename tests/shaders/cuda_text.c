/* For cuda_test.sh, which needs no GPU: compiles one of the tests' CUDA programs with NVRTC, and prints its text.
 *     cuda_text LAYOUT INSTANCES CALLBACKS QUERY    the numbers of a batch_variant
 *     cuda_text                                     the safe origin's program */
#include "sources.h"
#include "support/compute/compute.h"
#include "support/compute/cubin.h"
#include "support/compute/source.h"
#include "support/compute/text.h"
#include "tiny_bvh.h"

#include <stdio.h>
#include <stdlib.h>

enum { VARIANT_ARGUMENTS = 4, OLDEST_ARCHITECTURE = 75 };

static long number(const char *text) { return strtol(text, NULL, 10); }

int main(int argc, char **argv) {
    compute_source source = safe_origin_source(COMPUTE_CUDA);
    if (argc == 1 + VARIANT_ARGUMENTS) {
        const batch_variant variant = {(tbvh_layout)number(argv[1]), number(argv[2]) != 0, number(argv[3]) != 0,
                                       (batch_query)number(argv[4])};
        source = batch_source(COMPUTE_CUDA, variant);
    }
    char *text = compute_source_text(&source);
    const blob code = cubin_compile(OLDEST_ARCHITECTURE, text, "");
    fputs(text, stdout);
    free(text);
    free(code.data);
    return code.size ? EXIT_SUCCESS : EXIT_FAILURE;
}
