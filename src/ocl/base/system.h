/* ---- The environment and the file system. Paths are UTF-8. ---- */

#ifdef _WIN32

#include <windows.h>
#include <share.h>

#define TOCLI_MAX_PATH 1024

/* A path that is too long becomes "", which every call refuses. */
static const wchar_t *tocli_widen(const char *text, wchar_t wide[TOCLI_MAX_PATH]) {
    if (MultiByteToWideChar(CP_UTF8, 0, text, -1, wide, TOCLI_MAX_PATH) == 0) wide[0] = 0;
    return wide;
}

static bool tocli_append_variable(tocli_text *text, const char *name) {
    wchar_t wide_name[TOCLI_MAX_PATH], wide[TOCLI_MAX_PATH];
    char value[3 * TOCLI_MAX_PATH];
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
static void tocli_pause(unsigned milliseconds) { Sleep(milliseconds); }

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

/* Windows cannot replace a file while another process reads it. */
static bool tocli_rename_file(const char *from, const char *to) {
    wchar_t wide_from[TOCLI_MAX_PATH], wide_to[TOCLI_MAX_PATH];
    for (int attempt = 0; attempt < 10; attempt++) {
        if (MoveFileExW(tocli_widen(from, wide_from), tocli_widen(to, wide_to), MOVEFILE_REPLACE_EXISTING)) return true;
        tocli_pause(10);
    }
    return false;
}

typedef HANDLE tocli_lock;

/* False while another process holds the lock. A lock that cannot be had at all counts as taken. */
static bool tocli_try_lock(const char *path, tocli_lock *lock) {
    wchar_t wide[TOCLI_MAX_PATH];
    *lock = CreateFileW(tocli_widen(path, wide), GENERIC_WRITE, 0, NULL, OPEN_ALWAYS, FILE_ATTRIBUTE_NORMAL, NULL);
    return *lock != INVALID_HANDLE_VALUE || GetLastError() != ERROR_SHARING_VIOLATION;
}

static void tocli_unlock(tocli_lock lock) {
    if (lock != INVALID_HANDLE_VALUE) CloseHandle(lock);
}

#else /* Only what POSIX headers declare without a feature macro, since the user's file may have included them first.  \
       */

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/stat.h>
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
static void tocli_pause(unsigned milliseconds) { poll(NULL, 0, (int)milliseconds); }

static bool tocli_is_special_file(const char *path) {
    struct stat status;
    return stat(path, &status) == 0 && !S_ISREG(status.st_mode);
}

static FILE *tocli_open_file(const char *path, bool create) { return fopen(path, create ? "wbx" : "rb"); }
static void tocli_make_folder(const char *path) { mkdir(path, 0700); }
static void tocli_remove_file(const char *path) { remove(path); }
static bool tocli_rename_file(const char *from, const char *to) { return rename(from, to) == 0; }

typedef int tocli_lock;

/* False while another process holds the lock. A lock that cannot be had at all counts as taken. */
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

/* Appends a plain file of at most `limit` bytes, and nothing for any other: reading a pipe could block. */
static void tocli_read_file(const char *path, size_t limit, tocli_text *text) {
    FILE *file = tocli_is_special_file(path) ? NULL : tocli_open_file(path, false);
    if (!file) return;
    char block[4096];
    size_t size = sizeof block;
    while (size == sizeof block && !text->failed && text->length <= limit) {
        size = fread(block, 1, sizeof block, file);
        tocli_append_bytes(text, block, size);
    }
    if (text->length > limit) tocli_clear(text);
    fclose(file);
}

static void tocli_make_parent_folders(tocli_text *path) {
    for (size_t i = 1; i < path->length; i++) {
        const char separator = path->data[i];
        if (!tocli_is_separator(separator)) continue;
        path->data[i] = 0;
        tocli_make_folder(path->data);
        path->data[i] = separator;
    }
}

/* Gives up after two seconds: the holder may be stopped, and going on can lose an entry but not damage the file. */
static tocli_lock tocli_take_lock(const char *path) {
    tocli_lock lock;
    for (int attempt = 0; !tocli_try_lock(path, &lock) && attempt < 200; attempt++) tocli_pause(10);
    return lock;
}

/* Readers see the old file or the new one, whole. */
static bool tocli_replace_file(const char *path, const tocli_text *text) {
    tocli_text name = tocli_new_text(text->allocator);
    tocli_appendf(&name, "%s.%lu-%p.new", path, tocli_process_id(), (const void *)text); /* unique to this thread */
    FILE *file = name.failed ? NULL : tocli_open_file(name.data, true);
    bool written = false;
    if (file) {
        written = fwrite(text->data, 1, text->length, file) == text->length;
        written = fclose(file) == 0 && written && tocli_rename_file(name.data, path);
        if (!written) tocli_remove_file(name.data);
    }
    tocli_clear(&name);
    return written;
}
