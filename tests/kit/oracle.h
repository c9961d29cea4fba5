/* Brute force in double precision. It knows how far single-precision rounding can move each answer, and so sorts the
 * primitives into those that must be found, those that may be, and those that must not. */
#ifndef ORACLE_H
#define ORACLE_H

#include "geometry.h"
#include "placement.h"
#include "vectors.h"
#include "tiny_bvh.h"

#include <float.h>
#include <math.h>

/* The error allowed in a position, as a share of the magnitudes that went into it. */
#define ROUNDING (4.0 * FLT_EPSILON)

/* The same for an instance's transform, which the library works out anew for each query if it moves. */
static inline double instance_rounding(const instance_desc *i) { return i->key_frames ? 4 * ROUNDING : ROUNDING; }

static inline double instance_travel(const instance_desc *i) {
    double furthest = length(column(&i->transform, 3));
    for (size_t k = 0; k < i->key_frame_count; k++) furthest = fmax(furthest, length(column(&i->key_frames[k], 3)));
    return furthest;
}

/* What one input of a query sees. */
typedef struct viewpoint {
    visibility visible;
    float time;
    const tbvh_hit *skip;
} viewpoint;

static inline viewpoint viewpoint_of(visibility v, per_input each, size_t i) {
    viewpoint seen = {v, time_of(each, i), each.skips ? &each.skips[i] : NULL};
    if (each.masks) seen.visible.mask = each.masks[i];
    return seen;
}

static inline bool mask_sees(uint32_t a, uint32_t b) { return !a || !b || (a & b); }

/* Whether a primitive exists, and is neither masked nor skipped. */
static inline bool viewpoint_sees(const viewpoint *v, const primitive *p, uint32_t prim, uint32_t instance) {
    const bool skipped = v->skip && v->skip->prim == prim && v->skip->instance == instance;
    return !skipped && !p->is_left_out && mask_sees(p->mask, v->visible.mask);
}

/* A hit that a ray may have. The slacks are the errors allowed in it, and a `certain` one must be found. If the ray
 * `grazes` a curve, the entry cannot be told from the exit. */
typedef struct crossing {
    double t, u, v, t_slack, uv_slack;
    uint32_t prim, instance;
    bool certain, grazes;
} crossing;

/* The crossings of the z axis with a segment, whose surface rounding can move by `margin`. It reads those of the
 * neighbours, the previous and the next, that the segment joins. */
size_t cross_segment(const primitive *segment, const primitive neighbours[2], double margin, tbvh_cull cull,
                     crossing found[2]);

/* The crossings of ray i are those from first[i] up to first[i + 1]. The rays and `each` are borrowed. */
typedef struct ray_oracle {
    const tbvh_ray *rays;
    per_input each;
    crossing *crossings;
    size_t *first;
    size_t count, capacity;
    size_t certain_hits; /* rays that must hit: a test whose rays all graze would prove nothing */
} ray_oracle;

ray_oracle ray_oracle_solve(const geometry *g, const tbvh_ray *rays, size_t count, visibility v);
ray_oracle ray_oracle_solve_each(const geometry *g, const tbvh_ray *rays, size_t count, visibility v, per_input each);
void ray_oracle_check_closest(const ray_oracle *oracle, size_t ray, const tbvh_hit *hit);
void ray_oracle_check_all(const ray_oracle *oracle, size_t ray, const tbvh_hit *hits, size_t count);
void ray_oracle_free(ray_oracle *oracle);

bool is_miss(const tbvh_ray *ray, const tbvh_hit *hit);

/* For a hit whose numbers are in range, or a miss. */
tbvh_location oracle_location(const geometry *g, const tbvh_hit *hit);
void oracle_check_surface(const geometry *g, const tbvh_ray *ray, float time, const tbvh_hit *hit,
                          const tbvh_surface *surface);

/* Finds a primitive in its own space, and tells whether the query may report it. */
bool find_seen(const geometry *g, const placement *where, uint32_t prim, const viewpoint *v, primitive *p);

/* How far rounding can move a point of this primitive, seen from `from`. */
double prim_margin(const placement *where, const primitive *p, vec from);

double triangle_distance(const vec c[3], vec p);

/* The distance from a point to the geometry. A filter must keep or drop whole primitives. */
double oracle_distance(const geometry *g, vec from, viewpoint v);
void oracle_check_point_from(const geometry *g, const tbvh_sphere *query, viewpoint v, double distance,
                             const tbvh_point *point);
void oracle_check_point(const geometry *g, const tbvh_sphere *query, visibility v, double distance,
                        const tbvh_point *point);

/* The winding number of triangles around a point, or a NaN if it is on one. */
double oracle_winding(const geometry *g, vec from, viewpoint v);

double distance_from_box(const tbvh_box *box, vec p);

/* A solid box, or else a solid sphere. */
typedef struct region {
    const tbvh_box *box;
    const tbvh_sphere *sphere;
} region;

/* Lists, in the library's order, what touches the region once it has grown (sign 1) or shrunk (-1) by the rounding. */
size_t oracle_overlap(const geometry *g, region r, viewpoint v, double sign, tbvh_overlap *found);

#endif
