#include "structure.h"

#include "check.h"
#include "files.h"
#include "geometry.h"
#include "meshes.h"
#include "parts.h"
#include "placement.h"
#include "vectors.h"
#include "tiny_bvh.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { QUAD = 16, HEADER_SIZE = 128, SLOTS_START_AT = 8, TAG_AT = 16, MOST_CHILDREN = 8 };
enum { PAIR_SIZE = 48, PAIR_LINK_AT = 12, PAIR_HALVES_AT = 32 };
enum { CWBVH_SIZE = 80, CELLS_AT = 12, INNER_MASK_AT = 15, FIRST_NODE_AT = 16, FIRST_SLOT_AT = 20, META_AT = 24 };
enum { LOW_PLANES_AT = 32, HIGH_PLANES_AT = 56 };
enum { KEY_FRAMES_AT = 96, MESHES_START_AT = 104, INDEX_START_AT = 108, MESH_COUNT_AT = 120 };
enum { HAS_CURVES = 0x100, HAS_MOTION = 0x200, HAS_MASKS = 0x400 };
enum { SEGMENT_NUMBER_AT = 4, SEGMENT_FLAGS_AT = 8, IS_SEGMENT = 1, JOINS_PREVIOUS = 2, JOINS_NEXT = 4 };
enum { PIECE_SHIFT = 8, LAST_PIECE_SHIFT = 20, PIECE_MASK = 0xfff };
static const uint32_t LEAF = 0x80000000u, LARGEST_HALF_SIZE = 0x7f7f0000u;

/* For triangles, shapes and instances. */
static const size_t SLOT_SIZES[] = {48, 32, 128}, NUMBER_AT[] = {12, 24, 48};

typedef struct extent {
    double lo[3], hi[3];
} extent;

static const extent NOTHING = {{INFINITY, INFINITY, INFINITY}, {-INFINITY, -INFINITY, -INFINITY}};

/* An inner child has no slots, and `first` is its node. */
typedef struct child {
    extent box;
    uint32_t first, slots;
} child;

typedef struct walk {
    tbvh_stats stats;
    const unsigned char *nodes, *slots;
    const tbvh_box *boxes;
    size_t *references; /* to each primitive */
    uint64_t *covered;  /* by split triangle: a bit for each of its sample points that a leaf holds */
    size_t slots_met;
    unsigned depth;
    const object *list; /* in place of the boxes */
    size_t key_frame, key_frame_count;
} walk;

static uint32_t word_at(const unsigned char *at) {
    uint32_t word;
    memcpy(&word, at, sizeof word);
    return word;
}

static double as_float(uint32_t word) {
    float value;
    memcpy(&value, &word, sizeof value);
    return value;
}

static size_t read_pairs(const unsigned char *node, size_t width, child *children) {
    size_t count = 0;
    for (size_t i = 0; i < width; i++) {
        const unsigned char *pair = node + i / 2 * PAIR_SIZE, *quad = pair + i % 2 * QUAD;
        const uint32_t link = word_at(quad + PAIR_LINK_AT);
        if (link == LEAF) continue;
        child *c = &children[count++];
        c->first = link & LEAF ? (link - LEAF) / 8 : link;
        c->slots = link & LEAF ? link % 8 + 1 : 0;
        for (size_t axis = 0; axis < 3; axis++) {
            const uint32_t halves = word_at(pair + PAIR_HALVES_AT + 4 * axis);
            const double centre = as_float(word_at(quad + 4 * axis)), half = as_float(i % 2 ? halves : halves << 16);
            const bool saturated = half >= as_float(LARGEST_HALF_SIZE);
            c->box.lo[axis] = saturated ? -INFINITY : centre - half;
            c->box.hi[axis] = saturated ? INFINITY : centre + half;
        }
    }
    return count;
}

static size_t read_cwbvh(const unsigned char *node, child *children) {
    size_t count = 0;
    uint32_t next_node = word_at(node + FIRST_NODE_AT);
    for (size_t i = 0; i < MOST_CHILDREN; i++) {
        const uint32_t meta = node[META_AT + i];
        const bool inner = node[INNER_MASK_AT] >> i & 1;
        if (meta == 0) continue;
        child *c = &children[count++];
        c->first = inner ? next_node++ : word_at(node + FIRST_SLOT_AT) + meta % 32;
        c->slots = inner ? 0 : (uint32_t)__builtin_popcount(meta / 32);
        for (size_t axis = 0; axis < 3; axis++) {
            const double origin = as_float(word_at(node + 4 * axis));
            const double cell = as_float((uint32_t)node[CELLS_AT + axis] << 23);
            c->box.lo[axis] = origin + cell * node[LOW_PLANES_AT + MOST_CHILDREN * axis + i];
            c->box.hi[axis] = origin + cell * node[HIGH_PLANES_AT + MOST_CHILDREN * axis + i];
        }
    }
    return count;
}

static void grow(extent *e, const extent *more) {
    for (int axis = 0; axis < 3; axis++) {
        if (more->lo[axis] < e->lo[axis]) e->lo[axis] = more->lo[axis];
        if (more->hi[axis] > e->hi[axis]) e->hi[axis] = more->hi[axis];
    }
}

static bool contains(const extent *outer, const extent *inner) {
    for (int axis = 0; axis < 3 && inner->lo[0] <= inner->hi[0]; axis++)
        if (!(outer->lo[axis] <= inner->lo[axis] && outer->hi[axis] >= inner->hi[axis])) return false;
    return true;
}

static extent extent_of(const tbvh_box *box) {
    extent e;
    for (int axis = 0; axis < 3; axis++) {
        e.lo[axis] = box->lo[axis];
        e.hi[axis] = box->hi[axis];
        if (!(e.lo[axis] <= e.hi[axis] && e.lo[axis] >= -FLT_MAX && e.hi[axis] <= FLT_MAX)) return NOTHING;
    }
    return e;
}

static const unsigned char *slot_at(const walk *w, size_t slot) {
    const bool indexed = w->stats.kind == TBVH_KIND_CURVES || w->key_frame_count > 1;
    return w->slots + slot * (indexed ? (size_t)QUAD : SLOT_SIZES[w->stats.kind]);
}

static uint32_t number_in(const walk *w, size_t slot) {
    const bool curves = w->stats.kind == TBVH_KIND_CURVES;
    return word_at(slot_at(w, slot) + (curves ? (size_t)SEGMENT_NUMBER_AT : NUMBER_AT[w->stats.kind]));
}

static void grow_by_sphere(extent *e, vec center, double radius) {
    const extent own = {{center.x - radius, center.y - radius, center.z - radius},
                        {center.x + radius, center.y + radius, center.z + radius}};
    grow(e, &own);
}

/* The extent of a triangle, or of one piece of a segment, in the walk's key frame. */
static extent extent_in_list(const walk *w, size_t slot, uint32_t prim) {
    primitive p;
    find_in_key_frame(w->list, prim, w->key_frame, &p);
    extent e = NOTHING;
    if (p.is_left_out) return e;
    for (int i = 0; i < 3 && !p.is_round; i++) grow_by_sphere(&e, p.corners[i], 0);
    if (!p.is_round) return e;
    const uint32_t flags = word_at(slot_at(w, slot) + SEGMENT_FLAGS_AT);
    const uint32_t piece = flags >> PIECE_SHIFT & PIECE_MASK, pieces = (flags >> LAST_PIECE_SHIFT) + 1;
    CHECK(!(flags & IS_SEGMENT) == (w->list->parts[p.mesh_index].kind == SPHERES_PART) && piece < pieces);
    CHECK(!(flags & JOINS_PREVIOUS) == !p.joins_previous && !(flags & JOINS_NEXT) == !p.joins_next);
    for (uint32_t end = piece; end <= piece + 1; end++) {
        const double share = (double)end / pieces;
        grow_by_sphere(&e, mix(p.corners[0], p.corners[1], share), p.radii[0] + share * (p.radii[1] - p.radii[0]));
    }
    return e;
}

static bool is_split(const walk *w, uint32_t prim) {
    return w->stats.kind == TBVH_KIND_TRIANGLES && w->references[prim] > 1;
}

/* The sample points of a slot's triangle that lie in a box: its vertices, and points on its edges and within it. One
 * that nothing finds has no coordinates, and so nothing to cover. */
static uint64_t points_within(const unsigned char *slot, const extent *box) {
    static const double shares[] = {0, 0.013, 0.19, 0.3125, 0.5, 0.69, 0.871, 1};
    vec corners[3];
    double size = 0;
    for (size_t i = 0; i < 3; i++) {
        corners[i] = xyz(as_float(word_at(slot + 4 * i)), as_float(word_at(slot + QUAD + 4 * i)),
                         as_float(word_at(slot + 2 * (size_t)QUAD + 4 * i)));
        size += dot(corners[i], corners[i]);
    }
    uint64_t within = size > 0 ? 0 : UINT64_MAX;
    for (size_t i = 0; i < 64; i++) {
        extent point = NOTHING;
        grow_by_sphere(
            &point,
            mix(mix(corners[0], corners[1], shares[i / 8]), mix(corners[2], corners[1], shares[i / 8]), shares[i % 8]),
            0);
        within |= (uint64_t)contains(box, &point) << i;
    }
    return within;
}

/* `above` is what all the boxes on the way to the leaf have in common. */
static extent visit_leaf(walk *w, const child *leaf, const extent *above) {
    extent all = NOTHING;
    for (size_t slot = leaf->first; slot < leaf->first + leaf->slots; slot++) {
        const uint32_t prim = number_in(w, slot);
        if (is_split(w, prim)) {
            w->covered[prim] |= points_within(slot_at(w, slot), above);
            continue;
        }
        const extent own = w->list ? extent_in_list(w, slot, prim) : extent_of(&w->boxes[prim]);
        grow(&all, &own);
    }
    return all;
}

static extent overlap_of(const extent *a, const extent *b) {
    extent both;
    for (int axis = 0; axis < 3; axis++) {
        both.lo[axis] = fmax(a->lo[axis], b->lo[axis]);
        both.hi[axis] = fmin(a->hi[axis], b->hi[axis]);
    }
    return both;
}

/* Gives the extent of the primitives below the node, but for split triangles. */
static extent visit_node(walk *w, size_t index, unsigned depth, const extent *above) {
    child children[MOST_CHILDREN];
    const size_t pairs = w->stats.layout == TBVH_LAYOUT_BVH4 ? 2 : 1;
    const size_t stored = index * w->key_frame_count + w->key_frame;
    const size_t count = w->stats.layout == TBVH_LAYOUT_CWBVH
                             ? read_cwbvh(w->nodes + stored * CWBVH_SIZE, children)
                             : read_pairs(w->nodes + stored * pairs * PAIR_SIZE, 2 * pairs, children);
    if (depth > w->depth) w->depth = depth;
    extent all = NOTHING;
    for (const child *c = children; c < children + count; c++) {
        const extent inside = overlap_of(above, &c->box);
        const extent below = c->slots ? visit_leaf(w, c, &inside) : visit_node(w, c->first, depth + 1, &inside);
        w->slots_met += c->slots;
        CHECKF(contains(&c->box, &below), "child %d of node %zu is too small", (int)(c - children), index);
        grow(&all, &below);
    }
    return all;
}

bytes slots_of(const tbvh_bvh *bvh) {
    tbvh_segment block;
    REQUIRE(tbvh_get_segment(bvh, 0, &block));
    unsigned char *header = (unsigned char *)block.bytes;
    const size_t start = (size_t)QUAD * word_at(header + SLOTS_START_AT);
    const bytes slots = {header + start, block.size - start};
    return slots;
}

uint32_t tag_of(const tbvh_bvh *bvh) {
    tbvh_segment block;
    REQUIRE(tbvh_get_segment(bvh, 0, &block));
    return word_at((const unsigned char *)block.bytes + TAG_AT);
}

static walk begin_walk(const tbvh_bvh *bvh, size_t count) {
    tbvh_segment block;
    walk w;
    memset(&w, 0, sizeof w);
    tbvh_get_stats(bvh, &w.stats);
    REQUIRE(tbvh_get_segment(bvh, 0, &block) && w.stats.prims == count);
    w.nodes = (const unsigned char *)block.bytes + HEADER_SIZE;
    w.slots = slots_of(bvh).data;
    w.key_frame_count = 1;
    return w;
}

static void visit_tree(walk w) {
    w.references = NEW(size_t, w.stats.prims);
    w.covered = NEW(uint64_t, w.stats.prims);
    for (size_t slot = 1; slot <= w.stats.references; slot++) {
        REQUIRE(number_in(&w, slot) < w.stats.prims);
        w.references[number_in(&w, slot)]++;
    }
    const extent bounds = extent_of(&w.stats.bounds), all = visit_node(&w, 0, 1, &bounds);
    CHECK(w.slots_met == w.stats.references);
    CHECK(contains(&bounds, &all));
    CHECKF(w.depth == w.stats.depth && w.depth <= TBVH_MAX_DEPTH, "%u nodes deep, and it says %u", w.depth,
           w.stats.depth);
    for (uint32_t i = 0; i < w.stats.prims; i++) {
        CHECKF(w.references[i] == 1 || (w.references[i] > 1 && (is_split(&w, i) || w.stats.kind == TBVH_KIND_CURVES)),
               "primitive %u is in %zu leaves", i, w.references[i]);
        CHECKF(!is_split(&w, i) || w.covered[i] == UINT64_MAX, "the leaves of triangle %u do not cover it", i);
    }
    free(w.references);
    free(w.covered);
}

void check_structure(const tbvh_bvh *bvh, const tbvh_box *boxes, size_t count) {
    walk w = begin_walk(bvh, count);
    w.boxes = boxes;
    visit_tree(w);
}

static void check_meshes_and_index(const walk *w, const unsigned char *header) {
    const unsigned char *meshes = header + (size_t)QUAD * word_at(header + MESHES_START_AT);
    const unsigned char *index = header + (size_t)QUAD * word_at(header + INDEX_START_AT);
    REQUIRE(meshes != header && word_at(header + MESH_COUNT_AT) == w->list->part_count);
    size_t first = 0;
    for (size_t i = 0; i < w->list->part_count; i++) {
        const part *p = &w->list->parts[i];
        CHECK(word_at(meshes + i * QUAD) == first && word_at(meshes + i * QUAD + 4) == (p->mask ? p->mask : ~0u));
        first += p->count;
    }
    for (size_t prim = 0; prim < w->stats.prims; prim++) {
        const uint32_t link = word_at(index + 4 * prim);
        CHECKF(link & LEAF && link % 8 == 0 && number_in(w, (link - LEAF) / 8) == prim, "the index loses %zu", prim);
    }
}

void check_list_structure(const tbvh_bvh *bvh, const object *o) {
    walk w = begin_walk(bvh, o->part_prims);
    const unsigned char *header = w.nodes - HEADER_SIZE;
    uint32_t features = w.stats.kind == TBVH_KIND_CURVES ? HAS_CURVES : 0;
    w.list = o;
    for (const part *p = o->parts; p < o->parts + o->part_count; p++) {
        if (p->key_frame_count > 1) w.key_frame_count = p->key_frame_count;
        features |= (p->key_frame_count > 1 ? (uint32_t)HAS_MOTION : 0u) |
                    (p->mask && p->mask != ~0u ? (uint32_t)HAS_MASKS : 0u);
    }
    CHECK(word_at(header) == (features | (uint32_t)w.stats.layout));
    REQUIRE(word_at(header + KEY_FRAMES_AT) == (features & HAS_MOTION ? w.key_frame_count : 0));
    for (; w.key_frame < w.key_frame_count; w.key_frame++) visit_tree(w);
    check_meshes_and_index(&w, header);
}

/* The padding is half of what the format promises, which leaves room for rounding. */
static tbvh_box padded_box(const float corners[9]) {
    tbvh_box box = {{INFINITY, INFINITY, INFINITY}, {-INFINITY, -INFINITY, -INFINITY}};
    for (int i = 0; i < 9; i++)
        if (!isfinite(corners[i])) return box;
    double largest = 0, longest = 0;
    for (int i = 0; i < 9; i++) {
        box.lo[i % 3] = fminf(box.lo[i % 3], corners[i]);
        box.hi[i % 3] = fmaxf(box.hi[i % 3], corners[i]);
        largest = fmax(largest, fabsf(corners[i]));
        longest = fmax(longest, (double)box.hi[i % 3] - box.lo[i % 3]);
    }
    const double pad = fmin(largest / (1 << 20), longest / 1024) / 2;
    for (int axis = 0; axis < 3 && pad >= FLT_MIN; axis++) {
        box.lo[axis] = (float)fmax(box.lo[axis] - pad, -FLT_MAX);
        box.hi[axis] = (float)fmin(box.hi[axis] + pad, FLT_MAX);
    }
    return box;
}

void check_mesh_structure(const tbvh_bvh *bvh, const mesh *m) {
    tbvh_box *boxes = NEW(tbvh_box, m->count);
    for (size_t i = 0; i < m->count; i++) boxes[i] = padded_box(m->floats + 9 * i);
    check_structure(bvh, boxes, m->count);
    free(boxes);
}
