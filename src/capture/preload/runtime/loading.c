/* Keeps up with `dlclose`, `fork` and pid namespaces, and follows the program across `exec`. Preloaded only.
 * `dlopen` is not hooked, since it searches the paths of whoever calls it. */
#define _GNU_SOURCE
#include "kernel.h"
#include "symbols.h"
#include <dlfcn.h>
#include <elf.h>
#include <limits.h>
#include <sched.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define PRELOAD "LD_PRELOAD="
/* The kernel reads this much of a script's first line, and follows this many interpreters. */
#define FIRST_LINE 256
#define MOST_INTERPRETERS 5

#define FUNCTIONS(each)                                                                                       \
    each(dlclose) each(execve) each(execvpe) each(fexecve) each(posix_spawn) each(posix_spawnp) each(unshare) \
        each(setns) each(fork)
#define DECLARE(name) static __typeof__(name) *real_##name;
#define FIND(name) real_##name = wallprof_find_next(#name).address;
FUNCTIONS(DECLARE);

void wallprof_find_loading(void) { FUNCTIONS(FIND); }

/* The recorder must name what we have logged before other code can take the library's addresses. */
OWN int dlclose(void *library) {
    wallprof_look_up();
    /* Before glibc 2.34 it is in libdl, which may have been loaded late. */
    __typeof__(dlclose) *real = real_dlclose ? real_dlclose : wallprof_find_next_late("dlclose");
    wallprof_pause_python();
    int result = real(library);
    struct thread *thread = begin_writing();
    if (thread && begin_record(thread, UNLOADED, 0)) end_record(thread), wallprof_await_handling(thread, true);
    if (thread) end_writing(thread);
    wallprof_resume_python();
    return result;
}

/* Only a child of this call is sure to have its own id in the C library. Every kind of fork wipes the mark. */
OWN pid_t fork(void) {
    wallprof_look_up();
    u64 *epoch = wallprof_connection.epoch;
    if (epoch && !*epoch && !epoch[CAME_FROM_FORK]) wallprof_connection.child_shares_ids = false;
    pid_t pid = real_fork();
    if (epoch && !pid) epoch[CAME_FROM_FORK] = true, wallprof_python_after_fork();
    return pid;
}

/* These two can put later children in a pid namespace in which the recorder does not know their ids. */
OWN int unshare(int flags) {
    wallprof_look_up();
    if (flags & CLONE_NEWPID) wallprof_connection.child_shares_ids = false;
    return real_unshare(flags);
}

OWN int setns(int file, int kinds) {
    wallprof_look_up();
    if (!kinds || kinds & CLONE_NEWPID) wallprof_connection.child_shares_ids = false;
    return real_setns(file, kinds);
}

OWN static bool is_our_library(const char *path) {
    struct stat status;
    return !stat_path(path, &status) && status.st_ino == wallprof_connection.library_inode;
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

struct room {
    size_t variables, preload_bytes;
};

OWN static struct room measure(char *const *environment) {
    struct room room = {2, sizeof PRELOAD + 64};
    for (; environment && *environment; environment++, room.variables++)
        if (!strncmp(*environment, PRELOAD, strlen(PRELOAD))) room.preload_bytes += strlen(*environment);
    return room;
}

/* An environment that the program has cleared is left as it is. */
OWN static char *const *adjust(char *const *environment, char **variables, char *preload, bool can_load,
                               bool *follows) {
    const char *others = "";
    size_t count = 0;
    bool is_recorded = false;
    for (char *const *variable = environment; variable && *variable; variable++) {
        is_recorded |= !strncmp(*variable, RUNTIME_VARIABLE "=", sizeof RUNTIME_VARIABLE);
        if (strncmp(*variable, PRELOAD, strlen(PRELOAD))) variables[count++] = *variable;
        else others = *variable + strlen(PRELOAD);
    }
    if (!is_recorded || !wallprof_connection.library_inode) return environment;
    char *start = stpcpy(preload, PRELOAD);
    if (can_load) choose_path(start);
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
    variables[count] = NULL;
    return variables;
}

OWN static bool may_get_uprobes(void) {
    return wallprof_connection.heap && load(wallprof_connection.shared->header.can_escort);
}

/* Go's linker leaves a note of type 4, whose owner is "Go". */
OWN static bool has_go_note(int file, const Elf64_Phdr *segment) {
    Elf64_Word words[64] = {};
    read_at(file, words, segment->p_filesz < sizeof words ? segment->p_filesz : sizeof words, segment->p_offset);
    for (size_t index = 1; index < sizeof words / sizeof *words; index++)
        if (words[index - 1] == 4 && !memcmp(&words[index], "Go\0", sizeof *words)) return true;
    return false;
}

/* A 32-bit program's loader would complain of our library. A static program loads none, and Go's allocator calls none.
 */
enum kind { ORDINARY, IS_32_BIT, NEEDS_UPROBES };

OWN static enum kind kind_of_file(int file) {
    bool is_static = true;
    Elf64_Ehdr header;
    Elf64_Phdr segment;
    if (read_at(file, &header, sizeof header, 0) != sizeof header) return ORDINARY;
    if (memcmp(header.e_ident, ELFMAG, SELFMAG)) return ORDINARY;
    if (header.e_ident[EI_CLASS] == ELFCLASS32) return IS_32_BIT;
    for (size_t index = 0; may_get_uprobes() && index < header.e_phnum; index++) {
        if (read_at(file, &segment, sizeof segment, header.e_phoff + index * sizeof segment) <= 0) return ORDINARY;
        if (segment.p_type == PT_NOTE && has_go_note(file, &segment)) return NEEDS_UPROBES;
        is_static &= segment.p_type != PT_INTERP;
    }
    return is_static && may_get_uprobes() ? NEEDS_UPROBES : ORDINARY;
}

/* Opening a device has effects. */
OWN static bool is_regular(const char *path) {
    struct stat status;
    return !stat_path(path, &status) && S_ISREG(status.st_mode);
}

/* A script is of its interpreter's kind. */
OWN static enum kind kind_of_program(int file, unsigned interpreters_left) {
    char line[FIRST_LINE + 1] = {};
    read_at(file, line, FIRST_LINE, 0);
    if (strncmp(line, "#!", 2) || !interpreters_left) return kind_of_file(file);
    char *path = line + 2 + strspn(line + 2, " \t");
    path[strcspn(path, " \t\n")] = 0;
    int interpreter = is_regular(path) ? open_path(path, O_RDONLY) : -1;
    if (interpreter < 0) return ORDINARY;
    enum kind kind = kind_of_program(interpreter, interpreters_left - 1);
    close_file(interpreter);
    return kind;
}

/* Finds the program as `execvp` would if `searches`. These are calls that a loader makes too. */
OWN static enum kind kind_of_name(const char *name, bool searches) {
    const char *folders = name && searches && !strchr(name, '/') ? getenv("PATH") ?: "/bin:/usr/bin" : NULL;
    for (size_t length; name; folders += length + 1) {
        char path[PATH_MAX];
        length = folders ? strcspn(folders, ":") : 0;
        snprintf(path, sizeof path, "%.*s%s%s", (int)length, folders ? folders : "", length ? "/" : "", name);
        if (is_regular(path)) {
            int file = open_path(path, O_RDONLY);
            if (file < 0) break;
            enum kind kind = kind_of_program(file, MOST_INTERPRETERS);
            close_file(file);
            return kind;
        }
        if (!folders || !folders[length]) break;
    }
    return ORDINARY;
}

/* Opening the next program could break a sandbox's rules, and closing it drops the caller's locks on it. So that is
 * done only where the answer can matter. `choose_path` makes the same kind of call as this. */
OWN static bool needs_kind(char *const *environment) {
    if (may_get_uprobes()) return true;
    for (; environment && *environment; environment++)
        if (!strncmp(*environment, RUNTIME_VARIABLE "=", sizeof RUNTIME_VARIABLE))
            return wallprof_connection.library_inode &&
                   (is_regular("/lib/ld-linux.so.2") || is_regular("/lib/ld-musl-i386.so.1"));
    return false;
}

/* Uprobes must be in place before a program starts, and that takes ptrace. So we ask for it only where we must. */
OWN static void ask_for_escort(bool follows, enum kind kind) {
    struct thread *thread = may_get_uprobes() && (!follows || kind == NEEDS_UPROBES) ? begin_writing() : NULL;
    if (thread) {
        /* The child of a `vfork` writes to its parent's ring, and may have a sandbox that its parent lacks. */
        if (begin_record(thread, ESCAPING, 1))
            put(thread, kernel_tid()), end_record(thread), wallprof_await_handling(thread, false);
        end_writing(thread);
    }
}

/* The new environment is built on the stack, since the child of a `vfork` must not allocate. */
#define WITH_ADJUSTED(environment, kind_of_next, call)                                  \
    wallprof_look_up();                                                                 \
    struct room room = measure(environment);                                            \
    char *variables[room.variables], preload[room.preload_bytes];                       \
    enum kind kind = needs_kind(environment) ? kind_of_next : ORDINARY;                 \
    bool follows = false;                                                               \
    environment = adjust(environment, variables, preload, kind != IS_32_BIT, &follows); \
    ask_for_escort(follows, kind);                                                      \
    return call

OWN int execve(const char *path, char *const *words, char *const *environment) {
    WITH_ADJUSTED(environment, kind_of_name(path, false), real_execve(path, words, environment));
}

OWN int execvpe(const char *name, char *const *words, char *const *environment) {
    WITH_ADJUSTED(environment, kind_of_name(name, true), real_execvpe(name, words, environment));
}

OWN int fexecve(int file, char *const *words, char *const *environment) {
    WITH_ADJUSTED(environment, kind_of_program(file, MOST_INTERPRETERS), real_fexecve(file, words, environment));
}

#define SPAWN(name, searches)                                                                         \
    OWN int name(pid_t *pid, const char *path, const posix_spawn_file_actions_t *actions,             \
                 const posix_spawnattr_t *attributes, char *const *words, char *const *environment) { \
        WITH_ADJUSTED(environment, kind_of_name(path, searches),                                      \
                      real_##name(pid, path, actions, attributes, words, environment));               \
    }
SPAWN(posix_spawn, false)
SPAWN(posix_spawnp, true)

OWN int execv(const char *path, char *const *words) { return execve(path, words, environ); }
OWN int execvp(const char *name, char *const *words) { return execvpe(name, words, environ); }

#define EXEC_LIST(name, with_vector, environment)                                            \
    OWN int name(const char *path, const char *first, ...) {                                 \
        va_list rest;                                                                        \
        size_t count = 1;                                                                    \
        va_start(rest, first);                                                               \
        while (va_arg(rest, char *)) count++;                                                \
        va_end(rest);                                                                        \
        char *words[count + 1];                                                              \
        words[0] = (char *)first;                                                            \
        va_start(rest, first);                                                               \
        for (size_t index = 1; index <= count; index++) words[index] = va_arg(rest, char *); \
        char *const *variables = environment;                                                \
        va_end(rest);                                                                        \
        return with_vector(path, words, variables);                                          \
    }
EXEC_LIST(execl, execve, environ)
EXEC_LIST(execlp, execvpe, environ)
EXEC_LIST(execle, execve, va_arg(rest, char *const *))
