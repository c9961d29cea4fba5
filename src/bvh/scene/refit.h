/* ---- Refitting: new vertices in the same slots, and new boxes around them ---- */
#ifndef TBVHI_SCENE_REFIT_H
#define TBVHI_SCENE_REFIT_H

#include "../api.h"
#include "../base/pool.h"
#include "../tree/block.h"
#include "../tree/children.h"
#include "../tree/kind_indexed.h"
#include "../tree/kind_shapes.h"
#include "../tree/kind_triangles.h"
#include "../tree/kinds.h"
#include "../tree/meshes.h"
#include "../tree/source.h"
#include "../tree/write.h"
#include "../tree/tree.h"
#include "find_fragments.h"
#include "fit.h"
#include "handle.h"
#include "join.h"
#include "parts.h"
#include "revision.h"
#include "slowdown.h"

/* A refit does less for each primitive than a build, so it needs this many times as many to be worth a thread. */
#define TBVHI_REFIT_THREAD_FACTOR 4u

/* Whether the sections of a list can take the place of the tree's. */
static bool tbvhi_sections_match(const tbvhi_header *header, const tbvhi_source *source) {
    const tbvhi_mesh_entry *given = (const tbvhi_mesh_entry *)source->meshes;
    bool match = source->header.mesh_count == header->mesh_count && source->header.data_count == header->data_count;
    for (uint32_t i = 0; match && i < header->mesh_count; i++)
        match = given[i].first_prim == tbvhi_mesh_table(header)[i].first_prim;
    return match;
}

/* The source has been checked, so this cannot fail. */
static void tbvhi_refit_block(tbvh_bvh *bvh, tbvhi_pool *pool, const tbvhi_source *source) {
    tbvhi_header *header = bvh->block.header;
    const bool is_indexed = tbvhi_is_indexed(header);
    tbvhi_write_sections(&bvh->block, source);
    if (is_indexed) tbvhi_renew_slots(bvh, source);
    const tbvhi_fit root = tbvhi_fit_frames(bvh, pool, *source, !tbvhi_knows_local_cost(header));
    tbvhi_set_local_cost(header, root.cost, root.stored_cost);
    tbvhi_set_root(header, root.bounds, root.cost.areas);
    const tbvhi_unfound unfound = tbvhi_count_once(pool, header, source, root.unfound);
    header->left_out = is_indexed ? tbvhi_count_left_out(bvh) : unfound.left_out;
    header->without_area = unfound.without_area;
    header->tag = source->header.tag;
    header->format = (uint32_t)bvh->options.layout | source->header.format;
    tbvhi_revise(bvh);
}

/* The arguments are as for tbvhi_build. */
static tbvh_status tbvhi_refit(tbvh_bvh *bvh, const tbvhi_source *source, tbvhi_joined *joined, tbvh_status status) {
    if (!bvh) return TBVH_ERROR_ARGUMENT;
    if (status != TBVH_OK) return status;
    const tbvhi_header *header = bvh->block.header;
    if (source->header.kind != header->kind || source->count != header->prim_count ||
        source->header.key_frames != header->key_frames)
        return TBVH_ERROR_MISMATCH;
    tbvhi_pool pool;
    tbvhi_open_pool_for(&pool, &bvh->options, source->count / TBVHI_REFIT_THREAD_FACTOR);
    if (joined && header->mesh_count == source->header.mesh_count) joined->stored = tbvhi_mesh_table(header);
    status = joined ? tbvhi_join(&bvh->options.allocator, &pool, joined) : tbvhi_check_source(&pool, source);
    if (status == TBVH_OK && !tbvhi_sections_match(header, source)) status = TBVH_ERROR_MISMATCH;
    if (status == TBVH_OK) status = tbvhi_find_fragments(bvh, &pool);
    if (status == TBVH_OK) tbvhi_refit_block(bvh, &pool, source);
    tbvhi_pool_close(&pool);
    if (joined) tbvhi_release_joined(&bvh->options.allocator, joined);
    return status;
}

static tbvh_status tbvhi_refit_list(tbvh_bvh *bvh, tbvh_kind kind, const void *items, size_t count) {
    tbvhi_joined joined;
    const tbvh_status status = tbvhi_start_joining(&joined, kind, items, count);
    return tbvhi_refit(bvh, &joined.source, &joined, status);
}

TBVH_API tbvh_status tbvh_refit_meshes(tbvh_bvh *bvh, const tbvh_mesh *meshes, size_t count) {
    if (!bvh || bvh->block.header->index_offset || count != 1 || !tbvhi_needs_no_sections(meshes))
        return tbvhi_refit_list(bvh, TBVH_KIND_TRIANGLES, meshes, count);
    tbvhi_source source;
    const tbvh_status status = tbvhi_mesh_source(meshes, &source);
    return tbvhi_refit(bvh, &source, NULL, status);
}

TBVH_API tbvh_status tbvh_refit(tbvh_bvh *bvh, const tbvh_mesh *mesh) { return tbvh_refit_meshes(bvh, mesh, 1); }

TBVH_API tbvh_status tbvh_refit_curves(tbvh_bvh *bvh, const tbvh_curves *curves, size_t count) {
    return tbvhi_refit_list(bvh, TBVH_KIND_CURVES, curves, count);
}

TBVH_API tbvh_status tbvh_refit_shapes(tbvh_bvh *bvh, const tbvh_shapes *shapes) {
    tbvhi_source source;
    const tbvh_status status = tbvhi_shape_source(shapes, &source);
    return tbvhi_refit(bvh, &source, NULL, status);
}

#endif
