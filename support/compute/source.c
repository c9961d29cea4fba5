#include "source.h"
#include "compute.h"
#include "text.h"
#include "tiny_bvh.h"
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>

enum { DEFAULT_GROUP_SIZE = 64 };

typedef struct dialect {
    const char *first_line, *traverse, *prelude, *suffix;
    bool names_files; /* GLSL's messages can only number them, from 1 */
} dialect;

static const dialect GLSL = {"#version 450\n", "traverse.glsl", "prelude.glsl", ".shader", false};
static const dialect HLSL = {"", "traverse.hlsl", "prelude.hlsl", ".shader", true};
static const dialect CUDA = {"", "traverse.cuh", "prelude.cuh", ".cu", true};
static const dialect *const dialects[COMPUTE_LANGUAGES] = {&GLSL, &HLSL, &GLSL, &CUDA};

compute_source compute_default_source(compute_language language) {
    compute_source source;
    memset(&source, 0, sizeof source);
    source.language = language;
    source.folder = "shaders";
    source.program = BATCH_PROGRAM;
    source.layout = TBVH_LAYOUT_BVH2;
    source.group_size = DEFAULT_GROUP_SIZE;
    return source;
}

static void add_defines(blob *text, const compute_source *source) {
    static const char *const queries[BATCH_QUERIES] = {"INTERSECT", "OCCLUDED", "CLOSEST_POINT"};
    blob_print(text, "#define TBVH_LAYOUT %d\n#define TBVH_INSTANCES %d\n", (int)source->layout, source->instances);
    blob_print(text, "#define BATCH_%s\n#define GROUP_SIZE %u\n", queries[source->query], source->group_size);
    if (source->features.curves) blob_print(text, "#define TBVH_CURVES 1\n");
    if (source->features.motion) blob_print(text, "#define TBVH_MOTION 1\n");
    if (source->features.mesh_masks) blob_print(text, "#define TBVH_MESH_MASKS 1\n");
    if (source->features.levels) blob_print(text, "#define TBVH_LEVELS %u\n", source->features.levels);
    if (source->each) blob_print(text, "#define BATCH_EACH\n");
    if (source->callbacks)
        blob_print(text, "#define TBVH_FILTER 1\n#define TBVH_SHAPES 1\n#define TBVH_SHAPE_POINTS 1\n");
    const word_list defines = split_words(source->defines ? source->defines : "");
    for (int i = 0; i < defines.count; i++) {
        const char *name = defines.words[i], *equals = strchr(name, '=');
        if (!equals || equals == name) compute_fail("the define '%s' is not NAME=VALUE", name);
        blob_print(text, "#define %.*s %s\n", (int)(equals - name), name, equals + 1);
    }
    free(defines.storage.data);
}

typedef struct assembly {
    const dialect *spoken;
    blob text;
    int files;
} assembly;

/* The path is `start` followed by `end`. */
static void add_file(assembly *a, const char *start, const char *end) {
    blob path = {NULL, 0};
    blob_print(&path, "%s%s", start, end);
    const char *slash = strrchr(path.data, '/');
    if (a->spoken->names_files)
        blob_print(&a->text, "\n#line 1 \"%s\"\n", slash ? slash + 1 : path.data);
    else
        blob_print(&a->text, "\n#line 1 %d\n", ++a->files);
    if (!blob_add_file(&a->text, path.data)) compute_fail("cannot read %s", path.data);
    free(path.data);
}

char *compute_source_text(const compute_source *source) {
    assembly a = {dialects[source->language], {NULL, 0}, 0};
    blob folder = {NULL, 0};
    blob_print(&folder, "%s/", source->folder);
    blob_print(&a.text, "%s", a.spoken->first_line);
    add_defines(&a.text, source);
    add_file(&a, folder.data, a.spoken->traverse);
    add_file(&a, "support/compute/", a.spoken->prelude);
    for (int i = 0; i < SOURCE_HEADERS; i++)
        if (source->headers[i]) add_file(&a, source->headers[i], "");
    if (source->callbacks) add_file(&a, source->callbacks, a.spoken->suffix);
    add_file(&a, source->program, a.spoken->suffix);
    free(folder.data);
    return a.text.data;
}

compute_program *compute_build(const compute_source *source, const char *options) {
    char *text = compute_source_text(source);
    compute_program *program = compute_compile(text, options, source->group_size);
    free(text);
    return program;
}
