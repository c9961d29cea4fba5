/* ---- The public interface ---- */
#ifndef TOCLI_API_H
#define TOCLI_API_H

#ifndef TINY_BVH_H
#include "../../tiny_bvh.h"
#endif

#ifndef CL_TARGET_OPENCL_VERSION
#define CL_TARGET_OPENCL_VERSION 120
#endif
#ifndef CL_USE_DEPRECATED_OPENCL_1_2_APIS
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#endif
#ifdef __APPLE__
#ifndef CL_SILENCE_DEPRECATION
#define CL_SILENCE_DEPRECATION
#endif
#include <OpenCL/cl.h>
#else
#include <CL/cl.h>
#endif

#ifndef TOCL_API
#if defined(TINY_OCL_STATIC) && defined(__GNUC__)
#define TOCL_API static __attribute__((unused))
#elif defined(TINY_OCL_STATIC)
#define TOCL_API static
#else
#define TOCL_API extern
#endif
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Basics ----------------------------------------------------------------------------------------------------- */

/* A context, with its scenes and programs, serves one thread at a time. For more threads, open a context for each; they
 * can adopt the same cl_context. Handles may be freed in any order, and a failed call sets *out to NULL. */
typedef struct tocl_context tocl_context; /* one device and its queue */
typedef struct tocl_scene tocl_scene;     /* a tree or an instanced scene on the device */
typedef struct tocl_program tocl_program; /* the caller's source, compiled after traverse.cl */

typedef enum {
    TOCL_OK,
    TOCL_ERROR_ARGUMENT,      /* a NULL pointer, an unknown name or value, or a buffer that is too small */
    TOCL_ERROR_MEMORY,        /* an allocation on the host failed */
    TOCL_ERROR_DEVICE_MEMORY, /* the device has no room, or allows no buffer of that size */
    TOCL_ERROR_NO_PLATFORM,   /* no OpenCL driver is installed */
    TOCL_ERROR_NO_DEVICE,     /* no driver has a usable device: see tocl_list_devices */
    TOCL_ERROR_NO_MATCH,      /* options.device or TINY_OCL_DEVICE names no device */
    TOCL_ERROR_LAYOUT,        /* the tree has TBVH_LAYOUT_CPU */
    TOCL_ERROR_BUILD,         /* the compiler refused a program; tocl_last_error has its log */
    TOCL_ERROR_WRONG_HITS,    /* tocl_tune: the device disagrees with the CPU */
    TOCL_ERROR_OPENCL         /* any other failure of an OpenCL call; tocl_last_error names the call and its code */
} tocl_status;

/* What happened and what to do about it, for any value, in static storage. */
TOCL_API const char *tocl_status_text(tocl_status status);

/* The particulars of the latest failure of a call on the context or on its scenes or programs, valid until the next
 * such call. Never NULL: it is "" if nothing has failed or `context` is NULL. */
TOCL_API const char *tocl_last_error(const tocl_context *context);

/* The last three arguments of an OpenCL enqueue call. NULL = none. The caller releases *done. */
typedef struct tocl_events {
    cl_uint wait_count;
    const cl_event *wait_list;
    cl_event *done;
} tocl_events;

/* ---- Devices ---------------------------------------------------------------------------------------------------- */

typedef enum {
    TOCL_VENDOR_OTHER,
    TOCL_VENDOR_NVIDIA,
    TOCL_VENDOR_AMD,
    TOCL_VENDOR_INTEL,
    TOCL_VENDOR_APPLE
} tocl_vendor;

/* From CL_DEVICE_NAME and CL_DEVICE_VENDOR, either of which may be NULL. A known vendor decides, or else the name. */
TOCL_API tocl_vendor tocl_detect_vendor(const char *device_name, const char *device_vendor);

/* "NVIDIA", "AMD", "Intel", "Apple" or "other", in static storage. */
TOCL_API const char *tocl_vendor_text(tocl_vendor vendor);

typedef struct tocl_device {
    cl_device_id id;
    cl_device_type type;
    char name[256], vendor_name[128], platform[128], driver[128];
    tocl_vendor vendor;
    tocl_vendor defines_for; /* whose defaults the kernels get: `vendor` on a GPU, TOCL_VENDOR_OTHER elsewhere */
    bool inline_ptx;         /* whether the device and its compiler take the kernels' inline PTX */
    bool shared_memory;      /* whether the device works in the host's memory */
    unsigned compute_units;
    size_t max_group_size;
    uint64_t memory, max_allocation; /* bytes in all, and in one buffer */
} tocl_device;

/* The usable devices of all platforms, best first: GPUs with their own memory, other GPUs, CPUs, the rest, each by an
 * estimate of their speed. *count receives their number, and `devices` the first `capacity` of them. Finding none is an
 * error that says why. A usable device has OpenCL 1.2, a compiler, the host's byte order, and floats with infinities
 * that round to nearest. */
TOCL_API tocl_status tocl_list_devices(tocl_device *devices, size_t capacity, size_t *count);

/* ---- Contexts --------------------------------------------------------------------------------------------------- */

/* Zero means the default, and NULL all defaults. The strings need not outlive tocl_open. */
typedef struct tocl_options {
    /* An index into tocl_list_devices ("0", "1", ...), "gpu", "cpu", or a part of the name of a device, its vendor or
     * its platform, in any case. NULL or "" = the environment variable TINY_OCL_DEVICE, or else the best device. */
    const char *device;
    /* Adopts and retains the caller's objects. A queue decides the context and the device; a context alone limits the
     * choice to its devices, and TINY_OCL_DEVICE is then ignored. An out-of-order queue is allowed. */
    cl_context context;
    cl_command_queue queue;
    bool profiling; /* create the queue with CL_QUEUE_PROFILING_ENABLE: for event times and tocl_start_profile */
    /* Where tunings are stored, in UTF-8; "" = nowhere. NULL = the environment variable TINY_OCL_TUNING_FILE if it is
     * set, or else tiny_bvh/tuning.txt in the user's cache folder. */
    const char *tuning_file;
    size_t chunk_size;        /* the most elements of a host array that cross to the device in one piece; 0 = 2^18 */
    tbvh_allocator allocator; /* for all the host memory that this header takes; it must outlive every handle */
    /* Shares out the copies between host arrays and pinned memory. Without it, the first query that has megabytes to
     * copy starts a tbvh_pool of up to 16 threads, which lasts until tocl_close. Enqueued updates and uploads then copy
     * on the calling thread. */
    tbvh_tasks tasks;
} tocl_options;

TOCL_API tocl_status tocl_open(const tocl_options *options, tocl_context **out);

/* The same. A failure leaves no context for tocl_last_error, so this writes its particulars to `message`, cut to fit
 * `capacity` bytes with the final 0. Success writes "". A NULL `message` is allowed. */
TOCL_API tocl_status tocl_open_with_message(const tocl_options *options, tocl_context **out, char *message,
                                            size_t capacity);

/* Waits for the queue. NULL is allowed. */
TOCL_API void tocl_close(tocl_context *context);

/* Here and below, you must not release a handle that is "lent". Retain it if you need it for longer. */
typedef struct tocl_info {
    tocl_device device;
    cl_context context;      /* lent */
    cl_command_queue queue;  /* lent; every kernel is launched on it */
    const char *tuning_file; /* "" if there is none */
} tocl_info;

/* Valid until tocl_close. */
TOCL_API const tocl_info *tocl_get_info(const tocl_context *context);

/* ---- Scenes ----------------------------------------------------------------------------------------------------- */

/* Copies a tree or an instanced scene, in any layout but TBVH_LAYOUT_CPU, into one buffer. The tree may be freed
 * afterwards. */
TOCL_API tocl_status tocl_upload(tocl_context *context, const tbvh_bvh *bvh, tocl_scene **out);

/* Brings the copy up to date after a refit or an update on the CPU, once the work on the queue is done, and blocks. Of
 * an instanced scene it copies the top level, and the trees and inner scenes that changed. `bvh` may also be any
 * other tree or scene. After a failed copy, the scene refuses queries until an update succeeds. */
TOCL_API tocl_status tocl_update(tocl_scene *scene, const tbvh_bvh *bvh);

/* The same without waiting. What has changed is first copied to pinned memory, which the context keeps for later calls,
 * so `bvh` may be changed or freed at once. */
TOCL_API tocl_status tocl_enqueue_update(tocl_scene *scene, const tbvh_bvh *bvh, const tocl_events *events);

/* The `__global const tbvh_bvh *` argument of your kernels. It is lent, and any call that needs more room in the scene
 * replaces it. NULL before anything is built, and after a failure has left a tree half written. */
TOCL_API cl_mem tocl_scene_buffer(const tocl_scene *scene);

/* Work on the queue may still be using the scene. NULL is allowed. */
TOCL_API void tocl_free_scene(tocl_scene *scene);

/* ---- Building on the device ------------------------------------------------------------------------------------- */

/* The trees of a scene have numbers, which the caller chooses. A scene without instances has only tree 0. An instanced
 * scene from tocl_upload or tocl_update has its trees in the order of its segments, which for a new one is the order in
 * which its instances first use them. The top level of an inner scene counts as a tree.
 *
 * The device builds and refits static triangles and shapes, and builds one level of static instances. Those may also
 * use uploaded trees of static curves or of several meshes. The calls refuse anything else.
 *
 * The tocl_enqueue_ calls of this section, and tocl_enqueue_update, never wait for the device. They follow all earlier
 * work on the queue and come before all later work, even if it is out of order. The first build or refit in a layout
 * compiles its kernels. They allocate only to grow the scene or the context's scratch and pinned memory, and the
 * descriptors need not outlive the call. If one of those cannot grow, the call fails and the scene is as it was. A
 * later failure may leave trees half written, and the scene then refuses queries until the call has been repeated, or
 * those trees are replaced or removed. */

#define TOCL_MAX_TREES 16777216u     /* a tree's number is less than this */
#define TOCL_WHOLE_SCENE 0xffffffffu /* in place of a tree's number: the top level, or else the only tree */

/* Zero means the default, and NULL all defaults. */
typedef struct tocl_scene_options {
    tbvh_layout layout;   /* 0 = that of tocl_best_layout for closest hits */
    bool instances;       /* whether the scene is a top level over many trees */
    size_t instance_room; /* how many fit before the top level outgrows its room, and all trees move; 0 = 1024 */
} tocl_scene_options;

/* Makes a scene with no trees, which refuses queries until its tree or its top level has been built. */
TOCL_API tocl_status tocl_create_scene(tocl_context *context, const tocl_scene_options *options, tocl_scene **out);

/* Elements in a buffer of yours. Both numbers are bytes, and multiples of the size of the elements' floats or integers.
 */
typedef struct tocl_array {
    cl_mem buffer;
    size_t offset; /* of the first element */
    size_t stride; /* from one element to the next; 0 = they are packed */
} tocl_array;

/* What one tree holds: custom shapes if there are `boxes`, or else triangles. See tbvh_mesh and tbvh_shapes. */
typedef struct tocl_geometry {
    uint32_t tree;       /* its number in the scene */
    uint32_t tag;        /* of shapes */
    size_t count;        /* triangles or boxes */
    tocl_array vertices; /* an element is three floats */
    size_t vertex_count;
    tocl_array indices; /* an element is a triangle's three indices; none = three vertices per triangle, in order */
    size_t index_size;  /* 2 or 4 bytes; 0 = 4 */
    tocl_array boxes;   /* an element is a tbvh_box */
} tocl_geometry;

/* Builds a tree for each of `count` geometries, in place of any that has its number. A triangle with an index past
 * vertex_count is left out, like one with a vertex that is not finite, and tbvh_stats.left_out counts both. Many small
 * trees are quickest if neighbours in the list share their buffers. In an instanced scene, follow this or any other
 * change of an existing tree with tocl_enqueue_build_instances: until then the scene refuses queries. */
TOCL_API tocl_status tocl_enqueue_build_trees(tocl_scene *scene, const tocl_geometry *geometries, size_t count,
                                              const tocl_events *events);

/* As tbvh_refit and tbvh_refit_shapes, for trees that were built on the device or uploaded. A tree of several meshes
 * takes all their triangles as one geometry, and keeps its masks. Curves and key frames are refitted on the CPU.
 * Triangles that the CPU's build split stay split, for which the scene grows by a second buffer. */
TOCL_API tocl_status tocl_enqueue_refit_trees(tocl_scene *scene, const tocl_geometry *geometries, size_t count,
                                              const tocl_events *events);

/* Copies a tree of triangles, curves or shapes in the scene's layout, in place of any that has that number. In an
 * instanced scene it must be static. As with tocl_enqueue_update, `bvh` may be changed or freed at once. */
TOCL_API tocl_status tocl_enqueue_upload_tree(tocl_scene *scene, uint32_t tree, const tbvh_bvh *bvh,
                                              const tocl_events *events);

/* Frees a tree's number, and its room for later trees. The others keep their numbers. The host cannot tell
 * whether an instance uses the tree, so the top level must be built again. */
TOCL_API tocl_status tocl_remove_tree(tocl_scene *scene, uint32_t tree);

/* The three arrays may be fields of one array of structs. See tbvh_instance. */
typedef struct tocl_instances {
    size_t count;
    tocl_array transforms; /* an element is twelve floats */
    tocl_array trees;      /* an element is a tree's number, as a uint32_t; none = all are 0 */
    tocl_array masks;      /* an element is a uint32_t; none = all are 0, which means all bits */
} tocl_instances;

/* Builds the top level of an instanced scene. An instance is left out if its transform is singular or not finite, or if
 * the scene has no tree of its number, such as TBVH_NONE. The others keep their numbers in hits. The scene must hold no
 * inner scene and no tree with key frames, not even one that is unused. */
TOCL_API tocl_status tocl_enqueue_build_instances(tocl_scene *scene, const tocl_instances *instances,
                                                  const tocl_events *events);

/* Bytes of the device's memory. */
typedef struct tocl_memory {
    uint64_t scene;   /* in a scene's buffer; when held, also in that for split triangles */
    uint64_t scratch; /* in the context's scratch buffer, which all its scenes share */
} tocl_memory;

/* What a build of `count` primitives of a kind needs. It is enough for a refit too, if `count` is the tree's
 * tbvh_stats.references. For several trees in one call, add the figures. The descriptors take about 1 KiB more for each
 * tree, and so does a top level for each number up to the highest in use. Both are 0 for a bad argument, and for
 * curves, which the device does not build. */
TOCL_API tocl_memory tocl_memory_needed(tbvh_layout layout, tbvh_kind kind, size_t count);

/* The present sizes of the two buffers, which grow by more than is needed so that they seldom have to. */
TOCL_API tocl_memory tocl_memory_held(const tocl_scene *scene);

/* Gives up the scratch buffer and the pinned memory of the calls above, until one needs them again. Work on the queue
 * may still be using them. */
TOCL_API void tocl_free_scratch(tocl_context *context);

/* These two wait for the queue, and take TOCL_WHOLE_SCENE. The first reads only a tree's header, and gives
 * TBVH_ISA_AUTO as its `isa`. The second gives an ordinary tree or scene, as tbvh_load would with those options.
 * An inner scene comes only as a part of the whole. */
TOCL_API tocl_status tocl_read_stats(tocl_scene *scene, uint32_t tree, tbvh_stats *stats);
TOCL_API tocl_status tocl_download(tocl_scene *scene, uint32_t tree, const tbvh_options *options, tbvh_bvh **out);

/* Where a tree starts in tocl_scene_buffer, in bytes, or SIZE_MAX if there is no such tree. Your kernels can read its
 * header there without a wait: see docs/formats.md. Apart from an update, it changes only if the tree is replaced by
 * one that does not fit its room, or if the top level outgrows its own. For TOCL_WHOLE_SCENE it is 0, or SIZE_MAX while
 * the scene refuses queries. Your own kernels must not trace it then, as its top level may lead anywhere. */
TOCL_API size_t tocl_tree_offset(const tocl_scene *scene, uint32_t tree);

/* ---- Queries ---------------------------------------------------------------------------------------------------- */

typedef enum { TOCL_QUERY_INTERSECT, TOCL_QUERY_OCCLUDED, TOCL_QUERY_CLOSEST_POINT } tocl_query_kind;

/* Zero means the default, and NULL all defaults. A query's kernel is compiled for what the scene holds at that moment:
 * its levels of instances, and whether it has curves, key frames and meshes with masks. */
typedef struct tocl_query {
    uint32_t mask;         /* see tbvh_instance.mask and tbvh_mesh.mask; 0 = all bits */
    tbvh_cull cull;        /* rays only */
    tocl_program *program; /* its filter and shape functions, for a scene of any layout; shapes need one */
    cl_mem buffers[4];     /* what those functions find in query->buffers */
    float time;            /* see tbvh_query.time */
    /* An entry for each input, as in tbvh_query. The calls on host arrays take the first three, and the tocl_enqueue_
     * calls the buffers. Each refuses the others, and the results must not be among them. */
    const float *times;
    const uint32_t *masks;
    const tbvh_hit *skips;
    cl_mem time_buffer, mask_buffer, skip_buffer;
    float winding_accuracy; /* see tbvh_query.winding_accuracy */
    /* For data in a form of your own, either of these takes the place of its host array, which may then be NULL. They
     * are called on the calling thread for each chunk in order, with pinned memory, while the device works on others.
     * They must not use the context. The tocl_enqueue_ calls refuse them. */
    void (*write_inputs)(void *user, size_t first, size_t count, void *inputs);
    void (*read_results)(void *user, size_t first, size_t count, const void *results);
    void *user;
} tocl_query;

/* Host arrays of any length. These block, give the results of their namesakes in tiny_bvh.h, and write exactly `count`
 * results. The arrays cross in chunks, so that transfers in both directions overlap the kernels. */
TOCL_API tocl_status tocl_intersect(tocl_scene *scene, const tbvh_ray *rays, size_t count, tbvh_hit *hits,
                                    const tocl_query *query);
TOCL_API tocl_status tocl_occluded(tocl_scene *scene, const tbvh_ray *rays, size_t count, uint8_t *occluded,
                                   const tocl_query *query);
TOCL_API tocl_status tocl_closest_point(tocl_scene *scene, const tbvh_sphere *spheres, size_t count, tbvh_point *points,
                                        const tocl_query *query);

/* As tbvh_count_hits_batch: a ray through a shared edge or vertex crosses once, and so does one through a triangle that
 * was split. It refuses a scene with curves. Its kernel is compiled by the first count, and not by tocl_prepare. */
TOCL_API tocl_status tocl_count_hits(tocl_scene *scene, const tbvh_ray *rays, size_t count, uint32_t *counts,
                                     const tocl_query *query);

/* As tbvh_get_surface_batch. A device needs the index of each tree, so it refuses a scene unless all its trees are
 * shapes or come from tbvh_build_meshes, tbvh_build_curves or tbvh_build_scene. That goes for the top level too. Of the
 * query, only the time and the times count. */
TOCL_API tocl_status tocl_get_surface(tocl_scene *scene, const tbvh_hit *hits, size_t count, tbvh_surface *surfaces,
                                      const tocl_query *query);

/* Pinned host memory. Arrays inside it cross at the speed of the bus; others are first copied by the host, which is
 * slower than a fast bus. Free it before tocl_close, or leave it to tocl_close. NULL may be freed. */
TOCL_API tocl_status tocl_allocate_pinned(tocl_context *context, size_t size, void **out);
TOCL_API void tocl_free_pinned(tocl_context *context, void *memory);

/* The same queries on up to 2^31 elements at the start of device buffers, as one kernel launch. They do not block,
 * allocate, copy or flush, except that the first use of a kernel compiles it. Inputs and results must not overlap, and
 * memory of yours behind a buffer (CL_MEM_USE_HOST_PTR) must be aligned to 16 bytes. */
TOCL_API tocl_status tocl_enqueue_intersect(tocl_scene *scene, cl_mem rays, size_t count, cl_mem hits,
                                            const tocl_query *query, const tocl_events *events);
TOCL_API tocl_status tocl_enqueue_occluded(tocl_scene *scene, cl_mem rays, size_t count, cl_mem occluded,
                                           const tocl_query *query, const tocl_events *events);
TOCL_API tocl_status tocl_enqueue_closest_point(tocl_scene *scene, cl_mem spheres, size_t count, cl_mem points,
                                                const tocl_query *query, const tocl_events *events);
TOCL_API tocl_status tocl_enqueue_count_hits(tocl_scene *scene, cl_mem rays, size_t count, cl_mem counts,
                                             const tocl_query *query, const tocl_events *events);
TOCL_API tocl_status tocl_enqueue_get_surface(tocl_scene *scene, cl_mem hits, size_t count, cl_mem surfaces,
                                              const tocl_query *query, const tocl_events *events);

/* Compiles now the batch kernel that such a query would use. `kernel`, if not NULL, receives it, lent for as long as
 * the context and query->program live. traverse.cl describes its launch; take the group size from its
 * CL_KERNEL_COMPILE_WORK_GROUP_SIZE, which may be less than the setting.
 *
 * It is the tbvh_*_each kernel, with its four more arguments, if the query has masks or skips, as arrays or as buffers.
 * So it is for times, or a time above 0, if the scene moves or the query has a program. Otherwise it is tbvh_*_batch.
 * It finds nothing below as many levels as this scene has, or in trees with a feature that this scene lacks.
 *
 * On a GPU, a kernel's stack is sized for its scene, so a query may compile again once the scene has become deeper.
 * Asking for `kernel` prevents that: it has the full stack, as do all this scene's queries from then on. A change in
 * the scene's levels or features needs another kernel in any case. */
TOCL_API tocl_status tocl_prepare(tocl_scene *scene, tocl_query_kind kind, const tocl_query *query, cl_kernel *kernel);

/* ---- Inside or outside, and signed distance ---------------------------------------------------------------------- */

/* As their namesakes in tiny_bvh.h, on host arrays and on buffers. A point is three floats. An input that is not valid
 * gets a NaN, but fails no call. They refuse a filter, skips, and a scene with curves, custom shapes or key frames.
 *
 * The first of these calls after any change to the scene waits for the queue, reads the scene back, and makes its
 * winding data on the host, with the context's tasks or else on all cores. */
TOCL_API tocl_status tocl_winding_number(tocl_scene *scene, const float *points, size_t count, float *windings,
                                         const tocl_query *query);
TOCL_API tocl_status tocl_signed_distance(tocl_scene *scene, const tbvh_sphere *spheres, size_t count,
                                          tbvh_point *points, const tocl_query *query);
TOCL_API tocl_status tocl_enqueue_winding_number(tocl_scene *scene, cl_mem points, size_t count, cl_mem windings,
                                                 const tocl_query *query, const tocl_events *events);
TOCL_API tocl_status tocl_enqueue_signed_distance(tocl_scene *scene, cl_mem spheres, size_t count, cl_mem points,
                                                  const tocl_query *query, const tocl_events *events);

/* Makes that data now, if it is out of date, and lends it for your own kernels until the scene next changes. */
TOCL_API tocl_status tocl_winding_buffer(tocl_scene *scene, cl_mem *out);

/* ---- Your own kernels ------------------------------------------------------------------------------------------- */

/* Zero means the default. The strings need not outlive tocl_build. */
typedef struct tocl_source {
    const char *text;    /* OpenCL C 1.2, which sees all of traverse.cl */
    const char *name;    /* what the compiler's log calls it; NULL = "source.cl" */
    const char *options; /* more options for the compiler. Those that would let rays leak are refused. */
    /* Which of tbvh_filter, tbvh_shape_intersect and tbvh_shape_closest_point the text defines. Defining another is a
     * build error; the text can test TBVH_FILTER, TBVH_SHAPES and TBVH_SHAPE_POINTS. */
    bool filter, shapes, shape_points;
    /* What the text's own kernels trace: scenes like `scene`, or if that is NULL, trees in `layout`, with or without
     * instanced scenes. They find nothing in others. With neither, a call of a query is a build error. The kernels get
     * the present settings for `kind`. */
    const tocl_scene *scene;
    tbvh_layout layout;
    bool instances;
    tocl_query_kind kind;
    /* What else they trace, beyond what `scene` holds now: see TBVH_CURVES, TBVH_MOTION and TBVH_MESH_MASKS. */
    bool curves, motion, mesh_masks;
    unsigned levels; /* the most instances on a path, up to TBVH_MAX_LEVELS; 1 is the same as `instances` */
} tocl_source;

TOCL_API tocl_status tocl_build(tocl_context *context, const tocl_source *source, tocl_program **out);

/* Work on the queue may still be using the program. NULL is allowed. */
TOCL_API void tocl_free_program(tocl_program *program);

/* As for clSetKernelArg. TOCL_ARG makes one from a variable: tocl_arg args[] = {TOCL_ARG(rays), TOCL_ARG(count)}.
 * A __local argument is {bytes, NULL}. */
typedef struct tocl_arg {
    size_t size;
    const void *value;
} tocl_arg;
#define TOCL_ARG(variable)                                                                                             \
    { sizeof(variable), &(variable) } /* NOLINT(bugprone-sizeof-expression): a cl_mem is passed as such */

/* Sets all the arguments of the kernel of that name, and enqueues it in one dimension without blocking. `count`
 * work-items are rounded up to whole groups, so the kernel must check its index. A `group_size` of 0 means the kernel's
 * reqd_work_group_size, or else TBVH_GROUP_SIZE, halved until the kernel allows it. */
TOCL_API tocl_status tocl_launch(tocl_program *program, const char *kernel, size_t count, size_t group_size,
                                 const tocl_arg *args, size_t arg_count, const tocl_events *events);

/* For launching its kernels yourself. It is lent. */
TOCL_API cl_program tocl_program_handle(const tocl_program *program);

/* ---- Settings and tuning ---------------------------------------------------------------------------------------- */

/* In rising order of precedence. */
typedef enum { TOCL_ORIGIN_DEFAULT, TOCL_ORIGIN_TUNING, TOCL_ORIGIN_OVERRIDE } tocl_origin;

typedef struct tocl_setting {
    const char *name; /* a macro of traverse.cl, in static storage */
    int value;
    tocl_origin origin;
} tocl_setting;

/* The macros that kernels for a layout and a kind of query are compiled with. The first is the vendor's: ISNVIDIA,
 * ISAMD, ISINTEL, ISAPPLE or ISOTHER. False if there is no such setting, or no such layout or query on a device. */
TOCL_API bool tocl_get_setting(const tocl_context *context, tbvh_layout layout, tocl_query_kind kind, size_t index,
                               tocl_setting *setting);

#define TOCL_NO_OVERRIDE (-1)

/* Fixes a setting for all layouts and queries, in later queries and builds; TOCL_NO_OVERRIDE undoes that. Setting a
 * vendor's macro to 1 brings that vendor's defaults. An unknown name, or a value that the setting cannot have on this
 * device, is an error that lists the choices. */
TOCL_API tocl_status tocl_override(tocl_context *context, const char *name, int value);

/* The layout to build for this device. `origin`, if not NULL, receives whether a tuning chose it. */
TOCL_API tbvh_layout tocl_best_layout(const tocl_context *context, tocl_query_kind kind, tocl_origin *origin);

typedef struct tocl_ray_set {
    tocl_query_kind kind; /* TOCL_QUERY_INTERSECT or TOCL_QUERY_OCCLUDED */
    const tbvh_ray *rays;
    size_t count; /* a GPU needs a million or more to show its speed */
} tocl_ray_set;

typedef struct tocl_workload {
    const tbvh_mesh *mesh; /* built in each device layout, at `quality`; or NULL, and then: */
    tbvh_quality quality;
    const tbvh_bvh *trees[3]; /* the same tree or scene in up to three layouts, the rest NULL; traced at time 0 */
    const tocl_ray_set *sets; /* those for one query are tuned together, on the geometric mean of their speeds */
    size_t set_count;
    void (*progress)(void *user, unsigned done, unsigned total); /* may be NULL; must not use the context */
    void *user;
} tocl_workload;

typedef struct tocl_tuning {
    const char *table; /* every trial and the choices, as Markdown; valid until the next tocl_tune or tocl_close */
    bool stored;       /* false if there is no tuning file or it could not be written */
} tocl_tuning;

/* Measures the settings that are not overridden, apart from TBVH_USE_FMA, for each layout and each kind of query in the
 * workload, and picks the best layout if there are several. A variant that does not compile or gives wrong hits is
 * rejected, and a default stays unless the gain is above the noise. The context uses the result from then on, and
 * stores it for later runs. `tuning` may be NULL. */
TOCL_API tocl_status tocl_tune(tocl_context *context, const tocl_workload *workload, tocl_tuning *tuning);

/* ---- Profile ---------------------------------------------------------------------------------------------------- */

typedef struct tocl_kernel_times {
    char name[64];
    uint64_t launches;
    double total_ms, min_ms, max_ms;
} tocl_kernel_times;

/* The pointers are valid until the next tocl_start_profile or tocl_close. */
typedef struct tocl_profile {
    const tocl_kernel_times *kernels; /* the largest total first */
    size_t kernel_count;
    double span_ms, idle_ms; /* from the first start to the last end, and the part of that in which no kernel ran */
    const char *table;       /* all this with shares and means, as Markdown */
} tocl_profile;

/* Starts afresh to time every kernel that this header launches, yours too, without ever waiting for one. The queue must
 * have profiling enabled: see tocl_options.profiling. */
TOCL_API tocl_status tocl_start_profile(tocl_context *context);

/* Counts a command that you enqueued yourself, under `name`. It does nothing while no profile runs. */
TOCL_API tocl_status tocl_profile_event(tocl_context *context, const char *name, cl_event event);

/* Waits for the kernels, and stops timing. If the driver's clock runs at a wrong rate, the times are scaled to the
 * host's. If it stands still, span_ms is the host's and all other times are 0. The table then starts by saying so. */
TOCL_API tocl_status tocl_stop_profile(tocl_context *context, tocl_profile *profile);

#ifdef __cplusplus
}
#endif

#endif
