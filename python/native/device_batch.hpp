// A batch on a device. tiny_ocl.h takes it across in chunks, and the host's threads convert each straight between the
// caller's arrays and pinned memory, while the device works on others.
#ifndef NATIVE_DEVICE_BATCH_HPP
#define NATIVE_DEVICE_BATCH_HPP

#include "arrays.hpp"
#include "cpu_batch.hpp"
#include "device.hpp"
#include "inputs.hpp"
#include "interpreter.hpp"
#include "streaming.hpp"
#include "tiling.hpp"
#include "tiny_ocl.h"

#include <algorithm>

// The queries between two looks for signals. The device runs dry at each, but a slow one must not keep them waiting.
inline size_t queries_per_call(const tocl_device &device) {
    constexpr size_t ON_CPU = size_t{1} << 15, ON_INTEGRATED_GPU = size_t{1} << 19, ON_DISCRETE_GPU = size_t{1} << 23;
    return device.type & CL_DEVICE_TYPE_CPU ? ON_CPU : device.shared_memory ? ON_INTEGRATED_GPU : ON_DISCRETE_GPU;
}

// What one thread converts at a time, and the part of that which it gathers in its cache before it sends it on.
constexpr size_t QUERIES_PER_PIECE = 4096, QUERIES_PER_BURST = 64;

// The callbacks of a tocl_query, for the part of a batch from `start` on.
template <class Reader, class Writer> struct Conversion {
    using Input = typename Reader::Input;
    using Output = typename Writer::Output;

    const Reader &reader;
    const Writer &writer;
    const Team &team;
    size_t start;

    template <class Convert> void in_pieces(size_t count, const Convert &convert) const {
        team.for_each(divide_up(count, QUERIES_PER_PIECE), [&](size_t piece) {
            convert(piece * QUERIES_PER_PIECE, std::min(count, (piece + 1) * QUERIES_PER_PIECE));
            finish_streaming();
        });
    }

    static void write_inputs(void *user, size_t first, size_t count, void *inputs) noexcept {
        const Conversion &self = *static_cast<const Conversion *>(user);
        self.in_pieces(count, [&](size_t begin, size_t end) {
            Input burst[QUERIES_PER_BURST];
            for (size_t at = begin; at < end; at += QUERIES_PER_BURST) {
                const size_t length = std::min(QUERIES_PER_BURST, end - at);
                self.reader.read(self.start + first + at, length, burst);
                stream_bytes(static_cast<Input *>(inputs) + at, burst, length * sizeof(Input));
            }
        });
    }

    static void read_results(void *user, size_t first, size_t count, const void *results) noexcept {
        const Conversion &self = *static_cast<const Conversion *>(user);
        self.in_pieces(count, [&](size_t begin, size_t end) {
            const Writer writer = self.writer; // No store can change a copy, so it stays in registers.
            const size_t offset = self.start + first;
            const auto *outputs = static_cast<const Output *>(results);
            for (size_t i = begin; i < end; i++) writer.write(offset + i, outputs[i]);
        });
    }
};

// `Query` has the arguments of tocl_intersect.
template <class Reader, class Writer, auto Query> py::dict run_on_device(DeviceCopy &copy, const Batch &batch) {
    const Reader reader(batch);
    Results results(batch.shape);
    const Writer writer(results, batch);
    const size_t count = count_of(batch.shape), per_call = queries_per_call(copy.owner().info());
    {
        Unlocked unlocked;
        const Team team(threads_for(batch, count / QUERIES_PER_PIECE));
        results.touch_pages(team);
        Conversion<Reader, Writer> conversion = {reader, writer, team, 0};
        tocl_query query = {};
        query.mask = batch.query.mask;
        query.cull = batch.query.cull;
        query.winding_accuracy = batch.query.winding_accuracy;
        query.write_inputs = conversion.write_inputs;
        query.read_results = conversion.read_results;
        query.user = &conversion;
        for (; conversion.start < count; conversion.start += per_call) {
            if (unlocked.is_due()) unlocked.raise_if_interrupted();
            const Device::Turn turn(copy.owner());
            tocl_scene *scene = copy.showing(turn, batch.tree);
            turn.check(Query(scene, nullptr, std::min(per_call, count - conversion.start), nullptr, &query));
        }
    }
    return results.by_name();
}

#endif
