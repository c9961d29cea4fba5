/* ---- Adding up the times of kernel launches ----
 * A launch's event is kept until it is complete, so that timing never makes the host wait. */
#ifndef TOCLI_DEVICE_PROFILER_H
#define TOCLI_DEVICE_PROFILER_H

#include "../api.h"
#include "../base/ascii.h"
#include "../base/basics.h"
#include "../base/memory.h"
#include "../base/system.h"
#include "clock.h"

#define TOCLI_MS_PER_NS 1e-6
#define TOCLI_MIN_PENDING_CAPACITY 256

/* A launch whose times have not been read yet. */
typedef struct tocli_pending_launch {
    cl_event event;
    size_t kernel; /* an index into tocli_profiler.kernels */
} tocli_pending_launch;

typedef struct tocli_profiler {
    const tbvh_allocator *allocator;
    bool running;
    cl_int error;                  /* why an event gave no times */
    tocli_pending_launch *pending; /* oldest first */
    size_t pending_count, pending_capacity;
    tocl_kernel_times *kernels; /* one for each name */
    size_t kernel_count;
    uint64_t launches;
    cl_ulong first_start, last_end, idle; /* nanoseconds */
    int64_t host_start;                   /* the host's time of the first launch */
} tocli_profiler;

static void tocli_count_launch(tocli_profiler *profiler, tocl_kernel_times *times, cl_ulong start, cl_ulong end) {
    const double ms = (double)(end - start) * TOCLI_MS_PER_NS;
    if (times->launches++ == 0 || ms < times->min_ms) times->min_ms = ms;
    if (ms > times->max_ms) times->max_ms = ms;
    times->total_ms += ms;

    if (profiler->launches++ == 0) profiler->first_start = profiler->last_end = start;
    if (start < profiler->first_start) profiler->first_start = start;
    if (start > profiler->last_end) profiler->idle += start - profiler->last_end;
    if (end > profiler->last_end) profiler->last_end = end;
}

/* OpenCL's states count down to CL_COMPLETE, and those below it are errors. */
static bool tocli_is_under_way(cl_event event) {
    cl_int state = CL_COMPLETE;
    return clGetEventInfo(event, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof state, &state, NULL) == CL_SUCCESS &&
           state > CL_COMPLETE;
}

/* Counts the pending launches, oldest first. Without `wait` it stops at the first that is still under way. */
static void tocli_collect_launches(tocli_profiler *profiler, bool wait) {
    size_t done = 0;
    for (; done < profiler->pending_count; done++) {
        const tocli_pending_launch *launch = &profiler->pending[done];
        TOCLI_ASSERT(launch->kernel < profiler->kernel_count);
        if (!wait && tocli_is_under_way(launch->event)) break;
        cl_ulong start = 0, end = 0;
        cl_int code = wait ? clWaitForEvents(1, &launch->event) : CL_SUCCESS;
        if (code == CL_SUCCESS) code = tocli_event_times(launch->event, &start, &end);
        if (code == CL_SUCCESS)
            tocli_count_launch(profiler, &profiler->kernels[launch->kernel], start, end);
        else
            profiler->error = code;
        clReleaseEvent(launch->event);
    }
    if (done == 0) return;
    profiler->pending_count -= done;
    memmove(profiler->pending, profiler->pending + done, profiler->pending_count * sizeof *profiler->pending);
}

/* Finds the times that go under `name`, and adds them if the name is new. Returns false if memory ran out. */
static bool tocli_find_times(tocli_profiler *profiler, const char *name, size_t *index) {
    char line[sizeof profiler->kernels->name];
    tocli_copy_line(line, sizeof line, name);
    for (*index = 0; *index < profiler->kernel_count; ++*index)
        if (strcmp(profiler->kernels[*index].name, line) == 0) return true;
    void *grown = tocli_grow(profiler->allocator, profiler->kernels, *index, *index + 1, sizeof *profiler->kernels);
    if (!grown) return false;
    profiler->kernels = (tocl_kernel_times *)grown;
    memcpy(profiler->kernels[profiler->kernel_count++].name, line, strlen(line));
    return true;
}

/* Makes room for one launch before it is enqueued, so that tocli_record_launch cannot fail afterwards. A full array is
 * first relieved of the complete launches, and grows if half of it is still in use. Returns false if memory ran out. */
static bool tocli_reserve_launch(tocli_profiler *profiler, const char *name) {
    if (profiler->kernel_count == 0) profiler->host_start = tocli_host_time();
    if (profiler->pending_count == profiler->pending_capacity) {
        tocli_collect_launches(profiler, false);
        if (profiler->pending_count >= profiler->pending_capacity / 2) {
            const size_t capacity = 2 * profiler->pending_capacity + TOCLI_MIN_PENDING_CAPACITY;
            void *grown = tocli_grow(profiler->allocator, profiler->pending, profiler->pending_count, capacity,
                                     sizeof *profiler->pending);
            if (!grown) return false;
            profiler->pending = (tocli_pending_launch *)grown;
            profiler->pending_capacity = capacity;
        }
    }
    return tocli_find_times(profiler, name, &profiler->pending[profiler->pending_count].kernel);
}

/* Completes the launch that was just reserved. The profiler will release the event once. */
static void tocli_record_launch(tocli_profiler *profiler, cl_event event) {
    TOCLI_ASSERT(profiler->running && profiler->pending_count < profiler->pending_capacity);
    profiler->pending[profiler->pending_count++].event = event;
}

/* Puts the largest total first, and drops the names under which no launch was counted. */
static void tocli_sort_times(tocli_profiler *profiler) {
    TOCLI_ASSERT(profiler->pending_count == 0); /* a pending launch would lose its kernel's index */
    size_t count = 0;
    for (size_t i = 0; i < profiler->kernel_count; i++) {
        const tocl_kernel_times times = profiler->kernels[i];
        if (times.launches == 0) continue;
        size_t index = count++;
        for (; index > 0 && profiler->kernels[index - 1].total_ms < times.total_ms; index--)
            profiler->kernels[index] = profiler->kernels[index - 1];
        profiler->kernels[index] = times;
    }
    profiler->kernel_count = count;
}

/* Frees the memory and the events. The profiler can be used again. */
static void tocli_reset_profiler(tocli_profiler *profiler) {
    const tbvh_allocator *allocator = profiler->allocator;
    for (size_t i = 0; i < profiler->pending_count; i++) clReleaseEvent(profiler->pending[i].event);
    tocli_release(allocator, profiler->pending);
    tocli_release(allocator, profiler->kernels);
    memset(profiler, 0, sizeof *profiler);
    profiler->allocator = allocator;
}

#endif
