/* ---- Building a tree over a mesh or over custom shapes ---- */
#ifndef TBVHI_SCENE_BUILD_H
#define TBVHI_SCENE_BUILD_H

#include "../api.h"
#include "../base/pool.h"
#include "../tree/tree.h"
#include "../tree/mesh.h"
#include "../tree/source.h"
#include "../tree/kind_triangles.h"
#include "../tree/kind_shapes.h"
#include "../tree/kinds.h"
#include "../build/pipeline.h"
#include "handle.h"
#include "revision.h"

/* `status` is that of making `source`. */
static tbvh_status tbvhi_build(const tbvhi_source *source, tbvh_status status, const tbvh_options *given,
                               tbvh_bvh **out) {
    if (!out) return TBVH_ERROR_ARGUMENT;
    *out = NULL;
    tbvh_options options;
    if (status == TBVH_OK) status = tbvhi_resolve_options(given, &options);
    if (status != TBVH_OK) return status;
    if (tbvhi_lacks_callbacks(source->kind, &options)) return TBVH_ERROR_CALLBACK;
    tbvh_bvh *bvh = tbvhi_create(&options, source->kind);
    if (!bvh) return TBVH_ERROR_MEMORY;
    tbvhi_pool pool;
    tbvhi_open_pool_for(&pool, &options, source->count);
    status = tbvhi_build_block(&options, &pool, source, &bvh->block);
    tbvhi_pool_close(&pool);
    if (status == TBVH_OK) tbvhi_revise(bvh);
    return tbvhi_return_or_free(bvh, status, out);
}

TBVH_API tbvh_status tbvh_build(const tbvh_mesh *mesh, const tbvh_options *options, tbvh_bvh **out) {
    tbvhi_source source;
    const tbvh_status status = tbvhi_mesh_source(mesh, &source);
    return tbvhi_build(&source, status, options, out);
}

TBVH_API tbvh_status tbvh_build_shapes(const tbvh_shapes *shapes, const tbvh_options *options, tbvh_bvh **out) {
    tbvhi_source source;
    const tbvh_status status = tbvhi_shape_source(shapes, &source);
    return tbvhi_build(&source, status, options, out);
}

TBVH_API tbvh_status tbvh_check_mesh(const tbvh_mesh *mesh, size_t *triangle) {
    tbvhi_source source;
    const tbvh_status status = tbvhi_mesh_source(mesh, &source);
    const uint32_t bad = status == TBVH_OK ? tbvhi_first_bad_triangle(&source.mesh, 0, source.count) : TBVH_NONE;
    if (triangle) *triangle = bad == TBVH_NONE ? SIZE_MAX : bad;
    return bad == TBVH_NONE ? status : TBVH_ERROR_INDEX;
}

#endif
