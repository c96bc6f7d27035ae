//! Publishes unwind rules, with which the library can follow a stack that it would otherwise have to copy.
//!
//! A rule belongs to a place in a file, so what one process teaches us serves all others. The library keys the files
//! that it was started with by itself (runtime/files.c), and finds their rules at its first allocation. For a file that
//! it loads later it sends one copy, and we then publish all that we know of the file under the program's own keys.

use super::layout::{self, FILE_WORDS, KNOWN_FILE, MOST_FILES, file, rule_kind};
use super::memory::Memory;
use super::rule_table::RuleTable;
use crate::capture::HOST;
use crate::events::{FilePlace, FrameRule, ReportSink, Reporter};
use rustc_hash::{FxHashMap, FxHashSet};
use std::ops::Range;

const REPLACED: &str = "a program or library was replaced while it was loaded, so its heap stacks may be wrong";

/// A file that a program was started with.
struct StartFile {
    code: Range<u64>,
    key: u64,
    /// What the kernel said is at `code`.
    place: FilePlace,
}

/// How one program keys its rules.
#[derive(Default)]
pub struct Keys {
    /// Part of the key of each rule outside `files`. Changing it withdraws those, as we must when code may have moved.
    pub layout: u64,
    /// The library must not use its keys for files.
    pub ignores_files: bool,
    files: Vec<StartFile>,
    /// The id and load bias of each other file whose known rules are published for this layout.
    warm: FxHashSet<(u32, u64)>,
}

impl Keys {
    /// Begins a new layout. `file_at` says what is at some addresses now.
    pub fn renew(&mut self, layout: u64, file_at: impl Fn(Range<u64>) -> Option<FilePlace>) {
        self.layout = layout;
        self.warm.clear();
        if self.files.iter().any(|file| file_at(file.code.clone()) != Some(file.place)) {
            self.ignore_files();
        }
    }

    fn ignore_files(&mut self) {
        self.files.clear();
        self.ignores_files = true;
    }

    fn in_start_file(&self, return_address: u64) -> Option<u64> {
        let file = self.files.iter().find(|file| file.code.contains(&return_address.wrapping_sub(1)))?;
        Some(file.key.wrapping_add(return_address - file.code.start))
    }
}

/// All that we have learnt, and the table in which we publish it.
pub struct Rules {
    table: RuleTable,
    /// What each key of a file has stood for. `None` once it has stood for two things.
    files: FxHashMap<u64, Option<FilePlace>>,
    /// The rules of files that were loaded late, by the file's id and the return address in it.
    late: FxHashMap<u32, FxHashMap<u64, u64>>,
    /// Makes every thread copy every stack, for tests to compare with.
    is_mute: bool,
    /// A thread has had to send a copy for lack of a rule that it now has.
    pub has_news: bool,
    /// The rules that unwinding has found and that are not published yet, each with its return address.
    pub found: Vec<(u64, FrameRule)>,
}

/// The field that tells the library where a frame has saved its caller's registers, from their distances below its top.
fn saved_field(return_address: u64, frame_pointer: Option<u64>) -> Option<u64> {
    if HOST.frames.link_register.is_none() {
        return (return_address == 8).then_some(frame_pointer.unwrap_or(0));
    }
    match frame_pointer {
        _ if !return_address.is_multiple_of(8) => None,
        Some(record) => (record == return_address + 8).then_some(record),
        None => Some(return_address | layout::ONLY_RETURN_ADDRESS),
    }
}

/// `None` if the library could not follow it.
fn encode(rule: FrameRule) -> Option<u64> {
    Some(match rule {
        FrameRule::Root => rule_kind::ROOT,
        FrameRule::DeadEnd => rule_kind::DEAD_END,
        FrameRule::Step { from_frame_pointer, is_guess, size, return_address_below_top, frame_pointer_below_top } => {
            // Only a step from the frame pointer is ever a guess.
            let kinds = [rule_kind::FROM_SP, rule_kind::FROM_BP, rule_kind::GUESS_FROM_BP];
            let kind = kinds[usize::from(from_frame_pointer) + usize::from(is_guess)];
            let saved = saved_field(return_address_below_top.into(), frame_pointer_below_top.map(u64::from))?;
            layout::pack_rule(kind, saved, size.into())
        }
    })
}

impl Rules {
    pub fn new(is_mute: bool) -> Self {
        let (files, late, found) = Default::default();
        Self { table: RuleTable::default(), files, late, is_mute, has_news: false, found }
    }

    /// Checks the files in a thread's first record against its mappings. Gives `None` if the record makes no sense.
    pub fn adopt_files(
        &mut self,
        words: &[u64],
        keys: &mut Keys,
        memory: &Memory,
        time: u64,
        reporter: Reporter,
        reporters: &mut dyn ReportSink,
    ) -> Option<()> {
        let (files, []) = words.as_chunks::<FILE_WORDS>() else { return None };
        if keys.files.len() + files.len() > MOST_FILES {
            return None;
        }
        let mut is_wrong = false;
        for words in files.iter().filter(|_| !self.is_mute) {
            let (code, key) = (words[file::START]..words[file::END], words[file::KEY]);
            let Some(place) = reporters.file_at(reporter, code.clone()) else {
                is_wrong = true;
                continue;
            };
            let known = self.files.entry(key).or_insert(Some(place));
            if known.take_if(|known| *known != place).is_some() {
                reporters.miss(time, REPLACED);
            }
            is_wrong |= known.is_none();
            self.table.set(memory, key, if known.is_some() { KNOWN_FILE } else { rule_kind::NO_RULE });
            keys.files.push(StartFile { code, key, place });
        }
        if is_wrong {
            keys.ignore_files();
        }
        Some(())
    }

    /// Publishes those in `found`, for the program with those `keys`.
    pub fn publish(&mut self, keys: &mut Keys, memory: &Memory, file_at: impl Fn(Range<u64>) -> Option<FilePlace>) {
        for (address, rule) in self.found.drain(..).filter(|_| !self.is_mute) {
            let (file_key, Some(rule)) = (keys.in_start_file(address), encode(rule)) else { continue };
            if !self.table.set(memory, file_key.unwrap_or(address.wrapping_add(keys.layout)), rule) {
                continue;
            }
            self.has_news = true;
            let call = address.wrapping_sub(1);
            let Some(place) = file_at(call..address).filter(|_| file_key.is_none()) else { continue };
            let (known, bias) = (self.late.entry(place.file).or_default(), call.wrapping_sub(place.address));
            known.insert(address.wrapping_sub(bias), rule);
            if keys.warm.insert((place.file, bias)) {
                for (address, &rule) in known.iter().map(|(address, rule)| (address.wrapping_add(bias), rule)) {
                    // Other code may have replaced a part of the file.
                    if file_at(address.wrapping_sub(1)..address).is_some_and(|other| other.file == place.file) {
                        self.table.set(memory, address.wrapping_add(keys.layout), rule);
                    }
                }
            }
        }
    }
}
