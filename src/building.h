/* ---- The constants that the CPU's builders and the device's share ---- */
#ifndef TBVHI_BUILDING_H
#define TBVHI_BUILDING_H

#include "format.h"

/* Areas are capped, so that sums of them stay finite. */
#define TBVHI_MAX_AREA 1e28f

/* What testing a primitive costs on a device, in visits to a node. */
#define TBVHI_BVH2_PRIM_COST 2.0f
#define TBVHI_BVH4_PRIM_COST 1.0f
#define TBVHI_CWBVH_PRIM_COST 0.4f

/* A tree with fewer primitives than this has no nodes reinserted, except at HIGH quality. */
#define TBVHI_REINSERT_FROM 4096u

/* A node moves only if that saves this share of its parent's area. */
#define TBVHI_LEAST_MOVE_GAIN 1e-3f

/* The collapse divides a leaf among spare children only if they cost less than this share of it. */
#define TBVHI_LEAF_DIVISION_RATIO 0.9999f

/* The padding of a box is at most this share of its longest side, however far from 0 the box lies. */
#define TBVHI_MOST_PADDING (1.0f / 1024.0f)

/* The device layouts widen a box on each axis by this share of its largest coordinate there. One rounding is for what
 * its padding loses far from 0, and one for a kernel's offset, -origin / dir. */
#define TBVHI_DEVICE_MARGIN (2.0f * TBVHI_ROUNDING)

/* These half sizes of BVH2 and BVH4 are the top bits of FLT_MAX and of -FLT_MAX. */
#define TBVHI_LARGEST_HALF_SIZE 0x7f7fu
#define TBVHI_EMPTY_HALF_SIZE 0xff7fu

#define TBVHI_CWBVH_MAX_LEAF 3u

/* A plane of CWBVH is origin + byte * cell, and the cell is a power of two. */
#define TBVHI_GRID_CELLS 255.0f

/* A grid's margin keeps every plane outside its box as the kernels decode it. Beside TBVHI_DEVICE_MARGIN, it covers
 * 2^-8 of a cell, which a kernel loses when it turns a byte into a float as 65536 + byte. A cell is less than 1/127 of
 * the grid's size, so this share of the size covers that about four times over. */
#define TBVHI_GRID_MARGIN_SHARE (1.0f / 8192.0f)

/* The relative error of four roundings: that of a float transform applied to a point. */
#define TBVHI_TRANSFORM_ERROR (TBVHI_PAD / 4)

/* Taking a ray into an instance's space moves it by a few roundings, times the transform's condition number. With a
 * number this high, a transform is as good as singular. */
#define TBVHI_WORST_CONDITION 1e7f

/* Keeps an instance's `min_scale` a lower bound, although the inverse and the bound itself are rounded to floats. */
#define TBVHI_MIN_SCALE_MARGIN 0.99999f

#endif
