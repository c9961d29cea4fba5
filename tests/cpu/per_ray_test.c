/* The times, masks and skips that travel beside the inputs of a batch. */
#include "tests/kit/backends.h"
#include "tests/kit/check.h"
#include "tests/kit/expect.h"
#include "tests/kit/geometry.h"
#include "tests/kit/meshes.h"
#include "tests/kit/parts.h"
#include "tests/kit/queries.h"
#include "tests/kit/vectors.h"
#include "tiny_bvh.h"

#include <stdlib.h>

/* These trees take the packet and stream paths, which must notice each array by itself. */
static void each_array_alone_in_plain_trees(void) {
    for (int kind = 0; kind < SAMPLE_KINDS; kind++) {
        geometry *g = geometry_sample(kind, 200, 1);
        for (unsigned varied = VARY_MASKS; varied <= VARY_SKIPS; varied *= 2) {
            check_context("sample %d, varied %u", kind, varied);
            query_set q = query_set_varied(g, EVERYTHING, varied, 300, 30);
            for (backend b = backends(g, RARELY_ON_DEVICE); backend_next(&b);) {
                b.skip_packets = b.options.quality != TBVH_QUALITY_DEFAULT;
                check_answers(&b, &q);
                check_all_hits(&b, &q);
            }
            query_set_free(&q);
        }
        geometry_free(g);
    }
}

/* Threads and chunks start in the middle of the arrays. The rays are all the same, so they also make packets. */
static void check_long_batch(const geometry *g, backend_scope scope, size_t count, unsigned varied) {
    tbvh_ray *rays = NEW(tbvh_ray, count);
    tbvh_hit *skips = NEW(tbvh_hit, count), *hits = NEW(tbvh_hit, count);
    float *times = NEW(float, count);
    uint32_t *masks = NEW(uint32_t, count);
    rng r = 1;
    for (size_t i = 0; i < count; i++) {
        rays[i] = stack_ray();
        skips[i].prim = varied & VARY_SKIPS ? (uint32_t)random_below(&r, 3) : TBVH_NONE;
        skips[i].instance = TBVH_NONE;
        times[i] = varied & VARY_TIMES ? (float)random_below(&r, 5) / 4 : 0;
        masks[i] = varied & VARY_MASKS ? 1u + (uint32_t)random_below(&r, 2) : 1;
    }
    const per_input each = {0, varied & VARY_TIMES ? times : NULL, varied & VARY_MASKS ? masks : NULL,
                            varied & VARY_SKIPS ? skips : NULL};
    for (backend b = backends(g, scope); backend_next(&b);) {
        if (b.options.quality != TBVH_QUALITY_DEFAULT) continue;
        trace_each(&b, rays, count, EVERYTHING, each, hits);
        for (size_t i = 0; i < count; i++) {
            const uint32_t first = masks[i] - 1, prim = first + (skips[i].prim == first);
            const float error = hits[i].t - ((float)(1 + 3 * prim) + times[i]);
            CHECKF(hits[i].prim == prim && error * error < 1e-10f, "ray %zu hits prim %d at %g", i, (int)hits[i].prim,
                   hits[i].t);
        }
    }
    free(rays);
    free(skips);
    free(hits);
    free(times);
    free(masks);
}

static void long_batches_keep_their_arrays_in_step(void) {
    part layers[2] = {part_of_mesh(mesh_stack(1), 1), part_of_mesh(mesh_under(mesh_stack(2), moved(0, 0, 3)), 0)};
    part rising = part_of_mesh(mesh_stack(3), 0);
    part_add_key_frame(&rising, moved(0, 0, 1), 0);
    geometry *plain = geometry_of(mesh_stack(3)), *masked = geometry_of_parts(layers, 2),
             *moving = geometry_of_part(rising);
    check_long_batch(plain, RARELY_ON_DEVICE, 5001, VARY_SKIPS);
    check_long_batch(masked, EVERYWHERE, 5001, VARY_MASKS);
    check_long_batch(moving, EVERYWHERE, 5001, VARY_TIMES | VARY_SKIPS);
    geometry_free(plain);
    geometry_free(masked);
    geometry_free(moving);
}

static void a_skip_names_one_primitive_in_one_instance(void) {
    const tbvh_hit skips[] = {
        {0, 0, 0, 0, 0}, {0, 0, 0, 1, 0}, {0, 0, 0, 0, 1}, {0, 0, 0, 0, TBVH_NONE}, {0, 0, 0, TBVH_NONE, TBVH_NONE}};
    const per_input each = {0, NULL, NULL, skips};
    tbvh_ray rays[COUNT(skips)];
    tbvh_hit hits[COUNT(skips)];
    for (size_t i = 0; i < COUNT(rays); i++) rays[i] = stack_ray();
    geometry *g = geometry_instanced();
    geometry_add_instance(g, geometry_add_mesh(g, mesh_stack(2)), scaled(1), 0);
    geometry_add_instance(g, 0, moved(0, 0, 1), 0);
    for (backend b = backends(g, RARELY_ON_DEVICE); backend_next(&b);) {
        trace_each(&b, rays, COUNT(rays), EVERYTHING, each, hits);
        for (size_t i = 0; i < COUNT(rays); i++)
            CHECKF(hits[i].prim == 0 && hits[i].instance == (i == 0), "ray %zu", i);
    }
    geometry_free(g);
}

/* A ray along a triangle without area is given a neighbour, which must not be one that it skips. */
static void a_seal_never_names_the_skipped_triangle(void) {
    geometry *g = geometry_of(mesh_sealed_ball(2));
    const ray_list list = seam_rays(&g->objects[0].triangles, &g->instances[0].transform, xyz(0.1, 0.2, 0.3));
    tbvh_hit *first = NEW(tbvh_hit, list.count), *second = NEW(tbvh_hit, list.count);
    const per_input each = {0, NULL, NULL, first};
    for (backend b = backends(g, RARELY_ON_DEVICE); backend_next(&b);) {
        trace(&b, list.rays, list.count, EVERYTHING, first);
        trace_each(&b, list.rays, list.count, EVERYTHING, each, second);
        for (size_t i = 0; i < list.count; i++) CHECK(first[i].prim != TBVH_NONE && second[i].prim != first[i].prim);
    }
    free(first);
    free(second);
    free(list.rays);
    geometry_free(g);
}

static void the_arrays_take_the_place_of_the_single_values(void) {
    part layers[2] = {part_of_mesh(mesh_stack(1), 1), part_of_mesh(mesh_under(mesh_stack(1), moved(0, 0, 3)), 2)};
    part_add_key_frame(&layers[0], moved(0, 0, 1), 0);
    geometry *g = geometry_of_parts(layers, 2);
    const tbvh_ray rays[3] = {stack_ray(), stack_ray(), stack_ray()};
    const float times[3] = {0, 0.5f, 0};
    const uint32_t masks[3] = {0, 1, 2};
    const visibility unseen = {4, TBVH_CULL_NONE, NULL};
    const per_input each = {1, times, masks, NULL};
    tbvh_hit hits[3];
    for (backend b = backends(g, RARELY_ON_DEVICE); backend_next(&b);) {
        trace_each(&b, rays, 3, unseen, each, hits);
        CHECK(hits[0].t < 1.01f && hits[1].t > 1.49f && hits[1].t < 1.51f && hits[2].prim == 1);
    }
    geometry_free(g);
}

int main(void) {
    RUN(each_array_alone_in_plain_trees);
    RUN(long_batches_keep_their_arrays_in_step);
    RUN(a_skip_names_one_primitive_in_one_instance);
    RUN(a_seal_never_names_the_skipped_triangle);
    RUN(the_arrays_take_the_place_of_the_single_values);
    return check_summary();
}
