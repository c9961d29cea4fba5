/* Where a geometry's objects and primitives are at a given time, in doubles. */
#ifndef PLACEMENT_H
#define PLACEMENT_H

#include "geometry.h"
#include "parts.h"
#include "vectors.h"
#include "tiny_bvh.h"

/* Three axes and a translation. */
typedef struct matrix {
    vec columns[4];
} matrix;

static inline vec turn(const matrix *m, vec a) {
    return along(along(mul(m->columns[0], a.x), m->columns[1], a.y), m->columns[2], a.z);
}
static inline vec place(const matrix *m, vec p) { return add(m->columns[3], turn(m, p)); }
static inline double determinant(const matrix *m) { return dot(m->columns[0], cross(m->columns[1], m->columns[2])); }

static inline vec inverse_row(const matrix *m, int i) {
    return mul(cross(m->columns[(i + 1) % 3], m->columns[(i + 2) % 3]), 1 / determinant(m));
}

/* One path of instances, from the outermost to an object that is no scene. Geometry that is not instanced has one, with
 * the identity transform and the number TBVH_NONE. */
typedef struct placement {
    const object *placed;
    uint32_t number;
    unsigned levels;
    uint32_t indices[TBVH_MAX_LEVELS];
    const instance_desc *instances[TBVH_MAX_LEVELS];
    matrix transforms[TBVH_MAX_LEVELS], to_world;
} placement;

void find_placement(const geometry *g, size_t path, float time, placement *p);
bool placement_is_seen(const placement *p, uint32_t mask);

/* How far rounding can move a point that is `reach` from the object's origin, once it is in world space. */
double placement_error(const placement *p, double reach);

/* A triangle, a segment of a curve, or a custom sphere, in its object's space. A sphere is a segment with equal ends.
 */
typedef struct primitive {
    bool is_round, is_custom, is_left_out;
    bool joins_previous, joins_next;
    vec corners[3];
    double radii[2];
    double blend_error;               /* what blending the key frames in floats can do to it */
    uint32_t mask, mesh_index, index; /* the last two as in tbvh_location */
} primitive;

void find_primitive(const geometry *g, const object *o, uint32_t prim, float time, primitive *p);
void find_in_key_frame(const object *list, uint32_t prim, size_t key_frame, primitive *p);
double primitive_reach(const primitive *p);

/* The same in world space. A round one needs an even scale. */
primitive primitive_in_world(primitive p, const placement *where);

/* Of the spheres along a segment, the one whose surface is nearest to a point, or that holds it most deeply. */
typedef struct nearest_sphere {
    double distance;   /* from the segment's surface; negative inside it */
    double share;      /* of the way along the segment */
    double past_start; /* how far along the axis it would be, were the segment endless */
} nearest_sphere;

nearest_sphere sphere_nearest_to(const primitive *segment, vec point);

/* A point on a random primitive, in world space. On a curve it may lie inside. */
vec geometry_random_point_at(const geometry *g, float time, rng *r);

/* A vertex of a random triangle of the first path, or a point on one of its edges, in world space. */
vec geometry_seam_point_at(const geometry *g, float time, rng *r);

#endif
