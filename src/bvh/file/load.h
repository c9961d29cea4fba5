/* ---- Saving and loading: a file header, the blocks of a scene's BLASes, and then the tree's own block ---- */

#define TBVHI_FILE_VERSION 1u

typedef struct tbvhi_file_header {
    char magic[8];
    uint32_t version, blas_count;
    uint64_t size;
    uint64_t checksum; /* see tbvhi_checksum */
} tbvhi_file_header;

/* As in PNG, the bytes at both ends show up a transfer in text mode. */
static const char tbvhi_magic[8] = {'\x89', 'B', 'V', 'H', '\r', '\n', '\x1a', '\n'};

TBVHI_INLINE uint64_t tbvhi_stir(uint64_t state, uint64_t word) {
    state = (state ^ word) * 0x9e3779b97f4a7c15u;
    return state << 31 | state >> 33;
}

/* Threads sum and copy a file in chunks of this size, which is BLAS of the format. */
#define TBVHI_FILE_CHUNK ((size_t)1 << 18)

TBVHI_INLINE uint32_t tbvhi_file_chunks(size_t size) {
    return (uint32_t)(size / TBVHI_FILE_CHUNK + (size % TBVHI_FILE_CHUNK != 0));
}

/* Four lanes keep up with memory, and as each step can be undone, no change to one word goes unseen. The file's
 * checksum field counts as 0. */
static uint64_t tbvhi_hash_chunk(const char *file, size_t size, size_t start) {
    const size_t end = size - start < TBVHI_FILE_CHUNK ? size : start + TBVHI_FILE_CHUNK;
    uint64_t lanes[4] = {1, 2, 3, 4}, words[4];
    for (size_t at = start; at + sizeof words <= end; at += sizeof words) {
        memcpy(words, file + at, sizeof words);
        lanes[0] = tbvhi_stir(lanes[0], words[0]);
        lanes[1] = tbvhi_stir(lanes[1], words[1]);
        lanes[2] = tbvhi_stir(lanes[2], words[2]);
        lanes[3] = tbvhi_stir(lanes[3], at ? words[3] : 0);
    }
    return tbvhi_stir(tbvhi_stir(tbvhi_stir(lanes[0], lanes[1]), lanes[2]), lanes[3]);
}

typedef struct tbvhi_summing {
    const char *file;
    size_t size;
    uint32_t chunk_length;
    uint64_t sums[TBVHI_MAX_CHUNKS];
} tbvhi_summing;

static void tbvhi_sum_chunks(void *context, uint32_t begin, uint32_t end) {
    tbvhi_summing *summing = (tbvhi_summing *)context;
    uint64_t sum = 0;
    for (uint32_t chunk = begin; chunk < end; chunk++)
        sum += (2 * (uint64_t)chunk + 1) * tbvhi_hash_chunk(summing->file, summing->size, chunk * TBVHI_FILE_CHUNK);
    summing->sums[begin / summing->chunk_length] = sum;
}

/* Of a whole file whose size is a multiple of 32. */
static uint64_t tbvhi_checksum(tbvhi_pool *pool, const void *file, size_t size) {
    const uint32_t chunks = tbvhi_file_chunks(size);
    tbvhi_summing summing = {(const char *)file, size, chunks / TBVHI_MAX_CHUNKS + 1, {0}};
    tbvhi_parallel_for(pool, chunks, summing.chunk_length, tbvhi_sum_chunks, &summing);
    uint64_t sum = 0;
    for (unsigned i = 0; i < TBVHI_MAX_CHUNKS; i++) sum += summing.sums[i];
    return sum;
}

TBVH_API size_t tbvh_save(const tbvh_bvh *bvh, void *buffer, size_t capacity) {
    if (!bvh) return 0;
    size_t size = sizeof(tbvhi_file_header) + bvh->block.size;
    for (uint32_t i = 0; i < bvh->blases.count; i++) size += bvh->blases.trees[i]->block.size;
    if (!buffer || capacity < size) return size;

    tbvhi_file_header header = {{0}, TBVHI_FILE_VERSION, bvh->blases.count, size, 0};
    memcpy(header.magic, tbvhi_magic, sizeof header.magic);
    memcpy(buffer, &header, sizeof header);
    char *at = (char *)buffer + sizeof header;
    for (uint32_t i = 0; i <= bvh->blases.count; i++) {
        const tbvhi_block *block = i < bvh->blases.count ? &bvh->blases.trees[i]->block : &bvh->block;
        memcpy(at, block->header, block->size);
        at += block->size;
    }
    header.checksum = tbvhi_checksum(NULL, buffer, size);
    memcpy(buffer, &header, sizeof header);
    return size;
}

static tbvh_status tbvhi_read_file_header(const void *data, size_t size, tbvhi_file_header *header) {
    if (size > 0 && memcmp(data, tbvhi_magic, size < sizeof tbvhi_magic ? size : sizeof tbvhi_magic) != 0)
        return TBVH_ERROR_NOT_A_TREE;
    if (size < sizeof *header) return TBVH_ERROR_TRUNCATED;
    memcpy(header, data, sizeof *header);
    if (header->version > TBVHI_FILE_VERSION) return TBVH_ERROR_NEWER;
    if (header->size > size) return TBVH_ERROR_TRUNCATED;
    const bool valid = header->version > 0 && header->size >= sizeof *header &&
                       header->blas_count <= header->size / sizeof(tbvhi_header);
    return valid ? TBVH_OK : TBVH_ERROR_DAMAGED;
}

typedef struct tbvhi_reader {
    const char *at, *end;
    tbvh_options options;
    tbvhi_pool pool;
} tbvhi_reader;

typedef struct tbvhi_copying {
    char *to;
    const char *from;
    size_t size;
} tbvhi_copying;

static void tbvhi_copy_chunks(void *context, uint32_t begin, uint32_t end) {
    const tbvhi_copying *copying = (const tbvhi_copying *)context;
    const size_t start = begin * TBVHI_FILE_CHUNK, stop = end * TBVHI_FILE_CHUNK;
    memcpy(copying->to + start, copying->from + start, (stop < copying->size ? stop : copying->size) - start);
}

/* Copies the next block into a new tree, unchecked below its header. The caller frees *out, whatever the status. */
static tbvh_status tbvhi_read_block(tbvhi_reader *reader, tbvh_bvh **out) {
    tbvhi_header header;
    *out = NULL;
    if ((size_t)(reader->end - reader->at) < sizeof header) return TBVH_ERROR_DAMAGED;
    memcpy(&header, reader->at, sizeof header);
    if (!tbvhi_header_is_valid(&header)) return TBVH_ERROR_DAMAGED;
    const tbvh_kind kind = (tbvh_kind)header.kind;
    reader->options.layout = (tbvh_layout)header.layout;
    reader->options.quality = (tbvh_quality)header.quality;
    if (tbvhi_block_size(reader->options.layout, kind, header.node_count, header.slot_count) >
        (size_t)(reader->end - reader->at))
        return TBVH_ERROR_DAMAGED;
    if (kind == TBVH_KIND_SHAPES && !reader->options.shapes.intersect) return TBVH_ERROR_CALLBACK;

    tbvh_bvh *bvh = *out = tbvhi_create(&reader->options, kind);
    const tbvh_status status =
        bvh ? tbvhi_block_create(&reader->options.allocator, &reader->pool, &header, &bvh->block) : TBVH_ERROR_MEMORY;
    if (status != TBVH_OK) return status;
    tbvhi_copying copying = {bvh->block.nodes, reader->at + sizeof header, bvh->block.size - sizeof header};
    tbvhi_parallel_for(&reader->pool, tbvhi_file_chunks(copying.size), 1, tbvhi_copy_chunks, &copying);
    reader->at += bvh->block.size;
    return TBVH_OK;
}

static tbvh_status tbvhi_read_blases(tbvhi_reader *reader, uint32_t count, tbvhi_blas_list *blases) {
    tbvh_status status =
        tbvhi_create_blas_list(&reader->options.allocator, count, blases) ? TBVH_OK : TBVH_ERROR_MEMORY;
    while (status == TBVH_OK && blases->count < count) {
        tbvh_bvh **blas = &blases->trees[blases->count++];
        status = tbvhi_read_block(reader, blas);
        if (status == TBVH_OK)
            status =
                (*blas)->kind == TBVH_KIND_INSTANCES ? TBVH_ERROR_DAMAGED : tbvhi_check_block(&reader->pool, *blas);
    }
    return status;
}

/* Checks a tree whose BLASes are in place. */
static tbvh_status tbvhi_check_loaded(tbvhi_pool *pool, tbvh_bvh *bvh) {
    if (bvh->kind != TBVH_KIND_INSTANCES)
        return bvh->blases.count == 0 ? tbvhi_check_block(pool, bvh) : TBVH_ERROR_DAMAGED;
    const uint32_t count = bvh->block.header->prim_count;
    for (uint32_t i = 0; i < bvh->blases.count; i++)
        if (!tbvhi_can_be_instanced(bvh->blases.trees[i], bvh->options.layout)) return TBVH_ERROR_DAMAGED;
    tbvh_status status = tbvhi_set_blas_offsets(&bvh->blases, bvh->options.layout, count);
    if (status == TBVH_OK) status = tbvhi_check_block(pool, bvh);
    if (status != TBVH_OK) return status;
    bvh->slot_of_instance = TBVHI_NEW(&bvh->options.allocator, uint32_t, count);
    if (!bvh->slot_of_instance) return TBVH_ERROR_MEMORY;
    memset(bvh->slot_of_instance, 0, count * sizeof(uint32_t));
    tbvhi_index_instances(bvh);
    for (uint32_t i = 0; i < count; i++)
        if (bvh->slot_of_instance[i] == 0) return TBVH_ERROR_DAMAGED;
    return TBVH_OK;
}

static tbvh_status tbvhi_read_trees(tbvhi_reader *reader, uint32_t blas_count, tbvh_bvh **out) {
    tbvhi_blas_list blases;
    tbvh_bvh *bvh = NULL;
    tbvh_status status = tbvhi_read_blases(reader, blas_count, &blases);
    if (status == TBVH_OK) status = tbvhi_read_block(reader, &bvh);
    if (bvh)
        bvh->blases = blases;
    else
        tbvhi_release_blases(&reader->options.allocator, &blases);
    if (status == TBVH_OK)
        status = reader->at == reader->end ? tbvhi_check_loaded(&reader->pool, bvh) : TBVH_ERROR_DAMAGED;
    return tbvhi_return_or_free(bvh, status, out);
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
    tbvhi_pool_open(&reader.pool, &reader.options.tasks, reader.options.threads, size / (2 * TBVHI_FILE_CHUNK));
    status = header.checksum == tbvhi_checksum(&reader.pool, data, size)
                 ? tbvhi_read_trees(&reader, header.blas_count, out)
                 : TBVH_ERROR_DAMAGED;
    tbvhi_pool_close(&reader.pool);
    return status;
}
