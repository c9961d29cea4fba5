/* ---- Splitting one range of references in two ----
 *
 * The work is a fixed series of steps. Some take a chunk of the range, and the others combine its chunks. A large range
 * has many chunks, for threads to share, and a small one has one; the result is the same. */
#ifndef TBVHI_BUILD_SPLIT_H
#define TBVHI_BUILD_SPLIT_H

#include "../api.h"
#include "../../building.h"
#include "../base/platform.h"
#include "../base/assertions.h"
#include "../base/scalar.h"
#include "../base/bounds.h"
#include "presets.h"
#include "refs.h"
#include "binary.h"
#include "bins.h"
#include "spatial.h"

typedef struct tbvhi_range {
    tbvhi_bounds bounds, centroids;
    uint32_t begin, count;
    uint32_t limit; /* it owns the entries up to here; those past its references are its split budget */
    uint32_t node, depth;
    uint32_t buffer; /* which of the two holds its references; a split moves them to the other */
} tbvhi_range;

/* What all the splits of a build share. */
typedef struct tbvhi_splitter {
    tbvhi_ref *buffers[2];
    const tbvh_mesh *mesh; /* NULL = no spatial splits */
    tbvhi_spatial_preset preset;
    float least_overlap;
} tbvhi_splitter;

/* HALVES cuts the list of references in the middle, for when no plane separates them or depth runs out. */
typedef enum { TBVHI_SPLIT_HALVES, TBVHI_SPLIT_OBJECT, TBVHI_SPLIT_SPATIAL } tbvhi_split_method;

typedef struct tbvhi_split tbvhi_split;

/* The arrays of two are for the left side and the right. */
typedef struct tbvhi_chunk {
    tbvhi_bins bins;
    tbvhi_bounds boxes[2], centroids[2];
    tbvhi_split *split;
    const tbvhi_ref *refs;
    uint32_t count;
    uint32_t object_left; /* references left of the object plane */
    uint32_t counts[2];
    tbvhi_ref *to[2];
} tbvhi_chunk;

struct tbvhi_split {
    tbvhi_range range, children[2];
    tbvhi_binning object_binning, spatial_binning;
    tbvhi_plane object_plane, spatial_plane;
    tbvhi_split_method method;
    bool try_spatial;
    const tbvhi_splitter *splitter;
    tbvhi_chunk *chunks;
    uint32_t chunk_count;
};

TBVHI_INLINE unsigned tbvhi_bins_for(const tbvhi_range *range, unsigned most) {
    return tbvhi_minu(most, TBVHI_MIN_BINS + range->count / TBVHI_REFS_PER_BIN);
}

TBVHI_INLINE void tbvhi_split_begin(tbvhi_split *split, const tbvhi_splitter *splitter, tbvhi_chunk *chunks,
                                    uint32_t chunk_length) {
    const tbvhi_range *range = &split->range;
    split->splitter = splitter;
    split->chunks = chunks;
    split->chunk_count = 0;
    split->object_binning = tbvhi_binning_over(range->centroids, tbvhi_bins_for(range, TBVHI_MAX_BINS));
    for (uint32_t done = 0; done < range->count; done += chunk_length) {
        tbvhi_chunk *chunk = &chunks[split->chunk_count++];
        chunk->split = split;
        chunk->refs = splitter->buffers[range->buffer] + range->begin + done;
        chunk->count = tbvhi_minu(chunk_length, range->count - done);
    }
}

TBVHI_STEP void tbvhi_bin_objects(tbvhi_chunk *chunk) {
    tbvhi_bin_centroids(&chunk->bins, chunk->split->object_binning, chunk->refs, chunk->count);
}

/* The area of the box in which the sides of the object split overlap. */
TBVHI_INLINE float tbvhi_object_overlap(const tbvhi_split *split) {
    const tbvhi_bounds overlap = tbvhi_bounds_intersection(split->object_plane.boxes[0], split->object_plane.boxes[1]);
    return tbvhi_bounds_is_empty(overlap) ? 0.0f : tbvhi_bounds_area(overlap);
}

/* Spatial binning is slow, and can win only where the object plane leaves its sides overlapping. The overlap is
 * measured against the range and not the root, or a very large ground plane would turn splits off in all that stands on
 * it. */
TBVHI_INLINE bool tbvhi_spatial_split_may_win(const tbvhi_split *split) {
    const tbvhi_range *range = &split->range;
    if (!split->splitter->mesh || range->begin + range->count == range->limit) return false;
    const float area = tbvhi_bounds_area(range->bounds);
    return area < TBVHI_MAX_AREA &&
           tbvhi_object_overlap(split) > tbvhi_maxf(TBVHI_SPATIAL_MIN_OVERLAP * area, split->splitter->least_overlap);
}

/* Adds the bins of all the chunks to those of the first. */
TBVHI_NOINLINE void tbvhi_merge_chunks(const tbvhi_split *split, unsigned bin_count) {
    for (uint32_t i = 1; i < split->chunk_count; i++)
        tbvhi_merge_bins(&split->chunks[0].bins, &split->chunks[i].bins, bin_count);
}

/* Counts each chunk's references left of the object plane. The first chunk's bins hold the merged counts by now, so it
 * starts with the total and the others are taken off. */
TBVHI_NOINLINE void tbvhi_count_chunks_left(const tbvhi_split *split) {
    const tbvhi_plane *plane = &split->object_plane;
    for (tbvhi_chunk *chunk = split->chunks + 1; chunk < split->chunks + split->chunk_count; chunk++) {
        chunk->object_left = 0;
        for (unsigned bin = 0; bin < plane->bin; bin++) chunk->object_left += chunk->bins.enters[bin][plane->axis];
        split->chunks[0].object_left -= chunk->object_left;
    }
}

TBVHI_STEP void tbvhi_choose_object_plane(tbvhi_split *split) {
    tbvhi_chunk *chunks = split->chunks;
    tbvhi_plane *plane = &split->object_plane;
    const unsigned bin_count = split->object_binning.count;
    if (split->chunk_count > 1) tbvhi_merge_chunks(split, bin_count);
    split->method = TBVHI_SPLIT_HALVES;
    split->try_spatial = false;
    if (tbvhi_must_halve(split->range.depth, split->range.count) ||
        !tbvhi_cheapest_plane(&chunks[0].bins, (const uint32_t *)(const void *)chunks[0].bins.enters, bin_count, plane))
        return;
    split->method = TBVHI_SPLIT_OBJECT;
    chunks[0].object_left = plane->counts[0];
    if (split->chunk_count > 1) tbvhi_count_chunks_left(split);
    split->try_spatial = tbvhi_spatial_split_may_win(split);
    if (split->try_spatial)
        split->spatial_binning =
            tbvhi_binning_over(split->range.bounds, tbvhi_bins_for(&split->range, TBVHI_SPATIAL_BINS));
}

TBVHI_STEP void tbvhi_bin_spatially(tbvhi_chunk *chunk) {
    const tbvhi_split *split = chunk->split;
    if (split->try_spatial)
        tbvhi_bin_pieces(&chunk->bins, split->spatial_binning, split->splitter->mesh, chunk->refs, chunk->count);
}

TBVHI_STEP void tbvhi_choose_spatial_plane(tbvhi_split *split) {
    if (!split->try_spatial) return;
    tbvhi_bins *bins = &split->chunks[0].bins;
    const unsigned bin_count = split->spatial_binning.count;
    if (split->chunk_count > 1) tbvhi_merge_chunks(split, bin_count);
    const tbvhi_spatial_preset *preset = &split->splitter->preset;
    const float overlap = tbvhi_object_overlap(split) / tbvhi_bounds_area(split->range.bounds);
    const float share =
        (split->range.count > TBVHI_TOP_RANGE ? preset->top_share : preset->share) + preset->overlap_weight * overlap;
    split->try_spatial =
        tbvhi_cheapest_plane(bins, (const uint32_t *)(const void *)bins->exits, bin_count, &split->spatial_plane) &&
        split->spatial_plane.cost < share * split->object_plane.cost;
}

TBVHI_STEP void tbvhi_count_spatial_sides(tbvhi_chunk *chunk) {
    const tbvhi_split *split = chunk->split;
    if (split->try_spatial)
        tbvhi_cut_refs(split->spatial_binning, &split->spatial_plane, split->splitter->mesh, chunk->refs, chunk->count,
                       NULL, chunk->counts, chunk->boxes);
}

/* Whether the spatial split, as counted, fits the budget, leaves no side empty and does not double every reference. */
TBVHI_INLINE bool tbvhi_spatial_split_fits(const tbvhi_split *split) {
    uint32_t counts[2] = {0, 0};
    for (uint32_t i = 0; i < split->chunk_count; i++) {
        counts[0] += split->chunks[i].counts[0];
        counts[1] += split->chunks[i].counts[1];
    }
    return counts[0] > 0 && counts[1] > 0 && counts[0] + counts[1] <= split->range.limit - split->range.begin &&
           counts[0] + counts[1] < 2 * split->range.count;
}

/* Decides on the method, lays out the children, and tells each chunk where its references go. The children share what
 * is left of the split budget in proportion to their counts:
 *
 *     | left references | left budget | right references | right budget |
 *     begin                                                             limit */
TBVHI_STEP void tbvhi_lay_out_children(tbvhi_split *split) {
    const tbvhi_range *range = &split->range;
    tbvhi_range *left = &split->children[0], *right = &split->children[1];
    if (split->try_spatial && tbvhi_spatial_split_fits(split)) split->method = TBVHI_SPLIT_SPATIAL;
    left->count = right->count = 0;
    for (uint32_t i = 0; i < split->chunk_count; i++) {
        tbvhi_chunk *chunk = &split->chunks[i];
        if (split->method != TBVHI_SPLIT_SPATIAL) {
            chunk->counts[0] = split->method == TBVHI_SPLIT_OBJECT
                                   ? chunk->object_left
                                   : tbvhi_minu(chunk->count, range->count / 2 - left->count);
            chunk->counts[1] = chunk->count - chunk->counts[0];
        }
        left->count += chunk->counts[0];
        right->count += chunk->counts[1];
    }
    TBVHI_ASSERT(left->count > 0 && right->count > 0 && left->count + right->count <= range->limit - range->begin);
    const uint32_t spare = range->limit - range->begin - left->count - right->count;
    left->begin = range->begin;
    right->begin = left->limit = range->begin + left->count +
                                 (spare ? (uint32_t)((uint64_t)spare * left->count / (left->count + right->count)) : 0);
    right->limit = range->limit;
    for (unsigned side = 0; side < 2; side++) {
        tbvhi_range *child = &split->children[side];
        child->depth = range->depth + 1;
        child->buffer = range->buffer ^ 1u;
        tbvhi_ref *to = split->splitter->buffers[child->buffer] + child->begin;
        for (uint32_t i = 0; i < split->chunk_count; i++) {
            split->chunks[i].to[side] = to;
            to += split->chunks[i].counts[side];
        }
    }
}

static void tbvhi_copy_halves(tbvhi_chunk *chunk) {
    const tbvhi_ref *from = chunk->refs;
    for (unsigned side = 0; side < 2; side++) {
        chunk->boxes[side] = tbvhi_bounds_empty();
        for (uint32_t i = 0; i < chunk->counts[side]; i++, from++) {
            chunk->to[side][i] = *from;
            chunk->boxes[side] = tbvhi_bounds_union(chunk->boxes[side], tbvhi_ref_bounds(from));
        }
    }
}

TBVHI_STEP void tbvhi_move_refs(tbvhi_chunk *chunk) {
    const tbvhi_split *split = chunk->split;
    if (split->method == TBVHI_SPLIT_OBJECT) {
        tbvhi_partition(split->object_binning, &split->object_plane, chunk->refs, chunk->count, chunk->to,
                        chunk->centroids);
        chunk->boxes[0] = split->object_plane.boxes[0];
        chunk->boxes[1] = split->object_plane.boxes[1];
        return;
    }
    if (split->method == TBVHI_SPLIT_SPATIAL) {
        tbvhi_cut_refs(split->spatial_binning, &split->spatial_plane, split->splitter->mesh, chunk->refs, chunk->count,
                       chunk->to, chunk->counts, chunk->boxes);
    } else {
        tbvhi_copy_halves(chunk);
    }
    for (unsigned side = 0; side < 2; side++)
        chunk->centroids[side] = tbvhi_centroid_bounds(chunk->to[side], chunk->counts[side]);
}

TBVHI_STEP void tbvhi_bound_children(tbvhi_split *split) {
    for (unsigned side = 0; side < 2; side++) {
        tbvhi_range *child = &split->children[side];
        child->bounds = split->chunks[0].boxes[side];
        child->centroids = split->chunks[0].centroids[side];
        for (uint32_t i = 1; i < split->chunk_count; i++) {
            child->bounds = tbvhi_bounds_union(child->bounds, split->chunks[i].boxes[side]);
            child->centroids = tbvhi_bounds_union(child->centroids, split->chunks[i].centroids[side]);
        }
    }
}

typedef void tbvhi_chunk_step(tbvhi_chunk *chunk);
typedef void tbvhi_split_step(tbvhi_split *split);

/* The series of steps. `run` applies its first step, unless that is NULL, to all chunks, and then its second to all
 * splits. */
TBVHI_INLINE void tbvhi_run_split_steps(void *splits, bool spatial,
                                        void (*run)(void *, tbvhi_chunk_step *, tbvhi_split_step *)) {
    run(splits, tbvhi_bin_objects, tbvhi_choose_object_plane);
    if (spatial) run(splits, tbvhi_bin_spatially, tbvhi_choose_spatial_plane);
    run(splits, spatial ? tbvhi_count_spatial_sides : NULL, tbvhi_lay_out_children);
    run(splits, tbvhi_move_refs, tbvhi_bound_children);
}

#endif
