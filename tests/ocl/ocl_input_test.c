/* What a build or a refit on the device reads: arrays in any arrangement, and triangles that no query may find. */
#include "building.h"
#include "tests/kit/backends.h"
#include "tests/kit/check.h"
#include "tests/kit/device.h"
#include "tests/kit/expect.h"
#include "tests/kit/files.h"
#include "tests/kit/geometry.h"
#include "tests/kit/meshes.h"
#include "tests/kit/opencl.h"
#include "tests/kit/structure.h"
#include "tests/kit/vectors.h"
#include "tiny_bvh.h"
#include "tiny_ocl.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { VERTEX_SIZE = 3 * sizeof(float) };

/* The buffer ends with the last element. All its other bytes are ones, which are a NaN and a bad index. */
static tocl_array spread_out(const void *elements, size_t count, size_t size, size_t offset, size_t stride) {
    const size_t step = stride ? stride : size, total = offset + (count - 1) * step + size;
    char *content = NEW(char, total);
    memset(content, 0xff, total);
    for (size_t i = 0; i < count; i++) memcpy(content + offset + i * step, (const char *)elements + i * size, size);
    const tocl_array array = {device_buffer(content, total), offset, stride};
    free(content);
    return array;
}

typedef struct arrangement {
    size_t vertex_offset, vertex_stride;
    size_t index_size, index_offset, index_stride; /* a size of 0 means that there are no indices */
    size_t unused_vertices;                        /* before those of the mesh */
} arrangement;

/* With indices, the vertices are stored backwards. */
static tocl_geometry arranged(const mesh *m, arrangement a) {
    const size_t corners = 3 * m->count, vertex_count = a.unused_vertices + corners;
    float *vertices = NEW(float, 3 * vertex_count);
    uint32_t *wide = NEW(uint32_t, corners);
    uint16_t *narrow = NEW(uint16_t, corners);
    for (size_t i = 0; i < corners; i++) {
        const size_t index = a.index_size ? vertex_count - 1 - i : i;
        memcpy(vertices + 3 * index, m->floats + 3 * i, VERTEX_SIZE);
        wide[i] = (uint32_t)index;
        narrow[i] = (uint16_t)index;
    }
    tocl_geometry input;
    memset(&input, 0, sizeof input);
    input.count = m->count;
    input.vertices = spread_out(vertices, vertex_count, VERTEX_SIZE, a.vertex_offset, a.vertex_stride);
    input.vertex_count = vertex_count;
    if (a.index_size)
        input.indices = spread_out(a.index_size == 2 ? (const void *)narrow : wide, m->count, 3 * a.index_size,
                                   a.index_offset, a.index_stride);
    input.index_size = a.index_size == 4 && !a.index_stride ? 0 : a.index_size;
    free(vertices);
    free(wide);
    free(narrow);
    return input;
}

static void any_arrangement_gives_the_same_tree(void) {
    enum { TRIANGLES = 21, FILLS_16_BITS = 65536 - 3 * TRIANGLES };
    const arrangement arrangements[] = {
        {4, 0, 0, 0, 0, 0}, {20, 28, 0, 0, 0, 0}, {0, 16, 2, 0, 0, 0},     {8, 12, 2, 2, 8, FILLS_16_BITS},
        {0, 0, 4, 4, 0, 0}, {4, 32, 2, 6, 10, 1}, {0, 0, 4, 0, 16, 70000}, {12, 20, 4, 8, 20, 2},
    };
    mesh first = mesh_soup(TRIANGLES, 1), second = mesh_soup(TRIANGLES, 2);
    FOR_EACH_LAYOUT(layout) {
        tocl_scene *scene = built_on_device(&first, layout);
        const bytes built = saved_from(scene, 0);
        refit_on_device(scene, 0, &second);
        check_tree(scene, 0, &second);
        const bytes refitted = saved_from(scene, 0);
        for (size_t i = 0; i < COUNT(arrangements); i++) {
            check_context("arrangement %zu", i);
            const tocl_geometry before = arranged(&first, arrangements[i]);
            const tocl_geometry after = arranged(&second, arrangements[(i + 1) % COUNT(arrangements)]);
            CHECK(CHECK_TOCL(tocl_enqueue_build_trees(scene, &before, 1, NULL)) && device_saves_as(scene, 0, built));
            CHECK(CHECK_TOCL(tocl_enqueue_refit_trees(scene, &after, 1, NULL)) && device_saves_as(scene, 0, refitted));
            device_release(&before);
            device_release(&after);
        }
        free(built.data);
        free(refitted.data);
        tocl_free_scene(scene);
    }
    mesh_free(&first);
    mesh_free(&second);
}

static void boxes_in_any_arrangement(void) {
    enum { BOXES = 30, TAG = 77 };
    const size_t offsets[] = {0, 4, 16}, strides[] = {0, 28, 32};
    FOR_EACH_LAYOUT(layout) {
        tocl_scene *scene = device_create(layout, false);
        rng r = 1;
        for (uint32_t i = 0; i < 2 * COUNT(offsets); i++) {
            check_context("step %u", i);
            tbvh_box boxes[BOXES];
            for (size_t k = 0; k < BOXES; k++)
                boxes[k] = box_around(random_point(&r, 4), xyz(0.5, 0.1, (double)(k % 2)));
            boxes[i].hi[i % 3] = boxes[i].lo[i % 3] - 1;
            boxes[BOXES - 1].lo[i % 3] = i % 2 ? NAN : -INFINITY;
            tocl_geometry input;
            memset(&input, 0, sizeof input);
            input.count = BOXES;
            input.boxes = spread_out(boxes, BOXES, sizeof *boxes, offsets[i % 3], strides[i % 3]);
            input.tag = TAG + i;
            CHECK_TOCL((i % 2 ? tocl_enqueue_refit_trees : tocl_enqueue_build_trees)(scene, &input, 1, NULL));
            device_release(&input);

            tbvh_bvh *bvh = downloaded(scene, 0), *refitted = downloaded(scene, 0);
            const tbvh_shapes shapes = {boxes, BOXES, input.tag};
            REQUIRE(tbvh_refit_shapes(refitted, &shapes) == TBVH_OK);
            check_structure(bvh, boxes, BOXES);
            const tbvh_stats stats = checked_stats(scene, 0, bvh);
            CHECK(stats.kind == TBVH_KIND_SHAPES && stats.left_out == 2 && tag_of(bvh) == input.tag);
            CHECK(is_near(stats.sah_cost, stats_of(refitted).sah_cost, 1e-3));
            check_same_bounds(stats.bounds, stats_of(refitted).bounds);
            CHECK(same_bytes(slots_of(bvh).data, slots_of(refitted).data, slots_of(bvh).size));
            tbvh_free(bvh);
            tbvh_free(refitted);
        }
        tocl_free_scene(scene);
    }
}

/* The buffer has more vertices than vertex_count admits, so only a check of the index leaves the first one out. */
static void bad_indices_are_left_out_until_a_refit(void) {
    enum { TRIANGLES = 16, CORNERS = 3 * TRIANGLES, SPOILT = 6 };
    const uint32_t bad[SPOILT] = {CORNERS, CORNERS + 3, 0xffffffffu, 0x8000ffffu, 0x55555556u, 0x4000ff00u};
    geometry *g = geometry_of(mesh_stack(TRIANGLES));
    const mesh *whole = &g->objects[0].triangles;
    mesh longer = mesh_stack(TRIANGLES + 1), holed = mesh_stack(TRIANGLES);
    uint32_t wide[CORNERS];
    uint16_t narrow[CORNERS];
    for (uint32_t i = 0; i < CORNERS; i++) wide[i] = i;
    for (size_t i = 0; i < SPOILT; i++) {
        wide[3 * i + i % 3] = bad[i];
        holed.floats[9 * i] = NAN;
    }
    for (size_t i = 0; i < CORNERS; i++) narrow[i] = (uint16_t)wide[i];
    FOR_EACH_LAYOUT(layout) {
        for (size_t index_size = 2; index_size <= 4; index_size += 2) {
            check_context("index size %zu", index_size);
            const void *indices = index_size == 2 ? (const void *)narrow : wide;
            const tbvh_mesh view = {longer.floats, CORNERS + 3, 0, indices, index_size, TRIANGLES, 0, NULL, 0};
            tocl_geometry input = device_mesh(0, view);
            input.vertex_count = CORNERS;
            tocl_scene *scene = device_create(layout, false);
            const backend b = backend_of(scene, g);
            for (int refits = 0; refits < 2; refits++) {
                CHECK_TOCL((refits ? tocl_enqueue_refit_trees : tocl_enqueue_build_trees)(scene, &input, 1, NULL));
                CHECK(device_stats(scene, 0).left_out == SPOILT);
                check_tree(scene, 0, &holed);
                expect_hit(&b, stack_ray(), EVERYTHING, 1 + 3 * SPOILT, SPOILT, TBVH_NONE);
                refit_on_device(scene, 0, whole);
                check_tree(scene, 0, whole);
                expect_hit(&b, stack_ray(), EVERYTHING, 1, 0, TBVH_NONE);
            }
            device_release(&input);
            tocl_free_scene(scene);
        }
    }
    mesh_free(&longer);
    mesh_free(&holed);
    geometry_free(g);
}

/* A triangle that spatial splits have put in several leaves still counts once. */
static void split_triangles_are_counted_once(void) {
    enum { SLIVERS = 60 };
    mesh whole = mesh_to_split(), spoilt = mesh_to_split();
    for (size_t i = 0; i < SLIVERS; i++) {
        float *corners = spoilt.floats + 9 * i;
        if (i % 3 == 0) corners[i % 9] = i % 2 ? NAN : INFINITY;
        if (i % 3 == 1) memcpy(corners, corners + 3, VERTEX_SIZE);
    }
    FOR_EACH_LAYOUT(layout) {
        tocl_scene *scene = device_create(layout, false);
        upload_tree(scene, 0, &whole, layout, TBVH_QUALITY_HIGH);
        refit_on_device(scene, 0, &spoilt);
        const tbvh_stats stats = device_stats(scene, 0);
        CHECK(stats.references > stats.prims && stats.left_out == SLIVERS / 3 && stats.without_area == SLIVERS / 3);
        check_tree(scene, 0, &spoilt);
        refit_on_device(scene, 0, &whole);
        check_tree(scene, 0, &whole);
        tocl_free_scene(scene);
    }
    mesh_free(&whole);
    mesh_free(&spoilt);
}

/* The scales reach from denormal numbers to near the largest float, for coordinates of up to 24 bits. */
static double random_scale(rng *r) { return ldexp(1, (int)random_below(r, 252) - 149); }

static vec whole_point(rng *r, double reach) {
    const vec p = random_point(r, reach);
    return xyz(round(p.x), round(p.y), round(p.z));
}

/* The corners are exactly on one line. Either they are steps along it, with a scale for each axis, or it runs through
 * 0 and each corner has a scale of its own, so that no difference between them is a float. */
static void add_collinear(mesh *m, rng *r) {
    const vec start = whole_point(r, log_uniform(r, 1, 4e6)), step = whole_point(r, log_uniform(r, 1, 2e3));
    const size_t kind = random_below(r, 3);
    double scales[3];
    for (int axis = 0; axis < 3; axis++) scales[axis] = kind == 0 && axis > 0 ? scales[0] : random_scale(r);
    vec corners[3];
    for (int k = 0; k < 3; k++) {
        const double steps = round(uniform(r, -2e3, 2e3));
        const vec p = along(start, step, steps);
        corners[k] = kind == 2 ? mul(step, steps * scales[k]) : xyz(p.x * scales[0], p.y * scales[1], p.z * scales[2]);
    }
    mesh_add(m, corners[0], corners[1], corners[2]);
}

/* Every other triangle is the one before it, with one coordinate a float further. */
static mesh nearly_collinear(size_t count, rng seed) {
    mesh m = mesh_empty();
    while (m.count < count) {
        rng again = seed;
        add_collinear(&m, &again);
        add_collinear(&m, &seed);
        float *coordinate = m.floats + 9 * (m.count - 1) + random_below(&seed, 9);
        *coordinate = nextafterf(*coordinate, random_below(&seed, 2) ? INFINITY : -INFINITY);
    }
    return m;
}

static void triangles_without_area_are_those_of_the_cpu(void) {
    const size_t count = number_from_environment("COLLINEAR", 2000);
    FOR_EACH_LAYOUT(layout) {
        mesh first = nearly_collinear(count, (rng)layout), second = nearly_collinear(count, (rng)layout + LAYOUTS);
        tocl_scene *scene = built_on_device(&first, layout);
        const size_t found = device_stats(scene, 0).without_area;
        CHECKF(found >= count / 2 && found < count * 2 / 3, "%zu have no area", found);
        check_tree(scene, 0, &first);
        refit_on_device(scene, 0, &second);
        check_tree(scene, 0, &second);
        tocl_free_scene(scene);
        mesh_free(&first);
        mesh_free(&second);
    }
}

int main(void) {
    RUN(any_arrangement_gives_the_same_tree);
    RUN(boxes_in_any_arrangement);
    RUN(bad_indices_are_left_out_until_a_refit);
    RUN(split_triangles_are_counted_once);
    RUN(triangles_without_area_are_those_of_the_cpu);
    return check_summary();
}
