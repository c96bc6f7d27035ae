//! Picks the best source that this machine allows.

use crate::capture::perf::PerfSource;
use crate::capture::{Capture, Description, Request, Target};
use anyhow::Result;

#[derive(Clone, Copy, Debug, Default, PartialEq, clap::ValueEnum)]
pub enum SourceChoice {
    /// The best one that is allowed
    #[default]
    Auto,
    /// perf events
    Perf,
}

pub fn open(choice: SourceChoice, target: &Target, request: &Request) -> Result<(Capture, Description)> {
    match choice {
        SourceChoice::Auto | SourceChoice::Perf => {
            let (source, description) = PerfSource::open(target, request)?;
            Ok((Capture { sources: vec![Box::new(source)] }, description))
        }
    }
}
