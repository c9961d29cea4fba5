/* ---- The few instructions that differ by vendor, each with a portable twin ---- */
#ifndef TBVHI_DIALECT_INSTRUCTIONS_CL
#define TBVHI_DIALECT_INSTRUCTIONS_CL

#include "../settings.cl"
#include "opencl.cl"

/* AMD's compiler moves no instruction across this. Interleaving two long computations would cost it registers. */
TBVHI_INLINE void tbvhi_keep_order(void) {
#if defined(__AMDGCN__) && defined(__clang_major__)
#if __has_builtin(__builtin_amdgcn_sched_barrier)
    __builtin_amdgcn_sched_barrier(0);
#endif
#endif
}

/* Goes at the end of a loop, so that all its paths meet there. NVIDIA's compiler would otherwise give the usual path a
 * loop of its own, and a ray that leaves an instance would wait until its neighbours had left theirs. */
TBVHI_INLINE void tbvhi_end_turn(void) {
#if TBVH_USE_PTX
    __asm__ volatile("");
#endif
}

#if TBVH_USE_PTX

/* Both x and 1 / x must be normal floats, which spares the range checks of a division. */
TBVHI_INLINE float tbvhi_reciprocal(float x) {
    float result;
    __asm__("rcp.approx.ftz.f32 %0, %1;" : "=f"(result) : "f"(x));
    return result;
}

/* These two give byte `which` of a word as a float, plus a bias. Putting the byte into the mantissa of the bias is
 * faster than converting it. There are two ways to, on two pipelines, so near planes take one and far planes the other.
 * With the byte 0x2a, which is 42:
 *
 *     near   prmt makes it the second byte of 0x47000000   0x47002a00 = 32768 + 42
 *     far    dp4a adds 128 times it to 0x47800000          0x47801500 = 65536 + 42 */
#define TBVHI_NEAR_BIAS 32768.0f
TBVHI_INLINE float tbvhi_near_byte(uint bytes, const uint which) {
    uint bits;
    __asm__("prmt.b32 %0, %1, %2, %3;" : "=r"(bits) : "r"(bytes), "r"(0x47000000u), "r"(0x7404u | which << 4));
    return as_float(bits);
}

#define TBVHI_FAR_BIAS 65536.0f
TBVHI_INLINE float tbvhi_far_byte(uint bytes, const uint which) {
    uint bits;
    __asm__("dp4a.u32.u32 %0, %1, %2, %3;" : "=r"(bits) : "r"(bytes), "r"(128u << 8 * which), "r"(0x47800000u));
    return as_float(bits);
}

/* Only the low five bits of `by` count, as in OpenCL C. This instruction ignores the others without a mask. */
TBVHI_INLINE uint tbvhi_shift_left(uint bits, uint by) {
    uint result;
    __asm__("shf.l.wrap.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(0u), "r"(bits), "r"(by));
    return result;
}

#else

#define TBVHI_NEAR_BIAS 0.0f
#define TBVHI_FAR_BIAS 0.0f
TBVHI_INLINE float tbvhi_reciprocal(float x) { return 1.0f / x; }
TBVHI_INLINE float tbvhi_near_byte(uint bytes, const uint which) { return (float)(bytes >> 8 * which & 255u); }
TBVHI_INLINE float tbvhi_far_byte(uint bytes, const uint which) { return tbvhi_near_byte(bytes, which); }
TBVHI_INLINE uint tbvhi_shift_left(uint bits, uint by) { return bits << (by & 31u); }

#endif

#endif
