/* ---- The traits of a tree, which decide what kernels its scene needs and which calls it allows ---- */
#ifndef TOCLI_SCENE_TRAITS_H
#define TOCLI_SCENE_TRAITS_H

#include "../api.h"
#include "../../format.h"
#include "../../jobs.h"

/* A set of traits has a bit for each. */
typedef enum {
    TOCLI_HAS_SHAPES,
    TOCLI_HAS_CURVES,
    TOCLI_HAS_INSTANCES,
    TOCLI_HAS_MOTION,
    TOCLI_HAS_MESH_MASKS,
    TOCLI_LACKS_INDEX, /* so that a kernel cannot get from a hit to its slot */
    TOCLI_TRAITS
} tocli_trait;

static unsigned tocli_trait_if(bool condition, tocli_trait trait) { return condition ? 1u << trait : 0; }
static bool tocli_has_trait(unsigned traits, tocli_trait trait) { return (traits >> trait & 1) != 0; }

/* For a tree without features or sections, such as the device builds. Nothing is looked up in a shape's slot. */
static unsigned tocli_plain_traits(unsigned kind, unsigned prims) {
    return tocli_trait_if(kind == TBVHI_KIND_SHAPES, TOCLI_HAS_SHAPES) |
           tocli_trait_if(kind == TBVHI_KIND_INSTANCES, TOCLI_HAS_INSTANCES) |
           tocli_trait_if(kind != TBVHI_KIND_SHAPES && prims > 0, TOCLI_LACKS_INDEX);
}

static unsigned tocli_traits_of(const tbvhi_block_header *header) {
    const unsigned plain = tocli_plain_traits(header->kind, header->prim_count);
    return (plain & ~tocli_trait_if(header->index_offset != 0, TOCLI_LACKS_INDEX)) |
           tocli_trait_if((header->layout & TBVHI_HAS_CURVES) != 0, TOCLI_HAS_CURVES) |
           tocli_trait_if((header->layout & TBVHI_HAS_MOTION) != 0, TOCLI_HAS_MOTION) |
           tocli_trait_if((header->layout & TBVHI_HAS_MASKS) != 0, TOCLI_HAS_MESH_MASKS);
}

/* The most instances on a path from this tree down. */
static unsigned tocli_levels_of(const tbvhi_block_header *header) {
    if (header->kind != TBVHI_KIND_INSTANCES) return 0;
    return header->layout & TBVHI_HAS_SCENES ? header->levels : 1;
}

#endif
