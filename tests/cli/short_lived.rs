//! Processes that live for a moment, among many others like them, and what vanishes with them.

use crate::cgroup::Cgroup;
use crate::support::{Lab, Need};

for_each_recorder!([bpf: BPF] a_routine_hides_no_file_command_or_cgroup);

const LIBRARY: &str = "#include <unistd.h>\nvoid NAME(void) { usleep(2000); __asm__(\"\"); }";
const HOST: &str = r#"#include <dlfcn.h>
int main(int argc, char **argv) {
    if (argc > 2) ((void (*)(void))dlsym(dlopen(argv[1], RTLD_NOW), argv[2]))();
}"#;

/// Each odd one out comes after a run of known programs, which is when the recorder is least attentive.
fn a_routine_hides_no_file_command_or_cgroup(lab: &Lab) {
    require!(lab, Need::Root, Need::Works("unshare --mount mount -t tmpfs none /mnt"));
    let Some(cgroup) = Cgroup::new(lab) else { return };
    lab.compile("host", HOST, &["-ldl"]);
    for name in ["deleted", "sandboxed"] {
        lab.compile(name, &LIBRARY.replace("NAME", &format!("in_{name}")), &["-shared", "-fPIC"]);
    }
    let script = format!(
        r#"routine() {{ for i in $(seq 30); do ./host $i; sleep 0.005; done; }}
        in_sandbox() {{ unshare --mount sh -c "mount -t tmpfs none /mnt; cp sandboxed /mnt; exec ./host $*"; }}
        rm -f nothing; in_sandbox first
        routine; ./host ./deleted in_deleted; rm deleted
        routine; in_sandbox /mnt/sandboxed in_sandboxed
        routine; sh -c '{}'"#,
        cgroup.running("./host moved")
    );
    lab.record(&["--", "sh", "-c", &script]).succeeds();
    let (waits, info) = (lab.folded(&["--metric", "wait"]), lab.info());
    assert!(waits.sum(";main;in_deleted;") > 0 && waits.sum(";main;in_sandboxed;") > 0, "{waits}");
    assert!(!info.to_string().contains("before it could be opened"), "{info:#}");
    let hosts = Vec::from_iter(info["processes"].as_array().unwrap().iter().filter(|each| each["name"] == "host"));
    for number in (1..=30).map(|number| number.to_string()) {
        assert_eq!(hosts.iter().filter(|host| host["command"][1] == number).count(), 3, "{info:#}");
    }
    let moved = Vec::from_iter(hosts.iter().filter(|host| host["cgroup"].as_str().unwrap().ends_with("/below")));
    assert!(moved.len() == 1 && moved[0]["command"][1] == "moved", "{info:#}");
}

/// Some kernels do not report every switch to a thread. The end of such a wait is told only at the next switch.
const NAPS_AND_EXECS: &str = r#"
#include "common.h"
KEEP void nap(void) { usleep(100); sink++; }
int main(int argc, char **argv) {
    char left[16];
    sprintf(left, "%ld", arg(argc, argv, 1, 1500) - 1);
    nap();
    if (atoi(left)) execl(argv[0], argv[0], left, NULL);
}
"#;

fn a_wait_just_before_exec_keeps_its_stack(lab: &Lab) {
    lab.record(&["-q", "--", &lab.compile("naps", NAPS_AND_EXECS, &[])]).succeeds();
    let switches = lab.folded(&["--metric", "switches"]);
    assert_eq!(switches.sum("stack dropped"), 0, "{switches}");
    assert!(switches.sum(";main;nap;") > 1000, "{switches}");
}

for_each_recorder!([bpf: BPF] a_wait_just_before_exec_keeps_its_stack);
