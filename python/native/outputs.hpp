// From the structs that the library gives to a batch's results. Each class adds its arrays, and then writes one query's
// part of them at a time. Numbers are signed, which makes TBVH_NONE -1. A thread that has written must call
// finish_streaming.
#ifndef NATIVE_OUTPUTS_HPP
#define NATIVE_OUTPUTS_HPP

#include "arrays.hpp"
#include "inputs.hpp"
#include "streaming.hpp"
#include "tiny_bvh.h"

#include <algorithm>
#include <cmath>
#include <cstdint>

// A primitive's two numbers, and the place on it.
class Places {
  public:
    Places(Results &results, bool has_instances, const Shape &inner = {})
        : prim(results.add<int32_t>("prim", inner)),
          instance(has_instances ? results.add<int32_t>("instance", inner) : nullptr),
          uv(results.add<float>("uv", with_pair(inner))) {}

    template <class Found> void write(size_t i, const Found &found) const {
        stream(prim + i, static_cast<int32_t>(found.prim));
        if (instance) stream(instance + i, static_cast<int32_t>(found.instance));
        stream(uv + 2 * i, found.u);
        stream(uv + 2 * i + 1, found.v);
    }

  private:
    static Shape with_pair(Shape shape) {
        shape.push_back(2);
        return shape;
    }

    int32_t *prim, *instance;
    float *uv;
};

// Positions in the caller's frame, which needs doubles.
class FramedPositions {
  public:
    FramedPositions(Results &results, const Batch &batch, const Shape &inner = {3})
        : positions(results.add<double>("position", inner)), center(batch.center) {}

    void write(size_t i, const float position[3], bool found) const {
        for (size_t axis = 0; axis < 3; axis++) positions[3 * i + axis] = found ? position[axis] + center[axis] : NAN;
    }

  private:
    double *positions;
    Vector center;
};

template <class Number, class Stored = Number> class Values {
  public:
    using Output = Number;
    Values(Results &results, const Batch &) : values(results.add<Stored>("value")) {}
    void write(size_t i, Output value) const { values[i] = static_cast<Stored>(value); }

  private:
    Stored *values;
};

using Flags = Values<uint8_t, bool>;
using Counts = Values<uint32_t, int32_t>;
using Windings = Values<float>;

class Distances : Values<float> {
  public:
    using Output = tbvh_point;
    using Values::Values;
    void write(size_t i, const Output &point) const { Values::write(i, point.distance); }
};

class Hits {
  public:
    using Output = tbvh_hit;
    Hits(Results &results, const Batch &batch) : places(results, is_scene(*batch.tree)), t(results.add<float>("t")) {}

    void write(size_t i, const Output &hit) const {
        places.write(i, hit);
        stream(t + i, hit.prim == TBVH_NONE ? INFINITY : hit.t);
    }

  private:
    Places places;
    float *t;
};

class Points {
  public:
    using Output = tbvh_point;
    Points(Results &results, const Batch &batch)
        : places(results, is_scene(*batch.tree)), positions(results, batch), distance(results.add<float>("distance")) {}

    void write(size_t i, const Output &point) const {
        places.write(i, point);
        positions.write(i, point.position, point.prim != TBVH_NONE);
        distance[i] = point.prim == TBVH_NONE ? INFINITY : point.distance;
    }

  private:
    Places places;
    FramedPositions positions;
    float *distance;
};

class PointPairs {
  public:
    using Output = tbvh_point[2];
    PointPairs(Results &results, const Batch &batch)
        : places(results, true, {2}), positions(results, batch, {2, 3}), distance(results.add<float>("distance")) {}

    void write(size_t i, const Output &points) const {
        const bool found = points[0].prim != TBVH_NONE;
        for (size_t side = 0; side < 2; side++) {
            places.write(2 * i + side, points[side]);
            positions.write(2 * i + side, points[side].position, found);
        }
        distance[i] = found ? points[0].distance : INFINITY;
    }

  private:
    Places places;
    FramedPositions positions;
    float *distance;
};

class Contacts {
  public:
    using Output = tbvh_contact;
    Contacts(Results &results, const Batch &batch)
        : places(results, is_scene(*batch.tree)), positions(results, batch), t(results.add<float>("t")),
          depth(results.add<float>("depth")), normal(results.add<float>("normal", {3})) {}

    // A miss that starts in overlap still tells how to get free.
    void write(size_t i, const Output &contact) const {
        places.write(i, contact);
        positions.write(i, contact.position, contact.prim != TBVH_NONE || contact.depth > 0);
        t[i] = contact.prim == TBVH_NONE ? INFINITY : contact.t;
        depth[i] = contact.depth;
        std::copy_n(contact.normal, 3, normal + 3 * i);
    }

  private:
    Places places;
    FramedPositions positions;
    float *t, *depth, *normal;
};

class Normals {
  public:
    using Output = float[3];
    Normals(Results &results, const Batch &) : normals(results.add<float>("value", {3})) {}
    void write(size_t i, const Output &normal) const { std::copy_n(normal, 3, normals + 3 * i); }

  private:
    float *normals;
};

class HitPositions : FramedPositions {
  public:
    using Output = float[3];
    HitPositions(Results &results, const Batch &batch) : FramedPositions(results, batch) {}
    void write(size_t i, const Output &position) const { FramedPositions::write(i, position, true); }
};

class Locations {
  public:
    using Output = tbvh_location;
    Locations(Results &results, const Batch &batch)
        : levels(stats_of(*batch.tree).levels), mesh(results.add<int32_t>("mesh")), face(results.add<int32_t>("face")),
          path(results.add<int32_t>("path", {static_cast<py::ssize_t>(levels)})) {}

    void write(size_t i, const Output &location) const {
        mesh[i] = static_cast<int32_t>(location.mesh);
        face[i] = static_cast<int32_t>(location.prim);
        for (size_t level = 0; level < levels; level++)
            path[i * levels + level] = static_cast<int32_t>(location.path[level]);
    }

  private:
    size_t levels;
    int32_t *mesh, *face, *path;
};

#endif
