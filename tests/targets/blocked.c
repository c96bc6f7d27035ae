/* Prints "stuck" once its threads wait, each below a function of its own, in code that has no frame on arm64. */
#include "common.h"
#include <linux/futex.h>
#include <pthread.h>
#include <sys/syscall.h>

static int never;
static pthread_mutex_t taken = PTHREAD_MUTEX_INITIALIZER;

/* These two have frames of the same shape. */
KEEP void first_twin(void) { sink += syscall(SYS_futex, &never, FUTEX_WAIT, 0, NULL); }
KEEP void second_twin(void) { sink -= syscall(SYS_futex, &never, FUTEX_WAIT, 0, NULL); }
KEEP void locks(void) { pthread_mutex_lock(&taken); }
KEEP __attribute__((optimize("optimize-sibling-calls"))) void jumps(void) { pthread_mutex_lock(&taken); }

KEEP void *run(void *which) {
    if (which == (void *)0) first_twin();
    if (which == (void *)1) second_twin();
    if (which == (void *)2) locks();
    if (which == (void *)3) jumps();
    return which;
}

int main(void) {
    pthread_mutex_lock(&taken);
    for (long which = 0; which < 4; which++) pthread_create(&(pthread_t){0}, NULL, run, (void *)which);
    usleep(200000), puts("stuck"), fflush(stdout), sleep(600);
}
