#include "parts.h"
#include "cpu/build.h"
#include "cpu/queries.h"
#include "cpu/refit.h"
#include "support/macros.h"
#include <stddef.h>

#ifdef SPEEDTEST_NO_OPENCL
#define IF_OPENCL(function) NULL
#else
#include "opencl/frame.h"
#include "opencl/frame_scene.h"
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
