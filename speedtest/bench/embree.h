/* Embree 4 as a peer, run as its users do: in the default non-robust mode, with shared buffers, and with rays filled
 * in just before each call. The trees of embree_geometry.h own their buffers instead. */
#ifndef SPEEDTEST_BENCH_EMBREE_H
#define SPEEDTEST_BENCH_EMBREE_H

#include "peer.h"
#include "support/scene.h"
#include "tiny_bvh.h"

/* It builds trees of this mesh, with no wider instructions than `isa`. NULL if the speedtest was built without it. */
const peer_library *embree_open(const scene *mesh, unsigned threads, tbvh_isa isa);

#endif
