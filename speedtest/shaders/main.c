/* Measures the files of shaders/ against the OpenCL kernels. docs/speedtest.md is the manual. */
#include "request.h"
#include "speedtest/bench/batch.h"
#include "speedtest/bench/bench.h"
#include "speedtest/bench/options.h"
#include "speedtest/opencl/device.h"
#include "speedtest/output/report.h"
#include "speedtest/output/results.h"
#include "support/compute/compute.h"
#include "support/compute/source.h"
#include "support/compute/tree.h"
#include "tiny_bvh.h"
#include "tiny_ocl.h"
#include "trace.h"
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct comparison {
    bench *b;
    const request *asked;
    workload *work;
    const batch *sets;
    size_t set_count; /* of those that have rays */
    traced opencl[LAYOUTS][QUALITIES][RAY_SETS];
} comparison;

/* The rays for which two results name another primitive, or differ in occlusion. */
static size_t count_unlike(const batch *set, const void *results, const void *others) {
    const tbvh_hit *a = (const tbvh_hit *)results, *b = (const tbvh_hit *)others;
    size_t count = 0;
    for (size_t i = 0; i < set->count; i++) {
        if (set->kind == QUERY_OCCLUDED)
            count += ((const uint8_t *)results)[i] != ((const uint8_t *)others)[i];
        else
            count += a[i].prim != b[i].prim || a[i].instance != b[i].instance;
    }
    return count;
}

static void add_row(const comparison *c, unsigned layout, unsigned quality, size_t set_index, const char *language,
                    const char *folder, traced found) {
    const batch *set = &c->sets[set_index];
    const traced opencl = c->opencl[layout][quality][set_index];
    bench_tree_row(layout, quality);
    cell_id("language", "language", language);
    if (c->asked->folder_count > 1) cell_id("shaders", "shaders", folder);
    cell_id("set", "set", set->name);
    cell_number("speed", "MRay/s", 2, 1e-6 * (double)set->count / found.seconds);
    cell_number("ratio", "ratio", 3, opencl.seconds / found.seconds);
    cell_count("unlike", "unlike", count_unlike(set, found.results, opencl.results));
    bench_validate(c->b, set, found.results, language);
}

static void measure_opencl(comparison *c, const device *d, unsigned layout, unsigned quality) {
    tocl_scene *tree = device_upload(d, bench_tree(c->b, c->work, layout, quality));
    for (size_t i = 0; i < c->set_count; i++) {
        progress("Timing %s rays in OpenCL", c->sets[i].name);
        c->opencl[layout][quality][i] = trace_in_opencl(d, tree, &c->sets[i]);
        add_row(c, layout, quality, i, "opencl", "", c->opencl[layout][quality][i]);
    }
    tocl_free_scene(tree);
}

static void measure_shader(const comparison *c, compute_source source, unsigned quality) {
    const char *language = compute_language_names[source.language];
    compute_buffer *tree = compute_upload_tree(NULL, bench_tree(c->b, c->work, source.layout, quality));
    compute_program *programs[BATCH_QUERIES] = {NULL};
    for (size_t i = 0; i < c->set_count; i++) {
        progress("Timing %s rays in %s", c->sets[i].name, language);
        source.query = c->sets[i].kind == QUERY_OCCLUDED ? BATCH_OCCLUDED : BATCH_INTERSECT;
        if (!programs[source.query]) programs[source.query] = compute_build(&source, c->asked->compiler_options);
        const traced found = trace_in_shader(programs[source.query], tree, &c->sets[i], c->b->opts.quick);
        add_row(c, source.layout, quality, i, language, source.folder, found);
        free(found.results);
    }
    for (int i = 0; i < BATCH_QUERIES; i++)
        if (programs[i]) compute_free_program(programs[i]);
    compute_free_buffer(tree);
}

static void measure_language(const comparison *c, compute_language language, unsigned layouts) {
    if (c->asked->unchecked) compute_skip_bounds_checks();
    const compute_device about = compute_open(language);
    results_note("%s: %s%s", compute_language_names[language], about.name, about.is_cpu ? " (a CPU)" : "");
    compute_source source = compute_default_source(language);
    source.defines = c->asked->defines;
    source.instances = c->asked->instances;
    source.group_size = c->asked->group_size;
    FOR_EACH(quality, c->b->opts.qualities) FOR_EACH(layout, layouts) {
        source.layout = (tbvh_layout)layout;
        for (unsigned i = 0; i < c->asked->folder_count; i++) {
            source.folder = c->asked->folders[i];
            measure_shader(c, source, quality);
        }
    }
    compute_close();
}

static void compare(bench *b, const request *asked, const device *d) {
    static comparison c;
    c.b = b;
    c.asked = asked;
    c.work = asked->instances ? &b->instanced : &b->plain;
    c.sets = bench_rays(b, c.work, d->size);
    while (c.set_count < RAY_SETS && c.sets[c.set_count].count) c.set_count++;
    results_begin("shaders",
                  asked->instances ? "Rays through 10,000 instances of the scene" : "Rays through the scene");
    bench_note_sets("Sets", c.sets, c.set_count);
    results_note("ratio: the speed over OpenCL's. unlike: not OpenCL's answer, which a tie allows.");
    FOR_EACH(quality, b->opts.qualities) FOR_EACH(layout, d->layouts) measure_opencl(&c, d, layout, quality);
    FOR_EACH(language, asked->languages) measure_language(&c, (compute_language)language, d->layouts);
    results_end();
    FOR_EACH(quality, b->opts.qualities) FOR_EACH(layout, d->layouts) {
        for (size_t i = 0; i < c.set_count; i++) free(c.opencl[layout][quality][i].results);
    }
}

int main(int argc, char **argv) {
    static bench b;
    static request asked;
    read_request(argc, argv, &b.opts, &asked);
    report_begin(b.opts.json);
    bench_open(&b);
    device *d = device_open(&b);
    compare(&b, &asked, d);
    device_close(d);
    report_count("wrong", NULL, b.checks.total.wrong);
    bench_close(&b);
    results_free();
    report_end();
    if (fflush(stdout) != 0 || ferror(stdout)) fail("cannot write to the standard output");
    return b.checks.total.wrong ? EXIT_WRONG_RESULTS : EXIT_SUCCESS;
}
