//! The tables of stacks, frames, functions and strings.

use super::json::Json;
use crate::profile::{Catalog, FrameId, ModuleId, ModuleKind, StackId, Trie};
use crate::query::{FunctionId, Query, StackWalker, escape};
use rustc_hash::FxHashMap;
use serde_json::json;
use std::hash::Hash;
use std::io;
use std::iter::repeat_n;

const LIBRARY_RESOURCE: u32 = 1;
/// The name and colour of each category. Frames and markers refer to one by its index here.
pub const CATEGORIES: [(&str, &str); 8] = [
    ("Other", "grey"),
    ("User", "yellow"),
    ("Kernel", "orange"),
    ("wait", "blue"),
    ("runqueue", "red"),
    ("syscall", "green"),
    ("signal", "purple"),
    ("span", "magenta"),
];

/// The index of a category. An unknown name counts as `Other`.
pub fn category(name: &str) -> usize {
    CATEGORIES.iter().position(|category| category.0 == name).unwrap_or(0)
}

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
}

/// The tables of one thread, since the format shares none between threads.
#[derive(Default)]
pub struct Tables {
    strings: Table<String>,
    resources: Table<ModuleId>,
    /// Name, resource and file.
    functions: Table<(usize, Option<usize>, Option<usize>)>,
    /// A frame, the index of one of its symbols, and that one's function.
    frames: Table<(FrameId, usize, usize)>,
    /// Caller and frame. A stack's node is one more than its index, and node 0 is no stack.
    stacks: Vec<(u32, u32)>,
    nodes: Trie,
    walker: StackWalker,
    known_functions: FxHashMap<FunctionId, usize>,
}

impl Tables {
    pub fn string(&mut self, text: &str) -> usize {
        self.strings.index(escape(text).into())
    }

    pub fn stack(&mut self, query: &Query, stack: StackId) -> Option<u32> {
        let mut walker = std::mem::take(&mut self.walker);
        let end = walker.walk(query.catalog, 0, stack, |node, frame| {
            (0..query.catalog[frame].symbols.len()).fold(node, |caller, depth| {
                let function = self.function(query, frame, depth);
                let frame = self.frames.index((frame, depth, function)) as u32;
                self.nodes.child(caller, frame, || self.stacks.push((caller, frame)))
            })
        });
        self.walker = walker;
        end.checked_sub(1)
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

    /// Adds the tables to a thread's fields.
    pub fn write(mut self, catalog: &Catalog, json: &mut Json) -> io::Result<()> {
        json.key("frameTable").object(|json| self.write_frames(catalog, json))?;
        json.key("funcTable").object(|json| self.write_functions(json))?;
        json.field(
            "nativeSymbols",
            json!({"length": 0, "libIndex": [], "address": [], "name": [], "functionSize": []}),
        )?;
        json.key("resourceTable").object(|json| self.write_resources(catalog, json))?;
        json.key("stackTable").object(|json| self.write_stacks(catalog, json))?;
        json.column("stringArray", &self.strings.keys)
    }

    fn write_frames(&self, catalog: &Catalog, json: &mut Json) -> io::Result<()> {
        let (frames, length) = (|| self.frames.keys.iter(), self.frames.keys.len());
        json.column("address", repeat_n(-1, length))?;
        json.column("category", frames().map(|key| category_of(catalog, key.0)))?;
        json.column("column", repeat_n((), length))?;
        json.column("func", frames().map(|key| key.2))?;
        json.column("implementation", repeat_n((), length))?;
        json.column("inlineDepth", frames().map(|key| key.1))?;
        json.column("innerWindowID", repeat_n(0, length))?;
        json.field("length", length)?;
        json.column("line", frames().map(|key| Some(catalog[key.0].symbols[key.1].line).filter(|&line| line > 0)))?;
        json.column("nativeSymbol", repeat_n((), length))?;
        json.column("subcategory", repeat_n(0, length))
    }

    fn write_functions(&self, json: &mut Json) -> io::Result<()> {
        let (functions, length) = (|| self.functions.keys.iter(), self.functions.keys.len());
        json.column("columnNumber", repeat_n((), length))?;
        json.column("fileName", functions().map(|key| key.2))?;
        json.column("isJS", repeat_n(false, length))?;
        json.field("length", length)?;
        json.column("lineNumber", repeat_n((), length))?;
        json.column("name", functions().map(|key| key.0))?;
        json.column("relevantForJS", repeat_n(false, length))?;
        json.column("resource", functions().map(|key| key.1.map_or(-1, |index| index as i64)))
    }

    fn write_resources(&mut self, catalog: &Catalog, json: &mut Json) -> io::Result<()> {
        let modules = &self.resources.keys;
        json.column("host", repeat_n((), modules.len()))?;
        json.field("length", modules.len())?;
        json.column("lib", modules)?;
        json.column("name", modules.iter().map(|&module| self.strings.index(escape(catalog[module].name()).into())))?;
        json.column("type", repeat_n(LIBRARY_RESOURCE, modules.len()))
    }

    fn write_stacks(&self, catalog: &Catalog, json: &mut Json) -> io::Result<()> {
        let (stacks, length) = (|| self.stacks.iter(), self.stacks.len());
        let categories = Vec::from_iter(self.frames.keys.iter().map(|key| category_of(catalog, key.0)));
        json.column("category", stacks().map(|&(_, frame)| categories[frame as usize]))?;
        json.column("frame", stacks().map(|&(_, frame)| frame))?;
        json.field("length", length)?;
        json.column("prefix", stacks().map(|&(caller, _)| caller.checked_sub(1)))?;
        json.column("subcategory", repeat_n(0, length))
    }
}

fn category_of(catalog: &Catalog, frame: FrameId) -> usize {
    match catalog[catalog[frame].module].kind {
        ModuleKind::Marker => category("Other"),
        kind if kind.is_kernel() => category("Kernel"),
        _ => category("User"),
    }
}
