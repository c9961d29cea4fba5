/* ---- A work-group's part of a launch ---- */
#ifndef TBVHI_BUILD_TASK_CL
#define TBVHI_BUILD_TASK_CL

#include "../../format.h"
#include "../../jobs.h"
#include "../settings.cl"
#include "../dialect/opencl.cl"

#pragma OPENCL FP_CONTRACT OFF

/* All the kernels take the same arguments. `entries` is the length of a scratch array, and `pass` counts the launches
 * of a kernel that needs several. The last three are the buffers of a job's arrays, so a launch that reads them covers
 * only jobs that share them. */
#define TBVHI_BUILD_KERNEL(name)                                                                                       \
    __kernel __attribute__((reqd_work_group_size(TBVH_GROUP_SIZE, 1, 1))) void name(                                   \
        __global const tbvhi_job *jobs, uint first_job, uint job_count, uint groups_per_job, uint pass,                \
        __global uint4 *scratch, uint entries, __global uint4 *scene, __global const uchar *input0,                    \
        __global const uchar *input1, __global const uchar *input2)

typedef struct tbvhi_task {
    __global const tbvhi_job *job;
    uint group; /* among those of the job */
    __global uchar *scratch;
    uint entries;
    __global uint4 *block;
    __global const uchar *inputs[TBVHI_JOB_ARRAYS];
} tbvhi_task;

/* The work-group's job, and its number among that job's groups. If `groups_per_job` is 0, the jobs have different
 * numbers of groups, and each starts at its `first_group`. */
TBVHI_INLINE __global const tbvhi_job *tbvhi_find_job(__global const tbvhi_job *jobs, uint count, uint groups_per_job,
                                                      uint *group) {
    const uint in_launch = (uint)get_group_id(0);
    if (groups_per_job > 0) {
        *group = in_launch % groups_per_job;
        return jobs + in_launch / groups_per_job;
    }
    const uint in_call = jobs->first_group + in_launch;
    for (; count > 1; count -= count / 2)
        if (jobs[count / 2].first_group <= in_call) jobs += count / 2;
    *group = in_call - jobs->first_group;
    return jobs;
}

/* Declares `job` and `task`, from the kernel's arguments. */
#define TBVHI_FIND_TASK()                                                                                              \
    uint group;                                                                                                        \
    __global const tbvhi_job *job = tbvhi_find_job(jobs + first_job, job_count, groups_per_job, &group);               \
    const tbvhi_task task = {                                                                                          \
        job, group, (__global uchar *)scratch, entries, scene + job->block, {input0, input1, input2}};                 \
    (void)pass

TBVHI_INLINE uint tbvhi_lane(void) { return (uint)get_local_id(0); }

/* These wait for the whole group, and its writes to local memory or to all memory. A group of one has no barriers, on
 * some of which PoCL 3.1's compiler aborts. */
TBVHI_INLINE void tbvhi_sync_local(void) {
    if (TBVH_GROUP_SIZE > 1) barrier(CLK_LOCAL_MEM_FENCE);
}

TBVHI_INLINE void tbvhi_sync_all(void) {
    if (TBVH_GROUP_SIZE > 1) barrier(CLK_LOCAL_MEM_FENCE | CLK_GLOBAL_MEM_FENCE);
}

/* The work-item's number within its job. */
TBVHI_INLINE uint tbvhi_item(const tbvhi_task *task) { return task->group * TBVH_GROUP_SIZE + tbvhi_lane(); }

/* The job's part of a scratch array. `turn` picks one of two that lie side by side. */
#define TBVHI_SCRATCH(task, type, place, turn)                                                                         \
    ((__global type *)((task)->scratch + (size_t)(task)->entries * ((place) + (turn) % 2 * sizeof(type))) +            \
     (task)->job->first_entry)

/* An element of one of the caller's arrays. */
TBVHI_INLINE __global const void *tbvhi_element(const tbvhi_task *task, const uint array, uint index) {
    const tbvhi_job_array place = task->job->arrays[array];
    return task->inputs[array] + (upsample(place.offset_high, place.offset_low) + (ulong)index * place.stride);
}

TBVHI_INLINE __global tbvhi_block_header *tbvhi_header_of(const tbvhi_task *task) {
    return (__global tbvhi_block_header *)task->block;
}

/* A set of a group's items, with a bit for each, from which they learn their places in a compacted list. */
#define TBVHI_SET_WORDS(size) ((size) / 32 + 1)

TBVHI_INLINE void tbvhi_clear_set(__local uint *set, const uint size) {
    for (uint word = tbvhi_lane(); word < TBVHI_SET_WORDS(size); word += TBVH_GROUP_SIZE) set[word] = 0;
}

TBVHI_INLINE void tbvhi_add_member(__local uint *set, uint member) { atomic_or(&set[member / 32], 1u << member % 32); }

TBVHI_INLINE bool tbvhi_is_member(__local const uint *set, uint item) { return set[item / 32] >> item % 32 & 1; }

/* The number of members below `end`. */
TBVHI_INLINE uint tbvhi_members_below(__local const uint *set, uint end) {
    uint count = popcount(set[end / 32] & ((1u << end % 32) - 1));
    for (uint word = 0; word < end / 32; word++) count += popcount(set[word]);
    return count;
}

#endif
