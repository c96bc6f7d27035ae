//! The two kinds of line: one that starts a sample, and a frame. Which fields they have depends on perf's `-F`.

use crate::binary::demangle;
use std::borrow::Cow;

/// The line that starts a sample: `COMM [PID/]TID [CPU] TIME: PERIOD EVENT: REST`.
#[derive(Default)]
pub struct Heading<'a> {
    pub comm: &'a str,
    pub pid: Option<u32>,
    pub tid: u32,
    pub cpu: Option<u32>,
    pub time: Option<u64>,
    pub period: Option<u64>,
    pub event: &'a str,
    pub rest: &'a str,
}

/// The line of one frame: `ADDRESS SYMBOL+OFFSET (OBJECT)`.
pub struct FrameLine<'a> {
    pub address: u64,
    pub offset: u64,
    pub symbol: &'a str,
    pub object: &'a str,
}

fn first_word(text: &str) -> (&str, &str) {
    let text = text.trim_start();
    text.split_once(char::is_whitespace).map_or((text, ""), |(word, rest)| (word, rest.trim_start()))
}

fn last_word(text: &str) -> (&str, &str) {
    let text = text.trim_end();
    text.rsplit_once(char::is_whitespace).unwrap_or(("", text))
}

fn nanoseconds(word: &str) -> Option<u64> {
    let (seconds, fraction) = word.strip_suffix(':')?.split_once(['.', ','])?;
    let scale = 10_u64.pow(9_u32.checked_sub(fraction.len().try_into().ok()?)?);
    seconds.parse::<u64>().ok()?.checked_mul(1_000_000_000)?.checked_add(fraction.parse::<u64>().ok()? * scale)
}

fn id(word: &str) -> Option<u32> {
    if word == "-1" { Some(u32::MAX) } else { word.parse().ok() }
}

impl<'a> Heading<'a> {
    /// A name may hold spaces and digits, so the fields are found from the first one that ends in a colon.
    pub fn parse(line: &'a str) -> Option<Self> {
        if line.starts_with('\t') {
            return None;
        }
        let mut rest = line;
        // The kernel's names have at most 15 bytes.
        for _ in 0..16 {
            let (before, (word, after)) = (&line[..line.len() - rest.len()], first_word(rest));
            if let Some(time) = nanoseconds(word) {
                return Some(Self::after_time(after, Self { time: Some(time), ..Self::task(before) }));
            }
            if let Some(event) = word.strip_suffix(':') {
                let (shorter, period) = last_word(before);
                let with_period = (Self::task(shorter), period.parse().ok());
                let (task, period) = if with_period.0.tid != 0 && with_period.1.is_some() {
                    with_period
                } else {
                    (Self::task(before), None)
                };
                if task.tid != 0 && !task.comm.is_empty() || task.cpu.is_some() || task.pid.is_some() {
                    return Some(Self { period, event, rest: after, ..task });
                }
            }
            rest = after;
        }
        None
    }

    fn task(mut text: &'a str) -> Self {
        let mut task = Self::default();
        let (before, word) = last_word(text);
        if let Some(cpu) = word.strip_prefix('[').and_then(|word| id(word.strip_suffix(']')?)) {
            (task.cpu, text) = (Some(cpu), before);
        }
        let (before, word) = last_word(text);
        let (pid, tid) = word.split_once('/').map_or((None, word), |(pid, tid)| (id(pid), tid));
        if let Some(tid) = id(tid).filter(|_| pid.is_some() || !word.contains('/')) {
            (task.pid, task.tid, text) = (pid, tid, before);
        }
        Self { comm: text.trim(), ..task }
    }

    fn after_time(mut rest: &'a str, mut heading: Self) -> Self {
        let (word, after) = first_word(rest);
        // Without an event's name, a number before a symbol is an address.
        let next = first_word(after).0;
        if next.is_empty() || next.ends_with(':') || u64::from_str_radix(next, 16).is_ok() {
            heading.period = word.parse().ok();
            rest = if heading.period.is_some() { after } else { rest };
        }
        let (word, after) = first_word(rest);
        if word.ends_with(':') || word.starts_with("PERF_RECORD_") {
            (heading.event, rest) = (word.trim_end_matches(':'), after);
        }
        Self { rest, ..heading }
    }
}

/// What comes before the bracket that matches the last one, and what is inside.
fn last_group(text: &str) -> Option<(&str, &str)> {
    let (inner, mut depth) = (text.strip_suffix(')')?, 1);
    let start = inner.bytes().rposition(|byte| {
        depth += i64::from(byte == b')') - i64::from(byte == b'(');
        depth == 0
    })?;
    Some((&inner[..start], &inner[start + 1..]))
}

impl<'a> FrameLine<'a> {
    pub fn parse(line: &'a str) -> Option<Self> {
        let (address, rest) = first_word(line);
        let address = u64::from_str_radix(address, 16).ok()?;
        let group = last_group(rest).filter(|(symbol, _)| symbol.is_empty() || symbol.ends_with(char::is_whitespace));
        let (symbol, object) = group.map_or((rest, ""), |(symbol, object)| (symbol.trim_end(), object));
        let offset = symbol.rsplit_once("+0x").and_then(|(name, hex)| Some((name, u64::from_str_radix(hex, 16).ok()?)));
        let (symbol, offset) = offset.unwrap_or((symbol, 0));
        Some(Self { address, offset, symbol, object: object.trim_end_matches(" (deleted)") })
    }

    /// The function's name as our own recordings have it, without parameters or a hash. Code without a name is named by
    /// its file.
    pub fn function(&self) -> Cow<'a, str> {
        if matches!(self.symbol, "" | "[unknown]") {
            let file = self.object.rsplit('/').next().unwrap_or_default();
            return if file.is_empty() || file.starts_with('[') { file.into() } else { format!("[{file}]").into() };
        }
        let mut name = self.symbol;
        if let Some((bare, _)) = last_group(name.trim_end_matches(" const"))
            && !bare.is_empty()
            && !bare.ends_with([' ', '.', ':'])
            && !bare.ends_with("operator")
        {
            name = bare;
        }
        let is_hash = |word: &str| word.len() == 16 && word.bytes().all(|byte| byte.is_ascii_hexdigit());
        demangle(name.rsplit_once("::h").filter(|(_, hash)| is_hash(hash)).map_or(name, |(bare, _)| bare))
    }
}
