/* ---- Loading a file of version 2, whose trees are tagged sections ---- */
#ifndef TBVHI_FILE_LOAD_TAGGED_H
#define TBVHI_FILE_LOAD_TAGGED_H

#include "../api.h"
#include "../base/copy.h"
#include "../base/map.h"
#include "../tree/block.h"
#include "../tree/tree.h"
#include "../scene/link.h"
#include "header.h"
#include "reader.h"

/* Gives the first tag whose name this version does not know. False if there is none before the tags stop making sense.
 */
static bool tbvhi_find_unknown_tag(const char *at, const char *end, tbvhi_tag *tag) {
    for (; (size_t)(end - at) >= sizeof *tag; at += sizeof *tag + tag->size) {
        memcpy(tag, at, sizeof *tag);
        bool known = false;
        for (unsigned i = 0; i < TBVHI_SECTION_COUNT; i++)
            known |= memcmp(tag->name, tbvhi_section_names[i], sizeof tag->name) == 0;
        if (!known) return true;
        if (tag->size > (size_t)(end - at) - sizeof *tag) break;
    }
    return false;
}

/* Whether a whole section of that kind and size starts at `at`. */
static bool tbvhi_has_section(const char *at, const char *end, unsigned section, uint64_t size) {
    tbvhi_tag tag;
    if ((size_t)(end - at) < sizeof tag) return false;
    memcpy(&tag, at, sizeof tag);
    return memcmp(tag.name, tbvhi_section_names[section], sizeof tag.name) == 0 && tag.size == size &&
           size <= (size_t)(end - at) - sizeof tag;
}

/* As tbvhi_read_block, from the sections of one tree. */
static tbvh_status tbvhi_read_sections(tbvhi_reader *reader, tbvh_bvh **out) {
    tbvhi_header header;
    uint64_t starts[TBVHI_SECTION_COUNT + 1];
    const char *at = reader->at;
    *out = NULL;
    if (tbvhi_bytes_left(reader) < sizeof(tbvhi_tag)) return TBVH_ERROR_DAMAGED;
    reader->at += sizeof(tbvhi_tag);
    tbvh_status status = tbvhi_peek_header(reader, false, &header);
    if (status != TBVH_OK) return status;
    tbvhi_find_sections(&header, starts);
    status = starts[TBVHI_SECTION_COUNT] > tbvhi_bytes_left(reader) ? TBVH_ERROR_DAMAGED
                                                                    : tbvhi_create_for(reader, &header, out);
    for (unsigned i = 0; i < TBVHI_SECTION_COUNT && status == TBVH_OK; i++) {
        const size_t size = (size_t)(starts[i + 1] - starts[i]), checked = i == 0 ? sizeof header : 0;
        if (size == 0) continue;
        if (!tbvhi_has_section(at, reader->end, i, size)) return TBVH_ERROR_DAMAGED;
        at += sizeof(tbvhi_tag);
        tbvhi_copy_bytes(&reader->pool, (char *)(*out)->block.header + starts[i] + checked, at + checked,
                         size - checked);
        at += size;
    }
    reader->at = at;
    return status;
}

static tbvh_status tbvhi_read_tagged(tbvhi_reader *reader, uint32_t inner_count, tbvh_bvh **out) {
    tbvhi_tag unknown;
    if (tbvhi_find_unknown_tag(reader->at, reader->end, &unknown)) return TBVH_ERROR_NEWER;
    const tbvh_allocator *allocator = &reader->options.allocator;
    tbvhi_map trees = {NULL, NULL, 0, 0};
    tbvh_status status = TBVH_OK;
    while (status == TBVH_OK && trees.count <= inner_count) {
        tbvh_bvh *bvh;
        status = tbvhi_read_sections(reader, &bvh);
        if (status == TBVH_OK && bvh->kind == TBVH_KIND_INSTANCES) status = tbvhi_index_instances(bvh);
        if (status == TBVH_OK) status = tbvhi_admit_tree(&reader->pool, bvh, &trees);
        status = tbvhi_keep_tree(allocator, &trees, bvh, bvh, status);
    }
    return tbvhi_return_last(allocator, &trees,
                             status == TBVH_OK && reader->at != reader->end ? TBVH_ERROR_DAMAGED : status, out);
}

#endif
