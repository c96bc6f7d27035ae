//! Keeps text from a target or a file as text.

use std::borrow::Cow;

/// Makes text from a target or a file safe to print: nothing in it can move the cursor, end a line or reorder one.
pub fn escape(text: &str) -> Cow<'_, str> {
    if !text.contains(is_unprintable) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len() + 8);
    for character in text.chars() {
        match character {
            '\n' => escaped.push_str("\\n"),
            '\t' => escaped.push_str("\\t"),
            _ if !is_unprintable(character) => escaped.push(character),
            '\0'..='\x7f' => escaped.push_str(&format!("\\x{:02x}", character as u32)),
            _ => escaped.extend(character.escape_unicode()),
        }
    }
    escaped.into()
}

/// Makes serialised JSON as safe to print, with every value unchanged: JSON itself demands an escape only for the first
/// 32 control characters. The others can stand only inside strings, where `\uXXXX` means the same.
pub fn escape_json(json: String) -> String {
    if json.bytes().all(|byte| byte < 0x7f) {
        return json;
    }
    let mut escaped = String::with_capacity(json.len());
    for character in json.chars() {
        if character >= '\x7f' && is_unprintable(character) {
            escaped.push_str(&format!("\\u{:04x}", character as u32));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Controls, line separators, Unicode's `Bidi_Control` characters, and the two code points that XML forbids.
fn is_unprintable(character: char) -> bool {
    character.is_control()
        || matches!(character, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
        || matches!(character, '\u{fffe}' | '\u{ffff}')
}
