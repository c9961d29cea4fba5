/* Calls tbvh_get_surface in CUDA. If tbvh_locate or a result disagrees with it, the location is spoilt. */

RUN_KERNEL(tbvh_hit, tbvh_surface) {
    const unsigned index = launch_index(constants);
    if (index >= constants.count) return;
    tbvh_device_query query = {};
    query.time = __uint_as_float(each[index].x);
    const tbvh_hit hit = inputs[index];
    tbvh_surface surface;
    tbvh_location location;
    const bool described = tbvh_get_surface(bvh, &hit, &surface, &query), located = tbvh_locate(bvh, &hit, &location);
    bool agree = described == located && located == (location.prim != TBVH_NONE);
    agree = agree && location.mesh == surface.location.mesh && location.prim == surface.location.prim;
    for (int i = 0; i < TBVH_MAX_LEVELS; i++) agree = agree && location.path[i] == surface.location.path[i];
    if (!agree || location.levels != surface.location.levels) surface.location.levels = TBVH_NONE;
    results[index] = surface;
}
