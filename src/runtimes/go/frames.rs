//! Says how a walk goes on from each Go function. The runtime's own are known by name, and `arch` does the rest.

use super::table::{Function, Table};
use crate::arch::rule::Rule;
use crate::arch::{Executable, GoFrame, GoRole, Processor};

/// Through these, `newstack` gives up a preempted goroutine and runs the scheduler, which never returns.
const YIELDS: [&[u8]; 3] = [b"runtime.gopreempt_m", b"runtime.goschedImpl", b"runtime.preemptPark"];

pub struct Frames<'a> {
    pub table: &'a Table,
    pub file: &'a dyn Executable,
    pub processor: &'a Processor,
    pub system_stack: Option<u64>,
}

impl Frames<'_> {
    /// With `is_call`, `address` is the last byte of a call. `None` for code that is not Go's.
    pub fn rule(&self, address: u64, is_call: bool) -> Option<Rule> {
        // A signal handler returns to a function's first byte, which no call precedes.
        let next = address.wrapping_add(is_call.into());
        let is_signal_return = |function: &Function| role(function, next) == GoRole::SignalReturn;
        let (function, address) = match self.table.function_at(next).filter(is_signal_return) {
            Some(function) => (function, next),
            None => (self.table.function_at(address)?, address),
        };
        let (size, role, function_start) =
            (function.frame_size(address)?, role(&function, address), function.range.start);
        let instructions = self.processor.instructions;
        Some(match function.name().unwrap_or_default() {
            // Each goroutine begins as if this had called it.
            b"runtime.goexit" if is_call && !instructions.follows_call(self.file, next) => Rule::PastRoot,
            b"runtime.newstack" if is_call && self.calls_scheduler(next) => Rule::Root,
            name if is_root(name, &function) => Rule::Root,
            _ => {
                let (is_assembly, system_stack) = (function.is_assembly(), self.system_stack);
                let frame = GoFrame { role, function_start, is_assembly, address, is_call, size, system_stack };
                instructions.go_rule(self.file, &frame).unwrap_or(Rule::Missing)
            }
        })
    }

    /// From there on the thread may have any goroutine, or none.
    fn calls_scheduler(&self, return_address: u64) -> bool {
        let callee = self.processor.instructions.callee(self.file, return_address);
        callee.and_then(|callee| self.table.function_at(callee)?.name()).is_some_and(|name| YIELDS.contains(&name))
    }
}

/// Go's own tracebacks also end at a signal handler, but the kernel's signal frame leads on from there.
fn is_root(name: &[u8], function: &Function) -> bool {
    let is_entry_point = name.starts_with(b"_rt0_") && !name.ends_with(b"_lib") && !name.ends_with(b"_lib_go");
    is_entry_point || function.is_top_frame() && name != b"runtime.sigtramp"
}

fn role(function: &Function, address: u64) -> GoRole {
    match function.name().unwrap_or_default() {
        _ if function.is_wrapper() && !function.is_inlined_at(address) => GoRole::Wrapper,
        _ if function.is_wrapper() => GoRole::Ordinary,
        b"runtime.asyncPreempt" | b"runtime.sigpanic" => GoRole::Injected,
        b"runtime.sigreturn" | b"runtime.sigreturn__sigaction" => GoRole::SignalReturn,
        b"crosscall2" => GoRole::CalledFromC,
        b"runtime.clone" => GoRole::Clone,
        b"runtime.systemstack" => GoRole::SystemStack,
        b"runtime.morestack" => GoRole::MoreStack,
        b"runtime.asmcgocall" => GoRole::CallsC,
        b"runtime.mcall" | b"gogo" | b"runtime.switchToCrashStack0" => GoRole::LeavesStack,
        _ if function.writes_stack_pointer() => GoRole::MovesStack,
        _ => GoRole::Ordinary,
    }
}
