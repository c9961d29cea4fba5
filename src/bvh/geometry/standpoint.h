/* ---- A point as the trees of a scene see it, one level of instances after another ---- */
#ifndef TBVHI_GEOMETRY_STANDPOINT_H
#define TBVHI_GEOMETRY_STANDPOINT_H

#include "../../winding_format.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/simd4.h"
#include "multipole.h"

/* The point is in doubles, so that the transforms leave it on its side of every triangle. An uneven instance changes
 * angles. `warp` then takes a direction to the world, but for an even scale and a mirror. It lengthens none, and
 * `volume` is its determinant. */
typedef struct tbvhi_standpoint {
    double point[3], warp[3][3], volume;
    bool is_even;
} tbvhi_standpoint;

static tbvhi_standpoint tbvhi_stand_at(const float point[3]) {
    const tbvhi_standpoint world = {{point[0], point[1], point[2]}, {{1, 0, 0}, {0, 1, 0}, {0, 0, 1}}, 1, true};
    return world;
}

/* False if the transform has no inverse, as can happen between key frames. */
static bool tbvhi_stand_within(const tbvhi_standpoint *outer, const float transform[12], tbvhi_standpoint *inner) {
    const tbvhi_linear_map map = tbvhi_linear_map_of(transform);
    if (!(map.volume > 0)) return false;
    memset(inner, 0, sizeof *inner);
    for (size_t axis = 0; axis < 3; axis++) {
        for (size_t i = 0; i < 3; i++) {
            inner->point[axis] += map.normals[i][axis] * (outer->point[i] - transform[4 * i + 3]);
            for (size_t row = 0; row < 3; row++)
                inner->warp[row][axis] += outer->warp[row][i] * map.rows[i][axis] * map.shrink;
        }
        inner->point[axis] /= fabs(map.determinant);
    }
    inner->volume = outer->volume * map.volume;
    inner->is_even = outer->is_even && map.is_even;
    return true;
}

/* The same in floats, with each number in all lanes. Only an uneven one has its warp and volume. */
typedef struct tbvhi_viewpoint {
    tbvhi_f4 point[3], rest[3]; /* `rest` is what rounding the point has left over */
    tbvhi_f4 warp[3][3], volume;
    float sure_share; /* see TBVHI_SURE_SOLID_ANGLE */
    bool is_even;
} tbvhi_viewpoint;

static void tbvhi_view_from(const tbvhi_standpoint *from, tbvhi_viewpoint *view) {
    for (unsigned axis = 0; axis < 3; axis++) {
        const float rounded = tbvhi_rounded(tbvhi_saturate(from->point[axis]));
        view->point[axis] = tbvhi_f4_splat(rounded);
        view->rest[axis] = tbvhi_f4_splat(tbvhi_saturate(from->point[axis] - rounded));
    }
    view->sure_share = TBVHI_SURE_SOLID_ANGLE;
    view->is_even = from->is_even;
    if (from->is_even) return;
    for (unsigned i = 0; i < 9; i++) view->warp[i / 3][i % 3] = tbvhi_f4_splat((float)from->warp[i / 3][i % 3]);
    view->volume = tbvhi_f4_splat((float)from->volume);
    view->sure_share += tbvhi_saturate(TBVHI_SQUEEZED_SOLID_ANGLE / from->volume);
}

#endif
