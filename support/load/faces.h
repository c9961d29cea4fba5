/* Collects the vertices and faces of a file. They may come in any order, so faces become triangles only at the end. */
#ifndef SUPPORT_LOAD_FACES_H
#define SUPPORT_LOAD_FACES_H

#include "support/scene.h"
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct index_list {
    uint32_t *items;
    size_t count, capacity;
} index_list;

/* It starts as zeros, but for `out`, which receives the vertices, the triangles and the errors. */
typedef struct face_list {
    scene *out;
    size_t vertex_capacity;
    index_list corners; /* the vertices of each face in turn */
    index_list sizes;   /* the number of corners of each face that has been ended */
    size_t face_start;  /* where in `corners` the face that has not been ended starts */
} face_list;

/* These three fail only when memory runs out. A face of fewer than three corners is dropped when it is ended. */
bool faces_add_vertex(face_list *faces, const double position[3]);
bool faces_add_corner(face_list *faces, uint32_t vertex);
bool faces_end_face(face_list *faces);

/* Takes a reader's result, and frees the list. After a success, when every corner must be in range, it first gives the
 * scene its triangles. */
bool faces_finish(face_list *faces, bool filled);

#endif
