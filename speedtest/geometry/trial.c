#include "trial.h"
#include "speedtest/bench/batch.h"
#include "speedtest/bench/bench.h"
#include "speedtest/bench/validate.h"
#include "speedtest/output/report.h"
#include "speedtest/output/results.h"
#include "speedtest/output/text.h"
#include "support/system.h"
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum { SEEDS = 16, QUICK_SEEDS = 4, FEWEST_RUNS = 64 };
enum { CHUNK = 64, MAX_WRONG = 16 };

static batch source_of(bench *b, input_source source, batch_size size) {
    static batch none;
    if (source == FROM_NEAR || source == FROM_VOLUME)
        return bench_points(b, size)[source == FROM_NEAR ? SET_NEAR : SET_VOLUME];
    if (source == FROM_PRIMARY_HITS) return batch_of_hits(&bench_rays(b, &b->plain, size)[SET_PRIMARY]);
    return source == FROM_DIFFUSE ? bench_rays(b, &b->plain, size)[SET_DIFFUSE] : none;
}

trial trial_open(bench *b, const question *q, unsigned layout, unsigned quality, batch_size size) {
    workload *work = q->traits & ASKS_INSTANCES ? &b->instanced : &b->plain;
    trial t;
    memset(&t, 0, sizeof t);
    t.q = q;
    t.work = work;
    t.mesh = &b->mesh;
    t.tree = bench_tree(b, work, layout, quality);
    t.source = source_of(b, q->source, size);
    t.available = q->source == FROM_NOTHING ? 1 : t.source.count;
    if (q->source == FROM_SEEDS) t.available = b->opts.quick ? QUICK_SEEDS : SEEDS;
    return t;
}

static void free_arrays(trial *t) {
    free(t->inputs);
    free(t->results);
    free(t->offsets);
}

void trial_close(trial *t) {
    free_arrays(t);
    if (t->q->source == FROM_PRIMARY_HITS) batch_free(&t->source, 1); /* the other sets belong to the bench */
}

static void *unwritten(size_t count, size_t size) {
    return memset(allocate(count, size), UNWRITTEN_BYTE, count * size);
}

void trial_fill(trial *t, size_t stride) {
    const question *q = t->q;
    free_arrays(t);
    t->capacity = t->count = (t->available + stride - 1) / stride;
    t->inputs = q->make_input ? allocate(t->count, q->input_size) : NULL;
    t->results = unwritten(t->capacity, q->result_size);
    t->offsets = q->has_lists ? (size_t *)allocate(t->count + 1, sizeof(size_t)) : NULL;
    /* Neighbours stay together, if there are enough, so that the caches help as much as they would with all inputs. */
    const size_t run = t->count >= (size_t)FEWEST_RUNS * TILE_RAYS ? TILE_RAYS : 1;
    for (size_t i = 0; q->make_input && i < t->count; i++)
        q->make_input(t, i / run * run * stride + i % run, (char *)t->inputs + i * q->input_size);
}

void trial_ask(trial *t) {
    t->q->ask(t);
    if (!t->offsets || t->offsets[t->count] <= t->capacity) return;
    free(t->results);
    t->capacity = t->offsets[t->count];
    t->results = unwritten(t->capacity, t->q->result_size);
    t->q->ask(t);
}

void *trial_next_list(const trial *t, size_t i, size_t *room) {
    const size_t used = t->offsets[i] < t->capacity ? t->offsets[i] : t->capacity;
    *room = t->capacity - used;
    return (char *)t->results + used * t->q->result_size;
}

void trial_end_list(trial *t, size_t i, size_t length) { t->offsets[i + 1] = t->offsets[i] + length; }

void trial_begin_row(const trial *t, unsigned layout, unsigned quality) {
    bench_tree_row(layout, quality);
    cell_id("query", "query", t->q->query);
    cell_id("set", "set", t->q->set);
}

void trial_speed_cells(const trial *t, double seconds) {
    const double count = (double)t->count;
    cell_count("count", "count", t->count);
    cell_number("per_second", "a second", count / seconds < 100 ? 2 : 0, count / seconds);
    cell_number("microseconds", "us each", 4, 1e6 * seconds / count);
    if (!t->offsets && !t->q->found) return;
    size_t found = t->offsets ? t->offsets[t->count] : 0;
    for (size_t i = 0; t->q->found && i < t->count; i++) found += t->q->found(t, i);
    cell_number("found", "found", 2, (double)found / count);
    results_note_once("found: the mean number of contacts, pairs, hits, triangles or instances in an answer.");
}

/* ---- Checking ---- */

typedef struct inspection {
    const trial *t;
    size_t stride; /* between the answers that are compared with brute force */
    tally counts[MAX_THREADS];
    size_t first_wrong[MAX_THREADS];
} inspection;

static bool list_is_in_range(const trial *t, size_t i) {
    return !t->offsets || (t->offsets[i] <= t->offsets[i + 1] && t->offsets[i + 1] <= t->capacity);
}

static void inspect_range(void *argument, size_t begin, size_t end, unsigned worker) {
    inspection *job = (inspection *)argument;
    tally counts = job->counts[worker]; /* a copy, as the workers' tallies share cache lines */
    for (size_t i = begin; i < end && counts.wrong < MAX_WRONG; i++) {
        const bool search = i % job->stride == 0;
        counts.checked++;
        counts.searched += search;
        if (list_is_in_range(job->t, i) && job->t->q->is_right(job->t, i, search)) continue;
        if (counts.wrong++ == 0) job->first_wrong[worker] = i;
    }
    job->counts[worker] = counts;
}

/* Every input is made of floats. */
static void warn_of_input(const trial *t, size_t i, const char *source) {
    const size_t floats = t->q->input_size / sizeof(float);
    char list[TEXT_SIZE] = "";
    for (size_t k = 0; k < floats; k++) text_append(list, ", ", "%.9g", ((const float *)t->inputs)[i * floats + k]);
    warn("WRONG RESULT for entry %lu of %s, %s, found with %s", (unsigned long)i, t->q->query, t->q->set, source);
    if (floats) warn("  its input is %s", list);
}

void trial_validate(bench *b, const trial *t, const char *source) {
    inspection job;
    memset(&job, 0, sizeof job);
    job.t = t;
    job.stride = t->count / validate_sample_size(&b->checks, t->mesh->triangle_count, t->count);
    progress("Checking %s, %s", t->q->query, t->q->set);
    parallel_for(b->checks.threads, t->count, job.stride < CHUNK ? job.stride : (size_t)CHUNK, inspect_range, &job);
    tally sum = {0, 0, 0, 0};
    for (unsigned worker = 0; worker < b->checks.threads; worker++) {
        if (job.counts[worker].wrong && !sum.wrong) warn_of_input(t, job.first_wrong[worker], source);
        add_tally(&sum, job.counts[worker]);
    }
    add_tally(&b->checks.total, sum);
    cell_count("wrong", "wrong", sum.wrong);
}
