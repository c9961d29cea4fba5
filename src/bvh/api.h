#ifndef TBVHI_API_H
#define TBVHI_API_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TBVH_VERSION_MAJOR 1
#define TBVH_VERSION_MINOR 1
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
 * largest nodes. HIGH reinserts more and adds spatial splits, for geometry that many rays meet. All three first split
 * triangles if many large ones lie across the axes, and cut long curve segments where their boxes crowd. Splits at most
 * double the references to triangles. */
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
 * departs from the one built: see tbvh_stats.slowdown. Triangles stay split. To that end the first refit of a tree with
 * splits takes longer and allocates, so it may give TBVH_ERROR_MEMORY. Follow a refit with tbvh_update_instances or
 * tbvh_update_scene on each scene that holds the tree. */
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

/* The same results as one call a ray. They come sooner for a still mesh or scene in TBVH_LAYOUT_CPU with AVX2 or
 * AVX-512: several rays are kept in flight, and each run of 64 that turns out to be coherent, such as an 8x8 tile of
 * camera rays, is traced as a packet. Exactly `count` entries are written; those of `occluded` are 0 or 1. A batch
 * allocates nothing. */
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

#endif
