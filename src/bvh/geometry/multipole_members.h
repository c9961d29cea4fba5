/* ---- Making a multipole of a leaf's triangles, of smaller multipoles, or of an instance ---- */
#ifndef TBVHI_GEOMETRY_MULTIPOLE_MEMBERS_H
#define TBVHI_GEOMETRY_MULTIPOLE_MEMBERS_H

#include "../api.h"
#include "../../format.h"
#include "../base/platform.h"
#include "../base/scalar.h"
#include "../base/vector3.h"
#include "../tree/block.h"
#include "../tree/kind_instances.h"
#include "../tree/meshes.h"
#include "../tree/node.h"
#include "../tree/triangle_slots.h"
#include "closed.h"
#include "multipole.h"

TBVHI_INLINE uint32_t tbvhi_mask_of_triangle(const tbvh_bvh *bvh, uint32_t prim) {
    const tbvhi_header *header = bvh->block.header;
    if (!(header->format & TBVHI_HAS_MASKS)) return ~0u;
    return tbvhi_mesh_table(header)[tbvhi_find_mesh(tbvhi_mesh_table(header), header->mesh_count, prim)].mask;
}

/* A multipole is made in two passes over its members. The first weighs them to find its centre. */
static void tbvhi_weigh_member(tbvhi_multipole *multipole, const double center[3], double area, uint32_t any_mask,
                               uint32_t every_mask) {
    for (unsigned axis = 0; axis < 3; axis++) multipole->center[axis] += area * center[axis];
    multipole->area += area;
    multipole->every_mask = multipole->any_mask ? multipole->every_mask & every_mask : every_mask;
    multipole->any_mask |= any_mask;
}

static void tbvhi_find_center(tbvhi_multipole *multipole) {
    for (unsigned axis = 0; axis < 3 && multipole->area > 0; axis++)
        multipole->center[axis] = tbvhi_saturate(multipole->center[axis] / multipole->area);
}

/* These three fill a multipole that is all zeros. */
TBVHI_NOINLINE void tbvhi_multipole_of_triangles(const tbvh_bvh *bvh, tbvhi_triangles leaf,
                                                 tbvhi_multipole *multipole) {
    double vertices[TBVHI_MAX_LEAF][3][3], normals[TBVHI_MAX_LEAF][3], edges[2][3], apart[3], center[3];
    size_t count = 0;
    for (size_t lane = 0; lane < leaf.count; lane++) {
        double(*corners)[3] = vertices[count], *normal = normals[count];
        if (!tbvhi_world_triangle(leaf, lane, NULL, corners)) continue;
        for (unsigned i = 0; i < 2; i++) tbvhi_subtract(corners[i + 1], corners[0], edges[i]);
        tbvhi_cross(edges[0], edges[1], normal);
        tbvhi_scale(normal, 0.5, normal);
        for (unsigned axis = 0; axis < 3; axis++)
            center[axis] = corners[0][axis] + (edges[0][axis] + edges[1][axis]) / 3;
        const uint32_t mask = tbvhi_mask_of_triangle(bvh, tbvhi_triangle_prim(leaf, lane));
        tbvhi_weigh_member(multipole, center, sqrt(tbvhi_dot(normal, normal)), mask, mask);
        multipole->edges += tbvhi_hash_edges(corners);
        count++;
    }
    tbvhi_find_center(multipole);
    double farthest = 0;
    for (size_t i = 0; i < count; i++) {
        tbvhi_add_triangle_moments(multipole, vertices[i], normals[i]);
        for (unsigned corner = 0; corner < 3; corner++) {
            tbvhi_subtract(vertices[i][corner], multipole->center, apart);
            farthest = tbvhi_maxd(farthest, tbvhi_dot(apart, apart));
        }
    }
    multipole->radius = sqrt(farthest);
}

/* A part reaches no farther than its own sphere does, nor than its box in the guide. */
TBVHI_NOINLINE void tbvhi_join_multipoles(const tbvhi_multipole parts[TBVHI_MAX_WIDTH], const tbvhi_node *boxes,
                                          tbvhi_multipole *whole) {
    for (const tbvhi_multipole *part = parts; part < parts + TBVHI_MAX_WIDTH; part++)
        if (part->any_mask) tbvhi_weigh_member(whole, part->center, part->area, part->any_mask, part->every_mask);
    tbvhi_find_center(whole);
    for (unsigned child = 0; child < TBVHI_MAX_WIDTH; child++) {
        if (!parts[child].any_mask) continue;
        whole->edges += parts[child].edges;
        whole->moves |= parts[child].moves;
        double offset[3], corner[3];
        tbvhi_subtract(parts[child].center, whole->center, offset);
        tbvhi_add_moments(whole, &parts[child], offset);
        for (size_t axis = 0; axis < 3; axis++)
            corner[axis] = tbvhi_maxd(whole->center[axis] - boxes->planes[2 * axis][child],
                                      boxes->planes[2 * axis + 1][child] - whole->center[axis]);
        const double by_sphere = sqrt(tbvhi_dot(offset, offset)) + parts[child].radius;
        whole->radius = tbvhi_maxd(whole->radius, tbvhi_mind(by_sphere, sqrt(tbvhi_dot(corner, corner))));
    }
}

/* `own` is the multipole of the instance's whole tree. A query must pass the masks of both, unless one has all bits. */
static void tbvhi_multipole_of_instance(const tbvhi_instance_slot *slot, const tbvhi_multipole *own,
                                        tbvhi_multipole *multipole) {
    if (!own->any_mask) return;
    *multipole = tbvhi_place_multipole(own, slot->transform);
    if (slot->mask != ~0u) multipole->any_mask = slot->mask | (own->every_mask == ~0u ? 0 : own->any_mask);
    multipole->every_mask &= slot->mask;
    multipole->moves |= slot->poses != 0;
}

#endif
