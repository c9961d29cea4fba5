/* ---- Sizing a batch kernel's stack for its scene ----
 * A GPU reserves the stack for every thread that it can run, so a smaller one saves much memory. The kernels do not
 * check it: a walk goes down the top level, an inner scene for each further level, and then one tree, and the size must
 * cover the deepest of each. */
#ifndef TOCLI_QUERY_STACK_H
#define TOCLI_QUERY_STACK_H

#include "../api.h"
#include "../context/context.h"
#include "../device/describe.h"
#include "../scene/scene.h"

#define TOCLI_LEAST_STACK_DEPTH 16

/* For tocli_variant.stack_depth. Each size costs a compilation, so they are powers of two. A CPU would gain nothing. */
static int tocli_stack_depth(const tocl_scene *scene) {
    if (!tocli_is_gpu(&scene->context->info.device)) return 0;
    const size_t levels = scene->levels, full = (1 + levels) * TBVH_MAX_DEPTH;
    const size_t above = levels > 0 ? scene->top_level_depth + (levels - 1) * scene->inner_depth : 0;
    const size_t needed = above + scene->tree_depth;
    size_t depth = TOCLI_LEAST_STACK_DEPTH;
    while (depth < needed) depth *= 2;
    return depth < full ? (int)depth : 0;
}

static void tocli_keep_full_stack(tocl_scene *scene) {
    scene->top_level_depth = scene->inner_depth = scene->tree_depth = TBVH_MAX_DEPTH;
}

#endif
