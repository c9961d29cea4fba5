/* ---- A scene: one buffer on the device, and what the host knows of the trees in it ----
 *
 *     | top level, and room for it to grow | tree 2 | gap | tree 0 | tree 5 | free |
 *                                          ^ trees_start, which is 0 without instances */
#ifndef TOCLI_SCENE_SCENE_H
#define TOCLI_SCENE_SCENE_H

#include "../api.h"
#include "../../traps.h"
#include "../base/basics.h"
#include "../base/memory.h"
#include "../context/buffers.h"
#include "../context/close.h"
#include "../context/context.h"
#include "../context/errors.h"
#include "../context/queues.h"
#include "../settings/variant.h"
#include "../traverse/queries.h"
#include "blocks.h"
#include "room.h"
#include "traits.h"

/* A number without a tree has all zeros. */
typedef struct tocli_tree {
    uint64_t offset, room; /* in bytes, from trees_start */
    uint64_t revision;     /* of the segment that it is a copy of, or 0 */
    uint64_t last_call;    /* that named it, by which a call finds a number that it was given twice */
    uint64_t size;         /* of its block, or 0 if only the device knows it */
    tbvh_kind kind;
    unsigned traits;
    uint32_t prims, references;
    uint32_t depth;      /* TBVH_MAX_DEPTH if only the device knows it */
    bool has_local_cost; /* whether its header has one from before any refit */
    bool has_fragments;  /* whether a refit has found those of its split triangles */
    bool is_damaged;     /* A call failed after it had begun to write the tree. */
    bool has_structure;  /* Its links and the numbers in its slots are whole, so a refit can mend it. */
} tocli_tree;

struct tocl_scene {
    tocl_context *context;
    tocli_buffer buffer;
    tocli_buffer fragments;  /* made on demand; see build/fragments.h */
    tocli_buffer winding;    /* made on demand; see query/winding.h */
    bool winding_is_current; /* whether no tree and no top level has changed since then */
    tbvh_layout layout;
    bool instances;
    bool root_is_current; /* whether the top level fits the trees as they are now, or the only tree exists */
    bool root_is_damaged; /* A call failed after it had begun to write the top level. */
    uint64_t trees_start;
    uint64_t calls;
    unsigned levels, top_level_traits; /* both 0 without instances */
    uint64_t top_level_size;           /* as tocli_tree.size */
    /* The greatest that it has ever held, so that its kernels seldom change. The second is of inner scenes' top levels.
     */
    size_t top_level_depth, inner_depth, tree_depth;

    /* One allocation holds these four arrays, each for `tree_capacity` trees. */
    tocli_tree *trees;
    tocli_room room, planned_room; /* now, and if the call in progress succeeds */
    uint64_t *revisions;           /* a hash table with two entries a tree, for an update */
    size_t tree_capacity;          /* a power of two */
    size_t tree_count;             /* one more than the highest number that has a tree */
    size_t trees_with[TOCLI_TRAITS], damaged_trees;
};

static const tocli_tree *tocli_find_tree(const tocl_scene *scene, uint32_t number) {
    return number < scene->tree_count && scene->trees[number].room > 0 ? &scene->trees[number] : NULL;
}

/* The lowest number of a tree that has the trait, or TBVH_NONE. */
static uint32_t tocli_tree_with(const tocl_scene *scene, tocli_trait trait) {
    if (scene->trees_with[trait] == 0) return TBVH_NONE;
    uint32_t number = 0;
    while (!tocli_has_trait(scene->trees[number].traits, trait)) number++;
    return number;
}

/* Whether the top level or any tree has the trait. */
static bool tocli_scene_has(const tocl_scene *scene, tocli_trait trait) {
    return scene->trees_with[trait] > 0 || tocli_has_trait(scene->top_level_traits, trait);
}

static tocli_features tocli_features_of_scene(const tocl_scene *scene) {
    const tocli_features features = {(int)scene->levels, tocli_scene_has(scene, TOCLI_HAS_CURVES),
                                     tocli_scene_has(scene, TOCLI_HAS_MOTION),
                                     tocli_scene_has(scene, TOCLI_HAS_MESH_MASKS)};
    return features;
}

static tocl_status tocli_reserve_trees(tocl_scene *scene, size_t count) {
    if (count <= scene->tree_capacity) return TOCL_OK;
    size_t capacity = 1;
    while (capacity < count) capacity *= 2;
    /* A gap may follow each tree, and each unused hole that came with one in an update. */
    const size_t gaps = 2 * capacity + 2;
    const size_t each = sizeof(tocli_tree) + 4 * sizeof(tocli_gap) + 2 * sizeof(uint64_t);
    tocli_tree *trees = (tocli_tree *)tocli_allocate(&scene->context->allocator, capacity + 1, each);
    if (!trees) return TOCLI_OUT_OF_MEMORY(scene->context);
    tocli_room room = {(tocli_gap *)(void *)(trees + capacity), 0};
    tocli_reset_room(&room, 0);
    if (scene->trees) {
        memcpy(trees, scene->trees, scene->tree_capacity * sizeof *trees);
        tocli_copy_room(&room, &scene->room);
    }
    tocli_release(&scene->context->allocator, scene->trees);
    scene->trees = trees;
    scene->room = room;
    scene->planned_room.gaps = room.gaps + gaps;
    scene->revisions = (uint64_t *)(void *)(scene->planned_room.gaps + gaps);
    scene->tree_capacity = capacity;
    return TOCL_OK;
}

/* Every change of a tree is made here. The top level may use any tree that exists, so it is then out of date. */
static void tocli_set_tree(tocl_scene *scene, size_t number, tocli_tree tree) {
    TOCLI_ASSERT(number < scene->tree_capacity);
    const tocli_tree old = scene->trees[number];
    for (int trait = 0; trait < TOCLI_TRAITS; trait++)
        scene->trees_with[trait] += (size_t)tocli_has_trait(tree.traits, (tocli_trait)trait) -
                                    (size_t)tocli_has_trait(old.traits, (tocli_trait)trait);
    scene->damaged_trees += (size_t)tree.is_damaged - (size_t)old.is_damaged;
    scene->root_is_current = scene->instances ? scene->root_is_current && old.room == 0 : tree.room > 0;
    scene->winding_is_current = false;
    scene->tree_count = tocli_max(scene->tree_count, number + 1);
    size_t *depth = tree.kind == TBVH_KIND_INSTANCES ? &scene->inner_depth : &scene->tree_depth;
    *depth = tocli_max(*depth, tree.depth);
    scene->trees[number] = tree;
    while (scene->tree_count > 0 && scene->trees[scene->tree_count - 1].room == 0) scene->tree_count--;
}

/* Forgets the trees and the top level. */
static void tocli_empty_scene(tocl_scene *scene) {
    memset(scene->trees, 0, scene->tree_count * sizeof *scene->trees);
    memset(scene->trees_with, 0, sizeof scene->trees_with);
    scene->tree_count = scene->damaged_trees = 0;
    scene->root_is_current = scene->root_is_damaged = false;
    tocli_reset_room(&scene->room, 0);
}

static tocl_status tocli_check_undamaged(const tocl_scene *scene) {
    if (scene->damaged_trees == 0) return TOCL_OK;
    return TOCLI_REFUSE(scene->context, "a failed call left trees half written: build, upload or remove them");
}

static tocl_status tocli_check_traceable(const tocl_scene *scene) {
    TOCLI_TRY(tocli_check_undamaged(scene));
    if (scene->root_is_current) return TOCL_OK;
    if (!scene->instances || scene->tree_count == 0)
        return TOCLI_REFUSE(scene->context,
                            "the scene is empty, or its last update failed: build it, or call tocl_update again");
    return TOCLI_REFUSE(scene->context,
                        "the scene has no top level for its trees as they are now: call tocl_enqueue_build_instances");
}

static tocl_status tocli_check_scene_size(const tocl_scene *scene, uint64_t size) {
    if (size > TOCLI_MAX_SCENE_SIZE)
        return TOCLI_FAIL(scene->context, TOCL_ERROR_DEVICE_MEMORY, "a scene holds at most 64 GiB");
    return tocli_check_allocation(scene->context, size);
}

/* Replaces the buffer by one of `size` bytes with the same contents. The top level is lost if the trees move. A driver
 * may allocate only at a buffer's first use, so the old one stays until a copy has been accepted, if only of a byte. */
static tocl_status tocli_replace_buffer(tocl_scene *scene, uint64_t trees_start, size_t size) {
    tocl_context *context = scene->context;
    const bool trees_move = trees_start != scene->trees_start;
    const size_t end = tocli_min((size_t)(scene->trees_start + tocli_used_room(&scene->room)), scene->buffer.size);
    size_t from = trees_move ? (size_t)scene->trees_start : 0, to = trees_move ? (size_t)trees_start : 0;
    const size_t length = end > from ? end - from : 1;
    if (end <= from) from = to = 0;
    tocli_buffer grown = {NULL, 0};
    TOCLI_TRY(tocli_order_queue(context));
    TOCLI_TRY(tocli_reserve_buffer(context, &grown, size, CL_MEM_READ_WRITE));
    const tocl_status status = scene->buffer.handle
                                   ? TOCLI_CALL(context, clEnqueueCopyBuffer, context->info.queue, scene->buffer.handle,
                                                grown.handle, from, to, length, 0, NULL, NULL)
                                   : TOCL_OK;
    tocli_free_buffer(status == TOCL_OK ? &scene->buffer : &grown);
    if (status != TOCL_OK) return status;
    scene->buffer = grown;
    scene->trees_start = trees_start;
    scene->root_is_current &= !trees_move;
    for (size_t i = 0; trees_move && i < scene->tree_count; i++) scene->trees[i].revision = 0;
    return TOCL_OK;
}

/* Makes the buffer hold `used` bytes of trees from `trees_start` on. It grows by half, if the device has room for that.
 */
static tocl_status tocli_grow_scene(tocl_scene *scene, uint64_t trees_start, uint64_t used) {
    const size_t held = scene->buffer.size;
    if (trees_start + used <= held && trees_start == scene->trees_start) return TOCL_OK;
    TOCLI_TRY(tocli_check_scene_size(scene, trees_start + used));
    const size_t least = tocli_max((size_t)(trees_start + used), held);
    const size_t ample = tocli_min(held + held / 2, tocli_max_allocation(scene->context));
    if (least == held || least >= ample) return tocli_replace_buffer(scene, trees_start, least);
    const tocl_status status = tocli_replace_buffer(scene, trees_start, ample);
    return status == TOCL_ERROR_DEVICE_MEMORY ? tocli_replace_buffer(scene, trees_start, least) : status;
}

/* Passes a call's status on. After a failure, a buffer that holds nothing may be what the device had no room for. */
static tocl_status tocli_drop_unused_buffer(tocl_scene *scene, tocl_status status) {
    if (status != TOCL_OK && tocli_used_room(&scene->room) == 0 && !scene->root_is_current)
        tocli_free_buffer(&scene->buffer);
    return status;
}

/* Ends a call that enqueues changes to the scene. */
static tocl_status tocli_end_edit(tocl_scene *scene, tocl_status status, const tocl_events *events) {
    return status == TOCL_OK ? tocli_end_commands(scene->context, events) : tocli_drop_unused_buffer(scene, status);
}

TOCL_API void tocl_free_scene(tocl_scene *scene) {
    if (!scene) return;
    tocl_context *context = scene->context;
    tbvhi_traps traps;
    tbvhi_mask_traps(&traps);
    tocli_free_buffer(&scene->buffer);
    tocli_free_buffer(&scene->fragments);
    tocli_free_buffer(&scene->winding);
    tocli_release(&context->allocator, scene->trees);
    tocli_release(&context->allocator, scene);
    tocli_release_context(context);
    tbvhi_restore_traps(&traps);
}

#define TOCLI_DEFAULT_INSTANCE_ROOM 1024u

TOCL_API tocl_status tocl_create_scene(tocl_context *context, const tocl_scene_options *options, tocl_scene **out) {
    if (out) *out = NULL;
    if (!context) return TOCL_ERROR_ARGUMENT;
    if (!out) return TOCLI_REFUSE_NULL_OUT(context);
    const tocl_scene_options defaults = {TBVH_LAYOUT_CPU, false, 0};
    if (!options) options = &defaults;
    const tbvh_layout layout =
        options->layout == TBVH_LAYOUT_CPU ? tocl_best_layout(context, TOCL_QUERY_INTERSECT, NULL) : options->layout;
    if (!tocli_is_device_layout(layout)) return TOCLI_REFUSE(context, "the layout is unknown");
    if (options->instance_room > TBVH_MAX_PRIMS) return TOCLI_REFUSE(context, "instance_room is above TBVH_MAX_PRIMS");
    tocl_scene *scene = TOCLI_NEW(&context->allocator, tocl_scene, 1);
    if (!scene) return TOCLI_OUT_OF_MEMORY(context);
    scene->context = context;
    context->owners++;
    scene->layout = layout;
    scene->instances = options->instances;
    scene->levels = options->instances ? 1 : 0;
    const size_t instance_room = options->instance_room ? options->instance_room : TOCLI_DEFAULT_INSTANCE_ROOM;
    if (scene->instances) scene->trees_start = tocli_largest_block(layout, TBVH_KIND_INSTANCES, instance_room);
    const tocl_status status = tocli_reserve_trees(scene, 1);
    if (status == TOCL_OK)
        *out = scene;
    else
        tocl_free_scene(scene);
    return status;
}

TOCL_API cl_mem tocl_scene_buffer(const tocl_scene *scene) {
    return scene && scene->damaged_trees == 0 && !scene->root_is_damaged ? scene->buffer.handle : NULL;
}

TOCL_API size_t tocl_tree_offset(const tocl_scene *scene, uint32_t tree) {
    if (scene && tree == TOCL_WHOLE_SCENE) return scene->root_is_current && scene->damaged_trees == 0 ? 0 : SIZE_MAX;
    const tocli_tree *found = scene ? tocli_find_tree(scene, tree) : NULL;
    return found ? (size_t)(scene->trees_start + found->offset) : SIZE_MAX;
}

#endif
