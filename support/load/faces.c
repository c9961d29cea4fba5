#include "faces.h"
#include "fill.h"
#include "polygon.h"
#include "support/scene.h"
#include "support/vec3.h"
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>

enum { FIRST_CAPACITY = 1024 };

/* Returns the array with twice the room. If memory has run out it returns NULL, and the array stays as it was. */
static void *grow(void *items, size_t *capacity, size_t item_size, scene *s) {
    size_t wanted = *capacity ? 2 * *capacity : (size_t)FIRST_CAPACITY;
    void *grown = wanted <= SIZE_MAX / item_size ? realloc(items, wanted * item_size) : NULL;
    if (grown)
        *capacity = wanted;
    else
        scene_fail(s, "out of memory");
    return grown;
}

static bool append(index_list *list, uint32_t item, scene *s) {
    if (list->count == list->capacity) {
        uint32_t *grown = (uint32_t *)grow(list->items, &list->capacity, sizeof item, s);
        if (!grown) return false;
        list->items = grown;
    }
    list->items[list->count++] = item;
    return true;
}

bool faces_add_vertex(face_list *faces, const double position[3]) {
    scene *s = faces->out;
    if (s->vertex_count == faces->vertex_capacity) {
        vec3 *grown = (vec3 *)grow(s->vertices, &faces->vertex_capacity, sizeof(vec3), s);
        if (!grown) return false;
        s->vertices = grown;
    }
    s->vertices[s->vertex_count++] = v3((float)position[0], (float)position[1], (float)position[2]);
    return true;
}

bool faces_add_corner(face_list *faces, uint32_t vertex) { return append(&faces->corners, vertex, faces->out); }

bool faces_end_face(face_list *faces) {
    size_t size = faces->corners.count - faces->face_start;
    if (size < 3) {
        faces->corners.count = faces->face_start;
        return true;
    }
    faces->face_start = faces->corners.count;
    return append(&faces->sizes, (uint32_t)size, faces->out);
}

static bool triangulate(const face_list *faces) {
    scene *s = faces->out;
    /* A face has two triangles fewer than it has corners. */
    if (!scene_reserve(s, s->vertex_count, faces->corners.count - 2 * faces->sizes.count)) return false;
    const uint32_t *corners = faces->corners.items;
    for (size_t i = 0; i < faces->sizes.count; i++) {
        if (!scene_add_polygon(s, corners, faces->sizes.items[i])) return false;
        corners += faces->sizes.items[i];
    }
    return true;
}

bool faces_finish(face_list *faces, bool filled) {
    bool ok = filled && triangulate(faces);
    free(faces->corners.items);
    free(faces->sizes.items);
    return ok;
}
