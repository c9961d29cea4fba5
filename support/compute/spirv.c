#ifndef _GNU_SOURCE
#define _GNU_SOURCE /* NOLINT: the C library's switch for mkstemp, fileno and environ */
#endif
#include "spirv.h"
#include "cache.h"
#include "compute.h"
#include "text.h"
#include <spawn.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>
#include <sys/wait.h>
#include <unistd.h>

/* Gives the text to the program as its input, and sends its messages to the standard error. */
static bool run_on_text(char *const *arguments, const char *text) {
    FILE *input = tmpfile();
    if (!input || fputs(text, input) < 0 || fseek(input, 0, SEEK_SET) != 0)
        compute_fail("cannot write a temporary file");
    posix_spawn_file_actions_t streams;
    posix_spawn_file_actions_init(&streams);
    posix_spawn_file_actions_adddup2(&streams, fileno(input), STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&streams, STDERR_FILENO, STDOUT_FILENO);
    pid_t child = 0;
    const int error = posix_spawnp(&child, arguments[0], &streams, NULL, arguments, environ);
    posix_spawn_file_actions_destroy(&streams);
    fclose(input);
    if (error) fprintf(stderr, "cannot run %s: %s\n", arguments[0], strerror(error));
    int status = 0;
    return !error && waitpid(child, &status, 0) == child && status == 0;
}

/* The command's last word is replaced by the name of the output. */
static blob run_glslang(const char *text, const char *command) {
    const char *folder = getenv("TMPDIR");
    blob path = {NULL, 0}, code = {NULL, 0};
    blob_print(&path, "%s/spirv-XXXXXX", folder && *folder ? folder : "/tmp");
    const int output = mkstemp(path.data);
    if (output < 0) compute_fail("cannot make the temporary file %s", path.data);
    close(output);
    word_list arguments = split_words(command);
    arguments.words[arguments.count - 1] = path.data;
    const bool is_compiled = run_on_text(arguments.words, text) && blob_add_file(&code, path.data) && code.size;
    remove(path.data);
    if (!is_compiled) compute_fail("the shader was not compiled");
    free(arguments.storage.data);
    free(path.data);
    return code;
}

blob spirv_compile(compute_language language, const char *text, const char *options) {
    blob command = {NULL, 0};
    blob_print(&command, "glslangValidator --stdin --quiet -V -S comp %s %s -o OUTPUT",
               language == COMPUTE_HLSL ? "-D -e main" : "", options);
    const blob code = compile_or_recall(run_glslang, text, command.data);
    free(command.data);
    return code;
}
