/* The programs that the tests run. From the environment, SHADER_FOLDER replaces shaders/, and SHADER_DEFINES adds
 * defines, such as "TBVH_USE_FMA=0 TBVH_NODE_STEPS=1". */
#ifndef SOURCES_H
#define SOURCES_H

#include "support/compute/compute.h"
#include "support/compute/source.h"
#include "tiny_bvh.h"

typedef struct batch_variant {
    tbvh_layout layout;
    bool instances, callbacks;
    batch_query query;
    compute_features features;
    bool each;
} batch_variant;

static const compute_features ALL_FEATURES = {true, true, true, TBVH_MAX_LEVELS};

compute_source batch_source(compute_language language, batch_variant variant);
/* Of the variant, only the layout, the instances and the features count. */
compute_source surface_source(compute_language language, batch_variant variant);
compute_source safe_origin_source(compute_language language);

#endif
