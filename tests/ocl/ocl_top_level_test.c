/* Top levels that a real device builds. */
#include "building.h"
#include "tests/kit/backends.h"
#include "tests/kit/check.h"
#include "tests/kit/device.h"
#include "tests/kit/expect.h"
#include "tests/kit/files.h"
#include "tests/kit/geometry.h"
#include "tests/kit/meshes.h"
#include "tests/kit/opencl.h"
#include "tests/kit/oracle.h"
#include "tests/kit/structure.h"
#include "tests/kit/tree_set.h"
#include "tests/kit/vectors.h"
#include "tiny_bvh.h"
#include "tiny_ocl.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* The last two objects have no tree. */
static const uint32_t TREES[MAX_OBJECTS] = {5, 0, 1000, 2, 3, TBVH_NONE};

/* The first object is uploaded with split references, and the others are built on the device. */
static tocl_scene *scene_of_mixed_trees(const geometry *g, tbvh_layout layout) {
    tocl_scene *scene = device_create(layout, true);
    upload_tree(scene, TREES[0], &g->objects[0].triangles, layout, TBVH_QUALITY_HIGH);
    for (unsigned i = 1; i < g->object_count; i++) {
        const tocl_geometry input = device_object(TREES[i], g, &g->objects[i]);
        CHECK_TOCL(tocl_enqueue_build_trees(scene, &input, 1, NULL));
        device_release(&input);
    }
    return scene;
}

static geometry *mixed_instances(size_t count) {
    geometry *g = geometry_instanced();
    geometry_add_mesh(g, mesh_to_split());
    geometry_add_mesh(g, mesh_ball(3, 0.2));
    geometry_add_mesh(g, mesh_stack(1));
    geometry_add_spheres(g, 10, 1);
    const uint32_t masks[] = {1, 2, 3, 0x80000000u, 0x100};
    rng r = 1;
    for (unsigned i = 0; i < count; i++) {
        const unsigned chosen = i % g->object_count;
        const double size = uniform(&r, 0.2, 0.6), height = g->objects[chosen].sphere_count ? size : size / 4;
        const vec offset = random_point(&r, 6);
        geometry_add_instance(g, chosen, random_rotation(&r, xyz(i % 3 ? size : -size, height, size), offset),
                              masks[i % COUNT(masks)]);
    }
    return g;
}

enum { WAYS_TO_SPOIL = 11 };

static void spoil(instance_desc *instance, size_t way) {
    float *m = instance->transform.m;
    const vec x = xyz(1, 2, 3), y = xyz(-0.5, 4, 0.25), offset = column(&instance->transform, 3);
    switch (way) {
    case 0: memset(m, 0, sizeof instance->transform.m); break;
    case 1: instance->transform = stretched(xyz(0, 0, 0), offset); break;
    case 2: instance->transform = stretched(xyz(1, 0, 1), offset); break;
    case 3: instance->transform = affine_of(x, y, add(x, y), offset); break;
    case 4: instance->transform = affine_of(x, mul(x, 0.1), mul(x, -3), offset); break;
    case 5: m[5] = NAN; break;
    case 6: m[2] = -INFINITY; break;
    case 7: m[3] = INFINITY; break;
    case 8: m[11] = NAN; break;
    case 9: instance->object = MAX_OBJECTS - 2; break;
    default: instance->object = MAX_OBJECTS - 1; break;
    }
}

/* The downloaded scene must give the same answers, on the CPU and when it is uploaded again. */
static void check_download(tocl_scene *scene, const query_set *q) {
    backend b = backend_of(NULL, q->geom);
    b.options = tree_set_begin(&b.trees, q->geom, options_for(TBVH_LAYOUT_BVH2, TBVH_QUALITY_DEFAULT));
    b.trees.root = device_download(scene, TOCL_WHOLE_SCENE, &b.options);
    check_answers(&b, q);
    b.scene = device_upload(b.trees.root);
    check_answers(&b, q);
    tocl_free_scene(b.scene);
    tree_set_free(&b.trees);
}

/* The oracle has every other instance under a mask that the queries do not see. The device has those spoilt, under a
 * mask that they do see. */
static void bad_instances_are_left_out_without_renumbering(void) {
    enum { INSTANCES = 4 * WAYS_TO_SPOIL, HIDDEN = 0x40000000 };
    geometry *sound = mixed_instances(INSTANCES), *visible = mixed_instances(INSTANCES),
             *spoilt = mixed_instances(INSTANCES);
    for (size_t i = 0; i < INSTANCES / 2; i++) {
        const size_t index = 2 * i + i / 2 % 2;
        visible->instances[index].mask = HIDDEN;
        spoilt->instances[index].mask = 0;
        spoil(&spoilt->instances[index], i % WAYS_TO_SPOIL);
    }
    const visibility all = {~(uint32_t)HIDDEN, TBVH_CULL_NONE, NULL}, some = {0x102, TBVH_CULL_BACK, NULL};
    query_set sets[] = {query_set_of_sample(visible, all, 300, 40), query_set_of_sample(visible, some, 300, 40),
                        query_set_of_sample(sound, EVERYTHING, 300, 40)};
    FOR_EACH_LAYOUT(layout) {
        tocl_scene *scene = scene_of_mixed_trees(sound, layout);
        device_build_top_level(scene, spoilt, TREES);
        const tbvh_stats stats = device_stats(scene, TOCL_WHOLE_SCENE);
        CHECK(stats.kind == TBVH_KIND_INSTANCES && stats.prims == INSTANCES && stats.left_out == INSTANCES / 2);
        CHECK(stats.bounds.lo[0] > -30 && stats.bounds.hi[0] < 30);
        check_scene(scene, &sets[0]);
        check_scene(scene, &sets[1]);
        check_download(scene, &sets[0]);
        device_build_top_level(scene, sound, TREES);
        CHECK(device_stats(scene, TOCL_WHOLE_SCENE).left_out == 0);
        check_scene(scene, &sets[2]);
        tocl_free_scene(scene);
    }
    for (size_t i = 0; i < COUNT(sets); i++) query_set_free(&sets[i]);
    geometry_free(sound);
    geometry_free(visible);
    geometry_free(spoilt);
}

static void a_scene_may_have_nothing_but_bad_instances(void) {
    geometry *g = geometry_instanced();
    for (unsigned i = 0; i < 300; i++) geometry_add_instance(g, i % MAX_OBJECTS, scaled(1), 0);
    FOR_EACH_LAYOUT(layout) {
        tocl_scene *scene = device_create(layout, true);
        const backend b = backend_of(scene, g);
        device_build_top_level(scene, g, TREES);
        tbvh_bvh *bvh = downloaded(scene, TOCL_WHOLE_SCENE);
        const tbvh_stats stats = checked_stats(scene, TOCL_WHOLE_SCENE, bvh);
        CHECK(stats.left_out == g->instance_count && stats.bounds.lo[0] > stats.bounds.hi[0]);
        expect_miss(&b, stack_ray(), EVERYTHING);
        tbvh_free(bvh);
        tocl_free_scene(scene);
    }
    geometry_free(g);
}

/* In floats, the determinants of the first four overflow or underflow, and the cofactors of the last ones cancel. */
static void extreme_transforms_lose_no_ray(void) {
    rng r = 1;
    const vec none = xyz(0, 0, 0), shear = xyz(1, 1, 0.01);
    const affine transforms[] = {scaled(1e-15),
                                 scaled(1e15),
                                 random_rotation(&r, xyz(-1e-14, 1e-14, 2e-14), none),
                                 random_rotation(&r, xyz(1e14, -3e14, 1e14), xyz(1e15, 0, 0)),
                                 stretched(xyz(1e-6, -1, 1e6), none),
                                 stretched(xyz(-1, -1, -1), xyz(1e4, 0, 0)),
                                 random_rotation(&r, xyz(0.01, 1, -100), none),
                                 random_rotation(&r, xyz(1e-3, 1e-3, 1), none),
                                 affine_of(xyz(1, 1, 0), xyz(1, 1.01, 0), shear, none)};
    const uint32_t trees[MAX_OBJECTS] = {0};
    geometry *g = geometry_instanced();
    const mesh *cube = &g->objects[geometry_add_mesh(g, mesh_cube(3))].triangles;
    geometry_add_instance(g, 0, scaled(1), 0);
    FOR_EACH_LAYOUT(layout) {
        tocl_scene *scene = device_create(layout, true);
        const backend b = backend_of(scene, g);
        device_build_mesh(scene, 0, mesh_view(cube));
        for (size_t i = 0; i < COUNT(transforms); i++) {
            check_context("transform %zu", i);
            g->instances[0].transform = transforms[i];
            device_build_top_level(scene, g, trees);
            const ray_list list = seam_rays(cube, &transforms[i], apply(&transforms[i], xyz(0.1, 0.2, 0.3)));
            query_set q = {g, EVERYTHING, list, ray_oracle_solve(g, list.rays, list.count, EVERYTHING), NULL, NULL, 0};
            query_set_add_points(&q, 20, 8 * length(column(&transforms[i], 2)), i);
            expect_all_to_hit(&b, list);
            check_answers(&b, &q);
            query_set_free(&q);
        }
        tocl_free_scene(scene);
    }
    geometry_free(g);
}

/* Scales the object's axes, turns it, and then squashes it by up to 1e9 along a slanted axis. */
static affine random_transform(rng *r) {
    const vec axis = random_direction(r), scales = xyz(log_uniform(r, 1e-3, 1), 1, log_uniform(r, 1, 1e3));
    const double stretch = log_uniform(r, 1e-9, 1) - 1, size = log_uniform(r, 1e-12, 1e12);
    const affine turn = random_rotation(r, random_below(r, 2) ? scales : xyz(1, 1, -1), xyz(0, 0, 0));
    vec columns[3];
    for (int i = 0; i < 3; i++)
        columns[i] = mul(along(column(&turn, i), axis, stretch * dot(axis, column(&turn, i))), size);
    return affine_of(columns[0], columns[1], columns[2], random_point(r, size));
}

/* The CPU inverts in doubles. The device must agree to within two roundings of a row's largest entry. */
static void check_inverse(const unsigned char *slot, const unsigned char *expected_slot) {
    enum { MIN_SCALE = 28, SLOT_FLOATS = 32 };
    float found[SLOT_FLOATS], expected[SLOT_FLOATS];
    memcpy(found, slot, sizeof found);
    memcpy(expected, expected_slot, sizeof expected);
    for (size_t row = 0; row < 12; row += 4) {
        const vec error = sub(load(found + row), load(expected + row));
        CHECK(length(error) <= 2 * FLT_EPSILON * length(load(expected + row)) && found[row + 3] == expected[row + 3]);
    }
    CHECK(is_near(found[MIN_SCALE], expected[MIN_SCALE], 4e-6));
}

/* Near the limit of what counts as singular, the two may decide differently, but seldom. */
static void transforms_are_inverted_as_on_the_cpu(void) {
    enum { INSTANCES = 1000, SLOT_SIZE = 128, NUMBER_AT = 48 };
    geometry *g = geometry_instanced();
    geometry_add_mesh(g, mesh_stack(1));
    rng r = 1;
    for (size_t i = 0; i < INSTANCES; i++) geometry_add_instance(g, 0, random_transform(&r), 0);
    FOR_EACH_LAYOUT(layout) {
        tocl_scene *scene = scene_of_mixed_trees(g, layout);
        device_build_top_level(scene, g, TREES);
        tbvh_bvh *bvh = downloaded(scene, TOCL_WHOLE_SCENE);
        tbvh_bvh *tree = built_on_cpu(&g->objects[0].triangles, layout, TBVH_QUALITY_FAST);
        const tbvh_options options = options_for((int)layout, TBVH_QUALITY_FAST);
        size_t singular = 0, disputed = 0;
        for (size_t i = 1; i <= INSTANCES; i++) {
            const unsigned char *slot = slots_of(bvh).data + i * SLOT_SIZE;
            uint32_t number_and_mask[2];
            memcpy(number_and_mask, slot + NUMBER_AT, sizeof number_and_mask);
            check_context("instance %u", number_and_mask[0]);
            tbvh_instance instance = {tree, {0}, 0};
            memcpy(instance.transform, g->instances[number_and_mask[0]].transform.m, sizeof instance.transform);
            tbvh_bvh *alone = NULL;
            const bool accepted = tbvh_build_instances(&instance, 1, &options, &alone) == TBVH_OK;
            singular += !accepted;
            disputed += accepted != (number_and_mask[1] != 0);
            if (accepted && number_and_mask[1]) check_inverse(slot, slots_of(alone).data + SLOT_SIZE);
            tbvh_free(alone);
        }
        CHECKF(singular > INSTANCES / 10 && singular < INSTANCES / 2 && disputed <= 2, "%zu singular, %zu disputed",
               singular, disputed);
        tbvh_free(bvh);
        tbvh_free(tree);
        tocl_free_scene(scene);
    }
    geometry_free(g);
}

static tbvh_box box_of_instance(const mesh *m, const affine *transform) {
    tbvh_box box = {{FLT_MAX, FLT_MAX, FLT_MAX}, {-FLT_MAX, -FLT_MAX, -FLT_MAX}};
    for (size_t i = 0; i < 9 * m->count; i++) {
        const float coordinate = (float)component(apply(transform, load(m->floats + i / 3 * 3)), (int)(i % 3));
        box.lo[i % 3] = fminf(box.lo[i % 3], coordinate);
        box.hi[i % 3] = fmaxf(box.hi[i % 3], coordinate);
    }
    return box;
}

static void check_top_level(tocl_scene *scene, const geometry *g) {
    tbvh_bvh *bvh = downloaded(scene, TOCL_WHOLE_SCENE);
    tbvh_box *boxes = NEW(tbvh_box, g->instance_count);
    for (size_t i = 0; i < g->instance_count; i++) {
        const instance_desc *given = &g->instances[i];
        tbvh_instance instance;
        REQUIRE(tbvh_get_instance(bvh, i, &instance));
        CHECK(instance.mask == given->mask && stats_of(instance.bvh).prims == object_prims(object_of_instance(g, i)));
        CHECK(same_bytes(instance.transform, given->transform.m, sizeof instance.transform));
        boxes[i] = box_of_instance(&object_of_instance(g, i)->triangles, &given->transform);
    }
    check_structure(bvh, boxes, g->instance_count);
    CHECK(checked_stats(scene, TOCL_WHOLE_SCENE, bvh).left_out == 0);
    free(boxes);
    tbvh_free(bvh);
}

/* The top level outgrows its room several times, which must not harm the trees. */
static void any_number_of_instances(void) {
    const size_t counts[] = {0, 1, 2, 3, 9, 255, 256, 257, 511, 513, 1792, 1793, 70000, 5};
    geometry *g = geometry_instanced();
    geometry_add_mesh(g, mesh_stack(2));
    geometry_add_mesh(g, mesh_soup(5, 1));
    rng r = 1;
    for (unsigned i = 0; i < 70000; i++) {
        const vec offset = random_point(&r, i % 2 ? 100 : 1e4);
        geometry_add_instance(g, i % 3 % 2, random_rotation(&r, xyz(1, -2, 0.5), offset), i % 4);
    }
    FOR_EACH_LAYOUT(layout) {
        tocl_scene *scene = scene_of_mixed_trees(g, layout);
        for (size_t i = 0; i < COUNT(counts); i++) {
            check_context("%zu instances", counts[i]);
            g->instance_count = counts[i];
            device_build_top_level(scene, g, TREES);
            check_top_level(scene, g);
            CHECK(device_stats(scene, TOCL_WHOLE_SCENE).bytes <=
                  tocl_memory_needed(layout, TBVH_KIND_INSTANCES, counts[i]).scene);
            if (counts[i] == 0) continue;
            query_set q = query_set_of_sample(g, EVERYTHING, 10, 2);
            check_scene(scene, &q);
            query_set_free(&q);
        }
        tocl_free_scene(scene);
    }
    geometry_free(g);
}

/* Each array is packed in a buffer of its own, after four bytes that are not part of it. */
static void trees_and_masks_may_be_absent(void) {
    const float transforms[] = {NAN, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 5};
    const uint32_t trees[] = {TBVH_NONE, 1, 0}, masks[] = {4, 1, 2};
    const tocl_instances given = {2,
                                  {device_buffer(transforms, sizeof transforms), 4, 0},
                                  {device_buffer(trees, sizeof trees), 4, 0},
                                  {device_buffer(masks, sizeof masks), 4, 0}};
    const tocl_array absent = {NULL, 0, 0};
    const visibility second = {2, TBVH_CULL_NONE, NULL};
    geometry *g = geometry_of(mesh_stack(1));
    mesh further = mesh_under(mesh_stack(1), moved(0, 0, 1));
    FOR_EACH_LAYOUT(layout) {
        tocl_scene *scene = device_create(layout, true);
        const backend b = backend_of(scene, g);
        device_build_mesh(scene, 0, mesh_view(&g->objects[0].triangles));
        device_build_mesh(scene, 1, mesh_view(&further));
        for (int i = 0; i < 4; i++) {
            const bool has_trees = i % 2, has_masks = i / 2;
            const tocl_instances instances = {given.count, given.transforms, has_trees ? given.trees : absent,
                                              has_masks ? given.masks : absent};
            CHECK_TOCL(tocl_enqueue_build_instances(scene, &instances, NULL));
            expect_hit(&b, stack_ray(), EVERYTHING, has_trees ? 2 : 1, 0, 0);
            expect_hit(&b, stack_ray(), second, has_masks ? 6 : has_trees ? 2 : 1, 0, has_masks);
        }
        tocl_free_scene(scene);
    }
    clReleaseMemObject(given.transforms.buffer);
    clReleaseMemObject(given.trees.buffer);
    clReleaseMemObject(given.masks.buffer);
    mesh_free(&further);
    geometry_free(g);
}

int main(void) {
    RUN(bad_instances_are_left_out_without_renumbering);
    RUN(a_scene_may_have_nothing_but_bad_instances);
    RUN(extreme_transforms_lose_no_ray);
    RUN(transforms_are_inverted_as_on_the_cpu);
    RUN(any_number_of_instances);
    RUN(trees_and_masks_may_be_absent);
    return check_summary();
}
