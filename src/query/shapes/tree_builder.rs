//! Builds call trees from weights.

use super::stack_walker::StackWalker;
use super::tree::{CallTree, Node, Place};
use crate::profile::{ModuleKind, Shape, StackId, ThreadId, Trie, Waker};
use crate::query::select::syscall_frame;
use crate::query::{Amount, Detail, FunctionId, Query, Result, State, Weights};
use rustc_hash::{FxHashMap, FxHashSet};
use std::sync::Arc;

const MOST_COMMANDS: usize = 20;

/// A tree that is being summed, with the indexes that find its names and nodes.
struct Builder<'q> {
    query: &'q Query<'q>,
    tree: CallTree,
    name_ids: FxHashMap<(Arc<str>, Place), u32>,
    /// For each function, the index of its name, once it has been used.
    function_names: Vec<Option<u32>>,
    /// The node for each parent and name.
    children: Trie,
    walker: StackWalker,
    /// The node that each of the tree's amounts belongs to, so far.
    owners: Vec<u32>,
}

impl<'q> Builder<'q> {
    fn new(query: &'q Query<'q>, weights: &Weights) -> Self {
        let (measure, total) = (weights.measure.clone(), weights.total);
        let (nodes, amounts) = (vec![Node::default()], vec![Amount::default()]);
        let (columns, names, own, totals) = Default::default();
        Self {
            query,
            tree: CallTree { measure, total, columns, names, nodes, own, totals, amounts },
            name_ids: FxHashMap::default(),
            function_names: vec![None; query.functions.iter().len()],
            children: Trie::default(),
            walker: StackWalker::default(),
            owners: vec![0],
        }
    }

    fn name(&mut self, name: Arc<str>, place: Place) -> u32 {
        *self.name_ids.entry((name, place)).or_insert_with_key(|key| {
            self.tree.names.push(key.clone());
            self.tree.names.len() as u32 - 1
        })
    }

    fn child(&mut self, parent: u32, name: u32) -> u32 {
        self.children.child(parent, name, || self.tree.nodes.push(Node { name, parent }))
    }

    fn marker(&mut self, parent: u32, name: &str) -> u32 {
        let name = self.name(name.into(), Place::Marker);
        self.child(parent, name)
    }

    fn function(&mut self, parent: u32, id: FunctionId) -> u32 {
        let name = self.function_names[id.index()].unwrap_or_else(|| {
            let function = &self.query.functions[id];
            let place = match function.kind {
                ModuleKind::Marker => Place::Marker,
                kind if kind.is_kernel() => Place::Kernel,
                _ => self.query.catalog[function.module].language.map_or(Place::User, Place::Script),
            };
            self.name(function.name.clone(), place)
        });
        self.function_names[id.index()] = Some(name);
        self.child(parent, name)
    }

    /// Adds a stack's functions below `start`, and returns the innermost one's node.
    fn stack(&mut self, start: u32, stack: StackId) -> u32 {
        let (query, mut walker) = (self.query, std::mem::take(&mut self.walker));
        let end = walker.walk(query.catalog, start, stack, |node, frame| {
            query.functions.of(frame).iter().fold(node, |node, &function| self.function(node, function))
        });
        self.walker = walker;
        end
    }

    /// Adds to a node's own cost.
    fn add(&mut self, node: u32, amount: Amount) {
        self.tree.amounts.push(amount);
        self.owners.push(node);
    }

    /// Computes the totals. Children come after their parents, so one pass from the end is enough.
    fn finish(self) -> CallTree {
        let Self { mut tree, children, walker, owners, .. } = self;
        drop((children, walker));
        let CallTree { nodes, own, totals, amounts, .. } = &mut tree;
        *own = vec![0; nodes.len()];
        for (index, node) in owners.into_iter().enumerate().skip(1) {
            let amount = amounts[index];
            match &mut own[node as usize] {
                first @ 0 => *first = index as u32,
                first => amounts[*first as usize] += amount,
            }
        }
        *totals = vec![0; nodes.len()];
        for (id, node) in nodes.iter().enumerate().skip(1).rev() {
            let parent = node.parent as usize;
            totals[id] = sum(amounts, own[id], totals[id]);
            totals[parent] = sum(amounts, totals[parent], totals[id]);
        }
        tree
    }
}

/// The index of the sum of two amounts. Neither is changed, since several nodes may refer to it.
fn sum(amounts: &mut Vec<Amount>, one: u32, other: u32) -> u32 {
    if one == 0 || other == 0 {
        return one.max(other);
    }
    amounts.push([one, other].into_iter().map(|index| amounts[index as usize]).sum());
    amounts.len() as u32 - 1
}

impl CallTree {
    /// Each path is a line of folded output: a process, its stack, and then the system call or the waker.
    /// `labels` comes from [`Label::all`](crate::query::Label::all).
    pub fn new(query: &Query, weights: &Weights, labels: &[String]) -> Self {
        let mut builder = Builder::new(query, weights);
        let mut label_names = FxHashMap::default();
        let mut task = |builder: &mut Builder, parent: u32, thread: ThreadId, stack: StackId| {
            let process = query.catalog[thread].process;
            // If an imported file names no process, its stacks start at the root.
            if query.catalog[process].placeholder && query.catalog.run_of(thread).totals.is_some() {
                return builder.stack(parent, stack);
            }
            let name = *label_names
                .entry(process)
                .or_insert_with(|| builder.name(labels[process.index()].as_str().into(), Place::Process));
            let start = builder.child(parent, name);
            builder.stack(start, stack)
        };
        for entry in &weights.entries {
            let mut node = task(&mut builder, 0, entry.thread, entry.stack);
            match entry.detail {
                Detail::None | Detail::Cpu(_) | Detail::Waker(Waker::Unknown) => {}
                Detail::State(State::Cpu) => {}
                Detail::State(State::Blocked(reason)) => {
                    node = builder.marker(node, &format!("[wait {}]", reason.name()))
                }
                Detail::State(state) => node = builder.marker(node, &format!("[{}]", state.name())),
                Detail::Parked(reason) => node = builder.marker(node, &format!("[wait {}]", &*query.catalog[reason])),
                Detail::Syscall(number) => node = builder.marker(node, &syscall_frame(number)),
                Detail::Waker(waker) => {
                    node = builder.marker(node, "[woken by]");
                    node = match waker {
                        Waker::Thread(thread, stack) => task(&mut builder, node, thread, stack),
                        Waker::Outside => builder.marker(node, "[outside]"),
                        _ => builder.marker(node, "[interrupt]"),
                    };
                }
            }
            builder.add(node, entry.amount);
        }
        builder.finish()
    }

    /// The tree that has a function at its root, and the callers of each node as its children. A stack counts once,
    /// from the function's innermost call, and a function's direct calls to itself are left out.
    pub fn of_callers(query: &Query, weights: &Weights, function: &str) -> Result<Self> {
        let name = query.function_named(function)?;
        let is_wanted: Vec<bool> = query.functions.iter().map(|(_, function)| *function.name == *name).collect();
        let mut builder = Builder::new(query, weights);
        // If some runs of a merged file have no stacks, only the figures of direct callers are complete.
        let deepest = if query.shape() == Shape::Stacks { usize::MAX } else { 2 };
        for (stack, amount) in weights.by_stack() {
            let (mut node, mut previous, mut depth) = (0, None, 0);
            for id in query.functions_of(stack).skip_while(|id| !is_wanted[id.index()]) {
                if previous.replace(id) != Some(id) && depth < deepest {
                    depth += 1;
                    node = builder.function(node, id);
                }
            }
            builder.add(node, amount);
        }
        Ok(builder.finish())
    }
}

/// Whether a tree should be labelled by process name: with a root for each command line, it would hide most of them as
/// too small.
pub fn has_too_many_commands(query: &Query) -> bool {
    let threads = query.catalog.threads.iter().enumerate().filter(|(id, _)| query.keeps_thread((*id).into()));
    let processes = threads.map(|(_, thread)| &query.catalog[thread.process]);
    let (commands, names): (FxHashSet<_>, FxHashSet<_>) = processes.map(|each| (&each.command, &each.name)).unzip();
    commands.len() > MOST_COMMANDS.max(2 * names.len())
}
