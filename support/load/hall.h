/* The built-in scene. */
#ifndef SUPPORT_LOAD_HALL_H
#define SUPPORT_LOAD_HALL_H

#include "support/scene.h"
#include <stdbool.h>

/* A loader, as fill.h describes them. */
bool scene_make_hall(scene *s);

#endif
