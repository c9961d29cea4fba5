/* ---- Building and freeing ---- */

/* A thread is worth starting for this many primitives of a build or a refit. */
#define TBVHI_PRIMS_PER_THREAD 4096u

static tbvh_status tbvhi_resolve_options(const tbvh_options *given, tbvh_options *options) {
    if (given)
        *options = *given;
    else
        memset(options, 0, sizeof *options);
    if ((unsigned)options->layout > TBVH_LAYOUT_CWBVH || (unsigned)options->quality > TBVH_QUALITY_HIGH ||
        (unsigned)options->isa > TBVH_ISA_AVX512 || !options->allocator.allocate != !options->allocator.release)
        return TBVH_ERROR_ARGUMENT;
    return tbvh_isa_available(options->isa) ? TBVH_OK : TBVH_ERROR_ISA;
}

/* A tree without a block yet, or NULL. */
static tbvh_bvh *tbvhi_create(const tbvh_options *options, tbvh_kind kind) {
    tbvh_bvh *bvh = TBVHI_NEW(&options->allocator, tbvh_bvh, 1);
    if (!bvh) return NULL;
    memset(bvh, 0, sizeof *bvh);
    bvh->options = *options;
    bvh->kind = kind;
    bvh->layout = &tbvhi_layouts[options->layout];
    bvh->isa = tbvhi_find_isa(options->isa);
    const bool is_plain = options->layout == TBVH_LAYOUT_CPU && kind == TBVH_KIND_TRIANGLES;
    memcpy(bvh->trace, is_plain ? bvh->isa->triangles : bvh->isa->general, sizeof bvh->trace);
    tbvhi_atomic_set(&bvh->owners, 1);
    return bvh;
}

static void tbvhi_release_blases(const tbvh_allocator *allocator, tbvhi_blas_list *blases) {
    for (uint32_t i = 0; i < blases->count; i++) tbvh_free(blases->trees[i]);
    tbvhi_release(allocator, blases->trees);
    tbvhi_release(allocator, blases->offsets);
}

TBVH_API void tbvh_free(tbvh_bvh *bvh) {
    if (!bvh || tbvhi_atomic_add(&bvh->owners, TBVHI_MINUS_ONE) != 1) return;
    const tbvh_allocator allocator = bvh->options.allocator;
    tbvhi_release_blases(&allocator, &bvh->blases);
    tbvhi_release(&allocator, bvh->slot_of_instance);
    tbvhi_release(&allocator, bvh->block.header);
    tbvhi_release(&allocator, bvh);
}

/* Hands a new tree to the caller, or frees it if making it failed. */
static tbvh_status tbvhi_return_or_free(tbvh_bvh *bvh, tbvh_status status, tbvh_bvh **out) {
    if (status == TBVH_OK)
        *out = bvh;
    else
        tbvh_free(bvh);
    return status;
}

/* A leaf is typically two fifths full, unless the builder goes on to single primitives. */
static size_t tbvhi_likely_binary_nodes(const tbvhi_builder *builder, tbvh_quality quality) {
    const tbvhi_costs *costs = &builder->costs;
    const bool stops_early = quality == TBVH_QUALITY_FAST || costs->fill < (float)costs->max_leaf;
    const size_t count = builder->source->count;
    return stops_early && costs->max_leaf > 2 ? count / costs->max_leaf * 5 : 2 * count;
}

/* The caller releases builder->tree, whatever the status. */
static tbvh_status tbvhi_build_binary(tbvhi_builder *builder, tbvh_quality quality) {
    const uint32_t count = builder->source->count;
    const bool split_space = quality == TBVH_QUALITY_HIGH && builder->source->kind == TBVH_KIND_TRIANGLES;
    tbvhi_binary *tree = &builder->tree;
    tree->capacity = split_space ? tbvhi_minu(2 * count, TBVHI_MAX_SLOTS - 64) : count;
    tree->nodes = TBVHI_NEW(builder->allocator, tbvhi_binary_node, 2 * (size_t)tree->capacity + 2 + TBVHI_NODES_AHEAD);
    tree->prims = TBVHI_NEW(builder->allocator, uint32_t, (size_t)tree->capacity + TBVHI_MAX_LEAF);
    builder->refs = TBVHI_NEW(builder->allocator, tbvhi_ref, tree->capacity);
    const size_t scratch_each = quality == TBVH_QUALITY_FAST ? 2 * sizeof(uint64_t) : sizeof(tbvhi_ref);
    builder->scratch = tbvhi_allocate(builder->allocator, tree->capacity, scratch_each);
    tbvh_status status = TBVH_ERROR_MEMORY;
    if (tree->nodes && tree->prims && builder->refs && builder->scratch) {
        const tbvhi_fresh_arrays fresh = {{builder->refs, builder->scratch, tree->prims, tree->nodes},
                                          {tree->capacity * sizeof(tbvhi_ref), tree->capacity * scratch_each,
                                           tree->capacity * sizeof(uint32_t),
                                           tbvhi_likely_binary_nodes(builder, quality) * sizeof(tbvhi_binary_node)}};
        tbvhi_touch_pages(builder->pool, fresh);
        tbvhi_make_refs(builder);
        status = quality == TBVH_QUALITY_FAST ? tbvhi_build_morton(builder) : tbvhi_build_sah(builder);
    }
    tbvhi_release(builder->allocator, builder->refs);
    tbvhi_release(builder->allocator, builder->scratch);
    if (status != TBVH_OK) return status;
    if (quality == TBVH_QUALITY_HIGH) return tbvhi_reinsert(builder, count / 16 + 256, 2);
    return count < 4096 ? TBVH_OK : tbvhi_reinsert(builder, count / (quality == TBVH_QUALITY_FAST ? 1024 : 128), 1);
}

static void tbvhi_open_pool_for(tbvhi_pool *pool, const tbvh_options *options, uint32_t prim_count) {
    tbvhi_pool_open(pool, &options->tasks, options->threads, prim_count / TBVHI_PRIMS_PER_THREAD);
}

static tbvh_status tbvhi_build_block(const tbvh_options *options, tbvhi_pool *pool, const tbvhi_source *source,
                                     tbvhi_block *block) {
    tbvhi_builder builder;
    memset(&builder, 0, sizeof builder);
    builder.allocator = &options->allocator;
    builder.pool = pool;
    builder.source = source;
    builder.costs = tbvhi_costs_for(options->layout, source->kind);
    tbvhi_collapse collapse;
    collapse.plans = NULL;

    tbvh_status status = tbvhi_check_indices(pool, source);
    if (status == TBVH_OK) status = tbvhi_build_binary(&builder, options->quality);
    if (status == TBVH_OK) status = tbvhi_plan_collapse(&builder, &collapse);
    if (status == TBVH_OK) {
        tbvhi_header header;
        memset(&header, 0, sizeof header);
        header.layout = (uint32_t)options->layout;
        header.kind = (uint32_t)source->kind;
        header.tag = source->tag;
        header.prim_count = source->count;
        header.quality = (uint32_t)options->quality;
        header.left_out = builder.left_out;
        status = tbvhi_encode(&builder, &collapse, &header, block);
    }
    tbvhi_release(builder.allocator, collapse.plans);
    tbvhi_release(builder.allocator, builder.tree.nodes);
    tbvhi_release(builder.allocator, builder.tree.prims);
    return status;
}

/* `status` is that of making `source`. */
static tbvh_status tbvhi_build(const tbvhi_source *source, tbvh_status status, const tbvh_options *given,
                               tbvh_bvh **out) {
    if (!out) return TBVH_ERROR_ARGUMENT;
    *out = NULL;
    tbvh_options options;
    if (status == TBVH_OK) status = tbvhi_resolve_options(given, &options);
    if (status != TBVH_OK) return status;
    if (source->kind == TBVH_KIND_SHAPES && !options.shapes.intersect) return TBVH_ERROR_CALLBACK;
    tbvh_bvh *bvh = tbvhi_create(&options, source->kind);
    if (!bvh) return TBVH_ERROR_MEMORY;
    tbvhi_pool pool;
    tbvhi_open_pool_for(&pool, &options, source->count);
    status = tbvhi_build_block(&options, &pool, source, &bvh->block);
    tbvhi_pool_close(&pool);
    return tbvhi_return_or_free(bvh, status, out);
}

TBVH_API tbvh_status tbvh_build(const tbvh_mesh *mesh, const tbvh_options *options, tbvh_bvh **out) {
    tbvhi_source source;
    const tbvh_status status = tbvhi_mesh_source(mesh, &source);
    return tbvhi_build(&source, status, options, out);
}

TBVH_API tbvh_status tbvh_build_shapes(const tbvh_shapes *shapes, const tbvh_options *options, tbvh_bvh **out) {
    tbvhi_source source;
    const tbvh_status status = tbvhi_shape_source(shapes, &source);
    return tbvhi_build(&source, status, options, out);
}

TBVH_API tbvh_status tbvh_check_mesh(const tbvh_mesh *mesh, size_t *triangle) {
    tbvhi_source source;
    const tbvh_status status = tbvhi_mesh_source(mesh, &source);
    const uint32_t bad = status == TBVH_OK ? tbvhi_first_bad_triangle(&source.mesh, 0, source.count) : TBVH_NONE;
    if (triangle) *triangle = bad == TBVH_NONE ? SIZE_MAX : bad;
    return bad == TBVH_NONE ? status : TBVH_ERROR_INDEX;
}
