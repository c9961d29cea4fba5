/* What compute.c needs from Vulkan, OpenGL or CUDA. Each keeps its open device in a variable of its own. */
#ifndef SUPPORT_COMPUTE_DRIVER_H
#define SUPPORT_COMPUTE_DRIVER_H

#include "compute.h"
#include <stddef.h>
#include <stdint.h>

/* The preludes declare the same four words. */
typedef struct driver_constants {
    uint32_t count, row_length, mask, cull;
} driver_constants;

/* The groups form a grid, because a device need not allow more than 65,535 in a row. */
typedef struct driver_launch {
    void *program, *buffers[COMPUTE_BUFFERS];
    uint32_t group_size, columns, rows;
    driver_constants constants;
} driver_launch;

typedef struct driver {
    compute_device (*open)(compute_language language);
    void (*close)(void);
    void *(*new_buffer)(size_t size);
    void (*write)(void *buffer, size_t offset, const void *from, size_t size);
    void (*read)(void *buffer, void *to, size_t size);
    void (*free_buffer)(void *buffer);
    void *(*compile)(const char *text, const char *options);
    void (*free_program)(void *program);
    void (*run)(const driver_launch *launch, unsigned runs, double *seconds);
} driver;

extern const driver vulkan_driver, opengl_driver, cuda_driver;

#endif
