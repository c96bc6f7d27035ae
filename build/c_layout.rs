//! Turns the numbers in C headers into Rust constants, with no tool but the C compiler.
//!
//! Only names are read from the text. The compiler works out each value, size and offset, and writes it into its
//! assembly output, so nothing has to be linked or run. The Rust that comes out has:
//!
//! - `NAME`, for each enumerator and each macro that is a number or a string;
//! - `size::name`, a struct's size in bytes;
//! - `field::name::member`, a member's offset and size in bytes;
//! - `word::name::MEMBER`, its offset in 64-bit words, if that is a whole number.

use std::collections::HashMap;
use std::fmt::Write;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

/// The names that some headers declare.
#[derive(Default)]
struct Names {
    numbers: Vec<String>,
    /// Each with its literal.
    strings: Vec<(String, String)>,
    /// Each with its members.
    structs: Vec<(String, Vec<String>)>,
}

fn identifiers(text: &str) -> impl DoubleEndedIterator<Item = String> {
    let words = text.split(|letter: char| !letter.is_alphanumeric() && letter != '_');
    words.filter(|word| !word.is_empty()).map(String::from)
}

fn without_comments(text: &str) -> String {
    text.split("*/").map(|part| part.split_once("/*").map_or(part, |(code, _)| code)).collect()
}

impl Names {
    fn read(&mut self, header: &str) {
        let code = without_comments(header).replace("\\\n", " ");
        for (name, value) in code.lines().filter_map(|line| line.strip_prefix("#define ")?.split_once(' ')) {
            match value.trim().as_bytes() {
                _ if name.contains('(') => {}
                [b'0'..=b'9' | b'(', ..] => self.numbers.push(name.into()),
                [b'"', ..] => self.strings.push((name.into(), value.trim().into())),
                _ => {}
            }
        }
        for (before, body) in code.split('}').filter_map(|block| block.rsplit_once('{')) {
            let mut opening = identifiers(before).rev();
            match (opening.next(), opening.next().as_deref()) {
                (Some(_), Some("enum")) => {
                    self.numbers.extend(body.split(',').filter_map(|one| identifiers(one).next()))
                }
                (Some(name), Some("struct")) => {
                    let member = |declarator: &str| identifiers(declarator.split('[').next()?).next_back();
                    self.structs.push((name, body.split([';', ',']).filter_map(member).collect()));
                }
                _ => {}
            }
        }
    }

    /// The C expressions whose values are needed.
    fn expressions(&self) -> Vec<String> {
        let mut all = self.numbers.clone();
        for (name, members) in &self.structs {
            all.push(struct_size(name));
            all.extend(members.iter().flat_map(|member| offset_and_size(name, member)));
        }
        all
    }
}

fn struct_size(name: &str) -> String {
    format!("sizeof(struct {name})")
}

fn offset_and_size(name: &str, member: &str) -> [String; 2] {
    [format!("__builtin_offsetof(struct {name}, {member})"), format!("sizeof(((struct {name} *)0)->{member})")]
}

/// Has the compiler evaluate the expressions. `source` is where to write the C file that asks for them.
fn evaluate(
    mut compiler: Command,
    headers: &[PathBuf],
    expressions: Vec<String>,
    source: &Path,
) -> HashMap<String, u64> {
    // An operand is printed as a signed 32-bit number at most, so each value goes in two halves.
    let mut program = String::from(
        "#define TELL(x) __asm__ volatile(\"\\n# value %c0 %c1\" \
         :: \"i\"((int)((unsigned long long)(x) >> 32)), \"i\"((int)(x)));\nvoid tell(void) {\n",
    );
    expressions.iter().for_each(|expression| program += &format!("TELL({expression})\n"));
    fs::write(source, program + "}\n").expect("OUT_DIR is writable");
    for header in headers {
        compiler.arg("-include").arg(header);
    }
    let assembly = source.with_extension("s");
    crate::run(compiler.args(["-w", "-S", "-o"]).arg(&assembly).arg(source));
    let assembly = fs::read_to_string(assembly).expect("the compiler wrote it");
    let halves = assembly.lines().filter_map(|line| line.trim().strip_prefix("# value ")?.split_once(' '));
    let half = |digits: &str| u64::from(digits.parse::<i32>().expect("it is a number") as u32);
    let values = Vec::from_iter(halves.map(|(high, low)| half(high) << 32 | half(low)));
    assert_eq!(values.len(), expressions.len(), "the compiler did not give one value for each name in {headers:?}");
    expressions.into_iter().zip(values).collect()
}

fn to_rust(names: &Names, values: &HashMap<String, u64>) -> Result<String, std::fmt::Error> {
    let [mut constants, mut sizes, mut fields, mut words] = [const { String::new() }; 4];
    for name in &names.numbers {
        writeln!(constants, "pub const {name}: u64 = {};", values[name])?;
    }
    for (name, literal) in &names.strings {
        writeln!(constants, "pub const {name}: &str = {literal};")?;
    }
    for (name, members) in &names.structs {
        writeln!(sizes, "pub const {name}: usize = {};", values[&struct_size(name)])?;
        let (mut its_fields, mut its_words) = (String::new(), String::new());
        for member in members {
            let [offset, size] = offset_and_size(name, member).map(|expression| values[&expression]);
            writeln!(its_fields, "pub const {member}: (usize, usize) = ({offset}, {size});")?;
            if offset % 8 == 0 {
                writeln!(its_words, "pub const {}: usize = {};", member.to_uppercase(), offset / 8)?;
            }
        }
        writeln!(fields, "pub mod {name} {{\n{its_fields}}}")?;
        writeln!(words, "pub mod {name} {{\n{its_words}}}")?;
    }
    Ok(format!("{constants}pub mod size {{\n{sizes}}}\npub mod field {{\n{fields}}}\npub mod word {{\n{words}}}\n"))
}

/// Writes the constants of the `headers` in `folder` to the Rust file `out`.
pub fn generate(compiler: Command, folder: &str, headers: &[&str], out: &Path) {
    let headers = Vec::from_iter(headers.iter().map(|name| Path::new(folder).join(name)));
    let mut names = Names::default();
    for header in &headers {
        println!("cargo::rerun-if-changed={}", header.display());
        names.read(&fs::read_to_string(header).expect("the header is part of the crate"));
    }
    let values = evaluate(compiler, &headers, names.expressions(), &out.with_extension("c"));
    fs::write(out, to_rust(&names, &values).expect("a string takes any text")).expect("OUT_DIR is writable");
}
