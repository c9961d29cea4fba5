/* The examples of docs/traversal.md against brute force. traversal_test.sh links this with the page's code. */
#include "tests/kit/check.h"
#include "tests/kit/meshes.h"
#include "tests/kit/vectors.h"
#include "tiny_bvh.h"

#include <math.h>
#include <stdlib.h>

tbvh_status cull(const tbvh_bvh *scene, const float planes[6 * 4], uint32_t *visible, size_t *count);
tbvh_status k_nearest(const tbvh_bvh *cloud, const float from[3], size_t k, uint32_t *prims, float *squares);
tbvh_status touches_another(const tbvh_bvh *scene, const tbvh_sphere *sphere, uint32_t self, size_t *touched);
tbvh_status list_touched(const tbvh_bvh *bvh, const tbvh_sphere *spheres, size_t count, tbvh_overlap **found,
                         size_t *capacity, size_t *offsets);

enum { PLACES = 1000, TRIALS = 100 };
static const float REACH = 100, CUBE_REACH = 4;

/* What is nearer than this to a boundary may fall on either side. */
static const double MARGIN = 1e-3;

static tbvh_sphere places[PLACES];
static tbvh_bvh *cloud, *cubes; /* a point at each place, and an instance of a cube */

static void build_trees(void) {
    static tbvh_instance instances[PLACES];
    mesh m = mesh_cube(1);
    const tbvh_mesh view = mesh_view(&m);
    tbvh_bvh *cube;
    REQUIRE(tbvh_build(&view, NULL, &cube) == TBVH_OK);
    rng r = 1;
    for (size_t i = 0; i < PLACES; i++) {
        places[i] = sphere_at(random_point(&r, REACH), 0);
        instances[i] = instance_with(cube, stretched(xyz(1, 1, 1), load(places[i].center)), 0);
    }
    const tbvh_curves points = {places, PLACES, 0, NULL, PLACES, true, 0, NULL, 0};
    REQUIRE(tbvh_build_curves(&points, 1, NULL, &cloud) == TBVH_OK);
    REQUIRE(tbvh_build_instances(instances, PLACES, NULL, &cubes) == TBVH_OK);
    tbvh_free(cube);
    mesh_free(&m);
}

static double distance_to(size_t place, const float from[3]) {
    return length(sub(load(places[place].center), load(from)));
}

/* How far a cube reaches inside the plane that leaves it least. */
static double depth_in_planes(size_t place, const float *planes) {
    double least = INFINITY;
    for (size_t i = 0; i < 6; i++) {
        const vec normal = load(planes + 4 * i);
        const double reach = CUBE_REACH * (fabs(normal.x) + fabs(normal.y) + fabs(normal.z));
        least = fmin(least, dot(normal, load(places[place].center)) + planes[4 * i + 3] + reach);
    }
    return least;
}

static void frustum_culling(void) {
    size_t total = 0;
    rng r = 2;
    for (int trial = 0; trial < TRIALS; trial++) {
        float planes[6 * 4];
        for (size_t i = 0; i < 6; i++) {
            store(planes + 4 * i, random_direction(&r));
            planes[4 * i + 3] = (float)uniform(&r, 0, REACH);
        }
        uint32_t visible[PLACES], listed[PLACES] = {0};
        size_t count = 0;
        CHECK(cull(cubes, planes, visible, &count) == TBVH_OK);
        for (size_t i = 0; i < count; i++) listed[visible[i]]++;
        for (size_t i = 0; i < PLACES; i++) {
            const double depth = depth_in_planes(i, planes);
            CHECK(fabs(depth) < MARGIN || listed[i] == (depth > 0));
        }
        total += count;
    }
    CHECK(total > TRIALS * PLACES / 20);
}

static void the_k_nearest(void) {
    rng r = 3;
    for (size_t k = 1; k <= TRIALS; k++) {
        float from[3], squares[TRIALS];
        uint32_t prims[TRIALS];
        store(from, random_point(&r, 1.5 * REACH));
        CHECK(k_nearest(cloud, from, k, prims, squares) == TBVH_OK);
        bool taken[PLACES] = {false};
        for (size_t n = 0; n < k; n++) {
            double least = INFINITY;
            for (size_t i = 0; i < PLACES; i++) least = taken[i] ? least : fmin(least, distance_to(i, from));
            REQUIRE(prims[n] < PLACES && !taken[prims[n]]);
            CHECK(distance_to(prims[n], from) < least + MARGIN && fabs(sqrtf(squares[n]) - least) < MARGIN);
            taken[prims[n]] = true;
        }
    }
}

/* A sphere of this radius fits inside no cube, so it touches a cube's surface if it touches the solid. */
static void touching_another(void) {
    const double radius = 2 * CUBE_REACH;
    size_t total = 0;
    for (uint32_t self = 0; self < TRIALS; self++) {
        const tbvh_sphere sphere = sphere_at(load(places[self].center), radius);
        double least = INFINITY;
        for (size_t i = 0; i < PLACES; i++) {
            float gaps[3];
            for (int axis = 0; axis < 3; axis++)
                gaps[axis] = fmaxf(fabsf(places[i].center[axis] - sphere.center[axis]) - CUBE_REACH, 0);
            if (i != self) least = fmin(least, length(load(gaps)));
        }
        size_t touched = 2;
        CHECK(touches_another(cubes, &sphere, self, &touched) == TBVH_OK);
        CHECK(fabs(least - radius) < MARGIN || touched == (least < radius));
        total += touched;
    }
    CHECK(total > 0 && total < TRIALS);
}

/* The array grows in the first round and in the last, and suffices in the second. */
static void lists_of_many_spheres(void) {
    const double radii[] = {20, 21, 50};
    tbvh_overlap *found = NULL;
    size_t capacity = 0, offsets[TRIALS + 1];
    for (size_t round = 0; round < COUNT(radii); round++) {
        tbvh_sphere spheres[TRIALS];
        for (size_t i = 0; i < TRIALS; i++) spheres[i] = sphere_at(load(places[i].center), radii[round]);
        REQUIRE(list_touched(cloud, spheres, TRIALS, &found, &capacity, offsets) == TBVH_OK && found);
        for (size_t i = 0; i < TRIALS; i++) {
            size_t next = offsets[i];
            for (uint32_t place = 0; place < PLACES; place++) {
                const double gap = distance_to(place, spheres[i].center) - radii[round];
                const bool is_listed = next < offsets[i + 1] && found[next].prim == place;
                CHECK(fabs(gap) < MARGIN || is_listed == (gap < 0));
                next += is_listed;
            }
            CHECK(next == offsets[i + 1]);
        }
    }
    free(found);
}

int main(void) {
    build_trees();
    RUN(frustum_culling);
    RUN(the_k_nearest);
    RUN(touching_another);
    RUN(lists_of_many_spheres);
    tbvh_free(cloud);
    tbvh_free(cubes);
    return check_summary();
}
