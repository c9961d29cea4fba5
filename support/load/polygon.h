/* Cuts a polygon into triangles. It may be concave, touch itself, or have holes that are joined to its outline. */
#ifndef SUPPORT_LOAD_POLYGON_H
#define SUPPORT_LOAD_POLYGON_H

#include "support/scene.h"
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Adds count - 2 triangles, wound as the polygon is, and needs their room to have been reserved. Every edge of the
 * polygon is kept, even by a triangle without area, so a closed mesh stays closed. It fails only when memory runs out.
 */
bool scene_add_polygon(scene *s, const uint32_t *corners, size_t count);

#endif
