// A tree as Python holds it. Nothing ever changes one: a refit makes another. So queries need no lock.
#ifndef NATIVE_HANDLE_HPP
#define NATIVE_HANDLE_HPP

#include "tiny_bvh.h"

#include <memory>
#include <new>
#include <stdexcept>

// These become MemoryError and ValueError.
inline void check(tbvh_status status) {
    if (status == TBVH_ERROR_MEMORY) throw std::bad_alloc();
    if (status == TBVH_ERROR_TRANSFORM) throw std::invalid_argument("transform is singular or not finite");
    if (status != TBVH_OK) throw std::invalid_argument(tbvh_status_text(status));
}

class Handle {
  public:
    Handle() = default;
    Handle(const Handle &) = delete;
    Handle &operator=(const Handle &) = delete;
    ~Handle() { tbvh_free(bvh); }

    tbvh_bvh *get() const { return bvh; }
    tbvh_bvh **place() { return &bvh; } // for the call that makes the tree

  private:
    tbvh_bvh *bvh = nullptr;
};

using SharedHandle = std::shared_ptr<Handle>;

inline tbvh_stats stats_of(const Handle &tree) {
    tbvh_stats stats;
    tbvh_get_stats(tree.get(), &stats);
    return stats;
}

inline bool is_scene(const Handle &tree) { return stats_of(tree).kind == TBVH_KIND_INSTANCES; }

#endif
