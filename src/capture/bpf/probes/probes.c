/* wallprof's eBPF probes. They copy and compare; the recorder unwinds. `./build` makes probes.o from this file. */
#include "samples.h"
#include "tasks.h"
#include "uprobes.h"
#include "wakers.h"

char probe_licence[] SECTION("license") = "Dual MIT/GPL";
