#include "recipes.h"
#include "assemblies.h"
#include "bench.h"
#include "generated.h"
#include "hair.h"
#include "motion.h"
#include "options.h"
#include "speedtest/output/report.h"
#include <stdbool.h>
#include <string.h>

const recipe recipes[RECIPES] = {
    {"fur", "curves", make_fur, NULL, false, 0},
    {"diagonal", "curves", make_diagonal_hair, NULL, false, 0},
    {"spheres", "curves", make_spheres, NULL, false, 0},
    {"deform-small-2", "motion", NULL, make_deforming_mesh, false, 2},
    {"deform-small-5", "motion", NULL, make_deforming_mesh, false, 5},
    {"deform-large-2", "motion", NULL, make_deforming_mesh, true, 2},
    {"deform-large-5", "motion", NULL, make_deforming_mesh, true, 5},
    {"move-small-2", "motion", NULL, make_moving_instances, false, 2},
    {"move-small-5", "motion", NULL, make_moving_instances, false, 5},
    {"move-large-2", "motion", NULL, make_moving_instances, true, 2},
    {"move-large-5", "motion", NULL, make_moving_instances, true, 5},
    {"meshes", "scenes", make_many_meshes, NULL, false, 0},
    {"nested", "scenes", make_nested_instances, NULL, false, 0},
};

unsigned recipes_of(const bench *b, const char *part) {
    unsigned all = 0;
    for (unsigned i = 0; i < RECIPES; i++)
        if (strcmp(recipes[i].part, part) == 0) all |= 1u << i;
    return all & b->opts.workloads ? all & b->opts.workloads : all;
}

void recipe_make(const recipe *r, bench *b, generated *out) {
    progress("Making the workload %s", r->name);
    memset(out, 0, sizeof *out);
    out->work.name = r->name;
    if (r->make)
        r->make(out, b);
    else
        r->make_moving(out, b, r->large, r->key_frames);
}
