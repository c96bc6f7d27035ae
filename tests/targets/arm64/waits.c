/* Waits in the functions for which arm64 has no system call of the same name. A timer's signal ends each wait. */
#include <poll.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/select.h>
#include <sys/time.h>
#include <unistd.h>

#define NAMED __attribute__((noipa))

NAMED void on_alarm(int number) {}
NAMED void in_pause(void) { pause(); }
NAMED void in_poll(int file) { poll(&(struct pollfd){file, POLLIN}, 1, -1); }
NAMED void in_select(void) { select(0, NULL, NULL, NULL, &(struct timeval){1}); }
NAMED void in_epoll(void) { epoll_wait(epoll_create1(0), &(struct epoll_event){0}, 1, -1); }

int main(void) {
    int ends[2];
    signal(SIGALRM, on_alarm);
    if (pipe(ends) || setitimer(ITIMER_REAL, &(struct itimerval){{0, 30000}, {0, 30000}}, NULL)) return 1;
    in_pause(), in_poll(ends[0]), in_select(), in_epoll();
    return 0;
}
