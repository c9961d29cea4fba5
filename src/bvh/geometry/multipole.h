/* ---- A multipole's moments, and the terms of its winding number that follow from them ---- */
#ifndef TBVHI_GEOMETRY_MULTIPOLE_H
#define TBVHI_GEOMETRY_MULTIPOLE_H

#include "../../winding_format.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/vector3.h"
#include "../base/transform.h"

/* The solid angle of all directions, which is 4 pi. */
#define TBVHI_FULL_SOLID_ANGLE 12.566370614359172

/* For points y = (x - centre, 1) on the triangles, moments[i][j][k] is the integral of normal[i] y[j] y[k]. So index 3
 * leaves a factor out, and moments[i][3][3] is the sum of the normals. */
typedef struct tbvhi_multipole {
    double moments[3][4][4];
    double center[3]; /* floats, and near the centroid, from which the terms fall fastest */
    double radius, area;
    uint64_t edges; /* the sum of tbvhi_hash_edges */
    /* The bits that any of its members has, and those that every one has. So a mask sees nothing if it has none of the
     * first, and everything if it has all of the first or one of the second. An empty multipole has none. */
    uint32_t any_mask, every_mask;
    bool moves; /* whether it holds an instance with key frames, so that the moments are of no use */
} tbvhi_multipole;

/* Gives a multipole whose centre is set the moments of one more triangle. */
static void tbvhi_add_triangle_moments(tbvhi_multipole *multipole, double vertices[3][3], const double normal[3]) {
    /* The mean of y y over a triangle is a twelfth of the sum for its three corners and for their total. */
    double points[4][4] = {{0, 0, 0, 1}, {0, 0, 0, 1}, {0, 0, 0, 1}, {0, 0, 0, 3}};
    for (unsigned corner = 0; corner < 3; corner++) {
        tbvhi_subtract(vertices[corner], multipole->center, points[corner]);
        for (unsigned axis = 0; axis < 3; axis++) points[3][axis] += points[corner][axis];
    }
    for (unsigned j = 0; j < 4; j++) {
        double mean[4];
        for (unsigned k = 0; k < 4; k++)
            mean[k] = (points[0][j] * points[0][k] + points[1][j] * points[1][k] + points[2][j] * points[2][k] +
                       points[3][j] * points[3][k]) *
                      (1.0 / 12);
        for (unsigned i = 0; i < 3; i++)
            for (unsigned k = 0; k < 4; k++) multipole->moments[i][j][k] += normal[i] * mean[k];
    }
}

/* Adds the moments of `part`, whose centre is at `offset` from that of `whole`. */
static void tbvhi_add_moments(tbvhi_multipole *whole, const tbvhi_multipole *part, const double offset[3]) {
    const double step[4] = {offset[0], offset[1], offset[2], 0};
    for (unsigned i = 0; i < 3; i++) {
        const double *last = part->moments[i][3];
        for (unsigned j = 0; j < 4; j++)
            for (unsigned k = 0; k < 4; k++)
                whole->moments[i][j][k] +=
                    part->moments[i][j][k] + step[j] * (last[k] + step[k] * last[3]) + step[k] * last[j];
    }
}

/* What an instance's transform does to lengths and normals. */
typedef struct tbvhi_linear_map {
    double rows[3][3];
    double normals[3][3]; /* the cofactors, with the sign that keeps a mirrored object's outside */
    double determinant;
    double stretch; /* no length grows by more than this, by Gershgorin's bound */
    double shrink;  /* the factor that undoes that and a mirror, and makes the rows a warp */
    double volume;  /* the warp's determinant */
    bool is_even;   /* whether it keeps angles */
} tbvhi_linear_map;

TBVHI_NOINLINE tbvhi_linear_map tbvhi_linear_map_of(const float transform[12]) {
    tbvhi_linear_map map;
    for (unsigned i = 0; i < 9; i++) map.rows[i / 3][i % 3] = transform[i / 3 * 4 + i % 3];
    for (unsigned i = 0; i < 3; i++) tbvhi_cross(map.rows[(i + 1) % 3], map.rows[(i + 2) % 3], map.normals[i]);
    map.determinant = tbvhi_dot(map.rows[0], map.normals[0]);
    double most = 0, least = DBL_MAX;
    for (unsigned i = 0; i < 3; i++) {
        tbvhi_scale(map.normals[i], map.determinant < 0 ? -1 : 1, map.normals[i]);
        const double *row = map.rows[i], own = tbvhi_dot(row, row);
        const double others = fabs(tbvhi_dot(row, map.rows[(i + 1) % 3])) + fabs(tbvhi_dot(row, map.rows[(i + 2) % 3]));
        most = tbvhi_maxd(most, own + others);
        least = tbvhi_mind(least, own - others);
    }
    map.stretch = sqrt(most);
    map.shrink = (map.determinant < 0 ? -1 : 1) / map.stretch;
    map.volume = map.determinant * map.shrink / most;
    map.is_even = least >= most * (1.0 - TBVHI_MOST_UNEVENNESS);
    return map;
}

/* The multipole as an instance places it. */
TBVHI_NOINLINE tbvhi_multipole tbvhi_place_multipole(const tbvhi_multipole *own, const float transform[12]) {
    const tbvhi_linear_map map = tbvhi_linear_map_of(transform);
    tbvhi_multipole placed = *own;
    double center[3], points[4][4] = {{0}, {0}, {0}, {0, 0, 0, 1}};
    tbvhi_apply(transform, own->center, 1, center);
    for (unsigned j = 0; j < 3; j++) {
        placed.center[j] = tbvhi_saturate(center[j]);
        memcpy(points[j], map.rows[j], sizeof map.rows[j]);
        center[j] = points[j][3] = center[j] - placed.center[j];
    }
    placed.radius = own->radius * map.stretch + sqrt(tbvhi_dot(center, center));
    placed.area = own->area * map.stretch * map.stretch;
    memset(placed.moments, 0, sizeof placed.moments);
    for (unsigned from = 0; from < 3; from++) {
        double half[4][4] = {{0}}, both[4][4] = {{0}};
        for (unsigned n = 0; n < 64; n++)
            half[n / 16][n % 4] += points[n / 16][n / 4 % 4] * own->moments[from][n / 4 % 4][n % 4];
        for (unsigned n = 0; n < 64; n++) both[n / 16][n % 4] += half[n / 16][n / 4 % 4] * points[n % 4][n / 4 % 4];
        for (unsigned n = 0; n < 48; n++)
            placed.moments[n / 16][n / 4 % 4][n % 4] += map.normals[n / 16][from] * both[n / 4 % 4][n % 4];
    }
    return placed;
}

/* A term's key has two bits for the power of each of x, y and z, so multiplying terms adds their keys. */
#define TBVHI_POWERS(x, y, z) ((x) | (y) << 2 | (z) << 4)
#define TBVHI_POWER_KEYS 64u

/* Gives the terms that src/winding_format.h lists, for `scale` as the inverse of the radius. They come from the Taylor
 * series of normal . r / |r|^3, for r from the point to the triangles. */
static void tbvhi_multipole_terms(const tbvhi_multipole *multipole, double scale, float terms[TBVHI_TERMS]) {
    static const uint8_t keys[TBVHI_TERMS] = {TBVHI_POWERS(1, 0, 0), TBVHI_POWERS(0, 1, 0), TBVHI_POWERS(0, 0, 1),
                                              TBVHI_POWERS(2, 0, 0), TBVHI_POWERS(0, 2, 0), TBVHI_POWERS(1, 1, 0),
                                              TBVHI_POWERS(1, 0, 1), TBVHI_POWERS(0, 1, 1), TBVHI_POWERS(3, 0, 0),
                                              TBVHI_POWERS(0, 3, 0), TBVHI_POWERS(2, 1, 0), TBVHI_POWERS(1, 2, 0),
                                              TBVHI_POWERS(2, 0, 1), TBVHI_POWERS(0, 2, 1), TBVHI_POWERS(1, 1, 1)};
    const uint8_t *axis = keys + TBVHI_X;
    double sums[TBVHI_POWER_KEYS] = {0};
    for (unsigned i = 0; i < 3; i++) {
        sums[axis[i]] = multipole->moments[i][3][3];
        for (unsigned j = 0; j < 3; j++) {
            sums[axis[i] + axis[j]] -= 3 * scale * multipole->moments[i][j][3];
            sums[axis[i] + axis[i]] += scale * multipole->moments[j][j][3];
            const double traces = 2 * multipole->moments[j][j][i] + multipole->moments[i][j][j];
            for (unsigned k = 0; k < 3; k++) {
                sums[axis[i] + axis[j] + axis[k]] += 7.5 * scale * scale * multipole->moments[i][j][k];
                sums[axis[i] + axis[k] + axis[k]] -= 1.5 * scale * scale * traces;
            }
        }
    }
    for (unsigned term = 0; term < TBVHI_TERMS; term++)
        terms[term] = tbvhi_saturate(sums[keys[term]] * (scale * scale / TBVHI_FULL_SOLID_ANGLE));
}

#endif
