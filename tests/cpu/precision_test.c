/* The bounds on t, u and v in docs/limits.md, and its rules for rays in a triangle's plane. */
#include "tests/kit/backends.h"
#include "tests/kit/check.h"
#include "tests/kit/expect.h"
#include "tests/kit/geometry.h"
#include "tests/kit/meshes.h"
#include "tests/kit/oracle.h"
#include "tests/kit/queries.h"
#include "tests/kit/vectors.h"
#include "tiny_bvh.h"

#include <math.h>
#include <stdlib.h>

enum { RAYS = 256, RUG_TRIANGLES = 2 };

/* The share e of docs/limits.md. */
static const double ERROR_SHARE = 1e-6;

/* Turns the axes, so that z becomes each of them in turn. */
static affine with_z_along(int axis) {
    const vec axes[] = {{0, 1, 0}, {0, 0, 1}, {1, 0, 0}, {0, 1, 0}, {0, 0, 1}};
    return affine_of(axes[axis], axes[axis + 1], axes[axis + 2], xyz(0, 0, 0));
}

/* Rays of three sorts: down at a rug from a height of 1.7, down at the floor from 0.01, and up from there. */
static void check_floor_and_rug(const backend *b, const affine *to_world, int up, rng *r) {
    tbvh_ray rays[RAYS];
    tbvh_hit hits[RAYS];
    for (int i = 0; i < RAYS; i++) {
        const double heights[] = {1.7, 0.01, 0.01}, targets[] = {0, 0, 0.02}, x = i % 3 ? 20 : 0;
        const double reach = log_uniform(r, 1e-3, 1);
        const vec spot = random_point(r, 3), step = random_point(r, reach);
        const vec origin = xyz(x + spot.x, spot.y, heights[i % 3]);
        rays[i] =
            ray_at(apply(to_world, origin), apply(to_world, xyz(origin.x + step.x, origin.y + step.y, targets[i % 3])));
    }
    trace(b, rays, RAYS, EVERYTHING, hits);
    for (int i = 0; i < RAYS; i++) {
        const bool at_rug = i % 3 == 0;
        const double t = ((at_rug ? (double)0.001f : 0) - rays[i].origin[up]) / rays[i].dir[up];
        if (i % 3 == 2)
            CHECKF(is_miss(&rays[i], &hits[i]), "rising ray %d hit at %g", i, hits[i].t);
        else
            CHECKF((hits[i].prim < RUG_TRIANGLES) == at_rug && fabs(hits[i].t - t) <= ERROR_SHARE * t,
                   "ray %d hit %d at %.9g, not %.9g", i, (int)hits[i].prim, hits[i].t, t);
    }
}

/* Every other floor has a vertex under the rug. A triangle without area sends some rays on a device's careful walk. */
static void a_huge_floor_hides_no_rug(void) {
    const double halves[] = {1e3, 1e4, 1e5, 1e6, 1e9};
    rng r = 1;
    for (int i = 0; i < 3 * (int)COUNT(halves); i++) {
        check_context("half %g, axis %d", halves[i / 3], i % 3);
        const affine to_world = with_z_along(i % 3);
        const double half = halves[i / 3];
        mesh m = mesh_square(5, 0.001);
        mesh_absorb(&m, i % 2 ? mesh_square(half, 0)
                              : mesh_under(mesh_grid(2), stretched(xyz(half, half, 1), xyz(-half, -half, -1))));
        if (i % 4 == 0) mesh_add(&m, xyz(-30, -30, 0), xyz(0, 0, 1), xyz(30, 30, 2));
        geometry *g = geometry_of(mesh_under(m, to_world));
        for (backend b = backends_of_quality(g, (tbvh_quality)(i / 3 % QUALITIES)); backend_next(&b);)
            check_floor_and_rug(&b, &to_world, i % 3, &r);
        geometry_free(g);
    }
}

/* Whole numbers up to this keep the products of three differences exact in doubles. */
static const double LARGEST_WHOLE = 16384;

static vec whole(vec a) { return xyz(round(a.x), round(a.y), round(a.z)); }

static double by_axis(vec normal, vec a) { return fabs(normal.x * a.x) + fabs(normal.y * a.y) + fabs(normal.z * a.z); }

/* Compares a hit with exact arithmetic. Returns whether the ray hits. */
static bool check_exactly(const backend *b, const vec corners[3], const tbvh_ray *ray, const tbvh_hit *hit) {
    const vec dir = load(ray->dir), normal = cross(sub(corners[1], corners[0]), sub(corners[2], corners[0]));
    vec apart[3];
    double weights[3], farthest = 0, longest = 0, reach = 0;
    for (int i = 0; i < 3; i++) apart[i] = sub(corners[i], load(ray->origin));
    for (int i = 0; i < 3; i++) {
        const vec edge = sub(corners[(i + 1) % 3], corners[i]);
        weights[i] = dot(cross(apart[(i + 1) % 3], apart[(i + 2) % 3]), dir);
        farthest = fmax(farthest, length(apart[i]));
        longest = fmax(longest, length(cross(edge, dir)));
        reach = fmax(reach, by_axis(normal, edge));
    }
    const double area = dot(normal, dir), t = dot(normal, apart[0]) / area;
    const double least = fmin(fmin(weights[0] / area, weights[1] / area), weights[2] / area);
    const bool hits = area != 0 && least >= 0 && t > 0, found = hit->prim != TBVH_NONE;
    const double width = fabs(area) / longest, uv_error = ERROR_SHARE * farthest / width;
    const double t_error = ERROR_SHARE * (fabs(t) * length(normal) * length(dir) + (b->scene ? reach : 0)) / fabs(area);
    const bool may_differ = b->scene && (area == 0 || fabs(least) <= uv_error || fabs(t) <= t_error);
    CHECKF(found == hits || may_differ, "found is %d, with t = %g and a weight of %g", found, t, least);
    if (!found || !hits) return hits;
    CHECKF(fabs(hit->t - t) <= t_error, "t is off by %g times its bound", fabs(hit->t - t) / t_error);
    const double off = fmax(fabs(hit->u - weights[1] / area), fabs(hit->v - weights[2] / area));
    CHECKF(off <= uv_error, "u or v is off by %g times its bound", off / uv_error);
    return true;
}

/* Large, small and thin triangles, from near and far. The rays aim at their insides, edges and vertices. */
static void hits_are_within_their_bounds(void) {
    const size_t triangles = number_from_environment("TRIANGLES", 60);
    size_t hit_count = 0, ray_count = 0;
    rng r = 2;
    for (size_t i = 0; i < triangles; i++) {
        const double size = log_uniform(&r, 4, LARGEST_WHOLE / 2), scale = ldexp(1, 20 * (int)(i % 3) - 20);
        vec corners[3];
        for (int k = 0; k < 3; k++) corners[k] = whole(random_point(&r, size));
        if (i % 4 == 1) corners[2] = whole(add(mix(corners[0], corners[1], uniform(&r, 0, 1)), random_point(&r, 4)));
        if (i % 4 == 2) corners[2].y = corners[1].y = corners[0].y;
        tbvh_ray rays[RAYS];
        tbvh_hit hits[RAYS];
        for (int k = 0; k < RAYS; k++) {
            const double u = k % 8 ? uniform(&r, 0, 1) : 0, v = k % 4 ? uniform(&r, 0, 1 - u) : 0;
            const vec target = whole(barycentric(corners, u, v));
            vec back = whole(random_point(&r, log_uniform(&r, 1, LARGEST_WHOLE / 2)));
            if (k % 5 == 0) back.x = back.z = 0;
            rays[k] = ray_along(mul(add(target, back), scale), mul(back, -1));
        }
        for (int k = 0; k < 3; k++) corners[k] = mul(corners[k], scale);
        mesh m = mesh_empty();
        mesh_add(&m, corners[0], corners[1], corners[2]);
        geometry *g = geometry_of(m);
        for (backend b = backends_of_quality(g, TBVH_QUALITY_DEFAULT); backend_next(&b); ray_count += RAYS) {
            trace(&b, rays, RAYS, EVERYTHING, hits);
            for (int k = 0; k < RAYS; k++) {
                check_context("triangle %zu, ray %d", i, k);
                hit_count += check_exactly(&b, corners, &rays[k], &hits[k]);
            }
        }
        geometry_free(g);
    }
    CHECK(hit_count >= ray_count / 4);
}

/* The product of the triangle's area and the direction's length ranges from underflow to overflow. */
static void directions_of_any_length(void) {
    const double sizes[] = {1e-9, 1, 1e9};
    for (size_t i = 0; i < COUNT(sizes); i++) {
        const float size = (float)sizes[i];
        geometry *g = geometry_of(mesh_square(size, size));
        for (backend b = backends_of_quality(g, TBVH_QUALITY_DEFAULT); backend_next(&b);) {
            for (int power = -28; power <= 28; power++) {
                check_context("size %g, length 1e%d", size, power);
                const tbvh_ray ray = ray_along(xyz(size / 2, size / 4, 0), xyz(0, 0, pow(10, power)));
                const double t = (double)size / ray.dir[2];
                tbvh_hit hit;
                trace(&b, &ray, 1, EVERYTHING, &hit);
                CHECKF(hit.prim != TBVH_NONE && fabs(hit.t - t) <= ERROR_SHARE * t, "t is %.9g, not %.9g", hit.t, t);
            }
        }
        geometry_free(g);
    }
}

/* The first triangle lies along two axes, and the second in the plane x + y + z = 0. */
static void rays_in_the_plane_or_from_it(void) {
    const vec triangles[][3] = {{{-700, -300, 5}, {900, -100, 5}, {100, 800, 5}},
                                {{-700, -300, 1000}, {900, -100, -800}, {100, 800, -900}}};
    rng r = 3;
    for (int tilted = 0; tilted < 2; tilted++) {
        const vec *corners = triangles[tilted];
        mesh m = mesh_empty();
        mesh_add(&m, corners[0], corners[1], corners[2]);
        geometry *g = geometry_of(m);
        for (backend b = backends_of_quality(g, TBVH_QUALITY_DEFAULT); backend_next(&b);) {
            for (int i = 0; i < 16; i++) {
                const int column = i % 4, row = i / 4;
                const vec spot = barycentric(corners, (column + 1) / 16.0, (row + 1) / 16.0);
                tbvh_ray leaving = ray_along(corners[i % 3], random_direction(&r));
                expect_miss(&b, leaving, EVERYTHING);
                if (tilted && b.scene) continue;
                expect_miss(&b, ray_at(barycentric(corners, -1, 0.25), spot), EVERYTHING);
                store(leaving.origin, spot);
                expect_miss(&b, leaving, EVERYTHING);
                leaving.tmin = -1;
                expect_hit(&b, leaving, EVERYTHING, 0, 0, TBVH_NONE);
            }
        }
        geometry_free(g);
    }
}

int main(void) {
    RUN(a_huge_floor_hides_no_rug);
    RUN(hits_are_within_their_bounds);
    RUN(directions_of_any_length);
    RUN(rays_in_the_plane_or_from_it);
    return check_summary();
}
