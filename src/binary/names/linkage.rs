//! Who calls whom in one file, and by which names its calls reach other files.

use std::collections::{BTreeMap, BTreeSet};
use std::hash::BuildHasher;
use std::ops::Range;
use std::sync::Arc;

use rustc_hash::{FxBuildHasher, FxHashMap};

use super::plt::PltTargets;
use super::symbol_table::SymbolTable;
use crate::arch::Inference;
use crate::binary::elf::{Binary, Functions};

/// No instruction is shorter, on a processor that has a link register.
const INSTRUCTION_STEP: usize = 4;
/// No stub is shorter.
const STUB_STEP: usize = 16;
/// Only this much of a function is searched for the jumps that leave it.
const LONGEST_FUNCTION: u64 = 64 << 10;
/// Each cache starts again at this many entries.
const CACHE_LIMIT: usize = 50_000;

/// The hash of a symbol's name.
pub type Name = u64;

/// The return addresses of some calls, by the start of the function that makes them.
pub type CallSites = Arc<BTreeMap<u64, Vec<u64>>>;

/// All addresses are the file's own.
pub struct Linkage {
    binary: Arc<Binary>,
    extents: Extents,
    definitions: FxHashMap<Name, u64>,
    /// Where each PLT stub leads, by its start.
    stubs: FxHashMap<u64, Name>,
    names: FxHashMap<u64, Arc<[Name]>>,
    callees: FxHashMap<u64, Option<u64>>,
    tail_calls: FxHashMap<u64, Arc<[u64]>>,
    call_sites: FxHashMap<(Option<u64>, Arc<[Name]>), CallSites>,
}

fn cached<K: std::hash::Hash + Eq, V: Clone>(cache: &mut FxHashMap<K, V>, key: K, find: impl FnOnce() -> V) -> V {
    if cache.len() == CACHE_LIMIT {
        cache.clear();
    }
    cache.entry(key).or_insert_with(find).clone()
}

impl Linkage {
    pub fn read(binary: Arc<Binary>) -> Self {
        let mut definitions = FxHashMap::default();
        binary.for_each_definition(|name, place| _ = definitions.insert(FxBuildHasher.hash_one(name), place.start));
        let targets = PltTargets::read(&binary, &SymbolTable::default());
        let places = binary.section_range(".plt").unwrap_or_default().step_by(STUB_STEP);
        let stubs = places.map_while(|place| binary.is_loaded_at(place).then(|| binary.plt_stub(place))).flatten();
        let stubs = stubs.filter_map(|stub| Some((stub.start, FxBuildHasher.hash_one(targets.name(stub.slot)?))));
        let (stubs, (names, callees, tail_calls, call_sites)) = (stubs.collect(), Default::default());
        let extents = Extents(binary.processor.map(|processor| processor.instructions.new_inference()));
        Self { binary, extents, definitions, stubs, names, callees, tail_calls, call_sites }
    }

    pub fn function_start(&mut self, address: u64) -> Option<u64> {
        self.extents.start(&self.binary, address)
    }

    pub fn definition(&self, name: Name) -> Option<u64> {
        self.definitions.get(&name).copied()
    }

    /// The name that the PLT stub at this address leads to, if one starts there.
    pub fn import(&self, address: u64) -> Option<Name> {
        self.stubs.get(&address).copied()
    }

    /// The names by which other files may call a function.
    pub fn names_of(&mut self, function: u64) -> Arc<[Name]> {
        let named = self.definitions.iter().filter(|&(_, &start)| start == function);
        cached(&mut self.names, function, || named.map(|(&name, _)| name).collect())
    }

    /// Where the call before `return_address` goes, if it is a direct one.
    pub fn callee(&mut self, return_address: u64) -> Option<u64> {
        let binary = &*self.binary;
        cached(&mut self.callees, return_address, || binary.processor?.instructions.callee(binary, return_address))
    }

    /// Where the direct jumps go that leave the function around `address`.
    pub fn tail_calls(&mut self, address: u64) -> Arc<[u64]> {
        let binary = &*self.binary;
        let mut find = || {
            let function = self.extents.range(binary, address)?;
            let code = binary.read_loaded(function.start, (function.end - function.start).min(LONGEST_FUNCTION))?;
            let targets = binary.processor?.instructions.far_jumps(&code, function.start).into_iter();
            Some(BTreeSet::from_iter(targets.filter(|target| !function.contains(target))))
        };
        cached(&mut self.tail_calls, address, || find().into_iter().flatten().collect())
    }

    /// The direct calls of a function, which has these `names` and may be this file's `own`. The first answer takes a
    /// search of the whole file, unless that neither has nor imports the function.
    pub fn calls_of(&mut self, own: Option<u64>, names: &Arc<[Name]>) -> CallSites {
        let (binary, stubs) = (&*self.binary, &self.stubs);
        cached(&mut self.call_sites, (own, names.clone()), || {
            let stubs = stubs.iter().filter(|(_, name)| names.contains(name)).map(|(&start, _)| start);
            let callers = Functions::new(binary, []).callers(&stubs.chain(own).collect());
            let mut sites = BTreeMap::<u64, Vec<u64>>::new();
            for after in callers.into_values().flat_map(|callers| callers.calls) {
                if let Some(caller) = self.extents.start(binary, after.wrapping_sub(1)) {
                    sites.entry(caller).or_default().push(after);
                }
            }
            sites.into()
        })
    }
}

/// Finds the function around an address, by the file's tables, or else by its instructions.
struct Extents(Option<Box<dyn Inference>>);

impl Extents {
    fn stated(binary: &Binary, address: u64) -> Option<Range<u64>> {
        let of_runtime = binary.runtime_table().and_then(|table| table.function_range(address));
        of_runtime.or_else(|| Some(binary.eh_frame()?.extent(address)?.range))
    }

    fn start(&mut self, binary: &Binary, address: u64) -> Option<u64> {
        let inferred = || self.0.as_mut()?.function_start(binary, binary.uncovered_code(address, None)?, address);
        Self::stated(binary, address).map(|range| range.start).or_else(inferred)
    }

    fn range(&mut self, binary: &Binary, address: u64) -> Option<Range<u64>> {
        Self::stated(binary, address).or_else(|| {
            let start = self.start(binary, address)?;
            let mut later = (address..address.saturating_add(LONGEST_FUNCTION)).step_by(INSTRUCTION_STEP);
            Some(start..later.find(|&next| self.start(binary, next) != Some(start))?)
        })
    }
}
