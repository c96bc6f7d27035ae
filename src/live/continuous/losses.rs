//! Counts what never reached the backend, and logs it for each period once all its requests have ended.

use crate::views::console::tell;
use crate::views::text::{counted, escape};
use std::collections::BTreeMap;

/// A period with requests that have been neither taken nor lost yet. `open` counts those.
struct Period {
    requests: u64,
    open: u64,
    lost: u64,
    /// The process of the last request that was lost, and the reason.
    last_loss: (String, String),
}

/// The account of periods that the backend got only in part, or not at all.
#[derive(Default)]
pub struct Losses {
    periods: BTreeMap<u64, Period>,
    whole_periods: u64,
    partial_periods: u64,
}

impl Losses {
    pub fn open(&mut self, period: u64, requests: u64) {
        self.periods.insert(period, Period { requests, open: requests, lost: 0, last_loss: Default::default() });
    }

    pub fn taken(&mut self, period: u64) {
        self.end_request(period);
    }

    /// Counts requests as lost. Each is given by its period and the name of its process.
    pub fn lost(&mut self, requests: impl IntoIterator<Item = (u64, String)>, reason: &str) {
        let before = self.whole_periods;
        for (id, process) in requests {
            if let Some(period) = self.periods.get_mut(&id) {
                period.lost += 1;
                period.last_loss = (process, reason.into());
            }
            self.end_request(id);
        }
        if self.whole_periods > before {
            let periods = counted(self.whole_periods - before, "period");
            tell(&format!("push: lost {periods} ({} in all): {reason}", self.whole_periods));
        }
    }

    fn end_request(&mut self, id: u64) {
        let Some(period) = self.periods.get_mut(&id) else { return };
        period.open -= 1;
        if period.open > 0 {
            return;
        }
        let Period { requests, lost, last_loss: (process, reason), .. } = period;
        if lost == requests {
            self.whole_periods += 1;
        } else if *lost > 0 {
            self.partial_periods += 1;
            let (process, count) = (escape(process), self.partial_periods);
            tell(&format!(
                "push: a period lacks {lost} of its {requests} profiles, such as one of `{process}` \
                 ({count} incomplete in all): {reason}"
            ));
        }
        self.periods.remove(&id);
    }

    pub fn tell_totals(&self) {
        if self.whole_periods + self.partial_periods > 0 {
            let (lost, partial) = (counted(self.whole_periods, "period"), self.partial_periods);
            tell(&format!("push: {lost} lost in all, and {partial} incomplete"));
        }
    }
}
