//! One row for each figure: ours, the peer's, the target, and whether it is met.

use std::fmt;

pub const HEADER: &str = "| what | wallprof | against | ratio | target | met |\n|---|--:|--:|--:|---|---|";

#[derive(Clone, Copy)]
pub enum Unit {
    Seconds,
    Bytes,
    Count,
    /// 0.02 shows as 2%.
    Fraction,
}

impl Unit {
    fn show(self, value: f64) -> String {
        let scales: &[(f64, &str)] = match self {
            Self::Seconds => &[(1.0, "s"), (1e-3, "ms"), (1e-6, "µs"), (1e-9, "ns")],
            Self::Bytes => &[(1e9, "GB"), (1e6, "MB"), (1e3, "kB"), (1.0, "B")],
            Self::Count => return format!("{value:.0}"),
            Self::Fraction => return format!("{:.1}%", value * 100.0),
        };
        let (scale, name) = scales.iter().find(|(scale, _)| value.abs() >= *scale).unwrap_or(&scales[scales.len() - 1]);
        let scaled = value / scale;
        format!("{scaled:.*} {name}", usize::from(scaled < 100.0) + usize::from(scaled < 10.0))
    }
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
    ours: f64,
    /// NaN stands for a peer that cannot run here.
    peer: Option<(&'static str, f64)>,
    target: Option<Target>,
}

impl Row {
    pub fn new(what: impl Into<String>, unit: Unit, ours: f64) -> Self {
        Self { what: what.into(), unit, ours, peer: None, target: None }
    }

    pub fn against(self, name: &'static str, value: f64) -> Self {
        Self { peer: Some((name, value)), ..self }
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
        let peer = match self.peer {
            None => String::new(),
            Some((name, value)) if value.is_nan() => format!("{name}: not available"),
            Some((name, value)) => format!("{name}: {}", self.unit.show(value)),
        };
        let ratio = self.peer.map(|(_, value)| value).filter(|value| *value > 0.0).map(|value| self.ours / value);
        let (target, is_met) = match self.target {
            None => (String::new(), None),
            Some(Target::AtMost(most)) => (format!("≤ {}", self.unit.show(most)), Some(self.ours <= most)),
            Some(Target::RatioAtMost(most)) => (format!("≤ {}", show_ratio(most)), ratio.map(|ratio| ratio <= most)),
        };
        let met = is_met.map_or("-", |is_met| if is_met { "yes" } else { "**no**" });
        let ratio = ratio.filter(|ratio| *ratio > 0.0).map(show_ratio).unwrap_or_default();
        write!(out, "| {} | {} | {peer} | {ratio} | {target} | {met} |", self.what, self.unit.show(self.ours))
    }
}
