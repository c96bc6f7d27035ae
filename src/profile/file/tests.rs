//! What is written is read back, and damage costs no more than it must.

mod recordings;
mod syscalls;

use super::FORMAT_VERSION;
use super::chunk::{HEADER_LEN, Packer, Payload, SEGMENT_HEADER_LEN, Unpacker, kind};
use super::columns::{Coding, MAX_ROWS, TableReader, TableWriter, put_varint};
use crate::profile::*;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{Config, RngSeed};
use recordings::*;

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

fn open(bytes: &[u8]) -> Result<Profile, FileError> {
    Profile::from_bytes(bytes.to_vec())
}

fn chunk(kind: u32, tag: u32, payload: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    Packer::new().unwrap().append(&mut bytes, kind, tag, payload).unwrap();
    bytes
}

fn one_thread() -> Catalog {
    let (processes, threads, metrics) = (vec![Process::default()], vec![Thread::default()], vec![Metric::default()]);
    Catalog { processes, threads, metrics, ..Catalog::default() }
}

fn one_batch(catalog: Catalog, rows: Rows) -> Recording {
    Recording { run: Run::default(), catalog, batches: vec![Batch { rows, ends_segment: false }] }
}

#[test]
fn every_row_and_definition_is_read_back() {
    proptest!(seeded(200), |(recording in recordings(60))| {
        let profile = open(&recording.write()).unwrap();
        prop_assert!(profile.is_complete() && profile.unknown_chunks == 0);
        prop_assert_eq!(read(&profile), recording.described());
        prop_assert_eq!(profile.catalog.runs, [recording.run]);
        prop_assert!(profile.catalog.processes.len() <= recording.catalog.processes.len());
        prop_assert!(profile.catalog.threads.len() <= recording.catalog.threads.len());
    });
}

#[test]
fn numbers_of_every_length_are_read_back_in_every_coding() {
    proptest!(seeded(200), |(words in vec((any::<u64>(), 0..64u32), 0..300), least_shift in 0..64u32)| {
        let values = Vec::from_iter(words.iter().map(|&(word, shift)| word >> shift.max(least_shift)));
        let mut writer = TableWriter::new(&[Coding::Plain, Coding::Delta, Coding::Split, Coding::SplitDelta]);
        values.iter().for_each(|&value| writer.push(&[value; 4]));
        let (mut payload, mut reader) = (Payload::default(), TableReader::default());
        writer.finish(&mut payload);
        prop_assert!(reader.load(&payload.bytes).unwrap().is_empty());
        prop_assert!((0..reader.rows()).map(|row| reader.cells(row)).eq(values.iter().map(|&value| [value; 4])));
    });
}

#[test]
fn each_segment_opens_alone() {
    proptest!(seeded(50), |(recording in recordings(30))| {
        let file = recording.write();
        let headers = pieces(&file).into_iter().filter(|piece| piece.header.is_none());
        let starts: Vec<_> = headers.map(|piece| piece.range.start).chain([file.len()]).collect();
        let segments = starts.windows(2).map(|bounds| read(&open(&file[bounds[0]..bounds[1]]).unwrap()));
        prop_assert_eq!(segments.fold(Described::default(), join), recording.described());
    });
}

#[test]
fn every_prefix_gives_its_whole_chunks_and_says_that_it_is_cut() {
    proptest!(seeded(6), |(recording in recordings(12))| {
        let (file, written) = (recording.write(), recording.described());
        let ends: Vec<_> = pieces(&file).iter().map(|piece| piece.range.end).collect();
        let mut shown = Described::default();
        for len in 0..file.len() {
            let Ok(profile) = open(&file[..len]) else {
                prop_assert!(len < ends[1]);
                continue;
            };
            let whole = ends.iter().rfind(|&&end| end <= len).unwrap();
            prop_assert_eq!(profile.damaged_bytes as usize, len - whole);
            prop_assert!(!profile.is_complete());
            prop_assert!(profile.catalog.metrics.iter().all(|metric| recording.catalog.metrics.contains(metric)));
            let earlier = std::mem::replace(&mut shown, read(&profile));
            prop_assert!((0..ROW_KINDS).all(|kind| written[kind].starts_with(&shown[kind]) && shown[kind].starts_with(&earlier[kind])));
        }
        prop_assert_eq!(shown, written);
    });
}

#[test]
fn a_flipped_byte_costs_only_its_chunk_and_is_counted() {
    proptest!(seeded(30), |(recording in recordings(20), place: Index, flip in 1..=255u8)| {
        let (file, written) = (recording.write(), recording.described());
        let pieces = pieces(&file);
        let rows_before = |offset: usize| if offset == 0 { [0; ROW_KINDS] } else { read(&open(&file[..offset]).unwrap()).map(|lines| lines.len()) };
        for (index, Piece { range, header }) in pieces.iter().enumerate().skip(1) {
            let mut damaged = file.clone();
            damaged[range.start + place.index(range.len())] ^= flip;
            let profile = open(&damaged).unwrap();
            prop_assert_eq!(profile.damaged_bytes as usize, range.len());
            prop_assert!(!profile.is_complete() && profile.catalog.runs.len() == 1);

            let (shown, mut expected) = (read(&profile), written.clone());
            match header.map_or(kind::RUN, |header| header.kind) {
                kind::RUN => prop_assert_eq!(shown, expected),
                rows @ kind::FIRST_ROWS.. => {
                    let number = if Syscall::is_in(rows) { Syscall::KIND } else { rows - u32::from(rows > kind::SYSCALLS) };
                    let kind = (number - kind::FIRST_ROWS) as usize;
                    expected[kind].drain(rows_before(range.start)[kind]..rows_before(range.end)[kind]);
                    prop_assert_eq!(shown, expected);
                }
                definitions => {
                    let next_segment = pieces[index..].iter().find(|piece| piece.header.is_none());
                    let first = rows_before(range.start);
                    let end = rows_before(next_segment.map_or(file.len(), |piece| piece.range.start));
                    for kind in 0..ROW_KINDS {
                        prop_assert_eq!(shown[kind].len(), expected[kind].len());
                        for (row, (shown, expected)) in shown[kind].iter().zip(&expected[kind]).enumerate() {
                            prop_assert_eq!(&shown.numbers, &expected.numbers);
                            let is_marked = (first[kind]..end[kind]).contains(&row) && shown.things.contains("[damaged]");
                            // A process belongs to its run, so a lost link to its parent can outlast the segment.
                            prop_assert!(shown == expected || is_marked || definitions == kind::PROCESSES);
                        }
                    }
                }
            }
        }
    });
}

#[test]
fn nonsense_with_a_good_checksum_causes_no_panic() {
    proptest!(seeded(500), |(recording in recordings(20), which: Index, patches in vec((any::<Index>(), any::<u8>()), 1..4))| {
        let mut file = recording.write();
        let chunks: Vec<_> = pieces(&file).into_iter().filter_map(|piece| Some((piece.header?, piece.range))).collect();
        let (header, range) = which.get(&chunks).clone();
        let mut payload = Unpacker::new().unwrap().unpack(&header, &file[range.clone()][HEADER_LEN..]).unwrap().to_vec();
        patches.iter().for_each(|(place, byte)| *place.get_mut(&mut payload) = *byte);
        file.splice(range, chunk(header.kind, header.segment_tag, &payload));
        // Describing the rows follows every id, so one that is out of range would panic.
        let outcome = open(&file).and_then(|profile| try_read(&profile));
        prop_assert!(matches!(outcome, Ok(_) | Err(FileError::Malformed(_))));
    });
}

#[test]
fn joined_files_open_as_a_merge_even_if_the_first_is_cut() {
    proptest!(seeded(100), |(first in recordings(30), second in recordings(30), cut: Index)| {
        let (start, end) = (first.write(), second.write());
        let profile = open(&[&start[..], &end].concat()).unwrap();
        prop_assert!(profile.is_complete());
        prop_assert_eq!(read(&profile), join(first.described(), second.described()));
        prop_assert_eq!(&profile.catalog.runs, &[first.run.clone(), second.run.clone()]);
        let own_processes = open(&start).unwrap().catalog.processes.len();
        let mut processes = profile.catalog.processes.iter().enumerate();
        prop_assert!(processes.all(|(index, process)| process.run == RunId((index >= own_processes).into())));

        let cut = &start[..cut.index(start.len())];
        let Ok(alone) = open(cut) else { return Ok(()) };
        for (rest, recording) in [(&end, &second), (&start, &first)] {
            let profile = open(&[cut, rest].concat()).unwrap();
            // The bytes that follow can happen to finish the cut chunk.
            prop_assume!(profile.damaged_bytes == alone.damaged_bytes);
            prop_assert_eq!(read(&profile), join(read(&alone), recording.described()));
        }
    });
}

#[test]
fn unknown_chunks_are_skipped_and_counted() {
    proptest!(seeded(50), |(recording in recordings(20), which: Index, payload in vec(any::<u8>(), 0..50))| {
        let mut file = recording.write();
        let chunks: Vec<_> = pieces(&file).into_iter().filter_map(|piece| Some((piece.header?, piece.range))).collect();
        let (header, range) = which.get(&chunks);
        let kinds = [0, kind::LATE_NAMES + 1, kind::LAST_ROWS + 1, u32::MAX];
        file.splice(range.start..range.start, kinds.map(|kind| chunk(kind, header.segment_tag, &payload)).concat());
        let profile = open(&file).unwrap();
        prop_assert!(profile.is_complete() && profile.unknown_chunks == 4);
        prop_assert_eq!(read(&profile), recording.described());
    });
}

#[test]
fn a_newer_version_is_refused_wherever_it_starts() {
    let current = one_batch(one_thread(), Rows::default()).write();
    let mut newer = current.clone();
    newer[MAGIC.len()..SEGMENT_HEADER_LEN].copy_from_slice(&(FORMAT_VERSION + 1).to_le_bytes());
    for before in [&[][..], &current, &current[..current.len() - 9]] {
        assert!(
            matches!(open(&[before, &newer].concat()), Err(FileError::Newer(version)) if version == FORMAT_VERSION + 1)
        );
    }
    assert!(matches!(open(b"PERFILE2"), Err(FileError::NotARecording)));
}

/// Bytes that follow docs/file-format.md, with fields and a column that this version does not know.
#[test]
fn a_file_made_from_the_specification_is_read() {
    let chunks: [(u32, &[u8]); 10] = [
        (1, br#"{"key":7,"closed":true,"colour":"red","recorded":{"intervals":["lock_wait","nap"]}}"#),
        (2, br#"[{"id":4,"value":{"pid":10,"name":"ls"}}]"#),
        (3, br#"[{"id":5,"value":{"process":4,"tid":11}}]"#),
        (4, br#"[{"id":0,"value":{"name":"cpu","unit":"nanoseconds"}}]"#),
        (5, br#"[{"id":6,"value":{"kind":"user","path":"/bin/ls"}}]"#),
        (6, b"\x01\x02\x01\x00\x02\x04\x04mainls.c"),
        (7, &[1, 1, 4, 0, 1, 6, 1, 2, 0x80, 0x40, 0, 1, 16, 0, 1, 1, 1, 2, 42]),
        (8, &[1, 1, 2, 0, 1, 1, 1, 1, 2]),
        (64, &[2, 7, 1, 2, 20, 10, 0, 2, 5, 5, 0, 0, 0, 2, 1, 1, 0, 0, 1, 2, 6, 1, 0, 2, 9, 9]),
        (73, &[2, 6, 1, 2, 20, 10, 0, 2, 5, 5, 0, 2, 1, 1, 0, 2, 2, 99, 0, 2, 3, 4, 0, 2, 2, 0]),
    ];
    let file =
        [b"WALLPROF\x01\0\0\0".to_vec(), chunks.map(|(kind, payload)| chunk(kind, 8, payload)).concat()].concat();
    let profile = open(&file).unwrap();
    let (catalog, samples) = (&profile.catalog, profile.chunks::<Sample>().next().unwrap().unwrap());
    assert_eq!(samples.iter().map(|sample| (sample.time, sample.weight)).collect::<Vec<_>>(), [(10, 3), (15, 2)]);
    assert_eq!((catalog[catalog[samples[1].thread].process].pid, &*catalog[samples[1].metric].name), (10, "cpu"));
    let frame = &catalog[catalog[samples[1].stack].frame];
    assert_eq!((catalog[frame.module].name(), frame.address, frame.function_start), ("ls", 0x1000, 0xff0));
    assert_eq!(frame.symbols, [Symbol { function: "main".into(), file: "ls.c".into(), line: 42 }]);

    let kinds = [IntervalKind::LockWait, IntervalKind::Unknown];
    let intervals = profile.chunks::<Interval>().next().unwrap().unwrap();
    let figures = intervals.iter().map(|row| (row.kind, row.start, row.duration, &*catalog[row.object]));
    assert_eq!(Vec::from_iter(figures), [(kinds[0], 10, 3, "ls.c"), (kinds[1], 15, 4, "")]);
    assert_eq!((intervals[1].thread, intervals[1].stack), (samples[1].thread, samples[1].stack));
    assert_eq!(catalog.runs[0].recorded.intervals, kinds);
}

#[test]
fn a_task_that_changes_keeps_its_last_state() {
    let (mut catalog, mut writer) = (one_thread(), Writer::new(Vec::new()).unwrap());
    catalog.processes.push(Process::default());
    writer.process_changed(ProcessId(1));
    writer.write(&Run::default(), &catalog, &Rows::default()).unwrap();
    catalog.processes[1] = Process { name: "sh".into(), parent: Some(ProcessId(0)), ..Process::default() };
    writer.process_changed(ProcessId(1));
    writer.write(&Run::default(), &catalog, &Rows::default()).unwrap();
    for name in ["before", "after"] {
        catalog.threads[0].name = name.into();
        writer.thread_changed(ThreadId(0));
        writer.write(&Run::default(), &catalog, &Rows::default()).unwrap();
        writer.end_segment();
    }
    let read = open(&writer.into_inner()).unwrap().catalog;
    assert_eq!(read.processes.iter().map(|process| &process.name).collect::<Vec<_>>(), ["sh", ""]);
    assert_eq!(read.threads.iter().map(|thread| &thread.name).collect::<Vec<_>>(), ["after"]);
}

#[test]
fn an_interval_in_a_later_part_of_a_run_is_rebased_and_survives_a_merge() {
    let interval = Interval { kind: IntervalKind::Span, start: 130, duration: 5, ..Interval::default() };
    let mut recording = one_batch(one_thread(), Rows { intervals: vec![interval], ..Rows::default() });
    recording.run = Run { start: 100, duration: 200, ..Run::default() };
    let (profile, mut keys, mut merged) = (open(&recording.write()).unwrap(), Default::default(), Vec::new());
    (0..2).for_each(|_| profile.append_to(&mut keys, &mut merged).unwrap());
    let read = Vec::from_iter(open(&merged).unwrap().chunks::<Interval>().flat_map(Result::unwrap));
    assert_eq!(read, [0, 1].map(|thread| Interval { start: 30, thread: ThreadId(thread), ..interval }));
}

#[test]
fn large_tables_span_chunks() {
    let mut catalog = one_thread();
    let command = vec!["x".repeat(1 << 20)];
    let process =
        |pid: u32| Process { pid, parent: Some(ProcessId(pid)), command: command.clone(), ..Process::default() };
    catalog.processes.extend((0..70).map(process));
    catalog.threads[0].process = ProcessId(70);
    let mut samples = Vec::new();
    for time in 0..MAX_ROWS as u64 + 10 {
        let symbols = vec![Symbol::named(&time.to_string())];
        catalog.frames.push(Frame { module: ModuleId(0), address: time, function_start: 0, symbols });
        let caller = samples.last().map_or(StackId::EMPTY, |sample: &Sample| sample.stack);
        catalog.stacks.push(StackNode { caller, frame: (catalog.frames.len() - 1).into() });
        samples.push(Sample { time, stack: (catalog.stacks.len() - 1).into(), ..Sample::default() });
    }
    let recording = one_batch(catalog, Rows { samples, ..Rows::default() });
    let profile = open(&recording.write()).unwrap();
    let (read, written) = (&profile.catalog, &recording.catalog);
    assert!(read.processes == written.processes && read.frames == written.frames && read.stacks == written.stacks);
    assert_eq!(profile.chunk_count::<Sample>(), 2);
    assert!(profile.chunks::<Sample>().flat_map(Result::unwrap).eq(recording.batches[0].rows.samples.iter().copied()));
}

#[test]
fn hostile_ids_cannot_claim_memory_without_end() {
    let mut file = one_batch(one_thread(), Rows::default()).write();
    for step in 1..100 {
        let mut payload = Vec::new();
        [step << 21, 0, 0].into_iter().for_each(|value| put_varint(&mut payload, value));
        file.extend(chunk(kind::STACKS, 1, &payload));
    }
    assert!(matches!(open(&file), Err(FileError::Malformed(_))));
}

#[test]
fn system_calls_are_named_only_for_a_known_processor() {
    let names = ["", "x86_64", "riscv64"].map(|processor| {
        let run = Run { processor_name: processor.into(), ..Run::default() };
        let mut rows = Rows::default();
        rows.syscalls.push(Syscall { number: 1, calls: 1, ..<Syscall>::default() });
        let mut writer = Writer::new(Vec::new()).unwrap();
        writer.write(&run, &one_thread(), &rows).unwrap();
        let profile = open(&writer.into_inner()).unwrap();
        assert_eq!(profile.catalog.runs[0].page_size(), 4096);
        crate::syscalls::name(profile.chunks::<Syscall>().next().unwrap().unwrap()[0].number)
    });
    assert_eq!(names, ["write", "write", "syscall_1"]);
}
