/* In a file of its own, as in a renderer: no query is inlined into a timing loop. */
#define TINY_BVH_IMPLEMENTATION
#include "tiny_bvh.h"
