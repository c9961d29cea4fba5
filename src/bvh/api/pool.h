/* ---- Threads that stay between calls ----------------------------------------------------------------------------- */
#ifndef TBVHI_API_POOL_H
#define TBVHI_API_POOL_H

#include "../api.h"

/* A task system for a program that has none, which spares each call the start of its threads. They sleep while it is
 * idle. It serves one `run` at a time: another that comes meanwhile, from any thread, does all its work itself. */
typedef struct tbvh_pool tbvh_pool;

/* `threads` is the most that share a `run`, its caller included. 0 is one for each processor, and there are never more.
 * `allocator` may be NULL, and its functions must outlive the pool. If threads cannot be started, the pool works with
 * fewer. A failed call sets *out to NULL. */
TBVH_API tbvh_status tbvh_create_pool(unsigned threads, const tbvh_allocator *allocator, tbvh_pool **out);

/* For tbvh_options.tasks, and for loops of your own. A NULL pool gives zeroed tasks, which mean the default. */
TBVH_API tbvh_tasks tbvh_pool_tasks(tbvh_pool *pool);

/* Ends the threads. Nothing may use the pool's tasks any more. NULL is allowed. */
TBVH_API void tbvh_free_pool(tbvh_pool *pool);

#endif
