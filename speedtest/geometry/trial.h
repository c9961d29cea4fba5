/* The queries beyond rays. A table describes each, and one piece of code makes its inputs and checks its answers. */
#ifndef SPEEDTEST_GEOMETRY_TRIAL_H
#define SPEEDTEST_GEOMETRY_TRIAL_H

#include "speedtest/bench/batch.h"
#include "speedtest/bench/bench.h"
#include "speedtest/bench/validate.h"
#include "support/scene.h"
#include "tiny_bvh.h"
#include <stdbool.h>
#include <stddef.h>

/* What the inputs are made from: one of the bench's sets, a few seeds, or nothing, for a query that has no input. */
typedef enum { FROM_NEAR, FROM_VOLUME, FROM_PRIMARY_HITS, FROM_DIFFUSE, FROM_SEEDS, FROM_NOTHING } input_source;

enum {
    ASKS_BATCHES = 1,  /* the call takes many inputs, and threads */
    ASKS_INSTANCES = 2 /* of the grid of instances, and not of the scene */
};

typedef struct trial trial;

typedef struct question {
    const char *query, *set;
    input_source source;
    unsigned traits;
    size_t input_size, result_size; /* the second is that of one entry, if the answers are lists */
    bool has_lists;
    void (*make_input)(const trial *t, size_t index, void *input); /* from that entry of the source; may be NULL */
    void (*ask)(trial *t);                                         /* answers all the inputs */
    /* Checks answer i against the triangles that it names, and with `search` against all the others too. */
    bool (*is_right)(const trial *t, size_t i, bool search);
    size_t (*found)(const trial *t, size_t i); /* may be NULL; a list's length needs none */
    void (*ask_rays)(trial *t);                /* traces rays in place of the queries, to compare; may be NULL */
} question;

/* One question's inputs and answers. */
struct trial {
    const question *q;
    const workload *work;
    const scene *mesh;
    batch source;
    size_t available; /* inputs that the source has */
    const tbvh_bvh *tree;
    tbvh_query query;
    size_t count;
    void *inputs, *results;
    size_t *offsets, capacity; /* of lists, as in tbvh_intersect_all_batch */
};

/* It has no inputs yet. */
trial trial_open(bench *b, const question *q, unsigned layout, unsigned quality, batch_size size);
void trial_close(trial *t);

/* Takes one in `stride` of the source's inputs, and marks the answers as unwritten. */
void trial_fill(trial *t, size_t stride);

/* Answers the inputs, after making room for lists if they need more. */
void trial_ask(trial *t);

/* For a call that gives one list: the place and the room for that of input i, and then its length. */
void *trial_next_list(const trial *t, size_t i, size_t *room);
void trial_end_list(trial *t, size_t i, size_t length);

static inline size_t trial_list_length(const trial *t, size_t i) { return t->offsets[i + 1] - t->offsets[i]; }

/* Starts the trial's row of a table, and ends it with the time of all its inputs and the checks of their answers. */
void trial_begin_row(const trial *t, unsigned layout, unsigned quality);
void trial_speed_cells(const trial *t, double seconds);
void trial_validate(bench *b, const trial *t, const char *source);

#endif
