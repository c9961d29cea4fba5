/* ---- Writing the collapsed tree in its layout ----
 *
 * Nodes and slots are in depth-first order, but a node's inner children are consecutive, and so are its leaves. The
 * plans tell how many each subtree takes, so threads can write subtrees side by side. */
#ifndef TBVHI_BUILD_ENCODE_H
#define TBVHI_BUILD_ENCODE_H

#include "../api.h"
#include "../../format.h"
#include "../base/platform.h"
#include "../base/assertions.h"
#include "../base/scalar.h"
#include "../base/bounds.h"
#include "../base/memory.h"
#include "../base/pool.h"
#include "../tree/node.h"
#include "../tree/layouts.h"
#include "../tree/block.h"
#include "../tree/source.h"
#include "../tree/children.h"
#include "../tree/kind_triangles.h"
#include "../tree/write.h"
#include "binary.h"
#include "builder.h"
#include "tasks.h"
#include "collapse.h"

typedef struct tbvhi_encode_cursor {
    uint32_t node, slot; /* the next free ones */
    uint32_t depth;
    tbvhi_unfound unfound;
    double cost;
} tbvhi_encode_cursor;

typedef struct tbvhi_encode_task {
    uint32_t binary, node, depth;
    tbvhi_encode_cursor cursor;
} tbvhi_encode_task;

typedef struct tbvhi_encoder {
    const tbvhi_collapse *collapse;
    const tbvhi_source *source;
    const tbvhi_layout *layout;
    const tbvhi_block *block;
    tbvhi_encode_task *tasks;
    uint32_t task_count;
} tbvhi_encoder;

/* Gives the binary node that becomes each child of a wide node, or TBVH_NONE, and their boxes. */
TBVHI_INLINE void tbvhi_arrange_children(const tbvhi_encoder *encoder, uint32_t binary, uint32_t *binaries,
                                         tbvhi_bounds *boxes) {
    const tbvhi_binary_node *nodes = encoder->collapse->tree->nodes;
    uint32_t children[TBVHI_MAX_WIDTH];
    unsigned order[TBVHI_MAX_WIDTH] = {0, 1, 2, 3, 4, 5, 6, 7};
    const unsigned count = tbvhi_wide_children(encoder->collapse, binary, children);
    if (encoder->layout->arrange) {
        for (unsigned i = 0; i < count; i++) boxes[i] = tbvhi_binary_bounds(&nodes[children[i]]);
        encoder->layout->arrange(boxes, count, order);
    }
    memset(binaries, 0xff, TBVHI_MAX_WIDTH * sizeof *binaries);
    for (unsigned i = 0; i < count; i++) binaries[order[i]] = children[i];

    for (unsigned child = 0; child < TBVHI_MAX_WIDTH; child++) boxes[child] = tbvhi_bounds_empty();
    for (unsigned i = 0; i < count; i++) boxes[order[i]] = tbvhi_binary_bounds(&nodes[children[i]]);
}

/* This is not inlined, so that its buffers are not on the stack at each level of the recursion. */
TBVHI_NOINLINE double tbvhi_encode_node(const tbvhi_encoder *encoder, uint32_t index, tbvhi_children *children) {
    tbvhi_write_leaves(encoder->block, encoder->source, children, false);
    return tbvhi_write_node(encoder->block, index, 0, children->boxes, children->links);
}

/* Leaves a subtree to the threads if it has a task's size, and moves the cursor past it. */
static bool tbvhi_defer_subtree(tbvhi_encoder *encoder, uint32_t binary, uint32_t index, uint32_t depth,
                                tbvhi_encode_cursor *cursor) {
    const uint32_t total = encoder->collapse->total;
    const tbvhi_plan plan = tbvhi_plan_of(encoder->collapse, binary);
    if (!tbvhi_is_task_sized(plan.prims, total) || encoder->task_count == tbvhi_task_limit(total)) return false;
    const tbvhi_encode_task task = {binary, index, depth, {cursor->node, cursor->slot, 0, {0, 0}, 0}};
    encoder->tasks[encoder->task_count++] = task;
    cursor->node += plan.nodes - 1;
    cursor->slot += plan.prims;
    return true;
}

/* Writes the subtree of node `binary` of the binary tree, with its root as node `index` of the block. `at_top` is set
 * above the tasks. */
static void tbvhi_encode_subtree(tbvhi_encoder *encoder, uint32_t binary, uint32_t index, uint32_t depth,
                                 tbvhi_encode_cursor *cursor, bool at_top) {
    const tbvhi_collapse *collapse = encoder->collapse;
    TBVHI_ASSERT(depth <= TBVH_MAX_DEPTH);
    if (at_top && tbvhi_defer_subtree(encoder, binary, index, depth, cursor)) return;
    uint32_t binaries[TBVHI_MAX_WIDTH], inner_children = 0;
    tbvhi_children children;
    tbvhi_arrange_children(encoder, binary, binaries, children.boxes);
    children.prim_count = 0;
    for (unsigned child = 0; child < TBVHI_MAX_WIDTH; child++) children.links[child] = TBVHI_NO_CHILD;
    for (unsigned child = 0; child < collapse->costs.width; child++) {
        if (binaries[child] == TBVH_NONE) continue;
        if (tbvhi_plan_of(collapse, binaries[child]).nodes == 0) {
            const uint32_t count =
                tbvhi_gather_prims(collapse->tree, binaries[child], children.prims + children.prim_count);
            tbvhi_add_leaf(&children, child, tbvhi_leaf_link(cursor->slot, count));
            cursor->slot += count;
        } else {
            children.links[child] = cursor->node++;
            inner_children |= 1u << child;
        }
    }
    cursor->cost += tbvhi_encode_node(encoder, index, &children);
    tbvhi_add_unfound(&cursor->unfound, children.unfound);
    cursor->depth = tbvhi_maxu(cursor->depth, depth);
    for (; inner_children; inner_children &= inner_children - 1) {
        const unsigned child = tbvhi_lowest_bit(inner_children);
        tbvhi_encode_subtree(encoder, binaries[child], children.links[child], depth + 1, cursor, at_top);
    }
}

static void tbvhi_encode_loop(void *context, uint32_t begin, uint32_t end) {
    tbvhi_encoder *encoder = (tbvhi_encoder *)context;
    for (tbvhi_encode_task *task = encoder->tasks + begin; task < encoder->tasks + end; task++) {
        tbvhi_encode_cursor cursor = task->cursor;
        tbvhi_encode_subtree(encoder, task->binary, task->node, task->depth, &cursor, false);
        task->cursor = cursor;
    }
}

/* Completes `header`, which names the layout, and makes the block. Of a moving tree it writes only the first key frame,
 * with the boxes of the builder. */
static tbvh_status tbvhi_encode(const tbvhi_builder *builder, const tbvhi_collapse *collapse, tbvhi_header *header,
                                tbvhi_block *block) {
    const tbvhi_plan plan = tbvhi_plan_of(collapse, 0);
    header->node_count = tbvhi_maxu(plan.nodes, 1);
    header->slot_count = plan.prims + 1;
    tbvhi_encoder encoder = {collapse, builder->source, &tbvhi_layouts[tbvhi_layout_of(header)], block, NULL, 0};
    encoder.tasks = TBVHI_NEW(builder->allocator, tbvhi_encode_task, tbvhi_task_limit(collapse->total));
    const tbvh_status status =
        encoder.tasks ? tbvhi_block_create(builder->allocator, builder->pool, header, block) : TBVH_ERROR_MEMORY;
    if (status == TBVH_OK) {
        tbvhi_encode_cursor top = {1, 1, 0, {0, 0}, 0}; /* after the root, and after slot 0 */
        tbvhi_encode_subtree(&encoder, 0, 0, 1, &top, true);
        TBVHI_ASSERT(top.node == header->node_count && top.slot == header->slot_count);
        tbvhi_parallel_for(builder->pool, encoder.task_count, 1, tbvhi_encode_loop, &encoder);
        for (uint32_t i = 0; i < encoder.task_count; i++) {
            top.cost += encoder.tasks[i].cursor.cost;
            tbvhi_add_unfound(&top.unfound, encoder.tasks[i].cursor.unfound);
            top.depth = tbvhi_maxu(top.depth, encoder.tasks[i].cursor.depth);
        }
        tbvhi_write_sections(block, builder->source);
        tbvhi_set_root(block->header, builder->bounds, top.cost);
        block->header->built_sah_cost = block->header->sah_cost;
        block->header->depth = top.depth;
        block->header->without_area =
            tbvhi_count_once(builder->pool, header, builder->source, top.unfound).without_area;
    }
    tbvhi_release(builder->allocator, encoder.tasks);
    return status;
}

#endif
