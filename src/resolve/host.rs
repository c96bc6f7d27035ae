//! What resolving needs from the machine that the events came from.

use super::jit_files::MapFile;
use crate::binary::{Binary, DebugSearch};
use crate::events::Mapping;
use crate::runtimes::vm::LiveMemory;
use std::fs::File;
use std::sync::Arc;

/// An open ELF file, and where its debug files may be.
#[derive(Clone)]
pub struct CodeFile {
    pub binary: Arc<Binary>,
    pub search: DebugSearch,
}

/// A process's arguments, and when they were read.
pub struct CommandLine {
    pub words: Vec<String>,
    /// When the words were read, on the events' clock. An `exec` before this time means that they belong to a later
    /// program.
    pub read_at: u64,
}

impl CommandLine {
    /// Reads words that each end in NUL. A process that sets its own title pads it with more NULs, which are dropped.
    pub fn parse(bytes: &[u8], read_at: u64) -> Self {
        let end = bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
        let words = bytes[..end].split(|&byte| byte == 0).map(|word| String::from_utf8_lossy(word).into_owned());
        Self { words: words.collect(), read_at }
    }
}

/// The executable mappings of a live process.
pub struct CodeMappings {
    /// Each mapping and its path, which is kept apart because a `Mapping` only borrows it.
    pub mappings: Vec<(Mapping<'static>, Vec<u8>)>,
    /// When they were read, on the events' clock.
    pub read_at: u64,
}

/// The mapping around some data of a live process.
pub struct DataMapping {
    pub start: u64,
    pub end: u64,
    pub offset: u64,
    /// The device and the inode, if the memory is shared.
    pub shared: Option<(u64, u64)>,
    /// `None` if no folder holds its file.
    pub path: Option<String>,
}

/// The machine that the events came from. For perf.data its processes are gone, so all but `open` may give nothing.
pub trait Host {
    /// Opens the very file that thread `tid` mapped, or the vDSO; never another with the same path. The same file must
    /// give the same `Arc` each time. The error is a clause such as "it was replaced".
    fn open(&mut self, tid: u32, mapping: &Mapping) -> Result<CodeFile, String>;

    /// Reads a live thread's memory, and returns how many bytes it got.
    fn read_memory(&mut self, _tid: u32, _address: u64, _buffer: &mut [u8]) -> usize {
        0
    }

    /// The same for virtual machines, whose readers cannot borrow the host.
    fn live_memory(&self) -> Option<&'static dyn LiveMemory> {
        None
    }

    /// The code that a live thread has mapped by now.
    fn code_mappings(&mut self, _tid: u32) -> Option<CodeMappings> {
        None
    }

    fn data_mapping(&mut self, _tid: u32, _address: u64) -> Option<DataMapping> {
        None
    }

    /// The mapping that holds the ELF headers of a live thread's program, and its path. It is not executable, so no
    /// event announces it.
    fn program_headers(&mut self, _tid: u32) -> Option<(Mapping<'static>, Vec<u8>)> {
        None
    }

    /// Where the process would write a perf map. It was seen to map code at `time`, on the events' clock.
    fn perf_map(&mut self, _pid: u32, _time: u64) -> Option<MapFile> {
        None
    }

    /// Opens a mapped jitdump. As for `open`, it must be the very file that was mapped.
    fn open_jitdump(&mut self, _tid: u32, _mapping: &Mapping) -> Option<File> {
        None
    }

    /// The process has just called `exec`.
    fn note_exec(&mut self, _pid: u32) {}

    fn cgroup(&mut self, _pid: u32) -> Option<String> {
        None
    }

    fn command_line(&mut self, _pid: u32) -> Option<CommandLine> {
        None
    }
}
