//! Writes JSON as it is made, since a tree of JSON values would take many times the size of the file.

use crate::query::escape_json;
use serde::Serialize;
use serde_json::Value;
use std::io::{self, Write};

/// The text is handed on in pieces of about this size.
const PIECE_LEN: usize = 32 << 10;

/// A JSON text in the making. Commas come by themselves.
pub struct Json<'o> {
    out: &'o mut dyn Write,
    /// Ends after a whole value or a bracket, so it never splits a character.
    piece: Vec<u8>,
    needs_comma: bool,
}

impl<'o> Json<'o> {
    /// Writes one object, and a line's end.
    pub fn document(out: &'o mut dyn Write, fill: impl FnOnce(&mut Self) -> io::Result<()>) -> io::Result<()> {
        let mut json = Self { out, piece: Vec::new(), needs_comma: false };
        json.object(fill)?;
        json.piece.push(b'\n');
        json.hand_on()
    }

    /// Starts a field, whose value must follow. `key` must need no escapes.
    pub fn key(&mut self, key: &str) -> &mut Self {
        self.separate();
        self.piece.extend([b"\"", key.as_bytes(), b"\":"].into_iter().flatten());
        self
    }

    pub fn object(&mut self, fill: impl FnOnce(&mut Self) -> io::Result<()>) -> io::Result<()> {
        self.between(*b"{}", fill)
    }

    pub fn array(&mut self, fill: impl FnOnce(&mut Self) -> io::Result<()>) -> io::Result<()> {
        self.between(*b"[]", fill)
    }

    pub fn field(&mut self, key: &str, value: impl Serialize) -> io::Result<()> {
        self.key(key).value(value)
    }

    /// Adds all fields of an object.
    pub fn fields(&mut self, object: &Value) -> io::Result<()> {
        object.as_object().into_iter().flatten().try_for_each(|(key, value)| self.field(key, value))
    }

    /// A field that is an array.
    pub fn column(&mut self, key: &str, values: impl IntoIterator<Item: Serialize>) -> io::Result<()> {
        self.key(key).array(|json| values.into_iter().try_for_each(|value| json.value(value)))
    }

    fn value(&mut self, value: impl Serialize) -> io::Result<()> {
        self.separate();
        serde_json::to_writer(&mut self.piece, &value)?;
        self.needs_comma = true;
        if self.piece.len() < PIECE_LEN { Ok(()) } else { self.hand_on() }
    }

    fn between(&mut self, [open, close]: [u8; 2], fill: impl FnOnce(&mut Self) -> io::Result<()>) -> io::Result<()> {
        self.separate();
        self.piece.push(open);
        fill(self)?;
        self.piece.push(close);
        self.needs_comma = true;
        Ok(())
    }

    fn separate(&mut self) {
        if std::mem::take(&mut self.needs_comma) {
            self.piece.push(b',');
        }
    }

    fn hand_on(&mut self) -> io::Result<()> {
        let text = String::from_utf8(std::mem::take(&mut self.piece)).map_err(io::Error::other)?;
        self.piece = escape_json(text).into_bytes();
        self.out.write_all(&self.piece)?;
        self.piece.clear();
        Ok(())
    }
}
