/* DO NOT EDIT. -*- buffer-read-only: t -*- vim: set readonly:
 * @generated from src/ocl/tiny_ocl.h by `make generate`. Make changes there. */
/* tiny_ocl.h: builds and traces the trees of tiny_bvh.h on an OpenCL 1.2 device. MIT licence.
 *
 * Keep tiny_bvh.h beside it, define TINY_OCL_IMPLEMENTATION before including it in one file, and link with -lOpenCL
 * (macOS: -framework OpenCL). It carries traverse.cl inside it, and never exits, prints or keeps mutable globals.
 *
 *     tocl_context *context;
 *     tocl_scene *scene;
 *     tocl_status status = tocl_open(NULL, &context);
 *     if (status != TOCL_OK) return report(tocl_status_text(status));
 *
 *     tbvh_options options = {0};
 *     options.layout = tocl_best_layout(context, TOCL_QUERY_INTERSECT, NULL);
 *     tbvh_build(&mesh, &options, &bvh);
 *
 *     status = tocl_upload(context, bvh, &scene);
 *     if (status == TOCL_OK) status = tocl_intersect(scene, rays, count, hits, NULL);
 *     if (status != TOCL_OK) report(tocl_last_error(context));
 *     tocl_free_scene(scene);
 *     tocl_close(context);
 *
 * As in tiny_bvh.h, floating-point traps are masked during each call, in its callbacks too. A driver that runs kernels
 * on the CPU needs that when it starts its threads, so mask them yourself around OpenCL calls of your own.
 *
 * Macros that you may define first:
 *     TINY_OCL_STATIC   makes every function static
 *     TOCL_API          replaces `extern` on every function, to export them from a shared library
 *
 * Names that start with tocli_ or TOCLI_ are private. Later versions may add fields to the end of a struct and values
 * to an enum, so zero a descriptor before you fill it in.
 *
 * The comments below are the reference; docs/opencl.md, docs/moving.md and docs/tuning.md are the manual. */
#ifndef TINY_OCL_H
#define TINY_OCL_H

/* ---- The public interface ---- */

#ifndef TINY_BVH_H
#include "tiny_bvh.h"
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

#if defined(TINY_OCL_IMPLEMENTATION) && !defined(TOCLI_IMPLEMENTED)
#define TOCLI_IMPLEMENTED

/* ---- Masking the floating-point exceptions that the caller traps ----
 *
 * Slab tests divide by zero, empty boxes overflow, and OpenCL drivers do the like. So a public call that computes masks
 * all traps, and afterwards puts the caller's mode and flags back. If none is on, it only reads the control register.
 *
 * Both tiny_bvh.h and tiny_ocl.h hold this text, so it has a second guard that the generator keeps. */

#ifndef TBVHI_TRAPS_DEFINED
#define TBVHI_TRAPS_DEFINED

#include <stdbool.h>
#include <stdint.h>

#if defined(_MSC_VER) && (defined(_M_X64) || (defined(_M_IX86_FP) && _M_IX86_FP >= 1))
#define TBVHI_HAS_MXCSR
#include <intrin.h>
#elif defined(__SSE__) && !defined(__wasm__)
#define TBVHI_HAS_MXCSR
#include <xmmintrin.h>
#endif
#if defined(__GNUC__) && defined(__i386__)
#define TBVHI_HAS_X87
#elif defined(__GNUC__) && defined(__aarch64__)
#define TBVHI_HAS_FPCR
#endif

/* The bits of the six exceptions. On x86 a set bit masks one, and on AArch64 it enables the trap. */
#define TBVHI_MXCSR_MASKS 0x1f80u
#define TBVHI_X87_MASKS 0x3fu
#define TBVHI_FPCR_TRAPS 0x9f00u

/* False on other processors. */
static inline bool tbvhi_traps_are_on(void) {
    bool on = false;
#ifdef TBVHI_HAS_MXCSR
    on |= (~_mm_getcsr() & TBVHI_MXCSR_MASKS) != 0;
#endif
#ifdef TBVHI_HAS_X87
    uint16_t control;
    __asm__ volatile("fnstcw %0" : "=m"(control));
    on |= (control & TBVHI_X87_MASKS) != TBVHI_X87_MASKS;
#endif
#ifdef TBVHI_HAS_FPCR
    uint64_t control;
    __asm__ volatile("mrs %0, fpcr" : "=r"(control));
    on |= (control & TBVHI_FPCR_TRAPS) != 0;
#endif
    return on;
}

#if defined(TBVHI_HAS_MXCSR) || defined(TBVHI_HAS_X87) || defined(TBVHI_HAS_FPCR)
#include <fenv.h>

typedef struct tbvhi_traps {
    bool were_on;
    fenv_t environment;
    unsigned mxcsr; /* MinGW's feholdexcept leaves this register alone */
} tbvhi_traps;

static inline void tbvhi_mask_traps(tbvhi_traps *traps) {
    traps->were_on = tbvhi_traps_are_on();
    if (!traps->were_on) return;
#ifdef TBVHI_HAS_MXCSR
    traps->mxcsr = _mm_getcsr();
    _mm_setcsr(traps->mxcsr | TBVHI_MXCSR_MASKS);
#endif
    feholdexcept(&traps->environment);
}

static inline void tbvhi_restore_traps(const tbvhi_traps *traps) {
    if (!traps->were_on) return;
    fesetenv(&traps->environment);
#ifdef TBVHI_HAS_MXCSR
    _mm_setcsr(traps->mxcsr);
#endif
}

#else

typedef bool tbvhi_traps;
static inline void tbvhi_mask_traps(tbvhi_traps *traps) { *traps = false; }
static inline void tbvhi_restore_traps(const tbvhi_traps *traps) { (void)traps; }

#endif

/* Runs a statement, which must not return, with all traps masked. */
#define TBVHI_WITHOUT_TRAPS(statement)                                                                                 \
    do {                                                                                                               \
        tbvhi_traps tbvhi_callers_traps;                                                                               \
        tbvhi_mask_traps(&tbvhi_callers_traps);                                                                        \
        statement;                                                                                                     \
        tbvhi_restore_traps(&tbvhi_callers_traps);                                                                     \
    } while (0)

#endif

/* ---- The C library, assertions and small macros ---- */

#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* States an invariant of this header, never a demand on its caller. Only the tests' builds evaluate it. */
#ifdef TBVHI_ASSERTIONS
#include <assert.h>
#define TOCLI_ASSERT(condition) assert(condition)
#else
#define TOCLI_ASSERT(condition) ((void)0)
#endif

/* C99 has no static_assert, but it refuses an array of negative size. The error message shows the `name`. */
#define TOCLI_STATIC_ASSERT(name, condition) typedef char tocli_assert_##name[(condition) ? 1 : -1]

#define TOCLI_COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Returns from the enclosing function if the call fails, so it suits only functions that have nothing to release. */
#define TOCLI_TRY(call)                                                                                                \
    do {                                                                                                               \
        const tocl_status tocli_tried = (call);                                                                        \
        if (tocli_tried != TOCL_OK) return tocli_tried;                                                                \
    } while (0)

/* Returns the status of a call that runs with floating-point traps masked. Every public function that reaches the
 * driver masks them, and the threads that the driver starts inherit that. */
#define TOCLI_RETURN_WITHOUT_TRAPS(call)                                                                               \
    do {                                                                                                               \
        tocl_status tocli_returned;                                                                                    \
        TBVHI_WITHOUT_TRAPS(tocli_returned = (call));                                                                  \
        return tocli_returned;                                                                                         \
    } while (0)

static size_t tocli_min(size_t a, size_t b) { return a < b ? a : b; }
static size_t tocli_max(size_t a, size_t b) { return a > b ? a : b; }

/* ---- Host memory, from the caller's allocator or from malloc ---- */

#define TOCLI_ALIGNMENT 16

/* The caller's allocator need not align, and wants its own pointer and size back. So those are kept just before the
 * aligned memory:
 *
 *     start                        what tocli_allocate returns
 *     | padding | tocli_allocation | count * size bytes | padding | */
typedef struct tocli_allocation {
    void *start;
    size_t size;
} tocli_allocation;

/* Returns zeroed memory, or NULL. */
static void *tocli_allocate(const tbvh_allocator *allocator, size_t count, size_t size) {
    const size_t extra = sizeof(tocli_allocation) + TOCLI_ALIGNMENT - 1;
    if (count > (SIZE_MAX - extra) / size) return NULL;
    tocli_allocation whole;
    whole.size = count * size + extra;
    whole.start = allocator->allocate ? allocator->allocate(allocator->user, whole.size) : malloc(whole.size);
    if (!whole.start) return NULL;
    char *memory = (char *)whole.start + extra - ((uintptr_t)whole.start + extra) % TOCLI_ALIGNMENT;
    memset(whole.start, 0, whole.size);
    memcpy(memory - sizeof whole, &whole, sizeof whole);
    return memory; /* NOLINT(clang-analyzer-unix.Malloc): tocli_release finds the start again */
}

#define TOCLI_NEW(allocator, type, count) ((type *)tocli_allocate(allocator, count, sizeof(type)))

static void tocli_release(const tbvh_allocator *allocator, void *memory) {
    if (!memory) return;
    tocli_allocation whole;
    memcpy(&whole, (char *)memory - sizeof whole, sizeof whole);
    if (allocator->release)
        allocator->release(allocator->user, whole.start, whole.size);
    else
        free(whole.start);
}

/* Moves `used` elements into a new array of `capacity`. If that fails it returns NULL, and the old array stays. */
static void *tocli_grow(const tbvh_allocator *allocator, void *array, size_t used, size_t capacity, size_t size) {
    TOCLI_ASSERT(used <= capacity);
    void *grown = tocli_allocate(allocator, capacity, size);
    if (!grown) return NULL;
    if (array) memcpy(grown, array, used * size);
    tocli_release(allocator, array);
    return grown;
}

/* ---- Strings that grow ---- */

/* Lets the compiler check a printf format. The formats in this header print a size as a double, with "%.0f", because
 * some C libraries lack "%zu". */
#ifdef __GNUC__
#define TOCLI_FORMAT(format_index) __attribute__((format(printf, format_index, (format_index) + 1)))
#else
#define TOCLI_FORMAT(format_index)
#endif

#define TOCLI_MIN_TEXT_CAPACITY 64
#define TOCLI_MAX_TEXT_LENGTH (SIZE_MAX / 4) /* so that doubling a length cannot overflow */

/* After an allocation has failed, a text ignores what is appended, so that one check at the end is enough. */
typedef struct tocli_text {
    const tbvh_allocator *allocator;
    char *data;
    size_t length, capacity;
    bool failed;
} tocli_text;

static tocli_text tocli_new_text(const tbvh_allocator *allocator) {
    const tocli_text text = {allocator, NULL, 0, 0, false};
    return text;
}

/* Frees the memory. The text can be used again. */
static void tocli_clear(tocli_text *text) {
    tocli_release(text->allocator, text->data);
    *text = tocli_new_text(text->allocator);
}

static const char *tocli_string(const tocli_text *text) { return text->data && !text->failed ? text->data : ""; }

/* Lengthens the text by `length` zero bytes, and returns them, or NULL on failure. */
static char *tocli_extend(tocli_text *text, size_t length) {
    if (length > TOCLI_MAX_TEXT_LENGTH - text->length) text->failed = true;
    if (!text->failed && text->length + length >= text->capacity) {
        const size_t capacity = 2 * (text->length + length) + TOCLI_MIN_TEXT_CAPACITY;
        char *grown = (char *)tocli_grow(text->allocator, text->data, text->length, capacity, 1);
        if (grown) {
            text->data = grown;
            text->capacity = capacity;
        }
        text->failed = !grown;
    }
    if (text->failed || !text->data) return NULL;
    text->length += length;
    TOCLI_ASSERT(text->length < text->capacity && text->data[text->length] == 0);
    return text->data + text->length - length;
}

static void tocli_append_bytes(tocli_text *text, const char *bytes, size_t length) {
    char *end = tocli_extend(text, length);
    if (end) memcpy(end, bytes, length);
}

static void tocli_append(tocli_text *text, const char *string) { tocli_append_bytes(text, string, strlen(string)); }

/* NOLINTNEXTLINE(cert-dcl50-cpp) */
TOCLI_FORMAT(2) static void tocli_appendf(tocli_text *text, const char *format, ...) {
    va_list args;
    va_start(args, format);
    const int length = vsnprintf(NULL, 0, format, args);
    va_end(args);
    char *end = length > 0 ? tocli_extend(text, (size_t)length) : NULL;
    if (!end) return;
    va_start(args, format);
    vsnprintf(end, (size_t)length + 1, format, args);
    va_end(args);
}

/* Appends a Markdown table's cell with a number that is not negative: 3.14159 at width 6 with 2 decimals gives
 * "   3.14 |". The two parts are printed separately, because "%f" would use the locale's decimal mark. */
static void tocli_append_cell(tocli_text *text, double value, int width, int decimals) {
    const double scale = pow(10, decimals), units = floor(value * scale + 0.5);
    tocli_appendf(text, " %*.0f.%0*.0f |", width - decimals - 1, floor(units / scale), decimals, fmod(units, scale));
}

/* ---- Reading and comparing ASCII, without <ctype.h>, whose answers depend on the locale ---- */

static int tocli_lower(char c) { return c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c; }
static bool tocli_is_letter(char c) { return tocli_lower(c) >= 'a' && tocli_lower(c) <= 'z'; }
static bool tocli_is_digit(char c) { return c >= '0' && c <= '9'; }
static bool tocli_is_control(char c) { return (unsigned char)c < ' ' || c == '\x7f'; }

static bool tocli_starts_any_case(const char *string, const char *start) {
    for (; *start; string++, start++)
        if (tocli_lower(*string) != tocli_lower(*start)) return false;
    return true;
}

static bool tocli_equals_any_case(const char *a, const char *b) {
    return strlen(a) == strlen(b) && tocli_starts_any_case(a, b);
}

static bool tocli_contains_any_case(const char *string, const char *part) {
    for (; *string; string++)
        if (tocli_starts_any_case(string, part)) return true;
    return false;
}

#define TOCLI_MAX_DIGITS 9 /* so that the number fits an int */

/* Reads the digits at *cursor and moves past them. Returns -1 if there are none. */
static int tocli_read_number(const char **cursor) {
    if (!tocli_is_digit(**cursor)) return -1;
    int number = 0;
    for (int digits = 0; digits < TOCLI_MAX_DIGITS && tocli_is_digit(**cursor); digits++)
        number = number * 10 + (*(*cursor)++ - '0');
    return number;
}

/* Copies a name so that it can stand in a table or in the tuning file: it is trimmed and cut to fit, and its tabs and
 * line ends become spaces. */
static void tocli_copy_line(char *line, size_t capacity, const char *text) {
    size_t length = 0;
    while (*text == ' ') text++;
    for (; text[length] && length + 1 < capacity; length++) {
        line[length] = text[length];
        if (tocli_is_control(line[length])) line[length] = ' ';
    }
    while (length > 0 && line[length - 1] == ' ') length--;
    line[length] = 0;
}

/* ---- Statuses, and OpenCL's error codes ---- */

TOCL_API const char *tocl_status_text(tocl_status status) {
    switch (status) {
    case TOCL_OK: return "no error";
    case TOCL_ERROR_ARGUMENT: return "an argument is NULL or has a value that it cannot have";
    case TOCL_ERROR_MEMORY: return "the host is out of memory: close other programs, or use a smaller scene";
    case TOCL_ERROR_DEVICE_MEMORY:
        return "the device is out of memory: close other programs that use it, or use a smaller scene or the CWBVH "
               "layout";
    case TOCL_ERROR_NO_PLATFORM:
        return "no OpenCL platform was found: install your GPU's OpenCL driver, or PoCL to run on the CPU (Debian and "
               "Ubuntu: pocl-opencl-icd)";
    case TOCL_ERROR_NO_DEVICE:
        return "no device with OpenCL 1.2 and a compiler was found: check that the GPU's driver is loaded and that you "
               "may use it (on Linux, the groups render and video), or install PoCL to run on the CPU";
    case TOCL_ERROR_NO_MATCH:
        return "no OpenCL device matches the one asked for (by option, or in TINY_OCL_DEVICE): give its number in the "
               "list of devices, gpu, cpu, or a part of its name";
    case TOCL_ERROR_LAYOUT:
        return "a device cannot trace TBVH_LAYOUT_CPU: build the tree with the layout that tocl_best_layout gives";
    case TOCL_ERROR_BUILD: return "an OpenCL program did not compile: tocl_last_error has the compiler's log";
    case TOCL_ERROR_WRONG_HITS: return "the device gives wrong hits with every setting: try a newer driver";
    case TOCL_ERROR_OPENCL:
        return "an OpenCL call failed: check that the driver works and that no other program has the device to itself";
    }
    return "unknown status";
}

/* Names the error codes that the driver or the caller's arguments can cause. */
static const char *tocli_code_name(cl_int code) {
#define TOCLI_CODE(name)                                                                                               \
    case name: return #name
    switch (code) {
        TOCLI_CODE(CL_DEVICE_NOT_AVAILABLE);
        TOCLI_CODE(CL_COMPILER_NOT_AVAILABLE);
        TOCLI_CODE(CL_MEM_OBJECT_ALLOCATION_FAILURE);
        TOCLI_CODE(CL_OUT_OF_RESOURCES);
        TOCLI_CODE(CL_OUT_OF_HOST_MEMORY);
        TOCLI_CODE(CL_PROFILING_INFO_NOT_AVAILABLE);
        TOCLI_CODE(CL_MAP_FAILURE);
        TOCLI_CODE(CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST);
        TOCLI_CODE(CL_INVALID_VALUE);
        TOCLI_CODE(CL_INVALID_CONTEXT);
        TOCLI_CODE(CL_INVALID_COMMAND_QUEUE);
        TOCLI_CODE(CL_INVALID_MEM_OBJECT);
        TOCLI_CODE(CL_INVALID_ARG_VALUE);
        TOCLI_CODE(CL_INVALID_ARG_SIZE);
        TOCLI_CODE(CL_INVALID_WORK_GROUP_SIZE);
        TOCLI_CODE(CL_INVALID_GLOBAL_WORK_SIZE);
        TOCLI_CODE(CL_INVALID_EVENT_WAIT_LIST);
        TOCLI_CODE(CL_INVALID_EVENT);
        TOCLI_CODE(CL_INVALID_OPERATION);
        TOCLI_CODE(CL_INVALID_BUFFER_SIZE);
    default: return "an error";
    }
#undef TOCLI_CODE
}

static tocl_status tocli_status_of_error(cl_int code) {
    if (code == CL_OUT_OF_HOST_MEMORY) return TOCL_ERROR_MEMORY;
    if (code == CL_MEM_OBJECT_ALLOCATION_FAILURE || code == CL_INVALID_BUFFER_SIZE) return TOCL_ERROR_DEVICE_MEMORY;
    return TOCL_ERROR_OPENCL;
}

/* ---- A large memcpy, shared among tasks ---- */

#if defined(__SSE2__) || defined(_M_X64) && !defined(_M_ARM64EC)
#include <emmintrin.h>

#define TOCLI_CACHE_LINE ((size_t)64)
#define TOCLI_PREFETCH_BYTES ((size_t)2048)

/* Ordinary stores would first read the lines that they fill, and then leave them in this core's cache, from where a
 * device fetches them slowly. */
static void tocli_copy_past_cache(char *to, const char *from, size_t size) {
    size_t at = tocli_min((TOCLI_CACHE_LINE - (uintptr_t)to % TOCLI_CACHE_LINE) % TOCLI_CACHE_LINE, size);
    memcpy(to, from, at);
    for (; at + TOCLI_CACHE_LINE <= size; at += TOCLI_CACHE_LINE) {
        _mm_prefetch(from + tocli_min(at + TOCLI_PREFETCH_BYTES, size), _MM_HINT_T1);
        __m128i line[TOCLI_CACHE_LINE / sizeof(__m128i)], *target = (__m128i *)(void *)(to + at);
        memcpy(line, from + at, sizeof line);
        _mm_stream_si128(target, line[0]);
        _mm_stream_si128(target + 1, line[1]);
        _mm_stream_si128(target + 2, line[2]);
        _mm_stream_si128(target + 3, line[3]);
    }
    memcpy(to + at, from + at, size - at);
    _mm_sfence();
}
#else
static void tocli_copy_past_cache(char *to, const char *from, size_t size) { memcpy(to, from, size); }
#endif

#define TOCLI_BYTES_PER_TASK ((size_t)1 << 16)

/* A shorter copy is done before other threads have woken. */
#define TOCLI_LEAST_SHARED_COPY ((size_t)1 << 18)

typedef struct tocli_copy {
    char *to;
    const char *from;
    size_t size;
} tocli_copy;

static void tocli_copy_task(void *job, unsigned index) {
    const tocli_copy *copy = (const tocli_copy *)job;
    const size_t offset = index * TOCLI_BYTES_PER_TASK;
    tocli_copy_past_cache(copy->to + offset, copy->from + offset, tocli_min(TOCLI_BYTES_PER_TASK, copy->size - offset));
}

static void tocli_copy_bytes(const tbvh_tasks *tasks, char *to, const char *from, size_t size) {
    tocli_copy copy = {to, from, size};
    if (tasks->run && size >= TOCLI_LEAST_SHARED_COPY)
        tasks->run(tasks->user, tocli_copy_task, &copy, (unsigned)((size - 1) / TOCLI_BYTES_PER_TASK + 1));
    else
        memcpy(to, from, size);
}

/* ---- What differs between Windows and POSIX ----
 * Each function has a version for either system. Paths and variables are UTF-8.
 *   tocli_append_variable  returns whether the environment variable is set, even if it is empty.
 *   tocli_host_time        is in nanoseconds, from any start.
 *   tocli_is_special_file  is true for what exists but is no plain file: a folder, a pipe or a device.
 *   tocli_try_lock         returns false only while another process holds the lock. Where the file cannot be locked at
 *                          all, waiting would not help, so it returns true. */

#define TOCLI_PAUSE_MS 10
#define TOCLI_NS_PER_US 1000
#define TOCLI_NS_PER_SECOND 1000000000

#ifdef _WIN32

#include <windows.h>
#include <share.h>

#define TOCLI_MAX_PATH 1024       /* in UTF-16 units */
#define TOCLI_MAX_UTF8_PER_UNIT 3 /* bytes */
#define TOCLI_RENAME_ATTEMPTS 10

/* Converts to UTF-16. A path that is too long becomes "", which every call refuses. */
static const wchar_t *tocli_widen(const char *text, wchar_t wide[TOCLI_MAX_PATH]) {
    if (MultiByteToWideChar(CP_UTF8, 0, text, -1, wide, TOCLI_MAX_PATH) == 0) wide[0] = 0;
    return wide;
}

static bool tocli_append_variable(tocli_text *text, const char *name) {
    wchar_t wide_name[TOCLI_MAX_PATH], wide[TOCLI_MAX_PATH];
    char value[TOCLI_MAX_UTF8_PER_UNIT * TOCLI_MAX_PATH];
    if (GetEnvironmentVariableW(tocli_widen(name, wide_name), NULL, 0) == 0) return false;
    const DWORD length = GetEnvironmentVariableW(wide_name, wide, TOCLI_MAX_PATH);
    if (length > 0 && length < TOCLI_MAX_PATH &&
        WideCharToMultiByte(CP_UTF8, 0, wide, -1, value, (int)sizeof value, NULL, NULL) > 0)
        tocli_append(text, value);
    return true;
}

static void tocli_append_cache_folder(tocli_text *path) { tocli_append_variable(path, "LOCALAPPDATA"); }
static bool tocli_is_separator(char c) { return c == '/' || c == '\\'; }
static unsigned long tocli_process_id(void) { return GetCurrentProcessId(); }
static void tocli_pause(void) { Sleep(TOCLI_PAUSE_MS); }

static int64_t tocli_host_time(void) {
    LARGE_INTEGER ticks, ticks_per_second;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&ticks_per_second);
    return (int64_t)((double)ticks.QuadPart * TOCLI_NS_PER_SECOND / (double)ticks_per_second.QuadPart);
}

static bool tocli_is_special_file(const char *path) {
    wchar_t wide[TOCLI_MAX_PATH];
    const DWORD attributes = GetFileAttributesW(tocli_widen(path, wide));
    return attributes != INVALID_FILE_ATTRIBUTES && (attributes & (FILE_ATTRIBUTE_DIRECTORY | FILE_ATTRIBUTE_DEVICE));
}

static FILE *tocli_open_file(const char *path, bool create) {
    wchar_t wide[TOCLI_MAX_PATH];
    return _wfsopen(tocli_widen(path, wide), create ? L"wb" : L"rb", _SH_DENYNO);
}

static void tocli_make_folder(const char *path) {
    wchar_t wide[TOCLI_MAX_PATH];
    CreateDirectoryW(tocli_widen(path, wide), NULL);
}

static void tocli_remove_file(const char *path) {
    wchar_t wide[TOCLI_MAX_PATH];
    DeleteFileW(tocli_widen(path, wide));
}

/* Windows cannot replace a file while another process reads it, so this tries several times. */
static bool tocli_rename_file(const char *from, const char *to) {
    wchar_t wide_from[TOCLI_MAX_PATH], wide_to[TOCLI_MAX_PATH];
    for (int attempt = 0; attempt < TOCLI_RENAME_ATTEMPTS; attempt++) {
        if (MoveFileExW(tocli_widen(from, wide_from), tocli_widen(to, wide_to), MOVEFILE_REPLACE_EXISTING)) return true;
        tocli_pause();
    }
    return false;
}

typedef HANDLE tocli_lock;

static bool tocli_try_lock(const char *path, tocli_lock *lock) {
    wchar_t wide[TOCLI_MAX_PATH];
    *lock = CreateFileW(tocli_widen(path, wide), GENERIC_WRITE, 0, NULL, OPEN_ALWAYS, FILE_ATTRIBUTE_NORMAL, NULL);
    return *lock != INVALID_HANDLE_VALUE || GetLastError() != ERROR_SHARING_VIOLATION;
}

static void tocli_unlock(tocli_lock lock) {
    if (lock != INVALID_HANDLE_VALUE) CloseHandle(lock);
}

#else

/* This uses only what POSIX headers declare without a feature macro, because the user may have included them first. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>

static bool tocli_append_variable(tocli_text *text, const char *name) {
    const char *value = getenv(name);
    if (value) tocli_append(text, value);
    return value != NULL;
}

static void tocli_append_cache_folder(tocli_text *path) {
#ifdef __APPLE__
    const char *below_home = "/Library/Caches";
#else
    const char *below_home = "/.cache";
#endif
    const char *cache = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    if (cache && cache[0] == '/') /* the XDG specification says to ignore a relative path */
        tocli_append(path, cache);
    else if (home && home[0])
        tocli_appendf(path, "%s%s", home, below_home);
}

static bool tocli_is_separator(char c) { return c == '/'; }
static unsigned long tocli_process_id(void) { return (unsigned long)getpid(); }
static void tocli_pause(void) { poll(NULL, 0, TOCLI_PAUSE_MS); }

static int64_t tocli_host_time(void) {
    struct timeval now;
    gettimeofday(&now, NULL);
    return (int64_t)now.tv_sec * TOCLI_NS_PER_SECOND + (int64_t)now.tv_usec * TOCLI_NS_PER_US;
}

static bool tocli_is_special_file(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && !S_ISREG(status.st_mode);
}

static FILE *tocli_open_file(const char *path, bool create) { return fopen(path, create ? "wbx" : "rb"); }
static void tocli_make_folder(const char *path) { mkdir(path, 0700); }
static void tocli_remove_file(const char *path) { remove(path); }
static bool tocli_rename_file(const char *from, const char *to) { return rename(from, to) == 0; }

typedef int tocli_lock;

static bool tocli_try_lock(const char *path, tocli_lock *lock) {
    struct flock whole_file;
    memset(&whole_file, 0, sizeof whole_file);
    whole_file.l_type = F_WRLCK;
    whole_file.l_whence = SEEK_SET;
    *lock = open(path, O_WRONLY | O_CREAT | O_NONBLOCK, 0666);
    if (*lock < 0 || fcntl(*lock, F_SETLK, &whole_file) == 0 || (errno != EACCES && errno != EAGAIN)) return true;
    close(*lock);
    *lock = -1;
    return false;
}

static void tocli_unlock(tocli_lock lock) {
    if (lock >= 0) close(lock);
}

#endif

/* ---- Reading, locking and replacing whole files ---- */

#define TOCLI_READ_SIZE 4096
#define TOCLI_LOCK_TIMEOUT_MS 2000

/* Appends a plain file of at most `limit` bytes to an empty text. Other files are not read: a pipe could hang. */
static void tocli_read_file(const char *path, size_t limit, tocli_text *text) {
    TOCLI_ASSERT(text->length == 0);
    FILE *file = tocli_is_special_file(path) ? NULL : tocli_open_file(path, false);
    if (!file) return;
    char bytes[TOCLI_READ_SIZE];
    size_t size = sizeof bytes;
    while (size == sizeof bytes && !text->failed && text->length <= limit) {
        size = fread(bytes, 1, sizeof bytes, file);
        tocli_append_bytes(text, bytes, size);
    }
    if (text->length > limit) tocli_clear(text);
    fclose(file);
}

static void tocli_make_parent_folders(tocli_text *path) {
    for (size_t i = 1; i < path->length; i++) {
        const char separator = path->data[i];
        if (!tocli_is_separator(separator)) continue;
        path->data[i] = 0;
        tocli_make_folder(path->data);
        path->data[i] = separator;
    }
}

/* After the timeout this goes on without the lock, because its holder may have been suspended. One of the two writers
 * can then lose its changes, but tocli_replace_file keeps the file whole. */
static tocli_lock tocli_take_lock(const char *path) {
    tocli_lock lock;
    for (int waited = 0; !tocli_try_lock(path, &lock) && waited < TOCLI_LOCK_TIMEOUT_MS; waited += TOCLI_PAUSE_MS)
        tocli_pause();
    return lock;
}

/* Writes a temporary file and renames it, so that a reader sees either the old file or all of the new one. The
 * temporary name has the process ID and the text's address, which no other thread can be using. */
static bool tocli_replace_file(const char *path, const tocli_text *text) {
    tocli_text name = tocli_new_text(text->allocator);
    tocli_appendf(&name, "%s.%lu-%p.new", path, tocli_process_id(), (const void *)text);
    FILE *file = name.failed ? NULL : tocli_open_file(name.data, true);
    bool written = false;
    if (file) {
        written = fwrite(text->data, 1, text->length, file) == text->length;
        written = fclose(file) == 0 && written && tocli_rename_file(name.data, path);
        if (!written) tocli_remove_file(name.data);
    }
    tocli_clear(&name);
    return written;
}

/* ---- The text of traverse.cl, and its hash ---- */

/* Each line is a string of its own, because compilers limit the length of one. */
static const char *const tocli_traverse_lines[] = {
    "/* DO NOT EDIT. -*- buffer-read-only: t -*- vim: set readonly:\n",
    " * @generated from src/kernels/traverse.cl by `make generate`. Make changes there. */\n",
    "/* traverse.cl: ray tracing on any OpenCL device, for the trees of tiny_bvh.h. OpenCL C 1.2, MIT licence.\n",
    " *\n",
    " * Put it before your own kernels, or let tiny_ocl.h do that, and call it from them:\n",
    " *\n",
    " *     __kernel void depth(__global const tbvh_bvh *bvh, __global const tbvh_ray *rays, __global float *out) {\n",
    " *         const tbvh_ray ray = rays[get_global_id(0)];\n",
    " *         tbvh_hit hit;\n",
    " *         tbvh_intersect(bvh, &ray, &hit, 0);\n",
    " *         out[get_global_id(0)] = hit.t;\n",
    " *     }\n",
    " *\n",
    " * Names that start with tbvhi_ or TBVHI_ are private. */\n",
    "#ifndef TBVHI_TRAVERSE_CL\n",
    "#define TBVHI_TRAVERSE_CL\n",
    "\n",
    "/* ---- Settings: define these before this file, or with -D. tiny_ocl.h sets them all. ------------------------------\n",
    " *\n",
    " * What the program traces:\n",
    " *   TBVH_LAYOUT        TBVH_LAYOUT_BVH2 (the default), TBVH_LAYOUT_BVH4 or TBVH_LAYOUT_CWBVH.\n",
    " *   TBVH_INSTANCES     1: instanced scenes as well as single trees.\n",
    " *   TBVH_LEVELS        with that, the most instances within one another, from 1 (the default) to 8.\n",
    " *   TBVH_CURVES        1: curves and spheres.\n",
    " *   TBVH_MOTION        1: trees and instances with key frames.\n",
    " *   TBVH_MESH_MASKS    1: trees whose meshes or curves have masks.\n",
    " *   TBVH_FILTER        1: the program defines tbvh_filter.\n",
    " *   TBVH_SHAPES        1: the program defines tbvh_shape_intersect.\n",
    " *   TBVH_SHAPE_POINTS  1: the program defines tbvh_shape_closest_point.\n",
    " * Nothing is found in a tree of another layout, or in one that needs more than the program was built for.\n",
    " *\n",
    " * How it traces, with the same hits either way:\n",
    " *   ISNVIDIA, ISAMD, ISINTEL, ISAPPLE or ISOTHER, defined as anything: the vendor, which gives the next two defaults.\n",
    " *   SIMD_AABBTEST      1: slab tests on vectors. 0: on scalars.\n",
    " *   USE_VLOAD_VSTORE   1: memory is read with vload and written with vstore. 0: through typed pointers.\n",
    " *   TBVH_USE_PTX       1: inline PTX, which needs the \"NVIDIA CUDA\" platform and compute capability 6.1.\n",
    " *   TBVH_GROUP_SIZE    the work-group size that the batch kernels are launched with; 64 by default.\n",
    " *   TBVH_NODE_STEPS, TBVH_PRIM_STEPS  the most nodes, and then primitives, that one turn of the loop visits.\n",
    " *   TBVH_NO_BATCH_KERNELS  1: leave the batch kernels out, which shortens the build of a program that has its own.\n",
    " *   TBVH_EACH_KERNELS  1: the kernels whose names end in _each take the place of those that end in _batch.\n",
    " *   TBVH_COUNT_HITS_KERNEL, TBVH_WINDING_NUMBER_KERNEL, TBVH_SIGNED_DISTANCE_KERNEL\n",
    " *                      1: add that kernel, whatever the last two say.\n",
    " *\n",
    " * And one that can change the last bits of a hit. It is watertight either way:\n",
    " *   TBVH_USE_FMA       1, the default: fma is fast. 0: it is never called, for a device that lacks CL_FP_FMA.\n",
    " *\n",
    " * Do not build with -cl-fast-relaxed-math, -cl-unsafe-math-optimizations or -cl-finite-math-only: rays would leak. */\n",
    "\n",
    "/* ---- Types: the first six have the bytes and the meaning that they have in tiny_bvh.h. ------------------------- */\n",
    "\n",
    "typedef struct tbvh_ray {\n",
    "    float origin[3], tmin, dir[3], tmax;\n",
    "} tbvh_ray;\n",
    "\n",
    "typedef struct tbvh_hit {\n",
    "    float t, u, v;\n",
    "    uint prim, instance;\n",
    "} tbvh_hit;\n",
    "\n",
    "typedef struct tbvh_sphere {\n",
    "    float center[3], radius;\n",
    "} tbvh_sphere;\n",
    "\n",
    "typedef struct tbvh_point {\n",
    "    float position[3], distance, u, v;\n",
    "    uint prim, instance;\n",
    "} tbvh_point;\n",
    "\n",
    "typedef struct tbvh_location {\n",
    "    uint mesh, prim, levels;\n",
    "    uint path[8]; /* TBVH_MAX_LEVELS */\n",
    "} tbvh_location;\n",
    "\n",
    "typedef struct tbvh_surface {\n",
    "    tbvh_location location;\n",
    "    float position[3];\n",
    "    float normal[3];\n",
    "    float front_origin[3];\n",
    "    float back_origin[3];\n",
    "    float vertices[3][3];\n",
    "    float transform[12];\n",
    "} tbvh_surface;\n",
    "\n",
    "/* A kernel takes a tree, or a whole instanced scene, as one argument: `__global const tbvh_bvh *`. */\n",
    "typedef uint4 tbvh_bvh;\n",
    "\n",
    "/* Zero means the default, and a null pointer (0) all defaults. Later versions may add fields at the end. */\n",
    "typedef struct tbvh_query {\n",
    "    uint mask;  /* 0 = all bits */\n",
    "    uint cull;  /* TBVH_CULL_NONE, TBVH_CULL_BACK or TBVH_CULL_FRONT */\n",
    "    uint index; /* for the program's own functions; the batch kernels give the ray's position in the batch */\n",
    "    __global const void *buffers[4]; /* for the program's own functions */\n",
    "    float time;                      /* at which moving things are seen, from 0 to 1 */\n",
    "    uint skip; /* unless this is 0, the query passes over the primitive with the next two numbers */\n",
    "    uint skip_prim, skip_instance;\n",
    "} tbvh_query;\n",
    "\n",
    "/* ---- Functions for your kernels: each does what its namesake in tiny_bvh.h does. -------------------------------- */\n",
    "\n",
    "static inline tbvh_ray tbvh_make_ray(float3 origin, float3 dir, float tmin, float tmax);\n",
    "static inline bool tbvh_intersect(__global const tbvh_bvh *bvh, const tbvh_ray *ray, tbvh_hit *hit,\n",
    "                                  const tbvh_query *query);\n",
    "static inline bool tbvh_occluded(__global const tbvh_bvh *bvh, const tbvh_ray *ray, const tbvh_query *query);\n",
    "static inline bool tbvh_closest_point(__global const tbvh_bvh *bvh, const tbvh_sphere *sphere, tbvh_point *point,\n",
    "                                      const tbvh_query *query);\n",
    "/* The number of hits that tbvh_intersect_all finds. A ray that comes near a curve gets TBVH_NONE. */\n",
    "static inline uint tbvh_count_hits(__global const tbvh_bvh *bvh, const tbvh_ray *ray, const tbvh_query *query);\n",
    "/* These two are false for a miss, for numbers that name nothing, and if they need an index that is not there. A scene\n",
    " * has one if it comes from tbvh_build_scene. tbvh_get_surface also needs that of the triangles, which tbvh_build_meshes\n",
    " * makes and tbvh_build does not. Of the query, it reads only the time. */\n",
    "static inline bool tbvh_locate(__global const tbvh_bvh *bvh, const tbvh_hit *hit, tbvh_location *location);\n",
    "static inline bool tbvh_get_surface(__global const tbvh_bvh *bvh, const tbvh_hit *hit, tbvh_surface *surface,\n",
    "                                    const tbvh_query *query);\n",
    "/* `transform` is 12 floats in private memory, or 0. */\n",
    "static inline float3 tbvh_safe_origin(float3 v0, float3 v1, float3 v2, const float *transform, const tbvh_hit *hit,\n",
    "                                      float3 dir);\n",
    "\n",
    "/* `winding` is tocl_winding_buffer, or the bytes of tbvh_export_winding, and `accuracy` is as\n",
    " * tbvh_query.winding_accuracy in tiny_bvh.h. The number or the distance is a NaN where those calls would fail, as they\n",
    " * do in a program with a filter, and for more levels of instances than the program was built for. */\n",
    "static inline float tbvh_winding_number(__global const uint4 *winding, float3 point, float accuracy,\n",
    "                                        const tbvh_query *query);\n",
    "static inline bool tbvh_signed_distance(__global const tbvh_bvh *bvh, __global const uint4 *winding,\n",
    "                                        const tbvh_sphere *sphere, tbvh_point *point, float accuracy,\n",
    "                                        const tbvh_query *query);\n",
    "\n",
    "/* ---- Functions that your program defines, after this file, if it sets their macro. -------------------------------\n",
    " * Their contracts are those of tbvh_query.filter and tbvh_shape_callbacks in tiny_bvh.h. `query` is never null. */\n",
    "\n",
    "bool tbvh_filter(const tbvh_query *query, const tbvh_ray *ray, const tbvh_hit *candidate);\n",
    "bool tbvh_shape_intersect(const tbvh_query *query, uint tag, uint prim, const tbvh_ray *ray, tbvh_hit *hit);\n",
    "bool tbvh_shape_closest_point(const tbvh_query *query, uint tag, uint prim, float3 from, tbvh_point *point);\n",
    "\n",
    "/* ---- Batch kernels -----------------------------------------------------------------------------------------------\n",
    " *\n",
    " *   tbvh_intersect_batch      inputs: tbvh_ray     results: tbvh_hit\n",
    " *   tbvh_occluded_batch       inputs: tbvh_ray     results: uchar, 0 or 1\n",
    " *   tbvh_closest_point_batch  inputs: tbvh_sphere  results: tbvh_point\n",
    " *\n",
    " * All take (bvh, inputs, results, uint count, uint first_index, uint mask, uint cull, buffer0, ..., buffer3), where the\n",
    " * buffers may be null and input i gets query.index = first_index + i. `count` is at most 2^31. Launch them in one\n",
    " * dimension, with enough whole groups of TBVH_GROUP_SIZE work-items to give one to each input. These arguments\n",
    " * will not change: a query that needs more will get a kernel of another name.\n",
    " *\n",
    " * With TBVH_EACH_KERNELS, these are there instead:\n",
    " *\n",
    " *   tbvh_intersect_each, tbvh_occluded_each and tbvh_closest_point_each, as above\n",
    " *   tbvh_get_surface_each     inputs: tbvh_hit     results: tbvh_surface\n",
    " *\n",
    " * They take the same eleven arguments and then (float time, times, masks, skips). The last three are null, or hold a\n",
    " * float, a uint and a tbvh_hit for each input, as in the tbvh_query of tiny_bvh.h. So do these, each with its own\n",
    " * macro:\n",
    " *\n",
    " *   tbvh_count_hits_each       inputs: tbvh_ray      results: uint\n",
    " *   tbvh_winding_number_each   inputs: three floats  results: float\n",
    " *   tbvh_signed_distance_each  inputs: tbvh_sphere   results: tbvh_point\n",
    " *\n",
    " * The last two end with (winding, float accuracy). */\n",
    "\n",
    "/* ---- Constants, with the values that they have in tiny_bvh.h ---- */\n",
    "\n",
    "#define TBVH_LAYOUT_BVH2 TBVHI_LAYOUT_BVH2\n",
    "#define TBVH_LAYOUT_BVH4 TBVHI_LAYOUT_BVH4\n",
    "#define TBVH_LAYOUT_CWBVH TBVHI_LAYOUT_CWBVH\n",
    "\n",
    "#define TBVH_NONE TBVHI_NONE\n",
    "#define TBVH_MAX_LEVELS TBVHI_MAX_LEVELS\n",
    "\n",
    "#define TBVH_CULL_NONE TBVHI_CULL_NONE\n",
    "#define TBVH_CULL_BACK TBVHI_CULL_BACK\n",
    "#define TBVH_CULL_FRONT TBVHI_CULL_FRONT\n",
    "\n",
    "/* ---- The constants that tiny_bvh.h and traverse.cl share ----\n",
    " *\n",
    " * docs/formats.md describes a tree's bytes. A word is 32 bits, and a quad is four words. A device loads a quad at a\n",
    " * time, so sizes and offsets count quads. The C source asserts that its structs and public values agree. */\n",
    "\n",
    "#define TBVHI_NONE 0xffffffffu\n",
    "#define TBVHI_MAX_DEPTH 64\n",
    "#define TBVHI_MAX_LEVELS 8\n",
    "\n",
    "#define TBVHI_LAYOUT_BVH2 1\n",
    "#define TBVHI_LAYOUT_BVH4 2\n",
    "#define TBVHI_LAYOUT_CWBVH 3\n",
    "\n",
    "#define TBVHI_KIND_TRIANGLES 0u\n",
    "#define TBVHI_KIND_SHAPES 1u\n",
    "#define TBVHI_KIND_INSTANCES 2u\n",
    "#define TBVHI_KIND_CURVES 3u\n",
    "\n",
    "/* A header's first word has the layout in its low byte, and above it a bit for each feature that a walk must know. So a\n",
    " * kernel that lacks the feature takes the tree for one of another layout, and finds nothing in it. */\n",
    "#define TBVHI_LAYOUT_MASK 0xffu\n",
    "#define TBVHI_HAS_CURVES 0x100u\n",
    "#define TBVHI_HAS_MOTION 0x200u\n",
    "#define TBVHI_HAS_MASKS 0x400u\n",
    "#define TBVHI_HAS_SCENES 0x800u\n",
    "\n",
    "#define TBVHI_CULL_NONE 0u\n",
    "#define TBVHI_CULL_BACK 1u\n",
    "#define TBVHI_CULL_FRONT 2u\n",
    "\n",
    "/* The sizes of the header, the nodes and the slots. */\n",
    "#define TBVHI_QUAD_BYTES 16u\n",
    "#define TBVHI_HEADER_QUADS 8u\n",
    "#define TBVHI_PAIR_QUADS 3u\n",
    "#define TBVHI_CWBVH_QUADS 5u\n",
    "#define TBVHI_TRIANGLE_QUADS 3u\n",
    "#define TBVHI_SHAPE_QUADS 2u\n",
    "#define TBVHI_INSTANCE_QUADS 8u\n",
    "#define TBVHI_INDEXED_QUADS 1u /* of a curve's segment or a moving triangle */\n",
    "#define TBVHI_POSE_QUADS 4u\n",
    "\n",
    "/* The quads in which a kernel finds the fields that do not come first. */\n",
    "#define TBVHI_HEADER_TAG_QUAD 1u\n",
    "#define TBVHI_HEADER_BOUNDS_QUAD 2u\n",
    "#define TBVHI_HEADER_SECTIONS_QUAD 6u /* key frames, and the offsets of the data, the meshes and the index */\n",
    "#define TBVHI_HEADER_COUNTS_QUAD 7u   /* levels, records of data, meshes, and paths */\n",
    "#define TBVHI_SHAPE_IDS_QUAD 1u\n",
    "#define TBVHI_INSTANCE_IDS_QUAD 3u\n",
    "#define TBVHI_INSTANCE_TRANSFORM_QUAD 4u\n",
    "#define TBVHI_INSTANCE_SCALE_QUAD 7u\n",
    "\n",
    "/* A moving instance has its first pose above this many bits, which hold its number of key frames less one. */\n",
    "#define TBVHI_POSE_COUNT_BITS 8\n",
    "\n",
    "/* The flags of a curve's slot. A long segment has several slots, each of which bounds one of its equal pieces. */\n",
    "#define TBVHI_IS_SEGMENT 1u /* and not a sphere */\n",
    "#define TBVHI_JOINS_PREVIOUS 2u\n",
    "#define TBVHI_JOINS_NEXT 4u\n",
    "#define TBVHI_PIECE_BITS 12\n",
    "#define TBVHI_PIECE_SHIFT 8       /* the number of the piece */\n",
    "#define TBVHI_LAST_PIECE_SHIFT 20 /* that of the segment's last */\n",
    "\n",
    "/* A link leads to a child. To a node, it is the node's index. To a leaf, it has three fields:\n",
    " *\n",
    " *      31   30                           3   2       0\n",
    " *     [ 1 ][          first slot          ][ count - 1 ]      0x8000002a leads to slots 5, 6 and 7.\n",
    " *\n",
    " * Slot 0 holds a primitive that nothing finds, and an unused child links to it. So whatever a ray makes of the boxes,\n",
    " * every link is safe to follow. No leaf has the link TBVHI_DONE, which marks the bottom of a walk's stack. */\n",
    "#define TBVHI_LEAF 0x80000000u\n",
    "#define TBVHI_LEAF_COUNT_BITS 3\n",
    "#define TBVHI_LEAF_COUNT_MASK ((1u << TBVHI_LEAF_COUNT_BITS) - 1)\n",
    "#define TBVHI_NO_CHILD TBVHI_LEAF\n",
    "#define TBVHI_DONE 0xffffffffu\n",
    "\n",
    "/* A node has up to eight children, so three bits number them. */\n",
    "#define TBVHI_CHILD_BITS 3\n",
    "#define TBVHI_CHILD_MASK ((1u << TBVHI_CHILD_BITS) - 1)\n",
    "\n",
    "/* In BVH2 and BVH4, the half sizes of two children share a word, with the first child's in the low bits. */\n",
    "#define TBVHI_HALF_SIZE_BITS 16\n",
    "\n",
    "/* A CWBVH child has a meta byte, with a count in unary above a position of five bits:\n",
    " *\n",
    " *     111 00100   a leaf of three slots, which start 4 after the node's first slot\n",
    " *     001 11010   child 2 as an inner node: its position is TBVHI_CWBVH_INNER + 2\n",
    " *     000 00000   no child\n",
    " *\n",
    " * Shifting the count left by the position gives the child's bits in a word that has 24 for slots and 8 for nodes. */\n",
    "#define TBVHI_CWBVH_POSITION_BITS 5\n",
    "#define TBVHI_CWBVH_INNER 24u\n",
    "\n",
    "/* A closest-point query gives each box a key, whose relative error is at most this: 2^-21, which is eight roundings. */\n",
    "#define TBVHI_KEY_ERROR 4.76837158203125e-7f\n",
    "\n",
    "/* That query weighs an instance's axes by their squared scales. It treats the instance as sheared if a weight or its\n",
    " * inverse is above the first number, or if the cosines between the axes add up to the second. */\n",
    "#define TBVHI_MAX_WEIGHT 1e18f\n",
    "#define TBVHI_MAX_SKEW 1e-4f\n",
    "\n",
    "/* The fields of a float. */\n",
    "#define TBVHI_SIGN_SHIFT 31\n",
    "#define TBVHI_MAGNITUDE_MASK 0x7fffffffu\n",
    "#define TBVHI_EXPONENT_MASK 0x7f800000u\n",
    "#define TBVHI_MANTISSA_BITS 23\n",
    "\n",
    "/* Errors are counted in roundings. One is 2^-24 of a float's value, the most that rounding can change it. */\n",
    "#define TBVHI_ROUNDING 5.9604644775390625e-8f\n",
    "\n",
    "/* A margin that is ample for the roundings of a short formula, as a share of its terms. */\n",
    "#define TBVHI_PAD (16.0f * TBVHI_ROUNDING)\n",
    "\n",
    "/* A safe origin clears its triangle's plane by the sum of these. The first two are errors on each axis, which count as\n",
    " * much as the normal does there.\n",
    " *\n",
    " *     POINT      times the coordinate, for the roundings of the origin itself\n",
    " *     OBJECT     times the terms that an instance's transform and its inverse add up\n",
    " *     TILT       times the triangle's largest extent and its normal's two lesser components, in its own space. That is\n",
    " *                for a kernel's shear, which does not move a plane that lies along two axes.\n",
    " *     LONGEST    times its largest extent, so that the origin is never in the plane\n",
    " *\n",
    " * It also keeps away from the edges by CLEARANCE times the largest error, or times a rounding of the largest extent.\n",
    " * That clears a face that meets its own at 25 degrees or more. Out of a sharp corner, it moves at most LONGEST_MOVE\n",
    " * times that distance. */\n",
    "#define TBVHI_SAFE_POINT (3.0f * TBVHI_ROUNDING)\n",
    "#define TBVHI_SAFE_OBJECT (10.0f * TBVHI_ROUNDING)\n",
    "#define TBVHI_SAFE_TILT (16.0f * TBVHI_ROUNDING)\n",
    "#define TBVHI_SAFE_LONGEST (TBVHI_ROUNDING / 65536.0f)\n",
    "#define TBVHI_SAFE_CLEARANCE 6.0f\n",
    "#define TBVHI_SAFE_LONGEST_MOVE 32.0f\n",
    "\n",
    "/* On a curve, this times the sum of the segment's length and its larger radius takes the place of TILT and LONGEST. */\n",
    "#define TBVHI_SAFE_CURVE (32.0f * TBVHI_ROUNDING)\n",
    "/* A moving instance's matrices are worked out anew for each ray, so OBJECT counts this many times. The errors of its\n",
    " * rotation reach every axis, so each also gets that of the point's largest coordinate before the translation. */\n",
    "#define TBVHI_SAFE_MOVING 4.0f\n",
    "\n",
    "/* ---- The defaults of the settings, which traverse.cl and tiny_ocl.h share ---- */\n",
    "\n",
    "#define TBVHI_DEFAULT_GROUP_SIZE 64\n",
    "\n",
    "/* How many nodes a walk may visit, and then how many primitives it may test, in one turn of its loop. */\n",
    "#define TBVHI_DEFAULT_NODE_STEPS(is_cwbvh) ((is_cwbvh) ? 1 : 2)\n",
    "#define TBVHI_DEFAULT_PRIM_STEPS(is_cwbvh) ((is_cwbvh) ? 2 : 1)\n",
    "\n",
    "/* Whether a vendor's GPUs load quads with vload4 (USE_VLOAD_VSTORE). */\n",
    "#define TBVHI_VLOAD_ON_NVIDIA 1\n",
    "#define TBVHI_VLOAD_ON_AMD 1\n",
    "#define TBVHI_VLOAD_ON_INTEL 0\n",
    "#define TBVHI_VLOAD_ON_APPLE 0\n",
    "#define TBVHI_VLOAD_ON_OTHER 0\n",
    "\n",
    "/* Whether they test boxes with vector types (SIMD_AABBTEST). */\n",
    "#define TBVHI_VECTOR_BOXES_ON_NVIDIA 0\n",
    "#define TBVHI_VECTOR_BOXES_ON_AMD 0\n",
    "#define TBVHI_VECTOR_BOXES_ON_INTEL 1\n",
    "#define TBVHI_VECTOR_BOXES_ON_APPLE 1\n",
    "#define TBVHI_VECTOR_BOXES_ON_OTHER 1\n",
    "\n",
    "/* ---- The settings that the program left undefined ---- */\n",
    "\n",
    "#ifndef TBVH_LAYOUT\n",
    "#define TBVH_LAYOUT TBVH_LAYOUT_BVH2\n",
    "#endif\n",
    "#if TBVH_LAYOUT < TBVH_LAYOUT_BVH2 || TBVH_LAYOUT > TBVH_LAYOUT_CWBVH\n",
    "#error TBVH_LAYOUT must be TBVH_LAYOUT_BVH2, TBVH_LAYOUT_BVH4 or TBVH_LAYOUT_CWBVH\n",
    "#endif\n",
    "\n",
    "#if defined(ISNVIDIA)\n",
    "#define TBVHI_DEFAULT_VLOAD TBVHI_VLOAD_ON_NVIDIA\n",
    "#define TBVHI_DEFAULT_VECTOR_BOXES TBVHI_VECTOR_BOXES_ON_NVIDIA\n",
    "#elif defined(ISAMD)\n",
    "#define TBVHI_DEFAULT_VLOAD TBVHI_VLOAD_ON_AMD\n",
    "#define TBVHI_DEFAULT_VECTOR_BOXES TBVHI_VECTOR_BOXES_ON_AMD\n",
    "#elif defined(ISINTEL)\n",
    "#define TBVHI_DEFAULT_VLOAD TBVHI_VLOAD_ON_INTEL\n",
    "#define TBVHI_DEFAULT_VECTOR_BOXES TBVHI_VECTOR_BOXES_ON_INTEL\n",
    "#elif defined(ISAPPLE)\n",
    "#define TBVHI_DEFAULT_VLOAD TBVHI_VLOAD_ON_APPLE\n",
    "#define TBVHI_DEFAULT_VECTOR_BOXES TBVHI_VECTOR_BOXES_ON_APPLE\n",
    "#else\n",
    "#define TBVHI_DEFAULT_VLOAD TBVHI_VLOAD_ON_OTHER\n",
    "#define TBVHI_DEFAULT_VECTOR_BOXES TBVHI_VECTOR_BOXES_ON_OTHER\n",
    "#endif\n",
    "\n",
    "#ifndef USE_VLOAD_VSTORE\n",
    "#define USE_VLOAD_VSTORE TBVHI_DEFAULT_VLOAD\n",
    "#endif\n",
    "#ifndef SIMD_AABBTEST\n",
    "#define SIMD_AABBTEST TBVHI_DEFAULT_VECTOR_BOXES\n",
    "#endif\n",
    "#ifndef TBVH_INSTANCES\n",
    "#define TBVH_INSTANCES 0\n",
    "#endif\n",
    "#ifndef TBVH_FILTER\n",
    "#define TBVH_FILTER 0\n",
    "#endif\n",
    "#ifndef TBVH_SHAPES\n",
    "#define TBVH_SHAPES 0\n",
    "#endif\n",
    "#ifndef TBVH_SHAPE_POINTS\n",
    "#define TBVH_SHAPE_POINTS 0\n",
    "#endif\n",
    "#ifndef TBVH_CURVES\n",
    "#define TBVH_CURVES 0\n",
    "#endif\n",
    "#ifndef TBVH_MOTION\n",
    "#define TBVH_MOTION 0\n",
    "#endif\n",
    "#ifndef TBVH_MESH_MASKS\n",
    "#define TBVH_MESH_MASKS 0\n",
    "#endif\n",
    "#ifndef TBVH_LEVELS\n",
    "#define TBVH_LEVELS 1\n",
    "#endif\n",
    "#if TBVH_LEVELS < 1 || TBVH_LEVELS > TBVHI_MAX_LEVELS\n",
    "#error TBVH_LEVELS must be from 1 to 8\n",
    "#endif\n",
    "#ifndef TBVH_USE_PTX\n",
    "#define TBVH_USE_PTX 0\n",
    "#endif\n",
    "#ifndef TBVH_USE_FMA\n",
    "#define TBVH_USE_FMA 1\n",
    "#endif\n",
    "#ifndef TBVH_GROUP_SIZE\n",
    "#define TBVH_GROUP_SIZE TBVHI_DEFAULT_GROUP_SIZE\n",
    "#endif\n",
    "#if !defined(TBVH_NODE_STEPS) && defined(TBVHI_BVH2_NODE_STEPS) && TBVH_LAYOUT == TBVH_LAYOUT_BVH2\n",
    "#define TBVH_NODE_STEPS TBVHI_BVH2_NODE_STEPS\n",
    "#elif !defined(TBVH_NODE_STEPS)\n",
    "#define TBVH_NODE_STEPS TBVHI_DEFAULT_NODE_STEPS(TBVH_LAYOUT == TBVH_LAYOUT_CWBVH)\n",
    "#endif\n",
    "#ifndef TBVH_PRIM_STEPS\n",
    "#define TBVH_PRIM_STEPS TBVHI_DEFAULT_PRIM_STEPS(TBVH_LAYOUT == TBVH_LAYOUT_CWBVH)\n",
    "#endif\n",
    "\n",
    "/* The most instances on a path. */\n",
    "#if TBVH_INSTANCES\n",
    "#define TBVHI_LEVELS TBVH_LEVELS\n",
    "#else\n",
    "#define TBVHI_LEVELS 0\n",
    "#endif\n",
    "\n",
    "/* The bits of a header's first word that the program can deal with. */\n",
    "#define TBVHI_FEATURES                                                                                                 \\\n",
    "    ((TBVH_CURVES ? TBVHI_HAS_CURVES : 0u) | (TBVH_MOTION ? TBVHI_HAS_MOTION : 0u) |                                   \\\n",
    "     (TBVH_MESH_MASKS ? TBVHI_HAS_MASKS : 0u) | (TBVHI_LEVELS > 1 ? TBVHI_HAS_SCENES : 0u))\n",
    "\n",
    "/* The most nodes on a path through the root's tree and then those of its instances. tiny_ocl.h lowers it for a scene\n",
    " * that it knows. */\n",
    "#ifndef TBVHI_STACK_DEPTH\n",
    "#define TBVHI_STACK_DEPTH ((1 + TBVHI_LEVELS) * TBVHI_MAX_DEPTH)\n",
    "#endif\n",
    "\n",
    "/* One entry may wait at each of those nodes, or three in BVH4, and one marks the bottom of each tree's part. */\n",
    "#define TBVHI_STACK_ENTRIES ((TBVH_LAYOUT == TBVH_LAYOUT_BVH4 ? 3 : 1) * TBVHI_STACK_DEPTH + 1 + TBVHI_LEVELS)\n",
    "\n",
    "/* While the walk is in an instance, the world's ray waits in memory. That lets NVIDIA's GPUs run more walks at once,\n",
    " * and CWBVH's node test leaves AMD's and Intel's too few registers to hold it. */\n",
    "#if TBVHI_LEVELS == 1 &&                                                                                               \\\n",
    "    (defined(ISNVIDIA) || TBVH_USE_PTX || ((defined(ISAMD) || defined(ISINTEL)) && TBVH_LAYOUT == TBVH_LAYOUT_CWBVH))\n",
    "#define TBVHI_RAY_IN_NOTES 1\n",
    "#else\n",
    "#define TBVHI_RAY_IN_NOTES 0\n",
    "#endif\n",
    "\n",
    "/* Whether a ray that needs any hit goes all the way down to a leaf in each turn, which pays on NVIDIA's GPUs. */\n",
    "#define TBVHI_ANY_HIT_DESCENDS (TBVH_USE_PTX && TBVH_LAYOUT == TBVH_LAYOUT_BVH2 && !TBVH_INSTANCES)\n",
    "\n",
    "/* With nested instances, the notes have this many words about each scene that the walk is in: see core/nesting.cl. */\n",
    "#define TBVHI_SCENE_WORDS 22\n",
    "\n",
    "/* The words below the stack, for a walk's notes. They are an even number, which keeps the pairs above them aligned. */\n",
    "#define TBVHI_NOTE_WORDS (4 + (TBVHI_LEVELS > 1 ? TBVHI_LEVELS * TBVHI_SCENE_WORDS : 6 * TBVHI_RAY_IN_NOTES))\n",
    "\n",
    "/* ---- The prelude of OpenCL C: rounding, inlining and loads ---- */\n",
    "\n",
    "/* The triangle test depends on each rounding, so the compiler may fuse nothing by itself. */\n",
    "#pragma OPENCL FP_CONTRACT OFF\n",
    "\n",
    "/* a * b + c, wherever it may be rounded once or twice. */\n",
    "#if TBVH_USE_FMA\n",
    "#define tbvhi_mad(a, b, c) fma(a, b, c)\n",
    "#else\n",
    "#define tbvhi_mad(a, b, c) ((a) * (b) + (c))\n",
    "#endif\n",
    "\n",
    "#define TBVHI_INLINE static inline __attribute__((always_inline))\n",
    "#define TBVHI_PUBLIC static inline\n",
    "\n",
    "typedef __global const uint4 *tbvhi_quads;\n",
    "\n",
    "/* A quad is loaded as integers, since a device may flush to zero a small integer that passes through a float. The\n",
    " * pointer's type tells the compiler that a vload is aligned. */\n",
    "TBVHI_INLINE uint4 tbvhi_load(tbvhi_quads quad) {\n",
    "#if USE_VLOAD_VSTORE\n",
    "    return vload4(0, (__global const uint *)quad);\n",
    "#else\n",
    "    return *quad;\n",
    "#endif\n",
    "}\n",
    "\n",
    "/* The same for a quad that is read only once, and so should not take a tree's place in the caches. */\n",
    "TBVHI_INLINE uint4 tbvhi_load_once(tbvhi_quads quad) {\n",
    "#if TBVH_USE_PTX\n",
    "    uint x, y, z, w;\n",
    "    __asm__(\"ld.global.cs.v4.u32 {%0, %1, %2, %3}, [%4];\" : \"=r\"(x), \"=r\"(y), \"=r\"(z), \"=r\"(w) : \"l\"((ulong)quad));\n",
    "    return (uint4)(x, y, z, w);\n",
    "#else\n",
    "    return tbvhi_load(quad);\n",
    "#endif\n",
    "}\n",
    "\n",
    "TBVHI_INLINE uint tbvhi_load_w(tbvhi_quads quad) { return ((__global const uint *)quad)[3]; }\n",
    "\n",
    "TBVHI_INLINE uint tbvhi_highest_bit(uint bits) { return 31 - clz(bits); }\n",
    "\n",
    "/* ---- What OpenCL C and CUDA do alike, and the shading languages otherwise ---- */\n",
    "\n",
    "/* Unlike && and ||, these ask for no branch. */\n",
    "TBVHI_INLINE bool tbvhi_both(bool a, bool b) { return a & b; }\n",
    "TBVHI_INLINE bool tbvhi_either(bool a, bool b) { return a | b; }\n",
    "\n",
    "/* A vector of one of the public structs. */\n",
    "TBVHI_INLINE float3 tbvhi_vector(const float *xyz) { return (float3)(xyz[0], xyz[1], xyz[2]); }\n",
    "\n",
    "/* A walk's memory holds a few notes, and above them a stack of words or of pairs. */\n",
    "typedef uint *tbvhi_top;\n",
    "\n",
    "#define TBVHI_DECLARE_MEMORY(name, entry_words)                                                                        \\\n",
    "    uint name[TBVHI_NOTE_WORDS + TBVHI_STACK_ENTRIES * (entry_words)] __attribute__((aligned(8)))\n",
    "\n",
    "TBVHI_INLINE void tbvhi_write_note(volatile uint *memory, int which, uint word) { memory[which] = word; }\n",
    "TBVHI_INLINE uint tbvhi_read_note(const volatile uint *memory, int which) { return memory[which]; }\n",
    "\n",
    "/* If the pointer moved first, NVIDIA's compiler would keep a copy of it, which costs each push an instruction. */\n",
    "TBVHI_INLINE void tbvhi_push_word(tbvhi_top *top, uint word) {\n",
    "    **top = word;\n",
    "    *top += 1;\n",
    "}\n",
    "\n",
    "TBVHI_INLINE uint tbvhi_pop_word(tbvhi_top *top) { return *--*top; }\n",
    "\n",
    "/* The alignment lets a compiler move both words at once. A vector would too, but Mesa's rusticl crashes on that. */\n",
    "typedef struct __attribute__((aligned(8))) tbvhi_pair {\n",
    "    uint x, y;\n",
    "} tbvhi_pair;\n",
    "\n",
    "TBVHI_INLINE void tbvhi_push_pair(tbvhi_top *top, uint2 words) {\n",
    "    tbvhi_pair *pair = (tbvhi_pair *)*top;\n",
    "    pair->x = words.x;\n",
    "    pair->y = words.y;\n",
    "    *top += 2;\n",
    "}\n",
    "\n",
    "TBVHI_INLINE uint2 tbvhi_pop_pair(tbvhi_top *top) {\n",
    "    const tbvhi_pair *pair = (const tbvhi_pair *)(*top -= 2);\n",
    "    return (uint2)(pair->x, pair->y);\n",
    "}\n",
    "\n",
    "/* Gives the slot in a way that a compiler cannot see through. So it loads the triangle again, where it would otherwise\n",
    " * hold every triangle in registers for the sake of a rare case. */\n",
    "TBVHI_INLINE uint tbvhi_anew(uint slot) {\n",
    "    const volatile uint same = slot;\n",
    "    return same;\n",
    "}\n",
    "\n",
    "/* ---- Vectors and transforms ---- */\n",
    "\n",
    "TBVHI_INLINE float3 tbvhi_splat(float value) { return (float3)(value, value, value); }\n",
    "TBVHI_INLINE float tbvhi_largest(float3 v) { return fmax(fmax(v.x, v.y), v.z); }\n",
    "TBVHI_INLINE float tbvhi_sum_of_sizes(float3 v) { return fabs(v.x) + fabs(v.y) + fabs(v.z); }\n",
    "TBVHI_INLINE float tbvhi_dot(float3 a, float3 b) { return tbvhi_mad(a.x, b.x, tbvhi_mad(a.y, b.y, a.z * b.z)); }\n",
    "TBVHI_INLINE bool tbvhi_same(float3 a, float3 b) { return tbvhi_both(tbvhi_both(a.x == b.x, a.y == b.y), a.z == b.z); }\n",
    "\n",
    "/* It looks at the bits, as a shader's compiler may assume that all numbers are finite. */\n",
    "TBVHI_INLINE bool tbvhi_is_finite(float3 v) {\n",
    "    const uint3 exponents = as_uint3(v) & TBVHI_EXPONENT_MASK;\n",
    "    return max(max(exponents.x, exponents.y), exponents.z) != TBVHI_EXPONENT_MASK;\n",
    "}\n",
    "\n",
    "/* Gives `size`, which is not negative, the sign of `model`. Shaders have this for copysign. */\n",
    "TBVHI_INLINE float tbvhi_with_sign(float size, float model) {\n",
    "    return as_float(as_uint(size) | (as_uint(model) & ~TBVHI_MAGNITUDE_MASK));\n",
    "}\n",
    "\n",
    "TBVHI_PUBLIC tbvh_ray tbvh_make_ray(float3 origin, float3 dir, float tmin, float tmax) {\n",
    "    const tbvh_ray ray = {{origin.x, origin.y, origin.z}, tmin, {dir.x, dir.y, dir.z}, tmax};\n",
    "    return ray;\n",
    "}\n",
    "\n",
    "/* Three rows of a matrix times v, plus their last column times w. */\n",
    "TBVHI_INLINE float3 tbvhi_transform(const float4 rows[3], float3 v, float w) {\n",
    "    return (float3)(tbvhi_mad(rows[0].w, w, tbvhi_dot(rows[0].xyz, v)),\n",
    "                    tbvhi_mad(rows[1].w, w, tbvhi_dot(rows[1].xyz, v)),\n",
    "                    tbvhi_mad(rows[2].w, w, tbvhi_dot(rows[2].xyz, v)));\n",
    "}\n",
    "\n",
    "TBVHI_INLINE void tbvhi_load_rows(tbvhi_quads quads, float4 rows[3]) {\n",
    "    rows[0] = as_float4(tbvhi_load(quads));\n",
    "    rows[1] = as_float4(tbvhi_load(quads + 1));\n",
    "    rows[2] = as_float4(tbvhi_load(quads + 2));\n",
    "}\n",
    "\n",
    "TBVHI_INLINE void tbvhi_set_identity(float4 rows[3]) {\n",
    "    rows[0] = (float4)(1.0f, 0.0f, 0.0f, 0.0f);\n",
    "    rows[1] = (float4)(0.0f, 1.0f, 0.0f, 0.0f);\n",
    "    rows[2] = (float4)(0.0f, 0.0f, 1.0f, 0.0f);\n",
    "}\n",
    "\n",
    "/* A world vector or point in the space of the instance with these inverse rows. */\n",
    "TBVHI_INLINE float3 tbvhi_to_object(const float4 inverse[3], float3 v, const bool is_point) {\n",
    "    if (is_point) v -= (float3)(inverse[0].w, inverse[1].w, inverse[2].w);\n",
    "    return (float3)(tbvhi_dot(inverse[0].xyz, v), tbvhi_dot(inverse[1].xyz, v), tbvhi_dot(inverse[2].xyz, v));\n",
    "}\n",
    "\n",
    "#if TBVH_USE_FMA\n",
    "\n",
    "/* Exactly what rounding takes from a * b. */\n",
    "TBVHI_INLINE float tbvhi_product_error(float a, float b) { return fma(a, b, -(a * b)); }\n",
    "\n",
    "/* a.x * b.y - a.y * b.x with the right sign, by Kahan's method. */\n",
    "TBVHI_INLINE float tbvhi_edge(float2 a, float2 b) {\n",
    "    const float product = a.y * b.x;\n",
    "    return fma(a.x, b.y, -product) + fma(-a.y, b.x, product);\n",
    "}\n",
    "\n",
    "#else\n",
    "\n",
    "/* This keeps 12 of a float's 24 bits. The products of such halves are exact, fused or not (Dekker 1971). */\n",
    "#define TBVHI_HIGH_HALF 0xfffff000u\n",
    "\n",
    "/* The order of the sums matters, so none is a tbvhi_mad, which a shader's compiler may rearrange. */\n",
    "TBVHI_INLINE float tbvhi_product_error(float a, float b) {\n",
    "    const float a_high = as_float(as_uint(a) & TBVHI_HIGH_HALF), a_low = a - a_high;\n",
    "    const float b_high = as_float(as_uint(b) & TBVHI_HIGH_HALF), b_low = b - b_high;\n",
    "    return (((a_high * b_high - a * b) + a_high * b_low) + a_low * b_high) + a_low * b_low;\n",
    "}\n",
    "\n",
    "/* Swapping a and b negates this to the bit. */\n",
    "TBVHI_INLINE float tbvhi_edge(float2 a, float2 b) {\n",
    "    return (a.x * b.y - b.x * a.y) + (tbvhi_product_error(a.x, b.y) - tbvhi_product_error(b.x, a.y));\n",
    "}\n",
    "\n",
    "#endif\n",
    "\n",
    "/* Each component is accurate to its last bits, which the normal of a sliver needs. */\n",
    "TBVHI_INLINE float3 tbvhi_cross(float3 a, float3 b) {\n",
    "    return (float3)(tbvhi_edge(a.yz, b.yz), tbvhi_edge(a.zx, b.zx), tbvhi_edge(a.xy, b.xy));\n",
    "}\n",
    "\n",
    "/* The power of two that brings `size` to between 1 and 4, so that fourth powers stay in range. Taking a float's\n",
    " * exponent from that of 2^127 negates it. The largest exponent is passed over, since its inverse would be a denormal,\n",
    " * which a device may flush to zero. */\n",
    "TBVHI_INLINE float tbvhi_normalizer(float size) {\n",
    "    return as_float(as_uint(0x1p127f) - min(as_uint(size) & TBVHI_EXPONENT_MASK, as_uint(0x1p126f)));\n",
    "}\n",
    "\n",
    "/* Its squares neither overflow nor underflow. */\n",
    "TBVHI_INLINE float tbvhi_length(float3 v) {\n",
    "    const float rescale = tbvhi_normalizer(fmax(tbvhi_largest(fabs(v)), 0x1p-120f));\n",
    "    return sqrt(tbvhi_dot(v * rescale, v * rescale)) / rescale;\n",
    "}\n",
    "\n",
    "/* `v` with a length of 1, or else 0. */\n",
    "TBVHI_INLINE float3 tbvhi_unit(float3 v) {\n",
    "    v *= tbvhi_normalizer(tbvhi_largest(fabs(v)));\n",
    "    return v / sqrt(fmax(tbvhi_dot(v, v), FLT_MIN));\n",
    "}\n",
    "\n",
    "/* The normal of a triangle with these edges, with a largest component between 1 and 4. */\n",
    "TBVHI_INLINE float3 tbvhi_normal(float3 first, float3 second) {\n",
    "    const float rescale = tbvhi_normalizer(tbvhi_largest(fmax(fabs(first), fabs(second))));\n",
    "    const float3 normal = tbvhi_cross(first * rescale, second * rescale);\n",
    "    return normal * tbvhi_normalizer(tbvhi_largest(fabs(normal)));\n",
    "}\n",
    "\n",
    "/* ---- A tree's header, and its table of meshes. docs/formats.md describes their bytes. ---- */\n",
    "\n",
    "/* Whether the program was built for the layout and the features in a header's first word. */\n",
    "TBVHI_INLINE bool tbvhi_can_read(uint first_word) { return (first_word & ~TBVHI_FEATURES) == TBVH_LAYOUT; }\n",
    "\n",
    "typedef struct tbvhi_sections {\n",
    "    uint key_frames;          /* 0 without motion */\n",
    "    uint data, meshes, index; /* in quads from the header, or 0 for one that is absent */\n",
    "    uint paths;               /* 0 except in a scene of scenes */\n",
    "    uint mesh_count, prim_count;\n",
    "} tbvhi_sections;\n",
    "\n",
    "/* A compiler drops the loads of the fields that are not read. */\n",
    "TBVHI_INLINE tbvhi_sections tbvhi_sections_of(tbvhi_quads header) {\n",
    "    const uint4 starts = tbvhi_load(header + TBVHI_HEADER_SECTIONS_QUAD);\n",
    "    const uint4 counts = tbvhi_load(header + TBVHI_HEADER_COUNTS_QUAD);\n",
    "    const uint prim_count = tbvhi_load_w(header + TBVHI_HEADER_TAG_QUAD);\n",
    "    const tbvhi_sections sections = {starts.x, starts.y, starts.z, starts.w, counts.w, counts.z, prim_count};\n",
    "    return sections;\n",
    "}\n",
    "\n",
    "/* The last mesh that starts at or before the primitive, which passes over empty ones. A mesh is a quad that begins with\n",
    " * its first primitive and its mask. */\n",
    "TBVHI_INLINE uint tbvhi_find_mesh(tbvhi_quads meshes, uint count, uint prim) {\n",
    "    uint first = 0;\n",
    "    while (count > 1) {\n",
    "        const uint before = count / 2;\n",
    "        if (tbvhi_load(meshes + (first + before)).x <= prim) first += before;\n",
    "        count -= before;\n",
    "    }\n",
    "    return first;\n",
    "}\n",
    "\n",
    "/* Whether the query's mask shares a bit with that of the primitive's mesh. No mesh has a mask of 0. */\n",
    "TBVHI_INLINE bool tbvhi_sees_mesh(tbvhi_quads header, const tbvh_query *query, uint prim) {\n",
    "    if (!TBVH_MESH_MASKS || query->mask == 0) return true;\n",
    "    if ((tbvhi_load(header).x & TBVHI_HAS_MASKS) == 0) return true;\n",
    "    const tbvhi_sections sections = tbvhi_sections_of(header);\n",
    "    const tbvhi_quads meshes = header + sections.meshes;\n",
    "    return (tbvhi_load(meshes + tbvhi_find_mesh(meshes, sections.mesh_count, prim)).y & query->mask) != 0;\n",
    "}\n",
    "\n",
    "/* ---- What a query looks for, which candidates it accepts, and which of them wins ---- */\n",
    "\n",
    "/* The goal of a walk. It is always a constant, so that each query gets a loop of its own. */\n",
    "#define TBVHI_CLOSEST_HIT 0\n",
    "#define TBVHI_ANY_HIT 1\n",
    "#define TBVHI_CLOSEST_POINT 2\n",
    "\n",
    "/* Ties go to the lower numbers, so that the order of the visits does not show. As an int, TBVH_NONE is the lowest of\n",
    " * all, so a miss wins a tie at tmax. */\n",
    "TBVHI_INLINE bool tbvhi_wins_tie(uint instance, uint prim, uint best_instance, uint best_prim) {\n",
    "    return TBVH_INSTANCES && instance != best_instance ? (int)instance < (int)best_instance\n",
    "                                                       : (int)prim < (int)best_prim;\n",
    "}\n",
    "\n",
    "TBVHI_INLINE bool tbvhi_beats(const tbvh_hit *candidate, const tbvh_hit *best, const int goal) {\n",
    "    const bool wins_tie = goal != TBVHI_ANY_HIT && candidate->t == best->t &&\n",
    "                          tbvhi_wins_tie(candidate->instance, candidate->prim, best->instance, best->prim);\n",
    "    return tbvhi_either(candidate->t < best->t, wins_tie);\n",
    "}\n",
    "\n",
    "/* It has no branch, so a query that is known to skip nothing leaves no trace of it in the code. */\n",
    "TBVHI_INLINE bool tbvhi_is_skipped(const tbvh_query *query, uint prim, uint instance) {\n",
    "    return tbvhi_both(query->skip != 0, tbvhi_both(prim == query->skip_prim, instance == query->skip_instance));\n",
    "}\n",
    "\n",
    "TBVHI_INLINE bool tbvhi_passes_filter(const tbvh_query *query, const tbvh_ray *ray, const tbvh_hit *candidate) {\n",
    "#if TBVH_FILTER\n",
    "    return tbvh_filter(query, ray, candidate);\n",
    "#else\n",
    "    (void)query, (void)ray, (void)candidate;\n",
    "    return true;\n",
    "#endif\n",
    "}\n",
    "\n",
    "/* The last test of a candidate that would win, since finding its mesh takes a search. `header` is that of its tree. */\n",
    "TBVHI_INLINE bool tbvhi_accepts(tbvhi_quads header, const tbvh_query *query, const tbvh_ray *ray,\n",
    "                                const tbvh_hit *candidate) {\n",
    "    if (!tbvhi_sees_mesh(header, query, candidate->prim)) return false;\n",
    "    return tbvhi_passes_filter(query, ray, candidate);\n",
    "}\n",
    "\n",
    "/* A ray's walk writes these notes seldom, and reads them only at its end. They are not worth registers, so they lie in\n",
    " * the words below its stack. */\n",
    "#define TBVHI_NOTE_U 0 /* of the best hit */\n",
    "#define TBVHI_NOTE_V 1\n",
    "#define TBVHI_NOTE_IN_DOUBT 2 /* whether anything is left to a careful walk: see walk.cl */\n",
    "#define TBVHI_NOTE_RAY 3      /* the world's origin and direction, with TBVHI_RAY_IN_NOTES */\n",
    "\n",
    "TBVHI_INLINE void tbvhi_note_ray(tbvhi_top notes, const tbvh_ray *ray) {\n",
    "#if TBVHI_RAY_IN_NOTES\n",
    "    for (int axis = 0; axis < 3; axis++) {\n",
    "        tbvhi_write_note(notes, TBVHI_NOTE_RAY + axis, as_uint(ray->origin[axis]));\n",
    "        tbvhi_write_note(notes, TBVHI_NOTE_RAY + 3 + axis, as_uint(ray->dir[axis]));\n",
    "    }\n",
    "#else\n",
    "    (void)notes, (void)ray;\n",
    "#endif\n",
    "}\n",
    "\n",
    "/* A copy of the ray that tbvhi_note_ray was given. */\n",
    "TBVHI_INLINE tbvh_ray tbvhi_recall_ray(tbvhi_top notes, const tbvh_ray *ray) {\n",
    "    tbvh_ray copy = *ray;\n",
    "#if TBVHI_RAY_IN_NOTES\n",
    "    for (int axis = 0; axis < 3; axis++) {\n",
    "        copy.origin[axis] = as_float(tbvhi_read_note(notes, TBVHI_NOTE_RAY + axis));\n",
    "        copy.dir[axis] = as_float(tbvhi_read_note(notes, TBVHI_NOTE_RAY + 3 + axis));\n",
    "    }\n",
    "#else\n",
    "    (void)notes;\n",
    "#endif\n",
    "    return copy;\n",
    "}\n",
    "\n",
    "/* For any hit, it only matters that there is one. */\n",
    "TBVHI_INLINE void tbvhi_keep(const tbvh_hit *candidate, const int goal, tbvh_hit *best, tbvhi_top notes) {\n",
    "    best->prim = candidate->prim;\n",
    "    if (goal == TBVHI_ANY_HIT) return;\n",
    "    *best = *candidate;\n",
    "    tbvhi_write_note(notes, TBVHI_NOTE_U, as_uint(candidate->u));\n",
    "    tbvhi_write_note(notes, TBVHI_NOTE_V, as_uint(candidate->v));\n",
    "}\n",
    "\n",
    "/* ---- Vectors of about twice a float's precision, each the sum of two (Dekker 1971) ---- */\n",
    "\n",
    "/* The error of a few operations on them, as a share of the largest operand. */\n",
    "#define TBVHI_WIDE_ERROR 0x1p-45f\n",
    "\n",
    "typedef struct tbvhi_wide {\n",
    "    float3 high, low;\n",
    "} tbvhi_wide;\n",
    "\n",
    "TBVHI_INLINE tbvhi_wide tbvhi_make_wide(float3 high, float3 low) {\n",
    "    const tbvhi_wide wide = {high, low};\n",
    "    return wide;\n",
    "}\n",
    "\n",
    "TBVHI_INLINE tbvhi_wide tbvhi_widen(float3 a) { return tbvhi_make_wide(a, tbvhi_splat(0.0f)); }\n",
    "\n",
    "TBVHI_INLINE tbvhi_wide tbvhi_wide_add(tbvhi_wide a, tbvhi_wide b) {\n",
    "    const float3 sum = a.high + b.high, from_b = sum - a.high;\n",
    "    return tbvhi_make_wide(sum, ((a.high - (sum - from_b)) + (b.high - from_b)) + (a.low + b.low));\n",
    "}\n",
    "\n",
    "TBVHI_INLINE tbvhi_wide tbvhi_wide_subtract(tbvhi_wide a, tbvhi_wide b) {\n",
    "    return tbvhi_wide_add(a, tbvhi_make_wide(-b.high, -b.low));\n",
    "}\n",
    "\n",
    "TBVHI_INLINE tbvhi_wide tbvhi_wide_difference(float3 a, float3 b) {\n",
    "    return tbvhi_wide_subtract(tbvhi_widen(a), tbvhi_widen(b));\n",
    "}\n",
    "\n",
    "TBVHI_INLINE tbvhi_wide tbvhi_wide_scale(tbvhi_wide a, float3 factor) {\n",
    "    const float3 error = (float3)(tbvhi_product_error(a.high.x, factor.x), tbvhi_product_error(a.high.y, factor.y),\n",
    "                                  tbvhi_product_error(a.high.z, factor.z));\n",
    "    return tbvhi_make_wide(a.high * factor, tbvhi_mad(a.low, factor, error));\n",
    "}\n",
    "\n",
    "TBVHI_INLINE tbvhi_wide tbvhi_wide_transform(const float4 rows[3], tbvhi_wide v) {\n",
    "    const tbvhi_wide x =\n",
    "        tbvhi_wide_scale(tbvhi_make_wide(v.high.xxx, v.low.xxx), (float3)(rows[0].x, rows[1].x, rows[2].x));\n",
    "    const tbvhi_wide y =\n",
    "        tbvhi_wide_scale(tbvhi_make_wide(v.high.yyy, v.low.yyy), (float3)(rows[0].y, rows[1].y, rows[2].y));\n",
    "    const tbvhi_wide z =\n",
    "        tbvhi_wide_scale(tbvhi_make_wide(v.high.zzz, v.low.zzz), (float3)(rows[0].z, rows[1].z, rows[2].z));\n",
    "    const tbvhi_wide sum = tbvhi_wide_add(tbvhi_wide_add(x, y), z);\n",
    "    return tbvhi_wide_add(sum, tbvhi_widen((float3)(rows[0].w, rows[1].w, rows[2].w)));\n",
    "}\n",
    "\n",
    "TBVHI_INLINE float3 tbvhi_narrow(tbvhi_wide a) { return a.high + a.low; }\n",
    "\n",
    "/* Makes `inner` the transform that applies `outer` after it. The translations may all but cancel. */\n",
    "TBVHI_INLINE void tbvhi_compose(const float4 outer[3], float4 inner[3]) {\n",
    "    const float3 shift =\n",
    "        tbvhi_narrow(tbvhi_wide_transform(outer, tbvhi_widen((float3)(inner[0].w, inner[1].w, inner[2].w))));\n",
    "    const float3 x = tbvhi_transform(outer, (float3)(inner[0].x, inner[1].x, inner[2].x), 0.0f);\n",
    "    const float3 y = tbvhi_transform(outer, (float3)(inner[0].y, inner[1].y, inner[2].y), 0.0f);\n",
    "    const float3 z = tbvhi_transform(outer, (float3)(inner[0].z, inner[1].z, inner[2].z), 0.0f);\n",
    "    inner[0] = (float4)(x.x, y.x, z.x, shift.x);\n",
    "    inner[1] = (float4)(x.y, y.y, z.y, shift.y);\n",
    "    inner[2] = (float4)(x.z, y.z, z.z, shift.z);\n",
    "}\n",
    "\n",
    "/* ---- Key frames, and the vertices between them ---- */\n",
    "\n",
    "/* A time among `count` key frames: `share` of the way from frame `first` to the next. What stands still has one. */\n",
    "typedef struct tbvhi_moment {\n",
    "    uint count, first;\n",
    "    float share;\n",
    "} tbvhi_moment;\n",
    "\n",
    "TBVHI_INLINE tbvhi_moment tbvhi_moment_at(float time, uint count) {\n",
    "    const tbvhi_moment still = {1, 0, 0.0f};\n",
    "    if (!TBVH_MOTION || count < 2) return still;\n",
    "    /* As bits, negative numbers and NaNs lie above infinity. */\n",
    "    const uint bits = as_uint(time) > TBVHI_EXPONENT_MASK ? 0u : min(as_uint(time), as_uint(1.0f));\n",
    "    /* This is a product of vectors so that CUDA rounds it. */\n",
    "    const float3 frames = tbvhi_splat(as_float(bits)) * (float)(count - 1);\n",
    "    const uint first = min((uint)frames.x, count - 2);\n",
    "    const tbvhi_moment moment = {count, first, frames.x - (float)first};\n",
    "    return moment;\n",
    "}\n",
    "\n",
    "TBVHI_INLINE bool tbvhi_has_motion(const tbvhi_moment *moment) { return TBVH_MOTION && moment->count > 1; }\n",
    "\n",
    "/* Nodes and vertices are stored once for each key frame, in a row. This is the earlier of the two to blend. */\n",
    "TBVHI_INLINE uint tbvhi_record_of(const tbvhi_moment *moment, uint index) {\n",
    "    return TBVH_MOTION ? index * moment->count + moment->first : index;\n",
    "}\n",
    "\n",
    "/* Both products are rounded, so that a vertex has the same bits wherever this is compiled. */\n",
    "TBVHI_INLINE float4 tbvhi_blend(uint4 earlier, uint4 later, float share) {\n",
    "    return as_float4(earlier) * (1.0f - share) + as_float4(later) * share;\n",
    "}\n",
    "\n",
    "/* A position and a radius from a tree's data. */\n",
    "TBVHI_INLINE float4 tbvhi_load_vertex(tbvhi_quads data, const tbvhi_moment *moment, uint vertex) {\n",
    "    const tbvhi_quads record = data + tbvhi_record_of(moment, vertex);\n",
    "    const uint4 earlier = tbvhi_load(record);\n",
    "    if (!tbvhi_has_motion(moment)) return as_float4(earlier);\n",
    "    return tbvhi_blend(earlier, tbvhi_load(record + 1), moment->share);\n",
    "}\n",
    "\n",
    "TBVHI_INLINE uint tbvhi_triangle_quads(const tbvhi_moment *moment) {\n",
    "    return tbvhi_has_motion(moment) ? TBVHI_INDEXED_QUADS : TBVHI_TRIANGLE_QUADS;\n",
    "}\n",
    "\n",
    "/* Gives any triangle in the form of a static one's slot: a row for each axis, with the number last. */\n",
    "TBVHI_INLINE void tbvhi_load_triangle(tbvhi_quads slot, tbvhi_quads data, const tbvhi_moment *moment, uint4 rows[3]) {\n",
    "    rows[0] = tbvhi_load(slot);\n",
    "    if (!tbvhi_has_motion(moment)) {\n",
    "        rows[1] = tbvhi_load(slot + 1);\n",
    "        rows[2] = tbvhi_load(slot + 2);\n",
    "        return;\n",
    "    }\n",
    "    const uint4 ids = rows[0];\n",
    "    const uint3 a = as_uint3(tbvhi_load_vertex(data, moment, ids.x).xyz),\n",
    "                b = as_uint3(tbvhi_load_vertex(data, moment, ids.y).xyz),\n",
    "                c = as_uint3(tbvhi_load_vertex(data, moment, ids.z).xyz);\n",
    "    rows[0] = (uint4)(a.x, b.x, c.x, ids.w);\n",
    "    rows[1] = (uint4)(a.y, b.y, c.y, ids.w);\n",
    "    rows[2] = (uint4)(a.z, b.z, c.z, ids.w);\n",
    "}\n",
    "\n",
    "/* Whether a triangle's vertices surely lie on one line. The builder has left out the static ones that do, but a moving\n",
    " * one may collapse for an instant. */\n",
    "TBVHI_INLINE bool tbvhi_is_collapsed(const uint4 rows[3]) {\n",
    "    const float3 a = as_float3((uint3)(rows[0].x, rows[1].x, rows[2].x));\n",
    "    const tbvhi_wide first = tbvhi_wide_difference(as_float3((uint3)(rows[0].y, rows[1].y, rows[2].y)), a);\n",
    "    const tbvhi_wide second = tbvhi_wide_difference(as_float3((uint3)(rows[0].z, rows[1].z, rows[2].z)), a);\n",
    "    const bool are_exact = tbvhi_same(fabs(first.low) + fabs(second.low), tbvhi_splat(0.0f));\n",
    "    const bool are_one = tbvhi_same(first.high, second.high) && tbvhi_same(first.low, second.low);\n",
    "    const bool lacks_edge = fmin(tbvhi_sum_of_sizes(first.high), tbvhi_sum_of_sizes(second.high)) == 0.0f;\n",
    "    return are_one || lacks_edge || (are_exact && tbvhi_same(tbvhi_normal(first.high, second.high), tbvhi_splat(0.0f)));\n",
    "}\n",
    "\n",
    "/* ---- The few instructions that differ by vendor, each with a portable twin ---- */\n",
    "\n",
    "/* AMD's compiler moves no instruction across this. Interleaving two long computations would cost it registers. */\n",
    "TBVHI_INLINE void tbvhi_keep_order(void) {\n",
    "#if defined(__AMDGCN__) && defined(__clang_major__)\n",
    "#if __has_builtin(__builtin_amdgcn_sched_barrier)\n",
    "    __builtin_amdgcn_sched_barrier(0);\n",
    "#endif\n",
    "#endif\n",
    "}\n",
    "\n",
    "/* Goes at the end of a loop, so that all its paths meet there. NVIDIA's compiler would otherwise give the usual path a\n",
    " * loop of its own, and a ray that leaves an instance would wait until its neighbours had left theirs. */\n",
    "TBVHI_INLINE void tbvhi_end_turn(void) {\n",
    "#if TBVH_USE_PTX\n",
    "    __asm__ volatile(\"\");\n",
    "#endif\n",
    "}\n",
    "\n",
    "#if TBVH_USE_PTX\n",
    "\n",
    "/* Both x and 1 / x must be normal floats, which spares the range checks of a division. */\n",
    "TBVHI_INLINE float tbvhi_reciprocal(float x) {\n",
    "    float result;\n",
    "    __asm__(\"rcp.approx.ftz.f32 %0, %1;\" : \"=f\"(result) : \"f\"(x));\n",
    "    return result;\n",
    "}\n",
    "\n",
    "/* These two give byte `which` of a word as a float, plus a bias. Putting the byte into the mantissa of the bias is\n",
    " * faster than converting it. There are two ways to, on two pipelines, so near planes take one and far planes the other.\n",
    " * With the byte 0x2a, which is 42:\n",
    " *\n",
    " *     near   prmt makes it the second byte of 0x47000000   0x47002a00 = 32768 + 42\n",
    " *     far    dp4a adds 128 times it to 0x47800000          0x47801500 = 65536 + 42 */\n",
    "#define TBVHI_NEAR_BIAS 32768.0f\n",
    "TBVHI_INLINE float tbvhi_near_byte(uint bytes, const uint which) {\n",
    "    uint bits;\n",
    "    __asm__(\"prmt.b32 %0, %1, %2, %3;\" : \"=r\"(bits) : \"r\"(bytes), \"r\"(0x47000000u), \"r\"(0x7404u | which << 4));\n",
    "    return as_float(bits);\n",
    "}\n",
    "\n",
    "#define TBVHI_FAR_BIAS 65536.0f\n",
    "TBVHI_INLINE float tbvhi_far_byte(uint bytes, const uint which) {\n",
    "    uint bits;\n",
    "    __asm__(\"dp4a.u32.u32 %0, %1, %2, %3;\" : \"=r\"(bits) : \"r\"(bytes), \"r\"(128u << 8 * which), \"r\"(0x47800000u));\n",
    "    return as_float(bits);\n",
    "}\n",
    "\n",
    "/* Only the low five bits of `by` count, as in OpenCL C. This instruction ignores the others without a mask. */\n",
    "TBVHI_INLINE uint tbvhi_shift_left(uint bits, uint by) {\n",
    "    uint result;\n",
    "    __asm__(\"shf.l.wrap.b32 %0, %1, %2, %3;\" : \"=r\"(result) : \"r\"(0u), \"r\"(bits), \"r\"(by));\n",
    "    return result;\n",
    "}\n",
    "\n",
    "#else\n",
    "\n",
    "#define TBVHI_NEAR_BIAS 0.0f\n",
    "#define TBVHI_FAR_BIAS 0.0f\n",
    "TBVHI_INLINE float tbvhi_reciprocal(float x) { return 1.0f / x; }\n",
    "TBVHI_INLINE float tbvhi_near_byte(uint bytes, const uint which) { return (float)(bytes >> 8 * which & 255u); }\n",
    "TBVHI_INLINE float tbvhi_far_byte(uint bytes, const uint which) { return tbvhi_near_byte(bytes, which); }\n",
    "TBVHI_INLINE uint tbvhi_shift_left(uint bits, uint by) { return bits << (by & 31u); }\n",
    "\n",
    "#endif\n",
    "\n",
    "/* ---- Lower bounds on the distance from a point to a tree's boxes ----\n",
    " *\n",
    " * From afar, all the boxes have much the same distance, and floats cannot tell them apart. So a box is measured from\n",
    " * the anchor, which is the point of the tree's bounds that is nearest to the query's centre. Its key is its squared\n",
    " * distance in the world, less the anchor's. While the tree's axes are at right angles in the world, whatever their\n",
    " * scales, that is the sum over the axes of gap * (weight * gap + slope). Under a shear they are not. Each box is then\n",
    " * bounded in the world, and measured as the boxes of the top level are.\n",
    " *\n",
    " * A key in the root's tree is called an excess. It serves to carry a limit from one tree to the next. */\n",
    "\n",
    "/* The error of a length, as a share of itself. Division and roots may each be off by several roundings. */\n",
    "#define TBVHI_LENGTH_ERROR 0x1p-19f\n",
    "\n",
    "/* This is more than a key loses when its products underflow. */\n",
    "#define TBVHI_LEAST_LIMIT 0x1p-122f\n",
    "\n",
    "typedef struct tbvhi_gauge {\n",
    "    float3 center; /* in the world */\n",
    "    float3 anchor, weight, slope;\n",
    "    float3 rows[3]; /* the transform, without its translation */\n",
    "    float3 away;    /* from the centre to the anchor, in the world */\n",
    "    float3 shift;   /* from the root's anchor to this one, in the world */\n",
    "    float excess;   /* an upper bound on the anchor's excess */\n",
    "    float lift;     /* the most by which a key can exceed the true value */\n",
    "    bool sheared;\n",
    "} tbvhi_gauge;\n",
    "\n",
    "TBVHI_INLINE float3 tbvhi_times(const float3 rows[3], float3 v) {\n",
    "    return (float3)(tbvhi_dot(rows[0], v), tbvhi_dot(rows[1], v), tbvhi_dot(rows[2], v));\n",
    "}\n",
    "\n",
    "/* A vector of the tree, in the world. */\n",
    "TBVHI_INLINE float3 tbvhi_world_step(const tbvhi_gauge *gauge, float3 step) {\n",
    "    return TBVH_INSTANCES ? tbvhi_times(gauge->rows, step) : step;\n",
    "}\n",
    "\n",
    "/* The half sizes of the box in the world around a box of the tree. */\n",
    "TBVHI_INLINE float3 tbvhi_world_size(const tbvhi_gauge *gauge, float3 size) {\n",
    "    const float3 rows[3] = {fabs(gauge->rows[0]), fabs(gauge->rows[1]), fabs(gauge->rows[2])};\n",
    "    return TBVH_INSTANCES ? tbvhi_times(rows, size) : size;\n",
    "}\n",
    "\n",
    "/* From a point of the tree to the centre, in the world. */\n",
    "TBVHI_INLINE float3 tbvhi_to_center(const tbvhi_gauge *gauge, float3 position) {\n",
    "    return TBVH_INSTANCES ? tbvhi_world_step(gauge, gauge->anchor - position) - gauge->away : gauge->center - position;\n",
    "}\n",
    "\n",
    "/* The key for these gaps between a box and the anchor. fmax also turns a NaN into 0. */\n",
    "TBVHI_INLINE float tbvhi_key_of_gaps(const tbvhi_gauge *gauge, float3 gaps) {\n",
    "    gaps = fmax(gaps, 0.0f);\n",
    "    if (!TBVH_INSTANCES) return tbvhi_dot(gaps, tbvhi_mad(tbvhi_splat(2.0f), fabs(gauge->away), gaps));\n",
    "    return fmax(tbvhi_dot(gaps, tbvhi_mad(gaps, gauge->weight, gauge->slope)), 0.0f);\n",
    "}\n",
    "\n",
    "/* The key of a box whose middle is given from the anchor. It is widened a little, for the rounding of that middle. */\n",
    "TBVHI_INLINE float tbvhi_key_of_centered(const tbvhi_gauge *gauge, float3 middle, float3 half_size) {\n",
    "    if (TBVH_INSTANCES && gauge->sheared) {\n",
    "        half_size = tbvhi_world_size(gauge, tbvhi_mad(fabs(middle), tbvhi_splat(TBVHI_KEY_ERROR), half_size));\n",
    "        half_size = tbvhi_mad(fabs(gauge->shift), tbvhi_splat(TBVHI_KEY_ERROR), half_size);\n",
    "        middle = tbvhi_world_step(gauge, middle) + gauge->shift;\n",
    "    }\n",
    "    return tbvhi_key_of_gaps(gauge, tbvhi_mad(half_size, tbvhi_splat(-1.0f - TBVHI_LENGTH_ERROR), fabs(middle)));\n",
    "}\n",
    "\n",
    "/* The key of a box whose corners are given from the anchor. */\n",
    "TBVHI_INLINE float tbvhi_key_of_corners(const tbvhi_gauge *gauge, float3 lo, float3 hi) {\n",
    "    if (TBVH_INSTANCES && gauge->sheared) return tbvhi_key_of_centered(gauge, 0.5f * (lo + hi), 0.5f * (hi - lo));\n",
    "    return tbvhi_key_of_gaps(gauge, fmax(lo, -hi));\n",
    "}\n",
    "\n",
    "/* An upper bound on a point's squared distance, less the anchor's. The point is `step` from the anchor, and `terms` is\n",
    " * the sum of the magnitudes that were added to find that. */\n",
    "TBVHI_INLINE float tbvhi_rise_to(const tbvhi_gauge *gauge, float3 step, float3 terms) {\n",
    "    const float3 error = TBVHI_KEY_ERROR * tbvhi_world_size(gauge, terms);\n",
    "    step = tbvhi_world_step(gauge, step);\n",
    "    return tbvhi_dot(step, tbvhi_mad(tbvhi_splat(2.0f), gauge->away, step)) +\n",
    "           tbvhi_dot(error, tbvhi_mad(tbvhi_splat(2.0f), fabs(step) + fabs(gauge->away), error));\n",
    "}\n",
    "\n",
    "/* A limit as an integer. It is never negative, as a pop would then run off the stack, and a NaN becomes infinity. */\n",
    "TBVHI_INLINE int tbvhi_limit_of(float key) {\n",
    "    const float limit = tbvhi_mad(key, 1.0f + TBVHI_KEY_ERROR, TBVHI_LEAST_LIMIT);\n",
    "    if (limit < TBVHI_LEAST_LIMIT) return as_int(TBVHI_LEAST_LIMIT);\n",
    "    return (int)(min(as_uint(limit), TBVHI_EXPONENT_MASK));\n",
    "}\n",
    "\n",
    "/* Loads a box that is stored as six floats. */\n",
    "TBVHI_INLINE void tbvhi_load_box(tbvhi_quads quads, float3 *lo, float3 *hi) {\n",
    "    const uint4 first = tbvhi_load(quads), second = tbvhi_load(quads + 1);\n",
    "    *lo = as_float3(first.xyz);\n",
    "    *hi = as_float3((uint3)(first.w, second.x, second.y));\n",
    "}\n",
    "\n",
    "TBVHI_INLINE float3 tbvhi_clamp_to_box(tbvhi_quads box, float3 position) {\n",
    "    float3 lo, hi;\n",
    "    tbvhi_load_box(box, &lo, &hi);\n",
    "    return fmin(fmax(position, lo), hi);\n",
    "}\n",
    "\n",
    "TBVHI_INLINE void tbvhi_gauge_root(tbvhi_gauge *gauge, tbvhi_quads header, float3 center) {\n",
    "    gauge->center = center;\n",
    "    gauge->anchor = tbvhi_clamp_to_box(header + TBVHI_HEADER_BOUNDS_QUAD, center);\n",
    "    gauge->away = gauge->anchor - center;\n",
    "    gauge->weight = tbvhi_splat(1.0f);\n",
    "    gauge->slope = 2.0f * fabs(gauge->away);\n",
    "    gauge->rows[0] = (float3)(1.0f, 0.0f, 0.0f);\n",
    "    gauge->rows[1] = (float3)(0.0f, 1.0f, 0.0f);\n",
    "    gauge->rows[2] = (float3)(0.0f, 0.0f, 1.0f);\n",
    "    gauge->shift = tbvhi_splat(0.0f);\n",
    "    gauge->excess = gauge->lift = 0.0f;\n",
    "    gauge->sheared = false;\n",
    "}\n",
    "\n",
    "/* Finds weights such that a step's squared length in the world is at least the weighted sum of its squares in the tree.\n",
    " * Each is its axis's squared scale, less a share for the cosines between the axes (Gershgorin). False under a shear. */\n",
    "TBVHI_INLINE bool tbvhi_weigh_axes(const float3 rows[3], float3 *weights) {\n",
    "    const float3 squares = tbvhi_mad(rows[0], rows[0], tbvhi_mad(rows[1], rows[1], rows[2] * rows[2]));\n",
    "    const float3 products = tbvhi_mad(rows[0], rows[0].yzx, tbvhi_mad(rows[1], rows[1].yzx, rows[2] * rows[2].yzx));\n",
    "    const float3 cosines = fabs(products) * rsqrt(squares * squares.yzx);\n",
    "    const float skew = cosines.x + cosines.y + cosines.z + 2.0f * TBVHI_KEY_ERROR;\n",
    "    *weights = squares * (1.0f - skew);\n",
    "    return skew < TBVHI_MAX_SKEW && -tbvhi_largest(-squares) > 1.0f / TBVHI_MAX_WEIGHT &&\n",
    "           tbvhi_largest(squares) < TBVHI_MAX_WEIGHT;\n",
    "}\n",
    "\n",
    "/* The least that the distance rises with a step along one axis, from an anchor between lo and hi. */\n",
    "TBVHI_INLINE float tbvhi_least_rise(float rise, float anchor, float lo, float hi) {\n",
    "    const bool only_uphill = rise > 0.0f ? anchor <= lo : anchor >= hi;\n",
    "    return only_uphill ? fabs(rise) : -fabs(rise);\n",
    "}\n",
    "\n",
    "/* Turns the root's gauge into that of an instance with this transform, whose tree has this header and sees the centre\n",
    " * at `local_center`. Returns what must be added to an excess to make it a key. */\n",
    "TBVHI_INLINE float tbvhi_gauge_instance(tbvhi_gauge *gauge, const float4 rows[3], tbvhi_quads header,\n",
    "                                        float3 local_center) {\n",
    "    float3 lo, hi, weights;\n",
    "    tbvhi_load_box(header + TBVHI_HEADER_BOUNDS_QUAD, &lo, &hi);\n",
    "    const float3 anchor = fmin(fmax(local_center, lo), hi);\n",
    "    const tbvhi_wide placed = tbvhi_wide_transform(rows, tbvhi_widen(anchor));\n",
    "    const float3 shift = (placed.high - gauge->anchor) + placed.low, away = (placed.high - gauge->center) + placed.low;\n",
    "    const float excess = tbvhi_dot(shift, tbvhi_mad(tbvhi_splat(2.0f), gauge->away, shift));\n",
    "    const float error = TBVHI_KEY_ERROR * tbvhi_dot(fabs(shift), fabs(shift) + gauge->slope);\n",
    "    gauge->anchor = anchor;\n",
    "    gauge->away = away;\n",
    "    gauge->shift = shift;\n",
    "    gauge->rows[0] = rows[0].xyz;\n",
    "    gauge->rows[1] = rows[1].xyz;\n",
    "    gauge->rows[2] = rows[2].xyz;\n",
    "    gauge->excess = gauge->lift = excess + error;\n",
    "    gauge->sheared = !tbvhi_weigh_axes(gauge->rows, &weights);\n",
    "    if (gauge->sheared) return 0.0f;\n",
    "\n",
    "    /* Rounding leaves the anchor a little beside the nearest point, so a step may also lead downhill. */\n",
    "    const float3 x = rows[0].xyz * away.x, y = rows[1].xyz * away.y, z = rows[2].xyz * away.z, rise = x + y + z;\n",
    "    const float3 least =\n",
    "        (float3)(tbvhi_least_rise(rise.x, anchor.x, lo.x, hi.x), tbvhi_least_rise(rise.y, anchor.y, lo.y, hi.y),\n",
    "                 tbvhi_least_rise(rise.z, anchor.z, lo.z, hi.z)) -\n",
    "        TBVHI_KEY_ERROR * (fabs(x) + fabs(y) + fabs(z));\n",
    "    const float3 downhill = fmin(least, 0.0f);\n",
    "    gauge->weight = weights;\n",
    "    gauge->slope = 2.0f * fmin(least, FLT_MAX / 2.0f);\n",
    "    gauge->lift = tbvhi_dot(downhill, downhill / weights);\n",
    "    return gauge->lift + (error - excess);\n",
    "}\n",
    "\n",
    "/* ---- Box tests ----\n",
    " *\n",
    " * A test gives each child a key, and the child with the lowest is visited first. The key is the bits of the box's\n",
    " * distance. For any hit it is negated, so that the farthest comes first: most such rays start on a surface, whose own\n",
    " * boxes are the nearest and the least likely to block them. */\n",
    "\n",
    "/* The key that comes after all others. */\n",
    "#define TBVHI_MISSED INT_MAX\n",
    "\n",
    "/* A ray or a point, prepared for the box test. `limit` is the key beyond which nothing can win.\n",
    " *\n",
    " * A ray meets a plane at plane * scale + offset, in a parameter that is 0 a little before tmin. Each slab ends `slack`\n",
    " * floats later, which covers the rounding errors that grow along the ray. The boxes' padding covers the rest. A point\n",
    " * has only the limit and the gauge, which gives the keys. */\n",
    "typedef struct tbvhi_box_test {\n",
    "    float3 origin, scale, offset;\n",
    "    uint slack;\n",
    "    int limit;\n",
    "    tbvhi_gauge gauge;\n",
    "    tbvhi_moment moment; /* among the key frames of the tree that the walk is in */\n",
    "} tbvhi_box_test;\n",
    "\n",
    "/* The boxes allow for one rounding of the origin's coordinates, which a fused multiply-add keeps to. Without one, the\n",
    " * origin is not part of the offset, and is taken from each plane first. */\n",
    "TBVHI_INLINE float3 tbvhi_ray_planes(const tbvhi_box_test *box_test, float3 planes) {\n",
    "    return TBVH_USE_FMA ? planes : planes - box_test->origin;\n",
    "}\n",
    "\n",
    "/* A ray often starts in two boxes at once, or enters them together. So its key also has this share of the distance at\n",
    " * which it leaves, except where a hit culls the stack by its keys. */\n",
    "#define TBVHI_EXIT_SHARE 0.25f\n",
    "#define TBVHI_CULLS_BY_KEY(goal) (TBVH_LAYOUT == TBVH_LAYOUT_BVH4 && (goal) == TBVHI_CLOSEST_HIT)\n",
    "\n",
    "/* Whether a ray is inside all three slabs at once. It compares the floats' bits as integers, whose minima and maxima\n",
    " * take three operands on recent GPUs. That order is wrong only among negative distances, where it errs towards a hit\n",
    " * and so loses no ray. */\n",
    "TBVHI_INLINE bool tbvhi_clip(const tbvhi_box_test *box_test, float3 enters, float3 exits, const int goal, int *key) {\n",
    "    const int enter = max(max(max(as_int(enters.x), as_int(enters.y)), as_int(enters.z)), 0);\n",
    "    const int last = min(min(as_int(exits.x), as_int(exits.y)), as_int(exits.z));\n",
    "    const int leave = min((int)((uint)last + box_test->slack), box_test->limit);\n",
    "    int rank = enter;\n",
    "    if (!TBVHI_CULLS_BY_KEY(goal)) rank = as_int(tbvhi_mad(as_float(leave), TBVHI_EXIT_SHARE, as_float(enter)));\n",
    "    *key = goal == TBVHI_ANY_HIT ? (int)(0u - (uint)rank) : rank;\n",
    "    return enter <= leave;\n",
    "}\n",
    "\n",
    "TBVHI_INLINE bool tbvhi_key_within(const tbvhi_box_test *box_test, float value, int *key) {\n",
    "    *key = as_int(value);\n",
    "    return *key <= box_test->limit;\n",
    "}\n",
    "\n",
    "/* A moving box's centre, size or origin. Unlike a vertex, it may be rounded in any way. */\n",
    "TBVHI_INLINE float3 tbvhi_blend_box(const tbvhi_box_test *box_test, float3 earlier, uint3 later) {\n",
    "    const float share = box_test->moment.share;\n",
    "    return tbvhi_mad(as_float3(later), tbvhi_splat(share), earlier * (1.0f - share));\n",
    "}\n",
    "\n",
    "/* Tests a box of BVH2 or BVH4. An empty one has negative half sizes. */\n",
    "TBVHI_INLINE bool tbvhi_test_centered(const tbvhi_box_test *box_test, float3 center, float3 half_size, const int goal,\n",
    "                                      int *key) {\n",
    "    if (goal == TBVHI_CLOSEST_POINT)\n",
    "        return tbvhi_key_within(box_test,\n",
    "                                tbvhi_key_of_centered(&box_test->gauge, center - box_test->gauge.anchor, half_size),\n",
    "                                key) &&\n",
    "               half_size.x >= 0.0f;\n",
    "    center = tbvhi_ray_planes(box_test, center);\n",
    "#if SIMD_AABBTEST\n",
    "    const float3 middle = tbvhi_mad(center, box_test->scale, box_test->offset), rate = fabs(box_test->scale);\n",
    "    return tbvhi_clip(box_test, tbvhi_mad(-half_size, rate, middle), tbvhi_mad(half_size, rate, middle), goal, key);\n",
    "#else\n",
    "    const float x = tbvhi_mad(center.x, box_test->scale.x, box_test->offset.x), x_rate = fabs(box_test->scale.x);\n",
    "    const float y = tbvhi_mad(center.y, box_test->scale.y, box_test->offset.y), y_rate = fabs(box_test->scale.y);\n",
    "    const float z = tbvhi_mad(center.z, box_test->scale.z, box_test->offset.z), z_rate = fabs(box_test->scale.z);\n",
    "    return tbvhi_clip(box_test,\n",
    "                      (float3)(tbvhi_mad(-half_size.x, x_rate, x), tbvhi_mad(-half_size.y, y_rate, y),\n",
    "                               tbvhi_mad(-half_size.z, z_rate, z)),\n",
    "                      (float3)(tbvhi_mad(half_size.x, x_rate, x), tbvhi_mad(half_size.y, y_rate, y),\n",
    "                               tbvhi_mad(half_size.z, z_rate, z)),\n",
    "                      goal, key);\n",
    "#endif\n",
    "}\n",
    "\n",
    "/* A CWBVH node's grid. With a plane's biased byte, byte * step + base is where a ray meets that plane, or how far it\n",
    " * lies from a point's anchor. */\n",
    "typedef struct tbvhi_grid {\n",
    "    float3 step, near_base, far_base;\n",
    "} tbvhi_grid;\n",
    "\n",
    "TBVHI_INLINE tbvhi_grid tbvhi_enter_grid(const tbvhi_box_test *box_test, float3 origin, float3 cell, const int goal) {\n",
    "    tbvhi_grid grid;\n",
    "    if (goal == TBVHI_CLOSEST_POINT) {\n",
    "        grid.step = cell;\n",
    "        grid.near_base = grid.far_base = origin - box_test->gauge.anchor;\n",
    "        return grid;\n",
    "    }\n",
    "    const float3 base = tbvhi_mad(tbvhi_ray_planes(box_test, origin), box_test->scale, box_test->offset);\n",
    "    grid.step = cell * box_test->scale;\n",
    "    grid.near_base = tbvhi_mad(grid.step, tbvhi_splat(-TBVHI_NEAR_BIAS), base);\n",
    "    grid.far_base = tbvhi_mad(grid.step, tbvhi_splat(-TBVHI_FAR_BIAS), base);\n",
    "    return grid;\n",
    "}\n",
    "\n",
    "/* Four children's planes, a byte each. For a point, the low ones are the near ones. */\n",
    "typedef struct tbvhi_planes {\n",
    "    uint3 near_bytes, far_bytes;\n",
    "} tbvhi_planes;\n",
    "\n",
    "TBVHI_INLINE tbvhi_planes tbvhi_face_planes(const tbvhi_box_test *box_test, uint3 lo, uint3 hi, const int goal) {\n",
    "    const bool is_ray = goal != TBVHI_CLOSEST_POINT;\n",
    "    const bool flip_x = is_ray && as_int(box_test->scale.x) < 0, flip_y = is_ray && as_int(box_test->scale.y) < 0,\n",
    "               flip_z = is_ray && as_int(box_test->scale.z) < 0;\n",
    "    const tbvhi_planes planes = {(uint3)(flip_x ? hi.x : lo.x, flip_y ? hi.y : lo.y, flip_z ? hi.z : lo.z),\n",
    "                                 (uint3)(flip_x ? lo.x : hi.x, flip_y ? lo.y : hi.y, flip_z ? lo.z : hi.z)};\n",
    "    return planes;\n",
    "}\n",
    "\n",
    "TBVHI_INLINE float3 tbvhi_near_bytes(const tbvhi_planes *planes, const uint child) {\n",
    "    return (float3)(tbvhi_near_byte(planes->near_bytes.x, child), tbvhi_near_byte(planes->near_bytes.y, child),\n",
    "                    tbvhi_near_byte(planes->near_bytes.z, child));\n",
    "}\n",
    "\n",
    "TBVHI_INLINE float3 tbvhi_far_bytes(const tbvhi_planes *planes, const uint child) {\n",
    "    return (float3)(tbvhi_far_byte(planes->far_bytes.x, child), tbvhi_far_byte(planes->far_bytes.y, child),\n",
    "                    tbvhi_far_byte(planes->far_bytes.z, child));\n",
    "}\n",
    "\n",
    "/* In a moving node, the grid has the blend of two origins and the earlier key frame's share of its cells. This is what\n",
    " * the later one adds to four children's planes. */\n",
    "typedef struct tbvhi_drift {\n",
    "    bool moves;\n",
    "    float3 step;\n",
    "    tbvhi_planes planes;\n",
    "} tbvhi_drift;\n",
    "\n",
    "TBVHI_INLINE bool tbvhi_test_drifting(const tbvhi_box_test *box_test, const tbvhi_grid *grid,\n",
    "                                      const tbvhi_planes *planes, const tbvhi_drift *drift, const uint child,\n",
    "                                      const int goal, int *key) {\n",
    "    const bool is_point = goal == TBVHI_CLOSEST_POINT; /* whose bases have no bias */\n",
    "    float3 first = tbvhi_near_bytes(planes, child), last = tbvhi_far_bytes(planes, child);\n",
    "    first = tbvhi_mad(is_point ? first - TBVHI_NEAR_BIAS : first, grid->step, grid->near_base);\n",
    "    last = tbvhi_mad(is_point ? last - TBVHI_FAR_BIAS : last, grid->step, grid->far_base);\n",
    "    first = tbvhi_mad(tbvhi_near_bytes(&drift->planes, child) - TBVHI_NEAR_BIAS, drift->step, first);\n",
    "    last = tbvhi_mad(tbvhi_far_bytes(&drift->planes, child) - TBVHI_FAR_BIAS, drift->step, last);\n",
    "    if (is_point) return tbvhi_key_within(box_test, tbvhi_key_of_corners(&box_test->gauge, first, last), key);\n",
    "    return tbvhi_clip(box_test, first, last, goal, key);\n",
    "}\n",
    "\n",
    "/* Tests the box of one of four children that stand still. */\n",
    "TBVHI_INLINE bool tbvhi_test_quantized(const tbvhi_box_test *box_test, const tbvhi_grid *grid,\n",
    "                                       const tbvhi_planes *planes, const uint child, const int goal, int *key) {\n",
    "    const float3 first = tbvhi_near_bytes(planes, child), last = tbvhi_far_bytes(planes, child);\n",
    "    if (goal == TBVHI_CLOSEST_POINT)\n",
    "        return tbvhi_key_within(box_test,\n",
    "                                tbvhi_key_of_corners(&box_test->gauge,\n",
    "                                                     tbvhi_mad(first - TBVHI_NEAR_BIAS, grid->step, grid->near_base),\n",
    "                                                     tbvhi_mad(last - TBVHI_FAR_BIAS, grid->step, grid->far_base)),\n",
    "                                key);\n",
    "#if SIMD_AABBTEST\n",
    "    return tbvhi_clip(box_test, tbvhi_mad(first, grid->step, grid->near_base),\n",
    "                      tbvhi_mad(last, grid->step, grid->far_base), goal, key);\n",
    "#else\n",
    "    return tbvhi_clip(box_test,\n",
    "                      (float3)(tbvhi_mad(first.x, grid->step.x, grid->near_base.x),\n",
    "                               tbvhi_mad(first.y, grid->step.y, grid->near_base.y),\n",
    "                               tbvhi_mad(first.z, grid->step.z, grid->near_base.z)),\n",
    "                      (float3)(tbvhi_mad(last.x, grid->step.x, grid->far_base.x),\n",
    "                               tbvhi_mad(last.y, grid->step.y, grid->far_base.y),\n",
    "                               tbvhi_mad(last.z, grid->step.z, grid->far_base.z)),\n",
    "                      goal, key);\n",
    "#endif\n",
    "}\n",
    "\n",
    "/* ---- The 2-way and 4-way layouts, whose nodes hold a link to each child ----\n",
    " *\n",
    " * The walk knows a layout through these names alone:\n",
    " *\n",
    " *     tbvhi_cursor                  what to visit next\n",
    " *     TBVHI_ENTRY_WORDS             the size of an entry of the stack, which is 1 or 2\n",
    " *     tbvhi_begin, tbvhi_done       a cursor at the root, and one at the end\n",
    " *     tbvhi_at_node, tbvhi_at_slot, tbvhi_is_done   where a cursor is\n",
    " *     tbvhi_visit_node              tests the node's children, and moves on\n",
    " *     tbvhi_slot, tbvhi_next_slot   the slot to test, and moving on from it\n",
    " *     tbvhi_pack_cursor, tbvhi_unpack_cursor   a cursor as a quad, of which TBVHI_CURSOR_WORDS count\n",
    " *\n",
    " * Here the cursor is a link. */\n",
    "\n",
    "#if TBVH_LAYOUT == TBVH_LAYOUT_BVH2 || TBVH_LAYOUT == TBVH_LAYOUT_BVH4\n",
    "\n",
    "typedef uint tbvhi_cursor;\n",
    "\n",
    "/* With keys on the stack, a pop skips entries that a hit has since put out of reach. For rays in the 2-way layout,\n",
    " * storing the keys costs as much as that saves. */\n",
    "#define TBVHI_ENTRY_WORDS(goal) ((goal) == TBVHI_CLOSEST_POINT || TBVHI_CULLS_BY_KEY(goal) ? 2 : 1)\n",
    "\n",
    "TBVHI_INLINE void tbvhi_push(tbvhi_top *top, uint link, int key, const int goal) {\n",
    "    if (TBVHI_ENTRY_WORDS(goal) == 1)\n",
    "        tbvhi_push_word(top, link);\n",
    "    else\n",
    "        tbvhi_push_pair(top, (uint2)(link, (uint)key));\n",
    "}\n",
    "\n",
    "TBVHI_INLINE uint tbvhi_pop(tbvhi_top *top, const tbvhi_box_test *box_test, const int goal) {\n",
    "    if (TBVHI_ENTRY_WORDS(goal) == 1) return tbvhi_pop_word(top);\n",
    "    uint2 entry;\n",
    "    do entry = tbvhi_pop_pair(top);\n",
    "    while ((int)entry.y > box_test->limit);\n",
    "    return entry.x;\n",
    "}\n",
    "\n",
    "TBVHI_INLINE tbvhi_cursor tbvhi_begin(tbvhi_top *top, const int goal) {\n",
    "    tbvhi_push(top, TBVHI_DONE, 0, goal);\n",
    "    return 0;\n",
    "}\n",
    "\n",
    "TBVHI_INLINE tbvhi_cursor tbvhi_done(void) { return TBVHI_DONE; }\n",
    "\n",
    "TBVHI_INLINE uint4 tbvhi_pack_cursor(const tbvhi_cursor *cursor) { return (uint4)(*cursor, 0, 0, 0); }\n",
    "TBVHI_INLINE tbvhi_cursor tbvhi_unpack_cursor(uint4 words) { return words.x; }\n",
    "#define TBVHI_CURSOR_WORDS 1\n",
    "\n",
    "/* As an int, a link to a leaf is negative, and TBVHI_DONE is -1. */\n",
    "TBVHI_INLINE bool tbvhi_at_node(const tbvhi_cursor *cursor) { return (int)*cursor >= 0; }\n",
    "TBVHI_INLINE bool tbvhi_at_slot(const tbvhi_cursor *cursor) { return (int)*cursor < -1; }\n",
    "TBVHI_INLINE bool tbvhi_is_done(const tbvhi_cursor *cursor) { return *cursor == TBVHI_DONE; }\n",
    "TBVHI_INLINE uint tbvhi_slot(const tbvhi_cursor *cursor) { return *cursor << 1 >> (1 + TBVHI_LEAF_COUNT_BITS); }\n",
    "\n",
    "/* One addition moves a leaf's link on by a slot and takes one off its count: 0x8000002a, for slots 5 to 7, becomes\n",
    " * 0x80000031, for slots 6 and 7. */\n",
    "TBVHI_INLINE void tbvhi_next_slot(tbvhi_cursor *cursor, tbvhi_top *top, const tbvhi_box_test *box_test,\n",
    "                                  const int goal) {\n",
    "    if ((*cursor & TBVHI_LEAF_COUNT_MASK) != 0)\n",
    "        *cursor += (1u << TBVHI_LEAF_COUNT_BITS) - 1;\n",
    "    else\n",
    "        *cursor = tbvhi_pop(top, box_test, goal);\n",
    "}\n",
    "\n",
    "typedef struct tbvhi_child {\n",
    "    uint link;\n",
    "    int key;\n",
    "    bool hit;\n",
    "} tbvhi_child;\n",
    "\n",
    "#define TBVHI_LINKED_NODE_QUADS ((TBVH_LAYOUT == TBVH_LAYOUT_BVH4 ? 2 : 1) * TBVHI_PAIR_QUADS)\n",
    "\n",
    "/* A pair is three quads: a centre and a link for each child, and then the half sizes of both. */\n",
    "TBVHI_INLINE void tbvhi_test_pair(tbvhi_quads pair, const tbvhi_box_test *box_test, const int goal, tbvhi_child *a,\n",
    "                                  tbvhi_child *b) {\n",
    "    const uint4 first = tbvhi_load(pair), second = tbvhi_load(pair + 1), half_sizes = tbvhi_load(pair + 2);\n",
    "#if TBVH_MOTION\n",
    "    float3 a_center = as_float3(first.xyz), a_size = as_float3(half_sizes.xyz << TBVHI_HALF_SIZE_BITS);\n",
    "    float3 b_center = as_float3(second.xyz), b_size = as_float3(half_sizes.xyz);\n",
    "    if (tbvhi_has_motion(&box_test->moment)) {\n",
    "        const tbvhi_quads later = pair + TBVHI_LINKED_NODE_QUADS;\n",
    "        const uint3 later_sizes = tbvhi_load(later + 2).xyz;\n",
    "        a_center = tbvhi_blend_box(box_test, a_center, tbvhi_load(later).xyz);\n",
    "        b_center = tbvhi_blend_box(box_test, b_center, tbvhi_load(later + 1).xyz);\n",
    "        a_size = tbvhi_blend_box(box_test, a_size, later_sizes << TBVHI_HALF_SIZE_BITS);\n",
    "        b_size = tbvhi_blend_box(box_test, b_size, later_sizes);\n",
    "    }\n",
    "    a->hit = tbvhi_test_centered(box_test, a_center, a_size, goal, &a->key);\n",
    "    b->hit = tbvhi_test_centered(box_test, b_center, b_size, goal, &b->key);\n",
    "#else\n",
    "    a->hit = tbvhi_test_centered(box_test, as_float3(first.xyz), as_float3(half_sizes.xyz << TBVHI_HALF_SIZE_BITS),\n",
    "                                 goal, &a->key);\n",
    "    b->hit = tbvhi_test_centered(box_test, as_float3(second.xyz), as_float3(half_sizes.xyz), goal, &b->key);\n",
    "#endif\n",
    "    a->link = first.w;\n",
    "    b->link = second.w;\n",
    "}\n",
    "\n",
    "#if TBVH_LAYOUT == TBVH_LAYOUT_BVH2\n",
    "\n",
    "TBVHI_INLINE void tbvhi_visit_node(tbvhi_cursor *cursor, tbvhi_top *top, tbvhi_quads nodes,\n",
    "                                   const tbvhi_box_test *box_test, const int goal) {\n",
    "    tbvhi_child a, b;\n",
    "    const uint record = tbvhi_record_of(&box_test->moment, *cursor);\n",
    "    tbvhi_test_pair(nodes + (size_t)record * TBVHI_LINKED_NODE_QUADS, box_test, goal, &a, &b);\n",
    "    const bool b_first = tbvhi_either(!a.hit, tbvhi_both(b.hit, b.key < a.key));\n",
    "    *cursor = b_first ? b.link : a.link;\n",
    "    if (tbvhi_both(a.hit, b.hit)) tbvhi_push(top, b_first ? a.link : b.link, max(a.key, b.key), goal);\n",
    "    if (!tbvhi_either(a.hit, b.hit)) *cursor = tbvhi_pop(top, box_test, goal);\n",
    "}\n",
    "\n",
    "#else\n",
    "\n",
    "TBVHI_INLINE void tbvhi_order_pair(tbvhi_child *a, tbvhi_child *b) {\n",
    "    const tbvhi_child first = *a, second = *b;\n",
    "    const bool swap = second.key < first.key;\n",
    "    a->key = min(first.key, second.key);\n",
    "    b->key = max(first.key, second.key);\n",
    "    a->link = swap ? second.link : first.link;\n",
    "    b->link = swap ? first.link : second.link;\n",
    "}\n",
    "\n",
    "TBVHI_INLINE void tbvhi_visit_node(tbvhi_cursor *cursor, tbvhi_top *top, tbvhi_quads nodes,\n",
    "                                   const tbvhi_box_test *box_test, const int goal) {\n",
    "    tbvhi_child children[4];\n",
    "    const uint record = tbvhi_record_of(&box_test->moment, *cursor);\n",
    "    const tbvhi_quads node = nodes + (size_t)record * TBVHI_LINKED_NODE_QUADS;\n",
    "    tbvhi_test_pair(node, box_test, goal, &children[0], &children[1]);\n",
    "    tbvhi_test_pair(node + TBVHI_PAIR_QUADS, box_test, goal, &children[2], &children[3]);\n",
    "#pragma unroll\n",
    "    for (int i = 0; i < 4; i++) children[i].key = children[i].hit ? children[i].key : TBVHI_MISSED;\n",
    "\n",
    "    /* A sorting network puts the lowest key first. */\n",
    "    tbvhi_order_pair(&children[0], &children[1]);\n",
    "    tbvhi_order_pair(&children[2], &children[3]);\n",
    "    tbvhi_order_pair(&children[0], &children[2]);\n",
    "    tbvhi_order_pair(&children[1], &children[3]);\n",
    "    tbvhi_order_pair(&children[1], &children[2]);\n",
    "\n",
    "#pragma unroll\n",
    "    for (int i = 3; i > 0; i--)\n",
    "        if (children[i].key != TBVHI_MISSED) tbvhi_push(top, children[i].link, children[i].key, goal);\n",
    "    *cursor = children[0].link;\n",
    "    if (children[0].key == TBVHI_MISSED) *cursor = tbvhi_pop(top, box_test, goal);\n",
    "}\n",
    "\n",
    "#endif\n",
    "#endif\n",
    "\n",
    "/* ---- CWBVH (Ylitie, Karras and Laine 2017) ----\n",
    " *\n",
    " * Siblings are not sorted, and wait on the stack as one group. They are visited in the order of the ray's octant.\n",
    " * layout_links.cl describes what the walk needs from a layout. */\n",
    "\n",
    "#if TBVH_LAYOUT == TBVH_LAYOUT_CWBVH\n",
    "\n",
    "/* A group of slots is a node's first slot, and a bit for each slot still to test. A group of nodes is a node's first\n",
    " * inner child, and this word:\n",
    " *\n",
    " *      31        24             10     8  7          0\n",
    " *     [  to visit  ]    ...    [ order  ][ inner mask ]\n",
    " *\n",
    " * The highest bit is visited first, and bit 24 + i stands for child i XOR order. A ray has one order for all nodes,\n",
    " * from its octant. A point chooses an order at each node, which starts with the nearest child, and keeps it in the\n",
    " * word. */\n",
    "typedef struct tbvhi_cursor {\n",
    "    uint2 nodes, slots;\n",
    "} tbvhi_cursor;\n",
    "\n",
    "#define TBVHI_ENTRY_WORDS(goal) 2\n",
    "\n",
    "#define TBVHI_SLOT_BITS ((1u << TBVHI_CWBVH_INNER) - 1)\n",
    "#define TBVHI_ORDER_SHIFT 8\n",
    "\n",
    "TBVHI_INLINE bool tbvhi_has_nodes(uint2 group) { return group.y > TBVHI_SLOT_BITS; }\n",
    "\n",
    "/* A group with no inner mask leads to its first node in any order, here the root. An empty group marks the bottom of\n",
    " * the stack. */\n",
    "TBVHI_INLINE tbvhi_cursor tbvhi_begin(tbvhi_top *top, const int goal) {\n",
    "    (void)goal;\n",
    "    const tbvhi_cursor root = {(uint2)(0, 1u << 31), (uint2)(0, 0)};\n",
    "    tbvhi_push_pair(top, (uint2)(0, 0));\n",
    "    return root;\n",
    "}\n",
    "\n",
    "TBVHI_INLINE tbvhi_cursor tbvhi_done(void) {\n",
    "    const tbvhi_cursor done = {(uint2)(0, 0), (uint2)(0, 0)};\n",
    "    return done;\n",
    "}\n",
    "\n",
    "TBVHI_INLINE uint4 tbvhi_pack_cursor(const tbvhi_cursor *cursor) {\n",
    "    return (uint4)(cursor->nodes.x, cursor->nodes.y, cursor->slots.x, cursor->slots.y);\n",
    "}\n",
    "\n",
    "TBVHI_INLINE tbvhi_cursor tbvhi_unpack_cursor(uint4 words) {\n",
    "    const tbvhi_cursor cursor = {words.xy, words.zw};\n",
    "    return cursor;\n",
    "}\n",
    "#define TBVHI_CURSOR_WORDS 4\n",
    "\n",
    "TBVHI_INLINE bool tbvhi_at_slot(const tbvhi_cursor *cursor) { return cursor->slots.y != 0; }\n",
    "TBVHI_INLINE bool tbvhi_at_node(const tbvhi_cursor *cursor) {\n",
    "    return !tbvhi_at_slot(cursor) && tbvhi_has_nodes(cursor->nodes);\n",
    "}\n",
    "TBVHI_INLINE bool tbvhi_is_done(const tbvhi_cursor *cursor) { return (cursor->nodes.y | cursor->slots.y) == 0; }\n",
    "TBVHI_INLINE uint tbvhi_slot(const tbvhi_cursor *cursor) {\n",
    "    return cursor->slots.x + tbvhi_highest_bit(cursor->slots.y);\n",
    "}\n",
    "\n",
    "TBVHI_INLINE void tbvhi_next_slot(tbvhi_cursor *cursor, tbvhi_top *top, const tbvhi_box_test *box_test,\n",
    "                                  const int goal) {\n",
    "    (void)top, (void)box_test, (void)goal;\n",
    "    cursor->slots.y ^= 1u << tbvhi_highest_bit(cursor->slots.y);\n",
    "}\n",
    "\n",
    "/* A node's quads hold the fields below, with two words, of four children each, for each row of planes.\n",
    " *\n",
    " *     grid      origin x     origin y     origin z     exponents, inner mask\n",
    " *     links     first node   first slot   meta bytes   meta bytes\n",
    " *     lows      low x        low x        low y        low y\n",
    " *     mixed     low z        low z        high x       high x\n",
    " *     highs     high y       high y       high z       high z */\n",
    "typedef struct tbvhi_node {\n",
    "    uint4 grid, links, lows, mixed, highs;\n",
    "} tbvhi_node;\n",
    "\n",
    "TBVHI_INLINE tbvhi_node tbvhi_load_node(tbvhi_quads quads) {\n",
    "    const tbvhi_node node = {tbvhi_load(quads), tbvhi_load(quads + 1), tbvhi_load(quads + 2), tbvhi_load(quads + 3),\n",
    "                             tbvhi_load(quads + 4)};\n",
    "    return node;\n",
    "}\n",
    "\n",
    "TBVHI_INLINE float3 tbvhi_cell_of(const tbvhi_node *node) {\n",
    "    const uint3 exponents = (uint3)(node->grid.w << TBVHI_MANTISSA_BITS, node->grid.w << (TBVHI_MANTISSA_BITS - 8),\n",
    "                                    node->grid.w << (TBVHI_MANTISSA_BITS - 16));\n",
    "    return as_float3(exponents & TBVHI_EXPONENT_MASK);\n",
    "}\n",
    "\n",
    "/* The planes of the four children from `first` on, which is 0 or 4. */\n",
    "TBVHI_INLINE tbvhi_planes tbvhi_planes_of(const tbvhi_node *node, const tbvhi_box_test *box_test, const uint first,\n",
    "                                          const int goal) {\n",
    "    if (first == 0)\n",
    "        return tbvhi_face_planes(box_test, (uint3)(node->lows.x, node->lows.z, node->mixed.x),\n",
    "                                 (uint3)(node->mixed.z, node->highs.x, node->highs.z), goal);\n",
    "    return tbvhi_face_planes(box_test, (uint3)(node->lows.y, node->lows.w, node->mixed.y),\n",
    "                             (uint3)(node->mixed.w, node->highs.y, node->highs.w), goal);\n",
    "}\n",
    "\n",
    "/* Multiplying a byte by this puts it in all four bytes of a word. */\n",
    "#define TBVHI_EACH_BYTE 0x01010101u\n",
    "\n",
    "/* Tests four children, and returns the bits of those that are hit: a leaf's slots in the low 24, and an inner child at\n",
    " * its position XOR `order`. For a point it also keeps the key of the nearest child, with that child's index in its low\n",
    " * bits. */\n",
    "TBVHI_INLINE uint tbvhi_test_four(const tbvhi_box_test *box_test, const tbvhi_grid *grid, const tbvhi_node *node,\n",
    "                                  const tbvhi_drift *drift, uint order, const uint first, const int goal,\n",
    "                                  int *nearest) {\n",
    "    const uint meta = first == 0 ? node->links.z : node->links.w;\n",
    "    const tbvhi_planes planes = tbvhi_planes_of(node, box_test, first, goal);\n",
    "    /* Four meta bytes are decoded at once. Only an inner child's position, 24 or more, has both bits 3 and 4. */\n",
    "    const uint is_inner = meta >> 3 & meta >> 4 & TBVHI_EACH_BYTE;\n",
    "    const uint positions = meta ^ is_inner * order;\n",
    "    const uint unary = meta >> TBVHI_CWBVH_POSITION_BITS & (255u >> TBVHI_CWBVH_POSITION_BITS) * TBVHI_EACH_BYTE;\n",
    "    uint bits = 0;\n",
    "#pragma unroll\n",
    "    for (uint child = 0; child < 4; child++) {\n",
    "        int key;\n",
    "        bool hit;\n",
    "        if (TBVH_MOTION && drift->moves)\n",
    "            hit = tbvhi_test_drifting(box_test, grid, &planes, drift, child, goal, &key);\n",
    "        else\n",
    "            hit = tbvhi_test_quantized(box_test, grid, &planes, child, goal, &key);\n",
    "        if (hit) bits |= tbvhi_shift_left(unary >> 8 * child & 255u, positions >> 8 * child);\n",
    "        if (goal == TBVHI_CLOSEST_POINT)\n",
    "            *nearest = min(*nearest, (key & ~(int)TBVHI_CHILD_MASK) | (int)(first + child));\n",
    "    }\n",
    "    return bits;\n",
    "}\n",
    "\n",
    "/* As tbvhi_test_four, for all of a node. If that `moves`, which is a constant, `later` is its next key frame. */\n",
    "TBVHI_INLINE uint tbvhi_test_eight(const tbvhi_box_test *box_test, const tbvhi_node *node, const tbvhi_node *later,\n",
    "                                   const bool moves, uint order, const int goal, int *nearest) {\n",
    "    float3 origin = as_float3(node->grid.xyz), cell = tbvhi_cell_of(node);\n",
    "    tbvhi_drift drift;\n",
    "    drift.moves = moves;\n",
    "    if (moves) {\n",
    "        origin = tbvhi_blend_box(box_test, origin, later->grid.xyz);\n",
    "        cell *= 1.0f - box_test->moment.share;\n",
    "        drift.step = tbvhi_enter_grid(box_test, origin, tbvhi_cell_of(later) * box_test->moment.share, goal).step;\n",
    "        drift.planes = tbvhi_planes_of(later, box_test, 0, goal);\n",
    "    }\n",
    "    const tbvhi_grid grid = tbvhi_enter_grid(box_test, origin, cell, goal);\n",
    "    const uint bits = tbvhi_test_four(box_test, &grid, node, &drift, order, 0, goal, nearest);\n",
    "    tbvhi_keep_order();\n",
    "    if (moves) drift.planes = tbvhi_planes_of(later, box_test, 4, goal);\n",
    "    return bits | tbvhi_test_four(box_test, &grid, node, &drift, order, 4, goal, nearest);\n",
    "}\n",
    "\n",
    "/* Moves bit 24 + i to bit 24 + (i XOR order), by swapping neighbouring bits, then pairs, then fours. */\n",
    "TBVHI_INLINE uint tbvhi_reorder(uint bits, uint order) {\n",
    "    if ((order & 1u) != 0) bits = (bits & 0x55000000u) << 1 | (bits >> 1 & 0x55000000u);\n",
    "    if ((order & 2u) != 0) bits = (bits & 0x33000000u) << 2 | (bits >> 2 & 0x33000000u);\n",
    "    if ((order & 4u) != 0) bits = (bits & 0x0f000000u) << 4 | (bits >> 4 & 0x0f000000u);\n",
    "    return bits;\n",
    "}\n",
    "\n",
    "TBVHI_INLINE void tbvhi_visit_node(tbvhi_cursor *cursor, tbvhi_top *top, tbvhi_quads nodes,\n",
    "                                   const tbvhi_box_test *box_test, const int goal) {\n",
    "    const uint3 signs = as_uint3(box_test->scale) >> TBVHI_SIGN_SHIFT;\n",
    "    uint order = goal == TBVHI_CLOSEST_POINT\n",
    "                     ? cursor->nodes.y >> TBVHI_ORDER_SHIFT & TBVHI_CHILD_MASK\n",
    "                     : (signs.x | signs.y << 1 | signs.z << 2) ^ (goal == TBVHI_ANY_HIT ? 0u : TBVHI_CHILD_MASK);\n",
    "    const uint bit = tbvhi_highest_bit(cursor->nodes.y), child = (bit - TBVHI_CWBVH_INNER) ^ order;\n",
    "    const uint inner_before = popcount(cursor->nodes.y & ~(~0u << child));\n",
    "    const uint record = tbvhi_record_of(&box_test->moment, cursor->nodes.x + inner_before);\n",
    "    const tbvhi_quads quads = nodes + (size_t)record * TBVHI_CWBVH_QUADS;\n",
    "    const tbvhi_node node = tbvhi_load_node(quads);\n",
    "    cursor->nodes.y ^= 1u << bit;\n",
    "\n",
    "    int nearest = TBVHI_MISSED;\n",
    "    if (goal == TBVHI_CLOSEST_POINT) order = 0;\n",
    "    uint bits;\n",
    "#if TBVH_MOTION\n",
    "    if (tbvhi_has_motion(&box_test->moment)) {\n",
    "        const tbvhi_node later = tbvhi_load_node(quads + TBVHI_CWBVH_QUADS);\n",
    "        bits = tbvhi_test_eight(box_test, &node, &later, true, order, goal, &nearest);\n",
    "    } else\n",
    "#endif\n",
    "        bits = tbvhi_test_eight(box_test, &node, &node, false, order, goal, &nearest);\n",
    "    uint children = bits & ~TBVHI_SLOT_BITS;\n",
    "    if (goal == TBVHI_CLOSEST_POINT && children != 0) {\n",
    "        order = ((uint)nearest & TBVHI_CHILD_MASK) ^ TBVHI_CHILD_MASK;\n",
    "        children = tbvhi_reorder(children, order) | order << TBVHI_ORDER_SHIFT;\n",
    "    }\n",
    "\n",
    "    cursor->slots = (uint2)(node.links.y, bits & TBVHI_SLOT_BITS);\n",
    "    if (children != 0) {\n",
    "        if (tbvhi_has_nodes(cursor->nodes)) tbvhi_push_pair(top, cursor->nodes);\n",
    "        const uint inner_mask = node.grid.w >> 24;\n",
    "        cursor->nodes = (uint2)(node.links.x, children | inner_mask);\n",
    "    } else if (!tbvhi_has_nodes(cursor->nodes)) {\n",
    "        cursor->nodes = tbvhi_pop_pair(top);\n",
    "    }\n",
    "}\n",
    "\n",
    "#endif\n",
    "\n",
    "/* ---- An instance's matrices, which for a moving one come from two of its poses ---- */\n",
    "\n",
    "#if TBVH_MOTION\n",
    "\n",
    "/* sin(x) / x up to a right angle, by its series. A shader's own sine may have only 11 good bits. */\n",
    "TBVHI_INLINE float tbvhi_sinc(float x) {\n",
    "    float sum = 1.0f;\n",
    "#pragma unroll\n",
    "    for (int n = 12; n > 0; n -= 2) sum = 1.0f - x * x * (1.0f / (float)(n * (n + 1))) * sum;\n",
    "    return sum;\n",
    "}\n",
    "\n",
    "/* The rows of the rotation by a quaternion of any length. */\n",
    "TBVHI_INLINE void tbvhi_rotation_rows(float4 q, float3 rows[3]) {\n",
    "    const float3 axis = q.xyz, scaled = axis * (2.0f / tbvhi_mad(q.w, q.w, tbvhi_dot(axis, axis)));\n",
    "    const float3 squares = axis * scaled, mixed = axis.yzx * scaled.zxy, turned = scaled * q.w;\n",
    "    const float3 diagonal = 1.0f - (squares.yzx + squares.zxy), more = mixed + turned, less = mixed - turned;\n",
    "    rows[0] = (float3)(diagonal.x, less.z, more.y);\n",
    "    rows[1] = (float3)(more.z, diagonal.y, less.x);\n",
    "    rows[2] = (float3)(less.y, more.x, diagonal.z);\n",
    "}\n",
    "\n",
    "/* The transform T R S, `share` of the way from a pose to the next. A pose's quads hold R, then T and the angle to the\n",
    " * next R, then the diagonal of S, and then the rest of it. */\n",
    "TBVHI_INLINE void tbvhi_blend_poses(tbvhi_quads pose, float share, float4 rows[3]) {\n",
    "    const tbvhi_quads next = pose + TBVHI_POSE_QUADS;\n",
    "    const uint4 start = tbvhi_load(pose + 1);\n",
    "    const float angle = as_float(start.w), rest = 1.0f - share;\n",
    "    float3 rotation[3];\n",
    "    tbvhi_rotation_rows(as_float4(tbvhi_load(pose)) * (rest * tbvhi_sinc(rest * angle)) +\n",
    "                            as_float4(tbvhi_load(next)) * (share * tbvhi_sinc(share * angle)),\n",
    "                        rotation);\n",
    "    const float4 shift = tbvhi_blend(start, tbvhi_load(next + 1), share);\n",
    "    const float4 scale = tbvhi_blend(tbvhi_load(pose + 2), tbvhi_load(next + 2), share);\n",
    "    const float4 skew = tbvhi_blend(tbvhi_load(pose + 3), tbvhi_load(next + 3), share);\n",
    "#pragma unroll\n",
    "    for (int i = 0; i < 3; i++)\n",
    "        rows[i] = (float4)(tbvhi_dot(rotation[i], (float3)(scale.x, skew.z, skew.y)),\n",
    "                           tbvhi_dot(rotation[i], (float3)(skew.z, scale.y, skew.x)),\n",
    "                           tbvhi_dot(rotation[i], (float3)(skew.y, skew.x, scale.z)),\n",
    "                           i == 0   ? shift.x\n",
    "                           : i == 1 ? shift.y\n",
    "                                    : shift.z);\n",
    "}\n",
    "\n",
    "/* The inverse in the form that a slot has. It is that of the rows as they were rounded, and not the product of the\n",
    " * inverses of S and R, so that a safe origin comes back to the side that it was put on. */\n",
    "TBVHI_INLINE void tbvhi_invert_rows(const float4 rows[3], float4 inverse[3]) {\n",
    "    const float3 sizes = fmax(fmax(fabs(rows[0].xyz), fabs(rows[1].xyz)), fabs(rows[2].xyz));\n",
    "    const float3 rescale = (float3)(tbvhi_normalizer(sizes.x), tbvhi_normalizer(sizes.y), tbvhi_normalizer(sizes.z));\n",
    "    const float3 a = rows[0].xyz * rescale, b = rows[1].xyz * rescale, c = rows[2].xyz * rescale;\n",
    "    const float3 cofactors = tbvhi_cross(b, c), factors = rescale / tbvhi_dot(a, cofactors);\n",
    "    const float3 x = cofactors * factors, y = tbvhi_cross(c, a) * factors, z = tbvhi_cross(a, b) * factors;\n",
    "    inverse[0] = (float4)(x.x, y.x, z.x, rows[0].w);\n",
    "    inverse[1] = (float4)(x.y, y.y, z.y, rows[1].w);\n",
    "    inverse[2] = (float4)(x.z, y.z, z.z, rows[2].w);\n",
    "}\n",
    "\n",
    "#endif\n",
    "\n",
    "/* Gives the transform and the inverse of the instance in a slot of `scene`, and returns whether it moves. */\n",
    "TBVHI_INLINE bool tbvhi_load_matrices(tbvhi_quads scene, tbvhi_quads instance, float time, float4 rows[3],\n",
    "                                      float4 inverse[3]) {\n",
    "#if TBVH_MOTION\n",
    "    const uint poses = tbvhi_load(instance + TBVHI_INSTANCE_SCALE_QUAD).z;\n",
    "    const tbvhi_moment moment = tbvhi_moment_at(time, (poses & ((1u << TBVHI_POSE_COUNT_BITS) - 1)) + 1);\n",
    "    if (tbvhi_has_motion(&moment)) {\n",
    "        const uint pose = (poses >> TBVHI_POSE_COUNT_BITS) + moment.first;\n",
    "        tbvhi_blend_poses(scene + (tbvhi_sections_of(scene).data + pose * TBVHI_POSE_QUADS), moment.share, rows);\n",
    "        tbvhi_invert_rows(rows, inverse);\n",
    "        return true;\n",
    "    }\n",
    "#else\n",
    "    (void)scene, (void)time;\n",
    "#endif\n",
    "    tbvhi_load_rows(instance, inverse);\n",
    "    tbvhi_load_rows(instance + TBVHI_INSTANCE_TRANSFORM_QUAD, rows);\n",
    "    return false;\n",
    "}\n",
    "\n",
    "/* ---- Which of two points is nearer to the query's centre ----\n",
    " *\n",
    " * Their distances nearly always tell. Two that are too close for floats to order are compared in wide numbers. */\n",
    "\n",
    "/* The error of u and v, as a share of themselves, when the centre is near. */\n",
    "#define TBVHI_FOOT_BLUR (2.0f * TBVHI_ROUNDING)\n",
    "\n",
    "/* A static triangle in at most one static instance can be loaded again for the rare close comparison. In a program\n",
    " * for more than that, a candidate holds its place in the world. */\n",
    "#if TBVH_CURVES || TBVH_MOTION || TBVHI_LEVELS > 1\n",
    "#define TBVHI_HOLDS_PLACE 1\n",
    "#else\n",
    "#define TBVHI_HOLDS_PLACE 0\n",
    "#endif\n",
    "\n",
    "typedef struct tbvhi_candidate {\n",
    "    tbvh_hit hit;        /* t is the distance */\n",
    "    float error;         /* of the distance */\n",
    "    float3 position;     /* in its tree's space */\n",
    "    uint slot, instance; /* its own slot and its instance's, in quads from the start of the buffer. A shape's is 0. */\n",
    "#if TBVHI_HOLDS_PLACE\n",
    "    float3 in_world;  /* `position`, transformed */\n",
    "    tbvhi_wide place; /* the same, as it follows from u and v */\n",
    "    float3 blur;\n",
    "#endif\n",
    "} tbvhi_candidate;\n",
    "\n",
    "TBVHI_INLINE tbvhi_candidate tbvhi_make_candidate(tbvh_hit hit, float error, float3 position, uint slot,\n",
    "                                                  uint instance) {\n",
    "#if TBVHI_HOLDS_PLACE\n",
    "    const tbvhi_candidate candidate = {\n",
    "        hit, error, position, slot, instance, position, tbvhi_widen(position), tbvhi_splat(0.0f)};\n",
    "#else\n",
    "    const tbvhi_candidate candidate = {hit, error, position, slot, instance};\n",
    "#endif\n",
    "    return candidate;\n",
    "}\n",
    "\n",
    "/* One coordinate of a candidate, in every lane. `blur` is how far the rounding of u and v may have moved it. */\n",
    "typedef struct tbvhi_coordinate {\n",
    "    tbvhi_wide value;\n",
    "    float blur;\n",
    "} tbvhi_coordinate;\n",
    "\n",
    "TBVHI_INLINE float3 tbvhi_spread_axis(float3 v, uint axis) { return axis == 0 ? v.xxx : axis == 1 ? v.yyy : v.zzz; }\n",
    "\n",
    "#if TBVHI_HOLDS_PLACE\n",
    "\n",
    "TBVHI_INLINE tbvhi_coordinate tbvhi_world_coordinate(tbvhi_quads bvh, const tbvhi_candidate *candidate, uint axis) {\n",
    "    (void)bvh;\n",
    "    const tbvhi_coordinate coordinate = {\n",
    "        tbvhi_make_wide(tbvhi_spread_axis(candidate->place.high, axis), tbvhi_spread_axis(candidate->place.low, axis)),\n",
    "        tbvhi_spread_axis(candidate->blur, axis).x};\n",
    "    return coordinate;\n",
    "}\n",
    "\n",
    "#else\n",
    "\n",
    "/* Rounding takes a position off its triangle, which changes its distance by more than a long step along the triangle\n",
    " * would. So this finds it again from u and v. */\n",
    "TBVHI_INLINE tbvhi_coordinate tbvhi_local_coordinate(tbvhi_quads bvh, const tbvhi_candidate *candidate, uint axis) {\n",
    "    if (TBVH_SHAPE_POINTS && candidate->slot == 0) {\n",
    "        const tbvhi_coordinate given = {tbvhi_widen(tbvhi_spread_axis(candidate->position, axis)), 0.0f};\n",
    "        return given;\n",
    "    }\n",
    "    const float3 corners = as_float3(tbvhi_load(bvh + candidate->slot + axis).xyz);\n",
    "    const tbvhi_wide to_b =\n",
    "        tbvhi_wide_scale(tbvhi_wide_difference(corners.yyy, corners.xxx), tbvhi_splat(candidate->hit.u));\n",
    "    const tbvhi_wide to_c =\n",
    "        tbvhi_wide_scale(tbvhi_wide_difference(corners.zzz, corners.xxx), tbvhi_splat(candidate->hit.v));\n",
    "    const tbvhi_coordinate coordinate = {tbvhi_wide_add(tbvhi_wide_add(tbvhi_widen(corners.xxx), to_b), to_c),\n",
    "                                         TBVHI_FOOT_BLUR * (fabs(to_b.high.x) + fabs(to_c.high.x))};\n",
    "    return coordinate;\n",
    "}\n",
    "\n",
    "TBVHI_INLINE tbvhi_coordinate tbvhi_world_coordinate(tbvhi_quads bvh, const tbvhi_candidate *candidate, uint axis) {\n",
    "    if (!TBVH_INSTANCES || candidate->instance == 0) return tbvhi_local_coordinate(bvh, candidate, axis);\n",
    "    const float4 row = as_float4(tbvhi_load(bvh + candidate->instance + TBVHI_INSTANCE_TRANSFORM_QUAD + axis));\n",
    "    tbvhi_coordinate sum = {tbvhi_widen(row.www), 0.0f};\n",
    "#pragma unroll 1\n",
    "    for (uint i = 0; i < 3; i++) {\n",
    "        const tbvhi_coordinate term = tbvhi_local_coordinate(bvh, candidate, i);\n",
    "        const float3 factor = tbvhi_spread_axis(row.xyz, i);\n",
    "        sum.value = tbvhi_wide_add(sum.value, tbvhi_wide_scale(term.value, factor));\n",
    "        sum.blur = tbvhi_mad(fabs(factor.x), term.blur, sum.blur);\n",
    "    }\n",
    "    return sum;\n",
    "}\n",
    "\n",
    "#endif\n",
    "\n",
    "/* Negative if the first is nearer, positive if it is farther, and 0 for a tie. The squared distances from c to p and to\n",
    " * q differ by (p - q) . (p + q - 2c), and an axis on which the two agree adds no error to that. The axes are taken in\n",
    " * turn, so that this rare path needs no more registers than the common one. */\n",
    "TBVHI_INLINE float tbvhi_compare_closely(tbvhi_quads bvh, float3 center, const tbvhi_candidate *first,\n",
    "                                         const tbvhi_candidate *second) {\n",
    "    const float rescale = tbvhi_normalizer(second->hit.t + second->error);\n",
    "    tbvhi_wide excess = tbvhi_widen(tbvhi_splat(0.0f));\n",
    "    float doubt = 0.0f;\n",
    "#pragma unroll 1\n",
    "    for (uint axis = 0; axis < 3; axis++) {\n",
    "        const tbvhi_coordinate p = tbvhi_world_coordinate(bvh, first, axis),\n",
    "                               q = tbvhi_world_coordinate(bvh, second, axis);\n",
    "        const tbvhi_wide twice_center = tbvhi_widen(2.0f * tbvhi_spread_axis(center, axis));\n",
    "        const tbvhi_wide step = tbvhi_wide_scale(tbvhi_wide_subtract(p.value, q.value), tbvhi_splat(rescale));\n",
    "        const tbvhi_wide sum =\n",
    "            tbvhi_wide_scale(tbvhi_wide_subtract(tbvhi_wide_add(p.value, q.value), twice_center), tbvhi_splat(rescale));\n",
    "        if (step.high.x == -step.low.x) continue;\n",
    "        excess = tbvhi_wide_add(excess, tbvhi_wide_scale(step, sum.high));\n",
    "        excess.low = tbvhi_mad(step.high + step.low, sum.low, excess.low);\n",
    "        const float blur = (p.blur + q.blur) * rescale, size = fabs(p.value.high.x) * rescale + fabs(step.high.x);\n",
    "        doubt += tbvhi_mad(blur, blur, TBVHI_WIDE_ERROR * size * fabs(sum.high.x));\n",
    "    }\n",
    "    const float farther = excess.high.x + excess.low.x;\n",
    "    return fabs(farther) > doubt ? farther : 0.0f;\n",
    "}\n",
    "\n",
    "/* Triangles that meet at the foot agree on it to the bit, so the commonest ties need no wide numbers. */\n",
    "TBVHI_INLINE bool tbvhi_is_nearer(tbvhi_quads bvh, float3 center, const tbvhi_candidate *candidate,\n",
    "                                  const tbvhi_candidate *best) {\n",
    "    if (best->hit.prim == TBVH_NONE) return true;\n",
    "    float farther = candidate->hit.t - best->hit.t;\n",
    "    if (fabs(farther) > candidate->error + best->error) return farther < 0.0f;\n",
    "    bool same = candidate->instance == best->instance && tbvhi_same(candidate->position, best->position);\n",
    "    /* One slot of an inner scene serves many paths. */\n",
    "    if (TBVHI_LEVELS > 1 && candidate->instance != 0) same = same && candidate->hit.instance == best->hit.instance;\n",
    "    farther = 0.0f;\n",
    "    if (!same) farther = tbvhi_compare_closely(bvh, center, candidate, best);\n",
    "    return farther < 0.0f || (farther == 0.0f && tbvhi_wins_tie(candidate->hit.instance, candidate->hit.prim,\n",
    "                                                                best->hit.instance, best->hit.prim));\n",
    "}\n",
    "\n",
    "/* ---- A search for the closest point: how it sees each tree, and what it keeps ---- */\n",
    "\n",
    "/* What one query keeps from tree to tree. */\n",
    "typedef struct tbvhi_search {\n",
    "    tbvhi_quads bvh;\n",
    "    float radius;\n",
    "    float excess; /* beyond which nothing can win */\n",
    "    tbvhi_candidate best;\n",
    "    float3 center, local_center; /* in the world, and in the space of the instance that the walk is in */\n",
    "    uint instance;               /* that instance's slot, or 0 */\n",
    "    float4 rows[3];              /* from that space to the world */\n",
    "    tbvhi_quads header;          /* of the tree that the walk is in */\n",
    "} tbvhi_search;\n",
    "\n",
    "TBVHI_INLINE tbvhi_search tbvhi_begin_search(tbvhi_quads bvh, float3 center, float radius) {\n",
    "    const float3 away = tbvhi_clamp_to_box(bvh + TBVHI_HEADER_BOUNDS_QUAD, center) - center;\n",
    "    const float reach = radius * (1.0f + 2.0f * TBVHI_LENGTH_ERROR);\n",
    "    const tbvh_hit miss = {radius, 0.0f, 0.0f, TBVH_NONE, TBVH_NONE};\n",
    "    tbvhi_search search;\n",
    "    search.bvh = bvh;\n",
    "    search.radius = radius;\n",
    "    search.excess = reach * reach - tbvhi_dot(away, away);\n",
    "    search.best = tbvhi_make_candidate(miss, 0.0f, center, 0, 0);\n",
    "    search.center = center;\n",
    "    return search;\n",
    "}\n",
    "\n",
    "TBVHI_INLINE void tbvhi_view_root(tbvhi_search *search) {\n",
    "    search->instance = 0;\n",
    "    search->local_center = search->center;\n",
    "    tbvhi_set_identity(search->rows);\n",
    "}\n",
    "\n",
    "/* Goes on from the space of a scene into that of the instance in one of its slots. */\n",
    "TBVHI_INLINE void tbvhi_view_instance(tbvhi_search *search, tbvhi_quads scene, tbvhi_quads instance, float time) {\n",
    "    float4 rows[3];\n",
    "    float4 inverse[3];\n",
    "    (void)tbvhi_load_matrices(scene, instance, time, rows, inverse);\n",
    "    if (TBVHI_LEVELS > 1) tbvhi_compose(search->rows, rows);\n",
    "    search->local_center = tbvhi_to_object(inverse, search->local_center, true);\n",
    "    search->rows[0] = rows[0];\n",
    "    search->rows[1] = rows[1];\n",
    "    search->rows[2] = rows[2];\n",
    "}\n",
    "\n",
    "/* Prepares for a tree. That of an instance is in the search's space, or else one step further in, through the slot\n",
    " * `instance` of `scene`. Without that step, `instance` is null. False if nothing in the tree can win. */\n",
    "TBVHI_INLINE bool tbvhi_prepare_point(tbvhi_search *search, bool in_instance, tbvhi_quads scene, tbvhi_quads instance,\n",
    "                                      float time, tbvhi_quads header, tbvhi_box_test *box_test) {\n",
    "    float key = search->excess;\n",
    "    search->header = header;\n",
    "    if (instance != 0) search->instance = (uint)(instance - search->bvh);\n",
    "    tbvhi_gauge_root(&box_test->gauge, search->bvh, search->center);\n",
    "    if (in_instance) {\n",
    "        if (instance != 0) tbvhi_view_instance(search, scene, instance, time);\n",
    "        key += tbvhi_gauge_instance(&box_test->gauge, search->rows, header, search->local_center);\n",
    "    }\n",
    "    box_test->limit = tbvhi_limit_of(key);\n",
    "    return !(key < -TBVHI_LEAST_LIMIT) && tbvhi_is_finite(search->center) && search->radius >= 0.0f;\n",
    "}\n",
    "\n",
    "/* Gives a candidate its place in the world, if it must hold that. `place` and `blur` are in its tree's space. */\n",
    "TBVHI_INLINE void tbvhi_hold_place(const tbvhi_search *search, const tbvhi_gauge *gauge, tbvhi_wide place, float3 blur,\n",
    "                                   tbvhi_candidate *candidate) {\n",
    "#if TBVHI_HOLDS_PLACE\n",
    "    candidate->place = place;\n",
    "    candidate->blur = tbvhi_world_size(gauge, blur);\n",
    "    if (!TBVH_INSTANCES || search->instance == 0) return;\n",
    "    candidate->place = tbvhi_wide_transform(search->rows, place);\n",
    "    candidate->in_world = tbvhi_transform(search->rows, candidate->position, 1.0f);\n",
    "#else\n",
    "    (void)search, (void)gauge, (void)place, (void)blur, (void)candidate;\n",
    "#endif\n",
    "}\n",
    "\n",
    "TBVHI_INLINE float3 tbvhi_world_position(const tbvhi_search *search, const tbvhi_candidate *candidate) {\n",
    "#if TBVHI_HOLDS_PLACE\n",
    "    (void)search;\n",
    "    return candidate->in_world;\n",
    "#else\n",
    "    if (!TBVH_INSTANCES || candidate->instance == 0) return candidate->position;\n",
    "    float4 rows[3];\n",
    "    tbvhi_load_rows(search->bvh + candidate->instance + TBVHI_INSTANCE_TRANSFORM_QUAD, rows);\n",
    "    return tbvhi_transform(rows, candidate->position, 1.0f);\n",
    "#endif\n",
    "}\n",
    "\n",
    "/* Takes the candidate and narrows the search, if it is the nearest so far and the filter agrees. `rise` is what\n",
    " * tbvhi_rise_to gives for it. */\n",
    "TBVHI_INLINE bool tbvhi_offer_point(tbvhi_search *search, tbvhi_box_test *box_test, const tbvhi_candidate *candidate,\n",
    "                                    float rise, const tbvh_query *query) {\n",
    "    const bool is_skipped = tbvhi_is_skipped(query, candidate->hit.prim, candidate->hit.instance);\n",
    "    if (!tbvhi_both(candidate->hit.t <= search->radius, !is_skipped)) return false;\n",
    "    if (!tbvhi_is_nearer(search->bvh, search->center, candidate, &search->best)) return false;\n",
    "    const tbvh_ray ray =\n",
    "        tbvh_make_ray(search->center, tbvhi_world_position(search, candidate) - search->center, 0.0f, FLT_MAX);\n",
    "    tbvh_hit shown = candidate->hit;\n",
    "    shown.t = 1.0f;\n",
    "    if (!tbvhi_accepts(search->header, query, &ray, &shown)) return false;\n",
    "    search->best = *candidate;\n",
    "    search->excess = rise + box_test->gauge.excess;\n",
    "    box_test->limit = tbvhi_limit_of(rise + box_test->gauge.lift);\n",
    "    return true;\n",
    "}\n",
    "\n",
    "/* ---- The space in which a ray meets triangles ----\n",
    " *\n",
    " * The axes are turned so that z is the ray's longest, and sheared so that the ray runs from 0 along z (Woop, Benthin\n",
    " * and Wald 2013). A distance along z is a depth. */\n",
    "\n",
    "/* Before the shear, the ray runs from `origin` along (slope.x, slope.y, 1). */\n",
    "typedef struct tbvhi_shear {\n",
    "    float3 origin;\n",
    "    float2 slope;\n",
    "    float t_per_z, t_at_origin;\n",
    "    uint3 rows; /* the quads of slot 0 that become x, y and z */\n",
    "    tbvhi_top notes;\n",
    "#if TBVH_MOTION\n",
    "    uint4 held[3]; /* the rows of the triangle that is being tested, in that order */\n",
    "    bool held_moves;\n",
    "#endif\n",
    "} tbvhi_shear;\n",
    "\n",
    "TBVHI_INLINE float tbvhi_t_at(const tbvhi_shear *shear, float depth) {\n",
    "    return tbvhi_mad(depth, shear->t_per_z, shear->t_at_origin);\n",
    "}\n",
    "\n",
    "#if TBVH_MOTION\n",
    "\n",
    "/* A moving triangle is dear to load, so a program with motion loads each triangle once, before its test. `slots` is\n",
    " * where the tree's slots start. */\n",
    "TBVHI_INLINE void tbvhi_hold_triangle(tbvhi_shear *shear, tbvhi_quads slot, uint slots, tbvhi_quads data,\n",
    "                                      const tbvhi_moment *moment) {\n",
    "    uint4 rows[3];\n",
    "    tbvhi_load_triangle(slot, data, moment, rows);\n",
    "    const bool along_x = shear->rows.z == slots, along_y = shear->rows.z == slots + 1;\n",
    "    shear->held[0] = along_x ? rows[1] : along_y ? rows[2] : rows[0];\n",
    "    shear->held[1] = along_x ? rows[2] : along_y ? rows[0] : rows[1];\n",
    "    shear->held[2] = along_x ? rows[0] : along_y ? rows[1] : rows[2];\n",
    "    shear->held_moves = tbvhi_has_motion(moment);\n",
    "}\n",
    "\n",
    "TBVHI_INLINE uint4 tbvhi_load_row(tbvhi_quads bvh, uint slot, const tbvhi_shear *shear, const int axis) {\n",
    "    (void)bvh, (void)slot;\n",
    "    return shear->held[axis];\n",
    "}\n",
    "\n",
    "TBVHI_INLINE uint tbvhi_load_prim(tbvhi_quads bvh, uint slot, const tbvhi_shear *shear) {\n",
    "    return tbvhi_load_row(bvh, slot, shear, 0).w;\n",
    "}\n",
    "\n",
    "#else\n",
    "\n",
    "/* A triangle's three coordinates on one of the turned axes, and its number. */\n",
    "TBVHI_INLINE uint4 tbvhi_load_row(tbvhi_quads bvh, uint slot, const tbvhi_shear *shear, const int axis) {\n",
    "    const uint row = axis == 0 ? shear->rows.x : axis == 1 ? shear->rows.y : shear->rows.z;\n",
    "    return tbvhi_load(bvh + (slot * TBVHI_TRIANGLE_QUADS + row));\n",
    "}\n",
    "\n",
    "TBVHI_INLINE uint tbvhi_load_prim(tbvhi_quads bvh, uint slot, const tbvhi_shear *shear) {\n",
    "    return tbvhi_load_w(bvh + (slot * TBVHI_TRIANGLE_QUADS + shear->rows.x));\n",
    "}\n",
    "\n",
    "#endif\n",
    "\n",
    "/* Shears three vertices along one axis. A vertex must round alike in each of its triangles, so this is no tbvhi_mad. */\n",
    "TBVHI_INLINE float3 tbvhi_shear_axis(float3 from_origin, float slope, float3 depths) {\n",
    "#if TBVH_USE_FMA\n",
    "    return fma(tbvhi_splat(-slope), depths, from_origin);\n",
    "#else\n",
    "    return from_origin - slope * depths;\n",
    "#endif\n",
    "}\n",
    "\n",
    "/* ---- Whether a ray's line passes between a triangle's edges ----\n",
    " *\n",
    " * x, y and z hold the three vertices in the sheared space. The edge function opposite a vertex is that vertex's weight\n",
    " * in the hit point, and the three have one sign if the line hits. Triangles that share an edge round it alike, so no\n",
    " * line slips between them. */\n",
    "\n",
    "/* It compares the floats' bits as integers, whose maxima take three operands on recent GPUs. */\n",
    "TBVHI_INLINE bool tbvhi_signs_differ(float3 v) {\n",
    "    const uint3 bits = as_uint3(v);\n",
    "    return tbvhi_both(max(max((int)bits.x, (int)bits.y), (int)bits.z) > 0,\n",
    "                      max(max(bits.x, bits.y), bits.z) > ~TBVHI_MAGNITUDE_MASK);\n",
    "}\n",
    "\n",
    "/* False if the line misses. */\n",
    "TBVHI_INLINE bool tbvhi_weigh(float3 x, float3 y, float3 *weights) {\n",
    "    *weights = tbvhi_cross(x, y);\n",
    "    return !tbvhi_signs_differ(*weights);\n",
    "}\n",
    "\n",
    "/* As tbvhi_weigh, without the exact products that are dear where nothing fuses. Each weight is off by up to two\n",
    " * roundings of its part of *terms. Rounding never reverses the order of an edge function's two products, and a tie\n",
    " * counts as a hit. They are compared and not subtracted, which leaves a compiler nothing to fuse. */\n",
    "TBVHI_INLINE bool tbvhi_weigh_roughly(float3 x, float3 y, float3 *weights, float3 *terms) {\n",
    "    const float3 first = x.yzx * y.zxy, second = x.zxy * y.yzx;\n",
    "    *weights = first - second;\n",
    "    *terms = fabs(first);\n",
    "    return !tbvhi_both(tbvhi_either(tbvhi_either(first.x < second.x, first.y < second.y), first.z < second.z),\n",
    "                       tbvhi_either(tbvhi_either(first.x > second.x, first.y > second.y), first.z > second.z));\n",
    "}\n",
    "\n",
    "/* A sheared coordinate is off by at most this share of its two terms. */\n",
    "#if TBVH_USE_FMA\n",
    "#define TBVHI_SHEAR_ERROR (2.125f * TBVHI_ROUNDING)\n",
    "#else\n",
    "#define TBVHI_SHEAR_ERROR (3.125f * TBVHI_ROUNDING)\n",
    "#endif\n",
    "\n",
    "/* Whether the line is within rounding of the edge from a to b. `depths` are the sizes of their z. */\n",
    "TBVHI_INLINE bool tbvhi_touches(float2 a, float2 b, float2 depths, float2 slope) {\n",
    "    const float steepness = fabs(slope.x) + fabs(slope.y);\n",
    "    const float a_error = TBVHI_SHEAR_ERROR * (tbvhi_mad(steepness, depths.x, fabs(a.x)) + fabs(a.y));\n",
    "    const float b_error = TBVHI_SHEAR_ERROR * (tbvhi_mad(steepness, depths.y, fabs(b.x)) + fabs(b.y));\n",
    "    const float error =\n",
    "        tbvhi_mad(a_error, fmax(fabs(b.x), fabs(b.y)), b_error * (fmax(fabs(a.x), fabs(a.y)) + a_error));\n",
    "    /* The line must be in line with the two ends, and between them. */\n",
    "    return fabs(tbvhi_edge(a, b)) <= error && tbvhi_mad(a.x, b.x, a.y * b.y) <= error;\n",
    "}\n",
    "\n",
    "/* As tbvhi_weigh for a triangle of any size. A line that passes within rounding of an edge hits that edge, and sets\n",
    " * *by_margin.\n",
    " *\n",
    " * A triangle without area may be all that joins two others. The shear's rounding can open it, and as its slot holds no\n",
    " * coordinates, it is then a crack. The margin of its neighbours closes that. */\n",
    "TBVHI_INLINE bool tbvhi_weigh_with_margin(float3 x, float3 y, float3 z, float2 slope, float3 *weights,\n",
    "                                          bool *by_margin) {\n",
    "    /* A power of two keeps the products in range, and changes no sign. */\n",
    "    const float rescale = tbvhi_normalizer(tbvhi_largest(fmax(fabs(x), fabs(y))));\n",
    "    x *= rescale;\n",
    "    y *= rescale;\n",
    "    z = fabs(z) * rescale;\n",
    "    *by_margin = !tbvhi_weigh(x, y, weights);\n",
    "    const float area = weights->x + weights->y + weights->z;\n",
    "    if (!(fabs(area) >= FLT_MIN)) return false;\n",
    "    if (!*by_margin) return true;\n",
    "\n",
    "    /* The vertices turn until the last two end an edge that the line touches. A kernel pays for the registers of its\n",
    "     * rarest code, so the loop is not unrolled. */\n",
    "    int turns = 0;\n",
    "#pragma unroll 1\n",
    "    for (; turns < 3; turns++) {\n",
    "        if (tbvhi_touches((float2)(x.y, y.y), (float2)(x.z, y.z), z.yz, slope)) break;\n",
    "        x = x.yzx;\n",
    "        y = y.yzx;\n",
    "        z = z.yzx;\n",
    "    }\n",
    "    const float2 ends = fabs(x.z - x.y) > fabs(y.z - y.y) ? x.yz : y.yz;\n",
    "    const float share = fmin(fmax(ends.x * tbvhi_reciprocal(ends.x - ends.y), 0.0f), 1.0f);\n",
    "    const float3 on_edge = (float3)(0.0f, 1.0f - share, share) * tbvhi_with_sign(1.0f, area);\n",
    "    *weights = turns == 0 ? on_edge : turns == 1 ? on_edge.zxy : on_edge.yzx;\n",
    "    return turns < 3;\n",
    "}\n",
    "\n",
    "/* ---- Testing a ray against a triangle ---- */\n",
    "\n",
    "/* Below this area, a product may have underflowed. */\n",
    "#define TBVHI_LEAST_SURE_AREA 0x1p-90f\n",
    "\n",
    "/* Rough weights tell nothing once their sum is less than this share of the products that they came from. */\n",
    "#define TBVHI_LEAST_SURE_SHARE 0x1p-16f\n",
    "\n",
    "/* A plane that the ray meets at a smaller angle than this tells no more than the weights do. */\n",
    "#define TBVHI_LEAST_SURE_ANGLE 0x1p-18f\n",
    "\n",
    "/* The depth by the equation of the triangle's plane, or else the interpolated one. Its error on each axis counts only\n",
    " * as much as the normal does, so a triangle that lies along two axes may be of any size. */\n",
    "TBVHI_INLINE float tbvhi_meet_plane(tbvhi_quads bvh, uint slot, const tbvhi_shear *shear, float interpolated,\n",
    "                                    const bool careful) {\n",
    "    const float3 x = as_float3(tbvhi_load_row(bvh, slot, shear, 0).xyz),\n",
    "                 y = as_float3(tbvhi_load_row(bvh, slot, shear, 1).xyz),\n",
    "                 z = as_float3(tbvhi_load_row(bvh, slot, shear, 2).xyz);\n",
    "    const float3 vertex = (float3)(x.x, y.x, z.x);\n",
    "    const float3 first = (float3)(x.y, y.y, z.y) - vertex, second = (float3)(x.z, y.z, z.z) - vertex;\n",
    "    const float3 normal = careful ? tbvhi_normal(first, second) : tbvhi_cross(first, second);\n",
    "    const float first_term = normal.x * shear->slope.x,\n",
    "                rate = first_term + tbvhi_mad(normal.y, shear->slope.y, normal.z);\n",
    "    const float depth = tbvhi_dot(normal * tbvhi_reciprocal(rate), vertex - shear->origin);\n",
    "    /* If the rate's three terms cancel, any two of them show how large they were. */\n",
    "    return fabs(rate) > tbvhi_mad(fabs(first_term) + fabs(normal.z), TBVHI_LEAST_SURE_ANGLE, FLT_MIN) ? depth\n",
    "                                                                                                      : interpolated;\n",
    "}\n",
    "\n",
    "/* An interpolated depth loses precision as its terms cancel. It is kept if their sizes add up to at most SURE_SPREAD\n",
    " * times the result. Its error is below SPREAD_ERROR times that sum, which rules out most surfaces that a ray leaves. */\n",
    "#define TBVHI_SURE_SPREAD 3.0f\n",
    "#define TBVHI_SPREAD_ERROR (64.0f * TBVHI_ROUNDING)\n",
    "\n",
    "/* Makes the triangle the hit, if it is hit, beats *hit and meets the query. `ray` is in the world. */\n",
    "TBVHI_INLINE bool tbvhi_trace_triangle(tbvhi_quads bvh, tbvhi_quads header, uint slot, const tbvhi_shear *shear,\n",
    "                                       const tbvh_ray *ray, uint instance, const tbvh_query *query, const int goal,\n",
    "                                       const bool careful, tbvh_hit *hit) {\n",
    "    const uint4 x_row = tbvhi_load_row(bvh, slot, shear, 0), y_row = tbvhi_load_row(bvh, slot, shear, 1);\n",
    "    uint4 z_row = tbvhi_load_row(bvh, slot, shear, 2);\n",
    "    float3 z = as_float3(z_row.xyz) - shear->origin.z, weights;\n",
    "    const float3 x = tbvhi_shear_axis(as_float3(x_row.xyz) - shear->origin.x, shear->slope.x, z);\n",
    "    const float3 y = tbvhi_shear_axis(as_float3(y_row.xyz) - shear->origin.y, shear->slope.y, z);\n",
    "    const bool rough = !TBVH_USE_FMA && !careful;\n",
    "    float3 terms = tbvhi_splat(0.0f);\n",
    "    bool by_margin = false;\n",
    "    if (rough) {\n",
    "        if (!tbvhi_weigh_roughly(x, y, &weights, &terms)) return false;\n",
    "    } else if (!careful) {\n",
    "        if (!tbvhi_weigh(x, y, &weights)) return false;\n",
    "    } else {\n",
    "        if (!tbvhi_weigh_with_margin(x, y, z, shear->slope, &weights, &by_margin)) return false;\n",
    "        z_row = tbvhi_load_row(bvh, tbvhi_anew(slot), shear, 2);\n",
    "        z = as_float3(z_row.xyz) - shear->origin.z;\n",
    "    }\n",
    "\n",
    "    const float area = weights.x + weights.y + weights.z, per_area = tbvhi_reciprocal(area);\n",
    "    float least_area = TBVHI_LEAST_SURE_AREA;\n",
    "    if (rough) least_area = tbvhi_mad(TBVHI_LEAST_SURE_SHARE, terms.x + terms.y + terms.z, least_area);\n",
    "    const bool has_area = careful || fabs(area) > least_area;\n",
    "    weights *= per_area;\n",
    "    const float depth = tbvhi_dot(weights, z);\n",
    "    /* The margin grows with the farthest vertex, however little that weighs. */\n",
    "    float spread = by_margin ? tbvhi_largest(fabs(z)) : tbvhi_dot(weights, fabs(z));\n",
    "    /* The error of a rough weight moves the depth towards that vertex, or away from it. */\n",
    "    if (rough) spread = tbvhi_mad(tbvhi_dot(terms, fabs(z - depth)), fabs(per_area), spread);\n",
    "    float t = tbvhi_t_at(shear, depth);\n",
    "    if (!tbvhi_both(has_area, spread <= TBVHI_SURE_SPREAD * fabs(depth))) {\n",
    "        if (!has_area) {\n",
    "            tbvhi_write_note(shear->notes, TBVHI_NOTE_IN_DOUBT, 1);\n",
    "            return false;\n",
    "        }\n",
    "        if (tbvhi_mad(TBVHI_SPREAD_ERROR * spread, fabs(shear->t_per_z), t) <= ray->tmin) return false;\n",
    "        slot = tbvhi_anew(slot);\n",
    "        t = tbvhi_t_at(shear, tbvhi_meet_plane(bvh, slot, shear, depth, careful));\n",
    "        z_row.w = tbvhi_load_prim(bvh, slot, shear); /* so that it need not wait in a register */\n",
    "    }\n",
    "\n",
    "    const tbvh_hit candidate = {t, weights.y, weights.z, z_row.w, instance};\n",
    "    /* The front's number follows the back's. */\n",
    "    const uint side = TBVH_CULL_BACK + ((as_uint(area) ^ as_uint(shear->t_per_z)) >> TBVHI_SIGN_SHIFT);\n",
    "    const bool wins = tbvhi_both(tbvhi_both(t > ray->tmin, tbvhi_beats(&candidate, hit, goal)), side != query->cull);\n",
    "    if (!tbvhi_both(wins, !tbvhi_is_skipped(query, candidate.prim, instance))) return false;\n",
    "#if TBVH_MOTION\n",
    "    if (shear->held_moves && tbvhi_is_collapsed(shear->held)) {\n",
    "        tbvhi_write_note(shear->notes, TBVHI_NOTE_IN_DOUBT, 1);\n",
    "        return false;\n",
    "    }\n",
    "#endif\n",
    "    if (!tbvhi_accepts(header, query, ray, &candidate)) return false;\n",
    "    tbvhi_keep(&candidate, goal, hit, shear->notes);\n",
    "    return true;\n",
    "}\n",
    "\n",
    "/* ---- Preparing a ray for the tests of boxes and triangles ---- */\n",
    "\n",
    "/* How t becomes the parameter of the box test, which is t * unit - start. The unit is negated while the test runs\n",
    " * backward from the origin, where t does not shorten it. */\n",
    "typedef struct tbvhi_range {\n",
    "    float unit, start;\n",
    "} tbvhi_range;\n",
    "\n",
    "TBVHI_INLINE bool tbvhi_runs_backward(const tbvhi_range *range) { return range->unit < 0.0f; }\n",
    "\n",
    "TBVHI_INLINE void tbvhi_shorten(tbvhi_box_test *box_test, const tbvhi_range *range, float t) {\n",
    "    box_test->limit = as_int(fmax(tbvhi_mad(t, range->unit, -range->start), FLT_MIN));\n",
    "}\n",
    "\n",
    "/* The slack of a box test, in floats. It is at least as many roundings of the parameter. */\n",
    "#define TBVHI_SLACK_STEPS 64u\n",
    "#define TBVHI_SLACK (TBVHI_SLACK_STEPS * TBVHI_ROUNDING)\n",
    "\n",
    "/* A test that does not start at its origin has rounding errors from the outset. So it starts early by this share of the\n",
    " * way, and takes more slack. */\n",
    "#define TBVHI_RUN_UP 0.125f\n",
    "#define TBVHI_RUN_UP_SLACK_STEPS 256u\n",
    "\n",
    "/* Any test starts early by this. Its slack then exceeds what underflow does to a plane, even to one of a CWBVH grid. */\n",
    "#define TBVHI_LEAST_RUN_UP 0x1p-96f\n",
    "\n",
    "/* Sets up a box test that runs from `first` to t. `first` counts from `origin`, which lies `ahead` of the ray's. */\n",
    "TBVHI_INLINE void tbvhi_aim(tbvhi_box_test *box_test, tbvhi_range *range, float3 origin, float3 scale, float first,\n",
    "                            float ahead, float length, float t) {\n",
    "    const float run_up = tbvhi_mad(TBVHI_RUN_UP, fabs(first), TBVHI_LEAST_RUN_UP), start = first - run_up;\n",
    "    box_test->scale = scale;\n",
    "    box_test->origin = origin;\n",
    "    box_test->offset = TBVH_USE_FMA ? tbvhi_mad(-origin, scale, tbvhi_splat(-start)) : tbvhi_splat(-start);\n",
    "    box_test->slack = first == 0.0f ? TBVHI_SLACK_STEPS : TBVHI_RUN_UP_SLACK_STEPS;\n",
    "    range->unit = length * (1.0f + TBVHI_SLACK);\n",
    "    range->start = tbvhi_mad(run_up, -2.0f * TBVHI_SLACK / TBVHI_RUN_UP, ahead + start);\n",
    "    tbvhi_shorten(box_test, range, t);\n",
    "}\n",
    "\n",
    "/* Turns a test that starts at its origin to the other part of the ray. */\n",
    "TBVHI_INLINE void tbvhi_turn_round(tbvhi_box_test *box_test, tbvhi_range *range, float t) {\n",
    "    box_test->scale = -box_test->scale;\n",
    "    box_test->offset = 2.0f * TBVHI_LEAST_RUN_UP - box_test->offset;\n",
    "    range->unit = -range->unit;\n",
    "    tbvhi_shorten(box_test, range, t);\n",
    "}\n",
    "\n",
    "/* From far away, the slack is as large as a tree's boxes. So an origin that is more than FAR_WIDTHS of the tree's\n",
    " * widths from it on any axis is moved along the ray, by all but STOP_SHORT of the way. That rounds the origin, so it is\n",
    " * only done if the way is longer than LEAST_WAY times the new coordinates. */\n",
    "#define TBVHI_FAR_WIDTHS 128.0f\n",
    "#define TBVHI_STOP_SHORT 0x1p-16f\n",
    "#define TBVHI_LEAST_WAY 0.125f\n",
    "\n",
    "/* Returns how far ahead the origin went, in multiples of `unit_dir`. `scale` is the reciprocal of that. */\n",
    "TBVHI_INLINE float tbvhi_approach(float3 *origin, float3 unit_dir, float3 scale, tbvhi_quads header) {\n",
    "    const float4 first = as_float4(tbvhi_load(header + TBVHI_HEADER_BOUNDS_QUAD)),\n",
    "                 second = as_float4(tbvhi_load(header + TBVHI_HEADER_BOUNDS_QUAD + 1));\n",
    "    const float3 low = first.xyz - *origin, high = (float3)(first.w, second.x, second.y) - *origin;\n",
    "    if (!(tbvhi_largest(tbvhi_mad(tbvhi_splat(TBVHI_FAR_WIDTHS), low - high, fabs(low))) > 0.0f)) return 0.0f;\n",
    "    const float enter = tbvhi_largest(fmin(low * scale, high * scale)),\n",
    "                leave = -tbvhi_largest(-fmax(low * scale, high * scale));\n",
    "    const float ahead = fmin(fmax(enter, 0.0f), leave) * (1.0f - TBVHI_STOP_SHORT);\n",
    "    const float3 moved = tbvhi_mad(unit_dir, tbvhi_splat(ahead), *origin);\n",
    "    if (!(fabs(ahead) > TBVHI_LEAST_WAY * tbvhi_largest(fabs(moved)))) return 0.0f;\n",
    "    *origin = moved;\n",
    "    return ahead;\n",
    "}\n",
    "\n",
    "/* No component of a direction counts as less than this share of the largest in the box test. */\n",
    "#define TBVHI_LEAST_SLOPE 0x1p-80f\n",
    "\n",
    "TBVHI_INLINE float tbvhi_box_scale(float step) {\n",
    "    return tbvhi_reciprocal(tbvhi_with_sign(fmax(fabs(step), TBVHI_LEAST_SLOPE), step));\n",
    "}\n",
    "\n",
    "/* A coordinate beyond this could overflow when divided by that slope, so the box test is scaled down. */\n",
    "#define TBVHI_FAR_COORDINATE 0x1p35f\n",
    "\n",
    "/* If tmin lies behind the origin by more than this share of its coordinates, the slack for the way from there would\n",
    " * blur the boxes. The test then runs from the origin, backward and afterwards forward. */\n",
    "#define TBVHI_FARTHEST_BEHIND 0x1p-7f\n",
    "\n",
    "/* False if the ray can hit nothing, or is left to a careful walk. `t` is where it ends, and `magnitude` the largest\n",
    " * coordinate of the tree. */\n",
    "TBVHI_INLINE bool tbvhi_prepare_ray(const tbvh_ray *ray, float t, tbvhi_quads header, float magnitude,\n",
    "                                    const bool careful, tbvhi_box_test *box_test, tbvhi_range *range,\n",
    "                                    tbvhi_shear *shear) {\n",
    "    float3 origin = tbvhi_vector(ray->origin);\n",
    "    const float3 dir = tbvhi_vector(ray->dir);\n",
    "    const float length = tbvhi_largest(fabs(dir)), per_length = tbvhi_reciprocal(length);\n",
    "    const float3 unit_dir = dir * per_length;\n",
    "    const float3 scale =\n",
    "        (float3)(tbvhi_box_scale(unit_dir.x), tbvhi_box_scale(unit_dir.y), tbvhi_box_scale(unit_dir.z));\n",
    "    float ahead = tbvhi_approach(&origin, unit_dir, scale, header), first = ray->tmin * length;\n",
    "    shear->t_at_origin = ahead * per_length;\n",
    "    if (ahead != 0.0f) {\n",
    "        first -= tbvhi_mad(TBVHI_PAD, fabs(ahead), ahead);\n",
    "        if (ahead > 0.0f)\n",
    "            first = fmax(first, 0.0f); /* all of the tree is still ahead */\n",
    "        else\n",
    "            ahead *= 1.0f + 2.0f * TBVHI_SLACK; /* outweighs the slack in `unit`, which ends a negative t early */\n",
    "    }\n",
    "\n",
    "    const bool along_x = fabs(dir.x) == length, along_y = !along_x && fabs(dir.y) == length;\n",
    "    shear->rows = along_x ? (uint3)(1, 2, 0) : along_y ? (uint3)(2, 0, 1) : (uint3)(0, 1, 2);\n",
    "    shear->origin = along_x ? origin.yzx : along_y ? origin.zxy : origin;\n",
    "    /* With tbvhi_with_sign here, NVIDIA's OpenCL compiler makes the walk 2% slower. */\n",
    "    shear->t_per_z = copysign(per_length, along_x ? dir.x : along_y ? dir.y : dir.z);\n",
    "    shear->slope = (along_x ? dir.yz : along_y ? dir.zx : dir.xy) * shear->t_per_z;\n",
    "\n",
    "    const float origin_size = tbvhi_sum_of_sizes(origin);\n",
    "    const bool both_ways = first < -TBVHI_FARTHEST_BEHIND * origin_size;\n",
    "    /* This sum is not finite if the direction is zero, or if it or the origin is not finite. */\n",
    "    if (tbvhi_both(!both_ways, origin_size + magnitude + tbvhi_sum_of_sizes(unit_dir) < TBVHI_FAR_COORDINATE)) {\n",
    "        tbvhi_aim(box_test, range, origin, scale, first, ahead, length, t);\n",
    "        return ray->tmin < t;\n",
    "    }\n",
    "\n",
    "    const bool usable = tbvhi_is_finite(origin) && tbvhi_is_finite(unit_dir) && ray->tmin < t;\n",
    "    if (usable) tbvhi_write_note(shear->notes, TBVHI_NOTE_IN_DOUBT, 1);\n",
    "    const float reach = fmax(tbvhi_largest(fabs(origin)), magnitude);\n",
    "    const float rescale = fmin(TBVHI_FAR_COORDINATE * tbvhi_normalizer(reach), 1.0f);\n",
    "    /* A length that is too large only makes the test end late. One that underflowed would end it at once. */\n",
    "    tbvhi_aim(box_test, range, origin, scale * rescale, both_ways ? 0.0f : first * rescale, ahead * rescale,\n",
    "              fmax(length * rescale, FLT_MIN), t);\n",
    "    if (both_ways && usable) {\n",
    "        tbvhi_turn_round(box_test, range, t);\n",
    "        box_test->limit = as_int(tbvhi_mad(-first, rescale * (1.0f + TBVHI_SLACK), 2.0f * TBVHI_LEAST_RUN_UP));\n",
    "    }\n",
    "    return usable && careful;\n",
    "}\n",
    "\n",
    "/* ---- Testing a ray against a custom shape ---- */\n",
    "\n",
    "/* The float after a finite one. After zero comes the least that no device flushes. */\n",
    "TBVHI_INLINE float tbvhi_next_float(float value) {\n",
    "    if (value == 0.0f) return FLT_MIN;\n",
    "    return as_float(value > 0.0f ? as_uint(value) + 1 : as_uint(value) - 1);\n",
    "}\n",
    "\n",
    "/* Asks the program's function for the shape's hits, nearest first, until the filter accepts one. `local_ray` is `ray`\n",
    " * in the shape's space. */\n",
    "TBVHI_INLINE bool tbvhi_trace_shape(tbvhi_quads shape, uint tag, tbvh_ray local_ray, const tbvh_ray *ray, uint instance,\n",
    "                                    const tbvh_query *query, const int goal, tbvh_hit *hit, tbvhi_top notes) {\n",
    "#if TBVH_SHAPES\n",
    "    const uint4 ids = tbvhi_load(shape + TBVHI_SHAPE_IDS_QUAD);\n",
    "    const uint prim = ids.z, live = tbvhi_is_skipped(query, prim, instance) ? 0u : ids.w;\n",
    "    local_ray.tmax = hit->prim == TBVH_NONE ? hit->t : tbvhi_next_float(hit->t); /* lets a tie through */\n",
    "    tbvh_hit candidate = {0.0f, 0.0f, 0.0f, 0, 0};\n",
    "    for (; live != 0; local_ray.tmin = candidate.t) {\n",
    "        if (!tbvh_shape_intersect(query, tag, prim, &local_ray, &candidate)) break;\n",
    "        candidate.prim = prim;\n",
    "        candidate.instance = instance;\n",
    "        if (!(candidate.t > local_ray.tmin) || !tbvhi_beats(&candidate, hit, goal)) break;\n",
    "        if (!tbvhi_passes_filter(query, ray, &candidate)) continue;\n",
    "        tbvhi_keep(&candidate, goal, hit, notes);\n",
    "        return true;\n",
    "    }\n",
    "#else\n",
    "    (void)shape, (void)tag, (void)local_ray, (void)ray, (void)instance, (void)query, (void)goal, (void)hit, (void)notes;\n",
    "#endif\n",
    "    return false;\n",
    "}\n",
    "\n",
    "/* ---- A curve's segment: its shape, and the meaning of u and v on it ----\n",
    " *\n",
    " * It is the convex hull of two spheres, which is also the union of the spheres that are interpolated between them. A\n",
    " * cone touches the two along a rim on each, and beyond the rims lie the caps. A lone sphere is a segment of length 0.\n",
    " */\n",
    "\n",
    "#if TBVH_CURVES\n",
    "\n",
    "typedef struct tbvhi_segment {\n",
    "    float4 start, end; /* each with its radius last */\n",
    "} tbvhi_segment;\n",
    "\n",
    "/* `slot` holds the first vertex, the segment's number and its flags. */\n",
    "TBVHI_INLINE tbvhi_segment tbvhi_load_segment(uint4 slot, tbvhi_quads data, const tbvhi_moment *moment) {\n",
    "    const uint last = slot.x + ((slot.z & TBVHI_IS_SEGMENT) != 0 ? 1u : 0u);\n",
    "    const tbvhi_segment segment = {tbvhi_load_vertex(data, moment, slot.x), tbvhi_load_vertex(data, moment, last)};\n",
    "    return segment;\n",
    "}\n",
    "\n",
    "/* Three unit vectors at right angles. */\n",
    "typedef struct tbvhi_basis {\n",
    "    float3 x, y, z;\n",
    "} tbvhi_basis;\n",
    "\n",
    "/* The basis whose z is along `dir`, or is the z axis if that is 0 (Duff and others 2017). */\n",
    "TBVHI_INLINE tbvhi_basis tbvhi_basis_along(float3 dir) {\n",
    "    const float3 z = tbvhi_same(dir, tbvhi_splat(0.0f)) ? (float3)(0.0f, 0.0f, 1.0f) : tbvhi_unit(dir);\n",
    "    const float side = z.z < 0.0f ? -1.0f : 1.0f, factor = -1.0f / (side + z.z), mixed = z.x * z.y * factor;\n",
    "    const tbvhi_basis basis = {(float3)(1.0f + side * z.x * z.x * factor, side * mixed, -side * z.x),\n",
    "                               (float3)(mixed, side + z.y * z.y * factor, -z.y), z};\n",
    "    return basis;\n",
    "}\n",
    "\n",
    "TBVHI_INLINE float3 tbvhi_into_basis(const tbvhi_basis *basis, float3 v) {\n",
    "    return (float3)(tbvhi_dot(basis->x, v), tbvhi_dot(basis->y, v), tbvhi_dot(basis->z, v));\n",
    "}\n",
    "\n",
    "TBVHI_INLINE float3 tbvhi_out_of_basis(const tbvhi_basis *basis, float3 v) {\n",
    "    return v.x * basis->x + v.y * basis->y + v.z * basis->z;\n",
    "}\n",
    "\n",
    "/* The cone's unit normal, as its parts along the axis and across it. `span` is the end less the start. If one sphere\n",
    " * holds the other, all of the surface is that one's cap. */\n",
    "TBVHI_INLINE float2 tbvhi_rim_of(float4 span) {\n",
    "    const float size = tbvhi_length(span.xyz);\n",
    "    const float along = fabs(span.w) < size ? -span.w / size : span.w > 0.0f ? -1.0f : 1.0f;\n",
    "    return (float2)(along, sqrt(fmax((1.0f - along) * (1.0f + along), 0.0f)));\n",
    "}\n",
    "\n",
    "/* The share of the way to the sphere whose surface is nearest to a position, which is given from the start. */\n",
    "TBVHI_INLINE float tbvhi_nearest_share(float4 span, float3 position) {\n",
    "    const float2 rim = tbvhi_rim_of(span);\n",
    "    if (rim.y == 0.0f) return rim.x < 0.0f ? 1.0f : 0.0f;\n",
    "    const float3 axis = tbvhi_unit(span.xyz);\n",
    "    const float along = tbvhi_dot(position, axis), across = tbvhi_length(position - along * axis);\n",
    "    return fmin(fmax((along - across * rim.x / rim.y) / tbvhi_length(span.xyz), 0.0f), 1.0f);\n",
    "}\n",
    "\n",
    "/* u and v measure angles on the square |x| + |y| = 1, so that they need no trigonometry. This goes from 1 along +x to\n",
    " * -1 along -x. */\n",
    "TBVHI_INLINE float tbvhi_square_cosine(float2 v) {\n",
    "    const float size = fabs(v.x) + fabs(v.y);\n",
    "    return size > 0.0f ? v.x / size : 1.0f;\n",
    "}\n",
    "\n",
    "/* The u and v of the point with this normal on the sphere at `share` of the way. At 0 and 1, that is on a cap. */\n",
    "TBVHI_INLINE float2 tbvhi_coordinates_on(float4 span, float share, float3 normal) {\n",
    "    const tbvhi_basis basis = tbvhi_basis_along(span.xyz);\n",
    "    const float3 local_normal = tbvhi_into_basis(&basis, normal);\n",
    "    const float across = sqrt(local_normal.x * local_normal.x + local_normal.y * local_normal.y);\n",
    "    const float past_rim =\n",
    "        tbvhi_square_cosine((float2)(local_normal.z, across)) - tbvhi_square_cosine(tbvhi_rim_of(span));\n",
    "    /* A device need not round a quotient exactly, so this may come out above 1. */\n",
    "    const float turn = fmin(fmax(tbvhi_square_cosine(local_normal.xy), -1.0f), 1.0f);\n",
    "    const float u = share <= 0.0f ? fmin(past_rim, 0.0f) : share >= 1.0f ? 1.0f + fmax(past_rim, 0.0f) : share;\n",
    "    return (float2)(u, 0.25f * (local_normal.y >= 0.0f ? 1.0f - turn : 3.0f + turn));\n",
    "}\n",
    "\n",
    "/* The unit normal at u and v. */\n",
    "TBVHI_INLINE float3 tbvhi_normal_at(float4 span, float u, float v) {\n",
    "    const float past_rim = u - fmin(fmax(u, 0.0f), 1.0f);\n",
    "    const float latitude = fmin(fmax(tbvhi_square_cosine(tbvhi_rim_of(span)) + past_rim, -1.0f), 1.0f);\n",
    "    const float turn = v <= 0.5f ? 1.0f - 4.0f * v : 4.0f * v - 3.0f, rest = 1.0f - fabs(turn);\n",
    "    const float3 around = tbvhi_unit((float3)(turn, v <= 0.5f ? rest : -rest, 0.0f)) * (1.0f - fabs(latitude));\n",
    "    const tbvhi_basis basis = tbvhi_basis_along(span.xyz);\n",
    "    return tbvhi_unit(tbvhi_out_of_basis(&basis, (float3)(around.x, around.y, latitude)));\n",
    "}\n",
    "\n",
    "#endif\n",
    "\n",
    "/* ---- Testing a ray against a curve's segment ----\n",
    " *\n",
    " * The test works in a basis whose z runs along the ray. There the sphere with the centre c and the radius r is met at\n",
    " * the depths c.z - sqrt(h) and c.z + sqrt(h), where h = r^2 - c.x^2 - c.y^2. The ray enters the segment at the least of\n",
    " * these over all its spheres, and leaves at the greatest. */\n",
    "\n",
    "#if TBVH_CURVES\n",
    "\n",
    "/* A segment as a ray sees it. The pivot is the sphere whose centre is nearest to the ray. It is measured from the\n",
    " * ray's point beside it, so the numbers that matter are no larger than the radius, however long and far the segment. */\n",
    "typedef struct tbvhi_passage {\n",
    "    float4 pivot, span; /* times `rescale`, each with its radius last */\n",
    "    float2 radii;       /* of the two ends, likewise */\n",
    "    float share;        /* of the way from the start to the pivot */\n",
    "    float rescale;\n",
    "    float t_at_pivot, t_per_z;\n",
    "} tbvhi_passage;\n",
    "\n",
    "TBVHI_INLINE float tbvhi_flat_dot(float2 a, float2 b) { return tbvhi_mad(a.x, b.x, a.y * b.y); }\n",
    "TBVHI_INLINE float4 tbvhi_with_radius(float3 center, float radius) {\n",
    "    return (float4)(center.x, center.y, center.z, radius);\n",
    "}\n",
    "\n",
    "/* A plain cross product. It keeps the part of `v` across `dir`, turned by a right angle. */\n",
    "TBVHI_INLINE float3 tbvhi_across(float3 v, float3 dir) { return tbvhi_mad(v.yzx, dir.zxy, -v.zxy * dir.yzx); }\n",
    "\n",
    "/* False if the ray clearly passes the segment by, which plain floats can tell. Otherwise *share places the pivot. */\n",
    "TBVHI_INLINE bool tbvhi_comes_near(const tbvhi_segment *segment, float3 origin, float3 dir, float *share) {\n",
    "    const float3 from = segment->start.xyz - origin, span = segment->end.xyz - segment->start.xyz;\n",
    "    const float radius = fmax(segment->start.w, segment->end.w), size = tbvhi_sum_of_sizes(span) + radius;\n",
    "    const float reach = tbvhi_mad(TBVHI_PAD, size + tbvhi_sum_of_sizes(from), radius);\n",
    "    const float3 scaled = dir * tbvhi_normalizer(fmax(size + reach, 0x1p-120f));\n",
    "    const float3 flat_from = tbvhi_across(from, scaled), flat_span = tbvhi_across(span, scaled), limit = reach * scaled;\n",
    "    const float nearest =\n",
    "        -tbvhi_dot(flat_from, flat_span) * tbvhi_reciprocal(tbvhi_dot(flat_span, flat_span) + FLT_MIN);\n",
    "    *share = fmin(fmax(nearest, 0.0f), 1.0f);\n",
    "    const float3 gap = tbvhi_mad(tbvhi_splat(*share), flat_span, flat_from);\n",
    "    return radius > 0.0f && tbvhi_dot(gap, gap) <= tbvhi_dot(limit, limit);\n",
    "}\n",
    "\n",
    "/* `dir` is the ray's direction times `per_dir`. */\n",
    "TBVHI_INLINE tbvhi_passage tbvhi_find_passage(const tbvhi_segment *segment, float3 origin, float3 dir, float per_dir,\n",
    "                                              float share) {\n",
    "    /* The way from the origin to the pivot, less the way along the ray, cancels all but its last bits. */\n",
    "    const tbvhi_wide span = tbvhi_wide_difference(segment->end.xyz, segment->start.xyz);\n",
    "    const tbvhi_wide to_pivot =\n",
    "        tbvhi_wide_add(tbvhi_wide_difference(segment->start.xyz, origin), tbvhi_wide_scale(span, tbvhi_splat(share)));\n",
    "    const float per_speed = 1.0f / sqrt(tbvhi_dot(dir, dir)),\n",
    "                ahead = tbvhi_dot(to_pivot.high, dir * per_speed) * per_speed;\n",
    "    const float3 pivot =\n",
    "        tbvhi_narrow(tbvhi_wide_subtract(to_pivot, tbvhi_wide_scale(tbvhi_widen(dir), tbvhi_splat(ahead))));\n",
    "\n",
    "    const tbvhi_basis basis = tbvhi_basis_along(dir);\n",
    "    tbvhi_passage passage;\n",
    "    passage.share = share;\n",
    "    passage.rescale = tbvhi_normalizer(tbvhi_sum_of_sizes(span.high) + fmax(segment->start.w, segment->end.w));\n",
    "    passage.radii = (float2)(segment->start.w, segment->end.w) * passage.rescale;\n",
    "    passage.pivot = tbvhi_with_radius(tbvhi_into_basis(&basis, pivot * passage.rescale),\n",
    "                                      (1.0f - share) * passage.radii.x + share * passage.radii.y);\n",
    "    passage.span =\n",
    "        tbvhi_with_radius(tbvhi_into_basis(&basis, span.high * passage.rescale), passage.radii.y - passage.radii.x);\n",
    "    passage.t_at_pivot = ahead * per_dir;\n",
    "    passage.t_per_z = per_speed * per_dir;\n",
    "    return passage;\n",
    "}\n",
    "\n",
    "/* Where a ray meets one of a segment's spheres, in the units of the passage. */\n",
    "typedef struct tbvhi_contact {\n",
    "    bool exists;\n",
    "    float share, depth;\n",
    "    float3 outward; /* from the sphere's centre */\n",
    "} tbvhi_contact;\n",
    "\n",
    "/* `side` is -1 for the entry and 1 for the exit. */\n",
    "TBVHI_INLINE tbvhi_contact tbvhi_meet_end(const tbvhi_passage *passage, float share, float radius, float side) {\n",
    "    const float3 center = passage->pivot.xyz + (share - passage->share) * passage->span.xyz;\n",
    "    const float height = radius * radius - tbvhi_flat_dot(center.xy, center.xy), rise = side * sqrt(fmax(height, 0.0f));\n",
    "    const tbvhi_contact contact = {height > 0.0f, share, center.z + rise, (float3)(-center.x, -center.y, rise)};\n",
    "    return contact;\n",
    "}\n",
    "\n",
    "/* At a step s from the pivot, h = gamma + 2 beta s - alpha s^2. The cone is met where the depth has a turning point. */\n",
    "TBVHI_INLINE tbvhi_contact tbvhi_meet_cone(const tbvhi_passage *passage, float side) {\n",
    "    const float4 pivot = passage->pivot, span = passage->span;\n",
    "    const float alpha = tbvhi_flat_dot(span.xy, span.xy) - span.w * span.w, slant = alpha + span.z * span.z;\n",
    "    const float beta = pivot.w * span.w - tbvhi_flat_dot(pivot.xy, span.xy);\n",
    "    const float gamma = pivot.w * pivot.w - tbvhi_flat_dot(pivot.xy, pivot.xy);\n",
    "    /* This form of beta^2 + alpha gamma has no terms that cancel in a thin cone. */\n",
    "    const float2 width = pivot.w * span.xy - span.w * pivot.xy;\n",
    "    const float miss = tbvhi_edge(pivot.xy, span.xy), discriminant = tbvhi_flat_dot(width, width) - miss * miss;\n",
    "    const float rise = side * sqrt(fmax(discriminant, 0.0f) / fmax(slant, FLT_MIN)), lean = rise * span.z;\n",
    "    /* Of the two forms of the root, this takes the one that does not cancel. */\n",
    "    const bool opposed = beta * lean < 0.0f;\n",
    "    const float above = opposed ? beta * beta - span.z * span.z * gamma : beta + lean;\n",
    "    const float below = opposed ? slant * (beta - lean) : alpha;\n",
    "    const bool is_near = slant > 0.0f && discriminant > 0.0f && fabs(above) < fabs(below);\n",
    "    const float way = is_near ? above / below : 0.0f;\n",
    "    const float3 center = pivot.xyz + way * span.xyz;\n",
    "    const tbvhi_contact contact = {is_near && way > -passage->share && way < 1.0f - passage->share,\n",
    "                                   passage->share + way, center.z + rise, (float3)(-center.x, -center.y, rise)};\n",
    "    return contact;\n",
    "}\n",
    "\n",
    "/* Whether the ray is within rounding of an end's sphere. The passage's size is about 1. */\n",
    "TBVHI_INLINE bool tbvhi_grazes(const tbvhi_contact *contact, float radius) {\n",
    "    return tbvhi_flat_dot(contact->outward.xy, contact->outward.xy) <= (radius + TBVHI_PAD) * (radius + TBVHI_PAD);\n",
    "}\n",
    "\n",
    "TBVHI_INLINE tbvhi_contact tbvhi_meet_segment(const tbvhi_passage *passage, float side) {\n",
    "    const tbvhi_contact cone = tbvhi_meet_cone(passage, side);\n",
    "    if (cone.exists) return cone;\n",
    "    const tbvhi_contact start = tbvhi_meet_end(passage, 0.0f, passage->radii.x, side);\n",
    "    const tbvhi_contact end = tbvhi_meet_end(passage, 1.0f, passage->radii.y, side);\n",
    "    /* In a short segment the two depths may tie, so this asks on which side of the rims the points lie. */\n",
    "    const float past_rims = tbvhi_dot(start.outward + end.outward, passage->span.xyz) +\n",
    "                            (passage->radii.x + passage->radii.y) * passage->span.w;\n",
    "    /* A ray through a pointed tip only touches that end's sphere, and the cone has no turning point for it. */\n",
    "    const bool may_start = start.exists || (end.exists && tbvhi_grazes(&start, passage->radii.x));\n",
    "    const bool may_end = end.exists || (start.exists && tbvhi_grazes(&end, passage->radii.y));\n",
    "    tbvhi_contact contact = start;\n",
    "    if (may_end && (!may_start || past_rims > 0.0f)) contact = end;\n",
    "    contact.exists = may_start || may_end;\n",
    "    return contact;\n",
    "}\n",
    "\n",
    "/* Whether a position, given from the sphere at a joint, lies clearly inside the segment from there to `other`. The\n",
    " * position has the errors of a segment of this `size`. */\n",
    "TBVHI_INLINE bool tbvhi_is_buried(float3 position, float4 joint, float4 other, float size) {\n",
    "    const float4 span = other - joint;\n",
    "    const float share = tbvhi_nearest_share(span, position);\n",
    "    const float depth = tbvhi_mad(share, span.w, joint.w) - tbvhi_length(position - share * span.xyz);\n",
    "    return depth > TBVHI_PAD * (size + tbvhi_length(span.xyz) + other.w);\n",
    "}\n",
    "\n",
    "/* Whether a point of a segment is no part of the outside of its strand, or is left for the segment before to report.\n",
    " * Near a seam both segments keep their hits, so that no ray slips in between them. */\n",
    "TBVHI_INLINE bool tbvhi_is_hidden(const tbvhi_segment *segment, uint4 slot, tbvhi_quads data,\n",
    "                                  const tbvhi_moment *moment, float share, float3 outward) {\n",
    "    const float4 span = segment->end - segment->start;\n",
    "    const float size = tbvhi_length(span.xyz) + fmax(segment->start.w, segment->end.w);\n",
    "    if ((slot.z & TBVHI_JOINS_PREVIOUS) != 0 && share <= 0.0f) {\n",
    "        const float along = tbvhi_dot(outward, tbvhi_basis_along(span.xyz).z);\n",
    "        if (tbvhi_rim_of(span).x * segment->start.w - along > TBVHI_PAD * size) return true;\n",
    "    }\n",
    "#pragma unroll 1\n",
    "    for (int next = 0; next < 2; next++) {\n",
    "        if ((slot.z & (next == 0 ? TBVHI_JOINS_PREVIOUS : TBVHI_JOINS_NEXT)) == 0) continue;\n",
    "        const float4 other = tbvhi_load_vertex(data, moment, next == 0 ? slot.x - 1 : slot.x + 2);\n",
    "        const float3 position = (share - (float)next) * span.xyz + outward;\n",
    "        if (tbvhi_is_buried(position, next == 0 ? segment->start : segment->end, other, size)) return true;\n",
    "    }\n",
    "    return false;\n",
    "}\n",
    "\n",
    "/* A compiler must work out anew what follows from this, and cannot hold that in registers throughout the walk. */\n",
    "TBVHI_INLINE float3 tbvhi_afresh(float3 v) { return (float3)(as_float(tbvhi_anew(as_uint(v.x))), v.y, v.z); }\n",
    "\n",
    "/* Makes the segment's entry, or else its exit, the hit, if that beats *hit and meets the query. `local_ray` is `ray` in\n",
    " * the space of the tree. */\n",
    "TBVHI_INLINE bool tbvhi_trace_segment(uint4 slot, tbvhi_quads header, tbvhi_quads data, const tbvhi_moment *moment,\n",
    "                                      const tbvh_ray *local_ray, const tbvh_ray *ray, uint instance,\n",
    "                                      const tbvh_query *query, const int goal, tbvh_hit *hit, tbvhi_top notes) {\n",
    "    tbvhi_segment segment = tbvhi_load_segment(slot, data, moment);\n",
    "    const float per_dir = tbvhi_normalizer(tbvhi_largest(fabs(tbvhi_vector(local_ray->dir))));\n",
    "    const float3 origin = tbvhi_vector(local_ray->origin), dir = tbvhi_vector(local_ray->dir) * per_dir;\n",
    "    float share;\n",
    "    if (slot.x == 0 || tbvhi_is_skipped(query, slot.y, instance)) return false;\n",
    "    if (!tbvhi_comes_near(&segment, origin, dir, &share)) return false;\n",
    "    const tbvhi_passage passage = tbvhi_find_passage(&segment, origin, tbvhi_afresh(dir), per_dir, share);\n",
    "#pragma unroll 1\n",
    "    for (uint face = TBVH_CULL_FRONT; face >= TBVH_CULL_BACK; face--) {\n",
    "        const tbvhi_contact contact = tbvhi_meet_segment(&passage, face == TBVH_CULL_FRONT ? -1.0f : 1.0f);\n",
    "        const float t = tbvhi_mad(contact.depth / passage.rescale, passage.t_per_z, passage.t_at_pivot);\n",
    "        tbvh_hit candidate = {t, 0.0f, 0.0f, slot.y, instance};\n",
    "        if (!contact.exists || face == query->cull || !(t > ray->tmin) || !tbvhi_beats(&candidate, hit, goal)) continue;\n",
    "        slot.x = tbvhi_anew(slot.x);\n",
    "        segment = tbvhi_load_segment(slot, data, moment);\n",
    "        const tbvhi_basis basis = tbvhi_basis_along(tbvhi_afresh(dir));\n",
    "        const float3 outward = tbvhi_out_of_basis(&basis, contact.outward);\n",
    "        if (tbvhi_is_hidden(&segment, slot, data, moment, contact.share, outward / passage.rescale)) continue;\n",
    "        const float2 coordinates =\n",
    "            tbvhi_coordinates_on(segment.end - segment.start, contact.share, tbvhi_unit(outward));\n",
    "        candidate.u = coordinates.x;\n",
    "        candidate.v = coordinates.y;\n",
    "        if (!tbvhi_accepts(header, query, ray, &candidate)) continue;\n",
    "        tbvhi_keep(&candidate, goal, hit, notes);\n",
    "        return true;\n",
    "    }\n",
    "    return false;\n",
    "}\n",
    "\n",
    "#endif\n",
    "\n",
    "/* ---- The foot: a triangle's point that is nearest to the query's centre ----\n",
    " *\n",
    " * It is found by the signs of dot products, and never by comparing distances, which tie from afar. The edges are taken\n",
    " * from the corners themselves, since the vectors to a far centre have lost the bits for them. */\n",
    "\n",
    "/* The foot is `corner` + `offset`, in the tree's space. */\n",
    "typedef struct tbvhi_foot {\n",
    "    float3 corner, offset;\n",
    "    float3 terms; /* the sum of the magnitudes that were added to find `offset` */\n",
    "    float3 apart; /* from the foot to the centre, in the world and times `rescale` */\n",
    "    float u, v, rescale;\n",
    "} tbvhi_foot;\n",
    "\n",
    "/* A corner in the tree's space, and the vector from it to the centre, in the world and rescaled. */\n",
    "typedef struct tbvhi_corner {\n",
    "    float3 at, to_center;\n",
    "} tbvhi_corner;\n",
    "\n",
    "/* The nearest point of an edge, which is `along` in the world. Here u is the weight of `start` and v that of `end`, and\n",
    " * their sum is exactly 1. It works from the nearer end, so that triangles that share the point get the same bits. */\n",
    "TBVHI_INLINE tbvhi_foot tbvhi_foot_on_edge(tbvhi_corner start, tbvhi_corner end, float3 along, float rescale) {\n",
    "    const float ahead = tbvhi_dot(start.to_center, along), behind = -tbvhi_dot(end.to_center, along);\n",
    "    const bool backward = behind < ahead;\n",
    "    const float nearer = backward ? behind : ahead;\n",
    "    const float share = nearer > 0.0f ? fmin(nearer / tbvhi_dot(along, along), 1.0f) : 0.0f;\n",
    "    const float step = backward ? -share : share, u = backward ? share : 1.0f - share, v = 1.0f - u;\n",
    "    const float3 at = backward ? end.at : start.at, to_center = backward ? end.to_center : start.to_center;\n",
    "    const float3 offset = step * (end.at - start.at);\n",
    "    const tbvhi_foot foot = {at,       offset, fabs(offset), tbvhi_mad(tbvhi_splat(-step), along, to_center),\n",
    "                             1.0f - v, v,      rescale};\n",
    "    return foot;\n",
    "}\n",
    "\n",
    "TBVHI_INLINE tbvhi_foot tbvhi_find_foot(const tbvhi_gauge *gauge, float3 a, float3 b, float3 c) {\n",
    "    float3 ab = tbvhi_world_step(gauge, b - a), ac = tbvhi_world_step(gauge, c - a), from_a = tbvhi_to_center(gauge, a);\n",
    "    const float rescale = tbvhi_normalizer(tbvhi_largest(fmax(fmax(fabs(ab), fabs(ac)), fabs(from_a))));\n",
    "    ab *= rescale;\n",
    "    ac *= rescale;\n",
    "    from_a *= rescale;\n",
    "    const float3 from_b = tbvhi_to_center(gauge, b) * rescale, from_c = tbvhi_to_center(gauge, c) * rescale;\n",
    "    const float3 area = tbvhi_cross(ab, ac), normal = area * tbvhi_normalizer(tbvhi_largest(fabs(area)));\n",
    "\n",
    "    /* In a sliver, v has a large error. Taking u from it cancels that along the sliver's length. */\n",
    "    const float3 inward = tbvhi_mad(normal.yzx, ab.zxy, -normal.zxy * ab.yzx);\n",
    "    const float v = tbvhi_dot(from_a, inward) / (tbvhi_dot(area, normal) + FLT_MIN);\n",
    "    const float u = tbvhi_dot(tbvhi_mad(tbvhi_splat(-v), ac, from_a), ab) / (tbvhi_dot(ab, ab) + FLT_MIN);\n",
    "\n",
    "    /* A centre that is on a corner must be at a distance of exactly 0. */\n",
    "    const bool on_b_or_c = tbvhi_either(tbvhi_same(from_b, tbvhi_splat(0.0f)), tbvhi_same(from_c, tbvhi_splat(0.0f)));\n",
    "    if (u > 0.0f && v > 0.0f && u + v < 1.0f && !on_b_or_c) {\n",
    "        const float3 to_b = u * (b - a), to_c = v * (c - a);\n",
    "        const float height = tbvhi_dot(from_a, normal) / tbvhi_dot(normal, normal);\n",
    "        const tbvhi_foot inside = {a, to_b + to_c, fabs(to_b) + fabs(to_c), height * normal, u, v, rescale};\n",
    "        return inside;\n",
    "    }\n",
    "\n",
    "    /* The foot is on an edge that the centre lies beyond, unless the way along that edge ends at a corner from which\n",
    "     * the next edge leads nearer still. */\n",
    "    const float3 bc = tbvhi_world_step(gauge, c - b) * rescale;\n",
    "    const bool turns_at_a = tbvhi_dot(from_a, ab) <= 0.0f && tbvhi_dot(from_a, ac) > 0.0f;\n",
    "    const bool turns_at_b = tbvhi_dot(from_b, ab) >= 0.0f && tbvhi_dot(from_b, bc) > 0.0f;\n",
    "    const bool turns_at_c = tbvhi_dot(from_c, ac) >= 0.0f && tbvhi_dot(from_c, bc) < 0.0f;\n",
    "    const bool beyond_ab = !(v > 0.0f), on_ac = beyond_ab ? turns_at_a : !(u > 0.0f);\n",
    "    const bool on_bc = tbvhi_either(on_b_or_c, on_ac ? turns_at_c : tbvhi_either(!beyond_ab, turns_at_b));\n",
    "    const bool on_ab = !tbvhi_either(on_ac, on_bc);\n",
    "    const tbvhi_corner start = {on_bc ? b : a, on_bc ? from_b : from_a}, end = {on_ab ? b : c, on_ab ? from_b : from_c};\n",
    "    const float3 along = on_bc ? bc : on_ac ? ac : ab;\n",
    "    tbvhi_foot foot = tbvhi_foot_on_edge(start, end, along, rescale);\n",
    "    foot.u = on_bc ? foot.u : on_ac ? 0.0f : foot.v;\n",
    "    foot.v = on_ab ? 0.0f : foot.v;\n",
    "    return foot;\n",
    "}\n",
    "\n",
    "/* ---- Closest points ----\n",
    " *\n",
    " * Primitives are measured in the world, so that an unevenly scaled instance gives the true nearest point. */\n",
    "\n",
    "/* This share of a squared distance is far more than its rounding. */\n",
    "#define TBVHI_CLEAR_MARGIN 0x1p-17f\n",
    "\n",
    "/* Whether all three corners lie clearly farther than `reach` in the direction of the first, which rules out most of the\n",
    " * triangles that their boxes let through. Overflow and underflow make it false. */\n",
    "TBVHI_INLINE bool tbvhi_is_beyond(const tbvhi_gauge *gauge, float3 a, float3 b, float3 c, float reach) {\n",
    "    a = tbvhi_to_center(gauge, a);\n",
    "    b = tbvhi_to_center(gauge, b);\n",
    "    c = tbvhi_to_center(gauge, c);\n",
    "    const float squared = tbvhi_dot(a, a), least = fmin(squared, fmin(tbvhi_dot(a, b), tbvhi_dot(a, c)));\n",
    "    const float margin = tbvhi_mad(TBVHI_CLEAR_MARGIN, squared + tbvhi_dot(b, b) + tbvhi_dot(c, c), TBVHI_LEAST_LIMIT);\n",
    "    return least > tbvhi_mad(reach, sqrt(squared), margin);\n",
    "}\n",
    "\n",
    "/* A triangle's own box is not padded as its leaf's is, and from afar that rules out most of a plane's triangles. */\n",
    "TBVHI_INLINE bool tbvhi_is_box_within(const tbvhi_box_test *box_test, float3 a, float3 b, float3 c) {\n",
    "    const float3 lo = fmin(fmin(a, b), c), size = fmax(fmax(a, b), c) - lo;\n",
    "    const float3 middle = tbvhi_mad(tbvhi_splat(0.5f), size, lo - box_test->gauge.anchor);\n",
    "    return as_int(tbvhi_key_of_centered(&box_test->gauge, middle, 0.5f * size)) <= box_test->limit;\n",
    "}\n",
    "\n",
    "/* `slot` is in quads from the start of the buffer. */\n",
    "TBVHI_INLINE bool tbvhi_measure_triangle(tbvhi_search *search, tbvhi_box_test *box_test, uint slot, tbvhi_quads data,\n",
    "                                         uint instance, const tbvh_query *query) {\n",
    "    const tbvhi_gauge *gauge = &box_test->gauge;\n",
    "    uint4 rows[3];\n",
    "    tbvhi_load_triangle(search->bvh + slot, data, &box_test->moment, rows);\n",
    "    const uint4 x = rows[0], y = rows[1], z = rows[2];\n",
    "    const uint3 any_bits = x.xyz | y.xyz | z.xyz;\n",
    "    if ((any_bits.x | any_bits.y | any_bits.z) == 0) return false;\n",
    "    const float3 a = as_float3((uint3)(x.x, y.x, z.x)), b = as_float3((uint3)(x.y, y.y, z.y)),\n",
    "                 c = as_float3((uint3)(x.z, y.z, z.z));\n",
    "    if (tbvhi_is_beyond(gauge, a, b, c, search->best.hit.t + search->best.error)) return false;\n",
    "\n",
    "    /* The radius is a limit on the rounded distance, which may be less than that of the box. */\n",
    "    if (search->best.hit.prim != TBVH_NONE && !tbvhi_is_box_within(box_test, a, b, c)) return false;\n",
    "#if TBVH_MOTION\n",
    "    if (tbvhi_has_motion(&box_test->moment) && tbvhi_is_collapsed(rows)) return false;\n",
    "#endif\n",
    "    const tbvhi_foot foot = tbvhi_find_foot(gauge, a, b, c);\n",
    "\n",
    "    /* Only the error along `apart` changes the distance, so a floor's width does not blur the height above it. */\n",
    "    const float3 to_corner = foot.corner - gauge->anchor, terms = fabs(to_corner) + foot.terms;\n",
    "    const float3 errors = TBVHI_KEY_ERROR * (tbvhi_world_size(gauge, terms) + fabs(gauge->away));\n",
    "    const float length = sqrt(tbvhi_dot(foot.apart, foot.apart));\n",
    "    const float error = tbvhi_dot(fabs(foot.apart), errors) * tbvhi_reciprocal(length + FLT_MIN);\n",
    "    const tbvh_hit hit = {length / foot.rescale, foot.u, foot.v, x.w, instance};\n",
    "    tbvhi_candidate candidate = tbvhi_make_candidate(hit, error, foot.corner + foot.offset, slot, search->instance);\n",
    "#if TBVHI_HOLDS_PLACE\n",
    "    const tbvhi_wide to_b = tbvhi_wide_scale(tbvhi_wide_difference(b, a), tbvhi_splat(foot.u));\n",
    "    const tbvhi_wide to_c = tbvhi_wide_scale(tbvhi_wide_difference(c, a), tbvhi_splat(foot.v));\n",
    "    tbvhi_hold_place(search, gauge, tbvhi_wide_add(tbvhi_wide_add(tbvhi_widen(a), to_b), to_c),\n",
    "                     TBVHI_FOOT_BLUR * (fabs(to_b.high) + fabs(to_c.high)), &candidate);\n",
    "#endif\n",
    "    const float rise = tbvhi_rise_to(gauge, to_corner + foot.offset, terms);\n",
    "    return tbvhi_offer_point(search, box_test, &candidate, rise, query);\n",
    "}\n",
    "\n",
    "#if TBVH_CURVES\n",
    "\n",
    "/* The point is found in the segment's own space. It is taken from the nearer end, so that segments that share a sphere\n",
    " * get the same bits for it. */\n",
    "TBVHI_INLINE bool tbvhi_measure_segment(tbvhi_search *search, tbvhi_box_test *box_test, uint4 slot, tbvhi_quads data,\n",
    "                                        uint instance, const tbvh_query *query) {\n",
    "    if (slot.x == 0) return false;\n",
    "    const tbvhi_gauge *gauge = &box_test->gauge;\n",
    "    const tbvhi_segment segment = tbvhi_load_segment(slot, data, &box_test->moment);\n",
    "    const float4 span = segment.end - segment.start;\n",
    "    const float share = tbvhi_nearest_share(span, search->local_center - segment.start.xyz);\n",
    "    const float4 end = share > 0.5f ? segment.end : segment.start, along = span * (share > 0.5f ? share - 1.0f : share);\n",
    "    const float3 outward = (search->local_center - end.xyz) - along.xyz;\n",
    "    const float radius = end.w + along.w;\n",
    "    const float3 offset = along.xyz + radius * tbvhi_unit(outward), to_end = end.xyz - gauge->anchor;\n",
    "    const float3 terms = fabs(to_end) + fabs(along.xyz) + radius;\n",
    "    const float error = TBVHI_KEY_ERROR * tbvhi_length(tbvhi_world_size(gauge, terms) + fabs(gauge->away));\n",
    "    tbvh_hit hit = {tbvhi_length(tbvhi_world_step(gauge, to_end + offset) + gauge->away), share, 0.0f, slot.y,\n",
    "                    instance};\n",
    "    tbvhi_candidate candidate = tbvhi_make_candidate(hit, error, end.xyz + offset, 0, search->instance);\n",
    "    tbvhi_hold_place(search, gauge, tbvhi_wide_add(tbvhi_widen(end.xyz), tbvhi_widen(offset)), tbvhi_splat(0.0f),\n",
    "                     &candidate);\n",
    "    float rise = tbvhi_rise_to(gauge, to_end + offset, terms);\n",
    "    if (tbvhi_length(outward) <= radius) {\n",
    "        /* The centre is inside. The search goes on as far as rounding may take it from there in another instance, which\n",
    "         * could win the tie. */\n",
    "        const float blur = TBVHI_LENGTH_ERROR * as_float(tbvhi_load_w(search->bvh));\n",
    "        hit.t = 0.0f;\n",
    "        candidate = tbvhi_make_candidate(hit, 0.0f, search->center, 0, 0);\n",
    "        rise = TBVH_INSTANCES ? blur * blur : 0.0f;\n",
    "    }\n",
    "    return tbvhi_offer_point(search, box_test, &candidate, rise, query);\n",
    "}\n",
    "\n",
    "#endif\n",
    "\n",
    "/* Rounding in the shape's function can leave its point just outside the box, where a search would not look for it. */\n",
    "TBVHI_INLINE bool tbvhi_measure_shape(tbvhi_search *search, tbvhi_box_test *box_test, uint slot, uint tag,\n",
    "                                      uint instance, const tbvh_query *query) {\n",
    "#if TBVH_SHAPE_POINTS\n",
    "    const tbvhi_gauge *gauge = &box_test->gauge;\n",
    "    const uint4 ids = tbvhi_load(search->bvh + slot + TBVHI_SHAPE_IDS_QUAD);\n",
    "    const uint prim = ids.z, live = ids.w;\n",
    "    tbvh_point given = {{0.0f, 0.0f, 0.0f}, 0.0f, 0.0f, 0.0f, 0, 0};\n",
    "    if (live == 0) return false;\n",
    "    if (!tbvh_shape_closest_point(query, tag, prim, search->local_center, &given)) return false;\n",
    "    if (!tbvhi_is_finite(tbvhi_vector(given.position))) return false;\n",
    "    const float3 position = tbvhi_clamp_to_box(search->bvh + slot, tbvhi_vector(given.position));\n",
    "    const float3 step = position - gauge->anchor;\n",
    "    const float error = TBVHI_KEY_ERROR * tbvhi_length(tbvhi_world_size(gauge, fabs(step)) + fabs(gauge->away));\n",
    "    const tbvh_hit hit = {tbvhi_length(tbvhi_to_center(gauge, position)), given.u, given.v, prim, instance};\n",
    "    tbvhi_candidate candidate = tbvhi_make_candidate(hit, error, position, 0, search->instance);\n",
    "    tbvhi_hold_place(search, gauge, tbvhi_widen(position), tbvhi_splat(0.0f), &candidate);\n",
    "    return tbvhi_offer_point(search, box_test, &candidate, tbvhi_rise_to(gauge, step, fabs(step)), query);\n",
    "#else\n",
    "    (void)search, (void)box_test, (void)slot, (void)tag, (void)instance, (void)query;\n",
    "    return false;\n",
    "#endif\n",
    "}\n",
    "\n",
    "/* ---- Entering a tree ---- */\n",
    "\n",
    "/* Where a walk is: in the top level or a lone tree, or in the tree of an instance. */\n",
    "typedef struct tbvhi_level {\n",
    "    tbvhi_quads header, data;\n",
    "    uint slots; /* in quads from the start of the buffer */\n",
    "    uint format, kind, instance;\n",
    "    uint depth;     /* the number of instances around the tree, if they can nest */\n",
    "    uint magnitude; /* the bits of the tree's largest coordinate */\n",
    "    tbvh_ray ray;   /* in this tree's space */\n",
    "    tbvhi_box_test box_test;\n",
    "    tbvhi_range range;\n",
    "    tbvhi_shear shear;\n",
    "} tbvhi_level;\n",
    "\n",
    "/* Reads the header of the tree that starts `offset` quads into the buffer. */\n",
    "TBVHI_INLINE void tbvhi_open(tbvhi_level *level, tbvhi_quads header, uint offset, const tbvh_query *query) {\n",
    "    const uint4 first = tbvhi_load(header); /* layout, kind, offset of the slots, largest coordinate */\n",
    "    level->header = level->data = header;\n",
    "    level->slots = offset + first.z;\n",
    "    level->format = first.x;\n",
    "    level->kind = first.y;\n",
    "    level->magnitude = first.w;\n",
    "    uint key_frames = 0;\n",
    "    if (TBVH_CURVES || TBVH_MOTION) {\n",
    "        const tbvhi_sections sections = tbvhi_sections_of(header);\n",
    "        level->data = header + sections.data;\n",
    "        key_frames = sections.key_frames;\n",
    "    }\n",
    "    level->box_test.moment = tbvhi_moment_at(query->time, key_frames);\n",
    "}\n",
    "\n",
    "/* Whether the program was built for the tree that is open. */\n",
    "TBVHI_INLINE bool tbvhi_knows(const tbvhi_level *level, const int goal) {\n",
    "    const bool has_shapes = goal == TBVHI_CLOSEST_POINT ? TBVH_SHAPE_POINTS : TBVH_SHAPES;\n",
    "    bool has_kind =\n",
    "        level->kind == TBVHI_KIND_TRIANGLES || (level->kind == TBVHI_KIND_SHAPES ? has_shapes : TBVH_INSTANCES);\n",
    "    if (TBVH_CURVES && level->kind == TBVHI_KIND_CURVES) has_kind = true;\n",
    "\n",
    "#if TBVHI_LEVELS > 1\n",
    "    /* This does not read the scene's own count of levels, on which NVIDIA's OpenGL compiler crashes here. */\n",
    "    if (level->kind == TBVHI_KIND_INSTANCES) has_kind = level->depth < TBVHI_LEVELS;\n",
    "#endif\n",
    "\n",
    "    return tbvhi_both(tbvhi_can_read(level->format), has_kind);\n",
    "}\n",
    "\n",
    "/* Takes the level's ray from the space of a scene into that of the instance in one of its slots. */\n",
    "TBVHI_INLINE void tbvhi_transform_ray(tbvhi_level *level, tbvhi_quads scene, tbvhi_quads instance, float time) {\n",
    "    float4 rows[3];\n",
    "    float4 inverse[3];\n",
    "    (void)tbvhi_load_matrices(scene, instance, time, rows, inverse);\n",
    "    level->ray =\n",
    "        tbvh_make_ray(tbvhi_to_object(inverse, tbvhi_vector(level->ray.origin), true),\n",
    "                      tbvhi_to_object(inverse, tbvhi_vector(level->ray.dir), false), level->ray.tmin, level->ray.tmax);\n",
    "}\n",
    "\n",
    "/* Prepares the level's ray, which ends at t, for the tree that is open. False if it can hit nothing there. */\n",
    "TBVHI_INLINE bool tbvhi_prepare_level(tbvhi_level *level, float t, const bool careful) {\n",
    "    const bool usable = tbvhi_prepare_ray(&level->ray, t, level->header, as_float(level->magnitude), careful,\n",
    "                                          &level->box_test, &level->range, &level->shear);\n",
    "    level->shear.rows += level->slots;\n",
    "    return usable;\n",
    "}\n",
    "\n",
    "/* Enters the tree of the instance in a slot of the root, or the root if `instance` is null. `ids` is the slot's quad of\n",
    " * numbers: that of its first path, its mask, and the offset of its tree. False if nothing can be found in the tree. */\n",
    "TBVHI_INLINE bool tbvhi_enter(tbvhi_level *level, tbvhi_quads bvh, tbvhi_quads instance, uint4 ids, const tbvh_ray *ray,\n",
    "                              const tbvh_query *query, float t, tbvhi_search *search, const int goal,\n",
    "                              const bool careful) {\n",
    "    level->depth = 0;\n",
    "    tbvhi_open(level, instance != 0 ? bvh + ids.z : bvh, instance != 0 ? ids.z : 0, query);\n",
    "    level->instance = instance != 0 ? ids.x : TBVH_NONE;\n",
    "    const bool known = tbvhi_knows(level, goal);\n",
    "    if (goal == TBVHI_CLOSEST_POINT) {\n",
    "        tbvhi_view_root(search);\n",
    "        return tbvhi_both(\n",
    "            tbvhi_prepare_point(search, instance != 0, bvh, instance, query->time, level->header, &level->box_test),\n",
    "            known);\n",
    "    }\n",
    "    level->ray = tbvhi_recall_ray(level->shear.notes, ray);\n",
    "    if (instance != 0) tbvhi_transform_ray(level, bvh, instance, query->time);\n",
    "    return tbvhi_prepare_level(level, known ? t : -INFINITY, careful);\n",
    "}\n",
    "\n",
    "TBVHI_INLINE bool tbvhi_enter_root(tbvhi_level *level, tbvhi_quads bvh, const tbvh_ray *ray, const tbvh_query *query,\n",
    "                                   float t, tbvhi_search *search, const int goal, const bool careful) {\n",
    "    return tbvhi_enter(level, bvh, 0, (uint4)(0, 0, 0, 0), ray, query, t, search, goal, careful);\n",
    "}\n",
    "\n",
    "/* ---- Instances within instances ----\n",
    " *\n",
    " * With one level of instances, a walk keeps its place in the top level in registers. With more, it has notes on each\n",
    " * scene that it is in. */\n",
    "\n",
    "#if TBVHI_LEVELS > 1\n",
    "\n",
    "/* The words of a scene's notes. The first two are written as the walk leaves for an instance, and the rest as it enters\n",
    " * the scene. */\n",
    "#define TBVHI_SCENE_CURSOR 0\n",
    "#define TBVHI_SCENE_BACKWARD 4\n",
    "#define TBVHI_SCENE_OFFSET 5\n",
    "#define TBVHI_SCENE_INSTANCE 6\n",
    "#define TBVHI_SCENE_ORIGIN 7 /* of the ray, or the query's centre, in the scene's space */\n",
    "#define TBVHI_SCENE_DIR 10\n",
    "#define TBVHI_SCENE_ROWS 10 /* in place of that, for a point */\n",
    "\n",
    "/* The first word for the scene at the level's depth. The scenes take the place of the ray. */\n",
    "TBVHI_INLINE int tbvhi_scene_notes(const tbvhi_level *level) {\n",
    "    return TBVHI_NOTE_RAY + (int)level->depth * TBVHI_SCENE_WORDS;\n",
    "}\n",
    "\n",
    "/* These move the first `count` lanes. */\n",
    "TBVHI_INLINE void tbvhi_write_notes(tbvhi_top notes, int first, uint4 words, const int count) {\n",
    "    tbvhi_write_note(notes, first, words.x);\n",
    "    if (count > 1) tbvhi_write_note(notes, first + 1, words.y);\n",
    "    if (count > 2) tbvhi_write_note(notes, first + 2, words.z);\n",
    "    if (count > 3) tbvhi_write_note(notes, first + 3, words.w);\n",
    "}\n",
    "\n",
    "TBVHI_INLINE uint4 tbvhi_read_notes(tbvhi_top notes, int first, const int count) {\n",
    "    return (uint4)(tbvhi_read_note(notes, first), count > 1 ? tbvhi_read_note(notes, first + 1) : 0u,\n",
    "                   count > 2 ? tbvhi_read_note(notes, first + 2) : 0u,\n",
    "                   count > 3 ? tbvhi_read_note(notes, first + 3) : 0u);\n",
    "}\n",
    "\n",
    "TBVHI_INLINE void tbvhi_note_vector(tbvhi_top notes, int first, float3 v) {\n",
    "    tbvhi_write_notes(notes, first, (uint4)(as_uint(v.x), as_uint(v.y), as_uint(v.z), 0), 3);\n",
    "}\n",
    "\n",
    "TBVHI_INLINE float3 tbvhi_recall_vector(tbvhi_top notes, int first) {\n",
    "    return as_float3(tbvhi_read_notes(notes, first, 3).xyz);\n",
    "}\n",
    "\n",
    "/* Notes how the query sees the tree that the level has entered, if that is a scene. */\n",
    "TBVHI_INLINE void tbvhi_note_scene(const tbvhi_level *level, tbvhi_quads bvh, const tbvhi_search *search,\n",
    "                                   const int goal) {\n",
    "    if (level->kind != TBVHI_KIND_INSTANCES) return;\n",
    "    const tbvhi_top notes = level->shear.notes;\n",
    "    const int first = tbvhi_scene_notes(level);\n",
    "    tbvhi_write_note(notes, first + TBVHI_SCENE_OFFSET, (uint)(level->header - bvh));\n",
    "    tbvhi_write_note(notes, first + TBVHI_SCENE_INSTANCE, level->instance);\n",
    "    if (goal == TBVHI_CLOSEST_POINT) {\n",
    "        tbvhi_note_vector(notes, first + TBVHI_SCENE_ORIGIN, search->local_center);\n",
    "#pragma unroll\n",
    "        for (int i = 0; i < 3; i++)\n",
    "            tbvhi_write_notes(notes, first + TBVHI_SCENE_ROWS + 4 * i, as_uint4(search->rows[i]), 4);\n",
    "    } else {\n",
    "        tbvhi_note_vector(notes, first + TBVHI_SCENE_ORIGIN, tbvhi_vector(level->ray.origin));\n",
    "        tbvhi_note_vector(notes, first + TBVHI_SCENE_DIR, tbvhi_vector(level->ray.dir));\n",
    "    }\n",
    "}\n",
    "\n",
    "/* Puts the query back into the space of the scene at the level's depth. */\n",
    "TBVHI_INLINE void tbvhi_recall_space(tbvhi_level *level, const tbvh_ray *ray, tbvhi_search *search, const int goal) {\n",
    "    const tbvhi_top notes = level->shear.notes;\n",
    "    const int first = tbvhi_scene_notes(level);\n",
    "    const float3 origin = tbvhi_recall_vector(notes, first + TBVHI_SCENE_ORIGIN);\n",
    "    if (goal == TBVHI_CLOSEST_POINT) {\n",
    "        search->local_center = origin;\n",
    "#pragma unroll\n",
    "        for (int i = 0; i < 3; i++)\n",
    "            search->rows[i] = as_float4(tbvhi_read_notes(notes, first + TBVHI_SCENE_ROWS + 4 * i, 4));\n",
    "    } else {\n",
    "        level->ray = tbvh_make_ray(origin, tbvhi_recall_vector(notes, first + TBVHI_SCENE_DIR), ray->tmin, ray->tmax);\n",
    "    }\n",
    "}\n",
    "\n",
    "/* As tbvhi_enter, for an instance of any scene. `cursor` is where the walk goes on in that scene afterwards. */\n",
    "TBVHI_INLINE bool tbvhi_descend(tbvhi_level *level, tbvhi_quads bvh, tbvhi_quads instance, uint4 ids,\n",
    "                                const tbvhi_cursor *cursor, const tbvh_ray *ray, const tbvh_query *query, float t,\n",
    "                                tbvhi_search *search, const int goal, const bool careful) {\n",
    "    const int first = tbvhi_scene_notes(level);\n",
    "    tbvhi_write_notes(level->shear.notes, first + TBVHI_SCENE_CURSOR, tbvhi_pack_cursor(cursor), TBVHI_CURSOR_WORDS);\n",
    "    if (careful)\n",
    "        tbvhi_write_note(level->shear.notes, first + TBVHI_SCENE_BACKWARD,\n",
    "                         tbvhi_runs_backward(&level->range) ? 1u : 0u);\n",
    "    tbvhi_recall_space(level, ray, search, goal);\n",
    "    const tbvhi_quads scene = level->header;\n",
    "    level->instance = level->depth == 0 ? ids.x : level->instance + ids.x;\n",
    "    level->depth++;\n",
    "    tbvhi_open(level, bvh + ids.z, ids.z, query);\n",
    "    const bool known = tbvhi_knows(level, goal);\n",
    "    bool usable;\n",
    "    if (goal == TBVHI_CLOSEST_POINT) {\n",
    "        usable = tbvhi_both(\n",
    "            tbvhi_prepare_point(search, true, scene, instance, query->time, level->header, &level->box_test), known);\n",
    "    } else {\n",
    "        tbvhi_transform_ray(level, scene, instance, query->time);\n",
    "        usable = tbvhi_prepare_level(level, known ? t : -INFINITY, careful);\n",
    "    }\n",
    "    if (usable) tbvhi_note_scene(level, bvh, search, goal);\n",
    "    return usable;\n",
    "}\n",
    "\n",
    "/* Returns to the innermost scene that has more to visit, and gives its cursor. False if there is none. */\n",
    "TBVHI_INLINE bool tbvhi_ascend(tbvhi_level *level, tbvhi_quads bvh, tbvhi_cursor *cursor, const tbvh_ray *ray,\n",
    "                               const tbvh_query *query, float t, tbvhi_search *search, const int goal,\n",
    "                               const bool careful) {\n",
    "    const tbvhi_top notes = level->shear.notes;\n",
    "    bool backward = false;\n",
    "    while (level->depth > 0 && tbvhi_is_done(cursor) && !backward) {\n",
    "        level->depth--;\n",
    "        *cursor = tbvhi_unpack_cursor(\n",
    "            tbvhi_read_notes(notes, tbvhi_scene_notes(level) + TBVHI_SCENE_CURSOR, TBVHI_CURSOR_WORDS));\n",
    "        backward = careful && tbvhi_read_note(notes, tbvhi_scene_notes(level) + TBVHI_SCENE_BACKWARD) != 0;\n",
    "    }\n",
    "    if (tbvhi_is_done(cursor) && !backward) return false;\n",
    "    const uint offset = tbvhi_read_note(notes, tbvhi_scene_notes(level) + TBVHI_SCENE_OFFSET);\n",
    "    level->instance = tbvhi_read_note(notes, tbvhi_scene_notes(level) + TBVHI_SCENE_INSTANCE);\n",
    "    tbvhi_recall_space(level, ray, search, goal);\n",
    "    tbvhi_open(level, bvh + offset, offset, query);\n",
    "    if (goal == TBVHI_CLOSEST_POINT) {\n",
    "        (void)tbvhi_prepare_point(search, level->depth != 0, 0, 0, 0.0f, level->header, &level->box_test);\n",
    "        return true;\n",
    "    }\n",
    "    (void)tbvhi_prepare_level(level, t, careful);\n",
    "    if (careful && tbvhi_runs_backward(&level->range) && !backward)\n",
    "        tbvhi_turn_round(&level->box_test, &level->range, t);\n",
    "    return true;\n",
    "}\n",
    "\n",
    "#endif\n",
    "\n",
    "/* ---- The traversal loop, for every layout and every query ----\n",
    " *\n",
    " * A GPU pays for each instruction and each register of this loop, so a ray first takes a quick walk, which handles only\n",
    " * what is usual. If that meets one of these, it leaves a note, and a careful walk goes over the tree again:\n",
    " *\n",
    " *     a slot without area, along which its neighbours may leave a crack\n",
    " *     a triangle that is tiny as the ray sees it, or edge on\n",
    " *     a ray that starts far behind its origin, or coordinates so large that they could overflow\n",
    " *\n",
    " * Like the goal, `careful` is always a constant. */\n",
    "\n",
    "/* Tests one primitive, and narrows the search if it is the best so far. */\n",
    "TBVHI_INLINE bool tbvhi_test_slot(tbvhi_level *level, tbvhi_quads bvh, uint slot, const tbvh_ray *ray,\n",
    "                                  const tbvh_query *query, const int goal, const bool careful, tbvh_hit *hit,\n",
    "                                  tbvhi_search *search) {\n",
    "    const bool is_shape = (TBVH_SHAPES || TBVH_SHAPE_POINTS) && level->kind == TBVHI_KIND_SHAPES;\n",
    "    const uint offset =\n",
    "        level->slots + slot * (is_shape ? TBVHI_SHAPE_QUADS : tbvhi_triangle_quads(&level->box_test.moment));\n",
    "    const uint tag = is_shape ? tbvhi_load(level->header + TBVHI_HEADER_TAG_QUAD).x : 0;\n",
    "#if TBVH_CURVES\n",
    "    if (level->kind == TBVHI_KIND_CURVES) {\n",
    "        const uint4 segment = tbvhi_load(bvh + (level->slots + slot * TBVHI_INDEXED_QUADS));\n",
    "        if (goal == TBVHI_CLOSEST_POINT)\n",
    "            return tbvhi_measure_segment(search, &level->box_test, segment, level->data, level->instance, query);\n",
    "        if (!tbvhi_trace_segment(segment, level->header, level->data, &level->box_test.moment, &level->ray, ray,\n",
    "                                 level->instance, query, goal, hit, level->shear.notes))\n",
    "            return false;\n",
    "    } else\n",
    "#endif\n",
    "        if (goal == TBVHI_CLOSEST_POINT) {\n",
    "        if (is_shape) return tbvhi_measure_shape(search, &level->box_test, offset, tag, level->instance, query);\n",
    "        return tbvhi_measure_triangle(search, &level->box_test, offset, level->data, level->instance, query);\n",
    "    } else if (is_shape) {\n",
    "        if (!tbvhi_trace_shape(bvh + offset, tag, level->ray, ray, level->instance, query, goal, hit,\n",
    "                               level->shear.notes))\n",
    "            return false;\n",
    "    } else {\n",
    "#if TBVH_MOTION\n",
    "        tbvhi_hold_triangle(&level->shear, bvh + offset, level->slots, level->data, &level->box_test.moment);\n",
    "#endif\n",
    "        if (!tbvhi_trace_triangle(bvh, level->header, slot, &level->shear, ray, level->instance, query, goal, careful,\n",
    "                                  hit))\n",
    "            return false;\n",
    "    }\n",
    "    if (goal == TBVHI_CLOSEST_HIT && !(careful && tbvhi_runs_backward(&level->range)))\n",
    "        tbvhi_shorten(&level->box_test, &level->range, hit->t);\n",
    "    return true;\n",
    "}\n",
    "\n",
    "/* Walks on from the root, which `level` has entered. An instance's entries go on the same stack, above its scene's.\n",
    " *\n",
    " * Work-items that run in step pay for a primitive test whenever one of them needs it, so each turn of a quick walk\n",
    " * visits up to TBVH_NODE_STEPS nodes and then up to TBVH_PRIM_STEPS primitives. */\n",
    "TBVHI_INLINE void tbvhi_traverse(tbvhi_level *level, tbvhi_quads bvh, tbvhi_top top, const tbvh_ray *ray,\n",
    "                                 const tbvh_query *query, const int goal, const bool careful, tbvh_hit *hit,\n",
    "                                 tbvhi_search *search) {\n",
    "    tbvhi_cursor cursor = tbvhi_begin(&top, goal), outside = cursor; /* the scene's, while in an instance */\n",
    "#if TBVHI_LEVELS > 1\n",
    "    tbvhi_note_scene(level, bvh, search, goal);\n",
    "#else\n",
    "    bool outside_backward = false;\n",
    "#endif\n",
    "    for (;;) {\n",
    "#pragma unroll\n",
    "        for (int step = 0; step < TBVH_NODE_STEPS; step++)\n",
    "            if ((step == 0 || !careful) && tbvhi_at_node(&cursor))\n",
    "                tbvhi_visit_node(&cursor, &top, level->header + TBVHI_HEADER_QUADS, &level->box_test, goal);\n",
    "#if TBVHI_ANY_HIT_DESCENDS\n",
    "        if (goal == TBVHI_ANY_HIT && tbvhi_at_node(&cursor)) continue;\n",
    "#endif\n",
    "#pragma unroll\n",
    "        for (int step = 0; step < TBVH_PRIM_STEPS; step++) {\n",
    "            if (!((step == 0 || !careful) && tbvhi_at_slot(&cursor))) continue;\n",
    "            const uint slot = tbvhi_slot(&cursor);\n",
    "            if (TBVH_INSTANCES && level->kind == TBVHI_KIND_INSTANCES) {\n",
    "                const tbvhi_quads instance = bvh + (level->slots + slot * TBVHI_INSTANCE_QUADS);\n",
    "                const uint4 ids = tbvhi_load(instance + TBVHI_INSTANCE_IDS_QUAD);\n",
    "                tbvhi_next_slot(&cursor, &top, &level->box_test, goal);\n",
    "                if ((ids.y & (query->mask != 0 ? query->mask : ~0u)) != 0) {\n",
    "                    outside = cursor;\n",
    "                    cursor = tbvhi_done();\n",
    "#if TBVHI_LEVELS > 1\n",
    "                    if (tbvhi_descend(level, bvh, instance, ids, &outside, ray, query, hit->t, search, goal, careful))\n",
    "#else\n",
    "                    outside_backward = careful && tbvhi_runs_backward(&level->range);\n",
    "                    if (tbvhi_enter(level, bvh, instance, ids, ray, query, hit->t, search, goal, careful))\n",
    "#endif\n",
    "                        cursor = tbvhi_begin(&top, goal);\n",
    "                }\n",
    "            } else {\n",
    "                const bool found = tbvhi_test_slot(level, bvh, slot, ray, query, goal, careful, hit, search);\n",
    "                tbvhi_next_slot(&cursor, &top, &level->box_test, goal);\n",
    "                if (found && goal == TBVHI_ANY_HIT) cursor = outside = tbvhi_done();\n",
    "            }\n",
    "        }\n",
    "        if (tbvhi_is_done(&cursor)) {\n",
    "            if ((careful || TBVHI_LEVELS > 1) && goal == TBVHI_ANY_HIT && hit->prim != TBVH_NONE) break;\n",
    "            if (careful && tbvhi_runs_backward(&level->range)) {\n",
    "                tbvhi_turn_round(&level->box_test, &level->range, hit->t);\n",
    "                cursor = tbvhi_begin(&top, goal);\n",
    "                continue;\n",
    "            }\n",
    "#if TBVHI_LEVELS > 1\n",
    "            if (!tbvhi_ascend(level, bvh, &cursor, ray, query, hit->t, search, goal, careful)) break;\n",
    "#else\n",
    "            if (!TBVH_INSTANCES || level->instance == TBVH_NONE || (tbvhi_is_done(&outside) && !outside_backward))\n",
    "                break;\n",
    "            cursor = outside;\n",
    "            (void)tbvhi_enter_root(level, bvh, ray, query, hit->t, search, goal, careful);\n",
    "            if (careful && tbvhi_runs_backward(&level->range) && !outside_backward)\n",
    "                tbvhi_turn_round(&level->box_test, &level->range, hit->t);\n",
    "#endif\n",
    "        }\n",
    "        if (TBVH_INSTANCES) tbvhi_end_turn();\n",
    "    }\n",
    "}\n",
    "\n",
    "/* A point's query and result are in `search`, which a ray leaves alone. `memory` holds the notes and the stack. */\n",
    "TBVHI_INLINE bool tbvhi_walk(tbvhi_quads bvh, const tbvh_ray *ray, const tbvh_query *query, const int goal,\n",
    "                             tbvh_hit *hit, tbvhi_search *search, tbvhi_top memory) {\n",
    "    const tbvh_hit miss = {ray->tmax, 0.0f, 0.0f, TBVH_NONE, TBVH_NONE};\n",
    "    *hit = miss;\n",
    "    tbvhi_level level;\n",
    "    level.shear.notes = memory;\n",
    "    if (goal != TBVHI_CLOSEST_POINT) {\n",
    "        tbvhi_write_note(memory, TBVHI_NOTE_IN_DOUBT, 0);\n",
    "        tbvhi_note_ray(memory, ray);\n",
    "    }\n",
    "\n",
    "    if (tbvhi_enter_root(&level, bvh, ray, query, hit->t, search, goal, false))\n",
    "        tbvhi_traverse(&level, bvh, memory + TBVHI_NOTE_WORDS, ray, query, goal, false, hit, search);\n",
    "    const bool finished = goal == TBVHI_CLOSEST_POINT || (goal == TBVHI_ANY_HIT && hit->prim != TBVH_NONE);\n",
    "    if (!finished && tbvhi_read_note(memory, TBVHI_NOTE_IN_DOUBT) != 0) {\n",
    "        /* Without instances, the level is still the root, so the ray need not stay in registers. */\n",
    "        if (TBVH_INSTANCES) (void)tbvhi_enter_root(&level, bvh, ray, query, hit->t, search, goal, true);\n",
    "        tbvhi_traverse(&level, bvh, memory + TBVHI_NOTE_WORDS, ray, query, goal, true, hit, search);\n",
    "    }\n",
    "\n",
    "    const bool found = hit->prim != TBVH_NONE;\n",
    "    if (goal == TBVHI_CLOSEST_HIT) {\n",
    "        hit->u = found ? as_float(tbvhi_read_note(memory, TBVHI_NOTE_U)) : 0.0f;\n",
    "        hit->v = found ? as_float(tbvhi_read_note(memory, TBVHI_NOTE_V)) : 0.0f;\n",
    "    }\n",
    "    return found;\n",
    "}\n",
    "\n",
    "/* ---- The three walks, each with the stack that it needs ---- */\n",
    "\n",
    "TBVHI_INLINE bool tbvhi_intersect(tbvhi_quads bvh, const tbvh_ray *ray, tbvh_hit *hit, const tbvh_query *query) {\n",
    "    TBVHI_DECLARE_MEMORY(memory, TBVHI_ENTRY_WORDS(TBVHI_CLOSEST_HIT));\n",
    "    tbvhi_search no_search;\n",
    "    return tbvhi_walk(bvh, ray, query, TBVHI_CLOSEST_HIT, hit, &no_search, memory);\n",
    "}\n",
    "\n",
    "TBVHI_INLINE bool tbvhi_occluded(tbvhi_quads bvh, const tbvh_ray *ray, const tbvh_query *query) {\n",
    "    TBVHI_DECLARE_MEMORY(memory, TBVHI_ENTRY_WORDS(TBVHI_ANY_HIT));\n",
    "    tbvhi_search no_search;\n",
    "    tbvh_hit hit;\n",
    "    return tbvhi_walk(bvh, ray, query, TBVHI_ANY_HIT, &hit, &no_search, memory);\n",
    "}\n",
    "\n",
    "TBVHI_INLINE bool tbvhi_closest_point(tbvhi_quads bvh, const tbvh_sphere *sphere, tbvh_point *found,\n",
    "                                      const tbvh_query *query) {\n",
    "    TBVHI_DECLARE_MEMORY(memory, TBVHI_ENTRY_WORDS(TBVHI_CLOSEST_POINT));\n",
    "    tbvhi_search search = tbvhi_begin_search(bvh, tbvhi_vector(sphere->center), sphere->radius);\n",
    "    const tbvh_ray no_ray = tbvh_make_ray(tbvhi_splat(0.0f), tbvhi_splat(0.0f), 0.0f, 0.0f);\n",
    "    tbvh_hit hit;\n",
    "    (void)tbvhi_walk(bvh, &no_ray, query, TBVHI_CLOSEST_POINT, &hit, &search, memory);\n",
    "    hit = search.best.hit;\n",
    "    const float3 position = tbvhi_world_position(&search, &search.best);\n",
    "    const tbvh_point result = {{position.x, position.y, position.z}, hit.t, hit.u, hit.v, hit.prim, hit.instance};\n",
    "    *found = result;\n",
    "    return hit.prim != TBVH_NONE;\n",
    "}\n",
    "\n",
    "/* ---- A safe origin for secondary rays, as in tiny_bvh.h. src/format.h describes its distances. ---- */\n",
    "\n",
    "/* What it costs to take a world point into an instance's space, and back. `apart` is the point less the translation. */\n",
    "TBVHI_INLINE float3 tbvhi_object_error(const float4 rows[3], float3 apart) {\n",
    "    float3 columns[3] = {(float3)(rows[0].x, rows[1].x, rows[2].x), (float3)(rows[0].y, rows[1].y, rows[2].y),\n",
    "                         (float3)(rows[0].z, rows[1].z, rows[2].z)};\n",
    "    for (int i = 0; i < 3; i++) columns[i] *= tbvhi_normalizer(tbvhi_largest(fabs(columns[i])));\n",
    "    float3 error = tbvhi_splat(0.0f);\n",
    "    for (int i = 0; i < 3; i++) {\n",
    "        const float3 inverse_row = tbvhi_cross(columns[(i + 1) % 3], columns[(i + 2) % 3]);\n",
    "        const float determinant = fmax(fabs(tbvhi_dot(inverse_row, columns[i])), FLT_MIN);\n",
    "        error += fabs(columns[i]) * (tbvhi_dot(fabs(inverse_row), fabs(apart)) / determinant);\n",
    "    }\n",
    "    return TBVHI_SAFE_OBJECT * error;\n",
    "}\n",
    "\n",
    "/* The move that takes a point of the triangle away from each edge that it is too near. It first goes straight in from\n",
    " * those edges, and then, for what that lacks in a corner, towards the opposite vertices. In a triangle that is too\n",
    " * narrow for the clearance, the middle half is the aim. The edges must be about 1 long. */\n",
    "TBVHI_INLINE float3 tbvhi_clear_edges(float3 first, float3 second, float u, float v, float clearance) {\n",
    "    const float3 edges[3] = {first - second, second, -first};\n",
    "    const float3 sides = (float3)(tbvhi_length(edges[0]), tbvhi_length(edges[1]), tbvhi_length(edges[2]));\n",
    "    const float area = fmax(tbvhi_length(tbvhi_cross(first, second)), FLT_MIN), outline = sides.x + sides.y + sides.z;\n",
    "    clearance = fmin(clearance, area / outline / 2.0f);\n",
    "    const float3 least = clearance / area * sides;\n",
    "    const float3 pushes = fmax(least - (float3)(1.0f - u - v, u, v), 0.0f) / fmax(sides * sides, FLT_MIN);\n",
    "    const float3 push = pushes.x * edges[0] + pushes.y * edges[1] + pushes.z * edges[2];\n",
    "    const float2 straight = (float2)(tbvhi_dot(push, edges[1]), tbvhi_dot(push, edges[2]));\n",
    "    u += straight.x;\n",
    "    v += straight.y;\n",
    "\n",
    "    const float3 shortfalls = fmax(least - (float3)(1.0f - u - v, u, v), 0.0f);\n",
    "    const float sum = shortfalls.x + shortfalls.y + shortfalls.z;\n",
    "    const float3 move = (shortfalls.y - sum * u) * first + (shortfalls.z - sum * v) * second;\n",
    "    return straight.x * first + straight.y * second +\n",
    "           move * fmin((TBVHI_SAFE_LONGEST_MOVE * clearance) / tbvhi_length(move), 1.0f);\n",
    "}\n",
    "\n",
    "/* A point of a triangle, on its way from the triangle's own space to the world. */\n",
    "typedef struct tbvhi_spot {\n",
    "    float3 position, first, second; /* the last two are the edges from the first vertex */\n",
    "    float3 error;                   /* what the instances so far cost on each axis */\n",
    "    float extent;                   /* in the triangle's own space */\n",
    "} tbvhi_spot;\n",
    "\n",
    "TBVHI_INLINE tbvhi_spot tbvhi_spot_on(float3 v0, float3 v1, float3 v2, const tbvh_hit *hit) {\n",
    "    const float3 first = v1 - v0, second = v2 - v0;\n",
    "    const tbvhi_spot spot = {v0 + tbvhi_mad(tbvhi_splat(hit->u), first, hit->v * second), first, second,\n",
    "                             tbvhi_splat(0.0f), tbvhi_largest(fmax(fabs(first), fabs(second)))};\n",
    "    return spot;\n",
    "}\n",
    "\n",
    "/* Takes it out of an instance, and replaces its error by that of this instance. */\n",
    "TBVHI_INLINE void tbvhi_transform_spot(const float4 rows[3], tbvhi_spot *spot) {\n",
    "    spot->error = tbvhi_object_error(rows, tbvhi_transform(rows, spot->position, 0.0f));\n",
    "    spot->position = tbvhi_transform(rows, spot->position, 1.0f);\n",
    "    spot->first = tbvhi_transform(rows, spot->first, 0.0f);\n",
    "    spot->second = tbvhi_transform(rows, spot->second, 0.0f);\n",
    "}\n",
    "\n",
    "/* The spot is in the world. `rows` is the whole transform that took it there, and counts only `in_instance`. */\n",
    "TBVHI_INLINE float3 tbvhi_leave_spot(const tbvhi_spot *spot, bool in_instance, const float4 rows[3],\n",
    "                                     const tbvh_hit *hit, float3 dir) {\n",
    "    const float3 position = spot->position, first = spot->first, second = spot->second;\n",
    "    const float3 error = spot->error + TBVHI_SAFE_POINT * fabs(position);\n",
    "    const float3 normal = tbvhi_normal(first, second);\n",
    "    const float longest = tbvhi_largest(fmax(fabs(first), fabs(second)));\n",
    "    const float rescale = tbvhi_normalizer(longest), size = tbvhi_length(normal);\n",
    "    if (!(size > 0.0f)) return position;\n",
    "\n",
    "    /* How far rounding in the triangle's own space can move its plane. */\n",
    "    const float3 rise =\n",
    "        fabs(in_instance ? normal.x * rows[0].xyz + normal.y * rows[1].xyz + normal.z * rows[2].xyz : normal);\n",
    "    const float tilt = fmin(rise.x, rise.y) + fmin(fmax(rise.x, rise.y), rise.z);\n",
    "    const float blur = TBVHI_SAFE_TILT * spot->extent * tilt / size;\n",
    "    const float step = (tbvhi_dot(fabs(normal), error) / size + blur + TBVHI_SAFE_LONGEST * longest) / size;\n",
    "    const float largest_error = fmax(fmax(tbvhi_largest(error), blur), TBVHI_ROUNDING * longest);\n",
    "    const float3 move = tbvhi_clear_edges(first * rescale, second * rescale, hit->u, hit->v,\n",
    "                                          TBVHI_SAFE_CLEARANCE * largest_error * rescale);\n",
    "    return position + tbvhi_mad(tbvhi_splat(tbvhi_dot(normal, dir) < 0.0f ? -step : step), normal, move / rescale);\n",
    "}\n",
    "\n",
    "/* `rows` is the transform of the triangle's instance, and counts only if it has one. */\n",
    "TBVHI_INLINE float3 tbvhi_safe_origin(float3 v0, float3 v1, float3 v2, bool in_instance, const float4 rows[3],\n",
    "                                      const tbvh_hit *hit, float3 dir) {\n",
    "    tbvhi_spot spot = tbvhi_spot_on(v0, v1, v2, hit);\n",
    "    if (in_instance) tbvhi_transform_spot(rows, &spot);\n",
    "    return tbvhi_leave_spot(&spot, in_instance, rows, hit, dir);\n",
    "}\n",
    "\n",
    "/* ---- From a hit's two numbers to its instances, its mesh and its slot ---- */\n",
    "\n",
    "/* The way to a hit, in quads from the start of the buffer. trees[i] is the scene with the slot instances[i], and the\n",
    " * tree after the last scene holds the primitive. */\n",
    "typedef struct tbvhi_trail {\n",
    "    uint trees[TBVH_LEVELS + 1], instances[TBVH_LEVELS];\n",
    "} tbvhi_trail;\n",
    "\n",
    "/* Where a primitive's slot starts, in quads from its tree's header. The tree must have an index. */\n",
    "TBVHI_INLINE uint tbvhi_find_slot(tbvhi_quads header, uint prim, uint slot_quads) {\n",
    "    const uint4 links = tbvhi_load(header + (tbvhi_sections_of(header).index + prim / 4));\n",
    "    const uint2 pair = (prim & 2u) != 0 ? links.zw : links.xy;\n",
    "    const uint link = (prim & 1u) != 0 ? pair.y : pair.x;\n",
    "    return tbvhi_load(header).z + ((link & ~TBVHI_LEAF) >> TBVHI_LEAF_COUNT_BITS) * slot_quads;\n",
    "}\n",
    "\n",
    "/* The last instance of a scene of scenes whose first path is not after `path`. */\n",
    "TBVHI_INLINE uint tbvhi_find_instance(tbvhi_quads scene, uint count, uint path) {\n",
    "    uint first = 0;\n",
    "    while (count > 1) {\n",
    "        const uint before = count / 2, slot = tbvhi_find_slot(scene, first + before, TBVHI_INSTANCE_QUADS);\n",
    "        if (tbvhi_load(scene + (slot + TBVHI_INSTANCE_IDS_QUAD)).x <= path) first += before;\n",
    "        count -= before;\n",
    "    }\n",
    "    return first;\n",
    "}\n",
    "\n",
    "TBVHI_INLINE void tbvhi_clear_location(tbvh_location *location) {\n",
    "    location->mesh = location->prim = TBVH_NONE;\n",
    "    location->levels = 0;\n",
    "    for (int i = 0; i < TBVH_MAX_LEVELS; i++) location->path[i] = TBVH_NONE;\n",
    "}\n",
    "\n",
    "/* Fills in the location's path and the trail. False if the number names no path, or a scene lacks its index. */\n",
    "TBVHI_INLINE bool tbvhi_follow_path(tbvhi_quads bvh, uint path, tbvh_location *location, tbvhi_trail *trail) {\n",
    "    uint tree = 0;\n",
    "    trail->trees[0] = 0;\n",
    "    for (uint depth = 0;; depth++) {\n",
    "        const uint4 first = tbvhi_load(bvh + tree);\n",
    "        if (!tbvhi_can_read(first.x)) return false;\n",
    "        if (first.y != TBVHI_KIND_INSTANCES) return path == (depth == 0 ? TBVH_NONE : 0u);\n",
    "        const tbvhi_sections sections = tbvhi_sections_of(bvh + tree);\n",
    "        const bool has_scenes = (first.x & TBVHI_HAS_SCENES) != 0;\n",
    "        if (depth == TBVHI_LEVELS || sections.index == 0) return false;\n",
    "        if (path >= (has_scenes ? sections.paths : sections.prim_count)) return false;\n",
    "        uint own = path;\n",
    "        if (has_scenes) own = tbvhi_find_instance(bvh + tree, sections.prim_count, path);\n",
    "        const uint slot = tree + tbvhi_find_slot(bvh + tree, own, TBVHI_INSTANCE_QUADS);\n",
    "        const uint4 ids = tbvhi_load(bvh + (slot + TBVHI_INSTANCE_IDS_QUAD));\n",
    "        if (ids.y == 0) return false; /* It is hidden. */\n",
    "        path -= ids.x;\n",
    "        tree = ids.z;\n",
    "        location->path[depth] = own;\n",
    "        location->levels = depth + 1;\n",
    "        trail->instances[depth] = slot;\n",
    "        trail->trees[depth + 1] = tree;\n",
    "    }\n",
    "    return false;\n",
    "}\n",
    "\n",
    "TBVHI_INLINE bool tbvhi_locate(tbvhi_quads bvh, const tbvh_hit *hit, tbvh_location *location, tbvhi_trail *trail) {\n",
    "    tbvhi_clear_location(location);\n",
    "    if (tbvhi_follow_path(bvh, hit->instance, location, trail)) {\n",
    "        const tbvhi_quads header = bvh + trail->trees[location->levels];\n",
    "        const tbvhi_sections sections = tbvhi_sections_of(header);\n",
    "        location->mesh = tbvhi_find_mesh(header + sections.meshes, sections.mesh_count, hit->prim);\n",
    "        location->prim = hit->prim;\n",
    "        if (sections.mesh_count != 0) location->prim -= tbvhi_load(header + (sections.meshes + location->mesh)).x;\n",
    "        if (hit->prim < sections.prim_count) return true;\n",
    "    }\n",
    "    tbvhi_clear_location(location);\n",
    "    return false;\n",
    "}\n",
    "\n",
    "/* ---- Describing a hit. It is found in its own space, and then taken out through its instances one by one. ---- */\n",
    "\n",
    "/* A curve's spot has no edges. Its `first` is the step along the normal that clears the rounding of the ray's test. */\n",
    "typedef struct tbvhi_patch {\n",
    "    tbvhi_spot spot;\n",
    "    float3 normal, vertices[3];\n",
    "    float4 rows[3];\n",
    "} tbvhi_patch;\n",
    "\n",
    "TBVHI_INLINE void tbvhi_clear_patch(tbvhi_patch *part) {\n",
    "    const float3 zero = tbvhi_splat(0.0f);\n",
    "    const tbvhi_spot nowhere = {zero, zero, zero, zero, 0.0f};\n",
    "    part->spot = nowhere;\n",
    "    part->normal = zero;\n",
    "    for (int i = 0; i < 3; i++) {\n",
    "        part->vertices[i] = zero;\n",
    "        part->rows[i] = (float4)(0.0f, 0.0f, 0.0f, 0.0f);\n",
    "    }\n",
    "}\n",
    "\n",
    "/* Fills in all but the rows, for a triangle or a segment of a tree that has an index. */\n",
    "TBVHI_INLINE void tbvhi_read_patch(tbvhi_quads header, const tbvh_hit *hit, float time, tbvhi_patch *part) {\n",
    "    const tbvhi_sections sections = tbvhi_sections_of(header);\n",
    "    const tbvhi_moment moment = tbvhi_moment_at(time, sections.key_frames);\n",
    "#if TBVH_CURVES\n",
    "    if (tbvhi_load(header).y == TBVHI_KIND_CURVES) {\n",
    "        const uint4 slot = tbvhi_load(header + tbvhi_find_slot(header, hit->prim, TBVHI_INDEXED_QUADS));\n",
    "        const tbvhi_segment segment = tbvhi_load_segment(slot, header + sections.data, &moment);\n",
    "        const float4 span = segment.end - segment.start, along = span * fmin(fmax(hit->u, 0.0f), 1.0f);\n",
    "        const float size = tbvhi_length(span.xyz) + fmax(segment.start.w, segment.end.w);\n",
    "        part->normal = tbvhi_normal_at(span, hit->u, hit->v);\n",
    "        part->spot.position = segment.start.xyz + (along.xyz + (segment.start.w + along.w) * part->normal);\n",
    "        part->spot.first = TBVHI_SAFE_CURVE * size * part->normal;\n",
    "        part->vertices[0] = segment.start.xyz;\n",
    "        part->vertices[1] = segment.end.xyz;\n",
    "        part->vertices[2] = segment.start.xyz + along.xyz;\n",
    "        return;\n",
    "    }\n",
    "#endif\n",
    "    uint4 rows[3];\n",
    "    tbvhi_load_triangle(header + tbvhi_find_slot(header, hit->prim, tbvhi_triangle_quads(&moment)),\n",
    "                        header + sections.data, &moment, rows);\n",
    "    part->vertices[0] = as_float3((uint3)(rows[0].x, rows[1].x, rows[2].x));\n",
    "    part->vertices[1] = as_float3((uint3)(rows[0].y, rows[1].y, rows[2].y));\n",
    "    part->vertices[2] = as_float3((uint3)(rows[0].z, rows[1].z, rows[2].z));\n",
    "    part->spot = tbvhi_spot_on(part->vertices[0], part->vertices[1], part->vertices[2], hit);\n",
    "    part->normal = tbvhi_unit(tbvhi_normal(part->spot.first, part->spot.second));\n",
    "}\n",
    "\n",
    "/* Takes a patch out of the instance in a slot of `scene`. The errors of the instances within go along. */\n",
    "TBVHI_INLINE void tbvhi_lift_patch(tbvhi_quads scene, tbvhi_quads instance, float time, tbvhi_patch *part) {\n",
    "    float4 rows[3];\n",
    "    float4 inverse[3];\n",
    "    const bool moves = tbvhi_load_matrices(scene, instance, time, rows, inverse);\n",
    "    const float4 sizes[3] = {fabs(rows[0]), fabs(rows[1]), fabs(rows[2])};\n",
    "    const float3 inner_error = tbvhi_transform(sizes, part->spot.error, 0.0f), normal = part->normal;\n",
    "    tbvhi_transform_spot(rows, &part->spot);\n",
    "    const float reach = tbvhi_largest(fabs(part->spot.position - (float3)(rows[0].w, rows[1].w, rows[2].w)));\n",
    "    if (moves) part->spot.error = TBVHI_SAFE_MOVING * (part->spot.error + TBVHI_SAFE_OBJECT * reach);\n",
    "    part->spot.error += inner_error;\n",
    "    part->normal = tbvhi_unit(normal.x * inverse[0].xyz + normal.y * inverse[1].xyz + normal.z * inverse[2].xyz);\n",
    "    for (int i = 0; i < 3; i++) part->vertices[i] = tbvhi_transform(rows, part->vertices[i], 1.0f);\n",
    "    tbvhi_compose(rows, part->rows);\n",
    "}\n",
    "\n",
    "/* `side` is 1 for the front and -1 for the back. */\n",
    "TBVHI_INLINE float3 tbvhi_leave_patch(const tbvhi_patch *part, uint kind, const tbvh_hit *hit, float side) {\n",
    "    if (kind == TBVHI_KIND_TRIANGLES)\n",
    "        return tbvhi_leave_spot(&part->spot, TBVH_INSTANCES, part->rows, hit, side * part->normal);\n",
    "    const float3 error = part->spot.error + TBVHI_SAFE_POINT * fabs(part->spot.position);\n",
    "    return part->spot.position + side * (part->spot.first + tbvhi_dot(fabs(part->normal), error) * part->normal);\n",
    "}\n",
    "\n",
    "TBVHI_INLINE void tbvhi_store_vector(float to[3], float3 v) {\n",
    "    to[0] = v.x;\n",
    "    to[1] = v.y;\n",
    "    to[2] = v.z;\n",
    "}\n",
    "\n",
    "TBVHI_INLINE bool tbvhi_get_surface(tbvhi_quads bvh, const tbvh_hit *hit, tbvh_surface *surface, float time) {\n",
    "    tbvhi_trail trail;\n",
    "    tbvhi_patch part;\n",
    "    tbvhi_clear_patch(&part);\n",
    "    uint kind = TBVHI_KIND_SHAPES;\n",
    "    bool found = tbvhi_locate(bvh, hit, &surface->location, &trail);\n",
    "    const tbvhi_quads header = bvh + trail.trees[surface->location.levels];\n",
    "    if (found) kind = tbvhi_load(header).y;\n",
    "    if (kind != TBVHI_KIND_SHAPES && tbvhi_sections_of(header).index == 0) {\n",
    "        tbvhi_clear_location(&surface->location);\n",
    "        found = false;\n",
    "    }\n",
    "    if (found) tbvhi_set_identity(part.rows);\n",
    "    const bool has_patch = found && kind != TBVHI_KIND_SHAPES;\n",
    "    if (has_patch) tbvhi_read_patch(header, hit, time, &part);\n",
    "    for (uint depth = TBVH_INSTANCES ? surface->location.levels : 0; depth > 0; depth--)\n",
    "        tbvhi_lift_patch(bvh + trail.trees[depth - 1], bvh + trail.instances[depth - 1], time, &part);\n",
    "\n",
    "    for (int i = 0; i < 3; i++) {\n",
    "        surface->transform[4 * i] = part.rows[i].x;\n",
    "        surface->transform[4 * i + 1] = part.rows[i].y;\n",
    "        surface->transform[4 * i + 2] = part.rows[i].z;\n",
    "        surface->transform[4 * i + 3] = part.rows[i].w;\n",
    "    }\n",
    "    if (!has_patch) tbvhi_clear_patch(&part);\n",
    "    for (int i = 0; i < 3; i++) tbvhi_store_vector(surface->vertices[i], part.vertices[i]);\n",
    "    tbvhi_store_vector(surface->position, part.spot.position);\n",
    "    tbvhi_store_vector(surface->normal, part.normal);\n",
    "    tbvhi_store_vector(surface->front_origin, tbvhi_leave_patch(&part, kind, hit, 1.0f));\n",
    "    tbvhi_store_vector(surface->back_origin, tbvhi_leave_patch(&part, kind, hit, -1.0f));\n",
    "    return found;\n",
    "}\n",
    "\n",
    "/* ---- The queries that a program's own kernels call ---- */\n",
    "\n",
    "TBVHI_INLINE tbvh_query tbvhi_or_defaults(const tbvh_query *given) {\n",
    "    const tbvh_query defaults = {0, TBVH_CULL_NONE, 0, {0, 0, 0, 0}, 0.0f, 0, 0, 0};\n",
    "    return given ? *given : defaults;\n",
    "}\n",
    "\n",
    "TBVHI_PUBLIC bool tbvh_intersect(tbvhi_quads bvh, const tbvh_ray *ray, tbvh_hit *hit, const tbvh_query *given) {\n",
    "    const tbvh_query query = tbvhi_or_defaults(given);\n",
    "    return tbvhi_intersect(bvh, ray, hit, &query);\n",
    "}\n",
    "\n",
    "TBVHI_PUBLIC bool tbvh_occluded(tbvhi_quads bvh, const tbvh_ray *ray, const tbvh_query *given) {\n",
    "    const tbvh_query query = tbvhi_or_defaults(given);\n",
    "    return tbvhi_occluded(bvh, ray, &query);\n",
    "}\n",
    "\n",
    "TBVHI_PUBLIC bool tbvh_closest_point(tbvhi_quads bvh, const tbvh_sphere *sphere, tbvh_point *point,\n",
    "                                     const tbvh_query *given) {\n",
    "    const tbvh_query query = tbvhi_or_defaults(given);\n",
    "    return tbvhi_closest_point(bvh, sphere, point, &query);\n",
    "}\n",
    "\n",
    "TBVHI_PUBLIC bool tbvh_locate(tbvhi_quads bvh, const tbvh_hit *hit, tbvh_location *location) {\n",
    "    tbvhi_trail trail;\n",
    "    return tbvhi_locate(bvh, hit, location, &trail);\n",
    "}\n",
    "\n",
    "TBVHI_PUBLIC bool tbvh_get_surface(tbvhi_quads bvh, const tbvh_hit *hit, tbvh_surface *surface,\n",
    "                                   const tbvh_query *given) {\n",
    "    return tbvhi_get_surface(bvh, hit, surface, given ? given->time : 0.0f);\n",
    "}\n",
    "\n",
    "TBVHI_PUBLIC float3 tbvh_safe_origin(float3 v0, float3 v1, float3 v2, const float *transform, const tbvh_hit *hit,\n",
    "                                     float3 dir) {\n",
    "    float4 rows[3];\n",
    "    for (int i = 0; i < 3; i++)\n",
    "        rows[i] = transform\n",
    "                      ? (float4)(transform[4 * i], transform[4 * i + 1], transform[4 * i + 2], transform[4 * i + 3])\n",
    "                      : (float4)(0.0f, 0.0f, 0.0f, 0.0f);\n",
    "    return tbvhi_safe_origin(v0, v1, v2, transform != 0, rows, hit, dir);\n",
    "}\n",
    "\n",
    "/* ---- The arguments that the kernels of all queries take ---- */\n",
    "\n",
    "#define TBVHI_KERNEL __kernel __attribute__((reqd_work_group_size(TBVH_GROUP_SIZE, 1, 1))) void\n",
    "\n",
    "#define TBVHI_BATCH_ARGUMENTS(input_type, result_type)                                                                 \\\n",
    "    __global const tbvh_bvh *restrict bvh, __global const input_type *restrict inputs,                                 \\\n",
    "        __global result_type *restrict results, uint count, uint first_index, uint mask, uint cull,                    \\\n",
    "        __global const void *buffer0, __global const void *buffer1, __global const void *buffer2,                      \\\n",
    "        __global const void *buffer3\n",
    "\n",
    "#define TBVHI_BATCH_QUERY                                                                                              \\\n",
    "    { mask, cull, first_index, {buffer0, buffer1, buffer2, buffer3}, 0.0f, 0, 0, 0 }\n",
    "\n",
    "TBVHI_INLINE tbvh_ray tbvhi_load_ray(tbvhi_quads rays, uint index) {\n",
    "    const float4 origin = as_float4(tbvhi_load_once(rays + (size_t)index * 2)),\n",
    "                 dir = as_float4(tbvhi_load_once(rays + (size_t)index * 2 + 1));\n",
    "    return tbvh_make_ray(origin.xyz, dir.xyz, origin.w, dir.w);\n",
    "}\n",
    "\n",
    "#define TBVHI_EACH_ARGUMENTS(input_type, result_type)                                                                  \\\n",
    "    TBVHI_BATCH_ARGUMENTS(input_type, result_type), float time, __global const float *times,                           \\\n",
    "        __global const uint *masks, __global const tbvh_hit *skips\n",
    "\n",
    "/* Adds to a batch's query what is given for this work-item's input. */\n",
    "TBVHI_INLINE void tbvhi_read_each(tbvh_query *query, uint count, float time, __global const float *times,\n",
    "                                  __global const uint *masks, __global const tbvh_hit *skips) {\n",
    "    const uint index = (uint)get_global_id(0);\n",
    "    if (index >= count) return;\n",
    "    query->time = times ? times[index] : time;\n",
    "    if (masks) query->mask = masks[index];\n",
    "    if (!skips) return;\n",
    "    query->skip = 1;\n",
    "    query->skip_prim = skips[index].prim;\n",
    "    query->skip_instance = skips[index].instance;\n",
    "}\n",
    "\n",
    "/* ---- The batch kernels ---- */\n",
    "\n",
    "#if !defined(TBVH_NO_BATCH_KERNELS) || !TBVH_NO_BATCH_KERNELS\n",
    "\n",
    "TBVHI_INLINE void tbvhi_store_hit(__global tbvh_hit *to, const tbvh_hit *hit) {\n",
    "#if USE_VLOAD_VSTORE\n",
    "    vstore3((float3)(hit->t, hit->u, hit->v), 0, &to->t);\n",
    "    vstore2((uint2)(hit->prim, hit->instance), 0, &to->prim);\n",
    "#else\n",
    "    *to = *hit;\n",
    "#endif\n",
    "}\n",
    "\n",
    "/* One of `hits` and `occluded` is used, by the goal. */\n",
    "TBVHI_INLINE void tbvhi_trace_entry(tbvhi_quads bvh, tbvhi_quads rays, uint count, tbvh_query query, const int goal,\n",
    "                                    __global tbvh_hit *hits, __global uchar *occluded) {\n",
    "    const uint index = (uint)get_global_id(0);\n",
    "    if (index >= count) return;\n",
    "    const tbvh_ray ray = tbvhi_load_ray(rays, index);\n",
    "    query.index += index;\n",
    "    if (goal == TBVHI_ANY_HIT) {\n",
    "        occluded[index] = tbvhi_occluded(bvh, &ray, &query);\n",
    "        return;\n",
    "    }\n",
    "    tbvh_hit hit;\n",
    "    (void)tbvhi_intersect(bvh, &ray, &hit, &query);\n",
    "    /* Working out the index again spares the walk a register. */\n",
    "    const uint in_launch = (uint)get_group_id(0) * TBVH_GROUP_SIZE + (uint)get_local_id(0);\n",
    "    tbvhi_store_hit(&hits[in_launch + (uint)get_global_offset(0)], &hit);\n",
    "}\n",
    "\n",
    "TBVHI_INLINE void tbvhi_measure_entry(tbvhi_quads bvh, tbvhi_quads spheres, uint count, tbvh_query query,\n",
    "                                      __global tbvh_point *points) {\n",
    "    const uint index = (uint)get_global_id(0);\n",
    "    if (index >= count) return;\n",
    "    query.index += index;\n",
    "    const float4 given = as_float4(tbvhi_load(spheres + index));\n",
    "    const tbvh_sphere sphere = {{given.x, given.y, given.z}, given.w};\n",
    "    tbvh_point point;\n",
    "    (void)tbvh_closest_point(bvh, &sphere, &point, &query);\n",
    "    points[index] = point;\n",
    "}\n",
    "\n",
    "#if defined(TBVH_EACH_KERNELS) && TBVH_EACH_KERNELS\n",
    "\n",
    "TBVHI_KERNEL tbvh_intersect_each(TBVHI_EACH_ARGUMENTS(uint4, tbvh_hit)) {\n",
    "    tbvh_query query = TBVHI_BATCH_QUERY;\n",
    "    tbvhi_read_each(&query, count, time, times, masks, skips);\n",
    "    tbvhi_trace_entry(bvh, inputs, count, query, TBVHI_CLOSEST_HIT, results, 0);\n",
    "}\n",
    "\n",
    "TBVHI_KERNEL tbvh_occluded_each(TBVHI_EACH_ARGUMENTS(uint4, uchar)) {\n",
    "    tbvh_query query = TBVHI_BATCH_QUERY;\n",
    "    tbvhi_read_each(&query, count, time, times, masks, skips);\n",
    "    tbvhi_trace_entry(bvh, inputs, count, query, TBVHI_ANY_HIT, 0, results);\n",
    "}\n",
    "\n",
    "TBVHI_KERNEL tbvh_closest_point_each(TBVHI_EACH_ARGUMENTS(uint4, tbvh_point)) {\n",
    "    tbvh_query query = TBVHI_BATCH_QUERY;\n",
    "    tbvhi_read_each(&query, count, time, times, masks, skips);\n",
    "    tbvhi_measure_entry(bvh, inputs, count, query, results);\n",
    "}\n",
    "\n",
    "TBVHI_KERNEL tbvh_get_surface_each(TBVHI_EACH_ARGUMENTS(tbvh_hit, tbvh_surface)) {\n",
    "    const uint index = (uint)get_global_id(0);\n",
    "    if (index >= count) return;\n",
    "    tbvh_query query = TBVHI_BATCH_QUERY;\n",
    "    tbvhi_read_each(&query, count, time, times, masks, skips);\n",
    "    const tbvh_hit hit = inputs[index];\n",
    "    tbvh_surface surface;\n",
    "    (void)tbvh_get_surface(bvh, &hit, &surface, &query);\n",
    "    results[index] = surface;\n",
    "}\n",
    "\n",
    "#else\n",
    "\n",
    "TBVHI_KERNEL tbvh_intersect_batch(TBVHI_BATCH_ARGUMENTS(uint4, tbvh_hit)) {\n",
    "    const tbvh_query query = TBVHI_BATCH_QUERY;\n",
    "    tbvhi_trace_entry(bvh, inputs, count, query, TBVHI_CLOSEST_HIT, results, 0);\n",
    "}\n",
    "\n",
    "TBVHI_KERNEL tbvh_occluded_batch(TBVHI_BATCH_ARGUMENTS(uint4, uchar)) {\n",
    "    const tbvh_query query = TBVHI_BATCH_QUERY;\n",
    "    tbvhi_trace_entry(bvh, inputs, count, query, TBVHI_ANY_HIT, 0, results);\n",
    "}\n",
    "\n",
    "TBVHI_KERNEL tbvh_closest_point_batch(TBVHI_BATCH_ARGUMENTS(uint4, tbvh_point)) {\n",
    "    const tbvh_query query = TBVHI_BATCH_QUERY;\n",
    "    tbvhi_measure_entry(bvh, inputs, count, query, results);\n",
    "}\n",
    "\n",
    "#endif\n",
    "#endif\n",
    "\n",
    "/* ---- What the winding numbers of tiny_bvh.h and traverse.cl share ----\n",
    " *\n",
    " * A multipole stands for a group of triangles within a sphere. From outside that sphere, the share of all directions\n",
    " * that it covers is a sum of terms that fall with the second, third and fourth power of the distance (Barill et al.\n",
    " * 2018).\n",
    " *\n",
    " * Let u lead from the point to the multipole's centre, in units of its radius, and let (x, y, z) = u / |u|^2. The sum\n",
    " * is then a polynomial in x, y and z, divided by |u|. That polynomial is harmonic, so its terms without z^2 determine\n",
    " * the others. A multipole stores those fifteen, and each stands for the harmonic polynomial that has no other such\n",
    " * term:\n",
    " *\n",
    " *     X    x          XX   x^2 - z^2       XXX  x (x^2 - 3 z^2)      XXZ  z (x^2 - z^2 / 3)\n",
    " *     Y    y          YY   y^2 - z^2       YYY  y (y^2 - 3 z^2)      YYZ  z (y^2 - z^2 / 3)\n",
    " *     Z    z          XY, XZ, YZ           XXY  y (x^2 - z^2)        XYZ\n",
    " *                                          XYY  x (y^2 - z^2) */\n",
    "\n",
    "/* clang-format off */\n",
    "enum {\n",
    "    TBVHI_X, TBVHI_Y, TBVHI_Z,\n",
    "    TBVHI_XX, TBVHI_YY, TBVHI_XY, TBVHI_XZ, TBVHI_YZ,\n",
    "    TBVHI_XXX, TBVHI_YYY, TBVHI_XXY, TBVHI_XYY, TBVHI_XXZ, TBVHI_YYZ, TBVHI_XYZ,\n",
    "    TBVHI_TERMS\n",
    "};\n",
    "/* clang-format on */\n",
    "\n",
    "/* A point is inside if its winding number is beyond this, on either side of 0. */\n",
    "#define TBVHI_INSIDE 0.5f\n",
    "\n",
    "/* The default of tbvh_query.winding_accuracy. */\n",
    "#define TBVHI_WINDING_ACCURACY 2.0f\n",
    "\n",
    "/* Under an uneven scale or a shear only the first three terms are used, and so from this many times as far away. An\n",
    " * instance counts as even if the products of its axes are those of a rotation to within the second number. */\n",
    "#define TBVHI_UNEVEN_ACCURACY 3.0f\n",
    "#define TBVHI_MOST_UNEVENNESS 1e-4f\n",
    "\n",
    "/* A triangle's solid angle is twice the angle of the vector (cosine, sine) (Van Oosterom and Strackee 1983). Floats are\n",
    " * not trusted if that vector is close to the negative axis or to 0, as a share of the product of the corners'\n",
    " * distances. The point is then beside an edge or the triangle itself. The second share is added for each time that an\n",
    " * uneven scale has squeezed the volume. */\n",
    "#define TBVHI_SURE_SOLID_ANGLE 1e-3f\n",
    "#define TBVHI_SQUEEZED_SOLID_ANGLE 4e-6f\n",
    "\n",
    "/* Nor are they if a corner's squared distance is outside this range, where that product could underflow or overflow. */\n",
    "#define TBVHI_NEAREST_CORNER 1e-22f\n",
    "#define TBVHI_FARTHEST_CORNER 1e24f\n",
    "\n",
    "/* A device gets the multipoles as records, in depth-first order, so that it needs no stack. Each tree is there once.\n",
    " * A bracket is a quad, and positions count quads.\n",
    " *\n",
    " *     data        [ TBVHI_WINDING_FORMAT, the root's position, levels, 0 ]  trees ...\n",
    " *     tree        [ its end, is it closed, any mask, every mask ]  records ...\n",
    " *     record      [ low corner, next ][ high corner, members ]       all that a closed tree's walk reads\n",
    " *                 [ next, members, any mask, every mask ][ centre, 1 / radius ][ terms ] x 4\n",
    " *                 its children's records if `members` is 0, or that many triangles, or a placement\n",
    " *     triangle    [ corner, mask ][ corner, 0 ][ corner, 0 ]\n",
    " *     placement   [ its tree's position, mask, is it even, volume ][ the inverse's row, 0 ] x 3\n",
    " *                 [ what rounding took from that row, translation ] x 3  [ the warp's row, 0 ] x 3\n",
    " *\n",
    " * `next` is the position after all that belongs to the record. Any change to this needs a new format number. */\n",
    "#define TBVHI_WINDING_FORMAT 0x31646e77u\n",
    "#define TBVHI_ONE_INSTANCE 0xffffffffu /* as `members` */\n",
    "\n",
    "enum { TBVHI_RECORD_LINKS = 2, TBVHI_RECORD_SPHERE, TBVHI_RECORD_TERMS, TBVHI_RECORD_QUADS = 8 };\n",
    "enum {\n",
    "    TBVHI_PLACEMENT_INVERSE = 1,\n",
    "    TBVHI_PLACEMENT_INVERSE_REST = 4,\n",
    "    TBVHI_PLACEMENT_WARP = 7,\n",
    "    TBVHI_PLACEMENT_QUADS = 10\n",
    "};\n",
    "\n",
    "/* ---- Exact arithmetic, for decisions that rounding must not change ----\n",
    " *\n",
    " * A float is an integer times a power of two, and so is a product of three. Such products are added up in one integer\n",
    " * that is wide enough for them all (Kulisch's long accumulator). That needs no doubles, and it reads only the floats'\n",
    " * bits, so a device that flushes denormals gets the same result. */\n",
    "\n",
    "/* A digit is as wide as a float's significand. It is kept in a long, so the carries can wait until the end. */\n",
    "#define TBVHI_DIGIT_BITS (TBVHI_MANTISSA_BITS + 1)\n",
    "#define TBVHI_DIGIT_BASE (1L << TBVHI_DIGIT_BITS)\n",
    "\n",
    "/* Every float is a multiple of 2^-149 and less than 2^128, so 36 products of three need 837 bits and a sign. */\n",
    "#define TBVHI_LEAST_EXPONENT (-149)\n",
    "#define TBVHI_DIGITS 35\n",
    "\n",
    "/* The size of the float with these bits is its significand, shifted left by its shift, times 2^TBVHI_LEAST_EXPONENT. */\n",
    "TBVHI_INLINE uint tbvhi_shift_of(uint bits) { return max((bits & TBVHI_EXPONENT_MASK) >> TBVHI_MANTISSA_BITS, 1u) - 1; }\n",
    "\n",
    "TBVHI_INLINE long tbvhi_significand_of(uint bits) {\n",
    "    return (bits & TBVHI_MAGNITUDE_MASK) - (tbvhi_shift_of(bits) << TBVHI_MANTISSA_BITS);\n",
    "}\n",
    "\n",
    "/* Adds the product of the three floats with these bits, or subtracts it. */\n",
    "TBVHI_INLINE void tbvhi_add_product(long digits[TBVHI_DIGITS], uint a, uint b, uint c, bool subtract) {\n",
    "    const uint shift = tbvhi_shift_of(a) + tbvhi_shift_of(b) + tbvhi_shift_of(c), first = shift / TBVHI_DIGIT_BITS;\n",
    "    const long sign = ((a ^ b ^ c) > TBVHI_MAGNITUDE_MASK) != subtract ? -1 : 1;\n",
    "    const long left = tbvhi_significand_of(a) * tbvhi_significand_of(b), right = tbvhi_significand_of(c)\n",
    "                                                                                 << shift % TBVHI_DIGIT_BITS;\n",
    "    const long left_low = sign * (left & (TBVHI_DIGIT_BASE - 1)), left_high = sign * (left >> TBVHI_DIGIT_BITS);\n",
    "    const long right_low = right & (TBVHI_DIGIT_BASE - 1), right_high = right >> TBVHI_DIGIT_BITS;\n",
    "    digits[first] += left_low * right_low;\n",
    "    digits[first + 1] += left_low * right_high + left_high * right_low;\n",
    "    digits[first + 2] += left_high * right_high;\n",
    "}\n",
    "\n",
    "/* The carries leave each digit within half the base of 0, so the highest that is not 0 outweighs all the others. */\n",
    "TBVHI_INLINE float tbvhi_total(const long digits[TBVHI_DIGITS], int *exponent) {\n",
    "    float total = 0.0f;\n",
    "    int highest = 0;\n",
    "    long carry = 0;\n",
    "#pragma unroll 1\n",
    "    for (int i = 0; i < TBVHI_DIGITS; i++) {\n",
    "        const long sum = digits[i] + carry;\n",
    "        carry = (sum + TBVHI_DIGIT_BASE / 2) >> TBVHI_DIGIT_BITS;\n",
    "        const int digit = (int)(sum - carry * TBVHI_DIGIT_BASE);\n",
    "        if (digit == 0) continue;\n",
    "        total = (float)digit + (i == highest + 1 ? total / TBVHI_DIGIT_BASE : 0.0f);\n",
    "        highest = i;\n",
    "    }\n",
    "    total = frexp(total, exponent);\n",
    "    if (total != 0.0f) *exponent += highest * TBVHI_DIGIT_BITS + 3 * TBVHI_LEAST_EXPONENT;\n",
    "    return total;\n",
    "}\n",
    "\n",
    "/* Adds the normal (b - a) x (c - a), dotted with to - from. */\n",
    "TBVHI_INLINE void tbvhi_add_triple_product(long digits[TBVHI_DIGITS], float3 a, float3 b, float3 c, float3 from,\n",
    "                                           float3 to) {\n",
    "    /* The normal is a x b + b x c + c x a. The corners and the axes take turns, which keeps the code small. */\n",
    "    uint3 first = as_uint3(a), second = as_uint3(b), third = as_uint3(c), start = as_uint3(from), end = as_uint3(to);\n",
    "#pragma unroll 1\n",
    "    for (int corner = 0; corner < 3; corner++) {\n",
    "#pragma unroll 1\n",
    "        for (int axis = 0; axis < 3; axis++) {\n",
    "#pragma unroll 1\n",
    "            for (int term = 0; term < 4; term++) {\n",
    "                const bool swapped = term % 2 != 0, at_start = term >= 2;\n",
    "                tbvhi_add_product(digits, swapped ? first.y : first.x, swapped ? second.x : second.y,\n",
    "                                  at_start ? start.z : end.z, swapped != at_start);\n",
    "            }\n",
    "            first = first.yzx;\n",
    "            second = second.yzx;\n",
    "            start = start.yzx;\n",
    "            end = end.yzx;\n",
    "        }\n",
    "        const uint3 done = first;\n",
    "        first = second;\n",
    "        second = third;\n",
    "        third = done;\n",
    "    }\n",
    "}\n",
    "\n",
    "/* That product is the result times 2^*exponent. For any finite floats the sign is exact, and the value is off by at\n",
    " * most three roundings. As with frexp, the result's size is from 1/2 up to 1, or both numbers are 0. This is slow, so\n",
    " * it is for what floats have left in doubt. */\n",
    "static inline float tbvhi_exact_triple_product(float3 a, float3 b, float3 c, float3 from, float3 to, int *exponent) {\n",
    "    long digits[TBVHI_DIGITS] = {0};\n",
    "    tbvhi_add_triple_product(digits, a, b, c, from, to);\n",
    "    return tbvhi_total(digits, exponent);\n",
    "}\n",
    "\n",
    "/* ---- Exactly which side of an edge or a triangle a point is on ----\n",
    " *\n",
    " * Only an instance gives a point a low part. */\n",
    "\n",
    "TBVHI_INLINE int tbvhi_compare(float a, float b) { return (a > b) - (a < b); }\n",
    "\n",
    "/* The z of (a - from) x (b - from), in the form of tbvhi_exact_triple_product. */\n",
    "static inline float tbvhi_exact_area(tbvhi_wide from, float3 a, float3 b, int *exponent) {\n",
    "    /* It is the sum of the products across each of these five pairs. */\n",
    "    const float2 pairs[][2] = {\n",
    "        {a.xy, b.xy}, {b.xy, from.high.xy}, {from.high.xy, a.xy}, {b.xy, from.low.xy}, {from.low.xy, a.xy}};\n",
    "    long digits[TBVHI_DIGITS] = {0};\n",
    "#pragma unroll 1\n",
    "    for (int i = 0; i < (TBVH_INSTANCES ? 5 : 3); i++) {\n",
    "        tbvhi_add_product(digits, as_uint(pairs[i][0].x), as_uint(pairs[i][1].y), as_uint(1.0f), false);\n",
    "        tbvhi_add_product(digits, as_uint(pairs[i][0].y), as_uint(pairs[i][1].x), as_uint(1.0f), true);\n",
    "    }\n",
    "    return tbvhi_total(digits, exponent);\n",
    "}\n",
    "\n",
    "/* A triangle of the winding data. */\n",
    "TBVHI_INLINE void tbvhi_load_corners(tbvhi_quads triangle, float3 corners[3]) {\n",
    "    for (int i = 0; i < 3; i++) corners[i] = as_float4(tbvhi_load(triangle + i)).xyz;\n",
    "}\n",
    "\n",
    "/* Positive if the point is in front of the triangle, negative behind it, and 0 in its plane. */\n",
    "static inline float tbvhi_exact_side(tbvhi_wide point, tbvhi_quads triangle) {\n",
    "    float3 corners[3];\n",
    "    tbvhi_load_corners(triangle, corners);\n",
    "    long digits[TBVHI_DIGITS] = {0};\n",
    "#pragma unroll 1\n",
    "    for (int part = 0; part <= TBVH_INSTANCES; part++)\n",
    "        tbvhi_add_triple_product(digits, corners[0], corners[1], corners[2], part ? tbvhi_splat(0.0f) : corners[0],\n",
    "                                 part ? point.low : point.high);\n",
    "    int exponent;\n",
    "    return tbvhi_total(digits, &exponent);\n",
    "}\n",
    "\n",
    "/* Between these sizes, a product of two floats and its error neither underflow nor overflow. */\n",
    "#define TBVHI_LEAST_FACTOR 0x1p-36f\n",
    "#define TBVHI_GREATEST_FACTOR 0x1p60f\n",
    "\n",
    "/* Whether x and y of the way from a point to a corner are plain floats of such sizes, or 0. */\n",
    "TBVHI_INLINE bool tbvhi_is_plain_step(float3 point, float3 corner) {\n",
    "    const tbvhi_wide step = tbvhi_wide_difference(corner, point);\n",
    "    const float2 size = fabs(step.high.xy);\n",
    "    return all((corner.xy == point.xy) |\n",
    "               ((step.low.xy == 0.0f) & (size > TBVHI_LEAST_FACTOR) & (size < TBVHI_GREATEST_FACTOR)));\n",
    "}\n",
    "\n",
    "/* The sign of tbvhi_exact_area, for a ray along z. One that meets the edge counts as moved a little along x, and far\n",
    " * less along y, so that all triangles agree. On a lattice most rays do, and the steps to the corners are then nearly\n",
    " * always plain, so that two products decide. */\n",
    "TBVHI_INLINE int tbvhi_side_along_z(tbvhi_wide point, float3 from, float3 to) {\n",
    "    int side, exponent;\n",
    "    if (all(point.low.xy == 0.0f) && tbvhi_is_plain_step(point.high, from) && tbvhi_is_plain_step(point.high, to)) {\n",
    "        const float3 a = from - point.high, b = to - point.high;\n",
    "        side = tbvhi_compare(a.x * b.y, a.y * b.x);\n",
    "        if (side == 0) side = tbvhi_compare(tbvhi_product_error(a.x, b.y), tbvhi_product_error(a.y, b.x));\n",
    "    } else {\n",
    "        side = tbvhi_compare(tbvhi_exact_area(point, from, to, &exponent), 0.0f);\n",
    "    }\n",
    "    return side != 0 ? side : from.y != to.y ? tbvhi_compare(from.y, to.y) : tbvhi_compare(to.x, from.x);\n",
    "}\n",
    "\n",
    "/* ---- A point as a tree of the winding data sees it ---- */\n",
    "\n",
    "/* An uneven instance changes angles. `warp` then takes a direction to the world, but for an even scale and a mirror. It\n",
    " * lengthens none, and `volume` is its determinant. */\n",
    "typedef struct tbvhi_viewpoint {\n",
    "    tbvhi_wide at; /* wide, so that an instance's transform leaves it on its side of every triangle */\n",
    "    float4 warp[3];\n",
    "    float volume;\n",
    "    bool is_even;\n",
    "} tbvhi_viewpoint;\n",
    "\n",
    "TBVHI_INLINE tbvhi_viewpoint tbvhi_view_from(float3 at) {\n",
    "    tbvhi_viewpoint view;\n",
    "    view.at = tbvhi_widen(at);\n",
    "    tbvhi_set_identity(view.warp);\n",
    "    view.volume = 1.0f;\n",
    "    view.is_even = true;\n",
    "    return view;\n",
    "}\n",
    "\n",
    "TBVHI_INLINE void tbvhi_view_through(tbvhi_viewpoint *view, tbvhi_quads placement) {\n",
    "    const uint4 numbers = tbvhi_load(placement);\n",
    "    float4 inverse[3], rest[3], warp[3];\n",
    "    tbvhi_load_rows(placement + TBVHI_PLACEMENT_INVERSE, inverse);\n",
    "    tbvhi_load_rows(placement + TBVHI_PLACEMENT_INVERSE_REST, rest);\n",
    "    tbvhi_load_rows(placement + TBVHI_PLACEMENT_WARP, warp);\n",
    "    const tbvhi_wide apart = tbvhi_wide_subtract(view->at, tbvhi_widen((float3)(rest[0].w, rest[1].w, rest[2].w)));\n",
    "    const tbvhi_wide turned = tbvhi_wide_transform(inverse, apart);\n",
    "    view->at =\n",
    "        tbvhi_wide_add(tbvhi_widen(turned.high), tbvhi_widen(turned.low + tbvhi_transform(rest, apart.high, 0.0f)));\n",
    "    for (int i = 0; i < 3; i++)\n",
    "        view->warp[i] = view->warp[i].x * warp[0] + view->warp[i].y * warp[1] + view->warp[i].z * warp[2];\n",
    "    view->volume *= as_float(numbers.w);\n",
    "    view->is_even &= numbers.z != 0;\n",
    "}\n",
    "\n",
    "TBVHI_INLINE bool tbvhi_is_warped(const tbvhi_viewpoint *view) { return TBVH_INSTANCES && !view->is_even; }\n",
    "\n",
    "TBVHI_INLINE float3 tbvhi_way_to(const tbvhi_viewpoint *view, float3 to) {\n",
    "    return TBVH_INSTANCES ? to - view->at.high - view->at.low : to - view->at.high;\n",
    "}\n",
    "\n",
    "/* ---- Closed meshes, whose winding numbers are counted exactly along a ray that rises along z ---- */\n",
    "\n",
    "/* The sign that the three edges give a ray that passes through the triangle, and otherwise 0. */\n",
    "static inline int tbvhi_facing_exactly(tbvhi_wide point, tbvhi_quads triangle) {\n",
    "    int sides = 0;\n",
    "#pragma unroll 1\n",
    "    for (int i = 0; i < 3; i++)\n",
    "        sides += tbvhi_side_along_z(point, as_float4(tbvhi_load(triangle + i)).xyz,\n",
    "                                    as_float4(tbvhi_load(triangle + (i + 1) % 3)).xyz);\n",
    "    return sides / 3;\n",
    "}\n",
    "\n",
    "/* 1 if the ray leaves by the triangle, -1 if it enters by it, and 0 if it misses. */\n",
    "TBVHI_INLINE int tbvhi_rises_through(const tbvhi_viewpoint *view, tbvhi_quads triangle) {\n",
    "    float3 to[3];\n",
    "    tbvhi_load_corners(triangle, to);\n",
    "    for (int i = 0; i < 3; i++) to[i] = tbvhi_way_to(view, to[i]);\n",
    "    const float3 x = (float3)(to[0].x, to[1].x, to[2].x), y = (float3)(to[0].y, to[1].y, to[2].y);\n",
    "    const float3 z = (float3)(to[0].z, to[1].z, to[2].z), plus = x.yzx * y.zxy, minus = y.yzx * x.zxy;\n",
    "    /* The second term is for what underflows. */\n",
    "    const float least = FLT_MIN * (1.0f + tbvhi_sum_of_sizes(x) + tbvhi_sum_of_sizes(y)) * 4;\n",
    "    const float3 areas = plus - minus, errors = (fabs(plus) + fabs(minus)) * TBVHI_PAD + least;\n",
    "    if (any(areas > errors) && any(areas < -errors)) return 0;\n",
    "    const int facing =\n",
    "        all(fabs(areas) > errors) ? tbvhi_compare(areas.x, 0.0f) : tbvhi_facing_exactly(view->at, triangle);\n",
    "    if (facing == 0) return 0;\n",
    "    float height = tbvhi_dot(areas, z);\n",
    "    if (!(fabs(height) > tbvhi_dot(errors, fabs(z) + 4 * FLT_MIN / TBVHI_PAD) + least))\n",
    "        height = -tbvhi_exact_side(view->at, triangle);\n",
    "    return (float)facing * height > 0.0f ? facing : 0;\n",
    "}\n",
    "\n",
    "/* `at` and `end` enclose the records of a closed tree. */\n",
    "TBVHI_INLINE int tbvhi_count_turns(tbvhi_quads data, uint at, uint end, const tbvhi_viewpoint *view) {\n",
    "    const float3 point = view->at.high;\n",
    "    int count = 0;\n",
    "    while (at < end) {\n",
    "        uint triangles = 0;\n",
    "        while (at < end && triangles == 0) {\n",
    "            const uint4 lo = tbvhi_load(data + at), hi = tbvhi_load(data + at + 1);\n",
    "            const bool is_met = all(as_float4(lo).xy <= point.xy) & all(point <= as_float4(hi).xyz);\n",
    "            at = is_met ? at + TBVHI_RECORD_QUADS : lo.w;\n",
    "            triangles = is_met ? hi.w : 0;\n",
    "        }\n",
    "        for (; triangles > 0; triangles--, at += TBVHI_TRIANGLE_QUADS) count += tbvhi_rises_through(view, data + at);\n",
    "    }\n",
    "    return count;\n",
    "}\n",
    "\n",
    "/* ---- The shares of all directions that a far multipole and a near triangle cover, as a point sees them ---- */\n",
    "\n",
    "/* The polynomial of src/winding_format.h. */\n",
    "TBVHI_INLINE float tbvhi_sum_terms(const float terms[TBVHI_TERMS], float3 v) {\n",
    "    const float xx = v.x * v.x, yy = v.y * v.y, zz = v.z * v.z, third = zz * (1.0f / 3);\n",
    "    float3 by = (float3)(tbvhi_mad(terms[TBVHI_XXX], xx - 3 * zz, terms[TBVHI_X]),\n",
    "                         tbvhi_mad(terms[TBVHI_YYY], yy - 3 * zz, terms[TBVHI_Y]),\n",
    "                         tbvhi_mad(terms[TBVHI_XXZ], xx - third, terms[TBVHI_Z]));\n",
    "    by.x = tbvhi_mad(tbvhi_mad(terms[TBVHI_XYZ], v.z, terms[TBVHI_XY]), v.y, by.x);\n",
    "    by.z += tbvhi_dot((float3)(terms[TBVHI_XZ], terms[TBVHI_YZ], terms[TBVHI_YYZ]), (float3)(v.xy, yy - third));\n",
    "    const float by_xx = tbvhi_mad(terms[TBVHI_XXY], v.y, terms[TBVHI_XX]);\n",
    "    const float by_yy = tbvhi_mad(terms[TBVHI_XYY], v.x, terms[TBVHI_YY]);\n",
    "    return tbvhi_mad(by_xx, xx - zz, tbvhi_mad(by_yy, yy - zz, tbvhi_dot(by, v)));\n",
    "}\n",
    "\n",
    "/* Adds a record's multipole to *sum, unless it is within `accuracy` of its radii. */\n",
    "TBVHI_INLINE bool tbvhi_add_if_far(const tbvhi_viewpoint *view, tbvhi_quads record, float accuracy, float *sum) {\n",
    "    const float4 sphere = as_float4(tbvhi_load(record + TBVHI_RECORD_SPHERE));\n",
    "    const float3 to_center = tbvhi_way_to(view, sphere.xyz) * sphere.w;\n",
    "    const bool is_warped = tbvhi_is_warped(view);\n",
    "    const float3 seen = is_warped ? tbvhi_transform(view->warp, to_center, 0.0f) : to_center;\n",
    "    const float squared = tbvhi_dot(seen, seen), limit = is_warped ? accuracy * TBVHI_UNEVEN_ACCURACY : accuracy;\n",
    "    if (!(squared > limit * limit)) return false;\n",
    "    float terms[TBVHI_TERMS + 1];\n",
    "#pragma unroll\n",
    "    for (int i = 0; i < TBVHI_RECORD_QUADS - TBVHI_RECORD_TERMS; i++) {\n",
    "        const float4 four = as_float4(tbvhi_load(record + TBVHI_RECORD_TERMS + i));\n",
    "        terms[4 * i] = four.x;\n",
    "        terms[4 * i + 1] = four.y;\n",
    "        terms[4 * i + 2] = four.z;\n",
    "        terms[4 * i + 3] = four.w;\n",
    "    }\n",
    "    const float nearness = rsqrt(squared), inverse = nearness * nearness;\n",
    "    const float3 dipole = (float3)(terms[TBVHI_X], terms[TBVHI_Y], terms[TBVHI_Z]);\n",
    "    const float share =\n",
    "        is_warped ? tbvhi_dot(dipole, to_center) * view->volume * inverse : tbvhi_sum_terms(terms, to_center * inverse);\n",
    "    if (inverse > 0.0f) *sum = tbvhi_mad(share, nearness, *sum); /* at a distance that overflows, it is a NaN */\n",
    "    return true;\n",
    "}\n",
    "\n",
    "/* The normal in the world of the plane through the point and an edge, with a length of 1. */\n",
    "static inline float3 tbvhi_plane_of_edge(const tbvhi_viewpoint *view, float3 from, float3 to) {\n",
    "    tbvhi_wide at = view->at;\n",
    "    float3 normal = tbvhi_splat(0.0f);\n",
    "    int highest = 3 * TBVHI_LEAST_EXPONENT;\n",
    "#pragma unroll 1\n",
    "    for (int axis = 0; axis < 3; axis++) {\n",
    "        at = tbvhi_make_wide(at.high.yzx, at.low.yzx);\n",
    "        from = from.yzx;\n",
    "        to = to.yzx;\n",
    "        int exponent;\n",
    "        const float area = tbvhi_exact_area(at, from, to, &exponent);\n",
    "        const int common = area != 0.0f ? max(highest, exponent) : highest;\n",
    "        normal = (float3)(ldexp(normal.yz, highest - common), ldexp(area, exponent - common));\n",
    "        highest = common;\n",
    "    }\n",
    "    if (tbvhi_is_warped(view)) {\n",
    "        const float3 x = view->warp[0].xyz, y = view->warp[1].xyz, z = view->warp[2].xyz;\n",
    "        normal = (float3)(tbvhi_dot(tbvhi_cross(y, z), normal), tbvhi_dot(tbvhi_cross(z, x), normal),\n",
    "                          tbvhi_dot(tbvhi_cross(x, y), normal));\n",
    "    }\n",
    "    return tbvhi_unit(normal);\n",
    "}\n",
    "\n",
    "/* From however near, a triangle's solid angle is a full turn less the angles between those normals (Girard). */\n",
    "static inline float tbvhi_careful_share(const tbvhi_viewpoint *view, tbvhi_quads triangle) {\n",
    "    float3 corners[3], normals[3];\n",
    "    tbvhi_load_corners(triangle, corners);\n",
    "    const float side = tbvhi_exact_side(view->at, triangle);\n",
    "    if (side == 0.0f) return 0.0f;\n",
    "#pragma unroll 1\n",
    "    for (int i = 0; i < 3; i++) normals[i] = tbvhi_plane_of_edge(view, corners[i], corners[(i + 1) % 3]);\n",
    "    float angle = 2 * M_PI_F;\n",
    "#pragma unroll 1\n",
    "    for (int i = 0; i < 3; i++) {\n",
    "        const float3 next = normals[(i + 1) % 3];\n",
    "        angle -= atan2(tbvhi_length(tbvhi_cross(normals[i], next)), tbvhi_dot(normals[i], next));\n",
    "    }\n",
    "    return (side < 0.0f ? angle : -angle) * (M_1_PI_F / 4);\n",
    "}\n",
    "\n",
    "TBVHI_INLINE float tbvhi_share_of_triangle(const tbvhi_viewpoint *view, tbvhi_quads triangle) {\n",
    "    float3 to[3];\n",
    "    tbvhi_load_corners(triangle, to);\n",
    "    for (int i = 0; i < 3; i++) {\n",
    "        to[i] = tbvhi_way_to(view, to[i]);\n",
    "        if (tbvhi_is_warped(view)) to[i] = tbvhi_transform(view->warp, to[i], 0.0f);\n",
    "    }\n",
    "    const float3 squared = (float3)(tbvhi_dot(to[0], to[0]), tbvhi_dot(to[1], to[1]), tbvhi_dot(to[2], to[2]));\n",
    "    const float3 lengths = squared * rsqrt(squared);\n",
    "    const float3 products = (float3)(tbvhi_dot(to[1], to[2]), tbvhi_dot(to[2], to[0]), tbvhi_dot(to[0], to[1]));\n",
    "    const float size = lengths.x * lengths.y * lengths.z, cosine = size + tbvhi_dot(products, lengths);\n",
    "    const float sine = tbvhi_dot(to[0], to[1].yzx * to[2].zxy - to[1].zxy * to[2].yzx);\n",
    "    const float sure_share =\n",
    "        TBVHI_SURE_SOLID_ANGLE + (tbvhi_is_warped(view) ? TBVHI_SQUEEZED_SOLID_ANGLE / view->volume : 0.0f);\n",
    "    const bool is_sure = size * sure_share < fmax(fabs(sine), cosine) &&\n",
    "                         -tbvhi_largest(-squared) > TBVHI_NEAREST_CORNER &&\n",
    "                         tbvhi_largest(squared) < TBVHI_FARTHEST_CORNER;\n",
    "    return is_sure ? atan2(sine, cosine) * (M_1_PI_F / 2) : tbvhi_careful_share(view, triangle);\n",
    "}\n",
    "\n",
    "/* ---- Winding numbers: a walk without a stack, which passes over the records below each far multipole ---- */\n",
    "\n",
    "TBVHI_INLINE bool tbvhi_sees_whole(uint mask, uint any_mask, uint every_mask) {\n",
    "    return (mask & every_mask) != 0 || (any_mask & ~mask) == 0;\n",
    "}\n",
    "\n",
    "/* Adds up one tree's records from *at on. If it comes to an instance that must be entered, it returns true with *at on\n",
    " * the instance's placement. */\n",
    "TBVHI_INLINE bool tbvhi_wind_records(tbvhi_quads data, uint *at, uint end, const tbvhi_viewpoint *view, float accuracy,\n",
    "                                     uint mask, float *sum) {\n",
    "    while (*at < end) {\n",
    "        uint members = 0;\n",
    "        while (*at < end && members == 0) {\n",
    "            const uint4 links = tbvhi_load(data + *at + TBVHI_RECORD_LINKS);\n",
    "            const bool is_done = (mask & links.z) == 0 || (tbvhi_sees_whole(mask, links.z, links.w) &&\n",
    "                                                           tbvhi_add_if_far(view, data + *at, accuracy, sum));\n",
    "            *at = is_done ? links.x : *at + TBVHI_RECORD_QUADS;\n",
    "            members = is_done ? 0 : links.y;\n",
    "        }\n",
    "        if (TBVH_INSTANCES && members == TBVHI_ONE_INSTANCE) {\n",
    "            if ((mask & tbvhi_load(data + *at).y) != 0) return true;\n",
    "            *at += TBVHI_PLACEMENT_QUADS;\n",
    "            continue;\n",
    "        }\n",
    "        for (; members > 0; members--, *at += TBVHI_TRIANGLE_QUADS)\n",
    "            if ((mask & tbvhi_load_w(data + *at)) != 0) *sum += tbvhi_share_of_triangle(view, data + *at);\n",
    "    }\n",
    "    return false;\n",
    "}\n",
    "\n",
    "/* Of the levels above the present tree, it keeps only the instances, and follows them from the world at each change. */\n",
    "TBVHI_INLINE float tbvhi_winding_number(tbvhi_quads data, float3 point, float accuracy, uint mask) {\n",
    "    const uint4 header = tbvhi_load(data);\n",
    "    if (header.x != TBVHI_WINDING_FORMAT || header.z > TBVHI_LEVELS || !tbvhi_is_finite(point)) return NAN;\n",
    "    uint path[TBVHI_LEVELS + 1], at = header.y + 1;\n",
    "    int level = 0;\n",
    "    float sum = 0.0f;\n",
    "    for (;;) {\n",
    "        tbvhi_viewpoint view = tbvhi_view_from(point);\n",
    "        for (int i = 0; TBVH_INSTANCES && i < level; i++) tbvhi_view_through(&view, data + path[i]);\n",
    "        const uint4 tree = tbvhi_load(data + (level > 0 ? tbvhi_load(data + path[level - 1]).x : header.y));\n",
    "        if (tree.y != 0 && tbvhi_sees_whole(mask, tree.z, tree.w)) {\n",
    "            sum += (float)tbvhi_count_turns(data, at, tree.x, &view);\n",
    "        } else if (tbvhi_wind_records(data, &at, tree.x, &view, accuracy, mask, &sum)) {\n",
    "            path[level++] = at;\n",
    "            at = tbvhi_load(data + at).x + 1;\n",
    "            continue;\n",
    "        }\n",
    "        if (level == 0) return sum;\n",
    "        at = path[--level] + TBVHI_PLACEMENT_QUADS;\n",
    "    }\n",
    "}\n",
    "\n",
    "/* ---- Winding numbers and signed distances, for a program's own kernels and in batches ---- */\n",
    "\n",
    "TBVHI_PUBLIC float tbvh_winding_number(tbvhi_quads winding, float3 point, float accuracy, const tbvh_query *given) {\n",
    "    const tbvh_query query = tbvhi_or_defaults(given);\n",
    "    if (TBVH_FILTER || query.skip != 0 || !(accuracy == 0.0f || accuracy >= 1.0f)) return NAN;\n",
    "    return tbvhi_winding_number(winding, point, accuracy != 0.0f ? accuracy : TBVHI_WINDING_ACCURACY,\n",
    "                                query.mask != 0 ? query.mask : ~0u);\n",
    "}\n",
    "\n",
    "TBVHI_PUBLIC bool tbvh_signed_distance(tbvhi_quads bvh, tbvhi_quads winding, const tbvh_sphere *sphere,\n",
    "                                       tbvh_point *point, float accuracy, const tbvh_query *query) {\n",
    "    const float turns = tbvh_winding_number(winding, tbvhi_vector(sphere->center), accuracy, query);\n",
    "    const bool found = tbvh_closest_point(bvh, sphere, point, query);\n",
    "    if (fabs(turns) > TBVHI_INSIDE) point->distance = -point->distance;\n",
    "    if (isnan(turns) || !(sphere->radius >= 0.0f)) point->distance = NAN;\n",
    "    return found;\n",
    "}\n",
    "\n",
    "#if defined(TBVH_WINDING_NUMBER_KERNEL) && TBVH_WINDING_NUMBER_KERNEL\n",
    "\n",
    "TBVHI_KERNEL tbvh_winding_number_each(TBVHI_EACH_ARGUMENTS(float, float), tbvhi_quads winding, float accuracy) {\n",
    "    const uint index = (uint)get_global_id(0);\n",
    "    if (index >= count) return;\n",
    "    tbvh_query query = TBVHI_BATCH_QUERY;\n",
    "    tbvhi_read_each(&query, count, time, times, masks, skips);\n",
    "    (void)bvh;\n",
    "    results[index] = tbvh_winding_number(winding, vload3(index, inputs), accuracy, &query);\n",
    "}\n",
    "\n",
    "#endif\n",
    "\n",
    "#if defined(TBVH_SIGNED_DISTANCE_KERNEL) && TBVH_SIGNED_DISTANCE_KERNEL\n",
    "\n",
    "TBVHI_KERNEL tbvh_signed_distance_each(TBVHI_EACH_ARGUMENTS(tbvh_sphere, tbvh_point), tbvhi_quads winding,\n",
    "                                       float accuracy) {\n",
    "    const uint index = (uint)get_global_id(0);\n",
    "    if (index >= count) return;\n",
    "    tbvh_query query = TBVHI_BATCH_QUERY;\n",
    "    tbvhi_read_each(&query, count, time, times, masks, skips);\n",
    "    const tbvh_sphere sphere = inputs[index];\n",
    "    tbvh_point point;\n",
    "    (void)tbvh_signed_distance(bvh, winding, &sphere, &point, accuracy, &query);\n",
    "    results[index] = point;\n",
    "}\n",
    "\n",
    "#endif\n",
    "\n",
    "/* ---- Whether a ray crosses a triangle, in exact arithmetic ----\n",
    " *\n",
    " * The test of core/triangles.cl loses no ray, but gives one that is near an edge to the triangles on both sides. A\n",
    " * count needs it to go to just one. So floats decide here only what their rounding cannot have changed, and a ray that\n",
    " * is exactly on an edge passes beside it in the same way as on the CPU. */\n",
    "\n",
    "/* A ray and a triangle. The axes are in the order of the shear, so the direction is largest in z. */\n",
    "typedef struct tbvhi_encounter {\n",
    "    float3 a, b, c, origin, dir;\n",
    "    uint prim;\n",
    "} tbvhi_encounter;\n",
    "\n",
    "TBVHI_INLINE float3 tbvhi_turn_axes(float3 v, uint main_axis) {\n",
    "    return main_axis == 0 ? v.yzx : main_axis == 1 ? v.zxy : v;\n",
    "}\n",
    "\n",
    "/* The origin is the ray's own, since that of the shear may have been moved, and so rounded. False for a slot that\n",
    " * nothing may find. */\n",
    "TBVHI_INLINE bool tbvhi_load_encounter(const tbvhi_level *level, tbvhi_quads bvh, uint slot, tbvhi_encounter *met) {\n",
    "    const tbvhi_moment *moment = &level->box_test.moment;\n",
    "    const uint main_axis = level->shear.rows.z - level->slots;\n",
    "    uint4 rows[3];\n",
    "    tbvhi_load_triangle(bvh + (level->slots + slot * tbvhi_triangle_quads(moment)), level->data, moment, rows);\n",
    "    met->a = tbvhi_turn_axes(as_float3((uint3)(rows[0].x, rows[1].x, rows[2].x)), main_axis);\n",
    "    met->b = tbvhi_turn_axes(as_float3((uint3)(rows[0].y, rows[1].y, rows[2].y)), main_axis);\n",
    "    met->c = tbvhi_turn_axes(as_float3((uint3)(rows[0].z, rows[1].z, rows[2].z)), main_axis);\n",
    "    met->origin = tbvhi_turn_axes(tbvhi_vector(level->ray.origin), main_axis);\n",
    "    met->dir = tbvhi_turn_axes(tbvhi_vector(level->ray.dir), main_axis);\n",
    "    met->prim = rows[0].w;\n",
    "    return (rows[0].x | rows[0].y | rows[1].x | rows[1].y | rows[2].x | rows[2].y) != 0;\n",
    "}\n",
    "\n",
    "/* The three edge functions, each with the most that rounding can have changed it, and the depths of the vertices. An\n",
    " * overflow makes the errors infinite or NaN, so that nothing passes for sure. */\n",
    "typedef struct tbvhi_weights {\n",
    "    float3 of, errors, depths;\n",
    "} tbvhi_weights;\n",
    "\n",
    "/* A sheared coordinate is off by at most this share of its two terms. Most of it is for the slope, which a device need\n",
    " * not round exactly. A slope counts as steeper by the second number, in case it has underflowed. */\n",
    "#define TBVHI_SHEARED_ERROR (10.0f * TBVHI_ROUNDING)\n",
    "#define TBVHI_LEAST_STEEPNESS 0.0625f\n",
    "\n",
    "TBVHI_INLINE tbvhi_weights tbvhi_weigh_with_errors(const tbvhi_encounter *met, float2 slope) {\n",
    "    const float3 a = met->a - met->origin, b = met->b - met->origin, c = met->c - met->origin;\n",
    "    const float3 z = (float3)(a.z, b.z, c.z);\n",
    "    float3 x = tbvhi_shear_axis((float3)(a.x, b.x, c.x), slope.x, z);\n",
    "    float3 y = tbvhi_shear_axis((float3)(a.y, b.y, c.y), slope.y, z);\n",
    "    const float across = tbvhi_largest(fmax(fabs(x), fabs(y))), rescale = tbvhi_normalizer(across);\n",
    "    const float along = tbvhi_largest(fabs(z)) * (fmax(fabs(slope.x), fabs(slope.y)) + TBVHI_LEAST_STEEPNESS);\n",
    "    const float blur = tbvhi_mad(TBVHI_SHEARED_ERROR, across + along, 8.0f * FLT_MIN) * rescale;\n",
    "    x *= rescale;\n",
    "    y *= rescale;\n",
    "    const float3 sizes = fabs(x) + fabs(y) + blur;\n",
    "    const tbvhi_weights weights = {x.yzx * y.zxy - x.zxy * y.yzx, blur * (sizes.yzx + sizes.zxy), z};\n",
    "    return weights;\n",
    "}\n",
    "\n",
    "/* A number with the sign of the edge function from a to b. A ray that is exactly on the edge counts as moved by\n",
    " * (e, e * e) for a vanishingly small e, so this is 0 only for an edge along the ray. */\n",
    "TBVHI_INLINE float tbvhi_side_of_edge(const tbvhi_encounter *met, float3 a, float3 b) {\n",
    "    if (met->dir.x == 0.0f && met->dir.y == 0.0f) return (float)tbvhi_side_along_z(tbvhi_widen(met->origin), a, b);\n",
    "    const float3 zero = tbvhi_splat(0.0f);\n",
    "    int exponent;\n",
    "    float side = tbvhi_exact_triple_product(a, b, met->origin, zero, met->dir, &exponent);\n",
    "#pragma unroll 1\n",
    "    for (int axis = 0; axis < 2 && side == 0.0f; axis++)\n",
    "        side = tbvhi_exact_triple_product(zero, (float3)(axis == 0, axis == 1, 0.0f), met->dir, a, b, &exponent);\n",
    "    return met->dir.z < 0.0f ? -side : side;\n",
    "}\n",
    "\n",
    "/* The sign that the three edge functions share if the ray's line passes through the triangle, and otherwise 0. */\n",
    "TBVHI_INLINE int tbvhi_common_sign(const tbvhi_encounter *met, const tbvhi_weights *weights) {\n",
    "    const int3 above = weights->of > weights->errors, below = weights->of < -weights->errors;\n",
    "    if (any(above) && any(below)) return 0;\n",
    "    if (all(above) || all(below)) return above.x ? 1 : -1;\n",
    "    int3 signs = below - above; /* a comparison of vectors gives -1 for true */\n",
    "    float3 a = met->a, b = met->b, c = met->c;\n",
    "#pragma unroll 1\n",
    "    for (int turn = 0; turn < 3; turn++) {\n",
    "        if (signs.x == 0) signs.x = (int)sign(tbvhi_side_of_edge(met, b, c));\n",
    "        const float3 done = a;\n",
    "        a = b;\n",
    "        b = c;\n",
    "        c = done;\n",
    "        signs = signs.yzx;\n",
    "    }\n",
    "    return signs.x == signs.y && signs.y == signs.z ? signs.x : 0;\n",
    "}\n",
    "\n",
    "/* The quotient of two exact triple products. A device need not round it exactly, so it is corrected once, which\n",
    " * makes it exact where it can be. */\n",
    "TBVHI_INLINE float tbvhi_divide_products(float above, float below, int exponent) {\n",
    "    const float rough = above / below, rest = (above - rough * below) - tbvhi_product_error(rough, below);\n",
    "    return ldexp(rough + rest / below, exponent);\n",
    "}\n",
    "\n",
    "/* Gives t to within a few roundings, however wide the triangle is. Only a filter needs u and v. */\n",
    "TBVHI_INLINE void tbvhi_place_exactly(const tbvhi_encounter *met, tbvh_hit *hit) {\n",
    "    const float3 zero = tbvhi_splat(0.0f);\n",
    "    int above, below;\n",
    "    const float rate = tbvhi_exact_triple_product(met->a, met->b, met->c, zero, met->dir, &below);\n",
    "    const float height = tbvhi_exact_triple_product(met->a, met->b, met->c, met->origin, met->a, &above);\n",
    "    hit->t = tbvhi_divide_products(height, rate, above - below);\n",
    "    if (!TBVH_FILTER) return;\n",
    "    const float u = tbvhi_exact_triple_product(met->c, met->a, met->origin, zero, met->dir, &above);\n",
    "    hit->u = fabs(tbvhi_divide_products(u, rate, above - below));\n",
    "    const float v = tbvhi_exact_triple_product(met->a, met->b, met->origin, zero, met->dir, &above);\n",
    "    hit->v = fabs(tbvhi_divide_products(v, rate, above - below));\n",
    "}\n",
    "\n",
    "/* Floats will do if they cannot be off by more than this share of t, or of the range of u and v. */\n",
    "#define TBVHI_COARSEST_CROSSING 0x1p-8f\n",
    "\n",
    "/* Places the crossing by its weights. False if that is too coarse, or cannot tell it from an end of the ray. */\n",
    "TBVHI_INLINE bool tbvhi_place_roughly(const tbvhi_weights *weights, float t_per_z, const tbvh_ray *ray, tbvh_hit *hit) {\n",
    "    const float area = tbvhi_sum_of_sizes(weights->of), share_error = tbvhi_sum_of_sizes(weights->errors) / area;\n",
    "    const float3 shares = fabs(weights->of) / area, z = weights->depths;\n",
    "    const float depth_error =\n",
    "        tbvhi_mad(share_error, tbvhi_largest(fabs(z - z.yzx)), tbvhi_mad(TBVHI_PAD, tbvhi_largest(fabs(z)), FLT_MIN));\n",
    "    const float t_error = depth_error * fabs(t_per_z);\n",
    "    hit->t = tbvhi_dot(shares, z) * t_per_z;\n",
    "    hit->u = shares.y;\n",
    "    hit->v = shares.z;\n",
    "    if (TBVH_FILTER && !(share_error < TBVHI_COARSEST_CROSSING)) return false;\n",
    "    return t_error < TBVHI_COARSEST_CROSSING * fabs(hit->t) &&\n",
    "           t_error < fmin(fabs(hit->t - ray->tmin), fabs(hit->t - ray->tmax));\n",
    "}\n",
    "\n",
    "/* Whether the line of the level's ray crosses the triangle in a slot, on a side that is not culled. `ray` has the ends\n",
    " * that hit->t will be compared with. */\n",
    "TBVHI_INLINE bool tbvhi_cross_triangle(const tbvhi_level *level, tbvhi_quads bvh, uint slot, const tbvh_ray *ray,\n",
    "                                       uint cull, tbvh_hit *hit) {\n",
    "    tbvhi_encounter met;\n",
    "    if (!tbvhi_load_encounter(level, bvh, slot, &met)) return false;\n",
    "    const tbvhi_weights weights = tbvhi_weigh_with_errors(&met, level->shear.slope);\n",
    "    const int common_sign = tbvhi_common_sign(&met, &weights);\n",
    "    const bool is_front = (common_sign < 0) != (met.dir.z < 0.0f);\n",
    "    if (common_sign == 0 || cull == (is_front ? TBVH_CULL_FRONT : TBVH_CULL_BACK)) return false;\n",
    "    if (!tbvhi_place_roughly(&weights, level->shear.t_per_z, ray, hit)) tbvhi_place_exactly(&met, hit);\n",
    "    hit->prim = met.prim;\n",
    "    hit->instance = level->instance;\n",
    "    return true;\n",
    "}\n",
    "\n",
    "/* ---- Counting distinct hits in a fixed amount of memory ----\n",
    " *\n",
    " * A walk can meet a hit more than once: a split triangle is in several leaves, and a ray that starts behind its origin\n",
    " * passes over some boxes twice. So a walk lists the nearest hits in order, which shows the repeats. If the list fills\n",
    " * up, another walk goes on from its last entry. */\n",
    "\n",
    "#define TBVHI_TALLY_ROOM 32u\n",
    "\n",
    "/* What tells one hit from another, and orders them. */\n",
    "typedef struct tbvhi_mark {\n",
    "    float t;\n",
    "    uint instance, prim;\n",
    "} tbvhi_mark;\n",
    "\n",
    "TBVHI_INLINE bool tbvhi_precedes(tbvhi_mark a, tbvhi_mark b) {\n",
    "    return a.t < b.t || (a.t == b.t && tbvhi_wins_tie(a.instance, a.prim, b.instance, b.prim));\n",
    "}\n",
    "\n",
    "typedef struct tbvhi_tally {\n",
    "    tbvhi_mark *marks; /* room for TBVHI_TALLY_ROOM */\n",
    "    uint count;\n",
    "    tbvhi_mark counted; /* the last hit of the earlier walks */\n",
    "} tbvhi_tally;\n",
    "\n",
    "TBVHI_INLINE bool tbvhi_is_full(const tbvhi_tally *tally) { return tally->count == TBVHI_TALLY_ROOM; }\n",
    "\n",
    "/* A full list drops its last entry for a nearer one. */\n",
    "TBVHI_INLINE void tbvhi_add_to_tally(tbvhi_tally *tally, const tbvh_hit *hit) {\n",
    "    const tbvhi_mark mark = {hit->t, hit->instance, hit->prim};\n",
    "    if (!tbvhi_precedes(tally->counted, mark)) return;\n",
    "    uint place = tally->count;\n",
    "    while (place > 0 && tbvhi_precedes(mark, tally->marks[place - 1])) place--;\n",
    "    if (place == TBVHI_TALLY_ROOM || (place > 0 && !tbvhi_precedes(tally->marks[place - 1], mark))) return;\n",
    "    if (!tbvhi_is_full(tally)) tally->count++;\n",
    "    for (uint i = tally->count - 1; i > place; i--) tally->marks[i] = tally->marks[i - 1];\n",
    "    tally->marks[place] = mark;\n",
    "}\n",
    "\n",
    "/* ---- Counting a ray's hits ----\n",
    " *\n",
    " * The loop is the careful walk of core/walk.cl, with other tests for the primitives. It stands apart so that it costs\n",
    " * the other queries nothing. */\n",
    "\n",
    "/* Adds the hits of the primitive in a slot. `ray` is the caller's, so they are the same in every walk. */\n",
    "TBVHI_INLINE void tbvhi_count_slot(const tbvhi_level *level, tbvhi_quads bvh, uint slot, const tbvh_ray *ray,\n",
    "                                   const tbvh_query *query, tbvhi_tally *tally) {\n",
    "    tbvh_hit hit = {0.0f, 0.0f, 0.0f, 0, 0};\n",
    "#if TBVH_SHAPES\n",
    "    if (level->kind == TBVHI_KIND_SHAPES) {\n",
    "        const uint4 ids = tbvhi_load(bvh + (level->slots + slot * TBVHI_SHAPE_QUADS + TBVHI_SHAPE_IDS_QUAD));\n",
    "        const uint tag = tbvhi_load(level->header + TBVHI_HEADER_TAG_QUAD).x, prim = ids.z, live = ids.w;\n",
    "        if (live == 0 || tbvhi_is_skipped(query, prim, level->instance)) return;\n",
    "        tbvh_ray rest = level->ray;\n",
    "        for (rest.tmin = ray->tmin; tbvh_shape_intersect(query, tag, prim, &rest, &hit); rest.tmin = hit.t) {\n",
    "            if (!(hit.t > rest.tmin && hit.t < ray->tmax)) break;\n",
    "            hit.prim = prim;\n",
    "            hit.instance = level->instance;\n",
    "            if (tbvhi_passes_filter(query, ray, &hit)) tbvhi_add_to_tally(tally, &hit);\n",
    "        }\n",
    "        return;\n",
    "    }\n",
    "#endif\n",
    "    if (tbvhi_cross_triangle(level, bvh, slot, ray, query->cull, &hit) && hit.t > ray->tmin && hit.t < ray->tmax &&\n",
    "        !tbvhi_is_skipped(query, hit.prim, hit.instance) && tbvhi_accepts(level->header, query, ray, &hit))\n",
    "        tbvhi_add_to_tally(tally, &hit);\n",
    "}\n",
    "\n",
    "/* How far a walk must look past a hit's t to find all that may be listed on this side of it. */\n",
    "TBVHI_INLINE float tbvhi_margin_at(float t) { return tbvhi_mad(2.0f * TBVHI_COARSEST_CROSSING, fabs(t), FLT_MIN); }\n",
    "\n",
    "/* Entering a tree from far away moves the origin towards it, and rounds it off the ray's line. The other queries test\n",
    " * their triangles from there too. A count tests them from the true origin, so this puts the box test back on the line.\n",
    " */\n",
    "TBVHI_INLINE void tbvhi_stay_on_line(tbvhi_level *level) {\n",
    "    const float t = level->shear.t_at_origin;\n",
    "    if (t == 0.0f) return;\n",
    "    const tbvhi_wide way = tbvhi_wide_scale(tbvhi_widen(tbvhi_vector(level->ray.dir)), tbvhi_splat(t));\n",
    "    const tbvhi_wide back = tbvhi_wide_difference(tbvhi_vector(level->ray.origin), level->box_test.origin);\n",
    "    level->box_test.offset -= tbvhi_narrow(tbvhi_wide_add(back, way)) * level->box_test.scale;\n",
    "}\n",
    "\n",
    "/* Fills an empty tally with the nearest hits that have not been counted. False if the ray comes to a curve. */\n",
    "TBVHI_INLINE bool tbvhi_list_hits(tbvhi_quads bvh, const tbvh_ray *ray, const tbvh_query *query, tbvhi_tally *tally,\n",
    "                                  tbvhi_top memory) {\n",
    "    const int goal = TBVHI_CLOSEST_HIT;\n",
    "    tbvh_ray rest = *ray;\n",
    "    const float start = tally->counted.t - tbvhi_margin_at(tally->counted.t);\n",
    "    if (start > rest.tmin) rest.tmin = start;\n",
    "    float end = ray->tmax;\n",
    "    tbvhi_search no_search;\n",
    "    tbvhi_level level;\n",
    "    level.shear.notes = memory;\n",
    "    if (!tbvhi_enter_root(&level, bvh, &rest, query, end, &no_search, goal, true)) return true;\n",
    "    tbvhi_stay_on_line(&level);\n",
    "    tbvhi_top top = memory + TBVHI_NOTE_WORDS;\n",
    "    tbvhi_cursor cursor = tbvhi_begin(&top, goal), outside = cursor; /* the scene's, while in an instance */\n",
    "#if TBVHI_LEVELS > 1\n",
    "    tbvhi_note_scene(&level, bvh, &no_search, goal);\n",
    "#else\n",
    "    bool outside_backward = false;\n",
    "#endif\n",
    "    for (;; tbvhi_end_turn()) {\n",
    "        while (tbvhi_at_node(&cursor))\n",
    "            tbvhi_visit_node(&cursor, &top, level.header + TBVHI_HEADER_QUADS, &level.box_test, goal);\n",
    "        const bool backward = tbvhi_runs_backward(&level.range);\n",
    "        if (tbvhi_at_slot(&cursor)) {\n",
    "            const uint slot = tbvhi_slot(&cursor);\n",
    "            tbvhi_next_slot(&cursor, &top, &level.box_test, goal);\n",
    "            if (TBVH_CURVES && level.kind == TBVHI_KIND_CURVES) return false;\n",
    "            if (!TBVH_INSTANCES || level.kind != TBVHI_KIND_INSTANCES) {\n",
    "                tbvhi_count_slot(&level, bvh, slot, ray, query, tally);\n",
    "                if (!tbvhi_is_full(tally)) continue;\n",
    "                const float last = tally->marks[TBVHI_TALLY_ROOM - 1].t;\n",
    "                end = fmin(end, last + tbvhi_margin_at(last));\n",
    "                if (!backward) tbvhi_shorten(&level.box_test, &level.range, end);\n",
    "                continue;\n",
    "            }\n",
    "            const tbvhi_quads instance = bvh + (level.slots + slot * TBVHI_INSTANCE_QUADS);\n",
    "            const uint4 ids = tbvhi_load(instance + TBVHI_INSTANCE_IDS_QUAD);\n",
    "            if ((ids.y & (query->mask != 0 ? query->mask : ~0u)) == 0) continue;\n",
    "            outside = cursor;\n",
    "#if TBVHI_LEVELS > 1\n",
    "            const bool entered =\n",
    "                tbvhi_descend(&level, bvh, instance, ids, &outside, &rest, query, end, &no_search, goal, true);\n",
    "#else\n",
    "            outside_backward = backward;\n",
    "            const bool entered = tbvhi_enter(&level, bvh, instance, ids, &rest, query, end, &no_search, goal, true);\n",
    "#endif\n",
    "            tbvhi_stay_on_line(&level);\n",
    "            cursor = entered ? tbvhi_begin(&top, goal) : tbvhi_done();\n",
    "        } else if (backward) {\n",
    "            tbvhi_turn_round(&level.box_test, &level.range, end);\n",
    "            cursor = tbvhi_begin(&top, goal);\n",
    "        } else {\n",
    "#if TBVHI_LEVELS > 1\n",
    "            if (!tbvhi_ascend(&level, bvh, &cursor, &rest, query, end, &no_search, goal, true)) return true;\n",
    "#else\n",
    "            if (!TBVH_INSTANCES || level.instance == TBVH_NONE) return true;\n",
    "            cursor = outside;\n",
    "            (void)tbvhi_enter_root(&level, bvh, &rest, query, end, &no_search, goal, true);\n",
    "            if (tbvhi_runs_backward(&level.range) && !outside_backward)\n",
    "                tbvhi_turn_round(&level.box_test, &level.range, end);\n",
    "#endif\n",
    "            tbvhi_stay_on_line(&level);\n",
    "        }\n",
    "    }\n",
    "}\n",
    "\n",
    "TBVHI_INLINE uint tbvhi_count_hits(tbvhi_quads bvh, const tbvh_ray *ray, const tbvh_query *query) {\n",
    "    TBVHI_DECLARE_MEMORY(memory, TBVHI_ENTRY_WORDS(TBVHI_CLOSEST_HIT));\n",
    "    tbvhi_note_ray(memory, ray);\n",
    "    tbvhi_mark marks[TBVHI_TALLY_ROOM];\n",
    "    tbvhi_tally tally = {marks, 0, {-INFINITY, 0, 0}};\n",
    "    for (uint before = 0;; before += TBVHI_TALLY_ROOM) {\n",
    "        if (!tbvhi_list_hits(bvh, ray, query, &tally, memory)) return TBVH_NONE;\n",
    "        if (!tbvhi_is_full(&tally)) return before + tally.count;\n",
    "        tally.counted = marks[TBVHI_TALLY_ROOM - 1];\n",
    "        tally.count = 0;\n",
    "    }\n",
    "}\n",
    "\n",
    "/* ---- Counting hits, in a program's own kernels and in a batch ---- */\n",
    "\n",
    "TBVHI_PUBLIC uint tbvh_count_hits(tbvhi_quads bvh, const tbvh_ray *ray, const tbvh_query *given) {\n",
    "    const tbvh_query query = tbvhi_or_defaults(given);\n",
    "    return tbvhi_count_hits(bvh, ray, &query);\n",
    "}\n",
    "\n",
    "#if defined(TBVH_COUNT_HITS_KERNEL) && TBVH_COUNT_HITS_KERNEL\n",
    "\n",
    "TBVHI_KERNEL tbvh_count_hits_each(TBVHI_EACH_ARGUMENTS(uint4, uint)) {\n",
    "    const uint index = (uint)get_global_id(0);\n",
    "    if (index >= count) return;\n",
    "    tbvh_query query = TBVHI_BATCH_QUERY;\n",
    "    tbvhi_read_each(&query, count, time, times, masks, skips);\n",
    "    query.index += index;\n",
    "    const tbvh_ray ray = tbvhi_load_ray(inputs, index);\n",
    "    results[index] = tbvhi_count_hits(bvh, &ray, &query);\n",
    "}\n",
    "\n",
    "#endif\n",
    "\n",
    "#pragma OPENCL FP_CONTRACT DEFAULT\n",
    "#endif\n",
};

#define TOCLI_FNV_OFFSET_BASIS 2166136261u
#define TOCLI_FNV_PRIME 16777619u

/* The 32-bit FNV-1a hash of the text, by which the tuning file says which kernels were measured. */
static uint32_t tocli_traverse_hash(void) {
    uint32_t hash = TOCLI_FNV_OFFSET_BASIS;
    for (size_t i = 0; i < TOCLI_COUNT(tocli_traverse_lines); i++)
        for (const char *c = tocli_traverse_lines[i]; *c; c++) hash = (hash ^ (unsigned char)*c) * TOCLI_FNV_PRIME;
    return hash;
}

/* The hash of each release's traverse.cl, oldest first. Even a new comment changes the hash, so without this list every
 * update would discard the user's tunings. */
static const uint32_t tocli_released_hashes[] = {
    0x3a62586fu, /* 1.0.0 */
    0x34d4619du, /* 1.1.0 */
};

/* ---- The queries and layouts of traverse.cl ---- */

typedef struct tocli_query_spec {
    tocl_query_kind kind; /* whose settings it gets */
    const char *name;     /* in the tuner's table and in the tuning file */
    /* In traverse.cl: for one input, for a batch, and for a batch with a time or with an array beside its inputs. */
    const char *function, *batch_kernel, *each_kernel;
    size_t input_size, result_size; /* bytes */
    const char *macro;              /* brings in the kernel of a further query; NULL for the others */
} tocli_query_spec;

/* In the order of tocl_query_kind. */
static const tocli_query_spec tocli_queries[] = {
    {TOCL_QUERY_INTERSECT, "intersect", "tbvh_intersect", "tbvh_intersect_batch", "tbvh_intersect_each",
     sizeof(tbvh_ray), sizeof(tbvh_hit), NULL},
    {TOCL_QUERY_OCCLUDED, "occluded", "tbvh_occluded", "tbvh_occluded_batch", "tbvh_occluded_each", sizeof(tbvh_ray),
     sizeof(uint8_t), NULL},
    {TOCL_QUERY_CLOSEST_POINT, "closest_point", "tbvh_closest_point", "tbvh_closest_point_batch",
     "tbvh_closest_point_each", sizeof(tbvh_sphere), sizeof(tbvh_point), NULL},
};

/* It walks no tree, so it has no settings of its own. With those of closest hit, the two can share an executable. */
static const tocli_query_spec tocli_surface_query = {
    TOCL_QUERY_INTERSECT, NULL, "tbvh_get_surface", NULL, "tbvh_get_surface_each", sizeof(tbvh_hit),
    sizeof(tbvh_surface), NULL};

/* Each further query has one kernel, in an executable of its own, so a program that does not ask it never compiles it.
 * The kernel takes the arguments of the tbvh_*_each kernels, and then any of its own. */
enum { TOCLI_COUNT_HITS, TOCLI_WINDING_NUMBER, TOCLI_SIGNED_DISTANCE, TOCLI_FURTHER_QUERIES };

static const tocli_query_spec tocli_further_queries[TOCLI_FURTHER_QUERIES] = {
    {TOCL_QUERY_INTERSECT, NULL, "tbvh_count_hits", NULL, "tbvh_count_hits_each", sizeof(tbvh_ray), sizeof(uint32_t),
     "TBVH_COUNT_HITS_KERNEL"},
    {TOCL_QUERY_CLOSEST_POINT, NULL, "tbvh_winding_number", NULL, "tbvh_winding_number_each", sizeof(float[3]),
     sizeof(float), "TBVH_WINDING_NUMBER_KERNEL"},
    {TOCL_QUERY_CLOSEST_POINT, NULL, "tbvh_signed_distance", NULL, "tbvh_signed_distance_each", sizeof(tbvh_sphere),
     sizeof(tbvh_point), "TBVH_SIGNED_DISTANCE_KERNEL"},
};

#define TOCLI_QUERIES TOCLI_COUNT(tocli_queries)
TOCLI_STATIC_ASSERT(every_query_has_a_row, TOCLI_QUERIES == TOCL_QUERY_CLOSEST_POINT + 1);

/* The arrays that a kernel reads, each with an element for every input. All but the first may be absent. */
enum { TOCLI_INPUTS, TOCLI_TIMES, TOCLI_MASKS, TOCLI_SKIPS, TOCLI_ARRAYS };

static const char *const tocli_array_names[TOCLI_ARRAYS] = {"inputs", "times", "masks", "skips"};

static size_t tocli_element_size(const tocli_query_spec *spec, size_t array) {
    const size_t sizes[TOCLI_ARRAYS] = {spec->input_size, sizeof(float), sizeof(uint32_t), sizeof(tbvh_hit)};
    return sizes[array];
}

/* Of a query's arrays and its results. Nothing but a surface is larger than a ray. */
static size_t tocli_largest_element(const tocli_query_spec *spec) {
    return tocli_max(spec->result_size, sizeof(tbvh_ray));
}

#define TOCLI_MAX_BATCH ((size_t)1 << 31) /* so that a kernel's 32-bit index cannot wrap in the last group */

static bool tocli_is_query_kind(tocl_query_kind query_kind) { return (unsigned)query_kind < TOCLI_QUERIES; }

/* Arrays are indexed by tbvh_layout. Their first element, which is the CPU's layout, is not used. */
#define TOCLI_LAYOUTS (TBVH_LAYOUT_CWBVH + 1)
#define TOCLI_FIRST_DEVICE_LAYOUT TBVH_LAYOUT_BVH2

static const char *const tocli_layout_names[TOCLI_LAYOUTS] = {"CPU", "BVH2", "BVH4", "CWBVH"};

static bool tocli_is_device_layout(tbvh_layout layout) {
    return layout != TBVH_LAYOUT_CPU && (unsigned)layout < TOCLI_LAYOUTS;
}

/* ---- Vendors ----
 * A device's names decide its vendor, because drivers do not agree on the numeric vendor IDs. */

#define TOCLI_MAX_KEYWORDS 9

typedef struct tocli_vendor_spec {
    const char *name;
    const char *macro;                            /* what traverse.cl tests */
    const char *keywords[TOCLI_MAX_KEYWORDS + 1]; /* up to the first NULL */
} tocli_vendor_spec;

/* In the order of tocl_vendor. */
static const tocli_vendor_spec tocli_vendors[] = {
    {"other", "ISOTHER", {NULL}},
    {"NVIDIA", "ISNVIDIA", {"nvidia", "geforce", "quadro", "tesla", "titan", "rtx", "gtx"}},
    {"AMD",
     "ISAMD",
     {"amd", "advanced micro devices", "authenticamd", "ati", "radeon", "firepro", "instinct", "ryzen", "epyc"}},
    {"Intel", "ISINTEL", {"intel", "genuineintel", "arc", "iris", "hd graphics", "uhd graphics", "xeon"}},
    {"Apple", "ISAPPLE", {"apple"}},
};

#define TOCLI_VENDORS TOCLI_COUNT(tocli_vendors)
TOCLI_STATIC_ASSERT(every_vendor_has_a_row, TOCLI_VENDORS == TOCL_VENDOR_APPLE + 1);

/* Whether the string has the keyword with no letter on either side, so that "arc" is not found in "aarch64". */
static bool tocli_has_keyword(const char *string, const char *keyword, bool digit_must_follow) {
    for (const char *at = string; *at; at++) {
        if ((at > string && tocli_is_letter(at[-1])) || !tocli_starts_any_case(at, keyword)) continue;
        const char next = at[strlen(keyword)];
        if (digit_must_follow ? tocli_is_digit(next) : !tocli_is_letter(next)) return true;
    }
    return false;
}

static tocl_vendor tocli_vendor_in(const char *string) {
    if (!string) return TOCL_VENDOR_OTHER;
    for (size_t vendor = 0; vendor < TOCLI_VENDORS; vendor++)
        for (const char *const *keyword = tocli_vendors[vendor].keywords; *keyword; keyword++)
            if (tocli_has_keyword(string, *keyword, false)) return (tocl_vendor)vendor;
    /* AMD's drivers name a GPU by its instruction set, such as "gfx1100". */
    return tocli_has_keyword(string, "gfx", true) ? TOCL_VENDOR_AMD : TOCL_VENDOR_OTHER;
}

TOCL_API tocl_vendor tocl_detect_vendor(const char *device_name, const char *device_vendor) {
    const tocl_vendor vendor = tocli_vendor_in(device_vendor);
    return vendor != TOCL_VENDOR_OTHER ? vendor : tocli_vendor_in(device_name);
}

TOCL_API const char *tocl_vendor_text(tocl_vendor vendor) {
    return tocli_vendors[(unsigned)vendor < TOCLI_VENDORS ? vendor : TOCL_VENDOR_OTHER].name;
}

/* ---- Asking the driver about one device ---- */

#define TOCLI_MAX_INFO_TEXT 1024 /* bytes in a driver's answer */
#define TOCLI_MAX_DIMENSIONS 16  /* of a launch; devices have 3 */

static bool tocli_device_value(cl_device_id id, cl_device_info what, void *value, size_t size) {
    return clGetDeviceInfo(id, what, size, value, NULL) == CL_SUCCESS;
}

static bool tocli_device_line(cl_device_id id, cl_device_info what, char *line, size_t capacity) {
    char text[TOCLI_MAX_INFO_TEXT] = "";
    if (!tocli_device_value(id, what, text, sizeof text - 1)) return false;
    tocli_copy_line(line, capacity, text);
    return true;
}

static bool tocli_platform_of(cl_device_id id, cl_platform_id *platform) {
    return tocli_device_value(id, CL_DEVICE_PLATFORM, platform, sizeof(cl_platform_id));
}

static bool tocli_read_names(tocl_device *device) {
    cl_platform_id platform = NULL;
    char text[TOCLI_MAX_INFO_TEXT] = "";
    if (!tocli_platform_of(device->id, &platform) ||
        clGetPlatformInfo(platform, CL_PLATFORM_NAME, sizeof text - 1, text, NULL) != CL_SUCCESS)
        return false;
    tocli_copy_line(device->platform, sizeof device->platform, text);
    return tocli_device_line(device->id, CL_DEVICE_NAME, device->name, sizeof device->name) &&
           tocli_device_line(device->id, CL_DEVICE_VENDOR, device->vendor_name, sizeof device->vendor_name) &&
           tocli_device_line(device->id, CL_DRIVER_VERSION, device->driver, sizeof device->driver);
}

static bool tocli_read_limits(tocl_device *device) {
    cl_device_id id = device->id;
    cl_uint units = 0;
    cl_bool shared = CL_FALSE;
    size_t item_sizes[TOCLI_MAX_DIMENSIONS] = {0};
    if (!tocli_device_value(id, CL_DEVICE_TYPE, &device->type, sizeof device->type) ||
        !tocli_device_value(id, CL_DEVICE_MAX_COMPUTE_UNITS, &units, sizeof units) ||
        !tocli_device_value(id, CL_DEVICE_MAX_WORK_GROUP_SIZE, &device->max_group_size, sizeof(size_t)) ||
        !tocli_device_value(id, CL_DEVICE_MAX_WORK_ITEM_SIZES, item_sizes, sizeof item_sizes) ||
        !tocli_device_value(id, CL_DEVICE_GLOBAL_MEM_SIZE, &device->memory, sizeof(cl_ulong)) ||
        !tocli_device_value(id, CL_DEVICE_MAX_MEM_ALLOC_SIZE, &device->max_allocation, sizeof(cl_ulong)))
        return false;
    /* This query is deprecated since OpenCL 2.0, so a driver may decline to answer. */
    device->shared_memory = tocli_device_value(id, CL_DEVICE_HOST_UNIFIED_MEMORY, &shared, sizeof shared) && shared;
    device->compute_units = units;
    device->max_group_size = tocli_min(device->max_group_size, item_sizes[0]);
    return true;
}

/* Trees and rays cross as bytes, so the device needs the host's byte order. The kernels also rely on infinities and on
 * rounding to nearest, which OpenCL's embedded profile does not promise. */
static bool tocli_shares_our_numbers(cl_device_id id) {
    const cl_device_fp_config needed = CL_FP_INF_NAN | CL_FP_ROUND_TO_NEAREST;
    const uint16_t one = 1;
    const bool host_is_little_endian = *(const unsigned char *)&one == 1;
    cl_device_fp_config floats = 0;
    cl_bool little_endian = CL_FALSE;
    return tocli_device_value(id, CL_DEVICE_SINGLE_FP_CONFIG, &floats, sizeof floats) && (floats & needed) == needed &&
           tocli_device_value(id, CL_DEVICE_ENDIAN_LITTLE, &little_endian, sizeof little_endian) &&
           (little_endian != CL_FALSE) == host_is_little_endian;
}

static bool tocli_is_usable(cl_device_id id) {
    cl_bool available = CL_FALSE, compiler = CL_FALSE;
    char version[sizeof "OpenCL 1.2"];
    return tocli_device_value(id, CL_DEVICE_AVAILABLE, &available, sizeof available) && available &&
           tocli_device_value(id, CL_DEVICE_COMPILER_AVAILABLE, &compiler, sizeof compiler) && compiler &&
           tocli_device_line(id, CL_DEVICE_VERSION, version, sizeof version) &&
           !tocli_starts_any_case(version, "OpenCL 1.0") && !tocli_starts_any_case(version, "OpenCL 1.1") &&
           tocli_shares_our_numbers(id);
}

/* A simulator such as Oclgrind claims every type at once, and does not count as a GPU. */
static bool tocli_is_gpu(const tocl_device *device) {
    return (device->type & CL_DEVICE_TYPE_GPU) && !(device->type & CL_DEVICE_TYPE_CPU);
}

/* From the extension cl_nv_device_attribute_query. */
#define TOCLI_COMPUTE_CAPABILITY_MAJOR_NV 0x4000
#define TOCLI_COMPUTE_CAPABILITY_MINOR_NV 0x4001

/* NVIDIA's number for a card's generation, such as 61 for 6.1, or 0 if the driver does not tell. */
static unsigned tocli_compute_capability(cl_device_id id) {
    cl_uint major = 0, minor = 0;
    const bool known = tocli_device_value(id, TOCLI_COMPUTE_CAPABILITY_MAJOR_NV, &major, sizeof major) &&
                       tocli_device_value(id, TOCLI_COMPUTE_CAPABILITY_MINOR_NV, &minor, sizeof minor);
    return known ? 10 * major + minor : 0;
}

/* Only NVIDIA's own compiler takes inline PTX, though PoCL, Mesa and OpenCLOn12 drive its cards too. The kernels' PTX
 * uses dp4a, which came with compute capability 6.1. A card whose driver does not tell is taken to be new enough. */
static bool tocli_takes_ptx(const tocl_device *device) {
    if (!tocli_is_gpu(device) || strcmp(device->platform, "NVIDIA CUDA") != 0) return false;
    const unsigned capability = tocli_compute_capability(device->id);
    return capability == 0 || capability >= 61;
}

/* Returns false for a device that cannot be used or does not answer. That is not an error, because one broken driver
 * must not hide the others. */
static bool tocli_describe(cl_device_id id, tocl_device *device) {
    memset(device, 0, sizeof *device);
    device->id = id;
    if (!tocli_is_usable(id) || !tocli_read_names(device) || !tocli_read_limits(device)) return false;
    device->vendor = tocl_detect_vendor(device->name, device->vendor_name);
    device->defines_for = tocli_is_gpu(device) ? device->vendor : TOCL_VENDOR_OTHER;
    device->inline_ptx = tocli_takes_ptx(device);
    return true;
}

/* ---- A guess at a device's speed, by which devices of different vendors can be compared ----
 * A "compute unit" is 8 lanes to Intel's driver and 128 to AMD's, so this counts lanes, and multiplies by the clock. */

/* The lanes of each vendor's units. */
#define TOCLI_NVIDIA_NARROW_SM 64u
#define TOCLI_NVIDIA_WIDE_SM 128u
#define TOCLI_AMD_CU 64u
#define TOCLI_AMD_WGP 128u
#define TOCLI_INTEL_EU 8u
#define TOCLI_INTEL_SUBSLICE 128u
#define TOCLI_APPLE_CORE 128u
#define TOCLI_UNKNOWN_UNIT 32u

#define TOCLI_LEAST_MEGAHERTZ 100u /* some drivers answer 0 or 1 */
#define TOCLI_USUAL_MEGAHERTZ 1000u

static bool tocli_is_on_mesa(const tocl_device *device) {
    return tocli_equals_any_case(device->platform, "rusticl") || tocli_equals_any_case(device->platform, "Clover");
}

/* Fermi, the P100, Volta, Turing and the A100 have narrow ones. So has a card whose driver does not tell, or it would
 * outrank itself on NVIDIA's own driver. Kepler has 192 lanes, but seldom keeps more than 128 busy. */
static unsigned tocli_nvidia_lanes(const tocl_device *device) {
    const unsigned capability = tocli_compute_capability(device->id);
    const bool is_narrow = capability < 30 || capability == 60 || (capability >= 70 && capability <= 80);
    return is_narrow ? TOCLI_NVIDIA_NARROW_SM : TOCLI_NVIDIA_WIDE_SM;
}

/* From RDNA on, AMD's own driver counts work-group processors, which are pairs of compute units. It calls those GPUs
 * "gfx1010" and up, and older ones "gfx906" or "Ellesmere". Mesa and Apple count compute units, and give other names.
 */
static unsigned tocli_amd_lanes(const tocl_device *device) {
    const int first_rdna = 1010;
    if (!tocli_starts_any_case(device->name, "gfx")) return TOCLI_AMD_CU;
    const char *digits = device->name + strlen("gfx");
    return tocli_read_number(&digits) >= first_rdna ? TOCLI_AMD_WGP : TOCLI_AMD_CU;
}

/* From the extension cl_intel_required_subgroup_size. */
#define TOCLI_SUB_GROUP_SIZES_INTEL 0x4108
#define TOCLI_MAX_SUB_GROUP_SIZES 8

/* Mesa counts subslices. Others count execution units, which are as wide as the smallest sub-group: 16 from Xe2 on. */
static unsigned tocli_intel_lanes(const tocl_device *device) {
    if (tocli_is_on_mesa(device)) return TOCLI_INTEL_SUBSLICE;
    size_t sizes[TOCLI_MAX_SUB_GROUP_SIZES] = {0};
    if (!tocli_device_value(device->id, TOCLI_SUB_GROUP_SIZES_INTEL, sizes, sizeof sizes)) return TOCLI_INTEL_EU;
    size_t least = sizes[0];
    for (size_t i = 1; i < TOCLI_COUNT(sizes) && sizes[i] > 0; i++) least = tocli_min(least, sizes[i]);
    return (unsigned)tocli_max(least, TOCLI_INTEL_EU);
}

static unsigned tocli_lanes_per_unit(const tocl_device *device) {
    if (!tocli_is_gpu(device)) return 1;
    switch (device->vendor) {
    case TOCL_VENDOR_NVIDIA: return tocli_nvidia_lanes(device);
    case TOCL_VENDOR_AMD: return tocli_amd_lanes(device);
    case TOCL_VENDOR_INTEL: return tocli_intel_lanes(device);
    case TOCL_VENDOR_APPLE: return TOCLI_APPLE_CORE;
    case TOCL_VENDOR_OTHER: break;
    }
    return TOCLI_UNKNOWN_UNIT;
}

/* Lanes times megahertz. Mesa gets half, so that a card which its vendor's driver lists too is used through that, even
 * if the two give different clocks. */
static uint64_t tocli_estimate_speed(const tocl_device *device) {
    cl_uint megahertz = 0;
    if (!tocli_device_value(device->id, CL_DEVICE_MAX_CLOCK_FREQUENCY, &megahertz, sizeof megahertz) ||
        megahertz < TOCLI_LEAST_MEGAHERTZ)
        megahertz = TOCLI_USUAL_MEGAHERTZ;
    const uint64_t speed = (uint64_t)device->compute_units * tocli_lanes_per_unit(device) * megahertz;
    return tocli_is_on_mesa(device) ? speed / 2 : speed;
}

/* ---- Listing the devices, and choosing one ---- */

#define TOCLI_MAX_PLATFORMS 32
#define TOCLI_MAX_DEVICES 128

typedef enum { TOCLI_OTHER_DEVICE, TOCLI_CPU, TOCLI_INTEGRATED_GPU, TOCLI_DISCRETE_GPU } tocli_device_class;

/* What devices are ranked by, the weightiest first. PTX decides between two platforms that drive the same card. */
typedef struct tocli_candidate {
    tocli_device_class device_class;
    uint64_t speed;
    bool inline_ptx;
    cl_device_id id;
} tocli_candidate;

/* The usable devices, best first. */
typedef struct tocli_ranking {
    tocli_candidate devices[TOCLI_MAX_DEVICES];
    size_t count;
} tocli_ranking;

static tocli_device_class tocli_class_of(const tocl_device *device) {
    if (tocli_is_gpu(device)) return device->shared_memory ? TOCLI_INTEGRATED_GPU : TOCLI_DISCRETE_GPU;
    return device->type & CL_DEVICE_TYPE_CPU ? TOCLI_CPU : TOCLI_OTHER_DEVICE;
}

static bool tocli_ranks_above(const tocli_candidate *a, const tocli_candidate *b) {
    if (a->device_class != b->device_class) return a->device_class > b->device_class;
    if (a->speed != b->speed) return a->speed > b->speed;
    return a->inline_ptx && !b->inline_ptx;
}

/* Inserts the usable ones among `ids`. Devices of equal rank keep the drivers' order. */
static void tocli_rank(tocli_ranking *ranking, const cl_device_id *ids, size_t count) {
    for (size_t i = 0; i < tocli_min(count, TOCLI_MAX_DEVICES) && ranking->count < TOCLI_MAX_DEVICES; i++) {
        tocl_device device;
        if (!tocli_describe(ids[i], &device)) continue;
        const tocli_candidate candidate = {tocli_class_of(&device), tocli_estimate_speed(&device), device.inline_ptx,
                                           ids[i]};
        size_t index = ranking->count++;
        for (; index > 0 && tocli_ranks_above(&candidate, &ranking->devices[index - 1]); index--)
            ranking->devices[index] = ranking->devices[index - 1];
        ranking->devices[index] = candidate;
    }
}

/* Ranks the devices of a context, or with NULL those of all platforms. */
static tocl_status tocli_rank_devices(cl_context context, tocli_ranking *ranking) {
    cl_device_id ids[TOCLI_MAX_DEVICES];
    ranking->count = 0;
    if (context) {
        size_t size = 0;
        if (clGetContextInfo(context, CL_CONTEXT_DEVICES, sizeof ids, ids, &size) != CL_SUCCESS)
            return TOCL_ERROR_OPENCL;
        tocli_rank(ranking, ids, size / sizeof(cl_device_id));
    } else {
        cl_platform_id platforms[TOCLI_MAX_PLATFORMS];
        cl_uint platform_count = 0, count = 0;
        const cl_int code = clGetPlatformIDs(TOCLI_MAX_PLATFORMS, platforms, &platform_count);
        if (code == CL_OUT_OF_HOST_MEMORY) return TOCL_ERROR_MEMORY;
        if (code != CL_SUCCESS || platform_count == 0) return TOCL_ERROR_NO_PLATFORM;
        for (size_t i = 0; i < tocli_min(platform_count, TOCLI_MAX_PLATFORMS); i++)
            if (clGetDeviceIDs(platforms[i], CL_DEVICE_TYPE_ALL, TOCLI_MAX_DEVICES, ids, &count) == CL_SUCCESS)
                tocli_rank(ranking, ids, count);
    }
    return ranking->count > 0 ? TOCL_OK : TOCL_ERROR_NO_DEVICE;
}

static tocl_status tocli_list_devices(tocl_device *devices, size_t capacity, size_t *count) {
    if (count) *count = 0;
    if (!count || (!devices && capacity > 0)) return TOCL_ERROR_ARGUMENT;
    tocli_ranking ranking;
    TOCLI_TRY(tocli_rank_devices(NULL, &ranking));
    for (size_t i = 0; i < tocli_min(ranking.count, capacity); i++)
        if (!tocli_describe(ranking.devices[i].id, &devices[i])) return TOCL_ERROR_OPENCL;
    *count = ranking.count;
    return TOCL_OK;
}

TOCL_API tocl_status tocl_list_devices(tocl_device *devices, size_t capacity, size_t *count) {
    TOCLI_RETURN_WITHOUT_TRAPS(tocli_list_devices(devices, capacity, count));
}

#define TOCLI_MAX_INDEX_DIGITS 2 /* a longer number is part of a name, such as 4090 */

/* `wanted` is as tocl_options.device describes it, and `index` is the device's position in the ranking. */
static bool tocli_device_matches(const tocl_device *device, size_t index, const char *wanted) {
    if (!*wanted) return true;
    const char *end = wanted;
    const int number = tocli_read_number(&end);
    if (!*end && end - wanted <= TOCLI_MAX_INDEX_DIGITS) return (size_t)number == index;
    if (tocli_equals_any_case(wanted, "gpu")) return tocli_is_gpu(device);
    if (tocli_equals_any_case(wanted, "cpu")) return (device->type & CL_DEVICE_TYPE_CPU) != 0;
    return tocli_contains_any_case(device->name, wanted) || tocli_contains_any_case(device->vendor_name, wanted) ||
           tocli_contains_any_case(device->platform, wanted);
}

static tocl_status tocli_choose_device(cl_context context, const char *wanted, tocl_device *device) {
    tocli_ranking ranking;
    TOCLI_TRY(tocli_rank_devices(context, &ranking));
    for (size_t i = 0; i < ranking.count; i++) {
        if (!tocli_describe(ranking.devices[i].id, device)) return TOCL_ERROR_OPENCL;
        if (tocli_device_matches(device, i, wanted)) return TOCL_OK;
    }
    return TOCL_ERROR_NO_MATCH;
}

/* ---- The times of events, and whether to believe them ----
 * Some versions of rusticl give every command the same times, and Apple's driver is reported to count in units of 42
 * nanoseconds. A command's own time is no test of that, because the host's also includes the wait for the device. But
 * however busy the machine is, the time from the end of one command to that of a later one has two bounds:
 *
 *     host      enqueued .. finished               enqueued .. finished
 *                           |<--------- least ---->|
 *               |<--------------------- most ----------------->| */

#define TOCLI_CLOCK_TOLERANCE 0.1 /* as a share of the time */
#define TOCLI_CLOCK_SLACK_NS 5000 /* for the clocks' resolution */

/* A command that the host has waited for. All four are nanoseconds. */
typedef struct tocli_timing {
    int64_t enqueued, finished; /* on the host's clock, from before the command and after it */
    cl_ulong start, end;        /* on the device's */
} tocli_timing;

/* Gives the start and the end of a complete command, in nanoseconds. The end is never before the start. */
static cl_int tocli_event_times(cl_event event, cl_ulong *start, cl_ulong *end) {
    cl_int code = clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_START, sizeof *start, start, NULL);
    if (code == CL_SUCCESS) code = clGetEventProfilingInfo(event, CL_PROFILING_COMMAND_END, sizeof *end, end, NULL);
    if (code == CL_SUCCESS && *end < *start) *end = *start;
    return code;
}

/* Waits for a command, releases its event, and fills in all but timing->enqueued. */
static cl_int tocli_finish_timing(cl_event event, tocli_timing *timing) {
    cl_int code = clWaitForEvents(1, &event);
    timing->finished = tocli_host_time();
    if (code == CL_SUCCESS) code = tocli_event_times(event, &timing->start, &timing->end);
    clReleaseEvent(event);
    return code;
}

static bool tocli_time_is_between(double ns, int64_t least, int64_t most) {
    return ns >= (double)least * (1 - TOCLI_CLOCK_TOLERANCE) - TOCLI_CLOCK_SLACK_NS &&
           ns <= (double)most * (1 + TOCLI_CLOCK_TOLERANCE) + TOCLI_CLOCK_SLACK_NS;
}

static double tocli_device_interval(const tocli_timing *first, const tocli_timing *last) {
    return last->end > first->end ? (double)(last->end - first->end) : 0;
}

static bool tocli_clocks_agree(const tocli_timing *first, const tocli_timing *last) {
    return tocli_time_is_between(tocli_device_interval(first, last), last->enqueued - first->finished,
                                 last->finished - first->enqueued);
}

/* ---- Adding up the times of kernel launches ----
 * A launch's event is kept until it is complete, so that timing never makes the host wait. */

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

/* ---- The defaults of the settings, which traverse.cl and tiny_ocl.h share ---- */

#define TBVHI_DEFAULT_GROUP_SIZE 64

/* How many nodes a walk may visit, and then how many primitives it may test, in one turn of its loop. */
#define TBVHI_DEFAULT_NODE_STEPS(is_cwbvh) ((is_cwbvh) ? 1 : 2)
#define TBVHI_DEFAULT_PRIM_STEPS(is_cwbvh) ((is_cwbvh) ? 2 : 1)

/* Whether a vendor's GPUs load quads with vload4 (USE_VLOAD_VSTORE). */
#define TBVHI_VLOAD_ON_NVIDIA 1
#define TBVHI_VLOAD_ON_AMD 1
#define TBVHI_VLOAD_ON_INTEL 0
#define TBVHI_VLOAD_ON_APPLE 0
#define TBVHI_VLOAD_ON_OTHER 0

/* Whether they test boxes with vector types (SIMD_AABBTEST). */
#define TBVHI_VECTOR_BOXES_ON_NVIDIA 0
#define TBVHI_VECTOR_BOXES_ON_AMD 0
#define TBVHI_VECTOR_BOXES_ON_INTEL 1
#define TBVHI_VECTOR_BOXES_ON_APPLE 1
#define TBVHI_VECTOR_BOXES_ON_OTHER 1

/* ---- The settings: the macros of traverse.cl that suit it to a device ----
 * Overrides, the tuner and the tuning file all follow this table, so a new setting needs just a row. Elsewhere, a
 * variable named `setting` is the index of a row. */

#define TOCLI_MAX_CHOICES 4

/* Stands where there is no value: nothing is overridden, nothing was tuned, or the setting does not apply. */
#define TOCLI_UNSET TOCL_NO_OVERRIDE

typedef struct tocli_setting_spec {
    const char *name;
    /* Where it applies, with a bit for each value of the enum. Elsewhere it is not defined. */
    unsigned layouts, queries;
    bool needs_ptx; /* whether a value other than 0 needs tocl_device.inline_ptx */
    bool is_tuned;  /* whether the tuner may choose it, which needs all its values to give the same results */
    int choice_count, choices[TOCLI_MAX_CHOICES];
    int defaults[TOCLI_VENDORS];
} tocli_setting_spec;

#define TOCLI_BVH2_AND_BVH4 (1u << TBVH_LAYOUT_BVH2 | 1u << TBVH_LAYOUT_BVH4)
#define TOCLI_CWBVH_ONLY (1u << TBVH_LAYOUT_CWBVH)
#define TOCLI_ALL_LAYOUTS (TOCLI_BVH2_AND_BVH4 | TOCLI_CWBVH_ONLY)
#define TOCLI_RAY_QUERIES (1u << TOCL_QUERY_INTERSECT | 1u << TOCL_QUERY_OCCLUDED)
#define TOCLI_ALL_QUERIES (TOCLI_RAY_QUERIES | 1u << TOCL_QUERY_CLOSEST_POINT)

/* clang-format off */

/* A row's defaults, in the order of tocl_vendor. */
#define TOCLI_ON_EVERY_VENDOR(value) {value, value, value, value, value}
#define TOCLI_BY_VENDOR(prefix) {prefix##_OTHER, prefix##_NVIDIA, prefix##_AMD, prefix##_INTEL, prefix##_APPLE}
#define TOCLI_ON_NVIDIA_ONLY {0, 1, 0, 0, 0}

static const tocli_setting_spec tocli_settings[] = {
    {"TBVH_GROUP_SIZE",  TOCLI_ALL_LAYOUTS,   TOCLI_ALL_QUERIES, false, true,  4, {32, 64, 128, 256},
     TOCLI_ON_EVERY_VENDOR(TBVHI_DEFAULT_GROUP_SIZE)},
    {"TBVH_NODE_STEPS",  TOCLI_BVH2_AND_BVH4, TOCLI_RAY_QUERIES, false, true,  3, {1, 2, 3},
     TOCLI_ON_EVERY_VENDOR(TBVHI_DEFAULT_NODE_STEPS(false))},
    {"TBVH_PRIM_STEPS",  TOCLI_CWBVH_ONLY,    TOCLI_RAY_QUERIES, false, true,  3, {1, 2, 3},
     TOCLI_ON_EVERY_VENDOR(TBVHI_DEFAULT_PRIM_STEPS(true))},
    {"SIMD_AABBTEST",    TOCLI_ALL_LAYOUTS,   TOCLI_ALL_QUERIES, false, true,  2, {0, 1},
     TOCLI_BY_VENDOR(TBVHI_VECTOR_BOXES_ON)},
    {"USE_VLOAD_VSTORE", TOCLI_ALL_LAYOUTS,   TOCLI_ALL_QUERIES, false, true,  2, {0, 1},
     TOCLI_BY_VENDOR(TBVHI_VLOAD_ON)},
    /* This default is not shared: traverse.cl leaves PTX off, because only the host knows which compiler it has. */
    {"TBVH_USE_PTX",     TOCLI_ALL_LAYOUTS,   TOCLI_ALL_QUERIES, true,  true,  2, {0, 1},
     TOCLI_ON_NVIDIA_ONLY},
    {"TBVH_USE_FMA",     TOCLI_ALL_LAYOUTS,   TOCLI_ALL_QUERIES, false, false, 2, {0, 1},
     TOCLI_ON_EVERY_VENDOR(1)},
};
/* clang-format on */

#define TOCLI_SETTINGS TOCLI_COUNT(tocli_settings)
#define TOCLI_NO_SETTING TOCLI_SETTINGS
#define TOCLI_GROUP_SIZE_SETTING 0             /* the one setting that the host needs too, to size a launch */
#define TOCLI_FMA_SETTING (TOCLI_SETTINGS - 1) /* the last row, so new ones go before it */

#define TOCLI_DEFAULT_LAYOUT TBVH_LAYOUT_BVH2

static bool tocli_applies(size_t setting, tbvh_layout layout, tocl_query_kind query_kind) {
    TOCLI_ASSERT(setting < TOCLI_SETTINGS && tocli_is_device_layout(layout) && tocli_is_query_kind(query_kind));
    return (tocli_settings[setting].layouts >> layout & 1) && (tocli_settings[setting].queries >> query_kind & 1);
}

/* Whether the value is one of the setting's choices, and the device can run it. */
static bool tocli_allows(const tocl_device *device, size_t setting, int value) {
    TOCLI_ASSERT(setting < TOCLI_SETTINGS);
    const tocli_setting_spec *spec = &tocli_settings[setting];
    if (spec->needs_ptx && value != 0 && !device->inline_ptx) return false;
    if (setting == TOCLI_GROUP_SIZE_SETTING && (size_t)value > device->max_group_size) return false;
    for (int i = 0; i < spec->choice_count; i++)
        if (spec->choices[i] == value) return true;
    return false;
}

/* The vendor's default, lowered to what the device can run, and to what it need not emulate. */
static int tocli_default_value(const tocl_device *device, bool has_fma, tocl_vendor vendor, size_t setting) {
    if (setting == TOCLI_FMA_SETTING && !has_fma) return 0;
    int value = tocli_settings[setting].defaults[vendor];
    if (tocli_settings[setting].needs_ptx && !device->inline_ptx) return 0;
    while (setting == TOCLI_GROUP_SIZE_SETTING && value > 1 && (size_t)value > device->max_group_size) value /= 2;
    return value;
}

/* ---- Variants: the choices with which traverse.cl is compiled ---- */

/* What the kernels trace, beyond one static tree. Each costs registers, so they get only what their scene has. */
typedef struct tocli_features {
    int levels; /* the most instances on a path */
    int curves, motion, mesh_masks;
} tocli_features;

static const tocli_features tocli_no_features = {0, 0, 0, 0};

/* The kernels of traverse.cl that are compiled in: none, those named tbvh_*_batch, or those named tbvh_*_each.
 * TOCLI_FURTHER_KERNEL + i is the kernel of tocli_further_queries[i] alone. */
enum { TOCLI_NO_KERNELS, TOCLI_BATCH_KERNELS, TOCLI_EACH_KERNELS, TOCLI_FURTHER_KERNEL };

typedef struct tocli_variant {
    int vendor, layout; /* a tocl_vendor and a tbvh_layout */
    tocli_features features;
    int kernels;
    int stack_depth;            /* the most nodes on a path that the stack has room for; 0 = those of any scene */
    int values[TOCLI_SETTINGS]; /* TOCLI_UNSET where a setting does not apply */
} tocli_variant;

/* The fields are all ints, so there is no padding to upset memcmp. */
static bool tocli_same_variant(const tocli_variant *a, const tocli_variant *b) { return memcmp(a, b, sizeof *a) == 0; }

static size_t tocli_group_size_of(const tocli_variant *variant) {
    TOCLI_ASSERT(variant->values[TOCLI_GROUP_SIZE_SETTING] > 0);
    return (size_t)variant->values[TOCLI_GROUP_SIZE_SETTING];
}

/* ---- What a tuning has decided ---- */

/* The first two values of tocl_query_kind are tuned: closest hit and occlusion. */
#define TOCLI_TUNED_QUERIES (TOCL_QUERY_OCCLUDED + 1)

/* An element is TOCLI_UNSET where nothing has been decided. */
typedef struct tocli_tuned {
    int values[TOCLI_TUNED_QUERIES][TOCLI_LAYOUTS][TOCLI_SETTINGS];
    int best_layout[TOCLI_TUNED_QUERIES];
} tocli_tuned;

/* The query whose tuning serves this one. Closest point borrows that of closest hit. */
static size_t tocli_tuned_query(tocl_query_kind query_kind) {
    return query_kind == TOCL_QUERY_OCCLUDED ? TOCL_QUERY_OCCLUDED : TOCL_QUERY_INTERSECT;
}

TOCLI_STATIC_ASSERT(unset_has_every_bit_set, TOCLI_UNSET == ~0);
static void tocli_unset_all(tocli_tuned *tuned) { memset(tuned, 0xff, sizeof *tuned); }

/* ---- The text of the tuning file, which docs/tuning.md describes ----
 * After a header, each line is one entry, so that damage stays in its line. Tabs separate the fields:
 *
 *     NVIDIA CUDA  GeForce GTX 1650  580.1  3a62586f  ISNVIDIA  intersect  BVH2   TBVH_GROUP_SIZE=128
 *     NVIDIA CUDA  GeForce GTX 1650  580.1  3a62586f  ISNVIDIA  occluded   CWBVH  best
 *
 * The first five fields are the key: the platform, the device, the driver, the hash of traverse.cl and the vendor. Then
 * come the query, the layout, and either a setting or "best". */

#define TOCLI_TUNING_HEADER "tiny_bvh tuning "
#define TOCLI_TUNING_VERSION 1
#define TOCLI_BEST_LAYOUT_FIELD "best"
#define TOCLI_KEPT_TUNING_BYTES ((size_t)1 << 18) /* a write keeps this much of the end of the old file */
#define TOCLI_LINE_SIZE 1024
#define TOCLI_KEY_SIZE 640

typedef struct tocli_entry {
    size_t query, layout;
    size_t setting; /* TOCLI_NO_SETTING if the entry says that its layout is the best; `value` is then that layout */
    int value;
} tocli_entry;

/* Writes the fields of a key, each followed by its tab. `hash` is that of traverse.cl. */
static void tocli_make_key(char key[TOCLI_KEY_SIZE], const tocl_device *device, uint32_t hash, tocl_vendor vendor) {
    snprintf(key, TOCLI_KEY_SIZE, "%s\t%s\t%s\t%08lx\t%s\t", device->platform, device->name, device->driver,
             (unsigned long)hash, tocli_vendors[vendor].macro);
    TOCLI_ASSERT(strlen(key) + 1 < TOCLI_KEY_SIZE); /* nothing was cut off */
}

/* Copies the next line, without its line end, and returns false if there is none. It skips lines that are empty, too
 * long or hold control characters, and a last line that has no end, since that may have been cut short. */
static bool tocli_next_line(const tocli_text *file, size_t *offset, char line[TOCLI_LINE_SIZE]) {
    while (*offset < file->length) {
        const char *start = file->data + *offset;
        const char *end = (const char *)memchr(start, '\n', file->length - *offset);
        if (!end) break;
        size_t length = (size_t)(end - start), printable = 0;
        *offset += length + 1;
        if (length > 0 && start[length - 1] == '\r') length--;
        while (printable < length && (start[printable] == '\t' || !tocli_is_control(start[printable]))) printable++;
        if (length == 0 || printable < length || length >= TOCLI_LINE_SIZE) continue;
        memcpy(line, start, length);
        line[length] = 0;
        return true;
    }
    return false;
}

/* Moves the cursor past `field` and the `separator`, if they come next. */
static bool tocli_skip_field(const char **cursor, const char *field, char separator) {
    const size_t length = strlen(field);
    if (strncmp(*cursor, field, length) != 0 || (*cursor)[length] != separator) return false;
    *cursor += length + 1;
    return true;
}

/* Reads the first line. Returns -1 if it is not a header. */
static int tocli_read_version(const tocli_text *file, size_t *offset) {
    char line[TOCLI_LINE_SIZE];
    const size_t length = sizeof TOCLI_TUNING_HEADER - 1;
    if (!tocli_next_line(file, offset, line) || strncmp(line, TOCLI_TUNING_HEADER, length) != 0) return -1;
    const char *cursor = line + length;
    return tocli_read_number(&cursor);
}

/* Returns false for a line that has another key, or that this version does not understand. */
static bool tocli_parse_entry(const char *line, const char *key, tocli_entry *entry) {
    if (strncmp(line, key, strlen(key)) != 0) return false;
    line += strlen(key);
    entry->query = entry->setting = 0;
    entry->layout = TOCLI_FIRST_DEVICE_LAYOUT;
    while (!tocli_skip_field(&line, tocli_queries[entry->query].name, '\t'))
        if (++entry->query == TOCLI_TUNED_QUERIES) return false;
    while (!tocli_skip_field(&line, tocli_layout_names[entry->layout], '\t'))
        if (++entry->layout == TOCLI_LAYOUTS) return false;
    while (entry->setting < TOCLI_SETTINGS && !tocli_skip_field(&line, tocli_settings[entry->setting].name, '='))
        entry->setting++;
    if (entry->setting == TOCLI_NO_SETTING) {
        entry->value = (int)entry->layout;
        return strcmp(line, TOCLI_BEST_LAYOUT_FIELD) == 0;
    }
    entry->value = tocli_read_number(&line);
    return tocli_settings[entry->setting].is_tuned && entry->value >= 0 && !*line;
}

/* The element of `tuned` that the entry is about. */
static int *tocli_tuned_element(tocli_tuned *tuned, const tocli_entry *entry) {
    TOCLI_ASSERT(entry->query < TOCLI_TUNED_QUERIES && entry->layout < TOCLI_LAYOUTS);
    if (entry->setting == TOCLI_NO_SETTING) return &tuned->best_layout[entry->query];
    return &tuned->values[entry->query][entry->layout][entry->setting];
}

/* Writes into `tuned` the entries that were measured with the kernels of `hash`, if the device allows their values. */
static void tocli_apply_entries(const tocli_text *file, const tocl_device *device, uint32_t hash, tocl_vendor vendor,
                                tocli_tuned *tuned) {
    char key[TOCLI_KEY_SIZE], line[TOCLI_LINE_SIZE];
    size_t offset = 0;
    tocli_entry entry;
    if (tocli_read_version(file, &offset) != TOCLI_TUNING_VERSION) return;
    tocli_make_key(key, device, hash, vendor);
    while (tocli_next_line(file, &offset, line))
        if (tocli_parse_entry(line, key, &entry) &&
            (entry.setting == TOCLI_NO_SETTING || tocli_allows(device, entry.setting, entry.value)))
            *tocli_tuned_element(tuned, &entry) = entry.value;
}

/* Newer kernels are applied after older ones, so a release's entry holds until today's kernels have one of their own.
 * A user who tunes closest hit again thus keeps the release's results for occlusion. */
static void tocli_parse_tuning(const tocli_text *file, const tocl_device *device, uint32_t todays_hash,
                               tocl_vendor vendor, tocli_tuned *tuned) {
    tocli_unset_all(tuned);
    for (size_t i = 0; i < TOCLI_COUNT(tocli_released_hashes); i++)
        tocli_apply_entries(file, device, tocli_released_hashes[i], vendor, tuned);
    tocli_apply_entries(file, device, todays_hash, vendor, tuned);
}

static void tocli_append_entries(tocli_text *out, const char *key, const tocli_tuned *tuned) {
    for (size_t query = 0; query < TOCLI_TUNED_QUERIES; query++)
        for (int layout = TOCLI_FIRST_DEVICE_LAYOUT; layout < TOCLI_LAYOUTS; layout++) {
            const char *query_name = tocli_queries[query].name, *layout_name = tocli_layout_names[layout];
            for (size_t setting = 0; setting < TOCLI_SETTINGS; setting++)
                if (tuned->values[query][layout][setting] != TOCLI_UNSET)
                    tocli_appendf(out, "%s%s\t%s\t%s=%d\n", key, query_name, layout_name, tocli_settings[setting].name,
                                  tuned->values[query][layout][setting]);
            if (tuned->best_layout[query] == layout)
                tocli_appendf(out, "%s%s\t%s\t" TOCLI_BEST_LAYOUT_FIELD "\n", key, query_name, layout_name);
        }
}

/* Writes the lines of `old` that `fresh` does not replace, and then the entries of `fresh`. Those of other kernels are
 * never replaced, since a program built with them may share the file. Returns false if memory ran out, or if `old` is
 * of a later version and so must not be overwritten. */
static bool tocli_merge_tuning(const tocli_text *old, const tocl_device *device, uint32_t todays_hash,
                               tocl_vendor vendor, tocli_tuned fresh, tocli_text *out) {
    char key[TOCLI_KEY_SIZE], line[TOCLI_LINE_SIZE];
    size_t offset = 0;
    tocli_entry entry;
    const int version = tocli_read_version(old, &offset);
    if (version > TOCLI_TUNING_VERSION) return false;
    tocli_make_key(key, device, todays_hash, vendor);
    tocli_appendf(out, "%s%d\n", TOCLI_TUNING_HEADER, TOCLI_TUNING_VERSION);
    while (version == TOCLI_TUNING_VERSION && tocli_next_line(old, &offset, line)) {
        const bool replaced =
            tocli_parse_entry(line, key, &entry) && *tocli_tuned_element(&fresh, &entry) != TOCLI_UNSET;
        if (!replaced && old->length - offset < TOCLI_KEPT_TUNING_BYTES) tocli_appendf(out, "%s\n", line);
    }
    tocli_append_entries(out, key, &fresh);
    return !out->failed;
}

/* ---- Finding, reading and writing the tuning file ---- */

/* No write comes near this size, so a larger file is taken to be something else, and is not read. */
#define TOCLI_MAX_TUNING_BYTES (4 * TOCLI_KEPT_TUNING_BYTES)

/* Follows the rules of tocl_options.tuning_file. The path stays empty if there is to be no file. */
static void tocli_find_tuning_file(tocli_text *path, const char *option) {
    if (option) {
        tocli_append(path, option);
    } else if (!tocli_append_variable(path, "TINY_OCL_TUNING_FILE")) {
        tocli_append_cache_folder(path);
        if (path->length > 0) tocli_append(path, "/tiny_bvh/tuning.txt");
    }
}

/* A missing or damaged file counts as an empty one. Returns false, and leaves `tuned` alone, if memory ran out. */
static bool tocli_read_tuning_file(const tocli_text *path, const tocl_device *device, tocl_vendor vendor,
                                   tocli_tuned *tuned) {
    tocli_text file = tocli_new_text(path->allocator);
    if (path->length > 0) tocli_read_file(path->data, TOCLI_MAX_TUNING_BYTES, &file);
    const bool complete = !file.failed;
    if (complete) tocli_parse_tuning(&file, device, tocli_traverse_hash(), vendor, tuned);
    tocli_clear(&file);
    return complete;
}

/* Merges `fresh` into the file, and returns whether that worked. It holds a lock from the read to the write, so that
 * two processes that finish tuning at once both leave their entries. */
static bool tocli_write_tuning_file(const tocli_text *path, const tocl_device *device, tocl_vendor vendor,
                                    const tocli_tuned *fresh) {
    if (path->length == 0 || tocli_is_special_file(path->data)) return false;
    tocli_text lock_name = tocli_new_text(path->allocator), old = lock_name, merged = lock_name;
    bool written = false;
    tocli_appendf(&lock_name, "%s.lock", path->data);
    if (!lock_name.failed) {
        tocli_make_parent_folders(&lock_name);
        tocli_lock lock = tocli_take_lock(lock_name.data);
        tocli_read_file(path->data, TOCLI_MAX_TUNING_BYTES, &old);
        written = !old.failed && tocli_merge_tuning(&old, device, tocli_traverse_hash(), vendor, *fresh, &merged) &&
                  tocli_replace_file(path->data, &merged);
        tocli_unlock(lock);
    }
    tocli_clear(&lock_name);
    tocli_clear(&old);
    tocli_clear(&merged);
    return written;
}

/* ---- What a context and its programs keep of each compilation ----
 * A program is a text. It is compiled once for each variant that is used, which gives an executable with kernels. */

typedef struct tocli_kernel {
    struct tocli_kernel *next;
    cl_kernel handle;
    char *name; /* stored just after the struct, in the same allocation */
    cl_uint arg_count;
    cl_ulong local_memory; /* bytes, not counting its __local arguments */
    size_t required_group; /* its reqd_work_group_size, or 0 */
    size_t max_group;      /* 0 if it needs more local memory than the device has */
    bool is_kept;          /* whether it was there before the latest tuning, which then must not release it */
} tocli_kernel;

typedef struct tocli_executable {
    struct tocli_executable *next;
    tocli_variant variant;
    size_t group_size; /* the variant's, or less if a kernel could not run with that */
    cl_program handle;
    tocli_kernel *kernels; /* a list of those used so far */
} tocli_executable;

struct tocl_program {
    tocl_context *context;
    tocli_text text, name, options;
    bool filter, shapes, shape_points;
    bool has_layout;         /* whether the caller said what the text's own kernels trace */
    tocli_executable *own;   /* for the text's own kernels */
    tocli_executable *batch; /* a list, for the batch kernels; each is compiled when a query first needs it */
};

/* The kernels of src/kernels/build/. The first three are in the order of tbvh_kind. */
typedef enum {
    TOCLI_STEP_TRIANGLES,
    TOCLI_STEP_SHAPES,
    TOCLI_STEP_INSTANCES,
    TOCLI_STEP_OUTLINE,
    TOCLI_STEP_SORT_TILES,
    TOCLI_STEP_MERGE_RUNS,
    TOCLI_STEP_CLUSTER,
    TOCLI_STEP_REINSERT,
    TOCLI_STEP_LINK,
    TOCLI_STEP_FIT,
    TOCLI_STEPS
} tocli_step;

/* Those kernels, compiled for one layout. */
typedef struct tocli_builder {
    tocli_executable *executable; /* NULL until the first build or refit */
    tocli_kernel *kernels[TOCLI_STEPS];
} tocli_builder;

static void tocli_free_kernel(const tbvh_allocator *allocator, tocli_kernel *kernel) {
    if (kernel->handle) clReleaseKernel(kernel->handle);
    tocli_release(allocator, kernel);
}

/* Frees a whole list. */
static void tocli_free_executables(const tbvh_allocator *allocator, tocli_executable *executable) {
    while (executable) {
        tocli_executable *next = executable->next;
        while (executable->kernels) {
            tocli_kernel *kernel = executable->kernels;
            executable->kernels = kernel->next;
            tocli_free_kernel(allocator, kernel);
        }
        if (executable->handle) clReleaseProgram(executable->handle);
        tocli_release(allocator, executable);
        executable = next;
    }
}

/* ---- The constants that tiny_bvh.h and traverse.cl share ----
 *
 * docs/formats.md describes a tree's bytes. A word is 32 bits, and a quad is four words. A device loads a quad at a
 * time, so sizes and offsets count quads. The C source asserts that its structs and public values agree. */

#define TBVHI_NONE 0xffffffffu
#define TBVHI_MAX_DEPTH 64
#define TBVHI_MAX_LEVELS 8

#define TBVHI_LAYOUT_BVH2 1
#define TBVHI_LAYOUT_BVH4 2
#define TBVHI_LAYOUT_CWBVH 3

#define TBVHI_KIND_TRIANGLES 0u
#define TBVHI_KIND_SHAPES 1u
#define TBVHI_KIND_INSTANCES 2u
#define TBVHI_KIND_CURVES 3u

/* A header's first word has the layout in its low byte, and above it a bit for each feature that a walk must know. So a
 * kernel that lacks the feature takes the tree for one of another layout, and finds nothing in it. */
#define TBVHI_LAYOUT_MASK 0xffu
#define TBVHI_HAS_CURVES 0x100u
#define TBVHI_HAS_MOTION 0x200u
#define TBVHI_HAS_MASKS 0x400u
#define TBVHI_HAS_SCENES 0x800u

#define TBVHI_CULL_NONE 0u
#define TBVHI_CULL_BACK 1u
#define TBVHI_CULL_FRONT 2u

/* The sizes of the header, the nodes and the slots. */
#define TBVHI_QUAD_BYTES 16u
#define TBVHI_HEADER_QUADS 8u
#define TBVHI_PAIR_QUADS 3u
#define TBVHI_CWBVH_QUADS 5u
#define TBVHI_TRIANGLE_QUADS 3u
#define TBVHI_SHAPE_QUADS 2u
#define TBVHI_INSTANCE_QUADS 8u
#define TBVHI_INDEXED_QUADS 1u /* of a curve's segment or a moving triangle */
#define TBVHI_POSE_QUADS 4u

/* The quads in which a kernel finds the fields that do not come first. */
#define TBVHI_HEADER_TAG_QUAD 1u
#define TBVHI_HEADER_BOUNDS_QUAD 2u
#define TBVHI_HEADER_SECTIONS_QUAD 6u /* key frames, and the offsets of the data, the meshes and the index */
#define TBVHI_HEADER_COUNTS_QUAD 7u   /* levels, records of data, meshes, and paths */
#define TBVHI_SHAPE_IDS_QUAD 1u
#define TBVHI_INSTANCE_IDS_QUAD 3u
#define TBVHI_INSTANCE_TRANSFORM_QUAD 4u
#define TBVHI_INSTANCE_SCALE_QUAD 7u

/* A moving instance has its first pose above this many bits, which hold its number of key frames less one. */
#define TBVHI_POSE_COUNT_BITS 8

/* The flags of a curve's slot. A long segment has several slots, each of which bounds one of its equal pieces. */
#define TBVHI_IS_SEGMENT 1u /* and not a sphere */
#define TBVHI_JOINS_PREVIOUS 2u
#define TBVHI_JOINS_NEXT 4u
#define TBVHI_PIECE_BITS 12
#define TBVHI_PIECE_SHIFT 8       /* the number of the piece */
#define TBVHI_LAST_PIECE_SHIFT 20 /* that of the segment's last */

/* A link leads to a child. To a node, it is the node's index. To a leaf, it has three fields:
 *
 *      31   30                           3   2       0
 *     [ 1 ][          first slot          ][ count - 1 ]      0x8000002a leads to slots 5, 6 and 7.
 *
 * Slot 0 holds a primitive that nothing finds, and an unused child links to it. So whatever a ray makes of the boxes,
 * every link is safe to follow. No leaf has the link TBVHI_DONE, which marks the bottom of a walk's stack. */
#define TBVHI_LEAF 0x80000000u
#define TBVHI_LEAF_COUNT_BITS 3
#define TBVHI_LEAF_COUNT_MASK ((1u << TBVHI_LEAF_COUNT_BITS) - 1)
#define TBVHI_NO_CHILD TBVHI_LEAF
#define TBVHI_DONE 0xffffffffu

/* A node has up to eight children, so three bits number them. */
#define TBVHI_CHILD_BITS 3
#define TBVHI_CHILD_MASK ((1u << TBVHI_CHILD_BITS) - 1)

/* In BVH2 and BVH4, the half sizes of two children share a word, with the first child's in the low bits. */
#define TBVHI_HALF_SIZE_BITS 16

/* A CWBVH child has a meta byte, with a count in unary above a position of five bits:
 *
 *     111 00100   a leaf of three slots, which start 4 after the node's first slot
 *     001 11010   child 2 as an inner node: its position is TBVHI_CWBVH_INNER + 2
 *     000 00000   no child
 *
 * Shifting the count left by the position gives the child's bits in a word that has 24 for slots and 8 for nodes. */
#define TBVHI_CWBVH_POSITION_BITS 5
#define TBVHI_CWBVH_INNER 24u

/* A closest-point query gives each box a key, whose relative error is at most this: 2^-21, which is eight roundings. */
#define TBVHI_KEY_ERROR 4.76837158203125e-7f

/* That query weighs an instance's axes by their squared scales. It treats the instance as sheared if a weight or its
 * inverse is above the first number, or if the cosines between the axes add up to the second. */
#define TBVHI_MAX_WEIGHT 1e18f
#define TBVHI_MAX_SKEW 1e-4f

/* The fields of a float. */
#define TBVHI_SIGN_SHIFT 31
#define TBVHI_MAGNITUDE_MASK 0x7fffffffu
#define TBVHI_EXPONENT_MASK 0x7f800000u
#define TBVHI_MANTISSA_BITS 23

/* Errors are counted in roundings. One is 2^-24 of a float's value, the most that rounding can change it. */
#define TBVHI_ROUNDING 5.9604644775390625e-8f

/* A margin that is ample for the roundings of a short formula, as a share of its terms. */
#define TBVHI_PAD (16.0f * TBVHI_ROUNDING)

/* A safe origin clears its triangle's plane by the sum of these. The first two are errors on each axis, which count as
 * much as the normal does there.
 *
 *     POINT      times the coordinate, for the roundings of the origin itself
 *     OBJECT     times the terms that an instance's transform and its inverse add up
 *     TILT       times the triangle's largest extent and its normal's two lesser components, in its own space. That is
 *                for a kernel's shear, which does not move a plane that lies along two axes.
 *     LONGEST    times its largest extent, so that the origin is never in the plane
 *
 * It also keeps away from the edges by CLEARANCE times the largest error, or times a rounding of the largest extent.
 * That clears a face that meets its own at 25 degrees or more. Out of a sharp corner, it moves at most LONGEST_MOVE
 * times that distance. */
#define TBVHI_SAFE_POINT (3.0f * TBVHI_ROUNDING)
#define TBVHI_SAFE_OBJECT (10.0f * TBVHI_ROUNDING)
#define TBVHI_SAFE_TILT (16.0f * TBVHI_ROUNDING)
#define TBVHI_SAFE_LONGEST (TBVHI_ROUNDING / 65536.0f)
#define TBVHI_SAFE_CLEARANCE 6.0f
#define TBVHI_SAFE_LONGEST_MOVE 32.0f

/* On a curve, this times the sum of the segment's length and its larger radius takes the place of TILT and LONGEST. */
#define TBVHI_SAFE_CURVE (32.0f * TBVHI_ROUNDING)
/* A moving instance's matrices are worked out anew for each ray, so OBJECT counts this many times. The errors of its
 * rotation reach every axis, so each also gets that of the point's largest coordinate before the translation. */
#define TBVHI_SAFE_MOVING 4.0f

/* ---- What tiny_ocl.h and its build kernels share ----
 *
 * A job builds or refits one tree. A call puts its jobs in a table, and each launch does one step for all of them. This
 * file is both C and OpenCL C, and `unsigned` has 32 bits in each. */

/* A block's header, as docs/formats.md describes it. */
typedef struct tbvhi_block_header {
    unsigned layout, kind, slot_offset;
    float magnitude;
    unsigned tag, node_count, slot_count, prim_count;
    float lo[3], hi[3];
    unsigned quality, left_out, depth;
    float sah_cost, built_sah_cost, local_cost, built_local_cost;
    unsigned without_area, zero[2];
    /* The rest is 0 in a tree that the device built, and a refit there leaves it alone. */
    unsigned key_frames, data_offset, mesh_offset, index_offset;
    unsigned levels, data_count, mesh_count, path_count;
} tbvhi_block_header;

/* The nodes and the slots each start at a multiple of 8 quads, and a block has at least 16 after its last slot. */
#define TBVHI_SECTION_QUADS 8u
#define TBVHI_TAIL_QUADS 16u

#define TBVHI_SLOT_QUADS(kind)                                                                                         \
    ((kind) == TBVHI_KIND_TRIANGLES ? TBVHI_TRIANGLE_QUADS                                                             \
     : (kind) == TBVHI_KIND_SHAPES  ? TBVHI_SHAPE_QUADS                                                                \
                                    : TBVHI_INSTANCE_QUADS)

/* A tree that the device built has the quality FAST. */
#define TBVHI_DEVICE_QUALITY 1u

/* Where the elements of an array lie in the caller's buffer, in bytes. */
typedef struct tbvhi_job_array {
    unsigned offset_low, offset_high, stride;
} tbvhi_job_array;

/* The arrays of triangles, of shapes and of instances. */
#define TBVHI_JOB_ARRAYS 3
#define TBVHI_VERTICES 0u
#define TBVHI_INDICES 1u
#define TBVHI_FRAGMENTS 2u /* not the caller's, but the scene's */
#define TBVHI_BOXES 0u
#define TBVHI_TRANSFORMS 0u
#define TBVHI_TREES 1u
#define TBVHI_MASKS 2u

#define TBVHI_FRAGMENT_BYTES 32u

/* The passes of a kind's kernel, which src/kernels/build/prims.cl describes. */
#define TBVHI_PASS_BOUND 0u
#define TBVHI_PASS_FILL 1u
#define TBVHI_PASS_REFILL 2u
#define TBVHI_PASS_MEASURE 3u
#define TBVHI_PASS_CLIP 4u

/* The job of a top level is alone in its table. Each tree's offset from `trees_start` follows it, or TBVHI_NONE. */
typedef struct tbvhi_job {
    unsigned first_group; /* A job has a work-group for each TBVH_GROUP_SIZE of its slots, slot 0 included. */
    unsigned first_entry; /* in the scratch arrays */
    unsigned block;       /* where its tree starts in the scene's buffer, in quads */
    unsigned kind, tag;
    unsigned prims, references; /* These differ only in a tree that the CPU built with splits. */
    unsigned fragments;         /* In such a tree, the index that slot 0 has among the scene's fragments, or else 0. */
    unsigned lacks_fragments;   /* whether they are yet to be found */
    unsigned limit;             /* the number of vertices, or of trees */
    unsigned index_size;
    unsigned trees_start; /* in quads */
    tbvhi_job_array arrays[TBVHI_JOB_ARRAYS];
} tbvhi_job;

/* The scratch buffer is a row of arrays, each with an entry for every slot of every job. These are their places, in
 * bytes for each entry. A refit, with which a build ends, reuses the room of the arrays that only a build needs. */
#define TBVHI_SCRATCH_BOXES 0u  /* of the primitives, and later of the slots */
#define TBVHI_SCRATCH_ORDER 32u /* the primitive of each slot */

#define TBVHI_SCRATCH_SORTED 36u /* two arrays of primitives, which the sort takes in turns */
#define TBVHI_SCRATCH_KEYS 44u   /* two arrays of their keys, and later two lists of clusters */
#define TBVHI_SCRATCH_BINARY 60u /* the nodes of the binary tree */
#define TBVHI_BINARY_BYTES(width) ((width) == 2 ? 64u : (width) == 4 ? 80u : 112u)

#define TBVHI_SCRATCH_WAITING 36u /* two arrays of nodes that wait for a later pass */
#define TBVHI_SCRATCH_LENGTHS 44u /* the lengths of the lists in those */
#define TBVHI_SCRATCH_FITS 48u    /* what each subtree adds up to */
#define TBVHI_SCRATCH_REFIT_END 96u

/* A job's first entry is a multiple of this, which aligns every array to a quad. */
#define TBVHI_ENTRY_ALIGNMENT 4u

/* After the arrays comes the outline of each tree that a top level may use. */
#define TBVHI_OUTLINE_SIZE 16u
#define TBVHI_OUTLINE_BYTES 512u

#define TBVHI_LAYOUT_WIDTH(layout) (1 << (layout))
#define TBVHI_SCRATCH_BUILD_END(layout) (TBVHI_SCRATCH_BINARY + TBVHI_BINARY_BYTES(TBVHI_LAYOUT_WIDTH(layout)))

/* A work-item sorts this many keys. The number is odd, so that neighbours use different banks of local memory. */
#define TBVHI_KEYS_PER_ITEM 7u

/* A round of clustering turns each chunk of clusters into a few. The first chunk is short by the stagger, so that the
 * seams of one round lie inside the chunks of the next. */
#define TBVHI_CHUNK_SIZE 512u
#define TBVHI_CHUNK_SURVIVORS 64u
#define TBVHI_CHUNK_STAGGER (TBVHI_CHUNK_SURVIVORS / 2)

/* A work-group of a refit takes over from this many of the pass before. */
#define TBVHI_REFIT_FAN_IN 32u

static inline unsigned tbvhi_pieces(unsigned count, unsigned size) { return (count + size - 1) / size; }

/* How many passes it takes to join `pieces` into one, if each joins `fan_in` of them. */
static inline unsigned tbvhi_passes(unsigned pieces, unsigned fan_in) {
    unsigned passes = 0;
    for (; pieces > 1; pieces = tbvhi_pieces(pieces, fan_in)) passes++;
    return passes;
}

static inline unsigned tbvhi_chunks_of(unsigned clusters) {
    return clusters <= TBVHI_CHUNK_SIZE ? 1 : tbvhi_pieces(clusters + TBVHI_CHUNK_STAGGER, TBVHI_CHUNK_SIZE);
}

/* The length of the list of clusters that a round starts with. */
static inline unsigned tbvhi_clusters_in_round(unsigned prims, unsigned round) {
    unsigned clusters = prims;
    for (unsigned i = 0; i < round; i++) clusters = tbvhi_chunks_of(clusters) * TBVHI_CHUNK_SURVIVORS;
    return clusters;
}

/* The first round that has a single chunk. */
static inline unsigned tbvhi_last_round(unsigned prims) {
    unsigned round = 0;
    for (unsigned chunks = tbvhi_chunks_of(prims); chunks > 1; round++)
        chunks = tbvhi_chunks_of(chunks * TBVHI_CHUNK_SURVIVORS);
    return round;
}

/* ---- What a context holds ---- */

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

/* ---- The message behind tocl_last_error ----
 * A format such as "%.200s" cuts a name that the caller gave, so that the rest of the message still fits. */

TOCL_API const char *tocl_last_error(const tocl_context *context) {
    if (!context) return "";
    const char *long_error = tocli_string(&context->long_error);
    return *long_error ? long_error : context->error;
}

/* This allocates nothing, so that it can report a lack of memory. NOLINTNEXTLINE(cert-dcl50-cpp) */
TOCLI_FORMAT(2) static void tocli_set_error(tocl_context *context, const char *format, ...) {
    va_list args;
    va_start(args, format);
    vsnprintf(context->error, sizeof context->error, format, args);
    va_end(args);
    tocli_clear(&context->long_error);
}

/* Each of these sets the message and gives the status, as in `return TOCLI_REFUSE(context, "the tree is NULL");`. */
#define TOCLI_FAIL(context, status, ...) (tocli_set_error(context, __VA_ARGS__), status)
#define TOCLI_FAIL_PLAIN(context, status) TOCLI_FAIL(context, status, "%s", tocl_status_text(status))
#define TOCLI_OUT_OF_MEMORY(context) TOCLI_FAIL_PLAIN(context, TOCL_ERROR_MEMORY)
#define TOCLI_REFUSE(context, ...) TOCLI_FAIL(context, TOCL_ERROR_ARGUMENT, __VA_ARGS__)
#define TOCLI_REFUSE_NULL_OUT(context) TOCLI_REFUSE(context, "the place for the result is NULL")

/* Turns the code that an OpenCL call gave into a status, and on failure sets a message that names the call. */
static tocl_status tocli_check(tocl_context *context, const char *call, cl_int code) {
    if (code == CL_SUCCESS) return TOCL_OK;
    const tocl_status status = tocli_status_of_error(code);
    return TOCLI_FAIL(context, status, "%s gave %s (%d); %s", call, tocli_code_name(code), (int)code,
                      tocl_status_text(status));
}

/* Calls an OpenCL function and checks it. */
#define TOCLI_CALL(context, function, ...) tocli_check(context, #function, function(__VA_ARGS__))

/* ---- Command queues ---- */

/* If the user included OpenCL 2.0 headers first, they deprecate the only call that makes a queue in OpenCL 1.2. */
#ifdef __GNUC__
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"
#elif defined(_MSC_VER)
#pragma warning(push)
#pragma warning(disable : 4996)
#endif
static tocl_status tocli_new_queue(tocl_context *context, cl_command_queue_properties properties,
                                   cl_command_queue *queue) {
    cl_int code = CL_SUCCESS;
    *queue = clCreateCommandQueue(context->info.context, context->info.device.id, properties, &code);
    return tocli_check(context, "clCreateCommandQueue", code);
}
#ifdef __GNUC__
#pragma GCC diagnostic pop
#elif defined(_MSC_VER)
#pragma warning(pop)
#endif

static void tocli_close_queue(cl_command_queue queue) {
    if (!queue) return;
    clFinish(queue);
    clReleaseCommandQueue(queue);
}

/* Makes later commands wait for all earlier ones, which an out-of-order queue does not do by itself. */
static tocl_status tocli_order_queue(tocl_context *context) {
    if (!(context->queue_properties & CL_QUEUE_OUT_OF_ORDER_EXEC_MODE_ENABLE)) return TOCL_OK;
    return TOCLI_CALL(context, clEnqueueBarrierWithWaitList, context->info.queue, 0, NULL, NULL);
}

/* A call that fails gives no event. */
static void tocli_clear_done(const tocl_events *events) {
    if (events && events->done) *events->done = NULL;
}

/* OpenCL 1.2 refuses a launch of no work-items. A marker stands in for it, so that the caller's `done` event still
 * follows those in the wait list. */
static tocl_status tocli_enqueue_nothing(tocl_context *context, const tocl_events *events) {
    if (!events || (!events->done && events->wait_count == 0)) return TOCL_OK;
    cl_event done = NULL;
    TOCLI_TRY(TOCLI_CALL(context, clEnqueueMarkerWithWaitList, context->info.queue, events->wait_count,
                         events->wait_count ? events->wait_list : NULL, &done));
    if (events->done)
        *events->done = done;
    else
        clReleaseEvent(done);
    return TOCL_OK;
}

/* These two go around the commands of a call that has several, each of which follows tocli_order_queue. */
static tocl_status tocli_begin_commands(tocl_context *context, const tocl_events *events) {
    if (!events || events->wait_count == 0) return TOCL_OK;
    return TOCLI_CALL(context, clEnqueueBarrierWithWaitList, context->info.queue, events->wait_count, events->wait_list,
                      NULL);
}

static tocl_status tocli_end_commands(tocl_context *context, const tocl_events *events) {
    const tocl_events after_all = {0, NULL, events ? events->done : NULL};
    TOCLI_TRY(tocli_order_queue(context));
    return tocli_enqueue_nothing(context, &after_all);
}

/* ---- Device buffers and pinned memory ---- */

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

/* ---- Writing to the device without waiting ----
 *
 * OpenCL reads a write's memory only when its turn comes. So the bytes are first copied to the free end of a pinned
 * block, which starts afresh once its last write is done. A host that runs far ahead of the device needs more blocks.
 */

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

/* ---- What builds on the device keep between calls: scratch memory, and the latest tables of jobs ----
 *
 * A program makes the same few calls in each frame. Their tables stay on the device, so none has to cross again. */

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

/* ---- Measuring the device's clock against the host's ---- */

#define TOCLI_CLOCK_SAMPLES 64
#define TOCLI_MAX_NS_PER_TICK 1000 /* a slower clock is taken to stand still */

/* Times the first and the last of a run of tiny writes. */
static tocl_status tocli_sample_clocks(tocl_context *context, cl_command_queue queue, tocli_buffer *buffer,
                                       tocli_timing *first, tocli_timing *last) {
    const cl_uint word = 0;
    TOCLI_TRY(tocli_reserve_buffer(context, buffer, sizeof word, CL_MEM_READ_WRITE));
    for (size_t i = 0; i < TOCLI_CLOCK_SAMPLES; i++) {
        tocli_timing *timing = i == 0 ? first : last;
        cl_event done = NULL;
        timing->enqueued = tocli_host_time();
        TOCLI_TRY(TOCLI_CALL(context, clEnqueueWriteBuffer, queue, buffer->handle, CL_TRUE, 0, sizeof word, &word, 0,
                             NULL, &done));
        TOCLI_TRY(tocli_check(context, "timing a write", tocli_finish_timing(done, timing)));
    }
    return TOCL_OK;
}

/* Gives the true nanoseconds in one that an event reports: exactly 1 if the clocks agree, and 0 if the device's does
 * not run. It has a queue of its own, so that it waits for none of the caller's commands. */
static tocl_status tocli_measure_clock_rate(tocl_context *context, double *ns_per_tick) {
    cl_command_queue queue = NULL;
    tocli_buffer buffer = {NULL, 0};
    tocli_timing first = {0, 0, 0, 0}, last = first;
    TOCLI_TRY(tocli_new_queue(context, CL_QUEUE_PROFILING_ENABLE, &queue));
    const tocl_status status = tocli_sample_clocks(context, queue, &buffer, &first, &last);
    tocli_close_queue(queue);
    tocli_free_buffer(&buffer);
    TOCLI_TRY(status);
    const double ticks = tocli_device_interval(&first, &last), ns = (double)(last.finished - first.finished);
    const bool runs = ns > 0 && ns < ticks * TOCLI_MAX_NS_PER_TICK;
    *ns_per_tick = tocli_clocks_agree(&first, &last) ? 1 : runs ? ns / ticks : 0;
    return TOCL_OK;
}

/* ---- Starting and stopping a profile, and its table ---- */

TOCL_API tocl_status tocl_start_profile(tocl_context *context) {
    if (!context) return TOCL_ERROR_ARGUMENT;
    if (!(context->queue_properties & CL_QUEUE_PROFILING_ENABLE))
        return TOCLI_REFUSE(context, "the queue keeps no times: set tocl_options.profiling, or adopt a queue that has "
                                     "CL_QUEUE_PROFILING_ENABLE");
    TBVHI_WITHOUT_TRAPS(tocli_reset_profiler(&context->profiler));
    tocli_clear(&context->profile_table);
    context->profiler.running = true;
    return TOCL_OK;
}

static tocl_status tocli_profile_event(tocl_context *context, const char *name, cl_event event) {
    if (!context) return TOCL_ERROR_ARGUMENT;
    if (!context->profiler.running) return TOCL_OK;
    if (!name || !event) return TOCLI_REFUSE(context, "the name or the event is NULL");
    if (!tocli_reserve_launch(&context->profiler, name)) return TOCLI_OUT_OF_MEMORY(context);
    TOCLI_TRY(TOCLI_CALL(context, clRetainEvent, event));
    tocli_record_launch(&context->profiler, event);
    return TOCL_OK;
}

TOCL_API tocl_status tocl_profile_event(tocl_context *context, const char *name, cl_event event) {
    TOCLI_RETURN_WITHOUT_TRAPS(tocli_profile_event(context, name, event));
}

/* Appends two cells: a time, and its percentage of the span. */
static void tocli_append_share(tocli_text *table, double ms, double span_ms) {
    tocli_append_cell(table, ms, 10, 3);
    tocli_append_cell(table, span_ms > 0 ? 100 * ms / span_ms : 0, 7, 1);
}

static void tocli_tabulate_profile(tocli_text *table, const tocl_profile *profile) {
    tocli_append(
        table, "| Kernel                   | Launches |   Total ms | Share % |   Mean ms |    Min ms |    Max ms |\n"
               "|--------------------------|---------:|-----------:|--------:|----------:|----------:|----------:|\n");
    for (size_t i = 0; i < profile->kernel_count; i++) {
        const tocl_kernel_times *times = &profile->kernels[i];
        tocli_appendf(table, "| %-24s | %8.0f |", times->name, (double)times->launches);
        tocli_append_share(table, times->total_ms, profile->span_ms);
        tocli_append_cell(table, times->total_ms / (double)times->launches, 9, 4);
        tocli_append_cell(table, times->min_ms, 9, 4);
        tocli_append_cell(table, times->max_ms, 9, 4);
        tocli_append(table, "\n");
    }
    tocli_appendf(table, "| %-24s | %8s |", "(device idle)", "");
    tocli_append_share(table, profile->idle_ms, profile->span_ms);
    tocli_append(table, "           |           |           |\n");
}

/* Fills in the times, corrected by the host's clock if the device's is wrong. A span that is much shorter than the
 * host's is only a suspicion, because the host may have been late to stop the profile. */
static tocl_status tocli_convert_times(tocl_context *context, tocl_profile *profile) {
    tocli_profiler *profiler = &context->profiler;
    const int64_t host_span = tocli_host_time() - profiler->host_start;
    const double span = (double)(profiler->last_end - profiler->first_start);
    double rate = 1;
    if (profiler->launches > 0 && !tocli_time_is_between(span, host_span / 2, host_span))
        TOCLI_TRY(tocli_measure_clock_rate(context, &rate));
    for (size_t i = 0; i < profiler->kernel_count; i++) {
        profiler->kernels[i].total_ms *= rate;
        profiler->kernels[i].min_ms *= rate;
        profiler->kernels[i].max_ms *= rate;
    }
    profile->span_ms = (rate > 0 ? span * rate : (double)host_span) * TOCLI_MS_PER_NS;
    profile->idle_ms = (double)profiler->idle * rate * TOCLI_MS_PER_NS;
    if (rate == 0)
        tocli_append(&context->profile_table,
                     "The driver's events have no usable times. Only the span is known, from the host's clock.\n\n");
    else if (rate != 1)
        tocli_append(&context->profile_table,
                     "The driver's event times are wrong, and were scaled to the host's clock.\n\n");
    return TOCL_OK;
}

static tocl_status tocli_stop_profile(tocl_context *context, tocl_profile *profile) {
    if (!context) return TOCL_ERROR_ARGUMENT;
    tocli_profiler *profiler = &context->profiler;
    if (!profile) return TOCLI_REFUSE(context, "the profile is NULL");
    memset(profile, 0, sizeof *profile);
    profile->table = "";
    if (!profiler->running) return TOCLI_REFUSE(context, "no profile is running: call tocl_start_profile first");
    profiler->running = false;
    tocli_collect_launches(profiler, true);
    TOCLI_TRY(tocli_check(context, "timing a kernel", profiler->error));

    TOCLI_TRY(tocli_convert_times(context, profile));
    tocli_sort_times(profiler);
    profile->kernels = profiler->kernels;
    profile->kernel_count = profiler->kernel_count;
    tocli_tabulate_profile(&context->profile_table, profile);
    profile->table = tocli_string(&context->profile_table);
    return context->profile_table.failed ? TOCLI_OUT_OF_MEMORY(context) : TOCL_OK;
}

TOCL_API tocl_status tocl_stop_profile(tocl_context *context, tocl_profile *profile) {
    TOCLI_RETURN_WITHOUT_TRAPS(tocli_stop_profile(context, profile));
}

/* ---- Which value a setting has: the caller's override, or else a tuning's, or else the vendor's default ---- */

static tocl_vendor tocli_vendor_under(const tocl_context *context, int vendor_override) {
    return vendor_override == TOCLI_UNSET ? context->info.device.defines_for : (tocl_vendor)vendor_override;
}

/* The vendor whose macro and defaults the kernels get. */
static tocl_vendor tocli_vendor_in_force(const tocl_context *context) {
    return tocli_vendor_under(context, context->vendor_override);
}

/* Sets the vendor's override, and reads the tuning that was stored for that vendor. A failure changes neither. */
static tocl_status tocli_load_tuning(tocl_context *context, int vendor_override) {
    const tocl_vendor vendor = tocli_vendor_under(context, vendor_override);
    if (!tocli_read_tuning_file(&context->tuning_file, &context->info.device, vendor, &context->tuned))
        return TOCLI_OUT_OF_MEMORY(context);
    context->vendor_override = vendor_override;
    return TOCL_OK;
}

/* The tuner starts from the defaults, whatever an earlier tuning decided. */
typedef enum { TOCLI_WITHOUT_TUNING, TOCLI_WITH_TUNING } tocli_tuning_use;

static tocl_setting tocli_resolve(const tocl_context *context, size_t setting, tbvh_layout layout,
                                  tocl_query_kind query_kind, tocli_tuning_use use) {
    TOCLI_ASSERT(tocli_applies(setting, layout, query_kind));
    tocl_setting resolved = {tocli_settings[setting].name, context->overrides[setting], TOCL_ORIGIN_OVERRIDE};
    if (resolved.value == TOCLI_UNSET && use == TOCLI_WITH_TUNING) {
        resolved.value = context->tuned.values[tocli_tuned_query(query_kind)][layout][setting];
        resolved.origin = TOCL_ORIGIN_TUNING;
    }
    if (resolved.value == TOCLI_UNSET) {
        resolved.value =
            tocli_default_value(&context->info.device, context->has_fma, tocli_vendor_in_force(context), setting);
        resolved.origin = TOCL_ORIGIN_DEFAULT;
    }
    return resolved;
}

/* Whether the tuner chooses the setting. */
static bool tocli_is_left_to_tuner(const tocl_context *context, size_t setting) {
    return tocli_settings[setting].is_tuned && context->overrides[setting] == TOCLI_UNSET;
}

/* The variant with the batch kernels, the full stack, and every setting resolved. */
static tocli_variant tocli_resolve_variant(const tocl_context *context, tbvh_layout layout, tocli_features features,
                                           tocl_query_kind query_kind, tocli_tuning_use use) {
    tocli_variant variant = {(int)tocli_vendor_in_force(context), (int)layout, features, TOCLI_BATCH_KERNELS, 0, {0}};
    for (size_t setting = 0; setting < TOCLI_SETTINGS; setting++)
        variant.values[setting] = tocli_applies(setting, layout, query_kind)
                                      ? tocli_resolve(context, setting, layout, query_kind, use).value
                                      : TOCLI_UNSET;
    return variant;
}

/* Index 0 is the vendor's macro. The settings that apply follow from index 1, in the order of their table. */
TOCL_API bool tocl_get_setting(const tocl_context *context, tbvh_layout layout, tocl_query_kind kind, size_t index,
                               tocl_setting *setting) {
    if (!context || !setting || !tocli_is_device_layout(layout) || !tocli_is_query_kind(kind)) return false;
    if (index == 0) {
        setting->name = tocli_vendors[tocli_vendor_in_force(context)].macro;
        setting->value = 1;
        setting->origin = context->vendor_override == TOCLI_UNSET ? TOCL_ORIGIN_DEFAULT : TOCL_ORIGIN_OVERRIDE;
        return true;
    }
    for (size_t row = 0; row < TOCLI_SETTINGS; row++) {
        if (!tocli_applies(row, layout, kind) || --index > 0) continue;
        *setting = tocli_resolve(context, row, layout, kind, TOCLI_WITH_TUNING);
        return true;
    }
    return false;
}

TOCL_API tbvh_layout tocl_best_layout(const tocl_context *context, tocl_query_kind kind, tocl_origin *origin) {
    const int tuned = context ? context->tuned.best_layout[tocli_tuned_query(kind)] : TOCLI_UNSET;
    if (origin) *origin = tuned == TOCLI_UNSET ? TOCL_ORIGIN_DEFAULT : TOCL_ORIGIN_TUNING;
    return tuned == TOCLI_UNSET ? TOCLI_DEFAULT_LAYOUT : (tbvh_layout)tuned;
}

/* ---- The caller's overrides ---- */

/* Exactly one vendor's macro is 1 at any time. For example, on an NVIDIA GPU on which ISAMD has been set to 1:
 *     ISINTEL = 1                           gives ISINTEL
 *     ISAMD = 0                             gives ISOTHER, which cannot itself be turned off
 *     ISAMD or ISNVIDIA = TOCL_NO_OVERRIDE  gives the device's own ISNVIDIA back
 *     ISINTEL = 0 or TOCL_NO_OVERRIDE       changes nothing */
static tocl_status tocli_override_vendor(tocl_context *context, tocl_vendor vendor, int value) {
    const tocl_vendor in_force = tocli_vendor_in_force(context);
    int next = context->vendor_override;
    if (value == 1) {
        next = (int)vendor;
    } else if (value == TOCL_NO_OVERRIDE) {
        if (vendor == in_force || vendor == context->info.device.defines_for) next = TOCLI_UNSET;
    } else if (value != 0 || (vendor == in_force && vendor == TOCL_VENDOR_OTHER)) {
        return TOCLI_REFUSE(context, "%s cannot be %d: set one vendor's macro to 1", tocli_vendors[vendor].macro,
                            value);
    } else if (vendor == in_force) {
        next = TOCL_VENDOR_OTHER;
    }
    if (tocli_vendor_under(context, next) != in_force) return tocli_load_tuning(context, next);
    context->vendor_override = next;
    return TOCL_OK;
}

/* Continues the error message with a list, which the caller appends to the text that this returns. */
static tocli_text *tocli_list_choices(tocl_context *context) {
    tocli_appendf(&context->long_error, "%s; the choices are", context->error);
    return &context->long_error;
}

static tocl_status tocli_override_setting(tocl_context *context, size_t setting, int value) {
    const tocli_setting_spec *spec = &tocli_settings[setting];
    if (value == TOCL_NO_OVERRIDE || tocli_allows(&context->info.device, setting, value)) {
        context->overrides[setting] = value;
        return TOCL_OK;
    }
    tocli_set_error(context, "%s cannot be %d on this device", spec->name, value);
    tocli_text *list = tocli_list_choices(context);
    for (int i = 0; i < spec->choice_count; i++)
        if (tocli_allows(&context->info.device, setting, spec->choices[i]))
            tocli_appendf(list, " %d", spec->choices[i]);
    return TOCL_ERROR_ARGUMENT;
}

TOCL_API tocl_status tocl_override(tocl_context *context, const char *name, int value) {
    if (!context) return TOCL_ERROR_ARGUMENT;
    if (!name) return TOCLI_REFUSE(context, "the setting's name is NULL");
    for (size_t i = 0; i < TOCLI_SETTINGS; i++)
        if (strcmp(name, tocli_settings[i].name) == 0) return tocli_override_setting(context, i, value);
    for (size_t i = 0; i < TOCLI_VENDORS; i++)
        if (strcmp(name, tocli_vendors[i].macro) == 0) return tocli_override_vendor(context, (tocl_vendor)i, value);

    tocli_set_error(context, "there is no setting \"%.100s\"", name);
    tocli_text *list = tocli_list_choices(context);
    for (size_t i = 0; i < TOCLI_SETTINGS; i++) tocli_appendf(list, " %s", tocli_settings[i].name);
    for (size_t i = 0; i < TOCLI_VENDORS; i++) tocli_appendf(list, " %s", tocli_vendors[i].macro);
    return TOCL_ERROR_ARGUMENT;
}

/* ---- Closing a context ----
 * Scenes and programs own a share of their context, so that the caller may free them all in any order. */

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

/* ---- Opening a context ---- */

#define TOCLI_DEFAULT_CHUNK_SIZE ((size_t)1 << 18)

static tocl_status tocli_adopt_context(tocl_context *context, cl_context handle) {
    TOCLI_TRY(TOCLI_CALL(context, clRetainContext, handle));
    context->info.context = handle;
    return TOCL_OK;
}

static tocl_status tocli_adopt_queue(tocl_context *context, const tocl_options *options) {
    cl_command_queue queue = options->queue;
    cl_context handle = NULL;
    cl_device_id id = NULL;
    TOCLI_TRY(TOCLI_CALL(context, clGetCommandQueueInfo, queue, CL_QUEUE_CONTEXT, sizeof(cl_context), &handle, NULL));
    TOCLI_TRY(TOCLI_CALL(context, clGetCommandQueueInfo, queue, CL_QUEUE_DEVICE, sizeof(cl_device_id), &id, NULL));
    TOCLI_TRY(TOCLI_CALL(context, clGetCommandQueueInfo, queue, CL_QUEUE_PROPERTIES, sizeof context->queue_properties,
                         &context->queue_properties, NULL));
    if (options->context && options->context != handle)
        return TOCLI_REFUSE(context, "the queue belongs to another context than the one given");
    if (!tocli_describe(id, &context->info.device)) return TOCL_ERROR_NO_DEVICE;
    TOCLI_TRY(tocli_adopt_context(context, handle));
    TOCLI_TRY(TOCLI_CALL(context, clRetainCommandQueue, queue));
    context->info.queue = queue;
    return TOCL_OK;
}

static tocl_status tocli_new_context(tocl_context *context) {
    cl_platform_id platform = NULL;
    if (!tocli_platform_of(context->info.device.id, &platform)) return TOCL_ERROR_OPENCL;
    const cl_context_properties properties[] = {CL_CONTEXT_PLATFORM, (cl_context_properties)platform, 0};
    cl_int code = CL_SUCCESS;
    context->info.context = clCreateContext(properties, 1, &context->info.device.id, NULL, NULL, &code);
    return tocli_check(context, "clCreateContext", code);
}

/* Chooses a device, and makes a queue on it. */
static tocl_status tocli_open_device(tocl_context *context, const tocl_options *options) {
    tocli_text wanted = tocli_new_text(&context->allocator);
    if (options->device && *options->device)
        tocli_append(&wanted, options->device);
    else if (!options->context)
        tocli_append_variable(&wanted, "TINY_OCL_DEVICE");
    const tocl_status status =
        wanted.failed ? TOCL_ERROR_MEMORY
                      : tocli_choose_device(options->context, tocli_string(&wanted), &context->info.device);
    if (status == TOCL_ERROR_NO_MATCH)
        tocli_set_error(context, "\"%.200s\": %s", tocli_string(&wanted), tocl_status_text(status));
    tocli_clear(&wanted);
    TOCLI_TRY(status);
    TOCLI_TRY(options->context ? tocli_adopt_context(context, options->context) : tocli_new_context(context));
    context->queue_properties = options->profiling ? CL_QUEUE_PROFILING_ENABLE : 0;
    return tocli_new_queue(context, context->queue_properties, &context->info.queue);
}

/* Asks for what the kernels depend on and tocl_device does not hold. */
static tocl_status tocli_read_abilities(tocl_context *context) {
    cl_device_id id = context->info.device.id;
    cl_device_fp_config floats = 0;
    TOCLI_TRY(TOCLI_CALL(context, clGetDeviceInfo, id, CL_DEVICE_SINGLE_FP_CONFIG, sizeof floats, &floats, NULL));
    context->has_fma = (floats & CL_FP_FMA) != 0;
    return TOCLI_CALL(context, clGetDeviceInfo, id, CL_DEVICE_LOCAL_MEM_SIZE, sizeof context->local_memory,
                      &context->local_memory, NULL);
}

/* Fills in a zeroed context. All that tocli_release_context needs is set before the first step that can fail. */
static tocl_status tocli_start_context(tocl_context *context, const tocl_options *options) {
    context->owners = 1;
    context->allocator = options->allocator;
    context->tasks = options->tasks;
    context->chunk_size = options->chunk_size ? options->chunk_size : TOCLI_DEFAULT_CHUNK_SIZE;
    context->long_error = context->tuning_file = context->tuning_table = context->profile_table =
        tocli_new_text(&context->allocator);
    context->profiler.allocator = &context->allocator;
    context->plain.context = context;
    for (size_t i = 0; i < TOCLI_SETTINGS; i++) context->overrides[i] = TOCLI_UNSET;

    TOCLI_TRY(options->queue ? tocli_adopt_queue(context, options) : tocli_open_device(context, options));
    TOCLI_TRY(tocli_read_abilities(context));
    tocli_find_tuning_file(&context->tuning_file, options->tuning_file);
    context->info.tuning_file = tocli_string(&context->tuning_file);
    return context->tuning_file.failed ? TOCL_ERROR_MEMORY : tocli_load_tuning(context, TOCLI_UNSET);
}

static tocl_status tocli_give_message(tocl_status status, const char *text, char *message, size_t capacity) {
    if (message) snprintf(message, capacity, "%s", *text || status == TOCL_OK ? text : tocl_status_text(status));
    return status;
}

static tocl_status tocli_open(const tocl_options *options, tocl_context **out, char *message, size_t capacity) {
    tocl_options defaults;
    memset(&defaults, 0, sizeof defaults);
    if (!options) options = &defaults;
    if (!out) return tocli_give_message(TOCL_ERROR_ARGUMENT, "the place for the result is NULL", message, capacity);
    *out = NULL;
    if (!options->allocator.allocate != !options->allocator.release)
        return tocli_give_message(TOCL_ERROR_ARGUMENT, "the allocator has only one of its functions", message,
                                  capacity);
    tocl_context *context = TOCLI_NEW(&options->allocator, tocl_context, 1);
    if (!context) return tocli_give_message(TOCL_ERROR_MEMORY, "", message, capacity);
    const tocl_status status = tocli_start_context(context, options);
    tocli_give_message(status, tocl_last_error(context), message, capacity);
    if (status == TOCL_OK)
        *out = context;
    else
        tocli_release_context(context);
    return status;
}

TOCL_API tocl_status tocl_open_with_message(const tocl_options *options, tocl_context **out, char *message,
                                            size_t capacity) {
    TOCLI_RETURN_WITHOUT_TRAPS(tocli_open(options, out, message, capacity));
}

TOCL_API tocl_status tocl_open(const tocl_options *options, tocl_context **out) {
    return tocl_open_with_message(options, out, NULL, 0);
}

TOCL_API const tocl_info *tocl_get_info(const tocl_context *context) { return context ? &context->info : NULL; }

/* ---- The free room among a scene's trees ---- */

typedef struct tocli_gap {
    uint64_t start, end;
} tocli_gap;

/* The gaps are in order, and none touches another. The last has no end. Their owner keeps the array long enough. */
typedef struct tocli_room {
    tocli_gap *gaps;
    size_t count;
} tocli_room;

static void tocli_reset_room(tocli_room *room, uint64_t used) {
    room->gaps[0].start = used;
    room->gaps[0].end = UINT64_MAX;
    room->count = 1;
}

static void tocli_copy_room(tocli_room *to, const tocli_room *from) {
    memcpy(to->gaps, from->gaps, from->count * sizeof *from->gaps);
    to->count = from->count;
}

/* Where the last tree ends. */
static uint64_t tocli_used_room(const tocli_room *room) { return room->gaps[room->count - 1].start; }

static void tocli_remove_gap(tocli_room *room, tocli_gap *gap) {
    room->count--;
    memmove(gap, gap + 1, (size_t)(room->gaps + room->count - gap) * sizeof *gap);
}

/* Takes from the first gap that is large enough, and returns the offset. */
static uint64_t tocli_take_room(tocli_room *room, uint64_t size) {
    tocli_gap *gap = room->gaps;
    while (gap->end - gap->start < size) gap++;
    const uint64_t start = gap->start;
    gap->start += size;
    if (gap->start == gap->end) tocli_remove_gap(room, gap);
    return start;
}

static void tocli_give_room(tocli_room *room, uint64_t start, uint64_t size) {
    if (size == 0) return;
    tocli_gap *next = room->gaps;
    while (next->start < start) next++;
    if (next->start > start + size) {
        memmove(next + 1, next, (size_t)(room->gaps + room->count - next) * sizeof *next);
        room->count++;
        next->end = start + size;
    }
    next->start = start;
    if (next == room->gaps || next[-1].end < start) return;
    next[-1].end = next->end;
    tocli_remove_gap(room, next);
}

/* ---- The sizes of a tree's block, which docs/formats.md gives ---- */

TOCLI_STATIC_ASSERT(header_size, sizeof(tbvhi_block_header) == (size_t)TBVHI_HEADER_QUADS * TBVHI_QUAD_BYTES);
TOCLI_STATIC_ASSERT(header_bounds,
                    offsetof(tbvhi_block_header, lo) == (size_t)TBVHI_HEADER_BOUNDS_QUAD * TBVHI_QUAD_BYTES);
TOCLI_STATIC_ASSERT(header_sections,
                    offsetof(tbvhi_block_header, key_frames) == (size_t)TBVHI_HEADER_SECTIONS_QUAD * TBVHI_QUAD_BYTES);
TOCLI_STATIC_ASSERT(device_quality, TBVHI_DEVICE_QUALITY == TBVH_QUALITY_FAST);

/* A kernel's offsets are 32-bit numbers of quads. */
#define TOCLI_MAX_SCENE_SIZE ((uint64_t)UINT32_MAX * TBVHI_QUAD_BYTES)

static uint64_t tocli_section_size(uint64_t quads) {
    return (quads + TBVHI_SECTION_QUADS - 1) / TBVHI_SECTION_QUADS * TBVHI_SECTION_QUADS * TBVHI_QUAD_BYTES;
}

/* Of a static tree without sections. */
static uint64_t tocli_block_size(tbvh_layout layout, tbvh_kind kind, uint64_t nodes, uint64_t slots) {
    const unsigned pairs = layout == TBVH_LAYOUT_BVH2 ? 1 : 2;
    const unsigned node_quads = layout == TBVH_LAYOUT_CWBVH ? TBVHI_CWBVH_QUADS : pairs * TBVHI_PAIR_QUADS;
    return tocli_section_size(TBVHI_HEADER_QUADS + nodes * node_quads) +
           tocli_section_size(slots * TBVHI_SLOT_QUADS((unsigned)kind) + TBVHI_TAIL_QUADS);
}

/* Only the device learns how many nodes a build makes, so a tree gets room for as many as it has slots. */
static uint64_t tocli_largest_block(tbvh_layout layout, tbvh_kind kind, uint64_t prims) {
    return tocli_block_size(layout, kind, prims + 1, prims + 1);
}

/* ---- The traits of a tree, which decide what kernels its scene needs and which calls it allows ---- */

/* A set of traits has a bit for each. */
typedef enum {
    TOCLI_HAS_SHAPES,
    TOCLI_HAS_CURVES,
    TOCLI_HAS_INSTANCES,
    TOCLI_HAS_MOTION,
    TOCLI_HAS_MESH_MASKS,
    TOCLI_LACKS_INDEX, /* so that a kernel cannot get from a hit to its slot */
    TOCLI_TRAITS
} tocli_trait;

static unsigned tocli_trait_if(bool condition, tocli_trait trait) { return condition ? 1u << trait : 0; }
static bool tocli_has_trait(unsigned traits, tocli_trait trait) { return (traits >> trait & 1) != 0; }

/* For a tree without features or sections, such as the device builds. Nothing is looked up in a shape's slot. */
static unsigned tocli_plain_traits(unsigned kind, unsigned prims) {
    return tocli_trait_if(kind == TBVHI_KIND_SHAPES, TOCLI_HAS_SHAPES) |
           tocli_trait_if(kind == TBVHI_KIND_INSTANCES, TOCLI_HAS_INSTANCES) |
           tocli_trait_if(kind != TBVHI_KIND_SHAPES && prims > 0, TOCLI_LACKS_INDEX);
}

static unsigned tocli_traits_of(const tbvhi_block_header *header) {
    const unsigned plain = tocli_plain_traits(header->kind, header->prim_count);
    return (plain & ~tocli_trait_if(header->index_offset != 0, TOCLI_LACKS_INDEX)) |
           tocli_trait_if((header->layout & TBVHI_HAS_CURVES) != 0, TOCLI_HAS_CURVES) |
           tocli_trait_if((header->layout & TBVHI_HAS_MOTION) != 0, TOCLI_HAS_MOTION) |
           tocli_trait_if((header->layout & TBVHI_HAS_MASKS) != 0, TOCLI_HAS_MESH_MASKS);
}

/* The most instances on a path from this tree down. */
static unsigned tocli_levels_of(const tbvhi_block_header *header) {
    if (header->kind != TBVHI_KIND_INSTANCES) return 0;
    return header->layout & TBVHI_HAS_SCENES ? header->levels : 1;
}

/* ---- A scene: one buffer on the device, and what the host knows of the trees in it ----
 *
 *     | top level, and room for it to grow | tree 2 | gap | tree 0 | tree 5 | free |
 *                                          ^ trees_start, which is 0 without instances */

/* A number without a tree has all zeros. */
typedef struct tocli_tree {
    uint64_t offset, room; /* in bytes, from trees_start */
    uint64_t revision;     /* of the segment that it is a copy of, or 0 */
    uint64_t last_call;    /* that named it, by which a call finds a number that it was given twice */
    uint64_t size;         /* of its block, or 0 if only the device knows it */
    tbvh_kind kind;
    unsigned traits;
    uint32_t prims, references;
    uint32_t depth;      /* TBVH_MAX_DEPTH if only the device knows it */
    bool has_local_cost; /* whether its header has one from before any refit */
    bool has_fragments;  /* whether a refit has found those of its split triangles */
    bool is_damaged;     /* A call failed after it had begun to write the tree. */
    bool has_structure;  /* Its links and the numbers in its slots are whole, so a refit can mend it. */
} tocli_tree;

struct tocl_scene {
    tocl_context *context;
    tocli_buffer buffer;
    tocli_buffer fragments;  /* made on demand; see build/fragments.h */
    tocli_buffer winding;    /* made on demand; see query/winding.h */
    bool winding_is_current; /* whether no tree and no top level has changed since then */
    tbvh_layout layout;
    bool instances;
    bool root_is_current; /* whether the top level fits the trees as they are now, or the only tree exists */
    bool root_is_damaged; /* A call failed after it had begun to write the top level. */
    uint64_t trees_start;
    uint64_t calls;
    unsigned levels, top_level_traits; /* both 0 without instances */
    uint64_t top_level_size;           /* as tocli_tree.size */
    /* The greatest that it has ever held, so that its kernels seldom change. The second is of inner scenes' top levels.
     */
    size_t top_level_depth, inner_depth, tree_depth;

    /* One allocation holds these four arrays, each for `tree_capacity` trees. */
    tocli_tree *trees;
    tocli_room room, planned_room; /* now, and if the call in progress succeeds */
    uint64_t *revisions;           /* a hash table with two entries a tree, for an update */
    size_t tree_capacity;          /* a power of two */
    size_t tree_count;             /* one more than the highest number that has a tree */
    size_t trees_with[TOCLI_TRAITS], damaged_trees;
};

static const tocli_tree *tocli_find_tree(const tocl_scene *scene, uint32_t number) {
    return number < scene->tree_count && scene->trees[number].room > 0 ? &scene->trees[number] : NULL;
}

/* The lowest number of a tree that has the trait, or TBVH_NONE. */
static uint32_t tocli_tree_with(const tocl_scene *scene, tocli_trait trait) {
    if (scene->trees_with[trait] == 0) return TBVH_NONE;
    uint32_t number = 0;
    while (!tocli_has_trait(scene->trees[number].traits, trait)) number++;
    return number;
}

/* Whether the top level or any tree has the trait. */
static bool tocli_scene_has(const tocl_scene *scene, tocli_trait trait) {
    return scene->trees_with[trait] > 0 || tocli_has_trait(scene->top_level_traits, trait);
}

static tocli_features tocli_features_of_scene(const tocl_scene *scene) {
    const tocli_features features = {(int)scene->levels, tocli_scene_has(scene, TOCLI_HAS_CURVES),
                                     tocli_scene_has(scene, TOCLI_HAS_MOTION),
                                     tocli_scene_has(scene, TOCLI_HAS_MESH_MASKS)};
    return features;
}

static tocl_status tocli_reserve_trees(tocl_scene *scene, size_t count) {
    if (count <= scene->tree_capacity) return TOCL_OK;
    size_t capacity = 1;
    while (capacity < count) capacity *= 2;
    /* A gap may follow each tree, and each unused hole that came with one in an update. */
    const size_t gaps = 2 * capacity + 2;
    const size_t each = sizeof(tocli_tree) + 4 * sizeof(tocli_gap) + 2 * sizeof(uint64_t);
    tocli_tree *trees = (tocli_tree *)tocli_allocate(&scene->context->allocator, capacity + 1, each);
    if (!trees) return TOCLI_OUT_OF_MEMORY(scene->context);
    tocli_room room = {(tocli_gap *)(void *)(trees + capacity), 0};
    tocli_reset_room(&room, 0);
    if (scene->trees) {
        memcpy(trees, scene->trees, scene->tree_capacity * sizeof *trees);
        tocli_copy_room(&room, &scene->room);
    }
    tocli_release(&scene->context->allocator, scene->trees);
    scene->trees = trees;
    scene->room = room;
    scene->planned_room.gaps = room.gaps + gaps;
    scene->revisions = (uint64_t *)(void *)(scene->planned_room.gaps + gaps);
    scene->tree_capacity = capacity;
    return TOCL_OK;
}

/* Every change of a tree is made here. The top level may use any tree that exists, so it is then out of date. */
static void tocli_set_tree(tocl_scene *scene, size_t number, tocli_tree tree) {
    TOCLI_ASSERT(number < scene->tree_capacity);
    const tocli_tree old = scene->trees[number];
    for (int trait = 0; trait < TOCLI_TRAITS; trait++)
        scene->trees_with[trait] += (size_t)tocli_has_trait(tree.traits, (tocli_trait)trait) -
                                    (size_t)tocli_has_trait(old.traits, (tocli_trait)trait);
    scene->damaged_trees += (size_t)tree.is_damaged - (size_t)old.is_damaged;
    scene->root_is_current = scene->instances ? scene->root_is_current && old.room == 0 : tree.room > 0;
    scene->winding_is_current = false;
    scene->tree_count = tocli_max(scene->tree_count, number + 1);
    size_t *depth = tree.kind == TBVH_KIND_INSTANCES ? &scene->inner_depth : &scene->tree_depth;
    *depth = tocli_max(*depth, tree.depth);
    scene->trees[number] = tree;
    while (scene->tree_count > 0 && scene->trees[scene->tree_count - 1].room == 0) scene->tree_count--;
}

/* Forgets the trees and the top level. */
static void tocli_empty_scene(tocl_scene *scene) {
    memset(scene->trees, 0, scene->tree_count * sizeof *scene->trees);
    memset(scene->trees_with, 0, sizeof scene->trees_with);
    scene->tree_count = scene->damaged_trees = 0;
    scene->root_is_current = scene->root_is_damaged = false;
    tocli_reset_room(&scene->room, 0);
}

static tocl_status tocli_check_undamaged(const tocl_scene *scene) {
    if (scene->damaged_trees == 0) return TOCL_OK;
    return TOCLI_REFUSE(scene->context, "a failed call left trees half written: build, upload or remove them");
}

static tocl_status tocli_check_traceable(const tocl_scene *scene) {
    TOCLI_TRY(tocli_check_undamaged(scene));
    if (scene->root_is_current) return TOCL_OK;
    if (!scene->instances || scene->tree_count == 0)
        return TOCLI_REFUSE(scene->context,
                            "the scene is empty, or its last update failed: build it, or call tocl_update again");
    return TOCLI_REFUSE(scene->context,
                        "the scene has no top level for its trees as they are now: call tocl_enqueue_build_instances");
}

static tocl_status tocli_check_scene_size(const tocl_scene *scene, uint64_t size) {
    if (size > TOCLI_MAX_SCENE_SIZE)
        return TOCLI_FAIL(scene->context, TOCL_ERROR_DEVICE_MEMORY, "a scene holds at most 64 GiB");
    return tocli_check_allocation(scene->context, size);
}

/* Replaces the buffer by one of `size` bytes with the same contents. The top level is lost if the trees move. A driver
 * may allocate only at a buffer's first use, so the old one stays until a copy has been accepted, if only of a byte. */
static tocl_status tocli_replace_buffer(tocl_scene *scene, uint64_t trees_start, size_t size) {
    tocl_context *context = scene->context;
    const bool trees_move = trees_start != scene->trees_start;
    const size_t end = tocli_min((size_t)(scene->trees_start + tocli_used_room(&scene->room)), scene->buffer.size);
    size_t from = trees_move ? (size_t)scene->trees_start : 0, to = trees_move ? (size_t)trees_start : 0;
    const size_t length = end > from ? end - from : 1;
    if (end <= from) from = to = 0;
    tocli_buffer grown = {NULL, 0};
    TOCLI_TRY(tocli_order_queue(context));
    TOCLI_TRY(tocli_reserve_buffer(context, &grown, size, CL_MEM_READ_WRITE));
    const tocl_status status = scene->buffer.handle
                                   ? TOCLI_CALL(context, clEnqueueCopyBuffer, context->info.queue, scene->buffer.handle,
                                                grown.handle, from, to, length, 0, NULL, NULL)
                                   : TOCL_OK;
    tocli_free_buffer(status == TOCL_OK ? &scene->buffer : &grown);
    if (status != TOCL_OK) return status;
    scene->buffer = grown;
    scene->trees_start = trees_start;
    scene->root_is_current &= !trees_move;
    for (size_t i = 0; trees_move && i < scene->tree_count; i++) scene->trees[i].revision = 0;
    return TOCL_OK;
}

/* Makes the buffer hold `used` bytes of trees from `trees_start` on. It grows by half, if the device has room for that.
 */
static tocl_status tocli_grow_scene(tocl_scene *scene, uint64_t trees_start, uint64_t used) {
    const size_t held = scene->buffer.size;
    if (trees_start + used <= held && trees_start == scene->trees_start) return TOCL_OK;
    TOCLI_TRY(tocli_check_scene_size(scene, trees_start + used));
    const size_t least = tocli_max((size_t)(trees_start + used), held);
    const size_t ample = tocli_min(held + held / 2, tocli_max_allocation(scene->context));
    if (least == held || least >= ample) return tocli_replace_buffer(scene, trees_start, least);
    const tocl_status status = tocli_replace_buffer(scene, trees_start, ample);
    return status == TOCL_ERROR_DEVICE_MEMORY ? tocli_replace_buffer(scene, trees_start, least) : status;
}

/* Passes a call's status on. After a failure, a buffer that holds nothing may be what the device had no room for. */
static tocl_status tocli_drop_unused_buffer(tocl_scene *scene, tocl_status status) {
    if (status != TOCL_OK && tocli_used_room(&scene->room) == 0 && !scene->root_is_current)
        tocli_free_buffer(&scene->buffer);
    return status;
}

/* Ends a call that enqueues changes to the scene. */
static tocl_status tocli_end_edit(tocl_scene *scene, tocl_status status, const tocl_events *events) {
    return status == TOCL_OK ? tocli_end_commands(scene->context, events) : tocli_drop_unused_buffer(scene, status);
}

TOCL_API void tocl_free_scene(tocl_scene *scene) {
    if (!scene) return;
    tocl_context *context = scene->context;
    tbvhi_traps traps;
    tbvhi_mask_traps(&traps);
    tocli_free_buffer(&scene->buffer);
    tocli_free_buffer(&scene->fragments);
    tocli_free_buffer(&scene->winding);
    tocli_release(&context->allocator, scene->trees);
    tocli_release(&context->allocator, scene);
    tocli_release_context(context);
    tbvhi_restore_traps(&traps);
}

#define TOCLI_DEFAULT_INSTANCE_ROOM 1024u

TOCL_API tocl_status tocl_create_scene(tocl_context *context, const tocl_scene_options *options, tocl_scene **out) {
    if (out) *out = NULL;
    if (!context) return TOCL_ERROR_ARGUMENT;
    if (!out) return TOCLI_REFUSE_NULL_OUT(context);
    const tocl_scene_options defaults = {TBVH_LAYOUT_CPU, false, 0};
    if (!options) options = &defaults;
    const tbvh_layout layout =
        options->layout == TBVH_LAYOUT_CPU ? tocl_best_layout(context, TOCL_QUERY_INTERSECT, NULL) : options->layout;
    if (!tocli_is_device_layout(layout)) return TOCLI_REFUSE(context, "the layout is unknown");
    if (options->instance_room > TBVH_MAX_PRIMS) return TOCLI_REFUSE(context, "instance_room is above TBVH_MAX_PRIMS");
    tocl_scene *scene = TOCLI_NEW(&context->allocator, tocl_scene, 1);
    if (!scene) return TOCLI_OUT_OF_MEMORY(context);
    scene->context = context;
    context->owners++;
    scene->layout = layout;
    scene->instances = options->instances;
    scene->levels = options->instances ? 1 : 0;
    const size_t instance_room = options->instance_room ? options->instance_room : TOCLI_DEFAULT_INSTANCE_ROOM;
    if (scene->instances) scene->trees_start = tocli_largest_block(layout, TBVH_KIND_INSTANCES, instance_room);
    const tocl_status status = tocli_reserve_trees(scene, 1);
    if (status == TOCL_OK)
        *out = scene;
    else
        tocl_free_scene(scene);
    return status;
}

TOCL_API cl_mem tocl_scene_buffer(const tocl_scene *scene) {
    return scene && scene->damaged_trees == 0 && !scene->root_is_damaged ? scene->buffer.handle : NULL;
}

TOCL_API size_t tocl_tree_offset(const tocl_scene *scene, uint32_t tree) {
    if (scene && tree == TOCL_WHOLE_SCENE) return scene->root_is_current && scene->damaged_trees == 0 ? 0 : SIZE_MAX;
    const tocli_tree *found = scene ? tocli_find_tree(scene, tree) : NULL;
    return found ? (size_t)(scene->trees_start + found->offset) : SIZE_MAX;
}

/* ---- Putting single trees into a scene, and taking them out ---- */

/* Checks the number of a tree that is to be made, and makes sure that the scene can list it. */
static tocl_status tocli_admit_number(tocl_scene *scene, uint32_t number) {
    if (number >= TOCL_MAX_TREES)
        return TOCLI_REFUSE(scene->context, "tree %u: a tree's number must be less than TOCL_MAX_TREES",
                            (unsigned)number);
    if (number > 0 && !scene->instances)
        return TOCLI_REFUSE(scene->context, "tree %u: a scene without instances has only tree 0", (unsigned)number);
    return tocli_reserve_trees(scene, (size_t)number + 1);
}

static tocl_status tocli_refuse_missing_tree(const tocl_scene *scene, uint32_t number) {
    return TOCLI_REFUSE(scene->context, "the scene has no tree %u", (unsigned)number);
}

/* The room of a tree of `size` bytes that replaces `old`. One that has had to move is likely to grow again. */
static uint64_t tocli_room_for(const tocli_tree *old, uint64_t size) {
    if (size <= old->room) return old->room;
    const uint64_t ample = tocli_section_size((old->room + old->room / 4) / TBVHI_QUAD_BYTES);
    return size > ample ? size : ample;
}

/* Finds that tree a place in the scene's planned room, and returns its offset. */
static uint64_t tocli_plan_place(tocl_scene *scene, const tocli_tree *old, uint64_t size) {
    if (size <= old->room) return old->offset;
    tocli_give_room(&scene->planned_room, old->offset, old->room);
    return tocli_take_room(&scene->planned_room, tocli_room_for(old, size));
}

static tbvhi_block_header tocli_header_of(const tbvh_segment *segment) {
    tbvhi_block_header header;
    memcpy(&header, segment->bytes, sizeof header);
    return header;
}

/* What the host keeps of a tree that the CPU built. */
static tocli_tree tocli_tree_of_segment(const tbvh_segment *segment, uint64_t offset, uint64_t room) {
    const tbvhi_block_header header = tocli_header_of(segment);
    tocli_tree tree;
    memset(&tree, 0, sizeof tree);
    tree.offset = offset;
    tree.room = room;
    tree.size = segment->size;
    tree.kind = (tbvh_kind)header.kind;
    tree.traits = tocli_traits_of(&header);
    tree.prims = header.prim_count;
    tree.references = header.slot_count - 1;
    tree.depth = header.depth;
    tree.has_local_cost = header.built_local_cost > 0;
    tree.has_structure = true;
    return tree;
}

static tocl_status tocli_upload_tree(tocl_scene *scene, uint32_t number, const tbvh_bvh *bvh,
                                     const tocl_events *events) {
    tocl_context *context = scene->context;
    if (!bvh) return TOCLI_REFUSE(context, "the tree is NULL");
    tbvh_stats stats;
    tbvh_get_stats(bvh, &stats);
    tbvh_segment segment;
    if (!tocli_is_device_layout(stats.layout)) return TOCLI_FAIL_PLAIN(context, TOCL_ERROR_LAYOUT);
    if (!tbvh_get_segment(bvh, 0, &segment)) return TOCLI_FAIL_PLAIN(context, TOCL_ERROR_MEMORY);
    if (stats.layout != scene->layout)
        return TOCLI_REFUSE(context, "the tree's layout is %s, and the scene's is %s", tocli_layout_names[stats.layout],
                            tocli_layout_names[scene->layout]);
    if (stats.kind == TBVH_KIND_INSTANCES)
        return TOCLI_REFUSE(context, "an instanced scene cannot be a tree of another that is built on the device: nest "
                                     "them with tbvh_build_scene, and upload the whole");
    if (stats.moves && scene->instances)
        return TOCLI_REFUSE(context, "the tree has key frames, and the device builds no top level over such a tree: "
                                     "use tbvh_build_scene, and upload the whole");
    TOCLI_TRY(tocli_admit_number(scene, number));

    const tocli_tree *old = &scene->trees[number];
    tocli_copy_room(&scene->planned_room, &scene->room);
    const uint64_t offset = tocli_plan_place(scene, old, segment.size);
    TOCLI_TRY(tocli_reserve_staging(context, segment.size));
    TOCLI_TRY(tocli_begin_commands(context, events));
    TOCLI_TRY(tocli_grow_scene(scene, scene->trees_start, tocli_used_room(&scene->planned_room)));
    TOCLI_TRY(tocli_write_staged(context, scene->buffer.handle, (size_t)(scene->trees_start + offset), segment.bytes,
                                 segment.size));
    tocli_copy_room(&scene->room, &scene->planned_room);
    tocli_set_tree(scene, number, tocli_tree_of_segment(&segment, offset, tocli_room_for(old, segment.size)));
    return TOCL_OK;
}

TOCL_API tocl_status tocl_enqueue_upload_tree(tocl_scene *scene, uint32_t tree, const tbvh_bvh *bvh,
                                              const tocl_events *events) {
    tocli_clear_done(events);
    if (!scene) return TOCL_ERROR_ARGUMENT;
    TOCLI_RETURN_WITHOUT_TRAPS(tocli_end_edit(scene, tocli_upload_tree(scene, tree, bvh, events), events));
}

TOCL_API tocl_status tocl_remove_tree(tocl_scene *scene, uint32_t tree) {
    if (!scene) return TOCL_ERROR_ARGUMENT;
    const tocli_tree *found = tocli_find_tree(scene, tree);
    if (!found) return tocli_refuse_missing_tree(scene, tree);
    tocli_give_room(&scene->room, found->offset, found->room);
    tocli_tree none;
    memset(&none, 0, sizeof none);
    tocli_set_tree(scene, tree, none);
    return TOCL_OK;
}

/* ---- Making a scene a copy of a tree or a scene of the CPU ---- */

/* The entry that holds a revision, or the empty one where it would go. Revisions are already well mixed. */
static uint64_t *tocli_revision_entry(const tocl_scene *scene, uint64_t revision) {
    const size_t mask = 2 * scene->tree_capacity - 1;
    size_t at = (size_t)revision & mask;
    while (scene->revisions[at] != 0 && scene->revisions[at] != revision) at = (at + 1) & mask;
    return &scene->revisions[at];
}

/* The first segment, which is the top level or the only tree, is always copied. */
static bool tocli_holds_segment(const tocl_scene *scene, size_t index, const tbvh_segment *segment) {
    return index > 0 && *tocli_revision_entry(scene, segment->revision) != 0;
}

/* Notes which revisions the buffer holds, and returns the bytes that are left to copy. */
static size_t tocli_compare_segments(tocl_scene *scene, const tbvh_bvh *bvh, bool *keeps_any) {
    memset(scene->revisions, 0, 2 * scene->tree_capacity * sizeof *scene->revisions);
    for (size_t i = 0; i < scene->tree_count; i++)
        *tocli_revision_entry(scene, scene->trees[i].revision) = scene->trees[i].revision;
    size_t changed = 0;
    tbvh_segment segment;
    *keeps_any = false;
    for (size_t i = 0; tbvh_get_segment(bvh, i, &segment); i++) {
        const bool held = tocli_holds_segment(scene, i, &segment);
        *keeps_any |= held;
        changed += held ? 0 : segment.size;
    }
    return changed;
}

/* Notes the layout of the first segment, whether that is a top level, and what it is like. */
static void tocli_adopt_root(tocl_scene *scene, const tbvh_segment *root) {
    const tbvhi_block_header header = tocli_header_of(root);
    scene->layout = (tbvh_layout)(header.layout & TBVHI_LAYOUT_MASK);
    scene->instances = header.kind == TBVH_KIND_INSTANCES;
    scene->levels = tocli_levels_of(&header);
    scene->top_level_traits = scene->instances ? tocli_traits_of(&header) : 0;
    scene->top_level_size = root->size;
    if (scene->instances) scene->top_level_depth = tocli_max(scene->top_level_depth, header.depth);
}

/* Lists the trees of `bvh` as the scene's. The holes between them stay unused. */
static void tocli_adopt_segments(tocl_scene *scene, const tbvh_bvh *bvh, const tbvh_segment *root) {
    tocli_empty_scene(scene);
    tocli_adopt_root(scene, root);
    const size_t first = scene->instances ? 1 : 0;
    size_t trees_start = tbvh_device_size(bvh), used = 0;
    tbvh_segment segment;
    for (size_t i = first; tbvh_get_segment(bvh, i, &segment); i++)
        trees_start = tocli_min(trees_start, segment.offset);
    for (size_t i = first; tbvh_get_segment(bvh, i, &segment); i++) {
        tocli_tree tree = tocli_tree_of_segment(&segment, segment.offset - trees_start, segment.size);
        tree.revision = segment.revision;
        used = tocli_max(used, (size_t)tree.offset + segment.size);
        tocli_set_tree(scene, i - first, tree);
    }
    scene->trees_start = trees_start;
    tocli_reset_room(&scene->room, used);
    scene->root_is_current = true;
    scene->winding_is_current = false;
}

/* A blocking update reads the tree's own bytes, and any other a staged copy. *has_written tells whether any write was
 * accepted. */
static tocl_status tocli_write_segments(tocl_scene *scene, const tbvh_bvh *bvh, bool blocking, bool *has_written) {
    tocl_context *context = scene->context;
    if (blocking) TOCLI_TRY(tocli_order_queue(context));
    tbvh_segment segment;
    for (size_t i = 0; tbvh_get_segment(bvh, i, &segment); i++) {
        TOCLI_ASSERT(segment.offset + segment.size <= scene->buffer.size);
        if (tocli_holds_segment(scene, i, &segment)) continue;
        TOCLI_TRY(blocking
                      ? TOCLI_CALL(context, clEnqueueWriteBuffer, context->info.queue, scene->buffer.handle, CL_FALSE,
                                   segment.offset, segment.size, segment.bytes, 0, NULL, NULL)
                      : tocli_write_staged(context, scene->buffer.handle, segment.offset, segment.bytes, segment.size));
        *has_written = true;
    }
    return blocking ? TOCLI_CALL(context, clFinish, context->info.queue) : TOCL_OK;
}

static tocl_status tocli_update(tocl_scene *scene, const tbvh_bvh *bvh, bool blocking, const tocl_events *events) {
    tocl_context *context = scene->context;
    if (!bvh) return TOCLI_REFUSE(context, "the tree is NULL");
    tbvh_stats stats;
    tbvh_get_stats(bvh, &stats);
    if (!tocli_is_device_layout(stats.layout)) return TOCLI_FAIL_PLAIN(context, TOCL_ERROR_LAYOUT);
    tbvh_segment root; /* Only this first call for a segment can run out of memory. */
    if (!tbvh_get_segment(bvh, 0, &root)) return TOCLI_FAIL_PLAIN(context, TOCL_ERROR_MEMORY);
    TOCLI_TRY(tocli_reserve_trees(scene, tbvh_segment_count(bvh)));
    bool keeps_any;
    const size_t changed = tocli_compare_segments(scene, bvh, &keeps_any), size = tbvh_device_size(bvh);
    if (!blocking) TOCLI_TRY(tocli_reserve_staging(context, changed));
    TOCLI_TRY(tocli_begin_commands(context, events));

    bool is_lost = blocking;
    tocl_status status = TOCL_OK;
    if (blocking && !keeps_any) /* the old buffer goes first, so that the device need not hold both */
        status = tocli_reserve_buffer(context, &scene->buffer, size, CL_MEM_READ_WRITE);
    else if (size > scene->buffer.size)
        TOCLI_TRY(tocli_grow_scene(scene, scene->trees_start, size - tocli_min(size, (size_t)scene->trees_start)));
    if (status == TOCL_OK) status = tocli_write_segments(scene, bvh, blocking, &is_lost);
    /* The caller may free the tree next, so no copy may still be reading it. */
    if (status != TOCL_OK && blocking) clFinish(context->info.queue);
    if (status == TOCL_OK)
        tocli_adopt_segments(scene, bvh, &root);
    else if (is_lost)
        tocli_empty_scene(scene);
    return status;
}

TOCL_API tocl_status tocl_update(tocl_scene *scene, const tbvh_bvh *bvh) {
    if (!scene) return TOCL_ERROR_ARGUMENT;
    TOCLI_RETURN_WITHOUT_TRAPS(tocli_drop_unused_buffer(scene, tocli_update(scene, bvh, true, NULL)));
}

TOCL_API tocl_status tocl_enqueue_update(tocl_scene *scene, const tbvh_bvh *bvh, const tocl_events *events) {
    tocli_clear_done(events);
    if (!scene) return TOCL_ERROR_ARGUMENT;
    TOCLI_RETURN_WITHOUT_TRAPS(tocli_end_edit(scene, tocli_update(scene, bvh, false, events), events));
}

TOCL_API tocl_status tocl_upload(tocl_context *context, const tbvh_bvh *bvh, tocl_scene **out) {
    TOCLI_TRY(tocl_create_scene(context, NULL, out));
    const tocl_status status = tocl_update(*out, bvh);
    if (status == TOCL_OK) return TOCL_OK;
    tocl_free_scene(*out);
    *out = NULL;
    return status;
}

/* ---- Reading a tree back from the device ---- */

static tocl_status tocli_read_scene(const tocl_scene *scene, uint32_t number, void *bytes, size_t size) {
    tocl_context *context = scene->context;
    TOCLI_TRY(tocli_order_queue(context));
    return TOCLI_CALL(context, clEnqueueReadBuffer, context->info.queue, scene->buffer.handle, CL_TRUE,
                      tocl_tree_offset(scene, number), size, bytes, 0, NULL, NULL);
}

/* Only a tree from the CPU can have key frames or sections, and the host knows the size of those. */
static uint64_t tocli_size_of_tree(const tocl_scene *scene, uint32_t number, const tbvhi_block_header *header) {
    const bool is_whole = number == TOCL_WHOLE_SCENE;
    const uint64_t size =
        is_whole && scene->instances ? scene->top_level_size : scene->trees[is_whole ? 0 : number].size;
    if (size > 0) return size;
    return tocli_block_size(scene->layout, (tbvh_kind)header->kind, header->node_count, header->slot_count);
}

static tocl_status tocli_read_stats(tocl_scene *scene, uint32_t number, tbvh_stats *stats) {
    if (!scene) return TOCL_ERROR_ARGUMENT;
    if (!stats) return TOCLI_REFUSE_NULL_OUT(scene->context);
    memset(stats, 0, sizeof *stats);
    const tocli_tree *tree = tocli_find_tree(scene, number);
    if (number == TOCL_WHOLE_SCENE) TOCLI_TRY(tocli_check_traceable(scene));
    if (number != TOCL_WHOLE_SCENE && !tree) return tocli_refuse_missing_tree(scene, number);
    if (tree && tree->is_damaged) return tocli_check_undamaged(scene);
    tbvhi_block_header header;
    TOCLI_TRY(tocli_read_scene(scene, number, &header, sizeof header));
    stats->kind = (tbvh_kind)header.kind;
    stats->layout = scene->layout;
    stats->quality = (tbvh_quality)header.quality;
    stats->prims = header.prim_count;
    stats->left_out = header.left_out;
    stats->references = header.slot_count - 1;
    stats->nodes = header.node_count;
    stats->bytes = (size_t)tocli_size_of_tree(scene, number, &header);
    stats->depth = header.depth;
    stats->sah_cost = header.sah_cost;
    stats->built_sah_cost = header.built_sah_cost;
    memcpy(stats->bounds.lo, header.lo, sizeof header.lo);
    memcpy(stats->bounds.hi, header.hi, sizeof header.hi);
    stats->slowdown = header.built_local_cost > 0 ? header.local_cost / header.built_local_cost
                      : header.built_sah_cost > 0 ? header.sah_cost / header.built_sah_cost
                                                  : 1.0f;
    stats->without_area = header.without_area;
    stats->meshes = header.mesh_offset == 0 && stats->kind == TBVH_KIND_TRIANGLES ? 1 : header.mesh_count;
    stats->levels = tocli_levels_of(&header);
    stats->moves = header.key_frames > 0;
    return TOCL_OK;
}

TOCL_API tocl_status tocl_read_stats(tocl_scene *scene, uint32_t tree, tbvh_stats *stats) {
    TOCLI_RETURN_WITHOUT_TRAPS(tocli_read_stats(scene, tree, stats));
}

static tocl_status tocli_load(tocl_context *context, const void *bytes, size_t size, const tbvh_options *options,
                              tbvh_bvh **out) {
    const tbvh_status status = tbvh_load_device_buffer(bytes, size, options, out);
    if (status == TBVH_OK) return TOCL_OK;
    if (status == TBVH_ERROR_MEMORY) return TOCLI_OUT_OF_MEMORY(context);
    const bool is_callers = status == TBVH_ERROR_ARGUMENT || status == TBVH_ERROR_ISA || status == TBVH_ERROR_CALLBACK;
    return TOCLI_FAIL(context, is_callers ? TOCL_ERROR_ARGUMENT : TOCL_ERROR_OPENCL,
                      "the device's tree did not load: %s", tbvh_status_text(status));
}

static tocl_status tocli_download(tocl_scene *scene, uint32_t number, const tbvh_options *options, tbvh_bvh **out) {
    if (out) *out = NULL;
    if (!scene) return TOCL_ERROR_ARGUMENT;
    tocl_context *context = scene->context;
    if (!out) return TOCLI_REFUSE_NULL_OUT(context);
    tbvh_stats stats;
    TOCLI_TRY(tocli_read_stats(scene, number, &stats));
    const bool with_trees = number == TOCL_WHOLE_SCENE && scene->instances;
    if (stats.kind == TBVH_KIND_INSTANCES && !with_trees)
        return TOCLI_REFUSE(context, "tree %u is an inner scene: download TOCL_WHOLE_SCENE, and use tbvh_get_instance",
                            (unsigned)number);
    const uint64_t size = with_trees ? scene->trees_start + tocli_used_room(&scene->room) : stats.bytes;
    char *bytes = TOCLI_NEW(&context->allocator, char, (size_t)size);
    if (!bytes) return TOCLI_OUT_OF_MEMORY(context);
    tocl_status status = tocli_read_scene(scene, number, bytes, (size_t)size);
    if (status == TOCL_OK) status = tocli_load(context, bytes, (size_t)size, options, out);
    tocli_release(&context->allocator, bytes);
    return status;
}

TOCL_API tocl_status tocl_download(tocl_scene *scene, uint32_t tree, const tbvh_options *options, tbvh_bvh **out) {
    TOCLI_RETURN_WITHOUT_TRAPS(tocli_download(scene, tree, options, out));
}

/* ---- The text that the compiler gets: the variant's macros, then traverse.cl, then the user's text ---- */

#define TOCLI_TRAVERSE_NAME "traverse.cl"

static void tocli_define(tocli_text *source, const char *name, int value) {
    tocli_appendf(source, "#define %s %d\n", name, value);
}

static void tocli_define_features(tocli_text *source, const tocli_features *features) {
    tocli_define(source, "TBVH_INSTANCES", features->levels > 0);
    tocli_define(source, "TBVH_LEVELS", features->levels > 1 ? features->levels : 1);
    tocli_define(source, "TBVH_CURVES", features->curves);
    tocli_define(source, "TBVH_MOTION", features->motion);
    tocli_define(source, "TBVH_MESH_MASKS", features->mesh_masks);
}

static void tocli_define_kernels(tocli_text *source, int kernels) {
    const bool is_further = kernels >= TOCLI_FURTHER_KERNEL;
    tocli_define(source, "TBVH_NO_BATCH_KERNELS", kernels == TOCLI_NO_KERNELS || is_further);
    tocli_define(source, "TBVH_EACH_KERNELS", kernels == TOCLI_EACH_KERNELS);
    if (is_further) tocli_define(source, tocli_further_queries[kernels - TOCLI_FURTHER_KERNEL].macro, 1);
}

/* As it stands in a string literal. A question mark is escaped because it could start a trigraph. A quote is written
 * in octal, because Intel's compiler for CPUs ends the name at any quote. */
static void tocli_append_escaped(tocli_text *source, const char *name) {
    for (; *name; name++) {
        if (strchr("\"\\?", *name)) tocli_append(source, "\\");
        if (*name == '"')
            tocli_append(source, "042");
        else
            tocli_append_bytes(source, tocli_is_control(*name) ? "_" : name, 1);
    }
}

/* Makes the compiler call the next line "name:1". */
static void tocli_append_line_directive(tocli_text *source, const char *name) {
    tocli_append(source, "#line 1 \"");
    tocli_append_escaped(source, name);
    tocli_append(source, "\"\n");
}

/* Turns the function's name into that of a type, so that defining or calling it is an error which shows the remedy:
 *     typedef int tbvh_filter_needs_tocl_source_filter;
 *     #define tbvh_filter tbvh_filter_needs_tocl_source_filter */
static void tocli_forbid(tocli_text *source, const char *function, const char *remedy) {
    tocli_appendf(source, "typedef int %s_needs_%s;\n#define %s %s_needs_%s\n", function, remedy, function, function,
                  remedy);
}

/* A user who forgot a field of tocl_source would otherwise get kernels that skip their filter, or find nothing. */
static void tocli_forbid_undeclared(tocli_text *source, const tocl_program *program) {
    if (!program->filter) tocli_forbid(source, "tbvh_filter", "tocl_source_filter");
    if (!program->shapes) tocli_forbid(source, "tbvh_shape_intersect", "tocl_source_shapes");
    if (!program->shape_points) tocli_forbid(source, "tbvh_shape_closest_point", "tocl_source_shape_points");
    if (program->has_layout) return;
    const char *remedy = "tocl_source_scene_or_layout";
    for (size_t i = 0; i < TOCLI_QUERIES; i++) tocli_forbid(source, tocli_queries[i].function, remedy);
    for (size_t i = 0; i < TOCLI_FURTHER_QUERIES; i++) tocli_forbid(source, tocli_further_queries[i].function, remedy);
    tocli_forbid(source, tocli_surface_query.function, remedy);
    tocli_forbid(source, "tbvh_locate", remedy);
}

/* Writes the whole text, and returns the number of lines before the user's first. The macros go into the text because,
 * among the compiler's options, a -D of the user's could silently replace them. */
static int tocli_compose(tocli_text *source, const tocl_program *program, const tocli_executable *executable) {
    const tocli_variant *variant = &executable->variant;
    tocli_define(source, tocli_vendors[variant->vendor].macro, 1);
    tocli_define(source, "TBVH_LAYOUT", variant->layout);
    tocli_define_features(source, &variant->features);
    tocli_define_kernels(source, variant->kernels);
    if (variant->stack_depth > 0) tocli_define(source, "TBVHI_STACK_DEPTH", variant->stack_depth);
    tocli_define(source, "TBVH_FILTER", program->filter);
    tocli_define(source, "TBVH_SHAPES", program->shapes);
    tocli_define(source, "TBVH_SHAPE_POINTS", program->shape_points);
    for (size_t setting = 0; setting < TOCLI_SETTINGS; setting++) {
        const int value = setting == TOCLI_GROUP_SIZE_SETTING ? (int)executable->group_size : variant->values[setting];
        if (value != TOCLI_UNSET) tocli_define(source, tocli_settings[setting].name, value);
    }
    tocli_append_line_directive(source, TOCLI_TRAVERSE_NAME);
    for (size_t i = 0; i < TOCLI_COUNT(tocli_traverse_lines); i++) tocli_append(source, tocli_traverse_lines[i]);
    if (program->text.length > 0) {
        tocli_forbid_undeclared(source, program);
        tocli_append_line_directive(source, tocli_string(&program->name));
    }

    int lines = 0;
    for (const char *c = tocli_string(source); *c; c++) lines += *c == '\n';
    tocli_append(source, tocli_string(&program->text));
    tocli_append(source, "\n");
    return lines;
}

/* ---- The compiler's log ---- */

/* Copies a log. Some compilers ignore #line, and count from the top of the whole text under a name of their own:
 * "<kernel>" is NVIDIA's, and "input.cl" is Oclgrind's. Lines of the user's text get their own name and number back.
 * With 900 lines before the user's, "<kernel>:907:5: error" becomes "paths.cl:7:5: error". Intel's compiler for CPUs
 * obeys #line, but shows the name with its escapes. */
static void tocli_append_log(tocli_text *out, const char *log, const char *name, int lines_before) {
    tocli_text escaped = tocli_new_text(out->allocator);
    tocli_append_escaped(&escaped, name);
    while (*log) {
        if (!escaped.failed && strncmp(log, tocli_string(&escaped), escaped.length) == 0 &&
            log[escaped.length] == ':') {
            tocli_append(out, name);
            log += escaped.length;
        } else if (tocli_starts_any_case(log, "<kernel>:") || tocli_starts_any_case(log, "input.cl:")) {
            const char *rest = log + strcspn(log, ":") + 1;
            const int line = tocli_read_number(&rest);
            if (line > lines_before) {
                tocli_appendf(out, "%s:%d", name, line - lines_before);
                log = rest;
            }
        }
        size_t length = strcspn(log, "\n");
        if (log[length]) length++;
        tocli_append_bytes(out, log, length);
        log += length;
    }
    tocli_clear(&escaped);
}

/* Makes the log of a failed build the context's error message. */
static tocl_status tocli_report_log(const tocl_program *program, cl_program handle, int lines_before) {
    tocl_context *context = program->context;
    cl_device_id device = context->info.device.id;
    const char *name = program->text.length > 0 ? tocli_string(&program->name) : TOCLI_TRAVERSE_NAME;
    tocli_set_error(context, "%.200s did not compile, and the compiler left no log", name);
    tocli_text log = tocli_new_text(&context->allocator);
    size_t size = 0;
    if (clGetProgramBuildInfo(handle, device, CL_PROGRAM_BUILD_LOG, 0, NULL, &size) == CL_SUCCESS &&
        tocli_extend(&log, size) &&
        clGetProgramBuildInfo(handle, device, CL_PROGRAM_BUILD_LOG, size, log.data, NULL) == CL_SUCCESS)
        tocli_append_log(&context->long_error, log.data, name, lines_before);
    tocli_clear(&log);
    return TOCL_ERROR_BUILD;
}

/* ---- Compiling a program, once for each variant ---- */

#define TOCLI_LANGUAGE_OPTION "-cl-std="
#define TOCLI_DEFAULT_OPTIONS TOCLI_LANGUAGE_OPTION "CL1.2"

static tocl_status tocli_compile(const tocl_program *program, tocli_executable *executable) {
    tocl_context *context = program->context;
    tocli_text source = tocli_new_text(&context->allocator);
    const int lines_before = tocli_compose(&source, program, executable);
    const char *text = tocli_string(&source);
    const bool composed = !source.failed;
    cl_int code = CL_SUCCESS;
    if (composed) executable->handle = clCreateProgramWithSource(context->info.context, 1, &text, NULL, &code);
    tocli_clear(&source);
    if (!composed) return TOCLI_OUT_OF_MEMORY(context);
    TOCLI_TRY(tocli_check(context, "clCreateProgramWithSource", code));

    const char *options = program->options.length > 0 ? program->options.data : TOCLI_DEFAULT_OPTIONS;
    code = clBuildProgram(executable->handle, 1, &context->info.device.id, options, NULL, NULL);
    if (code == CL_INVALID_BUILD_OPTIONS || code == CL_INVALID_COMPILER_OPTIONS) /* ROCm gives the second */
        return TOCLI_FAIL(context, TOCL_ERROR_BUILD, "the compiler does not take the options \"%.400s\"", options);
    /* NVIDIA gives CL_INVALID_BINARY when its assembler fails, as for a function that is called but not defined. */
    if (code == CL_BUILD_PROGRAM_FAILURE || code == CL_INVALID_BINARY)
        return tocli_report_log(program, executable->handle, lines_before);
    return tocli_check(context, "clBuildProgram", code);
}

static tocl_status tocli_new_executable(const tocl_program *program, const tocli_variant *variant, size_t group_size,
                                        tocli_executable **out) {
    TOCLI_ASSERT(group_size > 0 && group_size <= tocli_group_size_of(variant));
    tocl_context *context = program->context;
    tocli_executable *executable = TOCLI_NEW(&context->allocator, tocli_executable, 1);
    if (!executable) return TOCLI_OUT_OF_MEMORY(context);
    executable->variant = *variant;
    executable->group_size = group_size;
    const tocl_status status = tocli_compile(program, executable);
    if (status == TOCL_OK)
        *out = executable;
    else
        tocli_free_executables(&context->allocator, executable);
    return status;
}

/* Finds the executable among the program's, or compiles and adds it. Nothing compiled outlives its program. */
static tocl_status tocli_find_executable(tocl_program *program, const tocli_variant *variant, size_t group_size,
                                         tocli_executable **out) {
    TOCLI_ASSERT(variant->kernels != TOCLI_NO_KERNELS);
    for (*out = program->batch; *out; *out = (*out)->next)
        if ((*out)->group_size == group_size && tocli_same_variant(&(*out)->variant, variant)) return TOCL_OK;
    TOCLI_TRY(tocli_new_executable(program, variant, group_size, out));
    (*out)->next = program->batch;
    program->batch = *out;
    return TOCL_OK;
}

/* ---- Finding a program's kernels, and their limits ---- */

static tocl_status tocli_read_kernel_limits(tocl_context *context, tocli_kernel *kernel) {
    const tocl_device *device = &context->info.device;
    size_t required[3] = {0, 0, 0};
    cl_ulong local_memory = 0;
    TOCLI_TRY(TOCLI_CALL(context, clGetKernelInfo, kernel->handle, CL_KERNEL_NUM_ARGS, sizeof kernel->arg_count,
                         &kernel->arg_count, NULL));
    TOCLI_TRY(TOCLI_CALL(context, clGetKernelWorkGroupInfo, kernel->handle, device->id, CL_KERNEL_WORK_GROUP_SIZE,
                         sizeof kernel->max_group, &kernel->max_group, NULL));
    TOCLI_TRY(TOCLI_CALL(context, clGetKernelWorkGroupInfo, kernel->handle, device->id,
                         CL_KERNEL_COMPILE_WORK_GROUP_SIZE, sizeof required, required, NULL));
    TOCLI_TRY(TOCLI_CALL(context, clGetKernelWorkGroupInfo, kernel->handle, device->id, CL_KERNEL_LOCAL_MEM_SIZE,
                         sizeof local_memory, &local_memory, NULL));
    kernel->local_memory = local_memory;
    kernel->required_group = required[0];
    kernel->max_group = local_memory > context->local_memory ? 0 : tocli_min(kernel->max_group, device->max_group_size);
    return TOCL_OK;
}

/* Finds the kernel among those already used, or creates and adds it. */
static tocl_status tocli_find_kernel(tocl_context *context, tocli_executable *executable, const char *name,
                                     tocli_kernel **out) {
    for (*out = executable->kernels; *out; *out = (*out)->next)
        if (strcmp((*out)->name, name) == 0) return TOCL_OK;

    const size_t name_size = strlen(name) + 1;
    tocli_kernel *kernel = (tocli_kernel *)tocli_allocate(&context->allocator, 1, sizeof *kernel + name_size);
    if (!kernel) return TOCLI_OUT_OF_MEMORY(context);
    kernel->name = (char *)memcpy(kernel + 1, name, name_size);
    cl_int code = CL_SUCCESS;
    kernel->handle = clCreateKernel(executable->handle, name, &code);
    tocl_status status = tocli_check(context, "clCreateKernel", code);
    if (code == CL_INVALID_KERNEL_NAME) status = TOCLI_REFUSE(context, "the program has no kernel \"%.200s\"", name);
    if (status == TOCL_OK) status = tocli_read_kernel_limits(context, kernel);
    if (status != TOCL_OK) {
        tocli_free_kernel(&context->allocator, kernel);
        return status;
    }
    kernel->next = executable->kernels;
    *out = executable->kernels = kernel;
    return TOCL_OK;
}

typedef struct tocli_batch_kernel {
    tocli_kernel *kernel;
    size_t group_size; /* what it was compiled for, and must be launched with */
} tocli_batch_kernel;

/* The group size is compiled into a batch kernel, but only a compiled kernel can say how large a group it allows. So
 * this halves the size and compiles again until the kernel can run. */
static tocl_status tocli_find_batch_kernel(tocl_program *program, const tocli_variant *variant,
                                           const tocli_query_spec *spec, tocli_batch_kernel *out) {
    const char *name = variant->kernels == TOCLI_BATCH_KERNELS ? spec->batch_kernel : spec->each_kernel;
    for (out->group_size = tocli_group_size_of(variant); out->group_size > 0; out->group_size /= 2) {
        tocli_executable *executable = NULL;
        TOCLI_TRY(tocli_find_executable(program, variant, out->group_size, &executable));
        TOCLI_TRY(tocli_find_kernel(program->context, executable, name, &out->kernel));
        if (out->group_size <= out->kernel->max_group) return TOCL_OK;
    }
    return TOCLI_FAIL(program->context, TOCL_ERROR_BUILD, "%s needs more local memory than the device has", name);
}

/* ---- Launching kernels ---- */

static tocl_status tocli_set_args(tocl_context *context, const tocli_kernel *kernel, const tocl_arg *args,
                                  size_t count) {
    if (count != kernel->arg_count || (count > 0 && !args))
        return TOCLI_REFUSE(context, "%.200s takes %u arguments, not %.0f", kernel->name, (unsigned)kernel->arg_count,
                            args ? (double)count : 0);
    for (cl_uint i = 0; i < count; i++) {
        const cl_int code = clSetKernelArg(kernel->handle, i, args[i].size, args[i].value);
        if (code == CL_INVALID_ARG_SIZE || code == CL_INVALID_ARG_VALUE || code == CL_INVALID_MEM_OBJECT)
            return TOCLI_REFUSE(context, "argument %u of %.200s, counting from 0, does not fit its type (%s)",
                                (unsigned)i, kernel->name, tocli_code_name(code));
        TOCLI_TRY(tocli_check(context, "clSetKernelArg", code));
    }
    return TOCL_OK;
}

/* Every kernel is launched here. Only launches on the context's queue are profiled, which leaves out the tuner's. */
static tocl_status tocli_enqueue_kernel(tocl_context *context, cl_command_queue queue, const tocli_kernel *kernel,
                                        size_t items, size_t group_size, const tocl_events *events) {
    TOCLI_ASSERT(items > 0 && group_size > 0);
    const size_t global_size = (items + group_size - 1) / group_size * group_size;
    const cl_uint wait_count = events ? events->wait_count : 0;
    const bool profiled = context->profiler.running && queue == context->info.queue;
    const bool event_wanted = events && events->done;
    cl_event done = NULL;
    if (profiled && !tocli_reserve_launch(&context->profiler, kernel->name)) return TOCLI_OUT_OF_MEMORY(context);
    TOCLI_TRY(TOCLI_CALL(context, clEnqueueNDRangeKernel, queue, kernel->handle, 1, NULL, &global_size, &group_size,
                         wait_count, wait_count ? events->wait_list : NULL, profiled || event_wanted ? &done : NULL));
    if (event_wanted) *events->done = done;
    if (!profiled) return TOCL_OK;
    /* The caller and the profiler will each release the event. The kernel is on its way, so a failure here is left for
     * tocl_stop_profile to report. */
    const cl_int code = event_wanted ? clRetainEvent(done) : CL_SUCCESS;
    if (code == CL_SUCCESS)
        tocli_record_launch(&context->profiler, done);
    else
        context->profiler.error = code;
    return TOCL_OK;
}

/* A __local argument has a size and no value. A null buffer may be passed in the same way, with the size of a cl_mem,
 * so arguments of that size are not counted. */
static bool tocli_is_local_arg(const tocl_arg *arg) { return !arg->value && arg->size != sizeof(cl_mem); }

/* Whether the kernel's own local memory and that of its arguments fit the device together. */
static bool tocli_fits_local_memory(const tocl_context *context, const tocli_kernel *kernel, const tocl_arg *args,
                                    size_t count) {
    if (kernel->max_group == 0) return false;
    TOCLI_ASSERT(kernel->local_memory <= context->local_memory);
    cl_ulong room = context->local_memory - kernel->local_memory;
    for (size_t i = 0; args && i < count; i++) {
        if (!tocli_is_local_arg(&args[i])) continue;
        if (args[i].size > room) return false;
        room -= args[i].size;
    }
    return true;
}

/* Halving, rather than taking the kernel's limit, keeps the size a divisor of TBVH_GROUP_SIZE. A count that is a
 * multiple of that setting is then never rounded up. */
static size_t tocli_default_group_size(const tocl_program *program, const tocli_kernel *kernel) {
    if (kernel->required_group) return kernel->required_group;
    size_t size = program->own->group_size;
    while (size > kernel->max_group) size /= 2;
    return size;
}

static tocl_status tocli_launch_by_name(tocl_program *program, const char *kernel, size_t count, size_t group_size,
                                        const tocl_arg *args, size_t arg_count, const tocl_events *events) {
    tocli_clear_done(events);
    if (!program) return TOCL_ERROR_ARGUMENT;
    tocl_context *context = program->context;
    if (!kernel) return TOCLI_REFUSE(context, "the kernel's name is NULL");
    tocli_kernel *found = NULL;
    TOCLI_TRY(tocli_find_kernel(context, program->own, kernel, &found));
    if (!tocli_fits_local_memory(context, found, args, arg_count))
        return TOCLI_REFUSE(context, "%.200s needs more local memory than the device has", kernel);
    if (group_size == 0) group_size = tocli_default_group_size(program, found);
    if (found->required_group && group_size != found->required_group)
        return TOCLI_REFUSE(context, "%.200s requires groups of %.0f", kernel, (double)found->required_group);
    /* A size that the kernel requires is left for the driver to accept or refuse, as the limit it reports is low.
     */
    if (!found->required_group && group_size > found->max_group)
        return TOCLI_REFUSE(context, "%.200s allows groups of at most %.0f on this device", kernel,
                            (double)found->max_group);
    if (count > SIZE_MAX - group_size) return TOCLI_REFUSE(context, "%.0f work-items are too many", (double)count);
    TOCLI_TRY(tocli_set_args(context, found, args, arg_count));
    if (count == 0) return tocli_enqueue_nothing(context, events);
    return tocli_enqueue_kernel(context, context->info.queue, found, count, group_size, events);
}

TOCL_API tocl_status tocl_launch(tocl_program *program, const char *kernel, size_t count, size_t group_size,
                                 const tocl_arg *args, size_t arg_count, const tocl_events *events) {
    TOCLI_RETURN_WITHOUT_TRAPS(tocli_launch_by_name(program, kernel, count, group_size, args, arg_count, events));
}

/* ---- Building and freeing the caller's programs ---- */

/* These options let the compiler reorder or drop float operations on which the watertight triangle test depends. */
static const char *const tocli_leaky_options[] = {"-cl-fast-relaxed-math", "-cl-unsafe-math-optimizations",
                                                  "-cl-finite-math-only"};

static tocl_status tocli_check_source(tocl_context *context, const tocl_source *source) {
    if (!source || !source->text) return TOCLI_REFUSE(context, "the source or its text is NULL");
    if ((unsigned)source->layout >= TOCLI_LAYOUTS || !tocli_is_query_kind(source->kind))
        return TOCLI_REFUSE(context, "the source has an unknown layout or kind of query");
    if (source->levels > TBVH_MAX_LEVELS) return TOCLI_REFUSE(context, "the source's levels are above TBVH_MAX_LEVELS");
    for (size_t i = 0; source->options && i < TOCLI_COUNT(tocli_leaky_options); i++)
        if (strstr(source->options, tocli_leaky_options[i]))
            return TOCLI_REFUSE(context, "%s would let rays leak: use native_ functions in your own code",
                                tocli_leaky_options[i]);
    return TOCL_OK;
}

/* A UTF-8 byte order mark is legal only at the start of a file, and the user's text will follow traverse.cl. */
static const char *tocli_skip_byte_order_mark(const char *text) {
    const char *mark = "\xef\xbb\xbf";
    return strncmp(text, mark, strlen(mark)) == 0 ? text + strlen(mark) : text;
}

static tocli_features tocli_features_of_source(const tocl_source *source) {
    tocli_features features = source->scene ? tocli_features_of_scene(source->scene) : tocli_no_features;
    if (!source->scene && source->instances) features.levels = 1;
    if ((int)source->levels > features.levels) features.levels = (int)source->levels;
    features.curves |= source->curves;
    features.motion |= source->motion;
    features.mesh_masks |= source->mesh_masks;
    return features;
}

/* Copies the source into a zeroed program, and compiles the text's own kernels. */
static tocl_status tocli_start_program(tocl_program *program, const tocl_source *source) {
    tocl_context *context = program->context;
    program->text = program->name = program->options = tocli_new_text(&context->allocator);
    tocli_append(&program->text, tocli_skip_byte_order_mark(source->text));
    tocli_append(&program->name, source->name ? source->name : "source.cl");
    if (source->options) {
        const bool names_language = strstr(source->options, TOCLI_LANGUAGE_OPTION) != NULL;
        tocli_appendf(&program->options, "%s%s", names_language ? "" : TOCLI_DEFAULT_OPTIONS " ", source->options);
    }
    if (program->text.failed || program->name.failed || program->options.failed) return TOCLI_OUT_OF_MEMORY(context);
    program->filter = source->filter;
    program->shapes = source->shapes;
    program->shape_points = source->shape_points;

    tbvh_layout layout = source->scene ? source->scene->layout : source->layout;
    program->has_layout = layout != TBVH_LAYOUT_CPU;
    if (!program->has_layout) layout = TOCLI_DEFAULT_LAYOUT; /* traverse.cl needs one, though nothing will trace it */
    tocli_variant variant =
        tocli_resolve_variant(context, layout, tocli_features_of_source(source), source->kind, TOCLI_WITH_TUNING);
    variant.kernels = TOCLI_NO_KERNELS;
    return tocli_new_executable(program, &variant, tocli_group_size_of(&variant), &program->own);
}

TOCL_API void tocl_free_program(tocl_program *program) {
    if (!program) return;
    tocl_context *context = program->context;
    tbvhi_traps traps;
    tbvhi_mask_traps(&traps);
    tocli_free_executables(&context->allocator, program->own);
    tocli_free_executables(&context->allocator, program->batch);
    tocli_clear(&program->text);
    tocli_clear(&program->name);
    tocli_clear(&program->options);
    tocli_release(&context->allocator, program);
    tocli_release_context(context);
    tbvhi_restore_traps(&traps);
}

static tocl_status tocli_build(tocl_context *context, const tocl_source *source, tocl_program **out) {
    if (out) *out = NULL;
    if (!context) return TOCL_ERROR_ARGUMENT;
    if (!out) return TOCLI_REFUSE_NULL_OUT(context);
    TOCLI_TRY(tocli_check_source(context, source));
    tocl_program *program = TOCLI_NEW(&context->allocator, tocl_program, 1);
    if (!program) return TOCLI_OUT_OF_MEMORY(context);
    program->context = context;
    context->owners++;
    const tocl_status status = tocli_start_program(program, source);
    if (status == TOCL_OK)
        *out = program;
    else
        tocl_free_program(program);
    return status;
}

TOCL_API tocl_status tocl_build(tocl_context *context, const tocl_source *source, tocl_program **out) {
    TOCLI_RETURN_WITHOUT_TRAPS(tocli_build(context, source, out));
}

TOCL_API cl_program tocl_program_handle(const tocl_program *program) { return program ? program->own->handle : NULL; }

/* ---- Compiling the build kernels, when a layout first needs them ---- */

static const char *const tocli_build_lines[] = {
    "\n",
    "/* ---- What tiny_ocl.h and its build kernels share ----\n",
    " *\n",
    " * A job builds or refits one tree. A call puts its jobs in a table, and each launch does one step for all of them. This\n",
    " * file is both C and OpenCL C, and `unsigned` has 32 bits in each. */\n",
    "\n",
    "/* A block's header, as docs/formats.md describes it. */\n",
    "typedef struct tbvhi_block_header {\n",
    "    unsigned layout, kind, slot_offset;\n",
    "    float magnitude;\n",
    "    unsigned tag, node_count, slot_count, prim_count;\n",
    "    float lo[3], hi[3];\n",
    "    unsigned quality, left_out, depth;\n",
    "    float sah_cost, built_sah_cost, local_cost, built_local_cost;\n",
    "    unsigned without_area, zero[2];\n",
    "    /* The rest is 0 in a tree that the device built, and a refit there leaves it alone. */\n",
    "    unsigned key_frames, data_offset, mesh_offset, index_offset;\n",
    "    unsigned levels, data_count, mesh_count, path_count;\n",
    "} tbvhi_block_header;\n",
    "\n",
    "/* The nodes and the slots each start at a multiple of 8 quads, and a block has at least 16 after its last slot. */\n",
    "#define TBVHI_SECTION_QUADS 8u\n",
    "#define TBVHI_TAIL_QUADS 16u\n",
    "\n",
    "#define TBVHI_SLOT_QUADS(kind)                                                                                         \\\n",
    "    ((kind) == TBVHI_KIND_TRIANGLES ? TBVHI_TRIANGLE_QUADS                                                             \\\n",
    "     : (kind) == TBVHI_KIND_SHAPES  ? TBVHI_SHAPE_QUADS                                                                \\\n",
    "                                    : TBVHI_INSTANCE_QUADS)\n",
    "\n",
    "/* A tree that the device built has the quality FAST. */\n",
    "#define TBVHI_DEVICE_QUALITY 1u\n",
    "\n",
    "/* Where the elements of an array lie in the caller's buffer, in bytes. */\n",
    "typedef struct tbvhi_job_array {\n",
    "    unsigned offset_low, offset_high, stride;\n",
    "} tbvhi_job_array;\n",
    "\n",
    "/* The arrays of triangles, of shapes and of instances. */\n",
    "#define TBVHI_JOB_ARRAYS 3\n",
    "#define TBVHI_VERTICES 0u\n",
    "#define TBVHI_INDICES 1u\n",
    "#define TBVHI_FRAGMENTS 2u /* not the caller's, but the scene's */\n",
    "#define TBVHI_BOXES 0u\n",
    "#define TBVHI_TRANSFORMS 0u\n",
    "#define TBVHI_TREES 1u\n",
    "#define TBVHI_MASKS 2u\n",
    "\n",
    "#define TBVHI_FRAGMENT_BYTES 32u\n",
    "\n",
    "/* The passes of a kind's kernel, which src/kernels/build/prims.cl describes. */\n",
    "#define TBVHI_PASS_BOUND 0u\n",
    "#define TBVHI_PASS_FILL 1u\n",
    "#define TBVHI_PASS_REFILL 2u\n",
    "#define TBVHI_PASS_MEASURE 3u\n",
    "#define TBVHI_PASS_CLIP 4u\n",
    "\n",
    "/* The job of a top level is alone in its table. Each tree's offset from `trees_start` follows it, or TBVHI_NONE. */\n",
    "typedef struct tbvhi_job {\n",
    "    unsigned first_group; /* A job has a work-group for each TBVH_GROUP_SIZE of its slots, slot 0 included. */\n",
    "    unsigned first_entry; /* in the scratch arrays */\n",
    "    unsigned block;       /* where its tree starts in the scene's buffer, in quads */\n",
    "    unsigned kind, tag;\n",
    "    unsigned prims, references; /* These differ only in a tree that the CPU built with splits. */\n",
    "    unsigned fragments;         /* In such a tree, the index that slot 0 has among the scene's fragments, or else 0. */\n",
    "    unsigned lacks_fragments;   /* whether they are yet to be found */\n",
    "    unsigned limit;             /* the number of vertices, or of trees */\n",
    "    unsigned index_size;\n",
    "    unsigned trees_start; /* in quads */\n",
    "    tbvhi_job_array arrays[TBVHI_JOB_ARRAYS];\n",
    "} tbvhi_job;\n",
    "\n",
    "/* The scratch buffer is a row of arrays, each with an entry for every slot of every job. These are their places, in\n",
    " * bytes for each entry. A refit, with which a build ends, reuses the room of the arrays that only a build needs. */\n",
    "#define TBVHI_SCRATCH_BOXES 0u  /* of the primitives, and later of the slots */\n",
    "#define TBVHI_SCRATCH_ORDER 32u /* the primitive of each slot */\n",
    "\n",
    "#define TBVHI_SCRATCH_SORTED 36u /* two arrays of primitives, which the sort takes in turns */\n",
    "#define TBVHI_SCRATCH_KEYS 44u   /* two arrays of their keys, and later two lists of clusters */\n",
    "#define TBVHI_SCRATCH_BINARY 60u /* the nodes of the binary tree */\n",
    "#define TBVHI_BINARY_BYTES(width) ((width) == 2 ? 64u : (width) == 4 ? 80u : 112u)\n",
    "\n",
    "#define TBVHI_SCRATCH_WAITING 36u /* two arrays of nodes that wait for a later pass */\n",
    "#define TBVHI_SCRATCH_LENGTHS 44u /* the lengths of the lists in those */\n",
    "#define TBVHI_SCRATCH_FITS 48u    /* what each subtree adds up to */\n",
    "#define TBVHI_SCRATCH_REFIT_END 96u\n",
    "\n",
    "/* A job's first entry is a multiple of this, which aligns every array to a quad. */\n",
    "#define TBVHI_ENTRY_ALIGNMENT 4u\n",
    "\n",
    "/* After the arrays comes the outline of each tree that a top level may use. */\n",
    "#define TBVHI_OUTLINE_SIZE 16u\n",
    "#define TBVHI_OUTLINE_BYTES 512u\n",
    "\n",
    "#define TBVHI_LAYOUT_WIDTH(layout) (1 << (layout))\n",
    "#define TBVHI_SCRATCH_BUILD_END(layout) (TBVHI_SCRATCH_BINARY + TBVHI_BINARY_BYTES(TBVHI_LAYOUT_WIDTH(layout)))\n",
    "\n",
    "/* A work-item sorts this many keys. The number is odd, so that neighbours use different banks of local memory. */\n",
    "#define TBVHI_KEYS_PER_ITEM 7u\n",
    "\n",
    "/* A round of clustering turns each chunk of clusters into a few. The first chunk is short by the stagger, so that the\n",
    " * seams of one round lie inside the chunks of the next. */\n",
    "#define TBVHI_CHUNK_SIZE 512u\n",
    "#define TBVHI_CHUNK_SURVIVORS 64u\n",
    "#define TBVHI_CHUNK_STAGGER (TBVHI_CHUNK_SURVIVORS / 2)\n",
    "\n",
    "/* A work-group of a refit takes over from this many of the pass before. */\n",
    "#define TBVHI_REFIT_FAN_IN 32u\n",
    "\n",
    "static inline unsigned tbvhi_pieces(unsigned count, unsigned size) { return (count + size - 1) / size; }\n",
    "\n",
    "/* How many passes it takes to join `pieces` into one, if each joins `fan_in` of them. */\n",
    "static inline unsigned tbvhi_passes(unsigned pieces, unsigned fan_in) {\n",
    "    unsigned passes = 0;\n",
    "    for (; pieces > 1; pieces = tbvhi_pieces(pieces, fan_in)) passes++;\n",
    "    return passes;\n",
    "}\n",
    "\n",
    "static inline unsigned tbvhi_chunks_of(unsigned clusters) {\n",
    "    return clusters <= TBVHI_CHUNK_SIZE ? 1 : tbvhi_pieces(clusters + TBVHI_CHUNK_STAGGER, TBVHI_CHUNK_SIZE);\n",
    "}\n",
    "\n",
    "/* The length of the list of clusters that a round starts with. */\n",
    "static inline unsigned tbvhi_clusters_in_round(unsigned prims, unsigned round) {\n",
    "    unsigned clusters = prims;\n",
    "    for (unsigned i = 0; i < round; i++) clusters = tbvhi_chunks_of(clusters) * TBVHI_CHUNK_SURVIVORS;\n",
    "    return clusters;\n",
    "}\n",
    "\n",
    "/* The first round that has a single chunk. */\n",
    "static inline unsigned tbvhi_last_round(unsigned prims) {\n",
    "    unsigned round = 0;\n",
    "    for (unsigned chunks = tbvhi_chunks_of(prims); chunks > 1; round++)\n",
    "        chunks = tbvhi_chunks_of(chunks * TBVHI_CHUNK_SURVIVORS);\n",
    "    return round;\n",
    "}\n",
    "\n",
    "/* ---- A work-group's part of a launch ---- */\n",
    "\n",
    "#pragma OPENCL FP_CONTRACT OFF\n",
    "\n",
    "/* All the kernels take the same arguments. `entries` is the length of a scratch array, and `pass` counts the launches\n",
    " * of a kernel that needs several. The last three are the buffers of a job's arrays, so a launch that reads them covers\n",
    " * only jobs that share them. */\n",
    "#define TBVHI_BUILD_KERNEL(name)                                                                                       \\\n",
    "    __kernel __attribute__((reqd_work_group_size(TBVH_GROUP_SIZE, 1, 1))) void name(                                   \\\n",
    "        __global const tbvhi_job *jobs, uint first_job, uint job_count, uint groups_per_job, uint pass,                \\\n",
    "        __global uint4 *scratch, uint entries, __global uint4 *scene, __global const uchar *input0,                    \\\n",
    "        __global const uchar *input1, __global const uchar *input2)\n",
    "\n",
    "typedef struct tbvhi_task {\n",
    "    __global const tbvhi_job *job;\n",
    "    uint group; /* among those of the job */\n",
    "    __global uchar *scratch;\n",
    "    uint entries;\n",
    "    __global uint4 *block;\n",
    "    __global const uchar *inputs[TBVHI_JOB_ARRAYS];\n",
    "} tbvhi_task;\n",
    "\n",
    "/* The work-group's job, and its number among that job's groups. If `groups_per_job` is 0, the jobs have different\n",
    " * numbers of groups, and each starts at its `first_group`. */\n",
    "TBVHI_INLINE __global const tbvhi_job *tbvhi_find_job(__global const tbvhi_job *jobs, uint count, uint groups_per_job,\n",
    "                                                      uint *group) {\n",
    "    const uint in_launch = (uint)get_group_id(0);\n",
    "    if (groups_per_job > 0) {\n",
    "        *group = in_launch % groups_per_job;\n",
    "        return jobs + in_launch / groups_per_job;\n",
    "    }\n",
    "    const uint in_call = jobs->first_group + in_launch;\n",
    "    for (; count > 1; count -= count / 2)\n",
    "        if (jobs[count / 2].first_group <= in_call) jobs += count / 2;\n",
    "    *group = in_call - jobs->first_group;\n",
    "    return jobs;\n",
    "}\n",
    "\n",
    "/* Declares `job` and `task`, from the kernel's arguments. */\n",
    "#define TBVHI_FIND_TASK()                                                                                              \\\n",
    "    uint group;                                                                                                        \\\n",
    "    __global const tbvhi_job *job = tbvhi_find_job(jobs + first_job, job_count, groups_per_job, &group);               \\\n",
    "    const tbvhi_task task = {                                                                                          \\\n",
    "        job, group, (__global uchar *)scratch, entries, scene + job->block, {input0, input1, input2}};                 \\\n",
    "    (void)pass\n",
    "\n",
    "TBVHI_INLINE uint tbvhi_lane(void) { return (uint)get_local_id(0); }\n",
    "\n",
    "/* These wait for the whole group, and its writes to local memory or to all memory. A group of one has no barriers, on\n",
    " * some of which PoCL 3.1's compiler aborts. */\n",
    "TBVHI_INLINE void tbvhi_sync_local(void) {\n",
    "    if (TBVH_GROUP_SIZE > 1) barrier(CLK_LOCAL_MEM_FENCE);\n",
    "}\n",
    "\n",
    "TBVHI_INLINE void tbvhi_sync_all(void) {\n",
    "    if (TBVH_GROUP_SIZE > 1) barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);\n",
    "}\n",
    "\n",
    "/* The work-item's number within its job. */\n",
    "TBVHI_INLINE uint tbvhi_item(const tbvhi_task *task) { return task->group * TBVH_GROUP_SIZE + tbvhi_lane(); }\n",
    "\n",
    "/* The job's part of a scratch array. `turn` picks one of two that lie side by side. */\n",
    "#define TBVHI_SCRATCH(task, type, place, turn)                                                                         \\\n",
    "    ((__global type *)((task)->scratch + (size_t)(task)->entries * ((place) + (turn) % 2 * sizeof(type))) +            \\\n",
    "     (task)->job->first_entry)\n",
    "\n",
    "/* An element of one of the caller's arrays. */\n",
    "TBVHI_INLINE __global const void *tbvhi_element(const tbvhi_task *task, const uint array, uint index) {\n",
    "    const tbvhi_job_array place = task->job->arrays[array];\n",
    "    return task->inputs[array] + (upsample(place.offset_high, place.offset_low) + (ulong)index * place.stride);\n",
    "}\n",
    "\n",
    "TBVHI_INLINE __global tbvhi_block_header *tbvhi_header_of(const tbvhi_task *task) {\n",
    "    return (__global tbvhi_block_header *)task->block;\n",
    "}\n",
    "\n",
    "/* A set of a group's items, with a bit for each, from which they learn their places in a compacted list. */\n",
    "#define TBVHI_SET_WORDS(size) ((size) / 32 + 1)\n",
    "\n",
    "TBVHI_INLINE void tbvhi_clear_set(__local uint *set, const uint size) {\n",
    "    for (uint word = tbvhi_lane(); word < TBVHI_SET_WORDS(size); word += TBVH_GROUP_SIZE) set[word] = 0;\n",
    "}\n",
    "\n",
    "TBVHI_INLINE void tbvhi_add_member(__local uint *set, uint member) { atomic_or(&set[member / 32], 1u << member % 32); }\n",
    "\n",
    "TBVHI_INLINE bool tbvhi_is_member(__local const uint *set, uint item) { return set[item / 32] >> item % 32 & 1; }\n",
    "\n",
    "/* The number of members below `end`. */\n",
    "TBVHI_INLINE uint tbvhi_members_below(__local const uint *set, uint end) {\n",
    "    uint count = popcount(set[end / 32] & ((1u << end % 32) - 1));\n",
    "    for (uint word = 0; word < end / 32; word++) count += popcount(set[word]);\n",
    "    return count;\n",
    "}\n",
    "\n",
    "/* ---- The constants that the CPU's builders and the device's share ---- */\n",
    "\n",
    "/* Areas are capped, so that sums of them stay finite. */\n",
    "#define TBVHI_MAX_AREA 1e28f\n",
    "\n",
    "/* What testing a primitive costs on a device, in visits to a node. */\n",
    "#define TBVHI_BVH2_PRIM_COST 2.0f\n",
    "#define TBVHI_BVH4_PRIM_COST 1.0f\n",
    "#define TBVHI_CWBVH_PRIM_COST 0.4f\n",
    "\n",
    "/* A tree with fewer primitives than this has no nodes reinserted, except at HIGH quality. */\n",
    "#define TBVHI_REINSERT_FROM 4096u\n",
    "\n",
    "/* A node moves only if that saves this share of its parent's area. */\n",
    "#define TBVHI_LEAST_MOVE_GAIN 1e-3f\n",
    "\n",
    "/* The collapse divides a leaf among spare children only if they cost less than this share of it. */\n",
    "#define TBVHI_LEAF_DIVISION_RATIO 0.9999f\n",
    "\n",
    "/* The padding of a box is at most this share of its longest side, however far from 0 the box lies. */\n",
    "#define TBVHI_MOST_PADDING (1.0f / 1024.0f)\n",
    "\n",
    "/* The device layouts widen a box on each axis by this share of its largest coordinate there. One rounding is for what\n",
    " * its padding loses far from 0, and one for a kernel's offset, -origin / dir. */\n",
    "#define TBVHI_DEVICE_MARGIN (2.0f * TBVHI_ROUNDING)\n",
    "\n",
    "/* These half sizes of BVH2 and BVH4 are the top bits of FLT_MAX and of -FLT_MAX. */\n",
    "#define TBVHI_LARGEST_HALF_SIZE 0x7f7fu\n",
    "#define TBVHI_EMPTY_HALF_SIZE 0xff7fu\n",
    "\n",
    "#define TBVHI_CWBVH_MAX_LEAF 3u\n",
    "\n",
    "/* A plane of CWBVH is origin + byte * cell, and the cell is a power of two. */\n",
    "#define TBVHI_GRID_CELLS 255.0f\n",
    "\n",
    "/* A grid's margin keeps every plane outside its box as the kernels decode it. Beside TBVHI_DEVICE_MARGIN, it covers\n",
    " * 2^-8 of a cell, which a kernel loses when it turns a byte into a float as 65536 + byte. A cell is less than 1/127 of\n",
    " * the grid's size, so this share of the size covers that about four times over. */\n",
    "#define TBVHI_GRID_MARGIN_SHARE (1.0f / 8192.0f)\n",
    "\n",
    "/* The relative error of four roundings: that of a float transform applied to a point. */\n",
    "#define TBVHI_TRANSFORM_ERROR (TBVHI_PAD / 4)\n",
    "\n",
    "/* Taking a ray into an instance's space moves it by a few roundings, times the transform's condition number. With a\n",
    " * number this high, a transform is as good as singular. */\n",
    "#define TBVHI_WORST_CONDITION 1e7f\n",
    "\n",
    "/* Keeps an instance's `min_scale` a lower bound, although the inverse and the bound itself are rounded to floats. */\n",
    "#define TBVHI_MIN_SCALE_MARGIN 0.99999f\n",
    "\n",
    "/* ---- Axis-aligned boxes, which are padded as src/bvh/base/bounds.h explains ---- */\n",
    "\n",
    "typedef struct tbvhi_bounds {\n",
    "    float3 lo, hi;\n",
    "} tbvhi_bounds;\n",
    "\n",
    "TBVHI_INLINE tbvhi_bounds tbvhi_make_bounds(float3 lo, float3 hi) {\n",
    "    const tbvhi_bounds bounds = {lo, hi};\n",
    "    return bounds;\n",
    "}\n",
    "\n",
    "TBVHI_INLINE tbvhi_bounds tbvhi_no_bounds(void) { return tbvhi_make_bounds((float3)(FLT_MAX), (float3)(-FLT_MAX)); }\n",
    "TBVHI_INLINE bool tbvhi_is_empty(tbvhi_bounds a) { return any(a.hi < a.lo); }\n",
    "\n",
    "TBVHI_INLINE tbvhi_bounds tbvhi_union(tbvhi_bounds a, tbvhi_bounds b) {\n",
    "    return tbvhi_make_bounds(fmin(a.lo, b.lo), fmax(a.hi, b.hi));\n",
    "}\n",
    "\n",
    "/* Neither of these can overflow. An empty box has its centre at 0, and a negative size. */\n",
    "TBVHI_INLINE float3 tbvhi_center(tbvhi_bounds a) { return 0.5f * a.lo + 0.5f * a.hi; }\n",
    "TBVHI_INLINE float3 tbvhi_half_size(tbvhi_bounds a) { return 0.5f * a.hi - 0.5f * a.lo; }\n",
    "\n",
    "/* The largest coordinate on each axis, without its sign. */\n",
    "TBVHI_INLINE float3 tbvhi_reach(tbvhi_bounds a) { return fmax(fabs(a.lo), fabs(a.hi)); }\n",
    "\n",
    "/* Half the surface area of a box of this size. */\n",
    "TBVHI_INLINE float tbvhi_area_of_size(float3 size) {\n",
    "    size = fmax(size, 0.0f);\n",
    "    return fmin(fma(size.x + size.y, size.z, size.x * size.y), TBVHI_MAX_AREA);\n",
    "}\n",
    "\n",
    "TBVHI_INLINE float tbvhi_area(tbvhi_bounds a) { return tbvhi_area_of_size(a.hi - a.lo); }\n",
    "\n",
    "TBVHI_INLINE float tbvhi_padding(tbvhi_bounds a) {\n",
    "    const float by_place = tbvhi_largest(tbvhi_reach(a)) * TBVHI_PAD;\n",
    "    return fmax(fmin(by_place, tbvhi_largest(a.hi - a.lo) * TBVHI_MOST_PADDING), FLT_MIN);\n",
    "}\n",
    "\n",
    "TBVHI_INLINE tbvhi_bounds tbvhi_widened(tbvhi_bounds a, float by) {\n",
    "    return tbvhi_make_bounds(fmax(a.lo - by, -FLT_MAX), fmin(a.hi + by, FLT_MAX));\n",
    "}\n",
    "\n",
    "TBVHI_INLINE tbvhi_bounds tbvhi_padded(tbvhi_bounds a) { return tbvhi_widened(a, tbvhi_padding(a)); }\n",
    "\n",
    "/* A box in memory, with a word of other data beside each corner. */\n",
    "typedef struct tbvhi_stored_bounds {\n",
    "    uint4 lo, hi;\n",
    "} tbvhi_stored_bounds;\n",
    "\n",
    "TBVHI_INLINE tbvhi_stored_bounds tbvhi_store_bounds(tbvhi_bounds a, uint beside_lo, uint beside_hi) {\n",
    "    const tbvhi_stored_bounds stored = {(uint4)(as_uint3(a.lo), beside_lo), (uint4)(as_uint3(a.hi), beside_hi)};\n",
    "    return stored;\n",
    "}\n",
    "\n",
    "TBVHI_INLINE tbvhi_bounds tbvhi_bounds_of(tbvhi_stored_bounds stored) {\n",
    "    return tbvhi_make_bounds(as_float3(stored.lo.xyz), as_float3(stored.hi.xyz));\n",
    "}\n",
    "\n",
    "/* ---- What the kinds of primitive have in common ----\n",
    " *\n",
    " * Each kind has one kernel, which gives the other steps their boxes. Beside a box stand two counts: 1 if the primitive\n",
    " * is left out, and 1 if it has no area. The kernel's pass says what it does:\n",
    " *\n",
    " *     BOUND     bounds each primitive, for a build\n",
    " *     FILL      writes each slot of a tree that was just linked, and bounds it\n",
    " *     REFILL    does the same with the primitives that the slots already name\n",
    " *     MEASURE   bounds what each slot holds, without reading the caller's arrays\n",
    " *     CLIP      finds the fragments of split triangles */\n",
    "\n",
    "TBVHI_INLINE __global tbvhi_stored_bounds *tbvhi_boxes(const tbvhi_task *task) {\n",
    "    return TBVHI_SCRATCH(task, tbvhi_stored_bounds, TBVHI_SCRATCH_BOXES, 0);\n",
    "}\n",
    "\n",
    "/* Slot 0 holds nothing, so work-item i has slot i + 1. */\n",
    "TBVHI_INLINE __global uint4 *tbvhi_own_slot(const tbvhi_task *task, const uint quads) {\n",
    "    return task->block + (tbvhi_header_of(task)->slot_offset + (tbvhi_item(task) + 1) * quads);\n",
    "}\n",
    "\n",
    "/* The work-item's primitive in the passes of a build. */\n",
    "TBVHI_INLINE uint tbvhi_own_prim(const tbvhi_task *task, uint pass) {\n",
    "    return pass == TBVHI_PASS_BOUND ? tbvhi_item(task)\n",
    "                                    : TBVHI_SCRATCH(task, uint, TBVHI_SCRATCH_ORDER, 0)[tbvhi_item(task)];\n",
    "}\n",
    "\n",
    "/* ---- Whether a triangle has any area, decided exactly and without doubles ---- */\n",
    "\n",
    "/* A finite float is its mantissa times two to the power of its exponent, times a constant. */\n",
    "TBVHI_INLINE int tbvhi_exponent(uint bits) {\n",
    "    return max((int)((bits & TBVHI_EXPONENT_MASK) >> TBVHI_MANTISSA_BITS), 1);\n",
    "}\n",
    "\n",
    "TBVHI_INLINE long tbvhi_mantissa(uint bits) {\n",
    "    const int size = (int)(bits & TBVHI_MAGNITUDE_MASK) - ((tbvhi_exponent(bits) - 1) << TBVHI_MANTISSA_BITS);\n",
    "    return bits >> TBVHI_SIGN_SHIFT ? -size : size;\n",
    "}\n",
    "\n",
    "/* Whether three points in a plane lie on one line. Twice their area is a sum of six products, which are added as\n",
    " * integers from the lowest exponent up. A bit that is left below the next term can never cancel. */\n",
    "TBVHI_INLINE bool tbvhi_is_collinear(uint3 x, uint3 y) {\n",
    "    long sum = 0;\n",
    "    for (int exponent = 0; exponent != INT_MAX;) {\n",
    "        int next = INT_MAX;\n",
    "#pragma unroll 1\n",
    "        for (int corner = 0; corner < 3; corner++, x = x.yzx, y = y.yzx) {\n",
    "            const int plus = tbvhi_exponent(x.x) + tbvhi_exponent(y.y),\n",
    "                      minus = tbvhi_exponent(x.y) + tbvhi_exponent(y.x);\n",
    "            if (plus == exponent) sum += tbvhi_mantissa(x.x) * tbvhi_mantissa(y.y);\n",
    "            if (minus == exponent) sum -= tbvhi_mantissa(x.y) * tbvhi_mantissa(y.x);\n",
    "            if (plus > exponent) next = min(next, plus);\n",
    "            if (minus > exponent) next = min(next, minus);\n",
    "        }\n",
    "        const int shift = min(next - exponent, 62); /* the sum is far below 2^62 */\n",
    "        if (sum & ((1L << shift) - 1)) return false;\n",
    "        sum >>= shift;\n",
    "        exponent = next;\n",
    "    }\n",
    "    return true;\n",
    "}\n",
    "\n",
    "/* Nearly every triangle has a normal that is clearly larger than its rounding error. A device that flushes denormal\n",
    " * numbers may lose a few FLT_MIN of each difference, which the other factor of a product magnifies. */\n",
    "TBVHI_INLINE bool tbvhi_has_area(float3 v0, float3 v1, float3 v2) {\n",
    "    const float3 a = v1 - v0, b = v2 - v0, plus = a * b.yzx, minus = b * a.yzx;\n",
    "    const float3 sizes = fabs(a) + fabs(b), flushed = (1.0f + sizes + sizes.yzx) * (4 * FLT_MIN);\n",
    "    if (any((fabs(plus) + fabs(minus)) * TBVHI_PAD + flushed < fabs(plus - minus))) return true;\n",
    "    uint3 first = as_uint3(v0), second = as_uint3(v1), third = as_uint3(v2);\n",
    "#pragma unroll 1\n",
    "    for (int plane = 0; plane < 3; plane++, first = first.yzx, second = second.yzx, third = third.yzx)\n",
    "        if (!tbvhi_is_collinear((uint3)(first.x, second.x, third.x), (uint3)(first.y, second.y, third.y))) return true;\n",
    "    return false;\n",
    "}\n",
    "\n",
    "/* ---- The part of a triangle that lies within some planes ----\n",
    " *\n",
    " * A split triangle has a slot in several leaves, each of which bounds one fragment of it. A fragment is a convex\n",
    " * polygon in the triangle's u and v, so it follows the vertices wherever they move. Clipping errs outward, so the\n",
    " * fragments always cover their triangle. This file is both C and OpenCL C, and `unsigned` has 32 bits in each. */\n",
    "\n",
    "#define TBVHI_MAX_CORNERS 8u\n",
    "\n",
    "typedef struct tbvhi_polygon {\n",
    "    float u[TBVHI_MAX_CORNERS], v[TBVHI_MAX_CORNERS];\n",
    "    unsigned count;\n",
    "} tbvhi_polygon;\n",
    "\n",
    "/* No function here returns a struct, as Oclgrind cannot run what clang then makes of a kernel. */\n",
    "static inline void tbvhi_whole_triangle(tbvhi_polygon *polygon) {\n",
    "    const tbvhi_polygon whole = {{0.0f, 1.0f, 0.0f}, {0.0f, 0.0f, 1.0f}, 3};\n",
    "    *polygon = whole;\n",
    "}\n",
    "\n",
    "/* A plane moves outward by this share of its farthest vertex's distance, which is many times what rounding does. */\n",
    "#define TBVHI_CLIP_TOLERANCE (1.0f / 262144.0f)\n",
    "\n",
    "/* Beyond these, distances could underflow or overflow, and nothing is clipped. Nor is a fragment of a triangle with a\n",
    " * coordinate above the second bounded by its corners. */\n",
    "#define TBVHI_LEAST_CLIPPED_SIZE 1e-30f\n",
    "#define TBVHI_MOST_CLIPPED_SIZE 1e30f\n",
    "\n",
    "/* Drops what lies outside a plane, given how far inside it the triangle's three vertices are. A polygon that would\n",
    " * get too many corners stays as it is. */\n",
    "static inline void tbvhi_clip_polygon(tbvhi_polygon *polygon, float first, float second, float third) {\n",
    "    const float size =\n",
    "        (first < 0.0f ? -first : first) + (second < 0.0f ? -second : second) + (third < 0.0f ? -third : third);\n",
    "    if (polygon->count == 0 || !(first < 0.0f || second < 0.0f || third < 0.0f)) return;\n",
    "    if (!(size > TBVHI_LEAST_CLIPPED_SIZE && size < TBVHI_MOST_CLIPPED_SIZE)) return;\n",
    "    const float base = first + size * TBVHI_CLIP_TOLERANCE, by_u = second - first, by_v = third - first;\n",
    "    tbvhi_polygon kept = *polygon;\n",
    "    kept.count = 0;\n",
    "    float last_u = polygon->u[polygon->count - 1], last_v = polygon->v[polygon->count - 1];\n",
    "    float last_depth = base + by_u * last_u + by_v * last_v;\n",
    "    for (unsigned i = 0; i < polygon->count; i++) {\n",
    "        const float u = polygon->u[i], v = polygon->v[i], depth = base + by_u * u + by_v * v;\n",
    "        const unsigned inside = depth >= 0.0f, crosses = inside != (last_depth >= 0.0f);\n",
    "        if (kept.count + inside + crosses > TBVHI_MAX_CORNERS) return;\n",
    "        if (crosses) {\n",
    "            const float share = last_depth / (last_depth - depth);\n",
    "            kept.u[kept.count] = last_u + (u - last_u) * share;\n",
    "            kept.v[kept.count++] = last_v + (v - last_v) * share;\n",
    "        }\n",
    "        if (inside) {\n",
    "            kept.u[kept.count] = u;\n",
    "            kept.v[kept.count++] = v;\n",
    "        }\n",
    "        last_u = u;\n",
    "        last_v = v;\n",
    "        last_depth = depth;\n",
    "    }\n",
    "    *polygon = kept;\n",
    "}\n",
    "\n",
    "/* A fragment as it is kept: each corner has u in its low half and v in its high one, and the last is repeated. */\n",
    "typedef struct tbvhi_fragment {\n",
    "    unsigned corners[TBVHI_MAX_CORNERS];\n",
    "} tbvhi_fragment;\n",
    "\n",
    "#define TBVHI_CORNER_BITS 16\n",
    "#define TBVHI_CORNER_STEPS 65535u\n",
    "\n",
    "/* A fragment's box is widened by this share of the triangle's first two edges. Half is for rounding the corners to\n",
    " * whole steps, and the rest for the roundings of a few dozen clips. */\n",
    "#define TBVHI_FRAGMENT_MARGIN (1.0f / 65536.0f)\n",
    "\n",
    "static inline unsigned tbvhi_corner_steps(float share) {\n",
    "    return share > 0.0f ? (share < 1.0f ? (unsigned)(share * (float)TBVHI_CORNER_STEPS + 0.5f) : TBVHI_CORNER_STEPS)\n",
    "                        : 0;\n",
    "}\n",
    "\n",
    "/* The first corner of a fragment that has none. It lies outside the triangle. */\n",
    "#define TBVHI_NO_CORNER 0xffffffffu\n",
    "\n",
    "static inline void tbvhi_pack_polygon(const tbvhi_polygon *polygon, tbvhi_fragment *fragment) {\n",
    "    const tbvhi_fragment empty = {{TBVHI_NO_CORNER}};\n",
    "    *fragment = empty;\n",
    "    for (unsigned i = 0; i < TBVHI_MAX_CORNERS && polygon->count > 0; i++) {\n",
    "        const unsigned corner = i < polygon->count ? i : polygon->count - 1;\n",
    "        const unsigned u = tbvhi_corner_steps(polygon->u[corner]), v = tbvhi_corner_steps(polygon->v[corner]);\n",
    "        fragment->corners[i] = u | v << TBVHI_CORNER_BITS;\n",
    "    }\n",
    "}\n",
    "\n",
    "/* ---- A node's children and their links, which src/format.h draws ---- */\n",
    "\n",
    "#define TBVHI_WIDTH TBVHI_LAYOUT_WIDTH(TBVH_LAYOUT)\n",
    "\n",
    "/* The loop is unrolled, so that arrays of children stay in registers. */\n",
    "#define TBVHI_EACH_CHILD(child) _Pragma(\"unroll\") for (uint child = 0; child < TBVHI_WIDTH; child++)\n",
    "\n",
    "TBVHI_INLINE bool tbvhi_is_leaf(uint link) { return link >= TBVHI_LEAF; }\n",
    "TBVHI_INLINE uint tbvhi_leaf_first(uint link) { return (link & ~TBVHI_LEAF) >> TBVHI_LEAF_COUNT_BITS; }\n",
    "TBVHI_INLINE uint tbvhi_leaf_count(uint link) {\n",
    "    return link == TBVHI_NO_CHILD ? 0 : (link & TBVHI_LEAF_COUNT_MASK) + 1;\n",
    "}\n",
    "\n",
    "TBVHI_INLINE uint tbvhi_leaf_link(uint first, uint count) {\n",
    "    return TBVHI_LEAF | first << TBVHI_LEAF_COUNT_BITS | (count - 1);\n",
    "}\n",
    "\n",
    "/* ---- Writing and reading the nodes of BVH2 and BVH4, as src/bvh/tree/layout_pairs.h does ----\n",
    " *\n",
    " * The builder knows a layout through these names alone. Each array has TBVHI_WIDTH children.\n",
    " *\n",
    " *     TBVHI_NODE_QUADS, TBVHI_MAX_LEAF     the size of a node, and the most triangles in a leaf\n",
    " *     TBVHI_PRIM_COST                      what testing a primitive costs, in visits to a node\n",
    " *     tbvhi_write_links, tbvhi_read_link   a node's structure\n",
    " *     tbvhi_write_boxes, tbvhi_read_box    its boxes, which may come out larger than they went in */\n",
    "\n",
    "#if TBVH_LAYOUT == TBVH_LAYOUT_BVH2 || TBVH_LAYOUT == TBVH_LAYOUT_BVH4\n",
    "\n",
    "#define TBVHI_NODE_QUADS (TBVHI_WIDTH / 2 * TBVHI_PAIR_QUADS)\n",
    "#define TBVHI_MAX_LEAF (1u << TBVHI_LEAF_COUNT_BITS)\n",
    "#define TBVHI_PRIM_COST (TBVH_LAYOUT == TBVH_LAYOUT_BVH2 ? TBVHI_BVH2_PRIM_COST : TBVHI_BVH4_PRIM_COST)\n",
    "\n",
    "/* The quad with a child's centre and link. */\n",
    "TBVHI_INLINE uint tbvhi_child_quad(uint child) { return child / 2 * TBVHI_PAIR_QUADS + child % 2; }\n",
    "\n",
    "TBVHI_INLINE void tbvhi_write_links(__global uint4 *node, const uint *links) {\n",
    "    TBVHI_EACH_CHILD(child) node[tbvhi_child_quad(child)] = (uint4)(0, 0, 0, links[child]);\n",
    "}\n",
    "\n",
    "TBVHI_INLINE uint tbvhi_read_link(__global const uint4 *node, uint child) { return node[tbvhi_child_quad(child)].w; }\n",
    "\n",
    "/* The top 16 bits of half sizes that hold the box around its centre, if they have `low_bits` below them. The least\n",
    " * normal float makes up for a difference that was flushed to zero. */\n",
    "TBVHI_INLINE uint3 tbvhi_round_half_sizes(tbvhi_bounds box, uint3 low_bits) {\n",
    "    if (tbvhi_is_empty(box)) return (uint3)(TBVHI_EMPTY_HALF_SIZE);\n",
    "    const float3 center = tbvhi_center(box), half_size = fmax(box.hi - center, center - box.lo);\n",
    "    const float3 widened = (half_size + tbvhi_reach(box) * TBVHI_DEVICE_MARGIN + FLT_MIN) * (1.0f + TBVHI_PAD);\n",
    "    const uint round_up = (1u << TBVHI_HALF_SIZE_BITS) - 1;\n",
    "    return min((as_uint3(widened) + round_up - low_bits) >> TBVHI_HALF_SIZE_BITS, (uint3)(TBVHI_LARGEST_HALF_SIZE));\n",
    "}\n",
    "\n",
    "TBVHI_INLINE void tbvhi_write_boxes(__global uint4 *node, const uint *links, const tbvhi_bounds *boxes) {\n",
    "#pragma unroll\n",
    "    for (uint first = 0; first < TBVHI_WIDTH; first += 2, node += TBVHI_PAIR_QUADS) {\n",
    "        const uint3 low = tbvhi_round_half_sizes(boxes[first], (uint3)(0));\n",
    "        node[0] = (uint4)(as_uint3(tbvhi_center(boxes[first])), links[first]);\n",
    "        node[1] = (uint4)(as_uint3(tbvhi_center(boxes[first + 1])), links[first + 1]);\n",
    "        node[2] = (uint4)(tbvhi_round_half_sizes(boxes[first + 1], low) << TBVHI_HALF_SIZE_BITS | low, 0);\n",
    "    }\n",
    "}\n",
    "\n",
    "TBVHI_INLINE tbvhi_bounds tbvhi_read_box(__global const uint4 *node, uint child) {\n",
    "    const float3 center = as_float3(node[tbvhi_child_quad(child)].xyz);\n",
    "    const uint3 words = node[child / 2 * TBVHI_PAIR_QUADS + 2].xyz;\n",
    "    const float3 half_size = as_float3(child % 2 ? words : words << TBVHI_HALF_SIZE_BITS);\n",
    "    return tbvhi_make_bounds(center - half_size, center + half_size);\n",
    "}\n",
    "\n",
    "#endif\n",
    "\n",
    "/* ---- Writing and reading CWBVH nodes, as src/bvh/tree/layout_cwbvh.h does. layout_pairs.cl lists the names. ----\n",
    " *\n",
    " *     quad 0   the grid's origin; its exponents and the mask of inner children\n",
    " *     quad 1   the first inner child, the first slot, and the meta bytes\n",
    " *     then     six rows of eight bytes: the low planes in x, y and z, and the high ones */\n",
    "\n",
    "#if TBVH_LAYOUT == TBVH_LAYOUT_CWBVH\n",
    "\n",
    "#define TBVHI_NODE_QUADS TBVHI_CWBVH_QUADS\n",
    "#define TBVHI_MAX_LEAF TBVHI_CWBVH_MAX_LEAF\n",
    "#define TBVHI_PRIM_COST TBVHI_CWBVH_PRIM_COST\n",
    "\n",
    "#define TBVHI_INNER_MASK_SHIFT 24\n",
    "\n",
    "TBVHI_INLINE uint tbvhi_inner_mask(const uint *links) {\n",
    "    uint mask = 0;\n",
    "    TBVHI_EACH_CHILD(child) mask |= (uint)!tbvhi_is_leaf(links[child]) << child;\n",
    "    return mask;\n",
    "}\n",
    "\n",
    "TBVHI_INLINE void tbvhi_write_links(__global uint4 *node, const uint *links) {\n",
    "    uint first_node = 0, first_slot = 0, metas[2] = {0, 0};\n",
    "    TBVHI_EACH_CHILD(child) {\n",
    "        const uint link = links[child];\n",
    "        uint count = 1, position = TBVHI_CWBVH_INNER + child;\n",
    "        if (link == TBVHI_NO_CHILD) continue;\n",
    "        if (tbvhi_is_leaf(link)) {\n",
    "            if (!first_slot) first_slot = tbvhi_leaf_first(link);\n",
    "            count = tbvhi_leaf_count(link);\n",
    "            position = tbvhi_leaf_first(link) - first_slot;\n",
    "        } else if (!first_node) {\n",
    "            first_node = link;\n",
    "        }\n",
    "        metas[child / 4] |= (((1u << count) - 1) << TBVHI_CWBVH_POSITION_BITS | position) << child % 4 * 8;\n",
    "    }\n",
    "    node[0] = (uint4)(0, 0, 0, tbvhi_inner_mask(links) << TBVHI_INNER_MASK_SHIFT);\n",
    "    node[1] = (uint4)(first_node, first_slot, metas[0], metas[1]);\n",
    "}\n",
    "\n",
    "TBVHI_INLINE uint tbvhi_read_link(__global const uint4 *node, uint child) {\n",
    "    const uint inner_mask = node[0].w >> TBVHI_INNER_MASK_SHIFT;\n",
    "    const uint4 quad = node[1];\n",
    "    if (inner_mask >> child & 1) return quad.x + popcount(inner_mask & ((1u << child) - 1));\n",
    "    const uint meta = (child < 4 ? quad.z : quad.w) >> child % 4 * 8 & UCHAR_MAX;\n",
    "    const uint count = popcount(meta >> TBVHI_CWBVH_POSITION_BITS), position = meta % (1u << TBVHI_CWBVH_POSITION_BITS);\n",
    "    return count ? tbvhi_leaf_link(quad.y + position, count) : TBVHI_NO_CHILD;\n",
    "}\n",
    "\n",
    "/* The grid is measured in quarters, since that of a box which spans all the floats is wider than the largest. */\n",
    "TBVHI_INLINE void tbvhi_write_boxes(__global uint4 *node, const uint *links, const tbvhi_bounds *boxes) {\n",
    "    tbvhi_bounds whole = tbvhi_no_bounds();\n",
    "    TBVHI_EACH_CHILD(child) whole = tbvhi_union(whole, boxes[child]);\n",
    "    if (tbvhi_is_empty(whole)) whole.lo = whole.hi = 0.0f;\n",
    "    const float3 rounding = tbvhi_reach(whole) * TBVHI_DEVICE_MARGIN;\n",
    "    const float3 margin =\n",
    "        (0.5f * tbvhi_half_size(whole) + rounding) * (4 * TBVHI_GRID_MARGIN_SHARE) + rounding + FLT_MIN;\n",
    "    const float3 origin = fmax(whole.lo - (margin + 0.5f * rounding), -FLT_MAX);\n",
    "    const float3 quarter_span = 0.5f * tbvhi_half_size(tbvhi_make_bounds(origin, whole.hi)) + 0.25f * margin;\n",
    "    const float3 least_cell = fmax(quarter_span * (4 * (1.0f + TBVHI_PAD) / TBVHI_GRID_CELLS), FLT_MIN);\n",
    "    const uint3 exponents = (as_uint3(least_cell) + (1u << TBVHI_MANTISSA_BITS) - 1) >> TBVHI_MANTISSA_BITS;\n",
    "    const float3 per_cell = as_float3(as_uint(0x1p127f) - (exponents << TBVHI_MANTISSA_BITS));\n",
    "\n",
    "    uint3 lows[2] = {(uint3)(0), (uint3)(0)}, highs[2] = {(uint3)(0), (uint3)(0)};\n",
    "    TBVHI_EACH_CHILD(child) {\n",
    "        const float3 down = (boxes[child].lo * per_cell - origin * per_cell) - margin * per_cell;\n",
    "        const float3 up = (boxes[child].hi * per_cell - origin * per_cell) + margin * per_cell + 1.0f;\n",
    "        lows[child / 4] |= convert_uint3(clamp(down, 0.0f, TBVHI_GRID_CELLS)) << child % 4 * 8;\n",
    "        highs[child / 4] |= convert_uint3(clamp(up, 0.0f, TBVHI_GRID_CELLS)) << child % 4 * 8;\n",
    "    }\n",
    "    node[0] = (uint4)(as_uint3(origin), exponents.x | exponents.y << 8 | exponents.z << 16 |\n",
    "                                            tbvhi_inner_mask(links) << TBVHI_INNER_MASK_SHIFT);\n",
    "    node[2] = (uint4)(lows[0].x, lows[1].x, lows[0].y, lows[1].y);\n",
    "    node[3] = (uint4)(lows[0].z, lows[1].z, highs[0].x, highs[1].x);\n",
    "    node[4] = (uint4)(highs[0].y, highs[1].y, highs[0].z, highs[1].z);\n",
    "}\n",
    "\n",
    "TBVHI_INLINE tbvhi_bounds tbvhi_read_box(__global const uint4 *node, uint child) {\n",
    "    const uint4 grid = node[0];\n",
    "    const float3 cell = as_float3(((uint3)(grid.w) >> (uint3)(0, 8, 16) & UCHAR_MAX) << TBVHI_MANTISSA_BITS);\n",
    "    __global const uchar *planes = (__global const uchar *)(node + 2) + child;\n",
    "    const float3 lo = (float3)(planes[0], planes[8], planes[16]), hi = (float3)(planes[24], planes[32], planes[40]);\n",
    "    return tbvhi_make_bounds(fma(lo, cell, as_float3(grid.xyz)), fma(hi, cell, as_float3(grid.xyz)));\n",
    "}\n",
    "\n",
    "#endif\n",
    "\n",
    "/* ---- Finding and bounding the fragments of split triangles, as the CPU does ---- */\n",
    "\n",
    "typedef char tbvhi_fragment_size_is_right[sizeof(tbvhi_fragment) == TBVHI_FRAGMENT_BYTES ? 1 : -1];\n",
    "\n",
    "TBVHI_INLINE __global tbvhi_fragment *tbvhi_fragment_of(const tbvhi_task *task, uint slot) {\n",
    "    return (__global tbvhi_fragment *)task->inputs[TBVHI_FRAGMENTS] + task->job->fragments + slot;\n",
    "}\n",
    "\n",
    "/* The slot of a triangle that nothing finds has no coordinates, so it stands for the whole. */\n",
    "TBVHI_INLINE void tbvhi_clip_slot(__global const uint4 *slot, tbvhi_bounds box, __global tbvhi_fragment *out) {\n",
    "    tbvhi_polygon polygon;\n",
    "    tbvhi_whole_triangle(&polygon);\n",
    "    const bool is_found = any((slot[0].xyz | slot[1].xyz | slot[2].xyz) != 0);\n",
    "#pragma unroll 1\n",
    "    for (uint plane = 0; plane < 6 && is_found; plane++) {\n",
    "        const float3 corners = as_float3(slot[plane / 2].xyz), planes = plane % 2 ? box.hi : box.lo;\n",
    "        const float at = plane < 2 ? planes.x : plane < 4 ? planes.y : planes.z;\n",
    "        const float3 depths = plane % 2 ? at - corners : corners - at;\n",
    "        tbvhi_clip_polygon(&polygon, depths.x, depths.y, depths.z);\n",
    "    }\n",
    "    tbvhi_fragment fragment;\n",
    "    tbvhi_pack_polygon(&polygon, &fragment);\n",
    "    *out = fragment;\n",
    "}\n",
    "\n",
    "/* A work-item takes the leaves of one node. Only a forged tree has more nodes than there are work-items. */\n",
    "TBVHI_INLINE void tbvhi_find_fragments(const tbvhi_task *task) {\n",
    "    __global const tbvhi_block_header *header = tbvhi_header_of(task);\n",
    "    for (uint index = tbvhi_item(task); index < header->node_count; index += task->job->references) {\n",
    "        __global const uint4 *node = task->block + (TBVHI_HEADER_QUADS + index * TBVHI_NODE_QUADS);\n",
    "#pragma unroll 1\n",
    "        for (uint child = 0; child < TBVHI_WIDTH; child++) {\n",
    "            const uint link = tbvhi_read_link(node, child), first = tbvhi_leaf_first(link);\n",
    "            const uint end = first + (tbvhi_is_leaf(link) ? tbvhi_leaf_count(link) : 0);\n",
    "            for (uint slot = first; slot < end; slot++)\n",
    "                tbvhi_clip_slot(task->block + (header->slot_offset + slot * TBVHI_TRIANGLE_QUADS),\n",
    "                                tbvhi_read_box(node, child), tbvhi_fragment_of(task, slot));\n",
    "        }\n",
    "    }\n",
    "}\n",
    "\n",
    "/* The box of the work-item's fragment of a finite triangle. `whole` is the triangle's, without padding. */\n",
    "TBVHI_INLINE tbvhi_bounds tbvhi_fragment_bounds(const tbvhi_task *task, const float3 *v, tbvhi_bounds whole) {\n",
    "    const tbvhi_fragment fragment = *tbvhi_fragment_of(task, tbvhi_item(task) + 1);\n",
    "    if (fragment.corners[0] == TBVHI_NO_CORNER) return tbvhi_no_bounds();\n",
    "    if (tbvhi_largest(tbvhi_reach(whole)) > TBVHI_MOST_CLIPPED_SIZE) return tbvhi_padded(whole);\n",
    "    const float3 first = v[1] - v[0], second = v[2] - v[0];\n",
    "    tbvhi_bounds offsets = tbvhi_no_bounds();\n",
    "#pragma unroll\n",
    "    for (uint i = 0; i < TBVHI_MAX_CORNERS; i++) {\n",
    "        const uint corner = fragment.corners[i];\n",
    "        const float3 offset =\n",
    "            first * (float)(corner & TBVHI_CORNER_STEPS) + second * (float)(corner >> TBVHI_CORNER_BITS);\n",
    "        offsets = tbvhi_union(offsets, tbvhi_make_bounds(offset, offset));\n",
    "    }\n",
    "    const float step = 1.0f / (float)TBVHI_CORNER_STEPS;\n",
    "    const float3 margin = (fabs(first) + fabs(second)) * TBVHI_FRAGMENT_MARGIN +\n",
    "                          tbvhi_reach(whole) * (2.0f * TBVHI_ROUNDING) + 2.0f * FLT_MIN;\n",
    "    const float3 lo = v[0] + (offsets.lo * step - margin), hi = v[0] + (offsets.hi * step + margin);\n",
    "    return tbvhi_widened(tbvhi_make_bounds(fmax(lo, whole.lo), fmin(hi, whole.hi)), tbvhi_padding(whole));\n",
    "}\n",
    "\n",
    "/* ---- Triangles as a kind of primitive. prims.cl describes the passes. ---- */\n",
    "\n",
    "/* False if the triangle is left out. */\n",
    "TBVHI_INLINE bool tbvhi_read_triangle(const tbvhi_task *task, uint prim, float3 *v) {\n",
    "    uint3 indices = 3 * prim + (uint3)(0, 1, 2);\n",
    "    if (task->inputs[TBVHI_INDICES]) {\n",
    "        __global const void *element = tbvhi_element(task, TBVHI_INDICES, prim);\n",
    "        indices = task->job->index_size == sizeof(uint) ? vload3(0, (__global const uint *)element)\n",
    "                                                        : convert_uint3(vload3(0, (__global const ushort *)element));\n",
    "    }\n",
    "    if (any(indices >= task->job->limit)) return false;\n",
    "    v[0] = vload3(0, (__global const float *)tbvhi_element(task, TBVHI_VERTICES, indices.x));\n",
    "    v[1] = vload3(0, (__global const float *)tbvhi_element(task, TBVHI_VERTICES, indices.y));\n",
    "    v[2] = vload3(0, (__global const float *)tbvhi_element(task, TBVHI_VERTICES, indices.z));\n",
    "    return tbvhi_is_finite(v[0]) && tbvhi_is_finite(v[1]) && tbvhi_is_finite(v[2]);\n",
    "}\n",
    "\n",
    "/* The box of what the work-item's slot holds of a triangle. */\n",
    "TBVHI_INLINE tbvhi_bounds tbvhi_triangle_bounds(const tbvhi_task *task, const float3 *v) {\n",
    "    const tbvhi_bounds whole = tbvhi_make_bounds(fmin(fmin(v[0], v[1]), v[2]), fmax(fmax(v[0], v[1]), v[2]));\n",
    "    return task->job->fragments ? tbvhi_fragment_bounds(task, v, whole) : tbvhi_padded(whole);\n",
    "}\n",
    "\n",
    "/* A triangle without area keeps its box, so that the rays through it meet its leaf. */\n",
    "TBVHI_INLINE tbvhi_stored_bounds tbvhi_bound_triangle(const tbvhi_task *task, uint prim, float3 *v) {\n",
    "    if (!tbvhi_read_triangle(task, prim, v)) return tbvhi_store_bounds(tbvhi_no_bounds(), 1, 0);\n",
    "    return tbvhi_store_bounds(tbvhi_triangle_bounds(task, v), 0, !tbvhi_has_area(v[0], v[1], v[2]));\n",
    "}\n",
    "\n",
    "TBVHI_INLINE tbvhi_stored_bounds tbvhi_measure_triangle_slot(const tbvhi_task *task, __global const uint4 *slot) {\n",
    "    const uint3 x = slot[0].xyz, y = slot[1].xyz, z = slot[2].xyz;\n",
    "    const float3 v[3] = {as_float3((uint3)(x.x, y.x, z.x)), as_float3((uint3)(x.y, y.y, z.y)),\n",
    "                         as_float3((uint3)(x.z, y.z, z.z))};\n",
    "    return tbvhi_store_bounds(any((x | y | z) != 0) ? tbvhi_triangle_bounds(task, v) : tbvhi_no_bounds(), 0, 0);\n",
    "}\n",
    "\n",
    "TBVHI_INLINE tbvhi_stored_bounds tbvhi_fill_triangle_slot(const tbvhi_task *task, __global uint4 *slot, uint prim) {\n",
    "    float3 v[3];\n",
    "    tbvhi_stored_bounds box = tbvhi_bound_triangle(task, prim, v);\n",
    "    if (box.lo.w | box.hi.w) v[0] = v[1] = v[2] = 0.0f;\n",
    "    slot[0] = (uint4)(as_uint3((float3)(v[0].x, v[1].x, v[2].x)), prim);\n",
    "    slot[1] = (uint4)(as_uint3((float3)(v[0].y, v[1].y, v[2].y)), prim);\n",
    "    slot[2] = (uint4)(as_uint3((float3)(v[0].z, v[1].z, v[2].z)), prim);\n",
    "    if (task->job->references == task->job->prims) return box;\n",
    "    /* A triangle that was split has several slots, so each slot counts the triangle of its own number instead. */\n",
    "    const bool counts = tbvhi_item(task) < task->job->prims,\n",
    "               is_read = counts && tbvhi_read_triangle(task, tbvhi_item(task), v);\n",
    "    return tbvhi_store_bounds(tbvhi_bounds_of(box), counts && !is_read, is_read && !tbvhi_has_area(v[0], v[1], v[2]));\n",
    "}\n",
    "\n",
    "TBVHI_BUILD_KERNEL(tbvhi_triangles) {\n",
    "    TBVHI_FIND_TASK();\n",
    "    const uint item = tbvhi_item(&task);\n",
    "    if (item >= job->references) return;\n",
    "    if (pass == TBVHI_PASS_CLIP) {\n",
    "        if (job->lacks_fragments) tbvhi_find_fragments(&task);\n",
    "        return;\n",
    "    }\n",
    "    if (pass == TBVHI_PASS_BOUND) {\n",
    "        float3 v[3];\n",
    "        const tbvhi_bounds bounds =\n",
    "            tbvhi_read_triangle(&task, item, v) ? tbvhi_triangle_bounds(&task, v) : tbvhi_no_bounds();\n",
    "        tbvhi_boxes(&task)[item] = tbvhi_store_bounds(bounds, 0, 0);\n",
    "        return;\n",
    "    }\n",
    "    __global uint4 *slot = tbvhi_own_slot(&task, TBVHI_TRIANGLE_QUADS);\n",
    "    const uint prim = pass == TBVHI_PASS_FILL ? tbvhi_own_prim(&task, pass) : slot[0].w;\n",
    "    tbvhi_boxes(&task)[item] = pass == TBVHI_PASS_MEASURE ? tbvhi_measure_triangle_slot(&task, slot)\n",
    "                                                          : tbvhi_fill_triangle_slot(&task, slot, prim);\n",
    "}\n",
    "\n",
    "/* ---- Custom shapes as a kind of primitive. prims.cl describes the passes. ---- */\n",
    "\n",
    "/* A slot is the box, the shape's number, and whether it is live. */\n",
    "TBVHI_BUILD_KERNEL(tbvhi_shapes) {\n",
    "    TBVHI_FIND_TASK();\n",
    "    if (tbvhi_item(&task) >= job->references) return;\n",
    "    __global uint4 *slot = pass == TBVHI_PASS_BOUND ? 0 : tbvhi_own_slot(&task, TBVHI_SHAPE_QUADS);\n",
    "    const bool is_build = pass == TBVHI_PASS_BOUND || pass == TBVHI_PASS_FILL;\n",
    "    const uint prim = is_build ? tbvhi_own_prim(&task, pass) : slot[TBVHI_SHAPE_IDS_QUAD].z;\n",
    "    __global const float *corners = pass == TBVHI_PASS_MEASURE\n",
    "                                        ? (__global const float *)slot\n",
    "                                        : (__global const float *)tbvhi_element(&task, TBVHI_BOXES, prim);\n",
    "    const tbvhi_bounds box = tbvhi_make_bounds(vload3(0, corners), vload3(1, corners));\n",
    "    const bool live = pass == TBVHI_PASS_MEASURE\n",
    "                          ? slot[TBVHI_SHAPE_IDS_QUAD].w != 0\n",
    "                          : tbvhi_is_finite(box.lo) && tbvhi_is_finite(box.hi) && !tbvhi_is_empty(box);\n",
    "    tbvhi_boxes(&task)[tbvhi_item(&task)] = tbvhi_store_bounds(live ? tbvhi_padded(box) : tbvhi_no_bounds(), !live, 0);\n",
    "    if (pass != TBVHI_PASS_FILL && pass != TBVHI_PASS_REFILL) return;\n",
    "    slot[0] = live ? as_uint4((float4)(box.lo, box.hi.x)) : (uint4)(0);\n",
    "    slot[TBVHI_SHAPE_IDS_QUAD] = (uint4)(live ? as_uint2(box.hi.yz) : (uint2)(0), prim, (uint)live);\n",
    "}\n",
    "\n",
    "/* ---- A tree's outline: the boxes a few levels below its root ----\n",
    " *\n",
    " * The box around these, each rotated, is much tighter than that around the rotated root. The pass is where the trees\n",
    " * start in the scene's buffer, which may be about to grow. */\n",
    "\n",
    "/* An empty box has a negative size. Each box also has its tree's offset, or 0 if there is no tree, and the tree's\n",
    " * largest coordinate. */\n",
    "typedef struct tbvhi_outline_box {\n",
    "    uint4 center_and_offset;\n",
    "    float4 half_size_and_magnitude;\n",
    "} tbvhi_outline_box;\n",
    "\n",
    "typedef char tbvhi_outline_fits[TBVHI_OUTLINE_SIZE * sizeof(tbvhi_outline_box) == TBVHI_OUTLINE_BYTES ? 1 : -1];\n",
    "\n",
    "TBVHI_INLINE __global tbvhi_outline_box *tbvhi_outline_of(const tbvhi_task *task, uint tree) {\n",
    "    return (__global tbvhi_outline_box *)(task->scratch + (size_t)task->entries * TBVHI_SCRATCH_BUILD_END(TBVH_LAYOUT) +\n",
    "                                          (size_t)tree * TBVHI_OUTLINE_BYTES);\n",
    "}\n",
    "\n",
    "/* The digits of `path` pick a child at each level. */\n",
    "TBVHI_INLINE tbvhi_bounds tbvhi_descend(__global const uint4 *block, uint path) {\n",
    "    __global const tbvhi_block_header *header = (__global const tbvhi_block_header *)block;\n",
    "    tbvhi_bounds box = tbvhi_make_bounds(vload3(0, header->lo), vload3(0, header->hi));\n",
    "    for (uint link = 0, boxes = TBVHI_WIDTH; boxes <= TBVHI_OUTLINE_SIZE && !tbvhi_is_leaf(link);\n",
    "         boxes *= TBVHI_WIDTH) {\n",
    "        __global const uint4 *node = block + (TBVHI_HEADER_QUADS + link * TBVHI_NODE_QUADS);\n",
    "        const tbvhi_bounds child = tbvhi_read_box(node, path % TBVHI_WIDTH);\n",
    "        box = tbvhi_make_bounds(fmax(box.lo, child.lo), fmin(box.hi, child.hi));\n",
    "        link = tbvhi_read_link(node, path % TBVHI_WIDTH);\n",
    "        path /= TBVHI_WIDTH;\n",
    "        if (link == TBVHI_NO_CHILD || tbvhi_is_empty(box)) return tbvhi_no_bounds();\n",
    "    }\n",
    "    return box;\n",
    "}\n",
    "\n",
    "TBVHI_BUILD_KERNEL(tbvhi_outline) {\n",
    "    TBVHI_FIND_TASK();\n",
    "    const uint tree = tbvhi_item(&task) / TBVHI_OUTLINE_SIZE, path = tbvhi_item(&task) % TBVHI_OUTLINE_SIZE;\n",
    "    if (tree >= job->limit) return;\n",
    "    const uint offset = ((__global const uint *)(job + 1))[tree];\n",
    "    tbvhi_bounds box = tbvhi_no_bounds();\n",
    "    float magnitude = 0.0f;\n",
    "    if (offset != TBVHI_NONE) {\n",
    "        __global const uint4 *block = scene + (pass + offset);\n",
    "        box = tbvhi_descend(block, path);\n",
    "        magnitude = ((__global const tbvhi_block_header *)block)->magnitude;\n",
    "    }\n",
    "    const tbvhi_outline_box stored = {\n",
    "        (uint4)(as_uint3(tbvhi_center(box)), offset == TBVHI_NONE ? 0 : job->trees_start + offset),\n",
    "        (float4)(tbvhi_half_size(box), magnitude)};\n",
    "    tbvhi_outline_of(&task, tree)[path] = stored;\n",
    "}\n",
    "\n",
    "/* ---- Inverting an instance's transform, as src/bvh/scene/invert.h does, but without doubles ---- */\n",
    "\n",
    "TBVHI_INLINE tbvhi_wide tbvhi_wide_cross(float3 a, float3 b) {\n",
    "    return tbvhi_wide_subtract(tbvhi_wide_scale(tbvhi_widen(a.yzx), b.zxy),\n",
    "                               tbvhi_wide_scale(tbvhi_widen(a.zxy), b.yzx));\n",
    "}\n",
    "\n",
    "/* The sum of the three components, in each of them. */\n",
    "TBVHI_INLINE tbvhi_wide tbvhi_wide_total(tbvhi_wide a) {\n",
    "    return tbvhi_wide_add(\n",
    "        tbvhi_wide_add(tbvhi_make_wide(a.high.xxx, a.low.xxx), tbvhi_make_wide(a.high.yyy, a.low.yyy)),\n",
    "        tbvhi_make_wide(a.high.zzz, a.low.zzz));\n",
    "}\n",
    "\n",
    "/* A second step divides the remainder, so the quotient is off by hardly more than its rounding. */\n",
    "TBVHI_INLINE float3 tbvhi_wide_divide(tbvhi_wide a, tbvhi_wide b) {\n",
    "    const float per_b = 1.0f / (b.high.x + b.low.x);\n",
    "    const float3 quotient = (a.high + a.low) * per_b;\n",
    "    const tbvhi_wide remainder = tbvhi_wide_subtract(a, tbvhi_wide_scale(b, quotient));\n",
    "    return fma(remainder.high + remainder.low, (float3)(per_b), quotient);\n",
    "}\n",
    "\n",
    "/* Gives the rows of the inverse, and returns the condition number, which is infinite if there is no inverse. Each\n",
    " * column is first scaled by a power of two, so that the determinant stays in range. */\n",
    "TBVHI_INLINE float tbvhi_invert(const float4 *rows, float3 *inverse) {\n",
    "    float3 columns[3] = {(float3)(rows[0].x, rows[1].x, rows[2].x), (float3)(rows[0].y, rows[1].y, rows[2].y),\n",
    "                         (float3)(rows[0].z, rows[1].z, rows[2].z)};\n",
    "    float scales[3];\n",
    "    bool finite = true;\n",
    "#pragma unroll\n",
    "    for (int i = 0; i < 3; i++) {\n",
    "        scales[i] = tbvhi_normalizer(tbvhi_largest(fabs(columns[i])));\n",
    "        columns[i] *= scales[i];\n",
    "    }\n",
    "    const tbvhi_wide determinant =\n",
    "        tbvhi_wide_total(tbvhi_wide_scale(tbvhi_wide_cross(columns[1], columns[2]), columns[0]));\n",
    "    float3 errors = 0.0f;\n",
    "#pragma unroll\n",
    "    for (int i = 0; i < 3; i++) {\n",
    "        const float3 row = tbvhi_wide_divide(tbvhi_wide_cross(columns[(i + 1) % 3], columns[(i + 2) % 3]), determinant);\n",
    "        errors += fabs(columns[i]) * tbvhi_sum_of_sizes(row);\n",
    "        inverse[i] = row * scales[i];\n",
    "        finite &= all(isfinite(rows[i])) && all(isfinite(inverse[i]));\n",
    "    }\n",
    "    return finite ? tbvhi_largest(errors) : INFINITY;\n",
    "}\n",
    "\n",
    "/* A lower bound on the factor by which the transform changes a length. The inverse stretches one by at most the root of\n",
    " * the largest row sum of its Gram matrix. */\n",
    "TBVHI_INLINE float tbvhi_min_scale(const float3 *inverse) {\n",
    "    const float scale =\n",
    "        tbvhi_normalizer(tbvhi_largest(fmax(fmax(fabs(inverse[0]), fabs(inverse[1])), fabs(inverse[2]))));\n",
    "    const float3 x = inverse[0] * scale, y = inverse[1] * scale, z = inverse[2] * scale;\n",
    "    const float3 squares = (float3)(tbvhi_dot(x, x), tbvhi_dot(y, y), tbvhi_dot(z, z));\n",
    "    const float3 products = fabs((float3)(tbvhi_dot(x, y), tbvhi_dot(y, z), tbvhi_dot(z, x)));\n",
    "    return TBVHI_MIN_SCALE_MARGIN * scale * rsqrt(tbvhi_largest(squares + products + products.zxy));\n",
    "}\n",
    "\n",
    "/* ---- Instances as a kind of primitive. prims.cl describes the passes, of which a top level has the first two. ---- */\n",
    "\n",
    "TBVHI_INLINE uint tbvhi_read_word(const tbvhi_task *task, const uint array, uint index) {\n",
    "    return task->inputs[array] ? *(__global const uint *)tbvhi_element(task, array, index) : 0;\n",
    "}\n",
    "\n",
    "/* The outline's box in the world. Its margin covers how far a ray moves when it is taken into the instance's space, and\n",
    " * the roundings here. It is unbounded on an axis where those could overflow. */\n",
    "TBVHI_INLINE tbvhi_bounds tbvhi_instance_bounds(__global const tbvhi_outline_box *outline, const float4 *rows,\n",
    "                                                float condition) {\n",
    "    const float4 sizes[3] = {fabs(rows[0]), fabs(rows[1]), fabs(rows[2])};\n",
    "    tbvhi_bounds box = tbvhi_no_bounds();\n",
    "    bool has_box = false;\n",
    "    for (uint i = 0; i < TBVHI_OUTLINE_SIZE; i++) {\n",
    "        const tbvhi_outline_box part = outline[i];\n",
    "        if (part.half_size_and_magnitude.x < 0.0f) continue;\n",
    "        const float3 center = tbvhi_transform(rows, as_float3(part.center_and_offset.xyz), 0.0f);\n",
    "        const float3 radius = tbvhi_transform(sizes, part.half_size_and_magnitude.xyz, 0.0f);\n",
    "        box = tbvhi_union(box, tbvhi_make_bounds(center - radius, center + radius));\n",
    "        has_box = true;\n",
    "    }\n",
    "    if (!has_box) return box;\n",
    "    const float3 reach = tbvhi_transform(sizes, (float3)(outline->half_size_and_magnitude.w), 0.0f);\n",
    "    const float3 translation = (float3)(rows[0].w, rows[1].w, rows[2].w);\n",
    "    const float3 margin =\n",
    "        (condition * TBVHI_TRANSFORM_ERROR + TBVHI_PAD) * reach + 2 * TBVHI_ROUNDING * fabs(translation) + 4 * FLT_MIN;\n",
    "    const int3 overflows = reach > FLT_MAX / 8;\n",
    "    box.lo = select(clamp(translation + (box.lo - margin), -FLT_MAX, FLT_MAX), (float3)(-FLT_MAX), overflows);\n",
    "    box.hi = select(clamp(translation + (box.hi + margin), -FLT_MAX, FLT_MAX), (float3)(FLT_MAX), overflows);\n",
    "    return tbvhi_padded(box);\n",
    "}\n",
    "\n",
    "/* An instance that is left out has an inverse and a mask of 0, so that no query enters it. */\n",
    "TBVHI_BUILD_KERNEL(tbvhi_instances) {\n",
    "    TBVHI_FIND_TASK();\n",
    "    if (tbvhi_item(&task) >= job->references) return;\n",
    "    const uint instance = tbvhi_own_prim(&task, pass), tree = tbvhi_read_word(&task, TBVHI_TREES, instance);\n",
    "    __global const float *transform = tbvhi_element(&task, TBVHI_TRANSFORMS, instance);\n",
    "    const float4 rows[3] = {vload4(0, transform), vload4(1, transform), vload4(2, transform)};\n",
    "    float3 inverse[3];\n",
    "    const float condition = tbvhi_invert(rows, inverse);\n",
    "    const bool has_tree = tree < job->limit;\n",
    "    const tbvhi_bounds box = has_tree && condition < TBVHI_WORST_CONDITION\n",
    "                                 ? tbvhi_instance_bounds(tbvhi_outline_of(&task, tree), rows, condition)\n",
    "                                 : tbvhi_no_bounds();\n",
    "    const bool left_out = tbvhi_is_empty(box);\n",
    "    tbvhi_boxes(&task)[tbvhi_item(&task)] = tbvhi_store_bounds(box, left_out, 0);\n",
    "    if (pass == TBVHI_PASS_BOUND) return;\n",
    "\n",
    "    __global uint4 *slot = tbvhi_own_slot(&task, TBVHI_INSTANCE_QUADS);\n",
    "    const uint given_mask = tbvhi_read_word(&task, TBVHI_MASKS, instance), mask = given_mask ? given_mask : ~0u;\n",
    "    const uint offset = has_tree ? tbvhi_outline_of(&task, tree)->center_and_offset.w : 0;\n",
    "#pragma unroll\n",
    "    for (uint row = 0; row < 3; row++) {\n",
    "        slot[row] = left_out ? (uint4)(0) : as_uint4((float4)(inverse[row], rows[row].w));\n",
    "        slot[TBVHI_INSTANCE_TRANSFORM_QUAD + row] = as_uint4(rows[row]);\n",
    "    }\n",
    "    slot[TBVHI_INSTANCE_IDS_QUAD] = (uint4)(instance, left_out ? 0 : mask, offset, tree);\n",
    "    slot[TBVHI_INSTANCE_SCALE_QUAD] = (uint4)(left_out ? 0 : as_uint(tbvhi_min_scale(inverse)), given_mask, 0, 0);\n",
    "}\n",
    "\n",
    "/* ---- Morton codes that keep their precision at any scale ----\n",
    " *\n",
    " * A grid over the scene's bounds has no cells to spare for the detail if a few primitives lie far away. So the code is\n",
    " * that of an unbounded octree, whose origin lies just below the bulk of the primitives. It is stored like a float:\n",
    " *\n",
    " *     [ the octant, 3 bits ][ the exponent of the largest coordinate, 8 bits ][ 17 bits of each, interleaved ] */\n",
    "\n",
    "#define TBVHI_MORTON_BITS 17\n",
    "#define TBVHI_EXPONENT_BITS 8\n",
    "\n",
    "/* The key of a primitive that is left out comes after all others. */\n",
    "#define TBVHI_LAST_KEY ULONG_MAX\n",
    "\n",
    "/* The bulk is the middle of this many samples on each axis, without the outer eighths. */\n",
    "#define TBVHI_SAMPLES 32u\n",
    "#define TBVHI_OUTER_SHARE 8u\n",
    "\n",
    "/* Scaled down, so that its distance from the origin cannot overflow. */\n",
    "TBVHI_INLINE float3 tbvhi_centroid(tbvhi_bounds box) { return tbvhi_center(box) * 0.125f; }\n",
    "\n",
    "typedef struct tbvhi_samples {\n",
    "    float coordinates[3][TBVHI_SAMPLES]; /* infinite for a primitive that is left out */\n",
    "    float low[3], high[3];\n",
    "} tbvhi_samples;\n",
    "\n",
    "/* The whole group calls this, and every group of a job finds the same origin. */\n",
    "TBVHI_INLINE float3 tbvhi_find_origin(const tbvhi_task *task, __local tbvhi_samples *samples) {\n",
    "    for (uint i = tbvhi_lane(); i < TBVHI_SAMPLES; i += TBVH_GROUP_SIZE) {\n",
    "        /* Multiples of the golden ratio spread evenly, and fall in step with no pattern in the input. */\n",
    "        const tbvhi_bounds box = tbvhi_bounds_of(tbvhi_boxes(task)[mul_hi(i * 0x9e3779b9u, task->job->prims)]);\n",
    "        const float3 centroid = tbvhi_is_empty(box) ? (float3)(INFINITY) : tbvhi_centroid(box);\n",
    "        samples->coordinates[0][i] = centroid.x;\n",
    "        samples->coordinates[1][i] = centroid.y;\n",
    "        samples->coordinates[2][i] = centroid.z;\n",
    "        if (i < 3) samples->low[i] = samples->high[i] = 0.0f;\n",
    "    }\n",
    "    tbvhi_sync_local();\n",
    "    for (uint i = tbvhi_lane(); i < 3 * TBVHI_SAMPLES; i += TBVH_GROUP_SIZE) {\n",
    "        const uint axis = i / TBVHI_SAMPLES, sample = i % TBVHI_SAMPLES;\n",
    "        const float own = samples->coordinates[axis][sample];\n",
    "        uint rank = 0, count = 0;\n",
    "        for (uint other = 0; other < TBVHI_SAMPLES; other++) {\n",
    "            const float coordinate = samples->coordinates[axis][other];\n",
    "            rank += coordinate < own || (coordinate == own && other < sample);\n",
    "            count += coordinate < INFINITY;\n",
    "        }\n",
    "        if (count > 0 && rank == count / TBVHI_OUTER_SHARE) samples->low[axis] = own;\n",
    "        if (count > 0 && rank == count - 1 - count / TBVHI_OUTER_SHARE) samples->high[axis] = own;\n",
    "    }\n",
    "    tbvhi_sync_local();\n",
    "    const float3 low = vload3(0, samples->low), high = vload3(0, samples->high);\n",
    "    return low - 0.5f * (high - low);\n",
    "}\n",
    "\n",
    "/* Puts two zeros between each bit and the next. */\n",
    "TBVHI_INLINE ulong tbvhi_spread_bits(ulong bits) {\n",
    "    bits = (bits | bits << 32) & 0x001f00000000ffffUL;\n",
    "    bits = (bits | bits << 16) & 0x001f0000ff0000ffUL;\n",
    "    bits = (bits | bits << 8) & 0x100f00f00f00f00fUL;\n",
    "    bits = (bits | bits << 4) & 0x10c30c30c30c30c3UL;\n",
    "    return (bits | bits << 2) & 0x1249249249249249UL;\n",
    "}\n",
    "\n",
    "TBVHI_INLINE ulong tbvhi_morton_key(tbvhi_bounds box, float3 origin) {\n",
    "    if (tbvhi_is_empty(box)) return TBVHI_LAST_KEY;\n",
    "    const float3 offset = tbvhi_centroid(box) - origin;\n",
    "    const float largest = tbvhi_largest(fabs(offset));\n",
    "    const uint3 cell = convert_uint3(fabs(offset) * tbvhi_normalizer(largest) * (float)(1 << (TBVHI_MORTON_BITS - 1)));\n",
    "    const uint octant = (offset.x < 0.0f ? 0u : 4u) | (offset.y < 0.0f ? 0u : 2u) | (offset.z < 0.0f ? 0u : 1u);\n",
    "    const ulong shell = octant << TBVHI_EXPONENT_BITS | as_uint(largest) >> TBVHI_MANTISSA_BITS;\n",
    "    return shell << 3 * TBVHI_MORTON_BITS | tbvhi_spread_bits(cell.x) << 2 | tbvhi_spread_bits(cell.y) << 1 |\n",
    "           tbvhi_spread_bits(cell.z);\n",
    "}\n",
    "\n",
    "/* ---- Sorting the primitives by their Morton codes ----\n",
    " *\n",
    " * It is a stable merge sort, in which each group and then each work-item finds its own part of a merge by a search\n",
    " * along the merge path (Green, McColl and Bader 2012). Unlike a radix sort, it needs no sums across groups, and costs\n",
    " * no more for long keys. The first kernel sorts tiles, and each pass of the second doubles the length of the runs. */\n",
    "\n",
    "#define TBVHI_TILE_SIZE (TBVHI_KEYS_PER_ITEM * TBVH_GROUP_SIZE)\n",
    "#define TBVHI_EACH_KEY(key) _Pragma(\"unroll\") for (uint key = 0; key < TBVHI_KEYS_PER_ITEM; key++)\n",
    "\n",
    "typedef struct tbvhi_tile {\n",
    "    ulong keys[TBVHI_TILE_SIZE];\n",
    "    uint prims[TBVHI_TILE_SIZE];\n",
    "} tbvhi_tile;\n",
    "\n",
    "/* A work-item's consecutive part of the tile. */\n",
    "typedef struct tbvhi_strip {\n",
    "    ulong keys[TBVHI_KEYS_PER_ITEM];\n",
    "    uint prims[TBVHI_KEYS_PER_ITEM];\n",
    "} tbvhi_strip;\n",
    "\n",
    "TBVHI_INLINE uint tbvhi_strip_start(void) { return tbvhi_lane() * TBVHI_KEYS_PER_ITEM; }\n",
    "\n",
    "/* The whole group calls this. */\n",
    "TBVHI_INLINE void tbvhi_store_strips(__local tbvhi_tile *tile, const tbvhi_strip *strip) {\n",
    "    tbvhi_sync_local();\n",
    "    TBVHI_EACH_KEY(i) {\n",
    "        tile->keys[tbvhi_strip_start() + i] = strip->keys[i];\n",
    "        tile->prims[tbvhi_strip_start() + i] = strip->prims[i];\n",
    "    }\n",
    "    tbvhi_sync_local();\n",
    "}\n",
    "\n",
    "/* An odd-even transposition sort. */\n",
    "TBVHI_INLINE void tbvhi_sort_strip(__local const tbvhi_tile *tile, tbvhi_strip *strip) {\n",
    "    TBVHI_EACH_KEY(i) {\n",
    "        strip->keys[i] = tile->keys[tbvhi_strip_start() + i];\n",
    "        strip->prims[i] = tile->prims[tbvhi_strip_start() + i];\n",
    "    }\n",
    "    TBVHI_EACH_KEY(sweep) {\n",
    "#pragma unroll\n",
    "        for (uint i = sweep % 2; i + 1 < TBVHI_KEYS_PER_ITEM; i += 2) {\n",
    "            const ulong key = strip->keys[i], next_key = strip->keys[i + 1];\n",
    "            const uint prim = strip->prims[i], next_prim = strip->prims[i + 1];\n",
    "            const bool swap = next_key < key;\n",
    "            strip->keys[i] = swap ? next_key : key;\n",
    "            strip->keys[i + 1] = swap ? key : next_key;\n",
    "            strip->prims[i] = swap ? next_prim : prim;\n",
    "            strip->prims[i + 1] = swap ? prim : next_prim;\n",
    "        }\n",
    "    }\n",
    "}\n",
    "\n",
    "/* Takes the work-item's strip of the merge of two runs in the tile, which meet at `middle`. */\n",
    "TBVHI_INLINE void tbvhi_merge_strip(__local const tbvhi_tile *tile, uint start, uint middle, uint end,\n",
    "                                    tbvhi_strip *strip) {\n",
    "    /* If the left run has been taken up to `left`, the right one has been taken up to `sum - left`. */\n",
    "    const uint taken = tbvhi_strip_start() - start, sum = start + middle + taken;\n",
    "    uint left = start + sub_sat(taken, end - middle);\n",
    "    for (uint last = min(start + taken, middle); left < last;) {\n",
    "        const uint probe = (left + last) / 2;\n",
    "        if (tile->keys[probe] <= tile->keys[sum - probe - 1])\n",
    "            left = probe + 1;\n",
    "        else\n",
    "            last = probe;\n",
    "    }\n",
    "    uint right = sum - left;\n",
    "    ulong left_key = tile->keys[min(left, end - 1)], right_key = tile->keys[min(right, end - 1)];\n",
    "    TBVHI_EACH_KEY(i) {\n",
    "        const bool from_left = right == end || (left < middle && left_key <= right_key);\n",
    "        const uint from = from_left ? left++ : right++;\n",
    "        strip->keys[i] = from_left ? left_key : right_key;\n",
    "        strip->prims[i] = tile->prims[from];\n",
    "        const ulong next_key = tile->keys[min(from + 1, end - 1)];\n",
    "        left_key = from_left ? next_key : left_key;\n",
    "        right_key = from_left ? right_key : next_key;\n",
    "    }\n",
    "}\n",
    "\n",
    "TBVHI_INLINE uint tbvhi_merge_passes(const tbvhi_task *task) {\n",
    "    return tbvhi_passes(tbvhi_pieces(task->job->prims, TBVHI_TILE_SIZE), 2);\n",
    "}\n",
    "\n",
    "/* The arrays take turns by the number of passes that are left, so that every job ends in the first. */\n",
    "TBVHI_INLINE void tbvhi_write_tile(const tbvhi_task *task, __local const tbvhi_tile *tile, uint passes_left) {\n",
    "    __global ulong *keys = TBVHI_SCRATCH(task, ulong, TBVHI_SCRATCH_KEYS, passes_left);\n",
    "    __global uint *prims = TBVHI_SCRATCH(task, uint, TBVHI_SCRATCH_SORTED, passes_left);\n",
    "    TBVHI_EACH_KEY(i) {\n",
    "        const uint from = i * TBVH_GROUP_SIZE + tbvhi_lane(), to = task->group * TBVHI_TILE_SIZE + from;\n",
    "        if (to >= task->job->prims) continue;\n",
    "        if (passes_left > 0) keys[to] = tile->keys[from];\n",
    "        prims[to] = tile->prims[from];\n",
    "    }\n",
    "}\n",
    "\n",
    "TBVHI_BUILD_KERNEL(tbvhi_sort_tiles) {\n",
    "    __local tbvhi_tile tile;\n",
    "    __local tbvhi_samples samples;\n",
    "    TBVHI_FIND_TASK();\n",
    "    if (task.group >= tbvhi_pieces(job->prims, TBVHI_TILE_SIZE)) return;\n",
    "    const float3 origin = tbvhi_find_origin(&task, &samples);\n",
    "    TBVHI_EACH_KEY(i) {\n",
    "        const uint to = i * TBVH_GROUP_SIZE + tbvhi_lane(), prim = task.group * TBVHI_TILE_SIZE + to;\n",
    "        const tbvhi_bounds box = tbvhi_bounds_of(tbvhi_boxes(&task)[min(prim, job->prims - 1)]);\n",
    "        tile.keys[to] = prim < job->prims ? tbvhi_morton_key(box, origin) : TBVHI_LAST_KEY;\n",
    "        tile.prims[to] = prim;\n",
    "    }\n",
    "    tbvhi_sync_local();\n",
    "    tbvhi_strip strip;\n",
    "    tbvhi_sort_strip(&tile, &strip);\n",
    "    tbvhi_store_strips(&tile, &strip);\n",
    "#pragma unroll 1\n",
    "    for (uint strips = 1; strips < TBVH_GROUP_SIZE; strips *= 2) {\n",
    "        const uint start = (tbvhi_lane() & ~(2 * strips - 1)) * TBVHI_KEYS_PER_ITEM, run = strips * TBVHI_KEYS_PER_ITEM;\n",
    "        tbvhi_merge_strip(&tile, start, start + run, start + 2 * run, &strip);\n",
    "        tbvhi_store_strips(&tile, &strip);\n",
    "    }\n",
    "    tbvhi_write_tile(&task, &tile, tbvhi_merge_passes(&task));\n",
    "}\n",
    "\n",
    "/* Each step of a search in global memory waits long for its keys, so it probes this many places at once. */\n",
    "#define TBVHI_PROBES 8u\n",
    "\n",
    "/* How far the left run has been taken, once `taken` keys of two runs in global memory have been merged. */\n",
    "TBVHI_INLINE uint tbvhi_search_runs(__global const ulong *keys, uint start, uint middle, uint end, uint taken) {\n",
    "    const uint sum = start + middle + taken;\n",
    "    uint left = start + sub_sat(taken, end - middle);\n",
    "    for (uint last = min(start + taken, middle); left < last;) {\n",
    "        const uint stride = (last - left) / (TBVHI_PROBES + 1) + 1;\n",
    "        uint passed = 0;\n",
    "#pragma unroll\n",
    "        for (uint i = 1; i <= TBVHI_PROBES; i++) {\n",
    "            const uint probe = min(left + i * stride, last) - 1;\n",
    "            passed += keys[probe] <= keys[sum - probe - 1];\n",
    "        }\n",
    "        if (passed < TBVHI_PROBES) last = min(left + (passed + 1) * stride, last) - 1;\n",
    "        left = min(left + passed * stride, last);\n",
    "    }\n",
    "    return left;\n",
    "}\n",
    "\n",
    "TBVHI_BUILD_KERNEL(tbvhi_merge_runs) {\n",
    "    __local tbvhi_tile tile;\n",
    "    __local uint lefts[2]; /* where the tile starts and ends in the left run */\n",
    "    TBVHI_FIND_TASK();\n",
    "    const uint passes = tbvhi_merge_passes(&task), first = task.group * TBVHI_TILE_SIZE;\n",
    "    if (pass >= passes || task.group >= tbvhi_pieces(job->prims, TBVHI_TILE_SIZE)) return;\n",
    "    __global const ulong *keys = TBVHI_SCRATCH(&task, ulong, TBVHI_SCRATCH_KEYS, passes - pass);\n",
    "    __global const uint *prims = TBVHI_SCRATCH(&task, uint, TBVHI_SCRATCH_SORTED, passes - pass);\n",
    "    const uint run = TBVHI_TILE_SIZE << pass, start = (task.group >> pass & ~1u) * run;\n",
    "    const uint middle = min(start + run, job->prims), end = min(middle + run, job->prims);\n",
    "    const uint count = min(end - first, TBVHI_TILE_SIZE);\n",
    "    for (uint side = tbvhi_lane(); side < 2; side += TBVH_GROUP_SIZE)\n",
    "        lefts[side] = tbvhi_search_runs(keys, start, middle, end, first - start + side * count);\n",
    "    tbvhi_sync_local();\n",
    "\n",
    "    const uint left = lefts[0], left_count = lefts[1] - left, right = middle + first - left;\n",
    "    TBVHI_EACH_KEY(i) {\n",
    "        const uint to = i * TBVH_GROUP_SIZE + tbvhi_lane(), nearest = min(to, count - 1);\n",
    "        const uint from = nearest < left_count ? left + nearest : right + (nearest - left_count);\n",
    "        const ulong key = keys[from];\n",
    "        tile.keys[to] = to < count ? key : TBVHI_LAST_KEY;\n",
    "        tile.prims[to] = prims[from];\n",
    "    }\n",
    "    tbvhi_sync_local();\n",
    "    tbvhi_strip strip;\n",
    "    tbvhi_merge_strip(&tile, 0, left_count, TBVHI_TILE_SIZE, &strip);\n",
    "    tbvhi_store_strips(&tile, &strip);\n",
    "    tbvhi_write_tile(&task, &tile, passes - pass - 1);\n",
    "}\n",
    "\n",
    "/* ---- The binary tree, and the plan for collapsing it ----\n",
    " *\n",
    " * As two clusters merge, their node learns its least cost as one child of a wide node, as two, and so on. That is the\n",
    " * method of src/bvh/build/collapse.h, which has a drawing. */\n",
    "\n",
    "/* A subtree is named by a node's index, or by TBVHI_LEAF plus a primitive's place in Morton order. A node's index is\n",
    " * the first such place of its right side, which no other node has. That leaves node 0, whose `left` names the root. */\n",
    "typedef struct tbvhi_binary_node {\n",
    "    uint left, right, prims;\n",
    "    uint nodes[TBVHI_WIDTH - 1]; /* the wide nodes that it takes as at most i + 1 children; nodes[0] is 0 for a leaf */\n",
    "    float cost[TBVHI_WIDTH - 1]; /* its least cost as that many */\n",
    "    uint shares;                 /* for each number of children, the left side's share, or 0 if it stays whole */\n",
    "    tbvhi_stored_bounds box;     /* with its first place in Morton order, and its height */\n",
    "} tbvhi_binary_node;\n",
    "\n",
    "typedef char tbvhi_binary_node_fits[sizeof(tbvhi_binary_node) == TBVHI_BINARY_BYTES(TBVHI_WIDTH) ? 1 : -1];\n",
    "\n",
    "TBVHI_INLINE __global tbvhi_binary_node *tbvhi_binary_tree(const tbvhi_task *task) {\n",
    "    return TBVHI_SCRATCH(task, tbvhi_binary_node, TBVHI_SCRATCH_BINARY, 0);\n",
    "}\n",
    "\n",
    "TBVHI_INLINE uint tbvhi_sorted_prim(const tbvhi_task *task, uint subtree) {\n",
    "    return TBVHI_SCRATCH(task, uint, TBVHI_SCRATCH_SORTED, 0)[subtree & ~TBVHI_LEAF];\n",
    "}\n",
    "\n",
    "TBVHI_INLINE tbvhi_bounds tbvhi_subtree_bounds(const tbvhi_task *task, uint subtree) {\n",
    "    return tbvhi_bounds_of(tbvhi_is_leaf(subtree) ? tbvhi_boxes(task)[tbvhi_sorted_prim(task, subtree)]\n",
    "                                                  : tbvhi_binary_tree(task)[subtree].box);\n",
    "}\n",
    "\n",
    "TBVHI_INLINE uint tbvhi_subtree_height(const tbvhi_task *task, uint subtree) {\n",
    "    return tbvhi_is_leaf(subtree) ? 0 : tbvhi_binary_tree(task)[subtree].box.hi.w;\n",
    "}\n",
    "\n",
    "TBVHI_INLINE uint tbvhi_first_place(const tbvhi_task *task, uint subtree) {\n",
    "    return tbvhi_is_leaf(subtree) ? subtree & ~TBVHI_LEAF : tbvhi_binary_tree(task)[subtree].box.lo.w;\n",
    "}\n",
    "\n",
    "TBVHI_INLINE uint tbvhi_left_share(__global const tbvhi_binary_node *node, uint children) {\n",
    "    return TBVHI_WIDTH == 2 ? 1 : node->shares >> TBVHI_CHILD_BITS * children & TBVHI_CHILD_MASK;\n",
    "}\n",
    "\n",
    "/* A primitive has no node in memory, so it gets that of a leaf. */\n",
    "TBVHI_INLINE tbvhi_binary_node tbvhi_node_of(__global const tbvhi_binary_node *tree, uint subtree, tbvhi_bounds box) {\n",
    "    if (!tbvhi_is_leaf(subtree)) return tree[subtree];\n",
    "    tbvhi_binary_node leaf;\n",
    "    leaf.prims = 1;\n",
    "    leaf.box = tbvhi_store_bounds(box, subtree & ~TBVHI_LEAF, 0);\n",
    "#pragma unroll\n",
    "    for (uint i = 0; i < TBVHI_WIDTH - 1; i++) {\n",
    "        leaf.nodes[i] = 0;\n",
    "        leaf.cost[i] = tbvhi_area(box) * TBVHI_PRIM_COST;\n",
    "    }\n",
    "    return leaf;\n",
    "}\n",
    "\n",
    "/* The cheapest way to make at most some number of children from a node's two sides. */\n",
    "typedef struct tbvhi_division {\n",
    "    float cost;\n",
    "    uint nodes, left_share;\n",
    "} tbvhi_division;\n",
    "\n",
    "TBVHI_INLINE tbvhi_division tbvhi_divide(const tbvhi_binary_node *left, const tbvhi_binary_node *right,\n",
    "                                         const uint children) {\n",
    "    tbvhi_division best = {0.0f, 0, 0};\n",
    "#pragma unroll\n",
    "    for (uint share = 1; share < TBVHI_WIDTH; share++) {\n",
    "        if (share >= children) continue;\n",
    "        const tbvhi_division division = {left->cost[share - 1] + right->cost[children - share - 1],\n",
    "                                         left->nodes[share - 1] + right->nodes[children - share - 1], share};\n",
    "        if (share == 1 || division.cost < best.cost) best = division;\n",
    "    }\n",
    "    return best;\n",
    "}\n",
    "\n",
    "/* Makes the parent of two subtrees. The root is never a leaf. */\n",
    "TBVHI_INLINE tbvhi_binary_node tbvhi_join(const tbvhi_task *task, uint left_subtree, tbvhi_bounds left_box,\n",
    "                                          uint right_subtree, tbvhi_bounds right_box) {\n",
    "    __global const tbvhi_binary_node *tree = tbvhi_binary_tree(task);\n",
    "    const tbvhi_binary_node left = tbvhi_node_of(tree, left_subtree, left_box);\n",
    "    const tbvhi_binary_node right = tbvhi_node_of(tree, right_subtree, right_box);\n",
    "    const tbvhi_bounds box = tbvhi_union(left_box, right_box);\n",
    "    tbvhi_binary_node node;\n",
    "    node.left = left_subtree;\n",
    "    node.right = right_subtree;\n",
    "    node.prims = left.prims + right.prims;\n",
    "    node.box = tbvhi_store_bounds(box, left.box.lo.w, max(left.box.hi.w, right.box.hi.w) + 1);\n",
    "    const tbvhi_division widest = tbvhi_divide(&left, &right, TBVHI_WIDTH);\n",
    "    const float area = tbvhi_area(box), as_node = area + widest.cost;\n",
    "    const float as_leaf = area * TBVHI_PRIM_COST * (float)node.prims;\n",
    "    const bool is_leaf = task->job->kind == TBVHI_KIND_TRIANGLES && node.prims <= TBVHI_MAX_LEAF &&\n",
    "                         node.prims < task->job->prims && as_leaf <= as_node;\n",
    "    node.cost[0] = is_leaf ? as_leaf : as_node;\n",
    "    node.nodes[0] = is_leaf ? 0 : 1 + widest.nodes;\n",
    "    node.shares = widest.left_share << TBVHI_CHILD_BITS * TBVHI_WIDTH;\n",
    "#pragma unroll\n",
    "    for (uint children = 2; children < TBVHI_WIDTH; children++) {\n",
    "        /* At equal cost, a leaf stays whole and a node is dissolved. */\n",
    "        const tbvhi_division division = tbvhi_divide(&left, &right, children);\n",
    "        const bool divide = is_leaf ? division.cost < as_leaf * TBVHI_LEAF_DIVISION_RATIO : division.cost <= as_node;\n",
    "        node.cost[children - 1] = divide ? division.cost : node.cost[0];\n",
    "        node.nodes[children - 1] = divide ? division.nodes : node.nodes[0];\n",
    "        node.shares |= (divide ? division.left_share : 0) << TBVHI_CHILD_BITS * children;\n",
    "    }\n",
    "    return node;\n",
    "}\n",
    "\n",
    "/* ---- Building the binary tree by locally ordered clustering (PLOC: Meister and Bittner 2018) ----\n",
    " *\n",
    " * Clusters lie in Morton order. In a step, each finds the neighbour with which it makes the smallest box, and those\n",
    " * that find each other merge. A group takes steps on one chunk in local memory until a few clusters survive, much as\n",
    " * H-PLOC does with a warp (Benthin et al. 2024). The next round's chunks are made of those, until one is left. */\n",
    "\n",
    "/* How far a cluster looks to each side. The later rounds have few clusters, whose boxes most rays meet. */\n",
    "#define TBVHI_FIRST_RADIUS 8u\n",
    "#define TBVHI_LATER_RADIUS 16u\n",
    "\n",
    "/* Clustering can be as slow as one merge a step, and can make a chain. So a cluster that is too high for its round\n",
    " * merges no more. If nothing merges, or after the most steps, the rest pair up with their neighbours. That halves them,\n",
    " * so it adds at most these many levels to an earlier round, and to the last one. */\n",
    "#define TBVHI_MOST_STEPS 64u\n",
    "#define TBVHI_ROUND_LEVELS 4u\n",
    "#define TBVHI_LAST_ROUND_LEVELS 9u\n",
    "\n",
    "#if TBVHI_CHUNK_SIZE > TBVHI_CHUNK_SURVIVORS << TBVHI_ROUND_LEVELS || TBVHI_CHUNK_SIZE > 1u << TBVHI_LAST_ROUND_LEVELS\n",
    "#error \"Pairing up a chunk takes more levels than are kept for it\"\n",
    "#endif\n",
    "\n",
    "/* A cluster is a box, with its subtree beside the low corner and its height beside the high one. The subtree is\n",
    " * TBVHI_NONE in a gap. */\n",
    "typedef tbvhi_stored_bounds tbvhi_cluster;\n",
    "\n",
    "#define TBVHI_CLUSTERS_PER_ITEM (TBVHI_CHUNK_SIZE / TBVH_GROUP_SIZE)\n",
    "\n",
    "/* In the largest group, a work-item has two clusters, which stay in registers. */\n",
    "#define TBVHI_EACH_OWN_CLUSTER(i) _Pragma(\"unroll 2\") for (uint i = 0; i < TBVHI_CLUSTERS_PER_ITEM; i++)\n",
    "\n",
    "TBVHI_INLINE uint tbvhi_own_place(uint i) { return i * TBVH_GROUP_SIZE + tbvhi_lane(); }\n",
    "\n",
    "typedef struct tbvhi_chunk {\n",
    "    uint4 lows[TBVHI_CHUNK_SIZE], highs[TBVHI_CHUNK_SIZE]; /* the halves of the clusters */\n",
    "    uint offers[TBVHI_CHUNK_SIZE];                         /* the best that each has had */\n",
    "    uint gaps[TBVHI_SET_WORDS(TBVHI_CHUNK_SIZE)];\n",
    "} tbvhi_chunk;\n",
    "\n",
    "TBVHI_INLINE tbvhi_cluster tbvhi_cluster_at(__local const tbvhi_chunk *chunk, uint place) {\n",
    "    const tbvhi_cluster cluster = {chunk->lows[place], chunk->highs[place]};\n",
    "    return cluster;\n",
    "}\n",
    "\n",
    "/* An offer of a partner is a key, and the lowest wins. Both partners rank it alike, so some pair always agrees. Among\n",
    " * equal areas, the next neighbours at even places come first, so that identical boxes pair up all at once.\n",
    " *\n",
    " *     [ the top bits of the area ][ the distance less 1 ][ the left place is odd ][ the partner is on the right ] */\n",
    "#define TBVHI_DISTANCE_BITS 6\n",
    "#define TBVHI_OFFER_BITS (TBVHI_DISTANCE_BITS + 2)\n",
    "#define TBVHI_NO_OFFER UINT_MAX\n",
    "\n",
    "TBVHI_INLINE uint tbvhi_offer(tbvhi_cluster own, tbvhi_cluster other, uint place, uint distance, uint max_height) {\n",
    "    const float area = tbvhi_area(tbvhi_union(tbvhi_bounds_of(own), tbvhi_bounds_of(other)));\n",
    "    const uint key = as_uint(area) << 1 >> TBVHI_OFFER_BITS << TBVHI_OFFER_BITS | (distance - 1) << 2 | place % 2 << 1;\n",
    "    return other.hi.w < max_height ? key : TBVHI_NO_OFFER;\n",
    "}\n",
    "\n",
    "/* This many offers are worked out before any is made, so that their loads overlap. To repeat the last does no harm. */\n",
    "#define TBVHI_OFFERS_AT_ONCE 8u\n",
    "\n",
    "TBVHI_INLINE void tbvhi_make_offers(__local tbvhi_chunk *chunk, uint place, uint count, uint radius, uint max_height) {\n",
    "    const tbvhi_cluster own = tbvhi_cluster_at(chunk, place);\n",
    "    if (own.hi.w >= max_height) return;\n",
    "    const uint farthest = min(radius, count - 1 - place);\n",
    "    uint best = TBVHI_NO_OFFER;\n",
    "    for (uint nearest = 1; nearest <= farthest; nearest += TBVHI_OFFERS_AT_ONCE) {\n",
    "        uint distances[TBVHI_OFFERS_AT_ONCE], offers[TBVHI_OFFERS_AT_ONCE];\n",
    "#pragma unroll\n",
    "        for (uint i = 0; i < TBVHI_OFFERS_AT_ONCE; i++) {\n",
    "            distances[i] = min(nearest + i, farthest);\n",
    "            offers[i] =\n",
    "                tbvhi_offer(own, tbvhi_cluster_at(chunk, place + distances[i]), place, distances[i], max_height);\n",
    "        }\n",
    "#pragma unroll\n",
    "        for (uint i = 0; i < TBVHI_OFFERS_AT_ONCE; i++) {\n",
    "            atomic_min(&chunk->offers[place + distances[i]], offers[i]);\n",
    "            best = min(best, offers[i] | 1);\n",
    "        }\n",
    "    }\n",
    "    atomic_min(&chunk->offers[place], best);\n",
    "}\n",
    "\n",
    "/* The place of the cluster that this one merges with, or else its own. */\n",
    "TBVHI_INLINE uint tbvhi_partner(__local const tbvhi_chunk *chunk, uint place) {\n",
    "    const uint offer = chunk->offers[place], distance = (offer >> 2) % (1u << TBVHI_DISTANCE_BITS) + 1;\n",
    "    if (offer == TBVHI_NO_OFFER) return place;\n",
    "    const uint other = offer % 2 ? place + distance : place - distance;\n",
    "    return chunk->offers[other] == (offer ^ 1) ? other : place;\n",
    "}\n",
    "\n",
    "/* The left one of two partners becomes their parent, and the right one a gap. */\n",
    "TBVHI_INLINE tbvhi_cluster tbvhi_merge(const tbvhi_task *task, __local const tbvhi_chunk *chunk, uint place,\n",
    "                                       uint partner) {\n",
    "    tbvhi_cluster own = tbvhi_cluster_at(chunk, place);\n",
    "    if (partner < place) own.lo.w = TBVHI_NONE;\n",
    "    if (partner <= place) return own;\n",
    "    const tbvhi_cluster other = tbvhi_cluster_at(chunk, partner);\n",
    "    const uint index = tbvhi_first_place(task, other.lo.w);\n",
    "    const tbvhi_binary_node node = tbvhi_join(task, own.lo.w, tbvhi_bounds_of(own), other.lo.w, tbvhi_bounds_of(other));\n",
    "    tbvhi_binary_tree(task)[index] = node;\n",
    "    return tbvhi_store_bounds(tbvhi_bounds_of(node.box), index, node.box.hi.w);\n",
    "}\n",
    "\n",
    "/* The whole group calls this. It stores the first `count` clusters without their gaps, and returns how many are left.\n",
    " */\n",
    "TBVHI_INLINE uint tbvhi_close_gaps(__local tbvhi_chunk *chunk, const tbvhi_cluster *clusters, uint count) {\n",
    "    TBVHI_EACH_OWN_CLUSTER(i)\n",
    "        if (tbvhi_own_place(i) < count && clusters[i].lo.w == TBVHI_NONE)\n",
    "            tbvhi_add_member(chunk->gaps, tbvhi_own_place(i));\n",
    "    tbvhi_sync_all();\n",
    "    TBVHI_EACH_OWN_CLUSTER(i) {\n",
    "        if (tbvhi_own_place(i) >= count || clusters[i].lo.w == TBVHI_NONE) continue;\n",
    "        const uint place = tbvhi_own_place(i) - tbvhi_members_below(chunk->gaps, tbvhi_own_place(i));\n",
    "        chunk->lows[place] = clusters[i].lo;\n",
    "        chunk->highs[place] = clusters[i].hi;\n",
    "        chunk->offers[place] = TBVHI_NO_OFFER;\n",
    "    }\n",
    "    count -= tbvhi_members_below(chunk->gaps, count);\n",
    "    tbvhi_sync_local();\n",
    "    return count;\n",
    "}\n",
    "\n",
    "/* The list that a round reads. There is room for it where the keys were. */\n",
    "TBVHI_INLINE __global tbvhi_cluster *tbvhi_cluster_list(const tbvhi_task *task, uint round) {\n",
    "    return (__global tbvhi_cluster *)(__global void *)TBVHI_SCRATCH(task, ulong, TBVHI_SCRATCH_KEYS, round);\n",
    "}\n",
    "\n",
    "TBVHI_INLINE tbvhi_cluster tbvhi_read_cluster(const tbvhi_task *task, uint round, uint index) {\n",
    "    if (round > 0) return tbvhi_cluster_list(task, round)[index];\n",
    "    return tbvhi_store_bounds(tbvhi_subtree_bounds(task, TBVHI_LEAF | index), TBVHI_LEAF | index, 0);\n",
    "}\n",
    "\n",
    "TBVHI_BUILD_KERNEL(tbvhi_cluster_chunks) {\n",
    "    __local tbvhi_chunk chunk;\n",
    "    TBVHI_FIND_TASK();\n",
    "    const uint last_round = tbvhi_last_round(job->prims), listed = tbvhi_clusters_in_round(job->prims, pass);\n",
    "    if (pass > last_round || task.group >= tbvhi_chunks_of(listed)) return;\n",
    "    const uint stagger = pass == last_round ? 0 : TBVHI_CHUNK_STAGGER;\n",
    "    const uint first = sub_sat(task.group * TBVHI_CHUNK_SIZE, stagger);\n",
    "    const uint survivors = pass == last_round ? 1 : TBVHI_CHUNK_SURVIVORS;\n",
    "    const uint radius = pass == 0 ? TBVHI_FIRST_RADIUS : TBVHI_LATER_RADIUS;\n",
    "    const uint max_height = TBVHI_MAX_DEPTH - TBVHI_LAST_ROUND_LEVELS - (last_round - pass) * TBVHI_ROUND_LEVELS;\n",
    "    uint count = min((task.group + 1) * TBVHI_CHUNK_SIZE - stagger, listed) - first;\n",
    "    const tbvhi_cluster gap = tbvhi_store_bounds(tbvhi_no_bounds(), TBVHI_NONE, 0);\n",
    "\n",
    "    tbvhi_cluster clusters[TBVHI_CLUSTERS_PER_ITEM];\n",
    "    TBVHI_EACH_OWN_CLUSTER(i)\n",
    "        clusters[i] = tbvhi_own_place(i) < count ? tbvhi_read_cluster(&task, pass, first + tbvhi_own_place(i)) : gap;\n",
    "    tbvhi_clear_set(chunk.gaps, TBVHI_CHUNK_SIZE);\n",
    "    tbvhi_sync_local();\n",
    "\n",
    "    bool pair_up = false;\n",
    "    for (uint step = 0;; step++) {\n",
    "        const uint before = count;\n",
    "        count = tbvhi_close_gaps(&chunk, clusters, count);\n",
    "        if (count <= survivors) break;\n",
    "        pair_up |= (step > 0 && count == before) || step == TBVHI_MOST_STEPS;\n",
    "        tbvhi_clear_set(chunk.gaps, TBVHI_CHUNK_SIZE);\n",
    "        for (uint place = tbvhi_lane(); place < count && !pair_up; place += TBVH_GROUP_SIZE)\n",
    "            tbvhi_make_offers(&chunk, place, count, radius, max_height);\n",
    "        tbvhi_sync_local();\n",
    "        TBVHI_EACH_OWN_CLUSTER(i) {\n",
    "            const uint place = tbvhi_own_place(i);\n",
    "            if (place >= count) continue;\n",
    "            const uint partner = pair_up ? min(place ^ 1, count - 1) : tbvhi_partner(&chunk, place);\n",
    "            clusters[i] = tbvhi_merge(&task, &chunk, place, partner);\n",
    "        }\n",
    "    }\n",
    "\n",
    "    for (uint place = tbvhi_lane(); place < survivors; place += TBVH_GROUP_SIZE) {\n",
    "        const tbvhi_cluster cluster = place < count ? tbvhi_cluster_at(&chunk, place) : gap;\n",
    "        if (pass == last_round)\n",
    "            tbvhi_binary_tree(&task)->left = cluster.lo.w;\n",
    "        else\n",
    "            tbvhi_cluster_list(&task, pass + 1)[task.group * survivors + place] = cluster;\n",
    "    }\n",
    "}\n",
    "\n",
    "/* ---- The crown of a binary tree: its largest nodes, copied into local memory so that a group can rearrange them ----\n",
    " */\n",
    "\n",
    "/* As many nodes as fit in the 32 KiB of local memory that every device has. */\n",
    "#define TBVHI_CROWN_SIZE 768u\n",
    "\n",
    "/* Node 0 stands above the root, which is its first child. A tip is a node whose children are not in the crown. */\n",
    "#define TBVHI_ABOVE_ROOT 0u\n",
    "#define TBVHI_TIP 0u\n",
    "\n",
    "typedef struct tbvhi_crown {\n",
    "    float corners[TBVHI_CROWN_SIZE][6];\n",
    "    uint subtrees[TBVHI_CROWN_SIZE];\n",
    "    uint marks[TBVHI_CROWN_SIZE]; /* for the work in hand */\n",
    "    ushort parents[TBVHI_CROWN_SIZE], children[TBVHI_CROWN_SIZE][2];\n",
    "    uint chosen[TBVHI_SET_WORDS(TBVHI_CROWN_SIZE)];\n",
    "    uint most; /* a maximum over the group */\n",
    "} tbvhi_crown;\n",
    "\n",
    "#define TBVHI_EACH_CROWN_NODE(node) for (uint node = tbvhi_lane(); node < TBVHI_CROWN_SIZE; node += TBVH_GROUP_SIZE)\n",
    "\n",
    "TBVHI_INLINE bool tbvhi_is_tip(__local const tbvhi_crown *crown, uint node) {\n",
    "    return crown->children[node][0] == TBVHI_TIP;\n",
    "}\n",
    "\n",
    "TBVHI_INLINE tbvhi_bounds tbvhi_crown_box(__local const tbvhi_crown *crown, uint node) {\n",
    "    return tbvhi_make_bounds(vload3(0, crown->corners[node]), vload3(1, crown->corners[node]));\n",
    "}\n",
    "\n",
    "TBVHI_INLINE void tbvhi_set_crown_box(__local tbvhi_crown *crown, uint node, tbvhi_bounds box) {\n",
    "    vstore3(box.lo, 0, crown->corners[node]);\n",
    "    vstore3(box.hi, 1, crown->corners[node]);\n",
    "}\n",
    "\n",
    "/* A tip's mark is its area plus one, or 0 if it cannot be opened. */\n",
    "TBVHI_INLINE void tbvhi_add_tip(const tbvhi_task *task, __local tbvhi_crown *crown, uint node, uint parent, uint side,\n",
    "                                uint subtree) {\n",
    "    const tbvhi_bounds box = tbvhi_subtree_bounds(task, subtree);\n",
    "    tbvhi_set_crown_box(crown, node, box);\n",
    "    crown->subtrees[node] = subtree;\n",
    "    crown->marks[node] = tbvhi_is_leaf(subtree) ? 0 : as_uint(tbvhi_area(box)) + 1;\n",
    "    crown->parents[node] = (ushort)parent;\n",
    "    crown->children[node][0] = TBVHI_TIP;\n",
    "    crown->children[parent][side] = (ushort)node;\n",
    "}\n",
    "\n",
    "/* A step opens the tips that have at least half the area of the largest. */\n",
    "#define TBVHI_HALF_THE_AREA (1u << TBVHI_MANTISSA_BITS)\n",
    "\n",
    "/* The whole group calls this. The tree must have enough nodes to fill the crown. */\n",
    "TBVHI_INLINE void tbvhi_grow_crown(const tbvhi_task *task, __local tbvhi_crown *crown) {\n",
    "    __global const tbvhi_binary_node *tree = tbvhi_binary_tree(task);\n",
    "    TBVHI_EACH_CROWN_NODE(node) {\n",
    "        crown->marks[node] = 0;\n",
    "        if (node == 1) tbvhi_add_tip(task, crown, node, TBVHI_ABOVE_ROOT, 0, tree->left);\n",
    "    }\n",
    "    for (uint count = 2;;) {\n",
    "        tbvhi_clear_set(crown->chosen, TBVHI_CROWN_SIZE);\n",
    "        if (tbvhi_lane() == 0) crown->most = 0;\n",
    "        tbvhi_sync_local();\n",
    "        TBVHI_EACH_CROWN_NODE(node)\n",
    "            if (crown->marks[node]) atomic_max(&crown->most, crown->marks[node]);\n",
    "        tbvhi_sync_local();\n",
    "        const uint least = sub_sat(crown->most, TBVHI_HALF_THE_AREA);\n",
    "        TBVHI_EACH_CROWN_NODE(node)\n",
    "            if (crown->marks[node] > least) tbvhi_add_member(crown->chosen, node);\n",
    "        tbvhi_sync_local();\n",
    "        TBVHI_EACH_CROWN_NODE(node) {\n",
    "            if (!tbvhi_is_member(crown->chosen, node)) continue;\n",
    "            const uint first = count + 2 * tbvhi_members_below(crown->chosen, node);\n",
    "            if (first >= TBVHI_CROWN_SIZE) continue;\n",
    "            const uint left = tree[crown->subtrees[node]].left, right = tree[crown->subtrees[node]].right;\n",
    "            tbvhi_add_tip(task, crown, first, node, 0, left);\n",
    "            tbvhi_add_tip(task, crown, first + 1, node, 1, right);\n",
    "            crown->marks[node] = 0;\n",
    "        }\n",
    "        count += 2 * tbvhi_members_below(crown->chosen, count);\n",
    "        tbvhi_sync_local();\n",
    "        if (count >= TBVHI_CROWN_SIZE) break;\n",
    "    }\n",
    "}\n",
    "\n",
    "TBVHI_INLINE uint tbvhi_nodes_above(__local const tbvhi_crown *crown, uint node) {\n",
    "    uint count = 0;\n",
    "    for (node = crown->parents[node]; node != TBVHI_ABOVE_ROOT; node = crown->parents[node]) count++;\n",
    "    return count;\n",
    "}\n",
    "\n",
    "/* The whole group calls this. It fits the inner nodes around their children, a level at a time. With `write_back` it\n",
    " * also makes them those of the binary tree, unless the tree would then be too deep. */\n",
    "TBVHI_INLINE void tbvhi_fit_crown(const tbvhi_task *task, __local tbvhi_crown *crown, bool write_back) {\n",
    "    if (tbvhi_lane() == 0) crown->most = 0;\n",
    "    tbvhi_sync_local();\n",
    "    TBVHI_EACH_CROWN_NODE(node) {\n",
    "        crown->marks[node] = 0;\n",
    "        if (node == TBVHI_ABOVE_ROOT) continue;\n",
    "        const bool is_tip = tbvhi_is_tip(crown, node);\n",
    "        const uint above = is_tip && !write_back ? 0 : tbvhi_nodes_above(crown, node);\n",
    "        if (!is_tip) crown->marks[node] = above + 1;\n",
    "        if (!is_tip) atomic_max(&crown->most, above + 1);\n",
    "        if (is_tip && write_back && above + tbvhi_subtree_height(task, crown->subtrees[node]) > TBVHI_MAX_DEPTH)\n",
    "            atomic_max(&crown->most, TBVHI_NONE);\n",
    "    }\n",
    "    tbvhi_sync_local();\n",
    "    const uint levels = crown->most == TBVHI_NONE ? 0 : crown->most;\n",
    "    for (uint level = levels;; level--) {\n",
    "        TBVHI_EACH_CROWN_NODE(node) {\n",
    "            if (level == 0 || crown->marks[node] != level) continue;\n",
    "            const uint left = crown->children[node][0], right = crown->children[node][1];\n",
    "            const tbvhi_bounds left_box = tbvhi_crown_box(crown, left), right_box = tbvhi_crown_box(crown, right);\n",
    "            tbvhi_set_crown_box(crown, node, tbvhi_union(left_box, right_box));\n",
    "            if (!write_back) continue;\n",
    "            tbvhi_binary_tree(task)[crown->subtrees[node]] =\n",
    "                tbvhi_join(task, crown->subtrees[left], left_box, crown->subtrees[right], right_box);\n",
    "            if (level == 1) tbvhi_binary_tree(task)->left = crown->subtrees[node];\n",
    "        }\n",
    "        tbvhi_sync_all();\n",
    "        if (level <= 1) break;\n",
    "    }\n",
    "}\n",
    "\n",
    "/* ---- Moving the largest nodes to where they shrink the tree most (Meister and Bittner 2018) ----\n",
    " *\n",
    " * Clustering joins a large triangle to whatever happens to be near it in Morton order, and most rays pay for that. Here\n",
    " * one group mends the crown of the tree. In a round, many nodes search for their best places at once, and those whose\n",
    " * moves touch no better one make them. src/bvh/build/reinsert.h draws a move. */\n",
    "\n",
    "/* Every third node searches in a round. */\n",
    "#define TBVHI_REINSERTION_ROUNDS 9u\n",
    "#define TBVHI_SEARCHER_SPACING 3u\n",
    "#define TBVHI_SEARCHERS (TBVHI_CROWN_SIZE / TBVHI_SEARCHER_SPACING)\n",
    "\n",
    "/* A search passes over what does not fit its stack. It ends after so many visits, as a round waits for its longest. */\n",
    "#define TBVHI_SEARCH_STACK 16u\n",
    "#define TBVHI_SEARCH_VISITS 40u\n",
    "\n",
    "/* A node becomes the sibling of `target`. The gain is the area that the tree loses. */\n",
    "typedef struct tbvhi_move {\n",
    "    uint target;\n",
    "    float gain;\n",
    "} tbvhi_move;\n",
    "\n",
    "TBVHI_INLINE uint tbvhi_sibling(__local const tbvhi_crown *crown, uint node) {\n",
    "    __local const ushort *pair = crown->children[crown->parents[node]];\n",
    "    return (uint)pair[0] + pair[1] - node;\n",
    "}\n",
    "\n",
    "/* Goes up from the node, and searches down the other side of each ancestor. `saved` is the area that the way up loses\n",
    " * without the node, and `left` what remains of that after the growth on the way down. */\n",
    "TBVHI_INLINE tbvhi_move tbvhi_find_move(__local const tbvhi_crown *crown, uint node) {\n",
    "    const tbvhi_bounds box = tbvhi_crown_box(crown, node);\n",
    "    const uint parent = crown->parents[node];\n",
    "    const float area = tbvhi_area(box);\n",
    "    float saved = tbvhi_area(tbvhi_crown_box(crown, parent));\n",
    "    tbvhi_move best = {TBVHI_ABOVE_ROOT, saved * TBVHI_LEAST_MOVE_GAIN};\n",
    "    tbvhi_move stack[TBVHI_SEARCH_STACK], visit = {tbvhi_sibling(crown, node), saved};\n",
    "    tbvhi_bounds rest = tbvhi_crown_box(crown, visit.target); /* the ancestor's box without the node */\n",
    "    uint top = 0, ancestor = parent;\n",
    "    for (uint visits = 0; visits < TBVHI_SEARCH_VISITS; visits++) {\n",
    "        const tbvhi_bounds other = tbvhi_crown_box(crown, visit.target);\n",
    "        const tbvhi_move move = {visit.target, visit.gain - tbvhi_area(tbvhi_union(other, box))};\n",
    "        if (move.gain > best.gain) best = move;\n",
    "        const float left = move.gain + tbvhi_area(other);\n",
    "        if (!tbvhi_is_tip(crown, move.target) && left - area > best.gain && top < TBVHI_SEARCH_STACK) {\n",
    "            const tbvhi_move first = {crown->children[move.target][0], left},\n",
    "                             second = {crown->children[move.target][1], left};\n",
    "            visit = first;\n",
    "            stack[top++] = second;\n",
    "        } else if (top > 0) {\n",
    "            visit = stack[--top];\n",
    "        } else {\n",
    "            const tbvhi_move above = {ancestor, saved - tbvhi_area(rest)};\n",
    "            if (ancestor != parent && above.gain > best.gain) best = above;\n",
    "            if (ancestor != parent) saved = above.gain + tbvhi_area(tbvhi_crown_box(crown, ancestor));\n",
    "            if (crown->parents[ancestor] == TBVHI_ABOVE_ROOT) break;\n",
    "            visit.target = tbvhi_sibling(crown, ancestor);\n",
    "            visit.gain = saved;\n",
    "            rest = tbvhi_union(rest, tbvhi_crown_box(crown, visit.target));\n",
    "            ancestor = crown->parents[ancestor];\n",
    "        }\n",
    "    }\n",
    "    return best;\n",
    "}\n",
    "\n",
    "/* A move marks the nodes whose links it changes with its key, and the highest key keeps each mark. The key is the top\n",
    " * of the gain, with the node's number to break ties. */\n",
    "#define TBVHI_TOUCHED_NODES 6\n",
    "#define TBVHI_CROWN_NODE_MASK 1023u\n",
    "\n",
    "TBVHI_INLINE void tbvhi_list_touched(__local const tbvhi_crown *crown, uint node, uint target, uint *touched) {\n",
    "    touched[0] = node;\n",
    "    touched[1] = tbvhi_sibling(crown, node);\n",
    "    touched[2] = crown->parents[node];\n",
    "    touched[3] = crown->parents[touched[2]];\n",
    "    touched[4] = target;\n",
    "    touched[5] = crown->parents[target];\n",
    "}\n",
    "\n",
    "/* The key of the move of each searcher, and its target, which is TBVHI_ABOVE_ROOT if it stays. */\n",
    "typedef struct tbvhi_moves {\n",
    "    uint keys[TBVHI_SEARCHERS];\n",
    "    ushort targets[TBVHI_SEARCHERS];\n",
    "} tbvhi_moves;\n",
    "\n",
    "TBVHI_INLINE void tbvhi_claim(__local tbvhi_crown *crown, uint node, __local uint *key, __local ushort *target) {\n",
    "    const tbvhi_move move = tbvhi_find_move(crown, node);\n",
    "    if (move.target == TBVHI_ABOVE_ROOT) return;\n",
    "    uint touched[TBVHI_TOUCHED_NODES];\n",
    "    tbvhi_list_touched(crown, node, move.target, touched);\n",
    "    *key = (as_uint(move.gain) & ~TBVHI_CROWN_NODE_MASK) | node;\n",
    "    *target = (ushort)move.target;\n",
    "#pragma unroll\n",
    "    for (uint i = 0; i < TBVHI_TOUCHED_NODES; i++) atomic_max(&crown->marks[touched[i]], *key);\n",
    "}\n",
    "\n",
    "/* Two subtrees must not move into each other. So a move also gives way if a better one takes its target along. */\n",
    "TBVHI_INLINE bool tbvhi_may_move(__local const tbvhi_crown *crown, uint key, uint target) {\n",
    "    uint touched[TBVHI_TOUCHED_NODES];\n",
    "    tbvhi_list_touched(crown, key & TBVHI_CROWN_NODE_MASK, target, touched);\n",
    "    bool may_move = true;\n",
    "#pragma unroll\n",
    "    for (uint i = 0; i < TBVHI_TOUCHED_NODES; i++) may_move &= crown->marks[touched[i]] == key;\n",
    "    for (uint above = target; above != TBVHI_ABOVE_ROOT; above = crown->parents[above])\n",
    "        may_move &= crown->marks[above] <= key || (crown->marks[above] & TBVHI_CROWN_NODE_MASK) != above;\n",
    "    return may_move;\n",
    "}\n",
    "\n",
    "TBVHI_INLINE void tbvhi_replace_child(__local tbvhi_crown *crown, uint old, uint replacement) {\n",
    "    const ushort parent = crown->parents[old];\n",
    "    crown->children[parent][crown->children[parent][0] != old] = (ushort)replacement;\n",
    "    crown->parents[replacement] = parent;\n",
    "}\n",
    "\n",
    "/* The node's parent goes with it, and becomes that of the target too. */\n",
    "TBVHI_INLINE void tbvhi_make_move(__local tbvhi_crown *crown, uint node, uint target) {\n",
    "    const ushort parent = crown->parents[node];\n",
    "    tbvhi_replace_child(crown, parent, tbvhi_sibling(crown, node));\n",
    "    tbvhi_replace_child(crown, target, parent);\n",
    "    crown->children[parent][0] = (ushort)target;\n",
    "    crown->children[parent][1] = (ushort)node;\n",
    "    crown->parents[target] = parent;\n",
    "}\n",
    "\n",
    "#define TBVHI_EACH_SEARCHER(i) for (uint i = tbvhi_lane(); i < TBVHI_SEARCHERS; i += TBVH_GROUP_SIZE)\n",
    "\n",
    "TBVHI_BUILD_KERNEL(tbvhi_reinsert) {\n",
    "    __local tbvhi_crown crown;\n",
    "    __local tbvhi_moves moves;\n",
    "    TBVHI_FIND_TASK();\n",
    "    if (task.group > 0 || job->prims < TBVHI_REINSERT_FROM) return;\n",
    "    tbvhi_grow_crown(&task, &crown);\n",
    "    for (uint round = 0; round < TBVHI_REINSERTION_ROUNDS; round++) {\n",
    "        TBVHI_EACH_CROWN_NODE(node) crown.marks[node] = 0;\n",
    "        tbvhi_sync_local();\n",
    "        TBVHI_EACH_SEARCHER(i) {\n",
    "            const uint node = i * TBVHI_SEARCHER_SPACING + round % TBVHI_SEARCHER_SPACING;\n",
    "            moves.targets[i] = TBVHI_ABOVE_ROOT;\n",
    "            if (node != TBVHI_ABOVE_ROOT && crown.parents[node] != TBVHI_ABOVE_ROOT)\n",
    "                tbvhi_claim(&crown, node, &moves.keys[i], &moves.targets[i]);\n",
    "        }\n",
    "        tbvhi_sync_local();\n",
    "        TBVHI_EACH_SEARCHER(i) {\n",
    "            if (moves.targets[i] != TBVHI_ABOVE_ROOT && !tbvhi_may_move(&crown, moves.keys[i], moves.targets[i]))\n",
    "                moves.targets[i] = TBVHI_ABOVE_ROOT;\n",
    "        }\n",
    "        tbvhi_sync_local();\n",
    "        TBVHI_EACH_SEARCHER(i) {\n",
    "            if (moves.targets[i] != TBVHI_ABOVE_ROOT)\n",
    "                tbvhi_make_move(&crown, moves.keys[i] & TBVHI_CROWN_NODE_MASK, moves.targets[i]);\n",
    "        }\n",
    "        tbvhi_fit_crown(&task, &crown, round + 1 == TBVHI_REINSERTION_ROUNDS);\n",
    "    }\n",
    "}\n",
    "\n",
    "/* ---- Writing the structure of the collapsed tree: its header, its links, and the order of its slots ----\n",
    " *\n",
    " * The order is depth first, with siblings side by side, and the plan tells how many nodes and slots each subtree takes.\n",
    " * So a work-item finds the node of its own index by going down from the root, and needs nothing from any other. */\n",
    "\n",
    "/* A subtree as one child of a wide node. It is unused if it has no primitives, and else a leaf if it has no nodes. */\n",
    "typedef struct tbvhi_branch {\n",
    "    uint subtree, prims, nodes;\n",
    "    uint next_node, next_slot; /* where the nodes and slots below it start */\n",
    "} tbvhi_branch;\n",
    "\n",
    "TBVHI_INLINE tbvhi_branch tbvhi_branch_of(__global const tbvhi_binary_node *tree, uint subtree) {\n",
    "    tbvhi_branch branch = {subtree, subtree != TBVHI_NONE, 0, 0, 0};\n",
    "    if (tbvhi_is_leaf(subtree)) return branch;\n",
    "    branch.prims = tree[subtree].prims;\n",
    "    branch.nodes = tree[subtree].nodes[0];\n",
    "    return branch;\n",
    "}\n",
    "\n",
    "/* Follows the shares down to the children of a wide node. A subtree that stays whole takes the first child of its\n",
    " * share. */\n",
    "TBVHI_INLINE void tbvhi_find_children(__global const tbvhi_binary_node *tree, uint parent, uint *subtrees) {\n",
    "    uint shares[TBVHI_WIDTH];\n",
    "    TBVHI_EACH_CHILD(child) {\n",
    "        subtrees[child] = child == 0 ? parent : TBVHI_NONE;\n",
    "        shares[child] = child == 0 ? TBVHI_WIDTH : 0;\n",
    "    }\n",
    "    TBVHI_EACH_CHILD(child) {\n",
    "        while (child + 1 < TBVHI_WIDTH && shares[child] > 1 && !tbvhi_is_leaf(subtrees[child])) {\n",
    "            __global const tbvhi_binary_node *node = &tree[subtrees[child]];\n",
    "            const uint left = node->left, right = node->right;\n",
    "            /* The min changes no share. It prevents a switch on three bits, which Oclgrind 21.10 runs wrongly. */\n",
    "            const uint left_share = min(tbvhi_left_share(node, shares[child]), TBVHI_WIDTH - 1u);\n",
    "            if (left_share == 0) break;\n",
    "            TBVHI_EACH_CHILD(later) {\n",
    "                if (later <= child || later != child + left_share) continue;\n",
    "                subtrees[later] = right;\n",
    "                shares[later] = shares[child] - left_share;\n",
    "            }\n",
    "            subtrees[child] = left;\n",
    "            shares[child] = left_share;\n",
    "        }\n",
    "    }\n",
    "}\n",
    "\n",
    "/* Returns the index after the last inner child. */\n",
    "TBVHI_INLINE uint tbvhi_list_children(__global const tbvhi_binary_node *tree, tbvhi_branch parent,\n",
    "                                      tbvhi_branch *children) {\n",
    "    uint subtrees[TBVHI_WIDTH], node = parent.next_node, slot = parent.next_slot;\n",
    "    tbvhi_find_children(tree, parent.subtree, subtrees);\n",
    "    TBVHI_EACH_CHILD(child) {\n",
    "        children[child] = tbvhi_branch_of(tree, subtrees[child]);\n",
    "        node += children[child].nodes > 0;\n",
    "        slot += children[child].nodes > 0 ? 0 : children[child].prims;\n",
    "    }\n",
    "    const uint end = node;\n",
    "    TBVHI_EACH_CHILD(child) {\n",
    "        if (children[child].nodes == 0) continue;\n",
    "        children[child].next_node = node;\n",
    "        children[child].next_slot = slot;\n",
    "        node += children[child].nodes - 1;\n",
    "        slot += children[child].prims;\n",
    "    }\n",
    "    return end;\n",
    "}\n",
    "\n",
    "#if TBVH_LAYOUT == TBVH_LAYOUT_CWBVH\n",
    "\n",
    "/* Moves each child to the corner that it lies towards, as tbvhi_cwbvh_arrange does on the CPU. The pairing with the\n",
    " * most to gain is made first. */\n",
    "TBVHI_INLINE void tbvhi_arrange(const tbvhi_task *task, uint parent, tbvhi_branch *children) {\n",
    "    if (tbvhi_is_leaf(parent)) return;\n",
    "    __global const tbvhi_binary_node *tree = tbvhi_binary_tree(task);\n",
    "    const tbvhi_branch unused = tbvhi_branch_of(tree, TBVHI_NONE);\n",
    "    const float3 middle = tbvhi_center(tbvhi_subtree_bounds(task, parent));\n",
    "    tbvhi_branch given[TBVHI_WIDTH];\n",
    "    float3 offsets[TBVHI_WIDTH];\n",
    "    uint waiting = 0, free_corners = (1u << TBVHI_WIDTH) - 1;\n",
    "    TBVHI_EACH_CHILD(child) {\n",
    "        const uint subtree = children[child].subtree;\n",
    "        const float3 center = subtree == TBVHI_NONE ? middle : tbvhi_center(tbvhi_subtree_bounds(task, subtree));\n",
    "        offsets[child] = 0.125f * center - 0.125f * middle; /* scaled down, so that three add up without overflow */\n",
    "        waiting |= (uint)(subtree != TBVHI_NONE) << child;\n",
    "        given[child] = children[child];\n",
    "        children[child] = unused;\n",
    "    }\n",
    "    while (waiting) {\n",
    "        uint best_child = 0, best_corner = 0;\n",
    "        float best_gain = -INFINITY;\n",
    "        TBVHI_EACH_CHILD(child) {\n",
    "            if (!(waiting >> child & 1)) continue;\n",
    "            const float3 offset = offsets[child];\n",
    "            TBVHI_EACH_CHILD(corner) {\n",
    "                const float gain = (corner & 1 ? offset.x : -offset.x) + (corner & 2 ? offset.y : -offset.y) +\n",
    "                                   (corner & 4 ? offset.z : -offset.z);\n",
    "                const bool is_best = (free_corners >> corner & 1) && gain > best_gain;\n",
    "                best_child = is_best ? child : best_child;\n",
    "                best_corner = is_best ? corner : best_corner;\n",
    "                best_gain = is_best ? gain : best_gain;\n",
    "            }\n",
    "        }\n",
    "        TBVHI_EACH_CHILD(corner)\n",
    "            if (corner == best_corner) children[corner] = given[best_child];\n",
    "        waiting &= ~(1u << best_child);\n",
    "        free_corners &= ~(1u << best_corner);\n",
    "    }\n",
    "}\n",
    "\n",
    "#else\n",
    "\n",
    "TBVHI_INLINE void tbvhi_arrange(const tbvhi_task *task, uint parent, tbvhi_branch *children) {\n",
    "    (void)task, (void)parent, (void)children;\n",
    "}\n",
    "\n",
    "#endif\n",
    "\n",
    "TBVHI_INLINE uint tbvhi_nth_prim(const tbvhi_task *task, uint subtree, uint n) {\n",
    "    __global const tbvhi_binary_node *tree = tbvhi_binary_tree(task);\n",
    "    while (!tbvhi_is_leaf(subtree)) {\n",
    "        const tbvhi_branch left = tbvhi_branch_of(tree, tree[subtree].left);\n",
    "        subtree = n < left.prims ? left.subtree : tree[subtree].right;\n",
    "        n -= n < left.prims ? 0 : left.prims;\n",
    "    }\n",
    "    return tbvhi_sorted_prim(task, subtree);\n",
    "}\n",
    "\n",
    "TBVHI_INLINE void tbvhi_link_node(const tbvhi_task *task, uint index, tbvhi_branch parent,\n",
    "                                  const tbvhi_branch *children) {\n",
    "    __global uint *order = TBVHI_SCRATCH(task, uint, TBVHI_SCRATCH_ORDER, 0);\n",
    "    uint links[TBVHI_WIDTH], node = parent.next_node, slot = parent.next_slot;\n",
    "    TBVHI_EACH_CHILD(child) {\n",
    "        const tbvhi_branch branch = children[child];\n",
    "        links[child] = branch.nodes ? node++ : branch.prims ? tbvhi_leaf_link(slot, branch.prims) : TBVHI_NO_CHILD;\n",
    "        for (uint i = 0; i < branch.prims && !branch.nodes; i++)\n",
    "            order[slot++ - 1] = tbvhi_nth_prim(task, branch.subtree, i);\n",
    "    }\n",
    "    tbvhi_write_links(task->block + (TBVHI_HEADER_QUADS + index * TBVHI_NODE_QUADS), links);\n",
    "}\n",
    "\n",
    "TBVHI_INLINE uint tbvhi_align_section(uint quads) {\n",
    "    return (quads + TBVHI_SECTION_QUADS - 1) & ~(TBVHI_SECTION_QUADS - 1);\n",
    "}\n",
    "\n",
    "TBVHI_INLINE void tbvhi_zero_quads(__global uint4 *block, uint start, uint end) {\n",
    "    for (uint quad = start; quad < end; quad++) block[quad] = 0;\n",
    "}\n",
    "\n",
    "/* Writes slot 0, the gaps, and all of the header that a refit does not. */\n",
    "TBVHI_INLINE void tbvhi_start_block(const tbvhi_task *task, uint node_count) {\n",
    "    __global const tbvhi_job *job = task->job;\n",
    "    const uint nodes_end = TBVHI_HEADER_QUADS + node_count * TBVHI_NODE_QUADS, slots = tbvhi_align_section(nodes_end);\n",
    "    const uint slot_quads = TBVHI_SLOT_QUADS(job->kind), slots_end = slots + (job->prims + 1) * slot_quads;\n",
    "    tbvhi_zero_quads(task->block, 0, TBVHI_HEADER_QUADS);\n",
    "    tbvhi_zero_quads(task->block, nodes_end, slots + slot_quads);\n",
    "    tbvhi_zero_quads(task->block, slots_end, tbvhi_align_section(slots_end + TBVHI_TAIL_QUADS));\n",
    "    __global tbvhi_block_header *header = tbvhi_header_of(task);\n",
    "    header->layout = TBVH_LAYOUT;\n",
    "    header->kind = job->kind;\n",
    "    header->slot_offset = slots;\n",
    "    header->node_count = node_count;\n",
    "    header->slot_count = job->prims + 1;\n",
    "    header->prim_count = job->prims;\n",
    "    header->quality = TBVHI_DEVICE_QUALITY;\n",
    "}\n",
    "\n",
    "TBVHI_BUILD_KERNEL(tbvhi_link) {\n",
    "    TBVHI_FIND_TASK();\n",
    "    __global const tbvhi_binary_node *tree = tbvhi_binary_tree(&task);\n",
    "    tbvhi_branch parent = tbvhi_branch_of(tree, tree->left), children[TBVHI_WIDTH];\n",
    "    const uint target = tbvhi_item(&task), node_count = max(parent.nodes, 1u);\n",
    "    if (target >= node_count) return;\n",
    "    if (target == 0) tbvhi_start_block(&task, node_count);\n",
    "    parent.next_node = parent.next_slot = 1;\n",
    "    for (bool arrived = target == 0;;) {\n",
    "        /* The children's order matters only in the target and in its parent. */\n",
    "        if (target < tbvhi_list_children(tree, parent, children)) tbvhi_arrange(&task, parent.subtree, children);\n",
    "        if (arrived) break;\n",
    "        uint node = parent.next_node;\n",
    "        TBVHI_EACH_CHILD(child) {\n",
    "            const tbvhi_branch branch = children[child];\n",
    "            if (branch.nodes == 0) continue;\n",
    "            if (node == target || target - branch.next_node < branch.nodes - 1) parent = branch;\n",
    "            arrived |= node++ == target;\n",
    "        }\n",
    "    }\n",
    "    tbvhi_link_node(&task, target, parent, children);\n",
    "}\n",
    "\n",
    "/* ---- What a subtree adds up to: its box and its statistics ---- */\n",
    "\n",
    "typedef struct tbvhi_sum {\n",
    "    tbvhi_stored_bounds box; /* with the numbers of primitives that are left out, and that have no area */\n",
    "    float sah_cost;          /* of a line through its own box */\n",
    "    float local_cost;        /* times the slots; src/bvh/scene/slowdown.h explains it */\n",
    "    uint slots, depth;       /* The depth is 0 for a leaf, and for a node that is not fitted yet. */\n",
    "} tbvhi_sum;\n",
    "\n",
    "TBVHI_INLINE tbvhi_sum tbvhi_no_sum(void) {\n",
    "    const tbvhi_sum sum = {tbvhi_store_bounds(tbvhi_no_bounds(), 0, 0), 0.0f, 0.0f, 0, 0};\n",
    "    return sum;\n",
    "}\n",
    "\n",
    "TBVHI_INLINE tbvhi_stored_bounds tbvhi_add_boxes(tbvhi_stored_bounds a, tbvhi_stored_bounds b) {\n",
    "    return tbvhi_store_bounds(tbvhi_union(tbvhi_bounds_of(a), tbvhi_bounds_of(b)), a.lo.w + b.lo.w, a.hi.w + b.hi.w);\n",
    "}\n",
    "\n",
    "/* `boxes` starts with that of slot 1. */\n",
    "TBVHI_INLINE tbvhi_sum tbvhi_sum_leaf(__global const tbvhi_stored_bounds *boxes, uint link) {\n",
    "    tbvhi_sum sum = tbvhi_no_sum();\n",
    "    sum.slots = tbvhi_leaf_count(link);\n",
    "    sum.sah_cost = (float)sum.slots;\n",
    "#pragma unroll 1\n",
    "    for (uint i = 0; i < sum.slots; i++) sum.box = tbvhi_add_boxes(sum.box, boxes[tbvhi_leaf_first(link) - 1 + i]);\n",
    "    return sum;\n",
    "}\n",
    "\n",
    "/* A node's children, which may come in any order. Only integers are added up as they come, so that the order changes\n",
    " * no result. */\n",
    "typedef struct tbvhi_parts {\n",
    "    tbvhi_bounds boxes[TBVHI_WIDTH];\n",
    "    float sah_costs[TBVHI_WIDTH], local_costs[TBVHI_WIDTH];\n",
    "    uint left_out, without_area, slots, depth;\n",
    "} tbvhi_parts;\n",
    "\n",
    "TBVHI_INLINE tbvhi_parts tbvhi_no_parts(void) {\n",
    "    tbvhi_parts parts;\n",
    "    parts.left_out = parts.without_area = parts.slots = parts.depth = 0;\n",
    "    return parts;\n",
    "}\n",
    "\n",
    "TBVHI_INLINE void tbvhi_add_part(tbvhi_parts *parts, const uint child, tbvhi_sum sum) {\n",
    "    parts->boxes[child] = tbvhi_bounds_of(sum.box);\n",
    "    parts->sah_costs[child] = sum.sah_cost;\n",
    "    parts->local_costs[child] = sum.local_cost;\n",
    "    parts->left_out += sum.box.lo.w;\n",
    "    parts->without_area += sum.box.hi.w;\n",
    "    parts->slots += sum.slots;\n",
    "    parts->depth = max(parts->depth, sum.depth);\n",
    "}\n",
    "\n",
    "/* Areas are measured at the scale of the node's own box, where they cannot leave the range of a float. */\n",
    "TBVHI_INLINE tbvhi_sum tbvhi_sum_node(const tbvhi_parts *parts) {\n",
    "    tbvhi_bounds box = parts->boxes[0];\n",
    "    TBVHI_EACH_CHILD(child) box = tbvhi_union(box, parts->boxes[child]);\n",
    "    const float scale = tbvhi_normalizer(tbvhi_largest(tbvhi_half_size(box)));\n",
    "    const float area = tbvhi_area_of_size(tbvhi_half_size(box) * scale);\n",
    "    float cost = 0.0f, local_cost = 0.0f;\n",
    "    TBVHI_EACH_CHILD(child) {\n",
    "        cost += tbvhi_area_of_size(tbvhi_half_size(parts->boxes[child]) * scale) * parts->sah_costs[child];\n",
    "        local_cost += parts->local_costs[child];\n",
    "    }\n",
    "    const float sah_cost = area > 0.0f ? 1.0f + cost / area : 1.0f;\n",
    "    const tbvhi_sum sum = {tbvhi_store_bounds(box, parts->left_out, parts->without_area), sah_cost,\n",
    "                           fmax(sah_cost * (float)parts->slots, local_cost), parts->slots, parts->depth + 1};\n",
    "    return sum;\n",
    "}\n",
    "\n",
    "/* Completes the header from the root's sum. A new block has no costs yet, and one from the CPU may lack a local cost.\n",
    " * Its SAH cost then tells how far its boxes are from those of its build. */\n",
    "TBVHI_INLINE void tbvhi_write_totals(const tbvhi_task *task, tbvhi_sum root) {\n",
    "    __global tbvhi_block_header *header = tbvhi_header_of(task);\n",
    "    const tbvhi_bounds box = tbvhi_bounds_of(root.box);\n",
    "    vstore3(box.lo, 0, header->lo);\n",
    "    vstore3(box.hi, 0, header->hi);\n",
    "    header->magnitude = tbvhi_is_empty(box) ? 0.0f : tbvhi_largest(tbvhi_reach(box));\n",
    "    header->tag = task->job->tag;\n",
    "    header->left_out = root.box.lo.w;\n",
    "    header->without_area = root.box.hi.w;\n",
    "    header->depth = root.depth;\n",
    "    header->sah_cost = root.sah_cost;\n",
    "    header->local_cost = root.slots ? root.local_cost / (float)root.slots : 0.0f;\n",
    "    if (header->built_sah_cost == 0.0f) {\n",
    "        header->built_sah_cost = header->sah_cost;\n",
    "        header->built_local_cost = header->local_cost;\n",
    "    } else if (header->built_local_cost == 0.0f) {\n",
    "        header->built_local_cost = header->local_cost * (header->built_sah_cost / header->sah_cost);\n",
    "    }\n",
    "}\n",
    "\n",
    "/* ---- Fitting the nodes' boxes around the slots, from the leaves up ----\n",
    " *\n",
    " * A group takes a span of nodes, and fits those whose subtrees lie inside it. In depth-first order that is nearly all.\n",
    " * It lists the rest for the next pass, whose spans are TBVHI_REFIT_FAN_IN times as long, until one is the whole tree.\n",
    " * Children come after their parents, so a group that goes from the end of its span to the start misses none, whatever\n",
    " * the order. */\n",
    "\n",
    "/* The nodes that a group works on at once, one for each work-item, from the highest index down. */\n",
    "typedef struct tbvhi_batch {\n",
    "    tbvhi_sum sums[TBVH_GROUP_SIZE];\n",
    "    uint nodes[TBVH_GROUP_SIZE], states[TBVH_GROUP_SIZE];\n",
    "    uint unfitted[TBVHI_SET_WORDS(TBVH_GROUP_SIZE)];\n",
    "    uint last_busy_step;\n",
    "} tbvhi_batch;\n",
    "\n",
    "/* A node's state. It is taken once its parent has been fitted in the same batch. */\n",
    "#define TBVHI_UNFITTED 0u\n",
    "#define TBVHI_FITTED 1u\n",
    "#define TBVHI_TAKEN 2u\n",
    "\n",
    "/* The place of a node that comes after the work-item's own, or TBVHI_NONE if it is not in the batch. */\n",
    "TBVHI_INLINE uint tbvhi_find_in_batch(__local const tbvhi_batch *batch, uint node) {\n",
    "    uint place = 0;\n",
    "    for (uint count = tbvhi_lane() + 1; count > 1; count -= count / 2)\n",
    "        if (batch->nodes[place + count / 2] >= node) place += count / 2;\n",
    "    return batch->nodes[place] == node ? place : TBVHI_NONE;\n",
    "}\n",
    "\n",
    "/* The whole group calls this. It fits the nodes that it can, and leaves in global memory the sum of each node whose\n",
    " * parent may need it later. `index` is TBVHI_NONE for an idle work-item. Returns whether the node is still unfitted. */\n",
    "TBVHI_INLINE bool tbvhi_fit_batch(const tbvhi_task *task, __local tbvhi_batch *batch, uint index, uint span_end) {\n",
    "    __global tbvhi_sum *stored = TBVHI_SCRATCH(task, tbvhi_sum, TBVHI_SCRATCH_FITS, 0);\n",
    "    const uint lane = tbvhi_lane();\n",
    "    batch->nodes[lane] = index;\n",
    "    batch->states[lane] = TBVHI_UNFITTED;\n",
    "    tbvhi_clear_set(batch->unfitted, TBVH_GROUP_SIZE);\n",
    "    if (lane == 0) batch->last_busy_step = 0;\n",
    "    tbvhi_sync_local();\n",
    "\n",
    "    __global uint4 *node = task->block + (TBVHI_HEADER_QUADS + (index == TBVHI_NONE ? 0 : index) * TBVHI_NODE_QUADS);\n",
    "    uint links[TBVHI_WIDTH], places[TBVHI_WIDTH];\n",
    "    tbvhi_parts parts = tbvhi_no_parts();\n",
    "    bool can_fit = index != TBVHI_NONE, fitted = false;\n",
    "    TBVHI_EACH_CHILD(child) links[child] = can_fit ? tbvhi_read_link(node, child) : TBVHI_NO_CHILD;\n",
    "    TBVHI_EACH_CHILD(child) {\n",
    "        const uint link = links[child];\n",
    "        places[child] = tbvhi_is_leaf(link) ? TBVHI_NONE : tbvhi_find_in_batch(batch, link);\n",
    "        if (tbvhi_is_leaf(link)) {\n",
    "            tbvhi_add_part(&parts, child, tbvhi_sum_leaf(tbvhi_boxes(task), link));\n",
    "        } else if (places[child] == TBVHI_NONE) {\n",
    "            const tbvhi_sum sum = link < span_end ? stored[link] : tbvhi_no_sum();\n",
    "            tbvhi_add_part(&parts, child, sum);\n",
    "            can_fit &= sum.depth > 0;\n",
    "        }\n",
    "    }\n",
    "\n",
    "    bool busy = true;\n",
    "    for (uint step = 1; busy; step++) {\n",
    "        bool ready = can_fit && !fitted;\n",
    "        TBVHI_EACH_CHILD(child)\n",
    "            ready = ready && (places[child] == TBVHI_NONE || batch->states[places[child]] == TBVHI_FITTED);\n",
    "        tbvhi_sync_local();\n",
    "        if (ready) {\n",
    "            TBVHI_EACH_CHILD(child) {\n",
    "                if (places[child] == TBVHI_NONE) continue;\n",
    "                tbvhi_add_part(&parts, child, batch->sums[places[child]]);\n",
    "                batch->states[places[child]] = TBVHI_TAKEN;\n",
    "            }\n",
    "            batch->sums[lane] = tbvhi_sum_node(&parts);\n",
    "            batch->states[lane] = TBVHI_FITTED;\n",
    "            atomic_max(&batch->last_busy_step, step);\n",
    "            fitted = true;\n",
    "        }\n",
    "        tbvhi_sync_local();\n",
    "        busy = batch->last_busy_step == step;\n",
    "    }\n",
    "\n",
    "    if (fitted) tbvhi_write_boxes(node, links, parts.boxes);\n",
    "    if (fitted && index == 0) tbvhi_write_totals(task, batch->sums[lane]);\n",
    "    if (index != TBVHI_NONE && batch->states[lane] != TBVHI_TAKEN)\n",
    "        stored[index] = fitted ? batch->sums[lane] : tbvhi_no_sum();\n",
    "    return index != TBVHI_NONE && !fitted;\n",
    "}\n",
    "\n",
    "/* A span's list of unfitted nodes starts at the index of its first node, and so does the length of that list. */\n",
    "TBVHI_BUILD_KERNEL(tbvhi_fit) {\n",
    "    __local tbvhi_batch batch;\n",
    "    __local uint list_lengths[TBVHI_REFIT_FAN_IN];\n",
    "    TBVHI_FIND_TASK();\n",
    "    const uint node_count = tbvhi_header_of(&task)->node_count, lane = tbvhi_lane();\n",
    "    if (pass > tbvhi_passes(tbvhi_pieces(node_count, TBVH_GROUP_SIZE), TBVHI_REFIT_FAN_IN)) return;\n",
    "    uint span = TBVH_GROUP_SIZE, earlier_span = 0;\n",
    "    for (uint i = 0; i < pass; i++) {\n",
    "        earlier_span = span;\n",
    "        span = min(span, tbvhi_pieces(node_count, TBVHI_REFIT_FAN_IN)) * TBVHI_REFIT_FAN_IN;\n",
    "    }\n",
    "    if (task.group >= tbvhi_pieces(node_count, span)) return;\n",
    "    const uint start = task.group * span, end = min(start + span, node_count);\n",
    "    __global uint *lengths = TBVHI_SCRATCH(&task, uint, TBVHI_SCRATCH_LENGTHS, 0);\n",
    "    __global const uint *earlier_lists = TBVHI_SCRATCH(&task, uint, TBVHI_SCRATCH_WAITING, pass + 1);\n",
    "    __global uint *own_list = TBVHI_SCRATCH(&task, uint, TBVHI_SCRATCH_WAITING, pass) + start;\n",
    "\n",
    "    const uint lists = pass == 0 ? 0 : tbvhi_pieces(end - start, earlier_span);\n",
    "    for (uint list = lane; list < lists; list += TBVH_GROUP_SIZE)\n",
    "        list_lengths[list] = lengths[start + list * earlier_span];\n",
    "    tbvhi_sync_all();\n",
    "    uint count = pass == 0 ? end - start : 0, own_length = 0;\n",
    "    for (uint list = 0; list < lists; list++) count += list_lengths[list];\n",
    "\n",
    "    for (uint first = 0; first < count; first += TBVH_GROUP_SIZE) {\n",
    "        uint index = TBVHI_NONE, place = first + lane;\n",
    "        if (place < count && pass == 0) index = end - 1 - place;\n",
    "        if (place < count && pass > 0) {\n",
    "            uint list = lists - 1;\n",
    "            for (; place >= list_lengths[list]; list--) place -= list_lengths[list];\n",
    "            index = earlier_lists[start + list * earlier_span + place];\n",
    "        }\n",
    "        const bool unfitted = tbvhi_fit_batch(&task, &batch, index, end);\n",
    "        if (unfitted) tbvhi_add_member(batch.unfitted, lane);\n",
    "        tbvhi_sync_all();\n",
    "        if (unfitted) own_list[own_length + tbvhi_members_below(batch.unfitted, lane)] = index;\n",
    "        own_length += tbvhi_members_below(batch.unfitted, TBVH_GROUP_SIZE);\n",
    "        tbvhi_sync_local();\n",
    "    }\n",
    "    if (lane == 0) lengths[start] = own_length;\n",
    "}\n",
    "\n",
    "/* The kernels that build and refit trees. tiny_ocl.h compiles them after traverse.cl, for one layout.\n",
    " *\n",
    " *     bound -> sort -> cluster -> reinsert -> link -> fill -> fit\n",
    " *                                                     `- refit -'\n",
    " *\n",
    " * No work-group reads what another writes in the same launch, so the kernels are right on any device, and give the same\n",
    " * bytes each time. TBVH_GROUP_SIZE may be any power of two up to 256. */\n",
    "\n",
};

/* In the order of tocli_step. */
static const char *const tocli_step_names[TOCLI_STEPS] = {
    "tbvhi_triangles",  "tbvhi_shapes",         "tbvhi_instances", "tbvhi_outline", "tbvhi_sort_tiles",
    "tbvhi_merge_runs", "tbvhi_cluster_chunks", "tbvhi_reinsert",  "tbvhi_link",    "tbvhi_fit"};

#define TOCLI_BUILD_GROUP_SIZE 256u

/* A CPU's compiler has to turn a group into loops between its barriers. PoCL 3.1 gets that wrong for these kernels, in
 * ways that change with the size and the processor. A group of one needs no such loops. */
static size_t tocli_largest_build_group(const tocl_device *device) {
    const bool is_cpu = (device->type & (CL_DEVICE_TYPE_CPU | CL_DEVICE_TYPE_GPU)) == CL_DEVICE_TYPE_CPU;
    size_t size = is_cpu ? 1 : TOCLI_BUILD_GROUP_SIZE;
    while (size > device->max_group_size) size /= 2;
    return size;
}

/* Compiles for one group size. The builder gets no executable if a kernel cannot run with that. */
static tocl_status tocli_try_builder(const tocl_program *program, tbvh_layout layout, size_t group_size,
                                     tocli_builder *builder) {
    tocl_context *context = program->context;
    tocli_variant variant =
        tocli_resolve_variant(context, layout, tocli_no_features, TOCL_QUERY_INTERSECT, TOCLI_WITHOUT_TUNING);
    variant.kernels = TOCLI_NO_KERNELS;
    variant.values[TOCLI_GROUP_SIZE_SETTING] = (int)group_size;
    variant.values[TOCLI_FMA_SETTING] = 1; /* so that a tree does not depend on how it will be traced */
    tocli_executable *executable = NULL;
    TOCLI_TRY(tocli_new_executable(program, &variant, group_size, &executable));
    tocl_status status = TOCL_OK;
    bool fits = true;
    for (size_t step = 0; fits && step < TOCLI_STEPS; step++) {
        status = tocli_find_kernel(context, executable, tocli_step_names[step], &builder->kernels[step]);
        fits = status == TOCL_OK && group_size <= builder->kernels[step]->max_group;
    }
    if (fits)
        builder->executable = executable;
    else
        tocli_free_executables(&context->allocator, executable);
    return status;
}

static tocl_status tocli_find_builder(tocl_context *context, tbvh_layout layout, const tocli_builder **out) {
    tocli_builder *builder = &context->builders[layout];
    *out = builder;
    if (builder->executable) return TOCL_OK;
    tocl_program program = context->plain;
    program.has_layout = true;
    program.text = program.name = tocli_new_text(&context->allocator);
    for (size_t i = 0; i < TOCLI_COUNT(tocli_build_lines); i++) tocli_append(&program.text, tocli_build_lines[i]);
    tocli_append(&program.name, "build.cl");
    tocl_status status = program.text.failed || program.name.failed ? TOCLI_OUT_OF_MEMORY(context) : TOCL_OK;
    for (size_t size = tocli_largest_build_group(&context->info.device);
         status == TOCL_OK && !builder->executable && size > 0; size /= 2)
        status = tocli_try_builder(&program, layout, size, builder);
    tocli_clear(&program.text);
    tocli_clear(&program.name);
    if (status != TOCL_OK || builder->executable) return status;
    return TOCLI_FAIL(context, TOCL_ERROR_BUILD, "the build kernels need more local memory than the device has");
}

/* ---- The constants that the CPU's builders and the device's share ---- */

/* Areas are capped, so that sums of them stay finite. */
#define TBVHI_MAX_AREA 1e28f

/* What testing a primitive costs on a device, in visits to a node. */
#define TBVHI_BVH2_PRIM_COST 2.0f
#define TBVHI_BVH4_PRIM_COST 1.0f
#define TBVHI_CWBVH_PRIM_COST 0.4f

/* A tree with fewer primitives than this has no nodes reinserted, except at HIGH quality. */
#define TBVHI_REINSERT_FROM 4096u

/* A node moves only if that saves this share of its parent's area. */
#define TBVHI_LEAST_MOVE_GAIN 1e-3f

/* The collapse divides a leaf among spare children only if they cost less than this share of it. */
#define TBVHI_LEAF_DIVISION_RATIO 0.9999f

/* The padding of a box is at most this share of its longest side, however far from 0 the box lies. */
#define TBVHI_MOST_PADDING (1.0f / 1024.0f)

/* The device layouts widen a box on each axis by this share of its largest coordinate there. One rounding is for what
 * its padding loses far from 0, and one for a kernel's offset, -origin / dir. */
#define TBVHI_DEVICE_MARGIN (2.0f * TBVHI_ROUNDING)

/* These half sizes of BVH2 and BVH4 are the top bits of FLT_MAX and of -FLT_MAX. */
#define TBVHI_LARGEST_HALF_SIZE 0x7f7fu
#define TBVHI_EMPTY_HALF_SIZE 0xff7fu

#define TBVHI_CWBVH_MAX_LEAF 3u

/* A plane of CWBVH is origin + byte * cell, and the cell is a power of two. */
#define TBVHI_GRID_CELLS 255.0f

/* A grid's margin keeps every plane outside its box as the kernels decode it. Beside TBVHI_DEVICE_MARGIN, it covers
 * 2^-8 of a cell, which a kernel loses when it turns a byte into a float as 65536 + byte. A cell is less than 1/127 of
 * the grid's size, so this share of the size covers that about four times over. */
#define TBVHI_GRID_MARGIN_SHARE (1.0f / 8192.0f)

/* The relative error of four roundings: that of a float transform applied to a point. */
#define TBVHI_TRANSFORM_ERROR (TBVHI_PAD / 4)

/* Taking a ray into an instance's space moves it by a few roundings, times the transform's condition number. With a
 * number this high, a transform is as good as singular. */
#define TBVHI_WORST_CONDITION 1e7f

/* Keeps an instance's `min_scale` a lower bound, although the inverse and the bound itself are rounded to floats. */
#define TBVHI_MIN_SCALE_MARGIN 0.99999f

/* ---- Room for the fragments of split triangles, with which a refit keeps the splits of an uploaded tree ----
 *
 * A scene's fragments lie in a second buffer, in the order of its slots. A tree's start where they would if the trees
 * before it held nothing but slots, so the buffer needs no list of its free room. */

#define TOCLI_TRIANGLE_BYTES ((size_t)TBVHI_TRIANGLE_QUADS * TBVHI_QUAD_BYTES)

/* The next refit of each tree finds its fragments again, from its boxes as they then are. */
static void tocli_drop_fragments(tocl_scene *scene) {
    tocli_free_buffer(&scene->fragments);
    for (size_t i = 0; i < scene->tree_count; i++) scene->trees[i].has_fragments = false;
}

/* Makes the buffer as large as the scene's needs, and keeps what it holds. */
static tocl_status tocli_reserve_fragments(tocl_scene *scene) {
    tocl_context *context = scene->context;
    const size_t size = scene->buffer.size / TOCLI_TRIANGLE_BYTES * TBVHI_FRAGMENT_BYTES;
    if (size <= scene->fragments.size) return TOCL_OK;
    tocli_buffer grown = {NULL, 0};
    TOCLI_TRY(tocli_order_queue(context));
    TOCLI_TRY(tocli_reserve_buffer(context, &grown, size, CL_MEM_READ_WRITE));
    const tocl_status status =
        scene->fragments.handle ? TOCLI_CALL(context, clEnqueueCopyBuffer, context->info.queue, scene->fragments.handle,
                                             grown.handle, 0, 0, scene->fragments.size, 0, NULL, NULL)
                                : TOCL_OK;
    tocli_free_buffer(status == TOCL_OK ? &scene->fragments : &grown);
    if (status == TOCL_OK) scene->fragments = grown;
    return status;
}

/* Tells a refit's job where its tree's fragments are. Those of a damaged tree cannot be found, as its boxes may not
 * fit its slots, so its triangles are taken whole. */
static tocl_status tocli_plan_fragments(tocl_scene *scene, const tocli_tree *tree, tbvhi_job *job) {
    if (tree->references == tree->prims) return TOCL_OK;
    TOCLI_TRY(tocli_reserve_fragments(scene));
    if (tree->is_damaged && !tree->has_fragments) return TOCL_OK;
    job->fragments = (unsigned)(tree->offset / TOCLI_TRIANGLE_BYTES) + 1;
    job->lacks_fragments = !tree->has_fragments;
    return TOCL_OK;
}

/* ---- Launching the steps of a build or a refit, each for all the jobs of a call ---- */

/* The buffers of a job's arrays. */
typedef struct tocli_inputs {
    cl_mem buffers[TBVHI_JOB_ARRAYS];
} tocli_inputs;

typedef struct tocli_call {
    tocl_scene *scene;
    const tocli_builder *builder;
    tbvhi_job *jobs;
    size_t job_count;
    const tocl_geometry *geometries; /* one for each job, or NULL for a top level */
    const tocl_instances *instances;
    size_t first_job; /* where the device has the table */
    unsigned group_size, entries, most_references;
    size_t launches; /* so far */
} tocli_call;

static tocli_inputs tocli_inputs_of(const tocli_call *call, size_t job) {
    tocli_inputs inputs = {{NULL, NULL, NULL}};
    inputs.buffers[TBVHI_FRAGMENTS] = call->scene->fragments.handle;
    if (call->instances) {
        inputs.buffers[TBVHI_TRANSFORMS] = call->instances->transforms.buffer;
        inputs.buffers[TBVHI_TREES] = call->instances->trees.buffer;
        inputs.buffers[TBVHI_MASKS] = call->instances->masks.buffer;
    } else if (call->jobs[job].kind == TBVH_KIND_SHAPES) {
        inputs.buffers[TBVHI_BOXES] = call->geometries[job].boxes.buffer;
    } else {
        inputs.buffers[TBVHI_VERTICES] = call->geometries[job].vertices.buffer;
        inputs.buffers[TBVHI_INDICES] = call->geometries[job].indices.buffer;
    }
    return inputs;
}

/* A job has an entry in the scratch arrays for each of its slots. */
static uint64_t tocli_entries_for(uint64_t references) {
    return (references / TBVHI_ENTRY_ALIGNMENT + 1) * TBVHI_ENTRY_ALIGNMENT;
}

/* A kernel's 32-bit numbers count the work-items and entries of a whole call. */
#define TOCLI_MAX_CALL_ITEMS ((uint64_t)1 << 31)

/* Gives the drafted jobs their groups and their scratch entries, and gets all that the steps need onto the device. The
 * table is as long as `table_length` jobs, and the scratch buffer has `extra_bytes` after its arrays. */
static tocl_status tocli_start_call(tocli_call *call, size_t table_length, unsigned bytes_per_entry,
                                    uint64_t extra_bytes, const tocl_events *events) {
    tocl_context *context = call->scene->context;
    TOCLI_TRY(tocli_find_builder(context, call->scene->layout, &call->builder));
    call->group_size = (unsigned)call->builder->executable->group_size;
    uint64_t groups = 0, entries = 0;
    for (tbvhi_job *job = call->jobs; job < call->jobs + call->job_count; job++) {
        job->first_group = (unsigned)groups;
        job->first_entry = (unsigned)entries;
        groups += job->references / call->group_size + 1;
        entries += tocli_entries_for(job->references);
        if (job->references > call->most_references) call->most_references = job->references;
    }
    if (groups * call->group_size > TOCLI_MAX_CALL_ITEMS || entries > TOCLI_MAX_CALL_ITEMS)
        return TOCLI_REFUSE(context, "these trees are too many or too large for one call: divide them among several");
    call->entries = (unsigned)entries;
    const uint64_t scratch_size = entries * bytes_per_entry + extra_bytes;
    TOCLI_TRY(tocli_reserve_scratch(context, scratch_size));
    TOCLI_TRY(tocli_send_table(context, table_length, &call->first_job));
    return tocli_begin_commands(context, events);
}

/* The work-groups that a step needs for a job with so many references. A tree has no more nodes than slots. */
static unsigned tocli_groups_for(const tocli_call *call, tocli_step step, unsigned pass, unsigned references) {
    switch (step) {
    case TOCLI_STEP_OUTLINE: return tbvhi_pieces(call->jobs->limit * TBVHI_OUTLINE_SIZE, call->group_size);
    case TOCLI_STEP_SORT_TILES:
    case TOCLI_STEP_MERGE_RUNS: return tbvhi_pieces(references, TBVHI_KEYS_PER_ITEM * call->group_size);
    case TOCLI_STEP_CLUSTER: return tbvhi_chunks_of(tbvhi_clusters_in_round(references, pass));
    case TOCLI_STEP_REINSERT: return 1;
    case TOCLI_STEP_FIT: {
        unsigned spans = tbvhi_pieces(references + 1, call->group_size);
        for (unsigned i = 0; i < pass; i++) spans = tbvhi_pieces(spans, TBVHI_REFIT_FAN_IN);
        return spans;
    }
    default: return tbvhi_pieces(references, call->group_size);
    }
}

/* Launches a kernel for the jobs from `first` to `last`. Groups without work return at once, but still take time. So
 * each job gets as many as the largest needs, unless that comes to more than a group for every `group_size` slots. */
static tocl_status tocli_launch_jobs(tocli_call *call, tocli_step step, unsigned pass, size_t first, size_t last) {
    tocl_context *context = call->scene->context;
    const tocli_inputs inputs = tocli_inputs_of(call, first);
    const cl_uint first_job = (cl_uint)(call->first_job + first), job_count = (cl_uint)(last - first + 1);
    const size_t for_largest = tocli_max(tocli_groups_for(call, step, pass, call->most_references), 1);
    const size_t for_last = tocli_max(tocli_groups_for(call, step, pass, call->jobs[last].references), 1);
    const size_t by_slots = call->jobs[last].first_group - call->jobs[first].first_group + for_last;
    const cl_uint groups_per_job = for_largest <= by_slots / job_count ? (cl_uint)for_largest : 0;
    const size_t groups = groups_per_job ? for_largest * job_count : by_slots;
    const tocl_arg args[] = {TOCL_ARG(context->tables.buffer.handle),
                             TOCL_ARG(first_job),
                             TOCL_ARG(job_count),
                             TOCL_ARG(groups_per_job),
                             TOCL_ARG(pass),
                             TOCL_ARG(context->scratch.handle),
                             TOCL_ARG(call->entries),
                             TOCL_ARG(call->scene->buffer.handle),
                             TOCL_ARG(inputs.buffers[0]),
                             TOCL_ARG(inputs.buffers[1]),
                             TOCL_ARG(inputs.buffers[2])};
    const tocli_kernel *kernel = call->builder->kernels[step];
    TOCLI_TRY(tocli_set_args(context, kernel, args, TOCLI_COUNT(args)));
    TOCLI_TRY(tocli_order_queue(context));
    TOCLI_TRY(
        tocli_enqueue_kernel(context, context->info.queue, kernel, groups * call->group_size, call->group_size, NULL));
    call->launches++;
    return TOCL_OK;
}

static tocl_status tocli_launch_step(tocli_call *call, tocli_step step, unsigned pass) {
    return tocli_launch_jobs(call, step, pass, 0, call->job_count - 1);
}

static bool tocli_share_inputs(const tocli_call *call, size_t a, size_t b) {
    const tocli_inputs first = tocli_inputs_of(call, a), second = tocli_inputs_of(call, b);
    return call->jobs[a].kind == call->jobs[b].kind && memcmp(first.buffers, second.buffers, sizeof first.buffers) == 0;
}

/* The kinds' kernels read the caller's buffers, so each run of jobs that share those has its own launch. */
static tocl_status tocli_launch_prims(tocli_call *call, unsigned pass) {
    for (size_t first = 0, last = 0; last < call->job_count; first = ++last) {
        while (last + 1 < call->job_count && tocli_share_inputs(call, first, last + 1)) last++;
        TOCLI_TRY(tocli_launch_jobs(call, (tocli_step)call->jobs[first].kind, pass, first, last));
    }
    return TOCL_OK;
}

/* These steps write nothing but scratch memory. */
static tocl_status tocli_build_binary_trees(tocli_call *call) {
    const unsigned tiles = tocli_groups_for(call, TOCLI_STEP_SORT_TILES, 0, call->most_references);
    TOCLI_TRY(tocli_launch_prims(call, TBVHI_PASS_BOUND));
    TOCLI_TRY(tocli_launch_step(call, TOCLI_STEP_SORT_TILES, 0));
    for (unsigned pass = 0; pass < tbvhi_passes(tiles, 2); pass++)
        TOCLI_TRY(tocli_launch_step(call, TOCLI_STEP_MERGE_RUNS, pass));
    for (unsigned round = 0; round <= tbvhi_last_round(call->most_references); round++)
        TOCLI_TRY(tocli_launch_step(call, TOCLI_STEP_CLUSTER, round));
    return call->most_references < TBVHI_REINSERT_FROM ? TOCL_OK : tocli_launch_step(call, TOCLI_STEP_REINSERT, 0);
}

/* Gives the slots their boxes in one of the kinds' passes, and fits the nodes around those. */
static tocl_status tocli_fit_trees(tocli_call *call, unsigned prims_pass) {
    const unsigned spans = tocli_groups_for(call, TOCLI_STEP_FIT, 0, call->most_references);
    TOCLI_TRY(tocli_launch_prims(call, prims_pass));
    for (unsigned pass = 0; pass <= tbvhi_passes(spans, TBVHI_REFIT_FAN_IN); pass++)
        TOCLI_TRY(tocli_launch_step(call, TOCLI_STEP_FIT, pass));
    return TOCL_OK;
}

/* A driver may allocate only at a buffer's first use. If it had no room, a later and smaller call must not find that
 * buffer again. */
static tocl_status tocli_end_call(tocl_scene *scene, tocl_status status, const tocl_events *events) {
    if (status == TOCL_ERROR_DEVICE_MEMORY) {
        tocli_free_scratch(scene->context);
        tocli_drop_fragments(scene);
    }
    return tocli_end_edit(scene, status, events);
}

TOCL_API tocl_memory tocl_memory_needed(tbvh_layout layout, tbvh_kind kind, size_t count) {
    tocl_memory needed = {0, 0};
    if (!tocli_is_device_layout(layout) || (unsigned)kind > TBVH_KIND_INSTANCES || count > TBVH_MAX_PRIMS)
        return needed;
    needed.scene = tocli_largest_block(layout, kind, count);
    needed.scratch = tocli_entries_for(count) * TBVHI_SCRATCH_BUILD_END(layout);
    return needed;
}

TOCL_API tocl_memory tocl_memory_held(const tocl_scene *scene) {
    const tocl_memory held = {scene ? scene->buffer.size + scene->fragments.size : 0,
                              scene ? scene->context->scratch.size : 0};
    return held;
}

/* ---- Checking the caller's arrays, because a kernel that runs past the end of one can crash the driver ---- */

/* Many meshes tend to share a buffer, so the driver is asked for its size only when it changes. */
typedef struct tocli_array_checker {
    tocl_context *context;
    size_t index; /* of the geometry, for the messages, or SIZE_MAX */
    cl_mem buffers[TBVHI_JOB_ARRAYS];
    size_t sizes[TBVHI_JOB_ARRAYS];
} tocli_array_checker;

static tocli_array_checker tocli_new_checker(tocl_context *context) {
    const tocli_array_checker checker = {context, SIZE_MAX, {NULL}, {0}};
    return checker;
}

static tocl_status tocli_refuse_array(const tocli_array_checker *checker, const char *role, const char *fault) {
    if (checker->index == SIZE_MAX) return TOCLI_REFUSE(checker->context, "the %s %s", role, fault);
    return TOCLI_REFUSE(checker->context, "geometry %.0f: the %s %s", (double)checker->index, role, fault);
}

/* Makes `given` array number `array` of a job. An element is `numbers` floats or integers of `number_size` bytes. */
static tocl_status tocli_take_array(tocli_array_checker *checker, const char *role, const tocl_array *given,
                                    size_t count, size_t numbers, size_t number_size, tbvhi_job *job, unsigned array) {
    const size_t element_size = numbers * number_size, stride = given->stride ? given->stride : element_size;
    if (given->offset % number_size != 0 || stride % number_size != 0)
        return tocli_refuse_array(checker, role, "have an offset or a stride that is not aligned");
    if (stride < element_size || stride != (unsigned)stride)
        return tocli_refuse_array(checker, role, "have a stride below the size of an element, or of 4 GiB or more");
    job->arrays[array].offset_low = (unsigned)given->offset;
    job->arrays[array].offset_high = (unsigned)((uint64_t)given->offset >> 32);
    job->arrays[array].stride = (unsigned)stride;
    if (count == 0) return TOCL_OK;
    if (!given->buffer) return tocli_refuse_array(checker, role, "have a buffer that is NULL");
    if (given->buffer != checker->buffers[array])
        TOCLI_TRY(TOCLI_CALL(checker->context, clGetMemObjectInfo, given->buffer, CL_MEM_SIZE, sizeof(size_t),
                             &checker->sizes[array], NULL));
    checker->buffers[array] = given->buffer;
    const size_t size = checker->sizes[array], room = size - tocli_min(given->offset, size);
    if (room >= element_size && count - 1 <= (room - element_size) / stride) return TOCL_OK;
    return tocli_refuse_array(checker, role, "run past the end of their buffer");
}

/* ---- Building and refitting trees of triangles and of shapes ---- */

static tocl_status tocli_describe_geometry(tocli_array_checker *checker, const tocl_geometry *geometry,
                                           tbvhi_job *job) {
    if (geometry->count > TBVH_MAX_PRIMS)
        return tocli_refuse_array(checker, "primitives", "are more than TBVH_MAX_PRIMS");
    job->prims = job->references = (unsigned)geometry->count;
    job->kind = geometry->boxes.buffer ? TBVH_KIND_SHAPES : TBVH_KIND_TRIANGLES;
    if (geometry->boxes.buffer) {
        job->tag = geometry->tag;
        return tocli_take_array(checker, "boxes", &geometry->boxes, geometry->count, 6, sizeof(float), job,
                                TBVHI_BOXES);
    }
    const size_t index_size = geometry->index_size ? geometry->index_size : sizeof(uint32_t);
    if (index_size != sizeof(uint16_t) && index_size != sizeof(uint32_t))
        return tocli_refuse_array(checker, "indices", "have a size other than 2 or 4");
    if (geometry->count > 0 && geometry->vertex_count == 0)
        return tocli_refuse_array(checker, "vertices", "have a vertex_count of 0");
    job->index_size = (unsigned)index_size;
    job->limit = (unsigned)tocli_min(geometry->vertex_count, UINT32_MAX);
    TOCLI_TRY(tocli_take_array(checker, "vertices", &geometry->vertices, geometry->count ? geometry->vertex_count : 0,
                               3, sizeof(float), job, TBVHI_VERTICES));
    if (!geometry->indices.buffer) return TOCL_OK;
    return tocli_take_array(checker, "indices", &geometry->indices, geometry->count, 3, index_size, job, TBVHI_INDICES);
}

/* Checks the geometries, and drafts their jobs but for where their trees lie. */
static tocl_status tocli_draft_jobs(tocl_scene *scene, const tocl_geometry *geometries, size_t count,
                                    tocli_call *call) {
    tocl_context *context = scene->context;
    memset(call, 0, sizeof *call);
    call->scene = scene;
    call->geometries = geometries;
    call->job_count = count;
    if (!geometries) return TOCLI_REFUSE(context, "the geometries are NULL");
    if (count > TOCL_MAX_TREES) return TOCLI_REFUSE(context, "the geometries are more than TOCL_MAX_TREES");
    TOCLI_TRY(tocli_draft_table(context, count, &call->jobs));
    scene->calls++;
    tocli_array_checker checker = tocli_new_checker(context);
    for (checker.index = 0; checker.index < count; checker.index++) {
        const tocl_geometry *geometry = &geometries[checker.index];
        TOCLI_TRY(tocli_describe_geometry(&checker, geometry, &call->jobs[checker.index]));
        TOCLI_TRY(tocli_admit_number(scene, geometry->tree));
        if (scene->trees[geometry->tree].last_call == scene->calls)
            return TOCLI_REFUSE(context, "tree %u is named twice in one call", (unsigned)geometry->tree);
        scene->trees[geometry->tree].last_call = scene->calls;
    }
    return TOCL_OK;
}

static uint64_t tocli_size_for_job(const tocl_scene *scene, const tbvhi_job *job) {
    return tocli_largest_block(scene->layout, (tbvh_kind)job->kind, job->prims);
}

/* Notes that a build has written its trees in their planned places, wholly or not. */
static void tocli_note_build(const tocli_call *call, bool is_whole) {
    tocl_scene *scene = call->scene;
    tocli_copy_room(&scene->room, &scene->planned_room);
    for (size_t i = 0; i < call->job_count; i++) {
        const tbvhi_job *job = &call->jobs[i];
        tocli_tree tree;
        memset(&tree, 0, sizeof tree);
        tree.offset = (uint64_t)job->block * TBVHI_QUAD_BYTES - scene->trees_start;
        tree.room = tocli_room_for(&scene->trees[call->geometries[i].tree], tocli_size_for_job(scene, job));
        tree.kind = (tbvh_kind)job->kind;
        tree.traits = tocli_plain_traits(job->kind, job->prims);
        tree.prims = tree.references = job->prims;
        tree.depth = TBVH_MAX_DEPTH;
        tree.has_local_cost = tree.has_structure = is_whole;
        tree.is_damaged = !is_whole;
        tocli_set_tree(scene, call->geometries[i].tree, tree);
    }
}

static tocl_status tocli_build_trees(tocl_scene *scene, const tocl_geometry *geometries, size_t count,
                                     const tocl_events *events) {
    if (count == 0) return tocli_begin_commands(scene->context, events);
    tocli_call call;
    TOCLI_TRY(tocli_draft_jobs(scene, geometries, count, &call));
    tocli_copy_room(&scene->planned_room, &scene->room);
    for (size_t i = 0; i < count; i++) {
        const uint64_t offset =
            tocli_plan_place(scene, &scene->trees[geometries[i].tree], tocli_size_for_job(scene, &call.jobs[i]));
        call.jobs[i].block = (unsigned)((scene->trees_start + offset) / TBVHI_QUAD_BYTES);
    }
    const uint64_t used = tocli_used_room(&scene->planned_room);
    TOCLI_TRY(tocli_check_scene_size(scene, scene->trees_start + used));
    TOCLI_TRY(tocli_start_call(&call, count, TBVHI_SCRATCH_BUILD_END(scene->layout), 0, events));
    TOCLI_TRY(tocli_build_binary_trees(&call));
    TOCLI_TRY(tocli_grow_scene(scene, scene->trees_start, used));
    TOCLI_TRY(tocli_launch_step(&call, TOCLI_STEP_LINK, 0));
    const tocl_status status = tocli_fit_trees(&call, TBVHI_PASS_FILL);
    tocli_note_build(&call, status == TOCL_OK);
    return status;
}

/* Why the build kernels would misread a tree's nodes or slots, or NULL. */
static const char *tocli_refit_obstacle(const tocli_tree *tree) {
    if (tree->kind == TBVH_KIND_INSTANCES) return "is an inner scene";
    if (tree->kind == TBVH_KIND_CURVES) return "has curves";
    return tocli_has_trait(tree->traits, TOCLI_HAS_MOTION) ? "has key frames" : NULL;
}

/* Points a job at the tree that it refits. An empty geometry suits an empty tree of either kind. */
static tocl_status tocli_match_tree(const tocl_scene *scene, uint32_t number, tbvhi_job *job) {
    const tocli_tree *tree = tocli_find_tree(scene, number);
    if (!tree) return tocli_refuse_missing_tree(scene, number);
    if (!tree->has_structure) return tocli_check_undamaged(scene);
    const char *obstacle = tocli_refit_obstacle(tree);
    if (obstacle)
        return TOCLI_REFUSE(scene->context,
                            "tree %u %s, and the device refits only static triangles and shapes: refit it on the CPU, "
                            "and upload it again",
                            (unsigned)number, obstacle);
    if (job->prims != tree->prims || (job->prims > 0 && job->kind != (unsigned)tree->kind))
        return TOCLI_REFUSE(scene->context, "tree %u has %u %s, and a refit must give it as many", (unsigned)number,
                            (unsigned)tree->prims, tree->kind == TBVH_KIND_SHAPES ? "shapes" : "triangles");
    job->references = tree->references;
    job->block = (unsigned)((scene->trees_start + tree->offset) / TBVHI_QUAD_BYTES);
    return TOCL_OK;
}

static void tocli_note_refit(const tocli_call *call, bool is_whole) {
    for (size_t i = 0; i < call->job_count; i++) {
        tocli_tree tree = call->scene->trees[call->geometries[i].tree];
        tree.revision = 0;
        tree.has_local_cost |= is_whole;
        tree.has_fragments = call->jobs[i].fragments != 0;
        tree.is_damaged = !is_whole;
        tocli_set_tree(call->scene, call->geometries[i].tree, tree);
    }
}

static tocl_status tocli_refit_trees(tocl_scene *scene, const tocl_geometry *geometries, size_t count,
                                     const tocl_events *events) {
    if (count == 0) return tocli_begin_commands(scene->context, events);
    tocli_call call;
    TOCLI_TRY(tocli_draft_jobs(scene, geometries, count, &call));
    bool have_local_costs = true, lack_fragments = false;
    for (size_t i = 0; i < count; i++) {
        TOCLI_TRY(tocli_match_tree(scene, geometries[i].tree, &call.jobs[i]));
        TOCLI_TRY(tocli_plan_fragments(scene, &scene->trees[geometries[i].tree], &call.jobs[i]));
        have_local_costs &= scene->trees[geometries[i].tree].has_local_cost;
        lack_fragments |= call.jobs[i].lacks_fragments != 0;
    }
    TOCLI_TRY(tocli_start_call(&call, count, TBVHI_SCRATCH_REFIT_END, 0, events));
    if (lack_fragments) TOCLI_TRY(tocli_launch_step(&call, TOCLI_STEP_TRIANGLES, TBVHI_PASS_CLIP));
    /* The first refit of an uploaded tree measures it as it is, for tbvh_stats.slowdown to compare with. */
    tocl_status status = have_local_costs ? TOCL_OK : tocli_fit_trees(&call, TBVHI_PASS_MEASURE);
    if (status == TOCL_OK) status = tocli_fit_trees(&call, TBVHI_PASS_REFILL);
    if (call.launches > 0) tocli_note_refit(&call, status == TOCL_OK);
    return status;
}

TOCL_API tocl_status tocl_enqueue_build_trees(tocl_scene *scene, const tocl_geometry *geometries, size_t count,
                                              const tocl_events *events) {
    tocli_clear_done(events);
    if (!scene) return TOCL_ERROR_ARGUMENT;
    TOCLI_RETURN_WITHOUT_TRAPS(tocli_end_call(scene, tocli_build_trees(scene, geometries, count, events), events));
}

TOCL_API tocl_status tocl_enqueue_refit_trees(tocl_scene *scene, const tocl_geometry *geometries, size_t count,
                                              const tocl_events *events) {
    tocli_clear_done(events);
    if (!scene) return TOCL_ERROR_ARGUMENT;
    TOCLI_RETURN_WITHOUT_TRAPS(tocli_end_call(scene, tocli_refit_trees(scene, geometries, count, events), events));
}

/* ---- Building a top level ---- */

static tocl_status tocli_describe_instances(tocl_context *context, const tocl_instances *instances, tbvhi_job *job) {
    tocli_array_checker checker = tocli_new_checker(context);
    const size_t count = instances->count;
    if (count > TBVH_MAX_PRIMS) return TOCLI_REFUSE(context, "the instances are more than TBVH_MAX_PRIMS");
    job->kind = TBVH_KIND_INSTANCES;
    job->prims = job->references = (unsigned)count;
    TOCLI_TRY(tocli_take_array(&checker, "transforms", &instances->transforms, count, 12, sizeof(float), job,
                               TBVHI_TRANSFORMS));
    if (instances->trees.buffer)
        TOCLI_TRY(tocli_take_array(&checker, "trees", &instances->trees, count, 1, sizeof(uint32_t), job, TBVHI_TREES));
    if (instances->masks.buffer)
        TOCLI_TRY(tocli_take_array(&checker, "masks", &instances->masks, count, 1, sizeof(uint32_t), job, TBVHI_MASKS));
    return TOCL_OK;
}

/* Lists the trees' offsets after the job. */
static void tocli_list_trees(const tocl_scene *scene, tbvhi_job *job) {
    job->limit = (unsigned)scene->tree_count;
    for (size_t i = 0; i < scene->tree_count; i++) {
        const uint32_t offset =
            scene->trees[i].room ? (uint32_t)(scene->trees[i].offset / TBVHI_QUAD_BYTES) : TBVH_NONE;
        memcpy((char *)(job + 1) + i * sizeof offset, &offset, sizeof offset);
    }
}

/* A top level that outgrows its room gets at least twice as much, since all the trees must move for it. */
static uint64_t tocli_top_level_room(const tocl_scene *scene, size_t count) {
    const uint64_t size = tocli_largest_block(scene->layout, TBVH_KIND_INSTANCES, count);
    if (size <= scene->trees_start) return scene->trees_start;
    return size > 2 * scene->trees_start ? size : 2 * scene->trees_start;
}

/* The host cannot tell which trees the instances use, so every tree must be one that they may. */
static tocl_status tocli_check_no_tree(const tocl_scene *scene, tocli_trait trait, const char *fault) {
    const uint32_t number = tocli_tree_with(scene, trait);
    if (number == TBVH_NONE) return TOCL_OK;
    return TOCLI_REFUSE(scene->context,
                        "tree %u %s, and the device builds no top level over such a tree: remove it, or use "
                        "tbvh_update_scene and tocl_update",
                        (unsigned)number, fault);
}

static tocl_status tocli_build_top_level(tocl_scene *scene, const tocl_instances *instances,
                                         const tocl_events *events) {
    tocl_context *context = scene->context;
    if (!instances) return TOCLI_REFUSE(context, "the instances are NULL");
    if (!scene->instances) return TOCLI_REFUSE(context, "the scene has no instances: see tocl_scene_options.instances");
    TOCLI_TRY(tocli_check_undamaged(scene));
    TOCLI_TRY(tocli_check_no_tree(scene, TOCLI_HAS_INSTANCES, "is an inner scene"));
    TOCLI_TRY(tocli_check_no_tree(scene, TOCLI_HAS_MOTION, "has key frames"));
    tocli_call call;
    memset(&call, 0, sizeof call);
    call.scene = scene;
    call.instances = instances;
    call.job_count = 1;
    const size_t table_length = 2 + scene->tree_count * sizeof(uint32_t) / sizeof(tbvhi_job);
    TOCLI_TRY(tocli_draft_table(context, table_length, &call.jobs));
    TOCLI_TRY(tocli_describe_instances(context, instances, call.jobs));
    tocli_list_trees(scene, call.jobs);
    const uint64_t trees_start = tocli_top_level_room(scene, instances->count), used = tocli_used_room(&scene->room);
    TOCLI_TRY(tocli_check_scene_size(scene, trees_start + used));
    call.jobs->trees_start = (unsigned)(trees_start / TBVHI_QUAD_BYTES);

    TOCLI_TRY(tocli_start_call(&call, table_length, TBVHI_SCRATCH_BUILD_END(scene->layout),
                               (uint64_t)scene->tree_count * TBVHI_OUTLINE_BYTES, events));
    TOCLI_TRY(tocli_launch_step(&call, TOCLI_STEP_OUTLINE, (unsigned)(scene->trees_start / TBVHI_QUAD_BYTES)));
    TOCLI_TRY(tocli_build_binary_trees(&call));
    TOCLI_TRY(tocli_grow_scene(scene, trees_start, used));
    TOCLI_TRY(tocli_launch_step(&call, TOCLI_STEP_LINK, 0));
    const tocl_status status = tocli_fit_trees(&call, TBVHI_PASS_FILL);
    scene->levels = 1;
    scene->top_level_traits = tocli_plain_traits(TBVH_KIND_INSTANCES, call.jobs->prims);
    scene->top_level_size = 0;
    scene->top_level_depth = TBVH_MAX_DEPTH;
    scene->root_is_current = status == TOCL_OK;
    scene->root_is_damaged = status != TOCL_OK;
    scene->winding_is_current = false;
    return status;
}

TOCL_API tocl_status tocl_enqueue_build_instances(tocl_scene *scene, const tocl_instances *instances,
                                                  const tocl_events *events) {
    tocli_clear_done(events);
    if (!scene) return TOCL_ERROR_ARGUMENT;
    TOCLI_RETURN_WITHOUT_TRAPS(tocli_end_call(scene, tocli_build_top_level(scene, instances, events), events));
}

/* ---- Sizing a batch kernel's stack for its scene ----
 * A GPU reserves the stack for every thread that it can run, so a smaller one saves much memory. The kernels do not
 * check it: a walk goes down the top level, an inner scene for each further level, and then one tree, and the size must
 * cover the deepest of each. */

#define TOCLI_LEAST_STACK_DEPTH 16

/* For tocli_variant.stack_depth. Each size costs a compilation, so they are powers of two. A CPU would gain nothing. */
static int tocli_stack_depth(const tocl_scene *scene) {
    if (!tocli_is_gpu(&scene->context->info.device)) return 0;
    const size_t levels = scene->levels, full = (1 + levels) * TBVH_MAX_DEPTH;
    const size_t above = levels > 0 ? scene->top_level_depth + (levels - 1) * scene->inner_depth : 0;
    const size_t needed = above + scene->tree_depth;
    size_t depth = TOCLI_LEAST_STACK_DEPTH;
    while (depth < needed) depth *= 2;
    return depth < full ? (int)depth : 0;
}

static void tocli_keep_full_stack(tocl_scene *scene) {
    scene->top_level_depth = scene->inner_depth = scene->tree_depth = TBVH_MAX_DEPTH;
}

/* ---- Checking a query and launching its batch kernel ---- */

/* The arguments of a tbvh_*_batch kernel, those of a tbvh_*_each kernel, and the most that a further query adds. */
#define TOCLI_BATCH_KERNEL_ARGS 11
#define TOCLI_EACH_KERNEL_ARGS 15
#define TOCLI_MAX_OWN_ARGS 2

/* What stays the same over all the launches of one query. */
typedef struct tocli_dispatch {
    tocl_scene *scene;
    cl_command_queue queue;
    const tocli_query_spec *spec;
    tocl_query query;         /* its program is never NULL */
    bool reads[TOCLI_ARRAYS]; /* the arrays that were given and can change a result */
    int kernels;              /* as tocli_variant.kernels */
    tocli_batch_kernel batch;
    tocl_arg own_args[TOCLI_MAX_OWN_ARGS]; /* of a further query; those that it does not have are zero */
} tocli_dispatch;

static tocl_status tocli_check_indices(const tocl_scene *scene) {
    if (tocli_has_trait(scene->top_level_traits, TOCLI_LACKS_INDEX))
        return TOCLI_REFUSE(scene->context, "surfaces need an index of the instances: build the top level with "
                                            "tbvh_build_scene, and upload it");
    const uint32_t number = tocli_tree_with(scene, TOCLI_LACKS_INDEX);
    if (number == TBVH_NONE) return TOCL_OK;
    return TOCLI_REFUSE(scene->context, "surfaces need an index, and tree %u has none: build it with %s, and upload it",
                        (unsigned)number,
                        scene->trees[number].kind == TBVH_KIND_INSTANCES ? "tbvh_build_scene" : "tbvh_build_meshes");
}

/* Decides what the kernel reads beside its inputs. If that is nothing, a batch kernel does, which is a little faster.
 * The caller's own functions may look at the time even if nothing moves. */
static void tocli_choose_arrays(tocli_dispatch *dispatch) {
    const tocl_query *query = &dispatch->query;
    const bool walks = dispatch->spec != &tocli_surface_query;
    const bool time_matters =
        tocli_scene_has(dispatch->scene, TOCLI_HAS_MOTION) || query->program != &dispatch->scene->context->plain;
    bool *reads = dispatch->reads;
    reads[TOCLI_INPUTS] = true;
    reads[TOCLI_TIMES] = time_matters && (query->times || query->time_buffer);
    reads[TOCLI_MASKS] = walks && (query->masks || query->mask_buffer);
    reads[TOCLI_SKIPS] = walks && (query->skips || query->skip_buffer);
    const bool needs_more =
        reads[TOCLI_TIMES] || reads[TOCLI_MASKS] || reads[TOCLI_SKIPS] || (time_matters && query->time > 0);
    dispatch->kernels = walks && !needs_more ? TOCLI_BATCH_KERNELS : TOCLI_EACH_KERNELS;
    if (dispatch->spec->macro) dispatch->kernels = TOCLI_FURTHER_KERNEL + (int)(dispatch->spec - tocli_further_queries);
}

/* Checks a query, and fills in all of the dispatch but its kernel. That can take a compilation, so it is left until the
 * other arguments have been checked too. `spec` is NULL for an unknown kind of query. */
static tocl_status tocli_start_dispatch(tocl_scene *scene, const tocli_query_spec *spec, const tocl_query *query,
                                        tocli_dispatch *dispatch) {
    if (!scene) return TOCL_ERROR_ARGUMENT;
    tocl_context *context = scene->context;
    memset(dispatch, 0, sizeof *dispatch);
    dispatch->scene = scene;
    dispatch->queue = context->info.queue;
    dispatch->spec = spec;
    if (query) dispatch->query = *query;
    if (!dispatch->query.program || spec == &tocli_surface_query) dispatch->query.program = &context->plain;
    TOCLI_TRY(tocli_check_traceable(scene));
    if (!spec || (unsigned)dispatch->query.cull > TBVH_CULL_FRONT)
        return TOCLI_REFUSE(context, "the kind of query or its cull is unknown");
    if (dispatch->query.program->context != context)
        return TOCLI_REFUSE(context, "the program and the scene belong to different contexts");
    tocli_choose_arrays(dispatch);
    if (spec == &tocli_surface_query) return tocli_check_indices(scene);
    /* Floats cannot tell which of two segments has a hit near their joint, so it would count twice. */
    if (spec == &tocli_further_queries[TOCLI_COUNT_HITS] && tocli_scene_has(scene, TOCLI_HAS_CURVES))
        return TOCLI_REFUSE(context, "a device cannot count the hits of curves: use tbvh_count_hits_batch");
    if (tocli_scene_has(scene, TOCLI_HAS_SHAPES) && spec->kind != TOCL_QUERY_CLOSEST_POINT &&
        !dispatch->query.program->shapes)
        return TOCLI_REFUSE(context, "the scene has custom shapes: give the query a program that defines "
                                     "tbvh_shape_intersect, built with tocl_source.shapes");
    return TOCL_OK;
}

/* Finds the kernel that has the settings in force, and the features and a stack for the scene as it is now. A shape's
 * function keeps the full stack, as it may query a tree of its own. */
static tocl_status tocli_choose_kernel(tocli_dispatch *dispatch) {
    const tocl_scene *scene = dispatch->scene;
    tocli_variant variant = tocli_resolve_variant(scene->context, scene->layout, tocli_features_of_scene(scene),
                                                  dispatch->spec->kind, TOCLI_WITH_TUNING);
    variant.kernels = dispatch->kernels;
    tocl_program *program = dispatch->query.program;
    if (!program->shapes && !program->shape_points) variant.stack_depth = tocli_stack_depth(scene);
    return tocli_find_batch_kernel(program, &variant, dispatch->spec, &dispatch->batch);
}

/* Launches the kernel on the first `count` elements of the buffers. `first` is their index in the whole batch, which
 * the user's functions see in tbvh_query.index. An array that the kernel is not to read must be NULL. */
static tocl_status tocli_launch_batch(const tocli_dispatch *dispatch, const cl_mem arrays[TOCLI_ARRAYS], cl_mem results,
                                      size_t first, size_t count, const tocl_events *events) {
    TOCLI_ASSERT(dispatch->batch.kernel && count <= TOCLI_MAX_BATCH);
    tocl_context *context = dispatch->scene->context;
    const tocl_query *query = &dispatch->query;
    const cl_uint count_arg = (cl_uint)count, first_arg = (cl_uint)first;
    const cl_uint mask = query->mask, cull = (cl_uint)query->cull;
    /* As traverse.cl describes them. The batch kernels stop before the time. */
    const tocl_arg args[] = {TOCL_ARG(dispatch->scene->buffer.handle),
                             TOCL_ARG(arrays[TOCLI_INPUTS]),
                             TOCL_ARG(results),
                             TOCL_ARG(count_arg),
                             TOCL_ARG(first_arg),
                             TOCL_ARG(mask),
                             TOCL_ARG(cull),
                             TOCL_ARG(query->buffers[0]),
                             TOCL_ARG(query->buffers[1]),
                             TOCL_ARG(query->buffers[2]),
                             TOCL_ARG(query->buffers[3]),
                             TOCL_ARG(query->time),
                             TOCL_ARG(arrays[TOCLI_TIMES]),
                             TOCL_ARG(arrays[TOCLI_MASKS]),
                             TOCL_ARG(arrays[TOCLI_SKIPS]),
                             dispatch->own_args[0],
                             dispatch->own_args[1]};
    size_t arg_count = dispatch->kernels == TOCLI_BATCH_KERNELS ? TOCLI_BATCH_KERNEL_ARGS : TOCLI_EACH_KERNEL_ARGS;
    for (size_t i = 0; i < TOCLI_MAX_OWN_ARGS; i++) arg_count += dispatch->own_args[i].size > 0;
    const tocli_batch_kernel *batch = &dispatch->batch;
    TOCLI_TRY(tocli_set_args(context, batch->kernel, args, arg_count));
    return tocli_enqueue_kernel(context, dispatch->queue, batch->kernel, count, batch->group_size, events);
}

static tocl_status tocli_prepare(tocl_scene *scene, tocl_query_kind kind, const tocl_query *query, cl_kernel *kernel) {
    if (kernel) *kernel = NULL;
    tocli_dispatch dispatch;
    TOCLI_TRY(tocli_start_dispatch(scene, tocli_is_query_kind(kind) ? &tocli_queries[kind] : NULL, query, &dispatch));
    if (kernel) tocli_keep_full_stack(scene); /* the caller may launch it on any scene with the same features */
    TOCLI_TRY(tocli_choose_kernel(&dispatch));
    if (kernel) *kernel = dispatch.batch.kernel->handle;
    return TOCL_OK;
}

TOCL_API tocl_status tocl_prepare(tocl_scene *scene, tocl_query_kind kind, const tocl_query *query, cl_kernel *kernel) {
    TOCLI_RETURN_WITHOUT_TRAPS(tocli_prepare(scene, kind, query, kernel));
}

/* ---- Queries on device buffers ---- */

/* Every launch checks its buffers, because a kernel that runs past the end of one can crash the driver. */
static tocl_status tocli_check_buffer(tocl_context *context, const char *role, cl_mem buffer, size_t count,
                                      size_t element_size) {
    size_t size = 0;
    if (!buffer) return TOCLI_REFUSE(context, "the buffer of %s is NULL", role);
    TOCLI_TRY(TOCLI_CALL(context, clGetMemObjectInfo, buffer, CL_MEM_SIZE, sizeof size, &size, NULL));
    const size_t room = size / element_size;
    if (count <= room) return TOCL_OK;
    return TOCLI_REFUSE(context, "the buffer of %s has room for %.0f, not %.0f", role, (double)room, (double)count);
}

static tocl_status tocli_dispatch_buffers(tocli_dispatch *dispatch, cl_mem inputs, size_t count, cl_mem results,
                                          const tocl_events *events) {
    tocl_context *context = dispatch->scene->context;
    const tocli_query_spec *spec = dispatch->spec;
    const tocl_query *query = &dispatch->query;
    if (query->times || query->masks || query->skips)
        return TOCLI_REFUSE(context, "a query on buffers takes time_buffer, mask_buffer and skip_buffer, and not the "
                                     "host's times, masks or skips");
    if (query->write_inputs || query->read_results)
        return TOCLI_REFUSE(context, "a query on buffers takes neither write_inputs nor read_results");
    if (count == 0) return tocli_enqueue_nothing(context, events);
    if (count > TOCLI_MAX_BATCH) return TOCLI_REFUSE(context, "one launch takes at most 2^31 entries");
    cl_mem arrays[TOCLI_ARRAYS] = {inputs, query->time_buffer, query->mask_buffer, query->skip_buffer};
    for (size_t i = 0; i < TOCLI_ARRAYS; i++)
        if (arrays[i] || i == TOCLI_INPUTS)
            TOCLI_TRY(tocli_check_buffer(context, tocli_array_names[i], arrays[i], count, tocli_element_size(spec, i)));
    TOCLI_TRY(tocli_check_buffer(context, "results", results, count, spec->result_size));
    for (size_t i = 0; i < TOCLI_ARRAYS; i++) {
        if (arrays[i] == results)
            return TOCLI_REFUSE(context, "the %s and the results are the same buffer", tocli_array_names[i]);
        if (!dispatch->reads[i]) arrays[i] = NULL;
    }
    TOCLI_TRY(tocli_choose_kernel(dispatch));
    return tocli_launch_batch(dispatch, arrays, results, 0, count, events);
}

static tocl_status tocli_enqueue_query(tocl_scene *scene, const tocli_query_spec *spec, cl_mem inputs, size_t count,
                                       cl_mem results, const tocl_query *query, const tocl_events *events) {
    tocli_clear_done(events);
    tocli_dispatch dispatch;
    TOCLI_TRY(tocli_start_dispatch(scene, spec, query, &dispatch));
    return tocli_dispatch_buffers(&dispatch, inputs, count, results, events);
}

TOCL_API tocl_status tocl_enqueue_intersect(tocl_scene *scene, cl_mem rays, size_t count, cl_mem hits,
                                            const tocl_query *query, const tocl_events *events) {
    TOCLI_RETURN_WITHOUT_TRAPS(
        tocli_enqueue_query(scene, &tocli_queries[TOCL_QUERY_INTERSECT], rays, count, hits, query, events));
}

TOCL_API tocl_status tocl_enqueue_occluded(tocl_scene *scene, cl_mem rays, size_t count, cl_mem occluded,
                                           const tocl_query *query, const tocl_events *events) {
    TOCLI_RETURN_WITHOUT_TRAPS(
        tocli_enqueue_query(scene, &tocli_queries[TOCL_QUERY_OCCLUDED], rays, count, occluded, query, events));
}

TOCL_API tocl_status tocl_enqueue_closest_point(tocl_scene *scene, cl_mem spheres, size_t count, cl_mem points,
                                                const tocl_query *query, const tocl_events *events) {
    TOCLI_RETURN_WITHOUT_TRAPS(
        tocli_enqueue_query(scene, &tocli_queries[TOCL_QUERY_CLOSEST_POINT], spheres, count, points, query, events));
}

TOCL_API tocl_status tocl_enqueue_count_hits(tocl_scene *scene, cl_mem rays, size_t count, cl_mem counts,
                                             const tocl_query *query, const tocl_events *events) {
    TOCLI_RETURN_WITHOUT_TRAPS(
        tocli_enqueue_query(scene, &tocli_further_queries[TOCLI_COUNT_HITS], rays, count, counts, query, events));
}

TOCL_API tocl_status tocl_enqueue_get_surface(tocl_scene *scene, cl_mem hits, size_t count, cl_mem surfaces,
                                              const tocl_query *query, const tocl_events *events) {
    TOCLI_RETURN_WITHOUT_TRAPS(tocli_enqueue_query(scene, &tocli_surface_query, hits, count, surfaces, query, events));
}

/* ---- Queries on host arrays ----
 * The arrays cross in chunks over three queues, so that different chunks are in different stages at the same time:
 *
 *     upload queue     | 0 | 1 | 2 | 3 |
 *     kernel queue         | 0 | 1 | 2 | 3 |
 *     download queue           | 0 | 1 | 2 | 3 |     time -> */

#define TOCLI_COPY_THREADS 16u
#define TOCLI_BYTES_FOR_POOL ((size_t)1 << 21)

typedef struct tocli_pipeline {
    tocli_dispatch dispatch; /* has the kernels' queue */
    cl_command_queue upload_queue, download_queue;
    const char *arrays[TOCLI_ARRAYS];
    char *results;
    bool stage_arrays[TOCLI_ARRAYS], stage_results; /* whether the host copies them through pinned memory */
    tbvh_tasks tasks;                               /* for those copies */
} tocli_pipeline;

/* A chunk's buffers grow in powers of two, up to `max_count` elements, so that growing batches seldom allocate.
 */
static tocl_status tocli_reserve_chunk(tocl_context *context, const tocli_pipeline *pipeline, tocli_chunk *chunk,
                                       size_t max_count) {
    TOCLI_ASSERT(!chunk->downloaded && chunk->count > 0 && chunk->count <= max_count);
    const tocli_query_spec *spec = pipeline->dispatch.spec;
    size_t room = 1;
    while (room < chunk->count) room *= 2;
    room = tocli_min(room, max_count);
    for (size_t i = 0; i < TOCLI_ARRAYS; i++) {
        if (!pipeline->dispatch.reads[i]) continue;
        const size_t size = room * tocli_element_size(spec, i);
        TOCLI_TRY(tocli_reserve_buffer(context, &chunk->arrays[i], size, CL_MEM_READ_ONLY));
        if (pipeline->stage_arrays[i])
            TOCLI_TRY(tocli_pin(context, context->info.queue, &chunk->staged_arrays[i], size));
    }
    TOCLI_TRY(tocli_reserve_buffer(context, &chunk->results, room * spec->result_size, CL_MEM_READ_WRITE));
    if (pipeline->stage_results)
        TOCLI_TRY(tocli_pin(context, context->info.queue, &chunk->staged_results, room * spec->result_size));
    return TOCL_OK;
}

static tocl_status tocli_upload_array(tocl_context *context, const tocli_pipeline *pipeline, const tocli_chunk *chunk,
                                      size_t array, cl_event *uploaded) {
    const size_t element_size = tocli_element_size(pipeline->dispatch.spec, array), size = chunk->count * element_size;
    const tocl_query *query = &pipeline->dispatch.query;
    char *staged = chunk->staged_arrays[array].memory;
    const char *from = staged;
    if (array == TOCLI_INPUTS && query->write_inputs)
        query->write_inputs(query->user, chunk->first, chunk->count, staged);
    else if (pipeline->stage_arrays[array])
        tocli_copy_bytes(&pipeline->tasks, staged, pipeline->arrays[array] + chunk->first * element_size, size);
    else
        from = pipeline->arrays[array] + chunk->first * element_size;
    return TOCLI_CALL(context, clEnqueueWriteBuffer, pipeline->upload_queue, chunk->arrays[array].handle, CL_FALSE, 0,
                      size, from, 0, NULL, uploaded);
}

/* Enqueues the uploads, the kernel and the download, each waiting for those before. Every queue is flushed, because
 * OpenCL lets a command wait for another queue's event only after that. */
static tocl_status tocli_enqueue_chunk(tocl_context *context, const tocli_pipeline *pipeline, tocli_chunk *chunk,
                                       cl_event uploaded[TOCLI_ARRAYS], cl_event *traced) {
    cl_mem arrays[TOCLI_ARRAYS] = {NULL};
    tocl_events events = {0, uploaded, traced};
    for (size_t i = 0; i < TOCLI_ARRAYS; i++) {
        if (!pipeline->dispatch.reads[i]) continue;
        TOCLI_TRY(tocli_upload_array(context, pipeline, chunk, i, &uploaded[events.wait_count++]));
        arrays[i] = chunk->arrays[i].handle;
    }
    TOCLI_TRY(TOCLI_CALL(context, clFlush, pipeline->upload_queue));
    TOCLI_TRY(
        tocli_launch_batch(&pipeline->dispatch, arrays, chunk->results.handle, chunk->first, chunk->count, &events));
    TOCLI_TRY(TOCLI_CALL(context, clFlush, pipeline->dispatch.queue));
    const size_t result_size = pipeline->dispatch.spec->result_size;
    char *to = pipeline->stage_results ? chunk->staged_results.memory : pipeline->results + chunk->first * result_size;
    TOCLI_TRY(TOCLI_CALL(context, clEnqueueReadBuffer, pipeline->download_queue, chunk->results.handle, CL_FALSE, 0,
                         chunk->count * result_size, to, 1, traced, &chunk->downloaded));
    return TOCLI_CALL(context, clFlush, pipeline->download_queue);
}

static void tocli_drop_event(cl_event *event) {
    if (*event) clReleaseEvent(*event);
    *event = NULL;
}

static tocl_status tocli_send_chunk(tocl_context *context, const tocli_pipeline *pipeline, tocli_chunk *chunk) {
    cl_event uploaded[TOCLI_ARRAYS] = {NULL}, traced = NULL;
    const tocl_status status = tocli_enqueue_chunk(context, pipeline, chunk, uploaded, &traced);
    for (size_t i = 0; i < TOCLI_ARRAYS; i++) tocli_drop_event(&uploaded[i]);
    tocli_drop_event(&traced);
    return status;
}

/* If the chunk is in flight, this waits for its results and hands them over, which frees its buffers. */
static tocl_status tocli_receive_chunk(tocl_context *context, const tocli_pipeline *pipeline, tocli_chunk *chunk) {
    if (!chunk->downloaded) return TOCL_OK;
    TOCLI_TRY(TOCLI_CALL(context, clWaitForEvents, 1, &chunk->downloaded));
    tocli_drop_event(&chunk->downloaded);
    const size_t result_size = pipeline->dispatch.spec->result_size;
    const tocl_query *query = &pipeline->dispatch.query;
    if (query->read_results)
        query->read_results(query->user, chunk->first, chunk->count, chunk->staged_results.memory);
    else if (pipeline->stage_results)
        tocli_copy_bytes(&pipeline->tasks, pipeline->results + chunk->first * result_size, chunk->staged_results.memory,
                         chunk->count * result_size);
    return TOCL_OK;
}

/* A chunk of surfaces has fewer elements, so that it takes no more memory than one of rays. */
static size_t tocli_chunk_size(const tocl_context *context, const tocli_query_spec *spec) {
    const size_t rays = tocli_min(context->chunk_size, tocli_max_launch(context));
    return tocli_max(rays * sizeof(tbvh_ray) / tocli_largest_element(spec), 1);
}

static tocl_status tocli_run_pipeline(tocl_context *context, tocli_pipeline *pipeline, size_t count) {
    const size_t chunk_size = tocli_chunk_size(context, pipeline->dispatch.spec);
    /* A single chunk has nothing to overlap with, and comes back sooner if it stays on one queue. */
    pipeline->upload_queue = pipeline->download_queue = context->info.queue;
    if (count > chunk_size) {
        if (!context->upload_queue) TOCLI_TRY(tocli_new_queue(context, 0, &context->upload_queue));
        if (!context->download_queue) TOCLI_TRY(tocli_new_queue(context, 0, &context->download_queue));
        pipeline->upload_queue = context->upload_queue;
        pipeline->download_queue = context->download_queue;
    }
    TOCLI_TRY(tocli_order_queue(context)); /* the caller's earlier commands may be filling tocl_query.buffers */

    /* The chunks form a ring. Sending one first receives the oldest, whose buffers it takes over. */
    size_t sent = 0;
    for (size_t first = 0; first < count; sent++) {
        tocli_chunk *chunk = &context->chunks[sent % TOCLI_CHUNKS_IN_FLIGHT];
        TOCLI_TRY(tocli_receive_chunk(context, pipeline, chunk));
        chunk->first = first;
        chunk->count = tocli_min(chunk_size, count - first);
        first += chunk->count;
        TOCLI_TRY(tocli_reserve_chunk(context, pipeline, chunk, chunk_size));
        TOCLI_TRY(tocli_send_chunk(context, pipeline, chunk));
    }
    for (size_t i = 0; i < TOCLI_CHUNKS_IN_FLIGHT; i++)
        TOCLI_TRY(tocli_receive_chunk(context, pipeline, &context->chunks[(sent + i) % TOCLI_CHUNKS_IN_FLIGHT]));
    return TOCL_OK;
}

/* After a failure this waits for all that is in flight, because the caller may free the arrays next. */
static void tocli_drain_pipeline(tocl_context *context) {
    if (context->upload_queue) clFinish(context->upload_queue);
    clFinish(context->info.queue);
    if (context->download_queue) clFinish(context->download_queue);
    for (size_t i = 0; i < TOCLI_CHUNKS_IN_FLIGHT; i++) tocli_drop_event(&context->chunks[i].downloaded);
}

/* Drivers make the host wait for a transfer whose memory is not pinned, and then the stages could not overlap. */
static bool tocli_needs_staging(const tocl_context *context, const void *memory) {
    return !context->info.device.shared_memory && !tocli_is_pinned(context, memory);
}

/* One thread copies several times more slowly than a fast bus transfers. */
static tocl_status tocli_choose_tasks(tocl_context *context, tocli_pipeline *pipeline, size_t count) {
    const size_t bytes = count * tocli_largest_element(pipeline->dispatch.spec);
    const tocl_query *query = &pipeline->dispatch.query;
    const bool copies = (pipeline->stage_arrays[TOCLI_INPUTS] && !query->write_inputs) ||
                        (pipeline->stage_results && !query->read_results);
    if (copies && bytes >= TOCLI_BYTES_FOR_POOL && !context->tasks.run && !context->copy_pool &&
        tbvh_create_pool(TOCLI_COPY_THREADS, &context->allocator, &context->copy_pool) != TBVH_OK)
        return TOCLI_OUT_OF_MEMORY(context);
    pipeline->tasks = context->copy_pool ? tbvh_pool_tasks(context->copy_pool) : context->tasks;
    return TOCL_OK;
}

static tocl_status tocli_dispatch_arrays(const tocli_dispatch *dispatch, const void *inputs, size_t count,
                                         void *results) {
    tocl_context *context = dispatch->scene->context;
    const tocl_query *query = &dispatch->query;
    if (query->time_buffer || query->mask_buffer || query->skip_buffer)
        return TOCLI_REFUSE(context, "a query on host arrays takes times, masks and skips, and not time_buffer, "
                                     "mask_buffer or skip_buffer");
    if (count == 0) return TOCL_OK;
    if ((!inputs && !query->write_inputs) || (!results && !query->read_results))
        return TOCLI_REFUSE(context, "the array of inputs or of results is NULL");
    if (results && query->skips == results)
        return TOCLI_REFUSE(context, "the skips and the results are the same array");
    if (count > SIZE_MAX / tocli_largest_element(dispatch->spec))
        return TOCLI_REFUSE(context, "no array has %.0f entries", (double)count);
    tocli_pipeline pipeline;
    pipeline.dispatch = *dispatch;
    TOCLI_TRY(tocli_choose_kernel(&pipeline.dispatch));
    const void *const arrays[TOCLI_ARRAYS] = {inputs, query->times, query->masks, query->skips};
    for (size_t i = 0; i < TOCLI_ARRAYS; i++) {
        pipeline.arrays[i] = (const char *)arrays[i];
        pipeline.stage_arrays[i] =
            (i == TOCLI_INPUTS && query->write_inputs) || tocli_needs_staging(context, arrays[i]);
    }
    pipeline.results = (char *)results;
    pipeline.stage_results = query->read_results || tocli_needs_staging(context, results);
    TOCLI_TRY(tocli_choose_tasks(context, &pipeline, count));
    const tocl_status status = tocli_run_pipeline(context, &pipeline, count);
    if (status != TOCL_OK) tocli_drain_pipeline(context);
    return status;
}

static tocl_status tocli_query_arrays(tocl_scene *scene, const tocli_query_spec *spec, const void *inputs, size_t count,
                                      void *results, const tocl_query *query) {
    tocli_dispatch dispatch;
    TOCLI_TRY(tocli_start_dispatch(scene, spec, query, &dispatch));
    return tocli_dispatch_arrays(&dispatch, inputs, count, results);
}

TOCL_API tocl_status tocl_intersect(tocl_scene *scene, const tbvh_ray *rays, size_t count, tbvh_hit *hits,
                                    const tocl_query *query) {
    TOCLI_RETURN_WITHOUT_TRAPS(
        tocli_query_arrays(scene, &tocli_queries[TOCL_QUERY_INTERSECT], rays, count, hits, query));
}

TOCL_API tocl_status tocl_occluded(tocl_scene *scene, const tbvh_ray *rays, size_t count, uint8_t *occluded,
                                   const tocl_query *query) {
    TOCLI_RETURN_WITHOUT_TRAPS(
        tocli_query_arrays(scene, &tocli_queries[TOCL_QUERY_OCCLUDED], rays, count, occluded, query));
}

TOCL_API tocl_status tocl_closest_point(tocl_scene *scene, const tbvh_sphere *spheres, size_t count, tbvh_point *points,
                                        const tocl_query *query) {
    TOCLI_RETURN_WITHOUT_TRAPS(
        tocli_query_arrays(scene, &tocli_queries[TOCL_QUERY_CLOSEST_POINT], spheres, count, points, query));
}

TOCL_API tocl_status tocl_count_hits(tocl_scene *scene, const tbvh_ray *rays, size_t count, uint32_t *counts,
                                     const tocl_query *query) {
    TOCLI_RETURN_WITHOUT_TRAPS(
        tocli_query_arrays(scene, &tocli_further_queries[TOCLI_COUNT_HITS], rays, count, counts, query));
}

TOCL_API tocl_status tocl_get_surface(tocl_scene *scene, const tbvh_hit *hits, size_t count, tbvh_surface *surfaces,
                                      const tocl_query *query) {
    TOCLI_RETURN_WITHOUT_TRAPS(tocli_query_arrays(scene, &tocli_surface_query, hits, count, surfaces, query));
}

/* ---- Winding numbers and signed distances, whose data the host makes from a download of the scene ---- */

static tocl_status tocli_export_winding(tocl_context *context, const tbvh_bvh *bvh, char *bytes, size_t *size) {
    const tbvh_status status = tbvh_export_winding(bvh, bytes, *size, size);
    if (status == TBVH_OK) return TOCL_OK;
    if (status == TBVH_ERROR_MEMORY) return TOCLI_OUT_OF_MEMORY(context);
    return TOCLI_REFUSE(context, "the winding data could not be made: %s", tbvh_status_text(status));
}

static tocl_status tocli_upload_winding(tocl_scene *scene, const tbvh_bvh *bvh) {
    tocl_context *context = scene->context;
    size_t size = 0;
    TOCLI_TRY(tocli_export_winding(context, bvh, NULL, &size));
    TOCLI_TRY(tocli_reserve_buffer(context, &scene->winding, size, CL_MEM_READ_ONLY));
    char *bytes = TOCLI_NEW(&context->allocator, char, size);
    if (!bytes) return TOCLI_OUT_OF_MEMORY(context);
    tocl_status status = tocli_export_winding(context, bvh, bytes, &size);
    if (status == TOCL_OK)
        status = TOCLI_CALL(context, clEnqueueWriteBuffer, context->info.queue, scene->winding.handle, CL_TRUE, 0, size,
                            bytes, 0, NULL, NULL);
    tocli_release(&context->allocator, bytes);
    return status;
}

/* The download waits for all earlier work, so no kernel still reads the old data. */
static tocl_status tocli_update_winding(tocl_scene *scene) {
    tocl_context *context = scene->context;
    TOCLI_TRY(tocli_check_traceable(scene));
    if (scene->winding_is_current) return TOCL_OK;
    if (tocli_scene_has(scene, TOCLI_HAS_SHAPES) || tocli_scene_has(scene, TOCLI_HAS_CURVES) ||
        tocli_scene_has(scene, TOCLI_HAS_MOTION))
        return TOCLI_REFUSE(context, "winding numbers need a scene without curves, custom shapes and key frames");
    tbvh_options options;
    memset(&options, 0, sizeof options);
    options.allocator = context->allocator;
    options.tasks = context->tasks;
    tbvh_bvh *bvh = NULL;
    TOCLI_TRY(tocli_download(scene, TOCL_WHOLE_SCENE, &options, &bvh));
    const tocl_status status = tocli_upload_winding(scene, bvh);
    tbvh_free(bvh);
    scene->winding_is_current = status == TOCL_OK;
    return status;
}

static tocl_status tocli_winding_buffer(tocl_scene *scene, cl_mem *out) {
    if (out) *out = NULL;
    if (!scene) return TOCL_ERROR_ARGUMENT;
    if (!out) return TOCLI_REFUSE_NULL_OUT(scene->context);
    TOCLI_TRY(tocli_update_winding(scene));
    *out = scene->winding.handle;
    return TOCL_OK;
}

TOCL_API tocl_status tocl_winding_buffer(tocl_scene *scene, cl_mem *out) {
    TOCLI_RETURN_WITHOUT_TRAPS(tocli_winding_buffer(scene, out));
}

/* `row` is one of tocli_further_queries. */
static tocl_status tocli_start_winding(tocl_scene *scene, int row, const tocl_query *query, tocli_dispatch *dispatch) {
    TOCLI_TRY(tocli_start_dispatch(scene, &tocli_further_queries[row], query, dispatch));
    query = &dispatch->query;
    if (query->program->filter || dispatch->reads[TOCLI_SKIPS])
        return TOCLI_REFUSE(scene->context, "winding numbers take neither a filter nor skips");
    if (!(query->winding_accuracy == 0 || query->winding_accuracy >= 1))
        return TOCLI_REFUSE(scene->context, "winding_accuracy must be 0 or at least 1");
    TOCLI_TRY(tocli_update_winding(scene));
    const tocl_arg args[] = {TOCL_ARG(scene->winding.handle), TOCL_ARG(query->winding_accuracy)};
    memcpy(dispatch->own_args, args, sizeof args);
    return TOCL_OK;
}

static tocl_status tocli_wind_arrays(tocl_scene *scene, int row, const void *inputs, size_t count, void *results,
                                     const tocl_query *query) {
    tocli_dispatch dispatch;
    TOCLI_TRY(tocli_start_winding(scene, row, query, &dispatch));
    return tocli_dispatch_arrays(&dispatch, inputs, count, results);
}

static tocl_status tocli_wind_buffers(tocl_scene *scene, int row, cl_mem inputs, size_t count, cl_mem results,
                                      const tocl_query *query, const tocl_events *events) {
    tocli_clear_done(events);
    tocli_dispatch dispatch;
    TOCLI_TRY(tocli_start_winding(scene, row, query, &dispatch));
    return tocli_dispatch_buffers(&dispatch, inputs, count, results, events);
}

TOCL_API tocl_status tocl_winding_number(tocl_scene *scene, const float *points, size_t count, float *windings,
                                         const tocl_query *query) {
    TOCLI_RETURN_WITHOUT_TRAPS(tocli_wind_arrays(scene, TOCLI_WINDING_NUMBER, points, count, windings, query));
}

TOCL_API tocl_status tocl_signed_distance(tocl_scene *scene, const tbvh_sphere *spheres, size_t count,
                                          tbvh_point *points, const tocl_query *query) {
    TOCLI_RETURN_WITHOUT_TRAPS(tocli_wind_arrays(scene, TOCLI_SIGNED_DISTANCE, spheres, count, points, query));
}

TOCL_API tocl_status tocl_enqueue_winding_number(tocl_scene *scene, cl_mem points, size_t count, cl_mem windings,
                                                 const tocl_query *query, const tocl_events *events) {
    TOCLI_RETURN_WITHOUT_TRAPS(tocli_wind_buffers(scene, TOCLI_WINDING_NUMBER, points, count, windings, query, events));
}

TOCL_API tocl_status tocl_enqueue_signed_distance(tocl_scene *scene, cl_mem spheres, size_t count, cl_mem points,
                                                  const tocl_query *query, const tocl_events *events) {
    TOCLI_RETURN_WITHOUT_TRAPS(tocli_wind_buffers(scene, TOCLI_SIGNED_DISTANCE, spheres, count, points, query, events));
}

/* ---- The sample of rays on which the tuner checks a variant's results ----
 * It is made of evenly spaced spans of neighbouring rays, so that it takes few reads from the device:
 *
 *     rays   |####......####......####......####|     the first span starts the set, and the last one ends it */

#define TOCLI_SPANS 16
#define TOCLI_MAX_SPAN_SIZE 1024

/* Occlusion results are held as hits too, so that one comparison serves both queries. */
typedef struct tocli_sample {
    size_t ray_count;   /* in the set that it is taken from */
    size_t span_size;   /* in a small set the spans overlap, and cover every ray */
    tbvh_hit *cpu;      /* what the CPU finds; the other two arrays share this allocation */
    tbvh_hit *accepted; /* what the first variant to pass found */
    tbvh_hit *latest;   /* what the variant on trial found */
} tocli_sample;

static size_t tocli_sample_size(const tocli_sample *sample) { return TOCLI_SPANS * sample->span_size; }

/* Returns false if memory ran out. */
static bool tocli_new_sample(const tbvh_allocator *allocator, size_t ray_count, tocli_sample *sample) {
    const size_t gaps = TOCLI_SPANS - 1;
    sample->ray_count = ray_count;
    sample->span_size = tocli_min((ray_count + gaps - 1) / gaps, TOCLI_MAX_SPAN_SIZE);
    const size_t size = tocli_sample_size(sample);
    sample->cpu = TOCLI_NEW(allocator, tbvh_hit, 3 * size);
    if (!sample->cpu) return false;
    sample->accepted = sample->cpu + size;
    sample->latest = sample->accepted + size;
    return true;
}

static void tocli_free_sample(const tbvh_allocator *allocator, tocli_sample *sample) {
    tocli_release(allocator, sample->cpu);
}

/* The index in the set of a span's first ray. */
static size_t tocli_span_start(const tocli_sample *sample, size_t span) {
    TOCLI_ASSERT(span < TOCLI_SPANS && sample->span_size <= sample->ray_count);
    return (size_t)((uint64_t)(sample->ray_count - sample->span_size) * span / (TOCLI_SPANS - 1));
}

/* The byte goes into `t`, so that a byte that is neither 0 nor 1 does not pass for a hit. */
static tbvh_hit tocli_occlusion_as_hit(unsigned occluded) {
    const tbvh_hit hit = {(float)occluded, 0, 0, occluded ? 0 : TBVH_NONE, TBVH_NONE};
    return hit;
}

static void tocli_trace_on_cpu(tocli_sample *sample, const tocl_ray_set *set, const tbvh_bvh *bvh) {
    tbvh_hit *hit = sample->cpu;
    for (size_t span = 0; span < TOCLI_SPANS; span++)
        for (size_t i = 0; i < sample->span_size; i++, hit++) {
            const tbvh_ray *ray = &set->rays[tocli_span_start(sample, span) + i];
            if (set->kind == TOCL_QUERY_OCCLUDED)
                *hit = tocli_occlusion_as_hit(tbvh_occluded(bvh, ray));
            else
                tbvh_intersect(bvh, ray, hit);
        }
}

#define TOCLI_DISTANCE_TOLERANCE 1e-3f /* as a share of the distance */
#define TOCLI_BARYCENTRIC_TOLERANCE 0.01f

/* Where triangles overlap, rounding decides which is hit. So any hit at the same distance is on the same surface. */
static bool tocli_same_surface(const tbvh_hit *a, const tbvh_hit *b) {
    if (a->prim == TBVH_NONE || b->prim == TBVH_NONE) return a->prim == b->prim;
    return fabsf(a->t - b->t) <= TOCLI_DISTANCE_TOLERANCE * fabsf(b->t);
}

static bool tocli_same_point(const tbvh_hit *a, const tbvh_hit *b) {
    return a->prim == b->prim && a->instance == b->instance &&
           fabsf(a->u - b->u) + fabsf(a->v - b->v) <= TOCLI_BARYCENTRIC_TOLERANCE;
}

/* The percentages of the sample that may hit another surface, and another point. */
typedef struct tocli_allowance {
    size_t other_surface, other_point;
} tocli_allowance;

/* The CPU rounds differently from the device, which shows on rays that graze a surface or start on one. So the first
 * variant is allowed some differences. Later ones may agree with either that variant or the CPU, and are allowed fewer
 * differences.
 */
static const tocli_allowance tocli_first_allowance = {1, 10}, tocli_later_allowance = {0, 1};

static bool tocli_latest_is_right(const tocli_sample *sample, bool has_accepted) {
    const size_t size = tocli_sample_size(sample);
    const tocli_allowance allowed = has_accepted ? tocli_later_allowance : tocli_first_allowance;
    const tbvh_hit *accepted = has_accepted ? sample->accepted : sample->cpu;
    size_t other_surface = 0, other_point = 0;
    for (size_t i = 0; i < size; i++) {
        const tbvh_hit *hit = &sample->latest[i];
        other_surface += !tocli_same_surface(hit, &sample->cpu[i]) && !tocli_same_surface(hit, &accepted[i]);
        other_point += !tocli_same_point(hit, &sample->cpu[i]) && !tocli_same_point(hit, &accepted[i]);
    }
    return 100 * other_surface <= allowed.other_surface * size && 100 * other_point <= allowed.other_point * size;
}

static void tocli_accept_latest(tocli_sample *sample) {
    memcpy(sample->accepted, sample->latest, tocli_sample_size(sample) * sizeof(tbvh_hit));
}

/* ---- The tuner's rays on the device: tracing them for their results, and for their time ---- */

/* A ray set that has been uploaded. */
typedef struct tocli_device_set {
    const tocl_ray_set *given;
    size_t count; /* the given rays, or as many of them as one launch can take */
    tocli_buffer rays;
    tocli_sample sample;
} tocli_device_set;

typedef struct tocli_benchmark {
    tocl_context *context;
    cl_command_queue queue; /* its own, because the context's queue may not have profiling enabled */
    tocli_device_set *sets;
    size_t set_count;
    tocli_buffer results; /* large enough for any set */
    bool uses_host_clock; /* from the first time that the events were not credible */

    tocl_scene *scene; /* the layout being tuned */
    tocl_query_kind query_kind;
    bool has_accepted; /* whether a variant has passed the check for this layout and query */
} tocli_benchmark;

static tocl_status tocli_upload_set(tocli_benchmark *benchmark, tocli_device_set *set) {
    tocl_context *context = benchmark->context;
    set->count = tocli_min(set->given->count, tocli_max_launch(context));
    if (!tocli_new_sample(&context->allocator, set->count, &set->sample)) return TOCLI_OUT_OF_MEMORY(context);
    const size_t size = set->count * sizeof(tbvh_ray);
    TOCLI_TRY(tocli_reserve_buffer(context, &benchmark->results, set->count * sizeof(tbvh_hit), CL_MEM_READ_WRITE));
    TOCLI_TRY(tocli_reserve_buffer(context, &set->rays, size, CL_MEM_READ_ONLY));
    return TOCLI_CALL(context, clEnqueueWriteBuffer, benchmark->queue, set->rays.handle, CL_TRUE, 0, size,
                      set->given->rays, 0, NULL, NULL);
}

static tocl_status tocli_open_benchmark(tocli_benchmark *benchmark, const tocl_workload *workload) {
    tocl_context *context = benchmark->context;
    TOCLI_TRY(tocli_new_queue(context, CL_QUEUE_PROFILING_ENABLE, &benchmark->queue));
    benchmark->sets = TOCLI_NEW(&context->allocator, tocli_device_set, workload->set_count);
    if (!benchmark->sets) return TOCLI_OUT_OF_MEMORY(context);
    benchmark->set_count = workload->set_count;
    for (size_t i = 0; i < benchmark->set_count; i++) {
        benchmark->sets[i].given = &workload->sets[i];
        TOCLI_TRY(tocli_upload_set(benchmark, &benchmark->sets[i]));
    }
    return TOCL_OK;
}

/* The benchmark may be one that failed to open. */
static void tocli_close_benchmark(tocli_benchmark *benchmark) {
    const tbvh_allocator *allocator = &benchmark->context->allocator;
    tocli_close_queue(benchmark->queue);
    for (size_t i = 0; i < benchmark->set_count; i++) {
        tocli_free_buffer(&benchmark->sets[i].rays);
        tocli_free_sample(allocator, &benchmark->sets[i].sample);
    }
    tocli_release(allocator, benchmark->sets);
    tocli_free_buffer(&benchmark->results);
}

static tocl_status tocli_launch_set(const tocli_benchmark *benchmark, const tocli_dispatch *dispatch,
                                    const tocli_device_set *set, const tocl_events *events) {
    const cl_mem arrays[TOCLI_ARRAYS] = {set->rays.handle};
    return tocli_launch_batch(dispatch, arrays, benchmark->results.handle, 0, set->count, events);
}

/* Traces the set, and reads the sample's results into `latest`. The buffer is first filled with rubbish, or a kernel
 * that writes nothing would pass with the results of the one before it. */
static tocl_status tocli_trace_on_device(tocli_benchmark *benchmark, const tocli_dispatch *dispatch,
                                         tocli_device_set *set) {
    tocl_context *context = benchmark->context;
    tocli_sample *sample = &set->sample;
    cl_mem results = benchmark->results.handle;
    const size_t size = tocli_queries[benchmark->query_kind].result_size;
    const bool occlusion = benchmark->query_kind == TOCL_QUERY_OCCLUDED;
    const cl_uchar rubbish = 0x55;
    TOCLI_ASSERT(set->given->kind == dispatch->spec->kind && set->count * size <= benchmark->results.size);
    TOCLI_TRY(TOCLI_CALL(context, clEnqueueFillBuffer, benchmark->queue, results, &rubbish, sizeof rubbish, 0,
                         set->count * size, 0, NULL, NULL));
    TOCLI_TRY(tocli_launch_set(benchmark, dispatch, set, NULL));
    for (size_t span = 0; span < TOCLI_SPANS; span++) {
        tbvh_hit *hits = sample->latest + span * sample->span_size;
        uint8_t occluded[TOCLI_MAX_SPAN_SIZE];
        void *to = occlusion ? (void *)occluded : (void *)hits;
        TOCLI_TRY(TOCLI_CALL(context, clEnqueueReadBuffer, benchmark->queue, results, CL_TRUE,
                             tocli_span_start(sample, span) * size, sample->span_size * size, to, 0, NULL, NULL));
        for (size_t i = 0; occlusion && i < sample->span_size; i++) hits[i] = tocli_occlusion_as_hit(occluded[i]);
    }
    return TOCL_OK;
}

static tocl_status tocli_time_run(tocli_benchmark *benchmark, const tocli_dispatch *dispatch,
                                  const tocli_device_set *set, tocli_timing *timing) {
    cl_event done = NULL;
    const tocl_events events = {0, NULL, &done};
    timing->enqueued = tocli_host_time();
    TOCLI_TRY(tocli_launch_set(benchmark, dispatch, set, &events));
    return tocli_check(benchmark->context, "timing a kernel", tocli_finish_timing(done, timing));
}

#define TOCLI_RUNS 5
#define TOCLI_LEAST_KERNEL_SHARE 0.01 /* of the host's wait */

/* The device's clock must keep pace with the host's, and in one run at least it must account for some of the wait. */
static bool tocli_events_are_credible(const tocli_timing runs[TOCLI_RUNS]) {
    bool has_share = false;
    for (const tocli_timing *run = runs; run < runs + TOCLI_RUNS; run++)
        has_share |=
            (double)(run->end - run->start) > TOCLI_LEAST_KERNEL_SHARE * (double)(run->finished - run->enqueued);
    return has_share && tocli_clocks_agree(&runs[0], &runs[TOCLI_RUNS - 1]);
}

/* Gives at least 1 ns, since the time will be divided by. */
static double tocli_run_time(const tocli_benchmark *benchmark, const tocli_timing *run) {
    return fmax(1,
                benchmark->uses_host_clock ? (double)(run->finished - run->enqueued) : (double)(run->end - run->start));
}

/* The speed is that of the median run, in MRay/s. The noise is the spread of the runs without the fastest and the
 * slowest, as a share of the median: runs of 95, 99, 100, 102 and 140 have a noise of (102 - 99) / 100. */
static tocl_status tocli_time_set(tocli_benchmark *benchmark, const tocli_dispatch *dispatch,
                                  const tocli_device_set *set, double *speed, double *noise) {
    tocli_timing runs[TOCLI_RUNS];
    for (size_t run = 0; run < TOCLI_RUNS; run++) TOCLI_TRY(tocli_time_run(benchmark, dispatch, set, &runs[run]));
    benchmark->uses_host_clock |= !tocli_events_are_credible(runs);
    double sorted[TOCLI_RUNS];
    for (size_t run = 0; run < TOCLI_RUNS; run++) {
        const double ns = tocli_run_time(benchmark, &runs[run]);
        size_t index = run;
        for (; index > 0 && sorted[index - 1] > ns; index--) sorted[index] = sorted[index - 1];
        sorted[index] = ns;
    }
    const double median = sorted[TOCLI_RUNS / 2];
    *speed = TOCLI_NS_PER_US * (double)set->count / median; /* a ray a microsecond is one MRay/s */
    *noise = (sorted[TOCLI_RUNS - 2] - sorted[1]) / median;
    return TOCL_OK;
}

/* ---- A trial: one variant, checked and then timed ---- */

typedef struct tocli_trial {
    tocli_variant variant;
    size_t changed;       /* the one setting that differs from the defaults, or TOCLI_NO_SETTING */
    const char *rejected; /* why, or NULL */
    double speed;         /* MRay/s, as the geometric mean over the ray sets; 0 if it was rejected or has not run */
    double noise;         /* the mean over the ray sets */
} tocli_trial;

#define TOCLI_MIN_GAIN 0.02

/* A gain counts only if it is above both the minimum and the noise of the two measurements. */
static bool tocli_beats(const tocli_trial *trial, const tocli_trial *rival) {
    if (trial->speed <= 0) return false;
    return trial->speed > rival->speed * (1 + fmax(TOCLI_MIN_GAIN, trial->noise + rival->noise));
}

/* Compiles the trial's variant, unless that has been done. */
static tocl_status tocli_prepare_trial(tocli_benchmark *benchmark, const tocli_trial *trial, tocli_dispatch *dispatch) {
    TOCLI_TRY(tocli_start_dispatch(benchmark->scene, &tocli_queries[benchmark->query_kind], NULL, dispatch));
    dispatch->queue = benchmark->queue;
    return tocli_find_batch_kernel(dispatch->query.program, &trial->variant, dispatch->spec, &dispatch->batch);
}

static tocl_status tocli_measure(tocli_benchmark *benchmark, tocli_trial *trial) {
    tocli_dispatch dispatch;
    TOCLI_TRY(tocli_prepare_trial(benchmark, trial, &dispatch));
    const bool group_was_halved = dispatch.batch.group_size != tocli_group_size_of(&trial->variant);
    if (trial->changed == TOCLI_GROUP_SIZE_SETTING && group_was_halved) {
        trial->rejected = "too large for the kernel";
        return TOCL_OK;
    }
    double log_speed_sum = 0, noise_sum = 0, sets = 0;
    for (size_t i = 0; i < benchmark->set_count; i++) {
        tocli_device_set *set = &benchmark->sets[i];
        if (set->given->kind != benchmark->query_kind) continue;
        double speed = 0, noise = 0;
        TOCLI_TRY(tocli_trace_on_device(benchmark, &dispatch, set)); /* this also warms the device up */
        if (!tocli_latest_is_right(&set->sample, benchmark->has_accepted))
            return TOCLI_FAIL_PLAIN(benchmark->context, TOCL_ERROR_WRONG_HITS);
        if (!benchmark->has_accepted) tocli_accept_latest(&set->sample);
        TOCLI_TRY(tocli_time_set(benchmark, &dispatch, set, &speed, &noise));
        log_speed_sum += log(speed);
        noise_sum += noise;
        sets++;
    }
    TOCLI_ASSERT(sets > 0);
    benchmark->has_accepted = true;
    trial->speed = exp(log_speed_sum / sets);
    trial->noise = noise_sum / sets;
    return TOCL_OK;
}

/* ---- Giving back what the tuner has compiled ----
 * Intel's driver gives each kernel private memory for all the device's threads, which can be hundreds of megabytes. So
 * a trial's kernel lives only while it is in use. Its executable also serves the other query, and goes when both have
 * their winners. */

/* The kernels that exist before a tuning belong to queries, and may have been lent to the caller. */
static void tocli_keep_present_kernels(tocl_context *context) {
    for (tocli_executable *executable = context->plain.batch; executable; executable = executable->next)
        for (tocli_kernel *kernel = executable->kernels; kernel; kernel = kernel->next) kernel->is_kept = true;
}

/* New kernels go to the front of their list, so the trials' come before any that is kept. */
static void tocli_release_trial_kernels(tocl_context *context) {
    for (tocli_executable *executable = context->plain.batch; executable; executable = executable->next)
        while (executable->kernels && !executable->kernels->is_kept) {
            tocli_kernel *kernel = executable->kernels;
            executable->kernels = kernel->next;
            tocli_free_kernel(&context->allocator, kernel);
        }
}

/* Releases a layout's executables, except the winners' and those with a kernel that is kept. */
static void tocli_release_losers(tocl_context *context, tbvh_layout layout, const tocli_variant *closest_hit_winner,
                                 const tocli_variant *occlusion_winner) {
    for (tocli_executable **cursor = &context->plain.batch; *cursor;) {
        tocli_executable *executable = *cursor;
        const tocli_variant *variant = &executable->variant;
        const bool won =
            tocli_same_variant(variant, closest_hit_winner) || tocli_same_variant(variant, occlusion_winner);
        if (won || executable->kernels || variant->layout != (int)layout) {
            cursor = &executable->next;
            continue;
        }
        *cursor = executable->next;
        executable->next = NULL;
        tocli_free_executables(&context->allocator, executable);
    }
}

/* ---- The tuner's two Markdown tables: every trial, and then the choices ---- */

/* Both tables start with these two columns. */
static void tocli_start_row(tocli_text *table, const tocli_trial *trial, size_t query) {
    tocli_appendf(table, "| %-6s | %-9s |", tocli_layout_names[trial->variant.layout], tocli_queries[query].name);
}

static void tocli_start_trials_table(tocli_text *table, const tocl_device *device, tocl_vendor vendor) {
    tocli_appendf(table, "%s (%s, driver %s), %s\n\n", device->name, device->platform, device->driver,
                  tocli_vendors[vendor].macro);
    tocli_append(table, "| Layout | Query     |   MRay/s | Ratio | Noise % | Trial |\n"
                        "|--------|-----------|---------:|------:|--------:|-------|\n");
}

static void tocli_append_changes(tocli_text *table, const tocli_variant *variant, const tocli_variant *defaults) {
    size_t changes = 0;
    for (size_t i = 0; i < TOCLI_SETTINGS; i++)
        if (variant->values[i] != defaults->values[i])
            tocli_appendf(table, "%s%s=%d", changes++ ? " " : "", tocli_settings[i].name, variant->values[i]);
    if (changes == 0) tocli_append(table, "defaults");
}

static void tocli_append_trial(tocli_text *table, size_t query, const tocli_trial *trial, const tocli_trial *defaults,
                               const char *label) {
    tocli_start_row(table, trial, query);
    if (trial->rejected) {
        tocli_append(table, "          |       |         |");
    } else {
        tocli_append_cell(table, trial->speed, 8, 1);
        tocli_append_cell(table, defaults->speed > 0 ? trial->speed / defaults->speed : 1, 5, 3);
        tocli_append_cell(table, 100 * trial->noise, 7, 1);
    }
    tocli_appendf(table, " %s", label);
    tocli_append_changes(table, &trial->variant, &defaults->variant);
    if (trial->rejected) tocli_appendf(table, " (rejected: %s)", trial->rejected);
    tocli_append(table, " |\n");
}

static void tocli_note_host_clock(tocli_text *table) {
    tocli_append(table, "\nThe driver's event times are not credible, so the runs were timed on the host's clock.\n");
}

static void tocli_start_choices_table(tocli_text *table) {
    tocli_append(table, "\n| Layout | Query     |   MRay/s | Best | Chosen settings |\n"
                        "|--------|-----------|---------:|------|-----------------|\n");
}

static void tocli_append_choice(tocli_text *table, size_t query, const tocli_trial *winner, bool is_best_layout) {
    tocli_start_row(table, winner, query);
    tocli_append_cell(table, winner->speed, 8, 1);
    tocli_appendf(table, " %-4s |", is_best_layout ? "yes" : "");
    for (size_t i = 0; i < TOCLI_SETTINGS; i++)
        if (winner->variant.values[i] != TOCLI_UNSET)
            tocli_appendf(table, " %s=%d", tocli_settings[i].name, winner->variant.values[i]);
    tocli_append(table, " |\n");
}

/* ---- The search for the fastest variant, for one layout and one query ----
 * Compiling takes far longer than measuring, so few variants are tried. Each setting is changed alone, starting from
 * the defaults, which also lets both queries use the same executables. The changes that gain speed alone are then tried
 * together.
 */

#define TOCLI_MAX_TRIALS (1 + TOCLI_SETTINGS * TOCLI_MAX_CHOICES)
#define TOCLI_STEPS_PER_TRIAL 2 /* progress is reported once for compiling, and once for measuring */

/* What lasts from one search to the next. */
typedef struct tocli_search {
    tocli_benchmark benchmark;
    const tocl_workload *workload;
    unsigned steps_done, steps;
    tocl_status rejection; /* why a variant was last rejected, to be returned if none passes */
} tocli_search;

static void tocli_report_step(tocli_search *search) {
    const tocl_workload *workload = search->workload;
    TOCLI_ASSERT(search->steps_done < search->steps);
    if (workload->progress) workload->progress(workload->user, ++search->steps_done, search->steps);
}

/* Lists the defaults, with the caller's overrides, and then each single change to them. Returns their number.
 */
static size_t tocli_plan_trials(const tocl_context *context, tbvh_layout layout, tocli_features features,
                                tocl_query_kind query_kind, tocli_trial trials[TOCLI_MAX_TRIALS]) {
    const tocli_variant variant = tocli_resolve_variant(context, layout, features, query_kind, TOCLI_WITHOUT_TUNING);
    const tocli_trial defaults = {variant, TOCLI_NO_SETTING, NULL, 0, 0};
    size_t count = 0;
    trials[count++] = defaults;
    for (size_t setting = 0; setting < TOCLI_SETTINGS; setting++) {
        if (!tocli_applies(setting, layout, query_kind) || !tocli_is_left_to_tuner(context, setting)) continue;
        for (int i = 0; i < tocli_settings[setting].choice_count; i++) {
            const int value = tocli_settings[setting].choices[i];
            if (value == variant.values[setting] || !tocli_allows(&context->info.device, setting, value)) continue;
            TOCLI_ASSERT(count < TOCLI_MAX_TRIALS);
            trials[count] = defaults;
            trials[count].variant.values[setting] = value;
            trials[count++].changed = setting;
        }
    }
    return count;
}

/* Measures a trial and adds its row to the table. A failure that may be the variant's own just rejects it, while a lack
 * of memory ends the tuning. */
static tocl_status tocli_run_trial(tocli_search *search, tocli_trial *trial, const tocli_trial *defaults,
                                   const char *label) {
    tocli_benchmark *benchmark = &search->benchmark;
    trial->speed = trial->noise = 0;
    const tocl_status status = tocli_measure(benchmark, trial);
    tocli_release_trial_kernels(benchmark->context);
    switch (status) {
    case TOCL_OK: break;
    case TOCL_ERROR_BUILD: trial->rejected = "does not compile"; break;
    case TOCL_ERROR_WRONG_HITS: trial->rejected = "wrong hits"; break;
    case TOCL_ERROR_OPENCL: trial->rejected = "does not run"; break;
    default: return status;
    }
    if (status != TOCL_OK) search->rejection = status;
    tocli_append_trial(&benchmark->context->tuning_table, (size_t)benchmark->query_kind, trial, defaults, label);
    return TOCL_OK;
}

/* The winner is the fastest single change that beats the defaults, or the best such change of every setting together,
 * if that is faster still. Without such a change it is the defaults. */
static tocl_status tocli_combine(tocli_search *search, const tocli_trial *trials, size_t count, tocli_trial *winner) {
    const tocli_trial *defaults = &trials[0];
    double best_speeds[TOCLI_SETTINGS] = {0};
    tocli_trial together = *defaults;
    *winner = *defaults;
    for (size_t i = 1; i < count; i++) {
        const tocli_trial *trial = &trials[i];
        TOCLI_ASSERT(trial->changed != TOCLI_NO_SETTING);
        if (!tocli_beats(trial, defaults) || trial->speed <= best_speeds[trial->changed]) continue;
        best_speeds[trial->changed] = trial->speed;
        together.variant.values[trial->changed] = trial->variant.values[trial->changed];
        if (trial->speed > winner->speed) *winner = *trial;
    }
    if (defaults->rejected || tocli_same_variant(&together.variant, &winner->variant)) return TOCL_OK;
    TOCLI_TRY(tocli_run_trial(search, &together, defaults, ""));
    if (together.speed > winner->speed) *winner = together;
    return TOCL_OK;
}

/* Searches on the benchmark's scene and query. The winner has a speed of 0 if every variant was rejected. */
static tocl_status tocli_find_winner(tocli_search *search, tocli_trial *winner) {
    tocli_benchmark *benchmark = &search->benchmark;
    const tocl_scene *scene = benchmark->scene;
    tocli_trial trials[TOCLI_MAX_TRIALS], *defaults = &trials[0];
    const size_t count = tocli_plan_trials(benchmark->context, scene->layout, tocli_features_of_scene(scene),
                                           benchmark->query_kind, trials);
    for (size_t i = 0; i < count; i++) trials[i].variant.stack_depth = tocli_stack_depth(scene);
    /* All are compiled first, because a GPU that idles between measurements lowers its clock. A failure can be ignored
     * here, since it will happen again when the trial runs. */
    for (size_t i = 0; i < count; i++) {
        tocli_dispatch dispatch;
        tocli_prepare_trial(benchmark, &trials[i], &dispatch);
        tocli_release_trial_kernels(benchmark->context);
        tocli_report_step(search);
    }
    benchmark->has_accepted = false;
    for (size_t i = 0; i < count; i++) {
        TOCLI_TRY(tocli_run_trial(search, &trials[i], defaults, ""));
        tocli_report_step(search);
    }
    TOCLI_TRY(tocli_combine(search, trials, count, winner));
    if (defaults->rejected || tocli_same_variant(&winner->variant, &defaults->variant)) return TOCL_OK;

    /* The best of many may just have been lucky, so it has to beat the defaults a second time. */
    TOCLI_TRY(tocli_run_trial(search, defaults, defaults, "again: "));
    TOCLI_TRY(tocli_run_trial(search, winner, defaults, "again: "));
    if (!tocli_beats(winner, defaults)) *winner = *defaults;
    return TOCL_OK;
}

/* ---- Tuning a workload: a search for each layout and query, and then the choice of a layout ---- */

typedef struct tocli_tuner {
    tocl_context *context;
    tocli_search search;
    const tbvh_bvh *trees[TOCLI_LAYOUTS]; /* the workload's, if it has no mesh */
    bool has_layout[TOCLI_LAYOUTS], has_query[TOCLI_TUNED_QUERIES];
    tocli_trial winners[TOCLI_TUNED_QUERIES][TOCLI_LAYOUTS]; /* the speed is 0 where nothing was tuned or passed */
} tocli_tuner;

/* Checks the workload, and notes which layouts and queries it has. */
static tocl_status tocli_read_workload(tocli_tuner *tuner) {
    tocl_context *context = tuner->context;
    const tocl_workload *workload = tuner->search.workload;
    if (!workload || !workload->sets || workload->set_count == 0)
        return TOCLI_REFUSE(context, "there are no rays to tune on");
    for (size_t i = 0; i < workload->set_count; i++) {
        const tocl_ray_set *set = &workload->sets[i];
        if (!set->rays || set->count == 0 || (unsigned)set->kind >= TOCLI_TUNED_QUERIES)
            return TOCLI_REFUSE(context, "ray set %u is empty, or for neither closest hit nor occlusion", (unsigned)i);
        tuner->has_query[set->kind] = true;
    }
    bool has_trees = false;
    for (size_t i = 0; i < TOCLI_COUNT(workload->trees); i++) {
        if (!workload->trees[i]) continue;
        tbvh_stats stats;
        tbvh_get_stats(workload->trees[i], &stats);
        if (!tocli_is_device_layout(stats.layout)) return TOCLI_FAIL_PLAIN(context, TOCL_ERROR_LAYOUT);
        if (tuner->trees[stats.layout] || tbvh_has_shapes(workload->trees[i]))
            return TOCLI_REFUSE(context, "tree %u repeats a layout, or has custom shapes", (unsigned)i);
        tuner->trees[stats.layout] = workload->trees[i];
        has_trees = true;
    }
    if (has_trees == (workload->mesh != NULL)) return TOCLI_REFUSE(context, "tune on either a mesh or trees");
    for (int layout = TOCLI_FIRST_DEVICE_LAYOUT; layout < TOCLI_LAYOUTS; layout++)
        tuner->has_layout[layout] = workload->mesh || tuner->trees[layout];
    return TOCL_OK;
}

/* The total for tocl_workload.progress. A scene's features do not change the number of trials. */
static unsigned tocli_count_steps(const tocli_tuner *tuner) {
    tocli_trial trials[TOCLI_MAX_TRIALS];
    size_t count = 0;
    for (int layout = TOCLI_FIRST_DEVICE_LAYOUT; layout < TOCLI_LAYOUTS; layout++)
        for (int query = 0; query < TOCLI_TUNED_QUERIES; query++)
            if (tuner->has_layout[layout] && tuner->has_query[query])
                count += tocli_plan_trials(tuner->context, (tbvh_layout)layout, tocli_no_features,
                                           (tocl_query_kind)query, trials);
    return (unsigned)count * TOCLI_STEPS_PER_TRIAL;
}

static tocl_status tocli_build_tree(tocl_context *context, const tocl_workload *workload, tbvh_layout layout,
                                    tbvh_bvh **out) {
    tbvh_options options;
    memset(&options, 0, sizeof options);
    options.layout = layout;
    options.quality = workload->quality;
    options.allocator = context->allocator;
    options.tasks = context->tasks;
    const tbvh_status status = tbvh_build(workload->mesh, &options, out);
    if (status == TBVH_OK) return TOCL_OK;
    return TOCLI_FAIL(context, status == TBVH_ERROR_MEMORY ? TOCL_ERROR_MEMORY : TOCL_ERROR_ARGUMENT,
                      "the mesh did not build: %s", tbvh_status_text(status));
}

/* Uploads the tree in one layout, and finds the winner for each query. */
static tocl_status tocli_tune_layout(tocli_tuner *tuner, tbvh_layout layout) {
    tocli_benchmark *benchmark = &tuner->search.benchmark;
    const tocl_workload *workload = tuner->search.workload;
    tbvh_bvh *built = NULL;
    if (workload->mesh) TOCLI_TRY(tocli_build_tree(tuner->context, workload, layout, &built));
    const tbvh_bvh *bvh = built ? built : tuner->trees[layout];
    tocl_status status = tocl_upload(tuner->context, bvh, &benchmark->scene);
    for (size_t i = 0; status == TOCL_OK && i < benchmark->set_count; i++)
        tocli_trace_on_cpu(&benchmark->sets[i].sample, benchmark->sets[i].given, bvh);
    tbvh_free(built);
    for (size_t query = 0; status == TOCL_OK && query < TOCLI_TUNED_QUERIES; query++) {
        benchmark->query_kind = (tocl_query_kind)query;
        if (tuner->has_query[query]) status = tocli_find_winner(&tuner->search, &tuner->winners[query][layout]);
    }
    clFinish(benchmark->queue);
    tocl_free_scene(benchmark->scene);
    tocli_release_losers(tuner->context, layout, &tuner->winners[TOCL_QUERY_INTERSECT][layout].variant,
                         &tuner->winners[TOCL_QUERY_OCCLUDED][layout].variant);
    return status;
}

/* Writes the winners for one query into `tuned`, and returns false if there are none. Settings that were not
 * measured are left out. The best layout is written only if there were several to compare, and it stays the
 * default unless the fastest beats that. */
static bool tocli_keep_winners(const tocli_tuner *tuner, size_t query, tocli_tuned *tuned) {
    const tocli_trial *winners = tuner->winners[query];
    int fastest = TOCLI_UNSET, layouts = 0;
    for (int layout = TOCLI_FIRST_DEVICE_LAYOUT; layout < TOCLI_LAYOUTS; layout++) {
        layouts += tuner->has_layout[layout];
        if (winners[layout].speed <= 0) continue;
        TOCLI_ASSERT(winners[layout].variant.layout == layout);
        if (fastest == TOCLI_UNSET || winners[layout].speed > winners[fastest].speed) fastest = layout;
        for (size_t setting = 0; setting < TOCLI_SETTINGS; setting++)
            if (tocli_is_left_to_tuner(tuner->context, setting))
                tuned->values[query][layout][setting] = winners[layout].variant.values[setting];
    }
    if (fastest == TOCLI_UNSET) return false;
    const int usual = TOCLI_DEFAULT_LAYOUT;
    if (layouts > 1) tuned->best_layout[query] = tocli_beats(&winners[fastest], &winners[usual]) ? fastest : usual;
    return true;
}

/* Measures everything, and puts the choices into `fresh`. The context's settings stay as they are, in case it fails. */
static tocl_status tocli_run_tuner(tocli_tuner *tuner, tocli_tuned *fresh) {
    tocl_context *context = tuner->context;
    tocli_text *table = &context->tuning_table;
    TOCLI_TRY(tocli_read_workload(tuner));
    tuner->search.steps = tocli_count_steps(tuner);
    TOCLI_TRY(tocli_open_benchmark(&tuner->search.benchmark, tuner->search.workload));
    tocli_start_trials_table(table, &context->info.device, tocli_vendor_in_force(context));
    for (int layout = TOCLI_FIRST_DEVICE_LAYOUT; layout < TOCLI_LAYOUTS; layout++)
        if (tuner->has_layout[layout]) TOCLI_TRY(tocli_tune_layout(tuner, (tbvh_layout)layout));

    if (tuner->search.benchmark.uses_host_clock) tocli_note_host_clock(table);
    tocli_start_choices_table(table);
    tocli_unset_all(fresh);
    for (size_t query = 0; query < TOCLI_TUNED_QUERIES; query++) {
        if (tuner->has_query[query] && !tocli_keep_winners(tuner, query, fresh)) return tuner->search.rejection;
        for (int layout = TOCLI_FIRST_DEVICE_LAYOUT; layout < TOCLI_LAYOUTS; layout++) {
            const tocli_trial *winner = &tuner->winners[query][layout];
            if (winner->speed > 0) tocli_append_choice(table, query, winner, fresh->best_layout[query] == layout);
        }
    }
    return table->failed ? TOCLI_OUT_OF_MEMORY(context) : TOCL_OK;
}

static tocl_status tocli_tune(tocl_context *context, const tocl_workload *workload, tocl_tuning *tuning) {
    tocl_tuning unwanted;
    if (!tuning) tuning = &unwanted;
    tuning->table = "";
    tuning->stored = false;
    if (!context) return TOCL_ERROR_ARGUMENT;
    tocli_tuner tuner;
    tocli_tuned fresh;
    memset(&tuner, 0, sizeof tuner);
    tuner.context = tuner.search.benchmark.context = context;
    tuner.search.workload = workload;
    tocli_clear(&context->tuning_table);
    tocli_keep_present_kernels(context);
    const tocl_status status = tocli_run_tuner(&tuner, &fresh);
    tocli_close_benchmark(&tuner.search.benchmark);
    tuning->table = tocli_string(&context->tuning_table);
    TOCLI_TRY(status);

    /* Both the context and the file keep what they had for the layouts and queries that were not measured. */
    for (size_t query = 0; query < TOCLI_TUNED_QUERIES; query++) tocli_keep_winners(&tuner, query, &context->tuned);
    tuning->stored =
        tocli_write_tuning_file(&context->tuning_file, &context->info.device, tocli_vendor_in_force(context), &fresh);
    return TOCL_OK;
}

TOCL_API tocl_status tocl_tune(tocl_context *context, const tocl_workload *workload, tocl_tuning *tuning) {
    TOCLI_RETURN_WITHOUT_TRAPS(tocli_tune(context, workload, tuning));
}

#endif
