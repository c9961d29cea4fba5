/* ---- A saved file: this header, the trees that a scene holds, and then the tree itself ----
 *
 * In version 1, each tree is its block. In version 2 it is a few tagged sections, so that a later version can add
 * others. */
#ifndef TBVHI_FILE_HEADER_H
#define TBVHI_FILE_HEADER_H

#include "../base/assertions.h"
#include "../tree/block.h"
#include "../tree/extents.h"

#define TBVHI_PLAIN_VERSION 1u
#define TBVHI_TAGGED_VERSION 2u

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

/* This comes before the contents of each section. */
typedef struct tbvhi_tag {
    char name[4];
    uint32_t unused;
    uint64_t size;
    uint64_t spare[2];
} tbvhi_tag;
TBVHI_STATIC_ASSERT(tag_size, sizeof(tbvhi_tag) == 32);

/* The sections of one tree, in their order. Each is a run of its block, and an empty one is left out. */
#define TBVHI_SECTION_COUNT 3u
static const char tbvhi_section_names[TBVHI_SECTION_COUNT][5] = {"TREE", "DATA", "MESH"};

/* Section i runs from starts[i] to starts[i + 1]. */
static void tbvhi_find_sections(const tbvhi_header *header, uint64_t starts[TBVHI_SECTION_COUNT + 1]) {
    const tbvhi_extents at = tbvhi_extents_of(header);
    starts[0] = 0;
    starts[1] = at.data;
    starts[2] = at.meshes;
    starts[3] = at.index;
}

#endif
