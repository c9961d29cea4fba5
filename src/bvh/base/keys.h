/* ---- Keys: a value and an index in one integer ----
 *
 * Floats that are not negative have the same order as their bits. So an index can take the lowest bits of a cost or a
 * distance, and one integer minimum then finds both the least value and whose it is. With three index bits:
 *
 *     2.5 is 0x40200000, and with the index 6 its key is 0x40200006
 *     2.0 is 0x40000000, and with the index 7 its key is 0x40000007, which is the smaller
 *
 * The value loses those bits, so values that differ only there are ordered by their indices. */
#ifndef TBVHI_BASE_KEYS_H
#define TBVHI_BASE_KEYS_H

#include "platform.h"
#include "assertions.h"
#include "scalar.h"

TBVHI_INLINE uint32_t tbvhi_key_index(uint32_t key, unsigned index_bits) { return key & ((1u << index_bits) - 1); }
TBVHI_INLINE float tbvhi_key_value(uint32_t key, unsigned index_bits) {
    return tbvhi_float(key >> index_bits << index_bits);
}

TBVHI_INLINE uint32_t tbvhi_key(float value, uint32_t index, unsigned index_bits) {
    TBVHI_ASSERT(index >> index_bits == 0);
    return tbvhi_bits(value) >> index_bits << index_bits | index;
}

/* A long key has a whole word for the value, above a whole word for the index. */
#define TBVHI_LONG_KEY_SHIFT 32u
TBVHI_INLINE uint64_t tbvhi_long_key(uint32_t value, uint32_t index) {
    return (uint64_t)value << TBVHI_LONG_KEY_SHIFT | index;
}
TBVHI_INLINE uint32_t tbvhi_long_key_value(uint64_t key) { return (uint32_t)(key >> TBVHI_LONG_KEY_SHIFT); }
TBVHI_INLINE uint32_t tbvhi_long_key_index(uint64_t key) { return (uint32_t)key; }

#endif
