#ifndef _GNU_SOURCE
#define _GNU_SOURCE /* NOLINT: the C library's switch for sched_getaffinity and clock_gettime */
#endif
#include "system.h"
#include <pthread.h>
#include <sched.h>
#include <stdbool.h>
#include <stddef.h>
#include <time.h>
#include <unistd.h>

double seconds_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

unsigned processor_count(void) {
#ifdef _WIN32
    long count = pthread_num_processors_np();
#else
    long count = sysconf(_SC_NPROCESSORS_ONLN);
#endif
#ifdef __linux__
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) count = CPU_COUNT(&allowed);
#endif
    if (count > MAX_THREADS) return MAX_THREADS;
    return count < 1 ? 1 : (unsigned)count;
}

bool stderr_is_terminal(void) { return isatty(STDERR_FILENO) != 0; }

typedef struct loop {
    range_function *work;
    void *job;
    size_t next, count, chunk;
    pthread_mutex_t lock;
} loop;

typedef struct loop_worker {
    loop *shared;
    unsigned index;
    pthread_t thread;
} loop_worker;

static void *claim_chunks(void *argument) {
    const loop_worker *self = (const loop_worker *)argument;
    loop *shared = self->shared;
    for (;;) {
        pthread_mutex_lock(&shared->lock);
        size_t begin = shared->next;
        size_t end = shared->count - begin > shared->chunk ? begin + shared->chunk : shared->count;
        shared->next = end;
        pthread_mutex_unlock(&shared->lock);
        if (begin == end) return NULL;
        shared->work(shared->job, begin, end, self->index);
    }
}

void parallel_for(unsigned threads, size_t count, size_t chunk, range_function *work, void *job) {
    loop shared = {work, job, 0, count, chunk, PTHREAD_MUTEX_INITIALIZER};
    loop_worker workers[MAX_THREADS];
    for (unsigned i = 0; i < MAX_THREADS; i++) {
        workers[i].shared = &shared;
        workers[i].index = i;
    }
    /* If a thread cannot be started, the others do its share. */
    unsigned started = 1;
    while (started < threads && started < MAX_THREADS && started * chunk < count &&
           pthread_create(&workers[started].thread, NULL, claim_chunks, &workers[started]) == 0)
        started++;
    claim_chunks(&workers[0]);
    for (unsigned i = 1; i < started; i++) pthread_join(workers[i].thread, NULL);
    pthread_mutex_destroy(&shared.lock);
}
