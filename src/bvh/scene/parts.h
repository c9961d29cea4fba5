/* ---- One mesh or set of curves from the caller, in a form that serves both ---- */
#ifndef TBVHI_SCENE_PARTS_H
#define TBVHI_SCENE_PARTS_H

#include "../api.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../tree/mesh.h"
#include "../tree/source.h"

typedef struct tbvhi_part {
    tbvh_mesh mesh; /* its stride and index size are never 0, and it counts segments as triangles */
    bool is_curves, spheres;
    uint32_t key_frames; /* 0 if it does not move */
} tbvhi_part;

/* The caller's list: an array of tbvh_mesh or of tbvh_curves. */
typedef struct tbvhi_list {
    tbvh_kind kind;
    const void *items;
    size_t count;
} tbvhi_list;

TBVHI_INLINE size_t tbvhi_vertex_size(const tbvhi_part *part) { return (part->is_curves ? 4 : 3) * sizeof(float); }

static tbvhi_part tbvhi_part_at(const tbvhi_list *list, size_t index) {
    tbvhi_part part;
    memset(&part, 0, sizeof part);
    part.is_curves = list->kind == TBVH_KIND_CURVES;
    if (part.is_curves) {
        const tbvh_curves *curves = (const tbvh_curves *)list->items + index;
        const tbvh_mesh mesh = {
            curves->vertices,      curves->vertex_count, curves->vertex_stride, curves->indices,        0,
            curves->segment_count, curves->mask,         curves->key_frames,    curves->key_frame_count};
        part.mesh = mesh;
        part.spheres = curves->spheres;
    } else {
        part.mesh = ((const tbvh_mesh *)list->items)[index];
    }
    if (!part.mesh.vertex_stride) part.mesh.vertex_stride = tbvhi_vertex_size(&part);
    if (!part.mesh.index_size) part.mesh.index_size = sizeof(uint32_t);
    part.key_frames = part.mesh.key_frame_count < 2 ? 0 : (uint32_t)part.mesh.key_frame_count;
    return part;
}

/* A part that does not move has the same vertices in every key frame. */
TBVHI_INLINE const char *tbvhi_key_frame(const tbvhi_part *part, uint32_t frame) {
    return (const char *)(part->key_frames ? part->mesh.key_frames[frame] : part->mesh.vertices);
}

/* Checks all but the indices. */
static tbvh_status tbvhi_check_part(const tbvhi_part *part) {
    const tbvh_mesh *mesh = &part->mesh;
    if (mesh->triangle_count > TBVH_MAX_PRIMS) return TBVH_ERROR_TOO_LARGE;
    if (mesh->key_frame_count > TBVH_MAX_KEY_FRAMES) return TBVH_ERROR_KEY_FRAMES;
    if (mesh->vertex_stride < tbvhi_vertex_size(part) || mesh->vertex_stride % 4 != 0 ||
        (mesh->index_size != 2 && mesh->index_size != 4))
        return TBVH_ERROR_ARGUMENT;
    if (mesh->triangle_count > 0 && part->key_frames && !mesh->key_frames) return TBVH_ERROR_ARGUMENT;
    for (uint32_t frame = 0; mesh->triangle_count > 0 && frame < tbvhi_maxu(part->key_frames, 1); frame++)
        if (!tbvhi_key_frame(part, frame) || (uintptr_t)tbvhi_key_frame(part, frame) % 4 != 0)
            return TBVH_ERROR_ARGUMENT;
    return mesh->vertex_count > SIZE_MAX / mesh->vertex_stride ? TBVH_ERROR_TOO_LARGE : TBVH_OK;
}

TBVHI_INLINE uint32_t tbvhi_segment_start(const tbvhi_part *part, uint32_t segment) {
    uint32_t start = segment;
    if (part->mesh.indices) memcpy(&start, (const char *)part->mesh.indices + segment * sizeof start, sizeof start);
    return start;
}

/* The first primitive in a range that names a vertex past the last, or TBVH_NONE. */
static uint32_t tbvhi_first_bad_prim(const tbvhi_part *part, uint32_t begin, uint32_t end) {
    if (!part->is_curves) return tbvhi_first_bad_triangle(&part->mesh, begin, end);
    for (uint32_t segment = begin; segment < end; segment++)
        if ((uint64_t)tbvhi_segment_start(part, segment) + !part->spheres >= part->mesh.vertex_count) return segment;
    return TBVH_NONE;
}

static tbvh_status tbvhi_check_one(tbvh_kind kind, const void *item, size_t *prim) {
    if (prim) *prim = SIZE_MAX;
    if (!item) return TBVH_ERROR_ARGUMENT;
    const tbvhi_list list = {kind, item, 1};
    const tbvhi_part part = tbvhi_part_at(&list, 0);
    const tbvh_status status = tbvhi_check_part(&part);
    const uint32_t bad =
        status == TBVH_OK ? tbvhi_first_bad_prim(&part, 0, (uint32_t)part.mesh.triangle_count) : TBVH_NONE;
    if (prim && bad != TBVH_NONE) *prim = bad;
    return bad == TBVH_NONE ? status : TBVH_ERROR_INDEX;
}

TBVH_API tbvh_status tbvh_check_mesh(const tbvh_mesh *mesh, size_t *triangle) {
    return tbvhi_check_one(TBVH_KIND_TRIANGLES, mesh, triangle);
}
TBVH_API tbvh_status tbvh_check_curves(const tbvh_curves *curves, size_t *segment) {
    return tbvhi_check_one(TBVH_KIND_CURVES, curves, segment);
}

/* Whether there is a mesh, and it neither moves nor has a mask. */
TBVHI_INLINE bool tbvhi_needs_no_sections(const tbvh_mesh *mesh) {
    return mesh && !mesh->mask && mesh->key_frame_count < 2;
}

/* Makes the source of such a mesh, which is read where it lies. */
static tbvh_status tbvhi_mesh_source(const tbvh_mesh *mesh, tbvhi_source *source) {
    const tbvhi_list list = {TBVH_KIND_TRIANGLES, mesh, 1};
    const tbvhi_part part = tbvhi_part_at(&list, 0);
    tbvhi_start_source(source, TBVH_KIND_TRIANGLES, (uint32_t)mesh->triangle_count);
    source->mesh = part.mesh;
    return tbvhi_check_part(&part);
}

#endif
