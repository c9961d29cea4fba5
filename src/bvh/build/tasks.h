/* ---- Sharing a pass over a tree among threads ----
 *
 * Subtrees of a middling size become tasks, and the calling thread does what lies above them. The choice depends on the
 * tree alone, so that the number of threads leaves no trace in the result. Sizes are the counts of the binary nodes,
 * and `total` is the root's. */
#ifndef TBVHI_BUILD_TASKS_H
#define TBVHI_BUILD_TASKS_H

#include "../base/platform.h"
#include "../base/scalar.h"

/* A tree is cut into about this many tasks, unless they would be smaller than the minimum. */
#define TBVHI_TASKS_WANTED 128u
#define TBVHI_MIN_TASK_SIZE 2048u
/* A subtree that is this many times smaller than a task is not worth handing over. */
#define TBVHI_TASK_SIZE_RANGE 32u
#define TBVHI_MAX_TASKS 1024u

TBVHI_INLINE uint32_t tbvhi_task_size(uint32_t total) {
    return tbvhi_maxu(total / TBVHI_TASKS_WANTED, TBVHI_MIN_TASK_SIZE);
}

/* The length of a list of tasks. What does not fit is left to the calling thread. */
TBVHI_INLINE uint32_t tbvhi_task_limit(uint32_t total) {
    return tbvhi_minu(total / (TBVHI_MIN_TASK_SIZE / TBVHI_TASK_SIZE_RANGE), TBVHI_MAX_TASKS);
}

TBVHI_INLINE bool tbvhi_is_task_sized(uint32_t count, uint32_t total) {
    return count <= tbvhi_task_size(total) && count >= tbvhi_task_size(total) / TBVHI_TASK_SIZE_RANGE && count < total;
}

#endif
