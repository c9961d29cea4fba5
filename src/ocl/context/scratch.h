/* ---- What builds on the device keep between calls: scratch memory, and the latest tables of jobs ----
 *
 * A program makes the same few calls in each frame. Their tables stay on the device, so none has to cross again. */
#ifndef TOCLI_CONTEXT_SCRATCH_H
#define TOCLI_CONTEXT_SCRATCH_H

#include "../api.h"
#include "../../jobs.h"
#include "../../traps.h"
#include "../base/basics.h"
#include "../base/memory.h"
#include "buffers.h"
#include "context.h"
#include "errors.h"
#include "staging.h"

/* The buffer is large, so one that has had to grow gets only an eighth more than was asked for. */
static tocl_status tocli_reserve_scratch(tocl_context *context, uint64_t size) {
    if (size <= context->scratch.size) return TOCL_OK;
    TOCLI_TRY(tocli_check_allocation(context, size));
    const size_t ample = (size_t)(context->scratch.handle ? size + size / 8 : size);
    tocli_free_buffer(&context->scratch);
    return tocli_reserve_buffer(context, &context->scratch, tocli_min(ample, tocli_max_allocation(context)),
                                CL_MEM_READ_WRITE);
}

#define TOCLI_LEAST_TABLE_ROOM 64u

static void tocli_free_tables(tocl_context *context) {
    tocli_free_buffer(&context->tables.buffer);
    tocli_release(&context->allocator, context->tables.copies);
    memset(&context->tables, 0, sizeof context->tables);
}

/* Gives zeroed room in which to draft a table as long as `length` jobs. */
static tocl_status tocli_draft_table(tocl_context *context, size_t length, tbvhi_job **draft) {
    tocli_tables *tables = &context->tables;
    if (length > tables->room) {
        const size_t room = tocli_max(length + length / 2, TOCLI_LEAST_TABLE_ROOM);
        tocli_free_tables(context);
        tables->copies = TOCLI_NEW(&context->allocator, tbvhi_job, (TOCLI_TABLES + 1) * room);
        if (!tables->copies) return TOCLI_OUT_OF_MEMORY(context);
        tables->room = room;
    }
    *draft = tables->copies + TOCLI_TABLES * tables->room;
    memset(*draft, 0, length * sizeof **draft);
    return TOCL_OK;
}

/* Finds the draft on the device, or writes it over the table that has gone unused the longest. */
static tocl_status tocli_send_table(tocl_context *context, size_t length, size_t *first_job) {
    tocli_tables *tables = &context->tables;
    const tbvhi_job *draft = tables->copies + TOCLI_TABLES * tables->room;
    const size_t size = length * sizeof *draft;
    size_t table = 0, oldest = 0;
    for (; table < TOCLI_TABLES; table++) {
        if (tables->lengths[table] == length && memcmp(tables->copies + table * tables->room, draft, size) == 0) break;
        if (tables->last_uses[table] < tables->last_uses[oldest]) oldest = table;
    }
    if (table == TOCLI_TABLES) {
        table = oldest;
        TOCLI_TRY(tocli_reserve_buffer(context, &tables->buffer, TOCLI_TABLES * tables->room * sizeof *draft,
                                       CL_MEM_READ_ONLY));
        TOCLI_TRY(tocli_reserve_staging(context, size));
        TOCLI_TRY(
            tocli_write_staged(context, tables->buffer.handle, table * tables->room * sizeof *draft, draft, size));
        memcpy(tables->copies + table * tables->room, draft, size);
        tables->lengths[table] = length;
    }
    tables->last_uses[table] = ++tables->uses;
    *first_job = table * tables->room;
    return TOCL_OK;
}

static void tocli_free_scratch(tocl_context *context) {
    tocli_free_buffer(&context->scratch);
    tocli_free_tables(context);
    tocli_free_staging(context);
}

TOCL_API void tocl_free_scratch(tocl_context *context) {
    if (context) TBVHI_WITHOUT_TRAPS(tocli_free_scratch(context));
}

#endif
