//! Builds call trees from weights.

use super::filter::syscall_frame;
use super::tree::Node;
use super::{CallTree, Detail, FunctionId, Place, Query, QueryError, Result, State, Weights, nearest, some_of};
use crate::profile::{Marker, ModuleKind, StackId, ThreadId, Waker};
use rustc_hash::FxHashMap;
use std::sync::Arc;

struct Builder<'q> {
    query: &'q Query<'q>,
    tree: CallTree,
    name_ids: FxHashMap<(Arc<str>, Place), u32>,
    function_names: Vec<Option<u32>>,
    children: FxHashMap<(u32, u32), u32>,
    /// The node that a stack leads to from a given node, so that shared outer frames are walked once.
    stack_ends: FxHashMap<(u32, StackId), u32>,
    unwalked: Vec<StackId>,
}

impl<'q> Builder<'q> {
    fn new(query: &'q Query<'q>, weights: &Weights) -> Self {
        let (measure, total) = (weights.measure.clone(), weights.total);
        Self {
            query,
            tree: CallTree { measure, total, columns: Vec::new(), names: Vec::new(), nodes: vec![Node::default()] },
            name_ids: FxHashMap::default(),
            function_names: vec![None; query.functions.iter().len()],
            children: FxHashMap::default(),
            stack_ends: FxHashMap::default(),
            unwalked: Vec::new(),
        }
    }

    fn name(&mut self, name: Arc<str>, place: Place) -> u32 {
        *self.name_ids.entry((name, place)).or_insert_with_key(|key| {
            self.tree.names.push(key.clone());
            self.tree.names.len() as u32 - 1
        })
    }

    fn child(&mut self, parent: u32, name: u32) -> u32 {
        *self.children.entry((parent, name)).or_insert_with(|| {
            self.tree.nodes.push(Node { name, parent, ..Node::default() });
            self.tree.nodes.len() as u32 - 1
        })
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
                _ => Place::User,
            };
            self.name(function.name.clone(), place)
        });
        self.function_names[id.index()] = Some(name);
        self.child(parent, name)
    }

    fn stack(&mut self, start: u32, mut stack: StackId) -> u32 {
        let query = self.query;
        let mut node = start;
        while stack != StackId::EMPTY {
            if let Some(&end) = self.stack_ends.get(&(start, stack)) {
                node = end;
                break;
            }
            self.unwalked.push(stack);
            stack = query.catalog[stack].caller;
        }
        while let Some(stack) = self.unwalked.pop() {
            for &function in query.functions.of(query.catalog[stack].frame) {
                node = self.function(node, function);
            }
            self.stack_ends.insert((start, stack), node);
        }
        node
    }

    fn finish(self) -> CallTree {
        let mut tree = self.tree;
        for id in (1..tree.nodes.len()).rev() {
            let node = &mut tree.nodes[id];
            node.total += node.own;
            let Node { parent, total, .. } = *node;
            tree.nodes[parent as usize].total += total;
        }
        tree
    }
}

impl Query<'_> {
    /// Each path is a line of folded output: a process, its stack, and then the system call or the waker.
    /// `labels` comes from [`Label::all`](super::Label::all).
    pub fn call_tree(&self, weights: &Weights, labels: &[String]) -> CallTree {
        let mut builder = Builder::new(self, weights);
        let mut label_names = FxHashMap::default();
        let mut task = |builder: &mut Builder, parent: u32, thread: ThreadId, stack: StackId| {
            let process = self.catalog[thread].process;
            // An imported file that names no process gets none.
            if self.catalog[process].placeholder && self.run_of(thread).totals.is_some() {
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
            builder.tree.nodes[node as usize].own += entry.amount;
        }
        builder.finish()
    }

    /// The tree that has a function at its root, and the callers of each node as its children. A stack counts once,
    /// from the function's innermost call, and a function's direct calls to itself are left out.
    pub fn caller_tree(&self, weights: &Weights, function: &str) -> Result<CallTree> {
        let name = self.function_named(function)?;
        let is_wanted: Vec<bool> = self.functions.iter().map(|(_, function)| *function.name == *name).collect();
        let mut builder = Builder::new(self, weights);
        for (stack, amount) in weights.by_stack() {
            let (mut node, mut previous) = (0, None);
            for id in self.functions_of(stack).skip_while(|id| !is_wanted[id.index()]) {
                if previous.replace(id) != Some(id) {
                    node = builder.function(node, id);
                }
            }
            builder.tree.nodes[node as usize].own += amount;
        }
        Ok(builder.finish())
    }

    /// The name itself, or the only one that contains it.
    pub(super) fn function_named<'a>(&'a self, wanted: &'a str) -> Result<&'a str> {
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
                Some(near) => format!("did you mean `{}`?", super::escape(near)),
                None => "`wallprof report --by function` lists them".into(),
            },
        };
        Err(QueryError::Unanswerable(format!("no recorded function is named `{wanted}`; {advice}")))
    }
}
