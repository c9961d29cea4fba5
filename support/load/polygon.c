/* Ear clipping: an ear is a convex corner whose triangle holds no other corner, so that it can be cut off. */
#include "polygon.h"
#include "fill.h"
#include "support/scene.h"
#include "support/vec3.h"
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

/* A corner of what is left of the polygon, projected so that the ring runs anticlockwise. */
typedef struct ring_corner {
    double x, y;
    uint32_t vertex;
    struct ring_corner *previous, *next;
} ring_corner;

/* What counts as an ear. After a whole lap of the ring without one, the next rule applies. */
enum {
    CLEAR_EARS,    /* No other corner lies on the tip. */
    TOUCHING_EARS, /* One may, as where the outline touches itself. */
    ANY_CORNER     /* The outline crosses itself or has no area, so there is no right answer. */
};

/* Whether a quad turns inwards at `at`, and so must be cut from there. */
static bool is_reflex(const scene *s, const uint32_t corners[4], size_t at) {
    vec3 tip = s->vertices[corners[at]], rays[3];
    for (size_t i = 0; i < 3; i++) rays[i] = v3_unit(v3_sub(s->vertices[corners[(at + 1 + i) % 4]], tip));
    bool diagonal_is_between = v3_dot(v3_cross(rays[0], rays[1]), v3_cross(rays[1], rays[2])) > 0;
    bool over_half_a_turn = v3_dot(v3_add(rays[0], rays[2]), rays[1]) < 0;
    return diagonal_is_between && over_half_a_turn;
}

/* Quads are often not flat, so their diagonal matters. The custom is to cut a convex one from its first corner. */
static void add_quad_triangles(scene *s, const uint32_t corners[4]) {
    size_t first = 0;
    while (first < 4 && !is_reflex(s, corners, first)) first++;
    for (size_t i = first + 1; i < first + 3; i++)
        scene_add_triangle(s, corners[first % 4], corners[i % 4], corners[(i + 1) % 4], 0);
}

/* Links the corners, and drops the axis along which the polygon's normal is longest. */
static void make_ring(const scene *s, const uint32_t *corners, size_t count, ring_corner *ring) {
    double normal[3] = {0, 0, 0};
    float a[3], b[3];
    for (size_t i = 0; i < count; i++) { /* Newell's method */
        v3_store(a, s->vertices[corners[i]]);
        v3_store(b, s->vertices[corners[(i + 1) % count]]);
        for (size_t k = 0; k < 3; k++)
            normal[k] += ((double)a[(k + 1) % 3] - b[(k + 1) % 3]) * ((double)a[(k + 2) % 3] + b[(k + 2) % 3]);
    }
    size_t axis = 0;
    for (size_t k = 1; k < 3; k++)
        if (fabs(normal[k]) > fabs(normal[axis])) axis = k;
    for (size_t i = 0; i < count; i++) {
        v3_store(a, s->vertices[corners[i]]);
        ring[i].x = a[(axis + 1) % 3];
        ring[i].y = normal[axis] < 0 ? -a[(axis + 2) % 3] : a[(axis + 2) % 3];
        ring[i].vertex = corners[i];
        ring[i].previous = &ring[(i + count - 1) % count];
        ring[i].next = &ring[(i + 1) % count];
    }
}

/* Positive if the path from a through b to c turns left. */
static double turn(const ring_corner *a, const ring_corner *b, const ring_corner *c) {
    return (b->x - a->x) * (c->y - a->y) - (b->y - a->y) * (c->x - a->x);
}

static bool coincide(const ring_corner *a, const ring_corner *b) { return a->x == b->x && a->y == b->y; }

static bool is_ear(const ring_corner *tip, int rule) {
    if (rule == ANY_CORNER) return true;
    const ring_corner *a = tip->previous, *c = tip->next;
    double bend = turn(a, tip, c);
    /* A repeated corner or a spike without width can go at once. A corner along a straight side must wait. */
    if (bend == 0) return (a->x - tip->x) * (c->x - tip->x) + (a->y - tip->y) * (c->y - tip->y) >= 0;
    if (bend < 0) return false;
    for (const ring_corner *p = c->next; p != a; p = p->next) {
        if (coincide(p, a) || coincide(p, c) || (rule == TOUCHING_EARS && coincide(p, tip))) continue;
        if (turn(a, tip, p) >= 0 && turn(tip, c, p) >= 0 && turn(c, a, p) >= 0) return false;
    }
    return true;
}

static void clip_ears(scene *s, ring_corner *tip, size_t count) {
    int rule = CLEAR_EARS;
    for (size_t misses = 0; count >= 3; tip = tip->next) {
        if (count == 3 || is_ear(tip, rule)) {
            scene_add_triangle(s, tip->previous->vertex, tip->vertex, tip->next->vertex, 0);
            tip->previous->next = tip->next;
            tip->next->previous = tip->previous;
            count--;
            misses = 0;
        } else if (++misses == count) {
            rule++;
            misses = 0;
        }
    }
}

bool scene_add_polygon(scene *s, const uint32_t *corners, size_t count) {
    if (count == 3) scene_add_triangle(s, corners[0], corners[1], corners[2], 0);
    if (count == 4) add_quad_triangles(s, corners);
    if (count <= 4) return true;
    ring_corner *ring = (ring_corner *)calloc(count, sizeof *ring);
    if (!ring) return scene_fail(s, "out of memory");
    make_ring(s, corners, count, ring);
    clip_ears(s, ring, count);
    free(ring);
    return true;
}
