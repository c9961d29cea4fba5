/* ---- The text of the tuning file, which docs/tuning.md describes ----
 * After a header, each line is one entry, so that damage stays in its line. Tabs separate the fields:
 *
 *     NVIDIA CUDA  GeForce GTX 1650  580.1  3a62586f  ISNVIDIA  intersect  BVH2   TBVH_GROUP_SIZE=128
 *     NVIDIA CUDA  GeForce GTX 1650  580.1  3a62586f  ISNVIDIA  occluded   CWBVH  best
 *
 * The first five fields are the key: the platform, the device, the driver, the hash of traverse.cl and the vendor. Then
 * come the query, the layout, and either a setting or "best". */
#ifndef TOCLI_SETTINGS_ENTRIES_H
#define TOCLI_SETTINGS_ENTRIES_H

#include "../api.h"
#include "../base/ascii.h"
#include "../base/basics.h"
#include "../base/text.h"
#include "../device/vendor.h"
#include "../traverse/queries.h"
#include "../traverse/text.h"
#include "table.h"
#include "tuned.h"

#define TOCLI_TUNING_HEADER "tiny_bvh tuning "
#define TOCLI_TUNING_VERSION 1
#define TOCLI_BEST_LAYOUT_FIELD "best"
#define TOCLI_KEPT_TUNING_BYTES ((size_t)1 << 18) /* a write keeps this much of the end of the old file */
#define TOCLI_LINE_SIZE 1024
#define TOCLI_KEY_SIZE 640

typedef struct tocli_entry {
    size_t query, layout;
    size_t setting; /* TOCLI_NO_SETTING if the entry says that its layout is the best; `value` is then that layout */
    int value;
} tocli_entry;

/* Writes the fields of a key, each followed by its tab. `hash` is that of traverse.cl. */
static void tocli_make_key(char key[TOCLI_KEY_SIZE], const tocl_device *device, uint32_t hash, tocl_vendor vendor) {
    snprintf(key, TOCLI_KEY_SIZE, "%s\t%s\t%s\t%08lx\t%s\t", device->platform, device->name, device->driver,
             (unsigned long)hash, tocli_vendors[vendor].macro);
    TOCLI_ASSERT(strlen(key) + 1 < TOCLI_KEY_SIZE); /* nothing was cut off */
}

/* Copies the next line, without its line end, and returns false if there is none. It skips lines that are empty, too
 * long or hold control characters, and a last line that has no end, since that may have been cut short. */
static bool tocli_next_line(const tocli_text *file, size_t *offset, char line[TOCLI_LINE_SIZE]) {
    while (*offset < file->length) {
        const char *start = file->data + *offset;
        const char *end = (const char *)memchr(start, '\n', file->length - *offset);
        if (!end) break;
        size_t length = (size_t)(end - start), printable = 0;
        *offset += length + 1;
        if (length > 0 && start[length - 1] == '\r') length--;
        while (printable < length && (start[printable] == '\t' || !tocli_is_control(start[printable]))) printable++;
        if (length == 0 || printable < length || length >= TOCLI_LINE_SIZE) continue;
        memcpy(line, start, length);
        line[length] = 0;
        return true;
    }
    return false;
}

/* Moves the cursor past `field` and the `separator`, if they come next. */
static bool tocli_skip_field(const char **cursor, const char *field, char separator) {
    const size_t length = strlen(field);
    if (strncmp(*cursor, field, length) != 0 || (*cursor)[length] != separator) return false;
    *cursor += length + 1;
    return true;
}

/* Reads the first line. Returns -1 if it is not a header. */
static int tocli_read_version(const tocli_text *file, size_t *offset) {
    char line[TOCLI_LINE_SIZE];
    const size_t length = sizeof TOCLI_TUNING_HEADER - 1;
    if (!tocli_next_line(file, offset, line) || strncmp(line, TOCLI_TUNING_HEADER, length) != 0) return -1;
    const char *cursor = line + length;
    return tocli_read_number(&cursor);
}

/* Returns false for a line that has another key, or that this version does not understand. */
static bool tocli_parse_entry(const char *line, const char *key, tocli_entry *entry) {
    if (strncmp(line, key, strlen(key)) != 0) return false;
    line += strlen(key);
    entry->query = entry->setting = 0;
    entry->layout = TOCLI_FIRST_DEVICE_LAYOUT;
    while (!tocli_skip_field(&line, tocli_queries[entry->query].name, '\t'))
        if (++entry->query == TOCLI_TUNED_QUERIES) return false;
    while (!tocli_skip_field(&line, tocli_layout_names[entry->layout], '\t'))
        if (++entry->layout == TOCLI_LAYOUTS) return false;
    while (entry->setting < TOCLI_SETTINGS && !tocli_skip_field(&line, tocli_settings[entry->setting].name, '='))
        entry->setting++;
    if (entry->setting == TOCLI_NO_SETTING) {
        entry->value = (int)entry->layout;
        return strcmp(line, TOCLI_BEST_LAYOUT_FIELD) == 0;
    }
    entry->value = tocli_read_number(&line);
    return tocli_settings[entry->setting].is_tuned && entry->value >= 0 && !*line;
}

/* The element of `tuned` that the entry is about. */
static int *tocli_tuned_element(tocli_tuned *tuned, const tocli_entry *entry) {
    TOCLI_ASSERT(entry->query < TOCLI_TUNED_QUERIES && entry->layout < TOCLI_LAYOUTS);
    if (entry->setting == TOCLI_NO_SETTING) return &tuned->best_layout[entry->query];
    return &tuned->values[entry->query][entry->layout][entry->setting];
}

/* Writes into `tuned` the entries that were measured with the kernels of `hash`, if the device allows their values. */
static void tocli_apply_entries(const tocli_text *file, const tocl_device *device, uint32_t hash, tocl_vendor vendor,
                                tocli_tuned *tuned) {
    char key[TOCLI_KEY_SIZE], line[TOCLI_LINE_SIZE];
    size_t offset = 0;
    tocli_entry entry;
    if (tocli_read_version(file, &offset) != TOCLI_TUNING_VERSION) return;
    tocli_make_key(key, device, hash, vendor);
    while (tocli_next_line(file, &offset, line))
        if (tocli_parse_entry(line, key, &entry) &&
            (entry.setting == TOCLI_NO_SETTING || tocli_allows(device, entry.setting, entry.value)))
            *tocli_tuned_element(tuned, &entry) = entry.value;
}

/* Newer kernels are applied after older ones, so a release's entry holds until today's kernels have one of their own.
 * A user who tunes closest hit again thus keeps the release's results for occlusion. */
static void tocli_parse_tuning(const tocli_text *file, const tocl_device *device, uint32_t todays_hash,
                               tocl_vendor vendor, tocli_tuned *tuned) {
    tocli_unset_all(tuned);
    for (size_t i = 0; i < TOCLI_COUNT(tocli_released_hashes); i++)
        tocli_apply_entries(file, device, tocli_released_hashes[i], vendor, tuned);
    tocli_apply_entries(file, device, todays_hash, vendor, tuned);
}

static void tocli_append_entries(tocli_text *out, const char *key, const tocli_tuned *tuned) {
    for (size_t query = 0; query < TOCLI_TUNED_QUERIES; query++)
        for (int layout = TOCLI_FIRST_DEVICE_LAYOUT; layout < TOCLI_LAYOUTS; layout++) {
            const char *query_name = tocli_queries[query].name, *layout_name = tocli_layout_names[layout];
            for (size_t setting = 0; setting < TOCLI_SETTINGS; setting++)
                if (tuned->values[query][layout][setting] != TOCLI_UNSET)
                    tocli_appendf(out, "%s%s\t%s\t%s=%d\n", key, query_name, layout_name, tocli_settings[setting].name,
                                  tuned->values[query][layout][setting]);
            if (tuned->best_layout[query] == layout)
                tocli_appendf(out, "%s%s\t%s\t" TOCLI_BEST_LAYOUT_FIELD "\n", key, query_name, layout_name);
        }
}

/* Writes the lines of `old` that `fresh` does not replace, and then the entries of `fresh`. Those of other kernels are
 * never replaced, since a program built with them may share the file. Returns false if memory ran out, or if `old` is
 * of a later version and so must not be overwritten. */
static bool tocli_merge_tuning(const tocli_text *old, const tocl_device *device, uint32_t todays_hash,
                               tocl_vendor vendor, tocli_tuned fresh, tocli_text *out) {
    char key[TOCLI_KEY_SIZE], line[TOCLI_LINE_SIZE];
    size_t offset = 0;
    tocli_entry entry;
    const int version = tocli_read_version(old, &offset);
    if (version > TOCLI_TUNING_VERSION) return false;
    tocli_make_key(key, device, todays_hash, vendor);
    tocli_appendf(out, "%s%d\n", TOCLI_TUNING_HEADER, TOCLI_TUNING_VERSION);
    while (version == TOCLI_TUNING_VERSION && tocli_next_line(old, &offset, line)) {
        const bool replaced =
            tocli_parse_entry(line, key, &entry) && *tocli_tuned_element(&fresh, &entry) != TOCLI_UNSET;
        if (!replaced && old->length - offset < TOCLI_KEPT_TUNING_BYTES) tocli_appendf(out, "%s\n", line);
    }
    tocli_append_entries(out, key, &fresh);
    return !out->failed;
}

#endif
