/* An allocator that counts its calls and bytes, checks each release, and can be made to fail. Its memory is misaligned
 * and not zeroed, as the API allows. */
#ifndef COUNTED_HEAP_H
#define COUNTED_HEAP_H

#include "tiny_bvh.h"

typedef struct counted_heap {
    size_t calls, bytes, peak;
    size_t failing_call;     /* counted from 1; 0 = none */
    size_t misuses;          /* releases with the wrong size, and calls from another thread than the owner */
    unsigned char fill_byte; /* what new memory holds */
    const void *owner;       /* identifies the thread that opened the heap */
} counted_heap;

/* Resets the heap, which must outlive the allocator. */
tbvh_allocator counted_heap_open(counted_heap *heap);

/* Whether everything was released, and in the right way. */
static inline bool counted_heap_is_clean(const counted_heap *heap) { return heap->bytes == 0 && heap->misuses == 0; }

#endif
