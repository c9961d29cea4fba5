/* Triangles without area keep a mesh closed, although no query ever reports one. */
#include "tests/kit/backends.h"
#include "tests/kit/check.h"
#include "tests/kit/expect.h"
#include "tests/kit/geometry.h"
#include "tests/kit/meshes.h"
#include "tests/kit/oracle.h"
#include "tests/kit/queries.h"
#include "tests/kit/vectors.h"
#include "tiny_bvh.h"

#include <stdlib.h>

static bool has_area(const mesh *m, size_t triangle) {
    vec p[3];
    mesh_corners(m, triangle, p);
    return length(cross(sub(p[1], p[0]), sub(p[2], p[0]))) > 0;
}

/* The rays start inside the mesh, which is the geometry's first object. */
static void check_sealed(const backend *b, ray_list list) {
    const mesh *m = &b->geom->objects[0].triangles;
    tbvh_hit *hits = NEW(tbvh_hit, list.count);
    trace(b, list.rays, list.count, EVERYTHING, hits);
    for (size_t i = 0; i < list.count; i++) {
        if (!CHECKF(hits[i].prim < m->count && has_area(m, hits[i].prim), "ray %zu hit %d", i, (int)hits[i].prim))
            break;
        vec corners[3];
        mesh_corners(m, hits[i].prim, corners);
        const vec named = apply(&b->geom->instances[0].transform, barycentric(corners, hits[i].u, hits[i].v));
        const vec reached = along(load(list.rays[i].origin), load(list.rays[i].dir), hits[i].t);
        CHECKF(length(sub(named, reached)) < 1e-3, "u and v of ray %zu name another point", i);
        size_t crossings = 1;
        if (!b->scene) CHECK(tbvh_intersect_all(b->trees.root, &list.rays[i], NULL, 0, &crossings, NULL) == TBVH_OK);
        CHECKF(crossings % 2 == 1, "ray %zu crosses %zu times", i, crossings);
    }
    free(hits);
}

static void a_cut_edge_of_a_tetrahedron(void) {
    const vec a = {0, 0, 0}, e = {2, 4, 6}, x = {1, 2, 3}, c = {5, 0, 1}, d = {-1, 5, 0};
    const vec faces[][3] = {{a, x, c}, {x, e, c}, {a, e, x}, {e, a, d}, {a, c, d}, {c, e, d}};
    mesh m = mesh_empty();
    for (size_t i = 0; i < COUNT(faces); i++) mesh_add(&m, faces[i][0], faces[i][1], faces[i][2]);
    geometry *g = geometry_of(m);
    ray_list list = NO_RAYS;
    for (int i = 1; i < 1000; i++) add_ray(&list, ray_at(xyz(1.5, 2.25, 1.75), mix(a, e, i / 1000.0)));
    for (backend b = backends(g, EVERYWHERE); backend_next(&b);) {
        CHECK(stats_of(b.trees.root).without_area == 1);
        check_sealed(&b, list);
    }
    free(list.rays);
    geometry_free(g);
}

static const vec INSIDE = {0.1, 0.2, 0.3};

static void through_refits_and_files(void) {
    rng r = 1;
    const affine identity = scaled(1);
    geometry *sealed = geometry_of(mesh_sealed_ball(3));
    geometry *turned = geometry_of(mesh_under(mesh_sealed_ball(3), random_rotation(&r, xyz(1, 1, 1), xyz(0, 0, 0))));
    const ray_list list = seam_rays(&sealed->objects[0].triangles, &identity, INSIDE);
    for (backend b = backends(turned, EVERYWHERE); backend_next(&b);) {
        backend_refit(&b, sealed);
        backend_reload(&b);
        CHECK(stats_of(b.trees.root).without_area == sealed->objects[0].triangles.count / 4);
        check_sealed(&b, list);
    }
    free(list.rays);
    geometry_free(sealed);
    geometry_free(turned);
}

static void under_an_instance(void) {
    rng r = 2;
    const affine to_world = random_rotation(&r, xyz(-1, 2, 3), xyz(50, 0, 0));
    geometry *g = geometry_instanced();
    geometry_add_instance(g, geometry_add_mesh(g, mesh_sealed_ball(3)), to_world, 0);
    const ray_list list = seam_rays(&g->objects[0].triangles, &to_world, apply(&to_world, INSIDE));
    for (backend b = backends(g, EVERYWHERE); backend_next(&b);) check_sealed(&b, list);
    free(list.rays);
    geometry_free(g);
}

/* At these map coordinates, floats are 1/32 and 1/2 apart, so most cells of 5 cm collapse. */
static void collapsed_triangles_are_counted(void) {
    geometry *g = geometry_of(mesh_under(mesh_grid(40), stretched(xyz(0.05, 0.05, 1), xyz(5e5, 5e6, 0))));
    const mesh *m = &g->objects[0].triangles;
    size_t collapsed = 0;
    for (size_t i = 0; i < m->count; i++) collapsed += !has_area(m, i);
    CHECK(collapsed > m->count / 2);
    ray_list list = NO_RAYS;
    rng r = 3;
    for (int i = 0; i < 200; i++)
        add_ray(&list, ray_at(add(xyz(5e5 + 1, 5e6 + 1, 9), random_point(&r, 4)),
                              add(xyz(5e5 + 1, 5e6 + 1, 1), xyz(uniform(&r, -0.5, 0.5), 0, 0))));
    for (backend b = backends(g, EVERYWHERE); backend_next(&b);) {
        CHECK(stats_of(b.trees.root).without_area == collapsed);
        expect_all_to_hit(&b, list);
    }
    free(list.rays);
    geometry_free(g);
}

int main(void) {
    RUN(a_cut_edge_of_a_tetrahedron);
    RUN(through_refits_and_files);
    RUN(under_an_instance);
    RUN(collapsed_triangles_are_counted);
    return check_summary();
}
