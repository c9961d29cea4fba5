/* ---- Launching the steps of a build or a refit, each for all the jobs of a call ---- */
#ifndef TOCLI_BUILD_STEPS_H
#define TOCLI_BUILD_STEPS_H

#include "../api.h"
#include "../../building.h"
#include "../../jobs.h"
#include "../base/basics.h"
#include "../context/buffers.h"
#include "../context/context.h"
#include "../context/errors.h"
#include "../context/executables.h"
#include "../context/queues.h"
#include "../context/scratch.h"
#include "../program/launch.h"
#include "../scene/blocks.h"
#include "../scene/scene.h"
#include "../traverse/queries.h"
#include "builder.h"
#include "fragments.h"

/* The buffers of a job's arrays. */
typedef struct tocli_inputs {
    cl_mem buffers[TBVHI_JOB_ARRAYS];
} tocli_inputs;

typedef struct tocli_call {
    tocl_scene *scene;
    const tocli_builder *builder;
    tbvhi_job *jobs;
    size_t job_count;
    const tocl_geometry *geometries; /* one for each job, or NULL for a top level */
    const tocl_instances *instances;
    size_t first_job; /* where the device has the table */
    unsigned group_size, entries, most_references;
    size_t launches; /* so far */
} tocli_call;

static tocli_inputs tocli_inputs_of(const tocli_call *call, size_t job) {
    tocli_inputs inputs = {{NULL, NULL, NULL}};
    inputs.buffers[TBVHI_FRAGMENTS] = call->scene->fragments.handle;
    if (call->instances) {
        inputs.buffers[TBVHI_TRANSFORMS] = call->instances->transforms.buffer;
        inputs.buffers[TBVHI_TREES] = call->instances->trees.buffer;
        inputs.buffers[TBVHI_MASKS] = call->instances->masks.buffer;
    } else if (call->jobs[job].kind == TBVH_KIND_SHAPES) {
        inputs.buffers[TBVHI_BOXES] = call->geometries[job].boxes.buffer;
    } else {
        inputs.buffers[TBVHI_VERTICES] = call->geometries[job].vertices.buffer;
        inputs.buffers[TBVHI_INDICES] = call->geometries[job].indices.buffer;
    }
    return inputs;
}

/* A job has an entry in the scratch arrays for each of its slots. */
static uint64_t tocli_entries_for(uint64_t references) {
    return (references / TBVHI_ENTRY_ALIGNMENT + 1) * TBVHI_ENTRY_ALIGNMENT;
}

/* A kernel's 32-bit numbers count the work-items and entries of a whole call. */
#define TOCLI_MAX_CALL_ITEMS ((uint64_t)1 << 31)

/* Gives the drafted jobs their groups and their scratch entries, and gets all that the steps need onto the device. The
 * table is as long as `table_length` jobs, and the scratch buffer has `extra_bytes` after its arrays. */
static tocl_status tocli_start_call(tocli_call *call, size_t table_length, unsigned bytes_per_entry,
                                    uint64_t extra_bytes, const tocl_events *events) {
    tocl_context *context = call->scene->context;
    TOCLI_TRY(tocli_find_builder(context, call->scene->layout, &call->builder));
    call->group_size = (unsigned)call->builder->executable->group_size;
    uint64_t groups = 0, entries = 0;
    for (tbvhi_job *job = call->jobs; job < call->jobs + call->job_count; job++) {
        job->first_group = (unsigned)groups;
        job->first_entry = (unsigned)entries;
        groups += job->references / call->group_size + 1;
        entries += tocli_entries_for(job->references);
        if (job->references > call->most_references) call->most_references = job->references;
    }
    if (groups * call->group_size > TOCLI_MAX_CALL_ITEMS || entries > TOCLI_MAX_CALL_ITEMS)
        return TOCLI_REFUSE(context, "these trees are too many or too large for one call: divide them among several");
    call->entries = (unsigned)entries;
    const uint64_t scratch_size = entries * bytes_per_entry + extra_bytes;
    TOCLI_TRY(tocli_reserve_scratch(context, scratch_size));
    TOCLI_TRY(tocli_send_table(context, table_length, &call->first_job));
    return tocli_begin_commands(context, events);
}

/* The work-groups that a step needs for a job with so many references. A tree has no more nodes than slots. */
static unsigned tocli_groups_for(const tocli_call *call, tocli_step step, unsigned pass, unsigned references) {
    switch (step) {
    case TOCLI_STEP_OUTLINE: return tbvhi_pieces(call->jobs->limit * TBVHI_OUTLINE_SIZE, call->group_size);
    case TOCLI_STEP_SORT_TILES:
    case TOCLI_STEP_MERGE_RUNS: return tbvhi_pieces(references, TBVHI_KEYS_PER_ITEM * call->group_size);
    case TOCLI_STEP_CLUSTER: return tbvhi_chunks_of(tbvhi_clusters_in_round(references, pass));
    case TOCLI_STEP_REINSERT: return 1;
    case TOCLI_STEP_FIT: {
        unsigned spans = tbvhi_pieces(references + 1, call->group_size);
        for (unsigned i = 0; i < pass; i++) spans = tbvhi_pieces(spans, TBVHI_REFIT_FAN_IN);
        return spans;
    }
    default: return tbvhi_pieces(references, call->group_size);
    }
}

/* Launches a kernel for the jobs from `first` to `last`. Groups without work return at once, but still take time. So
 * each job gets as many as the largest needs, unless that comes to more than a group for every `group_size` slots. */
static tocl_status tocli_launch_jobs(tocli_call *call, tocli_step step, unsigned pass, size_t first, size_t last) {
    tocl_context *context = call->scene->context;
    const tocli_inputs inputs = tocli_inputs_of(call, first);
    const cl_uint first_job = (cl_uint)(call->first_job + first), job_count = (cl_uint)(last - first + 1);
    const size_t for_largest = tocli_max(tocli_groups_for(call, step, pass, call->most_references), 1);
    const size_t for_last = tocli_max(tocli_groups_for(call, step, pass, call->jobs[last].references), 1);
    const size_t by_slots = call->jobs[last].first_group - call->jobs[first].first_group + for_last;
    const cl_uint groups_per_job = for_largest <= by_slots / job_count ? (cl_uint)for_largest : 0;
    const size_t groups = groups_per_job ? for_largest * job_count : by_slots;
    const tocl_arg args[] = {TOCL_ARG(context->tables.buffer.handle),
                             TOCL_ARG(first_job),
                             TOCL_ARG(job_count),
                             TOCL_ARG(groups_per_job),
                             TOCL_ARG(pass),
                             TOCL_ARG(context->scratch.handle),
                             TOCL_ARG(call->entries),
                             TOCL_ARG(call->scene->buffer.handle),
                             TOCL_ARG(inputs.buffers[0]),
                             TOCL_ARG(inputs.buffers[1]),
                             TOCL_ARG(inputs.buffers[2])};
    const tocli_kernel *kernel = call->builder->kernels[step];
    TOCLI_TRY(tocli_set_args(context, kernel, args, TOCLI_COUNT(args)));
    TOCLI_TRY(tocli_order_queue(context));
    TOCLI_TRY(
        tocli_enqueue_kernel(context, context->info.queue, kernel, groups * call->group_size, call->group_size, NULL));
    call->launches++;
    return TOCL_OK;
}

static tocl_status tocli_launch_step(tocli_call *call, tocli_step step, unsigned pass) {
    return tocli_launch_jobs(call, step, pass, 0, call->job_count - 1);
}

static bool tocli_share_inputs(const tocli_call *call, size_t a, size_t b) {
    const tocli_inputs first = tocli_inputs_of(call, a), second = tocli_inputs_of(call, b);
    return call->jobs[a].kind == call->jobs[b].kind && memcmp(first.buffers, second.buffers, sizeof first.buffers) == 0;
}

/* The kinds' kernels read the caller's buffers, so each run of jobs that share those has its own launch. */
static tocl_status tocli_launch_prims(tocli_call *call, unsigned pass) {
    for (size_t first = 0, last = 0; last < call->job_count; first = ++last) {
        while (last + 1 < call->job_count && tocli_share_inputs(call, first, last + 1)) last++;
        TOCLI_TRY(tocli_launch_jobs(call, (tocli_step)call->jobs[first].kind, pass, first, last));
    }
    return TOCL_OK;
}

/* These steps write nothing but scratch memory. */
static tocl_status tocli_build_binary_trees(tocli_call *call) {
    const unsigned tiles = tocli_groups_for(call, TOCLI_STEP_SORT_TILES, 0, call->most_references);
    TOCLI_TRY(tocli_launch_prims(call, TBVHI_PASS_BOUND));
    TOCLI_TRY(tocli_launch_step(call, TOCLI_STEP_SORT_TILES, 0));
    for (unsigned pass = 0; pass < tbvhi_passes(tiles, 2); pass++)
        TOCLI_TRY(tocli_launch_step(call, TOCLI_STEP_MERGE_RUNS, pass));
    for (unsigned round = 0; round <= tbvhi_last_round(call->most_references); round++)
        TOCLI_TRY(tocli_launch_step(call, TOCLI_STEP_CLUSTER, round));
    return call->most_references < TBVHI_REINSERT_FROM ? TOCL_OK : tocli_launch_step(call, TOCLI_STEP_REINSERT, 0);
}

/* Gives the slots their boxes in one of the kinds' passes, and fits the nodes around those. */
static tocl_status tocli_fit_trees(tocli_call *call, unsigned prims_pass) {
    const unsigned spans = tocli_groups_for(call, TOCLI_STEP_FIT, 0, call->most_references);
    TOCLI_TRY(tocli_launch_prims(call, prims_pass));
    for (unsigned pass = 0; pass <= tbvhi_passes(spans, TBVHI_REFIT_FAN_IN); pass++)
        TOCLI_TRY(tocli_launch_step(call, TOCLI_STEP_FIT, pass));
    return TOCL_OK;
}

/* A driver may allocate only at a buffer's first use. If it had no room, a later and smaller call must not find that
 * buffer again. */
static tocl_status tocli_end_call(tocl_scene *scene, tocl_status status, const tocl_events *events) {
    if (status == TOCL_ERROR_DEVICE_MEMORY) {
        tocli_free_scratch(scene->context);
        tocli_drop_fragments(scene);
    }
    return tocli_end_edit(scene, status, events);
}

TOCL_API tocl_memory tocl_memory_needed(tbvh_layout layout, tbvh_kind kind, size_t count) {
    tocl_memory needed = {0, 0};
    if (!tocli_is_device_layout(layout) || (unsigned)kind > TBVH_KIND_INSTANCES || count > TBVH_MAX_PRIMS)
        return needed;
    needed.scene = tocli_largest_block(layout, kind, count);
    needed.scratch = tocli_entries_for(count) * TBVHI_SCRATCH_BUILD_END(layout);
    return needed;
}

TOCL_API tocl_memory tocl_memory_held(const tocl_scene *scene) {
    const tocl_memory held = {scene ? scene->buffer.size + scene->fragments.size : 0,
                              scene ? scene->context->scratch.size : 0};
    return held;
}

#endif
