/* Fuzzes the tuning file: whatever it holds, only allowed values are read, and a rewrite keeps all that it should. */
#define TINY_OCL_IMPLEMENTATION
#include "tiny_ocl.h"

#define KEY "K\t"

static void require(bool condition) {
    if (!condition) abort();
}

/* The bytes with the top bit set stand for the format's words, so that a short run reaches every field. */
static void expand(tocli_text *file, const uint8_t *data, size_t size) {
    for (size_t i = 0; i < size; i++) {
        const size_t word = data[i] & 15;
        switch (data[i] >> 4) {
        case 8: tocli_append(file, TOCLI_STORE_HEADER "1\n"); break;
        case 9:
            tocli_appendf(file, KEY "%s\t%s\t", tocli_kind_names[word % TOCLI_TUNED_KINDS],
                          tocli_layout_names[word / TOCLI_TUNED_KINDS % TOCLI_LAYOUTS]);
            break;
        case 10: tocli_appendf(file, "%s=", tocli_switches[word % TOCLI_SWITCHES].name); break;
        case 11: tocli_append(file, "best\n"); break;
        default: tocli_append_bytes(file, (const char *)data + i, 1);
        }
    }
}

static void check_values(const tocl_device *device, const tocli_tuned *tuned) {
    for (size_t kind = 0; kind < TOCLI_TUNED_KINDS; kind++) {
        const int best = tuned->best_layout[kind];
        require(best == TOCLI_UNSET || tocli_is_device_layout((tbvh_layout)best));
        for (size_t i = 0; i < TOCLI_LAYOUTS * TOCLI_SWITCHES; i++) {
            const int value = tuned->values[kind][i / TOCLI_SWITCHES][i % TOCLI_SWITCHES];
            require(value == TOCLI_UNSET || tocli_allows(device, i % TOCLI_SWITCHES, value));
        }
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    const tbvh_allocator allocator = {NULL, NULL, NULL};
    tocli_text file = tocli_new_text(&allocator), merged = file;
    tocl_device device;
    tocli_tuned before, fresh, after;
    memset(&device, 0, sizeof device);
    device.max_group_size = 128;
    expand(&file, data, size);
    tocli_parse_store(&file, KEY, &device, &before);
    check_values(&device, &before);

    tocli_forget(&fresh);
    fresh.best_layout[0] = before.best_layout[0] = TBVH_LAYOUT_BVH4;
    fresh.values[1][TBVH_LAYOUT_BVH2][TOCLI_GROUP_SIZE] = before.values[1][TBVH_LAYOUT_BVH2][TOCLI_GROUP_SIZE] = 32;
    if (tocli_merge_store(&file, KEY, fresh, &merged)) {
        tocli_parse_store(&merged, KEY, &device, &after);
        require(file.length > TOCLI_STORE_KEPT || memcmp(&before, &after, sizeof after) == 0);
    }
    tocli_clear(&file);
    tocli_clear(&merged);
    return 0;
}
