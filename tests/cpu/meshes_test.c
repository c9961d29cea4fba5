/* Several meshes in one tree: their numbers and their masks. combinations_test.c compares a list with brute force. */
#include "tests/kit/backends.h"
#include "tests/kit/check.h"
#include "tests/kit/expect.h"
#include "tests/kit/files.h"
#include "tests/kit/geometry.h"
#include "tests/kit/meshes.h"
#include "tests/kit/oracle.h"
#include "tests/kit/parts.h"
#include "tests/kit/queries.h"
#include "tests/kit/tree_set.h"
#include "tests/kit/vectors.h"
#include "tiny_bvh.h"

#include <stdlib.h>

enum { MESHES = 400, MOST_LAYERS = 5, LAYERS = 4 };

/* The first and the last mesh are empty, as are runs of those between. */
static size_t layers_in(size_t index) { return index % 7 < 2 || index % 50 > 44 ? 0 : index % MOST_LAYERS + 1; }

static geometry *row_of_stacks(bool instanced) {
    part parts[MESHES];
    for (size_t i = 0; i < MESHES; i++)
        parts[i] = part_of_mesh(mesh_under(mesh_stack(layers_in(i)), moved(2 * (double)i, 0, 0)), 0);
    if (!instanced) return geometry_of_parts(parts, MESHES);
    geometry *g = geometry_instanced();
    geometry_add_instance(g, geometry_add_part(g, part_of_mesh(mesh_stack(2), 0)), moved(0, 5, 0), 0);
    geometry_add_instance(g, geometry_add_parts(g, parts, MESHES), scaled(1), 0);
    return g;
}

static void hits_lead_to_their_mesh(void) {
    ray_list list = NO_RAYS;
    for (size_t i = 0; i < MESHES; i++)
        for (size_t layer = 0; layer < layers_in(i); layer++)
            add_ray(&list, ray_along(xyz(2 * (double)i + 0.25, 0.25, 3 * (double)layer), xyz(0, 0, 1)));
    tbvh_hit *hits = NEW(tbvh_hit, list.count);
    for (uint32_t levels = 0; levels < 2; levels++) {
        geometry *g = row_of_stacks(levels == 1);
        for (backend b = backends(g, EVERYWHERE); backend_next(&b);) {
            trace(&b, list.rays, list.count, EVERYTHING, hits);
            for (size_t i = 0; i < list.count; i++) {
                tbvh_location at;
                CHECK(hits[i].prim == i && tbvh_locate(b.trees.root, &hits[i], &at) &&
                      at.mesh == (uint32_t)list.rays[i].origin[0] / 2 &&
                      at.prim == (uint32_t)list.rays[i].origin[2] / 3 && at.levels == levels &&
                      at.path[0] == (levels ? 1 : TBVH_NONE) && at.path[1] == TBVH_NONE);
            }
        }
        geometry_free(g);
    }
    free(hits);
    free(list.rays);
}

static void numbers_that_name_nothing_are_not_located(void) {
    const tbvh_hit miss = {0, 0, 0, TBVH_NONE, TBVH_NONE};
    for (int kind = 0; kind < ALL_SAMPLE_KINDS; kind++) {
        check_context("sample %d", kind);
        geometry *g = geometry_sample(kind, 40, 1);
        const uint32_t paths = (uint32_t)geometry_paths(g), first = instance_number(g, 0);
        const object *o = object_of_instance(g, 0);
        while (o->instances) o = &g->objects[o->instances[0].object];
        const uint32_t prims = (uint32_t)object_prims(o);
        const tbvh_hit wrong[] = {miss,
                                  {0, 0, 0, TBVH_NONE, first},
                                  {0, 0, 0, prims, first},
                                  {0, 0, 0, 0x80000000u, first},
                                  {0, 0, 0, 0, g->instanced ? paths : 0},
                                  {0, 0, 0, 0, g->instanced ? TBVH_NONE : 7},
                                  {0, 0, 0, 0, 0x80000000u}};
        const tbvh_hit last = {0, 0, 0, prims - 1, first};
        const tbvh_location nowhere = oracle_location(g, &miss), expected = oracle_location(g, &last);
        for (backend b = backends(g, EACH_LAYOUT); backend_next(&b);) {
            tbvh_location at;
            for (size_t i = 0; i < COUNT(wrong); i++) {
                CHECK(tbvh_locate(b.trees.root, &last, &at) && same_bytes(&at, &expected, sizeof at));
                CHECKF(!tbvh_locate(b.trees.root, &wrong[i], &at) && same_bytes(&at, &nowhere, sizeof at), "hit %zu",
                       i);
            }
        }
        geometry_free(g);
    }
}

static void make_layers(const uint32_t masks[LAYERS], part parts[LAYERS]) {
    for (size_t i = 0; i < LAYERS; i++)
        parts[i] = part_of_mesh(mesh_under(mesh_stack(1), moved(0, 0, (double)i)), masks[i]);
}

static geometry *masked_layers(const uint32_t masks[LAYERS]) {
    part parts[LAYERS];
    make_layers(masks, parts);
    return geometry_of_parts(parts, LAYERS);
}

static void expect_layer(const backend *b, uint32_t mask, uint32_t layer, uint32_t instance) {
    const tbvh_ray ray = stack_ray();
    const per_input each = {0, NULL, &mask, NULL};
    tbvh_hit hit;
    trace_each(b, &ray, 1, EVERYTHING, each, &hit);
    CHECKF(hit.prim == layer && hit.instance == instance, "mask %#x hits layer %d, not %d", mask, (int)hit.prim,
           (int)layer);
}

/* Stated outright, in case the oracle and the library both had masks wrong. */
static void a_refit_gives_changes_and_takes_masks(void) {
    const uint32_t none[LAYERS] = {0}, rising[LAYERS] = {1, 2, 0x80000000u, 0}, falling[LAYERS] = {8, 4, 2, 1};
    geometry *unmasked = masked_layers(none), *first = masked_layers(rising), *second = masked_layers(falling);
    for (backend b = backends(unmasked, EVERYWHERE); backend_next(&b);) {
        backend_refit(&b, first);
        expect_layer(&b, 0, 0, TBVH_NONE);
        expect_layer(&b, 6, 1, TBVH_NONE);
        expect_layer(&b, 0x80000000u, 2, TBVH_NONE);
        expect_layer(&b, 4, 3, TBVH_NONE);
        backend_refit(&b, second);
        expect_layer(&b, 3, 2, TBVH_NONE);
        expect_layer(&b, 16, TBVH_NONE, TBVH_NONE);
        backend_refit(&b, unmasked);
        const visibility masked = {16, TBVH_CULL_NONE, NULL};
        expect_hit(&b, stack_ray(), masked, 1, 0, TBVH_NONE);
    }
    geometry_free(unmasked);
    geometry_free(first);
    geometry_free(second);
}

/* The query needs a bit of each, but not the same one. */
static void the_instance_and_the_mesh_must_both_be_seen(void) {
    const uint32_t masks[LAYERS] = {1, 2, 4, 8};
    part parts[LAYERS];
    make_layers(masks, parts);
    geometry *g = geometry_instanced();
    geometry_add_instance(g, geometry_add_parts(g, parts, LAYERS), scaled(1), 0x14);
    for (backend b = backends(g, RARELY_ON_DEVICE); backend_next(&b);) {
        expect_layer(&b, 2, TBVH_NONE, TBVH_NONE);
        expect_layer(&b, 0x10, TBVH_NONE, TBVH_NONE);
        expect_layer(&b, 0x12, 1, 0);
        expect_layer(&b, 4, 2, 0);
    }
    geometry_free(g);
}

static void one_mesh_has_room_for_a_mask_only_if_it_had_one(void) {
    mesh m = mesh_stack(3);
    tbvh_mesh plain = mesh_view(&m), masked = plain;
    tbvh_query query = query_on_threads(0);
    const tbvh_ray ray = stack_ray();
    masked.mask = 2;
    query.mask = 1;
    for (int layout = 0; layout < LAYOUTS; layout++) {
        const tbvh_options options = options_for(layout, 0);
        tbvh_bvh *with, *without;
        REQUIRE(tbvh_build(&masked, &options, &with) == TBVH_OK && tbvh_build(&plain, &options, &without) == TBVH_OK);
        CHECK(tbvh_occluded(with, &ray) && !tbvh_occluded_with(with, &ray, &query));
        CHECK(tbvh_refit(with, &plain) == TBVH_OK && tbvh_occluded_with(with, &ray, &query));
        CHECK(tbvh_refit(with, &masked) == TBVH_OK && !tbvh_occluded_with(with, &ray, &query));
        CHECK(tbvh_refit(without, &masked) == TBVH_ERROR_MISMATCH && tbvh_occluded_with(without, &ray, &query));
        CHECK(tbvh_refit_meshes(without, &plain, 1) == TBVH_OK);
        tbvh_free(with);
        tbvh_free(without);
    }
    mesh_free(&m);
}

/* Deals the triangles out to the meshes by turns, so that each leaf and each seam mixes them. */
static geometry *dealt_out(mesh m) {
    part parts[LAYERS];
    for (size_t k = 0; k < LAYERS; k++) {
        mesh hand = mesh_empty();
        for (size_t i = k; i < m.count; i += LAYERS) {
            vec corners[3];
            mesh_corners(&m, i, corners);
            mesh_add(&hand, corners[0], corners[1], corners[2]);
        }
        parts[k] = part_of_mesh(hand, 1u << k);
    }
    mesh_free(&m);
    return geometry_of_parts(parts, LAYERS);
}

static void split_triangles_keep_their_mesh(void) {
    geometry *g = dealt_out(mesh_to_split());
    query_set q = query_set_varied(g, EVERYTHING, VARY_MASKS | VARY_SKIPS, 600, 40);
    for (backend b = backends_of_quality(g, TBVH_QUALITY_HIGH); backend_next(&b);) {
        CHECK(stats_of(b.trees.root).references > stats_of(b.trees.root).prims);
        check_answers(&b, &q);
        check_all_hits(&b, &q);
        check_surfaces(&b, &q);
    }
    query_set_free(&q);
    geometry_free(g);
}

static void seams_between_meshes_are_watertight(void) {
    mesh ball = mesh_sealed_ball(3);
    const affine identity = scaled(1);
    const ray_list list = seam_rays(&ball, &identity, xyz(0.1, 0.2, 0.3));
    geometry *g = dealt_out(ball);
    for (backend b = backends(g, RARELY_ON_DEVICE); backend_next(&b);) expect_all_to_hit(&b, list);
    free(list.rays);
    geometry_free(g);
}

static void empty_lists_build_refit_and_load(void) {
    const tbvh_mesh no_triangles[2] = {{NULL, 0, 0, NULL, 0, 0, 0, NULL, 0}, {NULL, 0, 0, NULL, 0, 0, 1, NULL, 0}};
    const tbvh_curves no_segments[2] = {{NULL, 0, 0, NULL, 0, false, 0, NULL, 0},
                                        {NULL, 0, 0, NULL, 0, true, 1, NULL, 0}};
    const tbvh_ray ray = stack_ray();
    const tbvh_hit first = {0, 0, 0, 0, TBVH_NONE};
    for (int i = 0; i < 6 * LAYOUTS; i++) {
        const size_t count = (size_t)i % 3;
        const bool curves = i % 6 > 2;
        check_context("layout %d, %zu %s", i / 6, count, curves ? "curves" : "meshes");
        const tbvh_options options = options_for(i / 6, i / 6 % QUALITIES);
        const tbvh_mesh *meshes = count ? no_triangles : NULL;
        const tbvh_curves *strands = count ? no_segments : NULL;
        tbvh_bvh *bvh, *loaded;
        tbvh_location at;
        REQUIRE((curves ? tbvh_build_curves(strands, count, &options, &bvh)
                        : tbvh_build_meshes(meshes, count, &options, &bvh)) == TBVH_OK);
        const bytes file = saved(bvh);
        REQUIRE(tbvh_load(file.data, file.size, NULL, &loaded) == TBVH_OK);
        CHECK((curves ? tbvh_refit_curves(loaded, strands, count) : tbvh_refit_meshes(loaded, meshes, count)) ==
              TBVH_OK);
        CHECK(stats_of(loaded).prims == 0 && stats_of(loaded).meshes == count);
        CHECK(!tbvh_occluded(bvh, &ray) && !tbvh_occluded(loaded, &ray) && !tbvh_locate(loaded, &first, &at));
        free(file.data);
        tbvh_free(bvh);
        tbvh_free(loaded);
    }
}

int main(void) {
    RUN(hits_lead_to_their_mesh);
    RUN(numbers_that_name_nothing_are_not_located);
    RUN(a_refit_gives_changes_and_takes_masks);
    RUN(the_instance_and_the_mesh_must_both_be_seen);
    RUN(one_mesh_has_room_for_a_mask_only_if_it_had_one);
    RUN(split_triangles_keep_their_mesh);
    RUN(seams_between_meshes_are_watertight);
    RUN(empty_lists_build_refit_and_load);
    return check_summary();
}
