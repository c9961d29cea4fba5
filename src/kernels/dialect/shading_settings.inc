/* ---- The settings of a shader ---- */

#ifndef TBVH_BINDING
#define TBVH_BINDING 0
#endif
#ifndef TBVH_SET
#define TBVH_SET 0
#endif

/* A shading language does not promise that a multiply-add is fused, so nothing may rely on that. */
#ifndef TBVH_USE_FMA
#define TBVH_USE_FMA 0
#elif TBVH_USE_FMA
#error TBVH_USE_FMA must be 0 in a shader
#endif

/* A triangle costs a shader more than it does a kernel, so it pays to visit more of the cheapest nodes between two. */
#define TBVHI_BVH2_NODE_STEPS 3
#include "../settings.cl"
