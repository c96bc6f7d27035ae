//! What one instruction does to the stack, for following generated code that has no unwind tables.

/// `at` is an offset from the stack pointer as it was before the instruction, and `rise` is added to that pointer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum StackEffect {
    None,
    /// It adds this to the stack pointer.
    Move(i64),
    /// It stores the frame pointer, and the link register if there is one.
    Save {
        at: i64,
        rise: i64,
    },
    /// It takes them back, as a function does before it returns.
    Restore {
        at: i64,
        rise: i64,
    },
    SetFramePointer {
        at: i64,
    },
    /// It sets the stack pointer from the frame pointer.
    Unlink,
    Call,
    Return,
    Branch(u64),
    Jump(u64),
    JumpAnywhere,
    /// It sets the stack pointer in some other way.
    Lose,
    Trap,
}
