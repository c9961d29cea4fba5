#include "bench.h"
#include "batch.h"
#include "embree.h"
#include "instance_grid.h"
#include "options.h"
#include "geometry.h"
#include "peer.h"
#include "speedtest/output/report.h"
#include "speedtest/output/results.h"
#include "speedtest/output/text.h"
#include "support/camera.h"
#include "support/load/load.h"
#include "support/scene.h"
#include "support/vec3.h"
#include "support/view.h"
#include "timing.h"
#include "tiny_bvh.h"
#include "validate.h"
#include <math.h>
#include <stdlib.h>

/* What brute force may spend on the sample of a batch, in triangle tests for each thread. */
#define SAMPLE_TESTS 5e6
#define QUICK_SAMPLE_TESTS 1e6

/* The grid of instances is some tens of times as wide as the scene, and its coordinates must be finite too. */
#define COORDINATE_HEADROOM 100.0f

/* The wave that bends the scene, in radians for each diagonal and in diagonals. */
#define BEND_FREQUENCY 8.0f
#define BEND_AMPLITUDE 0.01f

/* Work that is quicker than this gets more rounds than --rounds asks for. */
#define SECONDS_PER_ROUND 0.05

static void open_instanced(bench *b) {
    b->instances = (tbvh_instance *)allocate(GRID_INSTANCES, sizeof(tbvh_instance));
    grid_instances(&b->mesh, NULL, 0, b->instances);
    b->instanced.world.mesh = &b->mesh;
    b->instanced.world.instances = b->instances;
    b->instanced.world.instance_count = GRID_INSTANCES;
    b->instanced.view = grid_camera(&b->mesh);
    b->instanced.diagonal = grid_diagonal(&b->mesh);
}

/* The turn of --turn, in radians. */
#define TURN_ABOUT_Y 0.6f
#define TURN_ABOUT_Z 0.35f

static vec3 turned(vec3 p) { return v3_rotate(v3_rotate(p, v3(0, 1, 0), TURN_ABOUT_Y), v3(0, 0, 1), TURN_ABOUT_Z); }

/* The camera turns with the scene, and D stays, so that the rays meet what they met before. */
static void turn_scene(bench *b) {
    tbvh_bvh **tree = &b->plain.trees[TBVH_LAYOUT_CPU][TBVH_QUALITY_DEFAULT];
    tbvh_free(*tree);
    *tree = NULL;
    for (size_t i = 0; i < b->mesh.vertex_count; i++) b->mesh.vertices[i] = turned(b->mesh.vertices[i]);
    (void)scene_measure(&b->mesh);
    camera *view = &b->plain.view;
    view->eye = turned(view->eye);
    view->target = turned(view->target);
    view->up = turned(view->up);
}

void bench_open(bench *b) {
    const char *name = b->opts.scene ? b->opts.scene : "built-in hall";
    progress("Reading %s", name);
    if (!scene_load(b->opts.scene, &b->mesh)) fail("%s: %s", name, b->mesh.error);
    must(tbvh_create_pool(b->opts.threads, NULL, &b->pool), "start the threads");
    b->checks.threads = b->opts.threads;
    b->checks.tests_per_sample = b->opts.quick ? QUICK_SAMPLE_TESTS : SAMPLE_TESTS;
    b->plain.world.mesh = &b->mesh;
    b->plain.diagonal = v3_length(v3_sub(b->mesh.hi, b->mesh.lo));
    if (!isfinite(COORDINATE_HEADROOM * (v3_length(b->mesh.lo) + v3_length(b->mesh.hi))))
        fail("%s: its coordinates are too near the limit of a float for rays to be made", name);
    if (b->plain.diagonal == 0) fail("%s: all its vertices are at one point", name);
    b->plain.view = b->opts.view;
    if (b->plain.view.fov == 0)
        b->plain.view = scene_camera(&b->mesh, bench_tree(b, &b->plain, TBVH_LAYOUT_CPU, TBVH_QUALITY_DEFAULT));

    const camera *view = &b->plain.view;
    report_fact("scene", "Scene", "%s", name);
    if (b->opts.turn) report_fact("turned", "Turned", "%g rad about y, then %g about z", TURN_ABOUT_Y, TURN_ABOUT_Z);
    report_count("triangles", "Triangles", b->mesh.triangle_count);
    report_fact("camera", "Camera", "%.7g,%.7g,%.7g,%.7g,%.7g,%.7g,%.7g,%.7g,%.7g,%.7g", view->eye.x, view->eye.y,
                view->eye.z, view->target.x, view->target.y, view->target.z, view->up.x, view->up.y, view->up.z,
                view->fov);
    if (b->opts.turn) turn_scene(b);
    b->peer = embree_open(&b->mesh, b->opts.threads, b->opts.isa);
    open_instanced(b);
}

void bench_close_workload(const bench *b, workload *s) {
    for (unsigned quality = 0; quality < QUALITIES; quality++) {
        for (unsigned layout = 0; layout < LAYOUTS; layout++) tbvh_free(s->trees[layout][quality]);
        if (b->peer) b->peer->release(s->peer_trees[quality]);
    }
    for (unsigned size = 0; size < SIZES; size++) {
        batch_free(s->rays[size], RAY_SETS);
        batch_free(s->points[size], POINT_SETS);
    }
}

void bench_close(bench *b) {
    bench_close_workload(b, &b->instanced);
    bench_close_workload(b, &b->plain);
    if (b->peer) b->peer->close();
    free(b->instances);
    scene_free(&b->mesh);
    tbvh_free_pool(b->pool);
}

tbvh_options bench_options(const bench *b, unsigned layout, unsigned quality) {
    static tbvh_options defaults;
    tbvh_options chosen = defaults;
    chosen.layout = (tbvh_layout)layout;
    chosen.quality = (tbvh_quality)quality;
    chosen.threads = b->opts.threads;
    chosen.isa = b->opts.isa;
    chosen.tasks = tbvh_pool_tasks(b->pool);
    return chosen;
}

tbvh_bvh *bench_tree(bench *b, workload *work, unsigned layout, unsigned quality) {
    tbvh_bvh **tree = &work->trees[layout][quality];
    if (*tree) return *tree;
    tbvh_options chosen = bench_options(b, layout, quality);
    progress("Building %s, %s", layout_names[layout], quality_names[quality]);
    if (work == &b->instanced) {
        grid_instances(&b->mesh, bench_tree(b, &b->plain, layout, quality), 0, b->instances);
        must(tbvh_build_instances(b->instances, GRID_INSTANCES, &chosen, tree), "build the instances");
    } else if (work->name) {
        *tree = geometry_build(&work->world, &chosen);
    } else {
        tbvh_mesh mesh = scene_mesh(work->world.mesh);
        must(tbvh_build(&mesh, &chosen, tree), "build");
    }
    return *tree;
}

peer_tree *bench_peer_tree(bench *b, workload *work, unsigned quality) {
    peer_tree **tree = &work->peer_trees[quality];
    if (*tree || !b->peer) return *tree;
    if (work == &b->instanced)
        *tree = b->peer->build_instances(bench_peer_tree(b, &b->plain, quality), &work->world, (tbvh_quality)quality);
    else
        *tree = b->peer->build((tbvh_quality)quality);
    return *tree;
}

unsigned bench_cpu_layouts(const bench *b) { return b->opts.layouts_given ? b->opts.layouts : 1u << TBVH_LAYOUT_CPU; }

batch_size bench_cpu_size(unsigned layout) { return layout == TBVH_LAYOUT_CPU ? SIZE_CPU : SIZE_SMALL; }

/* Images are 4:3, in whole tiles. */
static unsigned image_width(const bench *b, batch_size size) {
    static const unsigned full[SIZES] = {256, 1024, 3200}, quick[SIZES] = {96, 192, 640};
    return b->opts.quick ? quick[size] : full[size];
}

static batch_source source_of(bench *b, workload *work) {
    batch_source source = {work->world, bench_tree(b, work, TBVH_LAYOUT_CPU, TBVH_QUALITY_DEFAULT), b->opts.threads};
    return source;
}

const batch *bench_rays(bench *b, workload *work, batch_size size) {
    batch *sets = work->rays[size];
    if (sets->name) return sets;
    batch_source source = source_of(b, work);
    unsigned width = image_width(b, size);
    batch_make_rays(&source, &work->view, work->diagonal, width, width / 4 * 3, sets);
    for (unsigned i = 0; i < RAY_SETS; i++) validate_batch(&b->checks, &sets[i]);
    if (sets[SET_DIFFUSE].count == 0) warn("no primary ray hits, so there are no others to time; try --camera");
    return sets;
}

const batch *bench_points(bench *b, batch_size size) {
    batch *sets = b->plain.points[size];
    if (sets->name) return sets;
    batch_source source = source_of(b, &b->plain);
    size_t width = image_width(b, size);
    /* A point takes longer than a ray, so there are a twelfth as many as the image has pixels. */
    batch_make_points(&source, width * width / 16, sets);
    for (unsigned i = 0; i < POINT_SETS; i++) validate_batch(&b->checks, &sets[i]);
    return sets;
}

vec3 *bench_bend_vertices(const scene *mesh) {
    vec3 *bent = (vec3 *)allocate(mesh->vertex_count, sizeof(vec3));
    float diagonal = v3_length(v3_sub(mesh->hi, mesh->lo));
    for (size_t i = 0; i < mesh->vertex_count; i++) {
        vec3 p = mesh->vertices[i], phase = v3_scale(p, BEND_FREQUENCY / diagonal);
        bent[i] = v3_step(p, v3(sinf(phase.y), sinf(phase.z), sinf(phase.x)), BEND_AMPLITUDE * diagonal);
    }
    return bent;
}

schedule bench_schedule(const bench *b) {
    schedule plan = {1, 1, b->opts.rounds, b->opts.quick ? 0 : SECONDS_PER_ROUND * b->opts.rounds};
    return plan;
}

void bench_tree_row(unsigned layout, unsigned quality) { bench_workload_row(NULL, NULL, layout, quality); }

void bench_workload_row(const char *name, const char *peer_form, unsigned layout, unsigned quality) {
    results_row();
    if (name) {
        cell_id("workload", "workload", name);
        cell_id("embree_form", "Embree's", peer_form ? peer_form : "");
    }
    cell_id("layout", "layout", layout_names[layout]);
    cell_id("quality", "quality", quality_names[quality]);
}

void bench_tally_cells(tally found) {
    cell_count("differing", "differ", found.differing);
    cell_count("wrong", "wrong", found.wrong);
    results_note_once("differ: not the reference's answer, which a tie allows; wrong: false in double precision.");
}

void bench_validate(bench *b, const batch *set, const void *results, const char *source) {
    bench_tally_cells(validate_results(&b->checks, set, results, source));
}

void bench_note_sets(const char *heading, const batch *sets, size_t count) {
    char list[TEXT_SIZE] = "";
    for (const batch *set = sets; set < sets + count && set->count; set++) {
        text_append(list, ", ", "%.0f %s", (double)set->count, set->name);
        if (set->rays) text_append(list, " ", "(%.1f%% hit)", 100 * batch_hit_share(set));
    }
    results_note("%s: %s", heading, list);
}
