/* ---- Saving, in version 1 whenever that suffices ---- */
#ifndef TBVHI_FILE_SAVE_H
#define TBVHI_FILE_SAVE_H

#include "../api.h"
#include "../../format.h"
#include "../../traps.h"
#include "../base/map.h"
#include "../tree/kind_instances.h"
#include "../tree/tree.h"
#include "../scene/blases.h"
#include "checksum.h"
#include "header.h"
#include "stand_in.h"

/* The bytes go to `start`, unless that is NULL and they are only counted. */
typedef struct tbvhi_writer {
    char *start;
    size_t size;
} tbvhi_writer;

/* Returns the copy, or NULL. */
static char *tbvhi_put(tbvhi_writer *writer, const void *bytes, size_t size) {
    char *copy = writer->start ? writer->start + writer->size : NULL;
    if (copy) memcpy(copy, bytes, size);
    writer->size += size;
    return copy;
}

/* In `copy`, which holds the scene's block, makes the slots name their trees as a loader expects. `trees` maps those of
 * a file of version 2, and is NULL for version 1. */
static void tbvhi_save_instances(const tbvh_bvh *scene, const tbvhi_map *trees, char *copy) {
    if (!copy || scene->kind != TBVH_KIND_INSTANCES) return;
    char *slots = copy + (size_t)scene->block.header->slot_offset * TBVHI_QUAD_BYTES;
    for (uint32_t i = 1; i < scene->block.header->slot_count; i++) {
        tbvhi_instance_slot slot = *tbvhi_instance_at(scene, i);
        if (trees) {
            if (slot.blas != TBVH_NONE) slot.blas = tbvhi_map_find(trees, tbvhi_blas_of(scene, &slot));
            slot.offset = 0;
        } else {
            slot.poses = slot.blas == TBVH_NONE;
            if (slot.blas == TBVH_NONE) slot.blas = scene->blases.count;
            slot.offset = (uint32_t)(scene->blases.packed_offsets[slot.blas] / TBVHI_QUAD_BYTES);
        }
        memcpy(slots + i * sizeof slot, &slot, sizeof slot);
    }
}

/* These two return the number of trees before the last. */
static uint32_t tbvhi_save_plain(const tbvh_bvh *bvh, tbvhi_writer *writer) {
    for (uint32_t i = 0; i < bvh->blases.count; i++)
        (void)tbvhi_put(writer, bvh->blases.trees[i]->block.header, bvh->blases.trees[i]->block.size);
    const size_t stand_in_size = tbvhi_stand_in_size(bvh);
    if (stand_in_size > 0 && writer->start)
        TBVHI_WITHOUT_TRAPS(tbvhi_write_stand_in(bvh->options.layout, writer->start + writer->size));
    writer->size += stand_in_size;
    tbvhi_save_instances(bvh, NULL, tbvhi_put(writer, bvh->block.header, bvh->block.size));
    return bvh->blases.count + (stand_in_size > 0);
}

static uint32_t tbvhi_save_tagged(const tbvh_bvh *bvh, const tbvhi_map *trees, tbvhi_writer *writer) {
    for (uint32_t i = 0; i <= trees->count; i++) {
        const tbvh_bvh *tree = i < trees->count ? tbvhi_tree_in(trees, i) : bvh;
        uint64_t starts[TBVHI_SECTION_COUNT + 1];
        tbvhi_find_sections(tree->block.header, starts);
        for (unsigned section = 0; section < TBVHI_SECTION_COUNT; section++) {
            tbvhi_tag tag = {{0, 0, 0, 0}, 0, starts[section + 1] - starts[section], {0, 0}};
            if (tag.size == 0) continue;
            memcpy(tag.name, tbvhi_section_names[section], sizeof tag.name);
            (void)tbvhi_put(writer, &tag, sizeof tag);
            char *copy = tbvhi_put(writer, (const char *)tree->block.header + starts[section], (size_t)tag.size);
            if (section == 0) tbvhi_save_instances(tree, trees, copy);
        }
    }
    return trees->count;
}

/* Every tree with a section has an index, or else a feature. */
static bool tbvhi_needs_tags(const tbvh_bvh *bvh) {
    bool needs = bvh->block.header->index_offset || bvh->block.header->format > TBVHI_LAYOUT_MASK;
    for (uint32_t i = 0; i < bvh->blases.count && !needs; i++) needs = tbvhi_needs_tags(bvh->blases.trees[i]);
    return needs;
}

static size_t tbvhi_save(const tbvh_bvh *bvh, const tbvhi_map *trees, char *buffer) {
    tbvhi_file_header header = {{0}, trees ? TBVHI_TAGGED_VERSION : TBVHI_PLAIN_VERSION, 0, 0, 0};
    tbvhi_writer writer = {buffer, sizeof header};
    header.blas_count = trees ? tbvhi_save_tagged(bvh, trees, &writer) : tbvhi_save_plain(bvh, &writer);
    if (!buffer) return writer.size;
    header.size = writer.size;
    memcpy(header.magic, tbvhi_magic, sizeof header.magic);
    memcpy(buffer, &header, sizeof header);
    header.checksum = tbvhi_checksum(NULL, buffer, writer.size);
    memcpy(buffer, &header, sizeof header);
    return writer.size;
}

TBVH_API size_t tbvh_save(const tbvh_bvh *bvh, void *buffer, size_t capacity) {
    if (!bvh) return 0;
    tbvhi_map map = {NULL, NULL, 0, 0};
    const tbvhi_map *trees = tbvhi_needs_tags(bvh) ? &map : NULL;
    const size_t size =
        !trees || tbvhi_map_all_trees(&bvh->options.allocator, &bvh->blases, &map) ? tbvhi_save(bvh, trees, NULL) : 0;
    if (buffer && size > 0 && capacity >= size) (void)tbvhi_save(bvh, trees, (char *)buffer);
    tbvhi_release_map(&bvh->options.allocator, &map);
    return size;
}

#endif
