//! The one grammar for a length of time, in every option.

use fundu::{CustomDurationParser, CustomTimeUnit, TimeUnit};
use std::time::Duration;

const UNITS: [CustomTimeUnit; 8] = [
    CustomTimeUnit::with_default(TimeUnit::NanoSecond, &["ns", "nsec"]),
    CustomTimeUnit::with_default(TimeUnit::MicroSecond, &["us", "usec", "\u{b5}s", "\u{3bc}s"]),
    CustomTimeUnit::with_default(TimeUnit::MilliSecond, &["ms", "msec"]),
    CustomTimeUnit::with_default(TimeUnit::Second, &["s", "sec", "secs", "second", "seconds"]),
    CustomTimeUnit::with_default(TimeUnit::Minute, &["m", "min", "mins", "minute", "minutes"]),
    CustomTimeUnit::with_default(TimeUnit::Hour, &["h", "hr", "hrs", "hour", "hours"]),
    CustomTimeUnit::with_default(TimeUnit::Day, &["d", "day", "days"]),
    CustomTimeUnit::with_default(TimeUnit::Week, &["w", "week", "weeks"]),
];

/// Reads `500ms`, `1.5s` or `1h30m`. A number alone is in `bare_unit`. What is too long becomes `Duration::MAX`.
pub fn parse_duration(text: &str, bare_unit: TimeUnit) -> Result<Duration, &'static str> {
    const ADVICE: &str = "give a time such as 500ms, 1.5s, 2m or 1h30m";
    let lower = text.trim().to_ascii_lowercase();
    let parser = |unit| {
        CustomDurationParser::builder()
            .time_units(&UNITS)
            .default_unit(unit)
            .allow_time_unit_delimiter()
            .disable_infinity()
    };
    let sum = |unit| parser(unit).parse_multiple(None).build().parse(&lower).map_err(|_| ADVICE);
    let duration = match parser(bare_unit).build().parse(&lower) {
        Ok(single) => single,
        // If the default unit changes the sum, some part has no unit. That is refused, since `1h30` could mean minutes
        // or seconds.
        Err(_) if sum(TimeUnit::Second)? != sum(TimeUnit::Minute)? => {
            return Err("give each part of a time its unit, as in 1h30m");
        }
        Err(_) => sum(bare_unit)?,
    };
    if text.split(|letter: char| !letter.is_alphabetic()).any(|unit| unit == "M") {
        return Err("`M` can mean minutes or months; write `m` for minutes, or give days, as in 30d");
    }
    duration.try_into().map_err(|_| ADVICE)
}
