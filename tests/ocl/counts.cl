/* The kernels of ocl_counts_test.c. */

__kernel void count(__global const tbvh_bvh *bvh, tbvh_ray ray, __global uint *result) {
    *result = tbvh_count_hits(bvh, &ray, 0);
}

typedef struct triple_product {
    float points[15], value;
    int exponent;
} triple_product;

__kernel void multiply(__global triple_product *calls) {
    __global triple_product *call = calls + get_global_id(0);
    __global const float *p = call->points;
    int exponent;
    call->value =
        tbvhi_exact_triple_product(vload3(0, p), vload3(1, p), vload3(2, p), vload3(3, p), vload3(4, p), &exponent);
    call->exponent = exponent;
}
