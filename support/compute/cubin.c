#include "cubin.h"
#include "cache.h"
#include "text.h"
#include <nvrtc.h>
#include <stdio.h>
#include <stdlib.h>

#define MUST(call) must_succeed(call, #call)

static void must_succeed(nvrtcResult result, const char *call) {
    if (result != NVRTC_SUCCESS) compute_fail("%s: %s", call, nvrtcGetErrorString(result));
}

static void print_log(nvrtcProgram program) {
    size_t size = 0;
    MUST(nvrtcGetProgramLogSize(program, &size));
    char *log = (char *)compute_allocate(size + 1);
    MUST(nvrtcGetProgramLog(program, log));
    fputs(log, stderr);
    free(log);
}

static blob run_nvrtc(const char *text, const char *command) {
    const word_list options = split_words(command);
    nvrtcProgram program = NULL;
    MUST(nvrtcCreateProgram(&program, text, "program.cu", 0, NULL, NULL));
    const nvrtcResult result = nvrtcCompileProgram(program, options.count, (const char *const *)options.words);
    print_log(program);
    must_succeed(result, "the kernel was not compiled");
    blob code = {NULL, 0};
    MUST(nvrtcGetCUBINSize(program, &code.size));
    code.data = (char *)compute_allocate(code.size + 1);
    MUST(nvrtcGetCUBIN(program, code.data));
    MUST(nvrtcDestroyProgram(&program));
    free(options.storage.data);
    return code;
}

blob cubin_compile(int architecture, const char *text, const char *options) {
    blob command = {NULL, 0};
    blob_print(&command, "--gpu-architecture=sm_%d %s", architecture, options);
    const blob code = compile_or_recall(run_nvrtc, text, command.data);
    free(command.data);
    return code;
}
