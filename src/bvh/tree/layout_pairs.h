/* ---- The 2-way and 4-way layouts: the children's boxes in their parent, as centres and half sizes ----
 *
 * In that form a slab test needs no minimum or maximum to tell the near plane from the far one, and those are slow
 * instructions on a GPU. Centres are floats. Half sizes are rounded up to the top 16 bits of a float, which costs under
 * 1% of a box's size and keeps a flat box flat. */
#ifndef TBVHI_TREE_LAYOUT_PAIRS_H
#define TBVHI_TREE_LAYOUT_PAIRS_H

#include "../../format.h"
#include "../../building.h"
#include "../base/platform.h"
#include "../base/assertions.h"
#include "../base/scalar.h"
#include "../base/simd4.h"
#include "../base/bounds.h"
#include "node.h"

/* A 2-way node is one pair, and a 4-way node two. */
typedef struct tbvhi_pair {
    struct {
        float center[3];
        uint32_t link;
    } child[2];
    uint32_t half_sizes[3]; /* by axis; see tbvhi_pack_half_sizes */
    uint32_t zero;
} tbvhi_pair;

TBVHI_STATIC_ASSERT(pair_size, sizeof(tbvhi_pair) == (size_t)TBVHI_PAIR_QUADS * TBVHI_QUAD_BYTES);

#define TBVHI_EMPTY_HALF_SIZES (TBVHI_EMPTY_HALF_SIZE << TBVHI_HALF_SIZE_BITS | TBVHI_EMPTY_HALF_SIZE)

/* The top 16 bits of the smallest float that is at least `size` and has `low_bits` below them. */
TBVHI_INLINE uint32_t tbvhi_round_half_size(float size, uint32_t low_bits) {
    if (size < 0.0f) return TBVHI_EMPTY_HALF_SIZE;
    const uint32_t round_up = (1u << TBVHI_HALF_SIZE_BITS) - 1;
    return tbvhi_minu((tbvhi_bits(size) + round_up - low_bits) >> TBVHI_HALF_SIZE_BITS, TBVHI_LARGEST_HALF_SIZE);
}

/* A decoder shifts the word left to get the first size, and takes the whole word as the second, which saves it a mask.
 * So the first size's bits are also the low bits of the second:
 *
 *     1.0 (0x3f800000) and 3.0 (0x40400000) are packed as 0x40403f80, and decoded as 1.0 and 3.004. */
TBVHI_INLINE uint32_t tbvhi_pack_half_sizes(float first, float second) {
    const uint32_t low = tbvhi_round_half_size(first, 0);
    return tbvhi_round_half_size(second, low) << TBVHI_HALF_SIZE_BITS | low;
}

/* The size is measured from the centre as it was rounded, and is itself rounded up. An empty box's is negative. */
TBVHI_INLINE void tbvhi_center_child(const tbvhi_node *node, unsigned child, float center[3], float half_size[4]) {
    const tbvhi_bounds box = tbvhi_child_bounds(node, child);
    const tbvhi_f4 middle = tbvhi_f4_rounded(tbvhi_f4_add(tbvhi_f4_scale(box.lo, 0.5f), tbvhi_f4_scale(box.hi, 0.5f)));
    const tbvhi_f4 half = tbvhi_f4_max(tbvhi_f4_sub(box.hi, middle), tbvhi_f4_sub(middle, box.lo));
    const tbvhi_f4 margin = tbvhi_f4_scale(tbvhi_bounds_reach(box), TBVHI_DEVICE_MARGIN);
    memcpy(center, &middle, 3 * sizeof(float));
    tbvhi_f4_store(half_size, tbvhi_f4_scale(tbvhi_f4_add(half, margin), 1.0f + TBVHI_PAD));
}

static void tbvhi_write_pair(tbvhi_pair *pair, const tbvhi_node *node, unsigned first) {
    float sizes[2][4];
    for (unsigned i = 0; i < 2; i++) {
        tbvhi_center_child(node, first + i, pair->child[i].center, sizes[i]);
        pair->child[i].link = node->links[first + i];
    }
    for (unsigned axis = 0; axis < 3; axis++)
        pair->half_sizes[axis] = tbvhi_pack_half_sizes(sizes[0][axis], sizes[1][axis]);
    pair->zero = 0;
}

/* `second` is NULL in a 2-way node. The rows are stored as whole vectors, because a vector load would stall on values
 * that were just stored one by one. */
TBVHI_INLINE void tbvhi_read_pairs(const tbvhi_pair *first, const tbvhi_pair *second, tbvhi_node *node) {
    static const tbvhi_pair empty = {{{{0, 0, 0}, TBVHI_NO_CHILD}, {{0, 0, 0}, TBVHI_NO_CHILD}},
                                     {TBVHI_EMPTY_HALF_SIZES, TBVHI_EMPTY_HALF_SIZES, TBVHI_EMPTY_HALF_SIZES},
                                     0};
    if (!second) second = &empty;
    tbvhi_f4 centers[4] = {tbvhi_f4_load(&first->child[0]), tbvhi_f4_load(&first->child[1]),
                           tbvhi_f4_load(&second->child[0]), tbvhi_f4_load(&second->child[1])};
    tbvhi_f4_transpose(centers);
    tbvhi_clear_node(node);
    TBVHI_UNROLL
    for (size_t axis = 0; axis < 3; axis++) {
        const uint32_t a = first->half_sizes[axis], b = second->half_sizes[axis];
        const tbvhi_f4 half_sizes = tbvhi_f4_set(tbvhi_float(a << TBVHI_HALF_SIZE_BITS), tbvhi_float(a),
                                                 tbvhi_float(b << TBVHI_HALF_SIZE_BITS), tbvhi_float(b));
        tbvhi_f4_store(node->planes[2 * axis], tbvhi_f4_sub(centers[axis], half_sizes));
        tbvhi_f4_store(node->planes[2 * axis + 1], tbvhi_f4_add(centers[axis], half_sizes));
    }
    const uint32_t links[4] = {first->child[0].link, first->child[1].link, second->child[0].link,
                               second->child[1].link};
    memcpy(node->links, links, sizeof links);
}

static void tbvhi_bvh2_write(void *bytes, const tbvhi_node *node) { tbvhi_write_pair((tbvhi_pair *)bytes, node, 0); }
static void tbvhi_bvh2_read(const void *bytes, tbvhi_node *node) {
    tbvhi_read_pairs((const tbvhi_pair *)bytes, NULL, node);
}

static void tbvhi_bvh4_write(void *bytes, const tbvhi_node *node) {
    tbvhi_write_pair((tbvhi_pair *)bytes, node, 0);
    tbvhi_write_pair((tbvhi_pair *)bytes + 1, node, 2);
}

static void tbvhi_bvh4_read(const void *bytes, tbvhi_node *node) {
    tbvhi_read_pairs((const tbvhi_pair *)bytes, (const tbvhi_pair *)bytes + 1, node);
}

#endif
