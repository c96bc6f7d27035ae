//! Single values as text. Whatever bytes go in, only printable text comes out.

use super::names::signal_name;
use crate::arch::linux::{self, sets};

/// `write!` to a `String`, which cannot fail.
macro_rules! put {
    ($out:expr, $($format:tt)*) => {{
        let _ = std::fmt::Write::write_fmt($out, format_args!($($format)*));
    }};
}
pub(super) use put;

/// Escapes bytes as in a C string. Valid UTF-8 stays, unless it could move the cursor or reorder the line.
pub fn escaped(bytes: &[u8], out: &mut String) {
    let in_hex = |bytes: &[u8], out: &mut String| bytes.iter().for_each(|byte| put!(out, "\\x{byte:02x}"));
    for chunk in bytes.utf8_chunks() {
        for character in chunk.valid().chars() {
            match character {
                '"' | '\\' => out.extend(['\\', character]),
                ' '..='~' => out.push(character),
                '\n' => out.push_str("\\n"),
                '\r' => out.push_str("\\r"),
                '\t' => out.push_str("\\t"),
                '\0'..='\u{9f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{fffe}' | '\u{ffff}' => {
                    in_hex(character.encode_utf8(&mut [0; 4]).as_bytes(), out)
                }
                _ => out.push(character),
            }
        }
        in_hex(chunk.invalid(), out);
    }
}

/// `is_partial` says that there was more than was copied, which is shown as `...`.
pub fn quoted(bytes: &[u8], is_partial: bool, out: &mut String) {
    out.push('"');
    escaped(bytes, out);
    out.push_str(if is_partial { "\"..." } else { "\"" });
}

pub fn list<T>(items: impl IntoIterator<Item = T>, is_partial: bool, out: &mut String, write: impl Fn(T, &mut String)) {
    out.push('[');
    for (index, item) in items.into_iter().enumerate() {
        out.push_str(if index > 0 { ", " } else { "" });
        write(item, out);
    }
    out.push_str(if is_partial { ", ...]" } else { "]" });
}

pub fn hex(value: u64, out: &mut String) {
    if value == 0 { out.push('0') } else { put!(out, "{value:#x}") }
}

pub fn pointer(value: u64, out: &mut String) {
    if value == 0 { out.push_str("NULL") } else { hex(value, out) }
}

/// A file's type and permissions, as in `S_IFREG|0644`.
pub fn mode(value: u64, out: &mut String) {
    let (kind, permissions) = (value & linux::S_IFMT as u64, value & 0o7777);
    if kind != 0 {
        sets::FILE_TYPE.write(kind, out);
        out.push('|');
    }
    put!(out, "0{permissions:02o}");
}

/// A descriptor, and what is behind it if that is known, as in `3</etc/passwd>`.
pub fn descriptor(number: i32, file: Option<&[u8]>, out: &mut String) {
    put!(out, "{number}");
    if let Some(file) = file {
        out.push('<');
        escaped(file, out);
        out.push('>');
    }
}

/// A set of most signals is shown by what it lacks, after `~`.
pub fn signal_set(mut bits: u64, out: &mut String) {
    if bits.count_ones() > 42 {
        out.push('~');
        bits = !bits;
    }
    let names = (0..64).filter(|bit| bits >> bit & 1 != 0).map(|bit| signal_name(bit + 1).replacen("SIG", "", 1));
    put!(out, "[{}]", Vec::from_iter(names).join(" "));
}

/// The low byte is the signal that the parent gets when the child ends.
pub fn clone_flags(value: u64, out: &mut String) {
    let (flags, signal) = (value & !0xff, value as u8);
    if flags != 0 || signal == 0 {
        sets::CLONE.write(flags, out);
    }
    if signal != 0 {
        put!(out, "{}{}", if flags == 0 { "" } else { "|" }, signal_name(signal.into()));
    }
}
