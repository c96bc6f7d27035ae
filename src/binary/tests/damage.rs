//! Damaged files cost names and frames, and nothing else.

use std::process::Command;
use std::sync::Arc;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};

use super::fixture::*;
use super::symbols::PROGRAM;
use crate::binary::elf::BinaryError;
use crate::binary::{Binary, DebugSearch, Symbolizer};

#[test]
fn what_is_not_a_usable_elf_file_is_refused_with_its_reason() {
    assert!(matches!(Binary::from_bytes(b"#!/bin/sh\n".to_vec()), Err(BinaryError::NotElf)));
    assert!(matches!(Binary::from_bytes(b"\x7fELF\x02\x01\x01".to_vec()), Err(BinaryError::Damaged)));
    assert!(matches!(Binary::from_bytes(b"\x7fELF\x02\x02\x01".to_vec()), Err(BinaryError::BigEndian)));
    assert!(matches!(Binary::open(std::fs::File::open("/").unwrap()), Err(BinaryError::NotRegular)));
}

/// The mutations run in a process of their own, so that its CPU time can be limited and its memory measured.
#[test]
fn mutated_and_truncated_files_cause_no_panic_hang_or_bloat() {
    const INSIDE: &str = "WALLPROF_TEST_MUTATING";
    if std::env::var_os(INSIDE).is_some() {
        read_mutated_files();
        let status = std::fs::read_to_string("/proc/self/status").unwrap();
        let peak = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB")).unwrap();
        assert!(peak.trim().parse::<u64>().unwrap() < 100_000, "files of a few kB took {peak} kB");
        return;
    }
    let output = Command::new("sh")
        .args(["-c", "ulimit -t 120; exec \"$0\" --exact \"$1\""])
        .arg(std::env::current_exe().unwrap())
        .arg("binary::tests::damage::mutated_and_truncated_files_cause_no_panic_hang_or_bloat")
        .env(INSIDE, "1")
        .output()
        .unwrap();
    let text = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success() && text.contains(" 1 passed"), "{}: {text}", output.status);
}

fn read_mutated_files() {
    // Without padding, most changes hit something that is read.
    let script = "small='cc -O1 -g -Wl,-z,noseparate-code,-z,norelro a.c'; $small -o plain; $small -gz -o packed";
    let build = Build::new("a.c", PROGRAM, script);
    let files = ["plain", "packed"].map(|name| std::fs::read(build.path(name)).unwrap());
    let addresses: Vec<u64> = code_addresses(&build.open("plain")).step_by(5).chain([0, u64::MAX]).collect();
    let patch = prop_oneof![vec(any::<u8>(), 1..3), select(vec![vec![0; 8], vec![0xff; 8], vec![0xff; 4]])];
    proptest!(seeded(1500), |(file in 0..2usize, patches in vec((any::<Index>(), patch), 1..24), cut in prop::option::weighted(0.1, any::<Index>()))| {
        let mut bytes = files[file].clone();
        for (place, patch) in patches {
            let start = place.index(bytes.len() - patch.len());
            bytes[start..start + patch.len()].copy_from_slice(&patch);
        }
        bytes.truncate(cut.map_or(bytes.len(), |cut| cut.index(bytes.len())));
        let Ok(binary) = Binary::from_bytes(bytes).map(Arc::new) else { return Ok(()) };
        binary.load_bias(BIAS, u64::MAX, 0);
        let mut symbolizer = Symbolizer::new(binary.clone(), &DebugSearch::default());
        let mut process = Process::new(binary, DebugSearch::default());
        for &address in &addresses {
            prop_assert!(symbolizer.lookup(address).function_start.is_none_or(|start| start <= address));
            let ip = BIAS.wrapping_add(address);
            let outcome = process.walk(&[(RIP, ip), (RSP, STACK), (RBP, STACK)], &[(STACK, ip), (STACK + 8, ip)]);
            prop_assert_eq!(outcome.frames[0].lookup(), ip);
        }
    });
}
