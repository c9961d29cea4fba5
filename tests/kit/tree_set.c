#include "tree_set.h"

#include "callbacks.h"
#include "check.h"
#include "files.h"
#include "geometry.h"
#include "meshes.h"
#include "parts.h"
#include "vectors.h"
#include "tiny_bvh.h"

#include <stdlib.h>
#include <string.h>

tbvh_options options_for(int layout, int quality) {
    tbvh_options options;
    memset(&options, 0, sizeof options);
    options.layout = (tbvh_layout)layout;
    options.quality = (tbvh_quality)quality;
    return options;
}

static bool intersect_shape(void *user, uint32_t tag, uint32_t prim, const tbvh_ray *ray, tbvh_hit *hit) {
    return sphere_intersect(((const tree_set *)user)->shapes->spheres[tag + prim], ray, hit);
}

static bool closest_on_shape(void *user, uint32_t tag, uint32_t prim, const float from[3], tbvh_point *point) {
    return sphere_closest_point(((const tree_set *)user)->shapes->spheres[tag + prim], from, point);
}

tbvh_options tree_set_begin(tree_set *set, const geometry *g, tbvh_options options) {
    memset(set, 0, sizeof *set);
    set->shapes = g;
    const tbvh_shape_callbacks callbacks = {intersect_shape, closest_on_shape, set};
    if (g->sphere_count) options.shapes = callbacks;
    return options;
}

/* Each of these refits or updates *tree if there are no options to build it with. */
static tbvh_status fit_list(const object *o, const tbvh_options *options, tbvh_bvh **tree) {
    part_list list = part_list_of(o->parts, o->part_count);
    tbvh_status status;
    if (list.curves)
        status = options ? tbvh_build_curves(list.curves, list.count, options, tree)
                         : tbvh_refit_curves(*tree, list.curves, list.count);
    else
        status = options ? tbvh_build_meshes(list.meshes, list.count, options, tree)
                         : tbvh_refit_meshes(*tree, list.meshes, list.count);
    part_list_free(&list);
    return status;
}

static tbvh_status fit_object(const geometry *g, const object *o, const tbvh_options *options, tbvh_bvh **tree) {
    if (o->parts) return fit_list(o, options, tree);
    const tbvh_mesh triangles = mesh_view(&o->triangles);
    if (!o->sphere_count) return options ? tbvh_build(&triangles, options, tree) : tbvh_refit(*tree, &triangles);
    tbvh_box boxes[MAX_SPHERES];
    for (uint32_t i = 0; i < o->sphere_count; i++) boxes[i] = box_of_sphere(&g->spheres[o->first_sphere + i]);
    const tbvh_shapes shapes = {boxes, o->sphere_count, o->first_sphere};
    return options ? tbvh_build_shapes(&shapes, options, tree) : tbvh_refit_shapes(*tree, &shapes);
}

/* The transform of an instance that moves is to be ignored, so it gets a singular one. */
static tbvh_status fit_scene(const tree_set *set, const geometry *g, const instance_desc *given, size_t count,
                             const tbvh_options *options, tbvh_bvh **tree) {
    tbvh_instance *instances = NEW(tbvh_instance, count);
    tbvh_motion *motions = NEW(tbvh_motion, count);
    const tbvh_motion *if_moving = NULL;
    for (size_t i = 0; i < count; i++) {
        instances[i] = instance_with(set->objects[given[i].object],
                                     given[i].key_frames ? scaled(0) : given[i].transform, given[i].mask);
        motions[i].transforms = (const float *)(const void *)given[i].key_frames;
        motions[i].key_frame_count = given[i].key_frame_count;
        if (given[i].key_frames) if_moving = motions;
    }
    tbvh_status status;
    if (g->general)
        status = options ? tbvh_build_scene(instances, if_moving, count, options, tree)
                         : tbvh_update_scene(*tree, instances, if_moving, count);
    else
        status = options ? tbvh_build_instances(instances, count, options, tree)
                         : tbvh_update_instances(*tree, instances, count);
    free(instances);
    free(motions);
    return status;
}

static tbvh_status fit_scenes(tree_set *set, const geometry *g, const tbvh_options *options) {
    for (unsigned i = MAX_OBJECTS; i < MAX_OBJECTS + g->scene_count; i++) {
        const object *o = &g->objects[i];
        const tbvh_status status = fit_scene(set, g, o->instances, o->instance_count, options, &set->objects[i]);
        if (status != TBVH_OK) return status;
    }
    return fit_scene(set, g, g->instances, g->instance_count, options, &set->root);
}

static tbvh_status fit_all(tree_set *set, const geometry *g, const tbvh_options *options) {
    if (!g->instanced) return fit_object(g, g->objects, options, &set->root);
    for (unsigned i = 0; i < g->object_count; i++) {
        const tbvh_status status = fit_object(g, &g->objects[i], options, &set->objects[i]);
        if (status != TBVH_OK) return status;
    }
    return fit_scenes(set, g, options);
}

tbvh_status tree_set_build(tree_set *set, const geometry *g, tbvh_options options) {
    options = tree_set_begin(set, g, options);
    const tbvh_status status = fit_all(set, g, &options);
    if (status != TBVH_OK) tree_set_free(set);
    return status;
}

static void find_objects(tree_set *set, const geometry *g, const tbvh_bvh *scene, const instance_desc *given,
                         size_t count) {
    tbvh_instance instance;
    for (size_t i = 0; i < count && tbvh_get_instance(scene, i, &instance); i++) {
        const object *o = &g->objects[given[i].object];
        if (o->instances && !set->objects[given[i].object])
            find_objects(set, g, instance.bvh, o->instances, o->instance_count);
        set->objects[given[i].object] = instance.bvh;
    }
}

void tree_set_adopt(tree_set *set, const geometry *g, tbvh_bvh *root) {
    set->root = root;
    set->root_owns_objects = true;
    find_objects(set, g, root, g->instances, g->instance_count);
}

tbvh_status tree_set_convert(tree_set *set, const tbvh_bvh *from, const geometry *g, tbvh_options options) {
    options = tree_set_begin(set, g, options);
    const tbvh_status status = tbvh_convert(from, &options, &set->root);
    if (status == TBVH_OK) tree_set_adopt(set, g, set->root);
    return status;
}

tbvh_status tree_set_load(tree_set *set, bytes content, const geometry *g, tbvh_options options) {
    options = tree_set_begin(set, g, options);
    tbvh_bvh *root;
    const tbvh_status status = tbvh_load(content.data, content.size, &options, &root);
    if (status == TBVH_OK) tree_set_adopt(set, g, root);
    return status;
}

tbvh_status tree_set_refit(tree_set *set, const geometry *g) {
    set->shapes = g;
    return fit_all(set, g, NULL);
}

tbvh_status tree_set_update(tree_set *set, const geometry *g) { return fit_scenes(set, g, NULL); }

/* Freeing the objects before the top level checks that it keeps them alive. */
void tree_set_free(tree_set *set) {
    for (int i = 0; i < MAX_TREES && !set->root_owns_objects; i++) tbvh_free(set->objects[i]);
    tbvh_free(set->root);
    memset(set, 0, sizeof *set);
}
