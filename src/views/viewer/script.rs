//! Joins the ES modules of `web/` into one script, so that building wallprof needs no Node.
//!
//! Each module becomes a function that returns its exports. That covers the forms to which the linter holds the
//! source: `import { a, b } from "./file.mjs";` on one line, and `export` before a function, class or constant.

use std::fmt::Write;

macro_rules! modules {
    ($($folder:literal: $($name:literal)*;)*) => {
        &[$($((concat!($folder, $name, ".mjs"), include_str!(concat!("web/", $folder, $name, ".mjs"))),)*)*]
    };
}

/// The name and source of each module. Each comes after those that it imports.
const MODULES: &[(&str, &str)] = modules!(
    "query/": "decode" "scratch" "recording" "amounts" "filter" "tally" "cpu" "heap" "resident"
        "spans" "critical_path" "query"
        "keyings" "wrappers" "edges" "table" "events" "pairs" "nodes" "tree" "inverted" "delays" "sides" "diff" "syscalls"
        "highlights" "waits" "processes" "occupancy" "tracks";
    "ui/": "text" "dom" "theme" "state" "session" "tooltip" "grid" "parts" "toolbar" "keys";
    "views/": "timeline_paint" "threads" "timeline" "process_tree" "card" "overview_time" "overview_costs"
        "trees" "flame_paint" "flame" "outline" "call_tree" "functions" "events" "overview" "source"
        "syscalls" "waits" "diff";
    "": "main";
);

/// The name of the module that `path` leads to, when the module `importer` imports it.
fn resolve(importer: &str, path: &str) -> String {
    let folder = &importer[..importer.rfind('/').map_or(0, |slash| slash + 1)];
    path.strip_prefix("../").map_or_else(|| folder.to_owned() + path.trim_start_matches("./"), String::from)
}

pub fn joined() -> String {
    let mut script = String::from("\nconst modules = {};\n");
    for (name, source) in MODULES {
        let _ = writeln!(script, "modules[{name:?}] = (() => {{");
        let mut exports = Vec::new();
        for line in source.lines() {
            if let Some((names, path)) = line.strip_prefix("import ").and_then(|rest| rest.split_once(" from \"")) {
                let _ = writeln!(script, "const {names} = modules[{:?}];", resolve(name, path.trim_end_matches("\";")));
            } else if let Some(declaration) = line.strip_prefix("export ") {
                exports.extend(declaration.trim_start_matches("async ").split([' ', '(']).nth(1));
                let _ = writeln!(script, "{declaration}");
            } else {
                let _ = writeln!(script, "{line}");
            }
        }
        let _ = writeln!(script, "return {{ {} }};\n}})();", exports.join(", "));
    }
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
