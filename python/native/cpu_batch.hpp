// A batch on the CPU. Each thread converts a chunk's inputs, queries them and writes out the results while they are in
// its cache, so no array is ever copied whole.
#ifndef NATIVE_CPU_BATCH_HPP
#define NATIVE_CPU_BATCH_HPP

#include "arrays.hpp"
#include "handle.hpp"
#include "inputs.hpp"
#include "interpreter.hpp"
#include "tiling.hpp"
#include "tiny_bvh.h"

#include <algorithm>
#include <atomic>
#include <functional>
#include <memory>

// Calls work(i) for each of `count` chunks, with pauses for signals.
inline void run_chunks(Unlocked &unlocked, const Team &team, size_t count, const std::function<void(size_t)> &work) {
    constexpr size_t MOST_THREADS = 256;
    std::atomic<size_t> next{0};
    for (;;) {
        team.for_each(std::min(count, MOST_THREADS), [&](size_t) {
            for (size_t chunk = 0; next < count && !unlocked.is_due() && (chunk = next++) < count;) work(chunk);
        });
        if (next >= count) return;
        unlocked.raise_if_interrupted();
    }
}

// A thread is worth starting for two chunks.
inline unsigned threads_for(const Batch &batch, size_t chunks) {
    const size_t useful = std::max<size_t>(chunks / 2, 1);
    return static_cast<unsigned>(std::min<size_t>(batch.threads ? batch.threads : TBVH_ALL_THREADS, useful));
}

// A Python thread may have little more stack than the library needs, so a chunk's structs lie on the heap.
template <class Struct> std::unique_ptr<Struct> uninitialized() { return std::unique_ptr<Struct>(new Struct); }

// `query` has the arguments of tbvh_intersect_batch, with the types of the Reader and the Writer.
template <class Reader, class Writer, class Query> py::dict run_on_cpu(const Batch &batch, const Query &query) {
    struct Buffers {
        typename Reader::Input inputs[Reader::CHUNK];
        typename Writer::Output outputs[Reader::CHUNK];
    };
    const Reader reader(batch);
    Results results(batch.shape);
    const Writer writer(results, batch);
    const Tiling tiling(batch.shape, Reader::CHUNK);
    const auto run_chunk = [&](const Chunk &chunk) {
        const auto buffers = uninitialized<Buffers>();
        read_chunk(reader, chunk, buffers->inputs);
        const tbvh_status status =
            query(batch.tree->get(), buffers->inputs, chunk.rows * chunk.columns, buffers->outputs, &batch.query);
        if (status != TBVH_ERROR_VALUE) check(status); // An input that is not finite has its answer too.
        write_chunk(writer, chunk, buffers->outputs);
    };
    {
        Unlocked unlocked;
        const unsigned threads = threads_for(batch, tiling.size());
        // Some queries make data for the tree at their first call, which should happen once and not on every thread.
        if (threads > 1 && Reader::CHUNK > 1) run_chunk({0, 1, 1, 1});
        const Team team(threads);
        results.touch_pages(team);
        run_chunks(unlocked, team, tiling.size(), [&](size_t index) { run_chunk(tiling[index]); });
    }
    return results.by_name();
}

#endif
