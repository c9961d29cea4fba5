/* ---- The search for the fastest variant, for one layout and one query ----
 * Compiling takes far longer than measuring, so few variants are tried. Each setting is changed alone, starting from
 * the defaults, which also lets both queries use the same executables. The changes that gain speed alone are then tried
 * together.
 */
#ifndef TOCLI_TUNE_SEARCH_H
#define TOCLI_TUNE_SEARCH_H

#include "../api.h"
#include "../base/basics.h"
#include "../context/context.h"
#include "../context/resolve.h"
#include "../query/dispatch.h"
#include "../query/stack.h"
#include "../scene/scene.h"
#include "../settings/table.h"
#include "../settings/variant.h"
#include "benchmark.h"
#include "losers.h"
#include "report.h"
#include "trial.h"

#define TOCLI_MAX_TRIALS (1 + TOCLI_SETTINGS * TOCLI_MAX_CHOICES)
#define TOCLI_STEPS_PER_TRIAL 2 /* progress is reported once for compiling, and once for measuring */

/* What lasts from one search to the next. */
typedef struct tocli_search {
    tocli_benchmark benchmark;
    const tocl_workload *workload;
    unsigned steps_done, steps;
    tocl_status rejection; /* why a variant was last rejected, to be returned if none passes */
} tocli_search;

static void tocli_report_step(tocli_search *search) {
    const tocl_workload *workload = search->workload;
    TOCLI_ASSERT(search->steps_done < search->steps);
    if (workload->progress) workload->progress(workload->user, ++search->steps_done, search->steps);
}

/* Lists the defaults, with the caller's overrides, and then each single change to them. Returns their number.
 */
static size_t tocli_plan_trials(const tocl_context *context, tbvh_layout layout, tocli_features features,
                                tocl_query_kind query_kind, tocli_trial trials[TOCLI_MAX_TRIALS]) {
    const tocli_variant variant = tocli_resolve_variant(context, layout, features, query_kind, TOCLI_WITHOUT_TUNING);
    const tocli_trial defaults = {variant, TOCLI_NO_SETTING, NULL, 0, 0};
    size_t count = 0;
    trials[count++] = defaults;
    for (size_t setting = 0; setting < TOCLI_SETTINGS; setting++) {
        if (!tocli_applies(setting, layout, query_kind) || !tocli_is_left_to_tuner(context, setting)) continue;
        for (int i = 0; i < tocli_settings[setting].choice_count; i++) {
            const int value = tocli_settings[setting].choices[i];
            if (value == variant.values[setting] || !tocli_allows(&context->info.device, setting, value)) continue;
            TOCLI_ASSERT(count < TOCLI_MAX_TRIALS);
            trials[count] = defaults;
            trials[count].variant.values[setting] = value;
            trials[count++].changed = setting;
        }
    }
    return count;
}

/* Measures a trial and adds its row to the table. A failure that may be the variant's own just rejects it, while a lack
 * of memory ends the tuning. */
static tocl_status tocli_run_trial(tocli_search *search, tocli_trial *trial, const tocli_trial *defaults,
                                   const char *label) {
    tocli_benchmark *benchmark = &search->benchmark;
    trial->speed = trial->noise = 0;
    const tocl_status status = tocli_measure(benchmark, trial);
    tocli_release_trial_kernels(benchmark->context);
    switch (status) {
    case TOCL_OK: break;
    case TOCL_ERROR_BUILD: trial->rejected = "does not compile"; break;
    case TOCL_ERROR_WRONG_HITS: trial->rejected = "wrong hits"; break;
    case TOCL_ERROR_OPENCL: trial->rejected = "does not run"; break;
    default: return status;
    }
    if (status != TOCL_OK) search->rejection = status;
    tocli_append_trial(&benchmark->context->tuning_table, (size_t)benchmark->query_kind, trial, defaults, label);
    return TOCL_OK;
}

/* The winner is the fastest single change that beats the defaults, or the best such change of every setting together,
 * if that is faster still. Without such a change it is the defaults. */
static tocl_status tocli_combine(tocli_search *search, const tocli_trial *trials, size_t count, tocli_trial *winner) {
    const tocli_trial *defaults = &trials[0];
    double best_speeds[TOCLI_SETTINGS] = {0};
    tocli_trial together = *defaults;
    *winner = *defaults;
    for (size_t i = 1; i < count; i++) {
        const tocli_trial *trial = &trials[i];
        TOCLI_ASSERT(trial->changed != TOCLI_NO_SETTING);
        if (!tocli_beats(trial, defaults) || trial->speed <= best_speeds[trial->changed]) continue;
        best_speeds[trial->changed] = trial->speed;
        together.variant.values[trial->changed] = trial->variant.values[trial->changed];
        if (trial->speed > winner->speed) *winner = *trial;
    }
    if (defaults->rejected || tocli_same_variant(&together.variant, &winner->variant)) return TOCL_OK;
    TOCLI_TRY(tocli_run_trial(search, &together, defaults, ""));
    if (together.speed > winner->speed) *winner = together;
    return TOCL_OK;
}

/* Searches on the benchmark's scene and query. The winner has a speed of 0 if every variant was rejected. */
static tocl_status tocli_find_winner(tocli_search *search, tocli_trial *winner) {
    tocli_benchmark *benchmark = &search->benchmark;
    const tocl_scene *scene = benchmark->scene;
    tocli_trial trials[TOCLI_MAX_TRIALS], *defaults = &trials[0];
    const size_t count = tocli_plan_trials(benchmark->context, scene->layout, tocli_features_of_scene(scene),
                                           benchmark->query_kind, trials);
    for (size_t i = 0; i < count; i++) trials[i].variant.stack_depth = tocli_stack_depth(scene);
    /* All are compiled first, because a GPU that idles between measurements lowers its clock. A failure can be ignored
     * here, since it will happen again when the trial runs. */
    for (size_t i = 0; i < count; i++) {
        tocli_dispatch dispatch;
        tocli_prepare_trial(benchmark, &trials[i], &dispatch);
        tocli_release_trial_kernels(benchmark->context);
        tocli_report_step(search);
    }
    benchmark->has_accepted = false;
    for (size_t i = 0; i < count; i++) {
        TOCLI_TRY(tocli_run_trial(search, &trials[i], defaults, ""));
        tocli_report_step(search);
    }
    TOCLI_TRY(tocli_combine(search, trials, count, winner));
    if (defaults->rejected || tocli_same_variant(&winner->variant, &defaults->variant)) return TOCL_OK;

    /* The best of many may just have been lucky, so it has to beat the defaults a second time. */
    TOCLI_TRY(tocli_run_trial(search, defaults, defaults, "again: "));
    TOCLI_TRY(tocli_run_trial(search, winner, defaults, "again: "));
    if (!tocli_beats(winner, defaults)) *winner = *defaults;
    return TOCL_OK;
}

#endif
