/* ---- One ray's visits to nodes and leaves, built from an instruction set's three operations ---- */

/* Returns a bit for each child that the ray enters, and every child's key. The far planes have a scale of their own, so
 * that the slabs can stand for a bundle of rays. */
typedef unsigned tbvhi_node_test(const tbvhi_node *node, const tbvhi_slabs *slabs, const float *far_scale,
                                 uint32_t *keys);

/* See tbvhi_lanes. */
typedef unsigned tbvhi_leaf_test(tbvhi_triangles leaf, const tbvhi_shear *shear, tbvhi_lanes *lanes);

/* Kept in memory: a load puts a float in every lane at no cost, where a shuffle from a register would compete with the
 * work. */
typedef struct tbvhi_prepared_ray {
    tbvhi_slabs slabs;
    tbvhi_shear shear;
} tbvhi_prepared_ray;

typedef struct tbvhi_ray_walk {
    tbvhi_prepared_ray *prepared;
    bool found;
    uint32_t *top;
    tbvhi_stack *stack;
    const tbvh_bvh *bvh;
    const tbvh_ray *ray;
    const tbvhi_rules *rules;
    tbvh_hit *hit;
} tbvhi_ray_walk;

/* False if the ray can hit nothing. */
TBVHI_INLINE bool tbvhi_start_ray_walk(tbvhi_ray_walk *walk, const tbvh_bvh *bvh, const tbvh_ray *ray, tbvh_hit *hit,
                                       const tbvhi_rules *rules, tbvhi_prepared_ray *prepared, tbvhi_stack *stack) {
    walk->prepared = prepared;
    TBVHI_FORGET(walk->prepared);
    walk->found = false;
    walk->top = tbvhi_stack_start(stack);
    walk->stack = stack;
    walk->bvh = bvh;
    walk->ray = ray;
    walk->rules = rules;
    walk->hit = hit;
    return tbvhi_prepare_ray(ray, hit->t, bvh->block.header->magnitude, &prepared->slabs, &prepared->shear);
}

TBVHI_NOINLINE bool tbvhi_trace_shape(const tbvh_bvh *bvh, uint32_t slot, const tbvh_ray *ray, tbvh_hit *hit,
                                      const tbvhi_rules *rules) {
    const tbvhi_shape_slot *shape = tbvhi_shape_at(bvh, slot);
    const tbvh_shape_callbacks *callbacks = &bvh->options.shapes;
    tbvh_ray rest = *ray;
    rest.tmax = hit->prim == TBVH_NONE ? hit->t : nextafterf(hit->t, FLT_MAX); /* lets a tie through */
    while (shape->live) {
        tbvh_hit candidate = {0.0f, 0.0f, 0.0f, 0, 0};
        if (!callbacks->intersect(callbacks->user, bvh->block.header->tag, shape->prim, &rest, &candidate)) break;
        candidate.prim = shape->prim;
        candidate.instance = rules ? rules->instance : TBVH_NONE;
        if (!(candidate.t > rest.tmin) || !tbvhi_beats(&candidate, hit)) break;
        rest.tmin = candidate.t;
        if (rules && !tbvhi_passes_filter(rules, &candidate)) continue;
        *hit = candidate;
        return true;
    }
    return false;
}

static tbvhi_trace_function *tbvhi_counting_trace(const tbvh_bvh *bvh);

TBVHI_INLINE bool tbvhi_trace_instance(const tbvh_bvh *scene, uint32_t slot, const tbvh_ray *ray, tbvh_hit *hit,
                                       const tbvhi_rules *rules, bool any_hit) {
    const tbvhi_instance_slot *instance = tbvhi_instance_at(scene, slot);
    tbvhi_rules inner = rules ? *rules : tbvhi_rules_for(NULL, ray, 0);
    if (!(instance->mask & inner.query.mask)) return false;
    const tbvh_bvh *blas = scene->blases.trees[instance->blas];
    tbvh_ray local;
    tbvhi_to_object(instance, ray, &local);
    inner.instance = instance->instance;
    return (inner.cost ? tbvhi_counting_trace(blas) : blas->trace[any_hit])(blas, &local, hit, &inner);
}

/* Without a branch. */
TBVHI_INLINE void tbvhi_prefetch_link(const tbvhi_block *block, uint32_t link) {
    const size_t is_leaf = link >> 31, is_done = link == TBVHI_DONE, node = (size_t)link * sizeof(tbvhi_node);
    const size_t leaf = (size_t)(block->slots - block->nodes) +
                        (size_t)tbvhi_leaf_first(link) * TBVHI_CPU_TRIANGLE_WORDS * sizeof(float);
    tbvhi_prefetch_lines(block->nodes + ((node & (is_leaf - 1)) | (leaf & (is_done - is_leaf))));
}

/* A ray that needs any hit visits the farthest child first: near its origin it mostly meets the boxes of the surface
 * that it leaves. Its keys are inverted to that end, and never compared with a distance. */
TBVHI_INLINE unsigned tbvhi_test_children(const tbvhi_slabs *slabs, const tbvhi_node *node, bool any_hit,
                                          tbvhi_node_test *test, uint32_t *keys) {
    const unsigned mask = test(node, slabs, slabs->scale, keys);
    if (any_hit)
        for (unsigned i = 0; i < 8; i++) keys[i] ^= 0x7fffffffu;
    return mask;
}

/* In these two, `general` is false for triangles in TBVH_LAYOUT_CPU, and true for code that takes any tree. */

TBVHI_INLINE uint32_t tbvhi_trace_node(tbvhi_ray_walk *walk, uint32_t link, bool general, bool any_hit,
                                       tbvhi_node_test *test, tbvhi_order_step *order) {
    tbvhi_node buffer;
    uint32_t keys[TBVHI_MAX_WIDTH];
    const tbvhi_node *node = general ? tbvhi_read_node(walk->bvh, link, &buffer) : tbvhi_cpu_node(walk->bvh, link);
    if (general && walk->rules && walk->rules->cost) walk->rules->cost->nodes++;
    return order(node->links, keys, tbvhi_test_children(&walk->prepared->slabs, node, any_hit, test, keys), &walk->top);
}

TBVHI_INLINE uint32_t tbvhi_trace_leaf(tbvhi_ray_walk *walk, uint32_t link, bool general, bool any_hit,
                                       tbvhi_leaf_test *test) {
    const tbvh_bvh *bvh = walk->bvh;
    bool closer = false;
    if (general && walk->rules && walk->rules->cost) walk->rules->cost->prims += tbvhi_leaf_count(link);
    if (general && bvh->kind == TBVH_KIND_INSTANCES) {
        closer = tbvhi_trace_instance(bvh, tbvhi_leaf_first(link), walk->ray, walk->hit, walk->rules, any_hit);
    } else if (general && bvh->kind == TBVH_KIND_SHAPES) {
        closer = tbvhi_trace_shape(bvh, tbvhi_leaf_first(link), walk->ray, walk->hit, walk->rules);
    } else {
        tbvhi_triangle_buffer buffer;
        tbvhi_lanes lanes;
        const tbvhi_triangles leaf =
            general ? tbvhi_read_triangles(bvh, link, &buffer) : tbvhi_cpu_triangles(bvh->block.slots, link);
        const tbvhi_shear *shear = &walk->prepared->shear;
        for (unsigned bits = test(leaf, shear, &lanes); bits && !(any_hit && closer); bits &= bits - 1) {
            const unsigned bit = tbvhi_lowest_bit(bits);
            closer |= tbvhi_offer_triangle(&lanes, bit, tbvhi_triangle_prim(leaf, bit % TBVHI_UNDECIDED_SHIFT),
                                           shear->dir_z, shear->tmin, walk->rules, walk->hit);
        }
    }
    if (closer) {
        walk->found = true;
        if (any_hit) return TBVHI_DONE;
        walk->prepared->shear.t = walk->hit->t;
        tbvhi_shorten(&walk->prepared->slabs, walk->hit->t);
        tbvhi_cull_stack(walk->stack, &walk->top, walk->prepared->slabs.to);
    }
    return tbvhi_pop(&walk->top);
}

/* Defines the tbvhi_trace_function `name`, compiled for `target`. */
#define TBVHI_DEFINE_TRACE(name, target, general, any_hit, test_node, order, test_leaf)                                \
    target TBVHI_STEP uint32_t name##_node(void *walk, uint32_t link) {                                                \
        return tbvhi_trace_node((tbvhi_ray_walk *)walk, link, general, any_hit, test_node, order);                     \
    }                                                                                                                  \
    target TBVHI_STEP uint32_t name##_leaf(void *walk, uint32_t link) {                                                \
        return tbvhi_trace_leaf((tbvhi_ray_walk *)walk, link, general, any_hit, test_leaf);                            \
    }                                                                                                                  \
    target TBVHI_FLATTEN static bool name(const tbvh_bvh *bvh, const tbvh_ray *ray, tbvh_hit *hit,                     \
                                          const tbvhi_rules *rules) {                                                  \
        tbvhi_stack stack;                                                                                             \
        tbvhi_prepared_ray prepared;                                                                                   \
        tbvhi_ray_walk walk;                                                                                           \
        if (tbvhi_start_ray_walk(&walk, bvh, ray, hit, rules, &prepared, &stack))                                      \
            tbvhi_walk(&walk, name##_node, name##_leaf);                                                               \
        return walk.found;                                                                                             \
    }

/* Part of a batch. One of `hits` and `occluded` is NULL. */
typedef struct tbvhi_batch {
    const tbvh_bvh *bvh;
    const tbvh_ray *rays;
    tbvh_hit *hits;
    uint8_t *occluded;
    const tbvh_query *query; /* NULL if it has no rules */
} tbvhi_batch;

TBVHI_INLINE void tbvhi_store_result(const tbvhi_batch *batch, size_t index, const tbvh_hit *hit, bool any_hit) {
    if (any_hit)
        batch->occluded[index] = hit->prim != TBVH_NONE;
    else
        batch->hits[index] = *hit;
}

#define TBVHI_PACKET_SIZE 64u

typedef void tbvhi_stream_function(const tbvhi_batch *batch, size_t begin, size_t end);
/* Traces TBVHI_PACKET_SIZE rays, or returns false if they do not belong together. */
typedef bool tbvhi_packet_function(const tbvhi_batch *batch, size_t begin);

/* Each pair is for the closest hit and for any hit. Streams and packets are optional. */
struct tbvhi_isa {
    tbvh_isa name;
    tbvhi_trace_function *triangles[2], *general[2];
    tbvhi_stream_function *stream[2];
    tbvhi_packet_function *packet;
};

static tbvhi_trace_function *tbvhi_counting_trace(const tbvh_bvh *bvh) { return bvh->isa->general[0]; }

/* Defines `isa`_closest, _any, _general_closest and _general_any. */
#define TBVHI_DEFINE_TRACES(isa, target, test_node, order, test_leaf)                                                  \
    TBVHI_DEFINE_TRACE(isa##_closest, target, false, false, test_node, order, test_leaf)                               \
    TBVHI_DEFINE_TRACE(isa##_any, target, false, true, test_node, order, test_leaf)                                    \
    TBVHI_DEFINE_TRACE(isa##_general_closest, target, true, false, test_node, order, test_leaf)                        \
    TBVHI_DEFINE_TRACE(isa##_general_any, target, true, true, test_node, order, test_leaf)

#define TBVHI_ANY_TARGET
