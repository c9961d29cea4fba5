/* ---- Instanced scenes: a tree over the boxes of other trees ---- */

/* Rounding a ray into an instance's space moves it by a few units in the last place, times this condition number. At
 * the limit, a transform is as good as singular. */
#define TBVHI_WORST_CONDITION 1e7

/* Fills in the matrices and the min_scale factor, and gives the condition number. False if the transform is singular.
 */
static bool tbvhi_invert(const float transform[12], tbvhi_instance_slot *slot, double *condition) {
    if (!tbvhi_all_finite(transform, 12)) return false;
    double rows[3][3], columns[3][3], inverse[3][3];
    for (unsigned i = 0; i < 9; i++) rows[i / 3][i % 3] = transform[i / 3 * 4 + i % 3];
    for (unsigned i = 0; i < 3; i++) tbvhi_cross(rows[(i + 1) % 3], rows[(i + 2) % 3], columns[i]);
    const double determinant = tbvhi_dot(rows[0], columns[0]);
    if (determinant == 0) return false;
    for (unsigned row = 0; row < 3; row++) {
        for (unsigned column = 0; column < 3; column++) {
            inverse[row][column] = columns[column][row] / determinant;
            if (fabs(inverse[row][column]) > FLT_MAX) return false;
            slot->inverse[row][column] = (float)inverse[row][column];
        }
        slot->inverse[row][3] = transform[4 * row + 3];
    }
    /* The inverse stretches a length by at most the root of the largest row sum of its Gram matrix (Gershgorin). */
    double stretch = 0;
    *condition = 0;
    for (unsigned row = 0; row < 3; row++) {
        double gram = 0, error = 0;
        for (unsigned i = 0; i < 3; i++) {
            gram += fabs(tbvhi_dot(inverse[row], inverse[i]));
            error += fabs(rows[row][i]) * (fabs(inverse[i][0]) + fabs(inverse[i][1]) + fabs(inverse[i][2]));
        }
        stretch = gram > stretch ? gram : stretch;
        *condition = error > *condition ? error : *condition;
    }
    slot->min_scale = (float)(0.99999 / sqrt(stretch));
    memcpy(slot->transform, transform, sizeof slot->transform);
    return *condition < TBVHI_WORST_CONDITION;
}

static bool tbvhi_can_be_instanced(const tbvh_bvh *bvh, tbvh_layout layout) {
    return bvh && bvh->kind != TBVH_KIND_INSTANCES && bvh->options.layout == layout;
}

TBVH_API tbvh_status tbvh_check_instances(const tbvh_instance *instances, size_t count, tbvh_layout layout,
                                          size_t *instance) {
    if (instance) *instance = SIZE_MAX;
    if (count > TBVH_MAX_PRIMS) return TBVH_ERROR_TOO_LARGE;
    if (count > 0 && !instances) return TBVH_ERROR_ARGUMENT;
    for (size_t i = 0; i < count; i++) {
        tbvhi_instance_slot slot;
        double condition;
        const bool has_tree = tbvhi_can_be_instanced(instances[i].bvh, layout);
        if (has_tree && tbvhi_invert(instances[i].transform, &slot, &condition)) continue;
        if (instance) *instance = i;
        return has_tree ? TBVH_ERROR_TRANSFORM : TBVH_ERROR_INSTANCE;
    }
    return TBVH_OK;
}

/* Room for the BLASes of a scene, with none in it yet. */
static bool tbvhi_create_blas_list(const tbvh_allocator *allocator, uint32_t capacity, tbvhi_blas_list *blases) {
    blases->count = 0;
    blases->trees = TBVHI_NEW(allocator, tbvh_bvh *, capacity);
    blases->offsets = TBVHI_NEW(allocator, size_t, (size_t)capacity + 1);
    return blases->trees && blases->offsets;
}

/* The BLASes follow the largest top level that so many instances can need, so that moving them moves no BLAS. */
static tbvh_status tbvhi_set_blas_offsets(tbvhi_blas_list *blases, tbvh_layout layout, uint32_t instance_count) {
    const bool on_device = layout != TBVH_LAYOUT_CPU;
    uint64_t offset =
        on_device ? tbvhi_block_size(layout, TBVH_KIND_INSTANCES, instance_count + 1, instance_count + 1) : 0;
    for (uint32_t i = 0; i <= blases->count; i++) {
        if (!tbvhi_is_addressable(offset)) return TBVH_ERROR_TOO_LARGE;
        blases->offsets[i] = (size_t)offset;
        if (on_device && i < blases->count) offset += blases->trees[i]->block.size;
    }
    return TBVH_OK;
}

/* A new top level, apart from the scene until it is whole. */
typedef struct tbvhi_top_level {
    const tbvh_instance *instances;
    uint32_t count;
    tbvhi_instance_slot *slots;
    tbvh_box *boxes;
    tbvhi_blas_list blases;
    tbvhi_outline *outlines; /* of the BLASes */
    tbvhi_atomic singular;
} tbvhi_top_level;

/* Where `tree` is in an open hash table of BLAS numbers, or where it would go. */
static uint32_t *tbvhi_blas_entry(uint32_t *table, uint32_t mask, const tbvhi_blas_list *blases, const tbvh_bvh *tree) {
    uint32_t at = (uint32_t)((uint64_t)(uintptr_t)tree * 0x9e3779b97f4a7c15u >> 32) & mask;
    while (table[at] != TBVH_NONE && blases->trees[table[at]] != tree) at = (at + 1) & mask;
    return &table[at];
}

static void tbvhi_add_blas(tbvhi_blas_list *blases, uint32_t *entry, tbvh_bvh *tree) {
    tbvhi_atomic_add(&tree->owners, 1);
    *entry = blases->count;
    blases->trees[blases->count++] = tree;
}

/* Numbers the distinct trees. Those that the scene already has come first, in their old order, so that they keep their
 * places on a device. `table` has mask + 1 entries, and `used` room for a tree an instance. */
static bool tbvhi_number_blases(tbvhi_top_level *top, const tbvh_bvh *scene, uint32_t *table, uint32_t mask,
                                tbvhi_blas_list *used) {
    memset(table, 0xff, ((size_t)mask + 1) * sizeof *table);
    for (uint32_t i = 0; i < top->count; i++) {
        uint32_t *entry = tbvhi_blas_entry(table, mask, used, top->instances[i].bvh);
        if (*entry == TBVH_NONE) used->trees[ *entry = used->count++] = top->instances[i].bvh;
        top->slots[i].blas = *entry;
    }
    uint32_t *numbers = TBVHI_NEW(&scene->options.allocator, uint32_t, used->count);
    const bool allocated = tbvhi_create_blas_list(&scene->options.allocator, used->count, &top->blases) && numbers;
    if (allocated) {
        memset(numbers, 0xff, used->count * sizeof *numbers);
        for (uint32_t i = 0; i < scene->blases.count; i++) {
            const uint32_t found = *tbvhi_blas_entry(table, mask, used, scene->blases.trees[i]);
            if (found != TBVH_NONE) tbvhi_add_blas(&top->blases, &numbers[found], used->trees[found]);
        }
        for (uint32_t i = 0; i < used->count; i++)
            if (numbers[i] == TBVH_NONE) tbvhi_add_blas(&top->blases, &numbers[i], used->trees[i]);
        for (uint32_t i = 0; i < top->count; i++) top->slots[i].blas = numbers[top->slots[i].blas];
    }
    tbvhi_release(&scene->options.allocator, numbers);
    return allocated;
}

static tbvh_status tbvhi_collect_blases(tbvhi_top_level *top, const tbvh_bvh *scene) {
    const tbvh_allocator *allocator = &scene->options.allocator;
    const uint32_t mask = (4u << tbvhi_highest_bit(top->count | 1u)) - 1;
    uint32_t *table = TBVHI_NEW(allocator, uint32_t, (size_t)mask + 1);
    tbvhi_blas_list used = {TBVHI_NEW(allocator, tbvh_bvh *, top->count), NULL, 0};
    const bool allocated = table && used.trees && tbvhi_number_blases(top, scene, table, mask, &used);
    tbvhi_release(allocator, table);
    tbvhi_release(allocator, used.trees);
    return allocated ? tbvhi_set_blas_offsets(&top->blases, scene->options.layout, top->count) : TBVH_ERROR_MEMORY;
}

static void tbvhi_outline_blases(void *context, uint32_t begin, uint32_t end) {
    const tbvhi_top_level *top = (const tbvhi_top_level *)context;
    for (uint32_t i = begin; i < end; i++) tbvhi_make_outline(top->blases.trees[i], &top->outlines[i]);
}

static void tbvhi_prepare_instances(void *context, uint32_t begin, uint32_t end) {
    tbvhi_top_level *top = (tbvhi_top_level *)context;
    for (uint32_t i = begin; i < end; i++) {
        const tbvh_instance *instance = &top->instances[i];
        tbvhi_instance_slot *slot = &top->slots[i];
        double condition;
        if (!tbvhi_invert(instance->transform, slot, &condition)) {
            tbvhi_atomic_set(&top->singular, 1);
            return;
        }
        slot->instance = i;
        slot->given_mask = instance->mask;
        slot->mask = instance->mask ? instance->mask : ~0u;
        slot->offset = (uint32_t)(top->blases.offsets[slot->blas] / 16);
        slot->zero[0] = slot->zero[1] = 0;
        top->boxes[i] = tbvhi_instance_box(instance, &top->outlines[slot->blas], condition * (TBVHI_PAD / 4));
    }
}

static tbvh_status tbvhi_build_top_level(tbvhi_top_level *top, const tbvh_bvh *scene, tbvhi_block *block) {
    tbvh_status status = tbvhi_collect_blases(top, scene);
    if (status != TBVH_OK) return status;
    top->outlines = TBVHI_NEW(&scene->options.allocator, tbvhi_outline, top->blases.count);
    if (!top->outlines) return TBVH_ERROR_MEMORY;
    tbvhi_source source;
    memset(&source, 0, sizeof source);
    source.kind = TBVH_KIND_INSTANCES;
    source.count = top->count;
    source.boxes = top->boxes;
    source.instances = top->slots;
    tbvhi_pool pool;
    tbvhi_open_pool_for(&pool, &scene->options, top->count);
    tbvhi_parallel_for(&pool, top->blases.count, 256, tbvhi_outline_blases, top);
    tbvhi_parallel_for(&pool, top->count, 1024, tbvhi_prepare_instances, top);
    tbvhi_release(&scene->options.allocator, top->outlines);
    status = tbvhi_atomic_get(&top->singular) ? TBVH_ERROR_TRANSFORM
                                              : tbvhi_build_block(&scene->options, &pool, &source, block);
    tbvhi_pool_close(&pool);
    return status;
}

static void tbvhi_index_instances(tbvh_bvh *scene) {
    for (uint32_t slot = 1; slot < scene->block.header->slot_count; slot++)
        scene->slot_of_instance[tbvhi_instance_at(scene, slot)->instance] = slot;
}

static bool tbvhi_same_blases(const tbvhi_blas_list *a, const tbvhi_blas_list *b) {
    return a->trees && a->count == b->count && a->offsets[0] == b->offsets[0] &&
           memcmp(a->trees, b->trees, a->count * sizeof(tbvh_bvh *)) == 0;
}

TBVH_API tbvh_status tbvh_update_instances(tbvh_bvh *scene, const tbvh_instance *instances, size_t count) {
    if (!scene || (count > 0 && !instances)) return TBVH_ERROR_ARGUMENT;
    if (scene->kind != TBVH_KIND_INSTANCES) return TBVH_ERROR_MISMATCH;
    if (count > TBVH_MAX_PRIMS) return TBVH_ERROR_TOO_LARGE;
    for (size_t i = 0; i < count; i++)
        if (!tbvhi_can_be_instanced(instances[i].bvh, scene->options.layout))
            return tbvh_check_instances(instances, count, scene->options.layout, NULL);

    const tbvh_allocator *allocator = &scene->options.allocator;
    tbvhi_top_level top = {instances, (uint32_t)count, NULL, NULL, {NULL, NULL, 0}, NULL, {0}};
    tbvhi_block block = {NULL, NULL, NULL, 0};
    top.slots = TBVHI_NEW(allocator, tbvhi_instance_slot, count);
    top.boxes = TBVHI_NEW(allocator, tbvh_box, count);
    uint32_t *slot_of_instance = TBVHI_NEW(allocator, uint32_t, count);
    const tbvh_status status =
        top.slots && top.boxes && slot_of_instance ? tbvhi_build_top_level(&top, scene, &block) : TBVH_ERROR_MEMORY;
    tbvhi_release(allocator, top.slots);
    tbvhi_release(allocator, top.boxes);
    if (status != TBVH_OK) {
        tbvhi_release_blases(allocator, &top.blases);
        tbvhi_release(allocator, slot_of_instance);
        return status;
    }

    scene->revision++;
    scene->blases_revision += !tbvhi_same_blases(&scene->blases, &top.blases);
    tbvhi_release_blases(allocator, &scene->blases);
    tbvhi_release(allocator, scene->slot_of_instance);
    tbvhi_release(allocator, scene->block.header);
    scene->blases = top.blases;
    scene->slot_of_instance = slot_of_instance;
    scene->block = block;
    tbvhi_index_instances(scene);
    return TBVH_OK;
}

TBVH_API tbvh_status tbvh_build_instances(const tbvh_instance *instances, size_t count, const tbvh_options *options,
                                          tbvh_bvh **out) {
    if (!out) return TBVH_ERROR_ARGUMENT;
    *out = NULL;
    tbvh_options resolved;
    const tbvh_status status =
        count > TBVH_MAX_PRIMS ? TBVH_ERROR_TOO_LARGE : tbvhi_resolve_options(options, &resolved);
    if (status != TBVH_OK) return status;
    tbvh_bvh *scene = tbvhi_create(&resolved, TBVH_KIND_INSTANCES);
    return tbvhi_return_or_free(scene, scene ? tbvh_update_instances(scene, instances, count) : TBVH_ERROR_MEMORY, out);
}

TBVH_API bool tbvh_get_instance(const tbvh_bvh *scene, size_t index, tbvh_instance *instance) {
    if (scene->kind != TBVH_KIND_INSTANCES || index >= scene->block.header->prim_count) return false;
    const tbvhi_instance_slot *slot = tbvhi_instance_at(scene, scene->slot_of_instance[index]);
    instance->bvh = scene->blases.trees[slot->blas];
    memcpy(instance->transform, slot->transform, sizeof instance->transform);
    instance->mask = slot->given_mask;
    return true;
}
