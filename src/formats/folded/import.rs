//! Reads folded stacks. Nothing tells a process from a function, so every frame is a function.

use super::lone_names::{LoneNames, is_prose};
use crate::formats::import::{Builder, Lines, MAX_DEPTH, SAMPLES, Source, excerpt, head_lines};
use crate::profile::{Profile, Shape, StackId, Unit};
use anyhow::{Context, Result, bail};
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

const BILLION: u128 = 1_000_000_000;
const MOST_TITLE_LINES: usize = 20;

/// A stack, and the word after it if that starts like a number.
fn split(line: &str) -> Option<(&str, &str)> {
    let (stack, count) = line.trim().rsplit_once(char::is_whitespace)?;
    let is_numeric = count.trim_start_matches(['-', '+', '.']).starts_with(|letter: char| letter.is_ascii_digit())
        && count.bytes().all(|byte| byte.is_ascii_digit() || b"+-.,_'eE".contains(&byte));
    is_numeric.then(|| (stack.trim_end(), count))
}

pub fn recognises(head: &[u8]) -> bool {
    let lines = head_lines(head);
    let stacks: Vec<_> = lines.iter().map(|line| split(line).map(|(stack, _)| stack)).collect();
    let title = stacks.iter().take(MOST_TITLE_LINES).take_while(|stack| stack.is_none()).count();
    let found = stacks.iter().flatten().count();
    match &lines[..] {
        // One stack may be longer than the head.
        [only] if only.len() > 1 << 16 => only.contains(';'),
        _ if stacks.iter().flatten().any(|stack| stack.contains(';')) => 2 * found >= stacks.len() - title,
        _ => found > 0 && found == stacks.len() && stacks.iter().flatten().any(|stack| !is_prose(stack)),
    }
}

/// Reads a count in billionths, since it may have a fraction.
fn amount(count: &str) -> Result<u128> {
    match (count.parse::<u64>(), count.parse::<f64>()) {
        (Ok(whole), _) => Ok(u128::from(whole) * BILLION),
        (_, Ok(value)) if value < 0.0 => {
            bail!("the count {} is negative; `wallprof diff` compares runs", excerpt(count))
        }
        (_, Ok(value)) if value < u64::MAX as f64 => {
            Ok(value as u128 * BILLION + (value.fract() * BILLION as f64).round() as u128)
        }
        (_, Ok(_)) => bail!("the count {} does not fit in 64 bits", excerpt(count)),
        _ => bail!("{} is no count; write it with digits and at most a decimal point", excerpt(count)),
    }
}

pub fn import(source: Source) -> Result<Profile> {
    let mut builder = Builder::new("folded stacks", Some(Shape::Stacks))?;
    let mut lines = Lines::new(source.into_stream());
    let mut sums: BTreeMap<StackId, u128> = BTreeMap::new();
    let mut known_frames = FxHashMap::default();
    let mut add = |builder: &mut Builder, stack: &str, amount: u128| -> Result<()> {
        let mut frames = Vec::new();
        for name in stack.split(';').map(str::trim).filter(|name| !name.is_empty()).take(MAX_DEPTH + 1) {
            frames.push(match known_frames.get(name) {
                Some(&frame) => frame,
                None => {
                    let (module, function) = name.strip_suffix("_[k]").map_or(("", name), |name| ("[kernel]", name));
                    let module = builder.module(module)?;
                    let frame = builder.named_frame(module, function)?;
                    *known_frames.entry(builder.text(name)?).or_insert(frame)
                }
            });
        }
        *sums.entry(builder.stack(frames.into_iter())?).or_default() += amount;
        Ok(())
    };

    let mut lone_names = LoneNames::default();
    let (mut stacks, mut with_two_counts) = (0, 0);
    lines.for_each(|line, number| {
        let parts = split(line);
        if ["#", "//"].iter().any(|start| line.trim_start().starts_with(start)) {
            return Ok(!parts.is_some_and(|(stack, _)| stack.contains(';')));
        }
        let Some((stack, count)) = parts else { return Ok(false) };
        if let Some((root, _)) = stack.split_once(';') {
            lone_names.add_longer_stack(number, builder.text(root.trim())?);
        } else if lone_names.hold(number, stack, count) {
            return builder.spend(192 + 2 * line.len()).map(|()| true);
        }
        stacks += 1;
        with_two_counts += u64::from(split(stack).is_some());
        add(&mut builder, stack, amount(count)?).map(|()| true)
    })?;
    let (lone_stacks, titles, notes) = lone_names.judge();
    for line in lone_stacks {
        amount(&line.count)
            .and_then(|amount| add(&mut builder, &line.name, amount))
            .with_context(|| format!("line {}", line.number))?;
        if !is_prose(&line.name) {
            stacks += 1;
            with_two_counts += u64::from(split(&line.name).is_some());
        }
    }
    if stacks > 1 && with_two_counts == stacks {
        bail!("each line has two counts, so it is a differential file; give the two runs to `wallprof diff`");
    }
    titles.iter().for_each(|line| lines.skip(line.number, &format!("{} {}", line.name, line.count)));
    builder.run.notes.extend(notes.into_iter().chain(lines.notes("a stack and a count")));
    if sums.is_empty() {
        bail!("it has no line such as `main;work 12`");
    }

    let (name, step) = scale(&sums);
    if step != BILLION {
        builder.note(format!("some counts have fractions, so all are multiplied by {}", BILLION / step));
    }
    if sums.values().sum::<u128>() / step >= u128::from(u64::MAX) {
        bail!("the sum of its counts does not fit in 64 bits");
    }
    let (thread, metric) = (builder.main_thread(0, "")?, builder.metric(name, Unit::Count)?);
    for (stack, sum) in sums {
        builder.total(thread, stack, metric, ((sum + step / 2) / step) as u64)?;
    }
    builder.finish()
}

/// Weights are whole numbers, so fractions need a finer unit: its name, and its size in billionths.
fn scale(sums: &BTreeMap<StackId, u128>) -> (&'static str, u128) {
    const PRECISE: u128 = 10_000;
    let total: u128 = sums.values().sum();
    let is_enough =
        |step: u128| sums.values().all(|sum| sum % step == 0) || (step < BILLION && total / step >= PRECISE);
    let units = [(SAMPLES, BILLION), ("millisamples", 1_000_000), ("microsamples", 1000)];
    units.into_iter().find(|unit| is_enough(unit.1)).unwrap_or(("nanosamples", 1))
}
