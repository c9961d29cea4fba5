/* ---- What the winding numbers of tiny_bvh.h and traverse.cl share ----
 *
 * A multipole stands for a group of triangles within a sphere. From outside that sphere, the share of all directions
 * that it covers is a sum of terms that fall with the second, third and fourth power of the distance (Barill et al.
 * 2018).
 *
 * Let u lead from the point to the multipole's centre, in units of its radius, and let (x, y, z) = u / |u|^2. The sum
 * is then a polynomial in x, y and z, divided by |u|. That polynomial is harmonic, so its terms without z^2 determine
 * the others. A multipole stores those fifteen, and each stands for the harmonic polynomial that has no other such
 * term:
 *
 *     X    x          XX   x^2 - z^2       XXX  x (x^2 - 3 z^2)      XXZ  z (x^2 - z^2 / 3)
 *     Y    y          YY   y^2 - z^2       YYY  y (y^2 - 3 z^2)      YYZ  z (y^2 - z^2 / 3)
 *     Z    z          XY, XZ, YZ           XXY  y (x^2 - z^2)        XYZ
 *                                          XYY  x (y^2 - z^2) */
#ifndef TBVHI_WINDING_FORMAT_H
#define TBVHI_WINDING_FORMAT_H

/* clang-format off */
enum {
    TBVHI_X, TBVHI_Y, TBVHI_Z,
    TBVHI_XX, TBVHI_YY, TBVHI_XY, TBVHI_XZ, TBVHI_YZ,
    TBVHI_XXX, TBVHI_YYY, TBVHI_XXY, TBVHI_XYY, TBVHI_XXZ, TBVHI_YYZ, TBVHI_XYZ,
    TBVHI_TERMS
};
/* clang-format on */

/* A point is inside if its winding number is beyond this, on either side of 0. */
#define TBVHI_INSIDE 0.5f

/* The default of tbvh_query.winding_accuracy. */
#define TBVHI_WINDING_ACCURACY 2.0f

/* Under an uneven scale or a shear only the first three terms are used, and so from this many times as far away. An
 * instance counts as even if the products of its axes are those of a rotation to within the second number. */
#define TBVHI_UNEVEN_ACCURACY 3.0f
#define TBVHI_MOST_UNEVENNESS 1e-4f

/* A triangle's solid angle is twice the angle of the vector (cosine, sine) (Van Oosterom and Strackee 1983). Floats are
 * not trusted if that vector is close to the negative axis or to 0, as a share of the product of the corners'
 * distances. The point is then beside an edge or the triangle itself. The second share is added for each time that an
 * uneven scale has squeezed the volume. */
#define TBVHI_SURE_SOLID_ANGLE 1e-3f
#define TBVHI_SQUEEZED_SOLID_ANGLE 4e-6f

/* Nor are they if a corner's squared distance is outside this range, where that product could underflow or overflow. */
#define TBVHI_NEAREST_CORNER 1e-22f
#define TBVHI_FARTHEST_CORNER 1e24f

/* A device gets the multipoles as records, in depth-first order, so that it needs no stack. Each tree is there once.
 * A bracket is a quad, and positions count quads.
 *
 *     data        [ TBVHI_WINDING_FORMAT, the root's position, levels, 0 ]  trees ...
 *     tree        [ its end, is it closed, any mask, every mask ]  records ...
 *     record      [ low corner, next ][ high corner, members ]       all that a closed tree's walk reads
 *                 [ next, members, any mask, every mask ][ centre, 1 / radius ][ terms ] x 4
 *                 its children's records if `members` is 0, or that many triangles, or a placement
 *     triangle    [ corner, mask ][ corner, 0 ][ corner, 0 ]
 *     placement   [ its tree's position, mask, is it even, volume ][ the inverse's row, 0 ] x 3
 *                 [ what rounding took from that row, translation ] x 3  [ the warp's row, 0 ] x 3
 *
 * `next` is the position after all that belongs to the record. Any change to this needs a new format number. */
#define TBVHI_WINDING_FORMAT 0x31646e77u
#define TBVHI_ONE_INSTANCE 0xffffffffu /* as `members` */

enum { TBVHI_RECORD_LINKS = 2, TBVHI_RECORD_SPHERE, TBVHI_RECORD_TERMS, TBVHI_RECORD_QUADS = 8 };
enum {
    TBVHI_PLACEMENT_INVERSE = 1,
    TBVHI_PLACEMENT_INVERSE_REST = 4,
    TBVHI_PLACEMENT_WARP = 7,
    TBVHI_PLACEMENT_QUADS = 10
};

#endif
