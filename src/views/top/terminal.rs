//! The terminal, taken over for a full screen and single keys.

use rustix::termios::{self, OptionalActions, SpecialCodeIndex, Termios};
use std::io::{self, IsTerminal, Read, Write};

/// The alternate screen, no cursor, and no wrapping, in case the terminal counts widths differently.
const ENTER: &str = "\x1b[?1049h\x1b[?25l\x1b[?7l";
const LEAVE: &str = "\x1b[0m\x1b[?7h\x1b[?25h\x1b[?1049l";

/// A key press. `Back` is Esc, Backspace or the left arrow, and `Enter` is the right arrow too.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Key {
    Byte(u8),
    Up,
    Down,
    PageUp,
    PageDown,
    Home,
    End,
    Enter,
    Back,
}

/// The terminal in raw mode, on its alternate screen. Dropping it puts the terminal back as it was.
pub struct Terminal {
    original: Termios,
    shown: String,
}

impl Terminal {
    pub fn is_available() -> bool {
        io::stdin().is_terminal() && io::stdout().is_terminal() && std::env::var_os("TERM").is_none_or(|t| t != "dumb")
    }

    pub fn take_over() -> io::Result<Self> {
        let terminal = Self { original: termios::tcgetattr(io::stdin())?, shown: String::new() };
        let mut raw = terminal.original.clone();
        raw.make_raw();
        // A read then waits a tenth of a second at most.
        raw.special_codes[SpecialCodeIndex::VMIN] = 0;
        raw.special_codes[SpecialCodeIndex::VTIME] = 1;
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        send(ENTER)?;
        Ok(terminal)
    }

    /// Columns and lines. It fails once the terminal has hung up.
    pub fn size(&self) -> io::Result<(usize, usize)> {
        let size = termios::tcgetwinsize(io::stdout())?;
        Ok(if size.ws_col == 0 || size.ws_row == 0 { (80, 24) } else { (size.ws_col.into(), size.ws_row.into()) })
    }

    /// The keys that were pressed. If there are none, it waits a tenth of a second for one.
    pub fn keys(&self) -> io::Result<Vec<Key>> {
        let mut bytes = [0; 1024];
        match io::stdin().read(&mut bytes) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => Ok(Vec::new()),
            length => Ok(parse_keys(&bytes[..length?])),
        }
    }

    pub fn draw(&mut self, lines: &[String]) -> io::Result<()> {
        let placed = lines.iter().enumerate().map(|(index, line)| format!("\x1b[{}H\x1b[2K{line}", index + 1));
        let screen: String = placed.collect();
        // Drawing the same again would undo a selection with the mouse.
        if screen != self.shown {
            send(&screen)?;
            self.shown = screen;
        }
        Ok(())
    }

    /// Makes the next `draw` write every line, even if nothing has changed.
    pub fn forget_screen(&mut self) {
        self.shown.clear();
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = send(LEAVE);
        let _ = termios::tcsetattr(io::stdin(), OptionalActions::Now, &self.original);
    }
}

fn send(text: &str) -> io::Result<()> {
    io::stdout().write_all(text.as_bytes()).and_then(|()| io::stdout().flush())
}

fn parse_keys(mut bytes: &[u8]) -> Vec<Key> {
    let mut keys = Vec::new();
    while let [first, rest @ ..] = bytes {
        bytes = rest;
        keys.push(match (first, rest) {
            (0x1b, [b'[' | b'O', sequence @ ..]) => {
                let length = sequence.iter().position(|&byte| byte >= b'@').map_or(sequence.len(), |last| last + 1);
                bytes = &sequence[length..];
                match &sequence[..length] {
                    b"A" => Key::Up,
                    b"B" => Key::Down,
                    b"C" => Key::Enter,
                    b"D" => Key::Back,
                    b"5~" => Key::PageUp,
                    b"6~" => Key::PageDown,
                    b"H" | b"1~" | b"7~" => Key::Home,
                    b"F" | b"4~" | b"8~" => Key::End,
                    _ => continue,
                }
            }
            (0x1b | 0x7f | 0x08, _) => Key::Back,
            (b'\r' | b'\n', _) => Key::Enter,
            _ => Key::Byte(*first),
        });
    }
    keys
}

#[cfg(test)]
mod tests {
    use super::{Key::*, parse_keys};

    #[test]
    fn unknown_sequences_press_no_key() {
        assert_eq!(parse_keys(b"\x1b[B\x1b[1;5q\x1bOA\x1b[6~c\x1b"), [Down, Up, PageDown, Byte(b'c'), Back]);
    }
}
