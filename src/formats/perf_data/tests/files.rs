//! Small perf.data files, built in memory.

use perf_event_open_sys::bindings as sys;

pub const KERNEL: u16 = 1;
pub const USER: u16 = 2;
pub const CYCLES: (u32, u64) = (0, 0);
pub const CPU_CLOCK: (u32, u64) = (1, 0);
pub const TASK_CLOCK: (u32, u64) = (1, 1);
pub const DUMMY: (u32, u64) = (1, 9);

pub fn words(words: &[u64]) -> Vec<u8> {
    words.iter().flat_map(|word| word.to_le_bytes()).collect()
}

fn padded(text: &str) -> Vec<u8> {
    let mut bytes = text.as_bytes().to_vec();
    bytes.resize((bytes.len() + 1).next_multiple_of(8), 0);
    bytes
}

pub fn string(text: &str) -> Vec<u8> {
    [&(padded(text).len() as u32).to_le_bytes()[..], &padded(text)].concat()
}

pub fn record(kind: u32, misc: u16, body: &[u8]) -> Vec<u8> {
    [&kind.to_le_bytes()[..], &misc.to_le_bytes(), &(8 + body.len() as u16).to_le_bytes(), body].concat()
}

fn task(pid: u32) -> u64 {
    u64::from(pid) << 32 | u64::from(pid)
}

/// Events have ids from 1, in their order. `chain` is innermost first.
pub fn sample(event: u64, pid: u32, time: u64, period: u64, chain: &[u64]) -> Vec<u8> {
    let mode = if chain[0] >= 0xf000_0000 { KERNEL } else { USER };
    let fields = [chain[0], task(pid), time, event, period, chain.len() as u64];
    record(sys::PERF_RECORD_SAMPLE, mode, &words(&[&fields, chain].concat()))
}

pub fn side_band(kind: u32, misc: u16, pid: u32, time: u64, body: &[u8]) -> Vec<u8> {
    record(kind, misc, &[body, &words(&[task(pid), time, 0])].concat())
}

pub fn exec(pid: u32, time: u64, name: &str) -> Vec<u8> {
    side_band(sys::PERF_RECORD_COMM, 1 << 13, pid, time, &[words(&[task(pid)]), padded(name)].concat())
}

pub fn map(misc: u16, pid: u32, time: u64, [start, len, offset, inode]: [u64; 4], path: &str) -> Vec<u8> {
    let body = [words(&[task(pid), start, len, offset, 0, inode, 0, 5]), padded(path)].concat();
    side_band(sys::PERF_RECORD_MMAP2, misc, pid, time, &body)
}

pub fn round() -> Vec<u8> {
    record(68, 0, &[])
}

pub fn build_id(path: &str, id: &[u8]) -> (u64, Vec<u8>) {
    let mut entry = [0; 28];
    entry[4..4 + id.len()].copy_from_slice(id);
    (2, record(0, USER, &[&entry[..], &padded(path)].concat()))
}

/// One zstd stream, cut every `piece` bytes, in the old and the new kind of record by turns.
pub fn compressed(records: &[u8], piece: usize) -> Vec<u8> {
    let wrap = |(index, piece): (usize, &[u8])| match index % 2 {
        0 => record(81, 0, piece),
        _ => record(83, 0, &[&words(&[piece.len() as u64]), piece, &[0; 3]].concat()),
    };
    zstd::encode_all(records, 1).unwrap().chunks(piece).enumerate().flat_map(wrap).collect()
}

#[derive(Clone, Default)]
pub struct PerfData {
    pub events: Vec<((u32, u64), &'static str)>,
    /// In the order of their numbers, which must be below that of the event names.
    pub features: Vec<(u64, Vec<u8>)>,
    pub records: Vec<u8>,
}

impl PerfData {
    pub fn of(records: &[Vec<u8>]) -> Self {
        Self { events: vec![(CPU_CLOCK, "cpu-clock")], features: Vec::new(), records: records.concat() }
    }

    fn attributes(&self) -> impl Iterator<Item = (u64, Vec<u8>)> {
        let fields = sys::PERF_SAMPLE_IP | sys::PERF_SAMPLE_TID | sys::PERF_SAMPLE_TIME | sys::PERF_SAMPLE_ID;
        let fields = u64::from(fields | sys::PERF_SAMPLE_PERIOD | sys::PERF_SAMPLE_CALLCHAIN);
        let attribute =
            move |(kind, config)| words(&[64 << 32 | u64::from(kind), config, 1000, fields, 0, 1 << 18, 0, 0]);
        (1..).zip(self.events.iter().map(move |event| attribute(event.0)))
    }

    fn all_features(&self) -> Vec<(u64, Vec<u8>)> {
        let mut names = words(&[64 << 32 | self.events.len() as u64]);
        for ((_, attribute), (_, name)) in self.attributes().zip(&self.events) {
            names.extend([attribute, vec![0; 4], string(name)].concat());
        }
        self.features.iter().cloned().chain([(12, names)]).collect()
    }

    pub fn pipe(&self) -> Vec<u8> {
        let mut bytes = [b"PERFILE2".to_vec(), words(&[16])].concat();
        bytes.extend(self.attributes().flat_map(|(id, attribute)| record(64, 0, &[attribute, words(&[id])].concat())));
        for (number, content) in self.all_features() {
            bytes.extend(record(80, 0, &[words(&[number]), content].concat()));
        }
        [bytes, self.records.clone()].concat()
    }

    pub fn file(&self) -> Vec<u8> {
        let (count, features, len) = (self.events.len() as u64, self.all_features(), self.records.len() as u64);
        let (table, data) = (104 + 8 * count, 104 + 88 * count);
        let bits = features.iter().map(|(number, _)| 1 << number).sum();
        let mut bytes =
            [b"PERFILE2".to_vec(), words(&[104, 80, table, 80 * count, data, len, 0, 0, bits, 0, 0, 0])].concat();
        bytes.extend(words(&Vec::from_iter(1..=count)));
        bytes.extend(self.attributes().flat_map(|(id, attribute)| [attribute, words(&[96 + 8 * id, 8])].concat()));
        bytes.extend(&self.records);
        let mut offset = data + len + 16 * features.len() as u64;
        for (_, content) in &features {
            bytes.extend(words(&[offset, content.len() as u64]));
            offset += content.len() as u64;
        }
        bytes.extend(features.into_iter().flat_map(|(_, content)| content));
        bytes
    }
}
