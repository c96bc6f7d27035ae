//! Which measures a recording holds, and which one a typed name means.

use super::table::{Measure, Trait};
use crate::profile::{Catalog, Marker, Metric, Recorded, Unit};
use crate::query::error::{nearest, some_of};
use crate::query::{QueryError, Result, escape};

impl Measure {
    /// All measures that the recording holds, the default first.
    pub fn available(catalog: &Catalog) -> Vec<Self> {
        let is_held = |measure: &Self| {
            let is_sampled = *measure == Self::Cpu && catalog.metrics.iter().any(|metric| metric.name == Metric::CPU);
            is_sampled || measure.is_recorded(catalog)
        };
        let listed_built_in = Self::BUILT_IN.iter().filter(|measure| !measure.has(Trait::Unlisted)).cloned();
        let mut measures: Vec<Self> = listed_built_in.filter(is_held).collect();
        let listed = catalog.runs.iter().flat_map(|run| &run.recorded.metrics);
        for name in listed.chain(catalog.metrics.iter().map(|metric| &metric.name)) {
            let is_hidden = name == Marker::Damaged.name() || Metric::is_auxiliary(name);
            if !is_hidden && measures.iter().all(|measure| measure.name() != name) {
                let metric = catalog.metrics.iter().find(|metric| metric.name == *name).cloned();
                measures.push(Self::Event(metric.unwrap_or_else(|| Metric { name: name.clone(), unit: Unit::Count })));
            }
        }
        // An imported file lists its default first.
        let default =
            catalog.runs.first().filter(|run| run.totals.is_some()).and_then(|run| run.recorded.metrics.first());
        measures.sort_by_key(|measure| default.is_none_or(|name| name != measure.name()));
        measures
    }

    /// The first measure that all files hold. `None` if there is one file, and it holds none.
    pub fn first_shared(catalogs: &[&Catalog]) -> Result<Option<Self>> {
        let held = Vec::from_iter(catalogs.iter().map(|catalog| Self::available(catalog)));
        let is_shared = |wanted: &&Self| held.iter().all(|all| all.iter().any(|one| one.name() == wanted.name()));
        match held.iter().flatten().find(is_shared) {
            None if held.len() > 1 => {
                let lists = Vec::from_iter(held.iter().map(|measures| listed(measures)));
                let problem = format!("the files share no metric: one holds {}", lists.join("; the other "));
                Err(QueryError::Unanswerable(problem))
            }
            found => Ok(found.cloned()),
        }
    }

    /// The measure of that name, or the recording's default.
    pub fn find(catalog: &Catalog, name: Option<&str>) -> Result<Self> {
        let available = Self::available(catalog);
        let built_in = Self::BUILT_IN;
        let name = name.map(|typed| Self::spelling(typed, &available, built_in)).transpose()?;
        if let Some(found) = available.iter().find(|measure| name.is_none_or(|name| measure.name() == name)) {
            return Ok(found.clone());
        }
        let name = name.unwrap_or(Metric::CPU);
        let problem = match built_in.iter().find(|measure| measure.name() == name) {
            Some(measure) if measure.has(Trait::Unlisted) && measure.is_recorded(catalog) => return Ok(measure.clone()),
            Some(measure) if measure.has(Trait::NeedsFrees) && Self::AllocBytes.is_recorded(catalog) => {
                format!("`{name}` is not measured, as Go's collector frees unseen; runtime/pprof shows what is in use")
            }
            Some(measure) => format!("`{name}` was not recorded; {}", measure.source().how_to_record()),
            None => match nearest(&name.to_lowercase(), available.iter().chain(built_in).map(Self::name)) {
                Some(near) => format!("there is no metric `{name}`; did you mean `{}`?", escape(near)),
                None => format!("there is no metric `{name}`; if it is an event, record with `-e {name}`"),
            },
        };
        Err(QueryError::Unanswerable(format!("{problem} (this file holds {})", listed(&available))))
    }

    fn is_recorded(&self, catalog: &Catalog) -> bool {
        let is_unknown = |recorded: &Recorded| recorded.only_collectable && self.has(Trait::NeedsFrees);
        catalog.runs.iter().any(|run| self.source().is_in(&run.recorded, self.name()) && !is_unknown(&run.recorded))
    }

    /// The name that `typed` stands for: itself if the file holds it, or else one that differs only in case or in the
    /// spaces around it.
    fn spelling<'a>(typed: &'a str, available: &'a [Self], built_in: &'a [Self]) -> Result<&'a str> {
        let trimmed = typed.trim();
        let exact = [typed, trimmed].into_iter().find(|name| available.iter().any(|measure| measure.name() == *name));
        let is_alike = |measure: &&Self| measure.name().eq_ignore_ascii_case(trimmed);
        match (exact, &Vec::from_iter(available.iter().filter(is_alike))[..]) {
            (Some(name), _) => Ok(name),
            (None, []) => Ok(built_in.iter().find(is_alike).map_or(trimmed, Self::name)),
            (None, [only]) => Ok(only.name()),
            (None, several) => Err(QueryError::Unanswerable(format!(
                "`{trimmed}` can mean any of {}; write it as the file does",
                some_of(several.iter().map(|measure| measure.name()))
            ))),
        }
    }
}

fn listed(measures: &[Measure]) -> String {
    let names = Vec::from_iter(measures.iter().map(|measure| escape(measure.name())));
    if names.is_empty() { "no metric".into() } else { names.join(", ") }
}
