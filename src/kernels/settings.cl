/* ---- The settings that the program left undefined ---- */
#ifndef TBVHI_SETTINGS_CL
#define TBVHI_SETTINGS_CL

#include "constants.cl"
#include "../format.h"
#include "../defaults.h"

#ifndef TBVH_LAYOUT
#define TBVH_LAYOUT TBVH_LAYOUT_BVH2
#endif
#if TBVH_LAYOUT < TBVH_LAYOUT_BVH2 || TBVH_LAYOUT > TBVH_LAYOUT_CWBVH
#error TBVH_LAYOUT must be TBVH_LAYOUT_BVH2, TBVH_LAYOUT_BVH4 or TBVH_LAYOUT_CWBVH
#endif

#if defined(ISNVIDIA)
#define TBVHI_DEFAULT_VLOAD TBVHI_VLOAD_ON_NVIDIA
#define TBVHI_DEFAULT_VECTOR_BOXES TBVHI_VECTOR_BOXES_ON_NVIDIA
#elif defined(ISAMD)
#define TBVHI_DEFAULT_VLOAD TBVHI_VLOAD_ON_AMD
#define TBVHI_DEFAULT_VECTOR_BOXES TBVHI_VECTOR_BOXES_ON_AMD
#elif defined(ISINTEL)
#define TBVHI_DEFAULT_VLOAD TBVHI_VLOAD_ON_INTEL
#define TBVHI_DEFAULT_VECTOR_BOXES TBVHI_VECTOR_BOXES_ON_INTEL
#elif defined(ISAPPLE)
#define TBVHI_DEFAULT_VLOAD TBVHI_VLOAD_ON_APPLE
#define TBVHI_DEFAULT_VECTOR_BOXES TBVHI_VECTOR_BOXES_ON_APPLE
#else
#define TBVHI_DEFAULT_VLOAD TBVHI_VLOAD_ON_OTHER
#define TBVHI_DEFAULT_VECTOR_BOXES TBVHI_VECTOR_BOXES_ON_OTHER
#endif

#ifndef USE_VLOAD_VSTORE
#define USE_VLOAD_VSTORE TBVHI_DEFAULT_VLOAD
#endif
#ifndef SIMD_AABBTEST
#define SIMD_AABBTEST TBVHI_DEFAULT_VECTOR_BOXES
#endif
#ifndef TBVH_INSTANCES
#define TBVH_INSTANCES 0
#endif
#ifndef TBVH_FILTER
#define TBVH_FILTER 0
#endif
#ifndef TBVH_SHAPES
#define TBVH_SHAPES 0
#endif
#ifndef TBVH_SHAPE_POINTS
#define TBVH_SHAPE_POINTS 0
#endif
#ifndef TBVH_CURVES
#define TBVH_CURVES 0
#endif
#ifndef TBVH_MOTION
#define TBVH_MOTION 0
#endif
#ifndef TBVH_MESH_MASKS
#define TBVH_MESH_MASKS 0
#endif
#ifndef TBVH_LEVELS
#define TBVH_LEVELS 1
#endif
#if TBVH_LEVELS < 1 || TBVH_LEVELS > TBVHI_MAX_LEVELS
#error TBVH_LEVELS must be from 1 to 8
#endif
#ifndef TBVH_USE_PTX
#define TBVH_USE_PTX 0
#endif
#ifndef TBVH_USE_FMA
#define TBVH_USE_FMA 1
#endif
#ifndef TBVH_GROUP_SIZE
#define TBVH_GROUP_SIZE TBVHI_DEFAULT_GROUP_SIZE
#endif
#if !defined(TBVH_NODE_STEPS) && defined(TBVHI_BVH2_NODE_STEPS) && TBVH_LAYOUT == TBVH_LAYOUT_BVH2
#define TBVH_NODE_STEPS TBVHI_BVH2_NODE_STEPS
#elif !defined(TBVH_NODE_STEPS)
#define TBVH_NODE_STEPS TBVHI_DEFAULT_NODE_STEPS(TBVH_LAYOUT == TBVH_LAYOUT_CWBVH)
#endif
#ifndef TBVH_PRIM_STEPS
#define TBVH_PRIM_STEPS TBVHI_DEFAULT_PRIM_STEPS(TBVH_LAYOUT == TBVH_LAYOUT_CWBVH)
#endif

/* The most instances on a path. */
#if TBVH_INSTANCES
#define TBVHI_LEVELS TBVH_LEVELS
#else
#define TBVHI_LEVELS 0
#endif

/* The bits of a header's first word that the program can deal with. */
#define TBVHI_FEATURES                                                                                                 \
    ((TBVH_CURVES ? TBVHI_HAS_CURVES : 0u) | (TBVH_MOTION ? TBVHI_HAS_MOTION : 0u) |                                   \
     (TBVH_MESH_MASKS ? TBVHI_HAS_MASKS : 0u) | (TBVHI_LEVELS > 1 ? TBVHI_HAS_SCENES : 0u))

/* The most nodes on a path through the root's tree and then those of its instances. tiny_ocl.h lowers it for a scene
 * that it knows. */
#ifndef TBVHI_STACK_DEPTH
#define TBVHI_STACK_DEPTH ((1 + TBVHI_LEVELS) * TBVHI_MAX_DEPTH)
#endif

/* One entry may wait at each of those nodes, or three in BVH4, and one marks the bottom of each tree's part. */
#define TBVHI_STACK_ENTRIES ((TBVH_LAYOUT == TBVH_LAYOUT_BVH4 ? 3 : 1) * TBVHI_STACK_DEPTH + 1 + TBVHI_LEVELS)

/* While the walk is in an instance, the world's ray waits in memory. That lets NVIDIA's GPUs run more walks at once,
 * and CWBVH's node test leaves AMD's and Intel's too few registers to hold it. */
#if TBVHI_LEVELS == 1 &&                                                                                               \
    (defined(ISNVIDIA) || TBVH_USE_PTX || ((defined(ISAMD) || defined(ISINTEL)) && TBVH_LAYOUT == TBVH_LAYOUT_CWBVH))
#define TBVHI_RAY_IN_NOTES 1
#else
#define TBVHI_RAY_IN_NOTES 0
#endif

/* Whether a ray that needs any hit goes all the way down to a leaf in each turn, which pays on NVIDIA's GPUs. */
#define TBVHI_ANY_HIT_DESCENDS (TBVH_USE_PTX && TBVH_LAYOUT == TBVH_LAYOUT_BVH2 && !TBVH_INSTANCES)

/* With nested instances, the notes have this many words about each scene that the walk is in: see core/nesting.cl. */
#define TBVHI_SCENE_WORDS 22

/* The words below the stack, for a walk's notes. They are an even number, which keeps the pairs above them aligned. */
#define TBVHI_NOTE_WORDS (4 + (TBVHI_LEVELS > 1 ? TBVHI_LEVELS * TBVHI_SCENE_WORDS : 6 * TBVHI_RAY_IN_NOTES))

#endif
