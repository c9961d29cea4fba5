/* ---- Copying a tree or a scene into another layout ---- */
#ifndef TBVHI_SCENE_CONVERT_H
#define TBVHI_SCENE_CONVERT_H

#include "../api.h"
#include "../../format.h"
#include "../base/platform.h"
#include "../base/bounds.h"
#include "../base/copy.h"
#include "../base/map.h"
#include "../base/memory.h"
#include "../base/pool.h"
#include "../base/time.h"
#include "../base/pages.h"
#include "../tree/block.h"
#include "../tree/kind_instances.h"
#include "../tree/kind_shapes.h"
#include "../tree/kinds.h"
#include "../tree/mesh.h"
#include "../tree/meshes.h"
#include "../tree/node.h"
#include "../tree/source.h"
#include "../tree/tree.h"
#include "../tree/triangle_slots.h"
#include "../tree/write.h"
#include "../build/builder.h"
#include "../build/pipeline.h"
#include "../build/unfold.h"
#include "find_fragments.h"
#include "fit.h"
#include "handle.h"
#include "link.h"
#include "revision.h"

#define TBVHI_NODES_PER_CHUNK 256u
#define TBVHI_COPY_BYTES_PER_THREAD (4 * TBVHI_COPY_PIECE)

/* The source that a finished tree's leaves make. Segments and moving triangles are read where they lie. */
typedef struct tbvhi_extract {
    const tbvh_bvh *bvh;
    tbvhi_source source;
    float *triangles; /* by slot, as are their numbers */
    uint32_t *numbers;
    tbvh_box *boxes; /* by number, as are the instances */
    tbvhi_instance_slot *instances;
} tbvhi_extract;

static void tbvhi_extract_triangles(const tbvhi_extract *extract, uint32_t link) {
    tbvhi_triangle_buffer buffer;
    const tbvhi_triangles leaf = tbvhi_read_triangles(extract->bvh, link, tbvhi_moment_at(0.0f, 0), &buffer);
    const size_t first = tbvhi_leaf_first(link) - 1;
    for (size_t lane = 0; lane < leaf.count; lane++) {
        float *to = extract->triangles + (first + lane) * TBVHI_COORDINATE_ROWS;
        for (size_t corner = 0; corner < 3; corner++, to += 3) {
            TBVHI_UNROLL
            for (size_t axis = 0; axis < 3; axis++) to[axis] = tbvhi_triangle_row(leaf, axis, corner)[lane];
        }
        extract->numbers[first + lane] = tbvhi_triangle_prim(leaf, lane);
    }
}

/* An instance keeps the boxes that it has in its node. */
static void tbvhi_extract_instance(const tbvhi_extract *extract, uint32_t index, unsigned child, uint32_t link) {
    const tbvhi_instance_slot *slot = tbvhi_instance_at(extract->bvh, tbvhi_leaf_first(link));
    const size_t number = tbvhi_instance_number(slot);
    const uint32_t frames = tbvhi_frame_count(extract->bvh->block.header);
    extract->instances[number] = *slot;
    for (uint32_t frame = 0; frame < frames; frame++) {
        tbvhi_node buffer;
        const tbvhi_bounds box = tbvhi_child_bounds(tbvhi_read_frame(extract->bvh, index, frame, &buffer), child);
        const tbvhi_bounds finite =
            tbvhi_bounds_intersection(box, tbvhi_bounds_from_box(&extract->bvh->block.header->bounds));
        extract->boxes[number * frames + frame] = tbvhi_bounds_to_box(finite);
    }
}

static void tbvhi_extract_nodes(void *context, uint32_t begin, uint32_t end) {
    const tbvhi_extract *extract = (const tbvhi_extract *)context;
    for (uint32_t index = begin; index < end; index++) {
        tbvhi_node buffer;
        const uint32_t *links = tbvhi_read_node(extract->bvh, index, &buffer)->links;
        for (unsigned child = 0; child < extract->bvh->layout->width; child++) {
            if (!tbvhi_is_leaf(links[child]) || links[child] == TBVHI_NO_CHILD) continue;
            if (extract->instances)
                tbvhi_extract_instance(extract, index, child, links[child]);
            else
                tbvhi_extract_triangles(extract, links[child]);
        }
    }
}

static void tbvhi_extract_shapes(const tbvhi_extract *extract) {
    for (uint32_t i = 0; i < extract->source.count; i++) extract->boxes[i] = tbvhi_bounds_to_box(tbvhi_bounds_empty());
    for (uint32_t slot = 1; slot <= extract->source.count; slot++) {
        const tbvhi_shape_slot *shape = tbvhi_shape_at(extract->bvh, slot);
        if (shape->live) extract->boxes[shape->prim] = shape->box;
    }
}

/* `extract` starts as all zeros but for its tree. The caller releases its arrays. False if memory ran out. */
static bool tbvhi_extract_source(const tbvh_allocator *allocator, tbvhi_pool *pool, tbvhi_extract *extract) {
    const tbvh_bvh *bvh = extract->bvh;
    const tbvhi_header *header = bvh->block.header;
    tbvhi_source *source = &extract->source;
    const uint32_t count = source->count = header->slot_count - 1;
    source->header = *header;
    source->header.local_cost = source->header.built_local_cost = 0.0f;
    source->data = tbvhi_section_at(header, header->data_offset);
    source->meshes = tbvhi_mesh_table(header);
    if (tbvhi_is_indexed(header)) {
        source->slots = bvh->block.slots + tbvhi_slot_size(header);
        return true;
    }
    if (bvh->kind == TBVH_KIND_TRIANGLES) {
        extract->triangles = (float *)tbvhi_allocate(allocator, count, TBVHI_COORDINATE_ROWS * sizeof(float));
        source->numbers = extract->numbers = TBVHI_NEW(allocator, uint32_t, count);
        source->mesh = tbvhi_mesh_without_indices(extract->triangles, count);
        if (!extract->triangles || !extract->numbers) return false;
        const tbvhi_fresh_arrays fresh = {{extract->triangles, extract->numbers},
                                          {sizeof(float) * TBVHI_COORDINATE_ROWS * count, sizeof(uint32_t) * count}};
        tbvhi_touch_pages(pool, fresh);
    } else {
        source->boxes = extract->boxes =
            (tbvh_box *)tbvhi_allocate(allocator, count, tbvhi_frame_count(header) * sizeof(tbvh_box));
        if (bvh->kind == TBVH_KIND_INSTANCES)
            source->slots = extract->instances = TBVHI_NEW(allocator, tbvhi_instance_slot, count);
        if (!extract->boxes || (bvh->kind == TBVH_KIND_INSTANCES && !extract->instances)) return false;
    }
    if (bvh->kind == TBVH_KIND_SHAPES)
        tbvhi_extract_shapes(extract);
    else
        tbvhi_parallel_for(pool, header->node_count, TBVHI_NODES_PER_CHUNK, tbvhi_extract_nodes, extract);
    return true;
}

/* Gives a new tree the block of `bvh`, in its own layout. */
static tbvh_status tbvhi_convert_block(const tbvh_bvh *bvh, tbvh_bvh *copy) {
    const tbvh_options *options = &copy->options;
    tbvhi_pool pool;
    tbvhi_extract extract;
    memset(&extract, 0, sizeof extract);
    extract.bvh = bvh;
    extract.source.fragments = bvh->fragments;
    extract.source.moved_fragments = copy->fragments.of_slot;
    tbvhi_open_pool_for(&pool, options, bvh->block.header->slot_count);
    tbvh_status status = TBVH_ERROR_MEMORY;
    if (tbvhi_extract_source(&options->allocator, &pool, &extract)) {
        tbvhi_builder builder = tbvhi_start_builder(options, &pool, &extract.source);
        builder.left_out = bvh->block.header->left_out;
        status = tbvhi_finish_block(options, &builder, tbvhi_unfold(&builder, bvh), &copy->block);
    }
    if (status == TBVH_OK) {
        copy->block.header->without_area = bvh->block.header->without_area;
        tbvhi_complete_block(copy, &pool, &extract.source);
    }
    tbvhi_pool_close(&pool);
    tbvhi_release(&options->allocator, extract.triangles);
    tbvhi_release(&options->allocator, extract.numbers);
    tbvhi_release(&options->allocator, extract.boxes);
    tbvhi_release(&options->allocator, extract.instances);
    return status;
}

/* The same for a tree that is no scene and keeps its layout, whose bytes can stay as they are. */
static tbvh_status tbvhi_copy_block(const tbvh_bvh *bvh, tbvh_bvh *copy) {
    const size_t size = bvh->block.size - sizeof(tbvhi_header);
    tbvhi_pool pool;
    tbvhi_pool_open(&pool, &copy->options.tasks, copy->options.threads, size / TBVHI_COPY_BYTES_PER_THREAD);
    const tbvh_status status = tbvhi_block_create(&copy->options.allocator, &pool, bvh->block.header, &copy->block);
    if (status == TBVH_OK) tbvhi_copy_bytes(&pool, copy->block.nodes, bvh->block.nodes, size);
    tbvhi_pool_close(&pool);
    return status;
}

/* Gives the copy of a scene the copies of its trees. */
static tbvh_status tbvhi_link_copy(const tbvh_bvh *scene, tbvh_bvh *copy, const tbvhi_map *copies) {
    const tbvh_status status = tbvhi_index_instances(copy);
    if (status != TBVH_OK) return status;
    for (uint32_t i = 0; i < copy->block.header->prim_count; i++) {
        tbvhi_instance_slot *slot = tbvhi_slot_of(copy, i);
        if (slot->blas != TBVH_NONE) slot->blas = tbvhi_map_find(copies, tbvhi_blas_of(scene, slot));
    }
    return tbvhi_link_scene(copy, copies);
}

/* Adds a copy of the tree to a map from each tree to its copy, after those of its own trees. */
static tbvh_status tbvhi_convert_tree(const tbvh_bvh *bvh, tbvh_options options, tbvhi_map *copies) {
    if (tbvhi_map_find(copies, bvh) != TBVH_NONE) return TBVH_OK;
    tbvh_status status = tbvhi_lacks_callbacks(bvh->kind, &options) ? TBVH_ERROR_CALLBACK : TBVH_OK;
    for (uint32_t i = 0; i < bvh->blases.count && status == TBVH_OK; i++)
        status = tbvhi_convert_tree(bvh->blases.trees[i], options, copies);
    if (status != TBVH_OK) return status;
    options.quality = bvh->options.quality;
    tbvh_bvh *copy = tbvhi_create(&options, bvh->kind);
    if (!copy) return TBVH_ERROR_MEMORY;
    const bool keeps_bytes = bvh->kind != TBVH_KIND_INSTANCES && options.layout == bvh->options.layout;
    status = tbvhi_copy_fragments(bvh, copy);
    if (status == TBVH_OK) status = keeps_bytes ? tbvhi_copy_block(bvh, copy) : tbvhi_convert_block(bvh, copy);
    if (status == TBVH_OK && bvh->kind == TBVH_KIND_INSTANCES) status = tbvhi_link_copy(bvh, copy, copies);
    if (status == TBVH_OK) tbvhi_revise(copy);
    return tbvhi_keep_tree(&options.allocator, copies, bvh, copy, status);
}

TBVH_API tbvh_status tbvh_convert(const tbvh_bvh *bvh, const tbvh_options *options, tbvh_bvh **out) {
    if (!out) return TBVH_ERROR_ARGUMENT;
    *out = NULL;
    tbvh_options resolved;
    const tbvh_status status = bvh ? tbvhi_resolve_options(options, &resolved) : TBVH_ERROR_ARGUMENT;
    if (status != TBVH_OK) return status;
    tbvhi_map copies = {NULL, NULL, 0, 0};
    return tbvhi_return_last(&resolved.allocator, &copies, tbvhi_convert_tree(bvh, resolved, &copies), out);
}

#endif
