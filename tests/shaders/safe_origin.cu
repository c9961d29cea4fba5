/* Calls tbvh_safe_origin in CUDA, and writes three floats for each call. tests/kit/device.h has the struct. */

struct safe_origin_call {
    float3 corners[3];
    float transform[12];
    float3 dir, origin;
    unsigned instanced;
    tbvh_hit hit;
};

RUN_KERNEL(safe_origin_call, float3) {
    const unsigned index = launch_index(constants);
    if (index >= constants.count) return;
    const safe_origin_call call = inputs[index];
    results[index] = tbvh_safe_origin(call.corners[0], call.corners[1], call.corners[2],
                                      call.instanced ? call.transform : nullptr, &call.hit, call.dir);
}
