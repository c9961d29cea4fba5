/* traverse.cl from a user's kernel, and under its settings. kernel_variants_test.sh compiles every combination. */
#include "tests/kit/backends.h"
#include "tests/kit/check.h"
#include "tests/kit/device.h"
#include "tests/kit/expect.h"
#include "tests/kit/files.h"
#include "tests/kit/geometry.h"
#include "tests/kit/opencl.h"
#include "tests/kit/oracle.h"
#include "tests/kit/queries.h"
#include "tests/kit/vectors.h"
#include "tiny_bvh.h"
#include "tiny_ocl.h"

#include <stdlib.h>
#include <string.h>

enum { INPUTS = 300 };

/* If `finds` is false, the program was not built for this scene, and must find nothing in it. */
static void run_own_kernel(tocl_program *program, tocl_scene *scene, const query_set *q, bool finds) {
    static tbvh_hit hits[INPUTS];
    static tbvh_point points[INPUTS];
    static uint8_t flags[INPUTS];
    cl_mem buffers[] = {tocl_scene_buffer(scene),
                        device_buffer(q->list.rays, INPUTS * sizeof(tbvh_ray)),
                        device_buffer(hits, sizeof hits),
                        device_buffer(flags, sizeof flags),
                        device_buffer(q->spheres, INPUTS * sizeof(tbvh_sphere)),
                        device_buffer(points, sizeof points)};
    const cl_uint numbers[] = {INPUTS, q->visible.mask};
    tocl_arg args[COUNT(buffers) + COUNT(numbers)];
    for (size_t i = 0; i < COUNT(args); i++) {
        args[i].size = i < COUNT(buffers) ? sizeof(cl_mem) : sizeof(cl_uint);
        args[i].value = i < COUNT(buffers) ? (const void *)&buffers[i] : &numbers[i - COUNT(buffers)];
    }
    CHECK_TOCL(tocl_launch(program, "own_kernel", INPUTS, 0, args, COUNT(args), NULL));
    device_collect(buffers[2], hits, sizeof hits);
    device_collect(buffers[3], flags, sizeof flags);
    device_collect(buffers[5], points, sizeof points);
    clReleaseMemObject(buffers[1]);
    clReleaseMemObject(buffers[4]);
    for (size_t i = 0; i < INPUTS; i++) {
        CHECK(flags[i] == (hits[i].prim != TBVH_NONE ? 3 : 0) + (points[i].prim != TBVH_NONE ? 4 : 0));
        if (!finds) CHECK(flags[i] == 0 && is_miss(&q->list.rays[i], &hits[i]));
        if (finds) ray_oracle_check_closest(&q->oracle, i, &hits[i]);
        if (finds) oracle_check_point(q->geom, &q->spheres[i], q->visible, q->distances[i], &points[i]);
    }
}

/* Each program meets every layout and kind of scene. One that was built for instances traces single meshes too. */
static void own_kernels_find_what_they_were_built_for(void) {
    const visibility masked = {2, TBVH_CULL_NONE, NULL};
    for (int layout = TBVH_LAYOUT_BVH2; layout < LAYOUTS; layout++) {
        tocl_source source = plain_source();
        source.layout = (tbvh_layout)layout;
        source.instances = layout != TBVH_LAYOUT_BVH4;
        tocl_program *program = device_program("tests/ocl/own_kernel.cl", source);
        for (int kind = SAMPLE_MESH; kind <= SAMPLE_SHAPES; kind++) {
            check_context("program for layout %d, sample %d", layout, kind);
            geometry *g = geometry_sample(kind, 200, 1);
            query_set q = query_set_of_sample(g, layout == TBVH_LAYOUT_CWBVH ? masked : EVERYTHING, INPUTS, INPUTS);
            const bool built_for = kind == SAMPLE_MESH || (kind == SAMPLE_INSTANCES && source.instances);
            for (backend b = backends_of_quality(g, TBVH_QUALITY_HIGH); backend_next(&b);)
                if (b.scene) run_own_kernel(program, b.scene, &q, built_for && b.options.layout == source.layout);
            query_set_free(&q);
            geometry_free(g);
        }
        tocl_free_program(program);
    }
}

/* No device at hand takes these by default: the ray that waits in memory, and the tests that need no fma. */
static void paths_of_other_gpus_agree_with_the_oracle(void) {
    CHECK_TOCL(tocl_override(device_context(), "ISAMD", 1));
    CHECK_TOCL(tocl_override(device_context(), "TBVH_USE_FMA", 0));
    tocl_source source = plain_source();
    source.layout = TBVH_LAYOUT_CWBVH;
    source.instances = true;
    tocl_program *program = device_program("tests/ocl/own_kernel.cl", source);
    geometry *g = geometry_sample(SAMPLE_INSTANCES, 200, 1);
    query_set q = query_set_of_sample(g, EVERYTHING, INPUTS, INPUTS);
    for (backend b = backends_of_quality(g, TBVH_QUALITY_HIGH); backend_next(&b);)
        if (b.scene) run_own_kernel(program, b.scene, &q, b.options.layout == source.layout);
    query_set_free(&q);
    geometry_free(g);
    tocl_free_program(program);
    CHECK_TOCL(tocl_override(device_context(), "ISAMD", TOCL_NO_OVERRIDE));
    CHECK_TOCL(tocl_override(device_context(), "TBVH_USE_FMA", TOCL_NO_OVERRIDE));
}

/* Takes the settings from tiny_ocl.h's own list, after the vendor's macro, so that a new one is tested too. The last
 * is left out: TBVH_USE_FMA changes the last bits of a hit. */
static bool get_setting(unsigned index, tbvh_layout layout, tocl_setting *setting) {
    return tocl_get_setting(device_context(), layout, TOCL_QUERY_INTERSECT, index + 1, setting) &&
           strcmp(setting->name, "TBVH_USE_FMA") != 0;
}

/* Each setting whose bit is set gets the lowest other value that this device allows; the rest get their defaults. */
static void flip_settings(unsigned flips, tbvh_layout layout) {
    tocl_setting setting;
    for (unsigned i = 0; get_setting(i, layout, &setting); i++) {
        CHECK_TOCL(tocl_override(device_context(), setting.name, TOCL_NO_OVERRIDE));
        get_setting(i, layout, &setting);
        for (int value = 0; value <= 256 && (flips >> i & 1); value++)
            if (value != setting.value && tocl_override(device_context(), setting.name, value) == TOCL_OK) break;
    }
}

/* Compiling is slow, so unless ALL_SWITCHES=1 each layout gets three variants, one of them with instances. Each of the
 * masks flips two settings in every three. With the defaults, they give any two neighbouring settings, such as
 * SIMD_AABBTEST and USE_VLOAD_VSTORE, all four combinations. */
static bool is_tried(unsigned flips, tbvh_layout layout, bool instanced) {
    tocl_setting setting;
    unsigned all = 0;
    for (unsigned i = 0; get_setting(i, layout, &setting); i++) all |= 1u << i;
    if (number_from_environment("ALL_SWITCHES", 0)) return flips <= all;
    const unsigned mixtures[3] = {0x6db, 0xdb6, 0xb6d};
    for (unsigned i = 0; i < 3; i++)
        if (flips == (mixtures[i] & all) && instanced == (i + 1 == (unsigned)layout)) return true;
    return false;
}

static void variants_give_the_same_hits(void) {
    unsigned tried = 0;
    for (int kind = SAMPLE_MESH; kind <= SAMPLE_INSTANCES; kind++) {
        geometry *g = geometry_sample(kind, 500, 1);
        const affine *transform = &g->instances[0].transform;
        ray_list list = seam_rays(&g->objects[0].triangles, transform, xyz(0.1, 0.2, 0.3));
        const ray_list mixed = mixed_rays(g, 1001, 8, 1);
        for (size_t i = 0; i < mixed.count; i++) add_ray(&list, mixed.rays[i]);
        tbvh_hit *expected = NEW(tbvh_hit, list.count), *hits = NEW(tbvh_hit, list.count);
        for (backend b = backends_of_quality(g, TBVH_QUALITY_HIGH); backend_next(&b);) {
            if (!b.scene) continue;
            trace(&b, list.rays, list.count, EVERYTHING, expected);
            for (unsigned flips = 1; flips < 4096; flips++) {
                if (!is_tried(flips, b.options.layout, g->instanced)) continue;
                check_context("sample %d, settings %#x", kind, flips);
                flip_settings(flips, b.options.layout);
                trace(&b, list.rays, list.count, EVERYTHING, hits);
                CHECK(same_bytes(hits, expected, list.count * sizeof *hits));
                tried++;
            }
            flip_settings(0, b.options.layout);
        }
        free(expected);
        free(hits);
        free(mixed.rays);
        free(list.rays);
        geometry_free(g);
    }
    CHECK(tried >= 3);
}

int main(void) {
    RUN(own_kernels_find_what_they_were_built_for);
    RUN(paths_of_other_gpus_agree_with_the_oracle);
    RUN(variants_give_the_same_hits);
    return check_summary();
}
