//! Sizes and maps the rings, within what may be locked in memory.

use super::refusal;
use super::ring::Ring;
use crate::capture::system::page_size;
use anyhow::{Result, bail};
use std::io;

/// The largest copy of a stack that fits a record, whose size has 16 bits.
const FULL_STACK_COPY: usize = 63 << 10;
/// The reader may be kept from its CPU for this long without a loss.
const TOLERATED_DELAY_MS: u64 = 30;
const SMALLEST_SAMPLE_RING: usize = 32 << 10;

pub const LOST_TASKS: &str = "the buffer for forks and mappings was full, so names may be missing; raise `ulimit -l`";
pub const LOST_SWITCHES: &str = "the buffer for context switches was full; raise --buffer-size and `ulimit -l`";
pub const LOST_SAMPLES: &str = "the buffer for samples was full; lower -F, or raise -c, --buffer-size and `ulimit -l`";

/// Bulk events never share a ring with forks and mappings, so that they cannot crowd those out.
pub struct CpuRings {
    pub tasks: Ring,
    pub switches: Option<Ring>,
    pub samples: Option<Ring>,
}

impl CpuRings {
    pub fn all(&mut self) -> impl Iterator<Item = &mut Ring> {
        [&mut self.tasks].into_iter().chain(&mut self.switches).chain(&mut self.samples)
    }
}

/// The rings of all CPUs.
pub struct Buffers {
    pub cpus: Vec<CpuRings>,
    /// The size in bytes of each ring for samples.
    pub size: usize,
    /// The rings are smaller than wanted, since no more memory may be locked.
    pub is_short: bool,
}

impl Buffers {
    /// `total` is the size that the user asked for. Without `bulk` there are only the rings for tasks.
    pub fn map(cpus: &[u32], total: Option<u64>, bulk: bool) -> Result<Self> {
        let default = ((256 << 20) / cpus.len().max(1)).clamp(2 << 20, 16 << 20);
        let share = total.map_or(default, |total| total as usize / cpus.len().max(1));
        let smallest = SMALLEST_SAMPLE_RING.max(page_size());
        let wanted = 1 << share.clamp(smallest, 1 << 30).ilog2();
        let mut size = wanted;
        loop {
            // The limit is shared with the user's other recordings, so only trying can tell.
            match cpus.iter().map(|&cpu| map_cpu(cpu, size, total.is_some() && size == wanted, bulk)).collect() {
                Ok(cpus) => return Ok(Self { cpus, size, is_short: size < wanted }),
                Err(error) if !matches!(error.raw_os_error(), Some(libc::EPERM | libc::ENOMEM)) => {
                    bail!(refusal::on_task(&error, std::process::id()))
                }
                Err(_) if size > smallest => size /= 2,
                Err(_) => bail!(
                    "not enough memory may be locked for perf's buffers; raise `ulimit -l` or \
                     kernel.perf_event_mlock_kb, or end your other recordings"
                ),
            }
        }
    }

    /// How many bytes of stack each sample copies. It takes that much of the ring however shallow its stack is.
    pub fn stack_copy(&self) -> usize {
        FULL_STACK_COPY.min((self.size / 16).max(8 << 10) - 512)
    }

    /// How many samples a second each CPU's ring can take without a loss.
    pub fn bearable_frequency(&self) -> u64 {
        (self.size / self.stack_copy()) as u64 * 1000 / TOLERATED_DELAY_MS
    }
}

fn map_cpu(cpu: u32, size: usize, chosen_by_user: bool, bulk: bool) -> io::Result<CpuRings> {
    // With the usual limits, the rings for switches and tasks fit in the allowance that perf has beside `ulimit -l`.
    let small = if size > 4 << 20 { size / 8 } else { (size / 8).clamp(2 * page_size(), 256 << 10) };
    // A small --buffer-size is meant for bulk events, and must not cost forks and mappings.
    let tasks = if chosen_by_user { small.max(256 << 10) / 2 } else { small / 2 };
    Ok(CpuRings {
        // Every record wakes us, since a short process's files and command line are soon gone.
        tasks: Ring::new(cpu, tasks, 1, LOST_TASKS)?,
        switches: bulk.then(|| Ring::new(cpu, small, small / 8, LOST_SWITCHES)).transpose()?,
        // Waking us costs the sampled CPU more than a sample does.
        samples: bulk.then(|| Ring::new(cpu, size, (size / 8).min(1 << 20), LOST_SAMPLES)).transpose()?,
    })
}
