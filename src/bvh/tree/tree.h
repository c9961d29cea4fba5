/* ---- The finished tree: one block of bytes with a header, nodes and primitive slots, and no pointers ----
 *
 * docs/formats.md describes every byte. Saved files and devices both get the block as it is. */

/* A link names a child: a node by its index, or a leaf by TBVHI_LEAF, its first slot and its number of slots. The root
 * is node 0, and a node's children come after it. Slot 0 holds a primitive that nothing finds, and unused children link
 * to it, so whatever a ray does with the boxes, every link is safe to follow. */
#define TBVHI_LEAF 0x80000000u
#define TBVHI_NO_CHILD TBVHI_LEAF
#define TBVHI_MAX_SLOTS 0x0ffffff0u
#define TBVHI_MAX_LEAF 8u
#define TBVHI_MAX_WIDTH 8u

TBVHI_INLINE uint32_t tbvhi_leaf_link(uint32_t first, uint32_t count) { return TBVHI_LEAF | first << 3 | (count - 1); }
TBVHI_INLINE bool tbvhi_is_leaf(uint32_t link) { return link >= TBVHI_LEAF; }
TBVHI_INLINE uint32_t tbvhi_leaf_first(uint32_t link) { return (link & ~TBVHI_LEAF) >> 3; }
TBVHI_INLINE uint32_t tbvhi_leaf_count(uint32_t link) { return (link & 7u) + 1; }

typedef struct tbvhi_header {
    uint32_t layout, kind;
    uint32_t slot_offset; /* from the header, in units of 16 bytes */
    float magnitude;      /* the largest coordinate of the bounds */
    uint32_t tag;
    uint32_t node_count, slot_count, prim_count;
    tbvh_box bounds;
    uint32_t quality, left_out, depth;
    float sah_cost, built_sah_cost;
    uint32_t zero[13];
} tbvhi_header;

/* The node of TBVH_LAYOUT_CPU, and the form in which the other layouts' nodes are handed to and from their encoders.
 * planes[2 * axis] are the children's low planes, and the next row their high ones. */
typedef struct tbvhi_node {
    float planes[6][TBVHI_MAX_WIDTH];
    uint32_t links[TBVHI_MAX_WIDTH];
} tbvhi_node;

/* A leaf of n triangles in TBVH_LAYOUT_CPU is ten rows of n words: x of v0, v1 and v2, then y, then z, then the ids. In
 * the device layouts each triangle stands alone, also by axis, with its id in each row. A triangle that nothing may
 * find has all its coordinates 0. */
#define TBVHI_CPU_TRIANGLE_WORDS 10u

typedef struct tbvhi_device_triangle {
    struct {
        float vertex[3];
        uint32_t prim;
    } axis[3];
} tbvhi_device_triangle;

typedef struct tbvhi_shape_slot {
    tbvh_box box;
    uint32_t prim;
    uint32_t live;
} tbvhi_shape_slot;

typedef struct tbvhi_instance_slot {
    float inverse[3][4]; /* object = inverse * (world - translation), with the translation last in each row */
    uint32_t instance;
    uint32_t mask;   /* 0 only in slot 0 */
    uint32_t offset; /* of the tree in the device's buffer, in units of 16 bytes */
    uint32_t blas;
    float transform[12];
    float min_scale; /* no length in the world is less than this times its length in the object */
    uint32_t given_mask;
    uint32_t zero[2];
} tbvhi_instance_slot;

typedef struct tbvhi_block {
    tbvhi_header *header;
    char *nodes, *slots;
    size_t size;
} tbvhi_block;

/* The distinct trees of an instanced scene, each of which it holds a share of. */
typedef struct tbvhi_blas_list {
    tbvh_bvh **trees;
    size_t *offsets; /* in the device's buffer; one more than there are trees, for its end */
    uint32_t count;
} tbvhi_blas_list;

typedef struct tbvhi_rules tbvhi_rules;
typedef struct tbvhi_layout tbvhi_layout;
typedef struct tbvhi_isa tbvhi_isa;

/* Looks for a hit that beats *hit, and returns whether it found one. */
typedef bool tbvhi_trace_function(const tbvh_bvh *bvh, const tbvh_ray *ray, tbvh_hit *hit, const tbvhi_rules *rules);

struct tbvh_bvh {
    tbvhi_block block;
    tbvhi_trace_function *trace[2]; /* closest hit, any hit */
    const tbvhi_layout *layout;
    const tbvhi_isa *isa;
    tbvh_kind kind;
    tbvh_options options;
    tbvhi_atomic owners;
    uint32_t revision;
    /* Instanced scenes only */
    tbvhi_blas_list blases;
    uint32_t blases_revision;
    uint32_t *slot_of_instance;
};

TBVHI_INLINE size_t tbvhi_slot_size(tbvh_layout layout, tbvh_kind kind) {
    if (kind == TBVH_KIND_INSTANCES) return sizeof(tbvhi_instance_slot);
    if (kind == TBVH_KIND_SHAPES) return sizeof(tbvhi_shape_slot);
    return layout == TBVH_LAYOUT_CPU ? TBVHI_CPU_TRIANGLE_WORDS * sizeof(float) : sizeof(tbvhi_device_triangle);
}

TBVHI_INLINE const tbvhi_shape_slot *tbvhi_shape_at(const tbvh_bvh *bvh, uint32_t slot) {
    return (const tbvhi_shape_slot *)(const void *)bvh->block.slots + slot;
}

TBVHI_INLINE const tbvhi_instance_slot *tbvhi_instance_at(const tbvh_bvh *bvh, uint32_t slot) {
    return (const tbvhi_instance_slot *)(const void *)bvh->block.slots + slot;
}

TBVHI_INLINE tbvhi_bounds tbvhi_child_bounds(const tbvhi_node *node, unsigned child) {
    return tbvhi_bounds_make(
        tbvhi_f4_set(node->planes[0][child], node->planes[2][child], node->planes[4][child], 0.0f),
        tbvhi_f4_set(node->planes[1][child], node->planes[3][child], node->planes[5][child], 0.0f));
}

/* Takes four boxes, for the children from `first` on. */
TBVHI_INLINE void tbvhi_set_child_bounds(tbvhi_node *node, unsigned first, const tbvhi_bounds *boxes) {
    tbvhi_f4 lo[4] = {boxes[0].lo, boxes[1].lo, boxes[2].lo, boxes[3].lo};
    tbvhi_f4 hi[4] = {boxes[0].hi, boxes[1].hi, boxes[2].hi, boxes[3].hi};
    tbvhi_f4_transpose(lo);
    tbvhi_f4_transpose(hi);
    tbvhi_f4_store(&node->planes[0][first], lo[0]);
    tbvhi_f4_store(&node->planes[1][first], hi[0]);
    tbvhi_f4_store(&node->planes[2][first], lo[1]);
    tbvhi_f4_store(&node->planes[3][first], hi[1]);
    tbvhi_f4_store(&node->planes[4][first], lo[2]);
    tbvhi_f4_store(&node->planes[5][first], hi[2]);
}

static void tbvhi_clear_node(tbvhi_node *node) {
    for (size_t row = 0; row < 6; row++) {
        const tbvhi_f4 plane = tbvhi_f4_splat(row & 1u ? -FLT_MAX : FLT_MAX);
        tbvhi_f4_store(&node->planes[row][0], plane);
        tbvhi_f4_store(&node->planes[row][4], plane);
    }
    for (unsigned child = 0; child < TBVHI_MAX_WIDTH; child++) node->links[child] = TBVHI_NO_CHILD;
}

/* A leaf's triangles in the form of TBVH_LAYOUT_CPU. Eight words can be read from the start of any row. */
typedef struct tbvhi_triangles {
    const float *rows;
    size_t count;
} tbvhi_triangles;

typedef struct tbvhi_triangle_buffer {
    float rows[(TBVHI_CPU_TRIANGLE_WORDS + 1) * TBVHI_MAX_LEAF];
} tbvhi_triangle_buffer;

/* Set in the ids of those rows: vector loads run over into them, and a small integer would be a slow denormal. */
#define TBVHI_ID_TAG 0x40000000u

TBVHI_INLINE const float *tbvhi_triangle_row(tbvhi_triangles leaf, size_t axis, size_t vertex) {
    return leaf.rows + (3 * axis + vertex) * leaf.count;
}

TBVHI_INLINE uint32_t tbvhi_triangle_prim(tbvhi_triangles leaf, size_t lane) {
    return tbvhi_bits(leaf.rows[9 * leaf.count + lane]) & ~TBVHI_ID_TAG;
}

TBVHI_INLINE tbvhi_triangles tbvhi_cpu_triangles(const char *slots, uint32_t link) {
    const tbvhi_triangles leaf = {(const float *)(const void *)slots +
                                      (size_t)tbvhi_leaf_first(link) * TBVHI_CPU_TRIANGLE_WORDS,
                                  tbvhi_leaf_count(link)};
    return leaf;
}

static tbvhi_triangles tbvhi_read_triangles(const tbvh_bvh *bvh, uint32_t link, tbvhi_triangle_buffer *buffer) {
    if (bvh->options.layout == TBVH_LAYOUT_CPU) return tbvhi_cpu_triangles(bvh->block.slots, link);
    const tbvhi_device_triangle *from =
        (const tbvhi_device_triangle *)(const void *)bvh->block.slots + tbvhi_leaf_first(link);
    const size_t count = tbvhi_leaf_count(link);
    memset(buffer->rows + 9 * count, 0, TBVHI_MAX_LEAF * sizeof(float));
    for (size_t lane = 0; lane < count; lane++) {
        for (size_t axis = 0; axis < 3; axis++)
            for (size_t vertex = 0; vertex < 3; vertex++)
                buffer->rows[(3 * axis + vertex) * count + lane] = from[lane].axis[axis].vertex[vertex];
        buffer->rows[9 * count + lane] = tbvhi_float(from[lane].axis[0].prim | TBVHI_ID_TAG);
    }
    const tbvhi_triangles leaf = {buffer->rows, count};
    return leaf;
}

/* The vertices of one triangle under `transform`, which may be NULL. False if nothing may find it. */
static bool tbvhi_world_triangle(tbvhi_triangles leaf, size_t lane, const float *transform, double vertices[3][3]) {
    uint32_t any_bits = 0;
    for (size_t vertex = 0; vertex < 3; vertex++) {
        float point[3];
        for (size_t axis = 0; axis < 3; axis++) {
            point[axis] = tbvhi_triangle_row(leaf, axis, vertex)[lane];
            any_bits |= tbvhi_bits(point[axis]);
        }
        tbvhi_to_world(transform, point, vertices[vertex]);
    }
    return any_bits != 0;
}
