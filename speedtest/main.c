/* Measures tiny_bvh and checks what it measures. docs/speedtest.md is the manual. */
#include "bench/bench.h"
#include "bench/options.h"
#include "command_line.h"
#include "cpu/picture.h"
#include "device_parts.h"
#include "machine.h"
#include "output/report.h"
#include "output/results.h"
#include "parts.h"
#include "summary.h"
#include <stdio.h>
#include <stdlib.h>

static void measure(bench *b) {
    bench_open(b);
    report_machine(b);
    struct device *d = open_device(b);
    if (b->opts.png) write_picture(b);
    FOR_EACH(i, b->opts.parts) {
        if (parts[i].on_cpu) parts[i].on_cpu(b);
    }
    if (d) run_device_parts(d);
    report_count("checked", NULL, b->checks.total.checked);
    report_count("searched", NULL, b->checks.total.searched);
    report_count("wrong", NULL, b->checks.total.wrong);
    report_summary(&b->opts);
    bench_close(b);
}

int main(int argc, char **argv) {
    static bench b;
    read_command_line(argc, argv, &b.opts);
    report_begin(b.opts.json);
    if (b.opts.list_devices)
        list_devices();
    else
        measure(&b);
    results_free();
    report_end();
    if (fflush(stdout) != 0 || ferror(stdout)) fail("cannot write to the standard output");
    return b.checks.total.wrong ? EXIT_WRONG_RESULTS : EXIT_SUCCESS;
}
