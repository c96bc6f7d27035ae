//! The pipe through which the recorder tells the tracer which processes have an interpreter.

use crate::events::InterpreterChange;
use crate::runtimes::python::Layout;
use std::io::{PipeReader, PipeWriter, Read, Write};

/// A message is the pid, whether it is inherited, and a layout, which is zeroes for none. So small a write is atomic.
const MESSAGE_BYTES: usize = 8 * (2 + Layout::WORDS);

/// The pipe has room for thousands, so it is full only if the tracer is gone.
pub fn send(mut pipe: &PipeWriter, change: &InterpreterChange) {
    let words = [change.pid.into(), change.is_inherited.into()].into_iter();
    let words = words.chain(change.layout.unwrap_or_default().to_words());
    let _ = pipe.write(&Vec::from_iter(words.flat_map(u64::to_ne_bytes)));
}

/// Does not wait.
pub fn receive(mut pipe: &PipeReader) -> Option<InterpreterChange> {
    let mut bytes = [0; MESSAGE_BYTES];
    pipe.read_exact(&mut bytes).ok()?;
    let word = |index: usize| u64::from_ne_bytes(bytes.as_chunks().0[index]);
    let layout = Some(Layout::from_words(std::array::from_fn(|index| word(2 + index))));
    let layout = layout.filter(|layout| layout.version != 0);
    Some(InterpreterChange { pid: word(0) as u32, layout, is_inherited: word(1) != 0 })
}
