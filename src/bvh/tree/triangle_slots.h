/* ---- How triangles are stored ----
 *
 * Both forms keep the coordinates by axis, so that a ray can pick the axes in its own order. A device's triangle stands
 * alone, as three quads. The CPU's leaf is ten rows with a word for each of its triangles, here a and b:
 *
 *     device   [ x0 x1 x2 id ][ y0 y1 y2 id ][ z0 z1 z2 id ]
 *     CPU      [ ax0 bx0 ][ ax1 bx1 ][ ax2 bx2 ][ ay0 by0 ] ... [ az2 bz2 ][ a's id, b's id ]
 *
 * A triangle that nothing may find has all its coordinates 0. */
#ifndef TBVHI_TREE_TRIANGLE_SLOTS_H
#define TBVHI_TREE_TRIANGLE_SLOTS_H

#include "../api.h"
#include "../../format.h"
#include "../base/platform.h"
#include "../base/assertions.h"
#include "../base/scalar.h"
#include "../base/simd4.h"
#include "../base/bounds.h"
#include "../base/transform.h"
#include "../base/time.h"
#include "node.h"
#include "indexed_slots.h"
#include "tree.h"

#define TBVHI_COORDINATE_ROWS 9u
#define TBVHI_CPU_TRIANGLE_WORDS (TBVHI_COORDINATE_ROWS + 1)

typedef struct tbvhi_device_triangle {
    struct {
        float vertex[3];
        uint32_t prim;
    } axis[3];
} tbvhi_device_triangle;

TBVHI_STATIC_ASSERT(triangle_size, sizeof(tbvhi_device_triangle) == (size_t)TBVHI_TRIANGLE_QUADS * TBVHI_QUAD_BYTES);

TBVHI_INLINE const tbvhi_device_triangle *tbvhi_device_triangles(const tbvh_bvh *bvh, uint32_t link) {
    return (const tbvhi_device_triangle *)(const void *)bvh->block.slots + tbvhi_leaf_first(link);
}

/* A leaf's triangles in the form of TBVH_LAYOUT_CPU. Eight words can be read from the start of any row. */
typedef struct tbvhi_triangles {
    const float *rows;
    size_t count;
} tbvhi_triangles;

typedef struct tbvhi_triangle_buffer {
    float rows[(TBVHI_CPU_TRIANGLE_WORDS + 1) * TBVHI_MAX_LEAF];
} tbvhi_triangle_buffer;

/* This bit is set in an id that lies among floats. Vector loads take the id in with them, and as a float a small
 * integer would be a denormal, which slows arithmetic down. */
#define TBVHI_ID_TAG 0x40000000u

TBVHI_INLINE const float *tbvhi_triangle_row(tbvhi_triangles leaf, size_t axis, size_t vertex) {
    return leaf.rows + (3 * axis + vertex) * leaf.count;
}

/* The spans on each axis of four triangles, from `first` on. */
TBVHI_INLINE void tbvhi_triangle_spans(tbvhi_triangles leaf, unsigned first, tbvhi_bounds spans[3]) {
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        const tbvhi_f4 corners[3] = {tbvhi_f4_load(tbvhi_triangle_row(leaf, axis, 0) + first),
                                     tbvhi_f4_load(tbvhi_triangle_row(leaf, axis, 1) + first),
                                     tbvhi_f4_load(tbvhi_triangle_row(leaf, axis, 2) + first)};
        spans[axis] = tbvhi_triangle_bounds(corners);
    }
}

TBVHI_INLINE uint32_t tbvhi_triangle_prim(tbvhi_triangles leaf, size_t lane) {
    return tbvhi_bits(leaf.rows[TBVHI_COORDINATE_ROWS * leaf.count + lane]) & ~TBVHI_ID_TAG;
}

TBVHI_INLINE tbvhi_triangles tbvhi_cpu_triangles(const char *slots, uint32_t link) {
    const tbvhi_triangles leaf = {(const float *)(const void *)slots +
                                      (size_t)tbvhi_leaf_first(link) * TBVHI_CPU_TRIANGLE_WORDS,
                                  tbvhi_leaf_count(link)};
    return leaf;
}

/* Places a leaf's moving triangles, four at a time. Their rows are written in order, so that each overwrites what the
 * last spilled. */
TBVHI_INLINE tbvhi_triangles tbvhi_blend_triangles(const tbvh_bvh *bvh, uint32_t link, tbvhi_moment moment,
                                                   tbvhi_triangle_buffer *buffer) {
    const tbvhi_moving_triangle *from = tbvhi_moving_triangles(bvh, link);
    const tbvhi_vertices vertices = tbvhi_vertices_of(bvh, moment);
    const uint32_t count = tbvhi_leaf_count(link);
    tbvhi_f4 points[2][3][4];
    for (uint32_t first = 0; first < count; first += 4) {
        for (unsigned corner = 0; corner < 3; corner++) {
            tbvhi_f4 *four = points[first / 4][corner];
            for (uint32_t i = 0; i < 4; i++)
                four[i] = tbvhi_vertex_at(&vertices, from[tbvhi_minu(first + i, count - 1)].vertices[corner]);
            tbvhi_f4_transpose(four);
        }
    }
    for (size_t row = 0; row < TBVHI_COORDINATE_ROWS; row++)
        for (uint32_t first = 0; first < count; first += 4)
            tbvhi_f4_store(buffer->rows + row * count + first, points[first / 4][row % 3][row / 3]);
    float *ids = buffer->rows + (size_t)TBVHI_COORDINATE_ROWS * count;
    for (uint32_t i = 0; i < TBVHI_MAX_LEAF; i++)
        ids[i] = tbvhi_float(from[tbvhi_minu(i, count - 1)].prim | TBVHI_ID_TAG);
    const tbvhi_triangles leaf = {buffer->rows, count};
    return leaf;
}

/* Gives a leaf of any layout, at a moment of the tree's own. One that must be converted is put in `buffer`. */
TBVHI_NOINLINE tbvhi_triangles tbvhi_read_triangles(const tbvh_bvh *bvh, uint32_t link, tbvhi_moment moment,
                                                    tbvhi_triangle_buffer *buffer) {
    if (bvh->block.header->key_frames) return tbvhi_blend_triangles(bvh, link, moment, buffer);
    if (bvh->options.layout == TBVH_LAYOUT_CPU) return tbvhi_cpu_triangles(bvh->block.slots, link);
    const tbvhi_device_triangle *from = tbvhi_device_triangles(bvh, link);
    const size_t count = tbvhi_leaf_count(link);
    memset(buffer->rows + TBVHI_COORDINATE_ROWS * count, 0, TBVHI_MAX_LEAF * sizeof(float));
    for (size_t lane = 0; lane < count; lane++) {
        for (size_t axis = 0; axis < 3; axis++)
            for (size_t vertex = 0; vertex < 3; vertex++)
                buffer->rows[(3 * axis + vertex) * count + lane] = from[lane].axis[axis].vertex[vertex];
        buffer->rows[TBVHI_COORDINATE_ROWS * count + lane] = tbvhi_float(from[lane].axis[0].prim | TBVHI_ID_TAG);
    }
    const tbvhi_triangles leaf = {buffer->rows, count};
    return leaf;
}

/* The vertices of one triangle under `transform`, which may be NULL. False if nothing may find it. */
static bool tbvhi_world_triangle(tbvhi_triangles leaf, size_t lane, const float *transform, double vertices[3][3]) {
    uint32_t any_bits = 0;
    TBVHI_UNROLL
    for (size_t vertex = 0; vertex < 3; vertex++) {
        float point[3];
        TBVHI_UNROLL
        for (size_t axis = 0; axis < 3; axis++) {
            point[axis] = tbvhi_triangle_row(leaf, axis, vertex)[lane];
            any_bits |= tbvhi_bits(point[axis]);
        }
        tbvhi_to_world(transform, point, vertices[vertex]);
    }
    return any_bits != 0;
}

/* `to` is the triangle's word in the first row, and `stride` the number of triangles in its leaf. */
TBVHI_INLINE void tbvhi_store_cpu_triangle(float *to, size_t stride, const tbvhi_f4 vertices[3], uint32_t prim) {
    TBVHI_UNROLL
    for (unsigned row = 0; row < TBVHI_COORDINATE_ROWS; row++) {
        *to = tbvhi_f4_lane(vertices[row % 3], row / 3);
        to += stride;
        TBVHI_FORGET(to);
    }
    *to = tbvhi_float(prim | TBVHI_ID_TAG);
}

TBVHI_INLINE void tbvhi_store_device_triangle(tbvhi_device_triangle *to, const tbvhi_f4 vertices[3], uint32_t prim) {
    tbvhi_f4 rows[4] = {vertices[0], vertices[1], vertices[2], tbvhi_f4_splat(0.0f)};
    tbvhi_f4_transpose(rows);
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        tbvhi_f4_store(&to->axis[axis], rows[axis]);
        to->axis[axis].prim = prim;
    }
}

#endif
