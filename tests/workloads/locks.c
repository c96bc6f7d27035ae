/* locks [MS]: in each scene the main thread holds a lock in hold_NAME, until another thread or process has waited
 * MS (30) ms for it in take_NAME. A condition variable, a barrier and joins are waited for too, and are no locks. */
#define _GNU_SOURCE
#include "common.h"
#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/sem.h>
#include <sys/wait.h>

static pthread_mutex_t plain = PTHREAD_MUTEX_INITIALIZER, inheriting, *on_heap;
static struct {
    char padding[64];
    pthread_mutex_t lock;
} cache = {.lock = PTHREAD_MUTEX_INITIALIZER};
static pthread_rwlock_t table = PTHREAD_RWLOCK_INITIALIZER;
static sem_t slots;
static pthread_cond_t changed = PTHREAD_COND_INITIALIZER;
static pthread_barrier_t meeting;
static int set, memory, waiters, end[2], wait_us;

static struct shared {
    /* The thread that is about to wait. */
    volatile int waiter;
    char padding[60];
    pthread_mutex_t lock;
} * shared;

static void announce(void) { shared->waiter = gettid(); }

static int is_asleep(int tid) {
    char path[64], line[512] = "";
    snprintf(path, sizeof(path), "/proc/%d/stat", tid);
    FILE *file = fopen(path, "r");
    if (!file || !fgets(line, sizeof(line), file)) abort();
    fclose(file);
    return strstr(line, ") S ") != NULL;
}

static void let_it_wait(void) {
    while (!shared->waiter || !is_asleep(shared->waiter)) usleep(1000);
    shared->waiter = 0;
    usleep(wait_us);
}

static pthread_t thread;
static void in_thread(void *(*take)(void *)) {
    pthread_create(&thread, NULL, take, NULL);
    let_it_wait();
    waiters++;
}

/* The child stays until the end, so that a profiler can still look at its mappings. */
static void in_process(void *(*take)(void *)) {
    if (!fork()) take(NULL), close(end[1]), _exit(read(end[0], &end, 1));
    let_it_wait();
}

static void change(int by) { semop(set, &(struct sembuf){.sem_num = 1, .sem_op = by}, 1); }
static int open_lock(const char *name) { return open(name, O_RDWR | O_CREAT, 0600); }
static void lock_range(int fd, int type) { fcntl(fd, F_SETLKW, &(struct flock){.l_type = type}); }
static void map_shared(void) { shared = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0); }

#define SCENE(name, start, hold, release, take, give_back) \
    KEEP void *take_##name(void *unused) {                 \
        announce();                                        \
        take, give_back;                                   \
        return unused;                                     \
    }                                                      \
    KEEP void hold_##name(void) {                          \
        hold;                                              \
        start(take_##name);                                \
        release;                                           \
        if (waiters) pthread_join(thread, NULL);           \
        waiters = 0;                                       \
    }
#define MUTEX_SCENE(name, start, mutex)                                                                   \
    SCENE(name, start, pthread_mutex_lock(mutex), pthread_mutex_unlock(mutex), pthread_mutex_lock(mutex), \
          pthread_mutex_unlock(mutex))
#define RWLOCK_SCENE(name, hold, take) \
    SCENE(name, in_thread, hold(&table), pthread_rwlock_unlock(&table), take(&table), pthread_rwlock_unlock(&table))

static int fd;
MUTEX_SCENE(plain, in_thread, &plain)
MUTEX_SCENE(member, in_thread, &cache.lock)
MUTEX_SCENE(inheriting, in_thread, &inheriting)
MUTEX_SCENE(heap, in_thread, on_heap)
RWLOCK_SCENE(to_read, pthread_rwlock_wrlock, pthread_rwlock_rdlock)
RWLOCK_SCENE(to_write, pthread_rwlock_wrlock, pthread_rwlock_wrlock)
RWLOCK_SCENE(from_readers, pthread_rwlock_rdlock, pthread_rwlock_wrlock)
SCENE(slots, in_thread, sem_wait(&slots), sem_post(&slots), sem_wait(&slots), sem_post(&slots))
SCENE(system_v, in_process, change(-1), change(1), change(-1), change(1))
SCENE(flock, in_process, flock(fd = open_lock("whole"), LOCK_EX), flock(fd, LOCK_UN),
      flock(open_lock("whole"), LOCK_EX), sink++)
SCENE(range, in_process, lock_range(fd = open_lock("range"), F_WRLCK), lock_range(fd, F_UNLCK), lock_range(fd, F_WRLCK),
      sink++)
/* Each waiter maps the memory anew, so two processes have it at different addresses. */
SCENE(shared, in_process, pthread_mutex_lock(&shared->lock), pthread_mutex_unlock(&shared->lock),
      (map_shared(), pthread_mutex_lock(&shared->lock)), pthread_mutex_unlock(&shared->lock))
SCENE(condition, in_thread, sink++, pthread_cond_signal(&changed),
      (pthread_mutex_lock(&plain), pthread_cond_wait(&changed, &plain)),
      (usleep(wait_us), pthread_mutex_unlock(&plain)))
SCENE(barrier, in_thread, sink++, pthread_barrier_wait(&meeting), pthread_barrier_wait(&meeting), sink++)

int main(int count, char **arguments) {
    wait_us = 1000 * (count > 1 ? atoi(arguments[1]) : 30);
    alarm(300);
    if (pipe(end) || ftruncate(memory = memfd_create("locks", 0), 4096)) abort();
    map_shared();
    pthread_mutexattr_t attributes;
    pthread_mutexattr_init(&attributes);
    pthread_mutex_init(on_heap = malloc(sizeof(*on_heap)), &attributes);
    pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_mutex_init(&shared->lock, &attributes);
    pthread_mutexattr_setprotocol(&attributes, PTHREAD_PRIO_INHERIT);
    pthread_mutex_init(&inheriting, &attributes);
    sem_init(&slots, 0, 1);
    pthread_barrier_init(&meeting, NULL, 2);
    if ((set = semget(IPC_PRIVATE, 2, 0600)) < 0) abort();
    change(1);

    hold_plain(), hold_member(), hold_inheriting(), hold_heap();
    hold_to_read(), hold_to_write(), hold_from_readers();
    hold_slots(), hold_system_v(), hold_flock(), hold_range();
    hold_shared(), hold_condition(), hold_barrier();
    map_shared(), hold_shared();
    /* The same address in another process is another lock. */
    if (!fork()) hold_heap(), _exit(0);
    wait(NULL), usleep(300000), close(end[1]);
    while (wait(NULL) > 0) {
    }
    semctl(set, 0, IPC_RMID);
}
