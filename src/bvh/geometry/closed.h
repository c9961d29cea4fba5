/* ---- Closed meshes, whose winding numbers are whole, and are counted exactly along a ray ---- */
#ifndef TBVHI_GEOMETRY_CLOSED_H
#define TBVHI_GEOMETRY_CLOSED_H

#include "../../format.h"
#include "../base/platform.h"
#include "../base/assertions.h"
#include "../base/scalar.h"
#include "../base/simd4.h"
#include "../base/bounds.h"
#include "../base/orientation.h"
#include "../tree/node.h"
#include "../tree/triangle_slots.h"
#include "../trace/walk.h"

/* Every bit of the result depends on every bit of both numbers. One stir is too nearly linear: the edges around a
 * square hole would cancel. */
TBVHI_INLINE uint64_t tbvhi_scramble(uint64_t state, uint64_t value) {
    state = tbvhi_stir(state + TBVHI_GOLDEN_RATIO, value);
    state = tbvhi_stir(state, state >> 29);
    return tbvhi_stir(state, state >> 32);
}

/* A mesh is closed if each edge is passed as often in one direction as in the other. An edge's hash changes its sign
 * with its direction, so the sum of these is 0 for a closed mesh, and for any other only by a chance of about 2^-60. */
static uint64_t tbvhi_hash_edges(double vertices[3][3]) {
    uint64_t first[3] = {0, 0, 0}, second[3], sum = 0;
    for (unsigned i = 0; i < 3; i++) {
        for (unsigned axis = 0; axis < 3; axis++) {
            const uint32_t bits = tbvhi_bits((float)vertices[i][axis]);
            first[i] = tbvhi_scramble(first[i], bits & TBVHI_MAGNITUDE_MASK ? bits : 0);
        }
        second[i] = tbvhi_scramble(first[i], 0);
    }
    for (unsigned i = 0; i < 3; i++) sum += first[i] * second[(i + 1) % 3] - second[i] * first[(i + 1) % 3];
    return sum;
}

/* The ray rises from the point along z. Each triangle that it leaves by counts 1, and each that it enters by -1. */
typedef struct tbvhi_rising_walk {
    tbvhi_f4 rounded[3]; /* rounding the point to floats takes it out of no box */
    const double *point;
    const tbvhi_node *nodes;
    const char *triangles;
    int64_t count;
    uint32_t *top;
    tbvhi_stack stack;
} tbvhi_rising_walk;

/* A bit for each of four boxes that the ray misses. */
TBVHI_INLINE unsigned tbvhi_rises_past(const tbvhi_f4 point[3], const tbvhi_bounds spans[3]) {
    return tbvhi_f4_less(point[0], spans[0].lo) | tbvhi_f4_less(spans[0].hi, point[0]) |
           tbvhi_f4_less(point[1], spans[1].lo) | tbvhi_f4_less(spans[1].hi, point[1]) |
           tbvhi_f4_less(spans[2].hi, point[2]);
}

TBVHI_STEP uint32_t tbvhi_rising_node(void *state, uint32_t link) {
    tbvhi_rising_walk *walk = (tbvhi_rising_walk *)state;
    const tbvhi_node *node = &walk->nodes[link];
    const uint32_t keys[TBVHI_MAX_WIDTH] = {0};
    TBVHI_ASSERT(tbvhi_has_room(&walk->stack, walk->top));
    unsigned missed = 0;
    for (unsigned first = 0; first < TBVHI_MAX_WIDTH; first += 4) {
        tbvhi_bounds spans[3];
        tbvhi_child_spans(node, first, spans);
        missed |= tbvhi_rises_past(walk->rounded, spans) << first;
    }
    return tbvhi_order_as_stored(node->links, keys, missed ^ TBVHI_ALL_CHILDREN, &walk->top);
}

/* Which side of an edge the ray passes. One that meets the edge counts as moved a little along x, and far less along y,
 * so that all the triangles agree. */
static int tbvhi_side_of_edge(const double point[3], const double from[3], const double to[3]) {
    double side = tbvhi_area(point, from, to, 2, 1);
    if (side == 0) side = from[1] != to[1] ? from[1] - to[1] : to[0] - from[0];
    return (side > 0) - (side < 0);
}

static int tbvhi_rises_through(const double point[3], double vertices[3][3]) {
    const int side = tbvhi_side_of_edge(point, vertices[0], vertices[1]);
    if (tbvhi_side_of_edge(point, vertices[1], vertices[2]) != side ||
        tbvhi_side_of_edge(point, vertices[2], vertices[0]) != side)
        return 0;
    return side * tbvhi_volume(vertices[0], vertices[1], vertices[2], point, 1) < 0 ? side : 0;
}

TBVHI_STEP uint32_t tbvhi_rising_leaf(void *state, uint32_t link) {
    tbvhi_rising_walk *walk = (tbvhi_rising_walk *)state;
    const tbvhi_triangles leaf = tbvhi_cpu_triangles(walk->triangles, link);
    unsigned lanes = (1u << leaf.count) - 1;
    for (unsigned first = 0; first < leaf.count; first += 4) {
        tbvhi_bounds spans[3];
        tbvhi_triangle_spans(leaf, first, spans);
        lanes &= ~(tbvhi_rises_past(walk->rounded, spans) << first);
    }
    double vertices[3][3];
    for (; lanes; lanes &= lanes - 1)
        if (tbvhi_world_triangle(leaf, tbvhi_lowest_bit(lanes), NULL, vertices))
            walk->count += tbvhi_rises_through(walk->point, vertices);
    return tbvhi_pop(&walk->top);
}

/* The nodes and the triangles are in TBVH_LAYOUT_CPU, and hold each triangle once. */
static int64_t tbvhi_count_turns(const tbvhi_node *nodes, const char *triangles, const double point[3]) {
    tbvhi_rising_walk walk;
    for (unsigned axis = 0; axis < 3; axis++) walk.rounded[axis] = tbvhi_f4_splat(tbvhi_saturate(point[axis]));
    walk.point = point;
    walk.nodes = nodes;
    walk.triangles = triangles;
    walk.count = 0;
    walk.top = tbvhi_stack_start(&walk.stack);
    tbvhi_walk(&walk, tbvhi_rising_node, tbvhi_rising_leaf);
    return walk.count;
}

#endif
