/* ---- A hash map from addresses to pointers, which keeps its entries in the order in which they came ---- */
#ifndef TBVHI_BASE_MAP_H
#define TBVHI_BASE_MAP_H

#include "../api.h"
#include "platform.h"
#include "scalar.h"
#include "memory.h"

typedef struct tbvhi_map_entry {
    const void *key;
    void *value;
} tbvhi_map_entry;

/* All zeros is an empty map. The table has twice as many places as there is room for entries, and is probed linearly.
 */
typedef struct tbvhi_map {
    tbvhi_map_entry *entries;
    uint32_t *table; /* indices of entries, or TBVH_NONE */
    uint32_t count, room;
} tbvhi_map;

#define TBVHI_FIRST_MAP_ROOM 16u

/* The place that holds the key's index, or the empty one where it would go. */
TBVHI_INLINE uint32_t *tbvhi_map_place(const tbvhi_map *map, const void *key) {
    const uint32_t mask = 2 * map->room - 1;
    uint32_t at = (uint32_t)((uint64_t)(uintptr_t)key * TBVHI_GOLDEN_RATIO >> 32) & mask;
    while (map->table[at] != TBVH_NONE && map->entries[map->table[at]].key != key) at = (at + 1) & mask;
    return &map->table[at];
}

/* The index of the key's entry, or TBVH_NONE. */
TBVHI_INLINE uint32_t tbvhi_map_find(const tbvhi_map *map, const void *key) {
    return map->count ? *tbvhi_map_place(map, key) : TBVH_NONE;
}

static void tbvhi_release_map(const tbvh_allocator *allocator, tbvhi_map *map) {
    tbvhi_release(allocator, map->entries);
    tbvhi_release(allocator, map->table);
}

static bool tbvhi_grow_map(const tbvh_allocator *allocator, tbvhi_map *map) {
    tbvhi_map larger = {NULL, NULL, map->count, tbvhi_maxu(2 * map->room, TBVHI_FIRST_MAP_ROOM)};
    larger.entries = TBVHI_NEW(allocator, tbvhi_map_entry, larger.room);
    larger.table = TBVHI_NEW(allocator, uint32_t, 2 * (size_t)larger.room);
    if (!larger.entries || !larger.table) {
        tbvhi_release_map(allocator, &larger);
        return false;
    }
    memset(larger.table, 0xff, 2 * (size_t)larger.room * sizeof *larger.table);
    for (uint32_t i = 0; i < map->count; i++) {
        larger.entries[i] = map->entries[i];
        *tbvhi_map_place(&larger, map->entries[i].key) = i;
    }
    tbvhi_release_map(allocator, map);
    *map = larger;
    return true;
}

/* Adds an entry unless the key has one, and returns its index. TBVH_NONE if memory ran out. */
TBVHI_INLINE uint32_t tbvhi_map_add(const tbvh_allocator *allocator, tbvhi_map *map, const void *key, void *value) {
    const uint32_t found = tbvhi_map_find(map, key);
    if (found != TBVH_NONE || (map->count == map->room && !tbvhi_grow_map(allocator, map))) return found;
    const tbvhi_map_entry entry = {key, value};
    map->entries[map->count] = entry;
    *tbvhi_map_place(map, key) = map->count;
    return map->count++;
}

#endif
