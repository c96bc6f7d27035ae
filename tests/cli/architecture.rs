//! Holds the imports of `src/` to the table in ARCHITECTURE.md, and finds circles inside folders.
//!
//! Each path in the source is followed through re-exports to the file that defines it. The two files then stand for
//! their branches of the lowest folder that holds both, and those branches must not lead round in a circle.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

const PROJECT: &str = env!("CARGO_MANIFEST_DIR");

/// A module or an item, from the crate's root.
type Name = Vec<String>;

#[derive(Default)]
struct Module {
    /// Each path that its code names, as written.
    uses: Vec<Name>,
    /// Those that it only passes on, with `pub use`.
    exports: Vec<Name>,
}

/// Words and signs, without comments, strings and the module of tests.
fn tokens(source: &str) -> Vec<String> {
    let source = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let is_word = |letter: char| letter.is_alphanumeric() || letter == '_';
    let (mut rest, mut tokens) = (source, Vec::new());
    while let Some(first) = rest.chars().next() {
        let end_of =
            |closing: &str, from: usize| rest[from..].find(closing).map_or(rest.len(), |at| from + at + closing.len());
        let length = match first {
            _ if rest.starts_with("//") => end_of("\n", 0),
            _ if rest.starts_with("r#\"") => end_of("\"#", 3),
            _ if rest.starts_with("r\"") => end_of("\"", 2),
            _ if rest.starts_with("'\"'") => 3,
            _ if rest.starts_with("::") => 2,
            '"' => rest.replace("\\\\", "  ").replace("\\\"", "  ")[1..].find('"').map_or(rest.len(), |at| at + 2),
            _ if is_word(first) => rest.find(|letter| !is_word(letter)).unwrap_or(rest.len()),
            _ => first.len_utf8(),
        };
        if !first.is_whitespace() && !rest.starts_with("//") {
            tokens.push(rest[..length].to_owned());
        }
        rest = &rest[length..];
    }
    tokens
}

/// Reads one path, or several from `a::{b, c::d}`, and returns the tokens after it.
fn read_paths<'a>(mut tokens: &'a [String], mut path: Name, found: &mut Vec<Name>) -> &'a [String] {
    while tokens[0] != "{" {
        path.push(tokens[0].clone());
        if tokens.get(1).is_none_or(|next| next != "::") {
            found.push(path);
            return &tokens[1..];
        }
        tokens = &tokens[2..];
    }
    while tokens[0] != "}" {
        // After a comma, or the opening brace. A renaming with `as` reads as two more paths, which lead nowhere.
        tokens = &tokens[usize::from(tokens[0] == "," || tokens[0] == "{")..];
        if tokens[0] != "}" {
            tokens = read_paths(tokens, path.clone(), found);
        }
    }
    &tokens[1..]
}

fn read_module(source: &str) -> Module {
    let (tokens, mut module) = (tokens(source), Module::default());
    let mut rest = &tokens[..];
    while rest.len() > 2 {
        let before = &tokens[..tokens.len() - rest.len()];
        if rest[1] == "::" && rest[0].starts_with(char::is_alphabetic) {
            let is_export =
                matches!(before, [.., visibility, word] if word == "use" && ["pub", ")"].contains(&&**visibility));
            rest = read_paths(rest, Name::new(), if is_export { &mut module.exports } else { &mut module.uses });
        } else {
            rest = &rest[1..];
        }
    }
    module
}

fn read_folder(folder: &Path, name: &Name, modules: &mut BTreeMap<Name, Module>) {
    for path in fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()) {
        let stem = path.file_stem().unwrap().to_str().unwrap();
        let inner = if stem == "mod" || stem == "lib" { name.clone() } else { [&name[..], &[stem.into()]].concat() };
        if stem == "tests" || stem == "fixture" {
            continue;
        } else if path.is_dir() {
            read_folder(&path, &inner, modules);
        } else if path.extension().is_some_and(|extension| extension == "rs") {
            modules.insert(inner, read_module(&fs::read_to_string(&path).unwrap()));
        }
    }
}

/// The module that defines what `path` names inside `from`. `None` if it is not of this crate.
fn home_of(path: &[String], from: &Name, modules: &BTreeMap<Name, Module>) -> Option<Name> {
    let mut at = from.clone();
    for (depth, word) in path.iter().enumerate() {
        let inner = [&at[..], std::slice::from_ref(word)].concat();
        match word.as_str() {
            "crate" => at.clear(),
            "super" => drop(at.pop()),
            "self" => {}
            _ if modules.contains_key(&inner) => at = inner,
            _ if depth == 0 => return None,
            _ => {
                let Module { uses, exports } = modules.get(&at)?;
                let named = exports.iter().chain(uses).filter(|known| known.last() == Some(word));
                let elsewhere = named.filter(|known| known[0] != "Self" && known[..] != path[..=depth]);
                return elsewhere.filter_map(|known| home_of(known, &at, modules)).next().or(Some(at));
            }
        }
    }
    Some(at)
}

/// For each folder: which of its branches uses which, with one example. `mod.rs` is a branch too.
fn imports() -> BTreeMap<Name, BTreeMap<(String, String), String>> {
    let (mut modules, mut folders) = (BTreeMap::new(), BTreeMap::<_, BTreeMap<_, _>>::new());
    read_folder(&Path::new(PROJECT).join("src"), &Name::new(), &mut modules);
    for (user, module) in &modules {
        let exports = module.exports.iter().filter(|path| ["crate", "super"].contains(&&*path[0]));
        for path in module.uses.iter().chain(exports) {
            let Some(home) = home_of(path, user, &modules).filter(|home| home != user) else { continue };
            let shared = user.iter().zip(&home).take_while(|(one, other)| one == other).count();
            let branch = |name: &Name| name.get(shared).cloned().unwrap_or("mod.rs".into());
            let example = format!("{} names {}", user.join("/"), path.join("::"));
            folders.entry(user[..shared].to_vec()).or_default().entry((branch(user), branch(&home))).or_insert(example);
        }
    }
    folders
}

#[test]
fn folders_use_only_what_the_table_allows() {
    let page = fs::read_to_string(Path::new(PROJECT).join("ARCHITECTURE.md")).unwrap();
    let rows = page.lines().skip_while(|line| !line.starts_with("| folder of `src/`")).skip(2);
    let allowed = BTreeMap::from_iter(rows.take_while(|line| line.starts_with('|')).map(|row| {
        let cells = Vec::from_iter(row.split('|').map(str::trim));
        (cells[1].trim_matches(['`', '/']), cells[3])
    }));
    let imports = &imports()[&Name::new()];
    assert!(imports.len() > allowed.len(), "too few imports were found: {imports:?}");
    let is_allowed = |user: &str, used: &str| {
        allowed.get(user).is_some_and(|list| *list == "all" || list.contains(&format!("`{used}`")))
    };
    let others =
        imports.iter().filter(|((user, used), _)| !["mod.rs", "main"].contains(&&**user) && !is_allowed(user, used));
    let others = Vec::from_iter(others.map(|(_, example)| example));
    assert!(others.is_empty(), "ARCHITECTURE.md does not allow these: {others:#?}");
}

#[test]
fn no_folder_has_a_circle_of_imports() {
    let mut circles = Vec::new();
    for (folder, mut imports) in imports() {
        // Whatever uses nothing, or is used by nothing, is in no circle.
        loop {
            let (users, used): (BTreeSet<_>, BTreeSet<_>) = imports.keys().cloned().unzip();
            let before = imports.len();
            imports.retain(|(one, other), _| used.contains(one) && users.contains(other));
            if imports.len() == before {
                break;
            }
        }
        circles.extend(imports.into_values().map(|example| format!("in src/{}: {example}", folder.join("/"))));
    }
    assert!(circles.is_empty(), "these imports lie on or between circles:\n{}", circles.join("\n"));
}
