/* Builds a tree and traces a ray. From the folder of tiny_bvh.h:
 *     cc -O2 -I. examples/minimal.c -lm -pthread -o minimal */
#define TINY_BVH_IMPLEMENTATION
#include "tiny_bvh.h"
#include <math.h>
#include <stdio.h>
#include <string.h>

int main(void) {
    const float square[4][3] = {{0, 0, 2}, {1, 0, 2}, {1, 1, 2}, {0, 1, 2}};
    const uint32_t triangles[2][3] = {{0, 1, 2}, {0, 2, 3}};
    tbvh_mesh mesh;
    memset(&mesh, 0, sizeof mesh);
    mesh.vertices = square;
    mesh.vertex_count = 4;
    mesh.indices = triangles;
    mesh.triangle_count = 2;

    tbvh_bvh *bvh = NULL;
    const tbvh_status status = tbvh_build(&mesh, NULL, &bvh);
    if (status != TBVH_OK) {
        fprintf(stderr, "%s\n", tbvh_status_text(status));
        return 1;
    }

    const tbvh_ray ray = {{0.25f, 0.75f, 0}, 0, {0, 0, 1}, INFINITY}; /* origin, tmin, direction, tmax */
    tbvh_hit hit;
    if (tbvh_intersect(bvh, &ray, &hit))
        printf("triangle %u at t = %g, u = %g, v = %g\n", (unsigned)hit.prim, hit.t, hit.u, hit.v);

    tbvh_free(bvh);
    return 0;
}
