//! The tables of stacks, frames, functions and strings.

use super::category;
use crate::profile::{Catalog, FrameId, ModuleId, ModuleKind, StackId};
use crate::query::{FunctionId, Query, escape};
use rustc_hash::FxHashMap;
use serde_json::{Value, json};
use std::hash::Hash;

const LIBRARY_RESOURCE: u32 = 1;

/// Numbers keys in the order of first use.
struct Table<K> {
    indexes: FxHashMap<K, usize>,
    keys: Vec<K>,
}

impl<K> Default for Table<K> {
    fn default() -> Self {
        Self { indexes: FxHashMap::default(), keys: Vec::new() }
    }
}

impl<K: Hash + Eq + Clone> Table<K> {
    fn index(&mut self, key: K) -> usize {
        *self.indexes.entry(key).or_insert_with_key(|key| {
            self.keys.push(key.clone());
            self.keys.len() - 1
        })
    }

    fn column<V: Into<Value>>(&self, cell: impl FnMut(&K) -> V) -> Value {
        self.keys.iter().map(cell).collect()
    }
}

/// Each thread has tables of its own.
#[derive(Default)]
pub struct Tables {
    strings: Table<String>,
    resources: Table<ModuleId>,
    /// Name, resource and file.
    functions: Table<(usize, Option<usize>, Option<usize>)>,
    /// A frame, the index of one of its symbols, and that one's function.
    frames: Table<(FrameId, usize, usize)>,
    /// Caller and frame.
    stacks: Table<(Option<usize>, usize)>,
    known: FxHashMap<StackId, Option<usize>>,
    known_functions: FxHashMap<FunctionId, usize>,
}

impl Tables {
    pub fn strings(&self) -> &[String] {
        &self.strings.keys
    }

    pub fn string(&mut self, text: &str) -> usize {
        self.strings.index(escape(text).into())
    }

    pub fn stack(&mut self, query: &Query, mut stack: StackId) -> Option<usize> {
        let mut unknown = Vec::new();
        while stack != StackId::EMPTY && !self.known.contains_key(&stack) {
            unknown.push(stack);
            stack = query.catalog[stack].caller;
        }
        let mut index = self.known.get(&stack).copied().flatten();
        for stack in unknown.into_iter().rev() {
            let frame = query.catalog[stack].frame;
            for depth in 0..query.catalog[frame].symbols.len() {
                let function = self.function(query, frame, depth);
                index = Some(self.stacks.index((index, self.frames.index((frame, depth, function)))));
            }
            self.known.insert(stack, index);
        }
        index
    }

    fn function(&mut self, query: &Query, frame: FrameId, depth: usize) -> usize {
        let id = query.functions.of(frame)[depth];
        self.known_functions.get(&id).copied().unwrap_or_else(|| {
            let (function, file) = (&query.functions[id], &query.catalog[frame].symbols[depth].file);
            let resource = (function.kind != ModuleKind::Marker).then(|| self.resources.index(function.module));
            let key = (self.string(&function.name), resource, (!file.is_empty()).then(|| self.string(file)));
            *self.known_functions.entry(id).or_insert(self.functions.index(key))
        })
    }

    pub fn describe(&mut self, catalog: &Catalog) -> Value {
        let Self { strings, resources, functions, frames, stacks, .. } = self;
        let category_of = |frame: FrameId| match catalog[catalog[frame].module].kind {
            ModuleKind::Marker => category("Other"),
            kind if kind.is_kernel() => category("Kernel"),
            _ => category("User"),
        };
        let (no_frames, no_functions) = (frames.column(|_| ()), functions.column(|_| ()));
        json!({
            "stackTable": {
                "length": stacks.keys.len(), "prefix": stacks.column(|key| key.0), "frame": stacks.column(|key| key.1),
                "category": stacks.column(|key| category_of(frames.keys[key.1].0)), "subcategory": stacks.column(|_| 0),
            },
            "frameTable": {
                "length": frames.keys.len(), "func": frames.column(|key| key.2), "address": frames.column(|_| -1),
                "inlineDepth": frames.column(|key| key.1), "category": frames.column(|key| category_of(key.0)),
                "line": frames.column(|key| Some(catalog[key.0].symbols[key.1].line).filter(|&line| line > 0)),
                "subcategory": frames.column(|_| 0), "innerWindowID": frames.column(|_| 0),
                "nativeSymbol": no_frames, "implementation": no_frames, "column": no_frames,
            },
            "funcTable": {
                "length": functions.keys.len(), "name": functions.column(|key| key.0),
                "resource": functions.column(|key| key.1.map_or(-1, |index| index as i64)),
                "fileName": functions.column(|key| key.2), "lineNumber": no_functions, "columnNumber": no_functions,
                "isJS": functions.column(|_| false), "relevantForJS": functions.column(|_| false),
            },
            "resourceTable": {
                "length": resources.keys.len(), "lib": resources.column(|module| module.0),
                "name": resources.column(|&module| strings.index(escape(catalog[module].name()).into())),
                "host": resources.column(|_| ()), "type": resources.column(|_| LIBRARY_RESOURCE),
            },
            "nativeSymbols": {"length": 0, "libIndex": [], "address": [], "name": [], "functionSize": []},
        })
    }
}
