/* many_stacks [STACKS] [DEPTH] [THREADS] [SPINS] [ROUNDS]: in each round, each thread reaches leaf through the same
 * STACKS distinct chains of DEPTH (at least 8) frames, drawn from 16 functions. The chains part near their roots, as a
 * compiler's do. Each time, leaf makes one getppid call and one malloc/free pair of 16 bytes, and spins for about SPINS
 * nanoseconds. */
#include "common.h"
#include <pthread.h>
#include <sys/syscall.h>

static long stacks, depth, spins, rounds;
static void *volatile held;

KEEP void leaf(void) {
    unsigned long value = syscall(SYS_getppid);
    void *block = held = malloc(16);
    free(block);
    for (long i = 0; i < spins; i++) value = value * value + i;
    sink = value;
}

typedef void step(unsigned path, long left);
static step *const steps[16];

/* The path's lowest four bits choose the next frame. Eight frames spell out all of it, so distinct paths differ. */
#define STEP(name)                                                    \
    KEEP void step_##name(unsigned path, long left) {                 \
        if (left) steps[path & 15](path >> 4 | path << 28, left - 1); \
        else leaf();                                                  \
        sink++;                                                       \
    }
#define EACH(X) X(0) X(1) X(2) X(3) X(4) X(5) X(6) X(7) X(8) X(9) X(a) X(b) X(c) X(d) X(e) X(f)
#define ENTRY(name) step_##name,
EACH(STEP)
static step *const steps[16] = {EACH(ENTRY)};

KEEP void *wander(void *unused) {
    for (long i = 0; i < rounds * stacks; i++) {
        unsigned path = i % stacks * 2654435761u; /* odd, so no two of a round are equal */
        steps[path & 15](path >> 4 | path << 28, depth - 1);
    }
    return unused;
}

int main(int argc, char **argv) {
    stacks = arg(argc, argv, 1, 500000);
    depth = arg(argc, argv, 2, 20);
    spins = arg(argc, argv, 4, 0);
    rounds = arg(argc, argv, 5, 1);
    long extra = arg(argc, argv, 3, 1) - 1;
    pthread_t threads[extra + 1];
    double start = now();
    for (long i = 0; i < extra; i++) pthread_create(&threads[i], NULL, wander, NULL);
    wander(NULL);
    for (long i = 0; i < extra; i++) pthread_join(threads[i], NULL);
    fprintf(stderr, "elapsed %.4f\n", now() - start);
}
