/* wait_reasons: the main thread blocks for about 50 ms in each function named on_*, for the reason in its name.
 * Where a child ends the wait, it does so in a function named end_*. It leaves files in the current folder. */
#include "common.h"
#include <arpa/inet.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/un.h>
#include <sys/wait.h>

#define CHECK(condition) ((condition) ? (void)0 : (perror(#condition), exit(1)))
static char bytes[1 << 20];

/* Runs the action in a child, 50 ms after the parent has left its CPU. */
static void later(void (*action)(int), int fd) {
    if (fork()) return;
    char path[64], state = 'R';
    sprintf(path, "/proc/%d/stat", getppid());
    while (state == 'R') {
        FILE *stat = fopen(path, "r");
        CHECK(stat && fscanf(stat, "%*d %*s %c", &state) == 1 && !fclose(stat));
        usleep(1000);
    }
    usleep(50000);
    action(fd);
    _exit(0);
}

KEEP void end_by_write(int fd) { CHECK(write(fd, "!", 1) == 1); }
KEEP void end_by_read(int fd) { CHECK(read(fd, bytes, sizeof bytes) > 0); }
KEEP void end_by_exit(int unused) {}
KEEP void end_by_continue(int pid) { kill(pid, SIGCONT); }
KEEP void end_by_unlock(int fd) { flock(fd, LOCK_UN); }

#define READS(name) KEEP void name(int fd) { CHECK(read(fd, bytes, 1) == 1); }
READS(on_pipe) READS(on_tcp) READS(on_unix)
KEEP void on_full_pipe(int fd) { CHECK(write(fd, bytes, getpagesize()) > 0); }
KEEP void on_poll(int fd) { CHECK(poll(&(struct pollfd){fd, POLLIN}, 1, -1) == 1); }
KEEP void on_file_lock(int fd) { CHECK(!flock(fd, LOCK_EX)); }
KEEP void on_child(void) { while (wait(NULL) > 0) {} }
KEEP void on_stop(void) { raise(SIGSTOP); }
KEEP void on_disk(int fd) { CHECK(!fdatasync(fd)); }
KEEP void on_page_fault(volatile char *page) { sink += *page; }
KEEP void on_vfork(void) {
    if (!vfork()) usleep(50000), _exit(0);
}

static void connect_pair(int ends[2], void *address, socklen_t size) {
    int family = ((struct sockaddr *)address)->sa_family, listener = socket(family, SOCK_STREAM, 0);
    CHECK(!bind(listener, address, size) && !listen(listener, 1) && !getsockname(listener, address, &size));
    ends[0] = socket(family, SOCK_STREAM, 0);
    CHECK(!connect(ends[0], address, size) && (ends[1] = accept(listener, NULL, NULL)) >= 0);
}

int main(void) {
    int ends[2];
    CHECK(!pipe(ends));
    later(end_by_write, ends[1]), on_pipe(ends[0]);
    CHECK(fcntl(ends[1], F_SETPIPE_SZ, 1) == getpagesize() && write(ends[1], bytes, getpagesize()) > 0);
    later(end_by_read, ends[0]), on_full_pipe(ends[1]);

    struct sockaddr_in loopback = {AF_INET, 0, {htonl(INADDR_LOOPBACK)}};
    connect_pair(ends, &loopback, sizeof loopback);
    printf("%d\n", ntohs(loopback.sin_port)), fflush(stdout);
    later(end_by_write, ends[1]), on_tcp(ends[0]);

    struct sockaddr_un local = {AF_UNIX, "wait.socket"};
    unlink(local.sun_path);
    connect_pair(ends, &local, sizeof local);
    later(end_by_write, ends[1]), on_unix(ends[0]);
    later(end_by_write, ends[1]), on_poll(ends[0]);

    int file = open("wait.file", O_RDWR | O_CREAT | O_TRUNC, 0600), again = open("wait.file", O_RDONLY);
    CHECK(!flock(file, LOCK_EX));
    later(end_by_unlock, file), on_file_lock(again);
    later(end_by_continue, getpid()), on_stop();
    later(end_by_exit, 0), on_child();
    on_vfork();

    /* These two last as long as the disk takes, and do not block on a file system in memory. */
    for (int i = 0; i < 4; i++) CHECK(write(file, memset(bytes, 1, sizeof bytes), sizeof bytes) == sizeof bytes);
    on_disk(file);
    CHECK(!posix_fadvise(file, 0, 0, POSIX_FADV_DONTNEED));
    char *pages = mmap(NULL, 4 << 20, PROT_READ, MAP_SHARED, file, 0);
    madvise(pages, 4 << 20, MADV_RANDOM);
    for (int i = 0; i < 32; i++) on_page_fault(pages + (i << 17));
}
