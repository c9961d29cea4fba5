/* ---- Sorting the primitives by their Morton codes ----
 *
 * It is a stable merge sort, in which each group and then each work-item finds its own part of a merge by a search
 * along the merge path (Green, McColl and Bader 2012). Unlike a radix sort, it needs no sums across groups, and costs
 * no more for long keys. The first kernel sorts tiles, and each pass of the second doubles the length of the runs. */
#ifndef TBVHI_BUILD_SORT_CL
#define TBVHI_BUILD_SORT_CL

#include "../../jobs.h"
#include "../settings.cl"
#include "../dialect/opencl.cl"
#include "task.cl"
#include "bounds.cl"
#include "prims.cl"
#include "morton.cl"

#define TBVHI_TILE_SIZE (TBVHI_KEYS_PER_ITEM * TBVH_GROUP_SIZE)
#define TBVHI_EACH_KEY(key) _Pragma("unroll") for (uint key = 0; key < TBVHI_KEYS_PER_ITEM; key++)

typedef struct tbvhi_tile {
    ulong keys[TBVHI_TILE_SIZE];
    uint prims[TBVHI_TILE_SIZE];
} tbvhi_tile;

/* A work-item's consecutive part of the tile. */
typedef struct tbvhi_strip {
    ulong keys[TBVHI_KEYS_PER_ITEM];
    uint prims[TBVHI_KEYS_PER_ITEM];
} tbvhi_strip;

TBVHI_INLINE uint tbvhi_strip_start(void) { return tbvhi_lane() * TBVHI_KEYS_PER_ITEM; }

/* The whole group calls this. */
TBVHI_INLINE void tbvhi_store_strips(__local tbvhi_tile *tile, const tbvhi_strip *strip) {
    tbvhi_sync_local();
    TBVHI_EACH_KEY(i) {
        tile->keys[tbvhi_strip_start() + i] = strip->keys[i];
        tile->prims[tbvhi_strip_start() + i] = strip->prims[i];
    }
    tbvhi_sync_local();
}

/* An odd-even transposition sort. */
TBVHI_INLINE void tbvhi_sort_strip(__local const tbvhi_tile *tile, tbvhi_strip *strip) {
    TBVHI_EACH_KEY(i) {
        strip->keys[i] = tile->keys[tbvhi_strip_start() + i];
        strip->prims[i] = tile->prims[tbvhi_strip_start() + i];
    }
    TBVHI_EACH_KEY(sweep) {
#pragma unroll
        for (uint i = sweep % 2; i + 1 < TBVHI_KEYS_PER_ITEM; i += 2) {
            const ulong key = strip->keys[i], next_key = strip->keys[i + 1];
            const uint prim = strip->prims[i], next_prim = strip->prims[i + 1];
            const bool swap = next_key < key;
            strip->keys[i] = swap ? next_key : key;
            strip->keys[i + 1] = swap ? key : next_key;
            strip->prims[i] = swap ? next_prim : prim;
            strip->prims[i + 1] = swap ? prim : next_prim;
        }
    }
}

/* Takes the work-item's strip of the merge of two runs in the tile, which meet at `middle`. */
TBVHI_INLINE void tbvhi_merge_strip(__local const tbvhi_tile *tile, uint start, uint middle, uint end,
                                    tbvhi_strip *strip) {
    /* If the left run has been taken up to `left`, the right one has been taken up to `sum - left`. */
    const uint taken = tbvhi_strip_start() - start, sum = start + middle + taken;
    uint left = start + sub_sat(taken, end - middle);
    for (uint last = min(start + taken, middle); left < last;) {
        const uint probe = (left + last) / 2;
        if (tile->keys[probe] <= tile->keys[sum - probe - 1])
            left = probe + 1;
        else
            last = probe;
    }
    uint right = sum - left;
    ulong left_key = tile->keys[min(left, end - 1)], right_key = tile->keys[min(right, end - 1)];
    TBVHI_EACH_KEY(i) {
        const bool from_left = right == end || (left < middle && left_key <= right_key);
        const uint from = from_left ? left++ : right++;
        strip->keys[i] = from_left ? left_key : right_key;
        strip->prims[i] = tile->prims[from];
        const ulong next_key = tile->keys[min(from + 1, end - 1)];
        left_key = from_left ? next_key : left_key;
        right_key = from_left ? right_key : next_key;
    }
}

TBVHI_INLINE uint tbvhi_merge_passes(const tbvhi_task *task) {
    return tbvhi_passes(tbvhi_pieces(task->job->prims, TBVHI_TILE_SIZE), 2);
}

/* The arrays take turns by the number of passes that are left, so that every job ends in the first. */
TBVHI_INLINE void tbvhi_write_tile(const tbvhi_task *task, __local const tbvhi_tile *tile, uint passes_left) {
    __global ulong *keys = TBVHI_SCRATCH(task, ulong, TBVHI_SCRATCH_KEYS, passes_left);
    __global uint *prims = TBVHI_SCRATCH(task, uint, TBVHI_SCRATCH_SORTED, passes_left);
    TBVHI_EACH_KEY(i) {
        const uint from = i * TBVH_GROUP_SIZE + tbvhi_lane(), to = task->group * TBVHI_TILE_SIZE + from;
        if (to >= task->job->prims) continue;
        if (passes_left > 0) keys[to] = tile->keys[from];
        prims[to] = tile->prims[from];
    }
}

TBVHI_BUILD_KERNEL(tbvhi_sort_tiles) {
    __local tbvhi_tile tile;
    __local tbvhi_samples samples;
    TBVHI_FIND_TASK();
    if (task.group >= tbvhi_pieces(job->prims, TBVHI_TILE_SIZE)) return;
    const float3 origin = tbvhi_find_origin(&task, &samples);
    TBVHI_EACH_KEY(i) {
        const uint to = i * TBVH_GROUP_SIZE + tbvhi_lane(), prim = task.group * TBVHI_TILE_SIZE + to;
        const tbvhi_bounds box = tbvhi_bounds_of(tbvhi_boxes(&task)[min(prim, job->prims - 1)]);
        tile.keys[to] = prim < job->prims ? tbvhi_morton_key(box, origin) : TBVHI_LAST_KEY;
        tile.prims[to] = prim;
    }
    tbvhi_sync_local();
    tbvhi_strip strip;
    tbvhi_sort_strip(&tile, &strip);
    tbvhi_store_strips(&tile, &strip);
#pragma unroll 1
    for (uint strips = 1; strips < TBVH_GROUP_SIZE; strips *= 2) {
        const uint start = (tbvhi_lane() & ~(2 * strips - 1)) * TBVHI_KEYS_PER_ITEM, run = strips * TBVHI_KEYS_PER_ITEM;
        tbvhi_merge_strip(&tile, start, start + run, start + 2 * run, &strip);
        tbvhi_store_strips(&tile, &strip);
    }
    tbvhi_write_tile(&task, &tile, tbvhi_merge_passes(&task));
}

/* Each step of a search in global memory waits long for its keys, so it probes this many places at once. */
#define TBVHI_PROBES 8u

/* How far the left run has been taken, once `taken` keys of two runs in global memory have been merged. */
TBVHI_INLINE uint tbvhi_search_runs(__global const ulong *keys, uint start, uint middle, uint end, uint taken) {
    const uint sum = start + middle + taken;
    uint left = start + sub_sat(taken, end - middle);
    for (uint last = min(start + taken, middle); left < last;) {
        const uint stride = (last - left) / (TBVHI_PROBES + 1) + 1;
        uint passed = 0;
#pragma unroll
        for (uint i = 1; i <= TBVHI_PROBES; i++) {
            const uint probe = min(left + i * stride, last) - 1;
            passed += keys[probe] <= keys[sum - probe - 1];
        }
        if (passed < TBVHI_PROBES) last = min(left + (passed + 1) * stride, last) - 1;
        left = min(left + passed * stride, last);
    }
    return left;
}

TBVHI_BUILD_KERNEL(tbvhi_merge_runs) {
    __local tbvhi_tile tile;
    __local uint lefts[2]; /* where the tile starts and ends in the left run */
    TBVHI_FIND_TASK();
    const uint passes = tbvhi_merge_passes(&task), first = task.group * TBVHI_TILE_SIZE;
    if (pass >= passes || task.group >= tbvhi_pieces(job->prims, TBVHI_TILE_SIZE)) return;
    __global const ulong *keys = TBVHI_SCRATCH(&task, ulong, TBVHI_SCRATCH_KEYS, passes - pass);
    __global const uint *prims = TBVHI_SCRATCH(&task, uint, TBVHI_SCRATCH_SORTED, passes - pass);
    const uint run = TBVHI_TILE_SIZE << pass, start = (task.group >> pass & ~1u) * run;
    const uint middle = min(start + run, job->prims), end = min(middle + run, job->prims);
    const uint count = min(end - first, TBVHI_TILE_SIZE);
    for (uint side = tbvhi_lane(); side < 2; side += TBVH_GROUP_SIZE)
        lefts[side] = tbvhi_search_runs(keys, start, middle, end, first - start + side * count);
    tbvhi_sync_local();

    const uint left = lefts[0], left_count = lefts[1] - left, right = middle + first - left;
    TBVHI_EACH_KEY(i) {
        const uint to = i * TBVH_GROUP_SIZE + tbvhi_lane(), nearest = min(to, count - 1);
        const uint from = nearest < left_count ? left + nearest : right + (nearest - left_count);
        const ulong key = keys[from];
        tile.keys[to] = to < count ? key : TBVHI_LAST_KEY;
        tile.prims[to] = prims[from];
    }
    tbvhi_sync_local();
    tbvhi_strip strip;
    tbvhi_merge_strip(&tile, 0, left_count, TBVHI_TILE_SIZE, &strip);
    tbvhi_store_strips(&tile, &strip);
    tbvhi_write_tile(&task, &tile, passes - pass - 1);
}

#endif
