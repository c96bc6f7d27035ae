//! Some kernels kill a program that uses seccomp when one of its functions has a return probe.

use crate::support::{Lab, Need};

for_each_recorder!([bpf: BPF] a_sandboxed_program_survives_them, a_suspect_kernel_that_cannot_be_tried_gets_none);

/// Allocates in strict seccomp mode, where all but four calls are fatal.
const STRICT: &str = r#"#include "common.h"
#include <sys/prctl.h>
#include <sys/syscall.h>
KEEP void sandboxed(void) { for (int i = 0; i < 10; i++) { void *volatile block = malloc(100); free(block); } }
int main(void) {
    void *volatile first = malloc(1);
    if (!first || prctl(PR_SET_SECCOMP, 1)) return 1;
    sandboxed();
    syscall(SYS_exit, write(1, "survived", 8) != 8);
}"#;

/// Runs a command that may not make filters of its own.
const WITHOUT_SECCOMP: &str = r#"#include "common.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
int main(int argc, char **argv) {
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ, SYS_seccomp, 0, 1),
        BPF_STMT(BPF_RET, SECCOMP_RET_ERRNO | 1),
        BPF_STMT(BPF_RET, SECCOMP_RET_ALLOW),
    };
    return prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, steps}) || execvp(argv[1], argv + 1);
}"#;

const REASON: &str = "kill a program that uses seccomp";

fn a_sandboxed_program_survives_them(lab: &Lab) {
    require!(lab, Need::Root);
    let program = lab.compile("strict", STRICT, &["-static"]);
    require!(lab, Need::Works("./strict"));
    lab.record(&["--heap", "--", &program]).succeeds().prints("survived");
    let seen = lab.folded(&["--metric", "alloc-count"]).sum(";main;sandboxed");
    assert_eq!(seen, if lab.info().to_string().contains(REASON) { 0 } else { 10 });
}

fn a_suspect_kernel_that_cannot_be_tried_gets_none(lab: &Lab) {
    let pretend = "mount --bind release /proc/sys/kernel/osrelease";
    lab.write("release", "6.11.0-9-generic\n");
    require!(lab, Need::Root, Need::Works("unshare --mount mount --bind release /proc/sys/kernel/osrelease"));
    let sandbox = lab.compile("without_seccomp", WITHOUT_SECCOMP, &[]);
    let program = lab.compile(
        "allocates",
        "#include <stdlib.h>\nvoid *block;\nint main(void) { block = malloc(9); }",
        &["-static"],
    );
    let record = lab.record_words(&["--heap", "--", &program]).join(" ");
    lab.run(&["unshare", "--mount", "sh", "-c", &format!("{pretend} && {sandbox} {record}")]).succeeds();
    assert!(lab.info().to_string().contains(REASON), "{}", lab.info());
    assert_eq!(lab.folded(&["--metric", "alloc-count"]).total(), 0);
}
