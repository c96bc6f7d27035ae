//! One binary's unwind rules, worked out once for each address.

use std::cell::OnceCell;
use std::sync::Arc;

use gimli::UnwindContext;
use rustc_hash::FxHashMap;

use super::debug_files::DebugSearch;
use super::elf::Binary;
use super::frame_section::FrameSection;
use super::rule::{Cfa, Rule, Step};
use super::x86_64;

/// The cache starts again at this many addresses, which keeps a long recording's memory flat.
const CACHE_LIMIT: usize = 200_000;
/// How far past the entry point the code that calls the rest of the program may reach.
const ENTRY_CODE_LIMIT: u64 = 128;

pub struct UnwindTable {
    binary: Arc<Binary>,
    search: DebugSearch,
    debug_frame: OnceCell<Option<FrameSection>>,
    context: Option<Box<UnwindContext<usize>>>,
    /// From an address, shifted left to hold whether it is a call, to an index in `rules`.
    by_address: FxHashMap<u64, u32>,
    /// A few hundred distinct rules serve a whole binary, so they stay in the CPU's cache.
    rules: Vec<Rule>,
    rule_numbers: FxHashMap<Rule, u32>,
}

impl UnwindTable {
    /// Reads nothing until a rule is needed.
    pub fn new(binary: Arc<Binary>, search: DebugSearch) -> Self {
        UnwindTable {
            binary,
            search,
            debug_frame: OnceCell::new(),
            context: None,
            by_address: FxHashMap::default(),
            rules: Vec::new(),
            rule_numbers: FxHashMap::default(),
        }
    }

    /// With `is_call`, `address` is the last byte of a call; otherwise it starts an instruction.
    #[inline]
    pub(super) fn rule(&mut self, address: u64, is_call: bool) -> &Rule {
        let key = address << 1 | u64::from(is_call);
        let number = match self.by_address.get(&key) {
            Some(&number) => number,
            None => {
                let rule = self.work_out(address, is_call);
                self.remember(key, rule)
            }
        };
        &self.rules[number as usize]
    }

    /// How far the frame pointer should lie above the stack pointer, if the rule for `address` needs it.
    #[cold]
    pub(super) fn frame_size(&mut self, address: u64, is_call: bool) -> Option<u64> {
        let Rule::Step(Step { cfa: Cfa::Register { number: x86_64::FRAME_POINTER, .. }, .. }) =
            self.rule(address, is_call)
        else {
            return None;
        };
        x86_64::frame_size(&self.binary, self.binary.eh_frame()?.extent(address)?.range.start)
    }

    #[cold]
    fn remember(&mut self, key: u64, rule: Rule) -> u32 {
        if self.by_address.len() == CACHE_LIMIT {
            self.by_address.clear();
            self.rules.clear();
            self.rule_numbers.clear();
        }
        let number = *self.rule_numbers.entry(rule).or_insert_with_key(|rule| {
            self.rules.push(rule.clone());
            self.rules.len() as u32 - 1
        });
        self.by_address.insert(key, number);
        number
    }

    #[cold]
    fn work_out(&mut self, address: u64, is_call: bool) -> Rule {
        let binary = &*self.binary;
        if !binary.is_native {
            return Rule::Missing;
        }
        let context = self.context.get_or_insert_default();
        if let Some(rule) = binary.eh_frame().and_then(|section| section.rule(address, context)) {
            return rule;
        }
        let debug_frame = self.debug_frame.get_or_init(|| {
            FrameSection::debug_frame(binary)
                .or_else(|| FrameSection::debug_frame(&self.search.debug_file(binary, &mut Vec::new())?.binary))
        });
        debug_frame
            .as_ref()
            .and_then(|section| section.rule(address, context))
            .or_else(|| x86_64::rule_from_code(binary, address.wrapping_add(is_call.into()), is_call))
            .unwrap_or_else(|| if is_entry_code(binary, address) { Rule::Root } else { Rule::FramePointer })
    }
}

/// The dynamic loader's `_start` has no unwind entry to say that it is a root.
fn is_entry_code(binary: &Binary, address: u64) -> bool {
    binary.entry != 0
        && address.checked_sub(binary.entry).is_some_and(|distance| distance < ENTRY_CODE_LIMIT)
        && !binary.eh_frame().is_some_and(|section| section.has_entry_starting_in(binary.entry..address))
}
