/* Linked into a copy of the speedtest with --wrap. It spoils the library's answers in the way that the environment
 * variable FAULT names, so that tests/programs/speedtest_test.sh can see the speedtest notice. The fault "long-names"
 * spoils nothing, but gives the device the longest names that it can have. */
#include "speedtest_faults.h"
#include "support/macros.h"
#include "tiny_bvh.h"
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

bool __real_tbvh_intersect(const tbvh_bvh *, const tbvh_ray *, tbvh_hit *);
bool __real_tbvh_intersect_with(const tbvh_bvh *, const tbvh_ray *, tbvh_hit *, const tbvh_query *);
bool __real_tbvh_locate(const tbvh_bvh *, const tbvh_hit *, tbvh_location *);
tbvh_status __real_tbvh_get_surface_batch(const tbvh_bvh *, const tbvh_hit *, size_t, tbvh_surface *,
                                          const tbvh_query *);
tbvh_status __real_tbvh_convert(const tbvh_bvh *, const tbvh_options *, tbvh_bvh **);
bool __real_tbvh_closest_point(const tbvh_bvh *, const tbvh_sphere *, tbvh_point *, const tbvh_query *);
tbvh_status __real_tbvh_intersect_batch(const tbvh_bvh *, const tbvh_ray *, size_t, tbvh_hit *, const tbvh_query *);
tbvh_status __real_tbvh_occluded_batch(const tbvh_bvh *, const tbvh_ray *, size_t, uint8_t *, const tbvh_query *);

static void lose(const tbvh_ray *ray, tbvh_hit *hit) {
    tbvh_hit miss = {ray->tmax, 0, 0, TBVH_NONE, TBVH_NONE};
    *hit = miss;
}

static void pass_through(const tbvh_bvh *bvh, tbvh_ray ray, tbvh_hit *hit) {
    ray.tmin = hit->t * 1.001f;
    __real_tbvh_intersect(bvh, &ray, hit);
}

static bool refuse_prim(void *user, const tbvh_ray *ray, size_t index, const tbvh_hit *candidate) {
    (void)ray, (void)index;
    return candidate->prim != *(const uint32_t *)user;
}

static tbvh_query query_without(uint32_t *prim) {
    tbvh_query query = ZERO;
    query.filter = refuse_prim;
    query.user = prim;
    return query;
}

static void spoil(const tbvh_bvh *bvh, const tbvh_ray *ray, tbvh_hit *hit) {
    uint32_t first = hit->prim;
    tbvh_query twin = query_without(&first);
    if (fault_is("miss")) lose(ray, hit);
    if (fault_is("farther")) pass_through(bvh, *ray, hit);
    if (fault_is("distance")) hit->t *= 1.0001f;
    if (fault_is("u")) hit->u += 0.001f;
    if (fault_is("prim")) hit->prim ^= 1;
    if (fault_is("instance")) hit->instance ^= 1;
    if (fault_is("twin")) tbvh_intersect_with(bvh, ray, hit, &twin); /* right, if it has one */
}

/* Spoils one hit in a batch, or for "crack", every hit on the edge from a triangle's first vertex to its last. */
tbvh_status __wrap_tbvh_intersect_batch(const tbvh_bvh *bvh, const tbvh_ray *rays, size_t count, tbvh_hit *hits,
                                        const tbvh_query *query) {
    tbvh_status status = __real_tbvh_intersect_batch(bvh, rays, count - fault_is("unwritten"), hits, query);
    size_t victim = count / 2;
    while (victim < count && hits[victim].prim == TBVH_NONE) victim++;
    if (victim < count) spoil(bvh, &rays[victim], &hits[victim]);
    if (fault_is("crack"))
        for (size_t i = 0; i < count; i++)
            if (hits[i].u < 1e-7f) lose(&rays[i], &hits[i]);
    return status;
}

tbvh_status __wrap_tbvh_occluded_batch(const tbvh_bvh *bvh, const tbvh_ray *rays, size_t count, uint8_t *occluded,
                                       const tbvh_query *query) {
    tbvh_status status = __real_tbvh_occluded_batch(bvh, rays, count, occluded, query);
    uint8_t *victim = (uint8_t *)memchr(occluded, fault_is("light"), count);
    if (victim && (fault_is("light") || fault_is("shadow"))) *victim ^= 1;
    return status;
}

/* The speedtest takes its own answers from this function, so only brute force can show them wrong. */
bool __wrap_tbvh_intersect(const tbvh_bvh *bvh, const tbvh_ray *ray, tbvh_hit *hit) {
    if (!__real_tbvh_intersect(bvh, ray, hit)) return false;
    if (fault_is("reference")) pass_through(bvh, *ray, hit);
    if (fault_is("reference-distance")) hit->t *= 1.0001f;
    if (fault_is("reference-v")) hit->v = 1 - hit->v;
    return hit->prim != TBVH_NONE;
}

/* And from this one, where something moves. */
bool __wrap_tbvh_intersect_with(const tbvh_bvh *bvh, const tbvh_ray *ray, tbvh_hit *hit, const tbvh_query *query) {
    tbvh_query changed = *query;
    if (fault_is("time")) changed.time *= 0.99f;
    if (__real_tbvh_intersect_with(bvh, ray, hit, &changed) && fault_is("reference")) lose(ray, hit);
    return hit->prim != TBVH_NONE;
}

bool __wrap_tbvh_locate(const tbvh_bvh *bvh, const tbvh_hit *hit, tbvh_location *location) {
    const bool found = __real_tbvh_locate(bvh, hit, location);
    if (fault_is("mesh")) location->mesh ^= 1;
    if (fault_is("path")) location->path[1] ^= 1;
    return found;
}

tbvh_status __wrap_tbvh_get_surface_batch(const tbvh_bvh *bvh, const tbvh_hit *hits, size_t count,
                                          tbvh_surface *surfaces, const tbvh_query *query) {
    const tbvh_status status = __real_tbvh_get_surface_batch(bvh, hits, count, surfaces, query);
    if (fault_is("surface")) surfaces[count / 2].position[0] += 0.01f;
    for (int k = 0; k < 3 && fault_is("normal"); k++) surfaces[count / 2].normal[k] *= -1;
    return status;
}

tbvh_status __wrap_tbvh_convert(const tbvh_bvh *bvh, const tbvh_options *options, tbvh_bvh **out) {
    const tbvh_mesh nothing = ZERO;
    return fault_is("empty-copy") ? tbvh_build(&nothing, options, out) : __real_tbvh_convert(bvh, options, out);
}

bool __wrap_tbvh_closest_point(const tbvh_bvh *bvh, const tbvh_sphere *sphere, tbvh_point *point,
                               const tbvh_query *query) {
    __real_tbvh_closest_point(bvh, sphere, point, query);
    uint32_t nearest = point->prim;
    tbvh_query others = query_without(&nearest);
    if (fault_is("second-point")) __real_tbvh_closest_point(bvh, sphere, point, &others);
    if (fault_is("position")) point->position[0] += 0.001f;
    return point->prim != TBVH_NONE;
}

#ifndef SPEEDTEST_NO_OPENCL
#include "tiny_ocl.h"

const tocl_info *__real_tocl_get_info(const tocl_context *);
tocl_status __real_tocl_list_devices(tocl_device *, size_t, size_t *);

tocl_status __real_tocl_tune(tocl_context *, const tocl_workload *, tocl_tuning *);

tocl_status __wrap_tocl_tune(tocl_context *context, const tocl_workload *workload, tocl_tuning *tuning) {
    const tocl_status status = __real_tocl_tune(context, workload, tuning);
    if (fault_is("rejected")) tuning->table = "| Trial |\n|---|\n| SIMD_AABBTEST=1 (rejected: wrong hits) |\n";
    return status;
}

tocl_status __real_tocl_enqueue_refit_trees(tocl_scene *, const tocl_geometry *, size_t, const tocl_events *);

tocl_status __wrap_tocl_enqueue_refit_trees(tocl_scene *scene, const tocl_geometry *geometries, size_t count,
                                            const tocl_events *events) {
    return fault_is("no-refit") ? TOCL_OK : __real_tocl_enqueue_refit_trees(scene, geometries, count, events);
}

tocl_status __real_tocl_enqueue_intersect(tocl_scene *, cl_mem, size_t, cl_mem, const tocl_query *,
                                          const tocl_events *);

tocl_status __wrap_tocl_enqueue_intersect(tocl_scene *scene, cl_mem rays, size_t count, cl_mem hits,
                                          const tocl_query *query, const tocl_events *events) {
    return __real_tocl_enqueue_intersect(scene, rays, count, hits, fault_is("no-times") ? NULL : query, events);
}

cl_int __real_clGetEventProfilingInfo(cl_event, cl_profiling_info, size_t, void *, size_t *);

cl_int __wrap_clGetEventProfilingInfo(cl_event event, cl_profiling_info which, size_t size, void *out,
                                      size_t *size_out) {
    const cl_int code = __real_clGetEventProfilingInfo(event, which, size, out, size_out);
    if (fault_is("stopped-clock")) *(cl_ulong *)out = which - CL_PROFILING_COMMAND_QUEUED;
    if (fault_is("slow-clock")) *(cl_ulong *)out /= 42;
    return code;
}

static void lengthen(char *name, size_t size) {
    memset(name, 'x', size - 1);
    name[size - 1] = '\0';
}

static void lengthen_names(tocl_device *device) {
    if (!fault_is("long-names")) return;
    lengthen(device->name, sizeof device->name);
    lengthen(device->platform, sizeof device->platform);
    lengthen(device->driver, sizeof device->driver);
}

/* It changes the context's own copy, so that the tuner's table has the long names too. */
const tocl_info *__wrap_tocl_get_info(const tocl_context *context) {
    tocl_info *info = (tocl_info *)__real_tocl_get_info(context);
    lengthen_names(&info->device);
    return info;
}

tocl_status __wrap_tocl_list_devices(tocl_device *devices, size_t capacity, size_t *count) {
    tocl_status status = __real_tocl_list_devices(devices, capacity, count);
    for (size_t i = 0; status == TOCL_OK && i < *count && i < capacity; i++) lengthen_names(&devices[i]);
    return status;
}
#endif
