/* A segment is convex, so the distance from it is a convex function along a ray. This finds the least distance by a
 * golden-section search, and bisects on each side of that. The library solves quadratics. */
#include "oracle.h"

#include "geometry.h"
#include "placement.h"
#include "vectors.h"
#include "tiny_bvh.h"

#include <math.h>

enum { SEARCH_STEPS = 64, BISECTIONS = 48 };

/* A neighbour need not hide a hit that is inside it by less than this many margins. */
static const double JOINT_TOLERANCE = 8;

static double distance_at(const primitive *segment, double z) {
    return sphere_nearest_to(segment, xyz(0, 0, z)).distance;
}

static double deepest_point(const primitive *segment, double lo, double hi) {
    const double golden = (sqrt(5.0) - 1) / 2;
    for (int i = 0; i < SEARCH_STEPS; i++) {
        const double step = golden * (hi - lo);
        if (distance_at(segment, hi - step) < distance_at(segment, lo + step))
            hi = lo + step;
        else
            lo = hi - step;
    }
    return (lo + hi) / 2;
}

static double bisect(const primitive *segment, double outside, double inside, double distance) {
    for (int i = 0; i < BISECTIONS; i++) {
        const double middle = (outside + inside) / 2;
        *(distance_at(segment, middle) > distance ? &outside : &inside) = middle;
    }
    return inside;
}

static bool passes_beside(const primitive *segment, double reach) {
    const vec a = xyz(segment->corners[0].x, segment->corners[0].y, 0);
    const vec axis = sub(xyz(segment->corners[1].x, segment->corners[1].y, 0), a);
    const double share = dot(axis, axis) > 0 ? fmax(0, fmin(1, -dot(a, axis) / dot(axis, axis))) : 0;
    return length(along(a, axis, share)) > reach;
}

/* How far the nearest sphere can move along the axis when the point moves by 1. */
static double steepness(const primitive *segment) {
    const double size = length(sub(segment->corners[1], segment->corners[0]));
    const double growth = segment->radii[1] - segment->radii[0];
    return size > fabs(growth) ? size / sqrt(size * size - growth * growth) : 1;
}

typedef enum { SHOWN, IN_DOUBT, HIDDEN } exposure;

static exposure behind(const primitive *neighbour, vec point, double slack) {
    const double distance = sphere_nearest_to(neighbour, point).distance;
    return distance > slack ? SHOWN : distance < -slack ? HIDDEN : IN_DOUBT;
}

/* The sphere of a joint belongs to the segment that ends there. */
static exposure exposure_at(const primitive *segment, const primitive neighbours[2], vec point, double slack) {
    exposure before = SHOWN, after = SHOWN;
    if (segment->joins_previous) {
        const bool on_start_cap = sphere_nearest_to(segment, point).past_start < -slack * steepness(segment);
        before = on_start_cap ? HIDDEN : behind(&neighbours[0], point, slack);
    }
    if (segment->joins_next && sphere_nearest_to(&neighbours[1], point).past_start > -slack * steepness(&neighbours[1]))
        after = behind(&neighbours[1], point, slack);
    return before > after ? before : after;
}

size_t cross_segment(const primitive *segment, const primitive neighbours[2], double margin, tbvh_cull cull,
                     crossing found[2]) {
    const double radius = fmax(segment->radii[0], segment->radii[1]), reach = radius + 2 * margin;
    if (radius == 0 || passes_beside(segment, reach)) return 0;
    const double ends[2] = {fmin(segment->corners[0].z, segment->corners[1].z) - reach,
                            fmax(segment->corners[0].z, segment->corners[1].z) + reach};
    const double middle = deepest_point(segment, ends[0], ends[1]), depth = -distance_at(segment, middle);
    if (depth < -margin) return 0;
    size_t count = 0;
    for (int side = 0; side < 2; side++) {
        if (cull == (side ? TBVH_CULL_BACK : TBVH_CULL_FRONT)) continue;
        crossing *c = &found[count];
        c->grazes = depth <= margin;
        const double outer = bisect(segment, ends[side], middle, margin);
        const double inner =
            c->grazes ? bisect(segment, ends[1 - side], middle, margin) : bisect(segment, ends[side], middle, -margin);
        c->t = (outer + inner) / 2;
        c->t_slack = fabs(outer - inner) / 2;
        c->u = c->v = 0.5; /* oracle_check_surface judges these, by the point that they name */
        c->uv_slack = 2.5;
        const exposure seen = exposure_at(segment, neighbours, xyz(0, 0, c->t), c->t_slack + JOINT_TOLERANCE * margin);
        c->certain = !c->grazes && seen == SHOWN;
        count += seen != HIDDEN;
    }
    return count;
}
