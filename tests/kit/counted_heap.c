#include "counted_heap.h"

#include "check.h"
#include "tiny_bvh.h"

#include <stdlib.h>
#include <string.h>

/* Each allocation starts with its size, and one more byte that misaligns the rest. */
enum { HEADER = sizeof(size_t) + 1 };

/* The address of this variable identifies a thread, even on systems without POSIX threads. */
static __thread char this_thread;

static void *allocate(void *user, size_t size) {
    counted_heap *heap = (counted_heap *)user;
    heap->misuses += heap->owner != &this_thread;
    if (++heap->calls == heap->failing_call) return NULL;
    unsigned char *buffer = NEW(unsigned char, HEADER + size);
    memcpy(buffer, &size, sizeof size);
    memset(buffer + HEADER, heap->fill_byte, size);
    heap->bytes += size;
    if (heap->bytes > heap->peak) heap->peak = heap->bytes;
    return buffer + HEADER;
}

static void release(void *user, void *memory, size_t size) {
    counted_heap *heap = (counted_heap *)user;
    unsigned char *buffer = (unsigned char *)memory - HEADER;
    size_t given;
    memcpy(&given, buffer, sizeof given);
    heap->misuses += given != size || heap->owner != &this_thread;
    heap->bytes -= given;
    free(buffer);
}

tbvh_allocator counted_heap_open(counted_heap *heap) {
    const counted_heap fresh = {0, 0, 0, 0, 0, 0xcd, &this_thread};
    *heap = fresh;
    const tbvh_allocator allocator = {allocate, release, heap};
    return allocator;
}
