/* Runs compute shaders, for the tests and the benchmark of the files in shaders/. One language is open at a time, on
 * the best device that offers it. Each call waits for the device, and an error ends the program with a message. */
#ifndef SUPPORT_COMPUTE_COMPUTE_H
#define SUPPORT_COMPUTE_COMPUTE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* The first two run through Vulkan. The third is GLSL too. */
typedef enum { COMPUTE_GLSL, COMPUTE_HLSL, COMPUTE_OPENGL, COMPUTE_CUDA, COMPUTE_LANGUAGES } compute_language;
extern const char *const compute_language_names[COMPUTE_LANGUAGES];

/* False for CUDA in a build without its toolkit. */
bool compute_is_built(compute_language language);

typedef struct compute_device {
    char name[256];
    bool is_cpu;
    size_t max_buffer_size;
} compute_device;

compute_device compute_open(compute_language language);

/* Vulkan devices that are opened after this do not check loads against the size of a buffer. */
void compute_skip_bounds_checks(void);

/* All buffers and programs must have been freed. */
void compute_close(void);

/* A buffer lies in the device's own memory. `contents` may be NULL. */
typedef struct compute_buffer compute_buffer;
compute_buffer *compute_new_buffer(const void *contents, size_t size);
void compute_write(compute_buffer *buffer, size_t offset, const void *from, size_t size);
void compute_read(compute_buffer *buffer, void *to, size_t size);
size_t compute_size(const compute_buffer *buffer);
void compute_free_buffer(compute_buffer *buffer); /* takes NULL */

/* source.h makes the text. `options` has spaces between its words, which go to glslangValidator or NVRTC. */
typedef struct compute_program compute_program;
compute_program *compute_compile(const char *text, const char *options, unsigned group_size);
void compute_free_program(compute_program *program);

/* The bindings of a shader, and the first arguments of a CUDA kernel. */
enum { COMPUTE_TREE, COMPUTE_INPUTS, COMPUTE_RESULTS, COMPUTE_EXTRAS, COMPUTE_EACH, COMPUTE_BUFFERS };

/* COMPUTE_EACH holds one of these for each input. To skip nothing, `skip_prim` is TBVH_NONE. */
typedef struct compute_each {
    float time;
    uint32_t mask, skip_prim, skip_instance;
} compute_each;

typedef struct compute_launch {
    compute_program *program;
    compute_buffer *buffers[COMPUTE_BUFFERS]; /* NULL for those that the program does not use */
    uint32_t count, mask, cull;
} compute_launch;

enum { COMPUTE_MAX_RUNS = 16 };

/* Runs the launch `runs` times, back to back, and gives the device's own time for each. */
void compute_run(const compute_launch *launch, unsigned runs, double *seconds);

#endif
