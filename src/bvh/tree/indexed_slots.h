/* ---- How segments and moving triangles are stored ----
 *
 * Their slots name vertices in the block's data, where each vertex has its key frames side by side. So key frames and
 * pieces share what they can, and a segment finds its neighbours. Vertex 0 is all zeros, and serves what is left out.
 */
#ifndef TBVHI_TREE_INDEXED_SLOTS_H
#define TBVHI_TREE_INDEXED_SLOTS_H

#include "../api.h"
#include "../../format.h"
#include "../base/platform.h"
#include "../base/assertions.h"
#include "../base/simd4.h"
#include "../base/cone.h"
#include "../base/time.h"
#include "block.h"
#include "node.h"
#include "tree.h"

typedef struct tbvhi_vertex {
    float xyz[3], radius;
} tbvhi_vertex;

typedef struct tbvhi_moving_triangle {
    uint32_t vertices[3], prim;
} tbvhi_moving_triangle;

typedef struct tbvhi_segment {
    uint32_t vertex, prim;
    uint32_t flags; /* src/format.h lists them */
    uint32_t zero;
} tbvhi_segment;

TBVHI_STATIC_ASSERT(indexed_sizes,
                    sizeof(tbvhi_vertex) == TBVHI_QUAD_BYTES &&
                        sizeof(tbvhi_moving_triangle) == (size_t)TBVHI_INDEXED_QUADS * TBVHI_QUAD_BYTES &&
                        sizeof(tbvhi_segment) == sizeof(tbvhi_moving_triangle));

/* The vertices of a tree at one moment. */
typedef struct tbvhi_vertices {
    const tbvhi_vertex *first; /* vertex 0 in the moment's key frame */
    size_t frames;
    float share;
    bool blends; /* whether the next key frame counts too */
} tbvhi_vertices;

TBVHI_INLINE tbvhi_vertices tbvhi_vertices_in_frame(const tbvhi_header *header, const void *data, uint32_t frame) {
    const tbvhi_vertices vertices = {(const tbvhi_vertex *)data + frame, tbvhi_frame_count(header), 0.0f, false};
    return vertices;
}

TBVHI_INLINE tbvhi_vertices tbvhi_vertices_at(const tbvhi_header *header, const void *data, tbvhi_moment moment) {
    tbvhi_vertices vertices = tbvhi_vertices_in_frame(header, data, moment.frame);
    vertices.share = moment.share;
    vertices.blends = header->key_frames != 0;
    return vertices;
}

TBVHI_INLINE tbvhi_vertices tbvhi_vertices_of(const tbvh_bvh *bvh, tbvhi_moment moment) {
    const tbvhi_header *header = bvh->block.header;
    return tbvhi_vertices_at(header, tbvhi_section_at(header, header->data_offset), moment);
}

TBVHI_INLINE tbvhi_f4 tbvhi_vertex_at(const tbvhi_vertices *vertices, uint32_t index) {
    const tbvhi_vertex *vertex = vertices->first + index * vertices->frames;
    return vertices->blends ? tbvhi_blend(tbvhi_f4_load(vertex), tbvhi_f4_load(vertex + 1), vertices->share)
                            : tbvhi_f4_load(vertex);
}

TBVHI_INLINE const tbvhi_moving_triangle *tbvhi_moving_triangles(const tbvh_bvh *bvh, uint32_t link) {
    return (const tbvhi_moving_triangle *)(const void *)bvh->block.slots + tbvhi_leaf_first(link);
}

TBVHI_INLINE const tbvhi_segment *tbvhi_segments(const tbvh_bvh *bvh, uint32_t link) {
    return (const tbvhi_segment *)(const void *)bvh->block.slots + tbvhi_leaf_first(link);
}

TBVHI_INLINE uint32_t tbvhi_last_vertex(const tbvhi_segment *segment) {
    return segment->vertex + (segment->flags & TBVHI_IS_SEGMENT);
}

TBVHI_INLINE tbvhi_cone tbvhi_cone_of(const tbvhi_vertices *vertices, const tbvhi_segment *segment) {
    return tbvhi_cone_between(tbvhi_vertex_at(vertices, segment->vertex),
                              tbvhi_vertex_at(vertices, tbvhi_last_vertex(segment)));
}

#define TBVHI_MAX_PIECES (1u << TBVHI_PIECE_BITS)
#define TBVHI_PIECE_FLAGS (~0u << TBVHI_PIECE_SHIFT)
TBVHI_INLINE uint32_t tbvhi_piece(const tbvhi_segment *segment) {
    return segment->flags >> TBVHI_PIECE_SHIFT & (TBVHI_MAX_PIECES - 1);
}
TBVHI_INLINE uint32_t tbvhi_piece_count(const tbvhi_segment *segment) {
    return (segment->flags >> TBVHI_LAST_PIECE_SHIFT) + 1;
}

#endif
