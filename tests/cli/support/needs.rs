//! What a test needs of the machine.

use std::io::{self, Write};
use std::{env, thread};

use super::Lab;

#[derive(Clone, Copy, Debug)]
pub enum Need {
    Root,
    /// A program on the PATH of the lab's user.
    Tool(&'static str),
    /// A shell command that succeeds for the lab's user.
    Works(&'static str),
    PerfEvents,
    Bpf,
}

impl Need {
    /// Needs user namespaces, which many containers forbid.
    pub const BUBBLEWRAP: Self = Self::Works("bwrap --unshare-all --dev-bind / / --proc /proc true");

    pub fn is_met(self, lab: &Lab) -> bool {
        match self {
            Self::Root => lab.is_root(),
            Self::Tool(name) => lab.shell(&format!("command -v {name}")).status == 0,
            Self::Works(script) => lab.shell(script).status == 0,
            // Asking wallprof would let a broken wallprof skip its own tests.
            Self::PerfEvents => lab.run(&[&lab.workload("may_use_perf")]).status == 0,
            Self::Bpf => lab.run(&[&lab.workload("may_use_bpf")]).status == 0,
        }
    }

    pub fn is_met_or_skip(self, lab: &Lab) -> bool {
        let met = self.is_met(lab);
        if !met {
            let is_strict = env::var_os("WALLPROF_TEST_STRICT").is_some_and(|value| value == "1");
            assert!(!is_strict, "this machine lacks {self:?}, and WALLPROF_TEST_STRICT forbids skipping");
            report_skip(&format!("{self:?}"));
        }
        met
    }
}

/// Call it directly only for what `.ci/run` cannot install, since `WALLPROF_TEST_STRICT` does not forbid this skip.
pub fn report_skip(need: &str) {
    // The harness would swallow `eprintln!`.
    let _ = writeln!(io::stderr(), "skipped {}: needs {need}", thread::current().name().unwrap_or("a test"));
}
