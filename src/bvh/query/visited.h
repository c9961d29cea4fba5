/* ---- The primitives of one tree that a traversal has visited ----
 *
 * A search may visit ten of a hundred million, or all of them. So this is a sparse array of bits: a hash table of the
 * words that have a bit set. */
#ifndef TBVHI_QUERY_VISITED_H
#define TBVHI_QUERY_VISITED_H

#include "../api.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/memory.h"

#define TBVHI_PRIMS_PER_WORD 32u
/* The table has this many places before it allocates. */
#define TBVHI_FIRST_VISITED 256u

typedef struct tbvhi_visited_word {
    uint32_t index, bits; /* a free place has no bits */
} tbvhi_visited_word;

/* The table is probed linearly, and grows when it is over half full. */
typedef struct tbvhi_visited {
    tbvhi_visited_word *table;
    uint32_t count, places;
    tbvhi_visited_word first[TBVHI_FIRST_VISITED];
} tbvhi_visited;

static void tbvhi_open_visited(tbvhi_visited *visited) {
    memset(visited, 0, sizeof *visited);
    visited->table = visited->first;
    visited->places = TBVHI_FIRST_VISITED;
}

static void tbvhi_close_visited(const tbvh_allocator *allocator, const tbvhi_visited *visited) {
    if (visited->table != visited->first) tbvhi_release(allocator, visited->table);
}

/* The place that holds a word, or the free one where it would go. */
static tbvhi_visited_word *tbvhi_visited_place(tbvhi_visited_word *table, uint32_t places, uint32_t index) {
    uint32_t at = (uint32_t)(index * TBVHI_GOLDEN_RATIO >> 32) & (places - 1);
    while (table[at].bits && table[at].index != index) at = (at + 1) & (places - 1);
    return &table[at];
}

/* Makes sure that one more primitive can be added. False if memory ran out. */
static bool tbvhi_reserve_visited(const tbvh_allocator *allocator, tbvhi_visited *visited) {
    if (visited->count <= visited->places / 2) return true;
    const uint32_t places = 4 * visited->places;
    tbvhi_visited_word *larger = TBVHI_NEW(allocator, tbvhi_visited_word, places);
    if (!larger) return false;
    memset(larger, 0, places * sizeof *larger);
    for (const tbvhi_visited_word *word = visited->table; word < visited->table + visited->places; word++)
        if (word->bits) *tbvhi_visited_place(larger, places, word->index) = *word;
    tbvhi_close_visited(allocator, visited);
    visited->table = larger;
    visited->places = places;
    return true;
}

/* Adds a primitive, and returns whether it is new. */
static bool tbvhi_add_visited(tbvhi_visited *visited, uint32_t prim) {
    const uint32_t index = prim / TBVHI_PRIMS_PER_WORD, bit = 1u << prim % TBVHI_PRIMS_PER_WORD;
    tbvhi_visited_word *word = tbvhi_visited_place(visited->table, visited->places, index);
    const bool is_new = !(word->bits & bit);
    visited->count += !word->bits;
    word->index = index;
    word->bits |= bit;
    return is_new;
}

#endif
