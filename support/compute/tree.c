#include "tree.h"
#include "compute.h"
#include "tiny_bvh.h"
#include <stddef.h>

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
