/* ---- Building and freeing the caller's programs ---- */
#ifndef TOCLI_PROGRAM_PROGRAM_H
#define TOCLI_PROGRAM_PROGRAM_H

#include "../api.h"
#include "../../traps.h"
#include "../base/basics.h"
#include "../base/memory.h"
#include "../base/text.h"
#include "../context/close.h"
#include "../context/context.h"
#include "../context/errors.h"
#include "../context/executables.h"
#include "../context/resolve.h"
#include "../scene/scene.h"
#include "../settings/table.h"
#include "../settings/variant.h"
#include "../traverse/queries.h"
#include "compile.h"

/* These options let the compiler reorder or drop float operations on which the watertight triangle test depends. */
static const char *const tocli_leaky_options[] = {"-cl-fast-relaxed-math", "-cl-unsafe-math-optimizations",
                                                  "-cl-finite-math-only"};

static tocl_status tocli_check_source(tocl_context *context, const tocl_source *source) {
    if (!source || !source->text) return TOCLI_REFUSE(context, "the source or its text is NULL");
    if ((unsigned)source->layout >= TOCLI_LAYOUTS || !tocli_is_query_kind(source->kind))
        return TOCLI_REFUSE(context, "the source has an unknown layout or kind of query");
    if (source->levels > TBVH_MAX_LEVELS) return TOCLI_REFUSE(context, "the source's levels are above TBVH_MAX_LEVELS");
    for (size_t i = 0; source->options && i < TOCLI_COUNT(tocli_leaky_options); i++)
        if (strstr(source->options, tocli_leaky_options[i]))
            return TOCLI_REFUSE(context, "%s would let rays leak: use native_ functions in your own code",
                                tocli_leaky_options[i]);
    return TOCL_OK;
}

/* A UTF-8 byte order mark is legal only at the start of a file, and the user's text will follow traverse.cl. */
static const char *tocli_skip_byte_order_mark(const char *text) {
    const char *mark = "\xef\xbb\xbf";
    return strncmp(text, mark, strlen(mark)) == 0 ? text + strlen(mark) : text;
}

static tocli_features tocli_features_of_source(const tocl_source *source) {
    tocli_features features = source->scene ? tocli_features_of_scene(source->scene) : tocli_no_features;
    if (!source->scene && source->instances) features.levels = 1;
    if ((int)source->levels > features.levels) features.levels = (int)source->levels;
    features.curves |= source->curves;
    features.motion |= source->motion;
    features.mesh_masks |= source->mesh_masks;
    return features;
}

/* Copies the source into a zeroed program, and compiles the text's own kernels. */
static tocl_status tocli_start_program(tocl_program *program, const tocl_source *source) {
    tocl_context *context = program->context;
    program->text = program->name = program->options = tocli_new_text(&context->allocator);
    tocli_append(&program->text, tocli_skip_byte_order_mark(source->text));
    tocli_append(&program->name, source->name ? source->name : "source.cl");
    if (source->options) {
        const bool names_language = strstr(source->options, TOCLI_LANGUAGE_OPTION) != NULL;
        tocli_appendf(&program->options, "%s%s", names_language ? "" : TOCLI_DEFAULT_OPTIONS " ", source->options);
    }
    if (program->text.failed || program->name.failed || program->options.failed) return TOCLI_OUT_OF_MEMORY(context);
    program->filter = source->filter;
    program->shapes = source->shapes;
    program->shape_points = source->shape_points;

    tbvh_layout layout = source->scene ? source->scene->layout : source->layout;
    program->has_layout = layout != TBVH_LAYOUT_CPU;
    if (!program->has_layout) layout = TOCLI_DEFAULT_LAYOUT; /* traverse.cl needs one, though nothing will trace it */
    tocli_variant variant =
        tocli_resolve_variant(context, layout, tocli_features_of_source(source), source->kind, TOCLI_WITH_TUNING);
    variant.kernels = TOCLI_NO_KERNELS;
    return tocli_new_executable(program, &variant, tocli_group_size_of(&variant), &program->own);
}

TOCL_API void tocl_free_program(tocl_program *program) {
    if (!program) return;
    tocl_context *context = program->context;
    tbvhi_traps traps;
    tbvhi_mask_traps(&traps);
    tocli_free_executables(&context->allocator, program->own);
    tocli_free_executables(&context->allocator, program->batch);
    tocli_clear(&program->text);
    tocli_clear(&program->name);
    tocli_clear(&program->options);
    tocli_release(&context->allocator, program);
    tocli_release_context(context);
    tbvhi_restore_traps(&traps);
}

static tocl_status tocli_build(tocl_context *context, const tocl_source *source, tocl_program **out) {
    if (out) *out = NULL;
    if (!context) return TOCL_ERROR_ARGUMENT;
    if (!out) return TOCLI_REFUSE_NULL_OUT(context);
    TOCLI_TRY(tocli_check_source(context, source));
    tocl_program *program = TOCLI_NEW(&context->allocator, tocl_program, 1);
    if (!program) return TOCLI_OUT_OF_MEMORY(context);
    program->context = context;
    context->owners++;
    const tocl_status status = tocli_start_program(program, source);
    if (status == TOCL_OK)
        *out = program;
    else
        tocl_free_program(program);
    return status;
}

TOCL_API tocl_status tocl_build(tocl_context *context, const tocl_source *source, tocl_program **out) {
    TOCLI_RETURN_WITHOUT_TRAPS(tocli_build(context, source, out));
}

TOCL_API cl_program tocl_program_handle(const tocl_program *program) { return program ? program->own->handle : NULL; }

#endif
