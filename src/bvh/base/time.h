/* ---- Where a time falls among key frames, which are evenly spaced from 0 to 1 ---- */
#ifndef TBVHI_BASE_TIME_H
#define TBVHI_BASE_TIME_H

#include "../../format.h"
#include "platform.h"
#include "scalar.h"
#include "simd4.h"
#include "bounds.h"

/* A time lies between the key frames `frame` and `frame + 1`, and `share` of the way to the second. */
typedef struct tbvhi_moment {
    uint32_t frame;
    float share;
} tbvhi_moment;

/* The structure of a moving tree is chosen for this time. */
#define TBVHI_MIDDLE_TIME 0.5f

TBVHI_INLINE float tbvhi_clamp_time(float time) {
    return tbvhi_is_nan(time) ? 0.0f : tbvhi_minf(tbvhi_maxf(time, 0.0f), 1.0f);
}

/* `time` is from 0 to 1. What does not move has 0 key frames, and is always at frame 0. */
TBVHI_INLINE tbvhi_moment tbvhi_moment_at(float time, uint32_t key_frames) {
    tbvhi_moment moment = {0, 0.0f};
    if (key_frames == 0) return moment;
    const float position = tbvhi_rounded(time * (float)(key_frames - 1));
    moment.frame = tbvhi_minu((uint32_t)position, key_frames - 2);
    moment.share = position - (float)moment.frame;
    return moment;
}

/* Both products are rounded, so that a vertex comes out alike in all its triangles, and on a device. */
TBVHI_INLINE tbvhi_f4 tbvhi_blend(tbvhi_f4 first, tbvhi_f4 second, float share) {
    return tbvhi_f4_add(tbvhi_f4_rounded(tbvhi_f4_scale(first, tbvhi_rounded(1.0f - share))),
                        tbvhi_f4_rounded(tbvhi_f4_scale(second, share)));
}

/* A key frame's box is widened by this share of its coordinates, for the blending of both it and its contents. */
#define TBVHI_BLEND_ERROR (8.0f * TBVHI_ROUNDING)

TBVHI_INLINE tbvhi_bounds tbvhi_allow_for_blending(tbvhi_bounds box) {
    return tbvhi_bounds_widen(box, tbvhi_f4_scale(tbvhi_bounds_reach(box), TBVHI_BLEND_ERROR));
}

#endif
