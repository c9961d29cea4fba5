/* The entries of a list of meshes or curves, with their masks and key frames. */
#ifndef PARTS_H
#define PARTS_H

#include "meshes.h"
#include "vectors.h"
#include "tiny_bvh.h"

typedef enum { TRIANGLES_PART, SEGMENTS_PART, SPHERES_PART } part_kind;

typedef struct part {
    part_kind kind;
    uint32_t mask;
    tbvh_sphere *vertices; /* one key frame after another; a mesh's radii are 0 */
    uint32_t *indices;     /* three for each triangle, or one for each segment */
    size_t vertex_count, key_frame_count, count;
} part;

/* Frees the mesh. Triangles that are close in its order share their equal vertices. */
part part_of_mesh(mesh m, uint32_t mask);

/* One strand through the vertices, or a sphere at each of them. */
part part_of_strand(const tbvh_sphere *vertices, size_t count);
part part_of_spheres(const tbvh_sphere *vertices, size_t count);

/* Crooked strands around [-4,4]^3. Their radii vary up to `radius`, so much that some spheres swallow others. */
part part_of_hair(size_t strands, size_t segments_each, double radius, rng seed);

/* Adds the first key frame again, bent by up to `bend` on each axis and then transformed. Equal vertices stay equal. */
void part_add_key_frame(part *p, affine transform, double bend);

/* Gives the part this many key frames, each of them bent and moved by up to `travel`. */
part part_moving(part p, size_t key_frame_count, double travel, rng seed);

/* A closed mesh of radius 3 to 5 that turns, bends and shifts from each key frame to the next, but always holds
 * [-0.5,0.5]^3. Frees the mesh. */
part part_tumbling(mesh m, size_t key_frame_count, rng seed);

/* Transforms every key frame in place. The radii grow as the x axis does. */
part part_under(part p, affine transform);

void part_free(part *p);

/* Parts as the library takes them, in `meshes` or in `curves`. By turns they have different strides and kinds of
 * indices, and each array ends where its allocation does. */
typedef struct part_list {
    tbvh_mesh *meshes;
    tbvh_curves *curves;
    size_t count;
} part_list;

part_list part_list_of(const part *parts, size_t count);
void part_list_free(part_list *list);

#endif
