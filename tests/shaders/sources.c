#include "sources.h"

#include "support/compute/compute.h"
#include "support/compute/source.h"

#include <stdlib.h>

static compute_source from_environment(compute_language language) {
    compute_source source = compute_default_source(language);
    const char *folder = getenv("SHADER_FOLDER");
    if (folder) source.folder = folder;
    source.defines = getenv("SHADER_DEFINES");
    return source;
}

compute_source batch_source(compute_language language, batch_variant variant) {
    compute_source source = from_environment(language);
    source.layout = variant.layout;
    source.instances = variant.instances;
    source.features = variant.features;
    source.query = variant.query;
    source.each = variant.each;
    if (!variant.callbacks) return source;
    source.headers[0] = "tests/shaders/extras.h";
    if (language == COMPUTE_CUDA) source.headers[1] = "tests/kit/callbacks.h";
    source.callbacks = "tests/shaders/callbacks";
    return source;
}

compute_source surface_source(compute_language language, batch_variant variant) {
    variant.callbacks = false;
    compute_source source = batch_source(language, variant);
    source.program = "tests/shaders/surface";
    return source;
}

compute_source safe_origin_source(compute_language language) {
    compute_source source = from_environment(language);
    source.program = "tests/shaders/safe_origin";
    return source;
}
