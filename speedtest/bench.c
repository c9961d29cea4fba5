#include "bench.h"
#include "support/load/load.h"
#include "support/view.h"
#include <stdlib.h>

void bench_open(bench *b) {
    const char *name = b->opts.scene ? b->opts.scene : "built-in hall";
    progress("Reading %s", name);
    if (!scene_load(b->opts.scene, &b->mesh)) fail("%s: %s", name, b->mesh.error);
    b->checks.threads = b->opts.threads;
    b->checks.tests_per_sample = b->opts.quick ? 1e6 : 5e6;
    b->single.world.mesh = &b->mesh;
    b->single.diagonal = v3_length(v3_sub(b->mesh.hi, b->mesh.lo));
    /* The crowd is some tens of times as wide. */
    if (!isfinite(100 * (v3_length(b->mesh.lo) + v3_length(b->mesh.hi))))
        fail("%s: its coordinates are too near the limit of a float for rays to be made", name);
    if (b->single.diagonal == 0) fail("%s: all its vertices are at one point", name);
    b->single.view = b->opts.view;
    if (b->single.view.fov == 0)
        b->single.view = scene_camera(&b->mesh, bench_tree(b, &b->single, TBVH_LAYOUT_CPU, TBVH_QUALITY_DEFAULT));
    b->rival = peer_open(&b->mesh, b->opts.threads, b->opts.isa);
    crowd_open(b);

    const camera *view = &b->single.view;
    report_fact("scene", "Scene", "%s", name);
    report_count("triangles", "Triangles", b->mesh.triangle_count);
    report_fact("camera", "Camera", "%.7g,%.7g,%.7g,%.7g,%.7g,%.7g,%.7g,%.7g,%.7g,%.7g", view->eye.x, view->eye.y,
                view->eye.z, view->target.x, view->target.y, view->target.z, view->up.x, view->up.y, view->up.z,
                view->fov);
}

static void close_stage(const bench *b, stage *s) {
    for (unsigned quality = 0; quality < QUALITIES; quality++) {
        for (unsigned layout = 0; layout < LAYOUTS; layout++) tbvh_free(s->trees[layout][quality]);
        if (b->rival) b->rival->release(s->peer_trees[quality]);
    }
    for (unsigned size = 0; size < SIZES; size++) {
        batch_free(s->rays[size], RAY_SETS);
        batch_free(s->points[size], POINT_SETS);
    }
}

void bench_close(bench *b) {
    close_stage(b, &b->crowd);
    close_stage(b, &b->single);
    if (b->rival) b->rival->close();
    free(b->instances);
    scene_free(&b->mesh);
}

tbvh_options bench_options(const bench *b, unsigned layout, unsigned quality) {
    static tbvh_options defaults;
    tbvh_options chosen = defaults;
    chosen.layout = (tbvh_layout)layout;
    chosen.quality = (tbvh_quality)quality;
    chosen.threads = b->opts.threads;
    chosen.isa = b->opts.isa;
    return chosen;
}

tbvh_bvh *bench_tree(bench *b, stage *on, unsigned layout, unsigned quality) {
    tbvh_bvh **tree = &on->trees[layout][quality];
    if (*tree) return *tree;
    tbvh_options chosen = bench_options(b, layout, quality);
    progress("Building %s, %s", layout_names[layout], quality_names[quality]);
    if (on == &b->crowd) {
        crowd_place(b, bench_tree(b, &b->single, layout, quality), 0, b->instances);
        must(tbvh_build_instances(b->instances, CROWD_SIZE, &chosen, tree), "build the instances");
    } else {
        tbvh_mesh mesh = scene_mesh(&b->mesh);
        must(tbvh_build(&mesh, &chosen, tree), "build");
    }
    return *tree;
}

peer_tree *bench_peer_tree(bench *b, stage *on, unsigned quality) {
    peer_tree **tree = &on->peer_trees[quality];
    if (*tree || !b->rival) return *tree;
    if (on == &b->crowd)
        *tree = b->rival->build_instances(bench_peer_tree(b, &b->single, quality), &on->world, (tbvh_quality)quality);
    else
        *tree = b->rival->build((tbvh_quality)quality);
    return *tree;
}

/* Images are 4:3, in whole tiles. */
static unsigned image_width(const bench *b, batch_size size) {
    static const unsigned full[SIZES] = {256, 1024, 3200}, quick[SIZES] = {96, 192, 640};
    return b->opts.quick ? quick[size] : full[size];
}

static batch_source source_of(bench *b, stage *on) {
    batch_source source = {on->world, bench_tree(b, on, TBVH_LAYOUT_CPU, TBVH_QUALITY_DEFAULT), b->opts.threads};
    return source;
}

const batch *bench_rays(bench *b, stage *on, batch_size size) {
    batch *sets = on->rays[size];
    if (sets->name) return sets;
    batch_source source = source_of(b, on);
    unsigned width = image_width(b, size);
    batch_make_rays(&source, &on->view, on->diagonal, width, width / 4 * 3, sets);
    for (unsigned i = 0; i < RAY_SETS; i++) validate_batch(&b->checks, &sets[i]);
    if (sets[SET_DIFFUSE].count == 0) warn("no primary ray hits, so there are no others to time; try --camera");
    return sets;
}

const batch *bench_points(bench *b, batch_size size) {
    batch *sets = b->single.points[size];
    if (sets->name) return sets;
    batch_source source = source_of(b, &b->single);
    size_t width = image_width(b, size);
    batch_make_points(&source, width * width / 16, sets);
    for (unsigned i = 0; i < POINT_SETS; i++) validate_batch(&b->checks, &sets[i]);
    return sets;
}

vec3 *bench_bend_vertices(const bench *b) {
    vec3 *bent = (vec3 *)allocate(b->mesh.vertex_count, sizeof(vec3));
    float diagonal = b->single.diagonal;
    for (size_t i = 0; i < b->mesh.vertex_count; i++) {
        vec3 p = b->mesh.vertices[i], phase = v3_scale(p, 8 / diagonal);
        bent[i] = v3_step(p, v3(sinf(phase.y), sinf(phase.z), sinf(phase.x)), 0.01f * diagonal);
    }
    return bent;
}

course bench_course(const bench *b) {
    course plan = {1, 1, b->opts.rounds, b->opts.quick ? 0 : 0.05 * b->opts.rounds};
    return plan;
}

void tree_row(unsigned layout, unsigned quality) {
    table_row();
    cell_text("layout", "layout", layout_names[layout]);
    cell_text("quality", "quality", quality_names[quality]);
}

void cells_of_validation(bench *b, const batch *set, const void *results, const char *source) {
    tally found = validate_results(&b->checks, set, results, source);
    cell_count("differing", "differ", found.differing);
    cell_count("wrong", "wrong", found.wrong);
}
