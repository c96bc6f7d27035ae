//! Names and stacks, each defined in the first packet that uses it.

use super::proto::{Callstack, Frame, InternedData, InternedString, Mapping};
use crate::profile::{Catalog, FrameId, ModuleId, StackId};
use crate::query::escape;
use rustc_hash::{FxHashMap, FxHashSet};

#[derive(Default)]
struct Strings(FxHashMap<String, u64>);

impl Strings {
    fn iid(&mut self, text: &str, new: &mut Vec<InternedString>) -> u64 {
        self.0.get(text).copied().unwrap_or_else(|| {
            let iid = self.0.len() as u64 + 1;
            self.0.insert(text.into(), iid);
            new.push(InternedString { iid, text: escape(text).into() });
            iid
        })
    }
}

/// The ids given so far, and the definitions that the next packet must carry.
#[derive(Default)]
pub struct Interner {
    new: InternedData,
    event_names: Strings,
    function_names: Strings,
    mapping_paths: Strings,
    source_paths: Strings,
    mappings: FxHashSet<ModuleId>,
    frames: FxHashMap<(FrameId, usize), u64>,
    stacks: FxHashSet<StackId>,
}

impl Interner {
    /// What has been defined since the last call.
    pub fn take_new(&mut self) -> Option<InternedData> {
        Some(std::mem::take(&mut self.new)).filter(|new| *new != InternedData::default())
    }

    pub fn event_name(&mut self, name: &str) -> u64 {
        self.event_names.iid(name, &mut self.new.event_names)
    }

    /// The id of a stack, which is zero for the empty one.
    pub fn stack(&mut self, catalog: &Catalog, stack: StackId) -> u64 {
        if stack != StackId::EMPTY && self.stacks.insert(stack) {
            let symbols = |frame: FrameId| (0..catalog[frame].symbols.len()).rev().map(move |depth| (frame, depth));
            let frames = catalog.frames_of(stack).flat_map(symbols);
            let mut frame_ids: Vec<u64> = frames.map(|key| self.frame(catalog, key)).collect();
            frame_ids.reverse();
            self.new.callstacks.push(Callstack { iid: stack.0.into(), frame_ids });
        }
        stack.0.into()
    }

    fn frame(&mut self, catalog: &Catalog, key: (FrameId, usize)) -> u64 {
        let next = self.frames.len() as u64 + 1;
        let iid = *self.frames.entry(key).or_insert(next);
        if iid == next {
            let (frame, symbol) = (&catalog[key.0], &catalog[key.0].symbols[key.1]);
            let frame = Frame {
                iid,
                function_name_id: self.function_names.iid(&symbol.function, &mut self.new.function_names),
                mapping_id: self.mapping(catalog, frame.module),
                rel_pc: frame.address,
                source_path_iid: match &*symbol.file {
                    "" => 0,
                    file => self.source_paths.iid(file, &mut self.new.source_paths),
                },
                line_number: symbol.line,
            };
            self.new.frames.push(frame);
        }
        iid
    }

    fn mapping(&mut self, catalog: &Catalog, module: ModuleId) -> u64 {
        let iid = u64::from(module.0) + 1;
        if self.mappings.insert(module) {
            let parts = catalog[module].path.split('/').filter(|part| !part.is_empty());
            let path_string_ids = parts.map(|part| self.mapping_paths.iid(part, &mut self.new.mapping_paths)).collect();
            self.new.mappings.push(Mapping { iid, path_string_ids });
        }
        iid
    }
}
