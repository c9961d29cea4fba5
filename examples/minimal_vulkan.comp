#version 450
#extension GL_GOOGLE_include_directive : require

/* The shader of minimal_vulkan.c. traverse.glsl declares the tree's buffer, at binding 0. */
#define TBVH_LAYOUT TBVH_LAYOUT_BVH2
#include "traverse.glsl"

layout(local_size_x = 64) in;
layout(std430, binding = 1) readonly buffer ray_buffer { tbvh_ray rays[]; };
layout(std430, binding = 2) writeonly buffer hit_buffer { tbvh_hit hits[]; };

void main() {
    const uint i = gl_GlobalInvocationID.x;
    if (i >= rays.length()) return;
    tbvh_hit hit;
    tbvh_intersect(rays[i], hit);
    hits[i] = hit;
}
