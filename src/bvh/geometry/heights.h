/* ---- How far the triangles of a branch reach in one direction ----
 *
 * Around the nearest points of two smooth surfaces, boxes stick out by more than the surfaces fall away. So n boxes of
 * each tree are in doubt, and n^2 pairs. The heights of the triangles themselves, along the way from one branch to the
 * other, take only those n boxes to find and rule out nearly all the pairs at once. */
#ifndef TBVHI_GEOMETRY_HEIGHTS_H
#define TBVHI_GEOMETRY_HEIGHTS_H

#include "../api.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/simd4.h"
#include "../tree/node.h"
#include "../tree/tree.h"
#include "../tree/triangle_slots.h"
#include "pairing.h"
#include "branches.h"

/* A direction of the world that counts as up, as one tree sees it. */
typedef struct tbvhi_slope {
    tbvhi_f4 rises[3], slack_rates[3]; /* of a step along each axis */
    const tbvhi_placed_tree *tree;
    const tbvhi_f4 *anchor;
    size_t top_rows[3]; /* of a node's planes */
    float ceiling;      /* above which the height is of no interest */
    bool has_splits;
} tbvhi_slope;

/* The heights of four points above the anchor. Those that may be outside the branch's box need slack of their own. */
TBVHI_INLINE tbvhi_f4 tbvhi_heights_of(const tbvhi_slope *slope, const float *x, const float *y, const float *z,
                                       bool may_be_outside) {
    const tbvhi_f4 points[3] = {tbvhi_from_anchor(slope->anchor[0], x), tbvhi_from_anchor(slope->anchor[1], y),
                                tbvhi_from_anchor(slope->anchor[2], z)};
    const tbvhi_f4 heights = tbvhi_f4_dot(points, slope->rises);
    return may_be_outside ? tbvhi_f4_add(heights, tbvhi_spread(slope->slack_rates, points)) : heights;
}

/* A leaf's rows for one axis are adjacent, so its vertices are one run. The last four may overlap those before. */
TBVHI_NOINLINE float tbvhi_leaf_height(const tbvhi_slope *slope, uint32_t link, float least) {
    tbvhi_triangle_buffer buffer;
    const tbvhi_triangles leaf = tbvhi_read_triangles(slope->tree->bvh, link, slope->tree->moment, &buffer);
    const size_t count = 3 * leaf.count;
    tbvhi_f4 highest = tbvhi_f4_splat(least);
    for (size_t next = 0; next < count; next += 4) {
        const float *x = leaf.rows + (next > 0 && next + 4 > count ? count - 4 : next);
        highest = tbvhi_f4_max(highest, tbvhi_heights_of(slope, x, x + count, x + 2 * count, slope->has_splits));
    }
    return tbvhi_maxf(tbvhi_f4_lane(tbvhi_f4_largest(highest), 0), count < 4 ? least : tbvhi_f4_lane(highest, 3));
}

/* The height of a branch, or `least` if that is more. It stops once it is above the ceiling. */
TBVHI_NOINLINE float tbvhi_branch_height(const tbvhi_slope *slope, uint32_t link, float least) {
    if (tbvhi_is_leaf(link)) return tbvhi_leaf_height(slope, link, least);
    tbvhi_node buffer;
    const tbvhi_node *node = tbvhi_node_at(slope->tree->bvh, link, slope->tree->moment, &buffer);
    const size_t *rows = slope->top_rows;
    float depths[TBVHI_MAX_WIDTH]; /* of the boxes' tops, so that the highest is the least */
    unsigned higher = 0;
    for (unsigned first = 0; first < slope->tree->bvh->layout->width; first += 4) {
        const tbvhi_f4 tops = tbvhi_heights_of(slope, &node->planes[rows[0]][first], &node->planes[rows[1]][first],
                                               &node->planes[rows[2]][first], false);
        tbvhi_f4_store(depths + first, tbvhi_f4_scale(tops, -1.0f));
        higher |= tbvhi_f4_less(tbvhi_f4_splat(least), tops) << first;
    }
    while (higher && least <= slope->ceiling) {
        const unsigned child = tbvhi_least_of(depths, higher);
        if (-depths[child] <= least) break;
        higher ^= 1u << child;
        /* A triangle that was split reaches beyond its box. */
        least = tbvhi_minf(tbvhi_branch_height(slope, node->links[child], least), -depths[child]);
    }
    return least;
}

/* Up to the first of these sizes, in units of the limit, two branches face each other along the line between their
 * centres. Up to the second, they are likely to do so as the nearest points so far do. Beyond it, heights seldom pay.
 */
#define TBVHI_FACING_SIZE 3.0f
#define TBVHI_MOST_SIZE_FOR_HEIGHTS 30.0f

/* Whether heights show two branches to be more than `limit` apart. `way` is the direction of the nearest points. */
TBVHI_NOINLINE bool tbvhi_heights_rule_out(const tbvhi_pairing *pairing, const tbvhi_branch branches[2], float limit,
                                           const double way[3]) {
    const tbvhi_ruler *rulers = pairing->rulers;
    const float size = tbvhi_size_of_both(branches);
    if (limit > TBVHI_PAIRING_SIZE || size > TBVHI_MOST_SIZE_FOR_HEIGHTS * limit ||
        pairing->trees[0].bvh->kind != TBVH_KIND_TRIANGLES || pairing->trees[1].bvh->kind != TBVH_KIND_TRIANGLES)
        return false;
    tbvhi_four_boxes boxes[2];
    tbvhi_f4 centers[2][3], up[3];
    for (unsigned own = 0; own < 2; own++) {
        boxes[own] = tbvhi_branch_box(branches[own]);
        tbvhi_to_scaled_world(&rulers[own], boxes[own].center, centers[own]);
    }
    (void)tbvhi_directions(centers[0], centers[1], up);
    for (unsigned axis = 0; axis < 3 && size > TBVHI_FACING_SIZE * limit; axis++)
        up[axis] = tbvhi_f4_splat((float)way[axis]);
    /* Each tree's up is towards the other. */
    tbvhi_slope slopes[2];
    tbvhi_f4 slack = tbvhi_f4_splat(0.0f);
    for (unsigned own = 0; own < 2; own++) {
        slopes[own].tree = &pairing->trees[own];
        slopes[own].anchor = rulers[own].anchor;
        slopes[own].has_splits = tbvhi_has_splits(pairing->trees[own].bvh);
        slack = tbvhi_f4_add(slack, tbvhi_box_slack(&rulers[own], &boxes[own], up));
        for (size_t axis = 0; axis < 3; axis++) {
            slopes[own].rises[axis] = tbvhi_f4_scale(tbvhi_f4_dot(rulers[own].columns[axis], up), own ? -1.0f : 1.0f);
            slopes[own].slack_rates[axis] = tbvhi_f4_scale(rulers[own].lengths[axis], TBVHI_GAP_ERROR);
            slopes[own].top_rows[axis] = 2 * axis + (tbvhi_f4_lane(slopes[own].rises[axis], 0) > 0.0f);
        }
    }
    /* The two heights together must fit in `room`. The second is at most the top of its box, and seldom below the
     * middle. */
    const float room = tbvhi_f4_lane(tbvhi_f4_sub(tbvhi_f4_dot(rulers[1].columns[3], up), slack), 0) - limit;
    const float radius = tbvhi_f4_lane(tbvhi_spread(boxes[1].radius, slopes[1].rises), 0);
    slopes[0].ceiling = room - tbvhi_f4_lane(tbvhi_f4_dot(slopes[1].rises, boxes[1].center), 0);
    const float first = tbvhi_branch_height(&slopes[0], tbvhi_branch_link(branches[0]), slopes[0].ceiling - radius);
    if (!(first <= slopes[0].ceiling)) return false;
    slopes[1].ceiling = room - first;
    return tbvhi_branch_height(&slopes[1], tbvhi_branch_link(branches[1]), slopes[1].ceiling) <= slopes[1].ceiling;
}

#endif
