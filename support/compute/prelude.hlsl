/* What a .shader file needs in order to be HLSL. The file defines `run`, which is called for each index of a launch. */

#define vec3 float3
#define vec4 float4

#define READ_BUFFER(slot, type, name) [[vk::binding(slot)]] StructuredBuffer<type> name
#define WRITE_BUFFER(slot, type, name) [[vk::binding(slot)]] RWStructuredBuffer<type> name

/* The count of the inputs, the length of a row of the grid, the mask and the culling. */
[[vk::push_constant]] cbuffer constants_block { uint4 constants; };

void run(uint index, uint mask, uint cull);

[numthreads(GROUP_SIZE, 1, 1)]
void main(uint3 id : SV_DispatchThreadID) {
    const uint index = id.y * constants.y + id.x;
    if (index < constants.x) run(index, constants.z, constants.w);
}
