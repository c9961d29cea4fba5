/* ---- A large memcpy, shared among a pool's threads ---- */
#ifndef TBVHI_BASE_COPY_H
#define TBVHI_BASE_COPY_H

#include "platform.h"
#include "pool.h"

#define TBVHI_COPY_PIECE ((size_t)1 << 18)

typedef struct tbvhi_copying {
    char *to;
    const char *from;
    size_t size;
} tbvhi_copying;

static void tbvhi_copy_pieces(void *context, uint32_t begin, uint32_t end) {
    const tbvhi_copying *copying = (const tbvhi_copying *)context;
    const size_t start = begin * TBVHI_COPY_PIECE, stop = end * TBVHI_COPY_PIECE;
    memcpy(copying->to + start, copying->from + start, (stop < copying->size ? stop : copying->size) - start);
}

static void tbvhi_copy_bytes(tbvhi_pool *pool, char *to, const char *from, size_t size) {
    tbvhi_copying copying = {to, from, size};
    const uint32_t pieces = (uint32_t)((size + TBVHI_COPY_PIECE - 1) / TBVHI_COPY_PIECE);
    tbvhi_parallel_for(pool, pieces, 1, tbvhi_copy_pieces, &copying);
}

#endif
