//! Names for the recorded kernel. A symbol table is used only if it is from the same build at the same address.

use super::features::BuildId;
use super::fields::Fields;
use super::host::cache_entries;
use crate::events::Mapping;
use crate::resolve::KernelSymbols;
use rustc_hash::FxHashSet;
use std::fmt::Write;
use std::fs::{self, File};
use std::io::{BufRead, BufReader};
use std::path::Path;

pub const KERNEL_PATH: &[u8] = b"[kernel.kallsyms]";
const LIVE_TABLE: &str = "/proc/kallsyms";
const TEXT_LIMIT: usize = 16 << 20;
const MODULE_LIMIT: usize = 1 << 14;

/// What a file says about its kernel: where it was loaded, its modules, and the functions that it made at run time.
#[derive(Clone, Default)]
pub struct RecordedKernel {
    /// The line of /proc/kallsyms, less its type, that shows where the kernel was loaded.
    anchor: Option<(u64, String)>,
    /// Each module's bracketed name and address.
    modules: FxHashSet<(String, u64)>,
    /// Lines in the form of /proc/kallsyms for what the recording itself names.
    own_symbols: String,
}

/// The names that were found for a recorded kernel.
pub struct KernelNames {
    pub symbols: KernelSymbols,
    /// Whether it is the kernel that runs now, since the same boot.
    pub is_running: bool,
    pub has_table: bool,
}

impl RecordedKernel {
    pub fn add_mapping(&mut self, mapping: &Mapping) {
        let path = String::from_utf8_lossy(mapping.path);
        if mapping.path.starts_with(KERNEL_PATH) {
            self.anchor.get_or_insert((mapping.offset, path[KERNEL_PATH.len()..].into()));
        } else if self.modules.len() < MODULE_LIMIT {
            let file = path.rsplit('/').next().unwrap_or_default();
            let name = file.split_once(".ko").map_or(file.into(), |(name, _)| format!("[{}]", name.replace('-', "_")));
            self.modules.insert((name, mapping.start));
        }
    }

    /// A function that the kernel made at run time.
    pub fn add_function(&mut self, start: u64, len: u64, name: &str) {
        if self.own_symbols.len() < TEXT_LIMIT && !name.contains(char::is_whitespace) {
            let _ = writeln!(self.own_symbols, "{start:x} t {name}\n{:x} d end", start.saturating_add(len));
        }
    }

    /// The kernel takes tens of milliseconds to print its table. So perf's copy names the kernel's own code, and the
    /// running kernel is asked only for an address that the copy lacks.
    pub fn names(self, build_id: Option<BuildId>) -> KernelNames {
        let fits = |path: &Path| File::open(path).is_ok_and(|file| self.has_anchor(BufReader::new(file)));
        let is_running = build_id.is_some() && build_id == running_build_id() && fits(LIVE_TABLE.as_ref());
        let copies = build_id.into_iter().flat_map(cache_entries).map(|entry| entry.join("kallsyms"));
        let copy = copies.filter(|path| fits(path)).find_map(|path| fs::read_to_string(path).ok());
        let has_table = is_running || copy.is_some();
        let mut symbols = self.clone().symbols(&copy.unwrap_or_default(), "");
        if is_running {
            let read = |path| fs::read_to_string(path).unwrap_or_default();
            symbols = symbols.or_else(move || self.symbols(&read(LIVE_TABLE), &read("/proc/modules")));
        }
        KernelNames { symbols, is_running, has_table }
    }

    /// Whether a symbol table has the anchor at the recorded address. The anchor is among a table's first lines.
    fn has_anchor(&self, table: impl BufRead) -> bool {
        let Some((address @ 1.., name)) = &self.anchor else { return false };
        let (start, end) = (format!("{address:016x} "), format!(" {name}"));
        table
            .lines()
            .map_while(Result::ok)
            .find(|line| line.ends_with(&end))
            .is_some_and(|line| line.starts_with(&start))
    }

    /// Modules and BPF programs come and go, so only the modules that are still where they were keep their names.
    fn symbols(self, table: &str, loaded_modules: &str) -> KernelSymbols {
        let unmoved: FxHashSet<String> = loaded_modules
            .lines()
            .filter_map(|line| {
                let mut words = line.split(' ');
                let name = format!("[{}]", words.next()?);
                let module = (name, u64::from_str_radix(words.find_map(|word| word.strip_prefix("0x"))?, 16).ok()?);
                self.modules.contains(&module).then_some(module.0)
            })
            .collect();
        let mut text = self.own_symbols;
        // These keep one module's last function from reaching into the next module.
        text.extend(self.modules.iter().map(|(_, start)| format!("{start:x} d start\n")));
        let is_kept = |line: &&str| line.split_once('\t').is_none_or(|(_, module)| unmoved.contains(module.trim_end()));
        text.extend(table.split_inclusive('\n').filter(is_kept));
        KernelSymbols::parse(text)
    }
}

fn running_build_id() -> Option<BuildId> {
    const GNU_BUILD_ID: u32 = 3;
    let notes = fs::read("/sys/kernel/notes").ok()?;
    let mut fields = Fields(&notes);
    loop {
        let (name_len, value_len, kind) = (fields.u32()? as usize, fields.u32()? as usize, fields.u32()?);
        let (name, value) = (fields.bytes(name_len.next_multiple_of(4))?, fields.bytes(value_len.next_multiple_of(4))?);
        if name == b"GNU\0" && kind == GNU_BUILD_ID {
            return BuildId::new(&value[..value_len]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const TABLE: &str = "ffffffff81000000 T _text\nffffffff81000100 T core\nffffffffc0000000 t kept\t[snd_pcm]\n\
        ffffffffc0001000 t newcomer\t[zfs]\nffffffffc0100000 t later_program\t[bpf]\n";

    fn recorded(text: u64) -> RecordedKernel {
        let mut kernel = RecordedKernel::default();
        kernel.add_mapping(&Mapping { offset: text, path: b"[kernel.kallsyms]_text", ..Mapping::default() });
        for (start, path) in [(0xffffffffc0000000, &b"/lib/snd-pcm.ko.xz"[..]), (0xffffffffc0001000, b"[ext4]")] {
            kernel.add_mapping(&Mapping { start, path, ..Mapping::default() });
        }
        kernel.add_function(0xffffffffc0100000, 16, "program");
        kernel
    }

    #[test]
    fn a_table_from_another_boot_does_not_match() {
        assert!(recorded(0xffffffff81000000).has_anchor(TABLE.as_bytes()));
        assert!(!recorded(0xffffffff9b000000).has_anchor(TABLE.as_bytes()));
        assert!(!recorded(0).has_anchor("0000000000000000 T _text\n".as_bytes()));
    }

    #[test]
    fn a_copy_names_the_kernel_and_leaves_modules_to_the_running_one() {
        let copy = || recorded(0xffffffff81000000).symbols(&TABLE.replace("kept", "stale"), "");
        assert_eq!(copy().or_else(|| unreachable!()).find(0xffffffff81000108).unwrap().name, "core");
        let live = || recorded(0xffffffff81000000).symbols(TABLE, "snd_pcm 4096 0 - Live 0xffffffffc0000000\n");
        assert_eq!(copy().or_else(live).find(0xffffffffc0000008).unwrap().name, "kept");
    }

    #[test]
    fn code_that_was_loaded_later_lends_no_names() {
        let loaded = "snd_pcm 4096 0 - Live 0xffffffffc0000000\nzfs 4096 0 - Live 0xffffffffc0001000 (O)\n";
        let symbols = recorded(0xffffffff81000000).symbols(TABLE, loaded);
        let addresses =
            [0xffffffff81000108, 0xffffffffc0000008, 0xffffffffc0001008, 0xffffffffc0100008, 0xffffffffc0100018];
        let names = addresses.map(|address| symbols.find(address).map(|function| function.name));
        assert_eq!(names, [Some("core"), Some("kept"), None, Some("program"), None]);
    }
}
