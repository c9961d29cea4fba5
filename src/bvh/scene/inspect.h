/* ---- Statuses, statistics and the bytes for a device ---- */

TBVH_API uint32_t tbvh_version(void) { return TBVH_VERSION; }

TBVH_API const char *tbvh_status_text(tbvh_status status) {
    switch (status) {
    case TBVH_OK: return "No error.";
    case TBVH_ERROR_ARGUMENT:
        return "A pointer is NULL or misaligned, or an option, stride or index size has no meaning.";
    case TBVH_ERROR_MEMORY: return "Out of memory.";
    case TBVH_ERROR_TOO_LARGE: return "More than 250,000,000 primitives, or more bytes than can be addressed.";
    case TBVH_ERROR_INDEX: return "A triangle names a vertex past vertex_count; tbvh_check_mesh tells which.";
    case TBVH_ERROR_TRANSFORM:
        return "An instance's transform is singular or not finite; tbvh_check_instances tells which.";
    case TBVH_ERROR_INSTANCE:
        return "An instance's tree is NULL, instanced or in another layout than the scene; tbvh_check_instances tells "
               "which.";
    case TBVH_ERROR_MISMATCH: return "The tree holds another kind or number of primitives; build a new one.";
    case TBVH_ERROR_ISA: return "This processor or build lacks the instruction set in the options.";
    case TBVH_ERROR_CALLBACK: return "Custom shapes need options.shapes.intersect.";
    case TBVH_ERROR_NOT_A_TREE: return "The data is not a saved tiny_bvh tree.";
    case TBVH_ERROR_TRUNCATED: return "The saved tree is truncated.";
    case TBVH_ERROR_DAMAGED: return "The saved tree is damaged: its checksum or its structure is wrong.";
    case TBVH_ERROR_NEWER: return "The tree was saved by a newer version of tiny_bvh.";
    default: return "Unknown status.";
    }
}

TBVH_API void tbvh_get_stats(const tbvh_bvh *bvh, tbvh_stats *stats) {
    const tbvhi_header *header = bvh->block.header;
    memset(stats, 0, sizeof *stats);
    stats->kind = bvh->kind;
    stats->layout = bvh->options.layout;
    stats->quality = bvh->options.quality;
    stats->isa = bvh->isa->name;
    stats->prims = header->prim_count;
    stats->left_out = header->left_out;
    stats->references = header->slot_count - 1;
    stats->nodes = header->node_count;
    stats->bytes = bvh->block.size;
    stats->depth = header->depth;
    stats->sah_cost = header->sah_cost;
    stats->built_sah_cost = header->built_sah_cost;
    stats->bounds = header->bounds;
}

TBVH_API void tbvh_trace_cost(const tbvh_bvh *bvh, const tbvh_ray *ray, tbvh_cost *cost) {
    tbvhi_rules rules = tbvhi_rules_for(NULL, ray, 0);
    tbvh_hit hit;
    cost->nodes = cost->prims = 0;
    rules.cost = cost;
    tbvhi_set_miss(&hit, ray);
    (void)tbvhi_counting_trace(bvh)(bvh, ray, &hit, &rules);
}

TBVH_API size_t tbvh_device_size(const tbvh_bvh *bvh) {
    if (bvh->options.layout == TBVH_LAYOUT_CPU) return 0;
    return bvh->kind == TBVH_KIND_INSTANCES ? bvh->blases.offsets[bvh->blases.count] : bvh->block.size;
}

TBVH_API size_t tbvh_segment_count(const tbvh_bvh *bvh) {
    return bvh->options.layout == TBVH_LAYOUT_CPU ? 0 : (size_t)bvh->blases.count + 1;
}

TBVH_API bool tbvh_get_segment(const tbvh_bvh *bvh, size_t index, tbvh_segment *segment) {
    if (index >= tbvh_segment_count(bvh)) return false;
    const tbvh_bvh *tree = index == 0 ? bvh : bvh->blases.trees[index - 1];
    segment->bytes = tree->block.header;
    segment->size = tree->block.size;
    segment->offset = index == 0 ? 0 : bvh->blases.offsets[index - 1];
    segment->revision = (uint64_t)bvh->blases_revision << 32 | tree->revision;
    return true;
}

TBVH_API bool tbvh_has_shapes(const tbvh_bvh *bvh) {
    for (uint32_t i = 0; i < bvh->blases.count; i++)
        if (bvh->blases.trees[i]->kind == TBVH_KIND_SHAPES) return true;
    return bvh->kind == TBVH_KIND_SHAPES;
}
