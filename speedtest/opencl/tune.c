/* The kernels' settings, and the tuner that picks them. */
#include "device.h"
#include <stdio.h>
#include <string.h>

static const char *const kind_names[QUERY_KINDS] = {"intersect", "occluded", "closest point"};
static const char *const origin_names[] = {"default", "tuner", "--define"};

/* The row's settings as NAME=VALUE, in one cell for each origin. */
static void cells_of_settings(const device *d, unsigned layout, unsigned kind) {
    static const char *const keys[] = {"by_default", "by_tuner", "by_define"};
    static const char *const labels[] = {"by default", "by the tuner", "by --define"};
    char lists[LENGTH(keys)][256] = {"", "", ""};
    tocl_setting setting;
    for (size_t i = 0; tocl_get_setting(d->context, (tbvh_layout)layout, (tocl_query_kind)kind, i, &setting); i++) {
        char *list = lists[setting.origin];
        size_t used = strlen(list);
        snprintf(list + used, sizeof lists[0] - used, "%s%s=%d", used ? " " : "", setting.name, setting.value);
    }
    for (size_t origin = 0; origin < LENGTH(keys); origin++)
        if (lists[origin][0]) cell_text(keys[origin], labels[origin], lists[origin]);
}

void report_settings(const device *d) {
    table_begin("settings", "The kernels' defines");
    FOR_EACH(layout, d->layouts) for (unsigned kind = QUERY_INTERSECT; kind <= QUERY_OCCLUDED; kind++) {
        table_row();
        cell_text("layout", "layout", layout_names[layout]);
        cell_text("query", "query", kind_names[kind]);
        cells_of_settings(d, layout, kind);
    }
    table_end();
}

static void show_progress(void *user, unsigned done, unsigned total) {
    (void)user;
    progress("Tuning: %u of %u", done, total);
}

static void report_choices(const device *d) {
    table_begin("choices", "The layout to build for this device");
    for (unsigned kind = QUERY_INTERSECT; kind <= QUERY_OCCLUDED; kind++) {
        tocl_origin origin;
        tbvh_layout layout = tocl_best_layout(d->context, (tocl_query_kind)kind, &origin);
        table_row();
        cell_text("query", "query", kind_names[kind]);
        cell_text("layout", "layout", layout_names[layout]);
        cell_text("chosen", "chosen by", origin_names[origin]);
    }
    table_end();
}

void tune_device(const device *d) {
    bench *b = d->b;
    tocl_workload work;
    memset(&work, 0, sizeof work);
    tocl_ray_set sets[RAY_SETS];
    const batch *rays = bench_rays(b, &b->single, d->size);
    for (size_t i = 0; i < RAY_SETS && rays[i].count; i++) {
        tocl_ray_set set = {(tocl_query_kind)rays[i].kind, rays[i].rays, rays[i].count};
        sets[work.set_count++] = set;
    }
    work.sets = sets;
    work.progress = show_progress;
    unsigned quality =
        has(b->opts.qualities, TBVH_QUALITY_HIGH) ? (unsigned)TBVH_QUALITY_HIGH : first_of(b->opts.qualities);
    size_t trees = 0;
    FOR_EACH(layout, d->layouts) work.trees[trees++] = bench_tree(b, &b->single, layout, quality);

    tocl_tuning tuning;
    tocl_status status = tocl_tune(d->context, &work, &tuning);
    if (status == TOCL_ERROR_WRONG_HITS) {
        warn("WRONG RESULT while tuning: %s", tocl_last_error(d->context));
        b->checks.total.wrong++;
        return;
    }
    must_tocl(d, status, "tune");
    report_block("tuning", "Tuning", tuning.table);
    report_choices(d);
    if (tuning.stored)
        report_fact("tuning_file", "Stored in", "%s", d->info->tuning_file);
    else if (*d->info->tuning_file)
        warn("cannot write %s, so the tuning holds for this run only", d->info->tuning_file);
}
