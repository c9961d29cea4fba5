/* A wavefront path tracer in OpenCL (Laine, Karras and Aila, 2013), with its kernels in wavefront.cl. A wave is a few
 * samples of every pixel. Its queues and their lengths stay on the device, so the host only enqueues. */
#include "cli.h"
#include "opencl.h"
#include "render_setup.h"
#include "support/camera.h"
#include "support/flags.h"
#include "support/macros.h"
#include "support/scene.h"
#include "support/system.h"
#include "support/vec3.h"
#include "tiny_bvh.h"
#include "tiny_ocl.h"
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { SORT_BY_DEFAULT = 0 };
enum { LARGEST_GROUP = 128, SORT_CHUNK = 2048 };
enum { DEFAULT_WAVE_PATHS = 1 << 24, MAX_WAVE_PATHS = 1 << 28 };

/* A path takes a queued_ray in each of three queues, a hit, an index in the sorted order, and a sum on the film. */
enum { QUEUED_RAY_BYTES = 48 };
#define PATH_BYTES (3 * (size_t)QUEUED_RAY_BYTES + sizeof(tbvh_hit) + sizeof(cl_uint) + sizeof(cl_float3))

/* PATHS and PATHS + 1 take turns as this bounce's queue and the next one's. */
enum { VERTICES, INDICES, TRIANGLE_MATERIALS, MATERIALS, PATHS, HITS = PATHS + 2, ORDER, SHADOWS, LENGTHS, FILM, SUMS };

typedef struct renderer {
    const render_setup *setup;
    lens optics;
    unsigned sort, group;         /* `group` work-items sort or shade together */
    cl_uint pixels, wave_samples; /* a wave holds this many samples of each pixel */
    tocl_context *context;
    cl_command_queue queue;
    tocl_scene *tree;
    tocl_program *program;
    cl_mem buffers[SUMS + 1];
} renderer;

/* ---- Setting up ---- */

static void upload_tree(renderer *r, render_setup *setup) {
    const tbvh_mesh mesh = scene_mesh(&setup->world);
    tbvh_options options = ZERO;
    options.layout = tocl_best_layout(r->context, TOCL_QUERY_INTERSECT, NULL);
    options.quality = TBVH_QUALITY_HIGH;
    tbvh_bvh *bvh = NULL;
    check_bvh(tbvh_build(&mesh, &options, &bvh));
    check_ocl(r->context, tocl_upload(r->context, bvh, &r->tree));
    r->optics = setup_lens(setup, bvh);
    tbvh_free(bvh);
}

static void build_program(renderer *r, const char *executable) {
    char defines[128];
    snprintf(defines, sizeof defines, "-DGROUP=%u -DSORT_CHUNK=%d -DSORTED=%u -DBOUNCES=%u", r->group, SORT_CHUNK,
             r->sort, r->setup->bounces);
    r->program = build_kernels(r->context, executable, "wavefront.cl", defines, r->tree);
}

/* As many samples as fit: the larger the launches, the less the gaps between them count. */
static cl_uint choose_wave_samples(const renderer *r, unsigned most_paths) {
    const tocl_device *device = &tocl_get_info(r->context)->device;
    uint64_t room = device->memory / 2 / PATH_BYTES;
    if (room > device->max_allocation / QUEUED_RAY_BYTES) room = device->max_allocation / QUEUED_RAY_BYTES;
    if (room < r->pixels) die("%s has room for %.0f pixels: ask for a smaller picture", device->name, (double)room);
    const cl_uint wave_samples = (cl_uint)(room < most_paths ? room : most_paths) / r->pixels;
    if (wave_samples > r->setup->samples) return r->setup->samples;
    return wave_samples > 0 ? wave_samples : 1;
}

static void create_buffers(renderer *r) {
    const scene *world = &r->setup->world;
    const size_t capacity = (size_t)r->pixels * r->wave_samples;
    cl_mem *b = r->buffers;
    b[VERTICES] = new_buffer(r->context, world->vertex_count, sizeof(vec3), world->vertices);
    b[INDICES] = new_buffer(r->context, world->triangle_count, 3 * sizeof(uint32_t), world->indices);
    b[TRIANGLE_MATERIALS] = new_buffer(r->context, world->triangle_count, 1, world->triangle_materials);
    b[MATERIALS] = new_buffer(r->context, world->material_count, sizeof(material), r->setup->materials);
    b[PATHS] = new_buffer(r->context, capacity, QUEUED_RAY_BYTES, NULL);
    b[PATHS + 1] = new_buffer(r->context, capacity, QUEUED_RAY_BYTES, NULL);
    b[HITS] = new_buffer(r->context, capacity, sizeof(tbvh_hit), NULL);
    b[ORDER] = new_buffer(r->context, capacity, sizeof(cl_uint), NULL);
    b[SHADOWS] = new_buffer(r->context, capacity, QUEUED_RAY_BYTES, NULL);
    b[LENGTHS] = new_buffer(r->context, r->setup->bounces + 1, 2 * sizeof(cl_uint), NULL);
    b[FILM] = new_buffer(r->context, capacity, sizeof(cl_float3), NULL);
    b[SUMS] = new_buffer(r->context, r->pixels, sizeof(vec3), NULL);
    const cl_float black = 0;
    check_cl(
        clEnqueueFillBuffer(r->queue, b[FILM], &black, sizeof black, 0, capacity * sizeof(cl_float3), 0, NULL, NULL),
        "clear the film");
}

/* ---- Rendering ---- */

static void enqueue_bounce(const renderer *r, cl_uint bounce) {
    const size_t capacity = (size_t)r->pixels * r->wave_samples, chunks = (capacity + SORT_CHUNK - 1) / SORT_CHUNK;
    const cl_mem *b = r->buffers;
    cl_mem bvh = tocl_scene_buffer(r->tree), paths = b[PATHS + bounce % 2], next_paths = b[PATHS + 1 - bounce % 2];
    LAUNCH(r, "trace", capacity, TOCL_ARG(bvh), TOCL_ARG(paths), TOCL_ARG(b[HITS]), TOCL_ARG(b[LENGTHS]),
           TOCL_ARG(bounce));
    if (r->sort)
        LAUNCH(r, "sort", chunks * r->group, TOCL_ARG(b[HITS]), TOCL_ARG(b[ORDER]), TOCL_ARG(b[TRIANGLE_MATERIALS]),
               TOCL_ARG(b[MATERIALS]), TOCL_ARG(b[LENGTHS]), TOCL_ARG(bounce));
    LAUNCH(r, "shade", capacity, TOCL_ARG(paths), TOCL_ARG(b[HITS]), TOCL_ARG(b[ORDER]), TOCL_ARG(next_paths),
           TOCL_ARG(b[SHADOWS]), TOCL_ARG(b[FILM]), TOCL_ARG(b[VERTICES]), TOCL_ARG(b[INDICES]),
           TOCL_ARG(b[TRIANGLE_MATERIALS]), TOCL_ARG(b[MATERIALS]), TOCL_ARG(r->setup->light), TOCL_ARG(b[LENGTHS]),
           TOCL_ARG(bounce));
    if (bounce < r->setup->bounces)
        LAUNCH(r, "shadow", capacity, TOCL_ARG(bvh), TOCL_ARG(b[SHADOWS]), TOCL_ARG(b[FILM]), TOCL_ARG(b[LENGTHS]),
               TOCL_ARG(bounce));
}

static void enqueue_wave(const renderer *r, cl_uint first_sample, cl_uint samples) {
    LAUNCH(r, "generate", (size_t)r->pixels * r->wave_samples, TOCL_ARG(r->buffers[PATHS]),
           TOCL_ARG(r->buffers[LENGTHS]), TOCL_ARG(r->optics), TOCL_ARG(r->setup->width), TOCL_ARG(r->setup->height),
           TOCL_ARG(r->wave_samples), TOCL_ARG(first_sample), TOCL_ARG(samples));
    for (cl_uint bounce = 0; bounce <= r->setup->bounces; bounce++) enqueue_bounce(r, bounce);
    check_cl(clFlush(r->queue), "start the kernels");
}

static void enqueue_resolve(const renderer *r) {
    LAUNCH(r, "resolve", r->pixels, TOCL_ARG(r->buffers[FILM]), TOCL_ARG(r->buffers[SUMS]), TOCL_ARG(r->pixels),
           TOCL_ARG(r->wave_samples));
}

/* Drivers put off allocating and compiling until the first use. A wave without paths gets that out of the timing. */
static void warm_up(const renderer *r) {
    enqueue_wave(r, 0, 0);
    enqueue_resolve(r);
    check_cl(clFinish(r->queue), "run the kernels");
}

static void render(const renderer *r, vec3 *sums) {
    const unsigned total = r->setup->samples;
    for (cl_uint done = 0; done < total; done += r->wave_samples) {
        /* The host waits only to show progress. It waits for the previous wave, so the device never runs out of work.
         */
        cl_event earlier = NULL;
        if (stderr_is_terminal()) check_cl(clEnqueueMarkerWithWaitList(r->queue, 0, NULL, &earlier), "mark a wave");
        enqueue_wave(r, done, total - done < r->wave_samples ? total - done : r->wave_samples);
        if (!earlier) continue;
        check_cl(clWaitForEvents(1, &earlier), "run the kernels");
        clReleaseEvent(earlier);
        show_progress(done, total);
    }
    enqueue_resolve(r);
    check_cl(clEnqueueReadBuffer(r->queue, r->buffers[SUMS], CL_TRUE, 0, r->pixels * sizeof(vec3), sums, 0, NULL, NULL),
             "read the picture");
    show_progress(total, total);
}

int main(int argc, char **argv) {
    tocl_options options = ZERO;
    unsigned sort = SORT_BY_DEFAULT, most_paths = DEFAULT_WAVE_PATHS;
    bool stats = false;
    const flag flags[] = {
        flag_text("--device", "NAME", "a number, gpu, cpu, or a part of a name", &options.device),
        flag_number("--sort", "1 sorts hits by material before shading", &sort, 0, 1),
        flag_number("--paths", "the most in a wave, which holds at least one for each pixel", &most_paths, 1,
                    MAX_WAVE_PATHS),
        flag_switch("--stats", "print the time of each kernel, and how long the device was idle", &stats)};
    render_setup setup;
    setup_open(argc, argv, "Path traces a scene file, or the built-in hall, in OpenCL.", flags, COUNT(flags), &setup);

    renderer r = ZERO;
    options.profiling = stats;
    r.context = open_context(&options);
    const tocl_info *info = tocl_get_info(r.context);
    r.setup = &setup;
    r.sort = sort;
    for (r.group = LARGEST_GROUP; r.group > info->device.max_group_size;) r.group /= 2;
    r.queue = info->queue;
    r.pixels = setup.width * setup.height;
    r.wave_samples = choose_wave_samples(&r, most_paths);
    printf("%s%s: waves of %u paths, %s\n", info->device.name, info->device.type & CL_DEVICE_TYPE_CPU ? " (a CPU)" : "",
           r.pixels * r.wave_samples, sort ? "sorted by material" : "unsorted");
    upload_tree(&r, &setup);
    build_program(&r, argv[0]);
    create_buffers(&r);
    warm_up(&r);

    vec3 *sums = NEW(vec3, r.pixels);
    if (stats) check_ocl(r.context, tocl_start_profile(r.context));
    const double start = seconds_now();
    render(&r, sums);
    setup_save(&setup, sums, seconds_now() - start);
    if (stats) {
        tocl_profile profile;
        check_ocl(r.context, tocl_stop_profile(r.context, &profile));
        printf("\n%s", profile.table);
    }

    free(sums);
    for (size_t i = 0; i < COUNT(r.buffers); i++) clReleaseMemObject(r.buffers[i]);
    tocl_free_program(r.program);
    tocl_free_scene(r.tree);
    tocl_close(r.context);
    scene_free(&setup.world);
    return 0;
}
