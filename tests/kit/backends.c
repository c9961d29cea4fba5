#include "backends.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct row {
    const char *name;
    tbvh_layout layout;
    tbvh_isa isa;
    bool on_device;
} row;

/* A device follows the CPU in the same layout, and takes over its trees. */
static const row ROWS[] = {
    {"CPU layout, portable", TBVH_LAYOUT_CPU, TBVH_ISA_PORTABLE, false},
    {"CPU layout, SIMD128", TBVH_LAYOUT_CPU, TBVH_ISA_SIMD128, false},
    {"CPU layout, AVX2", TBVH_LAYOUT_CPU, TBVH_ISA_AVX2, false},
    {"CPU layout, AVX-512", TBVH_LAYOUT_CPU, TBVH_ISA_AVX512, false},
    {"BVH2 on the host", TBVH_LAYOUT_BVH2, TBVH_ISA_AUTO, false},
    {"BVH2 on the device", TBVH_LAYOUT_BVH2, TBVH_ISA_AUTO, true},
    {"BVH4 on the host", TBVH_LAYOUT_BVH4, TBVH_ISA_AUTO, false},
    {"BVH4 on the device", TBVH_LAYOUT_BVH4, TBVH_ISA_AUTO, true},
    {"CWBVH on the host", TBVH_LAYOUT_CWBVH, TBVH_ISA_AUTO, false},
    {"CWBVH on the device", TBVH_LAYOUT_CWBVH, TBVH_ISA_AUTO, true},
};

const char *const QUALITY_NAMES[QUALITIES] = {"DEFAULT", "FAST", "HIGH"};

tracer tracers(const world *w, tracer_scope scope) {
    tracer t;
    memset(&t, 0, sizeof t);
    t.original = w;
    t.scope = scope;
    t.end = QUALITIES * COUNT(ROWS);
    return t;
}

tracer tracers_of_quality(const world *w, tbvh_quality quality) {
    tracer t = tracers(w, EVERYWHERE);
    t.position = (size_t)quality * COUNT(ROWS);
    t.end = t.position + COUNT(ROWS);
    return t;
}

tracer tracers_of_input(const world *w, const tbvh_mesh *input) {
    tracer t = tracers(w, EVERYWHERE);
    t.input = input;
    return t;
}

static bool is_wanted(const tracer *t, const row *r) {
    const char *only = getenv("TRACERS");
    if (only && !strstr(t->name, only)) return false;
    if (r->on_device) return t->scope == EVERYWHERE && device_context();
    return r->isa == TBVH_ISA_AUTO ||
           (t->scope == EACH_LAYOUT ? r->isa == TBVH_ISA_PORTABLE : tbvh_isa_available(r->isa));
}

static void build(tracer *t, const row *r, int quality) {
    forest_free(&t->trees);
    t->geometry = t->original;
    t->changed = false;
    t->options = options_for((int)r->layout, quality);
    t->options.isa = t->scope == EACH_LAYOUT ? TBVH_ISA_AUTO : r->isa;
    const tbvh_status status =
        t->input ? tbvh_build(t->input, &t->options, &t->trees.root) : forest_build(&t->trees, t->original, t->options);
    REQUIRE(CHECKF(status == TBVH_OK, "%s", tbvh_status_text(status)));
    const tbvh_stats stats = stats_of(t->trees.root);
    CHECK(stats.depth <= TBVH_MAX_DEPTH);
    CHECK(stats.references <= 2 * stats.prims);
    CHECK(stats.layout == r->layout && (t->options.isa == TBVH_ISA_AUTO || stats.isa == r->isa));
}

bool tracer_next(tracer *t) {
    if (t->scene) device_free(t->scene);
    t->scene = NULL;
    while (t->position < t->end) {
        const row *r = &ROWS[t->position % COUNT(ROWS)];
        const int quality = (int)(t->position++ / COUNT(ROWS));
        snprintf(t->name, sizeof t->name, "%s, %s", r->name, QUALITY_NAMES[quality]);
        if (!is_wanted(t, r)) continue;
        check_variant(t->name);
        t->way = r->name;
        const bool built = t->trees.root && t->options.layout == r->layout && (int)t->options.quality == quality;
        if (!r->on_device || !built || t->changed) build(t, r, quality);
        if (r->on_device) t->scene = device_upload(t->trees.root);
        return true;
    }
    check_variant("");
    forest_free(&t->trees);
    return false;
}

static void changed_to(tracer *t, const world *w, tbvh_status status) {
    REQUIRE(CHECKF(status == TBVH_OK, "%s", tbvh_status_text(status)));
    t->geometry = w;
    t->changed = true;
    if (t->scene) device_update(t->scene, t->trees.root);
}

void tracer_refit(tracer *t, const world *deformed) { changed_to(t, deformed, forest_refit(&t->trees, deformed)); }
void tracer_update(tracer *t, const world *rearranged) {
    changed_to(t, rearranged, forest_update(&t->trees, rearranged));
}

void tracer_load(tracer *t, bytes content) {
    forest_free(&t->trees);
    const tbvh_status status = forest_load(&t->trees, content, t->geometry, t->options);
    REQUIRE(CHECKF(status == TBVH_OK, "%s", tbvh_status_text(status)));
    t->changed = true;
    if (!t->scene) return;
    device_free(t->scene);
    t->scene = device_upload(t->trees.root);
}

void tracer_reload(tracer *t) {
    const bytes content = saved(t->trees.root);
    tracer_load(t, content);
    CHECK(saves_as(t->trees.root, content));
    free(content.data);
}

tbvh_stats stats_of(const tbvh_bvh *bvh) {
    tbvh_stats stats;
    tbvh_get_stats(bvh, &stats);
    return stats;
}
