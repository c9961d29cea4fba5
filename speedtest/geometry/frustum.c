/* Frustum culling with tbvh_traverse, which lists the visible instances of the grid and does not enter them. */
#include "gaps.h"
#include "questions.h"
#include "speedtest/bench/oracle_triangle.h"
#include "speedtest/bench/precise.h"
#include "speedtest/output/report.h"
#include "support/random.h"
#include "support/vec3.h"
#include "tiny_bvh.h"
#include "trial.h"
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

enum { SIDES = 4, PLANES = SIDES + 1 };
enum { SAMPLED_TRIANGLES = 8 }; /* of each instance */

#define HALF_ANGLE (PI / 6)
#define VIEW_DISTANCE 0.2f /* as a share of the grid's diagonal */

/* The points p with normal . p <= height, for all its planes. */
typedef struct frustum {
    struct {
        float normal[3], height;
    } planes[PLANES];
} frustum;

/* It looks in any direction from one of the instances. */
static void make_frustum(const trial *t, size_t index, void *input) {
    frustum *f = (frustum *)input;
    uint64_t seed = index;
    const float *rows = t->work->world.instances[random_bits(&seed) % t->work->world.instance_count].transform;
    const vec3 eye = v3_add(v3_transform(rows, t->mesh->lo), v3(rows[3], rows[7], rows[11]));
    const vec3 ahead = random_direction(&seed);
    vec3 side = v3_perpendicular(ahead);
    for (int i = 0; i < SIDES; i++, side = v3_cross(ahead, side)) {
        const vec3 normal = v3_step(v3_scale(side, cosf(HALF_ANGLE)), ahead, -sinf(HALF_ANGLE));
        v3_store(f->planes[i].normal, normal);
        f->planes[i].height = v3_dot(normal, eye);
    }
    v3_store(f->planes[SIDES].normal, ahead);
    f->planes[SIDES].height = v3_dot(ahead, eye) + VIEW_DISTANCE * t->work->diagonal;
}

typedef struct culling {
    const frustum *view;
    uint32_t *visible;
    size_t room, count;
} culling;

static float test_box(void *user, const tbvh_box *box) {
    const frustum *f = ((const culling *)user)->view;
    for (int i = 0; i < PLANES; i++) {
        const float *normal = f->planes[i].normal;
        float lowest = 0;
        for (int k = 0; k < 3; k++) lowest += normal[k] * (normal[k] > 0 ? box->lo[k] : box->hi[k]);
        if (lowest > f->planes[i].height) return -1;
    }
    return 0;
}

static tbvh_visit list_instance(void *user, const tbvh_item *item, float *limit) {
    culling *job = (culling *)user;
    (void)limit;
    if (job->count < job->room) job->visible[job->count] = item->prim;
    job->count++;
    return TBVH_VISIT_SKIP;
}

static void ask_visible(trial *t) {
    for (size_t i = 0; i < t->count; i++) {
        culling job = {(const frustum *)t->inputs + i, NULL, 0, 0};
        job.visible = (uint32_t *)trial_next_list(t, i, &job.room);
        const tbvh_visitor visitor = {test_box, list_instance, &job};
        must(tbvh_traverse(t->tree, &visitor, NULL), "traverse");
        trial_end_list(t, i, job.count);
    }
}

/* How far the point is beyond the farthest plane, which is negative inside. */
static double height_outside(const frustum *f, const double p[3]) {
    double height = -INFINITY, normal[3];
    for (int i = 0; i < PLANES; i++) {
        widen(f->planes[i].normal, normal);
        height = larger(height, dot(normal, p) - f->planes[i].height);
    }
    return height;
}

/* A listed instance must be near enough for a box around it to pass, and no other may have a vertex inside. */
static bool may_be(bool listed, const trial *t, const frustum *f, const float *transform) {
    double lo[3], hi[3], middle[3];
    transform_point(t->mesh->lo, transform, lo);
    transform_point(t->mesh->hi, transform, hi);
    for (int k = 0; k < 3; k++) middle[k] = (lo[k] + hi[k]) / 2;
    const double slack = 4 * ROUNDING * (v3_length(t->mesh->lo) + v3_length(t->mesh->hi) + t->work->diagonal);
    if (listed) return height_outside(f, middle) <= sqrt(3.0) / 2 * distance_between(lo, hi) + slack;
    for (size_t k = 0; k < SAMPLED_TRIANGLES; k++) {
        triangle tri;
        if (findable_triangle(t->mesh, k * t->mesh->triangle_count / SAMPLED_TRIANGLES, transform, &tri) &&
            height_outside(f, tri.v[k % 3]) < -slack)
            return false;
    }
    return true;
}

static bool visible_are_right(const trial *t, size_t i, bool search) {
    const geometry *grid = &t->work->world;
    const uint32_t *visible = (const uint32_t *)t->results + t->offsets[i];
    bool *listed = (bool *)allocate(grid->instance_count, sizeof(bool)), right = true;
    for (size_t k = 0; right && k < trial_list_length(t, i); k++) {
        right = visible[k] < grid->instance_count && !listed[visible[k]];
        if (right) listed[visible[k]] = true;
    }
    for (size_t k = 0; right && k < grid->instance_count; k++)
        if (listed[k] || search)
            right = may_be(listed[k], t, (const frustum *)t->inputs + i, grid->instances[k].transform);
    free(listed);
    return right;
}

const question frustum_culling = {"traversal",     "frustum",         FROM_SEEDS, ASKS_INSTANCES,
                                  sizeof(frustum), sizeof(uint32_t),  true,       make_frustum,
                                  ask_visible,     visible_are_right, NULL,       NULL};
