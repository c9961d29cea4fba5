/* Collisions of the scene with a turned copy and with itself, and its distance from a copy. */
#include "gaps.h"
#include "questions.h"
#include "speedtest/bench/oracle_triangle.h"
#include "speedtest/bench/pose.h"
#include "speedtest/bench/precise.h"
#include "speedtest/output/report.h"
#include "support/macros.h"
#include "support/random.h"
#include "support/scene.h"
#include "support/vec3.h"
#include "tiny_bvh.h"
#include "trial.h"
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

/* All pairs are too many for brute force, so it takes this many triangles of the first tree, and all of the second. */
enum { SAMPLE = 64 };

typedef float transform[12];

/* Turns the copy about the middle of its bounds, and shifts it by between `least` and `most` diagonals. */
static void place_copy(const trial *t, uint64_t seed, float least, float most, float *out) {
    const vec3 middle = v3_mix(t->mesh->lo, t->mesh->hi, 0.5f), axis = random_direction(&seed);
    const pose turned = pose_turn(pose_make(v3(0, 0, 0), 1), axis, random_between(&seed, 0, 2 * PI));
    const float shift = random_between(&seed, least, most) * t->work->diagonal;
    pose_transform(&turned, out);
    const vec3 offset = v3_sub(v3_step(middle, random_direction(&seed), shift), v3_transform(out, middle));
    out[3] = offset.x;
    out[7] = offset.y;
    out[11] = offset.z;
}

static void make_overlapping(const trial *t, size_t index, void *input) {
    place_copy(t, index, 0.1f, 0.5f, (float *)input);
}

static void make_apart(const trial *t, size_t index, void *input) { place_copy(t, index, 1.0f, 1.5f, (float *)input); }

/* NULL if the tree is tested against itself. */
static const float *transform_of(const trial *t, size_t i) {
    return t->inputs ? ((const transform *)t->inputs)[i] : NULL;
}

static void ask_pairs(trial *t) {
    for (size_t i = 0; i < t->count; i++) {
        size_t room, length;
        tbvh_pair *pairs = (tbvh_pair *)trial_next_list(t, i, &room);
        must(tbvh_collide(t->tree, t->inputs ? t->tree : NULL, transform_of(t, i), pairs, room, &length, &t->query),
             "find collisions");
        trial_end_list(t, i, length);
    }
}

static void ask_any_pair(trial *t) {
    t->query.stop_at_first = true;
    ask_pairs(t);
}

static void ask_distances(trial *t) {
    for (size_t i = 0; i < t->count; i++)
        must(tbvh_closest_pair(t->tree, t->tree, transform_of(t, i), INFINITY, (tbvh_point *)t->results + 2 * i, NULL),
             "find the least distance");
}

/* ---- Checking ---- */

/* The second tree's coordinates are rounded before they are moved, so the size of the whole scene counts. */
static double slack_of(const trial *t) {
    return 4 * ROUNDING * (v3_length(t->mesh->lo) + v3_length(t->mesh->hi) + t->work->diagonal);
}

static int compare_pairs(const void *first, const void *second) {
    const tbvh_pair *a = (const tbvh_pair *)first, *b = (const tbvh_pair *)second;
    if (a->first.prim != b->first.prim) return a->first.prim < b->first.prim ? -1 : 1;
    return (a->second.prim > b->second.prim) - (a->second.prim < b->second.prim);
}

/* Half of the sample is spread over the mesh. The others are at or just after the triangles that were found, where a
 * missed one is likeliest. */
static size_t sampled_prim(const scene *mesh, const tbvh_pair *found, size_t length, size_t k) {
    if (k % 2 == 0 || !length || mesh->triangle_count <= SAMPLE) return k * mesh->triangle_count / SAMPLE;
    return found[k * length / SAMPLE].first.prim + (length == 1 ? k / 2 : k / 2 % 2);
}

/* Whether each sampled pair whose gap is below `limit` is among those found. */
static bool none_is_missed(const trial *t, size_t i, const tbvh_pair *found, size_t length, double limit) {
    struct {
        triangle tri;
        extent bounds;
        uint32_t prim;
    } sample[SAMPLE];
    size_t count = 0;
    for (size_t k = 0; k < SAMPLE; k++) {
        sample[count].prim = (uint32_t)sampled_prim(t->mesh, found, length, k);
        if (!findable_triangle(t->mesh, sample[count].prim, NULL, &sample[count].tri)) continue;
        sample[count].bounds = extent_of(&sample[count].tri);
        count++;
    }
    for (uint32_t prim = 0; prim < t->mesh->triangle_count; prim++) {
        triangle tri;
        if (!findable_triangle(t->mesh, prim, transform_of(t, i), &tri)) continue;
        const extent bounds = extent_of(&tri);
        for (size_t k = 0; k < count; k++) {
            if (!t->inputs && prim <= sample[k].prim) continue;
            if (extents_are_apart(&bounds, &sample[k].bounds, larger(limit, 0))) continue;
            const tbvh_pair pair = {{sample[k].prim, TBVH_NONE}, {prim, TBVH_NONE}};
            if (triangle_gap(&sample[k].tri, &tri) < limit &&
                !bsearch(&pair, found, length, sizeof pair, compare_pairs))
                return false;
        }
    }
    return true;
}

static bool read_pair(const trial *t, size_t i, const tbvh_pair *pair, triangle out[2]) {
    return pair->first.instance == TBVH_NONE && findable_triangle(t->mesh, pair->first.prim, NULL, &out[0]) &&
           pair->second.instance == TBVH_NONE &&
           findable_triangle(t->mesh, pair->second.prim, transform_of(t, i), &out[1]);
}

static bool pairs_are_right(const trial *t, size_t i, bool search) {
    const tbvh_pair *pairs = (const tbvh_pair *)t->results + t->offsets[i];
    const size_t length = trial_list_length(t, i);
    const double slack = slack_of(t);
    for (const tbvh_pair *pair = pairs; pair < pairs + length; pair++) {
        triangle both[2];
        if (!read_pair(t, i, pair, both) || triangle_gap(&both[0], &both[1]) > slack) return false;
        if (pair > pairs && compare_pairs(pair - 1, pair) >= 0) return false;
        if (!t->inputs && pair->first.prim >= pair->second.prim) return false;
    }
    if (t->query.stop_at_first && length) return length == 1;
    return !search || none_is_missed(t, i, pairs, length, -slack);
}

static bool distance_is_right(const trial *t, size_t i, bool search) {
    const tbvh_point *points = (const tbvh_point *)t->results + 2 * i;
    const tbvh_pair pair = {{points[0].prim, points[0].instance}, {points[1].prim, points[1].instance}};
    const double slack = slack_of(t), distance = points[0].distance;
    if (pair.first.prim == TBVH_NONE) return none_is_missed(t, i, &pair, 0, INFINITY);
    triangle both[2];
    double positions[2][3];
    if (!read_pair(t, i, &pair, both) || points[1].distance != distance) return false;
    for (size_t side = 0; side < COUNT(both); side++) {
        widen(points[side].position, positions[side]);
        if (!lies_on(&both[side], points[side].u, points[side].v, positions[side], slack)) return false;
    }
    return fabs(distance_between(positions[0], positions[1]) - distance) <= slack &&
           fabs(larger(triangle_gap(&both[0], &both[1]), 0) - distance) <= slack &&
           (!search || distance <= slack || none_is_missed(t, i, &pair, 1, distance - slack));
}

#define PAIRS(source, input_size, make_input, ask)                                                                     \
    source, 0, input_size, sizeof(tbvh_pair), true, make_input, ask, pairs_are_right, NULL, NULL

const question collision_pairs = {"collision pairs", "copy",
                                  PAIRS(FROM_SEEDS, sizeof(transform), make_overlapping, ask_pairs)};
const question any_collision = {"any collision", "copy",
                                PAIRS(FROM_SEEDS, sizeof(transform), make_overlapping, ask_any_pair)};
const question self_collision = {"collision pairs", "itself", PAIRS(FROM_NOTHING, 0, NULL, ask_pairs)};
const question least_distance = {"least distance",
                                 "copy",
                                 FROM_SEEDS,
                                 0,
                                 sizeof(transform),
                                 sizeof(tbvh_point[2]),
                                 false,
                                 make_apart,
                                 ask_distances,
                                 distance_is_right,
                                 NULL,
                                 NULL};
