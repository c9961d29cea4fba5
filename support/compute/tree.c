#include "tree.h"
#include "compute.h"
#include "source.h"
#include "tiny_bvh.h"
#include <stddef.h>
#include <stdint.h>
#include <string.h>

/* The bits of a block's first word, from docs/formats.md. */
enum { HAS_CURVES = 0x100, HAS_MOTION = 0x200, HAS_MASKS = 0x400 };

compute_features compute_features_of(const tbvh_bvh *bvh) {
    uint32_t bits = 0;
    tbvh_segment segment;
    for (size_t i = 0; tbvh_get_segment(bvh, i, &segment); i++) {
        uint32_t word;
        memcpy(&word, segment.bytes, sizeof word);
        bits |= word;
    }
    tbvh_stats stats;
    tbvh_get_stats(bvh, &stats);
    const compute_features features = {(bits & HAS_CURVES) != 0, (bits & HAS_MOTION) != 0, (bits & HAS_MASKS) != 0,
                                       stats.levels > 1 ? stats.levels : 0};
    return features;
}

compute_buffer *compute_upload_tree(compute_buffer *buffer, const tbvh_bvh *bvh) {
    if (!buffer || compute_size(buffer) < tbvh_device_size(bvh)) {
        compute_free_buffer(buffer);
        buffer = compute_new_buffer(NULL, tbvh_device_size(bvh));
    }
    tbvh_segment segment;
    for (size_t i = 0; tbvh_get_segment(bvh, i, &segment); i++)
        compute_write(buffer, segment.offset, segment.bytes, segment.size);
    return buffer;
}
