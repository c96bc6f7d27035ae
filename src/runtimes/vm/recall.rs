//! Remembers what lies at addresses of a live process, and notices when something else has taken its place.

use super::Target;
use std::collections::BTreeMap;
use std::ops::Range;

/// In nanoseconds: for how long an unchanged turnover spares an entry its check. Some rare ways of freeing code, such as
/// redefining a class, leave the turnover alone.
const TRUSTED: u64 = 1_000_000_000;
/// In nanoseconds: what was in use this shortly before an event may well have been in use at it.
const RECENT: u64 = 250_000_000;
/// In nanoseconds: what is first read this long after an event says nothing of that event.
const TOO_LATE: u64 = 1_000_000_000;
/// When the entries take more bytes than this, the half that was used longest ago is forgotten.
const MOST_BYTES: usize = 24 << 20;

/// Bytes that stay the same for as long as something stays where it is, and that no successor at its address shares.
#[derive(Default)]
pub struct Witness {
    parts: Vec<(u64, usize)>,
    bytes: Vec<u8>,
}

impl Witness {
    /// Adds bytes that were read at that address. Each part makes a check dearer, but its length hardly does.
    pub fn add(&mut self, address: u64, bytes: &[u8]) {
        self.parts.push((address, bytes.len()));
        self.bytes.extend(bytes);
    }

    fn holds(&self, target: &Target, buffer: &mut Vec<u8>) -> bool {
        buffer.resize(self.bytes.len(), 0);
        target.memory.read_parts(target.pid, &self.parts, buffer) == buffer.len() && *buffer == self.bytes
    }
}

/// Something that was just read from the process.
pub struct Found<V> {
    pub value: V,
    /// The addresses by which it is looked up.
    pub range: Range<u64>,
    pub witness: Witness,
    /// If two findings at one address share this, they mean the same, though their witnesses differ.
    pub identity: u64,
    /// About how much of the heap `value` holds.
    pub bytes: usize,
}

/// What lay at an address at the time of the event.
pub struct Recalled<'a, V> {
    pub value: &'a mut V,
    /// Its process has ended, and it was last seen long before the event. Something that was never seen may have come
    /// between, so use it only where the frame fits it exactly.
    pub is_doubtful: bool,
}

struct Entry<V> {
    found: Found<V>,
    /// Events before this time may have been in its predecessor.
    valid_from: u64,
    /// The last round in which it was known to be there.
    checked_in: u64,
    /// The last round in which its witness held, and the turnover from before that round's events.
    witnessed_in: u64,
    turnover: Option<u64>,
    /// The last round in which its process was found to have ended.
    missed_in: u64,
}

impl<V> Entry<V> {
    fn size(&self) -> usize {
        2 * size_of::<Self>() + self.found.bytes + self.found.witness.bytes.len() + 16 * self.found.witness.parts.len()
    }
}

/// Findings of one kind in one process.
pub struct Recall<V> {
    /// By their first address. They never overlap.
    entries: BTreeMap<u64, Entry<V>>,
    bytes: usize,
    buffer: Vec<u8>,
}

impl<V> Default for Recall<V> {
    fn default() -> Self {
        Self { entries: BTreeMap::new(), bytes: 0, buffer: Vec::new() }
    }
}

impl<V> Recall<V> {
    /// What lay at `address` at the target's event. `read` is called unless that is known. `None` if it cannot be told.
    pub fn get(
        &mut self,
        address: u64,
        target: &mut Target,
        read: impl FnOnce(&mut Target) -> Option<Found<V>>,
    ) -> Option<Recalled<'_, V>> {
        let moment = target.moment;
        let Self { entries, buffer, .. } = self;
        let known = entries.range_mut(..=address).next_back().filter(|(_, entry)| address < entry.found.range.end);
        let (mut start, mut is_current) = (None, false);
        if let Some((&first, entry)) = known {
            if entry.turnover.is_some()
                && entry.turnover == moment.turnover
                && moment.round <= entry.witnessed_in + TRUSTED
            {
                entry.checked_in = moment.round;
            }
            is_current = moment.event <= entry.checked_in || entry.missed_in == moment.round;
            if !is_current && entry.found.witness.holds(target, buffer) {
                (entry.checked_in, entry.witnessed_in) = (moment.round, moment.round);
                (entry.turnover, is_current) = (moment.earlier_turnover, true);
            }
            start = Some(first);
        }
        if !is_current {
            // The second look at the witness shows a change in the middle of the reading.
            match read(target).filter(|found| found.range.contains(&address) && found.witness.holds(target, buffer)) {
                Some(found) => start = Some(self.insert(found, target)),
                None if start.is_some() && target.memory.has_ended(target.pid) => {
                    self.entries.get_mut(&start?)?.missed_in = moment.round;
                }
                // A live process has freed it, perhaps before the event. Its successor may have come and gone too.
                None => return None,
            }
        }
        let entry = self.entries.get_mut(&start?).filter(|entry| entry.valid_from <= moment.event)?;
        Some(Recalled { is_doubtful: moment.event > entry.checked_in + RECENT, value: &mut entry.found.value })
    }

    /// Forgets what was found at `address`, which the caller knows to be wrong although its witness holds.
    pub fn forget(&mut self, address: u64) {
        let known = self.entries.range(..=address).next_back().filter(|(_, entry)| address < entry.found.range.end);
        if let Some(entry) = known.map(|(&first, _)| first).and_then(|first| self.entries.remove(&first)) {
            self.bytes -= entry.size();
        }
    }

    /// Adds a finding in place of all that it overlaps, and returns its key.
    fn insert(&mut self, found: Found<V>, target: &Target) -> u64 {
        if self.bytes > MOST_BYTES {
            self.forget_older_half();
        }
        let (moment, Range { start, end }) = (target.moment, found.range.clone());
        let mut valid_from = target.memory.now().max(moment.round).saturating_sub(TOO_LATE);
        while let Some((&key, _)) = self.entries.range(..end).next_back().filter(|(_, old)| start < old.found.range.end)
            && let Some(old) = self.entries.remove(&key)
        {
            self.bytes -= old.size();
            if (old.found.identity, &old.found.range) == (found.identity, &found.range) {
                valid_from = old.valid_from;
            } else if moment.event <= old.checked_in + RECENT {
                valid_from = moment.round + 1;
            }
        }
        let (round, turnover) = (moment.round, moment.earlier_turnover);
        let entry = Entry { found, valid_from, checked_in: round, witnessed_in: round, turnover, missed_in: 0 };
        self.bytes += entry.size();
        self.entries.insert(start, entry);
        start
    }

    fn forget_older_half(&mut self) {
        let mut rounds = Vec::from_iter(self.entries.values().map(|entry| entry.checked_in));
        let middle = rounds.len() / 2;
        let limit = *rounds.select_nth_unstable(middle).1;
        self.entries.retain(|_, entry| entry.checked_in > limit);
        self.bytes = self.entries.values().map(Entry::size).sum();
    }
}

#[cfg(test)]
mod tests {
    use super::super::{LiveMemory, Moment, Names};
    use super::*;

    const FREED: u8 = 0;

    /// A process whose every byte is this one, or that is gone.
    struct Filled(Option<u8>);

    impl LiveMemory for Filled {
        fn read_parts(&self, _: u32, _: &[(u64, usize)], buffer: &mut [u8]) -> usize {
            self.0.map_or(0, |byte| {
                buffer.fill(byte);
                buffer.len()
            })
        }

        fn has_ended(&self, _: u32) -> bool {
            self.0.is_none()
        }

        fn now(&self) -> u64 {
            0
        }
    }

    /// Times are in milliseconds. A doubtful result is in capitals.
    fn look(recall: &mut Recall<u8>, memory: Option<u8>, event: u64, round: u64, turnover: Option<u64>) -> char {
        let moment =
            Moment { event: event * 1_000_000, round: round * 1_000_000, turnover, earlier_turnover: turnover };
        let (memory, names, problems) = (&Filled(memory), &mut Names::default(), &mut Vec::new());
        let read = |target: &mut Target| {
            let ([value], mut witness) = (target.array(100).filter(|&bytes| bytes != [FREED])?, Witness::default());
            witness.add(100, &[value]);
            Some(Found { value, range: 100..200, witness, identity: value.into(), bytes: 0 })
        };
        let recalled = recall.get(150, &mut Target { memory, pid: 1, moment, names, problems }, read);
        recalled.map_or(b'?', |it| if it.is_doubtful { it.value.to_ascii_uppercase() } else { *it.value }).into()
    }

    #[test]
    fn nothing_lends_its_name_to_its_successor_or_predecessor() {
        let recall = &mut Recall::default();
        let looks = [(b'a', 5, 10), (b'a', 15, 20), (b'b', 22, 30), (b'b', 29, 30), (b'b', 35, 40), (b'c', 900, 905)];
        let seen = looks.map(|(memory, event, round)| look(recall, Some(memory), event, round, None));
        assert_eq!(String::from_iter(seen), "aa??bc");
    }

    #[test]
    fn the_code_of_an_ended_process_keeps_its_name_with_growing_doubt() {
        let recall = &mut Recall::default();
        assert_eq!(look(recall, None, 5, 10, None), '?');
        assert_eq!(look(recall, Some(b'a'), 15, 20, None), 'a');
        assert_eq!([look(recall, None, 25, 30, None), look(recall, None, 900, 905, None)], ['a', 'A']);
    }

    #[test]
    fn what_a_live_process_has_freed_names_nothing() {
        let recall = &mut Recall::default();
        assert_eq!([look(recall, Some(b'a'), 5, 10, None), look(recall, Some(FREED), 15, 20, None)], ['a', '?']);
    }

    #[test]
    fn a_late_first_look_names_nothing() {
        let recall = &mut Recall::default();
        assert_eq!([look(recall, Some(b'a'), 5, 3000, None), look(recall, Some(b'a'), 2990, 3000, None)], ['?', 'a']);
    }

    #[test]
    fn a_new_turnover_ends_the_trust() {
        let recall = &mut Recall::default();
        assert_eq!(look(recall, Some(b'a'), 5, 10, Some(1)), 'a');
        assert_eq!(look(recall, Some(b'b'), 15, 20, Some(2)), '?');
        assert_eq!(look(recall, Some(b'b'), 25, 30, Some(2)), 'b');
    }
}
