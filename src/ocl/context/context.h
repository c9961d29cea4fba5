/* ---- What a context holds ---- */
#ifndef TOCLI_CONTEXT_CONTEXT_H
#define TOCLI_CONTEXT_CONTEXT_H

#include "../api.h"
#include "../../jobs.h"
#include "../base/text.h"
#include "../device/profiler.h"
#include "../settings/table.h"
#include "../settings/tuned.h"
#include "../traverse/queries.h"
#include "executables.h"

typedef struct tocli_buffer {
    cl_mem handle;
    size_t size; /* bytes; 0 while there is no handle */
} tocli_buffer;

/* A buffer in host memory, mapped for as long as it lives. */
typedef struct tocli_pinned {
    struct tocli_pinned *next;
    tocli_buffer buffer;
    char *memory;
} tocli_pinned;

/* A piece of a host array on its way through the device, and the buffers that it uses. Later chunks reuse them. */
typedef struct tocli_chunk {
    size_t first, count; /* its elements */
    tocli_buffer arrays[TOCLI_ARRAYS], results;
    tocli_pinned staged_arrays[TOCLI_ARRAYS], staged_results;
    cl_event downloaded; /* NULL while the buffers are free */
} tocli_chunk;

/* One for each stage that can run at the same time: the host's copies, the upload, the kernel and the download. */
#define TOCLI_CHUNKS_IN_FLIGHT 4

/* Pinned memory that writes to the device are on their way from. */
typedef struct tocli_staging {
    struct tocli_staging *next;
    tocli_pinned pinned;
    size_t used;
    cl_event last_write; /* NULL while nothing is used */
} tocli_staging;

#define TOCLI_TABLES 8

/* Tables of jobs, each with room for the same number. The host's copies have one more, for the next table's draft. */
typedef struct tocli_tables {
    tocli_buffer buffer;
    tbvhi_job *copies;
    size_t room, lengths[TOCLI_TABLES];
    uint64_t uses, last_uses[TOCLI_TABLES];
} tocli_tables;

#define TOCLI_ERROR_SIZE 512

struct tocl_context {
    tocl_info info;
    tbvh_allocator allocator;
    tbvh_tasks tasks;
    tbvh_pool *copy_pool; /* made when it is first needed, and only if there are no tasks */
    size_t owners;        /* counts the caller's handle, and each scene and program */
    cl_command_queue_properties queue_properties;
    cl_ulong local_memory; /* bytes that a group may use */
    bool has_fma; /* whether the device fuses a multiply and an add itself; otherwise `fma` is emulated, and slow */

    char error[TOCLI_ERROR_SIZE];
    tocli_text long_error; /* if it is not empty, it is shown instead of `error` */

    int vendor_override, overrides[TOCLI_SETTINGS]; /* TOCLI_UNSET where there is none */
    tocli_tuned tuned;
    tocli_text tuning_file, tuning_table;

    tocl_program plain; /* traverse.cl alone, for queries that name no program */

    size_t chunk_size;
    cl_command_queue upload_queue, download_queue; /* made when they are first needed */
    tocli_chunk chunks[TOCLI_CHUNKS_IN_FLIGHT];
    tocli_pinned *pinned; /* a list of what tocl_allocate_pinned gave out */

    tocli_builder builders[TOCLI_LAYOUTS];
    tocli_buffer scratch;
    tocli_tables tables;
    tocli_staging *staging; /* a list */

    tocli_profiler profiler;
    tocli_text profile_table;
};

#endif
