//! Kernel code that is loaded during a recording. Modules are tested in the guest.

use std::collections::HashSet;

use crate::support::{Lab, Need};

for_each_recorder!([bpf: BPF, perf: PERF] each_bpf_program_keeps_its_name);
for_each_recorder!([bpf: BPF] our_own_probes_are_no_modules, kernel_names_are_those_of_kallsyms);

/// Runs two counting loops in turn, attached to nothing. The second may get the address of the first.
const LOOPS: &str = r#"#include "common.h"
#include <linux/bpf.h>
#include <string.h>
#include <sys/syscall.h>
static void run(const char *name) {
    struct bpf_insn code[] = {
        {BPF_ALU64 | BPF_MOV | BPF_K},
        {BPF_ALU64 | BPF_ADD | BPF_K, .imm = 1},
        {BPF_JMP | BPF_JLT | BPF_K, .off = -2, .imm = 5000},
        {BPF_JMP | BPF_EXIT},
    };
    union bpf_attr load = {.prog_type = BPF_PROG_TYPE_SOCKET_FILTER, .insn_cnt = 4, .insns = (long)code, .license = (long)"MIT"};
    strcpy(load.prog_name, name);
    static char packet[64];
    int program = syscall(SYS_bpf, BPF_PROG_LOAD, &load, sizeof load);
    union bpf_attr test = {.test = {.prog_fd = program, .data_in = (long)packet, .data_size_in = 64, .repeat = 1000}};
    for (clock_t end = clock() + CLOCKS_PER_SEC * 3 / 10; clock() < end;)
        if (syscall(SYS_bpf, BPF_PROG_TEST_RUN, &test, sizeof test)) exit(1);
    close(program);
    usleep(100000);
}
int main(void) { run("first"), run("second"); }"#;

fn each_bpf_program_keeps_its_name(lab: &Lab) {
    require!(lab, Need::Bpf, Need::Works("grep -qv 0 /proc/sys/net/core/bpf_jit_enable"));
    lab.record(&["--", &lab.compile("loops", LOOPS, &[])]).succeeds();
    let stacks = lab.folded(&[]).sampled();
    for name in ["first", "second"] {
        stacks.assert_share(&format!(r"bpf_prog_\w+_{name}_\[k\]"), 0.3..=0.6);
    }
    assert_eq!(lab.json(&["report", "--by", "module"])["rows"][0]["name"], "[bpf]");
}

fn our_own_probes_are_no_modules(lab: &Lab) {
    require!(lab, Need::Root);
    lab.record(&["-F", "5000", "--calls=^churn$", "--", &lab.workload("alloc_storm"), "30000"]).succeeds();
    assert!(lab.folded(&[]).sum("uprobe") > 0);
    let modules = lab.json(&["report", "--by", "module"]).to_string();
    assert!(!modules.contains("[unknown module]") && !modules.contains("[wallprof]"), "{modules}");
}

fn kernel_names_are_those_of_kallsyms(lab: &Lab) {
    require!(lab, Need::Root, Need::Works("grep -q '^f.* _stext$' /proc/kallsyms"));
    let calls = "#include <unistd.h>\nint main(void) { for (int i = 0; i < 1000000; i++) getppid(); usleep(1000); }";
    lab.record(&["-F", "5000", "--", &lab.compile("calls", calls, &[])]).succeeds();
    let table = std::fs::read_to_string("/proc/kallsyms").unwrap();
    let listed = HashSet::<&str>::from_iter(table.lines().filter_map(|line| line.split([' ', '\t', '.']).nth(2)));
    let functions = lab.json(&["report", "--by", "function", "--limit", "0"]);
    let in_kernel = functions["rows"].as_array().unwrap().iter().filter(|row| row["module"] == "[kernel]");
    let names = Vec::from_iter(in_kernel.map(|row| row["name"].as_str().unwrap()));
    assert!(names.iter().all(|name| listed.contains(name)), "{names:?}");
    // That function has other names too, which the kernel prefers.
    assert!(names.contains(&"__x64_sys_getppid"), "{names:?}");
}
