//! One binary's unwind rules, worked out once for each address.

use std::cell::OnceCell;
use std::sync::Arc;

use gimli::UnwindContext;
use rustc_hash::FxHashMap;

use crate::arch::Inference;
use crate::arch::rule::{Cfa, Rule, Saved, Step};
use crate::binary::elf::{Binary, DebugSearch};
use crate::binary::frame_tables::FrameSection;
use crate::binary::names::Linkage;

/// The cache starts again at this many addresses, which keeps a long recording's memory flat.
const CACHE_LIMIT: usize = 200_000;

/// The rules of one binary, for the addresses that have been asked about.
pub struct UnwindTable {
    binary: Arc<Binary>,
    search: DebugSearch,
    debug_frame: OnceCell<Option<FrameSection>>,
    /// `None` if the processor is unknown.
    inference: Option<Box<dyn Inference>>,
    /// Whether each address that was asked about is the last byte of a call.
    calls: FxHashMap<u64, bool>,
    /// It is read only for a thread whose link register is not known.
    linkage: Option<Box<Linkage>>,
    /// gimli's working space, which is large, and so is made only once and only if it is needed.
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
            inference: binary.processor.map(|processor| processor.instructions.new_inference()),
            binary,
            search,
            debug_frame: OnceCell::new(),
            calls: FxHashMap::default(),
            linkage: None,
            context: None,
            by_address: FxHashMap::default(),
            rules: Vec::new(),
            rule_numbers: FxHashMap::default(),
        }
    }

    pub fn binary(&self) -> &Binary {
        &self.binary
    }

    pub(super) fn linkage(&mut self) -> &mut Linkage {
        self.linkage.get_or_insert_with(|| Linkage::read(self.binary.clone()).into())
    }

    /// What the table was made from.
    pub fn file(&self) -> (Arc<Binary>, DebugSearch) {
        (self.binary.clone(), self.search.clone())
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

    /// Whether the return address is in the link register, and not yet or no longer on the stack, at this instruction.
    pub fn returns_by_link(&mut self, address: u64) -> bool {
        let link_register = self.binary.processor.and_then(|processor| processor.frames.link_register);
        let is_link = |saved: &Saved| Some(saved) == link_register.map(Saved::InRegister).as_ref();
        matches!(self.rule(address, false), Rule::Step(step) if is_link(&step.return_address))
    }

    /// Whether `address` is the last byte of a call.
    pub(super) fn is_call(&mut self, address: u64) -> bool {
        if self.calls.len() == CACHE_LIMIT {
            self.calls.clear();
        }
        *self.calls.entry(address).or_insert_with(|| {
            let (binary, next) = (&*self.binary, address.wrapping_add(1));
            binary.processor.is_some_and(|processor| processor.instructions.follows_call(binary, next))
        })
    }

    /// How far the frame pointer should lie above the stack pointer, if the rule for `address` needs it.
    #[cold]
    pub(super) fn frame_size(&mut self, address: u64, is_call: bool) -> Option<u64> {
        let processor = self.binary.processor?;
        match self.rule(address, is_call) {
            Rule::Step(Step { cfa: Cfa::Register { number, .. }, .. }) if *number == processor.frames.frame_pointer => {
            }
            _ => return None,
        }
        let binary = &*self.binary;
        let stated = binary.eh_frame().and_then(|section| section.extent(address)).map(|extent| extent.range.start);
        let inferred = || {
            let uncovered = binary.uncovered_code(address, self.debug_frame.get()?.as_ref())?;
            self.inference.as_mut()?.function_start(binary, uncovered, address)
        };
        processor.instructions.frame_size(binary, stated.or_else(inferred)?)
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

    /// Tries the sources of rules from the surest to the least sure.
    #[cold]
    fn work_out(&mut self, address: u64, is_call: bool) -> Rule {
        let binary = &*self.binary;
        let Some(processor) = binary.processor else { return Rule::Missing };
        let (convention, instructions) = (&processor.frames, processor.instructions);
        if let Some(rule) = binary.runtime_table().and_then(|table| table.rule(binary, processor, address, is_call)) {
            return rule;
        }
        let next = address.wrapping_add(is_call.into());
        if let Some(rule) = instructions.overriding_rule(binary, next, is_call) {
            return rule;
        }
        let context = self.context.get_or_insert_default();
        if let Some(rule) = binary.eh_frame().and_then(|section| section.rule(address, convention, context)) {
            return rule;
        }
        let debug_frame = self.debug_frame.get_or_init(|| {
            binary
                .read_debug_frame()
                .or_else(|| self.search.debug_file(binary, &mut Vec::new())?.binary.read_debug_frame())
        });
        let stated = debug_frame.as_ref().and_then(|section| section.rule(address, convention, context));
        if let Some(rule) = stated.or_else(|| instructions.stub_rule(binary, next, is_call)) {
            return rule;
        }
        // Go ends each goroutine's stack with a return address that follows no call.
        if is_call && !instructions.follows_call(binary, next) {
            return Rule::FramePointer;
        }
        let uncovered = binary.uncovered_code(address, debug_frame.as_ref());
        uncovered.and_then(|code| self.inference.as_mut()?.rule(binary, code, address)).unwrap_or(Rule::FramePointer)
    }
}
