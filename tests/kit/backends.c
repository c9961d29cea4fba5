#include "backends.h"

#include "check.h"
#include "device.h"
#include "files.h"
#include "geometry.h"
#include "tree_set.h"
#include "tiny_bvh.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct row {
    const char *name;
    tbvh_layout layout;
    tbvh_isa isa;
    bool on_device;
} row;

/* Each device row comes right after the host row of its layout, so that it can reuse that row's trees. */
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

backend backends(const geometry *g, backend_scope scope) {
    backend b;
    memset(&b, 0, sizeof b);
    b.original = g;
    b.scope = scope;
    b.end = QUALITIES * COUNT(ROWS);
    return b;
}

backend backends_of_quality(const geometry *g, tbvh_quality quality) {
    backend b = backends(g, EVERYWHERE);
    b.position = (size_t)quality * COUNT(ROWS);
    b.end = b.position + COUNT(ROWS);
    return b;
}

backend backends_of_input(const geometry *g, const tbvh_mesh *input) {
    backend b = backends(g, EVERYWHERE);
    b.input = input;
    return b;
}

static bool is_wanted(const backend *b, const row *r) {
    const char *only = getenv("TRACERS");
    if (only && !strstr(b->name, only)) return false;
    if (r->on_device) return b->scope == EVERYWHERE && device_context();
    return r->isa == TBVH_ISA_AUTO ||
           (b->scope == EACH_LAYOUT ? r->isa == TBVH_ISA_PORTABLE : tbvh_isa_available(r->isa));
}

static void build(backend *b, const row *r, int quality) {
    tree_set_free(&b->trees);
    b->geom = b->original;
    b->changed = false;
    b->options = options_for((int)r->layout, quality);
    b->options.isa = b->scope == EACH_LAYOUT ? TBVH_ISA_AUTO : r->isa;
    const tbvh_status status = b->input ? tbvh_build(b->input, &b->options, &b->trees.root)
                                        : tree_set_build(&b->trees, b->original, b->options);
    REQUIRE(CHECKF(status == TBVH_OK, "%s", tbvh_status_text(status)));
    const tbvh_stats stats = stats_of(b->trees.root);
    CHECK(stats.depth <= TBVH_MAX_DEPTH);
    CHECK(stats.references <= 2 * stats.prims);
    CHECK(stats.layout == r->layout && (b->options.isa == TBVH_ISA_AUTO || stats.isa == r->isa));
}

bool backend_next(backend *b) {
    if (b->scene) device_free(b->scene);
    b->scene = NULL;
    while (b->position < b->end) {
        const row *r = &ROWS[b->position % COUNT(ROWS)];
        const int quality = (int)(b->position++ / COUNT(ROWS));
        snprintf(b->name, sizeof b->name, "%s, %s", r->name, QUALITY_NAMES[quality]);
        if (!is_wanted(b, r)) continue;
        check_backend_name(b->name);
        b->base_name = r->name;
        const bool built = b->trees.root && b->options.layout == r->layout && (int)b->options.quality == quality;
        if (!r->on_device || !built || b->changed) build(b, r, quality);
        if (r->on_device) b->scene = device_upload(b->trees.root);
        return true;
    }
    check_backend_name("");
    tree_set_free(&b->trees);
    return false;
}

static void changed_to(backend *b, const geometry *g, tbvh_status status) {
    REQUIRE(CHECKF(status == TBVH_OK, "%s", tbvh_status_text(status)));
    b->geom = g;
    b->changed = true;
    if (b->scene) device_update(b->scene, b->trees.root);
}

void backend_refit(backend *b, const geometry *deformed) {
    changed_to(b, deformed, tree_set_refit(&b->trees, deformed));
}
void backend_update(backend *b, const geometry *rearranged) {
    changed_to(b, rearranged, tree_set_update(&b->trees, rearranged));
}

void backend_load(backend *b, bytes content) {
    tree_set_free(&b->trees);
    const tbvh_status status = tree_set_load(&b->trees, content, b->geom, b->options);
    REQUIRE(CHECKF(status == TBVH_OK, "%s", tbvh_status_text(status)));
    b->changed = true;
    if (!b->scene) return;
    device_free(b->scene);
    b->scene = device_upload(b->trees.root);
}

void backend_reload(backend *b) {
    const bytes content = saved(b->trees.root);
    backend_load(b, content);
    CHECK(saves_as(b->trees.root, content));
    free(content.data);
}

tbvh_stats stats_of(const tbvh_bvh *bvh) {
    tbvh_stats stats;
    tbvh_get_stats(bvh, &stats);
    return stats;
}
