//! The Markdown pages: their links lead somewhere, and their commands parse.

use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

use crate::support::Lab;

const PROJECT: &str = env!("CARGO_MANIFEST_DIR");

fn pages() -> Vec<PathBuf> {
    let folders = [Path::new(PROJECT).into(), Path::new(PROJECT).join("docs")];
    let files = folders.iter().flat_map(|folder| fs::read_dir(folder).unwrap()).map(|entry| entry.unwrap().path());
    files.filter(|file| file.extension().is_some_and(|extension| extension == "md")).collect()
}

pub fn read(path: &str) -> String {
    fs::read_to_string(Path::new(PROJECT).join(path)).unwrap()
}

/// The first group of each match.
fn find(pattern: &str, text: &str) -> Vec<String> {
    Regex::new(pattern).unwrap().captures_iter(text).map(|found| found[1].to_owned()).collect()
}

/// As GitHub makes them from headings.
fn anchors(page: &str) -> Vec<String> {
    let anchor = |heading: String| {
        heading.to_lowercase().replace(' ', "-").replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    find(r"(?m)^#+ (.*)", page).into_iter().map(anchor).collect()
}

#[test]
fn links_resolve() {
    let (mut links, mut broken) = (0, Vec::new());
    for page in pages() {
        for link in find(r"\]\(([^):\s]+)\)", &fs::read_to_string(&page).unwrap()) {
            let (file, anchor) = link.split_once('#').unwrap_or((&link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            let has_anchor = || anchors(&fs::read_to_string(&target).unwrap()).iter().any(|known| known == anchor);
            if !(target.exists() && (anchor.is_empty() || has_anchor())) {
                broken.push(format!("{}: {link}", page.display()));
            }
            links += 1;
        }
    }
    assert!(links > 0 && broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_readme_lists_every_page() {
    let readme = read("README.md");
    for page in pages().iter().filter(|page| page.parent().unwrap().ends_with("docs")) {
        let link = format!("](docs/{})", page.file_name().unwrap().display());
        assert!(readme.contains(&link), "README.md lacks {link}");
    }
}

/// Checks a command up to its first pipe, redirection or comment. No word of an example holds a space.
#[track_caller]
fn assert_parses(command: &str) {
    let words = command.split_whitespace().take_while(|word| !word.starts_with(['|', '>', '&', '#']));
    let words = words.map(|word| if word.starts_with('$') { "1" } else { word.trim_matches('\'') });
    if let Err(error) = wallprof::definition().try_get_matches_from(words) {
        panic!("`{command}`: {error}");
    }
}

#[test]
fn the_table_for_users_of_other_tools_parses() {
    let commands = find(r"`(wallprof [^`]*)`", &read("docs/coming-from.md"));
    assert!(commands.len() > 40, "{commands:?}");
    commands.iter().for_each(|command| assert_parses(command));
}

#[test]
fn examples_parse() {
    let in_page = |page| find(r"(?m)^(?:    |\$ )(?:sudo )?(wallprof [^;\n]*)", &fs::read_to_string(page).unwrap());
    // A synopsis is no example.
    let commands = Vec::from_iter(pages().into_iter().flat_map(in_page).filter(|line| !line.contains('[')));
    assert!(commands.len() > 40, "{commands:?}");
    commands.iter().for_each(|command| assert_parses(command));
}

#[test]
fn the_service_s_command_parses() {
    let commands = find(r"(?m)^ExecStart=(.*)", &read("packaging/wallprof.service"));
    assert_eq!(commands.len(), 1);
    assert_parses(&commands[0]);
}

#[test]
fn every_subcommand_in_the_help_has_a_man_page_and_completes() {
    let lab = Lab::new();
    lab.wallprof(&["man", "-o", "man/man1"]).succeeds();
    let names = find(r"(?m)^  ([a-z]+)  ", &lab.wallprof(&["--help"]).succeeds().stdout);
    assert!(names.contains(&"record".into()), "{names:?}");
    for name in names.iter().filter(|name| *name != "help") {
        assert!(lab.read(&format!("man/man1/wallprof-{name}.1")).contains(".SH SYNOPSIS"));
    }
    for shell in ["bash", "zsh", "fish"] {
        let script = lab.wallprof(&["completions", shell]).succeeds().stdout;
        assert!(names.iter().all(|name| script.contains(name)) && !script.contains("daemon-recorder"), "{shell}");
    }
    lab.wallprof(&["man", "-o", "wallprof/man1"]).exits(1).says("choose another folder");
}
