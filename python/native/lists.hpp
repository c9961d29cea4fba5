// The queries whose number of results is not known beforehand.
#ifndef NATIVE_LISTS_HPP
#define NATIVE_LISTS_HPP

#include "arrays.hpp"
#include "cpu_batch.hpp"
#include "handle.hpp"
#include "inputs.hpp"
#include "interpreter.hpp"
#include "outputs.hpp"
#include "tiling.hpp"
#include "tiny_bvh.h"

#include <cstdint>
#include <vector>

// Asks again if the first guess at the room was too small. `ask` fills the list and returns how long it should be.
template <class Item, class Ask> std::vector<Item> list_of(size_t guess, const Ask &ask) {
    std::vector<Item> items(guess);
    const size_t count = ask(items);
    items.resize(count);
    if (count > guess) ask(items);
    return items;
}

// Gives the number of hits of each ray, and all the hits in one row.
inline py::tuple intersect_all(const Batch &batch) {
    constexpr size_t USUAL_HITS = 16;
    const Rays reader(batch);
    Results per_ray(batch.shape);
    const Counts counts(per_ray, batch);
    const Tiling tiling({static_cast<py::ssize_t>(count_of(batch.shape))}, Rays::CHUNK);
    std::vector<std::vector<tbvh_hit>> lists(tiling.size());
    const auto trace_chunk = [&](size_t index) {
        const Chunk chunk = tiling[index];
        std::vector<tbvh_ray> rays(chunk.columns);
        std::vector<size_t> offsets(chunk.columns + 1);
        reader.read(chunk.first, chunk.columns, rays.data());
        lists[index] = list_of<tbvh_hit>(USUAL_HITS * chunk.columns, [&](std::vector<tbvh_hit> &hits) {
            check(tbvh_intersect_all_batch(batch.tree->get(), rays.data(), chunk.columns, hits.data(), hits.size(),
                                           offsets.data(), &batch.query));
            return offsets[chunk.columns];
        });
        lists[index].shrink_to_fit();
        for (size_t i = 0; i < chunk.columns; i++)
            counts.write(chunk.first + i, static_cast<uint32_t>(offsets[i + 1] - offsets[i]));
    };
    const Team team(threads_for(batch, lists.size()));
    {
        Unlocked unlocked;
        run_chunks(unlocked, team, lists.size(), trace_chunk);
    }
    std::vector<size_t> starts = {0};
    for (const std::vector<tbvh_hit> &list : lists) starts.push_back(starts.back() + list.size());
    Results per_hit({static_cast<py::ssize_t>(starts.back())});
    const Hits hits(per_hit, batch);
    {
        Unlocked unlocked;
        run_chunks(unlocked, team, lists.size(), [&](size_t index) {
            write_chunk(hits, {starts[index], 1, lists[index].size(), 0}, lists[index].data());
        });
    }
    return py::make_tuple(per_ray.by_name()["value"], per_hit.by_name());
}

// A search for collisions is one call, so its filter looks out for signals, and ends it by asking for no more pairs.
struct WatchedSearch {
    Unlocked &unlocked;
    tbvh_query query;
    size_t candidates;

    static bool filter(void *user, const tbvh_pair *) {
        constexpr size_t CANDIDATES_PER_LOOK = 1024;
        WatchedSearch &search = *static_cast<WatchedSearch *>(user);
        if (++search.candidates % CANDIDATES_PER_LOOK == 0 && search.unlocked.is_due())
            search.query.stop_at_first = search.unlocked.is_interrupted();
        return true;
    }
};

// The batch has one placement. Without a second tree, the first is tested against itself.
inline py::dict collide(const Batch &batch, const Handle *second) {
    constexpr size_t USUAL_PAIRS = 4096;
    require(count_of(batch.shape) == 1);
    Placement placement;
    Placements(batch).read(0, 1, &placement);
    std::vector<tbvh_pair> pairs;
    {
        Unlocked unlocked;
        WatchedSearch search = {unlocked, batch.query, 0};
        search.query.pair_filter = WatchedSearch::filter;
        search.query.user = &search;
        pairs = list_of<tbvh_pair>(USUAL_PAIRS, [&](std::vector<tbvh_pair> &list) {
            size_t count = 0;
            const tbvh_status status =
                tbvh_collide(batch.tree->get(), second ? second->get() : nullptr,
                             second ? placement.transform : nullptr, list.data(), list.size(), &count, &search.query);
            if (search.query.stop_at_first) unlocked.raise();
            check(status);
            return count;
        });
    }
    Results results({static_cast<py::ssize_t>(pairs.size()), 2});
    int32_t *prim = results.add<int32_t>("prim"), *instance = results.add<int32_t>("instance");
    for (const tbvh_pair &pair : pairs) {
        for (const tbvh_overlap &triangle : {pair.first, pair.second}) {
            *prim++ = static_cast<int32_t>(triangle.prim);
            *instance++ = static_cast<int32_t>(triangle.instance);
        }
    }
    return results.by_name();
}

#endif
