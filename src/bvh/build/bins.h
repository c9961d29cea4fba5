/* ---- Binned SAH (Wald 2007): bins on all three axes at once, and the cheapest plane between them ---- */
#ifndef TBVHI_BUILD_BINS_H
#define TBVHI_BUILD_BINS_H

#include "../../format.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/keys.h"
#include "../base/simd4.h"
#include "../base/bounds.h"
#include "presets.h"
#include "refs.h"

/* The arrays are by bin and then by axis. A reference is counted in the bin where it enters and in the one where it
 * exits. When it is binned by its centroid those are the same, and only `enters` is filled. */
typedef struct tbvhi_bins {
    tbvhi_bounds boxes[TBVHI_MAX_BINS][3];
    uint32_t enters[TBVHI_MAX_BINS][4], exits[TBVHI_MAX_BINS][4];
} tbvhi_bins;

typedef struct tbvhi_binning {
    tbvhi_f4 origin, scale;
    unsigned count;
} tbvhi_binning;

/* A plane between bins, with the box and the count of its left and right side. `bin` is the first on the right. */
typedef struct tbvhi_plane {
    tbvhi_bounds boxes[2];
    uint32_t counts[2];
    unsigned axis, bin;
    float cost;
} tbvhi_plane;

/* The scale falls just short, so that the far end of the domain is in the last bin and not past it. A flat domain
 * counts as having the least size, so that the scale is finite. */
#define TBVHI_BIN_SHORTFALL 0.9999f
#define TBVHI_LEAST_DOMAIN_SIZE 1e-34f

TBVHI_INLINE tbvhi_binning tbvhi_binning_over(tbvhi_bounds domain, unsigned count) {
    const tbvhi_f4 size = tbvhi_f4_max(tbvhi_f4_sub(domain.hi, domain.lo), tbvhi_f4_splat(TBVHI_LEAST_DOMAIN_SIZE));
    const tbvhi_binning binning = {
        domain.lo, tbvhi_f4_xyz0(tbvhi_f4_div(tbvhi_f4_splat((float)count * TBVHI_BIN_SHORTFALL), size)), count};
    return binning;
}

/* The whole part of the result is the point's bin. Counting and partitioning must agree on it to the bit, so the
 * compiler may not fuse its steps in one and not in the other. */
TBVHI_INLINE tbvhi_f4 tbvhi_bin_position(const tbvhi_binning *binning, tbvhi_f4 point) {
    return tbvhi_f4_rounded(tbvhi_f4_mul(tbvhi_f4_rounded(tbvhi_f4_sub(point, binning->origin)), binning->scale));
}

TBVHI_INLINE void tbvhi_clear_bins(tbvhi_bins *bins, unsigned count) {
    for (unsigned bin = 0; bin < count; bin++) {
        bins->boxes[bin][0] = bins->boxes[bin][1] = bins->boxes[bin][2] = tbvhi_bounds_empty();
        memset(bins->enters[bin], 0, sizeof bins->enters[bin]);
        memset(bins->exits[bin], 0, sizeof bins->exits[bin]);
    }
}

static void tbvhi_merge_bins(tbvhi_bins *into, const tbvhi_bins *from, unsigned count) {
    for (unsigned bin = 0; bin < count; bin++) {
        for (unsigned axis = 0; axis < 3; axis++) {
            into->boxes[bin][axis] = tbvhi_bounds_union(into->boxes[bin][axis], from->boxes[bin][axis]);
            into->enters[bin][axis] += from->enters[bin][axis];
            into->exits[bin][axis] += from->exits[bin][axis];
        }
    }
}

TBVHI_INLINE void tbvhi_add_to_bin(tbvhi_bins *bins, uint32_t bin, unsigned axis, tbvhi_bounds box) {
    bins->boxes[bin][axis] = tbvhi_bounds_union(box, bins->boxes[bin][axis]);
    bins->enters[bin][axis]++;
}

/* Binning and partitioning first work out where a run of references goes, and then store them. In one loop, each load
 * would wait until the address of the store before it had come out of a long calculation. */
#define TBVHI_BIN_RUN 64u

/* The binning's domain must hold all the centroids. */
TBVHI_INLINE void tbvhi_bin_centroids(tbvhi_bins *bins, tbvhi_binning binning, const tbvhi_ref *refs, uint32_t count) {
    tbvhi_clear_bins(bins, binning.count);
    for (uint32_t done = 0; done < count; done += TBVHI_BIN_RUN) {
        const tbvhi_ref *run = refs + done;
        const uint32_t length = tbvhi_minu(TBVHI_BIN_RUN, count - done);
        uint32_t targets[TBVHI_BIN_RUN][4];
        for (uint32_t i = 0; i < length; i++)
            tbvhi_f4_truncate(tbvhi_bin_position(&binning, tbvhi_bounds_centroid(tbvhi_ref_bounds(&run[i]))),
                              targets[i]);
        for (uint32_t i = 0; i < length; i++) {
            const tbvhi_bounds box = tbvhi_ref_bounds(&run[i]);
            const uint32_t x = targets[i][0], y = targets[i][1], z = targets[i][2];
            tbvhi_add_to_bin(bins, x, 0, box);
            tbvhi_add_to_bin(bins, y, 1, box);
            tbvhi_add_to_bin(bins, z, 2, box);
        }
    }
}

/* A sweep moves a plane along each of the three axes at once. This is what lies behind each plane. */
typedef struct tbvhi_sweep {
    tbvhi_bounds boxes[3];
    uint32_t counts[4];
} tbvhi_sweep;

TBVHI_INLINE tbvhi_sweep tbvhi_sweep_start(void) {
    const tbvhi_sweep sweep = {{tbvhi_bounds_empty(), tbvhi_bounds_empty(), tbvhi_bounds_empty()}, {0, 0, 0, 0}};
    return sweep;
}

/* Sizes are capped at this, so that an area times a count stays finite. */
#define TBVHI_MAX_SWEPT_SIZE 3e14f

/* Takes in one more bin, and returns the SAH cost of what lies behind each plane: its area times its count. */
TBVHI_INLINE tbvhi_f4 tbvhi_sweep_bin(tbvhi_sweep *sweep, const tbvhi_bounds boxes[3], const uint32_t counts[4]) {
    sweep->boxes[0] = tbvhi_bounds_union(sweep->boxes[0], boxes[0]);
    sweep->boxes[1] = tbvhi_bounds_union(sweep->boxes[1], boxes[1]);
    sweep->boxes[2] = tbvhi_bounds_union(sweep->boxes[2], boxes[2]);
    tbvhi_add_integers(sweep->counts, counts);
    tbvhi_f4 sizes[4] = {tbvhi_f4_sub(sweep->boxes[0].hi, sweep->boxes[0].lo),
                         tbvhi_f4_sub(sweep->boxes[1].hi, sweep->boxes[1].lo),
                         tbvhi_f4_sub(sweep->boxes[2].hi, sweep->boxes[2].lo), tbvhi_f4_splat(0.0f)};
    tbvhi_f4_transpose(sizes);

    const tbvhi_f4 x = tbvhi_f4_clamp(sizes[0], 0.0f, TBVHI_MAX_SWEPT_SIZE),
                   y = tbvhi_f4_clamp(sizes[1], 0.0f, TBVHI_MAX_SWEPT_SIZE),
                   z = tbvhi_f4_clamp(sizes[2], 0.0f, TBVHI_MAX_SWEPT_SIZE);
    return tbvhi_f4_mul(tbvhi_f4_add(tbvhi_f4_mul(tbvhi_f4_add(x, y), z), tbvhi_f4_mul(x, y)),
                        tbvhi_f4_from_integers(sweep->counts));
}

/* `exits` is bins->exits, or for centroids bins->enters. False if no plane has references on both sides. */
TBVHI_INLINE bool tbvhi_cheapest_plane(const tbvhi_bins *bins, const uint32_t *exits, unsigned count,
                                       tbvhi_plane *plane) {
    tbvhi_f4 right_costs[TBVHI_MAX_BINS];
    tbvhi_sweep lefts[TBVHI_MAX_BINS], rights[TBVHI_MAX_BINS];
    tbvhi_sweep sweep = tbvhi_sweep_start();
    for (unsigned bin = count - 1; bin > 0; bin--) {
        right_costs[bin] = tbvhi_sweep_bin(&sweep, bins->boxes[bin], exits + (size_t)4 * bin);
        rights[bin] = sweep;
    }

    /* Each key has a cost and the number of a plane, 4 * bin + axis. A plane with an empty side costs FLT_MAX. */
    uint64_t best = UINT64_MAX;
    sweep = tbvhi_sweep_start();
    for (unsigned bin = 1; bin < count; bin++) {
        const tbvhi_f4 cost =
            tbvhi_f4_add(tbvhi_sweep_bin(&sweep, bins->boxes[bin - 1], bins->enters[bin - 1]), right_costs[bin]);
        const tbvhi_f4 one_sided =
            tbvhi_f4_sub(tbvhi_f4_splat(1.0f), tbvhi_f4_min(tbvhi_f4_from_integers(sweep.counts),
                                                            tbvhi_f4_from_integers(rights[bin].counts)));
        lefts[bin] = sweep;
        uint32_t costs[4];
        tbvhi_f4_store(costs, tbvhi_f4_max(cost, tbvhi_f4_scale(one_sided, FLT_MAX)));
        TBVHI_UNROLL
        for (unsigned axis = 0; axis < 3; axis++) {
            const uint64_t key = tbvhi_long_key(costs[axis] & TBVHI_MAGNITUDE_MASK, 4 * bin + axis);
            best = key < best ? key : best;
        }
    }
    plane->cost = tbvhi_float(tbvhi_long_key_value(best));
    plane->axis = tbvhi_long_key_index(best) % 4;
    plane->bin = tbvhi_long_key_index(best) / 4;

    const tbvhi_sweep *sides[2] = {&lefts[plane->bin], &rights[plane->bin]};
    for (unsigned side = 0; side < 2; side++) plane->boxes[side] = sides[side]->boxes[plane->axis];
    plane->counts[0] = sides[0]->counts[plane->axis];
    plane->counts[1] = sides[1]->counts[plane->axis];
    return plane->counts[0] > 0 && plane->counts[1] > 0;
}

/* Gives `if_one` or `if_zero` by a bit, without a branch. */
TBVHI_INLINE size_t tbvhi_select(size_t bit, size_t if_one, size_t if_zero) {
    return if_zero ^ ((if_one ^ if_zero) & (0 - bit));
}

/* Copies references to their sides, keeping their order, and bounds each side's centroids, all without a branch. */
TBVHI_INLINE void tbvhi_partition(tbvhi_binning binning, const tbvhi_plane *plane, const tbvhi_ref *refs,
                                  uint32_t count, tbvhi_ref *const to[2], tbvhi_bounds centroids[2]) {
    /* Each centroid is added to both sides' boxes. For the side that it is not on, a penalty of FLT_MAX first turns it
     * into an inverted box, which changes nothing. */
    static const float penalties[3][4] = {{FLT_MAX, FLT_MAX, FLT_MAX, 0}, {0, 0, 0, 0}, {FLT_MAX, FLT_MAX, FLT_MAX, 0}};
    const tbvhi_f4 threshold = tbvhi_f4_splat((float)plane->bin);
    const unsigned axis_bit = 1u << plane->axis;
    tbvhi_bounds left = tbvhi_bounds_empty(), right = left;
    char *const base = (char *)to[0];
    size_t next_left = 0, next_right = (size_t)((char *)to[1] - base);
    for (uint32_t done = 0; done < count; done += TBVHI_BIN_RUN) {
        const tbvhi_ref *run = refs + done;
        const uint32_t length = tbvhi_minu(TBVHI_BIN_RUN, count - done);
        uint64_t lefts = 0; /* a bit for each reference of the run that goes left */
        for (uint32_t i = length; i-- > 0;) {
            const tbvhi_f4 centroid = tbvhi_bounds_centroid(tbvhi_ref_bounds(&run[i]));
            const unsigned goes_left =
                (tbvhi_f4_less(tbvhi_bin_position(&binning, centroid), threshold) & axis_bit) != 0;
            const tbvhi_f4 not_left = tbvhi_f4_load(penalties[goes_left]),
                           not_right = tbvhi_f4_load(penalties[goes_left + 1]);
            left = tbvhi_bounds_union(
                left, tbvhi_bounds_make(tbvhi_f4_add(centroid, not_left), tbvhi_f4_sub(centroid, not_left)));
            right = tbvhi_bounds_union(
                right, tbvhi_bounds_make(tbvhi_f4_add(centroid, not_right), tbvhi_f4_sub(centroid, not_right)));
            lefts = 2 * lefts + goes_left;
        }
        for (uint32_t i = 0; i < length; i++, lefts >>= 1) {
            const size_t goes_left = (size_t)(lefts & 1u);
            memcpy(base + tbvhi_select(goes_left, next_left, next_right), &run[i], sizeof *run);
            next_left += goes_left * sizeof *run;
            next_right += sizeof *run - goes_left * sizeof *run;
        }
    }
    centroids[0] = left;
    centroids[1] = right;
}

#endif
