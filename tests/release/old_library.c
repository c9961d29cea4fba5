/* release.mk compiles this file with each release's tiny_bvh.h and its implementation, so it may use only what release
 * 1.0.0 has. */
#include "old_library.h"

#include "../kit/check.h"
#include "tiny_bvh.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void old_version(char *text, size_t capacity) {
    snprintf(text, capacity, "%d.%d.%d", TBVH_VERSION_MAJOR, TBVH_VERSION_MINOR, TBVH_VERSION_PATCH);
}

/* Building and loading shapes need a callback, but only a query would call it. */
static bool miss_shape(void *user, uint32_t tag, uint32_t prim, const tbvh_ray *ray, tbvh_hit *hit) {
    (void)user, (void)tag, (void)prim, (void)ray, (void)hit;
    return false;
}

static tbvh_options default_options(void) {
    tbvh_options options;
    memset(&options, 0, sizeof options);
    options.shapes.intersect = miss_shape;
    return options;
}

static tbvh_bvh *build_object(const old_object *object, const tbvh_options *options) {
    tbvh_mesh mesh;
    memset(&mesh, 0, sizeof mesh);
    mesh.vertices = object->floats;
    mesh.vertex_count = 3 * object->count;
    mesh.triangle_count = object->count;
    const tbvh_shapes shapes = {(const tbvh_box *)(const void *)object->floats, object->count, object->tag};
    tbvh_bvh *bvh;
    const tbvh_status status =
        object->is_shapes ? tbvh_build_shapes(&shapes, options, &bvh) : tbvh_build(&mesh, options, &bvh);
    REQUIRE(status == TBVH_OK);
    return bvh;
}

static tbvh_bvh *build_instances(const old_scene *scene, const tbvh_options *options) {
    tbvh_bvh **trees = NEW(tbvh_bvh *, scene->object_count);
    for (size_t i = 0; i < scene->object_count; i++) trees[i] = build_object(&scene->objects[i], options);
    tbvh_instance *instances = NEW(tbvh_instance, scene->instance_count);
    for (size_t i = 0; i < scene->instance_count; i++) {
        instances[i].bvh = trees[scene->instances[i].object];
        instances[i].mask = scene->instances[i].mask;
        memcpy(instances[i].transform, scene->instances[i].transform, sizeof instances[i].transform);
    }
    tbvh_bvh *top_level;
    REQUIRE(tbvh_build_instances(instances, scene->instance_count, options, &top_level) == TBVH_OK);
    for (size_t i = 0; i < scene->object_count; i++) tbvh_free(trees[i]);
    free(instances);
    free(trees);
    return top_level;
}

unsigned char *old_build_and_save(const old_scene *scene, int layout, int quality, size_t *size) {
    tbvh_options options = default_options();
    options.layout = (tbvh_layout)layout;
    options.quality = (tbvh_quality)quality;
    tbvh_bvh *bvh = scene->instance_count ? build_instances(scene, &options) : build_object(scene->objects, &options);
    *size = tbvh_save(bvh, NULL, 0);
    unsigned char *data = NEW(unsigned char, *size);
    REQUIRE(tbvh_save(bvh, data, *size) == *size);
    tbvh_free(bvh);
    return data;
}

bool old_loads(const void *data, size_t size) {
    const tbvh_options options = default_options();
    tbvh_bvh *bvh;
    const tbvh_status status = tbvh_load(data, size, &options, &bvh);
    tbvh_free(bvh);
    return status == TBVH_OK;
}

void old_answer(const void *data, size_t size, const void *rays, void *hits, size_t ray_count, const void *spheres,
                void *points, size_t sphere_count) {
    tbvh_bvh *bvh;
    REQUIRE(tbvh_load(data, size, NULL, &bvh) == TBVH_OK);
    REQUIRE(tbvh_intersect_batch(bvh, (const tbvh_ray *)rays, ray_count, (tbvh_hit *)hits, NULL) == TBVH_OK);
    REQUIRE(tbvh_closest_point_batch(bvh, (const tbvh_sphere *)spheres, sphere_count, (tbvh_point *)points, NULL) ==
            TBVH_OK);
    tbvh_free(bvh);
}
