//! Says why a recording holds more CPU time than rusage does.

const NOTICEABLE: u64 = 50_000_000;

/// `seen` is the time between switches, `counted` is rusage, and `stolen` is what the hypervisor kept from all CPUs
/// meanwhile, all in nanoseconds.
pub fn explain(seen: u64, counted: u64, stolen: u64) -> Option<String> {
    let excess = seen.saturating_sub(counted);
    let cause = if stolen >= excess / 2 {
        "time in which the hypervisor ran other guests"
    } else {
        "the cost of recording each switch, and any processes that nobody waited for"
    };
    (excess >= NOTICEABLE && excess > counted / 20)
        .then(|| format!("CPU time is {} ms more than rusage. It includes {cause}.", excess / 1_000_000))
}

#[cfg(test)]
mod tests {
    use super::explain;

    #[test]
    fn only_a_large_excess_is_explained_and_theft_is_blamed_only_if_there_was_enough() {
        let note = |seen: u64, stolen: u64| explain(seen * 1_000_000, 2_000_000_000, stolen * 1_000_000);
        assert_eq!((note(1500, 500), note(2090, 500)), (None, None));
        assert!(note(2200, 190).is_some_and(|note| note.contains("200 ms") && note.contains("hypervisor")));
        assert!(note(2200, 10).is_some_and(|note| note.contains("nobody waited")));
    }
}
