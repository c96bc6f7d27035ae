//! The names of the routines that share a blob, such as those that copy arrays.

use super::tables::{Field, short_text};
use crate::runtimes::vm::Target;
use std::collections::BTreeMap;

const MOST_ROUTINES: usize = 4096;
/// `StubCodeDesc`, which the JVM's tables do not describe.
const NEXT: Field = Field::word(0);
const NAME: Field = Field::word(16);
const START: Field = Field::word(24);
const END: Field = Field::word(32);

pub struct StubNames {
    /// The variable that points to the newest routine's description.
    list: Option<u64>,
    /// The end and the name of each routine, by its start. They are never freed.
    routines: BTreeMap<u64, (u64, String)>,
    /// The list has been read from this description on.
    read_from: u64,
    /// The last round in which it was read.
    read_in: Option<u64>,
}

impl StubNames {
    pub fn new(list: Option<u64>) -> Self {
        Self { list, routines: BTreeMap::new(), read_from: 0, read_in: None }
    }

    pub fn at(&mut self, address: u64, target: &Target) -> Option<&str> {
        let round = Some(target.moment.round);
        if self.known(address).is_none() && self.read_in != round {
            self.read_in = round;
            self.read_new(target);
        }
        self.known(address)
    }

    fn known(&self, address: u64) -> Option<&str> {
        let (_, (end, name)) = self.routines.range(..=address).next_back()?;
        (address < *end).then_some(name)
    }

    fn read_new(&mut self, target: &Target) -> Option<()> {
        let newest = target.u64(self.list?)?;
        let mut next = newest;
        for _ in self.routines.len()..MOST_ROUTINES {
            if next == self.read_from {
                break;
            }
            let description: [u8; 40] = target.array(next)?;
            let name = short_text(NAME.of(&description)?, target)?;
            self.routines.insert(START.of(&description)?, (END.of(&description)?, name));
            next = NEXT.of(&description)?;
        }
        // The newest may have no end yet, so it is read again next time.
        self.read_from = NEXT.read(newest, target)?;
        Some(())
    }
}
