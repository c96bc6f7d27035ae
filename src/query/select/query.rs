//! The query itself: a recording, a filter, and what has been summed so far.

use super::filter::{Filter, Selection, syscall_frame};
use super::functions::{FunctionId, Functions};
use super::idle::Idleness;
use super::slow_spans::{SlowSpans, find_tail};
use crate::profile::{
    Catalog, FrameId, Interval, IntervalKind, Marker, ModuleKind, ProcessId, Profile, Run, Shape, StackId, ThreadId,
    Wait,
};
use crate::query::error::{nearest, some_of};
use crate::query::tally::{Clip, IdleWaits, Path, Tail, Tallies, Window, cached};
use crate::query::{QueryError, Result, escape};
use regex::Regex;
use std::cell::OnceCell;

/// A recording seen through a [`Filter`]. Every table, tree and explanation is built from one.
pub struct Query<'p> {
    pub profile: &'p Profile,
    pub catalog: &'p Catalog,
    pub functions: Functions,
    pub filter: Filter,
    /// Set if the filter picks spans.
    pub slow_spans: Option<SlowSpans>,
    selection: Selection,
    pub(in crate::query) window: Window,
    pub(in crate::query) tallies: Tallies<'p>,
    /// The walk along the critical path is costly, so its result is kept.
    pub(in crate::query) critical_path: OnceCell<Path>,
    /// For each function, whether it is an allocator wrapper. Only measures of the heap fill it in.
    pub(in crate::query) wrappers: OnceCell<Vec<bool>>,
    idleness: OnceCell<Idleness>,
}

impl<'p> Query<'p> {
    /// Fails if the filter matches no thread, or needs stacks or times that the recording lacks. Costs are summed
    /// later, when they are asked for.
    pub fn new(profile: &'p Profile, mut filter: Filter) -> Result<Self> {
        let catalog = &profile.catalog;
        filter.trim_names(catalog);
        let functions = Functions::new(catalog);
        let selection = Selection::new(catalog, &functions, &filter)?;
        let window = filter.time.as_ref().map_or(Ok(Window::ALL), |span| span.resolve(profile))?;
        let (mut tallies, critical_path, wrappers) = (Tallies::new(profile, window), OnceCell::new(), OnceCell::new());
        let slow_spans;
        (tallies.tail, slow_spans) = find_tail(profile, &filter, &selection, window)?.unzip();
        let mut query = Self {
            profile,
            catalog,
            functions,
            filter,
            slow_spans,
            selection,
            window,
            tallies,
            critical_path,
            wrappers,
            idleness: OnceCell::new(),
        };
        if query.filter.no_idle {
            query.leave_out_idle_waits()?;
        }
        if query.filter.picks_stacks() {
            query.require_stacks("--focus or --ignore")?;
        }
        if query.filter.no_kernel && catalog.modules.iter().any(|module| module.kind.is_kernel()) {
            query.require_stacks("--no-kernel")?;
        }
        if query.filter.time.is_some() && catalog.runs.iter().any(|run| run.totals.is_some()) {
            return Err(QueryError::Unanswerable("--time needs times, and this file holds only totals".into()));
        }
        Ok(query)
    }

    fn leave_out_idle_waits(&mut self) -> Result<()> {
        if !self.knows_idle_waits()? {
            let problem = "--no-idle needs the stacks of waits, and this file has none; record with eBPF \
                           (see `wallprof doctor`)";
            return Err(QueryError::Unanswerable(problem.into()));
        }
        self.tallies.left_out = self.idle_waits()?.clone();
        Ok(())
    }

    /// False if threads blocked, and their waits have no stacks to judge by.
    pub fn knows_idle_waits(&self) -> Result<bool> {
        let mut has_blocked = false;
        if !self.idleness()?.has_stacks {
            self.tallies.scan_whole(|wait: &Wait| has_blocked |= wait.blocked > 0)?;
        }
        Ok(!has_blocked)
    }

    /// What `--no-idle` would leave out.
    pub fn idle_waits(&self) -> Result<&IdleWaits> {
        Ok(&self.idleness()?.waits)
    }

    /// Which waits are for work. It costs a pass over the waits and one over the samples, so it is kept.
    pub(in crate::query) fn idleness(&self) -> Result<&Idleness> {
        cached(&self.idleness, |idleness| {
            *idleness = Idleness::new(self.catalog, &self.functions, &self.tallies)?;
            Ok(())
        })
    }

    /// Whether a thread's process has a JVM.
    pub(in crate::query) fn is_in_jvm(&self, thread: ThreadId) -> bool {
        self.functions.has_jvm && self.idleness().is_ok_and(|it| it.is_jvm[self.catalog[thread].process.index()])
    }

    /// A wait as `--no-idle` leaves it.
    pub fn rest_of_wait(&self, wait: &Wait) -> Wait {
        self.tallies.left_out.rest_of(wait)
    }

    /// Whether `--no-idle` leaves out the system calls at this stack.
    pub fn leaves_out_as_idle(&self, thread: ThreadId, stack: StackId) -> bool {
        self.tallies.left_out.has_syscall(thread, stack)
    }

    /// Whether `--no-idle` leaves out this interval.
    pub fn leaves_out_interval(&self, row: &Interval) -> bool {
        self.tallies.left_out.has_interval(row)
    }

    /// The same query, of only what lies in `tail`.
    pub(in crate::query) fn inside(&self, tail: Tail) -> Result<Self> {
        let mut query = Self::new(
            self.profile,
            Filter { slower_than: None, slowest_spans: None, no_idle: false, ..self.filter.clone() },
        )?;
        (query.tallies.tail, query.tallies.left_out) = (Some(tail), self.tallies.left_out.clone());
        Ok(query)
    }

    /// Makes each pass over the file call `report`, with the number of chunks that it has read and the number in all.
    pub fn with_progress(mut self, report: impl Fn(usize, usize) + 'p) -> Self {
        self.tallies.progress = Box::new(report);
        self
    }

    /// Where the time that the filter leaves begins, in nanoseconds since 1970; zero if unknown.
    pub fn started_at(&self) -> u64 {
        let known = self.catalog.runs.iter().map(|run| run.started_at).filter(|&time| time > 0);
        known.min().map_or(0, |time| time.saturating_add(self.window.start))
    }

    /// The start of the time that the filter leaves, and its end, which is left out.
    pub fn time_window(&self) -> (u64, u64) {
        (self.window.start, self.window.end)
    }

    /// The wall time that the filter leaves, over all runs.
    pub fn duration(&self) -> u64 {
        self.catalog.runs.iter().map(|run| self.window.overlap(0, run.duration)).fold(0, u64::saturating_add)
    }

    /// How much is known of callers. In a merged file, the run that knows least decides.
    pub fn shape(&self) -> Shape {
        self.catalog.runs.iter().map(Run::shape).max().unwrap_or_default()
    }

    /// Fails unless every run has whole stacks. `what` names the view or flag that would mislead without them.
    pub fn require_stacks(&self, what: &str) -> Result<()> {
        match self.catalog.runs.iter().find(|run| run.shape() != Shape::Stacks) {
            None => Ok(()),
            Some(run) => Err(QueryError::Unanswerable(format!(
                "{what} needs stacks, and {} holds none; use `report --by function` or `report --callers FUNC`",
                escape(&run.source)
            ))),
        }
    }

    pub fn keeps_thread(&self, thread: ThreadId) -> bool {
        self.selection.keeps_thread(thread)
    }

    /// The stack to show for an event, or `None` if the filter drops it. Patterns see the whole stack, kernel frames
    /// and the `[syscall NAME]` frame included.
    pub(in crate::query) fn select(&self, thread: ThreadId, stack: StackId, syscall: Option<u32>) -> Option<StackId> {
        if !self.keeps_thread(thread) || syscall.is_some() && self.leaves_out_as_idle(thread, stack) {
            return None;
        }
        self.select_stack(stack, syscall)
    }

    /// As [`Self::select`], whatever the thread.
    pub(in crate::query) fn select_stack(&self, stack: StackId, syscall: Option<u32>) -> Option<StackId> {
        let stack = or_no_stack(stack);
        self.selection.keeps_stack(&self.filter, stack, syscall).then(|| self.shown(stack))
    }

    /// Applies `--no-kernel`. The result is never empty.
    pub(in crate::query) fn shown(&self, stack: StackId) -> StackId {
        or_no_stack(if self.filter.no_kernel { self.user_part(stack) } else { stack })
    }

    /// The stack without its kernel frames. It is empty if it had no others.
    pub(in crate::query) fn user_part(&self, mut stack: StackId) -> StackId {
        let catalog = self.catalog;
        while stack != StackId::EMPTY && catalog[catalog[catalog[stack].frame].module].kind.is_kernel() {
            stack = catalog[stack].caller;
        }
        stack
    }

    /// How much of a thread's stretch of time the filter leaves.
    pub(in crate::query) fn time_left(&self, thread: ThreadId, start: u64, duration: u64) -> u64 {
        let stretch = Window::of(start, duration).within(self.window);
        self.tallies
            .tail
            .as_ref()
            .map_or(stretch.length(), |tail| tail.parts(thread, stretch).map(Window::length).sum())
    }

    /// Visits the rows of one kind. Of the filters, only that on spans applies.
    pub fn for_each_row<R: Clip>(&self, visit: impl FnMut(&R)) -> Result<()> {
        self.tallies.scan(visit)
    }

    /// Visits each span, whatever its thread, with the start and the length of its parts that lie in no span inside it.
    pub fn for_each_span(&self, mut visit: impl FnMut(&Interval, &mut dyn Iterator<Item = (u64, u64)>)) -> Result<()> {
        self.tallies.scan_intervals(|row, own| {
            if row.kind == IntervalKind::Span {
                visit(row, &mut own.iter().map(|part| (part.start, part.length())));
            }
        })
    }

    /// The processes that have a kept thread alive in the time window, without placeholders.
    pub fn processes(&self) -> Vec<(ProcessId, Vec<ThreadId>)> {
        let mut threads = vec![Vec::new(); self.catalog.processes.len()];
        for (id, thread) in self.catalog.threads.iter().enumerate() {
            let is_alive =
                self.window.touches(thread.start, thread.end.unwrap_or(u64::MAX).saturating_sub(thread.start));
            let is_alive = is_alive && (self.tallies.tail.is_none() || self.time_left(id.into(), 0, u64::MAX) > 0);
            if self.keeps_thread(id.into()) && is_alive && !self.catalog[thread.process].placeholder {
                threads[thread.process.index()].push(ThreadId::from(id));
            }
        }
        let all = threads.into_iter().enumerate().map(|(id, threads)| (id.into(), threads));
        all.filter(|(_, threads)| !threads.is_empty()).collect()
    }

    /// A sentence for each id, name and pattern of the filter that matches nothing in the file.
    pub fn unmatched_filters(&self) -> Vec<String> {
        let matches_a_frame = |pattern: &Regex| {
            self.functions.iter().any(|(_, function)| pattern.is_match(&function.name))
                || crate::syscalls::numbers().any(|number| pattern.is_match(&syscall_frame(number)))
        };
        let mut lines = self.filter.unmatched_tasks(self.catalog);
        for (flag, pattern) in [("--focus", &self.filter.focus), ("--ignore", &self.filter.ignore)] {
            let unmatched = pattern.as_ref().filter(|pattern| !matches_a_frame(pattern));
            lines.extend(unmatched.map(|pattern| format!("{flag} `{pattern}` matches no function")));
        }
        lines
    }

    /// A stack's functions, innermost first, inlined ones included.
    pub fn functions_of(&self, stack: StackId) -> impl Iterator<Item = FunctionId> + '_ {
        self.catalog.frames_of(stack).flat_map(|frame| self.functions.of(frame).iter().rev().copied())
    }

    /// The same, without the kernel's functions and the markers.
    pub(in crate::query) fn user_functions(&self, stack: StackId) -> impl Iterator<Item = FunctionId> + '_ {
        self.functions_of(self.user_part(stack)).filter(|&id| self.functions[id].kind != ModuleKind::Marker)
    }

    /// The function that a typed name means: the one of exactly that name, or else the only one whose name contains it.
    pub(in crate::query) fn function_named<'a>(&'a self, wanted: &'a str) -> Result<&'a str> {
        let names = || self.functions.iter().map(|(_, function)| &*function.name);
        if names().any(|name| name == wanted) {
            return Ok(wanted);
        }
        let names = || names().skip(Marker::ALL.len());
        let partial: Vec<&str> = names().filter(|name| name.contains(wanted)).collect();
        let advice = match partial.first() {
            Some(first) if partial.iter().all(|name| name == first) => return Ok(first),
            Some(_) => format!("these contain it: {}", some_of(partial)),
            None => match nearest(wanted, names()) {
                Some(near) => format!("did you mean `{}`?", escape(near)),
                None => "`wallprof report --by function` lists them".into(),
            },
        };
        Err(QueryError::Unanswerable(format!("no recorded function is named `{wanted}`; {advice}")))
    }

    /// Whether a function belongs to glibc or musl.
    pub fn is_in_libc(&self, id: FunctionId) -> bool {
        self.catalog[self.functions[id].module].is_c_library()
    }

    /// The file name of a frame's module. A marker has none.
    pub(in crate::query) fn module_name(&self, frame: FrameId) -> Option<String> {
        let module = &self.catalog[self.catalog[frame].module];
        (module.kind != ModuleKind::Marker).then(|| module.name().into())
    }
}

fn or_no_stack(stack: StackId) -> StackId {
    if stack == StackId::EMPTY { Marker::NoStack.stack() } else { stack }
}
