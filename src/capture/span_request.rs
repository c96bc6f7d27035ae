//! What `--spans` puts uprobes on.

use crate::events::SpanStep;
use std::sync::Arc;

/// The probes for spans in one file.
#[derive(Default)]
pub struct SpanSites {
    pub sites: Arc<[SpanSite]>,
    /// The indexes of the patterns that match something in the file.
    pub matched: Vec<usize>,
}

/// One probed instruction.
#[derive(Clone, Default)]
pub struct SpanSite {
    /// Where it is in the file.
    pub offset: u64,
    pub steps: Vec<SpanStep>,
    pub instruction: Probed,
    /// Where in the file a USDT probe's counter is, or zero. The kernel raises it while the probe is in place.
    pub semaphore: u64,
}

/// What a probe must know of its instruction.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Probed {
    #[default]
    Other,
    /// A jump with this condition, in the processor's own numbers.
    Branch(u16),
    /// The first instruction of `longjmp`.
    LongJump,
}

impl SpanSite {
    pub fn begins_span(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, SpanStep::Enters { .. } | SpanStep::Start { .. }))
    }
}
