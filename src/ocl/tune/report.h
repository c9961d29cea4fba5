/* ---- The tuner's two Markdown tables: every trial, and then the choices ---- */
#ifndef TOCLI_TUNE_REPORT_H
#define TOCLI_TUNE_REPORT_H

#include "../api.h"
#include "../base/basics.h"
#include "../base/text.h"
#include "../device/vendor.h"
#include "../settings/table.h"
#include "../settings/variant.h"
#include "../traverse/queries.h"
#include "trial.h"

/* Both tables start with these two columns. */
static void tocli_start_row(tocli_text *table, const tocli_trial *trial, size_t query) {
    tocli_appendf(table, "| %-6s | %-9s |", tocli_layout_names[trial->variant.layout], tocli_queries[query].name);
}

static void tocli_start_trials_table(tocli_text *table, const tocl_device *device, tocl_vendor vendor) {
    tocli_appendf(table, "%s (%s, driver %s), %s\n\n", device->name, device->platform, device->driver,
                  tocli_vendors[vendor].macro);
    tocli_append(table, "| Layout | Query     |   MRay/s | Ratio | Noise % | Trial |\n"
                        "|--------|-----------|---------:|------:|--------:|-------|\n");
}

static void tocli_append_changes(tocli_text *table, const tocli_variant *variant, const tocli_variant *defaults) {
    size_t changes = 0;
    for (size_t i = 0; i < TOCLI_SETTINGS; i++)
        if (variant->values[i] != defaults->values[i])
            tocli_appendf(table, "%s%s=%d", changes++ ? " " : "", tocli_settings[i].name, variant->values[i]);
    if (changes == 0) tocli_append(table, "defaults");
}

static void tocli_append_trial(tocli_text *table, size_t query, const tocli_trial *trial, const tocli_trial *defaults,
                               const char *label) {
    tocli_start_row(table, trial, query);
    if (trial->rejected) {
        tocli_append(table, "          |       |         |");
    } else {
        tocli_append_cell(table, trial->speed, 8, 1);
        tocli_append_cell(table, defaults->speed > 0 ? trial->speed / defaults->speed : 1, 5, 3);
        tocli_append_cell(table, 100 * trial->noise, 7, 1);
    }
    tocli_appendf(table, " %s", label);
    tocli_append_changes(table, &trial->variant, &defaults->variant);
    if (trial->rejected) tocli_appendf(table, " (rejected: %s)", trial->rejected);
    tocli_append(table, " |\n");
}

static void tocli_note_host_clock(tocli_text *table) {
    tocli_append(table, "\nThe driver's event times are not credible, so the runs were timed on the host's clock.\n");
}

static void tocli_start_choices_table(tocli_text *table) {
    tocli_append(table, "\n| Layout | Query     |   MRay/s | Best | Chosen settings |\n"
                        "|--------|-----------|---------:|------|-----------------|\n");
}

static void tocli_append_choice(tocli_text *table, size_t query, const tocli_trial *winner, bool is_best_layout) {
    tocli_start_row(table, winner, query);
    tocli_append_cell(table, winner->speed, 8, 1);
    tocli_appendf(table, " %-4s |", is_best_layout ? "yes" : "");
    for (size_t i = 0; i < TOCLI_SETTINGS; i++)
        if (winner->variant.values[i] != TOCLI_UNSET)
            tocli_appendf(table, " %s=%d", tocli_settings[i].name, winner->variant.values[i]);
    tocli_append(table, " |\n");
}

#endif
