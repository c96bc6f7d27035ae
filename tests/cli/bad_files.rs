//! Every reader makes the most of a cut or damaged recording, and explains one that it cannot read.

use std::fs;

use crate::support::Lab;

for_each_recorder!([perf: PERF] a_cut_file_keeps_its_start, a_damaged_file_keeps_the_rest, a_newer_file_asks_for_an_upgrade);

const READERS: [&[&str]; 4] = [&["info"], &["report"], &["script"], &["export", "-f", "folded", "-o", "-"]];

/// Long enough to be written in several batches.
fn recording(lab: &Lab) -> (Vec<u8>, u64) {
    lab.record(&["-d", "1.7", "--", &lab.workload("cpu_split"), "100000"]);
    (fs::read(lab.path("wallprof.data")).unwrap(), lab.info()["samples"].as_u64().unwrap())
}

/// The samples that are left, or `None` if the readers refuse the file.
fn read(lab: &Lab, bytes: &[u8]) -> Option<u64> {
    lab.write("wallprof.data", bytes);
    if lab.wallprof(&["info"]).status != 0 {
        READERS.iter().for_each(|reader| drop(lab.wallprof(reader).exits(1).says("wallprof.data")));
        return None;
    }
    for reader in READERS {
        let outcome = lab.wallprof(reader);
        assert!(outcome.status == 0 || outcome.exits(1).stderr.starts_with("wallprof: "));
    }
    lab.info()["samples"].as_u64()
}

fn a_cut_file_keeps_its_start(lab: &Lab) {
    let (bytes, samples) = recording(lab);
    let mut kept = None;
    for length in (0..8).map(|eighth| bytes.len() * eighth / 8).chain([bytes.len() - 1]) {
        let now = read(lab, &bytes[..length]);
        assert!(now >= kept, "{length} bytes hold less than fewer did");
        assert!(now.is_none() || lab.info()["complete"] == false);
        kept = now;
    }
    assert_eq!(kept, Some(samples));
}

fn a_damaged_file_keeps_the_rest(lab: &Lab) {
    let (bytes, samples) = recording(lab);
    for position in (4..8).map(|eighth| bytes.len() * eighth / 8) {
        let mut damaged = bytes.clone();
        damaged[position] ^= 0x55;
        assert!((1..=samples).contains(&read(lab, &damaged).unwrap()));
        let report = lab.wallprof(&["report"]);
        assert!(report.to_string().contains("damaged"), "{report}");
    }
}

fn a_newer_file_asks_for_an_upgrade(lab: &Lab) {
    const VERSION: usize = 8;
    lab.record(&["--", "true"]).succeeds();
    let mut bytes = fs::read(lab.path("wallprof.data")).unwrap();
    bytes[VERSION] = 99;
    assert_eq!(read(lab, &bytes), None);
    lab.wallprof(&["report"]).says("newer wallprof");
}

#[test]
fn a_missing_or_foreign_file_is_named() {
    let lab = Lab::new();
    lab.wallprof(&["report"]).exits(1).says("wallprof.data");
    lab.wallprof(&["report", "/"]).exits(1).says("/");
    assert_eq!(read(&lab, b"\x7fELF and so on, but no recording"), None);
}
