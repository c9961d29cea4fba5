#include "cache.h"
#include "text.h"
#include <inttypes.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define FNV_BASIS UINT64_C(0xcbf29ce484222325)
#define FNV_PRIME UINT64_C(0x100000001b3)

static uint64_t hash_of(const char *text) {
    uint64_t hash = FNV_BASIS;
    for (; *text; text++) hash = (hash ^ (unsigned char)*text) * FNV_PRIME;
    return hash;
}

/* The file gets its name last, so that no other program reads half of it. */
static void store(const char *path, blob code) {
    blob draft = {NULL, 0};
    blob_print(&draft, "%s.%ld", path, (long)getpid());
    FILE *file = fopen(draft.data, "wb");
    const bool is_written = file && fwrite(code.data, 1, code.size, file) == code.size;
    if (!file || fclose(file) != 0 || !is_written || rename(draft.data, path) != 0)
        compute_fail("SHADER_CACHE: cannot write %s", path);
    free(draft.data);
}

blob compile_or_recall(compiler *compile, const char *text, const char *command) {
    const char *folder = getenv("SHADER_CACHE");
    if (!folder || !*folder) return compile(text, command);
    blob path = {NULL, 0}, code = {NULL, 0};
    blob_print(&path, "%s/%016" PRIx64 "%016" PRIx64, folder, hash_of(text), hash_of(command));
    if (!blob_add_file(&code, path.data)) {
        free(code.data);
        code = compile(text, command);
        store(path.data, code);
    }
    free(path.data);
    return code;
}
