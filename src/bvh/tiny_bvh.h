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
 * Macros that you may define first:
 *     TINY_BVH_STATIC       makes every function static
 *     TBVH_API              replaces `extern` on every function, to export them from a shared library
 *     TINY_BVH_NO_THREADS   never starts a thread; tbvh_options.tasks still works, and gets up to 64 jobs by default
 */
#ifndef TINY_BVH_H
#define TINY_BVH_H
#include "api.h"
#endif

#if defined(TINY_BVH_IMPLEMENTATION) && !defined(TBVHI_IMPLEMENTED)
#define TBVHI_IMPLEMENTED
/* Foundations */
#include "base/platform.h"
#include "base/simd4.h"
#include "base/bounds.h"
#include "base/memory.h"
#include "base/threads.h"
#include "base/pool.h"
#include "base/sort.h"
/* The finished tree */
#include "tree/tree.h"
#include "tree/layout_pairs.h"
#include "tree/layout_cwbvh.h"
#include "tree/layouts.h"
#include "tree/source.h"
#include "tree/leaves.h"
/* Boxes -> binary tree -> collapse -> encode */
#include "build/binary.h"
#include "build/bins.h"
#include "build/spatial.h"
#include "build/split.h"
#include "build/cluster.h"
#include "build/sah.h"
#include "build/morton.h"
#include "build/reinsert.h"
#include "build/collapse.h"
#include "build/encode.h"
/* Traversal */
#include "trace/walk.h"
#include "trace/ray.h"
#include "trace/triangle.h"
#include "trace/ray_walk.h"
#include "trace/stream.h"
#include "trace/isa/portable.h"
#include "trace/isa/simd128.h"
#include "trace/isa/avx2_steps.h"
#include "trace/isa/avx2_packet.h"
#include "trace/isa/avx512.h"
#include "trace/isa/choose.h"
/* The public functions */
#include "scene/build.h"
#include "scene/refit.h"
#include "scene/outline.h"
#include "scene/instances.h"
#include "query/rays.h"
#include "query/closest_point.h"
#include "query/results.h"
#include "query/all_hits.h"
#include "query/overlap.h"
#include "query/safe_origin.h"
#include "scene/inspect.h"
#include "file/check.h"
#include "file/load.h"
#endif
