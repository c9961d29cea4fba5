/* Compiled code is kept in the folder that SHADER_CACHE names, if it is set, so that programs share compilations. */
#ifndef SUPPORT_COMPUTE_CACHE_H
#define SUPPORT_COMPUTE_CACHE_H

#include "text.h"

/* `command` has the compiler's options, with spaces between them. */
typedef blob compiler(const char *text, const char *command);

blob compile_or_recall(compiler *compile, const char *text, const char *command);

#endif
