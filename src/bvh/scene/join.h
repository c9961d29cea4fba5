/* ---- Joining a list of meshes or curves into one source ----
 *
 * Static triangles become one mesh without indices. Segments and moving triangles become slots, and their vertices the
 * data. That is a copy, but a quick one, and the builders stay as they are for a single mesh. */
#ifndef TBVHI_SCENE_JOIN_H
#define TBVHI_SCENE_JOIN_H

#include "../api.h"
#include "../../format.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/simd4.h"
#include "../base/atomic.h"
#include "../base/memory.h"
#include "../base/pool.h"
#include "../tree/block.h"
#include "../tree/indexed_slots.h"
#include "../tree/kind_triangles.h"
#include "../tree/kinds.h"
#include "../tree/mesh.h"
#include "../tree/meshes.h"
#include "../tree/source.h"
#include "../tree/triangle_slots.h"
#include "parts.h"

typedef struct tbvhi_joined {
    tbvhi_source source;
    tbvhi_list list;
    const tbvhi_mesh_entry *stored; /* in a refit, the table that the list must fit; otherwise NULL */
    tbvhi_mesh_entry *meshes;
    tbvhi_vertex *vertices;
    void *prims; /* nine floats for each static triangle, or else the slots */
    tbvhi_atomic has_bad_index;
} tbvhi_joined;

/* Counts the primitives and the key frames into a new source. */
static tbvh_status tbvhi_survey_list(const tbvhi_list *list, tbvhi_source *source) {
    tbvhi_start_source(source, list->kind, 0);
    if (list->count > TBVH_MAX_PRIMS) return TBVH_ERROR_TOO_LARGE;
    if (list->count > 0 && !list->items) return TBVH_ERROR_ARGUMENT;
    tbvhi_header *header = &source->header;
    header->format = list->kind == TBVH_KIND_CURVES ? TBVHI_HAS_CURVES : 0;
    header->mesh_count = (uint32_t)list->count;
    header->index_offset = 1;
    for (size_t i = 0; i < list->count; i++) {
        const tbvhi_part part = tbvhi_part_at(list, i);
        const tbvh_status status = tbvhi_check_part(&part);
        if (status != TBVH_OK) return status;
        if (part.key_frames && header->key_frames && part.key_frames != header->key_frames)
            return TBVH_ERROR_KEY_FRAMES;
        header->key_frames = tbvhi_maxu(header->key_frames, part.key_frames);
        header->format |=
            (part.key_frames ? TBVHI_HAS_MOTION : 0) | (part.mesh.mask && ~part.mesh.mask ? TBVHI_HAS_MASKS : 0);
        source->count = header->prim_count += (uint32_t)part.mesh.triangle_count;
        if (source->count > TBVH_MAX_PRIMS) return TBVH_ERROR_TOO_LARGE;
    }
    return TBVH_OK;
}

/* The groups of one model often come with the same vertices, which are then stored once. */
static bool tbvhi_share_vertices(const tbvhi_part *a, const tbvhi_part *b) {
    bool same = a->mesh.triangle_count > 0 && a->mesh.vertex_count == b->mesh.vertex_count &&
                a->mesh.vertex_stride == b->mesh.vertex_stride && a->key_frames == b->key_frames;
    for (uint32_t frame = 0; same && frame < tbvhi_maxu(a->key_frames, 1); frame++)
        same = tbvhi_key_frame(a, frame) == tbvhi_key_frame(b, frame);
    return same;
}

/* Fills the table of meshes, and counts the records of the data. */
static tbvh_status tbvhi_list_meshes(tbvhi_joined *joined) {
    tbvhi_header *header = &joined->source.header;
    const bool is_indexed = tbvhi_is_indexed(header);
    const uint32_t most_vertices = UINT32_MAX / tbvhi_frame_count(header);
    tbvhi_mesh_entry entry = {0, 0, 0, 0};
    tbvhi_part last; /* that brought vertices of its own */
    memset(&last, 0, sizeof last);
    uint32_t vertex_count = 1;
    for (uint32_t i = 0; i < header->mesh_count; i++) {
        const tbvhi_part part = tbvhi_part_at(&joined->list, i);
        const bool may_share = !joined->stored || joined->stored[i].first_vertex == entry.first_vertex;
        if (is_indexed && part.mesh.triangle_count > 0 && !(may_share && tbvhi_share_vertices(&last, &part))) {
            if (part.mesh.vertex_count > most_vertices - vertex_count) return TBVH_ERROR_TOO_LARGE;
            entry.first_vertex = vertex_count;
            vertex_count += (uint32_t)part.mesh.vertex_count;
            last = part;
        }
        entry.mask = part.mesh.mask ? part.mesh.mask : ~0u;
        joined->meshes[i] = entry;
        entry.first_prim += (uint32_t)part.mesh.triangle_count;
    }
    header->data_count = is_indexed ? vertex_count * tbvhi_frame_count(header) : 0;
    return TBVH_OK;
}

static void tbvhi_copy_vertices(const tbvhi_joined *joined) {
    const uint32_t frames = tbvhi_frame_count(&joined->source.header);
    memset(joined->vertices, 0, frames * sizeof *joined->vertices);
    for (uint32_t i = 0; i < joined->source.header.mesh_count; i++) {
        if (joined->meshes[i].first_vertex == (i > 0 ? joined->meshes[i - 1].first_vertex : 0)) continue;
        const tbvhi_part part = tbvhi_part_at(&joined->list, i);
        tbvhi_vertex *to = joined->vertices + (size_t)joined->meshes[i].first_vertex * frames;
        for (size_t vertex = 0; vertex < part.mesh.vertex_count; vertex++) {
            for (uint32_t frame = 0; frame < frames; frame++) {
                const float *from =
                    (const float *)(const void *)(tbvhi_key_frame(&part, frame) + vertex * part.mesh.vertex_stride);
                tbvhi_f4_store(to++, part.is_curves ? tbvhi_f4_load(from) : tbvhi_f4_load3(from));
            }
        }
    }
}

/* Whether a vertex of the data is finite, with a radius that is not negative, in all key frames. */
TBVHI_INLINE bool tbvhi_vertex_is_usable(const tbvhi_joined *joined, uint32_t index) {
    const uint32_t frames = tbvhi_frame_count(&joined->source.header);
    const tbvhi_vertex *vertex = joined->vertices + (size_t)index * frames;
    bool usable = true;
    for (uint32_t frame = 0; frame < frames; frame++)
        usable &= tbvhi_all_finite(vertex[frame].xyz, 3) && tbvhi_is_finite(vertex[frame].radius) &&
                  vertex[frame].radius >= 0.0f;
    return usable;
}

/* These three write primitive `prim` of a part, whose indices have been checked. */
static void tbvhi_join_triangle(const tbvhi_joined *joined, const tbvhi_part *part, const tbvhi_mesh_entry *entry,
                                uint32_t prim) {
    tbvhi_f4 vertices[3];
    tbvhi_load_triangle(&part->mesh, prim, vertices);
    for (size_t i = 0; i < 3; i++)
        memcpy((float *)joined->prims + 3 * (3 * (size_t)(entry->first_prim + prim) + i), &vertices[i],
               3 * sizeof(float));
}

static void tbvhi_join_moving_triangle(const tbvhi_joined *joined, const tbvhi_part *part,
                                       const tbvhi_mesh_entry *entry, uint32_t prim) {
    tbvhi_moving_triangle slot = {{0, 0, 0}, entry->first_prim + prim};
    bool usable = true;
    tbvhi_triangle_indices(&part->mesh, prim, slot.vertices);
    for (unsigned i = 0; i < 3; i++) usable &= tbvhi_vertex_is_usable(joined, slot.vertices[i] += entry->first_vertex);
    if (!usable) memset(slot.vertices, 0, sizeof slot.vertices);
    ((tbvhi_moving_triangle *)joined->prims)[slot.prim] = slot;
}

static void tbvhi_join_segment(const tbvhi_joined *joined, const tbvhi_part *part, const tbvhi_mesh_entry *entry,
                               uint32_t prim) {
    const uint32_t start = tbvhi_segment_start(part, prim), vertex = entry->first_vertex + start;
    tbvhi_segment slot = {0, entry->first_prim + prim, 0, 0};
    if (tbvhi_vertex_is_usable(joined, vertex) && (part->spheres || tbvhi_vertex_is_usable(joined, vertex + 1)))
        slot.vertex = vertex;
    if (slot.vertex && !part->spheres) {
        const bool has_previous = prim > 0 && start > 0 && tbvhi_segment_start(part, prim - 1) == start - 1;
        const bool has_next = prim + 1 < part->mesh.triangle_count &&
                              tbvhi_segment_start(part, prim + 1) == start + 1 && start + 2 < part->mesh.vertex_count;
        slot.flags = TBVHI_IS_SEGMENT |
                     (has_previous && tbvhi_vertex_is_usable(joined, vertex - 1) ? TBVHI_JOINS_PREVIOUS : 0) |
                     (has_next && tbvhi_vertex_is_usable(joined, vertex + 2) ? TBVHI_JOINS_NEXT : 0);
    }
    ((tbvhi_segment *)joined->prims)[slot.prim] = slot;
}

static void tbvhi_join_prims(void *context, uint32_t begin, uint32_t end) {
    tbvhi_joined *joined = (tbvhi_joined *)context;
    const tbvhi_header *header = &joined->source.header;
    for (uint32_t mesh = tbvhi_find_mesh(joined->meshes, header->mesh_count, begin); begin < end; mesh++) {
        const tbvhi_part part = tbvhi_part_at(&joined->list, mesh);
        const tbvhi_mesh_entry *entry = &joined->meshes[mesh];
        const uint32_t first = begin - entry->first_prim,
                       stop = tbvhi_minu(end - entry->first_prim, (uint32_t)part.mesh.triangle_count);
        if (tbvhi_first_bad_prim(&part, first, stop) != TBVH_NONE) {
            tbvhi_atomic_set(&joined->has_bad_index, 1);
            return;
        }
        for (uint32_t prim = first; prim < stop; prim++, begin++)
            (part.is_curves       ? tbvhi_join_segment
             : header->key_frames ? tbvhi_join_moving_triangle
                                  : tbvhi_join_triangle)(joined, &part, entry, prim);
    }
}

/* Surveys a list. The caller ends with tbvhi_release_joined, whatever the status. */
static tbvh_status tbvhi_start_joining(tbvhi_joined *joined, tbvh_kind kind, const void *items, size_t count) {
    const tbvhi_list list = {kind, items, count};
    memset(joined, 0, sizeof *joined);
    joined->list = list;
    return tbvhi_survey_list(&list, &joined->source);
}

/* Completes the source. */
static tbvh_status tbvhi_join(const tbvh_allocator *allocator, tbvhi_pool *pool, tbvhi_joined *joined) {
    tbvhi_source *source = &joined->source;
    const bool is_indexed = tbvhi_is_indexed(&source->header);
    source->meshes = joined->meshes = TBVHI_NEW(allocator, tbvhi_mesh_entry, source->header.mesh_count);
    const tbvh_status status = joined->meshes ? tbvhi_list_meshes(joined) : TBVH_ERROR_MEMORY;
    if (status != TBVH_OK) return status;
    source->data = joined->vertices = TBVHI_NEW(allocator, tbvhi_vertex, source->header.data_count);
    joined->prims = tbvhi_allocate(allocator, source->count,
                                   is_indexed ? sizeof(tbvhi_segment) : TBVHI_COORDINATE_ROWS * sizeof(float));
    if (!joined->vertices || !joined->prims) return TBVH_ERROR_MEMORY;
    if (is_indexed) {
        tbvhi_copy_vertices(joined);
        source->slots = joined->prims;
    } else {
        source->mesh = tbvhi_mesh_without_indices((const float *)joined->prims, source->count);
    }
    tbvhi_parallel_for(pool, source->count, TBVHI_MESH_CHUNK, tbvhi_join_prims, joined);
    return tbvhi_atomic_get(&joined->has_bad_index) ? TBVH_ERROR_INDEX : TBVH_OK;
}

static void tbvhi_release_joined(const tbvh_allocator *allocator, tbvhi_joined *joined) {
    tbvhi_release(allocator, joined->meshes);
    tbvhi_release(allocator, joined->vertices);
    tbvhi_release(allocator, joined->prims);
}

#endif
