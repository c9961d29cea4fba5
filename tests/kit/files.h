/* Byte buffers, for files and saved trees. Paths are from the project's root, where the tests run. */
#ifndef FILES_H
#define FILES_H

#include "tiny_bvh.h"

/* The caller frees `data`. */
typedef struct bytes {
    unsigned char *data;
    size_t size;
} bytes;

/* Both leave a zero after the last byte, so that text is a string. */
bytes read_file(const char *path);
void bytes_append(bytes *to, bytes more);

void write_file(const char *path, bytes content);
bytes saved(const tbvh_bvh *bvh);
bytes device_image(const tbvh_bvh *bvh); /* what a device's buffer would hold, with zeros between the segments */
bool saves_as(const tbvh_bvh *bvh, bytes expected);

/* For results that must agree to the bit. */
bool same_bytes(const void *a, const void *b, size_t size);

#endif
