//! The loop that reads keys and draws.

use super::page::{Body, Cursor, Page};
use super::terminal::{Key, Terminal};
use super::view::View;
use super::window::{Interval, Snapshot, Window};
use crate::query::{GroupBy, Limits, Measure, Order, TableRow};
use crate::views::text::Style;
use anyhow::Result;
use std::sync::mpsc::{Receiver, TryRecvError};
use std::time::Instant;

const LIMITS: Limits = Limits { rows: 1000, min_percent: 0.0 };
/// After a query, the screen rests this many times as long as the query took. So under a storm of events, queries take
/// a third of the time at most, which leaves the rest to keys and the target.
const REST_PER_WORK: u32 = 2;
const CTRL_C: u8 = 3;
const CTRL_L: u8 = 12;

/// The state of the interactive screen.
pub struct Screen {
    subject: String,
    window: Window,
    /// What the page is made from. It stays while the view is paused.
    snapshot: Option<Snapshot>,
    view: View,
    /// The views that Enter has left, to which Esc goes back.
    earlier: Vec<(View, Cursor)>,
    page: Page,
    cursor: Cursor,
    is_paused: bool,
    shows_help: bool,
    pub has_quit: bool,
}

impl Screen {
    pub fn new(subject: String, window: Window, view: View) -> Result<Self> {
        let page = Snapshot::page(None, &subject, &view, LIMITS)?;
        let (snapshot, earlier, cursor, is_paused, shows_help, has_quit) = Default::default();
        Ok(Self { subject, window, snapshot, view, earlier, page, cursor, is_paused, shows_help, has_quit })
    }

    /// Returns when the user quits or the recording ends.
    pub fn run(&mut self, intervals: &Receiver<Interval>) -> Result<()> {
        let mut terminal = Terminal::take_over()?;
        let (mut drawn_at_size, style) = (None, Style::of(&std::io::stdout()));
        let (mut has_news, mut rested_at) = (false, Instant::now());
        while !self.has_quit {
            let size @ (width, height) = terminal.size()?;
            if drawn_at_size.replace(size) != Some(size) {
                let style = Style { width: Some(width), ..style };
                terminal.draw(&self.page.as_screen(self.is_paused, &mut self.cursor, height, style))?;
            }
            for key in terminal.keys()? {
                if key == Key::Byte(CTRL_L) {
                    terminal.forget_screen();
                }
                self.press(key, height)?;
                drawn_at_size = None;
            }
            loop {
                match intervals.try_recv() {
                    Ok(interval) => self.window.add(interval),
                    Err(TryRecvError::Empty) => break,
                    Err(TryRecvError::Disconnected) => return Ok(()),
                }
                has_news = true;
            }
            let start = Instant::now();
            if has_news && start >= rested_at && drawn_at_size.is_some() && !self.is_paused {
                self.refresh()?;
                (has_news, drawn_at_size, rested_at) = (false, None, Instant::now() + start.elapsed() * REST_PER_WORK);
            }
        }
        Ok(())
    }

    /// What stays on the terminal afterwards.
    pub fn into_last_page(mut self, limits: Limits) -> Result<Option<Page>> {
        if let (true, Body::Table(table)) = (self.has_quit, &mut self.page.body) {
            table.arrange(self.view.order, limits);
            return Ok(Some(self.page));
        }
        if !self.is_paused {
            self.snapshot = self.window.snapshot()?;
        }
        self.snapshot.as_ref().map(|last| Snapshot::page(Some(last), &self.subject, &self.view, limits)).transpose()
    }

    fn rows(&self) -> &[TableRow] {
        if let Body::Table(table) = &self.page.body { &table.rows } else { &[] }
    }

    /// Makes the page from the latest intervals. A cursor that was moved stays on its row, so that Enter opens what the
    /// user chose.
    fn refresh(&mut self) -> Result<()> {
        let chosen = self.rows().get(self.cursor.row).filter(|_| self.cursor.row > 0).cloned();
        self.snapshot = self.window.snapshot()?;
        self.look()?;
        if let Some(old) = chosen {
            let is_same = |row: &TableRow| {
                (&row.name, &row.module, row.pid, row.tid) == (&old.name, &old.module, old.pid, old.tid)
            };
            self.cursor.row = self.rows().iter().position(is_same).unwrap_or(self.cursor.row);
        }
        Ok(())
    }

    fn look(&mut self) -> Result<()> {
        self.page = Snapshot::page(self.snapshot.as_ref(), &self.subject, &self.view, LIMITS)?;
        if self.shows_help {
            self.page.body = Body::Help;
        }
        Ok(())
    }

    fn press(&mut self, key: Key, height: usize) -> Result<()> {
        let (row, leap) = (&mut self.cursor.row, height.div_ceil(2));
        match key {
            Key::Up => *row = row.saturating_sub(1),
            Key::Down => *row = row.saturating_add(1),
            Key::PageUp => *row = row.saturating_sub(leap),
            Key::PageDown => *row = row.saturating_add(leap),
            Key::Home => *row = 0,
            Key::End => *row = usize::MAX,
            Key::Byte(b'q' | CTRL_C) => self.has_quit = true,
            Key::Byte(b' ') => {
                self.is_paused = !self.is_paused;
                if !self.is_paused {
                    self.refresh()?;
                }
            }
            Key::Byte(b'r') => {
                self.window.reset();
                (self.is_paused, self.cursor) = Default::default();
                self.refresh()?;
            }
            _ => {
                self.change_view(key);
                self.look()?;
            }
        }
        Ok(())
    }

    fn change_view(&mut self, key: Key) {
        if std::mem::take(&mut self.shows_help) && matches!(key, Key::Back | Key::Enter | Key::Byte(b'?')) {
            return;
        }
        let inside = self.rows().get(self.cursor.row).and_then(|row| self.view.inside(row));
        let view = &mut self.view;
        match (key, inside) {
            (Key::Enter, Some(inside)) => self.earlier.push((std::mem::replace(view, inside), self.cursor)),
            (Key::Back, _) => {
                if let Some(earlier) = self.earlier.pop() {
                    (self.view, self.cursor) = earlier;
                }
                return;
            }
            (Key::Byte(letter), _) => match letter {
                b'c' => view.set_measure(Measure::Cpu),
                b'w' => view.set_measure(Measure::Wait),
                b'u' => view.set_measure(Measure::Runqueue),
                b's' => view.set_measure(Measure::Syscalls),
                b't' => view.set_measure(Measure::SyscallTime),
                b'f' => view.set_grouping(GroupBy::Function),
                b'm' => view.set_grouping(GroupBy::Module),
                b'p' => view.set_grouping(GroupBy::Process),
                b'h' => view.set_grouping(GroupBy::Thread),
                b'y' => view.set_grouping(GroupBy::Reason),
                b'n' => view.set_grouping(GroupBy::Syscall),
                b'o' => view.order = if view.order == Order::Total { Order::OwnThenCallers } else { Order::Total },
                b'k' => view.no_kernel = !view.no_kernel,
                b'?' => self.shows_help = true,
                _ => return,
            },
            _ => return,
        }
        self.cursor = Cursor::default();
    }
}
