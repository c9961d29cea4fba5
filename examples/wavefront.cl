/* The kernels of wavefront.c, compiled after traverse.cl. They follow the light exactly as paths.c does.
 *
 *   generate -> [ trace -> sort -> shade -> shadow ] for each bounce -> ... the tile's other waves ... -> resolve
 *
 * The host never learns how long a queue is: each launch covers the whole wave, and the work-items past the end
 * return at once. Each path adds its light to an entry of the film that is its own, so sums need no atomics, and the
 * picture does not depend on the order of the queues. */

#define BOUNCES_BEFORE_ROULETTE 2
#define MATERIAL_DIFFUSE 0
#define MATERIAL_MIRROR 1
#define MATERIAL_EMISSIVE 2
#define MISSED 3

/* These three have the bytes of their namesakes on the host. */
typedef struct material {
    float color[3];
    uint kind;
} material;

typedef struct lens {
    float eye[3], corner[3], right[3], down[3];
} lens;

typedef struct outdoor_light {
    float horizon[3], zenith[3], sun_dir[3], sun[3], sun_cos;
} outdoor_light;

/* An entry of a queue. `weight` is a path's throughput, or the light that a shadow ray brings if nothing stops it. */
typedef struct __attribute__((aligned(16))) queued_ray {
    float origin[3];
    uint film_index;
    float dir[3];
    uint seed;
    float3 weight;
} queued_ray;

/* There is one for each bounce, so none has to be reset between the kernels of a wave. */
typedef struct queue_lengths {
    uint paths, shadows;
} queue_lengths;

#define FLOAT3(array) ((float3)((array)[0], (array)[1], (array)[2]))

static inline queued_ray queue_entry(float3 origin, float3 dir, float3 weight, uint film_index, uint seed) {
    const queued_ray entry = {{origin.x, origin.y, origin.z}, film_index, {dir.x, dir.y, dir.z}, seed, weight};
    return entry;
}

static inline tbvh_ray ray_of(queued_ray entry) {
    return tbvh_make_ray(FLOAT3(entry.origin), FLOAT3(entry.dir), 0.0f, INFINITY);
}

/* ---- Random numbers: PCG (O'Neill, 2014) with 32 bits of state ---- */

static inline uint random_bits(uint *seed) {
    *seed = *seed * 747796405u + 2891336453u;
    const uint word = ((*seed >> ((*seed >> 28) + 4)) ^ *seed) * 277803737u;
    return (word >> 22) ^ word;
}

static inline uint hash(uint number) { return random_bits(&number); }

static inline float random_float(uint *seed) { return (float)(random_bits(seed) >> 8) * 0x1p-24f; }

/* A unit vector whose component along the unit vector `axis` is `height`. */
static inline float3 random_around(uint *seed, float3 axis, float height) {
    const float angle = M_PI_F * (2.0f * random_float(seed) - 1.0f), radius = sqrt(fmax(1.0f - height * height, 0.0f));
    const float3 tangent = fast_normalize(cross(axis, fabs(axis.x) < 0.5f ? (float3)(1, 0, 0) : (float3)(0, 1, 0)));
    return axis * height + (tangent * native_cos(angle) + cross(axis, tangent) * native_sin(angle)) * radius;
}

/* ---- Generating and tracing ---- */

/* Starts `samples` paths for each pixel of a tile, which has `wave_samples` entries in the film. Those of one pixel are
 * neighbours in the queue, so that they take the same way through the tree. A tile's first wave clears the film. */
__kernel void generate(__global queued_ray *paths, __global float3 *film, __global queue_lengths *lengths, lens optics,
                       uint width, uint first_pixel, uint pixels, uint wave_samples, uint first_sample, uint samples) {
    const uint i = (uint)get_global_id(0), count = pixels * samples;
    if (i == 0) {
        for (uint bounce = 0; bounce <= BOUNCES; bounce++) lengths[bounce].paths = lengths[bounce].shadows = 0;
        lengths[0].paths = count;
    }
    if (i >= count) return;
    const uint pixel = first_pixel + i / samples, sample = i % samples;
    const uint film_index = (pixel - first_pixel) * wave_samples + sample;
    if (first_sample == 0) film[film_index] = (float3)(0.0f);
    uint seed = hash(hash(pixel) + first_sample + sample);
    const float x = (float)(pixel % width) + random_float(&seed), y = (float)(pixel / width) + random_float(&seed);
    const float3 dir = normalize(FLOAT3(optics.corner) + x * FLOAT3(optics.right) + y * FLOAT3(optics.down));
    paths[i] = queue_entry(FLOAT3(optics.eye), dir, (float3)(1.0f), film_index, seed);
}

__kernel void trace(__global const tbvh_bvh *bvh, __global const queued_ray *paths, __global tbvh_hit *hits,
                    __global const queue_lengths *lengths, uint bounce) {
    const uint i = (uint)get_global_id(0);
    if (i >= lengths[bounce].paths) return;
    const tbvh_ray ray = ray_of(paths[i]);
    tbvh_hit hit;
    tbvh_intersect(bvh, &ray, &hit, 0);
    hits[i] = hit;
}

__kernel void shadow(__global const tbvh_bvh *bvh, __global const queued_ray *shadows, __global float3 *film,
                     __global const queue_lengths *lengths, uint bounce) {
    const uint i = (uint)get_global_id(0);
    if (i >= lengths[bounce].shadows) return;
    const tbvh_ray ray = ray_of(shadows[i]);
    if (!tbvh_occluded(bvh, &ray, 0)) film[shadows[i].film_index] += shadows[i].weight;
}

/* ---- Sorting ---- */

/* Orders each chunk of SORT_CHUNK hits by the kind of material, so that neighbours in `shade` take the same branch.
 * The counting sort is stable, which keeps coherent rays together. Its four counters are the 16-bit fields of one
 * ulong, so one prefix sum serves them all. */
__kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void
sort(__global const tbvh_hit *hits, __global uint *order, __global const uchar *triangle_materials,
     __global const material *materials, __global const queue_lengths *lengths, uint bounce) {
    __local uchar shifts[SORT_CHUNK]; /* where each hit's counter starts in the ulong */
    __local ushort sorted[SORT_CHUNK];
    __local ulong sums[GROUP];
    const uint lane = (uint)get_local_id(0), first = (uint)get_group_id(0) * SORT_CHUNK;
    if (first >= lengths[bounce].paths) return;
    const uint count = min(lengths[bounce].paths - first, (uint)SORT_CHUNK);
    for (uint i = lane; i < count; i += GROUP) {
        const uint prim = hits[first + i].prim;
        shifts[i] = (uchar)(16 * (prim == TBVH_NONE ? MISSED : materials[triangle_materials[prim]].kind));
    }
    barrier(CLK_LOCAL_MEM_FENCE);

    const uint begin = lane * (SORT_CHUNK / GROUP), end = min(begin + SORT_CHUNK / GROUP, count);
    ulong own = 0;
    for (uint i = begin; i < end; i++) own += 1ul << shifts[i];
    sums[lane] = own;
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint step = 1; step < GROUP; step *= 2) {
        const ulong earlier = lane >= step ? sums[lane - step] : 0;
        barrier(CLK_LOCAL_MEM_FENCE);
        sums[lane] += earlier;
        barrier(CLK_LOCAL_MEM_FENCE);
    }

    /* A material's hits start after all those of lower materials: shifting the totals up by one, two and three fields
     * adds each count to every field above it. Within a material, this lane's hits follow those of earlier lanes. */
    const ulong totals = sums[GROUP - 1];
    ulong next = (totals << 16) + (totals << 32) + (totals << 48) + sums[lane] - own;
    for (uint i = begin; i < end; i++) {
        sorted[(next >> shifts[i]) & 0xffff] = (ushort)i;
        next += 1ul << shifts[i];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (uint i = lane; i < count; i += GROUP) order[first + i] = first + sorted[i];
}

/* ---- Shading ---- */

typedef struct surfaces {
    __global const float *vertices;
    __global const uint *indices;
    __global const uchar *triangle_materials;
    __global const material *materials;
} surfaces;

typedef struct outcome {
    queued_ray next, to_sun;
    bool goes_on, faces_sun;
} outcome;

static inline void scatter(const surfaces *world, const outdoor_light *light, queued_ray path, tbvh_hit hit,
                           uint bounce, __global float3 *film, outcome *out) {
    float3 dir = FLOAT3(path.dir);
    if (hit.prim == TBVH_NONE) {
        film[path.film_index] += path.weight * mix(FLOAT3(light->horizon), FLOAT3(light->zenith), fabs(dir.y));
        return;
    }
    const material surface = world->materials[world->triangle_materials[hit.prim]];
    const float3 throughput = path.weight * FLOAT3(surface.color);
    if (surface.kind == MATERIAL_EMISSIVE) film[path.film_index] += throughput;
    if (surface.kind == MATERIAL_EMISSIVE || bounce == BOUNCES) return;

    const uint3 corners = vload3(hit.prim, world->indices);
    const float3 v0 = vload3(corners.x, world->vertices), v1 = vload3(corners.y, world->vertices),
                 v2 = vload3(corners.z, world->vertices);
    float3 normal = normalize(cross(normalize(v1 - v0), normalize(v2 - v0)));
    if (dot(normal, dir) > 0.0f) normal = -normal;
    const float3 origin = tbvh_safe_origin(v0, v1, v2, 0, &hit, normal);
    uint seed = path.seed;
    if (surface.kind == MATERIAL_MIRROR) {
        dir -= 2.0f * dot(normal, dir) * normal;
    } else {
        const float height = mix(light->sun_cos, 1.0f, random_float(&seed));
        const float3 to_sun = random_around(&seed, FLOAT3(light->sun_dir), height);
        const float cosine = dot(normal, to_sun);
        out->faces_sun = cosine > 0.0f;
        out->to_sun = queue_entry(origin, to_sun, throughput * FLOAT3(light->sun) * cosine, path.film_index, 0);
        dir = random_around(&seed, normal, sqrt(1.0f - random_float(&seed)));
    }

    /* Russian roulette: dim paths end early, and those that go on count for them too. */
    const float brightest = fmax(throughput.x, fmax(throughput.y, throughput.z));
    const float survival = bounce < BOUNCES_BEFORE_ROULETTE ? 1.0f : fmin(brightest, 1.0f);
    out->goes_on = random_float(&seed) < survival;
    out->next = queue_entry(origin, dir, throughput / survival, path.film_index, seed);
}

/* Fills the queue of the next bounce and that of the shadow rays. A group reserves its entries in each with one global
 * atomic, which keeps its rays together and spares the counter. */
__kernel __attribute__((reqd_work_group_size(GROUP, 1, 1))) void
shade(__global const queued_ray *paths, __global const tbvh_hit *hits, __global const uint *order,
      __global queued_ray *next_paths, __global queued_ray *shadows, __global float3 *film,
      __global const float *vertices, __global const uint *indices, __global const uchar *triangle_materials,
      __global const material *materials, outdoor_light light, __global queue_lengths *lengths, uint bounce) {
    __local uint next_count, shadow_count, next_start, shadow_start;
    const uint i = (uint)get_global_id(0), count = lengths[bounce].paths;
    const bool leader = get_local_id(0) == 0;
    if (get_group_id(0) * GROUP >= count) return;
    if (leader) next_count = shadow_count = 0;
    barrier(CLK_LOCAL_MEM_FENCE);

    outcome out;
    out.goes_on = out.faces_sun = false;
    if (i < count) {
        const surfaces world = {vertices, indices, triangle_materials, materials};
        const uint entry = SORTED ? order[i] : i;
        scatter(&world, &light, paths[entry], hits[entry], bounce, film, &out);
    }
    const uint next_rank = out.goes_on ? atomic_inc(&next_count) : 0;
    const uint shadow_rank = out.faces_sun ? atomic_inc(&shadow_count) : 0;
    barrier(CLK_LOCAL_MEM_FENCE);

    if (leader && next_count > 0) next_start = atomic_add(&lengths[bounce + 1].paths, next_count);
    if (leader && shadow_count > 0) shadow_start = atomic_add(&lengths[bounce].shadows, shadow_count);
    barrier(CLK_LOCAL_MEM_FENCE);
    if (out.goes_on) next_paths[next_start + next_rank] = out.next;
    if (out.faces_sun) shadows[shadow_start + shadow_rank] = out.to_sun;
}

/* Adds up the film's entries for each pixel of the tile. */
__kernel void resolve(__global const float3 *film, __global float *sums, uint pixels, uint wave_samples) {
    const uint pixel = (uint)get_global_id(0);
    if (pixel >= pixels) return;
    float3 sum = (float3)(0.0f);
    for (uint i = 0; i < wave_samples; i++) sum += film[pixel * wave_samples + i];
    vstore3(sum, pixel, sums);
}
