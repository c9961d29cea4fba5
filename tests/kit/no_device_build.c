/* Stands in for device_build.c without OpenCL, which alone builds trees on a device. */
#include "device.h"

#include "check.h"
#include "tiny_bvh.h"

#define UNREACHABLE() check_abort(__FILE__, __LINE__, "OpenCL")

bool device_can_build(void) { return false; }

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */
struct tocl_scene *device_create(tbvh_layout layout, bool instanced) {
    UNREACHABLE();
}
void device_build(struct tocl_scene *scene, const geometry *g, uint32_t trees[MAX_OBJECTS]) { UNREACHABLE(); }
void device_refit(struct tocl_scene *scene, const geometry *g, uint32_t trees[MAX_OBJECTS]) { UNREACHABLE(); }
void device_build_mesh(struct tocl_scene *scene, uint32_t tree, tbvh_mesh m) { UNREACHABLE(); }
tbvh_bvh *device_download(struct tocl_scene *scene, uint32_t tree, const tbvh_options *options) { UNREACHABLE(); }
/* NOLINTEND(misc-unused-parameters) */
