/* A wavefront path tracer in OpenCL (Laine, Karras and Aila, 2013), with its kernels in wavefront.cl. A wave is many
 * samples of each pixel of a tile. Its queues and their lengths stay on the device, so the host only enqueues.
 *
 * Several devices can share the frame. Each has a thread on the host, which takes a tile whenever the device is free.
 */
#include "cli.h"
#include "opencl.h"
#include "render_setup.h"
#include "support/camera.h"
#include "support/flags.h"
#include "support/macros.h"
#include "support/scene.h"
#include "support/system.h"
#include "support/vec3.h"
#include "tiles.h"
#include "tiny_bvh.h"
#include "tiny_ocl.h"
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

enum { SORT_BY_DEFAULT = 0 };
enum { LARGEST_GROUP = 128, SORT_CHUNK = 2048 };
enum { DEFAULT_WAVE_PATHS = 1 << 24, MAX_WAVE_PATHS = 1 << 28 };

/* More samples than this take several waves. It depends on no device, so all add up a pixel's samples in one order. */
enum { MAX_WAVE_SAMPLES = 1024 };

/* A smaller wave would leave much of a device idle. */
enum { LEAST_PATHS_PER_COMPUTE_UNIT = 2048 };

/* A path takes a queued_ray in each of three queues, a hit, an index in the sorted order, and a sum on the film. */
enum { QUEUED_RAY_BYTES = 48 };
#define PATH_BYTES (3 * (size_t)QUEUED_RAY_BYTES + sizeof(tbvh_hit) + sizeof(cl_uint) + sizeof(cl_float3))

/* PATHS and PATHS + 1 take turns as this bounce's queue and the next one's. */
enum { VERTICES, INDICES, TRIANGLE_MATERIALS, MATERIALS, PATHS, HITS = PATHS + 2, ORDER, SHADOWS, LENGTHS, FILM, SUMS };

/* What one device needs. */
typedef struct renderer {
    const render_setup *setup;
    lens optics;
    unsigned sort, group;              /* `group` work-items sort or shade together */
    cl_uint wave_pixels, wave_samples; /* a wave holds at most so many pixels, and so many samples of each */
    tocl_context *context;
    cl_command_queue queue;
    tocl_scene *tree;
    tocl_program *program;
    cl_mem buffers[SUMS + 1];
} renderer;

typedef struct frame {
    renderer renderers[MAX_DEVICES];
    size_t device_count;
    tile_dealer dealer;
    vec3 *sums;
} frame;

static const tocl_device *device_of(const renderer *r) { return &tocl_get_info(r->context)->device; }

/* ---- Setting up ---- */

/* The tree is built once, and converted for a device that prefers another layout than the first one does. */
static void upload_tree(frame *f, render_setup *setup) {
    const tbvh_mesh mesh = scene_mesh(&setup->world);
    const tbvh_layout built_layout = tocl_best_layout(f->renderers[0].context, TOCL_QUERY_INTERSECT, NULL);
    tbvh_options options = ZERO;
    options.layout = built_layout;
    options.quality = TBVH_QUALITY_HIGH;
    tbvh_bvh *bvh = NULL;
    check_bvh(tbvh_build(&mesh, &options, &bvh));
    for (renderer *r = f->renderers; r < f->renderers + f->device_count; r++) {
        tbvh_bvh *converted = NULL;
        options.layout = tocl_best_layout(r->context, TOCL_QUERY_INTERSECT, NULL);
        if (options.layout != built_layout) check_bvh(tbvh_convert(bvh, &options, &converted));
        check_ocl(r->context, tocl_upload(r->context, converted ? converted : bvh, &r->tree));
        tbvh_free(converted);
        r->optics = setup_lens(setup, bvh);
    }
    tbvh_free(bvh);
}

static void build_program(renderer *r, const char *executable) {
    char defines[128];
    snprintf(defines, sizeof defines, "-DGROUP=%u -DSORT_CHUNK=%d -DSORTED=%u -DBOUNCES=%u", r->group, SORT_CHUNK,
             r->sort, r->setup->bounces);
    r->program = build_kernels(r->context, executable, "wavefront.cl", defines, r->tree);
}

/* As many pixels as fit: the larger the launches, the less the gaps between them count. Renderers on the same device
 * divide its memory. */
static cl_uint choose_wave_pixels(const frame *f, const renderer *r, unsigned most_paths) {
    const tocl_device *device = device_of(r);
    const cl_uint pixels = r->setup->width * r->setup->height;
    unsigned sharers = 1;
    for (const renderer *other = f->renderers; other < f->renderers + f->device_count; other++)
        if (other != r && device_of(other)->id == device->id) sharers++;
    uint64_t room = device->memory / 2 / sharers / PATH_BYTES;
    if (room > device->max_allocation / QUEUED_RAY_BYTES) room = device->max_allocation / QUEUED_RAY_BYTES;
    const cl_uint wanted = most_paths > pixels ? most_paths : pixels;
    const cl_uint wave_pixels = (cl_uint)(room < wanted ? room : wanted) / r->wave_samples;
    if (wave_pixels > pixels) return pixels;
    return wave_pixels > 0 ? wave_pixels : 1;
}

static void open_devices(frame *f, const render_setup *setup, const tocl_options *options, unsigned sort) {
    tocl_context *contexts[MAX_DEVICES];
    f->device_count = open_contexts(options, contexts);
    for (size_t i = 0; i < f->device_count; i++) {
        renderer *r = &f->renderers[i];
        r->setup = setup;
        r->context = contexts[i];
        r->queue = tocl_get_info(r->context)->queue;
        r->sort = sort;
        for (r->group = LARGEST_GROUP; r->group > device_of(r)->max_group_size;) r->group /= 2;
        r->wave_samples = setup->samples;
        if (r->wave_samples > MAX_WAVE_SAMPLES) r->wave_samples = MAX_WAVE_SAMPLES;
    }
}

static void create_buffers(renderer *r) {
    const scene *world = &r->setup->world;
    const size_t capacity = (size_t)r->wave_pixels * r->wave_samples;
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
    b[SUMS] = new_buffer(r->context, r->wave_pixels, sizeof(vec3), NULL);
}

static void close_device(const renderer *r) {
    for (size_t i = 0; i < COUNT(r->buffers); i++) clReleaseMemObject(r->buffers[i]);
    tocl_free_program(r->program);
    tocl_free_scene(r->tree);
    tocl_close(r->context);
}

/* ---- Rendering ---- */

static void enqueue_bounce(const renderer *r, size_t wave_paths, cl_uint bounce) {
    const size_t chunks = (wave_paths + SORT_CHUNK - 1) / SORT_CHUNK;
    const cl_mem *b = r->buffers;
    cl_mem bvh = tocl_scene_buffer(r->tree), paths = b[PATHS + bounce % 2], next_paths = b[PATHS + 1 - bounce % 2];
    LAUNCH(r, "trace", wave_paths, TOCL_ARG(bvh), TOCL_ARG(paths), TOCL_ARG(b[HITS]), TOCL_ARG(b[LENGTHS]),
           TOCL_ARG(bounce));
    if (r->sort)
        LAUNCH(r, "sort", chunks * r->group, TOCL_ARG(b[HITS]), TOCL_ARG(b[ORDER]), TOCL_ARG(b[TRIANGLE_MATERIALS]),
               TOCL_ARG(b[MATERIALS]), TOCL_ARG(b[LENGTHS]), TOCL_ARG(bounce));
    LAUNCH(r, "shade", wave_paths, TOCL_ARG(paths), TOCL_ARG(b[HITS]), TOCL_ARG(b[ORDER]), TOCL_ARG(next_paths),
           TOCL_ARG(b[SHADOWS]), TOCL_ARG(b[FILM]), TOCL_ARG(b[VERTICES]), TOCL_ARG(b[INDICES]),
           TOCL_ARG(b[TRIANGLE_MATERIALS]), TOCL_ARG(b[MATERIALS]), TOCL_ARG(r->setup->light), TOCL_ARG(b[LENGTHS]),
           TOCL_ARG(bounce));
    if (bounce < r->setup->bounces)
        LAUNCH(r, "shadow", wave_paths, TOCL_ARG(bvh), TOCL_ARG(b[SHADOWS]), TOCL_ARG(b[FILM]), TOCL_ARG(b[LENGTHS]),
               TOCL_ARG(bounce));
}

static void enqueue_wave(const renderer *r, tile part, cl_uint first_sample, cl_uint samples) {
    const size_t wave_paths = (size_t)part.count * (samples > 0 ? samples : r->wave_samples); /* 0 is for warm_up */
    LAUNCH(r, "generate", wave_paths, TOCL_ARG(r->buffers[PATHS]), TOCL_ARG(r->buffers[FILM]),
           TOCL_ARG(r->buffers[LENGTHS]), TOCL_ARG(r->optics), TOCL_ARG(r->setup->width), TOCL_ARG(part.first),
           TOCL_ARG(part.count), TOCL_ARG(r->wave_samples), TOCL_ARG(first_sample), TOCL_ARG(samples));
    for (cl_uint bounce = 0; bounce <= r->setup->bounces; bounce++) enqueue_bounce(r, wave_paths, bounce);
    check_cl(r->context, clFlush(r->queue), "start the kernels");
}

static void enqueue_resolve(const renderer *r, tile part) {
    LAUNCH(r, "resolve", part.count, TOCL_ARG(r->buffers[FILM]), TOCL_ARG(r->buffers[SUMS]), TOCL_ARG(part.count),
           TOCL_ARG(r->wave_samples));
}

/* Drivers put off allocating and compiling until the first use, and PoCL compiles small and large launches apart. A
 * wave without paths gets that out of the timing. */
static void warm_up(const renderer *r, cl_uint pixels) {
    const tile part = {0, pixels};
    enqueue_wave(r, part, 0, 0);
    enqueue_resolve(r, part);
    check_cl(r->context, clFinish(r->queue), "run the kernels");
}

static void render_tile(const renderer *r, tile part, vec3 *sums) {
    const unsigned total = r->setup->samples;
    for (cl_uint done = 0; done < total; done += r->wave_samples)
        enqueue_wave(r, part, done, total - done < r->wave_samples ? total - done : r->wave_samples);
    enqueue_resolve(r, part);
    cl_event read = NULL;
    check_cl(r->context,
             clEnqueueReadBuffer(r->queue, r->buffers[SUMS], CL_TRUE, 0, part.count * sizeof(vec3), sums + part.first,
                                 0, NULL, &read),
             "render a tile");
    check_ocl(r->context, tocl_profile_event(r->context, "read", read));
    clReleaseEvent(read);
}

static void drive_devices(void *job, size_t begin, size_t end, unsigned thread) {
    frame *f = (frame *)job;
    (void)thread;
    for (size_t i = begin; i < end; i++)
        for (tile part = first_tile(&f->dealer, i); part.count > 0; part = next_tile(&f->dealer, i))
            render_tile(&f->renderers[i], part, f->sums);
}

/* Readies each device, and the dealer that gives them tiles of up to a wave's pixels. */
static void prepare(frame *f, render_setup *setup, unsigned most_paths, const char *executable) {
    const unsigned pixels = setup->width * setup->height;
    tile_limits limits[MAX_DEVICES];
    upload_tree(f, setup);
    for (size_t i = 0; i < f->device_count; i++) {
        renderer *r = &f->renderers[i];
        const tocl_device *device = device_of(r);
        r->wave_pixels = choose_wave_pixels(f, r, most_paths);
        printf("%s%s: waves of %u paths, %s\n", device->name, device->type & CL_DEVICE_TYPE_CPU ? " (a CPU)" : "",
               r->wave_pixels * r->wave_samples, r->sort ? "sorted by material" : "unsorted");
        build_program(r, executable);
        create_buffers(r);
        warm_up(r, r->wave_pixels);
        if (f->device_count > 1 || r->wave_pixels < pixels) warm_up(r, 1);
        limits[i].least = 1 + device->compute_units * LEAST_PATHS_PER_COMPUTE_UNIT / r->wave_samples;
        limits[i].most = r->wave_pixels;
    }
    dealer_open(&f->dealer, pixels, limits, f->device_count);
    f->sums = NEW(vec3, pixels);
}

static void report(const frame *f, size_t index, bool stats) {
    const renderer *r = &f->renderers[index];
    if (stats) putchar('\n');
    if (f->device_count > 1) print_share(&f->dealer, index, device_of(r)->name);
    if (!stats) return;
    tocl_profile profile;
    check_ocl(r->context, tocl_stop_profile(r->context, &profile));
    printf("%s%s", f->device_count > 1 ? "\n" : "", profile.table);
}

int main(int argc, char **argv) {
    tocl_options options = ZERO;
    unsigned sort = SORT_BY_DEFAULT, most_paths = DEFAULT_WAVE_PATHS;
    bool stats = false;
    const flag flags[] = {
        flag_text("--device", "NAMES", "a number, gpu, cpu, or a part of a name; several with commas, or all",
                  &options.device),
        flag_number("--sort", "1 sorts hits by material before shading", &sort, 0, 1),
        flag_number("--paths", "the most in a wave, or the number of pixels if that is more", &most_paths, 1,
                    MAX_WAVE_PATHS),
        flag_switch("--stats", "print the time of each kernel, and how long the device was idle", &stats)};
    render_setup setup;
    setup_open(argc, argv, "Path traces a scene file, or the built-in hall, in OpenCL.", flags, COUNT(flags), &setup);

    frame *f = NEW(frame, 1);
    options.profiling = stats;
    open_devices(f, &setup, &options, sort);
    prepare(f, &setup, most_paths, argv[0]);

    for (size_t i = 0; stats && i < f->device_count; i++)
        check_ocl(f->renderers[i].context, tocl_start_profile(f->renderers[i].context));
    const double start = seconds_now();
    parallel_for((unsigned)f->device_count, f->device_count, 1, drive_devices, f);
    setup_save(&setup, f->sums, seconds_now() - start);
    for (size_t i = 0; i < f->device_count; i++) report(f, i, stats);

    for (size_t i = 0; i < f->device_count; i++) close_device(&f->renderers[i]);
    dealer_close(&f->dealer);
    free(f->sums);
    free(f);
    scene_free(&setup.world);
    return 0;
}
