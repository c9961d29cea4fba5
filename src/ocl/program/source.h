/* ---- The text that the compiler gets: the variant's macros, then traverse.cl, then the user's text ---- */
#ifndef TOCLI_PROGRAM_SOURCE_H
#define TOCLI_PROGRAM_SOURCE_H

#include "../api.h"
#include "../base/ascii.h"
#include "../base/basics.h"
#include "../base/text.h"
#include "../context/executables.h"
#include "../device/vendor.h"
#include "../settings/table.h"
#include "../settings/variant.h"
#include "../traverse/queries.h"
#include "../traverse/text.h"

#define TOCLI_TRAVERSE_NAME "traverse.cl"

static void tocli_define(tocli_text *source, const char *name, int value) {
    tocli_appendf(source, "#define %s %d\n", name, value);
}

static void tocli_define_features(tocli_text *source, const tocli_features *features) {
    tocli_define(source, "TBVH_INSTANCES", features->levels > 0);
    tocli_define(source, "TBVH_LEVELS", features->levels > 1 ? features->levels : 1);
    tocli_define(source, "TBVH_CURVES", features->curves);
    tocli_define(source, "TBVH_MOTION", features->motion);
    tocli_define(source, "TBVH_MESH_MASKS", features->mesh_masks);
}

static void tocli_define_kernels(tocli_text *source, int kernels) {
    const bool is_further = kernels >= TOCLI_FURTHER_KERNEL;
    tocli_define(source, "TBVH_NO_BATCH_KERNELS", kernels == TOCLI_NO_KERNELS || is_further);
    tocli_define(source, "TBVH_EACH_KERNELS", kernels == TOCLI_EACH_KERNELS);
    if (is_further) tocli_define(source, tocli_further_queries[kernels - TOCLI_FURTHER_KERNEL].macro, 1);
}

/* As it stands in a string literal. A question mark is escaped because it could start a trigraph. A quote is written
 * in octal, because Intel's compiler for CPUs ends the name at any quote. */
static void tocli_append_escaped(tocli_text *source, const char *name) {
    for (; *name; name++) {
        if (strchr("\"\\?", *name)) tocli_append(source, "\\");
        if (*name == '"')
            tocli_append(source, "042");
        else
            tocli_append_bytes(source, tocli_is_control(*name) ? "_" : name, 1);
    }
}

/* Makes the compiler call the next line "name:1". */
static void tocli_append_line_directive(tocli_text *source, const char *name) {
    tocli_append(source, "#line 1 \"");
    tocli_append_escaped(source, name);
    tocli_append(source, "\"\n");
}

/* Turns the function's name into that of a type, so that defining or calling it is an error which shows the remedy:
 *     typedef int tbvh_filter_needs_tocl_source_filter;
 *     #define tbvh_filter tbvh_filter_needs_tocl_source_filter */
static void tocli_forbid(tocli_text *source, const char *function, const char *remedy) {
    tocli_appendf(source, "typedef int %s_needs_%s;\n#define %s %s_needs_%s\n", function, remedy, function, function,
                  remedy);
}

/* A user who forgot a field of tocl_source would otherwise get kernels that skip their filter, or find nothing. */
static void tocli_forbid_undeclared(tocli_text *source, const tocl_program *program) {
    if (!program->filter) tocli_forbid(source, "tbvh_filter", "tocl_source_filter");
    if (!program->shapes) tocli_forbid(source, "tbvh_shape_intersect", "tocl_source_shapes");
    if (!program->shape_points) tocli_forbid(source, "tbvh_shape_closest_point", "tocl_source_shape_points");
    if (program->has_layout) return;
    const char *remedy = "tocl_source_scene_or_layout";
    for (size_t i = 0; i < TOCLI_QUERIES; i++) tocli_forbid(source, tocli_queries[i].function, remedy);
    for (size_t i = 0; i < TOCLI_FURTHER_QUERIES; i++) tocli_forbid(source, tocli_further_queries[i].function, remedy);
    tocli_forbid(source, tocli_surface_query.function, remedy);
    tocli_forbid(source, "tbvh_locate", remedy);
}

/* Writes the whole text, and returns the number of lines before the user's first. The macros go into the text because,
 * among the compiler's options, a -D of the user's could silently replace them. */
static int tocli_compose(tocli_text *source, const tocl_program *program, const tocli_executable *executable) {
    const tocli_variant *variant = &executable->variant;
    tocli_define(source, tocli_vendors[variant->vendor].macro, 1);
    tocli_define(source, "TBVH_LAYOUT", variant->layout);
    tocli_define_features(source, &variant->features);
    tocli_define_kernels(source, variant->kernels);
    if (variant->stack_depth > 0) tocli_define(source, "TBVHI_STACK_DEPTH", variant->stack_depth);
    tocli_define(source, "TBVH_FILTER", program->filter);
    tocli_define(source, "TBVH_SHAPES", program->shapes);
    tocli_define(source, "TBVH_SHAPE_POINTS", program->shape_points);
    for (size_t setting = 0; setting < TOCLI_SETTINGS; setting++) {
        const int value = setting == TOCLI_GROUP_SIZE_SETTING ? (int)executable->group_size : variant->values[setting];
        if (value != TOCLI_UNSET) tocli_define(source, tocli_settings[setting].name, value);
    }
    tocli_append_line_directive(source, TOCLI_TRAVERSE_NAME);
    for (size_t i = 0; i < TOCLI_COUNT(tocli_traverse_lines); i++) tocli_append(source, tocli_traverse_lines[i]);
    if (program->text.length > 0) {
        tocli_forbid_undeclared(source, program);
        tocli_append_line_directive(source, tocli_string(&program->name));
    }

    int lines = 0;
    for (const char *c = tocli_string(source); *c; c++) lines += *c == '\n';
    tocli_append(source, tocli_string(&program->text));
    tocli_append(source, "\n");
    return lines;
}

#endif
