/* Embree's trees of any geometry, and single rays through them. */
#ifndef SPEEDTEST_BENCH_EMBREE_GEOMETRY_H
#define SPEEDTEST_BENCH_EMBREE_GEOMETRY_H

#include "batch.h"
#include "geometry.h"
#include "peer.h"
#include "tiny_bvh.h"
#include <stddef.h>

#ifdef SPEEDTEST_EMBREE
#include <embree4/rtcore.h>

/* One level: the geometry's `instances`, with their motion. */
RTCScene embree_instances(RTCDevice device, RTCScene inner, const geometry *world, tbvh_quality quality);

/* These are build_geometry and trace_geometry of peer_library. */
peer_tree *embree_build_geometry(RTCDevice device, const geometry *world, tbvh_quality quality, peer_nesting nesting);
void embree_trace_geometry(peer_tree *tree, const batch *set, size_t begin, size_t end, void *results);

#endif
#endif
