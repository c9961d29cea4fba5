/* Calls tbvh_get_surface in GLSL and HLSL. If tbvh_locate or a result disagrees with it, the location is spoilt. */

struct each_input {
    float time;
    uint mask, skip_prim, skip_instance;
};

READ_BUFFER(1, tbvh_hit, hits);
WRITE_BUFFER(2, tbvh_surface, surfaces);
READ_BUFFER(4, each_input, each);

void run(uint index, uint mask, uint cull) {
    tbvh_query query = tbvh_default_query();
    query.time = each[index].time;
    tbvh_surface surface;
    tbvh_location location;
    const bool described = tbvh_get_surface(hits[index], surface, query), located = tbvh_locate(hits[index], location);
    bool agree = described == located && located == (location.prim != TBVH_NONE);
    agree = agree && location.mesh == surface.location.mesh && location.prim == surface.location.prim;
    for (int i = 0; i < TBVH_MAX_LEVELS; i++) agree = agree && location.path[i] == surface.location.path[i];
    if (!agree || location.levels != surface.location.levels) surface.location.levels = TBVH_NONE;
    surfaces[index] = surface;
}
