//! Checks whose scripts run in a QEMU guest. A boot is slow, so many of them share one.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;

use super::Lab;

/// A line of shell that runs a check's script, in which `$record` is `wallprof record` with the file `NAME.data`.
pub fn line_for(name: &str, script: &str) -> String {
    let ended = "echo ended at $(cut -d' ' -f1 /proc/uptime) s >&2";
    let run = format!("(record='wallprof record -q -o /mnt/{name}.data'; {script}\n{ended})");
    // The output goes to the guest's own disk first, so that no check rests on how the shared folder joins small writes.
    format!("({run} > /tmp/{name}.printed 2> {name}.err; cp /tmp/{name}.printed {name}.out)")
}

/// Runs `script` in the lab's folder, through `tests/RUNNER`, which has a time limit of its own.
pub fn run(lab: &Lab, runner: &str, environment: &[(&str, &str)], script: &str) {
    lab.write("checks", script);
    let runner = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests").join(runner);
    let mut command = lab.command(&[runner.to_str().unwrap(), ".", "sh checks; true"]);
    // The runner may build, and then needs the host's compiler.
    command.env("PATH", std::env::var_os("PATH").unwrap()).envs(environment.iter().copied());
    let outcome = command.output().unwrap();
    let progress = || lab.shell("ls -tr *.err | xargs tail -n 5").stdout;
    assert!(outcome.status.success(), "{}\n{}", String::from_utf8_lossy(&outcome.stderr), progress());
}

/// Whether `verify` accepts what a script printed. If the script left `NAME.data`, that is now `wallprof.data`.
pub fn passes(lab: &Lab, name: &str, verify: impl FnOnce(&Lab, &str)) -> bool {
    eprintln!("{name}: {}", lab.read(&format!("{name}.err")));
    // No check may read the recording of the one before.
    let _ = std::fs::remove_file(lab.path("wallprof.data"));
    let _ = std::fs::rename(lab.path(&format!("{name}.data")), lab.path("wallprof.data"));
    catch_unwind(AssertUnwindSafe(|| verify(lab, &lab.read(&format!("{name}.out"))))).is_ok()
}
