//! One PMU's folder in sysfs: `format/` says which bits each term fills, and `events/` names lists of terms.

use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::spec::{Counter, Scale};
use super::text::{file_names, parse_cpu_list, parse_range, raw_code, suggestion};

pub struct Pmu {
    pub name: String,
    pub kind: u32,
    folder: PathBuf,
    /// The CPUs that it belongs to, where a machine has several kinds of core.
    cores: Option<Vec<u32>>,
    /// The CPUs through which a unit outside the cores is read.
    readers: Option<Vec<u32>>,
}

impl Pmu {
    pub fn read(devices: &Path, name: &str) -> Option<Self> {
        let folder = devices.join(name);
        let cpus = |file| read_line(&folder.join(file)).map(|list| parse_cpu_list(&list));
        let kind = read_line(&folder.join("type"))?.parse().ok()?;
        Some(Self { name: name.to_owned(), kind, cores: cpus("cpus"), readers: cpus("cpumask"), folder })
    }

    /// A kind of core whose CPUs are all offline can count nothing.
    pub fn is_core(&self) -> bool {
        self.name == "cpu" || self.cores.as_ref().is_some_and(|cpus| !cpus.is_empty())
    }

    pub fn is_machine_wide(&self) -> bool {
        !self.is_core() && self.readers.is_some()
    }

    /// The name that it shares with the other instances of its unit: `uncore_imc` for `uncore_imc_3`. Some drivers put
    /// an address in place of the number.
    pub fn family(&self) -> &str {
        let is_number = |text: &str| {
            text.bytes().all(|digit| digit.is_ascii_hexdigit()) && text.bytes().any(|digit| digit.is_ascii_digit())
        };
        let split = self.name.rsplit_once('_').filter(|(_, suffix)| self.is_machine_wide() && is_number(suffix));
        split.map_or(&self.name, |(family, _)| family)
    }

    /// From the `.scale` and `.unit` files of the event that `terms` names, if it names one.
    pub fn scale(&self, terms: &str) -> Result<Option<Scale>> {
        let is_named = |known: &String| terms.split(',').any(|term| known.eq_ignore_ascii_case(term.trim()));
        let Some(name) = self.event_names().find(is_named) else { return Ok(None) };
        let file = |ending: &str| read_line(&self.folder.join("events").join(format!("{name}.{ending}")));
        let (factor, unit) = match (file("scale"), file("unit")) {
            (None, None) => return Ok(None),
            (factor, unit) => (factor.unwrap_or("1".into()), unit.unwrap_or_default()),
        };
        let parsed = factor.parse().ok().filter(|factor: &f64| factor.is_finite() && *factor > 0.0);
        let factor = parsed.with_context(|| format!("the kernel's scale for {name:?}, {factor:?}, is not a number"))?;
        Ok(Some(Scale { factor, unit }))
    }

    pub fn counter(&self, config: u64) -> Counter {
        Counter { cpus: self.cores.clone().or_else(|| self.readers.clone()), ..Counter::new(self.kind, config) }
    }

    /// Files such as `energy.scale` describe an event and are not one.
    pub fn event_names(&self) -> impl Iterator<Item = String> {
        file_names(&self.folder.join("events")).into_iter().filter(|name| !name.contains('.'))
    }

    pub fn event_terms(&self, name: &str) -> Option<String> {
        let name = self.event_names().find(|known| known.eq_ignore_ascii_case(name))?;
        read_line(&self.folder.join("events").join(name))
    }

    /// Encodes `term=value,flag,event-name`. The user's terms override those of a named event.
    pub fn encode(&self, terms: &str) -> Result<Counter> {
        ensure!(!terms.is_empty(), "no event or term stands between the slashes");
        let (mut named, mut own) = (Vec::new(), Vec::new());
        for term in terms.split(',').map(str::trim) {
            match self.event_terms(term) {
                Some(list) => named.push(list),
                None => own.push(term),
            }
        }
        let mut words = [0; 3];
        for term in named.iter().flat_map(|list| list.split(',')) {
            match term.strip_suffix("=?") {
                Some(key) => ensure!(own.iter().any(|term| split_term(term).0 == key), "it needs a value for {key}="),
                None => self.apply(term, &mut words)?,
            }
        }
        own.iter().try_for_each(|term| self.apply(term, &mut words))?;
        Ok(Counter { config1: words[1], config2: words[2], ..self.counter(words[0]) })
    }

    fn apply(&self, term: &str, words: &mut [u64; 3]) -> Result<()> {
        let (key, text) = split_term(term);
        let value = match text.strip_prefix("0x").or_else(|| text.strip_prefix("0X")) {
            Some(digits) => u64::from_str_radix(digits, 16),
            None => text.parse(),
        };
        let value = value.ok().with_context(|| format!("the value of {key:?}, {text:?}, is not a number"))?;
        if let Some(format) = read_line(&self.folder.join("format").join(key)) {
            deposit(&format, value, words).with_context(|| format!("term {term:?}"))?;
        } else if let Some(index) = word_index(key) {
            words[index] = value;
        } else if let Some(code) = raw_code(term) {
            words[0] = code;
        } else if matches!(key, "period" | "freq") {
            bail!("set the period with -c PERIOD or the rate with -F HZ, not with {key}=");
        } else {
            let known = file_names(&self.folder.join("format")).into_iter().chain(self.event_names());
            bail!("{} has no term or event {key:?}{}", self.name, suggestion(key, known));
        }
        Ok(())
    }
}

/// A term without a value is a flag.
fn split_term(term: &str) -> (&str, &str) {
    term.split_once('=').unwrap_or((term, "1"))
}

fn word_index(name: &str) -> Option<usize> {
    ["config", "config1", "config2"].iter().position(|word| *word == name)
}

/// Spreads `value`, low bits first, over the bits that a format such as `config:0-7,32-35` lists.
fn deposit(format: &str, value: u64, words: &mut [u64; 3]) -> Result<()> {
    let unusable = || format!("its format, {format:?}, is not supported");
    let (word, ranges) = format.split_once(':').with_context(unusable)?;
    let word = &mut words[word_index(word).with_context(unusable)?];
    let (mut rest, mut width) = (value, 0);
    for range in ranges.split(',') {
        let (first, last) = parse_range(range).filter(|(_, last)| *last < 64).with_context(unusable)?;
        for bit in first..=last {
            *word = *word & !(1 << bit) | (rest & 1) << bit;
            rest >>= 1;
            width += 1;
        }
    }
    ensure!(rest == 0, "the value does not fit its {width} bits");
    Ok(())
}

fn read_line(path: &Path) -> Option<String> {
    fs::read_to_string(path).ok().map(|text| text.trim().to_owned())
}
