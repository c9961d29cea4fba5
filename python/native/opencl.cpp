// The module tiny_bvh._opencl, which binds tiny_ocl.h. It is apart from _core, so that the package works where OpenCL's
// library is missing. tiny_bvh/_opencl.pyi has its types.
#include "arrays.hpp"
#include "device.hpp"
#include "device_batch.hpp"
#include "handle.hpp"
#include "inputs.hpp"
#include "interpreter.hpp"
#include "outputs.hpp"
#include "tiny_ocl.h"

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <map>
#include <string>
#include <utility>
#include <vector>

namespace {

// A driver may put any bytes in a name.
py::object text_of(const char *text) { return py::bytes(text).attr("decode")("utf-8", "replace"); }

py::list list_devices() {
    refuse_forked_driver();
    size_t count = 0;
    std::vector<tocl_device> devices;
    {
        const Unlocked unlocked;
        if (tocl_list_devices(nullptr, 0, &count) == TOCL_OK) devices.resize(count);
        if (tocl_list_devices(devices.data(), devices.size(), &count) != TOCL_OK) count = 0;
    }
    devices.resize(std::min(count, devices.size()));
    py::list list;
    for (const tocl_device &device : devices)
        list.append(py::dict(py::arg("name") = text_of(device.name), py::arg("vendor") = text_of(device.vendor_name),
                             py::arg("platform") = text_of(device.platform), py::arg("driver") = text_of(device.driver),
                             py::arg("is_gpu") = (device.type & CL_DEVICE_TYPE_GPU) != 0,
                             py::arg("memory") = device.memory));
    return list;
}

// The GIL guards this table, which is never destroyed.
std::map<cl_device_id, Device> &open_devices() {
    static auto &devices = *new std::map<cl_device_id, Device>();
    return devices;
}

void keep_devices() {
    for (auto &entry : open_devices()) entry.second.keep();
}

// Two names of one device give the same object.
Device *open_device(const std::string &name) {
    constexpr size_t MESSAGE_SIZE = 1024;
    refuse_forked_driver();
    tocl_context *context = nullptr;
    {
        const Unlocked unlocked;
        tocl_options options = {};
        options.device = name.c_str();
        char message[MESSAGE_SIZE];
        if (tocl_open_with_message(&options, &context, message, sizeof message) != TOCL_OK)
            throw std::runtime_error(message);
    }
    const auto [entry, is_new] = open_devices().try_emplace(tocl_get_info(context)->device.id, context);
    if (!is_new) tocl_close(context);
    return &entry->second;
}

tbvh_layout best_layout(Device &device) {
    const Unlocked unlocked;
    return tocl_best_layout(Device::Turn(device).context(), TOCL_QUERY_INTERSECT, nullptr);
}

// The tests use this to keep a tuning short.
void override_setting(Device &device, const std::string &name, int value) {
    const Unlocked unlocked;
    const Device::Turn turn(device);
    turn.check(tocl_override(turn.context(), name.c_str(), value));
}

// Measures the batch's rays in a copy of its tree in each layout. Returns the table, and whether the result was stored.
py::tuple tune(Device &device, const Batch &batch, const std::vector<tbvh_layout> &layouts) {
    const Rays reader(batch);
    std::string table;
    tocl_tuning tuning = {};
    {
        const Unlocked unlocked;
        std::vector<tbvh_ray> rays(count_of(batch.shape));
        reader.read(0, rays.size(), rays.data());
        const tocl_ray_set sets[] = {{TOCL_QUERY_INTERSECT, rays.data(), rays.size()},
                                     {TOCL_QUERY_OCCLUDED, rays.data(), rays.size()}};
        tocl_workload workload = {};
        workload.sets = sets;
        workload.set_count = std::size(sets);
        require(layouts.size() <= std::size(workload.trees));
        std::vector<Handle> copies(layouts.size());
        for (size_t i = 0; i < layouts.size(); i++) {
            tbvh_options options = {};
            options.layout = layouts[i];
            check(tbvh_convert(batch.tree->get(), &options, copies[i].place()));
            workload.trees[i] = copies[i].get();
        }
        const Device::Turn turn(device);
        turn.check(tocl_tune(turn.context(), &workload, &tuning));
        table = tuning.table;
    }
    return py::make_tuple(text_of(table.c_str()), tuning.stored);
}

} // namespace

PYBIND11_MODULE(_opencl, module) {
    py::module_::import("tiny_bvh._core");
    Py_AtExit(keep_devices);
    module.def("list_devices", list_devices);
    module.def("open_device", open_device, py::return_value_policy::reference);
    module.def("note_fork", [] { driver_was_forked = true; });
    py::class_<Device>(module, "Device")
        .def("best_layout", best_layout)
        .def("override", override_setting)
        .def("tune", tune);
    py::class_<DeviceCopy>(module, "DeviceCopy")
        .def(py::init<Device &>())
        .def("intersect", run_on_device<Rays, Hits, tocl_intersect>)
        .def("occluded", run_on_device<Rays, Flags, tocl_occluded>)
        .def("count_hits", run_on_device<Rays, Counts, tocl_count_hits>)
        .def("closest_point", run_on_device<Spheres, Points, tocl_closest_point>)
        .def("signed_distance", run_on_device<Spheres, Distances, tocl_signed_distance>)
        .def("winding_number", run_on_device<Positions, Windings, tocl_winding_number>);
}
