// Working without the GIL, on many threads, while Ctrl-C still gets through.
#ifndef NATIVE_INTERPRETER_HPP
#define NATIVE_INTERPRETER_HPP

#include "tiny_bvh.h"

#include <pybind11/pybind11.h>

#include <chrono>
#include <exception>
#include <functional>
#include <memory>
#include <mutex>
#include <new>
#include <thread>

namespace py = pybind11;

// Gives up the GIL for as long as it lives. Meanwhile, no Python object may be made, copied or dropped.
class Unlocked {
  public:
    Unlocked() { release(); }
    Unlocked(const Unlocked &) = delete;
    Unlocked &operator=(const Unlocked &) = delete;
    ~Unlocked() { acquire(); }

    // Whether it is time for one of the two calls below. Any thread may ask.
    bool is_due() const { return Clock::now() > due; }

    // Runs Python's signal handlers, and returns whether one has raised an exception. They may call the package, so the
    // caller must hold no lock.
    bool is_interrupted() {
        acquire();
        const bool raised = PyErr_CheckSignals() != 0;
        release();
        return raised;
    }

    void raise_if_interrupted() {
        if (is_interrupted()) raise();
    }

    // Passes on the exception of a signal handler.
    [[noreturn]] void raise() {
        acquire();
        const std::exception_ptr error = std::make_exception_ptr(py::error_already_set());
        release();
        std::rethrow_exception(error);
    }

  private:
    using Clock = std::chrono::steady_clock;

    // Another busy thread keeps the GIL for 5 ms, so asking for it much more often than this would slow a query.
    static constexpr std::chrono::milliseconds BETWEEN_CHECKS{100};

    void release() {
        state = PyEval_SaveThread();
        due = Clock::now() + BETWEEN_CHECKS;
    }

    // Before 3.14, an interpreter that is shutting down ends a daemon thread here by unwinding its stack, which aborts
    // the process. So the thread sleeps until the process is gone.
    void acquire() noexcept {
        try {
            PyEval_RestoreThread(state);
        } catch (...) {
            for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
        }
    }

    PyThreadState *state = nullptr;
    Clock::time_point due;
};

// Threads that last for one query. None is left between queries, so a process may fork.
class Team {
  public:
    // As in tbvh_create_pool, 0 is a thread for each processor.
    explicit Team(unsigned threads) {
        tbvh_pool *made = nullptr;
        if (threads != 1 && tbvh_create_pool(threads, nullptr, &made) != TBVH_OK) throw std::bad_alloc();
        pool.reset(made);
    }

    // Calls work(i) for each i below `count`, and passes on an exception from any of them.
    template <class Work> void for_each(size_t count, const Work &work) const {
        const tbvh_tasks tasks = tbvh_pool_tasks(pool.get());
        Job job{std::cref(work), {}, {}};
        if (tasks.run)
            tasks.run(tasks.user, run_task, &job, static_cast<unsigned>(count));
        else
            for (size_t i = 0; i < count; i++) work(i);
        if (job.error) std::rethrow_exception(job.error);
    }

  private:
    struct Job {
        std::function<void(size_t)> work;
        std::mutex mutex;
        std::exception_ptr error;
    };

    static void run_task(void *argument, unsigned index) {
        Job &job = *static_cast<Job *>(argument);
        try {
            job.work(index);
        } catch (...) {
            const std::lock_guard<std::mutex> lock(job.mutex);
            job.error = std::current_exception();
        }
    }

    std::unique_ptr<tbvh_pool, void (*)(tbvh_pool *)> pool{nullptr, tbvh_free_pool};
};

#endif
