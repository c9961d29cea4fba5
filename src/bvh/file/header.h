/* ---- A saved file: this header, the blocks of a scene's BLASes, and then the tree's own block ---- */
#ifndef TBVHI_FILE_HEADER_H
#define TBVHI_FILE_HEADER_H

#include "../api.h"
#include "../base/assertions.h"

#define TBVHI_FILE_VERSION 1u

typedef struct tbvhi_file_header {
    char magic[8];
    uint32_t version, blas_count;
    uint64_t size;
    uint64_t checksum;
} tbvhi_file_header;

TBVHI_STATIC_ASSERT(file_header_size, sizeof(tbvhi_file_header) == 32 && offsetof(tbvhi_file_header, checksum) == 24);

/* As in PNG, the first byte and the line ends are there to be damaged by a transfer in text mode, so that it is
 * noticed. */
static const char tbvhi_magic[8] = {'\x89', 'B', 'V', 'H', '\r', '\n', '\x1a', '\n'};

#endif
