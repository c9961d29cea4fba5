/* Pictures, written by stb_image_write. */
#ifndef SUPPORT_IMAGE_H
#define SUPPORT_IMAGE_H

#include "vec3.h"
#include <stdbool.h>

/* Writes linear colours, top row first, as an 8-bit sRGB PNG, clipped to [0, 1]. On failure errno has the cause. */
bool image_write_png(const char *path, const vec3 *pixels, unsigned width, unsigned height);

#endif
