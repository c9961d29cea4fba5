/* Putting the tests' geometry in buffers, and having the device build and refit from those. */
#include "check.h"
#include "device.h"
#include "geometry.h"
#include "meshes.h"
#include "opencl.h"
#include "vectors.h"
#include "tiny_bvh.h"
#include "tiny_ocl.h"

#include <stddef.h>
#include <stdlib.h>
#include <string.h>

bool device_can_build(void) { return true; }

tocl_geometry device_mesh(uint32_t tree, tbvh_mesh m) {
    const size_t vertex_size = 3 * sizeof(float), stride = m.vertex_stride ? m.vertex_stride : vertex_size;
    tocl_geometry input;
    memset(&input, 0, sizeof input);
    input.tree = tree;
    input.count = m.triangle_count;
    input.vertices.buffer = device_buffer(m.vertices, m.vertex_count ? (m.vertex_count - 1) * stride + vertex_size : 0);
    input.vertices.stride = m.vertex_stride;
    input.vertex_count = m.vertex_count;
    input.indices.buffer = device_buffer(m.indices, 3 * m.triangle_count * (m.index_size ? m.index_size : 4));
    input.index_size = m.index_size;
    return input;
}

tocl_geometry device_object(uint32_t tree, const geometry *g, const object *o) {
    tocl_geometry input = device_mesh(tree, mesh_view(&o->triangles));
    if (!o->sphere_count) return input;
    tbvh_box boxes[MAX_SPHERES];
    for (uint32_t i = 0; i < o->sphere_count; i++) boxes[i] = box_of_sphere(&g->spheres[o->first_sphere + i]);
    input.count = o->sphere_count;
    input.boxes.buffer = device_buffer(boxes, o->sphere_count * sizeof *boxes);
    input.tag = o->first_sphere;
    return input;
}

void device_release(const tocl_geometry *input) {
    const cl_mem buffers[] = {input->vertices.buffer, input->indices.buffer, input->boxes.buffer};
    for (size_t i = 0; i < COUNT(buffers); i++)
        if (buffers[i]) clReleaseMemObject(buffers[i]);
}

typedef struct instance_record {
    uint32_t mask;
    affine transform;
    uint32_t tree;
} instance_record;

tocl_instances device_instances(const geometry *g, const uint32_t trees[MAX_OBJECTS]) {
    instance_record *records = NEW(instance_record, g->instance_count);
    for (size_t i = 0; i < g->instance_count; i++) {
        const instance_record record = {g->instances[i].mask, g->instances[i].transform, trees[g->instances[i].object]};
        records[i] = record;
    }
    cl_mem buffer = device_buffer(records, g->instance_count * sizeof *records);
    free(records);
    const tocl_instances instances = {g->instance_count,
                                      {buffer, offsetof(instance_record, transform), sizeof(instance_record)},
                                      {buffer, offsetof(instance_record, tree), sizeof(instance_record)},
                                      {buffer, offsetof(instance_record, mask), sizeof(instance_record)}};
    return instances;
}

tocl_scene *device_create(tbvh_layout layout, bool instanced) {
    const tocl_scene_options options = {layout, instanced, 0};
    tocl_scene *scene;
    REQUIRE(CHECK_TOCL(tocl_create_scene(device_context(), &options, &scene)));
    return scene;
}

void device_build_mesh(tocl_scene *scene, uint32_t tree, tbvh_mesh m) {
    const tocl_geometry input = device_mesh(tree, m);
    REQUIRE(CHECK_TOCL(tocl_enqueue_build_trees(scene, &input, 1, NULL)));
    device_release(&input);
}

void device_build_top_level(tocl_scene *scene, const geometry *g, const uint32_t trees[MAX_OBJECTS]) {
    const tocl_instances instances = device_instances(g, trees);
    REQUIRE(CHECK_TOCL(tocl_enqueue_build_instances(scene, &instances, NULL)));
    if (instances.transforms.buffer) clReleaseMemObject(instances.transforms.buffer);
}

void device_build(tocl_scene *scene, const geometry *g, uint32_t trees[MAX_OBJECTS]) {
    tocl_geometry inputs[MAX_OBJECTS];
    size_t count = 0;
    uint32_t next_tree = 0;
    for (unsigned i = 0; i < g->object_count; i++)
        if (trees[i] != TBVH_NONE && trees[i] >= next_tree) next_tree = trees[i] + 1;
    for (unsigned i = 0; i < g->object_count; i++) {
        if (trees[i] != TBVH_NONE) continue;
        trees[i] = next_tree++;
        inputs[count++] = device_object(trees[i], g, &g->objects[i]);
    }
    if (count) REQUIRE(CHECK_TOCL(tocl_enqueue_build_trees(scene, inputs, count, NULL)));
    while (count) device_release(&inputs[--count]);
    if (g->instanced) device_build_top_level(scene, g, trees);
}

void device_refit(tocl_scene *scene, const geometry *g, uint32_t trees[MAX_OBJECTS]) {
    tocl_geometry inputs[MAX_OBJECTS];
    size_t count = 0;
    for (unsigned i = 0; i < g->object_count; i++)
        if (trees[i] != TBVH_NONE) inputs[count++] = device_object(trees[i], g, &g->objects[i]);
    if (count) REQUIRE(CHECK_TOCL(tocl_enqueue_refit_trees(scene, inputs, count, NULL)));
    while (count) device_release(&inputs[--count]);
    device_build(scene, g, trees);
}

tbvh_bvh *device_download(tocl_scene *scene, uint32_t tree, const tbvh_options *options) {
    tbvh_bvh *bvh;
    REQUIRE(CHECK_TOCL(tocl_download(scene, tree, options, &bvh)));
    return bvh;
}
