//! `wallprof annotate`

use super::input::{Input, to_stdout};
use crate::binary::{Binary, Symbolizer, disassemble};
use crate::profile::{Catalog, ModuleId, Symbol};
use crate::query::{Annotation, Cost, Instruction};
use crate::symbols::Finder;
use crate::views::text::{Style, escape};
use crate::views::{annotation, caveats};
use anyhow::{Result, ensure};
use rustc_hash::FxHashMap;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

#[derive(clap::Args)]
pub struct Args {
    /// The function's name, or a part that no other name has
    #[arg(value_name = "FUNC")]
    function: String,
    /// Rows without cost to show around each row that has some
    #[arg(short = 'C', long, value_name = "N", default_value_t = 5)]
    context: usize,
    /// Show every line and instruction
    #[arg(long, conflicts_with = "context")]
    all: bool,
    /// Look for source files in this folder first (repeatable)
    #[arg(long, value_name = "DIR")]
    source_dir: Vec<PathBuf>,
    /// Print JSON, with every line and instruction
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    input: Input,
}

pub fn run(args: Args) -> Result<ExitCode> {
    for folder in &args.source_dir {
        ensure!(folder.is_dir(), "{}, which --source-dir names, is not a folder", folder.display());
    }
    let finder = Finder::new(&args.input.symbols)?;
    let profile = args.input.open_with(&finder)?;
    let (catalog, query) = (&profile.catalog, args.input.filters.query(&profile)?);
    let measure = args.input.filters.measure(&profile, None)?;
    let mut files = Files { catalog, finder, binaries: FxHashMap::default(), missing: Vec::new() };
    let weights = query.weights(&measure)?;
    let mut annotation = query.annotate(&weights, &args.function, |module, start| files.instructions(module, start))?;
    files.add_sources(&mut annotation, &args.source_dir);

    let mut warnings = caveats::caveats(&query, &query.quality(&[measure])?);
    warnings.extend(files.missing.iter().chain(&files.finder.take_problems()).map(|line| escape(line).into_owned()));
    let style = Style::of(&io::stdout());
    let text = if args.json {
        format!("{}\n", annotation::to_json(&annotation, catalog, &warnings))
    } else {
        let context = (!args.all).then_some(args.context);
        caveats::render(&warnings, style) + &annotation::render(&annotation, catalog, context, style)
    };
    to_stdout(|out| Ok(out.write_all(text.as_bytes())?))?;
    Ok(ExitCode::SUCCESS)
}

/// What a recording does not hold.
struct Files<'a> {
    catalog: &'a Catalog,
    finder: Finder,
    binaries: FxHashMap<ModuleId, Option<(Arc<Binary>, Symbolizer)>>,
    missing: Vec<String>,
}

impl Files<'_> {
    fn instructions(&mut self, id: ModuleId, start: u64) -> Vec<Instruction> {
        let module = &self.catalog[id];
        let mut lack = |cause: &str| self.missing.push(format!("no assembly for {}: {cause}", module.path));
        let opened = self.binaries.entry(id).or_insert_with(|| {
            let binary = Arc::new(self.finder.code_of(module).map_err(&mut lack).ok()?);
            Some((binary.clone(), self.finder.symbolizer(module, binary)))
        });
        let Some((binary, symbolizer)) = opened else { return Vec::new() };
        let range = symbolizer.function_range(start).unwrap_or_default();
        let Some(code) = Some(range.clone()).filter(|r| !r.is_empty()).and_then(|r| disassemble(binary, r)) else {
            lack(&format!("it describes no x86-64 function at {start:#x}"));
            return Vec::new();
        };
        let instructions = code.into_iter().map(|mut instruction| {
            let outside = instruction.target.filter(|target| !range.contains(target));
            let callee = outside.and_then(|target| symbolizer.lookup(target).symbols.into_iter().next());
            instruction.text.extend(callee.map(|callee| format!(" <{}>", callee.function)));
            let found = symbolizer.lookup(instruction.range.start).symbols.into_iter();
            let symbols =
                found.map(|s| Symbol { function: s.function, file: s.file.unwrap_or_default(), line: s.line });
            let (range, text) = (instruction.range, Some(instruction.text));
            Instruction { range, text, symbols: symbols.collect(), cost: Cost::default() }
        });
        instructions.collect()
    }

    fn add_sources(&mut self, annotation: &mut Annotation, folders: &[PathBuf]) {
        if annotation.files.is_empty() {
            self.missing
                .push("no source lines are known; build with -g, or name debug files with --symbols DIR".into());
        }
        let started = self.catalog.runs.iter().map(|run| run.started_at).max().filter(|&time| time > 0);
        let started = started.map(|time| SystemTime::UNIX_EPOCH + Duration::from_nanos(time));
        for (path, file) in &mut annotation.files {
            let Some(source) = self.finder.source(path, &self.catalog[file.module].build_id, folders) else {
                self.missing.push(format!("no source for {path}; name a folder that has it with --source-dir DIR"));
                continue;
            };
            if started.is_some() && source.modified > started {
                self.missing.push(format!("{path} is newer than the recording, so its lines may have moved"));
            }
            file.text = source.text.lines().map(String::from).collect();
        }
    }
}
