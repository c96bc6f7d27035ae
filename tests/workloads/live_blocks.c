/* live_blocks [BLOCKS] [THREADS]: in hold, each of THREADS threads allocates exactly BLOCKS blocks of 16 bytes. No
 * thread ends until all have, and no block is freed. */
#include "common.h"
#include <pthread.h>

static long blocks;
static void *volatile held;
static pthread_barrier_t all_hold;

KEEP void *hold(void *unused) {
    for (long i = 0; i < blocks; i++) held = malloc(16);
    return unused;
}

KEEP void *hold_and_wait(void *unused) {
    hold(unused);
    pthread_barrier_wait(&all_hold);
    return unused;
}

int main(int argc, char **argv) {
    blocks = arg(argc, argv, 1, 10000000);
    long count = arg(argc, argv, 2, 1);
    pthread_t threads[count];
    pthread_attr_t small;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 128 << 10);
    pthread_barrier_init(&all_hold, NULL, count);
    for (long i = 0; i < count; i++)
        if (pthread_create(&threads[i], &small, hold_and_wait, NULL)) return 1;
    for (long i = 0; i < count; i++) pthread_join(threads[i], NULL);
}
