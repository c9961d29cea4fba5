/* The text of a program: its defines, the language's file of shaders/, its prelude in this folder, and its own files.
 * Paths are from the project's root, where the programs run. */
#ifndef SUPPORT_COMPUTE_SOURCE_H
#define SUPPORT_COMPUTE_SOURCE_H

#include "compute.h"
#include "tiny_bvh.h"
#include <stdbool.h>

/* A program's own file is NAME.cu for CUDA, and otherwise NAME.shader, which is both GLSL and HLSL after a prelude. */
#define BATCH_PROGRAM "support/compute/batch"

/* What the batch program answers. Its results are a tbvh_hit, a word that is 0 or 1, and a tbvh_point. */
typedef enum { BATCH_INTERSECT, BATCH_OCCLUDED, BATCH_CLOSEST_POINT, BATCH_QUERIES } batch_query;

/* What a program traces besides static triangles and one level of instances. */
typedef struct compute_features {
    bool curves, motion, mesh_masks;
    unsigned levels; /* TBVH_LEVELS, or 0 for its default */
} compute_features;

enum { SOURCE_HEADERS = 2 };

typedef struct compute_source {
    compute_language language;
    const char *folder;                  /* that of traverse.glsl and its siblings */
    const char *headers[SOURCE_HEADERS]; /* the paths of files to put before the next two, or NULL */
    const char *callbacks;               /* the NAME of the file with a filter and shapes, or NULL */
    const char *program;                 /* the NAME of the file with `run` */
    const char *defines;                 /* NAME=VALUE, with spaces between them, or NULL */
    tbvh_layout layout;
    bool instances;
    compute_features features;
    batch_query query;
    bool each; /* whether the batch program reads COMPUTE_EACH */
    unsigned group_size;
} compute_source;

/* The batch program, for closest hits in one BVH2. */
compute_source compute_default_source(compute_language language);

/* The caller frees the text. */
char *compute_source_text(const compute_source *source);

/* Compiles it for the open device. `options` is as for compute_compile, and may be NULL. */
compute_program *compute_build(const compute_source *source, const char *options);

#endif
