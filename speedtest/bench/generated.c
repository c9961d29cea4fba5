#include "generated.h"
#include "bench.h"
#include "speedtest/output/report.h"
#include "support/scene.h"
#include "support/vec3.h"
#include <stdlib.h>

void *generated_allocate(generated *g, size_t count, size_t size) {
    if (g->block_count == MAX_BLOCKS) fail("a workload has more than %d blocks of memory", MAX_BLOCKS);
    return g->blocks[g->block_count++] = allocate(count, size);
}

const scene *generated_centred_mesh(generated *g, const scene *mesh) {
    scene *copy = (scene *)generated_allocate(g, 1, sizeof(scene));
    const vec3 center = v3_mix(mesh->lo, mesh->hi, 0.5f);
    *copy = *mesh;
    copy->vertices = (vec3 *)generated_allocate(g, mesh->vertex_count, sizeof(vec3));
    for (size_t i = 0; i < mesh->vertex_count; i++) copy->vertices[i] = v3_sub(mesh->vertices[i], center);
    copy->lo = v3_sub(mesh->lo, center);
    copy->hi = v3_sub(mesh->hi, center);
    return copy;
}

void generated_close(generated *g, const bench *b) {
    bench_close_workload(b, &g->work);
    while (g->block_count) free(g->blocks[--g->block_count]);
}
