/* @replaces ../api.cl opencl.cl pointers.cl */
/* @rename size_t=uint tbvhi_quads=uint tbvhi_top=uint fmin=min fmax=max fabs=abs copysign=tbvhi_with_sign */
/* @rename TBVHI_INLINE= TBVHI_PUBLIC= tbvhi_vector= */

/* ---- Types: the first six have the bytes and the meaning that they have in tiny_bvh.h. ------------------------- */

typedef struct tbvh_ray {
    float3 origin;
    float tmin;
    float3 dir;
    float tmax;
} tbvh_ray;

typedef struct tbvh_hit {
    float t, u, v;
    uint prim, instance;
} tbvh_hit;

typedef struct tbvh_sphere {
    float3 center;
    float radius;
} tbvh_sphere;

typedef struct tbvh_point {
    float3 position;
    float distance, u, v;
    uint prim, instance;
} tbvh_point;

typedef struct tbvh_location {
    uint mesh, prim, levels;
    uint path[TBVH_MAX_LEVELS];
} tbvh_location;

typedef struct tbvh_surface {
    tbvh_location location;
    float position[3];
    float normal[3];
    float front_origin[3];
    float back_origin[3];
    float vertices[3][3];
    float transform[12];
} tbvh_surface;

/* Start from tbvh_default_query(), as later versions may add fields. */
typedef struct tbvh_query {
    uint mask;  /* 0 = all bits */
    uint cull;  /* TBVH_CULL_NONE, TBVH_CULL_BACK or TBVH_CULL_FRONT */
    uint index; /* for the shader's own functions */
    float time; /* at which moving things are seen, from 0 to 1 */
    uint skip;  /* unless this is 0, the query passes over the primitive with the next two numbers */
    uint skip_prim, skip_instance;
} tbvh_query;

/* ---- Functions that your shader defines, after this file, if it sets their macro. --------------------------------
 * Their contracts are those of tbvh_query.filter and tbvh_shape_callbacks in tiny_bvh.h. */

#if TBVH_FILTER
bool tbvh_filter(tbvh_query query, tbvh_ray ray, tbvh_hit candidate);
#endif
#if TBVH_SHAPES
bool tbvh_shape_intersect(tbvh_query query, uint tag, uint prim, tbvh_ray ray, tbvh_hit *hit);
#endif
#if TBVH_SHAPE_POINTS
bool tbvh_shape_closest_point(tbvh_query query, uint tag, uint prim, float3 from, tbvh_point *found);
#endif

#include "limits.inc"

/* ---- What GLSL and HLSL do alike ----
 *
 * They have no pointers. A quad is known by its index in the buffer, and the top of the stack by its index in one of
 * two arrays, which belong to the invocation. */

bool tbvhi_both(bool a, bool b) { return a && b; }
bool tbvhi_either(bool a, bool b) { return a || b; }

uint4 tbvhi_load(uint quad) { return TBVH_LOAD(quad); }
uint tbvhi_load_w(uint quad) { return tbvhi_load(quad).w; }

/* NVIDIA's Vulkan refuses a shader whose two arrays are as long as several levels need, so there the pairs lie among
 * the words. */
#if TBVHI_LEVELS > 1
TBVHI_PRIVATE uint tbvhi_words[TBVHI_NOTE_WORDS + 2 * TBVHI_STACK_ENTRIES];
#else
TBVHI_PRIVATE uint tbvhi_words[TBVHI_NOTE_WORDS + TBVHI_STACK_ENTRIES];
TBVHI_PRIVATE uint2 tbvhi_pairs[TBVHI_NOTE_WORDS + TBVHI_STACK_ENTRIES];
#endif

/* The last of the notes' words is always 0, but a compiler cannot tell that no push writes it. */
#define TBVHI_ZERO_WORD tbvhi_words[TBVHI_NOTE_WORDS - 1]
#define TBVHI_DECLARE_MEMORY(name, entry_words)                                                                        \
    const uint name = 0;                                                                                               \
    TBVHI_ZERO_WORD = 0

/* Hides the slot's number, so that a rare case loads its triangle again and the usual one needs fewer registers. */
uint tbvhi_anew(uint slot) { return slot + TBVHI_ZERO_WORD; }

void tbvhi_write_note(uint memory, int which, uint word) { tbvhi_words[which] = word; }
uint tbvhi_read_note(uint memory, int which) { return tbvhi_words[which]; }

void tbvhi_push_word(uint *top, uint word) { tbvhi_words[(*top)++] = word; }
uint tbvhi_pop_word(uint *top) { return tbvhi_words[--*top]; }

#if TBVHI_LEVELS > 1
void tbvhi_push_pair(uint *top, uint2 words) {
    tbvhi_words[(*top)++] = words.x;
    tbvhi_words[(*top)++] = words.y;
}

uint2 tbvhi_pop_pair(uint *top) {
    *top -= 2;
    return (uint2)(tbvhi_words[*top], tbvhi_words[*top + 1]);
}
#else
void tbvhi_push_pair(uint *top, uint2 words) { tbvhi_pairs[(*top)++] = words; }
uint2 tbvhi_pop_pair(uint *top) { return tbvhi_pairs[--*top]; }
#endif
