/* ---- The profile. Events are kept until they are complete, so timing never makes the host wait. ---- */

static cl_int tocli_event_times(cl_event event, cl_ulong *start, cl_ulong *end) {
    cl_int code = clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_START, sizeof *start, start, NULL);
    if (code == CL_SUCCESS) code = clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, sizeof *end, end, NULL);
    if (code == CL_SUCCESS && *end < *start) *end = *start;
    return code;
}

static void tocli_count_launch(tocli_profiler *profiler, tocl_kernel_times *times, cl_ulong start, cl_ulong end) {
    const double ms = (double)(end - start) * 1e-6;
    if (times->launches++ == 0 || ms < times->min_ms) times->min_ms = ms;
    if (ms > times->max_ms) times->max_ms = ms;
    times->total_ms += ms;

    if (profiler->launches++ == 0) profiler->first_start = profiler->last_end = start;
    if (start < profiler->first_start) profiler->first_start = start;
    if (start > profiler->last_end) profiler->idle += start - profiler->last_end;
    if (end > profiler->last_end) profiler->last_end = end;
}

static bool tocli_is_under_way(cl_event event) {
    cl_int state = CL_COMPLETE;
    return clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof state, &state, NULL) == CL_SUCCESS &&
           state > CL_COMPLETE;
}

/* Counts launches from the oldest on: all of them, or up to the first that is still under way. */
static void tocli_collect(tocli_profiler *profiler, bool wait) {
    size_t done = 0;
    for (; done < profiler->pending_count; done++) {
        const tocli_launch_record *record = &profiler->pending[done];
        if (!wait && tocli_is_under_way(record->event)) break;
        cl_ulong start = 0, end = 0;
        cl_int code = wait ? clWaitForEvents(1, &record->event) : CL_SUCCESS;
        if (code == CL_SUCCESS) code = tocli_event_times(record->event, &start, &end);
        if (code == CL_SUCCESS)
            tocli_count_launch(profiler, &profiler->kernels[record->kernel], start, end);
        else
            profiler->error = code;
        clReleaseEvent(record->event);
    }
    if (done == 0) return;
    profiler->pending_count -= done;
    memmove(profiler->pending, profiler->pending + done, profiler->pending_count * sizeof *profiler->pending);
}

static tocl_status tocli_find_times(tocl_context *context, const char *name, size_t *index) {
    tocli_profiler *profiler = &context->profiler;
    char line[sizeof profiler->kernels->name];
    tocli_copy_line(line, sizeof line, name);
    for (*index = 0; *index < profiler->kernel_count; ++*index)
        if (strcmp(profiler->kernels[*index].name, line) == 0) return TOCL_OK;
    void *grown = tocli_grow(&context->allocator, profiler->kernels, *index, *index + 1, sizeof *profiler->kernels);
    if (!grown) return TOCLI_FAIL_PLAIN(context, TOCL_ERROR_MEMORY);
    profiler->kernels = (tocl_kernel_times *)grown;
    memcpy(profiler->kernels[profiler->kernel_count++].name, line, strlen(line));
    return TOCL_OK;
}

/* All that can fail, done before the launch. tocli_record_launch then adds its event. */
static tocl_status tocli_reserve_record(tocl_context *context, const char *name) {
    tocli_profiler *profiler = &context->profiler;
    if (profiler->pending_count == profiler->pending_capacity) {
        tocli_collect(profiler, false);
        if (profiler->pending_count >= profiler->pending_capacity / 2) {
            const size_t capacity = 2 * profiler->pending_capacity + 256;
            void *grown = tocli_grow(&context->allocator, profiler->pending, profiler->pending_count, capacity,
                                     sizeof *profiler->pending);
            if (!grown) return TOCLI_FAIL_PLAIN(context, TOCL_ERROR_MEMORY);
            profiler->pending = (tocli_launch_record *)grown;
            profiler->pending_capacity = capacity;
        }
    }
    return tocli_find_times(context, name, &profiler->pending[profiler->pending_count].kernel);
}

/* Takes over one reference to the event. */
static void tocli_record_launch(tocli_profiler *profiler, cl_event event) {
    profiler->pending[profiler->pending_count++].event = event;
}

static void tocli_reset_profiler(tocl_context *context) {
    tocli_profiler *profiler = &context->profiler;
    for (size_t i = 0; i < profiler->pending_count; i++) clReleaseEvent(profiler->pending[i].event);
    tocli_release(&context->allocator, profiler->pending);
    tocli_release(&context->allocator, profiler->kernels);
    tocli_clear(&profiler->table);
    memset(profiler, 0, sizeof *profiler);
    profiler->table = tocli_new_text(&context->allocator);
}

TOCL_API tocl_status tocl_start_profile(tocl_context *context) {
    if (!context) return TOCL_ERROR_ARGUMENT;
    if (!(context->queue_properties & CL_QUEUE_PROFILING_ENABLE))
        return TOCLI_REFUSE(context, "the queue keeps no times: set tocl_options.profiling, or adopt a queue that has "
                                     "CL_QUEUE_PROFILING_ENABLE");
    tocli_reset_profiler(context);
    context->profiler.running = true;
    return TOCL_OK;
}

TOCL_API tocl_status tocl_profile_event(tocl_context *context, const char *name, cl_event event) {
    if (!context) return TOCL_ERROR_ARGUMENT;
    if (!context->profiler.running) return TOCL_OK;
    if (!name || !event) return TOCLI_REFUSE(context, "the name or the event is NULL");
    TOCLI_TRY(tocli_reserve_record(context, name));
    TOCLI_TRY(TOCLI_CALL(context, clRetainEvent, event));
    tocli_record_launch(&context->profiler, event);
    return TOCL_OK;
}

/* Largest total first, without the names whose launches all failed. */
static void tocli_sort_times(tocli_profiler *profiler) {
    size_t count = 0;
    for (size_t i = 0; i < profiler->kernel_count; i++) {
        const tocl_kernel_times times = profiler->kernels[i];
        if (times.launches == 0) continue;
        size_t place = count++;
        for (; place > 0 && profiler->kernels[place - 1].total_ms < times.total_ms; place--)
            profiler->kernels[place] = profiler->kernels[place - 1];
        profiler->kernels[place] = times;
    }
    profiler->kernel_count = count;
}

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

TOCL_API tocl_status tocl_stop_profile(tocl_context *context, tocl_profile *profile) {
    if (!context) return TOCL_ERROR_ARGUMENT;
    tocli_profiler *profiler = &context->profiler;
    if (!profile) return TOCLI_REFUSE(context, "the profile is NULL");
    memset(profile, 0, sizeof *profile);
    profile->table = "";
    if (!profiler->running) return TOCLI_REFUSE(context, "no profile is running: call tocl_start_profile first");
    profiler->running = false;
    tocli_collect(profiler, true);
    TOCLI_TRY(tocli_check(context, "timing a kernel", profiler->error));

    tocli_sort_times(profiler);
    profile->kernels = profiler->kernels;
    profile->kernel_count = profiler->kernel_count;
    profile->span_ms = (double)(profiler->last_end - profiler->first_start) * 1e-6;
    profile->idle_ms = (double)profiler->idle * 1e-6;
    tocli_tabulate_profile(&profiler->table, profile);
    profile->table = tocli_string(&profiler->table);
    return profiler->table.failed ? TOCLI_FAIL_PLAIN(context, TOCL_ERROR_MEMORY) : TOCL_OK;
}
