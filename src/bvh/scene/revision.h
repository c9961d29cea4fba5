/* ---- Revisions: numbers that tell a block's contents from those of any other block, past or present ----
 *
 * Counting a tree's changes is not enough, because a new tree can have the address and the count of a freed one. With
 * no global counter, the processor's clock tells those two apart, and their addresses tell living trees apart. */
#ifndef TBVHI_SCENE_REVISION_H
#define TBVHI_SCENE_REVISION_H

#include "../api.h"
#include "../../traps.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/memory.h"
#include "../tree/block.h"
#include "../tree/tree.h"
#include "../trace/dispatch.h"
#include "near_limit.h"

/* Making a tree takes many ticks of these clocks. Where there is none, as in WebAssembly, the block is hashed. */
static uint64_t tbvhi_stamp(const tbvhi_block *block) {
    uint64_t stamp = 0;
    (void)block;
#if defined(TBVHI_GNU) && (defined(__x86_64__) || defined(__i386__))
    stamp = __builtin_ia32_rdtsc();
#elif defined(TBVHI_GNU) && defined(__aarch64__)
    __asm__ volatile("mrs %0, cntvct_el0" : "=r"(stamp));
#elif defined(_MSC_VER) && defined(TBVHI_SSE2)
    stamp = __rdtsc();
#else
    for (size_t at = 0; at < block->size; at += sizeof stamp) {
        uint64_t word;
        memcpy(&word, (const char *)block->header + at, sizeof word);
        stamp = tbvhi_stir(stamp, word);
    }
#endif
    return stamp;
}

/* Called whenever a tree's block has been made or changed. Only the device layouts have segments. */
static void tbvhi_revise(tbvh_bvh *bvh) {
    memcpy(bvh->trace, tbvhi_traces_for(bvh), sizeof bvh->trace);
    TBVHI_WITHOUT_TRAPS(bvh->near_limit = tbvhi_near_limit(bvh));
    tbvhi_release(&bvh->options.allocator, bvh->winding);
    bvh->winding = NULL;
    if (bvh->options.layout == TBVH_LAYOUT_CPU) return;
    bvh->revision = tbvhi_stir(tbvhi_stir(bvh->revision, (uintptr_t)bvh), tbvhi_stamp(&bvh->block));
    if (bvh->top_level) bvh->top_level->revision = bvh->revision;
}

/* The revision of `tree` at an offset in the buffer of `root`. A change to a scene's list of trees may resize the
 * buffer, so it changes the revisions of them all, except in an editable scene. */
static uint64_t tbvhi_segment_revision(const tbvh_bvh *root, const tbvh_bvh *tree, size_t offset) {
    return tbvhi_stir(tbvhi_stir(tree->revision, root->blases_revision), offset);
}

#endif
