/* ---- The primitives that a build or a refit is given, whatever their kind ---- */
#ifndef TBVHI_TREE_SOURCE_H
#define TBVHI_TREE_SOURCE_H

#include "../api.h"
#include "block.h"
#include "fragments.h"

typedef struct tbvhi_source {
    /* What the tree's header takes from its contents: the kind, the tag, the features, the numbers of primitives and
     * key frames, and what the sections hold. It gets an index if `index_offset` is not 0. */
    tbvhi_header header;
    uint32_t count;            /* a long segment counts once for each of its pieces */
    tbvh_mesh mesh;            /* of static triangles; the stride and the index size are never 0 */
    const uint32_t *numbers;   /* of those triangles in hits; NULL = 0, 1, 2 and so on */
    const tbvh_box *boxes;     /* of shapes and instances */
    const void *slots;         /* of instances, segments and moving triangles, ready to be copied into the block */
    const void *data, *meshes; /* the contents of those sections */
    uint32_t frame;            /* the key frame whose boxes are being fitted */
    tbvhi_fragments fragments; /* those of a tree that is being refitted or converted */
    uint32_t *moved_fragments; /* in a conversion, this receives their `of_slot` for the new tree */
    bool keeps_whole;          /* whether each triangle must get just one slot */
} tbvhi_source;

static void tbvhi_start_source(tbvhi_source *source, tbvh_kind kind, uint32_t count) {
    memset(source, 0, sizeof *source);
    source->header.kind = (uint32_t)kind;
    source->header.prim_count = source->count = count;
}

#endif
