#include "validate.h"
#include "batch.h"
#include "oracle.h"
#include "speedtest/output/report.h"
#include "support/system.h"
#include "geometry.h"
#include "precise.h"
#include "tiny_bvh.h"
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

/* Brute force is slow, and a broken kernel or a leaky peer can ask for it on every ray: so each worker has limits. */
enum { MAX_WRONG = 16, MAX_PEER_SEARCHES = 32 };

/* How many of a batch's own answers are compared with brute force. */
enum { MIN_SAMPLE = 32, MIN_INSTANCED_SAMPLE = 4, MAX_SAMPLE = 4096 };

enum { INSTANCES_NEAR_A_RAY = 32 }; /* roughly; brute force tests all of their triangles */
enum { TESTS_FOR_A_POSE = 8 };      /* roughly what it costs to place a moving instance, in triangle tests */
enum { CHUNK = 4096 };

typedef struct inspection inspection;
struct inspection {
    const batch *set;
    const void *results;
    bool (*is_right)(const inspection *job, size_t i, tally *counts);
    size_t stride; /* between the entries inspected */
    tally counts[MAX_THREADS];
    size_t first_wrong[MAX_THREADS];
};

static bool same_primitive(const tbvh_hit *a, const tbvh_hit *b) {
    return a->prim == b->prim && a->instance == b->instance;
}

static bool hit_is_allowed(const batch *set, size_t i, const tbvh_hit *hit, double *latest) {
    return oracle_allows_hit(&set->world, &set->rays[i], batch_time(set, i), hit, latest);
}

static bool is_soon_enough(const tbvh_hit *hit, ray_truth truth) {
    return hit->prim == TBVH_NONE ? truth.must_hit_by == INFINITY : hit->t <= truth.must_hit_by;
}

static ray_truth search(const batch *set, size_t i, tally *counts) {
    counts->searched++;
    return oracle_trace(&set->world, &set->rays[i], batch_time(set, i));
}

/* Whether two hits, the first of them allowed until `latest`, are at the same distance as far as rounding can tell. */
static bool is_tie(const batch *set, size_t i, const tbvh_hit *hit, double latest) {
    const tbvh_hit *answer = &set->hits[i];
    double answer_latest;
    return hit->prim != TBVH_NONE && answer->prim != TBVH_NONE && hit_is_allowed(set, i, answer, &answer_latest) &&
           hit->t <= answer_latest && answer->t <= latest;
}

static bool answer_is_allowed(const inspection *job, size_t i, tally *counts) {
    const batch *set = job->set;
    double bound;
    counts->checked++;
    if (set->kind == QUERY_POINT)
        return oracle_allows_point(set->world.mesh, &set->spheres[i], &set->points[i], &bound);
    return hit_is_allowed(set, i, &set->hits[i], &bound);
}

static bool point_is_nearest(const batch *set, size_t i, const tbvh_point *point, tally *counts) {
    double slack;
    counts->searched++;
    return oracle_allows_point(set->world.mesh, &set->spheres[i], point, &slack) &&
           point->distance <= oracle_distance(set->world.mesh, &set->spheres[i]) + slack;
}

static bool answer_is_nearest(const inspection *job, size_t i, tally *counts) {
    const batch *set = job->set;
    if (set->kind == QUERY_POINT) return point_is_nearest(set, i, &set->points[i], counts);
    return is_soon_enough(&set->hits[i], search(set, i, counts));
}

static bool hit_is_right(const inspection *job, size_t i, tally *counts) {
    const tbvh_hit *hit = (const tbvh_hit *)job->results + i, *answer = &job->set->hits[i];
    bool same = same_primitive(hit, answer);
    counts->checked++;
    counts->differing += !same;
    if (same && hit->t == answer->t && hit->u == answer->u && hit->v == answer->v) return true;
    double latest;
    if (!hit_is_allowed(job->set, i, hit, &latest)) return false;
    if (same || is_tie(job->set, i, hit, latest)) return true;
    ray_truth truth = search(job->set, i, counts);
    return is_soon_enough(hit, truth) && is_soon_enough(answer, truth);
}

static bool flag_is_right(const inspection *job, size_t i, tally *counts) {
    uint8_t flag = ((const uint8_t *)job->results)[i];
    counts->checked++;
    if (flag == (job->set->hits[i].prim != TBVH_NONE)) return true;
    counts->differing++;
    if (flag > 1) return false;
    /* One says hit and the other miss, so both must be possible. */
    ray_truth truth = search(job->set, i, counts);
    return truth.may_hit && truth.must_hit_by == INFINITY;
}

static bool point_is_right(const inspection *job, size_t i, tally *counts) {
    const batch *set = job->set;
    const tbvh_point *point = (const tbvh_point *)job->results + i, *answer = &set->points[i];
    double slack;
    counts->checked++;
    counts->differing += point->prim != answer->prim;
    if (!oracle_allows_point(set->world.mesh, &set->spheres[i], point, &slack)) return false;
    if (point->distance == answer->distance || fabsf(point->distance - answer->distance) <= slack) return true;
    return point_is_nearest(set, i, point, counts) && point_is_nearest(set, i, answer, counts);
}

static bool is_located(const batch *set, size_t i, const tbvh_location *location) {
    const tbvh_location expected = geometry_location(&set->world, &set->hits[i]);
    return memcmp(location, &expected, sizeof expected) == 0;
}

static bool location_is_right(const inspection *job, size_t i, tally *counts) {
    counts->checked++;
    return is_located(job->set, i, (const tbvh_location *)job->results + i);
}

static bool surface_is_right(const inspection *job, size_t i, tally *counts) {
    const batch *set = job->set;
    const tbvh_surface *surface = (const tbvh_surface *)job->results + i;
    const surface_truth truth = oracle_surface(&set->world, &set->rays[i], batch_time(set, i), &set->hits[i]);
    double position[3], normal[3];
    widen(surface->position, position);
    widen(surface->normal, normal);
    counts->checked++;
    return is_located(set, i, &surface->location) &&
           distance_between(position, truth.position) <= truth.position_error &&
           distance_between(normal, truth.normal) <= truth.normal_error;
}

/* `sooner` receives whether the peer found something nearer. Only then can it show that the answer is wrong. */
static bool peer_differs(const inspection *job, size_t i, bool *sooner) {
    const batch *set = job->set;
    double bound;
    if (set->kind == QUERY_POINT) {
        double gap = (double)set->points[i].distance - ((const tbvh_point *)job->results)[i].distance;
        *sooner = gap > 0;
        return !oracle_allows_point(set->world.mesh, &set->spheres[i], &set->points[i], &bound) || fabs(gap) > bound;
    }
    const tbvh_hit *answer = &set->hits[i];
    if (set->kind == QUERY_OCCLUDED) {
        *sooner = ((const uint8_t *)job->results)[i] != 0;
        return *sooner != (answer->prim != TBVH_NONE);
    }
    const tbvh_hit *hit = (const tbvh_hit *)job->results + i;
    *sooner = hit->t < answer->t;
    return !same_primitive(hit, answer) && !(hit_is_allowed(set, i, hit, &bound) && is_tie(set, i, hit, bound));
}

static bool answer_survives_peer(const inspection *job, size_t i, tally *counts) {
    bool sooner;
    if (!peer_differs(job, i, &sooner)) return true;
    counts->differing++;
    return !sooner || counts->searched >= MAX_PEER_SEARCHES || answer_is_nearest(job, i, counts);
}

static void inspect_range(void *argument, size_t begin, size_t end, unsigned worker) {
    inspection *job = (inspection *)argument;
    tally counts = job->counts[worker]; /* a copy, as the workers' tallies share cache lines */
    for (size_t i = begin; i < end && counts.wrong < MAX_WRONG; i++)
        if (!job->is_right(job, i * job->stride, &counts) && counts.wrong++ == 0)
            job->first_wrong[worker] = i * job->stride;
    job->counts[worker] = counts;
}

void add_tally(tally *sum, tally more) {
    sum->checked += more.checked;
    sum->differing += more.differing;
    sum->searched += more.searched;
    sum->wrong += more.wrong;
}

static void warn_of_point(const char *whose, const tbvh_point *p) {
    warn("  %s distance %.9g, u %.9g, v %.9g, prim %u", whose, p->distance, p->u, p->v, p->prim);
}

static void warn_of_hit(const char *whose, const tbvh_hit *hit) {
    warn("  %s t %.9g, u %.9g, v %.9g, prim %u, instance %u", whose, hit->t, hit->u, hit->v, hit->prim, hit->instance);
}

static void warn_of_entry(const batch *set, const void *results, size_t i, const char *source) {
    warn("WRONG RESULT for entry %lu of the %s set, found with %s", (unsigned long)i, set->name, source);
    if (set->kind == QUERY_POINT) {
        const float *center = set->spheres[i].center;
        warn("  from %.9g, %.9g, %.9g", center[0], center[1], center[2]);
        warn_of_point("the CPU layout gave", &set->points[i]);
        if (results) warn_of_point("the other gave", (const tbvh_point *)results + i);
        return;
    }
    const tbvh_ray *ray = &set->rays[i];
    warn("  from %.9g, %.9g, %.9g along %.9g, %.9g, %.9g up to %.9g", ray->origin[0], ray->origin[1], ray->origin[2],
         ray->dir[0], ray->dir[1], ray->dir[2], ray->tmax);
    if (set->times) warn("  at time %.9g", set->times[i]);
    warn_of_hit("the CPU layout gave", &set->hits[i]);
    if (results && set->kind == QUERY_INTERSECT) warn_of_hit("the other gave", (const tbvh_hit *)results + i);
    if (results && set->kind == QUERY_OCCLUDED) warn("  the other gave %d", ((const uint8_t *)results)[i]);
}

/* Inspects `count` entries, spread evenly over the batch. */
static tally inspect(validator *v, const batch *set, const void *results, const char *source, size_t count,
                     bool (*is_right)(const inspection *, size_t, tally *)) {
    tally sum = {0, 0, 0, 0};
    if (count == 0) return sum;
    inspection job;
    memset(&job, 0, sizeof job);
    job.set = set;
    job.results = results;
    job.is_right = is_right;
    job.stride = set->count / count;
    if (job.stride % 2 == 0) job.stride--; /* an even stride could sample only one corner of each tile */
    progress("Checking the %s set with %s", set->name, source);
    parallel_for(v->threads, count, is_right == answer_is_nearest ? 1 : CHUNK, inspect_range, &job);
    const bool are_lookups = is_right == location_is_right || is_right == surface_is_right;
    for (unsigned worker = 0; worker < v->threads; worker++) {
        if (job.counts[worker].wrong && !sum.wrong)
            warn_of_entry(set, are_lookups ? NULL : results, job.first_wrong[worker], source);
        add_tally(&sum, job.counts[worker]);
    }
    add_tally(&v->total, sum);
    return sum;
}

static size_t sample_size(const validator *v, double tests_each, double least, size_t count) {
    return (size_t)fmin(fmin(fmax(v->tests_per_sample * v->threads / tests_each, least), MAX_SAMPLE), (double)count);
}

size_t validate_sample_size(const validator *v, size_t triangles, size_t count) {
    return sample_size(v, (double)triangles, MIN_SAMPLE, count);
}

tally validate_batch(validator *v, const batch *set) {
    double tests = (double)geometry_prim_count(&set->world) * (set->world.instance_count ? INSTANCES_NEAR_A_RAY : 1);
    if (set->world.poses) tests += (double)(TESTS_FOR_A_POSE * set->world.instance_count);
    if (set->world.levels) tests += (double)set->world.instance_count;
    size_t sample = sample_size(v, tests, set->world.instance_count ? MIN_INSTANCED_SAMPLE : MIN_SAMPLE, set->count);
    tally sum = inspect(v, set, NULL, "double precision", set->count, answer_is_allowed);
    add_tally(&sum, inspect(v, set, NULL, "brute force", sample, answer_is_nearest));
    return sum;
}

tally validate_results(validator *v, const batch *set, const void *results, const char *source) {
    bool (*const checks[QUERY_KINDS])(const inspection *, size_t, tally *) = {hit_is_right, flag_is_right,
                                                                              point_is_right};
    return inspect(v, set, results, source, set->count, checks[set->kind]);
}

tally validate_locations(validator *v, const batch *set, const tbvh_location *locations) {
    return inspect(v, set, locations, "tbvh_locate", set->count, location_is_right);
}

tally validate_surfaces(validator *v, const batch *set, const tbvh_surface *surfaces) {
    return inspect(v, set, surfaces, "tbvh_get_surface_batch", set->count, surface_is_right);
}

tally validate_with_peer(validator *v, const batch *set, const void *results, const char *source) {
    return inspect(v, set, results, source, set->count, answer_survives_peer);
}
