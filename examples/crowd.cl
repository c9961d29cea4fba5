/* The kernels of crowd.c, compiled after traverse.cl. A frame depends on its time alone.
 *
 *   bend, place -> the library's refit and top level -> render */

#define HALL 0 /* its instance and its tree; fish number i has those of i + FIRST_FISH */
#define FIRST_FISH 1
#define FISH_VERTICES (SIDES * RINGS)
#define TURN (2.0f * M_PI_F)
#define UP ((float3)(0.0f, 1.0f, 0.0f))
#define FLOAT3(array) ((float3)((array)[0], (array)[1], (array)[2]))

#define MATERIAL_DIFFUSE 0
#define MATERIAL_MIRROR 1
#define MATERIAL_EMISSIVE 2

/* These four have the bytes of their namesakes on the host. */
typedef struct fish_vertex {
    float position[3], normal[3], around, along;
} fish_vertex;

typedef struct placement {
    float transform[12];
    uint tree;
} placement;

typedef struct material {
    float color[3];
    uint kind;
} material;

typedef struct lens {
    float eye[3], corner[3], right[3], down[3];
} lens;

/* Four fixed random numbers from 0 to 1 for each number. */
static inline float4 traits_of(uint number) {
    uint4 bits = (number + 1) * (uint4)(0x9e3779b1u, 0x85ebca77u, 0xc2b2ae3du, 0x27d4eb2fu);
    bits = (bits ^ bits >> 15) * 0x2c1b3c6du;
    bits = (bits ^ bits >> 12) * 0x297a2d39u;
    return convert_float4(bits >> 8) * 0x1p-24f;
}

static inline float2 fraction(float2 value) { return value - floor(value); }

/* ---- Bending: a fish is 1 long, and swims along x with its back towards y ---- */

/* A hill of height 1. */
static inline float bump(float value, float center, float width) {
    return 1.0f - smoothstep(0.0f, width, fabs(value - center));
}

/* `around` is in turns from the ridge of the back, and `along` runs from 0 at the mouth to 1 at the tail. */
static inline float3 skin(float around, float along, float stroke) {
    const float up = cos(TURN * around), side = sin(TURN * around);
    const float body = sqrt(fmax(along * (1.0f - along), 0.0f)) * (1.0f - smoothstep(0.1f, 0.95f, along));
    const float tail = smoothstep(0.7f, 1.05f, along), fork = 0.14f * tail * up * up;
    const float dorsal_fin = 0.07f * bump(up, 1.0f, 0.04f) * bump(along, 0.45f, 0.24f);
    const float side_fin = (0.15f + 0.03f * sin(stroke)) * bump(up, -0.38f, 0.2f) * bump(along, 0.27f, 0.09f);
    const float sway = (0.02f + 0.11f * along * along) * sin(6.0f * along - stroke);
    return (float3)(0.5f - along - fork - 0.8f * side_fin, up * (0.29f * body + 0.17f * tail + side_fin) + dorsal_fin,
                    side * (0.21f * body + side_fin) + sway);
}

__kernel void bend(__global fish_vertex *vertices, uint fish, float time) {
    const uint i = (uint)get_global_id(0), number = i / FISH_VERTICES;
    if (number > fish) return;
    const float around = (float)(i % SIDES) / SIDES, along = (float)(i / SIDES % RINGS) / (RINGS - 1);
    const float stroke = TURN * (traits_of(number).x + time * (number == fish ? 0.6f : 1.5f)), step = 0.01f;
    const float3 p = skin(around, along, stroke);
    const float3 normal = normalize(cross(skin(around, along + step, stroke) - skin(around, along - step, stroke),
                                          skin(around + step, along, stroke) - skin(around - step, along, stroke)));
    const fish_vertex vertex = {{p.x, p.y, p.z}, {normal.x, normal.y, normal.z}, around, along};
    vertices[i] = vertex;
}

/* ---- Placing: a fish leaves the fountain at age 0, spirals upward, and vanishes at age 1 ---- */

#define FOUNTAIN ((float3)(1.5f, 0.3f, 0.0f))
#define LIFE_SECONDS 24.0f
#define REBIRTH_AGE 1.1f
#define GIANT_LENGTH 4.2f

static inline float3 spiral(float4 traits, float age) {
    const float angle = TURN * (2.0f * age + 0.3f * traits.y), spread = smoothstep(0.0f, 0.45f, age);
    const float2 radii = mix((float2)(1.4f), (float2)(4.0f, 1.9f) + traits.z * (float2)(3.2f, 1.3f), spread);
    return FOUNTAIN + (float3)(radii.x * sin(angle), age * (6.5f + 3.5f * traits.w), radii.y * cos(angle));
}

static inline float3 giant_path(float age) {
    const float angle = 2.0f * (age - 0.5f);
    return (float3)(-3.0f * sin(angle) - 0.5f, 6.4f - 1.6f * age, 2.6f * sin(angle) - 0.6f);
}

static inline placement pose(uint tree, float3 position, float3 heading, float size) {
    const float3 x = normalize(heading) * size, z = normalize(cross(heading, UP)) * size;
    const float3 y = cross(z, normalize(heading));
    const placement p = {{x.x, y.x, z.x, position.x, x.y, y.y, z.y, position.y, x.z, y.z, z.z, position.z}, tree};
    return p;
}

/* An instance that is scaled to zero, or whose tree is TBVH_NONE, is left out. The others keep their numbers. */
__kernel void place(__global placement *placements, uint fish, float time) {
    const uint i = (uint)get_global_id(0), giant = FIRST_FISH + fish;
    const float moment = 0.01f;
    if (i == HALL) {
        const placement unmoved = {{1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0}, HALL};
        placements[i] = unmoved;
    } else if (i < giant) {
        const float4 traits = traits_of(i - FIRST_FISH);
        const float age = fmod(time / LIFE_SECONDS + REBIRTH_AGE * (float)(i - FIRST_FISH) / (float)fish, REBIRTH_AGE);
        const float size = (0.6f + 0.5f * traits.x) * smoothstep(0.0f, 0.08f, fmin(age, 1.0f - age));
        const float3 position = spiral(traits, age);
        placements[i] = pose(age < 1.0f ? i : TBVH_NONE, position, spiral(traits, age + moment) - position, size);
    } else if (i == giant) {
        const float age = fmod(time / VISIT_SECONDS, 1.0f);
        const float size = GIANT_LENGTH * smoothstep(0.0f, 0.3f, fmin(age, 1.0f - age));
        placements[i] = pose(i, giant_path(age), giant_path(age + moment) - giant_path(age), size);
    }
}

/* ---- Rendering ---- */

#define SUN_DIR normalize((float3)(-0.5f, 0.8f, 0.33f))
#define SUN ((float3)(2.7f, 2.3f, 1.75f))
#define HORIZON ((float3)(0.85f, 1.1f, 1.5f))
#define ZENITH ((float3)(0.3f, 0.6f, 1.4f))
#define GROUND_GLOW ((float3)(0.8f, 0.5f, 0.3f)) /* these two stand in for all the light that has bounced */
#define SKY_GLOW ((float3)(0.52f, 0.55f, 0.7f))
#define GLOW_RANGE 3.5f
#define CORNER_GLOW 0.3f /* the share that is left where something is within that range */
#define MAX_REFLECTIONS 2

typedef struct surfaces {
    __global const float *hall_vertices;
    __global const uint *hall_indices;
    __global const uchar *triangle_materials;
    __global const material *materials;
    __global const fish_vertex *vertices;
    __global const ushort *indices;
    __global const placement *placements;
} surfaces;

typedef struct surface {
    float3 origin, normal, color; /* rays leave from `origin`, and `normal` faces the viewer */
    uint kind;
    float gloss;
} surface;

static inline surface hall_surface(const surfaces *world, const tbvh_hit *hit, float3 dir) {
    const uint3 corners = vload3(hit->prim, world->hall_indices);
    const float3 v0 = vload3(corners.x, world->hall_vertices), v1 = vload3(corners.y, world->hall_vertices),
                 v2 = vload3(corners.z, world->hall_vertices);
    const float3 normal = normalize(cross(v1 - v0, v2 - v0));
    const material m = world->materials[world->triangle_materials[hit->prim]];
    const surface s = {tbvh_safe_origin(v0, v1, v2, 0, hit, -dir), dot(normal, dir) > 0.0f ? -normal : normal,
                       FLOAT3(m.color), m.kind, 0.0f};
    return s;
}

/* Patches of orange and a few of black on white, and an eye on each side. `ring` is the cosine and sine of `around`. */
static inline float3 koi_color(float4 traits, float2 ring, float along) {
    const float3 white = (float3)(0.9f, 0.86f, 0.8f), black = (float3)(0.02f);
    const float3 orange = (float3)(0.9f, 0.04f + 0.3f * traits.z * traits.z, 0.01f);
    const float4 waves = sin(along * (float4)(17.0f, 7.0f, 29.0f, 13.0f) + 2.0f * ring.xyyx + TURN * traits);
    const float eye = length((float2)(along - 0.075f, 0.07f * (ring.x - 0.35f)));
    if (eye < 0.021f) return eye < 0.014f ? black : white;
    if (waves.z + waves.w + traits.x > 2.3f) return black;
    return mix(white, orange, smoothstep(0.0f, 0.15f, waves.x + waves.y + ring.x + 2.5f * traits.y - 0.5f));
}

static inline surface fish_surface(const surfaces *world, const tbvh_hit *hit, float3 dir) {
    const uint number = hit->instance - FIRST_FISH;
    const float weights[3] = {1.0f - hit->u - hit->v, hit->u, hit->v};
    float3 corners[3], normal = 0.0f;
    float2 ring = 0.0f;
    float along = 0.0f;
    for (uint i = 0; i < 3; i++) {
        const fish_vertex v = world->vertices[number * FISH_VERTICES + world->indices[3 * hit->prim + i]];
        corners[i] = FLOAT3(v.position);
        normal += weights[i] * FLOAT3(v.normal);
        ring += weights[i] * (float2)(cos(TURN * v.around), sin(TURN * v.around));
        along += weights[i] * v.along;
    }
    const placement p = world->placements[hit->instance];
    normal = normalize((float3)(dot(FLOAT3(p.transform), normal), dot(FLOAT3(p.transform + 4), normal),
                                dot(FLOAT3(p.transform + 8), normal)));
    const surface s = {tbvh_safe_origin(corners[0], corners[1], corners[2], p.transform, hit, -dir),
                       dot(normal, dir) > 0.0f ? -normal : normal, koi_color(traits_of(number), ring, along),
                       MATERIAL_DIFFUSE, 1.0f};
    return s;
}

static inline bool is_open(__global const tbvh_bvh *bvh, float3 origin, float3 dir, float range) {
    const tbvh_ray ray = tbvh_make_ray(origin, dir, 0.0f, range);
    return !tbvh_occluded(bvh, &ray, 0);
}

/* One shadow ray goes to the sun, and a short one in a random direction darkens the corners. */
static inline float3 shade(__global const tbvh_bvh *bvh, const surface *s, float3 dir, float2 random) {
    const float height = 2.0f * random.x - 1.0f, radius = sqrt(1.0f - height * height);
    const float3 on_sphere = (float3)(radius * cos(TURN * random.y), height, radius * sin(TURN * random.y));
    const float3 outward = normalize(s->normal + on_sphere);
    const float openness = is_open(bvh, s->origin, outward, GLOW_RANGE) ? 1.0f : CORNER_GLOW;
    const float3 glow = s->color * openness * mix(GROUND_GLOW, SKY_GLOW, 0.5f + 0.5f * s->normal.y);
    const float cosine = dot(s->normal, SUN_DIR);
    if (cosine <= 0.0f || !is_open(bvh, s->origin, SUN_DIR, INFINITY)) return glow;
    const float highlight = pown(fmax(dot(s->normal, normalize(SUN_DIR - dir)), 0.0f), 60);
    return glow + SUN * (s->color * cosine + 0.5f * s->gloss * highlight);
}

static inline float3 radiance(__global const tbvh_bvh *bvh, const surfaces *world, float3 origin, float3 dir,
                              float2 random) {
    float3 tint = 1.0f;
    for (uint reflections = 0; reflections <= MAX_REFLECTIONS; reflections++) {
        const tbvh_ray ray = tbvh_make_ray(origin, dir, 0.0f, INFINITY);
        tbvh_hit hit;
        if (!tbvh_intersect(bvh, &ray, &hit, 0)) return tint * mix(HORIZON, ZENITH, fabs(dir.y));
        const surface s = hit.instance == HALL ? hall_surface(world, &hit, dir) : fish_surface(world, &hit, dir);
        if (s.kind == MATERIAL_DIFFUSE) return tint * shade(bvh, &s, dir, random);
        tint *= s.color;
        if (s.kind == MATERIAL_EMISSIVE) return tint;
        origin = s.origin;
        dir -= 2.0f * dot(s.normal, dir) * s.normal;
    }
    return tint * GROUND_GLOW;
}

__kernel void render(__global const tbvh_bvh *bvh, __global const float *hall_vertices,
                     __global const uint *hall_indices, __global const uchar *triangle_materials,
                     __global const material *materials, __global const fish_vertex *vertices,
                     __global const ushort *indices, __global const placement *placements, __global float *picture,
                     lens optics, uint width, uint height, uint samples) {
    const uint pixel = (uint)get_global_id(0);
    if (pixel >= width * height) return;
    const surfaces world = {hall_vertices, hall_indices, triangle_materials, materials, vertices, indices, placements};
    const float4 start = traits_of(pixel);
    float3 sum = 0.0f;
    for (uint i = 0; i < samples; i++) {
        /* Steps of irrational lengths spread the samples evenly, over the pixel and over the directions. */
        const float2 at = (float2)(pixel % width, pixel / width) + fraction(0.5f + i * (float2)(0.754878f, 0.569840f));
        const float3 dir = normalize(FLOAT3(optics.corner) + at.x * FLOAT3(optics.right) + at.y * FLOAT3(optics.down));
        const float2 random = fraction(start.xy + i * (float2)(1.0f / samples, 0.618034f));
        sum += 1.0f - exp(-radiance(bvh, &world, FLOAT3(optics.eye), dir, random)); /* as on film, nothing clips */
    }
    vstore3(sum / samples, pixel, picture);
}
