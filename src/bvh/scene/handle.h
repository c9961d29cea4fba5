/* ---- A tree's life: its options, its creation and its owners ---- */
#ifndef TBVHI_SCENE_HANDLE_H
#define TBVHI_SCENE_HANDLE_H

#include "../api.h"
#include "../base/scalar.h"
#include "../base/memory.h"
#include "../base/atomic.h"
#include "../base/pool.h"
#include "../tree/layouts.h"
#include "../tree/tree.h"
#include "../build/presets.h"
#include "../trace/isa/choose.h"

static tbvh_status tbvhi_resolve_options(const tbvh_options *given, tbvh_options *options) {
    if (given)
        *options = *given;
    else
        memset(options, 0, sizeof *options);
    if ((unsigned)options->layout >= TBVHI_COUNT(tbvhi_layouts) ||
        (unsigned)options->quality >= TBVHI_COUNT(tbvhi_quality_presets) || (unsigned)options->isa > TBVH_ISA_AVX512 ||
        !options->allocator.allocate != !options->allocator.release)
        return TBVH_ERROR_ARGUMENT;
    return tbvh_isa_available(options->isa) ? TBVH_OK : TBVH_ERROR_ISA;
}

/* Returns a tree that has no block yet, or NULL if memory ran out. */
static tbvh_bvh *tbvhi_create(const tbvh_options *options, tbvh_kind kind) {
    tbvh_bvh *bvh = TBVHI_NEW(&options->allocator, tbvh_bvh, 1);
    if (!bvh) return NULL;
    memset(bvh, 0, sizeof *bvh);
    bvh->options = *options;
    bvh->kind = kind;
    bvh->layout = &tbvhi_layouts[options->layout];
    bvh->isa = tbvhi_find_isa(options->isa);

    tbvhi_atomic_set(&bvh->owners, 1);
    return bvh;
}

static void tbvhi_release_blases(const tbvh_allocator *allocator, tbvhi_blas_list *blases) {
    for (uint32_t i = 0; i < blases->count; i++) {
        tbvhi_atomic_decrement(&blases->trees[i]->holders);
        tbvh_free(blases->trees[i]);
    }
    tbvhi_release(allocator, blases->trees);
    tbvhi_release(allocator, blases->offsets);
    tbvhi_release(allocator, blases->packed_offsets);
    tbvhi_release(allocator, blases->inner_offsets);
    tbvhi_release(allocator, blases->copies);
}

static void tbvhi_release_block(tbvh_bvh *bvh) {
    if (bvh->top_level)
        tbvh_free(bvh->top_level);
    else
        tbvhi_release(&bvh->options.allocator, bvh->block.header);
}

TBVH_API void tbvh_free(tbvh_bvh *bvh) {
    if (!bvh || tbvhi_atomic_decrement(&bvh->owners) != 1) return;
    const tbvh_allocator allocator = bvh->options.allocator;
    tbvhi_release_blases(&allocator, &bvh->blases);
    tbvhi_release_blases(&allocator, &bvh->residents);
    tbvhi_release(&allocator, bvh->slot_of_instance);
    tbvhi_release(&allocator, bvh->index);
    tbvhi_release(&allocator, bvh->winding);
    tbvhi_release(&allocator, bvh->fragments.of_slot);
    tbvhi_release_block(bvh);
    tbvhi_release(&allocator, bvh);
}

/* Hands a new tree to the caller, or frees it if making it failed. */
static tbvh_status tbvhi_return_or_free(tbvh_bvh *bvh, tbvh_status status, tbvh_bvh **out) {
    if (status == TBVH_OK)
        *out = bvh;
    else
        tbvh_free(bvh);
    return status;
}

/* A thread is worth starting for this many primitives of a build. */
#define TBVHI_PRIMS_PER_THREAD 4096u

static void tbvhi_open_pool_for(tbvhi_pool *pool, const tbvh_options *options, uint32_t prim_count) {
    tbvhi_pool_open(pool, &options->tasks, options->threads, prim_count / TBVHI_PRIMS_PER_THREAD);
}

#endif
