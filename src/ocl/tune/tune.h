/* ---- Tuning a workload: a search for each layout and query, and then the choice of a layout ---- */
#ifndef TOCLI_TUNE_TUNE_H
#define TOCLI_TUNE_TUNE_H

#include "../api.h"
#include "../base/basics.h"
#include "../base/text.h"
#include "../context/context.h"
#include "../context/errors.h"
#include "../context/resolve.h"
#include "../scene/scene.h"
#include "../settings/file.h"
#include "../settings/table.h"
#include "../settings/tuned.h"
#include "../settings/variant.h"
#include "../traverse/queries.h"
#include "benchmark.h"
#include "losers.h"
#include "report.h"
#include "sample.h"
#include "search.h"
#include "trial.h"

typedef struct tocli_tuner {
    tocl_context *context;
    tocli_search search;
    const tbvh_bvh *trees[TOCLI_LAYOUTS]; /* the workload's, if it has no mesh */
    bool has_layout[TOCLI_LAYOUTS], has_query[TOCLI_TUNED_QUERIES];
    tocli_trial winners[TOCLI_TUNED_QUERIES][TOCLI_LAYOUTS]; /* the speed is 0 where nothing was tuned or passed */
} tocli_tuner;

/* Checks the workload, and notes which layouts and queries it has. */
static tocl_status tocli_read_workload(tocli_tuner *tuner) {
    tocl_context *context = tuner->context;
    const tocl_workload *workload = tuner->search.workload;
    if (!workload || !workload->sets || workload->set_count == 0)
        return TOCLI_REFUSE(context, "there are no rays to tune on");
    for (size_t i = 0; i < workload->set_count; i++) {
        const tocl_ray_set *set = &workload->sets[i];
        if (!set->rays || set->count == 0 || (unsigned)set->kind >= TOCLI_TUNED_QUERIES)
            return TOCLI_REFUSE(context, "ray set %u is empty, or for neither closest hit nor occlusion", (unsigned)i);
        tuner->has_query[set->kind] = true;
    }
    bool has_trees = false;
    for (size_t i = 0; i < TOCLI_COUNT(workload->trees); i++) {
        if (!workload->trees[i]) continue;
        tbvh_stats stats;
        tbvh_get_stats(workload->trees[i], &stats);
        if (!tocli_is_device_layout(stats.layout)) return TOCLI_FAIL_PLAIN(context, TOCL_ERROR_LAYOUT);
        if (tuner->trees[stats.layout] || tbvh_has_shapes(workload->trees[i]))
            return TOCLI_REFUSE(context, "tree %u repeats a layout, or has custom shapes", (unsigned)i);
        tuner->trees[stats.layout] = workload->trees[i];
        has_trees = true;
    }
    if (has_trees == (workload->mesh != NULL)) return TOCLI_REFUSE(context, "tune on either a mesh or trees");
    for (int layout = TOCLI_FIRST_DEVICE_LAYOUT; layout < TOCLI_LAYOUTS; layout++)
        tuner->has_layout[layout] = workload->mesh || tuner->trees[layout];
    return TOCL_OK;
}

/* The total for tocl_workload.progress. A scene's features do not change the number of trials. */
static unsigned tocli_count_steps(const tocli_tuner *tuner) {
    tocli_trial trials[TOCLI_MAX_TRIALS];
    size_t count = 0;
    for (int layout = TOCLI_FIRST_DEVICE_LAYOUT; layout < TOCLI_LAYOUTS; layout++)
        for (int query = 0; query < TOCLI_TUNED_QUERIES; query++)
            if (tuner->has_layout[layout] && tuner->has_query[query])
                count += tocli_plan_trials(tuner->context, (tbvh_layout)layout, tocli_no_features,
                                           (tocl_query_kind)query, trials);
    return (unsigned)count * TOCLI_STEPS_PER_TRIAL;
}

static tocl_status tocli_build_tree(tocl_context *context, const tocl_workload *workload, tbvh_layout layout,
                                    tbvh_bvh **out) {
    tbvh_options options;
    memset(&options, 0, sizeof options);
    options.layout = layout;
    options.quality = workload->quality;
    options.allocator = context->allocator;
    options.tasks = context->tasks;
    const tbvh_status status = tbvh_build(workload->mesh, &options, out);
    if (status == TBVH_OK) return TOCL_OK;
    return TOCLI_FAIL(context, status == TBVH_ERROR_MEMORY ? TOCL_ERROR_MEMORY : TOCL_ERROR_ARGUMENT,
                      "the mesh did not build: %s", tbvh_status_text(status));
}

/* Uploads the tree in one layout, and finds the winner for each query. */
static tocl_status tocli_tune_layout(tocli_tuner *tuner, tbvh_layout layout) {
    tocli_benchmark *benchmark = &tuner->search.benchmark;
    const tocl_workload *workload = tuner->search.workload;
    tbvh_bvh *built = NULL;
    if (workload->mesh) TOCLI_TRY(tocli_build_tree(tuner->context, workload, layout, &built));
    const tbvh_bvh *bvh = built ? built : tuner->trees[layout];
    tocl_status status = tocl_upload(tuner->context, bvh, &benchmark->scene);
    for (size_t i = 0; status == TOCL_OK && i < benchmark->set_count; i++)
        tocli_trace_on_cpu(&benchmark->sets[i].sample, benchmark->sets[i].given, bvh);
    tbvh_free(built);
    for (size_t query = 0; status == TOCL_OK && query < TOCLI_TUNED_QUERIES; query++) {
        benchmark->query_kind = (tocl_query_kind)query;
        if (tuner->has_query[query]) status = tocli_find_winner(&tuner->search, &tuner->winners[query][layout]);
    }
    clFinish(benchmark->queue);
    tocl_free_scene(benchmark->scene);
    tocli_release_losers(tuner->context, layout, &tuner->winners[TOCL_QUERY_INTERSECT][layout].variant,
                         &tuner->winners[TOCL_QUERY_OCCLUDED][layout].variant);
    return status;
}

/* Writes the winners for one query into `tuned`, and returns false if there are none. Settings that were not
 * measured are left out. The best layout is written only if there were several to compare, and it stays the
 * default unless the fastest beats that. */
static bool tocli_keep_winners(const tocli_tuner *tuner, size_t query, tocli_tuned *tuned) {
    const tocli_trial *winners = tuner->winners[query];
    int fastest = TOCLI_UNSET, layouts = 0;
    for (int layout = TOCLI_FIRST_DEVICE_LAYOUT; layout < TOCLI_LAYOUTS; layout++) {
        layouts += tuner->has_layout[layout];
        if (winners[layout].speed <= 0) continue;
        TOCLI_ASSERT(winners[layout].variant.layout == layout);
        if (fastest == TOCLI_UNSET || winners[layout].speed > winners[fastest].speed) fastest = layout;
        for (size_t setting = 0; setting < TOCLI_SETTINGS; setting++)
            if (tocli_is_left_to_tuner(tuner->context, setting))
                tuned->values[query][layout][setting] = winners[layout].variant.values[setting];
    }
    if (fastest == TOCLI_UNSET) return false;
    const int usual = TOCLI_DEFAULT_LAYOUT;
    if (layouts > 1) tuned->best_layout[query] = tocli_beats(&winners[fastest], &winners[usual]) ? fastest : usual;
    return true;
}

/* Measures everything, and puts the choices into `fresh`. The context's settings stay as they are, in case it fails. */
static tocl_status tocli_run_tuner(tocli_tuner *tuner, tocli_tuned *fresh) {
    tocl_context *context = tuner->context;
    tocli_text *table = &context->tuning_table;
    TOCLI_TRY(tocli_read_workload(tuner));
    tuner->search.steps = tocli_count_steps(tuner);
    TOCLI_TRY(tocli_open_benchmark(&tuner->search.benchmark, tuner->search.workload));
    tocli_start_trials_table(table, &context->info.device, tocli_vendor_in_force(context));
    for (int layout = TOCLI_FIRST_DEVICE_LAYOUT; layout < TOCLI_LAYOUTS; layout++)
        if (tuner->has_layout[layout]) TOCLI_TRY(tocli_tune_layout(tuner, (tbvh_layout)layout));

    if (tuner->search.benchmark.uses_host_clock) tocli_note_host_clock(table);
    tocli_start_choices_table(table);
    tocli_unset_all(fresh);
    for (size_t query = 0; query < TOCLI_TUNED_QUERIES; query++) {
        if (tuner->has_query[query] && !tocli_keep_winners(tuner, query, fresh)) return tuner->search.rejection;
        for (int layout = TOCLI_FIRST_DEVICE_LAYOUT; layout < TOCLI_LAYOUTS; layout++) {
            const tocli_trial *winner = &tuner->winners[query][layout];
            if (winner->speed > 0) tocli_append_choice(table, query, winner, fresh->best_layout[query] == layout);
        }
    }
    return table->failed ? TOCLI_OUT_OF_MEMORY(context) : TOCL_OK;
}

static tocl_status tocli_tune(tocl_context *context, const tocl_workload *workload, tocl_tuning *tuning) {
    tocl_tuning unwanted;
    if (!tuning) tuning = &unwanted;
    tuning->table = "";
    tuning->stored = false;
    if (!context) return TOCL_ERROR_ARGUMENT;
    tocli_tuner tuner;
    tocli_tuned fresh;
    memset(&tuner, 0, sizeof tuner);
    tuner.context = tuner.search.benchmark.context = context;
    tuner.search.workload = workload;
    tocli_clear(&context->tuning_table);
    tocli_keep_present_kernels(context);
    const tocl_status status = tocli_run_tuner(&tuner, &fresh);
    tocli_close_benchmark(&tuner.search.benchmark);
    tuning->table = tocli_string(&context->tuning_table);
    TOCLI_TRY(status);

    /* Both the context and the file keep what they had for the layouts and queries that were not measured. */
    for (size_t query = 0; query < TOCLI_TUNED_QUERIES; query++) tocli_keep_winners(&tuner, query, &context->tuned);
    tuning->stored =
        tocli_write_tuning_file(&context->tuning_file, &context->info.device, tocli_vendor_in_force(context), &fresh);
    return TOCL_OK;
}

TOCL_API tocl_status tocl_tune(tocl_context *context, const tocl_workload *workload, tocl_tuning *tuning) {
    TOCLI_RETURN_WITHOUT_TRAPS(tocli_tune(context, workload, tuning));
}

#endif
