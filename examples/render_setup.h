/* What the path tracers share, so that they converge to one picture: the flags, the light and the film. */
#ifndef EXAMPLES_RENDER_SETUP_H
#define EXAMPLES_RENDER_SETUP_H

#include "support/camera.h"
#include "support/flags.h"
#include "support/scene.h"
#include "support/vec3.h"
#include "tiny_bvh.h"
#include <stddef.h>
#include <stdint.h>

/* The sun is found by shadow rays alone, so mirrors throw no caustics. wavefront.cl has a struct of the same bytes. */
typedef struct outdoor_light {
    vec3 horizon, zenith; /* the sky's radiance */
    vec3 sun_dir;
    vec3 sun;      /* the radiance of a white surface that faces it */
    float sun_cos; /* the cosine of its angular radius */
} outdoor_light;

typedef struct render_setup {
    const char *output;
    unsigned width, height, samples, bounces;
    scene world;
    material materials[UINT8_MAX + 1]; /* a copy of the scene's, which --furnace may change */
    outdoor_light light;
    camera view; /* fov is 0 until --camera or setup_lens sets it */
} render_setup;

enum { MAX_OWN_FLAGS = 8 };

/* Reads the command line, with at most MAX_OWN_FLAGS flags of the caller's own, and loads the scene. Exits on failure.
 */
void setup_open(int argc, char **argv, const char *about, const flag *own_flags, size_t own_count, render_setup *out);

/* `bvh` is the scene's tree, which helps to find a view if none was given. */
lens setup_lens(render_setup *s, const tbvh_bvh *bvh);

/* Writes the picture from each pixel's sum of samples, which it overwrites. */
void setup_save(const render_setup *s, vec3 *sums, double seconds);

#endif
