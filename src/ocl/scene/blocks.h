/* ---- The sizes of a tree's block, which docs/formats.md gives ---- */
#ifndef TOCLI_SCENE_BLOCKS_H
#define TOCLI_SCENE_BLOCKS_H

#include "../api.h"
#include "../../format.h"
#include "../../jobs.h"
#include "../base/basics.h"

TOCLI_STATIC_ASSERT(header_size, sizeof(tbvhi_block_header) == (size_t)TBVHI_HEADER_QUADS * TBVHI_QUAD_BYTES);
TOCLI_STATIC_ASSERT(header_bounds,
                    offsetof(tbvhi_block_header, lo) == (size_t)TBVHI_HEADER_BOUNDS_QUAD * TBVHI_QUAD_BYTES);
TOCLI_STATIC_ASSERT(header_sections,
                    offsetof(tbvhi_block_header, key_frames) == (size_t)TBVHI_HEADER_SECTIONS_QUAD * TBVHI_QUAD_BYTES);
TOCLI_STATIC_ASSERT(device_quality, TBVHI_DEVICE_QUALITY == TBVH_QUALITY_FAST);

/* A kernel's offsets are 32-bit numbers of quads. */
#define TOCLI_MAX_SCENE_SIZE ((uint64_t)UINT32_MAX * TBVHI_QUAD_BYTES)

static uint64_t tocli_section_size(uint64_t quads) {
    return (quads + TBVHI_SECTION_QUADS - 1) / TBVHI_SECTION_QUADS * TBVHI_SECTION_QUADS * TBVHI_QUAD_BYTES;
}

/* Of a static tree without sections. */
static uint64_t tocli_block_size(tbvh_layout layout, tbvh_kind kind, uint64_t nodes, uint64_t slots) {
    const unsigned pairs = layout == TBVH_LAYOUT_BVH2 ? 1 : 2;
    const unsigned node_quads = layout == TBVH_LAYOUT_CWBVH ? TBVHI_CWBVH_QUADS : pairs * TBVHI_PAIR_QUADS;
    return tocli_section_size(TBVHI_HEADER_QUADS + nodes * node_quads) +
           tocli_section_size(slots * TBVHI_SLOT_QUADS((unsigned)kind) + TBVHI_TAIL_QUADS);
}

/* Only the device learns how many nodes a build makes, so a tree gets room for as many as it has slots. */
static uint64_t tocli_largest_block(tbvh_layout layout, tbvh_kind kind, uint64_t prims) {
    return tocli_block_size(layout, kind, prims + 1, prims + 1);
}

#endif
