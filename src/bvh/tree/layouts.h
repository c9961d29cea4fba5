/* ---- The table of layouts, and the size of a block in each ---- */

/* What the builders and the collapse aim for. Costs are in units of a visit to a node. */
typedef struct tbvhi_costs {
    unsigned width;          /* children of a node */
    unsigned max_leaf;       /* the most primitives in a leaf */
    float fill;              /* see tbvhi_is_leaf_range */
    float leaf, prim;        /* a leaf of n primitives costs leaf + n * prim */
    float top_spatial_ratio; /* see tbvhi_choose_spatial_plane */
} tbvhi_costs;

struct tbvhi_layout {
    size_t node_size;
    void (*write)(void *bytes, const tbvhi_node *node);
    void (*read)(const void *bytes,
                 tbvhi_node *node); /* NULL if the bytes are a tbvhi_node; boxes may come out larger */
    void (*place)(const tbvhi_bounds *boxes, unsigned count, unsigned *places); /* NULL if any order will do */
    bool (*is_valid)(const void *bytes); /* NULL if `read` sees all that a kernel does */
    tbvhi_costs costs;                   /* for triangles */
};

static void tbvhi_cpu_write(void *bytes, const tbvhi_node *node) { memcpy(bytes, node, sizeof *node); }

static const tbvhi_layout tbvhi_layouts[4] = {
    {sizeof(tbvhi_node), tbvhi_cpu_write, NULL, NULL, NULL, {8, 8, 1.2f, 0.8f, 0.1f, 0.85f}},
    {sizeof(tbvhi_pair), tbvhi_bvh2_write, tbvhi_bvh2_read, NULL, NULL, {2, 8, 100.0f, 0.0f, 2.0f, 0.98f}},
    {2 * sizeof(tbvhi_pair), tbvhi_bvh4_write, tbvhi_bvh4_read, NULL, NULL, {4, 8, 100.0f, 0.0f, 1.0f, 0.98f}},
    {sizeof(tbvhi_cwbvh_node),
     tbvhi_cwbvh_write,
     tbvhi_cwbvh_read,
     tbvhi_cwbvh_arrange,
     tbvhi_cwbvh_is_valid,
     {8, 3, 100.0f, 0.0f, 0.4f, 0.85f}},
};

/* A shape or an instance costs far more than a node, so each gets a leaf and a box of its own. */
static tbvhi_costs tbvhi_costs_for(tbvh_layout layout, tbvh_kind kind) {
    tbvhi_costs costs = tbvhi_layouts[layout].costs;
    if (kind != TBVH_KIND_TRIANGLES) costs.max_leaf = 1;
    return costs;
}

TBVHI_INLINE const tbvhi_node *tbvhi_cpu_node(const tbvh_bvh *bvh, uint32_t index) {
    return (const tbvhi_node *)(const void *)bvh->block.nodes + index;
}

TBVHI_INLINE const tbvhi_node *tbvhi_read_node(const tbvh_bvh *bvh, uint32_t index, tbvhi_node *buffer) {
    if (!bvh->layout->read) return tbvhi_cpu_node(bvh, index);
    bvh->layout->read(bvh->block.nodes + index * bvh->layout->node_size, buffer);
    return buffer;
}

TBVHI_INLINE uint64_t tbvhi_align_section(uint64_t size) { return (size + 127) / 128 * 128; }

static uint64_t tbvhi_slots_start(tbvh_layout layout, uint32_t node_count) {
    return tbvhi_align_section(sizeof(tbvhi_header) + (uint64_t)node_count * tbvhi_layouts[layout].node_size);
}

/* Fetches a node, or most of a leaf. */
#define TBVHI_PREFETCH_BYTES 256u
TBVHI_INLINE void tbvhi_prefetch_lines(const char *start) {
    tbvhi_prefetch(start);
    tbvhi_prefetch(start + 64);
    tbvhi_prefetch(start + 128);
    tbvhi_prefetch(start + 192);
}

/* Includes room for vector loads and prefetches to run past the last leaf. */
static uint64_t tbvhi_block_size(tbvh_layout layout, tbvh_kind kind, uint32_t node_count, uint32_t slot_count) {
    return tbvhi_align_section(tbvhi_slots_start(layout, node_count) +
                               (uint64_t)slot_count * tbvhi_slot_size(layout, kind) + TBVHI_PREFETCH_BYTES);
}

/* Kernels count in 32 bits of 16-byte units. */
static bool tbvhi_is_addressable(uint64_t size) { return size <= SIZE_MAX / 2 && size / 16 <= UINT32_MAX; }

/* Allocates the block that `header` describes, with that header, and with zeros in slot 0 and in the gaps. */
static tbvh_status tbvhi_block_create(const tbvh_allocator *allocator, tbvhi_pool *pool, const tbvhi_header *header,
                                      tbvhi_block *block) {
    const tbvh_layout layout = (tbvh_layout)header->layout;
    const tbvh_kind kind = (tbvh_kind)header->kind;
    const uint64_t size = tbvhi_block_size(layout, kind, header->node_count, header->slot_count);
    if (!tbvhi_is_addressable(size)) return TBVH_ERROR_TOO_LARGE;
    char *bytes = TBVHI_NEW(allocator, char, (size_t)size);
    if (!bytes) return TBVH_ERROR_MEMORY;
    const tbvhi_fresh_arrays fresh = {{bytes}, {(size_t)size}};
    tbvhi_touch_pages(pool, fresh);
    const size_t slots_start = (size_t)tbvhi_slots_start(layout, header->node_count),
                 slot_size = tbvhi_slot_size(layout, kind);
    block->header = (tbvhi_header *)(void *)bytes;
    block->nodes = bytes + sizeof *header;
    block->slots = bytes + slots_start;
    block->size = (size_t)size;
    *block->header = *header;
    block->header->slot_offset = (uint32_t)(slots_start / 16);
    char *nodes_end = block->nodes + header->node_count * tbvhi_layouts[layout].node_size;
    char *slots_end = block->slots + header->slot_count * slot_size;
    memset(nodes_end, 0, (size_t)(block->slots - nodes_end) + slot_size);
    memset(slots_end, 0, (size_t)(bytes + block->size - slots_end));
    return TBVH_OK;
}

/* `cost` sums the area of each child times the nodes or primitives tested on entering it. */
static void tbvhi_set_root(tbvhi_header *header, tbvhi_bounds bounds, double cost) {
    const double area = tbvhi_bounds_double_area(bounds);
    header->bounds = tbvhi_bounds_to_box(bounds);
    header->magnitude = tbvhi_bounds_is_empty(bounds) ? 0.0f : tbvhi_f4_lane(tbvhi_bounds_magnitude(bounds), 0);
    header->sah_cost = area > 0 ? (float)(1 + cost / area) : 1.0f;
}

/* Encodes node `index` from a box and a link for each of its TBVHI_MAX_WIDTH places, and returns its share of that sum.
 */
static double tbvhi_write_node(const tbvhi_block *block, uint32_t index, const tbvhi_bounds *boxes,
                               const uint32_t *links) {
    const tbvhi_layout *layout = &tbvhi_layouts[block->header->layout];
    tbvhi_node node;
    tbvhi_set_child_bounds(&node, 0, boxes);
    tbvhi_set_child_bounds(&node, 4, boxes + 4);
    memcpy(node.links, links, sizeof node.links);
    layout->write(block->nodes + index * layout->node_size, &node);
    double cost = 0;
    for (unsigned child = 0; child < layout->costs.width; child++)
        cost +=
            tbvhi_bounds_double_area(boxes[child]) * (tbvhi_is_leaf(links[child]) ? tbvhi_leaf_count(links[child]) : 1);
    return cost;
}
