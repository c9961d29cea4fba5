/* ---- A trial: one variant, checked and then timed ---- */
#ifndef TOCLI_TUNE_TRIAL_H
#define TOCLI_TUNE_TRIAL_H

#include "../api.h"
#include "../base/basics.h"
#include "../context/errors.h"
#include "../program/kernels.h"
#include "../query/dispatch.h"
#include "../settings/table.h"
#include "../settings/variant.h"
#include "../traverse/queries.h"
#include "benchmark.h"
#include "sample.h"

typedef struct tocli_trial {
    tocli_variant variant;
    size_t changed;       /* the one setting that differs from the defaults, or TOCLI_NO_SETTING */
    const char *rejected; /* why, or NULL */
    double speed;         /* MRay/s, as the geometric mean over the ray sets; 0 if it was rejected or has not run */
    double noise;         /* the mean over the ray sets */
} tocli_trial;

#define TOCLI_MIN_GAIN 0.02

/* A gain counts only if it is above both the minimum and the noise of the two measurements. */
static bool tocli_beats(const tocli_trial *trial, const tocli_trial *rival) {
    if (trial->speed <= 0) return false;
    return trial->speed > rival->speed * (1 + fmax(TOCLI_MIN_GAIN, trial->noise + rival->noise));
}

/* Compiles the trial's variant, unless that has been done. */
static tocl_status tocli_prepare_trial(tocli_benchmark *benchmark, const tocli_trial *trial, tocli_dispatch *dispatch) {
    TOCLI_TRY(tocli_start_dispatch(benchmark->scene, &tocli_queries[benchmark->query_kind], NULL, dispatch));
    dispatch->queue = benchmark->queue;
    return tocli_find_batch_kernel(dispatch->query.program, &trial->variant, dispatch->spec, &dispatch->batch);
}

static tocl_status tocli_measure(tocli_benchmark *benchmark, tocli_trial *trial) {
    tocli_dispatch dispatch;
    TOCLI_TRY(tocli_prepare_trial(benchmark, trial, &dispatch));
    const bool group_was_halved = dispatch.batch.group_size != tocli_group_size_of(&trial->variant);
    if (trial->changed == TOCLI_GROUP_SIZE_SETTING && group_was_halved) {
        trial->rejected = "too large for the kernel";
        return TOCL_OK;
    }
    double log_speed_sum = 0, noise_sum = 0, sets = 0;
    for (size_t i = 0; i < benchmark->set_count; i++) {
        tocli_device_set *set = &benchmark->sets[i];
        if (set->given->kind != benchmark->query_kind) continue;
        double speed = 0, noise = 0;
        TOCLI_TRY(tocli_trace_on_device(benchmark, &dispatch, set)); /* this also warms the device up */
        if (!tocli_latest_is_right(&set->sample, benchmark->has_accepted))
            return TOCLI_FAIL_PLAIN(benchmark->context, TOCL_ERROR_WRONG_HITS);
        if (!benchmark->has_accepted) tocli_accept_latest(&set->sample);
        TOCLI_TRY(tocli_time_set(benchmark, &dispatch, set, &speed, &noise));
        log_speed_sum += log(speed);
        noise_sum += noise;
        sets++;
    }
    TOCLI_ASSERT(sets > 0);
    benchmark->has_accepted = true;
    trial->speed = exp(log_speed_sum / sets);
    trial->noise = noise_sum / sets;
    return TOCL_OK;
}

#endif
