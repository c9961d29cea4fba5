/* Measures tiny_bvh and checks what it measures. docs/speedtest.md is the manual. */
#include "bench.h"
#include <stdio.h>
#include <stdlib.h>

static void measure(bench *b) {
    static void (*const on_cpu[PARTS])(bench *) = {measure_builds,    measure_cpu,   NULL,
                                                   measure_instances, measure_refit, measure_points};
    bench_open(b);
    report_machine(b);
    device *d = device_open(b);
    if (b->opts.png) write_picture(b);
    FOR_EACH(part, b->opts.parts) {
        if (on_cpu[part]) on_cpu[part](b);
    }
    if (d) {
        device_measure(d);
        device_close(d);
    }
    report_count("checked", "Checked", b->checks.total.checked);
    report_count("searched", "Brute force", b->checks.total.searched);
    report_count("wrong", "Wrong", b->checks.total.wrong);
    bench_close(b);
}

int main(int argc, char **argv) {
    static bench b;
    options_parse(argc, argv, &b.opts);
    report_begin(b.opts.json);
    if (b.opts.list_devices)
        device_list();
    else
        measure(&b);
    report_end();
    if (fflush(stdout) != 0 || ferror(stdout)) fail("cannot write to the standard output");
    return b.checks.total.wrong ? EXIT_WRONG_RESULTS : EXIT_SUCCESS;
}
