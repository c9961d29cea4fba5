/* ---- Cutting long diagonal segments into pieces, before a build ----
 *
 * The box of such a segment is nearly empty. If its area is W, the boxes of n equal pieces have W / n together. With a
 * price p for each piece, W / n + n p is least at n = sqrt(W / p). Pieces are shares of their segment, so they last
 * through refits and key frames. */
#ifndef TBVHI_BUILD_PIECES_H
#define TBVHI_BUILD_PIECES_H

#include "../api.h"
#include "../../format.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/simd4.h"
#include "../base/bounds.h"
#include "../base/memory.h"
#include "../base/time.h"
#include "../tree/block.h"
#include "../tree/indexed_slots.h"
#include "../tree/node.h"
#include "../tree/source.h"
#include "../tree/kind_indexed.h"
#include "builder.h"
#include "presets.h"

/* The price follows from the crowding: the number of boxes that hold a typical point of a hair. Cutting each segment
 * into n pieces divides that by n^2. It is estimated at a few points, against a sample of the segments. */
#define TBVHI_FEWEST_PROBES 32u
#define TBVHI_MOST_PROBES 512u
#define TBVHI_SEGMENTS_PER_PROBE 256u
#define TBVHI_SAMPLED_SEGMENTS 32768u
/* A piece is at least this many radii long. */
#define TBVHI_SHORTEST_PIECE 8.0f
/* The pieces may add this many references, and so many for each segment. */
#define TBVHI_SPARE_PIECES (1u << 20)
#define TBVHI_PIECES_PER_SEGMENT 3u

/* The root of W, and the most pieces that are of use. */
typedef struct tbvhi_waste {
    float width, most_pieces;
} tbvhi_waste;

TBVHI_INLINE tbvhi_waste tbvhi_waste_of(const tbvhi_vertices *vertices, const tbvhi_segment *segment) {
    const tbvhi_f4 a = tbvhi_vertex_at(vertices, segment->vertex),
                   b = tbvhi_vertex_at(vertices, tbvhi_last_vertex(segment));
    const tbvhi_bounds axis = tbvhi_bounds_grow(tbvhi_bounds_make(a, a), b);
    const float width = (float)sqrt(tbvhi_bounds_double_area(axis)), radius = tbvhi_f4_lane(axis.hi, 3);
    const tbvhi_waste waste = {
        width, radius > 0.0f ? tbvhi_minf(width / (TBVHI_SHORTEST_PIECE * radius), TBVHI_MAX_PIECES) : 1.0f};
    return waste;
}

TBVHI_INLINE uint32_t tbvhi_pieces_for(tbvhi_waste waste, double per_width) {
    return (uint32_t)tbvhi_clamp(waste.width * per_width + 0.5, 1, tbvhi_maxf(waste.most_pieces, 1.0f));
}

/* The source has at least one segment. */
static double tbvhi_crowding(const tbvhi_source *source, const tbvhi_vertices *vertices) {
    const tbvhi_segment *segments = (const tbvhi_segment *)source->slots;
    const uint32_t count = source->count, samples = tbvhi_minu(count, TBVHI_SAMPLED_SEGMENTS);
    const uint32_t probes =
        tbvhi_minu(tbvhi_minu(count, TBVHI_MOST_PROBES), TBVHI_FEWEST_PROBES + count / TBVHI_SEGMENTS_PER_PROBE);
    tbvhi_f4 points[TBVHI_MOST_PROBES];
    for (uint32_t i = 0; i < probes; i++) {
        const tbvhi_segment *segment = &segments[tbvhi_sample(i, probes, count)];
        points[i] = tbvhi_blend(tbvhi_vertex_at(vertices, segment->vertex),
                                tbvhi_vertex_at(vertices, tbvhi_last_vertex(segment)), 0.5f);
    }
    uint32_t held = 0;
    for (uint32_t sample = 0; sample < samples; sample++) {
        const tbvhi_bounds box = tbvhi_bound_segment(vertices, segments, tbvhi_sample(sample, samples, count));
        for (uint32_t i = 0; i < probes; i++)
            held += !((tbvhi_f4_less(points[i], box.lo) | tbvhi_f4_less(box.hi, points[i])) & TBVHI_LANES_XYZ);
    }
    return (double)held / probes * count / samples;
}

/* The pieces for each unit of a segment's width. */
static double tbvhi_piece_rate(const tbvhi_quality_preset *quality, const tbvhi_source *source,
                               const tbvhi_vertices *vertices) {
    double widths = 0;
    for (uint32_t i = 0; i < source->count; i++)
        widths += tbvhi_waste_of(vertices, (const tbvhi_segment *)source->slots + i).width;
    if (!(widths > 0)) return 0;
    const uint32_t room = TBVHI_MAX_SLOTS - TBVHI_SPARE_SLOTS - source->count;
    const double spare =
        tbvhi_minu(TBVHI_SPARE_PIECES + TBVHI_PIECES_PER_SEGMENT * source->count, room) * (1.0 - TBVHI_PAD);
    const double crowding = tbvhi_crowding(source, vertices);
    return crowding < quality->cut_from
               ? 0
               : fmin(sqrt(crowding / quality->aimed_crowding) * source->count, spare) / widths;
}

/* Gives a source of segments a slot for each piece, in a new array that the caller releases. */
static tbvhi_segment *tbvhi_cut_segments(const tbvh_options *options, tbvhi_source *source) {
    const tbvh_allocator *allocator = &options->allocator;
    const tbvhi_header *header = &source->header;
    const tbvhi_vertices vertices =
        tbvhi_vertices_at(header, source->data, tbvhi_moment_at(TBVHI_MIDDLE_TIME, header->key_frames));
    const tbvhi_segment *segments = (const tbvhi_segment *)source->slots;
    const double rate = tbvhi_piece_rate(tbvhi_quality_for(options), source, &vertices);
    uint16_t *counts = TBVHI_NEW(allocator, uint16_t, source->count);
    uint32_t total = 0;
    for (uint32_t i = 0; counts && i < source->count; i++)
        total += counts[i] = (uint16_t)tbvhi_pieces_for(tbvhi_waste_of(&vertices, &segments[i]), rate);
    tbvhi_segment *pieces = counts ? TBVHI_NEW(allocator, tbvhi_segment, total) : NULL;
    for (uint32_t i = 0, next = 0; pieces && i < source->count; i++) {
        for (uint32_t piece = 0; piece < counts[i]; piece++) {
            pieces[next] = segments[i];
            pieces[next++].flags |= piece << TBVHI_PIECE_SHIFT | (counts[i] - 1u) << TBVHI_LAST_PIECE_SHIFT;
        }
    }
    tbvhi_release(allocator, counts);
    source->slots = pieces;
    source->count = total;
    return pieces;
}

#endif
