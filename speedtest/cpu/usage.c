#include "usage.h"
#include "tiny_bvh.h"
#include <stdlib.h>

static void *counted_allocate(void *user, size_t size) {
    usage *bytes = (usage *)user;
    bytes->now += size;
    if (bytes->now > bytes->peak) bytes->peak = bytes->now;
    return malloc(size);
}

static void counted_release(void *user, void *memory, size_t size) {
    ((usage *)user)->now -= size;
    free(memory);
}

tbvh_allocator counting_allocator(usage *bytes) {
    const tbvh_allocator counting = {counted_allocate, counted_release, bytes};
    return counting;
}
