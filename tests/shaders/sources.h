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
} batch_variant;

compute_source batch_source(compute_language language, batch_variant variant);
compute_source safe_origin_source(compute_language language);

#endif
