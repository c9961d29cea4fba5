/* A tree, or a whole scene, in one buffer on the open device. */
#ifndef SUPPORT_COMPUTE_TREE_H
#define SUPPORT_COMPUTE_TREE_H

#include "compute.h"
#include "source.h"
#include "tiny_bvh.h"

/* Copies the tree into `buffer` and returns that. If it is NULL or too small, a new buffer takes its place. */
compute_buffer *compute_upload_tree(compute_buffer *buffer, const tbvh_bvh *bvh);

/* The least that a program needs in order to trace it. */
compute_features compute_features_of(const tbvh_bvh *bvh);

#endif
