/* What a .shader file needs in order to be GLSL. The file defines `run`, which is called for each index of a launch. */

#define READ_BUFFER(slot, type, name)                                                                                  \
    layout(std430, binding = slot) restrict readonly buffer name##_block { type name[]; }
#define WRITE_BUFFER(slot, type, name)                                                                                 \
    layout(std430, binding = slot) restrict writeonly buffer name##_block { type name[]; }

/* The count of the inputs, the length of a row of the grid, the mask and the culling. */
#ifdef VULKAN
layout(push_constant) uniform constants_block { uvec4 constants; };
#else
layout(location = 0) uniform uvec4 constants;
#endif

void run(uint index, uint mask, uint cull);

layout(local_size_x = GROUP_SIZE) in;

void main() {
    const uint index = gl_GlobalInvocationID.y * constants.y + gl_GlobalInvocationID.x;
    if (index < constants.x) run(index, constants.z, constants.w);
}
