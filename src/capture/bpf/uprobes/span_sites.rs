//! Numbers the probes of `--spans`, and gives each its cookie.

use super::super::layout::span;
use super::links::Point;
use crate::capture::span_request::{Probed, SpanSite};
use crate::events::SpanStep;
use std::sync::{Arc, Mutex};

/// The sites of every file that has been met. A site's number is its place in all of them, one after another.
#[derive(Clone, Default)]
pub struct SiteTable(Arc<Mutex<Vec<Arc<[SpanSite]>>>>);

fn cookie(site: &SpanSite, number: u64, serial: u32) -> u64 {
    let instruction = match site.instruction {
        Probed::Other => 0,
        Probed::Branch(condition) => span::SPAN_IS_CONDITIONAL | u64::from(condition) << span::SPAN_CONDITION_SHIFT,
        Probed::LongJump => span::SPAN_LONG_JUMPS,
    };
    let begins = if site.begins_span() { span::SPAN_BEGINS } else { 0 };
    let leaves = if site.steps.contains(&SpanStep::Leaves) { span::SPAN_LEAVES } else { 0 };
    u64::from(serial) << 32 | instruction | begins | leaves | number
}

impl SiteTable {
    /// The probes for one file, in two parts. The first must be in place before the second, so that no span is seen to
    /// begin whose end is missed. `None` if the table is full.
    pub fn points(&self, sites: &Arc<[SpanSite]>, serial: u32) -> Option<[Vec<Point>; 2]> {
        if sites.is_empty() {
            return Some(Default::default());
        }
        let mut files = self.0.lock().ok()?;
        let index = files.iter().position(|file| Arc::ptr_eq(file, sites)).unwrap_or(files.len());
        let first = files[..index].iter().map(|file| file.len() as u64).sum::<u64>();
        if first + sites.len() as u64 > span::MOST_SPAN_SITES {
            return None;
        }
        if index == files.len() {
            files.push(sites.clone());
        }
        Some([false, true].map(|begins| {
            let part = sites.iter().zip(first..).filter(|(site, _)| site.begins_span() == begins);
            part.map(|(site, number)| Point {
                offset: site.offset,
                cookie: cookie(site, number, serial),
                semaphore: site.semaphore,
            })
            .collect()
        }))
    }

    /// The steps of each site, from this number on.
    pub fn steps_from(&self, first: usize) -> Vec<Box<[SpanStep]>> {
        let Ok(files) = self.0.lock() else { return Vec::new() };
        files.iter().flat_map(|file| file.iter()).skip(first).map(|site| site.steps[..].into()).collect()
    }
}
