/* Sweeps as a character controller uses them: nothing snags, nothing tunnels, and nothing sinks in. */
#include "tests/kit/backends.h"
#include "tests/kit/check.h"
#include "tests/kit/geometry.h"
#include "tests/kit/meshes.h"
#include "tests/kit/oracle.h"
#include "tests/kit/oracle_sweeps.h"
#include "tests/kit/tree_set.h"
#include "tests/kit/vectors.h"
#include "tiny_bvh.h"

#include <float.h>
#include <math.h>

static const viewpoint IN_FULL = {{0, TBVH_CULL_NONE, NULL}, 0, NULL};

/* Geometry at some slope, scale and place. `grain` is about one rounding of a coordinate there. */
typedef struct level {
    geometry *g;
    tree_set trees;
    affine to_world;
    double scale, grain;
} level;

/* The seed picks whether the mesh is turned or instanced, and how large and how far from 0 it is. */
static void level_build(level *l, mesh m, rng seed) {
    const double scales[] = {1, 1e-9, 1e9, 1, 1}, offsets[] = {0, 10, 10, 300, 1e4};
    const double scale = scales[seed % 5], offset = offsets[seed % 5] * scale;
    const bool is_turned = seed % 4 != 0, is_instanced = seed % 3 == 0;
    const tbvh_options options = options_for(seed % 7 < LAYOUTS ? (int)(seed % 7) : 0, 0);
    check_context("level %u", (unsigned)seed);
    const vec size = xyz(scale, scale, scale), place = mul(random_direction(&seed), offset);
    l->to_world = is_turned ? random_rotation(&seed, size, place) : stretched(size, place);
    l->scale = scale;
    l->grain = FLT_EPSILON / 2 * (offset + 16 * scale);
    l->g = is_instanced ? geometry_instanced() : geometry_of(mesh_under(m, l->to_world));
    if (is_instanced) geometry_add_instance(l->g, geometry_add_mesh(l->g, m), l->to_world, 0);
    REQUIRE(tree_set_build(&l->trees, l->g, options) == TBVH_OK);
}

static void level_free(level *l) {
    tree_set_free(&l->trees);
    geometry_free(l->g);
}

static vec turned(const level *l, vec a) { return sub(apply(&l->to_world, a), column(&l->to_world, 3)); }

static tbvh_contact contact_of(const level *l, const tbvh_sweep *body) {
    tbvh_contact contact;
    CHECK(tbvh_first_contact(l->trees.root, body, &contact, NULL) == TBVH_OK);
    return contact;
}

/* These two round as a caller does. */
static void move_by(tbvh_sweep *body, float t) {
    for (int i = 0; i < 3; i++) body->origin[i] += t * body->dir[i];
}

static float dot_of(const float a[3], const float b[3]) { return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]; }

static void turn_along(tbvh_sweep *body, const tbvh_contact *contact, const float last[3]) {
    const float *n = contact->normal, into = dot_of(body->dir, n);
    for (int i = 0; i < 3; i++) body->dir[i] = (1 - contact->t) * (body->dir[i] - into * n[i]);
    float crease[3];
    for (int i = 0; i < 3; i++) crease[i] = n[(i + 1) % 3] * last[(i + 2) % 3] - n[(i + 2) % 3] * last[(i + 1) % 3];
    if (dot_of(n, last) >= 0 || dot_of(crease, crease) == 0) return;
    const float share = dot_of(body->dir, crease) / dot_of(crease, crease);
    for (int i = 0; i < 3; i++) body->dir[i] = share * crease[i];
}

/* The controller of docs/sweeps.md. */
static void slide(const level *l, tbvh_sweep *body, vec move) {
    float last[3] = {0, 0, 0};
    store(body->dir, move);
    for (int i = 0; i < 4; i++) {
        const tbvh_contact contact = contact_of(l, body);
        move_by(body, contact.t);
        if (contact.prim == TBVH_NONE) return;
        turn_along(body, &contact, last);
        store(last, load(contact.normal));
    }
}

/* A floor of 16 x 16 squares around 0 at z = 0, and walls around it, whose triangles come after the floor's. */
enum { SIDE = 16, FLOOR_TRIANGLES = 2 * SIDE * SIDE };

static mesh mesh_yard(void) {
    mesh m = mesh_under(mesh_grid(SIDE), moved(-8, -8, -1));
    for (int i = 0; i < 4; i++) {
        const vec out = on_axis((unsigned)i % 2, i < 2 ? 1 : -1), run = on_axis(1 - (unsigned)i % 2, 2);
        mesh_absorb(&m, mesh_under(mesh_grid(8), affine_of(run, xyz(0, 0, 1), out, along(mul(out, 7), run, -4))));
    }
    return m;
}

/* A sphere, or a capsule that stands, leans or lies. */
static vec random_axis(rng *r) {
    const vec lean = random_point(r, 0.7);
    const vec axes[] = {{0, 0, 0}, {0, 0, 0}, {0, 0, 1}, {lean.x, lean.y, fabs(lean.z)}, {lean.x, lean.y, 0}};
    return axes[random_below(r, COUNT(axes))];
}

/* The body rests at exactly its radius, or where a fall has left it, or is sunk in the floor. A quarter of the slides
 * run along the edges. */
static void check_slide(const level *l, size_t i, rng *r) {
    const double radius = log_uniform(r, fmax(1e-4, 50 * l->grain / l->scale), 2);
    const double height = i % 3 == 0 ? radius : i % 3 == 1 ? radius + uniform(r, 0.1, 3) : radius * uniform(r, 0.2, 1);
    const double angle = i % 4 ? uniform(r, 0, 7) : atan(1) * (double)random_below(r, 8);
    const vec spot = i % 4 ? random_point(r, 2) : xyz(0, 1, 0), axis = random_axis(r),
              up = unit(turned(l, xyz(0, 0, 1)));
    const vec heading = xyz(cos(angle), sin(angle), 0);
    tbvh_sweep body = sweep_of(apply(&l->to_world, xyz(spot.x, spot.y, height)), turned(l, axis), radius * l->scale,
                               turned(l, xyz(0, 0, -4)), 1);
    if (i % 3 == 1) move_by(&body, contact_of(l, &body).t);

    const tbvh_contact floor = contact_of(l, &body);
    const double tilt = 8 * l->grain / l->scale, depth = fmax(radius - height, 0) * l->scale;
    CHECK(floor.prim < FLOOR_TRIANGLES && floor.t * l->scale <= 2 * l->grain &&
          fabs(floor.depth - depth) <= 4 * l->grain);
    CHECKF(length(sub(load(floor.normal), up)) <= tilt, "slide %zu: the floor's normal", i);

    store(body.dir, turned(l, heading));
    body.tmax = 2.5f;
    CHECKF(contact_of(l, &body).prim == TBVH_NONE, "slide %zu snags at t = %g", i, contact_of(l, &body).t);

    double to_wall = INFINITY;
    for (int k = 0; k < 2; k++) {
        const double speed = component(heading, k), side = copysign(1, speed);
        const double room = 8 - radius - side * component(spot, k) - fmax(side * component(axis, k), 0);
        to_wall = fmin(to_wall, room / fabs(speed));
    }
    body.tmax = i % 2 ? INFINITY : (float)(to_wall + 4 * tilt);
    const tbvh_contact wall = contact_of(l, &body);
    CHECKF(wall.prim >= FLOOR_TRIANGLES && wall.prim != TBVH_NONE && fabs(wall.t - to_wall) <= 2 * tilt,
           "slide %zu meets %u at %.9g, not the wall at %.9g", i, wall.prim, wall.t, to_wall);
    CHECKF(fabs(dot(load(wall.normal), up)) <= 2 * tilt, "slide %zu: the wall's normal", i);

    /* Then on along the foot of the wall, towards its middle. */
    move_by(&body, wall.t);
    const vec ahead = cross(up, load(wall.normal)), to_middle = sub(column(&l->to_world, 3), load(body.origin));
    const vec run = turned(l, fabs(dot(ahead, turned(l, xyz(1, 0, 0)))) > l->scale / 2 ? xyz(1, 0, 0) : xyz(0, 1, 0));
    store(body.dir, mul(run, copysign(1, dot(run, to_middle))));
    body.tmax = 4;
    CHECKF(contact_of(l, &body).prim == TBVH_NONE, "slide %zu snags on the wall", i);
}

static void slides_pass_inner_edges_and_meet_walls(void) {
    for (rng seed = 0; seed < 30 * number_from_environment("TIMES", 1); seed++) {
        level l;
        rng r = seed;
        level_build(&l, mesh_yard(), seed);
        for (size_t i = 0; i < 60; i++) check_slide(&l, i, &r);
        level_free(&l);
    }
}

/* Each tile is an instance with a rounded translation, so the seams are not quite level. */
static void slides_pass_seams_between_instances(void) {
    for (rng seed = 0; seed < 20 * number_from_environment("TIMES", 1); seed++) {
        level l;
        rng r = seed;
        const vec place = random_point(&r, seed % 2 ? 1e3 : 0);
        l.to_world = random_rotation(&r, xyz(1, 1, 1), place);
        l.g = geometry_instanced();
        const unsigned tile = geometry_add_mesh(l.g, mesh_square(50, 0));
        for (int i = 0; i < 4; i++) {
            const vec middle = apply(&l.to_world, xyz(i % 2 ? 50 : -50, i < 2 ? 50 : -50, 0));
            const affine *m = &l.to_world;
            geometry_add_instance(l.g, tile, affine_of(column(m, 0), column(m, 1), column(m, 2), middle), 0);
        }
        REQUIRE(tree_set_build(&l.trees, l.g, options_for(0, 0)) == TBVH_OK);
        for (int i = 0; i < 50; i++) {
            const double radius = log_uniform(&r, 0.01, 1);
            const vec from = random_point(&r, 1), to = random_point(&r, 1);
            const tbvh_sweep body =
                sweep_of(apply(&l.to_world, xyz(from.x, from.y, radius)), turned(&l, random_axis(&r)), radius,
                         turned(&l, xyz(to.x - from.x, to.y - from.y, 0)), 5);
            CHECKF(contact_of(&l, &body).prim == TBVH_NONE, "level %u, slide %d", (unsigned)seed, i);
        }
        level_free(&l);
    }
}

/* The boxes are closed, so their hidden sides reach up to each seam. */
static void a_sunk_body_slides_over_a_floor_of_boxes(void) {
    for (rng seed = 0; seed < 15 * number_from_environment("TIMES", 1); seed++) {
        level l;
        rng r = seed;
        mesh m = mesh_empty();
        for (int x = -4; x < 4; x++)
            for (int y = -4; y < 4; y++)
                mesh_absorb(&m,
                            mesh_under(mesh_cube(1), stretched(xyz(0.25, 0.25, 0.25), xyz(2 * x + 1, 2 * y + 1, -1))));
        level_build(&l, m, seed);
        for (int i = 0; i < 40; i++) {
            const double radius = uniform(&r, 0.2, 1), height = radius * (1 - log_uniform(&r, 1e-6, 0.5));
            const vec from = random_point(&r, 2), to = random_point(&r, 6);
            const tbvh_sweep body =
                sweep_of(apply(&l.to_world, xyz(from.x, from.y, height)), turned(&l, random_axis(&r)), radius * l.scale,
                         turned(&l, xyz(to.x - from.x, to.y - from.y, 0)), 1);
            CHECKF(contact_of(&l, &body).prim == TBVH_NONE, "slide %d snags", i);
        }
        level_free(&l);
    }
}

/* The body is sunk in the floor and in one or two walls, or its core even pierces the floor. */
static void a_sunk_body_leaves_corners_freely(void) {
    for (rng seed = 0; seed < 15 * number_from_environment("TIMES", 1); seed++) {
        level l;
        rng r = seed;
        level_build(&l, mesh_yard(), seed);
        for (int i = 0; i < 40; i++) {
            const double radius = uniform(&r, 0.3, 1.5), tilt = 8 * l.grain / l.scale;
            const vec gaps = mul(add(xyz(0.6, 0.6, 0.6), random_point(&r, 0.3)), radius);
            const bool pierces = i % 4 == 3;
            const vec start = xyz(8 - gaps.x, i % 2 ? 8 - gaps.y : 0, pierces ? -gaps.z : gaps.z);
            const vec away = add(xyz(-0.6, -0.6, 0.6), random_point(&r, 0.5));
            const vec move = xyz(i % 3 ? away.x : 0, away.y, i % 5 || pierces ? away.z : 0);
            tbvh_sweep body = sweep_of(apply(&l.to_world, start), turned(&l, xyz(0, 0, pierces ? 4 : 0)),
                                       radius * l.scale, turned(&l, move), 2);
            CHECKF(contact_of(&l, &body).prim == TBVH_NONE, "move %d snags", i);
            store(body.dir, turned(&l, xyz(0.1, move.y, move.z)));
            const tbvh_contact wall = contact_of(&l, &body);
            const bool is_the_walls = length(along(load(wall.normal), turned(&l, xyz(1, 0, 0)), 1 / l.scale)) <= tilt &&
                                      fabs(wall.depth / l.scale - (radius - gaps.x)) <= tilt;
            CHECKF(wall.t == 0 && is_the_walls, "move %d into the wall", i);
        }
        level_free(&l);
    }
}

/* The core pierces, touches or just misses a small leaf. A wall, near or far, has its top just below the leaf. Far from
 * 0 the core always pierces, since rounding tilts the leaf's plane there, and may make it flush with the wall. */
static void a_leaf_does_not_hide_a_wall(void) {
    for (rng seed = 0; seed < 60 * number_from_environment("TIMES", 1); seed++) {
        level l;
        rng r = seed + 1;
        const double radius = 0.5, distance = log_uniform(&r, 0.6, 15), half = log_uniform(&r, 1, 100);
        const double top = -uniform(&r, 0.02, 0.1), heights[] = {-0.4, 0, 0.01};
        const size_t kind = seed % 5 < 3 ? random_below(&r, COUNT(heights)) : 0;
        mesh m = mesh_square(0.05, 0);
        mesh_add(&m, xyz(distance, -half, top), xyz(distance, half, top), xyz(distance, 0, -0.8));
        level_build(&l, m, seed);
        const tbvh_sweep body =
            sweep_of(apply(&l.to_world, xyz(0.01, 0, heights[kind])), turned(&l, xyz(0, 0, kind ? 0 : 2)),
                     radius * l.scale, turned(&l, xyz(1, 0, 0.005)), 20);
        const tbvh_contact contact = contact_of(&l, &body);
        CHECKF(contact.prim != TBVH_NONE && contact.t < distance - radius / 2, "t = %g", contact.t);
        if (seed % 20 == 0) CHECK(contact.prim == 2 && contact.t > distance - radius - 0.02);
        level_free(&l);
    }
}

/* A walk that leans on the floor must get as far as it means to, and keep its height. */
static void walks_under_gravity_lose_no_ground(void) {
    for (rng seed = 0; seed < 20 * number_from_environment("TIMES", 1); seed++) {
        level l;
        rng r = seed;
        level_build(&l, mesh_yard(), seed);
        const double radius = seed % 7 ? log_uniform(&r, 0.05, 1) : 0;
        const vec up = unit(turned(&l, xyz(0, 0, 1))), axis = turned(&l, random_axis(&r));
        tbvh_sweep body = sweep_of(apply(&l.to_world, xyz(0, -4, 1.5)), axis, radius * l.scale, xyz(0, 0, 0), 1);
        slide(&l, &body, turned(&l, xyz(0, 0, -2)));
        for (int step = 0; step < 300; step++) {
            store(body.dir, xyz(0, 0, 0));
            const tbvh_contact overlap = contact_of(&l, &body);
            CHECKF(overlap.depth <= 6 * l.grain, "step %d: %g grains deep", step, overlap.depth / l.grain);
            slide(&l, &body, mul(load(overlap.normal), overlap.depth));
            const vec before = load(body.origin),
                      stride = turned(&l, xyz(cos(step / 20.0) / 5, sin(step / 20.0) / 5, 0));
            slide(&l, &body, along(stride, up, -0.05 * l.scale));
            const double lost = length(sub(add(before, stride), load(body.origin)));
            CHECKF(lost <= 12 * l.grain, "step %d loses %g grains", step, lost / l.grain);
        }
        level_free(&l);
    }
}

/* The wall leans over the floor by anything from a hair to 70 degrees, and the body is pushed into both. */
static void walks_follow_a_sharp_crease(void) {
    for (rng seed = 0; seed < 40 * number_from_environment("TIMES", 1); seed++) {
        level l;
        rng r = seed;
        const double lean = log_uniform(&r, 1e-5, 1.2);
        const vec rise = xyz(-sin(lean), 0, cos(lean));
        mesh m = mesh_square(8, 0);
        mesh_absorb(&m, mesh_under(mesh_square(8, 0), affine_of(rise, xyz(0, 1, 0), xyz(1, 0, 0), xyz(3, 0, 0))));
        level_build(&l, m, seed);
        tbvh_sweep body = sweep_of(apply(&l.to_world, xyz(-2, -5, 1)), xyz(0, 0, 0), 0.5 * l.scale, xyz(0, 0, 0), 1);
        for (int step = 0; step < 100; step++) {
            store(body.dir, xyz(0, 0, 0));
            const tbvh_contact overlap = contact_of(&l, &body);
            slide(&l, &body, mul(load(overlap.normal), overlap.depth));
            slide(&l, &body, turned(&l, xyz(0.1, 0.1, -0.1)));
        }
        const vec end = apply(&l.to_world, xyz(3 - 0.5 * (1 + sin(lean)) / cos(lean), 5, 0.5));
        CHECKF(length(sub(load(body.origin), end)) <= 200 * l.grain, "lean %g: %g short", lean,
               length(sub(load(body.origin), end)) / l.scale);
        level_free(&l);
    }
}

/* The rooms are a cube, a bumpy ball that triangles without area seal, and a flat one whose rim is a sharp wedge. */
static mesh mesh_room(rng seed) {
    if (seed % 3 == 0) return mesh_cube(2);
    return seed % 3 == 1 ? mesh_sealed_ball(2) : mesh_under(mesh_ball(2, 0), stretched(xyz(1, 1, 0.2), xyz(0, 0, 0)));
}

static bool is_inside(const level *l, const float point[3]) {
    const tbvh_ray ray = ray_along(load(point), xyz(1, 2, 3));
    size_t crossings = 0;
    return tbvh_intersect_all(l->trees.root, &ray, NULL, 0, &crossings, NULL) == TBVH_OK && crossings % 2 == 1;
}

/* The body keeps pushing one way for a while, in steps that are minute or enormous. Half of the bodies never step out
 * of their overlaps, and so may drift in by rounding, but not through. */
static void nothing_escapes_from_a_closed_mesh(void) {
    for (rng seed = 0; seed < 28 * number_from_environment("TIMES", 1); seed++) {
        level l;
        rng r = seed;
        level_build(&l, mesh_room(seed / 2), seed);
        const double radius = seed % 7 < 3 ? 0 : log_uniform(&r, 1e-6, 0.3) * l.scale;
        const bool steps_out = seed / 4 % 2;
        tbvh_sweep body =
            sweep_of(column(&l.to_world, 3), turned(&l, mul(random_axis(&r), 0.3)), radius, xyz(0, 0, 0), 1);
        vec push = xyz(0, 0, 0);
        for (int step = 0; step < 2000; step++) {
            if (step % 100 == 0) push = mul(random_direction(&r), l.scale * log_uniform(&r, 1e-7, 1e3));
            store(body.dir, xyz(0, 0, 0));
            const tbvh_contact overlap = contact_of(&l, &body);
            if (steps_out) slide(&l, &body, mul(load(overlap.normal), overlap.depth));
            slide(&l, &body, step % 100 ? add(push, random_point(&r, length(push) / 4)) : mul(unit(push), 9 * l.scale));
            if (step % 20 < 19) continue;
            const double clearance = oracle_clearance(l.g, &body, IN_FULL);
            if (!CHECKF(is_inside(&l, body.origin) && clearance > l.grain / 1e6, "escapes by step %d", step)) break;
            if (steps_out) CHECKF(clearance > radius - 12 * l.grain, "%g grains deep", (radius - clearance) / l.grain);
        }
        level_free(&l);
    }
}

/* Each step is a fraction of a graze, but many roundings of z. */
static void a_slow_body_does_not_creep_through(void) {
    level l;
    l.g = geometry_of(mesh_under(mesh_grid(2), moved(1e5, 0, -1)));
    REQUIRE(tree_set_build(&l.trees, l.g, options_for(0, 0)) == TBVH_OK);
    tbvh_sweep body = sweep_of(xyz(1e5 + 1, 1, 0.6), xyz(0, 0, 0), 0.5, xyz(0, 0, 0), 1);
    for (int step = 0; step < 1000; step++) slide(&l, &body, xyz(0, 0, -1e-3));
    CHECK(fabs(body.origin[2] - 0.5) < 1e-3);
    level_free(&l);
}

static void a_vast_floor_costs_no_precision(void) {
    level l;
    l.g = geometry_of(mesh_square(1e7, 0));
    REQUIRE(tree_set_build(&l.trees, l.g, options_for(0, 0)) == TBVH_OK);
    tbvh_sweep body = sweep_of(xyz(1, -1, 1), xyz(0, 0, 0), 0.01, xyz(0, 0, 0), 1);
    for (int step = 0; step < 100; step++) slide(&l, &body, xyz(-0.02, 0.02, -0.05));
    CHECK(length(sub(load(body.origin), xyz(-1, 1, 0.01))) < 1e-5);
    level_free(&l);
}

/* Points are shot at the seams of a closed mesh, and at slivers, from up to a million times their size away. */
static void nothing_tunnels_from_afar(void) {
    for (rng seed = 0; seed < 15 * number_from_environment("TIMES", 1); seed++) {
        level l;
        rng r = seed;
        mesh m = seed % 2 ? mesh_sealed_ball(2) : mesh_empty();
        if (!m.count) mesh_add(&m, xyz(-4, 0, 0), xyz(4, 0, 0), xyz(1, 1e-2, 0));
        if (m.count == 1) mesh_add(&m, xyz(-4, 0, 1), xyz(4, 0, 1), xyz(1, seed % 5 < 4 ? 1e-4 : 1e-2, 1));
        level_build(&l, m, seed);
        for (int i = 0; i < 300; i++) {
            const vec target = geometry_seam_point_at(l.g, 0, &r), way = random_direction(&r);
            tbvh_sweep body =
                sweep_of(along(target, way, -l.scale * log_uniform(&r, 10, 1e6)), xyz(0, 0, 0), 0, way, 2);
            store(body.dir, sub(target, load(body.origin)));
            const tbvh_contact contact = contact_of(&l, &body);
            CHECKF(contact.prim != TBVH_NONE && contact.t < 1, "shot %d", i);
            move_by(&body, contact.t);
            if (seed % 2) CHECK(!is_inside(&l, body.origin));
        }
        level_free(&l);
    }
}

int main(void) {
    RUN(slides_pass_inner_edges_and_meet_walls);
    RUN(slides_pass_seams_between_instances);
    RUN(a_sunk_body_slides_over_a_floor_of_boxes);
    RUN(a_sunk_body_leaves_corners_freely);
    RUN(a_leaf_does_not_hide_a_wall);
    RUN(walks_under_gravity_lose_no_ground);
    RUN(walks_follow_a_sharp_crease);
    RUN(nothing_escapes_from_a_closed_mesh);
    RUN(a_slow_body_does_not_creep_through);
    RUN(a_vast_floor_costs_no_precision);
    RUN(nothing_tunnels_from_afar);
    return check_summary();
}
