/* ---- Triangles as a kind of primitive. kinds.h describes these functions. ---- */
#ifndef TBVHI_TREE_KIND_TRIANGLES_H
#define TBVHI_TREE_KIND_TRIANGLES_H

#include "../api.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/simd4.h"
#include "../base/bounds.h"
#include "../base/exact.h"
#include "../base/atomic.h"
#include "../base/pool.h"
#include "node.h"
#include "block.h"
#include "fragments.h"
#include "mesh.h"
#include "source.h"
#include "children.h"
#include "triangle_slots.h"
#include "tree.h"

#define TBVHI_MESH_CHUNK 16384u

typedef struct tbvhi_index_check {
    const tbvh_mesh *mesh;
    tbvhi_atomic failed;
} tbvhi_index_check;

static void tbvhi_check_index_range(void *context, uint32_t begin, uint32_t end) {
    tbvhi_index_check *check = (tbvhi_index_check *)context;
    if (tbvhi_first_bad_triangle(check->mesh, begin, end) != TBVH_NONE) tbvhi_atomic_set(&check->failed, 1);
}

static tbvh_status tbvhi_check_indices(tbvhi_pool *pool, const tbvhi_source *source) {
    tbvhi_index_check check = {&source->mesh, {0}};
    tbvhi_parallel_for(pool, source->count, TBVHI_MESH_CHUNK, tbvhi_check_index_range, &check);
    return tbvhi_atomic_get(&check.failed) ? TBVH_ERROR_INDEX : TBVH_OK;
}

static void tbvhi_bound_triangles(const tbvhi_source *source, uint32_t first, uint32_t count, tbvhi_bounds *bounds) {
    const tbvh_mesh mesh = source->mesh;
    for (uint32_t i = 0; i < count; i++) {
        tbvhi_f4 vertices[3];
        tbvhi_load_triangle(&mesh, first + i, vertices);
        bounds[i] = tbvhi_triangle_is_finite(vertices) ? tbvhi_triangle_bounds(vertices) : tbvhi_bounds_empty();
    }
}

/* All the indices are read before any vertex, so that the cache misses of each overlap. */
TBVHI_INLINE void tbvhi_store_triangles(const tbvhi_block *block, tbvh_mesh mesh, const uint32_t *numbers,
                                        const tbvhi_fragments *fragments, tbvhi_children *children, bool fit_boxes) {
    const bool for_cpu = tbvhi_layout_of(block->header) == TBVH_LAYOUT_CPU;
    const uint32_t first_slot = tbvhi_first_slot(children), count = children->prim_count;
    void *slots = block->slots;
    uint32_t indices[TBVHI_MAX_WIDTH * TBVHI_MAX_LEAF][3];
    for (uint32_t i = 0; i < count; i++) tbvhi_triangle_indices(&mesh, children->prims[i], indices[i]);
    for (uint32_t i = 0; i < count; i++) {
        const unsigned child = children->leaf_of[i];
        tbvhi_f4 vertices[3] = {tbvhi_load_vertex(&mesh, indices[i][0]), tbvhi_load_vertex(&mesh, indices[i][1]),
                                tbvhi_load_vertex(&mesh, indices[i][2])};
        const bool finite = tbvhi_triangle_is_finite(vertices);
        if (fit_boxes && finite) {
            const uint32_t fragment = fragments ? fragments->of_slot[first_slot + i] : 0;
            children->boxes[child] = tbvhi_bounds_union(
                children->boxes[child], fragment ? tbvhi_fragment_bounds(vertices, &fragments->list[fragment])
                                                 : tbvhi_bounds_padded(tbvhi_triangle_bounds(vertices)));
        }
        if (TBVHI_RARELY(!finite || !tbvhi_has_area(vertices))) {
            vertices[0] = vertices[1] = vertices[2] = tbvhi_f4_splat(0.0f);
            children->unfound.left_out += !finite;
            children->unfound.without_area += finite;
        }
        const size_t slot = (size_t)first_slot + i, leaf = tbvhi_leaf_first(children->links[child]);
        const uint32_t prim = numbers ? numbers[children->prims[i]] : children->prims[i];
        if (for_cpu)
            tbvhi_store_cpu_triangle((float *)slots + leaf * TBVHI_CPU_TRIANGLE_WORDS + (slot - leaf),
                                     tbvhi_leaf_count(children->links[child]), vertices, prim);
        else
            tbvhi_store_device_triangle((tbvhi_device_triangle *)slots + slot, vertices, prim);
    }
}

/* A build and a refit each get a loop of their own. */
static void tbvhi_write_triangles(const tbvhi_block *block, const tbvhi_source *source, tbvhi_children *children,
                                  bool fit_boxes) {
    if (fit_boxes)
        tbvhi_store_triangles(block, source->mesh, NULL, source->fragments.of_slot ? &source->fragments : NULL,
                              children, true);
    else
        tbvhi_store_triangles(block, source->mesh, source->numbers, NULL, children, false);
    /* A conversion's triangles are the old tree's slots, from slot 1 on. */
    for (uint32_t i = 0; source->moved_fragments && i < children->prim_count; i++)
        source->moved_fragments[tbvhi_first_slot(children) + i] = source->fragments.of_slot[children->prims[i] + 1];
}

typedef struct tbvhi_triangle_census {
    const tbvh_mesh *mesh;
    tbvhi_atomic left_out, without_area;
} tbvhi_triangle_census;

static void tbvhi_count_triangle_range(void *context, uint32_t begin, uint32_t end) {
    tbvhi_triangle_census *census = (tbvhi_triangle_census *)context;
    tbvhi_unfound unfound = {0, 0};
    for (uint32_t prim = begin; prim < end; prim++) {
        tbvhi_f4 vertices[3];
        tbvhi_load_triangle(census->mesh, prim, vertices);
        const bool finite = tbvhi_triangle_is_finite(vertices);
        unfound.left_out += !finite;
        unfound.without_area += finite && !tbvhi_has_area(vertices);
    }
    tbvhi_atomic_add(&census->left_out, unfound.left_out);
    tbvhi_atomic_add(&census->without_area, unfound.without_area);
}

/* Turns a count of slots into one of primitives. They differ after spatial splits, which cut only the triangles of a
 * mesh. */
static tbvhi_unfound tbvhi_count_once(tbvhi_pool *pool, const tbvhi_header *header, const tbvhi_source *source,
                                      tbvhi_unfound slots) {
    if (!source->mesh.vertices || header->slot_count - 1 == source->count || slots.left_out + slots.without_area == 0)
        return slots;
    tbvhi_triangle_census census = {&source->mesh, {0}, {0}};
    tbvhi_parallel_for(pool, source->count, TBVHI_MESH_CHUNK, tbvhi_count_triangle_range, &census);
    const tbvhi_unfound unfound = {tbvhi_atomic_get(&census.left_out), tbvhi_atomic_get(&census.without_area)};
    return unfound;
}

static inline void tbvhi_read_triangle_prims(const tbvh_bvh *bvh, uint32_t link, uint32_t *prims) {
    const uint32_t count = tbvhi_leaf_count(link);
    if (bvh->options.layout != TBVH_LAYOUT_CPU) {
        const tbvhi_device_triangle *triangles = tbvhi_device_triangles(bvh, link);
        for (uint32_t i = 0; i < count; i++) prims[i] = triangles[i].axis[0].prim;
        return;
    }
    /* A loop of fixed length spares a mispredicted branch. It repeats the last id and does not read on, because another
     * thread may be writing the next leaf. */
    const tbvhi_triangles leaf = tbvhi_cpu_triangles(bvh->block.slots, link);
    TBVHI_UNROLL
    for (uint32_t i = 0; i < TBVHI_MAX_LEAF; i++) prims[i] = tbvhi_triangle_prim(leaf, tbvhi_minu(i, count - 1));
}

static bool tbvhi_triangles_are_valid(const tbvh_bvh *bvh, uint32_t link) {
    const uint32_t count = tbvhi_leaf_count(link);
    uint32_t prims[TBVHI_MAX_LEAF];
    tbvhi_read_triangle_prims(bvh, link, prims);
    bool valid = true;
    for (uint32_t i = 0; i < count; i++) valid &= prims[i] < bvh->block.header->prim_count;
    if (bvh->options.layout == TBVH_LAYOUT_CPU) return valid;
    /* A kernel takes a triangle's id from any of its quads, so the three must agree. */
    const tbvhi_device_triangle *triangles = tbvhi_device_triangles(bvh, link);
    for (uint32_t i = 0; i < count; i++)
        valid &= triangles[i].axis[1].prim == prims[i] && triangles[i].axis[2].prim == prims[i];
    return valid;
}

#endif
