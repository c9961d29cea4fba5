/* ---- Fitting the nodes' boxes around the slots, from the leaves up ----
 *
 * A group takes a span of nodes, and fits those whose subtrees lie inside it. In depth-first order that is nearly all.
 * It lists the rest for the next pass, whose spans are TBVHI_REFIT_FAN_IN times as long, until one is the whole tree.
 * Children come after their parents, so a group that goes from the end of its span to the start misses none, whatever
 * the order. */
#ifndef TBVHI_BUILD_FIT_CL
#define TBVHI_BUILD_FIT_CL

#include "../../format.h"
#include "../../jobs.h"
#include "../settings.cl"
#include "../dialect/opencl.cl"
#include "../core/vectors.cl"
#include "task.cl"
#include "bounds.cl"
#include "prims.cl"
#include "links.cl"
#include "layout_pairs.cl"
#include "layout_cwbvh.cl"
#include "sums.cl"

/* The nodes that a group works on at once, one for each work-item, from the highest index down. */
typedef struct tbvhi_batch {
    tbvhi_sum sums[TBVH_GROUP_SIZE];
    uint nodes[TBVH_GROUP_SIZE], states[TBVH_GROUP_SIZE];
    uint unfitted[TBVHI_SET_WORDS(TBVH_GROUP_SIZE)];
    uint last_busy_step;
} tbvhi_batch;

/* A node's state. It is taken once its parent has been fitted in the same batch. */
#define TBVHI_UNFITTED 0u
#define TBVHI_FITTED 1u
#define TBVHI_TAKEN 2u

/* The place of a node that comes after the work-item's own, or TBVHI_NONE if it is not in the batch. */
TBVHI_INLINE uint tbvhi_find_in_batch(__local const tbvhi_batch *batch, uint node) {
    uint place = 0;
    for (uint count = tbvhi_lane() + 1; count > 1; count -= count / 2)
        if (batch->nodes[place + count / 2] >= node) place += count / 2;
    return batch->nodes[place] == node ? place : TBVHI_NONE;
}

/* The whole group calls this. It fits the nodes that it can, and leaves in global memory the sum of each node whose
 * parent may need it later. `index` is TBVHI_NONE for an idle work-item. Returns whether the node is still unfitted. */
TBVHI_INLINE bool tbvhi_fit_batch(const tbvhi_task *task, __local tbvhi_batch *batch, uint index, uint span_end) {
    __global tbvhi_sum *stored = TBVHI_SCRATCH(task, tbvhi_sum, TBVHI_SCRATCH_FITS, 0);
    const uint lane = tbvhi_lane();
    batch->nodes[lane] = index;
    batch->states[lane] = TBVHI_UNFITTED;
    tbvhi_clear_set(batch->unfitted, TBVH_GROUP_SIZE);
    if (lane == 0) batch->last_busy_step = 0;
    tbvhi_sync_local();

    __global uint4 *node = task->block + (TBVHI_HEADER_QUADS + (index == TBVHI_NONE ? 0 : index) * TBVHI_NODE_QUADS);
    uint links[TBVHI_WIDTH], places[TBVHI_WIDTH];
    tbvhi_parts parts = tbvhi_no_parts();
    bool can_fit = index != TBVHI_NONE, fitted = false;
    TBVHI_EACH_CHILD(child) links[child] = can_fit ? tbvhi_read_link(node, child) : TBVHI_NO_CHILD;
    TBVHI_EACH_CHILD(child) {
        const uint link = links[child];
        places[child] = tbvhi_is_leaf(link) ? TBVHI_NONE : tbvhi_find_in_batch(batch, link);
        if (tbvhi_is_leaf(link)) {
            tbvhi_add_part(&parts, child, tbvhi_sum_leaf(tbvhi_boxes(task), link));
        } else if (places[child] == TBVHI_NONE) {
            const tbvhi_sum sum = link < span_end ? stored[link] : tbvhi_no_sum();
            tbvhi_add_part(&parts, child, sum);
            can_fit &= sum.depth > 0;
        }
    }

    bool busy = true;
    for (uint step = 1; busy; step++) {
        bool ready = can_fit && !fitted;
        TBVHI_EACH_CHILD(child)
            ready = ready && (places[child] == TBVHI_NONE || batch->states[places[child]] == TBVHI_FITTED);
        tbvhi_sync_local();
        if (ready) {
            TBVHI_EACH_CHILD(child) {
                if (places[child] == TBVHI_NONE) continue;
                tbvhi_add_part(&parts, child, batch->sums[places[child]]);
                batch->states[places[child]] = TBVHI_TAKEN;
            }
            batch->sums[lane] = tbvhi_sum_node(&parts);
            batch->states[lane] = TBVHI_FITTED;
            atomic_max(&batch->last_busy_step, step);
            fitted = true;
        }
        tbvhi_sync_local();
        busy = batch->last_busy_step == step;
    }

    if (fitted) tbvhi_write_boxes(node, links, parts.boxes);
    if (fitted && index == 0) tbvhi_write_totals(task, batch->sums[lane]);
    if (index != TBVHI_NONE && batch->states[lane] != TBVHI_TAKEN)
        stored[index] = fitted ? batch->sums[lane] : tbvhi_no_sum();
    return index != TBVHI_NONE && !fitted;
}

/* A span's list of unfitted nodes starts at the index of its first node, and so does the length of that list. */
TBVHI_BUILD_KERNEL(tbvhi_fit) {
    __local tbvhi_batch batch;
    __local uint list_lengths[TBVHI_REFIT_FAN_IN];
    TBVHI_FIND_TASK();
    const uint node_count = tbvhi_header_of(&task)->node_count, lane = tbvhi_lane();
    if (pass > tbvhi_passes(tbvhi_pieces(node_count, TBVH_GROUP_SIZE), TBVHI_REFIT_FAN_IN)) return;
    uint span = TBVH_GROUP_SIZE, earlier_span = 0;
    for (uint i = 0; i < pass; i++) {
        earlier_span = span;
        span = min(span, tbvhi_pieces(node_count, TBVHI_REFIT_FAN_IN)) * TBVHI_REFIT_FAN_IN;
    }
    if (task.group >= tbvhi_pieces(node_count, span)) return;
    const uint start = task.group * span, end = min(start + span, node_count);
    __global uint *lengths = TBVHI_SCRATCH(&task, uint, TBVHI_SCRATCH_LENGTHS, 0);
    __global const uint *earlier_lists = TBVHI_SCRATCH(&task, uint, TBVHI_SCRATCH_WAITING, pass + 1);
    __global uint *own_list = TBVHI_SCRATCH(&task, uint, TBVHI_SCRATCH_WAITING, pass) + start;

    const uint lists = pass == 0 ? 0 : tbvhi_pieces(end - start, earlier_span);
    for (uint list = lane; list < lists; list += TBVH_GROUP_SIZE)
        list_lengths[list] = lengths[start + list * earlier_span];
    tbvhi_sync_all();
    uint count = pass == 0 ? end - start : 0, own_length = 0;
    for (uint list = 0; list < lists; list++) count += list_lengths[list];

    for (uint first = 0; first < count; first += TBVH_GROUP_SIZE) {
        uint index = TBVHI_NONE, place = first + lane;
        if (place < count && pass == 0) index = end - 1 - place;
        if (place < count && pass > 0) {
            uint list = lists - 1;
            for (; place >= list_lengths[list]; list--) place -= list_lengths[list];
            index = earlier_lists[start + list * earlier_span + place];
        }
        const bool unfitted = tbvhi_fit_batch(&task, &batch, index, end);
        if (unfitted) tbvhi_add_member(batch.unfitted, lane);
        tbvhi_sync_all();
        if (unfitted) own_list[own_length + tbvhi_members_below(batch.unfitted, lane)] = index;
        own_length += tbvhi_members_below(batch.unfitted, TBVH_GROUP_SIZE);
        tbvhi_sync_local();
    }
    if (lane == 0) lengths[start] = own_length;
}

#endif
