#include "device.h"

#include "callbacks.h"
#include "check.h"
#include "files.h"
#include "opencl.h"
#include "tiny_bvh.h"
#include "tiny_ocl.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

tocl_context *device_context(void) {
    static tocl_context *context;
    if (context) return context;
    tocl_options options;
    memset(&options, 0, sizeof options);
    options.tuning_file = "";
    const tocl_status status = tocl_open(&options, &context);
    const tocl_device *device = context ? &tocl_get_info(context)->device : NULL;
    printf("OpenCL: %s%s\n", device ? device->name : tocl_status_text(status),
           device && (device->type & CL_DEVICE_TYPE_CPU) ? " (a CPU)" : "");
    REQUIRE(status == TOCL_OK);
    return context;
}

bool device_check(tocl_status status, const char *file, int line) {
    if (status != TOCL_OK)
        check_fail(file, line, "%s\n%s", tocl_status_text(status), tocl_last_error(device_context()));
    return status == TOCL_OK;
}

cl_mem device_buffer(const void *data, size_t size) {
    if (!data || !size) return NULL;
    cl_mem buffer = clCreateBuffer(tocl_get_info(device_context())->context, CL_MEM_READ_WRITE | CL_MEM_COPY_HOST_PTR,
                                   size, (void *)data, NULL);
    REQUIRE(buffer);
    return buffer;
}

void device_collect(cl_mem buffer, void *data, size_t size) {
    cl_command_queue queue = tocl_get_info(device_context())->queue;
    REQUIRE(clEnqueueReadBuffer(queue, buffer, CL_TRUE, 0, size, data, 0, NULL, NULL) == CL_SUCCESS);
    clReleaseMemObject(buffer);
}

tocl_source plain_source(void) {
    tocl_source source;
    memset(&source, 0, sizeof source);
    source.options = getenv("KERNEL_OPTIONS");
    return source;
}

tocl_program *device_program(const char *path, tocl_source source) {
    bytes text = read_file(path);
    if (source.filter) {
        bytes shared = read_file("tests/kit/callbacks.h");
        bytes_append(&shared, text);
        free(text.data);
        text = shared;
    }
    source.text = (const char *)text.data;
    source.name = path;
    tocl_program *program;
    REQUIRE(CHECK_TOCL(tocl_build(device_context(), &source, &program)));
    free(text.data);
    return program;
}

tocl_scene *device_upload(const tbvh_bvh *bvh) {
    tocl_scene *scene;
    REQUIRE(CHECK_TOCL(tocl_upload(device_context(), bvh, &scene)));
    return scene;
}

void device_update(tocl_scene *scene, const tbvh_bvh *bvh) { CHECK_TOCL(tocl_update(scene, bvh)); }
void device_free(tocl_scene *scene) { tocl_free_scene(scene); }
const void *device_storage(const tocl_scene *scene) { return tocl_scene_buffer(scene); }

/* One program serves filters and shapes, because each costs a compilation for every layout and kind of query. */
static tocl_program *callbacks(void) {
    static tocl_program *program;
    tocl_source source = plain_source();
    source.filter = source.shapes = source.shape_points = true;
    if (!program) program = device_program("tests/kit/callbacks.cl", source);
    return program;
}

/* The batch kernels as compiled with KERNEL_OPTIONS, or NULL for the library's own. */
static tocl_program *with_other_options(void) {
    static tocl_program *program;
    tocl_source source = plain_source();
    source.text = "";
    if (source.options && !program) REQUIRE(CHECK_TOCL(tocl_build(device_context(), &source, &program)));
    return program;
}

static tocl_query begin_query(query_data data, size_t count) {
    tocl_query query;
    memset(&query, 0, sizeof query);
    query.mask = data.visible.mask;
    query.cull = data.visible.cull;
    query.time = data.each.time;
    query.times = data.each.times;
    query.masks = data.each.masks;
    query.skips = data.each.skips;
    query.program = with_other_options();
    if (!data.visible.alphas && !data.geom->sphere_count) return query;
    query.program = callbacks();
    query.buffers[0] = device_buffer(data.visible.alphas, ALPHA_COUNT * sizeof(float));
    query.buffers[1] = device_buffer(data.origins, count * 3 * sizeof(float));
    query.buffers[2] = device_buffer(data.geom->spheres, data.geom->sphere_count * sizeof(tbvh_sphere));
    return query;
}

static void end_query(const tocl_query *query) {
    for (size_t i = 0; i < COUNT(query->buffers); i++)
        if (query->buffers[i]) clReleaseMemObject(query->buffers[i]);
}

static const tocl_query *unless_default(const tocl_query *query, per_input each) {
    return query->mask || query->cull || query->program || !is_all_alike(each) ? query : NULL;
}

void device_trace(tocl_scene *scene, query_data data, const tbvh_ray *rays, size_t count, tbvh_hit *hits,
                  uint8_t *occluded) {
    const tocl_query query = begin_query(data, count);
    REQUIRE(CHECK_TOCL(tocl_intersect(scene, rays, count, hits, unless_default(&query, data.each))));
    if (occluded) REQUIRE(CHECK_TOCL(tocl_occluded(scene, rays, count, occluded, unless_default(&query, data.each))));
    end_query(&query);
}

void device_count_hits(tocl_scene *scene, query_data data, const tbvh_ray *rays, size_t count, uint32_t *counts) {
    const tocl_query query = begin_query(data, count);
    REQUIRE(CHECK_TOCL(tocl_count_hits(scene, rays, count, counts, unless_default(&query, data.each))));
    end_query(&query);
}

void device_find_points(tocl_scene *scene, query_data data, const tbvh_sphere *spheres, size_t count,
                        tbvh_point *points) {
    const tocl_query query = begin_query(data, count);
    REQUIRE(CHECK_TOCL(tocl_closest_point(scene, spheres, count, points, unless_default(&query, data.each))));
    end_query(&query);
}

void device_wind(tocl_scene *scene, query_data data, float accuracy, const float *points, const tbvh_sphere *spheres,
                 size_t count, float *windings, tbvh_point *nearest) {
    tocl_query query = begin_query(data, count);
    query.winding_accuracy = accuracy;
    REQUIRE(CHECK_TOCL(tocl_winding_number(scene, points, count, windings, &query)));
    REQUIRE(CHECK_TOCL(tocl_signed_distance(scene, spheres, count, nearest, &query)));
    end_query(&query);
}

void device_get_surfaces(tocl_scene *scene, query_data data, const tbvh_hit *hits, size_t count,
                         tbvh_surface *surfaces) {
    const tocl_query query = begin_query(data, count);
    REQUIRE(CHECK_TOCL(tocl_get_surface(scene, hits, count, surfaces, unless_default(&query, data.each))));
    end_query(&query);
}

void device_safe_origins(safe_origin_call *calls, size_t count) {
    static tocl_program *program;
    if (!program) program = device_program("tests/kit/safe_origin.cl", plain_source());
    cl_mem buffer = device_buffer(calls, count * sizeof *calls);
    const cl_uint limit = (cl_uint)count;
    const tocl_arg args[] = {{sizeof(cl_mem), &buffer}, TOCL_ARG(limit)};
    CHECK_TOCL(tocl_launch(program, "find_safe_origins", count, 0, args, COUNT(args), NULL));
    device_collect(buffer, calls, count * sizeof *calls);
}
