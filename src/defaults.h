/* ---- The defaults of the settings, which traverse.cl and tiny_ocl.h share ---- */
#ifndef TBVHI_DEFAULTS_H
#define TBVHI_DEFAULTS_H

#define TBVHI_DEFAULT_GROUP_SIZE 64

/* How many nodes a walk may visit, and then how many primitives it may test, in one turn of its loop. */
#define TBVHI_DEFAULT_NODE_STEPS(is_cwbvh) ((is_cwbvh) ? 1 : 2)
#define TBVHI_DEFAULT_PRIM_STEPS(is_cwbvh) ((is_cwbvh) ? 2 : 1)

/* Whether a vendor's GPUs load quads with vload4 (USE_VLOAD_VSTORE). */
#define TBVHI_VLOAD_ON_NVIDIA 1
#define TBVHI_VLOAD_ON_AMD 1
#define TBVHI_VLOAD_ON_INTEL 0
#define TBVHI_VLOAD_ON_APPLE 0
#define TBVHI_VLOAD_ON_OTHER 0

/* Whether they test boxes with vector types (SIMD_AABBTEST). */
#define TBVHI_VECTOR_BOXES_ON_NVIDIA 0
#define TBVHI_VECTOR_BOXES_ON_AMD 0
#define TBVHI_VECTOR_BOXES_ON_INTEL 1
#define TBVHI_VECTOR_BOXES_ON_APPLE 1
#define TBVHI_VECTOR_BOXES_ON_OTHER 1

#endif
