//! Copies a recording to the end of another, as runs of its own.

use super::super::chunk::{HEADER_LEN, Packer, Unpacker};
use super::{FileError, Profile};
use serde_json::{Map, Value};
use std::collections::{HashMap, HashSet};
use std::io::Write;
use std::ops::Range;

impl Profile {
    /// Copies the recording to `out`. A run whose key is `taken` gets another, since readers join runs of one key. All
    /// other bytes are copied as they are, so damage stays visible and what a newer wallprof wrote survives.
    pub fn append_to(&self, taken: &mut HashSet<u64>, out: &mut dyn Write) -> Result<(), FileError> {
        let mut keys = HashMap::new();
        for run in &self.catalog.runs {
            let mut key = run.key;
            while !taken.insert(key) {
                // Only the high half may change, since the low half is in the tag of every chunk.
                key = key.wrapping_add(1 << 32);
            }
            keys.insert(run.key, key);
        }
        let (mut packer, mut unpacker, mut stored, mut copied) = (Packer::new()?, Unpacker::new()?, Vec::new(), 0);
        for &(offset, header) in &self.run_chunks {
            self.storage.read_at(offset + HEADER_LEN as u64, header.stored_len, &mut stored)?;
            let payload = unpacker.unpack(&header, &stored).ok();
            let run = payload.and_then(|payload| serde_json::from_slice::<Map<String, Value>>(payload).ok());
            let mut run = run.ok_or(FileError::Malformed(offset))?;
            let old = run.get("key").and_then(Value::as_u64).unwrap_or(0);
            if let Some(&new) = keys.get(&old).filter(|&&new| new != old) {
                run.insert("key".into(), new.into());
                let mut chunk = Vec::new();
                packer.append(&mut chunk, header.kind, header.segment_tag, Value::from(run).to_string().as_bytes())?;
                self.copy(copied..offset, out)?;
                out.write_all(&chunk)?;
                copied = offset + (HEADER_LEN + header.stored_len) as u64;
            }
        }
        self.copy(copied..self.bytes, out)
    }

    fn copy(&self, range: Range<u64>, out: &mut dyn Write) -> Result<(), FileError> {
        const STEP: usize = 1 << 20;
        let mut buffer = Vec::new();
        for offset in range.clone().step_by(STEP) {
            self.storage.read_at(offset, STEP.min((range.end - offset) as usize), &mut buffer)?;
            out.write_all(&buffer)?;
        }
        Ok(())
    }
}
