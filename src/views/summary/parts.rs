//! What the parts of a summary share: the figures that several need, and the lines that they produce.

use crate::profile::Language;
use crate::query::{FunctionId, Measure, Quality, Query, Result, Weights};
use crate::views::text::clip_middle;

const NAME_WIDTH: usize = 56;
/// A Java method with a longer name than this is shown without its package.
const JAVA_NAME_WIDTH: usize = 32;

/// The query, and the figures that are computed once for all parts.
pub(super) struct Summary<'q> {
    pub query: &'q Query<'q>,
    pub measures: Vec<Measure>,
    pub quality: Quality,
    /// The weights of CPU time. They are empty if it was not recorded.
    pub cpu: Weights,
    /// The room for a line's text, after its topic and figure.
    pub text_width: usize,
}

impl<'q> Summary<'q> {
    pub fn new(query: &'q Query<'q>, quality: Quality, text_width: usize) -> Result<Self> {
        Ok(Self { query, measures: query.measures(), quality, cpu: query.weights(&Measure::Cpu)?, text_width })
    }

    pub fn has(&self, measure: &Measure) -> bool {
        self.measures.contains(measure)
    }

    pub fn total(&self, measure: &Measure) -> Result<u64> {
        Ok(self.query.weights(measure)?.total.weight)
    }
}

/// One line of a section, in three columns.
pub struct Line {
    /// Empty after a section's first line.
    pub topic: String,
    pub figure: String,
    pub text: String,
}

pub(super) type Section = fn(&Summary) -> Result<Vec<Line>>;

pub(super) fn lines_of(summary: &Summary, sections: &[Section]) -> Result<Vec<Line>> {
    let lines: Result<Vec<_>> = sections.iter().map(|section| section(summary)).collect();
    Ok(lines?.into_iter().flatten().collect())
}

/// The first line of a section.
pub(super) fn lead(topic: &str, figure: String, text: impl Into<String>) -> Line {
    Line { topic: topic.into(), figure, text: text.into() }
}

/// A further line of a section.
pub(super) fn item(figure: String, text: String) -> Line {
    lead("", figure, text)
}

/// A call site, innermost function first: `inflate < unpack < main`.
pub(super) fn site(summary: &Summary, functions: &[FunctionId]) -> String {
    functions.iter().map(|&id| name(summary, id)).collect::<Vec<_>>().join(" < ")
}

pub(super) fn name(summary: &Summary, id: FunctionId) -> String {
    let function = &summary.query.functions[id];
    let language = summary.query.catalog[function.module].language;
    let suffix = if function.kind.is_kernel() { "_[k]" } else { language.map_or("", |language| language.suffix()) };
    let is_long = language == Some(Language::Java) && function.name.len() > JAVA_NAME_WIDTH;
    let start = function.name.rmatch_indices('.').nth(1).filter(|_| is_long).map_or(0, |(dot, _)| dot + 1);
    format!("{}{suffix}", clip_middle(&function.name[start..], NAME_WIDTH))
}
