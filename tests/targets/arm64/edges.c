/* Spends its time where arm64 stacks are hardest to unwind: in leaves, prologues, epilogues and PLT stubs, on the way
   into and out of signal handlers, and in new threads. */
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

#define NAMED __attribute__((noipa))

static volatile long sum;

NAMED void leaf(void) { sum += 3; }
NAMED void with_frame(const char *text) { leaf(), sum += strlen(text); }
NAMED void with_alloca(int size) { with_frame(memset(__builtin_alloca(size), 0, size)), sum++; }
NAMED void on_signal(int number) { sum += number; }
NAMED void *worker(void *unused) { return leaf(), unused; }

NAMED void calls(void) {
    for (int i = 0; i < 2000; i++) with_frame(""), with_alloca(16 + i % 64);
}

NAMED void signals(void) {
    for (int i = 0; i < 20; i++) raise(SIGUSR1);
}

NAMED void threads(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, worker, NULL);
    pthread_join(thread, NULL);
}

int main(int count, char **words) {
    signal(SIGUSR1, on_signal);
    for (int rounds = atoi(words[1]); rounds > 0; rounds--) calls(), signals(), threads();
    return 0;
}
