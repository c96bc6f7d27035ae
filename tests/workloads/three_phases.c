/* three_phases SOCKET: three phases that each compute, sleep for 100 ms and make 1,000 getppid calls.
 * It has the profiler record only the middle one, and prints that phase's CPU time in nanoseconds. A second thread
 * sleeps from the first phase to the end. */
#include "common.h"
#include <pthread.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>

static FILE *replies;

static void tell(const char *command) {
    char reply[8192];
    dprintf(fileno(replies), "{\"version\":1,\"command\":%s}\n", command);
    if (!fgets(reply, sizeof(reply), replies) || !strstr(reply, "\"ok\":true")) exit(3);
}

static long cpu_time(void) {
    struct timespec time;
    clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
    return time.tv_sec * 1000000000 + time.tv_nsec;
}

#define PHASE(name) \
    KEEP void name(void) { \
        burn(150); \
        usleep(100000); \
        for (int i = 0; i < 1000; i++) sink += syscall(SYS_getppid); \
    }
PHASE(first_phase)
PHASE(middle_phase)
PHASE(last_phase)

KEEP void *bystander(void *unused) {
    pause();
    return unused;
}

int main(int argc, char **argv) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    strncpy(address.sun_path, argv[argc - 1], sizeof(address.sun_path) - 1);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (connect(fd, (void *)&address, sizeof(address))) return 2;
    replies = fdopen(fd, "r");
    pthread_t thread;
    pthread_create(&thread, NULL, bystander, NULL);
    first_phase();
    sink += system("true");
    tell("\"start\"");
    long start = cpu_time();
    middle_phase();
    tell("\"mark\",\"name\":\"late\"");
    long spent = cpu_time() - start;
    tell("\"stop\"");
    last_phase();
    sink += system("true");
    printf("%ld\n", spent);
}
