/* A mock OpenCL driver, part two: contexts, queues, buffers, programs and kernels, with their references counted. */
#ifndef OCL_MOCK_OBJECTS_H
#define OCL_MOCK_OBJECTS_H

#include "mock_devices.h"
#include "tests/kit/check.h"
#include "tiny_ocl.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* NOLINTBEGIN(misc-unused-parameters) */

typedef union mock_arg {
    struct mock_object *buffer;
    cl_uint number;
    float time;
} mock_arg;

/* The arguments of a batch kernel. Those from the count to the cull are numbers, and the others are buffers. */
enum { MOCK_INPUTS_ARG = 1, MOCK_RESULTS_ARG, MOCK_COUNT_ARG, MOCK_FIRST_ARG, MOCK_MASK_ARG, MOCK_CULL_ARG };
/* A tbvh_*_each kernel goes on with a number and three buffers. */
enum {
    MOCK_BATCH_ARGS = 11,
    MOCK_TIME_ARG = MOCK_BATCH_ARGS,
    MOCK_TIMES_ARG,
    MOCK_MASKS_ARG,
    MOCK_SKIPS_ARG,
    MOCK_EACH_ARGS
};
enum { MOCK_BUILD_ARGS = 11, MOCK_MOST_ARGS = 16, MOCK_MOST_WAITS = 4 };

/* Every handle is one of these. They stay allocated until mock_reset, so that a use after release is seen. */
typedef struct mock_object {
    struct mock_object *next, *parent; /* of a queue its context, of a kernel its program, of an event its queue */
    int references;
    const mock_device *device;
    cl_bitfield flags;
    char *bytes; /* a buffer's contents, a program's source or a kernel's name */
    size_t size;
    bool is_buffer, is_program, is_kernel, has_no_memory;
    mock_variant variant;
    mock_arg args[MOCK_MOST_ARGS];

    struct mock_object *last, *barrier; /* a queue's latest command, and the latest that later ones must follow */

    /* The rest is for a command, which is also its own event. */
    struct mock_object *previous;                   /* on its queue */
    struct mock_object *after[1 + MOCK_MOST_WAITS]; /* what it waits for: because of its queue, then its wait list */
    struct mock_object *kernel;
    const void *from; /* NULL for a fill */
    void *to;
    cl_uchar fill_byte;
    bool is_barrier, is_copy, flushed, complete; /* a copy stays on the device */
    cl_ulong start, end;
} mock_object;

static inline mock_object *mock_live(const void *handle) {
    REQUIRE(handle && ((const mock_object *)handle)->references > 0);
    return (mock_object *)handle;
}

static inline mock_object *mock_new(void *parent, cl_int *code) {
    *code = mock_fails() ? CL_OUT_OF_RESOURCES : CL_SUCCESS;
    if (*code != CL_SUCCESS) return NULL;
    mock_object *object = NEW(mock_object, 1);
    object->references = 1;
    object->parent = parent ? mock_live(parent) : NULL;
    object->device = parent ? object->parent->device : NULL;
    object->next = mock.objects;
    return mock.objects = object;
}

static inline cl_int mock_retain(void *handle) {
    MOCK_MAY_FAIL();
    mock_live(handle)->references++;
    return CL_SUCCESS;
}

static inline cl_int mock_release(void *handle) {
    mock_live(handle)->references--;
    return CL_SUCCESS;
}

cl_int clRetainContext(cl_context context) { return mock_retain(context); }
cl_int clRetainCommandQueue(cl_command_queue queue) { return mock_retain(queue); }
cl_int clRetainEvent(cl_event event) { return mock_retain(event); }
cl_int clReleaseContext(cl_context context) { return mock_release(context); }
cl_int clReleaseCommandQueue(cl_command_queue queue) { return mock_release(queue); }
cl_int clReleaseEvent(cl_event event) { return mock_release(event); }
cl_int clReleaseMemObject(cl_mem buffer) { return mock_release(buffer); }
cl_int clReleaseProgram(cl_program program) { return mock_release(program); }
cl_int clReleaseKernel(cl_kernel kernel) { return mock_release(kernel); }

/* Checks that all was released, and starts again with one GPU. */
static inline void mock_reset(void) {
    while (mock.objects) {
        mock_object *object = mock.objects;
        mock.objects = object->next;
        CHECKF(object->references == 0, "an OpenCL object keeps %d references", object->references);
        free(object->bytes);
        free(object);
    }
    memset(&mock, 0, sizeof mock);
    mock.event_scale = 1;
    mock.devices[mock.device_count++] = mock_gpu();
}

cl_context clCreateContext(const cl_context_properties *properties, cl_uint count, const cl_device_id *ids,
                           void(CL_CALLBACK *notify)(const char *, const void *, size_t, void *), void *user,
                           cl_int *code) {
    mock_object *context = mock_new(NULL, code);
    if (context) context->device = (const mock_device *)ids[0];
    return (cl_context)context;
}

cl_int clGetContextInfo(cl_context context, cl_context_info what, size_t room, void *out, size_t *size_out) {
    REQUIRE(what == CL_CONTEXT_DEVICES);
    MOCK_ANSWER(cl_device_id, mock_live(context)->device);
}

cl_command_queue clCreateCommandQueue(cl_context context, cl_device_id id, cl_command_queue_properties properties,
                                      cl_int *code) {
    mock_object *queue = mock_new(context, code);
    if (queue) queue->flags = properties;
    return (cl_command_queue)queue;
}

cl_int clGetCommandQueueInfo(cl_command_queue queue, cl_command_queue_info what, size_t room, void *out,
                             size_t *size_out) {
    if (what == CL_QUEUE_CONTEXT) MOCK_ANSWER(cl_context, mock_live(queue)->parent);
    if (what == CL_QUEUE_DEVICE) MOCK_ANSWER(cl_device_id, mock_live(queue)->device);
    MOCK_ANSWER(cl_command_queue_properties, mock_live(queue)->flags);
}

cl_mem clCreateBuffer(cl_context context, cl_mem_flags flags, size_t size, void *host, cl_int *code) {
    REQUIRE(size > 0 && size <= mock_live(context)->device->max_allocation && !host);
    mock_object *buffer = mock_new(context, code);
    if (!buffer) return NULL;
    buffer->is_buffer = true;
    buffer->has_no_memory = ++mock.buffers_made == mock.failing_buffer;
    if (buffer->has_no_memory && !mock.allocates_lazily) {
        mock_release(buffer);
        *code = CL_MEM_OBJECT_ALLOCATION_FAILURE;
        return NULL;
    }
    buffer->flags = flags;
    buffer->bytes = NEW(char, size);
    buffer->size = size;
    return (cl_mem)buffer;
}

cl_int clGetMemObjectInfo(cl_mem buffer, cl_mem_info what, size_t room, void *out, size_t *size_out) {
    REQUIRE(what == CL_MEM_SIZE);
    MOCK_ANSWER(size_t, mock_live(buffer)->size);
}

/* The value of a macro that the source defines before traverse.cl, or -1. */
static inline int mock_define(const char *source, const char *name) {
    char start[80];
    snprintf(start, sizeof start, "#define %s ", name);
    const char *at = strstr(source, start);
    return at && at < strstr(source, "#line") ? (int)strtol(at + strlen(start), NULL, 10) : -1;
}

static inline void mock_start_variant(mock_object *object, const char *text, const char *source, const char *kernel) {
    const mock_variant plain = {source, kernel, NULL, 1, 0, object->device->max_group, 0, false, false};
    object->bytes = (char *)memcpy(NEW(char, strlen(text) + 1), text, strlen(text));
    object->variant = plain;
    if (mock.adjust_variant) mock.adjust_variant(&object->variant);
}

cl_program clCreateProgramWithSource(cl_context context, cl_uint count, const char **texts, const size_t *lengths,
                                     cl_int *code) {
    mock_object *program = mock_new(context, code);
    if (!program) return NULL;
    program->is_program = true;
    mock_start_variant(program, texts[0], texts[0], "");
    mock.last_source = program->bytes;
    return (cl_program)program;
}

cl_int clBuildProgram(cl_program program, cl_uint count, const cl_device_id *ids, const char *options,
                      void(CL_CALLBACK *notify)(cl_program, void *), void *user) {
    MOCK_MAY_FAIL();
    mock.compiles++;
    return mock_live(program)->variant.log ? CL_BUILD_PROGRAM_FAILURE : mock.build_code;
}

cl_int clGetProgramBuildInfo(cl_program program, cl_device_id id, cl_program_build_info what, size_t room, void *out,
                             size_t *size_out) {
    MOCK_ANSWER_TEXT(mock_live(program)->variant.log);
}

cl_kernel clCreateKernel(cl_program program, const char *name, cl_int *code) {
    mock_object *kernel = mock_new(program, code);
    if (!kernel) return NULL;
    kernel->is_kernel = true;
    mock_start_variant(kernel, name, kernel->parent->bytes, name);
    return (cl_kernel)kernel;
}

/* Only the batch kernels do anything. The library's build kernels take arguments of any type, and all others none. */
static inline bool mock_is_batch(const mock_object *kernel) { return strncmp(kernel->bytes, "tbvh_", 5) == 0; }
static inline bool mock_is_build(const mock_object *kernel) { return strncmp(kernel->bytes, "tbvhi_", 6) == 0; }
static inline bool mock_is_each(const mock_object *kernel) { return strstr(kernel->bytes, "_each") != NULL; }
static inline cl_uint mock_batch_args(const mock_object *kernel) {
    return mock_is_each(kernel) ? MOCK_EACH_ARGS : MOCK_BATCH_ARGS;
}

static inline bool mock_is_number_arg(size_t index) {
    return (index >= MOCK_COUNT_ARG && index <= MOCK_CULL_ARG) || index == MOCK_TIME_ARG;
}

cl_int clGetKernelInfo(cl_kernel kernel, cl_kernel_info what, size_t room, void *out, size_t *size_out) {
    REQUIRE(what == CL_KERNEL_NUM_ARGS);
    MOCK_ANSWER(cl_uint, mock_is_batch(mock_live(kernel))   ? mock_batch_args(mock_live(kernel))
                         : mock_is_build(mock_live(kernel)) ? MOCK_BUILD_ARGS
                                                            : 0);
}

cl_int clGetKernelWorkGroupInfo(cl_kernel kernel, cl_device_id id, cl_kernel_work_group_info what, size_t room,
                                void *out, size_t *size_out) {
    const size_t any_size[3] = {0, 0, 0};
    if (what == CL_KERNEL_WORK_GROUP_SIZE) MOCK_ANSWER(size_t, mock_live(kernel)->variant.max_group);
    if (what == CL_KERNEL_LOCAL_MEM_SIZE) MOCK_ANSWER(cl_ulong, mock_live(kernel)->variant.local_memory);
    return mock_answer(any_size, sizeof any_size, room, out, size_out);
}

/* The buffer that an argument names, or NULL if it is something else. */
static inline mock_object *mock_buffer_in(size_t size, const void *value) {
    const void *handle = NULL;
    if (value && size == sizeof(cl_mem)) memcpy(&handle, value, size);
    for (mock_object *object = mock.objects; object && handle; object = object->next)
        if (object == handle && object->is_buffer) return mock_live(object);
    return NULL;
}

cl_int clSetKernelArg(cl_kernel kernel, cl_uint index, size_t size, const void *value) {
    MOCK_MAY_FAIL();
    if (mock_is_build(mock_live(kernel))) {
        REQUIRE(index < MOCK_BUILD_ARGS && size > 0);
        mock_live(kernel)->args[index].buffer = mock_buffer_in(size, value);
        return CL_SUCCESS;
    }
    REQUIRE(index < mock_batch_args(mock_live(kernel)));
    REQUIRE(size == (mock_is_number_arg(index) ? sizeof(cl_uint) : sizeof(cl_mem)));
    memcpy(&mock_live(kernel)->args[index], value, size);
    return CL_SUCCESS;
}

/* NOLINTEND(misc-unused-parameters) */
#endif
