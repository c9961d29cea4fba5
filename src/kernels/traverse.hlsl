/* traverse.hlsl: ray tracing in an HLSL shader, for the trees of tiny_bvh.h. Shader model 5.1, MIT licence.
 *
 * Include it, and call it from any stage. The tree is a StructuredBuffer<uint4> in a `t` register.
 *
 *     tbvh_hit hit;
 *     if (tbvh_intersect(tbvh_make_ray(origin, dir, 0.0, 1e30), hit)) depth = hit.t;
 */
#include "shading_manual.inc"
#ifndef TBVHI_TRAVERSE_HLSL
#define TBVHI_TRAVERSE_HLSL
#include "dialect/shading_settings.inc"
#include "dialect/hlsl.hlsl"
#include "dialect/shading.inc"
#include "entry/shading.inc"
#endif
