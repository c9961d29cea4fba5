/* Queries on the device, and the updates that an animation needs there. */
#include "device.h"
#include <stdlib.h>

resident resident_open(const device *d, tocl_scene *tree, const batch *set) {
    size_t in = set->count * batch_input_size(set), out = set->count * batch_result_size(set);
    resident r = {d, tree, set, device_buffer(d, in), device_buffer(d, out), batch_new_results(set), 0};
    /* A new buffer may hold an earlier kernel's right answers. */
    device_write(d, r.outputs, r.results, out);
    r.upload_seconds = device_write(d, r.inputs, batch_inputs(set), in);
    return r;
}

void resident_enqueue(void *job, const tocl_events *events) {
    static tocl_status (*const calls[QUERY_KINDS])(tocl_scene *, cl_mem, size_t, cl_mem, const tocl_query *,
                                                   const tocl_events *) = {
        tocl_enqueue_intersect, tocl_enqueue_occluded, tocl_enqueue_closest_point};
    const resident *r = (const resident *)job;
    must_tocl(r->d, calls[r->set->kind](r->tree, r->inputs, r->set->count, r->outputs, NULL, events), "launch a batch");
}

double resident_download(const resident *r) {
    return device_read(r->d, r->outputs, r->results, r->set->count * batch_result_size(r->set));
}

void resident_close(const resident *r) {
    clReleaseMemObject(r->inputs);
    clReleaseMemObject(r->outputs);
    free(r->results);
}

static void cells_of_batch(const device *d, tocl_scene *tree, const batch *set) {
    resident r = resident_open(d, tree, set);
    double seconds = device_time(d, resident_enqueue, &r);
    cell_text("set", "set", set->name);
    cell_count("count", "count", set->count);
    cell_number("speed", set->rays ? "MRay/s" : "MPoint/s", 2, 1e-6 * (double)set->count / seconds);
    cell_number("kernel_ms", "kernel ms", 3, 1e3 * seconds);
    cell_number("upload_ms", "upload ms", 2, 1e3 * r.upload_seconds);
    cell_number("download_ms", "download ms", 2, 1e3 * resident_download(&r));
    cells_of_validation(d->b, set, r.results, "the device");
    resident_close(&r);
}

static void cell_of_choice(const device *d, unsigned layout, query_kind kind) {
    tocl_origin origin;
    bool chosen = tocl_best_layout(d->context, (tocl_query_kind)kind, &origin) == (tbvh_layout)layout;
    cell_text("chosen", "chosen by", !chosen ? "" : origin == TOCL_ORIGIN_TUNING ? "tuner" : "default");
}

static void measure_batches(const device *d, stage *on, unsigned layouts, const batch *sets, size_t set_count) {
    FOR_EACH(quality, d->b->opts.qualities) FOR_EACH(layout, layouts) {
        tocl_scene *tree = device_upload(d, bench_tree(d->b, on, layout, quality));
        for (const batch *set = sets; set < sets + set_count && set->count; set++) {
            progress("Timing %s, %s, %s on the device", layout_names[layout], quality_names[quality], set->name);
            tree_row(layout, quality);
            cells_of_batch(d, tree, set);
            cell_of_choice(d, layout, set->kind);
        }
        tocl_free_scene(tree);
    }
    table_end();
}

/* Each layout costs a compilation. */
static unsigned best_unless_given(const device *d, tocl_query_kind kind) {
    return d->b->opts.layouts_given ? d->layouts : 1u << tocl_best_layout(d->context, kind, NULL);
}

void measure_device_queries(const device *d) {
    table_begin("device", "Rays on the OpenCL device: MRay/s is of the kernel alone");
    measure_batches(d, &d->b->single, d->layouts, bench_rays(d->b, &d->b->single, d->size), RAY_SETS);
}

void measure_device_points(const device *d) {
    table_begin("device_points", "Closest points on the OpenCL device");
    measure_batches(d, &d->b->single, best_unless_given(d, TOCL_QUERY_CLOSEST_POINT), bench_points(d->b, d->size),
                    POINT_SETS);
}

/* A tree on the host, its copy on the device, and a change that alternates between frame 1 and the stage's own state,
 * frame 0. */
typedef struct animation {
    const device *d;
    stage *on;
    tbvh_bvh *tree;
    tocl_scene *copy;
    unsigned frame;
    tbvh_instance *instances[2];
    tbvh_mesh meshes[2];
} animation;

static void change_tree(void *job, size_t begin, size_t end) {
    animation *a = (animation *)job;
    (void)begin, (void)end;
    a->frame ^= 1;
    if (a->instances[0])
        must(tbvh_update_instances(a->tree, a->instances[a->frame], CROWD_SIZE), "move the instances");
    else
        must(tbvh_refit(a->tree, &a->meshes[a->frame]), "refit");
}

static void update_copy(void *job, size_t begin, size_t end) {
    const animation *a = (const animation *)job;
    (void)begin, (void)end;
    must_tocl(a->d, tocl_update(a->copy, a->tree), "update the device's copy");
}

/* The tree starts in frame 1 and ends in frame 0, so the stage's rays show whether the updates arrived. */
static void measure_animation(animation *a, const char *change) {
    bench *b = a->d->b;
    a->frame = 1;
    a->copy = device_upload(a->d, a->tree);
    runner on_host = {change_tree, NULL, a}, to_device = {update_copy, NULL, a};
    timing time = race(on_host, to_device, bench_course(b));
    if (a->frame == 1) {
        change_tree(a, 0, 1);
        update_copy(a, 0, 1);
    }
    cell_number("host_ms", change, 3, 1e3 * time.seconds);
    cell_number("update_ms", "upload ms", 3, 1e3 * time.rival_seconds);
    resident r = resident_open(a->d, a->copy, bench_rays(b, a->on, SIZE_SMALL));
    resident_enqueue(&r, NULL);
    resident_download(&r);
    cells_of_validation(b, r.set, r.results, "the device after an update");
    resident_close(&r);
    tocl_free_scene(a->copy);
    tbvh_free(a->tree);
}

static animation make_animation(const device *d, stage *on) {
    animation a = {d, on, NULL, NULL, 0, {NULL, NULL}, {scene_mesh(&d->b->mesh), scene_mesh(&d->b->mesh)}};
    return a;
}

void measure_device_instances(const device *d) {
    bench *b = d->b;
    unsigned layouts = best_unless_given(d, TOCL_QUERY_INTERSECT);
    table_begin("device_instances", "Rays on the OpenCL device, through 10,000 instances of the scene");
    measure_batches(d, &b->crowd, layouts, bench_rays(b, &b->crowd, d->size), RAY_SETS);

    animation a = make_animation(d, &b->crowd);
    for (unsigned i = 0; i < 2; i++) a.instances[i] = (tbvh_instance *)allocate(CROWD_SIZE, sizeof(tbvh_instance));
    table_begin("device_moves", "Moving all 10,000 instances, and updating the device");
    FOR_EACH(quality, b->opts.qualities) FOR_EACH(layout, layouts) {
        tbvh_options settings = bench_options(b, layout, quality);
        for (unsigned i = 0; i < 2; i++) crowd_place(b, bench_tree(b, &b->single, layout, quality), i, a.instances[i]);
        must(tbvh_build_instances(a.instances[1], CROWD_SIZE, &settings, &a.tree), "build the instances");
        tree_row(layout, quality);
        measure_animation(&a, "rebuild ms");
    }
    table_end();
    for (unsigned i = 0; i < 2; i++) free(a.instances[i]);
}

void measure_device_refit(const device *d) {
    bench *b = d->b;
    animation a = make_animation(d, &b->single);
    vec3 *bent = bench_bend_vertices(b);
    a.meshes[1].vertices = bent;
    table_begin("device_refit", "Refitting, and updating the device");
    FOR_EACH(quality, b->opts.qualities) FOR_EACH(layout, best_unless_given(d, TOCL_QUERY_INTERSECT)) {
        tbvh_options settings = bench_options(b, layout, quality);
        must(tbvh_build(&a.meshes[1], &settings, &a.tree), "build");
        tree_row(layout, quality);
        measure_animation(&a, "refit ms");
    }
    table_end();
    free(bent);
}
