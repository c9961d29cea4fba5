/* ---- Putting single trees into a scene, and taking them out ---- */
#ifndef TOCLI_SCENE_TREES_H
#define TOCLI_SCENE_TREES_H

#include "../api.h"
#include "../../format.h"
#include "../../jobs.h"
#include "../base/basics.h"
#include "../context/context.h"
#include "../context/errors.h"
#include "../context/queues.h"
#include "../context/staging.h"
#include "../traverse/queries.h"
#include "blocks.h"
#include "room.h"
#include "scene.h"
#include "traits.h"

/* Checks the number of a tree that is to be made, and makes sure that the scene can list it. */
static tocl_status tocli_admit_number(tocl_scene *scene, uint32_t number) {
    if (number >= TOCL_MAX_TREES)
        return TOCLI_REFUSE(scene->context, "tree %u: a tree's number must be less than TOCL_MAX_TREES",
                            (unsigned)number);
    if (number > 0 && !scene->instances)
        return TOCLI_REFUSE(scene->context, "tree %u: a scene without instances has only tree 0", (unsigned)number);
    return tocli_reserve_trees(scene, (size_t)number + 1);
}

static tocl_status tocli_refuse_missing_tree(const tocl_scene *scene, uint32_t number) {
    return TOCLI_REFUSE(scene->context, "the scene has no tree %u", (unsigned)number);
}

/* The room of a tree of `size` bytes that replaces `old`. One that has had to move is likely to grow again. */
static uint64_t tocli_room_for(const tocli_tree *old, uint64_t size) {
    if (size <= old->room) return old->room;
    const uint64_t ample = tocli_section_size((old->room + old->room / 4) / TBVHI_QUAD_BYTES);
    return size > ample ? size : ample;
}

/* Finds that tree a place in the scene's planned room, and returns its offset. */
static uint64_t tocli_plan_place(tocl_scene *scene, const tocli_tree *old, uint64_t size) {
    if (size <= old->room) return old->offset;
    tocli_give_room(&scene->planned_room, old->offset, old->room);
    return tocli_take_room(&scene->planned_room, tocli_room_for(old, size));
}

static tbvhi_block_header tocli_header_of(const tbvh_segment *segment) {
    tbvhi_block_header header;
    memcpy(&header, segment->bytes, sizeof header);
    return header;
}

/* What the host keeps of a tree that the CPU built. */
static tocli_tree tocli_tree_of_segment(const tbvh_segment *segment, uint64_t offset, uint64_t room) {
    const tbvhi_block_header header = tocli_header_of(segment);
    tocli_tree tree;
    memset(&tree, 0, sizeof tree);
    tree.offset = offset;
    tree.room = room;
    tree.size = segment->size;
    tree.kind = (tbvh_kind)header.kind;
    tree.traits = tocli_traits_of(&header);
    tree.prims = header.prim_count;
    tree.references = header.slot_count - 1;
    tree.depth = header.depth;
    tree.has_local_cost = header.built_local_cost > 0;
    tree.has_structure = true;
    return tree;
}

static tocl_status tocli_upload_tree(tocl_scene *scene, uint32_t number, const tbvh_bvh *bvh,
                                     const tocl_events *events) {
    tocl_context *context = scene->context;
    if (!bvh) return TOCLI_REFUSE(context, "the tree is NULL");
    tbvh_stats stats;
    tbvh_get_stats(bvh, &stats);
    tbvh_segment segment;
    if (!tocli_is_device_layout(stats.layout)) return TOCLI_FAIL_PLAIN(context, TOCL_ERROR_LAYOUT);
    if (!tbvh_get_segment(bvh, 0, &segment)) return TOCLI_FAIL_PLAIN(context, TOCL_ERROR_MEMORY);
    if (stats.layout != scene->layout)
        return TOCLI_REFUSE(context, "the tree's layout is %s, and the scene's is %s", tocli_layout_names[stats.layout],
                            tocli_layout_names[scene->layout]);
    if (stats.kind == TBVH_KIND_INSTANCES)
        return TOCLI_REFUSE(context, "an instanced scene cannot be a tree of another that is built on the device: nest "
                                     "them with tbvh_build_scene, and upload the whole");
    if (stats.moves && scene->instances)
        return TOCLI_REFUSE(context, "the tree has key frames, and the device builds no top level over such a tree: "
                                     "use tbvh_build_scene, and upload the whole");
    TOCLI_TRY(tocli_admit_number(scene, number));

    const tocli_tree *old = &scene->trees[number];
    tocli_copy_room(&scene->planned_room, &scene->room);
    const uint64_t offset = tocli_plan_place(scene, old, segment.size);
    TOCLI_TRY(tocli_reserve_staging(context, segment.size));
    TOCLI_TRY(tocli_begin_commands(context, events));
    TOCLI_TRY(tocli_grow_scene(scene, scene->trees_start, tocli_used_room(&scene->planned_room)));
    TOCLI_TRY(tocli_write_staged(context, scene->buffer.handle, (size_t)(scene->trees_start + offset), segment.bytes,
                                 segment.size));
    tocli_copy_room(&scene->room, &scene->planned_room);
    tocli_set_tree(scene, number, tocli_tree_of_segment(&segment, offset, tocli_room_for(old, segment.size)));
    return TOCL_OK;
}

TOCL_API tocl_status tocl_enqueue_upload_tree(tocl_scene *scene, uint32_t tree, const tbvh_bvh *bvh,
                                              const tocl_events *events) {
    tocli_clear_done(events);
    if (!scene) return TOCL_ERROR_ARGUMENT;
    TOCLI_RETURN_WITHOUT_TRAPS(tocli_end_edit(scene, tocli_upload_tree(scene, tree, bvh, events), events));
}

TOCL_API tocl_status tocl_remove_tree(tocl_scene *scene, uint32_t tree) {
    if (!scene) return TOCL_ERROR_ARGUMENT;
    const tocli_tree *found = tocli_find_tree(scene, tree);
    if (!found) return tocli_refuse_missing_tree(scene, tree);
    tocli_give_room(&scene->room, found->offset, found->room);
    tocli_tree none;
    memset(&none, 0, sizeof none);
    tocli_set_tree(scene, tree, none);
    return TOCL_OK;
}

#endif
