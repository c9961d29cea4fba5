#include "view.h"
#include "camera.h"
#include "random.h"
#include "scene.h"
#include "tiny_bvh.h"
#include "vec3.h"
#include <math.h>
#include <stdint.h>
#include <stdlib.h>

enum { SAMPLED_VERTICES = 1024, IGNORED_AT_EACH_END = SAMPLED_VERTICES / 100 };

/* An eye is in a room if enough of its test rays hit, and enough hit front faces: outdoors many rays escape, and inside
 * a solid they meet back faces. The scene is a room if enough of the candidate eyes are in one. */
enum { TEST_RAYS = 256, ROOM_HITS = TEST_RAYS * 7 / 8, ROOM_FRONT_HITS = TEST_RAYS / 4 };
enum { CANDIDATES = 64, ROOM_CANDIDATES = CANDIDATES / 8 };

#define OUTSIDE_DISTANCE 1.15f /* from the centre, in diagonals */
#define OUTSIDE_FOV 40.0f
#define INSIDE_FOV 60.0f

static int compare_floats(const void *a, const void *b) {
    float x = *(const float *)a, y = *(const float *)b;
    return (x > y) - (x < y);
}

/* The box that holds most of the vertices: unlike the bounds, it ignores a huge ground plane or a stray triangle. */
static void find_trimmed_bounds(const scene *s, vec3 *lo, vec3 *hi) {
    float samples[3][SAMPLED_VERTICES];
    uint64_t seed = 1;
    for (size_t i = 0; i < SAMPLED_VERTICES; i++) {
        vec3 p = scene_vertex(s, (size_t)(random_bits(&seed) % s->triangle_count), i % 3);
        if (!v3_finite(p)) p = s->lo;
        samples[0][i] = p.x;
        samples[1][i] = p.y;
        samples[2][i] = p.z;
    }
    for (int axis = 0; axis < 3; axis++) qsort(samples[axis], SAMPLED_VERTICES, sizeof(float), compare_floats);
    size_t first = IGNORED_AT_EACH_END, last = SAMPLED_VERTICES - 1 - first;
    *lo = v3(samples[0][first], samples[1][first], samples[2][first]);
    *hi = v3(samples[0][last], samples[1][last], samples[2][last]);
}

/* The mean logarithm of the distance to the surfaces around the eye, which is low near any of them. It is -INFINITY
 * unless the eye is in a room. */
static float mean_log_distance(const scene *s, const tbvh_bvh *bvh, vec3 eye) {
    unsigned hits = 0, fronts = 0;
    float sum = 0;
    uint64_t seed = 2;
    for (unsigned i = 0; i < TEST_RAYS; i++) {
        vec3 dir = random_direction(&seed);
        tbvh_ray ray = make_ray(eye, dir, INFINITY);
        tbvh_hit hit;
        if (!tbvh_intersect(bvh, &ray, &hit)) continue;
        hits++;
        fronts += v3_dot(scene_normal(s, hit.prim), dir) < 0;
        sum += logf(hit.t);
    }
    return hits > ROOM_HITS && fronts > ROOM_FRONT_HITS ? sum / (float)hits : -INFINITY;
}

camera scene_camera(const scene *s, const tbvh_bvh *bvh) {
    if (s->view.fov > 0) return s->view;
    vec3 lo, hi;
    find_trimmed_bounds(s, &lo, &hi);
    vec3 center = v3_mix(lo, hi, 0.5f);
    float size = v3_length(v3_sub(hi, lo));
    if (!(size > 0)) size = 1;
    camera outside = {
        v3_step(center, v3_unit(v3(0.6f, 0.4f, 1)), OUTSIDE_DISTANCE * size), center, {0, 1, 0}, OUTSIDE_FOV};
    camera inside = {center, center, {0, 1, 0}, INSIDE_FOV};
    float best = -INFINITY;
    unsigned indoors = 0;
    uint64_t seed = 3;
    for (unsigned i = 0; i < CANDIDATES; i++) {
        vec3 eye = random_in_box(&seed, lo, hi);
        float clearance = mean_log_distance(s, bvh, eye);
        if (!isfinite(clearance) || (eye.x == center.x && eye.z == center.z)) continue;
        indoors++;
        /* From further back, more of the room is in view. */
        float score = clearance + 0.5f * logf(hypotf(eye.x - center.x, eye.z - center.z));
        if (score <= best) continue;
        best = score;
        inside.eye = eye;
        inside.target.y = 0.75f * eye.y + 0.25f * center.y;
    }
    return indoors > ROOM_CANDIDATES ? inside : outside;
}
