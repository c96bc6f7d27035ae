//! Reads callgrind's format: each function's own costs, and the count and cost of each edge. It holds no stacks.

use super::fields::{NameTable, number, relative};
use crate::formats::import::{Builder, Lines, Source, excerpt, head_lines};
use crate::profile::{Frame, FrameId, Metric, MetricId, Profile, Shape, ThreadId, Unit};
use anyhow::{Context, Result, bail};
use std::sync::Arc;

pub fn recognises(head: &[u8]) -> bool {
    let lines = head_lines(head);
    let has = |start: &str| lines.iter().any(|line| line.trim_start().starts_with(start));
    has("events:") && ["fn=", "fl=", "totals:", "summary:", "version:", "creator:"].into_iter().any(has)
}

/// The object, file and function that cost lines belong to. An empty text means that it is unknown.
#[derive(Clone, Default)]
struct Place {
    object: Arc<str>,
    file: Arc<str>,
    function: Arc<str>,
}

#[derive(Default)]
struct Callee {
    object: Option<Arc<str>>,
    file: Option<Arc<str>>,
    function: Option<Arc<str>>,
}

/// One column of costs, which becomes two metrics: one for own costs and one for edges.
struct Event {
    own: MetricId,
    of_edges: MetricId,
    /// The sum of the own costs in this part of the file.
    sum: u64,
    previous: u64,
}

#[derive(Default)]
struct State {
    objects: NameTable,
    files: NameTable,
    functions: NameTable,
    place: Place,
    callee: Callee,
    /// The callee and the count of calls, between `calls=` and its cost line.
    edge: Option<(FrameId, u64)>,
    /// For each position: its name and its last value.
    positions: Vec<(String, u64)>,
    events: Vec<Event>,
    long_names: Vec<(String, String)>,
    /// The first number of `summary:` or `totals:`.
    stated: Option<u64>,
    creator: String,
    pid: u32,
    command: String,
    thread: Option<ThreadId>,
    tid: Option<u32>,
    signed_costs: u64,
}

struct Importer {
    builder: Builder,
    state: State,
}

pub fn import(source: Source) -> Result<Profile> {
    let state = State { positions: vec![("line".into(), 0)], ..State::default() };
    let mut importer = Importer { builder: Builder::new("callgrind", Some(Shape::Edges))?, state };
    let mut lines = Lines::new(source.into_stream());
    lines.for_each(|line, _| importer.line(line.trim_start()))?;
    if importer.state.edge.is_some() {
        bail!("it is cut short: its last `calls=` has no cost line");
    }
    importer.end_part();
    let Importer { mut builder, state } = importer;
    builder.run.notes.extend(lines.notes("in callgrind's format"));
    if state.signed_costs > 0 {
        let reading = if state.is_xdebug() { "zero" } else { "relative to the cost before" };
        builder.note(format!("{} costs have a sign or are `*`, and were read as {reading}", state.signed_costs));
    }
    builder.finish()
}

impl State {
    /// Xdebug writes freed memory as a negative cost, which must not be read as a relative one.
    fn is_xdebug(&self) -> bool {
        self.creator.starts_with("xdebug")
    }

    /// Our own exports write 1 for a call that was not counted, and each metric's true name as a long name.
    fn is_ours(&self) -> bool {
        self.creator.starts_with("wallprof")
    }
}

impl Importer {
    fn line(&mut self, line: &str) -> Result<bool> {
        if line.starts_with(|letter: char| letter.is_ascii_digit() || "+-*".contains(letter)) {
            let is_rule = line.len() > 1 && line.bytes().all(|byte| b"-*+ ".contains(&byte)) && !line.contains("* *");
            return if self.state.events.is_empty() || is_rule { Ok(false) } else { self.costs(line).map(|()| true) };
        }
        match line.find(['=', ':']).map(|at| (&line[..at], line.as_bytes()[at], line[at + 1..].trim_start())) {
            _ if line.starts_with('#') => Ok(true),
            Some((key, b'=', value)) => self.specification(key, value),
            Some((key, _, value)) => self.header(key, value),
            None => Ok(false),
        }
    }

    fn header(&mut self, key: &str, value: &str) -> Result<bool> {
        let state = &mut self.state;
        match key {
            "version" if !matches!(value, "0" | "1" | "0.9.6") => {
                bail!("it is version {} of callgrind's format, and wallprof reads version 1", excerpt(value))
            }
            "creator" => state.creator = value.into(),
            "pid" => (state.pid, state.thread) = (value.parse().unwrap_or(0), None),
            "thread" => (state.tid, state.thread) = (value.parse().ok(), None),
            "cmd" => (state.command, state.thread) = (value.chars().take(4096).collect(), None),
            "positions" => state.positions = value.split_whitespace().take(8).map(|name| (name.into(), 0)).collect(),
            "event" => {
                self.builder.spend(4096 + value.len())?;
                let names = value.split_once(':').map(|(short, long)| (short.trim().into(), long.trim().into()));
                state.long_names.extend(names);
            }
            "events" => self.events(value)?,
            "summary" | "totals" => state.stated = value.split_whitespace().next().and_then(|word| number(word).ok()),
            "version" | "part" | "desc" => {}
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn events(&mut self, names: &str) -> Result<()> {
        self.end_part();
        for short in names.split_whitespace() {
            let long = self.state.long_names.iter().find(|names| names.0 == short && self.state.is_ours());
            let (name, unit) = long.map_or((short, Unit::Count), |names| with_unit(&names.1));
            let own = self.builder.metric(name, unit)?;
            let of_edges = format!("{}{}", Metric::EDGE_PREFIX, self.builder.catalog[own].name);
            if self.state.events.iter().any(|event| event.own == own) {
                bail!("the event {} is listed twice", excerpt(name));
            }
            self.state.events.push(Event { own, of_edges: self.builder.metric(&of_edges, unit)?, sum: 0, previous: 0 });
        }
        Ok(())
    }

    fn end_part(&mut self) {
        if let Some(event) = self.state.events.first()
            && let Some(stated) = self.state.stated.take().filter(|&stated| stated != event.sum)
            && self.builder.run.notes.is_empty()
        {
            let (name, sum) = (&self.builder.catalog[event.own].name, event.sum);
            self.builder.note(format!("the file states a total of {stated} for {name}, but its costs sum to {sum}"));
        }
        self.state.events.clear();
    }

    fn specification(&mut self, key: &str, value: &str) -> Result<bool> {
        let (state, builder) = (&mut self.state, &mut self.builder);
        match key {
            "ob" => state.place.object = state.objects.name(value, builder)?,
            "fl" | "fi" | "fe" => state.place.file = state.files.name(value, builder)?,
            "fn" => state.place.function = state.functions.name(value, builder)?,
            "cob" => state.callee.object = Some(state.objects.name(value, builder)?),
            "cfi" | "cfl" => state.callee.file = Some(state.files.name(value, builder)?),
            "cfn" => state.callee.function = Some(state.functions.name(value, builder)?),
            // Jumps cost nothing, but their lines can define names.
            "jfi" => drop(state.files.name(value, builder)?),
            "jfn" => drop(state.functions.name(value, builder)?),
            "jump" | "jcnd" => {}
            "calls" => self.edge(value)?,
            _ => return Ok(false),
        }
        Ok(true)
    }

    fn edge(&mut self, value: &str) -> Result<()> {
        let (state, mut words) = (&mut self.state, value.split_whitespace());
        if state.edge.is_some() {
            bail!("the `calls=` before this one has no cost line");
        }
        let count = number(words.next().unwrap_or_default())?;
        let place = Place {
            object: state.callee.object.take().unwrap_or_else(|| state.place.object.clone()),
            file: state.callee.file.take().unwrap_or_else(|| state.place.file.clone()),
            function: state.callee.function.clone().context("`calls=` comes before any `cfn=`")?,
        };
        let mut target = state.positions.clone();
        for (_, position) in &mut target {
            *position = words.next().and_then(|word| relative(word, *position).ok()).unwrap_or(0);
        }
        state.edge = Some((frame(&mut self.builder, &place, &target)?, count));
        Ok(())
    }

    fn costs(&mut self, line: &str) -> Result<()> {
        let (thread, mut words) = (self.thread()?, line.split_whitespace());
        let (state, builder) = (&mut self.state, &mut self.builder);
        for (_, position) in &mut state.positions {
            *position = relative(words.next().context("it has fewer numbers than `positions:` names")?, *position)?;
        }
        let (site, edge) = (frame(builder, &state.place, &state.positions)?, state.edge.take());
        let stack = match edge {
            Some((callee, _)) => builder.stack([site, callee].into_iter())?,
            None => builder.stack([site].into_iter())?,
        };
        if let Some((_, count)) = edge.filter(|_| !state.is_ours()) {
            builder.calls(thread, stack, count)?;
        }
        let is_xdebug = state.is_xdebug();
        for (index, word) in words.enumerate() {
            let event = state.events.get_mut(index).context("it has more costs than `events:` names")?;
            state.signed_costs += u64::from(word.starts_with(['+', '-', '*']));
            // Cachegrind writes a dot for zero.
            let is_zero = word == "." || is_xdebug && word.starts_with('-');
            event.previous = if is_zero { 0 } else { relative(word, event.previous)? };
            if edge.is_none() {
                event.sum =
                    event.sum.checked_add(event.previous).context("the sum of costs does not fit in 64 bits")?;
            }
            builder.total(thread, stack, if edge.is_some() { event.of_edges } else { event.own }, event.previous)?;
        }
        Ok(())
    }

    fn thread(&mut self) -> Result<ThreadId> {
        let (state, builder) = (&mut self.state, &mut self.builder);
        if let Some(thread) = state.thread {
            return Ok(thread);
        }
        let command: Vec<String> = state.command.split_whitespace().map(Into::into).collect();
        let name = command.first().and_then(|program| program.rsplit('/').next()).unwrap_or_default();
        let process = builder.process(state.pid, name)?;
        let thread = builder.thread(process, state.tid.unwrap_or(state.pid), name)?;
        builder.spend(32 * state.command.len())?;
        builder.catalog.processes[process.index()].command = command;
        Ok(*state.thread.insert(thread))
    }
}

fn with_unit(name: &str) -> (&str, Unit) {
    let units = [(" (nanoseconds)", Unit::Nanoseconds), (" (bytes)", Unit::Bytes)];
    units.into_iter().find_map(|(end, unit)| Some((name.strip_suffix(end)?, unit))).unwrap_or((name, Unit::Count))
}

fn frame(builder: &mut Builder, place: &Place, positions: &[(String, u64)]) -> Result<FrameId> {
    let position = |wanted: &str| positions.iter().find(|(name, _)| name == wanted).map_or(0, |position| position.1);
    let (module, address) = (builder.module(&place.object)?, position("instr"));
    let symbols = vec![builder.symbol(&place.function, &place.file, position("line").try_into().unwrap_or(0))?];
    builder.frame(Frame { module, address, function_start: address, symbols })
}
