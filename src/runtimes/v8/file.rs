//! Finds V8 in a program or a library.

use super::builtins::Builtins;
use super::layout::{Conventions, KNOWN_VERSIONS, Layout, Unpublished};
use crate::binary::Binary;
use std::collections::BTreeMap;
use std::ops::Range;

/// A file with less code than this cannot hold V8, so its names are not read.
const LEAST_CODE: u64 = 12 << 20;
const PUBLISHED: &str = "v8dbg_";
const BUILTIN: &str = "Builtins_";
const VERSION: &str = "_ZN2v88internal7Version6";
const BYTECODE_SIZES: &str = "_ZN2v88internal11interpreter9Bytecodes14kBytecodeSizesE";

/// A file that holds V8.
pub struct V8 {
    pub layout: Layout,
    pub conventions: &'static Conventions,
    pub builtins: Builtins,
    /// The length of each bytecode, for each of the three widths of operands in turn. Some stripped files lack it.
    pub bytecode_sizes: Vec<u8>,
}

impl V8 {
    pub fn find(binary: &Binary, file_name: &[u8]) -> Option<Result<Self, String>> {
        let code = binary.code_range().filter(|code| code.end - code.start >= LEAST_CODE);
        let is_node = matches!(file_name, b"node" | b"nodejs") || file_name.starts_with(b"libnode.so");
        if code.is_none() || !is_node && !binary.has_dynamic_name(PUBLISHED.as_bytes()) {
            return None;
        }
        if !binary.is_64_bit() {
            return Some(Err("it is a 32-bit V8".into()));
        }
        let (mut symbols, mut builtins) = (BTreeMap::new(), Vec::new());
        binary.for_each_symbol_beginning(&[PUBLISHED, BUILTIN, VERSION, BYTECODE_SIZES], |name, place| {
            let name = String::from_utf8_lossy(name).into_owned();
            if name.starts_with(BUILTIN) {
                builtins.push((place, name));
            } else {
                symbols.insert(name, place);
            }
        });
        (!symbols.is_empty()).then(|| Self::read(binary, &symbols, builtins))
    }

    fn read(
        binary: &Binary,
        symbols: &BTreeMap<String, Range<u64>>,
        builtins: Vec<(Range<u64>, String)>,
    ) -> Result<Self, String> {
        let lacking = || "it lacks the symbols of its V8".to_owned();
        let number = |beginning: String| {
            let (_, place) = symbols.range(beginning.clone()..).next().filter(|it| it.0.starts_with(&beginning))?;
            // A constant that is zero has no bytes in the file.
            let bytes = binary.read_loaded(place.start, 4).unwrap_or_default();
            Some(bytes.try_into().map_or(0, u32::from_le_bytes))
        };
        let version = |part| number(format!("{VERSION}{part}_E")).ok_or_else(lacking);
        let (major, minor) = (version("major")?, version("minor")?);
        let unpublished = Unpublished::of_version(major, minor)
            .ok_or_else(|| format!("it has V8 {major}.{minor}, and wallprof knows {KNOWN_VERSIONS}"))?;
        let published = |name: &str| number(format!("{PUBLISHED}{name}"));
        if published("TaggedSize").ok_or_else(lacking)? != 8 {
            return Err("its V8 compresses pointers".into());
        }
        let layout = Layout::new(unpublished, published).ok_or_else(lacking)?;
        let conventions = binary.known_processor().and_then(Conventions::of).ok_or("its processor is unknown")?;
        let builtins = Builtins::find(binary, builtins, conventions).ok_or("V8's builtins were not found in it")?;
        let sizes = symbols.get(BYTECODE_SIZES).filter(|place| place.end - place.start <= 3 * 256);
        let sizes = sizes.and_then(|place| binary.read_loaded(place.start, place.end - place.start));
        Ok(Self { layout, conventions, builtins, bytecode_sizes: sizes.unwrap_or_default() })
    }
}
