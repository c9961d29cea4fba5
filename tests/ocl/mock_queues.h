/* A mock OpenCL driver, part three: commands. Each runs as late as the specification allows, only when something waits
 * for it, so that a missing dependency or a buffer reused too early gives wrong results. */
#ifndef OCL_MOCK_QUEUES_H
#define OCL_MOCK_QUEUES_H

#include "mock_devices.h"
#include "mock_objects.h"
#include "tests/kit/check.h"
#include "tiny_bvh.h"
#include "tiny_ocl.h"

#include <string.h>
#include <sys/time.h>

/* NOLINTBEGIN(misc-unused-parameters) */

#define MOCK_GAP_NS 500 /* between two kernels */
#define MOCK_TRANSFER_NS 10000

int gettimeofday(struct timeval *now, void *zone) {
    now->tv_sec = (time_t)(mock.clock / 1000000000);
    now->tv_usec = (suseconds_t)(mock.clock / 1000 % 1000000);
    return 0;
}

/* An element of a buffer that is an argument, or NULL without the buffer. */
static inline void *mock_element(const mock_object *command, size_t arg, size_t index, size_t size) {
    const mock_object *buffer = command->args[arg].buffer;
    REQUIRE(!buffer || (index + 1) * size <= buffer->size);
    return buffer ? buffer->bytes + index * size : NULL;
}

#define MOCK_ELEMENT(type, arg) ((type *)mock_element(command, arg, index, sizeof(type)))

static inline void mock_run_item(const mock_object *command, size_t index) {
    const char *name = command->kernel->bytes;
    tbvh_query query;
    memset(&query, 0, sizeof query);
    query.mask = command->args[MOCK_MASK_ARG].number;
    query.time = command->args[MOCK_TIME_ARG].time;
    query.times = MOCK_ELEMENT(float, MOCK_TIMES_ARG);
    query.masks = MOCK_ELEMENT(uint32_t, MOCK_MASKS_ARG);
    query.skips = MOCK_ELEMENT(tbvh_hit, MOCK_SKIPS_ARG);
    if (strstr(name, "surface")) {
        REQUIRE(tbvh_get_surface(mock.tree, MOCK_ELEMENT(tbvh_hit, MOCK_INPUTS_ARG),
                                 MOCK_ELEMENT(tbvh_surface, MOCK_RESULTS_ARG), &query) == TBVH_OK);
    } else if (strstr(name, "point")) {
        tbvh_closest_point(mock.tree, MOCK_ELEMENT(tbvh_sphere, MOCK_INPUTS_ARG),
                           MOCK_ELEMENT(tbvh_point, MOCK_RESULTS_ARG), &query);
    } else if (strstr(name, "count_hits")) {
        size_t hits = 0;
        REQUIRE(tbvh_intersect_all(mock.tree, MOCK_ELEMENT(tbvh_ray, MOCK_INPUTS_ARG), NULL, 0, &hits, &query) ==
                TBVH_OK);
        *MOCK_ELEMENT(uint32_t, MOCK_RESULTS_ARG) = (uint32_t)hits;
    } else {
        tbvh_ray ray = *MOCK_ELEMENT(tbvh_ray, MOCK_INPUTS_ARG);
        if (command->kernel->variant.wrong && index % MOCK_WRONG_EVERY == 0) ray.tmax = 0;
        if (strstr(name, "occluded"))
            *MOCK_ELEMENT(uint8_t, MOCK_RESULTS_ARG) = tbvh_occluded_with(mock.tree, &ray, &query);
        else
            tbvh_intersect_with(mock.tree, &ray, MOCK_ELEMENT(tbvh_hit, MOCK_RESULTS_ARG), &query);
    }
}

static inline void mock_run_batch(const mock_object *command) {
    for (size_t i = 0; i < command->args[MOCK_COUNT_ARG].number && !command->kernel->variant.idle; i++)
        mock_run_item(command, i);
}

static inline void mock_run(mock_object *command) {
    if (!command || command->complete) return;
    for (size_t i = 0; i < COUNT(command->after); i++) mock_run(command->after[i]);
    if (command->is_barrier)
        for (mock_object *earlier = command->previous; earlier; earlier = earlier->previous) mock_run(earlier);
    if (command->to && command->from) memcpy(command->to, command->from, command->size);
    if (command->to && !command->from) memset(command->to, command->fill_byte, command->size);
    if (command->to) {
        command->start = mock.clock;
        command->end = mock.clock += MOCK_TRANSFER_NS;
    }
    if (command->kernel) {
        const mock_variant *variant = &command->kernel->variant;
        const double jitter = 1 + variant->jitter * (double)(mock.launches++ % 3);
        if (mock_is_batch(command->kernel)) mock_run_batch(command);
        command->start = mock.clock + MOCK_GAP_NS;
        command->end = mock.clock = command->start + (cl_ulong)((double)command->size * variant->ns_per_input * jitter);
    }
    command->complete = command->flushed = true;
}

static inline size_t mock_transfers_under_way(void) {
    size_t count = 0;
    for (const mock_object *object = mock.objects; object; object = object->next)
        count += object->to && object->from && !object->is_copy && !object->complete;
    return count;
}

/* NULL if the call is to fail. */
static inline mock_object *mock_enqueue(cl_command_queue handle, cl_uint wait_count, const cl_event *waits,
                                        cl_event *done) {
    cl_int code = CL_SUCCESS;
    mock_object *queue = mock_live(handle), *command = mock_new(queue, &code);
    if (!command) return NULL;
    REQUIRE(wait_count <= MOCK_MOST_WAITS && (wait_count == 0) == (waits == NULL));
    command->previous = queue->last;
    command->after[0] = queue->flags & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE ? queue->barrier : queue->last;
    for (cl_uint i = 0; i < wait_count; i++) {
        mock_object *event = command->after[1 + i] = mock_live(waits[i]);
        CHECK(event->parent == queue || event->flushed);
    }
    command->references = done ? 1 : 0;
    if (done) *done = (cl_event)command;
    return queue->last = command;
}

static inline bool mock_holds(const mock_object *buffer, const void *memory) {
    return (uintptr_t)memory - (uintptr_t)buffer->bytes < buffer->size;
}

static inline bool mock_is_pinned(const void *memory) {
    for (const mock_object *object = mock.objects; object; object = object->next)
        if (object->references > 0 && object->flags & CL_MEM_ALLOC_HOST_PTR && mock_holds(object, memory)) return true;
    return false;
}

static inline cl_int mock_transfer(mock_object *command, void *to, const void *from, size_t size, cl_bool blocking) {
    if (!command) return CL_OUT_OF_RESOURCES;
    command->to = to;
    command->from = from;
    command->size = size;
    mock.transfers_from_pageable += from && !command->is_copy && !mock_is_pinned(to) && !mock_is_pinned(from);
    if (blocking) mock_run(command);
    return CL_SUCCESS;
}

static inline char *mock_range(cl_mem buffer, size_t offset, size_t size) {
    REQUIRE(size > 0 && offset + size <= mock_live(buffer)->size);
    return mock_live(buffer)->bytes + offset;
}

#define MOCK_NEEDS_MEMORY(buffer)                                                                                      \
    if (mock_live(buffer)->has_no_memory) return CL_MEM_OBJECT_ALLOCATION_FAILURE

cl_int clEnqueueWriteBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, size_t offset, size_t size,
                            const void *from, cl_uint wait_count, const cl_event *waits, cl_event *done) {
    MOCK_NEEDS_MEMORY(buffer);
    mock.bytes_written += size;
    return mock_transfer(mock_enqueue(queue, wait_count, waits, done), mock_range(buffer, offset, size), from, size,
                         blocking);
}

cl_int clEnqueueReadBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, size_t offset, size_t size,
                           void *to, cl_uint wait_count, const cl_event *waits, cl_event *done) {
    MOCK_NEEDS_MEMORY(buffer);
    mock.bytes_read += size;
    return mock_transfer(mock_enqueue(queue, wait_count, waits, done), to, mock_range(buffer, offset, size), size,
                         blocking);
}

cl_int clEnqueueCopyBuffer(cl_command_queue queue, cl_mem from, cl_mem to, size_t from_offset, size_t to_offset,
                           size_t size, cl_uint wait_count, const cl_event *waits, cl_event *done) {
    MOCK_NEEDS_MEMORY(from);
    MOCK_NEEDS_MEMORY(to);
    REQUIRE(from != to || from_offset + size <= to_offset || to_offset + size <= from_offset);
    mock_object *command = mock_enqueue(queue, wait_count, waits, done);
    if (command) command->is_copy = true;
    return mock_transfer(command, mock_range(to, to_offset, size), mock_range(from, from_offset, size), size, CL_FALSE);
}

cl_int clEnqueueFillBuffer(cl_command_queue queue, cl_mem buffer, const void *pattern, size_t pattern_size,
                           size_t offset, size_t size, cl_uint wait_count, const cl_event *waits, cl_event *done) {
    MOCK_NEEDS_MEMORY(buffer);
    mock_object *command = mock_enqueue(queue, wait_count, waits, done);
    if (command) command->fill_byte = *(const cl_uchar *)pattern;
    return mock_transfer(command, mock_range(buffer, offset, size), NULL, size, CL_FALSE);
}

/* A mapping retains its buffer, so that a mapping that is never undone counts as a leak. */
void *clEnqueueMapBuffer(cl_command_queue queue, cl_mem buffer, cl_bool blocking, cl_map_flags flags, size_t offset,
                         size_t size, cl_uint wait_count, const cl_event *waits, cl_event *done, cl_int *code) {
    *code = CL_MEM_OBJECT_ALLOCATION_FAILURE;
    if (mock_live(buffer)->has_no_memory) return NULL;
    mock_object *command = mock_enqueue(queue, wait_count, waits, done);
    *code = command ? CL_SUCCESS : CL_OUT_OF_RESOURCES;
    if (!command) return NULL;
    if (blocking) mock_run(command);
    mock_live(buffer)->references++;
    return mock_range(buffer, offset, size);
}

/* Whether a command that is enqueued now, with no wait list, would follow `command`. */
static inline bool mock_would_follow(const mock_object *queue, const mock_object *command) {
    const mock_object *earlier = queue->flags & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE ? queue->barrier : queue->last;
    while (earlier && earlier != command) earlier = earlier->previous;
    return earlier != NULL;
}

cl_int clEnqueueUnmapMemObject(cl_command_queue queue, cl_mem buffer, void *memory, cl_uint wait_count,
                               const cl_event *waits, cl_event *done) {
    for (const mock_object *other = mock.objects; other && wait_count == 0; other = other->next)
        if (!other->complete && !other->is_copy && mock_holds(mock_live(buffer), other->from))
            CHECKF(mock_would_follow(mock_live(queue), other), "pinned memory is unmapped before a copy out of it");
    return mock_release(buffer);
}

cl_int clEnqueueMarkerWithWaitList(cl_command_queue queue, cl_uint wait_count, const cl_event *waits, cl_event *done) {
    return mock_enqueue(queue, wait_count, waits, done) ? CL_SUCCESS : CL_OUT_OF_RESOURCES;
}

cl_int clEnqueueBarrierWithWaitList(cl_command_queue queue, cl_uint wait_count, const cl_event *waits, cl_event *done) {
    mock_object *command = mock_enqueue(queue, wait_count, waits, done);
    if (!command) return CL_OUT_OF_RESOURCES;
    command->is_barrier = true;
    command->parent->barrier = command;
    return CL_SUCCESS;
}

cl_int clEnqueueNDRangeKernel(cl_command_queue queue, cl_kernel handle, cl_uint dimensions, const size_t *offset,
                              const size_t *global, const size_t *group, cl_uint wait_count, const cl_event *waits,
                              cl_event *done) {
    mock_object *kernel = mock_live(handle);
    for (size_t i = 0; i < MOCK_MOST_ARGS; i++) {
        const bool is_number = mock_is_batch(kernel) && mock_is_number_arg(i);
        if (is_number || !kernel->args[i].buffer) continue;
        MOCK_NEEDS_MEMORY(kernel->args[i].buffer);
    }
    mock_object *command = mock_enqueue(queue, wait_count, waits, done);
    if (!command) return CL_OUT_OF_RESOURCES;
    REQUIRE(*global > 0 && *global % *group == 0 && *group <= kernel->variant.max_group);
    REQUIRE(kernel->variant.local_memory <= MOCK_LOCAL_MEMORY);
    command->kernel = kernel;
    command->size = *global;
    memcpy(command->args, kernel->args, sizeof kernel->args);
    mock.last_group = *group;
    mock.last_launched = kernel->parent->bytes;
    if (!mock_is_batch(kernel)) return CL_SUCCESS;

    command->size = command->args[MOCK_COUNT_ARG].number;
    CHECK((int)*group == mock_define(kernel->parent->bytes, "TBVH_GROUP_SIZE"));
    const bool is_further = mock_define(kernel->parent->bytes, "TBVH_NO_BATCH_KERNELS") == 1;
    CHECK((is_further || mock_define(kernel->parent->bytes, "TBVH_EACH_KERNELS") == 1) == mock_is_each(kernel));
    CHECK(*global / *group == (command->size + *group - 1) / *group);
    return CL_SUCCESS;
}

cl_int clFlush(cl_command_queue queue) {
    MOCK_MAY_FAIL();
    for (mock_object *command = mock_live(queue)->last; command; command = command->previous) command->flushed = true;
    return CL_SUCCESS;
}

cl_int clFinish(cl_command_queue queue) {
    MOCK_MAY_FAIL();
    mock.waits++;
    for (mock_object *command = mock_live(queue)->last; command; command = command->previous) mock_run(command);
    return CL_SUCCESS;
}

cl_int clWaitForEvents(cl_uint count, const cl_event *events) {
    MOCK_MAY_FAIL();
    mock.waits++;
    if (mock_transfers_under_way() > mock.most_under_way) mock.most_under_way = mock_transfers_under_way();
    for (cl_uint i = 0; i < count; i++) mock_run(mock_live(events[i]));
    return CL_SUCCESS;
}

cl_int clGetEventInfo(cl_event event, cl_event_info what, size_t room, void *out, size_t *size_out) {
    REQUIRE(what == CL_EVENT_COMMAND_EXECUTION_STATUS);
    MOCK_ANSWER(cl_int, mock_live(event)->complete ? CL_COMPLETE : CL_QUEUED);
}

cl_int clGetEventProfilingInfo(cl_event event, cl_profiling_info what, size_t room, void *out, size_t *size_out) {
    const mock_object *command = mock_live(event);
    if (!command->complete || !(command->parent->flags & CL_QUEUE_PROFILING_ENABLE))
        return CL_PROFILING_INFO_NOT_AVAILABLE;
    const bool is_start = what == CL_PROFILING_COMMAND_START && !mock.events_take_no_time;
    MOCK_ANSWER(cl_ulong, mock.event_scale * (double)(is_start ? command->start : command->end));
}

/* NOLINTEND(misc-unused-parameters) */
#endif
