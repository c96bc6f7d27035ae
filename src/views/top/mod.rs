//! The screen of `wallprof top`.
//!
//! Its input is a channel of [`Interval`]s, each a small recording that opens alone. A [`Window`] keeps the last few,
//! and joins them into one profile. A [`View`] is what the user chose to look at; it queries that profile as `report`
//! would a file, which gives a page. On a terminal the screen draws the page and turns keys into changes of the view.
//! Elsewhere each page is printed as text. Keys never reach the recorder, so any view can be had at once.

mod page;
mod screen;
mod terminal;
mod view;
mod window;

pub use terminal::Terminal;
pub use view::View;
pub use window::{Interval, Window};

use super::console::to_stdout;
use super::text::Style;
use crate::query::Limits;
use anyhow::Result;
use page::Page;
use screen::Screen;
use std::io::{self, Write};
use std::sync::mpsc::Receiver;
use window::Snapshot;

fn print(page: &Page) -> Result<()> {
    to_stdout(|out| Ok(out.write_all(page.as_text(Style::of(&io::stdout())).as_bytes())?))
}

/// Takes over the terminal until the intervals end or the user quits, and returns whether the user quit. The last
/// page is then printed within `limits`.
pub fn show_screen(
    title: String,
    window: Window,
    view: View,
    intervals: Receiver<Interval>,
    limits: Limits,
) -> Result<bool> {
    let mut screen = Screen::new(title, window, view)?;
    screen.run(&intervals)?;
    let has_quit = screen.has_quit;
    screen.into_last_page(limits)?.as_ref().map(print).transpose()?;
    Ok(has_quit)
}

/// Prints a page after each interval, for a file or a pipe.
pub fn print_tables(
    title: &str,
    mut window: Window,
    view: &View,
    intervals: Receiver<Interval>,
    limits: Limits,
) -> Result<()> {
    intervals.iter().try_for_each(|interval| {
        window.add(interval);
        print(&Snapshot::page(window.snapshot()?.as_ref(), title, view, limits)?)
    })
}
