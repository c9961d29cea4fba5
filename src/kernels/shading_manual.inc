/* Define these settings before this file:
 *
 *   TBVH_LAYOUT        TBVH_LAYOUT_BVH2 (the default), TBVH_LAYOUT_BVH4 or TBVH_LAYOUT_CWBVH.
 *   TBVH_INSTANCES     1: instanced scenes as well as single trees.
 *   TBVH_FILTER        1: the shader defines tbvh_filter.
 *   TBVH_SHAPES        1: the shader defines tbvh_shape_intersect.
 *   TBVH_SHAPE_POINTS  1: the shader defines tbvh_shape_closest_point.
 *   TBVH_BINDING, TBVH_SET  where the tree's buffer is bound; both are 0 by default. Fill it from tbvh_get_segment.
 *   TBVH_LOAD(index)   gives the buffer's 16 bytes of that index as four uints, if you declare the buffer yourself.
 *   TBVH_NODE_STEPS, TBVH_PRIM_STEPS  the most nodes, and then primitives, that one turn of the loop visits.
 *
 * Nothing is found in a tree of another layout, or in instances or shapes that the shader was not built for.
 *
 * Each function does what its namesake in tiny_bvh.h does. An argument in brackets may be left out.
 *
 *   tbvh_ray tbvh_make_ray(origin, dir, tmin, tmax)
 *   tbvh_query tbvh_default_query()
 *   bool tbvh_intersect(ray, out hit, [query])
 *   bool tbvh_occluded(ray, [query])
 *   bool tbvh_closest_point(sphere, out found, [query])
 *   tbvh_safe_origin(v0, v1, v2, [transform], hit, dir) gives a vector. `transform` is an array of three rows.
 *
 * Names that start with tbvhi_ or TBVHI_ are private. */
