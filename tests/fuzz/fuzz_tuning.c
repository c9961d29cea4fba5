/* Fuzzes the tuning file: whatever it holds, only allowed values are read, and a rewrite keeps all that it should. */
#define TINY_OCL_IMPLEMENTATION
#include "tiny_bvh.h"
#include "tiny_ocl.h"

#include <stdlib.h>
#include <string.h>

#define TODAYS_HASH 1u /* any will do */
#define VENDOR TOCL_VENDOR_OTHER

static void require(bool condition) {
    if (!condition) abort();
}

/* The high four bits of an input byte may stand for a phrase of the format, and the low four then choose among its
 * names. So a short input reaches every field. */
enum { HEADER = 8, TODAYS_ENTRY, SETTING, BEST, RELEASED_ENTRY };

static void start_entry(tocli_text *file, const tocl_device *device, uint32_t hash, size_t choice) {
    char key[TOCLI_KEY_SIZE];
    tocli_make_key(key, device, hash, VENDOR);
    tocli_appendf(file, "%s%s\t%s\t", key, tocli_queries[choice % TOCLI_TUNED_QUERIES].name,
                  tocli_layout_names[choice / TOCLI_TUNED_QUERIES % TOCLI_LAYOUTS]);
}

static void expand(tocli_text *file, const tocl_device *device, const uint8_t *data, size_t size) {
    for (size_t i = 0; i < size; i++) {
        const size_t choice = data[i] & 15;
        switch (data[i] >> 4) {
        case HEADER: tocli_append(file, TOCLI_TUNING_HEADER "1\n"); break;
        case TODAYS_ENTRY: start_entry(file, device, TODAYS_HASH, choice); break;
        case RELEASED_ENTRY: start_entry(file, device, tocli_released_hashes[0], choice); break;
        case SETTING: tocli_appendf(file, "%s=", tocli_settings[choice % TOCLI_SETTINGS].name); break;
        case BEST: tocli_append(file, TOCLI_BEST_LAYOUT_FIELD "\n"); break;
        default: tocli_append_bytes(file, (const char *)data + i, 1);
        }
    }
}

static void check_values(const tocl_device *device, const tocli_tuned *tuned) {
    for (size_t query = 0; query < TOCLI_TUNED_QUERIES; query++) {
        const int best = tuned->best_layout[query];
        require(best == TOCLI_UNSET || tocli_is_device_layout((tbvh_layout)best));
        for (size_t layout = 0; layout < TOCLI_LAYOUTS; layout++)
            for (size_t setting = 0; setting < TOCLI_SETTINGS; setting++) {
                const int value = tuned->values[query][layout][setting];
                require(value == TOCLI_UNSET || tocli_allows(device, setting, value));
            }
    }
}

static void make_two_choices(tocli_tuned *tuned) {
    tuned->best_layout[TOCL_QUERY_INTERSECT] = TBVH_LAYOUT_BVH4;
    tuned->values[TOCL_QUERY_OCCLUDED][TBVH_LAYOUT_BVH2][TOCLI_GROUP_SIZE_SETTING] = 32;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const tbvh_allocator allocator = {NULL, NULL, NULL};
    tocli_text file = tocli_new_text(&allocator), merged = file;
    tocl_device device;
    tocli_tuned expected, fresh, after;
    memset(&device, 0, sizeof device);
    device.max_group_size = 128;
    expand(&file, &device, data, size);
    tocli_parse_tuning(&file, &device, TODAYS_HASH, VENDOR, &expected);
    check_values(&device, &expected);

    tocli_unset_all(&fresh);
    make_two_choices(&fresh);
    make_two_choices(&expected);
    if (tocli_merge_tuning(&file, &device, TODAYS_HASH, VENDOR, fresh, &merged)) {
        tocli_parse_tuning(&merged, &device, TODAYS_HASH, VENDOR, &after);
        require(file.length > TOCLI_KEPT_TUNING_BYTES || memcmp(&expected, &after, sizeof after) == 0);
    }
    tocli_clear(&file);
    tocli_clear(&merged);
    return 0;
}
