/* What the filter and the shapes of callbacks.shader and callbacks.cu read: one array of floats, with these parts. */
#ifndef EXTRAS_H
#define EXTRAS_H

#define EXTRAS_HAS_FILTER 0 /* 0 or 1 */
#define EXTRAS_ALPHAS 1
#define EXTRAS_ALPHA_COUNT 16
#define EXTRAS_SPHERES (EXTRAS_ALPHAS + EXTRAS_ALPHA_COUNT)
#define EXTRAS_SPHERE_COUNT 128
#define EXTRAS_ORIGINS (EXTRAS_SPHERES + 4 * EXTRAS_SPHERE_COUNT) /* three floats for each input */

#endif
