/* ---- Filling the leaves of a node, for a build and a refit alike ---- */

/* A node's children on their way into a block. Its leaves have consecutive slots, and their primitives are listed in
 * one run, so that one loop serves them all and its cache misses overlap. */
typedef struct tbvhi_children {
    tbvhi_bounds boxes[TBVHI_MAX_WIDTH];
    uint32_t links[TBVHI_MAX_WIDTH];
    uint32_t prims[(TBVHI_MAX_WIDTH + 1) * TBVHI_MAX_LEAF];
    uint8_t leaf_of[(TBVHI_MAX_WIDTH + 1) * TBVHI_MAX_LEAF]; /* of each primitive's leaf */
    uint32_t prim_count;
} tbvhi_children;

/* Takes in the primitives just written at the end of the run, as the leaf in `child`. */
TBVHI_INLINE void tbvhi_add_leaf(tbvhi_children *children, unsigned child, uint32_t link) {
    children->links[child] = link;
    memset(children->leaf_of + children->prim_count, (int)child, TBVHI_MAX_LEAF);
    children->prim_count += tbvhi_leaf_count(link);
}

TBVHI_INLINE void tbvhi_store_cpu_triangle(float *to, size_t stride, const tbvhi_f4 vertices[3], uint32_t prim) {
    TBVHI_UNROLL
    for (unsigned row = 0; row < 9; row++) {
        *to = tbvhi_f4_lane(vertices[row % 3], row / 3);
        to += stride;
        TBVHI_FORGET(to);
    }
    *to = tbvhi_float(prim | TBVHI_ID_TAG);
}

TBVHI_INLINE void tbvhi_store_device_triangle(tbvhi_device_triangle *to, const tbvhi_f4 vertices[3], uint32_t prim) {
    tbvhi_f4 rows[4] = {vertices[0], vertices[1], vertices[2], tbvhi_f4_splat(0.0f)};
    tbvhi_f4_transpose(rows);
    TBVHI_UNROLL
    for (unsigned axis = 0; axis < 3; axis++) {
        tbvhi_f4_store(&to->axis[axis], rows[axis]);
        to->axis[axis].prim = prim;
    }
}

TBVHI_INLINE uint32_t tbvhi_write_triangles(const tbvhi_block *block, tbvh_mesh mesh, tbvhi_children *children,
                                            uint32_t first_slot, bool fit_boxes) {
    const bool for_cpu = block->header->layout == TBVH_LAYOUT_CPU;
    const uint32_t count = children->prim_count;
    void *slots = block->slots;
    uint32_t indices[TBVHI_MAX_WIDTH * TBVHI_MAX_LEAF][3], left_out = 0;
    for (uint32_t i = 0; i < count; i++) tbvhi_triangle_indices(&mesh, children->prims[i], indices[i]);
    for (uint32_t i = 0; i < count; i++) {
        const unsigned child = children->leaf_of[i];
        tbvhi_f4 vertices[3] = {tbvhi_load_vertex(&mesh, indices[i][0]), tbvhi_load_vertex(&mesh, indices[i][1]),
                                tbvhi_load_vertex(&mesh, indices[i][2])};
        const bool finite = tbvhi_triangle_is_finite(vertices);
        if (fit_boxes && finite)
            children->boxes[child] =
                tbvhi_bounds_union(children->boxes[child], tbvhi_bounds_padded(tbvhi_triangle_bounds(vertices)));
        if (TBVHI_RARELY(!finite || !tbvhi_has_area(vertices))) {
            vertices[0] = vertices[1] = vertices[2] = tbvhi_f4_splat(0.0f);
            left_out += !finite;
        }
        const size_t slot = (size_t)first_slot + i, leaf = tbvhi_leaf_first(children->links[child]);
        if (for_cpu)
            tbvhi_store_cpu_triangle((float *)slots + leaf * TBVHI_CPU_TRIANGLE_WORDS + (slot - leaf),
                                     tbvhi_leaf_count(children->links[child]), vertices, children->prims[i]);
        else
            tbvhi_store_device_triangle((tbvhi_device_triangle *)slots + slot, vertices, children->prims[i]);
    }
    return left_out;
}

static uint32_t tbvhi_write_shapes(const tbvh_box *boxes, tbvhi_children *children, tbvhi_shape_slot *slots) {
    uint32_t left_out = 0;
    memset(slots, 0, children->prim_count * sizeof *slots);
    for (uint32_t i = 0; i < children->prim_count; i++) {
        const tbvh_box *box = &boxes[children->prims[i]];
        slots[i].prim = children->prims[i];
        slots[i].live = tbvhi_box_is_usable(box);
        left_out += !slots[i].live;
        if (!slots[i].live) continue;
        slots[i].box = *box;
        children->boxes[children->leaf_of[i]] = tbvhi_bounds_padded(tbvhi_bounds_from_box(box));
    }
    return left_out;
}

/* Fills the slots of the leaves, and returns how many primitives are left out. With `fit_boxes`, it also grows the
 * leaves' boxes around them. */
TBVHI_INLINE uint32_t tbvhi_write_leaves(const tbvhi_block *block, const tbvhi_source *source, tbvhi_children *children,
                                         bool fit_boxes) {
    if (children->prim_count == 0) return 0;
    const uint32_t first = tbvhi_leaf_first(children->links[children->leaf_of[0]]);
    void *slots = block->slots;
    if (source->kind == TBVH_KIND_TRIANGLES)
        return tbvhi_write_triangles(block, source->mesh, children, first, fit_boxes);
    if (source->kind == TBVH_KIND_SHAPES)
        return tbvhi_write_shapes(source->boxes, children, (tbvhi_shape_slot *)slots + first);
    for (uint32_t i = 0; i < children->prim_count; i++)
        ((tbvhi_instance_slot *)slots)[first + i] = source->instances[children->prims[i]];
    return 0;
}

/* The caller's numbers of the primitives in a leaf. `prims` has room for TBVHI_MAX_LEAF. */
TBVHI_INLINE void tbvhi_read_leaf_prims(const tbvh_bvh *bvh, uint32_t link, uint32_t *prims) {
    const uint32_t first = tbvhi_leaf_first(link), count = tbvhi_leaf_count(link);
    if (bvh->kind == TBVH_KIND_INSTANCES) {
        prims[0] = tbvhi_instance_at(bvh, first)->instance;
    } else if (bvh->kind == TBVH_KIND_SHAPES) {
        prims[0] = tbvhi_shape_at(bvh, first)->prim;
    } else if (bvh->options.layout == TBVH_LAYOUT_CPU) {
        /* A fixed length spares a mispredicted branch. It repeats the last id: the next leaf may be another thread's.
         */
        const tbvhi_triangles leaf = tbvhi_cpu_triangles(bvh->block.slots, link);
        TBVHI_UNROLL
        for (uint32_t i = 0; i < TBVHI_MAX_LEAF; i++) prims[i] = tbvhi_triangle_prim(leaf, tbvhi_minu(i, count - 1));
    } else {
        const tbvhi_device_triangle *triangles = (const tbvhi_device_triangle *)(const void *)bvh->block.slots + first;
        for (uint32_t i = 0; i < count; i++) prims[i] = triangles[i].axis[0].prim;
    }
}
