//! The summary's lines on the hottest functions of Java and JavaScript. In a large program the runtime's compilers and
//! collector often outweigh each of them, and would fill the lines on the CPU.

use super::parts::{Line, Summary, item, lead, name};
use crate::profile::Language;
use crate::query::{self, Result, percent};
use crate::views::text::{duration, share};

/// A language under this percentage of the CPU time gets no lines.
const LEAST_SHARE: f64 = 5.0;
/// A function with this percentage is among the lines on the CPU, or a caller there.
const PLAIN_SHARE: f64 = 25.0;
const SHOWN_FUNCTIONS: usize = 4;

pub(super) fn hottest(summary: &Summary) -> Result<Vec<Line>> {
    let (query, whole, mut lines) = (summary.query, summary.cpu.total, Vec::new());
    for (language, topic, title) in [(Language::Java, "Java", "Java"), (Language::JavaScript, "JS", "JavaScript")] {
        let (total, hottest) = query::hot_scripts(query, &summary.cpu, language, SHOWN_FUNCTIONS);
        let is_hidden = hottest.first().is_some_and(|(_, own)| percent(own.weight, whole.weight) < PLAIN_SHARE);
        if is_hidden && percent(total.weight, whole.weight) >= LEAST_SHARE {
            let text =
                format!("{} of the CPU time is in {title} and the native code that it calls", share(total, whole));
            lines.push(lead(topic, duration(total.weight), text));
            lines.extend(hottest.into_iter().map(|(id, own)| {
                let file = query.catalog[query.functions[id].module].name();
                item(share(own, whole), format!("{} in {file}", name(summary, id)))
            }));
        }
    }
    Ok(lines)
}
