//! A function's source and assembly with their costs, as text and as JSON.

use super::grid::{Align, Grid};
use super::text::{Ink, Style, clip, escape, quantity, share};
use crate::profile::Catalog;
use crate::query::{Amount, Annotation, Body, Cost, Instruction, SourceFile};
use serde_json::{Value, json};
use std::collections::BTreeSet;

const HOT_PERCENT: u64 = 5;
const ASSEMBLY_WIDTH: usize = 56;
/// The lines between two lines with code are shown, unless there are more than this. Then they are other code, and one
/// of the two is far away, as a macro's definition is.
const MOST_LINES_BETWEEN: u32 = 200;

/// The annotation as text. `context` is how many rows without cost stay around each row that has some; `None` keeps
/// all.
pub fn render(annotation: &Annotation, catalog: &Catalog, context: Option<usize>, style: Style) -> String {
    let Annotation { cost, whole, measure, .. } = annotation;
    let [own, total] = [cost.own, cost.total].map(|amount| quantity(amount.weight, measure.unit()));
    let (name, part) = (style.paint(Ink::Bold, &escape(&annotation.function)), share(cost.total, *whole));
    let mut text = format!("{name}    {}: self {own}, total {total} ({part} of all)\n", escape(measure.name()));
    text += "Shares are of the function's total.\n";
    let mut section = |title: &str, headings: &[(&str, Align)], rows: Vec<(Cost, Vec<String>)>| {
        let shares = [("self", Align::Right), ("total", Align::Right)];
        let mut grid = Grid::with_headings(shares.iter().chain(headings).copied());
        fill(&mut grid, rows, cost.total, context);
        text += &format!("\n{}\n{}", style.paint(Ink::Bold, &escape(title)), grid.render(style));
    };
    for (path, file) in &annotation.files {
        section(path, &[("line", Align::Right), ("source", Align::Left)], source_rows(file));
    }
    for body in annotation.bodies.iter().filter(|body| !body.instructions.is_empty()) {
        let relation = if *body.owner == *annotation.function { "" } else { "inlined into " };
        let title = format!("{relation}{} in {}", body.owner, catalog[body.module].name());
        let headings = [("address", Align::Right), ("instruction", Align::Left), ("source", Align::Left)];
        section(&title, &headings, assembly_rows(annotation, body));
    }
    text
}

/// Adds the rows that are near a cost to the grid, with `…` for each run of the others.
fn fill(grid: &mut Grid, rows: Vec<(Cost, Vec<String>)>, whole: Amount, context: Option<usize>) {
    let costly: Vec<usize> = (0..rows.len()).filter(|&index| rows[index].0.total.weight > 0).collect();
    let is_near = |index: usize, context: usize| {
        let next = costly.get(costly.partition_point(|&at| at.saturating_add(context) < index));
        next.is_some_and(|&at| at <= index.saturating_add(context))
    };
    let mut last_source = String::new();
    let mut is_skipping = false;
    for (index, (cost, mut cells)) in rows.into_iter().enumerate() {
        if context.is_some_and(|context| !is_near(index, context)) {
            if !std::mem::replace(&mut is_skipping, true) {
                grid.push(Ink::Dim, ["", "", "…"]);
            }
            last_source.clear();
            continue;
        }
        is_skipping = false;
        // A run of instructions from one line shows it once.
        if let Some(source) = cells.get_mut(2)
            && std::mem::replace(&mut last_source, source.clone()) == *source
        {
            source.clear();
        }
        let is_hot = cost.total.weight > 0 && cost.total.weight >= whole.weight / (100 / HOT_PERCENT);
        let shares =
            [cost.own, cost.total].map(|part| if part.weight > 0 { share(part, whole) } else { String::new() });
        grid.push(if is_hot { Ink::Warning } else { Ink::Plain }, shares.into_iter().chain(cells));
    }
}

fn source_rows(file: &SourceFile) -> Vec<(Cost, Vec<String>)> {
    let mut numbers: BTreeSet<u32> = file.costs.keys().copied().collect();
    for (&from, &to) in file.costs.keys().zip(file.costs.keys().skip(1)) {
        if to - from <= MOST_LINES_BETWEEN {
            numbers.extend((from..to).filter(|&number| file.line(number).is_some()));
        }
    }
    let row = |number: u32| {
        let text = file.line(number).unwrap_or_default().replace('\t', "    ");
        (file.costs.get(&number).copied().unwrap_or_default(), vec![number.to_string(), text])
    };
    numbers.into_iter().map(row).collect()
}

/// The function that was inlined into ours at this instruction.
fn inlined<'a>(annotation: &Annotation, instruction: &'a Instruction) -> Option<&'a str> {
    instruction.symbols.last().map(|symbol| &*symbol.function).filter(|name| *name != annotation.function)
}

fn assembly_rows(annotation: &Annotation, body: &Body) -> Vec<(Cost, Vec<String>)> {
    let row = |instruction: &Instruction| {
        let mut source = annotation.place(&instruction.symbols).map_or(String::new(), |place| {
            let text = annotation.files.get(&place.file).and_then(|file| file.line(place.line));
            format!("{}: {}", place.line, text.unwrap_or_default().trim().replace('\t', " "))
        });
        source.extend(inlined(annotation, instruction).map(|name| format!("  [{name}]")));
        let text = clip(instruction.text.as_deref().unwrap_or("-"), ASSEMBLY_WIDTH).into();
        (instruction.cost, vec![format!("{:#x}", instruction.range.start), text, source])
    };
    body.instructions.iter().map(row).collect()
}

fn with_cost(cost: Cost, mut object: Value) -> Value {
    object["self"] = cost.own.weight.into();
    object["total"] = cost.total.weight.into();
    object["self_samples"] = cost.own.samples.into();
    object["total_samples"] = cost.total.samples.into();
    object["few_samples"] = cost.total.is_rough().into();
    object
}

pub fn to_json(annotation: &Annotation, catalog: &Catalog, warnings: &[String]) -> Value {
    let lines = annotation.files.iter().flat_map(|(path, file)| {
        let line = move |(&line, &cost)| with_cost(cost, json!({"file": path, "line": line, "text": file.line(line)}));
        file.costs.iter().map(line)
    });
    let instruction = |instruction: &Instruction| {
        let place = annotation.place(&instruction.symbols);
        let object = json!({
            "address": format!("{:#x}", instruction.range.start),
            "text": instruction.text,
            "file": place.map(|place| &place.file),
            "line": place.map(|place| place.line),
            "inlined": inlined(annotation, instruction),
        });
        with_cost(instruction.cost, object)
    };
    let bodies = annotation.bodies.iter().map(|body| {
        let instructions: Vec<_> = body.instructions.iter().map(instruction).collect();
        let module = catalog[body.module].name();
        with_cost(body.cost, json!({"name": body.owner, "module": module, "instructions": instructions}))
    });
    json!({
        "metric": annotation.measure.name(),
        "unit": annotation.measure.unit(),
        "total": annotation.whole.weight,
        "function": with_cost(annotation.cost, json!({"name": annotation.function})),
        "lines": lines.collect::<Vec<_>>(),
        "bodies": bodies.collect::<Vec<_>>(),
        "warnings": warnings,
    })
}
