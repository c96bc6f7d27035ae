//! Follows each program's files, and keeps the names of its frames up to date.

use super::jitdump::Jitdump;
use super::loads::When;
use super::perf_map::PerfMap;
use crate::profile::{Frame, FrameId};
use crate::resolve::{JitFiles, Site};
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

/// What has been read of one program's files, and the frames that wait for more.
struct Program {
    files: Arc<JitFiles>,
    map: PerfMap,
    /// A perf map has no times, so a line is dated by the reads before and after it.
    map_read_at: u64,
    dump: Jitdump,
    /// The frames whose name may still change, with their epochs.
    frames: Vec<(FrameId, Range<u64>)>,
    /// How many of `frames` were looked up in the files as they are now.
    looked_up: usize,
}

/// The programs with generated code that may still get new names.
#[derive(Default)]
pub struct JitNames {
    /// By the address of their `JitFiles` in our memory, which tells programs apart.
    programs: BTreeMap<usize, Program>,
}

impl JitNames {
    pub fn add(&mut self, frame: FrameId, Site { files, during }: Site) {
        let program = self.programs.entry(Arc::as_ptr(&files).addr()).or_insert_with(|| {
            let (map, dump, frames) = Default::default();
            Program { files, map, map_read_at: 0, dump, frames, looked_up: 0 }
        });
        program.frames.push((frame, during));
    }

    /// Reads what the files have gained, and renames frames. Returns the frames that changed, and sentences about bad
    /// files. `origin` is time zero on `CLOCK_MONOTONIC`.
    pub fn update(&mut self, frames: &mut [Frame], origin: Option<u64>, is_last: bool) -> (Vec<FrameId>, Vec<String>) {
        let (mut changed, mut problems) = (Vec::new(), Vec::new());
        self.programs.retain(|_, program| {
            // The resolver holds the files for as long as it knows the process.
            let has_ended = is_last || Arc::strong_count(&program.files) == 1;
            program.read_more(origin, has_ended);
            program.name_frames(frames, &mut changed);
            problems.extend(program.problems().map(String::from));
            !has_ended
        });
        (changed, problems)
    }
}

impl Program {
    fn read_more(&mut self, origin: Option<u64>, has_ended: bool) {
        let before = self.map.loads.len() + self.dump.loads.len();
        if let Some(file) = self.files.dump.get() {
            self.dump.read_more(file, origin);
        }
        if let Some(map) = &self.files.map {
            let now = map.clock.zip(origin);
            let now = now.map(|((then, at), origin)| (then + at.elapsed().as_nanos() as u64).saturating_sub(origin));
            let when = now.map_or(When::UNKNOWN, |latest| When { earliest: self.map_read_at, latest });
            if map.open().is_none_or(|file| self.map.read_more(&file, when, has_ended).is_ok()) {
                self.map_read_at = now.unwrap_or(0);
            }
        }
        if self.map.loads.len() + self.dump.loads.len() > before {
            self.looked_up = 0;
        }
    }

    /// Asks the jitdump first, since it has times. A frame is done once it has a name and the files are read past its
    /// epoch.
    fn name_frames(&mut self, frames: &mut [Frame], changed: &mut Vec<FrameId>) {
        for (id, during) in self.frames.split_off(self.looked_up) {
            let frame = &mut frames[id.index()];
            let mut holders = self.dump.loads.holders(frame.address, &during, false);
            let mut known_until = self.dump.known_until;
            if holders.is_empty() {
                holders = self.map.loads.holders(frame.address, &during, true);
                known_until = if self.files.dump.get().is_some() { known_until } else { self.map_read_at };
            }
            if let Some((start, name)) = describe(&holders)
                && name != frame.symbols[0].function
            {
                (frame.function_start, frame.symbols[0].function) = (start, name);
                changed.push(id);
            }
            if holders.is_empty() || known_until < during.end {
                self.frames.push((id, during));
            }
        }
        self.looked_up = self.frames.len();
    }

    fn problems(&self) -> impl Iterator<Item = &'static str> {
        let all = [
            (self.map.bad_lines > 0, "A perf map has lines that are not `START SIZE NAME`, which were skipped."),
            (self.dump.is_damaged, "A jitdump file is damaged, so the JIT code after that point has no names."),
            (self.map.is_full() || self.dump.is_full(), "A perf map or jitdump file is too large to read to its end."),
        ];
        all.into_iter().filter_map(|(is_so, problem)| is_so.then_some(problem))
    }
}

/// The start and name for a frame. Where the files cannot tell which function ran, the name says so rather than choose.
fn describe(holders: &[(u64, Arc<str>)]) -> Option<(u64, Arc<str>)> {
    let (start, last) = holders.last()?;
    let Some((_, other)) = holders.iter().rfind(|(_, name)| name != last) else { return Some((*start, last.clone())) };
    let more = if holders.iter().any(|(_, name)| name != last && name != other) { "… or " } else { "" };
    Some((*start, format!("{more}{other} or {last}").into()))
}
