//! Follows processes that rewrite their arguments into a title, as the workers of many servers do.
//!
//! No event tells of that, so command lines are read again: soon after a process starts, and then ever more rarely.

use super::Tasks;
use crate::resolve::host::Host;

/// In nanoseconds. Most processes of a build are gone before their first look, and cost nothing.
const FIRST_PAUSE: u64 = 100_000_000;
const LONGEST_PAUSE: u64 = 16_000_000_000;
/// The thread that drains the buffers does this, so one round must be short.
const MOST_LOOKS: usize = 32;

impl Tasks {
    /// Reads the command lines that are due at `time`. Every event up to then must have been handled.
    pub fn follow_titles(&mut self, time: u64, host: &mut impl Host) {
        if time < self.next_title_round {
            return;
        }
        self.next_title_round = time + FIRST_PAUSE;
        let due = self.processes.iter().filter(|(_, process)| {
            let (start, last) = (process.record.start, process.title_looked_at.unwrap_or(process.record.start));
            let pause = last.saturating_sub(start).clamp(FIRST_PAUSE, LONGEST_PAUSE);
            process.is_live() && !process.record.command.is_empty() && time >= last + pause
        });
        let mut due = Vec::from_iter(due.map(|(&pid, process)| (process.title_looked_at, pid)));
        due.sort_unstable();
        for (_, pid) in due.into_iter().take(MOST_LOOKS) {
            let Some(process) = self.processes.get_mut(&pid) else { continue };
            process.title_looked_at = Some(time);
            // A script's arguments differ from what was typed, too, but a title is one word, or was seen to change.
            let is_title = |words: &[String]| {
                (words.len() == 1 || process.command_read_at > 0)
                    && words.first().is_some_and(|first| !first.is_empty() && *first != process.record.command[0])
            };
            if let Some(title) = host.command_line(pid).filter(|command| is_title(&command.words)) {
                self.change_process(pid, |process| {
                    let former = std::mem::replace(&mut process.record.command, title.words);
                    process.before_title = Some((former, title.read_at));
                });
            }
        }
    }

    /// Events are handled late, so what was read after this `exec` was no title, but the next program's arguments.
    pub(super) fn undo_title_read_after(&mut self, pid: u32, exec_time: u64) {
        let replaced = self.processes.get_mut(&pid).and_then(|process| process.before_title.take());
        if let Some((former, _)) = replaced.filter(|&(_, read_at)| read_at > exec_time) {
            self.change_process(pid, |process| process.record.command = former);
        }
    }
}
