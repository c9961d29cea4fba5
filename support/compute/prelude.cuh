/* What a .cu file needs in order to define its kernel, `run`. */

struct launch_constants {
    unsigned count, row_length, mask, cull;
};

#define RUN_KERNEL(input_type, result_type)                                                                            \
    extern "C" __global__ void __launch_bounds__(GROUP_SIZE)                                                           \
        run(const uint4 *__restrict__ bvh, const input_type *__restrict__ inputs, result_type *__restrict__ results,   \
            const void *extras, const uint4 *each, launch_constants constants)

static __device__ inline unsigned launch_index(const launch_constants &constants) {
    return blockIdx.y * constants.row_length + blockIdx.x * GROUP_SIZE + threadIdx.x;
}
