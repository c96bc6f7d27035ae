//! One row for each figure: ours, the peer's, the target, and whether it is met.

use std::fmt;

use crate::rounds::Estimate;

pub const HEADER: &str =
    "| what | wallprof | recorder's CPU | against | ratio | target | met |\n|---|--:|--:|--:|--:|---|---|";

#[derive(Clone, Copy)]
pub enum Unit {
    Seconds,
    Bytes,
    Count,
    /// 0.02 shows as 2%.
    Fraction,
    /// A ratio of two times, as a rule to that of the bare run.
    Factor,
}

impl Unit {
    pub fn show(self, value: f64) -> String {
        let scales: &[(f64, &str)] = match self {
            Self::Seconds => &[(1.0, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")],
            Self::Bytes => &[(1e9, "GB"), (1e6, "MB"), (1e3, "kB"), (1.0, "B")],
            Self::Count => return with_commas(value),
            Self::Factor => return format!("{value:.*}×", if value < 1.1 { 3 } else { 2 }),
            Self::Fraction => return format!("{:.1}%", value * 100.0),
        };
        let (scale, name) = scales.iter().find(|(scale, _)| value.abs() >= *scale).unwrap_or(&scales[scales.len() - 1]);
        let scaled = value / scale;
        format!("{scaled:.*} {name}", usize::from(scaled < 100.0) + usize::from(scaled < 10.0))
    }

    fn show_with_noise(self, Estimate { value, noise }: Estimate) -> String {
        match (self, noise) {
            (_, None) => self.show(value),
            (Self::Factor, Some(noise)) => {
                format!("{} ± {noise:.*}", self.show(value), if value < 1.1 { 3 } else { 2 })
            }
            (_, Some(noise)) => format!("{} ± {}", self.show(value), self.show(noise)),
        }
    }
}

fn with_commas(count: f64) -> String {
    let mut text = format!("{count:.0}");
    for place in (1 + usize::from(count < 0.0)..text.len().saturating_sub(2)).rev().step_by(3) {
        text.insert(place, ',');
    }
    text
}

#[derive(Clone, Copy)]
pub enum Target {
    /// In the row's unit.
    AtMost(f64),
    /// Ours over the peer's.
    RatioAtMost(f64),
}

pub struct Row {
    what: String,
    unit: Unit,
    ours: Estimate,
    recorder_cpu: Option<f64>,
    /// NaN stands for a peer that cannot run here.
    peer: Option<(String, Estimate)>,
    target: Option<Target>,
}

impl Row {
    pub fn new(what: impl Into<String>, unit: Unit, ours: impl Into<Estimate>) -> Self {
        Self { what: what.into(), unit, ours: ours.into(), recorder_cpu: None, peer: None, target: None }
    }

    pub fn recorder_cpu(self, seconds: f64) -> Self {
        Self { recorder_cpu: Some(seconds), ..self }
    }

    pub fn against(self, name: &str, value: impl Into<Estimate>) -> Self {
        Self { peer: Some((name.into(), value.into())), ..self }
    }

    pub fn target(self, target: Target) -> Self {
        Self { target: Some(target), ..self }
    }
}

fn show_ratio(ratio: f64) -> String {
    if ratio < 0.3 { format!("1/{:.0}", 1.0 / ratio) } else { format!("{ratio:.2}") }
}

impl fmt::Display for Row {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let Self { what, unit, ours, .. } = self;
        let peer = match &self.peer {
            None => String::new(),
            Some((name, peer)) if peer.value.is_nan() => format!("{name}: not available"),
            Some((name, peer)) => format!("{name}: {}", unit.show_with_noise(*peer)),
        };
        let theirs = self.peer.as_ref().map(|(_, peer)| peer.value).filter(|value| *value > 0.0);
        let (target, most) = match self.target {
            None => (String::new(), None),
            Some(Target::AtMost(most)) => (format!("≤ {}", unit.show(most)), Some(most)),
            Some(Target::RatioAtMost(most)) => (format!("≤ {}", show_ratio(most)), theirs.map(|value| value * most)),
        };
        let met = most.map_or("-".into(), |most| {
            let is_close = ours.noise.is_some_and(|noise| (ours.value - most).abs() < noise);
            format!(
                "{}{}",
                if ours.value <= most { "yes" } else { "**no**" },
                if is_close { ", within noise" } else { "" }
            )
        });
        let ratio = theirs.map(|value| ours.value / value).filter(|ratio| *ratio > 0.0).map(show_ratio);
        let (ratio, cpu) = (ratio.unwrap_or_default(), self.recorder_cpu.map(|cpu| Unit::Seconds.show(cpu)));
        let (ours, cpu) = (unit.show_with_noise(*ours), cpu.unwrap_or_default());
        write!(out, "| {what} | {ours} | {cpu} | {peer} | {ratio} | {target} | {met} |")
    }
}
