/* ---- What the builders share: references to primitives going in, and a binary tree coming out ---- */

/* A primitive's padded box, or after spatial splits a piece of it. */
typedef struct tbvhi_ref {
    float lo[3];
    uint32_t id; /* with TBVHI_ID_TAG */
    float hi[3];
    float padding;
} tbvhi_ref;

typedef struct tbvhi_binary_node {
    float lo[3];
    uint32_t link; /* the first of two adjacent children, or TBVHI_LEAF and the first of `count` entries in `prims` */
    float hi[3];
    uint32_t count; /* in an inner node only an estimate, for sharing out work */
} tbvhi_binary_node;

/* The root is node 0. Which other numbers the nodes get depends on timing, so nothing may depend on their order. */
typedef struct tbvhi_binary {
    tbvhi_binary_node *nodes;
    uint32_t *prims;   /* with TBVHI_MAX_LEAF to spare */
    uint32_t capacity; /* places for references */
    tbvhi_atomic claimed;
    uint32_t depth; /* for reinsertion: the builder left no leaf deeper, with the root at 0 */
} tbvhi_binary;

/* A subtree's nodes lie roughly in the order of a walk, which therefore prefetches this far on. The array has room for
 * that. */
#define TBVHI_NODES_AHEAD 64u

/* Subtrees claim nodes in runs, so that only the memory that the tree needs is touched. */
typedef struct tbvhi_node_run {
    uint32_t next, end, spare;
} tbvhi_node_run;

/* `run->spare` starts as the most pairs that the subtree can need, one less than its references. None claims more, so
 * the tree stays within two nodes a reference. */
TBVHI_INLINE uint32_t tbvhi_claim_pair(tbvhi_binary *tree, tbvhi_node_run *run) {
    if (run->next == run->end) {
        const uint32_t pairs = tbvhi_minu(run->spare, 256);
        run->spare -= pairs;
        run->next = 2 + tbvhi_atomic_add(&tree->claimed, 2 * pairs);
        run->end = run->next + 2 * pairs;
    }
    run->next += 2;
    return run->next - 2;
}

TBVHI_INLINE uint32_t tbvhi_claim_one_pair(tbvhi_binary *tree) { return 2 + tbvhi_atomic_add(&tree->claimed, 2); }

/* Once the tree is built. */
TBVHI_INLINE size_t tbvhi_binary_size(const tbvhi_binary *tree) { return (size_t)tree->claimed.value + 2; }

/* One build. */
typedef struct tbvhi_builder {
    const tbvh_allocator *allocator;
    tbvhi_pool *pool;
    const tbvhi_source *source;
    tbvhi_costs costs;
    tbvhi_ref *refs;
    void *scratch; /* room for as many references again, or at FAST for two 64-bit keys each */
    tbvhi_bounds bounds, centroids;
    float typical_area; /* about the geometric mean of the primitives' boxes */
    uint32_t left_out;
    tbvhi_binary tree;
} tbvhi_builder;

TBVHI_INLINE tbvhi_bounds tbvhi_ref_bounds(const tbvhi_ref *ref) {
    return tbvhi_bounds_make(tbvhi_f4_load(ref), tbvhi_f4_load((const char *)ref + offsetof(tbvhi_ref, hi)));
}

TBVHI_INLINE void tbvhi_set_ref(tbvhi_ref *ref, tbvhi_bounds bounds, uint32_t id, float padding) {
    tbvhi_f4_store(ref, bounds.lo);
    tbvhi_f4_store((char *)ref + offsetof(tbvhi_ref, hi), bounds.hi);
    ref->id = id;
    ref->padding = padding;
}

TBVHI_INLINE tbvhi_bounds tbvhi_binary_bounds(const tbvhi_binary_node *node) {
    return tbvhi_bounds_make(tbvhi_f4_xyz0(tbvhi_f4_load(node)),
                             tbvhi_f4_xyz0(tbvhi_f4_load((const char *)node + offsetof(tbvhi_binary_node, hi))));
}

TBVHI_INLINE void tbvhi_set_binary(tbvhi_binary_node *node, tbvhi_bounds bounds, uint32_t link, uint32_t count) {
    tbvhi_f4_store(node, bounds.lo);
    tbvhi_f4_store((char *)node + offsetof(tbvhi_binary_node, hi), bounds.hi);
    node->link = link;
    node->count = count;
}

/* Whether a node this deep must be halved by number, for its leaves to stay within TBVH_MAX_DEPTH. */
TBVHI_INLINE bool tbvhi_must_halve(uint32_t depth, uint32_t count) {
    return depth + tbvhi_highest_bit(count) + 2 > TBVH_MAX_DEPTH;
}

TBVHI_INLINE tbvhi_bounds tbvhi_centroid_bounds(const tbvhi_ref *refs, uint32_t count) {
    tbvhi_bounds centroids = tbvhi_bounds_empty();
    for (uint32_t i = 0; i < count; i++)
        centroids = tbvhi_bounds_grow(centroids, tbvhi_bounds_centroid(tbvhi_ref_bounds(&refs[i])));
    return centroids;
}

/* Loops whose chunks each give a result are cut into at most this many. */
#define TBVHI_MAX_CHUNKS 128u

TBVHI_INLINE uint32_t tbvhi_chunk_length(uint32_t count) {
    return tbvhi_maxu(tbvhi_div_up(count, TBVHI_MAX_CHUNKS), 4096);
}

typedef struct tbvhi_ref_pass {
    const tbvhi_builder *builder;
    struct {
        tbvhi_bounds bounds, centroids;
        uint64_t area_bits;
        uint32_t left_out;
    } chunks[TBVHI_MAX_CHUNKS];
} tbvhi_ref_pass;

static void tbvhi_make_ref_chunk(void *context, uint32_t begin, uint32_t end) {
    tbvhi_ref_pass *pass = (tbvhi_ref_pass *)context;
    const tbvhi_source source = *pass->builder->source;
    tbvhi_ref *refs = pass->builder->refs;
    tbvhi_bounds all = tbvhi_bounds_empty(), centroids = all;
    uint64_t area_bits = 0;
    uint32_t left_out = 0;
    for (uint32_t prim = begin; prim < end; prim++) {
        tbvhi_bounds bounds;
        float padding = 0.0f;
        if (tbvhi_prim_bounds(&source, prim, &bounds)) {
            padding = tbvhi_f4_lane(tbvhi_bounds_padding(bounds), 0);
            bounds = tbvhi_bounds_widen(bounds, tbvhi_f4_splat(padding));
        } else {
            bounds = tbvhi_bounds_empty();
            left_out++;
        }
        tbvhi_set_ref(&refs[prim], bounds, prim | TBVHI_ID_TAG, padding);
        area_bits += tbvhi_bits(tbvhi_bounds_area(bounds));
        all = tbvhi_bounds_union(all, bounds);
        centroids = tbvhi_bounds_grow(centroids, tbvhi_bounds_centroid(bounds));
    }
    const uint32_t chunk = begin / tbvhi_chunk_length(source.count);
    pass->chunks[chunk].bounds = all;
    pass->chunks[chunk].centroids = centroids;
    pass->chunks[chunk].area_bits = area_bits;
    pass->chunks[chunk].left_out = left_out;
}

static void tbvhi_make_refs(tbvhi_builder *builder) {
    const uint32_t count = builder->source->count, length = tbvhi_chunk_length(count);
    tbvhi_ref_pass pass;
    pass.builder = builder;
    tbvhi_parallel_for(builder->pool, count, length, tbvhi_make_ref_chunk, &pass);
    builder->bounds = builder->centroids = tbvhi_bounds_empty();
    uint64_t area_bits = 0;
    for (uint32_t chunk = 0; chunk < tbvhi_div_up(count, length); chunk++) {
        builder->bounds = tbvhi_bounds_union(builder->bounds, pass.chunks[chunk].bounds);
        builder->centroids = tbvhi_bounds_union(builder->centroids, pass.chunks[chunk].centroids);
        builder->left_out += pass.chunks[chunk].left_out;
        area_bits += pass.chunks[chunk].area_bits;
    }
    builder->typical_area = tbvhi_float((uint32_t)(area_bits / tbvhi_maxu(count - builder->left_out, 1)));
}

/* The passes over a finished tree hand its subtrees of a middling size to threads, and do the rest on the calling one.
 * The choice depends on the tree alone, so that the number of threads leaves no trace. */
#define TBVHI_MAX_TASKS 1024u

TBVHI_INLINE uint32_t tbvhi_task_size(uint32_t total) { return tbvhi_maxu(total / 128, 2048); }
TBVHI_INLINE uint32_t tbvhi_task_limit(uint32_t total) { return tbvhi_minu(total / 64, TBVHI_MAX_TASKS); }

TBVHI_INLINE bool tbvhi_is_task_sized(uint32_t count, uint32_t total) {
    return count <= tbvhi_task_size(total) && count >= tbvhi_task_size(total) / 32 && count < total;
}
