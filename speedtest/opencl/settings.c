#include "settings.h"
#include "device.h"
#include "speedtest/bench/options.h"
#include "speedtest/output/results.h"
#include "speedtest/output/text.h"
#include "support/macros.h"
#include "tiny_bvh.h"
#include "tiny_ocl.h"
#include <stdio.h>

const char *const tuned_kind_names[TUNED_KINDS] = {"intersect", "occluded"};

/* The text gets a column for each setting. The JSON gets a list of NAME=VALUE for each origin. */
static void cells_of_settings(const device *d, unsigned layout, unsigned kind) {
    static const char *const keys[] = {"by_default", "by_tuner", "by_define"}; /* by tocl_origin */
    static const char *const remarks[] = {"", " (tuner)", " (--define)"};
    char lists[COUNT(keys)][TEXT_SIZE] = {"", "", ""};
    tocl_setting setting;
    for (size_t i = 0; tocl_get_setting(d->context, (tbvh_layout)layout, (tocl_query_kind)kind, i, &setting); i++) {
        char value[TEXT_WIDTH];
        snprintf(value, sizeof value, "%d%s", setting.value, remarks[setting.origin]);
        cell_text(NULL, setting.name, value);
        text_append(lists[setting.origin], " ", "%s=%d", setting.name, setting.value);
    }
    for (size_t origin = 0; origin < COUNT(keys); origin++) cell_text(keys[origin], NULL, lists[origin]);
}

void report_settings(const device *d) {
    results_begin("settings", "The kernels' defines");
    FOR_EACH(layout, d->layouts) for (unsigned kind = 0; kind < TUNED_KINDS; kind++) {
        results_row();
        cell_id("layout", "layout", layout_names[layout]);
        cell_id("query", "query", tuned_kind_names[kind]);
        cells_of_settings(d, layout, kind);
        cell_text("chosen", NULL, device_chooser(d, layout, (tocl_query_kind)kind));
    }
    results_end();
}
