/* wallprof's eBPF probes. They copy and compare, and the recorder unwinds. `./build` makes their objects from this
 * file.
 *
 * Each probe first looks the thread up in the table of targets (scope.h), and leaves if it is not there. Otherwise it
 * updates the thread's state (`struct task` in layout.h), builds a record, and sends it to a ring (output.h). The
 * events are context switches (switches.h), wake-ups (wakers.h), system calls (syscalls.h), samples (samples.h), forks
 * and execs (tasks.h), resident pages (pages.h), and uprobes (uprobes.h, go_uprobes.h, spans.h). Most records carry a
 * stack (stacks.h).
 *
 * The code is near the limits of Linux 6.1's verifier. What looks roundabout is often there for its sake. And where the
 * kernel guards against speculation, every call of a helper or a function costs tens of nanoseconds, so the paths that
 * each system call takes make as few as they can. */
#include "go_uprobes.h"
#include "pages.h"
#include "samples.h"
#include "spans.h"
#include "tasks.h"
#include "uprobes.h"
#include "wakers.h"
#include OF_PROCESSOR(_fault_hooks.h)

char probe_licence[] SECTION("license") = "Dual MIT/GPL";
