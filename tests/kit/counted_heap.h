/* An allocator that counts, checks what it is given back, and can fail. Its memory is dirty and badly aligned. */
#ifndef LEDGER_H
#define LEDGER_H

#include "tiny_bvh.h"

typedef struct ledger {
    size_t calls, bytes, peak;
    size_t failing_call; /* counted from 1; 0 = none */
    size_t misuses;      /* releases with the wrong size, and calls from another thread than the owner */
    unsigned char dirt;
    const void *owner;
} ledger;

/* Resets the ledger, which must outlive the allocator. */
tbvh_allocator ledger_open(ledger *l);
static inline bool ledger_is_settled(const ledger *l) { return l->bytes == 0 && l->misuses == 0; }

#endif
