//! One page of `top`, laid out as plain text or as the lines of a screen.

use crate::query::{CallTree, Limits, Table};
use crate::views::text::{Ink, Style, clip, duration, escape};
use crate::views::tree::Direction;
use crate::views::{caveats, table, tree};
use unicode_width::UnicodeWidthStr;

/// The lines that [`table::render`] and [`tree::render`] put above their rows: the total, a blank and the headings.
const HEADING_LINES: usize = 3;
const MAX_NOTES: usize = 4;
const TABLE_KEYS: &str = "q quit  ? help  space pause  r reset  enter callers  c w s metric  f m p view";
const CALLER_KEYS: &str = "q quit  ? help  space pause  r reset  esc back  c w s metric";
const HELP: &str = "\
c  w  s      CPU time, blocked time, system calls
u  t         run-queue time, time in system calls
f  m  p      by function, module, process
h  y  n      by thread, reason of a wait, name of a system call
o            order by self or by total
k            hide or show kernel frames
↑ ↓ PgUp …   choose a row
enter        callers of a function; the functions of a process or thread
esc          back
space        pause the view; recording goes on
r            reset: forget what was recorded so far
q, Ctrl-C    quit; a command that wallprof started is ended";

/// The main part of a page.
pub enum Body {
    Table(Table),
    Callers(CallTree),
    Message(String),
    Help,
}

/// All that is shown at one time.
pub struct Page {
    /// What is being recorded, for the title. It is not escaped yet.
    pub subject: String,
    /// The nanoseconds that the figures cover.
    pub span: u64,
    pub body: Body,
    /// What the figures lack. These are already escaped.
    pub notes: Vec<String>,
}

/// The chosen row, and the first that shows.
#[derive(Clone, Copy, Default)]
pub struct Cursor {
    pub row: usize,
    pub first: usize,
}

impl Page {
    fn title(&self, state: &str) -> String {
        let span = if self.span == 0 { String::new() } else { format!("last {}    ", duration(self.span)) };
        format!("wallprof top    {state}{span}{}", escape(&self.subject))
    }

    fn body(&self, style: Style) -> String {
        match &self.body {
            Body::Table(rows) => table::render(rows, style),
            Body::Callers(callers) => {
                tree::render(callers, Direction::Callers, Limits { rows: 500, min_percent: 0.5 }, style)
            }
            Body::Message(text) => format!("\n{}\n", escape(text)),
            Body::Help => format!("\n{HELP}\n"),
        }
    }

    /// The page as plain text, for a file, a pipe, or the terminal after the screen is gone.
    pub fn as_text(&self, style: Style) -> String {
        format!("{}\n{}{}\n", self.title(""), self.body(style), caveats::render(&self.notes, style))
    }

    /// The page as at most `height` lines, none wider than the style allows. It scrolls so that the cursor is on the
    /// screen.
    pub fn as_screen(&self, is_paused: bool, cursor: &mut Cursor, height: usize, style: Style) -> Vec<String> {
        let width = style.width.unwrap_or(usize::MAX);
        let line = |ink, text: &str| style.paint(ink, &clip(text, width));
        let body = self.body(Style { colour: false, ..style });
        let mut rows: Vec<&str> = body.lines().collect();
        let legend = rows.pop_if(|last| last.starts_with("~ "));
        let has_rows = matches!(self.body, Body::Table(_) | Body::Callers(_));
        let headings: Vec<&str> = rows.drain(..if has_rows { HEADING_LINES.min(rows.len()) } else { 0 }).collect();

        let mut top = vec![line(Ink::Bold, &self.title(if is_paused { "PAUSED    " } else { "" }))];
        top.extend(headings.iter().map(|heading| line(Ink::Bold, heading)));
        let mut bottom = Vec::from_iter(legend.map(|legend| line(Ink::Dim, legend)));
        bottom.extend(self.notes.iter().take(MAX_NOTES).map(|note| line(Ink::Warning, &format!("note: {note}"))));
        if self.notes.len() > MAX_NOTES {
            bottom.push(line(Ink::Warning, &format!("{} more notes follow on exit", self.notes.len() - MAX_NOTES)));
        }
        bottom.push(line(Ink::Dim, if matches!(self.body, Body::Callers(_)) { CALLER_KEYS } else { TABLE_KEYS }));

        let room = height.saturating_sub(top.len() + bottom.len()).max(1);
        cursor.row = cursor.row.min(rows.len().saturating_sub(1));
        cursor.first = cursor.first.min(rows.len().saturating_sub(room));
        cursor.first = cursor.first.clamp((cursor.row + 1).saturating_sub(room), cursor.row);
        let shown = (cursor.first..cursor.first + room).map(|index| {
            let row = clip(rows.get(index).unwrap_or(&""), width);
            match has_rows && index == cursor.row && index < rows.len() {
                // Reverse video is no colour, so `NO_COLOR` leaves it.
                true => format!("\x1b[7m{row}{}\x1b[0m", " ".repeat(width.min(1000).saturating_sub(row.width()))),
                false => row.into_owned(),
            }
        });
        top.into_iter().chain(shown).chain(bottom).take(height).collect()
    }
}
