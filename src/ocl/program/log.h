/* ---- The compiler's log ---- */
#ifndef TOCLI_PROGRAM_LOG_H
#define TOCLI_PROGRAM_LOG_H

#include "../api.h"
#include "../base/ascii.h"
#include "../base/basics.h"
#include "../base/text.h"
#include "../context/context.h"
#include "../context/errors.h"
#include "../context/executables.h"
#include "source.h"

/* Copies a log. Some compilers ignore #line, and count from the top of the whole text under a name of their own:
 * "<kernel>" is NVIDIA's, and "input.cl" is Oclgrind's. Lines of the user's text get their own name and number back.
 * With 900 lines before the user's, "<kernel>:907:5: error" becomes "paths.cl:7:5: error". Intel's compiler for CPUs
 * obeys #line, but shows the name with its escapes. */
static void tocli_append_log(tocli_text *out, const char *log, const char *name, int lines_before) {
    tocli_text escaped = tocli_new_text(out->allocator);
    tocli_append_escaped(&escaped, name);
    while (*log) {
        if (!escaped.failed && strncmp(log, tocli_string(&escaped), escaped.length) == 0 &&
            log[escaped.length] == ':') {
            tocli_append(out, name);
            log += escaped.length;
        } else if (tocli_starts_any_case(log, "<kernel>:") || tocli_starts_any_case(log, "input.cl:")) {
            const char *rest = log + strcspn(log, ":") + 1;
            const int line = tocli_read_number(&rest);
            if (line > lines_before) {
                tocli_appendf(out, "%s:%d", name, line - lines_before);
                log = rest;
            }
        }
        size_t length = strcspn(log, "\n");
        if (log[length]) length++;
        tocli_append_bytes(out, log, length);
        log += length;
    }
    tocli_clear(&escaped);
}

/* Makes the log of a failed build the context's error message. */
static tocl_status tocli_report_log(const tocl_program *program, cl_program handle, int lines_before) {
    tocl_context *context = program->context;
    cl_device_id device = context->info.device.id;
    const char *name = program->text.length > 0 ? tocli_string(&program->name) : TOCLI_TRAVERSE_NAME;
    tocli_set_error(context, "%.200s did not compile, and the compiler left no log", name);
    tocli_text log = tocli_new_text(&context->allocator);
    size_t size = 0;
    if (clGetProgramBuildInfo(handle, device, CL_PROGRAM_BUILD_LOG, 0, NULL, &size) == CL_SUCCESS &&
        tocli_extend(&log, size) &&
        clGetProgramBuildInfo(handle, device, CL_PROGRAM_BUILD_LOG, size, log.data, NULL) == CL_SUCCESS)
        tocli_append_log(&context->long_error, log.data, name, lines_before);
    tocli_clear(&log);
    return TOCL_ERROR_BUILD;
}

#endif
