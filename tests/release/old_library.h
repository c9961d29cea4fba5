/* A release's library, linked into the same program as today's. Nothing here uses a type of tiny_bvh.h, since the two
 * sides see different versions of it. */
#ifndef OLD_LIBRARY_H
#define OLD_LIBRARY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Triangles of nine floats each, or shapes with a box of six. */
typedef struct old_object {
    const float *floats;
    size_t count;
    bool is_shapes;
    uint32_t tag;
} old_object;

typedef struct old_instance {
    unsigned object;
    const float *transform;
    uint32_t mask;
} old_instance;

/* With no instances, this is the first object alone. */
typedef struct old_scene {
    const old_object *objects;
    const old_instance *instances;
    size_t object_count, instance_count;
} old_scene;

/* Writes the version of the release's header, such as "1.0.0". */
void old_version(char *text, size_t capacity);

/* Builds the scene and returns its saved bytes, for free(). */
unsigned char *old_build_and_save(const old_scene *scene, int layout, int quality, size_t *size);

bool old_loads(const void *data, size_t size);

/* Loads a scene of triangles and asks it. The arrays are of tbvh_ray, tbvh_hit, tbvh_sphere and tbvh_point, whose bytes
 * are the same in every release. */
void old_answer(const void *data, size_t size, const void *rays, void *hits, size_t ray_count, const void *spheres,
                void *points, size_t sphere_count);

#endif
