//! Finds gmon.out files in OpenBSD's ktrace.out, where programs that may not write files send them through `utrace`.

use super::Importer;
use super::decode::Words;
use crate::formats::import::{Options, Source};
use crate::profile::Profile;
use anyhow::{Context, Result, bail};
use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufRead, BufReader, Read};

const HEADER_LEN: usize = 64;
const USER_RECORD: u64 = 9;
const LABEL_LEN: usize = 20;
const MAX_USER_LEN: u64 = 2048 + LABEL_LEN as u64;
const MAX_PROFILES_MIB: usize = 256;

pub fn recognises(head: &[u8]) -> bool {
    head.starts_with(b"KTR\0")
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into()
}

pub fn import(source: Source, options: &Options) -> Result<Profile> {
    const DAMAGED: &str = "is cut short or damaged, or is not from 64-bit little-endian OpenBSD";
    let mut input = BufReader::new(source.into_stream());
    let mut files: BTreeMap<(u32, String), Vec<u8>> = BTreeMap::new();
    let (mut records, mut held) = (0_u64, 0);
    while !input.fill_buf()?.is_empty() {
        records += 1;
        let fault = || format!("record {records} of this ktrace.out {DAMAGED}");
        let mut header = [0; HEADER_LEN];
        input.read_exact(&mut header).with_context(fault)?;
        let field = |at: usize, bytes| Words { rest: &header[at..], is_big_endian: false }.number(bytes).unwrap_or(0);
        let (kind, pid, length) = (field(0, 4), field(4, 4) as u32, field(56, 8));
        if kind != USER_RECORD || !(LABEL_LEN as u64..=MAX_USER_LEN).contains(&length) {
            if kind == 0 || io::copy(&mut (&mut input).take(length), &mut io::sink())? < length {
                bail!(fault());
            }
            continue;
        }
        let mut payload = vec![0; length as usize];
        input.read_exact(&mut payload).with_context(fault)?;
        let (label, data) = payload.split_at(LABEL_LEN);
        let key = (pid, text(&header[32..56]));
        match &*text(label) {
            "gmon.out" => files.entry(key).or_default().extend(data),
            "_openbsd_libc_gmon" => append_spelled(files.entry(key).or_default(), &text(data)).with_context(fault)?,
            _ => continue,
        }
        held += 256 + data.len();
        if held > MAX_PROFILES_MIB << 20 {
            bail!("its profiles take over {MAX_PROFILES_MIB} MiB, the limit");
        }
    }
    if files.is_empty() {
        bail!("it is a ktrace.out that holds no profile: none of its {records} records is gmon data from utrace");
    }
    let mut importer = Importer::new("ktrace.out", options)?;
    let programs: BTreeSet<_> = files.keys().map(|key| &key.1).collect();
    for ((pid, name), bytes) in &files {
        let added = importer.add_process(bytes, *pid, name, programs.len() == 1);
        added.with_context(|| format!("the profile of pid {pid}"))?;
    }
    importer.finish()
}

/// A later form spells the file out as text. This turns one piece of it back into the BSD format.
fn append_spelled(file: &mut Vec<u8>, piece: &str) -> Option<()> {
    let mut words = piece.split_whitespace();
    let widths: &[usize] = match words.next()? {
        "gmonhdr" => &[8, 8, 4, 4, 4],
        "rawarc" => &[8, 8, 8],
        "footer" => &[],
        "kcount" => {
            for group in words.collect::<String>().as_bytes().chunks(4) {
                let nibble = |letter: u8| letter.checked_sub(b'0').filter(|&value| value < 16).map(u16::from);
                let bin = group.iter().try_fold(0, |bin: u16, &letter| Some(bin << 4 | nibble(letter)?))?;
                file.extend(bin.to_le_bytes());
            }
            return Some(());
        }
        _ => return None,
    };
    for &width in widths {
        let value = u64::from_str_radix(words.next()?.trim_start_matches("0x"), 16).ok()?;
        file.extend(&value.to_le_bytes()[..width]);
    }
    if piece.starts_with("gmonhdr") {
        file.extend([0; 12]);
    }
    Some(())
}
