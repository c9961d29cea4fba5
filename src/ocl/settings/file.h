/* ---- Finding, reading and writing the tuning file ---- */
#ifndef TOCLI_SETTINGS_FILE_H
#define TOCLI_SETTINGS_FILE_H

#include "../api.h"
#include "../base/files.h"
#include "../base/system.h"
#include "../base/text.h"
#include "../traverse/text.h"
#include "entries.h"
#include "tuned.h"

/* No write comes near this size, so a larger file is taken to be something else, and is not read. */
#define TOCLI_MAX_TUNING_BYTES (4 * TOCLI_KEPT_TUNING_BYTES)

/* Follows the rules of tocl_options.tuning_file. The path stays empty if there is to be no file. */
static void tocli_find_tuning_file(tocli_text *path, const char *option) {
    if (option) {
        tocli_append(path, option);
    } else if (!tocli_append_variable(path, "TINY_OCL_TUNING_FILE")) {
        tocli_append_cache_folder(path);
        if (path->length > 0) tocli_append(path, "/tiny_bvh/tuning.txt");
    }
}

/* A missing or damaged file counts as an empty one. Returns false, and leaves `tuned` alone, if memory ran out. */
static bool tocli_read_tuning_file(const tocli_text *path, const tocl_device *device, tocl_vendor vendor,
                                   tocli_tuned *tuned) {
    tocli_text file = tocli_new_text(path->allocator);
    if (path->length > 0) tocli_read_file(path->data, TOCLI_MAX_TUNING_BYTES, &file);
    const bool complete = !file.failed;
    if (complete) tocli_parse_tuning(&file, device, tocli_traverse_hash(), vendor, tuned);
    tocli_clear(&file);
    return complete;
}

/* Merges `fresh` into the file, and returns whether that worked. It holds a lock from the read to the write, so that
 * two processes that finish tuning at once both leave their entries. */
static bool tocli_write_tuning_file(const tocli_text *path, const tocl_device *device, tocl_vendor vendor,
                                    const tocli_tuned *fresh) {
    if (path->length == 0 || tocli_is_special_file(path->data)) return false;
    tocli_text lock_name = tocli_new_text(path->allocator), old = lock_name, merged = lock_name;
    bool written = false;
    tocli_appendf(&lock_name, "%s.lock", path->data);
    if (!lock_name.failed) {
        tocli_make_parent_folders(&lock_name);
        tocli_lock lock = tocli_take_lock(lock_name.data);
        tocli_read_file(path->data, TOCLI_MAX_TUNING_BYTES, &old);
        written = !old.failed && tocli_merge_tuning(&old, device, tocli_traverse_hash(), vendor, *fresh, &merged) &&
                  tocli_replace_file(path->data, &merged);
        tocli_unlock(lock);
    }
    tocli_clear(&lock_name);
    tocli_clear(&old);
    tocli_clear(&merged);
    return written;
}

#endif
