//! Turns a linker's name for a function into the one in its source.

use std::borrow::Cow;
use std::fmt::{self, Write};
use std::sync::LazyLock;

use cpp_demangle::{DemangleOptions, ParseOptions, Symbol};
use regex::{Captures, Regex};

/// This is deep enough for real templates, and shallow enough for a 2 MiB thread stack.
const RECURSION_LIMIT: u32 = 512;
/// Back-references let a short symbol stand for a name of exponential length.
const LENGTH_LIMIT: usize = 256 << 10;

/// What compilers append, with a number, to their copies and pieces of a function.
const CLONE_WORDS: [&str; 8] = ["constprop", "isra", "part", "cold", "llvm", "lto_priv", "__uniq", "specialized"];

/// The name without parameters, return type, hash, symbol version or clone suffix.
pub fn demangle(name: &str) -> Cow<'_, str> {
    let name = without_clone_suffixes(without_version(name));
    rust(name).or_else(|| cpp(name)).map_or(Cow::Borrowed(name), Cow::Owned)
}

fn without_version(name: &str) -> &str {
    match name.split_once('@') {
        // Go puts module versions, which may be followed by a path, in its names.
        Some((base, version)) if !base.is_empty() && version != "plt" && !base.contains('/') => base,
        _ => name,
    }
}

fn without_clone_suffixes(mut name: &str) -> &str {
    loop {
        let shorter = match name.rsplit_once('.') {
            Some((base, "cold" | "localalias")) => Some(base),
            Some((rest, number)) if is_number(number) => match rest.rsplit_once('.') {
                Some((base, word)) if CLONE_WORDS.contains(&word) => Some(base),
                _ => (name.starts_with("_Z") || name.starts_with("_R")).then_some(rest),
            },
            _ => None,
        };
        match shorter {
            Some(base) if !base.is_empty() => name = base,
            _ => return name,
        }
    }
}

fn is_number(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

fn rust(name: &str) -> Option<String> {
    // The legacy scheme is valid C++ too, and only its hash tells it apart.
    let has_hash = || name.rfind("17h").is_some_and(|at| name.len() - at == 20);
    if !(name.starts_with("_R") || name.starts_with("_ZN") && has_hash()) {
        return None;
    }
    let mut text = Capped::default();
    write!(text, "{:#}", rustc_demangle::try_demangle(name).ok()?).ok()?;
    Some(text.0)
}

fn cpp(name: &str) -> Option<String> {
    if !name.starts_with("_Z") {
        return None;
    }
    // The signature is not shown, so it does not matter if the parser stops there.
    let (symbol, _) =
        Symbol::with_tail_and_options(name, &ParseOptions::default().recursion_limit(RECURSION_LIMIT)).ok()?;
    let options = DemangleOptions::new().no_params().no_return_type().recursion_limit(RECURSION_LIMIT);
    let mut text = Capped::default();
    symbol.structured_demangle(&mut text, &options).ok()?;
    // cpp_demangle writes a method's qualifiers even when it leaves out the parameters.
    let qualifiers = [" &&", " &", " restrict", " volatile", " const"];
    let bare = qualifiers.into_iter().fold(&*text.0, |text, qualifier| text.strip_suffix(qualifier).unwrap_or(text));
    Some(respell(bare))
}

/// Corrects what cpp_demangle writes otherwise than the source and `c++filt` do.
fn respell(name: &str) -> String {
    static SLIPS: LazyLock<Regex> = LazyLock::new(|| {
        let slips = [
            r#"operator(?<suffix>\w+)::operator """#,
            r"\((?<type>unsigned int|(?:unsigned )?long(?: long)?)\)(?<number>-?\d+)",
            r"(?<reference>(?: const)?&&?)(?<member>(?:::\w+)+)",
            // An empty parameter pack leaves its comma behind.
            r"(?:, )+(?<after_pack>[>),])",
            r"(?<before_pack>[<(])(?:, )+",
        ];
        Regex::new(&format!("(?-u){}", slips.join("|"))).expect("the pattern is valid")
    });
    let mend = |slip: &Captures| {
        let part = |name| slip.name(name).map_or("", |part| part.as_str());
        let literal_suffix = match part("type") {
            "unsigned int" => "u",
            "long" => "l",
            "unsigned long" => "ul",
            "long long" => "ll",
            "unsigned long long" => "ull",
            _ => "",
        };
        let operator = if part("suffix").is_empty() { "" } else { "operator\"\" " };
        // Only the parts of the slip that matched are not empty.
        [
            operator,
            part("suffix"),
            part("number"),
            literal_suffix,
            part("member"),
            part("reference"),
            part("after_pack"),
            part("before_pack"),
        ]
        .concat()
    };
    SLIPS.replace_all(name, mend).into_owned()
}

/// A writer that fails at `LENGTH_LIMIT` bytes.
#[derive(Default)]
struct Capped(String);

impl Write for Capped {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if self.0.len() + text.len() > LENGTH_LIMIT {
            return Err(fmt::Error);
        }
        self.0.write_str(text)
    }
}
