//! What a processor must be told of a Go function to find its caller.

/// What is special in how a function of Go's runtime is entered, or in what it does to the stack pointer.
#[derive(Clone, Copy, PartialEq)]
pub enum GoRole {
    Ordinary,
    /// The compiler made it to adapt a call of another function.
    Wrapper,
    /// A signal handler makes the interrupted code seem to have called it.
    Injected,
    /// Signal handlers return to it.
    SignalReturn,
    /// C calls it, so it saves the registers that C expects to be kept.
    CalledFromC,
    /// It starts a thread, which goes on in this function on a stack of its own.
    Clone,
    /// It makes a call on the thread's own stack, and the goroutine keeps its stack pointer meanwhile.
    SystemStack,
    /// As `SystemStack`, but it never returns, and the goroutine keeps the return address too.
    MoreStack,
    /// It calls C on the thread's own stack, and notes there how deep the goroutine's stack is.
    CallsC,
    /// It moves to another stack for good, so from then on it has no caller.
    LeavesStack,
    /// Any other function that sets the stack pointer.
    MovesStack,
}

/// How a Go function begins.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GoEntry {
    /// With a check of its stack, which ends in the branch at this address. That is taken to grow the stack or to
    /// yield, and the function then starts again. So it is not taken exactly once in each call.
    StackCheck(u64),
    /// With an instruction that runs once in each call.
    Plain,
    /// With an instruction that a loop comes back to.
    Loop,
    /// With an instruction that the kernel cannot probe safely.
    Unsafe,
}

/// One address in a Go function. All addresses are ELF virtual addresses.
pub struct GoFrame {
    pub role: GoRole,
    pub function_start: u64,
    /// It was written by hand, so it may keep its return address anywhere.
    pub is_assembly: bool,
    /// The last byte of a call if `is_call` is set, and otherwise the start of an instruction.
    pub address: u64,
    pub is_call: bool,
    /// How far the stack pointer lies below the one that the function began with, as Go's table has it.
    pub size: i32,
    /// Where `runtime.systemstack` starts. Its instructions show the layout of the runtime's structs.
    pub system_stack: Option<u64>,
}
