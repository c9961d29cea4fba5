/* ---- Building and refitting trees of triangles and of shapes ---- */
#ifndef TOCLI_BUILD_GEOMETRIES_H
#define TOCLI_BUILD_GEOMETRIES_H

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
#include "../scene/trees.h"
#include "arrays.h"
#include "fragments.h"
#include "steps.h"

static tocl_status tocli_describe_geometry(tocli_array_checker *checker, const tocl_geometry *geometry,
                                           tbvhi_job *job) {
    if (geometry->count > TBVH_MAX_PRIMS)
        return tocli_refuse_array(checker, "primitives", "are more than TBVH_MAX_PRIMS");
    job->prims = job->references = (unsigned)geometry->count;
    job->kind = geometry->boxes.buffer ? TBVH_KIND_SHAPES : TBVH_KIND_TRIANGLES;
    if (geometry->boxes.buffer) {
        job->tag = geometry->tag;
        return tocli_take_array(checker, "boxes", &geometry->boxes, geometry->count, 6, sizeof(float), job,
                                TBVHI_BOXES);
    }
    const size_t index_size = geometry->index_size ? geometry->index_size : sizeof(uint32_t);
    if (index_size != sizeof(uint16_t) && index_size != sizeof(uint32_t))
        return tocli_refuse_array(checker, "indices", "have a size other than 2 or 4");
    if (geometry->count > 0 && geometry->vertex_count == 0)
        return tocli_refuse_array(checker, "vertices", "have a vertex_count of 0");
    job->index_size = (unsigned)index_size;
    job->limit = (unsigned)tocli_min(geometry->vertex_count, UINT32_MAX);
    TOCLI_TRY(tocli_take_array(checker, "vertices", &geometry->vertices, geometry->count ? geometry->vertex_count : 0,
                               3, sizeof(float), job, TBVHI_VERTICES));
    if (!geometry->indices.buffer) return TOCL_OK;
    return tocli_take_array(checker, "indices", &geometry->indices, geometry->count, 3, index_size, job, TBVHI_INDICES);
}

/* Checks the geometries, and drafts their jobs but for where their trees lie. */
static tocl_status tocli_draft_jobs(tocl_scene *scene, const tocl_geometry *geometries, size_t count,
                                    tocli_call *call) {
    tocl_context *context = scene->context;
    memset(call, 0, sizeof *call);
    call->scene = scene;
    call->geometries = geometries;
    call->job_count = count;
    if (!geometries) return TOCLI_REFUSE(context, "the geometries are NULL");
    if (count > TOCL_MAX_TREES) return TOCLI_REFUSE(context, "the geometries are more than TOCL_MAX_TREES");
    TOCLI_TRY(tocli_draft_table(context, count, &call->jobs));
    scene->calls++;
    tocli_array_checker checker = tocli_new_checker(context);
    for (checker.index = 0; checker.index < count; checker.index++) {
        const tocl_geometry *geometry = &geometries[checker.index];
        TOCLI_TRY(tocli_describe_geometry(&checker, geometry, &call->jobs[checker.index]));
        TOCLI_TRY(tocli_admit_number(scene, geometry->tree));
        if (scene->trees[geometry->tree].last_call == scene->calls)
            return TOCLI_REFUSE(context, "tree %u is named twice in one call", (unsigned)geometry->tree);
        scene->trees[geometry->tree].last_call = scene->calls;
    }
    return TOCL_OK;
}

static uint64_t tocli_size_for_job(const tocl_scene *scene, const tbvhi_job *job) {
    return tocli_largest_block(scene->layout, (tbvh_kind)job->kind, job->prims);
}

/* Notes that a build has written its trees in their planned places, wholly or not. */
static void tocli_note_build(const tocli_call *call, bool is_whole) {
    tocl_scene *scene = call->scene;
    tocli_copy_room(&scene->room, &scene->planned_room);
    for (size_t i = 0; i < call->job_count; i++) {
        const tbvhi_job *job = &call->jobs[i];
        tocli_tree tree;
        memset(&tree, 0, sizeof tree);
        tree.offset = (uint64_t)job->block * TBVHI_QUAD_BYTES - scene->trees_start;
        tree.room = tocli_room_for(&scene->trees[call->geometries[i].tree], tocli_size_for_job(scene, job));
        tree.kind = (tbvh_kind)job->kind;
        tree.traits = tocli_plain_traits(job->kind, job->prims);
        tree.prims = tree.references = job->prims;
        tree.depth = TBVH_MAX_DEPTH;
        tree.has_local_cost = tree.has_structure = is_whole;
        tree.is_damaged = !is_whole;
        tocli_set_tree(scene, call->geometries[i].tree, tree);
    }
}

static tocl_status tocli_build_trees(tocl_scene *scene, const tocl_geometry *geometries, size_t count,
                                     const tocl_events *events) {
    if (count == 0) return tocli_begin_commands(scene->context, events);
    tocli_call call;
    TOCLI_TRY(tocli_draft_jobs(scene, geometries, count, &call));
    tocli_copy_room(&scene->planned_room, &scene->room);
    for (size_t i = 0; i < count; i++) {
        const uint64_t offset =
            tocli_plan_place(scene, &scene->trees[geometries[i].tree], tocli_size_for_job(scene, &call.jobs[i]));
        call.jobs[i].block = (unsigned)((scene->trees_start + offset) / TBVHI_QUAD_BYTES);
    }
    const uint64_t used = tocli_used_room(&scene->planned_room);
    TOCLI_TRY(tocli_check_scene_size(scene, scene->trees_start + used));
    TOCLI_TRY(tocli_start_call(&call, count, TBVHI_SCRATCH_BUILD_END(scene->layout), 0, events));
    TOCLI_TRY(tocli_build_binary_trees(&call));
    TOCLI_TRY(tocli_grow_scene(scene, scene->trees_start, used));
    TOCLI_TRY(tocli_launch_step(&call, TOCLI_STEP_LINK, 0));
    const tocl_status status = tocli_fit_trees(&call, TBVHI_PASS_FILL);
    tocli_note_build(&call, status == TOCL_OK);
    return status;
}

/* Why the build kernels would misread a tree's nodes or slots, or NULL. */
static const char *tocli_refit_obstacle(const tocli_tree *tree) {
    if (tree->kind == TBVH_KIND_INSTANCES) return "is an inner scene";
    if (tree->kind == TBVH_KIND_CURVES) return "has curves";
    return tocli_has_trait(tree->traits, TOCLI_HAS_MOTION) ? "has key frames" : NULL;
}

/* Points a job at the tree that it refits. An empty geometry suits an empty tree of either kind. */
static tocl_status tocli_match_tree(const tocl_scene *scene, uint32_t number, tbvhi_job *job) {
    const tocli_tree *tree = tocli_find_tree(scene, number);
    if (!tree) return tocli_refuse_missing_tree(scene, number);
    if (!tree->has_structure) return tocli_check_undamaged(scene);
    const char *obstacle = tocli_refit_obstacle(tree);
    if (obstacle)
        return TOCLI_REFUSE(scene->context,
                            "tree %u %s, and the device refits only static triangles and shapes: refit it on the CPU, "
                            "and upload it again",
                            (unsigned)number, obstacle);
    if (job->prims != tree->prims || (job->prims > 0 && job->kind != (unsigned)tree->kind))
        return TOCLI_REFUSE(scene->context, "tree %u has %u %s, and a refit must give it as many", (unsigned)number,
                            (unsigned)tree->prims, tree->kind == TBVH_KIND_SHAPES ? "shapes" : "triangles");
    job->references = tree->references;
    job->block = (unsigned)((scene->trees_start + tree->offset) / TBVHI_QUAD_BYTES);
    return TOCL_OK;
}

static void tocli_note_refit(const tocli_call *call, bool is_whole) {
    for (size_t i = 0; i < call->job_count; i++) {
        tocli_tree tree = call->scene->trees[call->geometries[i].tree];
        tree.revision = 0;
        tree.has_local_cost |= is_whole;
        tree.has_fragments = call->jobs[i].fragments != 0;
        tree.is_damaged = !is_whole;
        tocli_set_tree(call->scene, call->geometries[i].tree, tree);
    }
}

static tocl_status tocli_refit_trees(tocl_scene *scene, const tocl_geometry *geometries, size_t count,
                                     const tocl_events *events) {
    if (count == 0) return tocli_begin_commands(scene->context, events);
    tocli_call call;
    TOCLI_TRY(tocli_draft_jobs(scene, geometries, count, &call));
    bool have_local_costs = true, lack_fragments = false;
    for (size_t i = 0; i < count; i++) {
        TOCLI_TRY(tocli_match_tree(scene, geometries[i].tree, &call.jobs[i]));
        TOCLI_TRY(tocli_plan_fragments(scene, &scene->trees[geometries[i].tree], &call.jobs[i]));
        have_local_costs &= scene->trees[geometries[i].tree].has_local_cost;
        lack_fragments |= call.jobs[i].lacks_fragments != 0;
    }
    TOCLI_TRY(tocli_start_call(&call, count, TBVHI_SCRATCH_REFIT_END, 0, events));
    if (lack_fragments) TOCLI_TRY(tocli_launch_step(&call, TOCLI_STEP_TRIANGLES, TBVHI_PASS_CLIP));
    /* The first refit of an uploaded tree measures it as it is, for tbvh_stats.slowdown to compare with. */
    tocl_status status = have_local_costs ? TOCL_OK : tocli_fit_trees(&call, TBVHI_PASS_MEASURE);
    if (status == TOCL_OK) status = tocli_fit_trees(&call, TBVHI_PASS_REFILL);
    if (call.launches > 0) tocli_note_refit(&call, status == TOCL_OK);
    return status;
}

TOCL_API tocl_status tocl_enqueue_build_trees(tocl_scene *scene, const tocl_geometry *geometries, size_t count,
                                              const tocl_events *events) {
    tocli_clear_done(events);
    if (!scene) return TOCL_ERROR_ARGUMENT;
    TOCLI_RETURN_WITHOUT_TRAPS(tocli_end_call(scene, tocli_build_trees(scene, geometries, count, events), events));
}

TOCL_API tocl_status tocl_enqueue_refit_trees(tocl_scene *scene, const tocl_geometry *geometries, size_t count,
                                              const tocl_events *events) {
    tocli_clear_done(events);
    if (!scene) return TOCL_ERROR_ARGUMENT;
    TOCLI_RETURN_WITHOUT_TRAPS(tocli_end_call(scene, tocli_refit_trees(scene, geometries, count, events), events));
}

#endif
