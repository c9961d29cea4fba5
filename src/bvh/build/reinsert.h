/* ---- Parallel reinsertion (Meister and Bittner 2018) ----
 *
 * It works on a copy of the tree's largest nodes, where nearly all the gain is. In each round they look, all at once,
 * for the place where they would shrink the tree's area the most. The moves are then made one by one, the best first,
 * leaving out those that an earlier one has disturbed. */

typedef struct tbvhi_move {
    uint32_t from, to;
    float gain;
} tbvhi_move;

/* A node of the copy whose children were not copied is a leaf, whose link is TBVHI_LEAF and a place in `cut_links`. */
typedef struct tbvhi_reinsertion {
    tbvhi_binary_node *nodes;
    uint32_t *cut_links;
    uint32_t *parents, *homes; /* by node / 2; a pair's home is its link in the tree */
    uint8_t *heights;          /* upper bounds */
    uint8_t *moved_in;         /* the last round that changed each node */
    tbvhi_move *moves;
    uint64_t *keys;
    uint32_t count;
} tbvhi_reinsertion;

/* Nodes wait to be opened in lists, by the top bits of their areas. */
#define TBVHI_AREA_CLASSES 1024u

typedef struct tbvhi_area_queue {
    uint32_t firsts[TBVHI_AREA_CLASSES];
    uint64_t *nexts;
    uint32_t largest;
} tbvhi_area_queue;

static void tbvhi_copy_in(tbvhi_reinsertion *work, tbvhi_area_queue *queue, uint32_t index,
                          const tbvhi_binary_node *node, uint32_t height) {
    work->nodes[index] = *node;
    work->nodes[index].link = TBVHI_LEAF | index;
    work->cut_links[index] = node->link;
    work->heights[index] = (uint8_t)(tbvhi_is_leaf(node->link) ? 0 : height);
    work->moved_in[index] = 0;
    if (tbvhi_is_leaf(node->link)) return;
    const uint32_t area_class =
        tbvhi_minu(tbvhi_magnitude_bits(tbvhi_bounds_area(tbvhi_binary_bounds(node))) >> 21, queue->largest);
    queue->nexts[index] = queue->firsts[area_class];
    queue->firsts[area_class] = index;
}

/* Copies up to `limit` nodes, the children of the largest first. As in the tree, node 1 is unused. */
static void tbvhi_copy_largest(tbvhi_reinsertion *work, const tbvhi_binary *tree, uint32_t limit) {
    tbvhi_area_queue queue;
    memset(queue.firsts, 0xff, sizeof queue.firsts);
    queue.nexts = work->keys;
    queue.largest = TBVHI_AREA_CLASSES - 1;
    tbvhi_copy_in(work, &queue, 0, &tree->nodes[0], tree->depth);
    for (work->count = 2; work->count < limit; work->count += 2) {
        while (queue.largest > 0 && queue.firsts[queue.largest] == TBVH_NONE) queue.largest--;
        const uint32_t parent = queue.firsts[queue.largest], pair = work->count;
        if (parent == TBVH_NONE) return;
        queue.firsts[queue.largest] = (uint32_t)queue.nexts[parent];
        const uint32_t home = work->homes[pair / 2] = work->cut_links[parent];
        work->parents[pair / 2] = parent;
        work->nodes[parent].link = pair;
        for (uint32_t i = 0; i < 2; i++)
            tbvhi_copy_in(work, &queue, pair + i, &tree->nodes[home + i], work->heights[parent] - 1u);
    }
}

static void tbvhi_copy_back(const tbvhi_reinsertion *work, tbvhi_binary *tree) {
    for (uint32_t i = 0; i < work->count; i += i ? 1 : 2) {
        tbvhi_binary_node node = work->nodes[i];
        node.link = tbvhi_is_leaf(node.link) ? work->cut_links[node.link & ~TBVHI_LEAF] : work->homes[node.link / 2];
        tree->nodes[i ? work->homes[i / 2] + i % 2 : 0] = node;
    }
}

/* Where boxes all overlap, nothing can be pruned; this keeps a search from visiting the whole tree. */
#define TBVHI_SEARCH_STEPS 256u

typedef struct tbvhi_search {
    tbvhi_bounds box;
    float area;
    uint32_t steps_left;
    tbvhi_move *best;
} tbvhi_search;

/* Branch and bound below one node. `gain` is what the tree has saved so far by losing the box. */
TBVHI_INLINE void tbvhi_search_below(const tbvhi_binary_node *nodes, tbvhi_search *search, uint32_t root, float gain) {
    struct {
        uint32_t node;
        float gain;
    } stack[TBVH_MAX_DEPTH + 2];
    stack[0].node = root;
    stack[0].gain = gain;
    for (unsigned size = 1; size > 0 && search->steps_left > 0;) {
        size--;
        if (stack[size].gain - search->area <= search->best->gain) continue;
        search->steps_left--;
        const uint32_t index = stack[size].node, link = nodes[index].link;
        const tbvhi_bounds box = tbvhi_binary_bounds(&nodes[index]);
        const float gain_here = stack[size].gain - tbvhi_bounds_area(tbvhi_bounds_union(box, search->box));
        if (gain_here > search->best->gain) {
            search->best->gain = gain_here;
            search->best->to = index;
        }
        const float gain_below = gain_here + tbvhi_bounds_area(box);
        if (tbvhi_is_leaf(link) || gain_below - search->area <= search->best->gain) continue;
        for (uint32_t child = link; child < link + 2; child++) {
            stack[size].node = child;
            stack[size++].gain = gain_below;
        }
    }
}

/* Climbs from the node, shrinking each ancestor as if the node were gone, and searches the subtree beside each. */
static void tbvhi_find_move(const tbvhi_reinsertion *work, tbvhi_move *move) {
    const tbvhi_binary_node *nodes = work->nodes;
    const tbvhi_bounds box = tbvhi_binary_bounds(&nodes[move->from]);
    tbvhi_search search = {box, tbvhi_bounds_area(box), TBVHI_SEARCH_STEPS, move};
    const uint32_t parent = work->parents[move->from / 2];
    float gain = tbvhi_bounds_area(tbvhi_binary_bounds(&nodes[parent]));
    tbvhi_bounds shrunk = tbvhi_bounds_empty();
    move->to = 0;
    move->gain = gain * 1e-3f;
    for (uint32_t at = move->from; at != 0;) {
        tbvhi_search_below(nodes, &search, at ^ 1u, gain);
        shrunk = tbvhi_bounds_union(shrunk, tbvhi_binary_bounds(&nodes[at ^ 1u]));
        at = work->parents[at / 2];
        if (at != parent) gain += tbvhi_bounds_area(tbvhi_binary_bounds(&nodes[at])) - tbvhi_bounds_area(shrunk);
    }
}

static void tbvhi_find_moves(void *context, uint32_t begin, uint32_t end) {
    const tbvhi_reinsertion *work = (const tbvhi_reinsertion *)context;
    for (uint32_t i = begin; i < end; i++) {
        work->moves[i].from = i + 2;
        tbvhi_find_move(work, &work->moves[i]);
    }
}

/* Earlier moves may have put the target inside the moving subtree, or too deep for it. */
static bool tbvhi_move_is_safe(const tbvhi_reinsertion *work, const tbvhi_move *move) {
    uint32_t depth = 1 + tbvhi_maxu(work->heights[move->from], work->heights[move->to]);
    for (uint32_t at = move->to; at != 0; at = work->parents[at / 2], depth++)
        if (at == move->from) return false;
    return depth <= TBVH_MAX_DEPTH;
}

static void tbvhi_copy_binary_node(const tbvhi_reinsertion *work, uint32_t to, uint32_t from) {
    work->nodes[to] = work->nodes[from];
    work->heights[to] = work->heights[from];
    if (!tbvhi_is_leaf(work->nodes[to].link)) work->parents[work->nodes[to].link / 2] = to;
}

/* Refits an inner node, and its ancestors for as long as that changes a box or a height. */
static void tbvhi_refit_upward(const tbvhi_reinsertion *work, uint32_t index) {
    for (bool first = true;; index = work->parents[index / 2], first = false) {
        tbvhi_binary_node *node = &work->nodes[index];
        const tbvhi_binary_node *pair = &work->nodes[node->link];
        const tbvhi_bounds before = tbvhi_binary_bounds(node);
        const tbvhi_bounds after = tbvhi_bounds_union(tbvhi_binary_bounds(pair), tbvhi_binary_bounds(pair + 1));
        const uint32_t height = 1 + tbvhi_maxu(work->heights[node->link], work->heights[node->link + 1]);
        const bool same = height == work->heights[index] &&
                          !(tbvhi_f4_less(before.lo, after.lo) | tbvhi_f4_less(after.lo, before.lo) |
                            tbvhi_f4_less(before.hi, after.hi) | tbvhi_f4_less(after.hi, before.hi));
        tbvhi_set_binary(node, after, node->link, pair[0].count + pair[1].count);
        work->heights[index] = (uint8_t)height;
        if (index == 0 || (same && !first)) return;
    }
}

/* The sibling takes the parent's place, and the target the sibling's, under a new parent in the target's place. */
static void tbvhi_make_move(const tbvhi_reinsertion *work, const tbvhi_move *move, uint8_t round) {
    const uint32_t sibling = move->from ^ 1u, parent = work->parents[move->from / 2];
    const uint32_t touched[5] = {move->from, sibling, parent, move->to, work->parents[move->to / 2]};
    for (unsigned i = 0; i < 5; i++)
        if (work->moved_in[touched[i]] == round) return;
    if (move->to == sibling || move->to == parent || !tbvhi_move_is_safe(work, move)) return;
    for (unsigned i = 0; i < 5; i++) work->moved_in[touched[i]] = round;
    tbvhi_copy_binary_node(work, parent, sibling);
    tbvhi_copy_binary_node(work, sibling, move->to);
    work->nodes[move->to].link = move->from & ~1u;
    work->parents[move->from / 2] = move->to;
    tbvhi_refit_upward(work, move->to);
    if (parent != 0) tbvhi_refit_upward(work, work->parents[parent / 2]);
}

/* Tries to move the first `count` nodes after the root. */
static void tbvhi_reinsertion_round(tbvhi_reinsertion *work, tbvhi_pool *pool, uint32_t count, uint8_t round) {
    tbvhi_parallel_for(pool, count, 8, tbvhi_find_moves, work);
    uint64_t *unsorted = work->keys, *sorted = work->keys + count;
    uint32_t useful = 0, places[TBVHI_RADIX];
    for (uint32_t i = 0; i < count; i++)
        if (work->moves[i].to != 0)
            unsorted[useful++] = (uint64_t)(tbvhi_magnitude_bits(work->moves[i].gain) >> 1) << 32 | i;
    tbvhi_radix_sort(NULL, unsorted, sorted, useful, 3 * TBVHI_RADIX_BITS, places);
    while (useful > 0) tbvhi_make_move(work, &work->moves[(uint32_t)sorted[--useful]], round);
}

/* Moves near the root disturb each other the most, so the first rounds take few nodes and each takes more, up to
 * `limit`. Then `full_rounds` take that many. */
static tbvh_status tbvhi_reinsert(tbvhi_builder *builder, uint32_t limit, unsigned full_rounds) {
    const tbvh_allocator *allocator = builder->allocator;
    limit += limit % 2;
    tbvhi_reinsertion work;
    work.nodes = TBVHI_NEW(allocator, tbvhi_binary_node, limit);
    work.cut_links = TBVHI_NEW(allocator, uint32_t, (size_t)2 * limit);
    work.heights = TBVHI_NEW(allocator, uint8_t, (size_t)2 * limit);
    work.moves = TBVHI_NEW(allocator, tbvhi_move, limit);
    work.keys = TBVHI_NEW(allocator, uint64_t, (size_t)2 * limit);
    const bool allocated = work.nodes && work.cut_links && work.heights && work.moves && work.keys;
    if (allocated) {
        work.parents = work.cut_links + limit;
        work.homes = work.parents + limit / 2;
        work.moved_in = work.heights + limit;
        tbvhi_copy_largest(&work, &builder->tree, limit);
        uint8_t round = 1;
        for (uint32_t count = 64; count < work.count - 2; count += count / 2)
            tbvhi_reinsertion_round(&work, builder->pool, count, round++);
        while (full_rounds-- > 0) tbvhi_reinsertion_round(&work, builder->pool, work.count - 2, round++);
        tbvhi_copy_back(&work, &builder->tree);
    }
    tbvhi_release(allocator, work.nodes);
    tbvhi_release(allocator, work.cut_links);
    tbvhi_release(allocator, work.heights);
    tbvhi_release(allocator, work.moves);
    tbvhi_release(allocator, work.keys);
    return allocated ? TBVH_OK : TBVH_ERROR_MEMORY;
}
