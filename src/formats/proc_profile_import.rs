//! Reads a copy of /proc/profile: the bytes in a bin, then a count of ticks for each bin from `_stext` on.

use super::import::{Builder, Names, Options, SAMPLES, Source};
use crate::profile::{Profile, Shape, Unit};
use anyhow::{Result, bail};

type Word = fn([u8; 4]) -> u32;

/// The step is a small power of two in one byte order only.
fn byte_order(head: &[u8]) -> Option<Word> {
    let first = *head.first_chunk()?;
    let orders: [Word; 2] = [u32::from_le_bytes, u32::from_be_bytes];
    orders.into_iter().find(|word| word(first).is_power_of_two() && word(first) <= 1 << 15)
}

pub fn recognises(head: &[u8]) -> bool {
    head.len() >= 8
        && head.len().is_multiple_of(4)
        && byte_order(head).is_some()
        && super::unread::describe(head).is_none()
}

pub fn import(source: Source, options: &Options) -> Result<Profile> {
    let mut all = options.names()?;
    let Some((start, names)) = all.iter_mut().find_map(|names| Some((names.address_of("_stext")?, names))) else {
        bail!("it looks like /proc/profile, which holds no names; give --symbols System.map, with `_stext` in it");
    };
    read(source, start, names)
}

pub fn read(source: Source, start: u64, names: &mut Names) -> Result<Profile> {
    let bytes = source.into_bytes()?;
    let (Some(word), ([step, bins @ ..], [])) = (byte_order(&bytes), bytes.as_chunks()) else {
        bail!("it looks like /proc/profile, but is cut short");
    };
    let mut builder = Builder::new("/proc/profile", Some(Shape::Flat))?;
    let (thread, kernel) = (builder.main_thread(0, "")?, builder.module("[kernel]")?);
    let (metric, step) = (builder.metric(SAMPLES, Unit::Count)?, u64::from(word(*step)));
    let mut nameless = 0;
    for (index, ticks) in bins.iter().map(|&bin| u64::from(word(bin))).enumerate().filter(|bin| bin.1 > 0) {
        let address = start.wrapping_add(index as u64 * step);
        // Older kernels count what lies outside their own code, such as modules, in the last bin.
        let frame = if index + 1 == bins.len() {
            builder.named_frame(kernel, "[unknown]")?
        } else {
            nameless += if names.function_start(address).is_none() { ticks } else { 0 };
            Names::frame(Some(names), &mut builder, kernel, address)?
        };
        let stack = builder.stack([frame].into_iter())?;
        builder.total(thread, stack, metric, ticks)?;
    }
    builder.note((nameless > 0).then(|| format!("{nameless} ticks lie in no function; is the map this kernel's?")));
    builder.finish()
}
