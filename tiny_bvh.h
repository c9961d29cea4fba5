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
 * Macros that you may define first:
 *     TINY_BVH_STATIC       makes every function static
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
#define TBVH_MAX_PRIMS 250000000u /* the most triangles, shapes or instances in one tree */
#define TBVH_MAX_DEPTH 64         /* no path from a root to a leaf passes more nodes than this */

/* A tree over triangles, over custom shapes, or over instances of such trees. Every query takes all three kinds. Any
 * number of threads may query a tree at once; a refit or an update needs it, and any scene it is in, to itself. */
typedef struct tbvh_bvh tbvh_bvh;

typedef enum {
    TBVH_OK,
    TBVH_ERROR_ARGUMENT,   /* a NULL or misaligned pointer, an unknown enum value, or a bad stride or index size */
    TBVH_ERROR_MEMORY,     /* an allocation failed */
    TBVH_ERROR_TOO_LARGE,  /* more than TBVH_MAX_PRIMS, or more bytes than can be addressed */
    TBVH_ERROR_INDEX,      /* a triangle names a vertex past vertex_count; tbvh_check_mesh tells which */
    TBVH_ERROR_TRANSFORM,  /* a transform is singular or not finite; tbvh_check_instances tells which */
    TBVH_ERROR_INSTANCE,   /* an instance's tree is NULL, is itself instanced, or has another layout than the scene */
    TBVH_ERROR_MISMATCH,   /* a refit or update was given another kind or number of primitives than the tree holds */
    TBVH_ERROR_ISA,        /* this processor or build lacks the instruction set that the options force */
    TBVH_ERROR_CALLBACK,   /* custom shapes were built or loaded without options.shapes.intersect */
    TBVH_ERROR_NOT_A_TREE, /* tbvh_load: the data was not written by tbvh_save */
    TBVH_ERROR_TRUNCATED,  /* tbvh_load: the data ends early */
    TBVH_ERROR_DAMAGED,    /* tbvh_load: the checksum or the structure is wrong */
    TBVH_ERROR_NEWER       /* tbvh_load: a later version of this library wrote the data */
} tbvh_status;

/* A sentence for any value, in static storage. */
TBVH_API const char *tbvh_status_text(tbvh_status status);

/* The points origin + t dir with tmin < t < tmax. `dir` need not be normalised, and tmax may be INFINITY. A ray with a
 * NaN, an infinite origin or direction, or a zero direction misses. The same bytes on the device. */
typedef struct tbvh_ray {
    float origin[3], tmin, dir[3], tmax;
} tbvh_ray;

/* The point (1-u-v) v0 + u v1 + v v2 of the caller's triangle number `prim`. `instance` is the place in the caller's
 * array of instances, or TBVH_NONE outside an instanced scene. A miss has t = tmax, u = v = 0 and both numbers
 * TBVH_NONE. Of several hits at exactly the same t, the lowest instance and then the lowest prim is the closest. The
 * same bytes on the device. */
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

/* ---- Options ---------------------------------------------------------------------------------------------------- */

/* Every layout can be queried on the CPU. TBVH_LAYOUT_CPU is by far the fastest there, and the only one that a device
 * cannot trace. */
typedef enum { TBVH_LAYOUT_CPU, TBVH_LAYOUT_BVH2, TBVH_LAYOUT_BVH4, TBVH_LAYOUT_CWBVH } tbvh_layout;

/* FAST sorts along a Morton curve, for trees rebuilt each frame. DEFAULT is a binned SAH build. Both then reinsert the
 * largest nodes. HIGH reinserts more and adds spatial splits, which at most double the references to triangles: for
 * static geometry. */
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
 * starts threads and joins them before it returns; if they cannot be started it does the work itself.
 * A build, a batch and each `work` take about 100 KiB of stack, and up to 160 KiB if compiled without optimisation. The
 * library's own threads have 1 MiB. */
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
     * pass over shapes. Under an unevenly scaled instance, the point is nearest in the shape's own space. */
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
} tbvh_mesh;

/* An empty mesh builds. No query finds a triangle that has zero area or a vertex that is not finite. */
TBVH_API tbvh_status tbvh_build(const tbvh_mesh *mesh, const tbvh_options *options, tbvh_bvh **out);

/* Gives the error that a build or refit would find in the mesh. `triangle`, if not NULL, receives the first triangle
 * with an index out of range, or SIZE_MAX. */
TBVH_API tbvh_status tbvh_check_mesh(const tbvh_mesh *mesh, size_t *triangle);

/* Fits the tree to a mesh with the same number of triangles, keeping its structure and size. Tracing slows as the mesh
 * departs from the one built: see tbvh_stats.sah_cost. A HIGH tree traces several times slower after any refit, as its
 * split boxes become whole. Follow it with tbvh_update_instances on each scene that holds the tree. */
TBVH_API tbvh_status tbvh_refit(tbvh_bvh *bvh, const tbvh_mesh *mesh);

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
    tbvh_bvh *bvh;       /* triangles or shapes, in the scene's layout */
    float transform[12]; /* object to world: three rows of four, the translation last in each row. It has no default. */
    uint32_t mask;       /* a query sees the instance if their masks share a bit; 0 = all bits */
} tbvh_instance;

/* Builds a top level. The scene shares the ownership of its instances' trees and does not copy them: the caller may
 * free its own handles at any time, and the trees go when their last owner does. Each instance is watertight in itself;
 * a seam between two instances is only as tight as their transforms' rounding. */
TBVH_API tbvh_status tbvh_build_instances(const tbvh_instance *instances, size_t count, const tbvh_options *options,
                                          tbvh_bvh **out);

/* Rebuilds the top level alone, in place, for any number of instances of any trees. */
TBVH_API tbvh_status tbvh_update_instances(tbvh_bvh *scene, const tbvh_instance *instances, size_t count);

/* As tbvh_check_mesh, for the instances of a scene in `layout`. */
TBVH_API tbvh_status tbvh_check_instances(const tbvh_instance *instances, size_t count, tbvh_layout layout,
                                          size_t *instance);

/* Instance `index` as it was given or loaded, or false if there is none. Its tree is lent: refit it or place it in a
 * scene while this scene holds it, but do not free it. */
TBVH_API bool tbvh_get_instance(const tbvh_bvh *scene, size_t index, tbvh_instance *instance);

/* Gives up the handle that a build or tbvh_load returned. NULL is allowed. */
TBVH_API void tbvh_free(tbvh_bvh *bvh);

/* ---- Queries ---------------------------------------------------------------------------------------------------- */

/* A triangle's front is the side from which v0, v1, v2 run anticlockwise, where (v1-v0) x (v2-v0) points. It is decided
 * in the mesh's own space, so a mirrored instance keeps its outside. Shapes are not culled. */
typedef enum { TBVH_CULL_NONE, TBVH_CULL_BACK, TBVH_CULL_FRONT } tbvh_cull;

#define TBVH_ALL_THREADS 0xffffffffu

/* Zero means the default, and NULL all defaults: the calling thread, every primitive. */
typedef struct tbvh_query {
    unsigned threads; /* the most that a batch uses; 0 = the calling thread alone, or TBVH_ALL_THREADS */
    uint32_t mask;    /* see tbvh_instance.mask; 0 = all bits. Ignored outside an instanced scene. */
    tbvh_cull cull;   /* rays only */
    /* Returns whether a candidate counts. `ray` is in world space, and `index` is its place in the batch, or 0.
     * Candidates come in no order, and some more than once. A closest-point query passes a ray from its centre that
     * reaches the candidate at t = 1. Overlap queries do not call it. */
    bool (*filter)(void *user, const tbvh_ray *ray, size_t index, const tbvh_hit *candidate);
    void *user;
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
 * nothing. This and the overlap queries allocate if they find more than 128 results. */
TBVH_API tbvh_status tbvh_intersect_all(const tbvh_bvh *bvh, const tbvh_ray *ray, tbvh_hit *hits, size_t capacity,
                                        size_t *count, const tbvh_query *query);

/* The point of the geometry nearest to the sphere's centre, at a distance of at most its radius. *point is written
 * either way. A sphere with a NaN, an infinite centre or a negative radius finds nothing. */
TBVH_API bool tbvh_closest_point(const tbvh_bvh *bvh, const tbvh_sphere *sphere, tbvh_point *point,
                                 const tbvh_query *query);
TBVH_API tbvh_status tbvh_closest_point_batch(const tbvh_bvh *bvh, const tbvh_sphere *spheres, size_t count,
                                              tbvh_point *points, const tbvh_query *query);

typedef struct tbvh_overlap {
    uint32_t prim, instance;
} tbvh_overlap;

/* The triangles that touch a solid region, and the shapes whose boxes do: each once, in order of instance and then
 * prim. *count receives their number, and `found` the first `capacity` of them. Under a rotated instance, a shape
 * whose box only comes near the region may be listed too. */
TBVH_API tbvh_status tbvh_overlap_box(const tbvh_bvh *bvh, const tbvh_box *box, tbvh_overlap *found, size_t capacity,
                                      size_t *count, const tbvh_query *query);
TBVH_API tbvh_status tbvh_overlap_sphere(const tbvh_bvh *bvh, const tbvh_sphere *sphere, tbvh_overlap *found,
                                         size_t capacity, size_t *count, const tbvh_query *query);

/* The origin for a ray that leaves a hit along `dir`, with tmin = 0: the hit point, moved to that side of the triangle
 * by just more than rounding can undo, at any scale. v0, v1 and v2 are the triangle's vertices as in the mesh, and
 * `transform` is its instance's, or NULL. `dir` and `origin` are in world space. Of the hit, only u and v are read. */
TBVH_API void tbvh_safe_origin(const float v0[3], const float v1[3], const float v2[3], const float *transform,
                               const tbvh_hit *hit, const float dir[3], float origin[3]);

/* ---- Inspecting ------------------------------------------------------------------------------------------------- */

typedef enum { TBVH_KIND_TRIANGLES, TBVH_KIND_SHAPES, TBVH_KIND_INSTANCES } tbvh_kind;

/* For an instanced scene, these describe the top level alone. */
typedef struct tbvh_stats {
    tbvh_kind kind;
    tbvh_layout layout;
    tbvh_quality quality;
    tbvh_isa isa;      /* the one in use, never AUTO */
    size_t prims;      /* triangles, shapes or instances given */
    size_t left_out;   /* those that are not finite, or instances of empty trees; a refit can bring them back */
    size_t references; /* primitives in leaves: more than `prims` after spatial splits */
    size_t nodes;
    size_t bytes; /* nodes and primitives */
    unsigned depth;
    /* Nodes plus primitives that a random line through the bounds is expected to meet: now, and after the build. Time
     * per ray grows about as their ratio, so a rebuild pays once that ratio less 1, times the time spent tracing until
     * the next refit, exceeds the time of a build. */
    float sah_cost, built_sah_cost;
    tbvh_box bounds; /* slightly padded; lo > hi if there is nothing to hit */
} tbvh_stats;

TBVH_API void tbvh_get_stats(const tbvh_bvh *bvh, tbvh_stats *stats);

typedef struct tbvh_cost {
    uint32_t nodes, prims;
} tbvh_cost;

/* Counts the nodes and primitives that the search for the ray's closest hit tests, for heat maps. */
TBVH_API void tbvh_trace_cost(const tbvh_bvh *bvh, const tbvh_ray *ray, tbvh_cost *cost);

/* A device traces one buffer of tbvh_device_size bytes, filled by copying each segment to its offset; docs/formats.md
 * describes the bytes. A mesh is one segment. A scene is its top level, then one segment for each distinct tree. */
typedef struct tbvh_segment {
    const void *bytes; /* valid until the tree is refitted, updated or freed */
    size_t size, offset;
    uint64_t revision; /* changes whenever this segment of this tree has to be copied again */
} tbvh_segment;

/* Both are 0 for TBVH_LAYOUT_CPU. The size stays the same over refits, and over updates that keep the number of
 * instances and the trees that they use. */
TBVH_API size_t tbvh_device_size(const tbvh_bvh *bvh);
TBVH_API size_t tbvh_segment_count(const tbvh_bvh *bvh);

/* False if there is no such segment. */
TBVH_API bool tbvh_get_segment(const tbvh_bvh *bvh, size_t index, tbvh_segment *segment);

/* Whether the tree, or a tree in the scene, holds custom shapes: a device then needs the caller's function for them. */
TBVH_API bool tbvh_has_shapes(const tbvh_bvh *bvh);

/* ---- Saving ----------------------------------------------------------------------------------------------------- */

/* Returns the size needed, and writes only if it fits; `buffer` may be NULL. A scene is saved with its trees. */
TBVH_API size_t tbvh_save(const tbvh_bvh *bvh, void *buffer, size_t capacity);

/* Checks and copies saved data, which may have any alignment. The layout and the quality come from the data and the
 * other options from the caller. Whatever the data holds, a tree that loads is safe to query. */
TBVH_API tbvh_status tbvh_load(const void *data, size_t size, const tbvh_options *options, tbvh_bvh **out);

#ifdef __cplusplus
}
#endif

#endif

#if defined(TINY_BVH_IMPLEMENTATION) && !defined(TBVHI_IMPLEMENTED)
#define TBVHI_IMPLEMENTED
/* Foundations */

/* ---- What differs between compilers and processors ---- */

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
#define TBVHI_NOINLINE static __attribute__((noinline))
#define TBVHI_TARGET(features) __attribute__((target(features)))
#define TBVHI_RARELY(condition) __builtin_expect(!!(condition), 0)
#define TBVHI_UNROLL _Pragma("GCC unroll 8")
#else
#define TBVHI_NOINLINE static __declspec(noinline)
#define TBVHI_TARGET(features)
#define TBVHI_RARELY(condition) (condition)
#define TBVHI_UNROLL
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

/* With -ffast-math, x86 compilers divide vectors by an estimate and a Newton step, which gives NaN for a divisor of 0.
 */
#if defined(TBVHI_GNU) && defined(__FINITE_MATH_ONLY__) && __FINITE_MATH_ONLY__
#define TBVHI_ESTIMATES_DIVISION
#endif

/* Makes the compiler forget where a pointer came from, and so read through it instead of juggling what it points to. */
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

/* Neither takes 0. */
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

/* See TBVHI_OPAQUE. */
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
#define TBVHI_INFINITY_BITS 0x7f800000u
TBVHI_INLINE uint32_t tbvhi_magnitude_bits(float value) { return tbvhi_bits(value) & 0x7fffffffu; }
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
TBVHI_INLINE uint32_t tbvhi_minu(uint32_t a, uint32_t b) { return a < b ? a : b; }
TBVHI_INLINE uint32_t tbvhi_maxu(uint32_t a, uint32_t b) { return a > b ? a : b; }
TBVHI_INLINE uint32_t tbvhi_div_up(uint32_t a, uint32_t b) { return (a + b - 1) / b; }

TBVHI_INLINE double tbvhi_dot(const double a[3], const double b[3]) { return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]; }

TBVHI_INLINE void tbvhi_cross(const double a[3], const double b[3], double out[3]) {
    out[0] = a[1] * b[2] - a[2] * b[1];
    out[1] = a[2] * b[0] - a[0] * b[2];
    out[2] = a[0] * b[1] - a[1] * b[0];
}

TBVHI_INLINE void tbvhi_subtract(const double a[3], const double b[3], double out[3]) {
    for (unsigned axis = 0; axis < 3; axis++) out[axis] = a[axis] - b[axis];
}

/* `transform` is as in tbvh_instance, or NULL for the identity. */
TBVHI_INLINE void tbvhi_to_world(const float *transform, const float point[3], double out[3]) {
    for (size_t axis = 0; axis < 3; axis++) {
        out[axis] = point[axis];
        if (!transform) continue;
        const float *row = transform + 4 * axis;
        out[axis] = (double)row[0] * point[0] + (double)row[1] * point[1] + (double)row[2] * point[2] + row[3];
    }
}

/* ---- Four floats: SSE2, NEON or plain C, chosen at compile time ----
 *
 * min and max return one of their operands; which, given a NaN, differs. Comparisons return one bit a lane. Conversions
 * take values that fit an int32_t. */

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
TBVHI_INLINE tbvhi_f4 tbvhi_f4_abs(tbvhi_f4 a) { return _mm_and_ps(a, _mm_castsi128_ps(_mm_set1_epi32(0x7fffffff))); }
TBVHI_INLINE tbvhi_f4 tbvhi_f4_xyz0(tbvhi_f4 a) {
    return _mm_and_ps(a, _mm_castsi128_ps(_mm_set_epi32(0, -1, -1, -1)));
}
TBVHI_INLINE tbvhi_f4 tbvhi_f4_yzxw(tbvhi_f4 a) { return _mm_shuffle_ps(a, a, _MM_SHUFFLE(3, 0, 2, 1)); }
TBVHI_INLINE unsigned tbvhi_f4_less(tbvhi_f4 a, tbvhi_f4 b) { return (unsigned)_mm_movemask_ps(_mm_cmplt_ps(a, b)); }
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

/* See TBVHI_OPAQUE. */
TBVHI_INLINE tbvhi_f4 tbvhi_f4_rounded(tbvhi_f4 a) {
    TBVHI_OPAQUE(a);
    return a;
}

TBVHI_INLINE tbvhi_f4 tbvhi_f4_with_w(tbvhi_f4 a, float w) {
    return tbvhi_f4_add(tbvhi_f4_xyz0(a), tbvhi_f4_set(0.0f, 0.0f, 0.0f, w));
}

/* ---- Axis-aligned boxes. Their w lanes mean nothing. ---- */

typedef struct tbvhi_bounds {
    tbvhi_f4 lo, hi;
} tbvhi_bounds;

/* A primitive's box is padded by this share of its largest coordinate V, and a ray's origin is moved outward by this
 * share of its own, O. Then no slab test rejects a box around a triangle that the triangle test accepts.
 *
 * With u = 2^-24, and D <= V + O the way that the ray has come along one axis: the triangle test accepts the ray only
 * if it is within 4uD + 6uV of the triangle on that axis (one rounding in taking the origin off a vertex, three in the
 * shear term, one in their difference). The slab test is off by at most 3uD (the inverse, the product, the sum), 2uO
 * (the moved origin and its product) and uV (the padded plane). Raising a direction's tiny components adds (V + O)u/4.
 * The total is below 15uV + 10uO, so 16u covers it. traverse.cl covers the terms in D with a share of t instead. */
#define TBVHI_PAD 9.5367431640625e-7f

/* Areas are capped, so that sums of them stay finite. */
#define TBVHI_MAX_AREA 1e28f

TBVHI_INLINE tbvhi_bounds tbvhi_bounds_make(tbvhi_f4 lo, tbvhi_f4 hi) {
    const tbvhi_bounds bounds = {lo, hi};
    return bounds;
}

TBVHI_INLINE tbvhi_bounds tbvhi_bounds_empty(void) {
    return tbvhi_bounds_make(tbvhi_f4_splat(FLT_MAX), tbvhi_f4_splat(-FLT_MAX));
}

TBVHI_INLINE bool tbvhi_bounds_is_empty(tbvhi_bounds a) { return (tbvhi_f4_less(a.hi, a.lo) & 7u) != 0; }

TBVHI_INLINE tbvhi_bounds tbvhi_bounds_union(tbvhi_bounds a, tbvhi_bounds b) {
    return tbvhi_bounds_make(tbvhi_f4_min(a.lo, b.lo), tbvhi_f4_max(a.hi, b.hi));
}

TBVHI_INLINE tbvhi_bounds tbvhi_bounds_grow(tbvhi_bounds a, tbvhi_f4 point) {
    return tbvhi_bounds_union(a, tbvhi_bounds_make(point, point));
}

TBVHI_INLINE tbvhi_bounds tbvhi_bounds_intersection(tbvhi_bounds a, tbvhi_bounds b) {
    return tbvhi_bounds_make(tbvhi_f4_max(a.lo, b.lo), tbvhi_f4_min(a.hi, b.hi));
}

TBVHI_INLINE tbvhi_f4 tbvhi_bounds_size(tbvhi_bounds a) {
    return tbvhi_f4_clamp(tbvhi_f4_sub(a.hi, a.lo), 0.0f, FLT_MAX);
}

/* The areas of three faces. */
TBVHI_INLINE tbvhi_f4 tbvhi_bounds_faces(tbvhi_bounds a) {
    const tbvhi_f4 size = tbvhi_f4_xyz0(tbvhi_bounds_size(a));
    return tbvhi_f4_mul(size, tbvhi_f4_yzxw(size));
}

TBVHI_INLINE float tbvhi_sum_faces(tbvhi_f4 faces) {
    return tbvhi_minf(tbvhi_f4_lane(faces, 0) + tbvhi_f4_lane(faces, 1) + tbvhi_f4_lane(faces, 2), TBVHI_MAX_AREA);
}

/* Half the surface area. */
TBVHI_INLINE float tbvhi_bounds_area(tbvhi_bounds a) { return tbvhi_sum_faces(tbvhi_bounds_faces(a)); }

/* The same at any scale, for the statistics. */
TBVHI_INLINE double tbvhi_bounds_double_area(tbvhi_bounds a) {
    float size[4];
    tbvhi_f4_store(size, tbvhi_bounds_size(a));
    return ((double)size[0] + size[1]) * size[2] + (double)size[0] * size[1];
}

/* Half the centre, so that the difference of two cannot overflow. An empty box has it at 0. */
TBVHI_INLINE tbvhi_f4 tbvhi_bounds_centroid(tbvhi_bounds a) {
    return tbvhi_f4_rounded(tbvhi_f4_add(tbvhi_f4_rounded(tbvhi_f4_scale(a.lo, 0.25f)), tbvhi_f4_scale(a.hi, 0.25f)));
}

TBVHI_INLINE tbvhi_f4 tbvhi_bounds_magnitude(tbvhi_bounds a) {
    return tbvhi_f4_largest(tbvhi_f4_max(tbvhi_f4_abs(a.lo), tbvhi_f4_abs(a.hi)));
}

/* Never 0, so no plane is -0 and the order in which boxes are joined leaves no trace in the bytes. */
TBVHI_INLINE tbvhi_f4 tbvhi_bounds_padding(tbvhi_bounds a) {
    return tbvhi_f4_max(tbvhi_f4_scale(tbvhi_bounds_magnitude(a), TBVHI_PAD), tbvhi_f4_splat(FLT_MIN));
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

/* ---- Aligned arrays from the caller's allocator ---- */

#ifdef __linux__
#include <sys/mman.h>
#ifndef MADV_HUGEPAGE
/* Strict C99 hides the declaration. */
extern int madvise(void *, size_t, int);
#endif
#define TBVHI_MADV_HUGEPAGE 14
#endif

#define TBVHI_CACHE_LINE ((size_t)64)
#define TBVHI_HUGE_PAGE ((size_t)2 << 20)

/* Lies just before each array. */
typedef struct tbvhi_allocation {
    void *start;
    size_t size;
} tbvhi_allocation;

/* Aligned to a cache line. Large arrays from malloc ask for huge pages, which spare a build most of its page faults and
 * a traversal most of its TLB misses. */
static void *tbvhi_allocate(const tbvh_allocator *allocator, size_t count, size_t item_size) {
    if (count > SIZE_MAX / 2 / item_size) return NULL;
    size_t size = count * item_size, alignment = TBVHI_CACHE_LINE;
#ifdef TBVHI_MADV_HUGEPAGE
    if (!allocator->allocate && size >= TBVHI_HUGE_PAGE / 2) {
        alignment = TBVHI_HUGE_PAGE;
        size = (size + alignment / 2) / alignment * alignment > size ? (size / alignment + 1) * alignment : size;
    }
#endif
    tbvhi_allocation allocation;
    allocation.size = size + sizeof allocation + alignment;
    allocation.start =
        allocator->allocate ? allocator->allocate(allocator->user, allocation.size) : malloc(allocation.size);
    if (!allocation.start) return NULL;
    char *array = (char *)allocation.start + sizeof allocation;
    array += (alignment - (uintptr_t)array % alignment) % alignment;
    memcpy(array - sizeof allocation, &allocation, sizeof allocation);
#ifdef TBVHI_MADV_HUGEPAGE
    if (alignment == TBVHI_HUGE_PAGE) (void)madvise(array, size, TBVHI_MADV_HUGEPAGE);
#endif
    return array;
}

#define TBVHI_NEW(allocator, type, count) ((type *)tbvhi_allocate(allocator, count, sizeof(type)))

static void tbvhi_release(const tbvh_allocator *allocator, void *array) {
    if (!array) return;
    tbvhi_allocation allocation;
    memcpy(&allocation, (char *)array - sizeof allocation, sizeof allocation);
    if (allocator->release)
        allocator->release(allocator->user, allocation.start, allocation.size);
    else
        free(allocation.start);
}

/* ---- The system's threads, and atomic counters ---- */

/* All sequentially consistent. tbvhi_atomic_add returns the value before. */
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
#define TBVHI_MINUS_ONE 0xffffffffu

/* A tbvhi_signal lets threads sleep until a counter moves: change the counter, then call tbvhi_signal_wake. */

#if defined(TINY_BVH_NO_THREADS) || (defined(__wasm__) && !defined(__EMSCRIPTEN_PTHREADS__))

/* It only decides how many jobs the caller's task system is offered. */
static unsigned tbvhi_processor_count(void) { return 64; }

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

static bool tbvhi_thread_start(tbvhi_thread *thread, unsigned(__stdcall *run)(void *), void *argument) {
    *thread = (HANDLE)_beginthreadex(NULL, 0, run, argument, 0, NULL);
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

/* The stack is as on Windows. musl's default is too small for a batch, and glibc's so large that it keeps only a few
 * for the next call. */
static bool tbvhi_thread_start(tbvhi_thread *thread, void *(*run)(void *), void *argument) {
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes) != 0) return false;
    (void)pthread_attr_setstacksize(&attributes, (size_t)1 << 20);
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

/* Those that this process may use: in a container, often far fewer than the machine has. */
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
    const long online = sysconf(58); /* its value: _POSIX_C_SOURCE hides the name */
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

/* ---- Parallel loops, on threads that live for one public call or on the caller's task system ---- */

#define TBVHI_MAX_THREADS 256u

/* Handles the items from `begin` up to `end`. */
typedef void tbvhi_loop_body(void *context, uint32_t begin, uint32_t end);

typedef struct tbvhi_pool {
    tbvh_tasks tasks;
    unsigned threads;
    /* The loop in progress. Workers claim chunks of it, so any number of them can finish it. */
    tbvhi_loop_body *body;
    void *context;
    uint32_t count, chunk;
    tbvhi_atomic next;
#ifdef TBVHI_THREADS
    bool started[TBVHI_MAX_THREADS]; /* by worker. The caller has worker 0, and starts the worker in worker 1. */
    tbvhi_thread handles[TBVHI_MAX_THREADS];
    tbvhi_signal signal;
    tbvhi_atomic workers; /* places taken, the caller's included */
    tbvhi_atomic round;   /* odd while a loop is open; TBVHI_POOL_CLOSED at the end */
    tbvhi_atomic inside;  /* workers that may be reading the loop */
#endif
} tbvhi_pool;

static void tbvhi_pool_work(void *argument, unsigned worker) {
    tbvhi_pool *pool = (tbvhi_pool *)argument;
    (void)worker;
    for (uint32_t begin; (begin = tbvhi_atomic_add(&pool->next, pool->chunk)) < pool->count;)
        pool->body(pool->context, begin, tbvhi_minu(begin + pool->chunk, pool->count));
}

#ifdef TBVHI_THREADS
#define TBVHI_POOL_CLOSED 0xfffffffeu

/* Loops follow each other within microseconds, and waking a sleeper takes longer than that. */
#define TBVHI_YIELDS_BEFORE_SLEEP 2000u

static TBVHI_THREAD_RESULT tbvhi_pool_worker(void *argument);

static bool tbvhi_add_worker(tbvhi_pool *pool) {
    const uint32_t worker = tbvhi_atomic_add(&pool->workers, 1);
    if (worker >= pool->threads) return false;
    return pool->started[worker] = tbvhi_thread_start(&pool->handles[worker], tbvhi_pool_worker, pool);
}

/* Each worker starts up to two more, so that starting them all takes a logarithmic time, and not the caller's. */
static TBVHI_THREAD_RESULT tbvhi_pool_worker(void *argument) {
    tbvhi_pool *pool = (tbvhi_pool *)argument;
    if (tbvhi_add_worker(pool)) (void)tbvhi_add_worker(pool);
    for (uint32_t round; (round = tbvhi_atomic_get(&pool->round)) != TBVHI_POOL_CLOSED;) {
        if (round & 1u) {
            tbvhi_atomic_add(&pool->inside, 1);
            if (tbvhi_atomic_get(&pool->round) == round) tbvhi_pool_work(pool, 0);
            tbvhi_atomic_add(&pool->inside, TBVHI_MINUS_ONE);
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
    tbvhi_atomic_set(&pool->workers, 1);
    if (!tbvhi_add_worker(pool)) tbvhi_signal_close(&pool->signal);
}
#endif

/* `useful` is how many threads the work could keep busy, and `wanted` the caller's limit, or 0. */
static void tbvhi_pool_open(tbvhi_pool *pool, const tbvh_tasks *tasks, unsigned wanted, size_t useful) {
    memset(pool, 0, sizeof *pool);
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

static void tbvhi_pool_close(tbvhi_pool *pool) {
#ifdef TBVHI_THREADS
    if (!pool->started[1]) return;
    tbvhi_atomic_set(&pool->round, TBVHI_POOL_CLOSED);
    tbvhi_signal_wake(&pool->signal);
    /* In this order, each worker is joined after the one that started it. */
    for (unsigned worker = 1; worker < pool->threads; worker++)
        if (pool->started[worker]) tbvhi_thread_join(pool->handles[worker]);
    tbvhi_signal_close(&pool->signal);
#else
    (void)pool;
#endif
}

/* Calls `body` for each chunk of `count` items, and returns when all are done. `count` is below 2^31. With no pool, the
 * calling thread does it all. */
static void tbvhi_parallel_for(tbvhi_pool *pool, uint32_t count, uint32_t chunk, tbvhi_loop_body *body, void *context) {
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
        pool->tasks.run(pool->tasks.user, tbvhi_pool_work, pool, tbvhi_minu(pool->threads, tbvhi_div_up(count, chunk)));
        return;
    }
#ifdef TBVHI_THREADS
    if (pool->started[1]) {
        tbvhi_atomic_add(&pool->round, 1);
        tbvhi_signal_wake(&pool->signal);
        tbvhi_pool_work(pool, 0);
        tbvhi_atomic_add(&pool->round, 1);
        while (tbvhi_atomic_get(&pool->inside) != 0) tbvhi_thread_yield();
        return;
    }
#endif
    tbvhi_pool_work(pool, 0);
}

/* The first write to a huge page can take half a millisecond. Threads that fill an array side by side would all wait
 * for one page after another, so they first take a page each. */
typedef struct tbvhi_fresh_arrays {
    void *starts[4];
    size_t sizes[4];
} tbvhi_fresh_arrays;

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
    for (unsigned i = 0; i < 4; i++) pages += tbvhi_huge_pages(arrays.sizes[i]);
    if (pool->threads > 1) tbvhi_parallel_for(pool, pages, 1, tbvhi_touch_page, &arrays);
}

/* ---- Sorting. qsort may call malloc, behind the back of the caller's allocator. ---- */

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

/* A stable radix sort of 64-bit keys by their bits from 32 up: by 30 in three passes, or by up to 10 in one. */
#define TBVHI_RADIX_BITS 10u
#define TBVHI_RADIX (1u << TBVHI_RADIX_BITS)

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

/* The keys start in `unsorted`, which is overwritten, and end in `sorted`. `offsets` has TBVHI_RADIX entries for each
 * of the pool's threads, or for one if there is no pool. */
static void tbvhi_radix_sort(tbvhi_pool *pool, uint64_t *unsorted, uint64_t *sorted, uint32_t count, unsigned bits,
                             uint32_t *offsets) {
    const uint32_t chunk_length = tbvhi_maxu(tbvhi_div_up(count, pool ? pool->threads : 1), 4096);
    const uint32_t radix = 1u << tbvhi_minu(bits, TBVHI_RADIX_BITS);
    const size_t offset_count = (size_t)tbvhi_div_up(count, chunk_length) * radix;
    for (unsigned digit = 0; digit * TBVHI_RADIX_BITS < bits; digit++) {
        tbvhi_radix_pass pass = {
            digit == 1 ? sorted : unsorted, digit == 1 ? unsorted : sorted, offsets, chunk_length, radix,
            32 + digit * TBVHI_RADIX_BITS};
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

/* The finished tree */

/* ---- The finished tree: one block of bytes with a header, nodes and primitive slots, and no pointers ----
 *
 * docs/formats.md describes every byte. Saved files and devices both get the block as it is. */

/* A link names a child: a node by its index, or a leaf by TBVHI_LEAF, its first slot and its number of slots. The root
 * is node 0, and a node's children come after it. Slot 0 holds a primitive that nothing finds, and unused children link
 * to it, so whatever a ray does with the boxes, every link is safe to follow. */
#define TBVHI_LEAF 0x80000000u
#define TBVHI_NO_CHILD TBVHI_LEAF
#define TBVHI_MAX_SLOTS 0x0ffffff0u
#define TBVHI_MAX_LEAF 8u
#define TBVHI_MAX_WIDTH 8u

TBVHI_INLINE uint32_t tbvhi_leaf_link(uint32_t first, uint32_t count) { return TBVHI_LEAF | first << 3 | (count - 1); }
TBVHI_INLINE bool tbvhi_is_leaf(uint32_t link) { return link >= TBVHI_LEAF; }
TBVHI_INLINE uint32_t tbvhi_leaf_first(uint32_t link) { return (link & ~TBVHI_LEAF) >> 3; }
TBVHI_INLINE uint32_t tbvhi_leaf_count(uint32_t link) { return (link & 7u) + 1; }

typedef struct tbvhi_header {
    uint32_t layout, kind;
    uint32_t slot_offset; /* from the header, in units of 16 bytes */
    float magnitude;      /* the largest coordinate of the bounds */
    uint32_t tag;
    uint32_t node_count, slot_count, prim_count;
    tbvh_box bounds;
    uint32_t quality, left_out, depth;
    float sah_cost, built_sah_cost;
    uint32_t zero[13];
} tbvhi_header;

/* The node of TBVH_LAYOUT_CPU, and the form in which the other layouts' nodes are handed to and from their encoders.
 * planes[2 * axis] are the children's low planes, and the next row their high ones. */
typedef struct tbvhi_node {
    float planes[6][TBVHI_MAX_WIDTH];
    uint32_t links[TBVHI_MAX_WIDTH];
} tbvhi_node;

/* A leaf of n triangles in TBVH_LAYOUT_CPU is ten rows of n words: x of v0, v1 and v2, then y, then z, then the ids. In
 * the device layouts each triangle stands alone, also by axis, with its id in each row. A triangle that nothing may
 * find has all its coordinates 0. */
#define TBVHI_CPU_TRIANGLE_WORDS 10u

typedef struct tbvhi_device_triangle {
    struct {
        float vertex[3];
        uint32_t prim;
    } axis[3];
} tbvhi_device_triangle;

typedef struct tbvhi_shape_slot {
    tbvh_box box;
    uint32_t prim;
    uint32_t live;
} tbvhi_shape_slot;

typedef struct tbvhi_instance_slot {
    float inverse[3][4]; /* object = inverse * (world - translation), with the translation last in each row */
    uint32_t instance;
    uint32_t mask;   /* 0 only in slot 0 */
    uint32_t offset; /* of the tree in the device's buffer, in units of 16 bytes */
    uint32_t blas;
    float transform[12];
    float min_scale; /* no length in the world is less than this times its length in the object */
    uint32_t given_mask;
    uint32_t zero[2];
} tbvhi_instance_slot;

typedef struct tbvhi_block {
    tbvhi_header *header;
    char *nodes, *slots;
    size_t size;
} tbvhi_block;

/* The distinct trees of an instanced scene, each of which it holds a share of. */
typedef struct tbvhi_blas_list {
    tbvh_bvh **trees;
    size_t *offsets; /* in the device's buffer; one more than there are trees, for its end */
    uint32_t count;
} tbvhi_blas_list;

typedef struct tbvhi_rules tbvhi_rules;
typedef struct tbvhi_layout tbvhi_layout;
typedef struct tbvhi_isa tbvhi_isa;

/* Looks for a hit that beats *hit, and returns whether it found one. */
typedef bool tbvhi_trace_function(const tbvh_bvh *bvh, const tbvh_ray *ray, tbvh_hit *hit, const tbvhi_rules *rules);

struct tbvh_bvh {
    tbvhi_block block;
    tbvhi_trace_function *trace[2]; /* closest hit, any hit */
    const tbvhi_layout *layout;
    const tbvhi_isa *isa;
    tbvh_kind kind;
    tbvh_options options;
    tbvhi_atomic owners;
    uint32_t revision;
    /* Instanced scenes only */
    tbvhi_blas_list blases;
    uint32_t blases_revision;
    uint32_t *slot_of_instance;
};

TBVHI_INLINE size_t tbvhi_slot_size(tbvh_layout layout, tbvh_kind kind) {
    if (kind == TBVH_KIND_INSTANCES) return sizeof(tbvhi_instance_slot);
    if (kind == TBVH_KIND_SHAPES) return sizeof(tbvhi_shape_slot);
    return layout == TBVH_LAYOUT_CPU ? TBVHI_CPU_TRIANGLE_WORDS * sizeof(float) : sizeof(tbvhi_device_triangle);
}

TBVHI_INLINE const tbvhi_shape_slot *tbvhi_shape_at(const tbvh_bvh *bvh, uint32_t slot) {
    return (const tbvhi_shape_slot *)(const void *)bvh->block.slots + slot;
}

TBVHI_INLINE const tbvhi_instance_slot *tbvhi_instance_at(const tbvh_bvh *bvh, uint32_t slot) {
    return (const tbvhi_instance_slot *)(const void *)bvh->block.slots + slot;
}

TBVHI_INLINE tbvhi_bounds tbvhi_child_bounds(const tbvhi_node *node, unsigned child) {
    return tbvhi_bounds_make(
        tbvhi_f4_set(node->planes[0][child], node->planes[2][child], node->planes[4][child], 0.0f),
        tbvhi_f4_set(node->planes[1][child], node->planes[3][child], node->planes[5][child], 0.0f));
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

/* A leaf's triangles in the form of TBVH_LAYOUT_CPU. Eight words can be read from the start of any row. */
typedef struct tbvhi_triangles {
    const float *rows;
    size_t count;
} tbvhi_triangles;

typedef struct tbvhi_triangle_buffer {
    float rows[(TBVHI_CPU_TRIANGLE_WORDS + 1) * TBVHI_MAX_LEAF];
} tbvhi_triangle_buffer;

/* Set in the ids of those rows: vector loads run over into them, and a small integer would be a slow denormal. */
#define TBVHI_ID_TAG 0x40000000u

TBVHI_INLINE const float *tbvhi_triangle_row(tbvhi_triangles leaf, size_t axis, size_t vertex) {
    return leaf.rows + (3 * axis + vertex) * leaf.count;
}

TBVHI_INLINE uint32_t tbvhi_triangle_prim(tbvhi_triangles leaf, size_t lane) {
    return tbvhi_bits(leaf.rows[9 * leaf.count + lane]) & ~TBVHI_ID_TAG;
}

TBVHI_INLINE tbvhi_triangles tbvhi_cpu_triangles(const char *slots, uint32_t link) {
    const tbvhi_triangles leaf = {(const float *)(const void *)slots +
                                      (size_t)tbvhi_leaf_first(link) * TBVHI_CPU_TRIANGLE_WORDS,
                                  tbvhi_leaf_count(link)};
    return leaf;
}

static tbvhi_triangles tbvhi_read_triangles(const tbvh_bvh *bvh, uint32_t link, tbvhi_triangle_buffer *buffer) {
    if (bvh->options.layout == TBVH_LAYOUT_CPU) return tbvhi_cpu_triangles(bvh->block.slots, link);
    const tbvhi_device_triangle *from =
        (const tbvhi_device_triangle *)(const void *)bvh->block.slots + tbvhi_leaf_first(link);
    const size_t count = tbvhi_leaf_count(link);
    memset(buffer->rows + 9 * count, 0, TBVHI_MAX_LEAF * sizeof(float));
    for (size_t lane = 0; lane < count; lane++) {
        for (size_t axis = 0; axis < 3; axis++)
            for (size_t vertex = 0; vertex < 3; vertex++)
                buffer->rows[(3 * axis + vertex) * count + lane] = from[lane].axis[axis].vertex[vertex];
        buffer->rows[9 * count + lane] = tbvhi_float(from[lane].axis[0].prim | TBVHI_ID_TAG);
    }
    const tbvhi_triangles leaf = {buffer->rows, count};
    return leaf;
}

/* The vertices of one triangle under `transform`, which may be NULL. False if nothing may find it. */
static bool tbvhi_world_triangle(tbvhi_triangles leaf, size_t lane, const float *transform, double vertices[3][3]) {
    uint32_t any_bits = 0;
    for (size_t vertex = 0; vertex < 3; vertex++) {
        float point[3];
        for (size_t axis = 0; axis < 3; axis++) {
            point[axis] = tbvhi_triangle_row(leaf, axis, vertex)[lane];
            any_bits |= tbvhi_bits(point[axis]);
        }
        tbvhi_to_world(transform, point, vertices[vertex]);
    }
    return any_bits != 0;
}

/* ---- The 2-way and 4-way layouts: the children's boxes in their parent, as centres and half sizes ----
 *
 * That form needs no minimum or maximum to tell the near plane from the far one, which are the slow instructions of a
 * GPU. Centres are floats. Half sizes are rounded up to the top 16 bits of a float, which costs under 1% of a box's
 * size and keeps a flat box flat. */

/* A 2-way node is one pair, and a 4-way node two. */
typedef struct tbvhi_pair {
    struct {
        float center[3];
        uint32_t link;
    } child[2];
    uint32_t half_sizes[3]; /* by axis; see tbvhi_pack_half_sizes */
    uint32_t zero;
} tbvhi_pair;

#define TBVHI_LARGEST_HALF_SIZE 0x7f7fu
#define TBVHI_EMPTY_HALF_SIZE 0xff7fu

/* The top 16 bits of the smallest float that is at least `size` and has `low_bits` below them. */
TBVHI_INLINE uint32_t tbvhi_round_half_size(float size, uint32_t low_bits) {
    if (size < 0.0f) return TBVHI_EMPTY_HALF_SIZE;
    return tbvhi_minu((tbvhi_bits(size) + 0xffffu - low_bits) >> 16, TBVHI_LARGEST_HALF_SIZE);
}

/* The first is the word shifted left by 16. The second is the whole word, as it is. */
TBVHI_INLINE uint32_t tbvhi_pack_half_sizes(float first, float second) {
    const uint32_t low = tbvhi_round_half_size(first, 0);
    return tbvhi_round_half_size(second, low) << 16 | low;
}

/* The margin covers the rounding here, and that of a decoder's centre +- half size. An empty box gets a negative size.
 */
TBVHI_INLINE void tbvhi_center_child(const tbvhi_node *node, unsigned child, float center[3], float half_size[4]) {
    const tbvhi_bounds box = tbvhi_child_bounds(node, child);
    const tbvhi_f4 lo = tbvhi_f4_scale(box.lo, 0.5f), hi = tbvhi_f4_scale(box.hi, 0.5f), middle = tbvhi_f4_add(lo, hi);
    const tbvhi_f4 margin = tbvhi_f4_scale(tbvhi_f4_max(tbvhi_f4_abs(lo), tbvhi_f4_abs(hi)), 12.0f / 16.0f * TBVHI_PAD);
    memcpy(center, &middle, 3 * sizeof(float));
    tbvhi_f4_store(half_size, tbvhi_f4_add(tbvhi_f4_sub(hi, lo), margin));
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

/* Whole rows are written at once, since they are read back so. `second` is NULL in a 2-way node. */
TBVHI_INLINE void tbvhi_read_pairs(const tbvhi_pair *first, const tbvhi_pair *second, tbvhi_node *node) {
    static const tbvhi_pair empty = {
        {{{0, 0, 0}, TBVHI_NO_CHILD}, {{0, 0, 0}, TBVHI_NO_CHILD}}, {0xff7fff7fu, 0xff7fff7fu, 0xff7fff7fu}, 0};
    if (!second) second = &empty;
    tbvhi_f4 centers[4] = {tbvhi_f4_load(&first->child[0]), tbvhi_f4_load(&first->child[1]),
                           tbvhi_f4_load(&second->child[0]), tbvhi_f4_load(&second->child[1])};
    tbvhi_f4_transpose(centers);
    tbvhi_clear_node(node);
    TBVHI_UNROLL
    for (size_t axis = 0; axis < 3; axis++) {
        const uint32_t a = first->half_sizes[axis], b = second->half_sizes[axis];
        const tbvhi_f4 half_sizes =
            tbvhi_f4_set(tbvhi_float(a << 16), tbvhi_float(a), tbvhi_float(b << 16), tbvhi_float(b));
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
    uint8_t meta[8];
    uint8_t lo[3][8], hi[3][8];
} tbvhi_cwbvh_node;

#define TBVHI_CWBVH_INNER 24u /* the low five bits of an inner child's meta byte are this plus its place */

typedef struct tbvhi_grid {
    float origin, cell;
    float margin;
} tbvhi_grid;

/* The margin keeps every plane outside its box as the kernels decode it. It covers a few roundings of the coordinates,
 * and 2^-8 of a cell, which is lost where a byte becomes a float as 65536 + byte. */
TBVHI_INLINE tbvhi_grid tbvhi_fit_grid(const tbvhi_node *node, size_t axis) {
    const float *lows = node->planes[2 * axis], *highs = node->planes[2 * axis + 1];
    float low[4], high[4];
    tbvhi_f4_store(low, tbvhi_f4_min(tbvhi_f4_load(lows), tbvhi_f4_load(lows + 4)));
    tbvhi_f4_store(high, tbvhi_f4_max(tbvhi_f4_load(highs), tbvhi_f4_load(highs + 4)));
    float lo = tbvhi_minf(tbvhi_minf(low[0], low[1]), tbvhi_minf(low[2], low[3]));
    float hi = tbvhi_maxf(tbvhi_maxf(high[0], high[1]), tbvhi_maxf(high[2], high[3]));
    if (lo > hi) lo = hi = 0.0f;
    const double size = (double)hi - lo;
    tbvhi_grid grid;
    grid.margin = (float)(size / 8192 + tbvhi_maxf(fabsf(lo), fabsf(hi)) * (TBVHI_PAD / 2));
    grid.origin = tbvhi_maxf(lo - grid.margin, -FLT_MAX);
    grid.cell = tbvhi_maxf((float)((size + 2.5 * grid.margin) / 255), FLT_MIN);
    grid.cell = tbvhi_float((tbvhi_bits(grid.cell) + 0x7fffffu) & TBVHI_INFINITY_BITS);
    return grid;
}

/* Rounds four children's planes outward. An empty box comes out inverted. */
TBVHI_INLINE void tbvhi_quantize(const tbvhi_grid *grid, const float *lows, const float *highs, uint8_t *lo,
                                 uint8_t *hi) {
    const float per_cell = 1.0f / grid->cell, origin = grid->origin * per_cell, margin = grid->margin * per_cell;
    const tbvhi_f4 down = tbvhi_f4_sub(tbvhi_f4_scale(tbvhi_f4_load(lows), per_cell), tbvhi_f4_splat(origin + margin));
    const tbvhi_f4 up = tbvhi_f4_sub(tbvhi_f4_scale(tbvhi_f4_load(highs), per_cell), tbvhi_f4_splat(origin - margin));
    uint32_t floors[4], ceilings[4];
    tbvhi_f4_truncate(tbvhi_f4_clamp(down, 0.0f, 255.0f), floors);
    tbvhi_f4_truncate(tbvhi_f4_clamp(tbvhi_f4_add(up, tbvhi_f4_splat(1.0f)), 0.0f, 255.0f), ceilings);
    for (unsigned i = 0; i < 4; i++) {
        lo[i] = (uint8_t)floors[i];
        hi[i] = (uint8_t)ceilings[i];
    }
}

/* In halves, because the grid of a box that spans all the floats is wider than the largest float. */
TBVHI_INLINE void tbvhi_dequantize(float origin, float cell, const uint8_t *bytes, float *planes) {
    const tbvhi_f4 steps = tbvhi_f4_set(bytes[0], bytes[1], bytes[2], bytes[3]);
    const tbvhi_f4 half = tbvhi_f4_add(tbvhi_f4_scale(steps, 0.5f * cell), tbvhi_f4_splat(0.5f * origin));
    tbvhi_f4_store(planes, tbvhi_f4_add(half, half));
}

/* The inner children are consecutive nodes and the leaves consecutive slots, in the order of their places. */
static void tbvhi_cwbvh_write(void *bytes, const tbvhi_node *node) {
    tbvhi_cwbvh_node *to = (tbvhi_cwbvh_node *)bytes;
    for (size_t axis = 0; axis < 3; axis++) {
        const tbvhi_grid grid = tbvhi_fit_grid(node, axis);
        to->origin[axis] = grid.origin;
        to->exponents[axis] = (uint8_t)(tbvhi_bits(grid.cell) >> 23);
        for (size_t half = 0; half < 8; half += 4)
            tbvhi_quantize(&grid, node->planes[2 * axis] + half, node->planes[2 * axis + 1] + half, to->lo[axis] + half,
                           to->hi[axis] + half);
    }
    uint32_t inner_mask = 0, first_node = 0, first_slot = 0;
    for (unsigned child = 0; child < 8; child++) {
        const uint32_t link = node->links[child];
        uint32_t meta = 0;
        if (!tbvhi_is_leaf(link)) {
            if (!inner_mask) first_node = link;
            inner_mask |= 1u << child;
            meta = 1u << 5 | (TBVHI_CWBVH_INNER + child);
        } else if (link != TBVHI_NO_CHILD) {
            if (!first_slot) first_slot = tbvhi_leaf_first(link);
            meta = ((1u << tbvhi_leaf_count(link)) - 1) << 5 | (tbvhi_leaf_first(link) - first_slot);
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
        const float cell = tbvhi_float((uint32_t)from->exponents[axis] << 23);
        for (size_t half = 0; half < 8; half += 4) {
            tbvhi_dequantize(from->origin[axis], cell, from->lo[axis] + half, node->planes[2 * axis] + half);
            tbvhi_dequantize(from->origin[axis], cell, from->hi[axis] + half, node->planes[2 * axis + 1] + half);
        }
    }
    uint32_t next_node = from->first_node;
    for (unsigned child = 0; child < 8; child++) {
        const uint32_t meta = from->meta[child];
        if (from->inner_mask >> child & 1u)
            node->links[child] = next_node++;
        else if (meta >> 5)
            node->links[child] = tbvhi_leaf_link(from->first_slot + (meta & 31u), tbvhi_highest_bit(meta >> 5) + 1);
        else
            node->links[child] = TBVHI_NO_CHILD;
    }
}

/* A kernel reads the meta bytes where the CPU reads the mask, so a loaded node must have them agree. */
static bool tbvhi_cwbvh_is_valid(const void *bytes) {
    const tbvhi_cwbvh_node *node = (const tbvhi_cwbvh_node *)bytes;
    bool valid = node->first_node < TBVHI_MAX_SLOTS && node->first_slot < TBVHI_MAX_SLOTS - 32;
    uint32_t slots = 0;
    for (unsigned child = 0; child < 8; child++) {
        const uint32_t meta = node->meta[child], unary = meta >> 5;
        if (node->inner_mask >> child & 1u) {
            valid &= meta == (1u << 5 | (TBVHI_CWBVH_INNER + child));
        } else if (meta) {
            valid &= (unary == 1 || unary == 3 || unary == 7) && (meta & 31u) == slots && node->first_slot != 0;
            slots += unary == 7 ? 3 : unary == 3 ? 2 : 1;
        }
    }
    return valid;
}

/* A ray visits the places in the order of place XOR octant, so place 0 should hold the child that lies farthest towards
 * -x, -y, -z, and so on. Children choose greedily, the one with the most to gain first. */
static void tbvhi_cwbvh_arrange(const tbvhi_bounds *boxes, unsigned count, unsigned *places) {
    tbvhi_bounds all = tbvhi_bounds_empty();
    for (unsigned child = 0; child < count; child++) all = tbvhi_bounds_union(all, boxes[child]);
    const tbvhi_f4 middle = tbvhi_bounds_centroid(all);
    float gains[TBVHI_MAX_WIDTH][8];
    for (unsigned child = 0; child < count; child++) {
        float offset[4];
        tbvhi_f4_store(offset, tbvhi_f4_scale(tbvhi_f4_sub(tbvhi_bounds_centroid(boxes[child]), middle), 0.25f));
        const tbvhi_f4 xy = tbvhi_f4_add(tbvhi_f4_scale(tbvhi_f4_set(-1, 1, -1, 1), offset[0]),
                                         tbvhi_f4_scale(tbvhi_f4_set(-1, -1, 1, 1), offset[1]));
        tbvhi_f4_store(gains[child], tbvhi_f4_sub(xy, tbvhi_f4_splat(offset[2])));
        tbvhi_f4_store(gains[child] + 4, tbvhi_f4_add(xy, tbvhi_f4_splat(offset[2])));
    }
    uint32_t free_places = 0xffu;
    for (uint32_t waiting = (1u << count) - 1; waiting;) {
        unsigned best = 8 * tbvhi_lowest_bit(waiting) + tbvhi_lowest_bit(free_places);
        float best_gain = -FLT_MAX;
        for (uint32_t children = waiting; children; children &= children - 1) {
            for (uint32_t open = free_places; open; open &= open - 1) {
                const unsigned child = tbvhi_lowest_bit(children), place = tbvhi_lowest_bit(open);
                best = gains[child][place] > best_gain ? 8 * child + place : best;
                best_gain = tbvhi_maxf(gains[child][place], best_gain);
            }
        }
        places[best / 8] = best % 8;
        waiting &= ~(1u << best / 8);
        free_places &= ~(1u << best % 8);
    }
}

/* ---- The table of layouts, and the size of a block in each ---- */

/* What the builders and the collapse aim for. Costs are in units of a visit to a node. */
typedef struct tbvhi_costs {
    unsigned width;          /* children of a node */
    unsigned max_leaf;       /* the most primitives in a leaf */
    float fill;              /* see tbvhi_is_leaf_range */
    float leaf, prim;        /* a leaf of n primitives costs leaf + n * prim */
    float top_spatial_ratio; /* see tbvhi_choose_spatial_plane */
} tbvhi_costs;

struct tbvhi_layout {
    size_t node_size;
    void (*write)(void *bytes, const tbvhi_node *node);
    void (*read)(const void *bytes,
                 tbvhi_node *node); /* NULL if the bytes are a tbvhi_node; boxes may come out larger */
    void (*place)(const tbvhi_bounds *boxes, unsigned count, unsigned *places); /* NULL if any order will do */
    bool (*is_valid)(const void *bytes); /* NULL if `read` sees all that a kernel does */
    tbvhi_costs costs;                   /* for triangles */
};

static void tbvhi_cpu_write(void *bytes, const tbvhi_node *node) { memcpy(bytes, node, sizeof *node); }

static const tbvhi_layout tbvhi_layouts[4] = {
    {sizeof(tbvhi_node), tbvhi_cpu_write, NULL, NULL, NULL, {8, 8, 1.2f, 0.8f, 0.1f, 0.85f}},
    {sizeof(tbvhi_pair), tbvhi_bvh2_write, tbvhi_bvh2_read, NULL, NULL, {2, 8, 100.0f, 0.0f, 2.0f, 0.98f}},
    {2 * sizeof(tbvhi_pair), tbvhi_bvh4_write, tbvhi_bvh4_read, NULL, NULL, {4, 8, 100.0f, 0.0f, 1.0f, 0.98f}},
    {sizeof(tbvhi_cwbvh_node),
     tbvhi_cwbvh_write,
     tbvhi_cwbvh_read,
     tbvhi_cwbvh_arrange,
     tbvhi_cwbvh_is_valid,
     {8, 3, 100.0f, 0.0f, 0.4f, 0.85f}},
};

/* A shape or an instance costs far more than a node, so each gets a leaf and a box of its own. */
static tbvhi_costs tbvhi_costs_for(tbvh_layout layout, tbvh_kind kind) {
    tbvhi_costs costs = tbvhi_layouts[layout].costs;
    if (kind != TBVH_KIND_TRIANGLES) costs.max_leaf = 1;
    return costs;
}

TBVHI_INLINE const tbvhi_node *tbvhi_cpu_node(const tbvh_bvh *bvh, uint32_t index) {
    return (const tbvhi_node *)(const void *)bvh->block.nodes + index;
}

TBVHI_INLINE const tbvhi_node *tbvhi_read_node(const tbvh_bvh *bvh, uint32_t index, tbvhi_node *buffer) {
    if (!bvh->layout->read) return tbvhi_cpu_node(bvh, index);
    bvh->layout->read(bvh->block.nodes + index * bvh->layout->node_size, buffer);
    return buffer;
}

TBVHI_INLINE uint64_t tbvhi_align_section(uint64_t size) { return (size + 127) / 128 * 128; }

static uint64_t tbvhi_slots_start(tbvh_layout layout, uint32_t node_count) {
    return tbvhi_align_section(sizeof(tbvhi_header) + (uint64_t)node_count * tbvhi_layouts[layout].node_size);
}

/* Fetches a node, or most of a leaf. */
#define TBVHI_PREFETCH_BYTES 256u
TBVHI_INLINE void tbvhi_prefetch_lines(const char *start) {
    tbvhi_prefetch(start);
    tbvhi_prefetch(start + 64);
    tbvhi_prefetch(start + 128);
    tbvhi_prefetch(start + 192);
}

/* Includes room for vector loads and prefetches to run past the last leaf. */
static uint64_t tbvhi_block_size(tbvh_layout layout, tbvh_kind kind, uint32_t node_count, uint32_t slot_count) {
    return tbvhi_align_section(tbvhi_slots_start(layout, node_count) +
                               (uint64_t)slot_count * tbvhi_slot_size(layout, kind) + TBVHI_PREFETCH_BYTES);
}

/* Kernels count in 32 bits of 16-byte units. */
static bool tbvhi_is_addressable(uint64_t size) { return size <= SIZE_MAX / 2 && size / 16 <= UINT32_MAX; }

/* Allocates the block that `header` describes, with that header, and with zeros in slot 0 and in the gaps. */
static tbvh_status tbvhi_block_create(const tbvh_allocator *allocator, tbvhi_pool *pool, const tbvhi_header *header,
                                      tbvhi_block *block) {
    const tbvh_layout layout = (tbvh_layout)header->layout;
    const tbvh_kind kind = (tbvh_kind)header->kind;
    const uint64_t size = tbvhi_block_size(layout, kind, header->node_count, header->slot_count);
    if (!tbvhi_is_addressable(size)) return TBVH_ERROR_TOO_LARGE;
    char *bytes = TBVHI_NEW(allocator, char, (size_t)size);
    if (!bytes) return TBVH_ERROR_MEMORY;
    const tbvhi_fresh_arrays fresh = {{bytes}, {(size_t)size}};
    tbvhi_touch_pages(pool, fresh);
    const size_t slots_start = (size_t)tbvhi_slots_start(layout, header->node_count),
                 slot_size = tbvhi_slot_size(layout, kind);
    block->header = (tbvhi_header *)(void *)bytes;
    block->nodes = bytes + sizeof *header;
    block->slots = bytes + slots_start;
    block->size = (size_t)size;
    *block->header = *header;
    block->header->slot_offset = (uint32_t)(slots_start / 16);
    char *nodes_end = block->nodes + header->node_count * tbvhi_layouts[layout].node_size;
    char *slots_end = block->slots + header->slot_count * slot_size;
    memset(nodes_end, 0, (size_t)(block->slots - nodes_end) + slot_size);
    memset(slots_end, 0, (size_t)(bytes + block->size - slots_end));
    return TBVH_OK;
}

/* `cost` sums the area of each child times the nodes or primitives tested on entering it. */
static void tbvhi_set_root(tbvhi_header *header, tbvhi_bounds bounds, double cost) {
    const double area = tbvhi_bounds_double_area(bounds);
    header->bounds = tbvhi_bounds_to_box(bounds);
    header->magnitude = tbvhi_bounds_is_empty(bounds) ? 0.0f : tbvhi_f4_lane(tbvhi_bounds_magnitude(bounds), 0);
    header->sah_cost = area > 0 ? (float)(1 + cost / area) : 1.0f;
}

/* Encodes node `index` from a box and a link for each of its TBVHI_MAX_WIDTH places, and returns its share of that sum.
 */
static double tbvhi_write_node(const tbvhi_block *block, uint32_t index, const tbvhi_bounds *boxes,
                               const uint32_t *links) {
    const tbvhi_layout *layout = &tbvhi_layouts[block->header->layout];
    tbvhi_node node;
    tbvhi_set_child_bounds(&node, 0, boxes);
    tbvhi_set_child_bounds(&node, 4, boxes + 4);
    memcpy(node.links, links, sizeof node.links);
    layout->write(block->nodes + index * layout->node_size, &node);
    double cost = 0;
    for (unsigned child = 0; child < layout->costs.width; child++)
        cost +=
            tbvhi_bounds_double_area(boxes[child]) * (tbvhi_is_leaf(links[child]) ? tbvhi_leaf_count(links[child]) : 1);
    return cost;
}

/* ---- The caller's primitives: checking them, reading them and bounding them ---- */

typedef struct tbvhi_source {
    tbvh_kind kind;
    uint32_t count;
    tbvh_mesh mesh;                       /* triangles; the stride and the index size are never 0 */
    const tbvh_box *boxes;                /* shapes and instances */
    const tbvhi_instance_slot *instances; /* instances */
    uint32_t tag;
} tbvhi_source;

static tbvh_status tbvhi_mesh_source(const tbvh_mesh *mesh, tbvhi_source *source) {
    memset(source, 0, sizeof *source);
    if (!mesh) return TBVH_ERROR_ARGUMENT;
    if (mesh->triangle_count > TBVH_MAX_PRIMS) return TBVH_ERROR_TOO_LARGE;
    source->kind = TBVH_KIND_TRIANGLES;
    source->count = (uint32_t)mesh->triangle_count;
    source->mesh = *mesh;
    const size_t stride = source->mesh.vertex_stride = mesh->vertex_stride ? mesh->vertex_stride : 3 * sizeof(float);
    const size_t index_size = source->mesh.index_size = mesh->index_size ? mesh->index_size : sizeof(uint32_t);
    if (stride < 3 * sizeof(float) || stride % 4 != 0 || (index_size != 2 && index_size != 4))
        return TBVH_ERROR_ARGUMENT;
    if (source->count > 0 && (!mesh->vertices || (uintptr_t)mesh->vertices % 4 != 0)) return TBVH_ERROR_ARGUMENT;
    return mesh->vertex_count > SIZE_MAX / stride ? TBVH_ERROR_TOO_LARGE : TBVH_OK;
}

static tbvh_status tbvhi_shape_source(const tbvh_shapes *shapes, tbvhi_source *source) {
    memset(source, 0, sizeof *source);
    if (!shapes) return TBVH_ERROR_ARGUMENT;
    if (shapes->count > TBVH_MAX_PRIMS) return TBVH_ERROR_TOO_LARGE;
    source->kind = TBVH_KIND_SHAPES;
    source->count = (uint32_t)shapes->count;
    source->boxes = shapes->boxes;
    source->tag = shapes->tag;
    return shapes->count > 0 && !shapes->boxes ? TBVH_ERROR_ARGUMENT : TBVH_OK;
}

TBVHI_INLINE void tbvhi_triangle_indices(const tbvh_mesh *mesh, uint32_t prim, uint32_t indices[3]) {
    if (!mesh->indices) {
        for (uint32_t i = 0; i < 3; i++) indices[i] = 3 * prim + i;
    } else if (mesh->index_size == sizeof(uint32_t)) {
        memcpy(indices, (const char *)mesh->indices + (size_t)prim * 12, 12);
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

typedef struct tbvhi_index_check {
    const tbvh_mesh *mesh;
    tbvhi_atomic failed;
} tbvhi_index_check;

static void tbvhi_check_index_range(void *context, uint32_t begin, uint32_t end) {
    tbvhi_index_check *check = (tbvhi_index_check *)context;
    if (tbvhi_first_bad_triangle(check->mesh, begin, end) != TBVH_NONE) tbvhi_atomic_set(&check->failed, 1);
}

/* Everything below relies on this check. */
static tbvh_status tbvhi_check_indices(tbvhi_pool *pool, const tbvhi_source *source) {
    tbvhi_index_check check = {&source->mesh, {0}};
    if (source->kind == TBVH_KIND_TRIANGLES)
        tbvhi_parallel_for(pool, source->count, 16384, tbvhi_check_index_range, &check);
    return tbvhi_atomic_get(&check.failed) ? TBVH_ERROR_INDEX : TBVH_OK;
}

TBVHI_INLINE tbvhi_f4 tbvhi_load_vertex(const tbvh_mesh *mesh, uint32_t index) {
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
    /* The sum is finite for nearly every triangle that is. */
    const tbvhi_f4 sum = tbvhi_f4_add(tbvhi_f4_add(vertices[0], vertices[1]), vertices[2]);
    if (tbvhi_f4_less(tbvhi_f4_abs(sum), tbvhi_f4_splat(FLT_MAX)) == 15) return true;
#endif
    float values[12];
    tbvhi_f4_store(values, vertices[0]);
    tbvhi_f4_store(values + 4, vertices[1]);
    tbvhi_f4_store(values + 8, vertices[2]);
    return tbvhi_all_finite(values, 12);
}

TBVHI_INLINE tbvhi_bounds tbvhi_triangle_bounds(const tbvhi_f4 vertices[3]) {
    return tbvhi_bounds_grow(tbvhi_bounds_grow(tbvhi_bounds_make(vertices[0], vertices[0]), vertices[1]), vertices[2]);
}

/* Adds a term to a sum held exactly as `count` doubles that do not overlap (Shewchuk 1997). */
static void tbvhi_add_exactly(double *sum, unsigned count, double term) {
    for (unsigned i = 0; i < count; i++) {
        /* volatile keeps each rounding, on the x87 and under -ffast-math. */
        volatile double total = term + sum[i];
        volatile double from_sum = total - term;
        volatile double from_term = total - from_sum;
        volatile double term_error = term - from_term, sum_error = sum[i] - from_sum;
        sum[i] = term_error + sum_error;
        term = total;
    }
    sum[count] = term;
}

/* Exact: each component of the cross product is a sum of six products of floats. */
TBVHI_NOINLINE bool tbvhi_is_collinear(const float *xyzw) {
    for (unsigned x = 0; x < 3; x++) {
        const unsigned y = (x + 1) % 3;
        double sum[6];
        for (unsigned i = 0; i < 3; i++) {
            const float *a = xyzw + (size_t)4 * i, *b = xyzw + (size_t)4 * ((i + 1) % 3);
            tbvhi_add_exactly(sum, 2 * i, (double)a[x] * b[y]);
            tbvhi_add_exactly(sum, 2 * i + 1, -(double)a[y] * b[x]);
        }
        for (unsigned i = 0; i < 6; i++)
            if (sum[i] != 0) return false;
    }
    return true;
}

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

static bool tbvhi_box_is_usable(const tbvh_box *box) {
    return tbvhi_all_finite(box->lo, 3) && tbvhi_all_finite(box->hi, 3) &&
           !tbvhi_bounds_is_empty(tbvhi_bounds_from_box(box));
}

/* Unpadded. False for a primitive that is left out: it gets an empty box, and keeps a slot for a refit to fill. */
TBVHI_INLINE bool tbvhi_prim_bounds(const tbvhi_source *source, uint32_t prim, tbvhi_bounds *bounds) {
    if (source->kind != TBVH_KIND_TRIANGLES) {
        *bounds = tbvhi_bounds_from_box(&source->boxes[prim]);
        return tbvhi_box_is_usable(&source->boxes[prim]);
    }
    tbvhi_f4 vertices[3];
    tbvhi_load_triangle(&source->mesh, prim, vertices);
    *bounds = tbvhi_triangle_bounds(vertices);
    return tbvhi_triangle_is_finite(vertices);
}

/* ---- Filling the leaves of a node, for a build and a refit alike ---- */

/* A node's children on their way into a block. Its leaves have consecutive slots, and their primitives are listed in
 * one run, so that one loop serves them all and its cache misses overlap. */
typedef struct tbvhi_children {
    tbvhi_bounds boxes[TBVHI_MAX_WIDTH];
    uint32_t links[TBVHI_MAX_WIDTH];
    uint32_t prims[(TBVHI_MAX_WIDTH + 1) * TBVHI_MAX_LEAF];
    uint8_t leaf_of[(TBVHI_MAX_WIDTH + 1) * TBVHI_MAX_LEAF]; /* of each primitive's leaf */
    uint32_t prim_count;
} tbvhi_children;

/* Takes in the primitives just written at the end of the run, as the leaf in `child`. */
TBVHI_INLINE void tbvhi_add_leaf(tbvhi_children *children, unsigned child, uint32_t link) {
    children->links[child] = link;
    memset(children->leaf_of + children->prim_count, (int)child, TBVHI_MAX_LEAF);
    children->prim_count += tbvhi_leaf_count(link);
}

TBVHI_INLINE void tbvhi_store_cpu_triangle(float *to, size_t stride, const tbvhi_f4 vertices[3], uint32_t prim) {
    TBVHI_UNROLL
    for (unsigned row = 0; row < 9; row++) {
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

TBVHI_INLINE uint32_t tbvhi_write_triangles(const tbvhi_block *block, tbvh_mesh mesh, tbvhi_children *children,
                                            uint32_t first_slot, bool fit_boxes) {
    const bool for_cpu = block->header->layout == TBVH_LAYOUT_CPU;
    const uint32_t count = children->prim_count;
    void *slots = block->slots;
    uint32_t indices[TBVHI_MAX_WIDTH * TBVHI_MAX_LEAF][3], left_out = 0;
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
            left_out += !finite;
        }
        const size_t slot = (size_t)first_slot + i, leaf = tbvhi_leaf_first(children->links[child]);
        if (for_cpu)
            tbvhi_store_cpu_triangle((float *)slots + leaf * TBVHI_CPU_TRIANGLE_WORDS + (slot - leaf),
                                     tbvhi_leaf_count(children->links[child]), vertices, children->prims[i]);
        else
            tbvhi_store_device_triangle((tbvhi_device_triangle *)slots + slot, vertices, children->prims[i]);
    }
    return left_out;
}

static uint32_t tbvhi_write_shapes(const tbvh_box *boxes, tbvhi_children *children, tbvhi_shape_slot *slots) {
    uint32_t left_out = 0;
    memset(slots, 0, children->prim_count * sizeof *slots);
    for (uint32_t i = 0; i < children->prim_count; i++) {
        const tbvh_box *box = &boxes[children->prims[i]];
        slots[i].prim = children->prims[i];
        slots[i].live = tbvhi_box_is_usable(box);
        left_out += !slots[i].live;
        if (!slots[i].live) continue;
        slots[i].box = *box;
        children->boxes[children->leaf_of[i]] = tbvhi_bounds_padded(tbvhi_bounds_from_box(box));
    }
    return left_out;
}

/* Fills the slots of the leaves, and returns how many primitives are left out. With `fit_boxes`, it also grows the
 * leaves' boxes around them. */
TBVHI_INLINE uint32_t tbvhi_write_leaves(const tbvhi_block *block, const tbvhi_source *source, tbvhi_children *children,
                                         bool fit_boxes) {
    if (children->prim_count == 0) return 0;
    const uint32_t first = tbvhi_leaf_first(children->links[children->leaf_of[0]]);
    void *slots = block->slots;
    if (source->kind == TBVH_KIND_TRIANGLES)
        return tbvhi_write_triangles(block, source->mesh, children, first, fit_boxes);
    if (source->kind == TBVH_KIND_SHAPES)
        return tbvhi_write_shapes(source->boxes, children, (tbvhi_shape_slot *)slots + first);
    for (uint32_t i = 0; i < children->prim_count; i++)
        ((tbvhi_instance_slot *)slots)[first + i] = source->instances[children->prims[i]];
    return 0;
}

/* The caller's numbers of the primitives in a leaf. `prims` has room for TBVHI_MAX_LEAF. */
TBVHI_INLINE void tbvhi_read_leaf_prims(const tbvh_bvh *bvh, uint32_t link, uint32_t *prims) {
    const uint32_t first = tbvhi_leaf_first(link), count = tbvhi_leaf_count(link);
    if (bvh->kind == TBVH_KIND_INSTANCES) {
        prims[0] = tbvhi_instance_at(bvh, first)->instance;
    } else if (bvh->kind == TBVH_KIND_SHAPES) {
        prims[0] = tbvhi_shape_at(bvh, first)->prim;
    } else if (bvh->options.layout == TBVH_LAYOUT_CPU) {
        /* A fixed length spares a mispredicted branch. It repeats the last id: the next leaf may be another thread's.
         */
        const tbvhi_triangles leaf = tbvhi_cpu_triangles(bvh->block.slots, link);
        TBVHI_UNROLL
        for (uint32_t i = 0; i < TBVHI_MAX_LEAF; i++) prims[i] = tbvhi_triangle_prim(leaf, tbvhi_minu(i, count - 1));
    } else {
        const tbvhi_device_triangle *triangles = (const tbvhi_device_triangle *)(const void *)bvh->block.slots + first;
        for (uint32_t i = 0; i < count; i++) prims[i] = triangles[i].axis[0].prim;
    }
}

/* Boxes -> binary tree -> collapse -> encode */

/* ---- What the builders share: references to primitives going in, and a binary tree coming out ---- */

/* A primitive's padded box, or after spatial splits a piece of it. */
typedef struct tbvhi_ref {
    float lo[3];
    uint32_t id; /* with TBVHI_ID_TAG */
    float hi[3];
    float padding;
} tbvhi_ref;

typedef struct tbvhi_binary_node {
    float lo[3];
    uint32_t link; /* the first of two adjacent children, or TBVHI_LEAF and the first of `count` entries in `prims` */
    float hi[3];
    uint32_t count; /* in an inner node only an estimate, for sharing out work */
} tbvhi_binary_node;

/* The root is node 0. Which other numbers the nodes get depends on timing, so nothing may depend on their order. */
typedef struct tbvhi_binary {
    tbvhi_binary_node *nodes;
    uint32_t *prims;   /* with TBVHI_MAX_LEAF to spare */
    uint32_t capacity; /* places for references */
    tbvhi_atomic claimed;
    uint32_t depth; /* for reinsertion: the builder left no leaf deeper, with the root at 0 */
} tbvhi_binary;

/* A subtree's nodes lie roughly in the order of a walk, which therefore prefetches this far on. The array has room for
 * that. */
#define TBVHI_NODES_AHEAD 64u

/* Subtrees claim nodes in runs, so that only the memory that the tree needs is touched. */
typedef struct tbvhi_node_run {
    uint32_t next, end, spare;
} tbvhi_node_run;

/* `run->spare` starts as the most pairs that the subtree can need, one less than its references. None claims more, so
 * the tree stays within two nodes a reference. */
TBVHI_INLINE uint32_t tbvhi_claim_pair(tbvhi_binary *tree, tbvhi_node_run *run) {
    if (run->next == run->end) {
        const uint32_t pairs = tbvhi_minu(run->spare, 256);
        run->spare -= pairs;
        run->next = 2 + tbvhi_atomic_add(&tree->claimed, 2 * pairs);
        run->end = run->next + 2 * pairs;
    }
    run->next += 2;
    return run->next - 2;
}

TBVHI_INLINE uint32_t tbvhi_claim_one_pair(tbvhi_binary *tree) { return 2 + tbvhi_atomic_add(&tree->claimed, 2); }

/* Once the tree is built. */
TBVHI_INLINE size_t tbvhi_binary_size(const tbvhi_binary *tree) { return (size_t)tree->claimed.value + 2; }

/* One build. */
typedef struct tbvhi_builder {
    const tbvh_allocator *allocator;
    tbvhi_pool *pool;
    const tbvhi_source *source;
    tbvhi_costs costs;
    tbvhi_ref *refs;
    void *scratch; /* room for as many references again, or at FAST for two 64-bit keys each */
    tbvhi_bounds bounds, centroids;
    float typical_area; /* about the geometric mean of the primitives' boxes */
    uint32_t left_out;
    tbvhi_binary tree;
} tbvhi_builder;

TBVHI_INLINE tbvhi_bounds tbvhi_ref_bounds(const tbvhi_ref *ref) {
    return tbvhi_bounds_make(tbvhi_f4_load(ref), tbvhi_f4_load((const char *)ref + offsetof(tbvhi_ref, hi)));
}

TBVHI_INLINE void tbvhi_set_ref(tbvhi_ref *ref, tbvhi_bounds bounds, uint32_t id, float padding) {
    tbvhi_f4_store(ref, bounds.lo);
    tbvhi_f4_store((char *)ref + offsetof(tbvhi_ref, hi), bounds.hi);
    ref->id = id;
    ref->padding = padding;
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

/* Whether a node this deep must be halved by number, for its leaves to stay within TBVH_MAX_DEPTH. */
TBVHI_INLINE bool tbvhi_must_halve(uint32_t depth, uint32_t count) {
    return depth + tbvhi_highest_bit(count) + 2 > TBVH_MAX_DEPTH;
}

TBVHI_INLINE tbvhi_bounds tbvhi_centroid_bounds(const tbvhi_ref *refs, uint32_t count) {
    tbvhi_bounds centroids = tbvhi_bounds_empty();
    for (uint32_t i = 0; i < count; i++)
        centroids = tbvhi_bounds_grow(centroids, tbvhi_bounds_centroid(tbvhi_ref_bounds(&refs[i])));
    return centroids;
}

/* Loops whose chunks each give a result are cut into at most this many. */
#define TBVHI_MAX_CHUNKS 128u

TBVHI_INLINE uint32_t tbvhi_chunk_length(uint32_t count) {
    return tbvhi_maxu(tbvhi_div_up(count, TBVHI_MAX_CHUNKS), 4096);
}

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
    for (uint32_t prim = begin; prim < end; prim++) {
        tbvhi_bounds bounds;
        float padding = 0.0f;
        if (tbvhi_prim_bounds(&source, prim, &bounds)) {
            padding = tbvhi_f4_lane(tbvhi_bounds_padding(bounds), 0);
            bounds = tbvhi_bounds_widen(bounds, tbvhi_f4_splat(padding));
        } else {
            bounds = tbvhi_bounds_empty();
            left_out++;
        }
        tbvhi_set_ref(&refs[prim], bounds, prim | TBVHI_ID_TAG, padding);
        area_bits += tbvhi_bits(tbvhi_bounds_area(bounds));
        all = tbvhi_bounds_union(all, bounds);
        centroids = tbvhi_bounds_grow(centroids, tbvhi_bounds_centroid(bounds));
    }
    const uint32_t chunk = begin / tbvhi_chunk_length(source.count);
    pass->chunks[chunk].bounds = all;
    pass->chunks[chunk].centroids = centroids;
    pass->chunks[chunk].area_bits = area_bits;
    pass->chunks[chunk].left_out = left_out;
}

static void tbvhi_make_refs(tbvhi_builder *builder) {
    const uint32_t count = builder->source->count, length = tbvhi_chunk_length(count);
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

/* The passes over a finished tree hand its subtrees of a middling size to threads, and do the rest on the calling one.
 * The choice depends on the tree alone, so that the number of threads leaves no trace. */
#define TBVHI_MAX_TASKS 1024u

TBVHI_INLINE uint32_t tbvhi_task_size(uint32_t total) { return tbvhi_maxu(total / 128, 2048); }
TBVHI_INLINE uint32_t tbvhi_task_limit(uint32_t total) { return tbvhi_minu(total / 64, TBVHI_MAX_TASKS); }

TBVHI_INLINE bool tbvhi_is_task_sized(uint32_t count, uint32_t total) {
    return count <= tbvhi_task_size(total) && count >= tbvhi_task_size(total) / 32 && count < total;
}

/* ---- Binned SAH (Wald 2007): bins on all three axes at once, and the cheapest plane between them ---- */

#define TBVHI_MAX_BINS 32u

/* A reference is counted where it enters and where it exits. Binned by its centroid, it does both in one bin, and only
 * `enters` is kept. */
typedef struct tbvhi_bins {
    tbvhi_bounds boxes[TBVHI_MAX_BINS][3];
    uint32_t enters[TBVHI_MAX_BINS][4], exits[TBVHI_MAX_BINS][4];
} tbvhi_bins;

typedef struct tbvhi_binning {
    tbvhi_f4 origin, scale;
    unsigned count;
} tbvhi_binning;

/* Bins from `bin` on are on the right. */
typedef struct tbvhi_plane {
    tbvhi_bounds boxes[2];
    uint32_t counts[2];
    unsigned axis, bin;
    float cost;
} tbvhi_plane;

/* The scale is just short, so that the far end of `domain` falls in the last bin, and finite even if the domain is
 * flat. */
TBVHI_INLINE tbvhi_binning tbvhi_binning_over(tbvhi_bounds domain, unsigned count) {
    const tbvhi_f4 size = tbvhi_f4_max(tbvhi_f4_sub(domain.hi, domain.lo), tbvhi_f4_splat(1e-34f));
    const tbvhi_binning binning = {domain.lo, tbvhi_f4_xyz0(tbvhi_f4_div(tbvhi_f4_splat((float)count * 0.9999f), size)),
                                   count};
    return binning;
}

/* Counting and partitioning must agree on it to the bit. */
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
#define TBVHI_RUN 64u

/* The binning's domain must hold all the centroids. */
TBVHI_INLINE void tbvhi_bin_centroids(tbvhi_bins *bins, tbvhi_binning binning, const tbvhi_ref *refs, uint32_t count) {
    tbvhi_clear_bins(bins, binning.count);
    for (uint32_t done = 0; done < count; done += TBVHI_RUN) {
        const tbvhi_ref *run = refs + done;
        const uint32_t length = tbvhi_minu(TBVHI_RUN, count - done);
        uint32_t targets[TBVHI_RUN][4];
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

/* One side of the three planes that a sweep has reached. */
typedef struct tbvhi_sweep {
    tbvhi_bounds boxes[3];
    uint32_t counts[4];
} tbvhi_sweep;

TBVHI_INLINE tbvhi_sweep tbvhi_sweep_start(void) {
    const tbvhi_sweep sweep = {{tbvhi_bounds_empty(), tbvhi_bounds_empty(), tbvhi_bounds_empty()}, {0, 0, 0, 0}};
    return sweep;
}

/* Takes in one more bin, and returns area times count for each axis. Sizes are capped so that this stays finite. */
TBVHI_INLINE tbvhi_f4 tbvhi_sweep_bin(tbvhi_sweep *sweep, const tbvhi_bounds boxes[3], const uint32_t counts[4]) {
    sweep->boxes[0] = tbvhi_bounds_union(sweep->boxes[0], boxes[0]);
    sweep->boxes[1] = tbvhi_bounds_union(sweep->boxes[1], boxes[1]);
    sweep->boxes[2] = tbvhi_bounds_union(sweep->boxes[2], boxes[2]);
    tbvhi_add_integers(sweep->counts, counts);
    tbvhi_f4 sizes[4] = {tbvhi_f4_sub(sweep->boxes[0].hi, sweep->boxes[0].lo),
                         tbvhi_f4_sub(sweep->boxes[1].hi, sweep->boxes[1].lo),
                         tbvhi_f4_sub(sweep->boxes[2].hi, sweep->boxes[2].lo), tbvhi_f4_splat(0.0f)};
    tbvhi_f4_transpose(sizes);
    const float cap = 3e14f;
    const tbvhi_f4 x = tbvhi_f4_clamp(sizes[0], 0.0f, cap), y = tbvhi_f4_clamp(sizes[1], 0.0f, cap),
                   z = tbvhi_f4_clamp(sizes[2], 0.0f, cap);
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

    /* Costs are not negative, so they order as integers, and the low bits can carry the plane. */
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
            const uint64_t key = (uint64_t)(costs[axis] & 0x7fffffffu) << 32 | bin << 2 | axis;
            best = key < best ? key : best;
        }
    }
    plane->cost = tbvhi_float((uint32_t)(best >> 32));
    plane->axis = (unsigned)best & 3u;
    plane->bin = (unsigned)best >> 2;

    const tbvhi_sweep *sides[2] = {&lefts[plane->bin], &rights[plane->bin]};
    for (unsigned side = 0; side < 2; side++) plane->boxes[side] = sides[side]->boxes[plane->axis];
    plane->counts[0] = sides[0]->counts[plane->axis];
    plane->counts[1] = sides[1]->counts[plane->axis];
    return plane->counts[0] > 0 && plane->counts[1] > 0;
}

/* Copies references to their sides, keeping their order, and bounds each side's centroids, all without a branch. */
TBVHI_INLINE void tbvhi_partition(tbvhi_binning binning, const tbvhi_plane *plane, const tbvhi_ref *refs,
                                  uint32_t count, tbvhi_ref *const to[2], tbvhi_bounds centroids[2]) {
    /* Pushes a centroid out of the running for the side that it is not on. */
    static const float penalties[3][4] = {{FLT_MAX, FLT_MAX, FLT_MAX, 0}, {0, 0, 0, 0}, {FLT_MAX, FLT_MAX, FLT_MAX, 0}};
    const tbvhi_f4 threshold = tbvhi_f4_splat((float)plane->bin);
    const unsigned axis_bit = 1u << plane->axis;
    tbvhi_bounds left = tbvhi_bounds_empty(), right = left;
    char *const base = (char *)to[0];
    size_t next_left = 0, next_right = (size_t)((char *)to[1] - base);
    for (uint32_t done = 0; done < count; done += TBVHI_RUN) {
        const tbvhi_ref *run = refs + done;
        const uint32_t length = tbvhi_minu(TBVHI_RUN, count - done);
        uint64_t lefts = 0;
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
            memcpy(base + (next_right ^ ((next_left ^ next_right) & (0 - goes_left))), &run[i], sizeof *run);
            next_left += goes_left * sizeof *run;
            next_right += sizeof *run - goes_left * sizeof *run;
        }
    }
    centroids[0] = left;
    centroids[1] = right;
}

/* ---- Spatial splits with unsplitting (Stich, Friedrich and Dietrich 2009): the only step of a build that sees
 * triangles ---- */

#define TBVHI_SPATIAL_BINS 16u

/* A triangle with its vertices in order along one axis. */
typedef struct tbvhi_slicer {
    tbvhi_f4 vertices[3];
    float at[3];
    tbvhi_f4 padding; /* twice the usual, to cover the rounding of the cuts too */
    tbvhi_bounds limit;
} tbvhi_slicer;

TBVHI_INLINE tbvhi_slicer tbvhi_slicer_for(const tbvhi_ref *ref, const tbvhi_f4 vertices[3], unsigned axis) {
    const float at[3] = {tbvhi_f4_lane(vertices[0], axis), tbvhi_f4_lane(vertices[1], axis),
                         tbvhi_f4_lane(vertices[2], axis)};
    const unsigned after10 = at[1] >= at[0], after20 = at[2] >= at[0], after21 = at[2] >= at[1];
    const unsigned ranks[3] = {2 - after10 - after20, 1 + after10 - after21, after20 + after21};
    tbvhi_slicer slicer;
    for (unsigned i = 0; i < 3; i++) {
        slicer.vertices[ranks[i]] = vertices[i];
        slicer.at[ranks[i]] = at[i];
    }
    slicer.padding = tbvhi_f4_splat(2.0f * ref->padding);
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

/* The bins that a reference spans, not counting its padding: walls that end on a plane must not be cut there. */
TBVHI_INLINE void tbvhi_bin_span(const tbvhi_binning *binning, const tbvhi_ref *ref, uint32_t first[4],
                                 uint32_t last[4]) {
    const tbvhi_bounds box = tbvhi_ref_bounds(ref);
    const tbvhi_f4 inset = tbvhi_f4_splat(3.0f * ref->padding), lo = tbvhi_f4_add(box.lo, inset);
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
            tbvhi_load_triangle(mesh, ref->id & ~TBVHI_ID_TAG, vertices);
            const tbvhi_slicer slicer = tbvhi_slicer_for(ref, vertices, axis);
            tbvhi_bin_slices(bins, &slicer, axis, planes[axis], first[axis], last[axis]);
        }
    }
}

/* Where a reference goes: bit 0 for the left, bit 1 for the right, with its box on each. One that crosses the plane
 * stays whole if that is cheaper. Each is judged against the plane's boxes as binned, so they can be judged in any
 * order. */
TBVHI_INLINE unsigned tbvhi_cut_ref(const tbvhi_binning *binning, const tbvhi_plane *plane, const tbvh_mesh *mesh,
                                    const tbvhi_ref *ref, tbvhi_bounds pieces[2]) {
    uint32_t first[4], last[4];
    tbvhi_bin_span(binning, ref, first, last);
    const tbvhi_bounds whole = pieces[0] = pieces[1] = tbvhi_ref_bounds(ref);
    if (last[plane->axis] < plane->bin) return 1;
    if (first[plane->axis] >= plane->bin) return 2;

    float areas[2], extra_cost[2];
    for (unsigned side = 0; side < 2; side++) areas[side] = tbvhi_bounds_area(plane->boxes[side]);
    for (unsigned side = 0; side < 2; side++) {
        const float growth = tbvhi_bounds_area(tbvhi_bounds_union(plane->boxes[side], whole)) - areas[side];
        extra_cost[side] = growth * (float)plane->counts[side] - areas[1 - side];
    }
    if (tbvhi_minf(extra_cost[0], extra_cost[1]) < 0.0f) return extra_cost[0] <= extra_cost[1] ? 1 : 2;

    tbvhi_f4 vertices[3];
    tbvhi_load_triangle(mesh, ref->id & ~TBVHI_ID_TAG, vertices);
    const tbvhi_slicer slicer = tbvhi_slicer_for(ref, vertices, plane->axis);
    const float position = tbvhi_bin_plane(binning, plane->axis, plane->bin);
    const tbvhi_bounds section = tbvhi_section(&slicer, position);
    const tbvhi_bounds left = tbvhi_slice(&slicer, tbvhi_end_section(&slicer, 0), -FLT_MAX, section, position);
    const tbvhi_bounds right = tbvhi_slice(&slicer, section, position, tbvhi_end_section(&slicer, 2), FLT_MAX);
    if (tbvhi_bounds_is_empty(left)) return 2;
    if (tbvhi_bounds_is_empty(right)) return 1;
    pieces[0] = left;
    pieces[1] = right;
    return 3;
}

/* Counts the references of each side and joins their boxes, and copies them if `to` is given. Both passes run this one
 * piece of machine code, so they cannot disagree. */
TBVHI_NOINLINE void tbvhi_cut_refs(tbvhi_binning binning, const tbvhi_plane *plane, const tbvh_mesh *mesh,
                                   const tbvhi_ref *refs, uint32_t count, tbvhi_ref *const *to, uint32_t counts[2],
                                   tbvhi_bounds boxes[2]) {
    counts[0] = counts[1] = 0;
    boxes[0] = boxes[1] = tbvhi_bounds_empty();
    for (const tbvhi_ref *ref = refs; ref < refs + count; ref++) {
        tbvhi_bounds pieces[2];
        for (unsigned sides = tbvhi_cut_ref(&binning, plane, mesh, ref, pieces); sides; sides &= sides - 1) {
            const unsigned side = ~sides & 1u;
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
    uint32_t limit; /* the places up to here are its own; those past the references are its split budget */
    uint32_t node, depth;
    uint32_t buffer; /* references move between two buffers */
} tbvhi_range;

typedef struct tbvhi_splitter {
    tbvhi_ref *buffers[2];
    const tbvh_mesh *mesh; /* NULL = no spatial splits */
    float top_spatial_ratio;
} tbvhi_splitter;

typedef enum { TBVHI_SPLIT_HALVES, TBVHI_SPLIT_OBJECT, TBVHI_SPLIT_SPATIAL } tbvhi_split_method;

typedef struct tbvhi_split tbvhi_split;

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

/* A short range would spend more on sweeping bins than on filling them. */
TBVHI_INLINE unsigned tbvhi_bins_for(const tbvhi_range *range, unsigned most) {
    return tbvhi_minu(most, 4 + range->count / 8);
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
    return area < TBVHI_MAX_AREA && !tbvhi_bounds_is_empty(overlap) && tbvhi_bounds_area(overlap) > 0.05f * area;
}

/* Into the first chunk. */
TBVHI_NOINLINE void tbvhi_merge_chunks(const tbvhi_split *split, unsigned bin_count) {
    for (uint32_t i = 1; i < split->chunk_count; i++)
        tbvhi_merge_bins(&split->chunks[0].bins, &split->chunks[i].bins, bin_count);
}

/* The first chunk starts with the count of them all. */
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

/* A spatial split must cost less than a share of the object split. Near the root it cuts whole objects in two, and each
 * half then grows nodes of its own, which the estimate does not see and 8-way nodes pay most for. */
TBVHI_STEP void tbvhi_choose_spatial_plane(tbvhi_split *split) {
    if (!split->try_spatial) return;
    tbvhi_bins *bins = &split->chunks[0].bins;
    const unsigned bin_count = split->spatial_binning.count;
    if (split->chunk_count > 1) tbvhi_merge_chunks(split, bin_count);
    const float share = split->range.count > 4096 ? split->splitter->top_spatial_ratio : 0.98f;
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

/* Whether the spatial split, as counted, fits the budget and makes both sides smaller. */
TBVHI_INLINE bool tbvhi_spatial_split_fits(const tbvhi_split *split) {
    uint32_t counts[2] = {0, 0};
    for (uint32_t i = 0; i < split->chunk_count; i++) {
        counts[0] += split->chunks[i].counts[0];
        counts[1] += split->chunks[i].counts[1];
    }
    return counts[0] > 0 && counts[1] > 0 && counts[0] + counts[1] <= split->range.limit - split->range.begin &&
           counts[0] + counts[1] < 2 * split->range.count;
}

/* Settles the method, lays out the children, and tells each chunk where its references go. */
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

/* `run` applies the first step to all chunks, then the second to all splits. */
TBVHI_INLINE void tbvhi_run_split_steps(void *splits, bool spatial,
                                        void (*run)(void *, tbvhi_chunk_step *, tbvhi_split_step *)) {
    run(splits, tbvhi_bin_objects, tbvhi_choose_object_plane);
    if (spatial) run(splits, tbvhi_bin_spatially, tbvhi_choose_spatial_plane);
    run(splits, spatial ? tbvhi_count_spatial_sides : NULL, tbvhi_lay_out_children);
    run(splits, tbvhi_move_refs, tbvhi_bound_children);
}

/* ---- The last few levels of a tree, from the bottom up: for so few references, bins cost more and find less ---- */

#define TBVHI_MAX_CLUSTER 8u

/* Pairs of places as 8 a + b with a < b, so ordered that those among the first n places come first. */
static const uint8_t tbvhi_cluster_pairs[TBVHI_MAX_CLUSTER * (TBVHI_MAX_CLUSTER - 1) / 2] = {
    001, 002, 012, 003, 013, 023, 004, 014, 024, 034, 005, 015, 025, 035,
    045, 006, 016, 026, 036, 046, 056, 007, 017, 027, 037, 047, 057, 067};

/* The entry of tbvhi_cluster_pairs whose two boxes join into the smallest. */
TBVHI_INLINE unsigned tbvhi_closest_pair(const tbvhi_bounds *boxes, uint32_t count) {
    uint32_t best = UINT32_MAX;
    for (uint32_t i = 0; i < count * (count - 1) / 2; i++) {
        const unsigned pair = tbvhi_cluster_pairs[i];
        const float area = tbvhi_bounds_area(tbvhi_bounds_union(boxes[pair / 8], boxes[pair % 8]));
        best = tbvhi_minu(best, (tbvhi_bits(area) & ~63u) | pair);
    }
    return best & 63u;
}

/* Makes node `root` a subtree with a leaf for each reference. Their places in tree->prims start at `first`. */
TBVHI_INLINE void tbvhi_cluster(tbvhi_binary *tree, tbvhi_node_run *run, uint32_t root, const tbvhi_ref *refs,
                                uint32_t first, uint32_t count) {
    tbvhi_bounds boxes[TBVHI_MAX_CLUSTER];
    uint32_t links[TBVHI_MAX_CLUSTER], counts[TBVHI_MAX_CLUSTER];
    for (uint32_t i = 0; i < count; i++) {
        boxes[i] = tbvhi_ref_bounds(&refs[i]);
        links[i] = TBVHI_LEAF | (first + i);
        counts[i] = 1;
        tree->prims[first + i] = refs[i].id & ~TBVHI_ID_TAG;
    }
    while (count > 1) {
        const unsigned closest = tbvhi_closest_pair(boxes, count), a = closest / 8, b = closest % 8;
        const uint32_t pair = tbvhi_claim_pair(tree, run);
        tbvhi_set_binary(&tree->nodes[pair], boxes[a], links[a], counts[a]);
        tbvhi_set_binary(&tree->nodes[pair + 1], boxes[b], links[b], counts[b]);
        boxes[a] = tbvhi_bounds_union(boxes[a], boxes[b]);
        links[a] = pair;
        counts[a] += counts[b];
        count--;
        boxes[b] = boxes[count];
        links[b] = links[count];
        counts[b] = counts[count];
    }
    tbvhi_set_binary(&tree->nodes[root], boxes[0], links[0], counts[0]);
}

/* ---- The top-down SAH builder ----
 *
 * The top of the tree is split a level at a time, with all threads sharing the chunks of that level. The subtrees below
 * it are then built one to a thread, the largest first. Partitions keep the order, so the tree is the same wherever
 * that border lies. */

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

TBVHI_STEP void tbvhi_run_alone(void *context, tbvhi_chunk_step *chunk_step, tbvhi_split_step *split_step) {
    tbvhi_split *split = (tbvhi_split *)context;
    if (chunk_step) chunk_step(split->chunks);
    split_step(split);
}

/* Stops early where the collapse would undo a split: at a few boxes whose areas add up to `fill` times that of their
 * range. Large boxes meet most of the rays, so of those only a pair that nearly coincides stays together. */
TBVHI_INLINE bool tbvhi_is_leaf_range(const tbvhi_builder *builder, const tbvhi_range *range, const tbvhi_ref *refs) {
    if (range->count > builder->costs.max_leaf || range->count < 2) return range->count < 2;
    tbvhi_f4 faces = tbvhi_f4_splat(0.0f);
    for (uint32_t i = 0; i < range->count; i++)
        faces = tbvhi_f4_add(faces, tbvhi_bounds_faces(tbvhi_ref_bounds(&refs[i])));
    const float area = tbvhi_bounds_area(range->bounds);
    if (area < 16.0f * builder->typical_area) return tbvhi_sum_faces(faces) >= builder->costs.fill * area;
    return range->count == 2 && tbvhi_sum_faces(faces) >= 1.9f * area;
}

/* Returns a depth that none of its leaves exceeds. */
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
            for (uint32_t i = 0; i < range->count; i++) tree->prims[range->begin + i] = refs[i].id & ~TBVHI_ID_TAG;
            tbvhi_set_binary(&tree->nodes[range->node], range->bounds, TBVHI_LEAF | range->begin, range->count);
            depth = tbvhi_maxu(depth, range->depth);
        } else if (range->count <= TBVHI_MAX_CLUSTER && range->depth + range->count <= TBVH_MAX_DEPTH) {
            tbvhi_cluster(tree, &run, range->node, refs, range->begin, range->count);
            depth = tbvhi_maxu(depth, range->depth + range->count - 1);
        } else {
            tbvhi_split_begin(&split, &sah->splitter, &chunk, range->count);
            tbvhi_run_split_steps(&split, sah->splitter.mesh != NULL, tbvhi_run_alone);
            tbvhi_link_children(tree, &split, tbvhi_claim_pair(tree, &run));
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
    sah->subtree_size = tbvhi_maxu(root->count / (4 * threads), 1024);
    sah->chunk_length = tbvhi_maxu(tbvhi_minu(sah->subtree_size, 16384), 1024);
    sah->range_limit = 32 * threads;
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

/* Spatial splits are made if the tree has more places than there are primitives. */
static tbvh_status tbvhi_build_sah(tbvhi_builder *builder) {
    const tbvhi_range root = {
        builder->bounds, builder->centroids, 0, builder->source->count, builder->tree.capacity, 0, 0, 0};
    tbvhi_sah sah;
    memset(&sah, 0, sizeof sah);
    sah.builder = builder;
    sah.splitter.mesh = root.limit > root.count ? &builder->source->mesh : NULL;
    sah.splitter.top_spatial_ratio = builder->costs.top_spatial_ratio;
    sah.splitter.buffers[0] = builder->refs;
    sah.splitter.buffers[1] = (tbvhi_ref *)builder->scratch;
    if (builder->pool->threads > 1) return tbvhi_build_threaded(&sah, &root);
    builder->tree.depth = tbvhi_build_subtree(&sah, &root);
    return TBVH_OK;
}

/* ---- The FAST builder: sort along a Morton curve, and split where the codes differ (Lauterbach et al. 2009) ----
 *
 * A run of equal codes is coded again on a grid of its own, so detail survives on a very large ground plane. */

#define TBVHI_MORTON_CELLS 1024u

typedef struct tbvhi_morton_task {
    uint32_t begin, end, node, depth;
} tbvhi_morton_task;

typedef struct tbvhi_morton {
    tbvhi_builder *builder;
    uint64_t *keys, *unsorted; /* the code above the primitive */
    uint32_t *radix_offsets;
    tbvhi_morton_task *tasks;
    uint32_t task_count;
    uint32_t spread[TBVHI_MORTON_CELLS]; /* a number with two zeros before each of its bits */
} tbvhi_morton;

typedef struct tbvhi_coding {
    const tbvhi_morton *morton;
    tbvhi_binning grid;
    uint32_t first;
    bool is_first_pass; /* the keys are not yet there, and the primitives are in order */
} tbvhi_coding;

TBVHI_INLINE const tbvhi_ref *tbvhi_ref_of_key(const tbvhi_morton *morton, uint32_t index) {
    return &morton->builder->refs[(uint32_t)morton->keys[index]];
}

static void tbvhi_code_chunk(void *context, uint32_t begin, uint32_t end) {
    const tbvhi_coding coding = *(const tbvhi_coding *)context;
    const tbvhi_ref *refs = coding.morton->builder->refs;
    const uint32_t *spread = coding.morton->spread;
    const uint64_t *keys = coding.morton->keys;
    uint64_t *unsorted = coding.morton->unsorted;
    for (uint32_t index = coding.first + begin; index < coding.first + end; index++) {
        const uint32_t prim = coding.is_first_pass ? index : (uint32_t)keys[index];
        uint32_t cell[4];
        tbvhi_f4_truncate(tbvhi_bin_position(&coding.grid, tbvhi_bounds_centroid(tbvhi_ref_bounds(&refs[prim]))), cell);
        unsorted[index] = (uint64_t)(spread[cell[0]] << 2 | spread[cell[1]] << 1 | spread[cell[2]]) << 32 | prim;
    }
}

/* The cells are cubes, so that a long scene is cut across before it is cut along. A short run gets a coarse grid, which
 * sorts in one pass. */
static void tbvhi_sort_by_code(const tbvhi_morton *morton, tbvhi_pool *pool, uint32_t begin, uint32_t end,
                               tbvhi_bounds centroids, bool is_first_pass) {
    uint32_t own_offsets[TBVHI_RADIX];
    const unsigned axis_bits = end - begin > 2048 ? 10 : end - begin > 128 ? 3 : 2;
    const unsigned cells = 1u << axis_bits;
    tbvhi_coding coding = {morton, tbvhi_binning_over(centroids, cells), begin, is_first_pass};
    const float side = tbvhi_f4_lane(tbvhi_f4_largest(tbvhi_bounds_size(centroids)), 0);
    coding.grid.scale = tbvhi_f4_xyz0(tbvhi_f4_splat(0.9999f * (float)cells / tbvhi_maxf(side, 1e-34f)));
    tbvhi_parallel_for(pool, end - begin, 4096, tbvhi_code_chunk, &coding);
    tbvhi_radix_sort(pool, morton->unsorted + begin, morton->keys + begin, end - begin, 3 * axis_bits,
                     pool ? morton->radix_offsets : own_offsets);
}

/* The first index of the right side. */
TBVHI_INLINE uint32_t tbvhi_morton_middle(const tbvhi_morton *morton, tbvhi_pool *pool, uint32_t begin, uint32_t end,
                                          uint32_t depth) {
    const uint64_t *keys = morton->keys;
    if (TBVHI_RARELY(tbvhi_must_halve(depth, end - begin))) return begin + (end - begin) / 2;
    if ((keys[begin] ^ keys[end - 1]) >> 32 == 0) {
        tbvhi_bounds centroids = tbvhi_bounds_empty();
        for (uint32_t index = begin; index < end; index++)
            centroids =
                tbvhi_bounds_grow(centroids, tbvhi_bounds_centroid(tbvhi_ref_bounds(tbvhi_ref_of_key(morton, index))));
        if (tbvhi_f4_less(centroids.lo, centroids.hi) & 7u)
            tbvhi_sort_by_code(morton, pool, begin, end, centroids, false);
    }
    const uint32_t difference = (uint32_t)((keys[begin] ^ keys[end - 1]) >> 32);
    if (difference == 0) return begin + (end - begin) / 2;
    const uint64_t bit = (uint64_t)1 << (32 + tbvhi_highest_bit(difference));
    uint32_t last_left = begin;
    for (uint32_t span = end - begin; span > 1; span -= span / 2)
        last_left += keys[last_left + span / 2] & bit ? 0 : span / 2;
    return last_left + 1;
}

typedef struct tbvhi_morton_progress {
    tbvhi_node_run run;
    uint32_t end, depth;
} tbvhi_morton_progress;

static tbvhi_bounds tbvhi_morton_subtree(const tbvhi_morton *morton, uint32_t begin, uint32_t end, uint32_t node,
                                         uint32_t depth, tbvhi_morton_progress *task) {
    tbvhi_binary *tree = &morton->builder->tree;
    tbvhi_bounds bounds = tbvhi_bounds_empty();
    uint32_t link = TBVHI_LEAF | begin;
    if (end - begin <= morton->builder->costs.max_leaf) {
        for (uint32_t index = begin; index < end; index++) {
            tbvhi_prefetch(&morton->keys[tbvhi_minu(index + 512, task->end - 1)]);
            tbvhi_prefetch(tbvhi_ref_of_key(morton, tbvhi_minu(index + 48, task->end - 1)));
            bounds = tbvhi_bounds_union(bounds, tbvhi_ref_bounds(tbvhi_ref_of_key(morton, index)));
            tree->prims[index] = (uint32_t)morton->keys[index];
        }
        task->depth = tbvhi_maxu(task->depth, depth);
    } else {
        const uint32_t middle = tbvhi_morton_middle(morton, NULL, begin, end, depth);
        link = tbvhi_claim_pair(tree, &task->run);
        bounds = tbvhi_morton_subtree(morton, begin, middle, link, depth + 1, task);
        bounds = tbvhi_bounds_union(bounds, tbvhi_morton_subtree(morton, middle, end, link + 1, depth + 1, task));
    }
    tbvhi_set_binary(&tree->nodes[node], bounds, link, end - begin);
    return bounds;
}

/* Returns the depth of its deepest leaf. */
static uint32_t tbvhi_run_morton_task(const tbvhi_morton *morton, tbvhi_morton_task task) {
    tbvhi_morton_progress walk = {{0, 0, task.end - task.begin - 1}, task.end, 0};
    (void)tbvhi_morton_subtree(morton, task.begin, task.end, task.node, task.depth, &walk);
    return walk.depth;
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
 * for the place where they would shrink the tree's area the most. The moves are then made one by one, the best first,
 * leaving out those that an earlier one has disturbed. */

typedef struct tbvhi_move {
    uint32_t from, to;
    float gain;
} tbvhi_move;

/* A node of the copy whose children were not copied is a leaf, whose link is TBVHI_LEAF and a place in `cut_links`. */
typedef struct tbvhi_reinsertion {
    tbvhi_binary_node *nodes;
    uint32_t *cut_links;
    uint32_t *parents, *homes; /* by node / 2; a pair's home is its link in the tree */
    uint8_t *heights;          /* upper bounds */
    uint8_t *moved_in;         /* the last round that changed each node */
    tbvhi_move *moves;
    uint64_t *keys;
    uint32_t count;
} tbvhi_reinsertion;

/* Nodes wait to be opened in lists, by the top bits of their areas. */
#define TBVHI_AREA_CLASSES 1024u

typedef struct tbvhi_area_queue {
    uint32_t firsts[TBVHI_AREA_CLASSES];
    uint64_t *nexts;
    uint32_t largest;
} tbvhi_area_queue;

static void tbvhi_copy_in(tbvhi_reinsertion *work, tbvhi_area_queue *queue, uint32_t index,
                          const tbvhi_binary_node *node, uint32_t height) {
    work->nodes[index] = *node;
    work->nodes[index].link = TBVHI_LEAF | index;
    work->cut_links[index] = node->link;
    work->heights[index] = (uint8_t)(tbvhi_is_leaf(node->link) ? 0 : height);
    work->moved_in[index] = 0;
    if (tbvhi_is_leaf(node->link)) return;
    const uint32_t area_class =
        tbvhi_minu(tbvhi_magnitude_bits(tbvhi_bounds_area(tbvhi_binary_bounds(node))) >> 21, queue->largest);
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
    for (work->count = 2; work->count < limit; work->count += 2) {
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
    for (uint32_t i = 0; i < work->count; i += i ? 1 : 2) {
        tbvhi_binary_node node = work->nodes[i];
        node.link = tbvhi_is_leaf(node.link) ? work->cut_links[node.link & ~TBVHI_LEAF] : work->homes[node.link / 2];
        tree->nodes[i ? work->homes[i / 2] + i % 2 : 0] = node;
    }
}

/* Where boxes all overlap, nothing can be pruned; this keeps a search from visiting the whole tree. */
#define TBVHI_SEARCH_STEPS 256u

typedef struct tbvhi_search {
    tbvhi_bounds box;
    float area;
    uint32_t steps_left;
    tbvhi_move *best;
} tbvhi_search;

/* Branch and bound below one node. `gain` is what the tree has saved so far by losing the box. */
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
        for (uint32_t child = link; child < link + 2; child++) {
            stack[size].node = child;
            stack[size++].gain = gain_below;
        }
    }
}

/* Climbs from the node, shrinking each ancestor as if the node were gone, and searches the subtree beside each. */
static void tbvhi_find_move(const tbvhi_reinsertion *work, tbvhi_move *move) {
    const tbvhi_binary_node *nodes = work->nodes;
    const tbvhi_bounds box = tbvhi_binary_bounds(&nodes[move->from]);
    tbvhi_search search = {box, tbvhi_bounds_area(box), TBVHI_SEARCH_STEPS, move};
    const uint32_t parent = work->parents[move->from / 2];
    float gain = tbvhi_bounds_area(tbvhi_binary_bounds(&nodes[parent]));
    tbvhi_bounds shrunk = tbvhi_bounds_empty();
    move->to = 0;
    move->gain = gain * 1e-3f;
    for (uint32_t at = move->from; at != 0;) {
        tbvhi_search_below(nodes, &search, at ^ 1u, gain);
        shrunk = tbvhi_bounds_union(shrunk, tbvhi_binary_bounds(&nodes[at ^ 1u]));
        at = work->parents[at / 2];
        if (at != parent) gain += tbvhi_bounds_area(tbvhi_binary_bounds(&nodes[at])) - tbvhi_bounds_area(shrunk);
    }
}

static void tbvhi_find_moves(void *context, uint32_t begin, uint32_t end) {
    const tbvhi_reinsertion *work = (const tbvhi_reinsertion *)context;
    for (uint32_t i = begin; i < end; i++) {
        work->moves[i].from = i + 2;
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

/* The sibling takes the parent's place, and the target the sibling's, under a new parent in the target's place. */
static void tbvhi_make_move(const tbvhi_reinsertion *work, const tbvhi_move *move, uint8_t round) {
    const uint32_t sibling = move->from ^ 1u, parent = work->parents[move->from / 2];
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

/* Tries to move the first `count` nodes after the root. */
static void tbvhi_reinsertion_round(tbvhi_reinsertion *work, tbvhi_pool *pool, uint32_t count, uint8_t round) {
    tbvhi_parallel_for(pool, count, 8, tbvhi_find_moves, work);
    uint64_t *unsorted = work->keys, *sorted = work->keys + count;
    uint32_t useful = 0, places[TBVHI_RADIX];
    for (uint32_t i = 0; i < count; i++)
        if (work->moves[i].to != 0)
            unsorted[useful++] = (uint64_t)(tbvhi_magnitude_bits(work->moves[i].gain) >> 1) << 32 | i;
    tbvhi_radix_sort(NULL, unsorted, sorted, useful, 3 * TBVHI_RADIX_BITS, places);
    while (useful > 0) tbvhi_make_move(work, &work->moves[(uint32_t)sorted[--useful]], round);
}

/* Moves near the root disturb each other the most, so the first rounds take few nodes and each takes more, up to
 * `limit`. Then `full_rounds` take that many. */
static tbvh_status tbvhi_reinsert(tbvhi_builder *builder, uint32_t limit, unsigned full_rounds) {
    const tbvh_allocator *allocator = builder->allocator;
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
        for (uint32_t count = 64; count < work.count - 2; count += count / 2)
            tbvhi_reinsertion_round(&work, builder->pool, count, round++);
        while (full_rounds-- > 0) tbvhi_reinsertion_round(&work, builder->pool, work.count - 2, round++);
        tbvhi_copy_back(&work, &builder->tree);
    }
    tbvhi_release(allocator, work.nodes);
    tbvhi_release(allocator, work.cut_links);
    tbvhi_release(allocator, work.heights);
    tbvhi_release(allocator, work.moves);
    tbvhi_release(allocator, work.keys);
    return allocated ? TBVH_OK : TBVH_ERROR_MEMORY;
}

/* ---- The cheapest collapse of a binary tree to any width, by dynamic programming (Ylitie, Karras and Laine 2017) ----
 */

/* cost[i] is the least cost of a subtree as at most i + 1 children of one wide node. Past `most`, more do not help. */
typedef struct tbvhi_forest {
    float cost[TBVHI_MAX_WIDTH];
    uint32_t nodes[TBVHI_MAX_WIDTH]; /* the wide nodes that this takes */
    uint32_t most, prim_count;
} tbvhi_forest;

typedef struct tbvhi_collapse_task {
    tbvhi_forest forest;
    uint32_t node;
} tbvhi_collapse_task;

/* `choices` has four bits for each number of children that an inner node may become. For one, they say whether that is
 * a leaf. For more, they give the left side's share, or 0 to stay one child. The entry for the full width is how the
 * node divides when it is a wide node itself. */
typedef struct tbvhi_plan {
    uint32_t choices;
    uint32_t nodes, prims; /* below it, as one child */
} tbvhi_plan;

typedef struct tbvhi_collapse {
    const tbvhi_binary *tree;
    tbvhi_costs costs;
    tbvhi_plan *plans; /* by the link / 2 */
    tbvhi_collapse_task *tasks;
    uint32_t task_count, total;
} tbvhi_collapse;

TBVHI_INLINE float tbvhi_leaf_cost(const tbvhi_costs *costs, float area, uint32_t count) {
    return area * (costs->leaf + costs->prim * (float)count);
}

TBVHI_INLINE tbvhi_plan tbvhi_plan_node(const tbvhi_costs *costs, float area, const tbvhi_forest *left,
                                        const tbvhi_forest *right, tbvhi_forest *forest) {
    /* Costs order as integers, so their lowest bits can carry the left side's share. */
    uint32_t divided[2 * TBVHI_MAX_WIDTH];
    memset(divided, 0xff, sizeof divided);
    for (uint32_t i = 0; i < left->most; i++)
        for (uint32_t j = 0; j < right->most; j++)
            divided[i + j + 1] =
                tbvhi_minu(divided[i + j + 1], (tbvhi_bits(left->cost[i] + right->cost[j]) & ~7u) | (i + 1));
    const uint32_t most = tbvhi_minu(left->most + right->most, costs->width);
    const uint32_t widest = divided[most - 1];

    forest->prim_count = left->prim_count + right->prim_count;
    forest->most = tbvhi_minu(most, costs->width - 1);
    const float as_node = area + tbvhi_float(widest & ~7u), as_leaf = tbvhi_leaf_cost(costs, area, forest->prim_count);
    const bool is_leaf = forest->prim_count <= costs->max_leaf && as_leaf <= as_node;
    const float as_one = forest->cost[0] = is_leaf ? as_leaf : as_node;
    const uint32_t widest_share = widest & 7u;
    forest->nodes[0] = is_leaf ? 0 : 1 + left->nodes[widest_share - 1] + right->nodes[most - widest_share - 1];
    tbvhi_plan plan = {(is_leaf ? 1u : 0u) | widest_share << 4 * (costs->width - 1), forest->nodes[0],
                       forest->prim_count};
    /* At equal cost, a leaf stays whole and a node is dissolved. */
    const float threshold = is_leaf ? as_one * 0.9999f : tbvhi_float(tbvhi_bits(as_one) + 1);
    for (uint32_t i = 1; i < forest->most; i++) {
        const float cost = tbvhi_float(divided[i] & ~7u);
        const uint32_t share = divided[i] & 7u, nodes = left->nodes[share - 1] + right->nodes[i - share];
        const uint32_t divide = cost < threshold ? ~0u : 0u;
        forest->cost[i] = tbvhi_minf(cost, as_one);
        forest->nodes[i] = (nodes & divide) | (plan.nodes & ~divide);
        plan.choices |= (share & divide) << 4 * i;
    }
    /* With more children to spare than it can use, the right side gets those left over. */
    const uint32_t last_share = forest->most > 1 ? plan.choices >> 4 * (forest->most - 1) & 7u : 0u;
    for (uint32_t i = forest->most; i + 1 < costs->width; i++) plan.choices |= last_share << 4 * i;
    return plan;
}

/* `next_task` is NULL inside a task. Above them, it follows the tasks, which are listed in the order of this walk. */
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
        memset(collapse->plans, 0, sizeof *collapse->plans); /* no link leads to it; it is read in place of a branch */
        tbvhi_list_collapse_tasks(collapse, 0);
        tbvhi_parallel_for(builder->pool, collapse->task_count, 1, tbvhi_collapse_loop, collapse);
        tbvhi_plan_subtree(collapse, 0, &next_task, &root);
    }
    tbvhi_release(builder->allocator, collapse->tasks);
    return allocated ? TBVH_OK : TBVH_ERROR_MEMORY;
}

/* A leaf of the binary tree has the plan of a node that becomes one. */
TBVHI_INLINE tbvhi_plan tbvhi_plan_of(const tbvhi_collapse *collapse, uint32_t index) {
    const tbvhi_binary_node *node = &collapse->tree->nodes[index];
    const tbvhi_plan leaf = {1, 0, node->count};
    return tbvhi_is_leaf(node->link) ? leaf : collapse->plans[node->link / 2];
}

/* Lists the binary nodes that become the children of the wide node at `index`, and returns how many. */
TBVHI_INLINE unsigned tbvhi_wide_children(const tbvhi_collapse *collapse, uint32_t index, uint32_t *children) {
    const tbvhi_binary_node *nodes = collapse->tree->nodes;
    if (nodes[index].count == 0) return 0;
    children[0] = index;
    if (tbvhi_plan_of(collapse, index).nodes == 0) return 1; /* a root alone */
    /* Breadth first and without a branch, so that the cache misses overlap. */
    uint32_t waiting[2 * TBVHI_MAX_WIDTH + 1] = {index}, shares[2 * TBVHI_MAX_WIDTH + 1] = {collapse->costs.width};
    unsigned count = 0;
    for (unsigned next = 0, end = 1; next < end; next++) {
        const uint32_t link = nodes[waiting[next]].link, share = shares[next];
        const uint32_t may_divide = 0u - (uint32_t)((share > 1) & !tbvhi_is_leaf(link));
        const uint32_t left_share = collapse->plans[link / 2 & may_divide].choices >> 4 * (share - 1) & 7u & may_divide;
        tbvhi_prefetch(&nodes[waiting[next] + TBVHI_NODES_AHEAD]);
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

/* Counts and lists the primitives below a node that becomes a leaf. It may write
 * TBVHI_MAX_LEAF entries past the last. */
TBVHI_INLINE uint32_t tbvhi_gather_prims(const tbvhi_binary *tree, uint32_t index, uint32_t *prims) {
    uint32_t waiting[TBVHI_MAX_LEAF], waiting_count = 0, count = 0;
    for (;; index = waiting[--waiting_count]) {
        for (; !tbvhi_is_leaf(tree->nodes[index].link); index = tree->nodes[index].link)
            waiting[waiting_count++] = tree->nodes[index].link + 1;
        memcpy(prims + count, tree->prims + (tree->nodes[index].link & ~TBVHI_LEAF), TBVHI_MAX_LEAF * sizeof *prims);
        count += tree->nodes[index].count;
        if (waiting_count == 0) return count;
    }
}

/* ---- Writing the collapsed tree in its layout ----
 *
 * Nodes and slots are in depth-first order, but a node's inner children are consecutive, and so are its leaves. The
 * plans tell how many each subtree takes, so threads can write subtrees side by side. */

typedef struct tbvhi_encode_cursor {
    uint32_t node, slot; /* the next free ones */
    uint32_t depth;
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

/* Gives the binary node in each place of a wide node, or TBVH_NONE, and their boxes. */
TBVHI_INLINE void tbvhi_arrange_children(const tbvhi_encoder *encoder, uint32_t binary, uint32_t *placed,
                                         tbvhi_bounds *boxes) {
    const tbvhi_binary_node *nodes = encoder->collapse->tree->nodes;
    uint32_t children[TBVHI_MAX_WIDTH];
    unsigned places[TBVHI_MAX_WIDTH] = {0, 1, 2, 3, 4, 5, 6, 7};
    const unsigned count = tbvhi_wide_children(encoder->collapse, binary, children);
    if (encoder->layout->place) {
        for (unsigned i = 0; i < count; i++) boxes[i] = tbvhi_binary_bounds(&nodes[children[i]]);
        encoder->layout->place(boxes, count, places);
    }
    memset(placed, 0xff, TBVHI_MAX_WIDTH * sizeof *placed);
    for (unsigned i = 0; i < count; i++) placed[places[i]] = children[i];

    for (unsigned place = 0; place < TBVHI_MAX_WIDTH; place++) boxes[place] = tbvhi_bounds_empty();
    for (unsigned i = 0; i < count; i++) boxes[places[i]] = tbvhi_binary_bounds(&nodes[children[i]]);
}

/* Apart, so that its buffers are not on the stack of the recursion. */
TBVHI_NOINLINE double tbvhi_encode_node(const tbvhi_encoder *encoder, uint32_t index, tbvhi_children *children) {
    (void)tbvhi_write_leaves(encoder->block, encoder->source, children, false);
    return tbvhi_write_node(encoder->block, index, children->boxes, children->links);
}

/* Leaves a subtree to the threads if it has a task's size, and moves the cursor past it. */
static bool tbvhi_defer_subtree(tbvhi_encoder *encoder, uint32_t binary, uint32_t index, uint32_t depth,
                                tbvhi_encode_cursor *cursor) {
    const uint32_t total = encoder->collapse->total;
    const tbvhi_plan plan = tbvhi_plan_of(encoder->collapse, binary);
    if (!tbvhi_is_task_sized(plan.prims, total) || encoder->task_count == tbvhi_task_limit(total)) return false;
    const tbvhi_encode_task task = {binary, index, depth, {cursor->node, cursor->slot, 0, 0}};
    encoder->tasks[encoder->task_count++] = task;
    cursor->node += plan.nodes - 1;
    cursor->slot += plan.prims;
    return true;
}

/* `at_top` is set above the tasks. */
static void tbvhi_encode_subtree(tbvhi_encoder *encoder, uint32_t binary, uint32_t index, uint32_t depth,
                                 tbvhi_encode_cursor *cursor, bool at_top) {
    const tbvhi_collapse *collapse = encoder->collapse;
    if (at_top && tbvhi_defer_subtree(encoder, binary, index, depth, cursor)) return;
    uint32_t placed[TBVHI_MAX_WIDTH], inner_places = 0;
    tbvhi_children children;
    tbvhi_arrange_children(encoder, binary, placed, children.boxes);
    children.prim_count = 0;
    for (unsigned place = 0; place < TBVHI_MAX_WIDTH; place++) children.links[place] = TBVHI_NO_CHILD;
    for (unsigned place = 0; place < collapse->costs.width; place++) {
        if (placed[place] == TBVH_NONE) continue;
        if (tbvhi_plan_of(collapse, placed[place]).nodes == 0) {
            const uint32_t count =
                tbvhi_gather_prims(collapse->tree, placed[place], children.prims + children.prim_count);
            tbvhi_add_leaf(&children, place, tbvhi_leaf_link(cursor->slot, count));
            cursor->slot += count;
        } else {
            children.links[place] = cursor->node++;
            inner_places |= 1u << place;
        }
    }
    cursor->cost += tbvhi_encode_node(encoder, index, &children);
    cursor->depth = tbvhi_maxu(cursor->depth, depth);
    for (; inner_places; inner_places &= inner_places - 1) {
        const unsigned place = tbvhi_lowest_bit(inner_places);
        tbvhi_encode_subtree(encoder, placed[place], children.links[place], depth + 1, cursor, at_top);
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

/* Completes `header`, which names the layout, and makes the block. */
static tbvh_status tbvhi_encode(const tbvhi_builder *builder, const tbvhi_collapse *collapse, tbvhi_header *header,
                                tbvhi_block *block) {
    const tbvhi_plan plan = tbvhi_plan_of(collapse, 0);
    header->node_count = tbvhi_maxu(plan.nodes, 1);
    header->slot_count = plan.prims + 1;
    tbvhi_encoder encoder = {collapse, builder->source, &tbvhi_layouts[header->layout], block, NULL, 0};
    encoder.tasks = TBVHI_NEW(builder->allocator, tbvhi_encode_task, tbvhi_task_limit(collapse->total));
    const tbvh_status status =
        encoder.tasks ? tbvhi_block_create(builder->allocator, builder->pool, header, block) : TBVH_ERROR_MEMORY;
    if (status == TBVH_OK) {
        tbvhi_encode_cursor top = {1, 1, 0, 0};
        tbvhi_encode_subtree(&encoder, 0, 0, 1, &top, true);
        tbvhi_parallel_for(builder->pool, encoder.task_count, 1, tbvhi_encode_loop, &encoder);
        for (uint32_t i = 0; i < encoder.task_count; i++) {
            top.cost += encoder.tasks[i].cursor.cost;
            top.depth = tbvhi_maxu(top.depth, encoder.tasks[i].cursor.depth);
        }
        tbvhi_set_root(block->header, builder->bounds, top.cost);
        block->header->built_sah_cost = block->header->sah_cost;
        block->header->depth = top.depth;
    }
    tbvhi_release(builder->allocator, encoder.tasks);
    return status;
}

/* Traversal */

/* ---- The traversal loop and its stack, which every query shares ---- */

/* The link at the bottom of the stack. No leaf has it: slots end before it. */
#define TBVHI_DONE 0xffffffffu

/* Seven siblings may wait at each level; a vector store may write eight entries from the top. */
#define TBVHI_STACK_SIZE ((TBVHI_MAX_WIDTH - 1) * TBVH_MAX_DEPTH + 2 * TBVHI_MAX_WIDTH)

/* Links, and TBVHI_STACK_SIZE entries later their keys. A key is the bits of a distance that is not negative, so keys
 * order as integers; its lowest three bits mean nothing. A walk keeps a pointer to the first free link. */
typedef struct tbvhi_stack {
    uint32_t entries[2 * TBVHI_STACK_SIZE];
} tbvhi_stack;

TBVHI_INLINE uint32_t *tbvhi_stack_start(tbvhi_stack *stack) {
    stack->entries[0] = TBVHI_DONE;
    return stack->entries + 1;
}

TBVHI_INLINE uint32_t tbvhi_pop(uint32_t **top) { return *--*top; }

TBVHI_INLINE void tbvhi_push(uint32_t **top, uint32_t link, uint32_t key) {
    (*top)[TBVHI_STACK_SIZE] = key;
    *(*top)++ = link;
}

/* Drops the entries beyond `distance`. Done when a hit comes closer, so that a pop needs no test. */
TBVHI_INLINE void tbvhi_cull_stack(tbvhi_stack *stack, uint32_t **top, float distance) {
    const uint32_t limit = tbvhi_magnitude_bits(distance) | 7u, *end = *top;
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

TBVHI_INLINE void tbvhi_walk(void *state, tbvhi_visit *visit_node, tbvhi_visit *visit_leaf) {
    for (uint32_t link = 0;; link = visit_leaf(state, link)) {
        while (!tbvhi_is_leaf(link)) link = visit_node(state, link);
        if (link == TBVHI_DONE) return;
    }
}

/* ---- A ray, prepared for the box test and the triangle test ---- */

/* Boxes are tested in a parameter of their own, t * unit - shift, in which the direction's largest component is 1 and
 * the ray does not start below 0. So no length of direction overflows, and distances compare as integers. A plane is
 * reached at plane * scale + offset. */
typedef struct tbvhi_slabs {
    float scale[4], near_offset[4], far_offset[4];
    uint32_t near_row[3], far_row[3]; /* the byte offsets of each axis's planes in a node */
    float from, to;
    float unit, shift;
} tbvhi_slabs;

/* The space of Woop, Benthin and Wald, "Watertight ray/triangle intersection", 2013, in which the ray runs from 0 along
 * z. `axes` are the world's axes that become x, y and z; `origin` is in that order. */
typedef struct tbvhi_shear {
    float origin[3], slope[2], dir_z;
    float tmin, t;
    uint32_t axes[3];
} tbvhi_shear;

/* No component of a direction counts as less than this share of the largest in the box test. */
#define TBVHI_LEAST_SLOPE 1.4901161e-8f
/* Origins beyond this would overflow when multiplied by 1 / TBVHI_LEAST_SLOPE. */
#define TBVHI_FAR_ORIGIN 1e30f

TBVHI_INLINE uint32_t tbvhi_largest_magnitude_bits(const float v[3]) {
    return tbvhi_maxu(tbvhi_maxu(tbvhi_magnitude_bits(v[0]), tbvhi_magnitude_bits(v[1])), tbvhi_magnitude_bits(v[2]));
}

TBVHI_INLINE uint32_t tbvhi_main_axis(const float dir[3]) {
    const uint32_t largest = tbvhi_largest_magnitude_bits(dir);
    const uint32_t not_x = tbvhi_magnitude_bits(dir[0]) != largest, not_y = tbvhi_magnitude_bits(dir[1]) != largest;
    return not_x + (not_x & not_y);
}

TBVHI_INLINE void tbvhi_set_axes(uint32_t axes[3], uint32_t main_axis) {
    axes[0] = 0x09u >> 2 * main_axis & 3u; /* 1, 2, 0 */
    axes[1] = 0x12u >> 2 * main_axis & 3u; /* 2, 0, 1 */
    axes[2] = main_axis;
}

TBVHI_INLINE void tbvhi_set_rows(tbvhi_slabs *slabs, const float dir[3]) {
    TBVHI_UNROLL
    for (uint32_t axis = 0; axis < 3; axis++) {
        const uint32_t row = 64 * axis + (tbvhi_bits(dir[axis]) >> 31) * 32;
        slabs->near_row[axis] = row;
        slabs->far_row[axis] = row ^ 32u;
    }
}

TBVHI_INLINE const float *tbvhi_row(const tbvhi_node *node, uint32_t byte_offset) {
    return (const float *)(const void *)((const char *)node + byte_offset);
}

/* Ends the box test at `t`. FLT_MIN covers a product that underflows. */
TBVHI_INLINE void tbvhi_shorten(tbvhi_slabs *slabs, float t) {
    slabs->to = fabsf(t * slabs->unit - slabs->shift) + FLT_MIN;
}

/* For rays that start behind their origin or very far out. Returns the largest component of the direction in the box
 * test's parameter, and adds to `origin_size` what the shift adds to the rounding errors. */
TBVHI_INLINE float tbvhi_rescale_slabs(tbvhi_slabs *slabs, const tbvh_ray *ray, float magnitude, float *origin_size) {
    const bool far_out = *origin_size > TBVHI_FAR_ORIGIN || magnitude > TBVHI_FAR_ORIGIN;
    const double rescale = far_out ? 1.0 / 4294967296.0 : 1.0;
    const double behind =
        ray->tmin < 0.0f ? fmin(-(double)ray->tmin * slabs->unit, 1.001 * ((double)*origin_size + magnitude)) : 0.0;
    slabs->unit = (float)(slabs->unit * rescale);
    slabs->shift = (float)(-behind * rescale);
    slabs->from = 0.0f;
    *origin_size = (float)fmin(*origin_size + behind, FLT_MAX);
    return (float)rescale;
}

/* False if the ray can hit nothing. `t` is where it ends, and `magnitude` the tree's. */
TBVHI_INLINE bool tbvhi_prepare_ray(const tbvh_ray *ray, float t, float magnitude, tbvhi_slabs *slabs,
                                    tbvhi_shear *shear) {
    const uint32_t length_bits = tbvhi_largest_magnitude_bits(ray->dir),
                   origin_bits = tbvhi_largest_magnitude_bits(ray->origin);
    if (TBVHI_RARELY(length_bits == 0 || tbvhi_maxu(length_bits, origin_bits) >= TBVHI_INFINITY_BITS ||
                     tbvhi_is_nan(ray->tmin) || tbvhi_is_nan(t) || !(ray->tmin < t)))
        return false;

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

    const float length = tbvhi_float(length_bits);
    const tbvhi_f4 origin = tbvhi_f4_xyz0(tbvhi_f4_load(ray)),
                   dir = tbvhi_f4_load((const char *)ray + offsetof(tbvh_ray, dir));
    tbvhi_f4 scale = tbvhi_f4_xyz0(tbvhi_f4_div(tbvhi_f4_splat(length), dir));
    scale = tbvhi_f4_clamp(scale, -1.0f / TBVHI_LEAST_SLOPE, 1.0f / TBVHI_LEAST_SLOPE);
    float origin_size = tbvhi_float(origin_bits);
    slabs->unit = length;
    slabs->shift = 0.0f;
    slabs->from = fabsf(ray->tmin * length);
    if (TBVHI_RARELY(ray->tmin < 0.0f || origin_size > TBVHI_FAR_ORIGIN))
        scale = tbvhi_f4_scale(scale, tbvhi_rescale_slabs(slabs, ray, magnitude, &origin_size));
    tbvhi_shorten(slabs, t);

    /* The near planes are measured from an origin moved forward, and the far ones from one moved back. */
    const tbvhi_f4 offset = tbvhi_f4_sub(tbvhi_f4_splat(-slabs->shift), tbvhi_f4_mul(origin, scale));
    const tbvhi_f4 slack = tbvhi_f4_scale(tbvhi_f4_abs(scale), origin_size * TBVHI_PAD);
    tbvhi_f4_store(slabs->scale, scale);
    tbvhi_f4_store(slabs->near_offset, tbvhi_f4_sub(offset, slack));
    tbvhi_f4_store(slabs->far_offset, tbvhi_f4_add(offset, slack));
    tbvhi_set_rows(slabs, ray->dir);
    return true;
}

/* The ray in an instance's own space, with the same t. */
TBVHI_INLINE void tbvhi_to_object(const tbvhi_instance_slot *instance, const tbvh_ray *ray, tbvh_ray *local) {
    tbvhi_f4 columns[4] = {tbvhi_f4_load(instance->inverse[0]), tbvhi_f4_load(instance->inverse[1]),
                           tbvhi_f4_load(instance->inverse[2]), tbvhi_f4_splat(0.0f)};
    tbvhi_f4_transpose(columns);
    const tbvhi_f4 from = tbvhi_f4_sub(tbvhi_f4_load(ray), columns[3]);
    const tbvhi_f4 origin = tbvhi_f4_add(tbvhi_f4_add(tbvhi_f4_scale(columns[0], tbvhi_f4_lane(from, 0)),
                                                      tbvhi_f4_scale(columns[1], tbvhi_f4_lane(from, 1))),
                                         tbvhi_f4_scale(columns[2], tbvhi_f4_lane(from, 2)));
    const tbvhi_f4 dir =
        tbvhi_f4_add(tbvhi_f4_add(tbvhi_f4_scale(columns[0], ray->dir[0]), tbvhi_f4_scale(columns[1], ray->dir[1])),
                     tbvhi_f4_scale(columns[2], ray->dir[2]));
    /* Whole vectors, since they are read back as such. */
    tbvhi_f4_store(local, tbvhi_f4_with_w(origin, ray->tmin));
    tbvhi_f4_store((char *)local + offsetof(tbvh_ray, dir), tbvhi_f4_with_w(dir, ray->tmax));
}

/* ---- Deciding a hit ----
 *
 * The test is that of Woop, Benthin and Wald (2013). An instruction set shears a leaf's vertices, each the same way in
 * every triangle that shares it, and decides what it can from edge functions whose signs are certain. What it leaves
 * open is decided here in double precision, where the edge functions of floats have exact signs and cannot overflow. So
 * no ray slips through an edge, and none hits beside a sliver. */

/* What a query asks beyond the nearest triangle. Where there is nothing, a NULL pointer stands for it. */
struct tbvhi_rules {
    tbvh_query query; /* the mask is never 0 */
    const tbvh_ray *world_ray;
    size_t index;
    uint32_t instance;
    bool edges_once; /* a ray on a shared edge hits only one of its triangles */
    tbvh_cost *cost;
};

TBVHI_INLINE tbvhi_rules tbvhi_rules_for(const tbvh_query *query, const tbvh_ray *ray, size_t index) {
    tbvhi_rules rules = {{0, 0, TBVH_CULL_NONE, NULL, NULL}, ray, index, TBVH_NONE, false, NULL};
    if (query) rules.query = *query;
    if (!rules.query.mask) rules.query.mask = ~0u;
    return rules;
}

TBVHI_INLINE bool tbvhi_has_rules(const tbvh_query *query) {
    return query && (query->mask || query->cull != TBVH_CULL_NONE || query->filter);
}

TBVHI_INLINE void tbvhi_set_miss(tbvh_hit *hit, const tbvh_ray *ray) {
    hit->t = ray->tmax;
    hit->u = hit->v = 0.0f;
    hit->prim = hit->instance = TBVH_NONE;
}

TBVHI_INLINE uint64_t tbvhi_tie_rank(uint32_t instance, uint32_t prim) { return (uint64_t)instance << 32 | prim; }

/* Ties go to the lower numbers, so that the order of the visits does not show. */
TBVHI_INLINE bool tbvhi_beats(const tbvh_hit *candidate, const tbvh_hit *best) {
    if (TBVHI_RARELY(candidate->t == best->t))
        return best->prim != TBVH_NONE &&
               tbvhi_tie_rank(candidate->instance, candidate->prim) < tbvhi_tie_rank(best->instance, best->prim);
    return candidate->t < best->t;
}

TBVHI_INLINE bool tbvhi_passes_filter(const tbvhi_rules *rules, const tbvh_hit *candidate) {
    return !rules->query.filter || rules->query.filter(rules->query.user, rules->world_ray, rules->index, candidate);
}

/* The outcome for eight triangles, or eight rays. A test returns a bit for each lane that is hit between the ray's
 * ends, with t, u, v and `facing`, which is negative from the front. Eight bits higher, it marks those left open, with
 * their sheared vertices. */
typedef struct tbvhi_lanes {
    float t[8], u[8], v[8], facing[8];
    float x[3][8], y[3][8], z[3][8];
} tbvhi_lanes;

#define TBVHI_UNDECIDED_SHIFT 8u

/* Moves the ray by (e, e * e) for a vanishing e, and tells whether it is then inside the edges that it was exactly on.
 */
static bool tbvhi_owns_edges(const tbvhi_lanes *lanes, unsigned lane, const double edges[3], bool positive) {
    for (unsigned edge = 0; edge < 3; edge++) {
        const unsigned a = (edge + 1) % 3, b = (edge + 2) % 3;
        const float ay = lanes->y[a][lane], by = lanes->y[b][lane];
        if (edges[edge] == 0 && (ay != by ? ay > by : lanes->x[b][lane] > lanes->x[a][lane]) != positive) return false;
    }
    return true;
}

/* Decides a lane that was left open, and fills in its outcome if the ray's line hits. */
TBVHI_NOINLINE bool tbvhi_settle(tbvhi_lanes *lanes, unsigned lane, float dir_z, bool edges_once) {
    const double x0 = lanes->x[0][lane], x1 = lanes->x[1][lane], x2 = lanes->x[2][lane];
    const double y0 = lanes->y[0][lane], y1 = lanes->y[1][lane], y2 = lanes->y[2][lane];
    const double edges[3] = {x1 * y2 - y1 * x2, x2 * y0 - y2 * x0, x0 * y1 - y0 * x1};
    const double sum = edges[0] + edges[1] + edges[2], facing = sum * dir_z;
    if (edges[0] * sum < 0 || edges[1] * sum < 0 || edges[2] * sum < 0 || !(fabs(facing) > 0)) return false;
    if (edges_once && !tbvhi_owns_edges(lanes, lane, edges, sum > 0)) return false;
    const double per_facing = 1 / facing, per_sum = per_facing * dir_z;
    lanes->t[lane] =
        (float)((edges[0] * lanes->z[0][lane] + edges[1] * lanes->z[1][lane] + edges[2] * lanes->z[2][lane]) *
                per_facing);
    lanes->u[lane] = (float)(edges[1] * per_sum);
    lanes->v[lane] = (float)(edges[2] * per_sum);
    lanes->facing[lane] = facing < 0 ? -1.0f : 1.0f;
    return true;
}

TBVHI_NOINLINE bool tbvhi_meets_rules(const tbvhi_rules *rules, tbvh_hit candidate, float facing) {
    return rules->query.cull != (tbvhi_bits(facing) >> 31 ? TBVH_CULL_FRONT : TBVH_CULL_BACK) &&
           tbvhi_passes_filter(rules, &candidate);
}

/* Makes a triangle the hit, if it beats *hit and meets the rules. `bit` is one of those that the test returned. */
TBVHI_INLINE bool tbvhi_offer_triangle(tbvhi_lanes *lanes, unsigned bit, uint32_t prim, float dir_z, float tmin,
                                       const tbvhi_rules *rules, tbvh_hit *hit) {
    const unsigned lane = bit % TBVHI_UNDECIDED_SHIFT;
    if (TBVHI_RARELY(bit >= TBVHI_UNDECIDED_SHIFT) &&
        !(tbvhi_settle(lanes, lane, dir_z, rules && rules->edges_once) && lanes->t[lane] > tmin))
        return false;
    const tbvh_hit candidate = {lanes->t[lane], lanes->u[lane], lanes->v[lane], prim,
                                rules ? rules->instance : TBVH_NONE};
    if (!tbvhi_beats(&candidate, hit)) return false;
    if (rules && (rules->query.cull != TBVH_CULL_NONE || rules->query.filter) &&
        !tbvhi_meets_rules(rules, candidate, lanes->facing[lane]))
        return false;
    *hit = candidate;
    return true;
}

/* ---- One ray's visits to nodes and leaves, built from an instruction set's three operations ---- */

/* Returns a bit for each child that the ray enters, and every child's key. The far planes have a scale of their own, so
 * that the slabs can stand for a bundle of rays. */
typedef unsigned tbvhi_node_test(const tbvhi_node *node, const tbvhi_slabs *slabs, const float *far_scale,
                                 uint32_t *keys);

/* See tbvhi_lanes. */
typedef unsigned tbvhi_leaf_test(tbvhi_triangles leaf, const tbvhi_shear *shear, tbvhi_lanes *lanes);

/* Kept in memory: a load puts a float in every lane at no cost, where a shuffle from a register would compete with the
 * work. */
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
} tbvhi_ray_walk;

/* False if the ray can hit nothing. */
TBVHI_INLINE bool tbvhi_start_ray_walk(tbvhi_ray_walk *walk, const tbvh_bvh *bvh, const tbvh_ray *ray, tbvh_hit *hit,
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
    return tbvhi_prepare_ray(ray, hit->t, bvh->block.header->magnitude, &prepared->slabs, &prepared->shear);
}

TBVHI_NOINLINE bool tbvhi_trace_shape(const tbvh_bvh *bvh, uint32_t slot, const tbvh_ray *ray, tbvh_hit *hit,
                                      const tbvhi_rules *rules) {
    const tbvhi_shape_slot *shape = tbvhi_shape_at(bvh, slot);
    const tbvh_shape_callbacks *callbacks = &bvh->options.shapes;
    tbvh_ray rest = *ray;
    rest.tmax = hit->prim == TBVH_NONE ? hit->t : nextafterf(hit->t, FLT_MAX); /* lets a tie through */
    while (shape->live) {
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

static tbvhi_trace_function *tbvhi_counting_trace(const tbvh_bvh *bvh);

TBVHI_INLINE bool tbvhi_trace_instance(const tbvh_bvh *scene, uint32_t slot, const tbvh_ray *ray, tbvh_hit *hit,
                                       const tbvhi_rules *rules, bool any_hit) {
    const tbvhi_instance_slot *instance = tbvhi_instance_at(scene, slot);
    tbvhi_rules inner = rules ? *rules : tbvhi_rules_for(NULL, ray, 0);
    if (!(instance->mask & inner.query.mask)) return false;
    const tbvh_bvh *blas = scene->blases.trees[instance->blas];
    tbvh_ray local;
    tbvhi_to_object(instance, ray, &local);
    inner.instance = instance->instance;
    return (inner.cost ? tbvhi_counting_trace(blas) : blas->trace[any_hit])(blas, &local, hit, &inner);
}

/* Without a branch. */
TBVHI_INLINE void tbvhi_prefetch_link(const tbvhi_block *block, uint32_t link) {
    const size_t is_leaf = link >> 31, is_done = link == TBVHI_DONE, node = (size_t)link * sizeof(tbvhi_node);
    const size_t leaf = (size_t)(block->slots - block->nodes) +
                        (size_t)tbvhi_leaf_first(link) * TBVHI_CPU_TRIANGLE_WORDS * sizeof(float);
    tbvhi_prefetch_lines(block->nodes + ((node & (is_leaf - 1)) | (leaf & (is_done - is_leaf))));
}

/* A ray that needs any hit visits the farthest child first: near its origin it mostly meets the boxes of the surface
 * that it leaves. Its keys are inverted to that end, and never compared with a distance. */
TBVHI_INLINE unsigned tbvhi_test_children(const tbvhi_slabs *slabs, const tbvhi_node *node, bool any_hit,
                                          tbvhi_node_test *test, uint32_t *keys) {
    const unsigned mask = test(node, slabs, slabs->scale, keys);
    if (any_hit)
        for (unsigned i = 0; i < 8; i++) keys[i] ^= 0x7fffffffu;
    return mask;
}

/* In these two, `general` is false for triangles in TBVH_LAYOUT_CPU, and true for code that takes any tree. */

TBVHI_INLINE uint32_t tbvhi_trace_node(tbvhi_ray_walk *walk, uint32_t link, bool general, bool any_hit,
                                       tbvhi_node_test *test, tbvhi_order_step *order) {
    tbvhi_node buffer;
    uint32_t keys[TBVHI_MAX_WIDTH];
    const tbvhi_node *node = general ? tbvhi_read_node(walk->bvh, link, &buffer) : tbvhi_cpu_node(walk->bvh, link);
    if (general && walk->rules && walk->rules->cost) walk->rules->cost->nodes++;
    return order(node->links, keys, tbvhi_test_children(&walk->prepared->slabs, node, any_hit, test, keys), &walk->top);
}

TBVHI_INLINE uint32_t tbvhi_trace_leaf(tbvhi_ray_walk *walk, uint32_t link, bool general, bool any_hit,
                                       tbvhi_leaf_test *test) {
    const tbvh_bvh *bvh = walk->bvh;
    bool closer = false;
    if (general && walk->rules && walk->rules->cost) walk->rules->cost->prims += tbvhi_leaf_count(link);
    if (general && bvh->kind == TBVH_KIND_INSTANCES) {
        closer = tbvhi_trace_instance(bvh, tbvhi_leaf_first(link), walk->ray, walk->hit, walk->rules, any_hit);
    } else if (general && bvh->kind == TBVH_KIND_SHAPES) {
        closer = tbvhi_trace_shape(bvh, tbvhi_leaf_first(link), walk->ray, walk->hit, walk->rules);
    } else {
        tbvhi_triangle_buffer buffer;
        tbvhi_lanes lanes;
        const tbvhi_triangles leaf =
            general ? tbvhi_read_triangles(bvh, link, &buffer) : tbvhi_cpu_triangles(bvh->block.slots, link);
        const tbvhi_shear *shear = &walk->prepared->shear;
        for (unsigned bits = test(leaf, shear, &lanes); bits && !(any_hit && closer); bits &= bits - 1) {
            const unsigned bit = tbvhi_lowest_bit(bits);
            closer |= tbvhi_offer_triangle(&lanes, bit, tbvhi_triangle_prim(leaf, bit % TBVHI_UNDECIDED_SHIFT),
                                           shear->dir_z, shear->tmin, walk->rules, walk->hit);
        }
    }
    if (closer) {
        walk->found = true;
        if (any_hit) return TBVHI_DONE;
        walk->prepared->shear.t = walk->hit->t;
        tbvhi_shorten(&walk->prepared->slabs, walk->hit->t);
        tbvhi_cull_stack(walk->stack, &walk->top, walk->prepared->slabs.to);
    }
    return tbvhi_pop(&walk->top);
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
        tbvhi_stack stack;                                                                                             \
        tbvhi_prepared_ray prepared;                                                                                   \
        tbvhi_ray_walk walk;                                                                                           \
        if (tbvhi_start_ray_walk(&walk, bvh, ray, hit, rules, &prepared, &stack))                                      \
            tbvhi_walk(&walk, name##_node, name##_leaf);                                                               \
        return walk.found;                                                                                             \
    }

/* Part of a batch. One of `hits` and `occluded` is NULL. */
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

typedef void tbvhi_stream_function(const tbvhi_batch *batch, size_t begin, size_t end);
/* Traces TBVHI_PACKET_SIZE rays, or returns false if they do not belong together. */
typedef bool tbvhi_packet_function(const tbvhi_batch *batch, size_t begin);

/* Each pair is for the closest hit and for any hit. Streams and packets are optional. */
struct tbvhi_isa {
    tbvh_isa name;
    tbvhi_trace_function *triangles[2], *general[2];
    tbvhi_stream_function *stream[2];
    tbvhi_packet_function *packet;
};

static tbvhi_trace_function *tbvhi_counting_trace(const tbvh_bvh *bvh) { return bvh->isa->general[0]; }

/* Defines `isa`_closest, _any, _general_closest and _general_any. */
#define TBVHI_DEFINE_TRACES(isa, target, test_node, order, test_leaf)                                                  \
    TBVHI_DEFINE_TRACE(isa##_closest, target, false, false, test_node, order, test_leaf)                               \
    TBVHI_DEFINE_TRACE(isa##_any, target, false, true, test_node, order, test_leaf)                                    \
    TBVHI_DEFINE_TRACE(isa##_general_closest, target, true, false, test_node, order, test_leaf)                        \
    TBVHI_DEFINE_TRACE(isa##_general_any, target, true, true, test_node, order, test_leaf)

#define TBVHI_ANY_TARGET

/* ---- Several rays in flight ----
 *
 * A single ray waits for each node to arrive from memory, and for each mispredicted branch. Here rays take turns, one
 * visit at a time: what a ray needs next is fetched while the others work, and since they wait in lists by what that
 * is, no branch depends on it. */

#define TBVHI_STREAM_WIDTH 24u

typedef struct tbvhi_stream_ray {
    tbvhi_prepared_ray prepared;
    tbvhi_ray_walk walk;
    size_t index;
    uint32_t link;
    tbvh_hit hit;
    tbvhi_rules rules;
    tbvhi_stack stack;
} tbvhi_stream_ray;

/* The ends of the three lists. */
typedef struct tbvhi_stream_lists {
    tbvhi_stream_ray **at_node, **at_leaf, **done;
} tbvhi_stream_lists;

/* Moves rays to the lists for their next links, in a loop of its own: a store to an address that depends on a visit
 * would hold up the loads of the next visit. A list may be rewritten in place, as it is never written ahead of where it
 * is read. */
TBVHI_INLINE void tbvhi_move_to_lists(tbvhi_stream_lists *lists, tbvhi_stream_ray *const *rays,
                                      tbvhi_stream_ray *const *end) {
    uint32_t leaves = 0, finished = 0;
    for (tbvhi_stream_ray *const *ray = end; ray > rays; ray--) {
        leaves = 2 * leaves + (ray[-1]->link >> 31);
        finished = 2 * finished + (ray[-1]->link == TBVHI_DONE);
    }
    for (; rays < end; rays++, leaves >>= 1, finished >>= 1) {
        *lists->at_node = *lists->at_leaf = *lists->done = *rays;
        lists->at_node += ~leaves & 1u;
        lists->at_leaf += (leaves ^ finished) & 1u;
        lists->done += finished & 1u;
    }
}

/* Gives a place to the next ray that can hit something. False if none is left. */
TBVHI_INLINE bool tbvhi_stream_refill(tbvhi_stream_ray *ray, const tbvhi_batch *batch, size_t *next, size_t end,
                                      bool any_hit) {
    while (*next < end) {
        const tbvh_ray *given = &batch->rays[ray->index = (*next)++];
        tbvhi_set_miss(&ray->hit, given);
        if (batch->query) ray->rules = tbvhi_rules_for(batch->query, given, ray->index);
        ray->link = 0;
        if (tbvhi_start_ray_walk(&ray->walk, batch->bvh, given, &ray->hit, batch->query ? &ray->rules : NULL,
                                 &ray->prepared, &ray->stack))
            return true;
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

/* ---- The three operations in plain C ---- */

TBVHI_STEP unsigned tbvhi_portable_test_node(const tbvhi_node *node, const tbvhi_slabs *slabs, const float *far_scale,
                                             uint32_t *keys) {
    unsigned mask = 0;
    for (unsigned child = 0; child < TBVHI_MAX_WIDTH; child++) {
        float enter = slabs->from, leave = slabs->to;
        for (unsigned axis = 0; axis < 3; axis++) {
            enter = tbvhi_maxf(
                tbvhi_row(node, slabs->near_row[axis])[child] * slabs->scale[axis] + slabs->near_offset[axis], enter);
            leave = tbvhi_minf(tbvhi_row(node, slabs->far_row[axis])[child] * far_scale[axis] + slabs->far_offset[axis],
                               leave);
        }
        keys[child] = tbvhi_bits(enter);
        mask |= (enter <= leave ? 1u : 0u) << child;
    }
    return mask;
}

TBVHI_STEP unsigned tbvhi_portable_test_leaf(tbvhi_triangles leaf, const tbvhi_shear *shear, tbvhi_lanes *lanes) {
    unsigned mask = 0;
    for (unsigned lane = 0; lane < leaf.count; lane++) {
        float x[3], y[3];
        for (unsigned vertex = 0; vertex < 3; vertex++) {
            float relative[3];
            for (unsigned axis = 0; axis < 3; axis++)
                relative[axis] =
                    tbvhi_rounded(tbvhi_triangle_row(leaf, shear->axes[axis], vertex)[lane] - shear->origin[axis]);
            lanes->x[vertex][lane] = x[vertex] =
                tbvhi_rounded(relative[0] - tbvhi_rounded(shear->slope[0] * relative[2]));
            lanes->y[vertex][lane] = y[vertex] =
                tbvhi_rounded(relative[1] - tbvhi_rounded(shear->slope[1] * relative[2]));
            lanes->z[vertex][lane] = relative[2];
        }
        bool below = false, above = false;
        for (unsigned a = 0; a < 3; a++) {
            const unsigned b = (a + 1) % 3;
            const float plus = tbvhi_rounded(x[a] * y[b]), minus = tbvhi_rounded(y[a] * x[b]);
            below |= plus < minus;
            above |= plus > minus;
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
                                             NULL};

/* ---- The three operations on four lanes: SSE2 and NEON ---- */

#if defined(TBVHI_SSE2) || defined(TBVHI_NEON)
#define TBVHI_SIMD128

TBVHI_INLINE tbvhi_f4 tbvhi_simd128_plane_distances(const float *planes, float scale, float offset) {
    return tbvhi_f4_add(tbvhi_f4_scale(tbvhi_f4_load(planes), scale), tbvhi_f4_splat(offset));
}

TBVHI_INLINE unsigned tbvhi_simd128_test_half(const tbvhi_node *node, const tbvhi_slabs *slabs, const float *far_scale,
                                              unsigned first, uint32_t *keys) {
    tbvhi_f4 enter = tbvhi_f4_splat(slabs->from), leave = tbvhi_f4_splat(slabs->to);
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        enter = tbvhi_f4_max(tbvhi_simd128_plane_distances(tbvhi_row(node, slabs->near_row[axis]) + first,
                                                           slabs->scale[axis], slabs->near_offset[axis]),
                             enter);
        leave = tbvhi_f4_min(tbvhi_simd128_plane_distances(tbvhi_row(node, slabs->far_row[axis]) + first,
                                                           far_scale[axis], slabs->far_offset[axis]),
                             leave);
    }
    tbvhi_f4_store(keys + first, enter);
    return (tbvhi_f4_less(leave, enter) ^ 15u) << first;
}

TBVHI_STEP unsigned tbvhi_simd128_test_node(const tbvhi_node *node, const tbvhi_slabs *slabs, const float *far_scale,
                                            uint32_t *keys) {
    return tbvhi_simd128_test_half(node, slabs, far_scale, 0, keys) |
           tbvhi_simd128_test_half(node, slabs, far_scale, 4, keys);
}

TBVHI_INLINE tbvhi_f4 tbvhi_simd128_relative(tbvhi_triangles leaf, const tbvhi_shear *shear, unsigned axis,
                                             unsigned vertex, unsigned first) {
    const tbvhi_f4 row = tbvhi_f4_load(tbvhi_triangle_row(leaf, shear->axes[axis], vertex) + first);
    return tbvhi_f4_rounded(tbvhi_f4_sub(row, tbvhi_f4_splat(shear->origin[axis])));
}

TBVHI_INLINE tbvhi_f4 tbvhi_simd128_shear(tbvhi_f4 across, tbvhi_f4 along, float slope) {
    return tbvhi_f4_rounded(tbvhi_f4_sub(across, tbvhi_f4_rounded(tbvhi_f4_scale(along, slope))));
}

TBVHI_STEP unsigned tbvhi_simd128_test_leaf(tbvhi_triangles leaf, const tbvhi_shear *shear, tbvhi_lanes *lanes) {
    unsigned mask = 0;
    for (unsigned first = 0; first < leaf.count; first += 4) {
        tbvhi_f4 x[3], y[3];
        TBVHI_UNROLL
        for (unsigned vertex = 0; vertex < 3; vertex++) {
            const tbvhi_f4 z = tbvhi_simd128_relative(leaf, shear, 2, vertex, first);
            x[vertex] = tbvhi_simd128_shear(tbvhi_simd128_relative(leaf, shear, 0, vertex, first), z, shear->slope[0]);
            y[vertex] = tbvhi_simd128_shear(tbvhi_simd128_relative(leaf, shear, 1, vertex, first), z, shear->slope[1]);
            tbvhi_f4_store(&lanes->x[vertex][first], x[vertex]);
            tbvhi_f4_store(&lanes->y[vertex][first], y[vertex]);
            tbvhi_f4_store(&lanes->z[vertex][first], z);
        }
        unsigned below = 0, above = 0;
        TBVHI_UNROLL
        for (unsigned a = 0; a < 3; a++) {
            const tbvhi_f4 plus = tbvhi_f4_rounded(tbvhi_f4_mul(x[a], y[(a + 1) % 3]));
            const tbvhi_f4 minus = tbvhi_f4_rounded(tbvhi_f4_mul(y[a], x[(a + 1) % 3]));
            below |= tbvhi_f4_less(plus, minus);
            above |= tbvhi_f4_less(minus, plus);
        }
        mask |= ((below & above) ^ 15u) << first;
    }
    return (mask & ((1u << leaf.count) - 1)) << TBVHI_UNDECIDED_SHIFT;
}

TBVHI_DEFINE_TRACES(tbvhi_simd128, TBVHI_ANY_TARGET, tbvhi_simd128_test_node, tbvhi_order_by_insertion,
                    tbvhi_simd128_test_leaf)

static const tbvhi_isa tbvhi_isa_simd128 = {TBVH_ISA_SIMD128,
                                            {tbvhi_simd128_closest, tbvhi_simd128_any},
                                            {tbvhi_simd128_general_closest, tbvhi_simd128_general_any},
                                            {NULL, NULL},
                                            NULL};

#endif

/* ---- The three operations on eight lanes: AVX2 with FMA ---- */

#ifdef TBVHI_AVX
#define TBVHI_AVX2 TBVHI_TARGET("avx2,fma,bmi,bmi2,popcnt")

TBVHI_AVX2 TBVHI_INLINE __m256i tbvhi_avx2_load(const uint32_t *from) {
    return _mm256_loadu_si256((const __m256i *)(const void *)from);
}
TBVHI_AVX2 TBVHI_INLINE void tbvhi_avx2_store(uint32_t *to, __m256i value) {
    _mm256_storeu_si256((__m256i *)(void *)to, value);
}
TBVHI_AVX2 TBVHI_INLINE unsigned tbvhi_avx2_signs(__m256i value) {
    return (unsigned)_mm256_movemask_ps(_mm256_castsi256_ps(value));
}

/* See TBVHI_OPAQUE. */
TBVHI_AVX2 TBVHI_INLINE __m256 tbvhi_avx2_rounded(__m256 value) {
    TBVHI_OPAQUE(value);
    return value;
}

TBVHI_AVX2 TBVHI_INLINE __m256i tbvhi_avx2_plane_distances(const float *planes, float scale, float offset) {
    return _mm256_castps_si256(_mm256_fmadd_ps(_mm256_loadu_ps(planes), _mm256_set1_ps(scale), _mm256_set1_ps(offset)));
}

/* Minima and maxima of integers are quicker, and wrong only among negative distances, which lose either way. */
TBVHI_AVX2 TBVHI_INLINE void tbvhi_avx2_clip(const tbvhi_node *node, const tbvhi_slabs *slabs, const float *far_scale,
                                             __m256i *enter, __m256i *leave) {
    __m256i enters[3], leaves[3];
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        enters[axis] = tbvhi_avx2_plane_distances(tbvhi_row(node, slabs->near_row[axis]), slabs->scale[axis],
                                                  slabs->near_offset[axis]);
        leaves[axis] =
            tbvhi_avx2_plane_distances(tbvhi_row(node, slabs->far_row[axis]), far_scale[axis], slabs->far_offset[axis]);
    }
    const __m256i from = _mm256_castps_si256(_mm256_set1_ps(slabs->from)),
                  to = _mm256_castps_si256(_mm256_set1_ps(slabs->to));
    *enter = _mm256_max_epi32(_mm256_max_epi32(enters[0], from), _mm256_max_epi32(enters[1], enters[2]));
    *leave = _mm256_min_epi32(_mm256_min_epi32(leaves[0], to), _mm256_min_epi32(leaves[1], leaves[2]));
}

/* A child that is missed gets the key -1. */
TBVHI_AVX2 TBVHI_STEP unsigned tbvhi_avx2_test_node(const tbvhi_node *node, const tbvhi_slabs *slabs,
                                                    const float *far_scale, uint32_t *keys) {
    __m256i enter, leave;
    tbvhi_avx2_clip(node, slabs, far_scale, &enter, &leave);
    const __m256i missed = _mm256_cmpgt_epi32(enter, leave);
    tbvhi_avx2_store(keys, _mm256_or_si256(enter, missed));
    return tbvhi_avx2_signs(missed) ^ 255u;
}

TBVHI_AVX2 TBVHI_INLINE __m256i tbvhi_avx2_number_keys(const uint32_t *keys) {
    return _mm256_or_si256(_mm256_and_si256(tbvhi_avx2_load(keys), _mm256_set1_epi32(~7)),
                           _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
}

/* A bitonic network that sorts `keys` downward. In each exchange, the lanes in the mask take the smaller key. */
#define TBVHI_SORT_EIGHT(keys, exchange)                                                                               \
    exchange(keys, _mm256_shuffle_epi32(keys, 0xb1), 0xaa);                                                            \
    exchange(keys, _mm256_shuffle_epi32(keys, 0x1b), 0x3c);                                                            \
    exchange(keys, _mm256_shuffle_epi32(keys, 0xb1), 0x5a);                                                            \
    exchange(keys, _mm256_permute2x128_si256(keys, keys, 1), 0xf0);                                                    \
    exchange(keys, _mm256_shuffle_epi32(keys, 0x4e), 0xcc);                                                            \
    exchange(keys, _mm256_shuffle_epi32(keys, 0xb1), 0xaa)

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

/* Without a branch. */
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
        least = _mm256_min_epu32(least, _mm256_shuffle_epi32(least, 0x4e));
        least = _mm256_min_epu32(least, _mm256_shuffle_epi32(least, 0xb1));
        (void)order_all(links, keys, mask, top);
        return links[_mm_cvtsi128_si32(_mm256_castsi256_si128(least)) & 7];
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

/* The members of tbvhi_shear, for eight rays or one ray eight times. */
typedef struct tbvhi_avx2_shear {
    __m256 origin[3], slope[2];
    __m256 dir_z, tmin, t;
} tbvhi_avx2_shear;

TBVHI_AVX2 TBVHI_INLINE __m256 tbvhi_avx2_div(__m256 a, __m256 b) {
#ifdef TBVHI_ESTIMATES_DIVISION
    __asm__("vdivps {%1, %0, %0|%0, %0, %1}" : "+x"(a) : "x"(b));
    return a;
#else
    return _mm256_div_ps(a, b);
#endif
}

TBVHI_AVX2 TBVHI_INLINE __m256 tbvhi_avx2_abs(__m256 values) {
    return _mm256_and_ps(values, _mm256_castsi256_ps(_mm256_set1_epi32(0x7fffffff)));
}
TBVHI_AVX2 TBVHI_INLINE unsigned tbvhi_avx2_both(__m256 a, __m256 b) {
    return (unsigned)_mm256_movemask_ps(_mm256_and_ps(a, b));
}

/* ax * by - ay * bx with the right sign, by Kahan's method. */
TBVHI_AVX2 TBVHI_INLINE __m256 tbvhi_avx2_edge(__m256 ax, __m256 ay, __m256 bx, __m256 by) {
    const __m256 product = tbvhi_avx2_rounded(_mm256_mul_ps(ay, bx));
    return _mm256_add_ps(tbvhi_avx2_rounded(_mm256_fmsub_ps(ax, by, product)),
                         tbvhi_avx2_rounded(_mm256_fnmadd_ps(ay, bx, product)));
}

/* Eight triangles against a ray, or a triangle against eight rays, in the lanes of `mask`. `vertices` is by axis, in
 * the shear's order. A lane is left undecided if the ray is on an edge, or if products leave the range of floats. */
TBVHI_AVX2 TBVHI_INLINE unsigned tbvhi_avx2_test_triangles(__m256 vertices[3][3], const tbvhi_avx2_shear *ray,
                                                           unsigned mask, tbvhi_lanes *lanes) {
    const __m256 zero = _mm256_setzero_ps();
    __m256 x[3], y[3], z[3];
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        z[i] = tbvhi_avx2_rounded(_mm256_sub_ps(vertices[2][i], ray->origin[2]));
        x[i] = _mm256_fnmadd_ps(ray->slope[0], z[i], tbvhi_avx2_rounded(_mm256_sub_ps(vertices[0][i], ray->origin[0])));
        y[i] = _mm256_fnmadd_ps(ray->slope[1], z[i], tbvhi_avx2_rounded(_mm256_sub_ps(vertices[1][i], ray->origin[1])));
    }

    const __m256 w0 = tbvhi_avx2_edge(x[1], y[1], x[2], y[2]), w1 = tbvhi_avx2_edge(x[2], y[2], x[0], y[0]),
                 w2 = tbvhi_avx2_edge(x[0], y[0], x[1], y[1]);
    const __m256 least = _mm256_min_ps(_mm256_min_ps(w0, w1), w2), most = _mm256_max_ps(_mm256_max_ps(w0, w1), w2);
    mask &= ~tbvhi_avx2_both(_mm256_cmp_ps(least, zero, _CMP_LT_OQ), _mm256_cmp_ps(most, zero, _CMP_GT_OQ));
    if (!mask) return 0;

    const __m256 sum = _mm256_add_ps(_mm256_add_ps(w0, w1), w2), per_sum = tbvhi_avx2_div(_mm256_set1_ps(1.0f), sum);
    const __m256 u = _mm256_mul_ps(w1, per_sum), v = _mm256_mul_ps(w2, per_sum);
    const __m256 t = tbvhi_avx2_div(
        _mm256_fmadd_ps(u, _mm256_sub_ps(z[1], z[0]), _mm256_fmadd_ps(v, _mm256_sub_ps(z[2], z[0]), z[0])), ray->dir_z);
    _mm256_storeu_ps(lanes->t, t);
    _mm256_storeu_ps(lanes->u, u);
    _mm256_storeu_ps(lanes->v, v);
    _mm256_storeu_ps(lanes->facing, _mm256_xor_ps(sum, ray->dir_z));
    const __m256 smallest = _mm256_max_ps(least, _mm256_sub_ps(zero, most));
    const unsigned undecided =
        mask & ~tbvhi_avx2_both(_mm256_cmp_ps(smallest, _mm256_set1_ps(1e-30f), _CMP_GT_OQ),
                                _mm256_cmp_ps(tbvhi_avx2_abs(sum), _mm256_set1_ps(1e30f), _CMP_LT_OQ));
    mask &= tbvhi_avx2_both(_mm256_cmp_ps(t, ray->tmin, _CMP_GT_OQ), _mm256_cmp_ps(t, ray->t, _CMP_LE_OQ));
    if (!TBVHI_RARELY(undecided)) return mask;
    TBVHI_UNROLL
    for (unsigned i = 0; i < 3; i++) {
        _mm256_storeu_ps(lanes->x[i], x[i]);
        _mm256_storeu_ps(lanes->y[i], y[i]);
        _mm256_storeu_ps(lanes->z[i], z[i]);
    }
    return (mask & ~undecided) | undecided << TBVHI_UNDECIDED_SHIFT;
}

TBVHI_AVX2 TBVHI_STEP unsigned tbvhi_avx2_test_leaf(tbvhi_triangles leaf, const tbvhi_shear *shear,
                                                    tbvhi_lanes *lanes) {
    const tbvhi_avx2_shear ray = {
        {_mm256_set1_ps(shear->origin[0]), _mm256_set1_ps(shear->origin[1]), _mm256_set1_ps(shear->origin[2])},
        {_mm256_set1_ps(shear->slope[0]), _mm256_set1_ps(shear->slope[1])},
        _mm256_set1_ps(shear->dir_z),
        _mm256_set1_ps(shear->tmin),
        _mm256_set1_ps(shear->t)};
    __m256 vertices[3][3];
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        const float *row = tbvhi_triangle_row(leaf, shear->axes[axis], 0);
        TBVHI_FORGET(row);
        TBVHI_UNROLL
        for (size_t i = 0; i < 3; i++) vertices[axis][i] = _mm256_loadu_ps(row + i * leaf.count);
    }
    return tbvhi_avx2_test_triangles(vertices, &ray, (1u << leaf.count) - 1, lanes);
}

TBVHI_DEFINE_TRACES(tbvhi_avx2, TBVHI_AVX2, tbvhi_avx2_test_node, tbvhi_avx2_order, tbvhi_avx2_test_leaf)
TBVHI_DEFINE_STREAMS(tbvhi_avx2, TBVHI_AVX2, tbvhi_avx2_test_node, tbvhi_avx2_order_all, tbvhi_avx2_test_leaf)

#endif

/* ---- Packets of coherent rays, on AVX2 ----
 *
 * The packet walks the tree as one thick ray, whose slabs bound those of all its rays. At a leaf, each group of eight
 * rays tests the leaf's box, and then its triangles. */

#ifdef TBVHI_AVX

#define TBVHI_PACKET_GROUPS (TBVHI_PACKET_SIZE / 8)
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
    tbvhi_slabs slabs;
    float far_scale[3];
    uint32_t axes[3];
    uint32_t visits;
    uint32_t *top;
    const tbvhi_batch *batch;
    size_t first;
    tbvhi_stack stack;
} tbvhi_packet;

typedef struct tbvhi_interval {
    __m256 lo, hi;
} tbvhi_interval;

TBVHI_AVX2 TBVHI_INLINE void tbvhi_interval_add(tbvhi_interval *interval, __m256 values, bool first) {
    interval->lo = first ? values : _mm256_min_ps(interval->lo, values);
    interval->hi = first ? values : _mm256_max_ps(interval->hi, values);
}

TBVHI_AVX2 TBVHI_INLINE float tbvhi_avx2_highest(__m256 values) {
    __m128 half = _mm_max_ps(_mm256_castps256_ps128(values), _mm256_extractf128_ps(values, 1));
    half = _mm_max_ps(half, _mm_movehl_ps(half, half));
    return _mm_cvtss_f32(_mm_max_ss(half, _mm_movehdup_ps(half)));
}

TBVHI_AVX2 TBVHI_INLINE float tbvhi_avx2_lowest(__m256 values) {
    return -tbvhi_avx2_highest(_mm256_sub_ps(_mm256_setzero_ps(), values));
}

/* All ones where the magnitude is above the float with these bits, or is a NaN. */
TBVHI_AVX2 TBVHI_INLINE __m256i tbvhi_avx2_exceeds(__m256 values, __m256i bits) {
    return _mm256_cmpgt_epi32(_mm256_castps_si256(tbvhi_avx2_abs(values)), bits);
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

/* As tbvhi_prepare_ray. False unless all eight are ordinary rays with the signs and the main axis of `leader`. */
TBVHI_AVX2 TBVHI_INLINE bool tbvhi_prepare_group(tbvhi_ray_group *group, const tbvh_ray *rays, const tbvh_ray *leader,
                                                 const uint32_t axes[3]) {
    __m256 origin[4], dir[4];
    tbvhi_load_ray_rows(rays, 0, origin);
    tbvhi_load_ray_rows(rays, offsetof(tbvh_ray, dir), dir);
    const __m256 length = tbvhi_avx2_abs(dir[axes[2]]), limit = _mm256_set1_ps(1.0f / TBVHI_LEAST_SLOPE);
    const __m256 origin_size =
        _mm256_max_ps(_mm256_max_ps(tbvhi_avx2_abs(origin[0]), tbvhi_avx2_abs(origin[1])), tbvhi_avx2_abs(origin[2]));
    const __m256i far_out = _mm256_castps_si256(_mm256_set1_ps(TBVHI_FAR_ORIGIN)),
                  length_bits = _mm256_castps_si256(length);

    __m256i unfit =
        _mm256_or_si256(tbvhi_avx2_exceeds(length, far_out), _mm256_cmpeq_epi32(length_bits, _mm256_setzero_si256()));
    unfit =
        _mm256_or_si256(unfit, _mm256_or_si256(_mm256_castps_si256(origin[3]), tbvhi_avx2_exceeds(origin[3], far_out)));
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
            _mm256_mul_ps(tbvhi_avx2_abs(scale), _mm256_mul_ps(origin_size, _mm256_set1_ps(TBVHI_PAD)));
        group->scale[i] = scale;
        group->near_offset[i] = _mm256_fnmsub_ps(o, scale, slack);
        group->far_offset[i] = _mm256_fnmadd_ps(o, scale, slack);
    }
    group->shear.dir_z = dir[axes[2]];
    group->shear.tmin = origin[3];
    group->shear.t = dir[3];
    group->from = _mm256_mul_ps(origin[3], length);
    group->to = _mm256_fmadd_ps(dir[3], length, _mm256_set1_ps(FLT_MIN));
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

/* No ray reaches a near plane sooner than the fastest would from the foremost origin, and none leaves a far plane later
 * than the slowest would from the hindmost. The scales are per distance, so the slowest has the largest. */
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
    __m256 origin_size = _mm256_setzero_ps();
    for (unsigned i = 0; i < 3; i++)
        origin_size =
            _mm256_max_ps(origin_size, _mm256_max_ps(tbvhi_avx2_abs(origins[i].lo), tbvhi_avx2_abs(origins[i].hi)));
    const float pad = tbvhi_avx2_highest(origin_size) * TBVHI_PAD;

    tbvhi_slabs *slabs = &packet->slabs;
    for (unsigned i = 0; i < 3; i++) {
        const uint32_t axis = packet->axes[i];
        const float least = tbvhi_avx2_lowest(scales[i].lo), most = tbvhi_avx2_highest(scales[i].hi);
        if (1.0f / least - 1.0f / most > TBVHI_PACKET_SPREAD) return false;
        const float lo = tbvhi_avx2_lowest(origins[i].lo) - pad, hi = tbvhi_avx2_highest(origins[i].hi) + pad;
        const bool backward = tbvhi_bits(leader->dir[axis]) >> 31;
        slabs->scale[axis] = backward ? -least : least;
        packet->far_scale[axis] = backward ? -most : most;
        slabs->near_offset[axis] = -(backward ? lo : hi) * slabs->scale[axis];
        slabs->far_offset[axis] = -(backward ? hi : lo) * packet->far_scale[axis];
    }
    tbvhi_set_rows(slabs, leader->dir);
    slabs->from = fabsf(tbvhi_avx2_lowest(starts.lo));
    return tbvhi_shorten_packet(packet);
}

/* A glance at two rays, which turns nearly all incoherent runs away before any work is done. */
TBVHI_INLINE bool tbvhi_directions_agree(const tbvh_ray *a, const tbvh_ray *b) {
    const tbvhi_f4 first = tbvhi_f4_load3(a->dir), second = tbvhi_f4_load3(b->dir);
    const tbvhi_f4 first_length = tbvhi_f4_largest(tbvhi_f4_abs(first)),
                   second_length = tbvhi_f4_largest(tbvhi_f4_abs(second));
    const tbvhi_f4 apart =
        tbvhi_f4_abs(tbvhi_f4_sub(tbvhi_f4_mul(first, second_length), tbvhi_f4_mul(second, first_length)));
    return tbvhi_f4_less(apart, tbvhi_f4_scale(tbvhi_f4_mul(first_length, second_length), TBVHI_PACKET_SPREAD)) == 7u;
}

/* A leaf is pushed as its parent and its place there, since its box is needed too. */
TBVHI_AVX2 TBVHI_STEP uint32_t tbvhi_packet_node(void *state, uint32_t link) {
    tbvhi_packet *packet = (tbvhi_packet *)state;
    if (++packet->visits > TBVHI_PACKET_VISITS) return TBVHI_DONE;
    const tbvhi_node *node = tbvhi_cpu_node(packet->batch->bvh, link);
    uint32_t keys[TBVHI_MAX_WIDTH], links[TBVHI_MAX_WIDTH];
    const __m256 children = _mm256_castsi256_ps(tbvhi_avx2_load(node->links));
    const __m256i by_parent =
        _mm256_or_si256(_mm256_set1_epi32((int)(TBVHI_LEAF | link << 3)), _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7));
    tbvhi_avx2_store(links, _mm256_castps_si256(_mm256_blendv_ps(children, _mm256_castsi256_ps(by_parent), children)));
    return tbvhi_avx2_order(links, keys, tbvhi_avx2_test_node(node, &packet->slabs, packet->far_scale, keys),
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
        rays |= (uint64_t)(unsigned)_mm256_movemask_ps(_mm256_cmp_ps(enter, leave, _CMP_LE_OQ)) << 8 * group_index;
    }
    return rays;
}

/* Gives the rays of `mask` the hit in `lanes`, where it beats their own. Returns those that took it. */
TBVHI_AVX2 TBVHI_INLINE unsigned tbvhi_take_hits(tbvhi_ray_group *group, const tbvhi_lanes *lanes, unsigned mask,
                                                 uint32_t prim, bool any_hit) {
    const __m256 t = _mm256_loadu_ps(lanes->t), prims = _mm256_castsi256_ps(_mm256_set1_epi32((int)prim));
    const __m256 lower_prim = _mm256_castsi256_ps(_mm256_cmpgt_epi32(group->prim, _mm256_castps_si256(prims)));
    const __m256 offered = _mm256_castsi256_ps(
        _mm256_sllv_epi32(_mm256_set1_epi32((int)mask), _mm256_setr_epi32(31, 30, 29, 28, 27, 26, 25, 24)));
    const __m256 taken = _mm256_and_ps(offered, _mm256_or_ps(_mm256_cmp_ps(t, group->shear.t, _CMP_LT_OQ), lower_prim));
    const __m256 to = any_hit ? _mm256_set1_ps(-1.0f)
                              : _mm256_fmadd_ps(t, tbvhi_avx2_abs(group->shear.dir_z), _mm256_set1_ps(FLT_MIN));
    group->to = _mm256_blendv_ps(group->to, to, taken);
    group->shear.t = _mm256_blendv_ps(group->shear.t, t, taken);
    group->u = _mm256_blendv_ps(group->u, _mm256_loadu_ps(lanes->u), taken);
    group->v = _mm256_blendv_ps(group->v, _mm256_loadu_ps(lanes->v), taken);
    group->prim = _mm256_castps_si256(_mm256_blendv_ps(_mm256_castsi256_ps(group->prim), prims, taken));
    return (unsigned)_mm256_movemask_ps(taken);
}

TBVHI_INLINE void tbvhi_read_group_hit(const tbvhi_ray_group *group, size_t lane, tbvh_hit *hit) {
    memcpy(&hit->t, (const char *)&group->shear.t + 4 * lane, 4);
    memcpy(&hit->u, (const char *)&group->u + 4 * lane, 4);
    memcpy(&hit->v, (const char *)&group->v + 4 * lane, 4);
    memcpy(&hit->prim, (const char *)&group->prim + 4 * lane, 4);
    hit->instance = TBVH_NONE;
}

/* Goes through the test's bits one by one, for rules and for lanes left open. Returns the lanes that have a better hit.
 */
TBVHI_NOINLINE unsigned tbvhi_offer_lanes(const tbvhi_packet *packet, size_t group_index, tbvhi_lanes *lanes,
                                          unsigned bits, uint32_t prim) {
    unsigned mask = 0;
    for (; bits; bits &= bits - 1) {
        const unsigned bit = tbvhi_lowest_bit(bits), lane = bit % TBVHI_UNDECIDED_SHIFT;
        const size_t index = packet->first + 8 * group_index + lane;
        const tbvh_ray *ray = &packet->batch->rays[index];
        const tbvhi_rules rules = tbvhi_rules_for(packet->batch->query, ray, index);
        tbvh_hit hit;
        tbvhi_read_group_hit(&packet->groups[group_index], lane, &hit);
        if (tbvhi_offer_triangle(lanes, bit, prim, ray->dir[packet->axes[2]], ray->tmin, &rules, &hit))
            mask |= 1u << lane;
    }
    return mask;
}

/* Tests a leaf against the rays of a group that are in `mask`, and returns those that got a better hit. */
TBVHI_AVX2 TBVHI_INLINE unsigned tbvhi_packet_test_leaf(tbvhi_packet *packet, tbvhi_triangles leaf,
                                                        const float *const rows[3], unsigned group_index, unsigned mask,
                                                        bool any_hit) {
    tbvhi_ray_group *group = &packet->groups[group_index];
    unsigned closer = 0;
    for (size_t triangle = 0; triangle < leaf.count; triangle++) {
        __m256 vertices[3][3];
        tbvhi_lanes lanes;
        TBVHI_UNROLL
        for (unsigned axis = 0; axis < 3; axis++) {
            TBVHI_UNROLL
            for (size_t i = 0; i < 3; i++) vertices[axis][i] = _mm256_set1_ps(rows[axis][i * leaf.count + triangle]);
        }
        unsigned bits = tbvhi_avx2_test_triangles(vertices, &group->shear, any_hit ? mask & ~closer : mask, &lanes);
        if (!bits) continue;
        const uint32_t prim = tbvhi_triangle_prim(leaf, triangle);
        if (TBVHI_RARELY(bits >> TBVHI_UNDECIDED_SHIFT || packet->batch->query))
            bits = tbvhi_offer_lanes(packet, group_index, &lanes, bits, prim);
        closer |= tbvhi_take_hits(group, &lanes, bits, prim, any_hit);
    }
    return closer;
}

TBVHI_AVX2 TBVHI_STEP uint32_t tbvhi_packet_leaf(void *state, uint32_t link) {
    tbvhi_packet *packet = (tbvhi_packet *)state;
    const tbvh_bvh *bvh = packet->batch->bvh;
    const tbvhi_node *parent = tbvhi_cpu_node(bvh, tbvhi_leaf_first(link));
    const tbvhi_triangles leaf = tbvhi_cpu_triangles(bvh->block.slots, parent->links[link & 7u]);
    const float *const rows[3] = {tbvhi_triangle_row(leaf, packet->axes[0], 0),
                                  tbvhi_triangle_row(leaf, packet->axes[1], 0),
                                  tbvhi_triangle_row(leaf, packet->axes[2], 0)};
    unsigned closer = 0;
    tbvhi_prefetch_lines((const char *)leaf.rows);
    packet->visits++;
    for (uint64_t rays = tbvhi_packet_test_box(packet, parent, link & 7u); rays;) {
        const unsigned group_index = (unsigned)_tzcnt_u64(rays) / 8;
        closer |= tbvhi_packet_test_leaf(packet, leaf, rows, group_index, (unsigned)(rays >> 8 * group_index) & 255u,
                                         packet->batch->occluded != NULL);
        rays &= ~((uint64_t)255 << 8 * group_index);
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
        if (!tbvhi_prepare_group(&packet.groups[group_index], rays + 8 * group_index, rays, packet.axes)) return false;
    if (!tbvhi_bound_packet(&packet, rays)) return false;

    packet.visits = 0;
    packet.top = tbvhi_stack_start(&packet.stack);
    packet.batch = batch;
    packet.first = first;
    tbvhi_walk(&packet, tbvhi_packet_node, tbvhi_packet_leaf);
    if (packet.visits > TBVHI_PACKET_VISITS) return false;
    for (size_t group_index = 0; group_index < TBVHI_PACKET_GROUPS; group_index++) {
        const unsigned missed = tbvhi_avx2_signs(packet.groups[group_index].prim);
        if (batch->occluded) {
            for (size_t lane = 0; lane < 8; lane++)
                batch->occluded[first + 8 * group_index + lane] = (uint8_t)(~missed >> lane & 1u);
            continue;
        }
        tbvh_hit *hits = &batch->hits[first + 8 * group_index];
        TBVHI_UNROLL
        for (size_t lane = 0; lane < 8; lane++) tbvhi_read_group_hit(&packet.groups[group_index], lane, &hits[lane]);
    }
    return true;
}

static const tbvhi_isa tbvhi_isa_avx2 = {TBVH_ISA_AVX2,
                                         {tbvhi_avx2_closest, tbvhi_avx2_any},
                                         {tbvhi_avx2_general_closest, tbvhi_avx2_general_any},
                                         {tbvhi_avx2_stream_closest, tbvhi_avx2_stream_any},
                                         tbvhi_trace_packet};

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

TBVHI_DEFINE_TRACES(tbvhi_avx512, TBVHI_AVX512, tbvhi_avx2_test_node, tbvhi_avx512_order, tbvhi_avx2_test_leaf)
TBVHI_DEFINE_STREAMS(tbvhi_avx512, TBVHI_AVX512, tbvhi_avx2_test_node, tbvhi_avx512_order_all, tbvhi_avx2_test_leaf)

static const tbvhi_isa tbvhi_isa_avx512 = {TBVH_ISA_AVX512,
                                           {tbvhi_avx512_closest, tbvhi_avx512_any},
                                           {tbvhi_avx512_general_closest, tbvhi_avx512_general_any},
                                           {tbvhi_avx512_stream_closest, tbvhi_avx512_stream_any},
                                           tbvhi_trace_packet};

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

/* The public functions */

/* ---- Building and freeing ---- */

/* A thread is worth starting for this many primitives of a build or a refit. */
#define TBVHI_PRIMS_PER_THREAD 4096u

static tbvh_status tbvhi_resolve_options(const tbvh_options *given, tbvh_options *options) {
    if (given)
        *options = *given;
    else
        memset(options, 0, sizeof *options);
    if ((unsigned)options->layout > TBVH_LAYOUT_CWBVH || (unsigned)options->quality > TBVH_QUALITY_HIGH ||
        (unsigned)options->isa > TBVH_ISA_AVX512 || !options->allocator.allocate != !options->allocator.release)
        return TBVH_ERROR_ARGUMENT;
    return tbvh_isa_available(options->isa) ? TBVH_OK : TBVH_ERROR_ISA;
}

/* A tree without a block yet, or NULL. */
static tbvh_bvh *tbvhi_create(const tbvh_options *options, tbvh_kind kind) {
    tbvh_bvh *bvh = TBVHI_NEW(&options->allocator, tbvh_bvh, 1);
    if (!bvh) return NULL;
    memset(bvh, 0, sizeof *bvh);
    bvh->options = *options;
    bvh->kind = kind;
    bvh->layout = &tbvhi_layouts[options->layout];
    bvh->isa = tbvhi_find_isa(options->isa);
    const bool is_plain = options->layout == TBVH_LAYOUT_CPU && kind == TBVH_KIND_TRIANGLES;
    memcpy(bvh->trace, is_plain ? bvh->isa->triangles : bvh->isa->general, sizeof bvh->trace);
    tbvhi_atomic_set(&bvh->owners, 1);
    return bvh;
}

static void tbvhi_release_blases(const tbvh_allocator *allocator, tbvhi_blas_list *blases) {
    for (uint32_t i = 0; i < blases->count; i++) tbvh_free(blases->trees[i]);
    tbvhi_release(allocator, blases->trees);
    tbvhi_release(allocator, blases->offsets);
}

TBVH_API void tbvh_free(tbvh_bvh *bvh) {
    if (!bvh || tbvhi_atomic_add(&bvh->owners, TBVHI_MINUS_ONE) != 1) return;
    const tbvh_allocator allocator = bvh->options.allocator;
    tbvhi_release_blases(&allocator, &bvh->blases);
    tbvhi_release(&allocator, bvh->slot_of_instance);
    tbvhi_release(&allocator, bvh->block.header);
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

/* A leaf is typically two fifths full, unless the builder goes on to single primitives. */
static size_t tbvhi_likely_binary_nodes(const tbvhi_builder *builder, tbvh_quality quality) {
    const tbvhi_costs *costs = &builder->costs;
    const bool stops_early = quality == TBVH_QUALITY_FAST || costs->fill < (float)costs->max_leaf;
    const size_t count = builder->source->count;
    return stops_early && costs->max_leaf > 2 ? count / costs->max_leaf * 5 : 2 * count;
}

/* The caller releases builder->tree, whatever the status. */
static tbvh_status tbvhi_build_binary(tbvhi_builder *builder, tbvh_quality quality) {
    const uint32_t count = builder->source->count;
    const bool split_space = quality == TBVH_QUALITY_HIGH && builder->source->kind == TBVH_KIND_TRIANGLES;
    tbvhi_binary *tree = &builder->tree;
    tree->capacity = split_space ? tbvhi_minu(2 * count, TBVHI_MAX_SLOTS - 64) : count;
    tree->nodes = TBVHI_NEW(builder->allocator, tbvhi_binary_node, 2 * (size_t)tree->capacity + 2 + TBVHI_NODES_AHEAD);
    tree->prims = TBVHI_NEW(builder->allocator, uint32_t, (size_t)tree->capacity + TBVHI_MAX_LEAF);
    builder->refs = TBVHI_NEW(builder->allocator, tbvhi_ref, tree->capacity);
    const size_t scratch_each = quality == TBVH_QUALITY_FAST ? 2 * sizeof(uint64_t) : sizeof(tbvhi_ref);
    builder->scratch = tbvhi_allocate(builder->allocator, tree->capacity, scratch_each);
    tbvh_status status = TBVH_ERROR_MEMORY;
    if (tree->nodes && tree->prims && builder->refs && builder->scratch) {
        const tbvhi_fresh_arrays fresh = {{builder->refs, builder->scratch, tree->prims, tree->nodes},
                                          {tree->capacity * sizeof(tbvhi_ref), tree->capacity * scratch_each,
                                           tree->capacity * sizeof(uint32_t),
                                           tbvhi_likely_binary_nodes(builder, quality) * sizeof(tbvhi_binary_node)}};
        tbvhi_touch_pages(builder->pool, fresh);
        tbvhi_make_refs(builder);
        status = quality == TBVH_QUALITY_FAST ? tbvhi_build_morton(builder) : tbvhi_build_sah(builder);
    }
    tbvhi_release(builder->allocator, builder->refs);
    tbvhi_release(builder->allocator, builder->scratch);
    if (status != TBVH_OK) return status;
    if (quality == TBVH_QUALITY_HIGH) return tbvhi_reinsert(builder, count / 16 + 256, 2);
    return count < 4096 ? TBVH_OK : tbvhi_reinsert(builder, count / (quality == TBVH_QUALITY_FAST ? 1024 : 128), 1);
}

static void tbvhi_open_pool_for(tbvhi_pool *pool, const tbvh_options *options, uint32_t prim_count) {
    tbvhi_pool_open(pool, &options->tasks, options->threads, prim_count / TBVHI_PRIMS_PER_THREAD);
}

static tbvh_status tbvhi_build_block(const tbvh_options *options, tbvhi_pool *pool, const tbvhi_source *source,
                                     tbvhi_block *block) {
    tbvhi_builder builder;
    memset(&builder, 0, sizeof builder);
    builder.allocator = &options->allocator;
    builder.pool = pool;
    builder.source = source;
    builder.costs = tbvhi_costs_for(options->layout, source->kind);
    tbvhi_collapse collapse;
    collapse.plans = NULL;

    tbvh_status status = tbvhi_check_indices(pool, source);
    if (status == TBVH_OK) status = tbvhi_build_binary(&builder, options->quality);
    if (status == TBVH_OK) status = tbvhi_plan_collapse(&builder, &collapse);
    if (status == TBVH_OK) {
        tbvhi_header header;
        memset(&header, 0, sizeof header);
        header.layout = (uint32_t)options->layout;
        header.kind = (uint32_t)source->kind;
        header.tag = source->tag;
        header.prim_count = source->count;
        header.quality = (uint32_t)options->quality;
        header.left_out = builder.left_out;
        status = tbvhi_encode(&builder, &collapse, &header, block);
    }
    tbvhi_release(builder.allocator, collapse.plans);
    tbvhi_release(builder.allocator, builder.tree.nodes);
    tbvhi_release(builder.allocator, builder.tree.prims);
    return status;
}

/* `status` is that of making `source`. */
static tbvh_status tbvhi_build(const tbvhi_source *source, tbvh_status status, const tbvh_options *given,
                               tbvh_bvh **out) {
    if (!out) return TBVH_ERROR_ARGUMENT;
    *out = NULL;
    tbvh_options options;
    if (status == TBVH_OK) status = tbvhi_resolve_options(given, &options);
    if (status != TBVH_OK) return status;
    if (source->kind == TBVH_KIND_SHAPES && !options.shapes.intersect) return TBVH_ERROR_CALLBACK;
    tbvh_bvh *bvh = tbvhi_create(&options, source->kind);
    if (!bvh) return TBVH_ERROR_MEMORY;
    tbvhi_pool pool;
    tbvhi_open_pool_for(&pool, &options, source->count);
    status = tbvhi_build_block(&options, &pool, source, &bvh->block);
    tbvhi_pool_close(&pool);
    return tbvhi_return_or_free(bvh, status, out);
}

TBVH_API tbvh_status tbvh_build(const tbvh_mesh *mesh, const tbvh_options *options, tbvh_bvh **out) {
    tbvhi_source source;
    const tbvh_status status = tbvhi_mesh_source(mesh, &source);
    return tbvhi_build(&source, status, options, out);
}

TBVH_API tbvh_status tbvh_build_shapes(const tbvh_shapes *shapes, const tbvh_options *options, tbvh_bvh **out) {
    tbvhi_source source;
    const tbvh_status status = tbvhi_shape_source(shapes, &source);
    return tbvhi_build(&source, status, options, out);
}

TBVH_API tbvh_status tbvh_check_mesh(const tbvh_mesh *mesh, size_t *triangle) {
    tbvhi_source source;
    const tbvh_status status = tbvhi_mesh_source(mesh, &source);
    const uint32_t bad = status == TBVH_OK ? tbvhi_first_bad_triangle(&source.mesh, 0, source.count) : TBVH_NONE;
    if (triangle) *triangle = bad == TBVH_NONE ? SIZE_MAX : bad;
    return bad == TBVH_NONE ? status : TBVH_ERROR_INDEX;
}

/* ---- Refitting: new vertices in the same slots, and new boxes from the leaves up ---- */

#define TBVHI_MAX_REFIT_TASKS 256u

typedef struct tbvhi_fit {
    tbvhi_bounds bounds;
    double cost;
    uint32_t left_out;
} tbvhi_fit;

/* The nodes at the top of the tree, breadth first. The first `opened` have their inner children in the list; the rest
 * are the roots of the tasks. */
typedef struct tbvhi_refitter {
    const tbvh_bvh *bvh;
    const tbvhi_source *source;
    uint32_t nodes[TBVHI_MAX_REFIT_TASKS], first_child[TBVHI_MAX_REFIT_TASKS];
    tbvhi_fit fits[TBVHI_MAX_REFIT_TASKS];
    uint32_t count, opened;
} tbvhi_refitter;

/* Fits the node's leaves, and returns how many primitives are left out. */
TBVHI_NOINLINE uint32_t tbvhi_refit_leaves(const tbvhi_refitter *refitter, const uint32_t *links,
                                           tbvhi_children *children) {
    children->prim_count = 0;
    for (unsigned child = 0; child < TBVHI_MAX_WIDTH; child++) {
        children->boxes[child] = tbvhi_bounds_empty();
        children->links[child] = links[child];
        if (links[child] <= TBVHI_NO_CHILD) continue;
        tbvhi_read_leaf_prims(refitter->bvh, links[child], children->prims + children->prim_count);
        tbvhi_add_leaf(children, child, links[child]);
    }
    return tbvhi_write_leaves(&refitter->bvh->block, refitter->source, children, true);
}

/* Adds the subtree's sums to *fit, and gives it its box. `fitted` holds the inner children's fits, or is NULL to have
 * them refitted first. */
static void tbvhi_refit_node(const tbvhi_refitter *refitter, uint32_t index, const tbvhi_fit *fitted, tbvhi_fit *fit) {
    tbvhi_node buffer;
    tbvhi_children children;
    tbvhi_bounds bounds = tbvhi_bounds_empty();
    fit->left_out += tbvhi_refit_leaves(refitter, tbvhi_read_node(refitter->bvh, index, &buffer)->links, &children);
    for (unsigned child = 0; child < refitter->bvh->layout->costs.width; child++) {
        if (!tbvhi_is_leaf(children.links[child]) && fitted) {
            fit->cost += fitted->cost;
            fit->left_out += fitted->left_out;
            children.boxes[child] = fitted++->bounds;
        } else if (!tbvhi_is_leaf(children.links[child])) {
            tbvhi_refit_node(refitter, children.links[child], NULL, fit);
            children.boxes[child] = fit->bounds;
        }
        bounds = tbvhi_bounds_union(bounds, children.boxes[child]);
    }
    fit->bounds = bounds;
    fit->cost += tbvhi_write_node(&refitter->bvh->block, index, children.boxes, children.links);
}

static void tbvhi_refit_listed(tbvhi_refitter *refitter, uint32_t i) {
    tbvhi_fit fit = {tbvhi_bounds_empty(), 0, 0};
    tbvhi_refit_node(refitter, refitter->nodes[i],
                     i < refitter->opened ? refitter->fits + refitter->first_child[i] : NULL, &fit);
    refitter->fits[i] = fit;
}

static void tbvhi_open_top(tbvhi_refitter *refitter) {
    const uint32_t wanted = tbvhi_minu(refitter->source->count / 512, TBVHI_MAX_REFIT_TASKS - TBVHI_MAX_WIDTH);
    refitter->nodes[0] = 0;
    refitter->count = 1;
    for (refitter->opened = 0; refitter->opened < refitter->count && refitter->count < wanted; refitter->opened++) {
        tbvhi_node buffer;
        const uint32_t *links = tbvhi_read_node(refitter->bvh, refitter->nodes[refitter->opened], &buffer)->links;
        refitter->first_child[refitter->opened] = refitter->count;
        for (unsigned child = 0; child < TBVHI_MAX_WIDTH; child++)
            if (!tbvhi_is_leaf(links[child])) refitter->nodes[refitter->count++] = links[child];
    }
}

static void tbvhi_refit_loop(void *context, uint32_t begin, uint32_t end) {
    tbvhi_refitter *refitter = (tbvhi_refitter *)context;
    for (uint32_t i = refitter->opened + begin; i < refitter->opened + end; i++) tbvhi_refit_listed(refitter, i);
}

/* The leaves count a primitive once for each of its spatial splits. */
static uint32_t tbvhi_count_left_out(const tbvhi_source *source) {
    uint32_t left_out = 0;
    tbvhi_bounds bounds;
    for (uint32_t prim = 0; prim < source->count; prim++) left_out += !tbvhi_prim_bounds(source, prim, &bounds);
    return left_out;
}

/* `status` is that of making `source`. */
static tbvh_status tbvhi_refit(tbvh_bvh *bvh, const tbvhi_source *source, tbvh_status status) {
    if (!bvh) return TBVH_ERROR_ARGUMENT;
    if (status != TBVH_OK) return status;
    tbvhi_header *header = bvh->block.header;
    if (source->kind != bvh->kind || source->count != header->prim_count) return TBVH_ERROR_MISMATCH;
    tbvhi_pool pool;
    tbvhi_open_pool_for(&pool, &bvh->options, source->count / 4);
    status = tbvhi_check_indices(&pool, source);
    if (status == TBVH_OK) {
        tbvhi_refitter refitter;
        refitter.bvh = bvh;
        refitter.source = source;
        tbvhi_open_top(&refitter);
        tbvhi_parallel_for(&pool, refitter.count - refitter.opened, 1, tbvhi_refit_loop, &refitter);
        for (uint32_t i = refitter.opened; i-- > 0;) tbvhi_refit_listed(&refitter, i);
        const tbvhi_fit *root = &refitter.fits[0];
        tbvhi_set_root(header, root->bounds, root->cost);
        header->left_out =
            root->left_out && header->slot_count - 1 > source->count ? tbvhi_count_left_out(source) : root->left_out;
        header->tag = source->tag;
        bvh->revision++;
    }
    tbvhi_pool_close(&pool);
    return status;
}

TBVH_API tbvh_status tbvh_refit(tbvh_bvh *bvh, const tbvh_mesh *mesh) {
    tbvhi_source source;
    const tbvh_status status = tbvhi_mesh_source(mesh, &source);
    return tbvhi_refit(bvh, &source, status);
}

TBVH_API tbvh_status tbvh_refit_shapes(tbvh_bvh *bvh, const tbvh_shapes *shapes) {
    tbvhi_source source;
    const tbvh_status status = tbvhi_shape_source(shapes, &source);
    return tbvhi_refit(bvh, &source, status);
}

/* ---- The box of a tree under a transform ----
 *
 * The box around a rotated box is mostly empty. The one around the rotated boxes of a tree's largest nodes is much less
 * so, and fewer rays enter it for nothing. */

TBVHI_INLINE float tbvhi_saturate(double value) {
    return value > FLT_MAX ? FLT_MAX : value < -FLT_MAX ? -FLT_MAX : (float)value;
}

/* The box of an object's box under a transform, with `slack` times its coordinates added all round. */
static tbvh_box tbvhi_world_box(const tbvh_box *box, const float transform[12], double slack) {
    if (box->lo[0] > box->hi[0]) return *box;
    tbvh_box world;
    for (size_t axis = 0; axis < 3; axis++) {
        const float *row = transform + 4 * axis;
        double center = row[3], radius = 0;
        for (unsigned i = 0; i < 3; i++) {
            center += row[i] * 0.5 * ((double)box->lo[i] + box->hi[i]);
            radius += fabsf(row[i]) * 0.5 * ((double)box->hi[i] - box->lo[i]);
        }
        radius += slack * (fabs(center) + radius + fabsf(row[3]));
        world.lo[axis] = tbvhi_saturate(center - radius);
        world.hi[axis] = tbvhi_saturate(center + radius);
    }
    return world;
}

#define TBVHI_OUTLINE_BOXES 32u

/* Boxes that between them hold all of a tree, in rows as in a tbvhi_node. The first fills up the last four. */
typedef struct tbvhi_outline {
    float planes[6][TBVHI_OUTLINE_BOXES];
    unsigned count;
} tbvhi_outline;

/* Opens the largest node for as long as there is room for its children, and returns the number of boxes. */
static unsigned tbvhi_cut_tree(const tbvh_bvh *tree, tbvhi_bounds boxes[TBVHI_OUTLINE_BOXES]) {
    uint32_t links[TBVHI_OUTLINE_BOXES] = {0};
    float areas[TBVHI_OUTLINE_BOXES] = {0.0f}; /* below 0 for leaves */
    unsigned count = 1;
    boxes[0] = tbvhi_bounds_from_box(&tree->block.header->bounds);
    while (count > 0 && count - 1 + tree->layout->costs.width <= TBVHI_OUTLINE_BOXES) {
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
        for (unsigned child = 0; child < tree->layout->costs.width; child++) {
            boxes[count] = tbvhi_bounds_intersection(tbvhi_child_bounds(node, child), parent);
            links[count] = node->links[child];
            areas[count] = tbvhi_is_leaf(links[count]) ? -1.0f : tbvhi_bounds_area(boxes[count]);
            count += links[count] != TBVHI_NO_CHILD && !tbvhi_bounds_is_empty(boxes[count]);
        }
    }
    return count;
}

static void tbvhi_make_outline(const tbvh_bvh *tree, tbvhi_outline *outline) {
    tbvhi_bounds boxes[TBVHI_OUTLINE_BOXES];
    const unsigned count = tbvhi_cut_tree(tree, boxes);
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

/* tbvhi_world_box of the tree's bounds, drawn in to the outline. The margin there is no less than that function's, plus
 * the rounding of the dot products. */
static tbvh_box tbvhi_instance_box(const tbvh_instance *instance, const tbvhi_outline *outline, double slack) {
    const tbvhi_header *header = instance->bvh->block.header;
    tbvh_box box = tbvhi_world_box(&header->bounds, instance->transform, slack);
    for (size_t axis = 0; axis < 3 && outline->count > 0; axis++) {
        const float *row = instance->transform + 4 * axis;
        const double reach = ((double)fabsf(row[0]) + fabsf(row[1]) + fabsf(row[2])) * header->magnitude;
        if (reach > FLT_MAX / 2) continue;
        const double margin = (slack + TBVHI_PAD / 4) * reach + 2 * slack * fabsf(row[3]) + 4 * FLT_MIN;
        const double below = tbvhi_outline_extent(outline, -row[0], -row[1], -row[2]) + margin;
        const double above = tbvhi_outline_extent(outline, row[0], row[1], row[2]) + margin;
        box.lo[axis] = tbvhi_maxf(box.lo[axis], tbvhi_saturate(row[3] - below));
        box.hi[axis] = tbvhi_minf(box.hi[axis], tbvhi_saturate(row[3] + above));
    }
    return box;
}

/* ---- Instanced scenes: a tree over the boxes of other trees ---- */

/* Rounding a ray into an instance's space moves it by a few units in the last place, times this condition number. At
 * the limit, a transform is as good as singular. */
#define TBVHI_WORST_CONDITION 1e7

/* Fills in the matrices and the min_scale factor, and gives the condition number. False if the transform is singular.
 */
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
    slot->min_scale = (float)(0.99999 / sqrt(stretch));
    memcpy(slot->transform, transform, sizeof slot->transform);
    return *condition < TBVHI_WORST_CONDITION;
}

static bool tbvhi_can_be_instanced(const tbvh_bvh *bvh, tbvh_layout layout) {
    return bvh && bvh->kind != TBVH_KIND_INSTANCES && bvh->options.layout == layout;
}

TBVH_API tbvh_status tbvh_check_instances(const tbvh_instance *instances, size_t count, tbvh_layout layout,
                                          size_t *instance) {
    if (instance) *instance = SIZE_MAX;
    if (count > TBVH_MAX_PRIMS) return TBVH_ERROR_TOO_LARGE;
    if (count > 0 && !instances) return TBVH_ERROR_ARGUMENT;
    for (size_t i = 0; i < count; i++) {
        tbvhi_instance_slot slot;
        double condition;
        const bool has_tree = tbvhi_can_be_instanced(instances[i].bvh, layout);
        if (has_tree && tbvhi_invert(instances[i].transform, &slot, &condition)) continue;
        if (instance) *instance = i;
        return has_tree ? TBVH_ERROR_TRANSFORM : TBVH_ERROR_INSTANCE;
    }
    return TBVH_OK;
}

/* Room for the BLASes of a scene, with none in it yet. */
static bool tbvhi_create_blas_list(const tbvh_allocator *allocator, uint32_t capacity, tbvhi_blas_list *blases) {
    blases->count = 0;
    blases->trees = TBVHI_NEW(allocator, tbvh_bvh *, capacity);
    blases->offsets = TBVHI_NEW(allocator, size_t, (size_t)capacity + 1);
    return blases->trees && blases->offsets;
}

/* The BLASes follow the largest top level that so many instances can need, so that moving them moves no BLAS. */
static tbvh_status tbvhi_set_blas_offsets(tbvhi_blas_list *blases, tbvh_layout layout, uint32_t instance_count) {
    const bool on_device = layout != TBVH_LAYOUT_CPU;
    uint64_t offset =
        on_device ? tbvhi_block_size(layout, TBVH_KIND_INSTANCES, instance_count + 1, instance_count + 1) : 0;
    for (uint32_t i = 0; i <= blases->count; i++) {
        if (!tbvhi_is_addressable(offset)) return TBVH_ERROR_TOO_LARGE;
        blases->offsets[i] = (size_t)offset;
        if (on_device && i < blases->count) offset += blases->trees[i]->block.size;
    }
    return TBVH_OK;
}

/* A new top level, apart from the scene until it is whole. */
typedef struct tbvhi_top_level {
    const tbvh_instance *instances;
    uint32_t count;
    tbvhi_instance_slot *slots;
    tbvh_box *boxes;
    tbvhi_blas_list blases;
    tbvhi_outline *outlines; /* of the BLASes */
    tbvhi_atomic singular;
} tbvhi_top_level;

/* Where `tree` is in an open hash table of BLAS numbers, or where it would go. */
static uint32_t *tbvhi_blas_entry(uint32_t *table, uint32_t mask, const tbvhi_blas_list *blases, const tbvh_bvh *tree) {
    uint32_t at = (uint32_t)((uint64_t)(uintptr_t)tree * 0x9e3779b97f4a7c15u >> 32) & mask;
    while (table[at] != TBVH_NONE && blases->trees[table[at]] != tree) at = (at + 1) & mask;
    return &table[at];
}

static void tbvhi_add_blas(tbvhi_blas_list *blases, uint32_t *entry, tbvh_bvh *tree) {
    tbvhi_atomic_add(&tree->owners, 1);
    *entry = blases->count;
    blases->trees[blases->count++] = tree;
}

/* Numbers the distinct trees. Those that the scene already has come first, in their old order, so that they keep their
 * places on a device. `table` has mask + 1 entries, and `used` room for a tree an instance. */
static bool tbvhi_number_blases(tbvhi_top_level *top, const tbvh_bvh *scene, uint32_t *table, uint32_t mask,
                                tbvhi_blas_list *used) {
    memset(table, 0xff, ((size_t)mask + 1) * sizeof *table);
    for (uint32_t i = 0; i < top->count; i++) {
        uint32_t *entry = tbvhi_blas_entry(table, mask, used, top->instances[i].bvh);
        if (*entry == TBVH_NONE) used->trees[ *entry = used->count++] = top->instances[i].bvh;
        top->slots[i].blas = *entry;
    }
    uint32_t *numbers = TBVHI_NEW(&scene->options.allocator, uint32_t, used->count);
    const bool allocated = tbvhi_create_blas_list(&scene->options.allocator, used->count, &top->blases) && numbers;
    if (allocated) {
        memset(numbers, 0xff, used->count * sizeof *numbers);
        for (uint32_t i = 0; i < scene->blases.count; i++) {
            const uint32_t found = *tbvhi_blas_entry(table, mask, used, scene->blases.trees[i]);
            if (found != TBVH_NONE) tbvhi_add_blas(&top->blases, &numbers[found], used->trees[found]);
        }
        for (uint32_t i = 0; i < used->count; i++)
            if (numbers[i] == TBVH_NONE) tbvhi_add_blas(&top->blases, &numbers[i], used->trees[i]);
        for (uint32_t i = 0; i < top->count; i++) top->slots[i].blas = numbers[top->slots[i].blas];
    }
    tbvhi_release(&scene->options.allocator, numbers);
    return allocated;
}

static tbvh_status tbvhi_collect_blases(tbvhi_top_level *top, const tbvh_bvh *scene) {
    const tbvh_allocator *allocator = &scene->options.allocator;
    const uint32_t mask = (4u << tbvhi_highest_bit(top->count | 1u)) - 1;
    uint32_t *table = TBVHI_NEW(allocator, uint32_t, (size_t)mask + 1);
    tbvhi_blas_list used = {TBVHI_NEW(allocator, tbvh_bvh *, top->count), NULL, 0};
    const bool allocated = table && used.trees && tbvhi_number_blases(top, scene, table, mask, &used);
    tbvhi_release(allocator, table);
    tbvhi_release(allocator, used.trees);
    return allocated ? tbvhi_set_blas_offsets(&top->blases, scene->options.layout, top->count) : TBVH_ERROR_MEMORY;
}

static void tbvhi_outline_blases(void *context, uint32_t begin, uint32_t end) {
    const tbvhi_top_level *top = (const tbvhi_top_level *)context;
    for (uint32_t i = begin; i < end; i++) tbvhi_make_outline(top->blases.trees[i], &top->outlines[i]);
}

static void tbvhi_prepare_instances(void *context, uint32_t begin, uint32_t end) {
    tbvhi_top_level *top = (tbvhi_top_level *)context;
    for (uint32_t i = begin; i < end; i++) {
        const tbvh_instance *instance = &top->instances[i];
        tbvhi_instance_slot *slot = &top->slots[i];
        double condition;
        if (!tbvhi_invert(instance->transform, slot, &condition)) {
            tbvhi_atomic_set(&top->singular, 1);
            return;
        }
        slot->instance = i;
        slot->given_mask = instance->mask;
        slot->mask = instance->mask ? instance->mask : ~0u;
        slot->offset = (uint32_t)(top->blases.offsets[slot->blas] / 16);
        slot->zero[0] = slot->zero[1] = 0;
        top->boxes[i] = tbvhi_instance_box(instance, &top->outlines[slot->blas], condition * (TBVHI_PAD / 4));
    }
}

static tbvh_status tbvhi_build_top_level(tbvhi_top_level *top, const tbvh_bvh *scene, tbvhi_block *block) {
    tbvh_status status = tbvhi_collect_blases(top, scene);
    if (status != TBVH_OK) return status;
    top->outlines = TBVHI_NEW(&scene->options.allocator, tbvhi_outline, top->blases.count);
    if (!top->outlines) return TBVH_ERROR_MEMORY;
    tbvhi_source source;
    memset(&source, 0, sizeof source);
    source.kind = TBVH_KIND_INSTANCES;
    source.count = top->count;
    source.boxes = top->boxes;
    source.instances = top->slots;
    tbvhi_pool pool;
    tbvhi_open_pool_for(&pool, &scene->options, top->count);
    tbvhi_parallel_for(&pool, top->blases.count, 256, tbvhi_outline_blases, top);
    tbvhi_parallel_for(&pool, top->count, 1024, tbvhi_prepare_instances, top);
    tbvhi_release(&scene->options.allocator, top->outlines);
    status = tbvhi_atomic_get(&top->singular) ? TBVH_ERROR_TRANSFORM
                                              : tbvhi_build_block(&scene->options, &pool, &source, block);
    tbvhi_pool_close(&pool);
    return status;
}

static void tbvhi_index_instances(tbvh_bvh *scene) {
    for (uint32_t slot = 1; slot < scene->block.header->slot_count; slot++)
        scene->slot_of_instance[tbvhi_instance_at(scene, slot)->instance] = slot;
}

static bool tbvhi_same_blases(const tbvhi_blas_list *a, const tbvhi_blas_list *b) {
    return a->trees && a->count == b->count && a->offsets[0] == b->offsets[0] &&
           memcmp(a->trees, b->trees, a->count * sizeof(tbvh_bvh *)) == 0;
}

TBVH_API tbvh_status tbvh_update_instances(tbvh_bvh *scene, const tbvh_instance *instances, size_t count) {
    if (!scene || (count > 0 && !instances)) return TBVH_ERROR_ARGUMENT;
    if (scene->kind != TBVH_KIND_INSTANCES) return TBVH_ERROR_MISMATCH;
    if (count > TBVH_MAX_PRIMS) return TBVH_ERROR_TOO_LARGE;
    for (size_t i = 0; i < count; i++)
        if (!tbvhi_can_be_instanced(instances[i].bvh, scene->options.layout))
            return tbvh_check_instances(instances, count, scene->options.layout, NULL);

    const tbvh_allocator *allocator = &scene->options.allocator;
    tbvhi_top_level top = {instances, (uint32_t)count, NULL, NULL, {NULL, NULL, 0}, NULL, {0}};
    tbvhi_block block = {NULL, NULL, NULL, 0};
    top.slots = TBVHI_NEW(allocator, tbvhi_instance_slot, count);
    top.boxes = TBVHI_NEW(allocator, tbvh_box, count);
    uint32_t *slot_of_instance = TBVHI_NEW(allocator, uint32_t, count);
    const tbvh_status status =
        top.slots && top.boxes && slot_of_instance ? tbvhi_build_top_level(&top, scene, &block) : TBVH_ERROR_MEMORY;
    tbvhi_release(allocator, top.slots);
    tbvhi_release(allocator, top.boxes);
    if (status != TBVH_OK) {
        tbvhi_release_blases(allocator, &top.blases);
        tbvhi_release(allocator, slot_of_instance);
        return status;
    }

    scene->revision++;
    scene->blases_revision += !tbvhi_same_blases(&scene->blases, &top.blases);
    tbvhi_release_blases(allocator, &scene->blases);
    tbvhi_release(allocator, scene->slot_of_instance);
    tbvhi_release(allocator, scene->block.header);
    scene->blases = top.blases;
    scene->slot_of_instance = slot_of_instance;
    scene->block = block;
    tbvhi_index_instances(scene);
    return TBVH_OK;
}

TBVH_API tbvh_status tbvh_build_instances(const tbvh_instance *instances, size_t count, const tbvh_options *options,
                                          tbvh_bvh **out) {
    if (!out) return TBVH_ERROR_ARGUMENT;
    *out = NULL;
    tbvh_options resolved;
    const tbvh_status status =
        count > TBVH_MAX_PRIMS ? TBVH_ERROR_TOO_LARGE : tbvhi_resolve_options(options, &resolved);
    if (status != TBVH_OK) return status;
    tbvh_bvh *scene = tbvhi_create(&resolved, TBVH_KIND_INSTANCES);
    return tbvhi_return_or_free(scene, scene ? tbvh_update_instances(scene, instances, count) : TBVH_ERROR_MEMORY, out);
}

TBVH_API bool tbvh_get_instance(const tbvh_bvh *scene, size_t index, tbvh_instance *instance) {
    if (scene->kind != TBVH_KIND_INSTANCES || index >= scene->block.header->prim_count) return false;
    const tbvhi_instance_slot *slot = tbvhi_instance_at(scene, scene->slot_of_instance[index]);
    instance->bvh = scene->blases.trees[slot->blas];
    memcpy(instance->transform, slot->transform, sizeof instance->transform);
    instance->mask = slot->given_mask;
    return true;
}

/* ---- Ray queries, single and in batches ---- */

TBVHI_INLINE bool tbvhi_trace_one(const tbvh_bvh *bvh, const tbvh_ray *ray, tbvh_hit *hit, const tbvh_query *query,
                                  size_t index, bool any_hit) {
    tbvhi_set_miss(hit, ray);
    if (!tbvhi_has_rules(query)) return bvh->trace[any_hit](bvh, ray, hit, NULL);
    const tbvhi_rules rules = tbvhi_rules_for(query, ray, index);
    return bvh->trace[any_hit](bvh, ray, hit, &rules);
}

TBVH_API bool tbvh_intersect(const tbvh_bvh *bvh, const tbvh_ray *ray, tbvh_hit *hit) {
    return tbvhi_trace_one(bvh, ray, hit, NULL, 0, false);
}

TBVH_API bool tbvh_intersect_with(const tbvh_bvh *bvh, const tbvh_ray *ray, tbvh_hit *hit, const tbvh_query *query) {
    return tbvhi_trace_one(bvh, ray, hit, query, 0, false);
}

TBVH_API bool tbvh_occluded(const tbvh_bvh *bvh, const tbvh_ray *ray) {
    tbvh_hit hit;
    return tbvhi_trace_one(bvh, ray, &hit, NULL, 0, true);
}

TBVH_API bool tbvh_occluded_with(const tbvh_bvh *bvh, const tbvh_ray *ray, const tbvh_query *query) {
    tbvh_hit hit;
    return tbvhi_trace_one(bvh, ray, &hit, query, 0, true);
}

/* Threads take a batch in chunks of this many; a whole number of packets. */
#define TBVHI_BATCH_CHUNK 2048u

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

static tbvh_status tbvhi_run_batch(const tbvh_bvh *bvh, const void *inputs, const void *results,
                                   const tbvh_query *query, tbvhi_batch_job job) {
    if (!bvh || (job.count > 0 && (!inputs || !results)) || (query && (unsigned)query->cull > TBVH_CULL_FRONT))
        return TBVH_ERROR_ARGUMENT;
    const size_t whole_chunks = job.count / TBVHI_BATCH_CHUNK;
    if (whole_chunks >= INT32_MAX) return TBVH_ERROR_TOO_LARGE;
    const unsigned threads = query && query->threads ? query->threads : 1;
    tbvhi_pool pool;
    tbvhi_pool_open(&pool, &bvh->options.tasks, threads == TBVH_ALL_THREADS ? 0 : threads, whole_chunks);
    tbvhi_parallel_for(&pool, (uint32_t)whole_chunks + 1, 1, tbvhi_batch_loop, &job);
    tbvhi_pool_close(&pool);
    return TBVH_OK;
}

static void tbvhi_trace_singly(const tbvhi_batch *batch, size_t begin, size_t end) {
    for (size_t i = begin; i < end; i++) {
        tbvh_hit hit;
        (void)tbvhi_trace_one(batch->bvh, &batch->rays[i], &hit, batch->query, i, batch->occluded != NULL);
        tbvhi_store_result(batch, i, &hit, batch->occluded != NULL);
    }
}

/* Runs that make no packet are gathered, to be traced as one stream. */
static void tbvhi_trace_chunk(const void *context, size_t begin, size_t end) {
    const tbvhi_batch *batch = (const tbvhi_batch *)context;
    const tbvhi_isa *isa = batch->bvh->isa;
    tbvhi_stream_function *stream = isa->stream[batch->occluded != NULL];
    if (!stream || batch->bvh->trace[0] != isa->triangles[0]) {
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
    const tbvhi_batch batch = {bvh, rays, hits, NULL, tbvhi_has_rules(query) ? query : NULL};
    const tbvhi_batch_job job = {tbvhi_trace_chunk, &batch, count};
    return tbvhi_run_batch(bvh, rays, hits, query, job);
}

TBVH_API tbvh_status tbvh_occluded_batch(const tbvh_bvh *bvh, const tbvh_ray *rays, size_t count, uint8_t *occluded,
                                         const tbvh_query *query) {
    const tbvhi_batch batch = {bvh, rays, NULL, occluded, tbvhi_has_rules(query) ? query : NULL};
    const tbvhi_batch_job job = {tbvhi_trace_chunk, &batch, count};
    return tbvhi_run_batch(bvh, rays, occluded, query, job);
}

/* ---- The closest point ----
 *
 * Boxes are measured in the tree's own space and in floats, as lower bounds. Triangles are measured in the world and in
 * doubles, so that an unevenly scaled instance gives the true nearest point. */

/* The point of a triangle nearest to `from`, as u and v; returns the squared distance. The edges are tried whenever the
 * foot of the perpendicular is not certainly inside, which also serves for slivers. */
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
    double best = DBL_MAX;
    *u = *v = 0;
    for (unsigned i = 0; i < 3; i++) {
        if (weights[i] > 0) continue;
        const double along = tbvhi_dot(to_point[i], edges[i]), length = tbvhi_dot(edges[i], edges[i]);
        const double share = along <= 0 ? 0 : along >= length ? 1 : along / length;
        for (unsigned axis = 0; axis < 3; axis++) across[axis] = to_point[i][axis] - share * edges[i][axis];
        const double squared = tbvhi_dot(across, across);
        if (!(squared < best)) continue;
        best = squared;
        *u = i == 0 ? share : i == 1 ? 1 - share : 0;
        *v = i == 0 ? 0 : i == 1 ? share : 1 - share;
    }
    return best;
}

/* A world point in an instance's space, and how far rounding may have moved it there on any axis. */
static float tbvhi_point_to_object(const tbvhi_instance_slot *instance, const double world[3], float local[3]) {
    double error = 0;
    for (unsigned axis = 0; axis < 3; axis++) {
        double sum = 0;
        for (unsigned i = 0; i < 3; i++) {
            const double term = instance->inverse[axis][i] * (world[i] - instance->inverse[i][3]);
            sum += term;
            error += fabs(term);
        }
        local[axis] = tbvhi_saturate(sum);
    }
    return tbvhi_saturate(error * (TBVHI_PAD / 4));
}

/* What one query keeps from tree to tree. */
typedef struct tbvhi_nearest {
    double center[3];
    tbvh_point *point;
    tbvhi_rules rules;
} tbvhi_nearest;

typedef struct tbvhi_point_walk {
    tbvhi_nearest *nearest;
    const tbvh_bvh *bvh;
    const float *transform;
    float center[3], slack; /* in the tree's space */
    float min_scale;
    float limit; /* the squared distance in that space beyond which nothing can win */
    uint32_t *top;
    tbvhi_stack stack;
} tbvhi_point_walk;

static void tbvhi_update_limit(tbvhi_point_walk *walk) {
    const float reach = (walk->nearest->point->distance / walk->min_scale + 2.0f * walk->slack) * (1.0f + TBVHI_PAD);
    walk->limit = reach * reach + FLT_MIN;
}

TBVHI_INLINE tbvhi_f4 tbvhi_add_squared_gap(tbvhi_f4 sum, tbvhi_f4 lo, tbvhi_f4 hi, float center) {
    const tbvhi_f4 at = tbvhi_f4_splat(center);
    const tbvhi_f4 gap = tbvhi_f4_max(tbvhi_f4_max(tbvhi_f4_sub(lo, at), tbvhi_f4_sub(at, hi)), tbvhi_f4_splat(0.0f));
    return tbvhi_f4_add(sum, tbvhi_f4_mul(gap, gap));
}

/* A bit for each child whose box is within the limit, and their squared distances. */
TBVHI_INLINE unsigned tbvhi_boxes_within(const tbvhi_node *node, const float center[3], float limit, uint32_t *keys) {
    unsigned beyond = 0;
    TBVHI_UNROLL
    for (unsigned first = 0; first < TBVHI_MAX_WIDTH; first += 4) {
        tbvhi_f4 squared = tbvhi_f4_splat(0.0f);
        TBVHI_UNROLL
        for (size_t axis = 0; axis < 3; axis++)
            squared = tbvhi_add_squared_gap(squared, tbvhi_f4_load(&node->planes[2 * axis][first]),
                                            tbvhi_f4_load(&node->planes[2 * axis + 1][first]), center[axis]);
        tbvhi_f4_store(keys + first, squared);
        beyond |= tbvhi_f4_less(tbvhi_f4_splat(limit), squared) << first;
    }
    return beyond ^ 255u;
}

TBVHI_STEP uint32_t tbvhi_nearest_node(void *state, uint32_t link) {
    tbvhi_point_walk *walk = (tbvhi_point_walk *)state;
    tbvhi_node buffer;
    uint32_t keys[TBVHI_MAX_WIDTH];
    const tbvhi_node *node = tbvhi_read_node(walk->bvh, link, &buffer);
    return tbvhi_order_by_insertion(node->links, keys, tbvhi_boxes_within(node, walk->center, walk->limit, keys),
                                    &walk->top);
}

/* Takes a candidate whose u, v and prim are set, if it is the nearest so far and the filter agrees. */
static void tbvhi_offer_point(tbvhi_point_walk *walk, tbvh_point candidate, const double position[3], double squared) {
    tbvhi_nearest *nearest = walk->nearest;
    tbvh_point *best = nearest->point;
    candidate.distance = (float)sqrt(squared);
    candidate.instance = nearest->rules.instance;
    if (!(candidate.distance <= best->distance) ||
        (candidate.distance == best->distance &&
         tbvhi_tie_rank(candidate.instance, candidate.prim) >= tbvhi_tie_rank(best->instance, best->prim)))
        return;
    tbvh_ray ray = {{0.0f, 0.0f, 0.0f}, 0.0f, {0.0f, 0.0f, 0.0f}, FLT_MAX};
    for (unsigned axis = 0; axis < 3; axis++) {
        candidate.position[axis] = (float)position[axis];
        ray.origin[axis] = (float)nearest->center[axis];
        ray.dir[axis] = (float)(position[axis] - nearest->center[axis]);
    }
    const tbvh_hit shown = {1.0f, candidate.u, candidate.v, candidate.prim, candidate.instance};
    tbvhi_rules rules = nearest->rules;
    rules.world_ray = &ray;
    if (!tbvhi_passes_filter(&rules, &shown)) return;
    *best = candidate;
    tbvhi_update_limit(walk);
}

/* The squared distances to the boxes of a leaf's triangles. */
TBVHI_INLINE void tbvhi_triangle_gaps(tbvhi_triangles leaf, const float center[3], float *gaps) {
    for (unsigned first = 0; first < leaf.count; first += 4) {
        tbvhi_f4 squared = tbvhi_f4_splat(0.0f);
        TBVHI_UNROLL
        for (unsigned axis = 0; axis < 3; axis++) {
            const tbvhi_f4 corners[3] = {tbvhi_f4_load(tbvhi_triangle_row(leaf, axis, 0) + first),
                                         tbvhi_f4_load(tbvhi_triangle_row(leaf, axis, 1) + first),
                                         tbvhi_f4_load(tbvhi_triangle_row(leaf, axis, 2) + first)};
            const tbvhi_bounds span = tbvhi_triangle_bounds(corners);
            squared = tbvhi_add_squared_gap(squared, span.lo, span.hi, center[axis]);
        }
        tbvhi_f4_store(gaps + first, squared);
    }
}

/* Triangles are measured in the order of their boxes' distances, so that the first rules out most of the others. */
static void tbvhi_measure_triangles(tbvhi_point_walk *walk, uint32_t link) {
    tbvhi_triangle_buffer buffer;
    float gaps[TBVHI_MAX_LEAF];
    const tbvhi_triangles leaf = tbvhi_read_triangles(walk->bvh, link, &buffer);
    tbvhi_triangle_gaps(leaf, walk->center, gaps);
    for (uint32_t waiting = (1u << leaf.count) - 1; waiting;) {
        uint32_t key = UINT32_MAX;
        for (uint32_t lanes = waiting; lanes; lanes &= lanes - 1)
            key =
                tbvhi_minu(key, (tbvhi_magnitude_bits(gaps[tbvhi_lowest_bit(lanes)]) & ~7u) | tbvhi_lowest_bit(lanes));
        if (tbvhi_float(key & ~7u) > walk->limit) return;
        const uint32_t lane = key & 7u;
        waiting &= ~(1u << lane);
        double vertices[3][3], position[3], u, v;
        if (!tbvhi_world_triangle(leaf, lane, walk->transform, vertices)) continue;
        const double squared = tbvhi_nearest_on_triangle(vertices, walk->nearest->center, &u, &v);
        const double reach = walk->nearest->point->distance * (1.0 + TBVHI_PAD);
        if (squared > reach * reach) continue;
        for (unsigned axis = 0; axis < 3; axis++)
            position[axis] = vertices[0][axis] + u * (vertices[1][axis] - vertices[0][axis]) +
                             v * (vertices[2][axis] - vertices[0][axis]);
        const tbvh_point candidate = {{0.0f, 0.0f, 0.0f}, 0.0f, (float)u, (float)v, tbvhi_triangle_prim(leaf, lane), 0};
        tbvhi_offer_point(walk, candidate, position, squared);
    }
}

static void tbvhi_measure_shape(tbvhi_point_walk *walk, const tbvhi_shape_slot *shape) {
    const tbvh_shape_callbacks *callbacks = &walk->bvh->options.shapes;
    tbvh_point candidate;
    memset(&candidate, 0, sizeof candidate);
    if (!shape->live || !callbacks->closest_point ||
        !callbacks->closest_point(callbacks->user, walk->bvh->block.header->tag, shape->prim, walk->center, &candidate))
        return;
    double position[3], apart[3];
    tbvhi_to_world(walk->transform, candidate.position, position);
    tbvhi_subtract(position, walk->nearest->center, apart);
    candidate.prim = shape->prim;
    tbvhi_offer_point(walk, candidate, position, tbvhi_dot(apart, apart));
}

static void tbvhi_find_nearest(tbvhi_nearest *nearest, const tbvh_bvh *bvh, const tbvhi_instance_slot *instance);

TBVHI_STEP uint32_t tbvhi_nearest_leaf(void *state, uint32_t link) {
    tbvhi_point_walk *walk = (tbvhi_point_walk *)state;
    const tbvh_bvh *bvh = walk->bvh;
    const float limit = walk->limit;
    if (bvh->kind == TBVH_KIND_TRIANGLES) {
        tbvhi_measure_triangles(walk, link);
    } else if (bvh->kind == TBVH_KIND_SHAPES) {
        tbvhi_measure_shape(walk, tbvhi_shape_at(bvh, tbvhi_leaf_first(link)));
    } else {
        const tbvhi_instance_slot *instance = tbvhi_instance_at(bvh, tbvhi_leaf_first(link));
        if (instance->mask & walk->nearest->rules.query.mask)
            tbvhi_find_nearest(walk->nearest, bvh->blases.trees[instance->blas], instance);
        tbvhi_update_limit(walk);
    }
    if (walk->limit < limit) tbvhi_cull_stack(&walk->stack, &walk->top, walk->limit);
    return tbvhi_pop(&walk->top);
}

/* `instance` is where the tree is placed, or NULL. */
static void tbvhi_find_nearest(tbvhi_nearest *nearest, const tbvh_bvh *bvh, const tbvhi_instance_slot *instance) {
    tbvhi_point_walk walk;
    walk.nearest = nearest;
    walk.bvh = bvh;
    walk.transform = instance ? instance->transform : NULL;
    walk.min_scale = instance ? instance->min_scale : 1.0f;
    for (unsigned axis = 0; axis < 3; axis++) walk.center[axis] = (float)nearest->center[axis];
    walk.slack = instance ? tbvhi_point_to_object(instance, nearest->center, walk.center) : 0.0f;
    walk.top = tbvhi_stack_start(&walk.stack);
    nearest->rules.instance = instance ? instance->instance : TBVH_NONE;
    tbvhi_update_limit(&walk);
    tbvhi_walk(&walk, tbvhi_nearest_node, tbvhi_nearest_leaf);
}

static bool tbvhi_sphere_is_usable(const tbvh_sphere *sphere) {
    return tbvhi_all_finite(sphere->center, 3) && !tbvhi_is_nan(sphere->radius) && sphere->radius >= 0.0f;
}

static bool tbvhi_closest_point(const tbvh_bvh *bvh, const tbvh_sphere *sphere, tbvh_point *point,
                                const tbvh_query *query, size_t index) {
    const tbvh_sphere within = *sphere;
    const tbvh_point none = {
        {within.center[0], within.center[1], within.center[2]}, within.radius, 0.0f, 0.0f, TBVH_NONE, TBVH_NONE};
    *point = none;
    if (!tbvhi_sphere_is_usable(&within)) return false;
    tbvhi_nearest nearest = {
        {within.center[0], within.center[1], within.center[2]}, point, tbvhi_rules_for(query, NULL, index)};
    tbvhi_find_nearest(&nearest, bvh, NULL);
    return point->prim != TBVH_NONE;
}

TBVH_API bool tbvh_closest_point(const tbvh_bvh *bvh, const tbvh_sphere *sphere, tbvh_point *point,
                                 const tbvh_query *query) {
    return tbvhi_closest_point(bvh, sphere, point, query, 0);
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

/* ---- A list of results that grows, and drops the repeats that spatial splits cause ---- */

#define TBVHI_FIRST_RESULTS 128u

typedef struct tbvhi_results {
    const tbvh_allocator *allocator;
    tbvh_hit *hits;
    size_t count, capacity;
    bool out_of_memory;
    tbvh_hit first[TBVHI_FIRST_RESULTS];
} tbvhi_results;

static void tbvhi_results_open(tbvhi_results *results, const tbvh_bvh *bvh) {
    results->allocator = &bvh->options.allocator;
    results->hits = results->first;
    results->count = 0;
    results->capacity = TBVHI_FIRST_RESULTS;
    results->out_of_memory = false;
}

static void tbvhi_results_close(tbvhi_results *results) {
    if (results->hits != results->first) tbvhi_release(results->allocator, results->hits);
}

static void tbvhi_results_add(tbvhi_results *results, const tbvh_hit *hit) {
    if (results->out_of_memory) return;
    if (results->count == results->capacity) {
        tbvh_hit *larger = TBVHI_NEW(results->allocator, tbvh_hit, 2 * results->capacity);
        results->out_of_memory = !larger;
        if (!larger) return;
        memcpy(larger, results->hits, results->count * sizeof *larger);
        tbvhi_results_close(results);
        results->hits = larger;
        results->capacity *= 2;
    }
    results->hits[results->count++] = *hit;
}

static int tbvhi_nearer_first(const void *a, const void *b) {
    const tbvh_hit *first = (const tbvh_hit *)a, *second = (const tbvh_hit *)b;
    return tbvhi_beats(second, first) - tbvhi_beats(first, second);
}

/* Sorts by t, instance and prim, and sets *count to the number of distinct results, or to 0 if memory ran out. */
static tbvh_status tbvhi_results_finish(tbvhi_results *results, size_t *count) {
    *count = 0;
    if (results->out_of_memory) return TBVH_ERROR_MEMORY;
    tbvh_hit *hits = results->hits;
    tbvhi_sort(hits, results->count, sizeof *hits, tbvhi_nearer_first);
    for (size_t i = 0; i < results->count; i++)
        if (*count == 0 || tbvhi_beats(&hits[*count - 1], &hits[i])) hits[(*count)++] = hits[i];
    return TBVH_OK;
}

/* ---- All hits: a search for the closest, under a filter that notes each candidate and rejects it ---- */

typedef struct tbvhi_hit_collector {
    tbvhi_rules given;
    tbvhi_results results;
} tbvhi_hit_collector;

static bool tbvhi_collect_hit(void *user, const tbvh_ray *ray, size_t index, const tbvh_hit *candidate) {
    tbvhi_hit_collector *collector = (tbvhi_hit_collector *)user;
    (void)ray;
    (void)index;
    if (tbvhi_passes_filter(&collector->given, candidate)) tbvhi_results_add(&collector->results, candidate);
    return false;
}

TBVH_API tbvh_status tbvh_intersect_all(const tbvh_bvh *bvh, const tbvh_ray *ray, tbvh_hit *hits, size_t capacity,
                                        size_t *count, const tbvh_query *query) {
    if (!bvh || !ray || !count || (capacity > 0 && !hits) || (query && (unsigned)query->cull > TBVH_CULL_FRONT))
        return TBVH_ERROR_ARGUMENT;
    tbvhi_hit_collector collector;
    tbvhi_rules rules = collector.given = tbvhi_rules_for(query, ray, 0);
    rules.query.filter = tbvhi_collect_hit;
    rules.query.user = &collector;
    rules.edges_once = true;
    tbvh_hit none;
    tbvhi_set_miss(&none, ray);
    tbvhi_results_open(&collector.results, bvh);
    (void)bvh->trace[0](bvh, ray, &none, &rules);
    const tbvh_status status = tbvhi_results_finish(&collector.results, count);
    for (size_t i = 0; i < *count && i < capacity; i++) hits[i] = collector.results.hits[i];
    tbvhi_results_close(&collector.results);
    return status;
}

/* ---- The primitives that touch a box or a sphere. They are judged in the world, in doubles. ---- */

/* The points within `radius` of a box: a sphere if the box is a point. */
typedef struct tbvhi_region {
    double lo[3], hi[3], radius;
    bool is_sphere;
    uint32_t mask;
    tbvhi_results results;
} tbvhi_region;

typedef struct tbvhi_overlap_walk {
    tbvhi_region *region;
    const tbvh_bvh *bvh;
    const tbvhi_instance_slot *instance; /* where the tree is placed, or NULL */
    tbvh_box box;                        /* holds the region, in the tree's space */
    uint32_t *top;
    tbvhi_stack stack;
} tbvhi_overlap_walk;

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

/* For a box, the thirteen separating axes of Akenine-Moeller (2001). */
static bool tbvhi_triangle_touches(double vertices[3][3], const tbvhi_region *region) {
    double edges[3][3], axis[3], u, v;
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

TBVHI_STEP uint32_t tbvhi_overlap_node(void *state, uint32_t link) {
    tbvhi_overlap_walk *walk = (tbvhi_overlap_walk *)state;
    tbvhi_node buffer;
    const tbvhi_node *node = tbvhi_read_node(walk->bvh, link, &buffer);
    const uint32_t keys[TBVHI_MAX_WIDTH] = {0};
    unsigned apart = 0;
    for (unsigned first = 0; first < TBVHI_MAX_WIDTH; first += 4)
        for (size_t axis = 0; axis < 3; axis++)
            apart |=
                (tbvhi_f4_less(tbvhi_f4_splat(walk->box.hi[axis]), tbvhi_f4_load(&node->planes[2 * axis][first])) |
                 tbvhi_f4_less(tbvhi_f4_load(&node->planes[2 * axis + 1][first]), tbvhi_f4_splat(walk->box.lo[axis])))
                << first;
    return tbvhi_order_as_stored(node->links, keys, apart ^ 255u, &walk->top);
}

static void tbvhi_note_overlap(const tbvhi_overlap_walk *walk, uint32_t prim) {
    const tbvh_hit found = {0.0f, 0.0f, 0.0f, prim, walk->instance ? walk->instance->instance : TBVH_NONE};
    tbvhi_results_add(&walk->region->results, &found);
}

static void tbvhi_overlap_tree(tbvhi_region *region, const tbvh_bvh *bvh, const tbvhi_instance_slot *instance);

TBVHI_STEP uint32_t tbvhi_overlap_leaf(void *state, uint32_t link) {
    tbvhi_overlap_walk *walk = (tbvhi_overlap_walk *)state;
    const tbvh_bvh *bvh = walk->bvh;
    const float *transform = walk->instance ? walk->instance->transform : NULL;
    if (bvh->kind == TBVH_KIND_INSTANCES) {
        const tbvhi_instance_slot *instance = tbvhi_instance_at(bvh, tbvhi_leaf_first(link));
        if (instance->mask & walk->region->mask)
            tbvhi_overlap_tree(walk->region, bvh->blases.trees[instance->blas], instance);
    } else if (bvh->kind == TBVH_KIND_SHAPES) {
        const tbvhi_shape_slot *shape = tbvhi_shape_at(bvh, tbvhi_leaf_first(link));
        const tbvh_box box = transform ? tbvhi_world_box(&shape->box, transform, 0) : shape->box;
        const bool meets_here = !tbvhi_bounds_is_empty(
            tbvhi_bounds_intersection(tbvhi_bounds_from_box(&shape->box), tbvhi_bounds_from_box(&walk->box)));
        if (shape->live && meets_here && tbvhi_box_touches(&box, walk->region)) tbvhi_note_overlap(walk, shape->prim);
    } else {
        tbvhi_triangle_buffer buffer;
        const tbvhi_triangles leaf = tbvhi_read_triangles(bvh, link, &buffer);
        double vertices[3][3];
        for (size_t lane = 0; lane < leaf.count; lane++)
            if (tbvhi_world_triangle(leaf, lane, transform, vertices) && tbvhi_triangle_touches(vertices, walk->region))
                tbvhi_note_overlap(walk, tbvhi_triangle_prim(leaf, lane));
    }
    return tbvhi_pop(&walk->top);
}

static void tbvhi_overlap_tree(tbvhi_region *region, const tbvh_bvh *bvh, const tbvhi_instance_slot *instance) {
    tbvhi_overlap_walk walk;
    walk.region = region;
    walk.bvh = bvh;
    walk.instance = instance;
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
        walk.box.lo[axis] = tbvhi_saturate(lo - reach * TBVHI_PAD);
        walk.box.hi[axis] = tbvhi_saturate(hi + reach * TBVHI_PAD);
    }
    tbvhi_walk(&walk, tbvhi_overlap_node, tbvhi_overlap_leaf);
}

/* `box` is NULL for a region that holds nothing, and `radius` is negative for a box. */
static tbvh_status tbvhi_overlap(const tbvh_bvh *bvh, const tbvh_box *box, float radius, tbvh_overlap *found,
                                 size_t capacity, size_t *count, const tbvh_query *query) {
    if (!bvh || !count || (capacity > 0 && !found)) return TBVH_ERROR_ARGUMENT;
    *count = 0;
    if (!box) return TBVH_OK;
    tbvhi_region region;
    for (unsigned axis = 0; axis < 3; axis++) {
        region.lo[axis] = tbvhi_saturate(box->lo[axis]);
        region.hi[axis] = tbvhi_saturate(box->hi[axis]);
    }
    region.is_sphere = radius >= 0.0f;
    region.radius = region.is_sphere ? fmin(radius, 4.0 * FLT_MAX) : 0;
    region.mask = tbvhi_rules_for(query, NULL, 0).query.mask;
    tbvhi_results_open(&region.results, bvh);
    tbvhi_overlap_tree(&region, bvh, NULL);
    const tbvh_status status = tbvhi_results_finish(&region.results, count);
    for (size_t i = 0; i < *count && i < capacity; i++) {
        found[i].prim = region.results.hits[i].prim;
        found[i].instance = region.results.hits[i].instance;
    }
    tbvhi_results_close(&region.results);
    return status;
}

TBVH_API tbvh_status tbvh_overlap_box(const tbvh_bvh *bvh, const tbvh_box *box, tbvh_overlap *found, size_t capacity,
                                      size_t *count, const tbvh_query *query) {
    if (!box) return TBVH_ERROR_ARGUMENT;
    bool usable = true;
    for (unsigned axis = 0; axis < 3; axis++)
        usable &= !tbvhi_is_nan(box->lo[axis]) && !tbvhi_is_nan(box->hi[axis]) && box->lo[axis] <= box->hi[axis];
    return tbvhi_overlap(bvh, usable ? box : NULL, -1.0f, found, capacity, count, query);
}

TBVH_API tbvh_status tbvh_overlap_sphere(const tbvh_bvh *bvh, const tbvh_sphere *sphere, tbvh_overlap *found,
                                         size_t capacity, size_t *count, const tbvh_query *query) {
    if (!sphere) return TBVH_ERROR_ARGUMENT;
    tbvh_box center;
    memcpy(center.lo, sphere->center, sizeof center.lo);
    memcpy(center.hi, sphere->center, sizeof center.hi);
    return tbvhi_overlap(bvh, tbvhi_sphere_is_usable(sphere) ? &center : NULL, sphere->radius, found, capacity, count,
                         query);
}

/* ---- A safe origin for secondary rays ---- */

/* The triangle test sees each vertex moved, on each axis, by a few roundings of its distance from the ray's origin, and
 * in the shear by a few of the triangle's longest side. The origin itself is rounded, and an instance rounds it again
 * in its own space. The offset is the sum of those along the normal, with room to spare. */
TBVH_API void tbvh_safe_origin(const float v0[3], const float v1[3], const float v2[3], const float *transform,
                               const tbvh_hit *hit, const float dir[3], float origin[3]) {
    const double towards[3] = {dir[0], dir[1], dir[2]};
    double corners[3][3], first[3], second[3], normal[3], point[3], error[3];
    tbvhi_to_world(transform, v0, corners[0]);
    tbvhi_to_world(transform, v1, corners[1]);
    tbvhi_to_world(transform, v2, corners[2]);
    tbvhi_subtract(corners[1], corners[0], first);
    tbvhi_subtract(corners[2], corners[0], second);
    tbvhi_cross(first, second, normal);

    double size = 0;
    for (unsigned axis = 0; axis < 3; axis++)
        size = fmax(size, fmax(fabs((double)v1[axis] - v0[axis]), fabs((double)v2[axis] - v0[axis])));
    for (unsigned axis = 0; axis < 3; axis++) {
        point[axis] = corners[0][axis] + hit->u * first[axis] + hit->v * second[axis];
        error[axis] = fabs(point[axis]) / 2 + size;
    }
    if (transform) {
        double reach = 0; /* of the point in the object */
        for (unsigned i = 0; i < 3; i++) reach = fmax(reach, fabsf(v0[i]) + size);
        for (size_t axis = 0; axis < 3; axis++) {
            const float *row = transform + 4 * axis;
            error[axis] = fabs(point[axis]) / 2 + fabs(point[axis] - row[3]) +
                          ((double)fabsf(row[0]) + fabsf(row[1]) + fabsf(row[2])) * (size + reach / 2);
        }
    }

    const double squared = tbvhi_dot(normal, normal);
    const double along =
        TBVHI_PAD * (fabs(normal[0]) * error[0] + fabs(normal[1]) * error[1] + fabs(normal[2]) * error[2]);
    const double step = squared > 0 ? (tbvhi_dot(normal, towards) < 0 ? -along : along) / squared : 0;
    for (unsigned axis = 0; axis < 3; axis++) origin[axis] = (float)(point[axis] + step * normal[axis]);
}

/* ---- Statuses, statistics and the bytes for a device ---- */

TBVH_API uint32_t tbvh_version(void) { return TBVH_VERSION; }

TBVH_API const char *tbvh_status_text(tbvh_status status) {
    switch (status) {
    case TBVH_OK: return "No error.";
    case TBVH_ERROR_ARGUMENT:
        return "A pointer is NULL or misaligned, or an option, stride or index size has no meaning.";
    case TBVH_ERROR_MEMORY: return "Out of memory.";
    case TBVH_ERROR_TOO_LARGE: return "More than 250,000,000 primitives, or more bytes than can be addressed.";
    case TBVH_ERROR_INDEX: return "A triangle names a vertex past vertex_count; tbvh_check_mesh tells which.";
    case TBVH_ERROR_TRANSFORM:
        return "An instance's transform is singular or not finite; tbvh_check_instances tells which.";
    case TBVH_ERROR_INSTANCE:
        return "An instance's tree is NULL, instanced or in another layout than the scene; tbvh_check_instances tells "
               "which.";
    case TBVH_ERROR_MISMATCH: return "The tree holds another kind or number of primitives; build a new one.";
    case TBVH_ERROR_ISA: return "This processor or build lacks the instruction set in the options.";
    case TBVH_ERROR_CALLBACK: return "Custom shapes need options.shapes.intersect.";
    case TBVH_ERROR_NOT_A_TREE: return "The data is not a saved tiny_bvh tree.";
    case TBVH_ERROR_TRUNCATED: return "The saved tree is truncated.";
    case TBVH_ERROR_DAMAGED: return "The saved tree is damaged: its checksum or its structure is wrong.";
    case TBVH_ERROR_NEWER: return "The tree was saved by a newer version of tiny_bvh.";
    default: return "Unknown status.";
    }
}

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
}

TBVH_API void tbvh_trace_cost(const tbvh_bvh *bvh, const tbvh_ray *ray, tbvh_cost *cost) {
    tbvhi_rules rules = tbvhi_rules_for(NULL, ray, 0);
    tbvh_hit hit;
    cost->nodes = cost->prims = 0;
    rules.cost = cost;
    tbvhi_set_miss(&hit, ray);
    (void)tbvhi_counting_trace(bvh)(bvh, ray, &hit, &rules);
}

TBVH_API size_t tbvh_device_size(const tbvh_bvh *bvh) {
    if (bvh->options.layout == TBVH_LAYOUT_CPU) return 0;
    return bvh->kind == TBVH_KIND_INSTANCES ? bvh->blases.offsets[bvh->blases.count] : bvh->block.size;
}

TBVH_API size_t tbvh_segment_count(const tbvh_bvh *bvh) {
    return bvh->options.layout == TBVH_LAYOUT_CPU ? 0 : (size_t)bvh->blases.count + 1;
}

TBVH_API bool tbvh_get_segment(const tbvh_bvh *bvh, size_t index, tbvh_segment *segment) {
    if (index >= tbvh_segment_count(bvh)) return false;
    const tbvh_bvh *tree = index == 0 ? bvh : bvh->blases.trees[index - 1];
    segment->bytes = tree->block.header;
    segment->size = tree->block.size;
    segment->offset = index == 0 ? 0 : bvh->blases.offsets[index - 1];
    segment->revision = (uint64_t)bvh->blases_revision << 32 | tree->revision;
    return true;
}

TBVH_API bool tbvh_has_shapes(const tbvh_bvh *bvh) {
    for (uint32_t i = 0; i < bvh->blases.count; i++)
        if (bvh->blases.trees[i]->kind == TBVH_KIND_SHAPES) return true;
    return bvh->kind == TBVH_KIND_SHAPES;
}

/* ---- Checking a block that came from outside ----
 *
 * Queries are safe with any floats, so only the structure is checked: that the links form one tree of bounded depth,
 * and that every number that indexes something is in range. */

static bool tbvhi_header_is_valid(const tbvhi_header *header) {
    if (header->layout > TBVH_LAYOUT_CWBVH || header->kind > TBVH_KIND_INSTANCES || header->quality > TBVH_QUALITY_HIGH)
        return false;
    if (header->prim_count > TBVH_MAX_PRIMS || header->slot_count > TBVHI_MAX_SLOTS ||
        header->slot_count <= header->prim_count)
        return false;
    if (header->kind != TBVH_KIND_TRIANGLES && header->slot_count != header->prim_count + 1) return false;
    return header->node_count > 0 && header->node_count <= header->slot_count && header->depth <= TBVH_MAX_DEPTH &&
           header->left_out <= header->prim_count &&
           header->slot_offset == tbvhi_slots_start((tbvh_layout)header->layout, header->node_count) / 16;
}

static bool tbvhi_leaf_is_valid(const tbvh_bvh *bvh, uint32_t link) {
    const tbvhi_header *header = bvh->block.header;
    const uint32_t first = tbvhi_leaf_first(link), count = tbvhi_leaf_count(link);
    if (first + count > header->slot_count || (bvh->kind != TBVH_KIND_TRIANGLES && count > 1)) return false;
    uint32_t prims[TBVHI_MAX_LEAF];
    tbvhi_read_leaf_prims(bvh, link, prims);
    bool valid = true;
    for (uint32_t i = 0; i < count; i++) valid &= prims[i] < header->prim_count;
    if (bvh->kind == TBVH_KIND_INSTANCES) {
        const tbvhi_instance_slot *slot = tbvhi_instance_at(bvh, first);
        valid &= slot->blas < bvh->blases.count && slot->offset == bvh->blases.offsets[slot->blas] / 16;
    } else if (bvh->kind == TBVH_KIND_TRIANGLES && bvh->options.layout != TBVH_LAYOUT_CPU) {
        /* A kernel takes the id from any row. */
        const tbvhi_device_triangle *triangles = (const tbvhi_device_triangle *)(const void *)bvh->block.slots + first;
        for (uint32_t i = 0; i < count; i++)
            valid &= triangles[i].axis[1].prim == prims[i] && triangles[i].axis[2].prim == prims[i];
    }
    return valid;
}

/* The nodes and the slots that one node links to. */
typedef struct tbvhi_claim {
    uint32_t first_node, first_slot;
    uint8_t nodes, slots;
    bool is_valid;
} tbvhi_claim;

/* Its links are in range and lead to later nodes, and siblings are consecutive. `claim` starts as 0. */
static bool tbvhi_node_is_valid(const tbvh_bvh *bvh, uint32_t index, tbvhi_claim *claim) {
    if (bvh->layout->is_valid && !bvh->layout->is_valid(bvh->block.nodes + index * bvh->layout->node_size))
        return false;
    tbvhi_node buffer;
    const uint32_t *links = tbvhi_read_node(bvh, index, &buffer)->links;
    for (unsigned child = 0; child < bvh->layout->costs.width; child++) {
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

/* Sets up to 64 bits from `first` on, and returns whether they were all clear. There is a word to spare at the end. */
TBVHI_INLINE bool tbvhi_take_bits(uint64_t *words, uint32_t first, unsigned count) {
    const uint64_t run = count < 64 ? ((uint64_t)1 << count) - 1 : ~(uint64_t)0;
    const uint64_t low = run << first % 64, high = run >> 1 >> (63 - first % 64);
    uint64_t *at = words + first / 64;
    const bool were_clear = !((at[0] & low) | (at[1] & high));
    at[0] |= low;
    at[1] |= high;
    return were_clear;
}

/* Each node and each slot has one link to it. Both arrays start as 0. */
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

static bool tbvhi_is_zero(const char *bytes, size_t size) {
    for (size_t i = 0; i < size; i++)
        if (bytes[i]) return false;
    return true;
}

/* A scene's BLASes must be in place. */
static tbvh_status tbvhi_check_block(tbvhi_pool *pool, const tbvh_bvh *bvh) {
    const tbvhi_header *header = bvh->block.header;
    const tbvh_allocator *allocator = &bvh->options.allocator;
    if (!tbvhi_is_zero(bvh->block.slots, tbvhi_slot_size(bvh->options.layout, bvh->kind))) return TBVH_ERROR_DAMAGED;
    const size_t slot_words = header->slot_count / 64 + 2, mark_words = slot_words + header->node_count / 8 + 1;
    uint64_t *marks = TBVHI_NEW(allocator, uint64_t, mark_words);
    tbvhi_checker checker = {bvh, TBVHI_NEW(allocator, tbvhi_claim, header->node_count)};
    tbvh_status status = TBVH_ERROR_MEMORY;
    if (marks && checker.claims) {
        memset(marks, 0, mark_words * sizeof *marks);
        tbvhi_parallel_for(pool, header->node_count, 128, tbvhi_check_nodes, &checker);
        const bool valid = tbvhi_claims_are_valid(header, checker.claims, (uint8_t *)(marks + slot_words), marks);
        status = valid ? TBVH_OK : TBVH_ERROR_DAMAGED;
    }
    tbvhi_release(allocator, marks);
    tbvhi_release(allocator, checker.claims);
    return status;
}

/* ---- Saving and loading: a file header, the blocks of a scene's BLASes, and then the tree's own block ---- */

#define TBVHI_FILE_VERSION 1u

typedef struct tbvhi_file_header {
    char magic[8];
    uint32_t version, blas_count;
    uint64_t size;
    uint64_t checksum; /* see tbvhi_checksum */
} tbvhi_file_header;

/* As in PNG, the bytes at both ends show up a transfer in text mode. */
static const char tbvhi_magic[8] = {'\x89', 'B', 'V', 'H', '\r', '\n', '\x1a', '\n'};

TBVHI_INLINE uint64_t tbvhi_stir(uint64_t state, uint64_t word) {
    state = (state ^ word) * 0x9e3779b97f4a7c15u;
    return state << 31 | state >> 33;
}

/* Threads sum and copy a file in chunks of this size, which is BLAS of the format. */
#define TBVHI_FILE_CHUNK ((size_t)1 << 18)

TBVHI_INLINE uint32_t tbvhi_file_chunks(size_t size) {
    return (uint32_t)(size / TBVHI_FILE_CHUNK + (size % TBVHI_FILE_CHUNK != 0));
}

/* Four lanes keep up with memory, and as each step can be undone, no change to one word goes unseen. The file's
 * checksum field counts as 0. */
static uint64_t tbvhi_hash_chunk(const char *file, size_t size, size_t start) {
    const size_t end = size - start < TBVHI_FILE_CHUNK ? size : start + TBVHI_FILE_CHUNK;
    uint64_t lanes[4] = {1, 2, 3, 4}, words[4];
    for (size_t at = start; at + sizeof words <= end; at += sizeof words) {
        memcpy(words, file + at, sizeof words);
        lanes[0] = tbvhi_stir(lanes[0], words[0]);
        lanes[1] = tbvhi_stir(lanes[1], words[1]);
        lanes[2] = tbvhi_stir(lanes[2], words[2]);
        lanes[3] = tbvhi_stir(lanes[3], at ? words[3] : 0);
    }
    return tbvhi_stir(tbvhi_stir(tbvhi_stir(lanes[0], lanes[1]), lanes[2]), lanes[3]);
}

typedef struct tbvhi_summing {
    const char *file;
    size_t size;
    uint32_t chunk_length;
    uint64_t sums[TBVHI_MAX_CHUNKS];
} tbvhi_summing;

static void tbvhi_sum_chunks(void *context, uint32_t begin, uint32_t end) {
    tbvhi_summing *summing = (tbvhi_summing *)context;
    uint64_t sum = 0;
    for (uint32_t chunk = begin; chunk < end; chunk++)
        sum += (2 * (uint64_t)chunk + 1) * tbvhi_hash_chunk(summing->file, summing->size, chunk * TBVHI_FILE_CHUNK);
    summing->sums[begin / summing->chunk_length] = sum;
}

/* Of a whole file whose size is a multiple of 32. */
static uint64_t tbvhi_checksum(tbvhi_pool *pool, const void *file, size_t size) {
    const uint32_t chunks = tbvhi_file_chunks(size);
    tbvhi_summing summing = {(const char *)file, size, chunks / TBVHI_MAX_CHUNKS + 1, {0}};
    tbvhi_parallel_for(pool, chunks, summing.chunk_length, tbvhi_sum_chunks, &summing);
    uint64_t sum = 0;
    for (unsigned i = 0; i < TBVHI_MAX_CHUNKS; i++) sum += summing.sums[i];
    return sum;
}

TBVH_API size_t tbvh_save(const tbvh_bvh *bvh, void *buffer, size_t capacity) {
    if (!bvh) return 0;
    size_t size = sizeof(tbvhi_file_header) + bvh->block.size;
    for (uint32_t i = 0; i < bvh->blases.count; i++) size += bvh->blases.trees[i]->block.size;
    if (!buffer || capacity < size) return size;

    tbvhi_file_header header = {{0}, TBVHI_FILE_VERSION, bvh->blases.count, size, 0};
    memcpy(header.magic, tbvhi_magic, sizeof header.magic);
    memcpy(buffer, &header, sizeof header);
    char *at = (char *)buffer + sizeof header;
    for (uint32_t i = 0; i <= bvh->blases.count; i++) {
        const tbvhi_block *block = i < bvh->blases.count ? &bvh->blases.trees[i]->block : &bvh->block;
        memcpy(at, block->header, block->size);
        at += block->size;
    }
    header.checksum = tbvhi_checksum(NULL, buffer, size);
    memcpy(buffer, &header, sizeof header);
    return size;
}

static tbvh_status tbvhi_read_file_header(const void *data, size_t size, tbvhi_file_header *header) {
    if (size > 0 && memcmp(data, tbvhi_magic, size < sizeof tbvhi_magic ? size : sizeof tbvhi_magic) != 0)
        return TBVH_ERROR_NOT_A_TREE;
    if (size < sizeof *header) return TBVH_ERROR_TRUNCATED;
    memcpy(header, data, sizeof *header);
    if (header->version > TBVHI_FILE_VERSION) return TBVH_ERROR_NEWER;
    if (header->size > size) return TBVH_ERROR_TRUNCATED;
    const bool valid = header->version > 0 && header->size >= sizeof *header &&
                       header->blas_count <= header->size / sizeof(tbvhi_header);
    return valid ? TBVH_OK : TBVH_ERROR_DAMAGED;
}

typedef struct tbvhi_reader {
    const char *at, *end;
    tbvh_options options;
    tbvhi_pool pool;
} tbvhi_reader;

typedef struct tbvhi_copying {
    char *to;
    const char *from;
    size_t size;
} tbvhi_copying;

static void tbvhi_copy_chunks(void *context, uint32_t begin, uint32_t end) {
    const tbvhi_copying *copying = (const tbvhi_copying *)context;
    const size_t start = begin * TBVHI_FILE_CHUNK, stop = end * TBVHI_FILE_CHUNK;
    memcpy(copying->to + start, copying->from + start, (stop < copying->size ? stop : copying->size) - start);
}

/* Copies the next block into a new tree, unchecked below its header. The caller frees *out, whatever the status. */
static tbvh_status tbvhi_read_block(tbvhi_reader *reader, tbvh_bvh **out) {
    tbvhi_header header;
    *out = NULL;
    if ((size_t)(reader->end - reader->at) < sizeof header) return TBVH_ERROR_DAMAGED;
    memcpy(&header, reader->at, sizeof header);
    if (!tbvhi_header_is_valid(&header)) return TBVH_ERROR_DAMAGED;
    const tbvh_kind kind = (tbvh_kind)header.kind;
    reader->options.layout = (tbvh_layout)header.layout;
    reader->options.quality = (tbvh_quality)header.quality;
    if (tbvhi_block_size(reader->options.layout, kind, header.node_count, header.slot_count) >
        (size_t)(reader->end - reader->at))
        return TBVH_ERROR_DAMAGED;
    if (kind == TBVH_KIND_SHAPES && !reader->options.shapes.intersect) return TBVH_ERROR_CALLBACK;

    tbvh_bvh *bvh = *out = tbvhi_create(&reader->options, kind);
    const tbvh_status status =
        bvh ? tbvhi_block_create(&reader->options.allocator, &reader->pool, &header, &bvh->block) : TBVH_ERROR_MEMORY;
    if (status != TBVH_OK) return status;
    tbvhi_copying copying = {bvh->block.nodes, reader->at + sizeof header, bvh->block.size - sizeof header};
    tbvhi_parallel_for(&reader->pool, tbvhi_file_chunks(copying.size), 1, tbvhi_copy_chunks, &copying);
    reader->at += bvh->block.size;
    return TBVH_OK;
}

static tbvh_status tbvhi_read_blases(tbvhi_reader *reader, uint32_t count, tbvhi_blas_list *blases) {
    tbvh_status status =
        tbvhi_create_blas_list(&reader->options.allocator, count, blases) ? TBVH_OK : TBVH_ERROR_MEMORY;
    while (status == TBVH_OK && blases->count < count) {
        tbvh_bvh **blas = &blases->trees[blases->count++];
        status = tbvhi_read_block(reader, blas);
        if (status == TBVH_OK)
            status =
                (*blas)->kind == TBVH_KIND_INSTANCES ? TBVH_ERROR_DAMAGED : tbvhi_check_block(&reader->pool, *blas);
    }
    return status;
}

/* Checks a tree whose BLASes are in place. */
static tbvh_status tbvhi_check_loaded(tbvhi_pool *pool, tbvh_bvh *bvh) {
    if (bvh->kind != TBVH_KIND_INSTANCES)
        return bvh->blases.count == 0 ? tbvhi_check_block(pool, bvh) : TBVH_ERROR_DAMAGED;
    const uint32_t count = bvh->block.header->prim_count;
    for (uint32_t i = 0; i < bvh->blases.count; i++)
        if (!tbvhi_can_be_instanced(bvh->blases.trees[i], bvh->options.layout)) return TBVH_ERROR_DAMAGED;
    tbvh_status status = tbvhi_set_blas_offsets(&bvh->blases, bvh->options.layout, count);
    if (status == TBVH_OK) status = tbvhi_check_block(pool, bvh);
    if (status != TBVH_OK) return status;
    bvh->slot_of_instance = TBVHI_NEW(&bvh->options.allocator, uint32_t, count);
    if (!bvh->slot_of_instance) return TBVH_ERROR_MEMORY;
    memset(bvh->slot_of_instance, 0, count * sizeof(uint32_t));
    tbvhi_index_instances(bvh);
    for (uint32_t i = 0; i < count; i++)
        if (bvh->slot_of_instance[i] == 0) return TBVH_ERROR_DAMAGED;
    return TBVH_OK;
}

static tbvh_status tbvhi_read_trees(tbvhi_reader *reader, uint32_t blas_count, tbvh_bvh **out) {
    tbvhi_blas_list blases;
    tbvh_bvh *bvh = NULL;
    tbvh_status status = tbvhi_read_blases(reader, blas_count, &blases);
    if (status == TBVH_OK) status = tbvhi_read_block(reader, &bvh);
    if (bvh)
        bvh->blases = blases;
    else
        tbvhi_release_blases(&reader->options.allocator, &blases);
    if (status == TBVH_OK)
        status = reader->at == reader->end ? tbvhi_check_loaded(&reader->pool, bvh) : TBVH_ERROR_DAMAGED;
    return tbvhi_return_or_free(bvh, status, out);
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
    tbvhi_pool_open(&reader.pool, &reader.options.tasks, reader.options.threads, size / (2 * TBVHI_FILE_CHUNK));
    status = header.checksum == tbvhi_checksum(&reader.pool, data, size)
                 ? tbvhi_read_trees(&reader, header.blas_count, out)
                 : TBVH_ERROR_DAMAGED;
    tbvhi_pool_close(&reader.pool);
    return status;
}

#endif
