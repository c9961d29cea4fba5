/* The raw .bin format: a 32-bit count N, then 3N vertices of 16 bytes, xyz first, little-endian. */
#ifndef SUPPORT_LOAD_BIN_H
#define SUPPORT_LOAD_BIN_H

#include "support/scene.h"
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* A loader, as fill.h describes them. */
bool scene_decode_bin(const uint8_t *bytes, size_t size, scene *s);

#endif
