/* Picks a camera for a scene that has none. */
#ifndef SUPPORT_VIEW_H
#define SUPPORT_VIEW_H

#include "camera.h"
#include "scene.h"
#include "tiny_bvh.h"

/* The scene's own camera, or else a view from inside if it is a room and from outside if not. `bvh` is its tree. */
camera scene_camera(const scene *s, const tbvh_bvh *bvh);

#endif
