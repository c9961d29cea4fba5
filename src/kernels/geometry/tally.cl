/* ---- Counting distinct hits in a fixed amount of memory ----
 *
 * A walk can meet a hit more than once: a split triangle is in several leaves, and a ray that starts behind its origin
 * passes over some boxes twice. So a walk lists the nearest hits in order, which shows the repeats. If the list fills
 * up, another walk goes on from its last entry. */
#ifndef TBVHI_GEOMETRY_TALLY_CL
#define TBVHI_GEOMETRY_TALLY_CL

#include "../api.cl"
#include "../dialect/opencl.cl"
#include "../core/rules.cl"

#define TBVHI_TALLY_ROOM 32u

/* What tells one hit from another, and orders them. */
typedef struct tbvhi_mark {
    float t;
    uint instance, prim;
} tbvhi_mark;

TBVHI_INLINE bool tbvhi_precedes(tbvhi_mark a, tbvhi_mark b) {
    return a.t < b.t || (a.t == b.t && tbvhi_wins_tie(a.instance, a.prim, b.instance, b.prim));
}

typedef struct tbvhi_tally {
    tbvhi_mark *marks; /* room for TBVHI_TALLY_ROOM */
    uint count;
    tbvhi_mark counted; /* the last hit of the earlier walks */
} tbvhi_tally;

TBVHI_INLINE bool tbvhi_is_full(const tbvhi_tally *tally) { return tally->count == TBVHI_TALLY_ROOM; }

/* A full list drops its last entry for a nearer one. */
TBVHI_INLINE void tbvhi_add_to_tally(tbvhi_tally *tally, const tbvh_hit *hit) {
    const tbvhi_mark mark = {hit->t, hit->instance, hit->prim};
    if (!tbvhi_precedes(tally->counted, mark)) return;
    uint place = tally->count;
    while (place > 0 && tbvhi_precedes(mark, tally->marks[place - 1])) place--;
    if (place == TBVHI_TALLY_ROOM || (place > 0 && !tbvhi_precedes(tally->marks[place - 1], mark))) return;
    if (!tbvhi_is_full(tally)) tally->count++;
    for (uint i = tally->count - 1; i > place; i--) tally->marks[i] = tally->marks[i - 1];
    tally->marks[place] = mark;
}

#endif
