//! Builds the runtime library in its two forms, which the binary embeds.

use std::path::{Path, PathBuf};
use std::process::Command;

const FOLDER: &str = "src/capture/preload/runtime";
const ALWAYS: [&str; 5] = ["client.c", "stacks.c", "sampling.c", "heap.c", "calls.c"];
const WHEN_PRELOADED: [&str; 2] = ["replacements.c", "loading.c"];

/// `mcount` must keep the vector registers, so the compiler may neither use them nor call `memcpy` unasked.
const FLAGS: &str = "-std=gnu11 -O2 -Wall -fPIC -mgeneral-regs-only -fno-builtin -fno-stack-protector \
    -U_FORTIFY_SOURCE -ftls-model=initial-exec -fasynchronous-unwind-tables -fno-strict-aliasing";

fn run(command: &mut Command) {
    let status = command.status().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}; install cc and ar"));
    assert!(status.success(), "{command:?} failed");
}

/// The user's CFLAGS are left out: they are for our own binary, and this code runs inside other programs.
fn compiler() -> Command {
    let mut command = Command::new(cc::Build::new().cargo_metadata(false).get_compiler().path());
    command.args(FLAGS.split_whitespace()).current_dir(FOLDER);
    command
}

fn main() {
    println!("cargo::rerun-if-changed={FOLDER}");
    let out = PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets it"));
    let shared = ["-DPRELOADED", "-shared", "-Wl,-z,now,-z,noexecstack,-soname,libwallprof.so", "-o"];
    run(compiler()
        .args(shared)
        .arg(out.join("libwallprof.so"))
        .args(ALWAYS)
        .args(WHEN_PRELOADED)
        .args(["-ldl", "-lpthread"]));

    let objects = ALWAYS.map(|source| out.join(Path::new(source).with_extension("o")));
    for (source, object) in ALWAYS.iter().zip(&objects) {
        run(compiler().args(["-c", source, "-o"]).arg(object));
    }
    let archive = out.join("libwallprof.a");
    let _ = std::fs::remove_file(&archive);
    run(cc::Build::new().cargo_metadata(false).get_archiver().arg("crsD").arg(archive).args(objects));
}
