/* Calls tbvh_safe_origin in GLSL and HLSL, and writes three floats for each call. tests/kit/device.h has the struct. */

struct safe_origin_call {
    float corners[9];
    float transform[12];
    float dir[3];
    float origin[3];
    uint instanced;
    tbvh_hit hit;
};

READ_BUFFER(1, safe_origin_call, calls);
WRITE_BUFFER(2, float, origins);

#define THREE(array, first) vec3(array[first], array[first + 1], array[first + 2])

void run(uint index, uint mask, uint cull) {
    const safe_origin_call call = calls[index];
    const vec3 v0 = THREE(call.corners, 0), v1 = THREE(call.corners, 3), v2 = THREE(call.corners, 6);
    vec4 rows[3];
    for (int i = 0; i < 3; i++) rows[i] = vec4(THREE(call.transform, 4 * i), call.transform[4 * i + 3]);
    const vec3 origin = call.instanced != 0u ? tbvh_safe_origin(v0, v1, v2, rows, call.hit, THREE(call.dir, 0))
                                             : tbvh_safe_origin(v0, v1, v2, call.hit, THREE(call.dir, 0));
    for (uint axis = 0u; axis < 3u; axis++) origins[3u * index + axis] = origin[axis];
}
