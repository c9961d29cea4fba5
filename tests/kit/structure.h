/* Reading a tree in a device layout by the bytes of docs/formats.md. Rays only sample a tree; this sees all of it. */
#ifndef STRUCTURE_H
#define STRUCTURE_H

#include "files.h"
#include "geometry.h"
#include "meshes.h"
#include "tiny_bvh.h"

/* Checks that each primitive is in one leaf, that every box above it contains its own, and that the tree is as deep as
 * it says. A box that is inverted or not finite is ignored. A split triangle is in several, which must cover it. */
void check_structure(const tbvh_bvh *bvh, const tbvh_box *boxes, size_t count);

/* The same for triangles, whose boxes must also be padded. */
void check_mesh_structure(const tbvh_bvh *bvh, const mesh *m);

/* The same for a list of meshes or curves, in each of its key frames. It also checks the header's features, the pieces
 * of segments, the table of meshes and the index. */
void check_list_structure(const tbvh_bvh *bvh, const object *o);

bytes slots_of(const tbvh_bvh *bvh); /* lent */
uint32_t tag_of(const tbvh_bvh *bvh);

#endif
