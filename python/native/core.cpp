// The module tiny_bvh._core, which binds tiny_bvh.h. tiny_bvh/_core.pyi has its types.
#include "arrays.hpp"
#include "cpu_batch.hpp"
#include "handle.hpp"
#include "inputs.hpp"
#include "lists.hpp"
#include "outputs.hpp"
#include "tiny_bvh.h"
#include "trees.hpp"

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

namespace {

// These give other calls the form of a batch.

tbvh_status winding_numbers(const tbvh_bvh *bvh, const Positions::Input *points, size_t count, float *windings,
                            const tbvh_query *query) {
    return tbvh_winding_number_batch(bvh, points[0], count, windings, query);
}

tbvh_status get_normals(const tbvh_bvh *bvh, const tbvh_hit *hits, size_t count, Normals::Output *normals,
                        const tbvh_query *query) {
    return tbvh_get_normal_batch(bvh, hits, count, normals[0], nullptr, query);
}

tbvh_status get_positions(const tbvh_bvh *bvh, const tbvh_hit *hits, size_t count, HitPositions::Output *positions,
                          const tbvh_query *query) {
    const tbvh_status status = tbvh_get_normal_batch(bvh, hits, count, nullptr, positions[0], query);
    for (size_t i = 0; i < count; i++)
        if (hits[i].prim == TBVH_NONE) std::fill_n(positions[i], 3, NAN);
    return status;
}

tbvh_status locate_all(const tbvh_bvh *bvh, const tbvh_hit *hits, size_t count, tbvh_location *locations,
                       const tbvh_query *) {
    for (size_t i = 0; i < count; i++) tbvh_locate(bvh, &hits[i], &locations[i]);
    return TBVH_OK;
}

py::dict collides(const Batch &batch, const Handle *second) {
    return run_on_cpu<Placements, Flags>(batch, [second](const tbvh_bvh *first, const Placement *places, size_t count,
                                                         uint8_t *flags, const tbvh_query *given) {
        tbvh_query query = *given;
        query.stop_at_first = true;
        for (size_t i = 0, pairs = 0; i < count; i++) {
            check(tbvh_collide(first, second ? second->get() : nullptr, second ? places[i].transform : nullptr, nullptr,
                               0, &pairs, &query));
            flags[i] = pairs > 0;
        }
        return TBVH_OK;
    });
}

py::dict closest_pair(const Batch &batch, const Handle &second) {
    return run_on_cpu<Placements, PointPairs>(batch, [&second](const tbvh_bvh *first, const Placement *places,
                                                               size_t count, PointPairs::Output *points,
                                                               const tbvh_query *query) {
        for (size_t i = 0; i < count; i++)
            check(
                tbvh_closest_pair(first, second.get(), places[i].transform, places[i].max_distance, points[i], query));
        return TBVH_OK;
    });
}

template <class Reader, class Writer, auto Query> py::dict run(const Batch &batch) {
    return run_on_cpu<Reader, Writer>(batch, Query);
}

tbvh_options make_options(tbvh_layout layout, tbvh_quality quality, unsigned threads) {
    tbvh_options options = {};
    options.layout = layout;
    options.quality = quality;
    options.threads = threads;
    return options;
}

Batch make_batch(SharedHandle tree, const Vector &center, Shape shape, std::vector<py::buffer> arrays, unsigned threads,
                 uint32_t mask, tbvh_cull cull, float winding_accuracy) {
    require(tree != nullptr);
    Batch batch = {std::move(tree), center, std::move(shape), std::move(arrays), {}, threads};
    batch.query.mask = mask;
    batch.query.cull = cull;
    batch.query.winding_accuracy = winding_accuracy;
    return batch;
}

void bind_types(py::module_ &module) {
    py::enum_<tbvh_layout>(module, "Layout")
        .value("cpu", TBVH_LAYOUT_CPU)
        .value("bvh2", TBVH_LAYOUT_BVH2)
        .value("bvh4", TBVH_LAYOUT_BVH4)
        .value("cwbvh", TBVH_LAYOUT_CWBVH);
    py::enum_<tbvh_quality>(module, "Quality")
        .value("default", TBVH_QUALITY_DEFAULT)
        .value("fast", TBVH_QUALITY_FAST)
        .value("high", TBVH_QUALITY_HIGH);
    py::enum_<tbvh_cull>(module, "Cull")
        .value("none", TBVH_CULL_NONE)
        .value("back", TBVH_CULL_BACK)
        .value("front", TBVH_CULL_FRONT);
    py::class_<tbvh_options>(module, "Options").def(py::init(&make_options));
    py::class_<tbvh_box>(module, "Box").def_property_readonly("corners", [](const tbvh_box &box) {
        return std::array<Vector, 2>{{{box.lo[0], box.lo[1], box.lo[2]}, {box.hi[0], box.hi[1], box.hi[2]}}};
    });
    py::class_<tbvh_stats>(module, "Stats")
        .def_readonly("layout", &tbvh_stats::layout)
        .def_readonly("prims", &tbvh_stats::prims)
        .def_readonly("meshes", &tbvh_stats::meshes)
        .def_readonly("levels", &tbvh_stats::levels)
        .def_readonly("slowdown", &tbvh_stats::slowdown)
        .def_readonly("bounds", &tbvh_stats::bounds);
    py::class_<Handle, SharedHandle>(module, "Handle").def_property_readonly("stats", &stats_of);
    py::class_<Batch>(module, "Batch").def(py::init(&make_batch));
}

} // namespace

PYBIND11_MODULE(_core, module) {
    bind_types(module);
    module.attr("VERSION") = py::make_tuple(TBVH_VERSION_MAJOR, TBVH_VERSION_MINOR, TBVH_VERSION_PATCH);
    module.attr("MAX_PRIMS") = TBVH_MAX_PRIMS;

    module.def("build_meshes", build_meshes);
    module.def("build_scene", build_scene);
    module.def("refit_copy", refit_copy);
    module.def("convert", convert);
    module.def("save", save);
    module.def("load", load);

    module.def("intersect", run<Rays, Hits, tbvh_intersect_batch>);
    module.def("occluded", run<Rays, Flags, tbvh_occluded_batch>);
    module.def("count_hits", run<Rays, Counts, tbvh_count_hits_batch>);
    module.def("closest_point", run<Spheres, Points, tbvh_closest_point_batch>);
    module.def("signed_distance", run<Spheres, Distances, tbvh_signed_distance_batch>);
    module.def("winding_number", run<Positions, Windings, winding_numbers>);
    module.def("first_contact", run<Sweeps, Contacts, tbvh_first_contact_batch>);
    module.def("get_normal", run<FoundHits, Normals, get_normals>);
    module.def("get_position", run<FoundHits, HitPositions, get_positions>);
    module.def("locate", run<FoundHits, Locations, locate_all>);
    module.def("intersect_all", intersect_all);
    module.def("collide", collide);
    module.def("collides", collides);
    module.def("closest_pair", closest_pair);
}
