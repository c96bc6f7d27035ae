//! Says of a stack where it lies in its thread's event loop.

use crate::profile::{ModuleKind, StackId, ThreadId, WaitReason};
use crate::query::select::Node;
use crate::query::tally::Tally;
use crate::query::{FunctionId, Query, Result};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

/// What tells one callback from another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Callback {
    /// The function that the loop called. In Node, it is the outermost one in JavaScript if there is any.
    pub entry: FunctionId,
    /// The first from there on whose name means something to the program's author.
    pub function: FunctionId,
    /// Whether Node is loading a module of the program.
    pub is_loading: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Place {
    /// In the call with which the loop asks for events.
    Poll,
    /// In the loop's other code, or in what it called.
    In(Callback),
    /// Before the loop or after it.
    Outside,
    /// The stack does not reach its root, or lacks the name that would tell.
    Unknown,
}

#[derive(Clone, Debug)]
pub struct Spot {
    pub place: Place,
    /// The functions below the callback's own, outermost first. In Node, only the program's count.
    pub below: Vec<FunctionId>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Loop {
    /// It is known by name, so it need never have slept.
    Node,
    /// The paths in which it waits for work, without the C library's functions at their ends.
    Other(BTreeSet<Vec<FunctionId>>),
}

/// The event loops of the threads that the filter keeps.
pub struct Places<'q> {
    query: &'q Query<'q>,
    node: Node<'q>,
    loops: Vec<Loop>,
    /// For each thread, an index into `loops`.
    loop_of: Vec<Option<usize>>,
    known: Tally<(usize, StackId), Rc<Spot>>,
}

impl<'q> Places<'q> {
    pub fn new(query: &'q Query<'q>) -> Result<Self> {
        let node = Node { catalog: query.catalog, functions: &query.functions };
        let mut threads: BTreeMap<ThreadId, Loop> = BTreeMap::new();
        let mut paths = Tally::default();
        // A thread that also awaits jobs from a queue only takes turns at polling, so its work holds up no loop.
        let idle = &query.idleness()?.waits;
        let workers = BTreeSet::from_iter(idle.iter().filter(|wait| wait.1 == WaitReason::Lock).map(|wait| wait.0.0));
        let polls =
            idle.iter().filter(|((thread, _), reason)| *reason == WaitReason::Poll && !workers.contains(thread));
        for ((thread, stack), _) in polls {
            let Some(path) = paths.entry(stack).or_insert_with(|| waiting_path(query, node, stack)) else { continue };
            if let Loop::Other(all) = threads.entry(thread).or_insert(Loop::Other(BTreeSet::new())) {
                all.insert(path.clone());
            }
        }
        if query.functions.iter().any(|(_, function)| function.name.starts_with("node::SpinEventLoop")) {
            let sampled = query.tallies.any_samples()?.keys().map(|key| (key.thread, key.stack));
            for (thread, stack) in query.tallies.waits()?.keys().map(|key| (key.thread, key.stack)).chain(sampled) {
                let is_new = threads.get(&thread) != Some(&Loop::Node);
                if is_new && path_of(query, stack).is_some_and(|path| node.below_loop(&path).is_some()) {
                    threads.insert(thread, Loop::Node);
                }
            }
        }
        threads.retain(|&thread, _| query.keeps_thread(thread));
        let loops = Vec::from_iter(BTreeSet::from_iter(threads.values().cloned()));
        let mut loop_of = vec![None; query.catalog.threads.len()];
        threads.iter().for_each(|(thread, its)| loop_of[thread.index()] = loops.binary_search(its).ok());
        Ok(Self { query, node, loops, loop_of, known: Tally::default() })
    }

    pub fn is_empty(&self) -> bool {
        self.loops.is_empty()
    }

    pub fn has_loop(&self, thread: ThreadId) -> bool {
        self.loop_of[thread.index()].is_some()
    }

    pub fn is_node(&self, thread: ThreadId) -> bool {
        self.loop_of[thread.index()].is_some_and(|index| self.loops[index] == Loop::Node)
    }

    /// The thread must have a loop.
    pub fn of(&mut self, thread: ThreadId, stack: StackId) -> &Rc<Spot> {
        let Self { query, node, loops, loop_of, known } = self;
        let index = loop_of[thread.index()].unwrap_or_default();
        known.entry((index, stack)).or_insert_with(|| {
            let mut path = path_of(query, stack).unwrap_or_default();
            let place = match &loops[index] {
                _ if path.is_empty() => Place::Unknown,
                Loop::Node => in_node(*node, &path),
                Loop::Other(waits) => in_other(query, &path, waits),
            };
            path.retain(|&id| loops[index] != Loop::Node || node.is_of_program(id));
            let is_callback = |&id: &FunctionId| matches!(place, Place::In(callback) if callback.function == id);
            Rc::new(Spot { place, below: path.into_iter().skip_while(|id| !is_callback(id)).skip(1).collect() })
        })
    }
}

/// The user functions from the root. `None` if the stack does not reach that.
fn path_of(query: &Query, stack: StackId) -> Option<Vec<FunctionId>> {
    let mut path = Vec::from_iter(query.functions_of(query.user_part(stack)));
    path.reverse();
    path.first().is_some_and(|&root| query.functions[root].kind != ModuleKind::Marker).then_some(path)
}

/// Go's threads poll too, but run no callbacks. Nor do those that Node keeps for itself.
fn waiting_path(query: &Query, node: Node, stack: StackId) -> Option<Vec<FunctionId>> {
    let mut path = path_of(query, stack)?;
    path.truncate(path.iter().rposition(|&id| !query.is_in_libc(id))? + 1);
    let is_of_go = path.iter().any(|&id| query.functions[id].name.starts_with("runtime.netpoll"));
    (!is_of_go && !node.is_helper(&path)).then_some(path)
}

fn in_node(node: Node, path: &[FunctionId]) -> Place {
    let Some(below) = node.below_loop(path) else { return Place::Outside };
    let Some(&entry) = below.first().filter(|_| !node.is_polling(below)) else { return Place::Poll };
    let find = |test: &dyn Fn(FunctionId) -> bool| below.iter().copied().find(|&id| test(id));
    let function = find(&|id| node.is_of_program(id) || node.has_lost_name(id));
    if function.is_some_and(|id| node.has_lost_name(id)) {
        return Place::Unknown;
    }
    let entry = find(&|id| node.is_script(id)).unwrap_or(entry);
    Place::In(Callback { entry, function: function.unwrap_or(entry), is_loading: node.is_loading(below) })
}

/// A callback is the first function off the way to the loop's wait.
fn in_other(query: &Query, path: &[FunctionId], waits: &BTreeSet<Vec<FunctionId>>) -> Place {
    let shared = |wait: &Vec<FunctionId>| wait.iter().zip(path).take_while(|(one, other)| one == other).count();
    let depth = waits.iter().map(shared).max().unwrap_or(0);
    let entry = path[depth.min(path.len() - 1)];
    let name = &query.functions[entry].name;
    let polls = query.is_in_libc(entry) && (name.contains("poll") || name.contains("select"));
    if polls && waits.contains(&path[..depth]) {
        return Place::Poll;
    }
    // A script's loop goes through a few more functions of its own library.
    let module = |id: FunctionId| &query.catalog[query.functions[id].module];
    let folder = |id| module(id).path.rsplit_once('/').map(|(folder, _)| folder);
    let tells = |&&id: &&FunctionId| match module(entry).language {
        Some(_) => module(id).language.is_some() && folder(id) != folder(entry),
        None => !query.functions[id].name.contains("+0x"),
    };
    Place::In(Callback { entry, function: *path[depth..].iter().find(tells).unwrap_or(&entry), is_loading: false })
}
