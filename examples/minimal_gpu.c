/* Traces a few rays on the best OpenCL device. From the folder of tiny_bvh.h and tiny_ocl.h:
 *     cc -O2 -I. examples/minimal_gpu.c -lOpenCL -lm -pthread -o minimal_gpu */
#define TINY_BVH_IMPLEMENTATION
#define TINY_OCL_IMPLEMENTATION
#include "tiny_bvh.h"
#include "tiny_ocl.h"
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void die(const char *message) {
    fprintf(stderr, "%s\n", message);
    exit(1);
}

int main(void) {
    const float square[4][3] = {{0, 0, 2}, {1, 0, 2}, {1, 1, 2}, {0, 1, 2}};
    const uint32_t triangles[2][3] = {{0, 1, 2}, {0, 2, 3}};
    tbvh_mesh mesh;
    memset(&mesh, 0, sizeof mesh);
    mesh.vertices = square;
    mesh.vertex_count = 4;
    mesh.indices = triangles;
    mesh.triangle_count = 2;

    tocl_context *context = NULL;
    char message[512];
    if (tocl_open_with_message(NULL, &context, message, sizeof message) != TOCL_OK) die(message);
    printf("device: %s\n", tocl_get_info(context)->device.name);

    /* The tree is built on the CPU, in the layout that suits the device, which then has a copy of its own. */
    tbvh_options options;
    memset(&options, 0, sizeof options);
    options.layout = tocl_best_layout(context, TOCL_QUERY_INTERSECT, NULL);
    tbvh_bvh *bvh = NULL;
    const tbvh_status built = tbvh_build(&mesh, &options, &bvh);
    if (built != TBVH_OK) die(tbvh_status_text(built));
    tocl_scene *scene = NULL;
    if (tocl_upload(context, bvh, &scene) != TOCL_OK) die(tocl_last_error(context));
    tbvh_free(bvh);

    const tbvh_ray rays[3] = {{{0.75f, 0.25f, 0}, 0, {0, 0, 1}, INFINITY}, /* origin, tmin, direction, tmax */
                              {{0.25f, 0.75f, 1}, 0, {0, 0, 1}, INFINITY},
                              {{1.25f, 0.75f, 0}, 0, {0, 0, 1}, INFINITY}};
    tbvh_hit hits[3];
    if (tocl_intersect(scene, rays, 3, hits, NULL) != TOCL_OK) die(tocl_last_error(context));
    for (int i = 0; i < 3; i++) {
        if (hits[i].prim == TBVH_NONE)
            printf("ray %d: miss\n", i);
        else
            printf("ray %d: triangle %u at t = %g\n", i, (unsigned)hits[i].prim, hits[i].t);
    }

    tocl_free_scene(scene);
    tocl_close(context);
    return 0;
}
