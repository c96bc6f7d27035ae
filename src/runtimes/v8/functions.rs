//! Names a function, given the record that all of its closures share. V8 calls that a `SharedFunctionInfo`.

use super::heap::{Heap, Object, integer_of};
use super::scripts::{self, Script};
use super::strings;
use crate::runtimes::vm::{self, FunctionId, Kind, Target, Witness};
use rustc_hash::FxHashMap;
use std::rc::Rc;

const DEBUG_INFO_SCRIPT: usize = 24;

const SCOPE_FLAGS: usize = 8;
const SCOPE_LOCAL_COUNT: usize = 24;
const SCOPE_FIXED_END: usize = 32;
/// From this many on, the names of a scope's variables are in a table of their own.
const MANY_LOCALS: u64 = 75;
// The flags of a scope.
const SCOPE_TYPE: u32 = 0xf;
const HAS_CLASS_VARIABLE: u32 = 1 << 10;
const HAS_NAME: u32 = 3 << 12;
const HAS_INFERRED_NAME: u32 = 1 << 14;

/// A line that has functions further right than this was written by a minifier, and has many.
const WIDEST_LINE: u32 = 200;
/// In nanoseconds. An older event may be from before a collection that gave its addresses to something else.
pub const FRESH: u64 = 25_000_000;
/// When the scripts of a process take more than this, all are forgotten.
const MOST_BYTES: usize = 24 << 20;

#[derive(Clone)]
pub struct Function {
    pub id: FunctionId,
    pub first_line: u32,
    script: Rc<Script>,
}

impl Function {
    pub fn line(&self, position: u32) -> u32 {
        self.script.line_and_column(position).0
    }
}

struct KnownScript {
    script: Rc<Script>,
    valid_from: u64,
    /// By their number in the script.
    functions: FxHashMap<u32, Function>,
}

#[derive(Default)]
pub struct Functions {
    /// By address and id. Each worker counts its own ids, and uses none twice.
    scripts: FxHashMap<(u64, u64), KnownScript>,
    bytes: usize,
}

impl Functions {
    /// Adds to `witness` what tells the function from any other that may come to lie at its address.
    pub fn read(
        &mut self,
        heap: &mut Heap,
        target: &mut Target,
        shared: &Object,
        witness: &mut Witness,
    ) -> Option<Function> {
        if self.bytes > MOST_BYTES {
            *self = Self::default();
        }
        let layout = heap.layout;
        let mut script = heap.any_object(target, shared.word(layout.shared_script))?;
        if script.kind == layout.types.debug_info {
            script = heap.any_object(target, script.word(DEBUG_INFO_SCRIPT))?;
        }
        if script.kind != layout.types.script {
            return None;
        }
        shared.testify(witness, layout.shared_script, 8);
        shared.testify(witness, layout.shared_number, 4);
        script.testify(witness, scripts::ID, 8);
        let key = (script.address, script.word(scripts::ID));
        if !self.scripts.contains_key(&key) {
            let script = Rc::new(Script::read(heap, target, &script)?);
            self.bytes += script.bytes() + size_of::<KnownScript>();
            // Code that is made from a string can die in moments, and its successor looks the same.
            let valid_from = if script.has_file() { 0 } else { target.memory.now().saturating_sub(FRESH) };
            self.scripts.insert(key, KnownScript { script, valid_from, functions: FxHashMap::default() });
        }
        let (known, number) = (self.scripts.get_mut(&key)?, shared.u32(layout.shared_number));
        if target.moment.event < known.valid_from {
            return None;
        }
        if let Some(function) = known.functions.get(&number) {
            return Some(function.clone());
        }
        let (name, position) = name_and_position(heap, target, shared.word(layout.shared_scope))?;
        let (first_line, column) = known.script.line_and_column(position);
        let name = match () {
            _ if !name.is_empty() => name,
            _ if column > WIDEST_LINE => format!("(anonymous:{first_line}:{column})"),
            _ => format!("(anonymous:{first_line})"),
        };
        let file = known.script.file.clone();
        let id = target.names.function(vm::Function { kind: Kind::JavaScript, file, name: name.into(), first_line });
        self.bytes += 2 * size_of::<Function>();
        Some(known.functions.entry(number).or_insert(Function { id, first_line, script: known.script.clone() }).clone())
    }
}

/// A compiled function's scope has its name, the name that the parser made up for it, and its place in the source.
fn name_and_position(heap: &mut Heap, target: &Target, scope: u64) -> Option<(String, u32)> {
    let layout = heap.layout.unpublished;
    let scope = heap.object(target, scope, heap.layout.types.scope)?;
    let flags = scope.u32(SCOPE_FLAGS + if layout.scope_begins_with_position { 0 } else { 4 });
    let has = |flag| u64::from(flags & flag != 0);
    let locals = u64::try_from(scope.integer(SCOPE_LOCAL_COUNT)).ok()?;
    let words_before_name = 2 * u64::from(layout.scope_begins_with_position)
        + u64::from(layout.module_scope == Some(flags & SCOPE_TYPE))
        + if locals < MANY_LOCALS { 2 * locals } else { 1 + locals }
        + has(HAS_CLASS_VARIABLE);
    let word = |index: u64| target.u64(scope.address + SCOPE_FIXED_END as u64 + 8 * index);
    let inferred_at = words_before_name + 2 * has(HAS_NAME);
    let mut name = String::new();
    for (flag, index) in [(HAS_NAME, words_before_name), (HAS_INFERRED_NAME, inferred_at)] {
        if name.is_empty() && flags & flag != 0 {
            name = strings::text(heap, target, word(index)?)?;
        }
    }
    let position = word(if layout.scope_begins_with_position { 0 } else { inferred_at + has(HAS_INFERRED_NAME) })?;
    Some((name, integer_of(position).max(0) as u32))
}
