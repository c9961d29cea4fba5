/* OpenGL 4.5 with no window, on a device that EGL lists. */
#define EGL_NO_X11
#define GL_GLEXT_PROTOTYPES
#include "compute.h"
#include "driver.h"
#include "text.h"
#include <EGL/egl.h>
#include <EGL/eglext.h>
#include <GL/glcorearb.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_DEVICES = 16, LOG_SIZE = 8192, CONSTANTS_LOCATION = 0 };
typedef enum { RANK_DISCRETE, RANK_HARDWARE, RANK_SOFTWARE, RANKS } device_rank;

/* clang-format off */
#define EACH_FUNCTION(X)                                                                                               \
    X(GetError) X(GetString) X(GetInteger64v) X(MemoryBarrier)                                                         \
    X(CreateBuffers) X(DeleteBuffers) X(NamedBufferStorage) X(CopyNamedBufferSubData)                                  \
    X(GetNamedBufferSubData) X(BindBufferBase)                                                                         \
    X(CreateShaderProgramv) X(GetProgramiv) X(GetProgramInfoLog) X(DeleteProgram) X(UseProgram)                        \
    X(Uniform4ui) X(DispatchCompute)                                                                                   \
    X(GenQueries) X(DeleteQueries) X(QueryCounter) X(GetQueryObjectui64v)
/* clang-format on */

#define DECLARE(name) __typeof__(gl##name) *name; /* NOLINT(bugprone-macro-parentheses): a declared name */
#define LOAD(name) gl.name = (__typeof__(gl##name) *)function_named("gl" #name);

static struct { EACH_FUNCTION(DECLARE) } gl;

static struct {
    EGLDisplay display;
    EGLContext context;
} egl;

static __eglMustCastToProperFunctionPointerType function_named(const char *name) {
    if (!eglGetProcAddress(name)) compute_fail("EGL has no driver with %s", name);
    return eglGetProcAddress(name);
}

static void check_errors(const char *action) {
    const GLenum error = gl.GetError();
    if (error != GL_NO_ERROR) compute_fail("cannot %s: OpenGL error 0x%x", action, error);
}

/* EGL does not say which GPUs are discrete, but nearly all that run CUDA are. */
static device_rank rank_of(EGLDeviceEXT device) {
    const char *extensions =
        ((PFNEGLQUERYDEVICESTRINGEXTPROC)function_named("eglQueryDeviceStringEXT"))(device, EGL_EXTENSIONS);
    if (extensions && strstr(extensions, "EGL_NV_device_cuda")) return RANK_DISCRETE;
    return extensions && strstr(extensions, "EGL_MESA_device_software") ? RANK_SOFTWARE : RANK_HARDWARE;
}

static bool make_context(EGLDeviceEXT device) {
    const EGLint needs[] = {EGL_SURFACE_TYPE, EGL_PBUFFER_BIT, EGL_RENDERABLE_TYPE, EGL_OPENGL_BIT, EGL_NONE};
    const EGLint version[] = {EGL_CONTEXT_MAJOR_VERSION, 4, EGL_CONTEXT_MINOR_VERSION, 5, EGL_NONE};
    egl.display = eglGetPlatformDisplay(EGL_PLATFORM_DEVICE_EXT, device, NULL);
    if (!eglInitialize(egl.display, NULL, NULL)) return false;
    EGLConfig config = NULL;
    EGLint configs = 0;
    if (eglBindAPI(EGL_OPENGL_API) && eglChooseConfig(egl.display, needs, &config, 1, &configs) && configs) {
        egl.context = eglCreateContext(egl.display, config, EGL_NO_CONTEXT, version);
        if (egl.context && eglMakeCurrent(egl.display, EGL_NO_SURFACE, EGL_NO_SURFACE, egl.context)) return true;
    }
    eglTerminate(egl.display);
    return false;
}

static device_rank open_best_device(void) {
    EGLDeviceEXT devices[MAX_DEVICES];
    EGLint count = 0;
    ((PFNEGLQUERYDEVICESEXTPROC)function_named("eglQueryDevicesEXT"))(MAX_DEVICES, devices, &count);
    for (int rank = 0; rank < RANKS; rank++)
        for (EGLint i = 0; i < count; i++)
            if ((int)rank_of(devices[i]) == rank && make_context(devices[i])) return (device_rank)rank;
    compute_fail("none of EGL's %d devices offers OpenGL 4.5", count);
}

static compute_device open_device(compute_language language) {
    (void)language;
    const device_rank rank = open_best_device();
    EACH_FUNCTION(LOAD)
    GLint64 max_buffer_size = 0;
    gl.GetInteger64v(GL_MAX_SHADER_STORAGE_BLOCK_SIZE, &max_buffer_size);
    compute_device about = {"", rank == RANK_SOFTWARE, (size_t)max_buffer_size};
    snprintf(about.name, sizeof about.name, "%s", (const char *)gl.GetString(GL_RENDERER));
    return about;
}

static void close_device(void) {
    eglMakeCurrent(egl.display, EGL_NO_SURFACE, EGL_NO_SURFACE, EGL_NO_CONTEXT);
    eglDestroyContext(egl.display, egl.context);
    eglTerminate(egl.display);
}

/* A buffer or a program is a number, which its handle points to. */
static GLuint name_of(const void *handle) { return handle ? *(const GLuint *)handle : 0; }

static void *handle_of(GLuint name) {
    GLuint *handle = (GLuint *)compute_allocate(sizeof *handle);
    *handle = name;
    return handle;
}

static GLuint make_storage(const void *contents, size_t size, GLbitfield flags) {
    GLuint name = 0;
    gl.CreateBuffers(1, &name);
    gl.NamedBufferStorage(name, (GLsizeiptr)size, contents, flags);
    check_errors("make a buffer");
    return name;
}

static void *new_buffer(size_t size) { return handle_of(make_storage(NULL, size, 0)); }

/* Copies go through a second buffer, because a driver may move one that the host touches into the host's memory. */
static void write_buffer(void *buffer, size_t offset, const void *from, size_t size) {
    const GLuint staging = make_storage(from, size, GL_CLIENT_STORAGE_BIT);
    gl.CopyNamedBufferSubData(staging, name_of(buffer), 0, (GLintptr)offset, (GLsizeiptr)size);
    gl.DeleteBuffers(1, &staging);
    check_errors("write to a buffer");
}

static void read_buffer(void *buffer, void *to, size_t size) {
    const GLuint staging = make_storage(NULL, size, GL_CLIENT_STORAGE_BIT | GL_MAP_READ_BIT);
    gl.CopyNamedBufferSubData(name_of(buffer), staging, 0, 0, (GLsizeiptr)size);
    gl.GetNamedBufferSubData(staging, 0, (GLsizeiptr)size, to);
    gl.DeleteBuffers(1, &staging);
    check_errors("read a buffer");
}

static void free_buffer(void *buffer) {
    gl.DeleteBuffers(1, (const GLuint *)buffer);
    free(buffer);
}

/* OpenGL's compiler takes no options. */
static void *compile(const char *text, const char *options) {
    (void)options;
    const GLuint program = gl.CreateShaderProgramv(GL_COMPUTE_SHADER, 1, &text);
    GLint is_linked = GL_FALSE;
    gl.GetProgramiv(program, GL_LINK_STATUS, &is_linked);
    if (is_linked) return handle_of(program);
    char log[LOG_SIZE] = "";
    gl.GetProgramInfoLog(program, LOG_SIZE, NULL, log);
    compute_fail("the shader was not compiled:\n%s", log);
}

static void free_program(void *program) {
    gl.DeleteProgram(name_of(program));
    free(program);
}

static void run(const driver_launch *launch, unsigned runs, double *seconds) {
    const driver_constants *constants = &launch->constants;
    GLuint marks[COMPUTE_MAX_RUNS + 1];
    GLuint64 nanoseconds[COMPUTE_MAX_RUNS + 1];
    gl.UseProgram(name_of(launch->program));
    gl.Uniform4ui(CONSTANTS_LOCATION, constants->count, constants->row_length, constants->mask, constants->cull);
    for (GLuint i = 0; i < COMPUTE_BUFFERS; i++)
        gl.BindBufferBase(GL_SHADER_STORAGE_BUFFER, i, name_of(launch->buffers[i]));
    gl.GenQueries((GLsizei)runs + 1, marks);
    gl.QueryCounter(marks[0], GL_TIMESTAMP);
    for (unsigned i = 0; i < runs; i++) {
        gl.DispatchCompute(launch->columns, launch->rows, 1);
        gl.MemoryBarrier(GL_SHADER_STORAGE_BARRIER_BIT | GL_BUFFER_UPDATE_BARRIER_BIT);
        gl.QueryCounter(marks[i + 1], GL_TIMESTAMP);
    }
    for (unsigned i = 0; i <= runs; i++) gl.GetQueryObjectui64v(marks[i], GL_QUERY_RESULT, &nanoseconds[i]);
    gl.DeleteQueries((GLsizei)runs + 1, marks);
    check_errors("run a shader");
    for (unsigned i = 0; i < runs; i++) seconds[i] = 1e-9 * (double)(nanoseconds[i + 1] - nanoseconds[i]);
}

const driver opengl_driver = {open_device, close_device, new_buffer,   write_buffer, read_buffer,
                              free_buffer, compile,      free_program, run};
