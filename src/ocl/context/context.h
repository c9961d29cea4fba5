/* ---- What the handles hold ---- */

/* All that tells one compilation of a program's text from another. Only ints, so that memcmp can compare two. */
typedef struct tocli_config {
    int vendor, layout, instances, batch_kernels;
    int values[TOCLI_SWITCHES]; /* TOCLI_UNSET where a switch does not apply */
} tocli_config;

typedef struct tocli_kernel {
    struct tocli_kernel *next;
    cl_kernel handle;
    char *name; /* in the same allocation */
    cl_uint arg_count;
    cl_ulong local_memory; /* without that of its arguments */
    size_t required_group; /* 0 = any */
    size_t max_group;      /* 0 if it wants more local memory than there is */
} tocli_kernel;

typedef struct tocli_variant {
    struct tocli_variant *next;
    tocli_config config;
    size_t group_size; /* that of `config`, or less if the kernels could not run with it */
    cl_program handle;
    tocli_kernel *kernels; /* those used so far */
} tocli_variant;

struct tocl_program {
    tocl_context *context;
    tocli_text text, name, options;
    bool filter, shapes, shape_points;
    bool has_layout;         /* whether the caller said what the text's own kernels trace */
    tocli_variant *own;      /* for the text's own kernels */
    tocli_variant *variants; /* with the batch kernels, compiled when a query first needs them */
};

typedef struct tocli_buffer {
    cl_mem handle;
    size_t size;
} tocli_buffer;

/* A buffer in host memory, mapped for as long as it lives. */
typedef struct tocli_pinned {
    struct tocli_pinned *next;
    tocli_buffer buffer;
    char *memory;
} tocli_pinned;

struct tocl_scene {
    tocl_context *context;
    tocli_buffer buffer;
    tbvh_segment *segments; /* as last copied, only to be compared; NULL while the copy is incomplete */
    size_t segment_count;
    tbvh_layout layout;
    bool instances, shapes;
};

/* What one chunk of a host array passes through. There is a slot for each stage: the host's copies, the upload, the
 * kernel and the download. */
#define TOCLI_SLOTS 4
typedef struct tocli_slot {
    tocli_buffer inputs, results;
    tocli_pinned staged_inputs, staged_results;
    cl_event downloaded; /* NULL while the slot is free */
    size_t first, count;
} tocli_slot;

typedef struct tocli_launch_record {
    cl_event event;
    size_t kernel;
} tocli_launch_record;

typedef struct tocli_profiler {
    bool running;
    cl_int error; /* why an event gave no times */
    tocli_launch_record *pending;
    size_t pending_count, pending_capacity;
    tocl_kernel_times *kernels;
    size_t kernel_count;
    uint64_t launches;
    cl_ulong first_start, last_end, idle; /* nanoseconds */
    tocli_text table;
} tocli_profiler;

struct tocl_context {
    tocl_info info;
    tbvh_allocator allocator;
    tbvh_tasks tasks;
    size_t owners; /* the caller's handle, and each scene and program */
    cl_command_queue_properties queue_properties;
    cl_ulong local_memory;

    char error[512];
    tocli_text long_error; /* stands in for `error` unless it is empty */

    int vendor_override, overrides[TOCLI_SWITCHES];
    tocli_tuned tuned;
    tocli_text tuning_file, tuning_table;

    tocl_program plain; /* traverse.cl alone */

    size_t chunk_size;
    cl_command_queue upload_queue, download_queue; /* made by the first batch of several chunks */
    tocli_slot slots[TOCLI_SLOTS];
    tocli_pinned *pinned; /* the caller's arrays */

    tocli_profiler profiler;
};
