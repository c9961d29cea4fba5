/* Generated workloads of any size. A blob is a closed, lumpy ball of the size of a small model. */
#ifndef SPEEDTEST_BENCH_BLOBS_H
#define SPEEDTEST_BENCH_BLOBS_H

#include "bench.h"
#include "support/scene.h"
#include "tiny_bvh.h"
#include <stddef.h>

enum { BLOB_TRIANGLES = 5856 };

/* `work` points into the struct, so it must not be moved. */
typedef struct blobs {
    scene mesh;
    tbvh_instance *instances; /* NULL unless they are instanced; the caller may change their trees */
    workload work;
} blobs;

/* One mesh of `count` blobs, each with a shape and vertices of its own. Each has BLOB_TRIANGLES triangles in a row. */
void blobs_open_mesh(blobs *out, size_t count);

/* Instances of one blob, placed and turned at random. The last is in full view of the camera. */
void blobs_open_instances(blobs *out, const bench *b, size_t count);

/* A new tree of the mesh, at the default quality. The caller frees it. */
tbvh_bvh *blobs_build(const blobs *source, const bench *b, unsigned layout);

void blobs_close(blobs *old, const bench *b);

#endif
