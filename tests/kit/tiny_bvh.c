#define TINY_BVH_IMPLEMENTATION
#include "tiny_bvh.h"
