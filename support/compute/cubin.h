/* Compiles CUDA with NVRTC, which needs no GPU. */
#ifndef SUPPORT_COMPUTE_CUBIN_H
#define SUPPORT_COMPUTE_CUBIN_H

#include "text.h"

/* `architecture` is 90 for compute capability 9.0. */
blob cubin_compile(int architecture, const char *text, const char *options);

#endif
