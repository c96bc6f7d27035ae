//! Turns what a source knows of a thread's time into rows: slices on a CPU, waits, and system calls.
//!
//! Slices and waits add up to a thread's lifetime, and samples only say what a slice was spent on. Nothing here knows
//! of tasks or unwinding: each function gets one thread's [`Schedule`] or [`OpenWait`], and stacks as ids.
//!
//! # The three models of time
//!
//! Sources differ in what they can see of the scheduler. A recording uses one of three models, and all give the same
//! kinds of row.
//!
//! 1. **Switch records**, from perf (`SwitchOut`, `SwitchIn`; [`schedule`]). The source reports moments, and a state
//!    machine for each thread makes an interval of the time between two. A record says whether the thread was
//!    preempted, but not when or by whom it was woken, so the time on the run queue after a wake-up counts as blocked.
//!    If a record is lost, the time around it is left out. A wait has a stack only if a `Leave` describes it while it
//!    lasts. When ptrace records system calls beside perf, `Held` marks the waits that are the tracer's doing.
//! 2. **Measured intervals**, from the eBPF probes (`Ran`, `Waited`; [`measured`]). A probe keeps each thread's state
//!    in the kernel, and reports an interval when it ends, with its start and the moment of the wake-up. So blocked and
//!    run-queue time are apart, and each event stands alone: losing one spoils no other. A wait's stack (`Leave`) and
//!    waker (`Wake`) come earlier, and are matched to it by their times. What finds the ring full is summed in the
//!    kernel, and comes as an overflow total ([`overflow`]).
//! 3. **The scheduler's totals**, through ptrace where there are no perf events (`Spent`; [`totals`]). The tracer sees
//!    no switches. Now and then it reads how much CPU time, run-queue time and switches the kernel has counted for a
//!    thread, and the rest of the time was blocked. The sums are the kernel's, but their order between two readings is
//!    unknown, so they are laid end to end. Only the wait that the thread was seen in has a stack.
//!
//! In the last two models the state machine is off, and a `Schedule` only keeps the thread's sums.

mod cause;
mod goroutines;
mod locks;
mod measured;
mod overflow;
mod schedule;
mod shared_memory;
mod syscalls;
mod totals;
mod wait_reasons;

pub use cause::Cause;
pub use goroutines::{GoroutineWaits, Park};
pub use locks::{LockNames, Waiter};
pub use measured::{OpenWait, add_run};
pub use overflow::add_overflow_total;
pub use schedule::{Schedule, State};
pub use syscalls::{PendingSyscalls, syscall_row};
pub use totals::add_totals;
pub use wait_reasons::WaitReasons;
