/* tiny_ocl.h: builds and traces the trees of tiny_bvh.h on an OpenCL 1.2 device. MIT licence.
 *
 * Keep tiny_bvh.h beside it, define TINY_OCL_IMPLEMENTATION before including it in one file, and link with -lOpenCL
 * (macOS: -framework OpenCL). It carries traverse.cl inside it, and never exits, prints or keeps mutable globals.
 *
 *     tocl_context *context;
 *     tocl_scene *scene;
 *     tocl_status status = tocl_open(NULL, &context);
 *     if (status != TOCL_OK) return report(tocl_status_text(status));
 *
 *     tbvh_options options = {0};
 *     options.layout = tocl_best_layout(context, TOCL_QUERY_INTERSECT, NULL);
 *     tbvh_build(&mesh, &options, &bvh);
 *
 *     status = tocl_upload(context, bvh, &scene);
 *     if (status == TOCL_OK) status = tocl_intersect(scene, rays, count, hits, NULL);
 *     if (status != TOCL_OK) report(tocl_last_error(context));
 *     tocl_free_scene(scene);
 *     tocl_close(context);
 *
 * As in tiny_bvh.h, floating-point traps are masked during each call, in its callbacks too. A driver that runs kernels
 * on the CPU needs that when it starts its threads, so mask them yourself around OpenCL calls of your own.
 *
 * Macros that you may define first:
 *     TINY_OCL_STATIC   makes every function static
 *     TOCL_API          replaces `extern` on every function, to export them from a shared library
 *
 * Names that start with tocli_ or TOCLI_ are private. Later versions may add fields to the end of a struct and values
 * to an enum, so zero a descriptor before you fill it in.
 *
 * The comments below are the reference; docs/opencl.md, docs/moving.md and docs/tuning.md are the manual. */
#ifndef TINY_OCL_H
#define TINY_OCL_H
#include "api.h"
#endif

#if defined(TINY_OCL_IMPLEMENTATION) && !defined(TOCLI_IMPLEMENTED)
#define TOCLI_IMPLEMENTED

#include "base/basics.h"
#include "base/memory.h"
#include "base/text.h"
#include "base/ascii.h"
#include "base/status.h"
#include "base/copy.h"
#include "base/system.h"
#include "base/files.h"

#include "traverse/text.h"
#include "traverse/queries.h"

#include "device/vendor.h"
#include "device/describe.h"
#include "device/estimate.h"
#include "device/choose.h"
#include "device/clock.h"
#include "device/profiler.h"

#include "settings/table.h"
#include "settings/variant.h"
#include "settings/tuned.h"
#include "settings/entries.h"
#include "settings/file.h"

#include "context/executables.h"
#include "context/context.h"
#include "context/errors.h"
#include "context/queues.h"
#include "context/buffers.h"
#include "context/staging.h"
#include "context/scratch.h"
#include "context/clock_rate.h"
#include "context/profile.h"
#include "context/resolve.h"
#include "context/override.h"
#include "context/close.h"
#include "context/open.h"

#include "scene/room.h"
#include "scene/blocks.h"
#include "scene/traits.h"
#include "scene/scene.h"
#include "scene/trees.h"
#include "scene/update.h"
#include "scene/download.h"

#include "program/source.h"
#include "program/log.h"
#include "program/compile.h"
#include "program/kernels.h"
#include "program/launch.h"
#include "program/program.h"

#include "build/builder.h"
#include "build/steps.h"
#include "build/arrays.h"
#include "build/geometries.h"
#include "build/instances.h"

#include "query/stack.h"
#include "query/dispatch.h"
#include "query/enqueue.h"
#include "query/transfer.h"
#include "query/winding.h"

#include "tune/sample.h"
#include "tune/benchmark.h"
#include "tune/trial.h"
#include "tune/losers.h"
#include "tune/report.h"
#include "tune/search.h"
#include "tune/tune.h"

#endif
