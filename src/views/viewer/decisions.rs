//! What `report` makes of a recording, so that the page only has to show it. `Decisions` in `web/query/types.mjs`
//! describes each field.

use crate::query::{GroupBy, Measure, Quality, Query, Result};
use crate::views::caveats::caveats;
use crate::views::{locks, summary};
use serde_json::{Value, json};

pub fn describe(query: &Query) -> Result<Value> {
    let quality = Quality::new(query, &query.measures())?;
    let mut warnings = caveats(query, &quality);
    let findings = summary::findings(query, quality)?;
    let cost = summary::cost_of_recording(query).filter(|_| query.measures().contains(&Measure::Cpu));
    warnings.extend(cost.map(|cost| format!("times include {cost}")));
    let lines =
        findings.lines.iter().map(|line| json!({"topic": line.topic, "figure": line.figure, "text": line.text}));
    let remarks = query.functions.iter().filter_map(|(id, _)| Some(json!([id.0, summary::remark(query, id)?])));
    Ok(json!({
        "warnings": warnings,
        "findings": Value::from_iter(lines),
        "showsPath": findings.shows_path,
        "knowsIdle": query.knows_idle_waits()?,
        "remarks": Value::from_iter(remarks),
        "strippedModules": findings.stripped_modules,
        "lockCaveats": locks::lasting_caveats(query, GroupBy::Lock)?,
        "fileCaveats": locks::lasting_caveats(query, GroupBy::File)?,
    }))
}
