//! Gets the names of the running kernel's functions, in the quickest way that is allowed.

use super::SourceChoice;
use crate::capture::{KernelNames, perf};
use crate::resolve::KernelSymbols;
use std::path::Path;
use std::thread::{self, JoinHandle};

pub const HIDDEN: &str = "Kernel functions have no names, since /proc/kallsyms hides their addresses; \
                          run wallprof as root, with kernel.kptr_restrict below 2.";

/// The kernel's symbols, or the thread that is listing them.
pub enum PendingSymbols {
    None,
    OnDemand(KernelSymbols),
    Listing(JoinHandle<KernelSymbols>),
}

fn list() -> KernelSymbols {
    KernelSymbols::parse(std::fs::read_to_string("/proc/kallsyms").unwrap_or_default())
}

impl PendingSymbols {
    /// With eBPF the kernel is asked for each address as it comes. Otherwise all names are listed, which is slow enough
    /// to be done while the sources are opened.
    pub fn start(choice: SourceChoice) -> Self {
        if choice == SourceChoice::Ptrace || !perf::may_watch_kernel().unwrap_or(false) {
            return Self::None;
        }
        if let Some(mut names) = (choice != SourceChoice::Perf).then(KernelNames::open).flatten() {
            let (text_range, has_modules) = (names.text_range, Path::new("/proc/modules").exists());
            return Self::OnDemand(KernelSymbols::on_demand(text_range, has_modules, move |at| names.symbol_at(at)));
        }
        thread::Builder::new().spawn(list).map_or(Self::None, Self::Listing)
    }

    pub fn uses_bpf(&self) -> bool {
        matches!(self, Self::OnDemand(_))
    }

    pub fn wait(self) -> KernelSymbols {
        match self {
            Self::None => KernelSymbols::default(),
            Self::OnDemand(symbols) => symbols,
            Self::Listing(thread) => thread.join().unwrap_or_default(),
        }
    }
}
