/* ---- Morton codes that keep their precision at any scale ----
 *
 * A grid over the scene's bounds has no cells to spare for the detail if a few primitives lie far away. So the code is
 * that of an unbounded octree, whose origin lies just below the bulk of the primitives. It is stored like a float:
 *
 *     [ the octant, 3 bits ][ the exponent of the largest coordinate, 8 bits ][ 17 bits of each, interleaved ] */
#ifndef TBVHI_BUILD_MORTON_CL
#define TBVHI_BUILD_MORTON_CL

#include "../../format.h"
#include "../../jobs.h"
#include "../settings.cl"
#include "../dialect/opencl.cl"
#include "../core/vectors.cl"
#include "task.cl"
#include "bounds.cl"
#include "prims.cl"

#define TBVHI_MORTON_BITS 17
#define TBVHI_EXPONENT_BITS 8

/* The key of a primitive that is left out comes after all others. */
#define TBVHI_LAST_KEY ULONG_MAX

/* The bulk is the middle of this many samples on each axis, without the outer eighths. */
#define TBVHI_SAMPLES 32u
#define TBVHI_OUTER_SHARE 8u

/* Scaled down, so that its distance from the origin cannot overflow. */
TBVHI_INLINE float3 tbvhi_centroid(tbvhi_bounds box) { return tbvhi_center(box) * 0.125f; }

typedef struct tbvhi_samples {
    float coordinates[3][TBVHI_SAMPLES]; /* infinite for a primitive that is left out */
    float low[3], high[3];
} tbvhi_samples;

/* The whole group calls this, and every group of a job finds the same origin. */
TBVHI_INLINE float3 tbvhi_find_origin(const tbvhi_task *task, __local tbvhi_samples *samples) {
    for (uint i = tbvhi_lane(); i < TBVHI_SAMPLES; i += TBVH_GROUP_SIZE) {
        /* Multiples of the golden ratio spread evenly, and fall in step with no pattern in the input. */
        const tbvhi_bounds box = tbvhi_bounds_of(tbvhi_boxes(task)[mul_hi(i * 0x9e3779b9u, task->job->prims)]);
        const float3 centroid = tbvhi_is_empty(box) ? (float3)(INFINITY) : tbvhi_centroid(box);
        samples->coordinates[0][i] = centroid.x;
        samples->coordinates[1][i] = centroid.y;
        samples->coordinates[2][i] = centroid.z;
        if (i < 3) samples->low[i] = samples->high[i] = 0.0f;
    }
    tbvhi_sync_local();
    for (uint i = tbvhi_lane(); i < 3 * TBVHI_SAMPLES; i += TBVH_GROUP_SIZE) {
        const uint axis = i / TBVHI_SAMPLES, sample = i % TBVHI_SAMPLES;
        const float own = samples->coordinates[axis][sample];
        uint rank = 0, count = 0;
        for (uint other = 0; other < TBVHI_SAMPLES; other++) {
            const float coordinate = samples->coordinates[axis][other];
            rank += coordinate < own || (coordinate == own && other < sample);
            count += coordinate < INFINITY;
        }
        if (count > 0 && rank == count / TBVHI_OUTER_SHARE) samples->low[axis] = own;
        if (count > 0 && rank == count - 1 - count / TBVHI_OUTER_SHARE) samples->high[axis] = own;
    }
    tbvhi_sync_local();
    const float3 low = vload3(0, samples->low), high = vload3(0, samples->high);
    return low - 0.5f * (high - low);
}

/* Puts two zeros between each bit and the next. */
TBVHI_INLINE ulong tbvhi_spread_bits(ulong bits) {
    bits = (bits | bits << 32) & 0x001f00000000ffffUL;
    bits = (bits | bits << 16) & 0x001f0000ff0000ffUL;
    bits = (bits | bits << 8) & 0x100f00f00f00f00fUL;
    bits = (bits | bits << 4) & 0x10c30c30c30c30c3UL;
    return (bits | bits << 2) & 0x1249249249249249UL;
}

TBVHI_INLINE ulong tbvhi_morton_key(tbvhi_bounds box, float3 origin) {
    if (tbvhi_is_empty(box)) return TBVHI_LAST_KEY;
    const float3 offset = tbvhi_centroid(box) - origin;
    const float largest = tbvhi_largest(fabs(offset));
    const uint3 cell = convert_uint3(fabs(offset) * tbvhi_normalizer(largest) * (float)(1 << (TBVHI_MORTON_BITS - 1)));
    const uint octant = (offset.x < 0.0f ? 0u : 4u) | (offset.y < 0.0f ? 0u : 2u) | (offset.z < 0.0f ? 0u : 1u);
    const ulong shell = octant << TBVHI_EXPONENT_BITS | as_uint(largest) >> TBVHI_MANTISSA_BITS;
    return shell << 3 * TBVHI_MORTON_BITS | tbvhi_spread_bits(cell.x) << 2 | tbvhi_spread_bits(cell.y) << 1 |
           tbvhi_spread_bits(cell.z);
}

#endif
