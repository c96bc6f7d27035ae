//! `wallprof script`.

use super::input::Input;
use crate::query::{Event, Quality};
use crate::views::caveats::caveats;
use crate::views::console::{print_caveats, to_stdout};
use crate::views::script;
use std::process::ExitCode;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    input: Input,
}

pub fn run(Args { input }: Args) -> anyhow::Result<ExitCode> {
    let profile = input.open()?;
    let query = input.filters.query(&profile)?;
    let measure = input.filters.metric.as_ref().map(|_| input.filters.measure(&profile, None)).transpose()?;
    measure.iter().try_for_each(|measure| query.allows(measure))?;
    let measures = measure.clone().map_or_else(|| query.measures(), |measure| vec![measure]);
    print_caveats(&caveats(&query, &Quality::new(&query, &measures)?));
    to_stdout(|out| {
        for event in Event::timeline(&query)? {
            let event = event?;
            if measure.as_ref().is_none_or(|measure| event.bears_on(measure, query.catalog)) {
                script::write(&query, &event, out)?;
            }
        }
        Ok(())
    })?;
    Ok(ExitCode::SUCCESS)
}
