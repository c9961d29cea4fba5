/* ---- Constants, with the values that they have in tiny_bvh.h ---- */
#ifndef TBVHI_CONSTANTS_CL
#define TBVHI_CONSTANTS_CL

#define TBVH_LAYOUT_BVH2 TBVHI_LAYOUT_BVH2
#define TBVH_LAYOUT_BVH4 TBVHI_LAYOUT_BVH4
#define TBVH_LAYOUT_CWBVH TBVHI_LAYOUT_CWBVH

#define TBVH_NONE TBVHI_NONE

#define TBVH_CULL_NONE TBVHI_CULL_NONE
#define TBVH_CULL_BACK TBVHI_CULL_BACK
#define TBVH_CULL_FRONT TBVHI_CULL_FRONT

#include "../format.h"

#endif
