// NumPy's arrays, seen through the buffer protocol, so that one build serves every version of NumPy.
#ifndef NATIVE_ARRAYS_HPP
#define NATIVE_ARRAYS_HPP

#include "interpreter.hpp"

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <string>
#include <type_traits>
#include <vector>

using Shape = std::vector<py::ssize_t>;
using Vector = std::array<double, 3>;

inline size_t count_of(const Shape &shape) {
    size_t count = 1;
    for (const py::ssize_t length : shape) count *= static_cast<size_t>(length);
    return count;
}

// The Python half makes the arrays fit. This keeps a fault in it from reading past their ends.
inline void require(bool fits) {
    if (!fits) throw std::invalid_argument("tiny_bvh's native code was given an array of the wrong type or shape");
}

// An array of floats or doubles, with any strides, that fills one field of a struct for each query of a batch.
class Column {
  public:
    // The array has the batch's shape and then `Width` numbers, from which `center` is taken before they are rounded.
    template <size_t Width>
    static Column of_floats(const py::buffer &array, const Shape &shape, size_t field, const Vector &center) {
        Column column(array, shape, Width, field);
        const char type = column.view.format.back();
        require(type == 'f' || type == 'd');
        column.copy = type == 'f' ? round_rows<float, Width> : round_rows<double, Width>;
        if (type == 'f' && center == Vector{} && (Width == 1 || column.view.strides.back() == sizeof(float)))
            column.copy = copy_rows<Width * sizeof(float)>;
        column.center = center;
        return column;
    }

    static Column of_integers(const py::buffer &array, const Shape &shape, size_t field) {
        Column column(array, shape, 1, field);
        require(column.view.itemsize == sizeof(uint32_t));
        column.copy = copy_rows<sizeof(uint32_t)>;
        return column;
    }

    // Fills `count` structs that lie `spacing` bytes apart, from the query at `first` in the batch's row-major order.
    void read(size_t first, size_t count, char *structs, size_t spacing) const {
        const Axis &last = axes.back();
        for (size_t end = first + count; first < end;) {
            const size_t run = std::min(end - first, last.length - first % last.length);
            copy(*this, address_of(first), run, structs + field, spacing);
            first += run;
            structs += run * spacing;
        }
    }

  private:
    struct Axis {
        size_t length;
        py::ssize_t stride;
    };

    // Axes that follow on from each other in memory are merged, so most arrays have only one.
    Column(const py::buffer &array, const Shape &shape, size_t width, size_t offset)
        : view(array.request()), field(offset) {
        require(view.shape.size() == shape.size() + 1 && std::equal(shape.begin(), shape.end(), view.shape.begin()) &&
                static_cast<size_t>(view.shape.back()) == width);
        axes.push_back({1, 0});
        for (size_t i = 0; i < shape.size(); i++) {
            const Axis axis = {static_cast<size_t>(shape[i]), view.strides[i]};
            if (axis.length == 1) continue;
            if (axes.back().length == 1 || axes.back().stride == axis.stride * shape[i])
                axes.back() = {axes.back().length * axis.length, axis.stride};
            else
                axes.push_back(axis);
        }
    }

    const char *address_of(size_t index) const {
        const char *address = static_cast<const char *>(view.ptr);
        for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
            address += static_cast<py::ssize_t>(index % axis->length) * axis->stride;
            index /= axis->length;
        }
        return address;
    }

    template <class Number, size_t Width>
    static void round_rows(const Column &column, const char *from, size_t count, char *to, size_t spacing) {
        const py::ssize_t row_stride = column.axes.back().stride, number_stride = column.view.strides.back();
        const Vector center = column.center;
        for (size_t row = 0; row < count; row++, from += row_stride, to += spacing) {
            for (size_t i = 0; i < Width; i++) {
                Number number;
                std::memcpy(&number, from + static_cast<py::ssize_t>(i) * number_stride, sizeof number);
                const float rounded = static_cast<float>(Width == 3 ? number - center[i % 3] : number);
                std::memcpy(to + i * sizeof rounded, &rounded, sizeof rounded);
            }
        }
    }

    template <size_t Bytes>
    static void copy_rows(const Column &column, const char *from, size_t count, char *to, size_t spacing) {
        const py::ssize_t row_stride = column.axes.back().stride;
        for (size_t row = 0; row < count; row++, from += row_stride, to += spacing) std::memcpy(to, from, Bytes);
    }

    py::buffer_info view;
    std::vector<Axis> axes;
    size_t field; // its offset in the struct
    Vector center{};
    void (*copy)(const Column &, const char *, size_t, char *, size_t) = nullptr;
};

// New arrays for a batch's results, by name.
class Results {
  public:
    explicit Results(Shape batch_shape) : shape(std::move(batch_shape)) {}

    // The array has the batch's shape and then `inner`.
    template <class Number> Number *add(const char *name, const Shape &inner = {}) {
        Shape whole = shape;
        whole.insert(whole.end(), inner.begin(), inner.end());
        const py::buffer array =
            py::module_::import("tiny_bvh._memory").attr("empty")(whole, py::format_descriptor<Number>::format());
        arrays[name] = array;
        char *start = static_cast<char *>(array.request(true).ptr);
        for (size_t at = 0; at < count_of(whole) * sizeof(Number); at += HUGE_PAGE) pages.push_back(start + at);
        return reinterpret_cast<Number *>(start);
    }

    // The system clears a page at its first write, while all others who write there wait. Threads that fill an array
    // side by side would wait for each huge page in turn, so they first take one each.
    void touch_pages(const Team &team) const {
        team.for_each(pages.size(), [this](size_t page) { *pages[page] = 0; });
    }

    const py::dict &by_name() const { return arrays; }

  private:
    static constexpr size_t HUGE_PAGE = size_t{1} << 21;

    Shape shape;
    py::dict arrays;
    std::vector<char *> pages;
};

#endif
