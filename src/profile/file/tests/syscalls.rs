//! System calls that share patterns and data come back as they were.

use super::*;

fn rows_of(file: &[u8]) -> Result<Vec<Syscall>, FileError> {
    Ok(open(file)?.chunks().collect::<Result<Vec<_>, _>>()?.concat())
}

/// A file with threads 0 to 2 and these calls.
fn file_of(calls: &[Syscall]) -> Vec<u8> {
    let catalog = Catalog { threads: vec![Thread::default(); 3], ..one_thread() };
    let (mut writer, mut rows) = (Writer::new(Vec::new()).unwrap(), Rows::default());
    (0..3).for_each(|id| writer.thread_changed(ThreadId(id)));
    calls.iter().for_each(|call| rows.syscalls.push(call.clone()));
    assert!(rows.count() == calls.len() && rows.syscalls.iter().eq(calls.iter().cloned()));
    writer.write(&Run::default(), &catalog, &rows.take()).unwrap();
    writer.into_inner()
}

#[test]
fn calls_that_differ_in_one_field_stay_apart() {
    let time = || prop_oneof![0..5000u64, any::<u64>()];
    proptest!(seeded(50), |(dice in vec((time(), time(), 0..14usize, 0..3u32), 0..400))| {
        let calls = Vec::from_iter(dice.into_iter().map(|(start, duration, field, value)| {
            let mut call: Syscall = Syscall { start, duration, ..Syscall::default() };
            match field {
                0..6 => call.arguments[field] = value.into(),
                6 => call.thread = ThreadId(value),
                7 => call.stack = StackId(value),
                8 => call.number = value,
                9 => call.result = Some(i64::from(value) - 1),
                10 => call.calls = value,
                11 => call.errors = value,
                12 => call.switches = value,
                _ => call.data = [value as u8; 20].into(),
            }
            call
        }));
        prop_assert_eq!(rows_of(&file_of(&calls)).unwrap(), calls);
    });
}

#[test]
fn many_calls_and_much_data_span_chunks() {
    for (count, repeats) in [(MAX_ROWS as u64 + 10, 1), (1000, 1000)] {
        let call =
            |start: u64| Syscall { start, data: start.to_le_bytes().repeat(repeats).into(), ..Syscall::default() };
        let calls = Vec::from_iter((0..count).map(call));
        let file = file_of(&calls);
        assert_eq!(open(&file).unwrap().chunk_count::<Syscall>(), 2);
        assert!(rows_of(&file).unwrap() == calls);
    }
}

#[test]
fn a_call_that_repeats_is_stored_once() {
    let call = |start: u64| Syscall {
        start,
        data: [start as u8 % 5; 60].into(),
        arguments: [start % 2; 6],
        ..Syscall::default()
    };
    let mut rows = SyscallRows::default();
    rows.extend((0..200).map(call));
    let sizes = rows.blocks().map(|block| (block.calls.len(), block.patterns.len(), block.bytes.len()));
    assert_eq!(Vec::from_iter(sizes), [(200, 10, 5 * 60)]);
}

/// The example in docs/file-format.md.
const EXAMPLE: [&[u8]; 3] = [
    &[3, 3, 0, 3, 0, 0, 1, 0, 3, 20, 8, 10, 2, 6, 2, 44, 1, 0, 1, 0],
    &[2, 9, 0, 2, 1, 2, 0, 0, 0, 2, 3, 3, 0, 0, 0, 0, 0, 2, 1, 1, 0, 0, 0, 0, 0, 2, 0, 1],
    &[1, 1, 0, 1, 5, 0, 2, 0, b'/', b'a'],
];

fn read_payload(payload: &[u8]) -> Result<Vec<Syscall>, FileError> {
    rows_of(&[file_of(&[]), chunk(kind::SYSCALLS, 1, payload)].concat())
}

#[test]
fn a_chunk_made_from_the_specification_is_read() {
    let close: Syscall =
        Syscall { number: 3, result: Some(0), calls: 1, data: (*b"\0\x02\0/a").into(), ..Syscall::default() };
    let call = |(thread, start, duration)| Syscall { thread: ThreadId(thread), start, duration, ..close.clone() };
    assert_eq!(read_payload(&EXAMPLE.concat()).unwrap(), [(1, 10, 2), (2, 4, 300), (1, 17, 1)].map(call));
}

#[test]
fn a_reference_to_nothing_and_data_without_end_are_refused() {
    let [calls, patterns, data] = EXAMPLE;
    let too_long = [&[1, 1, 0, 3, 0x81, 0x80, 0x40][..], &vec![0; (1 << 20) + 1]].concat();
    for tables in [[&[1, 1, 0, 1, 3][..], patterns, data], [calls, patterns, &[0, 0]], [calls, patterns, &too_long]] {
        assert!(matches!(read_payload(&tables.concat()), Err(FileError::Malformed(_))));
    }
}

#[test]
fn no_changed_byte_of_the_example_causes_a_panic() {
    let example = EXAMPLE.concat();
    for (place, byte) in (0..example.len()).flat_map(|place| [0, 1, 2, 3, 0x7f, 0xff].map(|byte| (place, byte))) {
        let mut payload = example.clone();
        payload[place] = byte;
        assert!(matches!(read_payload(&payload), Ok(_) | Err(FileError::Malformed(_))));
    }
}
