#include "counted_heap.h"

#include "check.h"

#include <stdlib.h>
#include <string.h>

enum { HEADER = sizeof(size_t) + 1 };

/* Its address names a thread, also where there are no POSIX threads. */
static __thread char this_thread;

static void *allocate(void *user, size_t size) {
    ledger *l = (ledger *)user;
    l->misuses += l->owner != &this_thread;
    if (++l->calls == l->failing_call) return NULL;
    unsigned char *block = NEW(unsigned char, HEADER + size);
    memcpy(block, &size, sizeof size);
    memset(block + HEADER, l->dirt, size);
    l->bytes += size;
    if (l->bytes > l->peak) l->peak = l->bytes;
    return block + HEADER;
}

static void release(void *user, void *memory, size_t size) {
    ledger *l = (ledger *)user;
    unsigned char *block = (unsigned char *)memory - HEADER;
    size_t given;
    memcpy(&given, block, sizeof given);
    l->misuses += given != size || l->owner != &this_thread;
    l->bytes -= given;
    free(block);
}

tbvh_allocator ledger_open(ledger *l) {
    const ledger fresh = {0, 0, 0, 0, 0, 0xcd, &this_thread};
    *l = fresh;
    const tbvh_allocator allocator = {allocate, release, l};
    return allocator;
}
