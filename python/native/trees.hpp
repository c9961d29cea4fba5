// Making trees: builds, refits, copies and loads. Each gives a new handle.
#ifndef NATIVE_TREES_HPP
#define NATIVE_TREES_HPP

#include "arrays.hpp"
#include "handle.hpp"
#include "inputs.hpp"
#include "interpreter.hpp"
#include "tiny_bvh.h"

#include <algorithm>
#include <cstdint>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <tuple>
#include <vector>

// Rows of numbers without gaps.
template <class Number> class Rows {
  public:
    Rows(const py::buffer &array, size_t width) : view(array.request()) {
        require(view.ndim == 2 && static_cast<size_t>(view.shape[1]) == width && view.itemsize == sizeof(Number) &&
                PyBuffer_IsContiguous(view.view(), 'C'));
    }

    const Number *data() const { return static_cast<const Number *>(view.ptr); }
    size_t size() const { return static_cast<size_t>(view.shape[0]); }

  private:
    py::buffer_info view;
};

// Vertices, faces or None, and a mask.
using MeshArrays = std::tuple<py::buffer, std::optional<py::buffer>, uint32_t>;

class Meshes {
  public:
    explicit Meshes(const std::vector<MeshArrays> &given) {
        for (const auto &[vertex_array, face_array, mask] : given) {
            const Rows<float> &points = vertices.emplace_back(vertex_array, 3);
            tbvh_mesh &mesh = meshes.emplace_back();
            mesh.vertices = points.data();
            mesh.vertex_count = points.size();
            mesh.triangle_count = points.size() / 3;
            mesh.mask = mask;
            if (!face_array) continue;
            const Rows<uint32_t> &indices = faces.emplace_back(*face_array, 3);
            mesh.indices = indices.data();
            mesh.triangle_count = indices.size();
        }
    }

    const tbvh_mesh *data() const { return meshes.data(); }
    size_t size() const { return meshes.size(); }

  private:
    std::vector<Rows<float>> vertices;
    std::vector<Rows<uint32_t>> faces;
    std::vector<tbvh_mesh> meshes;
};

// Runs `make` without the GIL. It takes the place for the tree, and returns a status.
template <class Make> SharedHandle new_tree(const Make &make) {
    SharedHandle tree = std::make_shared<Handle>();
    const Unlocked unlocked;
    check(make(tree->place()));
    return tree;
}

// Here and below, the simplest call that will do gives a file that every release can load.
inline SharedHandle build_meshes(const std::vector<MeshArrays> &arrays, const tbvh_options &options) {
    const Meshes meshes(arrays);
    return new_tree([&](tbvh_bvh **out) {
        return meshes.size() == 1 ? tbvh_build(meshes.data(), &options, out)
                                  : tbvh_build_meshes(meshes.data(), meshes.size(), &options, out);
    });
}

inline SharedHandle refit_copy(const Handle &tree, const std::vector<MeshArrays> &arrays, const tbvh_options &options) {
    const Meshes meshes(arrays);
    return new_tree([&](tbvh_bvh **out) {
        const tbvh_status status = tbvh_convert(tree.get(), &options, out);
        return status == TBVH_OK ? tbvh_refit_meshes(*out, meshes.data(), meshes.size()) : status;
    });
}

inline SharedHandle convert(const Handle &tree, const tbvh_options &options) {
    return new_tree([&](tbvh_bvh **out) { return tbvh_convert(tree.get(), &options, out); });
}

// Each instance has the number of one of the trees, a transform and a mask.
inline SharedHandle build_scene(const std::vector<SharedHandle> &trees, const py::buffer &number_array,
                                const py::buffer &transform_array, const py::buffer &mask_array,
                                const tbvh_options &options) {
    const Rows<uint32_t> numbers(number_array, 1), masks(mask_array, 1);
    const Rows<float> transforms(transform_array, TRANSFORM_FLOATS);
    require(numbers.size() == transforms.size() && masks.size() == transforms.size());
    const bool is_nested =
        std::any_of(trees.begin(), trees.end(), [](const SharedHandle &tree) { return is_scene(*tree); });
    return new_tree([&](tbvh_bvh **out) {
        std::vector<tbvh_instance> instances(numbers.size());
        for (size_t i = 0; i < instances.size(); i++) {
            instances[i].bvh = trees.at(numbers.data()[i])->get();
            std::copy_n(transforms.data() + i * TRANSFORM_FLOATS, TRANSFORM_FLOATS, instances[i].transform);
            instances[i].mask = masks.data()[i];
        }
        const tbvh_status status = is_nested
                                       ? tbvh_build_scene(instances.data(), nullptr, instances.size(), &options, out)
                                       : tbvh_build_instances(instances.data(), instances.size(), &options, out);
        size_t wrong = 0;
        if (status == TBVH_ERROR_TRANSFORM &&
            tbvh_check_scene(instances.data(), nullptr, instances.size(), options.layout, &wrong) == status)
            throw std::invalid_argument("transforms[" + std::to_string(wrong) + "] is singular or not finite");
        return status;
    });
}

inline py::bytes save(const Handle &tree) {
    const size_t size = tbvh_save(tree.get(), nullptr, 0);
    auto bytes = py::reinterpret_steal<py::object>(PyBytes_FromStringAndSize(nullptr, static_cast<py::ssize_t>(size)));
    if (!bytes) throw py::error_already_set();
    char *start = PyBytes_AsString(bytes.ptr());
    {
        const Unlocked unlocked;
        if (size == 0 || tbvh_save(tree.get(), start, size) != size) check(TBVH_ERROR_MEMORY);
    }
    return bytes;
}

inline SharedHandle load(const py::buffer &data, const tbvh_options &options) {
    const py::buffer_info view = data.request();
    require(view.ndim == 1 && view.strides[0] == 1);
    return new_tree([&](tbvh_bvh **out) { return tbvh_load(view.ptr, static_cast<size_t>(view.size), &options, out); });
}

#endif
