/* ---- A traversal of your own ------------------------------------------------------------------------------------- */
#ifndef TBVHI_API_TRAVERSAL_H
#define TBVHI_API_TRAVERSAL_H

#include "../api.h"

/* What a traversal shows its visitor. All but `transform` is in world space, at the query's time. */
typedef struct tbvh_item {
    tbvh_kind kind;
    uint32_t prim, instance; /* as in a hit; an instance has its index in its own scene, and its first path */
    unsigned levels;         /* the number of instances around it */
    float key;               /* what the test gave for `box` */
    tbvh_box box;
    float vertices[3][3];   /* a triangle's corners, or a segment's two ends */
    float radii[2];         /* of a segment's ends */
    const float *transform; /* twelve floats, from its own space or an instance's tree to the world; NULL if the same */
    const tbvh_bvh *bvh;    /* the tree that holds it, or an instance's own tree */
} tbvh_item;

/* CONTINUE enters an instance, and SKIP does not. For other items the two are the same. */
typedef enum { TBVH_VISIT_CONTINUE, TBVH_VISIT_SKIP, TBVH_VISIT_STOP } tbvh_visit;

typedef struct tbvh_visitor {
    /* Gives a box its key, or a negative number to pass over all that is in it. Lower keys are visited first. */
    float (*test)(void *user, const tbvh_box *box);
    /* Gets each item whose box passed, once. It may lower *limit, which starts infinite: keys above it are dropped. */
    tbvh_visit (*visit)(void *user, const tbvh_item *item, float *limit);
    void *user;
} tbvh_visitor;

TBVH_API tbvh_status tbvh_traverse(const tbvh_bvh *bvh, const tbvh_visitor *visitor, const tbvh_query *query);

#endif
