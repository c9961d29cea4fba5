/* ---- Atomic counters and pointers. All operations are sequentially consistent. ---- */
#ifndef TBVHI_BASE_ATOMIC_H
#define TBVHI_BASE_ATOMIC_H

#include "platform.h"

/* tbvhi_atomic_add and tbvhi_atomic_decrement return the value that the counter had before. */
#ifdef TBVHI_GNU
typedef struct tbvhi_atomic {
    uint32_t value;
} tbvhi_atomic;
TBVHI_INLINE uint32_t tbvhi_atomic_add(tbvhi_atomic *a, uint32_t n) {
    return __atomic_fetch_add(&a->value, n, __ATOMIC_SEQ_CST);
}
TBVHI_INLINE uint32_t tbvhi_atomic_get(tbvhi_atomic *a) { return __atomic_load_n(&a->value, __ATOMIC_SEQ_CST); }
TBVHI_INLINE void tbvhi_atomic_set(tbvhi_atomic *a, uint32_t n) { __atomic_store_n(&a->value, n, __ATOMIC_SEQ_CST); }
#else
typedef struct tbvhi_atomic {
    volatile long value;
} tbvhi_atomic;
TBVHI_INLINE uint32_t tbvhi_atomic_add(tbvhi_atomic *a, uint32_t n) {
    return (uint32_t)_InterlockedExchangeAdd(&a->value, (long)n);
}
TBVHI_INLINE uint32_t tbvhi_atomic_get(tbvhi_atomic *a) { return (uint32_t)_InterlockedOr(&a->value, 0); }
TBVHI_INLINE void tbvhi_atomic_set(tbvhi_atomic *a, uint32_t n) { _InterlockedExchange(&a->value, (long)n); }
#endif

TBVHI_INLINE uint32_t tbvhi_atomic_decrement(tbvhi_atomic *a) { return tbvhi_atomic_add(a, UINT32_MAX); }

/* Stores `value` if the pointer is still NULL, and returns whether it was. */
#ifdef TBVHI_GNU
TBVHI_INLINE bool tbvhi_publish(void **pointer, void *value) {
    void *expected = NULL;
    return __atomic_compare_exchange_n(pointer, &expected, value, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}
TBVHI_INLINE void *tbvhi_published(void **pointer) { return __atomic_load_n(pointer, __ATOMIC_SEQ_CST); }
#else
TBVHI_INLINE bool tbvhi_publish(void **pointer, void *value) {
    return !_InterlockedCompareExchangePointer(pointer, value, NULL);
}
TBVHI_INLINE void *tbvhi_published(void **pointer) { return _InterlockedCompareExchangePointer(pointer, NULL, NULL); }
#endif

#endif
