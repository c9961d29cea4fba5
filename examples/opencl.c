#include "opencl.h"
#include "cli.h"
#include "support/macros.h"
#include "tiny_ocl.h"
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MESSAGE_SIZE = 512, NAME_SIZE = 256 };

tocl_context *open_context(const tocl_options *options) {
    tocl_context *context = NULL;
    char message[MESSAGE_SIZE];
    if (tocl_open_with_message(options, &context, message, sizeof message) != TOCL_OK) die("%s", message);
    return context;
}

/* A comma before a space is part of a name, as in "Advanced Micro Devices, Inc." */
static size_t length_of_first_name(const char *list) {
    size_t length = 0;
    while (list[length] && (list[length] != ',' || list[length + 1] == ' ')) length++;
    return length;
}

static void add_context(tocl_options options, const char *name, tocl_context **contexts, size_t *count) {
    if (*count == MAX_DEVICES) die("at most %d devices can share a frame", MAX_DEVICES);
    options.device = name;
    contexts[(*count)++] = open_context(&options);
}

static void add_all_contexts(const tocl_options *options, tocl_context **contexts, size_t *count) {
    size_t listed = 0;
    const tocl_status status = tocl_list_devices(NULL, 0, &listed);
    if (status != TOCL_OK) die("%s", tocl_status_text(status));
    for (size_t i = 0; i < listed; i++) {
        char number[NAME_SIZE];
        snprintf(number, sizeof number, "%u", (unsigned)i);
        add_context(*options, number, contexts, count);
    }
}

size_t open_contexts(const tocl_options *options, tocl_context *contexts[MAX_DEVICES]) {
    size_t count = 0;
    if (!options->device || !*options->device) {
        add_context(*options, NULL, contexts, &count);
        return count;
    }
    for (const char *rest = options->device;; rest++) {
        const size_t length = length_of_first_name(rest);
        if (length == 0) die("the list of devices '%s' has an empty name", options->device);
        char name[NAME_SIZE];
        snprintf(name, sizeof name, "%.*s", (int)length, rest);
        if (strcmp(name, "all") == 0)
            add_all_contexts(options, contexts, &count);
        else
            add_context(*options, name, contexts, &count);
        rest += length;
        if (!*rest) return count;
    }
}

/* Other threads may be inside a driver, so this must not run the drivers' exit handlers as `die` would. */
static NORETURN void device_failed(const tocl_context *context, const char *message) {
    fflush(stdout);
    fprintf(stderr, "error: %s: %s\n", tocl_get_info(context)->device.name, message);
    fflush(stderr);
    _Exit(1);
}

void check_ocl(const tocl_context *context, tocl_status status) {
    if (status != TOCL_OK) device_failed(context, tocl_last_error(context));
}

void check_cl(const tocl_context *context, cl_int code, const char *action) {
    if (code == CL_SUCCESS) return;
    char message[MESSAGE_SIZE];
    snprintf(message, sizeof message, "cannot %s: OpenCL error %d", action, code);
    device_failed(context, message);
}

cl_mem new_buffer(const tocl_context *context, size_t count, size_t size, const void *contents) {
    const tocl_info *info = tocl_get_info(context);
    if (count > info->device.max_allocation / size) die("%s has no room for a scene of this size", info->device.name);
    const cl_mem_flags flags = contents ? CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR : CL_MEM_READ_WRITE;
    cl_int code = CL_SUCCESS;
    cl_mem buffer = clCreateBuffer(info->context, flags, count * size, (void *)contents, &code);
    check_cl(context, code, "allocate device memory");
    return buffer;
}

static char *read_beside(const char *executable, const char *file_name) {
    int folder = (int)strlen(executable);
    while (folder > 0 && !strchr("/\\", executable[folder - 1])) folder--;
    char path[PATH_SIZE];
    snprintf(path, sizeof path, "%.*s%s", folder, executable, file_name);
    FILE *file = fopen(path, "rb");
    const long size = file && fseek(file, 0, SEEK_END) == 0 ? ftell(file) : -1;
    if (size < 0) die("cannot read %s, which belongs beside the program: %s", path, strerror(errno));
    char *text = NEW(char, (size_t)size + 1);
    if (fseek(file, 0, SEEK_SET) != 0 || fread(text, 1, (size_t)size, file) != (size_t)size)
        die("cannot read %s", path);
    fclose(file);
    return text;
}

tocl_program *build_kernels(tocl_context *context, const char *executable, const char *file_name, const char *defines,
                            const tocl_scene *traced) {
    char *text = read_beside(executable, file_name);
    tocl_source source = ZERO;
    source.text = text;
    source.name = file_name;
    source.options = defines;
    source.scene = traced;
    tocl_program *program = NULL;
    check_ocl(context, tocl_build(context, &source, &program));
    free(text);
    return program;
}
