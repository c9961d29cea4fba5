/* ---- The system's threads: none, those of Windows, or POSIX threads ----
 *
 * A tbvhi_signal lets threads sleep until a counter moves: change the counter, then call tbvhi_signal_wake. */
#ifndef TBVHI_BASE_THREADS_H
#define TBVHI_BASE_THREADS_H

#include "atomic.h"
#include "thread_locals.h"

#if defined(TINY_BVH_NO_THREADS) || (defined(__wasm__) && !defined(__EMSCRIPTEN_PTHREADS__))

/* Without threads, the count only decides how many jobs the caller's task system is offered. */
#define TBVHI_ASSUMED_PROCESSORS 64u
static unsigned tbvhi_processor_count(void) { return TBVHI_ASSUMED_PROCESSORS; }

#elif defined(_WIN32)
#define TBVHI_THREADS

#ifndef NOMINMAX
#define NOMINMAX
#define TBVHI_NOMINMAX
#endif
#include <process.h>
#include <windows.h>
#ifdef TBVHI_NOMINMAX
#undef NOMINMAX
#endif

typedef HANDLE tbvhi_thread;
#define TBVHI_THREAD_RESULT unsigned __stdcall

/* 0 stands for the size that the program was linked with. */
static size_t tbvhi_thread_stack_size(void) { return 0; }

static bool tbvhi_thread_start(tbvhi_thread *thread, size_t stack_size, unsigned(__stdcall *run)(void *),
                               void *argument) {
    *thread = (HANDLE)_beginthreadex(NULL, (unsigned)stack_size, run, argument, 0, NULL);
    return *thread != NULL;
}

static void tbvhi_thread_join(tbvhi_thread thread) {
    WaitForSingleObject(thread, INFINITE);
    CloseHandle(thread);
}

static void tbvhi_thread_yield(void) { SwitchToThread(); }

static unsigned tbvhi_processor_count(void) {
    SYSTEM_INFO info;
    GetSystemInfo(&info);
    return (unsigned)info.dwNumberOfProcessors;
}

typedef struct tbvhi_signal {
    SRWLOCK lock;
    CONDITION_VARIABLE changed;
} tbvhi_signal;

static bool tbvhi_signal_open(tbvhi_signal *signal) {
    InitializeSRWLock(&signal->lock);
    InitializeConditionVariable(&signal->changed);
    return true;
}

static void tbvhi_signal_close(tbvhi_signal *signal) { (void)signal; }

static void tbvhi_signal_sleep(tbvhi_signal *signal, tbvhi_atomic *counter, uint32_t seen) {
    AcquireSRWLockExclusive(&signal->lock);
    while (tbvhi_atomic_get(counter) == seen) SleepConditionVariableSRW(&signal->changed, &signal->lock, INFINITE, 0);
    ReleaseSRWLockExclusive(&signal->lock);
}

static void tbvhi_signal_wake(tbvhi_signal *signal) {
    AcquireSRWLockExclusive(&signal->lock);
    ReleaseSRWLockExclusive(&signal->lock);
    WakeAllConditionVariable(&signal->changed);
}

#else
#define TBVHI_THREADS

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

typedef pthread_t tbvhi_thread;
#define TBVHI_THREAD_RESULT void *

/* This is the size of a stack on Windows. musl's default is too small for a batch. glibc's is so large that it keeps
 * only a few stacks for reuse, and maps the others again at each call. */
#define TBVHI_THREAD_STACK_BYTES ((size_t)1 << 20)

static size_t tbvhi_thread_stack_size(void) { return TBVHI_THREAD_STACK_BYTES + tbvhi_thread_local_bytes(); }

static bool tbvhi_thread_start(tbvhi_thread *thread, size_t stack_size, void *(*run)(void *), void *argument) {
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes) != 0) return false;
    (void)pthread_attr_setstacksize(&attributes, stack_size);
    const bool started = pthread_create(thread, &attributes, run, argument) == 0;
    pthread_attr_destroy(&attributes);
    return started;
}

static void tbvhi_thread_join(tbvhi_thread thread) { pthread_join(thread, NULL); }
static void tbvhi_thread_yield(void) { sched_yield(); }

#if defined(__linux__) && !defined(CPU_COUNT)
/* Declared only under _GNU_SOURCE, which a header cannot ask for. */
extern int sched_getaffinity(pid_t, size_t, void *);
typedef struct tbvhi_cpu_set {
    unsigned long bits[1024 / (8 * sizeof(unsigned long))];
} tbvhi_cpu_set;
#elif defined(__linux__)
typedef cpu_set_t tbvhi_cpu_set;
#endif

/* Counts the processors that this process may use: in a container, often far fewer than the machine has. */
static unsigned tbvhi_processor_count(void) {
#ifdef __linux__
    tbvhi_cpu_set allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0) {
        unsigned count = 0;
        for (size_t i = 0; i < sizeof allowed; i++)
            count += (unsigned)__builtin_popcount(((const unsigned char *)&allowed)[i]);
        return count;
    }
#endif
#if defined(__APPLE__) && !defined(_SC_NPROCESSORS_ONLN)
    const long online = sysconf(58); /* _SC_NPROCESSORS_ONLN, whose name _POSIX_C_SOURCE hides */
#else
    const long online = sysconf(_SC_NPROCESSORS_ONLN);
#endif
    return online > 0 ? (unsigned)online : 1u;
}

typedef struct tbvhi_signal {
    pthread_mutex_t lock;
    pthread_cond_t changed;
} tbvhi_signal;

static bool tbvhi_signal_open(tbvhi_signal *signal) {
    if (pthread_mutex_init(&signal->lock, NULL) != 0) return false;
    if (pthread_cond_init(&signal->changed, NULL) == 0) return true;
    pthread_mutex_destroy(&signal->lock);
    return false;
}

static void tbvhi_signal_close(tbvhi_signal *signal) {
    pthread_cond_destroy(&signal->changed);
    pthread_mutex_destroy(&signal->lock);
}

static void tbvhi_signal_sleep(tbvhi_signal *signal, tbvhi_atomic *counter, uint32_t seen) {
    pthread_mutex_lock(&signal->lock);
    while (tbvhi_atomic_get(counter) == seen) pthread_cond_wait(&signal->changed, &signal->lock);
    pthread_mutex_unlock(&signal->lock);
}

static void tbvhi_signal_wake(tbvhi_signal *signal) {
    pthread_mutex_lock(&signal->lock);
    pthread_cond_broadcast(&signal->changed);
    pthread_mutex_unlock(&signal->lock);
}

#endif

#endif
