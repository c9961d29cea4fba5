/* ---- Sizing a batch kernel's stack for its scene ----
 * A GPU reserves the stack for every thread that it can run, so a smaller one saves much memory. The kernels do not
 * check it: a walk goes down the top level and then one tree, and the size must cover the deepest of each. */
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
    const size_t needed = scene->tree_depth + (scene->instances ? scene->top_level_depth : 0);
    const size_t full = scene->instances ? 2 * TBVH_MAX_DEPTH : TBVH_MAX_DEPTH;
    size_t depth = TOCLI_LEAST_STACK_DEPTH;
    while (depth < needed) depth *= 2;
    return depth < full ? (int)depth : 0;
}

static void tocli_keep_full_stack(tocl_scene *scene) { scene->tree_depth = scene->top_level_depth = TBVH_MAX_DEPTH; }

#endif
