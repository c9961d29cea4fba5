/* traverse.glsl: ray tracing in a shader of Vulkan or OpenGL, for the trees of tiny_bvh.h. GLSL 4.50, MIT licence.
 *
 * Put it after your #version line, and call it from any stage that can read a storage buffer:
 *
 *     tbvh_hit hit;
 *     if (tbvh_intersect(tbvh_make_ray(origin, dir, 0.0, 1e30), hit)) depth = hit.t;
 */
#include "shading_manual.inc"
#ifndef TBVHI_TRAVERSE_GLSL
#define TBVHI_TRAVERSE_GLSL
#include "dialect/shading_settings.inc"
#include "dialect/glsl.glsl"
#include "dialect/shading.inc"
#include "entry/shading.inc"
#endif
