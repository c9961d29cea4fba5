/* The library's trees for a geometry: one tree, or a top level with a tree for each object. */
#ifndef TREE_SET_H
#define TREE_SET_H

#include "files.h"
#include "geometry.h"
#include "vectors.h"
#include "tiny_bvh.h"

typedef struct tree_set {
    tbvh_bvh *root, *objects[MAX_TREES]; /* `objects` is used for instanced geometry only */
    const geometry *shapes;              /* the callbacks find their spheres here, so a set must not move */
    bool root_owns_objects;              /* as after a load; `objects` are then not to be freed */
} tree_set;

/* A build of this many triangles uses threads, as threads_test.c checks. */
enum { THREADED_SIZE = 12500 };

tbvh_options options_for(int layout, int quality);

/* What *out holds before a call that must clear it. */
static inline tbvh_bvh *stale(void) {
    static char byte;
    return (tbvh_bvh *)(void *)&byte;
}

/* Empties the set, and adds to the options the callbacks for its spheres, if the geometry has any. */
tbvh_options tree_set_begin(tree_set *set, const geometry *g, tbvh_options options);

/* Completes a set that was begun, with a tree that owns its objects' trees. */
void tree_set_adopt(tree_set *set, const geometry *g, tbvh_bvh *root);

/* A failed build, load or conversion leaves nothing to free. The latest geometry must outlive the trees if it has
 * spheres. */
tbvh_status tree_set_build(tree_set *set, const geometry *g, tbvh_options options);
tbvh_status tree_set_load(tree_set *set, bytes content, const geometry *g, tbvh_options options);
tbvh_status tree_set_convert(tree_set *set, const tbvh_bvh *from, const geometry *g, tbvh_options options);
tbvh_status tree_set_refit(tree_set *set, const geometry *g);  /* every object, then the scenes */
tbvh_status tree_set_update(tree_set *set, const geometry *g); /* the scenes alone, from the inside out */
void tree_set_free(tree_set *set);

#endif
