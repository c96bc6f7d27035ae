//! Files that perf cannot be made to write on demand. tests/cli/perf_data.rs has the real ones.

mod files;

use crate::profile::{Loss, LossKind, Profile, Sample, Unit};
use files::*;
use perf_event_open_sys::bindings as sys;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};

fn import(bytes: &[u8]) -> anyhow::Result<Profile> {
    super::import(std::io::Cursor::new(bytes), None, &Default::default())
}

/// `METRIC process;root;…;leaf WEIGHT` for each sample.
fn samples(profile: &Profile) -> Vec<String> {
    let catalog = &profile.catalog;
    let describe = |sample: Sample| {
        let mut names: Vec<_> = catalog.frames_of(sample.stack).map(|id| &*catalog[id].symbols[0].function).collect();
        names.push(&catalog[catalog[sample.thread].process].name);
        names.reverse();
        format!("{} {} {}", catalog[sample.metric].name, names.join(";"), sample.weight)
    };
    profile.chunks().flat_map(Result::unwrap).map(describe).collect()
}

fn lost(profile: &Profile) -> u64 {
    let losses = profile.chunks::<Loss>().flat_map(Result::unwrap);
    losses.filter(|loss| loss.kind == LossKind::LostEvents).map(|loss| loss.count).sum()
}

fn has_note(profile: &Profile, text: &str) -> bool {
    profile.catalog.runs[0].notes.iter().any(|note| note.contains(text))
}

/// A 32-bit machine, where the second CPU's buffer has the mappings that the first one's samples need.
fn two_cpus() -> PerfData {
    let records = [
        map(KERNEL, u32::MAX, 0, [0xf000_0000, 0x100_0000, 0xf000_0000, 0], "[kernel.kallsyms]_text"),
        map(KERNEL, u32::MAX, 0, [0xf800_0000, 0x1000, 0, 0], "/lib/modules/snd-pcm.ko.xz"),
        sample(1, 7, 130, 1000, &[0x1010, 0x1021]),
        sample(2, 7, 150, 33, &[0xf800_0010, 0xf000_0021, sys::PERF_CONTEXT_USER, 0x1030]),
        round(),
        exec(7, 110, "app"),
        map(USER, 7, 120, [0x1000, 0x1000, 0, 0], "/absent/first"),
        map(USER, 7, 140, [0x1000, 0x1000, 0x4000, 0], "/absent/second"),
        round(),
        sample(1, 7, 160, 2000, &[0x1040]),
    ];
    let events = vec![(CPU_CLOCK, "cpu-clock:u"), (CYCLES, "cycles:P"), (DUMMY, "dummy:u")];
    PerfData { events, features: vec![(6, string("i686"))], ..PerfData::of(&records) }
}

const TWO_CPUS: [&str; 3] = [
    "cpu app;first+0x20;first+0x10 1000",
    "cycles:P app;second+0x4030;[kernel]+0xf0000020;[snd_pcm]+0xf8000010 33",
    "cpu app;second+0x4040 2000",
];

fn packed(data: PerfData, piece: usize) -> PerfData {
    PerfData { records: compressed(&data.records, piece), ..data }
}

#[test]
fn files_and_pipes_give_the_same_samples_in_time_order_compressed_or_not() {
    for data in [two_cpus(), packed(two_cpus(), 7), packed(two_cpus(), 60_000)] {
        for bytes in [data.file(), data.pipe()] {
            let profile = import(&bytes).unwrap();
            assert_eq!(samples(&profile), TWO_CPUS);
            assert_eq!(profile.catalog.runs[0].recorded.metrics, ["cpu", "cycles:P"]);
            assert_eq!((profile.is_complete(), profile.catalog.runs[0].duration, lost(&profile)), (true, 50, 0));
        }
    }
}

#[test]
fn one_compressed_record_may_expand_to_many_buffers() {
    let data = packed(PerfData::of(&vec![sample(1, 7, 5, 1, &[0x10]); 70_000]), 60_000);
    assert_eq!(samples(&import(&data.file()).unwrap()).len(), 70_000);
}

#[test]
fn hybrid_cores_share_a_metric_and_a_repeated_event_does_not() {
    let events = vec![
        (TASK_CLOCK, "task-clock"),
        (CPU_CLOCK, "cpu-clock"),
        (CYCLES, "cpu_core/cycles/u"),
        (CYCLES, "cpu_atom/cycles/u"),
        (CYCLES, "cpu_atom/cycles/u"),
        (CYCLES, ""),
    ];
    let records = Vec::from_iter((1..=7).map(|event| sample(event, 7, event, 1, &[0x10])));
    let profile = import(&PerfData { events, ..PerfData::of(&records) }.file()).unwrap();
    let metrics = profile.chunks::<Sample>().flat_map(Result::unwrap).map(|sample| &profile.catalog[sample.metric]);
    let (names, units): (Vec<_>, Vec<_>) = metrics.map(|metric| (&*metric.name, metric.unit)).unzip();
    assert_eq!(names, ["cpu", "cpu-clock", "cycles:u", "cycles:u", "cycles:u#4", "cycles"]);
    assert_eq!(units[..3], [Unit::Nanoseconds, Unit::Nanoseconds, Unit::Count]);
    assert_eq!(lost(&profile), 1, "the sample of an unknown event");
}

#[test]
fn a_loss_that_perf_reports_twice_counts_once() {
    let as_it_happened = side_band(sys::PERF_RECORD_LOST, 0, 7, 100, &words(&[1, 5]));
    let total = |misc, time, count| side_band(sys::PERF_RECORD_LOST_SAMPLES, misc, 7, time, &words(&[count]));
    let records = [as_it_happened, total(0, 0, 8), total(0, 120, 100), total(1 << 15, 0, 1000)];
    assert_eq!(lost(&import(&PerfData::of(&records).file()).unwrap()), 108);
}

#[test]
fn bytes_that_are_attached_to_a_record_or_printed_by_perf_are_no_damage() {
    let records = [
        [record(66, 0, &words(&[16])), vec![0xff; 16]].concat(),
        [record(71, 0, &words(&[300_000, 0, 0, 0, 0])), vec![0xff; 300_000]].concat(),
        sample(1, 7, 5, 1, &[0x10]),
        b"[ perf record: Woken up 1 times to write data ]\n".to_vec(),
    ];
    let profile = import(&PerfData::of(&records).pipe()).unwrap();
    assert!(profile.is_complete() && samples(&profile).len() == 1 && has_note(&profile, "Hardware traces"));
}

#[test]
fn a_cut_or_unfinished_file_gives_what_it_holds_and_says_so() {
    let (file, mut most) = (two_cpus().file(), 0);
    for len in 0..file.len() {
        let Ok(profile) = import(&file[..len]) else {
            assert!(len < 104 + 3 * 88, "{len} bytes hold the header");
            continue;
        };
        assert!(!profile.is_complete() && has_note(&profile, "cut short") && samples(&profile).len() >= most);
        most = samples(&profile).len();
    }
    assert_eq!(most, 3);

    let mut unfinished = file[..104 + 3 * 88 + two_cpus().records.len()].to_vec();
    unfinished[48..56].fill(0);
    let profile = import(&unfinished).unwrap();
    assert!(!profile.is_complete() && has_note(&profile, "did not finish") && samples(&profile).len() == 3);

    for pipe in [two_cpus().pipe(), packed(two_cpus(), 50).pipe()] {
        let profile = import(&pipe[..pipe.len() - 5]).unwrap();
        assert!(!profile.is_complete() && has_note(&profile, "cut short"));
    }
}

#[test]
fn what_cannot_be_read_is_refused_by_name() {
    let with_feature = |number| PerfData { features: vec![(number, vec![0; 8])], ..PerfData::of(&[]) }.pipe();
    let refusals = [
        (b"2ELIFREP\0\0\0\0\0\0\0\x68".to_vec(), "big-endian"),
        (b"PERFFILE\x68\0\0\0\0\0\0\0".to_vec(), "PERFFILE"),
        (two_cpus().pipe()[..16].to_vec(), "before it names its events"),
        (with_feature(19), "perf stat"),
        (with_feature(24), "--threads"),
    ];
    for (bytes, name) in refusals {
        assert!(super::recognises(&bytes));
        assert!(import(&bytes).is_err_and(|error| error.to_string().contains(name)), "{name}");
    }
}

#[test]
fn a_file_here_lends_its_names_only_on_evidence() {
    use std::os::unix::fs::MetadataExt;
    let path = std::env::current_exe().unwrap();
    let (file, path) = (std::fs::File::open(&path).unwrap(), path.to_str().unwrap());
    let (metadata, binary) = (file.metadata().unwrap(), crate::binary::Binary::open(file).unwrap());
    let host = |name: &str| (3, string(name.trim_end()));
    let here = host(&std::fs::read_to_string("/proc/sys/kernel/hostname").unwrap());
    let is_opened = |features: &[(u64, Vec<u8>)], inode, written_at| {
        let records = [map(USER, 7, 1, [0x1000, metadata.len(), 0, inode], path), sample(1, 7, 2, 1, &[0x1010])];
        let bytes = PerfData { features: features.to_vec(), ..PerfData::of(&records) }.file();
        let profile = super::import(std::io::Cursor::new(bytes), written_at, &Default::default()).unwrap();
        profile.chunks::<Loss>().flat_map(Result::unwrap).all(|loss| loss.kind != LossKind::UnreadableFiles)
    };
    let inode = metadata.ino();
    if let Some(id) = binary.build_id() {
        assert!(is_opened(&[build_id(path, id), host("elsewhere")], inode + 1, None));
    }
    assert!(!is_opened(&[build_id(path, &[7; 20]), here.clone()], inode, None));
    assert!(!is_opened(&[host("elsewhere")], inode, None));
    assert!(!is_opened(&[], inode, None), "with no host name, the device must match too");
    let here = [here];
    assert!(is_opened(&here, inode, Some(std::time::SystemTime::now())));
    assert!(!is_opened(&here, inode + 1, None));
    assert!(!is_opened(&here, inode, Some(std::time::UNIX_EPOCH)));
}

#[test]
fn another_kernel_gets_no_names_even_at_the_same_address() {
    let table = std::fs::read_to_string("/proc/kallsyms").unwrap_or_default();
    let text = table.lines().find_map(|line| u64::from_str_radix(line.strip_suffix(" T _text")?, 16).ok());
    let text = text.unwrap_or(0).max(0xffff_ffff_8100_0000);
    let records = [
        map(KERNEL, u32::MAX, 0, [text, 1 << 24, text, 0], "[kernel.kallsyms]_text"),
        map(USER, 7, 1, [0x7fff_0000_0000, 0x2000, 0, 0], "[vdso]"),
        sample(1, 7, 2, 1, &[text + 0x10_0000, sys::PERF_CONTEXT_USER, 0x7fff_0000_0a00]),
    ];
    for features in [vec![], vec![build_id("[kernel.kallsyms]", &[7; 20])]] {
        let profile = import(&PerfData { features, ..PerfData::of(&records) }.file()).unwrap();
        assert_eq!(samples(&profile), [format!("cpu pid 7;[vdso]+0xa00;[kernel]+{:#x} 1", text + 0x10_0000)]);
        assert!(profile.catalog.modules.iter().all(|module| module.build_id.is_empty()));
        assert!(has_note(&profile, "Kernel functions go by address"));
    }
}

#[test]
fn damage_causes_no_panic() {
    let files = [two_cpus().file(), two_cpus().pipe(), packed(two_cpus(), 50).file()];
    let patch = prop_oneof![vec(any::<u8>(), 1..3), Just(vec![0; 8]), Just(vec![0xff; 8]), vec(0..24u8, 1)];
    let config = Config { cases: 3000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    proptest!(config, |(file: Index, patches in vec((any::<Index>(), patch), 1..6))| {
        let mut bytes = file.get(&files).clone();
        for (place, patch) in patches {
            // Fields start at multiples of 4.
            let start = place.index(bytes.len() - patch.len()) / 4 * 4;
            bytes[start..start + patch.len()].copy_from_slice(&patch);
        }
        if let Ok(profile) = import(&bytes) {
            prop_assert!(profile.damaged_bytes == 0 && samples(&profile).len() < 10);
        }
    });
}
