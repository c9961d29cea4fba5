/* ---- Host memory, from the caller's allocator or from malloc ---- */
#ifndef TOCLI_BASE_MEMORY_H
#define TOCLI_BASE_MEMORY_H

#include "../api.h"
#include "basics.h"

#define TOCLI_ALIGNMENT 16

/* The caller's allocator need not align, and wants its own pointer and size back. So those are kept just before the
 * aligned memory:
 *
 *     start                        what tocli_allocate returns
 *     | padding | tocli_allocation | count * size bytes | padding | */
typedef struct tocli_allocation {
    void *start;
    size_t size;
} tocli_allocation;

/* Returns zeroed memory, or NULL. */
static void *tocli_allocate(const tbvh_allocator *allocator, size_t count, size_t size) {
    const size_t extra = sizeof(tocli_allocation) + TOCLI_ALIGNMENT - 1;
    if (count > (SIZE_MAX - extra) / size) return NULL;
    tocli_allocation whole;
    whole.size = count * size + extra;
    whole.start = allocator->allocate ? allocator->allocate(allocator->user, whole.size) : malloc(whole.size);
    if (!whole.start) return NULL;
    char *memory = (char *)whole.start + extra - ((uintptr_t)whole.start + extra) % TOCLI_ALIGNMENT;
    memset(whole.start, 0, whole.size);
    memcpy(memory - sizeof whole, &whole, sizeof whole);
    return memory; /* NOLINT(clang-analyzer-unix.Malloc): tocli_release finds the start again */
}

#define TOCLI_NEW(allocator, type, count) ((type *)tocli_allocate(allocator, count, sizeof(type)))

static void tocli_release(const tbvh_allocator *allocator, void *memory) {
    if (!memory) return;
    tocli_allocation whole;
    memcpy(&whole, (char *)memory - sizeof whole, sizeof whole);
    if (allocator->release)
        allocator->release(allocator->user, whole.start, whole.size);
    else
        free(whole.start);
}

/* Moves `used` elements into a new array of `capacity`. If that fails it returns NULL, and the old array stays. */
static void *tocli_grow(const tbvh_allocator *allocator, void *array, size_t used, size_t capacity, size_t size) {
    TOCLI_ASSERT(used <= capacity);
    void *grown = tocli_allocate(allocator, capacity, size);
    if (!grown) return NULL;
    if (array) memcpy(grown, array, used * size);
    tocli_release(allocator, array);
    return grown;
}

#endif
