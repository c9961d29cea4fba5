/* Picks a camera for a scene that has none. */
#include "random.h"
#include "scene.h"
#include <stdlib.h>

enum { SAMPLES = 1024, CANDIDATES = 64, PROBES = 256 };

static int compare_floats(const void *a, const void *b) {
    float x = *(const float *)a, y = *(const float *)b;
    return (x > y) - (x < y);
}

/* The box that holds most of the vertices: unlike the bounds, it ignores a huge ground plane or a stray triangle. */
static void find_core(const scene *s, vec3 *lo, vec3 *hi) {
    float samples[3][SAMPLES];
    uint64_t seed = 1;
    for (size_t i = 0; i < SAMPLES; i++) {
        vec3 p = scene_vertex(s, (size_t)(random_bits(&seed) % s->triangle_count), i % 3);
        if (!v3_finite(p)) p = s->lo;
        samples[0][i] = p.x;
        samples[1][i] = p.y;
        samples[2][i] = p.z;
    }
    for (int axis = 0; axis < 3; axis++) qsort(samples[axis], SAMPLES, sizeof(float), compare_floats);
    size_t first = SAMPLES / 100, last = SAMPLES - 1 - first;
    *lo = v3(samples[0][first], samples[1][first], samples[2][first]);
    *hi = v3(samples[0][last], samples[1][last], samples[2][last]);
}

/* The mean logarithm of the distance to the surfaces around the eye, which is low near any of them. It is -INFINITY
 * unless the eye is in a room: outdoors many probes escape, and inside a solid they meet the backs of triangles. */
static float roominess(const scene *s, const tbvh_bvh *bvh, vec3 eye) {
    unsigned hits = 0, fronts = 0;
    float sum = 0;
    uint64_t seed = 2;
    for (unsigned i = 0; i < PROBES; i++) {
        vec3 dir = random_direction(&seed);
        tbvh_ray ray = make_ray(eye, dir, INFINITY);
        tbvh_hit hit;
        if (!tbvh_intersect(bvh, &ray, &hit)) continue;
        hits++;
        fronts += v3_dot(scene_normal(s, hit.prim), dir) < 0;
        sum += logf(hit.t);
    }
    return hits > PROBES * 7 / 8 && fronts > PROBES / 4 ? sum / (float)hits : -INFINITY;
}

camera scene_camera(const scene *s, const tbvh_bvh *bvh) {
    if (s->view.fov > 0) return s->view;
    vec3 lo, hi;
    find_core(s, &lo, &hi);
    vec3 center = v3_mix(lo, hi, 0.5f);
    float size = v3_length(v3_sub(hi, lo));
    if (!(size > 0)) size = 1;
    camera outside = {v3_step(center, v3_unit(v3(0.6f, 0.4f, 1)), 1.15f * size), center, {0, 1, 0}, 40};
    camera inside = {center, center, {0, 1, 0}, 60};
    float best = -INFINITY;
    unsigned indoors = 0;
    uint64_t seed = 3;
    for (unsigned i = 0; i < CANDIDATES; i++) {
        vec3 eye = random_in_box(&seed, lo, hi);
        float room = roominess(s, bvh, eye);
        if (!isfinite(room) || (eye.x == center.x && eye.z == center.z)) continue;
        indoors++;
        /* From further back, more of the room is in view. */
        float score = room + 0.5f * logf(hypotf(eye.x - center.x, eye.z - center.z));
        if (score <= best) continue;
        best = score;
        inside.eye = eye;
        inside.target.y = 0.75f * eye.y + 0.25f * center.y;
    }
    return indoors > CANDIDATES / 8 ? inside : outside;
}
