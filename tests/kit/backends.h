/* A backend is one way in which the library can answer a query: a build quality, a layout, and either an instruction
 * set of the CPU or the OpenCL device. A test is written once, as a loop that builds its trees for each backend:
 *
 *     for (backend b = backends(g, EVERYWHERE); backend_next(&b);) trace(&b, rays, count, EVERYTHING, hits);
 *
 * On the device, a layout has three backends:
 *
 *     on the device            The CPU builds and changes the trees, and they are copied.
 *     refitted on the device   The CPU builds them, and the device changes them. Loops that change nothing skip it.
 *     built on the device      The device does both. It has no qualities, so it comes once in a loop.
 *
 * Whatever the device has written is downloaded, checked, and kept as the backend's trees.
 *
 * The device cannot build or refit general geometry. Each mixture of features costs compilations there, so it goes to
 * the device in just one layout, unless ALL_LAYOUTS=1 is in the environment.
 *
 * TRACERS=text in the environment keeps the backends whose names contain the text, such as "device" or "CWBVH".
 * ONLY_UPLOADS=1 drops those that the device builds or refits. KERNEL_OPTIONS=text gives the compiler of the queries
 * more options. */
#ifndef BACKENDS_H
#define BACKENDS_H

#include "files.h"
#include "geometry.h"
#include "tree_set.h"
#include "tiny_bvh.h"

enum { LAYOUTS = 4, QUALITIES = 3 };
extern const char *const QUALITY_NAMES[QUALITIES];

/* Which backends a loop visits. EACH_LAYOUT is ON_THE_CPU with only the default instruction set.
 * RARELY_ON_DEVICE is for what would need kernels of its own: ON_THE_CPU, or with ALL_LAYOUTS=1, EVERYWHERE. */
typedef enum { EVERYWHERE, RARELY_ON_DEVICE, ON_THE_CPU, EACH_LAYOUT } backend_scope;

typedef struct backend {
    const geometry *geom; /* what the trees hold now */
    tbvh_options options;
    tree_set trees;
    struct tocl_scene *scene; /* NULL on the CPU */
    char name[64];
    const char *base_name; /* the name without the quality */
    bool skip_packets;     /* for geometry in which each ray is very slow */
    bool skip_device_builds;

    /* The state of the loop. */
    const geometry *original;
    const tbvh_mesh *input;
    backend_scope scope;
    size_t position, end;
    const struct backend_row *row;
    uint32_t device_trees[MAX_OBJECTS]; /* the number of each object's tree in the scene, or TBVH_NONE */
    bool changed;                       /* whether the trees differ from those that the CPU builds */
    bool refits;                        /* whether the test has called backend_refit or backend_update */
} backend;

backend backends(const geometry *g, backend_scope scope);

/* Of the three qualities, only DEFAULT brings the backends that are built on the device. */
backend backends_of_quality(const geometry *g, tbvh_quality quality);

/* Builds from `input`, which must describe the same triangles as the geometry. */
backend backends_of_input(const geometry *g, const tbvh_mesh *input);

/* Whether TRACERS keeps a backend of this name. */
bool backend_is_selected(const char *name);

/* Moves on to the next backend and builds its trees. After the last one, it frees them and returns false. */
bool backend_next(backend *b);

/* Each changes the trees and keeps the device's copy up to date. The new geometry is borrowed, and must have the same
 * number of objects and primitives as the original. */
void backend_refit(backend *b, const geometry *deformed);
void backend_update(backend *b, const geometry *rearranged);
void backend_load(backend *b, bytes content);
void backend_reload(backend *b);                    /* saves the trees and loads them again */
void backend_convert(backend *b, tbvh_layout from); /* builds the trees in another layout, and converts them */

/* Calls check_list_structure for each list of meshes or curves, unless the layout is the CPU's. */
void check_lists(const backend *b);

tbvh_stats stats_of(const tbvh_bvh *bvh);

#endif
