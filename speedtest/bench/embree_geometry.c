#include "embree_geometry.h"

#ifdef SPEEDTEST_EMBREE

#include "batch.h"
#include "embree_calls.h"
#include "geometry.h"
#include "peer.h"
#include "pose.h"
#include "speedtest/output/report.h"
#include "support/macros.h"
#include "support/scene.h"
#include "support/vec3.h"
#include "tiny_bvh.h"
#include <embree4/rtcore.h>
#include <math.h>
#include <stdint.h>
#include <string.h>

/* ---- Primitives ---- */

/* Embree allocates the buffer, so its memory monitor counts it. */
static void copy_buffer(RTCGeometry part, enum RTCBufferType type, unsigned slot, enum RTCFormat format,
                        const void *contents, size_t stride, size_t count) {
    memcpy(rtcSetNewGeometryBuffer(part, type, slot, format, stride, count), contents, stride * count);
}

static RTCGeometry new_triangles(RTCDevice device, const geometry *world, const tbvh_mesh *mesh) {
    RTCGeometry part = rtcNewGeometry(device, RTC_GEOMETRY_TYPE_TRIANGLE);
    const unsigned steps = world->frames[0] ? world->key_frames : 1;
    rtcSetGeometryTimeStepCount(part, steps);
    for (unsigned key = 0; key < steps; key++)
        copy_buffer(part, RTC_BUFFER_TYPE_VERTEX, key, RTC_FORMAT_FLOAT3,
                    world->frames[0] ? world->frames[key] : mesh->vertices, sizeof(vec3), mesh->vertex_count);
    copy_buffer(part, RTC_BUFFER_TYPE_INDEX, 0, RTC_FORMAT_UINT3, mesh->indices, 3 * sizeof(uint32_t),
                mesh->triangle_count);
    return part;
}

/* Embree joins segments by the same rule as this library, when it is given no flags. */
static RTCGeometry new_curves(RTCDevice device, const tbvh_curves *curves) {
    RTCGeometry part =
        rtcNewGeometry(device, curves->spheres ? RTC_GEOMETRY_TYPE_SPHERE_POINT : RTC_GEOMETRY_TYPE_ROUND_LINEAR_CURVE);
    copy_buffer(part, RTC_BUFFER_TYPE_VERTEX, 0, RTC_FORMAT_FLOAT4, curves->vertices, sizeof(tbvh_sphere),
                curves->vertex_count);
    if (!curves->spheres)
        copy_buffer(part, RTC_BUFFER_TYPE_INDEX, 0, RTC_FORMAT_UINT, curves->indices, sizeof(uint32_t),
                    curves->segment_count);
    return part;
}

static RTCScene build_primitives(RTCDevice device, const geometry *world, tbvh_quality quality) {
    RTCScene tree = rtcNewScene(device);
    if (world->curves) {
        attach_at(tree, new_curves(device, world->curves), quality);
    } else if (world->pieces) {
        for (size_t i = 0; i < world->piece_count; i++)
            attach_at(tree, new_triangles(device, world, &world->pieces[i]), quality);
    } else {
        const tbvh_mesh mesh = scene_mesh(world->mesh);
        attach_at(tree, new_triangles(device, world, &mesh), quality);
    }
    return commit(tree, quality);
}

/* ---- Instances ---- */

static void set_poses(RTCGeometry instance, const pose *poses, unsigned key_frames) {
    rtcSetGeometryTimeStepCount(instance, key_frames);
    for (unsigned key = 0; key < key_frames; key++) {
        const double *q = poses[key].rotation, *place = poses[key].translation;
        const float scale = (float)poses[key].scale;
        struct RTCQuaternionDecomposition parts;
        rtcInitQuaternionDecomposition(&parts);
        rtcQuaternionDecompositionSetScale(&parts, scale, scale, scale);
        rtcQuaternionDecompositionSetQuaternion(&parts, (float)q[3], (float)q[0], (float)q[1], (float)q[2]);
        rtcQuaternionDecompositionSetTranslation(&parts, (float)place[0], (float)place[1], (float)place[2]);
        rtcSetGeometryTransformQuaternion(instance, key, &parts);
    }
}

RTCScene embree_instances(RTCDevice device, RTCScene inner, const geometry *world, tbvh_quality quality) {
    RTCScene tree = rtcNewScene(device);
    for (size_t i = 0; i < world->instance_count; i++) {
        RTCGeometry instance = rtcNewGeometry(device, RTC_GEOMETRY_TYPE_INSTANCE);
        rtcSetGeometryInstancedScene(instance, inner);
        if (world->poses)
            set_poses(instance, world->poses + i * world->key_frames, world->key_frames);
        else
            rtcSetGeometryTransform(instance, 0, RTC_FORMAT_FLOAT3X4_ROW_MAJOR, world->instances[i].transform);
        attach(tree, instance);
    }
    return commit(tree, quality);
}

/* ---- Forwarding ---- */

/* Embree's stack of instances may have room for only one, so the outer levels push an invalid number, which leaves it
 * free, and keep their part of a hit's path here. */
typedef struct path_context {
    struct RTCRayQueryContext base;
    uint32_t first_paths[FORWARDING_LEVELS];
} path_context;

static vec3 transform_point(const float rows[12], vec3 p) {
    return v3_add(v3_transform(rows, p), v3(rows[3], rows[7], rows[11]));
}

/* The inverse of a rotation with an even scale is its transpose over the square of the scale. */
static void invert(const float rows[12], float inverse[12]) {
    const float factor = 1 / v3_dot(v3_load(rows), v3_load(rows));
    for (size_t i = 0; i < 3; i++) {
        const vec3 row = v3_scale(v3(rows[i], rows[4 + i], rows[8 + i]), factor);
        v3_store(inverse + 4 * i, row);
        inverse[4 * i + 3] = -v3_dot(row, v3(rows[3], rows[7], rows[11]));
    }
}

static void on_bounds(const struct RTCBoundsFunctionArguments *arguments) {
    const forwarding *f = (const forwarding *)arguments->geometryUserPtr;
    const struct RTCBounds *box = &f->inner_bounds;
    vec3 lo = v3(INFINITY, INFINITY, INFINITY), hi = v3_scale(lo, -1);
    for (unsigned i = 0; i < 8; i++) {
        const vec3 corner = v3(i & 1 ? box->upper_x : box->lower_x, i & 2 ? box->upper_y : box->lower_y,
                               i & 4 ? box->upper_z : box->lower_z);
        const vec3 p = transform_point(f->instances[arguments->primID].transform, corner);
        lo = v3_min(lo, p);
        hi = v3_max(hi, p);
    }
    const struct RTCBounds bounds = {lo.x, lo.y, lo.z, 0, hi.x, hi.y, hi.z, 0};
    *arguments->bounds_o = bounds;
}

static inline struct RTCRay inner_ray(const float inverse[12], const struct RTCRay *outer) {
    const vec3 origin = transform_point(inverse, v3(outer->org_x, outer->org_y, outer->org_z));
    const vec3 dir = v3_transform(inverse, v3(outer->dir_x, outer->dir_y, outer->dir_z));
    struct RTCRay ray = *outer;
    ray.org_x = origin.x, ray.org_y = origin.y, ray.org_z = origin.z;
    ray.dir_x = dir.x, ray.dir_y = dir.y, ray.dir_z = dir.z;
    return ray;
}

static void on_intersect(const struct RTCIntersectFunctionNArguments *arguments) {
    const forwarding *f = (const forwarding *)arguments->geometryUserPtr;
    const struct RTCRay *outer = &((const struct RTCRayHit *)arguments->rayhit)->ray;
    const float nearest = outer->tfar;
    struct RTCRay ray = inner_ray(f->inverses[arguments->primID], outer);
    rtcForwardIntersect1(arguments, f->inner, &ray, RTC_INVALID_GEOMETRY_ID);
    if (outer->tfar < nearest)
        ((path_context *)arguments->context)->first_paths[f->level] = arguments->primID * f->inner_paths;
}

static void on_occluded(const struct RTCOccludedFunctionNArguments *arguments) {
    const forwarding *f = (const forwarding *)arguments->geometryUserPtr;
    struct RTCRay ray = inner_ray(f->inverses[arguments->primID], (const struct RTCRay *)arguments->ray);
    rtcForwardOccluded1(arguments, f->inner, &ray, RTC_INVALID_GEOMETRY_ID);
}

/* Puts the outer levels around the tree's scene, which is the innermost. */
static void add_forwarding(RTCDevice device, peer_tree *tree, const instance_level *levels, tbvh_quality quality) {
    size_t paths = 1;
    for (size_t i = 0; i < FORWARDING_LEVELS; i++) {
        const instance_level *level = &levels[i + 1];
        forwarding *f = &tree->outer[i];
        paths *= levels[i].count;
        f->inner = tree->scene;
        rtcGetSceneBounds(f->inner, &f->inner_bounds);
        f->instances = level->instances;
        f->inverses = (float(*)[12])allocate(level->count, sizeof *f->inverses);
        for (size_t k = 0; k < level->count; k++) invert(level->instances[k].transform, f->inverses[k]);
        f->level = i;
        f->inner_paths = (uint32_t)paths;

        RTCGeometry part = rtcNewGeometry(device, RTC_GEOMETRY_TYPE_USER);
        rtcSetGeometryUserPrimitiveCount(part, (unsigned)level->count);
        rtcSetGeometryUserData(part, f);
        rtcSetGeometryBoundsFunction(part, on_bounds, f);
        rtcSetGeometryIntersectFunction(part, on_intersect);
        rtcSetGeometryOccludedFunction(part, on_occluded);
        tree->scene = rtcNewScene(device);
        attach(tree->scene, part);
        commit(tree->scene, quality);
    }
}

/* ---- The whole ---- */

peer_tree *embree_build_geometry(RTCDevice device, const geometry *world, tbvh_quality quality, peer_nesting nesting) {
    peer_tree *tree = new_tree();
    tree->scene = build_primitives(device, world, quality);
    if (world->pieces) {
        tree->first_prims = (uint32_t *)allocate(world->piece_count + 1, sizeof(uint32_t));
        for (size_t i = 1; i < world->piece_count; i++)
            tree->first_prims[i + 1] = tree->first_prims[i] + (uint32_t)world->pieces[i - 1].triangle_count;
    }
    if (!world->instance_count) return tree;
    const size_t levels = nesting == NESTING_KEPT && EMBREE_NESTS ? NESTED_LEVELS : 1;
    for (size_t i = 0; i < levels; i++) {
        geometry level = *world;
        if (nesting == NESTING_KEPT) {
            level.instances = world->levels[i].instances;
            level.instance_count = world->levels[i].count;
        }
        RTCScene inner = tree->scene;
        tree->scene = embree_instances(device, inner, &level, quality);
        rtcReleaseScene(inner);
    }
    if (levels > 1)
        tree->levels = world->levels;
    else if (nesting == NESTING_KEPT)
        add_forwarding(device, tree, world->levels, quality);
    return tree;
}

static uint32_t nested_path(const unsigned *instances, const instance_level *levels) {
    uint32_t path = 0;
    for (size_t i = NESTED_LEVELS; i-- > 0;) path = path * (uint32_t)levels[i].count + *instances++;
    return path;
}

static uint32_t forwarded_path(const struct RTCHit *hit, const path_context *context) {
    uint32_t path = hit->instID[0];
    for (size_t i = 0; i < FORWARDING_LEVELS; i++) path += context->first_paths[i];
    return path;
}

void embree_trace_geometry(peer_tree *tree, const batch *set, size_t begin, size_t end, void *results) {
    path_context context = ZERO;
    struct RTCIntersectArguments arguments;
    rtcInitRayQueryContext(&context.base);
    rtcInitIntersectArguments(&arguments);
    arguments.context = &context.base;
    struct RTCRayHit single;
    for (size_t i = begin; i < end; i++) {
        FILL_RAY(single.ray, , set->rays[i]);
        single.ray.time = batch_time(set, i);
        if (set->kind == QUERY_OCCLUDED) {
            rtcOccluded1(tree->scene, &single.ray, NULL);
            ((uint8_t *)results)[i] = single.ray.tfar < 0;
            continue;
        }
        tbvh_hit *hit = (tbvh_hit *)results + i;
        CLEAR_HIT(single.hit, );
        rtcIntersect1(tree->scene, &single, &arguments);
        READ_HIT(*hit, single, );
        if (tree->first_prims) hit->prim += tree->first_prims[single.hit.geomID + 1];
        if (EMBREE_NESTS && tree->levels && hit->prim != TBVH_NONE)
            hit->instance = nested_path(single.hit.instID, tree->levels);
        if (tree->outer[0].inner && hit->prim != TBVH_NONE) hit->instance = forwarded_path(&single.hit, &context);
    }
}

#endif
