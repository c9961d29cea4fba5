#include "oracle.h"

#include "check.h"

#include <string.h>

static void world_corners(const world *w, size_t i, size_t prim, vec corners[3]) {
    mesh_corners(&placed_object(w, i)->triangles, prim, corners);
    for (int k = 0; k < 3; k++) corners[k] = apply(&w->placements[i].transform, corners[k]);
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
static double prim_distance(const world *w, size_t i, uint32_t prim, vec p) {
    const object *o = placed_object(w, i);
    const affine *transform = &w->placements[i].transform;
    if (o->sphere_count) {
        const tbvh_sphere *sphere = &w->spheres[o->first_sphere + prim];
        return fabs(length(sub(p, apply(transform, load(sphere->center)))) -
                    sphere->radius * length(column(transform, 0)));
    }
    vec corners[3];
    world_corners(w, i, prim, corners);
    return has_area(o, prim) ? triangle_distance(corners, p) : INFINITY;
}

static bool sees(const world *w, size_t i, uint32_t prim, view v) {
    return mask_sees(w->placements[i].mask, v.mask) &&
           (!v.alphas || v.alphas[alpha_slot(prim, instance_number(w, i))] > 0);
}

/* How far rounding can move a point of this primitive, seen from `from`. */
static double prim_blur(const world *w, size_t i, uint32_t prim, vec from) {
    const object *o = placed_object(w, i);
    const affine *transform = &w->placements[i].transform;
    double reach = 0;
    if (o->sphere_count) {
        reach = length(load(w->spheres[o->first_sphere + prim].center)) + w->spheres[o->first_sphere + prim].radius;
    } else {
        vec corners[3];
        mesh_corners(&o->triangles, prim, corners);
        reach = length(corners[0]) + length(corners[1]) + length(corners[2]);
    }
    const double stretch = length(column(transform, 0)) + length(column(transform, 1)) + length(column(transform, 2));
    return ROUNDING * (length(from) + length(column(transform, 3)) + stretch * reach);
}

double oracle_distance(const world *w, vec from, view v) {
    double nearest = INFINITY;
    for (size_t i = 0; i < w->placement_count; i++)
        for (uint32_t prim = 0; prim < object_prims(placed_object(w, i)); prim++)
            if (sees(w, i, prim, v)) nearest = fmin(nearest, prim_distance(w, i, prim, from));
    return nearest;
}

void oracle_check_point(const world *w, const tbvh_sphere *query, view v, double distance, const tbvh_point *point) {
    const vec from = load(query->center), position = load(point->position);
    if (point->prim == TBVH_NONE) {
        CHECKF(isinf(distance) || distance > query->radius - 8 * ROUNDING * (length(from) + distance),
               "found nothing within %.9g, though the distance is %.9g", query->radius, distance);
        CHECK(point->instance == TBVH_NONE && point->distance == query->radius && length(sub(position, from)) == 0);
        return;
    }
    const size_t i = w->instanced ? point->instance : 0;
    if (!CHECK(i < w->placement_count && point->instance == instance_number(w, i) &&
               point->prim < object_prims(placed_object(w, i)) && sees(w, i, point->prim, v)))
        return;
    const double blur = prim_blur(w, i, point->prim, from);
    CHECKF(fabs(point->distance - distance) <= blur, "distance %.9g, not %.9g", point->distance, distance);
    CHECK(point->distance <= query->radius);
    CHECK(fabs(length(sub(position, from)) - point->distance) <= blur);
    if (placed_object(w, i)->sphere_count) {
        CHECK(prim_distance(w, i, point->prim, position) <= blur && point->u == 0 && point->v == 0.5f);
        return;
    }
    vec corners[3];
    world_corners(w, i, point->prim, corners);
    CHECK(has_area(placed_object(w, i), point->prim));
    CHECK(point->u >= 0 && point->v >= 0 && point->u + point->v <= 1 + ROUNDING);
    CHECK(length(sub(barycentric(corners, point->u, point->v), position)) <= blur);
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

/* A shape counts by its box, which the library may pad and turn. So the sphere itself must be found where it touches,
 * and nothing may be beyond the cube around the ball around its box. */
static bool shape_touches(const world *w, size_t i, uint32_t prim, region r, double grow) {
    const tbvh_sphere *sphere = &w->spheres[placed_object(w, i)->first_sphere + prim];
    const affine *transform = &w->placements[i].transform;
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

static bool touches(const world *w, size_t i, uint32_t prim, region r, double sign) {
    const vec far = r.sphere ? load(r.sphere->center) : xyz(length(load(r.box->lo)), length(load(r.box->hi)), 0);
    const double grow = sign * prim_blur(w, i, prim, far);
    if (placed_object(w, i)->sphere_count) return shape_touches(w, i, prim, r, grow);
    if (r.sphere) return prim_distance(w, i, prim, load(r.sphere->center)) <= r.sphere->radius + grow;
    vec corners[3];
    world_corners(w, i, prim, corners);
    return has_area(placed_object(w, i), prim) && triangle_in_box(corners, r.box, grow);
}

size_t oracle_overlap(const world *w, region r, uint32_t mask, double sign, tbvh_overlap *found) {
    size_t count = 0;
    for (size_t i = 0; i < w->placement_count; i++) {
        if (!mask_sees(w->placements[i].mask, mask)) continue;
        for (uint32_t prim = 0; prim < object_prims(placed_object(w, i)); prim++) {
            const tbvh_overlap overlap = {prim, instance_number(w, i)};
            if (touches(w, i, prim, r, sign)) found[count++] = overlap;
        }
    }
    return count;
}
