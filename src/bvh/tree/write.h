/* ---- Making a block and writing into it, for a build, a refit and a load ---- */
#ifndef TBVHI_TREE_WRITE_H
#define TBVHI_TREE_WRITE_H

#include "../api.h"
#include "../base/platform.h"
#include "../base/assertions.h"
#include "../base/simd4.h"
#include "../base/bounds.h"
#include "../base/memory.h"
#include "../base/pool.h"
#include "../base/pages.h"
#include "node.h"
#include "layouts.h"
#include "block.h"
#include "source.h"
#include "children.h"
#include "kinds.h"
#include "extents.h"

/* Makes `bytes` the block that `header` describes, with that header, and with zeros in slot 0 and in the gaps. */
static void tbvhi_block_begin(char *bytes, const tbvhi_header *header, tbvhi_block *block) {
    const tbvhi_extents at = tbvhi_extents_of(header);
    block->header = (tbvhi_header *)(void *)bytes;
    block->nodes = bytes + sizeof *header;
    block->slots = bytes + at.slots;
    block->size = (size_t)at.end;
    *block->header = *header;
    tbvhi_set_offsets(block->header);
    memset(block->slots, 0, tbvhi_slot_size(header));
    tbvhi_clear_gaps(block);
}

/* The same in memory of its own. */
static tbvh_status tbvhi_block_create(const tbvh_allocator *allocator, tbvhi_pool *pool, const tbvhi_header *header,
                                      tbvhi_block *block) {
    const uint64_t size = tbvhi_block_size(header);
    if (!tbvhi_is_addressable(size)) return TBVH_ERROR_TOO_LARGE;
    char *bytes = tbvhi_allocate_lasting(allocator, (size_t)size);
    if (!bytes) return TBVH_ERROR_MEMORY;
    const tbvhi_fresh_arrays fresh = {{bytes}, {(size_t)size}};
    tbvhi_touch_pages(pool, fresh);
    tbvhi_block_begin(bytes, header, block);
    return TBVH_OK;
}

/* Copies the source's data and meshes into the block. */
static void tbvhi_write_sections(const tbvhi_block *block, const tbvhi_source *source) {
    const tbvhi_header *header = block->header;
    if (header->data_count)
        memcpy(tbvhi_section_at(header, header->data_offset), source->data, (size_t)tbvhi_data_size(header));
    if (header->mesh_count)
        memcpy(tbvhi_section_at(header, header->mesh_offset), source->meshes, (size_t)tbvhi_meshes_size(header));
}

/* A node's share of the SAH cost: the area of each child, times the nodes or primitives that a ray tests on entering
 * it. */
TBVHI_INLINE double tbvhi_node_cost(const tbvhi_bounds *boxes, const uint32_t *links, unsigned width) {
    double cost = 0;
    for (unsigned child = 0; child < width; child++)
        cost +=
            tbvhi_bounds_double_area(boxes[child]) * (tbvhi_is_leaf(links[child]) ? tbvhi_leaf_count(links[child]) : 1);
    return cost;
}

/* The SAH cost of a tree or a subtree. `cost` is the sum of its nodes' shares. */
TBVHI_INLINE double tbvhi_sah_cost(tbvhi_bounds bounds, double cost) {
    const double area = tbvhi_bounds_double_area(bounds);
    return area > 0 ? 1 + cost / area : 1;
}

/* Stores the bounds and the SAH cost of the whole tree. */
static void tbvhi_set_root(tbvhi_header *header, tbvhi_bounds bounds, double cost) {
    header->bounds = tbvhi_bounds_to_box(bounds);
    header->magnitude = tbvhi_bounds_is_empty(bounds) ? 0.0f : tbvhi_f4_lane(tbvhi_bounds_magnitude(bounds), 0);
    header->sah_cost = (float)tbvhi_sah_cost(bounds, cost);
}

/* Encodes a key frame of node `index` from TBVHI_MAX_WIDTH boxes and links, and returns its share of the SAH cost. */
static double tbvhi_write_node(const tbvhi_block *block, uint32_t index, uint32_t frame, const tbvhi_bounds *boxes,
                               const uint32_t *links) {
    const tbvhi_layout *layout = &tbvhi_layouts[tbvhi_layout_of(block->header)];
    TBVHI_ASSERT(index < block->header->node_count);
    tbvhi_node node;
    tbvhi_set_child_bounds(&node, 0, boxes);
    if (layout->width > 4) tbvhi_set_child_bounds(&node, 4, boxes + 4);
    memcpy(node.links, links, sizeof node.links);
    layout->write(block->nodes + ((size_t)index * tbvhi_frame_count(block->header) + frame) * layout->node_size, &node);
    return tbvhi_node_cost(boxes, links, layout->width);
}

/* Fills the slots of a node's leaves, and counts those that no query finds. With `fit_boxes`, it also grows the
 * leaves' boxes around them. */
TBVHI_INLINE void tbvhi_write_leaves(const tbvhi_block *block, const tbvhi_source *source, tbvhi_children *children,
                                     bool fit_boxes) {
    children->unfound.left_out = children->unfound.without_area = 0;
    if (children->prim_count == 0) return;
    TBVHI_ASSERT(tbvhi_first_slot(children) > 0 &&
                 tbvhi_first_slot(children) + children->prim_count <= block->header->slot_count);
    tbvhi_kind_of(&source->header)->write_slots(block, source, children, fit_boxes);
}

#endif
