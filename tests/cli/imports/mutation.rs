//! Damages good files at random, and gives them to the entry points of the fuzz targets.

use std::{env, fs, panic};

use super::inputs::{self, pack};
use crate::support::Lab;

struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) as usize % bound.max(1)
    }

    fn damage(&mut self, bytes: &mut Vec<u8>) {
        const WORDS: [&str; 10] = ["18446744073709551615", "-", "0", "\n", " ", "(", ")", ":", "é", "4294967295"];
        let (at, from) = (self.below(bytes.len()), self.below(bytes.len()));
        let end = bytes.len().min(at + [1, 2, 4, 8][self.below(4)]);
        match self.below(12) {
            0 => bytes.truncate(at),
            1 => drop(bytes.drain(at..end)),
            2 => drop(bytes.splice(at..at, bytes[from..bytes.len().min(from + 40)].to_vec())),
            3 | 4 => drop(bytes.splice(at..end, WORDS[self.below(WORDS.len())].bytes())),
            5..=7 => bytes[at..end].fill([0, 0xff, 0x7f, 0x80][self.below(4)]),
            _ => bytes[at..end.min(at + 1)].fill(self.below(256) as u8),
        }
    }
}

/// A pipe of one event that samples an address, a task and a time, with a name, a mapping and a sample.
fn perf_data() -> Vec<u8> {
    let record =
        |kind: u64, body: &[u8]| [&pack(false, &[(kind, 4), (2, 2), (8 + body.len() as u64, 2)]), body].concat();
    let words = |words: &[u64]| Vec::from_iter(words.iter().flat_map(|word| word.to_le_bytes()));
    let task = 7 << 32 | 7;
    let records = [
        record(64, &words(&[64 << 32 | 1, 0, 1000, 0x27, 0, 0, 0, 0, 1])),
        record(3, &[&words(&[task])[..], b"app\0\0\0\0\0"].concat()),
        record(1, &[&words(&[task, 0x1000, 0x1000, 0])[..], b"//anon\0\0"].concat()),
        record(9, &words(&[0x1010, task, 5, 2, 0x1010, 0x1020])),
    ];
    [&b"PERFILE2"[..], &words(&[16]), &records.concat()].concat()
}

/// A Python 3.9 in which one thread runs the function `f`.
fn python_memory() -> Vec<u8> {
    let thread = [(32, 64), (72, 128), (152, 400), (304, 1)];
    let code = [(432, 600), (608, 7), (704, 800), (712, 800), (720, 900), (816, 1), (832, 0x64), (848, 102), (916, 2)];
    let mut memory = vec![0; 1024];
    for (address, word) in thread.into_iter().chain(code) {
        memory[address..address + 8].copy_from_slice(&u64::to_le_bytes(word));
    }
    memory
}

/// A real Go program is so large that damage would seldom hit what is read.
fn go_table(lab: &Lab) -> Vec<u8> {
    lab.write("table.s", include_str!("../../targets/go_table.s"));
    lab.shell("cc -nostdlib -static -s -Wl,-N,--build-id=none -o table table.s").succeeds();
    fs::read(lab.path("table")).unwrap()
}

fn seeds(lab: &Lab) -> Vec<(&'static str, Vec<u8>)> {
    let source = "static inline int g(int x) { return x * 3; }\nint f(int x) { return g(x) + 1; }\n";
    let library = lab.compile("small", source, &["-g", "-shared", "-nostdlib", "-Wl,-z,noseparate-code,-z,norelro"]);
    let mut recording = Vec::new();
    wallprof::write_synthetic_recording(&mut recording, 8, 50_000).unwrap();
    // A header, and one load of a function called `f`.
    let jitdump = [1 << 32 | 0x4A69_5444, 40, 0, 0, 0, 64 << 32, 10, 0, 0x1000, 0x1000, 0x100, 1, b'f'.into()];
    let fixture = |name| fs::read(format!("{}/tests/fixtures/{name}.data", env!("CARGO_MANIFEST_DIR"))).unwrap();
    vec![
        ("chunks", recording.clone()),
        ("chunks", wallprof::fuzzing::plain_chunks(&fixture("v1/ptrace"))),
        ("chunks", wallprof::fuzzing::plain_chunks(&fixture("v2/ptrace"))),
        ("wallprof", recording),
        ("kallsyms", inputs::SYMBOLS.into()),
        ("System.map", b"1000 T _stext\n1010 t work\n5 A number\n1100 T _etext\n".into()),
        ("perf map", b"1000 20 first\n0x1010 0x8 JS:*second a.js:1\n".into()),
        ("jitdump", Vec::from_iter(jitdump.iter().flat_map(|word: &u64| word.to_le_bytes()))),
        ("control", br#"{"version":1,"command":"mark","name":"phase"}"#.into()),
        ("flags", b"%file,!openat".into()),
        ("maps", b"1000-3000 r-xp 00002000 fe:01 77 /tmp/a b (deleted)\n".into()),
        ("python", python_memory()),
        ("hotspot", super::jvm_memory::image()),
        ("perf.data", perf_data()),
        ("elf", fs::read(lab.path(&library)).unwrap()),
        ("go", go_table(lab)),
        ("v8", super::v8_memory::image()),
        ("gmon.out", inputs::gnu_gmon(false, 8)),
        ("gmon.out", inputs::bsd_gmon(true, 4)),
        ("ktrace.out", inputs::ktrace()),
        ("pprof", inputs::pprof(&["f".into(), "g".into()], &[(vec![0, 1], 5), (vec![1], 300)])),
        ("callgrind", inputs::CALLGRIND.into()),
        ("pmcstat -G", inputs::PMCSTAT.into()),
        ("perf script", inputs::PERF_SCRIPT.into()),
        ("folded", inputs::FOLDED.into()),
        ("/proc/profile", inputs::proc_profile()),
        ("symbols", inputs::SYMBOLS.into()),
        ("any", format!("\u{feff}{}", inputs::FOLDED).encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("any", inputs::PERF_SCRIPT.into()),
        ("syscall", [pack(false, &[(1, 8), (4, 8), (3, 8), (0x1000, 8), (4, 8)]), vec![1; 400]].concat()),
    ]
}

/// `WALLPROF_MUTATIONS` sets the number for each file.
#[test]
fn no_damaged_file_makes_a_parser_panic() {
    let rounds = env::var("WALLPROF_MUTATIONS").map_or(80, |rounds| rounds.parse().unwrap());
    let (lab, mut failures) = (Lab::new(), Vec::new());
    for (target, seed) in seeds(&lab) {
        assert!(wallprof::fuzzing::accepts(target, &seed), "the good file for {target} is refused");
        let mut random = Random(1);
        let failure = (0..rounds).find(|round| {
            let mut bytes = seed.clone();
            if target == "syscall" {
                bytes[..2].copy_from_slice(&(*round as u16).to_le_bytes());
            }
            (0..=random.below(4)).for_each(|_| random.damage(&mut bytes));
            panic::catch_unwind(|| wallprof::fuzzing::accepts(target, &bytes)).is_err()
        });
        failures.extend(failure.map(|round| (target, round)));
    }
    assert_eq!(failures, [], "these targets panicked, in these rounds");
}
