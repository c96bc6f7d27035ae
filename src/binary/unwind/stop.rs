//! The reasons for which a walk ends.

/// Why a walk ended. Only `Root` means that the stack is whole.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub enum Stop {
    Root,
    /// A word that was needed is not in the copy of the stack.
    MemoryMissing,
    /// As `MemoryMissing`, on the way to another stack or in it. That one's frames may change while the copy's stay.
    OtherStackMissing,
    /// A register that was needed was never captured, or an inner frame overwrote it.
    RegisterMissing,
    /// The rule is missing or damaged, or the frame pointer is not plausible.
    NoRule,
    UnmappedCode,
    /// An inferred rule led to an address that no call precedes.
    NoCall,
    /// The stack pointer did not rise, so the walk would go round in a circle.
    NoProgress,
    TooDeep,
}
