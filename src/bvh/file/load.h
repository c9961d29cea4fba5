/* ---- Loading a saved file ---- */
#ifndef TBVHI_FILE_LOAD_H
#define TBVHI_FILE_LOAD_H

#include "../api.h"
#include "../base/pool.h"
#include "../tree/block.h"
#include "../scene/handle.h"
#include "header.h"
#include "checksum.h"
#include "reader.h"
#include "load_plain.h"
#include "load_tagged.h"

static tbvh_status tbvhi_read_file_header(const void *data, size_t size, tbvhi_file_header *header) {
    if (size > 0 && memcmp(data, tbvhi_magic, size < sizeof tbvhi_magic ? size : sizeof tbvhi_magic) != 0)
        return TBVH_ERROR_NOT_A_TREE;
    if (size < sizeof *header) return TBVH_ERROR_TRUNCATED;
    memcpy(header, data, sizeof *header);
    if (header->version > TBVHI_TAGGED_VERSION) return TBVH_ERROR_NEWER;
    if (header->size > size) return TBVH_ERROR_TRUNCATED;
    const bool valid = header->version > 0 && header->size >= sizeof *header &&
                       header->blas_count <= header->size / sizeof(tbvhi_header);
    return valid ? TBVH_OK : TBVH_ERROR_DAMAGED;
}

TBVH_API tbvh_status tbvh_load(const void *data, size_t size, const tbvh_options *options, tbvh_bvh **out) {
    if (!out) return TBVH_ERROR_ARGUMENT;
    *out = NULL;
    tbvhi_reader reader;
    tbvhi_file_header header;
    tbvh_status status = size > 0 && !data ? TBVH_ERROR_ARGUMENT : tbvhi_resolve_options(options, &reader.options);
    if (status == TBVH_OK) status = tbvhi_read_file_header(data, size, &header);
    if (status != TBVH_OK) return status;
    size = (size_t)header.size;
    reader.at = (const char *)data + sizeof header;
    reader.end = (const char *)data + size;
    reader.if_short = TBVH_ERROR_DAMAGED; /* the file is as long as it says */
    tbvhi_open_reader_pool(&reader, size);
    if (header.checksum != tbvhi_checksum(&reader.pool, data, size))
        status = TBVH_ERROR_DAMAGED;
    else
        status = (header.version == TBVHI_PLAIN_VERSION ? tbvhi_read_plain : tbvhi_read_tagged)(&reader,
                                                                                                header.blas_count, out);
    tbvhi_pool_close(&reader.pool);
    return status;
}

TBVH_API bool tbvh_unknown_section(const void *data, size_t size, char name[5]) {
    tbvhi_file_header header;
    tbvhi_tag tag;
    if (!data || !name || tbvhi_read_file_header(data, size, &header) != TBVH_OK ||
        header.version != TBVHI_TAGGED_VERSION ||
        !tbvhi_find_unknown_tag((const char *)data + sizeof header, (const char *)data + header.size, &tag))
        return false;
    for (size_t i = 0; i < sizeof tag.name; i++)
        name[i] = (char)(tag.name[i] >= ' ' && tag.name[i] <= '~' ? tag.name[i] : '?');
    name[sizeof tag.name] = 0;
    return true;
}

#endif
