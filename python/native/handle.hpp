// A tree as Python holds it. Nothing ever changes one: a refit makes another. So queries need no lock.
#ifndef NATIVE_HANDLE_HPP
#define NATIVE_HANDLE_HPP

#include "tiny_bvh.h"

#include <memory>
#include <new>
#include <stdexcept>

// Where a status can have only one cause here, this names the argument.
inline const char *message_of(tbvh_status status) {
    switch (status) {
    case TBVH_ERROR_TRANSFORM: return "transform is singular or not finite";
    case TBVH_ERROR_NESTING: return "trees are nested more than 8 levels deep, or have 2^31 instances in all";
    case TBVH_ERROR_MISMATCH: return "each mesh must keep its number of faces, and a single one cannot gain masks";
    case TBVH_ERROR_CALLBACK: return "The tree holds custom shapes, which only a C program can trace.";
    default: return tbvh_status_text(status);
    }
}

// These become MemoryError and ValueError.
inline void check(tbvh_status status) {
    if (status == TBVH_ERROR_MEMORY) throw std::bad_alloc();
    if (status != TBVH_OK) throw std::invalid_argument(message_of(status));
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
