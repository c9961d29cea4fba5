/* ---- A leaf's primitives, as a traversal shows them to its visitor ---- */
#ifndef TBVHI_QUERY_ITEMS_H
#define TBVHI_QUERY_ITEMS_H

#include "../api.h"
#include "../api/traversal.h"
#include "../../format.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/simd4.h"
#include "../base/bounds.h"
#include "../base/vector3.h"
#include "../base/transform.h"
#include "../base/time.h"
#include "../tree/node.h"
#include "../tree/tree.h"
#include "../tree/triangle_slots.h"
#include "../tree/indexed_slots.h"
#include "../tree/kind_shapes.h"

/* A box in the world that holds a box under `transform`, which may be NULL. */
TBVHI_NOINLINE tbvh_box tbvhi_box_in_world(tbvh_box box, const float *transform) {
    return transform ? tbvhi_world_box(&box, transform, TBVHI_PAD) : box;
}

/* Sets a box's planes on one axis, so that rounding to floats moves them outward. */
static void tbvhi_round_outward(tbvh_box *box, size_t axis, double lo, double hi) {
    box->lo[axis] = tbvhi_saturate(lo - TBVHI_ROUNDING * fabs(lo));
    box->hi[axis] = tbvhi_saturate(hi + TBVHI_ROUNDING * fabs(hi));
}

/* Each of the next three takes an item that has what all those of its tree share, and is false if nothing may find the
 * primitive. */

static bool tbvhi_triangle_item(tbvhi_triangles leaf, size_t lane, tbvh_item *item) {
    double vertices[3][3];
    if (!tbvhi_world_triangle(leaf, lane, item->transform, vertices)) return false;
    item->prim = tbvhi_triangle_prim(leaf, lane);
    for (unsigned axis = 0; axis < 3; axis++) {
        const double a = vertices[0][axis], b = vertices[1][axis], c = vertices[2][axis];
        for (unsigned corner = 0; corner < 3; corner++)
            item->vertices[corner][axis] = tbvhi_saturate(vertices[corner][axis]);
        tbvhi_round_outward(&item->box, axis, tbvhi_mind(tbvhi_mind(a, b), c), tbvhi_maxd(tbvhi_maxd(a, b), c));
    }
    return true;
}

/* Under a transform, a sphere reaches along each axis by its radius times the length of that row. */
static bool tbvhi_segment_item(const tbvhi_vertices *vertices, const tbvhi_segment *segment, tbvh_item *item) {
    if (segment->vertex == 0) return false;
    const double stretch = tbvhi_most_stretch(item->transform);
    double centers[2][3];
    float ends[2][4];
    item->prim = segment->prim;
    for (unsigned end = 0; end < 2; end++) {
        tbvhi_f4_store(ends[end], tbvhi_vertex_at(vertices, end ? tbvhi_last_vertex(segment) : segment->vertex));
        tbvhi_to_world(item->transform, ends[end], centers[end]);
        item->radii[end] = tbvhi_saturate(ends[end][3] * stretch);
    }
    for (size_t axis = 0; axis < 3; axis++) {
        double row[3] = {1, 0, 0};
        for (size_t i = 0; i < 3 && item->transform; i++) row[i] = item->transform[4 * axis + i];
        const double scale = sqrt(tbvhi_dot(row, row)), a = centers[0][axis], b = centers[1][axis];
        const double lo = tbvhi_mind(a - scale * ends[0][3], b - scale * ends[1][3]);
        const double hi = tbvhi_maxd(a + scale * ends[0][3], b + scale * ends[1][3]);
        item->vertices[0][axis] = tbvhi_saturate(a);
        item->vertices[1][axis] = tbvhi_saturate(b);
        tbvhi_round_outward(&item->box, axis, lo, hi);
    }
    return true;
}

static bool tbvhi_shape_item(const tbvhi_shape_slot *shape, tbvh_item *item) {
    item->prim = shape->prim;
    item->box = tbvhi_box_in_world(shape->box, item->transform);
    return shape->live != 0;
}

/* Makes an item of each primitive in a leaf, starting from `shared`, and returns their number. */
static unsigned tbvhi_read_items(const tbvh_item *shared, uint32_t link, tbvhi_moment moment,
                                 tbvh_item items[TBVHI_MAX_LEAF]) {
    const tbvh_bvh *bvh = shared->bvh;
    unsigned count = 0;
    switch (bvh->kind) {
    case TBVH_KIND_TRIANGLES: {
        tbvhi_triangle_buffer buffer;
        const tbvhi_triangles leaf = tbvhi_read_triangles(bvh, link, moment, &buffer);
        for (size_t lane = 0; lane < leaf.count; lane++) {
            items[count] = *shared;
            count += tbvhi_triangle_item(leaf, lane, &items[count]);
        }
        break;
    }
    case TBVH_KIND_CURVES: {
        const tbvhi_vertices vertices = tbvhi_vertices_of(bvh, moment);
        for (uint32_t i = 0; i < tbvhi_leaf_count(link); i++) {
            items[count] = *shared;
            count += tbvhi_segment_item(&vertices, tbvhi_segments(bvh, link) + i, &items[count]);
        }
        break;
    }
    case TBVH_KIND_SHAPES:
        items[0] = *shared;
        count = tbvhi_shape_item(tbvhi_shape_at(bvh, tbvhi_leaf_first(link)), items);
        break;
    case TBVH_KIND_INSTANCES: break; /* traverse.h makes these, as it goes on into them */
    }
    return count;
}

#endif
