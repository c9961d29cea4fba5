typedef struct departure {
    float corners[9], transform[12], dir[3], origin[3];
    uint instanced;
    tbvh_hit hit;
} departure;

__kernel void depart(__global departure *departures, uint count) {
    const size_t i = get_global_id(0);
    if (i >= count) return;
    const departure d = departures[i];
    const float3 origin = tbvh_safe_origin(vload3(0, d.corners), vload3(1, d.corners), vload3(2, d.corners),
                                           d.instanced ? d.transform : 0, &d.hit, vload3(0, d.dir));
    vstore3(origin, 0, departures[i].origin);
}
