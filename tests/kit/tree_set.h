/* The library's trees for a world. */
#ifndef FOREST_H
#define FOREST_H

#include "files.h"
#include "geometry.h"

typedef struct forest {
    tbvh_bvh *root, *objects[MAX_OBJECTS]; /* `objects` is used in instanced worlds only */
    const world *shapes;                   /* whose spheres the callbacks read, so a forest must not move */
    bool lent;                             /* whether `objects` belong to the root */
} forest;

/* A build of this many triangles uses threads, as threads_test.c checks. */
enum { THREADED_SIZE = 12500 };

tbvh_options options_for(int layout, int quality);

/* Empties the forest, and adds to the options the callbacks for its spheres, if the world has any. */
tbvh_options forest_begin(forest *f, const world *w, tbvh_options options);

/* A failed build or load leaves nothing to free. The latest world must outlive the trees if it has spheres. */
tbvh_status forest_build(forest *f, const world *w, tbvh_options options);
tbvh_status forest_load(forest *f, bytes content, const world *w, tbvh_options options);
tbvh_status forest_refit(forest *f, const world *w);  /* every object, then the top level */
tbvh_status forest_update(forest *f, const world *w); /* the top level alone */
void forest_free(forest *f);

#endif
