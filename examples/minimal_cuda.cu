/* Traces a few rays in a CUDA kernel. From the folder of tiny_bvh.h:
 *     nvcc -O2 -I. -Ishaders examples/minimal_cuda.cu -o minimal_cuda */
#define TINY_BVH_IMPLEMENTATION
#include "tiny_bvh.h"

#define TBVH_LAYOUT TBVH_LAYOUT_BVH2
#include "traverse.cuh"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { RAYS = 3, GROUP_SIZE = 64 };

__global__ void trace(const uint4 *bvh, const tbvh_ray *rays, tbvh_hit *hits, unsigned count) {
    const unsigned i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i >= count) return;
    const tbvh_ray ray = rays[i];
    tbvh_hit hit;
    tbvh_intersect(bvh, &ray, &hit, nullptr);
    hits[i] = hit;
}

static void die(const char *message) {
    fprintf(stderr, "%s\n", message);
    exit(1);
}

static void check(cudaError_t error) {
    if (error != cudaSuccess) die(cudaGetErrorString(error));
}

/* A tree, or a whole instanced scene, is one buffer with each segment at its offset. */
static uint4 *upload(const tbvh_bvh *bvh) {
    uint4 *buffer = nullptr;
    check(cudaMalloc(&buffer, tbvh_device_size(bvh)));
    tbvh_segment segment;
    for (size_t i = 0; tbvh_get_segment(bvh, i, &segment); i++)
        check(cudaMemcpy((char *)buffer + segment.offset, segment.bytes, segment.size, cudaMemcpyHostToDevice));
    return buffer;
}

int main() {
    const float square[4][3] = {{0, 0, 2}, {1, 0, 2}, {1, 1, 2}, {0, 1, 2}};
    const uint32_t triangles[2][3] = {{0, 1, 2}, {0, 2, 3}};
    tbvh_mesh mesh = {};
    mesh.vertices = square;
    mesh.vertex_count = 4;
    mesh.indices = triangles;
    mesh.triangle_count = 2;

    cudaDeviceProp device;
    check(cudaGetDeviceProperties(&device, 0));
    printf("device: %s\n", device.name);

    /* The tree is built on the CPU, in the layout that the kernel was compiled for. */
    tbvh_options options = {};
    options.layout = TBVH_LAYOUT_BVH2;
    tbvh_bvh *bvh = nullptr;
    const tbvh_status built = tbvh_build(&mesh, &options, &bvh);
    if (built != TBVH_OK) die(tbvh_status_text(built));
    uint4 *device_bvh = upload(bvh);
    tbvh_free(bvh);

    const tbvh_ray rays[RAYS] = {{{0.75f, 0.25f, 0}, 0, {0, 0, 1}, INFINITY}, /* origin, tmin, direction, tmax */
                                 {{0.25f, 0.75f, 1}, 0, {0, 0, 1}, INFINITY},
                                 {{1.25f, 0.75f, 0}, 0, {0, 0, 1}, INFINITY}};
    tbvh_hit hits[RAYS];
    tbvh_ray *device_rays = nullptr;
    tbvh_hit *device_hits = nullptr;
    check(cudaMalloc(&device_rays, sizeof rays));
    check(cudaMalloc(&device_hits, sizeof hits));
    check(cudaMemcpy(device_rays, rays, sizeof rays, cudaMemcpyHostToDevice));
    trace<<<(RAYS + GROUP_SIZE - 1) / GROUP_SIZE, GROUP_SIZE>>>(device_bvh, device_rays, device_hits, RAYS);
    check(cudaGetLastError());
    check(cudaMemcpy(hits, device_hits, sizeof hits, cudaMemcpyDeviceToHost));
    for (int i = 0; i < RAYS; i++) {
        if (hits[i].prim == TBVH_NONE)
            printf("ray %d: miss\n", i);
        else
            printf("ray %d: triangle %u at t = %g\n", i, (unsigned)hits[i].prim, hits[i].t);
    }

    check(cudaFree(device_hits));
    check(cudaFree(device_rays));
    check(cudaFree(device_bvh));
    return 0;
}
