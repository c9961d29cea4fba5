/* ---- Checking a block that came from outside ----
 *
 * Queries are safe with any floats, so only the structure is checked: that the links form one tree of bounded depth,
 * and that every number that indexes something is in range. */
#ifndef TBVHI_FILE_CHECK_H
#define TBVHI_FILE_CHECK_H

#include "../api.h"
#include "../../format.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/memory.h"
#include "../base/pool.h"
#include "../tree/node.h"
#include "../tree/layouts.h"
#include "../tree/block.h"
#include "../tree/tree.h"
#include "../tree/kinds.h"
#include "../tree/extents.h"
#include "../tree/indexed_slots.h"
#include "../tree/kind_indexed.h"
#include "../tree/meshes.h"
#include "../build/presets.h"

static bool tbvhi_is_zero(const char *bytes, size_t size) {
    for (size_t i = 0; i < size; i++)
        if (bytes[i]) return false;
    return true;
}

/* Whether the features and the sections are those of the kind. */
static bool tbvhi_features_are_valid(const tbvhi_header *header) {
    const tbvhi_kind *kind = tbvhi_kind_of(header);
    const bool may_have_meshes = header->kind == TBVH_KIND_TRIANGLES || header->kind == TBVH_KIND_CURVES;
    const uint32_t features =
        (header->kind == TBVH_KIND_CURVES ? TBVHI_HAS_CURVES : 0) | (header->key_frames ? TBVHI_HAS_MOTION : 0) |
        (header->mesh_count ? header->format & TBVHI_HAS_MASKS : 0) | (header->levels ? TBVHI_HAS_SCENES : 0);
    if ((header->format & ~TBVHI_LAYOUT_MASK) != features || (header->levels && !kind->has_blases)) return false;
    if (header->key_frames == 1 || header->key_frames > TBVH_MAX_KEY_FRAMES || header->mesh_count > TBVH_MAX_PRIMS)
        return false;
    if (header->kind == TBVH_KIND_SHAPES && (header->key_frames || header->index_offset)) return false;
    if (header->mesh_count && !(may_have_meshes && header->index_offset)) return false;
    if (may_have_meshes && header->index_offset && header->prim_count && !header->mesh_count) return false;
    if (tbvhi_is_indexed(header)) return header->index_offset && tbvhi_vertex_count(header) > 0;
    return !header->data_count || (kind->has_blases && header->key_frames);
}

static bool tbvhi_header_is_valid(const tbvhi_header *header) {
    if ((header->format & TBVHI_LAYOUT_MASK) >= TBVHI_COUNT(tbvhi_layouts) || header->kind >= TBVHI_KINDS ||
        header->quality >= TBVHI_COUNT(tbvhi_quality_presets) || !tbvhi_features_are_valid(header))
        return false;
    if (header->prim_count > TBVH_MAX_PRIMS || header->slot_count > TBVHI_MAX_SLOTS ||
        header->slot_count <= header->prim_count)
        return false;
    const bool has_pieces = tbvhi_kind_of(header)->is_splittable || header->kind == TBVH_KIND_CURVES;
    if (!has_pieces && header->slot_count != header->prim_count + 1) return false;
    tbvhi_header expected = *header;
    tbvhi_set_offsets(&expected);
    return header->node_count > 0 && header->node_count <= header->slot_count && header->depth <= TBVH_MAX_DEPTH &&
           header->left_out <= header->prim_count && header->slot_offset == expected.slot_offset &&
           header->data_offset == expected.data_offset && header->mesh_offset == expected.mesh_offset &&
           header->index_offset == expected.index_offset;
}

/* The meshes must share out the primitives in order, and vertex 0 must be one that nothing finds. */
static bool tbvhi_sections_are_valid(const tbvhi_header *header) {
    const tbvhi_mesh_entry *meshes = tbvhi_mesh_table(header);
    bool valid = !tbvhi_is_indexed(header) || tbvhi_is_zero((const char *)tbvhi_section_at(header, header->data_offset),
                                                            tbvhi_frame_count(header) * sizeof(tbvhi_vertex));
    for (uint32_t i = 0; i < header->mesh_count; i++)
        valid &= i == 0
                     ? meshes[0].first_prim == 0
                     : meshes[i].first_prim >= meshes[i - 1].first_prim && meshes[i].first_prim <= header->prim_count;
    return valid;
}

static bool tbvhi_leaf_is_valid(const tbvh_bvh *bvh, uint32_t link) {
    const tbvhi_kind *kind = tbvhi_kind_of(bvh->block.header);
    const uint32_t count = tbvhi_leaf_count(link);
    return tbvhi_leaf_first(link) + count <= bvh->block.header->slot_count && count <= kind->max_leaf &&
           kind->leaf_is_valid(bvh, link);
}

/* The nodes and the slots that one node links to. Threads check the nodes one by one and note their claims, and one
 * thread then checks that the claims fit together. */
typedef struct tbvhi_claim {
    uint32_t first_node, first_slot;
    uint8_t nodes, slots;
    bool is_valid;
} tbvhi_claim;

/* Whether a node can be decoded in each key frame, with the same links. */
static bool tbvhi_frames_are_valid(const tbvh_bvh *bvh, uint32_t index) {
    const uint32_t frames = tbvhi_frame_count(bvh->block.header);
    for (uint32_t frame = 0; frame < frames; frame++) {
        tbvhi_node first, own;
        if (bvh->layout->is_valid &&
            !bvh->layout->is_valid(bvh->block.nodes + ((size_t)index * frames + frame) * bvh->layout->node_size))
            return false;
        if (frame > 0 && memcmp(tbvhi_read_node(bvh, index, &first)->links,
                                tbvhi_read_frame(bvh, index, frame, &own)->links, sizeof own.links) != 0)
            return false;
    }
    return true;
}

/* Whether a node's links are in range and lead to later nodes, with siblings consecutive. `claim` starts as 0. */
static bool tbvhi_node_is_valid(const tbvh_bvh *bvh, uint32_t index, tbvhi_claim *claim) {
    tbvhi_node buffer;
    if (!tbvhi_frames_are_valid(bvh, index)) return false;
    const uint32_t *links = tbvhi_read_node(bvh, index, &buffer)->links;
    for (unsigned child = 0; child < bvh->layout->width; child++) {
        const uint32_t link = links[child], first = tbvhi_leaf_first(link);
        if (link == TBVHI_NO_CHILD) continue;
        if (tbvhi_is_leaf(link)) {
            if (claim->slots == 0) claim->first_slot = first;
            if (first == 0 || first != claim->first_slot + claim->slots || !tbvhi_leaf_is_valid(bvh, link))
                return false;
            claim->slots = (uint8_t)(claim->slots + tbvhi_leaf_count(link));
        } else {
            if (claim->nodes == 0) claim->first_node = link;
            if (link <= index || link >= bvh->block.header->node_count || link != claim->first_node + claim->nodes)
                return false;
            claim->nodes++;
        }
    }
    return true;
}

#define TBVHI_CHECKS_PER_CHUNK 128u

typedef struct tbvhi_checker {
    const tbvh_bvh *bvh;
    tbvhi_claim *claims;
} tbvhi_checker;

static void tbvhi_check_nodes(void *context, uint32_t begin, uint32_t end) {
    const tbvhi_checker *checker = (const tbvhi_checker *)context;
    for (uint32_t index = begin; index < end; index++) {
        tbvhi_claim claim = {0, 0, 0, 0, false};
        claim.is_valid = tbvhi_node_is_valid(checker->bvh, index, &claim);
        checker->claims[index] = claim;
    }
}

/* Sets up to 64 bits from `first` on, and returns whether they were all clear. The array has an entry to spare at its
 * end. */
TBVHI_INLINE bool tbvhi_take_bits(uint64_t *bits, uint32_t first, unsigned count) {
    const uint64_t run = count < 64 ? ((uint64_t)1 << count) - 1 : ~(uint64_t)0;
    const uint64_t low = run << first % 64, high = run >> 1 >> (63 - first % 64);
    uint64_t *at = bits + first / 64;
    const bool were_clear = !((at[0] & low) | (at[1] & high));
    at[0] |= low;
    at[1] |= high;
    return were_clear;
}

/* Whether exactly one link leads to each node and each slot, within the stated depth. Both arrays start as 0. */
static bool tbvhi_claims_are_valid(const tbvhi_header *header, const tbvhi_claim *claims, uint8_t *depths,
                                   uint64_t *slots_taken) {
    uint32_t slots = 1;
    depths[0] = 1;
    for (uint32_t index = 0; index < header->node_count; index++) {
        const tbvhi_claim claim = claims[index];
        if (!claim.is_valid || depths[index] == 0 || depths[index] > header->depth ||
            !tbvhi_take_bits(slots_taken, claim.first_slot, claim.slots))
            return false;
        slots += claim.slots;
        for (uint32_t child = claim.first_node; child < claim.first_node + claim.nodes; child++) {
            if (depths[child] != 0) return false;
            depths[child] = (uint8_t)(depths[index] + 1);
        }
    }
    return slots == header->slot_count;
}

/* A scene must have its BLASes and their offsets by now. */
static tbvh_status tbvhi_check_block(tbvhi_pool *pool, const tbvh_bvh *bvh) {
    const tbvhi_header *header = bvh->block.header;
    const tbvh_allocator *allocator = &bvh->options.allocator;
    if (!tbvhi_is_zero(bvh->block.slots, tbvhi_slot_size(header)) || !tbvhi_sections_are_valid(header))
        return TBVH_ERROR_DAMAGED;
    /* One array holds a bit for each slot, and then a byte of depth for each node. */
    const size_t slot_entries = header->slot_count / 64 + 2, mark_entries = slot_entries + header->node_count / 8 + 1;
    uint64_t *marks = TBVHI_NEW(allocator, uint64_t, mark_entries);
    tbvhi_checker checker = {bvh, TBVHI_NEW(allocator, tbvhi_claim, header->node_count)};
    tbvh_status status = TBVH_ERROR_MEMORY;
    if (marks && checker.claims) {
        memset(marks, 0, mark_entries * sizeof *marks);
        tbvhi_parallel_for(pool, header->node_count, TBVHI_CHECKS_PER_CHUNK, tbvhi_check_nodes, &checker);
        const bool valid = tbvhi_claims_are_valid(header, checker.claims, (uint8_t *)(marks + slot_entries), marks);
        status = valid ? TBVH_OK : TBVH_ERROR_DAMAGED;
    }
    tbvhi_release(allocator, marks);
    tbvhi_release(allocator, checker.claims);
    return status;
}

#endif
