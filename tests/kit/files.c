#include "files.h"

#include "check.h"
#include "tiny_bvh.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void bytes_append(bytes *to, bytes more) {
    unsigned char *grown = (unsigned char *)realloc(to->data, to->size + more.size + 1);
    REQUIRE(grown);
    memcpy(grown + to->size, more.data, more.size);
    to->data = grown;
    to->size += more.size;
    to->data[to->size] = 0;
}

bytes read_file(const char *path) {
    FILE *file = fopen(path, "rb");
    if (!file) check_abort(__FILE__, __LINE__, path);
    unsigned char buffer[4096];
    bytes content = {NULL, 0}, piece = {buffer, sizeof buffer};
    while (piece.size == sizeof buffer) {
        piece.size = fread(buffer, 1, sizeof buffer, file);
        bytes_append(&content, piece);
    }
    fclose(file);
    return content;
}

void write_file(const char *path, bytes content) {
    FILE *file = fopen(path, "wb");
    if (!file) check_abort(__FILE__, __LINE__, path);
    CHECK(fwrite(content.data, 1, content.size, file) == content.size);
    CHECK(fclose(file) == 0);
}

bytes saved(const tbvh_bvh *bvh) {
    const size_t size = tbvh_save(bvh, NULL, 0);
    const bytes content = {NEW(unsigned char, size), size};
    CHECK(tbvh_save(bvh, content.data, size) == size);
    return content;
}

bytes device_image(const tbvh_bvh *bvh) {
    const bytes image = {NEW(unsigned char, tbvh_device_size(bvh)), tbvh_device_size(bvh)};
    tbvh_segment segment;
    for (size_t i = 0; tbvh_get_segment(bvh, i, &segment); i++)
        memcpy(image.data + segment.offset, segment.bytes, segment.size);
    return image;
}

bool saves_as(const tbvh_bvh *bvh, bytes expected) {
    const bytes content = saved(bvh);
    const bool same = content.size == expected.size && same_bytes(content.data, expected.data, content.size);
    free(content.data);
    return same;
}

bool same_bytes(const void *a, const void *b, size_t size) { return memcmp(a, b, size) == 0; }
