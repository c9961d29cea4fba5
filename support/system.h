/* The clock and threads, on POSIX systems and MinGW. */
#ifndef SUPPORT_SYSTEM_H
#define SUPPORT_SYSTEM_H

#include <stdbool.h>
#include <stddef.h>

enum { MAX_THREADS = 256 };

/* Monotonic, from an arbitrary start. */
double seconds_now(void);

/* The processors that this process may run on: from 1 to MAX_THREADS. */
unsigned processor_count(void);

bool stderr_is_terminal(void);

/* Calls `work` for consecutive ranges of at most `chunk` that cover 0 to `count`, and returns when all are done. Calls
 * with the same `worker`, which is below `threads` and MAX_THREADS, never overlap. The caller's thread is worker 0. */
typedef void range_function(void *job, size_t begin, size_t end, unsigned worker);
void parallel_for(unsigned threads, size_t count, size_t chunk, range_function *work, void *job);

#endif
