/* ---- The prelude of GLSL ---- */
/* @rename float2=vec2 float3=vec3 float4=vec4 uint2=uvec2 uint3=uvec3 uint4=uvec4 TBVHI_PRIVATE= */
/* @rename as_float=uintBitsToFloat as_float3=uintBitsToFloat as_float4=uintBitsToFloat as_int=floatBitsToInt */
/* @rename as_uint=floatBitsToUint as_uint3=floatBitsToUint as_uint4=floatBitsToUint tbvhi_mad=fma rsqrt=inversesqrt */

#ifndef TBVH_LOAD
#ifdef VULKAN
layout(std430, set = TBVH_SET, binding = TBVH_BINDING) readonly restrict buffer tbvhi_block { uvec4 tbvhi_buffer[]; };
#else
layout(std430, binding = TBVH_BINDING) readonly restrict buffer tbvhi_block { uvec4 tbvhi_buffer[]; };
#endif
#define TBVH_LOAD(index) tbvhi_buffer[index]
#endif

uint tbvhi_highest_bit(uint bits) { return uint(findMSB(bits)); }
uint tbvhi_popcount(uint bits) { return uint(bitCount(bits)); }
/* @rename popcount=tbvhi_popcount */
