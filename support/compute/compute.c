#include "compute.h"
#include "driver.h"
#include "text.h"
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

enum { MAX_GROUPS_IN_A_ROW = 65535, MIN_BUFFER_SIZE = 16 };

const char *const compute_language_names[COMPUTE_LANGUAGES] = {"glsl", "hlsl", "opengl", "cuda"};

#ifdef COMPUTE_WITH_CUDA
#define CUDA_DRIVER (&cuda_driver)
#else
#define CUDA_DRIVER NULL
#endif

static const driver *const drivers[COMPUTE_LANGUAGES] = {&vulkan_driver, &vulkan_driver, &opengl_driver, CUDA_DRIVER};
static const driver *current;
static compute_device device;

struct compute_buffer {
    void *handle;
    size_t size;
};

struct compute_program {
    void *handle;
    uint32_t group_size;
};

bool compute_is_built(compute_language language) { return drivers[language] != NULL; }

compute_device compute_open(compute_language language) {
    current = drivers[language];
    if (!current) compute_fail("this program was built without the CUDA toolkit");
    device = current->open(language);
    return device;
}

void compute_close(void) {
    current->close();
    current = NULL;
}

compute_buffer *compute_new_buffer(const void *contents, size_t size) {
    if (size > device.max_buffer_size)
        compute_fail("a buffer of %zu bytes is above the device's limit of %zu", size, device.max_buffer_size);
    compute_buffer *buffer = (compute_buffer *)compute_allocate(sizeof *buffer);
    buffer->handle = current->new_buffer(size < MIN_BUFFER_SIZE ? (size_t)MIN_BUFFER_SIZE : size);
    buffer->size = size;
    if (contents) compute_write(buffer, 0, contents, size);
    return buffer;
}

void compute_write(compute_buffer *buffer, size_t offset, const void *from, size_t size) {
    if (size) current->write(buffer->handle, offset, from, size);
}

void compute_read(compute_buffer *buffer, void *to, size_t size) {
    if (size) current->read(buffer->handle, to, size);
}

size_t compute_size(const compute_buffer *buffer) { return buffer->size; }

void compute_free_buffer(compute_buffer *buffer) {
    if (buffer) current->free_buffer(buffer->handle);
    free(buffer);
}

compute_program *compute_compile(const char *text, const char *options, unsigned group_size) {
    compute_program *program = (compute_program *)compute_allocate(sizeof *program);
    program->handle = current->compile(text, options ? options : "");
    program->group_size = group_size;
    return program;
}

void compute_free_program(compute_program *program) {
    current->free_program(program->handle);
    free(program);
}

static uint32_t divide_up(uint32_t a, uint32_t b) { return a / b + (a % b != 0); }

void compute_run(const compute_launch *launch, unsigned runs, double *seconds) {
    if (runs > COMPUTE_MAX_RUNS) compute_fail("at most %d runs can be timed at once", COMPUTE_MAX_RUNS);
    const uint32_t group_size = launch->program->group_size;
    const uint32_t groups = launch->count ? divide_up(launch->count, group_size) : 1;
    const uint32_t rows = divide_up(groups, MAX_GROUPS_IN_A_ROW), columns = divide_up(groups, rows);
    const driver_constants constants = {launch->count, columns * group_size, launch->mask, launch->cull};
    driver_launch grid = {launch->program->handle, {NULL}, group_size, columns, rows, constants};
    for (int i = 0; i < COMPUTE_BUFFERS; i++) grid.buffers[i] = launch->buffers[i] ? launch->buffers[i]->handle : NULL;
    current->run(&grid, runs, seconds);
}
