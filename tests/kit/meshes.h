/* The meshes that the tests use. They have no indices: neighbours share a vertex by holding the same three floats. */
#ifndef MESHES_H
#define MESHES_H

#include "vectors.h"
#include "tiny_bvh.h"

typedef struct mesh {
    float *floats; /* nine a triangle */
    size_t count, capacity;
} mesh;

mesh mesh_empty(void);
void mesh_free(mesh *m);
void mesh_add(mesh *m, vec a, vec b, vec c);
void mesh_absorb(mesh *m, mesh other); /* appends `other` and frees it */
void mesh_corners(const mesh *m, size_t triangle, vec corners[3]);
tbvh_mesh mesh_view(const mesh *m);

/* Both change the mesh in place and return it: one transforms it, and the other reverses the order of its triangles. */
mesh mesh_under(mesh m, affine transform);
mesh mesh_reversed(mesh m);

/* The triangles (0,0,z), (1,0,z), (0,1,z) for z = 1, 1 + spacing, ... Their fronts face +z. */
mesh mesh_layers(size_t count, double spacing);
static inline mesh mesh_stack(size_t count) { return mesh_layers(count, 3); }
static inline mesh mesh_identical(size_t count) { return mesh_layers(count, 0); }

/* A ray through all the layers, from z = 0. */
static inline tbvh_ray stack_ray(void) { return ray_along(xyz(0.25, 0.25, 0), xyz(0, 0, 1)); }

/* Unit squares from (0,0) to (side,side): in the plane z = 1, or on hills between z = 1 and z = 9. */
mesh mesh_grid(unsigned side);
mesh mesh_hills(unsigned side);

/* Closed, with their fronts outside and side x side squares a face. The cube is [-4,4]^3. The ball has radius 4, give
 * or take `bumps` of that, and is convex without them. */
mesh mesh_cube(unsigned side);
mesh mesh_ball(unsigned side, double bumps);
/* A ball whose cap is drawn far out along a diagonal. Every quality splits the long triangles that join the two. */
mesh mesh_drawn_ball(unsigned side);

/* A ball in which every other triangle is cut in two at the middle of an edge. A triangle without area joins the halves
 * to the neighbour there. Its coordinates are multiples of 1/128, so that they stay exact up to 1e5 from 0. */
mesh mesh_sealed_ball(unsigned side);

/* The square [-half,half]^2 in the plane z = height, as two triangles. */
mesh mesh_square(double half, double height);

/* Hills that deform, and then a floor that is a hundred times as wide. */
enum { HILL_SIDE = 48, HILL_TRIANGLES = 2 * HILL_SIDE * HILL_SIDE };
typedef enum { AT_REST, JITTERED, SCATTERED, PARTLY_SCATTERED, RIPPLED, POSES } pose;
mesh mesh_hills_on_a_floor(pose p);

/* Triangles of very uneven size around [-4,4]^3, a quarter of them in axis-aligned planes. */
mesh mesh_soup(size_t count, rng seed);

/* Hard cases for the builders. Each triangle of a spiral is `growth` times as large and as far as the one before. */
mesh mesh_spiral(size_t count, double first_size, double growth);
mesh mesh_nested(size_t count);
mesh mesh_slivers(size_t count, rng seed);

/* Slivers through a cloud of small triangles, which makes it pay to split them. */
mesh mesh_to_split(void);

/* A vertex of the triangle, the middle of an edge, or anywhere on an edge. */
vec mesh_seam_point(const mesh *m, size_t triangle, rng *r);

#endif
