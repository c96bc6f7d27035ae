/* span_storm [CALLS] [NAME]: calls one function exactly CALLS times, under 17 frames of descend. Those that are named
 * `pushes` begin with a push, which the kernel emulates for a uprobe. Those named `loads` begin with a load, which it
 * must single-step. Each has a twin that is called through a pointer. */
#include "common.h"
#include <string.h>

static volatile long counter;

KEEP void helper(void) { counter++; }
KEEP long pushes(long i) { return helper(), i; }
KEEP long loads(long i) { return counter + i; }
KEEP long pointer_pushes(long i) { return helper(), i; }
KEEP long pointer_loads(long i) { return counter + i; }

KEEP void descend(long left, const char *name, long calls) {
    long (*volatile pointer)(long) = strcmp(name, "pointer_loads") ? pointer_pushes : pointer_loads;
    if (left) descend(left - 1, name, calls);
    else if (!strcmp(name, "pushes"))
        for (long i = 0; i < calls; i++) sink += pushes(i);
    else if (!strcmp(name, "loads"))
        for (long i = 0; i < calls; i++) sink += loads(i);
    else
        for (long i = 0; i < calls; i++) sink += pointer(i);
    sink++;
}

int main(int argc, char **argv) {
    double start = now();
    descend(16, argc > 2 ? argv[2] : "pushes", arg(argc, argv, 1, 1000000));
    fprintf(stderr, "elapsed %.6f\n", now() - start);
}
