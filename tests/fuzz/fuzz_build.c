/* libFuzzer target: building, refitting, instancing, converting and querying with arbitrary floats. */
#include "tests/kit/backends.h"
#include "tests/kit/check.h"
#include "tests/kit/files.h"
#include "tests/kit/tree_set.h"
#include "tests/kit/untrusted.h"
#include "tests/kit/vectors.h"
#include "tiny_bvh.h"

#include <stddef.h>
#include <stdlib.h>
#include <string.h>

/* The bits of input.kind. Without either of the first two, the floats are triangles. */
enum { AS_SHAPES = 1, AS_CURVES = 2, AS_LIST = 4, MOVING = 8, NESTED = 16 };

typedef struct input {
    uint8_t layout, quality, isa, kind;
    tbvh_ray rays[2];
    affine transform;
    float floats[9 * 128];
} input;

/* Whatever builds must also load. */
static void use(const tbvh_bvh *bvh, const input *in, const tbvh_options *options) {
    query_in_every_way(bvh, in->rays, COUNT(in->rays));
    convert_and_query(bvh, in->isa, in->rays, COUNT(in->rays));
    const bytes file = saved(bvh);
    tbvh_bvh *loaded;
    if (tbvh_load(file.data, file.size, options, &loaded) != TBVH_OK) abort();
    tbvh_free(loaded);
    free(file.data);
}

/* Builds the tree if there is none, or else refits it. Key frames are the same floats, shifted by one. */
static tbvh_status fit(const input *in, const float *floats, size_t count, const tbvh_options *options,
                       tbvh_bvh **bvh) {
    const void *const frames[] = {floats, floats + 1, floats + 2};
    const size_t frame_count = in->kind & MOVING ? 2u + in->quality % 2u : 0, entries = in->kind & AS_LIST ? 2 : 1;
    const size_t spheres = count / 4, segments = spheres ? spheres - 1 : 0;
    const tbvh_shapes shapes = {(const tbvh_box *)(const void *)floats, count / 6, 0};
    const tbvh_mesh meshes[] = {{floats, count / 3, 0, NULL, 0, count / 9, 0, frames, frame_count},
                                {floats, count / 4, 16, NULL, 0, count / 12, 4, NULL, 0}};
    const tbvh_curves curves[] = {{floats, spheres, 0, NULL, segments, false, 0, frames, frame_count},
                                  {floats, spheres, 0, NULL, spheres, true, 4, NULL, 0}};
    if (in->kind & AS_SHAPES) return *bvh ? tbvh_refit_shapes(*bvh, &shapes) : tbvh_build_shapes(&shapes, options, bvh);
    if (in->kind & AS_CURVES)
        return *bvh ? tbvh_refit_curves(*bvh, curves, entries) : tbvh_build_curves(curves, entries, options, bvh);
    if (in->kind & AS_LIST)
        return *bvh ? tbvh_refit_meshes(*bvh, meshes, entries) : tbvh_build_meshes(meshes, entries, options, bvh);
    return *bvh ? tbvh_refit(*bvh, meshes) : tbvh_build(meshes, options, bvh);
}

/* Frees the tree, and gives a scene of it, or NULL if the transform is refused. */
static tbvh_bvh *instanced(tbvh_bvh *bvh, const input *in, const tbvh_options *options) {
    const affine frames[] = {scaled(1), in->transform};
    const tbvh_instance instances[] = {instance_with(bvh, frames[0], 0), instance_with(bvh, frames[1], 0)};
    const tbvh_motion motions[] = {{frames[0].m, in->kind & MOVING ? COUNT(frames) : 0}, {NULL, 0}};
    tbvh_bvh *scene;
    const tbvh_status status = in->kind & NESTED ? tbvh_build_scene(instances, motions, 2, options, &scene)
                                                 : tbvh_build_instances(instances, 2, options, &scene);
    if (status != TBVH_OK && status != TBVH_ERROR_TRANSFORM) abort();
    tbvh_free(bvh);
    return scene;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const size_t spare = 3; /* floats that the refit and the key frames shift into */
    static input in;
    if (size < offsetof(input, floats) + spare * sizeof(float) || size > sizeof in) return 0;
    memcpy(&in, data, size);
    const size_t floats = (size - offsetof(input, floats)) / sizeof(float) - spare;
    tbvh_options options = untrusting_options(in.isa);
    options.layout = (tbvh_layout)(in.layout % LAYOUTS);
    options.quality = (tbvh_quality)(in.quality % QUALITIES);

    tbvh_bvh *bvh = NULL;
    for (int refit = 0; refit < 2; refit++) {
        if (fit(&in, in.floats + refit, floats, &options, &bvh) != TBVH_OK) abort();
        use(bvh, &in, &options);
    }
    for (int level = 0; bvh && level < (in.kind & NESTED ? 2 : 1); level++) {
        bvh = instanced(bvh, &in, &options);
        if (bvh) use(bvh, &in, &options);
    }
    tbvh_free(bvh);
    return 0;
}
