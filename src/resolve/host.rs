//! What resolving needs from the machine that the events came from.

use super::MapFile;
use crate::binary::{Binary, DebugSearch};
use crate::events::Mapping;
use std::fs::File;
use std::sync::Arc;

/// An open ELF file, and where its debug files may be.
#[derive(Clone)]
pub struct CodeFile {
    pub binary: Arc<Binary>,
    pub search: DebugSearch,
}

pub struct CommandLine {
    pub words: Vec<String>,
    /// On the events' clock. An `exec` before this time means that the words belong to a later program.
    pub read_at: u64,
}

impl CommandLine {
    /// From words that each end in NUL. A process that sets its own title pads it with more.
    pub fn parse(bytes: &[u8], read_at: u64) -> Self {
        let end = bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
        let words = bytes[..end].split(|&byte| byte == 0).map(|word| String::from_utf8_lossy(word).into_owned());
        Self { words: words.collect(), read_at }
    }
}

pub struct CodeMappings {
    /// Each with its path apart.
    pub mappings: Vec<(Mapping<'static>, Vec<u8>)>,
    /// On the events' clock.
    pub read_at: u64,
}

pub trait Host {
    /// The very file that thread `tid` mapped, or the vDSO; never another with the same path. The same file must
    /// give the same `Arc` each time. The error is a clause such as "it was replaced".
    fn open(&mut self, tid: u32, mapping: &Mapping) -> Result<CodeFile, String>;

    /// Reads a live thread's memory, and returns how many bytes it got.
    fn read_memory(&mut self, _tid: u32, _address: u64, _buffer: &mut [u8]) -> usize {
        0
    }

    /// The code that a live thread has mapped by now.
    fn code_mappings(&mut self, _tid: u32) -> Option<CodeMappings> {
        None
    }

    /// Where the process would write a perf map. It was seen to map code at `time`, on the events' clock.
    fn perf_map(&mut self, _pid: u32, _time: u64) -> Option<MapFile> {
        None
    }

    /// As for `open`, the very file that was mapped.
    fn open_jitdump(&mut self, _tid: u32, _mapping: &Mapping) -> Option<File> {
        None
    }

    fn cgroup(&mut self, _pid: u32) -> Option<String> {
        None
    }

    fn command_line(&mut self, _pid: u32) -> Option<CommandLine> {
        None
    }
}
