/* ---- A pool that outlives a call, as a task system ---- */
#ifndef TBVHI_BASE_LASTING_POOL_H
#define TBVHI_BASE_LASTING_POOL_H

#include "../api.h"
#include "../api/pool.h"
#include "../../traps.h"
#include "atomic.h"
#include "memory.h"
#include "pool.h"
#include "threads.h"

struct tbvh_pool {
    tbvhi_pool workers;
    tbvh_allocator allocator;
    tbvhi_atomic callers; /* whoever raises this from 0 has the workers */
};

typedef struct tbvhi_task_list {
    void (*work)(void *job, unsigned index);
    void *job;
} tbvhi_task_list;

static void tbvhi_run_task(void *context, uint32_t index, uint32_t end) {
    const tbvhi_task_list *tasks = (const tbvhi_task_list *)context;
    (void)end;
    tasks->work(tasks->job, index);
}

static void tbvhi_run_tasks(void *user, void (*work)(void *job, unsigned index), void *job, unsigned count) {
    tbvh_pool *pool = (tbvh_pool *)user;
    tbvhi_task_list tasks = {work, job};
    const bool has_workers = tbvhi_atomic_add(&pool->callers, 1) == 0 && count <= INT32_MAX;
    if (has_workers) tbvhi_parallel_for(&pool->workers, count, 1, tbvhi_run_task, &tasks);
    tbvhi_atomic_decrement(&pool->callers);
    for (unsigned index = 0; !has_workers && index < count; index++) work(job, index);
}

TBVH_API tbvh_status tbvh_create_pool(unsigned threads, const tbvh_allocator *allocator, tbvh_pool **out) {
    const tbvh_allocator standard = {NULL, NULL, NULL};
    const tbvh_tasks none = {NULL, NULL};
    if (!out) return TBVH_ERROR_ARGUMENT;
    *out = NULL;
    if (!allocator) allocator = &standard;
    if (!allocator->allocate != !allocator->release) return TBVH_ERROR_ARGUMENT;
    tbvh_pool *pool = TBVHI_NEW(allocator, tbvh_pool, 1);
    if (!pool) return TBVH_ERROR_MEMORY;
    pool->allocator = *allocator;
    tbvhi_atomic_set(&pool->callers, 0);
    tbvhi_pool_open(&pool->workers, &none, threads, tbvhi_processor_count());
    tbvhi_restore_traps(&pool->workers.traps);
    *out = pool;
    return TBVH_OK;
}

TBVH_API tbvh_tasks tbvh_pool_tasks(tbvh_pool *pool) {
    const tbvh_tasks tasks = {pool ? tbvhi_run_tasks : NULL, pool};
    return tasks;
}

TBVH_API void tbvh_free_pool(tbvh_pool *pool) {
    if (!pool) return;
    tbvhi_pool_stop(&pool->workers);
    const tbvh_allocator allocator = pool->allocator;
    tbvhi_release(&allocator, pool);
}

#endif
