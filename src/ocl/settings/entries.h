/* ---- The tuning file, which docs/tuning.md describes. Each line stands alone, so damage stays in its line. ---- */

#define TOCLI_STORE_HEADER "tiny_bvh tuning "
#define TOCLI_STORE_VERSION 1
#define TOCLI_STORE_KEPT ((size_t)1 << 18)  /* bytes of earlier entries that a write keeps, the latest first */
#define TOCLI_STORE_LIMIT ((size_t)1 << 20) /* a larger file is not ours */
#define TOCLI_KEY_SIZE 640
#define TOCLI_LINE_SIZE 1024
#define TOCLI_BEST TOCLI_SWITCHES /* in place of a switch: the entry names the best layout */

typedef struct tocli_entry {
    size_t kind, layout, which;
    int value;
} tocli_entry;

/* The fields that start each line about this device, each with its tab. */
static void tocli_make_key(char key[TOCLI_KEY_SIZE], const tocl_device *device, tocl_vendor vendor) {
    snprintf(key, TOCLI_KEY_SIZE, "%s\t%s\t%s\t%08lx\t%s\t", device->platform, device->name, device->driver,
             (unsigned long)tocli_traverse_hash(), tocli_vendor_macros[vendor]);
}

/* Copies the next line without its end. Lines that cannot be ours are skipped, and so is a last one cut short. */
static bool tocli_next_line(const tocli_text *file, size_t *offset, char line[TOCLI_LINE_SIZE]) {
    while (*offset < file->length) {
        const char *start = file->data + *offset;
        const char *end = (const char *)memchr(start, '\n', file->length - *offset);
        if (!end) break;
        size_t length = (size_t)(end - start), plain = 0;
        *offset += length + 1;
        if (length > 0 && start[length - 1] == '\r') length--;
        while (plain < length && (start[plain] == '\t' || !tocli_is_control(start[plain]))) plain++;
        if (length == 0 || plain < length || length >= TOCLI_LINE_SIZE) continue;
        memcpy(line, start, length);
        line[length] = 0;
        return true;
    }
    return false;
}

/* Moves the cursor past `word` and the character `after`, if they are next. */
static bool tocli_skip(const char **cursor, const char *word, char after) {
    const size_t length = strlen(word);
    if (strncmp(*cursor, word, length) != 0 || (*cursor)[length] != after) return false;
    *cursor += length + 1;
    return true;
}

/* Reads the first line. -1 if it is not a header. */
static int tocli_read_version(const tocli_text *file, size_t *offset) {
    char line[TOCLI_LINE_SIZE];
    const size_t length = sizeof TOCLI_STORE_HEADER - 1;
    if (!tocli_next_line(file, offset, line) || strncmp(line, TOCLI_STORE_HEADER, length) != 0) return -1;
    const char *cursor = line + length;
    return tocli_read_number(&cursor);
}

/* False for a line about another device, or one that this version does not understand. */
static bool tocli_parse_entry(const char *line, const char *key, tocli_entry *entry) {
    if (strncmp(line, key, strlen(key)) != 0) return false;
    line += strlen(key);
    entry->kind = entry->which = 0;
    entry->layout = TBVH_LAYOUT_BVH2;
    while (!tocli_skip(&line, tocli_kind_names[entry->kind], '\t'))
        if (++entry->kind == TOCLI_TUNED_KINDS) return false;
    while (!tocli_skip(&line, tocli_layout_names[entry->layout], '\t'))
        if (++entry->layout == TOCLI_LAYOUTS) return false;
    while (entry->which < TOCLI_SWITCHES && !tocli_skip(&line, tocli_switches[entry->which].name, '=')) entry->which++;
    if (entry->which == TOCLI_BEST) {
        entry->value = (int)entry->layout;
        return strcmp(line, "best") == 0;
    }
    entry->value = tocli_read_number(&line);
    return entry->value >= 0 && !*line;
}

static int *tocli_place_of(tocli_tuned *tuned, const tocli_entry *entry) {
    if (entry->which == TOCLI_BEST) return &tuned->best_layout[entry->kind];
    return &tuned->values[entry->kind][entry->layout][entry->which];
}

static void tocli_parse_store(const tocli_text *file, const char *key, const tocl_device *device, tocli_tuned *tuned) {
    char line[TOCLI_LINE_SIZE];
    size_t offset = 0;
    tocli_entry entry;
    tocli_forget(tuned);
    if (tocli_read_version(file, &offset) != TOCLI_STORE_VERSION) return;
    while (tocli_next_line(file, &offset, line))
        if (tocli_parse_entry(line, key, &entry) &&
            (entry.which == TOCLI_BEST || tocli_allows(device, entry.which, entry.value)))
            *tocli_place_of(tuned, &entry) = entry.value;
}

static void tocli_append_entries(tocli_text *out, const char *key, const tocli_tuned *tuned) {
    for (size_t kind = 0; kind < TOCLI_TUNED_KINDS; kind++)
        for (int layout = TBVH_LAYOUT_BVH2; layout < TOCLI_LAYOUTS; layout++) {
            const char *kind_name = tocli_kind_names[kind], *layout_name = tocli_layout_names[layout];
            for (size_t i = 0; i < TOCLI_SWITCHES; i++)
                if (tuned->values[kind][layout][i] != TOCLI_UNSET)
                    tocli_appendf(out, "%s%s\t%s\t%s=%d\n", key, kind_name, layout_name, tocli_switches[i].name,
                                  tuned->values[kind][layout][i]);
            if (tuned->best_layout[kind] == layout) tocli_appendf(out, "%s%s\t%s\tbest\n", key, kind_name, layout_name);
        }
}

/* The old file's lines that `fresh` does not replace, then its own. False for a file from a later version, which is
 * not ours to overwrite. */
static bool tocli_merge_store(const tocli_text *old, const char *key, tocli_tuned fresh, tocli_text *out) {
    char line[TOCLI_LINE_SIZE];
    size_t offset = 0;
    tocli_entry entry;
    const int version = tocli_read_version(old, &offset);
    if (version > TOCLI_STORE_VERSION) return false;
    tocli_appendf(out, "%s%d\n", TOCLI_STORE_HEADER, TOCLI_STORE_VERSION);
    while (version == TOCLI_STORE_VERSION && tocli_next_line(old, &offset, line)) {
        const bool replaced = tocli_parse_entry(line, key, &entry) && *tocli_place_of(&fresh, &entry) != TOCLI_UNSET;
        if (!replaced && old->length - offset < TOCLI_STORE_KEPT) tocli_appendf(out, "%s\n", line);
    }
    tocli_append_entries(out, key, &fresh);
    return !out->failed;
}

/* Merges under a lock, so that two processes that tune at once both leave their entries. */
static bool tocli_write_store(const tocli_text *path, const char *key, const tocli_tuned *fresh) {
    if (path->length == 0 || tocli_is_special_file(path->data)) return false;
    tocli_text lock_name = tocli_new_text(path->allocator), old = lock_name, merged = lock_name;
    bool written = false;
    tocli_appendf(&lock_name, "%s.lock", path->data);
    if (!lock_name.failed) {
        tocli_make_parent_folders(&lock_name);
        tocli_lock lock = tocli_take_lock(lock_name.data);
        tocli_read_file(path->data, TOCLI_STORE_LIMIT, &old);
        written =
            !old.failed && tocli_merge_store(&old, key, *fresh, &merged) && tocli_replace_file(path->data, &merged);
        tocli_unlock(lock);
    }
    tocli_clear(&lock_name);
    tocli_clear(&old);
    tocli_clear(&merged);
    return written;
}

static void tocli_find_store(tocli_text *path, const char *option) {
    if (option) {
        tocli_append(path, option);
    } else if (!tocli_append_variable(path, "TINY_OCL_TUNING_FILE")) {
        tocli_append_cache_folder(path);
        if (path->length > 0) tocli_append(path, "/tiny_bvh/tuning.txt");
    }
}
