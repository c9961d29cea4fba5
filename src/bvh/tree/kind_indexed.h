/* ---- Segments and moving triangles as kinds of primitive. kinds.h describes these functions. ----
 *
 * A build sees their boxes at the middle time. A fit leaves the slots as they are, and bounds them in one key frame. */
#ifndef TBVHI_TREE_KIND_INDEXED_H
#define TBVHI_TREE_KIND_INDEXED_H

#include "../api.h"
#include "../../format.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/simd4.h"
#include "../base/bounds.h"
#include "../base/time.h"
#include "block.h"
#include "children.h"
#include "indexed_slots.h"
#include "node.h"
#include "source.h"
#include "tree.h"

TBVHI_INLINE tbvhi_bounds tbvhi_bound_moving_triangle(const tbvhi_vertices *vertices, const void *slots, size_t index) {
    const uint32_t *corners = ((const tbvhi_moving_triangle *)slots)[index].vertices;
    if (corners[0] == 0) return tbvhi_bounds_empty();
    const tbvhi_f4 points[3] = {tbvhi_vertex_at(vertices, corners[0]), tbvhi_vertex_at(vertices, corners[1]),
                                tbvhi_vertex_at(vertices, corners[2])};
    return tbvhi_triangle_bounds(points);
}

TBVHI_INLINE tbvhi_bounds tbvhi_bound_sphere(tbvhi_f4 sphere) {
    return tbvhi_bounds_widen(tbvhi_bounds_make(sphere, sphere), tbvhi_f4_splat(tbvhi_f4_lane(sphere, 3)));
}

/* A piece lies within the box of the spheres at its ends. Their rounding grows with the whole segment's coordinates. */
TBVHI_INLINE tbvhi_bounds tbvhi_bound_segment(const tbvhi_vertices *vertices, const void *slots, size_t index) {
    const tbvhi_segment *segment = (const tbvhi_segment *)slots + index;
    if (segment->vertex == 0) return tbvhi_bounds_empty();
    const tbvhi_f4 a = tbvhi_vertex_at(vertices, segment->vertex),
                   b = tbvhi_vertex_at(vertices, tbvhi_last_vertex(segment));
    const float pieces = (float)tbvhi_piece_count(segment), piece = (float)tbvhi_piece(segment);
    const tbvhi_bounds whole = tbvhi_bounds_union(tbvhi_bound_sphere(a), tbvhi_bound_sphere(b));
    const tbvhi_bounds box = tbvhi_bounds_union(tbvhi_bound_sphere(tbvhi_blend(a, b, piece / pieces)),
                                                tbvhi_bound_sphere(tbvhi_blend(a, b, (piece + 1.0f) / pieces)));
    return tbvhi_bounds_widen(box, tbvhi_f4_scale(tbvhi_bounds_reach(whole), TBVHI_BLEND_ERROR));
}

TBVHI_INLINE tbvhi_bounds tbvhi_bound_slot(const tbvhi_header *header, const tbvhi_vertices *vertices,
                                           const void *slots, size_t index) {
    return header->kind == TBVH_KIND_CURVES ? tbvhi_bound_segment(vertices, slots, index)
                                            : tbvhi_bound_moving_triangle(vertices, slots, index);
}

static void tbvhi_bound_indexed(const tbvhi_source *source, uint32_t first, uint32_t count, tbvhi_bounds *bounds) {
    const tbvhi_header *header = &source->header;
    const tbvhi_vertices vertices =
        tbvhi_vertices_at(header, source->data, tbvhi_moment_at(TBVHI_MIDDLE_TIME, header->key_frames));
    for (uint32_t i = 0; i < count; i++) bounds[i] = tbvhi_bound_slot(header, &vertices, source->slots, first + i);
}

static void tbvhi_write_indexed(const tbvhi_block *block, const tbvhi_source *source, tbvhi_children *children,
                                bool fit_boxes) {
    const size_t size = sizeof(tbvhi_segment);
    char *slots = block->slots + tbvhi_first_slot(children) * size;
    if (!fit_boxes) {
        for (uint32_t i = 0; i < children->prim_count; i++)
            memcpy(slots + i * size, (const char *)source->slots + children->prims[i] * size, size);
        return;
    }
    const tbvhi_vertices vertices = tbvhi_vertices_in_frame(block->header, source->data, source->frame);
    for (uint32_t i = 0; i < children->prim_count; i++) {
        tbvhi_bounds box = tbvhi_bound_slot(block->header, &vertices, slots, i);
        if (tbvhi_bounds_is_empty(box)) continue;
        if (block->header->key_frames) box = tbvhi_allow_for_blending(box);
        children->boxes[children->leaf_of[i]] =
            tbvhi_bounds_union(children->boxes[children->leaf_of[i]], tbvhi_bounds_padded(box));
    }
}

static void tbvhi_read_segment_prims(const tbvh_bvh *bvh, uint32_t link, uint32_t *prims) {
    for (uint32_t i = 0; i < tbvhi_leaf_count(link); i++) prims[i] = tbvhi_segments(bvh, link)[i].prim;
}

static void tbvhi_read_moving_prims(const tbvh_bvh *bvh, uint32_t link, uint32_t *prims) {
    for (uint32_t i = 0; i < tbvhi_leaf_count(link); i++) prims[i] = tbvhi_moving_triangles(bvh, link)[i].prim;
}

TBVHI_INLINE uint32_t tbvhi_vertex_count(const tbvhi_header *header) {
    return header->data_count / tbvhi_frame_count(header);
}

/* Counts the primitives that are left out. A segment counts by its first piece. */
static uint32_t tbvhi_count_left_out(const tbvh_bvh *bvh) {
    uint32_t left_out = 0;
    for (uint32_t slot = 1; slot < bvh->block.header->slot_count; slot++) {
        const uint32_t link = tbvhi_leaf_link(slot, 1);
        if (bvh->kind == TBVH_KIND_CURVES)
            left_out += tbvhi_segments(bvh, link)->vertex == 0 && tbvhi_piece(tbvhi_segments(bvh, link)) == 0;
        else
            left_out += tbvhi_moving_triangles(bvh, link)->vertices[0] == 0;
    }
    return tbvhi_minu(left_out, bvh->block.header->prim_count);
}

/* Gives each slot the vertices that its primitive has in the source. A segment keeps its pieces. */
static void tbvhi_renew_slots(const tbvh_bvh *bvh, const tbvhi_source *source) {
    for (uint32_t slot = 1; slot < bvh->block.header->slot_count; slot++) {
        if (bvh->kind == TBVH_KIND_CURVES) {
            tbvhi_segment *segment = (tbvhi_segment *)(void *)bvh->block.slots + slot;
            const uint32_t pieces = segment->flags & TBVHI_PIECE_FLAGS;
            *segment = ((const tbvhi_segment *)source->slots)[segment->prim];
            segment->flags |= pieces;
        } else {
            tbvhi_moving_triangle *triangle = (tbvhi_moving_triangle *)(void *)bvh->block.slots + slot;
            *triangle = ((const tbvhi_moving_triangle *)source->slots)[triangle->prim];
        }
    }
}

static bool tbvhi_segments_are_valid(const tbvh_bvh *bvh, uint32_t link) {
    const tbvhi_segment *segments = tbvhi_segments(bvh, link);
    bool valid = true;
    for (const tbvhi_segment *segment = segments; segment < segments + tbvhi_leaf_count(link); segment++) {
        const uint32_t after = segment->flags & TBVHI_JOINS_NEXT ? 2 : segment->flags & TBVHI_IS_SEGMENT;
        valid &= segment->prim < bvh->block.header->prim_count &&
                 (uint64_t)segment->vertex + after < tbvhi_vertex_count(bvh->block.header) &&
                 (segment->vertex > 0 || !(segment->flags & TBVHI_JOINS_PREVIOUS));
    }
    return valid;
}

static bool tbvhi_moving_triangles_are_valid(const tbvh_bvh *bvh, uint32_t link) {
    const tbvhi_moving_triangle *triangles = tbvhi_moving_triangles(bvh, link);
    bool valid = true;
    for (uint32_t i = 0; i < tbvhi_leaf_count(link); i++) {
        valid &= triangles[i].prim < bvh->block.header->prim_count;
        for (unsigned corner = 0; corner < 3; corner++)
            valid &= triangles[i].vertices[corner] < tbvhi_vertex_count(bvh->block.header);
    }
    return valid;
}

#endif
