//! Explanations: the few facts about a recording that a summary leads with.
//!
//! These functions take a query, and return short ranked lists: the hottest functions, the longest waits with their
//! [`WaitCause`], the parts of the critical path, where each process's time went, and the commonest failure.
//! [`Quality`] says what the recording lacks. The choice of what matters is made here, and its wording in `views`.

mod causes;
mod failures;
mod highlights;
mod path_processes;
mod process_tree;
mod quality;
mod slowest;

pub use causes::{WaitCause, WokenBy};
pub use failures::commonest_failure;
pub use highlights::{
    HotFunction, LongWait, hot_functions, long_waits, own_by_layer, path_parts, path_sites, preemptions, top_sites,
};
pub use path_processes::path_processes;
pub use process_tree::{ProcessGroup, ThreadTimes, process_tree, samples_by_process, task_counts};
pub use quality::{Quality, stripped_modules};
pub use slowest::{Culprit, SlowEvent, Slowest, Times};
