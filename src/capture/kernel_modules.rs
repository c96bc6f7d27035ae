//! Kernel modules that come and go during a recording. Their names are read while they are still loaded.
//!
//! The list is read before each drain in which it may have changed. A new module's names then apply to that drain's
//! events, and an old one's are withdrawn after them. Where one took the other's address in between, nobody can tell
//! whose those events are, and they go to `[unknown module]`.

use super::{Sink, Source, Stream, system};
use crate::events::{Event, EventKind, KernelCode, UNKNOWN_MODULE};
use std::fs::{self, File};
use std::ops::Range;
use std::os::fd::RawFd;
use std::os::unix::fs::FileExt;

/// The list is read at least this often, in nanoseconds, in case the count of device events misses a change.
const LIST_INTERVAL: u64 = 250_000_000;

#[derive(Clone, Debug, PartialEq)]
struct Module {
    /// The name in square brackets, as /proc/kallsyms writes it.
    name: String,
    range: Range<u64>,
}

/// A module's size covers its data, which may lie elsewhere, so its code ends by the next module at the latest.
fn parse_list(text: &str) -> Vec<Module> {
    let parse = |line: &str| {
        let mut words = line.split(' ');
        let (name, size) = (format!("[{}]", words.next()?), words.next()?.parse().ok()?);
        let start = u64::from_str_radix(words.find_map(|word| word.strip_prefix("0x"))?, 16).ok()?;
        (start != 0).then(|| Module { name, range: start..start.saturating_add(size) })
    };
    let mut modules: Vec<_> = text.lines().filter_map(parse).collect();
    modules.sort_unstable_by_key(|module| module.range.start);
    for index in 1..modules.len() {
        modules[index - 1].range.end = modules[index - 1].range.end.min(modules[index].range.start);
    }
    modules
}

/// Modules, each with its lines of /proc/kallsyms.
type Changes = Vec<(Module, String)>;

/// What to apply before the waiting events, and what after them.
fn changes(old: &[Module], new: &[Module], read_symbols: impl FnOnce() -> String) -> (Changes, Changes) {
    let missing_from = |others: &[Module], module: &Module| {
        !others.iter().any(|other| (&other.name, other.range.start) == (&module.name, module.range.start))
    };
    let unknown = |range: &Range<u64>| (Module { name: UNKNOWN_MODULE.into(), range: range.clone() }, String::new());
    let gone = Vec::from_iter(old.iter().filter(|module| missing_from(new, module)));
    let loaded = Vec::from_iter(new.iter().filter(|module| missing_from(old, module)));
    let symbols = if loaded.is_empty() { String::new() } else { read_symbols() };
    let (mut before, mut after) = (Vec::new(), Vec::from_iter(gone.iter().map(|module| unknown(&module.range))));
    for module in loaded {
        let lines = symbols.split_inclusive('\n').filter(|line| line.trim_end().ends_with(&module.name));
        let named = (module.clone(), String::from_iter(lines));
        before.push(named.clone());
        let shared =
            gone.iter().map(|old| old.range.start.max(module.range.start)..old.range.end.min(module.range.end));
        before.extend(shared.filter(|range| !range.is_empty()).map(|range| unknown(&range)));
        after.push(named);
    }
    (before, after)
}

/// A source whose only events say which module owns which kernel addresses.
pub struct ModuleWatch {
    modules: Vec<Module>,
    listed_at: u64,
    /// Loading or removing a module raises this count, which is far cheaper to read than the list.
    device_events: Option<File>,
    last_count: [u8; 24],
    before: Changes,
    after: Changes,
}

fn apply(changes: &mut Changes, sink: &mut dyn Sink) {
    for (Module { name, range }, symbols) in changes.drain(..) {
        sink.event(&Event::global(0, EventKind::KernelCode(&KernelCode { range, owner: &name, symbols: &symbols })));
    }
}

impl ModuleWatch {
    /// `None` for a kernel without modules.
    pub fn open() -> Option<Self> {
        let modules = parse_list(&fs::read_to_string("/proc/modules").ok()?);
        let device_events = File::open("/sys/kernel/uevent_seqnum").ok();
        Some(Self { modules, listed_at: 0, device_events, last_count: [0; _], before: Vec::new(), after: Vec::new() })
    }
}

impl Stream for ModuleWatch {
    fn refresh(&mut self) {}

    fn next_time(&mut self) -> Option<u64> {
        (!self.before.is_empty()).then_some(0)
    }

    fn emit_until(&mut self, _limit: u64, sink: &mut dyn Sink) {
        apply(&mut self.before, sink);
    }
}

impl Source for ModuleWatch {
    fn start(&mut self, _origin: u64, _sink: &mut dyn Sink) -> anyhow::Result<()> {
        Ok(())
    }

    fn descriptors(&self) -> Vec<RawFd> {
        Vec::new()
    }

    fn streams(&mut self) -> Vec<&mut dyn Stream> {
        vec![self]
    }

    fn before_drain(&mut self) {
        let (now, mut count) = (system::now(), [0; _]);
        let _ = self.device_events.as_ref().map(|file| file.read_at(&mut count, 0));
        if std::mem::replace(&mut self.last_count, count) == count && now - self.listed_at < LIST_INTERVAL {
            return;
        }
        self.listed_at = now;
        if let Ok(list) = fs::read_to_string("/proc/modules") {
            let old = std::mem::replace(&mut self.modules, parse_list(&list));
            let read_symbols = || fs::read_to_string("/proc/kallsyms").unwrap_or_default();
            (self.before, self.after) = changes(&old, &self.modules, read_symbols);
        }
    }

    fn after_drain(&mut self, _now: u64, sink: &mut dyn Sink) {
        apply(&mut self.after, sink);
    }

    fn checkpoint(&mut self, _now: u64, _sink: &mut dyn Sink) {}

    fn stop(&mut self) {}

    fn finish(&mut self, _now: u64, _sink: &mut dyn Sink) {}
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_that_changed_hands_unseen_belongs_to_neither_module() {
        let old = parse_list("a 4096 0 - Live 0x1000\nkept 4096 0 - Live 0x8000\n");
        let new = parse_list("b 65536 0 - Live 0x1000 (O)\nkept 4096 0 - Live 0x8000\n");
        let (before, after) = changes(&old, &new, || "1010 t f\t[b]\n8000 t g\t[kept]\n".into());
        let show = |changes: Changes| {
            Vec::from_iter(changes.iter().map(|(module, names)| format!("{} {:x?} {names}", module.name, module.range)))
        };
        let (b, unknown) = ("[b] 1000..8000 1010 t f\t[b]\n", "[unknown module] 1000..2000 ");
        assert_eq!(show(before), [b, unknown]);
        assert_eq!(show(after), [unknown, b]);
    }
}
