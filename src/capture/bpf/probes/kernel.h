/* What the probes use of the kernel. Offsets are fixed at load time from its BTF, so only names matter here. */
#pragma once
#include "layout.h"

typedef _Bool bool;
#define true 1
#define false 0
#define NULL ((void *)0)

#define SECTION(name) __attribute__((section(name), used))
#define INLINE static inline __attribute__((always_inline))
/* The verifier checks such a function once, and not at each call. Its pointers must be checked for NULL. */
#define VERIFIED_ONCE __attribute__((noinline))
#define offsetof(type, member) __builtin_offsetof(type, member)
#define barrier() asm volatile("" ::: "memory")
/* Keeps the compiler from moving or dropping a bounds check that the verifier needs to see. */
#define opaque(value) asm volatile("" : "+r"(value))

#define SMALLEST_PAGE 4096
#define PF_EXITING 0x4
#define PF_KTHREAD 0x200000
#define TASK_STOPPED_OR_TRACED 0xc
#define TASK_DEAD 0x80
#define TASK_NEW 0x800
#define S_IFMT 0170000
#define S_IFSOCK 0140000
#define AF_UNIX 1
#define AF_INET6 10
#define TIMER_SOFTIRQ 1
#define NET_RX_SOFTIRQ 3

#pragma clang attribute push(__attribute__((preserve_access_index)), apply_to = record)
struct upid {
    int nr;
};
struct pid {
    unsigned int level;
    struct upid numbers[1];
};
struct xol_area {
    unsigned long vaddr;
};
struct uprobes_state {
    struct xol_area *xol_area;
};
struct return_instance {
    unsigned long stack, orig_ret_vaddr;
    struct return_instance *next;
};
struct uprobe_task {
    unsigned long vaddr, xol_vaddr;
    void *active_uprobe;
    struct return_instance *return_instances;
};
typedef struct {
    unsigned long sig[1];
} sigset_t;
struct mm_struct {
    struct uprobes_state uprobes_state;
    struct file *exe_file;
    unsigned long mmap_base, end_code, start_stack, arg_start, arg_end, env_end;
};
struct vm_area_struct {
    unsigned long vm_start, vm_end, vm_pgoff;
    struct mm_struct *vm_mm;
    struct file *vm_file;
};
struct vm_fault {
    struct vm_area_struct *vma;
    unsigned long pgoff, address;
};
struct linux_binprm {
    const char *filename, *interp;
};
struct qstr {
    u64 hash_len;
    const unsigned char *name;
};
struct hlist_bl_node {
    struct hlist_bl_node **pprev;
};
struct dentry {
    struct hlist_bl_node d_hash;
    struct dentry *d_parent;
    struct qstr d_name;
};
struct vfsmount {
    struct dentry *mnt_root;
};
struct mount {
    struct mount *mnt_parent;
    struct dentry *mnt_mountpoint;
    struct vfsmount mnt;
};
struct path {
    struct vfsmount *mnt;
    struct dentry *dentry;
};
struct inode {
    unsigned short i_mode;
    unsigned long i_ino;
};
struct file {
    struct path f_path;
    struct inode *f_inode;
    void *private_data;
};
struct fdtable {
    unsigned int max_fds;
    struct file **fd;
};
struct files_struct {
    struct fdtable *fdt;
};
struct fs_struct {
    struct path root;
};
struct in6_addr {
    int unused;
};
struct sock_common {
    u64 skc_addrpair;
    u32 skc_portpair;
    unsigned short skc_family;
    struct in6_addr skc_v6_daddr, skc_v6_rcv_saddr;
};
struct sock {
    struct sock_common __sk_common;
    struct socket *sk_socket;
};
struct socket {
    short type;
    struct file *file;
    struct sock *sk;
};
struct sockaddr_un {
    int unused;
};
struct unix_address {
    int len;
    struct sockaddr_un name[0];
};
struct unix_sock {
    struct unix_address *addr;
    struct sock *peer;
};
struct perf_event_attr {
    u64 sig_data;
};
struct hw_perf_event {
    u64 interrupts;
};
struct perf_event {
    struct perf_event_attr attr;
    struct hw_perf_event hw;
};
struct sched_entity {
    u64 sum_exec_runtime;
};
struct kernfs_node {
    u64 id;
};
struct cgroup_subsys_state {
    struct cgroup_subsys_state *parent;
};
struct cgroup {
    struct cgroup_subsys_state self;
    struct kernfs_node *kn;
};
struct css_set {
    struct cgroup *dfl_cgrp;
};
struct signal_struct {
    unsigned long maxrss;
};
struct task_struct {
    struct css_set *cgroups;
    char comm[16];
    struct sched_entity se;
    unsigned int __state, flags;
    void *stack;
    int pid, tgid, exit_code;
    struct mm_struct *mm;
    struct task_struct *real_parent, *group_leader;
    struct pid *thread_pid;
    struct files_struct *files;
    struct fs_struct *fs;
    struct signal_struct *signal;
    unsigned long sas_ss_sp, sas_ss_size;
    sigset_t blocked;
    struct uprobe_task *utask;
};
#pragma clang attribute pop

#define field_offset(type, member) __builtin_preserve_field_info(((type *)0)->member, 0)
#define field_exists(type, member) __builtin_preserve_field_info(((type *)0)->member, 2)

static void *(*const map_lookup)(void *map, const void *key) = (void *)1;
static long (*const map_update)(void *map, const void *key, const void *value, u64 flags) = (void *)2;
static long (*const map_delete)(void *map, const void *key) = (void *)3;
static u64 (*const now)(void) = (void *)5;
static u32 (*const random_word)(void) = (void *)7;
static u32 (*const this_cpu)(void) = (void *)8;
static u64 (*const current_task_address)(void) = (void *)35;
static long (*const kernel_chain)(void *context, void *to, u32 size, u64 flags) = (void *)67;
static long (*const read_untagged)(void *to, u32 size, u64 from) = (void *)112;
static long (*const read_kernel)(void *to, u32 size, u64 from) = (void *)113;
static long (*const read_user_text)(void *to, u32 size, u64 from) = (void *)114;
static long (*const read_kernel_text)(void *to, u32 size, u64 from) = (void *)115;
static long (*const signal_thread)(u32 signal) = (void *)117;
static long (*const ring_output)(void *ring, void *data, u64 size, u64 flags) = (void *)130;
static u64 (*const ring_query)(void *ring, u64 what) = (void *)134;
static long (*const kernel_chain_of)(struct task_struct *task, void *to, u32 size, u64 flags) = (void *)141;
static struct task_struct *(*const current_task)(void) = (void *)158;
static u64 (*const attach_cookie)(void *context) = (void *)174;
static struct pt_regs *(*const user_registers)(struct task_struct *task) = (void *)175;
static long (*const repeat)(u32 times, void *step, void *state, u64 flags) = (void *)181;

/* The processor's header defines it. Unlike a system call, the helper refuses a pointer that has a tag. */
INLINE u64 without_tag(u64 address);
#define read_user(to, size, from) read_untagged(to, size, without_tag(from))

#define ONLY_IF_NEW 1
#define RING_UNREAD_BYTES 0
#define RING_NO_WAKEUP 1
#define RING_WAKEUP 2

/* From Linux 6.2 on, `bpf_rdonly_cast` lets a probe read any kernel address with one instruction, where a helper makes
 * several calls. `word_type` is then the id of a struct that begins with a plain word. Otherwise it is zero. */
const volatile u32 word_type = 0;
static void *(*const cast_address)(u64 address, u32 type) = (void *)CAST_PLACEHOLDER;

/* A field behind a pointer that the verifier knows only as a number. Zero if it cannot be read. */
#define fetch(field)                                                                       \
    ({                                                                                     \
        __typeof__(field) copied;                                                          \
        u64 field_address = (u64) & (field);                                               \
        u32 cast_type = word_type;                                                         \
        cast_type ? *(__typeof__(field) volatile *)cast_address(field_address, cast_type)  \
                  : (read_kernel((void *)&copied, sizeof(copied), field_address), copied); \
    })

#define MAP_HASH 1
#define MAP_ARRAY 2
#define MAP_PER_CPU_ARRAY 6
#define MAP_LRU_HASH 9
#define MAP_RING 27
#define MAP_MMAPABLE 1024
#define MAP(name, kind, key_type, value_type, entries, flags) \
    struct {                                                  \
        int (*type)[kind];                                    \
        int (*key_size)[sizeof(key_type)];                    \
        int (*value_size)[sizeof(value_type)];                \
        int (*max_entries)[entries];                          \
        int (*map_flags)[flags];                              \
    } name SECTION(".maps")
#define RING(name, bytes)          \
    struct {                       \
        int (*type)[MAP_RING];     \
        int (*max_entries)[bytes]; \
    } name SECTION(".maps")

INLINE void *entry_at(void *array, u32 index) { return map_lookup(array, &index); }

/* Zero if it cannot be read. */
INLINE u64 user_word(u64 address) {
    u64 word = 0;
    read_user(&word, sizeof(word), address);
    return word;
}
