/* The least that a tracer of system calls can do: take two timestamps, and send one record. floor.rs runs it. */
typedef unsigned int u32;
typedef unsigned long long u64;

#define SECTION(name) __attribute__((section(name), used))
#define MAP_PER_CPU_ARRAY 6
#define MAP_RING 27
#define RING_NO_WAKEUP 1

struct ids {
    u32 tid, pid;
};

static void *(*const map_lookup)(void *map, const void *key) = (void *)1;
static u64 (*const now)(void) = (void *)5;
static u64 (*const current_thread)(void) = (void *)14;
static long (*const ids_in_namespace)(u64 device, u64 inode, struct ids *ids, u32 size) = (void *)120;
static long (*const ring_output)(void *ring, void *record, u64 size, u64 flags) = (void *)130;

struct call {
    u64 start, end, thread, number, result;
};

/* The call that each CPU is in. That is cheaper than a table of threads, and enough for calls that never block. */
struct {
    int (*type)[MAP_PER_CPU_ARRAY];
    u32 *key;
    struct call *value;
    int (*max_entries)[1];
} entered SECTION(".maps");

struct {
    int (*type)[MAP_RING];
    int (*max_entries)[64 << 20];
} calls SECTION(".maps");

/* The one thread to trace, as the benchmark's pid namespace knows it. Set before loading. */
const volatile u64 namespace_device = 0, namespace_inode = 0, target_tid = 0;
/* The same thread as the kernel knows it, which is quicker to compare. Zero until its first call. */
u64 target;

static inline __attribute__((always_inline)) struct call *call_of_target(void) {
    struct ids ids = {};
    if (!target && !ids_in_namespace(namespace_device, namespace_inode, &ids, sizeof(ids)) && ids.tid == target_tid)
        target = current_thread();
    u32 only = 0;
    return current_thread() == target ? map_lookup(&entered, &only) : 0;
}

SECTION("raw_tracepoint") int floor_enter(u64 *arguments) {
    struct call *call = call_of_target();
    if (call) call->number = arguments[1], call->start = now();
    return 0;
}

SECTION("raw_tracepoint") int floor_exit(u64 *arguments) {
    struct call *call = call_of_target();
    if (!call) return 0;
    call->end = now(), call->thread = target, call->result = arguments[1];
    ring_output(&calls, call, sizeof(*call), RING_NO_WAKEUP);
    return 0;
}

SECTION("license") char floor_licence[] = "Dual MIT/GPL";
