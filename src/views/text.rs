//! Names and numbers as text.

use crate::profile::{Exit, Unit};
use crate::query::{Amount, percent};
pub use crate::query::{escape, escape_json};
use std::borrow::Cow;
use std::io::IsTerminal;
use std::os::fd::AsFd;
use unicode_width::UnicodeWidthStr;

/// What the place that text goes to can show.
#[derive(Clone, Copy, Debug, Default)]
pub struct Style {
    pub colour: bool,
    /// Longer lines are clipped. Files and pipes have no width.
    pub width: Option<usize>,
}

/// The role of a piece of text, which gives its colour.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Ink {
    Plain,
    Bold,
    Dim,
    Warning,
    Kernel,
}

impl Style {
    pub fn of(stream: &(impl IsTerminal + AsFd)) -> Self {
        let is_set = |name| std::env::var_os(name).is_some_and(|value| !value.is_empty());
        let is_dumb = std::env::var_os("TERM").is_some_and(|term| term == "dumb");
        Self {
            colour: stream.is_terminal() && !is_set("NO_COLOR") && !is_dumb,
            width: terminal_size::terminal_size_of(stream).map(|(width, _)| usize::from(width.0)),
        }
    }

    pub fn paint(self, ink: Ink, text: &str) -> String {
        let code = match ink {
            _ if !self.colour || text.is_empty() => return text.into(),
            Ink::Plain => return text.into(),
            Ink::Bold => 1,
            Ink::Dim => 2,
            Ink::Warning => 33,
            Ink::Kernel => 36,
        };
        format!("\x1b[{code}m{text}\x1b[0m")
    }
}

/// Shortens a text to at most `width` columns, the last of them `…` if something was left out.
pub fn clip(text: &str, width: usize) -> Cow<'_, str> {
    if text.width() <= width {
        return text.into();
    }
    let heads = text.char_indices().map(|(end, _)| &text[..end]);
    format!("{}…", longest_within(heads, width.saturating_sub(1))).into()
}

/// The longest of `parts` that fits `width`. They must come shortest first. Each is measured whole, since a text is not
/// as wide as the sum of its characters.
fn longest_within<'a>(parts: impl Iterator<Item = &'a str>, width: usize) -> &'a str {
    let parts = Vec::from_iter(parts);
    parts[..parts.partition_point(|part| part.width() <= width)].last().unwrap_or(&"")
}

/// Like [`clip`], but keeps both ends, which is where long names differ.
pub fn clip_middle(text: &str, width: usize) -> Cow<'_, str> {
    if text.width() <= width {
        return text.into();
    }
    let tail = longest_within(text.char_indices().rev().map(|(start, _)| &text[start..]), width * 2 / 5);
    format!("{}{tail}", clip(text, width.saturating_sub(tail.width()))).into()
}

/// A number with commas between its thousands.
pub fn count(number: u64) -> String {
    let digits = number.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

/// `1 process`, `2 processes`.
pub fn counted(number: u64, noun: &str) -> String {
    let ending = match number {
        1 => "",
        _ if noun.ends_with('s') || noun.ends_with("ch") => "es",
        _ => "s",
    };
    format!("{} {noun}{ending}", count(number))
}

pub fn duration(nanoseconds: u64) -> String {
    scaled(nanoseconds, &["ns", "µs", "ms", "s"])
}

/// A moment of a recording, to the microsecond, as `--time` takes it.
pub fn seconds(nanoseconds: u64) -> String {
    format!("{}.{:06}", nanoseconds / 1_000_000_000, nanoseconds / 1000 % 1_000_000)
}

pub fn bytes(bytes: u64) -> String {
    scaled(bytes, &["B", "kB", "MB", "GB", "TB"])
}

/// A number with three significant digits, in the largest of `units` that suits it. Each unit is 1,000 of the one
/// before.
fn scaled(number: u64, units: &[&str]) -> String {
    let (mut value, mut unit) = (number as f64, 0);
    while value >= 999.5 && unit + 1 < units.len() {
        (value, unit) = (value / 1000.0, unit + 1);
    }
    let decimals = if unit == 0 { 0 } else { usize::from(value < 99.95) + usize::from(value < 9.995) };
    format!("{value:.decimals$} {}", units[unit])
}

pub fn quantity(number: u64, unit: Unit) -> String {
    match unit {
        _ if number == 0 => "0".into(),
        Unit::Nanoseconds => duration(number),
        Unit::Bytes => bytes(number),
        Unit::Count => count(number),
    }
}

/// A percentage with one decimal. Rounding never turns a part into all or nothing.
pub fn percentage(part: u64, whole: u64) -> String {
    match percent(part, whole) {
        share if share < 0.05 && part > 0 => "<0.1%".into(),
        share if part < whole => format!("{:.1}%", share.min(99.9)),
        share => format!("{share:.1}%"),
    }
}

/// A percentage, with `~` if it rests on few samples.
pub fn share(part: Amount, whole: Amount) -> String {
    format!("{}{}", if part.is_rough() { "~" } else { "" }, percentage(part.weight, whole.weight))
}

pub fn exit(exit: Exit) -> String {
    match exit {
        Exit::Code(code) => format!("exit {code}"),
        Exit::Signal(signal) => format!("killed by signal {signal}"),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_three_digits_across_units() {
        let shown = [0, 999, 1_000, 999_600, 12_340_000, 4_000_000_000_000].map(duration);
        assert_eq!(shown, ["0 ns", "999 ns", "1.00 µs", "1.00 ms", "12.3 ms", "4000 s"]);
        assert_eq!(count(1_234_567), "1,234,567");
    }

    #[test]
    fn rounding_hides_no_remainder() {
        let shown = [0, 1, 99_999, 100_000].map(|part| percentage(part, 100_000));
        assert_eq!(shown, ["0.0%", "<0.1%", "99.9%", "100.0%"]);
    }

    #[test]
    fn clipping_counts_columns() {
        assert_eq!(clip("漢字漢字", 6), "漢字…");
        assert_eq!(clip_middle("abcdefghijklmnop", 10), "abcde…mnop");
        for odd in ["\0", "#\u{fe0f}", "e\u{301}", "👩\u{200d}💻"] {
            assert!((8..=10).contains(&clip_middle(&odd.repeat(99), 10).width()), "{odd:?}");
        }
    }
}
