/* ---- Closing a context ----
 * Scenes and programs own a share of their context, so that the caller may free them all in any order. */
#ifndef TOCLI_CONTEXT_CLOSE_H
#define TOCLI_CONTEXT_CLOSE_H

#include "../api.h"
#include "../../traps.h"
#include "../base/basics.h"
#include "../base/memory.h"
#include "../base/text.h"
#include "../device/profiler.h"
#include "../traverse/queries.h"
#include "buffers.h"
#include "context.h"
#include "executables.h"
#include "queues.h"
#include "scratch.h"

/* Gives up one owner's share. The last frees the context, which may be one that failed to open. */
static void tocli_release_context(tocl_context *context) {
    TOCLI_ASSERT(context->owners > 0);
    if (--context->owners > 0) return;
    for (size_t i = 0; i < TOCLI_CHUNKS_IN_FLIGHT; i++) {
        tocli_chunk *chunk = &context->chunks[i];
        TOCLI_ASSERT(!chunk->downloaded);
        for (size_t array = 0; array < TOCLI_ARRAYS; array++) {
            tocli_free_buffer(&chunk->arrays[array]);
            tocli_unpin(context, &chunk->staged_arrays[array]);
        }
        tocli_free_buffer(&chunk->results);
        tocli_unpin(context, &chunk->staged_results);
    }
    while (context->pinned) tocl_free_pinned(context, context->pinned->memory);
    tocli_free_scratch(context);
    tbvh_free_pool(context->copy_pool);
    tocli_close_queue(context->upload_queue);
    tocli_close_queue(context->download_queue);
    tocli_close_queue(context->info.queue);
    tocli_reset_profiler(&context->profiler);
    tocli_free_executables(&context->allocator, context->plain.batch);
    for (size_t i = 0; i < TOCLI_LAYOUTS; i++)
        tocli_free_executables(&context->allocator, context->builders[i].executable);
    if (context->info.context) clReleaseContext(context->info.context);
    tocli_clear(&context->long_error);
    tocli_clear(&context->tuning_file);
    tocli_clear(&context->tuning_table);
    tocli_clear(&context->profile_table);
    const tbvh_allocator allocator = context->allocator; /* a copy, because the original is about to be freed */
    tocli_release(&allocator, context);
}

TOCL_API void tocl_close(tocl_context *context) {
    if (!context) return;
    tbvhi_traps traps;
    tbvhi_mask_traps(&traps);
    if (context->owners > 1) clFinish(context->info.queue); /* otherwise, closing the queue waits for it */
    tocli_release_context(context);
    tbvhi_restore_traps(&traps);
}

#endif
