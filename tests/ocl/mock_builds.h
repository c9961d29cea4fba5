/* Calls that build on the mock driver. Its build kernels do nothing, so one buffer of zeros serves as any input. */
#ifndef OCL_MOCK_BUILDS_H
#define OCL_MOCK_BUILDS_H

#include "fixture.h"
#include "mock_devices.h"
#include "mock_objects.h"
#include "mock_queues.h"
#include "tests/kit/check.h"
#include "tests/kit/files.h"
#include "tiny_bvh.h"
#include "tiny_ocl.h"

enum { TRIANGLE_SIZE = 9 * sizeof(float), TRANSFORM_SIZE = 12 * sizeof(float), INPUT_ELEMENTS = 100000 };

static inline cl_mem new_input(tocl_context *context) {
    return new_buffer(context, NULL, (size_t)INPUT_ELEMENTS * TRANSFORM_SIZE);
}

static inline tocl_geometry triangles_in(cl_mem input, uint32_t tree, size_t count) {
    ZEROED(tocl_geometry, triangles);
    triangles.tree = tree;
    triangles.count = count;
    triangles.vertices.buffer = input;
    triangles.vertex_count = 3 * count;
    return triangles;
}

static inline tocl_geometry boxes_in(cl_mem input, uint32_t tree, size_t count) {
    ZEROED(tocl_geometry, shapes);
    shapes.tree = tree;
    shapes.count = count;
    shapes.boxes.buffer = input;
    return shapes;
}

static inline tocl_instances instances_in(cl_mem input, size_t count) {
    const tocl_instances instances = {count, {input, 0, 0}, {input, 0, 0}, {input, 0, 0}};
    return instances;
}

static inline tocl_scene *new_scene(tocl_context *context, tbvh_layout layout, bool instances) {
    const tocl_scene_options options = {layout, instances, 0};
    tocl_scene *scene = NULL;
    REQUIRE(tocl_create_scene(context, &options, &scene) == TOCL_OK);
    return scene;
}

static inline tocl_status build_triangles(tocl_scene *scene, cl_mem input, uint32_t tree, size_t count) {
    const tocl_geometry triangles = triangles_in(input, tree, count);
    return tocl_enqueue_build_trees(scene, &triangles, 1, NULL);
}

static inline tocl_status build_top_level(tocl_scene *scene, cl_mem input, size_t count) {
    const tocl_instances instances = instances_in(input, count);
    return tocl_enqueue_build_instances(scene, &instances, NULL);
}

/* Runs the queue, without a call that could be made to fail. */
static inline void run_queue(const tocl_context *context) {
    mock_object *queue = mock_live(tocl_get_info(context)->queue);
    for (mock_object *command = queue->last; command; command = command->previous) mock_run(command);
}

/* Whether the scene's buffer has the bytes of a tree at an offset. The queue must have run. */
static inline bool holds_tree(const tocl_scene *scene, size_t offset, const tbvh_bvh *bvh) {
    tbvh_segment block;
    REQUIRE(tbvh_get_segment(bvh, 0, &block));
    cl_mem buffer = tocl_scene_buffer(scene);
    return buffer && offset != SIZE_MAX && same_bytes(mock_range(buffer, offset, block.size), block.bytes, block.size);
}

static inline bool holds_segments(const tocl_scene *scene, const tbvh_bvh *bvh) {
    tbvh_segment segment;
    cl_mem buffer = tocl_scene_buffer(scene);
    for (size_t i = 0; buffer && tbvh_get_segment(bvh, i, &segment); i++)
        if (!same_bytes(mock_range(buffer, segment.offset, segment.size), segment.bytes, segment.size)) return false;
    return buffer != NULL;
}

#endif
