//! One piece of generated code. HotSpot calls it a blob.

use super::layout::Layout;
use super::nmethod::Nmethod;
use super::tables::short_text;
use super::trace::Trace;
use crate::runtimes::vm::{Found, Target, Witness};
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

pub const LARGEST_FRAME: u64 = 1 << 20;

pub struct Blob {
    pub code: Range<u64>,
    /// In bytes, with the return address. Zero if it has no frame, or does not say.
    pub frame_size: u64,
    pub content: Content,
    /// What its instructions show of the frame, by the addresses at which that was asked.
    pub traces: RefCell<FxHashMap<u64, Trace>>,
    /// The names of a compiled method's scopes, by their offsets.
    pub names: RefCell<FxHashMap<u32, Box<[u32]>>>,
}

pub enum Content {
    Compiled(Nmethod),
    Interpreter,
    Stub { role: Role, name: String },
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    /// It finds the target of a call, and jumps there.
    Dispatch,
    /// It moves the arguments of a call between the places that interpreted and compiled code use, and jumps on.
    Adapter,
    /// Many routines, such as those that copy arrays.
    Routines,
    /// The routines that put a virtual thread's frames back on a stack.
    Continuations,
    /// Native code calls a Java method through it, as a plain function.
    Upcall,
    /// Any other. Most call the JVM's own code.
    Other,
}

impl Blob {
    /// The blob in the block of the code cache that starts at `block`.
    pub fn read(block: u64, layout: &Layout, target: &Target) -> Option<Found<Rc<Self>>> {
        let mut bytes = vec![0; layout.heap.block_size + layout.nmethod.size];
        let len = target.read_up_to(block, &mut bytes);
        let (block_header, header) = bytes[..len].split_at_checked(layout.heap.block_size)?;
        if layout.heap.block_is_used.of(block_header)? == 0 {
            return None;
        }
        let (the, start) = (&layout.blob, block.checked_add(block_header.len() as u64)?);
        let range = start..start.checked_add(the.size.of(header)?)?;
        let code = the.code.of(header, start)?..start.checked_add(the.data_offset.of(header)?)?;
        let content = match short_text(the.name.of(header)?, target)?.as_str() {
            "nmethod" | "native nmethod" => Content::Compiled(Nmethod::read(header, &range, layout, target)?),
            "Interpreter" => Content::Interpreter,
            name => Content::Stub { role: Role::of(name), name: name.into() },
        };
        let (mark, bytes) = match &content {
            Content::Compiled(nmethod) => (layout.nmethod.compile_id, nmethod.bytes()),
            _ => (the.name, 0),
        };
        // A freed blob keeps its header while a new one takes its end, but then its block is no longer marked as used.
        let mut witness = Witness::default();
        witness.add(block, block_header);
        witness.add(mark.address(start), mark.bytes(header)?);
        let frame_size = the.frame_words.of(header)?.checked_mul(8).filter(|&size| size <= LARGEST_FRAME).unwrap_or(0);
        let blob = Self { code, frame_size, content, traces: RefCell::default(), names: RefCell::default() };
        let (identity, bytes) = (mark.of(header)?, bytes + size_of::<Self>());
        Some(Found { value: Rc::new(blob), range, witness, identity, bytes })
    }
}

impl Role {
    fn of(name: &str) -> Self {
        match name {
            "vtable chunks" | "InlineCacheBuffer" => Role::Dispatch,
            "I2C/C2I adapters" | "MethodHandles adapters" => Role::Adapter,
            _ if name.starts_with("upcall") || name.starts_with("Upcall") => Role::Upcall,
            _ if !name.starts_with("StubRoutines") && !name.ends_with("stubs") => Role::Other,
            _ if name.contains("continuation") || name == "StubRoutines (3)" => Role::Continuations,
            _ => Role::Routines,
        }
    }
}
