/* ---- Checking the caller's arrays, because a kernel that runs past the end of one can crash the driver ---- */
#ifndef TOCLI_BUILD_ARRAYS_H
#define TOCLI_BUILD_ARRAYS_H

#include "../api.h"
#include "../../jobs.h"
#include "../base/basics.h"
#include "../context/context.h"
#include "../context/errors.h"

/* Many meshes tend to share a buffer, so the driver is asked for its size only when it changes. */
typedef struct tocli_array_checker {
    tocl_context *context;
    size_t index; /* of the geometry, for the messages, or SIZE_MAX */
    cl_mem buffers[TBVHI_JOB_ARRAYS];
    size_t sizes[TBVHI_JOB_ARRAYS];
} tocli_array_checker;

static tocli_array_checker tocli_new_checker(tocl_context *context) {
    const tocli_array_checker checker = {context, SIZE_MAX, {NULL}, {0}};
    return checker;
}

static tocl_status tocli_refuse_array(const tocli_array_checker *checker, const char *role, const char *fault) {
    if (checker->index == SIZE_MAX) return TOCLI_REFUSE(checker->context, "the %s %s", role, fault);
    return TOCLI_REFUSE(checker->context, "geometry %.0f: the %s %s", (double)checker->index, role, fault);
}

/* Makes `given` array number `array` of a job. An element is `numbers` floats or integers of `number_size` bytes. */
static tocl_status tocli_take_array(tocli_array_checker *checker, const char *role, const tocl_array *given,
                                    size_t count, size_t numbers, size_t number_size, tbvhi_job *job, unsigned array) {
    const size_t element_size = numbers * number_size, stride = given->stride ? given->stride : element_size;
    if (given->offset % number_size != 0 || stride % number_size != 0)
        return tocli_refuse_array(checker, role, "have an offset or a stride that is not aligned");
    if (stride < element_size || stride != (unsigned)stride)
        return tocli_refuse_array(checker, role, "have a stride below the size of an element, or of 4 GiB or more");
    job->arrays[array].offset_low = (unsigned)given->offset;
    job->arrays[array].offset_high = (unsigned)((uint64_t)given->offset >> 32);
    job->arrays[array].stride = (unsigned)stride;
    if (count == 0) return TOCL_OK;
    if (!given->buffer) return tocli_refuse_array(checker, role, "have a buffer that is NULL");
    if (given->buffer != checker->buffers[array])
        TOCLI_TRY(TOCLI_CALL(checker->context, clGetMemObjectInfo, given->buffer, CL_MEM_SIZE, sizeof(size_t),
                             &checker->sizes[array], NULL));
    checker->buffers[array] = given->buffer;
    const size_t size = checker->sizes[array], room = size - tocli_min(given->offset, size);
    if (room >= element_size && count - 1 <= (room - element_size) / stride) return TOCL_OK;
    return tocli_refuse_array(checker, role, "run past the end of their buffer");
}

#endif
