/* ---- Clustering: the last few levels of a tree are built from the bottom up ----
 *
 * For so few references, bins cost more and find less than joining the closest two again and again. */
#ifndef TBVHI_BUILD_CLUSTER_H
#define TBVHI_BUILD_CLUSTER_H

#include "../../format.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/keys.h"
#include "../base/bounds.h"
#include "refs.h"
#include "binary.h"

#define TBVHI_MAX_CLUSTER 8u
#define TBVHI_CLUSTER_PAIR_BITS 6u

/* Every pair of indices a < b, as the octal digits of 8 a + b. The pairs among the first n indices come first. */
static const uint8_t tbvhi_cluster_pairs[TBVHI_MAX_CLUSTER * (TBVHI_MAX_CLUSTER - 1) / 2] = {
    001, 002, 012, 003, 013, 023, 004, 014, 024, 034, 005, 015, 025, 035,
    045, 006, 016, 026, 036, 046, 056, 007, 017, 027, 037, 047, 057, 067};

/* The entry of tbvhi_cluster_pairs whose two boxes join into the smallest. */
TBVHI_INLINE unsigned tbvhi_closest_pair(const tbvhi_bounds *boxes, uint32_t count) {
    uint32_t best = UINT32_MAX;
    for (uint32_t i = 0; i < count * (count - 1) / 2; i++) {
        const unsigned pair = tbvhi_cluster_pairs[i];
        const float area = tbvhi_bounds_area(tbvhi_bounds_union(boxes[pair / 8], boxes[pair % 8]));
        best = tbvhi_minu(best, tbvhi_key(area, pair, TBVHI_CLUSTER_PAIR_BITS));
    }
    return tbvhi_key_index(best, TBVHI_CLUSTER_PAIR_BITS);
}

/* Subtrees that wait to be joined, with the fields of their binary nodes. */
typedef struct tbvhi_clusters {
    tbvhi_bounds boxes[TBVHI_MAX_CLUSTER];
    uint32_t links[TBVHI_MAX_CLUSTER], counts[TBVHI_MAX_CLUSTER];
    uint32_t depths[TBVHI_MAX_CLUSTER]; /* how far the deepest leaf is below the root */
} tbvhi_clusters;

/* Joins the first `count` subtrees into one, which becomes the first. */
TBVHI_INLINE void tbvhi_join_clusters(tbvhi_binary *tree, tbvhi_node_run *run, tbvhi_clusters *clusters,
                                      uint32_t count) {
    tbvhi_bounds *boxes = clusters->boxes;
    uint32_t *links = clusters->links, *counts = clusters->counts, *depths = clusters->depths;
    while (count > 1) {
        const unsigned closest = tbvhi_closest_pair(boxes, count), a = closest / 8, b = closest % 8;
        const uint32_t pair = tbvhi_claim_pair(tree, run);
        tbvhi_set_binary(&tree->nodes[pair], boxes[a], links[a], counts[a]);
        tbvhi_set_binary(&tree->nodes[pair + 1], boxes[b], links[b], counts[b]);
        boxes[a] = tbvhi_bounds_union(boxes[a], boxes[b]);
        links[a] = pair;
        counts[a] += counts[b];
        depths[a] = 1 + tbvhi_maxu(depths[a], depths[b]);
        count--;
        boxes[b] = boxes[count];
        links[b] = links[count];
        counts[b] = counts[count];
        depths[b] = depths[count];
    }
}

/* Makes node `root` a subtree with a leaf for each reference. Their entries in tree->prims start at `first`. */
TBVHI_INLINE void tbvhi_cluster(tbvhi_binary *tree, tbvhi_node_run *run, uint32_t root, const tbvhi_ref *refs,
                                uint32_t first, uint32_t count) {
    tbvhi_clusters clusters;
    for (uint32_t i = 0; i < count; i++) {
        clusters.boxes[i] = tbvhi_ref_bounds(&refs[i]);
        clusters.links[i] = TBVHI_LEAF | (first + i);
        clusters.counts[i] = tbvhi_run_length(refs[i].id);
        clusters.depths[i] = 0;
        tree->prims[first + i] = refs[i].id;
    }
    tbvhi_join_clusters(tree, run, &clusters, count);
    tbvhi_set_binary(&tree->nodes[root], clusters.boxes[0], clusters.links[0], clusters.counts[0]);
}

#endif
