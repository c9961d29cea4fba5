/* ---- A traversal of your own ------------------------------------------------------------------------------------- */
#ifndef TBVHI_API_TRAVERSAL_H
#define TBVHI_API_TRAVERSAL_H

#include "../api.h"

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

#endif
