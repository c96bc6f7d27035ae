//! Text in aligned columns. Every cell is escaped here, so callers pass names as they are.

use super::text::{Ink, Style, clip, clip_middle, escape};
use unicode_width::UnicodeWidthStr;

#[derive(Clone, Copy, PartialEq)]
pub enum Align {
    Left,
    Right,
    /// Aligned left, and the first column to be shortened on a narrow terminal.
    Name,
}

const COLUMN_SPACING: usize = 2;
const MIN_NAME_WIDTH: usize = 24;

/// Rows of cells, which are kept until `render` so that each column can be as wide as its widest cell.
pub struct Grid {
    columns: Vec<Align>,
    rows: Vec<(Ink, Vec<String>)>,
}

impl Grid {
    pub fn new(columns: impl IntoIterator<Item = Align>) -> Self {
        Self { columns: columns.into_iter().collect(), rows: Vec::new() }
    }

    pub fn with_headings<'a>(columns: impl IntoIterator<Item = (&'a str, Align)>) -> Self {
        let (headings, columns): (Vec<_>, Vec<_>) = columns.into_iter().unzip();
        let mut grid = Self::new(columns);
        grid.push(Ink::Bold, headings);
        grid
    }

    pub fn push(&mut self, ink: Ink, cells: impl IntoIterator<Item = impl AsRef<str>>) {
        self.rows.push((ink, cells.into_iter().map(|cell| escape(cell.as_ref()).into_owned()).collect()));
    }

    pub fn render(&self, style: Style) -> String {
        let widths = self.widths(style);
        let mut text = String::new();
        for (ink, cells) in &self.rows {
            let mut line = String::new();
            for (index, ((cell, &width), align)) in cells.iter().zip(&widths).zip(&self.columns).enumerate() {
                let cell = clip_middle(cell, width);
                // Padding the last column would cost as much as its longest name on every line.
                let is_ragged = index + 1 == widths.len() && *align != Align::Right;
                let padding = " ".repeat(if is_ragged { 0 } else { width.saturating_sub(cell.width()) });
                let (first, second) = if *align == Align::Right { (&*padding, &*cell) } else { (&*cell, &*padding) };
                line.extend([first, second, &" ".repeat(if width > 0 { COLUMN_SPACING } else { 0 })]);
            }
            text += &style.paint(*ink, &clip(line.trim_end(), style.width.unwrap_or(usize::MAX)));
            text.push('\n');
        }
        text
    }

    fn widths(&self, style: Style) -> Vec<usize> {
        let widest =
            |column| self.rows.iter().filter_map(|(_, cells)| cells.get(column).map(|c: &String| c.width())).max();
        let mut widths: Vec<usize> = (0..self.columns.len()).map(|column| widest(column).unwrap_or(0)).collect();
        let needed: usize = widths.iter().map(|width| width + COLUMN_SPACING).sum();
        let excess = style.width.map_or(0, |width| needed.saturating_sub(width + COLUMN_SPACING));
        if let Some(name) = self.columns.iter().position(|&align| align == Align::Name) {
            widths[name] = widths[name].saturating_sub(excess).max(MIN_NAME_WIDTH.min(widths[name]));
        }
        widths
    }
}
