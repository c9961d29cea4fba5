/* One program from three compilations of this file, in C or C++, with nothing but the headers:
 *     as it is          main, which sees only declarations
 *     -DPUBLIC_COPY     the implementation that main calls
 *     -DPRIVATE_COPY    a second implementation, made static
 * -DWITH_OPENCL adds tiny_ocl.h to each. No device is needed. */
#ifdef _WIN32
#include <windows.h>
#endif

#ifdef PRIVATE_COPY
#define TINY_BVH_STATIC
#define TINY_OCL_STATIC
#endif

/* Before the macros, as when a user's own header includes it, and twice after them. */
#include "tiny_bvh.h"
#if defined(PUBLIC_COPY) || defined(PRIVATE_COPY)
#define TINY_BVH_IMPLEMENTATION
#define TINY_OCL_IMPLEMENTATION
#endif
/* NOLINTBEGIN(readability-duplicate-include) */
#include "tiny_bvh.h"
#include "tiny_bvh.h"
#ifdef WITH_OPENCL
#include "tiny_ocl.h"
#include "tiny_ocl.h"
#endif
/* NOLINTEND(readability-duplicate-include) */

#ifndef PUBLIC_COPY
#include <stdio.h>
#include <string.h>

/* Enough triangles to start threads. */
enum { SIDE = 128, VERTICES = SIDE * SIDE, CELLS = (SIDE - 1) * (SIDE - 1) };

static float points[VERTICES][3];
static uint32_t cells[CELLS][6];
static tbvh_ray rays[VERTICES];
static tbvh_hit hits[VERTICES];

/* A flat grid, and a ray straight at each of its vertices. */
static void make_grid(void) {
    size_t cell = 0;
    for (uint32_t i = 0; i < VERTICES; i++) {
        const uint32_t x = i % SIDE, y = i / SIDE;
        const tbvh_ray ray = {{(float)x, (float)y, 0}, 0, {0, 0, 1}, 10};
        const uint32_t corners[6] = {i, i + 1, i + SIDE, i + 1, i + SIDE + 1, i + SIDE};
        rays[i] = ray;
        memcpy(points[i], ray.origin, sizeof points[i]);
        points[i][2] = 2;
        if (x + 1 < SIDE && y + 1 < SIDE) memcpy(cells[cell++], corners, sizeof corners);
    }
}

static bool is_on_grid(tbvh_hit hit) { return hit.prim < 2 * CELLS && hit.t > 1.999f && hit.t < 2.001f; }

static bool every_ray_hits(int layout, int isa) {
    const tbvh_mesh mesh = {points, VERTICES, 0, cells, 0, (size_t)2 * CELLS, 0, NULL, 0};
    tbvh_query query;
    memset(&query, 0, sizeof query);
    query.threads = 4;
    tbvh_options options;
    memset(&options, 0, sizeof options);
    options.layout = (tbvh_layout)layout;
    options.isa = (tbvh_isa)isa;
    options.threads = 4;
    tbvh_bvh *bvh = NULL;
    bool ok = tbvh_build(&mesh, &options, &bvh) == TBVH_OK &&
              tbvh_intersect_batch(bvh, rays, VERTICES, hits, &query) == TBVH_OK;
    for (size_t i = 0; ok && i < VERTICES; i += 7) {
        tbvh_hit hit;
        ok = tbvh_intersect(bvh, &rays[i], &hit) && is_on_grid(hit) && tbvh_occluded(bvh, &rays[i]);
    }
    for (size_t i = 0; ok && i < VERTICES; i++) ok = is_on_grid(hits[i]);
    tbvh_free(bvh);
    if (!ok) printf("wrong hits with layout %d and instruction set %d\n", layout, isa);
    return ok;
}

static void run_in_turn(void *most_jobs, void (*work)(void *job, unsigned index), void *job, unsigned count) {
    if (count > *(unsigned *)most_jobs) *(unsigned *)most_jobs = count;
    for (unsigned i = 0; i < count; i++) work(job, i);
}

/* Without threads of its own, the library cannot count the processors, and must still share out the work. */
static bool tasks_get_jobs(void) {
    const tbvh_mesh mesh = {points, VERTICES, 0, cells, 0, (size_t)2 * CELLS, 0, NULL, 0};
    unsigned most_jobs = 0;
    tbvh_options options;
    memset(&options, 0, sizeof options);
    options.tasks.run = run_in_turn;
    options.tasks.user = &most_jobs;
#ifndef TINY_BVH_NO_THREADS
    options.threads = 2;
#endif
    tbvh_bvh *bvh = NULL;
    const bool built = tbvh_build(&mesh, &options, &bvh) == TBVH_OK;
    tbvh_free(bvh);
    return built && most_jobs > 1;
}

#if TBVH_VERSION != TBVH_VERSION_MAJOR * 10000 + TBVH_VERSION_MINOR * 100 + TBVH_VERSION_PATCH
#error "TBVH_VERSION must work in #if, and agree with its parts"
#endif

static bool works(void) {
    make_grid();
    bool ok = tbvh_version() == TBVH_VERSION && tasks_get_jobs();
    for (int isa = TBVH_ISA_PORTABLE; isa <= TBVH_ISA_AVX512; isa++)
        if (tbvh_isa_available((tbvh_isa)isa)) ok &= every_ray_hits(TBVH_LAYOUT_CPU, isa);
    for (int layout = TBVH_LAYOUT_BVH2; layout <= TBVH_LAYOUT_CWBVH; layout++)
        ok &= every_ray_hits(layout, TBVH_ISA_AUTO);
#ifdef WITH_OPENCL
    ok &= tocl_detect_vendor("GeForce RTX 4090", NULL) == TOCL_VENDOR_NVIDIA;
#endif
    return ok;
}

#ifdef __cplusplus
extern "C" bool private_copy_works(void);
#else
bool private_copy_works(void);
#endif

#ifdef PRIVATE_COPY
bool private_copy_works(void) { return works(); }
#else
int main(void) { return works() && private_copy_works() ? 0 : 1; }
#endif
#endif
