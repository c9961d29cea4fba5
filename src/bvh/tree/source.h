/* ---- The caller's primitives: checking them, reading them and bounding them ---- */

typedef struct tbvhi_source {
    tbvh_kind kind;
    uint32_t count;
    tbvh_mesh mesh;                       /* triangles; the stride and the index size are never 0 */
    const tbvh_box *boxes;                /* shapes and instances */
    const tbvhi_instance_slot *instances; /* instances */
    uint32_t tag;
} tbvhi_source;

static tbvh_status tbvhi_mesh_source(const tbvh_mesh *mesh, tbvhi_source *source) {
    memset(source, 0, sizeof *source);
    if (!mesh) return TBVH_ERROR_ARGUMENT;
    if (mesh->triangle_count > TBVH_MAX_PRIMS) return TBVH_ERROR_TOO_LARGE;
    source->kind = TBVH_KIND_TRIANGLES;
    source->count = (uint32_t)mesh->triangle_count;
    source->mesh = *mesh;
    const size_t stride = source->mesh.vertex_stride = mesh->vertex_stride ? mesh->vertex_stride : 3 * sizeof(float);
    const size_t index_size = source->mesh.index_size = mesh->index_size ? mesh->index_size : sizeof(uint32_t);
    if (stride < 3 * sizeof(float) || stride % 4 != 0 || (index_size != 2 && index_size != 4))
        return TBVH_ERROR_ARGUMENT;
    if (source->count > 0 && (!mesh->vertices || (uintptr_t)mesh->vertices % 4 != 0)) return TBVH_ERROR_ARGUMENT;
    return mesh->vertex_count > SIZE_MAX / stride ? TBVH_ERROR_TOO_LARGE : TBVH_OK;
}

static tbvh_status tbvhi_shape_source(const tbvh_shapes *shapes, tbvhi_source *source) {
    memset(source, 0, sizeof *source);
    if (!shapes) return TBVH_ERROR_ARGUMENT;
    if (shapes->count > TBVH_MAX_PRIMS) return TBVH_ERROR_TOO_LARGE;
    source->kind = TBVH_KIND_SHAPES;
    source->count = (uint32_t)shapes->count;
    source->boxes = shapes->boxes;
    source->tag = shapes->tag;
    return shapes->count > 0 && !shapes->boxes ? TBVH_ERROR_ARGUMENT : TBVH_OK;
}

TBVHI_INLINE void tbvhi_triangle_indices(const tbvh_mesh *mesh, uint32_t prim, uint32_t indices[3]) {
    if (!mesh->indices) {
        for (uint32_t i = 0; i < 3; i++) indices[i] = 3 * prim + i;
    } else if (mesh->index_size == sizeof(uint32_t)) {
        memcpy(indices, (const char *)mesh->indices + (size_t)prim * 12, 12);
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

typedef struct tbvhi_index_check {
    const tbvh_mesh *mesh;
    tbvhi_atomic failed;
} tbvhi_index_check;

static void tbvhi_check_index_range(void *context, uint32_t begin, uint32_t end) {
    tbvhi_index_check *check = (tbvhi_index_check *)context;
    if (tbvhi_first_bad_triangle(check->mesh, begin, end) != TBVH_NONE) tbvhi_atomic_set(&check->failed, 1);
}

/* Everything below relies on this check. */
static tbvh_status tbvhi_check_indices(tbvhi_pool *pool, const tbvhi_source *source) {
    tbvhi_index_check check = {&source->mesh, {0}};
    if (source->kind == TBVH_KIND_TRIANGLES)
        tbvhi_parallel_for(pool, source->count, 16384, tbvhi_check_index_range, &check);
    return tbvhi_atomic_get(&check.failed) ? TBVH_ERROR_INDEX : TBVH_OK;
}

TBVHI_INLINE tbvhi_f4 tbvhi_load_vertex(const tbvh_mesh *mesh, uint32_t index) {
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
    /* The sum is finite for nearly every triangle that is. */
    const tbvhi_f4 sum = tbvhi_f4_add(tbvhi_f4_add(vertices[0], vertices[1]), vertices[2]);
    if (tbvhi_f4_less(tbvhi_f4_abs(sum), tbvhi_f4_splat(FLT_MAX)) == 15) return true;
#endif
    float values[12];
    tbvhi_f4_store(values, vertices[0]);
    tbvhi_f4_store(values + 4, vertices[1]);
    tbvhi_f4_store(values + 8, vertices[2]);
    return tbvhi_all_finite(values, 12);
}

TBVHI_INLINE tbvhi_bounds tbvhi_triangle_bounds(const tbvhi_f4 vertices[3]) {
    return tbvhi_bounds_grow(tbvhi_bounds_grow(tbvhi_bounds_make(vertices[0], vertices[0]), vertices[1]), vertices[2]);
}

/* Adds a term to a sum held exactly as `count` doubles that do not overlap (Shewchuk 1997). */
static void tbvhi_add_exactly(double *sum, unsigned count, double term) {
    for (unsigned i = 0; i < count; i++) {
        /* volatile keeps each rounding, on the x87 and under -ffast-math. */
        volatile double total = term + sum[i];
        volatile double from_sum = total - term;
        volatile double from_term = total - from_sum;
        volatile double term_error = term - from_term, sum_error = sum[i] - from_sum;
        sum[i] = term_error + sum_error;
        term = total;
    }
    sum[count] = term;
}

/* Exact: each component of the cross product is a sum of six products of floats. */
TBVHI_NOINLINE bool tbvhi_is_collinear(const float *xyzw) {
    for (unsigned x = 0; x < 3; x++) {
        const unsigned y = (x + 1) % 3;
        double sum[6];
        for (unsigned i = 0; i < 3; i++) {
            const float *a = xyzw + (size_t)4 * i, *b = xyzw + (size_t)4 * ((i + 1) % 3);
            tbvhi_add_exactly(sum, 2 * i, (double)a[x] * b[y]);
            tbvhi_add_exactly(sum, 2 * i + 1, -(double)a[y] * b[x]);
        }
        for (unsigned i = 0; i < 6; i++)
            if (sum[i] != 0) return false;
    }
    return true;
}

TBVHI_INLINE bool tbvhi_has_area(const tbvhi_f4 vertices[3]) {
    const tbvhi_f4 a = tbvhi_f4_sub(vertices[1], vertices[0]), b = tbvhi_f4_sub(vertices[2], vertices[0]);
    const tbvhi_f4 plus = tbvhi_f4_mul(a, tbvhi_f4_yzxw(b)), minus = tbvhi_f4_mul(b, tbvhi_f4_yzxw(a));
    const tbvhi_f4 size = tbvhi_f4_add(tbvhi_f4_abs(plus), tbvhi_f4_abs(minus));
    const tbvhi_f4 error = tbvhi_f4_add(tbvhi_f4_scale(size, TBVHI_PAD), tbvhi_f4_splat(FLT_MIN));
    if (tbvhi_f4_less(error, tbvhi_f4_abs(tbvhi_f4_sub(plus, minus)))) return true;
    float values[12];
    tbvhi_f4_store(values, vertices[0]);
    tbvhi_f4_store(values + 4, vertices[1]);
    tbvhi_f4_store(values + 8, vertices[2]);
    return !tbvhi_is_collinear(values);
}

static bool tbvhi_box_is_usable(const tbvh_box *box) {
    return tbvhi_all_finite(box->lo, 3) && tbvhi_all_finite(box->hi, 3) &&
           !tbvhi_bounds_is_empty(tbvhi_bounds_from_box(box));
}

/* Unpadded. False for a primitive that is left out: it gets an empty box, and keeps a slot for a refit to fill. */
TBVHI_INLINE bool tbvhi_prim_bounds(const tbvhi_source *source, uint32_t prim, tbvhi_bounds *bounds) {
    if (source->kind != TBVH_KIND_TRIANGLES) {
        *bounds = tbvhi_bounds_from_box(&source->boxes[prim]);
        return tbvhi_box_is_usable(&source->boxes[prim]);
    }
    tbvhi_f4 vertices[3];
    tbvhi_load_triangle(&source->mesh, prim, vertices);
    *bounds = tbvhi_triangle_bounds(vertices);
    return tbvhi_triangle_is_finite(vertices);
}
