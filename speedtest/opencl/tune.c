#include "tune.h"
#include "device.h"
#include "settings.h"
#include "speedtest/bench/batch.h"
#include "speedtest/bench/bench.h"
#include "speedtest/bench/options.h"
#include "speedtest/output/markdown.h"
#include "speedtest/output/report.h"
#include "speedtest/output/results.h"
#include "tiny_bvh.h"
#include "tiny_ocl.h"
#include <string.h>

static void show_progress(void *user, unsigned done, unsigned total) {
    (void)user;
    progress("Tuning: %u of %u", done, total);
}

static void report_choices(const device *d) {
    results_begin("choices", "The layout to build for this device");
    for (unsigned kind = 0; kind < TUNED_KINDS; kind++) {
        tbvh_layout layout = tocl_best_layout(d->context, (tocl_query_kind)kind, NULL);
        results_row();
        cell_id("query", "query", tuned_kind_names[kind]);
        cell_text("layout", "layout", layout_names[layout]);
        cell_text("chosen", "chosen by", device_chooser(d, layout, (tocl_query_kind)kind));
    }
    results_end();
}

void tune_device(const device *d) {
    bench *b = d->b;
    tocl_workload work;
    memset(&work, 0, sizeof work);
    tocl_ray_set sets[RAY_SETS];
    const batch *rays = bench_rays(b, &b->plain, d->size);
    for (size_t i = 0; i < RAY_SETS && rays[i].count; i++) {
        tocl_ray_set set = {(tocl_query_kind)rays[i].kind, rays[i].rays, rays[i].count};
        sets[work.set_count++] = set;
    }
    work.sets = sets;
    work.progress = show_progress;
    unsigned quality =
        has(b->opts.qualities, TBVH_QUALITY_HIGH) ? (unsigned)TBVH_QUALITY_HIGH : first_of(b->opts.qualities);
    size_t trees = 0;
    FOR_EACH(layout, d->layouts) work.trees[trees++] = bench_tree(b, &b->plain, layout, quality);

    tocl_tuning tuning;
    tocl_status status = tocl_tune(d->context, &work, &tuning);
    if (status == TOCL_ERROR_WRONG_HITS) {
        warn("WRONG RESULT while tuning: %s", tocl_last_error(d->context));
        b->checks.total.wrong++;
        return;
    }
    must_tocl(d, status, "tune");
    report_markdown("tuning", "Tuning", "Ratio: the speed of a trial over that of the defaults; higher is better.",
                    tuning.table);
    if (strstr(tuning.table, "(rejected: wrong hits)"))
        report_fact("tuning_warning", NULL, "the tuner rejected wrong hits");
    report_choices(d);
    if (tuning.stored)
        report_fact("tuning_file", "Stored in", "%s", d->info->tuning_file);
    else if (*d->info->tuning_file)
        warn("cannot write %s, so the tuning holds for this run only", d->info->tuning_file);
}
