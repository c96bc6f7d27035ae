//! Gives each link of a chain a frame.

use crate::profile::{FrameId, Language, ModuleId};
use crate::resolve::names::Locations;
use crate::resolve::output::NewFrame;
use crate::runtimes::python::{Code, Link};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// The module of the frames that belong to no script.
const NO_FILE: &str = "[python]";
const UNKNOWN_FUNCTION: &str = "[unknown Python function]";

/// The code objects that one process has described.
#[derive(Default)]
pub struct Codes {
    by_key: FxHashMap<u64, Code>,
    /// The frame of each link so far, which saves hashing names. It starts again when it has grown large.
    by_link: FxHashMap<(u64, i32), Option<FrameId>>,
}

impl Codes {
    pub fn add(&mut self, code: Code) {
        self.by_key.insert(code.key, code);
    }
}

/// The script frames of all processes. A line of a function is one frame, in whichever process it runs.
#[derive(Default)]
pub struct ScriptFrames {
    by_place: FxHashMap<(ModuleId, Arc<str>, u32, u32), FrameId>,
}

const MOST_LINKS_KEPT: usize = 200_000;

impl ScriptFrames {
    /// `None` for a link that stands for no frame of the program.
    #[inline]
    pub fn of_link(&mut self, link: Link, codes: &mut Codes, locations: &mut Locations) -> Option<FrameId> {
        if link.code == Link::NO_CODE {
            return None;
        }
        if let Some(&known) = codes.by_link.get(&(link.code, link.position)) {
            return known;
        }
        let Some(code) = codes.by_key.get(&link.code).filter(|code| !code.name.is_empty()) else {
            return Some(self.without_file(UNKNOWN_FUNCTION, locations));
        };
        let (file, line) = (if code.file.is_empty() { NO_FILE } else { &code.file }, code.line_at(link.position));
        let frame = (!code.is_shim()).then(|| self.at(file, &code.name, code.first_line, line, locations));
        if codes.by_link.len() == MOST_LINKS_KEPT {
            codes.by_link.clear();
        }
        codes.by_link.insert((link.code, link.position), frame);
        frame
    }

    pub fn without_file(&mut self, name: &str, locations: &mut Locations) -> FrameId {
        self.at(NO_FILE, name, 0, 0, locations)
    }

    /// A script has lines where a binary has addresses.
    fn at(&mut self, file: &str, name: &str, first_line: u32, line: u32, locations: &mut Locations) -> FrameId {
        let has_file = file != NO_FILE;
        let module = locations.modules.of_script(file, has_file.then_some(Language::Python));
        *self.by_place.entry((module, name.into(), first_line, line)).or_insert_with_key(|(_, name, ..)| {
            let (function, source) = (Some((first_line.into(), name.clone())), has_file.then(|| (file.into(), line)));
            let frame = NewFrame { module, address: line.into(), function, source, generated: None };
            locations.frames.add(frame, &mut locations.modules)
        })
    }
}
