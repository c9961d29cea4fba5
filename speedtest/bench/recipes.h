/* The workloads of the parts `curves`, `motion` and `scenes`, which --workload chooses from. */
#ifndef SPEEDTEST_BENCH_RECIPES_H
#define SPEEDTEST_BENCH_RECIPES_H

#include "bench.h"
#include "generated.h"
#include <stdbool.h>

enum { RECIPES = 13 };

typedef struct recipe {
    const char *name, *part;
    /* One of the two is NULL. */
    void (*make)(generated *out, bench *b);
    void (*make_moving)(generated *out, bench *b, bool large, unsigned key_frames);
    bool large;
    unsigned key_frames;
} recipe;

extern const recipe recipes[RECIPES];

/* The set of the part's recipes that this run measures. */
unsigned recipes_of(const bench *b, const char *part);

/* It is the same each time. generated_close frees it. */
void recipe_make(const recipe *r, bench *b, generated *out);

#endif
