/* ---- What OpenCL C and CUDA do alike, and the shading languages otherwise ---- */
#ifndef TBVHI_DIALECT_POINTERS_CL
#define TBVHI_DIALECT_POINTERS_CL

#include "../settings.cl"
#include "opencl.cl"

/* Unlike && and ||, these ask for no branch. */
TBVHI_INLINE bool tbvhi_both(bool a, bool b) { return a & b; }
TBVHI_INLINE bool tbvhi_either(bool a, bool b) { return a | b; }

/* A vector of one of the public structs. */
TBVHI_INLINE float3 tbvhi_vector(const float *xyz) { return (float3)(xyz[0], xyz[1], xyz[2]); }

/* A walk's memory holds a few notes, and above them a stack of words or of pairs. */
typedef uint *tbvhi_top;

#define TBVHI_DECLARE_MEMORY(name, entry_words)                                                                        \
    uint name[TBVHI_NOTE_WORDS + TBVHI_STACK_ENTRIES * (entry_words)] __attribute__((aligned(8)))

TBVHI_INLINE void tbvhi_write_note(volatile uint *memory, int which, uint word) { memory[which] = word; }
TBVHI_INLINE uint tbvhi_read_note(const volatile uint *memory, int which) { return memory[which]; }

/* If the pointer moved first, NVIDIA's compiler would keep a copy of it, which costs each push an instruction. */
TBVHI_INLINE void tbvhi_push_word(tbvhi_top *top, uint word) {
    **top = word;
    *top += 1;
}

TBVHI_INLINE uint tbvhi_pop_word(tbvhi_top *top) { return *--*top; }

/* The alignment lets a compiler move both words at once. A vector would too, but Mesa's rusticl crashes on that. */
typedef struct __attribute__((aligned(8))) tbvhi_pair {
    uint x, y;
} tbvhi_pair;

TBVHI_INLINE void tbvhi_push_pair(tbvhi_top *top, uint2 words) {
    tbvhi_pair *pair = (tbvhi_pair *)*top;
    pair->x = words.x;
    pair->y = words.y;
    *top += 2;
}

TBVHI_INLINE uint2 tbvhi_pop_pair(tbvhi_top *top) {
    const tbvhi_pair *pair = (const tbvhi_pair *)(*top -= 2);
    return (uint2)(pair->x, pair->y);
}

/* Gives the slot in a way that a compiler cannot see through. So it loads the triangle again, where it would otherwise
 * hold every triangle in registers for the sake of a rare case. */
TBVHI_INLINE uint tbvhi_anew(uint slot) {
    const volatile uint same = slot;
    return same;
}

#endif
