//! `record --socket`: the daemon's commands, with the data in the recording's own file.

use super::Recorder;
use super::control::{Controlled, Snapshot, State, Status};
use super::lock::lock;
use super::output_file::path_of_descriptor;
use super::remote::{Order, Remote};
use anyhow::{Context, Result, ensure};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Mutex};

/// The file, and positions in the stream of all bytes ever written to it. The file holds those from `start` to `end`.
struct Contents {
    file: File,
    start: u64,
    last_split: u64,
    end: u64,
}

/// A file that can lose its beginning while it is being written.
#[derive(Clone)]
pub struct SharedFile(Arc<Mutex<Contents>>);

impl SharedFile {
    pub fn new(file: File) -> Self {
        Self(Arc::new(Mutex::new(Contents { file, start: 0, last_split: 0, end: 0 })))
    }
}

impl Write for SharedFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut contents = lock(&self.0);
        let len = contents.file.write(bytes)?;
        contents.end += len as u64;
        Ok(len)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Contents {
    fn reader(&self) -> Result<File> {
        ensure!(self.file.metadata()?.is_file(), "the recording goes to a pipe or device; give `record -o` a file");
        File::open(path_of_descriptor(&self.file)).context("cannot read the recording back")
    }
}

/// Carries out the socket's commands on a recorder in this process.
pub struct ControlledFile {
    file: SharedFile,
    remote: Remote,
    /// Held during a start or a stop, so that `state` always tells of the one that came last.
    switch: Mutex<()>,
    state: Mutex<State>,
    notes: Vec<String>,
}

impl ControlledFile {
    /// Takes control of `recorder`, which must write to `file`.
    pub fn new(recorder: &mut Recorder, file: SharedFile, is_paused: bool) -> Result<Self> {
        let contents = file.0.clone();
        let note_split = move |_: &_, _, _| {
            let mut contents = lock(&contents);
            contents.last_split = contents.end;
        };
        let remote = recorder.take_orders(is_paused, None, Arc::new(note_split))?;
        let state = Mutex::new(if is_paused { State::Stopped } else { State::Running });
        Ok(Self { file, remote, switch: Mutex::default(), state, notes: recorder.notes.clone() })
    }

    fn switch(&self, order: Order, state: State) -> Result<()> {
        let _switch = lock(&self.switch);
        self.remote.order(order).map(|()| *lock(&self.state) = state)
    }
}

impl Controlled for ControlledFile {
    fn start(&self) -> Result<()> {
        self.switch(Order::Start, State::Running)
    }

    fn stop(&self) -> Result<()> {
        self.switch(Order::Stop, State::Stopped)
    }

    fn free(&self) -> Result<()> {
        self.stop().and_then(|()| self.reset())
    }

    fn mark(&self, name: String) -> Result<()> {
        self.remote.order(Order::Mark(name))
    }

    fn status(&self) -> Status {
        let (contents, pid) = (lock(&self.file.0), std::process::id());
        let (state, buffer_bytes) = (*lock(&self.state), contents.end - contents.start);
        Status { state, buffer_bytes, pid, recorder_pid: Some(pid), notes: self.notes.clone() }
    }

    fn snapshot(&self) -> Result<Snapshot> {
        self.remote.order(Order::Split)?;
        let contents = lock(&self.file.0);
        let bytes = contents.last_split - contents.start;
        Ok(Snapshot { bytes, data: Box::new(contents.reader()?.take(bytes)), position: contents.last_split })
    }

    fn discard(&self, position: u64) -> Result<()> {
        let mut contents = lock(&self.file.0);
        ensure!(position < contents.end || self.remote.is_heard(), "the recording has ended, and its file stays whole");
        let mut rest = vec![0; (contents.end - position) as usize];
        contents.reader()?.read_exact_at(&mut rest, position - contents.start)?;
        contents.file.write_all_at(&rest, 0)?;
        contents.file.set_len(rest.len() as u64)?;
        contents.file.seek(SeekFrom::End(0))?;
        contents.start = position;
        Ok(())
    }
}
