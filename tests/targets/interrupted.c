/* Waits in epoll_pwait, which any stop makes fail, between bursts of work that draw a sampler's stops. It prints how
 * many waits failed that should not have, and how many of those that a handled signal must end did not end so. */
#include "common.h"
#include <errno.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/time.h>

static volatile sig_atomic_t handled;

static void handle(int signal) { handled = signal; }

int main(int argc, char **argv) {
    int poller = epoll_create1(0), failed = 0, missed = 0;
    struct epoll_event event;
    sigset_t alarm, none;
    sigemptyset(&none), sigemptyset(&alarm), sigaddset(&alarm, SIGALRM), sigprocmask(SIG_BLOCK, &alarm, NULL);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = handle, .sa_flags = SA_RESTART}, NULL);
    for (long round = arg(argc, argv, 1, 300); round; round--) {
        for (long i = round % 64 * 500; i; i--) sink += i;
        failed += epoll_pwait(poller, &event, 1, 1, NULL) != 0;
        handled = 0, setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, 50 + round % 16 * 40}}, NULL);
        missed += epoll_pwait(poller, &event, 1, 3000, &none) != -1 || errno != EINTR || !handled;
    }
    /* An ignored signal wakes only a thread that is traced. */
    int ends[2];
    if (pipe(ends) || epoll_ctl(poller, EPOLL_CTL_ADD, ends[0], &(struct epoll_event){EPOLLIN})) return 1;
    if (!fork()) usleep(50000), kill(getppid(), SIGWINCH), usleep(50000), _exit(write(ends[1], "", 1));
    failed += epoll_pwait(poller, &event, 1, -1, NULL) != 1;
    printf("failed %d missed %d\n", failed, missed);
}
