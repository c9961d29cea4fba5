/* ---- Building a top level ---- */
#ifndef TOCLI_BUILD_INSTANCES_H
#define TOCLI_BUILD_INSTANCES_H

#include "../api.h"
#include "../../format.h"
#include "../../jobs.h"
#include "../base/basics.h"
#include "../context/context.h"
#include "../context/errors.h"
#include "../context/executables.h"
#include "../context/queues.h"
#include "../context/scratch.h"
#include "../scene/blocks.h"
#include "../scene/room.h"
#include "../scene/scene.h"
#include "../scene/traits.h"
#include "arrays.h"
#include "steps.h"

static tocl_status tocli_describe_instances(tocl_context *context, const tocl_instances *instances, tbvhi_job *job) {
    tocli_array_checker checker = tocli_new_checker(context);
    const size_t count = instances->count;
    if (count > TBVH_MAX_PRIMS) return TOCLI_REFUSE(context, "the instances are more than TBVH_MAX_PRIMS");
    job->kind = TBVH_KIND_INSTANCES;
    job->prims = job->references = (unsigned)count;
    TOCLI_TRY(tocli_take_array(&checker, "transforms", &instances->transforms, count, 12, sizeof(float), job,
                               TBVHI_TRANSFORMS));
    if (instances->trees.buffer)
        TOCLI_TRY(tocli_take_array(&checker, "trees", &instances->trees, count, 1, sizeof(uint32_t), job, TBVHI_TREES));
    if (instances->masks.buffer)
        TOCLI_TRY(tocli_take_array(&checker, "masks", &instances->masks, count, 1, sizeof(uint32_t), job, TBVHI_MASKS));
    return TOCL_OK;
}

/* Lists the trees' offsets after the job. */
static void tocli_list_trees(const tocl_scene *scene, tbvhi_job *job) {
    job->limit = (unsigned)scene->tree_count;
    for (size_t i = 0; i < scene->tree_count; i++) {
        const uint32_t offset =
            scene->trees[i].room ? (uint32_t)(scene->trees[i].offset / TBVHI_QUAD_BYTES) : TBVH_NONE;
        memcpy((char *)(job + 1) + i * sizeof offset, &offset, sizeof offset);
    }
}

/* A top level that outgrows its room gets at least twice as much, since all the trees must move for it. */
static uint64_t tocli_top_level_room(const tocl_scene *scene, size_t count) {
    const uint64_t size = tocli_largest_block(scene->layout, TBVH_KIND_INSTANCES, count);
    if (size <= scene->trees_start) return scene->trees_start;
    return size > 2 * scene->trees_start ? size : 2 * scene->trees_start;
}

/* The host cannot tell which trees the instances use, so every tree must be one that they may. */
static tocl_status tocli_check_no_tree(const tocl_scene *scene, tocli_trait trait, const char *fault) {
    const uint32_t number = tocli_tree_with(scene, trait);
    if (number == TBVH_NONE) return TOCL_OK;
    return TOCLI_REFUSE(scene->context,
                        "tree %u %s, and the device builds no top level over such a tree: remove it, or use "
                        "tbvh_update_scene and tocl_update",
                        (unsigned)number, fault);
}

static tocl_status tocli_build_top_level(tocl_scene *scene, const tocl_instances *instances,
                                         const tocl_events *events) {
    tocl_context *context = scene->context;
    if (!instances) return TOCLI_REFUSE(context, "the instances are NULL");
    if (!scene->instances) return TOCLI_REFUSE(context, "the scene has no instances: see tocl_scene_options.instances");
    TOCLI_TRY(tocli_check_undamaged(scene));
    TOCLI_TRY(tocli_check_no_tree(scene, TOCLI_HAS_INSTANCES, "is an inner scene"));
    TOCLI_TRY(tocli_check_no_tree(scene, TOCLI_HAS_MOTION, "has key frames"));
    tocli_call call;
    memset(&call, 0, sizeof call);
    call.scene = scene;
    call.instances = instances;
    call.job_count = 1;
    const size_t table_length = 2 + scene->tree_count * sizeof(uint32_t) / sizeof(tbvhi_job);
    TOCLI_TRY(tocli_draft_table(context, table_length, &call.jobs));
    TOCLI_TRY(tocli_describe_instances(context, instances, call.jobs));
    tocli_list_trees(scene, call.jobs);
    const uint64_t trees_start = tocli_top_level_room(scene, instances->count), used = tocli_used_room(&scene->room);
    TOCLI_TRY(tocli_check_scene_size(scene, trees_start + used));
    call.jobs->trees_start = (unsigned)(trees_start / TBVHI_QUAD_BYTES);

    TOCLI_TRY(tocli_start_call(&call, table_length, TBVHI_SCRATCH_BUILD_END(scene->layout),
                               (uint64_t)scene->tree_count * TBVHI_OUTLINE_BYTES, events));
    TOCLI_TRY(tocli_launch_step(&call, TOCLI_STEP_OUTLINE, (unsigned)(scene->trees_start / TBVHI_QUAD_BYTES)));
    TOCLI_TRY(tocli_build_binary_trees(&call));
    TOCLI_TRY(tocli_grow_scene(scene, trees_start, used));
    TOCLI_TRY(tocli_launch_step(&call, TOCLI_STEP_LINK, 0));
    const tocl_status status = tocli_fit_trees(&call, TBVHI_PASS_FILL);
    scene->levels = 1;
    scene->top_level_traits = tocli_plain_traits(TBVH_KIND_INSTANCES, call.jobs->prims);
    scene->top_level_size = 0;
    scene->top_level_depth = TBVH_MAX_DEPTH;
    scene->root_is_current = status == TOCL_OK;
    scene->root_is_damaged = status != TOCL_OK;
    scene->winding_is_current = false;
    return status;
}

TOCL_API tocl_status tocl_enqueue_build_instances(tocl_scene *scene, const tocl_instances *instances,
                                                  const tocl_events *events) {
    tocli_clear_done(events);
    if (!scene) return TOCL_ERROR_ARGUMENT;
    TOCLI_RETURN_WITHOUT_TRAPS(tocli_end_call(scene, tocli_build_top_level(scene, instances, events), events));
}

#endif
