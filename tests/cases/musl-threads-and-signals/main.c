#include <math.h>
#include <pthread.h>
#include <regex.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define NAMED __attribute__((noipa))

void *volatile kept;

NAMED int compare(const void *a, const void *b)
{
    return strcmp(*(char *const *)a, *(char *const *)b);
}

NAMED void format_and_sort(FILE *sink)
{
    char *words[500], *text = malloc(500 * 64);
    for (int i = 0; i < 500; i++) {
        words[i] = text + 64 * i;
        snprintf(words[i], 64, "%g %x %s", sin(i) * pow(1.5, i % 40), rand(), "word");
    }
    qsort(words, 500, sizeof *words, compare);
    regex_t pattern;
    regcomp(&pattern, "([0-9]+)\\.([0-9]*) [a-f]+", REG_EXTENDED);
    for (int i = 0; i < 500; i++) {
        regmatch_t parts[3];
        double number;
        sscanf(words[i], "%lf", &number);
        fprintf(sink, "%d %.20f\n", regexec(&pattern, words[i], 3, parts, 0), number);
    }
    regfree(&pattern);
    free(text);
}

NAMED void on_signal(int number)
{
    getppid();
}

/* perf stops copying a stack at a page that was never used, and printf leaves such pages in a large array. */
NAMED void touch_stack(void)
{
    volatile char area[32 << 10];
    for (size_t i = 0; i < sizeof area; i += 512)
        area[i] = 1;
}

NAMED void *worker(void *unused)
{
    touch_stack();
    FILE *sink = fopen("/dev/null", "w");
    for (int i = 0; i < 150; i++) {
        format_and_sort(sink);
        raise(SIGUSR1);
    }
    fclose(sink);
    return NULL;
}

NAMED void run_child(void)
{
    pid_t child = vfork();
    if (child == 0)
        _exit(0);
    waitpid(child, NULL, 0);
}

int main(void)
{
    /* musl gives memory back at once unless some of each size stays in use, and the time would go to the kernel. */
    for (size_t size = 16; size < 1 << 17; size += size / 8)
        kept = malloc(size);
    signal(SIGUSR1, on_signal);
    pthread_t threads[2];
    for (int i = 0; i < 2; i++) {
        pthread_create(&threads[i], NULL, worker, NULL);
        pthread_join(threads[i], NULL);
    }
    run_child();
    return 0;
}
