//! `script`: one row as one line of JSON. The field names are promises: add, but never change.

use super::info::loss_kind_name;
use super::json;
use crate::profile::{Catalog, StackId, ThreadId, UNKNOWN_CPU, Waker};
use crate::query::{Event, Query};
use serde::ser::{Serialize, SerializeMap, Serializer};
use std::io::{self, Write};

pub fn write(query: &Query, event: &Event, out: &mut impl Write) -> io::Result<()> {
    json::write_line(&Shown(query, event), out)
}

/// A value together with its query, since ids can be serialised only with the catalog at hand.
struct Shown<'q, T>(&'q Query<'q>, T);

macro_rules! fields {
    ($map:expr, $($name:literal: $value:expr),* $(,)?) => {{
        $($map.serialize_entry($name, &$value)?;)*
    }};
}

fn task<M: SerializeMap>(map: &mut M, query: &Query, thread: ThreadId, stack: Option<StackId>) -> Result<(), M::Error> {
    let thread = &query.catalog[thread];
    fields!(map, "pid": query.catalog[thread.process].pid, "tid": thread.tid, "comm": thread.name);
    stack.map_or(Ok(()), |stack| map.serialize_entry("stack", &Shown(query, stack)))
}

impl Serialize for Shown<'_, &Event> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let &Self(query, event) = self;
        let catalog = query.catalog;
        let known = |cpu: u32| (cpu != UNKNOWN_CPU).then_some(cpu);
        let mut map = serializer.serialize_map(None)?;
        fields!(map, "time": event.time());
        match event {
            Event::Mark(row) => fields!(map, "type": "mark", "name": catalog[row.name]),
            Event::Loss(row) => {
                fields!(map, "type": "gap", "kind": loss_kind_name(row.kind));
                fields!(map, "count": row.count, "reason": catalog[row.reason]);
            }
            Event::Slice(row) => {
                fields!(map, "type": "slice", "duration": row.duration, "cpu": known(row.cpu));
                task(&mut map, query, row.thread, None)?;
            }
            Event::Sample(row) => {
                fields!(map, "type": "sample", "metric": catalog[row.metric].name, "weight": row.weight);
                fields!(map, "cpu": known(row.cpu));
                task(&mut map, query, row.thread, Some(row.stack))?;
            }
            Event::Syscall(row) => {
                fields!(map, "type": "syscall", "name": crate::syscalls::name(row.number), "duration": row.duration);
                fields!(map, "result": row.result, "calls": row.calls, "errors": row.errors, "switches": row.switches);
                fields!(map, "arguments": row.arguments);
                task(&mut map, query, row.thread, Some(row.stack))?;
            }
            Event::Wait(row) => {
                fields!(map, "type": "wait", "blocked": row.blocked, "runqueue": row.runqueue, "switches": row.switches);
                let object = Some(&catalog[row.object]).filter(|object| !object.is_empty());
                let waker = (row.waker != Waker::Unknown).then_some(Shown(query, row.waker));
                fields!(map, "reason": row.reason.name(), "object": object, "waker": waker);
                fields!(map, "syscall": row.syscall.map(crate::syscalls::name));
                task(&mut map, query, row.thread, Some(row.stack))?;
            }
            Event::Heap(row) => {
                fields!(map, "type": "heap", "allocations": row.allocations, "allocated_bytes": row.allocated_bytes);
                let [frees, freed_bytes, temporary] =
                    [row.frees, row.freed_bytes, row.temporary].map(|sum| (!row.is_collectable).then_some(sum));
                fields!(map, "frees": frees, "freed_bytes": freed_bytes, "temporary": temporary);
                task(&mut map, query, row.thread, Some(row.stack))?;
            }
            Event::Resident(row) => {
                fields!(map, "type": "resident", "bytes": row.bytes);
                task(&mut map, query, row.thread, Some(row.stack))?;
            }
            Event::Calls(row) => {
                fields!(map, "type": "calls", "calls": row.calls);
                task(&mut map, query, row.thread, Some(row.stack))?;
            }
            Event::Interval(row) => {
                fields!(map, "type": "interval", "kind": row.kind, "duration": row.duration);
                fields!(map, "object": catalog[row.object]);
                task(&mut map, query, row.thread, Some(row.stack))?;
            }
            Event::Signal(row) => {
                fields!(map, "type": "signal", "number": row.number, "code": row.code);
                task(&mut map, query, row.thread, None)?;
            }
        }
        map.end()
    }
}

impl Serialize for Shown<'_, Waker> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut map = serializer.serialize_map(None)?;
        match self.1 {
            Waker::Unknown => {}
            Waker::Interrupt => fields!(map, "type": "interrupt"),
            Waker::Timer => fields!(map, "type": "timer"),
            Waker::Outside => fields!(map, "type": "outside"),
            Waker::Thread(thread, stack) => {
                fields!(map, "type": "thread");
                task(&mut map, self.0, thread, Some(stack))?;
            }
        }
        map.end()
    }
}

/// A waker in the form of a wait's line, unless it is unknown.
pub(super) fn waker_json(query: &Query, waker: Waker) -> Option<serde_json::Value> {
    serde_json::to_value(Shown(query, waker)).ok().filter(|_| waker != Waker::Unknown)
}

/// One function of a stack, as JSON shows it.
#[derive(serde::Serialize)]
pub(super) struct Frame<'a> {
    pub function: &'a str,
    pub module: &'a str,
    /// A string, since kernel addresses lose digits as JSON numbers.
    address: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub file: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub inlined: bool,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub kernel: bool,
}

impl Serialize for Shown<'_, StackId> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(frames(self.0.catalog, self.1))
    }
}

/// The functions of a stack, innermost first. Each inlined function is a frame of its own.
pub(super) fn frames(catalog: &Catalog, stack: StackId) -> impl Iterator<Item = Frame<'_>> {
    catalog.frames_of(stack).flat_map(move |frame| {
        let frame = &catalog[frame];
        let module = &catalog[frame.module];
        frame.symbols.iter().enumerate().rev().map(move |(depth, symbol)| Frame {
            function: &symbol.function,
            module: module.name(),
            address: format!("{:#x}", frame.address),
            file: Some(&*symbol.file).filter(|file| !file.is_empty()),
            line: (symbol.line != 0).then_some(symbol.line),
            inlined: depth > 0,
            kernel: module.kind.is_kernel(),
        })
    })
}
