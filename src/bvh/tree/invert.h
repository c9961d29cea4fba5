/* ---- Inverting an instance's transform ---- */
#ifndef TBVHI_TREE_INVERT_H
#define TBVHI_TREE_INVERT_H

#include "../api.h"
#include "../../building.h"
#include "../base/scalar.h"
#include "../base/vector3.h"
#include "../base/transform.h"
#include "kind_instances.h"

/* Fills in the slot's two matrices and `min_scale`, and gives the condition number. False if the transform is singular
 * or not finite. */
static bool tbvhi_invert(const float transform[12], tbvhi_instance_slot *slot, double *condition) {
    if (!tbvhi_all_finite(transform, 12)) return false;
    double rows[3][3], columns[3][3], inverse[3][3];
    for (unsigned i = 0; i < 9; i++) rows[i / 3][i % 3] = transform[i / 3 * 4 + i % 3];
    for (unsigned i = 0; i < 3; i++) tbvhi_cross(rows[(i + 1) % 3], rows[(i + 2) % 3], columns[i]);
    const double determinant = tbvhi_dot(rows[0], columns[0]);
    if (determinant == 0) return false;
    for (unsigned row = 0; row < 3; row++) {
        for (unsigned column = 0; column < 3; column++) {
            inverse[row][column] = columns[column][row] / determinant;
            if (fabs(inverse[row][column]) > FLT_MAX) return false;
            slot->inverse[row][column] = (float)inverse[row][column];
        }
        slot->inverse[row][3] = transform[4 * row + 3];
    }
    /* The inverse stretches a length by at most the root of the largest row sum of its Gram matrix (Gershgorin). */
    double stretch = 0;
    *condition = 0;
    for (unsigned row = 0; row < 3; row++) {
        double gram = 0, error = 0;
        for (unsigned i = 0; i < 3; i++) {
            gram += fabs(tbvhi_dot(inverse[row], inverse[i]));
            error += fabs(rows[row][i]) * (fabs(inverse[i][0]) + fabs(inverse[i][1]) + fabs(inverse[i][2]));
        }
        stretch = gram > stretch ? gram : stretch;
        *condition = error > *condition ? error : *condition;
    }
    slot->min_scale = (float)(TBVHI_MIN_SCALE_MARGIN / sqrt(stretch));
    memcpy(slot->transform, transform, sizeof slot->transform);
    return *condition < TBVHI_WORST_CONDITION;
}

/* Gives an instance as the world sees it at a time. `outer` is the same for the instance that holds its scene, or NULL.
 * If it differs from the slot, it is put in `buffer`. */
static const tbvhi_instance_slot *tbvhi_instance_in_world(const tbvh_bvh *scene, const tbvhi_instance_slot *slot,
                                                          const tbvhi_instance_slot *outer, float time,
                                                          tbvhi_instance_slot *buffer) {
    if (!outer && !slot->poses) return slot;
    *buffer = tbvhi_instance_when(scene, slot, time);
    if (!outer) return buffer;
    float transform[12];
    double condition;
    tbvhi_compose(outer->transform, buffer->transform, transform);
    (void)tbvhi_invert(transform, buffer, &condition);
    memcpy(buffer->transform, transform, sizeof transform); /* even if it has no inverse */
    buffer->first_path += outer->first_path;
    return buffer;
}

#endif
