//! Picks system calls by name, class or negation, as `-e` does.

use super::names::{NUMBERS_PER_ABI, all_numbers, name, numbers};
use super::signature::signature;
use crate::arch;
use std::collections::BTreeSet;

/// This includes the numbers that have no name here, so that a negation keeps them.
fn everything() -> BTreeSet<u32> {
    all_numbers().collect()
}

fn classes_of(number: u32) -> &'static [&'static str] {
    signature(number).map_or(&[], |signature| &signature.classes)
}

fn in_class(class: &str) -> BTreeSet<u32> {
    let class = if class == "net" { "network" } else { class };
    numbers().filter(|&number| classes_of(number).contains(&class)).collect()
}

/// The ids that one word picks: a number, a name or a class.
fn matching(word: &str) -> BTreeSet<u32> {
    if let Ok(number @ ..NUMBERS_PER_ABI) = word.strip_prefix("syscall_").unwrap_or(word).parse() {
        // A plain number is that of a processor's native ABI.
        return arch::processors().map(|processor| processor.abis[0].id(number.into())).collect();
    }
    let named: BTreeSet<_> = numbers().filter(|&number| name(number) == word).collect();
    match word {
        "all" => everything(),
        // `signal` is a 32-bit system call too, but whoever types it means the class.
        _ if named.is_empty() || word == "signal" => in_class(word.trim_start_matches('%')),
        _ => named,
    }
}

/// The message for a word that picks nothing, with the nearest name if one is close.
fn unknown(word: &str) -> String {
    let classes: BTreeSet<_> = numbers().flat_map(classes_of).map(|class| format!("%{class}")).collect();
    let candidates = numbers().map(|number| name(number).into_owned()).chain(classes.iter().cloned());
    let scored = candidates.map(|candidate| (strsim::damerau_levenshtein(word, &candidate), candidate));
    let advice = match scored.min_by_key(|scored| scored.0).filter(|nearest| nearest.0 <= word.len().div_ceil(3)) {
        Some((_, nearest)) => format!("did you mean {nearest}?"),
        None => format!("give a name such as openat, or one of {}", Vec::from_iter(classes).join(", ")),
    };
    format!("there is no system call or class {word:?}; {advice}")
}

/// The numbers that `lists` pick, in rising order. A list is `[trace=]WORD,…`. From a `!` on, its words are left out:
/// out of what the other words pick, or out of everything if there are none.
pub fn select(lists: &[String]) -> Result<Vec<u32>, String> {
    let (mut wanted, mut unwanted) = (None::<BTreeSet<u32>>, BTreeSet::new());
    for list in lists {
        let list = list.to_ascii_lowercase();
        let list = match list.split_once('=').map(|(key, list)| (key.trim(), list)) {
            Some(("trace" | "t", list)) => list,
            Some((other, _)) => return Err(format!("-e takes calls, as in -e trace=openat, and has no {other}=")),
            None => &list,
        };
        let mut is_negated = false;
        // A trailing comma is harmless, but a list without any word is an error.
        for word in list.trim_end().trim_end_matches(',').split(',').map(str::trim) {
            is_negated |= word.starts_with('!');
            let word = word.trim_start_matches('!').trim_start();
            let picked = matching(word.trim_start_matches('?'));
            if picked.is_empty() && !word.starts_with('?') && word != "none" {
                return Err(unknown(word));
            }
            if is_negated { &mut unwanted } else { wanted.get_or_insert_default() }.extend(picked);
        }
    }
    Ok(wanted.unwrap_or_else(everything).difference(&unwanted).copied().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(list: &str) -> BTreeSet<String> {
        select(&[list.into()]).unwrap().into_iter().map(|number| name(number).into()).collect()
    }

    #[test]
    fn names_classes_and_negations_combine() {
        assert_eq!(names("trace=read,?nothing,write"), ["read".into(), "write".into()].into());
        let files = names("%file,!openat");
        assert!(files.contains("execve") && files.contains("stat64") && !files.contains("openat"));
        let rest = names("!read,write");
        assert!(rest.contains("close") && rest.contains("syscall_1000") && !rest.contains("write"));
    }

    #[test]
    fn a_wrong_name_suggests_the_nearest() {
        assert!(select(&["opnat".into()]).unwrap_err().ends_with("did you mean openat?"));
        assert!(select(&["%netwrk".into()]).unwrap_err().ends_with("did you mean %network?"));
        assert!(select(&["".into()]).unwrap_err().contains("%memory"));
    }
}
