/* ---- Device buffers and pinned memory ---- */
#ifndef TOCLI_CONTEXT_BUFFERS_H
#define TOCLI_CONTEXT_BUFFERS_H

#include "../api.h"
#include "../../traps.h"
#include "../base/basics.h"
#include "../base/memory.h"
#include "../traverse/queries.h"
#include "context.h"
#include "errors.h"

/* The most bytes in one buffer. It is capped so that adding to a size cannot overflow on a 32-bit host. */
static size_t tocli_max_allocation(const tocl_context *context) {
    const uint64_t limit = context->info.device.max_allocation;
    return limit < SIZE_MAX / 2 ? (size_t)limit : SIZE_MAX / 2;
}

/* The most rays that one launch can take: they and their hits must each fit one buffer. */
static size_t tocli_max_launch(const tocl_context *context) {
    return tocli_min(tocli_max_allocation(context) / sizeof(tbvh_ray), TOCLI_MAX_BATCH);
}

/* This is safe while commands use the buffer: OpenCL keeps the memory until they are done. */
static void tocli_free_buffer(tocli_buffer *buffer) {
    if (buffer->handle) clReleaseMemObject(buffer->handle);
    buffer->handle = NULL;
    buffer->size = 0;
}

static tocl_status tocli_check_allocation(tocl_context *context, uint64_t size) {
    const size_t limit = tocli_max_allocation(context);
    if (size <= limit) return TOCL_OK;
    return TOCLI_FAIL(context, TOCL_ERROR_DEVICE_MEMORY,
                      "%.0f bytes are needed in one buffer, and the device allows %.0f: use less data, or for a "
                      "tree the CWBVH layout",
                      (double)size, (double)limit);
}

/* Makes room for `size` bytes, dropping the contents if it has to grow. A buffer that has had to grow is likely to grow
 * again, so it gets a quarter more than was asked for. */
static tocl_status tocli_reserve_buffer(tocl_context *context, tocli_buffer *buffer, size_t size, cl_mem_flags flags) {
    TOCLI_ASSERT(buffer->handle || buffer->size == 0);
    if (size <= buffer->size) return TOCL_OK;
    TOCLI_TRY(tocli_check_allocation(context, size));
    if (buffer->handle) size = tocli_min(size + size / 4, tocli_max_allocation(context));
    tocli_free_buffer(buffer);
    cl_int code = CL_SUCCESS;
    buffer->handle = clCreateBuffer(context->info.context, flags, size, NULL, &code);
    if (code == CL_SUCCESS) buffer->size = size;
    return tocli_check(context, "clCreateBuffer", code);
}

static void tocli_unpin(tocl_context *context, tocli_pinned *pinned) {
    if (pinned->memory)
        clEnqueueUnmapMemObject(context->info.queue, pinned->buffer.handle, pinned->memory, 0, NULL, NULL);
    pinned->memory = NULL;
    tocli_free_buffer(&pinned->buffer);
}

/* OpenCL 1.2 has no call for pinned memory, but drivers pin a mapped CL_MEM_ALLOC_HOST_PTR buffer, and transfer
 * directly to and from its addresses. Memory that is large enough already is kept. */
static tocl_status tocli_pin(tocl_context *context, cl_command_queue queue, tocli_pinned *pinned, size_t size) {
    if (pinned->memory && size <= pinned->buffer.size) return TOCL_OK;
    tocli_unpin(context, pinned);
    TOCLI_TRY(tocli_reserve_buffer(context, &pinned->buffer, size, CL_MEM_READ_WRITE | CL_MEM_ALLOC_HOST_PTR));
    cl_int code = CL_SUCCESS;
    pinned->memory = (char *)clEnqueueMapBuffer(queue, pinned->buffer.handle, CL_TRUE, CL_MAP_READ | CL_MAP_WRITE, 0,
                                                size, 0, NULL, NULL, &code);
    if (code != CL_SUCCESS) tocli_unpin(context, pinned);
    return tocli_check(context, "clEnqueueMapBuffer", code);
}

/* An address below the start of a buffer wraps to a huge offset, so one comparison checks both ends. */
static bool tocli_is_pinned(const tocl_context *context, const void *memory) {
    for (const tocli_pinned *pinned = context->pinned; pinned; pinned = pinned->next)
        if ((uintptr_t)memory - (uintptr_t)pinned->memory < pinned->buffer.size) return true;
    return false;
}

static tocl_status tocli_allocate_pinned(tocl_context *context, size_t size, void **out) {
    if (out) *out = NULL;
    if (!context) return TOCL_ERROR_ARGUMENT;
    if (!out) return TOCLI_REFUSE_NULL_OUT(context);
    tocli_pinned *pinned = TOCLI_NEW(&context->allocator, tocli_pinned, 1);
    if (!pinned) return TOCLI_OUT_OF_MEMORY(context);
    const tocl_status status = tocli_pin(context, context->info.queue, pinned, size > 0 ? size : 1);
    if (status != TOCL_OK) {
        tocli_release(&context->allocator, pinned);
        return status;
    }
    pinned->next = context->pinned;
    context->pinned = pinned;
    *out = pinned->memory;
    return TOCL_OK;
}

TOCL_API tocl_status tocl_allocate_pinned(tocl_context *context, size_t size, void **out) {
    TOCLI_RETURN_WITHOUT_TRAPS(tocli_allocate_pinned(context, size, out));
}

TOCL_API void tocl_free_pinned(tocl_context *context, void *memory) {
    if (!context) return;
    for (tocli_pinned **cursor = &context->pinned; *cursor; cursor = &(*cursor)->next) {
        tocli_pinned *pinned = *cursor;
        if (pinned->memory != memory) continue;
        *cursor = pinned->next;
        TBVHI_WITHOUT_TRAPS(tocli_unpin(context, pinned));
        tocli_release(&context->allocator, pinned);
        return;
    }
}

#endif
