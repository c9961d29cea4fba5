/* ---- The constants that tiny_bvh.h and traverse.cl share ----
 *
 * docs/formats.md describes a tree's bytes. A word is 32 bits, and a quad is four words. A device loads a quad at a
 * time, so sizes and offsets count quads. The C source asserts that its structs and public values agree. */
#ifndef TBVHI_FORMAT_H
#define TBVHI_FORMAT_H

#define TBVHI_NONE 0xffffffffu
#define TBVHI_MAX_DEPTH 64
#define TBVHI_MAX_LEVELS 8

#define TBVHI_LAYOUT_BVH2 1
#define TBVHI_LAYOUT_BVH4 2
#define TBVHI_LAYOUT_CWBVH 3

#define TBVHI_KIND_TRIANGLES 0u
#define TBVHI_KIND_SHAPES 1u
#define TBVHI_KIND_INSTANCES 2u
#define TBVHI_KIND_CURVES 3u

/* A header's first word has the layout in its low byte, and above it a bit for each feature that a walk must know. So a
 * kernel that lacks the feature takes the tree for one of another layout, and finds nothing in it. */
#define TBVHI_LAYOUT_MASK 0xffu
#define TBVHI_HAS_CURVES 0x100u
#define TBVHI_HAS_MOTION 0x200u
#define TBVHI_HAS_MASKS 0x400u
#define TBVHI_HAS_SCENES 0x800u

#define TBVHI_CULL_NONE 0u
#define TBVHI_CULL_BACK 1u
#define TBVHI_CULL_FRONT 2u

/* The sizes of the header, the nodes and the slots. */
#define TBVHI_QUAD_BYTES 16u
#define TBVHI_HEADER_QUADS 8u
#define TBVHI_PAIR_QUADS 3u
#define TBVHI_CWBVH_QUADS 5u
#define TBVHI_TRIANGLE_QUADS 3u
#define TBVHI_SHAPE_QUADS 2u
#define TBVHI_INSTANCE_QUADS 8u
#define TBVHI_INDEXED_QUADS 1u /* of a curve's segment or a moving triangle */
#define TBVHI_POSE_QUADS 4u

/* The quads in which a kernel finds the fields that do not come first. */
#define TBVHI_HEADER_TAG_QUAD 1u
#define TBVHI_HEADER_BOUNDS_QUAD 2u
#define TBVHI_HEADER_SECTIONS_QUAD 6u /* key frames, and the offsets of the data, the meshes and the index */
#define TBVHI_HEADER_COUNTS_QUAD 7u   /* levels, records of data, meshes, and paths */
#define TBVHI_SHAPE_IDS_QUAD 1u
#define TBVHI_INSTANCE_IDS_QUAD 3u
#define TBVHI_INSTANCE_TRANSFORM_QUAD 4u
#define TBVHI_INSTANCE_SCALE_QUAD 7u

/* A moving instance has its first pose above this many bits, which hold its number of key frames less one. */
#define TBVHI_POSE_COUNT_BITS 8

/* The flags of a curve's slot. A long segment has several slots, each of which bounds one of its equal pieces. */
#define TBVHI_IS_SEGMENT 1u /* and not a sphere */
#define TBVHI_JOINS_PREVIOUS 2u
#define TBVHI_JOINS_NEXT 4u
#define TBVHI_PIECE_BITS 12
#define TBVHI_PIECE_SHIFT 8       /* the number of the piece */
#define TBVHI_LAST_PIECE_SHIFT 20 /* that of the segment's last */

/* A link leads to a child. To a node, it is the node's index. To a leaf, it has three fields:
 *
 *      31   30                           3   2       0
 *     [ 1 ][          first slot          ][ count - 1 ]      0x8000002a leads to slots 5, 6 and 7.
 *
 * Slot 0 holds a primitive that nothing finds, and an unused child links to it. So whatever a ray makes of the boxes,
 * every link is safe to follow. No leaf has the link TBVHI_DONE, which marks the bottom of a walk's stack. */
#define TBVHI_LEAF 0x80000000u
#define TBVHI_LEAF_COUNT_BITS 3
#define TBVHI_LEAF_COUNT_MASK ((1u << TBVHI_LEAF_COUNT_BITS) - 1)
#define TBVHI_NO_CHILD TBVHI_LEAF
#define TBVHI_DONE 0xffffffffu

/* A node has up to eight children, so three bits number them. */
#define TBVHI_CHILD_BITS 3
#define TBVHI_CHILD_MASK ((1u << TBVHI_CHILD_BITS) - 1)

/* In BVH2 and BVH4, the half sizes of two children share a word, with the first child's in the low bits. */
#define TBVHI_HALF_SIZE_BITS 16

/* A CWBVH child has a meta byte, with a count in unary above a position of five bits:
 *
 *     111 00100   a leaf of three slots, which start 4 after the node's first slot
 *     001 11010   child 2 as an inner node: its position is TBVHI_CWBVH_INNER + 2
 *     000 00000   no child
 *
 * Shifting the count left by the position gives the child's bits in a word that has 24 for slots and 8 for nodes. */
#define TBVHI_CWBVH_POSITION_BITS 5
#define TBVHI_CWBVH_INNER 24u

/* A closest-point query gives each box a key, whose relative error is at most this: 2^-21, which is eight roundings. */
#define TBVHI_KEY_ERROR 4.76837158203125e-7f

/* That query weighs an instance's axes by their squared scales. It treats the instance as sheared if a weight or its
 * inverse is above the first number, or if the cosines between the axes add up to the second. */
#define TBVHI_MAX_WEIGHT 1e18f
#define TBVHI_MAX_SKEW 1e-4f

/* The fields of a float. */
#define TBVHI_SIGN_SHIFT 31
#define TBVHI_MAGNITUDE_MASK 0x7fffffffu
#define TBVHI_EXPONENT_MASK 0x7f800000u
#define TBVHI_MANTISSA_BITS 23

/* Errors are counted in roundings. One is 2^-24 of a float's value, the most that rounding can change it. */
#define TBVHI_ROUNDING 5.9604644775390625e-8f

/* A margin that is ample for the roundings of a short formula, as a share of its terms. */
#define TBVHI_PAD (16.0f * TBVHI_ROUNDING)

/* A safe origin clears its triangle's plane by the sum of these. The first two are errors on each axis, which count as
 * much as the normal does there.
 *
 *     POINT      times the coordinate, for the roundings of the origin itself
 *     OBJECT     times the terms that an instance's transform and its inverse add up
 *     TILT       times the triangle's largest extent and its normal's two lesser components, in its own space. That is
 *                for a kernel's shear, which does not move a plane that lies along two axes.
 *     LONGEST    times its largest extent, so that the origin is never in the plane
 *
 * It also keeps away from the edges by CLEARANCE times the largest error, or times a rounding of the largest extent.
 * That clears a face that meets its own at 25 degrees or more. Out of a sharp corner, it moves at most LONGEST_MOVE
 * times that distance. */
#define TBVHI_SAFE_POINT (3.0f * TBVHI_ROUNDING)
#define TBVHI_SAFE_OBJECT (10.0f * TBVHI_ROUNDING)
#define TBVHI_SAFE_TILT (16.0f * TBVHI_ROUNDING)
#define TBVHI_SAFE_LONGEST (TBVHI_ROUNDING / 65536.0f)
#define TBVHI_SAFE_CLEARANCE 6.0f
#define TBVHI_SAFE_LONGEST_MOVE 32.0f

/* On a curve, this times the sum of the segment's length and its larger radius takes the place of TILT and LONGEST. */
#define TBVHI_SAFE_CURVE (32.0f * TBVHI_ROUNDING)
/* A moving instance's matrices are worked out anew for each ray, so OBJECT counts this many times. The errors of its
 * rotation reach every axis, so each also gets that of the point's largest coordinate before the translation. */
#define TBVHI_SAFE_MOVING 4.0f

#endif
