#include "summary.h"
#include "bench/options.h"
#include "output/report.h"
#include "output/results.h"
#include "output/table.h"
#include "output/text.h"
#include "support/macros.h"
#include "tiny_bvh.h"
#include <ctype.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SUMMARY_LINES = 15, HEADING_LINES = 2, MAX_ENTRIES = SUMMARY_LINES - HEADING_LINES };
enum { VALUE_WIDTH = TEXT_WIDTH - LABEL_WIDTH };

/* The tables that have speeds of queries. For each processor, the summary quotes the first that was measured, and
 * of several workloads the first. */
typedef struct speed_source {
    const char *cpu_key, *device_key, *unit, *prefix;
} speed_source;

static const speed_source speed_sources[] = {{"cpu", "device", "  MRay/s", ""},
                                             {"instances", "device_instances", "  MRay/s", "instanced: "},
                                             {"points", "device_points", "  MPoint/s", ""},
                                             {"curves", "device_curves", "  MRay/s", ""},
                                             {"motion", "device_motion", "  MRay/s", ""},
                                             {"scenes", "device_scenes", "  MRay/s", ""}};

/* The tables that have a speedup over Embree, and which of their rows to take. */
typedef struct peer_ratio {
    const char *name, *key, *column, *value;
} peer_ratio;

static const peer_ratio peer_ratios[] = {{"rays", "cpu", "calls", "single"},
                                         {"batches", "cpu", "calls", "batch"},
                                         {"build", "build", NULL, NULL},
                                         {"instances", "instances", "calls", "single"},
                                         {"points", "points", "calls", "single"},
                                         {"fur", "curves", "workload", "fur"},
                                         {"motion", "motion", NULL, NULL},
                                         {"meshes", "scenes", "workload", "meshes"},
                                         {"nested", "scenes", "embree_form", "flattened"}};

typedef struct summary {
    const options *opts;
    const char *cpu_layout, *quality;
    const char *device_layout, *occlusion_layout, *layout_reason; /* NULL without a device */
    size_t entry_count;
    const char *labels[MAX_ENTRIES];
    char texts[MAX_ENTRIES][TEXT_SIZE];
} summary;

/* ---- Reading the tables ---- */

/* The rows of a layout and a quality, and if `key` is not NULL, only those that have `value` there. */
typedef struct row_filter {
    const char *layout, *quality, *key, *value;
} row_filter;

/* NULL matches anything. */
static bool cell_is(const table *t, size_t row, const char *key, const char *value) {
    return !key || !value || strcmp(table_value(t, row, key), value) == 0;
}

static bool row_matches(const table *t, size_t row, row_filter filter) {
    return cell_is(t, row, "layout", filter.layout) && cell_is(t, row, "quality", filter.quality) &&
           cell_is(t, row, filter.key, filter.value);
}

/* The value in the first row that matches, or "". */
static const char *first_value(const table *t, row_filter filter, const char *key) {
    for (size_t row = 0; row < t->row_count; row++)
        if (row_matches(t, row, filter)) return table_value(t, row, key);
    return "";
}

/* Over the rows that match and have a value. It is negative if there are none. */
static double geometric_mean(const table *t, row_filter filter, const char *key) {
    double product = 1, count = 0;
    for (size_t row = 0; row < t->row_count; row++) {
        const char *value = table_value(t, row, key);
        if (!*value || !row_matches(t, row, filter)) continue;
        product *= strtod(value, NULL);
        count++;
    }
    return count > 0 ? pow(product, 1 / count) : -1;
}

static const speed_source *find_speeds(bool on_device) {
    for (const speed_source *s = speed_sources; s < speed_sources + COUNT(speed_sources); s++)
        if (results_table(on_device ? s->device_key : s->cpu_key)->row_count) return s;
    return NULL;
}

/* ---- Choosing the device's layout ---- */

/* Of the layouts that have settings, the one that `chooser` picked for the query. NULL if there is none. */
static const char *chosen_layout(const char *query, const char *chooser) {
    const table *t = results_table("settings");
    for (size_t row = 0; row < t->row_count; row++)
        if (cell_is(t, row, "query", query) && cell_is(t, row, "chosen", chooser)) return table_value(t, row, "layout");
    return NULL;
}

/* Takes the layout with the best mean speed on the device, and returns how many were measured. */
static unsigned choose_fastest(summary *s) {
    const speed_source *source = find_speeds(true);
    unsigned measured = 0;
    double best = -1;
    for (unsigned layout = 0; source && layout < LAYOUTS; layout++) {
        const row_filter filter = {layout_names[layout], s->quality, NULL, NULL};
        const double speed = geometric_mean(results_table(source->device_key), filter, "speed");
        measured += speed >= 0;
        if (speed <= best) continue;
        best = speed;
        s->device_layout = layout_names[layout];
    }
    return measured;
}

/* The tuner has measured most carefully, so its choice comes first. Then comes this run's fastest, then the default. */
static void choose_device_layout(summary *s) {
    s->device_layout = chosen_layout("intersect", "tuner");
    if (s->device_layout) {
        s->occlusion_layout = chosen_layout("occluded", "tuner");
        s->layout_reason = "the tuner's choice";
    } else {
        const unsigned measured = choose_fastest(s);
        s->layout_reason = measured > 1 ? "the fastest in this run; --tune makes sure" : "not compared with the others";
    }
    if (!s->device_layout) s->device_layout = chosen_layout("intersect", "default");
    if (!s->device_layout) s->device_layout = chosen_layout("intersect", NULL);
    if (!s->occlusion_layout) s->occlusion_layout = s->device_layout;
}

/* ---- The entries ---- */

/* Returns the entry's text, which is empty. */
static char *add_entry(summary *s, const char *label) {
    if (s->entry_count == MAX_ENTRIES) fail("the summary has more than %d entries", MAX_ENTRIES);
    s->labels[s->entry_count] = label;
    return s->texts[s->entry_count++];
}

/* A name may have any length, so it is shortened until it fits on one line with what follows it. */
static void add_name(summary *s, const char *label, const char *name, const char *suffix) {
    char *text = add_entry(s, label);
    text_append(text, "", "%s", name);
    text_shorten(text, VALUE_WIDTH - strlen(suffix));
    text_append(text, "", "%s", suffix);
}

static void add_scene(summary *s) {
    const char *name = reported_fact("scene");
    for (const char *c = name; *c; c++)
        if (*c == '/') name = c + 1;
    char suffix[TEXT_SIZE] = "";
    text_append(suffix, "", ", %s triangles, %s quality", reported_fact("triangles"), s->quality);
    add_name(s, "Scene", name, suffix);
}

/* Adds an entry for the sets of the rows that match, and returns its text. Occlusion may have a layout of its own. */
static char *add_speeds(summary *s, const speed_source *source, const table *t, row_filter filter,
                        const char *occlusion_layout) {
    char *text = add_entry(s, source->unit);
    const char *workload = first_value(t, filter, "workload"), *form = first_value(t, filter, "embree_form");
    for (size_t row = 0; row < t->row_count; row++) {
        row_filter for_set = filter;
        if (cell_is(t, row, "set", "occlusion")) for_set.layout = occlusion_layout;
        if (!row_matches(t, row, for_set) || !cell_is(t, row, "workload", workload) ||
            !cell_is(t, row, "embree_form", form))
            continue;
        const char *separator = *text ? ", " : "";
        if (!*text) text_append(text, "", "%s%s%s", source->prefix, workload, *workload ? ": " : "");
        text_append(text, separator, "%s %s", table_value(t, row, "set"), table_value(t, row, "speed"));
    }
    return text;
}

static void add_unmeasured(summary *s, const char *label) {
    text_append(add_entry(s, label), "", "not measured in this run");
}

static void add_processor(summary *s) {
    const unsigned threads = s->opts->threads;
    const char *plural = threads > 1 ? "s" : "";
    char suffix[TEXT_SIZE] = "";
    text_append(suffix, "", ", %s, %u thread%s%s", reported_fact("isa"), threads, plural,
                reported_fact("warning") ? "; a debug build, so far too slow" : "");
    add_name(s, "Processor", reported_fact("processor"), suffix);

    const speed_source *source = find_speeds(false);
    if (!source) {
        add_unmeasured(s, speed_sources[0].unit);
        return;
    }
    const table *t = results_table(source->cpu_key);
    const bool cpu_layout = has(s->opts->layouts, TBVH_LAYOUT_CPU);
    const row_filter single = {s->cpu_layout, s->quality, "calls", "single"};
    const row_filter batches = {s->cpu_layout, s->quality, "calls", threads > 1 ? "threads" : "batch"};
    text_append(add_speeds(s, source, t, single, s->cpu_layout), " ", "(%s, 1 thread)",
                cpu_layout ? "single calls" : s->cpu_layout);
    if (*first_value(t, batches, "speed"))
        text_append(add_speeds(s, source, t, batches, s->cpu_layout), " ", "(batches, %u thread%s)", threads, plural);
}

static void add_device(summary *s) {
    if (!s->device_layout) {
        const char *reason = reported_fact("no_device");
        text_append(add_entry(s, "Device"), "", "%s", reason ? reason : "not used in this run");
        return;
    }
    const bool is_cpu = strcmp(reported_fact("device_type"), "CPU") == 0;
    add_name(s, "Device", reported_fact("device_name"), is_cpu ? " (a CPU, not a GPU)" : "");
    const speed_source *source = find_speeds(true);
    if (!source) {
        add_unmeasured(s, speed_sources[0].unit);
        return;
    }
    /* Without --layout, instances are traced only in the layout for closest hits. */
    const table *t = results_table(source->device_key);
    const row_filter filter = {s->device_layout, s->quality, NULL, NULL};
    const row_filter occlusion = {s->occlusion_layout, s->quality, "set", "occlusion"};
    const char *occlusion_layout = *first_value(t, occlusion, "speed") ? s->occlusion_layout : s->device_layout;
    text_append(add_speeds(s, source, t, filter, occlusion_layout), " ", "(%s)",
                reported_fact("device_clock") ? "on the host's clock" : "kernels alone");
}

static void append_time(char *text, const char *milliseconds, const char *preposition, const char *what) {
    if (*milliseconds) text_append(text, ", ", "%s ms %s %s", milliseconds, preposition, what);
}

static void add_build(summary *s) {
    const table *builds = results_table("build"), *refits = results_table("refit");
    if (!builds->row_count && !refits->row_count) {
        add_unmeasured(s, "Build");
        return;
    }
    const row_filter on_cpu = {s->cpu_layout, s->quality, NULL, NULL},
                     on_device = {s->device_layout, s->quality, NULL, NULL};
    const row_filter refit = {s->cpu_layout, s->quality, "operation", "refit"};
    const row_filter load = {s->cpu_layout, s->quality, "operation", "load"};
    char *text = add_entry(s, "Build");
    append_time(text, first_value(builds, on_cpu, "ms"), "for", s->cpu_layout);
    if (!*text) append_time(text, first_value(refits, refit, "build_ms"), "at", "default quality");
    if (refits->row_count)
        text_append(text, " ", "(refit %s ms, load %s ms)", first_value(refits, refit, "ms"),
                    first_value(refits, load, "ms"));
    if (s->device_layout && strcmp(s->device_layout, s->cpu_layout) != 0)
        append_time(text, first_value(builds, on_device, "ms"), "for", s->device_layout);
}

static void add_frame(summary *s) {
    const table *t = results_table("frame");
    if (!t->row_count) return;
    const row_filter build = {s->device_layout, NULL, "operation", "build"};
    const row_filter refit = {s->device_layout, NULL, "operation", "refit"};
    const row_filter rays = {s->device_layout, NULL, NULL, NULL};
    text_append(add_entry(s, "Frame"), "", "build %s ms, refit %s ms on the device; rays at %.2f of default's speed",
                first_value(t, build, "ms"), first_value(t, refit, "ms"),
                geometric_mean(results_table("frame_rays"), rays, "speed_over_default"));
}

static void add_peer_ratios(summary *s) {
    char ratios[TEXT_SIZE] = "";
    for (const peer_ratio *r = peer_ratios; r < peer_ratios + COUNT(peer_ratios); r++) {
        const row_filter filter = {s->cpu_layout, s->quality, r->column, r->value};
        const double speedup = geometric_mean(results_table(r->key), filter, "speedup");
        if (speedup >= 0) text_append(ratios, ", ", "%s %.2f", r->name, speedup);
    }
    if (*ratios) text_append(add_entry(s, "Speed/Embree"), "", "%s; higher is better", ratios);
}

static void add_layout(summary *s) {
    char *text = add_entry(s, "Layout");
    text_append(text, "", "%s on the CPU", layout_names[TBVH_LAYOUT_CPU]);
    if (!s->device_layout) return;
    text_append(text, ", ", "%s on the device", s->device_layout);
    if (strcmp(s->occlusion_layout, s->device_layout) != 0)
        text_append(text, " ", "but %s for occlusion", s->occlusion_layout);
    text_append(text, " ", "(%s)", s->layout_reason);
}

/* Writes the layout and the settings as "NAME=VALUE NAME=VALUE". */
static void list_defines(const char *layout, const char *query, char *list) {
    static const char *const origins[] = {"by_default", "by_tuner", "by_define"};
    const row_filter filter = {layout, NULL, "query", query};
    text_append(list, "", "TBVH_LAYOUT=TBVH_LAYOUT_");
    for (const char *c = layout; *c; c++) text_append(list, "", "%c", toupper((unsigned char)*c));
    for (size_t i = 0; i < COUNT(origins); i++) {
        const char *defines = first_value(results_table("settings"), filter, origins[i]);
        if (*defines) text_append(list, " ", "%s", defines);
    }
}

static bool has_word(const char *text, const char *word) {
    const size_t length = strlen(word);
    for (const char *at = text; (at = strstr(at, word)) != NULL; at++)
        if ((at == text || at[-1] == ' ') && (at[length] == ' ' || at[length] == '\0')) return true;
    return false;
}

/* Those for closest hits, and then those that differ for occlusion. */
static void add_defines(summary *s) {
    char *text = add_entry(s, "Defines");
    if (!s->device_layout) {
        text_append(text, "", "the CPU needs none");
        return;
    }
    char occlusion[TEXT_SIZE] = "", changes[TEXT_SIZE] = "";
    list_defines(s->device_layout, "intersect", text);
    list_defines(s->occlusion_layout, "occluded", occlusion);
    for (const char *word = strtok(occlusion, " "); word; word = strtok(NULL, " "))
        if (!has_word(text, word)) text_append(changes, " ", "%s", word);
    if (*changes) text_append(text, "; ", "for occlusion %s", changes);
}

static void add_verdict(summary *s) {
    const char *checked = reported_fact("checked"), *wrong = reported_fact("wrong");
    char *text = add_entry(s, "Results");
    if (strcmp(wrong, "0") != 0)
        text_append(text, "", "WRONG: at least %s of the %s checked", wrong, checked);
    else if (strcmp(checked, "0") != 0)
        text_append(text, "", "every result was right (%s checked)", checked);
    else
        text_append(text, "", "this run had none to check");
    if (reported_fact("tuning_warning"))
        text_append(text, ", ", "but %s", reported_fact("tuning_warning"));
    else if (s->opts->quick)
        text_append(text, "; ", "--quick makes the speeds rough");
}

/* Each entry has one line, and the lines that are left go to the first entries that need more. */
static void print_entries(const summary *s) {
    FILE *stream = report_section("Summary");
    fputc('\n', stream);
    size_t spare_lines = MAX_ENTRIES - s->entry_count;
    for (size_t i = 0; i < s->entry_count; i++) {
        size_t extra_lines = text_line_count(s->texts[i], VALUE_WIDTH) - 1;
        if (extra_lines > spare_lines) extra_lines = spare_lines;
        spare_lines -= extra_lines;
        text_write_labelled(stream, s->labels[i], LABEL_WIDTH, s->texts[i], 1 + extra_lines);
    }
}

void report_summary(const options *o) {
    summary *s = (summary *)allocate(1, sizeof(summary));
    s->opts = o;
    s->cpu_layout = layout_names[first_of(o->layouts)];
    s->quality = quality_names[first_of(o->qualities)];
    choose_device_layout(s);
    add_scene(s);
    add_processor(s);
    add_device(s);
    add_build(s);
    add_frame(s);
    add_peer_ratios(s);
    add_layout(s);
    add_defines(s);
    add_verdict(s);
    print_entries(s);
    free(s);
}
