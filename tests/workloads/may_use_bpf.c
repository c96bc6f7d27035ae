/* may_use_bpf: exits 0 only if the kernel has BTF and this user may load a tracing program. */
#include "common.h"
#include <linux/bpf.h>
#include <sys/syscall.h>

int main(void) {
    struct bpf_insn code[] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K}, {.code = BPF_JMP | BPF_EXIT}};
    static union bpf_attr attr = {.prog_type = BPF_PROG_TYPE_RAW_TRACEPOINT, .insn_cnt = 2};
    attr.insns = (long)code, attr.license = (long)"Dual MIT/GPL";
    return syscall(SYS_bpf, BPF_PROG_LOAD, &attr, sizeof attr) < 0 || access("/sys/kernel/btf/vmlinux", R_OK);
}
