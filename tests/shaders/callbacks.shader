/* The filter and the spheres of tests/kit/callbacks.h, which explains them, in GLSL and HLSL. */

READ_BUFFER(3, float, extras);

vec3 three_extras(uint first) { return vec3(extras[first], extras[first + 1u], extras[first + 2u]); }
vec3 center_of(uint sphere) { return three_extras(EXTRAS_SPHERES + 4u * sphere); }
float radius_of(uint sphere) { return extras[EXTRAS_SPHERES + 4u * sphere + 3u]; }

bool tbvh_filter(tbvh_query query, tbvh_ray ray, tbvh_hit candidate) {
    if (extras[EXTRAS_HAS_FILTER] == 0.0) return true;
    const float alpha = extras[EXTRAS_ALPHAS + (candidate.prim + 5u * candidate.instance) % EXTRAS_ALPHA_COUNT];
    const vec3 origin = three_extras(EXTRAS_ORIGINS + 3u * query.index);
    return candidate.u < alpha && ray.origin.x == origin.x && ray.origin.y == origin.y && ray.origin.z == origin.z;
}

bool tbvh_shape_intersect(tbvh_query query, uint tag, uint prim, tbvh_ray ray, inout tbvh_hit hit) {
    const vec3 to_center = center_of(tag + prim) - ray.origin;
    const float radius = radius_of(tag + prim);
    const float speed2 = dot(ray.dir, ray.dir), middle = dot(to_center, ray.dir) / speed2;
    const vec3 gap = to_center - middle * ray.dir;
    const float reach2 = (radius * radius - dot(gap, gap)) / speed2;
    if (!(reach2 > 0.0)) return false;
    const float reach = sqrt(reach2), entry = middle - reach;
    const bool enters = entry > ray.tmin;
    hit.t = enters ? entry : middle + reach;
    hit.u = enters ? 1.0 : 0.0;
    hit.v = 0.5;
    return hit.t > ray.tmin && hit.t < ray.tmax;
}

bool tbvh_shape_closest_point(tbvh_query query, uint tag, uint prim, vec3 from, inout tbvh_point found) {
    const vec3 center = center_of(tag + prim), away = from - center;
    found.position = center + radius_of(tag + prim) / length(away) * away;
    found.u = 0.0;
    found.v = 0.5;
    return true;
}
