#include "camera.h"
#include "tiny_bvh.h"
#include "vec3.h"
#include <math.h>
#include <stdlib.h>

enum { CAMERA_NUMBERS = 10 };

/* The sine of the smallest angle between the view and `up` that still gives a direction to the right. */
#define MIN_UP_SINE 1e-6f

const char *camera_parse(const char *text, camera *view) {
    float numbers[CAMERA_NUMBERS];
    for (int i = 0; i < CAMERA_NUMBERS; i++) {
        char *end = NULL;
        numbers[i] = strtof(text, &end);
        if (end == text || !isfinite(numbers[i]) || *end != (i < CAMERA_NUMBERS - 1 ? ',' : '\0'))
            return "a camera is ten numbers with commas between them: eye x,y,z, target x,y,z, up x,y,z, field of view";
        text = end + 1;
    }
    view->eye = v3_load(numbers);
    view->target = v3_load(numbers + 3);
    view->up = v3_load(numbers + 6);
    view->fov = numbers[9];
    vec3 forward = v3_unit(v3_sub(view->target, view->eye));
    if (!(v3_length(forward) > 0)) return "the camera's eye and target are the same point";
    if (!(v3_length(v3_cross(forward, v3_unit(view->up))) > MIN_UP_SINE))
        return "the camera's up is zero or along its view";
    if (view->fov <= 0 || view->fov >= 180) return "the camera's field of view must be between 0 and 180 degrees";
    return NULL;
}

lens camera_lens(const camera *view, unsigned width, unsigned height) {
    vec3 forward = v3_unit(v3_sub(view->target, view->eye));
    vec3 right = v3_unit(v3_cross(forward, v3_unit(view->up)));
    float pixel = 2 * tanf(view->fov * PI / 360) / (float)height;
    lens optics;
    optics.eye = view->eye;
    optics.right = v3_scale(right, pixel);
    optics.down = v3_scale(v3_cross(forward, right), pixel);
    optics.corner = v3_step(v3_step(forward, optics.right, -0.5f * (float)width), optics.down, -0.5f * (float)height);
    return optics;
}

tbvh_ray lens_ray(const lens *optics, float x, float y) {
    vec3 dir = v3_step(v3_step(optics->corner, optics->right, x), optics->down, y);
    return make_ray(optics->eye, v3_unit(dir), INFINITY);
}

tbvh_ray make_ray(vec3 origin, vec3 dir, float tmax) {
    tbvh_ray ray = {{origin.x, origin.y, origin.z}, 0, {dir.x, dir.y, dir.z}, tmax};
    return ray;
}
