/* An instance's slot in a device's buffer, and what is expected of a sample whose odd instances are hidden. */
#ifndef CPU_HIDDEN_H
#define CPU_HIDDEN_H

#include "tests/kit/backends.h"
#include "tests/kit/check.h"
#include "tests/kit/expect.h"
#include "tests/kit/files.h"
#include "tests/kit/geometry.h"
#include "tests/kit/vectors.h"
#include "tiny_bvh.h"

#include <math.h>
#include <string.h>

/* From docs/formats.md. */
enum { QUAD = 16, SLOTS_AT = 8, TAIL_BYTES = 256 };
enum { SLOT_BYTES = 128, INVERSE_BYTES = 48, NUMBER_AT = 48, MASK_AT = 52, OFFSET_AT = 56, TREE_AT = 60 };

static inline uint32_t word_at(const unsigned char *at) {
    uint32_t word;
    memcpy(&word, at, sizeof word);
    return word;
}

static inline void set_word(unsigned char *at, size_t value) {
    const uint32_t word = (uint32_t)value;
    memcpy(at, &word, sizeof word);
}

static inline unsigned char *slot_of(bytes buffer, size_t instance) {
    unsigned char *slot = buffer.data + (size_t)QUAD * word_at(buffer.data + SLOTS_AT) + SLOT_BYTES;
    while (word_at(slot + NUMBER_AT) != instance) slot += SLOT_BYTES;
    return slot;
}

/* Of a sample's instances, 1, 5, 9 and 13 are hidden but keep their trees, and 3, 7 and 11 have none. */
static inline bool is_hidden(size_t instance) { return instance % 2 == 1; }
static inline bool lacks_tree(size_t instance) { return instance % 4 == 3; }

static inline void check_hidden(const backend *b, const query_set *q) {
    check_answers(b, q);
    check_all_hits(b, q);
    const geometry *g = q->geom;
    size_t shown = 0, in_box, in_sphere;
    for (size_t i = 0; i < g->instance_count; i++) {
        tbvh_instance instance;
        CHECK(tbvh_get_instance(b->trees.root, i, &instance) && !instance.bvh == lacks_tree(i));
        if (!is_hidden(i)) shown += object_prims(object_of_instance(g, i));
    }
    const tbvh_sphere sphere = sphere_at(xyz(0, 0, 0), INFINITY);
    const tbvh_box box = box_around(xyz(0, 0, 0), xyz(1e6, 1e6, 1e6));
    CHECK(tbvh_overlap_box(b->trees.root, &box, NULL, 0, &in_box, NULL) == TBVH_OK && in_box == shown);
    CHECK(tbvh_overlap_sphere(b->trees.root, &sphere, NULL, 0, &in_sphere, NULL) == TBVH_OK && in_sphere == shown);
}

#endif
