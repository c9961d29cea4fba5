#include "parts.h"
#include "cpu/build.h"
#include "cpu/geometry.h"
#include "cpu/queries.h"
#include "cpu/refit.h"
#include "cpu/workloads.h"
#include "support/macros.h"
#include <stddef.h>

#ifdef SPEEDTEST_NO_OPENCL
#define IF_OPENCL(function) NULL
#else
#include "opencl/forms.h"
#include "opencl/frame.h"
#include "opencl/frame_scene.h"
#include "opencl/geometry.h"
#include "opencl/loads.h"
#include "opencl/overhead.h"
#include "opencl/queries.h"
#include "opencl/updates.h"
#define IF_OPENCL(function) function
#endif

const part parts[] = {
    {"build", "the time and memory of builds", measure_builds, NULL, 0},
    {"cpu", "rays on the CPU", measure_cpu_rays, NULL, 0},
    {"device", "rays on the OpenCL device", NULL, IF_OPENCL(measure_device_rays), 0},
    {"instances", "rays through 10,000 instances", measure_cpu_instances, IF_OPENCL(measure_device_instances), 0},
    {"refit", "refitting and loading", measure_refit, IF_OPENCL(measure_device_refit), 0},
    {"points", "closest points", measure_cpu_points, IF_OPENCL(measure_device_points), 0},
    {"curves", "fur, long hair and spheres", measure_cpu_curves, IF_OPENCL(measure_device_curves), PART_OPT_IN},
    {"motion", "a deforming mesh and moving instances", measure_cpu_motion, IF_OPENCL(measure_device_motion),
     PART_OPT_IN},
    {"scenes", "many meshes, nested instances and converting", measure_cpu_scenes, IF_OPENCL(measure_device_scenes),
     PART_OPT_IN},
    {"geometry", "signed distance, sweeps, collisions, lists and a frustum", measure_cpu_geometry,
     IF_OPENCL(measure_device_geometry), PART_OPT_IN},
    {"small-batches", "batches of a few thousand rays, with threads and without", measure_small_batches, NULL,
     PART_OPT_IN},
    {"forms", "the tree as one instance, and after a refit in place", NULL, IF_OPENCL(measure_device_forms),
     PART_OPT_IN},
    {"loads", "vload against typed loads", NULL, IF_OPENCL(measure_loads), PART_OPT_IN},
    {"overhead", "tiny_ocl.h against raw OpenCL calls and bare copies", NULL, IF_OPENCL(measure_overhead),
     PART_OPT_IN | PART_UNPROFILED},
    {"frame-scene", "building and refitting the scene on the device", NULL, IF_OPENCL(measure_frame_scene),
     PART_OPT_IN},
    {"frame", "the same, and top levels, many meshes, large ones and edits", NULL, IF_OPENCL(measure_frame),
     PART_OPT_IN},
};

const unsigned part_count = COUNT(parts);

/* A negative size stops the compiler. */
typedef char parts_fit_in_a_set[COUNT(parts) <= MAX_PARTS ? 1 : -1];
