#include "placement.h"

#include "check.h"
#include "geometry.h"
#include "meshes.h"
#include "oracle.h"
#include "parts.h"
#include "vectors.h"
#include "tiny_bvh.h"

#include <math.h>
#include <string.h>

enum { POLAR_STEPS = 12 };

/* Gives the share of the way from key frame *first to the next. The product is a float, as docs/formats.md says. */
static double between_key_frames(float time, size_t count, size_t *first) {
    const volatile float position = (time > 0 ? fminf(time, 1) : 0) * (float)(count - 1);
    *first = (size_t)fmin(floorf(position), (double)count - 2);
    return position - (double)*first;
}

static matrix matrix_of(const affine *a) {
    const matrix m = {{column(a, 0), column(a, 1), column(a, 2), column(a, 3)}};
    return m;
}

static matrix product(const matrix *outer, const matrix *inner) {
    matrix m;
    for (int i = 0; i < 3; i++) m.columns[i] = turn(outer, inner->columns[i]);
    m.columns[3] = place(outer, inner->columns[3]);
    return m;
}

static vec turn_back(const matrix *m, vec a) {
    return xyz(dot(m->columns[0], a), dot(m->columns[1], a), dot(m->columns[2], a));
}

/* The orthogonal factor of the polar decomposition, by Newton's method with Higham's scaling. */
static matrix orthogonal_factor(matrix m) {
    for (int step = 0; step < POLAR_STEPS; step++) {
        const matrix last = m;
        const double size = cbrt(fabs(determinant(&last)));
        for (int i = 0; i < 3; i++)
            m.columns[i] = mix(mul(last.columns[i], 1 / size), mul(inverse_row(&last, i), size), 0.5);
    }
    return m;
}

/* Turns `a` by a share of the rotation that takes `from` to `to`. This is Rodrigues' formula, with no quaternions. */
static vec turn_partly(const matrix *from, const matrix *to, double share, vec a) {
    vec twice_sine = xyz(0, 0, 0);
    double twice_cosine = -1;
    for (int i = 0; i < 3; i++) {
        twice_sine = add(twice_sine, cross(from->columns[i], to->columns[i]));
        twice_cosine += dot(from->columns[i], to->columns[i]);
    }
    if (length(twice_sine) == 0) return a;
    const vec axis = unit(twice_sine), beside = cross(axis, a);
    const double angle = share * atan2(length(twice_sine), twice_cosine);
    return along(along(a, beside, sin(angle)), cross(axis, beside), 1 - cos(angle));
}

static matrix transform_at(const instance_desc *instance, float time) {
    if (instance->key_frame_count < 2) return matrix_of(&instance->transform);
    size_t first;
    const double share = between_key_frames(time, instance->key_frame_count, &first);
    const matrix a = matrix_of(&instance->key_frames[first]), b = matrix_of(&instance->key_frames[first + 1]);
    const matrix from = orthogonal_factor(a), to = orthogonal_factor(b);
    matrix m;
    for (int i = 0; i < 3; i++) {
        const vec scale = mix(turn_back(&from, a.columns[i]), turn_back(&to, b.columns[i]), share);
        m.columns[i] = turn_partly(&from, &to, share, turn(&from, scale));
    }
    m.columns[3] = mix(a.columns[3], b.columns[3], share);
    return m;
}

void find_placement(const geometry *g, size_t path, float time, placement *p) {
    p->number = instance_number(g, path);
    p->levels = 0;
    REQUIRE(g->instances);
    for (const instance_desc *list = g->instances; list; list = p->placed->instances) {
        size_t i = g->scene_count ? 0 : path;
        while (g->scene_count && path >= object_paths(&g->objects[list[i].object]))
            path -= object_paths(&g->objects[list[i++].object]);
        REQUIRE(p->levels < TBVH_MAX_LEVELS);
        const matrix own = transform_at(&list[i], time);
        p->to_world = p->levels ? product(&p->to_world, &own) : own;
        p->transforms[p->levels] = own;
        p->instances[p->levels] = &list[i];
        p->indices[p->levels++] = (uint32_t)i;
        p->placed = &g->objects[list[i].object];
    }
}

bool placement_is_seen(const placement *p, uint32_t mask) {
    for (unsigned i = 0; i < p->levels; i++)
        if (!mask_sees(p->instances[i]->mask, mask)) return false;
    return true;
}

double placement_error(const placement *p, double reach) {
    double error = 0;
    for (unsigned i = p->levels; i-- > 0;) {
        const vec *axes = p->transforms[i].columns;
        const double x = length(axes[0]), y = length(axes[1]), z = length(axes[2]), most = fmax(x, fmax(y, z));
        const double offset = instance_travel(p->instances[i]);
        error = most * error + instance_rounding(p->instances[i]) * (offset + (x + y + z) * reach);
        reach = offset + most * reach;
    }
    return error;
}

static size_t corner_count(const part *from) { return from->kind == TRIANGLES_PART ? 3 : 2; }

static size_t vertex_of(const part *from, size_t index, size_t corner) {
    if (from->kind == TRIANGLES_PART) return from->indices[3 * index + corner];
    return from->indices[index] + (from->kind == SEGMENTS_PART ? corner : 0);
}

static bool is_left_out(const part *from, size_t index) {
    for (size_t k = 0; k < from->key_frame_count; k++) {
        for (size_t corner = 0; corner < corner_count(from); corner++) {
            const tbvh_sphere *v = &from->vertices[k * from->vertex_count + vertex_of(from, index, corner)];
            if (!isfinite(length(load(v->center)) + v->radius) || v->radius < 0) return true;
        }
    }
    return false;
}

static bool joins_next(const part *from, size_t index) {
    return from->kind == SEGMENTS_PART && index + 1 < from->count &&
           from->indices[index + 1] == from->indices[index] + 1 && !is_left_out(from, index) &&
           !is_left_out(from, index + 1);
}

/* Takes the primitive a share of the way from key frame `first` to the next. */
static void find_in_part(const part *from, size_t first, double share, primitive *p) {
    for (size_t corner = 0; corner < corner_count(from); corner++) {
        const tbvh_sphere *a = &from->vertices[first * from->vertex_count + vertex_of(from, p->index, corner)];
        const tbvh_sphere *b = share > 0 ? a + from->vertex_count : a;
        p->corners[corner] = mix(load(a->center), load(b->center), share);
        if (corner < 2) p->radii[corner] = a->radius + share * ((double)b->radius - a->radius);
        const double terms = (1 - share) * length(load(a->center)) + share * length(load(b->center));
        p->blend_error = fmax(p->blend_error, terms * ROUNDING / 2);
    }
    p->mask = from->mask;
    p->is_round = from->kind != TRIANGLES_PART;
    p->is_left_out = is_left_out(from, p->index);
    p->joins_previous = p->index > 0 && joins_next(from, p->index - 1);
    p->joins_next = joins_next(from, p->index);
}

/* Clears the primitive, and finds its numbers in a list, if it is in one. */
static const part *begin_primitive(const object *o, uint32_t prim, primitive *p) {
    memset(p, 0, sizeof *p);
    p->index = prim;
    if (!o->parts) return NULL;
    while (p->index >= o->parts[p->mesh_index].count) p->index -= (uint32_t)o->parts[p->mesh_index++].count;
    return &o->parts[p->mesh_index];
}

void find_in_key_frame(const object *list, uint32_t prim, size_t key_frame, primitive *p) {
    const part *from = begin_primitive(list, prim, p);
    REQUIRE(from);
    find_in_part(from, from->key_frame_count > 1 ? key_frame : 0, 0, p);
}

void find_primitive(const geometry *g, const object *o, uint32_t prim, float time, primitive *p) {
    const part *from = begin_primitive(o, prim, p);
    if (from) {
        size_t first = 0;
        const double share = from->key_frame_count > 1 ? between_key_frames(time, from->key_frame_count, &first) : 0;
        find_in_part(from, first, share, p);
        if (!has_key_frames(o)) p->blend_error = 0;
    } else if (o->sphere_count) {
        const tbvh_sphere *sphere = &g->spheres[o->first_sphere + prim];
        p->is_round = p->is_custom = true;
        p->corners[0] = p->corners[1] = load(sphere->center);
        p->radii[0] = p->radii[1] = sphere->radius;
    } else {
        mesh_corners(&o->triangles, prim, p->corners);
    }
}

double primitive_reach(const primitive *p) {
    if (p->is_custom) return length(p->corners[0]) + p->radii[0];
    return length(p->corners[0]) + length(p->corners[1]) + length(p->corners[2]) + p->radii[0] + p->radii[1];
}

primitive primitive_in_world(primitive p, const placement *where) {
    for (int i = 0; i < 3; i++) p.corners[i] = place(&where->to_world, p.corners[i]);
    for (int i = 0; i < 2 && p.is_round; i++) p.radii[i] *= length(where->to_world.columns[0]);
    return p;
}

/* The nearest sphere is the one from whose centre the point lies along the normal of the cone. */
nearest_sphere sphere_nearest_to(const primitive *segment, vec point) {
    const vec axis = sub(segment->corners[1], segment->corners[0]), to = sub(point, segment->corners[0]);
    const double size = length(axis), growth = segment->radii[1] - segment->radii[0];
    nearest_sphere n = {0, growth > 0 ? 1.0 : 0.0, growth > 0 ? INFINITY : -INFINITY};
    if (size > fabs(growth)) {
        const double beside = length(cross(to, axis)) / size;
        n.past_start = dot(to, axis) / size + beside * growth / sqrt(size * size - growth * growth);
        n.share = fmax(0, fmin(1, n.past_start / size));
    }
    n.distance = length(along(to, axis, -n.share)) - (segment->radii[0] + n.share * growth);
    return n;
}

vec geometry_random_point_at(const geometry *g, float time, rng *r) {
    placement where;
    primitive p;
    find_placement(g, random_below(r, geometry_paths(g)), time, &where);
    find_primitive(g, where.placed, (uint32_t)random_below(r, object_prims(where.placed)), time, &p);
    if (p.is_left_out) return geometry_random_point_at(g, time, r);
    if (p.is_custom) return place(&where.to_world, along(p.corners[0], random_direction(r), p.radii[0]));
    const double u = uniform(r, 0, 1);
    if (!p.is_round) return place(&where.to_world, barycentric(p.corners, u, uniform(r, 0, 1 - u)));
    const double share = fmax(0, fmin(1, 1.5 * u - 0.25)), radius = p.radii[0] + share * (p.radii[1] - p.radii[0]);
    return place(&where.to_world, along(mix(p.corners[0], p.corners[1], share), random_direction(r), 0.9 * radius));
}

vec geometry_random_point(const geometry *g, rng *r) { return geometry_random_point_at(g, 0, r); }

vec geometry_seam_point_at(const geometry *g, float time, rng *r) {
    placement where;
    primitive p;
    find_placement(g, 0, time, &where);
    find_primitive(g, where.placed, (uint32_t)random_below(r, object_prims(where.placed)), time, &p);
    const size_t edge = random_below(r, 3);
    return place(&where.to_world, mix(p.corners[edge], p.corners[(edge + 1) % 3], fmax(0, uniform(r, -1, 1))));
}
