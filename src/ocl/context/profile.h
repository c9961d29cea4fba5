/* ---- Starting and stopping a profile, and its table ---- */
#ifndef TOCLI_CONTEXT_PROFILE_H
#define TOCLI_CONTEXT_PROFILE_H

#include "../api.h"
#include "../../traps.h"
#include "../base/basics.h"
#include "../base/system.h"
#include "../base/text.h"
#include "../device/clock.h"
#include "../device/profiler.h"
#include "clock_rate.h"
#include "context.h"
#include "errors.h"

TOCL_API tocl_status tocl_start_profile(tocl_context *context) {
    if (!context) return TOCL_ERROR_ARGUMENT;
    if (!(context->queue_properties & CL_QUEUE_PROFILING_ENABLE))
        return TOCLI_REFUSE(context, "the queue keeps no times: set tocl_options.profiling, or adopt a queue that has "
                                     "CL_QUEUE_PROFILING_ENABLE");
    TBVHI_WITHOUT_TRAPS(tocli_reset_profiler(&context->profiler));
    tocli_clear(&context->profile_table);
    context->profiler.running = true;
    return TOCL_OK;
}

static tocl_status tocli_profile_event(tocl_context *context, const char *name, cl_event event) {
    if (!context) return TOCL_ERROR_ARGUMENT;
    if (!context->profiler.running) return TOCL_OK;
    if (!name || !event) return TOCLI_REFUSE(context, "the name or the event is NULL");
    if (!tocli_reserve_launch(&context->profiler, name)) return TOCLI_OUT_OF_MEMORY(context);
    TOCLI_TRY(TOCLI_CALL(context, clRetainEvent, event));
    tocli_record_launch(&context->profiler, event);
    return TOCL_OK;
}

TOCL_API tocl_status tocl_profile_event(tocl_context *context, const char *name, cl_event event) {
    TOCLI_RETURN_WITHOUT_TRAPS(tocli_profile_event(context, name, event));
}

/* Appends two cells: a time, and its percentage of the span. */
static void tocli_append_share(tocli_text *table, double ms, double span_ms) {
    tocli_append_cell(table, ms, 10, 3);
    tocli_append_cell(table, span_ms > 0 ? 100 * ms / span_ms : 0, 7, 1);
}

static void tocli_tabulate_profile(tocli_text *table, const tocl_profile *profile) {
    tocli_append(
        table, "| Kernel                   | Launches |   Total ms | Share % |   Mean ms |    Min ms |    Max ms |\n"
               "|--------------------------|---------:|-----------:|--------:|----------:|----------:|----------:|\n");
    for (size_t i = 0; i < profile->kernel_count; i++) {
        const tocl_kernel_times *times = &profile->kernels[i];
        tocli_appendf(table, "| %-24s | %8.0f |", times->name, (double)times->launches);
        tocli_append_share(table, times->total_ms, profile->span_ms);
        tocli_append_cell(table, times->total_ms / (double)times->launches, 9, 4);
        tocli_append_cell(table, times->min_ms, 9, 4);
        tocli_append_cell(table, times->max_ms, 9, 4);
        tocli_append(table, "\n");
    }
    tocli_appendf(table, "| %-24s | %8s |", "(device idle)", "");
    tocli_append_share(table, profile->idle_ms, profile->span_ms);
    tocli_append(table, "           |           |           |\n");
}

/* Fills in the times, corrected by the host's clock if the device's is wrong. A span that is much shorter than the
 * host's is only a suspicion, because the host may have been late to stop the profile. */
static tocl_status tocli_convert_times(tocl_context *context, tocl_profile *profile) {
    tocli_profiler *profiler = &context->profiler;
    const int64_t host_span = tocli_host_time() - profiler->host_start;
    const double span = (double)(profiler->last_end - profiler->first_start);
    double rate = 1;
    if (profiler->launches > 0 && !tocli_time_is_between(span, host_span / 2, host_span))
        TOCLI_TRY(tocli_measure_clock_rate(context, &rate));
    for (size_t i = 0; i < profiler->kernel_count; i++) {
        profiler->kernels[i].total_ms *= rate;
        profiler->kernels[i].min_ms *= rate;
        profiler->kernels[i].max_ms *= rate;
    }
    profile->span_ms = (rate > 0 ? span * rate : (double)host_span) * TOCLI_MS_PER_NS;
    profile->idle_ms = (double)profiler->idle * rate * TOCLI_MS_PER_NS;
    if (rate == 0)
        tocli_append(&context->profile_table,
                     "The driver's events have no usable times. Only the span is known, from the host's clock.\n\n");
    else if (rate != 1)
        tocli_append(&context->profile_table,
                     "The driver's event times are wrong, and were scaled to the host's clock.\n\n");
    return TOCL_OK;
}

static tocl_status tocli_stop_profile(tocl_context *context, tocl_profile *profile) {
    if (!context) return TOCL_ERROR_ARGUMENT;
    tocli_profiler *profiler = &context->profiler;
    if (!profile) return TOCLI_REFUSE(context, "the profile is NULL");
    memset(profile, 0, sizeof *profile);
    profile->table = "";
    if (!profiler->running) return TOCLI_REFUSE(context, "no profile is running: call tocl_start_profile first");
    profiler->running = false;
    tocli_collect_launches(profiler, true);
    TOCLI_TRY(tocli_check(context, "timing a kernel", profiler->error));

    TOCLI_TRY(tocli_convert_times(context, profile));
    tocli_sort_times(profiler);
    profile->kernels = profiler->kernels;
    profile->kernel_count = profiler->kernel_count;
    tocli_tabulate_profile(&context->profile_table, profile);
    profile->table = tocli_string(&context->profile_table);
    return context->profile_table.failed ? TOCLI_OUT_OF_MEMORY(context) : TOCL_OK;
}

TOCL_API tocl_status tocl_stop_profile(tocl_context *context, tocl_profile *profile) {
    TOCLI_RETURN_WITHOUT_TRAPS(tocli_stop_profile(context, profile));
}

#endif
