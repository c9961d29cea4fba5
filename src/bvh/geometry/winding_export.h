/* ---- The winding data in the form that a device reads, which src/winding_format.h draws ---- */
#ifndef TBVHI_GEOMETRY_WINDING_EXPORT_H
#define TBVHI_GEOMETRY_WINDING_EXPORT_H

#include "../api.h"
#include "../api/winding.h"
#include "../../format.h"
#include "../../traps.h"
#include "../../winding_format.h"
#include "../base/platform.h"
#include "../base/assertions.h"
#include "../base/scalar.h"
#include "../base/map.h"
#include "../tree/block.h"
#include "../tree/kind_instances.h"
#include "../tree/node.h"
#include "../tree/tree.h"
#include "../tree/triangle_slots.h"
#include "multipole.h"
#include "multipole_members.h"
#include "winding_data.h"

typedef struct tbvhi_winding_record {
    float lo[3];
    uint32_t box_next;
    float hi[3];
    uint32_t box_members;
    uint32_t next, members, any_mask, every_mask;
    float center[3], scale, terms[TBVHI_TERMS + 1];
} tbvhi_winding_record;

typedef struct tbvhi_winding_instance {
    uint32_t tree, mask, is_even;
    float volume, inverse[3][4], inverse_rest[3][4], warp[3][4];
} tbvhi_winding_instance;

TBVHI_STATIC_ASSERT(winding_record_size, sizeof(tbvhi_winding_record) == (size_t)TBVHI_RECORD_QUADS * TBVHI_QUAD_BYTES);
TBVHI_STATIC_ASSERT(winding_instance_size,
                    sizeof(tbvhi_winding_instance) == (size_t)TBVHI_PLACEMENT_QUADS * TBVHI_QUAD_BYTES);

typedef struct tbvhi_winding_writer {
    const tbvh_allocator *allocator;
    char *bytes;      /* NULL while they are only counted */
    uint64_t end;     /* in quads */
    tbvhi_map starts; /* of the trees that have been written */
} tbvhi_winding_writer;

static void tbvhi_put_quads(const tbvhi_winding_writer *writer, uint64_t at, const void *quads, size_t size) {
    if (writer->bytes) memcpy(writer->bytes + at * TBVHI_QUAD_BYTES, quads, size);
}

static void tbvhi_append_quads(tbvhi_winding_writer *writer, const void *quads, size_t size) {
    tbvhi_put_quads(writer, writer->end, quads, size);
    writer->end += size / TBVHI_QUAD_BYTES;
}

static uint32_t tbvhi_start_of_tree(const tbvhi_winding_writer *writer, const tbvh_bvh *bvh) {
    return (uint32_t)(uintptr_t)writer->starts.entries[tbvhi_map_find(&writer->starts, bvh)].value;
}

/* Returns how many it wrote. */
static uint32_t tbvhi_export_triangles(tbvhi_winding_writer *writer, const tbvh_bvh *bvh, tbvhi_triangles leaf) {
    uint32_t count = 0;
    for (size_t lane = 0; lane < leaf.count; lane++) {
        double vertices[3][3];
        if (!tbvhi_world_triangle(leaf, lane, NULL, vertices)) continue;
        uint32_t quads[3][4] = {{0, 0, 0, tbvhi_mask_of_triangle(bvh, tbvhi_triangle_prim(leaf, lane))}};
        for (unsigned i = 0; i < 9; i++) quads[i / 3][i % 3] = tbvhi_bits((float)vertices[i / 3][i % 3]);
        tbvhi_append_quads(writer, quads, sizeof quads);
        count++;
    }
    return count;
}

static void tbvhi_export_instance(tbvhi_winding_writer *writer, const tbvh_bvh *scene,
                                  const tbvhi_instance_slot *slot) {
    const tbvhi_linear_map map = tbvhi_linear_map_of(slot->transform);
    tbvhi_winding_instance placed = {tbvhi_start_of_tree(writer, tbvhi_blas_of(scene, slot)),
                                     slot->mask,
                                     map.is_even,
                                     (float)map.volume,
                                     {{0}},
                                     {{0}},
                                     {{0}}};
    for (size_t row = 0; row < 3; row++) {
        for (size_t column = 0; column < 3; column++) {
            const double inverse = map.normals[column][row] / fabs(map.determinant);
            placed.inverse[row][column] = tbvhi_rounded(tbvhi_saturate(inverse));
            placed.inverse_rest[row][column] = tbvhi_saturate(inverse - placed.inverse[row][column]);
            placed.warp[row][column] = (float)(map.rows[row][column] * map.shrink);
        }
        placed.inverse_rest[row][3] = slot->transform[4 * row + 3];
    }
    tbvhi_append_quads(writer, &placed, sizeof placed);
}

TBVHI_NOINLINE void tbvhi_export_children(tbvhi_winding_writer *writer, const tbvh_bvh *bvh, uint32_t index) {
    const tbvhi_winding *data = tbvhi_winding_in(bvh);
    const tbvhi_winding_node *node = &data->nodes[index];
    const bool is_scene = bvh->kind == TBVH_KIND_INSTANCES;
    for (unsigned child = 0; child < TBVHI_MAX_WIDTH; child++) {
        if (!node->any_mask[child]) continue;
        tbvhi_winding_record record;
        memset(&record, 0, sizeof record);
        const uint32_t link = node->links[child];
        const uint64_t at = writer->end;
        writer->end += TBVHI_RECORD_QUADS;
        if (!tbvhi_is_leaf(link)) {
            tbvhi_export_children(writer, bvh, link);
        } else if (is_scene) {
            tbvhi_export_instance(writer, bvh, tbvhi_instance_at(bvh, tbvhi_leaf_first(link)));
            record.members = TBVHI_ONE_INSTANCE;
        } else {
            record.members = tbvhi_export_triangles(writer, bvh, tbvhi_cpu_triangles(data->triangles, link));
        }
        for (size_t axis = 0; axis < 3; axis++) {
            record.center[axis] = node->center[axis][child];
            if (is_scene) continue;
            record.lo[axis] = data->boxes[index].planes[2 * axis][child];
            record.hi[axis] = data->boxes[index].planes[2 * axis + 1][child];
        }
        for (unsigned term = 0; term < TBVHI_TERMS; term++) record.terms[term] = node->terms[term][child];
        record.scale = node->scale[child];
        record.any_mask = node->any_mask[child];
        record.every_mask = node->every_mask[child];
        record.box_next = record.next = (uint32_t)writer->end;
        record.box_members = record.members;
        tbvhi_put_quads(writer, at, &record, sizeof record);
    }
}

/* Writes a tree after all those in it, unless it has been written. */
TBVHI_NOINLINE tbvh_status tbvhi_export_tree(tbvhi_winding_writer *writer, const tbvh_bvh *bvh) {
    if (tbvhi_map_find(&writer->starts, bvh) != TBVH_NONE) return TBVH_OK;
    const tbvhi_winding *data = tbvhi_winding_in(bvh);
    if (!data) return TBVH_ERROR_MISMATCH;
    if (data->refused_masks || data->whole.moves) return TBVH_ERROR_UNSUPPORTED;
    for (uint32_t i = 0; i < bvh->blases.count; i++) {
        const tbvh_status status = tbvhi_export_tree(writer, bvh->blases.trees[i]);
        if (status != TBVH_OK) return status;
    }
    const uint64_t start = writer->end++;
    void *value = (void *)(uintptr_t)start; /* NOLINT(performance-no-int-to-ptr): the map holds it as a number */
    if (tbvhi_map_add(writer->allocator, &writer->starts, bvh, value) == TBVH_NONE) return TBVH_ERROR_MEMORY;
    tbvhi_export_children(writer, bvh, 0);
    const uint32_t header[4] = {(uint32_t)writer->end, tbvhi_is_closed(bvh, data), data->whole.any_mask,
                                data->whole.every_mask};
    tbvhi_put_quads(writer, start, header, sizeof header);
    return tbvhi_is_addressable(writer->end * TBVHI_QUAD_BYTES) ? TBVH_OK : TBVH_ERROR_TOO_LARGE;
}

TBVHI_NOINLINE tbvh_status tbvhi_export_winding(const tbvh_bvh *bvh, void *bytes, size_t *size) {
    if (!tbvhi_winding_of(bvh)) return TBVH_ERROR_MEMORY;
    tbvhi_winding_writer writer = {&bvh->options.allocator, (char *)bytes, 1, {NULL, NULL, 0, 0}};
    const tbvh_status status = tbvhi_export_tree(&writer, bvh);
    if (status == TBVH_OK) {
        const uint32_t header[4] = {TBVHI_WINDING_FORMAT, tbvhi_start_of_tree(&writer, bvh), tbvhi_levels(bvh), 0};
        tbvhi_put_quads(&writer, 0, header, sizeof header);
        *size = (size_t)writer.end * TBVHI_QUAD_BYTES;
    }
    tbvhi_release_map(writer.allocator, &writer.starts);
    return status;
}

TBVH_API tbvh_status tbvh_export_winding(const tbvh_bvh *bvh, void *bytes, size_t capacity, size_t *size) {
    if (size) *size = 0;
    if (!bvh || !size || (capacity > 0 && !bytes)) return TBVH_ERROR_ARGUMENT;
    tbvh_status status;
    TBVHI_WITHOUT_TRAPS(status = tbvhi_export_winding(bvh, NULL, size));
    if (status == TBVH_OK && *size <= capacity) TBVHI_WITHOUT_TRAPS(status = tbvhi_export_winding(bvh, bytes, size));
    return status;
}

#endif
