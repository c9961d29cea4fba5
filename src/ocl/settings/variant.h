/* ---- Variants: the choices with which traverse.cl is compiled ---- */
#ifndef TOCLI_SETTINGS_VARIANT_H
#define TOCLI_SETTINGS_VARIANT_H

#include "../base/basics.h"
#include "table.h"

typedef struct tocli_variant {
    int vendor, layout;           /* a tocl_vendor and a tbvh_layout */
    int instances, batch_kernels; /* whether to compile these in */
    int stack_depth;              /* the levels that the stack has room for; 0 = those of any scene */
    int values[TOCLI_SETTINGS];   /* TOCLI_UNSET where a setting does not apply */
} tocli_variant;

/* The fields are all ints, so there is no padding to upset memcmp. */
static bool tocli_same_variant(const tocli_variant *a, const tocli_variant *b) { return memcmp(a, b, sizeof *a) == 0; }

static size_t tocli_group_size_of(const tocli_variant *variant) {
    TOCLI_ASSERT(variant->values[TOCLI_GROUP_SIZE_SETTING] > 0);
    return (size_t)variant->values[TOCLI_GROUP_SIZE_SETTING];
}

#endif
