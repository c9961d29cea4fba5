/* Batches of counts, all hits and overlaps. */
#include "gaps.h"
#include "questions.h"
#include "speedtest/bench/oracle.h"
#include "speedtest/bench/oracle_triangle.h"
#include "speedtest/bench/precise.h"
#include "speedtest/output/report.h"
#include "tiny_bvh.h"
#include "trial.h"
#include <stdbool.h>
#include <stdint.h>

/* ---- Rays ---- */

static void copy_ray(const trial *t, size_t index, void *input) { *(tbvh_ray *)input = t->source.rays[index]; }

static void ask_counts(trial *t) {
    must(tbvh_count_hits_batch(t->tree, (const tbvh_ray *)t->inputs, t->count, (uint32_t *)t->results, &t->query),
         "count hits");
}

static void ask_hits(trial *t) {
    must(tbvh_intersect_all_batch(t->tree, (const tbvh_ray *)t->inputs, t->count, (tbvh_hit *)t->results, t->capacity,
                                  t->offsets, &t->query),
         "find all hits");
}

static size_t hits_counted(const trial *t, size_t i) { return ((const uint32_t *)t->results)[i]; }

static bool ray_may_cross(const trial *t, size_t i, size_t count, bool search) {
    if (!search) return count <= t->mesh->triangle_count;
    const count_truth truth = oracle_count_hits(&t->work->world, (const tbvh_ray *)t->inputs + i);
    return count >= truth.least && count <= truth.most;
}

static bool count_is_right(const trial *t, size_t i, bool search) {
    return ray_may_cross(t, i, hits_counted(t, i), search);
}

static bool hits_are_right(const trial *t, size_t i, bool search) {
    const tbvh_hit *hits = (const tbvh_hit *)t->results + t->offsets[i];
    for (const tbvh_hit *hit = hits; hit < hits + trial_list_length(t, i); hit++) {
        double latest;
        if (hit->prim == TBVH_NONE ||
            !oracle_allows_hit(&t->work->world, (const tbvh_ray *)t->inputs + i, 0, hit, &latest))
            return false;
        if (hit > hits && (hit->t == hit[-1].t ? hit->prim <= hit[-1].prim : hit->t < hit[-1].t)) return false;
    }
    return ray_may_cross(t, i, trial_list_length(t, i), search);
}

/* ---- Overlaps ---- */

static void make_sphere(const trial *t, size_t index, void *input) {
    tbvh_sphere *sphere = (tbvh_sphere *)input;
    *sphere = t->source.spheres[index];
    sphere->radius = SPHERE_RADIUS * t->work->diagonal;
}

static tbvh_box box_around(const tbvh_sphere *sphere) {
    tbvh_box box;
    for (int k = 0; k < 3; k++) {
        box.lo[k] = sphere->center[k] - sphere->radius;
        box.hi[k] = sphere->center[k] + sphere->radius;
    }
    return box;
}

static void make_box(const trial *t, size_t index, void *input) {
    tbvh_sphere sphere;
    make_sphere(t, index, &sphere);
    *(tbvh_box *)input = box_around(&sphere);
}

static void ask_spheres(trial *t) {
    must(tbvh_overlap_sphere_batch(t->tree, (const tbvh_sphere *)t->inputs, t->count, (tbvh_overlap *)t->results,
                                   t->capacity, t->offsets, &t->query),
         "overlap spheres");
}

static void ask_boxes(trial *t) {
    must(tbvh_overlap_box_batch(t->tree, (const tbvh_box *)t->inputs, t->count, (tbvh_overlap *)t->results, t->capacity,
                                t->offsets, &t->query),
         "overlap boxes");
}

/* Whether a triangle may be listed, or else left out. The region is the sphere, or if that is NULL, the box. */
static bool may_be(bool listed, const scene *mesh, size_t prim, const tbvh_box *box, const tbvh_sphere *sphere) {
    triangle tri;
    if (!findable_triangle(mesh, prim, NULL, &tri)) return !listed;
    extent region;
    widen(box->lo, region.lo);
    widen(box->hi, region.hi);
    const extent bounds = extent_of(&tri);
    const double slack = extent_slack(&bounds) + extent_slack(&region);
    if (extents_are_apart(&bounds, &region, slack)) return !listed;
    double center[3];
    if (sphere) widen(sphere->center, center);
    const double gap = sphere ? distance_to_triangle(&tri, center) - sphere->radius : box_gap(box, &tri);
    return (listed ? gap : -gap) <= slack;
}

static bool overlaps_are_right(const trial *t, size_t i, bool search, const tbvh_box *box, const tbvh_sphere *sphere) {
    const tbvh_overlap *list = (const tbvh_overlap *)t->results + t->offsets[i], *end = list + trial_list_length(t, i);
    for (const tbvh_overlap *found = list; found < end; found++) {
        if (found->instance != TBVH_NONE || (found > list && found->prim <= found[-1].prim)) return false;
        if (!may_be(true, t->mesh, found->prim, box, sphere)) return false;
    }
    for (size_t prim = 0; search && prim < t->mesh->triangle_count; prim++) {
        if (list < end && list->prim == prim)
            list++;
        else if (!may_be(false, t->mesh, prim, box, sphere))
            return false;
    }
    return true;
}

static bool sphere_is_right(const trial *t, size_t i, bool search) {
    const tbvh_sphere *sphere = (const tbvh_sphere *)t->inputs + i;
    const tbvh_box box = box_around(sphere);
    return overlaps_are_right(t, i, search, &box, sphere);
}

static bool box_is_right(const trial *t, size_t i, bool search) {
    return overlaps_are_right(t, i, search, (const tbvh_box *)t->inputs + i, NULL);
}

#define RAYS "diffuse", FROM_DIFFUSE, ASKS_BATCHES, sizeof(tbvh_ray)
#define REGIONS(type) FROM_NEAR, ASKS_BATCHES, sizeof(type), sizeof(tbvh_overlap), true

const question hit_counts = {"count of hits", RAYS,           sizeof(uint32_t), false, copy_ray,
                             ask_counts,      count_is_right, hits_counted,     NULL};
const question all_hits = {"all hits", RAYS, sizeof(tbvh_hit), true, copy_ray, ask_hits, hits_are_right, NULL, NULL};
const question sphere_overlaps = {"overlaps", "sphere", REGIONS(tbvh_sphere), make_sphere, ask_spheres, sphere_is_right,
                                  NULL,       NULL};
const question box_overlaps = {"overlaps", "box", REGIONS(tbvh_box), make_box, ask_boxes, box_is_right, NULL, NULL};
