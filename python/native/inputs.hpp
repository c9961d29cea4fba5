// From a batch's arrays to the structs that the library takes.
#ifndef NATIVE_INPUTS_HPP
#define NATIVE_INPUTS_HPP

#include "arrays.hpp"
#include "handle.hpp"
#include "tiny_bvh.h"

#include <cstddef>
#include <vector>

// A batch of queries, as Python describes it.
struct Batch {
    SharedHandle tree;
    Vector center; // where the tree's own frame lies in the caller's
    Shape shape;
    std::vector<py::buffer> arrays; // in the order in which the classes below add them
    tbvh_query query;
    unsigned threads; // 0 is one for each processor
};

// Threads take a batch in chunks, which fit their caches, and between which they look for signals.
template <class Struct, size_t Chunk> class Inputs {
  public:
    using Input = Struct;
    static constexpr size_t CHUNK = Chunk;

    void read(size_t first, size_t count, Input *inputs) const {
        for (const Column &column : columns) column.read(first, count, reinterpret_cast<char *>(inputs), sizeof(Input));
    }

  protected:
    template <size_t Width> void add_floats(const Batch &batch, size_t field, const Vector &center = {}) {
        columns.push_back(Column::of_floats<Width>(batch.arrays.at(columns.size()), batch.shape, field, center));
    }

    void add_position(const Batch &batch, size_t field) { add_floats<3>(batch, field, batch.center); }

    void add_integers(const Batch &batch, size_t field) {
        columns.push_back(Column::of_integers(batch.arrays.at(columns.size()), batch.shape, field));
    }

  private:
    std::vector<Column> columns;
};

constexpr size_t RAYS_PER_CHUNK = 1024, POINTS_PER_CHUNK = 256, PLACEMENTS_PER_CHUNK = 1;

struct Rays : Inputs<tbvh_ray, RAYS_PER_CHUNK> {
    explicit Rays(const Batch &batch) {
        add_position(batch, offsetof(Input, origin));
        add_floats<3>(batch, offsetof(Input, dir));
        add_floats<1>(batch, offsetof(Input, tmin));
        add_floats<1>(batch, offsetof(Input, tmax));
    }
};

struct Spheres : Inputs<tbvh_sphere, POINTS_PER_CHUNK> {
    explicit Spheres(const Batch &batch) {
        add_position(batch, offsetof(Input, center));
        add_floats<1>(batch, offsetof(Input, radius));
    }
};

struct Positions : Inputs<float[3], POINTS_PER_CHUNK> {
    explicit Positions(const Batch &batch) { add_position(batch, 0); }
};

struct Sweeps : Inputs<tbvh_sweep, POINTS_PER_CHUNK> {
    explicit Sweeps(const Batch &batch) {
        add_position(batch, offsetof(Input, origin));
        add_floats<3>(batch, offsetof(Input, dir));
        add_floats<1>(batch, offsetof(Input, radius));
        add_floats<3>(batch, offsetof(Input, axis));
        add_floats<1>(batch, offsetof(Input, tmax));
    }
};

// Earlier results, to look up what they name. Their t is not needed for that.
struct FoundHits : Inputs<tbvh_hit, RAYS_PER_CHUNK> {
    explicit FoundHits(const Batch &batch) {
        static_assert(offsetof(Input, v) == offsetof(Input, u) + sizeof(float), "u and v are filled as a pair");
        add_floats<2>(batch, offsetof(Input, u));
        add_integers(batch, offsetof(Input, prim));
        add_integers(batch, offsetof(Input, instance));
    }
};

constexpr size_t TRANSFORM_FLOATS = sizeof(tbvh_instance::transform) / sizeof(float);

// Where a second tree is put, and how far from it to look.
struct Placement {
    float transform[TRANSFORM_FLOATS], max_distance;
};

struct Placements : Inputs<Placement, PLACEMENTS_PER_CHUNK> {
    explicit Placements(const Batch &batch) {
        add_floats<TRANSFORM_FLOATS>(batch, offsetof(Input, transform));
        add_floats<1>(batch, offsetof(Input, max_distance));
    }
};

#endif
