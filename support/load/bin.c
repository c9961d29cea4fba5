#include "bin.h"
#include "fill.h"
#include "support/scene.h"
#include <stdint.h>
#include <string.h>

enum { BIN_HEADER_BYTES = 4, BIN_VERTEX_BYTES = 16 };

bool scene_decode_bin(const uint8_t *bytes, size_t size, scene *s) {
    if (size < BIN_HEADER_BYTES) return scene_fail(s, "it is truncated: a .bin scene starts with a 4-byte count");
    size_t count = little_endian_word(bytes);
    uint64_t needed = BIN_HEADER_BYTES + (uint64_t)count * 3 * BIN_VERTEX_BYTES;
    if (size != needed)
        return scene_fail(s,
                          "it is %s, or not a .bin scene: a count of %lu triangles needs %.0f bytes, and it has %.0f",
                          size < needed ? "truncated" : "too long", (unsigned long)count, (double)needed, (double)size);
    if (!scene_reserve(s, 3 * count, count)) return false;
    for (size_t i = 0; i < 3 * count; i++) {
        const uint8_t *vertex = bytes + BIN_HEADER_BYTES + BIN_VERTEX_BYTES * i;
        uint32_t words[3] = {little_endian_word(vertex), little_endian_word(vertex + 4),
                             little_endian_word(vertex + 8)};
        memcpy(&s->vertices[s->vertex_count++], words, sizeof words);
    }
    for (size_t i = 0; i < count; i++) scene_add_triangle(s, 3 * i, 3 * i + 1, 3 * i + 2, 0);
    return true;
}
