/* Takes the place of tests/kit/device.c, so that the backends "on the device" trace in the language that
 * SHADER_LANGUAGE names. KERNEL_OPTIONS goes to glslangValidator or NVRTC. FEW_SHADERS=1 leaves a third of the
 * compilations: every program then has instances, a filter and shapes, except that for closest hits in one mesh.
 * One that needs curves, motion, masks, nesting or anything for each input then has all of them. */
#include "tests/kit/device.h"

#include "extras.h"
#include "sources.h"
#include "support/compute/compute.h"
#include "support/compute/source.h"
#include "support/compute/tree.h"
#include "tests/kit/backends.h"
#include "tests/kit/callbacks.h"
#include "tests/kit/check.h"
#include "tests/kit/geometry.h"
#include "tiny_bvh.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* The bytes after the results would hold those of a whole group, if it ran past the end. */
enum { SENTINEL = 0xa5, GUARD = 64 * sizeof(tbvh_surface) };

typedef struct built_program {
    char *text;
    compute_program *program;
    struct built_program *next;
} built_program;

/* The kit knows these two only by their names, which are those of OpenCL's. */
struct tocl_context {
    compute_language language;
    size_t max_buffer_size;
    built_program *programs;
};

struct tocl_scene {
    compute_buffer *buffer;
    tbvh_layout layout;
    bool instanced;
    compute_features features;
};

static compute_language chosen_language(void) {
    const char *name = getenv("SHADER_LANGUAGE");
    for (int i = 0; name && i < COMPUTE_LANGUAGES; i++)
        if (strcmp(name, compute_language_names[i]) == 0) return (compute_language)i;
    check_abort(__FILE__, __LINE__, "SHADER_LANGUAGE=glsl, hlsl, opengl or cuda");
}

struct tocl_context *device_context(void) {
    static struct tocl_context context;
    static bool is_open;
    if (is_open) return &context;
    context.language = chosen_language();
    const compute_device device = compute_open(context.language);
    printf("%s: %s%s\n", compute_language_names[context.language], device.name, device.is_cpu ? " (a CPU)" : "");
    context.max_buffer_size = device.max_buffer_size;
    is_open = true;
    return &context;
}

void device_update(struct tocl_scene *scene, const tbvh_bvh *bvh) {
    const tbvh_stats stats = stats_of(bvh);
    scene->buffer = compute_upload_tree(scene->buffer, bvh);
    scene->layout = stats.layout;
    scene->instanced = stats.kind == TBVH_KIND_INSTANCES;
    scene->features = compute_features_of(bvh);
}

struct tocl_scene *device_upload(const tbvh_bvh *bvh) {
    if (tbvh_device_size(bvh) > device_context()->max_buffer_size) {
        printf("left out: a tree of %zu bytes, which is more than the device can bind\n", tbvh_device_size(bvh));
        return NULL;
    }
    struct tocl_scene *scene = NEW(struct tocl_scene, 1);
    device_update(scene, bvh);
    return scene;
}

void device_free(struct tocl_scene *scene) {
    compute_free_buffer(scene->buffer);
    free(scene);
}

const void *device_storage(const struct tocl_scene *scene) { return scene->buffer; }

static batch_variant variant_for(const struct tocl_scene *scene, query_data data, batch_query query) {
    const compute_features needs = scene->features;
    batch_variant v = {scene->layout, scene->instanced,        data.visible.alphas || data.geom->sphere_count, query,
                       needs,         !is_all_alike(data.each)};
    if (!number_from_environment("FEW_SHADERS", 0)) return v;
    if (v.each || needs.curves || needs.motion || needs.mesh_masks || needs.levels) {
        v.features = ALL_FEATURES;
        v.each = true;
    }
    const bool is_plain_hit = query == BATCH_INTERSECT && !v.instances && !v.callbacks && !v.each;
    if (!is_plain_hit) v.instances = v.callbacks = true;
    return v;
}

/* Compiles each text once. */
static compute_program *program_for(compute_source source) {
    struct tocl_context *context = device_context();
    char *text = compute_source_text(&source);
    built_program *built = context->programs;
    while (built && strcmp(built->text, text) != 0) built = built->next;
    if (built) {
        free(text);
        return built->program;
    }
    built = NEW(built_program, 1);
    built->text = text;
    built->program = compute_compile(text, getenv("KERNEL_OPTIONS"), source.group_size);
    built->next = context->programs;
    context->programs = built;
    return built->program;
}

static compute_buffer *upload_each(query_data data, size_t count) {
    compute_each *each = NEW(compute_each, count);
    for (size_t i = 0; i < count; i++) {
        each[i].time = time_of(data.each, i);
        each[i].mask = data.each.masks ? data.each.masks[i] : data.visible.mask;
        each[i].skip_prim = data.each.skips ? data.each.skips[i].prim : TBVH_NONE;
        each[i].skip_instance = data.each.skips ? data.each.skips[i].instance : TBVH_NONE;
    }
    compute_buffer *buffer = compute_new_buffer(each, count * sizeof *each);
    free(each);
    return buffer;
}

static compute_buffer *upload_extras(query_data data, size_t count) {
    REQUIRE(EXTRAS_ALPHA_COUNT == ALPHA_COUNT && EXTRAS_SPHERE_COUNT == MAX_SPHERES);
    const size_t floats = EXTRAS_ORIGINS + 3 * count;
    float *extras = NEW(float, floats);
    memcpy(extras + EXTRAS_SPHERES, data.geom->spheres, sizeof data.geom->spheres);
    if (data.visible.alphas) {
        extras[EXTRAS_HAS_FILTER] = 1;
        memcpy(extras + EXTRAS_ALPHAS, data.visible.alphas, ALPHA_COUNT * sizeof(float));
        memcpy(extras + EXTRAS_ORIGINS, data.origins, 3 * count * sizeof(float));
    }
    compute_buffer *buffer = compute_new_buffer(extras, floats * sizeof(float));
    free(extras);
    return buffer;
}

/* The sizes are those of one input and one result. Also checks that nothing is written after the results. */
static void run(compute_launch launch, const void *inputs, size_t input_size, void *results, size_t result_size) {
    const size_t size = launch.count * result_size;
    unsigned char *written = (unsigned char *)memset(NEW(unsigned char, size + GUARD), SENTINEL, size + GUARD);
    launch.buffers[COMPUTE_INPUTS] = compute_new_buffer(inputs, launch.count * input_size);
    launch.buffers[COMPUTE_RESULTS] = compute_new_buffer(written, size + GUARD);
    double seconds = 0;
    compute_run(&launch, 1, &seconds);
    compute_read(launch.buffers[COMPUTE_RESULTS], written, size + GUARD);
    for (size_t i = 0; i < GUARD; i++) CHECK(written[size + i] == SENTINEL);
    if (size) memcpy(results, written, size);
    compute_free_buffer(launch.buffers[COMPUTE_INPUTS]);
    compute_free_buffer(launch.buffers[COMPUTE_RESULTS]);
    free(written);
}

static void run_batch(const struct tocl_scene *scene, query_data data, batch_query query, const void *inputs,
                      size_t count, void *results) {
    static const size_t input_sizes[BATCH_QUERIES] = {sizeof(tbvh_ray), sizeof(tbvh_ray), sizeof(tbvh_sphere)};
    static const size_t result_sizes[BATCH_QUERIES] = {sizeof(tbvh_hit), sizeof(uint32_t), sizeof(tbvh_point)};
    const batch_variant variant = variant_for(scene, data, query);
    compute_buffer *extras = variant.callbacks ? upload_extras(data, count) : NULL;
    compute_buffer *each = variant.each ? upload_each(data, count) : NULL;
    const compute_launch launch = {program_for(batch_source(device_context()->language, variant)),
                                   {scene->buffer, NULL, NULL, extras, each},
                                   (uint32_t)count,
                                   data.visible.mask,
                                   (uint32_t)data.visible.cull};
    run(launch, inputs, input_sizes[query], results, result_sizes[query]);
    compute_free_buffer(extras);
    compute_free_buffer(each);
}

void device_trace(struct tocl_scene *scene, query_data data, const tbvh_ray *rays, size_t count, tbvh_hit *hits,
                  uint8_t *occluded) {
    run_batch(scene, data, BATCH_INTERSECT, rays, count, hits);
    if (!occluded) return;
    uint32_t *words = NEW(uint32_t, count);
    run_batch(scene, data, BATCH_OCCLUDED, rays, count, words);
    for (size_t i = 0; i < count; i++) occluded[i] = (uint8_t)words[i];
    free(words);
}

void device_find_points(struct tocl_scene *scene, query_data data, const tbvh_sphere *spheres, size_t count,
                        tbvh_point *points) {
    run_batch(scene, data, BATCH_CLOSEST_POINT, spheres, count, points);
}

void device_get_surfaces(struct tocl_scene *scene, query_data data, const tbvh_hit *hits, size_t count,
                         tbvh_surface *surfaces) {
    batch_variant variant = variant_for(scene, data, BATCH_OCCLUDED);
    variant.each = true;
    compute_buffer *each = upload_each(data, count);
    const compute_launch launch = {program_for(surface_source(device_context()->language, variant)),
                                   {scene->buffer, NULL, NULL, NULL, each},
                                   (uint32_t)count,
                                   0,
                                   0};
    run(launch, hits, sizeof *hits, surfaces, sizeof *surfaces);
    compute_free_buffer(each);
}

void device_safe_origins(safe_origin_call *calls, size_t count) {
    const compute_launch launch = {
        program_for(safe_origin_source(device_context()->language)), {NULL}, (uint32_t)count, 0, 0};
    float *origins = NEW(float, 3 * count);
    run(launch, calls, sizeof *calls, origins, sizeof calls->origin);
    for (size_t i = 0; i < count; i++) memcpy(calls[i].origin, origins + 3 * i, sizeof calls->origin);
    free(origins);
}
