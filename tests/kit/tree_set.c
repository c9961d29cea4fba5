#include "tree_set.h"

#include "callbacks.h"
#include "check.h"
#include "files.h"
#include "geometry.h"
#include "meshes.h"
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

/* Refits *tree if there are no options to build it with. */
static tbvh_status fit_object(const geometry *g, const object *o, const tbvh_options *options, tbvh_bvh **tree) {
    const tbvh_mesh triangles = mesh_view(&o->triangles);
    if (!o->sphere_count) return options ? tbvh_build(&triangles, options, tree) : tbvh_refit(*tree, &triangles);
    tbvh_box boxes[MAX_SPHERES];
    for (uint32_t i = 0; i < o->sphere_count; i++) boxes[i] = box_of_sphere(&g->spheres[o->first_sphere + i]);
    const tbvh_shapes shapes = {boxes, o->sphere_count, o->first_sphere};
    return options ? tbvh_build_shapes(&shapes, options, tree) : tbvh_refit_shapes(*tree, &shapes);
}

static tbvh_status fit_top_level(tree_set *set, const geometry *g, const tbvh_options *options) {
    tbvh_instance *instances = NEW(tbvh_instance, g->instance_count);
    for (size_t i = 0; i < g->instance_count; i++) {
        instances[i].bvh = set->objects[g->instances[i].object];
        memcpy(instances[i].transform, g->instances[i].transform.m, sizeof instances[i].transform);
        instances[i].mask = g->instances[i].mask;
    }
    const tbvh_status status = options ? tbvh_build_instances(instances, g->instance_count, options, &set->root)
                                       : tbvh_update_instances(set->root, instances, g->instance_count);
    free(instances);
    return status;
}

static tbvh_status fit_all(tree_set *set, const geometry *g, const tbvh_options *options) {
    if (!g->instanced) return fit_object(g, g->objects, options, &set->root);
    for (unsigned i = 0; i < g->object_count; i++) {
        const tbvh_status status = fit_object(g, &g->objects[i], options, &set->objects[i]);
        if (status != TBVH_OK) return status;
    }
    return fit_top_level(set, g, options);
}

tbvh_status tree_set_build(tree_set *set, const geometry *g, tbvh_options options) {
    options = tree_set_begin(set, g, options);
    const tbvh_status status = fit_all(set, g, &options);
    if (status != TBVH_OK) tree_set_free(set);
    return status;
}

void tree_set_adopt(tree_set *set, const geometry *g, tbvh_bvh *root) {
    set->root = root;
    set->root_owns_objects = true;
    tbvh_instance instance;
    for (size_t i = 0; i < g->instance_count && tbvh_get_instance(root, i, &instance); i++)
        set->objects[g->instances[i].object] = instance.bvh;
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

tbvh_status tree_set_update(tree_set *set, const geometry *g) { return fit_top_level(set, g, NULL); }

/* Freeing the objects before the top level checks that it keeps them alive. */
void tree_set_free(tree_set *set) {
    for (int i = 0; i < MAX_OBJECTS && !set->root_owns_objects; i++) tbvh_free(set->objects[i]);
    tbvh_free(set->root);
    memset(set, 0, sizeof *set);
}
