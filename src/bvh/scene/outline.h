/* ---- The box of a tree under a transform ----
 *
 * The box around a rotated box is mostly empty. The box around the tree's largest nodes, each rotated, is much tighter,
 * so fewer rays enter it for nothing. Those nodes' boxes are the tree's outline. */
#ifndef TBVHI_SCENE_OUTLINE_H
#define TBVHI_SCENE_OUTLINE_H

#include "../api.h"
#include "../../format.h"
#include "../../building.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/simd4.h"
#include "../base/bounds.h"
#include "../base/transform.h"
#include "../tree/node.h"
#include "../tree/block.h"
#include "../tree/tree.h"

#define TBVHI_OUTLINE_BOXES 32u

/* Boxes that between them hold all of a tree, in rows as in a tbvhi_node. They are read four at a time, so copies of
 * the first box round `count` up to a multiple of four. */
typedef struct tbvhi_outline {
    float planes[6][TBVHI_OUTLINE_BOXES];
    unsigned count;
} tbvhi_outline;

/* Starts with the root's box, and replaces the largest by those of its children for as long as there is room. Returns
 * the number of boxes. */
static unsigned tbvhi_cut_tree(const tbvh_bvh *tree, tbvhi_bounds boxes[TBVHI_OUTLINE_BOXES]) {
    uint32_t links[TBVHI_OUTLINE_BOXES] = {0};
    float areas[TBVHI_OUTLINE_BOXES] = {0.0f}; /* below 0 for leaves */
    unsigned count = 1;
    boxes[0] = tbvhi_bounds_from_box(&tree->block.header->bounds);
    while (count > 0 && count - 1 + tree->layout->width <= TBVHI_OUTLINE_BOXES) {
        unsigned largest = 0;
        for (unsigned i = 1; i < count; i++) largest = areas[i] > areas[largest] ? i : largest;
        if (tbvhi_is_leaf(links[largest])) break;
        tbvhi_node buffer;
        const tbvhi_node *node = tbvhi_read_node(tree, links[largest], &buffer);
        const tbvhi_bounds parent = boxes[largest];
        count--;
        boxes[largest] = boxes[count];
        links[largest] = links[count];
        areas[largest] = areas[count];
        for (unsigned child = 0; child < tree->layout->width; child++) {
            boxes[count] = tbvhi_bounds_intersection(tbvhi_child_bounds(node, child), parent);
            links[count] = node->links[child];
            areas[count] = tbvhi_is_leaf(links[count]) ? -1.0f : tbvhi_bounds_area(boxes[count]);
            count += links[count] != TBVHI_NO_CHILD && !tbvhi_bounds_is_empty(boxes[count]);
        }
    }
    return count;
}

/* A moving tree gives only the children of its root, as they are at a time. */
static unsigned tbvhi_cut_moving_tree(const tbvh_bvh *tree, float time, tbvhi_bounds boxes[TBVHI_OUTLINE_BOXES]) {
    tbvhi_node buffer;
    const tbvhi_node *root = tbvhi_node_at(tree, 0, tbvhi_moment_of(tree, time), &buffer);
    unsigned count = 0;
    for (unsigned child = 0; child < tree->layout->width; child++) {
        boxes[count] = tbvhi_child_bounds(root, child);
        count += root->links[child] != TBVHI_NO_CHILD && !tbvhi_bounds_is_empty(boxes[count]);
    }
    return count;
}

static void tbvhi_make_outline(const tbvh_bvh *tree, float time, tbvhi_outline *outline) {
    tbvhi_bounds boxes[TBVHI_OUTLINE_BOXES];
    const unsigned count =
        tree->block.header->key_frames ? tbvhi_cut_moving_tree(tree, time, boxes) : tbvhi_cut_tree(tree, boxes);
    outline->count = (count + 3) / 4 * 4;
    for (unsigned i = 0; i < outline->count; i++) {
        const tbvh_box box = tbvhi_bounds_to_box(boxes[i < count ? i : 0]);
        for (size_t axis = 0; axis < 3; axis++) {
            outline->planes[2 * axis][i] = box.lo[axis];
            outline->planes[2 * axis + 1][i] = box.hi[axis];
        }
    }
}

/* The largest dot product of (x, y, z) with a point of the outline. */
TBVHI_INLINE float tbvhi_outline_extent(const tbvhi_outline *outline, float x, float y, float z) {
    const float *xs = outline->planes[x > 0], *ys = outline->planes[2 + (y > 0)], *zs = outline->planes[4 + (z > 0)];
    tbvhi_f4 most = tbvhi_f4_splat(-FLT_MAX);
    for (unsigned i = 0; i < outline->count; i += 4) {
        const tbvhi_f4 xy =
            tbvhi_f4_add(tbvhi_f4_scale(tbvhi_f4_load(xs + i), x), tbvhi_f4_scale(tbvhi_f4_load(ys + i), y));
        most = tbvhi_f4_max(most, tbvhi_f4_add(xy, tbvhi_f4_scale(tbvhi_f4_load(zs + i), z)));
    }
    return tbvhi_maxf(tbvhi_maxf(tbvhi_f4_lane(most, 0), tbvhi_f4_lane(most, 1)),
                      tbvhi_maxf(tbvhi_f4_lane(most, 2), tbvhi_f4_lane(most, 3)));
}

/* The instance's box in the world: that of tbvhi_world_box, shrunk to the outline on each axis where the dot products
 * cannot overflow. The outline's margin is at least what `slack` adds there, plus the rounding of those products. */
static tbvh_box tbvhi_instance_box(const tbvh_bvh *tree, const float transform[12], const tbvhi_outline *outline,
                                   double slack) {
    const tbvhi_header *header = tree->block.header;
    tbvh_box box = tbvhi_world_box(&header->bounds, transform, slack);
    for (size_t axis = 0; axis < 3 && outline->count > 0; axis++) {
        const float *row = transform + 4 * axis;
        const double reach = ((double)fabsf(row[0]) + fabsf(row[1]) + fabsf(row[2])) * header->magnitude;
        if (reach > FLT_MAX / 2) continue;
        /* The last term covers products that underflow. */
        const double margin =
            (slack + TBVHI_TRANSFORM_ERROR) * reach + TBVHI_ROUNDING * (double)fabsf(row[3]) + 4 * FLT_MIN;
        const double below = tbvhi_outline_extent(outline, -row[0], -row[1], -row[2]) + margin;
        const double above = tbvhi_outline_extent(outline, row[0], row[1], row[2]) + margin;
        box.lo[axis] = tbvhi_maxf(box.lo[axis], tbvhi_saturate(row[3] - below));
        box.hi[axis] = tbvhi_minf(box.hi[axis], tbvhi_saturate(row[3] + above));
    }
    return box;
}

#endif
