/* ---- Building a tree over meshes, curves or custom shapes ---- */
#ifndef TBVHI_SCENE_BUILD_H
#define TBVHI_SCENE_BUILD_H

#include "../api.h"
#include "../base/memory.h"
#include "../base/pool.h"
#include "../tree/indexed_slots.h"
#include "../tree/kind_shapes.h"
#include "../tree/kinds.h"
#include "../tree/source.h"
#include "../tree/tree.h"
#include "../build/pieces.h"
#include "../build/pipeline.h"
#include "fit.h"
#include "handle.h"
#include "join.h"
#include "parts.h"
#include "revision.h"

/* Gives a new tree its block. */
static tbvh_status tbvhi_fill_tree(tbvh_bvh *bvh, tbvhi_pool *pool, tbvhi_source source) {
    tbvhi_segment *pieces = NULL;
    if (source.header.kind == TBVH_KIND_CURVES) {
        pieces = tbvhi_cut_segments(&bvh->options, &source);
        if (!pieces) return TBVH_ERROR_MEMORY;
    }
    const tbvh_status status = tbvhi_build_block(&bvh->options, pool, &source, &bvh->block);
    if (status == TBVH_OK) {
        tbvhi_complete_block(bvh, pool, &source);
        tbvhi_revise(bvh);
    }
    tbvhi_release(&bvh->options.allocator, pieces);
    return status;
}

/* `status` is that of making `source`. If that is to come from a list, `joined` holds it and is otherwise NULL. */
static tbvh_status tbvhi_build(const tbvhi_source *source, tbvhi_joined *joined, tbvh_status status,
                               const tbvh_options *given, tbvh_bvh **out) {
    if (!out) return TBVH_ERROR_ARGUMENT;
    *out = NULL;
    tbvh_options options;
    if (status == TBVH_OK) status = tbvhi_resolve_options(given, &options);
    if (status != TBVH_OK) return status;
    const tbvh_kind kind = (tbvh_kind)source->header.kind;
    if (tbvhi_lacks_callbacks(kind, &options)) return TBVH_ERROR_CALLBACK;
    tbvh_bvh *bvh = tbvhi_create(&options, kind);
    if (!bvh) return TBVH_ERROR_MEMORY;
    tbvhi_pool pool;
    tbvhi_open_pool_for(&pool, &options, source->count);
    if (joined) status = tbvhi_join(&options.allocator, &pool, joined);
    if (status == TBVH_OK) status = tbvhi_fill_tree(bvh, &pool, *source);
    tbvhi_pool_close(&pool);
    if (joined) tbvhi_release_joined(&options.allocator, joined);
    return tbvhi_return_or_free(bvh, status, out);
}

static tbvh_status tbvhi_build_list(tbvh_kind kind, const void *items, size_t count, const tbvh_options *options,
                                    tbvh_bvh **out) {
    tbvhi_joined joined;
    const tbvh_status status = tbvhi_start_joining(&joined, kind, items, count);
    return tbvhi_build(&joined.source, &joined, status, options, out);
}

TBVH_API tbvh_status tbvh_build_meshes(const tbvh_mesh *meshes, size_t count, const tbvh_options *options,
                                       tbvh_bvh **out) {
    return tbvhi_build_list(TBVH_KIND_TRIANGLES, meshes, count, options, out);
}

TBVH_API tbvh_status tbvh_build_curves(const tbvh_curves *curves, size_t count, const tbvh_options *options,
                                       tbvh_bvh **out) {
    return tbvhi_build_list(TBVH_KIND_CURVES, curves, count, options, out);
}

TBVH_API tbvh_status tbvh_build(const tbvh_mesh *mesh, const tbvh_options *options, tbvh_bvh **out) {
    if (!tbvhi_needs_no_sections(mesh)) return tbvh_build_meshes(mesh, 1, options, out);
    tbvhi_source source;
    const tbvh_status status = tbvhi_mesh_source(mesh, &source);
    return tbvhi_build(&source, NULL, status, options, out);
}

TBVH_API tbvh_status tbvh_build_shapes(const tbvh_shapes *shapes, const tbvh_options *options, tbvh_bvh **out) {
    tbvhi_source source;
    const tbvh_status status = tbvhi_shape_source(shapes, &source);
    return tbvhi_build(&source, NULL, status, options, out);
}

#endif
