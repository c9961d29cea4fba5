/* ---- Inverting an instance's transform ---- */
#ifndef TBVHI_SCENE_INVERT_H
#define TBVHI_SCENE_INVERT_H

#include "../../building.h"
#include "../base/scalar.h"
#include "../base/vector3.h"
#include "../tree/kind_instances.h"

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

#endif
