/* libFuzzer target: building, refitting, instancing and querying with arbitrary floats. */
#include "tests/kit/backends.h"
#include "tests/kit/check.h"
#include "tests/kit/files.h"
#include "tests/kit/untrusted.h"
#include "tests/kit/vectors.h"
#include "tiny_bvh.h"

#include <stddef.h>
#include <stdlib.h>
#include <string.h>

typedef struct input {
    uint8_t layout, quality, isa, as_shapes;
    tbvh_ray rays[2];
    affine transform;
    float floats[9 * 128];
} input;

/* Whatever builds must also load. */
static void use(const tbvh_bvh *bvh, const input *in, const tbvh_options *options) {
    query_in_every_way(bvh, in->rays, COUNT(in->rays));
    const bytes file = saved(bvh);
    tbvh_bvh *loaded;
    if (tbvh_load(file.data, file.size, options, &loaded) != TBVH_OK) abort();
    tbvh_free(loaded);
    free(file.data);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    static input in;
    if (size < offsetof(input, floats) + sizeof(float) || size > sizeof in) return 0;
    memcpy(&in, data, size);
    const size_t floats = (size - offsetof(input, floats)) / sizeof(float) - 1;
    tbvh_options options = untrusting_options(in.isa);
    options.layout = (tbvh_layout)(in.layout % LAYOUTS);
    options.quality = (tbvh_quality)(in.quality % QUALITIES);

    tbvh_bvh *bvh = NULL, *scene;
    for (int refit = 0; refit < 2; refit++) {
        const tbvh_mesh m = {in.floats + refit, floats / 3, 0, NULL, 0, floats / 9, 0, NULL, 0};
        const tbvh_shapes shapes = {(const tbvh_box *)(const void *)(in.floats + refit), floats / 6, 0};
        tbvh_status status;
        if (in.as_shapes & 1)
            status = refit ? tbvh_refit_shapes(bvh, &shapes) : tbvh_build_shapes(&shapes, &options, &bvh);
        else
            status = refit ? tbvh_refit(bvh, &m) : tbvh_build(&m, &options, &bvh);
        if (status != TBVH_OK) abort();
        use(bvh, &in, &options);
    }

    tbvh_instance instances[2] = {{bvh, {1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0}, 0}, {bvh, {0}, 0}};
    memcpy(instances[1].transform, in.transform.m, sizeof in.transform.m);
    const tbvh_status status = tbvh_build_instances(instances, 2, &options, &scene);
    if (status == TBVH_OK)
        use(scene, &in, &options);
    else if (status != TBVH_ERROR_TRANSFORM)
        abort();
    tbvh_free(scene);
    tbvh_free(bvh);
    return 0;
}
