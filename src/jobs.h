/* ---- What tiny_ocl.h and its build kernels share ----
 *
 * A job builds or refits one tree. A call puts its jobs in a table, and each launch does one step for all of them. This
 * file is both C and OpenCL C, and `unsigned` has 32 bits in each. */
#ifndef TBVHI_JOBS_H
#define TBVHI_JOBS_H

#include "format.h"

/* A block's header, as docs/formats.md describes it. */
typedef struct tbvhi_block_header {
    unsigned layout, kind, slot_offset;
    float magnitude;
    unsigned tag, node_count, slot_count, prim_count;
    float lo[3], hi[3];
    unsigned quality, left_out, depth;
    float sah_cost, built_sah_cost, local_cost, built_local_cost;
    unsigned without_area, zero[2];
    /* The rest is 0 in a tree that the device built, and a refit there leaves it alone. */
    unsigned key_frames, data_offset, mesh_offset, index_offset;
    unsigned levels, data_count, mesh_count, path_count;
} tbvhi_block_header;

/* The nodes and the slots each start at a multiple of 8 quads, and a block has at least 16 after its last slot. */
#define TBVHI_SECTION_QUADS 8u
#define TBVHI_TAIL_QUADS 16u

#define TBVHI_SLOT_QUADS(kind)                                                                                         \
    ((kind) == TBVHI_KIND_TRIANGLES ? TBVHI_TRIANGLE_QUADS                                                             \
     : (kind) == TBVHI_KIND_SHAPES  ? TBVHI_SHAPE_QUADS                                                                \
                                    : TBVHI_INSTANCE_QUADS)

/* A tree that the device built has the quality FAST. */
#define TBVHI_DEVICE_QUALITY 1u

/* Where the elements of an array lie in the caller's buffer, in bytes. */
typedef struct tbvhi_job_array {
    unsigned offset_low, offset_high, stride;
} tbvhi_job_array;

/* The arrays of triangles, of shapes and of instances. */
#define TBVHI_JOB_ARRAYS 3
#define TBVHI_VERTICES 0u
#define TBVHI_INDICES 1u
#define TBVHI_FRAGMENTS 2u /* not the caller's, but the scene's */
#define TBVHI_BOXES 0u
#define TBVHI_TRANSFORMS 0u
#define TBVHI_TREES 1u
#define TBVHI_MASKS 2u

#define TBVHI_FRAGMENT_BYTES 32u

/* The passes of a kind's kernel, which src/kernels/build/prims.cl describes. */
#define TBVHI_PASS_BOUND 0u
#define TBVHI_PASS_FILL 1u
#define TBVHI_PASS_REFILL 2u
#define TBVHI_PASS_MEASURE 3u
#define TBVHI_PASS_CLIP 4u

/* The job of a top level is alone in its table. Each tree's offset from `trees_start` follows it, or TBVHI_NONE. */
typedef struct tbvhi_job {
    unsigned first_group; /* A job has a work-group for each TBVH_GROUP_SIZE of its slots, slot 0 included. */
    unsigned first_entry; /* in the scratch arrays */
    unsigned block;       /* where its tree starts in the scene's buffer, in quads */
    unsigned kind, tag;
    unsigned prims, references; /* These differ only in a tree that the CPU built with splits. */
    unsigned fragments;         /* In such a tree, the index that slot 0 has among the scene's fragments, or else 0. */
    unsigned lacks_fragments;   /* whether they are yet to be found */
    unsigned limit;             /* the number of vertices, or of trees */
    unsigned index_size;
    unsigned trees_start; /* in quads */
    tbvhi_job_array arrays[TBVHI_JOB_ARRAYS];
} tbvhi_job;

/* The scratch buffer is a row of arrays, each with an entry for every slot of every job. These are their places, in
 * bytes for each entry. A refit, with which a build ends, reuses the room of the arrays that only a build needs. */
#define TBVHI_SCRATCH_BOXES 0u  /* of the primitives, and later of the slots */
#define TBVHI_SCRATCH_ORDER 32u /* the primitive of each slot */

#define TBVHI_SCRATCH_SORTED 36u /* two arrays of primitives, which the sort takes in turns */
#define TBVHI_SCRATCH_KEYS 44u   /* two arrays of their keys, and later two lists of clusters */
#define TBVHI_SCRATCH_BINARY 60u /* the nodes of the binary tree */
#define TBVHI_BINARY_BYTES(width) ((width) == 2 ? 64u : (width) == 4 ? 80u : 112u)

#define TBVHI_SCRATCH_WAITING 36u /* two arrays of nodes that wait for a later pass */
#define TBVHI_SCRATCH_LENGTHS 44u /* the lengths of the lists in those */
#define TBVHI_SCRATCH_FITS 48u    /* what each subtree adds up to */
#define TBVHI_SCRATCH_REFIT_END 96u

/* A job's first entry is a multiple of this, which aligns every array to a quad. */
#define TBVHI_ENTRY_ALIGNMENT 4u

/* After the arrays comes the outline of each tree that a top level may use. */
#define TBVHI_OUTLINE_SIZE 16u
#define TBVHI_OUTLINE_BYTES 512u

#define TBVHI_LAYOUT_WIDTH(layout) (1 << (layout))
#define TBVHI_SCRATCH_BUILD_END(layout) (TBVHI_SCRATCH_BINARY + TBVHI_BINARY_BYTES(TBVHI_LAYOUT_WIDTH(layout)))

/* A work-item sorts this many keys. The number is odd, so that neighbours use different banks of local memory. */
#define TBVHI_KEYS_PER_ITEM 7u

/* A round of clustering turns each chunk of clusters into a few. The first chunk is short by the stagger, so that the
 * seams of one round lie inside the chunks of the next. */
#define TBVHI_CHUNK_SIZE 512u
#define TBVHI_CHUNK_SURVIVORS 64u
#define TBVHI_CHUNK_STAGGER (TBVHI_CHUNK_SURVIVORS / 2)

/* A work-group of a refit takes over from this many of the pass before. */
#define TBVHI_REFIT_FAN_IN 32u

static inline unsigned tbvhi_pieces(unsigned count, unsigned size) { return (count + size - 1) / size; }

/* How many passes it takes to join `pieces` into one, if each joins `fan_in` of them. */
static inline unsigned tbvhi_passes(unsigned pieces, unsigned fan_in) {
    unsigned passes = 0;
    for (; pieces > 1; pieces = tbvhi_pieces(pieces, fan_in)) passes++;
    return passes;
}

static inline unsigned tbvhi_chunks_of(unsigned clusters) {
    return clusters <= TBVHI_CHUNK_SIZE ? 1 : tbvhi_pieces(clusters + TBVHI_CHUNK_STAGGER, TBVHI_CHUNK_SIZE);
}

/* The length of the list of clusters that a round starts with. */
static inline unsigned tbvhi_clusters_in_round(unsigned prims, unsigned round) {
    unsigned clusters = prims;
    for (unsigned i = 0; i < round; i++) clusters = tbvhi_chunks_of(clusters) * TBVHI_CHUNK_SURVIVORS;
    return clusters;
}

/* The first round that has a single chunk. */
static inline unsigned tbvhi_last_round(unsigned prims) {
    unsigned round = 0;
    for (unsigned chunks = tbvhi_chunks_of(prims); chunks > 1; round++)
        chunks = tbvhi_chunks_of(chunks * TBVHI_CHUNK_SURVIVORS);
    return round;
}

#endif
