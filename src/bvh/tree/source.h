/* ---- The primitives that a build or a refit is given, whatever their kind ---- */
#ifndef TBVHI_TREE_SOURCE_H
#define TBVHI_TREE_SOURCE_H

#include "../api.h"
#include "../base/bounds.h"

typedef struct tbvhi_source {
    tbvh_kind kind;
    uint32_t count;
    tbvh_mesh mesh;        /* of triangles; the stride and the index size are never 0 */
    const tbvh_box *boxes; /* of shapes and instances */
    const void *slots;     /* of instances, ready to be copied into the block */
    uint32_t tag;
} tbvhi_source;

/* Bounds the primitives of a kind that comes with boxes. */
static void tbvhi_bound_boxes(const tbvhi_source *source, uint32_t first, uint32_t count, tbvhi_bounds *bounds) {
    const tbvh_box *boxes = source->boxes + first;
    for (uint32_t i = 0; i < count; i++)
        bounds[i] = tbvhi_box_is_usable(&boxes[i]) ? tbvhi_bounds_from_box(&boxes[i]) : tbvhi_bounds_empty();
}

#endif
