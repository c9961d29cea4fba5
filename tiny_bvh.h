/* DO NOT EDIT. -*- buffer-read-only: t -*- vim: set readonly:
 * @generated from src/bvh/tiny_bvh.h by `make generate`. Make changes there. */
/* tiny_bvh.h: bounding volume hierarchies for ray tracing, in C99 or C++11. MIT licence.
 *
 * Include it anywhere. In one file, define TINY_BVH_IMPLEMENTATION first. It needs libc, libm and the system's threads
 * (-lm -pthread), and no compiler flags: the instruction set is chosen at run time.
 *
 *     tbvh_mesh mesh = {0};
 *     mesh.vertices = xyz;
 *     mesh.vertex_count = 3 * n;
 *     mesh.triangle_count = n;
 *     tbvh_bvh *bvh;
 *     tbvh_status status = tbvh_build(&mesh, NULL, &bvh);
 *     if (status != TBVH_OK) return puts(tbvh_status_text(status));
 *     tbvh_ray ray = {{0, 0, 0}, 0, {0, 0, 1}, INFINITY};
 *     tbvh_hit hit;
 *     if (tbvh_intersect(bvh, &ray, &hit)) printf("triangle %u at t = %g\n", hit.prim, hit.t);
 *     tbvh_free(bvh);
 *
 * No ray passes between triangles that share an edge or a vertex. The library never exits, aborts or prints, and keeps
 * no mutable globals. Names that start with tbvhi_ or TBVHI_ are private. Later versions may add fields at the end of
 * descriptors and statistics, so zero a descriptor before you fill it, and recompile when you update this file.
 *
 * On x86 and AArch64, floating-point exceptions that you trap are masked during each call, and so in the callbacks that
 * it makes, on any thread. The call then puts your mode and flags back. If you trap none, it may raise any flag.
 *
 * Macros that you may define first:
 *     TINY_BVH_STATIC       makes every function static, which also keeps them apart from the C++ tinybvh's tbvh_ names
 *     TBVH_API              replaces `extern` on every function, to export them from a shared library
 *     TINY_BVH_NO_THREADS   never starts a thread; tbvh_options.tasks still works, and gets up to 64 jobs by default
 */
#ifndef TINY_BVH_H
#define TINY_BVH_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TBVH_VERSION_MAJOR 1
#define TBVH_VERSION_MINOR 0
#define TBVH_VERSION_PATCH 0
/* The three as one number, for comparisons: 1.2.3 is 10203. */
#define TBVH_VERSION (TBVH_VERSION_MAJOR * 10000 + TBVH_VERSION_MINOR * 100 + TBVH_VERSION_PATCH)

#ifndef TBVH_API
#if defined(TINY_BVH_STATIC) && defined(__GNUC__)
#define TBVH_API static __attribute__((unused))
#elif defined(TINY_BVH_STATIC)
#define TBVH_API static
#else
#define TBVH_API extern
#endif
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Basics ----------------------------------------------------------------------------------------------------- */

/* The TBVH_VERSION that the implementation was compiled with. Under a shared library or a binding, it may differ from
 * that of the header that the caller saw. */
TBVH_API uint32_t tbvh_version(void);

#define TBVH_NONE 0xffffffffu     /* no primitive, or no instance */
#define TBVH_MAX_PRIMS 250000000u /* the most triangles, curve segments, shapes or instances in one tree */
#define TBVH_MAX_DEPTH 64         /* no path from a root to a leaf passes more nodes than this */
#define TBVH_MAX_LEVELS 8         /* the most instances within one another */
#define TBVH_MAX_KEY_FRAMES 129   /* of one mesh, curve or instance */

/* A tree over triangles, curves, custom shapes or instances of other trees. A query takes all four kinds
 * unless it says otherwise. Any number of threads may query a tree at once; a refit or an update needs it, and any
 * scene it is in, to itself. */
typedef struct tbvh_bvh tbvh_bvh;

typedef enum {
    TBVH_OK,
    TBVH_ERROR_ARGUMENT,   /* a NULL or misaligned pointer, an unknown enum value, or a bad stride or index size */
    TBVH_ERROR_MEMORY,     /* an allocation failed */
    TBVH_ERROR_TOO_LARGE,  /* more than TBVH_MAX_PRIMS, or more bytes than can be addressed */
    TBVH_ERROR_INDEX,      /* an index is past vertex_count; tbvh_check_mesh or tbvh_check_curves tells which */
    TBVH_ERROR_TRANSFORM,  /* a transform is singular or not finite; tbvh_check_instances tells which */
    TBVH_ERROR_INSTANCE,   /* an instance's tree is NULL, in another layout, or a scene outside tbvh_build_scene */
    TBVH_ERROR_MISMATCH,   /* a refit or update was given another kind or number of primitives than the tree holds */
    TBVH_ERROR_ISA,        /* this processor or build lacks the instruction set that the options force */
    TBVH_ERROR_CALLBACK,   /* custom shapes were built or loaded without options.shapes.intersect */
    TBVH_ERROR_NOT_A_TREE, /* tbvh_load: the data was not written by tbvh_save */
    TBVH_ERROR_TRUNCATED,  /* tbvh_load: the data ends early */
    TBVH_ERROR_DAMAGED,    /* tbvh_load: the checksum or the structure is wrong */
    TBVH_ERROR_NEWER,      /* tbvh_load: a later version of this library wrote the data */
    TBVH_ERROR_NESTING,    /* instances are nested beyond a limit of tbvh_build_scene */
    TBVH_ERROR_KEY_FRAMES, /* more than TBVH_MAX_KEY_FRAMES, or two moving parts of one tree differ in their number */
    TBVH_ERROR_VALUE,      /* a query's input is not finite, or its radius or length is negative */
    TBVH_ERROR_UNSUPPORTED /* the query cannot handle a kind of geometry that it sees, or a field of its tbvh_query */
} tbvh_status;

/* A sentence for any value, in static storage. */
TBVH_API const char *tbvh_status_text(tbvh_status status);

/* The points origin + t dir with tmin < t < tmax. `dir` need not be normalised, and tmax may be INFINITY. A ray with a
 * NaN, an infinite origin or direction, or a zero direction misses. The same bytes on the device. */
typedef struct tbvh_ray {
    float origin[3], tmin, dir[3], tmax;
} tbvh_ray;

/* The point (1-u-v) v0 + u v1 + v v2 of the caller's triangle number `prim`; tbvh_curves gives u and v on a curve.
 * `instance` is the index in the caller's array of instances, or TBVH_NONE outside an instanced scene. With several
 * meshes or nested instances the numbers run on through all of them, and tbvh_locate takes them apart.
 *
 * A miss has t = tmax, u = v = 0 and both numbers TBVH_NONE. Of several hits at exactly the same t, the lowest instance
 * and then the lowest prim is the closest. The same bytes on the device. */
typedef struct tbvh_hit {
    float t, u, v;
    uint32_t prim, instance;
} tbvh_hit;

typedef struct tbvh_box {
    float lo[3], hi[3];
} tbvh_box;

/* The same bytes on the device. The radius may be INFINITY. */
typedef struct tbvh_sphere {
    float center[3], radius;
} tbvh_sphere;

/* A point on the geometry, in world space; u, v, prim and instance are as in a hit. If none was found, `position` is
 * the sphere's centre, `distance` its radius, and both numbers are TBVH_NONE. The same bytes on the device. */
typedef struct tbvh_point {
    float position[3], distance, u, v;
    uint32_t prim, instance;
} tbvh_point;

/* A primitive, by the two numbers that it has in a hit. */
typedef struct tbvh_overlap {
    uint32_t prim, instance;
} tbvh_overlap;

/* A primitive of each of two trees, or two of the same tree. */
typedef struct tbvh_pair {
    tbvh_overlap first, second;
} tbvh_pair;

/* ---- Options ---------------------------------------------------------------------------------------------------- */

/* Every layout can be queried on the CPU. TBVH_LAYOUT_CPU is by far the fastest there, and the only one that a device
 * cannot trace. */
typedef enum { TBVH_LAYOUT_CPU, TBVH_LAYOUT_BVH2, TBVH_LAYOUT_BVH4, TBVH_LAYOUT_CWBVH } tbvh_layout;

/* FAST sorts along a Morton curve, for trees rebuilt each frame. DEFAULT is a binned SAH build. Both then reinsert the
 * largest nodes. HIGH reinserts more and adds spatial splits, which at most double the references to triangles: for
 * static geometry. All three cut long curve segments where their boxes crowd, and HIGH does so soonest. */
typedef enum { TBVH_QUALITY_DEFAULT, TBVH_QUALITY_FAST, TBVH_QUALITY_HIGH } tbvh_quality;

/* The code that traces rays on the CPU. AUTO takes the fastest that the processor has. SIMD128 is SSE2 or NEON. */
typedef enum { TBVH_ISA_AUTO, TBVH_ISA_PORTABLE, TBVH_ISA_SIMD128, TBVH_ISA_AVX2, TBVH_ISA_AVX512 } tbvh_isa;

TBVH_API bool tbvh_isa_available(tbvh_isa isa);

/* Both functions or neither; neither means malloc and free. `allocate` returns memory of any alignment, or NULL.
 * `release` gets the pointer and the size of one allocation. They run only on threads that called the library, never on
 * its workers, and must stay usable for as long as the tree lives. */
typedef struct tbvh_allocator {
    void *(*allocate)(void *user, size_t size);
    void (*release)(void *user, void *memory, size_t size);
    void *user;
} tbvh_allocator;

/* The caller's task system. `run` calls work(job, i) once for each i below `count`, on any threads and in any order,
 * and returns when all have returned. No call of `work` waits for another. Without it, a function that has enough to do
 * starts threads and joins them before it returns; if they cannot be started it does the work itself. See tbvh_pool.
 * A build, a batch and each `work` take about 100 KiB of stack, and up to 160 KiB if compiled without optimisation. The
 * library's own threads have 1 MiB, besides the program's thread-local data. */
typedef struct tbvh_tasks {
    void (*run)(void *user, void (*work)(void *job, unsigned index), void *job, unsigned count);
    void *user;
} tbvh_tasks;

/* What the CPU calls for custom shapes, from any thread that queries. Rays and points are in the space of the shapes'
 * boxes. `tag` is that of tbvh_shapes, so that one function can serve several trees. */
typedef struct tbvh_shape_callbacks {
    /* Sets t, u and v of the nearest hit with ray->tmin < t < ray->tmax, or returns false. After a filter has rejected
     * a hit, and in tbvh_intersect_all, it is asked again with tmin at that hit. */
    bool (*intersect)(void *user, uint32_t tag, uint32_t prim, const tbvh_ray *ray, tbvh_hit *hit);
    /* Sets position, u and v of the shape's point nearest to `from`, or returns false. If NULL, closest-point queries
     * pass over shapes. A position outside the shape's box is moved into it. Under an unevenly scaled instance, the
     * point is nearest in the shape's own space. */
    bool (*closest_point)(void *user, uint32_t tag, uint32_t prim, const float from[3], tbvh_point *point);
    void *user;
} tbvh_shape_callbacks;

/* Zero means the default, and NULL all defaults. A tree keeps a copy, for its refits, updates and batches. */
typedef struct tbvh_options {
    tbvh_layout layout;
    tbvh_quality quality;
    unsigned threads; /* the most that a build, load, refit or update uses; 0 = one for each processor */
    tbvh_isa isa;
    tbvh_allocator allocator;
    tbvh_tasks tasks;
    tbvh_shape_callbacks shapes;
    bool editable; /* for a scene whose instances and trees come and go; see tbvh_update_instances */
} tbvh_options;

/* ---- Building --------------------------------------------------------------------------------------------------- */

/* A build copies what it needs, so its input may be freed afterwards. The same input and options give the same bytes,
 * whatever the number of threads. A failed build sets *out to NULL; a failed refit or update changes nothing. */

typedef struct tbvh_mesh {
    const void *vertices; /* xyz floats, 4-byte aligned */
    size_t vertex_count;
    size_t vertex_stride; /* bytes; 0 = 12 */
    const void *indices;  /* NULL = three vertices per triangle, in order */
    size_t index_size;    /* 2 or 4 bytes; 0 = 4 */
    size_t triangle_count;
    uint32_t mask; /* a query sees the mesh if their masks share a bit; 0 = all bits */
    /* Motion blur: with two or more, these arrays take the place of `vertices`. They are evenly spaced from time 0 to
     * time 1, and each vertex moves in a straight line from one to the next. */
    const void *const *key_frames;
    size_t key_frame_count;
} tbvh_mesh;

/* An empty mesh builds. No query finds a triangle that has zero area or a vertex that is not finite. One of zero area
 * still seals a mesh: a ray through it hits a neighbour. */
TBVH_API tbvh_status tbvh_build(const tbvh_mesh *mesh, const tbvh_options *options, tbvh_bvh **out);

/* Gives the error that a build or refit would find in the mesh. `triangle`, if not NULL, receives the first triangle
 * with an index out of range, or SIZE_MAX. */
TBVH_API tbvh_status tbvh_check_mesh(const tbvh_mesh *mesh, size_t *triangle);

/* Fits the tree to a mesh with the same number of triangles, keeping its structure and size. Tracing slows as the mesh
 * departs from the one built: see tbvh_stats.slowdown. A HIGH tree traces several times slower after any refit, as its
 * split boxes become whole. Follow it with tbvh_update_instances or tbvh_update_scene on each scene that holds the
 * tree. */
TBVH_API tbvh_status tbvh_refit(tbvh_bvh *bvh, const tbvh_mesh *mesh);

/* Several meshes in one tree. A hit's `prim` counts on through them in order, and tbvh_locate gives the mesh and the
 * triangle in it. Those that move must have the same number of key frames. A primitive that is not finite in one key
 * frame is left out at all times. Closest points, overlaps and sweeps may find a moving triangle without area. */
TBVH_API tbvh_status tbvh_build_meshes(const tbvh_mesh *meshes, size_t count, const tbvh_options *options,
                                       tbvh_bvh **out);
/* The list must be as long as the tree's, with as many triangles in each mesh. If anything moves, the numbers of
 * vertices in each mesh, and of key frames in the tree, must also stay, and neighbours in the list that shared their
 * vertex arrays must still do so. Masks may change. A tree from tbvh_build has no room for masks unless its mesh had
 * one. */
TBVH_API tbvh_status tbvh_refit_meshes(tbvh_bvh *bvh, const tbvh_mesh *meshes, size_t count);

/* Hair, wires and particles. A vertex is a sphere, and a segment is all that lies between the spheres of two
 * consecutive vertices, those included. If segment i + 1 starts at the vertex where segment i ends, the two are joined:
 * rays meet only their common outside. Other segments keep their surfaces within each other. Rays hit where they enter,
 * which is the front, and where they leave.
 *
 * A hit's u runs from 0 to 1 along the segment and goes on over the rounded ends, by up to 2, so clamp it before you
 * interpolate. Its v runs from 0 to 1 around the axis. A segment with a number that is not finite, or with a negative
 * radius, is left out. */
typedef struct tbvh_curves {
    const void *vertices; /* floats x, y, z and radius, 4-byte aligned */
    size_t vertex_count;
    size_t vertex_stride;    /* bytes; 0 = 16 */
    const uint32_t *indices; /* each segment's first vertex; NULL = 0, 1, 2 and so on, which makes one strand */
    size_t segment_count;
    bool spheres; /* whether each segment is the sphere of its first vertex alone */
    /* These are as in tbvh_mesh. */
    uint32_t mask;
    const void *const *key_frames;
    size_t key_frame_count;
} tbvh_curves;

/* As the calls for meshes, with segments for triangles. A refit must keep the numbers of vertices too. */
TBVH_API tbvh_status tbvh_build_curves(const tbvh_curves *curves, size_t count, const tbvh_options *options,
                                       tbvh_bvh **out);
TBVH_API tbvh_status tbvh_refit_curves(tbvh_bvh *bvh, const tbvh_curves *curves, size_t count);
TBVH_API tbvh_status tbvh_check_curves(const tbvh_curves *curves, size_t *segment);

/* Custom primitives, known to the tree by their boxes and to queries through options.shapes. A box that is inverted or
 * not finite is left out. */
typedef struct tbvh_shapes {
    const tbvh_box *boxes;
    size_t count;
    uint32_t tag; /* the caller's own; handed to the shape functions on the CPU and on the device */
} tbvh_shapes;

TBVH_API tbvh_status tbvh_build_shapes(const tbvh_shapes *shapes, const tbvh_options *options, tbvh_bvh **out);
TBVH_API tbvh_status tbvh_refit_shapes(tbvh_bvh *bvh, const tbvh_shapes *shapes);

typedef struct tbvh_instance {
    tbvh_bvh *bvh;       /* in the scene's layout; only tbvh_build_scene allows another scene */
    float transform[12]; /* object to world: three rows of four, the translation last in each row. It has no default. */
    uint32_t mask;       /* a query sees the instance if their masks share a bit; 0 = all bits */
} tbvh_instance;

/* Builds a top level. The scene shares the ownership of its instances' trees and does not copy them: the caller may
 * free its own handles at any time, and the trees go when their last owner does. Each instance is watertight in itself;
 * a seam between two instances is only as tight as their transforms' rounding. */
TBVH_API tbvh_status tbvh_build_instances(const tbvh_instance *instances, size_t count, const tbvh_options *options,
                                          tbvh_bvh **out);

/* Rebuilds the top level alone, in place, for any number of instances of any trees.
 *
 * In a scene that was built or loaded with options.editable, an instance is hidden, and is no error, if its `bvh` is
 * NULL or its transform is singular or not finite. No query finds it, the others keep their numbers, and the scene
 * holds on to its tree. Such a scene's trees also keep their places on a device: see tbvh_device_size. */
TBVH_API tbvh_status tbvh_update_instances(tbvh_bvh *scene, const tbvh_instance *instances, size_t count);

/* As tbvh_check_mesh, for the instances of a scene in `layout`. It also reports those that an editable scene hides. */
TBVH_API tbvh_status tbvh_check_instances(const tbvh_instance *instances, size_t count, tbvh_layout layout,
                                          size_t *instance);

/* How an instance moves. Each key frame is split into a translation, a rotation about the object's origin, and a scale.
 * The rotation turns at an even rate, the short way round, and the others change linearly. Either all key frames mirror
 * the object or none may. */
typedef struct tbvh_motion {
    const float *transforms; /* twelve floats for each key frame, which are evenly spaced from time 0 to time 1 */
    size_t key_frame_count;  /* below 2, the instance stays at its own transform, which is otherwise ignored */
} tbvh_motion;

/* As tbvh_build_instances, tbvh_update_instances and tbvh_check_instances, for instances that may move, and whose trees
 * may be scenes. `motions` is NULL, or has an entry for each instance. A query enters an instance only if it also sees
 * those that hold it.
 *
 * A hit's `instance` numbers the paths from this scene down to a tree that is no scene, in the order of the instances.
 * They shift if an inner scene comes, goes or changes in length, while tbvh_location.path does not. There may be
 * 2^31 - 1 paths, of up to TBVH_MAX_LEVELS instances. A scene cannot be updated to hold itself, or, while another holds
 * it, to have more levels than it had at first. After an update of an inner scene, update those that hold it, from the
 * inside out. */
TBVH_API tbvh_status tbvh_build_scene(const tbvh_instance *instances, const tbvh_motion *motions, size_t count,
                                      const tbvh_options *options, tbvh_bvh **out);
TBVH_API tbvh_status tbvh_update_scene(tbvh_bvh *scene, const tbvh_instance *instances, const tbvh_motion *motions,
                                       size_t count);
TBVH_API tbvh_status tbvh_check_scene(const tbvh_instance *instances, const tbvh_motion *motions, size_t count,
                                      tbvh_layout layout, size_t *instance);

/* Instance `index` as it was given or loaded, or false if there is none. Its tree is lent: refit it or use it in a
 * scene while this scene holds it, but do not free it. The tree is NULL for a hidden instance that has none. The
 * transform of one that moves is its first key frame. */
TBVH_API bool tbvh_get_instance(const tbvh_bvh *scene, size_t index, tbvh_instance *instance);

/* Returns the instance's number of key frames, or 0 if it does not move, and gives the first `capacity` of them as
 * twelve floats each. They are put together from their parts, so they may differ from those given by a few roundings.
 */
TBVH_API size_t tbvh_get_motion(const tbvh_bvh *scene, size_t index, float *transforms, size_t capacity);

/* Copies a tree, or a scene with all its trees, into options.layout, without sorting its primitives again. The copy has
 * the same hits, and the quality of the original. Its other options are as given. A tree that is no scene and keeps
 * its layout is simply copied. */
TBVH_API tbvh_status tbvh_convert(const tbvh_bvh *bvh, const tbvh_options *options, tbvh_bvh **out);

/* Gives up the handle that a build, a load or tbvh_convert returned. NULL is allowed. */
TBVH_API void tbvh_free(tbvh_bvh *bvh);

/* ---- Queries ---------------------------------------------------------------------------------------------------- */

/* A triangle's front is the side from which v0, v1, v2 run anticlockwise, where (v1-v0) x (v2-v0) points. It is decided
 * in the mesh's own space, so a mirrored instance keeps its outside. Shapes are not culled. */
typedef enum { TBVH_CULL_NONE, TBVH_CULL_BACK, TBVH_CULL_FRONT } tbvh_cull;

#define TBVH_ALL_THREADS 0xffffffffu

/* Zero means the default, and NULL all defaults: the calling thread, every primitive. */
typedef struct tbvh_query {
    unsigned threads; /* the most that a batch uses; 0 = the calling thread alone, or TBVH_ALL_THREADS */
    uint32_t mask;    /* see tbvh_instance.mask and tbvh_mesh.mask; 0 = all bits */
    tbvh_cull cull;   /* rays only */
    /* Returns whether a candidate counts. `ray` is in world space, and `index` is its position in the batch, or 0.
     * Candidates come in no order, and some more than once. A closest-point query passes a ray from its centre that
     * reaches the candidate at t = 1. Overlaps and pairs have filters of their own, below. */
    bool (*filter)(void *user, const tbvh_ray *ray, size_t index, const tbvh_hit *candidate);
    void *user;
    float time; /* at which moving things are seen. It is clamped to between 0 and 1, and a NaN counts as 0. */
    /* Each of these is NULL, or has an entry for each input of a batch. A single query reads the first. */
    const float *times;    /* in place of `time` */
    const uint32_t *masks; /* in place of `mask` */
    const tbvh_hit *skips; /* the prim and instance to pass over, such as the hit that a ray leaves; not the results */
    /* As `filter`, for the overlap queries, and for tbvh_collide and tbvh_closest_pair. */
    bool (*overlap_filter)(void *user, size_t index, const tbvh_overlap *candidate);
    bool (*pair_filter)(void *user, const tbvh_pair *candidate);
    bool stop_at_first;     /* overlaps, tbvh_collide and tbvh_closest_pair end at any one find; rays ignore it */
    float winding_accuracy; /* see tbvh_winding_number; 0 = 2 */
} tbvh_query;

/* The closest hit. *hit is written on a miss too. */
TBVH_API bool tbvh_intersect(const tbvh_bvh *bvh, const tbvh_ray *ray, tbvh_hit *hit);
TBVH_API bool tbvh_intersect_with(const tbvh_bvh *bvh, const tbvh_ray *ray, tbvh_hit *hit, const tbvh_query *query);

/* Whether the ray hits anything. */
TBVH_API bool tbvh_occluded(const tbvh_bvh *bvh, const tbvh_ray *ray);
TBVH_API bool tbvh_occluded_with(const tbvh_bvh *bvh, const tbvh_ray *ray, const tbvh_query *query);

/* The same results as one call a ray. They come sooner for a mesh in TBVH_LAYOUT_CPU with AVX2 or AVX-512: several rays
 * are kept in flight, and each run of 64 that turns out to be coherent, such as an 8x8 tile of camera rays, is traced
 * as a packet. Exactly `count` entries are written; those of `occluded` are 0 or 1. A batch allocates nothing. */
TBVH_API tbvh_status tbvh_intersect_batch(const tbvh_bvh *bvh, const tbvh_ray *rays, size_t count, tbvh_hit *hits,
                                          const tbvh_query *query);
TBVH_API tbvh_status tbvh_occluded_batch(const tbvh_bvh *bvh, const tbvh_ray *rays, size_t count, uint8_t *occluded,
                                         const tbvh_query *query);

/* Every hit, in order of t. *count receives their number, and `hits` the nearest `capacity` of them. A triangle comes
 * once. A ray exactly on an edge or a vertex counts as passing just beside it, the same way for all the triangles
 * there, so the count is odd from inside a closed mesh and even from outside; on the rim of an open mesh it may count
 * nothing. This and the overlap queries may allocate if they find more than 128 results. */
TBVH_API tbvh_status tbvh_intersect_all(const tbvh_bvh *bvh, const tbvh_ray *ray, tbvh_hit *hits, size_t capacity,
                                        size_t *count, const tbvh_query *query);

/* The point of the geometry nearest to the sphere's centre, at a distance of at most its radius. *point is written
 * either way. Points are compared before their distances are rounded, and a tie goes to the lowest instance and then
 * the lowest prim. A sphere with a NaN, an infinite centre or a negative radius finds nothing.
 *
 * Curves are solid, so a centre inside one is its own nearest point. Their u is that of the nearest sphere along the
 * segment, from 0 to 1, and v is 0. Under an uneven scale, the point is nearest in the curve's own space. */
TBVH_API bool tbvh_closest_point(const tbvh_bvh *bvh, const tbvh_sphere *sphere, tbvh_point *point,
                                 const tbvh_query *query);
TBVH_API tbvh_status tbvh_closest_point_batch(const tbvh_bvh *bvh, const tbvh_sphere *spheres, size_t count,
                                              tbvh_point *points, const tbvh_query *query);

/* The triangles and segments that touch a solid region, and the shapes whose boxes do: each once, in order of instance
 * and then prim. *count receives their number, and `found` the first `capacity` of them. Under a rotated instance, a
 * shape whose box only comes near the region may be listed too, and so may a segment under an uneven scale. */
TBVH_API tbvh_status tbvh_overlap_box(const tbvh_bvh *bvh, const tbvh_box *box, tbvh_overlap *found, size_t capacity,
                                      size_t *count, const tbvh_query *query);
TBVH_API tbvh_status tbvh_overlap_sphere(const tbvh_bvh *bvh, const tbvh_sphere *sphere, tbvh_overlap *found,
                                         size_t capacity, size_t *count, const tbvh_query *query);

/* ---- What was hit ----------------------------------------------------------------------------------------------- */

/* A hit in the caller's own numbers. The same bytes on the device. */
typedef struct tbvh_location {
    uint32_t mesh; /* the index in the list of meshes or curves, or else 0 */
    uint32_t prim; /* the triangle, segment or shape in that */
    uint32_t levels;
    uint32_t path[TBVH_MAX_LEVELS]; /* `levels` indices of instances, the outermost first, and then TBVH_NONE */
} tbvh_location;

/* Reads only the hit's two numbers, and is cheap enough for a filter. If they name nothing, as in a miss, it returns
 * false, with `levels` 0 and all else TBVH_NONE. */
TBVH_API bool tbvh_locate(const tbvh_bvh *bvh, const tbvh_hit *hit, tbvh_location *location);

/* All points and directions are in world space, at the query's time. The same bytes on the device. */
typedef struct tbvh_surface {
    tbvh_location location;
    float position[3];
    float normal[3]; /* geometric, of length 1, and towards the front, which a mirrored instance keeps */
    /* Origins for rays with tmin = 0 that leave towards the front and towards the back, as from tbvh_safe_origin. */
    float front_origin[3], back_origin[3];
    float vertices[3][3]; /* of a triangle; of a segment, its two ends and the centre of the sphere that was hit */
    float transform[12];  /* from the mesh's own space, through all instances of the path */
} tbvh_surface;

/* Describes a hit, which must have been found at the time that `query` gives. For a miss, the floats are all 0. For a
 * custom shape, all but the transform are.
 *
 * A tree from tbvh_build has no index of its triangles. The first of these calls makes one, of 4 bytes a triangle, and
 * may fail for lack of memory. Any number of threads may call at once. */
TBVH_API tbvh_status tbvh_get_surface(const tbvh_bvh *bvh, const tbvh_hit *hit, tbvh_surface *surface,
                                      const tbvh_query *query);
TBVH_API tbvh_status tbvh_get_surface_batch(const tbvh_bvh *bvh, const tbvh_hit *hits, size_t count,
                                            tbvh_surface *surfaces, const tbvh_query *query);

/* Only the normals and the positions of those surfaces, as three floats each, and several times as fast. One of the two
 * arrays may be NULL. */
TBVH_API tbvh_status tbvh_get_normal_batch(const tbvh_bvh *bvh, const tbvh_hit *hits, size_t count, float *normals,
                                           float *positions, const tbvh_query *query);

/* The origin for a ray that leaves a hit along `dir`, with tmin = 0: the hit point, moved to that side of the triangle
 * and clear of its edges by just more than rounding can undo, at any scale. v0, v1 and v2 are the triangle's vertices
 * as in the mesh, and `transform` is its instance's, or NULL. `dir` and `origin` are in world space. Of the hit, only u
 * and v are read. */
TBVH_API void tbvh_safe_origin(const float v0[3], const float v1[3], const float v2[3], const float *transform,
                               const tbvh_hit *hit, const float dir[3], float origin[3]);

/* ---- Inspecting ------------------------------------------------------------------------------------------------- */

typedef enum { TBVH_KIND_TRIANGLES, TBVH_KIND_SHAPES, TBVH_KIND_INSTANCES, TBVH_KIND_CURVES } tbvh_kind;

/* For an instanced scene, these describe the top level alone. */
typedef struct tbvh_stats {
    tbvh_kind kind;
    tbvh_layout layout;
    tbvh_quality quality;
    tbvh_isa isa;      /* the one in use, never AUTO */
    size_t prims;      /* triangles, segments, shapes or instances given */
    size_t left_out;   /* those that are not finite, or instances that are hidden or of empty trees */
    size_t references; /* primitives in leaves: more than `prims` after splits */
    size_t nodes;
    size_t bytes; /* nodes and primitives */
    unsigned depth;
    /* Nodes plus primitives that a random line through the bounds is expected to meet: now, and after the build. One
     * huge primitive, such as a floor, hides all the others from these. */
    float sah_cost, built_sah_cost;
    tbvh_box bounds; /* slightly padded; lo > hi if there is nothing to hit */
    /* Estimates how many times as long rays at the primitives take since refits moved them, counting small primitives
     * as much as large ones. It is 1 after a build. A rebuild pays once this less 1, times the time that a new tree
     * would be traced until the next refit, exceeds the time of a build. */
    float slowdown;
    /* Triangles whose vertices lie on one line, which no query finds. Many of them mean that the mesh is too far from 0
     * for floats to hold its detail. It is 0 for a tree that release 1.0.0 saved, until a refit. */
    size_t without_area;
    size_t meshes;   /* the length of the list of meshes or curves; 1 after tbvh_build, and 0 for other kinds */
    unsigned levels; /* the most instances on a path, or 0 if the tree is no scene */
    bool moves;      /* whether it, or any tree in it, has key frames */
} tbvh_stats;

TBVH_API void tbvh_get_stats(const tbvh_bvh *bvh, tbvh_stats *stats);

typedef struct tbvh_cost {
    uint32_t nodes, prims;
} tbvh_cost;

/* Counts the nodes and primitives that the search for the ray's closest hit tests at time 0, for heat maps. */
TBVH_API void tbvh_trace_cost(const tbvh_bvh *bvh, const tbvh_ray *ray, tbvh_cost *cost);

/* A device traces one buffer of tbvh_device_size bytes, filled by copying each segment to its offset; docs/formats.md
 * describes the bytes. A mesh is one segment. A scene is its top level, then one segment for each distinct tree,
 * those of inner scenes and their top levels included. */
typedef struct tbvh_segment {
    const void *bytes; /* valid until the tree is refitted, updated or freed */
    size_t size, offset;
    /* Equal revisions mean the same bytes at the same offset, even in different trees and after one is freed. So a
     * buffer needs only the segments whose revisions it did not get in its last copy. They have no order, and differ
     * between runs. */
    uint64_t revision;
} tbvh_segment;

/* Both are 0 for TBVH_LAYOUT_CPU. The size stays the same over refits, and over updates that keep the number of
 * instances and the trees that they use, unless anything in the scene moves.
 *
 * An editable scene's size never shrinks, and grows by half or more. An update changes only the segments of its top
 * level and of new trees, which take the room of removed ones where they fit. The top level has spare room; when it
 * outgrows that, the trees in its way move. Segments keep their revisions when the size or their index changes. So
 * match them by revision, and when you replace a buffer by a larger one, carry its contents over or copy all segments.
 */
TBVH_API size_t tbvh_device_size(const tbvh_bvh *bvh);
TBVH_API size_t tbvh_segment_count(const tbvh_bvh *bvh);

/* False if there is no such segment. For a scene of scenes, the first call after a build or an update copies the inner
 * top levels, and is also false if there is no memory for that. */
TBVH_API bool tbvh_get_segment(const tbvh_bvh *bvh, size_t index, tbvh_segment *segment);

/* Whether the tree, or a tree in the scene, holds custom shapes: a device then needs the caller's function for them. */
TBVH_API bool tbvh_has_shapes(const tbvh_bvh *bvh);

/* ---- Saving ----------------------------------------------------------------------------------------------------- */

/* Returns the size needed, and writes only if it fits; `buffer` may be NULL. A scene is saved with its trees. One that
 * needs version 2 of the file allocates a list of them, and gives 0 if that fails. */
TBVH_API size_t tbvh_save(const tbvh_bvh *bvh, void *buffer, size_t capacity);

/* Checks and copies saved data, which may have any alignment. The layout and the quality come from the data and the
 * other options from the caller. Whatever the data holds, a tree that loads is safe to query. */
TBVH_API tbvh_status tbvh_load(const void *data, size_t size, const tbvh_options *options, tbvh_bvh **out);

/* After TBVH_ERROR_NEWER: gives the name of the first section of the data that this version does not know, as four
 * printable characters and a 0. False if there is none. */
TBVH_API bool tbvh_unknown_section(const void *data, size_t size, char name[5]);

/* As tbvh_load, with the same checks of structure, for the bytes of a device's buffer: see docs/formats.md. The tree,
 * or a scene's top level, is at the start. A scene's trees may lie anywhere after it, and are put in the order in which
 * its instances first use them. Other bytes are ignored, so `size` may be larger than needed. */
TBVH_API tbvh_status tbvh_load_device_buffer(const void *data, size_t size, const tbvh_options *options,
                                             tbvh_bvh **out);

#ifdef __cplusplus
}
#endif

#ifdef __cplusplus
extern "C" {
#endif

/* ---- Threads that stay between calls ----------------------------------------------------------------------------- */

/* A task system for a program that has none, which spares each call the start of its threads. They sleep while it is
 * idle. It serves one `run` at a time: another that comes meanwhile, from any thread, does all its work itself. */
typedef struct tbvh_pool tbvh_pool;

/* `threads` is the most that share a `run`, its caller included. 0 is one for each processor, and there are never more.
 * `allocator` may be NULL, and its functions must outlive the pool. If threads cannot be started, the pool works with
 * fewer. A failed call sets *out to NULL. */
TBVH_API tbvh_status tbvh_create_pool(unsigned threads, const tbvh_allocator *allocator, tbvh_pool **out);

/* For tbvh_options.tasks, and for loops of your own. A NULL pool gives zeroed tasks, which mean the default. */
TBVH_API tbvh_tasks tbvh_pool_tasks(tbvh_pool *pool);

/* Ends the threads. Nothing may use the pool's tasks any more. NULL is allowed. */
TBVH_API void tbvh_free_pool(tbvh_pool *pool);

/* ---- Batches of counts and lists --------------------------------------------------------------------------------- */

/* The number of hits that tbvh_intersect_all finds for each ray. It allocates only if primitives are split, as in a
 * HIGH tree or long curves, or if a ray's tmin is negative. */
TBVH_API tbvh_status tbvh_count_hits_batch(const tbvh_bvh *bvh, const tbvh_ray *rays, size_t count, uint32_t *counts,
                                           const tbvh_query *query);

/* The lists of the single calls, one after another. `offsets` has count + 1 entries, and the list of input i runs from
 * offsets[i] up to offsets[i + 1]. All the offsets are written, and the first `capacity` results. So if offsets[count]
 * is above `capacity`, call again with that much room. A capacity of 0 only counts, and allocates no more than the
 * call above. After an error, the offsets and the results mean nothing. */
TBVH_API tbvh_status tbvh_intersect_all_batch(const tbvh_bvh *bvh, const tbvh_ray *rays, size_t count, tbvh_hit *hits,
                                              size_t capacity, size_t *offsets, const tbvh_query *query);
TBVH_API tbvh_status tbvh_overlap_box_batch(const tbvh_bvh *bvh, const tbvh_box *boxes, size_t count,
                                            tbvh_overlap *found, size_t capacity, size_t *offsets,
                                            const tbvh_query *query);
TBVH_API tbvh_status tbvh_overlap_sphere_batch(const tbvh_bvh *bvh, const tbvh_sphere *spheres, size_t count,
                                               tbvh_overlap *found, size_t capacity, size_t *offsets,
                                               const tbvh_query *query);

/* ---- A traversal of your own ------------------------------------------------------------------------------------- */

/* A primitive or an instance, as a traversal shows it: in world space, at the query's time. Floats that its kind does
 * not use are 0. The item and its transform last until the visit returns. */
typedef struct tbvh_item {
    tbvh_kind kind;
    /* As in a hit. For an instance, `prim` is its index in the scene that holds it, and `instance` is the lowest that
     * a hit inside it can have. */
    uint32_t prim, instance;
    unsigned levels;        /* the number of instances around it */
    float key;              /* what the test gave for `box` */
    tbvh_box box;           /* slightly padded */
    float vertices[3][3];   /* a triangle's corners, or a segment's two ends */
    float radii[2];         /* of a segment's ends; under an uneven scale, of spheres that hold them */
    const float *transform; /* twelve floats, from `bvh` to the world; NULL outside all instances */
    const tbvh_bvh *bvh;    /* the tree that holds a primitive, or the tree that an instance places */
} tbvh_item;

/* CONTINUE enters an instance, and SKIP does not. For other items the two are the same. STOP ends the traversal. */
typedef enum { TBVH_VISIT_CONTINUE, TBVH_VISIT_SKIP, TBVH_VISIT_STOP } tbvh_visit;

typedef struct tbvh_visitor {
    /* Gives a box its key, or a negative number to pass over all that is in it. A NaN counts as 0. The box is that of a
     * node or an item, in world space, and is neither empty nor infinite. */
    float (*test)(void *user, const tbvh_box *box);
    /* Gets each item whose box passed, once. It may lower *limit, which starts infinite: boxes with keys above it no
     * longer pass. Raising it has no effect. */
    tbvh_visit (*visit)(void *user, const tbvh_item *item, float *limit);
    void *user;
} tbvh_visitor;

/* Walks the tree depth first, taking each node's children and each leaf's primitives in the order of their keys. An
 * item is sure to be reached if it has a point such that every box that holds the point passes. The callbacks run on
 * the calling thread, and may query any tree.
 *
 * Of the query, it reads the mask, the time and the primitive to skip. It allocates only to remember more than 128
 * primitives of a tree in which some are split. If that fails, it ends early with TBVH_ERROR_MEMORY. */
TBVH_API tbvh_status tbvh_traverse(const tbvh_bvh *bvh, const tbvh_visitor *visitor, const tbvh_query *query);

/* ---- Inside or outside, and signed distance ---------------------------------------------------------------------- */

/* How often the triangles wind around a point: 1 inside a closed mesh whose fronts face out, 0 outside, and in between
 * near a hole. A point is inside if this is above 0.5 or below -0.5. Instances and overlapping parts add up.
 *
 * A tree of triangles is closed if each edge is used as often in one direction as in the other, going by its ends'
 * positions, among the triangles that have area. Its number is then exact, however near the point is. In any other,
 * near triangles count exactly, and a group is approximated if it is more than query.winding_accuracy times its radius
 * away (Barill et al. 2018). That must be at least 1. The mean error is about 0.001 at the default, and INFINITY sums
 * every triangle.
 *
 * The first of these calls after a build, a refit or an update makes the tree's winding data, and may fail for lack of
 * memory. Any number of threads may call at once. A scene must be updated after a refit of its trees, or they may give
 * TBVH_ERROR_MISMATCH.
 *
 * They refuse a filter and skips. They also refuse curves, custom shapes and meshes with key frames, unless every mask
 * hides the outermost instances that hold those. A refused call writes nothing. A point that is not finite gets a NaN
 * and gives TBVH_ERROR_VALUE, but the rest of its batch is answered. The points of a batch are three floats each. */
TBVH_API tbvh_status tbvh_winding_number(const tbvh_bvh *bvh, const float point[3], float *winding,
                                         const tbvh_query *query);
TBVH_API tbvh_status tbvh_winding_number_batch(const tbvh_bvh *bvh, const float *points, size_t count, float *windings,
                                               const tbvh_query *query);

/* As tbvh_closest_point, with a negative distance if the centre is inside. If nothing is within the radius, the
 * distance is the radius with that sign, which gives a narrow band cheaply. */
TBVH_API tbvh_status tbvh_signed_distance(const tbvh_bvh *bvh, const tbvh_sphere *sphere, tbvh_point *point,
                                          const tbvh_query *query);
TBVH_API tbvh_status tbvh_signed_distance_batch(const tbvh_bvh *bvh, const tbvh_sphere *spheres, size_t count,
                                                tbvh_point *points, const tbvh_query *query);

/* The winding data for traverse.cl, if you do not use tiny_ocl.h. *size receives its size, and `bytes` all of it if
 * `capacity` is enough. It refuses curves, custom shapes and key frames. The bytes are for this version alone. */
TBVH_API tbvh_status tbvh_export_winding(const tbvh_bvh *bvh, void *bytes, size_t capacity, size_t *size);

/* ---- Sweeps of spheres and capsules ------------------------------------------------------------------------------ */

/* A body, which is the points within `radius` of the segment from origin to origin + axis, moved by t dir for t from 0
 * to tmax. With a zero axis it is a sphere. `dir` need not be normalised, and tmax may be INFINITY. tmax has no
 * default: at 0, the body stays where it is. */
typedef struct tbvh_sweep {
    float origin[3], radius, dir[3], tmax, axis[3];
} tbvh_sweep;

/* `position` is on the triangle, and `normal` is of length 1 and points from there towards the body. u, v, prim and
 * instance are as in a hit. A miss has t = tmax and both numbers TBVH_NONE. Its other floats are 0, but if the body
 * starts in overlap, they describe the deepest one. So a sweep with a zero `dir` tells how to get free. */
typedef struct tbvh_contact {
    float t, position[3], normal[3];
    float depth; /* how far the body must move from its start along the normal to be clear; 0 if t > 0 */
    float u, v;
    uint32_t prim, instance;
} tbvh_contact;

/* Where the body first touches a triangle that it is moving into, from either side. docs/sweeps.md has all the rules.
 *
 * A body that starts in contact or in overlap is stopped at t = 0 if it moves further in, and not if it moves away or
 * along. It passes what it would only graze by a few roundings of its coordinates, so it slides over inner edges. The
 * radius counts as at least eight such roundings, so that origin + t dir, in floats, is never beyond a triangle.
 *
 * The filter gets the ray of the origin, and the contact's t. A moving triangle counts even while it has no area.
 * Curves and custom shapes are refused; in a scene, that is if the mask sees an outermost instance that holds any. A
 * number that is not finite, or a negative radius or tmax, gives TBVH_ERROR_VALUE. Either way that sweep gets a miss,
 * and the rest of a batch is still answered. */
TBVH_API tbvh_status tbvh_first_contact(const tbvh_bvh *bvh, const tbvh_sweep *sweep, tbvh_contact *contact,
                                        const tbvh_query *query);
TBVH_API tbvh_status tbvh_first_contact_batch(const tbvh_bvh *bvh, const tbvh_sweep *sweeps, size_t count,
                                              tbvh_contact *contacts, const tbvh_query *query);

/* ---- Collisions, and the distance between two trees -------------------------------------------------------------- */

/* The pairs of triangles that have a point in common, each once, in order of the first triangle's instance and prim and
 * then the second's. `transform` takes the second tree into the space of the first, as in tbvh_instance, and NULL is
 * the identity. *count receives the number of pairs, and `pairs` the first `capacity` of them. It allocates through the
 * first tree if it finds more than 128, unless `capacity` is 0 and no triangle was split.
 *
 * Transforms are applied in doubles, and the test is exact for the vertices that result: touching counts. These are
 * surfaces, so a mesh that is wholly inside another does not collide with it.
 *
 * With a NULL `second` and `transform`, the first tree is tested against itself, and each pair has its lower numbers
 * first. Triangles of one instance, or of a tree that is no scene, do not count if all that they have in common is an
 * edge or a vertex of both. Vertices are compared by position.
 *
 * This call and the next refuse skips, and a tree of curves or custom shapes. They refuse a scene if the query's mask
 * sees an outermost instance that holds any, whatever the masks further in. The mask and the time hold for both trees.
 * They call query.pair_filter, and not query.filter. */
TBVH_API tbvh_status tbvh_collide(const tbvh_bvh *first, const tbvh_bvh *second, const float *transform,
                                  tbvh_pair *pairs, size_t capacity, size_t *count, const tbvh_query *query);

/* The nearest points of two trees, at most `max_distance` apart, which may be INFINITY. Both are in the space of the
 * first tree, and both have the distance between them, which is 0 if the trees collide. Of pairs whose distances differ
 * by less than 4 parts in a million, any may be given; with query.stop_at_first, any within `max_distance`. If there is
 * none, the numbers are TBVH_NONE, the positions 0 and the distances `max_distance`. */
TBVH_API tbvh_status tbvh_closest_pair(const tbvh_bvh *first, const tbvh_bvh *second, const float *transform,
                                       float max_distance, tbvh_point points[2], const tbvh_query *query);

#ifdef __cplusplus
}
#endif
#endif

#if defined(TINY_BVH_IMPLEMENTATION) && !defined(TBVHI_IMPLEMENTED)
#define TBVHI_IMPLEMENTED
/* Each of these brings in the files below it. docs/architecture.md has the picture. */

/* ---- The version, and the texts of the statuses ---- */

TBVH_API uint32_t tbvh_version(void) { return TBVH_VERSION; }

TBVH_API const char *tbvh_status_text(tbvh_status status) {
    switch (status) {
    case TBVH_OK: return "No error.";
    case TBVH_ERROR_ARGUMENT:
        return "A pointer is NULL or misaligned, or an option, stride or index size has no meaning.";
    case TBVH_ERROR_MEMORY: return "Out of memory.";
    case TBVH_ERROR_TOO_LARGE: return "More than 250,000,000 primitives, or more bytes than can be addressed.";
    case TBVH_ERROR_INDEX:
        return "An index names a vertex past vertex_count; tbvh_check_mesh or tbvh_check_curves tells which.";
    case TBVH_ERROR_TRANSFORM:
        return "An instance's transform is singular or not finite, or only some of its key frames mirror; "
               "tbvh_check_instances or tbvh_check_scene tells which.";
    case TBVH_ERROR_INSTANCE:
        return "An instance's tree is NULL, in another layout than the scene, or a scene itself, which needs "
               "tbvh_build_scene; tbvh_check_instances tells which.";
    case TBVH_ERROR_MISMATCH: return "The tree holds another kind or number of primitives; build a new one.";
    case TBVH_ERROR_ISA: return "This processor or build lacks the instruction set in the options.";
    case TBVH_ERROR_CALLBACK: return "Custom shapes need options.shapes.intersect.";
    case TBVH_ERROR_NOT_A_TREE: return "The data is not a saved tiny_bvh tree.";
    case TBVH_ERROR_TRUNCATED: return "The saved tree is truncated.";
    case TBVH_ERROR_DAMAGED: return "The saved tree is damaged: its checksum or its structure is wrong.";
    case TBVH_ERROR_NEWER: return "The tree was saved by a newer version of tiny_bvh.";
    case TBVH_ERROR_NESTING:
        return "Instances have more than 8 levels or 2^31 - 1 paths, or a scene would hold itself or gain levels while "
               "another holds it.";
    case TBVH_ERROR_KEY_FRAMES:
        return "More than 129 key frames, or the moving parts of one tree differ in their number.";
    case TBVH_ERROR_VALUE: return "A number of the query's input is not finite, or a radius or a length is negative.";
    case TBVH_ERROR_UNSUPPORTED:
        return "The query cannot handle the curves, custom shapes or key frames that it sees, or its filter or skips.";
    default: return "Unknown status.";
    }
}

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

/* ---- What differs between compilers and processors, and the parts of the C library that all files use ---- */

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

#ifdef _MSC_VER
#include <intrin.h>
#endif

#if defined(__SSE2__) || defined(_M_X64) || (defined(_M_IX86_FP) && _M_IX86_FP >= 2)
#define TBVHI_SSE2
#include <emmintrin.h>
#elif defined(__aarch64__) || defined(_M_ARM64)
#define TBVHI_NEON
#include <arm_neon.h>
#endif

#if defined(TBVHI_SSE2) && (defined(__x86_64__) || defined(_M_X64)) && !defined(_M_ARM64EC)
#define TBVHI_AVX
#include <immintrin.h>
#if defined(_MSC_VER) && defined(__clang__)
/* clang-cl's immintrin.h leaves out what the command line does not enable. The order matters. */
#include <smmintrin.h>
#include <avxintrin.h>
#include <avx2intrin.h>
#include <fmaintrin.h>
#include <avx512fintrin.h>
#include <avx512vlintrin.h>
#endif
#endif

/* On Windows gcc can use aligned 32-byte moves on a stack that it has aligned to 16 (its bug 54412). Some builds of
 * MinGW are patched to emit only the unaligned moves, which are as fast. For the rest, the assembler does it. */
#if defined(TBVHI_AVX) && defined(__MINGW32__) && !defined(__clang__)
#define TBVHI_RESPELL(from, to) ".macro " #from " operands:vararg\n" #to " \\operands\n.endm\n"
__asm__(".ifndef .Ltbvhi_respelled\n.set .Ltbvhi_respelled, 1\n" /* link-time optimisation can join two copies */
        TBVHI_RESPELL(vmovaps, vmovups) TBVHI_RESPELL(vmovapd, vmovupd) TBVHI_RESPELL(vmovdqa, vmovdqu)
            TBVHI_RESPELL(vmovdqa32, vmovdqu32) TBVHI_RESPELL(vmovdqa64, vmovdqu64) ".endif");
#endif

#if defined(__GNUC__) || defined(__clang__)
#define TBVHI_GNU
#if defined(__clang__) || __GNUC__ < 8
#define TBVHI_NOINLINE static __attribute__((noinline))
#else
/* When gcc knows which registers a function leaves alone, it calls it from AVX code without a vzeroupper. Each SSE
 * instruction in the function then pays for the change of state. */
#define TBVHI_NOINLINE static __attribute__((noipa))
#endif
#define TBVHI_TARGET(features) __attribute__((target(features)))
#define TBVHI_RARELY(condition) __builtin_expect(!!(condition), 0)
#define TBVHI_UNROLL _Pragma("GCC unroll 8")
#ifdef __NVCC_DIAG_PRAGMA_SUPPORT__
#pragma nv_diag_suppress 1675 /* nvcc hands that pragma to the host's compiler, but warns that it does not know it. */
#endif
#define TBVHI_ON_A_CACHE_LINE __attribute__((aligned(64)))
#else
#define TBVHI_NOINLINE static __declspec(noinline)
#define TBVHI_TARGET(features)
#define TBVHI_RARELY(condition) (condition)
#define TBVHI_UNROLL
#define TBVHI_ON_A_CACHE_LINE __declspec(align(64))
#endif

/* TBVHI_STEP marks a function that is passed by pointer to an inline loop. gcc resolves such pointers only at some
 * levels of optimisation, and stops with an error if it meets an always_inline function too late. */
#ifndef TBVHI_GNU
#define TBVHI_INLINE static __forceinline
#define TBVHI_STEP static __forceinline
#define TBVHI_FLATTEN
#else
#define TBVHI_INLINE static inline __attribute__((always_inline, unused))
#define TBVHI_STEP static inline
#define TBVHI_FLATTEN __attribute__((flatten))
#endif

/* Makes the compiler round a float or a vector here, and forget how it was computed: it can then neither fuse nor
 * reorder across this point, whatever its flags. MSVC and WebAssembly do neither unless told to. */
#if defined(TBVHI_GNU) && defined(TBVHI_SSE2)
#define TBVHI_OPAQUE(value) __asm__("" : "+x"(value))
#elif defined(TBVHI_GNU) && defined(TBVHI_NEON)
#define TBVHI_OPAQUE(value) __asm__("" : "+w"(value))
#elif defined(TBVHI_GNU) && !defined(__wasm__)
#define TBVHI_OPAQUE(value) __asm__("" : "+m"(value))
#else
#define TBVHI_OPAQUE(value) (void)(value)
#endif

/* With -ffast-math, x86 compilers divide vectors by an estimate and a Newton step, which turns x / 0 into NaN. */
#if defined(TBVHI_GNU) && defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__
#define TBVHI_ESTIMATES_DIVISION
#endif

/* Hides from the compiler where a pointer came from. It then loads through the pointer at each use, and does not tie up
 * registers with the values or the addresses behind it. */
#ifdef TBVHI_GNU
#define TBVHI_FORGET(pointer) __asm__("" : "+r"(pointer))
#else
#define TBVHI_FORGET(pointer) (void)(pointer)
#endif

/* Keeps a branch from becoming a conditional move, which the processor would wait for instead of guessing. */
#ifdef TBVHI_GNU
#define TBVHI_KEEP_BRANCH() __asm__ volatile("")
#else
#define TBVHI_KEEP_BRANCH() (void)0
#endif

TBVHI_INLINE void tbvhi_prefetch(const void *address) {
#if defined(TBVHI_GNU)
    __builtin_prefetch(address);
#elif defined(TBVHI_SSE2)
    _mm_prefetch((const char *)address, _MM_HINT_T0);
#else
    (void)address;
#endif
}

/* The index of the lowest and of the highest bit that is set. `bits` must not be 0. */
#ifdef TBVHI_GNU
TBVHI_INLINE unsigned tbvhi_lowest_bit(uint32_t bits) { return (unsigned)__builtin_ctz(bits); }
TBVHI_INLINE unsigned tbvhi_highest_bit(uint32_t bits) { return 31u - (unsigned)__builtin_clz(bits); }
#else
TBVHI_INLINE unsigned tbvhi_lowest_bit(uint32_t bits) {
    unsigned long index;
    _BitScanForward(&index, bits);
    return index;
}
TBVHI_INLINE unsigned tbvhi_highest_bit(uint32_t bits) {
    unsigned long index;
    _BitScanReverse(&index, bits);
    return index;
}
#endif

/* ---- Atomic counters and pointers. All operations are sequentially consistent. ---- */

/* tbvhi_atomic_add and tbvhi_atomic_decrement return the value that the counter had before. */
#ifdef TBVHI_GNU
typedef struct tbvhi_atomic {
    uint32_t value;
} tbvhi_atomic;
TBVHI_INLINE uint32_t tbvhi_atomic_add(tbvhi_atomic *a, uint32_t n) {
    return __atomic_fetch_add(&a->value, n, __ATOMIC_SEQ_CST);
}
TBVHI_INLINE uint32_t tbvhi_atomic_get(tbvhi_atomic *a) { return __atomic_load_n(&a->value, __ATOMIC_SEQ_CST); }
TBVHI_INLINE void tbvhi_atomic_set(tbvhi_atomic *a, uint32_t n) { __atomic_store_n(&a->value, n, __ATOMIC_SEQ_CST); }
#else
typedef struct tbvhi_atomic {
    volatile long value;
} tbvhi_atomic;
TBVHI_INLINE uint32_t tbvhi_atomic_add(tbvhi_atomic *a, uint32_t n) {
    return (uint32_t)_InterlockedExchangeAdd(&a->value, (long)n);
}
TBVHI_INLINE uint32_t tbvhi_atomic_get(tbvhi_atomic *a) { return (uint32_t)_InterlockedOr(&a->value, 0); }
TBVHI_INLINE void tbvhi_atomic_set(tbvhi_atomic *a, uint32_t n) { _InterlockedExchange(&a->value, (long)n); }
#endif

TBVHI_INLINE uint32_t tbvhi_atomic_decrement(tbvhi_atomic *a) { return tbvhi_atomic_add(a, UINT32_MAX); }

/* Stores `value` if the pointer is still NULL, and returns whether it was. */
#ifdef TBVHI_GNU
TBVHI_INLINE bool tbvhi_publish(void **pointer, void *value) {
    void *expected = NULL;
    return __atomic_compare_exchange_n(pointer, &expected, value, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}
TBVHI_INLINE void *tbvhi_published(void **pointer) { return __atomic_load_n(pointer, __ATOMIC_SEQ_CST); }
#else
TBVHI_INLINE bool tbvhi_publish(void **pointer, void *value) {
    return !_InterlockedCompareExchangePointer(pointer, value, NULL);
}
TBVHI_INLINE void *tbvhi_published(void **pointer) { return _InterlockedCompareExchangePointer(pointer, NULL, NULL); }
#endif

/* ---- Telling Linux how to back a range of memory. Elsewhere, these do nothing. ---- */

#ifdef __linux__
#include <sys/mman.h>
#ifndef MADV_HUGEPAGE
/* Strict C99 hides the declaration. */
extern int madvise(void *, size_t, int);
#endif
#define TBVHI_HAS_HUGE_PAGES 1
#else
#define TBVHI_HAS_HUGE_PAGES 0
#endif

#define TBVHI_MADV_DONTNEED 4
#define TBVHI_MADV_HUGEPAGE 14
#define TBVHI_MADV_NOHUGEPAGE 15

#define TBVHI_HUGE_PAGE ((size_t)2 << 20)
/* Ordinary pages have at most this size. */
#define TBVHI_LARGEST_SMALL_PAGE ((size_t)64 << 10)

/* The bytes from an address to the next multiple of `alignment`. */
TBVHI_INLINE size_t tbvhi_gap_after(const char *address, size_t alignment) {
    return (alignment - (uintptr_t)address % alignment) % alignment;
}

/* Applies to the pages that lie wholly within the range. */
static void tbvhi_advise(char *start, const char *end, size_t page, int advice) {
    const size_t size = (size_t)(end - start), gap = tbvhi_gap_after(start, page);
    if (size < gap + page) return;
#if TBVHI_HAS_HUGE_PAGES
    (void)madvise(start + gap, (size - gap) / page * page, advice);
#else
    (void)advice;
#endif
}

static void tbvhi_use_huge_pages(char *start, const char *end) {
    tbvhi_advise(start, end, TBVHI_HUGE_PAGE, TBVHI_MADV_HUGEPAGE);
}

/* For a range that will not be touched. It may be resident from an earlier use, and a huge page could make it so. */
static void tbvhi_give_pages_back(char *start, const char *end) {
    tbvhi_advise(start, end, TBVHI_LARGEST_SMALL_PAGE, TBVHI_MADV_NOHUGEPAGE);
    tbvhi_advise(start, end, TBVHI_LARGEST_SMALL_PAGE, TBVHI_MADV_DONTNEED);
}

/* ---- Aligned arrays from the caller's allocator ----
 *
 * Large arrays from malloc ask for huge pages, which spare a build most of its page faults and a traversal most of its
 * TLB misses. */

#define TBVHI_CACHE_LINE ((size_t)64)

/* What the allocator returned. This record lies just before each array. */
typedef struct tbvhi_allocation {
    void *start;
    size_t size;
} tbvhi_allocation;

static char *tbvhi_allocate_aligned(const tbvh_allocator *allocator, size_t size, size_t alignment) {
    tbvhi_allocation allocation;
    allocation.size = size + sizeof allocation + alignment;
    allocation.start =
        allocator->allocate ? allocator->allocate(allocator->user, allocation.size) : malloc(allocation.size);
    if (!allocation.start) return NULL;
    char *array = (char *)allocation.start + sizeof allocation;
    array += tbvhi_gap_after(array, alignment);
    memcpy(array - sizeof allocation, &allocation, sizeof allocation);
    return array;
}

TBVHI_INLINE tbvhi_allocation tbvhi_allocation_of(const void *array) {
    tbvhi_allocation allocation;
    memcpy(&allocation, (const char *)array - sizeof allocation, sizeof allocation);
    return allocation;
}

TBVHI_INLINE bool tbvhi_wants_huge_pages(const tbvh_allocator *allocator, size_t size) {
    return TBVHI_HAS_HUGE_PAGES && !allocator->allocate && size >= TBVHI_HUGE_PAGE / 2;
}

/* Rounds up to whole huge pages, if that adds no more than `most`. */
TBVHI_INLINE size_t tbvhi_fill_last_page(size_t size, size_t most) {
    const size_t gap = (TBVHI_HUGE_PAGE - size % TBVHI_HUGE_PAGE) % TBVHI_HUGE_PAGE;
    return gap <= most ? size + gap : size;
}

/* Returns an array that is aligned to a cache line, or NULL. */
static void *tbvhi_allocate(const tbvh_allocator *allocator, size_t count, size_t item_size) {
    if (count > SIZE_MAX / 2 / item_size) return NULL;
    size_t size = count * item_size;
    if (!tbvhi_wants_huge_pages(allocator, size)) return tbvhi_allocate_aligned(allocator, size, TBVHI_CACHE_LINE);
    size = tbvhi_fill_last_page(size, TBVHI_HUGE_PAGE / 2);
    char *array = tbvhi_allocate_aligned(allocator, size, TBVHI_HUGE_PAGE);
    if (array) tbvhi_use_huge_pages(array, array + size);
    return array;
}

#define TBVHI_NEW(allocator, type, count) ((type *)tbvhi_allocate(allocator, count, sizeof(type)))

/* A lasting array starts on a huge page from this size on. A smaller one gets those that happen to lie within it. */
#define TBVHI_LEAST_ALIGNED_SIZE (4 * TBVHI_HUGE_PAGE)
/* Its last page may add one part in this many to its size. */
#define TBVHI_LAST_PAGE_SHARE 16u

/* As tbvhi_allocate, for an array that outlives the call. A program may hold many, so little memory around it stays
 * resident. */
static char *tbvhi_allocate_lasting(const tbvh_allocator *allocator, size_t size) {
    const bool is_huge = tbvhi_wants_huge_pages(allocator, size);
    const bool is_aligned = is_huge && size >= TBVHI_LEAST_ALIGNED_SIZE;
    if (is_aligned) size = tbvhi_fill_last_page(size, size / TBVHI_LAST_PAGE_SHARE);
    char *array = tbvhi_allocate_aligned(allocator, size, is_aligned ? TBVHI_HUGE_PAGE : TBVHI_CACHE_LINE);
    if (array && is_huge) tbvhi_use_huge_pages(array, array + size);
    if (array && is_aligned) {
        const tbvhi_allocation allocation = tbvhi_allocation_of(array);
        tbvhi_give_pages_back((char *)allocation.start, array - sizeof allocation);
        tbvhi_give_pages_back(array + size, (char *)allocation.start + allocation.size);
    }
    return array;
}

static void tbvhi_release(const tbvh_allocator *allocator, void *array) {
    if (!array) return;
    const tbvhi_allocation allocation = tbvhi_allocation_of(array);
    if (allocator->release)
        allocator->release(allocator->user, allocation.start, allocation.size);
    else
        free(allocation.start);
}

/* ---- Assertions ---- */

/* States an invariant of the library's own, which no input can break. Only the tests define TBVHI_ASSERTIONS, so a
 * user's program never aborts here and pays nothing. */
#ifdef TBVHI_ASSERTIONS
#include <assert.h>
#define TBVHI_ASSERT(condition) assert(condition)
#else
#define TBVHI_ASSERT(condition) ((void)0)
#endif

/* Stops the compiler if the condition is false. C99 has no static_assert, so this declares an array of negative size,
 * and the error message shows `claim`. */
#define TBVHI_STATIC_ASSERT(claim, condition) typedef char tbvhi_assert_##claim[(condition) ? 1 : -1]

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

/* ---- Single floats and integers ---- */

/* The value rounded to a float, so that it is not fused with what follows. */
TBVHI_INLINE float tbvhi_rounded(float value) {
    TBVHI_OPAQUE(value);
    return value;
}

TBVHI_INLINE uint32_t tbvhi_bits(float value) {
    uint32_t bits;
    memcpy(&bits, &value, sizeof bits);
    return bits;
}

TBVHI_INLINE float tbvhi_float(uint32_t bits) {
    float value;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* These look at the bits, so that they still work under -ffast-math. */
#define TBVHI_INFINITY_BITS TBVHI_EXPONENT_MASK
TBVHI_INLINE uint32_t tbvhi_sign_bit(float value) { return tbvhi_bits(value) >> TBVHI_SIGN_SHIFT; }
TBVHI_INLINE uint32_t tbvhi_magnitude_bits(float value) { return tbvhi_bits(value) & TBVHI_MAGNITUDE_MASK; }
TBVHI_INLINE bool tbvhi_is_finite(float value) { return tbvhi_magnitude_bits(value) < TBVHI_INFINITY_BITS; }
TBVHI_INLINE bool tbvhi_is_nan(float value) { return tbvhi_magnitude_bits(value) > TBVHI_INFINITY_BITS; }

TBVHI_INLINE bool tbvhi_all_finite(const float *values, unsigned count) {
    bool finite = true;
    for (unsigned i = 0; i < count; i++) finite &= tbvhi_is_finite(values[i]);
    return finite;
}

/* With a NaN, the result is b. */
TBVHI_INLINE float tbvhi_minf(float a, float b) { return a < b ? a : b; }
TBVHI_INLINE float tbvhi_maxf(float a, float b) { return a > b ? a : b; }
TBVHI_INLINE double tbvhi_mind(double a, double b) { return a < b ? a : b; }
TBVHI_INLINE double tbvhi_maxd(double a, double b) { return a > b ? a : b; }
TBVHI_INLINE uint32_t tbvhi_minu(uint32_t a, uint32_t b) { return a < b ? a : b; }
TBVHI_INLINE uint32_t tbvhi_maxu(uint32_t a, uint32_t b) { return a > b ? a : b; }
TBVHI_INLINE uint32_t tbvhi_div_up(uint32_t a, uint32_t b) { return (a + b - 1) / b; }

/* A NaN becomes `lo`. */
TBVHI_INLINE double tbvhi_clamp(double value, double lo, double hi) {
    return value > lo ? (value < hi ? value : hi) : lo;
}

/* The nearest finite float. */
TBVHI_INLINE float tbvhi_saturate(double value) {
    return value > FLT_MAX ? FLT_MAX : value < -FLT_MAX ? -FLT_MAX : (float)value;
}

/* 2^64 over the golden ratio. Multiplying by it spreads the bits of a number, for a hash. */
#define TBVHI_GOLDEN_RATIO 0x9e3779b97f4a7c15u

#define TBVHI_STIR_ROTATION 31

/* One step of a hash. The checksum of saved files depends on it. */
TBVHI_INLINE uint64_t tbvhi_stir(uint64_t state, uint64_t value) {
    state = (state ^ value) * TBVHI_GOLDEN_RATIO;
    return state << TBVHI_STIR_ROTATION | state >> (64 - TBVHI_STIR_ROTATION);
}

#define TBVHI_COUNT(array) (sizeof(array) / sizeof *(array))

/* ---- How much of a new thread's stack goes to the program's thread-local variables ----
 *
 * glibc puts them inside the size that is asked for, and has no public call that gives their size. So this adds up the
 * TLS segments of all loaded modules. Other C libraries keep them beside the stack. */

#if defined(__GLIBC__) && defined(TBVHI_GNU) && !defined(TINY_BVH_NO_THREADS)

/* <link.h> needs _GNU_SOURCE, and would bring thousands of macros into the user's file. These stand for its
 * ElfW(Phdr), the start of its dl_phdr_info, and its dl_iterate_phdr. */
typedef struct tbvhi_elf_segment {
    uint32_t type;
    uintptr_t offset, address, physical_address, file_size, memory_size;
#if UINTPTR_MAX == UINT32_MAX
    uint32_t flags; /* with 64 bits, they are in the gap after `type` */
#endif
    uintptr_t alignment;
} tbvhi_elf_segment;

typedef struct tbvhi_elf_module {
    uintptr_t address;
    const char *name;
    const tbvhi_elf_segment *segments;
    uint16_t segment_count;
} tbvhi_elf_module;

extern int tbvhi_for_each_module(int (*visit)(tbvhi_elf_module *, size_t, void *), void *) __asm__("dl_iterate_phdr");

#define TBVHI_ELF_TLS_SEGMENT 7u

/* The segment, the whole of the data, the size of the stack and its top are each rounded to the alignment. */
#define TBVHI_TLS_ROUNDINGS 4u

/* glibc's own record of the thread, and its reserve for modules that are loaded later. */
#define TBVHI_TLS_RESERVE ((size_t)16 << 10)

static int tbvhi_add_thread_locals(tbvhi_elf_module *module, size_t module_size, void *total) {
    (void)module_size;
    for (unsigned i = 0; i < module->segment_count; i++) {
        const tbvhi_elf_segment *segment = &module->segments[i];
        if (segment->type == TBVHI_ELF_TLS_SEGMENT)
            *(size_t *)total += segment->memory_size + TBVHI_TLS_ROUNDINGS * segment->alignment;
    }
    return 0;
}

static inline size_t tbvhi_thread_local_bytes(void) {
    size_t total = TBVHI_TLS_RESERVE;
    tbvhi_for_each_module(tbvhi_add_thread_locals, &total);
    return total;
}

#else

static inline size_t tbvhi_thread_local_bytes(void) { return 0; }

#endif

/* ---- The system's threads: none, those of Windows, or POSIX threads ----
 *
 * A tbvhi_signal lets threads sleep until a counter moves: change the counter, then call tbvhi_signal_wake. */

#if defined(TINY_BVH_NO_THREADS) || (defined(__wasm__) && !defined(__EMSCRIPTEN_PTHREADS__))

/* Without threads, the count only decides how many jobs the caller's task system is offered. */
#define TBVHI_ASSUMED_PROCESSORS 64u
static unsigned tbvhi_processor_count(void) { return TBVHI_ASSUMED_PROCESSORS; }

#elif defined(_WIN32)
#define TBVHI_THREADS

#ifndef NOMINMAX
#define NOMINMAX
#define TBVHI_NOMINMAX
#endif
#include <process.h>
#include <windows.h>
#ifdef TBVHI_NOMINMAX
#undef NOMINMAX
#endif

typedef HANDLE tbvhi_thread;
#define TBVHI_THREAD_RESULT unsigned __stdcall

/* 0 stands for the size that the program was linked with. */
static size_t tbvhi_thread_stack_size(void) { return 0; }

static bool tbvhi_thread_start(tbvhi_thread *thread, size_t stack_size, unsigned(__stdcall *run)(void *),
                               void *argument) {
    *thread = (HANDLE)_beginthreadex(NULL, (unsigned)stack_size, run, argument, 0, NULL);
    return *thread != NULL;
}

static void tbvhi_thread_join(tbvhi_thread thread) {
    WaitForSingleObject(thread, INFINITE);
    CloseHandle(thread);
}

static void tbvhi_thread_yield(void) { SwitchToThread(); }

static unsigned tbvhi_processor_count(void) {
    SYSTEM_INFO info;
    GetSystemInfo(&info);
    return (unsigned)info.dwNumberOfProcessors;
}

typedef struct tbvhi_signal {
    SRWLOCK lock;
    CONDITION_VARIABLE changed;
} tbvhi_signal;

static bool tbvhi_signal_open(tbvhi_signal *signal) {
    InitializeSRWLock(&signal->lock);
    InitializeConditionVariable(&signal->changed);
    return true;
}

static void tbvhi_signal_close(tbvhi_signal *signal) { (void)signal; }

static void tbvhi_signal_sleep(tbvhi_signal *signal, tbvhi_atomic *counter, uint32_t seen) {
    AcquireSRWLockExclusive(&signal->lock);
    while (tbvhi_atomic_get(counter) == seen) SleepConditionVariableSRW(&signal->changed, &signal->lock, INFINITE, 0);
    ReleaseSRWLockExclusive(&signal->lock);
}

static void tbvhi_signal_wake(tbvhi_signal *signal) {
    AcquireSRWLockExclusive(&signal->lock);
    ReleaseSRWLockExclusive(&signal->lock);
    WakeAllConditionVariable(&signal->changed);
}

#else
#define TBVHI_THREADS

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

typedef pthread_t tbvhi_thread;
#define TBVHI_THREAD_RESULT void *

/* This is the size of a stack on Windows. musl's default is too small for a batch. glibc's is so large that it keeps
 * only a few stacks for reuse, and maps the others again at each call. */
#define TBVHI_THREAD_STACK_BYTES ((size_t)1 << 20)

static size_t tbvhi_thread_stack_size(void) { return TBVHI_THREAD_STACK_BYTES + tbvhi_thread_local_bytes(); }

static bool tbvhi_thread_start(tbvhi_thread *thread, size_t stack_size, void *(*run)(void *), void *argument) {
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes) != 0) return false;
    (void)pthread_attr_setstacksize(&attributes, stack_size);
    const bool started = pthread_create(thread, &attributes, run, argument) == 0;
    pthread_attr_destroy(&attributes);
    return started;
}

static void tbvhi_thread_join(tbvhi_thread thread) { pthread_join(thread, NULL); }
static void tbvhi_thread_yield(void) { sched_yield(); }

#if defined(__linux__) && !defined(CPU_COUNT)
/* Declared only under _GNU_SOURCE, which a header cannot ask for. */
extern int sched_getaffinity(pid_t, size_t, void *);
typedef struct tbvhi_cpu_set {
    unsigned long bits[1024 / (8 * sizeof(unsigned long))];
} tbvhi_cpu_set;
#elif defined(__linux__)
typedef cpu_set_t tbvhi_cpu_set;
#endif

/* Counts the processors that this process may use: in a container, often far fewer than the machine has. */
static unsigned tbvhi_processor_count(void) {
#ifdef __linux__
    tbvhi_cpu_set allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
        unsigned count = 0;
        for (size_t i = 0; i < sizeof allowed; i++)
            count += (unsigned)__builtin_popcount(((const unsigned char *)&allowed)[i]);
        return count;
    }
#endif
#if defined(__APPLE__) && !defined(_SC_NPROCESSORS_ONLN)
    const long online = sysconf(58); /* _SC_NPROCESSORS_ONLN, whose name _POSIX_C_SOURCE hides */
#else
    const long online = sysconf(_SC_NPROCESSORS_ONLN);
#endif
    return online > 0 ? (unsigned)online : 1u;
}

typedef struct tbvhi_signal {
    pthread_mutex_t lock;
    pthread_cond_t changed;
} tbvhi_signal;

static bool tbvhi_signal_open(tbvhi_signal *signal) {
    if (pthread_mutex_init(&signal->lock, NULL) != 0) return false;
    if (pthread_cond_init(&signal->changed, NULL) == 0) return true;
    pthread_mutex_destroy(&signal->lock);
    return false;
}

static void tbvhi_signal_close(tbvhi_signal *signal) {
    pthread_cond_destroy(&signal->changed);
    pthread_mutex_destroy(&signal->lock);
}

static void tbvhi_signal_sleep(tbvhi_signal *signal, tbvhi_atomic *counter, uint32_t seen) {
    pthread_mutex_lock(&signal->lock);
    while (tbvhi_atomic_get(counter) == seen) pthread_cond_wait(&signal->changed, &signal->lock);
    pthread_mutex_unlock(&signal->lock);
}

static void tbvhi_signal_wake(tbvhi_signal *signal) {
    pthread_mutex_lock(&signal->lock);
    pthread_cond_broadcast(&signal->changed);
    pthread_mutex_unlock(&signal->lock);
}

#endif

/* ---- Parallel loops, on threads that live for one public call or on the caller's task system ----
 *
 * An open pool also masks floating-point traps, on the calling thread and wherever its loops run. */

#define TBVHI_MAX_THREADS 256u

/* A loop whose chunks each give a result is cut into at most this many, so that the results fit on the stack. */
#define TBVHI_MAX_CHUNKS 128u

/* Handles the items from `begin` up to `end`. */
typedef void tbvhi_loop_body(void *context, uint32_t begin, uint32_t end);

typedef struct tbvhi_pool {
    tbvh_tasks tasks;
    unsigned threads;
    tbvhi_traps traps; /* of the calling thread */
    /* The loop in progress. Workers claim chunks of it, so any number of them can finish it. */
    tbvhi_loop_body *body;
    void *context;
    uint32_t count, chunk;
    tbvhi_atomic next;
#ifdef TBVHI_THREADS
    bool started[TBVHI_MAX_THREADS]; /* by worker; worker 0 is the calling thread, which starts worker 1 */
    tbvhi_thread handles[TBVHI_MAX_THREADS];
    size_t stack_size;
    tbvhi_signal signal;
    tbvhi_atomic workers; /* how many have been given a number, the calling thread included */
    tbvhi_atomic round;   /* odd while a loop is open; it wraps round before TBVHI_POOL_CLOSED, which is the end */
    tbvhi_atomic inside;  /* workers that may be reading the loop */
#endif
} tbvhi_pool;

static void tbvhi_pool_work(tbvhi_pool *pool) {
    for (uint32_t begin; (begin = tbvhi_atomic_add(&pool->next, pool->chunk)) < pool->count;)
        pool->body(pool->context, begin, tbvhi_minu(begin + pool->chunk, pool->count));
}

/* The caller's threads have a mode of their own. Ours start with that of the thread that made them, or the default. */
static void tbvhi_pool_task(void *pool, unsigned index) {
    (void)index;
    TBVHI_WITHOUT_TRAPS(tbvhi_pool_work((tbvhi_pool *)pool));
}

#ifdef TBVHI_THREADS
#define TBVHI_POOL_CLOSED 0xfffffffeu

/* Loops follow each other within microseconds, and waking a sleeper takes longer than that. */
#define TBVHI_YIELDS_BEFORE_SLEEP 2000u

static TBVHI_THREAD_RESULT tbvhi_pool_worker(void *argument);

static bool tbvhi_add_worker(tbvhi_pool *pool) {
    const uint32_t worker = tbvhi_atomic_add(&pool->workers, 1);
    if (worker >= pool->threads) return false;
    return pool->started[worker] =
               tbvhi_thread_start(&pool->handles[worker], pool->stack_size, tbvhi_pool_worker, pool);
}

/* Each worker starts up to two more, so that they are all running after a logarithmic time, while the caller already
 * works. A worker counts itself as inside before it looks at the round again, so the caller cannot close a loop and
 * begin to describe the next while the worker reads it. */
static TBVHI_THREAD_RESULT tbvhi_pool_worker(void *argument) {
    tbvhi_pool *pool = (tbvhi_pool *)argument;
    if (tbvhi_add_worker(pool)) (void)tbvhi_add_worker(pool);
    for (uint32_t round; (round = tbvhi_atomic_get(&pool->round)) != TBVHI_POOL_CLOSED;) {
        if (round & 1u) {
            tbvhi_atomic_add(&pool->inside, 1);
            if (tbvhi_atomic_get(&pool->round) == round) tbvhi_pool_work(pool);
            tbvhi_atomic_decrement(&pool->inside);
        }
        for (unsigned yields = 0; tbvhi_atomic_get(&pool->round) == round; yields++) {
            if (yields < TBVHI_YIELDS_BEFORE_SLEEP)
                tbvhi_thread_yield();
            else
                tbvhi_signal_sleep(&pool->signal, &pool->round, round);
        }
    }
    return 0;
}

static void tbvhi_pool_start(tbvhi_pool *pool) {
    if (!tbvhi_signal_open(&pool->signal)) return;
    pool->stack_size = tbvhi_thread_stack_size();
    tbvhi_atomic_set(&pool->workers, 1);
    if (!tbvhi_add_worker(pool)) tbvhi_signal_close(&pool->signal);
}
#endif

/* `useful` is how many threads the work could keep busy, and `wanted` the caller's limit, or 0. */
static void tbvhi_pool_open(tbvhi_pool *pool, const tbvh_tasks *tasks, unsigned wanted, size_t useful) {
    memset(pool, 0, sizeof *pool);
    tbvhi_mask_traps(&pool->traps);
    pool->tasks = *tasks;
    pool->threads = 1;
#ifndef TBVHI_THREADS
    if (!tasks->run) return;
#endif
    if (useful < 2) return;
    pool->threads = tbvhi_minu(wanted ? wanted : tbvhi_processor_count(),
                               useful < TBVHI_MAX_THREADS ? (uint32_t)useful : TBVHI_MAX_THREADS);
#ifdef TBVHI_THREADS
    if (pool->threads > 1 && !tasks->run) tbvhi_pool_start(pool);
#endif
}

static void tbvhi_pool_stop(tbvhi_pool *pool) {
    (void)pool;
#ifdef TBVHI_THREADS
    if (!pool->started[1]) return;
    tbvhi_atomic_set(&pool->round, TBVHI_POOL_CLOSED);
    tbvhi_signal_wake(&pool->signal);
    /* In this order, each worker is joined after the one that started it. */
    for (unsigned worker = 1; worker < pool->threads; worker++)
        if (pool->started[worker]) tbvhi_thread_join(pool->handles[worker]);
    tbvhi_signal_close(&pool->signal);
#endif
}

static void tbvhi_pool_close(tbvhi_pool *pool) {
    tbvhi_restore_traps(&pool->traps);
    tbvhi_pool_stop(pool);
}

/* Calls `body` for each chunk of `count` items, and returns when all are done. With no pool, the calling thread does it
 * all. */
static void tbvhi_parallel_for(tbvhi_pool *pool, uint32_t count, uint32_t chunk, tbvhi_loop_body *body, void *context) {
    TBVHI_ASSERT(chunk > 0 && count <= INT32_MAX); /* Workers claim past the end, which must not wrap round. */
    if (!pool || pool->threads == 1 || count <= chunk) {
        for (uint32_t begin = 0; begin < count; begin += chunk) body(context, begin, tbvhi_minu(begin + chunk, count));
        return;
    }
    pool->body = body;
    pool->context = context;
    pool->count = count;
    pool->chunk = chunk;
    tbvhi_atomic_set(&pool->next, 0);
    if (pool->tasks.run) {
        pool->tasks.run(pool->tasks.user, tbvhi_pool_task, pool, tbvhi_minu(pool->threads, tbvhi_div_up(count, chunk)));
        return;
    }
#ifdef TBVHI_THREADS
    if (pool->started[1]) {
        tbvhi_atomic_add(&pool->round, 1);
        tbvhi_signal_wake(&pool->signal);
        tbvhi_pool_work(pool);
        tbvhi_atomic_set(&pool->round, (tbvhi_atomic_get(&pool->round) + 1) % TBVHI_POOL_CLOSED);
        while (tbvhi_atomic_get(&pool->inside) != 0) tbvhi_thread_yield();
        return;
    }
#endif
    tbvhi_pool_work(pool);
}

/* ---- A pool that outlives a call, as a task system ---- */

struct tbvh_pool {
    tbvhi_pool workers;
    tbvh_allocator allocator;
    tbvhi_atomic callers; /* whoever raises this from 0 has the workers */
};

typedef struct tbvhi_task_list {
    void (*work)(void *job, unsigned index);
    void *job;
} tbvhi_task_list;

static void tbvhi_run_task(void *context, uint32_t index, uint32_t end) {
    const tbvhi_task_list *tasks = (const tbvhi_task_list *)context;
    (void)end;
    tasks->work(tasks->job, index);
}

static void tbvhi_run_tasks(void *user, void (*work)(void *job, unsigned index), void *job, unsigned count) {
    tbvh_pool *pool = (tbvh_pool *)user;
    tbvhi_task_list tasks = {work, job};
    const bool has_workers = tbvhi_atomic_add(&pool->callers, 1) == 0 && count <= INT32_MAX;
    if (has_workers) tbvhi_parallel_for(&pool->workers, count, 1, tbvhi_run_task, &tasks);
    tbvhi_atomic_decrement(&pool->callers);
    for (unsigned index = 0; !has_workers && index < count; index++) work(job, index);
}

TBVH_API tbvh_status tbvh_create_pool(unsigned threads, const tbvh_allocator *allocator, tbvh_pool **out) {
    const tbvh_allocator standard = {NULL, NULL, NULL};
    const tbvh_tasks none = {NULL, NULL};
    if (!out) return TBVH_ERROR_ARGUMENT;
    *out = NULL;
    if (!allocator) allocator = &standard;
    if (!allocator->allocate != !allocator->release) return TBVH_ERROR_ARGUMENT;
    tbvh_pool *pool = TBVHI_NEW(allocator, tbvh_pool, 1);
    if (!pool) return TBVH_ERROR_MEMORY;
    pool->allocator = *allocator;
    tbvhi_atomic_set(&pool->callers, 0);
    tbvhi_pool_open(&pool->workers, &none, threads, tbvhi_processor_count());
    tbvhi_restore_traps(&pool->workers.traps);
    *out = pool;
    return TBVH_OK;
}

TBVH_API tbvh_tasks tbvh_pool_tasks(tbvh_pool *pool) {
    const tbvh_tasks tasks = {pool ? tbvhi_run_tasks : NULL, pool};
    return tasks;
}

TBVH_API void tbvh_free_pool(tbvh_pool *pool) {
    if (!pool) return;
    tbvhi_pool_stop(&pool->workers);
    const tbvh_allocator allocator = pool->allocator;
    tbvhi_release(&allocator, pool);
}

/* ---- Four floats: SSE2, NEON or plain C, chosen at compile time ----
 *
 * min and max return one of their operands; given a NaN, which one differs between processors. A comparison returns one
 * bit for each lane, with x lowest. Conversions take values that fit an int32_t. A function named like xyz0 or yzxw
 * returns those lanes. tbvhi_f4_if_less(a, b, x, y) is x in the lanes where a < b, and y in the others. */

/* What a comparison returns when it holds in the first three lanes, and in all four. */
#define TBVHI_LANES_XYZ 0x7u
#define TBVHI_LANES_XYZW 0xfu

#if defined(TBVHI_SSE2)

typedef __m128 tbvhi_f4;
TBVHI_INLINE tbvhi_f4 tbvhi_f4_set(float x, float y, float z, float w) { return _mm_setr_ps(x, y, z, w); }
TBVHI_INLINE tbvhi_f4 tbvhi_f4_add(tbvhi_f4 a, tbvhi_f4 b) { return _mm_add_ps(a, b); }
TBVHI_INLINE tbvhi_f4 tbvhi_f4_sub(tbvhi_f4 a, tbvhi_f4 b) { return _mm_sub_ps(a, b); }
TBVHI_INLINE tbvhi_f4 tbvhi_f4_mul(tbvhi_f4 a, tbvhi_f4 b) { return _mm_mul_ps(a, b); }
TBVHI_INLINE tbvhi_f4 tbvhi_f4_div(tbvhi_f4 a, tbvhi_f4 b) {
#ifdef TBVHI_ESTIMATES_DIVISION
    return _mm_setr_ps(tbvhi_rounded(a[0] / b[0]), tbvhi_rounded(a[1] / b[1]), tbvhi_rounded(a[2] / b[2]),
                       tbvhi_rounded(a[3] / b[3]));
#else
    return _mm_div_ps(a, b);
#endif
}
TBVHI_INLINE tbvhi_f4 tbvhi_f4_min(tbvhi_f4 a, tbvhi_f4 b) { return _mm_min_ps(a, b); }
TBVHI_INLINE tbvhi_f4 tbvhi_f4_max(tbvhi_f4 a, tbvhi_f4 b) { return _mm_max_ps(a, b); }
TBVHI_INLINE tbvhi_f4 tbvhi_f4_abs(tbvhi_f4 a) {
    return _mm_and_ps(a, _mm_castsi128_ps(_mm_set1_epi32((int)TBVHI_MAGNITUDE_MASK)));
}
TBVHI_INLINE tbvhi_f4 tbvhi_f4_xyz0(tbvhi_f4 a) {
    return _mm_and_ps(a, _mm_castsi128_ps(_mm_set_epi32(0, -1, -1, -1)));
}
TBVHI_INLINE tbvhi_f4 tbvhi_f4_yzxw(tbvhi_f4 a) { return _mm_shuffle_ps(a, a, _MM_SHUFFLE(3, 0, 2, 1)); }
TBVHI_INLINE unsigned tbvhi_f4_less(tbvhi_f4 a, tbvhi_f4 b) { return (unsigned)_mm_movemask_ps(_mm_cmplt_ps(a, b)); }
TBVHI_INLINE tbvhi_f4 tbvhi_f4_if_less(tbvhi_f4 a, tbvhi_f4 b, tbvhi_f4 x, tbvhi_f4 y) {
    const __m128 less = _mm_cmplt_ps(a, b);
    return _mm_or_ps(_mm_and_ps(less, x), _mm_andnot_ps(less, y));
}
TBVHI_INLINE tbvhi_f4 tbvhi_f4_sqrt(tbvhi_f4 a) { return _mm_sqrt_ps(a); }
TBVHI_INLINE tbvhi_f4 tbvhi_f4_load3(const float *p) {
    return _mm_movelh_ps(_mm_castsi128_ps(_mm_loadl_epi64((const __m128i *)(const void *)p)), _mm_load_ss(p + 2));
}
TBVHI_INLINE void tbvhi_f4_truncate(tbvhi_f4 a, uint32_t out[4]) {
    const __m128i integers = _mm_cvttps_epi32(a);
    memcpy(out, &integers, sizeof integers);
}
TBVHI_INLINE tbvhi_f4 tbvhi_f4_from_integers(const uint32_t in[4]) {
    return _mm_cvtepi32_ps(_mm_loadu_si128((const __m128i *)(const void *)in));
}
TBVHI_INLINE void tbvhi_add_integers(uint32_t sums[4], const uint32_t terms[4]) {
    const __m128i result = _mm_add_epi32(_mm_loadu_si128((const __m128i *)(const void *)sums),
                                         _mm_loadu_si128((const __m128i *)(const void *)terms));
    memcpy(sums, &result, sizeof result);
}
TBVHI_INLINE void tbvhi_f4_transpose(tbvhi_f4 rows[4]) { _MM_TRANSPOSE4_PS(rows[0], rows[1], rows[2], rows[3]); }

#elif defined(TBVHI_NEON)

typedef float32x4_t tbvhi_f4;
TBVHI_INLINE tbvhi_f4 tbvhi_f4_set(float x, float y, float z, float w) {
    return vsetq_lane_f32(w, vsetq_lane_f32(z, vsetq_lane_f32(y, vdupq_n_f32(x), 1), 2), 3);
}
TBVHI_INLINE tbvhi_f4 tbvhi_f4_add(tbvhi_f4 a, tbvhi_f4 b) { return vaddq_f32(a, b); }
TBVHI_INLINE tbvhi_f4 tbvhi_f4_sub(tbvhi_f4 a, tbvhi_f4 b) { return vsubq_f32(a, b); }
TBVHI_INLINE tbvhi_f4 tbvhi_f4_mul(tbvhi_f4 a, tbvhi_f4 b) { return vmulq_f32(a, b); }
TBVHI_INLINE tbvhi_f4 tbvhi_f4_div(tbvhi_f4 a, tbvhi_f4 b) { return vdivq_f32(a, b); }
TBVHI_INLINE tbvhi_f4 tbvhi_f4_min(tbvhi_f4 a, tbvhi_f4 b) { return vminnmq_f32(a, b); }
TBVHI_INLINE tbvhi_f4 tbvhi_f4_max(tbvhi_f4 a, tbvhi_f4 b) { return vmaxnmq_f32(a, b); }
TBVHI_INLINE tbvhi_f4 tbvhi_f4_abs(tbvhi_f4 a) { return vabsq_f32(a); }
TBVHI_INLINE tbvhi_f4 tbvhi_f4_xyz0(tbvhi_f4 a) { return vsetq_lane_f32(0.0f, a, 3); }
TBVHI_INLINE tbvhi_f4 tbvhi_f4_yzxw(tbvhi_f4 a) {
    return vcopyq_laneq_f32(vcopyq_laneq_f32(vextq_f32(a, a, 1), 2, a, 0), 3, a, 3);
}
TBVHI_INLINE unsigned tbvhi_f4_less(tbvhi_f4 a, tbvhi_f4 b) {
    static const uint32_t lane_bits[4] = {1, 2, 4, 8};
    return vaddvq_u32(vandq_u32(vcltq_f32(a, b), vld1q_u32(lane_bits)));
}
TBVHI_INLINE tbvhi_f4 tbvhi_f4_if_less(tbvhi_f4 a, tbvhi_f4 b, tbvhi_f4 x, tbvhi_f4 y) {
    return vbslq_f32(vcltq_f32(a, b), x, y);
}
TBVHI_INLINE tbvhi_f4 tbvhi_f4_sqrt(tbvhi_f4 a) { return vsqrtq_f32(a); }
TBVHI_INLINE tbvhi_f4 tbvhi_f4_load3(const float *p) {
    return vcombine_f32(vld1_f32(p), vld1_lane_f32(p + 2, vdup_n_f32(0.0f), 0));
}
TBVHI_INLINE void tbvhi_f4_truncate(tbvhi_f4 a, uint32_t out[4]) {
    vst1q_u32(out, vreinterpretq_u32_s32(vcvtq_s32_f32(a)));
}
TBVHI_INLINE tbvhi_f4 tbvhi_f4_from_integers(const uint32_t in[4]) { return vcvtq_f32_u32(vld1q_u32(in)); }
TBVHI_INLINE void tbvhi_add_integers(uint32_t sums[4], const uint32_t terms[4]) {
    vst1q_u32(sums, vaddq_u32(vld1q_u32(sums), vld1q_u32(terms)));
}
TBVHI_INLINE void tbvhi_f4_transpose(tbvhi_f4 rows[4]) {
    const float32x4x2_t even = vzipq_f32(rows[0], rows[2]), odd = vzipq_f32(rows[1], rows[3]);
    rows[0] = vzip1q_f32(even.val[0], odd.val[0]);
    rows[1] = vzip2q_f32(even.val[0], odd.val[0]);
    rows[2] = vzip1q_f32(even.val[1], odd.val[1]);
    rows[3] = vzip2q_f32(even.val[1], odd.val[1]);
}

#else

typedef struct tbvhi_f4 {
    float lane[4];
} tbvhi_f4;
TBVHI_INLINE tbvhi_f4 tbvhi_f4_set(float x, float y, float z, float w) {
    const tbvhi_f4 result = {{x, y, z, w}};
    return result;
}
#define TBVHI_LANEWISE(name, expression)                                                                               \
    static inline tbvhi_f4 name(tbvhi_f4 a, tbvhi_f4 b) {                                                              \
        for (unsigned i = 0; i < 4; i++) a.lane[i] = (expression);                                                     \
        return a;                                                                                                      \
    }
TBVHI_LANEWISE(tbvhi_f4_add, a.lane[i] + b.lane[i])
TBVHI_LANEWISE(tbvhi_f4_sub, a.lane[i] - b.lane[i])
TBVHI_LANEWISE(tbvhi_f4_mul, a.lane[i] * b.lane[i])
TBVHI_LANEWISE(tbvhi_f4_div, a.lane[i] / b.lane[i])
TBVHI_LANEWISE(tbvhi_f4_min, tbvhi_minf(a.lane[i], b.lane[i]))
TBVHI_LANEWISE(tbvhi_f4_max, tbvhi_maxf(a.lane[i], b.lane[i]))
TBVHI_INLINE tbvhi_f4 tbvhi_f4_abs(tbvhi_f4 a) {
    return tbvhi_f4_set(fabsf(a.lane[0]), fabsf(a.lane[1]), fabsf(a.lane[2]), fabsf(a.lane[3]));
}
TBVHI_INLINE tbvhi_f4 tbvhi_f4_xyz0(tbvhi_f4 a) { return tbvhi_f4_set(a.lane[0], a.lane[1], a.lane[2], 0.0f); }
TBVHI_INLINE tbvhi_f4 tbvhi_f4_yzxw(tbvhi_f4 a) { return tbvhi_f4_set(a.lane[1], a.lane[2], a.lane[0], a.lane[3]); }
TBVHI_INLINE unsigned tbvhi_f4_less(tbvhi_f4 a, tbvhi_f4 b) {
    unsigned bits = 0;
    for (unsigned i = 0; i < 4; i++) bits |= (a.lane[i] < b.lane[i] ? 1u : 0u) << i;
    return bits;
}
TBVHI_INLINE tbvhi_f4 tbvhi_f4_if_less(tbvhi_f4 a, tbvhi_f4 b, tbvhi_f4 x, tbvhi_f4 y) {
    for (unsigned i = 0; i < 4; i++) x.lane[i] = a.lane[i] < b.lane[i] ? x.lane[i] : y.lane[i];
    return x;
}
TBVHI_INLINE tbvhi_f4 tbvhi_f4_sqrt(tbvhi_f4 a) {
    return tbvhi_f4_set(sqrtf(a.lane[0]), sqrtf(a.lane[1]), sqrtf(a.lane[2]), sqrtf(a.lane[3]));
}
TBVHI_INLINE tbvhi_f4 tbvhi_f4_load3(const float *p) { return tbvhi_f4_set(p[0], p[1], p[2], 0.0f); }
TBVHI_INLINE void tbvhi_f4_truncate(tbvhi_f4 a, uint32_t out[4]) {
    for (unsigned i = 0; i < 4; i++) out[i] = (uint32_t)(int32_t)a.lane[i];
}
TBVHI_INLINE tbvhi_f4 tbvhi_f4_from_integers(const uint32_t in[4]) {
    return tbvhi_f4_set((float)in[0], (float)in[1], (float)in[2], (float)in[3]);
}
TBVHI_INLINE void tbvhi_add_integers(uint32_t sums[4], const uint32_t terms[4]) {
    for (unsigned i = 0; i < 4; i++) sums[i] += terms[i];
}
TBVHI_INLINE void tbvhi_f4_transpose(tbvhi_f4 rows[4]) {
    const tbvhi_f4 a = rows[0], b = rows[1], c = rows[2], d = rows[3];
    for (unsigned i = 0; i < 4; i++) rows[i] = tbvhi_f4_set(a.lane[i], b.lane[i], c.lane[i], d.lane[i]);
}

#endif

TBVHI_INLINE tbvhi_f4 tbvhi_f4_splat(float value) { return tbvhi_f4_set(value, value, value, value); }
TBVHI_INLINE tbvhi_f4 tbvhi_f4_scale(tbvhi_f4 a, float factor) { return tbvhi_f4_mul(a, tbvhi_f4_splat(factor)); }

/* a b + c, and the dot products of four pairs of vectors that are given by axis. */
TBVHI_INLINE tbvhi_f4 tbvhi_f4_mad(tbvhi_f4 a, tbvhi_f4 b, tbvhi_f4 c) { return tbvhi_f4_add(tbvhi_f4_mul(a, b), c); }
TBVHI_INLINE tbvhi_f4 tbvhi_f4_dot(const tbvhi_f4 a[3], const tbvhi_f4 b[3]) {
    return tbvhi_f4_mad(a[0], b[0], tbvhi_f4_mad(a[1], b[1], tbvhi_f4_mul(a[2], b[2])));
}

TBVHI_INLINE void tbvhi_f4_cross(const tbvhi_f4 a[3], const tbvhi_f4 b[3], tbvhi_f4 cross[3]) {
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++)
        cross[i] =
            tbvhi_f4_sub(tbvhi_f4_mul(a[(i + 1) % 3], b[(i + 2) % 3]), tbvhi_f4_mul(a[(i + 2) % 3], b[(i + 1) % 3]));
}

TBVHI_INLINE tbvhi_f4 tbvhi_f4_load(const void *from) {
    tbvhi_f4 result;
    memcpy(&result, from, sizeof result);
    return result;
}

TBVHI_INLINE void tbvhi_f4_store(void *to, tbvhi_f4 a) { memcpy(to, &a, sizeof a); }

TBVHI_INLINE float tbvhi_f4_lane(tbvhi_f4 a, unsigned lane) {
    float lanes[4];
    tbvhi_f4_store(lanes, a);
    return lanes[lane];
}

TBVHI_INLINE tbvhi_f4 tbvhi_f4_clamp(tbvhi_f4 a, float lo, float hi) {
    return tbvhi_f4_min(tbvhi_f4_max(a, tbvhi_f4_splat(lo)), tbvhi_f4_splat(hi));
}

/* The largest of x, y and z, in those three lanes. */
TBVHI_INLINE tbvhi_f4 tbvhi_f4_largest(tbvhi_f4 a) {
    const tbvhi_f4 turned = tbvhi_f4_yzxw(a);
    return tbvhi_f4_max(tbvhi_f4_max(a, turned), tbvhi_f4_yzxw(turned));
}

/* As tbvhi_rounded. */
TBVHI_INLINE tbvhi_f4 tbvhi_f4_rounded(tbvhi_f4 a) {
    TBVHI_OPAQUE(a);
    return a;
}

/* ---- Vectors of three doubles ---- */

TBVHI_INLINE double tbvhi_dot(const double a[3], const double b[3]) { return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]; }

TBVHI_INLINE void tbvhi_cross(const double a[3], const double b[3], double out[3]) {
    out[0] = a[1] * b[2] - a[2] * b[1];
    out[1] = a[2] * b[0] - a[0] * b[2];
    out[2] = a[0] * b[1] - a[1] * b[0];
}

TBVHI_INLINE void tbvhi_subtract(const double a[3], const double b[3], double out[3]) {
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) out[axis] = a[axis] - b[axis];
}

TBVHI_INLINE void tbvhi_scale(const double a[3], double factor, double out[3]) {
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) out[axis] = a[axis] * factor;
}

/* a + factor b. `out` may be either. */
TBVHI_INLINE void tbvhi_add_scaled(const double a[3], const double b[3], double factor, double out[3]) {
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) out[axis] = a[axis] + factor * b[axis];
}

TBVHI_INLINE void tbvhi_normalize(double vector[3]) {
    const double length = sqrt(tbvhi_dot(vector, vector));
    if (length > 0) tbvhi_scale(vector, 1 / length, vector);
}

/* ---- The solid of a curve's segment: a cone with a sphere at each end ----
 *
 * It is the union of the spheres that lie between those two. The one at s has its centre at start + s * along, and the
 * radius radius + s * growth. */

typedef struct tbvhi_cone {
    double start[3], along[3];
    double radius, growth;
} tbvhi_cone;

/* Each end is x, y, z and a radius. */
TBVHI_INLINE tbvhi_cone tbvhi_cone_between(tbvhi_f4 first, tbvhi_f4 second) {
    float a[4], b[4];
    tbvhi_f4_store(a, first);
    tbvhi_f4_store(b, second);
    const tbvhi_cone cone = {
        {a[0], a[1], a[2]}, {(double)b[0] - a[0], (double)b[1] - a[1], (double)b[2] - a[2]}, a[3], (double)b[3] - a[3]};
    return cone;
}

/* Gives the centre of the sphere at s, and returns its radius. */
TBVHI_INLINE double tbvhi_sphere_at(const tbvhi_cone *cone, double s, double center[3]) {
    for (unsigned axis = 0; axis < 3; axis++) center[axis] = cone->start[axis] + s * cone->along[axis];
    return cone->radius + s * cone->growth;
}

/* The s of the sphere whose surface is nearest to a point outside, or that holds a point inside most deeply. */
static double tbvhi_nearest_sphere(const tbvhi_cone *cone, const double point[3]) {
    const double length2 = tbvhi_dot(cone->along, cone->along), slant2 = length2 - cone->growth * cone->growth;
    if (!(slant2 > 0)) return cone->growth > 0 ? 1 : 0; /* One end holds the other. */
    double apart[3], across[3];
    tbvhi_subtract(point, cone->start, apart);
    tbvhi_cross(apart, cone->along, across);
    const double lean = cone->growth * sqrt(tbvhi_dot(across, across) / slant2);
    return tbvhi_clamp((tbvhi_dot(apart, cone->along) + lean) / length2, 0, 1);
}

/* Whether a point lies more than `depth` below the surface. */
TBVHI_INLINE bool tbvhi_cone_holds(const tbvhi_cone *cone, const double point[3], double depth) {
    double center[3], apart[3];
    const double reach = tbvhi_sphere_at(cone, tbvhi_nearest_sphere(cone, point), center) - depth;
    tbvhi_subtract(point, center, apart);
    return reach > 0 && tbvhi_dot(apart, apart) < reach * reach;
}

/* A hit's u and v name a point of the surface. They measure angles as the way round a square that stands on its corner,
 * which a shader can undo to the last bits, as it cannot a sine. docs/formats.md has the formulas. */
typedef struct tbvhi_cone_frame {
    double axis[3], first[3], second[3];
    double rim; /* the latitude at which the cone meets its spheres */
} tbvhi_cone_frame;

/* A latitude runs from -1 at the start's pole to 1 at the end's. The arguments are the parts of a direction. */
TBVHI_INLINE double tbvhi_latitude(double along, double across) { return along / (fabs(along) + across + DBL_MIN); }

/* The two directions across the axis are those of Duff et al., "Building an orthonormal basis, revisited", 2017. */
TBVHI_INLINE void tbvhi_complete_basis(const double axis[3], double first[3], double second[3]) {
    const double sign = axis[2] < 0 ? -1 : 1, factor = -1 / (sign + axis[2]), mixed = axis[0] * axis[1] * factor;
    first[0] = 1 + sign * axis[0] * axis[0] * factor;
    first[1] = sign * mixed;
    first[2] = -sign * axis[0];
    second[0] = mixed;
    second[1] = sign + axis[1] * axis[1] * factor;
    second[2] = -axis[1];
}

TBVHI_INLINE tbvhi_cone_frame tbvhi_frame_of(const tbvhi_cone *cone) {
    tbvhi_cone_frame frame = {{0, 0, 1}, {0, 0, 0}, {0, 0, 0}, cone->growth > 0 ? -1.0 : 1.0};
    const double length2 = tbvhi_dot(cone->along, cone->along), slant2 = length2 - cone->growth * cone->growth;
    if (length2 > 0) tbvhi_scale(cone->along, 1 / sqrt(length2), frame.axis);
    if (slant2 > 0) frame.rim = tbvhi_latitude(-cone->growth, sqrt(slant2));
    tbvhi_complete_basis(frame.axis, frame.first, frame.second);
    return frame;
}

/* The u and v of the point that lies in the direction `outward` from the centre of the sphere at s. */
TBVHI_INLINE void tbvhi_name_point(const tbvhi_cone *cone, double s, const double outward[3], tbvh_hit *hit) {
    const tbvhi_cone_frame frame = tbvhi_frame_of(cone);
    const double x = tbvhi_dot(outward, frame.first), y = tbvhi_dot(outward, frame.second), size = fabs(x) + fabs(y);
    const double turn = size > 0 ? x / size : 1;
    hit->v = (float)((y >= 0 ? 1 - turn : 3 + turn) / 4);
    if (s <= 0 || s >= 1) {
        const double past_rim = tbvhi_latitude(tbvhi_dot(outward, frame.axis), sqrt(x * x + y * y)) - frame.rim;
        s += s <= 0 ? tbvhi_clamp(past_rim, -2, 0) : tbvhi_clamp(past_rim, 0, 2);
    }
    hit->u = (float)s;
}

/* The reverse: gives the normal, of length 1, and returns s. */
static double tbvhi_named_point(const tbvhi_cone *cone, const tbvh_hit *hit, double normal[3]) {
    const tbvhi_cone_frame frame = tbvhi_frame_of(cone);
    const double s = tbvhi_clamp(hit->u, 0, 1), latitude = tbvhi_clamp(frame.rim + (hit->u - s), -1, 1);
    const double v = tbvhi_clamp(hit->v, 0, 1), x = fabs(4 * v - 2) - 1, y = v <= 0.5 ? 1 - fabs(x) : fabs(x) - 1;
    const double across = (1 - fabs(latitude)) / sqrt(x * x + y * y);
    for (unsigned i = 0; i < 3; i++)
        normal[i] = latitude * frame.axis[i] + across * (x * frame.first[i] + y * frame.second[i]);
    tbvhi_normalize(normal);
    return s;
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

/* ---- Axis-aligned boxes. Their w lanes mean nothing. ---- */

typedef struct tbvhi_bounds {
    tbvhi_f4 lo, hi;
} tbvhi_bounds;

TBVHI_INLINE tbvhi_bounds tbvhi_bounds_make(tbvhi_f4 lo, tbvhi_f4 hi) {
    const tbvhi_bounds bounds = {lo, hi};
    return bounds;
}

TBVHI_INLINE tbvhi_bounds tbvhi_bounds_empty(void) {
    return tbvhi_bounds_make(tbvhi_f4_splat(FLT_MAX), tbvhi_f4_splat(-FLT_MAX));
}

TBVHI_INLINE bool tbvhi_bounds_is_empty(tbvhi_bounds a) { return (tbvhi_f4_less(a.hi, a.lo) & TBVHI_LANES_XYZ) != 0; }

TBVHI_INLINE tbvhi_bounds tbvhi_bounds_union(tbvhi_bounds a, tbvhi_bounds b) {
    return tbvhi_bounds_make(tbvhi_f4_min(a.lo, b.lo), tbvhi_f4_max(a.hi, b.hi));
}

TBVHI_INLINE tbvhi_bounds tbvhi_bounds_grow(tbvhi_bounds a, tbvhi_f4 point) {
    return tbvhi_bounds_union(a, tbvhi_bounds_make(point, point));
}

TBVHI_INLINE tbvhi_bounds tbvhi_triangle_bounds(const tbvhi_f4 vertices[3]) {
    return tbvhi_bounds_grow(tbvhi_bounds_grow(tbvhi_bounds_make(vertices[0], vertices[0]), vertices[1]), vertices[2]);
}

TBVHI_INLINE tbvhi_bounds tbvhi_bounds_intersection(tbvhi_bounds a, tbvhi_bounds b) {
    return tbvhi_bounds_make(tbvhi_f4_max(a.lo, b.lo), tbvhi_f4_min(a.hi, b.hi));
}

TBVHI_INLINE tbvhi_f4 tbvhi_bounds_size(tbvhi_bounds a) {
    return tbvhi_f4_clamp(tbvhi_f4_sub(a.hi, a.lo), 0.0f, FLT_MAX);
}

/* The areas of the three faces that meet at a corner. */
TBVHI_INLINE tbvhi_f4 tbvhi_bounds_faces(tbvhi_bounds a) {
    const tbvhi_f4 size = tbvhi_f4_xyz0(tbvhi_bounds_size(a));
    return tbvhi_f4_mul(size, tbvhi_f4_yzxw(size));
}

TBVHI_INLINE float tbvhi_sum_faces(tbvhi_f4 faces) {
    return tbvhi_minf(tbvhi_f4_lane(faces, 0) + tbvhi_f4_lane(faces, 1) + tbvhi_f4_lane(faces, 2), TBVHI_MAX_AREA);
}

/* Half the surface area. */
TBVHI_INLINE float tbvhi_bounds_area(tbvhi_bounds a) { return tbvhi_sum_faces(tbvhi_bounds_faces(a)); }

/* Half the surface area in double precision, which needs no cap. The statistics use it. */
TBVHI_INLINE double tbvhi_bounds_double_area(tbvhi_bounds a) {
    float size[4];
    tbvhi_f4_store(size, tbvhi_bounds_size(a));
    return ((double)size[0] + size[1]) * size[2] + (double)size[0] * size[1];
}

/* The builders' centroid is the centre divided by two, so that the difference of two centroids cannot overflow. An
 * empty box has its centroid at 0. */
TBVHI_INLINE tbvhi_f4 tbvhi_bounds_centroid(tbvhi_bounds a) {
    return tbvhi_f4_rounded(tbvhi_f4_add(tbvhi_f4_rounded(tbvhi_f4_scale(a.lo, 0.25f)), tbvhi_f4_scale(a.hi, 0.25f)));
}

/* The largest coordinate on each axis, without its sign. */
TBVHI_INLINE tbvhi_f4 tbvhi_bounds_reach(tbvhi_bounds a) {
    return tbvhi_f4_max(tbvhi_f4_abs(a.lo), tbvhi_f4_abs(a.hi));
}

/* The largest of those, in the x, y and z lanes. */
TBVHI_INLINE tbvhi_f4 tbvhi_bounds_magnitude(tbvhi_bounds a) { return tbvhi_f4_largest(tbvhi_bounds_reach(a)); }

/* How far each plane of a primitive's box is moved outward, in the x, y and z lanes. The queries here need only a box
 * that holds its primitive. The padding is for triangle tests that round, as in shaders and earlier versions: they move
 * a triangle by a few roundings of its longest side. Far from 0, the padding is too small to change a float. What is
 * lost then is at most one rounding of the plane itself, which the layouts for devices add on that axis alone.
 *
 * The padding is never 0, so no plane is -0. A minimum of 0 and -0 would depend on the order of its operands, and so on
 * how threads shared the work. */
TBVHI_INLINE tbvhi_f4 tbvhi_bounds_padding(tbvhi_bounds a) {
    const tbvhi_f4 by_place = tbvhi_f4_scale(tbvhi_bounds_magnitude(a), TBVHI_PAD);
    const tbvhi_f4 by_size = tbvhi_f4_scale(tbvhi_f4_largest(tbvhi_f4_sub(a.hi, a.lo)), TBVHI_MOST_PADDING);
    return tbvhi_f4_max(tbvhi_f4_min(by_place, by_size), tbvhi_f4_splat(FLT_MIN));
}

TBVHI_INLINE tbvhi_bounds tbvhi_bounds_widen(tbvhi_bounds a, tbvhi_f4 by) {
    return tbvhi_bounds_make(tbvhi_f4_max(tbvhi_f4_sub(a.lo, by), tbvhi_f4_splat(-FLT_MAX)),
                             tbvhi_f4_min(tbvhi_f4_add(a.hi, by), tbvhi_f4_splat(FLT_MAX)));
}

TBVHI_INLINE tbvhi_bounds tbvhi_bounds_padded(tbvhi_bounds a) { return tbvhi_bounds_widen(a, tbvhi_bounds_padding(a)); }

TBVHI_INLINE tbvhi_bounds tbvhi_bounds_from_box(const tbvh_box *box) {
    return tbvhi_bounds_make(tbvhi_f4_load3(box->lo), tbvhi_f4_load3(box->hi));
}

TBVHI_INLINE tbvh_box tbvhi_bounds_to_box(tbvhi_bounds a) {
    tbvh_box box;
    memcpy(box.lo, &a.lo, sizeof box.lo);
    memcpy(box.hi, &a.hi, sizeof box.hi);
    return box;
}

/* Whether a box from the caller is finite and not inverted. */
static bool tbvhi_box_is_usable(const tbvh_box *box) {
    return tbvhi_all_finite(box->lo, 3) && tbvhi_all_finite(box->hi, 3) &&
           !tbvhi_bounds_is_empty(tbvhi_bounds_from_box(box));
}

/* ---- Where a time falls among key frames, which are evenly spaced from 0 to 1 ---- */

/* A time lies between the key frames `frame` and `frame + 1`, and `share` of the way to the second. */
typedef struct tbvhi_moment {
    uint32_t frame;
    float share;
} tbvhi_moment;

/* The structure of a moving tree is chosen for this time. */
#define TBVHI_MIDDLE_TIME 0.5f

TBVHI_INLINE float tbvhi_clamp_time(float time) {
    return tbvhi_is_nan(time) ? 0.0f : tbvhi_minf(tbvhi_maxf(time, 0.0f), 1.0f);
}

/* `time` is from 0 to 1. What does not move has 0 key frames, and is always at frame 0. */
TBVHI_INLINE tbvhi_moment tbvhi_moment_at(float time, uint32_t key_frames) {
    tbvhi_moment moment = {0, 0.0f};
    if (key_frames == 0) return moment;
    const float position = tbvhi_rounded(time * (float)(key_frames - 1));
    moment.frame = tbvhi_minu((uint32_t)position, key_frames - 2);
    moment.share = position - (float)moment.frame;
    return moment;
}

/* Both products are rounded, so that a vertex comes out alike in all its triangles, and on a device. */
TBVHI_INLINE tbvhi_f4 tbvhi_blend(tbvhi_f4 first, tbvhi_f4 second, float share) {
    return tbvhi_f4_add(tbvhi_f4_rounded(tbvhi_f4_scale(first, tbvhi_rounded(1.0f - share))),
                        tbvhi_f4_rounded(tbvhi_f4_scale(second, share)));
}

/* A key frame's box is widened by this share of its coordinates, for the blending of both it and its contents. */
#define TBVHI_BLEND_ERROR (8.0f * TBVHI_ROUNDING)

TBVHI_INLINE tbvhi_bounds tbvhi_allow_for_blending(tbvhi_bounds box) {
    return tbvhi_bounds_widen(box, tbvhi_f4_scale(tbvhi_bounds_reach(box), TBVHI_BLEND_ERROR));
}

/* ---- Links, and the node that every layout is encoded from and decoded to ---- */

#define TBVHI_MAX_WIDTH (1u << TBVHI_CHILD_BITS)
#define TBVHI_ALL_CHILDREN ((1u << TBVHI_MAX_WIDTH) - 1)
#define TBVHI_MAX_LEAF (1u << TBVHI_LEAF_COUNT_BITS)

/* A link has 28 bits for a slot. The last few slots are left out, so that no leaf has the link TBVHI_DONE. */
#define TBVHI_MAX_SLOTS 0x0ffffff0u

/* src/format.h draws a leaf's link. */
TBVHI_INLINE bool tbvhi_is_leaf(uint32_t link) { return link >= TBVHI_LEAF; }
TBVHI_INLINE uint32_t tbvhi_leaf_first(uint32_t link) { return (link & ~TBVHI_LEAF) >> TBVHI_LEAF_COUNT_BITS; }
TBVHI_INLINE uint32_t tbvhi_leaf_count(uint32_t link) { return (link & TBVHI_LEAF_COUNT_MASK) + 1; }

TBVHI_INLINE uint32_t tbvhi_leaf_link(uint32_t first, uint32_t count) {
    TBVHI_ASSERT(count >= 1 && count <= TBVHI_MAX_LEAF && first + count <= TBVHI_MAX_SLOTS);
    return TBVHI_LEAF | first << TBVHI_LEAF_COUNT_BITS | (count - 1);
}

/* TBVH_LAYOUT_CPU stores this node as it is. Each row has one plane of all the children: low x, high x, low y, high y,
 * low z and high z. An unused child has an empty box and the link TBVHI_NO_CHILD. */
typedef struct tbvhi_node {
    float planes[6][TBVHI_MAX_WIDTH];
    uint32_t links[TBVHI_MAX_WIDTH];
} tbvhi_node;

TBVHI_STATIC_ASSERT(node_size, sizeof(tbvhi_node) == 224);

TBVHI_INLINE tbvhi_bounds tbvhi_child_bounds(const tbvhi_node *node, unsigned child) {
    return tbvhi_bounds_make(
        tbvhi_f4_set(node->planes[0][child], node->planes[2][child], node->planes[4][child], 0.0f),
        tbvhi_f4_set(node->planes[1][child], node->planes[3][child], node->planes[5][child], 0.0f));
}

/* The spans on each axis of four children, from `first` on. */
TBVHI_INLINE void tbvhi_child_spans(const tbvhi_node *node, unsigned first, tbvhi_bounds spans[3]) {
    TBVHI_UNROLL
    for (size_t axis = 0; axis < 3; axis++)
        spans[axis] = tbvhi_bounds_make(tbvhi_f4_load(&node->planes[2 * axis][first]),
                                        tbvhi_f4_load(&node->planes[2 * axis + 1][first]));
}

/* Takes four boxes, for the children from `first` on. */
TBVHI_INLINE void tbvhi_set_child_bounds(tbvhi_node *node, unsigned first, const tbvhi_bounds *boxes) {
    tbvhi_f4 lo[4] = {boxes[0].lo, boxes[1].lo, boxes[2].lo, boxes[3].lo};
    tbvhi_f4 hi[4] = {boxes[0].hi, boxes[1].hi, boxes[2].hi, boxes[3].hi};
    tbvhi_f4_transpose(lo);
    tbvhi_f4_transpose(hi);
    tbvhi_f4_store(&node->planes[0][first], lo[0]);
    tbvhi_f4_store(&node->planes[1][first], hi[0]);
    tbvhi_f4_store(&node->planes[2][first], lo[1]);
    tbvhi_f4_store(&node->planes[3][first], hi[1]);
    tbvhi_f4_store(&node->planes[4][first], lo[2]);
    tbvhi_f4_store(&node->planes[5][first], hi[2]);
}

static void tbvhi_clear_node(tbvhi_node *node) {
    for (size_t row = 0; row < 6; row++) {
        const tbvhi_f4 plane = tbvhi_f4_splat(row & 1u ? -FLT_MAX : FLT_MAX);
        tbvhi_f4_store(&node->planes[row][0], plane);
        tbvhi_f4_store(&node->planes[row][4], plane);
    }
    for (unsigned child = 0; child < TBVHI_MAX_WIDTH; child++) node->links[child] = TBVHI_NO_CHILD;
}

/* ---- The 2-way and 4-way layouts: the children's boxes in their parent, as centres and half sizes ----
 *
 * In that form a slab test needs no minimum or maximum to tell the near plane from the far one, and those are slow
 * instructions on a GPU. Centres are floats. Half sizes are rounded up to the top 16 bits of a float, which costs under
 * 1% of a box's size and keeps a flat box flat. */

/* A 2-way node is one pair, and a 4-way node two. */
typedef struct tbvhi_pair {
    struct {
        float center[3];
        uint32_t link;
    } child[2];
    uint32_t half_sizes[3]; /* by axis; see tbvhi_pack_half_sizes */
    uint32_t zero;
} tbvhi_pair;

TBVHI_STATIC_ASSERT(pair_size, sizeof(tbvhi_pair) == (size_t)TBVHI_PAIR_QUADS * TBVHI_QUAD_BYTES);

#define TBVHI_EMPTY_HALF_SIZES (TBVHI_EMPTY_HALF_SIZE << TBVHI_HALF_SIZE_BITS | TBVHI_EMPTY_HALF_SIZE)

/* The top 16 bits of the smallest float that is at least `size` and has `low_bits` below them. */
TBVHI_INLINE uint32_t tbvhi_round_half_size(float size, uint32_t low_bits) {
    if (size < 0.0f) return TBVHI_EMPTY_HALF_SIZE;
    const uint32_t round_up = (1u << TBVHI_HALF_SIZE_BITS) - 1;
    return tbvhi_minu((tbvhi_bits(size) + round_up - low_bits) >> TBVHI_HALF_SIZE_BITS, TBVHI_LARGEST_HALF_SIZE);
}

/* A decoder shifts the word left to get the first size, and takes the whole word as the second, which saves it a mask.
 * So the first size's bits are also the low bits of the second:
 *
 *     1.0 (0x3f800000) and 3.0 (0x40400000) are packed as 0x40403f80, and decoded as 1.0 and 3.004. */
TBVHI_INLINE uint32_t tbvhi_pack_half_sizes(float first, float second) {
    const uint32_t low = tbvhi_round_half_size(first, 0);
    return tbvhi_round_half_size(second, low) << TBVHI_HALF_SIZE_BITS | low;
}

/* The size is measured from the centre as it was rounded, and is itself rounded up. An empty box's is negative. */
TBVHI_INLINE void tbvhi_center_child(const tbvhi_node *node, unsigned child, float center[3], float half_size[4]) {
    const tbvhi_bounds box = tbvhi_child_bounds(node, child);
    const tbvhi_f4 middle = tbvhi_f4_rounded(tbvhi_f4_add(tbvhi_f4_scale(box.lo, 0.5f), tbvhi_f4_scale(box.hi, 0.5f)));
    const tbvhi_f4 half = tbvhi_f4_max(tbvhi_f4_sub(box.hi, middle), tbvhi_f4_sub(middle, box.lo));
    const tbvhi_f4 margin = tbvhi_f4_scale(tbvhi_bounds_reach(box), TBVHI_DEVICE_MARGIN);
    memcpy(center, &middle, 3 * sizeof(float));
    tbvhi_f4_store(half_size, tbvhi_f4_scale(tbvhi_f4_add(half, margin), 1.0f + TBVHI_PAD));
}

static void tbvhi_write_pair(tbvhi_pair *pair, const tbvhi_node *node, unsigned first) {
    float sizes[2][4];
    for (unsigned i = 0; i < 2; i++) {
        tbvhi_center_child(node, first + i, pair->child[i].center, sizes[i]);
        pair->child[i].link = node->links[first + i];
    }
    for (unsigned axis = 0; axis < 3; axis++)
        pair->half_sizes[axis] = tbvhi_pack_half_sizes(sizes[0][axis], sizes[1][axis]);
    pair->zero = 0;
}

/* `second` is NULL in a 2-way node. The rows are stored as whole vectors, because a vector load would stall on values
 * that were just stored one by one. */
TBVHI_INLINE void tbvhi_read_pairs(const tbvhi_pair *first, const tbvhi_pair *second, tbvhi_node *node) {
    static const tbvhi_pair empty = {{{{0, 0, 0}, TBVHI_NO_CHILD}, {{0, 0, 0}, TBVHI_NO_CHILD}},
                                     {TBVHI_EMPTY_HALF_SIZES, TBVHI_EMPTY_HALF_SIZES, TBVHI_EMPTY_HALF_SIZES},
                                     0};
    if (!second) second = &empty;
    tbvhi_f4 centers[4] = {tbvhi_f4_load(&first->child[0]), tbvhi_f4_load(&first->child[1]),
                           tbvhi_f4_load(&second->child[0]), tbvhi_f4_load(&second->child[1])};
    tbvhi_f4_transpose(centers);
    tbvhi_clear_node(node);
    TBVHI_UNROLL
    for (size_t axis = 0; axis < 3; axis++) {
        const uint32_t a = first->half_sizes[axis], b = second->half_sizes[axis];
        const tbvhi_f4 half_sizes = tbvhi_f4_set(tbvhi_float(a << TBVHI_HALF_SIZE_BITS), tbvhi_float(a),
                                                 tbvhi_float(b << TBVHI_HALF_SIZE_BITS), tbvhi_float(b));
        tbvhi_f4_store(node->planes[2 * axis], tbvhi_f4_sub(centers[axis], half_sizes));
        tbvhi_f4_store(node->planes[2 * axis + 1], tbvhi_f4_add(centers[axis], half_sizes));
    }
    const uint32_t links[4] = {first->child[0].link, first->child[1].link, second->child[0].link,
                               second->child[1].link};
    memcpy(node->links, links, sizeof links);
}

static void tbvhi_bvh2_write(void *bytes, const tbvhi_node *node) { tbvhi_write_pair((tbvhi_pair *)bytes, node, 0); }
static void tbvhi_bvh2_read(const void *bytes, tbvhi_node *node) {
    tbvhi_read_pairs((const tbvhi_pair *)bytes, NULL, node);
}

static void tbvhi_bvh4_write(void *bytes, const tbvhi_node *node) {
    tbvhi_write_pair((tbvhi_pair *)bytes, node, 0);
    tbvhi_write_pair((tbvhi_pair *)bytes + 1, node, 2);
}

static void tbvhi_bvh4_read(const void *bytes, tbvhi_node *node) {
    tbvhi_read_pairs((const tbvhi_pair *)bytes, (const tbvhi_pair *)bytes + 1, node);
}

/* ---- CWBVH: eight children, whose planes are bytes on a grid of the node's own ---- */

/* Ylitie, Karras and Laine, "Efficient incoherent ray traversal on GPUs through compressed wide BVHs", 2017. */
typedef struct tbvhi_cwbvh_node {
    float origin[3];
    uint8_t exponents[3], inner_mask;
    uint32_t first_node, first_slot;
    uint8_t meta[8]; /* src/format.h has examples */
    uint8_t lo[3][8], hi[3][8];
} tbvhi_cwbvh_node;

TBVHI_STATIC_ASSERT(cwbvh_node_size, sizeof(tbvhi_cwbvh_node) == (size_t)TBVHI_CWBVH_QUADS * TBVHI_QUAD_BYTES);

#define TBVHI_CWBVH_POSITIONS (1u << TBVHI_CWBVH_POSITION_BITS)

TBVHI_INLINE uint32_t tbvhi_cwbvh_meta(uint32_t count, uint32_t position) {
    TBVHI_ASSERT(count <= TBVHI_CWBVH_MAX_LEAF && position < TBVHI_CWBVH_POSITIONS);
    return ((1u << count) - 1) << TBVHI_CWBVH_POSITION_BITS | position;
}

TBVHI_INLINE uint32_t tbvhi_meta_unary(uint32_t meta) { return meta >> TBVHI_CWBVH_POSITION_BITS; }
TBVHI_INLINE uint32_t tbvhi_meta_position(uint32_t meta) { return meta % TBVHI_CWBVH_POSITIONS; }

typedef struct tbvhi_grid {
    float origin, cell;
    float margin;
} tbvhi_grid;

TBVHI_INLINE tbvhi_grid tbvhi_fit_grid(const tbvhi_node *node, size_t axis) {
    const float *lows = node->planes[2 * axis], *highs = node->planes[2 * axis + 1];
    float low[4], high[4];
    tbvhi_f4_store(low, tbvhi_f4_min(tbvhi_f4_load(lows), tbvhi_f4_load(lows + 4)));
    tbvhi_f4_store(high, tbvhi_f4_max(tbvhi_f4_load(highs), tbvhi_f4_load(highs + 4)));
    float lo = tbvhi_minf(tbvhi_minf(low[0], low[1]), tbvhi_minf(low[2], low[3]));
    float hi = tbvhi_maxf(tbvhi_maxf(high[0], high[1]), tbvhi_maxf(high[2], high[3]));
    if (lo > hi) lo = hi = 0.0f;
    const double rounding = tbvhi_maxf(fabsf(lo), fabsf(hi)) * (double)TBVHI_DEVICE_MARGIN;
    const double margin = ((double)hi - lo + 4 * rounding) * TBVHI_GRID_MARGIN_SHARE + rounding;
    tbvhi_grid grid;
    grid.margin = (float)margin;
    /* The origin is a float, so it has room for a rounding of its own. */
    grid.origin = tbvhi_rounded(tbvhi_saturate(lo - margin - rounding / 2));
    grid.cell = tbvhi_maxf((float)((hi + margin - grid.origin) / TBVHI_GRID_CELLS), FLT_MIN);
    /* Round it up to a power of two. */
    grid.cell = tbvhi_float((tbvhi_bits(grid.cell) + (1u << TBVHI_MANTISSA_BITS) - 1) & TBVHI_EXPONENT_MASK);
    return grid;
}

/* Rounds four children's planes outward. An empty box comes out inverted. */
TBVHI_INLINE void tbvhi_quantize(const tbvhi_grid *grid, const float *lows, const float *highs, uint8_t *lo,
                                 uint8_t *hi) {
    const float per_cell = 1.0f / grid->cell;
    const tbvhi_f4 origin = tbvhi_f4_splat(grid->origin * per_cell), margin = tbvhi_f4_splat(grid->margin * per_cell);
    const tbvhi_f4 low = tbvhi_f4_rounded(tbvhi_f4_sub(tbvhi_f4_scale(tbvhi_f4_load(lows), per_cell), origin));
    const tbvhi_f4 high = tbvhi_f4_rounded(tbvhi_f4_sub(tbvhi_f4_scale(tbvhi_f4_load(highs), per_cell), origin));
    const tbvhi_f4 down = tbvhi_f4_sub(low, margin), up = tbvhi_f4_add(high, margin);
    uint32_t floors[4], ceilings[4];
    tbvhi_f4_truncate(tbvhi_f4_clamp(down, 0.0f, TBVHI_GRID_CELLS), floors);
    tbvhi_f4_truncate(tbvhi_f4_clamp(tbvhi_f4_add(up, tbvhi_f4_splat(1.0f)), 0.0f, TBVHI_GRID_CELLS), ceilings);
    for (unsigned i = 0; i < 4; i++) {
        lo[i] = (uint8_t)floors[i];
        hi[i] = (uint8_t)ceilings[i];
    }
}

/* Decodes four planes. It finds half of each and doubles that, because the grid of a box that spans all the floats is
 * wider than the largest float. */
TBVHI_INLINE void tbvhi_dequantize(float origin, float cell, const uint8_t *bytes, float *planes) {
    const tbvhi_f4 steps = tbvhi_f4_set(bytes[0], bytes[1], bytes[2], bytes[3]);
    const tbvhi_f4 half = tbvhi_f4_add(tbvhi_f4_scale(steps, 0.5f * cell), tbvhi_f4_splat(0.5f * origin));
    tbvhi_f4_store(planes, tbvhi_f4_add(half, half));
}

/* The inner children are consecutive nodes and the leaves consecutive slots, in the order of the children. */
static void tbvhi_cwbvh_write(void *bytes, const tbvhi_node *node) {
    tbvhi_cwbvh_node *to = (tbvhi_cwbvh_node *)bytes;
    for (size_t axis = 0; axis < 3; axis++) {
        const tbvhi_grid grid = tbvhi_fit_grid(node, axis);
        to->origin[axis] = grid.origin;
        to->exponents[axis] = (uint8_t)(tbvhi_bits(grid.cell) >> TBVHI_MANTISSA_BITS);
        for (size_t first = 0; first < 8; first += 4)
            tbvhi_quantize(&grid, node->planes[2 * axis] + first, node->planes[2 * axis + 1] + first,
                           to->lo[axis] + first, to->hi[axis] + first);
    }
    uint32_t inner_mask = 0, first_node = 0, first_slot = 0;
    for (unsigned child = 0; child < 8; child++) {
        const uint32_t link = node->links[child];
        uint32_t meta = 0;
        if (!tbvhi_is_leaf(link)) {
            if (!inner_mask) first_node = link;
            inner_mask |= 1u << child;
            meta = tbvhi_cwbvh_meta(1, TBVHI_CWBVH_INNER + child);
        } else if (link != TBVHI_NO_CHILD) {
            if (!first_slot) first_slot = tbvhi_leaf_first(link);
            TBVHI_ASSERT(tbvhi_leaf_first(link) + tbvhi_leaf_count(link) <= first_slot + TBVHI_CWBVH_INNER);
            meta = tbvhi_cwbvh_meta(tbvhi_leaf_count(link), tbvhi_leaf_first(link) - first_slot);
        }
        to->meta[child] = (uint8_t)meta;
    }
    to->inner_mask = (uint8_t)inner_mask;
    to->first_node = first_node;
    to->first_slot = first_slot;
}

static void tbvhi_cwbvh_read(const void *bytes, tbvhi_node *node) {
    const tbvhi_cwbvh_node *from = (const tbvhi_cwbvh_node *)bytes;
    for (size_t axis = 0; axis < 3; axis++) {
        const float cell = tbvhi_float((uint32_t)from->exponents[axis] << TBVHI_MANTISSA_BITS);
        for (size_t first = 0; first < 8; first += 4) {
            tbvhi_dequantize(from->origin[axis], cell, from->lo[axis] + first, node->planes[2 * axis] + first);
            tbvhi_dequantize(from->origin[axis], cell, from->hi[axis] + first, node->planes[2 * axis + 1] + first);
        }
    }
    uint32_t next_node = from->first_node;
    for (unsigned child = 0; child < 8; child++) {
        const uint32_t meta = from->meta[child];
        if (from->inner_mask >> child & 1u)
            node->links[child] = next_node++;
        else if (tbvhi_meta_unary(meta))
            node->links[child] = tbvhi_leaf_link(from->first_slot + tbvhi_meta_position(meta),
                                                 tbvhi_highest_bit(tbvhi_meta_unary(meta)) + 1);
        else
            node->links[child] = TBVHI_NO_CHILD;
    }
}

/* A kernel reads the meta bytes where the CPU reads the mask, so a loaded node must have them agree. */
static bool tbvhi_cwbvh_is_valid(const void *bytes) {
    const tbvhi_cwbvh_node *node = (const tbvhi_cwbvh_node *)bytes;
    bool valid = node->first_node < TBVHI_MAX_SLOTS && node->first_slot < TBVHI_MAX_SLOTS - TBVHI_CWBVH_POSITIONS;
    uint32_t slots = 0;
    for (unsigned child = 0; child < 8; child++) {
        const uint32_t meta = node->meta[child], unary = tbvhi_meta_unary(meta);
        if (node->inner_mask >> child & 1u) {
            valid &= meta == tbvhi_cwbvh_meta(1, TBVHI_CWBVH_INNER + child);
        } else if (meta) {
            valid &=
                (unary == 1 || unary == 3 || unary == 7) && tbvhi_meta_position(meta) == slots && node->first_slot != 0;
            slots += unary == 7 ? 3 : unary == 3 ? 2 : 1;
        }
    }
    return valid;
}

/* A kernel does not sort the children. It visits them in the order of child XOR octant, where the octant has a bit for
 * each axis along which the ray runs backward. That is near to far if child 0 lies towards -x, -y, -z, child 1 towards
 * +x, -y, -z, and so on. A box's gain in a corner is how far it lies in that direction. The boxes choose greedily, the
 * one with the most to gain first. */
static void tbvhi_cwbvh_arrange(const tbvhi_bounds *boxes, unsigned count, unsigned *children) {
    tbvhi_bounds all = tbvhi_bounds_empty();
    for (unsigned box = 0; box < count; box++) all = tbvhi_bounds_union(all, boxes[box]);
    const tbvhi_f4 middle = tbvhi_bounds_centroid(all);
    float gains[TBVHI_MAX_WIDTH][8];
    for (unsigned box = 0; box < count; box++) {
        float offset[4]; /* scaled down, so that three add up without overflow */
        tbvhi_f4_store(offset, tbvhi_f4_scale(tbvhi_f4_sub(tbvhi_bounds_centroid(boxes[box]), middle), 0.25f));
        const tbvhi_f4 xy = tbvhi_f4_add(tbvhi_f4_scale(tbvhi_f4_set(-1, 1, -1, 1), offset[0]),
                                         tbvhi_f4_scale(tbvhi_f4_set(-1, -1, 1, 1), offset[1]));
        tbvhi_f4_store(gains[box], tbvhi_f4_sub(xy, tbvhi_f4_splat(offset[2])));
        tbvhi_f4_store(gains[box] + 4, tbvhi_f4_add(xy, tbvhi_f4_splat(offset[2])));
    }
    uint32_t free_corners = TBVHI_ALL_CHILDREN;
    for (uint32_t waiting = (1u << count) - 1; waiting;) {
        /* The best pairing so far, as 8 * box + corner. */
        unsigned best = 8 * tbvhi_lowest_bit(waiting) + tbvhi_lowest_bit(free_corners);
        float best_gain = -FLT_MAX;
        for (uint32_t rest = waiting; rest; rest &= rest - 1) {
            for (uint32_t open = free_corners; open; open &= open - 1) {
                const unsigned box = tbvhi_lowest_bit(rest), corner = tbvhi_lowest_bit(open);
                best = gains[box][corner] > best_gain ? 8 * box + corner : best;
                best_gain = tbvhi_maxf(gains[box][corner], best_gain);
            }
        }
        children[best / 8] = best % 8;
        waiting &= ~(1u << best / 8);
        free_corners &= ~(1u << best % 8);
    }
}

/* ---- The table of layouts ---- */

typedef struct tbvhi_layout {
    size_t node_size;
    unsigned width;    /* the most children of a node */
    unsigned max_leaf; /* the most primitives in a leaf */
    /* Encodes a node, and reads only its first `width` children. */
    void (*write)(void *bytes, const tbvhi_node *node);
    /* Decodes a node, whose boxes may come out larger than they went in. It fills all eight children, so a narrower
     * layout starts with tbvhi_clear_node. NULL if the bytes are a tbvhi_node. */
    void (*read)(const void *bytes, tbvhi_node *node);
    /* Says which child of the node each box becomes. NULL if any order will do. */
    void (*arrange)(const tbvhi_bounds *boxes, unsigned count, unsigned *children);
    /* Checks the fields of a loaded node that a kernel reads and `read` does not. NULL if there are none. */
    bool (*is_valid)(const void *bytes);
} tbvhi_layout;

static void tbvhi_cpu_write(void *bytes, const tbvhi_node *node) { memcpy(bytes, node, sizeof *node); }

/* The rows are in the order of tbvh_layout. */
static const tbvhi_layout tbvhi_layouts[] = {
    {sizeof(tbvhi_node), 8, TBVHI_MAX_LEAF, tbvhi_cpu_write, NULL, NULL, NULL},
    {sizeof(tbvhi_pair), 2, TBVHI_MAX_LEAF, tbvhi_bvh2_write, tbvhi_bvh2_read, NULL, NULL},
    {2 * sizeof(tbvhi_pair), 4, TBVHI_MAX_LEAF, tbvhi_bvh4_write, tbvhi_bvh4_read, NULL, NULL},
    {sizeof(tbvhi_cwbvh_node), 8, TBVHI_CWBVH_MAX_LEAF, tbvhi_cwbvh_write, tbvhi_cwbvh_read, tbvhi_cwbvh_arrange,
     tbvhi_cwbvh_is_valid},
};

/* ---- The block: a tree as one run of bytes, with no pointers ----
 *
 *     | header | nodes ... | gap | slot 0 | slots ... | gap | data | meshes | index |
 *
 * The root is node 0, and a node's children come after it. With motion, each node is there once for each key frame. The
 * last three parts are the sections, which most trees lack. docs/formats.md describes every byte. Saved files and
 * devices both get the block as it is. */

typedef struct tbvhi_header {
    uint32_t format; /* the layout, and the TBVHI_HAS_ bits */
    uint32_t kind;
    uint32_t slot_offset; /* from the header, in quads */
    float magnitude;      /* the largest coordinate of the bounds */
    uint32_t tag;
    uint32_t node_count, slot_count, prim_count;
    tbvh_box bounds;
    uint32_t quality, left_out, depth;
    float sah_cost, built_sah_cost;
    float local_cost, built_local_cost; /* 0 until the first refit; see scene/slowdown.h */
    uint32_t without_area;
    uint32_t zero[2];
    /* A file of version 1 has none of the rest. */
    uint32_t key_frames;                             /* 0 without motion */
    uint32_t data_offset, mesh_offset, index_offset; /* as slot_offset; 0 for a section that is absent */
    uint32_t levels;                                 /* 0 except in a scene of scenes, like path_count */
    uint32_t data_count, mesh_count, path_count;
} tbvhi_header;

#define TBVHI_QUAD_OF(type, field) (offsetof(type, field) / TBVHI_QUAD_BYTES)

TBVHI_STATIC_ASSERT(header_size, sizeof(tbvhi_header) == (size_t)TBVHI_HEADER_QUADS * TBVHI_QUAD_BYTES);
TBVHI_STATIC_ASSERT(header_tag, TBVHI_QUAD_OF(tbvhi_header, tag) == TBVHI_HEADER_TAG_QUAD);
TBVHI_STATIC_ASSERT(header_bounds,
                    offsetof(tbvhi_header, bounds) == (size_t)TBVHI_HEADER_BOUNDS_QUAD * TBVHI_QUAD_BYTES);

TBVHI_STATIC_ASSERT(header_sections, TBVHI_QUAD_OF(tbvhi_header, key_frames) == TBVHI_HEADER_SECTIONS_QUAD &&
                                         TBVHI_QUAD_OF(tbvhi_header, levels) == TBVHI_HEADER_COUNTS_QUAD);

/* The public header spells out its values for its readers. They must be those that the kernels have. */
TBVHI_STATIC_ASSERT(same_none, TBVH_NONE == TBVHI_NONE);
TBVHI_STATIC_ASSERT(same_depth, TBVH_MAX_DEPTH == TBVHI_MAX_DEPTH && TBVH_MAX_LEVELS == TBVHI_MAX_LEVELS);
TBVHI_STATIC_ASSERT(same_layouts, TBVH_LAYOUT_BVH2 == TBVHI_LAYOUT_BVH2 && TBVH_LAYOUT_BVH4 == TBVHI_LAYOUT_BVH4 &&
                                      TBVH_LAYOUT_CWBVH == TBVHI_LAYOUT_CWBVH);
TBVHI_STATIC_ASSERT(same_kinds, TBVH_KIND_TRIANGLES == TBVHI_KIND_TRIANGLES && TBVH_KIND_SHAPES == TBVHI_KIND_SHAPES &&
                                    TBVH_KIND_INSTANCES == TBVHI_KIND_INSTANCES &&
                                    TBVH_KIND_CURVES == TBVHI_KIND_CURVES);
TBVHI_STATIC_ASSERT(same_culls, TBVH_CULL_NONE == TBVHI_CULL_NONE && TBVH_CULL_BACK == TBVHI_CULL_BACK &&
                                    TBVH_CULL_FRONT == TBVHI_CULL_FRONT);

/* These cross to a device as bytes. */
TBVHI_STATIC_ASSERT(ray_and_hit_size, sizeof(tbvh_ray) == 32 && sizeof(tbvh_hit) == 20);
TBVHI_STATIC_ASSERT(sphere_and_point_size, sizeof(tbvh_sphere) == 16 && sizeof(tbvh_point) == 32);
TBVHI_STATIC_ASSERT(location_and_surface_size, sizeof(tbvh_location) == 44 && sizeof(tbvh_surface) == 176);

TBVHI_INLINE tbvh_layout tbvhi_layout_of(const tbvhi_header *header) {
    return (tbvh_layout)(header->format & TBVHI_LAYOUT_MASK);
}

/* How often each node and each vertex is stored. */
TBVHI_INLINE uint32_t tbvhi_frame_count(const tbvhi_header *header) { return tbvhi_maxu(header->key_frames, 1); }

/* `offset` is one of the header's. */
TBVHI_INLINE void *tbvhi_section_at(const tbvhi_header *header, uint32_t offset) {
    return (char *)header + (size_t)offset * TBVHI_QUAD_BYTES;
}

typedef struct tbvhi_block {
    tbvhi_header *header; /* also the start of the allocation */
    char *nodes, *slots;
    size_t size;
} tbvhi_block;

/* The nodes and the slots each start at a multiple of this many bytes, and so does the next block. */
#define TBVHI_SECTION_ALIGNMENT 128u

TBVHI_INLINE uint64_t tbvhi_align_section(uint64_t size) {
    return (size + TBVHI_SECTION_ALIGNMENT - 1) / TBVHI_SECTION_ALIGNMENT * TBVHI_SECTION_ALIGNMENT;
}

static uint64_t tbvhi_nodes_size(const tbvhi_header *header) {
    return (uint64_t)header->node_count * tbvhi_frame_count(header) * tbvhi_layouts[tbvhi_layout_of(header)].node_size;
}

/* The last gap is at least this long, so that vector loads and prefetches may run past the last slot. */
#define TBVHI_BLOCK_TAIL_BYTES 256u

/* Fetches a node, or most of a leaf. */
TBVHI_INLINE void tbvhi_prefetch_lines(const char *start) {
    tbvhi_prefetch(start);
    tbvhi_prefetch(start + TBVHI_CACHE_LINE);
    tbvhi_prefetch(start + 2 * TBVHI_CACHE_LINE);
    tbvhi_prefetch(start + 3 * TBVHI_CACHE_LINE);
}

/* A kernel's offsets are 32-bit numbers of quads. */
static bool tbvhi_is_addressable(uint64_t size) {
    return size <= SIZE_MAX / 2 && size / TBVHI_QUAD_BYTES <= UINT32_MAX;
}

/* ---- A tree as the library holds it: its block, its options and the functions that trace it ---- */

/* The distinct trees that a scene's instances use. The scene is one of the owners of each. */
typedef struct tbvhi_blas_list {
    tbvh_bvh **trees;
    size_t *offsets;        /* in the device's buffer; one more than there are trees, for its end */
    size_t *packed_offsets; /* the same in a saved file. They differ only in an editable scene. */
    size_t top_room;        /* the bytes before the first tree that an editable scene keeps for its top level */
    uint32_t count;
    /* Only a list of residents has these: see scene/residents.h. */
    uint32_t *inner_offsets;
    void *copies;
} tbvhi_blas_list;

/* These two are defined in trace/. */
typedef struct tbvhi_rules tbvhi_rules;
typedef struct tbvhi_isa tbvhi_isa;

/* Looks for a hit that beats *hit, and returns whether it found one. */
typedef bool tbvhi_trace_function(const tbvh_bvh *bvh, const tbvh_ray *ray, tbvh_hit *hit, const tbvhi_rules *rules);

struct tbvh_bvh {
    tbvhi_block block;
    tbvhi_trace_function *trace[2]; /* for the closest hit, and for any hit */
    float near_limit;               /* see scene/near_limit.h */
    const tbvhi_layout *layout;
    const tbvhi_isa *isa;
    tbvh_kind kind;
    tbvh_options options;
    tbvhi_atomic owners; /* the caller's handle, and the scenes that use the tree */
    uint64_t revision;   /* of the block; see scene/revision.h */
    void *index;         /* made on demand, if the block has none; see tree/index.h */
    void *winding;       /* made on demand; see geometry/winding_data.h */

    /* The rest is for instanced scenes. */
    tbvhi_blas_list blases;
    tbvhi_blas_list residents; /* of a scene of scenes in a device's layout; see scene/residents.h */
    tbvh_bvh *top_level;       /* in a device's layout, the owner of the block; likewise */
    uint32_t most_levels;      /* see scene/nesting.h */
    uint32_t blases_revision;  /* counts the changes to the device's buffer, unless the scene is editable */
    uint32_t *slot_of_instance;
    tbvhi_atomic holders;         /* the lists of BLASes that it is in */
    bool holds_shapes;            /* at any level */
    bool holds_splits;            /* likewise */
    uint32_t mask_of_other_kinds; /* see tbvhi_sees_only_triangles */
};

/* A plain tree is one of static triangles in TBVH_LAYOUT_CPU. */
TBVHI_INLINE bool tbvhi_is_plain(const tbvh_bvh *bvh) {
    return bvh->options.layout == TBVH_LAYOUT_CPU && bvh->kind == TBVH_KIND_TRIANGLES && !bvh->block.header->key_frames;
}

TBVHI_INLINE const tbvhi_node *tbvhi_cpu_node(const tbvh_bvh *bvh, uint32_t index) {
    TBVHI_ASSERT(index < bvh->block.header->node_count);
    return (const tbvhi_node *)(const void *)bvh->block.nodes + index;
}

/* Gives a node of any layout, in one key frame. One that must be decoded is put in `buffer`. */
TBVHI_INLINE const tbvhi_node *tbvhi_read_frame(const tbvh_bvh *bvh, uint32_t index, uint32_t frame,
                                                tbvhi_node *buffer) {
    const tbvhi_header *header = bvh->block.header;
    TBVHI_ASSERT(index < header->node_count && frame < tbvhi_frame_count(header));
    const size_t position = (size_t)index * tbvhi_frame_count(header) + frame;
    if (!bvh->layout->read) return (const tbvhi_node *)(const void *)bvh->block.nodes + position;
    bvh->layout->read(bvh->block.nodes + position * bvh->layout->node_size, buffer);
    return buffer;
}

/* The same in the first key frame, which has the links of them all. */
TBVHI_INLINE const tbvhi_node *tbvhi_read_node(const tbvh_bvh *bvh, uint32_t index, tbvhi_node *buffer) {
    return tbvhi_read_frame(bvh, index, 0, buffer);
}

TBVHI_NOINLINE const tbvhi_node *tbvhi_blend_node(const tbvh_bvh *bvh, uint32_t index, tbvhi_moment moment,
                                                  tbvhi_node *buffer) {
    tbvhi_node next_buffer;
    const tbvhi_node *first = tbvhi_read_frame(bvh, index, moment.frame, buffer);
    const tbvhi_node *second = tbvhi_read_frame(bvh, index, moment.frame + 1, &next_buffer);
    for (unsigned row = 0; row < 6; row++)
        for (unsigned i = 0; i < TBVHI_MAX_WIDTH; i += 4)
            tbvhi_f4_store(&buffer->planes[row][i], tbvhi_blend(tbvhi_f4_load(&first->planes[row][i]),
                                                                tbvhi_f4_load(&second->planes[row][i]), moment.share));
    memcpy(buffer->links, second->links, sizeof buffer->links);
    return buffer;
}

/* The same at a moment of the tree's own. */
TBVHI_INLINE const tbvhi_node *tbvhi_node_at(const tbvh_bvh *bvh, uint32_t index, tbvhi_moment moment,
                                             tbvhi_node *buffer) {
    return bvh->block.header->key_frames ? tbvhi_blend_node(bvh, index, moment, buffer)
                                         : tbvhi_read_node(bvh, index, buffer);
}

TBVHI_INLINE tbvhi_moment tbvhi_moment_of(const tbvh_bvh *bvh, float time) {
    return tbvhi_moment_at(time, bvh->block.header->key_frames);
}

/* The most instances on a path from the tree down. */
TBVHI_INLINE uint32_t tbvhi_levels(const tbvh_bvh *bvh) {
    return bvh->kind == TBVH_KIND_INSTANCES ? tbvhi_maxu(bvh->block.header->levels, 1) : 0;
}

/* How many values of tbvh_hit.instance an instance of the tree takes. `bvh` may be NULL. */
TBVHI_INLINE uint32_t tbvhi_path_count(const tbvh_bvh *bvh) {
    if (!bvh || bvh->kind != TBVH_KIND_INSTANCES) return 1;
    const tbvhi_header *header = bvh->block.header;
    return tbvhi_maxu(header->levels ? header->path_count : header->prim_count, 1);
}

/* Whether a query with this mask can meet neither curves nor shapes. In a scene, the outermost instances decide. */
TBVHI_INLINE bool tbvhi_sees_only_triangles(const tbvh_bvh *bvh, uint32_t mask) {
    return bvh->kind == TBVH_KIND_INSTANCES ? !(bvh->mask_of_other_kinds & mask) : bvh->kind == TBVH_KIND_TRIANGLES;
}

/* Whether a primitive has several slots, at any level: a triangle after spatial splits, or a segment in pieces. */
TBVHI_INLINE bool tbvhi_has_splits(const tbvh_bvh *bvh) {
    return bvh->holds_splits || bvh->block.header->slot_count - 1 > bvh->block.header->prim_count;
}

/* The trees that follow a scene's top level in a device's buffer. */
TBVHI_INLINE const tbvhi_blas_list *tbvhi_device_list(const tbvh_bvh *scene) {
    return scene->residents.trees ? &scene->residents : &scene->blases;
}

/* ---- How segments and moving triangles are stored ----
 *
 * Their slots name vertices in the block's data, where each vertex has its key frames side by side. So key frames and
 * pieces share what they can, and a segment finds its neighbours. Vertex 0 is all zeros, and serves what is left out.
 */

typedef struct tbvhi_vertex {
    float xyz[3], radius;
} tbvhi_vertex;

typedef struct tbvhi_moving_triangle {
    uint32_t vertices[3], prim;
} tbvhi_moving_triangle;

typedef struct tbvhi_segment {
    uint32_t vertex, prim;
    uint32_t flags; /* src/format.h lists them */
    uint32_t zero;
} tbvhi_segment;

TBVHI_STATIC_ASSERT(indexed_sizes,
                    sizeof(tbvhi_vertex) == TBVHI_QUAD_BYTES &&
                        sizeof(tbvhi_moving_triangle) == (size_t)TBVHI_INDEXED_QUADS * TBVHI_QUAD_BYTES &&
                        sizeof(tbvhi_segment) == sizeof(tbvhi_moving_triangle));

/* The vertices of a tree at one moment. */
typedef struct tbvhi_vertices {
    const tbvhi_vertex *first; /* vertex 0 in the moment's key frame */
    size_t frames;
    float share;
    bool blends; /* whether the next key frame counts too */
} tbvhi_vertices;

TBVHI_INLINE tbvhi_vertices tbvhi_vertices_in_frame(const tbvhi_header *header, const void *data, uint32_t frame) {
    const tbvhi_vertices vertices = {(const tbvhi_vertex *)data + frame, tbvhi_frame_count(header), 0.0f, false};
    return vertices;
}

TBVHI_INLINE tbvhi_vertices tbvhi_vertices_at(const tbvhi_header *header, const void *data, tbvhi_moment moment) {
    tbvhi_vertices vertices = tbvhi_vertices_in_frame(header, data, moment.frame);
    vertices.share = moment.share;
    vertices.blends = header->key_frames != 0;
    return vertices;
}

TBVHI_INLINE tbvhi_vertices tbvhi_vertices_of(const tbvh_bvh *bvh, tbvhi_moment moment) {
    const tbvhi_header *header = bvh->block.header;
    return tbvhi_vertices_at(header, tbvhi_section_at(header, header->data_offset), moment);
}

TBVHI_INLINE tbvhi_f4 tbvhi_vertex_at(const tbvhi_vertices *vertices, uint32_t index) {
    const tbvhi_vertex *vertex = vertices->first + index * vertices->frames;
    return vertices->blends ? tbvhi_blend(tbvhi_f4_load(vertex), tbvhi_f4_load(vertex + 1), vertices->share)
                            : tbvhi_f4_load(vertex);
}

TBVHI_INLINE const tbvhi_moving_triangle *tbvhi_moving_triangles(const tbvh_bvh *bvh, uint32_t link) {
    return (const tbvhi_moving_triangle *)(const void *)bvh->block.slots + tbvhi_leaf_first(link);
}

TBVHI_INLINE const tbvhi_segment *tbvhi_segments(const tbvh_bvh *bvh, uint32_t link) {
    return (const tbvhi_segment *)(const void *)bvh->block.slots + tbvhi_leaf_first(link);
}

TBVHI_INLINE uint32_t tbvhi_last_vertex(const tbvhi_segment *segment) {
    return segment->vertex + (segment->flags & TBVHI_IS_SEGMENT);
}

TBVHI_INLINE tbvhi_cone tbvhi_cone_of(const tbvhi_vertices *vertices, const tbvhi_segment *segment) {
    return tbvhi_cone_between(tbvhi_vertex_at(vertices, segment->vertex),
                              tbvhi_vertex_at(vertices, tbvhi_last_vertex(segment)));
}

#define TBVHI_MAX_PIECES (1u << TBVHI_PIECE_BITS)
#define TBVHI_PIECE_FLAGS (~0u << TBVHI_PIECE_SHIFT)
TBVHI_INLINE uint32_t tbvhi_piece(const tbvhi_segment *segment) {
    return segment->flags >> TBVHI_PIECE_SHIFT & (TBVHI_MAX_PIECES - 1);
}
TBVHI_INLINE uint32_t tbvhi_piece_count(const tbvhi_segment *segment) {
    return (segment->flags >> TBVHI_LAST_PIECE_SHIFT) + 1;
}

/* ---- The primitives that a build or a refit is given, whatever their kind ---- */

typedef struct tbvhi_source {
    /* What the tree's header takes from its contents: the kind, the tag, the features, the numbers of primitives and
     * key frames, and what the sections hold. It gets an index if `index_offset` is not 0. */
    tbvhi_header header;
    uint32_t count;            /* a long segment counts once for each of its pieces */
    tbvh_mesh mesh;            /* of static triangles; the stride and the index size are never 0 */
    const uint32_t *numbers;   /* of those triangles in hits; NULL = 0, 1, 2 and so on */
    const tbvh_box *boxes;     /* of shapes and instances */
    const void *slots;         /* of instances, segments and moving triangles, ready to be copied into the block */
    const void *data, *meshes; /* the contents of those sections */
    uint32_t frame;            /* the key frame whose boxes are being fitted */
} tbvhi_source;

static void tbvhi_start_source(tbvhi_source *source, tbvh_kind kind, uint32_t count) {
    memset(source, 0, sizeof *source);
    source->header.kind = (uint32_t)kind;
    source->header.prim_count = source->count = count;
}

/* ---- A node's children on their way into a block, in a build or a refit ---- */

/* The primitives that no query finds. */
typedef struct tbvhi_unfound {
    uint32_t left_out, without_area;
} tbvhi_unfound;

TBVHI_INLINE void tbvhi_add_unfound(tbvhi_unfound *sum, tbvhi_unfound more) {
    sum->left_out += more.left_out;
    sum->without_area += more.without_area;
}

/* The leaves of a node have consecutive slots. Their primitives are listed in one run, so that one loop serves them all
 * and its cache misses overlap. The run has room for one leaf more, because leaves are copied in at their greatest
 * length. */
typedef struct tbvhi_children {
    tbvhi_bounds boxes[TBVHI_MAX_WIDTH];
    uint32_t links[TBVHI_MAX_WIDTH];
    uint32_t prims[(TBVHI_MAX_WIDTH + 1) * TBVHI_MAX_LEAF];
    uint8_t leaf_of[(TBVHI_MAX_WIDTH + 1) * TBVHI_MAX_LEAF]; /* the child that each primitive is in */
    uint32_t prim_count;
    tbvhi_unfound unfound; /* counted as the slots are written */
} tbvhi_children;

/* The slot of the run's first primitive. */
TBVHI_INLINE uint32_t tbvhi_first_slot(const tbvhi_children *children) {
    return tbvhi_leaf_first(children->links[children->leaf_of[0]]);
}

/* Makes a child a leaf. The caller has just written its primitives at the end of the run. */
TBVHI_INLINE void tbvhi_add_leaf(tbvhi_children *children, unsigned child, uint32_t link) {
    TBVHI_ASSERT(children->prim_count == 0 ||
                 tbvhi_leaf_first(link) == tbvhi_first_slot(children) + children->prim_count);
    children->links[child] = link;
    memset(children->leaf_of + children->prim_count, (int)child, TBVHI_MAX_LEAF);
    children->prim_count += tbvhi_leaf_count(link);
}

/* ---- Custom shapes as a kind of primitive. kinds.h describes these functions. ---- */

typedef struct tbvhi_shape_slot {
    tbvh_box box;
    uint32_t prim;
    uint32_t live; /* 0 if the shape is left out */
} tbvhi_shape_slot;

TBVHI_STATIC_ASSERT(shape_size, sizeof(tbvhi_shape_slot) == (size_t)TBVHI_SHAPE_QUADS * TBVHI_QUAD_BYTES);
TBVHI_STATIC_ASSERT(shape_ids, TBVHI_QUAD_OF(tbvhi_shape_slot, prim) == TBVHI_SHAPE_IDS_QUAD);

TBVHI_INLINE const tbvhi_shape_slot *tbvhi_shape_at(const tbvh_bvh *bvh, uint32_t slot) {
    TBVHI_ASSERT(bvh->kind == TBVH_KIND_SHAPES && slot < bvh->block.header->slot_count);
    return (const tbvhi_shape_slot *)(const void *)bvh->block.slots + slot;
}

static tbvh_status tbvhi_shape_source(const tbvh_shapes *shapes, tbvhi_source *source) {
    memset(source, 0, sizeof *source);
    if (!shapes) return TBVH_ERROR_ARGUMENT;
    if (shapes->count > TBVH_MAX_PRIMS) return TBVH_ERROR_TOO_LARGE;
    tbvhi_start_source(source, TBVH_KIND_SHAPES, (uint32_t)shapes->count);
    source->boxes = shapes->boxes;
    source->header.tag = shapes->tag;
    return shapes->count > 0 && !shapes->boxes ? TBVH_ERROR_ARGUMENT : TBVH_OK;
}

static void tbvhi_bound_shapes(const tbvhi_source *source, uint32_t first, uint32_t count, tbvhi_bounds *bounds) {
    const tbvh_box *boxes = source->boxes + first;
    for (uint32_t i = 0; i < count; i++)
        bounds[i] = tbvhi_box_is_usable(&boxes[i]) ? tbvhi_bounds_from_box(&boxes[i]) : tbvhi_bounds_empty();
}

static void tbvhi_write_shapes(const tbvhi_block *block, const tbvhi_source *source, tbvhi_children *children,
                               bool fit_boxes) {
    tbvhi_shape_slot *slots = (tbvhi_shape_slot *)(void *)block->slots + tbvhi_first_slot(children);
    memset(slots, 0, children->prim_count * sizeof *slots);
    for (uint32_t i = 0; i < children->prim_count; i++) {
        const tbvh_box *box = &source->boxes[children->prims[i]];
        slots[i].prim = children->prims[i];
        slots[i].live = tbvhi_box_is_usable(box);
        children->unfound.left_out += !slots[i].live;
        if (!slots[i].live) continue;
        slots[i].box = *box;
        if (fit_boxes) children->boxes[children->leaf_of[i]] = tbvhi_bounds_padded(tbvhi_bounds_from_box(box));
    }
}

static void tbvhi_read_shape_prims(const tbvh_bvh *bvh, uint32_t link, uint32_t *prims) {
    prims[0] = tbvhi_shape_at(bvh, tbvhi_leaf_first(link))->prim;
}

static bool tbvhi_shape_is_valid(const tbvh_bvh *bvh, uint32_t link) {
    return tbvhi_shape_at(bvh, tbvhi_leaf_first(link))->prim < bvh->block.header->prim_count;
}

/* ---- Points and boxes under a transform, which is three rows of four as in tbvh_instance ---- */

/* `transform` may be NULL, for the identity. */
TBVHI_INLINE void tbvhi_to_world(const float *transform, const float point[3], double out[3]) {
    TBVHI_UNROLL
    for (size_t axis = 0; axis < 3; axis++) {
        out[axis] = point[axis];
        if (!transform) continue;
        const float *row = transform + 4 * axis;
        out[axis] = (double)row[0] * point[0] + (double)row[1] * point[1] + (double)row[2] * point[2] + row[3];
    }
}

/* The same for doubles: a point if `w` is 1, and a direction if it is 0. `out` may be `in`. */
static void tbvhi_apply(const float *transform, const double in[3], double w, double out[3]) {
    const double x = in[0], y = in[1], z = in[2];
    for (size_t axis = 0; axis < 3; axis++) {
        const float *row = transform ? transform + 4 * axis : NULL;
        out[axis] = row ? row[0] * x + row[1] * y + row[2] * z + row[3] * w : in[axis];
    }
}

/* No length grows by more than this factor (Gershgorin). It is exact for a rotation with an even scale. */
static double tbvhi_most_stretch(const float *transform) {
    double squared = transform ? 0 : 1;
    for (size_t row = 0; row < 3 && transform; row++) {
        double products[3] = {transform[4 * row], transform[4 * row + 1], transform[4 * row + 2]};
        tbvhi_apply(transform, products, 0, products);
        squared = fmax(squared, fabs(products[0]) + fabs(products[1]) + fabs(products[2]));
    }
    return sqrt(squared);
}

/* The box in the world around a box in the object. It is widened all round by `slack` times its coordinates
 * before the translation. A ray has that taken off first, so it adds only the rounding of the box itself. */
static tbvh_box tbvhi_world_box(const tbvh_box *box, const float transform[12], double slack) {
    if (box->lo[0] > box->hi[0]) return *box;
    tbvh_box world;
    for (size_t axis = 0; axis < 3; axis++) {
        const float *row = transform + 4 * axis;
        double center = 0, radius = 0;
        for (unsigned i = 0; i < 3; i++) {
            center += row[i] * 0.5 * ((double)box->lo[i] + box->hi[i]);
            radius += fabsf(row[i]) * 0.5 * ((double)box->hi[i] - box->lo[i]);
        }
        radius += slack * (fabs(center) + radius);
        center += row[3];
        if (slack > 0) radius += TBVHI_ROUNDING * fabs(center);
        world.lo[axis] = tbvhi_saturate(center - radius);
        world.hi[axis] = tbvhi_saturate(center + radius);
    }
    return world;
}

/* The transform that applies `inner` and then `outer`. `out` may be either. */
static void tbvhi_compose(const float outer[12], const float inner[12], float out[12]) {
    float product[12];
    for (size_t i = 0; i < 12; i++) {
        const float *row = outer + i / 4 * 4, *column = inner + i % 4;
        product[i] = tbvhi_saturate((double)row[0] * column[0] + (double)row[1] * column[4] +
                                    (double)row[2] * column[8] + (i % 4 == 3 ? row[3] : 0.0f));
    }
    memcpy(out, product, sizeof product);
}

/* ---- How triangles are stored ----
 *
 * Both forms keep the coordinates by axis, so that a ray can pick the axes in its own order. A device's triangle stands
 * alone, as three quads. The CPU's leaf is ten rows with a word for each of its triangles, here a and b:
 *
 *     device   [ x0 x1 x2 id ][ y0 y1 y2 id ][ z0 z1 z2 id ]
 *     CPU      [ ax0 bx0 ][ ax1 bx1 ][ ax2 bx2 ][ ay0 by0 ] ... [ az2 bz2 ][ a's id, b's id ]
 *
 * A triangle that nothing may find has all its coordinates 0. */

#define TBVHI_COORDINATE_ROWS 9u
#define TBVHI_CPU_TRIANGLE_WORDS (TBVHI_COORDINATE_ROWS + 1)

typedef struct tbvhi_device_triangle {
    struct {
        float vertex[3];
        uint32_t prim;
    } axis[3];
} tbvhi_device_triangle;

TBVHI_STATIC_ASSERT(triangle_size, sizeof(tbvhi_device_triangle) == (size_t)TBVHI_TRIANGLE_QUADS * TBVHI_QUAD_BYTES);

TBVHI_INLINE const tbvhi_device_triangle *tbvhi_device_triangles(const tbvh_bvh *bvh, uint32_t link) {
    return (const tbvhi_device_triangle *)(const void *)bvh->block.slots + tbvhi_leaf_first(link);
}

/* A leaf's triangles in the form of TBVH_LAYOUT_CPU. Eight words can be read from the start of any row. */
typedef struct tbvhi_triangles {
    const float *rows;
    size_t count;
} tbvhi_triangles;

typedef struct tbvhi_triangle_buffer {
    float rows[(TBVHI_CPU_TRIANGLE_WORDS + 1) * TBVHI_MAX_LEAF];
} tbvhi_triangle_buffer;

/* This bit is set in an id that lies among floats. Vector loads take the id in with them, and as a float a small
 * integer would be a denormal, which slows arithmetic down. */
#define TBVHI_ID_TAG 0x40000000u

TBVHI_INLINE const float *tbvhi_triangle_row(tbvhi_triangles leaf, size_t axis, size_t vertex) {
    return leaf.rows + (3 * axis + vertex) * leaf.count;
}

/* The spans on each axis of four triangles, from `first` on. */
TBVHI_INLINE void tbvhi_triangle_spans(tbvhi_triangles leaf, unsigned first, tbvhi_bounds spans[3]) {
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        const tbvhi_f4 corners[3] = {tbvhi_f4_load(tbvhi_triangle_row(leaf, axis, 0) + first),
                                     tbvhi_f4_load(tbvhi_triangle_row(leaf, axis, 1) + first),
                                     tbvhi_f4_load(tbvhi_triangle_row(leaf, axis, 2) + first)};
        spans[axis] = tbvhi_triangle_bounds(corners);
    }
}

TBVHI_INLINE uint32_t tbvhi_triangle_prim(tbvhi_triangles leaf, size_t lane) {
    return tbvhi_bits(leaf.rows[TBVHI_COORDINATE_ROWS * leaf.count + lane]) & ~TBVHI_ID_TAG;
}

TBVHI_INLINE tbvhi_triangles tbvhi_cpu_triangles(const char *slots, uint32_t link) {
    const tbvhi_triangles leaf = {(const float *)(const void *)slots +
                                      (size_t)tbvhi_leaf_first(link) * TBVHI_CPU_TRIANGLE_WORDS,
                                  tbvhi_leaf_count(link)};
    return leaf;
}

/* Places a leaf's moving triangles, four at a time. Their rows are written in order, so that each overwrites what the
 * last spilled. */
TBVHI_INLINE tbvhi_triangles tbvhi_blend_triangles(const tbvh_bvh *bvh, uint32_t link, tbvhi_moment moment,
                                                   tbvhi_triangle_buffer *buffer) {
    const tbvhi_moving_triangle *from = tbvhi_moving_triangles(bvh, link);
    const tbvhi_vertices vertices = tbvhi_vertices_of(bvh, moment);
    const uint32_t count = tbvhi_leaf_count(link);
    tbvhi_f4 points[2][3][4];
    for (uint32_t first = 0; first < count; first += 4) {
        for (unsigned corner = 0; corner < 3; corner++) {
            tbvhi_f4 *four = points[first / 4][corner];
            for (uint32_t i = 0; i < 4; i++)
                four[i] = tbvhi_vertex_at(&vertices, from[tbvhi_minu(first + i, count - 1)].vertices[corner]);
            tbvhi_f4_transpose(four);
        }
    }
    for (size_t row = 0; row < TBVHI_COORDINATE_ROWS; row++)
        for (uint32_t first = 0; first < count; first += 4)
            tbvhi_f4_store(buffer->rows + row * count + first, points[first / 4][row % 3][row / 3]);
    float *ids = buffer->rows + (size_t)TBVHI_COORDINATE_ROWS * count;
    for (uint32_t i = 0; i < TBVHI_MAX_LEAF; i++)
        ids[i] = tbvhi_float(from[tbvhi_minu(i, count - 1)].prim | TBVHI_ID_TAG);
    const tbvhi_triangles leaf = {buffer->rows, count};
    return leaf;
}

/* Gives a leaf of any layout, at a moment of the tree's own. One that must be converted is put in `buffer`. */
TBVHI_NOINLINE tbvhi_triangles tbvhi_read_triangles(const tbvh_bvh *bvh, uint32_t link, tbvhi_moment moment,
                                                    tbvhi_triangle_buffer *buffer) {
    if (bvh->block.header->key_frames) return tbvhi_blend_triangles(bvh, link, moment, buffer);
    if (bvh->options.layout == TBVH_LAYOUT_CPU) return tbvhi_cpu_triangles(bvh->block.slots, link);
    const tbvhi_device_triangle *from = tbvhi_device_triangles(bvh, link);
    const size_t count = tbvhi_leaf_count(link);
    memset(buffer->rows + TBVHI_COORDINATE_ROWS * count, 0, TBVHI_MAX_LEAF * sizeof(float));
    for (size_t lane = 0; lane < count; lane++) {
        for (size_t axis = 0; axis < 3; axis++)
            for (size_t vertex = 0; vertex < 3; vertex++)
                buffer->rows[(3 * axis + vertex) * count + lane] = from[lane].axis[axis].vertex[vertex];
        buffer->rows[TBVHI_COORDINATE_ROWS * count + lane] = tbvhi_float(from[lane].axis[0].prim | TBVHI_ID_TAG);
    }
    const tbvhi_triangles leaf = {buffer->rows, count};
    return leaf;
}

/* The vertices of one triangle under `transform`, which may be NULL. False if nothing may find it. */
static bool tbvhi_world_triangle(tbvhi_triangles leaf, size_t lane, const float *transform, double vertices[3][3]) {
    uint32_t any_bits = 0;
    TBVHI_UNROLL
    for (size_t vertex = 0; vertex < 3; vertex++) {
        float point[3];
        TBVHI_UNROLL
        for (size_t axis = 0; axis < 3; axis++) {
            point[axis] = tbvhi_triangle_row(leaf, axis, vertex)[lane];
            any_bits |= tbvhi_bits(point[axis]);
        }
        tbvhi_to_world(transform, point, vertices[vertex]);
    }
    return any_bits != 0;
}

/* `to` is the triangle's word in the first row, and `stride` the number of triangles in its leaf. */
TBVHI_INLINE void tbvhi_store_cpu_triangle(float *to, size_t stride, const tbvhi_f4 vertices[3], uint32_t prim) {
    TBVHI_UNROLL
    for (unsigned row = 0; row < TBVHI_COORDINATE_ROWS; row++) {
        *to = tbvhi_f4_lane(vertices[row % 3], row / 3);
        to += stride;
        TBVHI_FORGET(to);
    }
    *to = tbvhi_float(prim | TBVHI_ID_TAG);
}

TBVHI_INLINE void tbvhi_store_device_triangle(tbvhi_device_triangle *to, const tbvhi_f4 vertices[3], uint32_t prim) {
    tbvhi_f4 rows[4] = {vertices[0], vertices[1], vertices[2], tbvhi_f4_splat(0.0f)};
    tbvhi_f4_transpose(rows);
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        tbvhi_f4_store(&to->axis[axis], rows[axis]);
        to->axis[axis].prim = prim;
    }
}

/* ---- Exact arithmetic, for decisions that rounding must not change ---- */

/* The rounding of a double, as TBVHI_ROUNDING is that of a float. */
#define TBVHI_DOUBLE_ROUNDING (DBL_EPSILON / 2)

/* A sum held exactly, as doubles that do not overlap, from the smallest up (Shewchuk 1997). There is room for the terms
 * of a tetrahedron's volume. */
typedef struct tbvhi_exact_sum {
    double parts[96];
    unsigned count;
} tbvhi_exact_sum;

static void tbvhi_add_exactly(tbvhi_exact_sum *sum, double term) {
    if (term == 0) return;
    unsigned kept = 0;
    for (unsigned i = 0; i < sum->count; i++) {
        /* volatile keeps each rounding, on the x87 and under -ffast-math. */
        volatile double total = term + sum->parts[i];
        volatile double from_part = total - term;
        volatile double from_term = total - from_part;
        volatile double term_error = term - from_term, part_error = sum->parts[i] - from_part;
        sum->parts[kept] = term_error + part_error;
        kept += sum->parts[kept] != 0;
        term = total;
    }
    sum->parts[kept] = term;
    sum->count = kept + (term != 0);
}

static double tbvhi_total(const tbvhi_exact_sum *sum) {
    double total = 0;
    for (unsigned i = 0; i < sum->count; i++) total += sum->parts[i];
    return total;
}

/* The low bits of a double's mantissa, which a float does not have. */
#define TBVHI_BEYOND_FLOAT ((uint64_t)0x1fffffffu)

/* The product of two floats is exact as a double. So is each half of that product times a third float. */
static void tbvhi_add_product(tbvhi_exact_sum *sum, float a, float b, float c) {
    const double product = (double)a * b;
    uint64_t bits;
    double high;
    memcpy(&bits, &product, sizeof bits);
    bits &= ~TBVHI_BEYOND_FLOAT;
    memcpy(&high, &bits, sizeof high);
    tbvhi_add_exactly(sum, high * c);
    tbvhi_add_exactly(sum, (product - high) * c);
}

/* As tbvhi_triple_product, with no rounding before the last. */
TBVHI_NOINLINE double tbvhi_exact_triple_product(const float *const corners[3], const float from[3],
                                                 const float to[3]) {
    tbvhi_exact_sum sum;
    sum.count = 0;
    for (unsigned x = 0; x < 3; x++) {
        const unsigned y = (x + 1) % 3, z = (x + 2) % 3;
        for (unsigned i = 0; i < 3; i++) {
            const float *a = corners[i], *b = corners[(i + 1) % 3];
            tbvhi_add_product(&sum, a[x], b[y], to[z]);
            tbvhi_add_product(&sum, a[x], b[y], -from[z]);
            tbvhi_add_product(&sum, a[y], b[x], -to[z]);
            tbvhi_add_product(&sum, a[y], b[x], from[z]);
        }
    }
    return tbvhi_total(&sum);
}

/* Rounding changes a triple product by at most this share of the sum of its terms' sizes. */
#define TBVHI_TRIPLE_PRODUCT_ERROR (8 * TBVHI_DOUBLE_ROUNDING)

/* The normal (b - a) x (c - a), dotted with to - from. The sign is exact, and the value is as precise as a float. */
TBVHI_INLINE double tbvhi_triple_product(const float a[3], const float b[3], const float c[3], const float from[3],
                                         const float to[3]) {
    double value = 0, size = 0;
    TBVHI_UNROLL
    for (unsigned x = 0; x < 3; x++) {
        const unsigned y = (x + 1) % 3, z = (x + 2) % 3;
        const double plus = ((double)b[x] - a[x]) * ((double)c[y] - a[y]),
                     minus = ((double)b[y] - a[y]) * ((double)c[x] - a[x]), along = (double)to[z] - from[z];
        value += (plus - minus) * along;
        size += (fabs(plus) + fabs(minus)) * fabs(along);
    }
    if (size * TBVHI_TRIPLE_PRODUCT_ERROR <= fabs(value) * TBVHI_ROUNDING) return value;
    const float *const corners[3] = {a, b, c};
    return tbvhi_exact_triple_product(corners, from, to);
}

static const float tbvhi_zero[3] = {0.0f, 0.0f, 0.0f};
static const float tbvhi_unit_vectors[3][3] = {{1.0f, 0.0f, 0.0f}, {0.0f, 1.0f, 0.0f}, {0.0f, 0.0f, 1.0f}};

/* Whether three points, of four floats each, lie on one line. */
TBVHI_NOINLINE bool tbvhi_is_collinear(const float *xyzw) {
    for (unsigned axis = 0; axis < 3; axis++)
        if (tbvhi_triple_product(xyzw, xyzw + 4, xyzw + 8, tbvhi_zero, tbvhi_unit_vectors[axis]) != 0) return false;
    return true;
}

/* Nearly every triangle has a normal that is clearly larger than its rounding error. The rest are decided exactly. */
TBVHI_INLINE bool tbvhi_has_area(const tbvhi_f4 vertices[3]) {
    const tbvhi_f4 a = tbvhi_f4_sub(vertices[1], vertices[0]), b = tbvhi_f4_sub(vertices[2], vertices[0]);
    const tbvhi_f4 plus = tbvhi_f4_mul(a, tbvhi_f4_yzxw(b)), minus = tbvhi_f4_mul(b, tbvhi_f4_yzxw(a));
    const tbvhi_f4 size = tbvhi_f4_add(tbvhi_f4_abs(plus), tbvhi_f4_abs(minus));
    const tbvhi_f4 error = tbvhi_f4_add(tbvhi_f4_scale(size, TBVHI_PAD), tbvhi_f4_splat(FLT_MIN));
    if (tbvhi_f4_less(error, tbvhi_f4_abs(tbvhi_f4_sub(plus, minus)))) return true;
    float values[12];
    tbvhi_f4_store(values, vertices[0]);
    tbvhi_f4_store(values + 4, vertices[1]);
    tbvhi_f4_store(values + 8, vertices[2]);
    return !tbvhi_is_collinear(values);
}

/* ---- Reading the caller's mesh, whose stride and index size are no longer 0 ---- */

TBVHI_INLINE void tbvhi_triangle_indices(const tbvh_mesh *mesh, uint32_t prim, uint32_t indices[3]) {
    if (!mesh->indices) {
        for (uint32_t i = 0; i < 3; i++) indices[i] = 3 * prim + i;
    } else if (mesh->index_size == sizeof(uint32_t)) {
        memcpy(indices, (const char *)mesh->indices + (size_t)prim * 3 * sizeof *indices, 3 * sizeof *indices);
    } else {
        uint16_t narrow[3];
        memcpy(narrow, (const char *)mesh->indices + (size_t)prim * sizeof narrow, sizeof narrow);
        for (uint32_t i = 0; i < 3; i++) indices[i] = narrow[i];
    }
}

/* The first triangle in a range with an index past the vertices, or TBVH_NONE. */
static uint32_t tbvhi_first_bad_triangle(const tbvh_mesh *mesh, uint32_t begin, uint32_t end) {
    for (uint32_t prim = begin; prim < end; prim++) {
        uint32_t indices[3];
        tbvhi_triangle_indices(mesh, prim, indices);
        if (tbvhi_maxu(tbvhi_maxu(indices[0], indices[1]), indices[2]) >= mesh->vertex_count) return prim;
    }
    return TBVH_NONE;
}

TBVHI_INLINE tbvhi_f4 tbvhi_load_vertex(const tbvh_mesh *mesh, uint32_t index) {
    TBVHI_ASSERT(index < mesh->vertex_count);
    return tbvhi_f4_load3((const float *)(const void *)((const char *)mesh->vertices + index * mesh->vertex_stride));
}

TBVHI_INLINE void tbvhi_load_triangle(const tbvh_mesh *mesh, uint32_t prim, tbvhi_f4 vertices[3]) {
    uint32_t indices[3];
    tbvhi_triangle_indices(mesh, prim, indices);
    vertices[0] = tbvhi_load_vertex(mesh, indices[0]);
    vertices[1] = tbvhi_load_vertex(mesh, indices[1]);
    vertices[2] = tbvhi_load_vertex(mesh, indices[2]);
}

TBVHI_INLINE bool tbvhi_triangle_is_finite(const tbvhi_f4 vertices[3]) {
#ifndef __FAST_MATH__
    /* A finite sum proves it quickly. The sum of finite vertices may overflow, so otherwise each is looked at. */
    const tbvhi_f4 sum = tbvhi_f4_add(tbvhi_f4_add(vertices[0], vertices[1]), vertices[2]);
    if (tbvhi_f4_less(tbvhi_f4_abs(sum), tbvhi_f4_splat(FLT_MAX)) == TBVHI_LANES_XYZW) return true;
#endif
    float values[12];
    tbvhi_f4_store(values, vertices[0]);
    tbvhi_f4_store(values + 4, vertices[1]);
    tbvhi_f4_store(values + 8, vertices[2]);
    return tbvhi_all_finite(values, 12);
}

TBVHI_INLINE tbvh_mesh tbvhi_mesh_without_indices(const float *xyz, uint32_t triangle_count) {
    const tbvh_mesh mesh = {
        xyz, 3 * (size_t)triangle_count, 3 * sizeof(float), NULL, sizeof(uint32_t), triangle_count, 0, NULL, 0};
    return mesh;
}

/* ---- Triangles as a kind of primitive. kinds.h describes these functions. ---- */

#define TBVHI_MESH_CHUNK 16384u

typedef struct tbvhi_index_check {
    const tbvh_mesh *mesh;
    tbvhi_atomic failed;
} tbvhi_index_check;

static void tbvhi_check_index_range(void *context, uint32_t begin, uint32_t end) {
    tbvhi_index_check *check = (tbvhi_index_check *)context;
    if (tbvhi_first_bad_triangle(check->mesh, begin, end) != TBVH_NONE) tbvhi_atomic_set(&check->failed, 1);
}

static tbvh_status tbvhi_check_indices(tbvhi_pool *pool, const tbvhi_source *source) {
    tbvhi_index_check check = {&source->mesh, {0}};
    tbvhi_parallel_for(pool, source->count, TBVHI_MESH_CHUNK, tbvhi_check_index_range, &check);
    return tbvhi_atomic_get(&check.failed) ? TBVH_ERROR_INDEX : TBVH_OK;
}

static void tbvhi_bound_triangles(const tbvhi_source *source, uint32_t first, uint32_t count, tbvhi_bounds *bounds) {
    const tbvh_mesh mesh = source->mesh;
    for (uint32_t i = 0; i < count; i++) {
        tbvhi_f4 vertices[3];
        tbvhi_load_triangle(&mesh, first + i, vertices);
        bounds[i] = tbvhi_triangle_is_finite(vertices) ? tbvhi_triangle_bounds(vertices) : tbvhi_bounds_empty();
    }
}

/* All the indices are read before any vertex, so that the cache misses of each overlap. */
TBVHI_INLINE void tbvhi_store_triangles(const tbvhi_block *block, tbvh_mesh mesh, const uint32_t *numbers,
                                        tbvhi_children *children, bool fit_boxes) {
    const bool for_cpu = tbvhi_layout_of(block->header) == TBVH_LAYOUT_CPU;
    const uint32_t first_slot = tbvhi_first_slot(children), count = children->prim_count;
    void *slots = block->slots;
    uint32_t indices[TBVHI_MAX_WIDTH * TBVHI_MAX_LEAF][3];
    for (uint32_t i = 0; i < count; i++) tbvhi_triangle_indices(&mesh, children->prims[i], indices[i]);
    for (uint32_t i = 0; i < count; i++) {
        const unsigned child = children->leaf_of[i];
        tbvhi_f4 vertices[3] = {tbvhi_load_vertex(&mesh, indices[i][0]), tbvhi_load_vertex(&mesh, indices[i][1]),
                                tbvhi_load_vertex(&mesh, indices[i][2])};
        const bool finite = tbvhi_triangle_is_finite(vertices);
        if (fit_boxes && finite)
            children->boxes[child] =
                tbvhi_bounds_union(children->boxes[child], tbvhi_bounds_padded(tbvhi_triangle_bounds(vertices)));
        if (TBVHI_RARELY(!finite || !tbvhi_has_area(vertices))) {
            vertices[0] = vertices[1] = vertices[2] = tbvhi_f4_splat(0.0f);
            children->unfound.left_out += !finite;
            children->unfound.without_area += finite;
        }
        const size_t slot = (size_t)first_slot + i, leaf = tbvhi_leaf_first(children->links[child]);
        const uint32_t prim = numbers ? numbers[children->prims[i]] : children->prims[i];
        if (for_cpu)
            tbvhi_store_cpu_triangle((float *)slots + leaf * TBVHI_CPU_TRIANGLE_WORDS + (slot - leaf),
                                     tbvhi_leaf_count(children->links[child]), vertices, prim);
        else
            tbvhi_store_device_triangle((tbvhi_device_triangle *)slots + slot, vertices, prim);
    }
}

/* A build and a refit each get a loop of their own. */
static void tbvhi_write_triangles(const tbvhi_block *block, const tbvhi_source *source, tbvhi_children *children,
                                  bool fit_boxes) {
    if (fit_boxes)
        tbvhi_store_triangles(block, source->mesh, NULL, children, true);
    else
        tbvhi_store_triangles(block, source->mesh, source->numbers, children, false);
}

typedef struct tbvhi_triangle_census {
    const tbvh_mesh *mesh;
    tbvhi_atomic left_out, without_area;
} tbvhi_triangle_census;

static void tbvhi_count_triangle_range(void *context, uint32_t begin, uint32_t end) {
    tbvhi_triangle_census *census = (tbvhi_triangle_census *)context;
    tbvhi_unfound unfound = {0, 0};
    for (uint32_t prim = begin; prim < end; prim++) {
        tbvhi_f4 vertices[3];
        tbvhi_load_triangle(census->mesh, prim, vertices);
        const bool finite = tbvhi_triangle_is_finite(vertices);
        unfound.left_out += !finite;
        unfound.without_area += finite && !tbvhi_has_area(vertices);
    }
    tbvhi_atomic_add(&census->left_out, unfound.left_out);
    tbvhi_atomic_add(&census->without_area, unfound.without_area);
}

/* Turns a count of slots into one of primitives. They differ after spatial splits, which cut only the triangles of a
 * mesh. */
static tbvhi_unfound tbvhi_count_once(tbvhi_pool *pool, const tbvhi_header *header, const tbvhi_source *source,
                                      tbvhi_unfound slots) {
    if (!source->mesh.vertices || header->slot_count - 1 == source->count || slots.left_out + slots.without_area == 0)
        return slots;
    tbvhi_triangle_census census = {&source->mesh, {0}, {0}};
    tbvhi_parallel_for(pool, source->count, TBVHI_MESH_CHUNK, tbvhi_count_triangle_range, &census);
    const tbvhi_unfound unfound = {tbvhi_atomic_get(&census.left_out), tbvhi_atomic_get(&census.without_area)};
    return unfound;
}

static inline void tbvhi_read_triangle_prims(const tbvh_bvh *bvh, uint32_t link, uint32_t *prims) {
    const uint32_t count = tbvhi_leaf_count(link);
    if (bvh->options.layout != TBVH_LAYOUT_CPU) {
        const tbvhi_device_triangle *triangles = tbvhi_device_triangles(bvh, link);
        for (uint32_t i = 0; i < count; i++) prims[i] = triangles[i].axis[0].prim;
        return;
    }
    /* A loop of fixed length spares a mispredicted branch. It repeats the last id and does not read on, because another
     * thread may be writing the next leaf. */
    const tbvhi_triangles leaf = tbvhi_cpu_triangles(bvh->block.slots, link);
    TBVHI_UNROLL
    for (uint32_t i = 0; i < TBVHI_MAX_LEAF; i++) prims[i] = tbvhi_triangle_prim(leaf, tbvhi_minu(i, count - 1));
}

static bool tbvhi_triangles_are_valid(const tbvh_bvh *bvh, uint32_t link) {
    const uint32_t count = tbvhi_leaf_count(link);
    uint32_t prims[TBVHI_MAX_LEAF];
    tbvhi_read_triangle_prims(bvh, link, prims);
    bool valid = true;
    for (uint32_t i = 0; i < count; i++) valid &= prims[i] < bvh->block.header->prim_count;
    if (bvh->options.layout == TBVH_LAYOUT_CPU) return valid;
    /* A kernel takes a triangle's id from any of its quads, so the three must agree. */
    const tbvhi_device_triangle *triangles = tbvhi_device_triangles(bvh, link);
    for (uint32_t i = 0; i < count; i++)
        valid &= triangles[i].axis[1].prim == prims[i] && triangles[i].axis[2].prim == prims[i];
    return valid;
}

/* ---- A key frame of a moving instance, and its transform at any time ----
 *
 * Blending two matrices would shrink whatever turns. So a key frame is kept as translation * rotation * scale, where
 * the scale is a symmetric matrix (Shoemake and Duff, "Matrix animation and polar decomposition", 1992). */

typedef struct tbvhi_pose {
    float rotation[4]; /* a quaternion: x, y, z, w */
    float translation[3];
    float angle;                 /* to the next quaternion, which is half the angle that the object turns */
    float diagonal[4], shear[4]; /* of the scale: xx, yy, zz, 0 and yz, zx, xy, 0 */
} tbvhi_pose;
TBVHI_STATIC_ASSERT(pose_size, sizeof(tbvhi_pose) == (size_t)TBVHI_POSE_QUADS * TBVHI_QUAD_BYTES);

#define TBVHI_MAX_POSES (1u << (32 - TBVHI_POSE_COUNT_BITS))
TBVHI_STATIC_ASSERT(key_frames_fit, TBVH_MAX_KEY_FRAMES <= 1 << TBVHI_POSE_COUNT_BITS);

/* sin(x) / x up to a right angle, by its Taylor series. */
TBVHI_INLINE tbvhi_f4 tbvhi_sinc(tbvhi_f4 x) {
    static const float terms[] = {-1 / 39916800.0f, 1 / 362880.0f, -1 / 5040.0f, 1 / 120.0f, -1 / 6.0f, 1.0f};
    const tbvhi_f4 square = tbvhi_f4_mul(x, x);
    tbvhi_f4 sum = tbvhi_f4_splat(terms[0]);
    TBVHI_UNROLL
    for (unsigned i = 1; i < TBVHI_COUNT(terms); i++)
        sum = tbvhi_f4_add(tbvhi_f4_mul(sum, square), tbvhi_f4_splat(terms[i]));
    return sum;
}

/* The pose that lies `share` of the way from poses[0] to poses[1]. Its quaternion is not quite of length 1. */
TBVHI_INLINE tbvhi_pose tbvhi_blend_poses(const tbvhi_pose *poses, float share) {
    const tbvhi_f4 shares = tbvhi_f4_set(1.0f - share, share, 0.0f, 0.0f);
    const tbvhi_f4 weights = tbvhi_f4_mul(shares, tbvhi_sinc(tbvhi_f4_scale(shares, poses[0].angle)));
    tbvhi_f4 quads[TBVHI_POSE_QUADS];
    quads[0] = tbvhi_f4_add(tbvhi_f4_scale(tbvhi_f4_load(&poses[0]), tbvhi_f4_lane(weights, 0)),
                            tbvhi_f4_scale(tbvhi_f4_load(&poses[1]), tbvhi_f4_lane(weights, 1)));
    TBVHI_UNROLL
    for (size_t i = 1; i < TBVHI_POSE_QUADS; i++)
        quads[i] = tbvhi_blend(tbvhi_f4_load((const char *)&poses[0] + i * TBVHI_QUAD_BYTES),
                               tbvhi_f4_load((const char *)&poses[1] + i * TBVHI_QUAD_BYTES), share);
    tbvhi_pose pose;
    memcpy(&pose, quads, sizeof pose);
    return pose;
}

/* Gives both matrices by their rows. */
TBVHI_INLINE void tbvhi_pose_matrices(const tbvhi_pose *pose, double rotation[3][3], double scale[3][3]) {
    const double q[4] = {pose->rotation[0], pose->rotation[1], pose->rotation[2], pose->rotation[3]};
    const double twice = 2 / (tbvhi_dot(q, q) + q[3] * q[3]);
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        const unsigned j = (i + 1) % 3, k = (i + 2) % 3;
        rotation[i][i] = 1 - twice * (q[j] * q[j] + q[k] * q[k]);
        rotation[j][k] = twice * (q[j] * q[k] - q[i] * q[3]);
        rotation[k][j] = twice * (q[j] * q[k] + q[i] * q[3]);
        scale[i][i] = pose->diagonal[i];
        scale[j][k] = scale[k][j] = pose->shear[i];
    }
}

TBVHI_INLINE void tbvhi_pose_transform(const tbvhi_pose *pose, float transform[12]) {
    double rotation[3][3], scale[3][3];
    tbvhi_pose_matrices(pose, rotation, scale);
    for (size_t row = 0; row < 3; row++) {
        for (size_t column = 0; column < 3; column++)
            transform[4 * row + column] = tbvhi_saturate(tbvhi_dot(rotation[row], scale[column]));
        transform[4 * row + 3] = pose->translation[row];
    }
}

/* The rows are as in an instance's slot. */
TBVHI_INLINE void tbvhi_pose_inverse(const tbvhi_pose *pose, float inverse[3][4]) {
    double rotation[3][3], scale[3][3], adjugate[3][3];
    tbvhi_pose_matrices(pose, rotation, scale);
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) tbvhi_cross(scale[(i + 1) % 3], scale[(i + 2) % 3], adjugate[i]);
    const double per_determinant = 1 / tbvhi_dot(adjugate[0], scale[0]);
    TBVHI_UNROLL
    for (unsigned row = 0; row < 3; row++) {
        const double *of = adjugate[row];
        tbvhi_f4_store(inverse[row],
                       tbvhi_f4_set((float)(tbvhi_dot(of, rotation[0]) * per_determinant),
                                    (float)(tbvhi_dot(of, rotation[1]) * per_determinant),
                                    (float)(tbvhi_dot(of, rotation[2]) * per_determinant), pose->translation[row]));
    }
}

/* ---- Instances as a kind of primitive. kinds.h describes these functions. ---- */

typedef struct tbvhi_instance_slot {
    float inverse[3][4]; /* object = inverse * (world - translation), with the translation last in each row */
    uint32_t first_path; /* what it adds to tbvh_hit.instance */
    uint32_t mask;       /* 0 in slot 0 and in a hidden instance, so that no query enters them */
    uint32_t offset;     /* of the BLAS in the device's buffer, in quads; 0 if there is none */
    uint32_t blas;       /* its index in the scene's list, or TBVH_NONE in a hidden instance that has none */
    float transform[12];
    float min_scale; /* a lower bound on the factor by which a length changes, for the kernels of release 1.0.0 */
    uint32_t given_mask;
    uint32_t poses;       /* 0 unless it moves: see src/format.h. file/stand_in.h has another use for it. */
    uint32_t inner_paths; /* first_path less the caller's number for the instance */
} tbvhi_instance_slot;

TBVHI_STATIC_ASSERT(instance_size, sizeof(tbvhi_instance_slot) == (size_t)TBVHI_INSTANCE_QUADS * TBVHI_QUAD_BYTES);
TBVHI_STATIC_ASSERT(instance_ids, TBVHI_QUAD_OF(tbvhi_instance_slot, first_path) == TBVHI_INSTANCE_IDS_QUAD);
TBVHI_STATIC_ASSERT(instance_rows, TBVHI_QUAD_OF(tbvhi_instance_slot, transform) == TBVHI_INSTANCE_TRANSFORM_QUAD);
TBVHI_STATIC_ASSERT(instance_scale, TBVHI_QUAD_OF(tbvhi_instance_slot, min_scale) == TBVHI_INSTANCE_SCALE_QUAD);

TBVHI_INLINE const tbvhi_instance_slot *tbvhi_instance_at(const tbvh_bvh *scene, uint32_t slot) {
    TBVHI_ASSERT(scene->kind == TBVH_KIND_INSTANCES && slot < scene->block.header->slot_count);
    return (const tbvhi_instance_slot *)(const void *)scene->block.slots + slot;
}

/* The slot of the caller's instance number `index`. */
TBVHI_INLINE tbvhi_instance_slot *tbvhi_slot_of(const tbvh_bvh *scene, uint32_t index) {
    TBVHI_ASSERT(scene->kind == TBVH_KIND_INSTANCES && index < scene->block.header->prim_count);
    return (tbvhi_instance_slot *)(void *)scene->block.slots + scene->slot_of_instance[index];
}

/* What a slot's `offset` must be, given its `blas`. */
TBVHI_INLINE uint32_t tbvhi_blas_offset(const tbvhi_blas_list *blases, uint32_t blas) {
    return blas == TBVH_NONE ? 0 : (uint32_t)(blases->offsets[blas] / TBVHI_QUAD_BYTES);
}

TBVHI_INLINE const tbvh_bvh *tbvhi_blas_of(const tbvh_bvh *scene, const tbvhi_instance_slot *instance) {
    TBVHI_ASSERT(instance->blas < scene->blases.count);
    return scene->blases.trees[instance->blas];
}

TBVHI_INLINE uint32_t tbvhi_instance_number(const tbvhi_instance_slot *slot) {
    return slot->first_path - slot->inner_paths;
}

/* A hit's `instance` inside this instance, given that outside it. */
TBVHI_INLINE uint32_t tbvhi_extend_path(uint32_t path, const tbvhi_instance_slot *slot) {
    return (path == TBVH_NONE ? 0 : path) + slot->first_path;
}

TBVHI_INLINE uint32_t tbvhi_first_pose(const tbvhi_instance_slot *slot) { return slot->poses >> TBVHI_POSE_COUNT_BITS; }
TBVHI_INLINE uint32_t tbvhi_pose_count(const tbvhi_instance_slot *slot) {
    return slot->poses % (1u << TBVHI_POSE_COUNT_BITS) + 1;
}

/* The instance must move. `poses` are all those of its scene. */
TBVHI_INLINE tbvhi_pose tbvhi_pose_at(const tbvhi_pose *poses, const tbvhi_instance_slot *slot, float time) {
    const tbvhi_moment moment = tbvhi_moment_at(time, tbvhi_pose_count(slot));
    return tbvhi_blend_poses(poses + tbvhi_first_pose(slot) + moment.frame, moment.share);
}

TBVHI_INLINE const tbvhi_pose *tbvhi_poses_of(const tbvh_bvh *scene) {
    return (const tbvhi_pose *)tbvhi_section_at(scene->block.header, scene->block.header->data_offset);
}

TBVHI_NOINLINE void tbvhi_inverse_when(const tbvh_bvh *scene, const tbvhi_instance_slot *slot, float time,
                                       float inverse[3][4]) {
    const tbvhi_pose pose = tbvhi_pose_at(tbvhi_poses_of(scene), slot, time);
    tbvhi_pose_inverse(&pose, inverse);
}

/* Gives the slot with its two matrices as they are at a time. */
static tbvhi_instance_slot tbvhi_instance_when(const tbvh_bvh *scene, const tbvhi_instance_slot *slot, float time) {
    tbvhi_instance_slot placed = *slot;
    if (!slot->poses) return placed;
    const tbvhi_pose pose = tbvhi_pose_at(tbvhi_poses_of(scene), slot, time);
    tbvhi_pose_transform(&pose, placed.transform);
    tbvhi_inverse_when(scene, slot, time, placed.inverse);
    return placed;
}

/* A source has the box of each instance in each key frame, side by side. */
static void tbvhi_bound_instances(const tbvhi_source *source, uint32_t first, uint32_t count, tbvhi_bounds *bounds) {
    const size_t frames = tbvhi_frame_count(&source->header);
    const tbvhi_moment middle = tbvhi_moment_at(TBVHI_MIDDLE_TIME, source->header.key_frames);
    for (uint32_t i = 0; i < count; i++) {
        const tbvh_box *box = &source->boxes[(first + i) * frames + middle.frame];
        bounds[i] = tbvhi_box_is_usable(box) ? tbvhi_bounds_from_box(box) : tbvhi_bounds_empty();
        if (frames == 1 || tbvhi_bounds_is_empty(bounds[i])) continue;
        const tbvhi_bounds next = tbvhi_bounds_from_box(box + 1);
        bounds[i] = tbvhi_bounds_make(tbvhi_blend(bounds[i].lo, next.lo, middle.share),
                                      tbvhi_blend(bounds[i].hi, next.hi, middle.share));
    }
}

/* A fit leaves the slots as they are, and takes the boxes of one key frame. */
static void tbvhi_write_instances(const tbvhi_block *block, const tbvhi_source *source, tbvhi_children *children,
                                  bool fit_boxes) {
    const tbvhi_instance_slot *given = (const tbvhi_instance_slot *)source->slots;
    tbvhi_instance_slot *slots = (tbvhi_instance_slot *)(void *)block->slots + tbvhi_first_slot(children);
    for (uint32_t i = 0; i < children->prim_count && !fit_boxes; i++) slots[i] = given[children->prims[i]];
    for (uint32_t i = 0; i < children->prim_count && fit_boxes; i++) {
        const tbvh_box *box = &source->boxes[(size_t)children->prims[i] * block->header->key_frames + source->frame];
        if (tbvhi_box_is_usable(box))
            children->boxes[children->leaf_of[i]] =
                tbvhi_bounds_padded(tbvhi_allow_for_blending(tbvhi_bounds_from_box(box)));
    }
}

static void tbvhi_read_instance_prims(const tbvh_bvh *scene, uint32_t link, uint32_t *prims) {
    prims[0] = tbvhi_instance_number(tbvhi_instance_at(scene, tbvhi_leaf_first(link)));
}

/* The CPU finds the BLAS by its index, and a kernel by its offset, so the two must agree. */
static bool tbvhi_instance_is_valid(const tbvh_bvh *scene, uint32_t link) {
    const tbvhi_instance_slot *slot = tbvhi_instance_at(scene, tbvhi_leaf_first(link));
    const bool blas_is_valid = slot->blas == TBVH_NONE ? slot->mask == 0 : slot->blas < scene->blases.count;
    const uint32_t pose_count = scene->block.header->data_count;
    const bool poses_are_valid =
        !pose_count || !slot->poses ||
        (tbvhi_pose_count(slot) >= 2 && tbvhi_first_pose(slot) + tbvhi_pose_count(slot) <= pose_count);
    return blas_is_valid && poses_are_valid && slot->offset == tbvhi_blas_offset(&scene->blases, slot->blas);
}

/* ---- Segments and moving triangles as kinds of primitive. kinds.h describes these functions. ----
 *
 * A build sees their boxes at the middle time. A fit leaves the slots as they are, and bounds them in one key frame. */

TBVHI_INLINE tbvhi_bounds tbvhi_bound_moving_triangle(const tbvhi_vertices *vertices, const void *slots, size_t index) {
    const uint32_t *corners = ((const tbvhi_moving_triangle *)slots)[index].vertices;
    if (corners[0] == 0) return tbvhi_bounds_empty();
    const tbvhi_f4 points[3] = {tbvhi_vertex_at(vertices, corners[0]), tbvhi_vertex_at(vertices, corners[1]),
                                tbvhi_vertex_at(vertices, corners[2])};
    return tbvhi_triangle_bounds(points);
}

TBVHI_INLINE tbvhi_bounds tbvhi_bound_sphere(tbvhi_f4 sphere) {
    return tbvhi_bounds_widen(tbvhi_bounds_make(sphere, sphere), tbvhi_f4_splat(tbvhi_f4_lane(sphere, 3)));
}

/* A piece lies within the box of the spheres at its ends. Their rounding grows with the whole segment's coordinates. */
TBVHI_INLINE tbvhi_bounds tbvhi_bound_segment(const tbvhi_vertices *vertices, const void *slots, size_t index) {
    const tbvhi_segment *segment = (const tbvhi_segment *)slots + index;
    if (segment->vertex == 0) return tbvhi_bounds_empty();
    const tbvhi_f4 a = tbvhi_vertex_at(vertices, segment->vertex),
                   b = tbvhi_vertex_at(vertices, tbvhi_last_vertex(segment));
    const float pieces = (float)tbvhi_piece_count(segment), piece = (float)tbvhi_piece(segment);
    const tbvhi_bounds whole = tbvhi_bounds_union(tbvhi_bound_sphere(a), tbvhi_bound_sphere(b));
    const tbvhi_bounds box = tbvhi_bounds_union(tbvhi_bound_sphere(tbvhi_blend(a, b, piece / pieces)),
                                                tbvhi_bound_sphere(tbvhi_blend(a, b, (piece + 1.0f) / pieces)));
    return tbvhi_bounds_widen(box, tbvhi_f4_scale(tbvhi_bounds_reach(whole), TBVHI_BLEND_ERROR));
}

TBVHI_INLINE tbvhi_bounds tbvhi_bound_slot(const tbvhi_header *header, const tbvhi_vertices *vertices,
                                           const void *slots, size_t index) {
    return header->kind == TBVH_KIND_CURVES ? tbvhi_bound_segment(vertices, slots, index)
                                            : tbvhi_bound_moving_triangle(vertices, slots, index);
}

static void tbvhi_bound_indexed(const tbvhi_source *source, uint32_t first, uint32_t count, tbvhi_bounds *bounds) {
    const tbvhi_header *header = &source->header;
    const tbvhi_vertices vertices =
        tbvhi_vertices_at(header, source->data, tbvhi_moment_at(TBVHI_MIDDLE_TIME, header->key_frames));
    for (uint32_t i = 0; i < count; i++) bounds[i] = tbvhi_bound_slot(header, &vertices, source->slots, first + i);
}

static void tbvhi_write_indexed(const tbvhi_block *block, const tbvhi_source *source, tbvhi_children *children,
                                bool fit_boxes) {
    const size_t size = sizeof(tbvhi_segment);
    char *slots = block->slots + tbvhi_first_slot(children) * size;
    if (!fit_boxes) {
        for (uint32_t i = 0; i < children->prim_count; i++)
            memcpy(slots + i * size, (const char *)source->slots + children->prims[i] * size, size);
        return;
    }
    const tbvhi_vertices vertices = tbvhi_vertices_in_frame(block->header, source->data, source->frame);
    for (uint32_t i = 0; i < children->prim_count; i++) {
        tbvhi_bounds box = tbvhi_bound_slot(block->header, &vertices, slots, i);
        if (tbvhi_bounds_is_empty(box)) continue;
        if (block->header->key_frames) box = tbvhi_allow_for_blending(box);
        children->boxes[children->leaf_of[i]] =
            tbvhi_bounds_union(children->boxes[children->leaf_of[i]], tbvhi_bounds_padded(box));
    }
}

static void tbvhi_read_segment_prims(const tbvh_bvh *bvh, uint32_t link, uint32_t *prims) {
    for (uint32_t i = 0; i < tbvhi_leaf_count(link); i++) prims[i] = tbvhi_segments(bvh, link)[i].prim;
}

static void tbvhi_read_moving_prims(const tbvh_bvh *bvh, uint32_t link, uint32_t *prims) {
    for (uint32_t i = 0; i < tbvhi_leaf_count(link); i++) prims[i] = tbvhi_moving_triangles(bvh, link)[i].prim;
}

TBVHI_INLINE uint32_t tbvhi_vertex_count(const tbvhi_header *header) {
    return header->data_count / tbvhi_frame_count(header);
}

/* Counts the primitives that are left out. A segment counts by its first piece. */
static uint32_t tbvhi_count_left_out(const tbvh_bvh *bvh) {
    uint32_t left_out = 0;
    for (uint32_t slot = 1; slot < bvh->block.header->slot_count; slot++) {
        const uint32_t link = tbvhi_leaf_link(slot, 1);
        if (bvh->kind == TBVH_KIND_CURVES)
            left_out += tbvhi_segments(bvh, link)->vertex == 0 && tbvhi_piece(tbvhi_segments(bvh, link)) == 0;
        else
            left_out += tbvhi_moving_triangles(bvh, link)->vertices[0] == 0;
    }
    return tbvhi_minu(left_out, bvh->block.header->prim_count);
}

/* Gives each slot the vertices that its primitive has in the source. A segment keeps its pieces. */
static void tbvhi_renew_slots(const tbvh_bvh *bvh, const tbvhi_source *source) {
    for (uint32_t slot = 1; slot < bvh->block.header->slot_count; slot++) {
        if (bvh->kind == TBVH_KIND_CURVES) {
            tbvhi_segment *segment = (tbvhi_segment *)(void *)bvh->block.slots + slot;
            const uint32_t pieces = segment->flags & TBVHI_PIECE_FLAGS;
            *segment = ((const tbvhi_segment *)source->slots)[segment->prim];
            segment->flags |= pieces;
        } else {
            tbvhi_moving_triangle *triangle = (tbvhi_moving_triangle *)(void *)bvh->block.slots + slot;
            *triangle = ((const tbvhi_moving_triangle *)source->slots)[triangle->prim];
        }
    }
}

static bool tbvhi_segments_are_valid(const tbvh_bvh *bvh, uint32_t link) {
    const tbvhi_segment *segments = tbvhi_segments(bvh, link);
    bool valid = true;
    for (const tbvhi_segment *segment = segments; segment < segments + tbvhi_leaf_count(link); segment++) {
        const uint32_t after = segment->flags & TBVHI_JOINS_NEXT ? 2 : segment->flags & TBVHI_IS_SEGMENT;
        valid &= segment->prim < bvh->block.header->prim_count &&
                 (uint64_t)segment->vertex + after < tbvhi_vertex_count(bvh->block.header) &&
                 (segment->vertex > 0 || !(segment->flags & TBVHI_JOINS_PREVIOUS));
    }
    return valid;
}

static bool tbvhi_moving_triangles_are_valid(const tbvh_bvh *bvh, uint32_t link) {
    const tbvhi_moving_triangle *triangles = tbvhi_moving_triangles(bvh, link);
    bool valid = true;
    for (uint32_t i = 0; i < tbvhi_leaf_count(link); i++) {
        valid &= triangles[i].prim < bvh->block.header->prim_count;
        for (unsigned corner = 0; corner < 3; corner++)
            valid &= triangles[i].vertices[corner] < tbvhi_vertex_count(bvh->block.header);
    }
    return valid;
}

/* ---- The table of primitive kinds ----
 *
 * Building, refitting, saving and loading know a kind only through its row here. A query tests a leaf in its inner
 * loop, where a call through the table would cost too much. So each query has one switch on the kind, with no default,
 * and the compiler points out those that lack a new kind.
 *
 * No query may find a slot of all zeros, because unused children link to slot 0. */

typedef struct tbvhi_kind {
    size_t cpu_slot_size, device_slot_size;
    /* The size of a record in the data, or 0 if the kind has none. */
    size_t record_size;

    /* The most primitives in a leaf. One that costs far more than a node should have a box to itself. */
    unsigned max_leaf;
    /* Whether spatial splits can cut a primitive, which then has several slots. They cut the triangles of
     * tbvhi_source.mesh. */
    bool is_splittable;
    /* Whether queries need tbvh_options.shapes. */
    bool needs_callbacks;
    /* Whether the slots are tbvhi_instance_slots, which refer to BLASes. */
    bool has_blases;
    /* Looks through all of the caller's data for what would make the other functions unsafe. NULL if nothing can. */
    tbvh_status (*check_source)(tbvhi_pool *pool, const tbvhi_source *source);
    /* Gives the boxes of a run of primitives, without padding. One that is left out gets an empty box; it still gets a
     * slot, for a refit to fill. */
    void (*bound)(const tbvhi_source *source, uint32_t first, uint32_t count, tbvhi_bounds *bounds);
    /* Does the work of tbvhi_write_leaves. */
    void (*write_slots)(const tbvhi_block *block, const tbvhi_source *source, tbvhi_children *children, bool fit_boxes);
    /* Gives the caller's numbers of the primitives in a leaf. `prims` has room for TBVHI_MAX_LEAF. */
    void (*read_prims)(const tbvh_bvh *bvh, uint32_t link, uint32_t *prims);
    /* Whether every number that a query or a refit follows in a loaded leaf is in range. */
    bool (*leaf_is_valid)(const tbvh_bvh *bvh, uint32_t link);
} tbvhi_kind;

#define TBVHI_KINDS (TBVHI_KIND_CURVES + 1)

/* The rows are in the order of tbvh_kind, and then comes one for triangles that move. */
#define TBVHI_MOVING_TRIANGLES_ROW TBVHI_KINDS
static const tbvhi_kind tbvhi_kinds[] = {
    /* Triangles */
    {
        TBVHI_CPU_TRIANGLE_WORDS * sizeof(float), /* cpu_slot_size */
        sizeof(tbvhi_device_triangle),            /* device_slot_size */
        0,                                        /* record_size */
        TBVHI_MAX_LEAF,                           /* max_leaf */
        true,                                     /* is_splittable */
        false,                                    /* needs_callbacks */
        false,                                    /* has_blases */
        tbvhi_check_indices,                      /* check_source */
        tbvhi_bound_triangles,                    /* bound */
        tbvhi_write_triangles,                    /* write_slots */
        tbvhi_read_triangle_prims,                /* read_prims */
        tbvhi_triangles_are_valid,                /* leaf_is_valid */
    },
    /* Shapes */
    {
        sizeof(tbvhi_shape_slot), /* cpu_slot_size */
        sizeof(tbvhi_shape_slot), /* device_slot_size */
        0,                        /* record_size */
        1,                        /* max_leaf */
        false,                    /* is_splittable */
        true,                     /* needs_callbacks */
        false,                    /* has_blases */
        NULL,                     /* check_source */
        tbvhi_bound_shapes,       /* bound */
        tbvhi_write_shapes,       /* write_slots */
        tbvhi_read_shape_prims,   /* read_prims */
        tbvhi_shape_is_valid,     /* leaf_is_valid */
    },
    /* Instances */
    {
        sizeof(tbvhi_instance_slot), /* cpu_slot_size */
        sizeof(tbvhi_instance_slot), /* device_slot_size */
        sizeof(tbvhi_pose),          /* record_size */
        1,                           /* max_leaf */
        false,                       /* is_splittable */
        false,                       /* needs_callbacks */
        true,                        /* has_blases */
        NULL,                        /* check_source */
        tbvhi_bound_instances,       /* bound */
        tbvhi_write_instances,       /* write_slots */
        tbvhi_read_instance_prims,   /* read_prims */
        tbvhi_instance_is_valid,     /* leaf_is_valid */
    },
    /* Curves */
    {
        sizeof(tbvhi_segment),    /* cpu_slot_size */
        sizeof(tbvhi_segment),    /* device_slot_size */
        sizeof(tbvhi_vertex),     /* record_size */
        TBVHI_MAX_LEAF,           /* max_leaf */
        false,                    /* is_splittable */
        false,                    /* needs_callbacks */
        false,                    /* has_blases */
        NULL,                     /* check_source */
        tbvhi_bound_indexed,      /* bound */
        tbvhi_write_indexed,      /* write_slots */
        tbvhi_read_segment_prims, /* read_prims */
        tbvhi_segments_are_valid, /* leaf_is_valid */
    },
    /* Moving triangles */
    {
        sizeof(tbvhi_moving_triangle),    /* cpu_slot_size */
        sizeof(tbvhi_moving_triangle),    /* device_slot_size */
        sizeof(tbvhi_vertex),             /* record_size */
        TBVHI_MAX_LEAF,                   /* max_leaf */
        false,                            /* is_splittable */
        false,                            /* needs_callbacks */
        false,                            /* has_blases */
        NULL,                             /* check_source */
        tbvhi_bound_indexed,              /* bound */
        tbvhi_write_indexed,              /* write_slots */
        tbvhi_read_moving_prims,          /* read_prims */
        tbvhi_moving_triangles_are_valid, /* leaf_is_valid */
    },
};

TBVHI_INLINE const tbvhi_kind *tbvhi_kind_of(const tbvhi_header *header) {
    return &tbvhi_kinds[header->kind == TBVH_KIND_TRIANGLES && header->key_frames ? TBVHI_MOVING_TRIANGLES_ROW
                                                                                  : header->kind];
}

/* Whether the slots name vertices in the data. */
TBVHI_INLINE bool tbvhi_is_indexed(const tbvhi_header *header) {
    return tbvhi_kind_of(header)->write_slots == tbvhi_write_indexed;
}

TBVHI_INLINE size_t tbvhi_slot_size(const tbvhi_header *header) {
    const tbvhi_kind *kind = tbvhi_kind_of(header);
    return tbvhi_layout_of(header) == TBVH_LAYOUT_CPU ? kind->cpu_slot_size : kind->device_slot_size;
}

static tbvh_status tbvhi_check_source(tbvhi_pool *pool, const tbvhi_source *source) {
    const tbvhi_kind *kind = tbvhi_kind_of(&source->header);
    return kind->check_source ? kind->check_source(pool, source) : TBVH_OK;
}

static bool tbvhi_lacks_callbacks(tbvh_kind kind, const tbvh_options *options) {
    return tbvhi_kinds[kind].needs_callbacks && !options->shapes.intersect;
}

#define TBVHI_BOUND_RUN 64u

/* Gives a primitive's box to a loop that takes each `prim` from `begin` up to `end` in order. To spare calls, the kind
 * is asked for a run of boxes at a time, which `run` keeps. */
TBVHI_INLINE tbvhi_bounds tbvhi_next_bounds(const tbvhi_source *source, uint32_t prim, uint32_t begin, uint32_t end,
                                            tbvhi_bounds run[TBVHI_BOUND_RUN]) {
    const uint32_t index = (prim - begin) % TBVHI_BOUND_RUN;
    if (index == 0) tbvhi_kind_of(&source->header)->bound(source, prim, tbvhi_minu(end - prim, TBVHI_BOUND_RUN), run);
    return run[index];
}

/* ---- Touching the pages of new arrays ----
 *
 * The first write to a huge page can take half a millisecond. Threads that fill an array side by side would all wait
 * for one page after another, so they first take a page each. */

#define TBVHI_MAX_FRESH_ARRAYS 4u

/* Unused entries have the size 0. */
typedef struct tbvhi_fresh_arrays {
    void *starts[TBVHI_MAX_FRESH_ARRAYS];
    size_t sizes[TBVHI_MAX_FRESH_ARRAYS];
} tbvhi_fresh_arrays;

/* A last page counts if the array takes at least a quarter of it. */
TBVHI_INLINE uint32_t tbvhi_huge_pages(size_t size) {
    return (uint32_t)((size + TBVHI_HUGE_PAGE / 4 * 3) / TBVHI_HUGE_PAGE);
}

static void tbvhi_touch_page(void *context, uint32_t page, uint32_t end) {
    const tbvhi_fresh_arrays *arrays = (const tbvhi_fresh_arrays *)context;
    unsigned i = 0;
    (void)end;
    while (page >= tbvhi_huge_pages(arrays->sizes[i])) page -= tbvhi_huge_pages(arrays->sizes[i++]);
    ((char *)arrays->starts[i])[page * TBVHI_HUGE_PAGE] = 0;
}

static void tbvhi_touch_pages(tbvhi_pool *pool, tbvhi_fresh_arrays arrays) {
    uint32_t pages = 0;
    for (unsigned i = 0; i < TBVHI_MAX_FRESH_ARRAYS; i++) pages += tbvhi_huge_pages(arrays.sizes[i]);
    if (pool->threads > 1) tbvhi_parallel_for(pool, pages, 1, tbvhi_touch_page, &arrays);
}

/* ---- The numbers that shape a tree ----
 *
 * A change to any of these changes the bytes that a build gives, but not what the tree holds. Numbers that only
 * share out work among threads stand beside their loops. */

/* What a layout's tests cost, in units of a visit to a node, and what the builders make of that. */
typedef struct tbvhi_layout_preset {
    /* A leaf of n primitives costs leaf_cost + n * prim_cost. */
    float leaf_cost, prim_cost;
    /* The SAH builder stops at a few boxes whose areas add up to this many times the area of the box around them. The
     * collapse would undo a split there. */
    float leaf_fill;
    /* Replaces TBVHI_SPATIAL_RATIO in ranges of more than TBVHI_TOP_RANGE references. */
    float top_spatial_ratio;
} tbvhi_layout_preset;

/* No leaf's boxes reach this fill. */
#define TBVHI_NEVER_FULL 100.0f

/* The CPU tests eight triangles at once, and a device one at a time. */
/* clang-format off */
static const tbvhi_layout_preset tbvhi_layout_presets[] = {
    /*          leaf_cost  prim_cost              leaf_fill         top_spatial_ratio */
    /* CPU   */ {0.8f,     0.1f,                  1.2f,             0.85f},
    /* BVH2  */ {0.0f,     TBVHI_BVH2_PRIM_COST,  TBVHI_NEVER_FULL, 0.98f},
    /* BVH4  */ {0.0f,     TBVHI_BVH4_PRIM_COST,  TBVHI_NEVER_FULL, 0.98f},
    /* CWBVH */ {0.0f,     TBVHI_CWBVH_PRIM_COST, TBVHI_NEVER_FULL, 0.85f},
};
/* clang-format on */

TBVHI_STATIC_ASSERT(each_layout_has_a_preset, TBVHI_COUNT(tbvhi_layout_presets) == TBVHI_COUNT(tbvhi_layouts));

typedef enum { TBVHI_BUILDER_SAH, TBVHI_BUILDER_MORTON } tbvhi_builder_name;

typedef struct tbvhi_quality_preset {
    tbvhi_builder_name builder;
    /* The most references for each primitive. More than 1 allows spatial splits. */
    uint32_t refs_per_prim;
    /* A tree with fewer primitives than this has no nodes reinserted. */
    uint32_t reinsert_from;
    /* Reinsertion takes one node for so many primitives, and some extra nodes. */
    uint32_t prims_per_node, extra_nodes;
    /* The rounds in which all of those nodes may move. */
    unsigned full_rounds;

    /* Segments are cut into pieces from this crowding on, down to the second: see pieces.h. Ordinary fur has 2 to 10.
     */
    float cut_from, aimed_crowding;
} tbvhi_quality_preset;

/* clang-format off */
static const tbvhi_quality_preset tbvhi_quality_presets[] = {
    /*            builder               refs_per_prim  reinsert_from        prims_per_node  extra_nodes  full_rounds
     *            cut_from              aimed_crowding */
    /* DEFAULT */ {TBVHI_BUILDER_SAH,    1,            TBVHI_REINSERT_FROM, 128,            0,           1,
                   32.0f,                8.0f},
    /* FAST    */ {TBVHI_BUILDER_MORTON, 1,            TBVHI_REINSERT_FROM, 1024,           0,           1,
                   64.0f,                16.0f},
    /* HIGH    */ {TBVHI_BUILDER_SAH,    2,            0,                   16,             256,         2,
                   2.0f,                 2.0f},
};
/* clang-format on */

/* A range gets the fewest bins plus one for every few references, up to the most for an object split or for a spatial
 * one. With more, a short range would spend longer on sweeping the bins than on filling them. */
#define TBVHI_MIN_BINS 4u
#define TBVHI_REFS_PER_BIN 8u
#define TBVHI_MAX_BINS 32u
#define TBVHI_SPATIAL_BINS 16u
TBVHI_STATIC_ASSERT(spatial_bins_fit, TBVHI_SPATIAL_BINS <= TBVHI_MAX_BINS);

/* A range is large if it has this many times the area of a typical primitive. Large boxes meet most of the rays, so
 * they share a leaf only as a pair that nearly coincides, with at least this fill. */
#define TBVHI_LARGE_AREA_RATIO 16.0f
#define TBVHI_LARGE_PAIR_FILL 1.9f

/* A spatial split is tried only where the two sides of the object split overlap by this share of the range's area. */
#define TBVHI_SPATIAL_MIN_OVERLAP 0.05f

/* A spatial split must cost less than this share of the object split. Near the root it cuts whole objects in two, and
 * each half then grows nodes of its own. The estimate does not see that, and 8-way nodes pay most for it, so there the
 * layout gives the share. */
#define TBVHI_SPATIAL_RATIO 0.98f
#define TBVHI_TOP_RANGE 4096u

/* The bits for each axis of a Morton grid. A short run of references gets a coarse grid, which sorts in one pass.
 * morton.h asserts that the radix sort can take these. */
#define TBVHI_MORTON_FINE_BITS 10u
#define TBVHI_MORTON_FINE_ABOVE 2048u
#define TBVHI_MORTON_MEDIUM_BITS 3u
#define TBVHI_MORTON_MEDIUM_ABOVE 128u
#define TBVHI_MORTON_COARSE_BITS 2u

/* The nodes in the first round of reinsertion. */
#define TBVHI_FIRST_ROUND_NODES 64u
/* The most nodes that the search for one move visits. Where boxes all overlap, nothing else would end it. */
#define TBVHI_SEARCH_STEPS 256u

/* What one build aims for, given its layout and its kind of primitive. */
typedef struct tbvhi_costs {
    unsigned width;    /* the most children of a node */
    unsigned max_leaf; /* the most primitives in a leaf */
    tbvhi_layout_preset preset;
} tbvhi_costs;

static tbvhi_costs tbvhi_costs_for(tbvh_layout layout, const tbvhi_kind *kind) {
    const tbvhi_costs costs = {tbvhi_layouts[layout].width, tbvhi_minu(tbvhi_layouts[layout].max_leaf, kind->max_leaf),
                               tbvhi_layout_presets[layout]};
    return costs;
}

/* ---- References: the boxes that the builders sort ---- */

/* A primitive's padded box, or after spatial splits a piece of it. */
typedef struct tbvhi_ref {
    float lo[3];
    uint32_t id; /* the primitive's number, with TBVHI_ID_TAG */
    float hi[3];
    float padding; /* by how much each plane was moved outward */
} tbvhi_ref;

TBVHI_INLINE uint32_t tbvhi_ref_prim(const tbvhi_ref *ref) { return ref->id & ~TBVHI_ID_TAG; }

TBVHI_INLINE tbvhi_bounds tbvhi_ref_bounds(const tbvhi_ref *ref) {
    return tbvhi_bounds_make(tbvhi_f4_load(ref), tbvhi_f4_load((const char *)ref + offsetof(tbvhi_ref, hi)));
}

TBVHI_INLINE void tbvhi_set_ref(tbvhi_ref *ref, tbvhi_bounds bounds, uint32_t id, float padding) {
    tbvhi_f4_store(ref, bounds.lo);
    tbvhi_f4_store((char *)ref + offsetof(tbvhi_ref, hi), bounds.hi);
    ref->id = id;
    ref->padding = padding;
}

TBVHI_INLINE tbvhi_bounds tbvhi_centroid_bounds(const tbvhi_ref *refs, uint32_t count) {
    tbvhi_bounds centroids = tbvhi_bounds_empty();
    for (uint32_t i = 0; i < count; i++)
        centroids = tbvhi_bounds_grow(centroids, tbvhi_bounds_centroid(tbvhi_ref_bounds(&refs[i])));
    return centroids;
}

/* ---- The binary tree, which every builder makes and the collapse takes ----
 *
 * Siblings are a pair of adjacent nodes, the first at an even index. The root is node 0 and has no sibling, so node 1
 * is unused. Which indices the pairs get depends on timing, so nothing may depend on their order. */

#define TBVHI_FIRST_PAIR 2u

typedef struct tbvhi_binary_node {
    float lo[3];
    uint32_t link; /* the first of two adjacent children, or TBVHI_LEAF and the first of `count` entries in `prims` */
    float hi[3];
    uint32_t count; /* in an inner node only an estimate, for sharing out work */
} tbvhi_binary_node;

typedef struct tbvhi_binary {
    tbvhi_binary_node *nodes;
    uint32_t *prims;      /* by reference, with TBVHI_MAX_LEAF entries to spare */
    uint32_t capacity;    /* the most references */
    tbvhi_atomic claimed; /* nodes, from the first pair on */
    uint32_t depth;       /* no leaf is deeper than this, with the root at 0 */
} tbvhi_binary;

/* A subtree's nodes lie roughly in the order in which a pass reads them, so a pass prefetches this many nodes ahead.
 * The array has room for that. */
#define TBVHI_NODES_AHEAD 64u

/* A thread claims up to this many pairs at a time. That is seldom enough not to contend, and only the memory that the
 * tree needs is touched. */
#define TBVHI_PAIRS_PER_CLAIM 256u

/* The nodes that a subtree has claimed and not yet used. */
typedef struct tbvhi_node_run {
    uint32_t next, end;
    uint32_t spare; /* the pairs that it may still claim */
} tbvhi_node_run;

/* Returns the first node of a new pair. `run->spare` starts as the most pairs that the subtree can need, which is one
 * less than its references. No subtree claims more, so the tree stays within two nodes for each reference. */
TBVHI_INLINE uint32_t tbvhi_claim_pair(tbvhi_binary *tree, tbvhi_node_run *run) {
    if (run->next == run->end) {
        TBVHI_ASSERT(run->spare > 0);
        const uint32_t pairs = tbvhi_minu(run->spare, TBVHI_PAIRS_PER_CLAIM);
        run->spare -= pairs;
        run->next = TBVHI_FIRST_PAIR + tbvhi_atomic_add(&tree->claimed, 2 * pairs);
        run->end = run->next + 2 * pairs;
        TBVHI_ASSERT(run->end <= TBVHI_FIRST_PAIR + 2 * tree->capacity);
    }
    run->next += 2;
    return run->next - 2;
}

TBVHI_INLINE uint32_t tbvhi_claim_one_pair(tbvhi_binary *tree) {
    return TBVHI_FIRST_PAIR + tbvhi_atomic_add(&tree->claimed, 2);
}

/* The number of nodes, once the tree is built. */
TBVHI_INLINE size_t tbvhi_binary_size(const tbvhi_binary *tree) {
    return (size_t)tree->claimed.value + TBVHI_FIRST_PAIR;
}

TBVHI_INLINE tbvhi_bounds tbvhi_binary_bounds(const tbvhi_binary_node *node) {
    return tbvhi_bounds_make(tbvhi_f4_xyz0(tbvhi_f4_load(node)),
                             tbvhi_f4_xyz0(tbvhi_f4_load((const char *)node + offsetof(tbvhi_binary_node, hi))));
}

TBVHI_INLINE void tbvhi_set_binary(tbvhi_binary_node *node, tbvhi_bounds bounds, uint32_t link, uint32_t count) {
    tbvhi_f4_store(node, bounds.lo);
    tbvhi_f4_store((char *)node + offsetof(tbvhi_binary_node, hi), bounds.hi);
    node->link = link;
    node->count = count;
}

/* Whether a range at this depth must be split into equal halves. A worse split could leave too few levels below
 * TBVH_MAX_DEPTH to halve it down to single references. */
TBVHI_INLINE bool tbvhi_must_halve(uint32_t depth, uint32_t count) {
    return depth + tbvhi_highest_bit(count) + 2 > TBVH_MAX_DEPTH;
}

/* ---- The state of one build, and its first step: a reference for each primitive ---- */

typedef struct tbvhi_builder {
    const tbvh_allocator *allocator;
    tbvhi_pool *pool;
    const tbvhi_source *source;
    const tbvhi_quality_preset *quality;
    tbvhi_costs costs;
    tbvhi_ref *refs;
    void *scratch; /* room for as many references again, or for two Morton keys each */
    tbvhi_bounds bounds, centroids;
    float typical_area; /* about the geometric mean of the primitives' boxes */
    uint32_t left_out;
    tbvhi_binary tree;
} tbvhi_builder;

#define TBVHI_MIN_REF_CHUNK 4096u

TBVHI_INLINE uint32_t tbvhi_ref_chunk_length(uint32_t count) {
    return tbvhi_maxu(tbvhi_div_up(count, TBVHI_MAX_CHUNKS), TBVHI_MIN_REF_CHUNK);
}

/* The bits of a float grow about as its logarithm, so the mean of `area_bits` is about the geometric mean of the areas.
 * As a sum of integers, it does not depend on how the work was shared. */
typedef struct tbvhi_ref_pass {
    const tbvhi_builder *builder;
    struct {
        tbvhi_bounds bounds, centroids;
        uint64_t area_bits;
        uint32_t left_out;
    } chunks[TBVHI_MAX_CHUNKS];
} tbvhi_ref_pass;

static void tbvhi_make_ref_chunk(void *context, uint32_t begin, uint32_t end) {
    tbvhi_ref_pass *pass = (tbvhi_ref_pass *)context;
    const tbvhi_source source = *pass->builder->source;
    tbvhi_ref *refs = pass->builder->refs;
    tbvhi_bounds all = tbvhi_bounds_empty(), centroids = all;
    uint64_t area_bits = 0;
    uint32_t left_out = 0;
    tbvhi_bounds run[TBVHI_BOUND_RUN];
    for (uint32_t prim = begin; prim < end; prim++) {
        tbvhi_bounds bounds = tbvhi_next_bounds(&source, prim, begin, end, run);
        float padding = 0.0f;
        if (!tbvhi_bounds_is_empty(bounds)) {
            padding = tbvhi_f4_lane(tbvhi_bounds_padding(bounds), 0);
            bounds = tbvhi_bounds_widen(bounds, tbvhi_f4_splat(padding));
        } else {
            left_out++;
        }
        tbvhi_set_ref(&refs[prim], bounds, prim | TBVHI_ID_TAG, padding);
        area_bits += tbvhi_bits(tbvhi_bounds_area(bounds));
        all = tbvhi_bounds_union(all, bounds);
        centroids = tbvhi_bounds_grow(centroids, tbvhi_bounds_centroid(bounds));
    }
    const uint32_t chunk = begin / tbvhi_ref_chunk_length(source.count);
    pass->chunks[chunk].bounds = all;
    pass->chunks[chunk].centroids = centroids;
    pass->chunks[chunk].area_bits = area_bits;
    pass->chunks[chunk].left_out = left_out;
}

static void tbvhi_make_refs(tbvhi_builder *builder) {
    const uint32_t count = builder->source->count, length = tbvhi_ref_chunk_length(count);
    tbvhi_ref_pass pass;
    pass.builder = builder;
    tbvhi_parallel_for(builder->pool, count, length, tbvhi_make_ref_chunk, &pass);
    builder->bounds = builder->centroids = tbvhi_bounds_empty();
    uint64_t area_bits = 0;
    for (uint32_t chunk = 0; chunk < tbvhi_div_up(count, length); chunk++) {
        builder->bounds = tbvhi_bounds_union(builder->bounds, pass.chunks[chunk].bounds);
        builder->centroids = tbvhi_bounds_union(builder->centroids, pass.chunks[chunk].centroids);
        builder->left_out += pass.chunks[chunk].left_out;
        area_bits += pass.chunks[chunk].area_bits;
    }
    builder->typical_area = tbvhi_float((uint32_t)(area_bits / tbvhi_maxu(count - builder->left_out, 1)));
}

/* ---- Keys: a value and an index in one integer ----
 *
 * Floats that are not negative have the same order as their bits. So an index can take the lowest bits of a cost or a
 * distance, and one integer minimum then finds both the least value and whose it is. With three index bits:
 *
 *     2.5 is 0x40200000, and with the index 6 its key is 0x40200006
 *     2.0 is 0x40000000, and with the index 7 its key is 0x40000007, which is the smaller
 *
 * The value loses those bits, so values that differ only there are ordered by their indices. */

TBVHI_INLINE uint32_t tbvhi_key_index(uint32_t key, unsigned index_bits) { return key & ((1u << index_bits) - 1); }
TBVHI_INLINE float tbvhi_key_value(uint32_t key, unsigned index_bits) {
    return tbvhi_float(key >> index_bits << index_bits);
}

TBVHI_INLINE uint32_t tbvhi_key(float value, uint32_t index, unsigned index_bits) {
    TBVHI_ASSERT(index >> index_bits == 0);
    return tbvhi_bits(value) >> index_bits << index_bits | index;
}

/* A long key has a whole word for the value, above a whole word for the index. */
#define TBVHI_LONG_KEY_SHIFT 32u
TBVHI_INLINE uint64_t tbvhi_long_key(uint32_t value, uint32_t index) {
    return (uint64_t)value << TBVHI_LONG_KEY_SHIFT | index;
}
TBVHI_INLINE uint32_t tbvhi_long_key_value(uint64_t key) { return (uint32_t)(key >> TBVHI_LONG_KEY_SHIFT); }
TBVHI_INLINE uint32_t tbvhi_long_key_index(uint64_t key) { return (uint32_t)key; }

/* ---- Sorting. The C library's qsort will not do, as it may call malloc and so bypass the caller's allocator. ---- */

#define TBVHI_MAX_SORTED_SIZE 96u

typedef int tbvhi_compare(const void *a, const void *b);

/* Sinks `item` from the hole at `at` into the heap of `count` items. */
TBVHI_INLINE void tbvhi_sift_down(char *items, size_t at, size_t count, const void *item, size_t size,
                                  tbvhi_compare *compare) {
    for (size_t child; (child = 2 * at + 1) < count; at = child) {
        if (child + 1 < count && compare(items + child * size, items + (child + 1) * size) < 0) child++;
        if (compare(item, items + child * size) >= 0) break;
        memcpy(items + at * size, items + child * size, size);
    }
    memcpy(items + at * size, item, size);
}

/* A heapsort, for items of up to TBVHI_MAX_SORTED_SIZE bytes. */
TBVHI_INLINE void tbvhi_sort(void *array, size_t count, size_t size, tbvhi_compare *compare) {
    char *items = (char *)array;
    TBVHI_ASSERT(size <= TBVHI_MAX_SORTED_SIZE);
    tbvhi_f4 item[TBVHI_MAX_SORTED_SIZE / sizeof(tbvhi_f4)];
    for (size_t at = count / 2; at-- > 0;) {
        memcpy(item, items + at * size, size);
        tbvhi_sift_down(items, at, count, item, size, compare);
    }
    while (count-- > 1) {
        memcpy(item, items + count * size, size);
        memcpy(items + count * size, items, size);
        tbvhi_sift_down(items, 0, count, item, size, compare);
    }
}

static int tbvhi_compare_long_keys(const void *a, const void *b) {
    uint64_t x, y;
    memcpy(&x, a, sizeof x);
    memcpy(&y, b, sizeof y);
    return (x > y) - (x < y);
}

static void tbvhi_sort_long_keys(uint64_t *keys, size_t count) {
    tbvhi_sort(keys, count, sizeof *keys, tbvhi_compare_long_keys);
}

/* A stable radix sort of long keys, by their values. Each pass takes a digit of up to this many bits. */
#define TBVHI_RADIX_BITS 10u
#define TBVHI_RADIX (1u << TBVHI_RADIX_BITS)
#define TBVHI_RADIX_MIN_CHUNK 4096u

typedef struct tbvhi_radix_pass {
    const uint64_t *from;
    uint64_t *to;
    uint32_t *offsets; /* `radix` for each chunk */
    uint32_t chunk_length, radix;
    unsigned shift;
} tbvhi_radix_pass;

static void tbvhi_count_digits(void *context, uint32_t begin, uint32_t end) {
    const tbvhi_radix_pass pass = *(const tbvhi_radix_pass *)context;
    uint32_t *counts = pass.offsets + (size_t)(begin / pass.chunk_length) * pass.radix;
    memset(counts, 0, pass.radix * sizeof *counts);
    for (uint32_t i = begin; i < end; i++) counts[pass.from[i] >> pass.shift & (pass.radix - 1)]++;
}

static void tbvhi_move_by_digit(void *context, uint32_t begin, uint32_t end) {
    const tbvhi_radix_pass pass = *(const tbvhi_radix_pass *)context;
    uint32_t *offsets = pass.offsets + (size_t)(begin / pass.chunk_length) * pass.radix;
    for (uint32_t i = begin; i < end; i++)
        pass.to[offsets[pass.from[i] >> pass.shift & (pass.radix - 1)]++] = pass.from[i];
}

/* Sorts by the lowest `bits` bits of the values. The keys start in `unsorted`, which is overwritten, and move to the
 * other array in each pass; so there must be one pass or three, for them to end in `sorted`. `offsets` has TBVHI_RADIX
 * entries for each of the pool's threads, or for one if there is no pool. */
static void tbvhi_radix_sort(tbvhi_pool *pool, uint64_t *unsorted, uint64_t *sorted, uint32_t count, unsigned bits,
                             uint32_t *offsets) {
    TBVHI_ASSERT(bits <= TBVHI_RADIX_BITS || bits == 3 * TBVHI_RADIX_BITS);
    const uint32_t chunk_length = tbvhi_maxu(tbvhi_div_up(count, pool ? pool->threads : 1), TBVHI_RADIX_MIN_CHUNK);
    const uint32_t radix = 1u << tbvhi_minu(bits, TBVHI_RADIX_BITS);
    const size_t offset_count = (size_t)tbvhi_div_up(count, chunk_length) * radix;
    for (unsigned digit = 0; digit * TBVHI_RADIX_BITS < bits; digit++) {
        tbvhi_radix_pass pass = {digit == 1 ? sorted : unsorted,
                                 digit == 1 ? unsorted : sorted,
                                 offsets,
                                 chunk_length,
                                 radix,
                                 TBVHI_LONG_KEY_SHIFT + digit * TBVHI_RADIX_BITS};
        tbvhi_parallel_for(pool, count, chunk_length, tbvhi_count_digits, &pass);
        uint32_t next = 0;
        for (size_t value = 0; value < radix; value++) {
            for (size_t i = value; i < offset_count; i += radix) {
                const uint32_t found = offsets[i];
                offsets[i] = next;
                next += found;
            }
        }
        tbvhi_parallel_for(pool, count, chunk_length, tbvhi_move_by_digit, &pass);
    }
}

/* ---- Binned SAH (Wald 2007): bins on all three axes at once, and the cheapest plane between them ---- */

/* The arrays are by bin and then by axis. A reference is counted in the bin where it enters and in the one where it
 * exits. When it is binned by its centroid those are the same, and only `enters` is filled. */
typedef struct tbvhi_bins {
    tbvhi_bounds boxes[TBVHI_MAX_BINS][3];
    uint32_t enters[TBVHI_MAX_BINS][4], exits[TBVHI_MAX_BINS][4];
} tbvhi_bins;

typedef struct tbvhi_binning {
    tbvhi_f4 origin, scale;
    unsigned count;
} tbvhi_binning;

/* A plane between bins, with the box and the count of its left and right side. `bin` is the first on the right. */
typedef struct tbvhi_plane {
    tbvhi_bounds boxes[2];
    uint32_t counts[2];
    unsigned axis, bin;
    float cost;
} tbvhi_plane;

/* The scale falls just short, so that the far end of the domain is in the last bin and not past it. A flat domain
 * counts as having the least size, so that the scale is finite. */
#define TBVHI_BIN_SHORTFALL 0.9999f
#define TBVHI_LEAST_DOMAIN_SIZE 1e-34f

TBVHI_INLINE tbvhi_binning tbvhi_binning_over(tbvhi_bounds domain, unsigned count) {
    const tbvhi_f4 size = tbvhi_f4_max(tbvhi_f4_sub(domain.hi, domain.lo), tbvhi_f4_splat(TBVHI_LEAST_DOMAIN_SIZE));
    const tbvhi_binning binning = {
        domain.lo, tbvhi_f4_xyz0(tbvhi_f4_div(tbvhi_f4_splat((float)count * TBVHI_BIN_SHORTFALL), size)), count};
    return binning;
}

/* The whole part of the result is the point's bin. Counting and partitioning must agree on it to the bit, so the
 * compiler may not fuse its steps in one and not in the other. */
TBVHI_INLINE tbvhi_f4 tbvhi_bin_position(const tbvhi_binning *binning, tbvhi_f4 point) {
    return tbvhi_f4_rounded(tbvhi_f4_mul(tbvhi_f4_rounded(tbvhi_f4_sub(point, binning->origin)), binning->scale));
}

TBVHI_INLINE void tbvhi_clear_bins(tbvhi_bins *bins, unsigned count) {
    for (unsigned bin = 0; bin < count; bin++) {
        bins->boxes[bin][0] = bins->boxes[bin][1] = bins->boxes[bin][2] = tbvhi_bounds_empty();
        memset(bins->enters[bin], 0, sizeof bins->enters[bin]);
        memset(bins->exits[bin], 0, sizeof bins->exits[bin]);
    }
}

static void tbvhi_merge_bins(tbvhi_bins *into, const tbvhi_bins *from, unsigned count) {
    for (unsigned bin = 0; bin < count; bin++) {
        for (unsigned axis = 0; axis < 3; axis++) {
            into->boxes[bin][axis] = tbvhi_bounds_union(into->boxes[bin][axis], from->boxes[bin][axis]);
            into->enters[bin][axis] += from->enters[bin][axis];
            into->exits[bin][axis] += from->exits[bin][axis];
        }
    }
}

TBVHI_INLINE void tbvhi_add_to_bin(tbvhi_bins *bins, uint32_t bin, unsigned axis, tbvhi_bounds box) {
    bins->boxes[bin][axis] = tbvhi_bounds_union(box, bins->boxes[bin][axis]);
    bins->enters[bin][axis]++;
}

/* Binning and partitioning first work out where a run of references goes, and then store them. In one loop, each load
 * would wait until the address of the store before it had come out of a long calculation. */
#define TBVHI_BIN_RUN 64u

/* The binning's domain must hold all the centroids. */
TBVHI_INLINE void tbvhi_bin_centroids(tbvhi_bins *bins, tbvhi_binning binning, const tbvhi_ref *refs, uint32_t count) {
    tbvhi_clear_bins(bins, binning.count);
    for (uint32_t done = 0; done < count; done += TBVHI_BIN_RUN) {
        const tbvhi_ref *run = refs + done;
        const uint32_t length = tbvhi_minu(TBVHI_BIN_RUN, count - done);
        uint32_t targets[TBVHI_BIN_RUN][4];
        for (uint32_t i = 0; i < length; i++)
            tbvhi_f4_truncate(tbvhi_bin_position(&binning, tbvhi_bounds_centroid(tbvhi_ref_bounds(&run[i]))),
                              targets[i]);
        for (uint32_t i = 0; i < length; i++) {
            const tbvhi_bounds box = tbvhi_ref_bounds(&run[i]);
            const uint32_t x = targets[i][0], y = targets[i][1], z = targets[i][2];
            tbvhi_add_to_bin(bins, x, 0, box);
            tbvhi_add_to_bin(bins, y, 1, box);
            tbvhi_add_to_bin(bins, z, 2, box);
        }
    }
}

/* A sweep moves a plane along each of the three axes at once. This is what lies behind each plane. */
typedef struct tbvhi_sweep {
    tbvhi_bounds boxes[3];
    uint32_t counts[4];
} tbvhi_sweep;

TBVHI_INLINE tbvhi_sweep tbvhi_sweep_start(void) {
    const tbvhi_sweep sweep = {{tbvhi_bounds_empty(), tbvhi_bounds_empty(), tbvhi_bounds_empty()}, {0, 0, 0, 0}};
    return sweep;
}

/* Sizes are capped at this, so that an area times a count stays finite. */
#define TBVHI_MAX_SWEPT_SIZE 3e14f

/* Takes in one more bin, and returns the SAH cost of what lies behind each plane: its area times its count. */
TBVHI_INLINE tbvhi_f4 tbvhi_sweep_bin(tbvhi_sweep *sweep, const tbvhi_bounds boxes[3], const uint32_t counts[4]) {
    sweep->boxes[0] = tbvhi_bounds_union(sweep->boxes[0], boxes[0]);
    sweep->boxes[1] = tbvhi_bounds_union(sweep->boxes[1], boxes[1]);
    sweep->boxes[2] = tbvhi_bounds_union(sweep->boxes[2], boxes[2]);
    tbvhi_add_integers(sweep->counts, counts);
    tbvhi_f4 sizes[4] = {tbvhi_f4_sub(sweep->boxes[0].hi, sweep->boxes[0].lo),
                         tbvhi_f4_sub(sweep->boxes[1].hi, sweep->boxes[1].lo),
                         tbvhi_f4_sub(sweep->boxes[2].hi, sweep->boxes[2].lo), tbvhi_f4_splat(0.0f)};
    tbvhi_f4_transpose(sizes);

    const tbvhi_f4 x = tbvhi_f4_clamp(sizes[0], 0.0f, TBVHI_MAX_SWEPT_SIZE),
                   y = tbvhi_f4_clamp(sizes[1], 0.0f, TBVHI_MAX_SWEPT_SIZE),
                   z = tbvhi_f4_clamp(sizes[2], 0.0f, TBVHI_MAX_SWEPT_SIZE);
    return tbvhi_f4_mul(tbvhi_f4_add(tbvhi_f4_mul(tbvhi_f4_add(x, y), z), tbvhi_f4_mul(x, y)),
                        tbvhi_f4_from_integers(sweep->counts));
}

/* `exits` is bins->exits, or for centroids bins->enters. False if no plane has references on both sides. */
TBVHI_INLINE bool tbvhi_cheapest_plane(const tbvhi_bins *bins, const uint32_t *exits, unsigned count,
                                       tbvhi_plane *plane) {
    tbvhi_f4 right_costs[TBVHI_MAX_BINS];
    tbvhi_sweep lefts[TBVHI_MAX_BINS], rights[TBVHI_MAX_BINS];
    tbvhi_sweep sweep = tbvhi_sweep_start();
    for (unsigned bin = count - 1; bin > 0; bin--) {
        right_costs[bin] = tbvhi_sweep_bin(&sweep, bins->boxes[bin], exits + (size_t)4 * bin);
        rights[bin] = sweep;
    }

    /* Each key has a cost and the number of a plane, 4 * bin + axis. A plane with an empty side costs FLT_MAX. */
    uint64_t best = UINT64_MAX;
    sweep = tbvhi_sweep_start();
    for (unsigned bin = 1; bin < count; bin++) {
        const tbvhi_f4 cost =
            tbvhi_f4_add(tbvhi_sweep_bin(&sweep, bins->boxes[bin - 1], bins->enters[bin - 1]), right_costs[bin]);
        const tbvhi_f4 one_sided =
            tbvhi_f4_sub(tbvhi_f4_splat(1.0f), tbvhi_f4_min(tbvhi_f4_from_integers(sweep.counts),
                                                            tbvhi_f4_from_integers(rights[bin].counts)));
        lefts[bin] = sweep;
        uint32_t costs[4];
        tbvhi_f4_store(costs, tbvhi_f4_max(cost, tbvhi_f4_scale(one_sided, FLT_MAX)));
        TBVHI_UNROLL
        for (unsigned axis = 0; axis < 3; axis++) {
            const uint64_t key = tbvhi_long_key(costs[axis] & TBVHI_MAGNITUDE_MASK, 4 * bin + axis);
            best = key < best ? key : best;
        }
    }
    plane->cost = tbvhi_float(tbvhi_long_key_value(best));
    plane->axis = tbvhi_long_key_index(best) % 4;
    plane->bin = tbvhi_long_key_index(best) / 4;

    const tbvhi_sweep *sides[2] = {&lefts[plane->bin], &rights[plane->bin]};
    for (unsigned side = 0; side < 2; side++) plane->boxes[side] = sides[side]->boxes[plane->axis];
    plane->counts[0] = sides[0]->counts[plane->axis];
    plane->counts[1] = sides[1]->counts[plane->axis];
    return plane->counts[0] > 0 && plane->counts[1] > 0;
}

/* Gives `if_one` or `if_zero` by a bit, without a branch. */
TBVHI_INLINE size_t tbvhi_select(size_t bit, size_t if_one, size_t if_zero) {
    return if_zero ^ ((if_one ^ if_zero) & (0 - bit));
}

/* Copies references to their sides, keeping their order, and bounds each side's centroids, all without a branch. */
TBVHI_INLINE void tbvhi_partition(tbvhi_binning binning, const tbvhi_plane *plane, const tbvhi_ref *refs,
                                  uint32_t count, tbvhi_ref *const to[2], tbvhi_bounds centroids[2]) {
    /* Each centroid is added to both sides' boxes. For the side that it is not on, a penalty of FLT_MAX first turns it
     * into an inverted box, which changes nothing. */
    static const float penalties[3][4] = {{FLT_MAX, FLT_MAX, FLT_MAX, 0}, {0, 0, 0, 0}, {FLT_MAX, FLT_MAX, FLT_MAX, 0}};
    const tbvhi_f4 threshold = tbvhi_f4_splat((float)plane->bin);
    const unsigned axis_bit = 1u << plane->axis;
    tbvhi_bounds left = tbvhi_bounds_empty(), right = left;
    char *const base = (char *)to[0];
    size_t next_left = 0, next_right = (size_t)((char *)to[1] - base);
    for (uint32_t done = 0; done < count; done += TBVHI_BIN_RUN) {
        const tbvhi_ref *run = refs + done;
        const uint32_t length = tbvhi_minu(TBVHI_BIN_RUN, count - done);
        uint64_t lefts = 0; /* a bit for each reference of the run that goes left */
        for (uint32_t i = length; i-- > 0;) {
            const tbvhi_f4 centroid = tbvhi_bounds_centroid(tbvhi_ref_bounds(&run[i]));
            const unsigned goes_left =
                (tbvhi_f4_less(tbvhi_bin_position(&binning, centroid), threshold) & axis_bit) != 0;
            const tbvhi_f4 not_left = tbvhi_f4_load(penalties[goes_left]),
                           not_right = tbvhi_f4_load(penalties[goes_left + 1]);
            left = tbvhi_bounds_union(
                left, tbvhi_bounds_make(tbvhi_f4_add(centroid, not_left), tbvhi_f4_sub(centroid, not_left)));
            right = tbvhi_bounds_union(
                right, tbvhi_bounds_make(tbvhi_f4_add(centroid, not_right), tbvhi_f4_sub(centroid, not_right)));
            lefts = 2 * lefts + goes_left;
        }
        for (uint32_t i = 0; i < length; i++, lefts >>= 1) {
            const size_t goes_left = (size_t)(lefts & 1u);
            memcpy(base + tbvhi_select(goes_left, next_left, next_right), &run[i], sizeof *run);
            next_left += goes_left * sizeof *run;
            next_right += sizeof *run - goes_left * sizeof *run;
        }
    }
    centroids[0] = left;
    centroids[1] = right;
}

/* ---- Spatial splits with unsplitting (Stich, Friedrich and Dietrich 2009) ----
 *
 * This is the only step of a builder that sees triangles. A plane meets a triangle in a segment, called a section here.
 * The slice between two planes is bounded by their sections, and by the middle vertex if that lies between them:
 *
 *            |   1   |
 *            | /   \ |
 *            +       +
 *          / | slice | \
 *        0 --+-------+-- 2
 *          from      to */

/* A triangle with its vertices in order along one axis. */
typedef struct tbvhi_slicer {
    tbvhi_f4 vertices[3];
    float at[3]; /* their coordinates on that axis */
    tbvhi_f4 padding;
    tbvhi_bounds limit; /* the reference's box, which earlier splits may have cut */
} tbvhi_slicer;

/* A slice has twice the usual padding, for the rounding in finding a cut along its edge. The cut's own coordinates are
 * rounded too, so each plane also moves by at least one step of a float. */
TBVHI_INLINE tbvhi_f4 tbvhi_slice_padding(const tbvhi_ref *ref) {
    return tbvhi_f4_max(tbvhi_f4_splat(2.0f * ref->padding),
                        tbvhi_f4_scale(tbvhi_bounds_reach(tbvhi_ref_bounds(ref)), 2.0f * TBVHI_ROUNDING));
}

TBVHI_INLINE tbvhi_slicer tbvhi_slicer_for(const tbvhi_ref *ref, const tbvhi_f4 vertices[3], unsigned axis) {
    const float at[3] = {tbvhi_f4_lane(vertices[0], axis), tbvhi_f4_lane(vertices[1], axis),
                         tbvhi_f4_lane(vertices[2], axis)};
    /* A vertex's rank is the number of vertices before it. after10 is 1 if vertex 1 comes after vertex 0. */
    const unsigned after10 = at[1] >= at[0], after20 = at[2] >= at[0], after21 = at[2] >= at[1];
    const unsigned ranks[3] = {2 - after10 - after20, 1 + after10 - after21, after20 + after21};
    tbvhi_slicer slicer;
    for (unsigned i = 0; i < 3; i++) {
        slicer.vertices[ranks[i]] = vertices[i];
        slicer.at[ranks[i]] = at[i];
    }
    slicer.padding = tbvhi_slice_padding(ref);
    slicer.limit = tbvhi_ref_bounds(ref);
    return slicer;
}

TBVHI_INLINE tbvhi_f4 tbvhi_cut_edge(const tbvhi_slicer *slicer, unsigned from, unsigned to, float position) {
    const float share = (position - slicer->at[from]) / tbvhi_maxf(slicer->at[to] - slicer->at[from], FLT_MIN);
    const tbvhi_f4 edge = tbvhi_f4_sub(slicer->vertices[to], slicer->vertices[from]);
    return tbvhi_f4_add(slicer->vertices[from], tbvhi_f4_scale(edge, tbvhi_minf(tbvhi_maxf(share, 0.0f), 1.0f)));
}

/* The box of the segment in which a plane cuts the triangle, or of the nearest vertex. */
TBVHI_INLINE tbvhi_bounds tbvhi_section(const tbvhi_slicer *slicer, float position) {
    const unsigned short_edge = position > slicer->at[1];
    const tbvhi_f4 a = tbvhi_cut_edge(slicer, 0, 2, position),
                   b = tbvhi_cut_edge(slicer, short_edge, short_edge + 1, position);
    return tbvhi_bounds_make(tbvhi_f4_min(a, b), tbvhi_f4_max(a, b));
}

TBVHI_INLINE tbvhi_bounds tbvhi_end_section(const tbvhi_slicer *slicer, unsigned vertex) {
    return tbvhi_bounds_make(slicer->vertices[vertex], slicer->vertices[vertex]);
}

/* The padded box of the reference's piece between two sections. */
TBVHI_INLINE tbvhi_bounds tbvhi_slice(const tbvhi_slicer *slicer, tbvhi_bounds from, float from_at, tbvhi_bounds to,
                                      float to_at) {
    const bool has_middle = (from_at <= slicer->at[1]) & (slicer->at[1] <= to_at);
    const tbvhi_f4 corners[2] = {from.lo, slicer->vertices[1]};
    const tbvhi_bounds piece = tbvhi_bounds_grow(tbvhi_bounds_union(from, to), corners[has_middle]);
    return tbvhi_bounds_intersection(
        tbvhi_bounds_make(tbvhi_f4_sub(piece.lo, slicer->padding), tbvhi_f4_add(piece.hi, slicer->padding)),
        slicer->limit);
}

/* The first and the last bin that a reference spans on each axis. Its box is first shrunk by half as much again as
 * a slice is padded, so that a wall that ends on a plane is not cut there. */
TBVHI_INLINE void tbvhi_bin_span(const tbvhi_binning *binning, const tbvhi_ref *ref, uint32_t first[4],
                                 uint32_t last[4]) {
    const tbvhi_bounds box = tbvhi_ref_bounds(ref);
    const tbvhi_f4 inset = tbvhi_f4_scale(tbvhi_slice_padding(ref), 1.5f), lo = tbvhi_f4_add(box.lo, inset);
    const tbvhi_f4 hi = tbvhi_f4_max(tbvhi_f4_sub(box.hi, inset), lo);
    const float last_bin = (float)(binning->count - 1);
    tbvhi_f4_truncate(tbvhi_f4_clamp(tbvhi_bin_position(binning, lo), 0.0f, last_bin), first);
    tbvhi_f4_truncate(tbvhi_f4_clamp(tbvhi_bin_position(binning, hi), 0.0f, last_bin), last);
}

TBVHI_INLINE float tbvhi_bin_plane(const tbvhi_binning *binning, unsigned axis, uint32_t bin) {
    return tbvhi_f4_lane(binning->origin, axis) + (float)bin / tbvhi_f4_lane(binning->scale, axis);
}

TBVHI_INLINE void tbvhi_bin_slices(tbvhi_bins *bins, const tbvhi_slicer *slicer, unsigned axis, const float *planes,
                                   uint32_t first, uint32_t last) {
    tbvhi_bounds from = tbvhi_end_section(slicer, 0);
    float from_at = -FLT_MAX;
    for (uint32_t bin = first; bin < last; bin++) {
        const tbvhi_bounds to = tbvhi_section(slicer, planes[bin + 1]);
        bins->boxes[bin][axis] =
            tbvhi_bounds_union(bins->boxes[bin][axis], tbvhi_slice(slicer, from, from_at, to, planes[bin + 1]));
        from = to;
        from_at = planes[bin + 1];
    }
    bins->boxes[last][axis] = tbvhi_bounds_union(
        bins->boxes[last][axis], tbvhi_slice(slicer, from, from_at, tbvhi_end_section(slicer, 2), FLT_MAX));
}

static void tbvhi_bin_pieces(tbvhi_bins *bins, tbvhi_binning binning, const tbvh_mesh *mesh, const tbvhi_ref *refs,
                             uint32_t count) {
    float planes[3][TBVHI_SPATIAL_BINS];
    for (unsigned axis = 0; axis < 3; axis++)
        for (uint32_t bin = 0; bin < binning.count; bin++) planes[axis][bin] = tbvhi_bin_plane(&binning, axis, bin);
    tbvhi_clear_bins(bins, binning.count);
    for (const tbvhi_ref *ref = refs; ref < refs + count; ref++) {
        uint32_t first[4], last[4];
        tbvhi_bin_span(&binning, ref, first, last);
        for (unsigned axis = 0; axis < 3; axis++) {
            bins->enters[first[axis]][axis]++;
            bins->exits[last[axis]][axis]++;
            if (first[axis] == last[axis]) {
                bins->boxes[first[axis]][axis] =
                    tbvhi_bounds_union(bins->boxes[first[axis]][axis], tbvhi_ref_bounds(ref));
                continue;
            }
            tbvhi_f4 vertices[3];
            tbvhi_load_triangle(mesh, tbvhi_ref_prim(ref), vertices);
            const tbvhi_slicer slicer = tbvhi_slicer_for(ref, vertices, axis);
            tbvhi_bin_slices(bins, &slicer, axis, planes[axis], first[axis], last[axis]);
        }
    }
}

#define TBVHI_GOES_LEFT 1u
#define TBVHI_GOES_RIGHT 2u

/* Returns the sides that a reference goes to, and gives its box on each. One that crosses the plane stays whole, on one
 * side, if that is cheaper. Each is judged against the plane's boxes as they were binned, so references can be judged
 * in any order and on any thread. */
TBVHI_INLINE unsigned tbvhi_cut_ref(const tbvhi_binning *binning, const tbvhi_plane *plane, const tbvh_mesh *mesh,
                                    const tbvhi_ref *ref, tbvhi_bounds pieces[2]) {
    uint32_t first[4], last[4];
    tbvhi_bin_span(binning, ref, first, last);
    const tbvhi_bounds whole = pieces[0] = pieces[1] = tbvhi_ref_bounds(ref);
    if (last[plane->axis] < plane->bin) return TBVHI_GOES_LEFT;
    if (first[plane->axis] >= plane->bin) return TBVHI_GOES_RIGHT;

    float areas[2], extra_cost[2];
    for (unsigned side = 0; side < 2; side++) areas[side] = tbvhi_bounds_area(plane->boxes[side]);
    for (unsigned side = 0; side < 2; side++) {
        const float growth = tbvhi_bounds_area(tbvhi_bounds_union(plane->boxes[side], whole)) - areas[side];
        extra_cost[side] = growth * (float)plane->counts[side] - areas[1 - side];
    }
    if (tbvhi_minf(extra_cost[0], extra_cost[1]) < 0.0f)
        return extra_cost[0] <= extra_cost[1] ? TBVHI_GOES_LEFT : TBVHI_GOES_RIGHT;

    tbvhi_f4 vertices[3];
    tbvhi_load_triangle(mesh, tbvhi_ref_prim(ref), vertices);
    const tbvhi_slicer slicer = tbvhi_slicer_for(ref, vertices, plane->axis);
    const float position = tbvhi_bin_plane(binning, plane->axis, plane->bin);
    const tbvhi_bounds section = tbvhi_section(&slicer, position);
    const tbvhi_bounds left = tbvhi_slice(&slicer, tbvhi_end_section(&slicer, 0), -FLT_MAX, section, position);
    const tbvhi_bounds right = tbvhi_slice(&slicer, section, position, tbvhi_end_section(&slicer, 2), FLT_MAX);
    if (tbvhi_bounds_is_empty(left)) return TBVHI_GOES_RIGHT;
    if (tbvhi_bounds_is_empty(right)) return TBVHI_GOES_LEFT;
    pieces[0] = left;
    pieces[1] = right;
    return TBVHI_GOES_LEFT | TBVHI_GOES_RIGHT;
}

/* Counts and bounds the references of each side, and copies them there if `to` is given. It is never inlined, so the
 * pass that counts and the pass that copies run the same machine code and cannot round differently. */
TBVHI_NOINLINE void tbvhi_cut_refs(tbvhi_binning binning, const tbvhi_plane *plane, const tbvh_mesh *mesh,
                                   const tbvhi_ref *refs, uint32_t count, tbvhi_ref *const *to, uint32_t counts[2],
                                   tbvhi_bounds boxes[2]) {
    counts[0] = counts[1] = 0;
    boxes[0] = boxes[1] = tbvhi_bounds_empty();
    for (const tbvhi_ref *ref = refs; ref < refs + count; ref++) {
        tbvhi_bounds pieces[2];
        for (unsigned sides = tbvhi_cut_ref(&binning, plane, mesh, ref, pieces); sides; sides &= sides - 1) {
            const unsigned side = sides & TBVHI_GOES_LEFT ? 0 : 1;
            if (to) tbvhi_set_ref(&to[side][counts[side]], pieces[side], ref->id, ref->padding);
            boxes[side] = tbvhi_bounds_union(boxes[side], pieces[side]);
            counts[side]++;
        }
    }
}

/* ---- Splitting one range of references in two ----
 *
 * The work is a fixed series of steps. Some take a chunk of the range, and the others combine its chunks. A large range
 * has many chunks, for threads to share, and a small one has one; the result is the same. */

typedef struct tbvhi_range {
    tbvhi_bounds bounds, centroids;
    uint32_t begin, count;
    uint32_t limit; /* it owns the entries up to here; those past its references are its split budget */
    uint32_t node, depth;
    uint32_t buffer; /* which of the two holds its references; a split moves them to the other */
} tbvhi_range;

/* What all the splits of a build share. */
typedef struct tbvhi_splitter {
    tbvhi_ref *buffers[2];
    const tbvh_mesh *mesh; /* NULL = no spatial splits */
    float top_spatial_ratio;
} tbvhi_splitter;

/* HALVES cuts the list of references in the middle, for when no plane separates them or depth runs out. */
typedef enum { TBVHI_SPLIT_HALVES, TBVHI_SPLIT_OBJECT, TBVHI_SPLIT_SPATIAL } tbvhi_split_method;

typedef struct tbvhi_split tbvhi_split;

/* The arrays of two are for the left side and the right. */
typedef struct tbvhi_chunk {
    tbvhi_bins bins;
    tbvhi_bounds boxes[2], centroids[2];
    tbvhi_split *split;
    const tbvhi_ref *refs;
    uint32_t count;
    uint32_t object_left; /* references left of the object plane */
    uint32_t counts[2];
    tbvhi_ref *to[2];
} tbvhi_chunk;

struct tbvhi_split {
    tbvhi_range range, children[2];
    tbvhi_binning object_binning, spatial_binning;
    tbvhi_plane object_plane, spatial_plane;
    tbvhi_split_method method;
    bool try_spatial;
    const tbvhi_splitter *splitter;
    tbvhi_chunk *chunks;
    uint32_t chunk_count;
};

TBVHI_INLINE unsigned tbvhi_bins_for(const tbvhi_range *range, unsigned most) {
    return tbvhi_minu(most, TBVHI_MIN_BINS + range->count / TBVHI_REFS_PER_BIN);
}

TBVHI_INLINE void tbvhi_split_begin(tbvhi_split *split, const tbvhi_splitter *splitter, tbvhi_chunk *chunks,
                                    uint32_t chunk_length) {
    const tbvhi_range *range = &split->range;
    split->splitter = splitter;
    split->chunks = chunks;
    split->chunk_count = 0;
    split->object_binning = tbvhi_binning_over(range->centroids, tbvhi_bins_for(range, TBVHI_MAX_BINS));
    for (uint32_t done = 0; done < range->count; done += chunk_length) {
        tbvhi_chunk *chunk = &chunks[split->chunk_count++];
        chunk->split = split;
        chunk->refs = splitter->buffers[range->buffer] + range->begin + done;
        chunk->count = tbvhi_minu(chunk_length, range->count - done);
    }
}

TBVHI_STEP void tbvhi_bin_objects(tbvhi_chunk *chunk) {
    tbvhi_bin_centroids(&chunk->bins, chunk->split->object_binning, chunk->refs, chunk->count);
}

/* Spatial binning is slow, and can win only where the object plane leaves its sides overlapping. The overlap is
 * measured against the range and not the root, or a very large ground plane would turn splits off in all that stands on
 * it. */
TBVHI_INLINE bool tbvhi_spatial_split_may_win(const tbvhi_split *split) {
    const tbvhi_range *range = &split->range;
    if (!split->splitter->mesh || range->begin + range->count == range->limit) return false;
    const float area = tbvhi_bounds_area(range->bounds);
    const tbvhi_bounds overlap = tbvhi_bounds_intersection(split->object_plane.boxes[0], split->object_plane.boxes[1]);
    return area < TBVHI_MAX_AREA && !tbvhi_bounds_is_empty(overlap) &&
           tbvhi_bounds_area(overlap) > TBVHI_SPATIAL_MIN_OVERLAP * area;
}

/* Adds the bins of all the chunks to those of the first. */
TBVHI_NOINLINE void tbvhi_merge_chunks(const tbvhi_split *split, unsigned bin_count) {
    for (uint32_t i = 1; i < split->chunk_count; i++)
        tbvhi_merge_bins(&split->chunks[0].bins, &split->chunks[i].bins, bin_count);
}

/* Counts each chunk's references left of the object plane. The first chunk's bins hold the merged counts by now, so it
 * starts with the total and the others are taken off. */
TBVHI_NOINLINE void tbvhi_count_chunks_left(const tbvhi_split *split) {
    const tbvhi_plane *plane = &split->object_plane;
    for (tbvhi_chunk *chunk = split->chunks + 1; chunk < split->chunks + split->chunk_count; chunk++) {
        chunk->object_left = 0;
        for (unsigned bin = 0; bin < plane->bin; bin++) chunk->object_left += chunk->bins.enters[bin][plane->axis];
        split->chunks[0].object_left -= chunk->object_left;
    }
}

TBVHI_STEP void tbvhi_choose_object_plane(tbvhi_split *split) {
    tbvhi_chunk *chunks = split->chunks;
    tbvhi_plane *plane = &split->object_plane;
    const unsigned bin_count = split->object_binning.count;
    if (split->chunk_count > 1) tbvhi_merge_chunks(split, bin_count);
    split->method = TBVHI_SPLIT_HALVES;
    split->try_spatial = false;
    if (tbvhi_must_halve(split->range.depth, split->range.count) ||
        !tbvhi_cheapest_plane(&chunks[0].bins, (const uint32_t *)(const void *)chunks[0].bins.enters, bin_count, plane))
        return;
    split->method = TBVHI_SPLIT_OBJECT;
    chunks[0].object_left = plane->counts[0];
    if (split->chunk_count > 1) tbvhi_count_chunks_left(split);
    split->try_spatial = tbvhi_spatial_split_may_win(split);
    if (split->try_spatial)
        split->spatial_binning =
            tbvhi_binning_over(split->range.bounds, tbvhi_bins_for(&split->range, TBVHI_SPATIAL_BINS));
}

TBVHI_STEP void tbvhi_bin_spatially(tbvhi_chunk *chunk) {
    const tbvhi_split *split = chunk->split;
    if (split->try_spatial)
        tbvhi_bin_pieces(&chunk->bins, split->spatial_binning, split->splitter->mesh, chunk->refs, chunk->count);
}

TBVHI_STEP void tbvhi_choose_spatial_plane(tbvhi_split *split) {
    if (!split->try_spatial) return;
    tbvhi_bins *bins = &split->chunks[0].bins;
    const unsigned bin_count = split->spatial_binning.count;
    if (split->chunk_count > 1) tbvhi_merge_chunks(split, bin_count);
    const float share = split->range.count > TBVHI_TOP_RANGE ? split->splitter->top_spatial_ratio : TBVHI_SPATIAL_RATIO;
    split->try_spatial =
        tbvhi_cheapest_plane(bins, (const uint32_t *)(const void *)bins->exits, bin_count, &split->spatial_plane) &&
        split->spatial_plane.cost < share * split->object_plane.cost;
}

TBVHI_STEP void tbvhi_count_spatial_sides(tbvhi_chunk *chunk) {
    const tbvhi_split *split = chunk->split;
    if (split->try_spatial)
        tbvhi_cut_refs(split->spatial_binning, &split->spatial_plane, split->splitter->mesh, chunk->refs, chunk->count,
                       NULL, chunk->counts, chunk->boxes);
}

/* Whether the spatial split, as counted, fits the budget, leaves no side empty and does not double every reference. */
TBVHI_INLINE bool tbvhi_spatial_split_fits(const tbvhi_split *split) {
    uint32_t counts[2] = {0, 0};
    for (uint32_t i = 0; i < split->chunk_count; i++) {
        counts[0] += split->chunks[i].counts[0];
        counts[1] += split->chunks[i].counts[1];
    }
    return counts[0] > 0 && counts[1] > 0 && counts[0] + counts[1] <= split->range.limit - split->range.begin &&
           counts[0] + counts[1] < 2 * split->range.count;
}

/* Decides on the method, lays out the children, and tells each chunk where its references go. The children share what
 * is left of the split budget in proportion to their counts:
 *
 *     | left references | left budget | right references | right budget |
 *     begin                                                             limit */
TBVHI_STEP void tbvhi_lay_out_children(tbvhi_split *split) {
    const tbvhi_range *range = &split->range;
    tbvhi_range *left = &split->children[0], *right = &split->children[1];
    if (split->try_spatial && tbvhi_spatial_split_fits(split)) split->method = TBVHI_SPLIT_SPATIAL;
    left->count = right->count = 0;
    for (uint32_t i = 0; i < split->chunk_count; i++) {
        tbvhi_chunk *chunk = &split->chunks[i];
        if (split->method != TBVHI_SPLIT_SPATIAL) {
            chunk->counts[0] = split->method == TBVHI_SPLIT_OBJECT
                                   ? chunk->object_left
                                   : tbvhi_minu(chunk->count, range->count / 2 - left->count);
            chunk->counts[1] = chunk->count - chunk->counts[0];
        }
        left->count += chunk->counts[0];
        right->count += chunk->counts[1];
    }
    TBVHI_ASSERT(left->count > 0 && right->count > 0 && left->count + right->count <= range->limit - range->begin);
    const uint32_t spare = range->limit - range->begin - left->count - right->count;
    left->begin = range->begin;
    right->begin = left->limit = range->begin + left->count +
                                 (spare ? (uint32_t)((uint64_t)spare * left->count / (left->count + right->count)) : 0);
    right->limit = range->limit;
    for (unsigned side = 0; side < 2; side++) {
        tbvhi_range *child = &split->children[side];
        child->depth = range->depth + 1;
        child->buffer = range->buffer ^ 1u;
        tbvhi_ref *to = split->splitter->buffers[child->buffer] + child->begin;
        for (uint32_t i = 0; i < split->chunk_count; i++) {
            split->chunks[i].to[side] = to;
            to += split->chunks[i].counts[side];
        }
    }
}

static void tbvhi_copy_halves(tbvhi_chunk *chunk) {
    const tbvhi_ref *from = chunk->refs;
    for (unsigned side = 0; side < 2; side++) {
        chunk->boxes[side] = tbvhi_bounds_empty();
        for (uint32_t i = 0; i < chunk->counts[side]; i++, from++) {
            chunk->to[side][i] = *from;
            chunk->boxes[side] = tbvhi_bounds_union(chunk->boxes[side], tbvhi_ref_bounds(from));
        }
    }
}

TBVHI_STEP void tbvhi_move_refs(tbvhi_chunk *chunk) {
    const tbvhi_split *split = chunk->split;
    if (split->method == TBVHI_SPLIT_OBJECT) {
        tbvhi_partition(split->object_binning, &split->object_plane, chunk->refs, chunk->count, chunk->to,
                        chunk->centroids);
        chunk->boxes[0] = split->object_plane.boxes[0];
        chunk->boxes[1] = split->object_plane.boxes[1];
        return;
    }
    if (split->method == TBVHI_SPLIT_SPATIAL) {
        tbvhi_cut_refs(split->spatial_binning, &split->spatial_plane, split->splitter->mesh, chunk->refs, chunk->count,
                       chunk->to, chunk->counts, chunk->boxes);
    } else {
        tbvhi_copy_halves(chunk);
    }
    for (unsigned side = 0; side < 2; side++)
        chunk->centroids[side] = tbvhi_centroid_bounds(chunk->to[side], chunk->counts[side]);
}

TBVHI_STEP void tbvhi_bound_children(tbvhi_split *split) {
    for (unsigned side = 0; side < 2; side++) {
        tbvhi_range *child = &split->children[side];
        child->bounds = split->chunks[0].boxes[side];
        child->centroids = split->chunks[0].centroids[side];
        for (uint32_t i = 1; i < split->chunk_count; i++) {
            child->bounds = tbvhi_bounds_union(child->bounds, split->chunks[i].boxes[side]);
            child->centroids = tbvhi_bounds_union(child->centroids, split->chunks[i].centroids[side]);
        }
    }
}

typedef void tbvhi_chunk_step(tbvhi_chunk *chunk);
typedef void tbvhi_split_step(tbvhi_split *split);

/* The series of steps. `run` applies its first step, unless that is NULL, to all chunks, and then its second to all
 * splits. */
TBVHI_INLINE void tbvhi_run_split_steps(void *splits, bool spatial,
                                        void (*run)(void *, tbvhi_chunk_step *, tbvhi_split_step *)) {
    run(splits, tbvhi_bin_objects, tbvhi_choose_object_plane);
    if (spatial) run(splits, tbvhi_bin_spatially, tbvhi_choose_spatial_plane);
    run(splits, spatial ? tbvhi_count_spatial_sides : NULL, tbvhi_lay_out_children);
    run(splits, tbvhi_move_refs, tbvhi_bound_children);
}

/* ---- Clustering: the last few levels of a tree are built from the bottom up ----
 *
 * For so few references, bins cost more and find less than joining the closest two again and again. */

#define TBVHI_MAX_CLUSTER 8u
#define TBVHI_CLUSTER_PAIR_BITS 6u

/* Every pair of indices a < b, as the octal digits of 8 a + b. The pairs among the first n indices come first. */
static const uint8_t tbvhi_cluster_pairs[TBVHI_MAX_CLUSTER * (TBVHI_MAX_CLUSTER - 1) / 2] = {
    001, 002, 012, 003, 013, 023, 004, 014, 024, 034, 005, 015, 025, 035,
    045, 006, 016, 026, 036, 046, 056, 007, 017, 027, 037, 047, 057, 067};

/* The entry of tbvhi_cluster_pairs whose two boxes join into the smallest. */
TBVHI_INLINE unsigned tbvhi_closest_pair(const tbvhi_bounds *boxes, uint32_t count) {
    uint32_t best = UINT32_MAX;
    for (uint32_t i = 0; i < count * (count - 1) / 2; i++) {
        const unsigned pair = tbvhi_cluster_pairs[i];
        const float area = tbvhi_bounds_area(tbvhi_bounds_union(boxes[pair / 8], boxes[pair % 8]));
        best = tbvhi_minu(best, tbvhi_key(area, pair, TBVHI_CLUSTER_PAIR_BITS));
    }
    return tbvhi_key_index(best, TBVHI_CLUSTER_PAIR_BITS);
}

/* Subtrees that wait to be joined, with the fields of their binary nodes. */
typedef struct tbvhi_clusters {
    tbvhi_bounds boxes[TBVHI_MAX_CLUSTER];
    uint32_t links[TBVHI_MAX_CLUSTER], counts[TBVHI_MAX_CLUSTER];
    uint32_t depths[TBVHI_MAX_CLUSTER]; /* how far the deepest leaf is below the root */
} tbvhi_clusters;

/* Joins the first `count` subtrees into one, which becomes the first. */
TBVHI_INLINE void tbvhi_join_clusters(tbvhi_binary *tree, tbvhi_node_run *run, tbvhi_clusters *clusters,
                                      uint32_t count) {
    tbvhi_bounds *boxes = clusters->boxes;
    uint32_t *links = clusters->links, *counts = clusters->counts, *depths = clusters->depths;
    while (count > 1) {
        const unsigned closest = tbvhi_closest_pair(boxes, count), a = closest / 8, b = closest % 8;
        const uint32_t pair = tbvhi_claim_pair(tree, run);
        tbvhi_set_binary(&tree->nodes[pair], boxes[a], links[a], counts[a]);
        tbvhi_set_binary(&tree->nodes[pair + 1], boxes[b], links[b], counts[b]);
        boxes[a] = tbvhi_bounds_union(boxes[a], boxes[b]);
        links[a] = pair;
        counts[a] += counts[b];
        depths[a] = 1 + tbvhi_maxu(depths[a], depths[b]);
        count--;
        boxes[b] = boxes[count];
        links[b] = links[count];
        counts[b] = counts[count];
        depths[b] = depths[count];
    }
}

/* Makes node `root` a subtree with a leaf for each reference. Their entries in tree->prims start at `first`. */
TBVHI_INLINE void tbvhi_cluster(tbvhi_binary *tree, tbvhi_node_run *run, uint32_t root, const tbvhi_ref *refs,
                                uint32_t first, uint32_t count) {
    tbvhi_clusters clusters;
    for (uint32_t i = 0; i < count; i++) {
        clusters.boxes[i] = tbvhi_ref_bounds(&refs[i]);
        clusters.links[i] = TBVHI_LEAF | (first + i);
        clusters.counts[i] = 1;
        clusters.depths[i] = 0;
        tree->prims[first + i] = tbvhi_ref_prim(&refs[i]);
    }
    tbvhi_join_clusters(tree, run, &clusters, count);
    tbvhi_set_binary(&tree->nodes[root], clusters.boxes[0], clusters.links[0], clusters.counts[0]);
}

/* ---- The top-down SAH builder ----
 *
 * The top of the tree is split a level at a time, with all threads sharing the chunks of that level. The subtrees below
 * it are then built one to a thread, the largest first. Partitions keep the order, so the tree is the same wherever
 * that border lies. */

/* The top ends at about this many subtrees for each thread. If splits are uneven, more ranges wait, up to a limit. */
#define TBVHI_SUBTREES_PER_THREAD 4u
#define TBVHI_RANGES_PER_THREAD 32u
/* The references in a subtree or in a chunk. */
#define TBVHI_MIN_SUBTREE 1024u
#define TBVHI_MAX_SPLIT_CHUNK 16384u

typedef struct tbvhi_sah {
    tbvhi_builder *builder;
    tbvhi_splitter splitter;
    uint32_t subtree_size, chunk_length;
    /* The level in progress */
    tbvhi_split *splits;
    tbvhi_chunk *chunks;
    uint32_t split_count, chunk_count;
    tbvhi_chunk_step *chunk_step;
    tbvhi_split_step *split_step;
    /* Ranges that wait: for the next level if they are large, or else to become subtrees */
    tbvhi_range *ranges;
    uint32_t range_count, range_limit;
} tbvhi_sah;

TBVHI_INLINE void tbvhi_link_children(tbvhi_binary *tree, tbvhi_split *split, uint32_t pair) {
    tbvhi_set_binary(&tree->nodes[split->range.node], split->range.bounds, pair, split->range.count);
    split->children[0].node = pair;
    split->children[1].node = pair + 1;
}

/* Runs a pair of steps for one split with one chunk. tbvhi_run_level does it for a whole level. */
TBVHI_STEP void tbvhi_run_alone(void *context, tbvhi_chunk_step *chunk_step, tbvhi_split_step *split_step) {
    tbvhi_split *split = (tbvhi_split *)context;
    if (chunk_step) chunk_step(split->chunks);
    split_step(split);
}

/* Whether a range's boxes overlap so much that splitting it would not pay. */
TBVHI_INLINE bool tbvhi_is_leaf_range(const tbvhi_builder *builder, const tbvhi_range *range, const tbvhi_ref *refs) {
    if (range->count > builder->costs.max_leaf || range->count < 2) return range->count < 2;
    tbvhi_f4 faces = tbvhi_f4_splat(0.0f);
    for (uint32_t i = 0; i < range->count; i++)
        faces = tbvhi_f4_add(faces, tbvhi_bounds_faces(tbvhi_ref_bounds(&refs[i])));
    const float area = tbvhi_bounds_area(range->bounds);
    if (area < TBVHI_LARGE_AREA_RATIO * builder->typical_area)
        return tbvhi_sum_faces(faces) >= builder->costs.preset.leaf_fill * area;
    return range->count == 2 && tbvhi_sum_faces(faces) >= TBVHI_LARGE_PAIR_FILL * area;
}

/* Builds a subtree on this thread, and returns a depth that none of its leaves exceeds. */
TBVHI_FLATTEN static uint32_t tbvhi_build_subtree(const tbvhi_sah *sah, const tbvhi_range *root) {
    tbvhi_binary *tree = &sah->builder->tree;
    tbvhi_node_run run = {0, 0, root->limit - root->begin - 1};
    tbvhi_range waiting[TBVH_MAX_DEPTH];
    tbvhi_split split;
    tbvhi_chunk chunk;
    uint32_t waiting_count = 0, depth = 0;
    split.range = *root;
    for (;;) {
        const tbvhi_range *range = &split.range;
        const tbvhi_ref *refs = sah->splitter.buffers[range->buffer] + range->begin;
        if (tbvhi_is_leaf_range(sah->builder, range, refs)) {
            for (uint32_t i = 0; i < range->count; i++) tree->prims[range->begin + i] = tbvhi_ref_prim(&refs[i]);
            tbvhi_set_binary(&tree->nodes[range->node], range->bounds, TBVHI_LEAF | range->begin, range->count);
            depth = tbvhi_maxu(depth, range->depth);
        } else if (range->count <= TBVHI_MAX_CLUSTER && range->depth + range->count <= TBVH_MAX_DEPTH) {
            tbvhi_cluster(tree, &run, range->node, refs, range->begin, range->count);
            depth = tbvhi_maxu(depth, range->depth + range->count - 1);
        } else {
            tbvhi_split_begin(&split, &sah->splitter, &chunk, range->count);
            tbvhi_run_split_steps(&split, sah->splitter.mesh != NULL, tbvhi_run_alone);
            tbvhi_link_children(tree, &split, tbvhi_claim_pair(tree, &run));
            TBVHI_ASSERT(split.children[1].depth <= TBVH_MAX_DEPTH && waiting_count < TBVH_MAX_DEPTH);
            waiting[waiting_count++] = split.children[1];
            split.range = split.children[0];
            continue;
        }
        if (waiting_count == 0) return depth;
        split.range = waiting[--waiting_count];
    }
}

static void tbvhi_subtree_loop(void *context, uint32_t begin, uint32_t end) {
    const tbvhi_sah *sah = (const tbvhi_sah *)context;
    for (uint32_t i = begin; i < end; i++) sah->ranges[i].depth = tbvhi_build_subtree(sah, &sah->ranges[i]);
}

static void tbvhi_chunk_loop(void *context, uint32_t begin, uint32_t end) {
    const tbvhi_sah *sah = (const tbvhi_sah *)context;
    for (uint32_t i = begin; i < end; i++) sah->chunk_step(&sah->chunks[i]);
}

static void tbvhi_split_loop(void *context, uint32_t begin, uint32_t end) {
    const tbvhi_sah *sah = (const tbvhi_sah *)context;
    for (uint32_t i = begin; i < end; i++) sah->split_step(&sah->splits[i]);
}

static void tbvhi_run_level(void *context, tbvhi_chunk_step *chunk_step, tbvhi_split_step *split_step) {
    tbvhi_sah *sah = (tbvhi_sah *)context;
    sah->chunk_step = chunk_step;
    sah->split_step = split_step;
    if (chunk_step) tbvhi_parallel_for(sah->builder->pool, sah->chunk_count, 1, tbvhi_chunk_loop, sah);
    tbvhi_parallel_for(sah->builder->pool, sah->split_count, 1, tbvhi_split_loop, sah);
}

/* Splits the large ranges once each, while there is room for their children. False if there were none. */
static bool tbvhi_split_level(tbvhi_sah *sah) {
    uint32_t kept = 0;
    sah->split_count = sah->chunk_count = 0;
    for (uint32_t i = 0; i < sah->range_count; i++) {
        if (sah->ranges[i].count <= sah->subtree_size || sah->range_count + sah->split_count == sah->range_limit) {
            sah->ranges[kept++] = sah->ranges[i];
            continue;
        }
        tbvhi_split *split = &sah->splits[sah->split_count++];
        split->range = sah->ranges[i];
        tbvhi_split_begin(split, &sah->splitter, sah->chunks + sah->chunk_count, sah->chunk_length);
        sah->chunk_count += split->chunk_count;
    }
    tbvhi_run_split_steps(sah, sah->splitter.mesh != NULL, tbvhi_run_level);
    for (uint32_t i = 0; i < sah->split_count; i++) {
        tbvhi_split *split = &sah->splits[i];
        tbvhi_link_children(&sah->builder->tree, split, tbvhi_claim_one_pair(&sah->builder->tree));
        sah->ranges[kept++] = split->children[0];
        sah->ranges[kept++] = split->children[1];
    }
    sah->range_count = kept;
    return sah->split_count > 0;
}

static int tbvhi_larger_range_first(const void *a, const void *b) {
    const tbvhi_range *first = (const tbvhi_range *)a, *second = (const tbvhi_range *)b;
    return (first->count < second->count) - (first->count > second->count);
}

static tbvh_status tbvhi_build_threaded(tbvhi_sah *sah, const tbvhi_range *root) {
    tbvhi_builder *builder = sah->builder;
    const uint32_t threads = builder->pool->threads, capacity = builder->tree.capacity;
    sah->subtree_size = tbvhi_maxu(root->count / (TBVHI_SUBTREES_PER_THREAD * threads), TBVHI_MIN_SUBTREE);
    sah->chunk_length = tbvhi_minu(sah->subtree_size, TBVHI_MAX_SPLIT_CHUNK);
    sah->range_limit = TBVHI_RANGES_PER_THREAD * threads;
    const uint32_t most_splits = capacity / sah->subtree_size;
    sah->ranges = TBVHI_NEW(builder->allocator, tbvhi_range, sah->range_limit);
    sah->splits = TBVHI_NEW(builder->allocator, tbvhi_split, most_splits);
    sah->chunks = TBVHI_NEW(builder->allocator, tbvhi_chunk, most_splits + capacity / sah->chunk_length);
    const bool allocated = sah->ranges && sah->splits && sah->chunks;
    if (allocated) {
        sah->ranges[sah->range_count++] = *root;
        while (tbvhi_split_level(sah)) {
        }
        tbvhi_sort(sah->ranges, sah->range_count, sizeof *sah->ranges, tbvhi_larger_range_first);
        tbvhi_parallel_for(builder->pool, sah->range_count, 1, tbvhi_subtree_loop, sah);
        for (uint32_t i = 0; i < sah->range_count; i++)
            builder->tree.depth = tbvhi_maxu(builder->tree.depth, sah->ranges[i].depth);
    }
    tbvhi_release(builder->allocator, sah->ranges);
    tbvhi_release(builder->allocator, sah->splits);
    tbvhi_release(builder->allocator, sah->chunks);
    return allocated ? TBVH_OK : TBVH_ERROR_MEMORY;
}

/* Spatial splits are made if the tree has room for more references than there are primitives. */
static tbvh_status tbvhi_build_sah(tbvhi_builder *builder) {
    const tbvhi_range root = {
        builder->bounds, builder->centroids, 0, builder->source->count, builder->tree.capacity, 0, 0, 0};
    tbvhi_sah sah;
    memset(&sah, 0, sizeof sah);
    sah.builder = builder;
    sah.splitter.mesh = root.limit > root.count ? &builder->source->mesh : NULL;
    sah.splitter.top_spatial_ratio = builder->costs.preset.top_spatial_ratio;
    sah.splitter.buffers[0] = builder->refs;
    sah.splitter.buffers[1] = (tbvhi_ref *)builder->scratch;
    if (builder->pool->threads > 1) return tbvhi_build_threaded(&sah, &root);
    builder->tree.depth = tbvhi_build_subtree(&sah, &root);
    return TBVH_OK;
}

/* ---- Sharing a pass over a tree among threads ----
 *
 * Subtrees of a middling size become tasks, and the calling thread does what lies above them. The choice depends on the
 * tree alone, so that the number of threads leaves no trace in the result. Sizes count primitives, of which the tree
 * has `total`. */

/* A tree is cut into about this many tasks, unless they would be smaller than the minimum. */
#define TBVHI_TASKS_WANTED 128u
#define TBVHI_MIN_TASK_SIZE 2048u
/* A subtree that is this many times smaller than a task is not worth handing over. */
#define TBVHI_TASK_SIZE_RANGE 32u
#define TBVHI_MAX_TASKS 1024u

TBVHI_INLINE uint32_t tbvhi_task_size(uint32_t total) {
    return tbvhi_maxu(total / TBVHI_TASKS_WANTED, TBVHI_MIN_TASK_SIZE);
}

/* The length of a list of tasks. What does not fit is left to the calling thread. */
TBVHI_INLINE uint32_t tbvhi_task_limit(uint32_t total) {
    return tbvhi_minu(total / (TBVHI_MIN_TASK_SIZE / TBVHI_TASK_SIZE_RANGE), TBVHI_MAX_TASKS);
}

TBVHI_INLINE bool tbvhi_is_task_sized(uint32_t count, uint32_t total) {
    return count <= tbvhi_task_size(total) && count >= tbvhi_task_size(total) / TBVHI_TASK_SIZE_RANGE && count < total;
}

/* ---- The FAST builder: sort along a Morton curve, and split where the codes differ (Lauterbach et al. 2009) ----
 *
 * A run of equal codes is coded again on a grid of its own, so detail survives on a very large ground plane. */

#define TBVHI_MORTON_CELLS (1u << TBVHI_MORTON_FINE_BITS)
#define TBVHI_MORTON_CHUNK 4096u

/* The radix sort makes three whole passes or one. */
TBVHI_STATIC_ASSERT(fine_codes_take_three_passes, TBVHI_MORTON_FINE_BITS == TBVHI_RADIX_BITS);
TBVHI_STATIC_ASSERT(other_codes_take_one, 3 * TBVHI_MORTON_MEDIUM_BITS <= TBVHI_RADIX_BITS &&
                                              TBVHI_MORTON_COARSE_BITS <= TBVHI_MORTON_MEDIUM_BITS);

/* The leaves read the references in sorted order, which is random order in memory. So they prefetch a reference this
 * far ahead, and the keys that lead to it farther still. */
#define TBVHI_REFS_AHEAD 48u
#define TBVHI_KEYS_AHEAD 512u

typedef struct tbvhi_morton_task {
    uint32_t begin, end, node, depth;
} tbvhi_morton_task;

typedef struct tbvhi_morton {
    tbvhi_builder *builder;
    uint64_t *keys, *unsorted; /* long keys of a code and a primitive */
    uint32_t *radix_offsets;
    tbvhi_morton_task *tasks;
    uint32_t task_count;
    uint32_t spread[TBVHI_MORTON_CELLS]; /* puts two zeros before each bit: 111 becomes 001001001 */
} tbvhi_morton;

typedef struct tbvhi_coding {
    const tbvhi_morton *morton;
    tbvhi_binning grid;
    uint32_t first;
    bool is_first_pass; /* the keys are not yet there, and the primitives are in order */
} tbvhi_coding;

TBVHI_INLINE const tbvhi_ref *tbvhi_ref_of_key(const tbvhi_morton *morton, uint32_t index) {
    return &morton->builder->refs[tbvhi_long_key_index(morton->keys[index])];
}

static void tbvhi_code_chunk(void *context, uint32_t begin, uint32_t end) {
    const tbvhi_coding coding = *(const tbvhi_coding *)context;
    const tbvhi_ref *refs = coding.morton->builder->refs;
    const uint32_t *spread = coding.morton->spread;
    const uint64_t *keys = coding.morton->keys;
    uint64_t *unsorted = coding.morton->unsorted;
    for (uint32_t index = coding.first + begin; index < coding.first + end; index++) {
        const uint32_t prim = coding.is_first_pass ? index : tbvhi_long_key_index(keys[index]);
        uint32_t cell[4];
        tbvhi_f4_truncate(tbvhi_bin_position(&coding.grid, tbvhi_bounds_centroid(tbvhi_ref_bounds(&refs[prim]))), cell);
        unsorted[index] = tbvhi_long_key(spread[cell[0]] << 2 | spread[cell[1]] << 1 | spread[cell[2]], prim);
    }
}

TBVHI_INLINE unsigned tbvhi_morton_axis_bits(uint32_t count) {
    if (count > TBVHI_MORTON_FINE_ABOVE) return TBVHI_MORTON_FINE_BITS;
    return count > TBVHI_MORTON_MEDIUM_ABOVE ? TBVHI_MORTON_MEDIUM_BITS : TBVHI_MORTON_COARSE_BITS;
}

/* The cells are cubes, so that a long scene is cut across before it is cut along. */
static void tbvhi_sort_by_code(const tbvhi_morton *morton, tbvhi_pool *pool, uint32_t begin, uint32_t end,
                               tbvhi_bounds centroids, bool is_first_pass) {
    uint32_t own_offsets[TBVHI_RADIX];
    const unsigned axis_bits = tbvhi_morton_axis_bits(end - begin);
    const unsigned cells = 1u << axis_bits;
    tbvhi_coding coding = {morton, tbvhi_binning_over(centroids, cells), begin, is_first_pass};
    const float side = tbvhi_f4_lane(tbvhi_f4_largest(tbvhi_bounds_size(centroids)), 0);
    coding.grid.scale =
        tbvhi_f4_xyz0(tbvhi_f4_splat(TBVHI_BIN_SHORTFALL * (float)cells / tbvhi_maxf(side, TBVHI_LEAST_DOMAIN_SIZE)));
    tbvhi_parallel_for(pool, end - begin, TBVHI_MORTON_CHUNK, tbvhi_code_chunk, &coding);
    tbvhi_radix_sort(pool, morton->unsorted + begin, morton->keys + begin, end - begin, 3 * axis_bits,
                     pool ? morton->radix_offsets : own_offsets);
}

/* Splits a sorted range at the highest bit in which its codes differ, and returns the first index of the right side. */
TBVHI_INLINE uint32_t tbvhi_morton_middle(const tbvhi_morton *morton, tbvhi_pool *pool, uint32_t begin, uint32_t end,
                                          uint32_t depth) {
    const uint64_t *keys = morton->keys;
    if (TBVHI_RARELY(tbvhi_must_halve(depth, end - begin))) return begin + (end - begin) / 2;
    if (tbvhi_long_key_value(keys[begin] ^ keys[end - 1]) == 0) {
        tbvhi_bounds centroids = tbvhi_bounds_empty();
        for (uint32_t index = begin; index < end; index++)
            centroids =
                tbvhi_bounds_grow(centroids, tbvhi_bounds_centroid(tbvhi_ref_bounds(tbvhi_ref_of_key(morton, index))));
        if (tbvhi_f4_less(centroids.lo, centroids.hi) & TBVHI_LANES_XYZ)
            tbvhi_sort_by_code(morton, pool, begin, end, centroids, false);
    }
    const uint32_t difference = tbvhi_long_key_value(keys[begin] ^ keys[end - 1]);
    if (difference == 0) return begin + (end - begin) / 2;
    const uint64_t bit = tbvhi_long_key(1u << tbvhi_highest_bit(difference), 0);
    /* A binary search, without a branch, for the last key in which that bit is clear. */
    uint32_t last_left = begin;
    for (uint32_t span = end - begin; span > 1; span -= span / 2)
        last_left += keys[last_left + span / 2] & bit ? 0 : span / 2;
    return last_left + 1;
}

/* What a task keeps while it builds its subtree. */
typedef struct tbvhi_morton_progress {
    tbvhi_node_run run;
    uint32_t end;   /* of its keys */
    uint32_t depth; /* of its deepest leaf so far */
} tbvhi_morton_progress;

static tbvhi_bounds tbvhi_morton_subtree(const tbvhi_morton *morton, uint32_t begin, uint32_t end, uint32_t node,
                                         uint32_t depth, tbvhi_morton_progress *progress) {
    tbvhi_binary *tree = &morton->builder->tree;
    TBVHI_ASSERT(depth <= TBVH_MAX_DEPTH);
    tbvhi_bounds bounds = tbvhi_bounds_empty();
    uint32_t link = TBVHI_LEAF | begin;
    if (end - begin <= morton->builder->costs.max_leaf) {
        for (uint32_t index = begin; index < end; index++) {
            tbvhi_prefetch(&morton->keys[tbvhi_minu(index + TBVHI_KEYS_AHEAD, progress->end - 1)]);
            tbvhi_prefetch(tbvhi_ref_of_key(morton, tbvhi_minu(index + TBVHI_REFS_AHEAD, progress->end - 1)));
            bounds = tbvhi_bounds_union(bounds, tbvhi_ref_bounds(tbvhi_ref_of_key(morton, index)));
            tree->prims[index] = tbvhi_long_key_index(morton->keys[index]);
        }
        progress->depth = tbvhi_maxu(progress->depth, depth);
    } else {
        const uint32_t middle = tbvhi_morton_middle(morton, NULL, begin, end, depth);
        link = tbvhi_claim_pair(tree, &progress->run);
        bounds = tbvhi_morton_subtree(morton, begin, middle, link, depth + 1, progress);
        bounds = tbvhi_bounds_union(bounds, tbvhi_morton_subtree(morton, middle, end, link + 1, depth + 1, progress));
    }
    tbvhi_set_binary(&tree->nodes[node], bounds, link, end - begin);
    return bounds;
}

/* Returns the depth of its deepest leaf. */
static uint32_t tbvhi_run_morton_task(const tbvhi_morton *morton, tbvhi_morton_task task) {
    tbvhi_morton_progress progress = {{0, 0, task.end - task.begin - 1}, task.end, 0};
    (void)tbvhi_morton_subtree(morton, task.begin, task.end, task.node, task.depth, &progress);
    return progress.depth;
}

static void tbvhi_morton_loop(void *context, uint32_t begin, uint32_t end) {
    const tbvhi_morton *morton = (const tbvhi_morton *)context;
    for (uint32_t i = begin; i < end; i++) morton->tasks[i].depth = tbvhi_run_morton_task(morton, morton->tasks[i]);
}

/* Links the nodes above the tasks. Their boxes follow in tbvhi_fit_morton_top. */
static void tbvhi_split_morton_top(tbvhi_morton *morton, tbvhi_morton_task range) {
    tbvhi_binary *tree = &morton->builder->tree;
    const uint32_t total = morton->builder->source->count, count = range.end - range.begin;
    if (count <= tbvhi_task_size(total)) {
        if (morton->task_count < tbvhi_task_limit(total))
            morton->tasks[morton->task_count++] = range;
        else
            tree->depth = tbvhi_maxu(tree->depth, tbvhi_run_morton_task(morton, range));
        return;
    }
    const uint32_t middle = tbvhi_morton_middle(morton, morton->builder->pool, range.begin, range.end, range.depth);
    const uint32_t pair = tbvhi_claim_one_pair(tree);
    const tbvhi_morton_task left = {range.begin, middle, pair, range.depth + 1},
                            right = {middle, range.end, pair + 1, range.depth + 1};
    tbvhi_set_binary(&tree->nodes[range.node], tbvhi_bounds_empty(), pair, count);
    tbvhi_split_morton_top(morton, left);
    tbvhi_split_morton_top(morton, right);
}

static tbvhi_bounds tbvhi_fit_morton_top(tbvhi_binary_node *nodes, uint32_t index) {
    tbvhi_binary_node *node = &nodes[index];
    if (node->count <= tbvhi_task_size(nodes[0].count)) return tbvhi_binary_bounds(node);
    const tbvhi_bounds bounds =
        tbvhi_bounds_union(tbvhi_fit_morton_top(nodes, node->link), tbvhi_fit_morton_top(nodes, node->link + 1));
    tbvhi_set_binary(node, bounds, node->link, node->count);
    return bounds;
}

static tbvh_status tbvhi_build_morton(tbvhi_builder *builder) {
    const uint32_t count = builder->source->count;
    tbvhi_morton morton = {builder, NULL, NULL, NULL, NULL, 0, {0}};
    for (uint32_t i = 1; i < TBVHI_MORTON_CELLS; i++) morton.spread[i] = morton.spread[i / 2] << 3 | i % 2;
    morton.keys = (uint64_t *)builder->scratch;
    morton.radix_offsets = TBVHI_NEW(builder->allocator, uint32_t, (size_t)builder->pool->threads * TBVHI_RADIX);
    morton.tasks = TBVHI_NEW(builder->allocator, tbvhi_morton_task, tbvhi_task_limit(count));
    const bool allocated = morton.radix_offsets && morton.tasks;
    if (allocated) {
        const tbvhi_morton_task root = {0, count, 0, 0};
        morton.unsorted = morton.keys + count;
        tbvhi_sort_by_code(&morton, builder->pool, 0, count, builder->centroids, true);
        tbvhi_split_morton_top(&morton, root);
        tbvhi_parallel_for(builder->pool, morton.task_count, 1, tbvhi_morton_loop, &morton);
        for (uint32_t i = 0; i < morton.task_count; i++)
            builder->tree.depth = tbvhi_maxu(builder->tree.depth, morton.tasks[i].depth);
        (void)tbvhi_fit_morton_top(builder->tree.nodes, 0);
    }
    tbvhi_release(builder->allocator, morton.radix_offsets);
    tbvhi_release(builder->allocator, morton.tasks);
    return allocated ? TBVH_OK : TBVH_ERROR_MEMORY;
}

/* ---- Parallel reinsertion (Meister and Bittner 2018) ----
 *
 * It works on a copy of the tree's largest nodes, where nearly all the gain is. In each round they look, all at once,
 * for the position at which they would shrink the tree's area the most. The moves are then made one by one, the best
 * first, leaving out those that an earlier one has disturbed. */

/* Makes node `from` the sibling of node `to`, which is 0 if no move pays. */
typedef struct tbvhi_move {
    uint32_t from, to;
    float gain; /* the area saved */
} tbvhi_move;

/* The copy. A node whose children were not copied counts as a leaf, and its link is TBVHI_LEAF with an index into
 * `cut_links`. */
typedef struct tbvhi_reinsertion {
    tbvhi_binary_node *nodes;
    uint32_t *cut_links; /* the links that such nodes have in the tree */
    uint32_t *parents;   /* by pair, which is node / 2 */
    uint32_t *homes;     /* by pair: where it came from in the tree, and so where it goes back to */
    uint8_t *heights;    /* by node: no leaf is more levels below it */
    uint8_t *moved_in;   /* by node: the last round that changed it */
    tbvhi_move *moves;
    uint64_t *keys; /* for sorting the moves, and before that for the queue */
    uint32_t count;
} tbvhi_reinsertion;

/* To copy the largest nodes first, a rough order is enough. Nodes wait in linked lists, one for each class of area. The
 * class is the top bits of the float: its exponent, and two more. */
#define TBVHI_AREA_CLASS_SHIFT (TBVHI_MANTISSA_BITS - 2)
#define TBVHI_AREA_CLASSES ((TBVHI_MAGNITUDE_MASK >> TBVHI_AREA_CLASS_SHIFT) + 1)

typedef struct tbvhi_area_queue {
    uint32_t firsts[TBVHI_AREA_CLASSES];
    uint64_t *nexts;  /* by node */
    uint32_t largest; /* no class above this has a node */
} tbvhi_area_queue;

static void tbvhi_copy_in(tbvhi_reinsertion *work, tbvhi_area_queue *queue, uint32_t index,
                          const tbvhi_binary_node *node, uint32_t height) {
    work->nodes[index] = *node;
    work->nodes[index].link = TBVHI_LEAF | index;
    work->cut_links[index] = node->link;
    work->heights[index] = (uint8_t)(tbvhi_is_leaf(node->link) ? 0 : height);
    work->moved_in[index] = 0;
    if (tbvhi_is_leaf(node->link)) return;
    const uint32_t area_class = tbvhi_minu(
        tbvhi_magnitude_bits(tbvhi_bounds_area(tbvhi_binary_bounds(node))) >> TBVHI_AREA_CLASS_SHIFT, queue->largest);
    queue->nexts[index] = queue->firsts[area_class];
    queue->firsts[area_class] = index;
}

/* Copies up to `limit` nodes, the children of the largest first. As in the tree, node 1 is unused. */
static void tbvhi_copy_largest(tbvhi_reinsertion *work, const tbvhi_binary *tree, uint32_t limit) {
    tbvhi_area_queue queue;
    memset(queue.firsts, 0xff, sizeof queue.firsts);
    queue.nexts = work->keys;
    queue.largest = TBVHI_AREA_CLASSES - 1;
    tbvhi_copy_in(work, &queue, 0, &tree->nodes[0], tree->depth);
    for (work->count = TBVHI_FIRST_PAIR; work->count < limit; work->count += 2) {
        while (queue.largest > 0 && queue.firsts[queue.largest] == TBVH_NONE) queue.largest--;
        const uint32_t parent = queue.firsts[queue.largest], pair = work->count;
        if (parent == TBVH_NONE) return;
        queue.firsts[queue.largest] = (uint32_t)queue.nexts[parent];
        const uint32_t home = work->homes[pair / 2] = work->cut_links[parent];
        work->parents[pair / 2] = parent;
        work->nodes[parent].link = pair;
        for (uint32_t i = 0; i < 2; i++)
            tbvhi_copy_in(work, &queue, pair + i, &tree->nodes[home + i], work->heights[parent] - 1u);
    }
}

static void tbvhi_copy_back(const tbvhi_reinsertion *work, tbvhi_binary *tree) {
    for (uint32_t i = 0; i < work->count; i += i ? 1 : TBVHI_FIRST_PAIR) {
        tbvhi_binary_node node = work->nodes[i];
        node.link = tbvhi_is_leaf(node.link) ? work->cut_links[node.link & ~TBVHI_LEAF] : work->homes[node.link / 2];
        tree->nodes[i ? work->homes[i / 2] + i % 2 : 0] = node;
    }
}

/* The search for the best move of one node, which has this box and area. */
typedef struct tbvhi_search {
    tbvhi_bounds box;
    float area;
    uint32_t steps_left;
    tbvhi_move *best;
} tbvhi_search;

/* Tries each position in a subtree, by branch and bound. `gain` is the area saved by taking the node out, less what the
 * nodes above this subtree would grow by taking it in. */
TBVHI_INLINE void tbvhi_search_below(const tbvhi_binary_node *nodes, tbvhi_search *search, uint32_t root, float gain) {
    struct {
        uint32_t node;
        float gain;
    } stack[TBVH_MAX_DEPTH + 2];
    stack[0].node = root;
    stack[0].gain = gain;
    for (unsigned size = 1; size > 0 && search->steps_left > 0;) {
        size--;
        if (stack[size].gain - search->area <= search->best->gain) continue;
        search->steps_left--;
        const uint32_t index = stack[size].node, link = nodes[index].link;
        const tbvhi_bounds box = tbvhi_binary_bounds(&nodes[index]);
        const float gain_here = stack[size].gain - tbvhi_bounds_area(tbvhi_bounds_union(box, search->box));
        if (gain_here > search->best->gain) {
            search->best->gain = gain_here;
            search->best->to = index;
        }
        const float gain_below = gain_here + tbvhi_bounds_area(box);
        if (tbvhi_is_leaf(link) || gain_below - search->area <= search->best->gain) continue;
        TBVHI_ASSERT(size <= TBVH_MAX_DEPTH);
        for (uint32_t child = link; child < link + 2; child++) {
            stack[size].node = child;
            stack[size++].gain = gain_below;
        }
    }
}

TBVHI_INLINE uint32_t tbvhi_sibling(uint32_t node) { return node ^ 1u; }

/* Climbs from the node, shrinking each ancestor as if the node were gone, and searches the subtree beside each. */
static void tbvhi_find_move(const tbvhi_reinsertion *work, tbvhi_move *move) {
    const tbvhi_binary_node *nodes = work->nodes;
    const tbvhi_bounds box = tbvhi_binary_bounds(&nodes[move->from]);
    tbvhi_search search = {box, tbvhi_bounds_area(box), TBVHI_SEARCH_STEPS, move};
    const uint32_t parent = work->parents[move->from / 2];
    float gain = tbvhi_bounds_area(tbvhi_binary_bounds(&nodes[parent]));
    tbvhi_bounds shrunk = tbvhi_bounds_empty();
    move->to = 0;
    move->gain = gain * TBVHI_LEAST_MOVE_GAIN;
    for (uint32_t at = move->from; at != 0;) {
        tbvhi_search_below(nodes, &search, tbvhi_sibling(at), gain);
        shrunk = tbvhi_bounds_union(shrunk, tbvhi_binary_bounds(&nodes[tbvhi_sibling(at)]));
        at = work->parents[at / 2];
        if (at != parent) gain += tbvhi_bounds_area(tbvhi_binary_bounds(&nodes[at])) - tbvhi_bounds_area(shrunk);
    }
}

static void tbvhi_find_moves(void *context, uint32_t begin, uint32_t end) {
    const tbvhi_reinsertion *work = (const tbvhi_reinsertion *)context;
    for (uint32_t i = begin; i < end; i++) {
        work->moves[i].from = TBVHI_FIRST_PAIR + i;
        tbvhi_find_move(work, &work->moves[i]);
    }
}

/* Earlier moves may have put the target inside the moving subtree, or too deep for it. */
static bool tbvhi_move_is_safe(const tbvhi_reinsertion *work, const tbvhi_move *move) {
    uint32_t depth = 1 + tbvhi_maxu(work->heights[move->from], work->heights[move->to]);
    for (uint32_t at = move->to; at != 0; at = work->parents[at / 2], depth++)
        if (at == move->from) return false;
    return depth <= TBVH_MAX_DEPTH;
}

static void tbvhi_copy_binary_node(const tbvhi_reinsertion *work, uint32_t to, uint32_t from) {
    work->nodes[to] = work->nodes[from];
    work->heights[to] = work->heights[from];
    if (!tbvhi_is_leaf(work->nodes[to].link)) work->parents[work->nodes[to].link / 2] = to;
}

/* Refits an inner node, and its ancestors for as long as that changes a box or a height. */
static void tbvhi_refit_upward(const tbvhi_reinsertion *work, uint32_t index) {
    for (bool first = true;; index = work->parents[index / 2], first = false) {
        tbvhi_binary_node *node = &work->nodes[index];
        const tbvhi_binary_node *pair = &work->nodes[node->link];
        const tbvhi_bounds before = tbvhi_binary_bounds(node);
        const tbvhi_bounds after = tbvhi_bounds_union(tbvhi_binary_bounds(pair), tbvhi_binary_bounds(pair + 1));
        const uint32_t height = 1 + tbvhi_maxu(work->heights[node->link], work->heights[node->link + 1]);
        const bool same = height == work->heights[index] &&
                          !(tbvhi_f4_less(before.lo, after.lo) | tbvhi_f4_less(after.lo, before.lo) |
                            tbvhi_f4_less(before.hi, after.hi) | tbvhi_f4_less(after.hi, before.hi));
        tbvhi_set_binary(node, after, node->link, pair[0].count + pair[1].count);
        work->heights[index] = (uint8_t)height;
        if (index == 0 || (same && !first)) return;
    }
}

/* Moves node F to be beside node T. F itself stays where it is stored, and the others are copied round it: its sibling
 * S replaces their parent P, T goes where S was, and where T was there is now the parent of F and T.
 *
 *          A          B                  A          B
 *         / \        / \                / \        / \
 *        P   .      T   .      =>      S   .     new  .
 *       / \                                      / \
 *      F   S                                    F   T
 *
 * Nothing is done if an earlier move of this round touched F, S, P, T or B. */
static void tbvhi_make_move(const tbvhi_reinsertion *work, const tbvhi_move *move, uint8_t round) {
    const uint32_t sibling = tbvhi_sibling(move->from), parent = work->parents[move->from / 2];
    const uint32_t touched[5] = {move->from, sibling, parent, move->to, work->parents[move->to / 2]};
    for (unsigned i = 0; i < 5; i++)
        if (work->moved_in[touched[i]] == round) return;
    if (move->to == sibling || move->to == parent || !tbvhi_move_is_safe(work, move)) return;
    for (unsigned i = 0; i < 5; i++) work->moved_in[touched[i]] = round;
    tbvhi_copy_binary_node(work, parent, sibling);
    tbvhi_copy_binary_node(work, sibling, move->to);
    work->nodes[move->to].link = move->from & ~1u;
    work->parents[move->from / 2] = move->to;
    tbvhi_refit_upward(work, move->to);
    if (parent != 0) tbvhi_refit_upward(work, work->parents[parent / 2]);
}

#define TBVHI_SEARCHES_PER_CHUNK 8u

/* Tries to move the first `count` nodes after the root. The gains are sorted by the top 30 of their 31 bits. */
static void tbvhi_reinsertion_round(tbvhi_reinsertion *work, tbvhi_pool *pool, uint32_t count, uint8_t round) {
    tbvhi_parallel_for(pool, count, TBVHI_SEARCHES_PER_CHUNK, tbvhi_find_moves, work);
    uint64_t *unsorted = work->keys, *sorted = work->keys + count;
    uint32_t useful = 0, offsets[TBVHI_RADIX];
    for (uint32_t i = 0; i < count; i++)
        if (work->moves[i].to != 0)
            unsorted[useful++] = tbvhi_long_key(tbvhi_magnitude_bits(work->moves[i].gain) >> 1, i);
    tbvhi_radix_sort(NULL, unsorted, sorted, useful, 3 * TBVHI_RADIX_BITS, offsets);
    while (useful > 0) tbvhi_make_move(work, &work->moves[tbvhi_long_key_index(sorted[--useful])], round);
}

/* Moves near the root disturb each other the most, so the first rounds take few nodes and each takes half as many
 * again, until the full rounds take the whole copy. */
static tbvh_status tbvhi_reinsert(tbvhi_builder *builder) {
    const tbvhi_quality_preset *quality = builder->quality;
    if (builder->source->count < quality->reinsert_from) return TBVH_OK;
    const tbvh_allocator *allocator = builder->allocator;
    uint32_t limit = builder->source->count / quality->prims_per_node + quality->extra_nodes;
    limit += limit % 2;
    tbvhi_reinsertion work;
    work.nodes = TBVHI_NEW(allocator, tbvhi_binary_node, limit);
    work.cut_links = TBVHI_NEW(allocator, uint32_t, (size_t)2 * limit);
    work.heights = TBVHI_NEW(allocator, uint8_t, (size_t)2 * limit);
    work.moves = TBVHI_NEW(allocator, tbvhi_move, limit);
    work.keys = TBVHI_NEW(allocator, uint64_t, (size_t)2 * limit);
    const bool allocated = work.nodes && work.cut_links && work.heights && work.moves && work.keys;
    if (allocated) {
        work.parents = work.cut_links + limit;
        work.homes = work.parents + limit / 2;
        work.moved_in = work.heights + limit;
        tbvhi_copy_largest(&work, &builder->tree, limit);
        uint8_t round = 1;
        for (uint32_t count = TBVHI_FIRST_ROUND_NODES; count < work.count - TBVHI_FIRST_PAIR; count += count / 2)
            tbvhi_reinsertion_round(&work, builder->pool, count, round++);
        for (unsigned i = 0; i < quality->full_rounds; i++)
            tbvhi_reinsertion_round(&work, builder->pool, work.count - TBVHI_FIRST_PAIR, round++);
        tbvhi_copy_back(&work, &builder->tree);
    }
    tbvhi_release(allocator, work.nodes);
    tbvhi_release(allocator, work.cut_links);
    tbvhi_release(allocator, work.heights);
    tbvhi_release(allocator, work.moves);
    tbvhi_release(allocator, work.keys);
    return allocated ? TBVH_OK : TBVH_ERROR_MEMORY;
}

/* ---- Collapsing a binary tree to any width (Ylitie, Karras and Laine 2017) ----
 *
 * A wide node is the top of a binary subtree, cut where it has enough children. Here a 4-way node gives three children
 * to the left side of R and one to the right side:
 *
 *            R
 *          /   \                   R
 *         .     d      =>      / |   | \
 *        / \                  a  b   c  d
 *       .   c
 *      / \
 *     a   b
 *
 * Dynamic programming finds the cheapest cuts. From the leaves up, each node learns its least cost as one child of a
 * wide node, as two, and so on, and notes in its plan how that divides between its sides. */

/* What a subtree costs as a forest: cost[i] is its least cost as at most i + 1 children of one wide node. It cannot use
 * more than `most` children. */
typedef struct tbvhi_forest {
    float cost[TBVHI_MAX_WIDTH];
    uint32_t nodes[TBVHI_MAX_WIDTH]; /* the wide nodes that this takes */
    uint32_t most, prim_count;
} tbvhi_forest;

typedef struct tbvhi_collapse_task {
    tbvhi_forest forest;
    uint32_t node;
} tbvhi_collapse_task;

/* How an inner node is collapsed. `choices` has a hexadecimal digit for each number of children that it may become,
 * counting from 1 at the low end:
 *
 *     digit 1       TBVHI_CHOOSE_LEAF if as one child it is a leaf
 *     digit n       the left side's share of n children, or 0 if it does best as one child
 *     digit width   the same, for when it is a wide node itself: R above has 3 there */
typedef struct tbvhi_plan {
    uint32_t choices;
    uint32_t nodes, prims; /* the wide nodes and the primitives that it takes as one child */
} tbvhi_plan;

#define TBVHI_CHOICE_BITS 4u
#define TBVHI_CHOOSE_LEAF 1u

TBVHI_INLINE uint32_t tbvhi_choice(uint32_t children, uint32_t left_share) {
    return left_share << TBVHI_CHOICE_BITS * (children - 1);
}
TBVHI_INLINE uint32_t tbvhi_left_share(uint32_t choices, uint32_t children) {
    return choices >> TBVHI_CHOICE_BITS * (children - 1) & TBVHI_CHILD_MASK;
}

typedef struct tbvhi_collapse {
    const tbvhi_binary *tree;
    tbvhi_costs costs;
    tbvhi_plan *plans; /* of the inner nodes, by their link / 2 */
    tbvhi_collapse_task *tasks;
    uint32_t task_count, total;
} tbvhi_collapse;

TBVHI_INLINE float tbvhi_leaf_cost(const tbvhi_costs *costs, float area, uint32_t count) {
    return area * (costs->preset.leaf_cost + costs->preset.prim_cost * (float)count);
}

/* Makes an inner node's forest from those of its two sides, and returns its plan. */
TBVHI_INLINE tbvhi_plan tbvhi_plan_node(const tbvhi_costs *costs, float area, const tbvhi_forest *left,
                                        const tbvhi_forest *right, tbvhi_forest *forest) {
    /* divided[i] is the cheapest division into i + 1 children, as a key of its cost and the left side's share. */
    uint32_t divided[2 * TBVHI_MAX_WIDTH];
    memset(divided, 0xff, sizeof divided);
    for (uint32_t i = 0; i < left->most; i++)
        for (uint32_t j = 0; j < right->most; j++)
            divided[i + j + 1] =
                tbvhi_minu(divided[i + j + 1], tbvhi_key(left->cost[i] + right->cost[j], i + 1, TBVHI_CHILD_BITS));
    const uint32_t most = tbvhi_minu(left->most + right->most, costs->width);
    const uint32_t widest = divided[most - 1];

    forest->prim_count = left->prim_count + right->prim_count;
    forest->most = tbvhi_minu(most, costs->width - 1);
    const float as_node = area + tbvhi_key_value(widest, TBVHI_CHILD_BITS),
                as_leaf = tbvhi_leaf_cost(costs, area, forest->prim_count);
    const bool is_leaf = forest->prim_count <= costs->max_leaf && as_leaf <= as_node;
    const float as_one = forest->cost[0] = is_leaf ? as_leaf : as_node;
    const uint32_t widest_share = tbvhi_key_index(widest, TBVHI_CHILD_BITS);
    forest->nodes[0] = is_leaf ? 0 : 1 + left->nodes[widest_share - 1] + right->nodes[most - widest_share - 1];
    tbvhi_plan plan = {(is_leaf ? TBVHI_CHOOSE_LEAF : 0u) | tbvhi_choice(costs->width, widest_share), forest->nodes[0],
                       forest->prim_count};
    /* At equal cost, a leaf stays whole and a node is dissolved. The next float up lets such a tie through.
     */
    const float threshold = is_leaf ? as_one * TBVHI_LEAF_DIVISION_RATIO : tbvhi_float(tbvhi_bits(as_one) + 1);
    for (uint32_t i = 1; i < forest->most; i++) {
        const float cost = tbvhi_key_value(divided[i], TBVHI_CHILD_BITS);
        const uint32_t share = tbvhi_key_index(divided[i], TBVHI_CHILD_BITS),
                       nodes = left->nodes[share - 1] + right->nodes[i - share];
        const uint32_t divide = cost < threshold ? ~0u : 0u; /* a mask, as a branch here is hard to predict */
        forest->cost[i] = tbvhi_minf(cost, as_one);
        forest->nodes[i] = (nodes & divide) | (plan.nodes & ~divide);
        plan.choices |= tbvhi_choice(i + 1, share & divide);
    }
    /* With more children to spare than it can use, the right side gets those left over. */
    const uint32_t last_share = forest->most > 1 ? tbvhi_left_share(plan.choices, forest->most) : 0u;
    for (uint32_t i = forest->most; i + 1 < costs->width; i++) plan.choices |= tbvhi_choice(i + 1, last_share);
    return plan;
}

/* Plans a subtree from the leaves up. Inside a task, `next_task` is NULL. Above the tasks it counts those that this
 * pass has met, and it meets them in the order in which they are listed. */
static void tbvhi_plan_subtree(const tbvhi_collapse *collapse, uint32_t index, uint32_t *next_task,
                               tbvhi_forest *forest) {
    if (next_task && *next_task < collapse->task_count && collapse->tasks[*next_task].node == index) {
        *forest = collapse->tasks[(*next_task)++].forest;
        return;
    }
    const tbvhi_binary_node *node = &collapse->tree->nodes[index];
    const float area = tbvhi_bounds_area(tbvhi_binary_bounds(node));
    if (tbvhi_is_leaf(node->link)) {
        forest->cost[0] = tbvhi_leaf_cost(&collapse->costs, area, node->count);
        forest->nodes[0] = 0;
        forest->most = 1;
        forest->prim_count = node->count;
        return;
    }
    tbvhi_prefetch(node + TBVHI_NODES_AHEAD);
    tbvhi_forest left, right;
    tbvhi_plan_subtree(collapse, node->link, next_task, &left);
    tbvhi_plan_subtree(collapse, node->link + 1, next_task, &right);
    collapse->plans[node->link / 2] = tbvhi_plan_node(&collapse->costs, area, &left, &right, forest);
}

static void tbvhi_list_collapse_tasks(tbvhi_collapse *collapse, uint32_t index) {
    const tbvhi_binary_node *node = &collapse->tree->nodes[index];
    if (tbvhi_is_leaf(node->link) || collapse->task_count == tbvhi_task_limit(collapse->total)) return;
    if (tbvhi_is_task_sized(node->count, collapse->total)) {
        collapse->tasks[collapse->task_count++].node = index;
    } else if (node->count > tbvhi_task_size(collapse->total)) {
        tbvhi_list_collapse_tasks(collapse, node->link);
        tbvhi_list_collapse_tasks(collapse, node->link + 1);
    }
}

static void tbvhi_collapse_loop(void *context, uint32_t begin, uint32_t end) {
    const tbvhi_collapse *collapse = (const tbvhi_collapse *)context;
    for (uint32_t i = begin; i < end; i++)
        tbvhi_plan_subtree(collapse, collapse->tasks[i].node, NULL, &collapse->tasks[i].forest);
}

/* The caller releases collapse->plans, whatever the status. */
static tbvh_status tbvhi_plan_collapse(const tbvhi_builder *builder, tbvhi_collapse *collapse) {
    collapse->tree = &builder->tree;
    collapse->costs = builder->costs;
    collapse->total = builder->source->count;
    collapse->task_count = 0;
    collapse->plans = TBVHI_NEW(builder->allocator, tbvhi_plan, tbvhi_binary_size(&builder->tree) / 2);
    collapse->tasks = TBVHI_NEW(builder->allocator, tbvhi_collapse_task, tbvhi_task_limit(collapse->total));
    const bool allocated = collapse->plans && collapse->tasks;
    if (allocated) {
        tbvhi_forest root;
        uint32_t next_task = 0;
        /* No link leads to the first plan. tbvhi_wide_children reads it for a leaf, to spare a branch. */
        memset(collapse->plans, 0, sizeof *collapse->plans);
        tbvhi_list_collapse_tasks(collapse, 0);
        tbvhi_parallel_for(builder->pool, collapse->task_count, 1, tbvhi_collapse_loop, collapse);
        tbvhi_plan_subtree(collapse, 0, &next_task, &root);
    }
    tbvhi_release(builder->allocator, collapse->tasks);
    return allocated ? TBVH_OK : TBVH_ERROR_MEMORY;
}

/* A leaf of the binary tree has no stored plan, so it gets that of a node that becomes a leaf. */
TBVHI_INLINE tbvhi_plan tbvhi_plan_of(const tbvhi_collapse *collapse, uint32_t index) {
    const tbvhi_binary_node *node = &collapse->tree->nodes[index];
    const tbvhi_plan leaf = {TBVHI_CHOOSE_LEAF, 0, node->count};
    return tbvhi_is_leaf(node->link) ? leaf : collapse->plans[node->link / 2];
}

/* Lists the binary nodes that become the children of the wide node at `index`, and returns how many. */
TBVHI_INLINE unsigned tbvhi_wide_children(const tbvhi_collapse *collapse, uint32_t index, uint32_t *children) {
    const tbvhi_binary_node *nodes = collapse->tree->nodes;
    if (nodes[index].count == 0) return 0;
    children[0] = index;
    if (tbvhi_plan_of(collapse, index).nodes == 0) return 1; /* The whole tree is one leaf. */
    /* Each waiting node has a share of the children, and either becomes one or divides its share between its sides. The
     * loop is breadth first and has no branch, so that the cache misses overlap. */
    uint32_t waiting[2 * TBVHI_MAX_WIDTH + 1] = {index}, shares[2 * TBVHI_MAX_WIDTH + 1] = {collapse->costs.width};
    unsigned count = 0;
    for (unsigned next = 0, end = 1; next < end; next++) {
        const uint32_t link = nodes[waiting[next]].link, share = shares[next];
        const uint32_t may_divide = 0u - (uint32_t)((share > 1) & !tbvhi_is_leaf(link));
        const uint32_t left_share =
            tbvhi_left_share(collapse->plans[link / 2 & may_divide].choices, share) & may_divide;
        tbvhi_prefetch(&nodes[waiting[next] + TBVHI_NODES_AHEAD]);
        TBVHI_ASSERT(count < collapse->costs.width && left_share < share);
        children[count] = waiting[next];
        waiting[end] = link;
        waiting[end + 1] = link + 1;
        shares[end] = left_share;
        shares[end + 1] = share - left_share;
        count += left_share == 0;
        end += left_share ? 2 : 0;
    }
    return count;
}

/* Counts and lists the primitives of a subtree that becomes a leaf. It may write TBVHI_MAX_LEAF entries too many. */
TBVHI_INLINE uint32_t tbvhi_gather_prims(const tbvhi_binary *tree, uint32_t index, uint32_t *prims) {
    uint32_t waiting[TBVHI_MAX_LEAF], waiting_count = 0, count = 0;
    for (;; index = waiting[--waiting_count]) {
        for (; !tbvhi_is_leaf(tree->nodes[index].link); index = tree->nodes[index].link)
            waiting[waiting_count++] = tree->nodes[index].link + 1;
        memcpy(prims + count, tree->prims + (tree->nodes[index].link & ~TBVHI_LEAF), TBVHI_MAX_LEAF * sizeof *prims);
        count += tree->nodes[index].count;
        TBVHI_ASSERT(count <= TBVHI_MAX_LEAF);
        if (waiting_count == 0) return count;
    }
}

/* ---- The table of the meshes, or sets of curves, that share a tree ---- */

typedef struct tbvhi_mesh_entry {
    uint32_t first_prim;
    uint32_t mask;         /* never 0 */
    uint32_t first_vertex; /* in the data, or 0 if the tree has none */
    uint32_t zero;
} tbvhi_mesh_entry;
TBVHI_STATIC_ASSERT(mesh_entry_size, sizeof(tbvhi_mesh_entry) == TBVHI_QUAD_BYTES);

TBVHI_INLINE const tbvhi_mesh_entry *tbvhi_mesh_table(const tbvhi_header *header) {
    return (const tbvhi_mesh_entry *)tbvhi_section_at(header, header->mesh_offset);
}

/* The mesh that holds a primitive: the last that starts at or before it, as the others there are empty. */
TBVHI_INLINE uint32_t tbvhi_find_mesh(const tbvhi_mesh_entry *meshes, uint32_t count, uint32_t prim) {
    uint32_t first = 0;
    for (; count > 1; count -= count / 2) first += meshes[first + count / 2].first_prim <= prim ? count / 2 : 0;
    return first;
}

TBVHI_INLINE bool tbvhi_mask_sees(const tbvhi_header *header, uint32_t prim, uint32_t mask) {
    if (!(header->format & TBVHI_HAS_MASKS)) return true;
    const tbvhi_mesh_entry *meshes = tbvhi_mesh_table(header);
    return (meshes[tbvhi_find_mesh(meshes, header->mesh_count, prim)].mask & mask) != 0;
}

/* ---- Where the parts of a block lie, which follows from the counts in its header ---- */

/* Bytes from the header. The data starts where the last gap ends. */
typedef struct tbvhi_extents {
    uint64_t slots, data, meshes, index, end;
} tbvhi_extents;

TBVHI_INLINE uint64_t tbvhi_data_size(const tbvhi_header *header) {
    return (uint64_t)header->data_count * tbvhi_kind_of(header)->record_size;
}
TBVHI_INLINE uint64_t tbvhi_meshes_size(const tbvhi_header *header) {
    return (uint64_t)header->mesh_count * sizeof(tbvhi_mesh_entry);
}

static tbvhi_extents tbvhi_extents_of(const tbvhi_header *header) {
    tbvhi_extents at;
    at.slots = tbvhi_align_section(sizeof *header + tbvhi_nodes_size(header));
    at.data =
        tbvhi_align_section(at.slots + (uint64_t)header->slot_count * tbvhi_slot_size(header) + TBVHI_BLOCK_TAIL_BYTES);
    at.meshes = at.data + tbvhi_align_section(tbvhi_data_size(header));
    at.index = at.meshes + tbvhi_align_section(tbvhi_meshes_size(header));
    at.end =
        at.index + (header->index_offset ? tbvhi_align_section((uint64_t)header->prim_count * sizeof(uint32_t)) : 0);
    return at;
}

static uint64_t tbvhi_block_size(const tbvhi_header *header) { return tbvhi_extents_of(header).end; }

static void tbvhi_set_offsets(tbvhi_header *header) {
    const tbvhi_extents at = tbvhi_extents_of(header);
    header->slot_offset = (uint32_t)(at.slots / TBVHI_QUAD_BYTES);
    header->data_offset = header->data_count ? (uint32_t)(at.data / TBVHI_QUAD_BYTES) : 0;
    header->mesh_offset = header->mesh_count ? (uint32_t)(at.meshes / TBVHI_QUAD_BYTES) : 0;
    header->index_offset = header->index_offset ? (uint32_t)(at.index / TBVHI_QUAD_BYTES) : 0;
}

static void tbvhi_clear_gaps(const tbvhi_block *block) {
    const tbvhi_header *header = block->header;
    const tbvhi_extents at = tbvhi_extents_of(header);
    const uint64_t gaps[][2] = {
        {sizeof *header + tbvhi_nodes_size(header), at.slots},
        {at.slots + (uint64_t)header->slot_count * tbvhi_slot_size(header), at.data},
        {at.data + tbvhi_data_size(header), at.meshes},
        {at.meshes + tbvhi_meshes_size(header), at.index},
        {header->index_offset ? at.index + (uint64_t)header->prim_count * sizeof(uint32_t) : at.end, at.end}};
    for (size_t i = 0; i < TBVHI_COUNT(gaps); i++)
        memset((char *)block->header + gaps[i][0], 0, (size_t)(gaps[i][1] - gaps[i][0]));
}

/* ---- Making a block and writing into it, for a build, a refit and a load ---- */

/* Makes `bytes` the block that `header` describes, with that header, and with zeros in slot 0 and in the gaps. */
static void tbvhi_block_begin(char *bytes, const tbvhi_header *header, tbvhi_block *block) {
    const tbvhi_extents at = tbvhi_extents_of(header);
    block->header = (tbvhi_header *)(void *)bytes;
    block->nodes = bytes + sizeof *header;
    block->slots = bytes + at.slots;
    block->size = (size_t)at.end;
    *block->header = *header;
    tbvhi_set_offsets(block->header);
    memset(block->slots, 0, tbvhi_slot_size(header));
    tbvhi_clear_gaps(block);
}

/* The same in memory of its own. */
static tbvh_status tbvhi_block_create(const tbvh_allocator *allocator, tbvhi_pool *pool, const tbvhi_header *header,
                                      tbvhi_block *block) {
    const uint64_t size = tbvhi_block_size(header);
    if (!tbvhi_is_addressable(size)) return TBVH_ERROR_TOO_LARGE;
    char *bytes = tbvhi_allocate_lasting(allocator, (size_t)size);
    if (!bytes) return TBVH_ERROR_MEMORY;
    const tbvhi_fresh_arrays fresh = {{bytes}, {(size_t)size}};
    tbvhi_touch_pages(pool, fresh);
    tbvhi_block_begin(bytes, header, block);
    return TBVH_OK;
}

/* Copies the source's data and meshes into the block. */
static void tbvhi_write_sections(const tbvhi_block *block, const tbvhi_source *source) {
    const tbvhi_header *header = block->header;
    if (header->data_count)
        memcpy(tbvhi_section_at(header, header->data_offset), source->data, (size_t)tbvhi_data_size(header));
    if (header->mesh_count)
        memcpy(tbvhi_section_at(header, header->mesh_offset), source->meshes, (size_t)tbvhi_meshes_size(header));
}

/* A node's share of the SAH cost: the area of each child, times the nodes or primitives that a ray tests on entering
 * it. */
TBVHI_INLINE double tbvhi_node_cost(const tbvhi_bounds *boxes, const uint32_t *links, unsigned width) {
    double cost = 0;
    for (unsigned child = 0; child < width; child++)
        cost +=
            tbvhi_bounds_double_area(boxes[child]) * (tbvhi_is_leaf(links[child]) ? tbvhi_leaf_count(links[child]) : 1);
    return cost;
}

/* The SAH cost of a tree or a subtree. `cost` is the sum of its nodes' shares. */
TBVHI_INLINE double tbvhi_sah_cost(tbvhi_bounds bounds, double cost) {
    const double area = tbvhi_bounds_double_area(bounds);
    return area > 0 ? 1 + cost / area : 1;
}

/* Stores the bounds and the SAH cost of the whole tree. */
static void tbvhi_set_root(tbvhi_header *header, tbvhi_bounds bounds, double cost) {
    header->bounds = tbvhi_bounds_to_box(bounds);
    header->magnitude = tbvhi_bounds_is_empty(bounds) ? 0.0f : tbvhi_f4_lane(tbvhi_bounds_magnitude(bounds), 0);
    header->sah_cost = (float)tbvhi_sah_cost(bounds, cost);
}

/* Encodes a key frame of node `index` from TBVHI_MAX_WIDTH boxes and links, and returns its share of the SAH cost. */
static double tbvhi_write_node(const tbvhi_block *block, uint32_t index, uint32_t frame, const tbvhi_bounds *boxes,
                               const uint32_t *links) {
    const tbvhi_layout *layout = &tbvhi_layouts[tbvhi_layout_of(block->header)];
    TBVHI_ASSERT(index < block->header->node_count);
    tbvhi_node node;
    tbvhi_set_child_bounds(&node, 0, boxes);
    if (layout->width > 4) tbvhi_set_child_bounds(&node, 4, boxes + 4);
    memcpy(node.links, links, sizeof node.links);
    layout->write(block->nodes + ((size_t)index * tbvhi_frame_count(block->header) + frame) * layout->node_size, &node);
    return tbvhi_node_cost(boxes, links, layout->width);
}

/* Fills the slots of a node's leaves, and counts those that no query finds. With `fit_boxes`, it also grows the
 * leaves' boxes around them. */
TBVHI_INLINE void tbvhi_write_leaves(const tbvhi_block *block, const tbvhi_source *source, tbvhi_children *children,
                                     bool fit_boxes) {
    children->unfound.left_out = children->unfound.without_area = 0;
    if (children->prim_count == 0) return;
    TBVHI_ASSERT(tbvhi_first_slot(children) > 0 &&
                 tbvhi_first_slot(children) + children->prim_count <= block->header->slot_count);
    tbvhi_kind_of(&source->header)->write_slots(block, source, children, fit_boxes);
}

/* ---- Writing the collapsed tree in its layout ----
 *
 * Nodes and slots are in depth-first order, but a node's inner children are consecutive, and so are its leaves. The
 * plans tell how many each subtree takes, so threads can write subtrees side by side. */

typedef struct tbvhi_encode_cursor {
    uint32_t node, slot; /* the next free ones */
    uint32_t depth;
    tbvhi_unfound unfound;
    double cost;
} tbvhi_encode_cursor;

typedef struct tbvhi_encode_task {
    uint32_t binary, node, depth;
    tbvhi_encode_cursor cursor;
} tbvhi_encode_task;

typedef struct tbvhi_encoder {
    const tbvhi_collapse *collapse;
    const tbvhi_source *source;
    const tbvhi_layout *layout;
    const tbvhi_block *block;
    tbvhi_encode_task *tasks;
    uint32_t task_count;
} tbvhi_encoder;

/* Gives the binary node that becomes each child of a wide node, or TBVH_NONE, and their boxes. */
TBVHI_INLINE void tbvhi_arrange_children(const tbvhi_encoder *encoder, uint32_t binary, uint32_t *binaries,
                                         tbvhi_bounds *boxes) {
    const tbvhi_binary_node *nodes = encoder->collapse->tree->nodes;
    uint32_t children[TBVHI_MAX_WIDTH];
    unsigned order[TBVHI_MAX_WIDTH] = {0, 1, 2, 3, 4, 5, 6, 7};
    const unsigned count = tbvhi_wide_children(encoder->collapse, binary, children);
    if (encoder->layout->arrange) {
        for (unsigned i = 0; i < count; i++) boxes[i] = tbvhi_binary_bounds(&nodes[children[i]]);
        encoder->layout->arrange(boxes, count, order);
    }
    memset(binaries, 0xff, TBVHI_MAX_WIDTH * sizeof *binaries);
    for (unsigned i = 0; i < count; i++) binaries[order[i]] = children[i];

    for (unsigned child = 0; child < TBVHI_MAX_WIDTH; child++) boxes[child] = tbvhi_bounds_empty();
    for (unsigned i = 0; i < count; i++) boxes[order[i]] = tbvhi_binary_bounds(&nodes[children[i]]);
}

/* This is not inlined, so that its buffers are not on the stack at each level of the recursion. */
TBVHI_NOINLINE double tbvhi_encode_node(const tbvhi_encoder *encoder, uint32_t index, tbvhi_children *children) {
    tbvhi_write_leaves(encoder->block, encoder->source, children, false);
    return tbvhi_write_node(encoder->block, index, 0, children->boxes, children->links);
}

/* Leaves a subtree to the threads if it has a task's size, and moves the cursor past it. */
static bool tbvhi_defer_subtree(tbvhi_encoder *encoder, uint32_t binary, uint32_t index, uint32_t depth,
                                tbvhi_encode_cursor *cursor) {
    const uint32_t total = encoder->collapse->total;
    const tbvhi_plan plan = tbvhi_plan_of(encoder->collapse, binary);
    if (!tbvhi_is_task_sized(plan.prims, total) || encoder->task_count == tbvhi_task_limit(total)) return false;
    const tbvhi_encode_task task = {binary, index, depth, {cursor->node, cursor->slot, 0, {0, 0}, 0}};
    encoder->tasks[encoder->task_count++] = task;
    cursor->node += plan.nodes - 1;
    cursor->slot += plan.prims;
    return true;
}

/* Writes the subtree of node `binary` of the binary tree, with its root as node `index` of the block. `at_top` is set
 * above the tasks. */
static void tbvhi_encode_subtree(tbvhi_encoder *encoder, uint32_t binary, uint32_t index, uint32_t depth,
                                 tbvhi_encode_cursor *cursor, bool at_top) {
    const tbvhi_collapse *collapse = encoder->collapse;
    TBVHI_ASSERT(depth <= TBVH_MAX_DEPTH);
    if (at_top && tbvhi_defer_subtree(encoder, binary, index, depth, cursor)) return;
    uint32_t binaries[TBVHI_MAX_WIDTH], inner_children = 0;
    tbvhi_children children;
    tbvhi_arrange_children(encoder, binary, binaries, children.boxes);
    children.prim_count = 0;
    for (unsigned child = 0; child < TBVHI_MAX_WIDTH; child++) children.links[child] = TBVHI_NO_CHILD;
    for (unsigned child = 0; child < collapse->costs.width; child++) {
        if (binaries[child] == TBVH_NONE) continue;
        if (tbvhi_plan_of(collapse, binaries[child]).nodes == 0) {
            const uint32_t count =
                tbvhi_gather_prims(collapse->tree, binaries[child], children.prims + children.prim_count);
            tbvhi_add_leaf(&children, child, tbvhi_leaf_link(cursor->slot, count));
            cursor->slot += count;
        } else {
            children.links[child] = cursor->node++;
            inner_children |= 1u << child;
        }
    }
    cursor->cost += tbvhi_encode_node(encoder, index, &children);
    tbvhi_add_unfound(&cursor->unfound, children.unfound);
    cursor->depth = tbvhi_maxu(cursor->depth, depth);
    for (; inner_children; inner_children &= inner_children - 1) {
        const unsigned child = tbvhi_lowest_bit(inner_children);
        tbvhi_encode_subtree(encoder, binaries[child], children.links[child], depth + 1, cursor, at_top);
    }
}

static void tbvhi_encode_loop(void *context, uint32_t begin, uint32_t end) {
    tbvhi_encoder *encoder = (tbvhi_encoder *)context;
    for (tbvhi_encode_task *task = encoder->tasks + begin; task < encoder->tasks + end; task++) {
        tbvhi_encode_cursor cursor = task->cursor;
        tbvhi_encode_subtree(encoder, task->binary, task->node, task->depth, &cursor, false);
        task->cursor = cursor;
    }
}

/* Completes `header`, which names the layout, and makes the block. Of a moving tree it writes only the first key frame,
 * with the boxes of the builder. */
static tbvh_status tbvhi_encode(const tbvhi_builder *builder, const tbvhi_collapse *collapse, tbvhi_header *header,
                                tbvhi_block *block) {
    const tbvhi_plan plan = tbvhi_plan_of(collapse, 0);
    header->node_count = tbvhi_maxu(plan.nodes, 1);
    header->slot_count = plan.prims + 1;
    tbvhi_encoder encoder = {collapse, builder->source, &tbvhi_layouts[tbvhi_layout_of(header)], block, NULL, 0};
    encoder.tasks = TBVHI_NEW(builder->allocator, tbvhi_encode_task, tbvhi_task_limit(collapse->total));
    const tbvh_status status =
        encoder.tasks ? tbvhi_block_create(builder->allocator, builder->pool, header, block) : TBVH_ERROR_MEMORY;
    if (status == TBVH_OK) {
        tbvhi_encode_cursor top = {1, 1, 0, {0, 0}, 0}; /* after the root, and after slot 0 */
        tbvhi_encode_subtree(&encoder, 0, 0, 1, &top, true);
        TBVHI_ASSERT(top.node == header->node_count && top.slot == header->slot_count);
        tbvhi_parallel_for(builder->pool, encoder.task_count, 1, tbvhi_encode_loop, &encoder);
        for (uint32_t i = 0; i < encoder.task_count; i++) {
            top.cost += encoder.tasks[i].cursor.cost;
            tbvhi_add_unfound(&top.unfound, encoder.tasks[i].cursor.unfound);
            top.depth = tbvhi_maxu(top.depth, encoder.tasks[i].cursor.depth);
        }
        tbvhi_write_sections(block, builder->source);
        tbvhi_set_root(block->header, builder->bounds, top.cost);
        block->header->built_sah_cost = block->header->sah_cost;
        block->header->depth = top.depth;
        block->header->without_area =
            tbvhi_count_once(builder->pool, header, builder->source, top.unfound).without_area;
    }
    tbvhi_release(builder->allocator, encoder.tasks);
    return status;
}

/* ---- A build from end to end: boxes -> binary tree -> reinsertion -> collapse -> encode ---- */

/* The references stop this far short of the most that links can name. */
#define TBVHI_SPARE_SLOTS 64u
TBVHI_STATIC_ASSERT(every_prim_has_a_slot, TBVH_MAX_PRIMS <= TBVHI_MAX_SLOTS - TBVHI_SPARE_SLOTS);

/* How many nodes of the binary tree are likely to be written. A builder that stops before single primitives leaves its
 * leaves about two fifths full, which makes five nodes for each leaf's worth of primitives. */
static size_t tbvhi_likely_binary_nodes(const tbvhi_builder *builder) {
    const tbvhi_costs *costs = &builder->costs;
    const bool stops_early =
        builder->quality->builder == TBVHI_BUILDER_MORTON || costs->preset.leaf_fill < (float)costs->max_leaf;
    const size_t count = builder->source->count;
    return stops_early && costs->max_leaf > 2 ? count / costs->max_leaf * 5 : 2 * count;
}

/* The caller releases builder->tree, whatever the status. */
static tbvh_status tbvhi_build_binary(tbvhi_builder *builder) {
    const bool is_morton = builder->quality->builder == TBVHI_BUILDER_MORTON;
    const uint32_t refs_per_prim =
        tbvhi_kind_of(&builder->source->header)->is_splittable ? builder->quality->refs_per_prim : 1;
    tbvhi_binary *tree = &builder->tree;
    tree->capacity = tbvhi_minu(refs_per_prim * builder->source->count, TBVHI_MAX_SLOTS - TBVHI_SPARE_SLOTS);
    tree->nodes = TBVHI_NEW(builder->allocator, tbvhi_binary_node,
                            TBVHI_FIRST_PAIR + 2 * (size_t)tree->capacity + TBVHI_NODES_AHEAD);
    tree->prims = TBVHI_NEW(builder->allocator, uint32_t, (size_t)tree->capacity + TBVHI_MAX_LEAF);
    builder->refs = TBVHI_NEW(builder->allocator, tbvhi_ref, tree->capacity);
    const size_t scratch_each = is_morton ? 2 * sizeof(uint64_t) : sizeof(tbvhi_ref);
    builder->scratch = tbvhi_allocate(builder->allocator, tree->capacity, scratch_each);
    tbvh_status status = TBVH_ERROR_MEMORY;
    if (tree->nodes && tree->prims && builder->refs && builder->scratch) {
        const tbvhi_fresh_arrays fresh = {{builder->refs, builder->scratch, tree->prims, tree->nodes},
                                          {tree->capacity * sizeof(tbvhi_ref), tree->capacity * scratch_each,
                                           tree->capacity * sizeof(uint32_t),
                                           tbvhi_likely_binary_nodes(builder) * sizeof(tbvhi_binary_node)}};
        tbvhi_touch_pages(builder->pool, fresh);
        tbvhi_make_refs(builder);
        status = is_morton ? tbvhi_build_morton(builder) : tbvhi_build_sah(builder);
    }
    tbvhi_release(builder->allocator, builder->refs);
    tbvhi_release(builder->allocator, builder->scratch);
    return status;
}

static tbvhi_builder tbvhi_start_builder(const tbvh_options *options, tbvhi_pool *pool, const tbvhi_source *source) {
    tbvhi_builder builder;
    memset(&builder, 0, sizeof builder);
    builder.allocator = &options->allocator;
    builder.pool = pool;
    builder.source = source;
    builder.quality = &tbvhi_quality_presets[options->quality];
    builder.costs = tbvhi_costs_for(options->layout, tbvhi_kind_of(&source->header));
    return builder;
}

/* Collapses and encodes the binary tree, if `status` says that there is one, and releases it. */
static tbvh_status tbvhi_finish_block(const tbvh_options *options, const tbvhi_builder *builder, tbvh_status status,
                                      tbvhi_block *block) {
    tbvhi_collapse collapse;
    collapse.plans = NULL;
    if (status == TBVH_OK) status = tbvhi_plan_collapse(builder, &collapse);
    if (status == TBVH_OK) {
        tbvhi_header header = builder->source->header;
        header.format = (header.format & ~TBVHI_LAYOUT_MASK) | (uint32_t)options->layout;
        header.quality = (uint32_t)options->quality;
        header.left_out = builder->left_out;
        status = tbvhi_encode(builder, &collapse, &header, block);
    }
    tbvhi_release(builder->allocator, collapse.plans);
    tbvhi_release(builder->allocator, builder->tree.nodes);
    tbvhi_release(builder->allocator, builder->tree.prims);
    return status;
}

static tbvh_status tbvhi_build_block(const tbvh_options *options, tbvhi_pool *pool, const tbvhi_source *source,
                                     tbvhi_block *block) {
    tbvhi_builder builder = tbvhi_start_builder(options, pool, source);
    tbvh_status status = tbvhi_check_source(pool, source);
    if (status == TBVH_OK) status = tbvhi_build_binary(&builder);
    if (status == TBVH_OK) status = tbvhi_reinsert(&builder);
    return tbvhi_finish_block(options, &builder, status, block);
}

/* ---- Cutting long diagonal segments into pieces, before a build ----
 *
 * The box of such a segment is nearly empty. If its area is W, the boxes of n equal pieces have W / n together. With a
 * price p for each piece, W / n + n p is least at n = sqrt(W / p). Pieces are shares of their segment, so they last
 * through refits and key frames. */

/* The price follows from the crowding: the number of boxes that hold a typical point of a hair. Cutting each segment
 * into n pieces divides that by n^2. It is estimated at a few points, against a sample of the segments. */
#define TBVHI_FEWEST_PROBES 32u
#define TBVHI_MOST_PROBES 512u
#define TBVHI_SEGMENTS_PER_PROBE 256u
#define TBVHI_SAMPLED_SEGMENTS 32768u
/* A piece is at least this many radii long. */
#define TBVHI_SHORTEST_PIECE 8.0f
/* The pieces may add this many references, and so many for each segment. */
#define TBVHI_SPARE_PIECES (1u << 20)
#define TBVHI_PIECES_PER_SEGMENT 3u

/* The root of W, and the most pieces that are of use. */
typedef struct tbvhi_waste {
    float width, most_pieces;
} tbvhi_waste;

TBVHI_INLINE tbvhi_waste tbvhi_waste_of(const tbvhi_vertices *vertices, const tbvhi_segment *segment) {
    const tbvhi_f4 a = tbvhi_vertex_at(vertices, segment->vertex),
                   b = tbvhi_vertex_at(vertices, tbvhi_last_vertex(segment));
    const tbvhi_bounds axis = tbvhi_bounds_grow(tbvhi_bounds_make(a, a), b);
    const float width = (float)sqrt(tbvhi_bounds_double_area(axis)), radius = tbvhi_f4_lane(axis.hi, 3);
    const tbvhi_waste waste = {
        width, radius > 0.0f ? tbvhi_minf(width / (TBVHI_SHORTEST_PIECE * radius), TBVHI_MAX_PIECES) : 1.0f};
    return waste;
}

TBVHI_INLINE uint32_t tbvhi_pieces_for(tbvhi_waste waste, double per_width) {
    return (uint32_t)tbvhi_clamp(waste.width * per_width + 0.5, 1, tbvhi_maxf(waste.most_pieces, 1.0f));
}

/* Sample i of `samples` is somewhere in the i-th equal run of the segments, so that no period of the strands shows. */
TBVHI_INLINE uint32_t tbvhi_sample(uint32_t i, uint32_t samples, uint32_t count) {
    const uint64_t start = (uint64_t)i * count / samples, end = (uint64_t)(i + 1) * count / samples;
    return (uint32_t)(start + (tbvhi_stir(samples, i) >> 32) % (end - start));
}

/* The source has at least one segment. */
static double tbvhi_crowding(const tbvhi_source *source, const tbvhi_vertices *vertices) {
    const tbvhi_segment *segments = (const tbvhi_segment *)source->slots;
    const uint32_t count = source->count, samples = tbvhi_minu(count, TBVHI_SAMPLED_SEGMENTS);
    const uint32_t probes =
        tbvhi_minu(tbvhi_minu(count, TBVHI_MOST_PROBES), TBVHI_FEWEST_PROBES + count / TBVHI_SEGMENTS_PER_PROBE);
    tbvhi_f4 points[TBVHI_MOST_PROBES];
    for (uint32_t i = 0; i < probes; i++) {
        const tbvhi_segment *segment = &segments[tbvhi_sample(i, probes, count)];
        points[i] = tbvhi_blend(tbvhi_vertex_at(vertices, segment->vertex),
                                tbvhi_vertex_at(vertices, tbvhi_last_vertex(segment)), 0.5f);
    }
    uint32_t held = 0;
    for (uint32_t sample = 0; sample < samples; sample++) {
        const tbvhi_bounds box = tbvhi_bound_segment(vertices, segments, tbvhi_sample(sample, samples, count));
        for (uint32_t i = 0; i < probes; i++)
            held += !((tbvhi_f4_less(points[i], box.lo) | tbvhi_f4_less(box.hi, points[i])) & TBVHI_LANES_XYZ);
    }
    return (double)held / probes * count / samples;
}

/* The pieces for each unit of a segment's width. */
static double tbvhi_piece_rate(const tbvhi_quality_preset *quality, const tbvhi_source *source,
                               const tbvhi_vertices *vertices) {
    double widths = 0;
    for (uint32_t i = 0; i < source->count; i++)
        widths += tbvhi_waste_of(vertices, (const tbvhi_segment *)source->slots + i).width;
    if (!(widths > 0)) return 0;
    const uint32_t room = TBVHI_MAX_SLOTS - TBVHI_SPARE_SLOTS - source->count;
    const double spare =
        tbvhi_minu(TBVHI_SPARE_PIECES + TBVHI_PIECES_PER_SEGMENT * source->count, room) * (1.0 - TBVHI_PAD);
    const double crowding = tbvhi_crowding(source, vertices);
    return crowding < quality->cut_from
               ? 0
               : fmin(sqrt(crowding / quality->aimed_crowding) * source->count, spare) / widths;
}

/* Gives a source of segments a slot for each piece, in a new array that the caller releases. */
static tbvhi_segment *tbvhi_cut_segments(const tbvh_options *options, tbvhi_source *source) {
    const tbvh_allocator *allocator = &options->allocator;
    const tbvhi_header *header = &source->header;
    const tbvhi_vertices vertices =
        tbvhi_vertices_at(header, source->data, tbvhi_moment_at(TBVHI_MIDDLE_TIME, header->key_frames));
    const tbvhi_segment *segments = (const tbvhi_segment *)source->slots;
    const double rate = tbvhi_piece_rate(&tbvhi_quality_presets[options->quality], source, &vertices);
    uint16_t *counts = TBVHI_NEW(allocator, uint16_t, source->count);
    uint32_t total = 0;
    for (uint32_t i = 0; counts && i < source->count; i++)
        total += counts[i] = (uint16_t)tbvhi_pieces_for(tbvhi_waste_of(&vertices, &segments[i]), rate);
    tbvhi_segment *pieces = counts ? TBVHI_NEW(allocator, tbvhi_segment, total) : NULL;
    for (uint32_t i = 0, next = 0; pieces && i < source->count; i++) {
        for (uint32_t piece = 0; piece < counts[i]; piece++) {
            pieces[next] = segments[i];
            pieces[next++].flags |= piece << TBVHI_PIECE_SHIFT | (counts[i] - 1u) << TBVHI_LAST_PIECE_SHIFT;
        }
    }
    tbvhi_release(allocator, counts);
    source->slots = pieces;
    source->count = total;
    return pieces;
}

/* ---- The index, which leads from a primitive's number to a leaf that holds it ----
 *
 * Refits move no primitive, so it is made once. A tree without that section gets one beside its block when it is first
 * needed. */

static void tbvhi_fill_index(const tbvh_bvh *bvh, uint32_t *index) {
    const tbvhi_header *header = bvh->block.header;
    const tbvhi_kind *kind = tbvhi_kind_of(header);
    uint32_t prims[TBVHI_MAX_LEAF];
    for (uint32_t prim = 0; prim < header->prim_count; prim++) index[prim] = TBVHI_NO_CHILD;
    if (!tbvhi_is_plain(bvh)) {
        for (uint32_t slot = 1; slot < header->slot_count; slot++) {
            kind->read_prims(bvh, tbvhi_leaf_link(slot, 1), prims);
            index[prims[0]] = tbvhi_leaf_link(slot, 1);
        }
        return;
    }
    /* These slots can only be read as whole leaves. */
    for (uint32_t node = 0; node < header->node_count; node++) {
        for (unsigned child = 0; child < TBVHI_MAX_WIDTH; child++) {
            const uint32_t link = tbvhi_cpu_node(bvh, node)->links[child];
            if (!tbvhi_is_leaf(link) || link == TBVHI_NO_CHILD) continue;
            kind->read_prims(bvh, link, prims);
            for (uint32_t i = 0; i < tbvhi_leaf_count(link); i++) index[prims[i]] = link;
        }
    }
}

/* NULL if memory ran out. Threads that ask at once may each make an index, and all but one drop theirs. */
static const uint32_t *tbvhi_index_of(const tbvh_bvh *bvh) {
    const tbvhi_header *header = bvh->block.header;
    if (header->index_offset) return (const uint32_t *)tbvhi_section_at(header, header->index_offset);
    void **shared = (void **)&bvh->index;
    if (!tbvhi_published(shared)) {
        uint32_t *index = TBVHI_NEW(&bvh->options.allocator, uint32_t, header->prim_count);
        if (index) tbvhi_fill_index(bvh, index);
        if (!tbvhi_publish(shared, index)) tbvhi_release(&bvh->options.allocator, index);
    }
    return (const uint32_t *)tbvhi_published(shared);
}

/* ---- The top of a finished tree, for sharing a pass from its leaves up among threads ---- */

#define TBVHI_MAX_TOP_NODES 256u
#define TBVHI_PRIMS_PER_TOP_NODE 512u

/* The nodes are listed breadth first. The first `opened` have their inner children in the list; the rest are the roots
 * of the tasks. */
typedef struct tbvhi_tree_top {
    uint32_t nodes[TBVHI_MAX_TOP_NODES], first_child[TBVHI_MAX_TOP_NODES];
    uint32_t count, opened;
} tbvhi_tree_top;

/* Lists the top of the tree, until there are enough tasks. */
static void tbvhi_open_top(const tbvh_bvh *bvh, tbvhi_tree_top *top) {
    const uint32_t wanted =
        tbvhi_minu(bvh->block.header->prim_count / TBVHI_PRIMS_PER_TOP_NODE, TBVHI_MAX_TOP_NODES - TBVHI_MAX_WIDTH);
    top->nodes[0] = 0;
    top->count = 1;
    for (top->opened = 0; top->opened < top->count && top->count < wanted; top->opened++) {
        tbvhi_node buffer;
        const uint32_t *links = tbvhi_read_node(bvh, top->nodes[top->opened], &buffer)->links;
        top->first_child[top->opened] = top->count;
        for (unsigned child = 0; child < TBVHI_MAX_WIDTH; child++)
            if (!tbvhi_is_leaf(links[child])) top->nodes[top->count++] = links[child];
    }
}

/* ---- Estimating how much refits have slowed a tree ----
 *
 * The SAH cost is that of a random line through the whole tree's bounds. If a few huge or distant primitives set those
 * bounds, the line misses the rest, and the cost says nothing about it. But every subtree has an SAH cost of its own,
 * for lines through its own bounds. A subtree's local cost is the greater of that cost and the mean of its children's
 * local costs, weighted by their primitives. The slowdown is the root's local cost now over that after the build.
 *
 * A build measures none of this. The first refit measures the boxes that it is about to replace. */

/* These are sums, so that subtrees can be added. */
typedef struct tbvhi_subtree_cost {
    double areas; /* of tbvhi_node_cost */
    double local; /* the local cost, times the number of slots */
} tbvhi_subtree_cost;

TBVHI_INLINE void tbvhi_add_subtree_cost(tbvhi_subtree_cost *sum, tbvhi_subtree_cost child) {
    sum->areas += child.areas;
    sum->local += child.local;
}

/* Turns the sum over a node's inner children into the cost of the node's subtree, which has `slots` in all. */
TBVHI_INLINE void tbvhi_add_node_cost(tbvhi_subtree_cost *cost, double node_cost, tbvhi_bounds bounds, uint32_t slots) {
    cost->areas += node_cost;
    const double own = tbvhi_sah_cost(bounds, cost->areas) * slots;
    cost->local = own > cost->local ? own : cost->local;
}

/* The same for a node as it was stored. */
TBVHI_NOINLINE tbvhi_subtree_cost tbvhi_stored_cost(tbvhi_subtree_cost cost, const tbvhi_node *node, unsigned width,
                                                    uint32_t slots) {
    tbvhi_bounds boxes[TBVHI_MAX_WIDTH], bounds = tbvhi_bounds_empty();
    for (unsigned child = 0; child < width; child++) {
        boxes[child] = tbvhi_child_bounds(node, child);
        if (!tbvhi_bounds_is_empty(boxes[child])) bounds = tbvhi_bounds_union(bounds, boxes[child]);
    }
    tbvhi_add_node_cost(&cost, tbvhi_node_cost(boxes, node->links, width), bounds, slots);
    return cost;
}

TBVHI_INLINE bool tbvhi_knows_local_cost(const tbvhi_header *header) { return header->built_local_cost > 0; }

/* Stores the root's local cost, while the header still has its old bounds. `stored` counts only in the first refit.
 * Stored boxes may be rounded outward, and release 1.0.0 may have refitted them. The SAH cost tells by how much they
 * differ from those of the build. */
static void tbvhi_set_local_cost(tbvhi_header *header, tbvhi_subtree_cost fitted, tbvhi_subtree_cost stored) {
    const uint32_t slots = header->slot_count - 1;
    if (slots == 0) return;
    header->local_cost = tbvhi_saturate(fitted.local / slots);
    if (tbvhi_knows_local_cost(header)) return;
    const double stored_sah_cost = tbvhi_sah_cost(tbvhi_bounds_from_box(&header->bounds), stored.areas);
    header->built_local_cost = tbvhi_saturate(stored.local / slots * header->built_sah_cost / stored_sah_cost);
}

/* Until the first refit, the SAH costs stand in. They are equal, unless release 1.0.0 refitted the tree. */
static float tbvhi_slowdown(const tbvhi_header *header) {
    if (tbvhi_knows_local_cost(header)) return header->local_cost / header->built_local_cost;
    return header->built_sah_cost > 0 ? header->sah_cost / header->built_sah_cost : 1.0f;
}

/* ---- Fitting a tree's boxes to its primitives, from the leaves up and one key frame at a time ---- */

/* What a subtree adds up to. */
typedef struct tbvhi_fit {
    tbvhi_bounds bounds;
    tbvhi_subtree_cost cost, stored_cost; /* with the new boxes, and in the first refit with the old ones */
    uint32_t slots;
    tbvhi_unfound unfound;
} tbvhi_fit;

typedef struct tbvhi_refitter {
    const tbvh_bvh *bvh;
    const tbvhi_source *source;
    tbvhi_tree_top top;
    tbvhi_fit fits[TBVHI_MAX_TOP_NODES];
    bool is_first; /* whether the tree's local cost is yet to be measured */
} tbvhi_refitter;

TBVHI_NOINLINE void tbvhi_refit_leaves(const tbvhi_refitter *refitter, const uint32_t *links,
                                       tbvhi_children *children) {
    const tbvhi_kind *kind = tbvhi_kind_of(refitter->bvh->block.header);
    children->prim_count = 0;
    memcpy(children->links, links, sizeof children->links);
    TBVHI_UNROLL
    for (unsigned child = 0; child < TBVHI_MAX_WIDTH; child++) children->boxes[child] = tbvhi_bounds_empty();
    for (unsigned child = 0; child < refitter->bvh->layout->width; child++) {
        if (!tbvhi_is_leaf(links[child]) || links[child] == TBVHI_NO_CHILD) continue;
        kind->read_prims(refitter->bvh, links[child], children->prims + children->prim_count);
        tbvhi_add_leaf(children, child, links[child]);
    }
    tbvhi_write_leaves(&refitter->bvh->block, refitter->source, children, true);
}

TBVHI_INLINE void tbvhi_add_fit(tbvhi_fit *sum, const tbvhi_fit *child) {
    tbvhi_add_subtree_cost(&sum->cost, child->cost);
    tbvhi_add_subtree_cost(&sum->stored_cost, child->stored_cost);
    sum->slots += child->slots;
    tbvhi_add_unfound(&sum->unfound, child->unfound);
}

/* `fitted` holds the inner children's fits, or is NULL to have them refitted first. */
static void tbvhi_refit_node(const tbvhi_refitter *refitter, uint32_t index, const tbvhi_fit *fitted, tbvhi_fit *out) {
    const tbvh_bvh *bvh = refitter->bvh;
    tbvhi_node buffer;
    const tbvhi_node *node = tbvhi_read_node(bvh, index, &buffer);
    tbvhi_children children;
    tbvhi_refit_leaves(refitter, node->links, &children);
    tbvhi_fit fit = {tbvhi_bounds_empty(), {0, 0}, {0, 0}, children.prim_count, children.unfound};
    for (unsigned child = 0; child < bvh->layout->width; child++) {
        if (!tbvhi_is_leaf(children.links[child])) {
            tbvhi_fit fresh;
            if (!fitted) tbvhi_refit_node(refitter, children.links[child], NULL, &fresh);
            const tbvhi_fit *inner = fitted ? fitted++ : &fresh;
            tbvhi_add_fit(&fit, inner);
            children.boxes[child] = inner->bounds;
        }
        fit.bounds = tbvhi_bounds_union(fit.bounds, children.boxes[child]);
    }
    if (refitter->is_first) fit.stored_cost = tbvhi_stored_cost(fit.stored_cost, node, bvh->layout->width, fit.slots);
    const double node_cost =
        tbvhi_write_node(&bvh->block, index, refitter->source->frame, children.boxes, children.links);
    tbvhi_add_node_cost(&fit.cost, node_cost, fit.bounds, fit.slots);
    *out = fit;
}

static void tbvhi_refit_listed(tbvhi_refitter *refitter, uint32_t i) {
    tbvhi_refit_node(refitter, refitter->top.nodes[i],
                     i < refitter->top.opened ? refitter->fits + refitter->top.first_child[i] : NULL,
                     &refitter->fits[i]);
}

static void tbvhi_refit_loop(void *context, uint32_t begin, uint32_t end) {
    tbvhi_refitter *refitter = (tbvhi_refitter *)context;
    for (uint32_t i = refitter->top.opened + begin; i < refitter->top.opened + end; i++)
        tbvhi_refit_listed(refitter, i);
}

/* Returns the root's fit. Over several key frames, its bounds hold them all, and its costs are their mean. */
static tbvhi_fit tbvhi_fit_frames(const tbvh_bvh *bvh, tbvhi_pool *pool, tbvhi_source source, bool is_first) {
    tbvhi_refitter refitter;
    refitter.bvh = bvh;
    refitter.source = &source;
    refitter.is_first = is_first;
    tbvhi_open_top(bvh, &refitter.top);
    const uint32_t frames = tbvhi_frame_count(bvh->block.header);
    tbvhi_bounds bounds = tbvhi_bounds_empty();
    double sah_cost = 0, local_cost = 0;
    for (source.frame = 0; source.frame < frames; source.frame++) {
        tbvhi_parallel_for(pool, refitter.top.count - refitter.top.opened, 1, tbvhi_refit_loop, &refitter);
        for (uint32_t i = refitter.top.opened; i-- > 0;) tbvhi_refit_listed(&refitter, i);
        bounds = tbvhi_bounds_union(bounds, refitter.fits[0].bounds);
        sah_cost += tbvhi_sah_cost(refitter.fits[0].bounds, refitter.fits[0].cost.areas) / frames;
        local_cost += refitter.fits[0].cost.local / frames;
    }
    tbvhi_fit root = refitter.fits[0];
    root.bounds = bounds;
    root.cost.local = local_cost;
    if (frames > 1) root.cost.areas = (sah_cost - 1) * tbvhi_bounds_double_area(bounds);
    return root;
}

/* Gives a block that has just been encoded the boxes of its key frames, and its index. */
static void tbvhi_complete_block(const tbvh_bvh *bvh, tbvhi_pool *pool, const tbvhi_source *source) {
    tbvhi_header *header = bvh->block.header;
    if (header->index_offset) tbvhi_fill_index(bvh, (uint32_t *)tbvhi_section_at(header, header->index_offset));
    if (!header->key_frames) return;
    const tbvhi_fit root = tbvhi_fit_frames(bvh, pool, *source, false);
    tbvhi_set_root(header, root.bounds, root.cost.areas);
    header->built_sah_cost = header->sah_cost;
    header->local_cost = header->built_local_cost = tbvhi_saturate(root.cost.local / tbvhi_maxu(root.slots, 1));
}

/* ---- What an instruction set offers the queries: functions for one ray, for a stream and for a packet ---- */

/* A batch of rays. One of `hits` and `occluded` is NULL. */
typedef struct tbvhi_batch {
    const tbvh_bvh *bvh;
    const tbvh_ray *rays;
    tbvh_hit *hits;
    uint8_t *occluded;
    const tbvh_query *query; /* NULL if it has no rules */
} tbvhi_batch;

TBVHI_INLINE void tbvhi_store_result(const tbvhi_batch *batch, size_t index, const tbvh_hit *hit, bool any_hit) {
    if (any_hit)
        batch->occluded[index] = hit->prim != TBVH_NONE;
    else
        batch->hits[index] = *hit;
}

#define TBVHI_PACKET_SIZE 64u

/* Traces any rays of a batch. */
typedef void tbvhi_stream_function(const tbvhi_batch *batch, size_t begin, size_t end);
/* Traces TBVHI_PACKET_SIZE rays, or returns false if they do not belong together. */
typedef bool tbvhi_packet_function(const tbvhi_batch *batch, size_t begin);

/* Each array has the function for the closest hit, and then that for any hit. */
struct tbvhi_isa {
    tbvh_isa name;
    tbvhi_trace_function *plain[2], *general[2];
    tbvhi_stream_function *stream[2]; /* for plain trees, or NULL */
    tbvhi_packet_function *packet;    /* likewise */
    tbvhi_trace_function *const (
        *kinds)[2]; /* for other trees in TBVH_LAYOUT_CPU, by their kind; it or a row may be NULL */
};

/* The quickest functions for a tree. */
static tbvhi_trace_function *const *tbvhi_traces_for(const tbvh_bvh *bvh) {
    const tbvhi_isa *isa = bvh->isa;
    if (tbvhi_is_plain(bvh)) return isa->plain;
    return bvh->options.layout == TBVH_LAYOUT_CPU && isa->kinds && isa->kinds[bvh->kind][0] ? isa->kinds[bvh->kind]
                                                                                            : isa->general;
}

TBVHI_INLINE bool tbvhi_has_avx2(const tbvh_bvh *bvh) { return bvh->isa->name >= TBVH_ISA_AVX2; }

/* Only the general functions count their tests in tbvhi_rules.cost. */
static tbvhi_trace_function *tbvhi_counting_trace(const tbvh_bvh *bvh) { return bvh->isa->general[0]; }

/* ---- The traversal loop and its stack, which every query shares ---- */

/* Seven siblings may wait at each level; a vector store may write eight entries from the top. */
#define TBVHI_STACK_SIZE ((TBVHI_MAX_WIDTH - 1) * TBVH_MAX_DEPTH + 2 * TBVHI_MAX_WIDTH)

/* Each entry is a link and a key, kept in two rows so that a vector store can push eight of either. A walk has one
 * pointer, `top`, for both:
 *
 *     links   | TBVHI_DONE | farthest | ... | nearest | top[0] ...
 *     keys    |            |          | ... |         | top[TBVHI_STACK_SIZE] ...
 *
 * A key is the bits of a child's distance. Its lowest bits may hold the child's index, as keys.h describes. */
typedef struct tbvhi_stack {
    uint32_t entries[2 * TBVHI_STACK_SIZE];
} tbvhi_stack;

TBVHI_INLINE uint32_t *tbvhi_stack_start(tbvhi_stack *stack) {
    stack->entries[0] = TBVHI_DONE;
    return stack->entries + 1;
}

TBVHI_INLINE uint32_t tbvhi_pop(uint32_t **top) { return *--*top; }

/* Whether a visit to a node can push all its children. The limit on depth sees to that. */
TBVHI_INLINE bool tbvhi_has_room(const tbvhi_stack *stack, const uint32_t *top) {
    return top > stack->entries && top + TBVHI_MAX_WIDTH <= stack->entries + TBVHI_STACK_SIZE;
}

TBVHI_INLINE void tbvhi_push(uint32_t **top, uint32_t link, uint32_t key) {
    (*top)[TBVHI_STACK_SIZE] = key;
    *(*top)++ = link;
}

/* Drops the entries beyond `distance`. A walk does this whenever it finds something closer, so that a pop needs no
 * test. */
TBVHI_INLINE void tbvhi_cull_stack(tbvhi_stack *stack, uint32_t **top, float distance) {
    const uint32_t limit = tbvhi_magnitude_bits(distance) | TBVHI_CHILD_MASK, *end = *top;
    uint32_t *kept = stack->entries + 1;
    for (const uint32_t *entry = kept; entry < end; entry++) {
        const uint32_t key = entry[TBVHI_STACK_SIZE];
        kept[0] = entry[0];
        kept[TBVHI_STACK_SIZE] = key;
        kept += key <= limit;
    }
    *top = kept;
}

/* Pushes the children in `mask`, and returns the next link to visit. */
typedef uint32_t tbvhi_order_step(const uint32_t *links, const uint32_t *keys, unsigned mask, uint32_t **top);

TBVHI_STEP uint32_t tbvhi_order_as_stored(const uint32_t *links, const uint32_t *keys, unsigned mask, uint32_t **top) {
    if (!mask) return tbvhi_pop(top);
    unsigned child = tbvhi_lowest_bit(mask);
    while ((mask &= mask - 1) != 0) {
        tbvhi_push(top, links[child], keys[child]);
        child = tbvhi_lowest_bit(mask);
    }
    return links[child];
}

/* Visits the child with the lowest key first, by an insertion sort on the stack. */
TBVHI_STEP uint32_t tbvhi_order_by_insertion(const uint32_t *links, const uint32_t *keys, unsigned mask,
                                             uint32_t **top) {
    if (mask && !(mask & (mask - 1))) return links[tbvhi_lowest_bit(mask)];
    for (const uint32_t *first = *top; mask; mask &= mask - 1) {
        const unsigned child = tbvhi_lowest_bit(mask);
        uint32_t *at = (*top)++;
        for (; at > first && at[TBVHI_STACK_SIZE - 1] < keys[child]; at--) {
            at[0] = at[-1];
            at[TBVHI_STACK_SIZE] = at[TBVHI_STACK_SIZE - 1];
        }
        tbvhi_push(&at, links[child], keys[child]);
    }
    return tbvhi_pop(top);
}

/* Visits a node or a leaf, and returns the next link to visit. */
typedef uint32_t tbvhi_visit(void *state, uint32_t link);

/* The visits are constants at each call, so each query gets a loop of its own with them inlined. */
TBVHI_INLINE void tbvhi_walk(void *state, tbvhi_visit *visit_node, tbvhi_visit *visit_leaf) {
    for (uint32_t link = 0;; link = visit_leaf(state, link)) {
        while (!tbvhi_is_leaf(link)) link = visit_node(state, link);
        if (link == TBVHI_DONE) return;
    }
}

/* ---- A ray, prepared for the box test and the triangle test ---- */

/* The box test measures along the ray by s, which is the distance on the direction's main axis, so that no length of
 * direction overflows. It looks only where s is not negative, so that distances compare as integers.
 *
 * The ray meets a plane at s = plane * scale + offset. The offset is -origin * scale, so its rounding moves the origin
 * on that axis alone. The near and the far offsets allow for that, by TBVHI_ORIGIN_SLACK. The other errors grow with s,
 * and the test allows for them by leaving each box later, by TBVHI_SLAB_SLACK. anchor.h has another form of the test,
 * for the rays that this one does not suit. */
typedef struct tbvhi_slabs {
    float scale[4], near_offset[4], far_offset[4];
    uint32_t near_row[3], far_row[3]; /* by axis: the byte offsets of the rows of planes in a node */
    float from, to;                   /* the ends of the ray, in s */
    float unit;                       /* s for each unit of t */
    bool is_anchored;
    float anchor[3];
} tbvhi_slabs;

/* An anchored ray scales all coordinates by this, so that their differences cannot overflow. */
#define TBVHI_ANCHOR_SCALE 0.125f

/* This covers a rounding in the offset, one in adding the slack, and one in a product that is not fused. */
#define TBVHI_ORIGIN_SLACK (4.0f * TBVHI_ROUNDING)

/* The entry and the exit each have three roundings. This many steps of a float are at least as many roundings. */
#define TBVHI_SLAB_SLACK_STEPS 8
#define TBVHI_SLAB_SLACK (1.0f + TBVHI_SLAB_SLACK_STEPS * TBVHI_ROUNDING)

/* The box test runs past the ends of the ray by this share, which is more than rounding can move a hit out of its box.
 * So which hit wins does not depend on the order of the visits. */
#define TBVHI_END_SLACK (256.0f * TBVHI_ROUNDING)

/* The space of Woop, Benthin and Wald, "Watertight ray/triangle intersection", 2013, in which the ray runs from 0 along
 * z. `axes` are the world's axes that become x, y and z; `origin` is in that order. */
typedef struct tbvhi_shear {
    float origin[3], slope[2], dir_z;
    float tmin, t; /* the ends of the ray; t shrinks with each hit */
    uint32_t axes[3];
    bool edges_once; /* as in tbvhi_rules */
} tbvhi_shear;

/* No component of a direction counts as less than 2^-80 of the largest in the box test. */
#define TBVHI_LARGEST_SCALE 1.2089258e24f

TBVHI_INLINE uint32_t tbvhi_largest_magnitude_bits(const float v[3]) {
    return tbvhi_maxu(tbvhi_maxu(tbvhi_magnitude_bits(v[0]), tbvhi_magnitude_bits(v[1])), tbvhi_magnitude_bits(v[2]));
}

/* The first axis on which the direction has its largest component. */
TBVHI_INLINE uint32_t tbvhi_main_axis(const float dir[3]) {
    const uint32_t largest = tbvhi_largest_magnitude_bits(dir);
    const uint32_t not_x = tbvhi_magnitude_bits(dir[0]) != largest, not_y = tbvhi_magnitude_bits(dir[1]) != largest;
    return not_x + (not_x & not_y);
}

/* The main axis becomes z, and the two after it x and y. Each constant is a table of three answers, at two bits each,
 * which is quicker than a remainder. */
#define TBVHI_NEXT_AXIS (1u | 2u << 2 | 0u << 4)
#define TBVHI_PREVIOUS_AXIS (2u | 0u << 2 | 1u << 4)

TBVHI_INLINE void tbvhi_set_axes(uint32_t axes[3], uint32_t main_axis) {
    axes[0] = TBVHI_NEXT_AXIS >> 2 * main_axis & 3u;
    axes[1] = TBVHI_PREVIOUS_AXIS >> 2 * main_axis & 3u;
    axes[2] = main_axis;
}

#define TBVHI_ROW_BYTES (TBVHI_MAX_WIDTH * (uint32_t)sizeof(float))

/* A ray that runs backward along an axis meets the high planes first. */
TBVHI_INLINE void tbvhi_set_rows(tbvhi_slabs *slabs, const float dir[3]) {
    TBVHI_UNROLL
    for (uint32_t axis = 0; axis < 3; axis++) {
        const uint32_t row = (2 * axis + tbvhi_sign_bit(dir[axis])) * TBVHI_ROW_BYTES;
        slabs->near_row[axis] = row;
        slabs->far_row[axis] = row ^ TBVHI_ROW_BYTES;
    }
}

TBVHI_INLINE const float *tbvhi_row(const tbvhi_node *node, uint32_t byte_offset) {
    return (const float *)(const void *)((const char *)node + byte_offset);
}

/* Ends the box test at `t`. FLT_MIN covers a product that underflows. */
TBVHI_INLINE void tbvhi_shorten(tbvhi_slabs *slabs, float t) {
    slabs->to = t * slabs->unit * (1.0f + TBVHI_END_SLACK) + FLT_MIN;
}

/* Whether the ray can hit anything before `t`. */
TBVHI_INLINE bool tbvhi_ray_is_usable(const tbvh_ray *ray, float t) {
    const uint32_t length_bits = tbvhi_largest_magnitude_bits(ray->dir),
                   origin_bits = tbvhi_largest_magnitude_bits(ray->origin);
    return length_bits != 0 && tbvhi_maxu(length_bits, origin_bits) < TBVHI_INFINITY_BITS && !tbvhi_is_nan(ray->tmin) &&
           !tbvhi_is_nan(t) && ray->tmin < t;
}

/* Whether a ray is usable and needs no anchor. `near_limit` is the tree's. */
TBVHI_INLINE bool tbvhi_ray_is_ordinary(const tbvh_ray *ray, float t, float near_limit) {
    return tbvhi_ray_is_usable(ray, t) && ray->tmin >= 0.0f &&
           tbvhi_largest_magnitude_bits(ray->origin) < tbvhi_bits(near_limit);
}

/* These two prepare a usable ray that ends at `t`. */
TBVHI_INLINE void tbvhi_prepare_shear(const tbvh_ray *ray, float t, tbvhi_shear *shear) {
    const uint32_t main_axis = tbvhi_main_axis(ray->dir);
    tbvhi_set_axes(shear->axes, main_axis);
    shear->origin[0] = ray->origin[shear->axes[0]];
    shear->origin[1] = ray->origin[shear->axes[1]];
    shear->origin[2] = ray->origin[main_axis];
    shear->dir_z = ray->dir[main_axis];
    shear->tmin = ray->tmin;
    shear->t = t;
    shear->slope[0] = ray->dir[shear->axes[0]] / shear->dir_z;
    shear->slope[1] = ray->dir[shear->axes[1]] / shear->dir_z;
}

/* The slabs serve only an ordinary ray as they are. */
TBVHI_INLINE void tbvhi_prepare_slabs(const tbvh_ray *ray, float t, tbvhi_slabs *slabs) {
    const float length = tbvhi_float(tbvhi_largest_magnitude_bits(ray->dir));
    const tbvhi_f4 origin = tbvhi_f4_xyz0(tbvhi_f4_load(ray)),
                   dir = tbvhi_f4_load((const char *)ray + offsetof(tbvh_ray, dir));
    const tbvhi_f4 scale = tbvhi_f4_clamp(tbvhi_f4_xyz0(tbvhi_f4_div(tbvhi_f4_splat(length), dir)),
                                          -TBVHI_LARGEST_SCALE, TBVHI_LARGEST_SCALE);
    slabs->is_anchored = false;
    slabs->unit = length;
    slabs->from = fabsf(ray->tmin * length) * (1.0f - TBVHI_END_SLACK);
    tbvhi_shorten(slabs, t);

    /* The near planes are measured from an origin moved forward, and the far ones from one moved back. */
    const tbvhi_f4 ahead = tbvhi_f4_mul(origin, scale);
    tbvhi_f4_store(slabs->scale, scale);
    tbvhi_f4_store(slabs->near_offset, tbvhi_f4_sub(tbvhi_f4_scale(tbvhi_f4_abs(ahead), -TBVHI_ORIGIN_SLACK), ahead));
    tbvhi_f4_store(slabs->far_offset, tbvhi_f4_sub(tbvhi_f4_scale(tbvhi_f4_abs(ahead), TBVHI_ORIGIN_SLACK), ahead));
    tbvhi_set_rows(slabs, ray->dir);
}

/* The ray in an instance's own space, with the same t. `inverse` has the three rows of four of its slot. */
TBVHI_INLINE void tbvhi_to_object(const void *inverse, const tbvh_ray *ray, tbvh_ray *local) {
    const float *rows = (const float *)inverse;
    tbvhi_f4 columns[4] = {tbvhi_f4_load(rows), tbvhi_f4_load(rows + 4), tbvhi_f4_load(rows + 8), tbvhi_f4_splat(0.0f)};
    tbvhi_f4_transpose(columns);
    const tbvhi_f4 from = tbvhi_f4_sub(tbvhi_f4_load(ray), columns[3]);
    /* The columns are 0 in w, so the ray's ends pass through the sums. Whole vectors are stored, because
     * tbvhi_prepare_slabs would stall on loading single floats as vectors. */
    tbvhi_f4 origin = tbvhi_f4_set(0.0f, 0.0f, 0.0f, ray->tmin), dir = tbvhi_f4_set(0.0f, 0.0f, 0.0f, ray->tmax);
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        origin = tbvhi_f4_add(origin, tbvhi_f4_scale(columns[axis], tbvhi_f4_lane(from, axis)));
        dir = tbvhi_f4_add(dir, tbvhi_f4_scale(columns[axis], ray->dir[axis]));
    }
    tbvhi_f4_store(local, origin);
    tbvhi_f4_store((char *)local + offsetof(tbvh_ray, dir), dir);
}

/* ---- Which candidates a query accepts, and which of them wins ---- */

/* What a query asks for beyond the nearest primitive. Code that traces rays takes a NULL pointer for no rules at all,
 * which is faster. */
struct tbvhi_rules {
    const tbvh_query *query;   /* for its filter and its cull; NULL if no candidate can fail, by any rule */
    const tbvh_ray *world_ray; /* for the filter */
    size_t index;              /* in the batch */
    tbvh_cost *cost;           /* counts the tests, unless NULL */
    uint32_t mask;             /* never 0 */
    uint32_t instance;         /* the path that the walk is on, or TBVH_NONE */
    float time;                /* from 0 to 1 */
    bool edges_once;           /* a ray on a shared edge hits only one of its triangles */
};

TBVHI_INLINE bool tbvhi_can_reject(const tbvh_query *query) {
    return query->mask || query->masks || query->skips || query->cull != TBVH_CULL_NONE || query->filter;
}

TBVHI_INLINE float tbvhi_time_of(const tbvh_query *query, size_t index) {
    return query ? tbvhi_clamp_time(query->times ? query->times[index] : query->time) : 0.0f;
}

TBVHI_INLINE tbvhi_rules tbvhi_rules_for(const tbvh_query *query, const tbvh_ray *ray, size_t index) {
    tbvhi_rules rules = {NULL, ray, index, NULL, ~0u, TBVH_NONE, 0.0f, false};
    if (!query) return rules;
    const uint32_t mask = query->masks ? query->masks[index] : query->mask;
    if (mask) rules.mask = mask;
    if (tbvhi_can_reject(query)) rules.query = query;
    rules.time = tbvhi_time_of(query, index);
    return rules;
}

TBVHI_INLINE bool tbvhi_has_rules(const tbvh_bvh *bvh, const tbvh_query *query) {
    return query && (tbvhi_can_reject(query) || bvh->block.header->key_frames);
}

TBVHI_INLINE bool tbvhi_query_is_valid(const tbvh_query *query) {
    return !query || (unsigned)query->cull <= TBVH_CULL_FRONT;
}

TBVHI_INLINE void tbvhi_set_miss(tbvh_hit *hit, const tbvh_ray *ray) {
    hit->t = ray->tmax;
    hit->u = hit->v = 0.0f;
    hit->prim = hit->instance = TBVH_NONE;
}

TBVHI_INLINE uint64_t tbvhi_tie_rank(uint32_t instance, uint32_t prim) { return tbvhi_long_key(instance, prim); }

/* Ties go to the lower numbers, so that the order of the visits does not show. A miss wins a tie, which is at tmax. */
TBVHI_INLINE bool tbvhi_beats(const tbvh_hit *candidate, const tbvh_hit *best) {
    if (TBVHI_RARELY(candidate->t == best->t))
        return best->prim != TBVH_NONE &&
               tbvhi_tie_rank(candidate->instance, candidate->prim) < tbvhi_tie_rank(best->instance, best->prim);
    return candidate->t < best->t;
}

/* Whether a primitive of the tree that the walk is in has the right mask, and is not the one to skip. */
TBVHI_INLINE bool tbvhi_is_seen(const tbvhi_rules *rules, const tbvh_bvh *bvh, uint32_t prim) {
    if (!rules->query) return true;
    const tbvh_hit *skips = rules->query->skips;
    if (skips && skips[rules->index].prim == prim && skips[rules->index].instance == rules->instance) return false;
    return rules->mask == ~0u || tbvhi_mask_sees(bvh->block.header, prim, rules->mask);
}

TBVHI_INLINE bool tbvhi_passes_filter(const tbvhi_rules *rules, const tbvh_hit *candidate) {
    const tbvh_query *query = rules->query;
    return !query || !query->filter || query->filter(query->user, rules->world_ray, rules->index, candidate);
}

/* All the rules for a ray's hit. `rules->query` is not NULL. */
TBVHI_NOINLINE bool tbvhi_meets_rules(const tbvhi_rules *rules, const tbvh_bvh *bvh, tbvh_hit candidate, bool front) {
    return rules->query->cull != (front ? TBVH_CULL_FRONT : TBVH_CULL_BACK) &&
           tbvhi_is_seen(rules, bvh, candidate.prim) && tbvhi_passes_filter(rules, &candidate);
}

/* ---- Settling a hit that floats leave in doubt ----
 *
 * Doubles settle nearly all of them. What doubles leave in doubt is settled in exact arithmetic. */

/* A ray and a triangle. The axes are in the order of the shear, so the direction is largest in z. */
typedef struct tbvhi_encounter {
    float vertices[3][3], origin[3], dir[3];
} tbvhi_encounter;

typedef struct tbvhi_crossing {
    double t, u, v;
    bool front;
} tbvhi_crossing;

/* The edge function opposite a vertex is that vertex's weight in the hit point. The three have one sign if the ray's
 * line passes through the triangle. They are scaled by dir[2], and each is off by at most `error`. */
typedef struct tbvhi_weights {
    double of[3], error;
} tbvhi_weights;

TBVHI_INLINE double tbvhi_least_weight(const tbvhi_weights *weights, double sign) {
    const double a = sign * weights->of[0], b = sign * weights->of[1], c = sign * weights->of[2];
    const double least = a < b ? a : b;
    return least < c ? least : c;
}

#define TBVHI_DOUBLE_EDGE_ERROR (16 * TBVHI_DOUBLE_ROUNDING)

/* The test of the instruction sets once more. Its x and y are scaled by dir[2], which spares a division. */
TBVHI_INLINE tbvhi_weights tbvhi_weigh_in_doubles(const tbvhi_encounter *encounter, double z[3]) {
    const float *origin = encounter->origin, *dir = encounter->dir;
    double x[3], y[3];
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        const float *vertex = encounter->vertices[i];
        z[i] = (double)vertex[2] - origin[2];
        x[i] = ((double)vertex[0] - origin[0]) * dir[2] - z[i] * dir[0];
        y[i] = ((double)vertex[1] - origin[1]) * dir[2] - z[i] * dir[1];
    }
    const double across = (fabs(x[0]) + fabs(y[0])) + (fabs(x[1]) + fabs(y[1])) + (fabs(x[2]) + fabs(y[2]));
    const double along = (fabs(z[0]) + fabs(z[1]) + fabs(z[2])) * fabsf(dir[2]);
    const tbvhi_weights weights = {{x[1] * y[2] - y[1] * x[2], x[2] * y[0] - y[2] * x[0], x[0] * y[1] - y[0] * x[1]},
                                   TBVHI_DOUBLE_EDGE_ERROR * across * (across + along)};
    return weights;
}

/* Gives a ray that is exactly on the edge from a to b to just one of the triangles there. It imagines the ray moved by
 * (e, e * e) for a vanishingly small e, and returns the sign that the edge function then has. */
static double tbvhi_beside_edge(const float a[3], const float b[3], const float dir[3]) {
    const double moved_in_x = tbvhi_triple_product(tbvhi_zero, tbvhi_unit_vectors[0], dir, a, b);
    return moved_in_x != 0 ? moved_in_x : tbvhi_triple_product(tbvhi_zero, tbvhi_unit_vectors[1], dir, a, b);
}

/* False if the ray's line misses, or lies in the triangle's plane. */
TBVHI_NOINLINE bool tbvhi_weigh_exactly(const tbvhi_encounter *encounter, bool edges_once, tbvhi_weights *weights) {
    bool above = false, below = false;
    for (unsigned i = 0; i < 3; i++) {
        const float *a = encounter->vertices[(i + 1) % 3], *b = encounter->vertices[(i + 2) % 3];
        const double edge = tbvhi_triple_product(a, b, encounter->origin, tbvhi_zero, encounter->dir);
        const double side = edge == 0 && edges_once ? tbvhi_beside_edge(a, b, encounter->dir) : edge;
        above |= side > 0;
        below |= side < 0;
        weights->of[i] = edge * encounter->dir[2];
    }
    const double sum = weights->of[0] + weights->of[1] + weights->of[2];
    weights->error = fabs(sum) * TBVHI_ROUNDING;
    return !(above && below) && sum != 0;
}

/* Where the ray meets the triangle's plane. The error is two roundings of t, however wide the triangle is. */
TBVHI_NOINLINE double tbvhi_meet_plane(const tbvhi_encounter *encounter) {
    const float *a = encounter->vertices[0], *b = encounter->vertices[1], *c = encounter->vertices[2];
    const double height = tbvhi_triple_product(encounter->origin, a, b, encounter->origin, c);
    return height == 0 ? 0 : height / tbvhi_triple_product(a, b, c, tbvhi_zero, encounter->dir);
}

/* Doubles will do for a ray that is clear of the edges if they give u and v to within this. */
#define TBVHI_COARSEST_WEIGHT (1.0 / 4096)

/* False if the ray's line misses, and perhaps if it hits before tmin. A ray that doubles cannot tell from an edge hits
 * the triangles on both sides, unless each edge must count once. */
TBVHI_INLINE bool tbvhi_settle(const tbvhi_encounter *encounter, float tmin, bool edges_once,
                               tbvhi_crossing *crossing) {
    double z[3];
    tbvhi_weights weights = tbvhi_weigh_in_doubles(encounter, z);
    const double *of = weights.of;
    const double lowest = tbvhi_least_weight(&weights, 1), highest = -tbvhi_least_weight(&weights, -1);
    if (lowest < -weights.error && highest > weights.error) return false;
    const bool on_edge = lowest <= weights.error && highest >= -weights.error;
    const double tolerance = !on_edge ? TBVHI_COARSEST_WEIGHT : edges_once ? 0 : TBVHI_ROUNDING;
    if (!(weights.error < tolerance * fabs(of[0] + of[1] + of[2])) &&
        !tbvhi_weigh_exactly(encounter, edges_once, &weights))
        return false;

    const double facing = (of[0] + of[1] + of[2]) * encounter->dir[2], per_facing = 1 / facing;
    crossing->front = facing < 0;
    crossing->u = fabs(of[1] * per_facing * encounter->dir[2]);
    crossing->v = fabs(of[2] * per_facing * encounter->dir[2]);
    crossing->t = (of[0] * z[0] + of[1] * z[1] + of[2] * z[2]) * per_facing;

    /* The weights' error moves the hit along the ray in proportion to the triangle's depth. */
    const double t_error = 2 * weights.error * (fabs(z[1] - z[0]) + fabs(z[2] - z[0])) * fabs(per_facing);
    if (t_error <= fabs(crossing->t) * TBVHI_ROUNDING) return true;
    if (crossing->t + 2 * t_error <= tmin) return false;
    crossing->t = tbvhi_meet_plane(encounter);
    return true;
}

/* ---- Deciding a hit ----
 *
 * A ray hits the triangles that it hits in exact arithmetic. So it slips through no edge, even where triangles without
 * area are all that joins the two sides, and it hits none that doubles can tell it passes beside.
 *
 * An instruction set tests a leaf in floats, in the sheared space of Woop, Benthin and Wald (2013). It decides only
 * what its rounding cannot have changed, and leaves the few other triangles to settle.h. */

/* The outcome of testing eight triangles against a ray, or a triangle against eight rays. The test returns two bytes,
 * each with a bit for each lane:
 *
 *     bits 0 to 7    The lane is hit between the ray's ends. Its t, u, v and `facing` are filled in.
 *     bits 8 to 15   The lane is undecided. */
typedef struct tbvhi_lanes {
    float t[8], u[8], v[8];
    float facing[8]; /* negative if the ray meets the front */
} tbvhi_lanes;

#define TBVHI_UNDECIDED_SHIFT 8u

/* How far rounding can move an edge function. Let R be the root of the sum of the squares of the sheared x and y of the
 * three vertices, and Z that of their z. Each x and y is off by at most two roundings of itself and four of its z. That
 * moves an edge function by less than six roundings of R Z, and three of R^2. The bound needs no root, because
 * 2 R Z <= k R^2 + Z^2 / k for any k. It is tightest for a triangle that is k times as far away as it is wide. */
#define TBVHI_TYPICAL_DISTANCE 256.0f
#define TBVHI_EDGE_ERROR_ACROSS (3.0f * TBVHI_ROUNDING * (TBVHI_TYPICAL_DISTANCE + 2.0f))
#define TBVHI_EDGE_ERROR_ALONG (3.0f * TBVHI_ROUNDING / TBVHI_TYPICAL_DISTANCE)
/* This is added, for products that underflow. Those that overflow make the bound infinite. */
#define TBVHI_LEAST_EDGE_ERROR 1e-30f

/* A ray meets a triangle's plane at the depth height / area, where the height is normal . (vertex - origin) and the
 * area is normal . (slopes, 1). The rounding of the normal moves the height by a few roundings of the volume of the box
 * that the first two edges reach, which is 0 for a triangle that lies along two axes. So t is precise if the height is
 * above the first share of that volume. Above the second, its sign is right, which rules out the surface that a ray
 * leaves. */
#define TBVHI_LEAST_HEIGHT 0.25f
#define TBVHI_LEAST_SIGNED_HEIGHT (256.0f * TBVHI_ROUNDING)

/* What a test knows of the lanes that were not missed, with a bit for each. */
typedef struct tbvhi_findings {
    unsigned inside;   /* the ray's line is certainly inside the triangle */
    unsigned precise;  /* if so, t can be trusted */
    unsigned in_range; /* t lies between the ray's ends */
} tbvhi_findings;

/* The test's two bytes, for the lanes of `mask`. */
TBVHI_INLINE unsigned tbvhi_verdict(tbvhi_findings findings, unsigned mask) {
    const unsigned sure = findings.inside & findings.precise;
    return (mask & sure & findings.in_range) | (mask & ~sure) << TBVHI_UNDECIDED_SHIFT;
}

/* A triangle that a ray has been tested against. `axes` are those of the ray's shear. */
typedef struct tbvhi_tested {
    tbvhi_triangles leaf;
    size_t triangle;
    const tbvh_ray *ray;
    const uint32_t *axes;
} tbvhi_tested;

/* Decides an undecided lane, and fills in its outcome if the ray hits beyond tmin. */
TBVHI_NOINLINE bool tbvhi_settle_lane(const tbvhi_tested *tested, bool edges_once, tbvhi_lanes *lanes, unsigned lane) {
    tbvhi_encounter encounter;
    tbvhi_crossing crossing;
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        const uint32_t axis = tested->axes[i];
        encounter.origin[i] = tested->ray->origin[axis];
        encounter.dir[i] = tested->ray->dir[axis];
        TBVHI_UNROLL
        for (unsigned vertex = 0; vertex < 3; vertex++)
            encounter.vertices[vertex][i] = tbvhi_triangle_row(tested->leaf, axis, vertex)[tested->triangle];
    }
    if (!tbvhi_settle(&encounter, tested->ray->tmin, edges_once, &crossing)) return false;
    lanes->t[lane] = (float)crossing.t;
    lanes->u[lane] = (float)crossing.u;
    lanes->v[lane] = (float)crossing.v;
    lanes->facing[lane] = crossing.front ? -1.0f : 1.0f;
    return lanes->t[lane] > tested->ray->tmin;
}

/* Makes a triangle the hit, if it beats *hit and meets the rules. `bit` is one of those that the test returned. */
TBVHI_INLINE bool tbvhi_offer_triangle(tbvhi_lanes *lanes, unsigned bit, tbvhi_tested tested, const tbvh_bvh *bvh,
                                       const tbvhi_rules *rules, tbvh_hit *hit) {
    const unsigned lane = bit % TBVHI_UNDECIDED_SHIFT;
    if (TBVHI_RARELY(bit >= TBVHI_UNDECIDED_SHIFT)) {
        const tbvhi_tested copy = tested; /* so that `tested` can stay in registers */
        if (!tbvhi_settle_lane(&copy, rules && rules->edges_once, lanes, lane)) return false;
    }
    const tbvh_hit candidate = {lanes->t[lane], lanes->u[lane], lanes->v[lane],
                                tbvhi_triangle_prim(tested.leaf, tested.triangle), rules ? rules->instance : TBVH_NONE};
    if (!tbvhi_beats(&candidate, hit)) return false;
    if (rules && rules->query && !tbvhi_meets_rules(rules, bvh, candidate, tbvhi_sign_bit(lanes->facing[lane])))
        return false;
    *hit = candidate;
    return true;
}

/* ---- The box test for far rays, and for rays that start behind their origin ----
 *
 * Far from 0, one rounding of the origin is as large as the boxes. And from far away, so is one rounding of the
 * distance. So such a ray measures each plane from an anchor: the point where it starts, or where it enters
 * the tree's bounds. It meets a plane at
 *
 *     s = (plane * TBVHI_ANCHOR_SCALE - anchor + offset) * scale
 *
 * where the offset is what rounding took from the anchor, give or take a slack. That takes two more operations a plane.
 *
 * A whole line through a wide tree would have its anchor far from the origin, around which the detail is likely to be.
 * It is anchored at the origin instead, and walks the tree twice: first backward, and then forward. */

/* How t becomes s, which is t * unit - shift. `size` is the longest side of the tree, in the units of s. */
typedef struct tbvhi_anchored_range {
    double unit, shift, size;
} tbvhi_anchored_range;

/* This share of the coordinates, 2^-40, covers the rounding of the offset and of the doubles that it comes from. */
#define TBVHI_ANCHOR_SLACK (1.0 / 1099511627776.0)

/* No two points are farther apart than this, in the units of s. */
#define TBVHI_FARTHEST_ANCHORED (4.0 * FLT_MAX * TBVHI_ANCHOR_SCALE)

/* An end of the ray in s, moved by its slack to the given `side`, which is 1 or -1. Most of TBVHI_END_SLACK is for
 * triangles that are larger than their distance, so a tree that is far away needs less. */
TBVHI_INLINE float tbvhi_anchored_end(const tbvhi_anchored_range *range, float t, double side) {
    const double unlimited = t * range->unit;
    const double along =
        fabs(unlimited) < TBVHI_FARTHEST_ANCHORED ? unlimited : copysign(TBVHI_FARTHEST_ANCHORED, unlimited);
    const double nearby = fabs(along) < range->size ? fabs(along) : range->size;
    return (float)(along - range->shift + side * (fabs(along) * TBVHI_PAD + nearby * TBVHI_END_SLACK + FLT_MIN));
}

/* Limits the box test to the part of the ray between tmin and t. False if none of that is on this walk. */
TBVHI_INLINE bool tbvhi_limit_anchored(tbvhi_slabs *slabs, const tbvhi_anchored_range *range, float tmin, float t) {
    const bool backward = range->unit < 0;
    slabs->from = tbvhi_maxf(tbvhi_anchored_end(range, backward ? t : tmin, -1), 0.0f);
    slabs->to = tbvhi_anchored_end(range, backward ? tmin : t, 1);
    return slabs->from <= slabs->to;
}

/* Clamps t to the part of the ray that is within the tree's bounds. The main axis comes last, so that even a ray that
 * misses them ends up level with the tree. */
TBVHI_INLINE double tbvhi_level_with(const tbvh_box *bounds, const tbvh_ray *ray, double t) {
    uint32_t axes[3];
    tbvhi_set_axes(axes, tbvhi_main_axis(ray->dir));
    for (unsigned i = 0; i < 3; i++) {
        const uint32_t axis = axes[i];
        if (ray->dir[axis] == 0.0f) continue;
        const double per_length = 1.0 / ray->dir[axis];
        const double a = ((double)bounds->lo[axis] - ray->origin[axis]) * per_length,
                     b = ((double)bounds->hi[axis] - ray->origin[axis]) * per_length;
        const double first = a < b ? a : b, last = a < b ? b : a;
        t = t < first ? first : t > last ? last : t;
    }
    return t;
}

/* The t of a ray's anchor, and the way that it walks from there first: 1 for forward, and -1 for backward. */
typedef struct tbvhi_route {
    double anchor;
    int first_way;
} tbvhi_route;

TBVHI_INLINE tbvhi_route tbvhi_one_way(double anchor) {
    const tbvhi_route route = {anchor, 1};
    return route;
}

/* The anchor comes before tmin by the slack of the ray's ends. */
TBVHI_INLINE tbvhi_route tbvhi_plan_route(const tbvh_box *bounds, const tbvh_ray *ray, float near_limit) {
    const double start =
        tbvhi_level_with(bounds, ray, ray->tmin * (ray->tmin < 0.0f ? 1.0 + TBVHI_END_SLACK : 1.0 - TBVHI_END_SLACK));
    if (ray->tmin >= 0.0f) return tbvhi_one_way(start);
    const tbvhi_route both_ways = {tbvhi_level_with(bounds, ray, 0), -1};
    const double behind = (both_ways.anchor - start) * tbvhi_float(tbvhi_largest_magnitude_bits(ray->dir));
    return behind <= near_limit ? tbvhi_one_way(start) : both_ways;
}

/* Anchors a usable ray at its point with t = `moved`, to walk one way from there. */
TBVHI_INLINE void tbvhi_anchor_ray(const tbvh_ray *ray, double moved, float way, const tbvh_box *bounds,
                                   tbvhi_slabs *slabs, tbvhi_anchored_range *range) {
    const float dir[3] = {way * ray->dir[0], way * ray->dir[1], way * ray->dir[2]};
    double size = 0;
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        const double step = moved * ray->dir[axis], side = (double)bounds->hi[axis] - bounds->lo[axis];
        const double anchor = (ray->origin[axis] + step) * TBVHI_ANCHOR_SCALE;
        const double slack =
            copysign((fabsf(ray->origin[axis]) + fabs(step)) * TBVHI_ANCHOR_SLACK + FLT_MIN, dir[axis]);
        slabs->anchor[axis] = tbvhi_rounded((float)anchor);
        slabs->near_offset[axis] = (float)(slabs->anchor[axis] - anchor - slack);
        slabs->far_offset[axis] = (float)(slabs->anchor[axis] - anchor + slack);
        slabs->scale[axis] = copysignf(slabs->scale[axis], dir[axis]);
        size = side > size ? side : size;
    }
    tbvhi_set_rows(slabs, dir);
    slabs->is_anchored = true;
    range->unit = (double)way * slabs->unit * TBVHI_ANCHOR_SCALE;
    range->shift = moved * range->unit;
    range->size = size * TBVHI_ANCHOR_SCALE;
}

/* ---- Where a ray enters and leaves a curve's segment ----
 *
 * The ray meets the sphere at s at the depth z(s) -+ sqrt(h(s)), where h is the squared radius less the squared
 * distance of the centre from the ray. It enters the segment at the least of those depths: on an end, or where the
 * derivative is 0. All is measured across the ray and in doubles, so a hair may be thin and far away. */

/* Three directions at right angles and of length 1, of which the last is the ray's. */
typedef struct tbvhi_ray_space {
    double origin[3], axes[3][3];
    double t_per_depth;
    float rough_axes[3][3];
    float depth_per_t;
} tbvhi_ray_space;

TBVHI_INLINE void tbvhi_enter_ray_space(const tbvh_ray *ray, tbvhi_ray_space *space) {
    const double dir[3] = {ray->dir[0], ray->dir[1], ray->dir[2]}, length = sqrt(tbvhi_dot(dir, dir));
    space->t_per_depth = 1 / length;
    space->depth_per_t = tbvhi_saturate(length);
    tbvhi_scale(dir, space->t_per_depth, space->axes[2]);
    tbvhi_complete_basis(space->axes[2], space->axes[0], space->axes[1]);
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        space->origin[i] = ray->origin[i];
        TBVHI_UNROLL
        for (unsigned axis = 0; axis < 3; axis++) space->rough_axes[i][axis] = (float)space->axes[i][axis];
    }
}

/* A cone in the ray's space. */
TBVHI_INLINE tbvhi_cone tbvhi_cone_from_ray(const tbvhi_ray_space *space, const tbvhi_cone *cone) {
    tbvhi_cone seen = *cone;
    double apart[3];
    tbvhi_subtract(cone->start, space->origin, apart);
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        seen.start[i] = tbvhi_dot(space->axes[i], apart);
        seen.along[i] = tbvhi_dot(space->axes[i], cone->along);
    }
    return seen;
}

/* A point where the ray meets the sphere at s. `rise` is its depth less that of the sphere's centre. */
typedef struct tbvhi_contact {
    double s, rise, depth;
} tbvhi_contact;

/* `side` is -1 for the entry and 1 for the exit. */
TBVHI_INLINE tbvhi_contact tbvhi_contact_at(const tbvhi_cone *seen, double s, double h, double side) {
    const double rise = h > 0 ? side * sqrt(h) : 0;
    const tbvhi_contact contact = {s, rise, seen->start[2] + s * seen->along[2] + rise};
    return contact;
}

/* False if the ray's line misses. */
TBVHI_INLINE bool tbvhi_meet_cone(const tbvhi_cone *seen, double side, tbvhi_contact *contact) {
    const double x = seen->start[0], y = seen->start[1], dx = seen->along[0], dy = seen->along[1], dz = seen->along[2];
    const double r = seen->radius, dr = seen->growth;
    /* h(s) is gamma + 2 beta s - alpha s^2. `spread` is beta^2 + alpha gamma, in a form that a thin hair does not
     * cancel. */
    const double alpha = dx * dx + dy * dy - dr * dr, beta = r * dr - x * dx - y * dy, gamma = r * r - x * x - y * y;
    const double wide_x = r * dx - dr * x, wide_y = r * dy - dr * y, aside = x * dy - y * dx;
    const double spread = wide_x * wide_x + wide_y * wide_y - aside * aside, slant2 = alpha + dz * dz;
    const double at_ends[2] = {gamma, (r + dr) * (r + dr) - (x + dx) * (x + dx) - (y + dy) * (y + dy)};
    /* A ray that is steeper than the cone's side, and goes this way towards its narrow end, cannot miss that side. */
    const bool faces_tip = alpha < 0 && side * dz * dr < 0;
    if (slant2 > 0 && (spread > 0 || faces_tip)) {
        const double h = spread > 0 ? spread / slant2 : 0, lean = -side * dz * sqrt(h);
        const double s =
            beta * lean > 0 ? (beta * beta - dz * dz * gamma) / (slant2 * (beta + lean)) : (beta - lean) / alpha;
        const bool on_side = s > 0 && s < 1, on_tip = faces_tip && (dr > 0 ? s <= 0 : s >= 1);
        if (on_side || on_tip) {
            *contact =
                on_side ? tbvhi_contact_at(seen, s, h, side) : tbvhi_contact_at(seen, dr < 0, at_ends[dr < 0], side);
            return true;
        }
    }
    if (!(at_ends[0] > 0 || at_ends[1] > 0)) return false;
    const tbvhi_contact first = tbvhi_contact_at(seen, 0, at_ends[0], side),
                        second = tbvhi_contact_at(seen, 1, at_ends[1], side);
    *contact = at_ends[1] > 0 && (!(at_ends[0] > 0) || side * second.depth > side * first.depth) ? second : first;
    return true;
}

/* A point counts as inside a neighbour if it is deeper than these shares of the radius and of the coordinates. As the
 * first entry into a strand is never that deep, no joint has a gap. */
#define TBVHI_JOINT_DEPTH (TBVHI_ROUNDING / 4096.0)
#define TBVHI_JOINT_ERROR (64 * TBVHI_DOUBLE_ROUNDING)

/* Whether a hit is left to a neighbour, or hidden in one. The sphere at a joint belongs to the segment before it. */
static bool tbvhi_lies_in_joint(const tbvhi_vertices *vertices, const tbvhi_segment *segment, bool at_start,
                                const double point[3], double depth) {
    if (segment->flags & TBVHI_JOINS_PREVIOUS) {
        const tbvhi_cone previous = tbvhi_cone_between(tbvhi_vertex_at(vertices, segment->vertex - 1),
                                                       tbvhi_vertex_at(vertices, segment->vertex));
        if (at_start || tbvhi_cone_holds(&previous, point, depth)) return true;
    }
    if (!(segment->flags & TBVHI_JOINS_NEXT)) return false;
    const tbvhi_cone next = tbvhi_cone_between(tbvhi_vertex_at(vertices, segment->vertex + 1),
                                               tbvhi_vertex_at(vertices, segment->vertex + 2));
    return tbvhi_cone_holds(&next, point, depth);
}

/* One ray's view of a tree of curves. */
typedef struct tbvhi_curve_walk {
    tbvhi_ray_space space;
    tbvhi_vertices vertices;
    const tbvh_bvh *bvh;
    const tbvh_ray *ray;
    const tbvhi_rules *rules;
} tbvhi_curve_walk;

TBVHI_NOINLINE void tbvhi_start_curve_walk(tbvhi_curve_walk *walk, const tbvh_bvh *bvh, const tbvh_ray *ray,
                                           const tbvhi_rules *rules, tbvhi_moment moment) {
    tbvhi_enter_ray_space(ray, &walk->space);
    walk->vertices = tbvhi_vertices_of(bvh, moment);
    walk->bvh = bvh;
    walk->ray = ray;
    walk->rules = rules;
}

/* Makes the segment's entry or else its exit the hit, if that beats *hit and meets the rules. */
TBVHI_NOINLINE bool tbvhi_offer_segment(const tbvhi_curve_walk *walk, const tbvhi_segment *segment, tbvh_hit *hit) {
    const tbvhi_ray_space *space = &walk->space;
    const tbvhi_rules *rules = walk->rules;
    const tbvhi_cone cone = tbvhi_cone_of(&walk->vertices, segment), seen = tbvhi_cone_from_ray(space, &cone);
    for (int side = -1; side <= 1; side += 2) {
        tbvhi_contact contact = {0, 0, 0};
        if (!tbvhi_meet_cone(&seen, side, &contact)) return false;
        tbvh_hit candidate = {(float)(contact.depth * space->t_per_depth), 0.0f, 0.0f, segment->prim,
                              rules ? rules->instance : TBVH_NONE};
        if (!tbvhi_beats(&candidate, hit)) return false;
        if (!(candidate.t > walk->ray->tmin)) continue;
        double center[3], outward[3], point[3], size = fabs(contact.depth);
        (void)tbvhi_sphere_at(&seen, contact.s, center);
        const double radius = tbvhi_sphere_at(&cone, contact.s, point);
        for (unsigned axis = 0; axis < 3; axis++) {
            outward[axis] = contact.rise * space->axes[2][axis] - center[0] * space->axes[0][axis] -
                            center[1] * space->axes[1][axis];
            point[axis] += outward[axis];
            size += fabs(point[axis]) + fabs(cone.along[axis]);
        }
        tbvhi_name_point(&cone, contact.s, outward, &candidate);
        /* Both segments have the ring where that sphere meets the cone, unless each edge must count once. */
        const bool at_start = rules && rules->edges_once ? contact.s < TBVHI_JOINT_ERROR : candidate.u < -TBVHI_PAD;
        if (tbvhi_lies_in_joint(&walk->vertices, segment, at_start, point,
                                TBVHI_JOINT_DEPTH * radius + TBVHI_JOINT_ERROR * size))
            continue;
        if (rules && rules->query && !tbvhi_meets_rules(rules, walk->bvh, candidate, side < 0)) continue;
        *hit = candidate;
        return true;
    }
    return false;
}

/* ---- Testing a leaf of segments against a ray ----
 *
 * Floats rule out the segments whose axes pass the ray at more than their larger radius. segment.h decides the rest. */

/* No rough coordinate in the ray's space is off by more than this share of its point's distance from the origin. */
#define TBVHI_ROUGH_ERROR (16.0f * TBVHI_ROUNDING)
/* Below this distance, squares underflow. */
#define TBVHI_LEAST_REACH 1e-18f

/* Returns a bit for each segment of a leaf that the ray may hit before `t`. */
typedef unsigned tbvhi_curve_test(const tbvhi_curve_walk *walk, const tbvhi_segment *segments, uint32_t count, float t);

/* Takes four vertices, and leaves their x, y and z in the ray's space and their radii. */
TBVHI_INLINE void tbvhi_four_from_ray(const tbvhi_curve_walk *walk, tbvhi_f4 four[4]) {
    tbvhi_f4 apart[3];
    tbvhi_f4_transpose(four);
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++)
        apart[axis] = tbvhi_f4_rounded(tbvhi_f4_sub(four[axis], tbvhi_f4_splat(walk->ray->origin[axis])));
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        const float *axis = walk->space.rough_axes[i];
        four[i] = tbvhi_f4_add(tbvhi_f4_add(tbvhi_f4_scale(apart[0], axis[0]), tbvhi_f4_scale(apart[1], axis[1])),
                               tbvhi_f4_scale(apart[2], axis[2]));
    }
}

TBVHI_INLINE tbvhi_f4 tbvhi_f4_dot2(tbvhi_f4 ax, tbvhi_f4 ay, tbvhi_f4 bx, tbvhi_f4 by) {
    return tbvhi_f4_add(tbvhi_f4_mul(ax, bx), tbvhi_f4_mul(ay, by));
}

TBVHI_STEP unsigned tbvhi_test_segments(const tbvhi_curve_walk *walk, const tbvhi_segment *segments, uint32_t count,
                                        float t) {
    unsigned missed = 0;
    for (uint32_t first = 0; first < count; first += 4) {
        tbvhi_f4 a[4], b[4], size = tbvhi_f4_splat(0.0f);
        TBVHI_UNROLL
        for (uint32_t i = 0; i < 4; i++) {
            const tbvhi_segment *segment = &segments[tbvhi_minu(first + i, count - 1)];
            a[i] = tbvhi_vertex_at(&walk->vertices, segment->vertex);
            b[i] = tbvhi_vertex_at(&walk->vertices, tbvhi_last_vertex(segment));
        }
        tbvhi_four_from_ray(walk, a);
        tbvhi_four_from_ray(walk, b);
        TBVHI_UNROLL
        for (unsigned i = 0; i < 4; i++)
            size = tbvhi_f4_add(size, tbvhi_f4_max(tbvhi_f4_abs(a[i]), tbvhi_f4_abs(b[i])));
        const tbvhi_f4 dx = tbvhi_f4_sub(b[0], a[0]), dy = tbvhi_f4_sub(b[1], a[1]);
        const tbvhi_f4 length2 = tbvhi_f4_add(tbvhi_f4_dot2(dx, dy, dx, dy), tbvhi_f4_splat(FLT_MIN));
        const tbvhi_f4 back = tbvhi_f4_clamp(tbvhi_f4_div(tbvhi_f4_dot2(a[0], a[1], dx, dy), length2), -1.0f, 0.0f);
        const tbvhi_f4 x = tbvhi_f4_sub(a[0], tbvhi_f4_mul(back, dx)), y = tbvhi_f4_sub(a[1], tbvhi_f4_mul(back, dy));
        const tbvhi_f4 reach =
            tbvhi_f4_add(tbvhi_f4_max(a[3], b[3]),
                         tbvhi_f4_add(tbvhi_f4_scale(size, TBVHI_ROUGH_ERROR), tbvhi_f4_splat(TBVHI_LEAST_REACH)));
        const unsigned beside = tbvhi_f4_less(tbvhi_f4_mul(reach, reach), tbvhi_f4_dot2(x, y, x, y));
        const unsigned beyond =
            tbvhi_f4_less(tbvhi_f4_splat(t * walk->space.depth_per_t), tbvhi_f4_sub(tbvhi_f4_min(a[2], b[2]), reach));
        missed |= ((beside | beyond) & tbvhi_f4_less(size, tbvhi_f4_splat(1.0f / TBVHI_LEAST_REACH))) << first;
    }
    return ((1u << count) - 1) & ~missed;
}

TBVHI_INLINE bool tbvhi_trace_segments(const tbvhi_curve_walk *walk, uint32_t link, bool any_hit, tbvh_hit *hit,
                                       tbvhi_curve_test *test) {
    const tbvhi_segment *segments = tbvhi_segments(walk->bvh, link);
    bool closer = false;
    for (unsigned bits = test(walk, segments, tbvhi_leaf_count(link), hit->t); bits && !(any_hit && closer);
         bits &= bits - 1)
        closer |= tbvhi_offer_segment(walk, &segments[tbvhi_lowest_bit(bits)], hit);
    return closer;
}

/* ---- One ray's visits to nodes and leaves ----
 *
 * An instruction set supplies three operations: a tbvhi_node_test, a tbvhi_order_step and a tbvhi_leaf_test.
 * TBVHI_DEFINE_TRACES puts them together with the code here. */

/* Returns a bit for each child that the ray enters, and every child's key. The far planes have a scale of their own, so
 * that the slabs can stand for a whole packet. `anchored` says which form of the test they are for. */
typedef unsigned tbvhi_node_test(const tbvhi_node *node, const tbvhi_slabs *slabs, const float *far_scale,
                                 bool anchored, uint32_t *keys);

/* Tests all the triangles of a leaf. tbvhi_lanes describes the result. */
typedef unsigned tbvhi_leaf_test(tbvhi_triangles leaf, const tbvhi_shear *shear, tbvhi_lanes *lanes);

/* The walk reaches this through a pointer that the compiler has been made to forget, so that it stays in memory. A load
 * copies a float to every lane at no cost, while a shuffle from a register would compete with the arithmetic. */
typedef struct tbvhi_prepared_ray {
    tbvhi_slabs slabs;
    tbvhi_shear shear;
} tbvhi_prepared_ray;

typedef struct tbvhi_ray_walk {
    tbvhi_prepared_ray *prepared;
    bool found;
    uint32_t *top;
    tbvhi_stack *stack;
    const tbvh_bvh *bvh;
    const tbvh_ray *ray;
    const tbvhi_rules *rules;
    tbvh_hit *hit;
    const tbvhi_anchored_range *range; /* set only for an anchored ray */
    const tbvhi_curve_walk *curves;    /* set only in a tree of curves */
    tbvhi_moment moment;               /* not set in a plain tree */
} tbvhi_ray_walk;

/* The ray must be usable. This prepares it for boxes alone. */
TBVHI_INLINE void tbvhi_start_box_walk(tbvhi_ray_walk *walk, const tbvh_bvh *bvh, const tbvh_ray *ray, tbvh_hit *hit,
                                       const tbvhi_rules *rules, tbvhi_prepared_ray *prepared, tbvhi_stack *stack) {
    walk->prepared = prepared;
    TBVHI_FORGET(walk->prepared);
    walk->found = false;
    walk->top = tbvhi_stack_start(stack);
    walk->stack = stack;
    walk->bvh = bvh;
    walk->ray = ray;
    walk->rules = rules;
    walk->hit = hit;
    tbvhi_prepare_slabs(ray, hit->t, &prepared->slabs);
}

/* The same for triangles too. */
TBVHI_INLINE void tbvhi_start_ray_walk(tbvhi_ray_walk *walk, const tbvh_bvh *bvh, const tbvh_ray *ray, tbvh_hit *hit,
                                       const tbvhi_rules *rules, tbvhi_prepared_ray *prepared, tbvhi_stack *stack) {
    tbvhi_prepare_shear(ray, hit->t, &prepared->shear);
    prepared->shear.edges_once = rules && rules->edges_once;
    tbvhi_start_box_walk(walk, bvh, ray, hit, rules, prepared, stack);
}

/* Asks the caller's function for the shape's hits, nearest first, until the filter accepts one. */
TBVHI_NOINLINE bool tbvhi_trace_shape(const tbvh_bvh *bvh, uint32_t slot, const tbvh_ray *ray, tbvh_hit *hit,
                                      const tbvhi_rules *rules) {
    const tbvhi_shape_slot *shape = tbvhi_shape_at(bvh, slot);
    const tbvh_shape_callbacks *callbacks = &bvh->options.shapes;
    tbvh_ray rest = *ray;
    rest.tmax = hit->prim == TBVH_NONE ? hit->t : nextafterf(hit->t, FLT_MAX); /* lets a tie through */
    while (shape->live && (!rules || tbvhi_is_seen(rules, bvh, shape->prim))) {
        tbvh_hit candidate = {0.0f, 0.0f, 0.0f, 0, 0};
        if (!callbacks->intersect(callbacks->user, bvh->block.header->tag, shape->prim, &rest, &candidate)) break;
        candidate.prim = shape->prim;
        candidate.instance = rules ? rules->instance : TBVH_NONE;
        if (!(candidate.t > rest.tmin) || !tbvhi_beats(&candidate, hit)) break;
        rest.tmin = candidate.t;
        if (rules && !tbvhi_passes_filter(rules, &candidate)) continue;
        *hit = candidate;
        return true;
    }
    return false;
}

/* `inner` are the rules for the scene's trees, of which this sets the path. `moves` is false if no instance does. */
TBVHI_INLINE bool tbvhi_trace_instance(const tbvhi_ray_walk *walk, uint32_t slot, tbvhi_rules *inner, bool moves,
                                       bool any_hit) {
    const tbvhi_instance_slot *instance = tbvhi_instance_at(walk->bvh, slot);
    if (!(instance->mask & inner->mask)) return false;
    const tbvh_bvh *blas = tbvhi_blas_of(walk->bvh, instance);
    tbvh_ray local;
    float inverse[3][4];
    moves = moves && instance->poses;
    if (moves) tbvhi_inverse_when(walk->bvh, instance, inner->time, inverse);
    tbvhi_to_object(moves ? (const void *)inverse : instance->inverse, walk->ray, &local);
    inner->instance = tbvhi_extend_path(walk->rules ? walk->rules->instance : TBVH_NONE, instance);
    return (inner->cost ? tbvhi_counting_trace(blas) : blas->trace[any_hit])(blas, &local, walk->hit, inner);
}

TBVHI_INLINE tbvhi_rules tbvhi_inner_rules(const tbvhi_ray_walk *walk) {
    return walk->rules ? *walk->rules : tbvhi_rules_for(NULL, walk->ray, 0);
}

/* Tests a leaf of any kind but triangles. */
TBVHI_NOINLINE bool tbvhi_trace_other(const tbvhi_ray_walk *walk, uint32_t link, bool any_hit) {
    tbvhi_rules inner = tbvhi_inner_rules(walk);
    switch (walk->bvh->kind) {
    case TBVH_KIND_TRIANGLES: break;
    case TBVH_KIND_SHAPES:
        return tbvhi_trace_shape(walk->bvh, tbvhi_leaf_first(link), walk->ray, walk->hit, walk->rules);
    case TBVH_KIND_INSTANCES: return tbvhi_trace_instance(walk, tbvhi_leaf_first(link), &inner, true, any_hit);
    case TBVH_KIND_CURVES: return tbvhi_trace_segments(walk->curves, link, any_hit, walk->hit, tbvhi_test_segments);
    }
    return false;
}

/* A ray that needs any hit visits the farthest child first, because near its origin it mostly meets the boxes of the
 * surface that it leaves. Its keys are inverted to that end. Its first hit ends the walk, so they are never compared
 * with a distance. */
TBVHI_INLINE unsigned tbvhi_test_children(const tbvhi_slabs *slabs, const tbvhi_node *node, bool anchored, bool any_hit,
                                          tbvhi_node_test *test, uint32_t *keys) {
    const unsigned mask = TBVHI_RARELY(anchored) ? test(node, slabs, slabs->scale, true, keys)
                                                 : test(node, slabs, slabs->scale, false, keys);
    if (any_hit)
        for (unsigned i = 0; i < TBVHI_MAX_WIDTH; i++) keys[i] ^= TBVHI_MAGNITUDE_MASK;
    return mask;
}

/* From here on, `general` is a constant. It is false in the code for ordinary rays through plain trees, and true in the
 * code for any ray through any tree. */

TBVHI_INLINE uint32_t tbvhi_trace_node(tbvhi_ray_walk *walk, uint32_t link, bool general, bool any_hit,
                                       tbvhi_node_test *test, tbvhi_order_step *order) {
    tbvhi_node buffer;
    uint32_t keys[TBVHI_MAX_WIDTH];
    const tbvhi_node *node =
        general ? tbvhi_node_at(walk->bvh, link, walk->moment, &buffer) : tbvhi_cpu_node(walk->bvh, link);
    TBVHI_ASSERT(tbvhi_has_room(walk->stack, walk->top));
    if (general && walk->rules && walk->rules->cost) walk->rules->cost->nodes++;
    const tbvhi_slabs *slabs = &walk->prepared->slabs;
    const unsigned mask = tbvhi_test_children(slabs, node, general && slabs->is_anchored, any_hit, test, keys);
    return order(node->links, keys, mask, &walk->top);
}

/* Only the triangles in the lanes of `mask` count. */
TBVHI_INLINE bool tbvhi_trace_triangles(const tbvhi_ray_walk *walk, tbvhi_triangles leaf, unsigned mask, bool any_hit,
                                        tbvhi_leaf_test *test) {
    tbvhi_lanes lanes;
    const tbvhi_shear *shear = &walk->prepared->shear;
    bool closer = false;
    for (unsigned bits = test(leaf, shear, &lanes) & (mask | mask << TBVHI_UNDECIDED_SHIFT);
         bits && !(any_hit && closer); bits &= bits - 1) {
        const unsigned bit = tbvhi_lowest_bit(bits);
        const tbvhi_tested tested = {leaf, bit % TBVHI_UNDECIDED_SHIFT, walk->ray, shear->axes};
        closer |= tbvhi_offer_triangle(&lanes, bit, tested, walk->bvh, walk->rules, walk->hit);
    }
    return closer;
}

/* Narrows the search if a leaf had a closer hit, and returns the next link to visit. */
TBVHI_INLINE uint32_t tbvhi_leave_leaf(tbvhi_ray_walk *walk, bool closer, bool general, bool any_hit) {
    if (closer) {
        walk->found = true;
        if (any_hit) return TBVHI_DONE;
        walk->prepared->shear.t = walk->hit->t;
        if (general && walk->prepared->slabs.is_anchored)
            (void)tbvhi_limit_anchored(&walk->prepared->slabs, walk->range, walk->ray->tmin, walk->hit->t);
        else
            tbvhi_shorten(&walk->prepared->slabs, walk->hit->t);
        tbvhi_cull_stack(walk->stack, &walk->top, walk->prepared->slabs.to);
    }
    return tbvhi_pop(&walk->top);
}

TBVHI_INLINE uint32_t tbvhi_trace_leaf(tbvhi_ray_walk *walk, uint32_t link, bool general, bool any_hit,
                                       tbvhi_leaf_test *test) {
    const tbvh_bvh *bvh = walk->bvh;
    TBVHI_ASSERT(tbvhi_leaf_first(link) + tbvhi_leaf_count(link) <= bvh->block.header->slot_count);
    if (general && walk->rules && walk->rules->cost) walk->rules->cost->prims += tbvhi_leaf_count(link);
    if (general && bvh->kind != TBVH_KIND_TRIANGLES)
        return tbvhi_leave_leaf(walk, tbvhi_trace_other(walk, link, any_hit), general, any_hit);
    tbvhi_triangle_buffer buffer;
    const tbvhi_triangles leaf =
        general ? tbvhi_read_triangles(bvh, link, walk->moment, &buffer) : tbvhi_cpu_triangles(bvh->block.slots, link);
    return tbvhi_leave_leaf(walk, tbvhi_trace_triangles(walk, leaf, ~0u, any_hit, test), general, any_hit);
}

/* The body of a tbvhi_trace_function. */
TBVHI_INLINE bool tbvhi_trace_ray(const tbvh_bvh *bvh, const tbvh_ray *ray, tbvh_hit *hit, const tbvhi_rules *rules,
                                  bool general, bool any_hit, tbvhi_visit *visit_node, tbvhi_visit *visit_leaf) {
    const bool ordinary = tbvhi_ray_is_ordinary(ray, hit->t, bvh->near_limit);
    if (TBVHI_RARELY(!ordinary)) {
        if (!general) return bvh->isa->general[any_hit](bvh, ray, hit, rules);
        if (!tbvhi_ray_is_usable(ray, hit->t)) return false;
    }
    tbvhi_stack stack;
    tbvhi_prepared_ray prepared;
    tbvhi_anchored_range range;
    tbvhi_ray_walk walk;
    tbvhi_start_ray_walk(&walk, bvh, ray, hit, rules, &prepared, &stack);
    const tbvh_box *bounds = &bvh->block.header->bounds;
    const tbvhi_route route = ordinary ? tbvhi_one_way(0) : tbvhi_plan_route(bounds, ray, bvh->near_limit);
    walk.range = &range;
    tbvhi_curve_walk curves;
    walk.curves = &curves;
    if (general) walk.moment = tbvhi_moment_of(bvh, rules ? rules->time : 0.0f);
    if (general && bvh->kind == TBVH_KIND_CURVES) tbvhi_start_curve_walk(&curves, bvh, ray, rules, walk.moment);
    for (int way = route.first_way; way <= 1 && !(any_hit && walk.found); way += 2) {
        if (!ordinary) {
            tbvhi_anchor_ray(ray, route.anchor, (float)way, bounds, &prepared.slabs, &range);
            if (!tbvhi_limit_anchored(&prepared.slabs, &range, ray->tmin, hit->t)) continue;
            walk.top = tbvhi_stack_start(&stack);
        }
        tbvhi_walk(&walk, visit_node, visit_leaf);
    }
    return walk.found;
}

/* Defines the tbvhi_trace_function `name`, compiled for `target`. */
#define TBVHI_DEFINE_TRACE(name, target, general, any_hit, test_node, order, test_leaf)                                \
    target TBVHI_STEP uint32_t name##_node(void *walk, uint32_t link) {                                                \
        return tbvhi_trace_node((tbvhi_ray_walk *)walk, link, general, any_hit, test_node, order);                     \
    }                                                                                                                  \
    target TBVHI_STEP uint32_t name##_leaf(void *walk, uint32_t link) {                                                \
        return tbvhi_trace_leaf((tbvhi_ray_walk *)walk, link, general, any_hit, test_leaf);                            \
    }                                                                                                                  \
    target TBVHI_FLATTEN static bool name(const tbvh_bvh *bvh, const tbvh_ray *ray, tbvh_hit *hit,                     \
                                          const tbvhi_rules *rules) {                                                  \
        return tbvhi_trace_ray(bvh, ray, hit, rules, general, any_hit, name##_node, name##_leaf);                      \
    }

/* Defines `isa`_closest, _any, _general_closest and _general_any. */
#define TBVHI_DEFINE_TRACES(isa, target, test_node, order, test_leaf)                                                  \
    TBVHI_DEFINE_TRACE(isa##_closest, target, false, false, test_node, order, test_leaf)                               \
    TBVHI_DEFINE_TRACE(isa##_any, target, false, true, test_node, order, test_leaf)                                    \
    TBVHI_DEFINE_TRACE(isa##_general_closest, target, true, false, test_node, order, test_leaf)                        \
    TBVHI_DEFINE_TRACE(isa##_general_any, target, true, true, test_node, order, test_leaf)

/* The `target` of code that needs no more than the compiler's default instructions. */
#define TBVHI_ANY_TARGET

/* ---- The three operations in plain C ---- */

/* `anchor` is NULL for an ordinary ray. */
TBVHI_INLINE float tbvhi_plane_distance(float plane, const float *anchor, float scale, float offset) {
    return anchor ? (tbvhi_rounded(plane * TBVHI_ANCHOR_SCALE - *anchor) + offset) * scale : plane * scale + offset;
}

TBVHI_STEP unsigned tbvhi_portable_test_node(const tbvhi_node *node, const tbvhi_slabs *slabs, const float *far_scale,
                                             bool anchored, uint32_t *keys) {
    unsigned mask = 0;
    for (unsigned child = 0; child < TBVHI_MAX_WIDTH; child++) {
        float enter = slabs->from, leave = slabs->to;
        for (unsigned axis = 0; axis < 3; axis++) {
            const float *anchor = anchored ? &slabs->anchor[axis] : NULL;
            enter = tbvhi_maxf(tbvhi_plane_distance(tbvhi_row(node, slabs->near_row[axis])[child], anchor,
                                                    slabs->scale[axis], slabs->near_offset[axis]),
                               enter);
            leave = tbvhi_minf(tbvhi_plane_distance(tbvhi_row(node, slabs->far_row[axis])[child], anchor,
                                                    far_scale[axis], slabs->far_offset[axis]),
                               leave);
        }
        keys[child] = tbvhi_bits(enter);
        mask |= (enter <= leave * TBVHI_SLAB_SLACK ? 1u : 0u) << child;
    }
    return mask;
}

/* A triangle with edge functions that certainly have both signs is missed. Every other is left undecided. */
TBVHI_STEP unsigned tbvhi_portable_test_leaf(tbvhi_triangles leaf, const tbvhi_shear *shear, tbvhi_lanes *lanes) {
    unsigned mask = 0;
    (void)lanes;
    for (unsigned lane = 0; lane < leaf.count; lane++) {
        float x[3], y[3], across = 0.0f, along = 0.0f;
        for (unsigned vertex = 0; vertex < 3; vertex++) {
            float relative[3];
            for (unsigned axis = 0; axis < 3; axis++)
                relative[axis] =
                    tbvhi_rounded(tbvhi_triangle_row(leaf, shear->axes[axis], vertex)[lane] - shear->origin[axis]);
            x[vertex] = relative[0] - shear->slope[0] * relative[2];
            y[vertex] = relative[1] - shear->slope[1] * relative[2];
            across += x[vertex] * x[vertex] + y[vertex] * y[vertex];
            along += relative[2] * relative[2];
        }
        const float error = across * TBVHI_EDGE_ERROR_ACROSS + along * TBVHI_EDGE_ERROR_ALONG + TBVHI_LEAST_EDGE_ERROR;
        bool below = false, above = false;
        for (unsigned a = 0; a < 3; a++) {
            const float edge = x[a] * y[(a + 1) % 3] - y[a] * x[(a + 1) % 3];
            below |= edge < -error;
            above |= edge > error;
        }
        mask |= (below && above ? 0u : 1u) << (TBVHI_UNDECIDED_SHIFT + lane);
    }
    return mask;
}

TBVHI_DEFINE_TRACE(tbvhi_portable_closest, TBVHI_ANY_TARGET, true, false, tbvhi_portable_test_node,
                   tbvhi_order_by_insertion, tbvhi_portable_test_leaf)
TBVHI_DEFINE_TRACE(tbvhi_portable_any, TBVHI_ANY_TARGET, true, true, tbvhi_portable_test_node, tbvhi_order_by_insertion,
                   tbvhi_portable_test_leaf)

static const tbvhi_isa tbvhi_isa_portable = {TBVH_ISA_PORTABLE,
                                             {tbvhi_portable_closest, tbvhi_portable_any},
                                             {tbvhi_portable_closest, tbvhi_portable_any},
                                             {NULL, NULL},
                                             NULL,
                                             NULL};

/* ---- The three operations on four lanes: SSE2 and NEON ---- */

#if defined(TBVHI_SSE2) || defined(TBVHI_NEON)
#define TBVHI_SIMD128

/* `anchor` is NULL for an ordinary ray. */
TBVHI_INLINE tbvhi_f4 tbvhi_simd128_plane_distances(const float *row, const float *anchor, float scale, float offset) {
    const tbvhi_f4 planes = tbvhi_f4_load(row);
    if (!anchor) return tbvhi_f4_add(tbvhi_f4_scale(planes, scale), tbvhi_f4_splat(offset));
    const tbvhi_f4 apart = tbvhi_f4_sub(tbvhi_f4_scale(planes, TBVHI_ANCHOR_SCALE), tbvhi_f4_splat(*anchor));
    return tbvhi_f4_scale(tbvhi_f4_add(tbvhi_f4_rounded(apart), tbvhi_f4_splat(offset)), scale);
}

TBVHI_INLINE unsigned tbvhi_simd128_test_half(const tbvhi_node *node, const tbvhi_slabs *slabs, const float *far_scale,
                                              bool anchored, unsigned first, uint32_t *keys) {
    tbvhi_f4 enter = tbvhi_f4_splat(slabs->from), leave = tbvhi_f4_splat(slabs->to);
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        const float *anchor = anchored ? &slabs->anchor[axis] : NULL;
        enter = tbvhi_f4_max(tbvhi_simd128_plane_distances(tbvhi_row(node, slabs->near_row[axis]) + first, anchor,
                                                           slabs->scale[axis], slabs->near_offset[axis]),
                             enter);
        leave = tbvhi_f4_min(tbvhi_simd128_plane_distances(tbvhi_row(node, slabs->far_row[axis]) + first, anchor,
                                                           far_scale[axis], slabs->far_offset[axis]),
                             leave);
    }
    tbvhi_f4_store(keys + first, enter);
    return (tbvhi_f4_less(tbvhi_f4_scale(leave, TBVHI_SLAB_SLACK), enter) ^ TBVHI_LANES_XYZW) << first;
}

TBVHI_STEP unsigned tbvhi_simd128_test_node(const tbvhi_node *node, const tbvhi_slabs *slabs, const float *far_scale,
                                            bool anchored, uint32_t *keys) {
    return tbvhi_simd128_test_half(node, slabs, far_scale, anchored, 0, keys) |
           tbvhi_simd128_test_half(node, slabs, far_scale, anchored, 4, keys);
}

/* A coordinate of four triangles, from lane `first` on, less `from`. The axis is the shear's. */
TBVHI_INLINE tbvhi_f4 tbvhi_simd128_apart(tbvhi_triangles leaf, const tbvhi_shear *shear, unsigned axis,
                                          unsigned vertex, unsigned first, tbvhi_f4 from) {
    const tbvhi_f4 row = tbvhi_f4_load(tbvhi_triangle_row(leaf, shear->axes[axis], vertex) + first);
    return tbvhi_f4_rounded(tbvhi_f4_sub(row, from));
}

TBVHI_INLINE tbvhi_f4 tbvhi_simd128_dot(const tbvhi_f4 a[3], const tbvhi_f4 b[3]) {
    return tbvhi_f4_add(tbvhi_f4_add(tbvhi_f4_mul(a[0], b[0]), tbvhi_f4_mul(a[1], b[1])), tbvhi_f4_mul(a[2], b[2]));
}

/* Fills in four lanes as if all were hit. Their edge functions are `weights`, and `inside` has those that are. */
TBVHI_INLINE tbvhi_findings tbvhi_simd128_meet_planes(tbvhi_triangles leaf, const tbvhi_shear *shear, unsigned first,
                                                      const tbvhi_f4 weights[3], unsigned inside, tbvhi_lanes *lanes) {
    tbvhi_f4 corner[3], edges[2][3], normal[3], volume = tbvhi_f4_splat(1.0f);
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        const tbvhi_f4 vertex = tbvhi_f4_load(tbvhi_triangle_row(leaf, shear->axes[axis], 0) + first);
        corner[axis] = tbvhi_simd128_apart(leaf, shear, axis, 0, first, tbvhi_f4_splat(shear->origin[axis]));
        edges[0][axis] = tbvhi_simd128_apart(leaf, shear, axis, 1, first, vertex);
        edges[1][axis] = tbvhi_simd128_apart(leaf, shear, axis, 2, first, vertex);
        volume = tbvhi_f4_mul(volume, tbvhi_f4_max(tbvhi_f4_abs(edges[0][axis]), tbvhi_f4_abs(edges[1][axis])));
    }
    tbvhi_f4_cross(edges[0], edges[1], normal);
    const tbvhi_f4 dir[3] = {tbvhi_f4_splat(shear->slope[0]), tbvhi_f4_splat(shear->slope[1]), tbvhi_f4_splat(1.0f)};
    const tbvhi_f4 height = tbvhi_simd128_dot(normal, corner), area = tbvhi_simd128_dot(normal, dir);
    const tbvhi_f4 t = tbvhi_f4_div(tbvhi_f4_rounded(tbvhi_f4_div(height, area)), tbvhi_f4_splat(shear->dir_z));
    tbvhi_f4_store(lanes->t + first, t);
    tbvhi_f4_store(lanes->u + first, tbvhi_f4_div(weights[1], area));
    tbvhi_f4_store(lanes->v + first, tbvhi_f4_div(weights[2], area));
    tbvhi_f4_store(lanes->facing + first, tbvhi_f4_scale(area, copysignf(1.0f, shear->dir_z)));

    const tbvhi_f4 size = tbvhi_f4_sub(tbvhi_f4_abs(height), tbvhi_f4_splat(TBVHI_LEAST_EDGE_ERROR));
    const unsigned behind = shear->tmin < 0.0f ? 0 : tbvhi_f4_less(t, tbvhi_f4_splat(0.0f));
    const unsigned precise = tbvhi_f4_less(tbvhi_f4_scale(volume, TBVHI_LEAST_HEIGHT), size) |
                             (tbvhi_f4_less(tbvhi_f4_scale(volume, TBVHI_LEAST_SIGNED_HEIGHT), size) & behind);
    const tbvhi_findings findings = {inside, precise & tbvhi_f4_less(size, tbvhi_f4_splat(FLT_MAX)),
                                     tbvhi_f4_less(tbvhi_f4_splat(shear->tmin), t) &
                                         ~tbvhi_f4_less(tbvhi_f4_splat(shear->t), t)};
    return findings;
}

/* The lanes whose vertices all lie to one side of the ray. That rules out most triangles that it sees edge on. */
TBVHI_INLINE unsigned tbvhi_simd128_beside(const tbvhi_f4 x[3], const tbvhi_f4 y[3], tbvhi_f4 error) {
    unsigned mask = TBVHI_LANES_XYZW;
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++)
        mask &= tbvhi_f4_less(error, tbvhi_f4_add(tbvhi_f4_mul(x[0], x[i]), tbvhi_f4_mul(y[0], y[i])));
    return mask;
}

/* The lanes whose triangles share a plane with a ray that has no slope on one axis. `across` are their sheared
 * coordinates on that axis. */
TBVHI_INLINE unsigned tbvhi_simd128_in_plane(const tbvhi_f4 across[3], float slope) {
    const tbvhi_f4 size =
        tbvhi_f4_add(tbvhi_f4_add(tbvhi_f4_abs(across[0]), tbvhi_f4_abs(across[1])), tbvhi_f4_abs(across[2]));
    return slope == 0.0f ? tbvhi_f4_less(tbvhi_f4_splat(0.0f), size) ^ TBVHI_LANES_XYZW : 0;
}

TBVHI_STEP unsigned tbvhi_simd128_test_leaf(tbvhi_triangles leaf, const tbvhi_shear *shear, tbvhi_lanes *lanes) {
    unsigned bits = 0;
    for (unsigned first = 0; first < leaf.count; first += 4) {
        tbvhi_f4 x[3], y[3], z[3], weights[3];
        TBVHI_UNROLL
        for (unsigned i = 0; i < 3; i++) {
            z[i] = tbvhi_simd128_apart(leaf, shear, 2, i, first, tbvhi_f4_splat(shear->origin[2]));
            x[i] = tbvhi_f4_sub(tbvhi_simd128_apart(leaf, shear, 0, i, first, tbvhi_f4_splat(shear->origin[0])),
                                tbvhi_f4_scale(z[i], shear->slope[0]));
            y[i] = tbvhi_f4_sub(tbvhi_simd128_apart(leaf, shear, 1, i, first, tbvhi_f4_splat(shear->origin[1])),
                                tbvhi_f4_scale(z[i], shear->slope[1]));
        }
        tbvhi_f4_cross(x, y, weights);
        const tbvhi_f4 error = tbvhi_f4_add(
            tbvhi_f4_scale(tbvhi_f4_add(tbvhi_simd128_dot(x, x), tbvhi_simd128_dot(y, y)), TBVHI_EDGE_ERROR_ACROSS),
            tbvhi_f4_add(tbvhi_f4_scale(tbvhi_simd128_dot(z, z), TBVHI_EDGE_ERROR_ALONG),
                         tbvhi_f4_splat(TBVHI_LEAST_EDGE_ERROR)));
        const tbvhi_f4 least = tbvhi_f4_min(tbvhi_f4_min(weights[0], weights[1]), weights[2]),
                       most = tbvhi_f4_max(tbvhi_f4_max(weights[0], weights[1]), weights[2]);
        const tbvhi_f4 outside = tbvhi_f4_min(tbvhi_f4_scale(least, -1.0f), most);
        const unsigned mask = ((1u << leaf.count) - 1) >> first & (tbvhi_f4_less(error, outside) ^ TBVHI_LANES_XYZW);
        if (!mask) continue;
        const unsigned inside = tbvhi_f4_less(error, tbvhi_f4_scale(outside, -1.0f));
        unsigned verdict = tbvhi_verdict(tbvhi_simd128_meet_planes(leaf, shear, first, weights, inside, lanes), mask);
        if (TBVHI_RARELY(verdict >> TBVHI_UNDECIDED_SHIFT)) {
            const unsigned missed = tbvhi_simd128_beside(x, y, error) | tbvhi_simd128_in_plane(x, shear->slope[0]) |
                                    tbvhi_simd128_in_plane(y, shear->slope[1]);
            verdict &= ~(missed << TBVHI_UNDECIDED_SHIFT);
        }
        bits |= verdict << first;
    }
    return bits;
}

TBVHI_DEFINE_TRACES(tbvhi_simd128, TBVHI_ANY_TARGET, tbvhi_simd128_test_node, tbvhi_order_by_insertion,
                    tbvhi_simd128_test_leaf)

static const tbvhi_isa tbvhi_isa_simd128 = {TBVH_ISA_SIMD128,
                                            {tbvhi_simd128_closest, tbvhi_simd128_any},
                                            {tbvhi_simd128_general_closest, tbvhi_simd128_general_any},
                                            {NULL, NULL},
                                            NULL,
                                            NULL};

#endif

/* ---- Eight lanes: small helpers over AVX2 ---- */

#ifdef TBVHI_AVX
#define TBVHI_AVX2 TBVHI_TARGET("avx2,fma,bmi,bmi2,popcnt")

TBVHI_AVX2 TBVHI_INLINE __m256i tbvhi_avx2_load(const uint32_t *from) {
    return _mm256_loadu_si256((const __m256i *)(const void *)from);
}
TBVHI_AVX2 TBVHI_INLINE void tbvhi_avx2_store(uint32_t *to, __m256i value) {
    _mm256_storeu_si256((__m256i *)(void *)to, value);
}

/* The top bit of each lane. */
TBVHI_AVX2 TBVHI_INLINE unsigned tbvhi_avx2_signs(__m256i value) {
    return (unsigned)_mm256_movemask_ps(_mm256_castsi256_ps(value));
}

/* As tbvhi_rounded. */
TBVHI_AVX2 TBVHI_INLINE __m256 tbvhi_avx2_rounded(__m256 value) {
    TBVHI_OPAQUE(value);
    return value;
}

TBVHI_AVX2 TBVHI_INLINE __m256 tbvhi_avx2_div(__m256 a, __m256 b) {
#ifdef TBVHI_ESTIMATES_DIVISION
    __asm__("vdivps {%1, %0, %0|%0, %0, %1}" : "+x"(a) : "x"(b));
    return a;
#else
    return _mm256_div_ps(a, b);
#endif
}

TBVHI_AVX2 TBVHI_INLINE __m256 tbvhi_avx2_abs(__m256 values) {
    return _mm256_and_ps(values, _mm256_castsi256_ps(_mm256_set1_epi32((int)TBVHI_MAGNITUDE_MASK)));
}

TBVHI_AVX2 TBVHI_INLINE __m256 tbvhi_avx2_negate(__m256 values) {
    return _mm256_xor_ps(values, _mm256_castsi256_ps(_mm256_set1_epi32(INT32_MIN)));
}

TBVHI_AVX2 TBVHI_INLINE __m256 tbvhi_avx2_dot(const __m256 a[3], const __m256 b[3]) {
    return _mm256_fmadd_ps(a[2], b[2], _mm256_fmadd_ps(a[1], b[1], _mm256_mul_ps(a[0], b[0])));
}

/* The four lanes, in both halves. */
TBVHI_AVX2 TBVHI_INLINE __m256 tbvhi_avx2_twice(const __m128 *four) { return _mm256_broadcast_ps(four); }

/* A bit for each lane in which a < b, and neither is a NaN. */
TBVHI_AVX2 TBVHI_INLINE unsigned tbvhi_avx2_less(__m256 a, __m256 b) {
    return (unsigned)_mm256_movemask_ps(_mm256_cmp_ps(a, b, _CMP_LT_OQ));
}

/* A bit for each lane in which two comparisons both held. */
TBVHI_AVX2 TBVHI_INLINE unsigned tbvhi_avx2_both(__m256 a, __m256 b) {
    return (unsigned)_mm256_movemask_ps(_mm256_and_ps(a, b));
}

TBVHI_AVX2 TBVHI_INLINE __m256i tbvhi_avx2_lane_indices(void) { return _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7); }

TBVHI_AVX2 TBVHI_INLINE float tbvhi_avx2_highest(__m256 values) {
    __m128 half = _mm_max_ps(_mm256_castps256_ps128(values), _mm256_extractf128_ps(values, 1));
    half = _mm_max_ps(half, _mm_movehl_ps(half, half));
    return _mm_cvtss_f32(_mm_max_ss(half, _mm_movehdup_ps(half)));
}

TBVHI_AVX2 TBVHI_INLINE float tbvhi_avx2_lowest(__m256 values) {
    return -tbvhi_avx2_highest(_mm256_sub_ps(_mm256_setzero_ps(), values));
}

/* All ones where a value is neither zero, denormal, infinite nor a NaN. The sum wraps round for the last two. */
TBVHI_AVX2 TBVHI_INLINE __m256 tbvhi_avx2_is_normal(__m256 values) {
    const int least = (int)tbvhi_bits(FLT_MIN);
    const __m256i raised = _mm256_add_epi32(_mm256_castps_si256(tbvhi_avx2_abs(values)), _mm256_set1_epi32(least));
    return _mm256_castsi256_ps(_mm256_cmpgt_epi32(raised, _mm256_set1_epi32(2 * least - 1)));
}

/* All ones where the magnitude is above the float with these bits, or is a NaN. */
TBVHI_AVX2 TBVHI_INLINE __m256i tbvhi_avx2_exceeds(__m256 values, __m256i bits) {
    return _mm256_cmpgt_epi32(_mm256_castps_si256(tbvhi_avx2_abs(values)), bits);
}

#endif

/* ---- Testing eight triangles against a ray, or a triangle against eight rays, on AVX2 with FMA ----
 *
 * The edge functions give the hit, and its u and v. The equation of the triangle's plane gives t. All axes are in the
 * order of the shear. */

#ifdef TBVHI_AVX

/* The members of tbvhi_shear, for eight rays or one ray eight times. */
typedef struct tbvhi_avx2_shear {
    __m256 origin[3], slope[2];
    __m256 dir_z, tmin, t;
} tbvhi_avx2_shear;

typedef struct tbvhi_avx2_edges {
    __m256 x[3], y[3], z[3]; /* the sheared vertices */
    __m256 weights[3];       /* the edge function opposite each vertex */
    __m256 outside;          /* how far the ray is outside the triangle by those, or below 0 how far inside */
    __m256 error;            /* how far rounding can have moved them; see triangle.h */
} tbvhi_avx2_edges;

TBVHI_AVX2 TBVHI_INLINE __m256 tbvhi_avx2_apart(__m256 to, __m256 from) {
    return tbvhi_avx2_rounded(_mm256_sub_ps(to, from));
}

/* With S^2 = R^2 + Z^2, the edge functions' error in triangle.h is below 6.8 roundings of R S. Averaging the bits of
 * two floats gives the root of their product to within 8%. FAR_ERROR times S^2 covers the product of two coordinates'
 * errors, and makes the bound infinite if a square overflows. */
#define TBVHI_AVX2_EDGE_ERROR (7.5f * TBVHI_ROUNDING)
#define TBVHI_AVX2_FAR_ERROR (32.0f * TBVHI_ROUNDING * TBVHI_ROUNDING)

/* `vertices` is by axis. */
TBVHI_AVX2 TBVHI_INLINE tbvhi_avx2_edges tbvhi_avx2_find_edges(__m256 vertices[3][3], const tbvhi_avx2_shear *ray) {
    tbvhi_avx2_edges edges;
    __m256 *x = edges.x, *y = edges.y, *z = edges.z, *w = edges.weights;
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        z[i] = tbvhi_avx2_apart(vertices[2][i], ray->origin[2]);
        x[i] = _mm256_fnmadd_ps(ray->slope[0], z[i], tbvhi_avx2_apart(vertices[0][i], ray->origin[0]));
        y[i] = _mm256_fnmadd_ps(ray->slope[1], z[i], tbvhi_avx2_apart(vertices[1][i], ray->origin[1]));
    }
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        const unsigned a = (i + 1) % 3, b = (i + 2) % 3;
        w[i] = _mm256_fmsub_ps(x[a], y[b], _mm256_mul_ps(y[a], x[b]));
    }
    edges.outside = _mm256_min_ps(tbvhi_avx2_negate(_mm256_min_ps(_mm256_min_ps(w[0], w[1]), w[2])),
                                  _mm256_max_ps(_mm256_max_ps(w[0], w[1]), w[2]));
    const __m256 across = _mm256_add_ps(tbvhi_avx2_dot(x, x), tbvhi_avx2_dot(y, y));
    const __m256 apart = _mm256_add_ps(across, tbvhi_avx2_dot(z, z));
    const __m256 mean = _mm256_castsi256_ps(_mm256_avg_epu16(_mm256_castps_si256(across), _mm256_castps_si256(apart)));
    edges.error = _mm256_fmadd_ps(
        mean, _mm256_set1_ps(TBVHI_AVX2_EDGE_ERROR),
        _mm256_fmadd_ps(apart, _mm256_set1_ps(TBVHI_AVX2_FAR_ERROR), _mm256_set1_ps(TBVHI_LEAST_EDGE_ERROR)));
    return edges;
}

/* The lanes that the ray certainly misses. */
TBVHI_AVX2 TBVHI_INLINE unsigned tbvhi_avx2_missed(const tbvhi_avx2_edges *edges) {
    return tbvhi_avx2_less(edges->error, edges->outside);
}

TBVHI_AVX2 TBVHI_INLINE unsigned tbvhi_avx2_inside(const tbvhi_avx2_edges *edges) {
    return tbvhi_avx2_less(edges->error, tbvhi_avx2_negate(edges->outside));
}

/* A triangle's first vertex, its normal, how far its first two edges reach on each axis, and the volume of that box. */
typedef struct tbvhi_avx2_plane {
    __m256 vertex[3], normal[3], reach[3], volume;
} tbvhi_avx2_plane;

TBVHI_AVX2 TBVHI_INLINE tbvhi_avx2_plane tbvhi_avx2_find_plane(__m256 vertices[3][3]) {
    __m256 first[3], second[3];
    tbvhi_avx2_plane plane;
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        first[axis] = tbvhi_avx2_apart(vertices[axis][1], vertices[axis][0]);
        second[axis] = tbvhi_avx2_apart(vertices[axis][2], vertices[axis][0]);
        plane.vertex[axis] = vertices[axis][0];
        plane.reach[axis] = _mm256_max_ps(tbvhi_avx2_abs(first[axis]), tbvhi_avx2_abs(second[axis]));
    }
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        const unsigned a = (axis + 1) % 3, b = (axis + 2) % 3;
        plane.normal[axis] = _mm256_fmsub_ps(first[a], second[b], _mm256_mul_ps(first[b], second[a]));
    }
    plane.volume = _mm256_mul_ps(_mm256_mul_ps(plane.reach[0], plane.reach[1]), plane.reach[2]);
    return plane;
}

/* Fills in the lanes as if all were hit. */
TBVHI_AVX2 TBVHI_INLINE tbvhi_findings tbvhi_avx2_meet_planes(const tbvhi_avx2_edges *edges,
                                                              const tbvhi_avx2_plane *plane,
                                                              const tbvhi_avx2_shear *ray, tbvhi_lanes *lanes) {
    const __m256 *w = edges->weights, *normal = plane->normal;
    const __m256 corner[3] = {tbvhi_avx2_apart(plane->vertex[0], ray->origin[0]),
                              tbvhi_avx2_apart(plane->vertex[1], ray->origin[1]),
                              tbvhi_avx2_apart(plane->vertex[2], ray->origin[2])};
    const __m256 height = tbvhi_avx2_dot(normal, corner);
    const __m256 area = _mm256_fmadd_ps(normal[1], ray->slope[1], _mm256_fmadd_ps(normal[0], ray->slope[0], normal[2]));
    /* How fast the ray gains height. Where that leaves the range of normal floats, t is not trusted. */
    const __m256 rate = _mm256_mul_ps(area, ray->dir_z), t = tbvhi_avx2_div(height, rate);
    const __m256 per_area = tbvhi_avx2_div(_mm256_set1_ps(1.0f), area);
    _mm256_storeu_ps(lanes->t, t);
    _mm256_storeu_ps(lanes->u, _mm256_mul_ps(w[1], per_area));
    _mm256_storeu_ps(lanes->v, _mm256_mul_ps(w[2], per_area));
    _mm256_storeu_ps(lanes->facing, rate);

    const __m256 behind = _mm256_andnot_ps(ray->tmin, _mm256_xor_ps(height, rate));
    const __m256 share =
        _mm256_blendv_ps(_mm256_set1_ps(TBVHI_LEAST_HEIGHT), _mm256_set1_ps(TBVHI_LEAST_SIGNED_HEIGHT), behind);
    const __m256 least_height = _mm256_fmadd_ps(
        plane->volume, share, _mm256_fmadd_ps(height, _mm256_setzero_ps(), _mm256_set1_ps(TBVHI_LEAST_EDGE_ERROR)));
    const tbvhi_findings findings = {
        tbvhi_avx2_inside(edges),
        tbvhi_avx2_both(_mm256_cmp_ps(least_height, tbvhi_avx2_abs(height), _CMP_LT_OQ), tbvhi_avx2_is_normal(rate)),
        tbvhi_avx2_both(_mm256_cmp_ps(t, ray->tmin, _CMP_GT_OQ), _mm256_cmp_ps(t, ray->t, _CMP_LE_OQ))};
    return findings;
}

#endif

/* ---- Gathering eight moving triangles or segments, and ruling segments out, on AVX2 ---- */

#ifdef TBVHI_AVX

TBVHI_AVX2 TBVHI_INLINE __m256 tbvhi_avx2_two_vertices(const tbvhi_vertex *low, const tbvhi_vertex *high) {
    return _mm256_insertf128_ps(_mm256_castps128_ps256(tbvhi_f4_load(low)), tbvhi_f4_load(high), 1);
}

/* Gives the x, y, z and radii of eight vertices, with the roundings of tbvhi_blend. */
TBVHI_AVX2 TBVHI_INLINE void tbvhi_avx2_gather(const tbvhi_vertex *const eight[8], bool blends, float share,
                                               __m256 rows[4]) {
    __m256 pairs[4];
    TBVHI_UNROLL
    for (unsigned i = 0; i < 4; i++) {
        pairs[i] = tbvhi_avx2_two_vertices(eight[i], eight[i + 4]);
        if (!blends) continue;
        const __m256 next = tbvhi_avx2_two_vertices(eight[i] + 1, eight[i + 4] + 1);
        pairs[i] =
            _mm256_add_ps(tbvhi_avx2_rounded(_mm256_mul_ps(pairs[i], _mm256_set1_ps(tbvhi_rounded(1.0f - share)))),
                          tbvhi_avx2_rounded(_mm256_mul_ps(next, _mm256_set1_ps(share))));
    }
    const __m256 xy01 = _mm256_unpacklo_ps(pairs[0], pairs[1]), xy23 = _mm256_unpacklo_ps(pairs[2], pairs[3]);
    const __m256 zw01 = _mm256_unpackhi_ps(pairs[0], pairs[1]), zw23 = _mm256_unpackhi_ps(pairs[2], pairs[3]);
    rows[0] = _mm256_shuffle_ps(xy01, xy23, _MM_SHUFFLE(1, 0, 1, 0));
    rows[1] = _mm256_shuffle_ps(xy01, xy23, _MM_SHUFFLE(3, 2, 3, 2));
    rows[2] = _mm256_shuffle_ps(zw01, zw23, _MM_SHUFFLE(1, 0, 1, 0));
    rows[3] = _mm256_shuffle_ps(zw01, zw23, _MM_SHUFFLE(3, 2, 3, 2));
}

/* Makes a leaf of eight triangles, in which the last of the `count` fills the spare lanes. */
TBVHI_AVX2 TBVHI_INLINE tbvhi_triangles tbvhi_avx2_blend_triangles(const tbvhi_vertices *vertices,
                                                                   const tbvhi_moving_triangle *slots, uint32_t count,
                                                                   tbvhi_triangle_buffer *buffer) {
    const tbvhi_moving_triangle *triangles[TBVHI_MAX_LEAF];
    TBVHI_UNROLL
    for (uint32_t i = 0; i < TBVHI_MAX_LEAF; i++) {
        triangles[i] = slots + tbvhi_minu(i, count - 1);
        buffer->rows[TBVHI_COORDINATE_ROWS * TBVHI_MAX_LEAF + i] = tbvhi_float(triangles[i]->prim);
    }
    TBVHI_UNROLL
    for (size_t corner = 0; corner < 3; corner++) {
        const tbvhi_vertex *eight[TBVHI_MAX_LEAF];
        __m256 rows[4];
        TBVHI_UNROLL
        for (unsigned i = 0; i < TBVHI_MAX_LEAF; i++)
            eight[i] = vertices->first + triangles[i]->vertices[corner] * vertices->frames;
        tbvhi_avx2_gather(eight, true, vertices->share, rows);
        TBVHI_UNROLL
        for (size_t axis = 0; axis < 3; axis++)
            _mm256_storeu_ps(buffer->rows + (3 * axis + corner) * TBVHI_MAX_LEAF, rows[axis]);
    }
    const tbvhi_triangles leaf = {buffer->rows, TBVHI_MAX_LEAF};
    return leaf;
}

TBVHI_AVX2 TBVHI_INLINE void tbvhi_avx2_from_ray(const tbvhi_curve_walk *walk, __m256 rows[4]) {
    __m256 apart[3];
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++)
        apart[axis] = tbvhi_avx2_apart(rows[axis], _mm256_set1_ps(walk->ray->origin[axis]));
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        const float *axis = walk->space.rough_axes[i];
        const __m256 spread[3] = {_mm256_set1_ps(axis[0]), _mm256_set1_ps(axis[1]), _mm256_set1_ps(axis[2])};
        rows[i] = tbvhi_avx2_dot(apart, spread);
    }
}

/* As tbvhi_test_segments. */
TBVHI_AVX2 TBVHI_STEP unsigned tbvhi_avx2_test_segments(const tbvhi_curve_walk *walk, const tbvhi_segment *segments,
                                                        uint32_t count, float t) {
    const tbvhi_vertices *vertices = &walk->vertices;
    const tbvhi_vertex *starts[TBVHI_MAX_LEAF], *ends[TBVHI_MAX_LEAF];
    TBVHI_UNROLL
    for (uint32_t i = 0; i < TBVHI_MAX_LEAF; i++) {
        const tbvhi_segment *segment = &segments[tbvhi_minu(i, count - 1)];
        starts[i] = vertices->first + segment->vertex * vertices->frames;
        ends[i] = vertices->first + tbvhi_last_vertex(segment) * vertices->frames;
    }
    __m256 a[4], b[4], size = _mm256_setzero_ps();
    if (vertices->blends) {
        tbvhi_avx2_gather(starts, true, vertices->share, a);
        tbvhi_avx2_gather(ends, true, vertices->share, b);
    } else {
        tbvhi_avx2_gather(starts, false, 0.0f, a);
        tbvhi_avx2_gather(ends, false, 0.0f, b);
    }
    tbvhi_avx2_from_ray(walk, a);
    tbvhi_avx2_from_ray(walk, b);
    TBVHI_UNROLL
    for (unsigned i = 0; i < 4; i++)
        size = _mm256_add_ps(size, _mm256_max_ps(tbvhi_avx2_abs(a[i]), tbvhi_avx2_abs(b[i])));
    const __m256 dx = _mm256_sub_ps(a[0], b[0]), dy = _mm256_sub_ps(a[1], b[1]);
    const __m256 length2 = _mm256_fmadd_ps(dx, dx, _mm256_fmadd_ps(dy, dy, _mm256_set1_ps(FLT_MIN)));
    const __m256 unclamped = tbvhi_avx2_div(_mm256_fmadd_ps(a[0], dx, _mm256_mul_ps(a[1], dy)), length2);
    const __m256 s = _mm256_min_ps(_mm256_max_ps(unclamped, _mm256_setzero_ps()), _mm256_set1_ps(1.0f));
    const __m256 x = _mm256_fnmadd_ps(s, dx, a[0]), y = _mm256_fnmadd_ps(s, dy, a[1]);
    const __m256 reach =
        _mm256_add_ps(_mm256_max_ps(a[3], b[3]),
                      _mm256_fmadd_ps(size, _mm256_set1_ps(TBVHI_ROUGH_ERROR), _mm256_set1_ps(TBVHI_LEAST_REACH)));
    const unsigned beside = tbvhi_avx2_less(_mm256_mul_ps(reach, reach), _mm256_fmadd_ps(x, x, _mm256_mul_ps(y, y)));
    const unsigned beyond =
        tbvhi_avx2_less(_mm256_set1_ps(t * walk->space.depth_per_t), _mm256_sub_ps(_mm256_min_ps(a[2], b[2]), reach));
    return ((1u << count) - 1) & ~((beside | beyond) & tbvhi_avx2_less(size, _mm256_set1_ps(1.0f / TBVHI_LEAST_REACH)));
}

#endif

/* ---- A second test on AVX2, for lanes that the first leaves undecided ----
 *
 * Some programs send all their rays through grid points, or from vertices. This decides the most common of those cases,
 * at a fraction of the cost of settling each triangle. */

#ifdef TBVHI_AVX

/* The lanes whose vertices all lie to one side of the ray. That rules out most triangles that it sees edge on. */
TBVHI_AVX2 TBVHI_INLINE unsigned tbvhi_avx2_beside(const tbvhi_avx2_edges *edges) {
    __m256 dots[3];
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++)
        dots[i] = _mm256_fmadd_ps(edges->x[0], edges->x[i], _mm256_mul_ps(edges->y[0], edges->y[i]));
    return tbvhi_avx2_less(edges->error, _mm256_min_ps(_mm256_min_ps(dots[0], dots[1]), dots[2]));
}

TBVHI_AVX2 TBVHI_INLINE unsigned tbvhi_avx2_all_zero(__m256 a, __m256 b, __m256 c) {
    const __m256 any_bits = tbvhi_avx2_abs(_mm256_or_ps(_mm256_or_ps(a, b), c));
    return tbvhi_avx2_signs(_mm256_cmpeq_epi32(_mm256_castps_si256(any_bits), _mm256_setzero_si256()));
}

/* The lanes with a vertex at the ray's origin. The ray meets their planes at t = 0 or lies in them. */
TBVHI_AVX2 TBVHI_INLINE unsigned tbvhi_avx2_at_origin(const tbvhi_avx2_edges *edges) {
    const __m256 *x = edges->x, *y = edges->y, *z = edges->z;
    return tbvhi_avx2_all_zero(x[0], y[0], z[0]) | tbvhi_avx2_all_zero(x[1], y[1], z[1]) |
           tbvhi_avx2_all_zero(x[2], y[2], z[2]);
}

/* The lanes whose triangles share with the ray a plane along two axes. */
TBVHI_AVX2 TBVHI_INLINE unsigned tbvhi_avx2_in_plane(const tbvhi_avx2_edges *edges, const tbvhi_avx2_shear *ray) {
    const __m256 *x = edges->x, *y = edges->y;
    return tbvhi_avx2_all_zero(x[0], x[1], _mm256_or_ps(x[2], ray->slope[0])) |
           tbvhi_avx2_all_zero(y[0], y[1], _mm256_or_ps(y[2], ray->slope[1]));
}

/* An edge function is off by at most this share of its two products, if each sheared coordinate counts with the size of
 * its shear added. That is 0 where a ray along an axis meets a vertex, or an edge that follows another axis. */
#define TBVHI_PRODUCT_ERROR (12.0f * TBVHI_ROUNDING)

/* The lanes where the ray is inside the triangle or on its border, by each edge function's own error. */
TBVHI_AVX2 TBVHI_INLINE unsigned tbvhi_avx2_within(const tbvhi_avx2_edges *edges, const tbvhi_avx2_shear *ray) {
    __m256 x[3], y[3];
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        x[i] = _mm256_add_ps(tbvhi_avx2_abs(edges->x[i]), tbvhi_avx2_abs(_mm256_mul_ps(ray->slope[0], edges->z[i])));
        y[i] = _mm256_add_ps(tbvhi_avx2_abs(edges->y[i]), tbvhi_avx2_abs(_mm256_mul_ps(ray->slope[1], edges->z[i])));
    }
    const __m256 area = _mm256_add_ps(_mm256_add_ps(edges->weights[0], edges->weights[1]), edges->weights[2]);
    const __m256 size = tbvhi_avx2_abs(area), sign = _mm256_xor_ps(area, size);
    __m256 within = _mm256_cmp_ps(_mm256_mul_ps(edges->error, _mm256_set1_ps(3.0f)), size, _CMP_LT_OQ);
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        const unsigned a = (i + 1) % 3, b = (i + 2) % 3;
        const __m256 error =
            _mm256_mul_ps(_mm256_fmadd_ps(x[a], y[b], _mm256_mul_ps(y[a], x[b])), _mm256_set1_ps(TBVHI_PRODUCT_ERROR));
        within = _mm256_and_ps(within, _mm256_cmp_ps(error, _mm256_xor_ps(edges->weights[i], sign), _CMP_LE_OQ));
    }
    return tbvhi_avx2_signs(_mm256_castps_si256(within));
}

/* Gives a new verdict on the lanes of `mask`. Only settling can count an edge once. */
TBVHI_AVX2 TBVHI_INLINE unsigned tbvhi_avx2_retest(__m256 vertices[3][3], const tbvhi_avx2_shear *ray,
                                                   tbvhi_findings findings, unsigned mask, bool edges_once) {
    const tbvhi_avx2_edges edges = tbvhi_avx2_find_edges(vertices, ray);
    findings.inside = tbvhi_avx2_inside(&edges) | (edges_once ? 0 : tbvhi_avx2_within(&edges, ray));
    const unsigned bits = tbvhi_verdict(findings, mask & ~tbvhi_avx2_missed(&edges));
    if (!(bits >> TBVHI_UNDECIDED_SHIFT)) return bits;
    const unsigned only_ahead = ~tbvhi_avx2_signs(_mm256_castps_si256(ray->tmin));
    const unsigned missed =
        tbvhi_avx2_beside(&edges) | tbvhi_avx2_in_plane(&edges, ray) | (tbvhi_avx2_at_origin(&edges) & only_ahead);
    return bits & ~(missed << TBVHI_UNDECIDED_SHIFT);
}

#endif

/* ---- Testing a leaf against a ray, on AVX2 ---- */

#ifdef TBVHI_AVX

TBVHI_INLINE void tbvhi_find_rows(tbvhi_triangles leaf, const uint32_t axes[3], const float *rows[3]) {
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) rows[axis] = tbvhi_triangle_row(leaf, axes[axis], 0);
}

/* `rows` are the leaf's, by axis. Each call really loads them, as there are too few registers to keep them. */
TBVHI_AVX2 TBVHI_INLINE void tbvhi_avx2_load_leaf(const float *rows[3], size_t count, __m256 vertices[3][3]) {
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        TBVHI_FORGET(rows[axis]);
        TBVHI_UNROLL
        for (size_t i = 0; i < 3; i++) vertices[axis][i] = _mm256_loadu_ps(rows[axis] + i * count);
    }
}

TBVHI_AVX2 TBVHI_INLINE tbvhi_avx2_shear tbvhi_avx2_spread_ray(const tbvhi_shear *shear) {
    const tbvhi_avx2_shear ray = {
        {_mm256_set1_ps(shear->origin[0]), _mm256_set1_ps(shear->origin[1]), _mm256_set1_ps(shear->origin[2])},
        {_mm256_set1_ps(shear->slope[0]), _mm256_set1_ps(shear->slope[1])},
        _mm256_set1_ps(shear->dir_z),
        _mm256_set1_ps(shear->tmin),
        _mm256_set1_ps(shear->t)};
    return ray;
}

TBVHI_AVX2 TBVHI_NOINLINE unsigned tbvhi_avx2_retest_leaf(tbvhi_triangles leaf, const tbvhi_shear *shear,
                                                          tbvhi_findings findings, unsigned mask) {
    const tbvhi_avx2_shear ray = tbvhi_avx2_spread_ray(shear);
    const float *rows[3];
    __m256 vertices[3][3];
    tbvhi_find_rows(leaf, shear->axes, rows);
    tbvhi_avx2_load_leaf(rows, leaf.count, vertices);
    return tbvhi_avx2_retest(vertices, &ray, findings, mask, shear->edges_once);
}

TBVHI_AVX2 TBVHI_STEP unsigned tbvhi_avx2_test_leaf(tbvhi_triangles leaf, const tbvhi_shear *shear,
                                                    tbvhi_lanes *lanes) {
    const tbvhi_avx2_shear ray = tbvhi_avx2_spread_ray(shear);
    const float *rows[3];
    __m256 vertices[3][3];
    tbvhi_find_rows(leaf, shear->axes, rows);
    tbvhi_avx2_load_leaf(rows, leaf.count, vertices);
    const tbvhi_avx2_edges edges = tbvhi_avx2_find_edges(vertices, &ray);
    const unsigned mask = ((1u << leaf.count) - 1) & ~tbvhi_avx2_missed(&edges);
    if (!mask) return 0;
    tbvhi_avx2_load_leaf(rows, leaf.count, vertices);
    const tbvhi_avx2_plane plane = tbvhi_avx2_find_plane(vertices);
    const tbvhi_findings findings = tbvhi_avx2_meet_planes(&edges, &plane, &ray, lanes);
    const unsigned bits = tbvhi_verdict(findings, mask);
    if (!TBVHI_RARELY(bits >> TBVHI_UNDECIDED_SHIFT)) return bits;
    return tbvhi_avx2_retest_leaf(leaf, shear, findings, mask);
}

#endif

/* ---- Testing and ordering the children of a node, on AVX2 with FMA ---- */

#ifdef TBVHI_AVX

/* `anchor` is NULL for an ordinary ray. */
TBVHI_AVX2 TBVHI_INLINE __m256i tbvhi_avx2_plane_distances(const float *row, const float *anchor, float scale,
                                                           float offset) {
    const __m256 planes = _mm256_loadu_ps(row), scales = _mm256_set1_ps(scale), offsets = _mm256_set1_ps(offset);
    if (!anchor) return _mm256_castps_si256(_mm256_fmadd_ps(planes, scales, offsets));
    const __m256 apart = _mm256_fmsub_ps(planes, _mm256_set1_ps(TBVHI_ANCHOR_SCALE), _mm256_set1_ps(*anchor));
    return _mm256_castps_si256(_mm256_mul_ps(_mm256_add_ps(tbvhi_avx2_rounded(apart), offsets), scales));
}

/* Gives where the ray enters and leaves each child. Minima and maxima are quicker on the floats' bits as integers. That
 * order is wrong only among negative distances, and it does no harm: `from` outweighs any negative entry, and any
 * negative exit is a miss. */
TBVHI_AVX2 TBVHI_INLINE void tbvhi_avx2_clip(const tbvhi_node *node, const tbvhi_slabs *slabs, const float *far_scale,
                                             bool anchored, __m256i *enter, __m256i *leave) {
    __m256i enters[3], exits[3];
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        const float *anchor = anchored ? &slabs->anchor[axis] : NULL;
        enters[axis] = tbvhi_avx2_plane_distances(tbvhi_row(node, slabs->near_row[axis]), anchor, slabs->scale[axis],
                                                  slabs->near_offset[axis]);
        exits[axis] = tbvhi_avx2_plane_distances(tbvhi_row(node, slabs->far_row[axis]), anchor, far_scale[axis],
                                                 slabs->far_offset[axis]);
    }
    const __m256i from = _mm256_castps_si256(_mm256_set1_ps(slabs->from)),
                  to = _mm256_castps_si256(_mm256_set1_ps(slabs->to));
    *enter = _mm256_max_epi32(_mm256_max_epi32(enters[0], from), _mm256_max_epi32(enters[1], enters[2]));
    *leave = _mm256_min_epi32(_mm256_min_epi32(exits[0], to), _mm256_min_epi32(exits[1], exits[2]));
}

/* The result of a tbvhi_node_test. A child that is missed gets a key of all ones, which sorts as -1 below the others.
 */
TBVHI_AVX2 TBVHI_INLINE unsigned tbvhi_avx2_judge(__m256i enter, __m256i leave, uint32_t *keys) {
    const __m256i missed =
        _mm256_cmpgt_epi32(enter, _mm256_add_epi32(leave, _mm256_set1_epi32(TBVHI_SLAB_SLACK_STEPS)));
    tbvhi_avx2_store(keys, _mm256_or_si256(enter, missed));
    return tbvhi_avx2_signs(missed) ^ TBVHI_ALL_CHILDREN;
}

TBVHI_AVX2 TBVHI_STEP unsigned tbvhi_avx2_test_node(const tbvhi_node *node, const tbvhi_slabs *slabs,
                                                    const float *far_scale, bool anchored, uint32_t *keys) {
    __m256i enter, leave;
    tbvhi_avx2_clip(node, slabs, far_scale, anchored, &enter, &leave);
    return tbvhi_avx2_judge(enter, leave, keys);
}

/* Puts each child's index in its key, as tbvhi_key does. A sorted key then tells a permutation which link to take. */
TBVHI_AVX2 TBVHI_INLINE __m256i tbvhi_avx2_number_keys(const uint32_t *keys) {
    return _mm256_or_si256(_mm256_and_si256(tbvhi_avx2_load(keys), _mm256_set1_epi32(~(int)TBVHI_CHILD_MASK)),
                           tbvhi_avx2_lane_indices());
}

/* Shuffles of each four lanes, abcd. */
#define TBVHI_BADC 0xb1
#define TBVHI_CDAB 0x4e
#define TBVHI_DCBA 0x1b

/* A bitonic network that sorts `keys` downward. Each exchange pairs the lanes off by a shuffle, and of each pair the
 * lane in the mask takes the smaller key. */
#define TBVHI_SORT_EIGHT(keys, exchange)                                                                               \
    exchange(keys, _mm256_shuffle_epi32(keys, TBVHI_BADC), 0xaa);                                                      \
    exchange(keys, _mm256_shuffle_epi32(keys, TBVHI_DCBA), 0x3c);                                                      \
    exchange(keys, _mm256_shuffle_epi32(keys, TBVHI_BADC), 0x5a);                                                      \
    exchange(keys, _mm256_permute2x128_si256(keys, keys, 1), 0xf0);                                                    \
    exchange(keys, _mm256_shuffle_epi32(keys, TBVHI_CDAB), 0xcc);                                                      \
    exchange(keys, _mm256_shuffle_epi32(keys, TBVHI_BADC), 0xaa)

#define TBVHI_AVX2_EXCHANGE(keys, other, mask)                                                                         \
    ((keys) = _mm256_blend_epi32(_mm256_max_epi32(keys, other), _mm256_min_epi32(keys, other), mask))

TBVHI_AVX2 TBVHI_INLINE uint32_t tbvhi_avx2_push_sorted(const uint32_t *links, __m256i sorted, unsigned mask,
                                                        uint32_t **top) {
    uint32_t *at = *top;
    tbvhi_avx2_store(at, _mm256_permutevar8x32_epi32(tbvhi_avx2_load(links), sorted));
    tbvhi_avx2_store(at + TBVHI_STACK_SIZE, sorted);
    *top = at + _mm_popcnt_u32(mask);
    return tbvhi_pop(top);
}

/* Sorts and pushes all eight children, and keeps those that were hit. It has no branch, which suits a stream. */
TBVHI_AVX2 TBVHI_STEP uint32_t tbvhi_avx2_order_all(const uint32_t *links, const uint32_t *keys, unsigned mask,
                                                    uint32_t **top) {
    __m256i sorted = tbvhi_avx2_number_keys(keys);
    TBVHI_SORT_EIGHT(sorted, TBVHI_AVX2_EXCHANGE);
    return tbvhi_avx2_push_sorted(links, sorted, mask, top);
}

/* Most nodes have two children hit or fewer, and a single ray cannot wait for a whole sort. */
TBVHI_AVX2 TBVHI_INLINE uint32_t tbvhi_order_few(const uint32_t *links, const uint32_t *keys, unsigned mask,
                                                 uint32_t **top, tbvhi_order_step *order_all) {
    if (!mask) return tbvhi_pop(top);
    const unsigned first = tbvhi_lowest_bit(mask), others = mask & (mask - 1);
    if (!others) return links[first];
    if (others & (others - 1)) {
        /* The nearest is found apart, so that the next visit need not wait for the sort. */
        __m256i least = tbvhi_avx2_number_keys(keys);
        least = _mm256_min_epu32(least, _mm256_permute2x128_si256(least, least, 1));
        least = _mm256_min_epu32(least, _mm256_shuffle_epi32(least, TBVHI_CDAB));
        least = _mm256_min_epu32(least, _mm256_shuffle_epi32(least, TBVHI_BADC));
        (void)order_all(links, keys, mask, top);
        return links[_mm_cvtsi128_si32(_mm256_castsi256_si128(least)) & (int)TBVHI_CHILD_MASK];
    }
    const unsigned second = tbvhi_lowest_bit(others);
    const uint32_t first_key = keys[first], second_key = keys[second], first_link = links[first],
                   second_link = links[second];
    if (second_key < first_key) {
        tbvhi_push(top, first_link, first_key);
        TBVHI_KEEP_BRANCH();
        return second_link;
    }
    tbvhi_push(top, second_link, second_key);
    return first_link;
}

TBVHI_AVX2 TBVHI_STEP uint32_t tbvhi_avx2_order(const uint32_t *links, const uint32_t *keys, unsigned mask,
                                                uint32_t **top) {
    return tbvhi_order_few(links, keys, mask, top, tbvhi_avx2_order_all);
}

#endif

/* ---- Ordinary rays through scenes, curves and moving triangles in the CPU layout, on AVX2 ----
 *
 * The general code traces these too. Here each kind has a loop of its own, which prepares and tests only what it needs.
 */

#ifdef TBVHI_AVX

typedef struct tbvhi_kind_walk {
    tbvhi_ray_walk walk;
    const tbvhi_node *nodes; /* node 0 in the key frame before the ray's time */
    size_t frames;
    const float *scales; /* the slabs' scales, times the weights of that key frame and of the next */
    tbvhi_vertices vertices;
    tbvhi_rules *inner;
} tbvhi_kind_walk;

/* As tbvhi_avx2_test_node, for the blend of a node and the one after it. The sum has one more rounding of the origin,
 * for which the slack has room since the products are fused. */
TBVHI_AVX2 TBVHI_INLINE unsigned tbvhi_avx2_test_moving_node(const tbvhi_node *node, const tbvhi_slabs *slabs,
                                                             const float *scales, uint32_t *keys) {
    __m256i enter = _mm256_castps_si256(_mm256_set1_ps(slabs->from)),
            leave = _mm256_castps_si256(_mm256_set1_ps(slabs->to));
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        const __m256 first = _mm256_set1_ps(scales[axis]), second = _mm256_set1_ps(scales[4 + axis]);
        const uint32_t rows[2] = {slabs->near_row[axis], slabs->far_row[axis]};
        __m256 ends[2] = {_mm256_set1_ps(slabs->near_offset[axis]), _mm256_set1_ps(slabs->far_offset[axis])};
        TBVHI_UNROLL
        for (unsigned i = 0; i < 2; i++)
            ends[i] = _mm256_fmadd_ps(_mm256_loadu_ps(tbvhi_row(node + 1, rows[i])), second,
                                      _mm256_fmadd_ps(_mm256_loadu_ps(tbvhi_row(node, rows[i])), first, ends[i]));
        enter = _mm256_max_epi32(enter, _mm256_castps_si256(ends[0]));
        leave = _mm256_min_epi32(leave, _mm256_castps_si256(ends[1]));
    }
    return tbvhi_avx2_judge(enter, leave, keys);
}

/* A leaf of these kinds waits for its slots and then for its vertices, and a moving node is long. So the children that
 * the ray enters are fetched at once. */
TBVHI_INLINE void tbvhi_prefetch_children(const tbvhi_kind_walk *state, const uint32_t *links, unsigned mask) {
    for (; mask; mask &= mask - 1) {
        const uint32_t link = links[tbvhi_lowest_bit(mask)];
        tbvhi_prefetch_lines(tbvhi_is_leaf(link) ? (const char *)tbvhi_segments(state->walk.bvh, link)
                                                 : (const char *)(state->nodes + link * state->frames));
    }
}

TBVHI_AVX2 TBVHI_INLINE uint32_t tbvhi_avx2_kind_node(tbvhi_kind_walk *state, uint32_t link, tbvh_kind kind,
                                                      bool any_hit) {
    tbvhi_ray_walk *walk = &state->walk;
    const tbvhi_slabs *slabs = &walk->prepared->slabs;
    const tbvhi_node *node = state->nodes + link * state->frames;
    uint32_t keys[TBVHI_MAX_WIDTH];
    TBVHI_ASSERT(link < walk->bvh->block.header->node_count && tbvhi_has_room(walk->stack, walk->top));
    const unsigned mask = kind == TBVH_KIND_TRIANGLES || state->frames > 1
                              ? tbvhi_avx2_test_moving_node(node, slabs, state->scales, keys)
                              : tbvhi_avx2_test_node(node, slabs, slabs->scale, false, keys);
    if (kind != TBVH_KIND_INSTANCES) tbvhi_prefetch_children(state, node->links, mask);
    /* tbvhi_test_children says why any hit is sought from afar. Among hair, a near one is as likely, and in the cache.
     */
    if (any_hit && kind != TBVH_KIND_CURVES)
        for (unsigned i = 0; i < TBVHI_MAX_WIDTH; i++) keys[i] ^= TBVHI_MAGNITUDE_MASK;
    return tbvhi_avx2_order(node->links, keys, mask, &walk->top);
}

TBVHI_AVX2 TBVHI_INLINE uint32_t tbvhi_avx2_kind_leaf(tbvhi_kind_walk *state, uint32_t link, tbvh_kind kind,
                                                      bool any_hit) {
    tbvhi_ray_walk *walk = &state->walk;
    bool closer;
    if (kind == TBVH_KIND_INSTANCES) {
        closer = tbvhi_trace_instance(walk, tbvhi_leaf_first(link), state->inner, state->frames > 1, any_hit);
    } else if (kind == TBVH_KIND_CURVES) {
        closer = tbvhi_trace_segments(walk->curves, link, any_hit, walk->hit, tbvhi_avx2_test_segments);
    } else {
        tbvhi_triangle_buffer buffer;
        const uint32_t count = tbvhi_leaf_count(link);
        const tbvhi_triangles leaf =
            tbvhi_avx2_blend_triangles(&state->vertices, tbvhi_moving_triangles(walk->bvh, link), count, &buffer);
        closer = tbvhi_trace_triangles(walk, leaf, (1u << count) - 1, any_hit, tbvhi_avx2_test_leaf);
    }
    return tbvhi_leave_leaf(walk, closer, false, any_hit);
}

/* The body of a tbvhi_trace_function, in which `kind` is a constant. */
TBVHI_AVX2 TBVHI_INLINE bool tbvhi_avx2_trace_kind(const tbvh_bvh *bvh, const tbvh_ray *ray, tbvh_hit *hit,
                                                   const tbvhi_rules *rules, tbvh_kind kind, bool any_hit,
                                                   tbvhi_visit *visit_node, tbvhi_visit *visit_leaf) {
    if (TBVHI_RARELY(!tbvhi_ray_is_ordinary(ray, hit->t, bvh->near_limit)))
        return bvh->isa->general[any_hit](bvh, ray, hit, rules);
    tbvhi_stack stack;
    tbvhi_prepared_ray prepared;
    tbvhi_curve_walk curves;
    tbvhi_rules inner;
    tbvhi_kind_walk state;
    float scales[8];
    if (kind == TBVH_KIND_TRIANGLES)
        tbvhi_start_ray_walk(&state.walk, bvh, ray, hit, rules, &prepared, &stack);
    else
        tbvhi_start_box_walk(&state.walk, bvh, ray, hit, rules, &prepared, &stack);
    const tbvhi_moment moment = tbvhi_moment_of(bvh, rules ? rules->time : 0.0f);
    state.nodes = tbvhi_cpu_node(bvh, 0) + moment.frame;
    state.frames = tbvhi_frame_count(bvh->block.header);
    state.scales = scales;
    TBVHI_FORGET(state.scales);
    if (state.frames > 1) {
        tbvhi_f4_store(scales, tbvhi_f4_scale(tbvhi_f4_load(prepared.slabs.scale), 1.0f - moment.share));
        tbvhi_f4_store(scales + 4, tbvhi_f4_scale(tbvhi_f4_load(prepared.slabs.scale), moment.share));
    }
    state.vertices = tbvhi_vertices_of(bvh, moment);
    state.inner = &inner;
    state.walk.curves = &curves;
    if (kind == TBVH_KIND_INSTANCES) inner = tbvhi_inner_rules(&state.walk);
    if (kind == TBVH_KIND_CURVES) tbvhi_start_curve_walk(&curves, bvh, ray, rules, moment);
    tbvhi_walk(&state, visit_node, visit_leaf);
    return state.walk.found;
}

#define TBVHI_DEFINE_KIND_TRACE(name, kind, any_hit)                                                                   \
    TBVHI_AVX2 TBVHI_STEP uint32_t name##_node(void *state, uint32_t link) {                                           \
        return tbvhi_avx2_kind_node((tbvhi_kind_walk *)state, link, kind, any_hit);                                    \
    }                                                                                                                  \
    TBVHI_AVX2 TBVHI_STEP uint32_t name##_leaf(void *state, uint32_t link) {                                           \
        return tbvhi_avx2_kind_leaf((tbvhi_kind_walk *)state, link, kind, any_hit);                                    \
    }                                                                                                                  \
    TBVHI_AVX2 TBVHI_FLATTEN static bool name(const tbvh_bvh *bvh, const tbvh_ray *ray, tbvh_hit *hit,                 \
                                              const tbvhi_rules *rules) {                                              \
        return tbvhi_avx2_trace_kind(bvh, ray, hit, rules, kind, any_hit, name##_node, name##_leaf);                   \
    }

TBVHI_DEFINE_KIND_TRACE(tbvhi_moving_closest, TBVH_KIND_TRIANGLES, false)
TBVHI_DEFINE_KIND_TRACE(tbvhi_moving_any, TBVH_KIND_TRIANGLES, true)
TBVHI_DEFINE_KIND_TRACE(tbvhi_scene_closest, TBVH_KIND_INSTANCES, false)
TBVHI_DEFINE_KIND_TRACE(tbvhi_scene_any, TBVH_KIND_INSTANCES, true)
TBVHI_DEFINE_KIND_TRACE(tbvhi_curves_closest, TBVH_KIND_CURVES, false)
TBVHI_DEFINE_KIND_TRACE(tbvhi_curves_any, TBVH_KIND_CURVES, true)

/* The rows are in the order of tbvh_kind. */
static tbvhi_trace_function *const tbvhi_avx2_kinds[][2] = {{tbvhi_moving_closest, tbvhi_moving_any},
                                                            {NULL, NULL},
                                                            {tbvhi_scene_closest, tbvhi_scene_any},
                                                            {tbvhi_curves_closest, tbvhi_curves_any}};

#endif

/* ---- Streams: several rays in flight ----
 *
 * A single ray waits for each node to arrive from memory, and for each mispredicted branch. Here rays take turns, one
 * visit at a time, and what a ray needs next is fetched while the others work. The rays wait in three lists: at a node,
 * at a leaf, or done. Each list has its own loop, so no branch depends on what a ray needs next. */

/* The rays in flight. A word must have a bit for each. */
#define TBVHI_STREAM_WIDTH 24u
TBVHI_STATIC_ASSERT(stream_width, TBVHI_STREAM_WIDTH <= 32);

/* Addresses that are this far apart compete for one set of a first-level cache. */
#define TBVHI_CACHE_WAY 4096u

/* A ray's stack is mostly unused. It is padded to a whole way, so that the rays' other members lie side by side in the
 * cache. */
typedef struct tbvhi_stream_ray {
    TBVHI_ON_A_CACHE_LINE tbvhi_prepared_ray prepared;
    tbvhi_ray_walk walk;
    size_t index;
    uint32_t link;
    tbvh_hit hit;
    tbvhi_rules rules;
    tbvhi_stack stack;
    char padding[TBVHI_CACHE_WAY - sizeof(tbvhi_stack)];
} tbvhi_stream_ray;

/* The ends of the three lists. */
typedef struct tbvhi_stream_lists {
    tbvhi_stream_ray **at_node, **at_leaf, **done;
} tbvhi_stream_lists;

/* Moves rays to the lists for their next links, in a loop of its own: a store to an address that depends on a visit
 * would hold up the loads of the next visit. A list may be rewritten in place, as it is never written ahead of where it
 * is read. Each ray is stored in all three lists, and only its own list moves on. */
TBVHI_INLINE void tbvhi_move_to_lists(tbvhi_stream_lists *lists, tbvhi_stream_ray *const *rays,
                                      tbvhi_stream_ray *const *end) {
    uint32_t leaves = 0, finished = 0;
    for (tbvhi_stream_ray *const *ray = end; ray > rays; ray--) {
        leaves = 2 * leaves + tbvhi_is_leaf(ray[-1]->link);
        finished = 2 * finished + (ray[-1]->link == TBVHI_DONE);
    }
    for (; rays < end; rays++, leaves >>= 1, finished >>= 1) {
        *lists->at_node = *lists->at_leaf = *lists->done = *rays;
        lists->at_node += ~leaves & 1u;
        lists->at_leaf += (leaves ^ finished) & 1u;
        lists->done += finished & 1u;
    }
}

/* Fetches what a link leads to, or the root for TBVHI_DONE. Masks choose the offset, so there is no branch. */
TBVHI_INLINE void tbvhi_prefetch_link(const tbvhi_block *block, uint32_t link) {
    const size_t is_leaf = tbvhi_is_leaf(link), is_done = link == TBVHI_DONE, node = (size_t)link * sizeof(tbvhi_node);
    const size_t leaf = (size_t)(block->slots - block->nodes) +
                        (size_t)tbvhi_leaf_first(link) * TBVHI_CPU_TRIANGLE_WORDS * sizeof(float);
    tbvhi_prefetch_lines(block->nodes + ((node & (is_leaf - 1)) | (leaf & (is_done - is_leaf))));
}

/* Starts the batch's next ordinary ray, and traces the others before it one by one. False if none is left. */
TBVHI_INLINE bool tbvhi_stream_refill(tbvhi_stream_ray *ray, const tbvhi_batch *batch, size_t *next, size_t end,
                                      bool any_hit) {
    while (*next < end) {
        const tbvh_ray *given = &batch->rays[ray->index = (*next)++];
        tbvhi_set_miss(&ray->hit, given);
        if (batch->query) ray->rules = tbvhi_rules_for(batch->query, given, ray->index);
        const tbvhi_rules *rules = batch->query ? &ray->rules : NULL;
        if (!TBVHI_RARELY(!tbvhi_ray_is_ordinary(given, given->tmax, batch->bvh->near_limit))) {
            ray->link = 0;
            tbvhi_start_ray_walk(&ray->walk, batch->bvh, given, &ray->hit, rules, &ray->prepared, &ray->stack);
            return true;
        }
        (void)batch->bvh->isa->general[any_hit](batch->bvh, given, &ray->hit, rules);
        tbvhi_store_result(batch, ray->index, &ray->hit, any_hit);
    }
    return false;
}

/* `order` should have no branches, and must end in a pop: the next link is read from the stack. */
TBVHI_INLINE void tbvhi_stream(const tbvhi_batch *batch, size_t next, size_t end, bool any_hit,
                               tbvhi_node_test *test_node, tbvhi_order_step *order, tbvhi_leaf_test *test_leaf) {
    const tbvhi_block block = batch->bvh->block;
    tbvhi_stream_ray rays[TBVHI_STREAM_WIDTH];
    tbvhi_stream_ray *at_node[TBVHI_STREAM_WIDTH + 1], *at_leaf[TBVHI_STREAM_WIDTH + 1], *done[TBVHI_STREAM_WIDTH + 1];
    tbvhi_stream_lists lists = {at_node, at_leaf, done};
    for (unsigned i = 0; i < TBVHI_STREAM_WIDTH && tbvhi_stream_refill(&rays[i], batch, &next, end, any_hit); i++)
        *lists.at_node++ = &rays[i];

    while (lists.at_node > at_node || lists.at_leaf > at_leaf) {
        tbvhi_stream_ray **const nodes_end = lists.at_node;
        for (tbvhi_stream_ray **ray = at_node; ray < nodes_end; ray++)
            (void)tbvhi_trace_node(&(*ray)->walk, (*ray)->link, false, any_hit, test_node, order);
        for (tbvhi_stream_ray **ray = at_node; ray < nodes_end; ray++)
            tbvhi_prefetch_link(&block, (*ray)->link = *(*ray)->walk.top);
        lists.at_node = at_node;
        tbvhi_move_to_lists(&lists, at_node, nodes_end);

        tbvhi_stream_ray **const leaves_end = lists.at_leaf;
        for (tbvhi_stream_ray **ray = at_leaf; ray < leaves_end; ray++)
            tbvhi_prefetch_link(&block, (*ray)->link =
                                            tbvhi_trace_leaf(&(*ray)->walk, (*ray)->link, false, any_hit, test_leaf));
        lists.at_leaf = at_leaf;
        tbvhi_move_to_lists(&lists, at_leaf, leaves_end);

        while (lists.done > done) {
            tbvhi_stream_ray *ray = *--lists.done;
            tbvhi_store_result(batch, ray->index, &ray->hit, any_hit);
            if (tbvhi_stream_refill(ray, batch, &next, end, any_hit)) *lists.at_node++ = ray;
        }
    }
}

/* Defines the tbvhi_stream_functions `isa`_stream_closest and _stream_any. */
#define TBVHI_DEFINE_STREAMS(isa, target, test_node, order, test_leaf)                                                 \
    target TBVHI_FLATTEN static void isa##_stream_closest(const tbvhi_batch *batch, size_t begin, size_t end) {        \
        tbvhi_stream(batch, begin, end, false, test_node, order, test_leaf);                                           \
    }                                                                                                                  \
    target TBVHI_FLATTEN static void isa##_stream_any(const tbvhi_batch *batch, size_t begin, size_t end) {            \
        tbvhi_stream(batch, begin, end, true, test_node, order, test_leaf);                                            \
    }

/* ---- Testing a leaf's triangles against the groups of eight rays in a packet ---- */

#ifdef TBVHI_AVX

/* A leaf, with what all the groups need of it. */
typedef struct tbvhi_packet_leaf_data {
    tbvhi_triangles triangles;
    const float *rows[3]; /* by axis, in the shear's order */
    float normals[3][TBVHI_MAX_LEAF], volumes[TBVHI_MAX_LEAF];
    float errors[TBVHI_MAX_LEAF], errors_by_distance[TBVHI_MAX_LEAF]; /* see tbvhi_bound_leaf_errors */
} tbvhi_packet_leaf_data;

/* A packet first uses a looser bound on the edge functions' error, which takes less work for each ray. Let r be the
 * first vertex's distance from the ray, and s the triangle's reach across it. In the terms of triangle.h, R^2 is at
 * most 5 r^2 + 4 s^2, and 2 R Z is at most k R^2 + Z^2 / k, where k is the triangle's depth over its size. So the
 * bound is errors + errors_by_distance * r^2. */
#define TBVHI_LOOSE_EDGE_ERROR (1.2f * TBVHI_AVX2_EDGE_ERROR)

TBVHI_AVX2 TBVHI_INLINE void tbvhi_bound_leaf_errors(tbvhi_packet_leaf_data *leaf, const float origins_z[2],
                                                     const tbvhi_avx2_plane *plane) {
    const __m256 *reach = plane->reach, x = _mm256_add_ps(reach[0], reach[2]), y = _mm256_add_ps(reach[1], reach[2]);
    const __m256 size = _mm256_add_ps(x, y), share = _mm256_set1_ps(TBVHI_LOOSE_EDGE_ERROR);
    const __m256 depth =
        _mm256_add_ps(reach[2], _mm256_max_ps(tbvhi_avx2_apart(plane->vertex[2], _mm256_set1_ps(origins_z[0])),
                                              tbvhi_avx2_apart(_mm256_set1_ps(origins_z[1]), plane->vertex[2])));
    /* The bound is share (R^2 + R Z), and Z^2 is at most 3 depth^2. */
    const __m256 by_square = _mm256_fmadd_ps(tbvhi_avx2_div(depth, _mm256_add_ps(size, size)), share, share);
    const __m256 by_depth = _mm256_fmadd_ps(size, _mm256_set1_ps(1.5f * TBVHI_LOOSE_EDGE_ERROR),
                                            _mm256_mul_ps(depth, _mm256_set1_ps(4.0f * TBVHI_AVX2_FAR_ERROR)));
    const __m256 by_reach = _mm256_mul_ps(_mm256_fmadd_ps(x, x, _mm256_mul_ps(y, y)), _mm256_set1_ps(4.0f));
    _mm256_storeu_ps(leaf->errors_by_distance, _mm256_mul_ps(by_square, _mm256_set1_ps(5.0f)));
    _mm256_storeu_ps(leaf->errors,
                     _mm256_fmadd_ps(by_square, by_reach,
                                     _mm256_fmadd_ps(by_depth, depth, _mm256_set1_ps(2.0f * TBVHI_LEAST_EDGE_ERROR))));
}

/* The rays' origins lie between the two `origins_z` on the main axis. */
TBVHI_AVX2 TBVHI_INLINE void tbvhi_open_packet_leaf(tbvhi_packet_leaf_data *leaf, tbvhi_triangles triangles,
                                                    const uint32_t axes[3], const float origins_z[2]) {
    __m256 vertices[3][3];
    leaf->triangles = triangles;
    tbvhi_find_rows(triangles, axes, leaf->rows);
    tbvhi_avx2_load_leaf(leaf->rows, triangles.count, vertices);
    const tbvhi_avx2_plane plane = tbvhi_avx2_find_plane(vertices);
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) _mm256_storeu_ps(leaf->normals[axis], plane.normal[axis]);
    _mm256_storeu_ps(leaf->volumes, plane.volume);
    tbvhi_bound_leaf_errors(leaf, origins_z, &plane);
}

TBVHI_AVX2 TBVHI_INLINE void tbvhi_spread_triangle(const tbvhi_packet_leaf_data *leaf, size_t triangle,
                                                   __m256 vertices[3][3]) {
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        TBVHI_UNROLL
        for (size_t i = 0; i < 3; i++)
            vertices[axis][i] = _mm256_set1_ps(leaf->rows[axis][i * leaf->triangles.count + triangle]);
    }
}

TBVHI_AVX2 TBVHI_NOINLINE unsigned tbvhi_packet_retest_triangle(const tbvhi_packet_leaf_data *leaf, size_t triangle,
                                                                const tbvhi_avx2_shear *rays, tbvhi_findings findings,
                                                                unsigned mask) {
    __m256 vertices[3][3];
    tbvhi_spread_triangle(leaf, triangle, vertices);
    return tbvhi_avx2_retest(vertices, rays, findings, mask, false);
}

/* Tests a triangle against the rays of `mask`. tbvhi_lanes describes the result. The looser bound only sends more
 * lanes to the retest, so the result is that of single rays, to the bit. */
TBVHI_AVX2 TBVHI_INLINE unsigned tbvhi_packet_test_triangle(const tbvhi_packet_leaf_data *leaf, size_t triangle,
                                                            const tbvhi_avx2_shear *rays, unsigned mask,
                                                            tbvhi_lanes *lanes) {
    __m256 vertices[3][3];
    tbvhi_spread_triangle(leaf, triangle, vertices);
    tbvhi_avx2_edges edges = tbvhi_avx2_find_edges(vertices, rays);
    edges.error =
        _mm256_fmadd_ps(_mm256_fmadd_ps(edges.x[0], edges.x[0], _mm256_mul_ps(edges.y[0], edges.y[0])),
                        _mm256_set1_ps(leaf->errors_by_distance[triangle]), _mm256_set1_ps(leaf->errors[triangle]));
    mask &= ~tbvhi_avx2_missed(&edges);
    if (!mask) return 0;
    tbvhi_avx2_plane plane;
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        plane.vertex[axis] = vertices[axis][0];
        plane.normal[axis] = _mm256_set1_ps(leaf->normals[axis][triangle]);
    }
    plane.volume = _mm256_set1_ps(leaf->volumes[triangle]);
    const tbvhi_findings findings = tbvhi_avx2_meet_planes(&edges, &plane, rays, lanes);
    const unsigned bits = tbvhi_verdict(findings, mask);
    if (!TBVHI_RARELY(bits >> TBVHI_UNDECIDED_SHIFT)) return bits;
    return tbvhi_packet_retest_triangle(leaf, triangle, rays, findings, mask);
}

#endif

/* ---- Packets of coherent rays, on AVX2 ----
 *
 * The packet walks the tree as one thick ray, whose slabs bound those of all its rays. At a leaf, each group of eight
 * rays tests the leaf's box, and then its triangles. */

#ifdef TBVHI_AVX

#define TBVHI_GROUP_RAYS 8u
#define TBVHI_WHOLE_GROUP ((1u << TBVHI_GROUP_RAYS) - 1)
#define TBVHI_PACKET_GROUPS (TBVHI_PACKET_SIZE / TBVHI_GROUP_RAYS)
/* The most that the rays' slopes may differ. */
#define TBVHI_PACKET_SPREAD 0.06f
/* A packet that visits more nodes and leaves than this is wide for the geometry, and its rays are better off alone. */
#define TBVHI_PACKET_VISITS 512u

/* Eight rays and their hits, with axes in the order of the shear. A ray that needs no more visits ends at -1. */
typedef struct tbvhi_ray_group {
    __m256 scale[3], near_offset[3], far_offset[3];
    __m256 from, to;
    tbvhi_avx2_shear shear;
    __m256 u, v;
    __m256i prim;
} tbvhi_ray_group;

typedef struct tbvhi_packet {
    tbvhi_ray_group groups[TBVHI_PACKET_GROUPS];
    tbvhi_slabs slabs; /* of the thick ray */
    float far_scale[3];
    float origins_z[2]; /* the lowest and the highest */
    uint32_t axes[3];
    uint32_t visits;
    uint32_t *top;
    const tbvhi_batch *batch;
    size_t first; /* the index of its first ray in the batch */
    tbvhi_stack stack;
} tbvhi_packet;

typedef struct tbvhi_interval {
    __m256 lo, hi;
} tbvhi_interval;

TBVHI_AVX2 TBVHI_INLINE void tbvhi_interval_add(tbvhi_interval *interval, __m256 values, bool first) {
    interval->lo = first ? values : _mm256_min_ps(interval->lo, values);
    interval->hi = first ? values : _mm256_max_ps(interval->hi, values);
}

/* Four floats from each of eight rays, as four rows. */
TBVHI_AVX2 TBVHI_INLINE void tbvhi_load_ray_rows(const tbvh_ray *rays, size_t offset, __m256 rows[4]) {
    __m256 pairs[4];
    TBVHI_UNROLL
    for (unsigned i = 0; i < 4; i++)
        pairs[i] = _mm256_insertf128_ps(_mm256_castps128_ps256(tbvhi_f4_load((const char *)&rays[i] + offset)),
                                        tbvhi_f4_load((const char *)&rays[i + 4] + offset), 1);
    const __m256 xy01 = _mm256_unpacklo_ps(pairs[0], pairs[1]), zw01 = _mm256_unpackhi_ps(pairs[0], pairs[1]);
    const __m256 xy23 = _mm256_unpacklo_ps(pairs[2], pairs[3]), zw23 = _mm256_unpackhi_ps(pairs[2], pairs[3]);
    rows[0] = _mm256_shuffle_ps(xy01, xy23, 0x44);
    rows[1] = _mm256_shuffle_ps(xy01, xy23, 0xee);
    rows[2] = _mm256_shuffle_ps(zw01, zw23, 0x44);
    rows[3] = _mm256_shuffle_ps(zw01, zw23, 0xee);
}

/* As tbvhi_shorten. */
TBVHI_AVX2 TBVHI_INLINE __m256 tbvhi_group_end(const tbvhi_ray_group *group, __m256 t) {
    return _mm256_fmadd_ps(_mm256_mul_ps(t, tbvhi_avx2_abs(group->shear.dir_z)), _mm256_set1_ps(1.0f + TBVHI_END_SLACK),
                           _mm256_set1_ps(FLT_MIN));
}

/* A group's offsets are rounded only once. */
#define TBVHI_FUSED_ORIGIN_SLACK (1.25f * TBVHI_ROUNDING)

/* As tbvhi_prepare_ray. False unless all eight are ordinary rays with the signs and the main axis of `leader`. */
TBVHI_AVX2 TBVHI_INLINE bool tbvhi_prepare_group(tbvhi_ray_group *group, const tbvh_ray *rays, const tbvh_ray *leader,
                                                 const uint32_t axes[3], float near_limit) {
    __m256 origin[4], dir[4];
    tbvhi_load_ray_rows(rays, 0, origin);
    tbvhi_load_ray_rows(rays, offsetof(tbvh_ray, dir), dir);
    const __m256 length = tbvhi_avx2_abs(dir[axes[2]]), limit = _mm256_set1_ps(TBVHI_LARGEST_SCALE);
    const __m256i largest = _mm256_castps_si256(_mm256_set1_ps(FLT_MAX)), length_bits = _mm256_castps_si256(length);
    const __m256i far_out = _mm256_set1_epi32((int)tbvhi_bits(near_limit) - 1);

    /* A lane's top bit is set if its ray is not ordinary, or does not go with the leader. The fourth rows are tmin and
     * tmax. */
    __m256i unfit =
        _mm256_or_si256(tbvhi_avx2_exceeds(length, largest), _mm256_cmpeq_epi32(length_bits, _mm256_setzero_si256()));
    unfit =
        _mm256_or_si256(unfit, _mm256_or_si256(_mm256_castps_si256(origin[3]), tbvhi_avx2_exceeds(origin[3], largest)));
    unfit = _mm256_or_si256(unfit, tbvhi_avx2_exceeds(dir[3], _mm256_set1_epi32((int)TBVHI_INFINITY_BITS)));
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        const __m256 o = group->shear.origin[i] = origin[axes[i]], d = dir[axes[i]];
        unfit = _mm256_or_si256(unfit, _mm256_castps_si256(_mm256_xor_ps(d, _mm256_set1_ps(leader->dir[axes[i]]))));
        unfit = _mm256_or_si256(unfit, tbvhi_avx2_exceeds(o, far_out));
        if (i < 2) {
            unfit = _mm256_or_si256(unfit, tbvhi_avx2_exceeds(d, _mm256_sub_epi32(length_bits, _mm256_set1_epi32(1))));
            group->shear.slope[i] = tbvhi_avx2_div(d, dir[axes[2]]);
        }
        const __m256 scale =
            _mm256_max_ps(_mm256_min_ps(tbvhi_avx2_div(length, d), limit), _mm256_sub_ps(_mm256_setzero_ps(), limit));
        const __m256 slack =
            _mm256_mul_ps(tbvhi_avx2_abs(_mm256_mul_ps(o, scale)), _mm256_set1_ps(TBVHI_FUSED_ORIGIN_SLACK));
        group->scale[i] = scale;
        group->near_offset[i] = _mm256_fnmsub_ps(o, scale, slack);
        group->far_offset[i] = _mm256_fnmadd_ps(o, scale, slack);
    }
    group->shear.dir_z = dir[axes[2]];
    group->shear.tmin = origin[3];
    group->shear.t = dir[3];
    group->from = _mm256_mul_ps(_mm256_mul_ps(origin[3], length), _mm256_set1_ps(1.0f - TBVHI_END_SLACK));
    group->to = tbvhi_group_end(group, dir[3]);
    group->u = group->v = _mm256_setzero_ps();
    group->prim = _mm256_set1_epi32(-1);
    return !tbvhi_avx2_signs(unfit);
}

/* Ends the thick ray where the last of its rays ends. False if all have finished. */
TBVHI_AVX2 TBVHI_INLINE bool tbvhi_shorten_packet(tbvhi_packet *packet) {
    __m256 to = packet->groups[0].to;
    TBVHI_UNROLL
    for (unsigned i = 1; i < TBVHI_PACKET_GROUPS; i++) to = _mm256_max_ps(to, packet->groups[i].to);
    packet->slabs.to = tbvhi_avx2_highest(to);
    return packet->slabs.to > 0.0f;
}

/* Makes the thick ray, or returns false if the rays spread too far. No ray reaches a near plane sooner than the fastest
 * would from the foremost origin, and none leaves a far plane later than the slowest would from the hindmost. A scale
 * is the inverse of a speed along its axis, so the slowest ray has the largest. */
TBVHI_AVX2 TBVHI_INLINE bool tbvhi_bound_packet(tbvhi_packet *packet, const tbvh_ray *leader) {
    tbvhi_interval origins[3], scales[3], starts;
    for (unsigned group_index = 0; group_index < TBVHI_PACKET_GROUPS; group_index++) {
        TBVHI_UNROLL
        for (unsigned i = 0; i < 3; i++) {
            tbvhi_interval_add(&origins[i], packet->groups[group_index].shear.origin[i], group_index == 0);
            tbvhi_interval_add(&scales[i], tbvhi_avx2_abs(packet->groups[group_index].scale[i]), group_index == 0);
        }
        tbvhi_interval_add(&starts, packet->groups[group_index].from, group_index == 0);
    }
    tbvhi_slabs *slabs = &packet->slabs;
    for (unsigned i = 0; i < 3; i++) {
        const uint32_t axis = packet->axes[i];
        const float least = tbvhi_avx2_lowest(scales[i].lo), most = tbvhi_avx2_highest(scales[i].hi);
        if (1.0f / least - 1.0f / most > TBVHI_PACKET_SPREAD) return false;
        const float lowest = tbvhi_avx2_lowest(origins[i].lo), highest = tbvhi_avx2_highest(origins[i].hi);
        const float slack = tbvhi_maxf(highest, -lowest) * TBVHI_ORIGIN_SLACK, lo = lowest - slack,
                    hi = highest + slack;
        packet->origins_z[0] = lowest; /* z comes last */
        packet->origins_z[1] = highest;
        const bool backward = tbvhi_sign_bit(leader->dir[axis]);
        slabs->scale[axis] = backward ? -least : least;
        packet->far_scale[axis] = backward ? -most : most;
        slabs->near_offset[axis] = -(backward ? lo : hi) * slabs->scale[axis];
        slabs->far_offset[axis] = -(backward ? hi : lo) * packet->far_scale[axis];
    }
    tbvhi_set_rows(slabs, leader->dir);
    slabs->from = fabsf(tbvhi_avx2_lowest(starts.lo));
    return tbvhi_shorten_packet(packet);
}

/* A quick look at the first ray and the last, which turns nearly all incoherent runs away before any work is done. */
TBVHI_INLINE bool tbvhi_directions_agree(const tbvh_ray *a, const tbvh_ray *b) {
    const tbvhi_f4 first = tbvhi_f4_load3(a->dir), second = tbvhi_f4_load3(b->dir);
    const tbvhi_f4 first_length = tbvhi_f4_largest(tbvhi_f4_abs(first)),
                   second_length = tbvhi_f4_largest(tbvhi_f4_abs(second));
    const tbvhi_f4 apart =
        tbvhi_f4_abs(tbvhi_f4_sub(tbvhi_f4_mul(first, second_length), tbvhi_f4_mul(second, first_length)));
    return tbvhi_f4_less(apart, tbvhi_f4_scale(tbvhi_f4_mul(first_length, second_length), TBVHI_PACKET_SPREAD)) ==
           TBVHI_LANES_XYZ;
}

/* The groups test a leaf's box, which is stored in its parent. So a leaf goes on the stack with a link of another form:
 * TBVHI_LEAF, the parent's index, and which child it is. */
TBVHI_AVX2 TBVHI_STEP uint32_t tbvhi_packet_node(void *state, uint32_t link) {
    tbvhi_packet *packet = (tbvhi_packet *)state;
    if (++packet->visits > TBVHI_PACKET_VISITS) return TBVHI_DONE;
    TBVHI_ASSERT(tbvhi_has_room(&packet->stack, packet->top));
    const tbvhi_node *node = tbvhi_cpu_node(packet->batch->bvh, link);
    uint32_t keys[TBVHI_MAX_WIDTH], links[TBVHI_MAX_WIDTH];
    const __m256 children = _mm256_castsi256_ps(tbvhi_avx2_load(node->links));
    const __m256i by_parent =
        _mm256_or_si256(_mm256_set1_epi32((int)(TBVHI_LEAF | link << TBVHI_CHILD_BITS)), tbvhi_avx2_lane_indices());
    tbvhi_avx2_store(links, _mm256_castps_si256(_mm256_blendv_ps(children, _mm256_castsi256_ps(by_parent), children)));
    return tbvhi_avx2_order(links, keys, tbvhi_avx2_test_node(node, &packet->slabs, packet->far_scale, false, keys),
                            &packet->top);
}

/* Returns a byte for each group, with a bit for each ray that enters the child's box. */
TBVHI_AVX2 TBVHI_INLINE uint64_t tbvhi_packet_test_box(const tbvhi_packet *packet, const tbvhi_node *node,
                                                       unsigned child) {
    __m256 near_planes[3], far_planes[3];
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        near_planes[i] = _mm256_set1_ps(tbvhi_row(node, packet->slabs.near_row[packet->axes[i]])[child]);
        far_planes[i] = _mm256_set1_ps(tbvhi_row(node, packet->slabs.far_row[packet->axes[i]])[child]);
    }
    uint64_t rays = 0;
    TBVHI_UNROLL
    for (unsigned group_index = 0; group_index < TBVHI_PACKET_GROUPS; group_index++) {
        const tbvhi_ray_group *group = &packet->groups[group_index];
        __m256 enter = group->from, leave = group->to;
        TBVHI_UNROLL
        for (unsigned i = 0; i < 3; i++) {
            enter = _mm256_max_ps(enter, _mm256_fmadd_ps(near_planes[i], group->scale[i], group->near_offset[i]));
            leave = _mm256_min_ps(leave, _mm256_fmadd_ps(far_planes[i], group->scale[i], group->far_offset[i]));
        }
        leave = _mm256_mul_ps(leave, _mm256_set1_ps(TBVHI_SLAB_SLACK));
        rays |= (uint64_t)(unsigned)_mm256_movemask_ps(_mm256_cmp_ps(enter, leave, _CMP_LE_OQ))
                << TBVHI_GROUP_RAYS * group_index;
    }
    return rays;
}

/* Gives the rays of `mask` the hit in `lanes`, where it beats their own. Returns those that took it. */
TBVHI_AVX2 TBVHI_INLINE unsigned tbvhi_take_hits(tbvhi_ray_group *group, const tbvhi_lanes *lanes, unsigned mask,
                                                 uint32_t prim, bool any_hit) {
    const __m256 t = _mm256_loadu_ps(lanes->t), prims = _mm256_castsi256_ps(_mm256_set1_epi32((int)prim));
    const __m256 lower_prim = _mm256_castsi256_ps(_mm256_cmpgt_epi32(group->prim, _mm256_castps_si256(prims)));
    /* Each lane gets its bit of the mask as its top bit, which is all that a blend looks at. */
    const __m256 offered = _mm256_castsi256_ps(
        _mm256_sllv_epi32(_mm256_set1_epi32((int)mask), _mm256_setr_epi32(31, 30, 29, 28, 27, 26, 25, 24)));
    const __m256 taken = _mm256_and_ps(offered, _mm256_or_ps(_mm256_cmp_ps(t, group->shear.t, _CMP_LT_OQ), lower_prim));
    const __m256 to = any_hit ? _mm256_set1_ps(-1.0f) : tbvhi_group_end(group, t);
    group->to = _mm256_blendv_ps(group->to, to, taken);
    group->shear.t = _mm256_blendv_ps(group->shear.t, t, taken);
    group->u = _mm256_blendv_ps(group->u, _mm256_loadu_ps(lanes->u), taken);
    group->v = _mm256_blendv_ps(group->v, _mm256_loadu_ps(lanes->v), taken);
    group->prim = _mm256_castps_si256(_mm256_blendv_ps(_mm256_castsi256_ps(group->prim), prims, taken));
    return (unsigned)_mm256_movemask_ps(taken);
}

TBVHI_INLINE void tbvhi_read_group_hit(const tbvhi_ray_group *group, size_t lane, tbvh_hit *hit) {
    memcpy(&hit->t, (const char *)&group->shear.t + lane * sizeof(float), sizeof(float));
    memcpy(&hit->u, (const char *)&group->u + lane * sizeof(float), sizeof(float));
    memcpy(&hit->v, (const char *)&group->v + lane * sizeof(float), sizeof(float));
    memcpy(&hit->prim, (const char *)&group->prim + lane * sizeof(uint32_t), sizeof(uint32_t));
    hit->instance = TBVH_NONE;
}

/* Goes through the test's bits one by one, for a query with rules or for undecided lanes. Returns the lanes that have a
 * better hit. */
TBVHI_NOINLINE unsigned tbvhi_offer_lanes(const tbvhi_packet *packet, size_t group_index, tbvhi_lanes *lanes,
                                          unsigned bits, tbvhi_triangles leaf, size_t triangle) {
    unsigned mask = 0;
    for (; bits; bits &= bits - 1) {
        const unsigned bit = tbvhi_lowest_bit(bits), lane = bit % TBVHI_UNDECIDED_SHIFT;
        const size_t index = packet->first + TBVHI_GROUP_RAYS * group_index + lane;
        const tbvh_ray *ray = &packet->batch->rays[index];
        const tbvhi_rules rules = tbvhi_rules_for(packet->batch->query, ray, index);
        tbvh_hit hit;
        tbvhi_read_group_hit(&packet->groups[group_index], lane, &hit);
        const tbvhi_tested tested = {leaf, triangle, ray, packet->axes};
        if (tbvhi_offer_triangle(lanes, bit, tested, packet->batch->bvh, &rules, &hit)) mask |= 1u << lane;
    }
    return mask;
}

/* Tests a leaf against the rays of a group that are in `mask`, and returns those that got a better hit. */
TBVHI_AVX2 TBVHI_INLINE unsigned tbvhi_packet_test_leaf(tbvhi_packet *packet, const tbvhi_packet_leaf_data *leaf,
                                                        unsigned group_index, unsigned mask, bool any_hit) {
    tbvhi_ray_group *group = &packet->groups[group_index];
    unsigned closer = 0;
    for (size_t triangle = 0; triangle < leaf->triangles.count; triangle++) {
        const unsigned open = any_hit ? mask & ~closer : mask;
        tbvhi_lanes lanes;
        unsigned bits = tbvhi_packet_test_triangle(leaf, triangle, &group->shear, open, &lanes);
        if (!bits) continue;
        if (TBVHI_RARELY(bits >> TBVHI_UNDECIDED_SHIFT || packet->batch->query))
            bits = tbvhi_offer_lanes(packet, group_index, &lanes, bits, leaf->triangles, triangle);
        closer |= tbvhi_take_hits(group, &lanes, bits, tbvhi_triangle_prim(leaf->triangles, triangle), any_hit);
    }
    return closer;
}

TBVHI_AVX2 TBVHI_STEP uint32_t tbvhi_packet_leaf(void *state, uint32_t link) {
    tbvhi_packet *packet = (tbvhi_packet *)state;
    const tbvh_bvh *bvh = packet->batch->bvh;
    const tbvhi_node *parent = tbvhi_cpu_node(bvh, (link & ~TBVHI_LEAF) >> TBVHI_CHILD_BITS);
    const unsigned child = link & TBVHI_CHILD_MASK;
    const tbvhi_triangles triangles = tbvhi_cpu_triangles(bvh->block.slots, parent->links[child]);
    tbvhi_prefetch_lines((const char *)triangles.rows);
    packet->visits++;
    uint64_t rays = tbvhi_packet_test_box(packet, parent, child);
    if (!rays) return tbvhi_pop(&packet->top);
    tbvhi_packet_leaf_data leaf;
    tbvhi_open_packet_leaf(&leaf, triangles, packet->axes, packet->origins_z);
    unsigned closer = 0;
    while (rays) {
        const unsigned group_index = (unsigned)_tzcnt_u64(rays) / TBVHI_GROUP_RAYS;
        closer |= tbvhi_packet_test_leaf(packet, &leaf, group_index,
                                         (unsigned)(rays >> TBVHI_GROUP_RAYS * group_index) & TBVHI_WHOLE_GROUP,
                                         packet->batch->occluded != NULL);
        rays &= ~((uint64_t)TBVHI_WHOLE_GROUP << TBVHI_GROUP_RAYS * group_index);
    }
    if (closer) {
        if (!tbvhi_shorten_packet(packet)) return TBVHI_DONE;
        tbvhi_cull_stack(&packet->stack, &packet->top, packet->slabs.to);
    }
    return tbvhi_pop(&packet->top);
}

TBVHI_AVX2 TBVHI_FLATTEN static bool tbvhi_trace_packet(const tbvhi_batch *batch, size_t first) {
    const tbvh_ray *rays = batch->rays + first;
    if (!tbvhi_directions_agree(&rays[0], &rays[TBVHI_PACKET_SIZE - 1])) return false;
    tbvhi_packet packet;
    tbvhi_set_axes(packet.axes, tbvhi_main_axis(rays->dir));
    for (size_t group_index = 0; group_index < TBVHI_PACKET_GROUPS; group_index++)
        if (!tbvhi_prepare_group(&packet.groups[group_index], rays + TBVHI_GROUP_RAYS * group_index, rays, packet.axes,
                                 batch->bvh->near_limit))
            return false;
    if (!tbvhi_bound_packet(&packet, rays)) return false;

    packet.visits = 0;
    packet.top = tbvhi_stack_start(&packet.stack);
    packet.batch = batch;
    packet.first = first;
    tbvhi_walk(&packet, tbvhi_packet_node, tbvhi_packet_leaf);
    if (packet.visits > TBVHI_PACKET_VISITS) return false;
    for (size_t group_index = 0; group_index < TBVHI_PACKET_GROUPS; group_index++) {
        /* Only TBVH_NONE has its top bit set. */
        const unsigned missed = tbvhi_avx2_signs(packet.groups[group_index].prim);
        if (batch->occluded) {
            for (size_t lane = 0; lane < TBVHI_GROUP_RAYS; lane++)
                batch->occluded[first + TBVHI_GROUP_RAYS * group_index + lane] = (uint8_t)(~missed >> lane & 1u);
            continue;
        }
        tbvh_hit *hits = &batch->hits[first + TBVHI_GROUP_RAYS * group_index];
        TBVHI_UNROLL
        for (size_t lane = 0; lane < TBVHI_GROUP_RAYS; lane++)
            tbvhi_read_group_hit(&packet.groups[group_index], lane, &hits[lane]);
    }
    return true;
}

#endif

/* ---- AVX2 with FMA: the functions for rays, streams and packets ---- */

#ifdef TBVHI_AVX

TBVHI_DEFINE_TRACES(tbvhi_avx2, TBVHI_AVX2, tbvhi_avx2_test_node, tbvhi_avx2_order, tbvhi_avx2_test_leaf)
TBVHI_DEFINE_STREAMS(tbvhi_avx2, TBVHI_AVX2, tbvhi_avx2_test_node, tbvhi_avx2_order_all, tbvhi_avx2_test_leaf)

static const tbvhi_isa tbvhi_isa_avx2 = {TBVH_ISA_AVX2,
                                         {tbvhi_avx2_closest, tbvhi_avx2_any},
                                         {tbvhi_avx2_general_closest, tbvhi_avx2_general_any},
                                         {tbvhi_avx2_stream_closest, tbvhi_avx2_stream_any},
                                         tbvhi_trace_packet,
                                         tbvhi_avx2_kinds};

#endif

/* ---- AVX-512, still on eight lanes: masks shorten the sort, and twice the registers hold the whole ray ---- */

#ifdef TBVHI_AVX
#define TBVHI_AVX512 TBVHI_TARGET("avx2,fma,bmi,bmi2,popcnt,avx512f,avx512vl,avx512dq")

#define TBVHI_AVX512_EXCHANGE(keys, other, mask)                                                                       \
    ((keys) = _mm256_mask_min_epi32(_mm256_max_epi32(keys, other), mask, keys, other))

TBVHI_AVX512 TBVHI_STEP uint32_t tbvhi_avx512_order_all(const uint32_t *links, const uint32_t *keys, unsigned mask,
                                                        uint32_t **top) {
    __m256i sorted = tbvhi_avx2_number_keys(keys);
    TBVHI_SORT_EIGHT(sorted, TBVHI_AVX512_EXCHANGE);
    return tbvhi_avx2_push_sorted(links, sorted, mask, top);
}

TBVHI_AVX512 TBVHI_STEP uint32_t tbvhi_avx512_order(const uint32_t *links, const uint32_t *keys, unsigned mask,
                                                    uint32_t **top) {
    return tbvhi_order_few(links, keys, mask, top, tbvhi_avx512_order_all);
}

TBVHI_DEFINE_TRACE(tbvhi_avx512_closest, TBVHI_AVX512, false, false, tbvhi_avx2_test_node, tbvhi_avx512_order,
                   tbvhi_avx2_test_leaf)
TBVHI_DEFINE_TRACE(tbvhi_avx512_any, TBVHI_AVX512, false, true, tbvhi_avx2_test_node, tbvhi_avx512_order,
                   tbvhi_avx2_test_leaf)
TBVHI_DEFINE_STREAMS(tbvhi_avx512, TBVHI_AVX512, tbvhi_avx2_test_node, tbvhi_avx512_order_all, tbvhi_avx2_test_leaf)

static const tbvhi_isa tbvhi_isa_avx512 = {TBVH_ISA_AVX512,
                                           {tbvhi_avx512_closest, tbvhi_avx512_any},
                                           {tbvhi_avx2_general_closest, tbvhi_avx2_general_any},
                                           {tbvhi_avx512_stream_closest, tbvhi_avx512_stream_any},
                                           tbvhi_trace_packet,
                                           tbvhi_avx2_kinds};

#endif

/* ---- Choosing the instruction set at run time ---- */

#ifdef TBVHI_AVX
#ifndef _MSC_VER

/* The compiler's runtime asks the processor once; under a hypervisor each CPUID costs more than a small build. */
static tbvh_isa tbvhi_widest_isa(void) {
    __builtin_cpu_init();
    if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma") || !__builtin_cpu_supports("bmi") ||
        !__builtin_cpu_supports("bmi2"))
        return TBVH_ISA_SIMD128;
    return __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq") ? TBVH_ISA_AVX512 : TBVH_ISA_AVX2;
}

#else

/* Set by Microsoft's C runtime as it starts: 5 with AVX2, and 6 with AVX-512 F, CD, BW, DQ and VL. */
#ifdef __cplusplus
extern "C" int __isa_available;
#else
extern int __isa_available;
#endif

static tbvh_isa tbvhi_widest_isa(void) {
    return __isa_available >= 6 ? TBVH_ISA_AVX512 : __isa_available == 5 ? TBVH_ISA_AVX2 : TBVH_ISA_SIMD128;
}

#endif
#elif defined(TBVHI_SIMD128)
static tbvh_isa tbvhi_widest_isa(void) { return TBVH_ISA_SIMD128; }
#else
static tbvh_isa tbvhi_widest_isa(void) { return TBVH_ISA_PORTABLE; }
#endif

TBVH_API bool tbvh_isa_available(tbvh_isa isa) { return (unsigned)isa <= (unsigned)tbvhi_widest_isa(); }

/* `isa` is available. */
static const tbvhi_isa *tbvhi_find_isa(tbvh_isa isa) {
    switch (isa == TBVH_ISA_AUTO ? tbvhi_widest_isa() : isa) {
#ifdef TBVHI_AVX
    case TBVH_ISA_AVX512: return &tbvhi_isa_avx512;
    case TBVH_ISA_AVX2: return &tbvhi_isa_avx2;
#endif
#ifdef TBVHI_SIMD128
    case TBVH_ISA_SIMD128: return &tbvhi_isa_simd128;
#endif
    default: return &tbvhi_isa_portable;
    }
}

/* ---- A tree's life: its options, its creation and its owners ---- */

static tbvh_status tbvhi_resolve_options(const tbvh_options *given, tbvh_options *options) {
    if (given)
        *options = *given;
    else
        memset(options, 0, sizeof *options);
    if ((unsigned)options->layout >= TBVHI_COUNT(tbvhi_layouts) ||
        (unsigned)options->quality >= TBVHI_COUNT(tbvhi_quality_presets) || (unsigned)options->isa > TBVH_ISA_AVX512 ||
        !options->allocator.allocate != !options->allocator.release)
        return TBVH_ERROR_ARGUMENT;
    return tbvh_isa_available(options->isa) ? TBVH_OK : TBVH_ERROR_ISA;
}

/* Returns a tree that has no block yet, or NULL if memory ran out. */
static tbvh_bvh *tbvhi_create(const tbvh_options *options, tbvh_kind kind) {
    tbvh_bvh *bvh = TBVHI_NEW(&options->allocator, tbvh_bvh, 1);
    if (!bvh) return NULL;
    memset(bvh, 0, sizeof *bvh);
    bvh->options = *options;
    bvh->kind = kind;
    bvh->layout = &tbvhi_layouts[options->layout];
    bvh->isa = tbvhi_find_isa(options->isa);

    tbvhi_atomic_set(&bvh->owners, 1);
    return bvh;
}

static void tbvhi_release_blases(const tbvh_allocator *allocator, tbvhi_blas_list *blases) {
    for (uint32_t i = 0; i < blases->count; i++) {
        tbvhi_atomic_decrement(&blases->trees[i]->holders);
        tbvh_free(blases->trees[i]);
    }
    tbvhi_release(allocator, blases->trees);
    tbvhi_release(allocator, blases->offsets);
    tbvhi_release(allocator, blases->packed_offsets);
    tbvhi_release(allocator, blases->inner_offsets);
    tbvhi_release(allocator, blases->copies);
}

static void tbvhi_release_block(tbvh_bvh *bvh) {
    if (bvh->top_level)
        tbvh_free(bvh->top_level);
    else
        tbvhi_release(&bvh->options.allocator, bvh->block.header);
}

TBVH_API void tbvh_free(tbvh_bvh *bvh) {
    if (!bvh || tbvhi_atomic_decrement(&bvh->owners) != 1) return;
    const tbvh_allocator allocator = bvh->options.allocator;
    tbvhi_release_blases(&allocator, &bvh->blases);
    tbvhi_release_blases(&allocator, &bvh->residents);
    tbvhi_release(&allocator, bvh->slot_of_instance);
    tbvhi_release(&allocator, bvh->index);
    tbvhi_release(&allocator, bvh->winding);
    tbvhi_release_block(bvh);
    tbvhi_release(&allocator, bvh);
}

/* Hands a new tree to the caller, or frees it if making it failed. */
static tbvh_status tbvhi_return_or_free(tbvh_bvh *bvh, tbvh_status status, tbvh_bvh **out) {
    if (status == TBVH_OK)
        *out = bvh;
    else
        tbvh_free(bvh);
    return status;
}

/* A thread is worth starting for this many primitives of a build. */
#define TBVHI_PRIMS_PER_THREAD 4096u

static void tbvhi_open_pool_for(tbvhi_pool *pool, const tbvh_options *options, uint32_t prim_count) {
    tbvhi_pool_open(pool, &options->tasks, options->threads, prim_count / TBVHI_PRIMS_PER_THREAD);
}

/* ---- One mesh or set of curves from the caller, in a form that serves both ---- */

typedef struct tbvhi_part {
    tbvh_mesh mesh; /* its stride and index size are never 0, and it counts segments as triangles */
    bool is_curves, spheres;
    uint32_t key_frames; /* 0 if it does not move */
} tbvhi_part;

/* The caller's list: an array of tbvh_mesh or of tbvh_curves. */
typedef struct tbvhi_list {
    tbvh_kind kind;
    const void *items;
    size_t count;
} tbvhi_list;

TBVHI_INLINE size_t tbvhi_vertex_size(const tbvhi_part *part) { return (part->is_curves ? 4 : 3) * sizeof(float); }

static tbvhi_part tbvhi_part_at(const tbvhi_list *list, size_t index) {
    tbvhi_part part;
    memset(&part, 0, sizeof part);
    part.is_curves = list->kind == TBVH_KIND_CURVES;
    if (part.is_curves) {
        const tbvh_curves *curves = (const tbvh_curves *)list->items + index;
        const tbvh_mesh mesh = {
            curves->vertices,      curves->vertex_count, curves->vertex_stride, curves->indices,        0,
            curves->segment_count, curves->mask,         curves->key_frames,    curves->key_frame_count};
        part.mesh = mesh;
        part.spheres = curves->spheres;
    } else {
        part.mesh = ((const tbvh_mesh *)list->items)[index];
    }
    if (!part.mesh.vertex_stride) part.mesh.vertex_stride = tbvhi_vertex_size(&part);
    if (!part.mesh.index_size) part.mesh.index_size = sizeof(uint32_t);
    part.key_frames = part.mesh.key_frame_count < 2 ? 0 : (uint32_t)part.mesh.key_frame_count;
    return part;
}

/* A part that does not move has the same vertices in every key frame. */
TBVHI_INLINE const char *tbvhi_key_frame(const tbvhi_part *part, uint32_t frame) {
    return (const char *)(part->key_frames ? part->mesh.key_frames[frame] : part->mesh.vertices);
}

/* Checks all but the indices. */
static tbvh_status tbvhi_check_part(const tbvhi_part *part) {
    const tbvh_mesh *mesh = &part->mesh;
    if (mesh->triangle_count > TBVH_MAX_PRIMS) return TBVH_ERROR_TOO_LARGE;
    if (mesh->key_frame_count > TBVH_MAX_KEY_FRAMES) return TBVH_ERROR_KEY_FRAMES;
    if (mesh->vertex_stride < tbvhi_vertex_size(part) || mesh->vertex_stride % 4 != 0 ||
        (mesh->index_size != 2 && mesh->index_size != 4))
        return TBVH_ERROR_ARGUMENT;
    if (mesh->triangle_count > 0 && part->key_frames && !mesh->key_frames) return TBVH_ERROR_ARGUMENT;
    for (uint32_t frame = 0; mesh->triangle_count > 0 && frame < tbvhi_maxu(part->key_frames, 1); frame++)
        if (!tbvhi_key_frame(part, frame) || (uintptr_t)tbvhi_key_frame(part, frame) % 4 != 0)
            return TBVH_ERROR_ARGUMENT;
    return mesh->vertex_count > SIZE_MAX / mesh->vertex_stride ? TBVH_ERROR_TOO_LARGE : TBVH_OK;
}

TBVHI_INLINE uint32_t tbvhi_segment_start(const tbvhi_part *part, uint32_t segment) {
    uint32_t start = segment;
    if (part->mesh.indices) memcpy(&start, (const char *)part->mesh.indices + segment * sizeof start, sizeof start);
    return start;
}

/* The first primitive in a range that names a vertex past the last, or TBVH_NONE. */
static uint32_t tbvhi_first_bad_prim(const tbvhi_part *part, uint32_t begin, uint32_t end) {
    if (!part->is_curves) return tbvhi_first_bad_triangle(&part->mesh, begin, end);
    for (uint32_t segment = begin; segment < end; segment++)
        if ((uint64_t)tbvhi_segment_start(part, segment) + !part->spheres >= part->mesh.vertex_count) return segment;
    return TBVH_NONE;
}

static tbvh_status tbvhi_check_one(tbvh_kind kind, const void *item, size_t *prim) {
    if (prim) *prim = SIZE_MAX;
    if (!item) return TBVH_ERROR_ARGUMENT;
    const tbvhi_list list = {kind, item, 1};
    const tbvhi_part part = tbvhi_part_at(&list, 0);
    const tbvh_status status = tbvhi_check_part(&part);
    const uint32_t bad =
        status == TBVH_OK ? tbvhi_first_bad_prim(&part, 0, (uint32_t)part.mesh.triangle_count) : TBVH_NONE;
    if (prim && bad != TBVH_NONE) *prim = bad;
    return bad == TBVH_NONE ? status : TBVH_ERROR_INDEX;
}

TBVH_API tbvh_status tbvh_check_mesh(const tbvh_mesh *mesh, size_t *triangle) {
    return tbvhi_check_one(TBVH_KIND_TRIANGLES, mesh, triangle);
}
TBVH_API tbvh_status tbvh_check_curves(const tbvh_curves *curves, size_t *segment) {
    return tbvhi_check_one(TBVH_KIND_CURVES, curves, segment);
}

/* Whether there is a mesh, and it neither moves nor has a mask. */
TBVHI_INLINE bool tbvhi_needs_no_sections(const tbvh_mesh *mesh) {
    return mesh && !mesh->mask && mesh->key_frame_count < 2;
}

/* Makes the source of such a mesh, which is read where it lies. */
static tbvh_status tbvhi_mesh_source(const tbvh_mesh *mesh, tbvhi_source *source) {
    const tbvhi_list list = {TBVH_KIND_TRIANGLES, mesh, 1};
    const tbvhi_part part = tbvhi_part_at(&list, 0);
    tbvhi_start_source(source, TBVH_KIND_TRIANGLES, (uint32_t)mesh->triangle_count);
    source->mesh = part.mesh;
    return tbvhi_check_part(&part);
}

/* ---- Joining a list of meshes or curves into one source ----
 *
 * Static triangles become one mesh without indices. Segments and moving triangles become slots, and their vertices the
 * data. That is a copy, but a quick one, and the builders stay as they are for a single mesh. */

typedef struct tbvhi_joined {
    tbvhi_source source;
    tbvhi_list list;
    const tbvhi_mesh_entry *stored; /* in a refit, the table that the list must fit; otherwise NULL */
    tbvhi_mesh_entry *meshes;
    tbvhi_vertex *vertices;
    void *prims; /* nine floats for each static triangle, or else the slots */
    tbvhi_atomic has_bad_index;
} tbvhi_joined;

/* Counts the primitives and the key frames into a new source. */
static tbvh_status tbvhi_survey_list(const tbvhi_list *list, tbvhi_source *source) {
    tbvhi_start_source(source, list->kind, 0);
    if (list->count > TBVH_MAX_PRIMS) return TBVH_ERROR_TOO_LARGE;
    if (list->count > 0 && !list->items) return TBVH_ERROR_ARGUMENT;
    tbvhi_header *header = &source->header;
    header->format = list->kind == TBVH_KIND_CURVES ? TBVHI_HAS_CURVES : 0;
    header->mesh_count = (uint32_t)list->count;
    header->index_offset = 1;
    for (size_t i = 0; i < list->count; i++) {
        const tbvhi_part part = tbvhi_part_at(list, i);
        const tbvh_status status = tbvhi_check_part(&part);
        if (status != TBVH_OK) return status;
        if (part.key_frames && header->key_frames && part.key_frames != header->key_frames)
            return TBVH_ERROR_KEY_FRAMES;
        header->key_frames = tbvhi_maxu(header->key_frames, part.key_frames);
        header->format |=
            (part.key_frames ? TBVHI_HAS_MOTION : 0) | (part.mesh.mask && ~part.mesh.mask ? TBVHI_HAS_MASKS : 0);
        source->count = header->prim_count += (uint32_t)part.mesh.triangle_count;
        if (source->count > TBVH_MAX_PRIMS) return TBVH_ERROR_TOO_LARGE;
    }
    return TBVH_OK;
}

/* The groups of one model often come with the same vertices, which are then stored once. */
static bool tbvhi_share_vertices(const tbvhi_part *a, const tbvhi_part *b) {
    bool same = a->mesh.triangle_count > 0 && a->mesh.vertex_count == b->mesh.vertex_count &&
                a->mesh.vertex_stride == b->mesh.vertex_stride && a->key_frames == b->key_frames;
    for (uint32_t frame = 0; same && frame < tbvhi_maxu(a->key_frames, 1); frame++)
        same = tbvhi_key_frame(a, frame) == tbvhi_key_frame(b, frame);
    return same;
}

/* Fills the table of meshes, and counts the records of the data. */
static tbvh_status tbvhi_list_meshes(tbvhi_joined *joined) {
    tbvhi_header *header = &joined->source.header;
    const bool is_indexed = tbvhi_is_indexed(header);
    const uint32_t most_vertices = UINT32_MAX / tbvhi_frame_count(header);
    tbvhi_mesh_entry entry = {0, 0, 0, 0};
    tbvhi_part last; /* that brought vertices of its own */
    memset(&last, 0, sizeof last);
    uint32_t vertex_count = 1;
    for (uint32_t i = 0; i < header->mesh_count; i++) {
        const tbvhi_part part = tbvhi_part_at(&joined->list, i);
        const bool may_share = !joined->stored || joined->stored[i].first_vertex == entry.first_vertex;
        if (is_indexed && part.mesh.triangle_count > 0 && !(may_share && tbvhi_share_vertices(&last, &part))) {
            if (part.mesh.vertex_count > most_vertices - vertex_count) return TBVH_ERROR_TOO_LARGE;
            entry.first_vertex = vertex_count;
            vertex_count += (uint32_t)part.mesh.vertex_count;
            last = part;
        }
        entry.mask = part.mesh.mask ? part.mesh.mask : ~0u;
        joined->meshes[i] = entry;
        entry.first_prim += (uint32_t)part.mesh.triangle_count;
    }
    header->data_count = is_indexed ? vertex_count * tbvhi_frame_count(header) : 0;
    return TBVH_OK;
}

static void tbvhi_copy_vertices(const tbvhi_joined *joined) {
    const uint32_t frames = tbvhi_frame_count(&joined->source.header);
    memset(joined->vertices, 0, frames * sizeof *joined->vertices);
    for (uint32_t i = 0; i < joined->source.header.mesh_count; i++) {
        if (joined->meshes[i].first_vertex == (i > 0 ? joined->meshes[i - 1].first_vertex : 0)) continue;
        const tbvhi_part part = tbvhi_part_at(&joined->list, i);
        tbvhi_vertex *to = joined->vertices + (size_t)joined->meshes[i].first_vertex * frames;
        for (size_t vertex = 0; vertex < part.mesh.vertex_count; vertex++) {
            for (uint32_t frame = 0; frame < frames; frame++) {
                const float *from =
                    (const float *)(const void *)(tbvhi_key_frame(&part, frame) + vertex * part.mesh.vertex_stride);
                tbvhi_f4_store(to++, part.is_curves ? tbvhi_f4_load(from) : tbvhi_f4_load3(from));
            }
        }
    }
}

/* Whether a vertex of the data is finite, with a radius that is not negative, in all key frames. */
TBVHI_INLINE bool tbvhi_vertex_is_usable(const tbvhi_joined *joined, uint32_t index) {
    const uint32_t frames = tbvhi_frame_count(&joined->source.header);
    const tbvhi_vertex *vertex = joined->vertices + (size_t)index * frames;
    bool usable = true;
    for (uint32_t frame = 0; frame < frames; frame++)
        usable &= tbvhi_all_finite(vertex[frame].xyz, 3) && tbvhi_is_finite(vertex[frame].radius) &&
                  vertex[frame].radius >= 0.0f;
    return usable;
}

/* These three write primitive `prim` of a part, whose indices have been checked. */
static void tbvhi_join_triangle(const tbvhi_joined *joined, const tbvhi_part *part, const tbvhi_mesh_entry *entry,
                                uint32_t prim) {
    tbvhi_f4 vertices[3];
    tbvhi_load_triangle(&part->mesh, prim, vertices);
    for (size_t i = 0; i < 3; i++)
        memcpy((float *)joined->prims + 3 * (3 * (size_t)(entry->first_prim + prim) + i), &vertices[i],
               3 * sizeof(float));
}

static void tbvhi_join_moving_triangle(const tbvhi_joined *joined, const tbvhi_part *part,
                                       const tbvhi_mesh_entry *entry, uint32_t prim) {
    tbvhi_moving_triangle slot = {{0, 0, 0}, entry->first_prim + prim};
    bool usable = true;
    tbvhi_triangle_indices(&part->mesh, prim, slot.vertices);
    for (unsigned i = 0; i < 3; i++) usable &= tbvhi_vertex_is_usable(joined, slot.vertices[i] += entry->first_vertex);
    if (!usable) memset(slot.vertices, 0, sizeof slot.vertices);
    ((tbvhi_moving_triangle *)joined->prims)[slot.prim] = slot;
}

static void tbvhi_join_segment(const tbvhi_joined *joined, const tbvhi_part *part, const tbvhi_mesh_entry *entry,
                               uint32_t prim) {
    const uint32_t start = tbvhi_segment_start(part, prim), vertex = entry->first_vertex + start;
    tbvhi_segment slot = {0, entry->first_prim + prim, 0, 0};
    if (tbvhi_vertex_is_usable(joined, vertex) && (part->spheres || tbvhi_vertex_is_usable(joined, vertex + 1)))
        slot.vertex = vertex;
    if (slot.vertex && !part->spheres) {
        const bool has_previous = prim > 0 && start > 0 && tbvhi_segment_start(part, prim - 1) == start - 1;
        const bool has_next = prim + 1 < part->mesh.triangle_count &&
                              tbvhi_segment_start(part, prim + 1) == start + 1 && start + 2 < part->mesh.vertex_count;
        slot.flags = TBVHI_IS_SEGMENT |
                     (has_previous && tbvhi_vertex_is_usable(joined, vertex - 1) ? TBVHI_JOINS_PREVIOUS : 0) |
                     (has_next && tbvhi_vertex_is_usable(joined, vertex + 2) ? TBVHI_JOINS_NEXT : 0);
    }
    ((tbvhi_segment *)joined->prims)[slot.prim] = slot;
}

static void tbvhi_join_prims(void *context, uint32_t begin, uint32_t end) {
    tbvhi_joined *joined = (tbvhi_joined *)context;
    const tbvhi_header *header = &joined->source.header;
    for (uint32_t mesh = tbvhi_find_mesh(joined->meshes, header->mesh_count, begin); begin < end; mesh++) {
        const tbvhi_part part = tbvhi_part_at(&joined->list, mesh);
        const tbvhi_mesh_entry *entry = &joined->meshes[mesh];
        const uint32_t first = begin - entry->first_prim,
                       stop = tbvhi_minu(end - entry->first_prim, (uint32_t)part.mesh.triangle_count);
        if (tbvhi_first_bad_prim(&part, first, stop) != TBVH_NONE) {
            tbvhi_atomic_set(&joined->has_bad_index, 1);
            return;
        }
        for (uint32_t prim = first; prim < stop; prim++, begin++)
            (part.is_curves       ? tbvhi_join_segment
             : header->key_frames ? tbvhi_join_moving_triangle
                                  : tbvhi_join_triangle)(joined, &part, entry, prim);
    }
}

/* Surveys a list. The caller ends with tbvhi_release_joined, whatever the status. */
static tbvh_status tbvhi_start_joining(tbvhi_joined *joined, tbvh_kind kind, const void *items, size_t count) {
    const tbvhi_list list = {kind, items, count};
    memset(joined, 0, sizeof *joined);
    joined->list = list;
    return tbvhi_survey_list(&list, &joined->source);
}

/* Completes the source. */
static tbvh_status tbvhi_join(const tbvh_allocator *allocator, tbvhi_pool *pool, tbvhi_joined *joined) {
    tbvhi_source *source = &joined->source;
    const bool is_indexed = tbvhi_is_indexed(&source->header);
    source->meshes = joined->meshes = TBVHI_NEW(allocator, tbvhi_mesh_entry, source->header.mesh_count);
    const tbvh_status status = joined->meshes ? tbvhi_list_meshes(joined) : TBVH_ERROR_MEMORY;
    if (status != TBVH_OK) return status;
    source->data = joined->vertices = TBVHI_NEW(allocator, tbvhi_vertex, source->header.data_count);
    joined->prims = tbvhi_allocate(allocator, source->count,
                                   is_indexed ? sizeof(tbvhi_segment) : TBVHI_COORDINATE_ROWS * sizeof(float));
    if (!joined->vertices || !joined->prims) return TBVH_ERROR_MEMORY;
    if (is_indexed) {
        tbvhi_copy_vertices(joined);
        source->slots = joined->prims;
    } else {
        source->mesh = tbvhi_mesh_without_indices((const float *)joined->prims, source->count);
    }
    tbvhi_parallel_for(pool, source->count, TBVHI_MESH_CHUNK, tbvhi_join_prims, joined);
    return tbvhi_atomic_get(&joined->has_bad_index) ? TBVH_ERROR_INDEX : TBVH_OK;
}

static void tbvhi_release_joined(const tbvh_allocator *allocator, tbvhi_joined *joined) {
    tbvhi_release(allocator, joined->meshes);
    tbvhi_release(allocator, joined->vertices);
    tbvhi_release(allocator, joined->prims);
}

/* ---- How far from 0 a ray may start and still take the ordinary box test ----
 *
 * That test blurs each box by a few roundings of the ray's origin and of its distance. The blur costs little while it
 * is small beside the tree's typical box. Beyond the limit, rays take the test of trace/anchor.h. The limit changes no
 * result. */

#define TBVHI_SAMPLED_NODES 16u

/* The limit, in typical boxes. */
#define TBVHI_NEAR_BOXES 131072.0f

/* An origin beyond this could overflow when multiplied by TBVHI_LARGEST_SCALE. */
#define TBVHI_LARGEST_NEAR_LIMIT 1e13f

/* About the geometric mean of the boxes' longest sides, since the bits of a float grow about as its logarithm. Most
 * nodes are near the leaves, so a few that are evenly spaced will do. */
static float tbvhi_typical_box(const tbvh_bvh *bvh) {
    const uint32_t nodes = bvh->block.header->node_count, step = tbvhi_div_up(nodes, TBVHI_SAMPLED_NODES);
    uint64_t bits = 0;
    uint32_t boxes = 0;
    for (uint32_t index = step / 2; index < nodes; index += step) {
        tbvhi_node buffer;
        const tbvhi_node *node = tbvhi_read_node(bvh, index, &buffer);
        for (unsigned child = 0; child < bvh->layout->width; child++) {
            const float side = tbvhi_f4_lane(tbvhi_f4_largest(tbvhi_bounds_size(tbvhi_child_bounds(node, child))), 0);
            if (node->links[child] == TBVHI_NO_CHILD || !(side > 0.0f)) continue;
            bits += tbvhi_bits(side);
            boxes++;
        }
    }
    return boxes ? tbvhi_float((uint32_t)(bits / boxes)) : FLT_MAX;
}

/* If the whole tree lies beyond the limit, no ray is near both it and 0, and the limit is 0. So it is for a moving tree
 * whose planes could overflow before they are blended. */
static float tbvhi_near_limit(const tbvh_bvh *bvh) {
    if (bvh->block.header->key_frames && !(bvh->block.header->magnitude < TBVHI_LARGEST_NEAR_LIMIT)) return 0.0f;
    const float limit = tbvhi_minf(tbvhi_typical_box(bvh) * TBVHI_NEAR_BOXES, TBVHI_LARGEST_NEAR_LIMIT);
    const tbvhi_bounds near_zero = tbvhi_bounds_make(tbvhi_f4_splat(-limit), tbvhi_f4_splat(limit));
    const tbvhi_bounds bounds = tbvhi_bounds_from_box(&bvh->block.header->bounds);
    return tbvhi_bounds_is_empty(tbvhi_bounds_intersection(bounds, near_zero)) ? 0.0f : limit;
}

/* ---- Revisions: numbers that tell a block's contents from those of any other block, past or present ----
 *
 * Counting a tree's changes is not enough, because a new tree can have the address and the count of a freed one. With
 * no global counter, the processor's clock tells those two apart, and their addresses tell living trees apart. */

/* Making a tree takes many ticks of these clocks. Where there is none, as in WebAssembly, the block is hashed. */
static uint64_t tbvhi_stamp(const tbvhi_block *block) {
    uint64_t stamp = 0;
    (void)block;
#if defined(TBVHI_GNU) && (defined(__x86_64__) || defined(__i386__))
    stamp = __builtin_ia32_rdtsc();
#elif defined(TBVHI_GNU) && defined(__aarch64__)
    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(stamp));
#elif defined(_MSC_VER) && defined(TBVHI_SSE2)
    stamp = __rdtsc();
#else
    for (size_t at = 0; at < block->size; at += sizeof stamp) {
        uint64_t word;
        memcpy(&word, (const char *)block->header + at, sizeof word);
        stamp = tbvhi_stir(stamp, word);
    }
#endif
    return stamp;
}

/* Called whenever a tree's block has been made or changed. Only the device layouts have segments. */
static void tbvhi_revise(tbvh_bvh *bvh) {
    memcpy(bvh->trace, tbvhi_traces_for(bvh), sizeof bvh->trace);
    TBVHI_WITHOUT_TRAPS(bvh->near_limit = tbvhi_near_limit(bvh));
    tbvhi_release(&bvh->options.allocator, bvh->winding);
    bvh->winding = NULL;
    if (bvh->options.layout == TBVH_LAYOUT_CPU) return;
    bvh->revision = tbvhi_stir(tbvhi_stir(bvh->revision, (uintptr_t)bvh), tbvhi_stamp(&bvh->block));
    if (bvh->top_level) bvh->top_level->revision = bvh->revision;
}

/* The revision of `tree` at an offset in the buffer of `root`. A change to a scene's list of trees may resize the
 * buffer, so it changes the revisions of them all, except in an editable scene. */
static uint64_t tbvhi_segment_revision(const tbvh_bvh *root, const tbvh_bvh *tree, size_t offset) {
    return tbvhi_stir(tbvhi_stir(tree->revision, root->blases_revision), offset);
}

/* ---- Building a tree over meshes, curves or custom shapes ---- */

/* Gives a new tree its block. */
static tbvh_status tbvhi_fill_tree(tbvh_bvh *bvh, tbvhi_pool *pool, tbvhi_source source) {
    tbvhi_segment *pieces = NULL;
    if (source.header.kind == TBVH_KIND_CURVES) {
        pieces = tbvhi_cut_segments(&bvh->options, &source);
        if (!pieces) return TBVH_ERROR_MEMORY;
    }
    const tbvh_status status = tbvhi_build_block(&bvh->options, pool, &source, &bvh->block);
    if (status == TBVH_OK) {
        tbvhi_complete_block(bvh, pool, &source);
        tbvhi_revise(bvh);
    }
    tbvhi_release(&bvh->options.allocator, pieces);
    return status;
}

/* `status` is that of making `source`. If that is to come from a list, `joined` holds it and is otherwise NULL. */
static tbvh_status tbvhi_build(const tbvhi_source *source, tbvhi_joined *joined, tbvh_status status,
                               const tbvh_options *given, tbvh_bvh **out) {
    if (!out) return TBVH_ERROR_ARGUMENT;
    *out = NULL;
    tbvh_options options;
    if (status == TBVH_OK) status = tbvhi_resolve_options(given, &options);
    if (status != TBVH_OK) return status;
    const tbvh_kind kind = (tbvh_kind)source->header.kind;
    if (tbvhi_lacks_callbacks(kind, &options)) return TBVH_ERROR_CALLBACK;
    tbvh_bvh *bvh = tbvhi_create(&options, kind);
    if (!bvh) return TBVH_ERROR_MEMORY;
    tbvhi_pool pool;
    tbvhi_open_pool_for(&pool, &options, source->count);
    if (joined) status = tbvhi_join(&options.allocator, &pool, joined);
    if (status == TBVH_OK) status = tbvhi_fill_tree(bvh, &pool, *source);
    tbvhi_pool_close(&pool);
    if (joined) tbvhi_release_joined(&options.allocator, joined);
    return tbvhi_return_or_free(bvh, status, out);
}

static tbvh_status tbvhi_build_list(tbvh_kind kind, const void *items, size_t count, const tbvh_options *options,
                                    tbvh_bvh **out) {
    tbvhi_joined joined;
    const tbvh_status status = tbvhi_start_joining(&joined, kind, items, count);
    return tbvhi_build(&joined.source, &joined, status, options, out);
}

TBVH_API tbvh_status tbvh_build_meshes(const tbvh_mesh *meshes, size_t count, const tbvh_options *options,
                                       tbvh_bvh **out) {
    return tbvhi_build_list(TBVH_KIND_TRIANGLES, meshes, count, options, out);
}

TBVH_API tbvh_status tbvh_build_curves(const tbvh_curves *curves, size_t count, const tbvh_options *options,
                                       tbvh_bvh **out) {
    return tbvhi_build_list(TBVH_KIND_CURVES, curves, count, options, out);
}

TBVH_API tbvh_status tbvh_build(const tbvh_mesh *mesh, const tbvh_options *options, tbvh_bvh **out) {
    if (!tbvhi_needs_no_sections(mesh)) return tbvh_build_meshes(mesh, 1, options, out);
    tbvhi_source source;
    const tbvh_status status = tbvhi_mesh_source(mesh, &source);
    return tbvhi_build(&source, NULL, status, options, out);
}

TBVH_API tbvh_status tbvh_build_shapes(const tbvh_shapes *shapes, const tbvh_options *options, tbvh_bvh **out) {
    tbvhi_source source;
    const tbvh_status status = tbvhi_shape_source(shapes, &source);
    return tbvhi_build(&source, NULL, status, options, out);
}

/* ---- Refitting: new vertices in the same slots, and new boxes around them ---- */

/* A refit does less for each primitive than a build, so it needs this many times as many to be worth a thread. */
#define TBVHI_REFIT_THREAD_FACTOR 4u

/* Whether the sections of a list can take the place of the tree's. */
static bool tbvhi_sections_match(const tbvhi_header *header, const tbvhi_source *source) {
    const tbvhi_mesh_entry *given = (const tbvhi_mesh_entry *)source->meshes;
    bool match = source->header.mesh_count == header->mesh_count && source->header.data_count == header->data_count;
    for (uint32_t i = 0; match && i < header->mesh_count; i++)
        match = given[i].first_prim == tbvhi_mesh_table(header)[i].first_prim;
    return match;
}

/* The source has been checked, so this cannot fail. */
static void tbvhi_refit_block(tbvh_bvh *bvh, tbvhi_pool *pool, const tbvhi_source *source) {
    tbvhi_header *header = bvh->block.header;
    const bool is_indexed = tbvhi_is_indexed(header);
    tbvhi_write_sections(&bvh->block, source);
    if (is_indexed) tbvhi_renew_slots(bvh, source);
    const tbvhi_fit root = tbvhi_fit_frames(bvh, pool, *source, !tbvhi_knows_local_cost(header));
    tbvhi_set_local_cost(header, root.cost, root.stored_cost);
    tbvhi_set_root(header, root.bounds, root.cost.areas);
    const tbvhi_unfound unfound = tbvhi_count_once(pool, header, source, root.unfound);
    header->left_out = is_indexed ? tbvhi_count_left_out(bvh) : unfound.left_out;
    header->without_area = unfound.without_area;
    header->tag = source->header.tag;
    header->format = (uint32_t)bvh->options.layout | source->header.format;
    tbvhi_revise(bvh);
}

/* The arguments are as for tbvhi_build. */
static tbvh_status tbvhi_refit(tbvh_bvh *bvh, const tbvhi_source *source, tbvhi_joined *joined, tbvh_status status) {
    if (!bvh) return TBVH_ERROR_ARGUMENT;
    if (status != TBVH_OK) return status;
    const tbvhi_header *header = bvh->block.header;
    if (source->header.kind != header->kind || source->count != header->prim_count ||
        source->header.key_frames != header->key_frames)
        return TBVH_ERROR_MISMATCH;
    tbvhi_pool pool;
    tbvhi_open_pool_for(&pool, &bvh->options, source->count / TBVHI_REFIT_THREAD_FACTOR);
    if (joined && header->mesh_count == source->header.mesh_count) joined->stored = tbvhi_mesh_table(header);
    status = joined ? tbvhi_join(&bvh->options.allocator, &pool, joined) : tbvhi_check_source(&pool, source);
    if (status == TBVH_OK && !tbvhi_sections_match(header, source)) status = TBVH_ERROR_MISMATCH;
    if (status == TBVH_OK) tbvhi_refit_block(bvh, &pool, source);
    tbvhi_pool_close(&pool);
    if (joined) tbvhi_release_joined(&bvh->options.allocator, joined);
    return status;
}

static tbvh_status tbvhi_refit_list(tbvh_bvh *bvh, tbvh_kind kind, const void *items, size_t count) {
    tbvhi_joined joined;
    const tbvh_status status = tbvhi_start_joining(&joined, kind, items, count);
    return tbvhi_refit(bvh, &joined.source, &joined, status);
}

TBVH_API tbvh_status tbvh_refit_meshes(tbvh_bvh *bvh, const tbvh_mesh *meshes, size_t count) {
    if (!bvh || bvh->block.header->index_offset || count != 1 || !tbvhi_needs_no_sections(meshes))
        return tbvhi_refit_list(bvh, TBVH_KIND_TRIANGLES, meshes, count);
    tbvhi_source source;
    const tbvh_status status = tbvhi_mesh_source(meshes, &source);
    return tbvhi_refit(bvh, &source, NULL, status);
}

TBVH_API tbvh_status tbvh_refit(tbvh_bvh *bvh, const tbvh_mesh *mesh) { return tbvh_refit_meshes(bvh, mesh, 1); }

TBVH_API tbvh_status tbvh_refit_curves(tbvh_bvh *bvh, const tbvh_curves *curves, size_t count) {
    return tbvhi_refit_list(bvh, TBVH_KIND_CURVES, curves, count);
}

TBVH_API tbvh_status tbvh_refit_shapes(tbvh_bvh *bvh, const tbvh_shapes *shapes) {
    tbvhi_source source;
    const tbvh_status status = tbvhi_shape_source(shapes, &source);
    return tbvhi_refit(bvh, &source, NULL, status);
}

/* ---- Inverting an instance's transform ---- */

/* Fills in the slot's two matrices and `min_scale`, and gives the condition number. False if the transform is singular
 * or not finite. */
static bool tbvhi_invert(const float transform[12], tbvhi_instance_slot *slot, double *condition) {
    if (!tbvhi_all_finite(transform, 12)) return false;
    double rows[3][3], columns[3][3], inverse[3][3];
    for (unsigned i = 0; i < 9; i++) rows[i / 3][i % 3] = transform[i / 3 * 4 + i % 3];
    for (unsigned i = 0; i < 3; i++) tbvhi_cross(rows[(i + 1) % 3], rows[(i + 2) % 3], columns[i]);
    const double determinant = tbvhi_dot(rows[0], columns[0]);
    if (determinant == 0) return false;
    for (unsigned row = 0; row < 3; row++) {
        for (unsigned column = 0; column < 3; column++) {
            inverse[row][column] = columns[column][row] / determinant;
            if (fabs(inverse[row][column]) > FLT_MAX) return false;
            slot->inverse[row][column] = (float)inverse[row][column];
        }
        slot->inverse[row][3] = transform[4 * row + 3];
    }
    /* The inverse stretches a length by at most the root of the largest row sum of its Gram matrix (Gershgorin). */
    double stretch = 0;
    *condition = 0;
    for (unsigned row = 0; row < 3; row++) {
        double gram = 0, error = 0;
        for (unsigned i = 0; i < 3; i++) {
            gram += fabs(tbvhi_dot(inverse[row], inverse[i]));
            error += fabs(rows[row][i]) * (fabs(inverse[i][0]) + fabs(inverse[i][1]) + fabs(inverse[i][2]));
        }
        stretch = gram > stretch ? gram : stretch;
        *condition = error > *condition ? error : *condition;
    }
    slot->min_scale = (float)(TBVHI_MIN_SCALE_MARGIN / sqrt(stretch));
    memcpy(slot->transform, transform, sizeof slot->transform);
    return *condition < TBVHI_WORST_CONDITION;
}

/* Gives an instance as the world sees it at a time. `outer` is the same for the instance that holds its scene, or NULL.
 * If it differs from the slot, it is put in `buffer`. */
static const tbvhi_instance_slot *tbvhi_instance_in_world(const tbvh_bvh *scene, const tbvhi_instance_slot *slot,
                                                          const tbvhi_instance_slot *outer, float time,
                                                          tbvhi_instance_slot *buffer) {
    if (!outer && !slot->poses) return slot;
    *buffer = tbvhi_instance_when(scene, slot, time);
    if (!outer) return buffer;
    float transform[12];
    double condition;
    tbvhi_compose(outer->transform, buffer->transform, transform);
    (void)tbvhi_invert(transform, buffer, &condition);
    memcpy(buffer->transform, transform, sizeof transform); /* even if it has no inverse */
    buffer->first_path += outer->first_path;
    return buffer;
}

/* ---- A hash map from addresses to pointers, which keeps its entries in the order in which they came ---- */

typedef struct tbvhi_map_entry {
    const void *key;
    void *value;
} tbvhi_map_entry;

/* All zeros is an empty map. The table has twice as many places as there is room for entries, and is probed linearly.
 */
typedef struct tbvhi_map {
    tbvhi_map_entry *entries;
    uint32_t *table; /* indices of entries, or TBVH_NONE */
    uint32_t count, room;
} tbvhi_map;

#define TBVHI_FIRST_MAP_ROOM 16u

/* The place that holds the key's index, or the empty one where it would go. */
TBVHI_INLINE uint32_t *tbvhi_map_place(const tbvhi_map *map, const void *key) {
    const uint32_t mask = 2 * map->room - 1;
    uint32_t at = (uint32_t)((uint64_t)(uintptr_t)key * TBVHI_GOLDEN_RATIO >> 32) & mask;
    while (map->table[at] != TBVH_NONE && map->entries[map->table[at]].key != key) at = (at + 1) & mask;
    return &map->table[at];
}

/* The index of the key's entry, or TBVH_NONE. */
TBVHI_INLINE uint32_t tbvhi_map_find(const tbvhi_map *map, const void *key) {
    return map->count ? *tbvhi_map_place(map, key) : TBVH_NONE;
}

static void tbvhi_release_map(const tbvh_allocator *allocator, tbvhi_map *map) {
    tbvhi_release(allocator, map->entries);
    tbvhi_release(allocator, map->table);
}

static bool tbvhi_grow_map(const tbvh_allocator *allocator, tbvhi_map *map) {
    tbvhi_map larger = {NULL, NULL, map->count, tbvhi_maxu(2 * map->room, TBVHI_FIRST_MAP_ROOM)};
    larger.entries = TBVHI_NEW(allocator, tbvhi_map_entry, larger.room);
    larger.table = TBVHI_NEW(allocator, uint32_t, 2 * (size_t)larger.room);
    if (!larger.entries || !larger.table) {
        tbvhi_release_map(allocator, &larger);
        return false;
    }
    memset(larger.table, 0xff, 2 * (size_t)larger.room * sizeof *larger.table);
    for (uint32_t i = 0; i < map->count; i++) {
        larger.entries[i] = map->entries[i];
        *tbvhi_map_place(&larger, map->entries[i].key) = i;
    }
    tbvhi_release_map(allocator, map);
    *map = larger;
    return true;
}

/* Adds an entry unless the key has one, and returns its index. TBVH_NONE if memory ran out. */
TBVHI_INLINE uint32_t tbvhi_map_add(const tbvh_allocator *allocator, tbvhi_map *map, const void *key, void *value) {
    const uint32_t found = tbvhi_map_find(map, key);
    if (found != TBVH_NONE || (map->count == map->room && !tbvhi_grow_map(allocator, map))) return found;
    const tbvhi_map_entry entry = {key, value};
    map->entries[map->count] = entry;
    *tbvhi_map_place(map, key) = map->count;
    return map->count++;
}

/* ---- A scene's list of BLASes: the distinct trees that its instances use ---- */

static bool tbvhi_can_be_instanced(const tbvh_bvh *bvh, tbvh_layout layout, bool may_nest) {
    return bvh && (may_nest || !tbvhi_kinds[bvh->kind].has_blases) && bvh->options.layout == layout;
}

/* Makes an empty list with room for `capacity` trees. The caller releases it, even if this fails. */
static bool tbvhi_create_blas_list(const tbvh_allocator *allocator, uint32_t capacity, tbvhi_blas_list *blases) {
    memset(blases, 0, sizeof *blases);
    blases->trees = TBVHI_NEW(allocator, tbvh_bvh *, capacity);
    blases->offsets = TBVHI_NEW(allocator, size_t, (size_t)capacity + 1);
    blases->packed_offsets = TBVHI_NEW(allocator, size_t, (size_t)capacity + 1);
    return blases->trees && blases->offsets && blases->packed_offsets;
}

/* The size of the largest top level with that header's key frames and sections that so many instances can need. */
static uint64_t tbvhi_top_level_room(tbvhi_header header, uint32_t instance_count) {
    header.prim_count = instance_count;
    header.node_count = header.slot_count = instance_count + 1;
    return tbvhi_block_size(&header);
}

/* The bytes that a tree takes in a device's buffer. An inner scene gets as many as any update of it can need. */
static uint64_t tbvhi_room_for(const tbvh_bvh *tree) {
    const tbvhi_header *header = tree->block.header;
    const uint64_t room = tree->kind == TBVH_KIND_INSTANCES ? tbvhi_top_level_room(*header, header->prim_count) : 0;
    return room > tree->block.size ? room : tree->block.size;
}

/* Lays the BLASes out in a device's buffer, one after another. They start after the top level's room, so that no BLAS
 * has to be copied again when the instances move. */
static tbvh_status tbvhi_pack_blases(tbvhi_blas_list *blases, const tbvhi_header *top) {
    const bool on_device = tbvhi_layout_of(top) != TBVH_LAYOUT_CPU;
    uint64_t offset = on_device ? tbvhi_top_level_room(*top, top->prim_count) : 0;
    for (uint32_t i = 0; i <= blases->count; i++) {
        if (!tbvhi_is_addressable(offset)) return TBVH_ERROR_TOO_LARGE;
        blases->offsets[i] = blases->packed_offsets[i] = (size_t)offset;
        if (on_device && i < blases->count) offset += tbvhi_room_for(blases->trees[i]);
    }
    return TBVH_OK;
}

static bool tbvhi_same_blases(const tbvhi_blas_list *a, const tbvhi_blas_list *b) {
    return a->trees && a->count == b->count && a->offsets[0] == b->offsets[0] &&
           memcmp(a->trees, b->trees, a->count * sizeof(tbvh_bvh *)) == 0;
}

TBVHI_INLINE tbvh_bvh *tbvhi_tree_in(const tbvhi_map *trees, uint32_t index) {
    return (tbvh_bvh *)trees->entries[index].value;
}

/* Frees the trees of a map that owns them, and the map. */
static void tbvhi_free_trees(const tbvh_allocator *allocator, tbvhi_map *trees) {
    for (uint32_t i = 0; i < trees->count; i++) tbvh_free(tbvhi_tree_in(trees, i));
    tbvhi_release_map(allocator, trees);
}

/* Adds the trees of a list to a map from each tree to itself. An inner scene comes after its own trees. */
static bool tbvhi_map_all_trees(const tbvh_allocator *allocator, const tbvhi_blas_list *blases, tbvhi_map *trees) {
    for (uint32_t i = 0; i < blases->count; i++) {
        tbvh_bvh *tree = blases->trees[i];
        if (tbvhi_map_find(trees, tree) != TBVH_NONE) continue;
        if (!tbvhi_map_all_trees(allocator, &tree->blases, trees) ||
            tbvhi_map_add(allocator, trees, tree, tree) == TBVH_NONE)
            return false;
    }
    return true;
}

/* Makes the list an owner of the tree, and returns its index there. */
static uint32_t tbvhi_add_blas(tbvhi_blas_list *blases, tbvh_bvh *tree) {
    tbvhi_atomic_add(&tree->owners, 1);
    tbvhi_atomic_add(&tree->holders, 1);
    blases->trees[blases->count] = tree;
    return blases->count++;
}

/* Makes `blases` a list of the trees in `used`. Those of `old` come first, in their old order, so that they can keep
 * their offsets in the buffer of a device. Returns each entry's index in the list, in an array that the caller releases
 * like the list, or NULL if memory ran out. */
static uint32_t *tbvhi_order_blases(const tbvh_allocator *allocator, const tbvhi_blas_list *old, const tbvhi_map *used,
                                    tbvhi_blas_list *blases) {
    uint32_t *indices =
        tbvhi_create_blas_list(allocator, used->count, blases) ? TBVHI_NEW(allocator, uint32_t, used->count) : NULL;
    if (!indices) return NULL;
    memset(indices, 0xff, used->count * sizeof *indices);
    for (uint32_t i = 0; i < old->count; i++) {
        const uint32_t found = tbvhi_map_find(used, old->trees[i]);
        if (found != TBVH_NONE) indices[found] = tbvhi_add_blas(blases, tbvhi_tree_in(used, found));
    }
    for (uint32_t i = 0; i < used->count; i++)
        if (indices[i] == TBVH_NONE) indices[i] = tbvhi_add_blas(blases, tbvhi_tree_in(used, i));
    return indices;
}

/* Makes the list for a scene's new instances, and sets `blas` in their slots. The caller releases the list, whatever
 * the status. */
static tbvh_status tbvhi_collect_blases(const tbvh_bvh *scene, const tbvh_instance *instances,
                                        tbvhi_instance_slot *slots, uint32_t count, tbvhi_blas_list *blases) {
    const tbvh_allocator *allocator = &scene->options.allocator;
    tbvhi_map used = {NULL, NULL, 0, 0};
    bool allocated = true;
    for (uint32_t i = 0; i < count && allocated; i++) {
        tbvh_bvh *tree = instances[i].bvh;
        slots[i].blas = tree ? tbvhi_map_add(allocator, &used, tree, tree) : TBVH_NONE;
        allocated = !tree || slots[i].blas != TBVH_NONE;
    }
    const tbvhi_blas_list *old = scene->options.editable ? tbvhi_device_list(scene) : &scene->blases;
    uint32_t *indices = allocated ? tbvhi_order_blases(allocator, old, &used, blases) : NULL;
    for (uint32_t i = 0; i < count && indices; i++)
        if (slots[i].blas != TBVH_NONE) slots[i].blas = indices[slots[i].blas];
    tbvhi_release(allocator, indices);
    tbvhi_release_map(allocator, &used);
    return indices ? TBVH_OK : TBVH_ERROR_MEMORY;
}

/* ---- Splitting an instance's key frames into poses ---- */

/* The iteration doubles its correct digits at each step, once it has evened out the scales. */
#define TBVHI_POLAR_STEPS 32u
#define TBVHI_POLAR_TOLERANCE 1e-16

/* Turns a matrix into the orthogonal one that is nearest to it, by averaging it with its inverse transpose again and
 * again (Higham 1986). Returns the sign of its determinant. */
static double tbvhi_orthogonalize(double rows[3][3]) {
    double determinant = 0, change = 1;
    for (unsigned step = 0; step < TBVHI_POLAR_STEPS && change > TBVHI_POLAR_TOLERANCE; step++) {
        double cofactors[3][3], size = 0, cofactor_size = 0;
        for (unsigned i = 0; i < 3; i++) {
            tbvhi_cross(rows[(i + 1) % 3], rows[(i + 2) % 3], cofactors[i]);
            size += tbvhi_dot(rows[i], rows[i]);
            cofactor_size += tbvhi_dot(cofactors[i], cofactors[i]);
        }
        determinant = tbvhi_dot(rows[0], cofactors[0]);
        const double balance = sqrt(sqrt(cofactor_size / size) / fabs(determinant));
        change = 0;
        for (unsigned i = 0; i < 9; i++) {
            double *entry = &rows[i / 3][i % 3];
            const double own = balance * *entry, inverse = cofactors[i / 3][i % 3] / (balance * determinant);
            *entry = (own + inverse) / 2;
            change += (own - inverse) * (own - inverse);
        }
    }
    return determinant < 0 ? -1 : 1;
}

/* Each row below is the quaternion times four of its own components. The largest of those loses no digits. */
static void tbvhi_quaternion_of(double r[3][3], double quaternion[4]) {
    const double rows[4][4] = {
        {1 + r[0][0] - r[1][1] - r[2][2], r[0][1] + r[1][0], r[0][2] + r[2][0], r[2][1] - r[1][2]},
        {r[0][1] + r[1][0], 1 - r[0][0] + r[1][1] - r[2][2], r[1][2] + r[2][1], r[0][2] - r[2][0]},
        {r[0][2] + r[2][0], r[1][2] + r[2][1], 1 - r[0][0] - r[1][1] + r[2][2], r[1][0] - r[0][1]},
        {r[2][1] - r[1][2], r[0][2] - r[2][0], r[1][0] - r[0][1], 1 + r[0][0] + r[1][1] + r[2][2]}};
    unsigned best = 0;
    for (unsigned i = 1; i < 4; i++) best = rows[i][i] > rows[best][best] ? i : best;
    for (unsigned i = 0; i < 4; i++) quaternion[i] = rows[best][i] / (2 * sqrt(rows[best][best]));
}

/* The transform must be invertible. Returns -1 if it mirrors, which the scale then does, and otherwise 1. */
static double tbvhi_decompose(const float transform[12], tbvhi_pose *pose) {
    double rotation[3][3], scale[3][3] = {{0, 0, 0}, {0, 0, 0}, {0, 0, 0}}, quaternion[4];
    for (unsigned i = 0; i < 9; i++) rotation[i / 3][i % 3] = transform[i / 3 * 4 + i % 3];
    const double sign = tbvhi_orthogonalize(rotation);
    for (unsigned row = 0; row < 3; row++) {
        tbvhi_scale(rotation[row], sign, rotation[row]);
        for (unsigned i = 0; i < 9; i++) scale[i / 3][i % 3] += rotation[row][i / 3] * transform[4 * row + i % 3];
    }
    tbvhi_quaternion_of(rotation, quaternion);
    memset(pose, 0, sizeof *pose);
    for (unsigned i = 0; i < 4; i++) pose->rotation[i] = (float)quaternion[i];
    for (unsigned i = 0; i < 3; i++) {
        pose->translation[i] = transform[4 * i + 3];
        pose->diagonal[i] = tbvhi_saturate(scale[i][i]);
        pose->shear[i] = tbvhi_saturate(scale[(i + 1) % 3][(i + 2) % 3]);
    }
    return sign;
}

/* Of the two quaternions of the next rotation, takes the nearer, and gives the angle to it. */
static void tbvhi_turn_short_way(tbvhi_pose *pose, tbvhi_pose *next) {
    double dot = 0, apart = 0;
    for (unsigned i = 0; i < 4; i++) dot += (double)pose->rotation[i] * next->rotation[i];
    for (unsigned i = 0; i < 4; i++) {
        if (dot < 0) next->rotation[i] = -next->rotation[i];
        apart += ((double)next->rotation[i] - pose->rotation[i]) * ((double)next->rotation[i] - pose->rotation[i]);
    }
    pose->angle = (float)(2 * asin(sqrt(apart) / 2));
}

/* Makes the poses of a motion. False if a key frame is singular or not finite, or if only some mirror. */
static bool tbvhi_make_poses(const tbvh_motion *motion, tbvhi_pose *poses) {
    double first_sign = 0;
    for (size_t i = 0; i < motion->key_frame_count; i++) {
        tbvhi_instance_slot slot;
        double condition;
        if (!tbvhi_invert(motion->transforms + 12 * i, &slot, &condition)) return false;
        const double sign = tbvhi_decompose(slot.transform, &poses[i]);
        if (i == 0) first_sign = sign;
        if (sign != first_sign) return false;
        if (i > 0) tbvhi_turn_short_way(&poses[i - 1], &poses[i]);
    }
    return true;
}

/* ---- Scenes of scenes: their levels, and the numbers of their paths ----
 *
 * A scene's `most_levels` is above that of each scene in it, and does not change while another holds it. So no walk
 * passes TBVH_MAX_LEVELS, and no scene holds itself, whatever updates are still to come. */

/* A kernel compares two paths as signed numbers. */
#define TBVHI_MAX_PATHS 0x7fffffffu

/* The `levels` of a header whose scene has these BLASes. */
static uint32_t tbvhi_levels_above(const tbvhi_blas_list *blases) {
    uint32_t inner = 0;
    for (uint32_t i = 0; i < blases->count; i++) inner = tbvhi_maxu(inner, blases->trees[i]->most_levels);
    return inner ? inner + 1 : 0;
}

/* Sets the paths in the header and in the slots, of which instance i has slots[order[i]], or slots[i] without `order`.
 */
static tbvh_status tbvhi_number_paths(tbvhi_header *header, const tbvhi_blas_list *blases, tbvhi_instance_slot *slots,
                                      const uint32_t *order) {
    header->levels = tbvhi_levels_above(blases);
    header->format = (header->format & ~TBVHI_HAS_SCENES) | (header->levels ? TBVHI_HAS_SCENES : 0);
    uint64_t paths = 0;
    for (uint32_t i = 0; i < header->prim_count; i++) {
        tbvhi_instance_slot *slot = &slots[order ? order[i] : i];
        slot->first_path = (uint32_t)paths;
        slot->inner_paths = (uint32_t)paths - i;
        paths += header->levels && slot->blas != TBVH_NONE ? tbvhi_path_count(blases->trees[slot->blas]) : 1;
    }
    header->path_count = header->levels ? (uint32_t)paths : 0;
    return header->levels > TBVH_MAX_LEVELS || paths > TBVHI_MAX_PATHS ? TBVH_ERROR_NESTING : TBVH_OK;
}

/* Called when a scene has a new block and a new list of BLASes. */
static void tbvhi_note_contents(tbvh_bvh *scene) {
    if (!tbvhi_atomic_get(&scene->holders)) scene->most_levels = tbvhi_levels(scene);
    scene->holds_shapes = scene->holds_splits = false;
    bool only_triangles = true;
    for (uint32_t i = 0; i < scene->blases.count; i++) {
        scene->holds_shapes |= tbvh_has_shapes(scene->blases.trees[i]);
        scene->holds_splits |= tbvhi_has_splits(scene->blases.trees[i]);
        only_triangles &= tbvhi_sees_only_triangles(scene->blases.trees[i], ~0u);
    }
    scene->mask_of_other_kinds = 0;
    for (uint32_t i = 0; i < scene->block.header->prim_count && !only_triangles; i++) {
        const tbvhi_instance_slot *slot = tbvhi_slot_of(scene, i);
        if (slot->mask && slot->blas != TBVH_NONE && !tbvhi_sees_only_triangles(tbvhi_blas_of(scene, slot), ~0u))
            scene->mask_of_other_kinds |= slot->mask;
    }
}

/* ---- The box of a tree under a transform ----
 *
 * The box around a rotated box is mostly empty. The box around the tree's largest nodes, each rotated, is much tighter,
 * so fewer rays enter it for nothing. Those nodes' boxes are the tree's outline. */

#define TBVHI_OUTLINE_BOXES 32u

/* Boxes that between them hold all of a tree, in rows as in a tbvhi_node. They are read four at a time, so copies of
 * the first box round `count` up to a multiple of four. */
typedef struct tbvhi_outline {
    float planes[6][TBVHI_OUTLINE_BOXES];
    unsigned count;
} tbvhi_outline;

/* Starts with the root's box, and replaces the largest by those of its children for as long as there is room. Returns
 * the number of boxes. */
static unsigned tbvhi_cut_tree(const tbvh_bvh *tree, tbvhi_bounds boxes[TBVHI_OUTLINE_BOXES]) {
    uint32_t links[TBVHI_OUTLINE_BOXES] = {0};
    float areas[TBVHI_OUTLINE_BOXES] = {0.0f}; /* below 0 for leaves */
    unsigned count = 1;
    boxes[0] = tbvhi_bounds_from_box(&tree->block.header->bounds);
    while (count > 0 && count - 1 + tree->layout->width <= TBVHI_OUTLINE_BOXES) {
        unsigned largest = 0;
        for (unsigned i = 1; i < count; i++) largest = areas[i] > areas[largest] ? i : largest;
        if (tbvhi_is_leaf(links[largest])) break;
        tbvhi_node buffer;
        const tbvhi_node *node = tbvhi_read_node(tree, links[largest], &buffer);
        const tbvhi_bounds parent = boxes[largest];
        count--;
        boxes[largest] = boxes[count];
        links[largest] = links[count];
        areas[largest] = areas[count];
        for (unsigned child = 0; child < tree->layout->width; child++) {
            boxes[count] = tbvhi_bounds_intersection(tbvhi_child_bounds(node, child), parent);
            links[count] = node->links[child];
            areas[count] = tbvhi_is_leaf(links[count]) ? -1.0f : tbvhi_bounds_area(boxes[count]);
            count += links[count] != TBVHI_NO_CHILD && !tbvhi_bounds_is_empty(boxes[count]);
        }
    }
    return count;
}

/* A moving tree gives only the children of its root, as they are at a time. */
static unsigned tbvhi_cut_moving_tree(const tbvh_bvh *tree, float time, tbvhi_bounds boxes[TBVHI_OUTLINE_BOXES]) {
    tbvhi_node buffer;
    const tbvhi_node *root = tbvhi_node_at(tree, 0, tbvhi_moment_of(tree, time), &buffer);
    unsigned count = 0;
    for (unsigned child = 0; child < tree->layout->width; child++) {
        boxes[count] = tbvhi_child_bounds(root, child);
        count += root->links[child] != TBVHI_NO_CHILD && !tbvhi_bounds_is_empty(boxes[count]);
    }
    return count;
}

static void tbvhi_make_outline(const tbvh_bvh *tree, float time, tbvhi_outline *outline) {
    tbvhi_bounds boxes[TBVHI_OUTLINE_BOXES];
    const unsigned count =
        tree->block.header->key_frames ? tbvhi_cut_moving_tree(tree, time, boxes) : tbvhi_cut_tree(tree, boxes);
    outline->count = (count + 3) / 4 * 4;
    for (unsigned i = 0; i < outline->count; i++) {
        const tbvh_box box = tbvhi_bounds_to_box(boxes[i < count ? i : 0]);
        for (size_t axis = 0; axis < 3; axis++) {
            outline->planes[2 * axis][i] = box.lo[axis];
            outline->planes[2 * axis + 1][i] = box.hi[axis];
        }
    }
}

/* The largest dot product of (x, y, z) with a point of the outline. */
TBVHI_INLINE float tbvhi_outline_extent(const tbvhi_outline *outline, float x, float y, float z) {
    const float *xs = outline->planes[x > 0], *ys = outline->planes[2 + (y > 0)], *zs = outline->planes[4 + (z > 0)];
    tbvhi_f4 most = tbvhi_f4_splat(-FLT_MAX);
    for (unsigned i = 0; i < outline->count; i += 4) {
        const tbvhi_f4 xy =
            tbvhi_f4_add(tbvhi_f4_scale(tbvhi_f4_load(xs + i), x), tbvhi_f4_scale(tbvhi_f4_load(ys + i), y));
        most = tbvhi_f4_max(most, tbvhi_f4_add(xy, tbvhi_f4_scale(tbvhi_f4_load(zs + i), z)));
    }
    return tbvhi_maxf(tbvhi_maxf(tbvhi_f4_lane(most, 0), tbvhi_f4_lane(most, 1)),
                      tbvhi_maxf(tbvhi_f4_lane(most, 2), tbvhi_f4_lane(most, 3)));
}

/* The instance's box in the world: that of tbvhi_world_box, shrunk to the outline on each axis where the dot products
 * cannot overflow. The outline's margin is at least what `slack` adds there, plus the rounding of those products. */
static tbvh_box tbvhi_instance_box(const tbvh_bvh *tree, const float transform[12], const tbvhi_outline *outline,
                                   double slack) {
    const tbvhi_header *header = tree->block.header;
    tbvh_box box = tbvhi_world_box(&header->bounds, transform, slack);
    for (size_t axis = 0; axis < 3 && outline->count > 0; axis++) {
        const float *row = transform + 4 * axis;
        const double reach = ((double)fabsf(row[0]) + fabsf(row[1]) + fabsf(row[2])) * header->magnitude;
        if (reach > FLT_MAX / 2) continue;
        /* The last term covers products that underflow. */
        const double margin =
            (slack + TBVHI_TRANSFORM_ERROR) * reach + TBVHI_ROUNDING * (double)fabsf(row[3]) + 4 * FLT_MIN;
        const double below = tbvhi_outline_extent(outline, -row[0], -row[1], -row[2]) + margin;
        const double above = tbvhi_outline_extent(outline, row[0], row[1], row[2]) + margin;
        box.lo[axis] = tbvhi_maxf(box.lo[axis], tbvhi_saturate(row[3] - below));
        box.hi[axis] = tbvhi_minf(box.hi[axis], tbvhi_saturate(row[3] + above));
    }
    return box;
}

/* ---- The boxes of an instance in the key frames of its scene ----
 *
 * Between two of them the blended box must hold the instance, which may turn, and have other key frames, as may its
 * tree. So the instance is bounded at each of those times, and at more while it turns. From one such sample to the
 * next, a point strays from a straight line by at most an eighth of its acceleration times the square of the step. Both
 * boxes are then widened by the most that any sample sticks out of their blend. */

/* A scene gets a key frame for each turn by the first angle, and a sample for each by the second. */
#define TBVHI_TURN_PER_FRAME 0.55
#define TBVHI_TURN_PER_SAMPLE 0.2
/* Each key frame costs a scene all its nodes again, so it has at most this many. */
#define TBVHI_MAX_SCENE_FRAMES 17u

/* The length of a vector whose components are all 1, rounded up. */
#define TBVHI_ROOT_3 1.7321

/* The angle that an instance turns in the whole time, at its fastest. */
static double tbvhi_turn_rate(const tbvhi_pose *poses, const tbvhi_instance_slot *slot) {
    const uint32_t steps = tbvhi_pose_count(slot) - 1;
    float angle = 0.0f;
    for (uint32_t i = 0; i < steps; i++) angle = tbvhi_maxf(angle, poses[tbvhi_first_pose(slot) + i].angle);
    return 2.0 * angle * steps;
}

/* The key frames that suit a moving instance: its own, and evenly more between them if it turns. */
static uint32_t tbvhi_frames_wanted(const tbvhi_pose *poses, const tbvhi_instance_slot *slot) {
    const uint32_t steps = tbvhi_pose_count(slot) - 1;
    return steps * (1 + (uint32_t)(tbvhi_turn_rate(poses, slot) / steps / TBVHI_TURN_PER_FRAME)) + 1;
}

/* The greatest speed of a corner of a tree's outline. */
static double tbvhi_outline_speed(const tbvh_bvh *tree) {
    const uint32_t frames = tbvhi_frame_count(tree->block.header);
    double step = 0;
    for (uint32_t frame = 1; frame < frames; frame++) {
        tbvhi_node buffers[2];
        const tbvhi_node *before = tbvhi_read_frame(tree, 0, frame - 1, &buffers[0]),
                         *after = tbvhi_read_frame(tree, 0, frame, &buffers[1]);
        for (unsigned child = 0; child < tree->layout->width; child++)
            for (unsigned row = 0; row < 6 && !tbvhi_bounds_is_empty(tbvhi_child_bounds(after, child)) &&
                                   after->links[child] != TBVHI_NO_CHILD;
                 row++)
                step = fmax(step, fabs((double)after->planes[row][child] - before->planes[row][child]));
    }
    return TBVHI_ROOT_3 * step * (frames - 1);
}

typedef struct tbvhi_mover {
    const tbvh_bvh *tree;
    const tbvhi_outline *outline; /* of a tree that does not move */
    const tbvhi_instance_slot *slot;
    const tbvhi_pose *poses;
    double slack; /* for tbvhi_instance_box */
    double turn_rate, acceleration;
    double error[3]; /* what rounding the time and the translation can add, on each axis */
} tbvhi_mover;

/* A bound on how much the scale of `pose`, less that of `other`, can stretch a vector: its largest sum of a row. */
static double tbvhi_stretch(const tbvhi_pose *pose, const tbvhi_pose *other) {
    double most = 0;
    for (unsigned i = 0; i < 3; i++) {
        double sum = fabs((double)pose->diagonal[i] - other->diagonal[i]);
        for (unsigned j = 1; j < 3; j++) sum += fabs((double)pose->shear[(i + j) % 3] - other->shear[(i + j) % 3]);
        most = fmax(most, sum);
    }
    return most;
}

/* Fills in the last three members. A point of the tree is at T + R S p, and all four of those change. */
static void tbvhi_measure_motion(tbvhi_mover *mover, double tree_speed) {
    const tbvhi_pose none = {{0, 0, 0, 0}, {0, 0, 0}, 0, {0, 0, 0, 0}, {0, 0, 0, 0}};
    const uint32_t steps = tbvhi_pose_count(mover->slot) - 1;
    double scale = 0, scale_rate = 0, shifts[3] = {0, 0, 0};
    for (uint32_t i = 0; i < steps; i++) {
        const tbvhi_pose *pose = &mover->poses[tbvhi_first_pose(mover->slot) + i];
        scale = fmax(scale, fmax(tbvhi_stretch(pose, &none), tbvhi_stretch(pose + 1, &none)));
        scale_rate = fmax(scale_rate, tbvhi_stretch(pose, pose + 1) * steps);
        for (unsigned axis = 0; axis < 3; axis++) {
            const double from = pose[0].translation[axis], to = pose[1].translation[axis];
            shifts[axis] = fmax(shifts[axis], fmax(fabs(from), fabs(to)) + fabs(to - from) * steps);
        }
    }
    for (size_t i = 0; i < 12 && steps == 0; i++) scale += i % 4 < 3 ? fabsf(mover->slot->transform[i]) : 0.0f;
    const double reach = TBVHI_ROOT_3 * mover->tree->block.header->magnitude,
                 turn = tbvhi_turn_rate(mover->poses, mover->slot);
    const double inner_speed = scale_rate * reach + scale * tree_speed;
    mover->turn_rate = turn;
    mover->acceleration = turn * turn * scale * reach + 2 * turn * inner_speed + 2 * scale_rate * tree_speed;
    for (unsigned axis = 0; axis < 3; axis++)
        mover->error[axis] = TBVHI_PAD * (shifts[axis] + (1 + turn) * scale * reach + inner_speed);
}

static tbvh_box tbvhi_box_when(const tbvhi_mover *mover, double time) {
    float transform[12];
    memcpy(transform, mover->slot->transform, sizeof transform);
    if (mover->slot->poses) {
        const tbvhi_pose pose = tbvhi_pose_at(mover->poses, mover->slot, (float)time);
        tbvhi_pose_transform(&pose, transform);
    }
    if (!mover->tree->block.header->key_frames)
        return tbvhi_instance_box(mover->tree, transform, mover->outline, mover->slack);
    tbvhi_outline outline;
    tbvhi_make_outline(mover->tree, (float)time, &outline);
    return tbvhi_instance_box(mover->tree, transform, &outline, mover->slack);
}

/* The first of so many evenly spaced key frames that comes clearly after a time. */
static double tbvhi_next_key_time(double time, uint32_t key_frames) {
    return key_frames < 2 ? 1 : (floor(time * (key_frames - 1) + TBVHI_ROUNDING) + 1) / (key_frames - 1);
}

/* Gives how far the instance sticks out below and above the blend of two boxes, which it has at the times `from` and
 * `to`. */
static void tbvhi_measure_overhang(const tbvhi_mover *mover, const tbvh_box ends[2], double from, double to,
                                   double overhang[2][3]) {
    double longest_step = 0;
    memset(overhang, 0, 2 * sizeof *overhang);
    for (double time = from; time < to;) {
        double next = fmin(tbvhi_next_key_time(time, tbvhi_pose_count(mover->slot)),
                           tbvhi_next_key_time(time, mover->tree->block.header->key_frames));
        next = fmin(fmin(next, to), time + TBVHI_TURN_PER_SAMPLE / (mover->turn_rate + FLT_MIN));
        longest_step = fmax(longest_step, next - time);
        time = next;
        if (time >= to) break;
        const tbvh_box box = tbvhi_box_when(mover, time);
        const double share = (time - from) / (to - from);
        for (unsigned axis = 0; axis < 3; axis++) {
            overhang[0][axis] =
                fmax(overhang[0][axis], ends[0].lo[axis] * (1 - share) + ends[1].lo[axis] * share - box.lo[axis]);
            overhang[1][axis] =
                fmax(overhang[1][axis], box.hi[axis] - ends[0].hi[axis] * (1 - share) - ends[1].hi[axis] * share);
        }
    }
    for (unsigned i = 0; i < 6; i++)
        overhang[i / 3][i % 3] += mover->acceleration * longest_step * longest_step / 8 + mover->error[i % 3];
}

/* Gives the instance a box for each of its scene's key frames. */
static void tbvhi_sweep_instance(const tbvhi_mover *mover, uint32_t frames, tbvh_box *boxes) {
    for (uint32_t frame = 0; frame < frames; frame++) boxes[frame] = tbvhi_box_when(mover, frame / (frames - 1.0));
    if (!tbvhi_box_is_usable(boxes)) return;
    double before[2][3] = {{0, 0, 0}, {0, 0, 0}}, after[2][3];
    for (uint32_t frame = 0; frame < frames; frame++) {
        if (frame + 1 < frames)
            tbvhi_measure_overhang(mover, boxes + frame, frame / (frames - 1.0), (frame + 1) / (frames - 1.0), after);
        for (unsigned axis = 0; axis < 3; axis++) {
            boxes[frame].lo[axis] = tbvhi_saturate(boxes[frame].lo[axis] - fmax(before[0][axis], after[0][axis]));
            boxes[frame].hi[axis] = tbvhi_saturate(boxes[frame].hi[axis] + fmax(before[1][axis], after[1][axis]));
        }
        memcpy(before, after, sizeof before);
    }
}

/* ---- Where the BLASes of an editable scene lie in a device's buffer ----
 *
 *     | top level | spare | tree 0 | hole | tree 3 | tree 1 | hole ... |
 *     0                   top_room                                     offsets[count]
 *
 * A tree stays where it is, unless the top level's room grows over it. The others go into the first hole that holds
 * them. Holes are not stored: they are whatever the trees that stay leave free. */

/* The top level's room and the buffer grow by at least one part in this many. */
#define TBVHI_GROWTH_SHARE 2u

/* The top level gets room for this many instances besides, so that a small one seldom grows. */
#define TBVHI_SPARE_INSTANCES 64u

/* No BLAS has this offset, as the top level is there. */
#define TBVHI_UNPLACED 0u

/* The holes in order of their starts. `longest` is a binary heap in shape: entry `leaves + i` is the length of hole i,
 * and entry k below `leaves` is the larger of entries 2k and 2k + 1. So a search from entry 1 finds the first hole of
 * any length in a logarithmic time. */
typedef struct tbvhi_holes {
    uint64_t *starts, *longest;
    size_t leaves; /* a power of two */
} tbvhi_holes;

static void tbvhi_set_hole(tbvhi_holes *holes, size_t hole, uint64_t start, uint64_t length) {
    holes->starts[hole] = start;
    size_t entry = holes->leaves + hole;
    for (holes->longest[entry] = length; entry > 1; entry /= 2) {
        const uint64_t own = holes->longest[entry], sibling = holes->longest[entry ^ 1];
        holes->longest[entry / 2] = own > sibling ? own : sibling;
    }
}

/* There is a hole before each tree that has an offset, and one without end after them all. `keys` has room for one key
 * a tree. */
static void tbvhi_find_holes(const tbvhi_blas_list *blases, uint64_t *keys, tbvhi_holes *holes) {
    uint32_t placed = 0;
    for (uint32_t i = 0; i < blases->count; i++)
        if (blases->offsets[i] != TBVHI_UNPLACED)
            keys[placed++] = tbvhi_long_key((uint32_t)(blases->offsets[i] / TBVHI_QUAD_BYTES), i);
    tbvhi_sort_long_keys(keys, placed);
    memset(holes->longest, 0, 2 * holes->leaves * sizeof *holes->longest);
    uint64_t start = blases->top_room;
    for (uint32_t hole = 0; hole < placed; hole++) {
        const uint32_t i = tbvhi_long_key_index(keys[hole]);
        tbvhi_set_hole(holes, hole, start, blases->offsets[i] - start);
        start = blases->offsets[i] + blases->trees[i]->block.size;
    }
    tbvhi_set_hole(holes, placed, start, UINT64_MAX - start);
}

/* Takes `size` bytes from the start of the first hole that has them, and returns their offset. */
static uint64_t tbvhi_take_from_holes(tbvhi_holes *holes, uint64_t size) {
    size_t entry = 1;
    while (entry < holes->leaves) entry = 2 * entry + (holes->longest[2 * entry] < size);
    const uint64_t start = holes->starts[entry - holes->leaves];
    tbvhi_set_hole(holes, entry - holes->leaves, start + size, holes->longest[entry] - size);
    return start;
}

/* Gives an offset to each tree that has none. */
static tbvh_status tbvhi_fill_holes(const tbvh_allocator *allocator, tbvhi_blas_list *blases) {
    tbvhi_holes holes = {NULL, NULL, (size_t)2 << tbvhi_highest_bit(blases->count | 1u)};
    holes.starts = TBVHI_NEW(allocator, uint64_t, holes.leaves);
    holes.longest = TBVHI_NEW(allocator, uint64_t, 2 * holes.leaves);
    uint64_t *keys = TBVHI_NEW(allocator, uint64_t, blases->count);
    tbvh_status status = holes.starts && holes.longest && keys ? TBVH_OK : TBVH_ERROR_MEMORY;
    if (status == TBVH_OK) tbvhi_find_holes(blases, keys, &holes);
    for (uint32_t i = 0; i < blases->count && status == TBVH_OK; i++) {
        if (blases->offsets[i] != TBVHI_UNPLACED) continue;
        const uint64_t size = blases->trees[i]->block.size, offset = tbvhi_take_from_holes(&holes, size);
        if (!tbvhi_is_addressable(offset + size)) status = TBVH_ERROR_TOO_LARGE;
        blases->offsets[i] = (size_t)offset;
    }
    tbvhi_release(allocator, holes.starts);
    tbvhi_release(allocator, holes.longest);
    tbvhi_release(allocator, keys);
    return status;
}

/* The new size of something that has `size` bytes. It becomes `ample` if it must grow and that can be addressed. */
static size_t tbvhi_grown(size_t size, uint64_t needed, uint64_t ample) {
    if (needed <= size) return size;
    return (size_t)(ample > needed && tbvhi_is_addressable(ample) ? ample : needed);
}

/* Leaves their old offsets to the trees that can stay, and returns how many those are. The trees that were in the old
 * list come first in the new one, in the same order. */
static uint32_t tbvhi_keep_offsets(const tbvhi_blas_list *old, tbvhi_blas_list *blases) {
    uint32_t kept = 0;
    for (uint32_t i = 0; i < blases->count; i++) blases->offsets[i] = TBVHI_UNPLACED;
    for (uint32_t i = 0, next = 0; i < old->count && next < blases->count; i++) {
        if (old->trees[i] != blases->trees[next]) continue;
        if (old->offsets[i] >= blases->top_room) {
            blases->offsets[next] = old->offsets[i];
            kept++;
        }
        next++;
    }
    return kept;
}

/* Moves the trees of a list that has been packed, if its scene is editable. `old` is the list that it replaces, which
 * is all zeros in a new scene. */
static tbvh_status tbvhi_place_blases(const tbvh_options *options, const tbvhi_blas_list *old, const tbvhi_header *top,
                                      tbvhi_blas_list *blases) {
    if (!options->editable || options->layout == TBVH_LAYOUT_CPU) return TBVH_OK;
    const uint32_t instance_count = top->prim_count;
    const uint32_t ample_count = instance_count + instance_count / TBVHI_GROWTH_SHARE + TBVHI_SPARE_INSTANCES;
    blases->top_room =
        tbvhi_grown(old->top_room, tbvhi_top_level_room(*top, instance_count), tbvhi_top_level_room(*top, ample_count));
    if (tbvhi_keep_offsets(old, blases) < blases->count) {
        const tbvh_status status = tbvhi_fill_holes(&options->allocator, blases);
        if (status != TBVH_OK) return status;
    }
    size_t end = blases->top_room;
    for (uint32_t i = 0; i < blases->count; i++) {
        const size_t tree_end = blases->offsets[i] + blases->trees[i]->block.size;
        end = tree_end > end ? tree_end : end;
    }
    const size_t size = old->offsets ? old->offsets[old->count] : 0;
    blases->offsets[blases->count] =
        tbvhi_grown(size, end, tbvhi_align_section((uint64_t)size + size / TBVHI_GROWTH_SHARE));
    return TBVH_OK;
}

/* ---- The trees of a scene of scenes in a device's buffer ----
 *
 * On a device, an instance names its tree by an offset that only the outermost scene can give. So that scene lists all
 * the distinct trees below it, its residents. An inner scene is there as its `top_level`: a tree that has just its
 * block, and so outlives its updates. Copies of those blocks with the right offsets are made when a segment is first
 * asked for, so that a scene which is only ever an inner one does not pay for them. */

/* `inner_offsets` has an entry for each resident, which is 0 unless that is a top level. Then it is the index of this
 * many more, and after them the offset of each of its BLASes in quads. */
#define TBVHI_INNER_BLAS_COUNT 0u
#define TBVHI_INNER_COPY_START 1u /* in `copies`, in quads */
#define TBVHI_INNER_FIELDS 2u

/* Gives the tree that will own a new block of the scene, or NULL in the CPU layout, which needs none. */
static tbvh_status tbvhi_create_top_level(const tbvh_bvh *scene, tbvh_bvh **out) {
    const bool on_device = scene->options.layout != TBVH_LAYOUT_CPU;
    *out = on_device ? tbvhi_create(&scene->options, TBVH_KIND_INSTANCES) : NULL;
    return on_device && !*out ? TBVH_ERROR_MEMORY : TBVH_OK;
}

TBVHI_INLINE tbvh_bvh *tbvhi_resident_of(tbvh_bvh *tree) { return tree->top_level ? tree->top_level : tree; }

/* `trees` maps all the trees below a scene. `residents` maps their residents in the same order, and `indices` gives the
 * positions of those in the list. */
typedef struct tbvhi_directory {
    tbvhi_map trees, residents;
    uint32_t *indices;
} tbvhi_directory;

static size_t tbvhi_resident_offset(const tbvhi_directory *directory, const tbvhi_blas_list *residents,
                                    const tbvh_bvh *tree) {
    return residents->offsets[directory->indices[tbvhi_map_find(&directory->trees, tree)]];
}

/* Makes the list, whose trees have no offsets yet. */
static bool tbvhi_list_residents(const tbvh_allocator *allocator, const tbvhi_blas_list *old,
                                 const tbvhi_blas_list *blases, tbvhi_directory *directory,
                                 tbvhi_blas_list *residents) {
    bool allocated = tbvhi_map_all_trees(allocator, blases, &directory->trees);
    for (uint32_t i = 0; i < directory->trees.count && allocated; i++) {
        tbvh_bvh *resident = tbvhi_resident_of(tbvhi_tree_in(&directory->trees, i));
        allocated = tbvhi_map_add(allocator, &directory->residents, resident, resident) != TBVH_NONE;
    }
    if (allocated) directory->indices = tbvhi_order_blases(allocator, old, &directory->residents, residents);
    return directory->indices != NULL;
}

static tbvh_status tbvhi_note_inner_offsets(const tbvh_allocator *allocator, const tbvhi_directory *directory,
                                            tbvhi_blas_list *residents) {
    size_t length = residents->count;
    for (uint32_t i = 0; i < residents->count; i++)
        length += TBVHI_INNER_FIELDS + tbvhi_tree_in(&directory->trees, i)->blases.count;
    uint32_t *entries = residents->inner_offsets = TBVHI_NEW(allocator, uint32_t, length);
    if (!entries) return TBVH_ERROR_MEMORY;
    uint32_t next = residents->count, copied = 0;
    for (uint32_t i = 0; i < residents->count; i++) {
        const tbvh_bvh *tree = tbvhi_tree_in(&directory->trees, i);
        entries[directory->indices[i]] = tree->top_level ? next : 0;
        if (!tree->top_level) continue;
        entries[next + TBVHI_INNER_BLAS_COUNT] = tree->blases.count;
        entries[next + TBVHI_INNER_COPY_START] = copied;
        next += TBVHI_INNER_FIELDS;
        copied += (uint32_t)(tree->block.size / TBVHI_QUAD_BYTES);
        for (uint32_t blas = 0; blas < tree->blases.count; blas++)
            entries[next++] =
                (uint32_t)(tbvhi_resident_offset(directory, residents, tree->blases.trees[blas]) / TBVHI_QUAD_BYTES);
    }
    return TBVH_OK;
}

static tbvh_status tbvhi_pack_and_place(const tbvh_options *options, const tbvhi_blas_list *old,
                                        const tbvhi_header *top, tbvhi_blas_list *list) {
    const tbvh_status status = tbvhi_pack_blases(list, top);
    return status == TBVH_OK ? tbvhi_place_blases(options, old, top, list) : status;
}

/* Gives the BLASes of a new top level their offsets, and makes its residents if it needs them. `old` is the device's
 * list that they replace. The caller releases `residents`, which starts as all zeros, whatever the status. */
static tbvh_status tbvhi_lay_out_trees(const tbvh_options *options, const tbvhi_blas_list *old, const tbvhi_header *top,
                                       tbvhi_blas_list *blases, tbvhi_blas_list *residents) {
    if (!top->levels || options->layout == TBVH_LAYOUT_CPU) return tbvhi_pack_and_place(options, old, top, blases);
    const tbvh_allocator *allocator = &options->allocator;
    const tbvhi_blas_list none = {NULL, NULL, NULL, 0, 0, NULL, NULL};
    if (!options->editable) old = &none; /* Its order then follows from the instances alone. */
    tbvhi_directory directory = {{NULL, NULL, 0, 0}, {NULL, NULL, 0, 0}, NULL};
    tbvh_status status = tbvhi_list_residents(allocator, old, blases, &directory, residents)
                             ? tbvhi_pack_and_place(options, old, top, residents)
                             : TBVH_ERROR_MEMORY;
    if (status == TBVH_OK) status = tbvhi_note_inner_offsets(allocator, &directory, residents);
    for (uint32_t i = 0; i < blases->count && status == TBVH_OK; i++)
        blases->offsets[i] = tbvhi_resident_offset(&directory, residents, blases->trees[i]);
    tbvhi_release(allocator, directory.indices);
    tbvhi_release_map(allocator, &directory.trees);
    tbvhi_release_map(allocator, &directory.residents);
    return status;
}

/* The entries of a resident that is a top level, or NULL for any other tree of any list. */
TBVHI_INLINE const uint32_t *tbvhi_inner_entries(const tbvhi_blas_list *list, size_t index) {
    return list->inner_offsets && list->inner_offsets[index] ? list->inner_offsets + list->inner_offsets[index] : NULL;
}

static void tbvhi_copy_top_level(const tbvh_bvh *top_level, const uint32_t *entries, char *copies) {
    const tbvhi_header *header = top_level->block.header;
    char *copy = copies + (size_t)entries[TBVHI_INNER_COPY_START] * TBVHI_QUAD_BYTES;
    memcpy(copy, header, top_level->block.size);
    tbvhi_instance_slot *slots = (tbvhi_instance_slot *)(void *)(copy + (size_t)header->slot_offset * TBVHI_QUAD_BYTES);
    for (uint32_t i = 1; i < header->slot_count; i++)
        if (slots[i].blas != TBVH_NONE) slots[i].offset = entries[TBVHI_INNER_FIELDS + slots[i].blas];
}

/* The copies of a scene that has residents, or NULL if memory ran out. Threads that ask at once may each make them, and
 * all but one drop theirs. */
static const char *tbvhi_inner_copies(const tbvh_bvh *scene) {
    const tbvhi_blas_list *residents = &scene->residents;
    void **shared = (void **)&residents->copies;
    if (!tbvhi_published(shared)) {
        size_t size = 0;
        for (uint32_t i = 0; i < residents->count; i++)
            size += tbvhi_inner_entries(residents, i) ? residents->trees[i]->block.size : 0;
        char *copies = tbvhi_allocate_lasting(&scene->options.allocator, size);
        for (uint32_t i = 0; i < residents->count && copies; i++)
            if (tbvhi_inner_entries(residents, i))
                tbvhi_copy_top_level(residents->trees[i], tbvhi_inner_entries(residents, i), copies);
        if (!tbvhi_publish(shared, copies)) tbvhi_release(&scene->options.allocator, copies);
    }
    return (const char *)tbvhi_published(shared);
}

/* Turns the segment of an inner top level into that of its copy, whose revision also follows the offsets in it. */
static void tbvhi_use_copy(const char *copies, const uint32_t *entries, tbvh_segment *segment) {
    segment->bytes = copies + (size_t)entries[TBVHI_INNER_COPY_START] * TBVHI_QUAD_BYTES;
    for (uint32_t i = 0; i < entries[TBVHI_INNER_BLAS_COUNT]; i++)
        segment->revision = tbvhi_stir(segment->revision, entries[TBVHI_INNER_FIELDS + i]);
}

/* ---- Making a top level: a tree over the boxes of other trees ---- */

#define TBVHI_OUTLINES_PER_CHUNK 256u
#define TBVHI_INSTANCES_PER_CHUNK 1024u

typedef struct tbvhi_blas_facts {
    tbvhi_outline outline;
    double speed; /* see tbvhi_outline_speed */
} tbvhi_blas_facts;

/* A new top level is made beside the scene, which stays as it was if that fails. */
typedef struct tbvhi_top_level {
    const tbvh_instance *instances;
    const tbvh_motion *motions;
    tbvhi_source source;
    tbvhi_instance_slot *slots;
    tbvhi_pose *poses;
    tbvh_box *boxes;
    tbvhi_blas_list blases, residents;
    tbvhi_blas_facts *facts;
    tbvhi_atomic has_hidden;
} tbvhi_top_level;

/* The motion of an instance, or NULL if it has none. */
TBVHI_INLINE const tbvh_motion *tbvhi_motion_of(const tbvh_motion *motions, size_t instance) {
    return motions && motions[instance].key_frame_count >= 2 ? &motions[instance] : NULL;
}

/* Gives each moving instance its place among the poses. */
static tbvh_status tbvhi_count_poses(tbvhi_top_level *top) {
    uint32_t *count = &top->source.header.data_count;
    for (uint32_t i = 0; i < top->source.count; i++) {
        const tbvh_motion *motion = tbvhi_motion_of(top->motions, i);
        top->slots[i].poses = motion ? *count << TBVHI_POSE_COUNT_BITS | (uint32_t)(motion->key_frame_count - 1) : 0;
        if (motion && (*count += (uint32_t)motion->key_frame_count) > TBVHI_MAX_POSES) return TBVH_ERROR_TOO_LARGE;
    }
    return TBVH_OK;
}

/* An instance whose poses cannot be made loses its motion, and is hidden for that. */
static void tbvhi_pose_instances(void *context, uint32_t begin, uint32_t end) {
    const tbvhi_top_level *top = (const tbvhi_top_level *)context;
    for (uint32_t i = begin; i < end; i++) {
        tbvhi_instance_slot *slot = &top->slots[i];
        tbvhi_pose *poses = top->poses + tbvhi_first_pose(slot);
        if (!slot->poses || tbvhi_make_poses(&top->motions[i], poses)) continue;
        memset(poses, 0, tbvhi_pose_count(slot) * sizeof *poses);
        slot->poses = 0;
    }
}

/* A scene has key frames if any of its instances or trees has. */
static void tbvhi_choose_frames(tbvhi_top_level *top) {
    tbvhi_header *header = &top->source.header;
    uint32_t frames = header->data_count ? 2 : 0;
    for (uint32_t i = 0; i < top->blases.count; i++)
        frames = tbvhi_maxu(frames, top->blases.trees[i]->block.header->key_frames);
    for (uint32_t i = 0; i < top->source.count && header->data_count; i++)
        if (top->slots[i].poses) frames = tbvhi_maxu(frames, tbvhi_frames_wanted(top->poses, &top->slots[i]));
    header->key_frames = tbvhi_minu(frames, TBVHI_MAX_SCENE_FRAMES);
    if (frames) header->format |= TBVHI_HAS_MOTION;
}

static void tbvhi_outline_blases(void *context, uint32_t begin, uint32_t end) {
    const tbvhi_top_level *top = (const tbvhi_top_level *)context;
    for (uint32_t i = begin; i < end; i++) {
        tbvhi_make_outline(top->blases.trees[i], 0.0f, &top->facts[i].outline);
        top->facts[i].speed = tbvhi_outline_speed(top->blases.trees[i]);
    }
}

/* `condition` is that of its first key frame. */
static void tbvhi_bound_moving_instance(const tbvhi_top_level *top, uint32_t index, double condition, tbvh_box *boxes) {
    const tbvhi_instance_slot *slot = &top->slots[index];
    for (uint32_t frame = 1; frame < tbvhi_pose_count(slot); frame++) {
        tbvhi_instance_slot later;
        double own;
        (void)tbvhi_invert(top->motions[index].transforms + 12 * (size_t)frame, &later, &own);
        condition = fmax(condition, own);
    }
    /* Between key frames, a rotation can triple the condition. So the slack is TBVHI_PAD, which is four times that of a
     * static instance. */
    const tbvhi_blas_facts *facts = &top->facts[slot->blas];
    tbvhi_mover mover = {
        top->instances[index].bvh, &facts->outline, slot, top->poses, condition * TBVHI_PAD, 0, 0, {0, 0, 0}};
    tbvhi_measure_motion(&mover, facts->speed);
    tbvhi_sweep_instance(&mover, top->source.header.key_frames, boxes);
}

/* Leaves the instance nothing by which a query could enter it. */
static void tbvhi_hide_instance(const float transform[12], tbvhi_instance_slot *slot) {
    memset(slot->inverse, 0, sizeof slot->inverse);
    memcpy(slot->transform, transform, sizeof slot->transform);
    slot->min_scale = 0.0f;
    slot->mask = slot->poses = 0;
}

static void tbvhi_prepare_instances(void *context, uint32_t begin, uint32_t end) {
    tbvhi_top_level *top = (tbvhi_top_level *)context;
    const uint32_t frames = tbvhi_frame_count(&top->source.header);
    bool has_hidden = false;
    for (uint32_t i = begin; i < end; i++) {
        const tbvh_instance *instance = &top->instances[i];
        const tbvh_motion *motion = tbvhi_motion_of(top->motions, i);
        const float *transform = motion ? motion->transforms : instance->transform;
        tbvhi_instance_slot *slot = &top->slots[i];
        tbvh_box *boxes = top->boxes + (size_t)i * frames;
        slot->given_mask = instance->mask;
        slot->mask = instance->mask ? instance->mask : ~0u;
        slot->offset = tbvhi_blas_offset(&top->blases, slot->blas);
        double condition;
        uint32_t done = 1;
        if (!instance->bvh || (motion && !slot->poses) || !tbvhi_invert(transform, slot, &condition)) {
            tbvhi_hide_instance(transform, slot);
            boxes[0] = tbvhi_bounds_to_box(tbvhi_bounds_empty());
            has_hidden = true;
        } else if (frames > 1 && (motion || instance->bvh->block.header->key_frames)) {
            tbvhi_bound_moving_instance(top, i, condition, boxes);
            done = frames;
        } else {
            boxes[0] = tbvhi_instance_box(instance->bvh, transform, &top->facts[slot->blas].outline,
                                          condition * TBVHI_TRANSFORM_ERROR);
        }
        for (; done < frames; done++) boxes[done] = boxes[0];
    }
    if (has_hidden) tbvhi_atomic_set(&top->has_hidden, 1);
}

/* Completes the source's header, and the lists of trees. */
static tbvh_status tbvhi_plan_top_level(tbvhi_top_level *top, const tbvh_bvh *scene, tbvhi_pool *pool) {
    const tbvh_allocator *allocator = &scene->options.allocator;
    tbvhi_header *header = &top->source.header;
    top->source.slots = top->slots = TBVHI_NEW(allocator, tbvhi_instance_slot, top->source.count);
    tbvh_status status = top->slots
                             ? tbvhi_collect_blases(scene, top->instances, top->slots, top->source.count, &top->blases)
                             : TBVH_ERROR_MEMORY;
    if (status == TBVH_OK) status = tbvhi_number_paths(header, &top->blases, top->slots, NULL);
    if (status == TBVH_OK) status = tbvhi_count_poses(top);
    if (status != TBVH_OK) return status;
    if (header->data_count) {
        top->source.data = top->poses = TBVHI_NEW(allocator, tbvhi_pose, header->data_count);
        if (!top->poses) return TBVH_ERROR_MEMORY;
        tbvhi_parallel_for(pool, top->source.count, TBVHI_INSTANCES_PER_CHUNK, tbvhi_pose_instances, top);
    }
    tbvhi_choose_frames(top);
    return tbvhi_lay_out_trees(&scene->options, tbvhi_device_list(scene), header, &top->blases, &top->residents);
}

/* Completes the source. The caller releases what `top` then holds, whatever the status. */
static tbvh_status tbvhi_prepare_top_level(tbvhi_top_level *top, const tbvh_bvh *scene, tbvhi_pool *pool) {
    const tbvh_allocator *allocator = &scene->options.allocator;
    const tbvh_status status = tbvhi_plan_top_level(top, scene, pool);
    if (status != TBVH_OK) return status;
    top->source.boxes = top->boxes = (tbvh_box *)tbvhi_allocate(
        allocator, top->source.count, tbvhi_frame_count(&top->source.header) * sizeof(tbvh_box));
    top->facts = TBVHI_NEW(allocator, tbvhi_blas_facts, top->blases.count);
    if (top->boxes && top->facts) {
        tbvhi_parallel_for(pool, top->blases.count, TBVHI_OUTLINES_PER_CHUNK, tbvhi_outline_blases, top);
        tbvhi_parallel_for(pool, top->source.count, TBVHI_INSTANCES_PER_CHUNK, tbvhi_prepare_instances, top);
    }
    tbvhi_release(allocator, top->facts);
    if (!top->boxes || !top->facts) return TBVH_ERROR_MEMORY;
    return !scene->options.editable && tbvhi_atomic_get(&top->has_hidden) ? TBVH_ERROR_TRANSFORM : TBVH_OK;
}

/* ---- The calls that build, update and check scenes ---- */

/* What one of those calls was given. `is_general` is set by the calls that allow motion and inner scenes. */
typedef struct tbvhi_instances {
    const tbvh_instance *instances;
    const tbvh_motion *motions;
    size_t count;
    bool is_general;
} tbvhi_instances;

static bool tbvhi_has_inverse(const tbvh_instance *instance, const tbvh_motion *motion) {
    tbvhi_pose poses[TBVH_MAX_KEY_FRAMES];
    tbvhi_instance_slot slot;
    double condition;
    bool valid;
    TBVHI_WITHOUT_TRAPS(valid = motion ? tbvhi_make_poses(motion, poses)
                                       : tbvhi_invert(instance->transform, &slot, &condition));
    return valid;
}

/* Checks all of an instance but its transforms. */
TBVHI_INLINE tbvh_status tbvhi_check_instance(const tbvhi_instances *given, size_t index, tbvh_layout layout,
                                              bool needs_tree) {
    const tbvh_bvh *tree = given->instances[index].bvh;
    const tbvh_motion *motion = tbvhi_motion_of(given->motions, index);
    if ((tree || needs_tree) && !tbvhi_can_be_instanced(tree, layout, given->is_general)) return TBVH_ERROR_INSTANCE;
    if (motion && motion->key_frame_count > TBVH_MAX_KEY_FRAMES) return TBVH_ERROR_KEY_FRAMES;
    return motion && !motion->transforms ? TBVH_ERROR_ARGUMENT : TBVH_OK;
}

static tbvh_status tbvhi_check_instances(const tbvhi_instances *given, tbvh_layout layout, size_t *instance) {
    if (instance) *instance = SIZE_MAX;
    if (given->count > TBVH_MAX_PRIMS) return TBVH_ERROR_TOO_LARGE;
    if (given->count > 0 && !given->instances) return TBVH_ERROR_ARGUMENT;
    uint64_t paths = 0;
    for (size_t i = 0; i < given->count; i++) {
        const tbvh_bvh *tree = given->instances[i].bvh;
        tbvh_status status = tbvhi_check_instance(given, i, layout, true);
        if (status == TBVH_OK && !tbvhi_has_inverse(&given->instances[i], tbvhi_motion_of(given->motions, i)))
            status = TBVH_ERROR_TRANSFORM;
        if (status == TBVH_OK &&
            (tree->most_levels == TBVH_MAX_LEVELS || (paths += tbvhi_path_count(tree)) > TBVHI_MAX_PATHS))
            status = TBVH_ERROR_NESTING;
        if (status == TBVH_OK) continue;
        if (instance) *instance = i;
        return status;
    }
    return TBVH_OK;
}

static tbvh_status tbvhi_check_update(tbvh_bvh *scene, const tbvhi_instances *given) {
    if (!scene || (given->count > 0 && !given->instances)) return TBVH_ERROR_ARGUMENT;
    if (scene->kind != TBVH_KIND_INSTANCES) return TBVH_ERROR_MISMATCH;
    if (given->count > TBVH_MAX_PRIMS) return TBVH_ERROR_TOO_LARGE;
    const tbvh_options *options = &scene->options;
    const uint32_t most_levels = tbvhi_atomic_get(&scene->holders) ? scene->most_levels : TBVH_MAX_LEVELS;
    for (size_t i = 0; i < given->count; i++) {
        const tbvh_bvh *tree = given->instances[i].bvh;
        const tbvh_status status = tbvhi_check_instance(given, i, options->layout, !options->editable);
        if (status != TBVH_OK) return options->editable ? status : tbvhi_check_instances(given, options->layout, NULL);
        if (tree && (tree == scene || tree->most_levels >= most_levels)) return TBVH_ERROR_NESTING;
    }
    return TBVH_OK;
}

/* Whether a device needs all the segments again. Among residents, each update of an inner scene is a new tree, so there
 * only the size counts. */
static bool tbvhi_buffer_changes(const tbvh_bvh *scene, const tbvhi_top_level *top) {
    const tbvhi_blas_list *old = tbvhi_device_list(scene), *now = &top->residents;
    if (scene->options.editable) return false;
    return old->trees && now->trees ? old->offsets[old->count] != now->offsets[now->count]
                                    : !tbvhi_same_blases(old, &top->blases);
}

/* Gives the scene its new top level, and leaves its old lists in `top`. */
static void tbvhi_replace_top_level(tbvh_bvh *scene, tbvhi_top_level *top, tbvhi_block block, tbvh_bvh *owner,
                                    uint32_t *slot_of_instance) {
    const tbvhi_blas_list blases = scene->blases, residents = scene->residents;
    scene->blases_revision += tbvhi_buffer_changes(scene, top);
    scene->blases = top->blases;
    scene->residents = top->residents;
    top->blases = blases;
    top->residents = residents;
    tbvhi_release(&scene->options.allocator, scene->slot_of_instance);
    tbvhi_release_block(scene);
    scene->block = block;
    scene->top_level = owner;
    if (owner) owner->block = block;
    scene->slot_of_instance = slot_of_instance;
    for (uint32_t slot = 1; slot < block.header->slot_count; slot++)
        slot_of_instance[tbvhi_instance_number(tbvhi_instance_at(scene, slot))] = slot;
    tbvhi_note_contents(scene);
}

static tbvh_status tbvhi_update(tbvh_bvh *scene, const tbvhi_instances *given) {
    tbvh_status status = tbvhi_check_update(scene, given);
    if (status != TBVH_OK) return status;
    const tbvh_allocator *allocator = &scene->options.allocator;
    tbvhi_top_level top;
    memset(&top, 0, sizeof top);
    top.instances = given->instances;
    top.motions = given->motions;
    tbvhi_start_source(&top.source, TBVH_KIND_INSTANCES, (uint32_t)given->count);
    top.source.header.format = (uint32_t)scene->options.layout;
    top.source.header.index_offset = scene->block.header ? scene->block.header->index_offset : given->is_general;

    tbvhi_pool pool;
    tbvhi_block block = {NULL, NULL, NULL, 0};
    tbvhi_open_pool_for(&pool, &scene->options, top.source.count);
    uint32_t *slot_of_instance = TBVHI_NEW(allocator, uint32_t, given->count);
    status = slot_of_instance ? tbvhi_prepare_top_level(&top, scene, &pool) : TBVH_ERROR_MEMORY;
    tbvh_bvh *owner = NULL;
    if (status == TBVH_OK) status = tbvhi_create_top_level(scene, &owner);
    if (status == TBVH_OK) status = tbvhi_build_block(&scene->options, &pool, &top.source, &block);
    if (status == TBVH_OK) {
        tbvhi_replace_top_level(scene, &top, block, owner, slot_of_instance);
        tbvhi_complete_block(scene, &pool, &top.source);
        tbvhi_revise(scene);
    } else {
        tbvhi_release(allocator, slot_of_instance);
        tbvh_free(owner);
    }
    tbvhi_pool_close(&pool);
    tbvhi_release(allocator, top.slots);
    tbvhi_release(allocator, top.poses);
    tbvhi_release(allocator, top.boxes);
    tbvhi_release_blases(allocator, &top.blases);
    tbvhi_release_blases(allocator, &top.residents);
    return status;
}

static tbvh_status tbvhi_build_scene(const tbvhi_instances *given, const tbvh_options *options, tbvh_bvh **out) {
    if (!out) return TBVH_ERROR_ARGUMENT;
    *out = NULL;
    tbvh_options resolved;
    const tbvh_status status =
        given->count > TBVH_MAX_PRIMS ? TBVH_ERROR_TOO_LARGE : tbvhi_resolve_options(options, &resolved);
    if (status != TBVH_OK) return status;
    tbvh_bvh *scene = tbvhi_create(&resolved, TBVH_KIND_INSTANCES);
    return tbvhi_return_or_free(scene, scene ? tbvhi_update(scene, given) : TBVH_ERROR_MEMORY, out);
}

TBVH_API tbvh_status tbvh_build_instances(const tbvh_instance *instances, size_t count, const tbvh_options *options,
                                          tbvh_bvh **out) {
    const tbvhi_instances given = {instances, NULL, count, false};
    return tbvhi_build_scene(&given, options, out);
}

TBVH_API tbvh_status tbvh_update_instances(tbvh_bvh *scene, const tbvh_instance *instances, size_t count) {
    const tbvhi_instances given = {instances, NULL, count, false};
    return tbvhi_update(scene, &given);
}

TBVH_API tbvh_status tbvh_check_instances(const tbvh_instance *instances, size_t count, tbvh_layout layout,
                                          size_t *instance) {
    const tbvhi_instances given = {instances, NULL, count, false};
    return tbvhi_check_instances(&given, layout, instance);
}

TBVH_API tbvh_status tbvh_build_scene(const tbvh_instance *instances, const tbvh_motion *motions, size_t count,
                                      const tbvh_options *options, tbvh_bvh **out) {
    const tbvhi_instances given = {instances, motions, count, true};
    return tbvhi_build_scene(&given, options, out);
}

TBVH_API tbvh_status tbvh_update_scene(tbvh_bvh *scene, const tbvh_instance *instances, const tbvh_motion *motions,
                                       size_t count) {
    const tbvhi_instances given = {instances, motions, count, true};
    return tbvhi_update(scene, &given);
}

TBVH_API tbvh_status tbvh_check_scene(const tbvh_instance *instances, const tbvh_motion *motions, size_t count,
                                      tbvh_layout layout, size_t *instance) {
    const tbvhi_instances given = {instances, motions, count, true};
    return tbvhi_check_instances(&given, layout, instance);
}

/* ---- A tree's statistics, its instances, and its bytes for a device ---- */

TBVH_API void tbvh_get_stats(const tbvh_bvh *bvh, tbvh_stats *stats) {
    const tbvhi_header *header = bvh->block.header;
    memset(stats, 0, sizeof *stats);
    stats->kind = bvh->kind;
    stats->layout = bvh->options.layout;
    stats->quality = bvh->options.quality;
    stats->isa = bvh->isa->name;
    stats->prims = header->prim_count;
    stats->left_out = header->left_out;
    stats->references = header->slot_count - 1;
    stats->nodes = header->node_count;
    stats->bytes = bvh->block.size;
    stats->depth = header->depth;
    stats->sah_cost = header->sah_cost;
    stats->built_sah_cost = header->built_sah_cost;
    stats->bounds = header->bounds;
    TBVHI_WITHOUT_TRAPS(stats->slowdown = tbvhi_slowdown(header));
    stats->without_area = header->without_area;
    stats->meshes = header->index_offset ? header->mesh_count : bvh->kind == TBVH_KIND_TRIANGLES;
    stats->levels = tbvhi_levels(bvh);
    stats->moves = header->key_frames != 0;
}

TBVH_API bool tbvh_get_instance(const tbvh_bvh *scene, size_t index, tbvh_instance *instance) {
    if (scene->kind != TBVH_KIND_INSTANCES || index >= scene->block.header->prim_count) return false;
    const tbvhi_instance_slot *slot = tbvhi_slot_of(scene, (uint32_t)index);
    instance->bvh = slot->blas == TBVH_NONE ? NULL : scene->blases.trees[slot->blas];
    memcpy(instance->transform, slot->transform, sizeof instance->transform);
    instance->mask = slot->given_mask;
    return true;
}

TBVH_API size_t tbvh_get_motion(const tbvh_bvh *scene, size_t index, float *transforms, size_t capacity) {
    if (scene->kind != TBVH_KIND_INSTANCES || index >= scene->block.header->prim_count) return 0;
    const tbvhi_instance_slot *slot = tbvhi_slot_of(scene, (uint32_t)index);
    const size_t count = slot->poses ? tbvhi_pose_count(slot) : 0;
    for (size_t i = 0; i < count && i < capacity; i++)
        TBVHI_WITHOUT_TRAPS(
            tbvhi_pose_transform(tbvhi_poses_of(scene) + tbvhi_first_pose(slot) + i, transforms + 12 * i));
    return count;
}

TBVH_API size_t tbvh_device_size(const tbvh_bvh *bvh) {
    if (bvh->options.layout == TBVH_LAYOUT_CPU) return 0;
    const tbvhi_blas_list *list = tbvhi_device_list(bvh);
    return tbvhi_kinds[bvh->kind].has_blases ? list->offsets[list->count] : bvh->block.size;
}

TBVH_API size_t tbvh_segment_count(const tbvh_bvh *bvh) {
    return bvh->options.layout == TBVH_LAYOUT_CPU ? 0 : (size_t)tbvhi_device_list(bvh)->count + 1;
}

TBVH_API bool tbvh_get_segment(const tbvh_bvh *bvh, size_t index, tbvh_segment *segment) {
    if (index >= tbvh_segment_count(bvh)) return false;
    const char *copies = bvh->residents.trees ? tbvhi_inner_copies(bvh) : NULL;
    if (bvh->residents.trees && !copies) return false;
    const tbvh_bvh *tree = index == 0 ? bvh : tbvhi_device_list(bvh)->trees[index - 1];
    segment->bytes = tree->block.header;
    segment->size = tree->block.size;
    segment->offset = index == 0 ? 0 : tbvhi_device_list(bvh)->offsets[index - 1];
    segment->revision = tbvhi_segment_revision(bvh, tree, segment->offset);
    const uint32_t *entries = copies && index > 0 ? tbvhi_inner_entries(&bvh->residents, index - 1) : NULL;
    if (entries) tbvhi_use_copy(copies, entries, segment);
    return true;
}

TBVH_API bool tbvh_has_shapes(const tbvh_bvh *bvh) {
    return tbvhi_kinds[bvh->kind].needs_callbacks || bvh->holds_shapes;
}

/* ---- A large memcpy, shared among a pool's threads ---- */

#define TBVHI_COPY_PIECE ((size_t)1 << 18)

typedef struct tbvhi_copying {
    char *to;
    const char *from;
    size_t size;
} tbvhi_copying;

static void tbvhi_copy_pieces(void *context, uint32_t begin, uint32_t end) {
    const tbvhi_copying *copying = (const tbvhi_copying *)context;
    const size_t start = begin * TBVHI_COPY_PIECE, stop = end * TBVHI_COPY_PIECE;
    memcpy(copying->to + start, copying->from + start, (stop < copying->size ? stop : copying->size) - start);
}

static void tbvhi_copy_bytes(tbvhi_pool *pool, char *to, const char *from, size_t size) {
    tbvhi_copying copying = {to, from, size};
    const uint32_t pieces = (uint32_t)((size + TBVHI_COPY_PIECE - 1) / TBVHI_COPY_PIECE);
    tbvhi_parallel_for(pool, pieces, 1, tbvhi_copy_pieces, &copying);
}

/* ---- A binary tree from a finished tree of any layout ----
 *
 * Clustering joins the children of each node, and the primitives of each leaf. That keeps all that the first build
 * found out, spatial splits included, and sorts nothing. */

typedef struct tbvhi_subtree {
    tbvhi_bounds bounds;
    uint32_t link, count; /* as in a binary node */
    uint32_t depth;       /* as in tbvhi_clusters */
} tbvhi_subtree;

typedef struct tbvhi_unfolder {
    const tbvh_bvh *bvh;
    tbvhi_builder *builder;
    tbvhi_tree_top top;
    tbvhi_subtree subtrees[TBVHI_MAX_TOP_NODES];
} tbvhi_unfolder;

TBVHI_INLINE tbvhi_subtree tbvhi_join_subtrees(tbvhi_binary *tree, tbvhi_node_run *run, tbvhi_clusters *clusters,
                                               uint32_t count) {
    tbvhi_join_clusters(tree, run, clusters, count);
    const tbvhi_subtree joined = {clusters->boxes[0], clusters->links[0], clusters->counts[0], clusters->depths[0]};
    return joined;
}

/* The source has a kind that is one to a leaf in the order of its numbers, and the others in that of their slots. */
TBVHI_INLINE uint32_t tbvhi_first_in_source(const tbvh_bvh *bvh, uint32_t link) {
    const tbvhi_kind *kind = tbvhi_kind_of(bvh->block.header);
    uint32_t prims[TBVHI_MAX_LEAF];
    if (kind->max_leaf > 1) return tbvhi_leaf_first(link) - 1;
    kind->read_prims(bvh, link, prims);
    return prims[0];
}

/* `box` is the leaf's, which may cut a split triangle. It also stands in for that of a triangle without area, whose
 * coordinates are gone, but which kernels must still visit. */
static tbvhi_subtree tbvhi_unfold_leaf(const tbvhi_unfolder *unfolder, tbvhi_node_run *run, uint32_t link,
                                       tbvhi_bounds box) {
    const tbvhi_source *source = unfolder->builder->source;
    const tbvhi_kind *kind = tbvhi_kind_of(&source->header);
    tbvhi_binary *tree = &unfolder->builder->tree;
    const uint32_t count = tbvhi_leaf_count(link), first = tbvhi_first_in_source(unfolder->bvh, link),
                   entry = tbvhi_leaf_first(link) - 1;
    tbvhi_clusters clusters;
    kind->bound(source, first, count, clusters.boxes);
    for (uint32_t i = 0; i < count; i++) {
        const tbvhi_bounds own = clusters.boxes[i];
        if (!tbvhi_bounds_is_empty(own)) clusters.boxes[i] = tbvhi_bounds_padded(own);
        if (kind->is_splittable) {
            const bool is_gone = tbvhi_f4_lane(tbvhi_bounds_magnitude(own), 0) == 0.0f;
            const tbvhi_bounds piece = is_gone ? box : tbvhi_bounds_intersection(clusters.boxes[i], box);
            clusters.boxes[i] = tbvhi_bounds_is_empty(piece) ? tbvhi_bounds_empty() : piece;
        }
        clusters.links[i] = TBVHI_LEAF | (entry + i);
        clusters.counts[i] = 1;
        clusters.depths[i] = 0;
        tree->prims[entry + i] = first + i;
    }
    return tbvhi_join_subtrees(tree, run, &clusters, count);
}

/* `inner` holds the subtrees of the inner children, or is NULL to have them made first. */
static tbvhi_subtree tbvhi_unfold_node(const tbvhi_unfolder *unfolder, tbvhi_node_run *run, uint32_t index,
                                       const tbvhi_subtree *inner) {
    tbvhi_node buffer;
    const tbvhi_node *node = tbvhi_read_node(unfolder->bvh, index, &buffer);

    tbvhi_clusters clusters;
    uint32_t count = 0;
    for (unsigned i = 0; i < unfolder->bvh->layout->width; i++) {
        const uint32_t link = node->links[i];
        if (link == TBVHI_NO_CHILD) continue;
        const tbvhi_subtree child = tbvhi_is_leaf(link)
                                        ? tbvhi_unfold_leaf(unfolder, run, link, tbvhi_child_bounds(node, i))
                                    : inner ? *inner++
                                            : tbvhi_unfold_node(unfolder, run, link, NULL);
        clusters.boxes[count] = child.bounds;
        clusters.links[count] = child.link;
        clusters.counts[count] = child.count;
        clusters.depths[count] = child.depth;
        count += child.count > 0;
    }
    const tbvhi_subtree empty = {tbvhi_bounds_empty(), TBVHI_LEAF, 0, 0};
    return count ? tbvhi_join_subtrees(&unfolder->builder->tree, run, &clusters, count) : empty;
}

static void tbvhi_unfold_loop(void *context, uint32_t begin, uint32_t end) {
    tbvhi_unfolder *unfolder = (tbvhi_unfolder *)context;
    tbvhi_node_run run = {0, 0, UINT32_MAX};
    for (uint32_t i = unfolder->top.opened + begin; i < unfolder->top.opened + end; i++)
        unfolder->subtrees[i] = tbvhi_unfold_node(unfolder, &run, unfolder->top.nodes[i], NULL);
}

static void tbvhi_gather_refs(tbvhi_builder *builder, uint32_t index) {
    const tbvhi_binary_node *node = &builder->tree.nodes[index];
    const uint32_t entry = node->link & ~TBVHI_LEAF;
    if (tbvhi_is_leaf(node->link)) {
        tbvhi_set_ref(&builder->refs[entry], tbvhi_binary_bounds(node), builder->tree.prims[entry] | TBVHI_ID_TAG,
                      0.0f);
        return;
    }
    tbvhi_gather_refs(builder, node->link);
    tbvhi_gather_refs(builder, node->link + 1);
}

/* A very deep tree can unfold past the limit on depth. The SAH builder then starts afresh from its leaves. */
static tbvh_status tbvhi_rebuild_binary(tbvhi_builder *builder) {
    const uint32_t count = builder->tree.capacity = builder->source->count;
    builder->refs = TBVHI_NEW(builder->allocator, tbvhi_ref, count);
    builder->scratch = TBVHI_NEW(builder->allocator, tbvhi_ref, count);
    tbvh_status status = TBVH_ERROR_MEMORY;
    if (builder->refs && builder->scratch) {
        tbvhi_gather_refs(builder, 0);
        builder->centroids = tbvhi_centroid_bounds(builder->refs, count);
        tbvhi_atomic_set(&builder->tree.claimed, 0);
        status = tbvhi_build_sah(builder);
    }
    tbvhi_release(builder->allocator, builder->refs);
    tbvhi_release(builder->allocator, builder->scratch);
    return status;
}

/* The builder's source holds the primitives of `bvh`. The caller releases builder->tree, whatever the status. */
static tbvh_status tbvhi_unfold(tbvhi_builder *builder, const tbvh_bvh *bvh) {
    tbvhi_unfolder unfolder;
    unfolder.bvh = bvh;
    unfolder.builder = builder;
    const tbvhi_tree_top *top = &unfolder.top;
    tbvhi_open_top(bvh, &unfolder.top);

    /* Each task, and the top, may leave most of its last claim unused. */
    tbvhi_binary *tree = &builder->tree;
    const uint32_t count = builder->source->count, tasks = top->count - top->opened;
    tree->capacity = count + (tasks + 1) * TBVHI_PAIRS_PER_CLAIM;
    tree->nodes = TBVHI_NEW(builder->allocator, tbvhi_binary_node,
                            TBVHI_FIRST_PAIR + 2 * (size_t)tree->capacity + TBVHI_NODES_AHEAD);
    tree->prims = TBVHI_NEW(builder->allocator, uint32_t, (size_t)count + TBVHI_MAX_LEAF);
    if (!tree->nodes || !tree->prims) return TBVH_ERROR_MEMORY;
    const tbvhi_fresh_arrays fresh = {{tree->nodes, tree->prims},
                                      {2 * sizeof *tree->nodes * count, sizeof *tree->prims * count}};
    tbvhi_touch_pages(builder->pool, fresh);

    tbvhi_parallel_for(builder->pool, tasks, 1, tbvhi_unfold_loop, &unfolder);
    tbvhi_node_run run = {0, 0, UINT32_MAX};
    for (uint32_t i = top->opened; i-- > 0;)
        unfolder.subtrees[i] =
            tbvhi_unfold_node(&unfolder, &run, top->nodes[i], unfolder.subtrees + top->first_child[i]);
    const tbvhi_subtree root = unfolder.subtrees[0];
    tbvhi_set_binary(&tree->nodes[0], root.bounds, root.link, root.count);
    builder->bounds = root.bounds;
    return root.depth <= TBVH_MAX_DEPTH ? TBVH_OK : tbvhi_rebuild_binary(builder);
}

/* ---- Giving its trees to a top level that was loaded or converted ---- */

/* Makes scene->slot_of_instance, and checks that the scene holds each instance once. */
static tbvh_status tbvhi_index_instances(tbvh_bvh *scene) {
    const uint32_t count = scene->block.header->prim_count;
    scene->slot_of_instance = TBVHI_NEW(&scene->options.allocator, uint32_t, count);
    if (!scene->slot_of_instance) return TBVH_ERROR_MEMORY;
    memset(scene->slot_of_instance, 0, count * sizeof(uint32_t));
    for (uint32_t slot = 1; slot <= count; slot++) {
        const uint32_t instance = tbvhi_instance_number(tbvhi_instance_at(scene, slot));
        if (instance >= count || scene->slot_of_instance[instance] != 0) return TBVH_ERROR_DAMAGED;
        scene->slot_of_instance[instance] = slot;
    }
    return TBVH_OK;
}

/* Numbers the paths of a scene that has its list of BLASes, and gives them their offsets, in its slots too. */
static tbvh_status tbvhi_settle_scene(tbvh_bvh *scene) {
    const tbvhi_blas_list none = {NULL, NULL, NULL, 0, 0, NULL, NULL};
    tbvhi_header *header = scene->block.header;
    tbvh_status status = tbvhi_number_paths(header, &scene->blases, (tbvhi_instance_slot *)(void *)scene->block.slots,
                                            scene->slot_of_instance);
    if (status == TBVH_OK)
        status = tbvhi_lay_out_trees(&scene->options, &none, header, &scene->blases, &scene->residents);
    for (uint32_t i = 0; i < header->prim_count && status == TBVH_OK; i++) {
        tbvhi_instance_slot *slot = tbvhi_slot_of(scene, i);
        slot->offset = tbvhi_blas_offset(&scene->blases, slot->blas);
        if (!header->data_count) slot->poses = 0;
    }
    if (status == TBVH_OK) status = tbvhi_create_top_level(scene, &scene->top_level);
    if (scene->top_level) {
        scene->top_level->block = scene->block;
        scene->top_level->revision = scene->revision;
    }
    tbvhi_note_contents(scene);
    return status;
}

/* The scene has been indexed, and each slot's `blas` is TBVH_NONE or an index of `trees`. It gets a list of those that
 * it uses, in the order of their first use. */
static tbvh_status tbvhi_link_scene(tbvh_bvh *scene, const tbvhi_map *trees) {
    const tbvh_allocator *allocator = &scene->options.allocator;
    tbvhi_map used = {NULL, NULL, 0, 0};
    tbvh_status status = TBVH_OK;
    for (uint32_t i = 0; i < scene->block.header->prim_count && status == TBVH_OK; i++) {
        tbvhi_instance_slot *slot = tbvhi_slot_of(scene, i);
        if (slot->blas == TBVH_NONE) continue;
        tbvh_bvh *tree = slot->blas < trees->count ? tbvhi_tree_in(trees, slot->blas) : NULL;
        if (!tbvhi_can_be_instanced(tree, scene->options.layout, true))
            status = TBVH_ERROR_DAMAGED;
        else if ((slot->blas = tbvhi_map_add(allocator, &used, tree, tree)) == TBVH_NONE)
            status = TBVH_ERROR_MEMORY;
    }
    if (status == TBVH_OK && !tbvhi_create_blas_list(allocator, used.count, &scene->blases)) status = TBVH_ERROR_MEMORY;
    for (uint32_t i = 0; i < used.count && status == TBVH_OK; i++)
        (void)tbvhi_add_blas(&scene->blases, tbvhi_tree_in(&used, i));
    tbvhi_release_map(allocator, &used);
    return status == TBVH_OK ? tbvhi_settle_scene(scene) : status;
}

/* Gives a map that owns its trees a new one, or frees that if making it failed. */
static tbvh_status tbvhi_keep_tree(const tbvh_allocator *allocator, tbvhi_map *trees, const void *key, tbvh_bvh *tree,
                                   tbvh_status status) {
    if (status == TBVH_OK && tbvhi_map_add(allocator, trees, key, tree) == TBVH_NONE) status = TBVH_ERROR_MEMORY;
    if (status != TBVH_OK) tbvh_free(tree);
    return status;
}

/* Hands the caller the last tree of such a map, which is the outermost, and gives up the rest. */
static tbvh_status tbvhi_return_last(const tbvh_allocator *allocator, tbvhi_map *trees, tbvh_status status,
                                     tbvh_bvh **out) {
    if (status == TBVH_OK) *out = tbvhi_tree_in(trees, --trees->count);
    tbvhi_free_trees(allocator, trees);
    return status;
}

/* ---- Copying a tree or a scene into another layout ---- */

#define TBVHI_NODES_PER_CHUNK 256u
#define TBVHI_COPY_BYTES_PER_THREAD (4 * TBVHI_COPY_PIECE)

/* The source that a finished tree's leaves make. Segments and moving triangles are read where they lie. */
typedef struct tbvhi_extract {
    const tbvh_bvh *bvh;
    tbvhi_source source;
    float *triangles; /* by slot, as are their numbers */
    uint32_t *numbers;
    tbvh_box *boxes; /* by number, as are the instances */
    tbvhi_instance_slot *instances;
} tbvhi_extract;

static void tbvhi_extract_triangles(const tbvhi_extract *extract, uint32_t link) {
    tbvhi_triangle_buffer buffer;
    const tbvhi_triangles leaf = tbvhi_read_triangles(extract->bvh, link, tbvhi_moment_at(0.0f, 0), &buffer);
    const size_t first = tbvhi_leaf_first(link) - 1;
    for (size_t lane = 0; lane < leaf.count; lane++) {
        float *to = extract->triangles + (first + lane) * TBVHI_COORDINATE_ROWS;
        for (size_t corner = 0; corner < 3; corner++, to += 3) {
            TBVHI_UNROLL
            for (size_t axis = 0; axis < 3; axis++) to[axis] = tbvhi_triangle_row(leaf, axis, corner)[lane];
        }
        extract->numbers[first + lane] = tbvhi_triangle_prim(leaf, lane);
    }
}

/* An instance keeps the boxes that it has in its node. */
static void tbvhi_extract_instance(const tbvhi_extract *extract, uint32_t index, unsigned child, uint32_t link) {
    const tbvhi_instance_slot *slot = tbvhi_instance_at(extract->bvh, tbvhi_leaf_first(link));
    const size_t number = tbvhi_instance_number(slot);
    const uint32_t frames = tbvhi_frame_count(extract->bvh->block.header);
    extract->instances[number] = *slot;
    for (uint32_t frame = 0; frame < frames; frame++) {
        tbvhi_node buffer;
        const tbvhi_bounds box = tbvhi_child_bounds(tbvhi_read_frame(extract->bvh, index, frame, &buffer), child);
        const tbvhi_bounds finite =
            tbvhi_bounds_intersection(box, tbvhi_bounds_from_box(&extract->bvh->block.header->bounds));
        extract->boxes[number * frames + frame] = tbvhi_bounds_to_box(finite);
    }
}

static void tbvhi_extract_nodes(void *context, uint32_t begin, uint32_t end) {
    const tbvhi_extract *extract = (const tbvhi_extract *)context;
    for (uint32_t index = begin; index < end; index++) {
        tbvhi_node buffer;
        const uint32_t *links = tbvhi_read_node(extract->bvh, index, &buffer)->links;
        for (unsigned child = 0; child < extract->bvh->layout->width; child++) {
            if (!tbvhi_is_leaf(links[child]) || links[child] == TBVHI_NO_CHILD) continue;
            if (extract->instances)
                tbvhi_extract_instance(extract, index, child, links[child]);
            else
                tbvhi_extract_triangles(extract, links[child]);
        }
    }
}

static void tbvhi_extract_shapes(const tbvhi_extract *extract) {
    for (uint32_t i = 0; i < extract->source.count; i++) extract->boxes[i] = tbvhi_bounds_to_box(tbvhi_bounds_empty());
    for (uint32_t slot = 1; slot <= extract->source.count; slot++) {
        const tbvhi_shape_slot *shape = tbvhi_shape_at(extract->bvh, slot);
        if (shape->live) extract->boxes[shape->prim] = shape->box;
    }
}

/* `extract` starts as all zeros but for its tree. The caller releases its arrays. False if memory ran out. */
static bool tbvhi_extract_source(const tbvh_allocator *allocator, tbvhi_pool *pool, tbvhi_extract *extract) {
    const tbvh_bvh *bvh = extract->bvh;
    const tbvhi_header *header = bvh->block.header;
    tbvhi_source *source = &extract->source;
    const uint32_t count = source->count = header->slot_count - 1;
    source->header = *header;
    source->header.local_cost = source->header.built_local_cost = 0.0f;
    source->data = tbvhi_section_at(header, header->data_offset);
    source->meshes = tbvhi_mesh_table(header);
    if (tbvhi_is_indexed(header)) {
        source->slots = bvh->block.slots + tbvhi_slot_size(header);
        return true;
    }
    if (bvh->kind == TBVH_KIND_TRIANGLES) {
        extract->triangles = (float *)tbvhi_allocate(allocator, count, TBVHI_COORDINATE_ROWS * sizeof(float));
        source->numbers = extract->numbers = TBVHI_NEW(allocator, uint32_t, count);
        source->mesh = tbvhi_mesh_without_indices(extract->triangles, count);
        if (!extract->triangles || !extract->numbers) return false;
        const tbvhi_fresh_arrays fresh = {{extract->triangles, extract->numbers},
                                          {sizeof(float) * TBVHI_COORDINATE_ROWS * count, sizeof(uint32_t) * count}};
        tbvhi_touch_pages(pool, fresh);
    } else {
        source->boxes = extract->boxes =
            (tbvh_box *)tbvhi_allocate(allocator, count, tbvhi_frame_count(header) * sizeof(tbvh_box));
        if (bvh->kind == TBVH_KIND_INSTANCES)
            source->slots = extract->instances = TBVHI_NEW(allocator, tbvhi_instance_slot, count);
        if (!extract->boxes || (bvh->kind == TBVH_KIND_INSTANCES && !extract->instances)) return false;
    }
    if (bvh->kind == TBVH_KIND_SHAPES)
        tbvhi_extract_shapes(extract);
    else
        tbvhi_parallel_for(pool, header->node_count, TBVHI_NODES_PER_CHUNK, tbvhi_extract_nodes, extract);
    return true;
}

/* Gives a new tree the block of `bvh`, in its own layout. */
static tbvh_status tbvhi_convert_block(const tbvh_bvh *bvh, tbvh_bvh *copy) {
    const tbvh_options *options = &copy->options;
    tbvhi_pool pool;
    tbvhi_extract extract;
    memset(&extract, 0, sizeof extract);
    extract.bvh = bvh;
    tbvhi_open_pool_for(&pool, options, bvh->block.header->slot_count);
    tbvh_status status = TBVH_ERROR_MEMORY;
    if (tbvhi_extract_source(&options->allocator, &pool, &extract)) {
        tbvhi_builder builder = tbvhi_start_builder(options, &pool, &extract.source);
        builder.left_out = bvh->block.header->left_out;
        status = tbvhi_finish_block(options, &builder, tbvhi_unfold(&builder, bvh), &copy->block);
    }
    if (status == TBVH_OK) {
        copy->block.header->without_area = bvh->block.header->without_area;
        tbvhi_complete_block(copy, &pool, &extract.source);
    }
    tbvhi_pool_close(&pool);
    tbvhi_release(&options->allocator, extract.triangles);
    tbvhi_release(&options->allocator, extract.numbers);
    tbvhi_release(&options->allocator, extract.boxes);
    tbvhi_release(&options->allocator, extract.instances);
    return status;
}

/* The same for a tree that is no scene and keeps its layout, whose bytes can stay as they are. */
static tbvh_status tbvhi_copy_block(const tbvh_bvh *bvh, tbvh_bvh *copy) {
    const size_t size = bvh->block.size - sizeof(tbvhi_header);
    tbvhi_pool pool;
    tbvhi_pool_open(&pool, &copy->options.tasks, copy->options.threads, size / TBVHI_COPY_BYTES_PER_THREAD);
    const tbvh_status status = tbvhi_block_create(&copy->options.allocator, &pool, bvh->block.header, &copy->block);
    if (status == TBVH_OK) tbvhi_copy_bytes(&pool, copy->block.nodes, bvh->block.nodes, size);
    tbvhi_pool_close(&pool);
    return status;
}

/* Gives the copy of a scene the copies of its trees. */
static tbvh_status tbvhi_link_copy(const tbvh_bvh *scene, tbvh_bvh *copy, const tbvhi_map *copies) {
    const tbvh_status status = tbvhi_index_instances(copy);
    if (status != TBVH_OK) return status;
    for (uint32_t i = 0; i < copy->block.header->prim_count; i++) {
        tbvhi_instance_slot *slot = tbvhi_slot_of(copy, i);
        if (slot->blas != TBVH_NONE) slot->blas = tbvhi_map_find(copies, tbvhi_blas_of(scene, slot));
    }
    return tbvhi_link_scene(copy, copies);
}

/* Adds a copy of the tree to a map from each tree to its copy, after those of its own trees. */
static tbvh_status tbvhi_convert_tree(const tbvh_bvh *bvh, tbvh_options options, tbvhi_map *copies) {
    if (tbvhi_map_find(copies, bvh) != TBVH_NONE) return TBVH_OK;
    tbvh_status status = tbvhi_lacks_callbacks(bvh->kind, &options) ? TBVH_ERROR_CALLBACK : TBVH_OK;
    for (uint32_t i = 0; i < bvh->blases.count && status == TBVH_OK; i++)
        status = tbvhi_convert_tree(bvh->blases.trees[i], options, copies);
    if (status != TBVH_OK) return status;
    options.quality = bvh->options.quality;
    tbvh_bvh *copy = tbvhi_create(&options, bvh->kind);
    if (!copy) return TBVH_ERROR_MEMORY;
    const bool keeps_bytes = bvh->kind != TBVH_KIND_INSTANCES && options.layout == bvh->options.layout;
    status = keeps_bytes ? tbvhi_copy_block(bvh, copy) : tbvhi_convert_block(bvh, copy);
    if (status == TBVH_OK && bvh->kind == TBVH_KIND_INSTANCES) status = tbvhi_link_copy(bvh, copy, copies);
    if (status == TBVH_OK) tbvhi_revise(copy);
    return tbvhi_keep_tree(&options.allocator, copies, bvh, copy, status);
}

TBVH_API tbvh_status tbvh_convert(const tbvh_bvh *bvh, const tbvh_options *options, tbvh_bvh **out) {
    if (!out) return TBVH_ERROR_ARGUMENT;
    *out = NULL;
    tbvh_options resolved;
    const tbvh_status status = bvh ? tbvhi_resolve_options(options, &resolved) : TBVH_ERROR_ARGUMENT;
    if (status != TBVH_OK) return status;
    tbvhi_map copies = {NULL, NULL, 0, 0};
    return tbvhi_return_last(&resolved.allocator, &copies, tbvhi_convert_tree(bvh, resolved, &copies), out);
}

/* ---- Sharing a batch of any queries among threads ---- */

/* Threads take a batch in chunks of this many. */
#define TBVHI_BATCH_CHUNK 2048u
TBVHI_STATIC_ASSERT(chunks_hold_whole_packets, TBVHI_BATCH_CHUNK % TBVHI_PACKET_SIZE == 0);

typedef struct tbvhi_batch_job {
    void (*run)(const void *batch, size_t begin, size_t end);
    const void *batch;
    size_t count;
} tbvhi_batch_job;

static void tbvhi_batch_loop(void *context, uint32_t begin, uint32_t end) {
    const tbvhi_batch_job *job = (const tbvhi_batch_job *)context;
    const size_t stop = (size_t)end * TBVHI_BATCH_CHUNK;
    job->run(job->batch, (size_t)begin * TBVHI_BATCH_CHUNK, stop < job->count ? stop : job->count);
}

/* Opens a pool with the query's threads, but no more than `useful`. */
static void tbvhi_open_batch_pool(tbvhi_pool *pool, const tbvh_bvh *bvh, const tbvh_query *query, size_t useful) {
    const unsigned threads = query && query->threads ? query->threads : 1;
    tbvhi_pool_open(pool, &bvh->options.tasks, threads == TBVH_ALL_THREADS ? 0 : threads, useful);
}

/* Checks the caller's arguments, and calls job.run for each chunk. */
static tbvh_status tbvhi_run_batch(const tbvh_bvh *bvh, const void *inputs, const void *results,
                                   const tbvh_query *query, tbvhi_batch_job job) {
    if (!bvh || (job.count > 0 && (!inputs || !results)) || !tbvhi_query_is_valid(query)) return TBVH_ERROR_ARGUMENT;
    const size_t whole_chunks = job.count / TBVHI_BATCH_CHUNK;
    if (whole_chunks >= INT32_MAX) return TBVH_ERROR_TOO_LARGE;
    tbvhi_pool pool;
    tbvhi_open_batch_pool(&pool, bvh, query, whole_chunks);
    tbvhi_parallel_for(&pool, (uint32_t)whole_chunks + 1, 1, tbvhi_batch_loop, &job);
    tbvhi_pool_close(&pool);
    return TBVH_OK;
}

/* ---- Ray queries, single and in batches ---- */

TBVHI_INLINE bool tbvhi_trace_one(const tbvh_bvh *bvh, const tbvh_ray *ray, tbvh_hit *hit, const tbvh_query *query,
                                  size_t index, bool any_hit) {
    tbvhi_set_miss(hit, ray);
    if (!tbvhi_has_rules(bvh, query)) return bvh->trace[any_hit](bvh, ray, hit, NULL);
    const tbvhi_rules rules = tbvhi_rules_for(query, ray, index);
    return bvh->trace[any_hit](bvh, ray, hit, &rules);
}

TBVHI_NOINLINE bool tbvhi_trace_without_traps(const tbvh_bvh *bvh, const tbvh_ray *ray, tbvh_hit *hit,
                                              const tbvh_query *query, bool any_hit) {
    bool found;
    TBVHI_WITHOUT_TRAPS(found = tbvhi_trace_one(bvh, ray, hit, query, 0, any_hit));
    return found;
}

/* The usual case has nothing to restore, so it stays a tail call. */
TBVHI_INLINE bool tbvhi_trace_single(const tbvh_bvh *bvh, const tbvh_ray *ray, tbvh_hit *hit, const tbvh_query *query,
                                     bool any_hit) {
    if (TBVHI_RARELY(tbvhi_traps_are_on())) return tbvhi_trace_without_traps(bvh, ray, hit, query, any_hit);
    return tbvhi_trace_one(bvh, ray, hit, query, 0, any_hit);
}

TBVH_API bool tbvh_intersect(const tbvh_bvh *bvh, const tbvh_ray *ray, tbvh_hit *hit) {
    return tbvhi_trace_single(bvh, ray, hit, NULL, false);
}

TBVH_API bool tbvh_intersect_with(const tbvh_bvh *bvh, const tbvh_ray *ray, tbvh_hit *hit, const tbvh_query *query) {
    return tbvhi_trace_single(bvh, ray, hit, query, false);
}

TBVH_API bool tbvh_occluded(const tbvh_bvh *bvh, const tbvh_ray *ray) {
    tbvh_hit hit;
    return tbvhi_trace_single(bvh, ray, &hit, NULL, true);
}

TBVH_API bool tbvh_occluded_with(const tbvh_bvh *bvh, const tbvh_ray *ray, const tbvh_query *query) {
    tbvh_hit hit;
    return tbvhi_trace_single(bvh, ray, &hit, query, true);
}

TBVH_API void tbvh_trace_cost(const tbvh_bvh *bvh, const tbvh_ray *ray, tbvh_cost *cost) {
    tbvhi_rules rules = tbvhi_rules_for(NULL, ray, 0);
    tbvh_hit hit;
    cost->nodes = cost->prims = 0;
    rules.cost = cost;
    tbvhi_set_miss(&hit, ray);
    TBVHI_WITHOUT_TRAPS((void)tbvhi_counting_trace(bvh)(bvh, ray, &hit, &rules));
}

static void tbvhi_trace_singly(const tbvhi_batch *batch, size_t begin, size_t end) {
    for (size_t i = begin; i < end; i++) {
        tbvh_hit hit;
        (void)tbvhi_trace_one(batch->bvh, &batch->rays[i], &hit, batch->query, i, batch->occluded != NULL);
        tbvhi_store_result(batch, i, &hit, batch->occluded != NULL);
    }
}

/* Each run of rays is tried as a packet. Consecutive runs that make none are traced together, as one stream. */
static void tbvhi_trace_chunk(const void *context, size_t begin, size_t end) {
    const tbvhi_batch *batch = (const tbvhi_batch *)context;
    const tbvhi_isa *isa = batch->bvh->isa;
    tbvhi_stream_function *stream = isa->stream[batch->occluded != NULL];
    if (!stream || !tbvhi_is_plain(batch->bvh)) {
        tbvhi_trace_singly(batch, begin, end);
        return;
    }
    size_t waiting = begin;
    for (size_t at = begin; at + TBVHI_PACKET_SIZE <= end; at += TBVHI_PACKET_SIZE) {
        if (!isa->packet(batch, at)) continue;
        if (waiting < at) stream(batch, waiting, at);
        waiting = at + TBVHI_PACKET_SIZE;
    }
    if (waiting < end) stream(batch, waiting, end);
}

TBVH_API tbvh_status tbvh_intersect_batch(const tbvh_bvh *bvh, const tbvh_ray *rays, size_t count, tbvh_hit *hits,
                                          const tbvh_query *query) {
    const tbvhi_batch batch = {bvh, rays, hits, NULL, bvh && tbvhi_has_rules(bvh, query) ? query : NULL};
    const tbvhi_batch_job job = {tbvhi_trace_chunk, &batch, count};
    return tbvhi_run_batch(bvh, rays, hits, query, job);
}

TBVH_API tbvh_status tbvh_occluded_batch(const tbvh_bvh *bvh, const tbvh_ray *rays, size_t count, uint8_t *occluded,
                                         const tbvh_query *query) {
    const tbvhi_batch batch = {bvh, rays, NULL, occluded, bvh && tbvhi_has_rules(bvh, query) ? query : NULL};
    const tbvhi_batch_job job = {tbvhi_trace_chunk, &batch, count};
    return tbvhi_run_batch(bvh, rays, occluded, query, job);
}

/* ---- The results of a query that makes a list ----
 *
 * A search adds its finds in any order. They are then sorted, which also brings together the repeats that splits cause.
 * Finds that have no room are still counted, so a list without any room is a counter. */

/* All zeros is a counter. */
typedef struct tbvhi_results {
    char *items;
    size_t count, room;
    const tbvh_allocator *grows_from; /* NULL if it must do with the room that it has, as on a worker */
    bool is_allocated;
} tbvhi_results;

static void tbvhi_release_results(const tbvh_allocator *allocator, const tbvhi_results *results) {
    if (results->is_allocated) tbvhi_release(allocator, results->items);
}

/* Moves the results, which must all have room, to a larger array. False if memory ran out. */
TBVHI_NOINLINE bool tbvhi_grow_results(const tbvh_allocator *allocator, tbvhi_results *results, size_t room,
                                       size_t size) {
    char *larger = (char *)tbvhi_allocate(allocator, room, size);
    if (!larger) return false;
    if (results->count > 0) memcpy(larger, results->items, results->count * size);
    tbvhi_release_results(allocator, results);
    results->items = larger;
    results->room = room;
    results->is_allocated = true;
    return true;
}

TBVHI_INLINE void tbvhi_add_result(tbvhi_results *results, const void *result, size_t size) {
    if (TBVHI_RARELY(results->count == results->room) && results->grows_from)
        (void)tbvhi_grow_results(results->grows_from, results, 2 * results->room, size);
    if (results->count < results->room) memcpy(results->items + results->count * size, result, size);
    results->count++;
}

/* One input of a query. `index` is its position in the batch, or 0. */
typedef struct tbvhi_list_input {
    const tbvh_bvh *bvh;
    const void *array;
    size_t index;
    const tbvh_query *query;
} tbvhi_list_input;

/* What the single calls and the batches need to know of a kind of list. */
typedef struct tbvhi_list_kind {
    size_t result_size;
    void (*find)(const tbvhi_list_input *input, tbvhi_results *results);
    bool (*may_repeat)(const tbvhi_list_input *input);
    size_t (*sort)(void *results, size_t count); /* drops the repeats, and returns how many are left */
} tbvhi_list_kind;

/* Appends the input's sorted list to `results`, and gives its length. If that alone is wanted, it may append nothing.
 * False if the room ran out, and `results->count` is then the room that was needed. */
TBVHI_NOINLINE bool tbvhi_append_list(const tbvhi_list_kind *kind, const tbvhi_list_input *input, bool only_length,
                                      tbvhi_results *results, size_t *length) {
    if (only_length && !kind->may_repeat(input)) {
        tbvhi_results counter = {NULL, 0, 0, NULL, false};
        kind->find(input, &counter);
        *length = counter.count;
        return true;
    }
    const size_t start = results->count;
    kind->find(input, results);
    if (results->count > results->room) return false;
    *length =
        results->count > start ? kind->sort(results->items + start * kind->result_size, results->count - start) : 0;
    results->count = start + *length;
    return true;
}

/* This many results fit without an allocation. */
#define TBVHI_FIRST_RESULTS 128u

/* The body of a single call. */
TBVHI_NOINLINE tbvh_status tbvhi_make_list(const tbvhi_list_kind *kind, const tbvh_bvh *bvh, const void *input,
                                           void *out, size_t capacity, size_t *count, const tbvh_query *query) {
    if (!bvh || !input || !count || (capacity > 0 && !out)) return TBVH_ERROR_ARGUMENT;
    tbvh_hit first[TBVHI_FIRST_RESULTS]; /* no result is larger than a hit */
    tbvhi_results results = {(char *)first, 0, TBVHI_FIRST_RESULTS, &bvh->options.allocator, false};
    const tbvhi_list_input only = {bvh, input, 0, query};
    size_t length = 0;
    bool had_room;
    TBVHI_WITHOUT_TRAPS(had_room = tbvhi_append_list(kind, &only, capacity == 0, &results, &length));
    if (capacity > 0) memcpy(out, results.items, (length < capacity ? length : capacity) * kind->result_size);
    *count = length;
    tbvhi_release_results(&bvh->options.allocator, &results);
    return had_room ? TBVH_OK : TBVH_ERROR_MEMORY;
}

/* ---- All hits: a search for the closest, under a filter that notes each candidate and rejects it ---- */

typedef struct tbvhi_hit_collector {
    tbvhi_rules given;
    tbvhi_results *results;
    tbvh_hit last;
} tbvhi_hit_collector;

static bool tbvhi_same_hit(const tbvh_hit *a, const tbvh_hit *b) {
    return a->prim == b->prim && a->instance == b->instance && a->t == b->t;
}

/* A ray that grazes a curve may enter and leave it at the same t, which is one hit. */
static bool tbvhi_collect_hit(void *user, const tbvh_ray *ray, size_t index, const tbvh_hit *candidate) {
    tbvhi_hit_collector *collector = (tbvhi_hit_collector *)user;
    (void)ray;
    (void)index;
    if (tbvhi_same_hit(candidate, &collector->last) || !tbvhi_passes_filter(&collector->given, candidate)) return false;
    collector->last = *candidate;
    tbvhi_add_result(collector->results, candidate, sizeof *candidate);
    return false;
}

static void tbvhi_find_hits(const tbvhi_list_input *input, tbvhi_results *results) {
    const tbvh_ray *ray = (const tbvh_ray *)input->array + input->index;
    tbvh_hit none;
    tbvhi_set_miss(&none, ray);
    tbvhi_hit_collector collector = {tbvhi_rules_for(input->query, ray, input->index), results, none};
    tbvh_query collecting;
    memset(&collecting, 0, sizeof collecting);
    if (input->query) collecting = *input->query;
    collecting.filter = tbvhi_collect_hit;
    collecting.user = &collector;
    tbvhi_rules rules = tbvhi_rules_for(&collecting, ray, input->index);
    rules.edges_once = true;
    (void)input->bvh->trace[0](input->bvh, ray, &none, &rules);
}

/* A ray that starts behind its origin may walk a tree twice: see trace/anchor.h. */
static bool tbvhi_hits_may_repeat(const tbvhi_list_input *input) {
    return tbvhi_has_splits(input->bvh) || ((const tbvh_ray *)input->array)[input->index].tmin < 0.0f;
}

static int tbvhi_nearer_first(const void *a, const void *b) {
    const tbvh_hit *first = (const tbvh_hit *)a, *second = (const tbvh_hit *)b;
    return tbvhi_beats(second, first) - tbvhi_beats(first, second);
}

/* Sorts by t, instance and prim. */
static size_t tbvhi_sort_hits(void *results, size_t count) {
    tbvh_hit *hits = (tbvh_hit *)results;
    size_t kept = 0;
    tbvhi_sort(hits, count, sizeof *hits, tbvhi_nearer_first);
    for (size_t i = 0; i < count; i++)
        if (kept == 0 || !tbvhi_same_hit(&hits[kept - 1], &hits[i])) hits[kept++] = hits[i];
    return kept;
}

static const tbvhi_list_kind tbvhi_hit_lists = {sizeof(tbvh_hit), tbvhi_find_hits, tbvhi_hits_may_repeat,
                                                tbvhi_sort_hits};

TBVH_API tbvh_status tbvh_intersect_all(const tbvh_bvh *bvh, const tbvh_ray *ray, tbvh_hit *hits, size_t capacity,
                                        size_t *count, const tbvh_query *query) {
    if (!tbvhi_query_is_valid(query)) return TBVH_ERROR_ARGUMENT;
    return tbvhi_make_list(&tbvhi_hit_lists, bvh, ray, hits, capacity, count, query);
}

/* ---- Distances from a point, for closest points and for spheres ---- */

static bool tbvhi_sphere_is_usable(const tbvh_sphere *sphere) {
    return tbvhi_all_finite(sphere->center, 3) && !tbvhi_is_nan(sphere->radius) && sphere->radius >= 0.0f;
}

/* The point of a triangle nearest to `from`, as u and v; returns the squared distance. It is found by the signs of
 * dot products, and never by comparing distances, which tie from afar. */
static double tbvhi_nearest_on_triangle(double vertices[3][3], const double from[3], double *u, double *v) {
    double edges[3][3], to_point[3][3], normal[3], weights[3], across[3];
    for (unsigned i = 0; i < 3; i++) {
        tbvhi_subtract(vertices[(i + 1) % 3], vertices[i], edges[i]);
        tbvhi_subtract(from, vertices[i], to_point[i]);
    }
    tbvhi_cross(edges[0], edges[1], normal);
    for (unsigned i = 0; i < 3; i++) {
        tbvhi_cross(edges[i], to_point[i], across);
        weights[i] = tbvhi_dot(across, normal); /* of the vertex opposite edge i */
    }
    if (weights[0] > 0 && weights[1] > 0 && weights[2] > 0) {
        const double height = tbvhi_dot(to_point[0], normal), sum = weights[0] + weights[1] + weights[2];
        *u = weights[2] / sum;
        *v = weights[0] / sum;
        return height * height / tbvhi_dot(normal, normal);
    }

    /* The point is on an edge that `from` lies beyond, unless the way along that edge ends at a corner from which the
     * next edge leads nearer still. */
    unsigned edge = weights[0] <= 0 ? 0 : weights[1] <= 0 ? 1 : 2;
    const unsigned next = (edge + 1) % 3, previous = (edge + 2) % 3;
    if (tbvhi_dot(to_point[next], edges[edge]) >= 0 && tbvhi_dot(to_point[next], edges[next]) > 0)
        edge = next;
    else if (tbvhi_dot(to_point[edge], edges[edge]) <= 0 && tbvhi_dot(to_point[edge], edges[previous]) < 0)
        edge = previous;
    const double along = tbvhi_dot(to_point[edge], edges[edge]), length = tbvhi_dot(edges[edge], edges[edge]);
    const double share = along <= 0 ? 0 : along >= length ? 1 : along / length;
    for (unsigned axis = 0; axis < 3; axis++) across[axis] = to_point[edge][axis] - share * edges[edge][axis];
    *u = edge == 0 ? share : edge == 1 ? 1 - share : 0;
    *v = edge == 0 ? 0 : edge == 1 ? share : 1 - share;
    return tbvhi_dot(across, across);
}

/* A point of the world, and how far rounding may have moved it on each axis. */
typedef struct tbvhi_spot {
    double at[3], error[3];
} tbvhi_spot;

/* A spot's error, as a share of the numbers that went into it. */
#define TBVHI_SPOT_ERROR (4 * DBL_EPSILON)

/* `transform` may be NULL, for the identity. */
static tbvhi_spot tbvhi_spot_in_world(const float *transform, const float point[3]) {
    tbvhi_spot spot = {{0, 0, 0}, {0, 0, 0}};
    tbvhi_to_world(transform, point, spot.at);
    for (size_t axis = 0; axis < 3 && transform; axis++) {
        const float *row = transform + 4 * axis;
        spot.error[axis] = TBVHI_SPOT_ERROR * (fabs((double)row[0] * point[0]) + fabs((double)row[1] * point[1]) +
                                               fabs((double)row[2] * point[2]) + fabsf(row[3]));
    }
    return spot;
}

static tbvhi_spot tbvhi_spot_on_triangle(double vertices[3][3], double u, double v) {
    tbvhi_spot spot;
    for (unsigned axis = 0; axis < 3; axis++) {
        const double start = vertices[0][axis], first = vertices[1][axis] - start, second = vertices[2][axis] - start;
        spot.at[axis] = start + u * first + v * second;
        spot.error[axis] = TBVHI_SPOT_ERROR * (fabs(start) + fabs(first) + fabs(second));
    }
    return spot;
}

/* The squared distance from c to p, less that to q, and the most by which rounding can have changed it. The form is
 * (p - q) . (p + q - 2c), whose error grows only with the distance, and not with its square. An axis on which the two
 * agree adds no error. */
TBVHI_INLINE double tbvhi_excess(const tbvhi_spot *p, const tbvhi_spot *q, const double c[3], double *doubt) {
    double excess = 0;
    *doubt = 0;
    for (unsigned axis = 0; axis < 3; axis++) {
        const double step = p->at[axis] - q->at[axis], to_p = p->at[axis] - c[axis], to_q = q->at[axis] - c[axis];
        const double error = step == 0 ? 0 : p->error[axis] + q->error[axis] + TBVHI_SPOT_ERROR * fabs(step);
        excess += step * (to_p + to_q);
        *doubt += error * (fabs(to_p) + fabs(to_q) + error);
    }
    return excess;
}

/* ---- Lower bounds on the distance from a point to a tree's boxes ----
 *
 * From afar, all the boxes have much the same distance, and floats cannot tell them apart. So a box is measured from
 * the anchor, which is the point of the tree's bounds that is nearest to the query's centre:
 *
 *                  centre
 *                    |
 *         .------- anchor ------------.
 *         |          |---- gap ---[box]
 *         '-------- bounds -----------'
 *
 * A box's key is its squared distance in the world, less the anchor's. While the tree's axes are at right angles in the
 * world, whatever their scales, that is the sum over the axes of gap * (weight * gap + slope). Under a shear they are
 * not. Each box is then bounded in the world, and measured as the boxes of the top level are. */

typedef struct tbvhi_gauge {
    tbvhi_f4 anchor[3], weight[3], slope[3]; /* by axis, in all lanes */
    tbvhi_spot zero;                         /* the point of the world whose key is 0 */
    double dip;                              /* how far a key can exceed the true value, through negative slopes */
    const float *shear;                      /* the transform if it shears, or else NULL */
    float shift[3];                          /* under a shear, the anchor in the world less `zero` */
} tbvhi_gauge;

static float tbvhi_clamp_to_box(const tbvh_box *box, unsigned axis, float value) {
    return tbvhi_minf(tbvhi_maxf(value, box->lo[axis]), box->hi[axis]);
}

static void tbvhi_gauge_root(tbvhi_gauge *gauge, const tbvh_box *bounds, const float center[3]) {
    for (unsigned axis = 0; axis < 3; axis++) {
        const float anchor = tbvhi_clamp_to_box(bounds, axis, center[axis]);
        gauge->anchor[axis] = tbvhi_f4_splat(anchor);
        gauge->weight[axis] = tbvhi_f4_splat(1.0f);
        gauge->slope[axis] = tbvhi_f4_splat(tbvhi_saturate(2 * fabs((double)anchor - center[axis])));
        gauge->zero.at[axis] = anchor;
        gauge->zero.error[axis] = 0;
    }
    gauge->dip = 0;
    gauge->shear = NULL;
}

/* Finds weights such that a step's squared length in the world is at least the weighted sum of its squares in the tree.
 * Each is its axis's squared scale, less a share for the cosines between the axes (Gershgorin). False under a shear. */
static bool tbvhi_weigh_axes(double axes[3][3], double weights[3]) {
    for (unsigned axis = 0; axis < 3; axis++) {
        weights[axis] = tbvhi_dot(axes[axis], axes[axis]);
        if (weights[axis] < 1 / TBVHI_MAX_WEIGHT || weights[axis] > TBVHI_MAX_WEIGHT) return false;
    }
    double squared_cosines = 0;
    for (unsigned axis = 0; axis < 3; axis++) {
        const double product = tbvhi_dot(axes[axis], axes[(axis + 1) % 3]);
        squared_cosines += product * product / (weights[axis] * weights[(axis + 1) % 3]);
    }
    const double skew = sqrt(2 * squared_cosines) + TBVHI_KEY_ERROR;
    for (unsigned axis = 0; axis < 3; axis++) weights[axis] *= 1 - skew;
    return skew < TBVHI_MAX_SKEW;
}

/* `local` is the centre in the instance's space, and `top` the gauge of the top level. */
static void tbvhi_gauge_instance(tbvhi_gauge *gauge, const tbvhi_gauge *top, const tbvh_box *bounds,
                                 const float transform[12], const double center[3], const float local[3]) {
    float anchor[3];
    double axes[3][3], weights[3], away[3];
    for (unsigned axis = 0; axis < 3; axis++) {
        anchor[axis] = tbvhi_clamp_to_box(bounds, axis, local[axis]);
        for (unsigned i = 0; i < 3; i++) axes[axis][i] = transform[4 * i + axis];
    }
    const tbvhi_spot placed = tbvhi_spot_in_world(transform, anchor);
    *gauge = *top;
    for (unsigned axis = 0; axis < 3; axis++) gauge->anchor[axis] = tbvhi_f4_splat(anchor[axis]);
    if (!tbvhi_weigh_axes(axes, weights)) {
        gauge->shear = transform;
        for (unsigned axis = 0; axis < 3; axis++)
            gauge->shift[axis] = tbvhi_saturate(placed.at[axis] - top->zero.at[axis]);
        return;
    }
    gauge->zero = placed;
    tbvhi_subtract(placed.at, center, away);
    for (unsigned axis = 0; axis < 3; axis++) {
        /* Rounding leaves the anchor a little beside the nearest point, so a step may also lead downhill. */
        const double rise = tbvhi_dot(axes[axis], away);
        const bool only_uphill = rise > 0 ? anchor[axis] <= bounds->lo[axis] : anchor[axis] >= bounds->hi[axis];
        gauge->weight[axis] = tbvhi_f4_splat((float)weights[axis]);
        gauge->slope[axis] = tbvhi_f4_splat(tbvhi_saturate(only_uphill ? 2 * fabs(rise) : -2 * fabs(rise)));
        if (!only_uphill) gauge->dip += rise * rise / weights[axis];
    }
}

/* The key beyond which a box has nothing within `radius` of the centre, even once its distance is rounded. */
static double tbvhi_key_of_radius(const tbvhi_gauge *gauge, const double center[3], double radius) {
    double away[3];
    tbvhi_subtract(gauge->zero.at, center, away);
    const double error = gauge->zero.error[0] + gauge->zero.error[1] + gauge->zero.error[2];
    const double reach = radius * (1.0 + FLT_EPSILON) + error;
    return reach * reach - tbvhi_dot(away, away) + gauge->dip;
}

/* The key beyond which a box has nothing as near as `spot`. */
static double tbvhi_key_of_spot(const tbvhi_gauge *gauge, const double center[3], const tbvhi_spot *spot) {
    double doubt;
    const double excess = tbvhi_excess(spot, &gauge->zero, center, &doubt);
    return excess + doubt + gauge->dip;
}

/* How far four boxes lie above the anchor and below it, by axis. Both are negative for a box around the anchor. */
typedef struct tbvhi_gaps {
    tbvhi_f4 above[3], below[3];
} tbvhi_gaps;

/* Lowers a gap by more than rounding can have raised it. */
TBVHI_INLINE tbvhi_f4 tbvhi_understate(tbvhi_f4 gap) {
    return tbvhi_f4_sub(gap, tbvhi_f4_scale(tbvhi_f4_abs(gap), TBVHI_KEY_ERROR));
}

/* The gaps between `zero` and the boxes in the world around four sheared boxes. */
TBVHI_INLINE tbvhi_gaps tbvhi_gaps_in_world(const tbvhi_gauge *gauge, const tbvhi_gaps *gaps) {
    tbvhi_gaps world;
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        world.above[axis] = tbvhi_understate(tbvhi_f4_splat(gauge->shift[axis]));
        world.below[axis] = tbvhi_understate(tbvhi_f4_splat(-gauge->shift[axis]));
        TBVHI_UNROLL
        for (unsigned i = 0; i < 3; i++) {
            const float factor = gauge->shear[4 * axis + i];
            const tbvhi_f4 above = tbvhi_understate(gaps->above[i]), below = tbvhi_understate(gaps->below[i]);
            world.above[axis] =
                tbvhi_f4_add(world.above[axis], tbvhi_f4_scale(factor > 0 ? above : below, fabsf(factor)));
            world.below[axis] =
                tbvhi_f4_add(world.below[axis], tbvhi_f4_scale(factor > 0 ? below : above, fabsf(factor)));
        }
    }
    return world;
}

/* The keys of four boxes, given as their spans on each axis. None is negative or a NaN. */
TBVHI_INLINE tbvhi_f4 tbvhi_box_keys(const tbvhi_gauge *gauge, const tbvhi_bounds spans[3]) {
    const tbvhi_f4 zero = tbvhi_f4_splat(0.0f);
    tbvhi_gaps gaps;
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        gaps.above[axis] = tbvhi_f4_sub(spans[axis].lo, gauge->anchor[axis]);
        gaps.below[axis] = tbvhi_f4_sub(gauge->anchor[axis], spans[axis].hi);
    }
    if (TBVHI_RARELY(gauge->shear)) gaps = tbvhi_gaps_in_world(gauge, &gaps);
    tbvhi_f4 terms[3];
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        const tbvhi_f4 gap = tbvhi_f4_max(tbvhi_f4_max(gaps.above[axis], gaps.below[axis]), zero);
        terms[axis] = tbvhi_f4_mul(gap, tbvhi_f4_add(tbvhi_f4_mul(gap, gauge->weight[axis]), gauge->slope[axis]));
    }
    return tbvhi_f4_max(tbvhi_f4_add(tbvhi_f4_add(terms[0], terms[1]), terms[2]), zero);
}

/* Gives the children's keys, and returns a bit for each that is within `limit`. */
TBVHI_INLINE unsigned tbvhi_children_within(const tbvhi_gauge *gauge, const tbvhi_node *node, float limit,
                                            uint32_t *keys) {
    unsigned beyond = 0;
    TBVHI_UNROLL
    for (unsigned first = 0; first < TBVHI_MAX_WIDTH; first += 4) {
        tbvhi_bounds spans[3];
        tbvhi_child_spans(node, first, spans);
        const tbvhi_f4 four = tbvhi_box_keys(gauge, spans);
        tbvhi_f4_store(keys + first, four);
        beyond |= tbvhi_f4_less(tbvhi_f4_splat(limit), four) << first;
    }
    return beyond ^ TBVHI_ALL_CHILDREN;
}

/* The box of a slanted triangle is much nearer than the triangle. But a key, less the squared distance from the
 * centroid, is a linear function on it, and so is least at a corner. This gives that bound for four triangles. It may
 * be a NaN. */
TBVHI_INLINE tbvhi_f4 tbvhi_corner_keys(const tbvhi_gauge *gauge, tbvhi_triangles leaf, unsigned first) {
    const tbvhi_f4 zero = tbvhi_f4_splat(0.0f);
    tbvhi_f4 keys[3] = {zero, zero, zero}, spreads[3] = {zero, zero, zero};
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        tbvhi_f4 steps[3];
        TBVHI_UNROLL
        for (unsigned i = 0; i < 3; i++)
            steps[i] = tbvhi_f4_rounded(
                tbvhi_f4_sub(tbvhi_f4_load(tbvhi_triangle_row(leaf, axis, i) + first), gauge->anchor[axis]));
        const tbvhi_f4 centroid =
            tbvhi_f4_rounded(tbvhi_f4_scale(tbvhi_f4_add(tbvhi_f4_add(steps[0], steps[1]), steps[2]), 1.0f / 3));
        TBVHI_UNROLL
        for (unsigned i = 0; i < 3; i++) {
            const tbvhi_f4 gap = tbvhi_f4_abs(steps[i]), outward = tbvhi_f4_sub(steps[i], centroid);
            keys[i] = tbvhi_f4_mad(gap, tbvhi_f4_mad(gap, gauge->weight[axis], gauge->slope[axis]), keys[i]);
            spreads[i] = tbvhi_f4_mad(outward, tbvhi_f4_mul(outward, gauge->weight[axis]), spreads[i]);
        }
    }
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++)
        keys[i] = tbvhi_f4_sub(tbvhi_f4_scale(tbvhi_f4_min(keys[i], tbvhi_f4_splat(FLT_MAX)), 1 - TBVHI_PAD),
                               tbvhi_f4_scale(spreads[i], 1 + TBVHI_PAD));
    return tbvhi_f4_min(tbvhi_f4_min(keys[0], keys[1]), keys[2]);
}

/* Gives the keys of a leaf's triangles, and returns a bit for each that is within `limit`. */
TBVHI_INLINE unsigned tbvhi_triangles_within(const tbvhi_gauge *gauge, tbvhi_triangles leaf, float limit, float *keys) {
    unsigned within = (1u << leaf.count) - 1;
    for (unsigned first = 0; first < leaf.count; first += 4) {
        tbvhi_bounds spans[3];
        tbvhi_triangle_spans(leaf, first, spans);
        tbvhi_f4 four = tbvhi_box_keys(gauge, spans);
        if (!gauge->shear) {
            const tbvhi_f4 by_corners = tbvhi_corner_keys(gauge, leaf, first);
            four = tbvhi_f4_if_less(four, by_corners, by_corners, four);
        }
        tbvhi_f4_store(keys + first, four);
        within &= ~(tbvhi_f4_less(tbvhi_f4_splat(limit), four) << first);
    }
    return within;
}

/* ---- The keys of gauge.h for eight boxes or triangles at once, on AVX2. None of these takes a shear. ---- */

#ifdef TBVHI_AVX

/* Adds one axis's term to the keys. */
TBVHI_AVX2 TBVHI_INLINE __m256 tbvhi_avx2_add_gap(const tbvhi_gauge *gauge, size_t axis, __m256 gap, __m256 keys) {
    const __m256 rate =
        _mm256_fmadd_ps(gap, tbvhi_avx2_twice(&gauge->weight[axis]), tbvhi_avx2_twice(&gauge->slope[axis]));
    return _mm256_fmadd_ps(gap, rate, keys);
}

/* A child beyond the limit gets a key of all ones, as tbvhi_avx2_order asks. */
TBVHI_AVX2 TBVHI_INLINE unsigned tbvhi_avx2_children_within(const tbvhi_gauge *gauge, const tbvhi_node *node,
                                                            float limit, uint32_t *keys) {
    const __m256 zero = _mm256_setzero_ps();
    __m256 sum = zero;
    TBVHI_UNROLL
    for (size_t axis = 0; axis < 3; axis++) {
        const __m256 anchor = tbvhi_avx2_twice(&gauge->anchor[axis]);
        const __m256 above = _mm256_sub_ps(_mm256_loadu_ps(node->planes[2 * axis]), anchor);
        const __m256 below = _mm256_sub_ps(anchor, _mm256_loadu_ps(node->planes[2 * axis + 1]));
        sum = tbvhi_avx2_add_gap(gauge, axis, _mm256_max_ps(_mm256_max_ps(above, below), zero), sum);
    }
    sum = _mm256_max_ps(sum, zero);
    const __m256 beyond = _mm256_cmp_ps(_mm256_set1_ps(limit), sum, _CMP_LT_OQ);
    tbvhi_avx2_store(keys, _mm256_castps_si256(_mm256_or_ps(sum, beyond)));
    return (unsigned)_mm256_movemask_ps(beyond) ^ TBVHI_ALL_CHILDREN;
}

TBVHI_AVX2 TBVHI_INLINE unsigned tbvhi_avx2_triangles_within(const tbvhi_gauge *gauge, tbvhi_triangles leaf,
                                                             float limit, float *keys) {
    const __m256 zero = _mm256_setzero_ps();
    __m256 by_box = zero, corners[3] = {zero, zero, zero}, spreads[3] = {zero, zero, zero};
    TBVHI_UNROLL
    for (size_t axis = 0; axis < 3; axis++) {
        __m256 steps[3];
        TBVHI_UNROLL
        for (size_t i = 0; i < 3; i++)
            steps[i] = tbvhi_avx2_rounded(_mm256_sub_ps(_mm256_loadu_ps(tbvhi_triangle_row(leaf, axis, i)),
                                                        tbvhi_avx2_twice(&gauge->anchor[axis])));
        const __m256 above = _mm256_min_ps(_mm256_min_ps(steps[0], steps[1]), steps[2]);
        const __m256 below = tbvhi_avx2_negate(_mm256_max_ps(_mm256_max_ps(steps[0], steps[1]), steps[2]));
        by_box = tbvhi_avx2_add_gap(gauge, axis, _mm256_max_ps(_mm256_max_ps(above, below), zero), by_box);
        const __m256 centroid = tbvhi_avx2_rounded(
            _mm256_mul_ps(_mm256_add_ps(_mm256_add_ps(steps[0], steps[1]), steps[2]), _mm256_set1_ps(1.0f / 3)));
        TBVHI_UNROLL
        for (size_t i = 0; i < 3; i++) {
            const __m256 outward = _mm256_sub_ps(steps[i], centroid);
            corners[i] = tbvhi_avx2_add_gap(gauge, axis, tbvhi_avx2_abs(steps[i]), corners[i]);
            spreads[i] =
                _mm256_fmadd_ps(outward, _mm256_mul_ps(outward, tbvhi_avx2_twice(&gauge->weight[axis])), spreads[i]);
        }
    }
    TBVHI_UNROLL
    for (size_t i = 0; i < 3; i++)
        corners[i] = _mm256_fmsub_ps(_mm256_min_ps(corners[i], _mm256_set1_ps(FLT_MAX)), _mm256_set1_ps(1 - TBVHI_PAD),
                                     _mm256_mul_ps(spreads[i], _mm256_set1_ps(1 + TBVHI_PAD)));
    /* Given a NaN, a maximum is its second operand. */
    const __m256 by_corners = _mm256_min_ps(_mm256_min_ps(corners[0], corners[1]), corners[2]);
    const __m256 eight = _mm256_max_ps(by_corners, _mm256_max_ps(by_box, zero));
    _mm256_storeu_ps(keys, eight);
    return ((1u << leaf.count) - 1) & ~tbvhi_avx2_less(_mm256_set1_ps(limit), eight);
}

#endif

/* ---- The nearest point so far, and measuring primitives against it ----
 *
 * They are measured in the world and in doubles, so that an unevenly scaled instance gives the true nearest point, and
 * they are compared before their distances are rounded. */

/* What one query keeps from tree to tree. */
typedef struct tbvhi_nearest {
    double center[3];
    float radius;
    tbvh_point *point; /* the best so far */
    tbvhi_spot spot;   /* its position before rounding */
    tbvhi_rules rules;
    const tbvhi_gauge *root_gauge;
} tbvhi_nearest;

typedef struct tbvhi_point_walk {
    tbvhi_gauge gauge;
    tbvhi_nearest *nearest;
    const tbvh_bvh *bvh;
    const tbvhi_instance_slot *instance; /* that the tree is seen through, as the world sees it, or NULL */
    const float *transform;              /* of that */
    tbvhi_moment moment;
    float center[3]; /* in the tree's space */
    float limit;     /* the key beyond which nothing can win */
    uint32_t *top;
    tbvhi_stack stack;
} tbvhi_point_walk;

/* False if nothing in the tree can win. */
static bool tbvhi_update_limit(tbvhi_point_walk *walk) {
    const tbvhi_nearest *nearest = walk->nearest;
    const double key = nearest->point->prim == TBVH_NONE
                           ? tbvhi_key_of_radius(&walk->gauge, nearest->center, nearest->radius)
                           : tbvhi_key_of_spot(&walk->gauge, nearest->center, &nearest->spot);
    walk->limit = tbvhi_maxf((float)(key * (1.0 + TBVHI_KEY_ERROR)), 0.0f) + FLT_MIN;
    return key >= 0;
}

/* Points whose distances differ by no more than the rounding of doubles are a tie. */
static bool tbvhi_is_nearer(const tbvhi_nearest *nearest, const tbvhi_spot *spot, uint32_t prim) {
    const tbvh_point *best = nearest->point;
    if (best->prim == TBVH_NONE) return true;
    double doubt;
    const double excess = tbvhi_excess(spot, &nearest->spot, nearest->center, &doubt);
    if (fabs(excess) > doubt) return excess < 0;
    return tbvhi_tie_rank(nearest->rules.instance, prim) < tbvhi_tie_rank(best->instance, best->prim);
}

/* Takes a candidate whose u, v and prim are set, if it is the nearest so far and the filter agrees. */
static void tbvhi_offer_point(tbvhi_point_walk *walk, tbvh_point candidate, const tbvhi_spot *spot, double squared) {
    tbvhi_nearest *nearest = walk->nearest;
    if (!tbvhi_is_nearer(nearest, spot, candidate.prim) || !tbvhi_is_seen(&nearest->rules, walk->bvh, candidate.prim))
        return;
    candidate.distance = (float)sqrt(squared);
    candidate.instance = nearest->rules.instance;
    if (!(candidate.distance <= nearest->radius)) return;
    tbvh_ray ray = {{0.0f, 0.0f, 0.0f}, 0.0f, {0.0f, 0.0f, 0.0f}, FLT_MAX};
    for (unsigned axis = 0; axis < 3; axis++) {
        candidate.position[axis] = (float)spot->at[axis];
        ray.origin[axis] = (float)nearest->center[axis];
        ray.dir[axis] = (float)(spot->at[axis] - nearest->center[axis]);
    }
    const tbvh_hit shown = {1.0f, candidate.u, candidate.v, candidate.prim, candidate.instance};
    tbvhi_rules rules = nearest->rules;
    rules.world_ray = &ray;
    if (!tbvhi_passes_filter(&rules, &shown)) return;
    *nearest->point = candidate;
    nearest->spot = *spot;
    (void)tbvhi_update_limit(walk);
}

/* Triangles are measured in the order of their keys, so that the first rules out most of the others. */
TBVHI_NOINLINE void tbvhi_measure_triangles(tbvhi_point_walk *walk, tbvhi_triangles leaf, const float *keys,
                                            unsigned waiting) {
    while (waiting) {
        uint32_t key = UINT32_MAX;
        for (uint32_t lanes = waiting; lanes; lanes &= lanes - 1) {
            const unsigned candidate = tbvhi_lowest_bit(lanes);
            key = tbvhi_minu(key, tbvhi_key(fabsf(keys[candidate]), candidate, TBVHI_LEAF_COUNT_BITS));
        }
        if (tbvhi_key_value(key, TBVHI_LEAF_COUNT_BITS) > walk->limit) return;
        const uint32_t lane = tbvhi_key_index(key, TBVHI_LEAF_COUNT_BITS);
        waiting &= ~(1u << lane);
        double vertices[3][3], u, v;
        if (!tbvhi_world_triangle(leaf, lane, walk->transform, vertices)) continue;
        const double squared = tbvhi_nearest_on_triangle(vertices, walk->nearest->center, &u, &v);
        const double reach = walk->nearest->point->distance * (1.0 + TBVHI_PAD);
        if (squared > reach * reach) continue;
        const tbvhi_spot spot = tbvhi_spot_on_triangle(vertices, u, v);
        const tbvh_point candidate = {{0.0f, 0.0f, 0.0f}, 0.0f, (float)u, (float)v, tbvhi_triangle_prim(leaf, lane), 0};
        tbvhi_offer_point(walk, candidate, &spot, squared);
    }
}

/* The callback's rounding can leave its point just outside the shape's box, where a search would not look for it. */
static void tbvhi_measure_shape(tbvhi_point_walk *walk, const tbvhi_shape_slot *shape) {
    const tbvh_shape_callbacks *callbacks = &walk->bvh->options.shapes;
    tbvh_point candidate;
    memset(&candidate, 0, sizeof candidate);
    if (!shape->live || !callbacks->closest_point ||
        !callbacks->closest_point(callbacks->user, walk->bvh->block.header->tag, shape->prim, walk->center,
                                  &candidate) ||
        !tbvhi_all_finite(candidate.position, 3))
        return;
    for (unsigned axis = 0; axis < 3; axis++)
        candidate.position[axis] = tbvhi_clamp_to_box(&shape->box, axis, candidate.position[axis]);
    const tbvhi_spot spot = tbvhi_spot_in_world(walk->transform, candidate.position);
    double apart[3];
    tbvhi_subtract(spot.at, walk->nearest->center, apart);
    candidate.prim = shape->prim;
    tbvhi_offer_point(walk, candidate, &spot, tbvhi_dot(apart, apart));
}

static void tbvhi_measure_segment(tbvhi_point_walk *walk, const tbvhi_segment *segment) {
    if (segment->vertex == 0) return;
    const tbvhi_vertices vertices = tbvhi_vertices_of(walk->bvh, walk->moment);
    const tbvhi_cone cone = tbvhi_cone_of(&vertices, segment);
    const double from[3] = {walk->center[0], walk->center[1], walk->center[2]}, s = tbvhi_nearest_sphere(&cone, from);
    double center[3], apart[3];
    const double radius = tbvhi_sphere_at(&cone, s, center);
    tbvhi_subtract(from, center, apart);
    const double distance = sqrt(tbvhi_dot(apart, apart));
    tbvhi_spot spot = {{0, 0, 0}, {0, 0, 0}};
    for (unsigned axis = 0; axis < 3; axis++) center[axis] += distance > radius ? apart[axis] * (radius / distance) : 0;
    if (distance > radius)
        tbvhi_apply(walk->transform, center, 1, spot.at);
    else
        memcpy(spot.at, walk->nearest->center, sizeof spot.at);
    tbvhi_subtract(spot.at, walk->nearest->center, apart);
    const tbvh_point candidate = {{0.0f, 0.0f, 0.0f}, 0.0f, (float)s, 0.0f, segment->prim, 0};
    tbvhi_offer_point(walk, candidate, &spot, tbvhi_dot(apart, apart));
}

/* ---- The closest point: a walk that takes boxes in the order of their keys, which are lower bounds in floats ---- */

static void tbvhi_point_to_object(const tbvhi_instance_slot *instance, const double world[3], float local[3]) {
    for (unsigned axis = 0; axis < 3; axis++) {
        double sum = 0;
        for (unsigned i = 0; i < 3; i++) sum += instance->inverse[axis][i] * (world[i] - instance->inverse[i][3]);
        local[axis] = tbvhi_saturate(sum);
    }
}

TBVHI_STEP uint32_t tbvhi_nearest_node(void *state, uint32_t link) {
    tbvhi_point_walk *walk = (tbvhi_point_walk *)state;
    tbvhi_node buffer;
    uint32_t keys[TBVHI_MAX_WIDTH];
    TBVHI_ASSERT(tbvhi_has_room(&walk->stack, walk->top));
    const tbvhi_node *node = tbvhi_node_at(walk->bvh, link, walk->moment, &buffer);
    const unsigned within = tbvhi_children_within(&walk->gauge, node, walk->limit, keys);
    return tbvhi_order_by_insertion(node->links, keys, within, &walk->top);
}

static void tbvhi_find_nearest(tbvhi_point_walk *walk);

static void tbvhi_measure_instance(tbvhi_point_walk *top, const tbvhi_instance_slot *slot) {
    tbvhi_nearest *nearest = top->nearest;
    if (!(slot->mask & nearest->rules.mask)) return;
    tbvhi_instance_slot buffer;
    tbvhi_point_walk walk;
    walk.nearest = nearest;
    walk.bvh = tbvhi_blas_of(top->bvh, slot);
    walk.instance = tbvhi_instance_in_world(top->bvh, slot, top->instance, nearest->rules.time, &buffer);
    walk.transform = walk.instance->transform;
    tbvhi_point_to_object(walk.instance, nearest->center, walk.center);
    tbvhi_gauge_instance(&walk.gauge, nearest->root_gauge, &walk.bvh->block.header->bounds, walk.transform,
                         nearest->center, walk.center);
    nearest->rules.instance = walk.instance->first_path;
    tbvhi_find_nearest(&walk);
    (void)tbvhi_update_limit(top);
}

TBVHI_STEP uint32_t tbvhi_nearest_leaf(void *state, uint32_t link) {
    tbvhi_point_walk *walk = (tbvhi_point_walk *)state;
    const tbvh_bvh *bvh = walk->bvh;
    const float limit = walk->limit;
    switch (bvh->kind) {
    case TBVH_KIND_TRIANGLES: {
        tbvhi_triangle_buffer buffer;
        float keys[TBVHI_MAX_LEAF];
        const tbvhi_triangles leaf = tbvhi_read_triangles(bvh, link, walk->moment, &buffer);
        tbvhi_measure_triangles(walk, leaf, keys, tbvhi_triangles_within(&walk->gauge, leaf, limit, keys));
        break;
    }
    case TBVH_KIND_CURVES:
        for (uint32_t i = 0; i < tbvhi_leaf_count(link); i++)
            tbvhi_measure_segment(walk, tbvhi_segments(bvh, link) + i);
        break;
    case TBVH_KIND_SHAPES: tbvhi_measure_shape(walk, tbvhi_shape_at(bvh, tbvhi_leaf_first(link))); break;
    case TBVH_KIND_INSTANCES: tbvhi_measure_instance(walk, tbvhi_instance_at(bvh, tbvhi_leaf_first(link))); break;
    }
    if (walk->limit < limit) tbvhi_cull_stack(&walk->stack, &walk->top, walk->limit);
    return tbvhi_pop(&walk->top);
}

#ifdef TBVHI_AVX

/* The same two steps for a plain tree that is not sheared. */
TBVHI_AVX2 TBVHI_STEP uint32_t tbvhi_avx2_nearest_node(void *state, uint32_t link) {
    tbvhi_point_walk *walk = (tbvhi_point_walk *)state;
    uint32_t keys[TBVHI_MAX_WIDTH];
    TBVHI_ASSERT(tbvhi_has_room(&walk->stack, walk->top));
    const tbvhi_node *node = tbvhi_cpu_node(walk->bvh, link);
    const unsigned within = tbvhi_avx2_children_within(&walk->gauge, node, walk->limit, keys);
    return tbvhi_avx2_order_all(node->links, keys, within, &walk->top);
}

TBVHI_AVX2 TBVHI_STEP uint32_t tbvhi_avx2_nearest_leaf(void *state, uint32_t link) {
    tbvhi_point_walk *walk = (tbvhi_point_walk *)state;
    const float limit = walk->limit;
    float keys[TBVHI_MAX_LEAF];
    const tbvhi_triangles leaf = tbvhi_cpu_triangles(walk->bvh->block.slots, link);
    const unsigned within = tbvhi_avx2_triangles_within(&walk->gauge, leaf, limit, keys);
    if (within) tbvhi_measure_triangles(walk, leaf, keys, within);
    if (walk->limit < limit) tbvhi_cull_stack(&walk->stack, &walk->top, walk->limit);
    return tbvhi_pop(&walk->top);
}

TBVHI_AVX2 TBVHI_FLATTEN static void tbvhi_avx2_find_nearest(tbvhi_point_walk *walk) {
    tbvhi_walk(walk, tbvhi_avx2_nearest_node, tbvhi_avx2_nearest_leaf);
}

#endif

/* Searches the tree of a walk that has all but its moment, its limit and its stack. */
static void tbvhi_find_nearest(tbvhi_point_walk *walk) {
    walk->moment = tbvhi_moment_of(walk->bvh, walk->nearest->rules.time);
    walk->top = tbvhi_stack_start(&walk->stack);
    if (!tbvhi_update_limit(walk)) return;
#ifdef TBVHI_AVX
    if (tbvhi_has_avx2(walk->bvh) && tbvhi_is_plain(walk->bvh) && !walk->gauge.shear) {
        tbvhi_avx2_find_nearest(walk);
        return;
    }
#endif
    tbvhi_walk(walk, tbvhi_nearest_node, tbvhi_nearest_leaf);
}

static bool tbvhi_closest_point(const tbvh_bvh *bvh, const tbvh_sphere *sphere, tbvh_point *point,
                                const tbvh_query *query, size_t index) {
    const tbvh_sphere within = *sphere;
    const tbvh_point none = {
        {within.center[0], within.center[1], within.center[2]}, within.radius, 0.0f, 0.0f, TBVH_NONE, TBVH_NONE};
    *point = none;
    if (!tbvhi_sphere_is_usable(&within)) return false;
    tbvhi_nearest nearest;
    tbvhi_point_walk walk;
    for (unsigned axis = 0; axis < 3; axis++) nearest.center[axis] = walk.center[axis] = within.center[axis];
    nearest.radius = within.radius;
    nearest.point = point;
    nearest.rules = tbvhi_rules_for(query, NULL, index);
    walk.nearest = &nearest;
    walk.bvh = bvh;
    walk.instance = NULL;
    walk.transform = NULL;
    nearest.root_gauge = &walk.gauge;
    tbvhi_gauge_root(&walk.gauge, &bvh->block.header->bounds, within.center);
    tbvhi_find_nearest(&walk);
    return point->prim != TBVH_NONE;
}

TBVH_API bool tbvh_closest_point(const tbvh_bvh *bvh, const tbvh_sphere *sphere, tbvh_point *point,
                                 const tbvh_query *query) {
    bool found;
    TBVHI_WITHOUT_TRAPS(found = tbvhi_closest_point(bvh, sphere, point, query, 0));
    return found;
}

typedef struct tbvhi_point_batch {
    const tbvh_bvh *bvh;
    const tbvh_sphere *spheres;
    tbvh_point *points;
    const tbvh_query *query;
} tbvhi_point_batch;

static void tbvhi_closest_point_chunk(const void *context, size_t begin, size_t end) {
    const tbvhi_point_batch *batch = (const tbvhi_point_batch *)context;
    for (size_t i = begin; i < end; i++)
        (void)tbvhi_closest_point(batch->bvh, &batch->spheres[i], &batch->points[i], batch->query, i);
}

TBVH_API tbvh_status tbvh_closest_point_batch(const tbvh_bvh *bvh, const tbvh_sphere *spheres, size_t count,
                                              tbvh_point *points, const tbvh_query *query) {
    const tbvhi_point_batch batch = {bvh, spheres, points, query};
    const tbvhi_batch_job job = {tbvhi_closest_point_chunk, &batch, count};
    return tbvhi_run_batch(bvh, spheres, points, query, job);
}

/* ---- Whether a primitive touches a box or a sphere. It is judged in the world, in doubles. ---- */

/* The points within `radius` of a box: a sphere if the box is a point. */
typedef struct tbvhi_region {
    double lo[3], hi[3], radius;
    bool is_sphere;
} tbvhi_region;

/* Whether the triangle and the box project on `axis` without touching. */
static bool tbvhi_separates(const double axis[3], double vertices[3][3], const tbvhi_region *region) {
    bool all_below = true, all_above = true;
    for (unsigned vertex = 0; vertex < 3; vertex++) {
        double least = 0, most = 0;
        for (unsigned i = 0; i < 3; i++) {
            const double to_lo = axis[i] * (region->lo[i] - vertices[vertex][i]),
                         to_hi = axis[i] * (region->hi[i] - vertices[vertex][i]);
            least += axis[i] > 0 ? to_lo : to_hi;
            most += axis[i] > 0 ? to_hi : to_lo;
        }
        all_below &= least > 0;
        all_above &= most < 0;
    }
    return all_below || all_above;
}

TBVHI_INLINE bool tbvhi_region_holds(const tbvhi_region *region, const double point[3]) {
    double gaps[3];
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++)
        gaps[axis] = point[axis] - tbvhi_mind(tbvhi_maxd(point[axis], region->lo[axis]), region->hi[axis]);
    return tbvhi_dot(gaps, gaps) <= region->radius * region->radius;
}

/* In a long list, most triangles have a corner in the region. The others are tested against a box on the thirteen
 * separating axes of Akenine-Moeller (2001). */
static bool tbvhi_triangle_touches(double vertices[3][3], const tbvhi_region *region) {
    double edges[3][3], axis[3], u, v;
    for (unsigned i = 0; i < 3; i++)
        if (tbvhi_region_holds(region, vertices[i])) return true;
    if (region->is_sphere)
        return tbvhi_nearest_on_triangle(vertices, region->lo, &u, &v) <= region->radius * region->radius;
    for (unsigned i = 0; i < 3; i++) tbvhi_subtract(vertices[(i + 1) % 3], vertices[i], edges[i]);
    for (unsigned i = 0; i < 3; i++) {
        const double side[3] = {i == 0 ? 1.0 : 0.0, i == 1 ? 1.0 : 0.0, i == 2 ? 1.0 : 0.0};
        if (tbvhi_separates(side, vertices, region)) return false;
        for (unsigned edge = 0; edge < 3; edge++) {
            tbvhi_cross(side, edges[edge], axis);
            if (tbvhi_separates(axis, vertices, region)) return false;
        }
    }
    tbvhi_cross(edges[0], edges[1], axis);
    return !tbvhi_separates(axis, vertices, region);
}

static bool tbvhi_box_touches(const tbvh_box *box, const tbvhi_region *region) {
    double gaps[3];
    for (unsigned axis = 0; axis < 3; axis++)
        gaps[axis] = fmax(fmax(box->lo[axis] - region->hi[axis], region->lo[axis] - box->hi[axis]), 0);
    return tbvhi_dot(gaps, gaps) <= region->radius * region->radius;
}

/* How far the cone's sphere at s is from the region, or below 0 if they overlap. */
static double tbvhi_sphere_gap(const tbvhi_cone *cone, double s, const tbvhi_region *region) {
    double center[3], gaps[3];
    const double radius = tbvhi_sphere_at(cone, s, center);
    for (unsigned axis = 0; axis < 3; axis++)
        gaps[axis] = center[axis] - tbvhi_clamp(center[axis], region->lo[axis], region->hi[axis]);
    return sqrt(tbvhi_dot(gaps, gaps)) - radius - region->radius;
}

/* Each step keeps two thirds of the range, so this many narrow it to less than a float can tell. */
#define TBVHI_GAP_STEPS 48u

/* The gap is convex in s, so a ternary search finds its least. The radii grow as the transform's longest direction
 * does. */
static bool tbvhi_cone_touches(tbvhi_cone cone, const float *transform, const tbvhi_region *region) {
    const double stretch = tbvhi_most_stretch(transform);
    tbvhi_apply(transform, cone.start, 1, cone.start);
    tbvhi_apply(transform, cone.along, 0, cone.along);
    cone.radius *= stretch;
    cone.growth *= stretch;
    const double steepest = sqrt(tbvhi_dot(cone.along, cone.along)) + fabs(cone.growth);
    double from = 0, to = 1;
    for (unsigned step = 0; step < TBVHI_GAP_STEPS; step++) {
        const double third = (to - from) / 3, first = tbvhi_sphere_gap(&cone, from + third, region),
                     second = tbvhi_sphere_gap(&cone, to - third, region);
        if (first <= 0 || second <= 0) return true;
        if (fmin(first, second) > steepest * third) return false;
        if (first < second)
            to -= third;
        else
            from += third;
    }
    return true;
}

/* ---- Sorting overlaps by instance and prim ----
 *
 * A list may have millions, and a worker has no second array to sort them into. So this is a radix sort in place, from
 * the highest digit down: the American flag sort of McIlroy, Bostic and McIlroy (1993). */

#define TBVHI_MOST_BUCKETS 256u
/* Up to this many are sorted by insertion. */
#define TBVHI_FEW_OVERLAPS 24u

TBVHI_INLINE uint64_t tbvhi_overlap_rank(tbvh_overlap overlap) {
    return tbvhi_tie_rank(overlap.instance, overlap.prim);
}

static void tbvhi_sort_few_overlaps(tbvh_overlap *overlaps, size_t count) {
    for (size_t i = 1; i < count; i++) {
        const tbvh_overlap moved = overlaps[i];
        size_t at = i;
        for (; at > 0 && tbvhi_overlap_rank(overlaps[at - 1]) > tbvhi_overlap_rank(moved); at--)
            overlaps[at] = overlaps[at - 1];
        overlaps[at] = moved;
    }
}

/* The buckets are equal ranges of rank, from the least that there is. */
typedef struct tbvhi_buckets {
    uint64_t least;
    unsigned shift;
    size_t count, ends[TBVHI_MOST_BUCKETS];
} tbvhi_buckets;

/* Puts each overlap in its bucket. Each swap settles one, and a sweep's swaps do not wait for each other's loads. */
TBVHI_NOINLINE void tbvhi_fill_buckets(tbvh_overlap *overlaps, size_t count, tbvhi_buckets *buckets) {
    const uint64_t least = buckets->least;
    const unsigned shift = buckets->shift;
    size_t next[TBVHI_MOST_BUCKETS], *ends = buckets->ends;
    memset(ends, 0, buckets->count * sizeof *ends);
    for (size_t i = 0; i < count; i++) ends[(tbvhi_overlap_rank(overlaps[i]) - least) >> shift]++;
    for (size_t bucket = 0; bucket < buckets->count; bucket++) {
        next[bucket] = bucket > 0 ? ends[bucket - 1] : 0;
        ends[bucket] += next[bucket];
    }
    for (size_t unsettled = count; unsettled > 0;) {
        for (size_t bucket = 0; bucket < buckets->count; bucket++) {
            for (size_t i = next[bucket], end = ends[bucket]; i < end; i++, unsettled--) {
                const tbvh_overlap moved = overlaps[i];
                tbvh_overlap *home = &overlaps[next[(tbvhi_overlap_rank(moved) - least) >> shift]++];
                overlaps[i] = *home;
                *home = moved;
            }
        }
    }
}

/* Each level of the recursion takes at least four bits off the range of the ranks. */
TBVHI_NOINLINE void tbvhi_sort_by_rank(tbvh_overlap *overlaps, size_t count) {
    if (count <= TBVHI_FEW_OVERLAPS) {
        tbvhi_sort_few_overlaps(overlaps, count);
        return;
    }
    uint64_t least = UINT64_MAX, most = 0;
    for (size_t i = 0; i < count; i++) {
        const uint64_t rank = tbvhi_overlap_rank(overlaps[i]);
        least = rank < least ? rank : least;
        most = rank > most ? rank : most;
    }
    tbvhi_buckets buckets;
    const size_t useful = count < TBVHI_MOST_BUCKETS ? count : TBVHI_MOST_BUCKETS;
    buckets.least = least;
    for (buckets.shift = 0; (most - least) >> buckets.shift >= useful;) buckets.shift++;
    buckets.count = (size_t)((most - least) >> buckets.shift) + 1;
    tbvhi_fill_buckets(overlaps, count, &buckets);
    for (size_t bucket = 0, start = 0; bucket < buckets.count && buckets.shift > 0; start = buckets.ends[bucket++])
        if (buckets.ends[bucket] - start > 1) tbvhi_sort_by_rank(overlaps + start, buckets.ends[bucket] - start);
}

/* The `sort` of a tbvhi_list_kind. */
static size_t tbvhi_sort_overlaps(void *results, size_t count) {
    tbvh_overlap *overlaps = (tbvh_overlap *)results;
    size_t kept = 0;
    tbvhi_sort_by_rank(overlaps, count);
    for (size_t i = 0; i < count; i++)
        if (kept == 0 || tbvhi_overlap_rank(overlaps[kept - 1]) != tbvhi_overlap_rank(overlaps[i]))
            overlaps[kept++] = overlaps[i];
    return kept;
}

/* ---- The primitives that touch a box or a sphere ---- */

/* What one query keeps from tree to tree. */
typedef struct tbvhi_overlap_search {
    tbvhi_region region;
    const tbvh_query *query; /* may be NULL */
    tbvhi_rules rules;
    tbvhi_results *results;
    bool is_over; /* after the first find, if the query stops there */
} tbvhi_overlap_search;

typedef struct tbvhi_overlap_walk {
    tbvhi_overlap_search *search;
    const tbvh_bvh *bvh;
    const tbvhi_instance_slot *instance; /* the one that the tree is seen through, as the world sees it, or NULL */
    tbvhi_moment moment;
    tbvh_box box; /* holds the region, in the tree's space */
    uint32_t *top;
    tbvhi_stack stack;
} tbvhi_overlap_walk;

/* A bit for each of four boxes that misses the walk's box on an axis. */
TBVHI_INLINE unsigned tbvhi_apart_on(const tbvhi_overlap_walk *walk, size_t axis, tbvhi_bounds spans) {
    return tbvhi_f4_less(tbvhi_f4_splat(walk->box.hi[axis]), spans.lo) |
           tbvhi_f4_less(spans.hi, tbvhi_f4_splat(walk->box.lo[axis]));
}

/* Every child that meets the box will be visited, so their cache misses may as well overlap. */
TBVHI_INLINE void tbvhi_prefetch_touched(const tbvh_bvh *plain, const uint32_t *links, unsigned mask) {
    for (; mask; mask &= mask - 1) {
        const uint32_t link = links[tbvhi_lowest_bit(mask)];
        tbvhi_prefetch_lines(tbvhi_is_leaf(link) ? (const char *)tbvhi_cpu_triangles(plain->block.slots, link).rows
                                                 : (const char *)tbvhi_cpu_node(plain, link));
    }
}

TBVHI_STEP uint32_t tbvhi_overlap_node(void *state, uint32_t link) {
    tbvhi_overlap_walk *walk = (tbvhi_overlap_walk *)state;
    tbvhi_node buffer;
    TBVHI_ASSERT(tbvhi_has_room(&walk->stack, walk->top));
    const tbvhi_node *node = tbvhi_node_at(walk->bvh, link, walk->moment, &buffer);
    const uint32_t keys[TBVHI_MAX_WIDTH] = {0};
    unsigned apart = 0;
    for (unsigned first = 0; first < TBVHI_MAX_WIDTH; first += 4)
        for (size_t axis = 0; axis < 3; axis++)
            apart |= tbvhi_apart_on(walk, axis,
                                    tbvhi_bounds_make(tbvhi_f4_load(&node->planes[2 * axis][first]),
                                                      tbvhi_f4_load(&node->planes[2 * axis + 1][first])))
                     << first;
    if (tbvhi_is_plain(walk->bvh)) tbvhi_prefetch_touched(walk->bvh, node->links, apart ^ TBVHI_ALL_CHILDREN);
    return tbvhi_order_as_stored(node->links, keys, apart ^ TBVHI_ALL_CHILDREN, &walk->top);
}

static void tbvhi_note_overlap(const tbvhi_overlap_walk *walk, uint32_t prim) {
    tbvhi_overlap_search *search = walk->search;
    const tbvh_query *query = search->query;
    const tbvh_overlap found = {prim, search->rules.instance};
    if (search->is_over || !tbvhi_is_seen(&search->rules, walk->bvh, prim)) return;
    if (query && query->overlap_filter && !query->overlap_filter(query->user, search->rules.index, &found)) return;
    tbvhi_add_result(search->results, &found, sizeof found);
    search->is_over = query && query->stop_at_first;
}

static void tbvhi_overlap_triangles(const tbvhi_overlap_walk *walk, uint32_t link) {
    const float *transform = walk->instance ? walk->instance->transform : NULL;
    tbvhi_triangle_buffer buffer;
    const tbvhi_triangles leaf = tbvhi_read_triangles(walk->bvh, link, walk->moment, &buffer);
    unsigned apart = 0;
    for (unsigned first = 0; first < leaf.count; first += 4) {
        for (size_t axis = 0; axis < 3; axis++) {
            const tbvhi_f4 corners[3] = {tbvhi_f4_load(tbvhi_triangle_row(leaf, axis, 0) + first),
                                         tbvhi_f4_load(tbvhi_triangle_row(leaf, axis, 1) + first),
                                         tbvhi_f4_load(tbvhi_triangle_row(leaf, axis, 2) + first)};
            apart |= tbvhi_apart_on(walk, axis, tbvhi_triangle_bounds(corners)) << first;
        }
    }
    for (unsigned lanes = ((1u << leaf.count) - 1) & ~apart; lanes && !walk->search->is_over; lanes &= lanes - 1) {
        const unsigned lane = tbvhi_lowest_bit(lanes);
        double vertices[3][3];
        if (tbvhi_world_triangle(leaf, lane, transform, vertices) &&
            tbvhi_triangle_touches(vertices, &walk->search->region))
            tbvhi_note_overlap(walk, tbvhi_triangle_prim(leaf, lane));
    }
}

/* Under a rotation, either space alone has one of the two boxes too large. So the shape's box must meet the region in
 * both. */
static void tbvhi_overlap_shape(const tbvhi_overlap_walk *walk, const tbvhi_shape_slot *shape) {
    const tbvh_box box = walk->instance ? tbvhi_world_box(&shape->box, walk->instance->transform, 0) : shape->box;
    const bool meets_here = !tbvhi_bounds_is_empty(
        tbvhi_bounds_intersection(tbvhi_bounds_from_box(&shape->box), tbvhi_bounds_from_box(&walk->box)));
    if (shape->live && meets_here && tbvhi_box_touches(&box, &walk->search->region))
        tbvhi_note_overlap(walk, shape->prim);
}

static void tbvhi_overlap_segments(const tbvhi_overlap_walk *walk, uint32_t link) {
    const tbvhi_vertices vertices = tbvhi_vertices_of(walk->bvh, walk->moment);
    const tbvhi_segment *segments = tbvhi_segments(walk->bvh, link);
    for (uint32_t i = 0; i < tbvhi_leaf_count(link); i++)
        if (segments[i].vertex &&
            tbvhi_cone_touches(tbvhi_cone_of(&vertices, &segments[i]),
                               walk->instance ? walk->instance->transform : NULL, &walk->search->region))
            tbvhi_note_overlap(walk, segments[i].prim);
}

static void tbvhi_overlap_tree(tbvhi_overlap_search *search, const tbvh_bvh *bvh, const tbvhi_instance_slot *instance);

static void tbvhi_overlap_instance(const tbvhi_overlap_walk *walk, const tbvhi_instance_slot *slot) {
    const tbvhi_rules *rules = &walk->search->rules;
    tbvhi_instance_slot buffer;
    if (slot->mask & rules->mask)
        tbvhi_overlap_tree(walk->search, tbvhi_blas_of(walk->bvh, slot),
                           tbvhi_instance_in_world(walk->bvh, slot, walk->instance, rules->time, &buffer));
}

TBVHI_STEP uint32_t tbvhi_overlap_leaf(void *state, uint32_t link) {
    tbvhi_overlap_walk *walk = (tbvhi_overlap_walk *)state;
    const tbvh_bvh *bvh = walk->bvh;
    switch (bvh->kind) {
    case TBVH_KIND_TRIANGLES: tbvhi_overlap_triangles(walk, link); break;
    case TBVH_KIND_CURVES: tbvhi_overlap_segments(walk, link); break;
    case TBVH_KIND_SHAPES: tbvhi_overlap_shape(walk, tbvhi_shape_at(bvh, tbvhi_leaf_first(link))); break;
    case TBVH_KIND_INSTANCES: tbvhi_overlap_instance(walk, tbvhi_instance_at(bvh, tbvhi_leaf_first(link))); break;
    }
    return walk->search->is_over ? TBVHI_DONE : tbvhi_pop(&walk->top);
}

/* Searches one tree, with the box around the region in that tree's space. */
static void tbvhi_overlap_tree(tbvhi_overlap_search *search, const tbvh_bvh *bvh, const tbvhi_instance_slot *instance) {
    tbvhi_overlap_walk walk;
    const tbvhi_region *region = &search->region;
    walk.search = search;
    walk.bvh = bvh;
    walk.instance = instance;
    walk.moment = tbvhi_moment_of(bvh, search->rules.time);
    search->rules.instance = instance ? instance->first_path : TBVH_NONE;
    walk.top = tbvhi_stack_start(&walk.stack);
    for (unsigned axis = 0; axis < 3; axis++) {
        double lo = 0, hi = 0, reach = 0;
        for (unsigned i = 0; i < 3; i++) {
            const double identity = i == axis ? 1 : 0;
            const double factor = instance ? instance->inverse[axis][i] : identity,
                         offset = instance ? instance->inverse[i][3] : 0;
            const double a = factor * (region->lo[i] - region->radius - offset),
                         b = factor * (region->hi[i] + region->radius - offset);
            lo += fmin(a, b);
            hi += fmax(a, b);
            reach += fmax(fabs(a), fabs(b));
        }
        /* Rounding to a float passes no plane, so only an instance's inverse needs a margin. */
        const double margin = instance ? reach * TBVHI_PAD : 0;
        walk.box.lo[axis] = tbvhi_saturate(lo - margin);
        walk.box.hi[axis] = tbvhi_saturate(hi + margin);
    }
    tbvhi_walk(&walk, tbvhi_overlap_node, tbvhi_overlap_leaf);
}

/* `radius` is negative for a box. */
static void tbvhi_find_overlaps(const tbvhi_list_input *input, const float lo[3], const float hi[3], float radius,
                                tbvhi_results *results) {
    tbvhi_overlap_search search;
    for (unsigned axis = 0; axis < 3; axis++) {
        search.region.lo[axis] = tbvhi_saturate(lo[axis]);
        search.region.hi[axis] = tbvhi_saturate(hi[axis]);
    }
    search.region.is_sphere = radius >= 0.0f;
    /* No two finite points are farther apart than this, and an infinite radius would give NaNs. */
    search.region.radius = search.region.is_sphere ? fmin(radius, 4.0 * FLT_MAX) : 0;
    search.query = input->query;
    search.rules = tbvhi_rules_for(input->query, NULL, input->index);
    search.results = results;
    search.is_over = false;
    tbvhi_overlap_tree(&search, input->bvh, NULL);
}

static void tbvhi_find_in_box(const tbvhi_list_input *input, tbvhi_results *results) {
    const tbvh_box *box = (const tbvh_box *)input->array + input->index;
    for (unsigned axis = 0; axis < 3; axis++)
        if (tbvhi_is_nan(box->lo[axis]) || tbvhi_is_nan(box->hi[axis]) || box->lo[axis] > box->hi[axis]) return;
    tbvhi_find_overlaps(input, box->lo, box->hi, -1.0f, results);
}

static void tbvhi_find_in_sphere(const tbvhi_list_input *input, tbvhi_results *results) {
    const tbvh_sphere *sphere = (const tbvh_sphere *)input->array + input->index;
    if (tbvhi_sphere_is_usable(sphere))
        tbvhi_find_overlaps(input, sphere->center, sphere->center, sphere->radius, results);
}

static bool tbvhi_overlaps_may_repeat(const tbvhi_list_input *input) { return tbvhi_has_splits(input->bvh); }

static const tbvhi_list_kind tbvhi_box_lists = {sizeof(tbvh_overlap), tbvhi_find_in_box, tbvhi_overlaps_may_repeat,
                                                tbvhi_sort_overlaps};
static const tbvhi_list_kind tbvhi_sphere_lists = {sizeof(tbvh_overlap), tbvhi_find_in_sphere,
                                                   tbvhi_overlaps_may_repeat, tbvhi_sort_overlaps};

TBVH_API tbvh_status tbvh_overlap_box(const tbvh_bvh *bvh, const tbvh_box *box, tbvh_overlap *found, size_t capacity,
                                      size_t *count, const tbvh_query *query) {
    return tbvhi_make_list(&tbvhi_box_lists, bvh, box, found, capacity, count, query);
}

TBVH_API tbvh_status tbvh_overlap_sphere(const tbvh_bvh *bvh, const tbvh_sphere *sphere, tbvh_overlap *found,
                                         size_t capacity, size_t *count, const tbvh_query *query) {
    return tbvhi_make_list(&tbvhi_sphere_lists, bvh, sphere, found, capacity, count, query);
}

/* ---- A safe origin for secondary rays. src/format.h describes its distances. ---- */

/* Adds to `error` what it costs to take a world point into an instance's space, and back, so many times. */
static void tbvhi_add_object_error(const float transform[12], const double point[3], double times, double error[3]) {
    double columns[3][3];
    for (unsigned i = 0; i < 9; i++) columns[i % 3][i / 3] = transform[i / 3 * 4 + i % 3];
    for (unsigned i = 0; i < 3; i++) {
        double inverse_row[3], terms = 0;
        tbvhi_cross(columns[(i + 1) % 3], columns[(i + 2) % 3], inverse_row);
        const double determinant = fabs(tbvhi_dot(inverse_row, columns[i]));
        for (unsigned axis = 0; axis < 3; axis++)
            terms += fabs(inverse_row[axis] * (point[axis] - transform[4 * axis + 3]));
        for (unsigned axis = 0; axis < 3 && determinant > 0; axis++)
            error[axis] += times * TBVHI_SAFE_OBJECT * fabs(columns[i][axis]) * terms / determinant;
    }
}

/* How far rounding in the triangle's own space can move its plane, times the length of the world's `normal`. */
static double tbvhi_plane_error(const float v0[3], const float v1[3], const float v2[3], const float *transform,
                                const double normal[3]) {
    double extent = 0, rises = 0, steepest = 0;
    for (unsigned i = 0; i < 3; i++) {
        const double rise =
            fabs(transform ? normal[0] * transform[i] + normal[1] * transform[4 + i] + normal[2] * transform[8 + i]
                           : normal[i]);
        extent = tbvhi_maxd(extent, tbvhi_maxd(fabs((double)v1[i] - v0[i]), fabs((double)v2[i] - v0[i])));
        rises += tbvhi_mind(rise, steepest);
        steepest = tbvhi_maxd(rise, steepest);
    }
    return TBVHI_SAFE_TILT * extent * rises;
}

/* A triangle in its own space and in the world. `error` is what its instances add on each axis. */
typedef struct tbvhi_placed_triangle {
    const float *vertices[3], *transform;
    double corners[3][3], error[3];
} tbvhi_placed_triangle;

/* Moves a point of the triangle away from each edge that it is too near. It first goes straight in from those edges,
 * and then, for what that lacks in a corner, towards the opposite vertices. `area` is twice the triangle's. In a
 * triangle that is too narrow for the clearance, the middle half is the aim. */
static void tbvhi_clear_edges(const tbvhi_placed_triangle *triangle, const double given[3], double area,
                              double clearance, double point[3]) {
    const double(*corners)[3] = triangle->corners;
    double edges[3][3], sides[3], least[3], weights[3] = {given[0], given[1], given[2]}, outline = 0;
    for (unsigned i = 0; i < 3; i++) {
        tbvhi_subtract(corners[(i + 1) % 3], corners[(i + 2) % 3], edges[i]);
        outline += sides[i] = sqrt(tbvhi_dot(edges[i], edges[i]));
    }
    clearance = tbvhi_mind(clearance, area / outline / 2);
    for (unsigned i = 0; i < 3; i++) {
        least[i] = clearance * sides[i] / area;
        for (unsigned k = 0; k < 3 && given[i] < least[i]; k++)
            weights[k] += (least[i] - given[i]) * tbvhi_dot(edges[i], edges[k]) / (sides[i] * sides[i]);
    }
    for (unsigned axis = 0; axis < 3; axis++)
        point[axis] += (weights[2] - given[2]) * edges[1][axis] - (weights[1] - given[1]) * edges[2][axis];

    double move[3] = {0, 0, 0};
    for (unsigned i = 0; i < 3; i++)
        for (unsigned axis = 0; axis < 3 && weights[i] < least[i]; axis++)
            move[axis] += (least[i] - weights[i]) * (corners[i][axis] - point[axis]);
    const double length = sqrt(tbvhi_dot(move, move)), longest = TBVHI_SAFE_LONGEST_MOVE * clearance;
    for (unsigned axis = 0; axis < 3; axis++)
        point[axis] += length > longest ? move[axis] * longest / length : move[axis];
}

TBVHI_INLINE void tbvhi_point_on(double corners[3][3], const tbvh_hit *hit, double point[3]) {
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++)
        point[axis] = corners[0][axis] + hit->u * (corners[1][axis] - corners[0][axis]) +
                      hit->v * (corners[2][axis] - corners[0][axis]);
}

/* A point of a surface, from which rays may leave by `step` to its front, or by that much the other way to its back. */
typedef struct tbvhi_footing {
    double point[3], step[3];
} tbvhi_footing;

/* The step is along (v1 - v0) x (v2 - v0) of the corners. */
static tbvhi_footing tbvhi_footing_on(tbvhi_placed_triangle *triangle, const tbvh_hit *hit) {
    const double weights[3] = {1.0 - hit->u - hit->v, hit->u, hit->v};
    double first[3], second[3], normal[3], error[3], longest = 0;
    tbvhi_footing footing = {{0, 0, 0}, {0, 0, 0}};
    tbvhi_subtract(triangle->corners[1], triangle->corners[0], first);
    tbvhi_subtract(triangle->corners[2], triangle->corners[0], second);
    tbvhi_cross(first, second, normal);
    tbvhi_point_on(triangle->corners, hit, footing.point);
    for (unsigned axis = 0; axis < 3; axis++) {
        error[axis] = TBVHI_SAFE_POINT * fabs(footing.point[axis]) + triangle->error[axis];
        longest = tbvhi_maxd(longest, tbvhi_maxd(fabs(first[axis]), fabs(second[axis])));
    }
    const double area = sqrt(tbvhi_dot(normal, normal));
    if (!(area > 0)) return footing;
    const double sizes[3] = {fabs(normal[0]), fabs(normal[1]), fabs(normal[2])};
    const double blur = tbvhi_plane_error(triangle->vertices[0], triangle->vertices[1], triangle->vertices[2],
                                          triangle->transform, normal) /
                        area;
    const double height = tbvhi_dot(sizes, error) / area + blur + TBVHI_SAFE_LONGEST * longest;
    const double largest_error = tbvhi_maxd(tbvhi_maxd(error[0], error[1]), tbvhi_maxd(error[2], blur));
    tbvhi_scale(normal, height / area, footing.step);
    /* No side is four times `longest`, so most points are seen at once to be clear. */
    const double clearance = TBVHI_SAFE_CLEARANCE * tbvhi_maxd(largest_error, TBVHI_ROUNDING * longest),
                 least = 4 * longest * clearance / area;
    if (weights[0] < least || weights[1] < least || weights[2] < least)
        tbvhi_clear_edges(triangle, weights, area, clearance, footing.point);
    return footing;
}

/* `side` is 1 or -1. */
TBVHI_INLINE void tbvhi_step_off(const tbvhi_footing *footing, double side, float origin[3]) {
    for (unsigned axis = 0; axis < 3; axis++) origin[axis] = (float)(footing->point[axis] + side * footing->step[axis]);
}

static void tbvhi_safe_origin(const float v0[3], const float v1[3], const float v2[3], const float *transform,
                              const tbvh_hit *hit, const float dir[3], float origin[3]) {
    const double towards[3] = {dir[0], dir[1], dir[2]};
    tbvhi_placed_triangle triangle = {{v0, v1, v2}, transform, {{0, 0, 0}, {0, 0, 0}, {0, 0, 0}}, {0, 0, 0}};
    double point[3];
    for (unsigned i = 0; i < 3; i++) tbvhi_to_world(transform, triangle.vertices[i], triangle.corners[i]);
    tbvhi_point_on(triangle.corners, hit, point);
    if (transform) tbvhi_add_object_error(transform, point, 1, triangle.error);
    const tbvhi_footing footing = tbvhi_footing_on(&triangle, hit);
    tbvhi_step_off(&footing, tbvhi_dot(footing.step, towards) < 0 ? -1 : 1, origin);
}

TBVH_API void tbvh_safe_origin(const float v0[3], const float v1[3], const float v2[3], const float *transform,
                               const tbvh_hit *hit, const float dir[3], float origin[3]) {
    TBVHI_WITHOUT_TRAPS(tbvhi_safe_origin(v0, v1, v2, transform, hit, dir, origin));
}

/* ---- From a hit's two numbers to its instances, its mesh and its primitive ---- */

/* The instances on a hit's path, the outermost first, and the tree that they lead to. */
typedef struct tbvhi_path {
    const tbvh_bvh *scenes[TBVH_MAX_LEVELS], *tree;
    const tbvhi_instance_slot *slots[TBVH_MAX_LEVELS];
    uint32_t levels;
} tbvhi_path;

/* The last instance whose paths start at or before this one. Inner scenes are often alike, so a division is tried
 * first. */
TBVHI_INLINE const tbvhi_instance_slot *tbvhi_instance_of_path(const tbvh_bvh *scene, uint32_t path) {
    const tbvhi_header *header = scene->block.header;
    uint32_t first = 0, count = header->prim_count;
    if (path >= (header->levels ? header->path_count : count)) return NULL;
    if (!header->levels) return tbvhi_slot_of(scene, path);
    const uint32_t guess = (uint32_t)((uint64_t)path * count / header->path_count);
    if (tbvhi_slot_of(scene, guess)->first_path <= path &&
        (guess + 1 == count || path < tbvhi_slot_of(scene, guess + 1)->first_path))
        return tbvhi_slot_of(scene, guess);
    for (; count > 1; count -= count / 2)
        first += tbvhi_slot_of(scene, first + count / 2)->first_path <= path ? count / 2 : 0;
    return tbvhi_slot_of(scene, first);
}

/* False if the hit names nothing. */
static bool tbvhi_follow_path(const tbvh_bvh *bvh, const tbvh_hit *hit, tbvhi_path *path) {
    uint32_t rest = hit->instance;
    for (path->levels = 0; bvh->kind == TBVH_KIND_INSTANCES; path->levels++) {
        const tbvhi_instance_slot *slot = tbvhi_instance_of_path(bvh, rest);
        if (!slot || !slot->mask) return false;
        TBVHI_ASSERT(path->levels < TBVH_MAX_LEVELS);
        path->scenes[path->levels] = bvh;
        path->slots[path->levels] = slot;
        rest -= slot->first_path;
        bvh = tbvhi_blas_of(bvh, slot);
    }
    path->tree = bvh;
    return rest == (path->levels ? 0 : TBVH_NONE) && hit->prim < bvh->block.header->prim_count;
}

static bool tbvhi_locate(const tbvh_bvh *bvh, const tbvh_hit *hit, tbvhi_path *path, tbvh_location *location) {
    const bool found = tbvhi_follow_path(bvh, hit, path);
    memset(location, 0xff, sizeof *location);
    location->levels = found ? path->levels : 0;
    if (!found) return false;
    for (uint32_t level = 0; level < path->levels; level++)
        location->path[level] = tbvhi_instance_number(path->slots[level]);
    const tbvhi_header *header = path->tree->block.header;
    location->mesh = tbvhi_find_mesh(tbvhi_mesh_table(header), header->mesh_count, hit->prim);
    location->prim = hit->prim - (header->mesh_count ? tbvhi_mesh_table(header)[location->mesh].first_prim : 0);
    return true;
}

TBVH_API bool tbvh_locate(const tbvh_bvh *bvh, const tbvh_hit *hit, tbvh_location *location) {
    tbvhi_path path;
    return tbvhi_locate(bvh, hit, &path, location);
}

/* ---- What was hit: a primitive's vertices, and the position, the normal and the safe origins on it ---- */

/* A surface on its way from its own space out to the world, one instance at a time. */
typedef struct tbvhi_patch {
    double corners[3][3]; /* as tbvh_surface.vertices */
    double point[3], normal[3];
    double error[3]; /* see tbvhi_placed_triangle */
    double lift[3];  /* on a curve, the step that clears its own rounding */
    bool is_mirrored;
} tbvhi_patch;

TBVHI_INLINE void tbvhi_triangle_patch(const tbvh_bvh *tree, uint32_t link, const tbvh_hit *hit, float time,
                                       float vertices[3][3], tbvhi_patch *patch) {
    tbvhi_triangle_buffer buffer;
    const tbvhi_triangles leaf = tbvhi_read_triangles(tree, link, tbvhi_moment_of(tree, time), &buffer);
    size_t lane = 0;
    while (lane + 1 < leaf.count && tbvhi_triangle_prim(leaf, lane) != hit->prim) lane++;
    TBVHI_UNROLL
    for (size_t i = 0; i < 3; i++) {
        TBVHI_UNROLL
        for (size_t axis = 0; axis < 3; axis++)
            patch->corners[i][axis] = vertices[i][axis] = tbvhi_triangle_row(leaf, axis, i)[lane];
    }
    double first[3], second[3];
    tbvhi_subtract(patch->corners[1], patch->corners[0], first);
    tbvhi_subtract(patch->corners[2], patch->corners[0], second);
    tbvhi_cross(first, second, patch->normal);
    tbvhi_point_on(patch->corners, hit, patch->point);
}

static void tbvhi_segment_patch(const tbvh_bvh *tree, uint32_t link, const tbvh_hit *hit, float time,
                                tbvhi_patch *patch) {
    const tbvhi_vertices vertices = tbvhi_vertices_of(tree, tbvhi_moment_of(tree, time));
    const tbvhi_cone cone = tbvhi_cone_of(&vertices, tbvhi_segments(tree, link));
    const double radius = tbvhi_sphere_at(&cone, tbvhi_named_point(&cone, hit, patch->normal), patch->corners[2]);
    const double thickest =
        fmax(tbvhi_sphere_at(&cone, 0, patch->corners[0]), tbvhi_sphere_at(&cone, 1, patch->corners[1]));
    for (unsigned axis = 0; axis < 3; axis++)
        patch->point[axis] = patch->corners[2][axis] + radius * patch->normal[axis];
    tbvhi_scale(patch->normal, TBVHI_SAFE_CURVE * (sqrt(tbvhi_dot(cone.along, cone.along)) + thickest), patch->lift);
}

/* A normal goes by the inverse transpose, which keeps it on the front. Returns whether the transform mirrors. */
static bool tbvhi_lift_normal(const float transform[12], double normal[3]) {
    double rows[3][3], cofactors[3], lifted[3], determinant = 0;
    for (size_t i = 0; i < 9; i++) rows[i / 3][i % 3] = transform[i / 3 * 4 + i % 3];
    for (unsigned i = 0; i < 3; i++) {
        tbvhi_cross(rows[(i + 1) % 3], rows[(i + 2) % 3], cofactors);
        determinant = tbvhi_dot(cofactors, rows[i]);
        lifted[i] = tbvhi_dot(cofactors, normal) / determinant;
    }
    memcpy(normal, lifted, sizeof lifted);
    return determinant < 0;
}

/* Takes a patch out of an instance. */
static void tbvhi_lift_patch(const tbvhi_instance_slot *instance, tbvhi_patch *patch) {
    double error[3];
    for (size_t i = 0; i < 3; i++) {
        const float *row = instance->transform + 4 * i;
        error[i] = fabs((double)row[0]) * patch->error[0] + fabs((double)row[1]) * patch->error[1] +
                   fabs((double)row[2]) * patch->error[2];
        tbvhi_apply(instance->transform, patch->corners[i], 1, patch->corners[i]);
    }
    memcpy(patch->error, error, sizeof error);
    patch->is_mirrored ^= tbvhi_lift_normal(instance->transform, patch->normal);
    tbvhi_apply(instance->transform, patch->point, 1, patch->point);
    tbvhi_apply(instance->transform, patch->lift, 0, patch->lift);
    tbvhi_add_object_error(instance->transform, patch->point, instance->poses ? TBVHI_SAFE_MOVING : 1, patch->error);
    if (!instance->poses) return;
    double reach = 0;
    for (size_t axis = 0; axis < 3; axis++)
        reach = tbvhi_maxd(reach, fabs(patch->point[axis] - instance->transform[4 * axis + 3]));
    for (size_t axis = 0; axis < 3; axis++) patch->error[axis] += TBVHI_SAFE_MOVING * TBVHI_SAFE_OBJECT * reach;
}

static tbvhi_footing tbvhi_footing_on_curve(const tbvhi_patch *patch) {
    tbvhi_footing footing;
    double height = tbvhi_dot(patch->lift, patch->normal);
    for (unsigned axis = 0; axis < 3; axis++) {
        footing.point[axis] = patch->point[axis];
        height += fabs(patch->normal[axis]) * (TBVHI_SAFE_POINT * fabs(patch->point[axis]) + patch->error[axis]);
    }
    tbvhi_scale(patch->normal, height, footing.step);
    return footing;
}

/* The step of the result leads to the front. */
static tbvhi_footing tbvhi_footing_on_mesh(const tbvhi_patch *patch, float vertices[3][3], const float *transform,
                                           const tbvh_hit *hit) {
    tbvhi_placed_triangle triangle = {
        {vertices[0], vertices[1], vertices[2]}, transform, {{0, 0, 0}, {0, 0, 0}, {0, 0, 0}}, {0, 0, 0}};
    memcpy(triangle.corners, patch->corners, sizeof triangle.corners);
    memcpy(triangle.error, patch->error, sizeof triangle.error);
    tbvhi_footing footing = tbvhi_footing_on(&triangle, hit);
    if (patch->is_mirrored) tbvhi_scale(footing.step, -1, footing.step);
    return footing;
}

static tbvh_status tbvhi_get_surface(const tbvh_bvh *bvh, const tbvh_hit *hit, float time, tbvh_surface *surface) {
    tbvhi_path path;
    memset(surface, 0, sizeof *surface);
    if (!tbvhi_locate(bvh, hit, &path, &surface->location)) return TBVH_OK;
    const tbvh_kind kind = path.tree->kind;
    const uint32_t *index = kind == TBVH_KIND_SHAPES ? NULL : tbvhi_index_of(path.tree);
    if (kind != TBVH_KIND_SHAPES && !index) return TBVH_ERROR_MEMORY;
    tbvhi_patch patch;
    float vertices[3][3];
    memset(&patch, 0, sizeof patch);
    if (kind == TBVH_KIND_TRIANGLES) tbvhi_triangle_patch(path.tree, index[hit->prim], hit, time, vertices, &patch);
    if (kind == TBVH_KIND_CURVES) tbvhi_segment_patch(path.tree, index[hit->prim], hit, time, &patch);

    surface->transform[0] = surface->transform[5] = surface->transform[10] = 1.0f;
    for (uint32_t level = path.levels; level-- > 0;) {
        const tbvhi_instance_slot instance = tbvhi_instance_when(path.scenes[level], path.slots[level], time);
        tbvhi_compose(instance.transform, surface->transform, surface->transform);
        tbvhi_lift_patch(&instance, &patch);
    }
    if (kind == TBVH_KIND_SHAPES) return TBVH_OK;

    tbvhi_normalize(patch.normal);
    const tbvhi_footing footing =
        kind == TBVH_KIND_TRIANGLES
            ? tbvhi_footing_on_mesh(&patch, vertices, path.levels ? surface->transform : NULL, hit)
            : tbvhi_footing_on_curve(&patch);
    tbvhi_step_off(&footing, 1, surface->front_origin);
    tbvhi_step_off(&footing, -1, surface->back_origin);
    for (unsigned axis = 0; axis < 3; axis++) {
        surface->position[axis] = (float)patch.point[axis];
        surface->normal[axis] = (float)patch.normal[axis];
        for (unsigned i = 0; i < 3; i++) surface->vertices[i][axis] = (float)patch.corners[i][axis];
    }
    return TBVH_OK;
}

TBVH_API tbvh_status tbvh_get_surface(const tbvh_bvh *bvh, const tbvh_hit *hit, tbvh_surface *surface,
                                      const tbvh_query *query) {
    if (!bvh || !hit || !surface) return TBVH_ERROR_ARGUMENT;
    tbvh_status status;
    TBVHI_WITHOUT_TRAPS(status = tbvhi_get_surface(bvh, hit, tbvhi_time_of(query, 0), surface));
    return status;
}

typedef struct tbvhi_surface_batch {
    const tbvh_bvh *bvh;
    const tbvh_hit *hits;
    tbvh_surface *surfaces;
    const tbvh_query *query;
} tbvhi_surface_batch;

static void tbvhi_surface_chunk(const void *context, size_t begin, size_t end) {
    const tbvhi_surface_batch *batch = (const tbvhi_surface_batch *)context;
    for (size_t i = begin; i < end; i++)
        (void)tbvhi_get_surface(batch->bvh, &batch->hits[i], tbvhi_time_of(batch->query, i), &batch->surfaces[i]);
}

/* Workers may not allocate, so the trees that the hits name get their indices first. */
static bool tbvhi_index_hit_trees(const tbvh_bvh *bvh, const tbvh_hit *hits, size_t count) {
    for (size_t i = 0; i < count; i++) {
        tbvhi_path path;
        if (!tbvhi_follow_path(bvh, &hits[i], &path) || path.tree->kind == TBVH_KIND_SHAPES) continue;
        if (!tbvhi_index_of(path.tree)) return false;
        if (path.levels == 0) break;
    }
    return true;
}

TBVH_API tbvh_status tbvh_get_surface_batch(const tbvh_bvh *bvh, const tbvh_hit *hits, size_t count,
                                            tbvh_surface *surfaces, const tbvh_query *query) {
    const tbvhi_surface_batch batch = {bvh, hits, surfaces, query};
    const tbvhi_batch_job job = {tbvhi_surface_chunk, &batch, count};
    if (bvh && hits && surfaces && !tbvhi_index_hit_trees(bvh, hits, count)) return TBVH_ERROR_MEMORY;
    return tbvhi_run_batch(bvh, hits, surfaces, query, job);
}

/* ---- Only the normal and the position of a hit, without the rest of its surface ---- */

/* Leaves both alone where the surface has none. The tree that was hit has its index. */
TBVHI_INLINE void tbvhi_get_normal(const tbvh_bvh *bvh, const tbvh_hit *hit, float time, double normal[3],
                                   double point[3]) {
    tbvhi_path path;
    if (!tbvhi_follow_path(bvh, hit, &path) || path.tree->kind == TBVH_KIND_SHAPES) return;
    tbvhi_patch patch;
    float vertices[3][3];
    const uint32_t link = tbvhi_index_of(path.tree)[hit->prim];
    if (path.tree->kind == TBVH_KIND_TRIANGLES)
        tbvhi_triangle_patch(path.tree, link, hit, time, vertices, &patch);
    else
        tbvhi_segment_patch(path.tree, link, hit, time, &patch);
    for (uint32_t level = path.levels; level-- > 0;) {
        const tbvhi_instance_slot instance = tbvhi_instance_when(path.scenes[level], path.slots[level], time);
        (void)tbvhi_lift_normal(instance.transform, patch.normal);
        tbvhi_apply(instance.transform, patch.point, 1, patch.point);
    }
    tbvhi_normalize(patch.normal);
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        normal[axis] = patch.normal[axis];
        point[axis] = patch.point[axis];
    }
}

typedef struct tbvhi_normal_batch {
    const tbvh_bvh *bvh;
    const tbvh_hit *hits;
    float *normals, *positions;
    const tbvh_query *query;
} tbvhi_normal_batch;

static void tbvhi_normal_chunk(const void *context, size_t begin, size_t end) {
    const tbvhi_normal_batch *batch = (const tbvhi_normal_batch *)context;
    for (size_t i = begin; i < end; i++) {
        double normal[3] = {0, 0, 0}, point[3] = {0, 0, 0};
        tbvhi_get_normal(batch->bvh, &batch->hits[i], tbvhi_time_of(batch->query, i), normal, point);
        TBVHI_UNROLL
        for (size_t axis = 0; axis < 3; axis++) {
            if (batch->normals) batch->normals[3 * i + axis] = (float)normal[axis];
            if (batch->positions) batch->positions[3 * i + axis] = (float)point[axis];
        }
    }
}

TBVH_API tbvh_status tbvh_get_normal_batch(const tbvh_bvh *bvh, const tbvh_hit *hits, size_t count, float *normals,
                                           float *positions, const tbvh_query *query) {
    const tbvhi_normal_batch batch = {bvh, hits, normals, positions, query};
    const tbvhi_batch_job job = {tbvhi_normal_chunk, &batch, count};
    if (bvh && hits && !tbvhi_index_hit_trees(bvh, hits, count)) return TBVH_ERROR_MEMORY;
    return tbvhi_run_batch(bvh, hits, normals ? normals : positions, query, job);
}

/* ---- A leaf's primitives, as a traversal shows them to its visitor ---- */

/* A box in the world that holds a box under `transform`, which may be NULL. */
TBVHI_NOINLINE tbvh_box tbvhi_box_in_world(tbvh_box box, const float *transform) {
    return transform ? tbvhi_world_box(&box, transform, TBVHI_PAD) : box;
}

/* Sets a box's planes on one axis, so that rounding to floats moves them outward. */
static void tbvhi_round_outward(tbvh_box *box, size_t axis, double lo, double hi) {
    box->lo[axis] = tbvhi_saturate(lo - TBVHI_ROUNDING * fabs(lo));
    box->hi[axis] = tbvhi_saturate(hi + TBVHI_ROUNDING * fabs(hi));
}

/* Each of the next three takes an item that has what all those of its tree share, and is false if nothing may find the
 * primitive. */

static bool tbvhi_triangle_item(tbvhi_triangles leaf, size_t lane, tbvh_item *item) {
    double vertices[3][3];
    if (!tbvhi_world_triangle(leaf, lane, item->transform, vertices)) return false;
    item->prim = tbvhi_triangle_prim(leaf, lane);
    for (unsigned axis = 0; axis < 3; axis++) {
        const double a = vertices[0][axis], b = vertices[1][axis], c = vertices[2][axis];
        for (unsigned corner = 0; corner < 3; corner++)
            item->vertices[corner][axis] = tbvhi_saturate(vertices[corner][axis]);
        tbvhi_round_outward(&item->box, axis, tbvhi_mind(tbvhi_mind(a, b), c), tbvhi_maxd(tbvhi_maxd(a, b), c));
    }
    return true;
}

/* Under a transform, a sphere reaches along each axis by its radius times the length of that row. */
static bool tbvhi_segment_item(const tbvhi_vertices *vertices, const tbvhi_segment *segment, tbvh_item *item) {
    if (segment->vertex == 0) return false;
    const double stretch = tbvhi_most_stretch(item->transform);
    double centers[2][3];
    float ends[2][4];
    item->prim = segment->prim;
    for (unsigned end = 0; end < 2; end++) {
        tbvhi_f4_store(ends[end], tbvhi_vertex_at(vertices, end ? tbvhi_last_vertex(segment) : segment->vertex));
        tbvhi_to_world(item->transform, ends[end], centers[end]);
        item->radii[end] = tbvhi_saturate(ends[end][3] * stretch);
    }
    for (size_t axis = 0; axis < 3; axis++) {
        double row[3] = {1, 0, 0};
        for (size_t i = 0; i < 3 && item->transform; i++) row[i] = item->transform[4 * axis + i];
        const double scale = sqrt(tbvhi_dot(row, row)), a = centers[0][axis], b = centers[1][axis];
        const double lo = tbvhi_mind(a - scale * ends[0][3], b - scale * ends[1][3]);
        const double hi = tbvhi_maxd(a + scale * ends[0][3], b + scale * ends[1][3]);
        item->vertices[0][axis] = tbvhi_saturate(a);
        item->vertices[1][axis] = tbvhi_saturate(b);
        tbvhi_round_outward(&item->box, axis, lo, hi);
    }
    return true;
}

static bool tbvhi_shape_item(const tbvhi_shape_slot *shape, tbvh_item *item) {
    item->prim = shape->prim;
    item->box = tbvhi_box_in_world(shape->box, item->transform);
    return shape->live != 0;
}

/* Makes an item of each primitive in a leaf, starting from `shared`, and returns their number. */
static unsigned tbvhi_read_items(const tbvh_item *shared, uint32_t link, tbvhi_moment moment,
                                 tbvh_item items[TBVHI_MAX_LEAF]) {
    const tbvh_bvh *bvh = shared->bvh;
    unsigned count = 0;
    switch (bvh->kind) {
    case TBVH_KIND_TRIANGLES: {
        tbvhi_triangle_buffer buffer;
        const tbvhi_triangles leaf = tbvhi_read_triangles(bvh, link, moment, &buffer);
        for (size_t lane = 0; lane < leaf.count; lane++) {
            items[count] = *shared;
            count += tbvhi_triangle_item(leaf, lane, &items[count]);
        }
        break;
    }
    case TBVH_KIND_CURVES: {
        const tbvhi_vertices vertices = tbvhi_vertices_of(bvh, moment);
        for (uint32_t i = 0; i < tbvhi_leaf_count(link); i++) {
            items[count] = *shared;
            count += tbvhi_segment_item(&vertices, tbvhi_segments(bvh, link) + i, &items[count]);
        }
        break;
    }
    case TBVH_KIND_SHAPES:
        items[0] = *shared;
        count = tbvhi_shape_item(tbvhi_shape_at(bvh, tbvhi_leaf_first(link)), items);
        break;
    case TBVH_KIND_INSTANCES: break; /* traverse.h makes these, as it goes on into them */
    }
    return count;
}

/* ---- The primitives of one tree that a traversal has visited ----
 *
 * A search may visit ten of a hundred million, or all of them. So this is a sparse array of bits: a hash table of the
 * words that have a bit set. */

#define TBVHI_PRIMS_PER_WORD 32u
/* The table has this many places before it allocates. */
#define TBVHI_FIRST_VISITED 256u

typedef struct tbvhi_visited_word {
    uint32_t index, bits; /* a free place has no bits */
} tbvhi_visited_word;

/* The table is probed linearly, and grows when it is over half full. */
typedef struct tbvhi_visited {
    tbvhi_visited_word *table;
    uint32_t count, places;
    tbvhi_visited_word first[TBVHI_FIRST_VISITED];
} tbvhi_visited;

static void tbvhi_open_visited(tbvhi_visited *visited) {
    memset(visited, 0, sizeof *visited);
    visited->table = visited->first;
    visited->places = TBVHI_FIRST_VISITED;
}

static void tbvhi_close_visited(const tbvh_allocator *allocator, const tbvhi_visited *visited) {
    if (visited->table != visited->first) tbvhi_release(allocator, visited->table);
}

/* The place that holds a word, or the free one where it would go. */
static tbvhi_visited_word *tbvhi_visited_place(tbvhi_visited_word *table, uint32_t places, uint32_t index) {
    uint32_t at = (uint32_t)(index * TBVHI_GOLDEN_RATIO >> 32) & (places - 1);
    while (table[at].bits && table[at].index != index) at = (at + 1) & (places - 1);
    return &table[at];
}

/* Makes sure that one more primitive can be added. False if memory ran out. */
static bool tbvhi_reserve_visited(const tbvh_allocator *allocator, tbvhi_visited *visited) {
    if (visited->count <= visited->places / 2) return true;
    const uint32_t places = 4 * visited->places;
    tbvhi_visited_word *larger = TBVHI_NEW(allocator, tbvhi_visited_word, places);
    if (!larger) return false;
    memset(larger, 0, places * sizeof *larger);
    for (const tbvhi_visited_word *word = visited->table; word < visited->table + visited->places; word++)
        if (word->bits) *tbvhi_visited_place(larger, places, word->index) = *word;
    tbvhi_close_visited(allocator, visited);
    visited->table = larger;
    visited->places = places;
    return true;
}

/* Adds a primitive, and returns whether it is new. */
static bool tbvhi_add_visited(tbvhi_visited *visited, uint32_t prim) {
    const uint32_t index = prim / TBVHI_PRIMS_PER_WORD, bit = 1u << prim % TBVHI_PRIMS_PER_WORD;
    tbvhi_visited_word *word = tbvhi_visited_place(visited->table, visited->places, index);
    const bool is_new = !(word->bits & bit);
    visited->count += !word->bits;
    word->index = index;
    word->bits |= bit;
    return is_new;
}

/* ---- A traversal with the caller's test for boxes ----
 *
 * Keys and the limit are kept as the bits of floats that are not negative, which have the same order. */

/* The key of a box that fails the test. It is above every limit. */
#define TBVHI_FAILED_KEY UINT32_MAX

/* What one call keeps from tree to tree. */
typedef struct tbvhi_traversal {
    tbvh_visitor visitor;
    tbvhi_rules rules;
    const tbvh_allocator *allocator;
    uint32_t limit;
    bool is_over;
    tbvh_status status;
    tbvhi_visited visited; /* open while the walk is in a tree with splits, which holds no other trees */
} tbvhi_traversal;

typedef struct tbvhi_visitor_walk {
    tbvhi_traversal *traversal;
    const tbvhi_instance_slot *instance; /* the one that the tree is seen through, as the world sees it, or NULL */
    tbvh_item shared;                    /* what the tree's items have in common */
    tbvhi_moment moment;
    bool has_repeats;
    uint32_t *top;
    tbvhi_stack stack;
} tbvhi_visitor_walk;

static uint32_t tbvhi_test_box(const tbvhi_traversal *traversal, const tbvh_box *box) {
    const float key = traversal->visitor.test(traversal->visitor.user, box);
    if (tbvhi_is_nan(key) || tbvhi_magnitude_bits(key) == 0) return 0;
    return tbvhi_sign_bit(key) ? TBVHI_FAILED_KEY : tbvhi_bits(key);
}

/* Shows the visitor an item whose box has this key, and returns whether to go on into it. */
TBVHI_NOINLINE bool tbvhi_show_item(tbvhi_traversal *traversal, tbvh_item *item, uint32_t key) {
    float limit = tbvhi_float(traversal->limit);
    item->key = tbvhi_float(key);
    const tbvh_visit answer = traversal->visitor.visit(traversal->visitor.user, item, &limit);
    const bool is_negative = tbvhi_sign_bit(limit) && tbvhi_magnitude_bits(limit) != 0 && !tbvhi_is_nan(limit);
    traversal->limit = tbvhi_minu(traversal->limit, tbvhi_magnitude_bits(limit));
    if ((unsigned)answer > TBVH_VISIT_STOP) traversal->status = TBVH_ERROR_ARGUMENT;
    traversal->is_over = (unsigned)answer >= TBVH_VISIT_STOP || is_negative;
    return answer == TBVH_VISIT_CONTINUE && !traversal->is_over && key <= traversal->limit;
}

/* A child's box in the world. A layout's rounding may take it past the tree's bounds, even to infinity, so it is cut
 * back to them. False if it is empty. */
TBVHI_NOINLINE bool tbvhi_child_in_world(const tbvhi_visitor_walk *walk, const tbvhi_node *node, unsigned child,
                                         tbvh_box *box) {
    const tbvhi_bounds bounds = tbvhi_bounds_intersection(
        tbvhi_child_bounds(node, child), tbvhi_bounds_from_box(&walk->shared.bvh->block.header->bounds));
    if (node->links[child] == TBVHI_NO_CHILD || tbvhi_bounds_is_empty(bounds)) return false;
    *box = tbvhi_box_in_world(tbvhi_bounds_to_box(bounds), walk->shared.transform);
    return true;
}

/* An instance has its box in its node, and not in its slot. So it waits on the stack as a leaf's link that holds the
 * numbers of the node and the child. */
TBVHI_STATIC_ASSERT(a_link_can_name_a_child, TBVHI_CHILD_BITS == TBVHI_LEAF_COUNT_BITS);

TBVHI_STEP uint32_t tbvhi_traverse_node(void *state, uint32_t link) {
    tbvhi_visitor_walk *walk = (tbvhi_visitor_walk *)state;
    const tbvh_bvh *bvh = walk->shared.bvh;
    tbvhi_node buffer;
    TBVHI_ASSERT(tbvhi_has_room(&walk->stack, walk->top));
    const tbvhi_node *node = tbvhi_node_at(bvh, link, walk->moment, &buffer);
    uint32_t links[TBVHI_MAX_WIDTH], keys[TBVHI_MAX_WIDTH];
    unsigned passed = 0;
    for (unsigned child = 0; child < bvh->layout->width; child++) {
        tbvh_box box;
        if (!tbvhi_child_in_world(walk, node, child, &box)) continue;
        const bool is_instance = bvh->kind == TBVH_KIND_INSTANCES && tbvhi_is_leaf(node->links[child]);
        links[child] = is_instance ? TBVHI_LEAF | link << TBVHI_CHILD_BITS | child : node->links[child];
        keys[child] = tbvhi_test_box(walk->traversal, &box);
        passed |= (unsigned)(keys[child] <= walk->traversal->limit) << child;
    }
    return tbvhi_order_by_insertion(links, keys, passed, &walk->top);
}

TBVHI_NOINLINE void tbvhi_traverse_tree(tbvhi_traversal *traversal, const tbvh_bvh *bvh,
                                        const tbvhi_instance_slot *instance, unsigned levels);

/* The box in the node is loose around an instance that moves or is nested, and that of the instance's own tree is loose
 * under a rotation. Both hold it, so the item gets what they share. */
TBVHI_NOINLINE void tbvhi_traverse_instance(const tbvhi_visitor_walk *walk, uint32_t index, unsigned child) {
    tbvhi_traversal *traversal = walk->traversal;
    const tbvh_bvh *scene = walk->shared.bvh;
    tbvhi_node node_buffer;
    tbvhi_instance_slot slot_buffer;
    tbvh_item item = walk->shared;
    const tbvhi_node *node = tbvhi_node_at(scene, index, walk->moment, &node_buffer);
    const tbvhi_instance_slot *slot = tbvhi_instance_at(scene, tbvhi_leaf_first(node->links[child]));
    if (!(slot->mask & traversal->rules.mask) || !tbvhi_child_in_world(walk, node, child, &item.box)) return;
    const tbvhi_instance_slot *placed =
        tbvhi_instance_in_world(scene, slot, walk->instance, traversal->rules.time, &slot_buffer);
    item.prim = tbvhi_instance_number(slot);
    item.instance = placed->first_path;
    item.transform = placed->transform;
    item.bvh = tbvhi_blas_of(scene, slot);
    const tbvh_box own = tbvhi_box_in_world(item.bvh->block.header->bounds, item.transform);
    const tbvhi_bounds both = tbvhi_bounds_intersection(tbvhi_bounds_from_box(&item.box), tbvhi_bounds_from_box(&own));
    if (tbvhi_bounds_is_empty(both)) return;
    item.box = tbvhi_bounds_to_box(both);
    const uint32_t key = tbvhi_test_box(traversal, &item.box);
    if (key <= traversal->limit && tbvhi_show_item(traversal, &item, key))
        tbvhi_traverse_tree(traversal, item.bvh, placed, item.levels + 1);
}

/* Whether a primitive of a tree with splits is met for the first time. It ends the traversal if memory runs out. */
static bool tbvhi_is_first_visit(tbvhi_traversal *traversal, uint32_t prim) {
    if (tbvhi_reserve_visited(traversal->allocator, &traversal->visited))
        return tbvhi_add_visited(&traversal->visited, prim);
    traversal->status = TBVH_ERROR_MEMORY;
    traversal->is_over = true;
    return false;
}

static void tbvhi_traverse_primitives(const tbvhi_visitor_walk *walk, uint32_t link) {
    tbvhi_traversal *traversal = walk->traversal;
    tbvh_item items[TBVHI_MAX_LEAF];
    uint32_t keys[TBVHI_MAX_LEAF];
    const unsigned count = tbvhi_read_items(&walk->shared, link, walk->moment, items);
    for (unsigned i = 0; i < count; i++) {
        const bool is_seen = tbvhi_is_seen(&traversal->rules, walk->shared.bvh, items[i].prim);
        keys[i] = is_seen ? tbvhi_test_box(traversal, &items[i].box) : TBVHI_FAILED_KEY;
    }
    for (unsigned left = count; left > 0 && !traversal->is_over; left--) {
        unsigned lowest = 0;
        for (unsigned i = 1; i < count; i++) lowest = keys[i] < keys[lowest] ? i : lowest;
        if (keys[lowest] > traversal->limit) return;
        if (!walk->has_repeats || tbvhi_is_first_visit(traversal, items[lowest].prim))
            (void)tbvhi_show_item(traversal, &items[lowest], keys[lowest]);
        keys[lowest] = TBVHI_FAILED_KEY;
    }
}

TBVHI_STEP uint32_t tbvhi_traverse_leaf(void *state, uint32_t link) {
    tbvhi_visitor_walk *walk = (tbvhi_visitor_walk *)state;
    const tbvhi_traversal *traversal = walk->traversal;
    const uint32_t limit = traversal->limit;
    if (walk->shared.kind == TBVH_KIND_INSTANCES)
        tbvhi_traverse_instance(walk, tbvhi_leaf_first(link), link & TBVHI_CHILD_MASK);
    else
        tbvhi_traverse_primitives(walk, link);
    if (traversal->is_over) return TBVHI_DONE;
    if (traversal->limit < limit) tbvhi_cull_stack(&walk->stack, &walk->top, tbvhi_float(traversal->limit));
    return tbvhi_pop(&walk->top);
}

TBVHI_NOINLINE void tbvhi_traverse_tree(tbvhi_traversal *traversal, const tbvh_bvh *bvh,
                                        const tbvhi_instance_slot *instance, unsigned levels) {
    tbvhi_visitor_walk walk;
    walk.traversal = traversal;
    walk.instance = instance;
    memset(&walk.shared, 0, sizeof walk.shared);
    walk.shared.kind = bvh->kind;
    walk.shared.instance = traversal->rules.instance = instance ? instance->first_path : TBVH_NONE;
    walk.shared.levels = levels;
    walk.shared.transform = instance ? instance->transform : NULL;
    walk.shared.bvh = bvh;
    walk.moment = tbvhi_moment_of(bvh, traversal->rules.time);
    walk.has_repeats = bvh->kind != TBVH_KIND_INSTANCES && tbvhi_has_splits(bvh);
    walk.top = tbvhi_stack_start(&walk.stack);
    if (walk.has_repeats) tbvhi_open_visited(&traversal->visited);
    tbvhi_walk(&walk, tbvhi_traverse_node, tbvhi_traverse_leaf);
    if (walk.has_repeats) tbvhi_close_visited(traversal->allocator, &traversal->visited);
}

TBVH_API tbvh_status tbvh_traverse(const tbvh_bvh *bvh, const tbvh_visitor *visitor, const tbvh_query *query) {
    if (!bvh || !visitor || !visitor->test || !visitor->visit) return TBVH_ERROR_ARGUMENT;
    tbvhi_traps traps;
    tbvhi_mask_traps(&traps);
    tbvhi_traversal traversal;
    traversal.visitor = *visitor;
    traversal.rules = tbvhi_rules_for(query, NULL, 0);
    traversal.allocator = &bvh->options.allocator;
    traversal.limit = TBVHI_INFINITY_BITS;
    traversal.is_over = false;
    traversal.status = TBVH_OK;
    tbvhi_traverse_tree(&traversal, bvh, NULL, 0);
    tbvhi_restore_traps(&traps);
    return traversal.status;
}

/* ---- Batches of counts and lists ----
 *
 * A list's place is known only when all before it are done. So a batch goes in rounds of a few chunks for each thread.
 * Each chunk gathers its lists in an array of its own, and the round ends by copying those to their places.
 *
 * A worker cannot allocate. When a list does not fit, its chunk stops until the calling thread has enlarged the array.
 * The arrays last from round to round, so few inputs are searched twice. */

#define TBVHI_LIST_CHUNKS_PER_THREAD 16u
#define TBVHI_LONGEST_LIST_CHUNK 256u
/* A thread is worth starting for this many inputs. */
#define TBVHI_LISTS_PER_THREAD 32u
/* A chunk's array starts with room for this many results for each input. */
#define TBVHI_EXPECTED_LIST 8u

typedef struct tbvhi_list_chunk {
    size_t begin, next, end; /* its inputs, of which those before `next` are done */
    uint64_t offset, total;  /* where its lists go, and the sum of their lengths */
    tbvhi_results kept;      /* as much of them as the caller may have room for */
    size_t needed;           /* the room for want of which it has stopped, or 0 */
} tbvhi_list_chunk;

/* What the caller receives. There are either offsets or counts. */
typedef struct tbvhi_list_output {
    void *results;
    size_t capacity, *offsets;
    uint32_t *counts;
} tbvhi_list_output;

typedef struct tbvhi_list_batch {
    const tbvhi_list_kind *kind;
    tbvhi_list_input input;
    tbvhi_list_output out;
    uint64_t total; /* of the rounds so far */
    tbvhi_pool pool;
    uint32_t chunk_count;
    tbvhi_list_chunk chunks[TBVHI_MAX_THREADS];
} tbvhi_list_batch;

/* How many of `count` results fit in the caller's array, from `offset` on. */
static size_t tbvhi_results_that_fit(const tbvhi_list_output *out, uint64_t offset, uint64_t count) {
    const uint64_t room = offset < out->capacity ? out->capacity - offset : 0;
    return (size_t)(count < room ? count : room);
}

/* Goes on with a chunk, on a copy because its neighbours share its cache lines. Its offsets start from 0. */
static void tbvhi_gather_lists(void *context, uint32_t index, uint32_t unused) {
    tbvhi_list_batch *batch = (tbvhi_list_batch *)context;
    tbvhi_list_chunk chunk = batch->chunks[index];
    tbvhi_list_input input = batch->input;
    (void)unused;
    for (; chunk.next < chunk.end; chunk.next++) {
        const bool only_length = batch->total + chunk.total >= batch->out.capacity;
        size_t length = 0;
        input.index = chunk.next;
        if (!tbvhi_append_list(batch->kind, &input, only_length, &chunk.kept, &length)) chunk.needed = chunk.kept.count;
        chunk.total += length;
        chunk.kept.count = tbvhi_results_that_fit(&batch->out, batch->total, chunk.total);
        if (chunk.needed) break;
        if (batch->out.counts) batch->out.counts[chunk.next] = (uint32_t)length;
        if (batch->out.offsets) batch->out.offsets[chunk.next + 1] = (size_t)chunk.total;
    }
    batch->chunks[index] = chunk;
}

static void tbvhi_deliver_lists(void *context, uint32_t index, uint32_t unused) {
    const tbvhi_list_batch *batch = (const tbvhi_list_batch *)context;
    const tbvhi_list_chunk *chunk = &batch->chunks[index];
    const size_t size = batch->kind->result_size, offset = (size_t)chunk->offset;
    const size_t fitting = tbvhi_results_that_fit(&batch->out, chunk->offset, chunk->total);
    (void)unused;
    if (fitting > 0) memcpy((char *)batch->out.results + offset * size, chunk->kept.items, fitting * size);
    for (size_t i = chunk->begin; i < chunk->end; i++) batch->out.offsets[i + 1] += offset;
}

/* Gives a chunk room for twice what it needed. Without workers, the array may then grow in the middle of a search. */
TBVHI_NOINLINE bool tbvhi_enlarge_chunk(const tbvhi_list_batch *batch, tbvhi_list_chunk *chunk) {
    const tbvh_allocator *allocator = &batch->input.bvh->options.allocator;
    const size_t room = 2 * chunk->needed + TBVHI_EXPECTED_LIST * (chunk->end - chunk->begin);
    if (chunk->kept.grows_from || chunk->needed > SIZE_MAX / 4) return false; /* the first has failed to grow */
    chunk->needed = 0;
    chunk->kept.grows_from = batch->pool.threads == 1 ? allocator : NULL;
    return tbvhi_grow_results(allocator, &chunk->kept, room, batch->kind->result_size);
}

/* Handles the inputs from `first` up to `end`. */
static tbvh_status tbvhi_run_round(tbvhi_list_batch *batch, size_t first, size_t end) {
    const bool stores = batch->total < batch->out.capacity || tbvhi_has_splits(batch->input.bvh);
    for (uint32_t i = 0; i < batch->chunk_count; i++) {
        tbvhi_list_chunk *chunk = &batch->chunks[i];
        chunk->begin = chunk->next = first + (end - first) * i / batch->chunk_count;
        chunk->end = first + (end - first) * (i + 1) / batch->chunk_count;
        chunk->total = chunk->kept.count = 0;
        if (stores && !chunk->kept.items && !tbvhi_enlarge_chunk(batch, chunk)) return TBVH_ERROR_MEMORY;
    }
    for (bool done = false; !done;) {
        tbvhi_parallel_for(&batch->pool, batch->chunk_count, 1, tbvhi_gather_lists, batch);
        done = true;
        for (tbvhi_list_chunk *chunk = batch->chunks; chunk < batch->chunks + batch->chunk_count; chunk++) {
            done &= !chunk->needed;
            if (chunk->needed && !tbvhi_enlarge_chunk(batch, chunk)) return TBVH_ERROR_MEMORY;
        }
    }
    if (!batch->out.offsets) return TBVH_OK;
    for (uint32_t i = 0; i < batch->chunk_count; i++) {
        batch->chunks[i].offset = batch->total;
        batch->total += batch->chunks[i].total;
    }
    if (batch->total != (size_t)batch->total) return TBVH_ERROR_TOO_LARGE;
    tbvhi_parallel_for(&batch->pool, batch->chunk_count, 1, tbvhi_deliver_lists, batch);
    return TBVH_OK;
}

TBVHI_NOINLINE tbvh_status tbvhi_make_lists(const tbvhi_list_kind *kind, const tbvh_bvh *bvh, const void *inputs,
                                            size_t count, const tbvhi_list_output *out, const tbvh_query *query) {
    const bool has_output = out->offsets || out->counts;
    if (!bvh || (count > 0 && (!inputs || !has_output)) || (out->capacity > 0 && !out->results) ||
        !tbvhi_query_is_valid(query))
        return TBVH_ERROR_ARGUMENT;
    if (count / TBVHI_BATCH_CHUNK >= INT32_MAX) return TBVH_ERROR_TOO_LARGE;
    const tbvhi_list_input input = {bvh, inputs, 0, query};
    tbvhi_list_batch batch;
    batch.kind = kind;
    batch.input = input;
    batch.out = *out;
    batch.total = 0;
    tbvhi_open_batch_pool(&batch.pool, bvh, query, count / TBVHI_LISTS_PER_THREAD);
    const uint32_t threads = batch.pool.threads;
    batch.chunk_count =
        threads == 1 ? 1 : tbvhi_minu(threads * TBVHI_LIST_CHUNKS_PER_THREAD, TBVHI_COUNT(batch.chunks));
    memset(batch.chunks, 0, batch.chunk_count * sizeof *batch.chunks);
    if (out->offsets) out->offsets[0] = 0;
    const size_t round = (size_t)batch.chunk_count * TBVHI_LONGEST_LIST_CHUNK;
    tbvh_status status = TBVH_OK;
    for (size_t first = 0; first < count && status == TBVH_OK; first += round)
        status = tbvhi_run_round(&batch, first, count - first < round ? count : first + round);
    tbvhi_pool_close(&batch.pool);
    for (uint32_t i = 0; i < batch.chunk_count; i++)
        tbvhi_release_results(&bvh->options.allocator, &batch.chunks[i].kept);
    return status;
}

TBVH_API tbvh_status tbvh_count_hits_batch(const tbvh_bvh *bvh, const tbvh_ray *rays, size_t count, uint32_t *counts,
                                           const tbvh_query *query) {
    const tbvhi_list_output out = {NULL, 0, NULL, counts};
    return tbvhi_make_lists(&tbvhi_hit_lists, bvh, rays, count, &out, query);
}

TBVH_API tbvh_status tbvh_intersect_all_batch(const tbvh_bvh *bvh, const tbvh_ray *rays, size_t count, tbvh_hit *hits,
                                              size_t capacity, size_t *offsets, const tbvh_query *query) {
    const tbvhi_list_output out = {hits, capacity, offsets, NULL};
    return tbvhi_make_lists(&tbvhi_hit_lists, bvh, rays, count, &out, query);
}

TBVH_API tbvh_status tbvh_overlap_box_batch(const tbvh_bvh *bvh, const tbvh_box *boxes, size_t count,
                                            tbvh_overlap *found, size_t capacity, size_t *offsets,
                                            const tbvh_query *query) {
    const tbvhi_list_output out = {found, capacity, offsets, NULL};
    return tbvhi_make_lists(&tbvhi_box_lists, bvh, boxes, count, &out, query);
}

TBVH_API tbvh_status tbvh_overlap_sphere_batch(const tbvh_bvh *bvh, const tbvh_sphere *spheres, size_t count,
                                               tbvh_overlap *found, size_t capacity, size_t *offsets,
                                               const tbvh_query *query) {
    const tbvhi_list_output out = {found, capacity, offsets, NULL};
    return tbvhi_make_lists(&tbvhi_sphere_lists, bvh, spheres, count, &out, query);
}

/* ---- What the winding numbers of tiny_bvh.h and traverse.cl share ----
 *
 * A multipole stands for a group of triangles within a sphere. From outside that sphere, the share of all directions
 * that it covers is a sum of terms that fall with the second, third and fourth power of the distance (Barill et al.
 * 2018).
 *
 * Let u lead from the point to the multipole's centre, in units of its radius, and let (x, y, z) = u / |u|^2. The sum
 * is then a polynomial in x, y and z, divided by |u|. That polynomial is harmonic, so its terms without z^2 determine
 * the others. A multipole stores those fifteen, and each stands for the harmonic polynomial that has no other such
 * term:
 *
 *     X    x          XX   x^2 - z^2       XXX  x (x^2 - 3 z^2)      XXZ  z (x^2 - z^2 / 3)
 *     Y    y          YY   y^2 - z^2       YYY  y (y^2 - 3 z^2)      YYZ  z (y^2 - z^2 / 3)
 *     Z    z          XY, XZ, YZ           XXY  y (x^2 - z^2)        XYZ
 *                                          XYY  x (y^2 - z^2) */

/* clang-format off */
enum {
    TBVHI_X, TBVHI_Y, TBVHI_Z,
    TBVHI_XX, TBVHI_YY, TBVHI_XY, TBVHI_XZ, TBVHI_YZ,
    TBVHI_XXX, TBVHI_YYY, TBVHI_XXY, TBVHI_XYY, TBVHI_XXZ, TBVHI_YYZ, TBVHI_XYZ,
    TBVHI_TERMS
};
/* clang-format on */

/* A point is inside if its winding number is beyond this, on either side of 0. */
#define TBVHI_INSIDE 0.5f

/* The default of tbvh_query.winding_accuracy. */
#define TBVHI_WINDING_ACCURACY 2.0f

/* Under an uneven scale or a shear only the first three terms are used, and so from this many times as far away. An
 * instance counts as even if the products of its axes are those of a rotation to within the second number. */
#define TBVHI_UNEVEN_ACCURACY 3.0f
#define TBVHI_MOST_UNEVENNESS 1e-4f

/* A triangle's solid angle is twice the angle of the vector (cosine, sine) (Van Oosterom and Strackee 1983). Floats are
 * not trusted if that vector is close to the negative axis or to 0, as a share of the product of the corners'
 * distances. The point is then beside an edge or the triangle itself. The second share is added for each time that an
 * uneven scale has squeezed the volume. */
#define TBVHI_SURE_SOLID_ANGLE 1e-3f
#define TBVHI_SQUEEZED_SOLID_ANGLE 4e-6f

/* Nor are they if a corner's squared distance is outside this range, where that product could underflow or overflow. */
#define TBVHI_NEAREST_CORNER 1e-22f
#define TBVHI_FARTHEST_CORNER 1e24f

/* A device gets the multipoles as records, in depth-first order, so that it needs no stack. Each tree is there once.
 * A bracket is a quad, and positions count quads.
 *
 *     data        [ TBVHI_WINDING_FORMAT, the root's position, levels, 0 ]  trees ...
 *     tree        [ its end, is it closed, any mask, every mask ]  records ...
 *     record      [ low corner, next ][ high corner, members ]       all that a closed tree's walk reads
 *                 [ next, members, any mask, every mask ][ centre, 1 / radius ][ terms ] x 4
 *                 its children's records if `members` is 0, or that many triangles, or a placement
 *     triangle    [ corner, mask ][ corner, 0 ][ corner, 0 ]
 *     placement   [ its tree's position, mask, is it even, volume ][ the inverse's row, 0 ] x 3
 *                 [ what rounding took from that row, translation ] x 3  [ the warp's row, 0 ] x 3
 *
 * `next` is the position after all that belongs to the record. Any change to this needs a new format number. */
#define TBVHI_WINDING_FORMAT 0x31646e77u
#define TBVHI_ONE_INSTANCE 0xffffffffu /* as `members` */

enum { TBVHI_RECORD_LINKS = 2, TBVHI_RECORD_SPHERE, TBVHI_RECORD_TERMS, TBVHI_RECORD_QUADS = 8 };
enum {
    TBVHI_PLACEMENT_INVERSE = 1,
    TBVHI_PLACEMENT_INVERSE_REST = 4,
    TBVHI_PLACEMENT_WARP = 7,
    TBVHI_PLACEMENT_QUADS = 10
};

/* ---- Volumes and areas between points in doubles, with exact signs ----
 *
 * Each function takes the error that its value may have, as a share of that value. A share of 1 asks for the sign
 * alone. Only what plain doubles cannot give to that precision is worked out exactly. */

/* Rounding this many low bits off a double leaves two halves of 26 bits, any two of which multiply exactly. */
#define TBVHI_LOW_HALF_BITS 27

TBVHI_INLINE double tbvhi_high_half(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    bits = (bits + ((uint64_t)1 << (TBVHI_LOW_HALF_BITS - 1))) >> TBVHI_LOW_HALF_BITS << TBVHI_LOW_HALF_BITS;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* A product as its rounded value and the rest (Dekker 1971). volatile keeps the order of the steps. */
static void tbvhi_multiply_exactly(double a, double b, double parts[2]) {
    const double a_high = tbvhi_high_half(a), b_high = tbvhi_high_half(b);
    volatile double a_low = a - a_high, b_low = b - b_high, product = a * b;
    volatile double rest = a_high * b_high - product;
    rest = rest + a_high * b_low;
    rest = rest + a_low * b_high;
    parts[0] = product;
    parts[1] = rest + a_low * b_low;
}

/* Adds `factor` times the area of tbvhi_area, as six products of coordinates. */
static void tbvhi_add_area(tbvhi_exact_sum *sum, const double *a, const double *b, const double *c, unsigned axis,
                           double factor) {
    const double *const corners[3] = {a, b, c};
    for (unsigned i = 0; i < 6; i++) {
        const double *from = corners[i % 3], *to = corners[(i + 1 + i / 3) % 3];
        double product[2], parts[2];
        tbvhi_multiply_exactly(i < 3 ? from[(axis + 1) % 3] : -from[(axis + 1) % 3], to[(axis + 2) % 3], product);
        for (unsigned half = 0; half < 2 && product[half] != 0; half++) {
            tbvhi_multiply_exactly(product[half], factor, parts);
            tbvhi_add_exactly(sum, parts[0]);
            tbvhi_add_exactly(sum, parts[1]);
        }
    }
}

/* Rounding changes an area by at most this share of the sum of its two terms' sizes. */
#define TBVHI_AREA_ERROR (5 * TBVHI_DOUBLE_ROUNDING)

/* One component of the normal (b - a) x (c - a), which is twice the triangle's area as seen along that axis. */
static double tbvhi_area(const double a[3], const double b[3], const double c[3], unsigned axis, double share) {
    const unsigned x = (axis + 1) % 3, y = (axis + 2) % 3;
    const double plus = (b[x] - a[x]) * (c[y] - a[y]), minus = (b[y] - a[y]) * (c[x] - a[x]);
    if ((fabs(plus) + fabs(minus)) * TBVHI_AREA_ERROR <= fabs(plus - minus) * share) return plus - minus;
    tbvhi_exact_sum sum;
    sum.count = 0;
    tbvhi_add_area(&sum, a, b, c, axis, 1);
    return tbvhi_total(&sum);
}

TBVHI_NOINLINE double tbvhi_exact_volume(const double a[3], const double b[3], const double c[3], const double d[3]) {
    tbvhi_exact_sum sum;
    sum.count = 0;
    tbvhi_add_area(&sum, a, b, c, 2, d[2]);
    tbvhi_add_area(&sum, a, d, b, 2, c[2]);
    tbvhi_add_area(&sum, a, c, d, 2, b[2]);
    tbvhi_add_area(&sum, b, d, c, 2, a[2]);
    return tbvhi_total(&sum);
}

/* That normal dotted with d - a, which is six times the tetrahedron's volume. It is positive if d is in front. */
static double tbvhi_volume(const double a[3], const double b[3], const double c[3], const double d[3], double share) {
    double value = 0, size = 0;
    TBVHI_UNROLL
    for (unsigned x = 0; x < 3; x++) {
        const unsigned y = (x + 1) % 3, z = (x + 2) % 3;
        const double plus = (b[x] - a[x]) * (c[y] - a[y]), minus = (b[y] - a[y]) * (c[x] - a[x]), along = d[z] - a[z];
        value += (plus - minus) * along;
        size += (fabs(plus) + fabs(minus)) * fabs(along);
    }
    return size * TBVHI_TRIPLE_PRODUCT_ERROR <= fabs(value) * share ? value : tbvhi_exact_volume(a, b, c, d);
}

/* ---- Closed meshes, whose winding numbers are whole, and are counted exactly along a ray ---- */

/* Every bit of the result depends on every bit of both numbers. One stir is too nearly linear: the edges around a
 * square hole would cancel. */
TBVHI_INLINE uint64_t tbvhi_scramble(uint64_t state, uint64_t value) {
    state = tbvhi_stir(state + TBVHI_GOLDEN_RATIO, value);
    state = tbvhi_stir(state, state >> 29);
    return tbvhi_stir(state, state >> 32);
}

/* A mesh is closed if each edge is passed as often in one direction as in the other. An edge's hash changes its sign
 * with its direction, so the sum of these is 0 for a closed mesh, and for any other only by a chance of about 2^-60. */
static uint64_t tbvhi_hash_edges(double vertices[3][3]) {
    uint64_t first[3] = {0, 0, 0}, second[3], sum = 0;
    for (unsigned i = 0; i < 3; i++) {
        for (unsigned axis = 0; axis < 3; axis++) {
            const uint32_t bits = tbvhi_bits((float)vertices[i][axis]);
            first[i] = tbvhi_scramble(first[i], bits & TBVHI_MAGNITUDE_MASK ? bits : 0);
        }
        second[i] = tbvhi_scramble(first[i], 0);
    }
    for (unsigned i = 0; i < 3; i++) sum += first[i] * second[(i + 1) % 3] - second[i] * first[(i + 1) % 3];
    return sum;
}

/* The ray rises from the point along z. Each triangle that it leaves by counts 1, and each that it enters by -1. */
typedef struct tbvhi_rising_walk {
    tbvhi_f4 rounded[3]; /* rounding the point to floats takes it out of no box */
    const double *point;
    const tbvhi_node *nodes;
    const char *triangles;
    int64_t count;
    uint32_t *top;
    tbvhi_stack stack;
} tbvhi_rising_walk;

/* A bit for each of four boxes that the ray misses. */
TBVHI_INLINE unsigned tbvhi_rises_past(const tbvhi_f4 point[3], const tbvhi_bounds spans[3]) {
    return tbvhi_f4_less(point[0], spans[0].lo) | tbvhi_f4_less(spans[0].hi, point[0]) |
           tbvhi_f4_less(point[1], spans[1].lo) | tbvhi_f4_less(spans[1].hi, point[1]) |
           tbvhi_f4_less(spans[2].hi, point[2]);
}

TBVHI_STEP uint32_t tbvhi_rising_node(void *state, uint32_t link) {
    tbvhi_rising_walk *walk = (tbvhi_rising_walk *)state;
    const tbvhi_node *node = &walk->nodes[link];
    const uint32_t keys[TBVHI_MAX_WIDTH] = {0};
    TBVHI_ASSERT(tbvhi_has_room(&walk->stack, walk->top));
    unsigned missed = 0;
    for (unsigned first = 0; first < TBVHI_MAX_WIDTH; first += 4) {
        tbvhi_bounds spans[3];
        tbvhi_child_spans(node, first, spans);
        missed |= tbvhi_rises_past(walk->rounded, spans) << first;
    }
    return tbvhi_order_as_stored(node->links, keys, missed ^ TBVHI_ALL_CHILDREN, &walk->top);
}

/* Which side of an edge the ray passes. One that meets the edge counts as moved a little along x, and far less along y,
 * so that all the triangles agree. */
static int tbvhi_side_of_edge(const double point[3], const double from[3], const double to[3]) {
    double side = tbvhi_area(point, from, to, 2, 1);
    if (side == 0) side = from[1] != to[1] ? from[1] - to[1] : to[0] - from[0];
    return (side > 0) - (side < 0);
}

static int tbvhi_rises_through(const double point[3], double vertices[3][3]) {
    const int side = tbvhi_side_of_edge(point, vertices[0], vertices[1]);
    if (tbvhi_side_of_edge(point, vertices[1], vertices[2]) != side ||
        tbvhi_side_of_edge(point, vertices[2], vertices[0]) != side)
        return 0;
    return side * tbvhi_volume(vertices[0], vertices[1], vertices[2], point, 1) < 0 ? side : 0;
}

TBVHI_STEP uint32_t tbvhi_rising_leaf(void *state, uint32_t link) {
    tbvhi_rising_walk *walk = (tbvhi_rising_walk *)state;
    const tbvhi_triangles leaf = tbvhi_cpu_triangles(walk->triangles, link);
    unsigned lanes = (1u << leaf.count) - 1;
    for (unsigned first = 0; first < leaf.count; first += 4) {
        tbvhi_bounds spans[3];
        tbvhi_triangle_spans(leaf, first, spans);
        lanes &= ~(tbvhi_rises_past(walk->rounded, spans) << first);
    }
    double vertices[3][3];
    for (; lanes; lanes &= lanes - 1)
        if (tbvhi_world_triangle(leaf, tbvhi_lowest_bit(lanes), NULL, vertices))
            walk->count += tbvhi_rises_through(walk->point, vertices);
    return tbvhi_pop(&walk->top);
}

/* The nodes and the triangles are in TBVH_LAYOUT_CPU, and hold each triangle once. */
static int64_t tbvhi_count_turns(const tbvhi_node *nodes, const char *triangles, const double point[3]) {
    tbvhi_rising_walk walk;
    for (unsigned axis = 0; axis < 3; axis++) walk.rounded[axis] = tbvhi_f4_splat(tbvhi_saturate(point[axis]));
    walk.point = point;
    walk.nodes = nodes;
    walk.triangles = triangles;
    walk.count = 0;
    walk.top = tbvhi_stack_start(&walk.stack);
    tbvhi_walk(&walk, tbvhi_rising_node, tbvhi_rising_leaf);
    return walk.count;
}

/* ---- A multipole's moments, and the terms of its winding number that follow from them ---- */

/* The solid angle of all directions, which is 4 pi. */
#define TBVHI_FULL_SOLID_ANGLE 12.566370614359172

/* For points y = (x - centre, 1) on the triangles, moments[i][j][k] is the integral of normal[i] y[j] y[k]. So index 3
 * leaves a factor out, and moments[i][3][3] is the sum of the normals. */
typedef struct tbvhi_multipole {
    double moments[3][4][4];
    double center[3]; /* floats, and near the centroid, from which the terms fall fastest */
    double radius, area;
    uint64_t edges; /* the sum of tbvhi_hash_edges */
    /* The bits that any of its members has, and those that every one has. So a mask sees nothing if it has none of the
     * first, and everything if it has all of the first or one of the second. An empty multipole has none. */
    uint32_t any_mask, every_mask;
    bool moves; /* whether it holds an instance with key frames, so that the moments are of no use */
} tbvhi_multipole;

/* Gives a multipole whose centre is set the moments of one more triangle. */
static void tbvhi_add_triangle_moments(tbvhi_multipole *multipole, double vertices[3][3], const double normal[3]) {
    /* The mean of y y over a triangle is a twelfth of the sum for its three corners and for their total. */
    double points[4][4] = {{0, 0, 0, 1}, {0, 0, 0, 1}, {0, 0, 0, 1}, {0, 0, 0, 3}};
    for (unsigned corner = 0; corner < 3; corner++) {
        tbvhi_subtract(vertices[corner], multipole->center, points[corner]);
        for (unsigned axis = 0; axis < 3; axis++) points[3][axis] += points[corner][axis];
    }
    for (unsigned j = 0; j < 4; j++) {
        double mean[4];
        for (unsigned k = 0; k < 4; k++)
            mean[k] = (points[0][j] * points[0][k] + points[1][j] * points[1][k] + points[2][j] * points[2][k] +
                       points[3][j] * points[3][k]) *
                      (1.0 / 12);
        for (unsigned i = 0; i < 3; i++)
            for (unsigned k = 0; k < 4; k++) multipole->moments[i][j][k] += normal[i] * mean[k];
    }
}

/* Adds the moments of `part`, whose centre is at `offset` from that of `whole`. */
static void tbvhi_add_moments(tbvhi_multipole *whole, const tbvhi_multipole *part, const double offset[3]) {
    const double step[4] = {offset[0], offset[1], offset[2], 0};
    for (unsigned i = 0; i < 3; i++) {
        const double *last = part->moments[i][3];
        for (unsigned j = 0; j < 4; j++)
            for (unsigned k = 0; k < 4; k++)
                whole->moments[i][j][k] +=
                    part->moments[i][j][k] + step[j] * (last[k] + step[k] * last[3]) + step[k] * last[j];
    }
}

/* What an instance's transform does to lengths and normals. */
typedef struct tbvhi_linear_map {
    double rows[3][3];
    double normals[3][3]; /* the cofactors, with the sign that keeps a mirrored object's outside */
    double determinant;
    double stretch; /* no length grows by more than this, by Gershgorin's bound */
    double shrink;  /* the factor that undoes that and a mirror, and makes the rows a warp */
    double volume;  /* the warp's determinant */
    bool is_even;   /* whether it keeps angles */
} tbvhi_linear_map;

TBVHI_NOINLINE tbvhi_linear_map tbvhi_linear_map_of(const float transform[12]) {
    tbvhi_linear_map map;
    for (unsigned i = 0; i < 9; i++) map.rows[i / 3][i % 3] = transform[i / 3 * 4 + i % 3];
    for (unsigned i = 0; i < 3; i++) tbvhi_cross(map.rows[(i + 1) % 3], map.rows[(i + 2) % 3], map.normals[i]);
    map.determinant = tbvhi_dot(map.rows[0], map.normals[0]);
    double most = 0, least = DBL_MAX;
    for (unsigned i = 0; i < 3; i++) {
        tbvhi_scale(map.normals[i], map.determinant < 0 ? -1 : 1, map.normals[i]);
        const double *row = map.rows[i], own = tbvhi_dot(row, row);
        const double others = fabs(tbvhi_dot(row, map.rows[(i + 1) % 3])) + fabs(tbvhi_dot(row, map.rows[(i + 2) % 3]));
        most = tbvhi_maxd(most, own + others);
        least = tbvhi_mind(least, own - others);
    }
    map.stretch = sqrt(most);
    map.shrink = (map.determinant < 0 ? -1 : 1) / map.stretch;
    map.volume = map.determinant * map.shrink / most;
    map.is_even = least >= most * (1.0 - TBVHI_MOST_UNEVENNESS);
    return map;
}

/* The multipole as an instance places it. */
TBVHI_NOINLINE tbvhi_multipole tbvhi_place_multipole(const tbvhi_multipole *own, const float transform[12]) {
    const tbvhi_linear_map map = tbvhi_linear_map_of(transform);
    tbvhi_multipole placed = *own;
    double center[3], points[4][4] = {{0}, {0}, {0}, {0, 0, 0, 1}};
    tbvhi_apply(transform, own->center, 1, center);
    for (unsigned j = 0; j < 3; j++) {
        placed.center[j] = tbvhi_saturate(center[j]);
        memcpy(points[j], map.rows[j], sizeof map.rows[j]);
        center[j] = points[j][3] = center[j] - placed.center[j];
    }
    placed.radius = own->radius * map.stretch + sqrt(tbvhi_dot(center, center));
    placed.area = own->area * map.stretch * map.stretch;
    memset(placed.moments, 0, sizeof placed.moments);
    for (unsigned from = 0; from < 3; from++) {
        double half[4][4] = {{0}}, both[4][4] = {{0}};
        for (unsigned n = 0; n < 64; n++)
            half[n / 16][n % 4] += points[n / 16][n / 4 % 4] * own->moments[from][n / 4 % 4][n % 4];
        for (unsigned n = 0; n < 64; n++) both[n / 16][n % 4] += half[n / 16][n / 4 % 4] * points[n % 4][n / 4 % 4];
        for (unsigned n = 0; n < 48; n++)
            placed.moments[n / 16][n / 4 % 4][n % 4] += map.normals[n / 16][from] * both[n / 4 % 4][n % 4];
    }
    return placed;
}

/* A term's key has two bits for the power of each of x, y and z, so multiplying terms adds their keys. */
#define TBVHI_POWERS(x, y, z) ((x) | (y) << 2 | (z) << 4)
#define TBVHI_POWER_KEYS 64u

/* Gives the terms that src/winding_format.h lists, for `scale` as the inverse of the radius. They come from the Taylor
 * series of normal . r / |r|^3, for r from the point to the triangles. */
static void tbvhi_multipole_terms(const tbvhi_multipole *multipole, double scale, float terms[TBVHI_TERMS]) {
    static const uint8_t keys[TBVHI_TERMS] = {TBVHI_POWERS(1, 0, 0), TBVHI_POWERS(0, 1, 0), TBVHI_POWERS(0, 0, 1),
                                              TBVHI_POWERS(2, 0, 0), TBVHI_POWERS(0, 2, 0), TBVHI_POWERS(1, 1, 0),
                                              TBVHI_POWERS(1, 0, 1), TBVHI_POWERS(0, 1, 1), TBVHI_POWERS(3, 0, 0),
                                              TBVHI_POWERS(0, 3, 0), TBVHI_POWERS(2, 1, 0), TBVHI_POWERS(1, 2, 0),
                                              TBVHI_POWERS(2, 0, 1), TBVHI_POWERS(0, 2, 1), TBVHI_POWERS(1, 1, 1)};
    const uint8_t *axis = keys + TBVHI_X;
    double sums[TBVHI_POWER_KEYS] = {0};
    for (unsigned i = 0; i < 3; i++) {
        sums[axis[i]] = multipole->moments[i][3][3];
        for (unsigned j = 0; j < 3; j++) {
            sums[axis[i] + axis[j]] -= 3 * scale * multipole->moments[i][j][3];
            sums[axis[i] + axis[i]] += scale * multipole->moments[j][j][3];
            const double traces = 2 * multipole->moments[j][j][i] + multipole->moments[i][j][j];
            for (unsigned k = 0; k < 3; k++) {
                sums[axis[i] + axis[j] + axis[k]] += 7.5 * scale * scale * multipole->moments[i][j][k];
                sums[axis[i] + axis[k] + axis[k]] -= 1.5 * scale * scale * traces;
            }
        }
    }
    for (unsigned term = 0; term < TBVHI_TERMS; term++)
        terms[term] = tbvhi_saturate(sums[keys[term]] * (scale * scale / TBVHI_FULL_SOLID_ANGLE));
}

/* ---- A point as the trees of a scene see it, one level of instances after another ---- */

/* The point is in doubles, so that the transforms leave it on its side of every triangle. An uneven instance changes
 * angles. `warp` then takes a direction to the world, but for an even scale and a mirror. It lengthens none, and
 * `volume` is its determinant. */
typedef struct tbvhi_standpoint {
    double point[3], warp[3][3], volume;
    bool is_even;
} tbvhi_standpoint;

static tbvhi_standpoint tbvhi_stand_at(const float point[3]) {
    const tbvhi_standpoint world = {{point[0], point[1], point[2]}, {{1, 0, 0}, {0, 1, 0}, {0, 0, 1}}, 1, true};
    return world;
}

/* False if the transform has no inverse, as can happen between key frames. */
static bool tbvhi_stand_within(const tbvhi_standpoint *outer, const float transform[12], tbvhi_standpoint *inner) {
    const tbvhi_linear_map map = tbvhi_linear_map_of(transform);
    if (!(map.volume > 0)) return false;
    memset(inner, 0, sizeof *inner);
    for (size_t axis = 0; axis < 3; axis++) {
        for (size_t i = 0; i < 3; i++) {
            inner->point[axis] += map.normals[i][axis] * (outer->point[i] - transform[4 * i + 3]);
            for (size_t row = 0; row < 3; row++)
                inner->warp[row][axis] += outer->warp[row][i] * map.rows[i][axis] * map.shrink;
        }
        inner->point[axis] /= fabs(map.determinant);
    }
    inner->volume = outer->volume * map.volume;
    inner->is_even = outer->is_even && map.is_even;
    return true;
}

/* The same in floats, with each number in all lanes. Only an uneven one has its warp and volume. */
typedef struct tbvhi_viewpoint {
    tbvhi_f4 point[3], rest[3]; /* `rest` is what rounding the point has left over */
    tbvhi_f4 warp[3][3], volume;
    float sure_share; /* see TBVHI_SURE_SOLID_ANGLE */
    bool is_even;
} tbvhi_viewpoint;

static void tbvhi_view_from(const tbvhi_standpoint *from, tbvhi_viewpoint *view) {
    for (unsigned axis = 0; axis < 3; axis++) {
        const float rounded = tbvhi_rounded(tbvhi_saturate(from->point[axis]));
        view->point[axis] = tbvhi_f4_splat(rounded);
        view->rest[axis] = tbvhi_f4_splat(tbvhi_saturate(from->point[axis] - rounded));
    }
    view->sure_share = TBVHI_SURE_SOLID_ANGLE;
    view->is_even = from->is_even;
    if (from->is_even) return;
    for (unsigned i = 0; i < 9; i++) view->warp[i / 3][i % 3] = tbvhi_f4_splat((float)from->warp[i / 3][i % 3]);
    view->volume = tbvhi_f4_splat((float)from->volume);
    view->sure_share += tbvhi_saturate(TBVHI_SQUEEZED_SOLID_ANGLE / from->volume);
}

/* ---- Making a multipole of a leaf's triangles, of smaller multipoles, or of an instance ---- */

TBVHI_INLINE uint32_t tbvhi_mask_of_triangle(const tbvh_bvh *bvh, uint32_t prim) {
    const tbvhi_header *header = bvh->block.header;
    if (!(header->format & TBVHI_HAS_MASKS)) return ~0u;
    return tbvhi_mesh_table(header)[tbvhi_find_mesh(tbvhi_mesh_table(header), header->mesh_count, prim)].mask;
}

/* A multipole is made in two passes over its members. The first weighs them to find its centre. */
static void tbvhi_weigh_member(tbvhi_multipole *multipole, const double center[3], double area, uint32_t any_mask,
                               uint32_t every_mask) {
    for (unsigned axis = 0; axis < 3; axis++) multipole->center[axis] += area * center[axis];
    multipole->area += area;
    multipole->every_mask = multipole->any_mask ? multipole->every_mask & every_mask : every_mask;
    multipole->any_mask |= any_mask;
}

static void tbvhi_find_center(tbvhi_multipole *multipole) {
    for (unsigned axis = 0; axis < 3 && multipole->area > 0; axis++)
        multipole->center[axis] = tbvhi_saturate(multipole->center[axis] / multipole->area);
}

/* These three fill a multipole that is all zeros. */
TBVHI_NOINLINE void tbvhi_multipole_of_triangles(const tbvh_bvh *bvh, tbvhi_triangles leaf,
                                                 tbvhi_multipole *multipole) {
    double vertices[TBVHI_MAX_LEAF][3][3], normals[TBVHI_MAX_LEAF][3], edges[2][3], apart[3], center[3];
    size_t count = 0;
    for (size_t lane = 0; lane < leaf.count; lane++) {
        double(*corners)[3] = vertices[count], *normal = normals[count];
        if (!tbvhi_world_triangle(leaf, lane, NULL, corners)) continue;
        for (unsigned i = 0; i < 2; i++) tbvhi_subtract(corners[i + 1], corners[0], edges[i]);
        tbvhi_cross(edges[0], edges[1], normal);
        tbvhi_scale(normal, 0.5, normal);
        for (unsigned axis = 0; axis < 3; axis++)
            center[axis] = corners[0][axis] + (edges[0][axis] + edges[1][axis]) / 3;
        const uint32_t mask = tbvhi_mask_of_triangle(bvh, tbvhi_triangle_prim(leaf, lane));
        tbvhi_weigh_member(multipole, center, sqrt(tbvhi_dot(normal, normal)), mask, mask);
        multipole->edges += tbvhi_hash_edges(corners);
        count++;
    }
    tbvhi_find_center(multipole);
    double farthest = 0;
    for (size_t i = 0; i < count; i++) {
        tbvhi_add_triangle_moments(multipole, vertices[i], normals[i]);
        for (unsigned corner = 0; corner < 3; corner++) {
            tbvhi_subtract(vertices[i][corner], multipole->center, apart);
            farthest = tbvhi_maxd(farthest, tbvhi_dot(apart, apart));
        }
    }
    multipole->radius = sqrt(farthest);
}

/* A part reaches no farther than its own sphere does, nor than its box in the guide. */
TBVHI_NOINLINE void tbvhi_join_multipoles(const tbvhi_multipole parts[TBVHI_MAX_WIDTH], const tbvhi_node *boxes,
                                          tbvhi_multipole *whole) {
    for (const tbvhi_multipole *part = parts; part < parts + TBVHI_MAX_WIDTH; part++)
        if (part->any_mask) tbvhi_weigh_member(whole, part->center, part->area, part->any_mask, part->every_mask);
    tbvhi_find_center(whole);
    for (unsigned child = 0; child < TBVHI_MAX_WIDTH; child++) {
        if (!parts[child].any_mask) continue;
        whole->edges += parts[child].edges;
        whole->moves |= parts[child].moves;
        double offset[3], corner[3];
        tbvhi_subtract(parts[child].center, whole->center, offset);
        tbvhi_add_moments(whole, &parts[child], offset);
        for (size_t axis = 0; axis < 3; axis++)
            corner[axis] = tbvhi_maxd(whole->center[axis] - boxes->planes[2 * axis][child],
                                      boxes->planes[2 * axis + 1][child] - whole->center[axis]);
        const double by_sphere = sqrt(tbvhi_dot(offset, offset)) + parts[child].radius;
        whole->radius = tbvhi_maxd(whole->radius, tbvhi_mind(by_sphere, sqrt(tbvhi_dot(corner, corner))));
    }
}

/* `own` is the multipole of the instance's whole tree. A query must pass the masks of both, unless one has all bits. */
static void tbvhi_multipole_of_instance(const tbvhi_instance_slot *slot, const tbvhi_multipole *own,
                                        tbvhi_multipole *multipole) {
    if (!own->any_mask) return;
    *multipole = tbvhi_place_multipole(own, slot->transform);
    if (slot->mask != ~0u) multipole->any_mask = slot->mask | (own->every_mask == ~0u ? 0 : own->any_mask);
    multipole->every_mask &= slot->mask;
    multipole->moves |= slot->poses != 0;
}

/* ---- A guide, which is the tree whose nodes become the multipoles of the winding data ----
 *
 * It is in TBVH_LAYOUT_CPU, so that eight multipoles are summed at once, and it holds each primitive once. For a tree
 * that is not like that, one is built: over the triangles, or with the boxes of a scene's instances as its shapes. */

static bool tbvhi_is_own_guide(const tbvh_bvh *bvh) {
    return bvh->options.layout == TBVH_LAYOUT_CPU && bvh->block.header->slot_count - 1 == bvh->block.header->prim_count;
}

/* Gives each triangle's nine floats, by its number. One that nothing may find gets NaNs, so that a build leaves it out.
 */
static void tbvhi_gather_triangles(const tbvh_bvh *bvh, float *floats) {
    const tbvhi_header *header = bvh->block.header;
    memset(floats, 0xff, header->prim_count * sizeof(float[9]));
    for (uint32_t index = 0; index < header->node_count; index++) {
        tbvhi_node node_buffer;
        tbvhi_triangle_buffer buffer;
        const uint32_t *links = tbvhi_read_node(bvh, index, &node_buffer)->links;
        for (unsigned child = 0; child < TBVHI_MAX_WIDTH; child++) {
            if (!tbvhi_is_leaf(links[child]) || links[child] == TBVHI_NO_CHILD) continue;
            const tbvhi_triangles leaf = tbvhi_read_triangles(bvh, links[child], tbvhi_moment_of(bvh, 0.0f), &buffer);
            double vertices[3][3];
            for (size_t lane = 0; lane < leaf.count; lane++) {
                if (!tbvhi_world_triangle(leaf, lane, NULL, vertices)) continue;
                float *to = floats + (size_t)9 * tbvhi_triangle_prim(leaf, lane);
                for (unsigned i = 0; i < 9; i++) to[i] = (float)vertices[i / 3][i % 3];
            }
        }
    }
}

static void tbvhi_gather_instances(const tbvh_bvh *scene, tbvh_box *boxes) {
    for (uint32_t i = 0; i < scene->block.header->prim_count; i++) {
        const tbvhi_instance_slot *slot = tbvhi_slot_of(scene, i);
        boxes[i] = slot->mask
                       ? tbvhi_world_box(&tbvhi_blas_of(scene, slot)->block.header->bounds, slot->transform, TBVHI_PAD)
                       : tbvhi_bounds_to_box(tbvhi_bounds_empty());
    }
}

/* NULL if memory ran out. */
static tbvh_bvh *tbvhi_build_guide(const tbvh_bvh *bvh, tbvhi_pool *pool) {
    const bool is_scene = bvh->kind == TBVH_KIND_INSTANCES;
    const uint32_t count = bvh->block.header->prim_count;
    tbvh_options options = bvh->options;
    options.layout = TBVH_LAYOUT_CPU;
    if (options.quality == TBVH_QUALITY_HIGH) options.quality = TBVH_QUALITY_DEFAULT;
    tbvhi_source source;
    tbvhi_start_source(&source, is_scene ? TBVH_KIND_SHAPES : TBVH_KIND_TRIANGLES, count);
    void *members = tbvhi_allocate(&options.allocator, count, is_scene ? sizeof(tbvh_box) : sizeof(float[9]));
    if (!members) return NULL;
    if (is_scene) {
        tbvhi_gather_instances(bvh, (tbvh_box *)members);
        source.boxes = (const tbvh_box *)members;
    } else {
        tbvhi_gather_triangles(bvh, (float *)members);
        const tbvh_mesh mesh = {members, (size_t)3 * count, sizeof(float[3]), NULL, sizeof(uint32_t), count, 0, NULL,
                                0};
        source.mesh = mesh;
    }
    tbvh_bvh *built = tbvhi_create(&options, (tbvh_kind)source.header.kind), *guide = NULL;
    if (built) (void)tbvhi_return_or_free(built, tbvhi_fill_tree(built, pool, source), &guide);
    tbvhi_release(&options.allocator, members);
    return guide;
}

/* ---- A tree's winding data, which is made when it is first needed and dropped when the tree changes ----
 *
 * It has a node for each node of the tree's guide, with a multipole in place of each child's box. */

/* Each row has one number for all the children. An empty child is infinitely far from every point. */
typedef struct tbvhi_winding_node {
    float center[3][TBVHI_MAX_WIDTH];
    float scale[TBVHI_MAX_WIDTH]; /* the inverse of the radius, or 0 if the multipole moves and so is never far */
    float terms[TBVHI_TERMS][TBVHI_MAX_WIDTH];
    uint32_t links[TBVHI_MAX_WIDTH]; /* a scene's leaves name its own slots */
    uint32_t any_mask[TBVHI_MAX_WIDTH], every_mask[TBVHI_MAX_WIDTH];
} tbvhi_winding_node;

/* One allocation holds this, the nodes, and the boxes and triangles of a guide that is gone. */
typedef struct tbvhi_winding {
    tbvhi_multipole whole;
    tbvhi_winding_node *nodes; /* NULL if the tree itself is refused */
    const tbvhi_node *boxes;   /* the guide's nodes, in a tree of triangles */
    const char *triangles;     /* the slots that the leaves lead to */
    uint32_t refused_masks;    /* a query with one of these bits would see curves, shapes or moving triangles */
} tbvhi_winding;

/* NULL if the tree has none now. */
TBVHI_INLINE const tbvhi_winding *tbvhi_winding_in(const tbvh_bvh *bvh) {
    return (const tbvhi_winding *)tbvhi_published((void **)&bvh->winding);
}

TBVHI_INLINE bool tbvhi_is_closed(const tbvh_bvh *bvh, const tbvhi_winding *data) {
    return bvh->kind == TBVH_KIND_TRIANGLES && data->whole.edges == 0;
}

TBVHI_NOINLINE void tbvhi_store_multipole(const tbvhi_multipole *multipole, tbvhi_winding_node *node, unsigned child) {
    const float scale = multipole->moves ? 0.0f : (float)(1 / tbvhi_maxd(multipole->radius, FLT_MIN));
    float terms[TBVHI_TERMS] = {0};
    if (multipole->any_mask) tbvhi_multipole_terms(multipole, scale, terms);
    for (unsigned axis = 0; axis < 3; axis++)
        node->center[axis][child] = multipole->any_mask ? (float)multipole->center[axis] : FLT_MAX;
    node->scale[child] = scale;
    for (unsigned term = 0; term < TBVHI_TERMS; term++) node->terms[term][child] = terms[term];
    node->any_mask[child] = multipole->any_mask;
    node->every_mask[child] = multipole->every_mask;
}

/* The nodes are filled in rounds, from those whose children are all leaves up to the root. */
typedef struct tbvhi_winding_job {
    const tbvh_bvh *bvh, *guide;
    tbvhi_winding_node *nodes;
    tbvhi_multipole *multipoles; /* of whole nodes */
    uint8_t *rounds, round;
} tbvhi_winding_job;

#define TBVHI_WINDING_CHUNK 128u

/* Gives the leaf's link in the winding data. */
static uint32_t tbvhi_multipole_of_leaf(const tbvhi_winding_job *job, uint32_t link, tbvhi_multipole *multipole) {
    if (link == TBVHI_NO_CHILD) return link;
    if (job->bvh->kind == TBVH_KIND_TRIANGLES) {
        tbvhi_multipole_of_triangles(job->bvh, tbvhi_cpu_triangles(job->guide->block.slots, link), multipole);
        return link;
    }
    uint32_t numbers[TBVHI_MAX_LEAF];
    tbvhi_kind_of(job->guide->block.header)->read_prims(job->guide, link, numbers);
    const tbvhi_instance_slot *slot = tbvhi_slot_of(job->bvh, numbers[0]);
    if (slot->mask)
        tbvhi_multipole_of_instance(slot, &tbvhi_winding_in(tbvhi_blas_of(job->bvh, slot))->whole, multipole);
    return tbvhi_leaf_link(job->bvh->slot_of_instance[numbers[0]], 1);
}

static void tbvhi_fill_winding_nodes(void *context, uint32_t begin, uint32_t end) {
    const tbvhi_winding_job *job = (const tbvhi_winding_job *)context;
    for (uint32_t index = begin; index < end; index++) {
        if (job->rounds[index] != job->round) continue;
        tbvhi_node buffer;
        const tbvhi_node *guide = tbvhi_read_node(job->guide, index, &buffer);
        tbvhi_multipole parts[TBVHI_MAX_WIDTH];
        memset(parts, 0, sizeof parts);
        for (unsigned child = 0; child < TBVHI_MAX_WIDTH; child++) {
            uint32_t link = guide->links[child];
            if (tbvhi_is_leaf(link))
                link = tbvhi_multipole_of_leaf(job, link, &parts[child]);
            else
                parts[child] = job->multipoles[link];
            job->nodes[index].links[child] = link;
            tbvhi_store_multipole(&parts[child], &job->nodes[index], child);
        }
        memset(&job->multipoles[index], 0, sizeof job->multipoles[index]);
        tbvhi_join_multipoles(parts, guide, &job->multipoles[index]);
    }
}

/* A node's round is one more than the last of its children, which come after it. */
static void tbvhi_plan_rounds(const tbvh_bvh *guide, uint8_t *rounds) {
    for (uint32_t index = guide->block.header->node_count; index-- > 0;) {
        tbvhi_node buffer;
        const uint32_t *links = tbvhi_read_node(guide, index, &buffer)->links;
        rounds[index] = 0;
        for (unsigned child = 0; child < TBVHI_MAX_WIDTH; child++)
            if (!tbvhi_is_leaf(links[child]))
                rounds[index] = (uint8_t)tbvhi_maxu(rounds[index], rounds[links[child]] + 1u);
    }
}

static bool tbvhi_fill_winding(const tbvh_bvh *bvh, const tbvh_bvh *guide, tbvhi_pool *pool, tbvhi_winding *winding) {
    const tbvh_allocator *allocator = &bvh->options.allocator;
    const uint32_t count = guide->block.header->node_count;
    tbvhi_winding_job job = {bvh, guide, winding->nodes, NULL, NULL, 0};
    job.multipoles = TBVHI_NEW(allocator, tbvhi_multipole, count);
    job.rounds = TBVHI_NEW(allocator, uint8_t, count);
    const bool has_memory = job.multipoles && job.rounds;
    if (has_memory) {
        tbvhi_plan_rounds(guide, job.rounds);
        for (; job.round <= job.rounds[0]; job.round++)
            tbvhi_parallel_for(pool, count, TBVHI_WINDING_CHUNK, tbvhi_fill_winding_nodes, &job);
        winding->whole = job.multipoles[0];
    }
    tbvhi_release(allocator, job.multipoles);
    tbvhi_release(allocator, job.rounds);
    return has_memory;
}

/* `guide` is NULL for a tree that is refused. The result is NULL if memory ran out. */
TBVHI_NOINLINE tbvhi_winding *tbvhi_allocate_winding(const tbvh_bvh *bvh, const tbvh_bvh *guide) {
    const tbvhi_block *block = guide ? &guide->block : NULL;
    const bool keeps_guide = guide && guide != bvh && bvh->kind == TBVH_KIND_TRIANGLES;
    const uint64_t first_node = tbvhi_align_section(sizeof(tbvhi_winding));
    const uint64_t end = first_node + (guide ? block->header->node_count * (uint64_t)sizeof(tbvhi_winding_node) : 0);
    const size_t kept = keeps_guide ? block->size - sizeof(tbvhi_header) : 0;
    char *bytes =
        end + kept <= SIZE_MAX / 2 ? tbvhi_allocate_lasting(&bvh->options.allocator, (size_t)end + kept) : NULL;
    if (!bytes) return NULL;
    tbvhi_winding *winding = (tbvhi_winding *)memset(bytes, 0, sizeof *winding);
    winding->nodes = guide ? (tbvhi_winding_node *)(void *)(bytes + first_node) : NULL;
    const char *boxes = keeps_guide ? (const char *)memcpy(bytes + end, block->nodes, kept) : bvh->block.nodes;
    winding->boxes = (const tbvhi_node *)(const void *)boxes;
    winding->triangles = keeps_guide ? boxes + (block->slots - block->nodes) : bvh->block.slots;
    return winding;
}

static tbvhi_winding *tbvhi_make_winding(const tbvh_bvh *bvh) {
    const tbvhi_header *header = bvh->block.header;
    const bool is_scene = bvh->kind == TBVH_KIND_INSTANCES;
    if (!is_scene && (bvh->kind != TBVH_KIND_TRIANGLES || header->key_frames)) {
        tbvhi_winding *refusal = tbvhi_allocate_winding(bvh, NULL);
        if (refusal) refusal->refused_masks = ~0u;
        return refusal;
    }
    tbvhi_pool pool;
    tbvhi_open_pool_for(&pool, &bvh->options, header->prim_count);
    const tbvh_bvh *guide = tbvhi_is_own_guide(bvh) ? bvh : tbvhi_build_guide(bvh, &pool);
    tbvhi_winding *winding = guide ? tbvhi_allocate_winding(bvh, guide) : NULL;
    if (winding && !tbvhi_fill_winding(bvh, guide, &pool, winding)) {
        tbvhi_release(&bvh->options.allocator, winding);
        winding = NULL;
    }
    if (guide != bvh) tbvh_free((tbvh_bvh *)guide);
    tbvhi_pool_close(&pool);
    for (uint32_t i = 0; winding && is_scene && i < header->prim_count; i++) {
        const tbvhi_instance_slot *slot = tbvhi_slot_of(bvh, i);
        if (slot->mask && tbvhi_winding_in(tbvhi_blas_of(bvh, slot))->refused_masks)
            winding->refused_masks |= slot->mask;
    }
    return winding;
}

/* Makes the data of the tree and of all the trees in it, unless it has some. NULL if memory ran out. Threads that ask
 * at once may each make it, and all but one drop theirs. */
TBVHI_NOINLINE const tbvhi_winding *tbvhi_winding_of(const tbvh_bvh *bvh) {
    if (tbvhi_winding_in(bvh)) return tbvhi_winding_in(bvh);
    for (uint32_t i = 0; i < bvh->blases.count; i++)
        if (!tbvhi_winding_of(bvh->blases.trees[i])) return NULL;
    tbvhi_winding *winding = tbvhi_make_winding(bvh);
    if (!tbvhi_publish((void **)&bvh->winding, winding)) tbvhi_release(&bvh->options.allocator, winding);
    return tbvhi_winding_in(bvh);
}

/* ---- The shares of all directions that far multipoles and near triangles cover, as a point sees them ---- */

TBVHI_INLINE void tbvhi_warp(const tbvhi_viewpoint *view, tbvhi_f4 vector[3]) {
    const tbvhi_f4 given[3] = {vector[0], vector[1], vector[2]};
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) vector[axis] = tbvhi_f4_dot(view->warp[axis], given);
}

TBVHI_INLINE tbvhi_f4 tbvhi_term(const tbvhi_winding_node *node, unsigned term, unsigned first) {
    return tbvhi_f4_load(&node->terms[term][first]);
}

/* The polynomial of src/winding_format.h, for four children. */
TBVHI_INLINE tbvhi_f4 tbvhi_sum_terms(const tbvhi_winding_node *node, unsigned first, tbvhi_f4 x, tbvhi_f4 y,
                                      tbvhi_f4 z) {
    const tbvhi_f4 xx = tbvhi_f4_mul(x, x), yy = tbvhi_f4_mul(y, y), zz = tbvhi_f4_mul(z, z);
    const tbvhi_f4 thrice = tbvhi_f4_scale(zz, 3.0f), third = tbvhi_f4_scale(zz, 1.0f / 3);
    tbvhi_f4 by_x =
        tbvhi_f4_mad(tbvhi_term(node, TBVHI_XXX, first), tbvhi_f4_sub(xx, thrice), tbvhi_term(node, TBVHI_X, first));
    tbvhi_f4 by_y =
        tbvhi_f4_mad(tbvhi_term(node, TBVHI_YYY, first), tbvhi_f4_sub(yy, thrice), tbvhi_term(node, TBVHI_Y, first));
    tbvhi_f4 by_z =
        tbvhi_f4_mad(tbvhi_term(node, TBVHI_XXZ, first), tbvhi_f4_sub(xx, third), tbvhi_term(node, TBVHI_Z, first));
    by_x =
        tbvhi_f4_mad(tbvhi_f4_mad(tbvhi_term(node, TBVHI_XYZ, first), z, tbvhi_term(node, TBVHI_XY, first)), y, by_x);
    by_z = tbvhi_f4_mad(tbvhi_term(node, TBVHI_YYZ, first), tbvhi_f4_sub(yy, third), by_z);
    by_z = tbvhi_f4_mad(tbvhi_term(node, TBVHI_XZ, first), x, tbvhi_f4_mad(tbvhi_term(node, TBVHI_YZ, first), y, by_z));
    const tbvhi_f4 by_xx = tbvhi_f4_mad(tbvhi_term(node, TBVHI_XXY, first), y, tbvhi_term(node, TBVHI_XX, first));
    const tbvhi_f4 by_yy = tbvhi_f4_mad(tbvhi_term(node, TBVHI_XYY, first), x, tbvhi_term(node, TBVHI_YY, first));
    const tbvhi_f4 squares = tbvhi_f4_mad(by_xx, tbvhi_f4_sub(xx, zz), tbvhi_f4_mul(by_yy, tbvhi_f4_sub(yy, zz)));
    return tbvhi_f4_add(tbvhi_f4_mad(by_x, x, squares), tbvhi_f4_mad(by_y, y, tbvhi_f4_mul(by_z, z)));
}

/* Adds to *sum the children whose squared distances, in radii, are above their `limits`, and returns a bit for each. */
TBVHI_STEP unsigned tbvhi_sum_far_multipoles(const tbvhi_viewpoint *view, const tbvhi_winding_node *node,
                                             const float limits[TBVHI_MAX_WIDTH], tbvhi_f4 *sum) {
    const tbvhi_f4 zero = tbvhi_f4_splat(0.0f);
    unsigned far_children = 0;
    for (unsigned first = 0; first < TBVHI_MAX_WIDTH; first += 4) {
        tbvhi_f4 to_center[3], dipole[3], share = zero;
        TBVHI_UNROLL
        for (unsigned axis = 0; axis < 3; axis++) {
            const tbvhi_f4 apart =
                tbvhi_f4_rounded(tbvhi_f4_sub(tbvhi_f4_load(&node->center[axis][first]), view->point[axis]));
            to_center[axis] = tbvhi_f4_mul(tbvhi_f4_sub(apart, view->rest[axis]), tbvhi_f4_load(&node->scale[first]));
            dipole[axis] = tbvhi_term(node, TBVHI_X + axis, first);
        }
        if (TBVHI_RARELY(!view->is_even)) {
            share = tbvhi_f4_mul(tbvhi_f4_dot(dipole, to_center), view->volume);
            tbvhi_warp(view, to_center);
        }
        const tbvhi_f4 squared = tbvhi_f4_dot(to_center, to_center), limit = tbvhi_f4_load(limits + first);
        const tbvhi_f4 inverse = tbvhi_f4_div(tbvhi_f4_splat(1.0f), squared);
        share = !view->is_even
                    ? tbvhi_f4_mul(share, inverse)
                    : tbvhi_sum_terms(node, first, tbvhi_f4_mul(to_center[0], inverse),
                                      tbvhi_f4_mul(to_center[1], inverse), tbvhi_f4_mul(to_center[2], inverse));
        /* At a distance that overflows, the share is a NaN and counts as 0. */
        share = tbvhi_f4_if_less(zero, inverse, tbvhi_f4_mul(share, tbvhi_f4_sqrt(inverse)), zero);
        *sum = tbvhi_f4_add(*sum, tbvhi_f4_if_less(limit, squared, share, zero));
        far_children |= tbvhi_f4_less(limit, squared) << first;
    }
    return far_children;
}

/* The odd powers' factors in a fit to the arctangent from 0 to 1, whose relative error is below 5e-6. */
static const float tbvhi_arctangent[] = {-0.01348076f, 0.05747811f,  -0.12123988f,
                                         0.19563628f,  -0.33299466f, 0.99999563f};

/* atan2, for vectors that are not 0. */
TBVHI_INLINE tbvhi_f4 tbvhi_angles(tbvhi_f4 y, tbvhi_f4 x) {
    const tbvhi_f4 zero = tbvhi_f4_splat(0.0f), pi = tbvhi_f4_splat((float)(TBVHI_FULL_SOLID_ANGLE / 4));
    const tbvhi_f4 height = tbvhi_f4_abs(y), width = tbvhi_f4_abs(x);
    const tbvhi_f4 slope = tbvhi_f4_div(tbvhi_f4_min(height, width), tbvhi_f4_max(height, width));
    tbvhi_f4 angle = tbvhi_f4_splat(tbvhi_arctangent[0]);
    TBVHI_UNROLL
    for (unsigned i = 1; i < TBVHI_COUNT(tbvhi_arctangent); i++)
        angle = tbvhi_f4_mad(angle, tbvhi_f4_mul(slope, slope), tbvhi_f4_splat(tbvhi_arctangent[i]));
    angle = tbvhi_f4_mul(angle, slope);
    angle = tbvhi_f4_if_less(width, height, tbvhi_f4_sub(tbvhi_f4_scale(pi, 0.5f), angle), angle);
    angle = tbvhi_f4_if_less(x, zero, tbvhi_f4_sub(pi, angle), angle);
    return tbvhi_f4_if_less(y, zero, tbvhi_f4_sub(zero, angle), angle);
}

/* Gives half the solid angles of four of a leaf's triangles, and returns a bit for each that floats are sure of. */
TBVHI_INLINE unsigned tbvhi_four_half_angles(const tbvhi_viewpoint *view, tbvhi_triangles leaf, unsigned first,
                                             float *angles) {
    tbvhi_f4 corners[3][3], squared[3], lengths[3], normal[3];
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        TBVHI_UNROLL
        for (unsigned axis = 0; axis < 3; axis++) {
            const tbvhi_f4 apart =
                tbvhi_f4_sub(tbvhi_f4_load(tbvhi_triangle_row(leaf, axis, i) + first), view->point[axis]);
            corners[i][axis] = tbvhi_f4_sub(tbvhi_f4_rounded(apart), view->rest[axis]);
        }
        if (TBVHI_RARELY(!view->is_even)) tbvhi_warp(view, corners[i]);
        squared[i] = tbvhi_f4_dot(corners[i], corners[i]);
        lengths[i] = tbvhi_f4_sqrt(squared[i]);
    }
    const tbvhi_f4 size = tbvhi_f4_mul(tbvhi_f4_mul(lengths[0], lengths[1]), lengths[2]);
    tbvhi_f4 cosine = size;
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++)
        cosine = tbvhi_f4_mad(tbvhi_f4_dot(corners[(i + 1) % 3], corners[(i + 2) % 3]), lengths[i], cosine);
    tbvhi_f4_cross(corners[1], corners[2], normal);
    const tbvhi_f4 sine = tbvhi_f4_dot(corners[0], normal);
    tbvhi_f4_store(angles + first, tbvhi_angles(sine, cosine));
    const tbvhi_f4 nearest = tbvhi_f4_min(tbvhi_f4_min(squared[0], squared[1]), squared[2]);
    const tbvhi_f4 farthest = tbvhi_f4_max(tbvhi_f4_max(squared[0], squared[1]), squared[2]);
    return tbvhi_f4_less(tbvhi_f4_scale(size, view->sure_share), tbvhi_f4_max(tbvhi_f4_abs(sine), cosine)) &
           tbvhi_f4_less(tbvhi_f4_splat(TBVHI_NEAREST_CORNER), nearest) &
           tbvhi_f4_less(farthest, tbvhi_f4_splat(TBVHI_FARTHEST_CORNER));
}

/* The same for the whole leaf. */
TBVHI_STEP unsigned tbvhi_half_solid_angles(const tbvhi_viewpoint *view, tbvhi_triangles leaf, float *angles) {
    unsigned sure = 0;
    for (unsigned first = 0; first < leaf.count; first += 4)
        sure |= tbvhi_four_half_angles(view, leaf, first, angles) << first;
    return sure;
}

/* Half a triangle's solid angle, from however near. The point and each edge span a plane, whose normal is known as
 * precisely as a float. The solid angle is a full turn less the angles between those normals (Girard). */
TBVHI_NOINLINE double tbvhi_careful_half_angle(double vertices[3][3], const tbvhi_standpoint *from) {
    const double *point = from->point;
    const double volume = tbvhi_volume(vertices[0], vertices[1], vertices[2], point, 1);
    if (volume == 0) return 0;
    double normals[3][3], across[3], angle = TBVHI_FULL_SOLID_ANGLE / 2;
    for (unsigned i = 0; i < 3; i++) {
        double own[3];
        for (unsigned axis = 0; axis < 3; axis++)
            own[axis] = tbvhi_area(point, vertices[i], vertices[(i + 1) % 3], axis, TBVHI_ROUNDING);
        for (unsigned axis = 0; axis < 3; axis++) {
            tbvhi_cross(from->warp[(axis + 1) % 3], from->warp[(axis + 2) % 3],
                        across); /* normals go by the cofactors */
            normals[i][axis] = tbvhi_dot(across, own);
        }
        tbvhi_normalize(normals[i]);
    }
    for (unsigned i = 0; i < 3; i++) {
        tbvhi_cross(normals[i], normals[(i + 1) % 3], across);
        angle -= atan2(sqrt(tbvhi_dot(across, across)), tbvhi_dot(normals[i], normals[(i + 1) % 3]));
    }
    return volume < 0 ? angle / 2 : -angle / 2;
}

/* ---- The sums of solid_angles.h for eight multipoles or triangles at once, on AVX2. They need an even view. ---- */

#ifdef TBVHI_AVX

TBVHI_AVX2 TBVHI_INLINE __m256 tbvhi_avx2_way_to(const tbvhi_viewpoint *view, size_t axis, const float *row) {
    const __m256 apart = tbvhi_avx2_rounded(_mm256_sub_ps(_mm256_loadu_ps(row), tbvhi_avx2_twice(&view->point[axis])));
    return _mm256_sub_ps(apart, tbvhi_avx2_twice(&view->rest[axis]));
}

TBVHI_AVX2 TBVHI_INLINE __m256 tbvhi_avx2_term(const tbvhi_winding_node *node, unsigned term) {
    return _mm256_loadu_ps(node->terms[term]);
}

TBVHI_AVX2 TBVHI_INLINE __m256 tbvhi_avx2_sum_terms(const tbvhi_winding_node *node, __m256 x, __m256 y, __m256 z) {
    const __m256 zz = _mm256_mul_ps(z, z), thrice = _mm256_mul_ps(zz, _mm256_set1_ps(3.0f));
    const __m256 third = _mm256_mul_ps(zz, _mm256_set1_ps(1.0f / 3));
    __m256 by_x = _mm256_fmadd_ps(tbvhi_avx2_term(node, TBVHI_XXX), _mm256_fmsub_ps(x, x, thrice),
                                  tbvhi_avx2_term(node, TBVHI_X));
    const __m256 by_y = _mm256_fmadd_ps(tbvhi_avx2_term(node, TBVHI_YYY), _mm256_fmsub_ps(y, y, thrice),
                                        tbvhi_avx2_term(node, TBVHI_Y));
    __m256 by_z =
        _mm256_fmadd_ps(tbvhi_avx2_term(node, TBVHI_XXZ), _mm256_fmsub_ps(x, x, third), tbvhi_avx2_term(node, TBVHI_Z));
    by_x =
        _mm256_fmadd_ps(_mm256_fmadd_ps(tbvhi_avx2_term(node, TBVHI_XYZ), z, tbvhi_avx2_term(node, TBVHI_XY)), y, by_x);
    by_z = _mm256_fmadd_ps(tbvhi_avx2_term(node, TBVHI_YYZ), _mm256_fmsub_ps(y, y, third), by_z);
    by_z =
        _mm256_fmadd_ps(tbvhi_avx2_term(node, TBVHI_XZ), x, _mm256_fmadd_ps(tbvhi_avx2_term(node, TBVHI_YZ), y, by_z));
    const __m256 by_xx = _mm256_fmadd_ps(tbvhi_avx2_term(node, TBVHI_XXY), y, tbvhi_avx2_term(node, TBVHI_XX));
    const __m256 by_yy = _mm256_fmadd_ps(tbvhi_avx2_term(node, TBVHI_XYY), x, tbvhi_avx2_term(node, TBVHI_YY));
    const __m256 squares =
        _mm256_fmadd_ps(by_xx, _mm256_fmsub_ps(x, x, zz), _mm256_mul_ps(by_yy, _mm256_fmsub_ps(y, y, zz)));
    return _mm256_add_ps(_mm256_fmadd_ps(by_x, x, squares), _mm256_fmadd_ps(by_y, y, _mm256_mul_ps(by_z, z)));
}

TBVHI_AVX2 TBVHI_STEP unsigned tbvhi_avx2_sum_far_multipoles(const tbvhi_viewpoint *view,
                                                             const tbvhi_winding_node *node,
                                                             const float limits[TBVHI_MAX_WIDTH], tbvhi_f4 *sum) {
    __m256 to_center[3];
    TBVHI_UNROLL
    for (size_t axis = 0; axis < 3; axis++)
        to_center[axis] =
            _mm256_mul_ps(tbvhi_avx2_way_to(view, axis, node->center[axis]), _mm256_loadu_ps(node->scale));
    const __m256 squared = tbvhi_avx2_dot(to_center, to_center),
                 inverse = tbvhi_avx2_div(_mm256_set1_ps(1.0f), squared);
    const __m256 is_far = _mm256_cmp_ps(_mm256_loadu_ps(limits), squared, _CMP_LT_OQ);
    const __m256 counts = _mm256_and_ps(is_far, _mm256_cmp_ps(_mm256_setzero_ps(), inverse, _CMP_LT_OQ));
    __m256 share = tbvhi_avx2_sum_terms(node, _mm256_mul_ps(to_center[0], inverse),
                                        _mm256_mul_ps(to_center[1], inverse), _mm256_mul_ps(to_center[2], inverse));
    share = _mm256_and_ps(counts, _mm256_mul_ps(share, _mm256_sqrt_ps(inverse)));
    *sum = _mm_add_ps(*sum, _mm_add_ps(_mm256_castps256_ps128(share), _mm256_extractf128_ps(share, 1)));
    return (unsigned)_mm256_movemask_ps(is_far);
}

TBVHI_AVX2 TBVHI_INLINE __m256 tbvhi_avx2_angles(__m256 y, __m256 x) {
    const float pi = (float)(TBVHI_FULL_SOLID_ANGLE / 4);
    const __m256 height = tbvhi_avx2_abs(y), width = tbvhi_avx2_abs(x);
    const __m256 slope = tbvhi_avx2_div(_mm256_min_ps(height, width), _mm256_max_ps(height, width));
    __m256 angle = _mm256_set1_ps(tbvhi_arctangent[0]);
    TBVHI_UNROLL
    for (unsigned i = 1; i < TBVHI_COUNT(tbvhi_arctangent); i++)
        angle = _mm256_fmadd_ps(angle, _mm256_mul_ps(slope, slope), _mm256_set1_ps(tbvhi_arctangent[i]));
    angle = _mm256_mul_ps(angle, slope);
    /* A blend goes by the sign of its last operand. */
    angle = _mm256_blendv_ps(angle, _mm256_sub_ps(_mm256_set1_ps(pi / 2), angle), _mm256_sub_ps(width, height));
    angle = _mm256_blendv_ps(angle, _mm256_sub_ps(_mm256_set1_ps(pi), angle), x);
    return _mm256_blendv_ps(angle, tbvhi_avx2_negate(angle), y);
}

TBVHI_AVX2 TBVHI_STEP unsigned tbvhi_avx2_half_solid_angles(const tbvhi_viewpoint *view, tbvhi_triangles leaf,
                                                            float *angles) {
    __m256 corners[3][3], squared[3], lengths[3], normal[3];
    TBVHI_UNROLL
    for (size_t i = 0; i < 3; i++) {
        TBVHI_UNROLL
        for (size_t axis = 0; axis < 3; axis++)
            corners[i][axis] = tbvhi_avx2_way_to(view, axis, tbvhi_triangle_row(leaf, axis, i));
        squared[i] = tbvhi_avx2_dot(corners[i], corners[i]);
        lengths[i] = _mm256_sqrt_ps(squared[i]);
    }
    const __m256 size = _mm256_mul_ps(_mm256_mul_ps(lengths[0], lengths[1]), lengths[2]);
    __m256 cosine = size;
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        const unsigned j = (i + 1) % 3, k = (i + 2) % 3;
        cosine = _mm256_fmadd_ps(tbvhi_avx2_dot(corners[j], corners[k]), lengths[i], cosine);
        normal[i] = _mm256_fmsub_ps(corners[1][j], corners[2][k], _mm256_mul_ps(corners[1][k], corners[2][j]));
    }
    const __m256 sine = tbvhi_avx2_dot(corners[0], normal);
    _mm256_storeu_ps(angles, tbvhi_avx2_angles(sine, cosine));
    const __m256 nearest = _mm256_min_ps(_mm256_min_ps(squared[0], squared[1]), squared[2]);
    const __m256 farthest = _mm256_max_ps(_mm256_max_ps(squared[0], squared[1]), squared[2]);
    return tbvhi_avx2_less(_mm256_mul_ps(size, _mm256_set1_ps(view->sure_share)),
                           _mm256_max_ps(tbvhi_avx2_abs(sine), cosine)) &
           tbvhi_avx2_less(_mm256_set1_ps(TBVHI_NEAREST_CORNER), nearest) &
           tbvhi_avx2_less(farthest, _mm256_set1_ps(TBVHI_FARTHEST_CORNER));
}

#endif

/* ---- Winding numbers: a walk that sums the far multipoles of each node, and goes on into the near ones ---- */

/* The share of all directions for each unit of half a solid angle. */
#define TBVHI_PER_HALF_ANGLE (2 / TBVHI_FULL_SOLID_ANGLE)

/* What one query keeps from tree to tree. */
typedef struct tbvhi_winding_sum {
    double sum;
    tbvhi_rules rules;
    float accuracy;
    bool is_outdated; /* whether a tree has changed since the last update of a scene that holds it */
} tbvhi_winding_sum;

typedef struct tbvhi_winding_walk {
    tbvhi_viewpoint view;
    tbvhi_f4 sums;
    float limits[TBVHI_MAX_WIDTH]; /* all alike: the squared distance, in radii, beyond which a multipole is far */
    tbvhi_winding_sum *total;
    const tbvh_bvh *bvh;
    const tbvhi_winding *data;
    const tbvhi_standpoint *from;
    uint32_t *top;
    tbvhi_stack stack;
} tbvhi_winding_walk;

TBVHI_INLINE bool tbvhi_sees_whole(uint32_t mask, uint32_t any_mask, uint32_t every_mask) {
    return (mask & every_mask) || !(any_mask & ~mask);
}

/* Returns a bit for each child that the mask may see. One that it does not see whole is never far. */
TBVHI_NOINLINE unsigned tbvhi_mask_multipoles(const tbvhi_winding_node *node, uint32_t mask, float limit,
                                              float *limits) {
    unsigned seen = 0;
    for (unsigned child = 0; child < TBVHI_MAX_WIDTH; child++) {
        const bool is_whole = tbvhi_sees_whole(mask, node->any_mask[child], node->every_mask[child]);
        limits[child] = is_whole ? limit : tbvhi_float(TBVHI_INFINITY_BITS);
        seen |= (mask & node->any_mask[child] ? 1u : 0u) << child;
    }
    return seen;
}

/* What an instruction set supplies: see solid_angles.h. */
typedef unsigned tbvhi_multipole_sum(const tbvhi_viewpoint *view, const tbvhi_winding_node *node, const float *limits,
                                     tbvhi_f4 *sum);
typedef unsigned tbvhi_leaf_angles(const tbvhi_viewpoint *view, tbvhi_triangles leaf, float *angles);

TBVHI_INLINE uint32_t tbvhi_wind_node(tbvhi_winding_walk *walk, uint32_t link, tbvhi_multipole_sum *sum_far) {
    const tbvhi_winding_node *node = &walk->data->nodes[link];
    const uint32_t mask = walk->total->rules.mask, keys[TBVHI_MAX_WIDTH] = {0};
    TBVHI_ASSERT(tbvhi_has_room(&walk->stack, walk->top));
    float limits[TBVHI_MAX_WIDTH];
    unsigned children = mask == ~0u ? TBVHI_ALL_CHILDREN : tbvhi_mask_multipoles(node, mask, walk->limits[0], limits);
    children &= ~sum_far(&walk->view, node, mask == ~0u ? walk->limits : limits, &walk->sums);
    return tbvhi_order_as_stored(node->links, keys, children, &walk->top);
}

/* Adds up the half angles that the mask sees, and works out again those that floats are not sure of. */
TBVHI_NOINLINE double tbvhi_sum_carefully(const tbvhi_winding_walk *walk, tbvhi_triangles leaf, const float *angles,
                                          unsigned sure) {
    const uint32_t mask = walk->total->rules.mask;
    double sum = 0, vertices[3][3];
    for (unsigned lane = 0; lane < leaf.count; lane++) {
        if (mask != ~0u && !tbvhi_mask_sees(walk->bvh->block.header, tbvhi_triangle_prim(leaf, lane), mask)) continue;
        if (sure >> lane & 1u)
            sum += angles[lane];
        else if (tbvhi_world_triangle(leaf, lane, NULL, vertices))
            sum += tbvhi_careful_half_angle(vertices, walk->from);
    }
    return sum;
}

TBVHI_NOINLINE void tbvhi_wind_tree(tbvhi_winding_sum *total, const tbvh_bvh *bvh, const tbvhi_standpoint *from);

TBVHI_NOINLINE void tbvhi_wind_instance(const tbvhi_winding_walk *walk, const tbvhi_instance_slot *slot) {
    const tbvhi_rules *rules = &walk->total->rules;
    tbvhi_instance_slot buffer;
    tbvhi_standpoint inner;
    if (!(slot->mask & rules->mask)) return;
    const tbvhi_instance_slot *placed = tbvhi_instance_in_world(walk->bvh, slot, NULL, rules->time, &buffer);
    if (tbvhi_stand_within(walk->from, placed->transform, &inner))
        tbvhi_wind_tree(walk->total, tbvhi_blas_of(walk->bvh, slot), &inner);
}

TBVHI_INLINE uint32_t tbvhi_wind_leaf(tbvhi_winding_walk *walk, uint32_t link, tbvhi_leaf_angles *find_angles) {
    if (walk->bvh->kind == TBVH_KIND_INSTANCES) {
        tbvhi_wind_instance(walk, tbvhi_instance_at(walk->bvh, tbvhi_leaf_first(link)));
        return tbvhi_pop(&walk->top);
    }
    const tbvhi_triangles leaf = tbvhi_cpu_triangles(walk->data->triangles, link);
    float angles[TBVHI_MAX_LEAF] = {0};
    const unsigned sure = find_angles(&walk->view, leaf, angles);
    if (walk->total->rules.mask != ~0u || tbvhi_lowest_bit(~sure) < leaf.count) {
        walk->total->sum += tbvhi_sum_carefully(walk, leaf, angles, sure) * TBVHI_PER_HALF_ANGLE;
    } else {
        const tbvhi_f4 zero = tbvhi_f4_splat(0.0f), count = tbvhi_f4_splat((float)leaf.count);
        const tbvhi_f4 low = tbvhi_f4_if_less(tbvhi_f4_set(0, 1, 2, 3), count, tbvhi_f4_load(angles), zero);
        const tbvhi_f4 high = tbvhi_f4_if_less(tbvhi_f4_set(4, 5, 6, 7), count, tbvhi_f4_load(angles + 4), zero);
        walk->sums = tbvhi_f4_mad(tbvhi_f4_add(low, high), tbvhi_f4_splat((float)TBVHI_PER_HALF_ANGLE), walk->sums);
    }
    return tbvhi_pop(&walk->top);
}

#define TBVHI_DEFINE_WINDING(name, target, sum_far, find_angles)                                                       \
    target TBVHI_STEP uint32_t name##_node(void *walk, uint32_t link) {                                                \
        return tbvhi_wind_node((tbvhi_winding_walk *)walk, link, sum_far);                                             \
    }                                                                                                                  \
    target TBVHI_STEP uint32_t name##_leaf(void *walk, uint32_t link) {                                                \
        return tbvhi_wind_leaf((tbvhi_winding_walk *)walk, link, find_angles);                                         \
    }                                                                                                                  \
    target TBVHI_FLATTEN static void name(tbvhi_winding_walk *walk) { tbvhi_walk(walk, name##_node, name##_leaf); }

TBVHI_DEFINE_WINDING(tbvhi_sum_tree, , tbvhi_sum_far_multipoles, tbvhi_half_solid_angles)
#ifdef TBVHI_AVX
TBVHI_DEFINE_WINDING(tbvhi_avx2_sum_tree, TBVHI_AVX2, tbvhi_avx2_sum_far_multipoles, tbvhi_avx2_half_solid_angles)
#endif

TBVHI_NOINLINE void tbvhi_wind_tree(tbvhi_winding_sum *total, const tbvh_bvh *bvh, const tbvhi_standpoint *from) {
    tbvhi_winding_walk walk;
    walk.total = total;
    walk.bvh = bvh;
    walk.data = tbvhi_winding_in(bvh);
    if (!walk.data || !walk.data->nodes) {
        total->is_outdated = true;
        return;
    }
    const tbvhi_multipole *whole = &walk.data->whole;
    if (tbvhi_is_closed(bvh, walk.data) && tbvhi_sees_whole(total->rules.mask, whole->any_mask, whole->every_mask)) {
        total->sum += (double)tbvhi_count_turns(walk.data->boxes, walk.data->triangles, from->point);
        return;
    }
    walk.from = from;
    tbvhi_view_from(from, &walk.view);
    const float accuracy = total->accuracy * (walk.view.is_even ? 1.0f : TBVHI_UNEVEN_ACCURACY);
    for (unsigned child = 0; child < TBVHI_MAX_WIDTH; child++) walk.limits[child] = accuracy * accuracy;
    walk.sums = tbvhi_f4_splat(0.0f);
    walk.top = tbvhi_stack_start(&walk.stack);
    void (*sum_tree)(tbvhi_winding_walk *) = tbvhi_sum_tree;
#ifdef TBVHI_AVX
    if (tbvhi_has_avx2(bvh) && walk.view.is_even) sum_tree = tbvhi_avx2_sum_tree;
#endif
    sum_tree(&walk);
    for (unsigned lane = 0; lane < 4; lane++) total->sum += tbvhi_f4_lane(walk.sums, lane);
}

/* The tree has its data, and the point is finite. */
static tbvh_status tbvhi_winding_number(const tbvh_bvh *bvh, const float point[3], float *winding,
                                        const tbvh_query *query, size_t index) {
    const float accuracy = query && query->winding_accuracy != 0 ? query->winding_accuracy : TBVHI_WINDING_ACCURACY;
    tbvhi_winding_sum total = {0, tbvhi_rules_for(query, NULL, index), accuracy, false};
    const tbvhi_standpoint from = tbvhi_stand_at(point);
    tbvhi_wind_tree(&total, bvh, &from);
    *winding = (float)total.sum;
    return total.is_outdated ? TBVH_ERROR_MISMATCH : TBVH_OK;
}

/* ---- The calls for winding numbers and signed distances ---- */

/* It has either `points` and `windings`, or `spheres` and `nearest`. */
typedef struct tbvhi_winding_batch {
    const tbvh_bvh *bvh;
    const float *points;
    float *windings;
    const tbvh_sphere *spheres;
    tbvh_point *nearest;
    const tbvh_query *query;
    tbvhi_atomic *status; /* of any input that failed */
} tbvhi_winding_batch;

#define TBVHI_QUIET_NAN_BITS 0x7fc00000u

static void tbvhi_winding_chunk(const void *context, size_t begin, size_t end) {
    const tbvhi_winding_batch *batch = (const tbvhi_winding_batch *)context;
    for (size_t i = begin; i < end; i++) {
        const tbvh_sphere *sphere = batch->spheres ? &batch->spheres[i] : NULL;
        const float *point = sphere ? sphere->center : batch->points + 3 * i;
        float winding = tbvhi_float(TBVHI_QUIET_NAN_BITS);
        const bool is_usable = sphere ? tbvhi_sphere_is_usable(sphere) : tbvhi_all_finite(point, 3);
        const tbvh_status status =
            is_usable ? tbvhi_winding_number(batch->bvh, point, &winding, batch->query, i) : TBVH_ERROR_VALUE;
        if (status != TBVH_OK) tbvhi_atomic_set(batch->status, status);
        if (!sphere) {
            batch->windings[i] = winding;
            continue;
        }
        tbvh_point *nearest = &batch->nearest[i];
        (void)tbvhi_closest_point(batch->bvh, sphere, nearest, batch->query, i);
        if (!is_usable)
            nearest->distance = winding;
        else if (fabsf(winding) > TBVHI_INSIDE)
            nearest->distance = -nearest->distance;
    }
}

/* Checks a query of `count` inputs, and makes the tree's winding data. */
static tbvh_status tbvhi_prepare_winding(const tbvh_bvh *bvh, const tbvh_query *query, size_t count) {
    const float accuracy = query ? query->winding_accuracy : 0.0f;
    if (!tbvhi_query_is_valid(query) || tbvhi_is_nan(accuracy) || (accuracy != 0 && accuracy < 1))
        return TBVH_ERROR_ARGUMENT;
    if (query && (query->filter || query->skips)) return TBVH_ERROR_UNSUPPORTED;
    const tbvhi_winding *data = tbvhi_winding_of(bvh);
    if (!data) return TBVH_ERROR_MEMORY;
    for (size_t i = 0; data->refused_masks && i < count; i++)
        if (data->refused_masks & tbvhi_rules_for(query, NULL, i).mask) return TBVH_ERROR_UNSUPPORTED;
    return TBVH_OK;
}

/* One input opens no pool. */
static tbvh_status tbvhi_run_winding_batch(tbvhi_winding_batch batch, const void *inputs, const void *results,
                                           size_t count) {
    if (!batch.bvh || (count > 0 && (!inputs || !results))) return TBVH_ERROR_ARGUMENT;
    tbvhi_atomic failure = {TBVH_OK};
    batch.status = &failure;
    const tbvhi_batch_job job = {tbvhi_winding_chunk, &batch, count};
    tbvhi_traps traps;
    tbvhi_mask_traps(&traps);
    tbvh_status status = tbvhi_prepare_winding(batch.bvh, batch.query, count);
    if (status == TBVH_OK && count == 1) tbvhi_winding_chunk(&batch, 0, 1);
    if (status == TBVH_OK && count > 1) status = tbvhi_run_batch(batch.bvh, inputs, results, batch.query, job);
    tbvhi_restore_traps(&traps);
    return status == TBVH_OK ? (tbvh_status)tbvhi_atomic_get(&failure) : status;
}

TBVH_API tbvh_status tbvh_winding_number_batch(const tbvh_bvh *bvh, const float *points, size_t count, float *windings,
                                               const tbvh_query *query) {
    const tbvhi_winding_batch batch = {bvh, points, windings, NULL, NULL, query, NULL};
    return tbvhi_run_winding_batch(batch, points, windings, count);
}

TBVH_API tbvh_status tbvh_winding_number(const tbvh_bvh *bvh, const float point[3], float *winding,
                                         const tbvh_query *query) {
    return tbvh_winding_number_batch(bvh, point, 1, winding, query);
}

TBVH_API tbvh_status tbvh_signed_distance_batch(const tbvh_bvh *bvh, const tbvh_sphere *spheres, size_t count,
                                                tbvh_point *points, const tbvh_query *query) {
    const tbvhi_winding_batch batch = {bvh, NULL, NULL, spheres, points, query, NULL};
    return tbvhi_run_winding_batch(batch, spheres, points, count);
}

TBVH_API tbvh_status tbvh_signed_distance(const tbvh_bvh *bvh, const tbvh_sphere *sphere, tbvh_point *point,
                                          const tbvh_query *query) {
    return tbvh_signed_distance_batch(bvh, sphere, 1, point, query);
}

/* ---- The winding data in the form that a device reads, which src/winding_format.h draws ---- */

typedef struct tbvhi_winding_record {
    float lo[3];
    uint32_t box_next;
    float hi[3];
    uint32_t box_members;
    uint32_t next, members, any_mask, every_mask;
    float center[3], scale, terms[TBVHI_TERMS + 1];
} tbvhi_winding_record;

typedef struct tbvhi_winding_instance {
    uint32_t tree, mask, is_even;
    float volume, inverse[3][4], inverse_rest[3][4], warp[3][4];
} tbvhi_winding_instance;

TBVHI_STATIC_ASSERT(winding_record_size, sizeof(tbvhi_winding_record) == (size_t)TBVHI_RECORD_QUADS * TBVHI_QUAD_BYTES);
TBVHI_STATIC_ASSERT(winding_instance_size,
                    sizeof(tbvhi_winding_instance) == (size_t)TBVHI_PLACEMENT_QUADS * TBVHI_QUAD_BYTES);

typedef struct tbvhi_winding_writer {
    const tbvh_allocator *allocator;
    char *bytes;      /* NULL while they are only counted */
    uint64_t end;     /* in quads */
    tbvhi_map starts; /* of the trees that have been written */
} tbvhi_winding_writer;

static void tbvhi_put_quads(const tbvhi_winding_writer *writer, uint64_t at, const void *quads, size_t size) {
    if (writer->bytes) memcpy(writer->bytes + at * TBVHI_QUAD_BYTES, quads, size);
}

static void tbvhi_append_quads(tbvhi_winding_writer *writer, const void *quads, size_t size) {
    tbvhi_put_quads(writer, writer->end, quads, size);
    writer->end += size / TBVHI_QUAD_BYTES;
}

static uint32_t tbvhi_start_of_tree(const tbvhi_winding_writer *writer, const tbvh_bvh *bvh) {
    return (uint32_t)(uintptr_t)writer->starts.entries[tbvhi_map_find(&writer->starts, bvh)].value;
}

/* Returns how many it wrote. */
static uint32_t tbvhi_export_triangles(tbvhi_winding_writer *writer, const tbvh_bvh *bvh, tbvhi_triangles leaf) {
    uint32_t count = 0;
    for (size_t lane = 0; lane < leaf.count; lane++) {
        double vertices[3][3];
        if (!tbvhi_world_triangle(leaf, lane, NULL, vertices)) continue;
        uint32_t quads[3][4] = {{0, 0, 0, tbvhi_mask_of_triangle(bvh, tbvhi_triangle_prim(leaf, lane))}};
        for (unsigned i = 0; i < 9; i++) quads[i / 3][i % 3] = tbvhi_bits((float)vertices[i / 3][i % 3]);
        tbvhi_append_quads(writer, quads, sizeof quads);
        count++;
    }
    return count;
}

static void tbvhi_export_instance(tbvhi_winding_writer *writer, const tbvh_bvh *scene,
                                  const tbvhi_instance_slot *slot) {
    const tbvhi_linear_map map = tbvhi_linear_map_of(slot->transform);
    tbvhi_winding_instance placed = {tbvhi_start_of_tree(writer, tbvhi_blas_of(scene, slot)),
                                     slot->mask,
                                     map.is_even,
                                     (float)map.volume,
                                     {{0}},
                                     {{0}},
                                     {{0}}};
    for (size_t row = 0; row < 3; row++) {
        for (size_t column = 0; column < 3; column++) {
            const double inverse = map.normals[column][row] / fabs(map.determinant);
            placed.inverse[row][column] = tbvhi_rounded(tbvhi_saturate(inverse));
            placed.inverse_rest[row][column] = tbvhi_saturate(inverse - placed.inverse[row][column]);
            placed.warp[row][column] = (float)(map.rows[row][column] * map.shrink);
        }
        placed.inverse_rest[row][3] = slot->transform[4 * row + 3];
    }
    tbvhi_append_quads(writer, &placed, sizeof placed);
}

TBVHI_NOINLINE void tbvhi_export_children(tbvhi_winding_writer *writer, const tbvh_bvh *bvh, uint32_t index) {
    const tbvhi_winding *data = tbvhi_winding_in(bvh);
    const tbvhi_winding_node *node = &data->nodes[index];
    const bool is_scene = bvh->kind == TBVH_KIND_INSTANCES;
    for (unsigned child = 0; child < TBVHI_MAX_WIDTH; child++) {
        if (!node->any_mask[child]) continue;
        tbvhi_winding_record record;
        memset(&record, 0, sizeof record);
        const uint32_t link = node->links[child];
        const uint64_t at = writer->end;
        writer->end += TBVHI_RECORD_QUADS;
        if (!tbvhi_is_leaf(link)) {
            tbvhi_export_children(writer, bvh, link);
        } else if (is_scene) {
            tbvhi_export_instance(writer, bvh, tbvhi_instance_at(bvh, tbvhi_leaf_first(link)));
            record.members = TBVHI_ONE_INSTANCE;
        } else {
            record.members = tbvhi_export_triangles(writer, bvh, tbvhi_cpu_triangles(data->triangles, link));
        }
        for (size_t axis = 0; axis < 3; axis++) {
            record.center[axis] = node->center[axis][child];
            if (is_scene) continue;
            record.lo[axis] = data->boxes[index].planes[2 * axis][child];
            record.hi[axis] = data->boxes[index].planes[2 * axis + 1][child];
        }
        for (unsigned term = 0; term < TBVHI_TERMS; term++) record.terms[term] = node->terms[term][child];
        record.scale = node->scale[child];
        record.any_mask = node->any_mask[child];
        record.every_mask = node->every_mask[child];
        record.box_next = record.next = (uint32_t)writer->end;
        record.box_members = record.members;
        tbvhi_put_quads(writer, at, &record, sizeof record);
    }
}

/* Writes a tree after all those in it, unless it has been written. */
TBVHI_NOINLINE tbvh_status tbvhi_export_tree(tbvhi_winding_writer *writer, const tbvh_bvh *bvh) {
    if (tbvhi_map_find(&writer->starts, bvh) != TBVH_NONE) return TBVH_OK;
    const tbvhi_winding *data = tbvhi_winding_in(bvh);
    if (!data) return TBVH_ERROR_MISMATCH;
    if (data->refused_masks || data->whole.moves) return TBVH_ERROR_UNSUPPORTED;
    for (uint32_t i = 0; i < bvh->blases.count; i++) {
        const tbvh_status status = tbvhi_export_tree(writer, bvh->blases.trees[i]);
        if (status != TBVH_OK) return status;
    }
    const uint64_t start = writer->end++;
    void *value = (void *)(uintptr_t)start; /* NOLINT(performance-no-int-to-ptr): the map holds it as a number */
    if (tbvhi_map_add(writer->allocator, &writer->starts, bvh, value) == TBVH_NONE) return TBVH_ERROR_MEMORY;
    tbvhi_export_children(writer, bvh, 0);
    const uint32_t header[4] = {(uint32_t)writer->end, tbvhi_is_closed(bvh, data), data->whole.any_mask,
                                data->whole.every_mask};
    tbvhi_put_quads(writer, start, header, sizeof header);
    return tbvhi_is_addressable(writer->end * TBVHI_QUAD_BYTES) ? TBVH_OK : TBVH_ERROR_TOO_LARGE;
}

TBVHI_NOINLINE tbvh_status tbvhi_export_winding(const tbvh_bvh *bvh, void *bytes, size_t *size) {
    if (!tbvhi_winding_of(bvh)) return TBVH_ERROR_MEMORY;
    tbvhi_winding_writer writer = {&bvh->options.allocator, (char *)bytes, 1, {NULL, NULL, 0, 0}};
    const tbvh_status status = tbvhi_export_tree(&writer, bvh);
    if (status == TBVH_OK) {
        const uint32_t header[4] = {TBVHI_WINDING_FORMAT, tbvhi_start_of_tree(&writer, bvh), tbvhi_levels(bvh), 0};
        tbvhi_put_quads(&writer, 0, header, sizeof header);
        *size = (size_t)writer.end * TBVHI_QUAD_BYTES;
    }
    tbvhi_release_map(writer.allocator, &writer.starts);
    return status;
}

TBVH_API tbvh_status tbvh_export_winding(const tbvh_bvh *bvh, void *bytes, size_t capacity, size_t *size) {
    if (size) *size = 0;
    if (!bvh || !size || (capacity > 0 && !bytes)) return TBVH_ERROR_ARGUMENT;
    tbvh_status status;
    TBVHI_WITHOUT_TRAPS(status = tbvhi_export_winding(bvh, NULL, size));
    if (status == TBVH_OK && *size <= capacity) TBVHI_WITHOUT_TRAPS(status = tbvhi_export_winding(bvh, bytes, size));
    return status;
}

/* ---- The gap between a swept body's core, which is a point or a segment, and one triangle ----
 *
 * All of this is in doubles, in the world, and measured from the sweep's origin. */

typedef struct tbvhi_body {
    double origin[3], axis[3], radius;
    double length; /* of the axis */
    double dir[3]; /* of length 1, or 0 */
    double size;   /* no point of it is farther from 0 at its start */
    double grain;  /* the most that rounding to floats moves the body at its start */
    bool is_capsule;
} tbvhi_body;

typedef struct tbvhi_obstacle {
    double corners[3][3], edges[3][3];
    double inward[2][3]; /* from the first two edges, in the triangle's plane, as long as they are */
    double area;         /* twice over */
    double normal[3];    /* of length 1, or 0 if the triangle has no area */
    /* The core's height over the triangle's plane at its start, and what a unit of travel and the axis add to that. */
    double height, climb, rise;
    double noise; /* a distance below this may be the rounding of doubles alone */
    double bump;  /* how far the rounding of its vertices may have put it out of its neighbours' plane */
} tbvhi_obstacle;

typedef struct tbvhi_gap {
    double travel;    /* of the body, when the gap was measured */
    double distance;  /* negative if the core pierces the triangle */
    double normal[3]; /* from the triangle to the core */
    double approach;  /* how fast the distance falls with the travel */
    double bend; /* 0 over the face, 1 at a vertex, and at an edge the squared sine of its angle to the direction */
    double u, v;
} tbvhi_gap;

/* The most by which doubles round here, as a share of the coordinates. */
#define TBVHI_GAP_NOISE (256 * DBL_EPSILON)

/* Below this squared ratio of a triangle's width to its length, a plain cross product is too rough for its normal. */
#define TBVHI_SLIVER (1.0 / 16777216)

/* A memcpy of numbers that were just stored one by one would stall. */
TBVHI_INLINE void tbvhi_copy3(const double from[3], double to[3]) {
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) to[axis] = from[axis];
}

/* `shift` is the size of the translation that brought the vertices into the world. */
TBVHI_INLINE void tbvhi_set_obstacle(tbvhi_obstacle *to, const tbvhi_body *body, double vertices[3][3], double shift) {
    double normal[3];
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        tbvhi_subtract(vertices[i], body->origin, to->corners[i]);
        tbvhi_subtract(vertices[(i + 1) % 3], vertices[i], to->edges[i]);
    }
    const double squared_sides = tbvhi_dot(to->edges[0], to->edges[0]) + tbvhi_dot(to->edges[1], to->edges[1]);
    const double size = sqrt(tbvhi_dot(vertices[0], vertices[0]) + squared_sides) + shift;
    to->noise = TBVHI_GAP_NOISE * size;
    to->bump = 2 * TBVHI_ROUNDING * size;
    tbvhi_cross(to->edges[0], to->edges[1], normal);
    if (TBVHI_RARELY(tbvhi_dot(normal, normal) < TBVHI_SLIVER * squared_sides * squared_sides))
        for (unsigned axis = 0; axis < 3; axis++)
            normal[axis] = tbvhi_area(vertices[0], vertices[1], vertices[2], axis, TBVHI_GAP_NOISE);
    to->area = sqrt(tbvhi_dot(normal, normal));
    tbvhi_scale(normal, 1 / (to->area + DBL_MIN), normal);
    tbvhi_copy3(normal, to->normal);
    to->height = -tbvhi_dot(to->corners[0], normal);
    to->climb = tbvhi_dot(body->dir, normal);
    to->rise = tbvhi_dot(body->axis, normal);
    tbvhi_cross(normal, to->edges[0], to->inward[0]);
    tbvhi_cross(normal, to->edges[1], to->inward[1]);
}

/* Sets the gap's normal and distance to those of the triangle's plane, on the side that has more of the core. A tie
 * goes to the front. Returns the height of the core's start. */
TBVHI_INLINE double tbvhi_gap_to_plane(const tbvhi_obstacle *obstacle, tbvhi_gap *gap) {
    const double height = obstacle->height + gap->travel * obstacle->climb;
    const double side = copysign(1, 2 * height + obstacle->rise + DBL_MIN);
    tbvhi_scale(obstacle->normal, side, gap->normal);
    gap->approach = -side * obstacle->climb;
    gap->bend = 0;
    gap->distance = side * height + tbvhi_mind(side * obstacle->rise, 0);
    return height;
}

/* The shortest step from an edge to the core, which starts at `from` as seen from the edge's start. Returns the share
 * of the edge at which it begins. `axis` is NULL for a sphere. */
TBVHI_INLINE double tbvhi_step_from_edge(const double *axis, const double edge[3], const double from[3],
                                         double step[3]) {
    const double squared = tbvhi_dot(edge, edge) + DBL_MIN;
    double along = tbvhi_dot(from, edge), skew[3], moment[3];
    if (axis) {
        tbvhi_cross(axis, edge, skew);
        tbvhi_cross(edge, from, moment);
        along += tbvhi_dot(axis, edge) * tbvhi_clamp(tbvhi_dot(moment, skew) / (tbvhi_dot(skew, skew) + DBL_MIN), 0, 1);
    }
    const double share = tbvhi_mind(tbvhi_maxd(along * (1 / squared), 0), 1);
    tbvhi_add_scaled(from, edge, -share, step);
    if (axis) tbvhi_add_scaled(step, axis, tbvhi_clamp(-tbvhi_dot(step, axis) / tbvhi_dot(axis, axis), 0, 1), step);
    return share;
}

#define TBVHI_ALL_EDGES 7u

/* Measures the gap once the body has come `travel` far. A core that touches or pierces the triangle gets the way out
 * along the triangle's normal. */
TBVHI_NOINLINE void tbvhi_measure_gap(const tbvhi_body *body, const tbvhi_obstacle *obstacle, double travel,
                                      tbvhi_gap *gap) {
    const double *axis = body->is_capsule ? body->axis : NULL;
    gap->travel = travel;
    const double height = tbvhi_gap_to_plane(obstacle, gap);
    double start[3], probe[3];
    tbvhi_scale(body->dir, travel, start);
    tbvhi_subtract(start, obstacle->corners[1], probe);
    if (obstacle->rise != 0) tbvhi_add_scaled(probe, body->axis, tbvhi_clamp(-height / obstacle->rise, 0, 1), probe);
    /* The corners' weights at the core's point that is nearest to the plane, and a bit for each edge that it is beyond.
     */
    const double of_third = tbvhi_dot(probe, obstacle->inward[0]), of_first = tbvhi_dot(probe, obstacle->inward[1]);
    const double of_second = obstacle->area - of_first - of_third;
    unsigned beyond = (of_third > 0 ? 0 : 1u) | (of_first > 0 ? 0 : 2u) | (of_second > 0 ? 0 : 4u);
    if (!beyond) {
        gap->u = of_second / obstacle->area;
        gap->v = of_third / obstacle->area;
        return;
    }

    /* A point is nearest to one of those edges, and a segment to any. */
    double least = DBL_MAX, shortest[3] = {0, 0, 0};
    for (beyond = axis ? TBVHI_ALL_EDGES : beyond; beyond; beyond &= beyond - 1) {
        const unsigned i = tbvhi_lowest_bit(beyond);
        double from[3], step[3];
        tbvhi_subtract(start, obstacle->corners[i], from);
        const double share = tbvhi_step_from_edge(axis, obstacle->edges[i], from, step),
                     squared = tbvhi_dot(step, step);
        if (squared >= least) continue;
        least = squared;
        tbvhi_copy3(step, shortest);
        const double along = tbvhi_dot(obstacle->edges[i], body->dir);
        gap->bend = share * (1 - share) > 0 ? 1 - along * along / tbvhi_dot(obstacle->edges[i], obstacle->edges[i]) : 1;
        gap->u = i == 0 ? share : i == 1 ? 1 - share : 0;
        gap->v = i == 0 ? 0 : i == 1 ? share : 1 - share;
    }
    const double distance = sqrt(least);
    if (distance > obstacle->noise) {
        gap->distance = distance;
        tbvhi_scale(shortest, 1 / distance, gap->normal);
        gap->approach = -tbvhi_dot(shortest, body->dir) / distance;
    } else {
        gap->distance = tbvhi_mind(gap->distance, 0);
        if (obstacle->area == 0) gap->normal[2] = 1; /* any way leads out */
        gap->approach = -tbvhi_dot(gap->normal, body->dir);
    }
}

/* The triangle's end of the gap. */
TBVHI_INLINE void tbvhi_foot_of_gap(const tbvhi_obstacle *obstacle, const tbvhi_gap *gap, double foot[3]) {
    tbvhi_scale(obstacle->corners[0], 1 - gap->u - gap->v, foot);
    tbvhi_add_scaled(foot, obstacle->corners[1], gap->u, foot);
    tbvhi_add_scaled(foot, obstacle->corners[2], gap->v, foot);
}

/* ---- Whether one triangle stops a swept body, and where ----
 *
 * The distance from the core to a triangle is convex in the travel. So Newton's method comes to any given distance from
 * above, and never steps past it (van den Bergen 2004). Three such distances matter.
 *
 *     the radius    ---------   where the body touches, and is stopped if it would go on to sink in
 *     a graze less  - - - - -   how deep it may pass, since the body and a flat floor are both rounded
 *
 *     the guard     ---------   where it is stopped in any case, before rounding can carry its core through
 *     the triangle  /////////
 *
 * Whether it would sink in is judged on its whole line, however short the sweep. Otherwise a slow body could creep
 * through a wall, by a graze at a time. */

/* The grain grows by this share of the travel, as the caller rounds both t dir and its sum with the origin. */
#define TBVHI_GRAIN_GROWTH (2.0 * TBVHI_ROUNDING)

/* In grains: the least radius, a graze, the guard, and how near Newton's method must come. */
#define TBVHI_LEAST_RADIUS 8.0
#define TBVHI_GRAZE 4.0
#define TBVHI_GUARD 1.5
#define TBVHI_NEAR_ENOUGH 0.0625

/* A body that closes a gap by less than this share of its travel moves along the triangle. That allows for the rounding
 * of a direction that the caller has projected on an earlier contact's plane. */
#define TBVHI_LEAST_APPROACH (16.0 * TBVHI_ROUNDING)

/* Even at a graze, each step halves the way that is left. A body that takes more steps than this is stopped. */
#define TBVHI_MOST_ADVANCES 64u

TBVHI_INLINE double tbvhi_grain_after(const tbvhi_body *body, double travel) {
    return body->grain + TBVHI_GRAIN_GROWTH * travel;
}

TBVHI_INLINE double tbvhi_radius_after(const tbvhi_body *body, double travel) {
    return tbvhi_maxd(body->radius, TBVHI_LEAST_RADIUS * tbvhi_grain_after(body, travel));
}

/* Against a triangle, the grain includes the noise. */
TBVHI_INLINE double tbvhi_grain(const tbvhi_body *body, const tbvhi_obstacle *obstacle, double travel) {
    return tbvhi_grain_after(body, travel) + obstacle->noise;
}

TBVHI_INLINE double tbvhi_radius_at_start(const tbvhi_body *body, const tbvhi_obstacle *obstacle) {
    return tbvhi_maxd(body->radius, TBVHI_LEAST_RADIUS * tbvhi_grain(body, obstacle, 0));
}

/* A graze less than `distance`, but no less than half of it. */
TBVHI_INLINE double tbvhi_less_a_graze(const tbvhi_body *body, const tbvhi_obstacle *obstacle, double travel,
                                       double distance) {
    return tbvhi_maxd(distance - TBVHI_GRAZE * tbvhi_grain(body, obstacle, travel) - obstacle->bump, distance / 2);
}

/* A distance to come to: the greater of a length and a number of grains. */
typedef struct tbvhi_level {
    double length, grains;
} tbvhi_level;

/* How much further the body can go before the gap's tangent meets the level, or DBL_MAX if it never does. */
TBVHI_INLINE double tbvhi_safe_step(const tbvhi_body *body, const tbvhi_obstacle *obstacle, const tbvhi_gap *gap,
                                    tbvhi_level level) {
    const double grain = tbvhi_grain(body, obstacle, gap->travel), approach = gap->approach;
    const double over_length = gap->distance - level.length, over_grains = gap->distance - level.grains * grain;
    const double approach_to_grains = approach + level.grains * TBVHI_GRAIN_GROWTH;
    if (tbvhi_mind(over_length, over_grains) <= TBVHI_NEAR_ENOUGH * grain) return 0;
    if (!(approach_to_grains > 0)) return DBL_MAX;
    return over_length * approach_to_grains < over_grains * approach ? over_length / approach
                                                                     : over_grains / approach_to_grains;
}

/* Moves the gap on until it has closed to the level. False if it does not within a travel of `limit`, or if the body's
 * approach falls below `least_approach` first. */
TBVHI_NOINLINE bool tbvhi_advance(const tbvhi_body *body, const tbvhi_obstacle *obstacle, tbvhi_gap *gap,
                                  tbvhi_level level, double least_approach, double limit) {
    for (unsigned i = 0; i < TBVHI_MOST_ADVANCES; i++) {
        const double step = tbvhi_safe_step(body, obstacle, gap, level);
        if (step == 0) break;
        if (step > limit - gap->travel || gap->approach < least_approach) return false;
        tbvhi_measure_gap(body, obstacle, gap->travel + step, gap);
    }
    return true;
}

/* No approach is less than this. */
#define TBVHI_ANY_APPROACH (-2.0)

/* Moves a sphere's gap straight to where it touches the nearest vertex or edge's line, which spares several steps.
 * It stays if some other part of the triangle comes first. */
TBVHI_INLINE void tbvhi_leap(const tbvhi_body *body, const tbvhi_obstacle *obstacle, tbvhi_gap *gap) {
    const double excess = gap->distance * gap->distance - body->radius * body->radius;
    const double rate = gap->distance * gap->approach, discriminant = rate * rate - gap->bend * excess;
    if (!(tbvhi_mind(tbvhi_mind(excess, rate), discriminant) > 0)) return;
    tbvhi_gap there;
    tbvhi_measure_gap(body, obstacle, gap->travel + excess / (rate + sqrt(discriminant)), &there);
    const double grain = tbvhi_grain(body, obstacle, there.travel);
    const double least = tbvhi_maxd(body->radius, TBVHI_LEAST_RADIUS * grain) - TBVHI_NEAR_ENOUGH * grain;
    if (there.approach > 0 && there.distance >= least) *gap = there;
}

/* Finds where the body first touches the triangle, within a travel of `limit`. */
static bool tbvhi_find_touch(const tbvhi_body *body, const tbvhi_obstacle *obstacle, double limit, tbvhi_gap *gap) {
    const tbvhi_level radius = {body->radius, TBVHI_LEAST_RADIUS};
    gap->travel = 0;
    (void)tbvhi_gap_to_plane(obstacle, gap);
    const double to_plane = tbvhi_safe_step(body, obstacle, gap, radius);
    if (to_plane > limit) return false;
    tbvhi_measure_gap(body, obstacle, to_plane, gap);
    if (gap->bend > 0 && !body->is_capsule) tbvhi_leap(body, obstacle, gap);
    if (gap->travel > limit) return false;
    return tbvhi_advance(body, obstacle, gap, radius, TBVHI_ANY_APPROACH, limit);
}

/* Whether the body's line goes on from a touch to more than a graze below `distance`. */
static bool tbvhi_sinks_in(const tbvhi_body *body, const tbvhi_obstacle *obstacle, const tbvhi_gap *touch,
                           double distance) {
    const tbvhi_level deep = {tbvhi_less_a_graze(body, obstacle, touch->travel, distance), 0};
    const double approach = touch->approach;
    if (approach < TBVHI_LEAST_APPROACH) return false;
    /* Most bodies pass that near to the very point that they touch. */
    if (touch->distance * touch->distance * (1 - approach * approach) < deep.length * deep.length) return true;
    tbvhi_gap ahead = *touch;
    return tbvhi_advance(body, obstacle, &ahead, deep, TBVHI_LEAST_APPROACH, FLT_MAX);
}

/* Whether the gap widens faster than the guard does. */
TBVHI_INLINE bool tbvhi_is_leaving(const tbvhi_gap *gap) { return gap->approach < -TBVHI_GUARD * TBVHI_GRAIN_GROWTH; }

/* Whether a triangle that the body touches, and is not leaving, stops it, within a travel of `limit`. The gap is then
 * the contact's. The body is already as near as `allowed` to the surface that the triangle is part of. */
static bool tbvhi_is_stopped(const tbvhi_body *body, const tbvhi_obstacle *obstacle, double allowed, double limit,
                             tbvhi_gap *gap) {
    const tbvhi_level guard = {0, TBVHI_GUARD};
    const bool sinks = tbvhi_sinks_in(body, obstacle, gap, tbvhi_mind(allowed, gap->distance));
    if (!sinks && !tbvhi_advance(body, obstacle, gap, guard, TBVHI_ANY_APPROACH, limit)) return false;

    /* An edge that is met within a graze of the face may be an inner edge, whose own normal would be a bump. */
    tbvhi_gap plane;
    plane.travel = gap->travel;
    (void)tbvhi_gap_to_plane(obstacle, &plane);
    const bool is_level = plane.distance >= tbvhi_less_a_graze(body, obstacle, gap->travel, gap->distance);
    const bool moves_in = sinks ? plane.approach >= TBVHI_LEAST_APPROACH : !tbvhi_is_leaving(&plane);
    if (is_level && moves_in && obstacle->area > 0) {
        tbvhi_copy3(plane.normal, gap->normal);
        gap->approach = plane.approach;
    }
    return true;
}

/* ---- Which triangles belong to the surface that a swept body is sunk in ---- */

/* A triangle that the body touches. It is none if `prim` is TBVH_NONE. */
typedef struct tbvhi_touch {
    tbvhi_gap gap;
    double foot[3], depth;
    uint32_t prim, instance;
    bool is_overlap;
} tbvhi_touch;

/* A surface may stray from a support's plane at this slope, since a small triangle's normal is rough. */
#define TBVHI_SUPPORT_SLOPE (1.0 / 64)

/* A corner is flush with the plane within this many grazes, and that slope times the radius. */
#define TBVHI_FLUSH_GRAZES 4.0

/* The least cosine of the angle between a support's plane and a triangle that lies along it. */
#define TBVHI_LEAST_ALIGNMENT 0.9

/* A triangle is part of a support's surface if it lies in the support's plane. It may also fall away behind that plane
 * if the body starts in it, or if its top is flush with the plane, as the hidden sides are in a floor made of boxes.
 * The rules are stricter for a support that the core pierces, since the core may then pass through the surface. */
TBVHI_NOINLINE bool tbvhi_shares_surface(const tbvhi_body *body, const tbvhi_obstacle *obstacle, bool is_overlap,
                                         const tbvhi_touch *support) {
    const bool is_pierced = support->gap.distance <= 0;
    const double radius = tbvhi_radius_at_start(body, obstacle), slope = is_pierced ? 0 : TBVHI_SUPPORT_SLOPE;
    const double graze = tbvhi_mind(TBVHI_GRAZE * body->grain + obstacle->bump, radius);
    bool is_near = true, is_flush = false;
    for (unsigned i = 0; i < 3; i++) {
        double apart[3];
        tbvhi_subtract(obstacle->corners[i], support->foot, apart);
        const double height = tbvhi_dot(apart, support->gap.normal), distance = sqrt(tbvhi_dot(apart, apart));
        if (height > graze + slope * distance) return false;
        if (-height > graze + slope * distance) is_near = false;
        if (-height <= TBVHI_FLUSH_GRAZES * graze + slope * radius) is_flush = true;
    }
    if (!is_pierced && (is_overlap || is_flush)) return true;

    /* From far enough away even a wall is near the plane, so the angle counts too, unless the triangle is a sliver. */
    const double skew = TBVHI_LEAST_ALIGNMENT - fabs(tbvhi_dot(obstacle->normal, support->gap.normal));
    const double sides =
        sqrt(tbvhi_dot(obstacle->edges[0], obstacle->edges[0]) + tbvhi_dot(obstacle->edges[1], obstacle->edges[1]));
    return (is_near || is_overlap) && skew * obstacle->area <= graze * sides;
}

/* Settles most triangles around a deeply sunk body at little cost. One that lies behind a support's plane, with a
 * corner in the body, is part of that surface. So it cannot stop a body that does not move into the plane. */
TBVHI_INLINE bool tbvhi_is_left_behind(const tbvhi_body *body, double vertices[3][3], const tbvhi_touch *support) {
    if (support->gap.approach > 0 || support->gap.distance <= TBVHI_GRAZE * body->grain) return false;
    double highest = -DBL_MAX, nearest = DBL_MAX;
    for (unsigned i = 0; i < 3; i++) {
        double corner[3];
        tbvhi_subtract(vertices[i], body->origin, corner);
        highest = tbvhi_maxd(highest, tbvhi_dot(corner, support->gap.normal));
        nearest = tbvhi_mind(nearest, tbvhi_dot(corner, corner));
    }
    return highest <= tbvhi_dot(support->foot, support->gap.normal) + TBVHI_GAP_NOISE * body->size &&
           nearest < body->radius * body->radius;
}

/* A core that pierces a support may leave by way of any triangle of its surface, if it comes out on the same side. */
TBVHI_INLINE bool tbvhi_is_pulling_out(const tbvhi_obstacle *obstacle, const tbvhi_touch *support) {
    return support->gap.distance <= 0 && tbvhi_is_leaving(&support->gap) &&
           obstacle->climb * tbvhi_dot(obstacle->normal, support->gap.normal) >= 0;
}

/* ---- The search for a sweep's first contact, among the triangles that a walk offers ----
 *
 * sweep.h explains the terms and the goals. A body that starts sunk in a floor would be stopped by each of the floor's
 * triangles that it has yet to reach. So the triangles of a support's surface stop it only if it would sink deeper. */

#define TBVHI_MOST_SUPPORTS 4u

typedef enum { TBVHI_SEEK_CONTACT, TBVHI_SEEK_DEEPEST, TBVHI_SEEK_SUPPORT } tbvhi_sweep_goal;

typedef struct tbvhi_sweep_search {
    tbvhi_body body;
    double speed; /* the length of the caller's `dir` */
    tbvhi_rules rules;
    tbvhi_sweep_goal goal;
    double most_travel, least_depth; /* of a touch that can still win; one of them is 0 */
    double normal[3], height;        /* a plane behind which no triangle can win */
    double leaving_depth;            /* a triangle that the body is leaving matters only if it starts this deep */
    double from, to;                 /* the leg of the travel that is being walked */
    tbvhi_touch first;               /* the contact so far */
    tbvhi_touch guarded;             /* of the guards that the core starts in, the one that it leaves last */
    double past_guard;               /* the travel at which it does */
    /* The contact's triangle is obstacles[kept]. The other place is for the next on offer, which spares a copy. */
    tbvhi_obstacle obstacles[2];
    unsigned kept;
    /* The first place holds the deepest overlap so far, which counts as a support if the body is sunk. A walk is stale
     * if that changes after it has let a triangle pass. */
    unsigned support_count;
    bool has_let_pass, is_stale;
    tbvhi_touch supports[TBVHI_MOST_SUPPORTS];
} tbvhi_sweep_search;

/* Rounds down, so that the body does not move beyond its contact. */
TBVHI_INLINE float tbvhi_t_of(const tbvhi_sweep_search *search, double travel) {
    if (travel <= 0) return 0.0f;
    const double t = travel / search->speed;
    const float rounded = tbvhi_rounded(tbvhi_saturate(t));
    return tbvhi_float(tbvhi_bits(rounded) - (rounded > t * (1 + TBVHI_GAP_NOISE)));
}

/* Of the supports whose surface the triangle is part of, the deepest. NULL if there is none. */
static const tbvhi_touch *tbvhi_support_of(const tbvhi_sweep_search *search, const tbvhi_obstacle *obstacle,
                                           const tbvhi_touch *touch) {
    const tbvhi_touch *deepest = NULL;
    for (const tbvhi_touch *support = search->supports; support < search->supports + search->support_count; support++)
        if ((!deepest || support->depth > deepest->depth) &&
            tbvhi_shares_surface(&search->body, obstacle, touch->is_overlap, support))
            deepest = support;
    return deepest;
}

/* The earlier touch wins, then the deeper, and then the one with the lower numbers. */
TBVHI_INLINE bool tbvhi_touch_beats(const tbvhi_touch *touch, const tbvhi_touch *best) {
    if (best->prim == TBVH_NONE) return true;
    if (touch->gap.travel != best->gap.travel) return touch->gap.travel < best->gap.travel;
    if (touch->depth != best->depth) return touch->depth > best->depth;
    return tbvhi_tie_rank(touch->instance, touch->prim) < tbvhi_tie_rank(best->instance, best->prim);
}

/* Puts the touch in place of `best`, if the filter agrees. */
static bool tbvhi_take_touch(const tbvhi_sweep_search *search, const tbvhi_obstacle *obstacle, const tbvhi_touch *touch,
                             tbvhi_touch *best) {
    const tbvhi_gap *gap = &touch->gap;
    if (search->rules.query) {
        const tbvh_hit shown = {tbvhi_t_of(search, gap->travel), (float)gap->u, (float)gap->v, touch->prim,
                                touch->instance};
        if (!tbvhi_passes_filter(&search->rules, &shown)) return false;
    }
    *best = *touch;
    tbvhi_foot_of_gap(obstacle, gap, best->foot);
    return true;
}

/* A triangle behind the best touch's tangent plane can at most tie with it, as those around its edge or vertex do. */
static void tbvhi_narrow_search(tbvhi_sweep_search *search, const tbvhi_gap *best) {
    const tbvhi_body *body = &search->body;
    const double radius = tbvhi_radius_after(body, best->travel);
    search->most_travel = best->travel;
    if (best->travel == 0)
        search->least_depth = tbvhi_maxd(search->least_depth, radius - tbvhi_maxd(best->distance, 0));
    if (best->distance <= 0) return;
    const double core = tbvhi_dot(body->origin, best->normal) + tbvhi_mind(tbvhi_dot(body->axis, best->normal), 0) -
                        best->travel * tbvhi_maxd(best->approach, 0);
    tbvhi_copy3(best->normal, search->normal);
    /* Only a contact at the guard is much nearer than the radius after some travel. */
    const double least = best->travel > 0 ? radius - TBVHI_NEAR_ENOUGH * tbvhi_grain_after(body, best->travel) : 0;
    search->height = core - tbvhi_maxd(best->distance, least) + TBVHI_GAP_NOISE * (body->size + best->travel);
}

TBVHI_INLINE bool tbvhi_may_win(const tbvhi_sweep_search *search, double vertices[3][3]) {
    return tbvhi_maxd(tbvhi_maxd(tbvhi_dot(vertices[0], search->normal), tbvhi_dot(vertices[1], search->normal)),
                      tbvhi_dot(vertices[2], search->normal)) > search->height;
}

/* A core that starts within the guard must get clear of it or stay put, or rounding could carry it through by many
 * short steps. */
static void tbvhi_note_guard(tbvhi_sweep_search *search, const tbvhi_obstacle *obstacle, const tbvhi_touch *touch) {
    const double within = TBVHI_GUARD * tbvhi_grain(&search->body, obstacle, 0) - touch->gap.distance;
    if (within <= 0 || touch->gap.distance <= 0) return;
    const double past = within / -(touch->gap.approach + TBVHI_GUARD * TBVHI_GRAIN_GROWTH);
    const bool wins =
        past == search->past_guard ? tbvhi_touch_beats(touch, &search->guarded) : past > search->past_guard;
    if (wins && tbvhi_take_touch(search, obstacle, touch, &search->guarded)) search->past_guard = past;
}

TBVHI_NOINLINE void tbvhi_note_contact(tbvhi_sweep_search *search, const tbvhi_obstacle *obstacle, tbvhi_touch *touch) {
    if (tbvhi_is_leaving(&touch->gap)) {
        tbvhi_note_guard(search, obstacle, touch);
        return;
    }
    const tbvhi_touch *support = tbvhi_support_of(search, obstacle, touch);
    const double allowed = support ? support->gap.distance : tbvhi_radius_at_start(&search->body, obstacle);
    if (support && allowed < touch->gap.distance) search->has_let_pass = true;
    if (support && tbvhi_is_pulling_out(obstacle, support)) return;
    if (!tbvhi_is_stopped(&search->body, obstacle, allowed, search->most_travel, &touch->gap)) return;
    if (touch->gap.travel > 0) touch->depth = 0;
    if (!tbvhi_touch_beats(touch, &search->first) || !tbvhi_take_touch(search, obstacle, touch, &search->first)) return;
    search->kept ^= 1;
    tbvhi_narrow_search(search, &touch->gap);
}

/* Shallower triangles that the body is leaving then matter no more, unless the core may be within their guards. */
static void tbvhi_note_depth(tbvhi_sweep_search *search, const tbvhi_obstacle *obstacle, const tbvhi_touch *touch) {
    tbvhi_touch *deepest = &search->supports[0];
    if (!tbvhi_touch_beats(touch, deepest) || !tbvhi_take_touch(search, obstacle, touch, deepest)) return;
    if (search->support_count == 0 && touch->depth >= search->body.grain) search->support_count = 1;
    search->is_stale = search->has_let_pass;
    search->leaving_depth =
        tbvhi_mind(touch->depth, tbvhi_radius_after(&search->body, 0) - 2 * TBVHI_GUARD * search->body.grain);
    if (search->goal == TBVHI_SEEK_DEEPEST) tbvhi_narrow_search(search, &touch->gap);
}

/* The best candidate is kept in the first free place among the supports. */
TBVHI_NOINLINE void tbvhi_note_support(tbvhi_sweep_search *search, const tbvhi_obstacle *obstacle, tbvhi_touch *touch) {
    tbvhi_touch *best = &search->supports[search->support_count];
    tbvhi_foot_of_gap(obstacle, &touch->gap, touch->foot);
    if (tbvhi_touch_beats(touch, best) &&
        tbvhi_shares_surface(&search->body, &search->obstacles[search->kept], search->first.is_overlap, touch) &&
        !tbvhi_support_of(search, obstacle, touch) && tbvhi_take_touch(search, obstacle, touch, best))
        tbvhi_narrow_search(search, &touch->gap);
}

/* `shift` is as for tbvhi_set_obstacle. */
TBVHI_INLINE void tbvhi_offer_obstacle(tbvhi_sweep_search *search, double vertices[3][3], double shift, uint32_t prim) {
    if (search->support_count && tbvhi_is_left_behind(&search->body, vertices, &search->supports[0])) {
        search->has_let_pass = true;
        return;
    }
    tbvhi_obstacle *obstacle = &search->obstacles[search->kept ^ 1];
    tbvhi_set_obstacle(obstacle, &search->body, vertices, shift);
    const bool seeks_support = search->goal == TBVHI_SEEK_SUPPORT; /* which must lie along the contact's triangle */
    if (seeks_support &&
        fabs(tbvhi_dot(obstacle->normal, search->obstacles[search->kept].normal)) < TBVHI_LEAST_ALIGNMENT)
        return;
    tbvhi_touch touch;
    if (!tbvhi_find_touch(&search->body, obstacle, search->most_travel, &touch.gap)) return;
    const double depth = tbvhi_radius_at_start(&search->body, obstacle) - touch.gap.distance;
    touch.is_overlap = touch.gap.travel == 0 && depth > 0;
    touch.depth = touch.is_overlap ? depth : 0;
    touch.prim = prim;
    touch.instance = search->rules.instance;
    if (touch.is_overlap && !seeks_support) tbvhi_note_depth(search, obstacle, &touch);
    if (touch.is_overlap && seeks_support) tbvhi_note_support(search, obstacle, &touch);
    if (search->goal == TBVHI_SEEK_CONTACT) tbvhi_note_contact(search, obstacle, &touch);
}

/* ---- A sweep as one tree sees it, for the tests in floats that rule boxes and triangles out ----
 *
 * Those tests measure from an anchor, which is the float nearest to the body's middle in the tree's own space. So their
 * rounding follows the length of the leg and the size of what they test, wherever the body is. They make up for it by a
 * margin on the radius, and the radius with that margin is their unit of length, which suits any scale. A triangle that
 * is too vast for the margin skips them. */

/* The margin, as a share of the distances from the anchor. */
#define TBVHI_SWEEP_MARGIN (2.0 * TBVHI_PAD)

/* It has this share of the radius besides, for the processor's estimates of roots, which have twelve bits. */
#define TBVHI_ROOT_MARGIN 0.001

/* The margin covers triangles as far from the anchor as a sum of the body's radius and reach, with these factors. */
#define TBVHI_COVERED_RADII 8192.0
#define TBVHI_COVERED_REACHES 16.0

/* This share of the radius is enough for most sweeps. They take it, and need not wait for the sum. */
#define TBVHI_USUAL_MARGIN 0.0035

/* Boxes are tested in fewer steps without the anchor, so each axis is padded by this share of its coordinate. */
#define TBVHI_BOX_PAD (6.0f * TBVHI_ROUNDING)

/* Any length counts as at least this, which keeps the view's factors within the range of floats. */
#define TBVHI_SMALLEST_LENGTH 1e-24

/* Far less than the margin squared. It keeps a divisor from being 0. */
#define TBVHI_SWEEP_TINY 1e-18f

/* Each array of four is a vector, whose last lane means nothing. */
typedef struct tbvhi_sweep_view {
    /* For boxes, each of the tree's axes is scaled so that the body's sphere fits in the unit ball. The core then moves
     * by `step` for each unit of travel. The body meets a plane at a travel of plane * scale - front, and has passed it
     * at plane * scale - back. */
    float scale[4], front[4], back[4], step[4], per_step[4];
    uint32_t near_row[3];
    /* For triangles, the columns take a step from the anchor to where the body's middle starts at 0 and moves along z.
     */
    float anchor[4], columns[4][4], half_axis[4];
    float covered; /* a triangle is vast if a corner is farther than this from the anchor along any axis */
    bool may_be_vast, is_capsule;
    float margin;
    double per_radius;
} tbvhi_sweep_view;

TBVHI_INLINE tbvhi_f4 tbvhi_f4_of(const double vector[3]) {
    return tbvhi_f4_set((float)vector[0], (float)vector[1], (float)vector[2], 0.0f);
}

/* A matrix times a vector. */
TBVHI_INLINE tbvhi_f4 tbvhi_f4_turn(const tbvhi_f4 columns[3], tbvhi_f4 vector) {
    const tbvhi_f4 lanes[3] = {tbvhi_f4_splat(tbvhi_f4_lane(vector, 0)), tbvhi_f4_splat(tbvhi_f4_lane(vector, 1)),
                               tbvhi_f4_splat(tbvhi_f4_lane(vector, 2))};
    return tbvhi_f4_dot(columns, lanes);
}

/* Gives the columns of the instance's inverse, with its rows scaled so that it lengthens no vector (Gershgorin).
 * Returns those scales. */
TBVHI_NOINLINE tbvhi_f4 tbvhi_shrink_inverse(const tbvhi_instance_slot *instance, tbvhi_f4 columns[4]) {
    double rows[3][3], scales[3], stretch = 1;
    for (unsigned axis = 0; axis < 3; axis++) {
        for (unsigned i = 0; i < 3; i++) rows[axis][i] = instance->inverse[axis][i];
        scales[axis] = 1 / sqrt(tbvhi_dot(rows[axis], rows[axis]));
        tbvhi_scale(rows[axis], scales[axis], rows[axis]);
    }
    for (unsigned axis = 0; axis < 3; axis++) stretch += fabs(tbvhi_dot(rows[axis], rows[(axis + 1) % 3]));
    const float shrink = (float)(1 / sqrt(stretch));
    for (unsigned axis = 0; axis < 4; axis++) columns[axis] = tbvhi_f4_scale(tbvhi_f4_of(rows[axis % 3]), shrink);
    tbvhi_f4_transpose(columns);
    return tbvhi_f4_scale(tbvhi_f4_of(scales), shrink);
}

/* The body in floats. Its middle is measured from the anchor. */
typedef struct tbvhi_rough_body {
    tbvhi_f4 anchor, middle, half_axis, dir;
} tbvhi_rough_body;

TBVHI_INLINE void tbvhi_view_boxes(tbvhi_sweep_view *view, tbvhi_rough_body body, const tbvhi_instance_slot *instance) {
    const tbvhi_f4 zero = tbvhi_f4_splat(0.0f), one = tbvhi_f4_splat(1.0f);
    tbvhi_f4 scales = one, inverse[4];
    if (instance) {
        scales = tbvhi_shrink_inverse(instance, inverse);
        body.middle = tbvhi_f4_turn(inverse, body.middle);
        body.half_axis = tbvhi_f4_turn(inverse, body.half_axis);
        body.dir = tbvhi_f4_turn(inverse, body.dir);
    }
    const tbvhi_f4 step = tbvhi_f4_add(tbvhi_f4_abs(body.dir), tbvhi_f4_splat(TBVHI_ROUNDING));
    const tbvhi_f4 per_step = tbvhi_f4_div(one, step), unit = tbvhi_f4_scale(per_step, (float)view->per_radius);
    const tbvhi_f4 signed_unit = tbvhi_f4_if_less(body.dir, zero, tbvhi_f4_sub(zero, unit), unit);
    const tbvhi_f4 scale = tbvhi_f4_mul(signed_unit, scales);
    const tbvhi_f4 center = tbvhi_f4_mad(body.anchor, scale, tbvhi_f4_mul(body.middle, signed_unit));
    const tbvhi_f4 extent = tbvhi_f4_mad(tbvhi_f4_abs(center), tbvhi_f4_splat(TBVHI_BOX_PAD),
                                         tbvhi_f4_mad(tbvhi_f4_abs(body.half_axis), unit, per_step));
    tbvhi_f4_store(view->scale, scale);
    tbvhi_f4_store(view->front, tbvhi_f4_add(center, extent));
    tbvhi_f4_store(view->back, tbvhi_f4_sub(center, extent));
    tbvhi_f4_store(view->step, step);
    tbvhi_f4_store(view->per_step, per_step);
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++)
        view->near_row[axis] = 2 * axis + (tbvhi_f4_less(body.dir, zero) >> axis & 1u);
}

/* Gives the columns of a mirror that takes the direction to z or to -z, whichever is farther from it, and then to z. */
TBVHI_INLINE void tbvhi_frame_along(tbvhi_f4 dir, tbvhi_f4 frame[3]) {
    const float side = copysignf(1.0f, tbvhi_f4_lane(dir, 2));
    const tbvhi_f4 normal = tbvhi_f4_add(dir, tbvhi_f4_set(0.0f, 0.0f, side, 0.0f));
    const tbvhi_f4 squares = tbvhi_f4_mul(normal, normal);
    const float bend = 2.0f / (tbvhi_f4_lane(squares, 0) + tbvhi_f4_lane(squares, 1) + tbvhi_f4_lane(squares, 2));
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        const tbvhi_f4 unit = tbvhi_f4_set(i == 0 ? 1.0f : 0.0f, i == 1 ? 1.0f : 0.0f, i == 2 ? 1.0f : 0.0f, 0.0f);
        frame[i] = tbvhi_f4_mul(tbvhi_f4_sub(unit, tbvhi_f4_scale(normal, bend * tbvhi_f4_lane(normal, i))),
                                tbvhi_f4_set(1.0f, 1.0f, -side, 0.0f));
    }
}

TBVHI_INLINE void tbvhi_view_triangles(tbvhi_sweep_view *view, tbvhi_rough_body body, const float *transform) {
    const float unit = (float)view->per_radius;
    tbvhi_f4 frame[3];
    tbvhi_frame_along(body.dir, frame);
    tbvhi_f4_store(view->anchor, body.anchor);
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        const tbvhi_f4 column =
            transform ? tbvhi_f4_turn(frame, tbvhi_f4_set(transform[i], transform[4 + i], transform[8 + i], 0.0f))
                      : frame[i];
        tbvhi_f4_store(view->columns[i], tbvhi_f4_scale(column, unit));
    }
    tbvhi_f4_store(view->columns[3], tbvhi_f4_turn(frame, tbvhi_f4_scale(body.middle, -unit)));
    tbvhi_f4_store(view->half_axis, tbvhi_f4_turn(frame, tbvhi_f4_scale(body.half_axis, unit)));
}

/* Gives the anchor for a point of the world, and leaves in `point` the step from there. Returns the stretch. */
TBVHI_NOINLINE double tbvhi_anchor_in_instance(const tbvhi_instance_slot *instance, double point[3], float anchor[3]) {
    double stretch = 0;
    for (size_t axis = 0; axis < 3; axis++) point[axis] -= instance->transform[4 * axis + 3];
    for (size_t axis = 0; axis < 3; axis++) {
        const float *row = instance->inverse[axis];
        anchor[axis] = tbvhi_rounded(tbvhi_saturate(row[0] * point[0] + row[1] * point[1] + row[2] * point[2]));
    }
    for (size_t axis = 0; axis < 3; axis++)
        for (size_t i = 0; i < 3; i++) {
            point[axis] -= (double)instance->transform[4 * axis + i] * anchor[i];
            stretch += fabsf(instance->transform[4 * axis + i]);
        }
    return stretch;
}

TBVHI_INLINE float tbvhi_largest_of_three(tbvhi_f4 vector) {
    return tbvhi_f4_lane(tbvhi_f4_largest(tbvhi_f4_abs(vector)), 0);
}

/* `instance` may be NULL. */
TBVHI_INLINE void tbvhi_set_view(tbvhi_sweep_view *view, const tbvhi_sweep_search *search, const tbvh_box *bounds,
                                 const tbvhi_instance_slot *instance) {
    const tbvhi_body *body = &search->body;
    double middle[3];
    double stretch = 2; /* the most that a step is longer in the world than its largest coordinate in the tree */
    float anchor[3];
    tbvhi_add_scaled(body->origin, body->axis, 0.5, middle);
    if (search->from > 0) tbvhi_add_scaled(middle, body->dir, search->from, middle);
    if (instance) {
        stretch = tbvhi_anchor_in_instance(instance, middle, anchor);
    } else {
        TBVHI_UNROLL
        for (unsigned axis = 0; axis < 3; axis++) {
            anchor[axis] = tbvhi_rounded(tbvhi_saturate(middle[axis]));
            middle[axis] -= anchor[axis];
        }
    }
    const tbvhi_rough_body rough = {tbvhi_f4_load3(anchor), tbvhi_f4_of(middle),
                                    tbvhi_f4_scale(tbvhi_f4_of(body->axis), 0.5f), tbvhi_f4_of(body->dir)};

    /* The slack is for the rounding of the anchor. The body stays within `reach` of it. */
    const double end = tbvhi_mind(search->to, search->most_travel);
    const double radius = tbvhi_radius_after(body, end) + TBVHI_NEAR_ENOUGH * tbvhi_grain_after(body, end);
    const double slack = fabs(middle[0]) + fabs(middle[1]) + fabs(middle[2]) +
                         stretch * (TBVHI_ROUNDING * tbvhi_largest_of_three(rough.anchor) + TBVHI_SMALLEST_LENGTH);
    const double reach = tbvhi_maxd(end - search->from, 0) + body->length + radius + slack + TBVHI_SMALLEST_LENGTH;
    const double covered = TBVHI_COVERED_RADII * radius + TBVHI_COVERED_REACHES * reach;
    const double tree =
        stretch * tbvhi_largest_of_three(tbvhi_f4_max(tbvhi_f4_sub(rough.anchor, tbvhi_f4_load3(bounds->lo)),
                                                      tbvhi_f4_sub(tbvhi_f4_load3(bounds->hi), rough.anchor)));
    const double margin = TBVHI_SWEEP_MARGIN * (reach + tbvhi_mind(tree, covered)) + TBVHI_ROOT_MARGIN * radius;
    double unit = body->radius * (1 + TBVHI_USUAL_MARGIN);
    if (TBVHI_RARELY(unit < radius + margin)) {
        unit = radius + margin;
        TBVHI_KEEP_BRANCH();
    }
    view->per_radius = 1 / unit;
    view->margin = (float)(1 - radius * view->per_radius);
    view->may_be_vast = tree > covered;
    if (view->may_be_vast) view->covered = tbvhi_saturate(covered / stretch);
    view->is_capsule = body->is_capsule;
    tbvhi_view_boxes(view, rough, instance);
    tbvhi_view_triangles(view, rough, instance ? instance->transform : NULL);
}

/* ---- Lower bounds on how far a swept body travels before it touches boxes and triangles, on four lanes ----
 *
 * Each bound comes from a plane that parts the body from what it is tested against. Any plane gives a true bound, so
 * the rounding of its normal does not matter, and the plane at the nearest point gives a step of Newton's method. A
 * bound below 0 is the negative of the greatest depth at the start. All lengths are in the units of sweep_view.h. */

/* A triangle's bound takes at most this many steps, and stops after one that is shorter than this. */
#define TBVHI_CULL_STEPS 4u
#define TBVHI_SHORT_STEP 0.1f

/* Returns a bit for each child whose bound is within `limit`. Its key is that bound plus 1, which is not negative.
 * The slabs treat the body as a cube, and one step from there rounds its corners off. */
TBVHI_INLINE unsigned tbvhi_sweep_children(const tbvhi_sweep_view *view, const tbvhi_node *node, float limit,
                                           uint32_t *keys) {
    const tbvhi_f4 zero = tbvhi_f4_splat(0.0f), one = tbvhi_f4_splat(1.0f);
    unsigned within = 0;
    for (unsigned first = 0; first < TBVHI_MAX_WIDTH; first += 4) {
        tbvhi_f4 to_near[3], to_far[3], toward[3], step[3];
        tbvhi_f4 enter = zero, leave = tbvhi_f4_splat(tbvhi_maxf(limit, 0.0f));
        TBVHI_UNROLL
        for (unsigned axis = 0; axis < 3; axis++) {
            const tbvhi_f4 scale = tbvhi_f4_splat(view->scale[axis]);
            to_near[axis] = tbvhi_f4_mad(tbvhi_f4_load(&node->planes[view->near_row[axis]][first]), scale,
                                         tbvhi_f4_splat(-view->front[axis]));
            to_far[axis] = tbvhi_f4_mad(tbvhi_f4_load(&node->planes[view->near_row[axis] ^ 1u][first]), scale,
                                        tbvhi_f4_splat(-view->back[axis]));
            enter = tbvhi_f4_max(to_near[axis], enter);
            leave = tbvhi_f4_min(to_far[axis], leave);
        }
        const unsigned lanes = tbvhi_f4_less(leave, enter) ^ TBVHI_LANES_XYZW;
        if (!lanes) continue;
        TBVHI_UNROLL
        for (unsigned axis = 0; axis < 3; axis++) {
            const tbvhi_f4 radius = tbvhi_f4_splat(view->per_step[axis]);
            const tbvhi_f4 level = tbvhi_f4_min(tbvhi_f4_max(enter, tbvhi_f4_add(to_near[axis], radius)),
                                                tbvhi_f4_sub(to_far[axis], radius));
            step[axis] = tbvhi_f4_splat(view->step[axis]);
            toward[axis] = tbvhi_f4_mul(tbvhi_f4_sub(level, enter), step[axis]);
        }
        const tbvhi_f4 length = tbvhi_f4_sqrt(tbvhi_f4_dot(toward, toward)), gap = tbvhi_f4_sub(length, one);
        const tbvhi_f4 approach = tbvhi_f4_max(tbvhi_f4_dot(toward, step), tbvhi_f4_splat(TBVHI_SWEEP_TINY));
        const tbvhi_f4 further = tbvhi_f4_div(tbvhi_f4_mul(gap, length), approach);
        const tbvhi_f4 bound = tbvhi_f4_add(enter, tbvhi_f4_if_less(zero, gap, further, gap));
        tbvhi_f4_store(keys + first, tbvhi_f4_abs(tbvhi_f4_add(bound, one)));
        within |= (lanes & ~tbvhi_f4_less(tbvhi_f4_splat(limit), bound)) << first;
    }
    return within;
}

/* Four triangles, as the view has them. All vectors are given by axis. */
typedef struct tbvhi_four_obstacles {
    tbvhi_f4 corners[3][3], edges[3][3], half_axis[3];
    tbvhi_f4 travel, gap; /* that the body can make without a touch, and what parts them if that is 0 */
} tbvhi_four_obstacles;

/* One coordinate of one corner of four triangles, measured from the anchor. */
TBVHI_INLINE tbvhi_f4 tbvhi_row_in_view(const tbvhi_sweep_view *view, const float *row, unsigned axis) {
    return tbvhi_f4_sub(tbvhi_f4_load(row), tbvhi_f4_splat(view->anchor[axis]));
}

/* Takes away the bounds of the vast triangles, and returns a bit for each. */
TBVHI_NOINLINE unsigned tbvhi_vast_triangles(const tbvhi_sweep_view *view, tbvhi_triangles leaf, float *bounds) {
    unsigned vast = 0;
    for (unsigned first = 0; first < leaf.count; first += 4) {
        tbvhi_f4 farthest = tbvhi_f4_splat(0.0f);
        for (unsigned axis = 0; axis < 3; axis++) {
            TBVHI_UNROLL
            for (unsigned i = 0; i < 3; i++)
                farthest = tbvhi_f4_max(
                    farthest, tbvhi_f4_abs(tbvhi_row_in_view(view, tbvhi_triangle_row(leaf, axis, i) + first, axis)));
        }
        vast |= tbvhi_f4_less(tbvhi_f4_splat(view->covered), farthest) << first;
    }
    vast &= (1u << leaf.count) - 1;
    for (unsigned lanes = vast; lanes; lanes &= lanes - 1) bounds[tbvhi_lowest_bit(lanes)] = -1.0f;
    return vast;
}

TBVHI_INLINE void tbvhi_load_obstacles(const tbvhi_sweep_view *view, tbvhi_triangles leaf, unsigned first,
                                       tbvhi_four_obstacles *four) {
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        TBVHI_UNROLL
        for (unsigned i = 0; i < 3; i++) {
            four->corners[i][axis] = tbvhi_f4_splat(view->columns[3][axis]);
            TBVHI_UNROLL
            for (unsigned k = 0; k < 3; k++)
                four->corners[i][axis] =
                    tbvhi_f4_mad(tbvhi_row_in_view(view, tbvhi_triangle_row(leaf, k, i) + first, k),
                                 tbvhi_f4_splat(view->columns[k][axis]), four->corners[i][axis]);
        }
        TBVHI_UNROLL
        for (unsigned i = 0; i < 3; i++)
            four->edges[i][axis] = tbvhi_f4_sub(four->corners[i][axis], four->corners[(i + 1) % 3][axis]);
        four->half_axis[axis] = tbvhi_f4_splat(view->half_axis[axis]);
    }
    four->travel = tbvhi_f4_splat(0.0f);
    four->gap = tbvhi_f4_splat(-1.0f);
}

/* The least dot product of a direction with each triangle's corners. */
TBVHI_INLINE tbvhi_f4 tbvhi_least_along(const tbvhi_four_obstacles *four, const tbvhi_f4 way[3]) {
    return tbvhi_f4_min(tbvhi_f4_min(tbvhi_f4_dot(way, four->corners[0]), tbvhi_f4_dot(way, four->corners[1])),
                        tbvhi_f4_dot(way, four->corners[2]));
}

/* Lets the body travel on while a plane parts it from the triangle, and returns that step. `toward` is the plane's
 * normal, from the body to the triangle. */
TBVHI_INLINE tbvhi_f4 tbvhi_travel_to_plane(tbvhi_four_obstacles *four, const tbvhi_f4 toward[3]) {
    const tbvhi_f4 tiny = tbvhi_f4_splat(TBVHI_SWEEP_TINY);
    const tbvhi_f4 length = tbvhi_f4_sqrt(tbvhi_f4_add(tbvhi_f4_dot(toward, toward), tiny));
    const tbvhi_f4 core = tbvhi_f4_mad(toward[2], four->travel, tbvhi_f4_abs(tbvhi_f4_dot(toward, four->half_axis)));
    const tbvhi_f4 gap = tbvhi_f4_sub(tbvhi_f4_sub(tbvhi_least_along(four, toward), core), length);
    const tbvhi_f4 step = tbvhi_f4_div(tbvhi_f4_max(gap, tbvhi_f4_splat(0.0f)), tbvhi_f4_max(toward[2], tiny));
    four->travel = tbvhi_f4_add(four->travel, step);
    four->gap = tbvhi_f4_max(four->gap, tbvhi_f4_div(gap, length));
    return step;
}

TBVHI_INLINE void tbvhi_toward_face(const tbvhi_four_obstacles *four, tbvhi_f4 toward[3]) {
    tbvhi_f4_cross(four->edges[0], four->edges[1], toward);
    const tbvhi_f4 side = tbvhi_f4_if_less(tbvhi_f4_dot(toward, four->corners[0]), tbvhi_f4_splat(0.0f),
                                           tbvhi_f4_splat(-1.0f), tbvhi_f4_splat(1.0f));
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) toward[axis] = tbvhi_f4_mul(toward[axis], side);
}

/* Shortens `step` as far as a multiple of `along` can, from `least` times it up to once. */
TBVHI_INLINE void tbvhi_shorten_step(tbvhi_f4 step[3], const tbvhi_f4 along[3], float least) {
    const tbvhi_f4 squared = tbvhi_f4_add(tbvhi_f4_dot(along, along), tbvhi_f4_splat(TBVHI_SWEEP_TINY));
    const tbvhi_f4 share = tbvhi_f4_clamp(tbvhi_f4_div(tbvhi_f4_dot(step, along), squared), least, 1.0f);
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) step[axis] = tbvhi_f4_sub(step[axis], tbvhi_f4_mul(along[axis], share));
}

/* The shortest step from the core to any edge. A capsule's is only nearly that. */
TBVHI_INLINE void tbvhi_toward_edges(const tbvhi_four_obstacles *four, bool is_capsule, tbvhi_f4 toward[3]) {
    tbvhi_f4 least = tbvhi_f4_splat(FLT_MAX);
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        tbvhi_f4 step[3] = {four->corners[i][0], four->corners[i][1], tbvhi_f4_sub(four->corners[i][2], four->travel)};
        tbvhi_shorten_step(step, four->edges[i], 0.0f);
        if (is_capsule) tbvhi_shorten_step(step, four->half_axis, -1.0f);
        const tbvhi_f4 squared = tbvhi_f4_dot(step, step);
        TBVHI_UNROLL
        for (unsigned axis = 0; axis < 3; axis++)
            toward[axis] = i == 0 ? step[axis] : tbvhi_f4_if_less(squared, least, step[axis], toward[axis]);
        least = tbvhi_f4_min(squared, least);
    }
}

/* Gives the triangles' bounds, and returns a bit for each that is within `limit`. `leaving` may get bits for
 * those that the body is surely leaving, but that is left to the doubles here. */
TBVHI_INLINE unsigned tbvhi_sweep_triangles(const tbvhi_sweep_view *view, tbvhi_triangles leaf, float limit,
                                            float *bounds, unsigned *leaving) {
    unsigned within = *leaving = 0;
    for (unsigned first = 0; first < leaf.count; first += 4) {
        tbvhi_four_obstacles four;
        tbvhi_f4 toward[3];
        tbvhi_load_obstacles(view, leaf, first, &four);
        unsigned lanes = ((1u << leaf.count) - 1) >> first & TBVHI_LANES_XYZW;
        tbvhi_toward_face(&four, toward);
        for (unsigned steps = 0;; steps++) {
            const tbvhi_f4 step = tbvhi_travel_to_plane(&four, toward);
            const tbvhi_f4 bound = tbvhi_f4_if_less(tbvhi_f4_splat(0.0f), four.travel, four.travel, four.gap);
            tbvhi_f4_store(bounds + first, bound);
            lanes &= ~tbvhi_f4_less(tbvhi_f4_splat(limit), bound);
            const unsigned unsettled = steps ? lanes & tbvhi_f4_less(tbvhi_f4_splat(TBVHI_SHORT_STEP), step) : lanes;
            if (!unsettled || steps == TBVHI_CULL_STEPS) break;
            tbvhi_toward_edges(&four, view->is_capsule, toward);
        }
        within |= lanes << first;
    }
    return within;
}

/* ---- A sweep's bounds for eight boxes, with AVX2 and FMA. sweep_cull.h explains them. ---- */

#ifdef TBVHI_AVX

TBVHI_AVX2 TBVHI_INLINE __m256 tbvhi_avx2_at_least_tiny(__m256 values) {
    return _mm256_max_ps(values, _mm256_set1_ps(TBVHI_SWEEP_TINY));
}

TBVHI_AVX2 TBVHI_INLINE __m256 tbvhi_avx2_per(__m256 values) {
    return tbvhi_avx2_div(_mm256_set1_ps(1.0f), tbvhi_avx2_at_least_tiny(values));
}

/* A child that is missed gets a key of all ones, as tbvhi_avx2_order asks. A lone child needs no key. */
TBVHI_AVX2 TBVHI_INLINE unsigned tbvhi_avx2_sweep_children(const tbvhi_sweep_view *view, const tbvhi_node *node,
                                                           float limit, uint32_t *keys) {
    const __m256 zero = _mm256_setzero_ps(), one = _mm256_set1_ps(1.0f);
    __m256 to_near[3], to_far[3], toward[3], step[3];
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        const __m256 scale = _mm256_set1_ps(view->scale[axis]);
        to_near[axis] = _mm256_fmsub_ps(_mm256_loadu_ps(node->planes[view->near_row[axis]]), scale,
                                        _mm256_set1_ps(view->front[axis]));
        to_far[axis] = _mm256_fmsub_ps(_mm256_loadu_ps(node->planes[view->near_row[axis] ^ 1u]), scale,
                                       _mm256_set1_ps(view->back[axis]));
    }
    const __m256 enter = _mm256_max_ps(_mm256_max_ps(to_near[0], to_near[1]), _mm256_max_ps(to_near[2], zero));
    const __m256 leave = _mm256_min_ps(_mm256_min_ps(to_far[0], to_far[1]),
                                       _mm256_min_ps(to_far[2], _mm256_max_ps(_mm256_set1_ps(limit), zero)));
    __m256 missed = _mm256_cmp_ps(leave, enter, _CMP_LT_OQ);
    const unsigned lanes = (unsigned)_mm256_movemask_ps(missed) ^ TBVHI_ALL_CHILDREN;
    if (!(lanes & (lanes - 1))) return lanes;
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        const __m256 radius = _mm256_set1_ps(view->per_step[axis]);
        const __m256 level = _mm256_min_ps(_mm256_max_ps(enter, _mm256_add_ps(to_near[axis], radius)),
                                           _mm256_sub_ps(to_far[axis], radius));
        step[axis] = _mm256_set1_ps(view->step[axis]);
        toward[axis] = _mm256_mul_ps(_mm256_sub_ps(level, enter), step[axis]);
    }
    const __m256 squared = tbvhi_avx2_at_least_tiny(tbvhi_avx2_dot(toward, toward));
    const __m256 length = _mm256_mul_ps(squared, _mm256_rsqrt_ps(squared));
    const __m256 excess = _mm256_sub_ps(squared, length), gap = _mm256_sub_ps(length, one);
    const __m256 further = _mm256_mul_ps(excess, tbvhi_avx2_per(tbvhi_avx2_dot(toward, step)));
    const __m256 bound = _mm256_add_ps(enter, _mm256_blendv_ps(further, gap, excess));
    missed = _mm256_or_ps(missed, _mm256_cmp_ps(_mm256_set1_ps(limit), bound, _CMP_LT_OQ));
    tbvhi_avx2_store(keys, _mm256_castps_si256(_mm256_or_ps(tbvhi_avx2_abs(_mm256_add_ps(bound, one)), missed)));
    return (unsigned)_mm256_movemask_ps(missed) ^ TBVHI_ALL_CHILDREN;
}

#endif

/* ---- A sweep's bounds for eight triangles, with AVX2 and FMA ----
 *
 * sweep_cull.h explains what the two files share. This one also meets a sphere with edges in closed form, and finds the
 * triangles that the body is leaving. */

#ifdef TBVHI_AVX

/* The quotient, clamped to between `least` and 1. */
TBVHI_AVX2 TBVHI_INLINE __m256 tbvhi_avx2_share(__m256 part, __m256 whole, float least) {
    return _mm256_min_ps(_mm256_max_ps(_mm256_mul_ps(part, tbvhi_avx2_per(whole)), _mm256_set1_ps(least)),
                         _mm256_set1_ps(1.0f));
}

typedef struct tbvhi_eight_obstacles {
    __m256 corners[3][3], edges[3][3], half_axis[3], travel, gap;
    __m256 nearest; /* the least dot product of the last plane's normal with a step from the core to the triangle */
} tbvhi_eight_obstacles;

TBVHI_AVX2 TBVHI_INLINE void tbvhi_avx2_load_obstacles(const tbvhi_sweep_view *view, tbvhi_triangles leaf,
                                                       tbvhi_eight_obstacles *eight) {
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        TBVHI_UNROLL
        for (unsigned i = 0; i < 3; i++) {
            eight->corners[i][axis] = _mm256_set1_ps(view->columns[3][axis]);
            TBVHI_UNROLL
            for (unsigned k = 0; k < 3; k++)
                eight->corners[i][axis] = _mm256_fmadd_ps(
                    _mm256_sub_ps(_mm256_loadu_ps(tbvhi_triangle_row(leaf, k, i)), _mm256_set1_ps(view->anchor[k])),
                    _mm256_set1_ps(view->columns[k][axis]), eight->corners[i][axis]);
        }
        TBVHI_UNROLL
        for (unsigned i = 0; i < 3; i++)
            eight->edges[i][axis] = _mm256_sub_ps(eight->corners[i][axis], eight->corners[(i + 1) % 3][axis]);
        eight->half_axis[axis] = _mm256_set1_ps(view->half_axis[axis]);
    }
    eight->travel = _mm256_setzero_ps();
    eight->gap = _mm256_set1_ps(-1.0f);
}

TBVHI_AVX2 TBVHI_INLINE __m256 tbvhi_avx2_least_along(const tbvhi_eight_obstacles *eight, const __m256 way[3]) {
    return _mm256_min_ps(_mm256_min_ps(tbvhi_avx2_dot(way, eight->corners[0]), tbvhi_avx2_dot(way, eight->corners[1])),
                         tbvhi_avx2_dot(way, eight->corners[2]));
}

TBVHI_AVX2 TBVHI_INLINE __m256 tbvhi_avx2_travel_to_plane(tbvhi_eight_obstacles *eight, bool is_capsule,
                                                          const __m256 toward[3]) {
    eight->nearest = _mm256_fnmadd_ps(toward[2], eight->travel, tbvhi_avx2_least_along(eight, toward));
    if (is_capsule)
        eight->nearest = _mm256_sub_ps(eight->nearest, tbvhi_avx2_abs(tbvhi_avx2_dot(toward, eight->half_axis)));
    const __m256 squared = tbvhi_avx2_at_least_tiny(tbvhi_avx2_dot(toward, toward));
    const __m256 per_length = _mm256_rsqrt_ps(squared);
    const __m256 gap = _mm256_fnmadd_ps(squared, per_length, eight->nearest);
    const __m256 step = _mm256_mul_ps(_mm256_max_ps(gap, _mm256_setzero_ps()), tbvhi_avx2_per(toward[2]));
    eight->travel = _mm256_add_ps(eight->travel, step);
    eight->gap = _mm256_max_ps(eight->gap, _mm256_mul_ps(gap, per_length));
    return step;
}

TBVHI_AVX2 TBVHI_INLINE void tbvhi_avx2_toward_face(const tbvhi_eight_obstacles *eight, __m256 toward[3]) {
    const __m256 *a = eight->edges[0], *b = eight->edges[1];
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++)
        toward[i] = _mm256_fmsub_ps(a[(i + 1) % 3], b[(i + 2) % 3], _mm256_mul_ps(a[(i + 2) % 3], b[(i + 1) % 3]));
    const __m256 height = tbvhi_avx2_dot(toward, eight->corners[0]);
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) toward[i] = _mm256_blendv_ps(toward[i], tbvhi_avx2_negate(toward[i]), height);
}

TBVHI_AVX2 TBVHI_INLINE void tbvhi_avx2_shorten_step(__m256 step[3], const __m256 along[3], float least) {
    const __m256 share = tbvhi_avx2_share(tbvhi_avx2_dot(step, along), tbvhi_avx2_dot(along, along), least);
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) step[axis] = _mm256_fnmadd_ps(along[axis], share, step[axis]);
}

TBVHI_AVX2 TBVHI_INLINE void tbvhi_avx2_toward_edges(const tbvhi_eight_obstacles *eight, bool is_capsule,
                                                     __m256 toward[3]) {
    __m256 least = _mm256_set1_ps(FLT_MAX);
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        const __m256 *corner = eight->corners[i];
        __m256 step[3] = {corner[0], corner[1], _mm256_sub_ps(corner[2], eight->travel)};
        tbvhi_avx2_shorten_step(step, eight->edges[i], 0.0f);
        if (is_capsule) tbvhi_avx2_shorten_step(step, eight->half_axis, -1.0f);
        const __m256 squared = tbvhi_avx2_dot(step, step), is_less = _mm256_cmp_ps(squared, least, _CMP_LT_OQ);
        TBVHI_UNROLL
        for (unsigned axis = 0; axis < 3; axis++)
            toward[axis] = i == 0 ? step[axis] : _mm256_blendv_ps(toward[axis], step[axis], is_less);
        least = _mm256_min_ps(squared, least);
    }
}

/* Lets a sphere travel on to its first edge, unless its line meets the face. On an edge's line, it first meets the
 * point that is nearest to the z axis, moved towards the sphere by a part of the chord. Of the edge, it then meets the
 * point that is nearest to that one. Rounding moves the point by less than the margin, but that may be out of the
 * sphere's outline if the edge is nearly along z. */
TBVHI_AVX2 TBVHI_INLINE void tbvhi_avx2_travel_to_edges(tbvhi_eight_obstacles *eight, const __m256 normal[3],
                                                        float margin) {
    const __m256 zero = _mm256_setzero_ps(), one = _mm256_set1_ps(1.0f), slack = _mm256_set1_ps(2 * margin);
    const __m256 per_length = tbvhi_avx2_per(_mm256_sqrt_ps(tbvhi_avx2_dot(normal, normal)));
    const __m256 forward = _mm256_blendv_ps(per_length, tbvhi_avx2_negate(per_length), normal[2]);
    const __m256 face_x = _mm256_mul_ps(normal[0], forward), face_y = _mm256_mul_ps(normal[1], forward);
    __m256 first = _mm256_set1_ps(FLT_MAX), sides[3];
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        const __m256 *start = eight->corners[i], *edge = eight->edges[i];
        const __m256 across = _mm256_fmadd_ps(edge[0], edge[0], _mm256_mul_ps(edge[1], edge[1]));
        const __m256 moment = _mm256_fmsub_ps(start[0], edge[1], _mm256_mul_ps(start[1], edge[0]));
        const __m256 chord = _mm256_max_ps(_mm256_fnmadd_ps(moment, moment, across), zero);
        const __m256 whole = _mm256_fmadd_ps(edge[2], edge[2], across);
        const __m256 per_root = _mm256_rsqrt_ps(_mm256_fmadd_ps(chord, whole, _mm256_set1_ps(FLT_MIN)));
        const __m256 to_axis = _mm256_fmadd_ps(start[0], edge[0], _mm256_mul_ps(start[1], edge[1]));
        const __m256 share =
            tbvhi_avx2_share(_mm256_fmadd_ps(_mm256_mul_ps(chord, edge[2]), per_root, to_axis), across, 0.0f);
        const __m256 x = _mm256_fnmadd_ps(share, edge[0], start[0]), y = _mm256_fnmadd_ps(share, edge[1], start[1]);
        const __m256 room = _mm256_fnmadd_ps(x, x, _mm256_fnmadd_ps(y, y, one));
        const __m256 travel =
            _mm256_sub_ps(_mm256_fnmadd_ps(share, edge[2], start[2]), _mm256_sqrt_ps(_mm256_max_ps(room, zero)));
        first = _mm256_blendv_ps(_mm256_min_ps(travel, first), first, _mm256_add_ps(room, slack));
        sides[i] = _mm256_fnmadd_ps(face_x, edge[1], _mm256_fmadd_ps(face_y, edge[0], moment));
    }
    const __m256 outside = _mm256_or_ps(_mm256_xor_ps(sides[0], sides[1]), _mm256_xor_ps(sides[0], sides[2]));
    eight->travel = _mm256_blendv_ps(eight->travel, _mm256_max_ps(first, eight->travel), outside);
}

/* The lanes that the body is surely leaving, after a plane at a step `toward` that ends on the triangle. The shortest
 * step differs from that one by no more than the root of `doubt`. */
TBVHI_AVX2 TBVHI_INLINE unsigned tbvhi_avx2_leaving(const tbvhi_eight_obstacles *eight, const __m256 toward[3],
                                                    float margin) {
    const __m256 doubt = _mm256_fmadd_ps(_mm256_sub_ps(tbvhi_avx2_dot(toward, toward), eight->nearest),
                                         _mm256_set1_ps(2.0f), _mm256_set1_ps(margin));
    return tbvhi_avx2_less(doubt, _mm256_mul_ps(tbvhi_avx2_negate(toward[2]), tbvhi_avx2_abs(toward[2])));
}

/* A sphere needs no steps from plane to plane, unless it may start in overlap. */
TBVHI_AVX2 TBVHI_INLINE unsigned tbvhi_avx2_sweep_triangles(const tbvhi_sweep_view *view, tbvhi_triangles leaf,
                                                            float limit, float *bounds, unsigned *leaving) {
    const __m256 zero = _mm256_setzero_ps();
    unsigned lanes = (1u << leaf.count) - 1;
    tbvhi_eight_obstacles eight;
    __m256 toward[3];
    *leaving = 0;
    tbvhi_avx2_load_obstacles(view, leaf, &eight);
    tbvhi_avx2_toward_face(&eight, toward);
    (void)tbvhi_avx2_travel_to_plane(&eight, view->is_capsule, toward);
    if (!view->is_capsule && limit > 0) {
        tbvhi_avx2_travel_to_edges(&eight, toward, view->margin);
        _mm256_storeu_ps(bounds, eight.travel);
        lanes &= ~tbvhi_avx2_less(_mm256_set1_ps(limit), eight.travel);
        if (!(lanes & ~tbvhi_avx2_less(zero, eight.travel))) return lanes;
    }
    for (unsigned steps = 1;; steps++) {
        tbvhi_avx2_toward_edges(&eight, view->is_capsule, toward);
        const __m256 step = tbvhi_avx2_travel_to_plane(&eight, view->is_capsule, toward);
        const __m256 bound = _mm256_blendv_ps(eight.gap, eight.travel, _mm256_cmp_ps(zero, eight.travel, _CMP_LT_OQ));
        _mm256_storeu_ps(bounds, bound);
        lanes &= ~tbvhi_avx2_less(_mm256_set1_ps(limit), bound);
        *leaving |= tbvhi_avx2_leaving(&eight, toward, view->margin);
        if (!(lanes & tbvhi_avx2_less(_mm256_set1_ps(TBVHI_SHORT_STEP), step)) || steps == TBVHI_CULL_STEPS)
            return lanes;
    }
}

#endif

/* ---- A sweep's walk through a tree and its instances ---- */

typedef struct tbvhi_sweep_walk {
    tbvhi_sweep_view view;
    tbvhi_sweep_search *search;
    const tbvh_bvh *bvh;
    const tbvhi_instance_slot *instance; /* that the tree is seen through, as the world sees it, or NULL */
    tbvhi_moment moment;
    float limit; /* the greatest bound that can still win */
    bool is_plain;
    uint32_t *top;
    tbvhi_stack stack;
} tbvhi_sweep_walk;

/* A bound is a travel from the leg's start, or else a negative depth (sweep_cull.h). */
TBVHI_INLINE float tbvhi_limit_in_view(const tbvhi_sweep_walk *walk) {
    const tbvhi_sweep_search *search = walk->search;
    const double travel = tbvhi_mind(search->to, search->most_travel) - search->from;
    return (float)((travel - search->least_depth) * walk->view.per_radius);
}

TBVHI_INLINE void tbvhi_follow_limit(tbvhi_sweep_walk *walk) {
    const float limit = tbvhi_limit_in_view(walk);
    if (limit < walk->limit) tbvhi_cull_stack(&walk->stack, &walk->top, limit + 1.0f);
    walk->limit = limit;
}

/* Offers the triangles in the order of their bounds, so that the first rules out most of the others. */
TBVHI_NOINLINE void tbvhi_offer_triangles(tbvhi_sweep_walk *walk, tbvhi_triangles leaf, unsigned waiting,
                                          const float *bounds, unsigned leaving) {
    const float *transform = walk->instance ? walk->instance->transform : NULL;
    const double shift = transform ? fabs((double)transform[3]) + fabsf(transform[7]) + fabsf(transform[11]) : 0;
    while (waiting) {
        uint32_t key = UINT32_MAX;
        for (unsigned lanes = waiting; lanes; lanes &= lanes - 1) {
            const unsigned candidate = tbvhi_lowest_bit(lanes);
            key = tbvhi_minu(key, tbvhi_key(fabsf(bounds[candidate] + 1.0f), candidate, TBVHI_LEAF_COUNT_BITS));
        }
        if (tbvhi_key_value(key, TBVHI_LEAF_COUNT_BITS) > tbvhi_limit_in_view(walk) + 1.0f) break;
        const uint32_t lane = tbvhi_key_index(key, TBVHI_LEAF_COUNT_BITS), prim = tbvhi_triangle_prim(leaf, lane);
        waiting &= ~(1u << lane);
        if ((leaving >> lane & 1u) && bounds[lane] > -walk->search->leaving_depth * walk->view.per_radius) continue;
        double vertices[3][3];
        if (tbvhi_world_triangle(leaf, lane, transform, vertices) && tbvhi_may_win(walk->search, vertices) &&
            tbvhi_is_seen(&walk->search->rules, walk->bvh, prim))
            tbvhi_offer_obstacle(walk->search, vertices, shift, prim);
    }
    tbvhi_follow_limit(walk);
}

static void tbvhi_sweep_tree(tbvhi_sweep_search *search, const tbvh_bvh *bvh, const tbvhi_instance_slot *instance);

TBVHI_NOINLINE void tbvhi_sweep_through_instance(tbvhi_sweep_walk *walk, uint32_t link) {
    const tbvhi_instance_slot *slot = tbvhi_instance_at(walk->bvh, tbvhi_leaf_first(link));
    const tbvhi_rules *rules = &walk->search->rules;
    tbvhi_instance_slot buffer;
    if (!(slot->mask & rules->mask)) return;
    tbvhi_sweep_tree(walk->search, tbvhi_blas_of(walk->bvh, slot),
                     tbvhi_instance_in_world(walk->bvh, slot, walk->instance, rules->time, &buffer));
    tbvhi_follow_limit(walk);
}

/* Defines `name`, which walks a tree with one instruction set. Curves and shapes were refused before the walk. */
#define TBVHI_DEFINE_SWEEP(name, target, test_children, order, test_triangles)                                         \
    target TBVHI_STEP uint32_t name##_node(void *state, uint32_t link) {                                               \
        tbvhi_sweep_walk *walk = (tbvhi_sweep_walk *)state;                                                            \
        tbvhi_node buffer;                                                                                             \
        uint32_t keys[TBVHI_MAX_WIDTH];                                                                                \
        TBVHI_ASSERT(tbvhi_has_room(&walk->stack, walk->top));                                                         \
        const tbvhi_node *node =                                                                                       \
            walk->is_plain ? tbvhi_cpu_node(walk->bvh, link) : tbvhi_node_at(walk->bvh, link, walk->moment, &buffer);  \
        return order(node->links, keys, test_children(&walk->view, node, walk->limit, keys), &walk->top);              \
    }                                                                                                                  \
    target TBVHI_STEP uint32_t name##_leaf(void *state, uint32_t link) {                                               \
        tbvhi_sweep_walk *walk = (tbvhi_sweep_walk *)state;                                                            \
        if (walk->bvh->kind == TBVH_KIND_INSTANCES) tbvhi_sweep_through_instance(walk, link);                          \
        if (walk->bvh->kind != TBVH_KIND_TRIANGLES) return tbvhi_pop(&walk->top);                                      \
        tbvhi_triangle_buffer buffer;                                                                                  \
        float bounds[TBVHI_MAX_LEAF];                                                                                  \
        const tbvhi_triangles leaf = walk->is_plain ? tbvhi_cpu_triangles(walk->bvh->block.slots, link)                \
                                                    : tbvhi_read_triangles(walk->bvh, link, walk->moment, &buffer);    \
        unsigned leaving, within = test_triangles(&walk->view, leaf, walk->limit, bounds, &leaving);                   \
        if (walk->view.may_be_vast) within |= tbvhi_vast_triangles(&walk->view, leaf, bounds);                         \
        if (within) tbvhi_offer_triangles(walk, leaf, within, bounds, leaving);                                        \
        return tbvhi_pop(&walk->top);                                                                                  \
    }                                                                                                                  \
    target TBVHI_FLATTEN TBVHI_NOINLINE void name(tbvhi_sweep_walk *walk) {                                            \
        tbvhi_walk(walk, name##_node, name##_leaf);                                                                    \
    }

TBVHI_DEFINE_SWEEP(tbvhi_simd4_sweep, TBVHI_ANY_TARGET, tbvhi_sweep_children, tbvhi_order_by_insertion,
                   tbvhi_sweep_triangles)
#ifdef TBVHI_AVX
TBVHI_DEFINE_SWEEP(tbvhi_avx2_sweep, TBVHI_AVX2, tbvhi_avx2_sweep_children, tbvhi_avx2_order,
                   tbvhi_avx2_sweep_triangles)
#endif

static void tbvhi_sweep_tree(tbvhi_sweep_search *search, const tbvh_bvh *bvh, const tbvhi_instance_slot *instance) {
    tbvhi_sweep_walk walk;
    tbvhi_set_view(&walk.view, search, &bvh->block.header->bounds, instance);
    walk.search = search;
    walk.bvh = bvh;
    walk.instance = instance;
    walk.moment = tbvhi_moment_of(bvh, search->rules.time);
    walk.limit = tbvhi_limit_in_view(&walk);
    walk.is_plain = tbvhi_is_plain(bvh);
    walk.top = tbvhi_stack_start(&walk.stack);
    search->rules.instance = instance ? instance->first_path : TBVH_NONE;
#ifdef TBVHI_AVX
    if (tbvhi_has_avx2(bvh)) {
        tbvhi_avx2_sweep(&walk);
        return;
    }
#endif
    tbvhi_simd4_sweep(&walk);
}

/* ---- The walks that one sweep takes, each with its goal ---- */

/* The first leg is a sum of the body's radius and size, with these factors. The later ones grow fast. */
#define TBVHI_LEG_GROWTH 64.0
#define TBVHI_LEG_IN_RADII 2048.0
#define TBVHI_LEG_IN_SIZES 0.125

/* The margin of the tests in floats grows with the length of a walk. So a long way is walked in legs, lest a far wall
 * blur what is near. */
static void tbvhi_seek(tbvhi_sweep_search *search, const tbvh_bvh *bvh, tbvhi_sweep_goal goal, double most_travel) {
    const double first_leg =
        TBVHI_LEG_IN_RADII * search->body.radius + TBVHI_LEG_IN_SIZES * search->body.size + TBVHI_SMALLEST_LENGTH;
    search->goal = goal;
    search->most_travel = most_travel;
    search->to = search->normal[0] = search->normal[1] = search->normal[2] = 0;
    search->height = -1;
    do {
        search->from = search->to;
        search->to += TBVHI_LEG_GROWTH * search->from + first_leg;
        tbvhi_sweep_tree(search, bvh, NULL);
    } while (search->to < search->most_travel);
}

TBVHI_INLINE void tbvhi_forget_contact(tbvhi_sweep_search *search) {
    search->first.prim = search->guarded.prim = TBVH_NONE;
    search->least_depth = search->past_guard = 0;
}

TBVHI_INLINE bool tbvhi_is_same_touch(const tbvhi_touch *a, const tbvhi_touch *b) {
    return a->prim == b->prim && a->instance == b->instance;
}

/* Adds a support that may explain the contact away, as a wall does that the body is sunk in besides a floor. An inner
 * edge is met by a body that is sunk in its triangle's plane, but not much deeper than in the deepest overlap, and
 * that does not move into that plane. */
static bool tbvhi_add_support(tbvhi_sweep_search *search, const tbvh_bvh *bvh) {
    tbvhi_gap plane;
    plane.travel = 0;
    (void)tbvhi_gap_to_plane(&search->obstacles[search->kept], &plane);
    const double radius = tbvhi_radius_after(&search->body, 0), stray = TBVHI_SUPPORT_SLOPE * radius;
    if (search->support_count == TBVHI_MOST_SUPPORTS || plane.approach >= TBVHI_SUPPORT_SLOPE ||
        plane.distance >= radius || plane.distance <= search->supports[0].gap.distance - stray)
        return false;

    /* A triangle that the body has yet to reach lies in its support's plane. */
    if (!search->first.is_overlap)
        search->least_depth =
            tbvhi_maxd(radius - tbvhi_maxd(plane.distance, 0) - stray - TBVHI_GRAZE * search->body.grain, 0);
    tbvhi_touch *found = &search->supports[search->support_count];
    found->prim = TBVH_NONE;
    search->leaving_depth = 0;
    tbvhi_seek(search, bvh, TBVHI_SEEK_SUPPORT, 0);
    if (found->prim == TBVH_NONE || tbvhi_is_same_touch(found, &search->first)) return false;
    search->support_count++;
    return true;
}

/* Walks again while a support may explain the contact away. */
TBVHI_NOINLINE void tbvhi_pass_inner_edges(tbvhi_sweep_search *search, const tbvh_bvh *bvh, double length) {
    const double leaving_depth = search->leaving_depth;
    const tbvhi_touch *support = NULL;
    if (!search->is_stale && !tbvhi_support_of(search, &search->obstacles[search->kept], &search->first) &&
        !tbvhi_add_support(search, bvh))
        return;
    do {
        tbvhi_forget_contact(search);
        search->leaving_depth = leaving_depth;
        tbvhi_seek(search, bvh, TBVHI_SEEK_CONTACT, length);
        if (search->first.prim == TBVH_NONE) return;
        support = tbvhi_support_of(search, &search->obstacles[search->kept], &search->first);
    } while (!support && tbvhi_add_support(search, bvh));
    /* If the body sinks into a support's surface, the support has the better normal. */
    if (support && support->gap.approach >= TBVHI_LEAST_APPROACH && !tbvhi_is_same_touch(support, &search->first))
        search->first = *support;
}

TBVHI_INLINE void tbvhi_search_sweep(tbvhi_sweep_search *search, const tbvh_bvh *bvh, double length) {
    search->supports[0].prim = TBVH_NONE;
    search->support_count = search->kept = 0;
    search->leaving_depth = 0;
    search->has_let_pass = search->is_stale = false;
    tbvhi_forget_contact(search);
    tbvhi_seek(search, bvh, search->speed > 0 ? TBVHI_SEEK_CONTACT : TBVHI_SEEK_DEEPEST, length);
    const bool may_be_snagged = search->support_count && search->first.prim != TBVH_NONE &&
                                !tbvhi_is_same_touch(&search->first, &search->supports[0]);
    if (may_be_snagged || search->is_stale) tbvhi_pass_inner_edges(search, bvh, length);
    if (TBVHI_RARELY(search->guarded.prim != TBVH_NONE)) {
        const double travel = search->first.prim == TBVH_NONE ? length : search->first.gap.travel;
        if (travel > 0 && travel < search->past_guard) search->first = search->guarded;
    }
}

/* ---- The first contact of a swept sphere or capsule: the terms, and the public calls ----
 *
 * A walk rules most triangles out in floats (sweep_view.h, sweep_cull.h), and offers the rest to the search, which
 * judges each in doubles (sweep_gap.h, sweep_contact.h).
 *
 *     core      the point or the segment that the radius is measured from
 *     travel    how far the body has moved
 *     leg       a stretch of the travel that is walked at once
 *     gap       the shortest step from a triangle to the core; its foot is the end on the triangle
 *     touch     where a gap first closes to the radius: an overlap if it starts closer, a contact if it stops the body
 *     grain     the most that rounding to floats moves the body
 *     bump      the same for a triangle
 *     noise     the most that the doubles round
 *     graze     how far the body may dip into a triangle and pass, which is a few grains and a bump
 *     guard     how near the core may come to a triangle in any case, which is over a grain
 *     sunk      in an overlap that is deeper than a grain
 *     support   an overlap of a sunk body that stands for a whole surface, such as a floor
 *
 * A sweep takes one walk, unless the body is sunk and its contact may be an inner edge. Each has a goal
 * (sweep_goals.h):
 *
 *     CONTACT   the first contact, given the supports; and on the way, the deepest overlap
 *     DEEPEST   only the deepest overlap, for a body that does not move
 *     SUPPORT   the deepest overlap whose surface holds the contact's triangle, and is no support's surface */

/* No point of the box is farther from 0 than this. */
TBVHI_INLINE double tbvhi_reach_of_box(const tbvh_box *box) {
    double reach = 0;
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) reach += tbvhi_maxf(fabsf(box->lo[axis]), fabsf(box->hi[axis]));
    return box->lo[0] > box->hi[0] ? 0 : reach;
}

TBVHI_INLINE bool tbvhi_sweep_is_usable(const tbvh_sweep *sweep) {
    uint32_t largest = tbvhi_magnitude_bits(sweep->radius);
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++)
        largest =
            tbvhi_maxu(tbvhi_maxu(largest, tbvhi_magnitude_bits(sweep->origin[axis])),
                       tbvhi_maxu(tbvhi_magnitude_bits(sweep->dir[axis]), tbvhi_magnitude_bits(sweep->axis[axis])));
    return largest < TBVHI_INFINITY_BITS && !tbvhi_is_nan(sweep->tmax) && sweep->radius >= 0.0f && sweep->tmax >= 0.0f;
}

/* Fills in the body and the speed, and returns how far the body travels while it can touch the tree. */
static double tbvhi_start_sweep(tbvhi_sweep_search *search, const tbvh_bvh *bvh, const tbvh_sweep *sweep) {
    tbvhi_body *body = &search->body;
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        body->origin[axis] = sweep->origin[axis];
        body->axis[axis] = sweep->axis[axis];
        body->dir[axis] = sweep->dir[axis];
    }
    search->speed = sqrt(tbvhi_dot(body->dir, body->dir));
    if (search->speed > 0) tbvhi_scale(body->dir, 1 / search->speed, body->dir);
    body->radius = sweep->radius;
    body->length = sqrt(tbvhi_dot(body->axis, body->axis));
    body->is_capsule = body->length > 0;
    body->size = sqrt(tbvhi_dot(body->origin, body->origin)) + body->length + body->radius;
    body->grain = TBVHI_ROUNDING * body->size;
    const double tmax = tbvhi_is_finite(sweep->tmax) ? sweep->tmax : FLT_MAX;
    const double past_the_tree = 2 * (body->size + tbvhi_reach_of_box(&bvh->block.header->bounds));
    return tbvhi_mind(tbvhi_mind(tmax * search->speed, past_the_tree), FLT_MAX);
}

static tbvh_status tbvhi_first_contact(const tbvh_bvh *bvh, const tbvh_sweep *sweep, tbvh_contact *contact,
                                       const tbvh_query *query, size_t index) {
    const tbvh_contact miss = {sweep->tmax, {0, 0, 0}, {0, 0, 0}, 0, 0, 0, TBVH_NONE, TBVH_NONE};
    const tbvh_ray ray = {{sweep->origin[0], sweep->origin[1], sweep->origin[2]},
                          0.0f,
                          {sweep->dir[0], sweep->dir[1], sweep->dir[2]},
                          sweep->tmax};
    tbvhi_sweep_search search;
    search.rules = tbvhi_rules_for(query, &ray, index);
    *contact = miss;
    if (!tbvhi_sees_only_triangles(bvh, search.rules.mask)) return TBVH_ERROR_UNSUPPORTED;
    if (!tbvhi_sweep_is_usable(sweep)) return TBVH_ERROR_VALUE;
    tbvhi_search_sweep(&search, bvh, tbvhi_start_sweep(&search, bvh, sweep));

    const bool is_stopped = search.first.prim != TBVH_NONE;
    const tbvhi_touch *touch = is_stopped ? &search.first : &search.supports[0];
    if (touch->prim == TBVH_NONE) return TBVH_OK;
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        contact->position[axis] = tbvhi_saturate(search.body.origin[axis] + touch->foot[axis]);
        contact->normal[axis] = (float)touch->gap.normal[axis];
    }
    contact->depth = tbvhi_saturate(touch->depth);
    contact->u = (float)touch->gap.u;
    contact->v = (float)touch->gap.v;
    if (!is_stopped) return TBVH_OK;
    contact->t = tbvhi_t_of(&search, touch->gap.travel);
    contact->prim = touch->prim;
    contact->instance = touch->instance;
    return TBVH_OK;
}

TBVH_API tbvh_status tbvh_first_contact(const tbvh_bvh *bvh, const tbvh_sweep *sweep, tbvh_contact *contact,
                                        const tbvh_query *query) {
    if (!bvh || !sweep || !contact || !tbvhi_query_is_valid(query)) return TBVH_ERROR_ARGUMENT;
    tbvh_status status;
    TBVHI_WITHOUT_TRAPS(status = tbvhi_first_contact(bvh, sweep, contact, query, 0));
    return status;
}

typedef struct tbvhi_sweep_batch {
    const tbvh_bvh *bvh;
    const tbvh_sweep *sweeps;
    tbvh_contact *contacts;
    const tbvh_query *query;
    tbvhi_atomic *refused, *unusable; /* whether any sweep was */
} tbvhi_sweep_batch;

static void tbvhi_sweep_chunk(const void *context, size_t begin, size_t end) {
    const tbvhi_sweep_batch *batch = (const tbvhi_sweep_batch *)context;
    for (size_t i = begin; i < end; i++) {
        const tbvh_status status =
            tbvhi_first_contact(batch->bvh, &batch->sweeps[i], &batch->contacts[i], batch->query, i);
        if (status != TBVH_OK) tbvhi_atomic_set(status == TBVH_ERROR_VALUE ? batch->unusable : batch->refused, 1);
    }
}

TBVH_API tbvh_status tbvh_first_contact_batch(const tbvh_bvh *bvh, const tbvh_sweep *sweeps, size_t count,
                                              tbvh_contact *contacts, const tbvh_query *query) {
    tbvhi_atomic refused = {0}, unusable = {0};
    const tbvhi_sweep_batch batch = {bvh, sweeps, contacts, query, &refused, &unusable};
    const tbvhi_batch_job job = {tbvhi_sweep_chunk, &batch, count};
    const tbvh_status status = tbvhi_run_batch(bvh, sweeps, contacts, query, job);
    if (tbvhi_atomic_get(&refused)) return TBVH_ERROR_UNSUPPORTED;
    return tbvhi_atomic_get(&unusable) ? TBVH_ERROR_VALUE : status;
}

/* ---- Whether two triangles have a point in common ----
 *
 * Every decision is the exact sign of a volume or an area, and no point is ever constructed. Edges and vertices belong
 * to their triangle. One without area is the segment or the point that it has become. */

/* A sign is one of these bits, or neither for 0. So `|` collects the signs that occur, and `&` the one that all have.
 */
#define TBVHI_POSITIVE 1u
#define TBVHI_NEGATIVE 2u
#define TBVHI_BOTH_SIGNS (TBVHI_POSITIVE | TBVHI_NEGATIVE)

TBVHI_INLINE unsigned tbvhi_sign_of(double value) {
    return (value > 0 ? TBVHI_POSITIVE : 0) | (value < 0 ? TBVHI_NEGATIVE : 0);
}

TBVHI_NOINLINE unsigned tbvhi_volume_sign(const double a[3], const double b[3], const double c[3], const double d[3]) {
    return tbvhi_sign_of(tbvhi_volume(a, b, c, d, 1));
}

TBVHI_NOINLINE unsigned tbvhi_area_sign(const double a[3], const double b[3], const double c[3], unsigned axis) {
    return tbvhi_sign_of(tbvhi_area(a, b, c, axis, 1));
}

/* The side of the triangle's plane on which a point lies. */
TBVHI_INLINE unsigned tbvhi_side_of(double triangle[3][3], const double point[3]) {
    return tbvhi_volume_sign(triangle[0], triangle[1], triangle[2], point);
}

/* Seen along an axis, the segment misses the triangle if the line of an edge or its own line separates them. If all lie
 * on one line then none does, but a coordinate shows the gap. */
static bool tbvhi_is_seen_apart(const double p[3], const double q[3], double triangle[3][3], unsigned axis) {
    const unsigned inside = tbvhi_area_sign(triangle[0], triangle[1], triangle[2], axis);
    unsigned beside_segment = TBVHI_BOTH_SIGNS, beyond_ends = TBVHI_BOTH_SIGNS;
    for (unsigned i = 0; i < 3; i++) {
        const double *from = triangle[i], *to = triangle[(i + 1) % 3];
        const unsigned outside = tbvhi_area_sign(from, to, p, axis) & ~inside;
        if (outside && outside == tbvhi_area_sign(from, to, q, axis)) return true;
        if (beside_segment) beside_segment &= tbvhi_area_sign(p, q, from, axis);
        beyond_ends &= tbvhi_sign_of(from[axis] - p[axis]) & tbvhi_sign_of(from[axis] - q[axis]);
    }
    return beside_segment || beyond_ends;
}

/* `p_side` and `q_side` are from tbvhi_side_of. */
TBVHI_NOINLINE bool tbvhi_segment_meets(const double p[3], const double q[3], unsigned p_side, unsigned q_side,
                                        double triangle[3][3]) {
    if (p_side & q_side) return false;
    /* What lies in one plane meets if it is seen to along every axis, since one of them is not in that plane. */
    for (unsigned axis = 0; axis < 3 && !(p_side | q_side); axis++)
        if (tbvhi_is_seen_apart(p, q, triangle, axis)) return false;
    /* A line passes through a triangle if it passes all the edges on the same hand. */
    unsigned hands = 0;
    for (unsigned i = 0; i < 3 && hands != TBVHI_BOTH_SIGNS; i++)
        hands |= tbvhi_volume_sign(p, q, triangle[i], triangle[(i + 1) % 3]);
    return hands != TBVHI_BOTH_SIGNS;
}

/* Two triangles meet if an edge of either meets the other. */
TBVHI_NOINLINE bool tbvhi_triangles_meet(double triangles[2][3][3]) {
    unsigned sides[2][3];
    for (unsigned own = 0; own < 2; own++) {
        for (unsigned i = 0; i < 3; i++) sides[own][i] = tbvhi_side_of(triangles[!own], triangles[own][i]);
        if (sides[own][0] & sides[own][1] & sides[own][2]) return false;
    }
    for (unsigned edge = 0; edge < 6; edge++) {
        const unsigned own = edge / 3, from = edge % 3, to = (edge + 1) % 3;
        if (tbvhi_segment_meets(triangles[own][from], triangles[own][to], sides[own][from], sides[own][to],
                                triangles[!own]))
            return true;
    }
    return false;
}

/* Triangles on the edge from a to b overlap if their third vertices are in one plane with it, on the same side. */
static bool tbvhi_is_folded(const double a[3], const double b[3], const double first[3], const double second[3]) {
    for (unsigned axis = 0; axis < 3; axis++) {
        const unsigned side = tbvhi_area_sign(a, b, first, axis);
        if (side) return side == tbvhi_area_sign(a, b, second, axis) && !tbvhi_volume_sign(a, b, first, second);
    }
    return false;
}

/* Whether two triangles have a point in common besides a vertex or an edge that both have. */
static bool tbvhi_neighbours_meet(double triangles[2][3][3]) {
    unsigned shared[2] = {0, 0}; /* a bit for each vertex */
    for (unsigned i = 0; i < 3; i++) {
        for (unsigned k = 0; k < 3; k++) {
            const double *a = triangles[0][i], *b = triangles[1][k];
            const unsigned same = a[0] == b[0] && a[1] == b[1] && a[2] == b[2];
            shared[0] |= same << i;
            shared[1] |= same << k;
        }
    }
    if (!shared[0]) return tbvhi_triangles_meet(triangles);
    if (shared[0] == TBVHI_LANES_XYZ || shared[1] == TBVHI_LANES_XYZ) return shared[0] == shared[1];
    if (shared[0] & (shared[0] - 1)) {
        const unsigned apex = tbvhi_lowest_bit(~shared[0]);
        return tbvhi_is_folded(triangles[0][(apex + 1) % 3], triangles[0][(apex + 2) % 3], triangles[0][apex],
                               triangles[1][tbvhi_lowest_bit(~shared[1])]);
    }
    /* Any more that they have in common stretches from the shared vertex to the opposite edge of one of them. */
    for (unsigned own = 0; own < 2; own++) {
        const unsigned vertex = tbvhi_lowest_bit(shared[own]);
        const double *p = triangles[own][(vertex + 1) % 3], *q = triangles[own][(vertex + 2) % 3];
        double(*other)[3] = triangles[!own];
        if (tbvhi_segment_meets(p, q, tbvhi_side_of(other, p), tbvhi_side_of(other, q), other)) return true;
    }
    return false;
}

/* ---- Two trees in one space, and what it takes to measure the gaps between them in floats ----
 *
 * The gap between two things along any direction is at most their distance. So the directions need no precision, and
 * any affine transform will do. Only the rounding of the gaps must be allowed for, which is each thing's slack. That
 * is kept for each axis, so that the width of a floor does not blur its height.
 *
 * A pairing is made for one box of each tree, its focus. To keep gaps precise far from 0, each tree is measured from an
 * anchor in its focus. To keep their powers in range, the world is scaled to a fixed size. */

/* A tree in the world, which is the space of the query's first tree. */
typedef struct tbvhi_placed_tree {
    const tbvh_bvh *bvh;
    double columns[4][3]; /* of its transform: three axes and the translation */
    uint32_t instance;    /* the path to it, or TBVH_NONE */
    tbvhi_moment moment;
} tbvhi_placed_tree;

/* A point if `w` is 1, and a direction if it is 0. There is one copy of this code, so that a vertex comes out alike in
 * all its triangles. */
TBVHI_NOINLINE void tbvhi_place(const tbvhi_placed_tree *tree, double x, double y, double z, double w, double out[3]) {
    for (unsigned axis = 0; axis < 3; axis++)
        out[axis] = tree->columns[0][axis] * x + tree->columns[1][axis] * y + tree->columns[2][axis] * z +
                    tree->columns[3][axis] * w;
}

/* Places `bvh` within `outer`, by a transform that may be NULL. */
TBVHI_NOINLINE tbvhi_placed_tree tbvhi_place_tree(const tbvhi_placed_tree *outer, const tbvh_bvh *bvh,
                                                  const float *transform, float time) {
    tbvhi_placed_tree tree = *outer;
    tree.bvh = bvh;
    tree.moment = tbvhi_moment_of(bvh, time);
    for (unsigned i = 0; i < 4 && transform; i++)
        tbvhi_place(outer, transform[i], transform[4 + i], transform[8 + i], i == 3, tree.columns[i]);
    return tree;
}

/* What measures one of the two trees. Each number is in all lanes. */
typedef struct tbvhi_ruler {
    tbvhi_f4 anchor[3];
    tbvhi_f4 columns[4][3]; /* from the anchor into the scaled world, whose 0 is the first tree's anchor */
    /* Along each normal of this tree's boxes: the step of its own axis, those of the other tree's three axes, and the
     * way to the other's anchor. */
    tbvhi_f4 own_step[3], other_steps[3][3], other_anchor[3];
    tbvhi_f4 face_slack[3]; /* along each of those normals, besides the share of the boxes' own coordinates */
    /* Along each axis of the world: the slack for each unit of the three coordinates, and that of the anchor itself. */
    tbvhi_f4 slack_rates[3][3], least_slack[3];
    tbvhi_f4 lengths[3]; /* of the axes */
} tbvhi_ruler;

typedef struct tbvhi_pairing {
    tbvhi_placed_tree trees[2];
    tbvhi_ruler rulers[2];
    double scale; /* from the world's lengths to gaps */
} tbvhi_pairing;

/* What both have in focus is scaled to at most this size, whose fourth power fits in a float. */
#define TBVHI_PAIRING_SIZE 1e9
/* A focus counts as this large at least, so that its scaled axes fit in floats. */
#define TBVHI_LEAST_FOCUS_SIZE 1e-20
/* No float overflows by being measured from an anchor within this of 0. */
#define TBVHI_FARTHEST_ANCHOR 1e30f
/* Rounding changes a gap by less than this share of the coordinates that went into it. */
#define TBVHI_GAP_ERROR (2 * TBVHI_PAD)
/* The same for a vertex that is placed in doubles. */
#define TBVHI_PLACING_ERROR (16 * DBL_EPSILON)
/* The terms of a squared length that underflow add up to less than this. */
#define TBVHI_GAP_UNDERFLOW (16 * FLT_MIN)

TBVHI_NOINLINE double tbvhi_length_of(const double vector[3]) { return sqrt(tbvhi_dot(vector, vector)); }

/* The normals of a tree's boxes. Under a shear they are shortened, so that gaps along them still add up by Pythagoras
 * to no more than the distance (Gershgorin). */
static void tbvhi_box_normals(const tbvhi_placed_tree *tree, double normals[3][3]) {
    double cosines = 0;
    for (unsigned i = 0; i < 3; i++) {
        tbvhi_cross(tree->columns[(i + 1) % 3], tree->columns[(i + 2) % 3], normals[i]);
        tbvhi_normalize(normals[i]);
    }
    for (unsigned i = 0; i < 3; i++) cosines += fabs(tbvhi_dot(normals[i], normals[(i + 1) % 3]));
    for (unsigned i = 0; i < 3; i++) tbvhi_scale(normals[i], 1 / sqrt(1 + cosines), normals[i]);
}

TBVHI_NOINLINE tbvhi_f4 tbvhi_scaled_lanes(const tbvhi_pairing *pairing, double length) {
    return tbvhi_f4_splat(tbvhi_saturate(length * pairing->scale));
}

/* `apart` leads from the first tree's anchor to the second's. The focus is within `reach` of this tree's anchor, and
 * `doubt` is what doubles may have lost. */
TBVHI_NOINLINE void tbvhi_make_ruler(tbvhi_pairing *pairing, unsigned own, const double apart[3], const double reach[3],
                                     double doubt) {
    const tbvhi_placed_tree *tree = &pairing->trees[own], *other = &pairing->trees[!own];
    tbvhi_ruler *ruler = &pairing->rulers[own];
    double normals[3][3];
    tbvhi_box_normals(tree, normals);
    for (unsigned i = 0; i < 3; i++) {
        const double *axis = tree->columns[i], shift = own ? apart[i] : 0, across = tbvhi_dot(normals[i], apart);
        /* The other two axes are taken to lie flat in this face, and the slack makes up for what they do not. */
        double tilt = 0;
        for (unsigned k = 0; k < 3; k++) {
            const double step = tbvhi_dot(normals[i], tree->columns[k]);
            if (k == i)
                ruler->own_step[i] = tbvhi_scaled_lanes(pairing, step);
            else
                tilt += fabs(step) * reach[k];
            ruler->columns[i][k] = tbvhi_scaled_lanes(pairing, axis[k]);
            ruler->other_steps[i][k] = tbvhi_scaled_lanes(pairing, tbvhi_dot(normals[i], other->columns[k]));
            ruler->slack_rates[k][i] = tbvhi_scaled_lanes(pairing, TBVHI_GAP_ERROR * fabs(axis[k]));
        }
        ruler->lengths[i] = tbvhi_scaled_lanes(pairing, tbvhi_length_of(axis));
        ruler->other_anchor[i] = tbvhi_scaled_lanes(pairing, own ? -across : across);
        ruler->columns[3][i] = tbvhi_scaled_lanes(pairing, shift);
        ruler->face_slack[i] = tbvhi_scaled_lanes(pairing, TBVHI_GAP_ERROR * fabs(across) + 2 * tilt + doubt);
        ruler->least_slack[i] = tbvhi_scaled_lanes(pairing, TBVHI_GAP_ERROR * fabs(shift) + doubt);
    }
}

/* Completes a pairing that has its trees. An anchor is the point of the focus that is nearest to 0, so no coordinate in
 * there grows by being measured from it. */
TBVHI_NOINLINE void tbvhi_pair_up(tbvhi_pairing *pairing, const tbvh_box focus[2]) {
    double anchors[2][3], reach[2][3], apart[3], size = 0, doubt = 0, all_reach = 0;
    for (unsigned own = 0; own < 2; own++) {
        const tbvhi_placed_tree *tree = &pairing->trees[own];
        /* A triangle that was split reaches beyond its box. */
        const tbvh_box *extent = tbvhi_has_splits(tree->bvh) ? &tree->bvh->block.header->bounds : &focus[own];
        float anchor[3];
        for (unsigned i = 0; i < 3; i++) {
            const double length = tbvhi_length_of(tree->columns[i]);
            const float nearest = tbvhi_clamp_to_box(&focus[own], i, 0.0f);
            anchor[i] = tbvhi_clamp_to_box(extent, i, fabsf(nearest) < TBVHI_FARTHEST_ANCHOR ? nearest : 0.0f);
            pairing->rulers[own].anchor[i] = tbvhi_f4_splat(anchor[i]);
            reach[own][i] = tbvhi_maxd((double)extent->hi[i] - extent->lo[i], TBVHI_LEAST_FOCUS_SIZE);
            all_reach += reach[own][i];
            size += length * reach[own][i];
            doubt += length * (TBVHI_PLACING_ERROR * fabsf(anchor[i]) + 2 * FLT_MIN);
        }
        doubt += TBVHI_PLACING_ERROR * tbvhi_length_of(tree->columns[3]);
        tbvhi_place(tree, anchor[0], anchor[1], anchor[2], 1, anchors[own]);
    }
    tbvhi_subtract(anchors[1], anchors[0], apart);
    size += tbvhi_length_of(apart) + doubt;
    pairing->scale = TBVHI_PAIRING_SIZE / size;
    /* A step that underflows is wrong by less than FLT_MIN for each unit of a coordinate. */
    doubt += TBVHI_PLACING_ERROR * size + FLT_MIN * all_reach / pairing->scale;
    for (unsigned own = 0; own < 2; own++) tbvhi_make_ruler(pairing, own, apart, reach[own], doubt);
}

/* The slack along each axis of the world, of what lies within `reach` of the anchor on each axis of the tree. */
TBVHI_INLINE void tbvhi_slack_within(const tbvhi_ruler *ruler, const tbvhi_f4 reach[3], tbvhi_f4 slack[3]) {
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++)
        slack[axis] = tbvhi_f4_add(tbvhi_f4_dot(ruler->slack_rates[axis], reach), ruler->least_slack[axis]);
}

/* How far a box with these radii reaches along a direction, given the step that each of its axes makes in it. */
TBVHI_INLINE tbvhi_f4 tbvhi_spread(const tbvhi_f4 radii[3], const tbvhi_f4 steps[3]) {
    const tbvhi_f4 sizes[3] = {tbvhi_f4_abs(steps[0]), tbvhi_f4_abs(steps[1]), tbvhi_f4_abs(steps[2])};
    return tbvhi_f4_dot(radii, sizes);
}

/* Four coordinates on one axis, measured from the anchor's. */
TBVHI_INLINE tbvhi_f4 tbvhi_from_anchor(tbvhi_f4 anchor, const float *coordinates) {
    return tbvhi_f4_rounded(tbvhi_f4_sub(tbvhi_f4_load(coordinates), anchor));
}

/* Takes four points, which are measured from the anchor, into the scaled world. */
TBVHI_INLINE void tbvhi_to_scaled_world(const tbvhi_ruler *ruler, const tbvhi_f4 points[3], tbvhi_f4 out[3]) {
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        const tbvhi_f4 row[3] = {ruler->columns[0][axis], ruler->columns[1][axis], ruler->columns[2][axis]};
        out[axis] = tbvhi_f4_add(tbvhi_f4_dot(row, points), ruler->columns[3][axis]);
    }
}

/* Gives four vectors the length 1, or less if they are tiny, and returns the factors that did it. */
TBVHI_INLINE tbvhi_f4 tbvhi_to_directions(tbvhi_f4 vectors[3]) {
    const tbvhi_f4 squared = tbvhi_f4_add(tbvhi_f4_dot(vectors, vectors), tbvhi_f4_splat(TBVHI_GAP_UNDERFLOW));
    const tbvhi_f4 factor = tbvhi_f4_div(tbvhi_f4_splat(1.0f), tbvhi_f4_sqrt(squared));
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) vectors[axis] = tbvhi_f4_mul(vectors[axis], factor);
    return factor;
}

/* Gives the directions from four points to four others, and returns how far those are along them. */
TBVHI_INLINE tbvhi_f4 tbvhi_directions(const tbvhi_f4 from[3], const tbvhi_f4 to[3], tbvhi_f4 directions[3]) {
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) directions[axis] = tbvhi_f4_sub(to[axis], from[axis]);
    const tbvhi_f4 squared = tbvhi_f4_dot(directions, directions);
    return tbvhi_f4_mul(squared, tbvhi_to_directions(directions));
}

/* ---- The branches of two paired trees, and lower bounds on the distances between their boxes ----
 *
 * Gaps are taken along the normals of both trees' boxes and, for distances, along the line between the centres. */

/* Four boxes of one tree, measured from its anchor. A radius is half a side plus the slack of the centre. */
typedef struct tbvhi_four_boxes {
    tbvhi_f4 center[3], radius[3];
} tbvhi_four_boxes;

/* The gaps along the normals of the boxes `own`, less their slack. They are negative where the boxes overlap. */
TBVHI_INLINE void tbvhi_face_gaps(const tbvhi_ruler *ruler, const tbvhi_four_boxes *own, const tbvhi_four_boxes *other,
                                  tbvhi_f4 gaps[3]) {
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        const tbvhi_f4 *steps = ruler->other_steps[i];
        const tbvhi_f4 center = tbvhi_f4_add(tbvhi_f4_dot(steps, other->center), ruler->other_anchor[i]);
        const tbvhi_f4 apart = tbvhi_f4_abs(tbvhi_f4_sub(center, tbvhi_f4_mul(ruler->own_step[i], own->center[i])));
        const tbvhi_f4 radii =
            tbvhi_f4_mad(tbvhi_f4_abs(ruler->own_step[i]), own->radius[i], tbvhi_spread(other->radius, steps));
        gaps[i] = tbvhi_f4_sub(apart, tbvhi_f4_mad(radii, tbvhi_f4_splat(1 + TBVHI_GAP_ERROR), ruler->face_slack[i]));
    }
}

TBVHI_INLINE tbvhi_f4 tbvhi_widest_gap(const tbvhi_f4 gaps[3]) {
    return tbvhi_f4_max(tbvhi_f4_max(gaps[0], gaps[1]), gaps[2]);
}

TBVHI_INLINE tbvhi_f4 tbvhi_squared_gap(const tbvhi_f4 gaps[3]) {
    const tbvhi_f4 zero = tbvhi_f4_splat(0.0f);
    const tbvhi_f4 open[3] = {tbvhi_f4_max(gaps[0], zero), tbvhi_f4_max(gaps[1], zero), tbvhi_f4_max(gaps[2], zero)};
    return tbvhi_f4_dot(open, open);
}

/* The slack of boxes along directions of the world. TBVHI_GAP_ERROR is ample enough for the larger of the centre and
 * the radius to stand in for their sum, which could overflow. */
TBVHI_INLINE tbvhi_f4 tbvhi_box_slack(const tbvhi_ruler *ruler, const tbvhi_four_boxes *boxes,
                                      const tbvhi_f4 directions[3]) {
    tbvhi_f4 reach[3], slack[3];
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++)
        reach[axis] = tbvhi_f4_max(tbvhi_f4_abs(boxes->center[axis]), boxes->radius[axis]);
    tbvhi_slack_within(ruler, reach, slack);
    return tbvhi_spread(slack, directions);
}

/* How far the boxes reach from their centres along directions of the world, with their slack. */
TBVHI_NOINLINE tbvhi_f4 tbvhi_radius_along(const tbvhi_ruler *ruler, const tbvhi_four_boxes *boxes,
                                           const tbvhi_f4 directions[3]) {
    const tbvhi_f4 steps[3] = {tbvhi_f4_dot(ruler->columns[0], directions), tbvhi_f4_dot(ruler->columns[1], directions),
                               tbvhi_f4_dot(ruler->columns[2], directions)};
    return tbvhi_f4_add(tbvhi_spread(boxes->radius, steps), tbvhi_box_slack(ruler, boxes, directions));
}

/* Lower bounds on the distances between boxes `a` and `b` of the two trees. Unless `measures` is set, they are only
 * good for telling whether the boxes are apart. No more is done once all are beyond `limit`. */
TBVHI_INLINE tbvhi_f4 tbvhi_box_gaps(const tbvhi_ruler *a_ruler, const tbvhi_four_boxes *a, const tbvhi_ruler *b_ruler,
                                     const tbvhi_four_boxes *b, float limit, bool measures) {
    tbvhi_f4 a_gaps[3], b_gaps[3];
    tbvhi_face_gaps(a_ruler, a, b, a_gaps);
    tbvhi_face_gaps(b_ruler, b, a, b_gaps);
    tbvhi_f4 gap = tbvhi_f4_max(tbvhi_widest_gap(a_gaps), tbvhi_widest_gap(b_gaps));
    if (measures && tbvhi_f4_less(tbvhi_f4_splat(limit), gap) != TBVHI_LANES_XYZW) {
        tbvhi_f4 from[3], to[3], directions[3];
        tbvhi_to_scaled_world(a_ruler, a->center, from);
        tbvhi_to_scaled_world(b_ruler, b->center, to);
        const tbvhi_f4 apart = tbvhi_directions(from, to, directions);
        const tbvhi_f4 radii =
            tbvhi_f4_add(tbvhi_radius_along(a_ruler, a, directions), tbvhi_radius_along(b_ruler, b, directions));
        const tbvhi_f4 diagonal = tbvhi_f4_sqrt(tbvhi_f4_max(tbvhi_squared_gap(a_gaps), tbvhi_squared_gap(b_gaps)));
        gap = tbvhi_f4_if_less(tbvhi_f4_splat(0.0f), diagonal, diagonal, gap);
        gap = tbvhi_f4_max(gap, tbvhi_f4_sub(apart, radii));
    }
    return gap;
}

/* A node's children, as in tbvhi_four_boxes. */
typedef struct tbvhi_branches {
    float center[3][TBVHI_MAX_WIDTH], radius[3][TBVHI_MAX_WIDTH];
    float size[TBVHI_MAX_WIDTH]; /* the sum of the radii in the scaled world */
    unsigned used;               /* a bit for each that holds anything */
    const tbvhi_node *node;
    tbvhi_node buffer;
} tbvhi_branches;

typedef struct tbvhi_branch {
    const tbvhi_branches *among;
    unsigned child;
} tbvhi_branch;

TBVHI_INLINE tbvhi_branch tbvhi_branch_of(const tbvhi_branches *among, unsigned child) {
    const tbvhi_branch branch = {among, child};
    return branch;
}

TBVHI_INLINE uint32_t tbvhi_branch_link(tbvhi_branch branch) { return branch.among->node->links[branch.child]; }

/* The branch's box as its tree has it. */
TBVHI_NOINLINE tbvh_box tbvhi_focus_on(tbvhi_branch branch) {
    tbvh_box box;
    for (size_t axis = 0; axis < 3; axis++) {
        box.lo[axis] = branch.among->node->planes[2 * axis][branch.child];
        box.hi[axis] = branch.among->node->planes[2 * axis + 1][branch.child];
    }
    return box;
}

/* The branch's box in all lanes. */
TBVHI_INLINE tbvhi_four_boxes tbvhi_branch_box(tbvhi_branch branch) {
    tbvhi_four_boxes box;
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        box.center[axis] = tbvhi_f4_splat(branch.among->center[axis][branch.child]);
        box.radius[axis] = tbvhi_f4_splat(branch.among->radius[axis][branch.child]);
    }
    return box;
}

TBVHI_INLINE float tbvhi_branch_size(tbvhi_branch branch) { return branch.among->size[branch.child]; }

TBVHI_INLINE float tbvhi_size_of_both(const tbvhi_branch branches[2]) {
    return tbvhi_branch_size(branches[0]) + tbvhi_branch_size(branches[1]);
}

TBVHI_NOINLINE void tbvhi_measure_children(const tbvhi_ruler *ruler, const tbvhi_node *node, unsigned width,
                                           tbvhi_branches *children) {
    children->node = node;
    children->used = 0;
    for (unsigned first = 0; first < width; first += 4) {
        tbvhi_f4 radius[3];
        TBVHI_UNROLL
        for (size_t axis = 0; axis < 3; axis++) {
            /* Halving first keeps the widest boxes finite. */
            const tbvhi_f4 lo = tbvhi_f4_rounded(
                tbvhi_f4_scale(tbvhi_from_anchor(ruler->anchor[axis], &node->planes[2 * axis][first]), 0.5f));
            const tbvhi_f4 hi =
                tbvhi_f4_scale(tbvhi_from_anchor(ruler->anchor[axis], &node->planes[2 * axis + 1][first]), 0.5f);
            const tbvhi_f4 center = tbvhi_f4_add(hi, lo), slack = tbvhi_f4_scale(tbvhi_f4_abs(center), TBVHI_GAP_ERROR);
            tbvhi_f4_store(children->center[axis] + first, center);
            radius[axis] = tbvhi_f4_add(tbvhi_f4_rounded(tbvhi_f4_sub(hi, lo)), slack);
            tbvhi_f4_store(children->radius[axis] + first, radius[axis]);
        }
        tbvhi_f4_store(children->size + first, tbvhi_f4_dot(radius, ruler->lengths));
        const unsigned empty =
            tbvhi_f4_less(tbvhi_f4_load(&node->planes[1][first]), tbvhi_f4_load(&node->planes[0][first]));
        children->used |= (empty ^ TBVHI_LANES_XYZW) << first;
    }
}

TBVHI_NOINLINE void tbvhi_open_branch(const tbvhi_pairing *pairing, unsigned own, uint32_t link,
                                      tbvhi_branches *children) {
    const tbvhi_placed_tree *tree = &pairing->trees[own];
    tbvhi_measure_children(&pairing->rulers[own], tbvhi_node_at(tree->bvh, link, tree->moment, &children->buffer),
                           tree->bvh->layout->width, children);
}

/* Makes a branch the only child. */
TBVHI_NOINLINE void tbvhi_lone_branch(const tbvhi_ruler *ruler, const tbvh_box *box, uint32_t link,
                                      tbvhi_branches *lone) {
    for (size_t axis = 0; axis < 3; axis++) {
        tbvhi_f4_store(lone->buffer.planes[2 * axis], tbvhi_f4_splat(box->lo[axis]));
        tbvhi_f4_store(lone->buffer.planes[2 * axis + 1], tbvhi_f4_splat(box->hi[axis]));
    }
    lone->buffer.links[0] = link;
    tbvhi_measure_children(ruler, &lone->buffer, 1, lone);
    lone->used &= 1u;
}

/* Gives the gaps from the children in tree `own` to a branch of the other tree, and returns a bit for each child that
 * is within the limit. */
TBVHI_NOINLINE unsigned tbvhi_branches_within(const tbvhi_pairing *pairing, unsigned own,
                                              const tbvhi_branches *children, tbvhi_branch other, float limit,
                                              bool measures, float *gaps) {
    const tbvhi_four_boxes one = tbvhi_branch_box(other);
    unsigned beyond = 0;
    for (unsigned first = 0; children->used >> first; first += 4) {
        tbvhi_four_boxes four;
        TBVHI_UNROLL
        for (unsigned axis = 0; axis < 3; axis++) {
            four.center[axis] = tbvhi_f4_load(children->center[axis] + first);
            four.radius[axis] = tbvhi_f4_load(children->radius[axis] + first);
        }
        const tbvhi_f4 gap =
            tbvhi_box_gaps(&pairing->rulers[own], &four, &pairing->rulers[!own], &one, limit, measures);
        tbvhi_f4_store(gaps + first, gap);
        beyond |= tbvhi_f4_less(tbvhi_f4_splat(limit), gap) << first;
    }
    return children->used & ~beyond;
}

/* The index of the least of the values in `mask`, which is not 0. */
TBVHI_INLINE unsigned tbvhi_least_of(const float *values, unsigned mask) {
    unsigned least = tbvhi_lowest_bit(mask);
    for (float value = values[least]; (mask &= mask - 1) != 0;) {
        const unsigned next = tbvhi_lowest_bit(mask);
        least += (next - least) * (values[next] < value); /* a branch would be mispredicted */
        value = tbvhi_minf(values[next], value);
    }
    return least;
}

/* ---- A leaf's triangles in the scaled world of a pairing, and lower bounds on the distances to them ---- */

/* Four triangles. A tbvhi_bounds here is a span in each lane, and includes the slack. */
typedef struct tbvhi_four_triangles {
    tbvhi_f4 vertices[3][3], normal[3], slack[3];
    tbvhi_bounds box[3], slab; /* along the axes, and along the normal */
} tbvhi_four_triangles;

typedef struct tbvhi_placed_leaf {
    tbvhi_four_triangles fours[TBVHI_MAX_LEAF / 4];
    tbvhi_triangles triangles;
    double exact[TBVHI_MAX_LEAF][3][3];
    unsigned placed, seen; /* a bit for each triangle that is in `exact`, and for each of those that the query sees */
    uint32_t link;
    tbvhi_triangle_buffer buffer;
} tbvhi_placed_leaf;

TBVHI_INLINE tbvhi_bounds tbvhi_span_of(tbvhi_f4 a, tbvhi_f4 b, tbvhi_f4 c, tbvhi_f4 slack) {
    const tbvhi_f4 values[3] = {a, b, c};
    const tbvhi_bounds span = tbvhi_triangle_bounds(values);
    return tbvhi_bounds_make(tbvhi_f4_sub(span.lo, slack), tbvhi_f4_add(span.hi, slack));
}

TBVHI_NOINLINE tbvhi_bounds tbvhi_span_along(const tbvhi_four_triangles *four, const tbvhi_f4 directions[3]) {
    return tbvhi_span_of(tbvhi_f4_dot(four->vertices[0], directions), tbvhi_f4_dot(four->vertices[1], directions),
                         tbvhi_f4_dot(four->vertices[2], directions), tbvhi_spread(four->slack, directions));
}

TBVHI_INLINE tbvhi_f4 tbvhi_gap_between(tbvhi_bounds a, tbvhi_bounds b) {
    return tbvhi_f4_max(tbvhi_f4_sub(a.lo, b.hi), tbvhi_f4_sub(b.lo, a.hi));
}

/* Completes four triangles that have their vertices and their slack. */
TBVHI_INLINE void tbvhi_bound_four(tbvhi_four_triangles *four) {
    tbvhi_f4 first[3], second[3];
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        const tbvhi_f4 a = four->vertices[0][axis], b = four->vertices[1][axis], c = four->vertices[2][axis];
        four->box[axis] = tbvhi_span_of(a, b, c, four->slack[axis]);
        first[axis] = tbvhi_f4_sub(b, a);
        second[axis] = tbvhi_f4_sub(c, a);
    }
    tbvhi_f4_cross(first, second, four->normal);
    (void)tbvhi_to_directions(four->normal);
    four->slab = tbvhi_span_along(four, four->normal);
}

TBVHI_NOINLINE void tbvhi_place_leaf(const tbvhi_pairing *pairing, unsigned own, uint32_t link,
                                     tbvhi_placed_leaf *leaf) {
    const tbvhi_ruler *ruler = &pairing->rulers[own];
    leaf->link = link;
    leaf->triangles = tbvhi_read_triangles(pairing->trees[own].bvh, link, pairing->trees[own].moment, &leaf->buffer);
    leaf->placed = leaf->seen = 0;
    for (size_t first = 0; first < leaf->triangles.count; first += 4) {
        tbvhi_four_triangles *four = &leaf->fours[first / 4];
        tbvhi_f4 reach[3] = {tbvhi_f4_splat(0.0f), tbvhi_f4_splat(0.0f), tbvhi_f4_splat(0.0f)};
        TBVHI_UNROLL
        for (unsigned vertex = 0; vertex < 3; vertex++) {
            tbvhi_f4 point[3];
            TBVHI_UNROLL
            for (unsigned axis = 0; axis < 3; axis++) {
                point[axis] =
                    tbvhi_from_anchor(ruler->anchor[axis], tbvhi_triangle_row(leaf->triangles, axis, vertex) + first);
                reach[axis] = tbvhi_f4_max(reach[axis], tbvhi_f4_abs(point[axis]));
            }
            tbvhi_to_scaled_world(ruler, point, four->vertices[vertex]);
        }
        tbvhi_slack_within(ruler, reach, four->slack);
        tbvhi_bound_four(four);
    }
}

/* Whether a branch of the other tree is more than `limit` from the plane of each triangle. */
TBVHI_NOINLINE bool tbvhi_planes_rule_out(const tbvhi_placed_leaf *leaf, const tbvhi_ruler *ruler, tbvhi_branch branch,
                                          float limit) {
    const tbvhi_four_boxes box = tbvhi_branch_box(branch);
    tbvhi_f4 center[3];
    tbvhi_to_scaled_world(ruler, box.center, center);
    unsigned within = (1u << leaf->triangles.count) - 1;
    for (unsigned first = 0; first < leaf->triangles.count; first += 4) {
        const tbvhi_four_triangles *four = &leaf->fours[first / 4];
        const tbvhi_f4 middle = tbvhi_f4_dot(center, four->normal);
        const tbvhi_f4 radius = tbvhi_radius_along(ruler, &box, four->normal);
        const tbvhi_f4 gap = tbvhi_f4_sub(tbvhi_gap_between(tbvhi_bounds_make(middle, middle), four->slab), radius);
        within &= ~(tbvhi_f4_less(tbvhi_f4_splat(limit), gap) << first);
    }
    return !within;
}

TBVHI_INLINE tbvhi_f4 tbvhi_splat_lane(const tbvhi_f4 *values, size_t lane) {
    float value;
    memcpy(&value, (const char *)values + lane * sizeof value, sizeof value);
    return tbvhi_f4_splat(value);
}

TBVHI_INLINE tbvhi_bounds tbvhi_splat_span(const tbvhi_bounds *spans, size_t lane) {
    return tbvhi_bounds_make(tbvhi_splat_lane(&spans->lo, lane), tbvhi_splat_lane(&spans->hi, lane));
}

/* Each of these two puts a part of one triangle in all lanes. Most triangles need only the first. */
TBVHI_INLINE void tbvhi_splat_box(const tbvhi_four_triangles *four, size_t lane, tbvhi_four_triangles *one) {
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) one->box[axis] = tbvhi_splat_span(&four->box[axis], lane);
}

TBVHI_INLINE void tbvhi_splat_rest(const tbvhi_four_triangles *four, size_t lane, tbvhi_four_triangles *one) {
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        TBVHI_UNROLL
        for (unsigned i = 0; i < 3; i++) one->vertices[i][axis] = tbvhi_splat_lane(&four->vertices[i][axis], lane);
        one->normal[axis] = tbvhi_splat_lane(&four->normal[axis], lane);
        one->slack[axis] = tbvhi_splat_lane(&four->slack[axis], lane);
    }
    one->slab = tbvhi_splat_span(&four->slab, lane);
}

TBVHI_INLINE tbvhi_f4 tbvhi_gaps_along_axes(const tbvhi_four_triangles *a, const tbvhi_four_triangles *b) {
    const tbvhi_f4 gaps[3] = {tbvhi_gap_between(a->box[0], b->box[0]), tbvhi_gap_between(a->box[1], b->box[1]),
                              tbvhi_gap_between(a->box[2], b->box[2])};
    return tbvhi_widest_gap(gaps);
}

TBVHI_INLINE tbvhi_f4 tbvhi_gaps_along_normals(const tbvhi_four_triangles *a, const tbvhi_four_triangles *b) {
    return tbvhi_f4_max(tbvhi_gap_between(a->slab, tbvhi_span_along(b, a->normal)),
                        tbvhi_gap_between(b->slab, tbvhi_span_along(a, b->normal)));
}

/* Along the lines between the centres of the triangles' boxes. */
TBVHI_INLINE tbvhi_f4 tbvhi_gaps_head_on(const tbvhi_four_triangles *a, const tbvhi_four_triangles *b) {
    tbvhi_f4 from[3], to[3], directions[3];
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        from[axis] = tbvhi_f4_add(a->box[axis].lo, a->box[axis].hi);
        to[axis] = tbvhi_f4_add(b->box[axis].lo, b->box[axis].hi);
    }
    (void)tbvhi_directions(from, to, directions);
    return tbvhi_f4_sub(tbvhi_span_along(b, directions).lo, tbvhi_span_along(a, directions).hi);
}

/* ---- Ruling out neighbours within one mesh ----
 *
 * No gap separates triangles that share a vertex, and they are most of the pairs in a mesh. Seen along an axis, though,
 * the first lies in a strip between any of its edges and the opposite vertex. If the second is surely on one side of
 * that strip, except for vertices of both that are on its border there, the two have nothing else in common.
 *
 * This uses the floats of the mesh itself, so that shared vertices are equal and errors follow the triangles' sizes. */

/* Bounds on twice the area from one point to the next and on to a third, which is positive if that is to the left. */
TBVHI_INLINE tbvhi_bounds tbvhi_area_bounds(const tbvhi_f4 from[2], const tbvhi_f4 to[2], const tbvhi_f4 point[2]) {
    const tbvhi_f4 plus = tbvhi_f4_mul(tbvhi_f4_sub(to[0], from[0]), tbvhi_f4_sub(point[1], from[1]));
    const tbvhi_f4 minus = tbvhi_f4_mul(tbvhi_f4_sub(to[1], from[1]), tbvhi_f4_sub(point[0], from[0]));
    const tbvhi_f4 size = tbvhi_f4_add(tbvhi_f4_abs(plus), tbvhi_f4_abs(minus)), area = tbvhi_f4_sub(plus, minus);
    const tbvhi_f4 error = tbvhi_f4_mad(size, tbvhi_f4_splat(TBVHI_PAD), tbvhi_f4_splat(FLT_MIN));
    return tbvhi_bounds_make(tbvhi_f4_sub(area, error), tbvhi_f4_add(area, error));
}

TBVHI_INLINE unsigned tbvhi_equal_points(const tbvhi_f4 a[3], const tbvhi_f4 b[3]) {
    tbvhi_f4 most = tbvhi_f4_abs(tbvhi_f4_sub(a[0], b[0]));
    most = tbvhi_f4_max(most,
                        tbvhi_f4_max(tbvhi_f4_abs(tbvhi_f4_sub(a[1], b[1])), tbvhi_f4_abs(tbvhi_f4_sub(a[2], b[2]))));
    return tbvhi_f4_less(tbvhi_f4_splat(0.0f), most) ^ TBVHI_LANES_XYZW;
}

/* A bit for each of four triangles, from `first` on, that shares at most a vertex or an edge with the one in `lane`.
 * A pair that is in any doubt gets no bit. */
TBVHI_NOINLINE unsigned tbvhi_mere_neighbours(const tbvhi_placed_leaf *leaf, size_t lane, tbvhi_triangles others,
                                              size_t first) {
    float normal[3];
    for (unsigned axis = 0; axis < 3; axis++)
        normal[axis] = tbvhi_f4_lane(tbvhi_splat_lane(&leaf->fours[lane / 4].normal[axis], lane % 4), 0);
    /* The axes are put in such an order that the triangle faces the last, and runs anticlockwise. */
    unsigned facing = fabsf(normal[1]) > fabsf(normal[0]);
    facing = fabsf(normal[2]) > fabsf(normal[facing]) ? 2 : facing;
    const unsigned turn = 1 + (normal[facing] < 0.0f), axes[3] = {(facing + turn) % 3, (facing + 2 * turn) % 3, facing};
    tbvhi_f4 corners[3][3];
    TBVHI_UNROLL
    for (unsigned i = 0; i < 9; i++)
        corners[i / 3][i % 3] = tbvhi_f4_splat(tbvhi_triangle_row(leaf->triangles, axes[i % 3], i / 3)[lane]);
    const tbvhi_f4 zero = tbvhi_f4_splat(0.0f);
    const tbvhi_bounds whole = tbvhi_area_bounds(corners[0], corners[1], corners[2]);
    unsigned before_edge[3], past_corner[3];
    for (unsigned i = 0; i < 3; i++) before_edge[i] = past_corner[i] = tbvhi_f4_less(zero, whole.lo);
    for (unsigned vertex = 0; vertex < 3; vertex++) {
        tbvhi_f4 point[3];
        unsigned shared[3];
        TBVHI_UNROLL
        for (unsigned i = 0; i < 3; i++) point[i] = tbvhi_f4_load(tbvhi_triangle_row(others, axes[i], vertex) + first);
        TBVHI_UNROLL
        for (unsigned i = 0; i < 3; i++) shared[i] = tbvhi_equal_points(point, corners[i]);
        TBVHI_UNROLL
        for (unsigned i = 0; i < 3; i++) {
            const unsigned from = (i + 1) % 3, to = (i + 2) % 3;
            const tbvhi_bounds area = tbvhi_area_bounds(corners[from], corners[to], point);
            before_edge[i] &= tbvhi_f4_less(area.hi, zero) | shared[from] | shared[to];
            past_corner[i] &= tbvhi_f4_less(whole.hi, area.lo) | shared[i];
        }
    }
    return before_edge[0] | before_edge[1] | before_edge[2] | past_corner[0] | past_corner[1] | past_corner[2];
}

/* ---- A search for pairs of triangles, and the pairs that two leaves give it ---- */

typedef struct tbvhi_pair_search tbvhi_pair_search;

/* Judges two triangles, which are given in the world. */
typedef void tbvhi_pair_judge(tbvhi_pair_search *search, tbvh_pair pair, double triangles[2][3][3]);

struct tbvhi_pair_search {
    tbvhi_pair_judge *judge;
    double limit;     /* the distance beyond which no pair is wanted */
    bool measures;    /* whether that can be above 0 */
    bool is_one_tree; /* whether a tree is searched against itself */
    bool is_done;
    double way[3]; /* the direction between the nearest points so far, or 0 */
    const tbvh_query *query;
    tbvhi_rules rules;
};

static bool tbvhi_passes_pair_filter(const tbvhi_pair_search *search, const tbvh_pair *pair) {
    const tbvh_query *query = search->query;
    return !query || !query->pair_filter || query->pair_filter(query->user, pair);
}

TBVHI_INLINE float tbvhi_gap_limit(const tbvhi_pair_search *search, const tbvhi_pairing *pairing) {
    return (float)tbvhi_mind(search->limit * pairing->scale, FLT_MAX);
}

/* Places a triangle in doubles, once, and returns whether the query sees it. A build has zeroed the static triangles
 * that have no area, so one test finds both those and the moving ones. */
TBVHI_NOINLINE bool tbvhi_place_exactly(const tbvhi_pair_search *search, const tbvhi_placed_tree *tree,
                                        tbvhi_placed_leaf *leaf, unsigned lane) {
    if (leaf->placed >> lane & 1u) return leaf->seen >> lane & 1u;
    tbvhi_f4 vertices[3];
    for (unsigned vertex = 0; vertex < 3; vertex++) {
        const float x = tbvhi_triangle_row(leaf->triangles, 0, vertex)[lane],
                    y = tbvhi_triangle_row(leaf->triangles, 1, vertex)[lane],
                    z = tbvhi_triangle_row(leaf->triangles, 2, vertex)[lane];
        vertices[vertex] = tbvhi_f4_set(x, y, z, 0.0f);
        tbvhi_place(tree, x, y, z, 1, leaf->exact[lane][vertex]);
    }
    const bool seen = tbvhi_has_area(vertices) &&
                      tbvhi_is_seen(&search->rules, tree->bvh, tbvhi_triangle_prim(leaf->triangles, lane));
    leaf->placed |= 1u << lane;
    leaf->seen |= (unsigned)seen << lane;
    return seen;
}

/* The key of two triangles is their gap, above the two lanes. */
#define TBVHI_LANE_PAIR_BITS (2 * TBVHI_LEAF_COUNT_BITS)

/* Gives the keys of the pairs that floats cannot rule out, and returns their number. A leaf against itself gives each
 * pair one way round. */
TBVHI_NOINLINE unsigned tbvhi_pairs_within(tbvhi_placed_leaf *const leaves[2], bool is_one_mesh, bool is_one_leaf,
                                           float limit, bool measures, uint32_t *keys) {
    unsigned count = 0;
    for (unsigned lane = 0; lane < leaves[0]->triangles.count; lane++) {
        const unsigned others = (1u << (is_one_leaf ? lane : leaves[1]->triangles.count)) - 1;
        tbvhi_four_triangles one;
        tbvhi_splat_box(&leaves[0]->fours[lane / 4], lane % 4, &one);
        for (unsigned first = 0; others >> first; first += 4) {
            const tbvhi_four_triangles *four = &leaves[1]->fours[first / 4];
            tbvhi_f4 gap = tbvhi_gaps_along_axes(&one, four);
            unsigned within = (others >> first) & (tbvhi_f4_less(tbvhi_f4_splat(limit), gap) ^ TBVHI_LANES_XYZW);
            if (within && is_one_mesh) within &= ~tbvhi_mere_neighbours(leaves[0], lane, leaves[1]->triangles, first);
            if (!within) continue;
            tbvhi_splat_rest(&leaves[0]->fours[lane / 4], lane % 4, &one);
            gap = tbvhi_f4_max(gap, tbvhi_gaps_along_normals(&one, four));
            if (measures && (within & ~tbvhi_f4_less(tbvhi_f4_splat(limit), gap)))
                gap = tbvhi_f4_max(gap, tbvhi_gaps_head_on(&one, four));
            for (within &= ~tbvhi_f4_less(tbvhi_f4_splat(limit), gap); within; within &= within - 1) {
                const unsigned other = tbvhi_lowest_bit(within);
                keys[count++] = tbvhi_key(tbvhi_maxf(tbvhi_f4_lane(gap, other), 0.0f),
                                          lane * TBVHI_MAX_LEAF + first + other, TBVHI_LANE_PAIR_BITS);
            }
        }
    }
    return count;
}

/* Gives the judge the pairs of two leaves. A search that measures takes the nearest first. */
TBVHI_NOINLINE void tbvhi_pair_leaves(tbvhi_pair_search *search, const tbvhi_pairing *pairing,
                                      tbvhi_placed_leaf *const leaves[2], bool is_one_leaf) {
    uint32_t keys[TBVHI_MAX_LEAF * TBVHI_MAX_LEAF];
    const bool is_one_mesh = search->is_one_tree && pairing->trees[0].instance == pairing->trees[1].instance;
    unsigned count =
        tbvhi_pairs_within(leaves, is_one_mesh, is_one_leaf, tbvhi_gap_limit(search, pairing), search->measures, keys);
    while (count > 0 && !search->is_done) {
        unsigned next = 0;
        for (unsigned i = 1; i < count && search->measures; i++) next = keys[i] < keys[next] ? i : next;
        if (tbvhi_key_value(keys[next], TBVHI_LANE_PAIR_BITS) > tbvhi_gap_limit(search, pairing)) return;
        const unsigned lanes = tbvhi_key_index(keys[next], TBVHI_LANE_PAIR_BITS);
        const unsigned first = lanes / TBVHI_MAX_LEAF, second = lanes % TBVHI_MAX_LEAF;
        keys[next] = keys[--count];
        if (!tbvhi_place_exactly(search, &pairing->trees[0], leaves[0], first) ||
            !tbvhi_place_exactly(search, &pairing->trees[1], leaves[1], second))
            continue;
        const tbvh_pair pair = {{tbvhi_triangle_prim(leaves[0]->triangles, first), pairing->trees[0].instance},
                                {tbvhi_triangle_prim(leaves[1]->triangles, second), pairing->trees[1].instance}};
        double triangles[2][3][3];
        memcpy(triangles[0], leaves[0]->exact[first], sizeof triangles[0]);
        memcpy(triangles[1], leaves[1]->exact[second], sizeof triangles[1]);
        search->judge(search, pair, triangles);
    }
}

/* ---- How far the triangles of a branch reach in one direction ----
 *
 * Around the nearest points of two smooth surfaces, boxes stick out by more than the surfaces fall away. So n boxes of
 * each tree are in doubt, and n^2 pairs. The heights of the triangles themselves, along the way from one branch to the
 * other, take only those n boxes to find and rule out nearly all the pairs at once. */

/* A direction of the world that counts as up, as one tree sees it. */
typedef struct tbvhi_slope {
    tbvhi_f4 rises[3], slack_rates[3]; /* of a step along each axis */
    const tbvhi_placed_tree *tree;
    const tbvhi_f4 *anchor;
    size_t top_rows[3]; /* of a node's planes */
    float ceiling;      /* above which the height is of no interest */
    bool has_splits;
} tbvhi_slope;

/* The heights of four points above the anchor. Those that may be outside the branch's box need slack of their own. */
TBVHI_INLINE tbvhi_f4 tbvhi_heights_of(const tbvhi_slope *slope, const float *x, const float *y, const float *z,
                                       bool may_be_outside) {
    const tbvhi_f4 points[3] = {tbvhi_from_anchor(slope->anchor[0], x), tbvhi_from_anchor(slope->anchor[1], y),
                                tbvhi_from_anchor(slope->anchor[2], z)};
    const tbvhi_f4 heights = tbvhi_f4_dot(points, slope->rises);
    return may_be_outside ? tbvhi_f4_add(heights, tbvhi_spread(slope->slack_rates, points)) : heights;
}

/* A leaf's rows for one axis are adjacent, so its vertices are one run. The last four may overlap those before. */
TBVHI_NOINLINE float tbvhi_leaf_height(const tbvhi_slope *slope, uint32_t link, float least) {
    tbvhi_triangle_buffer buffer;
    const tbvhi_triangles leaf = tbvhi_read_triangles(slope->tree->bvh, link, slope->tree->moment, &buffer);
    const size_t count = 3 * leaf.count;
    tbvhi_f4 highest = tbvhi_f4_splat(least);
    for (size_t next = 0; next < count; next += 4) {
        const float *x = leaf.rows + (next > 0 && next + 4 > count ? count - 4 : next);
        highest = tbvhi_f4_max(highest, tbvhi_heights_of(slope, x, x + count, x + 2 * count, slope->has_splits));
    }
    return tbvhi_maxf(tbvhi_f4_lane(tbvhi_f4_largest(highest), 0), count < 4 ? least : tbvhi_f4_lane(highest, 3));
}

/* The height of a branch, or `least` if that is more. It stops once it is above the ceiling. */
TBVHI_NOINLINE float tbvhi_branch_height(const tbvhi_slope *slope, uint32_t link, float least) {
    if (tbvhi_is_leaf(link)) return tbvhi_leaf_height(slope, link, least);
    tbvhi_node buffer;
    const tbvhi_node *node = tbvhi_node_at(slope->tree->bvh, link, slope->tree->moment, &buffer);
    const size_t *rows = slope->top_rows;
    float depths[TBVHI_MAX_WIDTH]; /* of the boxes' tops, so that the highest is the least */
    unsigned higher = 0;
    for (unsigned first = 0; first < slope->tree->bvh->layout->width; first += 4) {
        const tbvhi_f4 tops = tbvhi_heights_of(slope, &node->planes[rows[0]][first], &node->planes[rows[1]][first],
                                               &node->planes[rows[2]][first], false);
        tbvhi_f4_store(depths + first, tbvhi_f4_scale(tops, -1.0f));
        higher |= tbvhi_f4_less(tbvhi_f4_splat(least), tops) << first;
    }
    while (higher && least <= slope->ceiling) {
        const unsigned child = tbvhi_least_of(depths, higher);
        if (-depths[child] <= least) break;
        higher ^= 1u << child;
        /* A triangle that was split reaches beyond its box. */
        least = tbvhi_minf(tbvhi_branch_height(slope, node->links[child], least), -depths[child]);
    }
    return least;
}

/* Up to the first of these sizes, in units of the limit, two branches face each other along the line between their
 * centres. Up to the second, they are likely to do so as the nearest points so far do. Beyond it, heights seldom pay.
 */
#define TBVHI_FACING_SIZE 3.0f
#define TBVHI_MOST_SIZE_FOR_HEIGHTS 30.0f

/* Whether heights show two branches to be more than `limit` apart. `way` is the direction of the nearest points. */
TBVHI_NOINLINE bool tbvhi_heights_rule_out(const tbvhi_pairing *pairing, const tbvhi_branch branches[2], float limit,
                                           const double way[3]) {
    const tbvhi_ruler *rulers = pairing->rulers;
    const float size = tbvhi_size_of_both(branches);
    if (limit > TBVHI_PAIRING_SIZE || size > TBVHI_MOST_SIZE_FOR_HEIGHTS * limit ||
        pairing->trees[0].bvh->kind != TBVH_KIND_TRIANGLES || pairing->trees[1].bvh->kind != TBVH_KIND_TRIANGLES)
        return false;
    tbvhi_four_boxes boxes[2];
    tbvhi_f4 centers[2][3], up[3];
    for (unsigned own = 0; own < 2; own++) {
        boxes[own] = tbvhi_branch_box(branches[own]);
        tbvhi_to_scaled_world(&rulers[own], boxes[own].center, centers[own]);
    }
    (void)tbvhi_directions(centers[0], centers[1], up);
    for (unsigned axis = 0; axis < 3 && size > TBVHI_FACING_SIZE * limit; axis++)
        up[axis] = tbvhi_f4_splat((float)way[axis]);
    /* Each tree's up is towards the other. */
    tbvhi_slope slopes[2];
    tbvhi_f4 slack = tbvhi_f4_splat(0.0f);
    for (unsigned own = 0; own < 2; own++) {
        slopes[own].tree = &pairing->trees[own];
        slopes[own].anchor = rulers[own].anchor;
        slopes[own].has_splits = tbvhi_has_splits(pairing->trees[own].bvh);
        slack = tbvhi_f4_add(slack, tbvhi_box_slack(&rulers[own], &boxes[own], up));
        for (size_t axis = 0; axis < 3; axis++) {
            slopes[own].rises[axis] = tbvhi_f4_scale(tbvhi_f4_dot(rulers[own].columns[axis], up), own ? -1.0f : 1.0f);
            slopes[own].slack_rates[axis] = tbvhi_f4_scale(rulers[own].lengths[axis], TBVHI_GAP_ERROR);
            slopes[own].top_rows[axis] = 2 * axis + (tbvhi_f4_lane(slopes[own].rises[axis], 0) > 0.0f);
        }
    }
    /* The two heights together must fit in `room`. The second is at most the top of its box, and seldom below the
     * middle. */
    const float room = tbvhi_f4_lane(tbvhi_f4_sub(tbvhi_f4_dot(rulers[1].columns[3], up), slack), 0) - limit;
    const float radius = tbvhi_f4_lane(tbvhi_spread(boxes[1].radius, slopes[1].rises), 0);
    slopes[0].ceiling = room - tbvhi_f4_lane(tbvhi_f4_dot(slopes[1].rises, boxes[1].center), 0);
    const float first = tbvhi_branch_height(&slopes[0], tbvhi_branch_link(branches[0]), slopes[0].ceiling - radius);
    if (!(first <= slopes[0].ceiling)) return false;
    slopes[1].ceiling = room - first;
    return tbvhi_branch_height(&slopes[1], tbvhi_branch_link(branches[1]), slopes[1].ceiling) <= slopes[1].ceiling;
}

/* ---- A walk through two trees at once ----
 *
 * Each step has a branch of either tree. It opens the larger, and goes on with those of its children that are within
 * the search's limit of the other. Entering an instance makes a new pairing, and so does coming to branches that are
 * far smaller than the focus: the slack then follows what is being compared, whatever else the trees hold. */

typedef struct tbvhi_pair_walk {
    tbvhi_pair_search *search;
    tbvhi_placed_leaf *leaves; /* the latest of each tree, which the next step often needs again */
    tbvhi_pairing pairing;
    tbvhi_branches focus[2]; /* each has one child */
    float least_size;        /* of two branches together, below which they get a pairing of their own */
} tbvhi_pair_walk;

/* Branches get their own pairing at this share of the focus, where the slack has grown to about 2% of their size. */
#define TBVHI_REFOCUS_SHARE 1e-4f

/* All the walks of a search share the two leaves, which hold for one pairing only. */
TBVHI_INLINE void tbvhi_forget_leaves(const tbvhi_pair_walk *walk) {
    walk->leaves[0].link = walk->leaves[1].link = TBVHI_DONE;
}

TBVHI_INLINE tbvhi_placed_leaf *tbvhi_leaf_of(const tbvhi_pair_walk *walk, unsigned own, uint32_t link) {
    if (walk->leaves[own].link != link) tbvhi_place_leaf(&walk->pairing, own, link, &walk->leaves[own]);
    return &walk->leaves[own];
}

static void tbvhi_visit_leaves(const tbvhi_pair_walk *walk, uint32_t first, uint32_t second, bool is_one_leaf) {
    tbvhi_placed_leaf *const leaves[2] = {tbvhi_leaf_of(walk, 0, first), tbvhi_leaf_of(walk, 1, second)};
    tbvhi_pair_leaves(walk->search, &walk->pairing, leaves, is_one_leaf);
}

/* Replaces a scene by the tree of its instance in a leaf. False if the query does not see that. */
TBVHI_NOINLINE bool tbvhi_enter_instance(const tbvhi_rules *rules, tbvhi_placed_tree *tree, uint32_t link) {
    const tbvhi_instance_slot *slot = tbvhi_instance_at(tree->bvh, tbvhi_leaf_first(link));
    if (!(slot->mask & rules->mask)) return false;
    const tbvhi_instance_slot now = tbvhi_instance_when(tree->bvh, slot, rules->time);
    *tree = tbvhi_place_tree(tree, tbvhi_blas_of(tree->bvh, slot), now.transform, rules->time);
    tree->instance = tbvhi_extend_path(tree->instance, slot);
    return tree->bvh->kind == TBVH_KIND_TRIANGLES || tree->bvh->kind == TBVH_KIND_INSTANCES;
}

/* Completes a walk that has its search, its leaves and its trees. A branch with a NULL `among` is its tree's
 * root. They are replaced by the same branches as this walk measures them. False if either is empty. */
TBVHI_NOINLINE bool tbvhi_focus_walk(tbvhi_pair_walk *walk, tbvhi_branch branches[2]) {
    tbvh_box boxes[2];
    for (unsigned own = 0; own < 2; own++)
        boxes[own] =
            branches[own].among ? tbvhi_focus_on(branches[own]) : walk->pairing.trees[own].bvh->block.header->bounds;
    tbvhi_forget_leaves(walk);
    tbvhi_pair_up(&walk->pairing, boxes);
    for (unsigned own = 0; own < 2; own++) {
        const uint32_t link = branches[own].among ? tbvhi_branch_link(branches[own]) : 0;
        tbvhi_lone_branch(&walk->pairing.rulers[own], &boxes[own], link, &walk->focus[own]);
        branches[own] = tbvhi_branch_of(&walk->focus[own], 0);
    }
    walk->least_size = TBVHI_REFOCUS_SHARE * tbvhi_size_of_both(branches);
    return walk->focus[0].used && walk->focus[1].used;
}

TBVHI_INLINE void tbvhi_inherit_walk(tbvhi_pair_walk *walk, const tbvhi_pair_walk *outer) {
    walk->search = outer->search;
    walk->leaves = outer->leaves;
    memcpy(walk->pairing.trees, outer->pairing.trees, sizeof walk->pairing.trees);
}

TBVHI_NOINLINE void tbvhi_visit_branches(const tbvhi_pair_walk *walk, const tbvhi_branch branches[2]);

/* Goes on in a pairing of these branches. That of the tree `entered` is an instance, unless this is TBVH_NONE. */
TBVHI_NOINLINE void tbvhi_visit_anew(const tbvhi_pair_walk *outer, const tbvhi_branch branches[2], uint32_t entered) {
    tbvhi_pair_walk walk;
    tbvhi_branch inner[2] = {branches[0], branches[1]};
    tbvhi_inherit_walk(&walk, outer);
    if (entered != TBVH_NONE) {
        if (!tbvhi_enter_instance(&walk.search->rules, &walk.pairing.trees[entered], tbvhi_branch_link(inner[entered])))
            return;
        inner[entered].among = NULL;
    }
    if (tbvhi_focus_walk(&walk, inner)) tbvhi_visit_branches(&walk, inner);
    tbvhi_forget_leaves(outer);
}

/* Visits those of the children in `mask` that are within the limit of `other`. A search that measures takes the nearest
 * first, as each may lower the limit. */
TBVHI_NOINLINE void tbvhi_visit_children(const tbvhi_pair_walk *walk, unsigned own, const tbvhi_branches *children,
                                         unsigned mask, tbvhi_branch other) {
    const tbvhi_pair_search *search = walk->search;
    const tbvhi_pairing *pairing = &walk->pairing;
    float gaps[TBVHI_MAX_WIDTH];
    mask &=
        tbvhi_branches_within(pairing, own, children, other, tbvhi_gap_limit(search, pairing), search->measures, gaps);
    while (mask && !search->is_done) {
        const unsigned child = search->measures ? tbvhi_least_of(gaps, mask) : tbvhi_lowest_bit(mask);
        if (search->measures && gaps[child] > tbvhi_gap_limit(search, pairing)) return;
        mask ^= 1u << child;
        const tbvhi_branch branch = tbvhi_branch_of(children, child);
        const tbvhi_branch branches[2] = {own ? other : branch, own ? branch : other};
        if (tbvhi_size_of_both(branches) < walk->least_size)
            tbvhi_visit_anew(walk, branches, TBVH_NONE);
        else
            tbvhi_visit_branches(walk, branches);
    }
}

TBVHI_INLINE bool tbvhi_holds_triangles(const tbvhi_pairing *pairing, unsigned own, uint32_t link) {
    return tbvhi_is_leaf(link) && pairing->trees[own].bvh->kind == TBVH_KIND_TRIANGLES;
}

TBVHI_NOINLINE void tbvhi_visit_branches(const tbvhi_pair_walk *walk, const tbvhi_branch branches[2]) {
    const tbvhi_pair_search *search = walk->search;
    const tbvhi_pairing *pairing = &walk->pairing;
    const uint32_t links[2] = {tbvhi_branch_link(branches[0]), tbvhi_branch_link(branches[1])};
    if (search->measures && tbvhi_heights_rule_out(pairing, branches, tbvhi_gap_limit(search, pairing), search->way))
        return;
    unsigned own = tbvhi_branch_size(branches[1]) > tbvhi_branch_size(branches[0]);
    if (tbvhi_holds_triangles(pairing, own, links[own])) {
        own = !own;
        if (tbvhi_holds_triangles(pairing, own, links[own])) {
            tbvhi_visit_leaves(walk, links[0], links[1], false);
            return;
        }
        /* The larger cannot be opened. Its box may hold much of the other tree that its planes miss. */
        if (tbvhi_planes_rule_out(tbvhi_leaf_of(walk, !own, links[!own]), &pairing->rulers[own], branches[own],
                                  tbvhi_gap_limit(search, pairing)))
            return;
    }
    if (tbvhi_is_leaf(links[own])) {
        tbvhi_visit_anew(walk, branches, own);
        return;
    }
    tbvhi_branches children;
    tbvhi_open_branch(pairing, own, links[own], &children);
    tbvhi_visit_children(walk, own, &children, TBVHI_ALL_CHILDREN, branches[!own]);
}

/* Checks the arguments, and completes a search that has its judge, its limit, `measures` and `is_one_tree`. */
static tbvh_status tbvhi_begin_search(tbvhi_pair_search *search, const tbvh_bvh *first, const tbvh_bvh *second,
                                      const float *transform, const tbvh_query *query) {
    tbvhi_instance_slot slot;
    double condition;
    search->is_done = false;
    memset(search->way, 0, sizeof search->way);
    search->query = query;
    search->rules = tbvhi_rules_for(query, NULL, 0);
    if (transform && !tbvhi_invert(transform, &slot, &condition)) return TBVH_ERROR_TRANSFORM;
    const bool is_supported = tbvhi_sees_only_triangles(first, search->rules.mask) &&
                              tbvhi_sees_only_triangles(second, search->rules.mask) && !(query && query->skips);
    return is_supported ? TBVH_OK : TBVH_ERROR_UNSUPPORTED;
}

/* Starts a walk in the space of the first tree. `instance` is the path to both. False if either is empty. */
TBVHI_NOINLINE bool tbvhi_begin_walk(tbvhi_pair_walk *walk, const tbvh_bvh *first, const tbvh_bvh *second,
                                     const float *transform, uint32_t instance) {
    const tbvhi_placed_tree world = {NULL, {{1, 0, 0}, {0, 1, 0}, {0, 0, 1}, {0, 0, 0}}, instance, {0, 0.0f}};
    walk->pairing.trees[0] = tbvhi_place_tree(&world, first, NULL, walk->search->rules.time);
    walk->pairing.trees[1] = tbvhi_place_tree(&world, second, transform, walk->search->rules.time);
    tbvhi_branch roots[2] = {{NULL, 0}, {NULL, 0}};
    return tbvhi_focus_walk(walk, roots);
}

static void tbvhi_search_two_trees(tbvhi_pair_search *search, const tbvh_bvh *first, const tbvh_bvh *second,
                                   const float *transform) {
    tbvhi_placed_leaf leaves[2];
    tbvhi_pair_walk walk;
    walk.search = search;
    walk.leaves = leaves;
    if (tbvhi_begin_walk(&walk, first, second, transform, TBVH_NONE))
        tbvhi_visit_children(&walk, 0, &walk.focus[0], 1, tbvhi_branch_of(&walk.focus[1], 0));
}

/* ---- The pairs of triangles that have a point in common ---- */

#define TBVHI_CLEAN_TREE_BITS 8

typedef struct tbvhi_collisions {
    tbvhi_pair_search search; /* first, so that the judge can cast it */
    tbvhi_results pairs;
    tbvh_pair first_pairs[TBVHI_FIRST_RESULTS];
    size_t contacts; /* before the filter */
    /* Trees that do not touch themselves, by a hash of their addresses. Their other instances need no test. */
    const tbvh_bvh *clean_trees[1u << TBVHI_CLEAN_TREE_BITS];
} tbvhi_collisions;

TBVHI_INLINE uint64_t tbvhi_rank_of(tbvh_overlap triangle) { return tbvhi_tie_rank(triangle.instance, triangle.prim); }

static int tbvhi_compare_pairs(const void *a, const void *b) {
    const tbvh_pair *p = (const tbvh_pair *)a, *q = (const tbvh_pair *)b;
    const bool same_first = tbvhi_rank_of(p->first) == tbvhi_rank_of(q->first);
    const uint64_t x = tbvhi_rank_of(same_first ? p->second : p->first),
                   y = tbvhi_rank_of(same_first ? q->second : q->first);
    return (x > y) - (x < y);
}

/* A list that cannot grow is only a counter. */
TBVHI_INLINE bool tbvhi_ran_out(const tbvhi_results *pairs) { return pairs->grows_from && pairs->count > pairs->room; }

static void tbvhi_judge_collision(tbvhi_pair_search *search, tbvh_pair pair, double triangles[2][3][3]) {
    tbvhi_collisions *found = (tbvhi_collisions *)search;
    const bool is_one_mesh = search->is_one_tree && pair.first.instance == pair.second.instance;
    if (is_one_mesh && pair.first.prim == pair.second.prim) return; /* two pieces of a split triangle */
    if (!(is_one_mesh ? tbvhi_neighbours_meet(triangles) : tbvhi_triangles_meet(triangles))) return;
    found->contacts++;
    if (search->is_one_tree && tbvhi_rank_of(pair.second) < tbvhi_rank_of(pair.first)) {
        const tbvh_pair turned = {pair.second, pair.first};
        pair = turned;
    }
    if (!tbvhi_passes_pair_filter(search, &pair)) return;
    tbvhi_add_result(&found->pairs, &pair, sizeof pair);
    search->is_done = tbvhi_ran_out(&found->pairs) || (search->query && search->query->stop_at_first);
}

TBVHI_NOINLINE void tbvhi_collide_branch(const tbvhi_pair_walk *walk, uint32_t link);

/* No transform changes whether a tree touches itself, so it is tested in its own space. */
TBVHI_NOINLINE void tbvhi_collide_tree(tbvhi_collisions *found, tbvhi_placed_leaf leaves[2], const tbvh_bvh *bvh,
                                       uint32_t instance) {
    const tbvh_bvh **clean = &found->clean_trees[(uintptr_t)bvh * TBVHI_GOLDEN_RATIO >> (64 - TBVHI_CLEAN_TREE_BITS)];
    if (*clean == bvh) return;
    const size_t contacts = found->contacts;
    tbvhi_pair_walk walk;
    walk.search = &found->search;
    walk.leaves = leaves;
    if (tbvhi_begin_walk(&walk, bvh, bvh, NULL, instance)) tbvhi_collide_branch(&walk, 0);
    tbvhi_forget_leaves(&walk);
    if (found->contacts == contacts) *clean = bvh;
}

/* As tbvhi_collide_branch, in a pairing of the branch with itself. */
TBVHI_NOINLINE void tbvhi_collide_anew(const tbvhi_pair_walk *outer, tbvhi_branch branch) {
    tbvhi_pair_walk walk;
    tbvhi_branch both[2] = {branch, branch};
    tbvhi_inherit_walk(&walk, outer);
    if (tbvhi_focus_walk(&walk, both)) tbvhi_collide_branch(&walk, tbvhi_branch_link(branch));
    tbvhi_forget_leaves(outer);
}

/* Finds the pairs within one branch: those within each child, and those between two children. */
TBVHI_NOINLINE void tbvhi_collide_branch(const tbvhi_pair_walk *walk, uint32_t link) {
    tbvhi_placed_tree tree = walk->pairing.trees[0];
    if (!tbvhi_is_leaf(link)) {
        tbvhi_branches children;
        tbvhi_open_branch(&walk->pairing, 0, link, &children);
        for (unsigned rest = children.used; rest && !walk->search->is_done; rest &= rest - 1) {
            const tbvhi_branch child = tbvhi_branch_of(&children, tbvhi_lowest_bit(rest));
            if (2 * tbvhi_branch_size(child) < walk->least_size)
                tbvhi_collide_anew(walk, child);
            else
                tbvhi_collide_branch(walk, tbvhi_branch_link(child));
            tbvhi_visit_children(walk, 0, &children, rest & (rest - 1), child);
        }
    } else if (tree.bvh->kind == TBVH_KIND_TRIANGLES) {
        tbvhi_visit_leaves(walk, link, link, true);
    } else if (tbvhi_enter_instance(&walk->search->rules, &tree, link)) {
        tbvhi_collide_tree((tbvhi_collisions *)walk->search, walk->leaves, tree.bvh, tree.instance);
    }
}

static tbvh_status tbvhi_find_collisions(tbvhi_collisions *found, const tbvh_bvh *first, const tbvh_bvh *second,
                                         const float *transform, const tbvh_query *query) {
    const tbvh_status status = tbvhi_begin_search(&found->search, first, second ? second : first, transform, query);
    if (status != TBVH_OK) return status;
    if (second) {
        tbvhi_search_two_trees(&found->search, first, second, transform);
    } else {
        tbvhi_placed_leaf leaves[2];
        memset((void *)found->clean_trees, 0, sizeof found->clean_trees);
        tbvhi_collide_tree(found, leaves, first, TBVH_NONE);
    }
    return tbvhi_ran_out(&found->pairs) ? TBVH_ERROR_MEMORY : TBVH_OK;
}

/* Sorts the pairs, drops the repeats that spatial splits cause, and returns how many remain. */
static size_t tbvhi_list_pairs(const tbvhi_results *results, tbvh_pair *pairs, size_t capacity) {
    tbvh_pair *found = (tbvh_pair *)(void *)results->items;
    size_t count = 0;
    tbvhi_sort(found, results->count, sizeof *found, tbvhi_compare_pairs);
    for (size_t i = 0; i < results->count; i++) {
        if (i > 0 && tbvhi_compare_pairs(&found[i - 1], &found[i]) == 0) continue;
        if (count < capacity) pairs[count] = found[i];
        count++;
    }
    return count;
}

TBVH_API tbvh_status tbvh_collide(const tbvh_bvh *first, const tbvh_bvh *second, const float *transform,
                                  tbvh_pair *pairs, size_t capacity, size_t *count, const tbvh_query *query) {
    if (count) *count = 0;
    if (!first || !count || (capacity > 0 && !pairs) || (transform && !second)) return TBVH_ERROR_ARGUMENT;
    tbvhi_collisions found;
    found.search.judge = tbvhi_judge_collision;
    found.search.limit = 0;
    found.search.measures = false;
    found.search.is_one_tree = !second;
    /* Without splits no pair comes twice, so their number needs no list. */
    const bool only_counts = capacity == 0 && !tbvhi_has_splits(first) && !(second && tbvhi_has_splits(second));
    const tbvhi_results counter = {NULL, 0, 0, NULL, false};
    const tbvhi_results list = {(char *)found.first_pairs, 0, TBVHI_FIRST_RESULTS, &first->options.allocator, false};
    found.pairs = only_counts ? counter : list;
    found.contacts = 0;
    tbvh_status status;
    TBVHI_WITHOUT_TRAPS(status = tbvhi_find_collisions(&found, first, second, transform, query));
    if (status == TBVH_OK) *count = only_counts ? found.pairs.count : tbvhi_list_pairs(&found.pairs, pairs, capacity);
    tbvhi_release_results(&first->options.allocator, &found.pairs);
    return status;
}

/* ---- The nearest points of two trees ---- */

/* A point of each of two triangles. */
typedef struct tbvhi_point_pair {
    double squared_distance, u[2], v[2];
} tbvhi_point_pair;

/* Tries the point that is `share` of the way along an edge of the triangle `own`, with its nearest on the other. So
 * whatever rounding did to the share, the distance is that between two points of the triangles. */
TBVHI_NOINLINE void tbvhi_try_edge_point(double triangles[2][3][3], unsigned own, unsigned edge, double share,
                                         tbvhi_point_pair *best) {
    const double *from = triangles[own][edge], *to = triangles[own][(edge + 1) % 3];
    double point[3], u, v;
    for (unsigned axis = 0; axis < 3; axis++) point[axis] = from[axis] + share * (to[axis] - from[axis]);
    const double squared = tbvhi_nearest_on_triangle(triangles[!own], point, &u, &v);
    if (!(squared < best->squared_distance)) return;
    best->squared_distance = squared;
    best->u[own] = edge == 0 ? share : edge == 1 ? 1 - share : 0;
    best->v[own] = edge == 0 ? 0 : edge == 1 ? share : 1 - share;
    best->u[!own] = u;
    best->v[!own] = v;
}

/* Tries the points where the edges of each triangle pass through the plane of the other. */
static void tbvhi_try_crossings(double triangles[2][3][3], double edges[2][3][3], tbvhi_point_pair *best) {
    for (unsigned own = 0; own < 2; own++) {
        double normal[3], offset[3];
        tbvhi_cross(edges[!own][0], edges[!own][1], normal);
        for (unsigned edge = 0; edge < 3; edge++) {
            tbvhi_subtract(triangles[!own][0], triangles[own][edge], offset);
            const double height = tbvhi_dot(offset, normal), rise = tbvhi_dot(edges[own][edge], normal);
            if (fabs(height) < fabs(rise) && (height > 0) == (rise > 0))
                tbvhi_try_edge_point(triangles, own, edge, height / rise, best);
        }
    }
}

/* Triangles that are apart are nearest at a vertex of one of them, or between the ends of an edge of each. */
TBVHI_NOINLINE tbvhi_point_pair tbvhi_nearest_points(double triangles[2][3][3]) {
    tbvhi_point_pair best = {DBL_MAX, {0, 0}, {0, 0}};
    double edges[2][3][3];
    for (unsigned i = 0; i < 6; i++) {
        const unsigned own = i / 3, edge = i % 3;
        tbvhi_subtract(triangles[own][(edge + 1) % 3], triangles[own][edge], edges[own][edge]);
        tbvhi_try_edge_point(triangles, own, edge, 0, &best);
    }
    for (unsigned i = 0; i < 9; i++) {
        const double *first = edges[0][i / 3], *second = edges[1][i % 3];
        double normal[3], offset[3], across[3];
        tbvhi_cross(first, second, normal);
        tbvhi_subtract(triangles[1][i % 3], triangles[0][i / 3], offset);
        tbvhi_cross(normal, offset, across);
        const double whole = tbvhi_dot(normal, normal), along_first = tbvhi_dot(across, second),
                     along_second = tbvhi_dot(across, first);
        if (along_first > 0 && along_first < whole && along_second > 0 && along_second < whole)
            tbvhi_try_edge_point(triangles, 0, i / 3, along_first / whole, &best);
    }
    if (tbvhi_triangles_meet(triangles)) {
        tbvhi_try_crossings(triangles, edges, &best);
        best.squared_distance = 0;
    }
    return best;
}

/* More steps than this seldom rule out what these have not. */
#define TBVHI_PROJECTION_STEPS 4u

/* Rules most triangles out cheaply. Going from a point of one to its nearest on the other, and back, gives a direction
 * in which their gap is close to their distance. */
static bool tbvhi_are_beyond(double triangles[2][3][3], double limit) {
    tbvhi_spot spots[2];
    spots[1] = tbvhi_spot_on_triangle(triangles[1], 1.0 / 3, 1.0 / 3);
    for (unsigned step = 0; step < TBVHI_PROJECTION_STEPS; step++) {
        const unsigned own = step % 2;
        double u, v, way[3], first[3], second[3], end = -DBL_MAX, start = DBL_MAX, reach = 0;
        const double squared = tbvhi_nearest_on_triangle(triangles[own], spots[!own].at, &u, &v);
        if (squared <= limit * limit) return false;
        spots[own] = tbvhi_spot_on_triangle(triangles[own], u, v);
        tbvhi_subtract(spots[1].at, spots[0].at, way);
        for (unsigned i = 0; i < 3; i++) {
            tbvhi_subtract(triangles[0][i], spots[0].at, first);
            tbvhi_subtract(triangles[1][i], spots[0].at, second);
            end = tbvhi_maxd(end, tbvhi_dot(first, way));
            start = tbvhi_mind(start, tbvhi_dot(second, way));
            reach += tbvhi_dot(first, first) + tbvhi_dot(second, second);
        }
        if (start - end > (limit + TBVHI_PLACING_ERROR * sqrt(reach)) * tbvhi_length_of(way)) return true;
    }
    return false;
}

typedef struct tbvhi_pair_distance {
    tbvhi_pair_search search; /* first, so that the judge can cast it */
    double distance_to_beat;
    float max_distance;
    tbvh_point *points;
} tbvhi_pair_distance;

/* The search passes over what can be nearer by only this share. It exceeds the slack of the gaps, so that trees whose
 * sizes floats cannot tell beside their distance are not compared triangle by triangle. */
#define TBVHI_PAIR_TOLERANCE (1.5 * TBVHI_GAP_ERROR)

static void tbvhi_judge_distance(tbvhi_pair_search *search, tbvh_pair pair, double triangles[2][3][3]) {
    tbvhi_pair_distance *nearest = (tbvhi_pair_distance *)search;
    if (tbvhi_are_beyond(triangles, nearest->distance_to_beat)) return;
    const tbvhi_point_pair candidate = tbvhi_nearest_points(triangles);
    const double distance = sqrt(candidate.squared_distance);
    if (!(distance <= nearest->distance_to_beat)) return;
    if (tbvhi_saturate(distance) > nearest->max_distance || !tbvhi_passes_pair_filter(search, &pair)) return;
    tbvhi_spot spots[2];
    for (unsigned own = 0; own < 2; own++) {
        tbvh_point *point = &nearest->points[own];
        spots[own] = tbvhi_spot_on_triangle(triangles[own], candidate.u[own], candidate.v[own]);
        for (unsigned axis = 0; axis < 3; axis++) point->position[axis] = tbvhi_saturate(spots[own].at[axis]);
        point->distance = tbvhi_saturate(distance);
        point->u = (float)candidate.u[own];
        point->v = (float)candidate.v[own];
        point->prim = own ? pair.second.prim : pair.first.prim;
        point->instance = own ? pair.second.instance : pair.first.instance;
    }
    tbvhi_subtract(spots[1].at, spots[0].at, search->way);
    tbvhi_normalize(search->way);
    /* All the triangles around a nearest vertex tie, and a gain that no float shows is not worth measuring them. */
    nearest->distance_to_beat = distance * (1.0 - TBVHI_ROUNDING / 4.0);
    search->limit = distance * (1 - TBVHI_PAIR_TOLERANCE);
    search->is_done = distance == 0 || (search->query && search->query->stop_at_first);
}

static tbvh_status tbvhi_measure_trees(const tbvh_bvh *first, const tbvh_bvh *second, const float *transform,
                                       float max_distance, tbvh_point points[2], const tbvh_query *query) {
    if (tbvhi_is_nan(max_distance) || max_distance < 0.0f) return TBVH_ERROR_VALUE;
    tbvhi_pair_distance nearest;
    nearest.max_distance = tbvhi_is_finite(max_distance) ? max_distance : FLT_MAX;
    nearest.points = points;
    nearest.search.judge = tbvhi_judge_distance;
    /* A distance counts if it rounds to the maximum. Without one, it may exceed any float. */
    nearest.search.limit =
        tbvhi_is_finite(max_distance) ? max_distance * (1.0 + FLT_EPSILON) : (double)FLT_MAX * FLT_MAX;
    nearest.distance_to_beat = nearest.search.limit;
    nearest.search.measures = true;
    nearest.search.is_one_tree = false;
    const tbvh_status status = tbvhi_begin_search(&nearest.search, first, second, transform, query);
    if (status == TBVH_OK) tbvhi_search_two_trees(&nearest.search, first, second, transform);
    return status;
}

TBVH_API tbvh_status tbvh_closest_pair(const tbvh_bvh *first, const tbvh_bvh *second, const float *transform,
                                       float max_distance, tbvh_point points[2], const tbvh_query *query) {
    const tbvh_point none = {{0.0f, 0.0f, 0.0f}, max_distance, 0.0f, 0.0f, TBVH_NONE, TBVH_NONE};
    if (points) points[0] = points[1] = none;
    if (!first || !second || !points) return TBVH_ERROR_ARGUMENT;
    tbvh_status status;
    TBVHI_WITHOUT_TRAPS(status = tbvhi_measure_trees(first, second, transform, max_distance, points, query));
    return status;
}

/* ---- The checksum of a saved file, which docs/formats.md defines ---- */

/* The file is hashed in pieces of this size, so that threads can share the work. The size is part of the format. */
#define TBVHI_FILE_PIECE ((size_t)1 << 18)

TBVHI_INLINE uint32_t tbvhi_file_pieces(size_t size) {
    return (uint32_t)(size / TBVHI_FILE_PIECE + (size % TBVHI_FILE_PIECE != 0));
}

/* Four independent states keep up with memory. Each step can be undone, so no change to a single 64-bit value goes
 * unseen. The file's own checksum, which is its fourth such value, counts as 0. */
static uint64_t tbvhi_hash_piece(const char *file, size_t size, size_t start) {
    const size_t end = size - start < TBVHI_FILE_PIECE ? size : start + TBVHI_FILE_PIECE;
    uint64_t states[4] = {1, 2, 3, 4}, values[4];
    for (size_t at = start; at + sizeof values <= end; at += sizeof values) {
        memcpy(values, file + at, sizeof values);
        states[0] = tbvhi_stir(states[0], values[0]);
        states[1] = tbvhi_stir(states[1], values[1]);
        states[2] = tbvhi_stir(states[2], values[2]);
        states[3] = tbvhi_stir(states[3], at ? values[3] : 0);
    }
    return tbvhi_stir(tbvhi_stir(tbvhi_stir(states[0], states[1]), states[2]), states[3]);
}

typedef struct tbvhi_summing {
    const char *file;
    size_t size;
    uint32_t chunk_length;
    uint64_t sums[TBVHI_MAX_CHUNKS];
} tbvhi_summing;

static void tbvhi_sum_pieces(void *context, uint32_t begin, uint32_t end) {
    tbvhi_summing *summing = (tbvhi_summing *)context;
    uint64_t sum = 0;
    for (uint32_t piece = begin; piece < end; piece++)
        sum += (2 * (uint64_t)piece + 1) * tbvhi_hash_piece(summing->file, summing->size, piece * TBVHI_FILE_PIECE);
    summing->sums[begin / summing->chunk_length] = sum;
}

/* The file's size is a multiple of 32. The pieces' hashes are multiplied by the odd numbers, so that their order
 * counts. */
static uint64_t tbvhi_checksum(tbvhi_pool *pool, const void *file, size_t size) {
    const uint32_t pieces = tbvhi_file_pieces(size);
    tbvhi_summing summing = {(const char *)file, size, pieces / TBVHI_MAX_CHUNKS + 1, {0}};
    tbvhi_parallel_for(pool, pieces, summing.chunk_length, tbvhi_sum_pieces, &summing);
    uint64_t sum = 0;
    for (unsigned i = 0; i < TBVHI_MAX_CHUNKS; i++) sum += summing.sums[i];
    return sum;
}

/* ---- A saved file: this header, the trees that a scene holds, and then the tree itself ----
 *
 * In version 1, each tree is its block. In version 2 it is a few tagged sections, so that a later version can add
 * others. */

#define TBVHI_PLAIN_VERSION 1u
#define TBVHI_TAGGED_VERSION 2u

typedef struct tbvhi_file_header {
    char magic[8];
    uint32_t version, blas_count;
    uint64_t size;
    uint64_t checksum;
} tbvhi_file_header;

TBVHI_STATIC_ASSERT(file_header_size, sizeof(tbvhi_file_header) == 32 && offsetof(tbvhi_file_header, checksum) == 24);

/* As in PNG, the first byte and the line ends are there to be damaged by a transfer in text mode, so that it is
 * noticed. */
static const char tbvhi_magic[8] = {'\x89', 'B', 'V', 'H', '\r', '\n', '\x1a', '\n'};

/* This comes before the contents of each section. */
typedef struct tbvhi_tag {
    char name[4];
    uint32_t unused;
    uint64_t size;
    uint64_t spare[2];
} tbvhi_tag;
TBVHI_STATIC_ASSERT(tag_size, sizeof(tbvhi_tag) == 32);

/* The sections of one tree, in their order. Each is a run of its block, and an empty one is left out. */
#define TBVHI_SECTION_COUNT 3u
static const char tbvhi_section_names[TBVHI_SECTION_COUNT][5] = {"TREE", "DATA", "MESH"};

/* Section i runs from starts[i] to starts[i + 1]. */
static void tbvhi_find_sections(const tbvhi_header *header, uint64_t starts[TBVHI_SECTION_COUNT + 1]) {
    const tbvhi_extents at = tbvhi_extents_of(header);
    starts[0] = 0;
    starts[1] = at.data;
    starts[2] = at.meshes;
    starts[3] = at.index;
}

/* ---- The empty tree that stands in for none ----
 *
 * A hidden instance need not have a tree, but release 1.0.0 loads only files in which every instance has one. So in a
 * file of version 1 those instances are marked by their `poses`, and share an empty tree that comes after the others.
 */

/* The size of an empty tree in the layout with the largest nodes. */
#define TBVHI_MAX_STAND_IN_BYTES 768u

static tbvhi_header tbvhi_stand_in_header(tbvh_layout layout) {
    tbvhi_header header;
    memset(&header, 0, sizeof header);
    header.format = (uint32_t)layout;
    header.kind = TBVH_KIND_TRIANGLES;
    header.node_count = header.slot_count = header.depth = 1;
    return header;
}

/* The size of the stand-in in the tree's file, or 0 if it needs none. */
static size_t tbvhi_stand_in_size(const tbvh_bvh *bvh) {
    const tbvhi_header header = tbvhi_stand_in_header(bvh->options.layout);
    for (uint32_t slot = 1; tbvhi_kinds[bvh->kind].has_blases && slot < bvh->block.header->slot_count; slot++)
        if (tbvhi_instance_at(bvh, slot)->blas == TBVH_NONE) return (size_t)tbvhi_block_size(&header);
    return 0;
}

/* `to` may have any alignment. */
static void tbvhi_write_stand_in(tbvh_layout layout, char *to) {
    tbvhi_header header = tbvhi_stand_in_header(layout);
    tbvhi_set_root(&header, tbvhi_bounds_empty(), 0);
    header.built_sah_cost = header.sah_cost;
    tbvhi_bounds boxes[TBVHI_MAX_WIDTH];
    uint32_t links[TBVHI_MAX_WIDTH];
    for (unsigned child = 0; child < TBVHI_MAX_WIDTH; child++) {
        boxes[child] = tbvhi_bounds_empty();
        links[child] = TBVHI_NO_CHILD;
    }
    union {
        tbvhi_header header;
        tbvhi_f4 alignment;
        char bytes[TBVHI_MAX_STAND_IN_BYTES];
    } room;
    TBVHI_ASSERT(tbvhi_block_size(&header) <= sizeof room);
    tbvhi_block block;
    tbvhi_block_begin(room.bytes, &header, &block);
    (void)tbvhi_write_node(&block, 0, 0, boxes, links);
    memcpy(to, room.bytes, block.size);
}

/* Takes the stand-in from the instances of a scene that has been loaded and checked, and then from its list. */
static void tbvhi_drop_stand_in(tbvh_bvh *scene) {
    tbvhi_blas_list *blases = &scene->blases;
    bool was_used = false, is_used = false;
    for (uint32_t i = 0; i < scene->block.header->prim_count; i++) {
        tbvhi_instance_slot *slot = tbvhi_slot_of(scene, i);
        const bool has_last = blases->count > 0 && slot->blas == blases->count - 1;
        if (has_last && slot->poses && slot->mask == 0) {
            slot->blas = TBVH_NONE;
            slot->offset = 0;
            was_used = true;
        } else if (has_last) {
            is_used = true;
        }
        slot->poses = 0;
    }
    if (was_used && !is_used) tbvh_free(blases->trees[--blases->count]);
}

/* ---- Saving, in version 1 whenever that suffices ---- */

/* The bytes go to `start`, unless that is NULL and they are only counted. */
typedef struct tbvhi_writer {
    char *start;
    size_t size;
} tbvhi_writer;

/* Returns the copy, or NULL. */
static char *tbvhi_put(tbvhi_writer *writer, const void *bytes, size_t size) {
    char *copy = writer->start ? writer->start + writer->size : NULL;
    if (copy) memcpy(copy, bytes, size);
    writer->size += size;
    return copy;
}

/* In `copy`, which holds the scene's block, makes the slots name their trees as a loader expects. `trees` maps those of
 * a file of version 2, and is NULL for version 1. */
static void tbvhi_save_instances(const tbvh_bvh *scene, const tbvhi_map *trees, char *copy) {
    if (!copy || scene->kind != TBVH_KIND_INSTANCES) return;
    char *slots = copy + (size_t)scene->block.header->slot_offset * TBVHI_QUAD_BYTES;
    for (uint32_t i = 1; i < scene->block.header->slot_count; i++) {
        tbvhi_instance_slot slot = *tbvhi_instance_at(scene, i);
        if (trees) {
            if (slot.blas != TBVH_NONE) slot.blas = tbvhi_map_find(trees, tbvhi_blas_of(scene, &slot));
            slot.offset = 0;
        } else {
            slot.poses = slot.blas == TBVH_NONE;
            if (slot.blas == TBVH_NONE) slot.blas = scene->blases.count;
            slot.offset = (uint32_t)(scene->blases.packed_offsets[slot.blas] / TBVHI_QUAD_BYTES);
        }
        memcpy(slots + i * sizeof slot, &slot, sizeof slot);
    }
}

/* These two return the number of trees before the last. */
static uint32_t tbvhi_save_plain(const tbvh_bvh *bvh, tbvhi_writer *writer) {
    for (uint32_t i = 0; i < bvh->blases.count; i++)
        (void)tbvhi_put(writer, bvh->blases.trees[i]->block.header, bvh->blases.trees[i]->block.size);
    const size_t stand_in_size = tbvhi_stand_in_size(bvh);
    if (stand_in_size > 0 && writer->start)
        TBVHI_WITHOUT_TRAPS(tbvhi_write_stand_in(bvh->options.layout, writer->start + writer->size));
    writer->size += stand_in_size;
    tbvhi_save_instances(bvh, NULL, tbvhi_put(writer, bvh->block.header, bvh->block.size));
    return bvh->blases.count + (stand_in_size > 0);
}

static uint32_t tbvhi_save_tagged(const tbvh_bvh *bvh, const tbvhi_map *trees, tbvhi_writer *writer) {
    for (uint32_t i = 0; i <= trees->count; i++) {
        const tbvh_bvh *tree = i < trees->count ? tbvhi_tree_in(trees, i) : bvh;
        uint64_t starts[TBVHI_SECTION_COUNT + 1];
        tbvhi_find_sections(tree->block.header, starts);
        for (unsigned section = 0; section < TBVHI_SECTION_COUNT; section++) {
            tbvhi_tag tag = {{0, 0, 0, 0}, 0, starts[section + 1] - starts[section], {0, 0}};
            if (tag.size == 0) continue;
            memcpy(tag.name, tbvhi_section_names[section], sizeof tag.name);
            (void)tbvhi_put(writer, &tag, sizeof tag);
            char *copy = tbvhi_put(writer, (const char *)tree->block.header + starts[section], (size_t)tag.size);
            if (section == 0) tbvhi_save_instances(tree, trees, copy);
        }
    }
    return trees->count;
}

/* Every tree with a section has an index, or else a feature. */
static bool tbvhi_needs_tags(const tbvh_bvh *bvh) {
    bool needs = bvh->block.header->index_offset || bvh->block.header->format > TBVHI_LAYOUT_MASK;
    for (uint32_t i = 0; i < bvh->blases.count && !needs; i++) needs = tbvhi_needs_tags(bvh->blases.trees[i]);
    return needs;
}

static size_t tbvhi_save(const tbvh_bvh *bvh, const tbvhi_map *trees, char *buffer) {
    tbvhi_file_header header = {{0}, trees ? TBVHI_TAGGED_VERSION : TBVHI_PLAIN_VERSION, 0, 0, 0};
    tbvhi_writer writer = {buffer, sizeof header};
    header.blas_count = trees ? tbvhi_save_tagged(bvh, trees, &writer) : tbvhi_save_plain(bvh, &writer);
    if (!buffer) return writer.size;
    header.size = writer.size;
    memcpy(header.magic, tbvhi_magic, sizeof header.magic);
    memcpy(buffer, &header, sizeof header);
    header.checksum = tbvhi_checksum(NULL, buffer, writer.size);
    memcpy(buffer, &header, sizeof header);
    return writer.size;
}

TBVH_API size_t tbvh_save(const tbvh_bvh *bvh, void *buffer, size_t capacity) {
    if (!bvh) return 0;
    tbvhi_map map = {NULL, NULL, 0, 0};
    const tbvhi_map *trees = tbvhi_needs_tags(bvh) ? &map : NULL;
    const size_t size =
        !trees || tbvhi_map_all_trees(&bvh->options.allocator, &bvh->blases, &map) ? tbvhi_save(bvh, trees, NULL) : 0;
    if (buffer && size > 0 && capacity >= size) (void)tbvhi_save(bvh, trees, (char *)buffer);
    tbvhi_release_map(&bvh->options.allocator, &map);
    return size;
}

/* ---- Checking a block that came from outside ----
 *
 * Queries are safe with any floats, so only the structure is checked: that the links form one tree of bounded depth,
 * and that every number that indexes something is in range. */

static bool tbvhi_is_zero(const char *bytes, size_t size) {
    for (size_t i = 0; i < size; i++)
        if (bytes[i]) return false;
    return true;
}

/* Whether the features and the sections are those of the kind. */
static bool tbvhi_features_are_valid(const tbvhi_header *header) {
    const tbvhi_kind *kind = tbvhi_kind_of(header);
    const bool may_have_meshes = header->kind == TBVH_KIND_TRIANGLES || header->kind == TBVH_KIND_CURVES;
    const uint32_t features =
        (header->kind == TBVH_KIND_CURVES ? TBVHI_HAS_CURVES : 0) | (header->key_frames ? TBVHI_HAS_MOTION : 0) |
        (header->mesh_count ? header->format & TBVHI_HAS_MASKS : 0) | (header->levels ? TBVHI_HAS_SCENES : 0);
    if ((header->format & ~TBVHI_LAYOUT_MASK) != features || (header->levels && !kind->has_blases)) return false;
    if (header->key_frames == 1 || header->key_frames > TBVH_MAX_KEY_FRAMES || header->mesh_count > TBVH_MAX_PRIMS)
        return false;
    if (header->kind == TBVH_KIND_SHAPES && (header->key_frames || header->index_offset)) return false;
    if (header->mesh_count && !(may_have_meshes && header->index_offset)) return false;
    if (may_have_meshes && header->index_offset && header->prim_count && !header->mesh_count) return false;
    if (tbvhi_is_indexed(header)) return header->index_offset && tbvhi_vertex_count(header) > 0;
    return !header->data_count || (kind->has_blases && header->key_frames);
}

static bool tbvhi_header_is_valid(const tbvhi_header *header) {
    if ((header->format & TBVHI_LAYOUT_MASK) >= TBVHI_COUNT(tbvhi_layouts) || header->kind >= TBVHI_KINDS ||
        header->quality >= TBVHI_COUNT(tbvhi_quality_presets) || !tbvhi_features_are_valid(header))
        return false;
    if (header->prim_count > TBVH_MAX_PRIMS || header->slot_count > TBVHI_MAX_SLOTS ||
        header->slot_count <= header->prim_count)
        return false;
    const bool has_pieces = tbvhi_kind_of(header)->is_splittable || header->kind == TBVH_KIND_CURVES;
    if (!has_pieces && header->slot_count != header->prim_count + 1) return false;
    tbvhi_header expected = *header;
    tbvhi_set_offsets(&expected);
    return header->node_count > 0 && header->node_count <= header->slot_count && header->depth <= TBVH_MAX_DEPTH &&
           header->left_out <= header->prim_count && header->slot_offset == expected.slot_offset &&
           header->data_offset == expected.data_offset && header->mesh_offset == expected.mesh_offset &&
           header->index_offset == expected.index_offset;
}

/* The meshes must share out the primitives in order, and vertex 0 must be one that nothing finds. */
static bool tbvhi_sections_are_valid(const tbvhi_header *header) {
    const tbvhi_mesh_entry *meshes = tbvhi_mesh_table(header);
    bool valid = !tbvhi_is_indexed(header) || tbvhi_is_zero((const char *)tbvhi_section_at(header, header->data_offset),
                                                            tbvhi_frame_count(header) * sizeof(tbvhi_vertex));
    for (uint32_t i = 0; i < header->mesh_count; i++)
        valid &= i == 0
                     ? meshes[0].first_prim == 0
                     : meshes[i].first_prim >= meshes[i - 1].first_prim && meshes[i].first_prim <= header->prim_count;
    return valid;
}

static bool tbvhi_leaf_is_valid(const tbvh_bvh *bvh, uint32_t link) {
    const tbvhi_kind *kind = tbvhi_kind_of(bvh->block.header);
    const uint32_t count = tbvhi_leaf_count(link);
    return tbvhi_leaf_first(link) + count <= bvh->block.header->slot_count && count <= kind->max_leaf &&
           kind->leaf_is_valid(bvh, link);
}

/* The nodes and the slots that one node links to. Threads check the nodes one by one and note their claims, and one
 * thread then checks that the claims fit together. */
typedef struct tbvhi_claim {
    uint32_t first_node, first_slot;
    uint8_t nodes, slots;
    bool is_valid;
} tbvhi_claim;

/* Whether a node can be decoded in each key frame, with the same links. */
static bool tbvhi_frames_are_valid(const tbvh_bvh *bvh, uint32_t index) {
    const uint32_t frames = tbvhi_frame_count(bvh->block.header);
    for (uint32_t frame = 0; frame < frames; frame++) {
        tbvhi_node first, own;
        if (bvh->layout->is_valid &&
            !bvh->layout->is_valid(bvh->block.nodes + ((size_t)index * frames + frame) * bvh->layout->node_size))
            return false;
        if (frame > 0 && memcmp(tbvhi_read_node(bvh, index, &first)->links,
                                tbvhi_read_frame(bvh, index, frame, &own)->links, sizeof own.links) != 0)
            return false;
    }
    return true;
}

/* Whether a node's links are in range and lead to later nodes, with siblings consecutive. `claim` starts as 0. */
static bool tbvhi_node_is_valid(const tbvh_bvh *bvh, uint32_t index, tbvhi_claim *claim) {
    tbvhi_node buffer;
    if (!tbvhi_frames_are_valid(bvh, index)) return false;
    const uint32_t *links = tbvhi_read_node(bvh, index, &buffer)->links;
    for (unsigned child = 0; child < bvh->layout->width; child++) {
        const uint32_t link = links[child], first = tbvhi_leaf_first(link);
        if (link == TBVHI_NO_CHILD) continue;
        if (tbvhi_is_leaf(link)) {
            if (claim->slots == 0) claim->first_slot = first;
            if (first == 0 || first != claim->first_slot + claim->slots || !tbvhi_leaf_is_valid(bvh, link))
                return false;
            claim->slots = (uint8_t)(claim->slots + tbvhi_leaf_count(link));
        } else {
            if (claim->nodes == 0) claim->first_node = link;
            if (link <= index || link >= bvh->block.header->node_count || link != claim->first_node + claim->nodes)
                return false;
            claim->nodes++;
        }
    }
    return true;
}

#define TBVHI_CHECKS_PER_CHUNK 128u

typedef struct tbvhi_checker {
    const tbvh_bvh *bvh;
    tbvhi_claim *claims;
} tbvhi_checker;

static void tbvhi_check_nodes(void *context, uint32_t begin, uint32_t end) {
    const tbvhi_checker *checker = (const tbvhi_checker *)context;
    for (uint32_t index = begin; index < end; index++) {
        tbvhi_claim claim = {0, 0, 0, 0, false};
        claim.is_valid = tbvhi_node_is_valid(checker->bvh, index, &claim);
        checker->claims[index] = claim;
    }
}

/* Sets up to 64 bits from `first` on, and returns whether they were all clear. The array has an entry to spare at its
 * end. */
TBVHI_INLINE bool tbvhi_take_bits(uint64_t *bits, uint32_t first, unsigned count) {
    const uint64_t run = count < 64 ? ((uint64_t)1 << count) - 1 : ~(uint64_t)0;
    const uint64_t low = run << first % 64, high = run >> 1 >> (63 - first % 64);
    uint64_t *at = bits + first / 64;
    const bool were_clear = !((at[0] & low) | (at[1] & high));
    at[0] |= low;
    at[1] |= high;
    return were_clear;
}

/* Whether exactly one link leads to each node and each slot, within the stated depth. Both arrays start as 0. */
static bool tbvhi_claims_are_valid(const tbvhi_header *header, const tbvhi_claim *claims, uint8_t *depths,
                                   uint64_t *slots_taken) {
    uint32_t slots = 1;
    depths[0] = 1;
    for (uint32_t index = 0; index < header->node_count; index++) {
        const tbvhi_claim claim = claims[index];
        if (!claim.is_valid || depths[index] == 0 || depths[index] > header->depth ||
            !tbvhi_take_bits(slots_taken, claim.first_slot, claim.slots))
            return false;
        slots += claim.slots;
        for (uint32_t child = claim.first_node; child < claim.first_node + claim.nodes; child++) {
            if (depths[child] != 0) return false;
            depths[child] = (uint8_t)(depths[index] + 1);
        }
    }
    return slots == header->slot_count;
}

/* A scene must have its BLASes and their offsets by now. */
static tbvh_status tbvhi_check_block(tbvhi_pool *pool, const tbvh_bvh *bvh) {
    const tbvhi_header *header = bvh->block.header;
    const tbvh_allocator *allocator = &bvh->options.allocator;
    if (!tbvhi_is_zero(bvh->block.slots, tbvhi_slot_size(header)) || !tbvhi_sections_are_valid(header))
        return TBVH_ERROR_DAMAGED;
    /* One array holds a bit for each slot, and then a byte of depth for each node. */
    const size_t slot_entries = header->slot_count / 64 + 2, mark_entries = slot_entries + header->node_count / 8 + 1;
    uint64_t *marks = TBVHI_NEW(allocator, uint64_t, mark_entries);
    tbvhi_checker checker = {bvh, TBVHI_NEW(allocator, tbvhi_claim, header->node_count)};
    tbvh_status status = TBVH_ERROR_MEMORY;
    if (marks && checker.claims) {
        memset(marks, 0, mark_entries * sizeof *marks);
        tbvhi_parallel_for(pool, header->node_count, TBVHI_CHECKS_PER_CHUNK, tbvhi_check_nodes, &checker);
        const bool valid = tbvhi_claims_are_valid(header, checker.claims, (uint8_t *)(marks + slot_entries), marks);
        status = valid ? TBVH_OK : TBVH_ERROR_DAMAGED;
    }
    tbvhi_release(allocator, marks);
    tbvhi_release(allocator, checker.claims);
    return status;
}

/* ---- Reading blocks from outside: they are copied, and then checked before anything follows their links ---- */

typedef struct tbvhi_reader {
    const char *at, *end;
    tbvh_options options;
    tbvhi_pool pool;
    tbvh_status if_short; /* the error for a block that passes the end */
} tbvhi_reader;

/* A thread is worth starting for two pieces of the data. */
static void tbvhi_open_reader_pool(tbvhi_reader *reader, size_t size) {
    tbvhi_pool_open(&reader->pool, &reader->options.tasks, reader->options.threads, size / (2 * TBVHI_FILE_PIECE));
}

TBVHI_INLINE size_t tbvhi_bytes_left(const tbvhi_reader *reader) { return (size_t)(reader->end - reader->at); }

/* Gives the header that comes next, if it is valid. Version 1 ignores the words that later versions use. */
static tbvh_status tbvhi_peek_header(const tbvhi_reader *reader, bool is_plain, tbvhi_header *header) {
    memset(header, 0, sizeof *header);
    if (tbvhi_bytes_left(reader) < sizeof *header) return reader->if_short;
    memcpy(header, reader->at, is_plain ? offsetof(tbvhi_header, key_frames) : sizeof *header);
    return tbvhi_header_is_valid(header) ? TBVH_OK : TBVH_ERROR_DAMAGED;
}

/* Makes a tree whose block has that header and is otherwise empty. The caller frees *out, whatever the status. */
static tbvh_status tbvhi_create_for(tbvhi_reader *reader, const tbvhi_header *header, tbvh_bvh **out) {
    const tbvh_kind kind = (tbvh_kind)header->kind;
    reader->options.layout = tbvhi_layout_of(header);
    reader->options.quality = (tbvh_quality)header->quality;
    if (tbvhi_lacks_callbacks(kind, &reader->options)) return TBVH_ERROR_CALLBACK;
    *out = tbvhi_create(&reader->options, kind);
    return *out ? tbvhi_block_create(&reader->options.allocator, &reader->pool, header, &(*out)->block)
                : TBVH_ERROR_MEMORY;
}

/* Copies the next block into a new tree, unchecked below its header. The caller frees *out, whatever the status. */
static tbvh_status tbvhi_read_block(tbvhi_reader *reader, bool is_plain, tbvh_bvh **out) {
    tbvhi_header header;
    *out = NULL;
    tbvh_status status = tbvhi_peek_header(reader, is_plain, &header);
    if (status == TBVH_OK)
        status = tbvhi_block_size(&header) > tbvhi_bytes_left(reader) ? reader->if_short
                                                                      : tbvhi_create_for(reader, &header, out);
    if (status != TBVH_OK) return status;
    tbvhi_copy_bytes(&reader->pool, (*out)->block.nodes, reader->at + sizeof header,
                     (*out)->block.size - sizeof header);
    reader->at += (*out)->block.size;
    return TBVH_OK;
}

/* Nothing may decode a block's nodes before it has been checked. The index is not believed, but made again. */
static tbvh_status tbvhi_admit_block(tbvhi_pool *pool, tbvh_bvh *bvh) {
    const tbvhi_header *header = bvh->block.header;
    const tbvh_status status = tbvhi_check_block(pool, bvh);
    if (status != TBVH_OK) return status;
    tbvhi_clear_gaps(&bvh->block); /* a device may have left anything there */
    if (header->index_offset) tbvhi_fill_index(bvh, (uint32_t *)tbvhi_section_at(header, header->index_offset));
    tbvhi_revise(bvh);
    return TBVH_OK;
}

/* The same for any tree. A scene must be one that tbvhi_link_scene can take. */
static tbvh_status tbvhi_admit_tree(tbvhi_pool *pool, tbvh_bvh *bvh, const tbvhi_map *trees) {
    const tbvh_status status = bvh->kind == TBVH_KIND_INSTANCES ? tbvhi_link_scene(bvh, trees) : TBVH_OK;
    if (status == TBVH_ERROR_NESTING) return TBVH_ERROR_DAMAGED;
    return status == TBVH_OK ? tbvhi_admit_block(pool, bvh) : status;
}

/* ---- Loading a file of version 1: the blocks of the BLASes, and then the tree's own ---- */

static tbvh_status tbvhi_read_blases(tbvhi_reader *reader, uint32_t count, tbvhi_blas_list *blases) {
    tbvh_status status =
        tbvhi_create_blas_list(&reader->options.allocator, count, blases) ? TBVH_OK : TBVH_ERROR_MEMORY;
    while (status == TBVH_OK && blases->count < count) {
        tbvh_bvh *blas;
        status = tbvhi_read_block(reader, true, &blas);
        if (status == TBVH_OK)
            status = tbvhi_kinds[blas->kind].has_blases ? TBVH_ERROR_DAMAGED : tbvhi_admit_block(&reader->pool, blas);
        if (status == TBVH_OK) (void)tbvhi_add_blas(blases, blas);
        tbvh_free(blas);
    }
    return status;
}

/* Checks the file's last tree, whose BLASes are the trees before it. Its slots have the offsets of a packed list. */
static tbvh_status tbvhi_check_loaded(tbvhi_pool *pool, tbvh_bvh *bvh) {
    if (!tbvhi_kinds[bvh->kind].has_blases)
        return bvh->blases.count == 0 ? tbvhi_admit_block(pool, bvh) : TBVH_ERROR_DAMAGED;
    for (uint32_t i = 0; i < bvh->blases.count; i++)
        if (!tbvhi_can_be_instanced(bvh->blases.trees[i], bvh->options.layout, false)) return TBVH_ERROR_DAMAGED;
    for (uint32_t slot = 1; slot < bvh->block.header->slot_count; slot++)
        ((tbvhi_instance_slot *)(void *)bvh->block.slots)[slot].inner_paths = 0;
    tbvh_status status = tbvhi_index_instances(bvh);
    if (status == TBVH_OK) status = tbvhi_pack_blases(&bvh->blases, bvh->block.header);
    if (status == TBVH_OK) status = tbvhi_admit_block(pool, bvh);
    if (status != TBVH_OK) return status;
    tbvhi_drop_stand_in(bvh);
    return tbvhi_settle_scene(bvh);
}

static tbvh_status tbvhi_read_plain(tbvhi_reader *reader, uint32_t blas_count, tbvh_bvh **out) {
    tbvhi_blas_list blases;
    tbvh_bvh *bvh = NULL;
    tbvh_status status = tbvhi_read_blases(reader, blas_count, &blases);
    if (status == TBVH_OK) status = tbvhi_read_block(reader, true, &bvh);
    if (bvh)
        bvh->blases = blases;
    else
        tbvhi_release_blases(&reader->options.allocator, &blases);
    if (status == TBVH_OK)
        status = reader->at == reader->end ? tbvhi_check_loaded(&reader->pool, bvh) : TBVH_ERROR_DAMAGED;
    return tbvhi_return_or_free(bvh, status, out);
}

/* ---- Loading a file of version 2, whose trees are tagged sections ---- */

/* Gives the first tag whose name this version does not know. False if there is none before the tags stop making sense.
 */
static bool tbvhi_find_unknown_tag(const char *at, const char *end, tbvhi_tag *tag) {
    for (; (size_t)(end - at) >= sizeof *tag; at += sizeof *tag + tag->size) {
        memcpy(tag, at, sizeof *tag);
        bool known = false;
        for (unsigned i = 0; i < TBVHI_SECTION_COUNT; i++)
            known |= memcmp(tag->name, tbvhi_section_names[i], sizeof tag->name) == 0;
        if (!known) return true;
        if (tag->size > (size_t)(end - at) - sizeof *tag) break;
    }
    return false;
}

/* Whether a whole section of that kind and size starts at `at`. */
static bool tbvhi_has_section(const char *at, const char *end, unsigned section, uint64_t size) {
    tbvhi_tag tag;
    if ((size_t)(end - at) < sizeof tag) return false;
    memcpy(&tag, at, sizeof tag);
    return memcmp(tag.name, tbvhi_section_names[section], sizeof tag.name) == 0 && tag.size == size &&
           size <= (size_t)(end - at) - sizeof tag;
}

/* As tbvhi_read_block, from the sections of one tree. */
static tbvh_status tbvhi_read_sections(tbvhi_reader *reader, tbvh_bvh **out) {
    tbvhi_header header;
    uint64_t starts[TBVHI_SECTION_COUNT + 1];
    const char *at = reader->at;
    *out = NULL;
    if (tbvhi_bytes_left(reader) < sizeof(tbvhi_tag)) return TBVH_ERROR_DAMAGED;
    reader->at += sizeof(tbvhi_tag);
    tbvh_status status = tbvhi_peek_header(reader, false, &header);
    if (status != TBVH_OK) return status;
    tbvhi_find_sections(&header, starts);
    status = starts[TBVHI_SECTION_COUNT] > tbvhi_bytes_left(reader) ? TBVH_ERROR_DAMAGED
                                                                    : tbvhi_create_for(reader, &header, out);
    for (unsigned i = 0; i < TBVHI_SECTION_COUNT && status == TBVH_OK; i++) {
        const size_t size = (size_t)(starts[i + 1] - starts[i]), checked = i == 0 ? sizeof header : 0;
        if (size == 0) continue;
        if (!tbvhi_has_section(at, reader->end, i, size)) return TBVH_ERROR_DAMAGED;
        at += sizeof(tbvhi_tag);
        tbvhi_copy_bytes(&reader->pool, (char *)(*out)->block.header + starts[i] + checked, at + checked,
                         size - checked);
        at += size;
    }
    reader->at = at;
    return status;
}

static tbvh_status tbvhi_read_tagged(tbvhi_reader *reader, uint32_t inner_count, tbvh_bvh **out) {
    tbvhi_tag unknown;
    if (tbvhi_find_unknown_tag(reader->at, reader->end, &unknown)) return TBVH_ERROR_NEWER;
    const tbvh_allocator *allocator = &reader->options.allocator;
    tbvhi_map trees = {NULL, NULL, 0, 0};
    tbvh_status status = TBVH_OK;
    while (status == TBVH_OK && trees.count <= inner_count) {
        tbvh_bvh *bvh;
        status = tbvhi_read_sections(reader, &bvh);
        if (status == TBVH_OK && bvh->kind == TBVH_KIND_INSTANCES) status = tbvhi_index_instances(bvh);
        if (status == TBVH_OK) status = tbvhi_admit_tree(&reader->pool, bvh, &trees);
        status = tbvhi_keep_tree(allocator, &trees, bvh, bvh, status);
    }
    return tbvhi_return_last(allocator, &trees,
                             status == TBVH_OK && reader->at != reader->end ? TBVH_ERROR_DAMAGED : status, out);
}

/* ---- Loading a saved file ---- */

static tbvh_status tbvhi_read_file_header(const void *data, size_t size, tbvhi_file_header *header) {
    if (size > 0 && memcmp(data, tbvhi_magic, size < sizeof tbvhi_magic ? size : sizeof tbvhi_magic) != 0)
        return TBVH_ERROR_NOT_A_TREE;
    if (size < sizeof *header) return TBVH_ERROR_TRUNCATED;
    memcpy(header, data, sizeof *header);
    if (header->version > TBVHI_TAGGED_VERSION) return TBVH_ERROR_NEWER;
    if (header->size > size) return TBVH_ERROR_TRUNCATED;
    const bool valid = header->version > 0 && header->size >= sizeof *header &&
                       header->blas_count <= header->size / sizeof(tbvhi_header);
    return valid ? TBVH_OK : TBVH_ERROR_DAMAGED;
}

TBVH_API tbvh_status tbvh_load(const void *data, size_t size, const tbvh_options *options, tbvh_bvh **out) {
    if (!out) return TBVH_ERROR_ARGUMENT;
    *out = NULL;
    tbvhi_reader reader;
    tbvhi_file_header header;
    tbvh_status status = size > 0 && !data ? TBVH_ERROR_ARGUMENT : tbvhi_resolve_options(options, &reader.options);
    if (status == TBVH_OK) status = tbvhi_read_file_header(data, size, &header);
    if (status != TBVH_OK) return status;
    size = (size_t)header.size;
    reader.at = (const char *)data + sizeof header;
    reader.end = (const char *)data + size;
    reader.if_short = TBVH_ERROR_DAMAGED; /* the file is as long as it says */
    tbvhi_open_reader_pool(&reader, size);
    if (header.checksum != tbvhi_checksum(&reader.pool, data, size))
        status = TBVH_ERROR_DAMAGED;
    else
        status = (header.version == TBVHI_PLAIN_VERSION ? tbvhi_read_plain : tbvhi_read_tagged)(&reader,
                                                                                                header.blas_count, out);
    tbvhi_pool_close(&reader.pool);
    return status;
}

TBVH_API bool tbvh_unknown_section(const void *data, size_t size, char name[5]) {
    tbvhi_file_header header;
    tbvhi_tag tag;
    if (!data || !name || tbvhi_read_file_header(data, size, &header) != TBVH_OK ||
        header.version != TBVHI_TAGGED_VERSION ||
        !tbvhi_find_unknown_tag((const char *)data + sizeof header, (const char *)data + header.size, &tag))
        return false;
    for (size_t i = 0; i < sizeof tag.name; i++)
        name[i] = (char)(tag.name[i] >= ' ' && tag.name[i] <= '~' ? tag.name[i] : '?');
    name[sizeof tag.name] = 0;
    return true;
}

/* ---- Loading the bytes of a device's buffer ----
 *
 * A kernel finds an instance's tree by the offset in its slot, so only that is believed. The index beside it is
 * whatever the builder called the tree. */

typedef struct tbvhi_buffer {
    tbvhi_reader *reader;
    const char *start;
    size_t unread;   /* the blocks' sizes may add up to no more than the buffer's, however they overlap */
    size_t top_size; /* of the first block */
    tbvhi_map trees; /* from their addresses in the buffer */
} tbvhi_buffer;

static tbvh_status tbvhi_read_tree_at(tbvhi_buffer *buffer, uint64_t offset, uint32_t level, uint32_t *index);

/* Reads the trees of a scene, and makes each slot's `blas` an index of the buffer's map. */
static tbvh_status tbvhi_read_inner_trees(tbvhi_buffer *buffer, tbvh_bvh *scene, uint32_t level) {
    tbvh_status status = level < TBVH_MAX_LEVELS ? tbvhi_index_instances(scene) : TBVH_ERROR_DAMAGED;
    for (uint32_t i = 0; i < scene->block.header->prim_count && status == TBVH_OK; i++) {
        tbvhi_instance_slot *slot = tbvhi_slot_of(scene, i);
        const uint64_t offset = (uint64_t)slot->offset * TBVHI_QUAD_BYTES;
        slot->blas = TBVH_NONE;
        if (offset > 0)
            status = offset < buffer->top_size ? TBVH_ERROR_DAMAGED
                                               : tbvhi_read_tree_at(buffer, offset, level + 1, &slot->blas);
    }
    return status;
}

/* Adds a tree to the map unless it is there, and gives its index. `level` counts the instances that lead to it. */
static tbvh_status tbvhi_read_tree_at(tbvhi_buffer *buffer, uint64_t offset, uint32_t level, uint32_t *index) {
    tbvhi_reader *reader = buffer->reader;
    if (offset > (size_t)(reader->end - buffer->start)) return TBVH_ERROR_TRUNCATED;
    const char *address = reader->at = buffer->start + offset;
    if ((*index = tbvhi_map_find(&buffer->trees, address)) != TBVH_NONE) return TBVH_OK;
    tbvh_bvh *bvh;
    tbvh_status status = tbvhi_read_block(reader, false, &bvh);
    if (status == TBVH_OK && (bvh->options.layout == TBVH_LAYOUT_CPU || bvh->block.size > buffer->unread))
        status = TBVH_ERROR_DAMAGED;
    if (status == TBVH_OK) {
        buffer->unread -= bvh->block.size;
        if (level == 0) buffer->top_size = bvh->block.size;
        if (bvh->kind == TBVH_KIND_INSTANCES) status = tbvhi_read_inner_trees(buffer, bvh, level);
    }
    if (status == TBVH_OK) status = tbvhi_admit_tree(&reader->pool, bvh, &buffer->trees);
    *index = buffer->trees.count;
    return tbvhi_keep_tree(&reader->options.allocator, &buffer->trees, address, bvh, status);
}

static tbvh_status tbvhi_check_apart(const tbvhi_buffer *buffer) {
    const tbvhi_map *trees = &buffer->trees;
    uint64_t *keys = TBVHI_NEW(&buffer->reader->options.allocator, uint64_t, trees->count), taken = 0;
    if (!keys) return TBVH_ERROR_MEMORY;
    for (uint32_t i = 0; i < trees->count; i++)
        keys[i] = tbvhi_long_key(
            (uint32_t)((size_t)((const char *)trees->entries[i].key - buffer->start) / TBVHI_QUAD_BYTES), i);
    tbvhi_sort_long_keys(keys, trees->count);
    bool apart = true;
    for (uint32_t i = 0; i < trees->count; i++) {
        const uint64_t offset = (uint64_t)tbvhi_long_key_value(keys[i]) * TBVHI_QUAD_BYTES;
        apart &= offset >= taken;
        taken = offset + tbvhi_tree_in(trees, tbvhi_long_key_index(keys[i]))->block.size;
    }
    tbvhi_release(&buffer->reader->options.allocator, keys);
    return apart ? TBVH_OK : TBVH_ERROR_DAMAGED;
}

TBVH_API tbvh_status tbvh_load_device_buffer(const void *data, size_t size, const tbvh_options *options,
                                             tbvh_bvh **out) {
    if (!out) return TBVH_ERROR_ARGUMENT;
    *out = NULL;
    tbvhi_reader reader;
    tbvh_status status = size > 0 && !data ? TBVH_ERROR_ARGUMENT : tbvhi_resolve_options(options, &reader.options);
    if (status != TBVH_OK) return status;
    if (size == 0) return TBVH_ERROR_TRUNCATED;
    reader.at = (const char *)data;
    reader.end = reader.at + size;
    reader.if_short = TBVH_ERROR_TRUNCATED;
    tbvhi_open_reader_pool(&reader, size);
    tbvhi_buffer buffer = {&reader, reader.at, size, 0, {NULL, NULL, 0, 0}};
    uint32_t index;
    status = tbvhi_read_tree_at(&buffer, 0, 0, &index);
    if (status == TBVH_OK) status = tbvhi_check_apart(&buffer);
    tbvhi_pool_close(&reader.pool);
    return tbvhi_return_last(&reader.options.allocator, &buffer.trees, status, out);
}

#endif
