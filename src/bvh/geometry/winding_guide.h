/* ---- A guide, which is the tree whose nodes become the multipoles of the winding data ----
 *
 * It is in TBVH_LAYOUT_CPU, so that eight multipoles are summed at once, and it holds each primitive once. For a tree
 * that is not like that, one is built: over the triangles, or with the boxes of a scene's instances as its shapes. */
#ifndef TBVHI_GEOMETRY_WINDING_GUIDE_H
#define TBVHI_GEOMETRY_WINDING_GUIDE_H

#include "../api.h"
#include "../../format.h"
#include "../base/platform.h"
#include "../base/bounds.h"
#include "../base/memory.h"
#include "../base/pool.h"
#include "../base/transform.h"
#include "../tree/block.h"
#include "../tree/kind_instances.h"
#include "../tree/node.h"
#include "../tree/source.h"
#include "../tree/tree.h"
#include "../tree/triangle_slots.h"
#include "../scene/build.h"
#include "../scene/handle.h"

static bool tbvhi_is_own_guide(const tbvh_bvh *bvh) {
    return bvh->options.layout == TBVH_LAYOUT_CPU && bvh->block.header->slot_count - 1 == bvh->block.header->prim_count;
}

/* Gives each triangle's nine floats, by its number. One that nothing may find gets NaNs, so that a build leaves it out.
 */
static void tbvhi_gather_triangles(const tbvh_bvh *bvh, float *floats) {
    const tbvhi_header *header = bvh->block.header;
    memset(floats, 0xff, header->prim_count * sizeof(float[9]));
    for (uint32_t index = 0; index < header->node_count; index++) {
        tbvhi_node node_buffer;
        tbvhi_triangle_buffer buffer;
        const uint32_t *links = tbvhi_read_node(bvh, index, &node_buffer)->links;
        for (unsigned child = 0; child < TBVHI_MAX_WIDTH; child++) {
            if (!tbvhi_is_leaf(links[child]) || links[child] == TBVHI_NO_CHILD) continue;
            const tbvhi_triangles leaf = tbvhi_read_triangles(bvh, links[child], tbvhi_moment_of(bvh, 0.0f), &buffer);
            double vertices[3][3];
            for (size_t lane = 0; lane < leaf.count; lane++) {
                if (!tbvhi_world_triangle(leaf, lane, NULL, vertices)) continue;
                float *to = floats + (size_t)9 * tbvhi_triangle_prim(leaf, lane);
                for (unsigned i = 0; i < 9; i++) to[i] = (float)vertices[i / 3][i % 3];
            }
        }
    }
}

static void tbvhi_gather_instances(const tbvh_bvh *scene, tbvh_box *boxes) {
    for (uint32_t i = 0; i < scene->block.header->prim_count; i++) {
        const tbvhi_instance_slot *slot = tbvhi_slot_of(scene, i);
        boxes[i] = slot->mask
                       ? tbvhi_world_box(&tbvhi_blas_of(scene, slot)->block.header->bounds, slot->transform, TBVHI_PAD)
                       : tbvhi_bounds_to_box(tbvhi_bounds_empty());
    }
}

/* NULL if memory ran out. */
static tbvh_bvh *tbvhi_build_guide(const tbvh_bvh *bvh, tbvhi_pool *pool) {
    const bool is_scene = bvh->kind == TBVH_KIND_INSTANCES;
    const uint32_t count = bvh->block.header->prim_count;
    tbvh_options options = bvh->options;
    options.layout = TBVH_LAYOUT_CPU;
    if (options.quality == TBVH_QUALITY_HIGH) options.quality = TBVH_QUALITY_DEFAULT;
    tbvhi_source source;
    tbvhi_start_source(&source, is_scene ? TBVH_KIND_SHAPES : TBVH_KIND_TRIANGLES, count);
    void *members = tbvhi_allocate(&options.allocator, count, is_scene ? sizeof(tbvh_box) : sizeof(float[9]));
    if (!members) return NULL;
    if (is_scene) {
        tbvhi_gather_instances(bvh, (tbvh_box *)members);
        source.boxes = (const tbvh_box *)members;
    } else {
        tbvhi_gather_triangles(bvh, (float *)members);
        const tbvh_mesh mesh = {members, (size_t)3 * count, sizeof(float[3]), NULL, sizeof(uint32_t), count, 0, NULL,
                                0};
        source.mesh = mesh;
        source.keeps_whole = true;
    }
    tbvh_bvh *built = tbvhi_create(&options, (tbvh_kind)source.header.kind), *guide = NULL;
    if (built) (void)tbvhi_return_or_free(built, tbvhi_fill_tree(built, pool, source), &guide);
    tbvhi_release(&options.allocator, members);
    return guide;
}

#endif
