#include "parts.h"

#include "check.h"
#include "meshes.h"
#include "vectors.h"
#include "tiny_bvh.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { SHARING_WINDOW = 32, FORMATS = 3, POINT_SIZE = 12 };

static part new_part(part_kind kind, size_t vertex_count, size_t count) {
    const size_t index_count = kind == TRIANGLES_PART ? 3 * count : count;
    const part p = {kind, 0, NEW(tbvh_sphere, vertex_count), NEW(uint32_t, index_count), vertex_count, 1, count};
    return p;
}

static uint32_t find_or_add_vertex(part *p, const float *point) {
    for (size_t i = p->vertex_count; i > 0 && i + SHARING_WINDOW > p->vertex_count; i--)
        if (length(sub(load(p->vertices[i - 1].center), load(point))) == 0) return (uint32_t)i - 1;
    p->vertices[p->vertex_count] = sphere_at(load(point), 0);
    return (uint32_t)p->vertex_count++;
}

part part_of_mesh(mesh m, uint32_t mask) {
    part p = new_part(TRIANGLES_PART, 3 * m.count, m.count);
    p.mask = mask;
    p.vertex_count = 0;
    for (size_t i = 0; i < 3 * m.count; i++) p.indices[i] = find_or_add_vertex(&p, m.floats + 3 * i);
    mesh_free(&m);
    return p;
}

static part part_in_order(part_kind kind, const tbvh_sphere *vertices, size_t vertex_count, size_t count) {
    const part p = new_part(kind, vertex_count, count);
    for (size_t i = 0; i < vertex_count; i++) p.vertices[i] = vertices[i];
    for (uint32_t i = 0; i < count; i++) p.indices[i] = i;
    return p;
}

part part_of_strand(const tbvh_sphere *vertices, size_t count) {
    return part_in_order(SEGMENTS_PART, vertices, count, count - 1);
}

part part_of_spheres(const tbvh_sphere *vertices, size_t count) {
    return part_in_order(SPHERES_PART, vertices, count, count);
}

part part_of_hair(size_t strands, size_t segments_each, double radius, rng seed) {
    const part p = new_part(SEGMENTS_PART, strands * (segments_each + 1), strands * segments_each);
    uint32_t vertex = 0, *index = p.indices;
    for (size_t strand = 0; strand < strands; strand++) {
        vec at = random_point(&seed, 3), heading = random_direction(&seed);
        for (size_t i = 0; i <= segments_each; i++) {
            if (i < segments_each) *index++ = vertex;
            p.vertices[vertex++] = sphere_at(at, log_uniform(&seed, radius / 8, radius));
            heading = unit(add(heading, random_point(&seed, 1)));
            at = along(at, heading, log_uniform(&seed, 0.05, 3));
        }
    }
    return p;
}

void part_add_key_frame(part *p, affine transform, double bend) {
    const size_t used = p->key_frame_count * p->vertex_count;
    const double phase = (double)p->key_frame_count++;
    tbvh_sphere *grown = (tbvh_sphere *)realloc(p->vertices, (used + p->vertex_count + 1) * sizeof *grown);
    REQUIRE(grown);
    p->vertices = grown;
    for (size_t i = 0; i < p->vertex_count; i++) {
        const vec at = load(grown[i].center), wave = xyz(sin(at.y + phase), sin(at.z + 2 * phase), cos(at.x + phase));
        grown[used + i] = sphere_at(apply(&transform, along(at, wave, bend)), grown[i].radius * (1 + bend * wave.x));
    }
}

part part_moving(part p, size_t key_frame_count, double travel, rng seed) {
    while (p.key_frame_count < key_frame_count)
        part_add_key_frame(&p, stretched(xyz(1, 1, 1), random_point(&seed, travel)), 0.3);
    return p;
}

part part_tumbling(mesh m, size_t key_frame_count, rng seed) {
    part p = part_of_mesh(m, 0);
    while (p.key_frame_count < key_frame_count) {
        const double angle = 0.7 * (double)p.key_frame_count, c = cos(angle), s = sin(angle);
        part_add_key_frame(&p, affine_of(xyz(c, s, 0), xyz(-s, c, 0), xyz(0, 0, 1), random_point(&seed, 0.3)), 0.1);
    }
    return p;
}

part part_under(part p, affine transform) {
    for (tbvh_sphere *v = p.vertices; v < p.vertices + p.key_frame_count * p.vertex_count; v++)
        *v = sphere_at(apply(&transform, load(v->center)), v->radius * length(column(&transform, 0)));
    return p;
}

void part_free(part *p) {
    free(p->vertices);
    free(p->indices);
}

/* ---- As the library takes them ---- */

typedef struct vertex_arrays {
    const void *vertices;
    const void *const *key_frames;
    size_t key_frame_count;
} vertex_arrays;

/* Takes `count` vertices in the order of `order`, or in their own. The gaps between them hold NaNs. */
static vertex_arrays pack_vertices(const part *p, const uint32_t *order, size_t count, size_t stride) {
    const size_t size = p->kind == TRIANGLES_PART ? (size_t)POINT_SIZE : sizeof(tbvh_sphere);
    const size_t step = stride ? stride : size, bytes = count ? (count - 1) * step + size : 0;
    const void **frames = NEW(const void *, p->key_frame_count);
    for (size_t k = 0; k < p->key_frame_count; k++) {
        char *frame = (char *)memset(NEW(char, bytes), 0xff, bytes);
        for (size_t i = 0; i < count; i++)
            memcpy(frame + i * step, &p->vertices[k * p->vertex_count + (order ? order[i] : i)], size);
        frames[k] = frame;
    }
    const vertex_arrays moving = {NULL, frames, p->key_frame_count}, still = {frames[0], NULL, 0};
    if (p->key_frame_count > 1) return moving;
    free(frames);
    return still;
}

static void *pack_indices(const uint32_t *indices, size_t count, size_t size) {
    if (size == sizeof *indices) return memcpy(NEW(uint32_t, count), indices, count * size);
    uint16_t *narrow = NEW(uint16_t, count);
    for (size_t i = 0; i < count; i++) narrow[i] = (uint16_t)indices[i];
    return narrow;
}

static tbvh_mesh as_mesh(const part *p, size_t format) {
    const size_t strides[FORMATS] = {0, 20, 16}, index_size = format == 1 && p->vertex_count <= UINT16_MAX ? 2 : 4;
    const bool indexed = format != 2;
    const size_t count = indexed ? p->vertex_count : 3 * p->count;
    const vertex_arrays arrays = pack_vertices(p, indexed ? NULL : p->indices, count, strides[format]);
    const void *indices = indexed ? pack_indices(p->indices, 3 * p->count, index_size) : NULL;
    const tbvh_mesh m = {arrays.vertices,         count,    strides[format], indices,
                         format ? index_size : 0, p->count, p->mask,         arrays.key_frames,
                         arrays.key_frame_count};
    return m;
}

static tbvh_curves as_curves(const part *p, size_t format) {
    const size_t strides[FORMATS] = {0, 24, 16};
    bool in_order = true;
    for (size_t i = 0; i < p->count; i++) in_order = in_order && p->indices[i] == i;
    const vertex_arrays arrays = pack_vertices(p, NULL, p->vertex_count, strides[format]);
    const uint32_t *indices = in_order ? NULL : (const uint32_t *)pack_indices(p->indices, p->count, sizeof *indices);
    const tbvh_curves c = {arrays.vertices, p->vertex_count,   strides[format],
                           indices,         p->count,          p->kind == SPHERES_PART,
                           p->mask,         arrays.key_frames, arrays.key_frame_count};
    return c;
}

part_list part_list_of(const part *parts, size_t count) {
    const bool curves = count && parts[0].kind != TRIANGLES_PART;
    const part_list list = {curves ? NULL : NEW(tbvh_mesh, count), curves ? NEW(tbvh_curves, count) : NULL, count};
    for (size_t i = 0; i < count; i++) {
        if (curves)
            list.curves[i] = as_curves(&parts[i], i % FORMATS);
        else
            list.meshes[i] = as_mesh(&parts[i], i % FORMATS);
    }
    return list;
}

static void free_arrays(const void *vertices, const void *indices, const void *const *key_frames, size_t count) {
    for (size_t k = 0; k < count; k++) free((void *)key_frames[k]);
    free((void *)key_frames);
    free((void *)vertices);
    free((void *)indices);
}

void part_list_free(part_list *list) {
    for (size_t i = 0; i < list->count && list->meshes; i++) {
        const tbvh_mesh *m = &list->meshes[i];
        free_arrays(m->vertices, m->indices, m->key_frames, m->key_frame_count);
    }
    for (size_t i = 0; i < list->count && list->curves; i++) {
        const tbvh_curves *c = &list->curves[i];
        free_arrays(c->vertices, c->indices, c->key_frames, c->key_frame_count);
    }
    free(list->meshes);
    free(list->curves);
}
