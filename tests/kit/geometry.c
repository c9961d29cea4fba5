#include "geometry.h"

#include "check.h"
#include "meshes.h"
#include "parts.h"
#include "vectors.h"
#include "tiny_bvh.h"

#include <stdlib.h>

geometry *geometry_instanced(void) {
    geometry *g = NEW(geometry, 1);
    g->instanced = true;
    return g;
}

geometry *geometry_without_instancing(geometry *g) {
    g->instanced = false;
    geometry_add_instance(g, 0, scaled(1), 0);
    return g;
}

geometry *geometry_of(mesh m) {
    geometry *g = geometry_instanced();
    geometry_add_mesh(g, m);
    return geometry_without_instancing(g);
}

geometry *geometry_of_spheres(unsigned count, rng seed) {
    geometry *g = geometry_instanced();
    geometry_add_spheres(g, count, seed);
    return geometry_without_instancing(g);
}

unsigned geometry_add_mesh(geometry *g, mesh m) {
    REQUIRE(g->object_count < MAX_OBJECTS);
    g->objects[g->object_count].triangles = m;
    return g->object_count++;
}

unsigned geometry_add_spheres(geometry *g, unsigned count, rng seed) {
    REQUIRE(g->object_count < MAX_OBJECTS && g->sphere_count + count <= MAX_SPHERES);
    g->objects[g->object_count].first_sphere = g->sphere_count;
    g->objects[g->object_count].sphere_count = count;
    for (unsigned i = 0; i < count; i++) {
        const vec center = random_point(&seed, 4);
        g->spheres[g->sphere_count++] = sphere_at(center, log_uniform(&seed, 0.1, 1));
    }
    return g->object_count++;
}

void geometry_add_instance(geometry *g, unsigned object, affine transform, uint32_t mask) {
    const size_t count = g->instance_count++;
    /* The capacities are 0, 1, 3, 7, ..., so the array is full when its count is one less than a power of two. */
    if ((count & (count + 1)) == 0) {
        instance_desc *grown = (instance_desc *)realloc(g->instances, (2 * count + 1) * sizeof(instance_desc));
        REQUIRE(grown);
        g->instances = grown;
    }
    const instance_desc p = {object, transform, mask, NULL, 0};
    g->instances[count] = p;
}

geometry *geometry_of_parts(const part *parts, size_t count) {
    geometry *g = geometry_instanced();
    geometry_add_parts(g, parts, count);
    return geometry_without_instancing(g);
}

unsigned geometry_add_parts(geometry *g, const part *parts, size_t count) {
    REQUIRE(g->object_count < MAX_OBJECTS);
    object *o = &g->objects[g->object_count];
    o->parts = NEW(part, count);
    for (; o->part_count < count; o->part_count++) {
        o->parts[o->part_count] = parts[o->part_count];
        o->part_prims += parts[o->part_count].count;
    }
    g->general = true;
    return g->object_count++;
}

void geometry_add_moving_instance(geometry *g, unsigned object, const affine *key_frames, size_t count, uint32_t mask) {
    geometry_add_instance(g, object, key_frames[0], mask);
    if (count < 2) return;
    instance_desc *added = &g->instances[g->instance_count - 1];
    added->key_frames = NEW(affine, count);
    for (size_t k = 0; k < count; k++) added->key_frames[k] = key_frames[k];
    added->key_frame_count = count;
    g->general = true;
}

size_t geometry_paths(const geometry *g) {
    if (!g->scene_count) return g->instance_count;
    size_t paths = 0;
    for (size_t i = 0; i < g->instance_count; i++) paths += object_paths(object_of_instance(g, i));
    return paths;
}

unsigned geometry_make_scene(geometry *g) {
    REQUIRE(g->scene_count < MAX_SCENES && g->instances);
    object *o = &g->objects[MAX_OBJECTS + g->scene_count];
    o->paths = geometry_paths(g);
    o->instances = g->instances;
    o->instance_count = g->instance_count;
    g->instances = NULL;
    g->instance_count = 0;
    g->general = true;
    return MAX_OBJECTS + g->scene_count++;
}

static void free_instances(instance_desc *instances, size_t count) {
    for (size_t i = 0; i < count; i++) free(instances[i].key_frames);
    free(instances);
}

void geometry_free(geometry *g) {
    for (object *o = g->objects; o < g->objects + MAX_TREES; o++) {
        mesh_free(&o->triangles);
        for (size_t i = 0; i < o->part_count; i++) part_free(&o->parts[i]);
        free(o->parts);
        free_instances(o->instances, o->instance_count);
    }
    free_instances(g->instances, g->general ? g->instance_count : 0);
    free(g);
}
