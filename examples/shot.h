/* What the two path tracers share, so that they converge to one picture: the flags, the light and the film. */
#ifndef EXAMPLES_SHOT_H
#define EXAMPLES_SHOT_H

#include "cli.h"

/* The sun is found by shadow rays alone, so mirrors throw no caustics. The same bytes in wavefront.cl. */
typedef struct daylight {
    vec3 horizon, zenith; /* the sky's radiance */
    vec3 sun_dir;
    vec3 sun;      /* the radiance of a white surface that faces it */
    float sun_cos; /* of its angular radius */
} daylight;

typedef struct shot {
    const char *output;
    unsigned width, height, samples, bounces;
    scene world;
    material materials[256];
    daylight light;
    camera view; /* fov is 0 until --camera or shot_lens sets it */
} shot;

/* Reads the command line, with at most 8 flags of the caller's own, and loads the scene. Exits on failure. */
void shot_open(int argc, char **argv, const char *about, const flag *own_flags, size_t own_count, shot *out);

/* `bvh` is the scene's tree, which helps to find a view if none was given. */
lens shot_lens(shot *s, const tbvh_bvh *bvh);

/* Writes the picture from each pixel's sum of samples, which it overwrites. */
void shot_save(const shot *s, vec3 *sums, double seconds);

#endif
