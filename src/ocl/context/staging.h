/* ---- Writing to the device without waiting ----
 *
 * OpenCL reads a write's memory only when its turn comes. So the bytes are first copied to the free end of a pinned
 * block, which starts afresh once its last write is done. A host that runs far ahead of the device needs more blocks.
 */
#ifndef TOCLI_CONTEXT_STAGING_H
#define TOCLI_CONTEXT_STAGING_H

#include "../api.h"
#include "../base/basics.h"
#include "../base/copy.h"
#include "../base/memory.h"
#include "buffers.h"
#include "context.h"
#include "errors.h"
#include "queues.h"

#define TOCLI_LEAST_STAGING ((size_t)1 << 18)

static void tocli_set_last_write(tocli_staging *block, cl_event event) {
    if (block->last_write) clReleaseEvent(block->last_write);
    block->last_write = event;
}

/* Empties the block if `size` bytes would fit only then, and nothing reads it any more. */
static tocl_status tocli_recycle_staging(tocl_context *context, tocli_staging *block, size_t size) {
    if (size <= block->pinned.buffer.size - block->used || size > block->pinned.buffer.size) return TOCL_OK;
    cl_int state = CL_COMPLETE;
    TOCLI_TRY(TOCLI_CALL(context, clGetEventInfo, block->last_write, CL_EVENT_COMMAND_EXECUTION_STATUS, sizeof state,
                         &state, NULL));
    if (state > CL_COMPLETE) return TOCL_OK;
    tocli_set_last_write(block, NULL);
    block->used = 0;
    return TOCL_OK;
}

/* Mapping waits for its queue, so it is not done on the one that the kernels use. */
static tocl_status tocli_add_staging(tocl_context *context, size_t size) {
    if (!context->upload_queue) TOCLI_TRY(tocli_new_queue(context, 0, &context->upload_queue));
    tocli_staging *block = TOCLI_NEW(&context->allocator, tocli_staging, 1);
    if (!block) return TOCLI_OUT_OF_MEMORY(context);
    const tocl_status status = tocli_pin(context, context->upload_queue, &block->pinned, size);
    if (status != TOCL_OK) {
        tocli_release(&context->allocator, block);
        return status;
    }
    block->next = context->staging;
    context->staging = block;
    return TOCL_OK;
}

/* Makes the first block one with room for writes of `size` bytes in all. */
static tocl_status tocli_reserve_staging(tocl_context *context, size_t size) {
    size_t held = 0;
    for (tocli_staging **cursor = &context->staging; *cursor; cursor = &(*cursor)->next) {
        tocli_staging *block = *cursor;
        TOCLI_TRY(tocli_recycle_staging(context, block, size));
        held += block->pinned.buffer.size;
        if (size > block->pinned.buffer.size - block->used) continue;
        *cursor = block->next;
        block->next = context->staging;
        context->staging = block;
        return TOCL_OK;
    }
    const size_t ample = tocli_max(tocli_max(size + size / 4, held / 2), TOCLI_LEAST_STAGING);
    return tocli_add_staging(context, tocli_max(size, tocli_min(ample, tocli_max_allocation(context))));
}

/* The room must have been reserved. */
static tocl_status tocli_write_staged(tocl_context *context, cl_mem buffer, size_t offset, const void *bytes,
                                      size_t size) {
    tocli_staging *block = context->staging;
    TOCLI_ASSERT(size > 0 && size <= block->pinned.buffer.size - block->used);
    char *copy = block->pinned.memory + block->used;
    tocli_copy_bytes(&context->tasks, copy, (const char *)bytes, size);
    cl_event written = NULL;
    TOCLI_TRY(tocli_order_queue(context));
    TOCLI_TRY(TOCLI_CALL(context, clEnqueueWriteBuffer, context->info.queue, buffer, CL_FALSE, offset, size, copy, 0,
                         NULL, &written));
    tocli_set_last_write(block, written);
    block->used += size;
    return TOCL_OK;
}

/* The blocks are unmapped after their writes, and OpenCL keeps their memory until then. */
static void tocli_free_staging(tocl_context *context) {
    if (context->staging && tocli_order_queue(context) != TOCL_OK) clFinish(context->info.queue);
    while (context->staging) {
        tocli_staging *block = context->staging;
        context->staging = block->next;
        tocli_set_last_write(block, NULL);
        tocli_unpin(context, &block->pinned);
        tocli_release(&context->allocator, block);
    }
}

#endif
