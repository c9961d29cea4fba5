/* ---- Exact arithmetic, for decisions that rounding must not change ---- */
#ifndef TBVHI_BASE_EXACT_H
#define TBVHI_BASE_EXACT_H

#include "../../format.h"
#include "platform.h"
#include "simd4.h"

/* Adds a term to a sum held exactly as `count` doubles that do not overlap (Shewchuk 1997). */
static void tbvhi_add_exactly(double *sum, unsigned count, double term) {
    for (unsigned i = 0; i < count; i++) {
        /* volatile keeps each rounding, on the x87 and under -ffast-math. */
        volatile double total = term + sum[i];
        volatile double from_sum = total - term;
        volatile double from_term = total - from_sum;
        volatile double term_error = term - from_term, sum_error = sum[i] - from_sum;
        sum[i] = term_error + sum_error;
        term = total;
    }
    sum[count] = term;
}

/* Whether three points, of four floats each, lie on one line. Each component of their cross product is a sum of six
 * products of floats, and such a product is exact as a double. */
TBVHI_NOINLINE bool tbvhi_is_collinear(const float *xyzw) {
    for (unsigned x = 0; x < 3; x++) {
        const unsigned y = (x + 1) % 3;
        double sum[6];
        for (unsigned i = 0; i < 3; i++) {
            const float *a = xyzw + (size_t)4 * i, *b = xyzw + (size_t)4 * ((i + 1) % 3);
            tbvhi_add_exactly(sum, 2 * i, (double)a[x] * b[y]);
            tbvhi_add_exactly(sum, 2 * i + 1, -(double)a[y] * b[x]);
        }
        for (unsigned i = 0; i < 6; i++)
            if (sum[i] != 0) return false;
    }
    return true;
}

/* Nearly every triangle has a normal that is clearly larger than its rounding error. The rest are decided exactly. */
TBVHI_INLINE bool tbvhi_has_area(const tbvhi_f4 vertices[3]) {
    const tbvhi_f4 a = tbvhi_f4_sub(vertices[1], vertices[0]), b = tbvhi_f4_sub(vertices[2], vertices[0]);
    const tbvhi_f4 plus = tbvhi_f4_mul(a, tbvhi_f4_yzxw(b)), minus = tbvhi_f4_mul(b, tbvhi_f4_yzxw(a));
    const tbvhi_f4 size = tbvhi_f4_add(tbvhi_f4_abs(plus), tbvhi_f4_abs(minus));
    const tbvhi_f4 error = tbvhi_f4_add(tbvhi_f4_scale(size, TBVHI_PAD), tbvhi_f4_splat(FLT_MIN));
    if (tbvhi_f4_less(error, tbvhi_f4_abs(tbvhi_f4_sub(plus, minus)))) return true;
    float values[12];
    tbvhi_f4_store(values, vertices[0]);
    tbvhi_f4_store(values + 4, vertices[1]);
    tbvhi_f4_store(values + 8, vertices[2]);
    return !tbvhi_is_collinear(values);
}

#endif
