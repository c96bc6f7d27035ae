//! How to get from the frame at one address to its caller.
//!
//! Rules come from a file's unwind tables, or from a processor's reading of its code. Registers go by DWARF number.

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Rule {
    Step(Step),
    /// The outermost frame.
    Root,
    /// Just after a `clone` system call: a root in the new thread, and this step in its parent.
    AfterClone(Step),
    /// A step that may lead to another stack, as between a goroutine's and its thread's.
    Switch(Step),
    /// The step from a function that a signal handler has made the interrupted code call. It has `is_signal` set.
    Injected(Step),
    /// The step from a function that only passes a call on. Its frame is left out, unless it is the innermost.
    Wrapper(Step),
    /// A return address that a runtime has made up, so the frame before it was the outermost.
    PastRoot,
    /// Nothing is known of the code, so the frame pointer is the best guess.
    FramePointer,
    /// No step is possible: the unwind entry is damaged, or the file is for an unknown processor.
    Missing,
}

/// Where a frame keeps its caller's registers.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Step {
    pub cfa: Cfa,
    pub return_address: Saved,
    /// Registers that are not listed keep their values; the stack pointer becomes the CFA.
    pub saved: Box<[(u8, Saved)]>,
    /// The frame is a signal trampoline, so its "return address" is the instruction that was interrupted.
    pub is_signal: bool,
    /// Read from instructions and not from a table, so the caller that it leads to must be checked.
    pub is_inferred: bool,
}

/// The canonical frame address (CFA): the caller's stack pointer before the call.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Cfa {
    Register { number: u8, offset: i64 },
    Expression(Expression),
}

/// Where the caller's value of a register is. `At…` gives the address that holds it, and `Is…` the value itself.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Saved {
    Lost,
    AtCfa(i64),
    IsCfa(i64),
    InRegister(u8),
    AtExpression(Expression),
    IsExpression(Expression),
}

/// A DWARF expression, as its bytes.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Expression(Box<[u8]>);

impl Expression {
    /// Real ones have a few bytes. A damaged file must not fill the cache of rules with long ones.
    const LENGTH_LIMIT: usize = 256;

    pub fn new(bytes: &[u8]) -> Option<Expression> {
        (bytes.len() <= Self::LENGTH_LIMIT).then(|| Expression(bytes.into()))
    }

    /// The value of `register` plus `offset`.
    pub fn register_offset(register: u8, offset: i32) -> Expression {
        // Signed LEB128, padded to the five bytes that any offset fits in.
        let byte = |index: u32| (offset >> (7 * index)) as u8 & 0x7f | if index < 4 { 0x80 } else { 0 };
        Expression([gimli::DW_OP_breg0.0 + register].into_iter().chain((0..5).map(byte)).collect())
    }

    /// The word at `slot` from `register`, plus `offset`.
    pub fn word_plus(register: u8, slot: i32, offset: i32) -> Expression {
        Expression::register_offset(register, slot).word().plus(offset)
    }

    /// The word at this address.
    pub fn word(self) -> Expression {
        Expression([&self.0[..], &[gimli::DW_OP_deref.0]].concat().into())
    }

    pub fn plus(self, offset: i32) -> Expression {
        let parts = [&self.0[..], &[gimli::DW_OP_const4s.0], &offset.to_le_bytes(), &[gimli::DW_OP_plus.0]];
        Expression(parts.concat().into())
    }

    pub fn minus(self, other: &Expression) -> Expression {
        Expression([&self.0[..], &other.0, &[gimli::DW_OP_minus.0]].concat().into())
    }

    pub fn bytes(&self) -> &[u8] {
        &self.0
    }
}
