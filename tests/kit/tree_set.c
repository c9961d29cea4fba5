#include "tree_set.h"

#include "check.h"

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
    return sphere_intersect(((const forest *)user)->shapes->spheres[tag + prim], ray, hit);
}

static bool closest_on_shape(void *user, uint32_t tag, uint32_t prim, const float from[3], tbvh_point *point) {
    return sphere_closest_point(((const forest *)user)->shapes->spheres[tag + prim], from, point);
}

tbvh_options forest_begin(forest *f, const world *w, tbvh_options options) {
    memset(f, 0, sizeof *f);
    f->shapes = w;
    const tbvh_shape_callbacks callbacks = {intersect_shape, closest_on_shape, f};
    if (w->sphere_count) options.shapes = callbacks;
    return options;
}

/* Refits *tree if there are no options to build it with. */
static tbvh_status fit_object(const world *w, const object *o, const tbvh_options *options, tbvh_bvh **tree) {
    const tbvh_mesh triangles = mesh_view(&o->triangles);
    if (!o->sphere_count) return options ? tbvh_build(&triangles, options, tree) : tbvh_refit(*tree, &triangles);
    tbvh_box boxes[MAX_SPHERES];
    for (uint32_t i = 0; i < o->sphere_count; i++) {
        const tbvh_sphere *sphere = &w->spheres[o->first_sphere + i];
        boxes[i] = box_around(load(sphere->center), mul(xyz(1, 1, 1), sphere->radius));
    }
    const tbvh_shapes shapes = {boxes, o->sphere_count, o->first_sphere};
    return options ? tbvh_build_shapes(&shapes, options, tree) : tbvh_refit_shapes(*tree, &shapes);
}

static tbvh_status fit_top_level(forest *f, const world *w, const tbvh_options *options) {
    tbvh_instance *instances = NEW(tbvh_instance, w->placement_count);
    for (size_t i = 0; i < w->placement_count; i++) {
        instances[i].bvh = f->objects[w->placements[i].object];
        memcpy(instances[i].transform, w->placements[i].transform.m, sizeof instances[i].transform);
        instances[i].mask = w->placements[i].mask;
    }
    const tbvh_status status = options ? tbvh_build_instances(instances, w->placement_count, options, &f->root)
                                       : tbvh_update_instances(f->root, instances, w->placement_count);
    free(instances);
    return status;
}

static tbvh_status fit_all(forest *f, const world *w, const tbvh_options *options) {
    if (!w->instanced) return fit_object(w, w->objects, options, &f->root);
    for (unsigned i = 0; i < w->object_count; i++) {
        const tbvh_status status = fit_object(w, &w->objects[i], options, &f->objects[i]);
        if (status != TBVH_OK) return status;
    }
    return fit_top_level(f, w, options);
}

tbvh_status forest_build(forest *f, const world *w, tbvh_options options) {
    options = forest_begin(f, w, options);
    const tbvh_status status = fit_all(f, w, &options);
    if (status != TBVH_OK) forest_free(f);
    return status;
}

tbvh_status forest_load(forest *f, bytes content, const world *w, tbvh_options options) {
    options = forest_begin(f, w, options);
    f->lent = true;
    const tbvh_status status = tbvh_load(content.data, content.size, &options, &f->root);
    tbvh_instance instance;
    for (size_t i = 0; status == TBVH_OK && i < w->placement_count && tbvh_get_instance(f->root, i, &instance); i++)
        f->objects[w->placements[i].object] = instance.bvh;
    return status;
}

tbvh_status forest_refit(forest *f, const world *w) {
    f->shapes = w;
    return fit_all(f, w, NULL);
}

tbvh_status forest_update(forest *f, const world *w) { return fit_top_level(f, w, NULL); }

/* The objects go first, which their scene must survive. */
void forest_free(forest *f) {
    for (int i = 0; i < MAX_OBJECTS && !f->lent; i++) tbvh_free(f->objects[i]);
    tbvh_free(f->root);
    memset(f, 0, sizeof *f);
}
