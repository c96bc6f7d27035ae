/* with_rusage [-o FILE] COMMAND...: runs COMMAND, then writes the kernel's account of both processes to FILE, or to
 * rusage.json. */
#include "common.h"
#include <string.h>
#include <sys/resource.h>
#include <sys/wait.h>

static long cpu_ns(const struct rusage *usage) {
    return (usage->ru_utime.tv_sec + usage->ru_stime.tv_sec) * 1000000000 +
           (usage->ru_utime.tv_usec + usage->ru_stime.tv_usec) * 1000;
}

int main(int argc, char **argv) {
    int status;
    struct rusage child, self;
    if (argc < 2) return 2;
    const char *path = "rusage.json";
    if (argc > 3 && !strcmp(argv[1], "-o")) path = argv[2], argv += 2;
    double start = now();
    if (!fork()) execvp(argv[1], argv + 1), _exit(127);
    if (wait3(&status, 0, &child) < 0 || getrusage(RUSAGE_SELF, &self)) return 2;
    double wall = now() - start;
    FILE *out = fopen(path, "w");
    if (!out) return 2;
    fprintf(out, "{\"wall\": %.0f, \"peak_rss\": %ld, ", wall * 1e9, child.ru_maxrss * 1024);
    fprintf(out, "\"cpu\": %ld, \"faults\": %ld, \"switches\": %ld}\n", cpu_ns(&child) + cpu_ns(&self),
            child.ru_minflt + child.ru_majflt + self.ru_minflt + self.ru_majflt,
            child.ru_nvcsw + child.ru_nivcsw + self.ru_nvcsw + self.ru_nivcsw);
    return fclose(out) || status;
}
