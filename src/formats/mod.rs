//! Formats other than our own, one file each, and the opening of a file of any format.

pub mod callgrind;
pub mod firefox;
pub mod folded;
pub mod gmon;
pub mod perf_data;
pub mod perfetto;
pub mod pprof;
pub mod pyroscope;
mod timeline;

pub use timeline::Timeline;

use crate::profile::{MAGIC, Profile};
use crate::symbols::{Finder, improve_names};
use anyhow::{Context, Result, bail};
use flate2::read::MultiGzDecoder;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::time::SystemTime;

struct Importer {
    name: &'static str,
    /// Judges by the first `HEAD_LEN` bytes, or fewer if the file is shorter.
    recognises: fn(head: &[u8]) -> bool,
    /// The file is a regular one, positioned at its start.
    read: fn(File, written_at: Option<SystemTime>, &Finder) -> Result<Profile>,
}

/// The first that recognises a file reads it, so formats with a magic number come before text.
const IMPORTERS: &[Importer] = &[
    Importer {
        name: "wallprof",
        recognises: |head| head.starts_with(MAGIC) || MAGIC.starts_with(head),
        read: |file, _, _| Ok(Profile::from_file(file)?),
    },
    Importer { name: "perf.data", recognises: perf_data::recognises, read: perf_data::import },
];

const HEAD_LEN: usize = 4096;
const GZIP_MAGIC: &[u8] = b"\x1f\x8b";
/// Keeps a small hostile file from filling the disk.
const MAX_UNPACKED_GIB: u64 = 4;

/// Tells formats apart by content. `-` is the standard input, and gzip is unpacked.
pub fn open(path: &Path) -> Result<Profile> {
    open_with(path, &Finder::default())
}

/// Also gives frames the names that `finder` has for them.
pub fn open_with(path: &Path, finder: &Finder) -> Result<Profile> {
    let read = |file| read(file, finder);
    if path == Path::new("-") {
        let stdin = io::stdin().as_fd().try_clone_to_owned().map(File::from);
        return stdin.map_err(Into::into).and_then(read).context("cannot read the standard input");
    }
    match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            bail!("{} does not exist; name a recording, or make one with `wallprof record -- CMD`", path.display())
        }
        file => file.map_err(Into::into).and_then(read).with_context(|| format!("cannot read {}", path.display())),
    }
}

fn read(mut file: File, finder: &Finder) -> Result<Profile> {
    let metadata = file.metadata()?;
    if metadata.is_dir() {
        bail!("it is a folder; name a file");
    }
    if !metadata.is_file() || file.stream_position()? != 0 {
        file = spool(file)?;
    }
    if head_of(&file)?.starts_with(GZIP_MAGIC) {
        file = spool(MultiGzDecoder::new(file)).context("cannot unpack its gzip stream")?;
    }
    let head = head_of(&file)?;
    if head.is_empty() {
        bail!("it is empty");
    }
    let Some(importer) = IMPORTERS.iter().find(|importer| (importer.recognises)(&head)) else {
        let names: Vec<_> = IMPORTERS.iter().map(|importer| importer.name).collect();
        bail!("its content is in no format that wallprof reads ({})", names.join(", "));
    };
    let mut profile = (importer.read)(file, metadata.modified().ok().filter(|_| metadata.is_file()), finder)?;
    improve_names(&mut profile.catalog, finder);
    Ok(profile)
}

fn head_of(file: &File) -> io::Result<Vec<u8>> {
    let mut head = vec![0; file.metadata()?.len().min(HEAD_LEN as u64) as usize];
    file.read_exact_at(&mut head, 0)?;
    Ok(head)
}

/// Rows are read once for each question, so a stream has to become a file.
fn spool(stream: impl Read) -> Result<File> {
    let limit = MAX_UNPACKED_GIB << 30;
    let mut file = tempfile::tempfile().context("cannot make a temporary file; set TMPDIR to a writable folder")?;
    if io::copy(&mut stream.take(limit + 1), &mut file)? > limit {
        bail!("it is over {MAX_UNPACKED_GIB} GiB, the limit for pipes and gzip; save it as a plain file and name that");
    }
    file.rewind()?;
    Ok(file)
}
