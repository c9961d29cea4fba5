/* ---- The message behind tocl_last_error ----
 * A format such as "%.200s" cuts a name that the caller gave, so that the rest of the message still fits. */
#ifndef TOCLI_CONTEXT_ERRORS_H
#define TOCLI_CONTEXT_ERRORS_H

#include "../api.h"
#include "../base/basics.h"
#include "../base/status.h"
#include "../base/text.h"
#include "context.h"

TOCL_API const char *tocl_last_error(const tocl_context *context) {
    if (!context) return "";
    const char *long_error = tocli_string(&context->long_error);
    return *long_error ? long_error : context->error;
}

/* This allocates nothing, so that it can report a lack of memory. NOLINTNEXTLINE(cert-dcl50-cpp) */
TOCLI_FORMAT(2) static void tocli_set_error(tocl_context *context, const char *format, ...) {
    va_list args;
    va_start(args, format);
    vsnprintf(context->error, sizeof context->error, format, args);
    va_end(args);
    tocli_clear(&context->long_error);
}

/* Each of these sets the message and gives the status, as in `return TOCLI_REFUSE(context, "the tree is NULL");`. */
#define TOCLI_FAIL(context, status, ...) (tocli_set_error(context, __VA_ARGS__), status)
#define TOCLI_FAIL_PLAIN(context, status) TOCLI_FAIL(context, status, "%s", tocl_status_text(status))
#define TOCLI_OUT_OF_MEMORY(context) TOCLI_FAIL_PLAIN(context, TOCL_ERROR_MEMORY)
#define TOCLI_REFUSE(context, ...) TOCLI_FAIL(context, TOCL_ERROR_ARGUMENT, __VA_ARGS__)
#define TOCLI_REFUSE_NULL_OUT(context) TOCLI_REFUSE(context, "the place for the result is NULL")

/* Turns the code that an OpenCL call gave into a status, and on failure sets a message that names the call. */
static tocl_status tocli_check(tocl_context *context, const char *call, cl_int code) {
    if (code == CL_SUCCESS) return TOCL_OK;
    const tocl_status status = tocli_status_of_error(code);
    return TOCLI_FAIL(context, status, "%s gave %s (%d); %s", call, tocli_code_name(code), (int)code,
                      tocl_status_text(status));
}

/* Calls an OpenCL function and checks it. */
#define TOCLI_CALL(context, function, ...) tocli_check(context, #function, function(__VA_ARGS__))

#endif
