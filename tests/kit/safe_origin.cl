/* Calls tbvh_safe_origin on the device. device.h has the same struct. */

typedef struct safe_origin_call {
    float corners[9], transform[12], dir[3], origin[3];
    uint instanced;
    tbvh_hit hit;
} safe_origin_call;

__kernel void find_safe_origins(__global safe_origin_call *calls, uint count) {
    const size_t i = get_global_id(0);
    if (i >= count) return;
    const safe_origin_call d = calls[i];
    const float3 origin = tbvh_safe_origin(vload3(0, d.corners), vload3(1, d.corners), vload3(2, d.corners),
                                           d.instanced ? d.transform : 0, &d.hit, vload3(0, d.dir));
    vstore3(origin, 0, calls[i].origin);
}
