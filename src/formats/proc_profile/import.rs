//! Turns a copy of /proc/profile into own costs, which every reading command shows.

use super::ProcProfile;
use crate::formats::import::{Builder, Names, Options, SAMPLES, Source};
use crate::profile::{Profile, Shape, Unit};
use anyhow::{Result, bail};

pub fn import(source: Source, options: &Options) -> Result<Profile> {
    let mut all = options.names()?;
    let Some((start, names)) = all.iter_mut().find_map(|names| Some((names.address_of("_stext")?, names))) else {
        bail!("it looks like /proc/profile, which holds no names; give --symbols System.map, with `_stext` in it");
    };
    read(source, start, names)
}

pub fn read(source: Source, start: u64, names: &mut Names) -> Result<Profile> {
    let ProcProfile { step, counters } = ProcProfile::parse(&source.into_bytes()?, true)?;
    let mut builder = Builder::new("/proc/profile", Some(Shape::Flat))?;
    let (thread, kernel) = (builder.main_thread(0, "")?, builder.module("[kernel]")?);
    let (metric, step) = (builder.metric(SAMPLES, Unit::Count)?, u64::from(step));
    let mut nameless = 0;
    for (index, ticks) in counters.iter().copied().map(u64::from).enumerate().filter(|bin| bin.1 > 0) {
        let address = start.wrapping_add(index as u64 * step);
        // Older kernels count what lies outside their own code, such as modules, in the last bin.
        let frame = if index + 1 == counters.len() {
            builder.named_frame(kernel, "[unknown]")?
        } else {
            nameless += if names.function_start(address).is_none() { ticks } else { 0 };
            Names::frame(Some(names), &mut builder, kernel, address)?
        };
        let stack = builder.stack([frame].into_iter())?;
        builder.total(thread, stack, metric, ticks)?;
    }
    builder.note((nameless > 0).then(|| format!("{nameless} ticks lie in no function; is the map this kernel's?")));
    builder.note(names.note.clone());
    builder.finish()
}
