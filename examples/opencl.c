#include "opencl.h"
#include "cli.h"
#include "support/macros.h"
#include "tiny_ocl.h"
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MESSAGE_SIZE = 512 };

tocl_context *open_context(const tocl_options *options) {
    tocl_context *context = NULL;
    char message[MESSAGE_SIZE];
    if (tocl_open_with_message(options, &context, message, sizeof message) != TOCL_OK) die("%s", message);
    return context;
}

void check_ocl(const tocl_context *context, tocl_status status) {
    if (status != TOCL_OK) die("%s", tocl_last_error(context));
}

void check_cl(cl_int code, const char *action) {
    if (code != CL_SUCCESS) die("cannot %s: OpenCL error %d", action, code);
}

cl_mem new_buffer(const tocl_context *context, size_t count, size_t size, const void *contents) {
    const tocl_info *info = tocl_get_info(context);
    if (count > info->device.max_allocation / size) die("%s has no room for a scene of this size", info->device.name);
    const cl_mem_flags flags = contents ? CL_MEM_READ_ONLY | CL_MEM_COPY_HOST_PTR : CL_MEM_READ_WRITE;
    cl_int code = CL_SUCCESS;
    cl_mem buffer = clCreateBuffer(info->context, flags, count * size, (void *)contents, &code);
    check_cl(code, "allocate device memory");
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
