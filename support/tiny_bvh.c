/* The implementation of tiny_bvh.h. It has a file of its own, as in a renderer, so that no query is inlined into a
 * timing loop. */
#define TINY_BVH_IMPLEMENTATION
#include "tiny_bvh.h"
