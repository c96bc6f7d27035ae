//! Tells stacks of one frame, such as `main (a.py:2) 90`, from titles that end in a number, such as `Results of 2024`.
//!
//! Only the rest of the file can tell, so these lines are held until its end.

use crate::formats::import::excerpt;
use rustc_hash::FxHashSet;
use std::sync::Arc;

const MOST_NOTES: usize = 3;

/// A line with one name and a count.
pub struct Line {
    pub number: u64,
    pub name: String,
    pub count: String,
}

/// The held lines, and the evidence from the rest of the file.
#[derive(Default)]
pub struct LoneNames {
    lines: Vec<Line>,
    /// The outermost frames of the longer stacks.
    roots: FxHashSet<Arc<str>>,
    /// The held names that are not prose.
    names: FxHashSet<String>,
    /// The numbers of the first and the last line that are stacks for certain.
    span: Option<(u64, u64)>,
}

/// Several words or a heading, with none of the brackets and `::` that the names of functions have.
pub fn is_prose(name: &str) -> bool {
    let is_code = name.contains(['(', '<', '[']) || name.contains("::");
    name.ends_with(':') || name.contains(char::is_whitespace) && !is_code
}

/// Whether a word is a date such as `2024-01-05`, which no tool writes as a count.
fn is_date(word: &str) -> bool {
    word.split('-').count() == 3 && word.split('-').all(|part| part.parse::<u16>().is_ok())
}

impl LoneNames {
    /// Holds a line until `judge`. It returns false, and holds nothing, for a function that has come before, so that a
    /// file of single samples does not fill the memory.
    pub fn hold(&mut self, number: u64, name: &str, count: &str) -> bool {
        if self.names.contains(name) {
            self.widen_span(number);
            return false;
        }
        self.names.extend((!is_prose(name) && !is_date(count)).then(|| name.into()));
        self.lines.push(Line { number, name: name.into(), count: count.into() });
        true
    }

    pub fn add_longer_stack(&mut self, number: u64, root: Arc<str>) {
        self.roots.insert(root);
        self.widen_span(number);
    }

    fn widen_span(&mut self, number: u64) {
        self.span = Some((self.span.map_or(number, |(first, _)| first), number));
    }

    /// Returns the lines that are stacks, those that are titles, and notes on the stacks that might be titles.
    pub fn judge(self) -> (Vec<Line>, Vec<Line>, Vec<String>) {
        let Self { lines, roots, span, .. } = self;
        let (lines, mut titles): (Vec<_>, Vec<_>) = lines.into_iter().partition(|line| !is_date(&line.count));
        let Some((mut first, mut last)) = span.filter(|_| !roots.is_empty()) else {
            return (lines, titles, Vec::new());
        };
        // py-spy and others end each name in its file and line, so one function has many names.
        let roots_have_lines = roots.iter().all(|root| root.ends_with(')'));
        let is_root = |name: &str| roots.contains(name) || roots_have_lines && name.ends_with(')');
        let may_be_title = |name: &str| is_prose(name) && !is_root(name);
        for line in lines.iter().filter(|line| !may_be_title(&line.name)) {
            (first, last) = (first.min(line.number), last.max(line.number));
        }
        // A title stands before all stacks or after them.
        let (stacks, outside): (Vec<_>, Vec<_>) =
            lines.into_iter().partition(|line| (first..=last).contains(&line.number));
        titles.extend(outside);

        let is_doubtful =
            |line: &&Line| !is_root(&line.name) && (is_prose(&line.name) || [first, last].contains(&line.number));
        let mut doubtful = stacks.iter().filter(is_doubtful);
        let note = |Line { number, name, .. }: &Line| {
            format!(
                "line {number} counts as a stack of one frame, {}; remove it if it is a title or a sum",
                excerpt(name)
            )
        };
        let mut notes = Vec::from_iter(doubtful.by_ref().take(MOST_NOTES).map(note));
        match doubtful.count() {
            0 => {}
            more => notes.push(format!("further lines that count as stacks and might be titles: {more}")),
        }
        (stacks, titles, notes)
    }
}
