/* ---- Reading, locking and replacing whole files ---- */
#ifndef TOCLI_BASE_FILES_H
#define TOCLI_BASE_FILES_H

#include "basics.h"
#include "system.h"
#include "text.h"

#define TOCLI_READ_SIZE 4096
#define TOCLI_LOCK_TIMEOUT_MS 2000

/* Appends a plain file of at most `limit` bytes to an empty text. Other files are not read: a pipe could hang. */
static void tocli_read_file(const char *path, size_t limit, tocli_text *text) {
    TOCLI_ASSERT(text->length == 0);
    FILE *file = tocli_is_special_file(path) ? NULL : tocli_open_file(path, false);
    if (!file) return;
    char bytes[TOCLI_READ_SIZE];
    size_t size = sizeof bytes;
    while (size == sizeof bytes && !text->failed && text->length <= limit) {
        size = fread(bytes, 1, sizeof bytes, file);
        tocli_append_bytes(text, bytes, size);
    }
    if (text->length > limit) tocli_clear(text);
    fclose(file);
}

static void tocli_make_parent_folders(tocli_text *path) {
    for (size_t i = 1; i < path->length; i++) {
        const char separator = path->data[i];
        if (!tocli_is_separator(separator)) continue;
        path->data[i] = 0;
        tocli_make_folder(path->data);
        path->data[i] = separator;
    }
}

/* After the timeout this goes on without the lock, because its holder may have been suspended. One of the two writers
 * can then lose its changes, but tocli_replace_file keeps the file whole. */
static tocli_lock tocli_take_lock(const char *path) {
    tocli_lock lock;
    for (int waited = 0; !tocli_try_lock(path, &lock) && waited < TOCLI_LOCK_TIMEOUT_MS; waited += TOCLI_PAUSE_MS)
        tocli_pause();
    return lock;
}

/* Writes a temporary file and renames it, so that a reader sees either the old file or all of the new one. The
 * temporary name has the process ID and the text's address, which no other thread can be using. */
static bool tocli_replace_file(const char *path, const tocli_text *text) {
    tocli_text name = tocli_new_text(text->allocator);
    tocli_appendf(&name, "%s.%lu-%p.new", path, tocli_process_id(), (const void *)text);
    FILE *file = name.failed ? NULL : tocli_open_file(name.data, true);
    bool written = false;
    if (file) {
        written = fwrite(text->data, 1, text->length, file) == text->length;
        written = fclose(file) == 0 && written && tocli_rename_file(name.data, path);
        if (!written) tocli_remove_file(name.data);
    }
    tocli_clear(&name);
    return written;
}

#endif
