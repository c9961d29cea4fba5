/* ---- What a tuning has decided ---- */
#ifndef TOCLI_SETTINGS_TUNED_H
#define TOCLI_SETTINGS_TUNED_H

#include "../api.h"
#include "../base/basics.h"
#include "../traverse/queries.h"
#include "table.h"

/* The first two values of tocl_query_kind are tuned: closest hit and occlusion. */
#define TOCLI_TUNED_QUERIES (TOCL_QUERY_OCCLUDED + 1)

/* An element is TOCLI_UNSET where nothing has been decided. */
typedef struct tocli_tuned {
    int values[TOCLI_TUNED_QUERIES][TOCLI_LAYOUTS][TOCLI_SETTINGS];
    int best_layout[TOCLI_TUNED_QUERIES];
} tocli_tuned;

/* The query whose tuning serves this one. Closest point borrows that of closest hit. */
static size_t tocli_tuned_query(tocl_query_kind query_kind) {
    return query_kind == TOCL_QUERY_OCCLUDED ? TOCL_QUERY_OCCLUDED : TOCL_QUERY_INTERSECT;
}

TOCLI_STATIC_ASSERT(unset_has_every_bit_set, TOCLI_UNSET == ~0);
static void tocli_unset_all(tocli_tuned *tuned) { memset(tuned, 0xff, sizeof *tuned); }

#endif
