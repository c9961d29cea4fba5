/* Compiles GLSL or HLSL for Vulkan, by running the glslangValidator on PATH. */
#ifndef SUPPORT_COMPUTE_SPIRV_H
#define SUPPORT_COMPUTE_SPIRV_H

#include "compute.h"
#include "text.h"

blob spirv_compile(compute_language language, const char *text, const char *options);

#endif
