/* ---- CWBVH: eight children, whose planes are bytes on a grid of the node's own ---- */
#ifndef TBVHI_TREE_LAYOUT_CWBVH_H
#define TBVHI_TREE_LAYOUT_CWBVH_H

#include "../../format.h"
#include "../../building.h"
#include "../base/platform.h"
#include "../base/assertions.h"
#include "../base/scalar.h"
#include "../base/simd4.h"
#include "../base/bounds.h"
#include "node.h"

/* Ylitie, Karras and Laine, "Efficient incoherent ray traversal on GPUs through compressed wide BVHs", 2017. */
typedef struct tbvhi_cwbvh_node {
    float origin[3];
    uint8_t exponents[3], inner_mask;
    uint32_t first_node, first_slot;
    uint8_t meta[8]; /* src/format.h has examples */
    uint8_t lo[3][8], hi[3][8];
} tbvhi_cwbvh_node;

TBVHI_STATIC_ASSERT(cwbvh_node_size, sizeof(tbvhi_cwbvh_node) == (size_t)TBVHI_CWBVH_QUADS * TBVHI_QUAD_BYTES);

#define TBVHI_CWBVH_POSITIONS (1u << TBVHI_CWBVH_POSITION_BITS)

TBVHI_INLINE uint32_t tbvhi_cwbvh_meta(uint32_t count, uint32_t position) {
    TBVHI_ASSERT(count <= TBVHI_CWBVH_MAX_LEAF && position < TBVHI_CWBVH_POSITIONS);
    return ((1u << count) - 1) << TBVHI_CWBVH_POSITION_BITS | position;
}

TBVHI_INLINE uint32_t tbvhi_meta_unary(uint32_t meta) { return meta >> TBVHI_CWBVH_POSITION_BITS; }
TBVHI_INLINE uint32_t tbvhi_meta_position(uint32_t meta) { return meta % TBVHI_CWBVH_POSITIONS; }

typedef struct tbvhi_grid {
    float origin, cell;
    float margin;
} tbvhi_grid;

TBVHI_INLINE tbvhi_grid tbvhi_fit_grid(const tbvhi_node *node, size_t axis) {
    const float *lows = node->planes[2 * axis], *highs = node->planes[2 * axis + 1];
    float low[4], high[4];
    tbvhi_f4_store(low, tbvhi_f4_min(tbvhi_f4_load(lows), tbvhi_f4_load(lows + 4)));
    tbvhi_f4_store(high, tbvhi_f4_max(tbvhi_f4_load(highs), tbvhi_f4_load(highs + 4)));
    float lo = tbvhi_minf(tbvhi_minf(low[0], low[1]), tbvhi_minf(low[2], low[3]));
    float hi = tbvhi_maxf(tbvhi_maxf(high[0], high[1]), tbvhi_maxf(high[2], high[3]));
    if (lo > hi) lo = hi = 0.0f;
    const double rounding = tbvhi_maxf(fabsf(lo), fabsf(hi)) * (double)TBVHI_DEVICE_MARGIN;
    const double margin = ((double)hi - lo + 4 * rounding) * TBVHI_GRID_MARGIN_SHARE + rounding;
    tbvhi_grid grid;
    grid.margin = (float)margin;
    /* The origin is a float, so it has room for a rounding of its own. */
    grid.origin = tbvhi_rounded(tbvhi_saturate(lo - margin - rounding / 2));
    grid.cell = tbvhi_maxf((float)((hi + margin - grid.origin) / TBVHI_GRID_CELLS), FLT_MIN);
    /* Round it up to a power of two. */
    grid.cell = tbvhi_float((tbvhi_bits(grid.cell) + (1u << TBVHI_MANTISSA_BITS) - 1) & TBVHI_EXPONENT_MASK);
    return grid;
}

/* Rounds four children's planes outward. An empty box comes out inverted. */
TBVHI_INLINE void tbvhi_quantize(const tbvhi_grid *grid, const float *lows, const float *highs, uint8_t *lo,
                                 uint8_t *hi) {
    const float per_cell = 1.0f / grid->cell;
    const tbvhi_f4 origin = tbvhi_f4_splat(grid->origin * per_cell), margin = tbvhi_f4_splat(grid->margin * per_cell);
    const tbvhi_f4 low = tbvhi_f4_rounded(tbvhi_f4_sub(tbvhi_f4_scale(tbvhi_f4_load(lows), per_cell), origin));
    const tbvhi_f4 high = tbvhi_f4_rounded(tbvhi_f4_sub(tbvhi_f4_scale(tbvhi_f4_load(highs), per_cell), origin));
    const tbvhi_f4 down = tbvhi_f4_sub(low, margin), up = tbvhi_f4_add(high, margin);
    uint32_t floors[4], ceilings[4];
    tbvhi_f4_truncate(tbvhi_f4_clamp(down, 0.0f, TBVHI_GRID_CELLS), floors);
    tbvhi_f4_truncate(tbvhi_f4_clamp(tbvhi_f4_add(up, tbvhi_f4_splat(1.0f)), 0.0f, TBVHI_GRID_CELLS), ceilings);
    for (unsigned i = 0; i < 4; i++) {
        lo[i] = (uint8_t)floors[i];
        hi[i] = (uint8_t)ceilings[i];
    }
}

/* Decodes four planes. It finds half of each and doubles that, because the grid of a box that spans all the floats is
 * wider than the largest float. */
TBVHI_INLINE void tbvhi_dequantize(float origin, float cell, const uint8_t *bytes, float *planes) {
    const tbvhi_f4 steps = tbvhi_f4_set(bytes[0], bytes[1], bytes[2], bytes[3]);
    const tbvhi_f4 half = tbvhi_f4_add(tbvhi_f4_scale(steps, 0.5f * cell), tbvhi_f4_splat(0.5f * origin));
    tbvhi_f4_store(planes, tbvhi_f4_add(half, half));
}

/* The inner children are consecutive nodes and the leaves consecutive slots, in the order of the children. */
static void tbvhi_cwbvh_write(void *bytes, const tbvhi_node *node) {
    tbvhi_cwbvh_node *to = (tbvhi_cwbvh_node *)bytes;
    for (size_t axis = 0; axis < 3; axis++) {
        const tbvhi_grid grid = tbvhi_fit_grid(node, axis);
        to->origin[axis] = grid.origin;
        to->exponents[axis] = (uint8_t)(tbvhi_bits(grid.cell) >> TBVHI_MANTISSA_BITS);
        for (size_t first = 0; first < 8; first += 4)
            tbvhi_quantize(&grid, node->planes[2 * axis] + first, node->planes[2 * axis + 1] + first,
                           to->lo[axis] + first, to->hi[axis] + first);
    }
    uint32_t inner_mask = 0, first_node = 0, first_slot = 0;
    for (unsigned child = 0; child < 8; child++) {
        const uint32_t link = node->links[child];
        uint32_t meta = 0;
        if (!tbvhi_is_leaf(link)) {
            if (!inner_mask) first_node = link;
            inner_mask |= 1u << child;
            meta = tbvhi_cwbvh_meta(1, TBVHI_CWBVH_INNER + child);
        } else if (link != TBVHI_NO_CHILD) {
            if (!first_slot) first_slot = tbvhi_leaf_first(link);
            TBVHI_ASSERT(tbvhi_leaf_first(link) + tbvhi_leaf_count(link) <= first_slot + TBVHI_CWBVH_INNER);
            meta = tbvhi_cwbvh_meta(tbvhi_leaf_count(link), tbvhi_leaf_first(link) - first_slot);
        }
        to->meta[child] = (uint8_t)meta;
    }
    to->inner_mask = (uint8_t)inner_mask;
    to->first_node = first_node;
    to->first_slot = first_slot;
}

static void tbvhi_cwbvh_read(const void *bytes, tbvhi_node *node) {
    const tbvhi_cwbvh_node *from = (const tbvhi_cwbvh_node *)bytes;
    for (size_t axis = 0; axis < 3; axis++) {
        const float cell = tbvhi_float((uint32_t)from->exponents[axis] << TBVHI_MANTISSA_BITS);
        for (size_t first = 0; first < 8; first += 4) {
            tbvhi_dequantize(from->origin[axis], cell, from->lo[axis] + first, node->planes[2 * axis] + first);
            tbvhi_dequantize(from->origin[axis], cell, from->hi[axis] + first, node->planes[2 * axis + 1] + first);
        }
    }
    uint32_t next_node = from->first_node;
    for (unsigned child = 0; child < 8; child++) {
        const uint32_t meta = from->meta[child];
        if (from->inner_mask >> child & 1u)
            node->links[child] = next_node++;
        else if (tbvhi_meta_unary(meta))
            node->links[child] = tbvhi_leaf_link(from->first_slot + tbvhi_meta_position(meta),
                                                 tbvhi_highest_bit(tbvhi_meta_unary(meta)) + 1);
        else
            node->links[child] = TBVHI_NO_CHILD;
    }
}

/* A kernel reads the meta bytes where the CPU reads the mask, so a loaded node must have them agree. */
static bool tbvhi_cwbvh_is_valid(const void *bytes) {
    const tbvhi_cwbvh_node *node = (const tbvhi_cwbvh_node *)bytes;
    bool valid = node->first_node < TBVHI_MAX_SLOTS && node->first_slot < TBVHI_MAX_SLOTS - TBVHI_CWBVH_POSITIONS;
    uint32_t slots = 0;
    for (unsigned child = 0; child < 8; child++) {
        const uint32_t meta = node->meta[child], unary = tbvhi_meta_unary(meta);
        if (node->inner_mask >> child & 1u) {
            valid &= meta == tbvhi_cwbvh_meta(1, TBVHI_CWBVH_INNER + child);
        } else if (meta) {
            valid &=
                (unary == 1 || unary == 3 || unary == 7) && tbvhi_meta_position(meta) == slots && node->first_slot != 0;
            slots += unary == 7 ? 3 : unary == 3 ? 2 : 1;
        }
    }
    return valid;
}

/* A kernel does not sort the children. It visits them in the order of child XOR octant, where the octant has a bit for
 * each axis along which the ray runs backward. That is near to far if child 0 lies towards -x, -y, -z, child 1 towards
 * +x, -y, -z, and so on. A box's gain in a corner is how far it lies in that direction. The boxes choose greedily, the
 * one with the most to gain first. */
static void tbvhi_cwbvh_arrange(const tbvhi_bounds *boxes, unsigned count, unsigned *children) {
    tbvhi_bounds all = tbvhi_bounds_empty();
    for (unsigned box = 0; box < count; box++) all = tbvhi_bounds_union(all, boxes[box]);
    const tbvhi_f4 middle = tbvhi_bounds_centroid(all);
    float gains[TBVHI_MAX_WIDTH][8];
    for (unsigned box = 0; box < count; box++) {
        float offset[4]; /* scaled down, so that three add up without overflow */
        tbvhi_f4_store(offset, tbvhi_f4_scale(tbvhi_f4_sub(tbvhi_bounds_centroid(boxes[box]), middle), 0.25f));
        const tbvhi_f4 xy = tbvhi_f4_add(tbvhi_f4_scale(tbvhi_f4_set(-1, 1, -1, 1), offset[0]),
                                         tbvhi_f4_scale(tbvhi_f4_set(-1, -1, 1, 1), offset[1]));
        tbvhi_f4_store(gains[box], tbvhi_f4_sub(xy, tbvhi_f4_splat(offset[2])));
        tbvhi_f4_store(gains[box] + 4, tbvhi_f4_add(xy, tbvhi_f4_splat(offset[2])));
    }
    uint32_t free_corners = TBVHI_ALL_CHILDREN;
    for (uint32_t waiting = (1u << count) - 1; waiting;) {
        /* The best pairing so far, as 8 * box + corner. */
        unsigned best = 8 * tbvhi_lowest_bit(waiting) + tbvhi_lowest_bit(free_corners);
        float best_gain = -FLT_MAX;
        for (uint32_t rest = waiting; rest; rest &= rest - 1) {
            for (uint32_t open = free_corners; open; open &= open - 1) {
                const unsigned box = tbvhi_lowest_bit(rest), corner = tbvhi_lowest_bit(open);
                best = gains[box][corner] > best_gain ? 8 * box + corner : best;
                best_gain = tbvhi_maxf(gains[box][corner], best_gain);
            }
        }
        children[best / 8] = best % 8;
        waiting &= ~(1u << best / 8);
        free_corners &= ~(1u << best % 8);
    }
}

#endif
