//! Builds the runtime library in its two forms, which the binary embeds, and hands the layouts in C headers to Rust.

#[path = "build/c_layout.rs"]
mod c_layout;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

const PROBES: &str = "src/capture/bpf/probes";
const FOLDER: &str = "src/capture/preload/runtime";
const ALWAYS: [&str; 8] =
    ["client.c", "greeting.c", "c_library.c", "waiting.c", "stacks.c", "sampling.c", "heap.c", "calls.c"];
const WHEN_PRELOADED: [&str; 10] = [
    "python.c",
    "python_objects.c",
    "symbols.c",
    "replacements.c",
    "loading.c",
    "direct_calls.c",
    "sanitizers.c",
    "locked_memory.c",
    "files.c",
    "shortcuts.c",
];

/// `mcount` must keep the vector registers, so the compiler may neither use them nor call `memcpy` unasked.
const FLAGS: &str = "-std=gnu11 -O2 -Wall -fPIC -mgeneral-regs-only -fno-builtin -fno-stack-protector \
    -U_FORTIFY_SOURCE -ftls-model=initial-exec -fasynchronous-unwind-tables -fno-strict-aliasing";

/// On arm64, where the compiler knows them. The library links no helper for atomics, leaves x18 to a shadow stack, and
/// must not cost a program its checks of branch targets. It signs no return address, which old unwinders cannot pass.
const ARM64_FLAGS: [&str; 3] = ["-mno-outline-atomics", "-ffixed-x18", "-mbranch-protection=bti"];

/// The processor that wallprof is built for, as the names of its files begin.
fn processor() -> String {
    let name = std::env::var("CARGO_CFG_TARGET_ARCH").expect("cargo sets it");
    assert!(["x86_64", "aarch64"].contains(&&*name), "wallprof runs on x86-64 and arm64, and not on {name}");
    name
}

fn run(command: &mut Command) {
    let status = command.status().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}; install cc and ar"));
    assert!(status.success(), "{command:?} failed");
}

/// The user's CFLAGS are left out: they are for our own binary, and this code runs inside other programs.
fn plain_compiler() -> Command {
    let mut command = Command::new(cc::Build::new().cargo_metadata(false).get_compiler().path());
    static OWN_FLAGS: LazyLock<Vec<&str>> = LazyLock::new(|| {
        let is_known = |flag: &&str| cc::Build::new().cargo_metadata(false).is_flag_supported(flag).unwrap_or(true);
        ARM64_FLAGS.into_iter().filter(|_| processor() == "aarch64").filter(is_known).collect()
    });
    command.args(FLAGS.split_whitespace()).args(&*OWN_FLAGS);
    command
}

/// For the sources of the runtime library.
fn compiler() -> Command {
    let mut command = plain_compiler();
    command.current_dir(FOLDER);
    command
}

fn main() {
    println!("cargo::rerun-if-changed={FOLDER}");
    let out = PathBuf::from(std::env::var_os("OUT_DIR").expect("cargo sets it"));
    let processor_layout = format!("{}_layout.h", processor());
    c_layout::generate(
        plain_compiler(),
        PROBES,
        &["layout.h", &processor_layout, "../../python.h"],
        &out.join("probes_layout.rs"),
    );
    let own_header = format!("{}.h", processor());
    c_layout::generate(plain_compiler(), FOLDER, &["shared.h", &own_header], &out.join("runtime_layout.rs"));

    // An empty stand-in for the C library, so that ours names no symbol version of this machine's, and loads with any.
    let stand_in = out.join("libc.so.6");
    run(compiler().args(["-shared", "-nostdlib", "-Wl,-soname,libc.so.6", "-xc", "/dev/null", "-o"]).arg(&stand_in));
    // Its segments are aligned for the largest pages, whatever the linker would choose.
    let page = if processor() == "aarch64" { "-Wl,-z,max-page-size=65536" } else { "-Wl,-z,max-page-size=4096" };
    let linking = "-Wl,-z,now,-z,noexecstack,--hash-style=both,--no-as-needed,-soname,libwallprof.so";
    run(compiler()
        .args(["-DPRELOADED", "-shared", "-nostdlib", linking, page, "-o"])
        .arg(out.join("libwallprof.so"))
        .args(ALWAYS)
        .args(WHEN_PRELOADED)
        .arg(stand_in));

    let objects = ALWAYS.map(|source| out.join(Path::new(source).with_extension("o")));
    for (source, object) in ALWAYS.iter().zip(&objects) {
        run(compiler().args(["-c", source, "-o"]).arg(object));
    }
    let archive = out.join("libwallprof.a");
    let _ = std::fs::remove_file(&archive);
    run(cc::Build::new().cargo_metadata(false).get_archiver().arg("crsD").arg(archive).args(objects));
}
