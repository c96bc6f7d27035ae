/* Makes the system calls whose flags, structs or order of arguments differ between arm64 and x86-64. */
#define _GNU_SOURCE
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

int main(void) {
    int ends[2];
    struct stat status;
    int folder = open("/tmp", O_RDONLY | O_DIRECTORY | O_NOFOLLOW);
    int file = openat(folder, ".", O_RDWR | O_TMPFILE, 0600);
    ftruncate(file, 1234);
    fstatat(file, "", &status, AT_EMPTY_PATH);
    open("/missing", O_WRONLY | O_DIRECT | O_SYNC | 0400000);
    pipe2(ends, O_DIRECT | O_CLOEXEC);
    write(ends[1], "x", 1);
    int events = epoll_create1(0);
    struct epoll_event event = {EPOLLIN, {.u64 = 77}};
    epoll_ctl(events, EPOLL_CTL_ADD, ends[0], &event);
    epoll_wait(events, &event, 1, -1);
    poll(&(struct pollfd){ends[0], POLLIN}, 1, -1);
    mmap(NULL, 65536, PROT_READ | PROT_EXEC | PROT_BTI, MAP_PRIVATE, open("/bin/sh", O_RDONLY), 0);
    struct sigaction action = {.sa_handler = SIG_IGN, .sa_flags = SA_RESTART};
    sigaddset(&action.sa_mask, SIGUSR2);
    sigaction(SIGUSR1, &action, NULL);
    /* A thread must share its signal handlers, so this fails. */
    syscall(SYS_clone, CLONE_THREAD | CLONE_SETTLS | CLONE_CHILD_SETTID, 0, 0, 0x7150, 0xc1d0);
    return 0;
}
