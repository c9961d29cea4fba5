/* ---- A large memcpy, shared among tasks ---- */
#ifndef TOCLI_BASE_COPY_H
#define TOCLI_BASE_COPY_H

#include "../api.h"
#include "basics.h"

#define TOCLI_BYTES_PER_TASK ((size_t)1 << 17)

typedef struct tocli_copy {
    char *to;
    const char *from;
    size_t size;
} tocli_copy;

static void tocli_copy_task(void *job, unsigned index) {
    const tocli_copy *copy = (const tocli_copy *)job;
    const size_t offset = index * TOCLI_BYTES_PER_TASK;
    memcpy(copy->to + offset, copy->from + offset, tocli_min(TOCLI_BYTES_PER_TASK, copy->size - offset));
}

static void tocli_copy_bytes(const tbvh_tasks *tasks, char *to, const char *from, size_t size) {
    tocli_copy copy = {to, from, size};
    if (tasks->run && size > TOCLI_BYTES_PER_TASK)
        tasks->run(tasks->user, tocli_copy_task, &copy, (unsigned)((size - 1) / TOCLI_BYTES_PER_TASK + 1));
    else
        memcpy(to, from, size);
}

#endif
