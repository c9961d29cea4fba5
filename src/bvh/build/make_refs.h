/* ---- The first step of a build: from primitives to references ----
 *
 * Most meshes list the triangles of a quad or a strip in a row. Small ones that would end in one leaf anyway become one
 * reference, which about halves the builders' work. Large ones whose boxes are mostly empty become several.
 *
 * Each chunk of primitives drafts its references where its own numbers start, and they are then moved together. The
 * chunks depend on the number of primitives alone, so the result does not depend on the threads. */
#ifndef TBVHI_BUILD_MAKE_REFS_H
#define TBVHI_BUILD_MAKE_REFS_H

#include "../api.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/simd4.h"
#include "../base/bounds.h"
#include "../base/pool.h"
#include "../tree/kinds.h"
#include "../tree/mesh.h"
#include "../tree/source.h"
#include "../tree/triangle_slots.h"
#include "presets.h"
#include "presplit.h"
#include "refs.h"
#include "builder.h"

#define TBVHI_MIN_REF_CHUNK 2048u

/* The bits of a float grow about as its logarithm, so the mean of `area_bits` is about the geometric mean of the areas.
 */
typedef struct tbvhi_ref_chunk {
    tbvhi_bounds bounds, centroids;
    uint64_t area_bits;
    float widths; /* the sum of the roots of the areas */
    uint32_t left_out, drafts, cuts;
    uint32_t giants, giants_cuts; /* those of the drafts and of the cuts: see TBVHI_GIANT_SHARE */
    uint32_t place;               /* of its first reference in the end */
} tbvhi_ref_chunk;

typedef struct tbvhi_ref_maker {
    tbvhi_builder *builder;
    tbvhi_ref *drafts;
    uint32_t longest_run, chunk_length, chunk_count;
    float cut_rate, giant_area;
    bool cuts_giants;
    tbvhi_ref_chunk chunks[TBVHI_MAX_CHUNKS];
} tbvhi_ref_maker;

#define TBVHI_SAMPLED_TRIANGLES 128u

/* About the geometric mean of the shadow areas. */
static float tbvhi_typical_triangle(const tbvhi_source *source) {
    const uint32_t samples = tbvhi_minu(source->count, TBVHI_SAMPLED_TRIANGLES);
    uint64_t bits = 0;
    uint32_t found = 0;
    for (uint32_t i = 0; i < samples; i++) {
        tbvhi_f4 vertices[3];
        tbvhi_load_triangle(&source->mesh, tbvhi_sample(i, samples, source->count), vertices);
        const float area = tbvhi_triangle_is_finite(vertices) ? tbvhi_shadow_area(vertices) : 0.0f;
        bits += tbvhi_magnitude_bits(area);
        found += area > 0.0f;
    }
    return tbvhi_float((uint32_t)(bits / tbvhi_maxu(found, 1)));
}

static void tbvhi_draft_chunk(void *context, uint32_t begin, uint32_t end) {
    tbvhi_ref_maker *maker = (tbvhi_ref_maker *)context;
    const tbvhi_source source = *maker->builder->source;
    const uint32_t longest_run = maker->longest_run;
    const float least_fill = maker->builder->costs.preset.run_fill,
                largest_run = maker->builder->quality->largest_run * maker->builder->triangle_area;
    tbvhi_ref *drafts = maker->drafts + begin;
    tbvhi_ref_chunk chunk = {tbvhi_bounds_empty(), tbvhi_bounds_empty(), 0, 0.0f, 0, 0, 0, 0, 0, 0};
    tbvhi_bounds boxes[TBVHI_BOUND_RUN], run = tbvhi_bounds_empty();
    uint32_t length = longest_run;
    float run_areas = 0.0f;
    for (uint32_t prim = begin; prim < end; prim++) {
        tbvhi_bounds bounds = tbvhi_next_bounds(&source, prim, begin, end, boxes);
        float padding = 0.0f;
        if (!tbvhi_bounds_is_empty(bounds)) {
            padding = tbvhi_f4_lane(tbvhi_bounds_padding(bounds), 0);
            bounds = tbvhi_bounds_widen(bounds, tbvhi_f4_splat(padding));
        } else {
            chunk.left_out++;
        }
        const float area = tbvhi_bounds_area(bounds);
        chunk.area_bits += tbvhi_bits(area);
        chunk.widths += sqrtf(area);
        chunk.bounds = tbvhi_bounds_union(chunk.bounds, bounds);

        run = tbvhi_bounds_union(run, bounds);
        run_areas += area;
        const float run_area = tbvhi_bounds_area(run);
        if (length < longest_run && run_area < largest_run && run_areas > least_fill * run_area) {
            length++;
        } else {
            run = bounds;
            run_areas = area;
            length = 1;
            chunk.drafts++;
        }
        tbvhi_set_ref(&drafts[chunk.drafts - 1], run,
                      (prim + 1 - length) | (length - 1) << TBVHI_RUN_SHIFT | TBVHI_ID_TAG, padding);
    }
    maker->chunks[begin / maker->chunk_length] = chunk;
}

/* Counts a chunk's cuts, or if `to` is given, makes them and writes its references there. It is never inlined, so the
 * two passes run the same machine code and cannot round differently. */
TBVHI_NOINLINE void tbvhi_cut_drafts(tbvhi_ref_maker *maker, uint32_t index, tbvhi_ref *to) {
    const tbvhi_builder *builder = maker->builder;
    const tbvhi_ref *drafts = maker->drafts + (size_t)index * maker->chunk_length;
    tbvhi_ref_chunk chunk = maker->chunks[index];
    for (const tbvhi_ref *draft = drafts; draft < drafts + chunk.drafts; draft++) {
        tbvhi_f4 vertices[3];
        const uint32_t cuts = tbvhi_cuts_for(&builder->source->mesh, draft, maker->cut_rate, vertices);
        const bool is_giant = cuts && tbvhi_bounds_area(tbvhi_ref_bounds(draft)) > maker->giant_area;
        if (!to) {
            chunk.cuts += cuts;
            chunk.giants += is_giant;
            chunk.giants_cuts += is_giant ? cuts : 0;
        } else if (cuts && (!is_giant || maker->cuts_giants)) {
            tbvhi_presplit(draft, vertices, cuts, builder->bounds, to);
            to += cuts + 1;
        } else {
            *to++ = *draft;
        }
    }
    maker->chunks[index] = chunk;
}

static void tbvhi_count_cuts(void *context, uint32_t index, uint32_t end) {
    (void)end;
    tbvhi_cut_drafts((tbvhi_ref_maker *)context, index, NULL);
}

/* The rate is a share of the inverse of the mean width, so the cuts cannot be much more than that share of the
 * triangles. If they are few, the mesh is better left without the cost of splits, which lists and refits pay. */
static void tbvhi_plan_cuts(tbvhi_ref_maker *maker, double widths) {
    const uint32_t count = maker->builder->source->count;
    if (count < TBVHI_PRESPLIT_FROM || !(widths > 0)) return;
    maker->cut_rate = tbvhi_saturate(TBVHI_CUT_SHARE * (double)count / widths);
    maker->giant_area = TBVHI_GIANT_SHARE * tbvhi_bounds_area(maker->builder->bounds);
    tbvhi_parallel_for(maker->builder->pool, maker->chunk_count, 1, tbvhi_count_cuts, maker);
    uint32_t giants = 0;
    for (uint32_t i = 0; i < maker->chunk_count; i++) giants += maker->chunks[i].giants;
    maker->cuts_giants = giants > TBVHI_MOST_WHOLE_GIANTS;
    uint64_t cuts = 0;
    for (tbvhi_ref_chunk *chunk = maker->chunks; chunk < maker->chunks + maker->chunk_count; chunk++) {
        if (!maker->cuts_giants) chunk->cuts -= chunk->giants_cuts;
        cuts += chunk->cuts;
    }
    if ((double)cuts >= TBVHI_LEAST_CUT_SHARE * (double)count && cuts <= tbvhi_spare_slots(count))
        maker->builder->cuts = (uint32_t)cuts;
}

/* Fills `maker->drafts`, which has room for a reference to each primitive, and counts the references. */
static void tbvhi_draft_refs(tbvhi_ref_maker *maker) {
    tbvhi_builder *builder = maker->builder;
    const uint32_t count = builder->source->count;
    const bool has_triangles = tbvhi_kind_of(&builder->source->header)->is_splittable;
    builder->triangle_area = has_triangles ? tbvhi_typical_triangle(builder->source) : 0.0f;
    maker->longest_run =
        has_triangles ? builder->costs.preset.longest_run / (builder->quality->spatial_splits ? 2 : 1) : 1;
    maker->chunk_length = tbvhi_maxu(tbvhi_div_up(count, TBVHI_MAX_CHUNKS), TBVHI_MIN_REF_CHUNK);
    maker->chunk_count = tbvhi_div_up(count, maker->chunk_length);
    tbvhi_parallel_for(builder->pool, count, maker->chunk_length, tbvhi_draft_chunk, maker);
    builder->bounds = tbvhi_bounds_empty();
    uint64_t area_bits = 0;
    double widths = 0;
    for (const tbvhi_ref_chunk *chunk = maker->chunks; chunk < maker->chunks + maker->chunk_count; chunk++) {
        builder->bounds = tbvhi_bounds_union(builder->bounds, chunk->bounds);
        builder->left_out += chunk->left_out;
        area_bits += chunk->area_bits;
        widths += chunk->widths;
    }
    builder->typical_area = tbvhi_float((uint32_t)(area_bits / tbvhi_maxu(count - builder->left_out, 1)));
    if (builder->may_cut) tbvhi_plan_cuts(maker, widths);
    for (tbvhi_ref_chunk *chunk = maker->chunks; chunk < maker->chunks + maker->chunk_count; chunk++) {
        if (!builder->cuts) chunk->cuts = 0;
        chunk->place = builder->ref_count;
        builder->ref_count += chunk->drafts + chunk->cuts;
    }
}

static void tbvhi_finish_chunk(void *context, uint32_t index, uint32_t end) {
    tbvhi_ref_maker *maker = (tbvhi_ref_maker *)context;
    tbvhi_ref_chunk *chunk = &maker->chunks[index];
    tbvhi_ref *first = maker->builder->refs + chunk->place;
    (void)end;
    if (chunk->cuts)
        tbvhi_cut_drafts(maker, index, first);
    else
        memcpy(first, maker->drafts + (size_t)index * maker->chunk_length, chunk->drafts * sizeof *first);
    chunk->centroids = tbvhi_centroid_bounds(first, chunk->drafts + chunk->cuts);
}

/* Moves the drafts to builder->refs, cutting those that are to be cut. */
static void tbvhi_finish_refs(tbvhi_ref_maker *maker) {
    tbvhi_builder *builder = maker->builder;
    tbvhi_parallel_for(builder->pool, maker->chunk_count, 1, tbvhi_finish_chunk, maker);
    builder->centroids = tbvhi_bounds_empty();
    for (uint32_t i = 0; i < maker->chunk_count; i++)
        builder->centroids = tbvhi_bounds_union(builder->centroids, maker->chunks[i].centroids);
}

#endif
