/* The kernels that build and refit trees. tiny_ocl.h compiles them after traverse.cl, for one layout.
 *
 *     bound -> sort -> cluster -> reinsert -> link -> fill -> fit
 *                                                     `- refit -'
 *
 * No work-group reads what another writes in the same launch, so the kernels are right on any device, and give the same
 * bytes each time. TBVH_GROUP_SIZE may be any power of two up to 256. */
#ifndef TBVHI_BUILD_BUILD_CL
#define TBVHI_BUILD_BUILD_CL

#include "triangles.cl"
#include "shapes.cl"
#include "outline.cl"
#include "instances.cl"
#include "sort.cl"
#include "cluster.cl"
#include "reinsert.cl"
#include "link.cl"
#include "fit.cl"

#endif
