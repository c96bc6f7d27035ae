//! The flags that say which spans to time, shared by `record` and `daemon`.

use super::target::TargetArgs;
use super::values;
use crate::record::{SpanPattern, check_spans};
use anyhow::Result;

#[derive(clap::Args)]
pub struct SpanArgs {
    /// Time each call of the functions that match REGEX, or with usdt:START..DONE each stretch between two USDT probes
    /// (repeatable); it needs root
    #[arg(long, value_name = "REGEX", value_parser = parse)]
    pub spans: Vec<SpanPattern>,
    /// Let --spans name code that the target loads or starts only later
    #[arg(long, requires = "spans")]
    late_spans: bool,
}

fn parse(text: &str) -> Result<SpanPattern, String> {
    match text.strip_prefix("usdt:") {
        Some(pair) => Ok(SpanPattern::usdt(pair)?),
        None => values::pattern(text).map(SpanPattern::Functions),
    }
}

impl SpanArgs {
    pub fn check(&self, target: &TargetArgs) -> Result<()> {
        check_spans(&self.spans, &target.whom()?, self.late_spans)
    }
}
