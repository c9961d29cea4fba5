/* ---- Reading the caller's mesh, whose stride and index size are no longer 0 ---- */
#ifndef TBVHI_TREE_MESH_H
#define TBVHI_TREE_MESH_H

#include "../api.h"
#include "../base/platform.h"
#include "../base/assertions.h"
#include "../base/scalar.h"
#include "../base/simd4.h"

TBVHI_INLINE void tbvhi_triangle_indices(const tbvh_mesh *mesh, uint32_t prim, uint32_t indices[3]) {
    if (!mesh->indices) {
        for (uint32_t i = 0; i < 3; i++) indices[i] = 3 * prim + i;
    } else if (mesh->index_size == sizeof(uint32_t)) {
        memcpy(indices, (const char *)mesh->indices + (size_t)prim * 3 * sizeof *indices, 3 * sizeof *indices);
    } else {
        uint16_t narrow[3];
        memcpy(narrow, (const char *)mesh->indices + (size_t)prim * sizeof narrow, sizeof narrow);
        for (uint32_t i = 0; i < 3; i++) indices[i] = narrow[i];
    }
}

/* The first triangle in a range with an index past the vertices, or TBVH_NONE. */
static uint32_t tbvhi_first_bad_triangle(const tbvh_mesh *mesh, uint32_t begin, uint32_t end) {
    for (uint32_t prim = begin; prim < end; prim++) {
        uint32_t indices[3];
        tbvhi_triangle_indices(mesh, prim, indices);
        if (tbvhi_maxu(tbvhi_maxu(indices[0], indices[1]), indices[2]) >= mesh->vertex_count) return prim;
    }
    return TBVH_NONE;
}

TBVHI_INLINE tbvhi_f4 tbvhi_load_vertex(const tbvh_mesh *mesh, uint32_t index) {
    TBVHI_ASSERT(index < mesh->vertex_count);
    return tbvhi_f4_load3((const float *)(const void *)((const char *)mesh->vertices + index * mesh->vertex_stride));
}

TBVHI_INLINE void tbvhi_load_triangle(const tbvh_mesh *mesh, uint32_t prim, tbvhi_f4 vertices[3]) {
    uint32_t indices[3];
    tbvhi_triangle_indices(mesh, prim, indices);
    vertices[0] = tbvhi_load_vertex(mesh, indices[0]);
    vertices[1] = tbvhi_load_vertex(mesh, indices[1]);
    vertices[2] = tbvhi_load_vertex(mesh, indices[2]);
}

TBVHI_INLINE bool tbvhi_triangle_is_finite(const tbvhi_f4 vertices[3]) {
#ifndef __FAST_MATH__
    /* A finite sum proves it quickly. The sum of finite vertices may overflow, so otherwise each is looked at. */
    const tbvhi_f4 sum = tbvhi_f4_add(tbvhi_f4_add(vertices[0], vertices[1]), vertices[2]);
    if (tbvhi_f4_less(tbvhi_f4_abs(sum), tbvhi_f4_splat(FLT_MAX)) == TBVHI_LANES_XYZW) return true;
#endif
    float values[12];
    tbvhi_f4_store(values, vertices[0]);
    tbvhi_f4_store(values + 4, vertices[1]);
    tbvhi_f4_store(values + 8, vertices[2]);
    return tbvhi_all_finite(values, 12);
}

TBVHI_INLINE tbvh_mesh tbvhi_mesh_without_indices(const float *xyz, uint32_t triangle_count) {
    const tbvh_mesh mesh = {
        xyz, 3 * (size_t)triangle_count, 3 * sizeof(float), NULL, sizeof(uint32_t), triangle_count, 0, NULL, 0};
    return mesh;
}

#endif
