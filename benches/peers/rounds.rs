//! Repeats measurements in turns, and says how far their median can be trusted.

use anyhow::Result;

/// `usual` times `WALLPROF_BENCH_ROUNDS`, and at least one. So 2 doubles the rounds, and 0 only tries the code out.
pub fn scaled(usual: usize) -> usize {
    let factor = std::env::var("WALLPROF_BENCH_ROUNDS").map_or(Ok(1.0), |text| text.parse::<f64>());
    ((usual as f64 * factor.expect("WALLPROF_BENCH_ROUNDS must be a number")).round() as usize).max(1)
}

/// Runs every contender once a round, so that a machine whose speed drifts treats them alike.
/// Each round starts with a different one. Returns each contender's results.
pub fn interleave<T, const N: usize>(rounds: usize, contenders: [&dyn Fn() -> Result<T>; N]) -> Result<[Vec<T>; N]> {
    let mut results = std::array::from_fn(|_| Vec::new());
    for round in 0..scaled(rounds) {
        for index in (0..N).map(|turn| (round + turn) % N) {
            results[index].push(contenders[index]()?);
        }
    }
    Ok(results)
}

/// NaN if there is no value.
pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    Estimate::of(values).value
}

/// A median over rounds.
#[derive(Clone, Copy)]
pub struct Estimate {
    pub value: f64,
    /// Half the width of an interval that holds the true median about 19 times in 20. `None` for too few rounds.
    pub noise: Option<f64>,
}

impl Estimate {
    pub fn of(values: impl IntoIterator<Item = f64>) -> Self {
        let mut values: Vec<f64> = values.into_iter().collect();
        values.sort_by(f64::total_cmp);
        let quantile = |share: f64| {
            let place = share * values.len().saturating_sub(1) as f64;
            let at = |place: f64| values.get(place as usize).copied().unwrap_or(f64::NAN);
            at(place) + (at(place.ceil()) - at(place)) * place.fract()
        };
        // This is the notch of a box plot.
        let noise = 1.58 * (quantile(0.75) - quantile(0.25)) / (values.len() as f64).sqrt();
        Self { value: quantile(0.5), noise: (values.len() >= 5).then_some(noise) }
    }
}

impl From<f64> for Estimate {
    fn from(value: f64) -> Self {
        Self { value, noise: None }
    }
}
