/* ---- Refitting: new vertices in the same slots, and new boxes from the leaves up ---- */

#define TBVHI_MAX_REFIT_TASKS 256u

typedef struct tbvhi_fit {
    tbvhi_bounds bounds;
    double cost;
    uint32_t left_out;
} tbvhi_fit;

/* The nodes at the top of the tree, breadth first. The first `opened` have their inner children in the list; the rest
 * are the roots of the tasks. */
typedef struct tbvhi_refitter {
    const tbvh_bvh *bvh;
    const tbvhi_source *source;
    uint32_t nodes[TBVHI_MAX_REFIT_TASKS], first_child[TBVHI_MAX_REFIT_TASKS];
    tbvhi_fit fits[TBVHI_MAX_REFIT_TASKS];
    uint32_t count, opened;
} tbvhi_refitter;

/* Fits the node's leaves, and returns how many primitives are left out. */
TBVHI_NOINLINE uint32_t tbvhi_refit_leaves(const tbvhi_refitter *refitter, const uint32_t *links,
                                           tbvhi_children *children) {
    children->prim_count = 0;
    for (unsigned child = 0; child < TBVHI_MAX_WIDTH; child++) {
        children->boxes[child] = tbvhi_bounds_empty();
        children->links[child] = links[child];
        if (links[child] <= TBVHI_NO_CHILD) continue;
        tbvhi_read_leaf_prims(refitter->bvh, links[child], children->prims + children->prim_count);
        tbvhi_add_leaf(children, child, links[child]);
    }
    return tbvhi_write_leaves(&refitter->bvh->block, refitter->source, children, true);
}

/* Adds the subtree's sums to *fit, and gives it its box. `fitted` holds the inner children's fits, or is NULL to have
 * them refitted first. */
static void tbvhi_refit_node(const tbvhi_refitter *refitter, uint32_t index, const tbvhi_fit *fitted, tbvhi_fit *fit) {
    tbvhi_node buffer;
    tbvhi_children children;
    tbvhi_bounds bounds = tbvhi_bounds_empty();
    fit->left_out += tbvhi_refit_leaves(refitter, tbvhi_read_node(refitter->bvh, index, &buffer)->links, &children);
    for (unsigned child = 0; child < refitter->bvh->layout->costs.width; child++) {
        if (!tbvhi_is_leaf(children.links[child]) && fitted) {
            fit->cost += fitted->cost;
            fit->left_out += fitted->left_out;
            children.boxes[child] = fitted++->bounds;
        } else if (!tbvhi_is_leaf(children.links[child])) {
            tbvhi_refit_node(refitter, children.links[child], NULL, fit);
            children.boxes[child] = fit->bounds;
        }
        bounds = tbvhi_bounds_union(bounds, children.boxes[child]);
    }
    fit->bounds = bounds;
    fit->cost += tbvhi_write_node(&refitter->bvh->block, index, children.boxes, children.links);
}

static void tbvhi_refit_listed(tbvhi_refitter *refitter, uint32_t i) {
    tbvhi_fit fit = {tbvhi_bounds_empty(), 0, 0};
    tbvhi_refit_node(refitter, refitter->nodes[i],
                     i < refitter->opened ? refitter->fits + refitter->first_child[i] : NULL, &fit);
    refitter->fits[i] = fit;
}

static void tbvhi_open_top(tbvhi_refitter *refitter) {
    const uint32_t wanted = tbvhi_minu(refitter->source->count / 512, TBVHI_MAX_REFIT_TASKS - TBVHI_MAX_WIDTH);
    refitter->nodes[0] = 0;
    refitter->count = 1;
    for (refitter->opened = 0; refitter->opened < refitter->count && refitter->count < wanted; refitter->opened++) {
        tbvhi_node buffer;
        const uint32_t *links = tbvhi_read_node(refitter->bvh, refitter->nodes[refitter->opened], &buffer)->links;
        refitter->first_child[refitter->opened] = refitter->count;
        for (unsigned child = 0; child < TBVHI_MAX_WIDTH; child++)
            if (!tbvhi_is_leaf(links[child])) refitter->nodes[refitter->count++] = links[child];
    }
}

static void tbvhi_refit_loop(void *context, uint32_t begin, uint32_t end) {
    tbvhi_refitter *refitter = (tbvhi_refitter *)context;
    for (uint32_t i = refitter->opened + begin; i < refitter->opened + end; i++) tbvhi_refit_listed(refitter, i);
}

/* The leaves count a primitive once for each of its spatial splits. */
static uint32_t tbvhi_count_left_out(const tbvhi_source *source) {
    uint32_t left_out = 0;
    tbvhi_bounds bounds;
    for (uint32_t prim = 0; prim < source->count; prim++) left_out += !tbvhi_prim_bounds(source, prim, &bounds);
    return left_out;
}

/* `status` is that of making `source`. */
static tbvh_status tbvhi_refit(tbvh_bvh *bvh, const tbvhi_source *source, tbvh_status status) {
    if (!bvh) return TBVH_ERROR_ARGUMENT;
    if (status != TBVH_OK) return status;
    tbvhi_header *header = bvh->block.header;
    if (source->kind != bvh->kind || source->count != header->prim_count) return TBVH_ERROR_MISMATCH;
    tbvhi_pool pool;
    tbvhi_open_pool_for(&pool, &bvh->options, source->count / 4);
    status = tbvhi_check_indices(&pool, source);
    if (status == TBVH_OK) {
        tbvhi_refitter refitter;
        refitter.bvh = bvh;
        refitter.source = source;
        tbvhi_open_top(&refitter);
        tbvhi_parallel_for(&pool, refitter.count - refitter.opened, 1, tbvhi_refit_loop, &refitter);
        for (uint32_t i = refitter.opened; i-- > 0;) tbvhi_refit_listed(&refitter, i);
        const tbvhi_fit *root = &refitter.fits[0];
        tbvhi_set_root(header, root->bounds, root->cost);
        header->left_out =
            root->left_out && header->slot_count - 1 > source->count ? tbvhi_count_left_out(source) : root->left_out;
        header->tag = source->tag;
        bvh->revision++;
    }
    tbvhi_pool_close(&pool);
    return status;
}

TBVH_API tbvh_status tbvh_refit(tbvh_bvh *bvh, const tbvh_mesh *mesh) {
    tbvhi_source source;
    const tbvh_status status = tbvhi_mesh_source(mesh, &source);
    return tbvhi_refit(bvh, &source, status);
}

TBVH_API tbvh_status tbvh_refit_shapes(tbvh_bvh *bvh, const tbvh_shapes *shapes) {
    tbvhi_source source;
    const tbvh_status status = tbvhi_shape_source(shapes, &source);
    return tbvhi_refit(bvh, &source, status);
}
