/* ---- The part of a triangle that lies within some planes ----
 *
 * A split triangle has a slot in several leaves, each of which bounds one fragment of it. A fragment is a convex
 * polygon in the triangle's u and v, so it follows the vertices wherever they move. Clipping errs outward, so the
 * fragments always cover their triangle. This file is both C and OpenCL C, and `unsigned` has 32 bits in each. */
#ifndef TBVHI_POLYGON_H
#define TBVHI_POLYGON_H

#define TBVHI_MAX_CORNERS 8u

typedef struct tbvhi_polygon {
    float u[TBVHI_MAX_CORNERS], v[TBVHI_MAX_CORNERS];
    unsigned count;
} tbvhi_polygon;

/* No function here returns a struct, as Oclgrind cannot run what clang then makes of a kernel. */
static inline void tbvhi_whole_triangle(tbvhi_polygon *polygon) {
    const tbvhi_polygon whole = {{0.0f, 1.0f, 0.0f}, {0.0f, 0.0f, 1.0f}, 3};
    *polygon = whole;
}

/* A plane moves outward by this share of its farthest vertex's distance, which is many times what rounding does. */
#define TBVHI_CLIP_TOLERANCE (1.0f / 262144.0f)

/* Beyond these, distances could underflow or overflow, and nothing is clipped. Nor is a fragment of a triangle with a
 * coordinate above the second bounded by its corners. */
#define TBVHI_LEAST_CLIPPED_SIZE 1e-30f
#define TBVHI_MOST_CLIPPED_SIZE 1e30f

/* Drops what lies outside a plane, given how far inside it the triangle's three vertices are. A polygon that would
 * get too many corners stays as it is. */
static inline void tbvhi_clip_polygon(tbvhi_polygon *polygon, float first, float second, float third) {
    const float size =
        (first < 0.0f ? -first : first) + (second < 0.0f ? -second : second) + (third < 0.0f ? -third : third);
    if (polygon->count == 0 || !(first < 0.0f || second < 0.0f || third < 0.0f)) return;
    if (!(size > TBVHI_LEAST_CLIPPED_SIZE && size < TBVHI_MOST_CLIPPED_SIZE)) return;
    const float base = first + size * TBVHI_CLIP_TOLERANCE, by_u = second - first, by_v = third - first;
    tbvhi_polygon kept = *polygon;
    kept.count = 0;
    float last_u = polygon->u[polygon->count - 1], last_v = polygon->v[polygon->count - 1];
    float last_depth = base + by_u * last_u + by_v * last_v;
    for (unsigned i = 0; i < polygon->count; i++) {
        const float u = polygon->u[i], v = polygon->v[i], depth = base + by_u * u + by_v * v;
        const unsigned inside = depth >= 0.0f, crosses = inside != (last_depth >= 0.0f);
        if (kept.count + inside + crosses > TBVHI_MAX_CORNERS) return;
        if (crosses) {
            const float share = last_depth / (last_depth - depth);
            kept.u[kept.count] = last_u + (u - last_u) * share;
            kept.v[kept.count++] = last_v + (v - last_v) * share;
        }
        if (inside) {
            kept.u[kept.count] = u;
            kept.v[kept.count++] = v;
        }
        last_u = u;
        last_v = v;
        last_depth = depth;
    }
    *polygon = kept;
}

/* A fragment as it is kept: each corner has u in its low half and v in its high one, and the last is repeated. */
typedef struct tbvhi_fragment {
    unsigned corners[TBVHI_MAX_CORNERS];
} tbvhi_fragment;

#define TBVHI_CORNER_BITS 16
#define TBVHI_CORNER_STEPS 65535u

/* A fragment's box is widened by this share of the triangle's first two edges. Half is for rounding the corners to
 * whole steps, and the rest for the roundings of a few dozen clips. */
#define TBVHI_FRAGMENT_MARGIN (1.0f / 65536.0f)

static inline unsigned tbvhi_corner_steps(float share) {
    return share > 0.0f ? (share < 1.0f ? (unsigned)(share * (float)TBVHI_CORNER_STEPS + 0.5f) : TBVHI_CORNER_STEPS)
                        : 0;
}

/* The first corner of a fragment that has none. It lies outside the triangle. */
#define TBVHI_NO_CORNER 0xffffffffu

static inline void tbvhi_pack_polygon(const tbvhi_polygon *polygon, tbvhi_fragment *fragment) {
    const tbvhi_fragment empty = {{TBVHI_NO_CORNER}};
    *fragment = empty;
    for (unsigned i = 0; i < TBVHI_MAX_CORNERS && polygon->count > 0; i++) {
        const unsigned corner = i < polygon->count ? i : polygon->count - 1;
        const unsigned u = tbvhi_corner_steps(polygon->u[corner]), v = tbvhi_corner_steps(polygon->v[corner]);
        fragment->corners[i] = u | v << TBVHI_CORNER_BITS;
    }
}

#endif
