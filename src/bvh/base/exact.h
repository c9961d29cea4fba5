/* ---- Exact arithmetic, for decisions that rounding must not change ---- */
#ifndef TBVHI_BASE_EXACT_H
#define TBVHI_BASE_EXACT_H

#include "../../format.h"
#include "platform.h"
#include "simd4.h"

/* The rounding of a double, as TBVHI_ROUNDING is that of a float. */
#define TBVHI_DOUBLE_ROUNDING (DBL_EPSILON / 2)

/* A sum held exactly, as doubles that do not overlap, from the smallest up (Shewchuk 1997). There is room for the terms
 * of a tetrahedron's volume. */
typedef struct tbvhi_exact_sum {
    double parts[96];
    unsigned count;
} tbvhi_exact_sum;

static void tbvhi_add_exactly(tbvhi_exact_sum *sum, double term) {
    if (term == 0) return;
    unsigned kept = 0;
    for (unsigned i = 0; i < sum->count; i++) {
        /* volatile keeps each rounding, on the x87 and under -ffast-math. */
        volatile double total = term + sum->parts[i];
        volatile double from_part = total - term;
        volatile double from_term = total - from_part;
        volatile double term_error = term - from_term, part_error = sum->parts[i] - from_part;
        sum->parts[kept] = term_error + part_error;
        kept += sum->parts[kept] != 0;
        term = total;
    }
    sum->parts[kept] = term;
    sum->count = kept + (term != 0);
}

static double tbvhi_total(const tbvhi_exact_sum *sum) {
    double total = 0;
    for (unsigned i = 0; i < sum->count; i++) total += sum->parts[i];
    return total;
}

/* The low bits of a double's mantissa, which a float does not have. */
#define TBVHI_BEYOND_FLOAT ((uint64_t)0x1fffffffu)

/* The product of two floats is exact as a double. So is each half of that product times a third float. */
static void tbvhi_add_product(tbvhi_exact_sum *sum, float a, float b, float c) {
    const double product = (double)a * b;
    uint64_t bits;
    double high;
    memcpy(&bits, &product, sizeof bits);
    bits &= ~TBVHI_BEYOND_FLOAT;
    memcpy(&high, &bits, sizeof high);
    tbvhi_add_exactly(sum, high * c);
    tbvhi_add_exactly(sum, (product - high) * c);
}

/* As tbvhi_triple_product, with no rounding before the last. */
TBVHI_NOINLINE double tbvhi_exact_triple_product(const float *const corners[3], const float from[3],
                                                 const float to[3]) {
    tbvhi_exact_sum sum;
    sum.count = 0;
    for (unsigned x = 0; x < 3; x++) {
        const unsigned y = (x + 1) % 3, z = (x + 2) % 3;
        for (unsigned i = 0; i < 3; i++) {
            const float *a = corners[i], *b = corners[(i + 1) % 3];
            tbvhi_add_product(&sum, a[x], b[y], to[z]);
            tbvhi_add_product(&sum, a[x], b[y], -from[z]);
            tbvhi_add_product(&sum, a[y], b[x], -to[z]);
            tbvhi_add_product(&sum, a[y], b[x], from[z]);
        }
    }
    return tbvhi_total(&sum);
}

/* Rounding changes a triple product by at most this share of the sum of its terms' sizes. */
#define TBVHI_TRIPLE_PRODUCT_ERROR (8 * TBVHI_DOUBLE_ROUNDING)

/* The normal (b - a) x (c - a), dotted with to - from. The sign is exact, and the value is as precise as a float. */
TBVHI_INLINE double tbvhi_triple_product(const float a[3], const float b[3], const float c[3], const float from[3],
                                         const float to[3]) {
    double value = 0, size = 0;
    TBVHI_UNROLL
    for (unsigned x = 0; x < 3; x++) {
        const unsigned y = (x + 1) % 3, z = (x + 2) % 3;
        const double plus = ((double)b[x] - a[x]) * ((double)c[y] - a[y]),
                     minus = ((double)b[y] - a[y]) * ((double)c[x] - a[x]), along = (double)to[z] - from[z];
        value += (plus - minus) * along;
        size += (fabs(plus) + fabs(minus)) * fabs(along);
    }
    if (size * TBVHI_TRIPLE_PRODUCT_ERROR <= fabs(value) * TBVHI_ROUNDING) return value;
    const float *const corners[3] = {a, b, c};
    return tbvhi_exact_triple_product(corners, from, to);
}

static const float tbvhi_zero[3] = {0.0f, 0.0f, 0.0f};
static const float tbvhi_unit_vectors[3][3] = {{1.0f, 0.0f, 0.0f}, {0.0f, 1.0f, 0.0f}, {0.0f, 0.0f, 1.0f}};

/* Whether three points, of four floats each, lie on one line. */
TBVHI_NOINLINE bool tbvhi_is_collinear(const float *xyzw) {
    for (unsigned axis = 0; axis < 3; axis++)
        if (tbvhi_triple_product(xyzw, xyzw + 4, xyzw + 8, tbvhi_zero, tbvhi_unit_vectors[axis]) != 0) return false;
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
