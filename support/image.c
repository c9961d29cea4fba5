#include "image.h"
#include "vec3.h"
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef SUPPORT_COMPILE_STB
#define STB_IMAGE_WRITE_IMPLEMENTATION
#include <stb_image_write.h>
#else
#include <stb/stb_image_write.h>
#endif

/* The transfer function of the sRGB standard. */
static uint8_t to_srgb(float linear) {
    float clipped = fminf(fmaxf(linear, 0), 1);
    float encoded = clipped < 0.0031308f ? 12.92f * clipped : 1.055f * powf(clipped, 1 / 2.4f) - 0.055f;
    return (uint8_t)lroundf(255 * encoded);
}

static void write_bytes(void *file, void *bytes, int size) { fwrite(bytes, 1, (size_t)size, (FILE *)file); }

/* stb's own file output does not notice a full disk. */
static bool write_file(const char *path, const uint8_t *bytes, int width, int height) {
    FILE *file = fopen(path, "wb");
    if (!file) return false;
    bool ok = stbi_write_png_to_func(write_bytes, file, width, height, 3, bytes, 0) && !ferror(file);
    return fclose(file) == 0 && ok;
}

bool image_write_png(const char *path, const vec3 *pixels, unsigned width, unsigned height) {
    size_t count = (size_t)width * height;
    uint8_t *bytes = (uint8_t *)calloc(count, 3);
    if (!bytes) return false;
    for (size_t i = 0; i < count; i++) {
        bytes[3 * i] = to_srgb(pixels[i].x);
        bytes[3 * i + 1] = to_srgb(pixels[i].y);
        bytes[3 * i + 2] = to_srgb(pixels[i].z);
    }
    bool ok = write_file(path, bytes, (int)width, (int)height);
    free(bytes);
    return ok;
}
