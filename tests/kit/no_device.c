/* Stands in for device.c in configurations without OpenCL. With no context, no backend is on a device. */
#include "device.h"

#include "check.h"
#include "tiny_bvh.h"

#define UNREACHABLE() check_abort(__FILE__, __LINE__, "OpenCL")

struct tocl_context *device_context(void) {
    return NULL;
}

#pragma GCC diagnostic ignored "-Wunused-parameter"
/* NOLINTBEGIN(misc-unused-parameters) */
struct tocl_scene *device_upload(const tbvh_bvh *bvh) {
    UNREACHABLE();
}
void device_update(struct tocl_scene *scene, const tbvh_bvh *bvh) { UNREACHABLE(); }
void device_free(struct tocl_scene *scene) { UNREACHABLE(); }
const void *device_storage(const struct tocl_scene *scene) { UNREACHABLE(); }
void device_safe_origins(safe_origin_call *calls, size_t count) { UNREACHABLE(); }

void device_trace(struct tocl_scene *scene, query_data data, const tbvh_ray *rays, size_t count, tbvh_hit *hits,
                  uint8_t *occluded) {
    UNREACHABLE();
}

void device_find_points(struct tocl_scene *scene, query_data data, const tbvh_sphere *spheres, size_t count,
                        tbvh_point *points) {
    UNREACHABLE();
}

void device_wind(struct tocl_scene *scene, query_data data, float accuracy, const float *points,
                 const tbvh_sphere *spheres, size_t count, float *windings, tbvh_point *nearest) {
    UNREACHABLE();
}

void device_get_surfaces(struct tocl_scene *scene, query_data data, const tbvh_hit *hits, size_t count,
                         tbvh_surface *surfaces) {
    UNREACHABLE();
}
/* NOLINTEND(misc-unused-parameters) */
