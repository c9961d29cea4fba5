#include "backends.h"

#include "check.h"
#include "device.h"
#include "files.h"
#include "geometry.h"
#include "parts.h"
#include "structure.h"
#include "tree_set.h"
#include "tiny_bvh.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef enum { ON_HOST, UPLOADED, DEVICE_REFITTED, DEVICE_BUILT } tree_source;

typedef struct backend_row {
    const char *name;
    tbvh_layout layout;
    tbvh_isa isa;
    tree_source source;
} row;

/* The device rows come right after the host row of their layout, so that they can reuse that row's trees. */
static const row ROWS[] = {
    {"CPU layout, portable", TBVH_LAYOUT_CPU, TBVH_ISA_PORTABLE, ON_HOST},
    {"CPU layout, SIMD128", TBVH_LAYOUT_CPU, TBVH_ISA_SIMD128, ON_HOST},
    {"CPU layout, AVX2", TBVH_LAYOUT_CPU, TBVH_ISA_AVX2, ON_HOST},
    {"CPU layout, AVX-512", TBVH_LAYOUT_CPU, TBVH_ISA_AVX512, ON_HOST},
    {"BVH2 on the host", TBVH_LAYOUT_BVH2, TBVH_ISA_AUTO, ON_HOST},
    {"BVH2 on the device", TBVH_LAYOUT_BVH2, TBVH_ISA_AUTO, UPLOADED},
    {"BVH2 refitted on the device", TBVH_LAYOUT_BVH2, TBVH_ISA_AUTO, DEVICE_REFITTED},
    {"BVH2 built on the device", TBVH_LAYOUT_BVH2, TBVH_ISA_AUTO, DEVICE_BUILT},
    {"BVH4 on the host", TBVH_LAYOUT_BVH4, TBVH_ISA_AUTO, ON_HOST},
    {"BVH4 on the device", TBVH_LAYOUT_BVH4, TBVH_ISA_AUTO, UPLOADED},
    {"BVH4 refitted on the device", TBVH_LAYOUT_BVH4, TBVH_ISA_AUTO, DEVICE_REFITTED},
    {"BVH4 built on the device", TBVH_LAYOUT_BVH4, TBVH_ISA_AUTO, DEVICE_BUILT},
    {"CWBVH on the host", TBVH_LAYOUT_CWBVH, TBVH_ISA_AUTO, ON_HOST},
    {"CWBVH on the device", TBVH_LAYOUT_CWBVH, TBVH_ISA_AUTO, UPLOADED},
    {"CWBVH refitted on the device", TBVH_LAYOUT_CWBVH, TBVH_ISA_AUTO, DEVICE_REFITTED},
    {"CWBVH built on the device", TBVH_LAYOUT_CWBVH, TBVH_ISA_AUTO, DEVICE_BUILT},
};

const char *const QUALITY_NAMES[QUALITIES] = {"DEFAULT", "FAST", "HIGH"};

backend backends(const geometry *g, backend_scope scope) {
    backend b;
    memset(&b, 0, sizeof b);
    b.original = g;
    b.scope = scope == RARELY_ON_DEVICE && number_from_environment("ALL_LAYOUTS", 0) ? EVERYWHERE : scope;
    b.end = QUALITIES * COUNT(ROWS);
    return b;
}

backend backends_of_quality(const geometry *g, tbvh_quality quality) {
    backend b = backends(g, EVERYWHERE);
    b.position = (size_t)quality * COUNT(ROWS);
    b.end = b.position + COUNT(ROWS);
    b.skip_device_builds = quality != TBVH_QUALITY_DEFAULT;
    return b;
}

backend backends_of_input(const geometry *g, const tbvh_mesh *input) {
    backend b = backends(g, EVERYWHERE);
    b.input = input;
    return b;
}

bool backend_is_selected(const char *name) {
    const char *only = getenv("TRACERS");
    return !only || strstr(name, only);
}

/* Motion and nesting are what a layout changes most, so each of the two comes in every layout. */
static tbvh_layout device_layout_for(const geometry *g) {
    if (g->scene_count)
        return g->sphere_count ? TBVH_LAYOUT_BVH4 : g->scene_count > 2 ? TBVH_LAYOUT_BVH2 : TBVH_LAYOUT_CWBVH;
    if (g->instanced) return TBVH_LAYOUT_BVH2;
    const object *o = g->objects;
    if (o->part_count && o->parts[0].kind != TRIANGLES_PART) return TBVH_LAYOUT_BVH4;
    return has_key_frames(o) ? TBVH_LAYOUT_CWBVH : TBVH_LAYOUT_BVH2;
}

static bool goes_to_device(const geometry *g, tbvh_layout layout) {
    return !g->general || layout == device_layout_for(g) || number_from_environment("ALL_LAYOUTS", 0);
}

static bool is_wanted(const backend *b, const row *r) {
    const bool in_last_quality = b->end - b->position < COUNT(ROWS);
    if (!backend_is_selected(b->name)) return false;
    if (r->source > UPLOADED && b->original->general) return false;
    if (r->source == UPLOADED && !goes_to_device(b->original, r->layout)) return false;
    if (r->source > UPLOADED && (!device_can_build() || number_from_environment("ONLY_UPLOADS", 0))) return false;
    if (r->source == DEVICE_REFITTED && b->row && !b->refits) return false;
    if (r->source == DEVICE_BUILT && (b->skip_device_builds || !in_last_quality)) return false;
    if (r->source != ON_HOST) return b->scope == EVERYWHERE && device_context();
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
    CHECK(stats.kind == TBVH_KIND_CURVES || stats.references <= 2 * stats.prims);
    CHECK(stats.layout == r->layout && (b->options.isa == TBVH_ISA_AUTO || stats.isa == r->isa));
}

/* The scene numbers its trees in the order of their segments. */
static void upload(backend *b) {
    b->scene = device_upload(b->trees.root);
    for (unsigned i = 0; i < MAX_OBJECTS; i++) {
        tbvh_segment own, segment;
        b->device_trees[i] = b->geom->instanced ? TBVH_NONE : 0;
        if (!b->trees.objects[i] || !tbvh_get_segment(b->trees.objects[i], 0, &own)) continue;
        for (uint32_t tree = 0; tbvh_get_segment(b->trees.root, tree + 1, &segment); tree++)
            if (segment.bytes == own.bytes) b->device_trees[i] = tree;
    }
}

/* Replaces the trees with the device's. */
static void download(backend *b) {
    tree_set_free(&b->trees);
    const tbvh_options options = tree_set_begin(&b->trees, b->geom, b->options);
    tree_set_adopt(&b->trees, b->geom, device_download(b->scene, TBVH_NONE, &options));
    b->changed = true;
    CHECK(stats_of(b->trees.root).layout == b->options.layout);
}

static void check_meshes(const backend *b) {
    const geometry *g = b->geom;
    for (unsigned i = 0; i < g->object_count; i++) {
        const tbvh_bvh *tree = g->instanced ? b->trees.objects[i] : b->trees.root;
        if (tree && !g->objects[i].sphere_count) check_mesh_structure(tree, &g->objects[i].triangles);
    }
}

void check_lists(const backend *b) {
    const geometry *g = b->geom;
    for (unsigned i = 0; i < g->object_count && b->options.layout != TBVH_LAYOUT_CPU; i++)
        if (g->objects[i].parts)
            check_list_structure(g->instanced ? b->trees.objects[i] : b->trees.root, &g->objects[i]);
}

static void build_on_device(backend *b) {
    b->geom = b->original;
    b->options = options_for((int)b->row->layout, TBVH_QUALITY_DEFAULT);
    b->scene = device_create(b->row->layout, b->geom->instanced);
    for (unsigned i = 0; i < MAX_OBJECTS; i++) b->device_trees[i] = b->input ? 0 : TBVH_NONE;
    if (b->input)
        device_build_mesh(b->scene, 0, *b->input);
    else
        device_build(b->scene, b->geom, b->device_trees);
    download(b);
    check_meshes(b);
}

bool backend_next(backend *b) {
    if (b->scene) device_free(b->scene);
    b->scene = NULL;
    while (b->position < b->end) {
        const row *r = &ROWS[b->position % COUNT(ROWS)];
        const int quality = (int)(b->position++ / COUNT(ROWS));
        snprintf(b->name, sizeof b->name, "%s, %s", r->name, QUALITY_NAMES[quality]);
        if (r->source == DEVICE_BUILT) snprintf(b->name, sizeof b->name, "%s", r->name);
        if (!is_wanted(b, r)) continue;
        check_backend_name(b->name);
        b->base_name = r->name;
        b->row = r;
        if (r->source == DEVICE_BUILT) {
            build_on_device(b);
            return true;
        }
        const bool built = b->trees.root && b->options.layout == r->layout && (int)b->options.quality == quality;
        if (r->source == ON_HOST || !built || b->changed) build(b, r, quality);
        if (r->source != ON_HOST) upload(b);
        if (r->source == ON_HOST || b->scene) return true;
    }
    check_backend_name("");
    tree_set_free(&b->trees);
    return false;
}

static void change(backend *b, const geometry *g, bool deformed) {
    b->geom = g;
    b->changed = b->refits = true;
    if (b->row->source == DEVICE_REFITTED || b->row->source == DEVICE_BUILT) {
        (deformed ? device_refit : device_build)(b->scene, g, b->device_trees);
        download(b);
        if (deformed) check_meshes(b);
        return;
    }
    const tbvh_status status = deformed ? tree_set_refit(&b->trees, g) : tree_set_update(&b->trees, g);
    REQUIRE(CHECKF(status == TBVH_OK, "%s", tbvh_status_text(status)));
    if (b->scene) device_update(b->scene, b->trees.root);
}

void backend_refit(backend *b, const geometry *deformed) { change(b, deformed, true); }
void backend_update(backend *b, const geometry *rearranged) { change(b, rearranged, false); }

static void use_new_trees(backend *b, tbvh_status status) {
    REQUIRE(CHECKF(status == TBVH_OK, "%s", tbvh_status_text(status)));
    b->changed = true;
    if (!b->scene) return;
    device_free(b->scene);
    upload(b);
}

void backend_load(backend *b, bytes content) {
    tree_set_free(&b->trees);
    use_new_trees(b, tree_set_load(&b->trees, content, b->geom, b->options));
}

void backend_convert(backend *b, tbvh_layout from) {
    tree_set original;
    REQUIRE(tree_set_build(&original, b->geom, options_for((int)from, (int)b->options.quality)) == TBVH_OK);
    tree_set_free(&b->trees);
    const tbvh_status status = tree_set_convert(&b->trees, original.root, b->geom, b->options);
    tree_set_free(&original);
    use_new_trees(b, status);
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
