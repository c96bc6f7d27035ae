use super::jitdump::Jitdump;
use super::loads::{Loads, When};
use super::perf_map::PerfMap;
use std::ops::Range;
use std::os::unix::fs::FileExt;

fn names(loads: &Loads, address: u64, during: Range<u64>) -> Vec<String> {
    loads.holders(address, &during, false).iter().map(|(_, name)| name.to_string()).collect()
}

/// `old` is at 0x1000 from time 10, and `new` covers its second half from time 20.
fn jitdump() -> Vec<u8> {
    let load =
        |time, start, size, name: &[u8; 8]| [64 << 32, time, 0, start, start, size, time, u64::from_le_bytes(*name)];
    let header = [1 << 32 | 0x4A69_5444, 40, 0, 0, 0];
    let loads = [load(10, 0x1000, 0x100, b"old\0\0\0\0\0"), load(20, 0x1080, 0x80, b"new\0\0\0\0\0")];
    header.iter().chain(loads.as_flattened()).flat_map(|word| word.to_le_bytes()).collect()
}

#[test]
fn a_jitdump_that_grows_by_single_bytes_gives_each_name_its_time() {
    let (file, mut dump) = (tempfile::tempfile().unwrap(), Jitdump::default());
    for (offset, byte) in jitdump().into_iter().enumerate() {
        file.write_all_at(&[byte], offset as u64).unwrap();
        dump.read_more(&file, Some(0));
    }
    assert!(names(&dump.loads, 0x1080, 0..10).is_empty() && names(&dump.loads, 0x1100, 0..30).is_empty());
    assert_eq!(names(&dump.loads, 0x1080, 10..20), ["old"]);
    assert_eq!(names(&dump.loads, 0x1080, 15..25), ["old", "new"]);
    assert_eq!(names(&dump.loads, 0x10ff, 20..30), ["new"]);
    assert_eq!(names(&dump.loads, 0x107f, 20..30), ["old"]);
}

#[test]
fn damage_to_a_jitdump_spares_the_records_before_it() {
    const SECOND_RECORD: usize = 104;
    let file = tempfile::tempfile().unwrap();
    for (offset, byte) in (0..jitdump().len()).flat_map(|offset| [0, 1, 0x10, 0xff].map(|byte| (offset, byte))) {
        let (mut bytes, mut dump) = (jitdump(), Jitdump::default());
        bytes[offset] = byte;
        file.write_all_at(&bytes, 0).unwrap();
        dump.read_more(&file, Some(0));
        let found = names(&dump.loads, 0x1000, 10..11);
        assert!(offset < SECOND_RECORD || found.contains(&"old".into()), "byte {offset} as {byte}: {found:?}");
    }
}

#[test]
fn a_perf_map_may_end_inside_a_line_or_be_written_anew() {
    let (file, mut map) = (tempfile::tempfile().unwrap(), PerfMap::default());
    let mut read = |text: &str, address| {
        file.write_all_at(text.as_bytes(), 0).unwrap();
        map.read_more(&file, When::UNKNOWN, false).unwrap();
        names(&map.loads, address, 0..1)
    };
    assert!(read("10 8 a\n20 8 two wo", 0x20).is_empty());
    assert_eq!(read("10 8 a\n20 8 two words\r\n", 0x20), ["two words"]);
    assert_eq!(read("0x30 0x8 written anew\n10 8 a\n", 0x37), ["written anew"]);
    assert_eq!(read("ffffffffffffffff ffffffffffffffff at the end\n", u64::MAX), ["at the end"]);
}
