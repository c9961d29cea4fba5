/* tiny_bvh.h: bounding volume hierarchies for ray tracing, in C99 or C++11. MIT licence.
 *
 * Include it anywhere. In one file, define TINY_BVH_IMPLEMENTATION first. It needs libc, libm and the system's threads
 * (-lm -pthread), and no compiler flags: the instruction set is chosen at run time.
 *
 *     tbvh_mesh mesh = {0};
 *     mesh.vertices = xyz;
 *     mesh.vertex_count = 3 * n;
 *     mesh.triangle_count = n;
 *     tbvh_bvh *bvh;
 *     tbvh_status status = tbvh_build(&mesh, NULL, &bvh);
 *     if (status != TBVH_OK) return puts(tbvh_status_text(status));
 *     tbvh_ray ray = {{0, 0, 0}, 0, {0, 0, 1}, INFINITY};
 *     tbvh_hit hit;
 *     if (tbvh_intersect(bvh, &ray, &hit)) printf("triangle %u at t = %g\n", hit.prim, hit.t);
 *     tbvh_free(bvh);
 *
 * No ray passes between triangles that share an edge or a vertex. The library never exits, aborts or prints, and keeps
 * no mutable globals. Names that start with tbvhi_ or TBVHI_ are private. Later versions may add fields at the end of
 * descriptors and statistics, so zero a descriptor before you fill it, and recompile when you update this file.
 *
 * On x86 and AArch64, floating-point exceptions that you trap are masked during each call, and so in the callbacks that
 * it makes, on any thread. The call then puts your mode and flags back. If you trap none, it may raise any flag.
 *
 * Macros that you may define first:
 *     TINY_BVH_STATIC       makes every function static, which also keeps them apart from the C++ tinybvh's tbvh_ names
 *     TBVH_API              replaces `extern` on every function, to export them from a shared library
 *     TINY_BVH_NO_THREADS   never starts a thread; tbvh_options.tasks still works, and gets up to 64 jobs by default
 */
#ifndef TINY_BVH_H
#define TINY_BVH_H
#include "api.h"

#ifdef __cplusplus
extern "C" {
#endif

#include "api/pool.h"
#include "api/lists.h"
#include "api/traversal.h"
#include "api/winding.h"
#include "api/sweeps.h"
#include "api/collisions.h"

#ifdef __cplusplus
}
#endif
#endif

#if defined(TINY_BVH_IMPLEMENTATION) && !defined(TBVHI_IMPLEMENTED)
#define TBVHI_IMPLEMENTED
/* Each of these brings in the files below it. docs/architecture.md has the picture. */
#include "base/status.h"
#include "base/lasting_pool.h"
#include "scene/build.h"
#include "scene/refit.h"
#include "scene/instances.h"
#include "scene/inspect.h"
#include "scene/convert.h"
#include "query/rays.h"
#include "query/all_hits.h"
#include "query/closest_point.h"
#include "query/overlap.h"
#include "query/safe_origin.h"
#include "query/surface.h"
#include "query/normal.h"
#include "query/traverse.h"
#include "query/lists.h"
#include "geometry/signed_distance.h"
#include "geometry/winding_export.h"
#include "geometry/sweep.h"
#include "geometry/collide.h"
#include "geometry/closest_pair.h"
#include "file/save.h"
#include "file/load.h"
#include "file/load_device.h"
#endif
