//! Joins the ES modules of `web/` into one script, so that building wallprof needs no Node.
//!
//! Each module becomes a function that returns its exports. That covers the forms to which the linter holds the
//! source: `import { a, b } from "./file.mjs";`, and `export` before a function, class or constant.

use std::fmt::Write;

macro_rules! modules {
    ($($folder:literal: $($name:literal)*;)*) => {
        &[$($((concat!($folder, $name, ".mjs"), include_str!(concat!("web/", $folder, $name, ".mjs"))),)*)*]
    };
}

/// The name and source of each module.
const MODULES: &[(&str, &str)] = modules!(
    "query/": "amounts" "blocks" "cpu" "critical_path" "decode" "delays" "diff" "edges" "events" "files" "filter"
        "heap" "highlights" "histories" "inverted" "keyings" "labels" "lanes" "latencies" "locks" "merged_tree"
        "moments" "nodes" "occupancy" "pairs" "path_walk"
        "patterns" "process_tree" "processes" "query" "recording" "resident" "samples"
        "scratch" "sides" "spans" "syscalls" "table" "tail" "tally" "tracks" "tree" "waits" "wrappers";
    "ui/": "dom" "grid" "keys" "parts" "session" "state" "text" "theme" "toolbar" "tooltip";
    "views/": "call_tree" "card" "details" "diff" "events" "files" "flame" "flame_paint" "functions" "histogram"
        "locks" "obstacles" "outline" "source" "spans" "syscalls" "trees" "waits";
    "views/overview/": "costs" "memory" "overview" "processes" "time";
    "views/timeline/": "dragging" "lane_paint" "paint" "threads" "timeline";
    "": "main";
);

/// The name of the module that `path` leads to, when the module `importer` imports it.
fn resolve(importer: &str, path: &str) -> String {
    let mut parts = Vec::from_iter(importer.split('/'));
    parts.truncate(parts.len() - 1 - path.matches("../").count());
    parts.push(path.trim_start_matches(['.', '/']));
    parts.join("/")
}

/// Appends a module after those that it imports, unless it is among `added`.
fn append(name: &str, script: &mut String, added: &mut Vec<String>) {
    let Some((_, source)) = MODULES.iter().find(|module| module.0 == name && !added.iter().any(|it| it == name)) else {
        return;
    };
    added.push(name.into());
    let (mut body, mut exports, mut rest) = (String::new(), Vec::new(), *source);
    while let Some((line, after)) = rest.split_once(if rest.starts_with("import ") { "\";\n" } else { "\n" }) {
        if let Some((names, path)) = line.strip_prefix("import ").and_then(|it| it.split_once(" from \"")) {
            let imported = resolve(name, path);
            append(&imported, script, added);
            let _ = writeln!(body, "const {names} = modules[{imported:?}];");
        } else if let Some(declaration) = line.strip_prefix("export ") {
            exports.extend(declaration.trim_start_matches("async ").split([' ', '(']).nth(1));
            let _ = writeln!(body, "{declaration}");
        } else {
            let _ = writeln!(body, "{line}");
        }
        rest = after;
    }
    let _ = writeln!(script, "modules[{name:?}] = (() => {{\n{body}return {{ {} }};\n}})();", exports.join(", "));
}

pub fn joined() -> String {
    let mut script = String::from("\nconst modules = {};\n");
    append("main.mjs", &mut script, &mut Vec::new());
    script
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_module_comes_after_its_imports_and_none_ends_the_script() {
        let script = joined();
        for (position, _) in script.match_indices("= modules[") {
            let module = script[position + 2..].split(';').next().unwrap();
            assert!(script[..position].contains(&format!("\n{module} = ")), "{module} is used before it is defined");
        }
        assert!(["</script", "<!--", "\nimport "].iter().all(|text| !script.contains(text)));
    }
}
