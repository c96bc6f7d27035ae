//! One thread's waits, packed. The path only moves back in time, so a stack of variable-length numbers is enough,
//! and a wait takes about 10 bytes.

/// One wait: the thread is blocked from `start`, ready to run from `woken`, and runs again at `end`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pause {
    pub start: u64,
    pub woken: u64,
    pub end: u64,
    /// An index into the distinct kinds of wait.
    pub kind: usize,
}

/// One thread's waits. They are pushed in time order, and read from the latest.
#[derive(Clone, Default)]
pub struct History {
    bytes: Vec<u8>,
    /// The start of the latest wait. Each wait stores only its distance from the one before.
    last_start: u64,
}

/// How far back a history has been read.
#[derive(Clone, Copy)]
pub struct Place {
    /// The number of bytes that are still unread.
    length: usize,
    /// The start of the latest unread wait.
    last_start: u64,
}

/// Set in all bytes of a number but the lowest, which is pushed first.
const MORE: u8 = 0x80;

impl History {
    pub fn push(&mut self, pause: Pause) {
        let step = pause.start.wrapping_sub(std::mem::replace(&mut self.last_start, pause.start));
        for mut number in [step, pause.woken - pause.start, pause.end - pause.woken, pause.kind as u64] {
            self.bytes.push(number as u8 & !MORE);
            while number >= u64::from(MORE) {
                number >>= 7;
                self.bytes.push(number as u8 | MORE);
            }
        }
    }

    /// The place after the latest wait.
    pub fn end(&self) -> Place {
        Place { length: self.bytes.len(), last_start: self.last_start }
    }

    /// Moves `place` back until the waits before it all began before `time`.
    pub fn rewind(&self, place: &mut Place, time: u64) {
        while place.length > 0 && place.last_start >= time {
            self.pop(place);
        }
    }

    /// The latest wait before `place` that began before `time`. The place moves past it.
    pub fn pop_before(&self, place: &mut Place, time: u64) -> Option<Pause> {
        self.rewind(place, time);
        self.pop(place)
    }

    fn pop(&self, place: &mut Place) -> Option<Pause> {
        let mut number = || self.number(place);
        let [kind, runqueue, blocked, step] = [number()?, number()?, number()?, number()?];
        let start = place.last_start;
        place.last_start = start.wrapping_sub(step);
        Some(Pause { start, woken: start + blocked, end: start + blocked + runqueue, kind: kind as usize })
    }

    fn number(&self, place: &mut Place) -> Option<u64> {
        let mut number = 0;
        loop {
            place.length = place.length.checked_sub(1)?;
            let byte = self.bytes[place.length];
            number = number << 7 | u64::from(byte & !MORE);
            if byte & MORE == 0 {
                return Some(number);
            }
        }
    }
}
