#include "oracle.h"

#include "callbacks.h"
#include "check.h"
#include "geometry.h"
#include "meshes.h"
#include "vectors.h"
#include "tiny_bvh.h"

#include <math.h>
#include <string.h>

static void corners_in_world_space(const geometry *g, size_t i, size_t prim, vec corners[3]) {
    mesh_corners(&object_of_instance(g, i)->triangles, prim, corners);
    for (int k = 0; k < 3; k++) corners[k] = apply(&g->instances[i].transform, corners[k]);
}

static vec normal_of(const vec c[3]) { return cross(sub(c[1], c[0]), sub(c[2], c[0])); }

static bool has_area(const object *o, size_t prim) {
    vec corners[3];
    mesh_corners(&o->triangles, prim, corners);
    const double area = length(normal_of(corners));
    return area > 0 && isfinite(area);
}

static double triangle_distance(const vec c[3], vec p) {
    const vec normal = unit(normal_of(c));
    double nearest_edge = INFINITY;
    bool above = true;
    for (int i = 0; i < 3; i++) {
        const vec edge = sub(c[(i + 1) % 3], c[i]), to = sub(p, c[i]);
        const double share = dot(to, edge) / dot(edge, edge);
        const double gap = length(along(to, edge, share < 0 ? 0 : share > 1 ? -1 : -share));
        nearest_edge = gap < nearest_edge ? gap : nearest_edge;
        above = above && dot(cross(edge, to), normal) >= 0;
    }
    return above ? fabs(dot(sub(p, c[0]), normal)) : nearest_edge;
}

/* The tests scale spheres evenly, so that they stay spheres. */
static double prim_distance(const geometry *g, size_t i, uint32_t prim, vec p) {
    const object *o = object_of_instance(g, i);
    const affine *transform = &g->instances[i].transform;
    if (o->sphere_count) {
        const tbvh_sphere *sphere = &g->spheres[o->first_sphere + prim];
        return fabs(length(sub(p, apply(transform, load(sphere->center)))) -
                    sphere->radius * length(column(transform, 0)));
    }
    vec corners[3];
    corners_in_world_space(g, i, prim, corners);
    return has_area(o, prim) ? triangle_distance(corners, p) : INFINITY;
}

static bool sees(const geometry *g, size_t i, uint32_t prim, visibility v) {
    return mask_sees(g->instances[i].mask, v.mask) &&
           (!v.alphas || v.alphas[alpha_index(prim, instance_number(g, i))] > 0);
}

/* How far rounding can move a point of this primitive, seen from `from`. */
static double prim_margin(const geometry *g, size_t i, uint32_t prim, vec from) {
    const object *o = object_of_instance(g, i);
    const affine *transform = &g->instances[i].transform;
    double reach = 0;
    if (o->sphere_count) {
        reach = length(load(g->spheres[o->first_sphere + prim].center)) + g->spheres[o->first_sphere + prim].radius;
    } else {
        vec corners[3];
        mesh_corners(&o->triangles, prim, corners);
        reach = length(corners[0]) + length(corners[1]) + length(corners[2]);
    }
    const double stretch = length(column(transform, 0)) + length(column(transform, 1)) + length(column(transform, 2));
    return ROUNDING * (length(from) + length(column(transform, 3)) + stretch * reach);
}

double oracle_distance(const geometry *g, vec from, visibility v) {
    double nearest = INFINITY;
    for (size_t i = 0; i < g->instance_count; i++)
        for (uint32_t prim = 0; prim < object_prims(object_of_instance(g, i)); prim++)
            if (sees(g, i, prim, v)) nearest = fmin(nearest, prim_distance(g, i, prim, from));
    return nearest;
}

void oracle_check_point(const geometry *g, const tbvh_sphere *query, visibility v, double distance,
                        const tbvh_point *point) {
    const vec from = load(query->center), position = load(point->position);
    if (point->prim == TBVH_NONE) {
        CHECKF(isinf(distance) || distance > query->radius - 8 * ROUNDING * (length(from) + distance),
               "found nothing within %.9g, though the distance is %.9g", query->radius, distance);
        CHECK(point->instance == TBVH_NONE && point->distance == query->radius && length(sub(position, from)) == 0);
        return;
    }
    const size_t i = g->instanced ? point->instance : 0;
    if (!CHECK(i < g->instance_count && point->instance == instance_number(g, i) &&
               point->prim < object_prims(object_of_instance(g, i)) && sees(g, i, point->prim, v)))
        return;
    const double margin = prim_margin(g, i, point->prim, from);
    CHECKF(fabs(point->distance - distance) <= margin, "distance %.9g, not %.9g", point->distance, distance);
    CHECK(point->distance <= query->radius);
    CHECK(fabs(length(sub(position, from)) - point->distance) <= margin);
    if (object_of_instance(g, i)->sphere_count) {
        CHECK(prim_distance(g, i, point->prim, position) <= margin && point->u == 0 && point->v == 0.5f);
        return;
    }
    vec corners[3];
    corners_in_world_space(g, i, point->prim, corners);
    CHECK(has_area(object_of_instance(g, i), point->prim));
    CHECK(point->u >= 0 && point->v >= 0 && point->u + point->v <= 1 + ROUNDING);
    CHECK(length(sub(barycentric(corners, point->u, point->v), position)) <= margin);
}

/* Clips the triangle to each side of the box in turn: another method than the library's separating axes. */
static bool triangle_in_box(const vec corners[3], const tbvh_box *box, double grow) {
    vec polygon[16], clipped[16];
    size_t count = 3;
    memcpy(polygon, corners, 3 * sizeof(vec));
    for (int side = 0; side < 6 && count; side++) {
        const int axis = side / 2;
        const double sign = side % 2 ? -1 : 1, plane = side % 2 ? box->hi[axis] : box->lo[axis];
        size_t kept = 0;
        for (size_t i = 0; i < count; i++) {
            const vec a = polygon[i], b = polygon[(i + 1) % count];
            const double a_in = sign * (component(a, axis) - plane) + grow;
            const double b_in = sign * (component(b, axis) - plane) + grow;
            if (a_in >= 0) clipped[kept++] = a;
            if ((a_in >= 0) != (b_in >= 0)) clipped[kept++] = mix(a, b, a_in / (a_in - b_in));
        }
        count = kept;
        memcpy(polygon, clipped, count * sizeof(vec));
    }
    return count > 0;
}

/* The library tests a shape's box, which it may pad, rotate and bound again. So it must find a sphere that touches the
 * region, and may find one within three radii: bounding the sphere and then its rotated box each add sqrt(3). */
static bool shape_touches(const geometry *g, size_t i, uint32_t prim, region r, double grow) {
    const tbvh_sphere *sphere = &g->spheres[object_of_instance(g, i)->first_sphere + prim];
    const affine *transform = &g->instances[i].transform;
    const vec center = apply(transform, load(sphere->center));
    const double reach = sphere->radius * length(column(transform, 0)) * (grow > 0 ? 3 : 1) + grow;
    if (r.sphere) return length(sub(center, load(r.sphere->center))) <= r.sphere->radius + reach;
    double gap2 = 0;
    for (int axis = 0; axis < 3; axis++) {
        const double c = component(center, axis), gap = fmax(0, fmax(r.box->lo[axis] - c, c - r.box->hi[axis]));
        gap2 += gap * gap;
    }
    return sqrt(gap2) <= reach;
}

static bool touches(const geometry *g, size_t i, uint32_t prim, region r, double sign) {
    const vec far = r.sphere ? load(r.sphere->center) : xyz(length(load(r.box->lo)), length(load(r.box->hi)), 0);
    const double grow = sign * prim_margin(g, i, prim, far);
    if (object_of_instance(g, i)->sphere_count) return shape_touches(g, i, prim, r, grow);
    if (r.sphere) return prim_distance(g, i, prim, load(r.sphere->center)) <= r.sphere->radius + grow;
    vec corners[3];
    corners_in_world_space(g, i, prim, corners);
    return has_area(object_of_instance(g, i), prim) && triangle_in_box(corners, r.box, grow);
}

size_t oracle_overlap(const geometry *g, region r, uint32_t mask, double sign, tbvh_overlap *found) {
    size_t count = 0;
    for (size_t i = 0; i < g->instance_count; i++) {
        if (!mask_sees(g->instances[i].mask, mask)) continue;
        for (uint32_t prim = 0; prim < object_prims(object_of_instance(g, i)); prim++) {
            const tbvh_overlap overlap = {prim, instance_number(g, i)};
            if (touches(g, i, prim, r, sign)) found[count++] = overlap;
        }
    }
    return count;
}
