/* ---- Parallel loops, on threads that live for one public call or on the caller's task system ----
 *
 * An open pool also masks floating-point traps, on the calling thread and wherever its loops run. */
#ifndef TBVHI_BASE_POOL_H
#define TBVHI_BASE_POOL_H

#include "../api.h"
#include "../../traps.h"
#include "assertions.h"
#include "scalar.h"
#include "atomic.h"
#include "threads.h"

#define TBVHI_MAX_THREADS 256u

/* A loop whose chunks each give a result is cut into at most this many, so that the results fit on the stack. */
#define TBVHI_MAX_CHUNKS 128u

/* Handles the items from `begin` up to `end`. */
typedef void tbvhi_loop_body(void *context, uint32_t begin, uint32_t end);

typedef struct tbvhi_pool {
    tbvh_tasks tasks;
    unsigned threads;
    tbvhi_traps traps; /* of the calling thread */
    /* The loop in progress. Workers claim chunks of it, so any number of them can finish it. */
    tbvhi_loop_body *body;
    void *context;
    uint32_t count, chunk;
    tbvhi_atomic next;
#ifdef TBVHI_THREADS
    bool started[TBVHI_MAX_THREADS]; /* by worker; worker 0 is the calling thread, which starts worker 1 */
    tbvhi_thread handles[TBVHI_MAX_THREADS];
    size_t stack_size;
    tbvhi_signal signal;
    tbvhi_atomic workers; /* how many have been given a number, the calling thread included */
    tbvhi_atomic round;   /* odd while a loop is open; it wraps round before TBVHI_POOL_CLOSED, which is the end */
    tbvhi_atomic inside;  /* workers that may be reading the loop */
#endif
} tbvhi_pool;

static void tbvhi_pool_work(tbvhi_pool *pool) {
    for (uint32_t begin; (begin = tbvhi_atomic_add(&pool->next, pool->chunk)) < pool->count;)
        pool->body(pool->context, begin, tbvhi_minu(begin + pool->chunk, pool->count));
}

/* The caller's threads have a mode of their own. Ours start with that of the thread that made them, or the default. */
static void tbvhi_pool_task(void *pool, unsigned index) {
    (void)index;
    TBVHI_WITHOUT_TRAPS(tbvhi_pool_work((tbvhi_pool *)pool));
}

#ifdef TBVHI_THREADS
#define TBVHI_POOL_CLOSED 0xfffffffeu

/* Loops follow each other within microseconds, and waking a sleeper takes longer than that. */
#define TBVHI_YIELDS_BEFORE_SLEEP 2000u

static TBVHI_THREAD_RESULT tbvhi_pool_worker(void *argument);

static bool tbvhi_add_worker(tbvhi_pool *pool) {
    const uint32_t worker = tbvhi_atomic_add(&pool->workers, 1);
    if (worker >= pool->threads) return false;
    return pool->started[worker] =
               tbvhi_thread_start(&pool->handles[worker], pool->stack_size, tbvhi_pool_worker, pool);
}

/* Each worker starts up to two more, so that they are all running after a logarithmic time, while the caller already
 * works. A worker counts itself as inside before it looks at the round again, so the caller cannot close a loop and
 * begin to describe the next while the worker reads it. */
static TBVHI_THREAD_RESULT tbvhi_pool_worker(void *argument) {
    tbvhi_pool *pool = (tbvhi_pool *)argument;
    if (tbvhi_add_worker(pool)) (void)tbvhi_add_worker(pool);
    for (uint32_t round; (round = tbvhi_atomic_get(&pool->round)) != TBVHI_POOL_CLOSED;) {
        if (round & 1u) {
            tbvhi_atomic_add(&pool->inside, 1);
            if (tbvhi_atomic_get(&pool->round) == round) tbvhi_pool_work(pool);
            tbvhi_atomic_decrement(&pool->inside);
        }
        for (unsigned yields = 0; tbvhi_atomic_get(&pool->round) == round; yields++) {
            if (yields < TBVHI_YIELDS_BEFORE_SLEEP)
                tbvhi_thread_yield();
            else
                tbvhi_signal_sleep(&pool->signal, &pool->round, round);
        }
    }
    return 0;
}

static void tbvhi_pool_start(tbvhi_pool *pool) {
    if (!tbvhi_signal_open(&pool->signal)) return;
    pool->stack_size = tbvhi_thread_stack_size();
    tbvhi_atomic_set(&pool->workers, 1);
    if (!tbvhi_add_worker(pool)) tbvhi_signal_close(&pool->signal);
}
#endif

/* `useful` is how many threads the work could keep busy, and `wanted` the caller's limit, or 0. */
static void tbvhi_pool_open(tbvhi_pool *pool, const tbvh_tasks *tasks, unsigned wanted, size_t useful) {
    memset(pool, 0, sizeof *pool);
    tbvhi_mask_traps(&pool->traps);
    pool->tasks = *tasks;
    pool->threads = 1;
#ifndef TBVHI_THREADS
    if (!tasks->run) return;
#endif
    if (useful < 2) return;
    pool->threads = tbvhi_minu(wanted ? wanted : tbvhi_processor_count(),
                               useful < TBVHI_MAX_THREADS ? (uint32_t)useful : TBVHI_MAX_THREADS);
#ifdef TBVHI_THREADS
    if (pool->threads > 1 && !tasks->run) tbvhi_pool_start(pool);
#endif
}

static void tbvhi_pool_stop(tbvhi_pool *pool) {
    (void)pool;
#ifdef TBVHI_THREADS
    if (!pool->started[1]) return;
    tbvhi_atomic_set(&pool->round, TBVHI_POOL_CLOSED);
    tbvhi_signal_wake(&pool->signal);
    /* In this order, each worker is joined after the one that started it. */
    for (unsigned worker = 1; worker < pool->threads; worker++)
        if (pool->started[worker]) tbvhi_thread_join(pool->handles[worker]);
    tbvhi_signal_close(&pool->signal);
#endif
}

static void tbvhi_pool_close(tbvhi_pool *pool) {
    tbvhi_restore_traps(&pool->traps);
    tbvhi_pool_stop(pool);
}

/* Calls `body` for each chunk of `count` items, and returns when all are done. With no pool, the calling thread does it
 * all. */
static void tbvhi_parallel_for(tbvhi_pool *pool, uint32_t count, uint32_t chunk, tbvhi_loop_body *body, void *context) {
    TBVHI_ASSERT(chunk > 0 && count <= INT32_MAX); /* Workers claim past the end, which must not wrap round. */
    if (!pool || pool->threads == 1 || count <= chunk) {
        for (uint32_t begin = 0; begin < count; begin += chunk) body(context, begin, tbvhi_minu(begin + chunk, count));
        return;
    }
    pool->body = body;
    pool->context = context;
    pool->count = count;
    pool->chunk = chunk;
    tbvhi_atomic_set(&pool->next, 0);
    if (pool->tasks.run) {
        pool->tasks.run(pool->tasks.user, tbvhi_pool_task, pool, tbvhi_minu(pool->threads, tbvhi_div_up(count, chunk)));
        return;
    }
#ifdef TBVHI_THREADS
    if (pool->started[1]) {
        tbvhi_atomic_add(&pool->round, 1);
        tbvhi_signal_wake(&pool->signal);
        tbvhi_pool_work(pool);
        tbvhi_atomic_set(&pool->round, (tbvhi_atomic_get(&pool->round) + 1) % TBVHI_POOL_CLOSED);
        while (tbvhi_atomic_get(&pool->inside) != 0) tbvhi_thread_yield();
        return;
    }
#endif
    tbvhi_pool_work(pool);
}

#endif
