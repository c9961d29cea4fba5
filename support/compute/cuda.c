/* CUDA's driver is loaded when it is opened, so that the same program runs the other languages where there is none. */
#include "compute.h"
#include "cubin.h"
#include "driver.h"
#include "support/macros.h"
#include "text.h"
#include <cuda.h>
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* clang-format off */
#define EACH_FUNCTION(X)                                                                                               \
    X(Init) X(GetErrorString) X(DeviceGet) X(DeviceGetName) X(DeviceGetAttribute)                                      \
    X(DevicePrimaryCtxRetain) X(DevicePrimaryCtxRelease) X(CtxSetCurrent)                                              \
    X(MemAlloc) X(MemFree) X(MemcpyHtoD) X(MemcpyDtoH)                                                                 \
    X(ModuleLoadData) X(ModuleGetFunction) X(ModuleUnload) X(LaunchKernel)                                             \
    X(EventCreate) X(EventDestroy) X(EventRecord) X(EventSynchronize) X(EventElapsedTime)
/* clang-format on */

/* cuda.h renames some functions, so a name is expanded before it is quoted. */
#define QUOTED(name) #name
#define EXPANDED(name) QUOTED(name)
#define DECLARE(name) __typeof__(cu##name) *name; /* NOLINT(bugprone-macro-parentheses): a declared name */
#define LOAD(name) load_function(library, EXPANDED(cu##name), (void *)&cu.name);
#define MUST(call) must_succeed(cu.call, "cu" #call)

static struct { EACH_FUNCTION(DECLARE) } cu;

static struct {
    CUdevice device;
    int architecture;
    CUevent marks[COMPUTE_MAX_RUNS + 1]; /* before the first run, and after each */
} cuda;

typedef struct cuda_program {
    CUmodule module;
    CUfunction kernel;
} cuda_program;

static void must_succeed(CUresult result, const char *call) {
    const char *meaning = NULL;
    if (result == CUDA_SUCCESS) return;
    cu.GetErrorString(result, &meaning);
    compute_fail("%s: CUDA error %d, %s", call, (int)result, meaning ? meaning : "which has no text");
}

static void load_function(void *library, const char *name, void *pointer) {
    void *address = dlsym(library, name);
    if (!address) compute_fail("CUDA's driver is older than the toolkit: it lacks %s", name);
    memcpy(pointer, &address, sizeof address);
}

/* CUDA numbers its devices from the fastest. */
static compute_device open_device(compute_language language) {
    (void)language;
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    if (!library) compute_fail("CUDA has no driver here: %s", dlerror());
    EACH_FUNCTION(LOAD)
    compute_device about = {"", false, SIZE_MAX};
    int major = 0, minor = 0;
    CUcontext context = NULL;
    MUST(Init(0));
    MUST(DeviceGet(&cuda.device, 0));
    MUST(DeviceGetName(about.name, (int)sizeof about.name, cuda.device));
    MUST(DeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, cuda.device));
    MUST(DeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, cuda.device));
    cuda.architecture = 10 * major + minor;
    MUST(DevicePrimaryCtxRetain(&context, cuda.device));
    MUST(CtxSetCurrent(context));
    for (size_t i = 0; i < COUNT(cuda.marks); i++) MUST(EventCreate(&cuda.marks[i], CU_EVENT_DEFAULT));
    return about;
}

static void close_device(void) {
    for (size_t i = 0; i < COUNT(cuda.marks); i++) MUST(EventDestroy(cuda.marks[i]));
    MUST(CtxSetCurrent(NULL));
    MUST(DevicePrimaryCtxRelease(cuda.device));
}

static CUdeviceptr address_of(const void *buffer) { return buffer ? *(const CUdeviceptr *)buffer : 0; }

static void *new_buffer(size_t size) {
    CUdeviceptr *buffer = (CUdeviceptr *)compute_allocate(sizeof *buffer);
    MUST(MemAlloc(buffer, size));
    return buffer;
}

static void write_buffer(void *buffer, size_t offset, const void *from, size_t size) {
    MUST(MemcpyHtoD(address_of(buffer) + offset, from, size));
}

static void read_buffer(void *buffer, void *to, size_t size) { MUST(MemcpyDtoH(to, address_of(buffer), size)); }

static void free_buffer(void *buffer) {
    MUST(MemFree(address_of(buffer)));
    free(buffer);
}

static void *compile(const char *text, const char *options) {
    const blob code = cubin_compile(cuda.architecture, text, options);
    cuda_program *program = (cuda_program *)compute_allocate(sizeof *program);
    MUST(ModuleLoadData(&program->module, code.data));
    MUST(ModuleGetFunction(&program->kernel, program->module, "run"));
    free(code.data);
    return program;
}

static void free_program(void *program) {
    MUST(ModuleUnload(((cuda_program *)program)->module));
    free(program);
}

static void run(const driver_launch *launch, unsigned runs, double *seconds) {
    const cuda_program *program = (const cuda_program *)launch->program;
    driver_constants constants = launch->constants;
    CUdeviceptr addresses[COMPUTE_BUFFERS];
    void *arguments[COMPUTE_BUFFERS + 1];
    for (int i = 0; i < COMPUTE_BUFFERS; i++) {
        addresses[i] = address_of(launch->buffers[i]);
        arguments[i] = &addresses[i];
    }
    arguments[COMPUTE_BUFFERS] = &constants;
    MUST(EventRecord(cuda.marks[0], NULL));
    for (unsigned i = 0; i < runs; i++) {
        MUST(LaunchKernel(program->kernel, launch->columns, launch->rows, 1, launch->group_size, 1, 1, 0, NULL,
                          arguments, NULL));
        MUST(EventRecord(cuda.marks[i + 1], NULL));
    }
    MUST(EventSynchronize(cuda.marks[runs]));
    for (unsigned i = 0; i < runs; i++) {
        float milliseconds = 0;
        MUST(EventElapsedTime(&milliseconds, cuda.marks[i], cuda.marks[i + 1]));
        seconds[i] = 1e-3 * milliseconds;
    }
}

const driver cuda_driver = {open_device, close_device, new_buffer,   write_buffer, read_buffer,
                            free_buffer, compile,      free_program, run};
