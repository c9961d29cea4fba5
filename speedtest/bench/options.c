#include "options.h"

const char *const layout_names[LAYOUTS] = {"cpu", "bvh2", "bvh4", "cwbvh"};
const char *const quality_names[QUALITIES] = {"default", "fast", "high"};
const char *const isa_names[ISAS] = {"auto", "portable", "simd128", "avx2", "avx512"};
