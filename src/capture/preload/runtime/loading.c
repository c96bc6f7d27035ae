/* Keeps up with `dlclose`, and follows the program across `exec`. Preloaded only.
 * `dlopen` is not hooked, since it searches the paths of whoever calls it. */
#define _GNU_SOURCE
#include "client.h"
#include <dlfcn.h>
#include <errno.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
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
OWN static char *const *adjust(char *const *environment, char **variables, char *preload) {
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

/* On the stack, since the child of a `vfork` must not allocate. */
#define WITH_ADJUSTED(environment, call)                   \
    look_up();                                             \
    struct room room = measure(environment);               \
    char *variables[room.variables], preload[room.preload_bytes]; \
    environment = adjust(environment, variables, preload); \
    return call

OWN int execve(const char *path, char *const *words, char *const *environment) {
    WITH_ADJUSTED(environment, real_execve(path, words, environment));
}

OWN int execvpe(const char *name, char *const *words, char *const *environment) {
    WITH_ADJUSTED(environment, real_execvpe(name, words, environment));
}

OWN int fexecve(int file, char *const *words, char *const *environment) {
    WITH_ADJUSTED(environment, real_fexecve(file, words, environment));
}

#define SPAWN(name)                                                                                      \
    OWN int name(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,                \
                 const posix_spawnattr_t *attributes, char *const *words, char *const *environment) {    \
        WITH_ADJUSTED(environment, real_##name(pid, path, actions, attributes, words, environment));     \
    }
SPAWN(posix_spawn)
SPAWN(posix_spawnp)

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
