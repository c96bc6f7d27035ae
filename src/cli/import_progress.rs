//! A line on the terminal that shows how far the opening of a file has come.

use crate::formats::{Options, Progress, open_all};
use crate::profile::Profile;
use crate::views::text::bytes;
use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::thread;
use std::time::{Duration, Instant};

/// Most files open sooner, and show nothing.
const SILENCE: Duration = Duration::from_millis(500);
const FRAME: Duration = Duration::from_millis(100);

/// A thread of its own draws the line, so that its clock runs while the importer reads debug files.
pub fn open_with_progress(path: &Path, more: &[PathBuf], options: &Options) -> Result<Profile> {
    thread::scope(|scope| {
        let (_hang_up_when_open, opening) = channel();
        if io::stderr().is_terminal() {
            let progress = &options.progress;
            // Without a thread the file opens all the same.
            let _ = thread::Builder::new().spawn_scoped(scope, move || draw(progress, &opening));
        }
        open_all(path, more, options)
    })
}

fn draw(progress: &Progress, opening: &Receiver<()>) {
    let (started, mut line) = (Instant::now(), None);
    let style = ProgressStyle::with_template("importing {msg} ({elapsed})");
    let style = style.unwrap_or_else(|_| ProgressStyle::default_spinner());
    while opening.recv_timeout(FRAME) == Err(RecvTimeoutError::Timeout) {
        let (done, all) = progress.get();
        // A command that has piped nothing yet may be asking for a password on this terminal.
        if done == 0 || started.elapsed() < SILENCE {
            continue;
        }
        let new_line = || ProgressBar::new_spinner().with_style(style.clone()).with_elapsed(started.elapsed());
        line.get_or_insert_with(new_line).set_message(match all {
            Some(all) => format!("{} of {}", bytes(done), bytes(all)),
            None => bytes(done),
        });
    }
    line.inspect(ProgressBar::finish_and_clear);
}
