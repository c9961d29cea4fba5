#define TINY_OCL_IMPLEMENTATION
#include "tiny_ocl.h"
