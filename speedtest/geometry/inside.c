/* Winding numbers and signed distances. */
#include "questions.h"
#include "speedtest/bench/oracle.h"
#include "speedtest/bench/oracle_triangle.h"
#include "speedtest/bench/precise.h"
#include "speedtest/output/report.h"
#include "support/scene.h"
#include "support/vec3.h"
#include "tiny_bvh.h"
#include "trial.h"
#include <math.h>
#include <stdbool.h>
#include <string.h>

/* The error allowed to the approximation is this, and this share of the sum of the solid angles without signs. */
#define WINDING_TOLERANCE 0.01

typedef struct winding_truth {
    double winding, error;
} winding_truth;

/* As a share of the whole sphere (Van Oosterom and Strackee, 1983). */
static double solid_angle(const triangle *tri, const double p[3]) {
    double to[3][3], normal[3];
    for (int i = 0; i < 3; i++) {
        subtract(tri->v[i], p, to[i]);
        make_unit(to[i]);
    }
    cross(to[1], to[2], normal);
    return atan2(dot(to[0], normal), 1 + dot(to[0], to[1]) + dot(to[1], to[2]) + dot(to[2], to[0])) / (2 * PI);
}

/* A point within rounding of a triangle may be on either side of it. */
static winding_truth sum_windings(const scene *mesh, const float point[3]) {
    winding_truth truth = {0, WINDING_TOLERANCE};
    double p[3];
    widen(point, p);
    for (size_t prim = 0; prim < mesh->triangle_count; prim++) {
        triangle tri;
        if (!transform_triangle(mesh, prim, NULL, &tri)) continue;
        const double share = solid_angle(&tri, p), slack = point_slack(&tri, p);
        truth.winding += share;
        truth.error += WINDING_TOLERANCE * fabs(share);
        if (!box_is_beyond(&tri, p, slack) && distance_to_triangle(&tri, p) <= slack) truth.error += 1;
    }
    return truth;
}

static void make_point(const trial *t, size_t index, void *input) {
    memcpy(input, t->source.spheres[index].center, t->q->input_size);
}

static void ask_windings(trial *t) {
    must(tbvh_winding_number_batch(t->tree, (const float *)t->inputs, t->count, (float *)t->results, &t->query),
         "find winding numbers");
}

static bool winding_is_right(const trial *t, size_t i, bool search) {
    const double winding = ((const float *)t->results)[i];
    if (!search) return fabs(winding) <= (double)t->mesh->triangle_count;
    const winding_truth truth = sum_windings(t->mesh, (const float *)t->inputs + 3 * i);
    return fabs(winding - truth.winding) <= truth.error;
}

static void make_sphere(const trial *t, size_t index, void *input) { *(tbvh_sphere *)input = t->source.spheres[index]; }

static void ask_distances(trial *t) {
    must(tbvh_signed_distance_batch(t->tree, (const tbvh_sphere *)t->inputs, t->count, (tbvh_point *)t->results,
                                    &t->query),
         "find signed distances");
}

static bool distance_is_right(const trial *t, size_t i, bool search) {
    const tbvh_sphere *sphere = (const tbvh_sphere *)t->inputs + i;
    tbvh_point point = ((const tbvh_point *)t->results)[i];
    const bool is_inside = point.distance < 0;
    double slack;
    point.distance = fabsf(point.distance);
    if (!oracle_allows_point(t->mesh, sphere, &point, &slack)) return false;
    if (!search) return true;
    const winding_truth truth = sum_windings(t->mesh, sphere->center);
    const double depth = fabs(truth.winding) - 0.5;
    return point.distance <= oracle_distance(t->mesh, sphere) + slack && (is_inside ? -depth : depth) <= truth.error;
}

#define WINDINGS ASKS_BATCHES, sizeof(float[3]), sizeof(float), false, make_point, ask_windings, winding_is_right
#define DISTANCES                                                                                                      \
    ASKS_BATCHES, sizeof(tbvh_sphere), sizeof(tbvh_point), false, make_sphere, ask_distances, distance_is_right

const question winding_in_volume = {"winding number", "volume", FROM_VOLUME, WINDINGS, NULL, NULL};
const question winding_near = {"winding number", "near", FROM_NEAR, WINDINGS, NULL, NULL};
const question distance_in_volume = {"signed distance", "volume", FROM_VOLUME, DISTANCES, NULL, NULL};
const question distance_near = {"signed distance", "near", FROM_NEAR, DISTANCES, NULL, NULL};
