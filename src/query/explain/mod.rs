//! Explanations: the few facts about a recording that a summary leads with.
//!
//! These functions take a query, and return short ranked lists: the hottest functions, the longest waits with their
//! [`WaitCause`], the parts of the critical path, where each process's time went, and the commonest failure.
//! For a server they give its [`Pool`]s, where those wait, and how long its upstreams took.
//! [`Quality`] says what the recording lacks. The choice of what matters is made here, and its wording in `views`.

mod callbacks;
mod causes;
mod failures;
mod finder;
mod highlights;
mod jvm;
mod loops;
mod path_processes;
mod pool_waits;
mod pools;
mod process_tree;
mod quality;
mod replies;
mod serving;
mod slowest;
mod trails;
mod unnamed;

pub use callbacks::Callbacks;
pub use causes::{WaitCause, WokenBy};
pub use failures::commonest_failure;
pub use highlights::{
    HotFunction, LongWait, call_site, hot_functions, hot_scripts, long_waits, own_by_layer, path_parts, path_sites,
    preemptions, top_sites,
};
pub use jvm::{own_threads_of_jvm, stops};
pub use loops::{BLOCKING, Stretch, lists_callbacks_unasked, stretches_that_matter};
pub use path_processes::path_processes;
pub use pool_waits::{PoolWait, PoolWaker, pool_waits};
pub use pools::{Pool, pools};
pub use process_tree::{ProcessGroup, ThreadTimes, process_tree, samples_by_process, task_counts};
pub use quality::{Quality, stripped_modules};
pub use replies::{Replies, replies};
pub use serving::{goroutine_delays, idle_part_of_path, is_server, runs_goroutines};
pub use slowest::{Culprit, SlowEvent, Slowest, Times};
pub use trails::trail;
