//! What the writers of the page's rows share.

use super::columns::Kind::{Id, NearId};
use super::columns::{Numbering, Tables};
use crate::profile::StackId;
use crate::query::{Query, call_site};
use serde_json::{Map, Value};
use std::borrow::Cow;

pub struct Encoder<'a> {
    pub query: &'a Query<'a>,
    pub tables: &'a mut Tables,
    /// What the numbers in the rows stand for. `Listed` in `web/query/types.mjs` describes each list.
    listed: Map<String, Value>,
    pub syscalls: Numbering<Cow<'static, str>>,
    /// The names of the files that system calls and waits were on.
    pub files: Numbering<Box<str>>,
    /// The page's node for each stack.
    nodes: &'a [u32],
    needs_call_site: Vec<bool>,
}

impl<'a> Encoder<'a> {
    pub fn new(query: &'a Query<'a>, nodes: &'a [u32], tables: &'a mut Tables) -> Self {
        let (listed, syscalls, files) = Default::default();
        Self { query, tables, listed, syscalls, files, nodes, needs_call_site: vec![false; nodes.len()] }
    }

    pub fn node(&self, stack: StackId) -> u32 {
        self.nodes[stack.index()]
    }

    /// As `node`, for a stack that the page may have to name in a few functions.
    pub fn named_node(&mut self, stack: StackId) -> u32 {
        self.needs_call_site[stack.index()] = true;
        self.node(stack)
    }

    /// Whether a span of time overlaps the query's window.
    pub fn touches(&self, start: u64, duration: u64) -> bool {
        let (from, until) = self.query.time_window();
        start < until && start.saturating_add(duration) >= from
    }

    pub fn list<T: Into<Value>>(&mut self, name: &str, values: impl IntoIterator<Item = T>) {
        self.listed.insert(name.into(), Value::from_iter(values));
    }

    /// Adds the table of call sites, and returns the lists.
    pub fn finish(mut self) -> Value {
        let stacks = (0..self.nodes.len()).filter(|&stack| self.needs_call_site[stack]);
        let rows = stacks.map(|stack| {
            // Function 0 is a marker, which no call site has.
            let site = call_site(self.query, stack.into());
            let function = |depth: usize| site.get(depth).map_or(0, |id| id.0);
            [self.nodes[stack], function(0), function(1), function(2)]
        });
        self.tables.add("callSites", [("stack", NearId), ("first", Id), ("second", Id), ("third", Id)], rows);
        let (syscalls, files) = (std::mem::take(&mut self.syscalls), std::mem::take(&mut self.files));
        self.list("syscalls", syscalls.values);
        self.list("files", files.values.into_iter().map(String::from));
        self.listed.into()
    }
}
