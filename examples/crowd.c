/* A shoal of koi that swims through the air of the hall, animated entirely on the device. In each frame the kernels of
 * crowd.cl bend and place every fish, the library refits their trees and rebuilds the top level, and one more kernel
 * renders. No geometry crosses the bus, and the host waits only for the last picture.
 *
 * Instance i uses tree i. The hall comes first, then the fish, and last a giant whose tree exists only while it visits.
 */
#include "cli.h"
#include "opencl.h"
#include "support/camera.h"
#include "support/flags.h"
#include "support/macros.h"
#include "support/scene.h"
#include "support/system.h"
#include "support/vec3.h"
#include "tiny_bvh.h"
#include "tiny_ocl.h"
#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { HALL_TREE, FIRST_FISH_TREE };
enum { SIDES = 32, RINGS = 48, FISH_VERTICES = SIDES * RINGS, FISH_TRIANGLES = 2 * SIDES * (RINGS - 1) };
enum { REBUILD_EVERY = 32 }; /* frames: a tree that is only ever refitted slowly gets worse */
enum { VISIT_SECONDS = 4 };  /* the giant stays away for so long, and then stays for so long */
enum { GPU_FRAMES = 180 };   /* by default; a CPU needs seconds for each */
enum { MAX_FISH = 100000, MAX_FRAMES = 100000, MAX_SECONDS = 3600 };

/* These two have the bytes of their namesakes in crowd.cl. Only the device ever holds them. */
typedef struct fish_vertex {
    float position[3], normal[3], around, along;
} fish_vertex;

typedef struct placement {
    float transform[12];
    uint32_t tree;
} placement;

enum { HALL_VERTICES, HALL_INDICES, TRIANGLE_MATERIALS, MATERIALS, VERTICES, INDICES, PLACEMENTS, PICTURE, BUFFERS };

typedef struct crowd {
    cl_uint fish, width, height, samples; /* `fish` does not count the giant */
    lens optics;
    tocl_context *context;
    tocl_scene *world;
    tocl_program *program;
    cl_mem buffers[BUFFERS];
    tocl_geometry *meshes; /* of each fish, and of the giant */
    tocl_instances instances;
    bool has_giant;
} crowd;

/* ---- Setting up ---- */

/* The hall never moves, so it gets the CPU's best tree, once. */
static void upload_hall(crowd *c, tbvh_layout layout) {
    scene hall;
    load_scene(NULL, &hall);
    const tbvh_mesh mesh = scene_mesh(&hall);
    tbvh_options options = ZERO;
    options.layout = layout;
    options.quality = TBVH_QUALITY_HIGH;
    tbvh_bvh *bvh = NULL;
    check_bvh(tbvh_build(&mesh, &options, &bvh));
    check_ocl(c->context, tocl_enqueue_upload_tree(c->world, HALL_TREE, bvh, NULL));
    tbvh_free(bvh);

    c->buffers[HALL_VERTICES] = new_buffer(c->context, hall.vertex_count, sizeof(vec3), hall.vertices);
    c->buffers[HALL_INDICES] = new_buffer(c->context, 3 * hall.triangle_count, sizeof(uint32_t), hall.indices);
    c->buffers[TRIANGLE_MATERIALS] = new_buffer(c->context, hall.triangle_count, 1, hall.triangle_materials);
    c->buffers[MATERIALS] = new_buffer(c->context, hall.material_count, sizeof(material), hall.materials);
    c->optics = camera_lens(&hall.view, c->width, c->height);
    scene_free(&hall);
}

/* A fish is a tube of rings from its mouth to its tail. */
static cl_mem new_fish_indices(const crowd *c) {
    uint16_t indices[3 * FISH_TRIANGLES], *next = indices;
    for (unsigned here = 0; here < FISH_VERTICES - SIDES; here++) {
        const unsigned beside = here - here % SIDES + (here + 1) % SIDES;
        const unsigned corners[] = {here, beside, beside + SIDES, here, beside + SIDES, here + SIDES};
        for (size_t i = 0; i < COUNT(corners); i++) *next++ = (uint16_t)corners[i];
    }
    return new_buffer(c->context, COUNT(indices), sizeof(uint16_t), indices);
}

/* Tells the library where the kernels will write. All fish share their indices, and each has its own vertices. */
static void describe_crowd(crowd *c) {
    c->buffers[INDICES] = new_fish_indices(c);
    c->buffers[VERTICES] = new_buffer(c->context, c->fish + 1, FISH_VERTICES * sizeof(fish_vertex), NULL);
    c->meshes = NEW(tocl_geometry, c->fish + 1);
    for (uint32_t i = 0; i <= c->fish; i++) {
        tocl_geometry *mesh = &c->meshes[i];
        mesh->tree = FIRST_FISH_TREE + i;
        mesh->count = FISH_TRIANGLES;
        mesh->vertices.buffer = c->buffers[VERTICES];
        mesh->vertices.offset = sizeof(fish_vertex) * FISH_VERTICES * i;
        mesh->vertices.stride = sizeof(fish_vertex);
        mesh->vertex_count = FISH_VERTICES;
        mesh->indices.buffer = c->buffers[INDICES];
        mesh->index_size = sizeof(uint16_t);
    }

    c->instances.count = FIRST_FISH_TREE + c->fish + 1;
    c->buffers[PLACEMENTS] = new_buffer(c->context, c->instances.count, sizeof(placement), NULL);
    const tocl_array transforms = {c->buffers[PLACEMENTS], offsetof(placement, transform), sizeof(placement)};
    const tocl_array trees = {c->buffers[PLACEMENTS], offsetof(placement, tree), sizeof(placement)};
    c->instances.transforms = transforms;
    c->instances.trees = trees;
}

static void open_crowd(crowd *c, const char *executable) {
    tocl_scene_options options = ZERO;
    options.layout = tocl_best_layout(c->context, TOCL_QUERY_INTERSECT, NULL);
    options.instances = true;
    check_ocl(c->context, tocl_create_scene(c->context, &options, &c->world));
    upload_hall(c, options.layout);
    describe_crowd(c);
    c->buffers[PICTURE] = new_buffer(c->context, (size_t)c->width * c->height, sizeof(vec3), NULL);
    char defines[128];
    snprintf(defines, sizeof defines, "-DSIDES=%d -DRINGS=%d -DVISIT_SECONDS=%d", SIDES, RINGS, VISIT_SECONDS);
    c->program = build_kernels(c->context, executable, "crowd.cl", defines, c->world);
}

static void close_crowd(crowd *c) {
    free(c->meshes);
    for (size_t i = 0; i < BUFFERS; i++) clReleaseMemObject(c->buffers[i]);
    tocl_free_program(c->program);
    tocl_free_scene(c->world);
    tocl_close(c->context);
}

/* ---- A frame ---- */

/* The giant's instance always names its tree, and is left out while the scene has no tree of that number. */
static void add_or_remove_giant(crowd *c, float time) {
    const bool visiting = fmodf(time, 2 * VISIT_SECONDS) >= (float)VISIT_SECONDS;
    const tocl_geometry *giant = &c->meshes[c->fish];
    if (visiting && !c->has_giant) check_ocl(c->context, tocl_enqueue_build_trees(c->world, giant, 1, NULL));
    if (!visiting && c->has_giant) check_ocl(c->context, tocl_remove_tree(c->world, giant->tree));
    c->has_giant = visiting;
}

static void enqueue_frame(crowd *c, float time, bool rebuild) {
    const cl_mem *b = c->buffers;
    LAUNCH(c, "bend", (size_t)(c->fish + 1) * FISH_VERTICES, TOCL_ARG(b[VERTICES]), TOCL_ARG(c->fish), TOCL_ARG(time));
    LAUNCH(c, "place", c->instances.count, TOCL_ARG(b[PLACEMENTS]), TOCL_ARG(c->fish), TOCL_ARG(time));

    add_or_remove_giant(c, time);
    const size_t count = c->fish + (c->has_giant ? 1 : 0);
    if (rebuild)
        check_ocl(c->context, tocl_enqueue_build_trees(c->world, c->meshes, count, NULL));
    else
        check_ocl(c->context, tocl_enqueue_refit_trees(c->world, c->meshes, count, NULL));
    check_ocl(c->context, tocl_enqueue_build_instances(c->world, &c->instances, NULL));

    cl_mem bvh = tocl_scene_buffer(c->world); /* asked for each time, as a scene that grows moves to a new buffer */
    LAUNCH(c, "render", (size_t)c->width * c->height, TOCL_ARG(bvh), TOCL_ARG(b[HALL_VERTICES]),
           TOCL_ARG(b[HALL_INDICES]), TOCL_ARG(b[TRIANGLE_MATERIALS]), TOCL_ARG(b[MATERIALS]), TOCL_ARG(b[VERTICES]),
           TOCL_ARG(b[INDICES]), TOCL_ARG(b[PLACEMENTS]), TOCL_ARG(b[PICTURE]), TOCL_ARG(c->optics), TOCL_ARG(c->width),
           TOCL_ARG(c->height), TOCL_ARG(c->samples));
    check_cl(c->context, clFlush(tocl_get_info(c->context)->queue), "start the kernels");
}

/* ---- The run ---- */

/* The first build and the first refit compile their kernels, so two frames come before the profile starts. */
static void animate(crowd *c, unsigned frames, unsigned seconds) {
    enqueue_frame(c, 0, true);
    enqueue_frame(c, 0, false);
    check_cl(c->context, clFinish(tocl_get_info(c->context)->queue), "run the kernels");

    check_ocl(c->context, tocl_start_profile(c->context));
    double host_ms = INFINITY; /* the shortest time, as a driver holds back a host that is many frames ahead */
    for (unsigned frame = 1; frame <= frames; frame++) {
        const double start = seconds_now();
        enqueue_frame(c, (float)seconds * ((float)frame / (float)frames), frame % REBUILD_EVERY == 0);
        host_ms = fmin(host_ms, 1e3 * (seconds_now() - start));
    }
    tocl_profile profile;
    check_ocl(c->context, tocl_stop_profile(c->context, &profile));
    printf("\n%s\nA frame took %.3f ms on the device, and the host can enqueue one in %.3f ms.\n", profile.table,
           profile.span_ms / frames, host_ms);
}

static void save_picture(const crowd *c, const char *path) {
    const size_t count = (size_t)c->width * c->height;
    vec3 *pixels = NEW(vec3, count);
    check_cl(c->context,
             clEnqueueReadBuffer(tocl_get_info(c->context)->queue, c->buffers[PICTURE], CL_TRUE, 0,
                                 count * sizeof(vec3), pixels, 0, NULL, NULL),
             "read the picture");
    save_png(path, pixels, c->width, c->height);
    free(pixels);
    tbvh_stats top;
    check_ocl(c->context, tocl_read_stats(c->world, TOCL_WHOLE_SCENE, &top));
    printf("%s: %u x %u, with %u of the %u instances\n", path, c->width, c->height,
           (unsigned)(top.prims - top.left_out), (unsigned)top.prims);
}

int main(int argc, char **argv) {
    crowd c = ZERO;
    c.fish = 200;
    c.width = 960;
    c.height = 540;
    c.samples = 16;
    unsigned frames = 0, seconds = 6;
    const char *output = "crowd.png";
    tocl_options options = ZERO;
    const flag flags[] = {
        flag_text("--output", "FILE", "the PNG file for the last frame", &output),
        flag_number("--width", "in pixels", &c.width, 1, MAX_SIDE),
        flag_number("--height", "in pixels", &c.height, 1, MAX_SIDE),
        flag_number("--samples", "primary rays for each pixel", &c.samples, 1, MAX_SAMPLES),
        flag_number("--fish", "in the shoal", &c.fish, 1, MAX_FISH),
        flag_number("--seconds", "how long they swim", &seconds, 0, MAX_SECONDS),
        flag_number("--frames", "in that time; 0 is 180 on a GPU, and otherwise 1", &frames, 0, MAX_FRAMES),
        flag_text("--device", "NAME", "a number, gpu, cpu, or a part of a name", &options.device)};
    parse_flags(argc, argv, "Animates a shoal of fish in the built-in hall, entirely in OpenCL.", flags, COUNT(flags),
                NULL);

    options.profiling = true;
    c.context = open_context(&options);
    const tocl_device *device = &tocl_get_info(c.context)->device;
    if (frames == 0) frames = device->type & CL_DEVICE_TYPE_GPU ? GPU_FRAMES : 1;
    printf("%s: %u fish of %d triangles, %u frames\n", device->name, c.fish, FISH_TRIANGLES, frames);
    open_crowd(&c, argv[0]);
    animate(&c, frames, seconds);
    save_picture(&c, output);
    close_crowd(&c);
    return 0;
}
