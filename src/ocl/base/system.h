/* ---- What differs between Windows and POSIX ----
 * Each function has a version for either system. Paths and variables are UTF-8.
 *   tocli_append_variable  returns whether the environment variable is set, even if it is empty.
 *   tocli_host_time        is in nanoseconds, from any start.
 *   tocli_is_special_file  is true for what exists but is no plain file: a folder, a pipe or a device.
 *   tocli_try_lock         returns false only while another process holds the lock. Where the file cannot be locked at
 *                          all, waiting would not help, so it returns true. */
#ifndef TOCLI_BASE_SYSTEM_H
#define TOCLI_BASE_SYSTEM_H

#include "basics.h"
#include "text.h"

#define TOCLI_PAUSE_MS 10
#define TOCLI_NS_PER_US 1000
#define TOCLI_NS_PER_SECOND 1000000000

#ifdef _WIN32

#include <windows.h>
#include <share.h>

#define TOCLI_MAX_PATH 1024       /* in UTF-16 units */
#define TOCLI_MAX_UTF8_PER_UNIT 3 /* bytes */
#define TOCLI_RENAME_ATTEMPTS 10

/* Converts to UTF-16. A path that is too long becomes "", which every call refuses. */
static const wchar_t *tocli_widen(const char *text, wchar_t wide[TOCLI_MAX_PATH]) {
    if (MultiByteToWideChar(CP_UTF8, 0, text, -1, wide, TOCLI_MAX_PATH) == 0) wide[0] = 0;
    return wide;
}

static bool tocli_append_variable(tocli_text *text, const char *name) {
    wchar_t wide_name[TOCLI_MAX_PATH], wide[TOCLI_MAX_PATH];
    char value[TOCLI_MAX_UTF8_PER_UNIT * TOCLI_MAX_PATH];
    if (GetEnvironmentVariableW(tocli_widen(name, wide_name), NULL, 0) == 0) return false;
    const DWORD length = GetEnvironmentVariableW(wide_name, wide, TOCLI_MAX_PATH);
    if (length > 0 && length < TOCLI_MAX_PATH &&
        WideCharToMultiByte(CP_UTF8, 0, wide, -1, value, (int)sizeof value, NULL, NULL) > 0)
        tocli_append(text, value);
    return true;
}

static void tocli_append_cache_folder(tocli_text *path) { tocli_append_variable(path, "LOCALAPPDATA"); }
static bool tocli_is_separator(char c) { return c == '/' || c == '\\'; }
static unsigned long tocli_process_id(void) { return GetCurrentProcessId(); }
static void tocli_pause(void) { Sleep(TOCLI_PAUSE_MS); }

static int64_t tocli_host_time(void) {
    LARGE_INTEGER ticks, ticks_per_second;
    QueryPerformanceCounter(&ticks);
    QueryPerformanceFrequency(&ticks_per_second);
    return (int64_t)((double)ticks.QuadPart * TOCLI_NS_PER_SECOND / (double)ticks_per_second.QuadPart);
}

static bool tocli_is_special_file(const char *path) {
    wchar_t wide[TOCLI_MAX_PATH];
    const DWORD attributes = GetFileAttributesW(tocli_widen(path, wide));
    return attributes != INVALID_FILE_ATTRIBUTES && (attributes & (FILE_ATTRIBUTE_DIRECTORY | FILE_ATTRIBUTE_DEVICE));
}

static FILE *tocli_open_file(const char *path, bool create) {
    wchar_t wide[TOCLI_MAX_PATH];
    return _wfsopen(tocli_widen(path, wide), create ? L"wb" : L"rb", _SH_DENYNO);
}

static void tocli_make_folder(const char *path) {
    wchar_t wide[TOCLI_MAX_PATH];
    CreateDirectoryW(tocli_widen(path, wide), NULL);
}

static void tocli_remove_file(const char *path) {
    wchar_t wide[TOCLI_MAX_PATH];
    DeleteFileW(tocli_widen(path, wide));
}

/* Windows cannot replace a file while another process reads it, so this tries several times. */
static bool tocli_rename_file(const char *from, const char *to) {
    wchar_t wide_from[TOCLI_MAX_PATH], wide_to[TOCLI_MAX_PATH];
    for (int attempt = 0; attempt < TOCLI_RENAME_ATTEMPTS; attempt++) {
        if (MoveFileExW(tocli_widen(from, wide_from), tocli_widen(to, wide_to), MOVEFILE_REPLACE_EXISTING)) return true;
        tocli_pause();
    }
    return false;
}

typedef HANDLE tocli_lock;

static bool tocli_try_lock(const char *path, tocli_lock *lock) {
    wchar_t wide[TOCLI_MAX_PATH];
    *lock = CreateFileW(tocli_widen(path, wide), GENERIC_WRITE, 0, NULL, OPEN_ALWAYS, FILE_ATTRIBUTE_NORMAL, NULL);
    return *lock != INVALID_HANDLE_VALUE || GetLastError() != ERROR_SHARING_VIOLATION;
}

static void tocli_unlock(tocli_lock lock) {
    if (lock != INVALID_HANDLE_VALUE) CloseHandle(lock);
}

#else

/* This uses only what POSIX headers declare without a feature macro, because the user may have included them first. */
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>

static bool tocli_append_variable(tocli_text *text, const char *name) {
    const char *value = getenv(name);
    if (value) tocli_append(text, value);
    return value != NULL;
}

static void tocli_append_cache_folder(tocli_text *path) {
#ifdef __APPLE__
    const char *below_home = "/Library/Caches";
#else
    const char *below_home = "/.cache";
#endif
    const char *cache = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    if (cache && cache[0] == '/') /* the XDG specification says to ignore a relative path */
        tocli_append(path, cache);
    else if (home && home[0])
        tocli_appendf(path, "%s%s", home, below_home);
}

static bool tocli_is_separator(char c) { return c == '/'; }
static unsigned long tocli_process_id(void) { return (unsigned long)getpid(); }
static void tocli_pause(void) { poll(NULL, 0, TOCLI_PAUSE_MS); }

static int64_t tocli_host_time(void) {
    struct timeval now;
    gettimeofday(&now, NULL);
    return (int64_t)now.tv_sec * TOCLI_NS_PER_SECOND + (int64_t)now.tv_usec * TOCLI_NS_PER_US;
}

static bool tocli_is_special_file(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && !S_ISREG(status.st_mode);
}

static FILE *tocli_open_file(const char *path, bool create) { return fopen(path, create ? "wbx" : "rb"); }
static void tocli_make_folder(const char *path) { mkdir(path, 0700); }
static void tocli_remove_file(const char *path) { remove(path); }
static bool tocli_rename_file(const char *from, const char *to) { return rename(from, to) == 0; }

typedef int tocli_lock;

static bool tocli_try_lock(const char *path, tocli_lock *lock) {
    struct flock whole_file;
    memset(&whole_file, 0, sizeof whole_file);
    whole_file.l_type = F_WRLCK;
    whole_file.l_whence = SEEK_SET;
    *lock = open(path, O_WRONLY | O_CREAT | O_NONBLOCK, 0666);
    if (*lock < 0 || fcntl(*lock, F_SETLK, &whole_file) == 0 || (errno != EACCES && errno != EAGAIN)) return true;
    close(*lock);
    *lock = -1;
    return false;
}

static void tocli_unlock(tocli_lock lock) {
    if (lock >= 0) close(lock);
}

#endif

#endif
