#include <pthread.h>
#include <unistd.h>

#include "_cgo_export.h"

/* With this, the runtime's own thread-local word is not the first. */
__thread volatile long bounces[20];

__attribute__((noipa)) void bounce(int depth) {
    bounces[depth]++;
    back(depth);
    getuid();
}

static void *thread_main(void *depth) {
    bounce((long)depth);
    return NULL;
}

void bounce_on_new_thread(int depth) {
    pthread_t thread;
    pthread_create(&thread, NULL, thread_main, (void *)(long)depth);
    pthread_join(thread, NULL);
}
