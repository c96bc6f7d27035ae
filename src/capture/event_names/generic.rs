//! The events whose numbers are the same on every machine, from perf_event_open(2).

const HARDWARE: u32 = 0;
const SOFTWARE: u32 = 1;
const CACHE: u32 = 3;

/// In each table, the index is the kernel's number, and the first spelling is the usual one.
type Spellings = &'static [&'static [&'static str]];

const HARDWARE_EVENTS: Spellings = &[
    &["cycles", "cpu-cycles"],
    &["instructions"],
    &["cache-references"],
    &["cache-misses"],
    &["branches", "branch-instructions"],
    &["branch-misses"],
    &["bus-cycles"],
    &["stalled-cycles-frontend", "idle-cycles-frontend"],
    &["stalled-cycles-backend", "idle-cycles-backend"],
    &["ref-cycles"],
];

const SOFTWARE_EVENTS: Spellings = &[
    &["cpu-clock"],
    &["task-clock"],
    &["page-faults", "faults"],
    &["context-switches", "cs"],
    &["cpu-migrations", "migrations"],
    &["minor-faults"],
    &["major-faults"],
    &["alignment-faults"],
    &["emulation-faults"],
    &[], // The dummy and BPF output events count nothing.
    &[],
    &["cgroup-switches"],
];

const CACHES: Spellings = &[
    &["L1-dcache", "l1-d", "l1d", "L1-data"],
    &["L1-icache", "l1-i", "l1i", "L1-instruction"],
    &["LLC"],
    &["dTLB", "d-tlb", "Data-TLB"],
    &["iTLB", "i-tlb", "Instruction-TLB"],
    &["branch", "bpu", "btb"],
    &["node"],
];
const OPERATIONS: Spellings = &[&["load", "loads", "read"], &["store", "stores", "write"], &["prefetch", "prefetches"]];
const RESULTS: Spellings = &[&["refs", "access", "ops"], &["misses", "miss"]];

#[derive(Clone, Copy)]
pub struct Generic {
    pub kind: u32,
    pub config: u64,
}

impl Generic {
    pub fn needs_hardware(self) -> bool {
        self.kind != SOFTWARE
    }
}

pub fn is_clock(kind: u32, config: u64) -> bool {
    kind == SOFTWARE && config <= 1
}

pub fn find(name: &str) -> Option<Generic> {
    let whole = |table| take(table, name).filter(|(_, rest)| rest.is_empty()).map(|(config, _)| config);
    None.or_else(|| whole(HARDWARE_EVENTS).map(|config| Generic { kind: HARDWARE, config }))
        .or_else(|| whole(SOFTWARE_EVENTS).map(|config| Generic { kind: SOFTWARE, config }))
        .or_else(|| cache_config(name).map(|config| Generic { kind: CACHE, config }))
}

/// `CACHE[-OPERATION][-RESULT]`, with at least one of the two; loads and accesses are the defaults.
fn cache_config(name: &str) -> Option<u64> {
    let (cache, rest) = take(CACHES, name).filter(|(_, rest)| !rest.is_empty())?;
    let (operation, rest) = take(OPERATIONS, rest).unwrap_or((0, rest));
    let (result, rest) = take(RESULTS, rest).unwrap_or((0, rest));
    rest.is_empty().then_some(cache | operation << 8 | result << 16)
}

/// The number of the entry that `text` starts with, and what follows its dash.
fn take(table: Spellings, text: &str) -> Option<(u64, &str)> {
    (0..).zip(table).find_map(|(number, spellings)| {
        spellings.iter().find_map(|spelling| {
            let (_, rest) =
                text.split_at_checked(spelling.len()).filter(|(head, _)| head.eq_ignore_ascii_case(spelling))?;
            let rest = if rest.is_empty() { rest } else { rest.strip_prefix('-').filter(|rest| !rest.is_empty())? };
            Some((number, rest))
        })
    })
}

/// The names worth suggesting.
pub fn names() -> impl Iterator<Item = String> {
    const ENDINGS: [&str; 6] = ["loads", "load-misses", "stores", "store-misses", "prefetches", "prefetch-misses"];
    let plain = HARDWARE_EVENTS.iter().chain(SOFTWARE_EVENTS).copied().flatten().map(|name| (*name).to_owned());
    plain.chain(CACHES.iter().flat_map(|cache| ENDINGS.map(|ending| format!("{}-{ending}", cache[0]))))
}
