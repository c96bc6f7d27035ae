//! Keeps a launched command off the screen, and away from the keys.

use crate::capture::StreamSwap;
use anyhow::{Context, Result};
use std::fs::File;
use std::io::{self, IsTerminal, Read, Write};
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

const KEPT_BYTES: usize = 4096;
/// How long to wait for the end of the output. A descendant that outlives the command may never close the pipe.
const PATIENCE: Duration = Duration::from_millis(200);

/// The last of what the command wrote, which often says why it ended.
pub struct CommandOutput {
    tail: Arc<Mutex<Vec<u8>>>,
    reader: JoinHandle<()>,
}

impl CommandOutput {
    /// Calls `fork` with our standard streams swapped, so that the process it starts gets a pipe in place of the
    /// terminal.
    pub fn divert<T>(fork: impl FnOnce() -> Result<T>) -> Result<(T, Self)> {
        let (mut exit, entry) = io::pipe().context("cannot make a pipe; raise `ulimit -n`")?;
        let swaps = (
            StreamSwap::new(io::stdin().as_fd(), File::open("/dev/null")?.as_fd())?,
            StreamSwap::new(io::stdout().as_fd(), entry.as_fd())?,
            io::stderr().is_terminal().then(|| StreamSwap::new(io::stderr().as_fd(), entry.as_fd())).transpose()?,
        );
        let forked = fork()?;
        drop((swaps, entry));

        let tail = Arc::new(Mutex::new(Vec::new()));
        let (shared, mut buffer) = (tail.clone(), vec![0; 1 << 16]);
        let read = move || {
            while let (Ok(length @ 1..), Ok(mut tail)) = (exit.read(&mut buffer), shared.lock()) {
                tail.extend(&buffer[length.saturating_sub(KEPT_BYTES)..length]);
                let excess = tail.len().saturating_sub(KEPT_BYTES);
                tail.drain(..excess);
            }
        };
        let reader = std::thread::Builder::new().name("output".into()).spawn(read);
        Ok((forked, Self { tail, reader: reader.context("cannot start a thread; raise `ulimit -u`")? }))
    }

    pub fn print(self) {
        let start = Instant::now();
        while !self.reader.is_finished() && start.elapsed() < PATIENCE {
            std::thread::sleep(Duration::from_millis(2));
        }
        let tail = self.tail.lock().map(|tail| String::from_utf8_lossy(&tail).into_owned()).unwrap_or_default();
        if !tail.is_empty() {
            let lines: Vec<_> = tail.lines().map(crate::views::text::escape).collect();
            let _ = writeln!(io::stderr(), "wallprof: the command's last output:\n{}", lines.join("\n"));
        }
    }
}
