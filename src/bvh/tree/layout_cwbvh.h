/* ---- CWBVH: eight children, whose planes are bytes on a grid of the node's own ---- */

/* Ylitie, Karras and Laine, "Efficient incoherent ray traversal on GPUs through compressed wide BVHs", 2017. */
typedef struct tbvhi_cwbvh_node {
    float origin[3];
    uint8_t exponents[3], inner_mask;
    uint32_t first_node, first_slot;
    uint8_t meta[8];
    uint8_t lo[3][8], hi[3][8];
} tbvhi_cwbvh_node;

#define TBVHI_CWBVH_INNER 24u /* the low five bits of an inner child's meta byte are this plus its place */

typedef struct tbvhi_grid {
    float origin, cell;
    float margin;
} tbvhi_grid;

/* The margin keeps every plane outside its box as the kernels decode it. It covers a few roundings of the coordinates,
 * and 2^-8 of a cell, which is lost where a byte becomes a float as 65536 + byte. */
TBVHI_INLINE tbvhi_grid tbvhi_fit_grid(const tbvhi_node *node, size_t axis) {
    const float *lows = node->planes[2 * axis], *highs = node->planes[2 * axis + 1];
    float low[4], high[4];
    tbvhi_f4_store(low, tbvhi_f4_min(tbvhi_f4_load(lows), tbvhi_f4_load(lows + 4)));
    tbvhi_f4_store(high, tbvhi_f4_max(tbvhi_f4_load(highs), tbvhi_f4_load(highs + 4)));
    float lo = tbvhi_minf(tbvhi_minf(low[0], low[1]), tbvhi_minf(low[2], low[3]));
    float hi = tbvhi_maxf(tbvhi_maxf(high[0], high[1]), tbvhi_maxf(high[2], high[3]));
    if (lo > hi) lo = hi = 0.0f;
    const double size = (double)hi - lo;
    tbvhi_grid grid;
    grid.margin = (float)(size / 8192 + tbvhi_maxf(fabsf(lo), fabsf(hi)) * (TBVHI_PAD / 2));
    grid.origin = tbvhi_maxf(lo - grid.margin, -FLT_MAX);
    grid.cell = tbvhi_maxf((float)((size + 2.5 * grid.margin) / 255), FLT_MIN);
    grid.cell = tbvhi_float((tbvhi_bits(grid.cell) + 0x7fffffu) & TBVHI_INFINITY_BITS);
    return grid;
}

/* Rounds four children's planes outward. An empty box comes out inverted. */
TBVHI_INLINE void tbvhi_quantize(const tbvhi_grid *grid, const float *lows, const float *highs, uint8_t *lo,
                                 uint8_t *hi) {
    const float per_cell = 1.0f / grid->cell, origin = grid->origin * per_cell, margin = grid->margin * per_cell;
    const tbvhi_f4 down = tbvhi_f4_sub(tbvhi_f4_scale(tbvhi_f4_load(lows), per_cell), tbvhi_f4_splat(origin + margin));
    const tbvhi_f4 up = tbvhi_f4_sub(tbvhi_f4_scale(tbvhi_f4_load(highs), per_cell), tbvhi_f4_splat(origin - margin));
    uint32_t floors[4], ceilings[4];
    tbvhi_f4_truncate(tbvhi_f4_clamp(down, 0.0f, 255.0f), floors);
    tbvhi_f4_truncate(tbvhi_f4_clamp(tbvhi_f4_add(up, tbvhi_f4_splat(1.0f)), 0.0f, 255.0f), ceilings);
    for (unsigned i = 0; i < 4; i++) {
        lo[i] = (uint8_t)floors[i];
        hi[i] = (uint8_t)ceilings[i];
    }
}

/* In halves, because the grid of a box that spans all the floats is wider than the largest float. */
TBVHI_INLINE void tbvhi_dequantize(float origin, float cell, const uint8_t *bytes, float *planes) {
    const tbvhi_f4 steps = tbvhi_f4_set(bytes[0], bytes[1], bytes[2], bytes[3]);
    const tbvhi_f4 half = tbvhi_f4_add(tbvhi_f4_scale(steps, 0.5f * cell), tbvhi_f4_splat(0.5f * origin));
    tbvhi_f4_store(planes, tbvhi_f4_add(half, half));
}

/* The inner children are consecutive nodes and the leaves consecutive slots, in the order of their places. */
static void tbvhi_cwbvh_write(void *bytes, const tbvhi_node *node) {
    tbvhi_cwbvh_node *to = (tbvhi_cwbvh_node *)bytes;
    for (size_t axis = 0; axis < 3; axis++) {
        const tbvhi_grid grid = tbvhi_fit_grid(node, axis);
        to->origin[axis] = grid.origin;
        to->exponents[axis] = (uint8_t)(tbvhi_bits(grid.cell) >> 23);
        for (size_t half = 0; half < 8; half += 4)
            tbvhi_quantize(&grid, node->planes[2 * axis] + half, node->planes[2 * axis + 1] + half, to->lo[axis] + half,
                           to->hi[axis] + half);
    }
    uint32_t inner_mask = 0, first_node = 0, first_slot = 0;
    for (unsigned child = 0; child < 8; child++) {
        const uint32_t link = node->links[child];
        uint32_t meta = 0;
        if (!tbvhi_is_leaf(link)) {
            if (!inner_mask) first_node = link;
            inner_mask |= 1u << child;
            meta = 1u << 5 | (TBVHI_CWBVH_INNER + child);
        } else if (link != TBVHI_NO_CHILD) {
            if (!first_slot) first_slot = tbvhi_leaf_first(link);
            meta = ((1u << tbvhi_leaf_count(link)) - 1) << 5 | (tbvhi_leaf_first(link) - first_slot);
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
        const float cell = tbvhi_float((uint32_t)from->exponents[axis] << 23);
        for (size_t half = 0; half < 8; half += 4) {
            tbvhi_dequantize(from->origin[axis], cell, from->lo[axis] + half, node->planes[2 * axis] + half);
            tbvhi_dequantize(from->origin[axis], cell, from->hi[axis] + half, node->planes[2 * axis + 1] + half);
        }
    }
    uint32_t next_node = from->first_node;
    for (unsigned child = 0; child < 8; child++) {
        const uint32_t meta = from->meta[child];
        if (from->inner_mask >> child & 1u)
            node->links[child] = next_node++;
        else if (meta >> 5)
            node->links[child] = tbvhi_leaf_link(from->first_slot + (meta & 31u), tbvhi_highest_bit(meta >> 5) + 1);
        else
            node->links[child] = TBVHI_NO_CHILD;
    }
}

/* A kernel reads the meta bytes where the CPU reads the mask, so a loaded node must have them agree. */
static bool tbvhi_cwbvh_is_valid(const void *bytes) {
    const tbvhi_cwbvh_node *node = (const tbvhi_cwbvh_node *)bytes;
    bool valid = node->first_node < TBVHI_MAX_SLOTS && node->first_slot < TBVHI_MAX_SLOTS - 32;
    uint32_t slots = 0;
    for (unsigned child = 0; child < 8; child++) {
        const uint32_t meta = node->meta[child], unary = meta >> 5;
        if (node->inner_mask >> child & 1u) {
            valid &= meta == (1u << 5 | (TBVHI_CWBVH_INNER + child));
        } else if (meta) {
            valid &= (unary == 1 || unary == 3 || unary == 7) && (meta & 31u) == slots && node->first_slot != 0;
            slots += unary == 7 ? 3 : unary == 3 ? 2 : 1;
        }
    }
    return valid;
}

/* A ray visits the places in the order of place XOR octant, so place 0 should hold the child that lies farthest towards
 * -x, -y, -z, and so on. Children choose greedily, the one with the most to gain first. */
static void tbvhi_cwbvh_arrange(const tbvhi_bounds *boxes, unsigned count, unsigned *places) {
    tbvhi_bounds all = tbvhi_bounds_empty();
    for (unsigned child = 0; child < count; child++) all = tbvhi_bounds_union(all, boxes[child]);
    const tbvhi_f4 middle = tbvhi_bounds_centroid(all);
    float gains[TBVHI_MAX_WIDTH][8];
    for (unsigned child = 0; child < count; child++) {
        float offset[4];
        tbvhi_f4_store(offset, tbvhi_f4_scale(tbvhi_f4_sub(tbvhi_bounds_centroid(boxes[child]), middle), 0.25f));
        const tbvhi_f4 xy = tbvhi_f4_add(tbvhi_f4_scale(tbvhi_f4_set(-1, 1, -1, 1), offset[0]),
                                         tbvhi_f4_scale(tbvhi_f4_set(-1, -1, 1, 1), offset[1]));
        tbvhi_f4_store(gains[child], tbvhi_f4_sub(xy, tbvhi_f4_splat(offset[2])));
        tbvhi_f4_store(gains[child] + 4, tbvhi_f4_add(xy, tbvhi_f4_splat(offset[2])));
    }
    uint32_t free_places = 0xffu;
    for (uint32_t waiting = (1u << count) - 1; waiting;) {
        unsigned best = 8 * tbvhi_lowest_bit(waiting) + tbvhi_lowest_bit(free_places);
        float best_gain = -FLT_MAX;
        for (uint32_t children = waiting; children; children &= children - 1) {
            for (uint32_t open = free_places; open; open &= open - 1) {
                const unsigned child = tbvhi_lowest_bit(children), place = tbvhi_lowest_bit(open);
                best = gains[child][place] > best_gain ? 8 * child + place : best;
                best_gain = tbvhi_maxf(gains[child][place], best_gain);
            }
        }
        places[best / 8] = best % 8;
        waiting &= ~(1u << best / 8);
        free_places &= ~(1u << best % 8);
    }
}
