/* ---- A point as a tree of the winding data sees it ---- */
#ifndef TBVHI_GEOMETRY_VIEWPOINT_CL
#define TBVHI_GEOMETRY_VIEWPOINT_CL

#include "../../winding_format.h"
#include "../settings.cl"
#include "../dialect/opencl.cl"
#include "../core/vectors.cl"
#include "../core/wide.cl"

/* An uneven instance changes angles. `warp` then takes a direction to the world, but for an even scale and a mirror. It
 * lengthens none, and `volume` is its determinant. */
typedef struct tbvhi_viewpoint {
    tbvhi_wide at; /* wide, so that an instance's transform leaves it on its side of every triangle */
    float4 warp[3];
    float volume;
    bool is_even;
} tbvhi_viewpoint;

TBVHI_INLINE tbvhi_viewpoint tbvhi_view_from(float3 at) {
    tbvhi_viewpoint view;
    view.at = tbvhi_widen(at);
    tbvhi_set_identity(view.warp);
    view.volume = 1.0f;
    view.is_even = true;
    return view;
}

TBVHI_INLINE void tbvhi_view_through(tbvhi_viewpoint *view, tbvhi_quads placement) {
    const uint4 numbers = tbvhi_load(placement);
    float4 inverse[3], rest[3], warp[3];
    tbvhi_load_rows(placement + TBVHI_PLACEMENT_INVERSE, inverse);
    tbvhi_load_rows(placement + TBVHI_PLACEMENT_INVERSE_REST, rest);
    tbvhi_load_rows(placement + TBVHI_PLACEMENT_WARP, warp);
    const tbvhi_wide apart = tbvhi_wide_subtract(view->at, tbvhi_widen((float3)(rest[0].w, rest[1].w, rest[2].w)));
    const tbvhi_wide turned = tbvhi_wide_transform(inverse, apart);
    view->at =
        tbvhi_wide_add(tbvhi_widen(turned.high), tbvhi_widen(turned.low + tbvhi_transform(rest, apart.high, 0.0f)));
    for (int i = 0; i < 3; i++)
        view->warp[i] = view->warp[i].x * warp[0] + view->warp[i].y * warp[1] + view->warp[i].z * warp[2];
    view->volume *= as_float(numbers.w);
    view->is_even &= numbers.z != 0;
}

TBVHI_INLINE bool tbvhi_is_warped(const tbvhi_viewpoint *view) { return TBVH_INSTANCES && !view->is_even; }

TBVHI_INLINE float3 tbvhi_way_to(const tbvhi_viewpoint *view, float3 to) {
    return TBVH_INSTANCES ? to - view->at.high - view->at.low : to - view->at.high;
}

#endif
