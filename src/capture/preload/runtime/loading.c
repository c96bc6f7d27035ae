/* Keeps up with `dlclose`, and follows the program across `exec`. Preloaded only.
 * `dlopen` is not hooked, since it searches the paths of whoever calls it. */
#define _GNU_SOURCE
#include "client.h"
#include <dlfcn.h>
#include <elf.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#define PRELOAD "LD_PRELOAD="

#define FUNCTIONS(each) each(dlclose) each(execve) each(execvpe) each(fexecve) each(posix_spawn) each(posix_spawnp)
#define DECLARE(name) static __typeof__(name) *real_##name;
#define FIND(name) real_##name = dlsym(RTLD_NEXT, #name);
FUNCTIONS(DECLARE)

/* Ahead of time, since `exec` is often called where `dlsym` is not safe. */
OWN __attribute__((constructor)) static void look_up(void) {
    if (!real_posix_spawnp) {
        FUNCTIONS(FIND)
    }
}

/* The recorder must name what we have logged before other code can take the library's addresses. */
OWN int dlclose(void *library) {
    look_up();
    int result = real_dlclose(library);
    struct thread *thread = begin_writing();
    if (!thread) return result;
    if (begin_record(thread, UNLOADED, 0)) end_record(thread), wallprof_await_handling(thread);
    end_writing(thread);
    return result;
}

OWN static bool is_our_library(const char *path) {
    struct stat status;
    return !stat(path, &status) && status.st_ino == wallprof_connection.library_inode;
}

/* The recorder's descriptor outlasts ours, which the program may close. Ours still works in a sandbox that hides the
 * recorder. If neither does, the path is empty, and the next program runs without the loader's complaint. */
OWN static void choose_path(char path[static 64]) {
    snprintf(path, 64, "/proc/%d/fd/%d", wallprof_connection.recorder_pid, wallprof_connection.descriptor);
    if (is_our_library(path)) return;
    snprintf(path, 64, "/proc/self/fd/%d", wallprof_connection.descriptor);
    if (!is_our_library(path)) *path = 0;
}

OWN static bool is_our_entry(const char *entry, size_t length) {
    char ending[32];
    size_t ending_length = snprintf(ending, sizeof ending, "/fd/%d", wallprof_connection.descriptor);
    return length > ending_length && !strncmp(entry, "/proc/", 6) &&
           !memcmp(entry + length - ending_length, ending, ending_length);
}

struct room { size_t variables, preload_bytes; };

OWN static struct room measure(char *const *environment) {
    struct room room = {2, sizeof PRELOAD + 64};
    for (; environment && *environment; environment++, room.variables++)
        if (!strncmp(*environment, PRELOAD, strlen(PRELOAD))) room.preload_bytes += strlen(*environment);
    return room;
}

/* An environment that the program has cleared is left as it is. */
OWN static char *const *adjust(char *const *environment, char **variables, char *preload, bool *follows) {
    const char *others = "";
    size_t count = 0;
    bool is_recorded = false;
    for (char *const *variable = environment; variable && *variable; variable++) {
        is_recorded |= !strncmp(*variable, RUNTIME_VARIABLE "=", sizeof RUNTIME_VARIABLE);
        if (strncmp(*variable, PRELOAD, strlen(PRELOAD))) variables[count++] = *variable;
        else others = *variable + strlen(PRELOAD);
    }
    if (!is_recorded || !wallprof_connection.library_inode) return environment;
    int saved_errno = errno;
    char *start = stpcpy(preload, PRELOAD);
    choose_path(start);
    *follows = *start;
    char *end = start + strlen(start);
    for (size_t length; *others; others += length + (others[length] != 0)) {
        length = strcspn(others, ": ");
        if (!length || is_our_entry(others, length)) continue;
        if (end > start) *end++ = ':';
        end = mempcpy(end, others, length);
    }
    *end = 0;
    if (end > start) variables[count++] = preload;
    variables[count] = NULL, errno = saved_errno;
    return variables;
}

OWN static bool is_static(int file) {
    Elf64_Ehdr header;
    Elf64_Phdr segment;
    if (pread(file, &header, sizeof header, 0) != sizeof header) return false;
    if (memcmp(header.e_ident, ELFMAG, SELFMAG)) return false;
    for (size_t index = 0; index < header.e_phnum; index++) {
        if (pread(file, &segment, sizeof segment, header.e_phoff + index * sizeof segment) <= 0) return false;
        if (segment.p_type == PT_INTERP) return false;
    }
    return true;
}

/* Finds the program as `execvp` would if `searches`. These are calls that a loader makes too. */
OWN static bool names_static_program(const char *name, bool searches) {
    const char *folders = searches && !strchr(name, '/') ? getenv("PATH") : NULL;
    for (size_t length;; folders += length + 1) {
        char path[PATH_MAX];
        struct stat status;
        length = folders ? strcspn(folders, ":") : 0;
        snprintf(path, sizeof path, "%.*s%s%s", (int)length, folders ? folders : "", length ? "/" : "", name);
        if (!stat(path, &status) && S_ISREG(status.st_mode)) {
            int file = open(path, O_RDONLY | O_CLOEXEC);
            bool result = file >= 0 && is_static(file);
            if (file >= 0) close(file);
            return result;
        }
        if (!folders || !folders[length]) return false;
    }
}

/* Uprobes must be in place before a program starts, and that takes ptrace. So we ask for it only where we must. */
OWN static void ask_for_escort(bool follows, const char *name, bool searches) {
    if (!wallprof_connection.heap || !load(wallprof_connection.shared->header.can_escort)) return;
    int saved_errno = errno;
    struct thread *thread = !follows || (name && names_static_program(name, searches)) ? begin_writing() : NULL;
    if (thread) {
        /* The child of a `vfork` writes to its parent's ring. */
        if (begin_record(thread, ESCAPING, 1))
            put(thread, syscall(SYS_gettid)), end_record(thread), wallprof_await_handling(thread);
        end_writing(thread);
    }
    errno = saved_errno;
}

/* On the stack, since the child of a `vfork` must not allocate. */
#define WITH_ADJUSTED(environment, name, searches, call)             \
    look_up();                                                       \
    struct room room = measure(environment);                         \
    char *variables[room.variables], preload[room.preload_bytes];    \
    bool follows = false;                                            \
    environment = adjust(environment, variables, preload, &follows); \
    ask_for_escort(follows, name, searches);                         \
    return call

OWN int execve(const char *path, char *const *words, char *const *environment) {
    WITH_ADJUSTED(environment, path, false, real_execve(path, words, environment));
}

OWN int execvpe(const char *name, char *const *words, char *const *environment) {
    WITH_ADJUSTED(environment, name, true, real_execvpe(name, words, environment));
}

OWN int fexecve(int file, char *const *words, char *const *environment) {
    WITH_ADJUSTED(environment, NULL, false, real_fexecve(file, words, environment));
}

#define SPAWN(name, searches)                                                                                        \
    OWN int name(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,                            \
                 const posix_spawnattr_t *attributes, char *const *words, char *const *environment) {                \
        WITH_ADJUSTED(environment, path, searches, real_##name(pid, path, actions, attributes, words, environment)); \
    }
SPAWN(posix_spawn, false)
SPAWN(posix_spawnp, true)

OWN int execv(const char *path, char *const *words) { return execve(path, words, environ); }
OWN int execvp(const char *name, char *const *words) { return execvpe(name, words, environ); }

#define EXEC_LIST(name, with_vector, environment)                               \
    OWN int name(const char *path, const char *first, ...) {                    \
        va_list rest;                                                           \
        size_t count = 1;                                                       \
        va_start(rest, first);                                                  \
        while (va_arg(rest, char *)) count++;                                   \
        va_end(rest);                                                           \
        char *words[count + 1];                                                 \
        words[0] = (char *)first;                                               \
        va_start(rest, first);                                                  \
        for (size_t index = 1; index <= count; index++) words[index] = va_arg(rest, char *); \
        char *const *variables = environment;                                   \
        va_end(rest);                                                           \
        return with_vector(path, words, variables);                             \
    }
EXEC_LIST(execl, execve, environ)
EXEC_LIST(execlp, execvpe, environ)
EXEC_LIST(execle, execve, va_arg(rest, char *const *))
