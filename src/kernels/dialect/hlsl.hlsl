/* ---- The prelude of HLSL ---- */
/* @rename as_float=asfloat as_float3=asfloat as_float4=asfloat as_int=asint as_uint=asuint as_uint3=asuint */
/* @rename as_uint4=asuint tbvhi_mad=mad tbvhi_highest_bit=firstbithigh popcount=countbits TBVHI_PRIVATE=static */

#ifndef TBVH_LOAD
#define TBVHI_PASTE(word, number) word##number
#define TBVHI_NUMBERED(word, number) TBVHI_PASTE(word, number)
StructuredBuffer<uint4> tbvhi_buffer : register(TBVHI_NUMBERED(t, TBVH_BINDING), TBVHI_NUMBERED(space, TBVH_SET));
#define TBVH_LOAD(index) tbvhi_buffer[index]
#endif
