// An OpenCL device that Python's threads share, and a tree's copy on it.
#ifndef NATIVE_DEVICE_HPP
#define NATIVE_DEVICE_HPP

#include "handle.hpp"
#include "tiny_ocl.h"

#include <atomic>
#include <memory>
#include <mutex>
#include <new>
#include <stdexcept>
#include <vector>

// No OpenCL driver survives a fork: in the child, its calls hang or crash.
inline std::atomic<bool> driver_was_forked{false};

inline void refuse_forked_driver() {
    if (driver_was_forked)
        throw std::runtime_error("this process was forked from one that had used OpenCL, which its drivers do not "
                                 "survive; start workers with \"spawn\", or query tree.to(\"cpu\")");
}

// A device stays open until the process ends, so that its kernels are compiled once.
class Device {
  public:
    explicit Device(tocl_context *opened) : context(opened) {}

    // A context serves one thread at a time. Whoever holds the GIL must not wait for a Turn, as that may take long.
    class Turn {
      public:
        explicit Turn(Device &shared) : device(shared) {
            refuse_forked_driver();
            device.mutex.lock();
        }
        Turn(const Turn &) = delete;
        Turn &operator=(const Turn &) = delete;
        ~Turn() {
            device.free_retired();
            device.mutex.unlock();
        }

        tocl_context *context() const { return device.context; }

        // These become MemoryError and RuntimeError.
        void check(tocl_status status) const {
            if (status == TOCL_ERROR_MEMORY) throw std::bad_alloc();
            if (status != TOCL_OK) throw std::runtime_error(tocl_last_error(device.context));
        }

      private:
        Device &device;
    };

    const tocl_device &info() const { return tocl_get_info(context)->device; }

    // Frees a scene now, or leaves that to the turn in progress.
    void retire(tocl_scene *scene) {
        if (driver_was_forked) return;
        {
            const std::lock_guard<std::mutex> lock(retired_mutex);
            retired.push_back(scene);
        }
        const std::unique_lock<std::recursive_mutex> lock(mutex, std::try_to_lock);
        if (lock) free_retired();
    }

    // Waits for the turn in progress, and keeps the device for this thread. A daemon thread must not be in the driver
    // while the process exits.
    void keep() {
        if (!driver_was_forked) mutex.lock();
    }

  private:
    void free_retired() {
        const std::lock_guard<std::mutex> lock(retired_mutex);
        for (tocl_scene *scene : retired) tocl_free_scene(scene);
        retired.clear();
    }

    tocl_context *context;
    std::recursive_mutex mutex;
    std::mutex retired_mutex;
    std::vector<tocl_scene *> retired;
};

// It follows the handles that queries bring, and copies only the parts that differ from the one before.
class DeviceCopy {
  public:
    explicit DeviceCopy(Device &where) : device(where) {}
    DeviceCopy(const DeviceCopy &) = delete;
    DeviceCopy &operator=(const DeviceCopy &) = delete;
    ~DeviceCopy() { device.retire(scene); }

    Device &owner() const { return device; }

    tocl_scene *showing(const Device::Turn &turn, const SharedHandle &tree) {
        if (shown.lock() == tree) return scene;
        shown.reset();
        turn.check(scene ? tocl_update(scene, tree->get()) : tocl_upload(turn.context(), tree->get(), &scene));
        shown = tree;
        return scene;
    }

  private:
    Device &device;
    tocl_scene *scene = nullptr;
    std::weak_ptr<Handle> shown;
};

#endif
