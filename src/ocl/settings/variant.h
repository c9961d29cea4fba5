/* ---- Variants: the choices with which traverse.cl is compiled ---- */
#ifndef TOCLI_SETTINGS_VARIANT_H
#define TOCLI_SETTINGS_VARIANT_H

#include "../base/basics.h"
#include "table.h"

/* What the kernels trace, beyond one static tree. Each costs registers, so they get only what their scene has. */
typedef struct tocli_features {
    int levels; /* the most instances on a path */
    int curves, motion, mesh_masks;
} tocli_features;

static const tocli_features tocli_no_features = {0, 0, 0, 0};

/* The kernels of traverse.cl that are compiled in: none, those named tbvh_*_batch, or those named tbvh_*_each.
 * TOCLI_FURTHER_KERNEL + i is the kernel of tocli_further_queries[i] alone. */
enum { TOCLI_NO_KERNELS, TOCLI_BATCH_KERNELS, TOCLI_EACH_KERNELS, TOCLI_FURTHER_KERNEL };

typedef struct tocli_variant {
    int vendor, layout; /* a tocl_vendor and a tbvh_layout */
    tocli_features features;
    int kernels;
    int stack_depth;            /* the most nodes on a path that the stack has room for; 0 = those of any scene */
    int values[TOCLI_SETTINGS]; /* TOCLI_UNSET where a setting does not apply */
} tocli_variant;

/* The fields are all ints, so there is no padding to upset memcmp. */
static bool tocli_same_variant(const tocli_variant *a, const tocli_variant *b) { return memcmp(a, b, sizeof *a) == 0; }

static size_t tocli_group_size_of(const tocli_variant *variant) {
    TOCLI_ASSERT(variant->values[TOCLI_GROUP_SIZE_SETTING] > 0);
    return (size_t)variant->values[TOCLI_GROUP_SIZE_SETTING];
}

#endif
