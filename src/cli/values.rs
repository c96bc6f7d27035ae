//! The grammars of option values. Each kind is written the same way in every subcommand, and its errors say what to
//! type instead.

use crate::query::parse_duration;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use fundu::TimeUnit;
use regex::Regex;
use std::fmt::Display;
use std::ops::RangeInclusive;
use std::str::FromStr;
use std::time::Duration;

/// Makes every option of a command and its subcommands take its keywords in any case. A negative number also goes to
/// the option's own parser, since clap would take it for a flag and advise `--`.
pub fn forgiving(command: clap::Command) -> clap::Command {
    let forgive = |option: clap::Arg| {
        if !option.get_action().takes_values() {
            return option;
        }
        let is_named = !option.is_positional();
        option.ignore_case(true).allow_negative_numbers(is_named)
    };
    command.mut_args(forgive).mut_subcommands(forgiving)
}

/// One of `choices`, which the help lists.
pub fn choice<T: Copy + Send + Sync + 'static>(
    choices: impl IntoIterator<Item = (&'static str, T)>,
) -> impl TypedValueParser<Value = T> {
    let choices: Vec<_> = choices.into_iter().collect();
    PossibleValuesParser::new(choices.iter().map(|choice| choice.0)).try_map(move |name| {
        choices.iter().find(|choice| choice.0.eq_ignore_ascii_case(&name)).map(|choice| choice.1).ok_or("unknown")
    })
}

fn any_time(text: &str, bare_unit: TimeUnit) -> Result<Duration, &'static str> {
    Some(parse_duration(text, bare_unit)?).filter(|&time| time < Duration::MAX).ok_or("give a shorter time")
}

/// A time above zero. A bare number is in seconds.
pub fn time(text: &str) -> Result<Duration, &'static str> {
    Some(any_time(text, TimeUnit::Second)?).filter(|time| !time.is_zero()).ok_or("give a time above 0, such as 500ms")
}

/// How often something happens.
pub fn period(text: &str) -> Result<Duration, &'static str> {
    let range = Duration::from_millis(100)..=Duration::from_secs(3600);
    let time = any_time(text, TimeUnit::Second)?;
    range.contains(&time).then_some(time).ok_or("give a time from 100ms to 1h, such as 10s")
}

/// How long a system call took, in nanoseconds. A bare number is in milliseconds, as in `perf trace`.
pub fn syscall_time(text: &str) -> Result<u64, &'static str> {
    any_time(text, TimeUnit::MilliSecond)?.as_nanos().try_into().map_err(|_| "give a shorter time")
}

/// How long a span took, in nanoseconds. A bare number is in seconds.
pub fn span_time(text: &str) -> Result<u64, &'static str> {
    any_time(text, TimeUnit::Second)?.as_nanos().try_into().map_err(|_| "give a shorter time")
}

/// A number of bytes. `K`, `KB` and `KiB` all mean 1024, in either case, and so on upwards.
fn any_size(text: &str) -> Result<u64, &'static str> {
    let text = text.trim();
    // More digits than a `u64` has can make the crate overflow.
    if text.chars().filter(char::is_ascii_digit).skip_while(|&digit| digit == '0').count() > 20 {
        return Err("give a size with fewer digits, such as 64M");
    }
    let size = parse_size::Config::new().with_binary().parse_size(text.strip_prefix('+').unwrap_or(text));
    size.map_err(|error| match error {
        parse_size::Error::PosOverflow => "give a smaller size",
        _ => "give a size such as 4096, 512K, 0.5M or 1G",
    })
}

/// A size of at least one byte.
pub fn size(text: &str) -> Result<u64, &'static str> {
    Some(any_size(text)?).filter(|&size| size > 0).ok_or("give a size above 0, such as 4096, 512K or 64M")
}

/// How many allocated bytes lie between two samples of the heap.
pub fn sample_bytes(text: &str) -> Result<u64, &'static str> {
    Some(size(text)?).filter(|&bytes| bytes <= 1 << 30).ok_or("give at most 1G; 512K is usual")
}

/// How much to keep of each buffer of a system call.
pub fn string_limit(text: &str) -> Result<u16, &'static str> {
    let size = any_size(text).ok().filter(|&size| size <= 4096);
    size.map(|size| size as u16).ok_or("give a size from 0 to 4096 (4K)")
}

/// A whole number within `range`.
pub fn number<T>(range: RangeInclusive<T>) -> impl Fn(&str) -> Result<T, String> + Clone + Send + Sync + 'static
where
    T: FromStr + PartialOrd + Display + Clone + Send + Sync + 'static,
{
    move |text| {
        let number = text.trim().parse().ok().filter(|number| range.contains(number));
        number.ok_or_else(|| format!("give a whole number from {} to {}", range.start(), range.end()))
    }
}

/// A number of rows, frames or the like.
pub fn count(text: &str) -> Result<usize, &'static str> {
    text.trim().parse().map_err(|_| "give a whole number of 0 or more, such as 20")
}

/// Takes `5` and `5%` alike.
pub fn percentage(text: &str) -> Result<f64, &'static str> {
    let number = text.trim().trim_end_matches('%').trim_end().parse().ok();
    number.filter(|number| (0.0..f64::INFINITY).contains(number)).ok_or("give a percentage of 0 or more, such as 5")
}

/// A percentage of a whole.
pub fn share(text: &str) -> Result<f64, &'static str> {
    percentage(text).ok().filter(|&share| share <= 100.0).ok_or("give a number from 0 to 100")
}

pub fn pattern(text: &str) -> Result<Regex, String> {
    let advice = r"give a regular expression: `.*` matches any text, and `\` makes a sign such as `(` or `[` plain";
    Regex::new(text).map_err(|error| format!("{error}\n{advice}"))
}

/// The items of a list whose items hold no spaces, such as `1,2`, `1, 2` or what `pidof` and `pgrep` print.
pub fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|letter: char| letter == ',' || letter.is_whitespace()).filter(|word| !word.is_empty())
}

/// Process or thread ids. An empty list is an error, since it would otherwise mean all of them.
pub fn ids(text: &str) -> Result<Vec<u32>, String> {
    let id =
        |word: &str| word.parse().map_err(|_| format!("`{word}` is no id; give numbers, which `pidof NAME` finds"));
    let ids: Vec<u32> = words(text).map(id).collect::<Result<_, _>>()?;
    if ids.is_empty() {
        return Err("the list is empty; if `pidof` or `pgrep` made it, no such process is running".into());
    }
    Ok(ids)
}

/// A list of ids. The alias makes clap's derive take the list for one value, and not for one value for each id.
pub type Ids = Vec<u32>;
