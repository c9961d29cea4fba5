/* The implementation of tiny_ocl.h, for the programs that use OpenCL. */
#include "tiny_bvh.h"
#define TINY_OCL_IMPLEMENTATION
#include "tiny_ocl.h"
