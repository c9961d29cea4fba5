/* ---- Volumes and areas between points in doubles, with exact signs ----
 *
 * Each function takes the error that its value may have, as a share of that value. A share of 1 asks for the sign
 * alone. Only what plain doubles cannot give to that precision is worked out exactly. */
#ifndef TBVHI_BASE_ORIENTATION_H
#define TBVHI_BASE_ORIENTATION_H

#include "platform.h"
#include "exact.h"

/* Rounding this many low bits off a double leaves two halves of 26 bits, any two of which multiply exactly. */
#define TBVHI_LOW_HALF_BITS 27

TBVHI_INLINE double tbvhi_high_half(double value) {
    uint64_t bits;
    memcpy(&bits, &value, sizeof bits);
    bits = (bits + ((uint64_t)1 << (TBVHI_LOW_HALF_BITS - 1))) >> TBVHI_LOW_HALF_BITS << TBVHI_LOW_HALF_BITS;
    memcpy(&value, &bits, sizeof value);
    return value;
}

/* A product as its rounded value and the rest (Dekker 1971). volatile keeps the order of the steps. */
static void tbvhi_multiply_exactly(double a, double b, double parts[2]) {
    const double a_high = tbvhi_high_half(a), b_high = tbvhi_high_half(b);
    volatile double a_low = a - a_high, b_low = b - b_high, product = a * b;
    volatile double rest = a_high * b_high - product;
    rest = rest + a_high * b_low;
    rest = rest + a_low * b_high;
    parts[0] = product;
    parts[1] = rest + a_low * b_low;
}

/* Adds `factor` times the area of tbvhi_area, as six products of coordinates. */
static void tbvhi_add_area(tbvhi_exact_sum *sum, const double *a, const double *b, const double *c, unsigned axis,
                           double factor) {
    const double *const corners[3] = {a, b, c};
    for (unsigned i = 0; i < 6; i++) {
        const double *from = corners[i % 3], *to = corners[(i + 1 + i / 3) % 3];
        double product[2], parts[2];
        tbvhi_multiply_exactly(i < 3 ? from[(axis + 1) % 3] : -from[(axis + 1) % 3], to[(axis + 2) % 3], product);
        for (unsigned half = 0; half < 2 && product[half] != 0; half++) {
            tbvhi_multiply_exactly(product[half], factor, parts);
            tbvhi_add_exactly(sum, parts[0]);
            tbvhi_add_exactly(sum, parts[1]);
        }
    }
}

/* Rounding changes an area by at most this share of the sum of its two terms' sizes. */
#define TBVHI_AREA_ERROR (5 * TBVHI_DOUBLE_ROUNDING)

/* One component of the normal (b - a) x (c - a), which is twice the triangle's area as seen along that axis. */
static double tbvhi_area(const double a[3], const double b[3], const double c[3], unsigned axis, double share) {
    const unsigned x = (axis + 1) % 3, y = (axis + 2) % 3;
    const double plus = (b[x] - a[x]) * (c[y] - a[y]), minus = (b[y] - a[y]) * (c[x] - a[x]);
    if ((fabs(plus) + fabs(minus)) * TBVHI_AREA_ERROR <= fabs(plus - minus) * share) return plus - minus;
    tbvhi_exact_sum sum;
    sum.count = 0;
    tbvhi_add_area(&sum, a, b, c, axis, 1);
    return tbvhi_total(&sum);
}

TBVHI_NOINLINE double tbvhi_exact_volume(const double a[3], const double b[3], const double c[3], const double d[3]) {
    tbvhi_exact_sum sum;
    sum.count = 0;
    tbvhi_add_area(&sum, a, b, c, 2, d[2]);
    tbvhi_add_area(&sum, a, d, b, 2, c[2]);
    tbvhi_add_area(&sum, a, c, d, 2, b[2]);
    tbvhi_add_area(&sum, b, d, c, 2, a[2]);
    return tbvhi_total(&sum);
}

/* That normal dotted with d - a, which is six times the tetrahedron's volume. It is positive if d is in front. */
static double tbvhi_volume(const double a[3], const double b[3], const double c[3], const double d[3], double share) {
    double value = 0, size = 0;
    TBVHI_UNROLL
    for (unsigned x = 0; x < 3; x++) {
        const unsigned y = (x + 1) % 3, z = (x + 2) % 3;
        const double plus = (b[x] - a[x]) * (c[y] - a[y]), minus = (b[y] - a[y]) * (c[x] - a[x]), along = d[z] - a[z];
        value += (plus - minus) * along;
        size += (fabs(plus) + fabs(minus)) * fabs(along);
    }
    return size * TBVHI_TRIPLE_PRODUCT_ERROR <= fabs(value) * share ? value : tbvhi_exact_volume(a, b, c, d);
}

#endif
