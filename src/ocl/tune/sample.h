/* ---- The sample of rays on which the tuner checks a variant's results ----
 * It is made of evenly spaced spans of neighbouring rays, so that it takes few reads from the device:
 *
 *     rays   |####......####......####......####|     the first span starts the set, and the last one ends it */
#ifndef TOCLI_TUNE_SAMPLE_H
#define TOCLI_TUNE_SAMPLE_H

#include "../api.h"
#include "../base/basics.h"
#include "../base/memory.h"

#define TOCLI_SPANS 16
#define TOCLI_MAX_SPAN_SIZE 1024

/* Occlusion results are held as hits too, so that one comparison serves both queries. */
typedef struct tocli_sample {
    size_t ray_count;   /* in the set that it is taken from */
    size_t span_size;   /* in a small set the spans overlap, and cover every ray */
    tbvh_hit *cpu;      /* what the CPU finds; the other two arrays share this allocation */
    tbvh_hit *accepted; /* what the first variant to pass found */
    tbvh_hit *latest;   /* what the variant on trial found */
} tocli_sample;

static size_t tocli_sample_size(const tocli_sample *sample) { return TOCLI_SPANS * sample->span_size; }

/* Returns false if memory ran out. */
static bool tocli_new_sample(const tbvh_allocator *allocator, size_t ray_count, tocli_sample *sample) {
    const size_t gaps = TOCLI_SPANS - 1;
    sample->ray_count = ray_count;
    sample->span_size = tocli_min((ray_count + gaps - 1) / gaps, TOCLI_MAX_SPAN_SIZE);
    const size_t size = tocli_sample_size(sample);
    sample->cpu = TOCLI_NEW(allocator, tbvh_hit, 3 * size);
    if (!sample->cpu) return false;
    sample->accepted = sample->cpu + size;
    sample->latest = sample->accepted + size;
    return true;
}

static void tocli_free_sample(const tbvh_allocator *allocator, tocli_sample *sample) {
    tocli_release(allocator, sample->cpu);
}

/* The index in the set of a span's first ray. */
static size_t tocli_span_start(const tocli_sample *sample, size_t span) {
    TOCLI_ASSERT(span < TOCLI_SPANS && sample->span_size <= sample->ray_count);
    return (size_t)((uint64_t)(sample->ray_count - sample->span_size) * span / (TOCLI_SPANS - 1));
}

/* The byte goes into `t`, so that a byte that is neither 0 nor 1 does not pass for a hit. */
static tbvh_hit tocli_occlusion_as_hit(unsigned occluded) {
    const tbvh_hit hit = {(float)occluded, 0, 0, occluded ? 0 : TBVH_NONE, TBVH_NONE};
    return hit;
}

static void tocli_trace_on_cpu(tocli_sample *sample, const tocl_ray_set *set, const tbvh_bvh *bvh) {
    tbvh_hit *hit = sample->cpu;
    for (size_t span = 0; span < TOCLI_SPANS; span++)
        for (size_t i = 0; i < sample->span_size; i++, hit++) {
            const tbvh_ray *ray = &set->rays[tocli_span_start(sample, span) + i];
            if (set->kind == TOCL_QUERY_OCCLUDED)
                *hit = tocli_occlusion_as_hit(tbvh_occluded(bvh, ray));
            else
                tbvh_intersect(bvh, ray, hit);
        }
}

#define TOCLI_DISTANCE_TOLERANCE 1e-3f /* as a share of the distance */
#define TOCLI_BARYCENTRIC_TOLERANCE 0.01f

/* Where triangles overlap, rounding decides which is hit. So any hit at the same distance is on the same surface. */
static bool tocli_same_surface(const tbvh_hit *a, const tbvh_hit *b) {
    if (a->prim == TBVH_NONE || b->prim == TBVH_NONE) return a->prim == b->prim;
    return fabsf(a->t - b->t) <= TOCLI_DISTANCE_TOLERANCE * fabsf(b->t);
}

static bool tocli_same_point(const tbvh_hit *a, const tbvh_hit *b) {
    return a->prim == b->prim && a->instance == b->instance &&
           fabsf(a->u - b->u) + fabsf(a->v - b->v) <= TOCLI_BARYCENTRIC_TOLERANCE;
}

/* The percentages of the sample that may hit another surface, and another point. */
typedef struct tocli_allowance {
    size_t other_surface, other_point;
} tocli_allowance;

/* The CPU rounds differently from the device, which shows on rays that graze a surface or start on one. So the first
 * variant is allowed some differences. Later ones may agree with either that variant or the CPU, and are allowed fewer
 * differences.
 */
static const tocli_allowance tocli_first_allowance = {1, 10}, tocli_later_allowance = {0, 1};

static bool tocli_latest_is_right(const tocli_sample *sample, bool has_accepted) {
    const size_t size = tocli_sample_size(sample);
    const tocli_allowance allowed = has_accepted ? tocli_later_allowance : tocli_first_allowance;
    const tbvh_hit *accepted = has_accepted ? sample->accepted : sample->cpu;
    size_t other_surface = 0, other_point = 0;
    for (size_t i = 0; i < size; i++) {
        const tbvh_hit *hit = &sample->latest[i];
        other_surface += !tocli_same_surface(hit, &sample->cpu[i]) && !tocli_same_surface(hit, &accepted[i]);
        other_point += !tocli_same_point(hit, &sample->cpu[i]) && !tocli_same_point(hit, &accepted[i]);
    }
    return 100 * other_surface <= allowed.other_surface * size && 100 * other_point <= allowed.other_point * size;
}

static void tocli_accept_latest(tocli_sample *sample) {
    memcpy(sample->accepted, sample->latest, tocli_sample_size(sample) * sizeof(tbvh_hit));
}

#endif
