//! Finds circles of threads that wait for each other.

use rustc_hash::{FxHashMap, FxHashSet};

/// `stuck_behind` gives, for a thread, the only one that can end its wait. In each cycle a thread waits for the next.
pub fn cycles(stuck_behind: &FxHashMap<u32, u32>) -> Vec<Vec<u32>> {
    let (mut visited, mut cycles) = (FxHashSet::default(), Vec::new());
    for &start in stuck_behind.keys() {
        let (mut path, mut next) = (Vec::new(), Some(start));
        while let Some(tid) = next.filter(|&tid| visited.insert(tid)) {
            path.push(tid);
            next = stuck_behind.get(&tid).copied();
        }
        if let Some(entry) = path.iter().position(|&tid| Some(tid) == next) {
            let mut cycle = path.split_off(entry);
            let lowest = (0..cycle.len()).min_by_key(|&index| cycle[index]).unwrap_or(0);
            cycle.rotate_left(lowest);
            cycles.push(cycle);
        }
    }
    cycles.sort();
    cycles
}

#[cfg(test)]
mod tests {
    #[test]
    fn threads_that_lead_into_a_cycle_are_not_in_it() {
        let waits = [(1, 5), (5, 4), (4, 3), (3, 5), (6, 6), (7, 8), (9, 1)];
        assert_eq!(super::cycles(&waits.into_iter().collect()), [vec![3, 5, 4], vec![6]]);
    }
}
