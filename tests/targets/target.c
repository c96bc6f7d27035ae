/* One program for every kind of target. Each of two workers spins, writes nothing 100 times, allocates and frees
 * ROUNDS blocks, and leaks 777 bytes. It prints one line and exits with 3.
 * -DSTRICT: the workers are processes in strict seccomp. -DREAL_TIME: they are FIFO threads of priority 50. */
#include "common.h"
#include <pthread.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>

/* More than the largest ring holds. */
#define ROUNDS 60000
#define SECCOMP_MODE_STRICT 1

static __thread void *volatile held;

KEEP void spin(void) { burn(40); }
KEEP void write_nothing(void) { sink += write(1, "", 0); }
KEEP void churn(void) { free(malloc(64)); }
KEEP void lose(void) { held = malloc(777), held = NULL; }

KEEP void *work(void *unused) {
    lose(), spin();
    for (int i = 0; i < 100; i++) write_nothing();
    for (int i = 0; i < ROUNDS; i++) churn();
    return unused;
}

int main(void) {
#ifdef STRICT
    for (int i = 0, status; i < 2; i++) {
        if (!fork()) {
            free(malloc(1));
            /* Without the C library, so that no hook on it can tell. */
#ifdef __aarch64__
            register long x0 __asm__("x0") = PR_SET_SECCOMP, x1 __asm__("x1") = SECCOMP_MODE_STRICT;
            register long x8 __asm__("x8") = SYS_prctl;
            __asm__ volatile("svc #0" : "+r"(x0) : "r"(x1), "r"(x8));
            long result = x0;
#else
            long result = SYS_prctl;
            __asm__ volatile("syscall" : "+a"(result) : "D"(PR_SET_SECCOMP), "S"(SECCOMP_MODE_STRICT) : "rcx", "r11");
#endif
            work(NULL), syscall(SYS_exit, result);
        }
        if (wait(&status) < 0 || status) return 1;
    }
#else
    pthread_t threads[2];
#ifdef REAL_TIME
    if (sched_setscheduler(0, SCHED_FIFO, &(struct sched_param){50})) return 1;
#endif
    for (int i = 0; i < 2; i++) pthread_create(&threads[i], NULL, work, NULL);
    for (int i = 0; i < 2; i++) pthread_join(threads[i], NULL);
#endif
    puts("done"), fflush(stdout);
    return 3;
}
