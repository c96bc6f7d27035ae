//! What the sources of a recording turned out to give, which may be less than was asked for.

/// What a recording will hold. Each source fills in its part as it is opened.
#[derive(Default)]
pub struct Description {
    /// The names of the sources, for the user.
    pub source: String,
    /// What is sampled. Samples refer to these by index, and CPU time comes first.
    pub metrics: Vec<SampledMetric>,
    /// Each sampled event of `-e`, with the CPUs that have it if others lack it.
    pub events: Vec<(super::event_names::EventSpec, Option<String>)>,
    /// The nanoseconds between two samples of CPU time.
    pub cpu_period: u64,
    pub kernel_stacks: bool,
    pub timing: Timing,
    /// A probe reports each `exec` with its command line.
    pub reports_commands: bool,
    /// That report wakes the recorder, which then need not always wake for forks and mappings.
    pub wakes_at_exec: bool,
    pub syscalls: bool,
    pub heap: bool,
    pub calls: bool,
    pub escort: Option<Escort>,
    /// The process that holds the target through ptrace.
    pub tracer: Option<u32>,
    /// Sentences about what was left out or changed, and why.
    pub notes: Vec<String>,
}

/// One thing that samples measure: CPU time, or an event of `-e`.
pub struct SampledMetric {
    pub name: String,
    pub is_time: bool,
}

/// How a source tells what each thread's time went to.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Timing {
    #[default]
    None,
    /// It takes samples, and says when threads end.
    Samples,
    /// It reports each context switch, and the recorder pairs them up.
    Switches,
    /// It reports whole time slices and waits.
    Intervals,
}

/// Takes a process and one of its threads that is about to call `exec`, and sees to it that the new program has its
/// uprobes before it runs.
pub type Escort = std::rc::Rc<dyn Fn(u32, u32)>;
