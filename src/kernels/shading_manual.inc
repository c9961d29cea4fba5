/* Define these settings before this file:
 *
 *   TBVH_LAYOUT        TBVH_LAYOUT_BVH2 (the default), TBVH_LAYOUT_BVH4 or TBVH_LAYOUT_CWBVH.
 *   TBVH_INSTANCES     1: instanced scenes as well as single trees.
 *   TBVH_LEVELS        with that, the most instances within one another, from 1 (the default) to 8.
 *   TBVH_CURVES        1: curves and spheres.
 *   TBVH_MOTION        1: trees and instances with key frames.
 *   TBVH_MESH_MASKS    1: trees whose meshes or curves have masks.
 *   TBVH_FILTER        1: the shader defines tbvh_filter.
 *   TBVH_SHAPES        1: the shader defines tbvh_shape_intersect.
 *   TBVH_SHAPE_POINTS  1: the shader defines tbvh_shape_closest_point.
 *   TBVH_BINDING, TBVH_SET  where the tree's buffer is bound; both are 0 by default. Fill it from tbvh_get_segment.
 *   TBVH_LOAD(index)   gives the buffer's 16 bytes of that index as four uints, if you declare the buffer yourself.
 *   TBVH_NODE_STEPS, TBVH_PRIM_STEPS  the most nodes, and then primitives, that one turn of the loop visits.
 *
 * Nothing is found in a tree of another layout, or in one that needs more than the shader was built for.
 *
 * Each function does what its namesake in tiny_bvh.h does. An argument in brackets may be left out.
 *
 *   tbvh_ray tbvh_make_ray(origin, dir, tmin, tmax)
 *   tbvh_query tbvh_default_query()
 *   bool tbvh_intersect(ray, out hit, [query])
 *   bool tbvh_occluded(ray, [query])
 *   bool tbvh_closest_point(sphere, out found, [query])
 *   bool tbvh_locate(hit, out location)
 *   bool tbvh_get_surface(hit, out surface, [query])
 *   tbvh_safe_origin(v0, v1, v2, [transform], hit, dir) gives a vector. `transform` is an array of three rows.
 *
 * tbvh_locate and tbvh_get_surface are false for a miss, for numbers that name nothing, and if they need an index that
 * is not there. A scene has one if it comes from tbvh_build_scene. tbvh_get_surface also needs that of the triangles,
 * which tbvh_build_meshes makes and tbvh_build does not.
 *
 * Names that start with tbvhi_ or TBVHI_ are private. */
