/* A pinhole camera. */
#ifndef SUPPORT_CAMERA_H
#define SUPPORT_CAMERA_H

#include "tiny_bvh.h"
#include "vec3.h"

typedef struct camera {
    vec3 eye, target, up;
    float fov; /* vertical, in degrees */
} camera;

/* Reads ten numbers with commas between them: eye, target, up and fov. Returns NULL, or what is wrong with the text. */
const char *camera_parse(const char *text, camera *view);

/* A camera set up for one size of image: the ray through pixel position (x, y) runs along corner + x right + y down. */
typedef struct lens {
    vec3 eye, corner, right, down;
} lens;

lens camera_lens(const camera *view, unsigned width, unsigned height);

/* (0.5, 0.5) is the centre of the top left pixel. The direction has unit length. */
tbvh_ray lens_ray(const lens *optics, float x, float y);

tbvh_ray make_ray(vec3 origin, vec3 dir, float tmax);

#endif
