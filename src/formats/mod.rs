//! Formats other than our own, and the opening of a file of any format.
//!
//! Each format has a file or a folder, and two tables lead to them. [`IMPORTERS`] tells formats apart by their first
//! bytes, never by a file's name, and each importer gives an ordinary `Profile`, so every view and export works on an
//! imported file. [`import`] has what importers share. The table in [`export`] goes the other way, from a query's
//! results to a format. Files come from anywhere, so each reader bounds its memory and says what it skipped.

pub mod callgrind;
mod executables;
pub mod export;
pub mod firefox;
pub mod folded;
pub mod gmon;
pub mod import;
pub mod merge;
pub mod perf_data;
mod perf_script;
pub mod perfetto;
mod pmcstat;
pub mod pprof;
pub mod proc_profile;
pub mod pyroscope;
mod timeline;
mod unread;

pub use import::{Options, Progress};
pub use timeline::Timeline;

use crate::profile::{MAGIC, Profile};
use crate::symbols::{Finder, improve_names};
use anyhow::{Context, Result, bail};
use import::Source;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

/// One format that can be read.
pub struct Importer {
    pub name: &'static str,
    /// Whether a file that starts with these bytes is of this format.
    recognises: fn(head: &[u8]) -> bool,
    pub read: fn(Source, &Options) -> Result<Profile>,
}

/// The first that recognises a file reads it, so formats with a magic number come before text.
pub const IMPORTERS: &[Importer] = &[
    Importer {
        name: "wallprof",
        recognises: |head| head.starts_with(MAGIC) || MAGIC.starts_with(head),
        read: |source, _| Ok(Profile::from_file(source.into_file()?)?),
    },
    Importer {
        name: "perf.data",
        recognises: perf_data::recognises,
        read: |source, options| {
            let (written_at, file) = (source.written_at, source.into_file()?);
            let size = file.metadata()?.len();
            perf_data::import(options.progress.track(file, size), written_at, &options.finder)
        },
    },
    Importer {
        name: GMON,
        recognises: gmon::recognises,
        read: |source, options| {
            let mut importer = gmon::Importer::new(GMON, options)?;
            importer.add(&source.into_bytes()?)?;
            importer.finish()
        },
    },
    Importer { name: "ktrace.out", recognises: gmon::ktrace::recognises, read: gmon::ktrace::import },
    Importer {
        name: "pprof",
        recognises: pprof::recognises,
        read: |source, options| pprof::import(source, &options.progress),
    },
    Importer { name: "callgrind", recognises: callgrind::recognises, read: |source, _| callgrind::import(source) },
    Importer { name: "pmcstat -G", recognises: pmcstat::recognises, read: |source, _| pmcstat::import(source) },
    Importer {
        name: "perf script",
        recognises: perf_script::recognises,
        read: |source, _| perf_script::import(source),
    },
    Importer { name: "folded", recognises: folded::recognises, read: |source, _| folded::import(source) },
    Importer {
        name: "/proc/profile",
        recognises: proc_profile::ProcProfile::recognises,
        read: proc_profile::import::import,
    },
];

const GMON: &str = "gmon.out";

/// Tells formats apart by content. `-` is the standard input, and gzip is unpacked.
/// Frames get the names that `finder` has for them.
pub fn open_with(path: &Path, finder: &Finder) -> Result<Profile> {
    open_all(path, &[], &Options { finder: finder.clone(), ..Options::default() })
}

/// Opens `path`, and adds the files in `more` to it, which only gmon.out allows.
pub fn open_all(path: &Path, more: &[PathBuf], options: &Options) -> Result<Profile> {
    if more.is_empty() {
        return with_source(path, &options.progress, |source| read(source, options));
    }
    let mut importer = gmon::Importer::new(GMON, options)?;
    for path in std::iter::once(path).chain(more.iter().map(PathBuf::as_path)) {
        with_source(path, &options.progress, |source| match unread::describe(&source.head) {
            _ if gmon::recognises(&source.head) => importer.add(&source.into_bytes()?),
            Some(what) => bail!("it is {what}"),
            None => bail!("only gmon.out files can be named together; `wallprof merge` sums others"),
        })?;
    }
    importer.finish()
}

/// Has `read` read a file, or the standard input for `-`, and names the file in any error.
pub fn with_source<T>(path: &Path, progress: &Progress, read: impl FnOnce(Source) -> Result<T>) -> Result<T> {
    let read = |file: io::Result<File>| read(Source::with_progress(file?, progress)?);
    if path == Path::new("-") {
        let stdin = io::stdin().as_fd().try_clone_to_owned().map(File::from);
        return read(stdin).context("cannot read the standard input");
    }
    match File::open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            bail!("{} does not exist; name a recording, or make one with `wallprof record -- CMD`", path.display())
        }
        file => read(file).with_context(|| format!("cannot read {}", path.display())),
    }
}

/// Reads a source with the first importer that recognises it. If none does, the error tries to say what it is.
pub fn read(source: Source, options: &Options) -> Result<Profile> {
    if let Some(importer) = IMPORTERS.iter().find(|importer| (importer.recognises)(&source.head)) {
        let mut profile = (importer.read)(source, options)?;
        options.progress.end();
        // The addresses of a pprof file are offsets in its binaries, which a lookup would misname.
        if importer.name != "pprof" {
            improve_names(&mut profile.catalog, &options.finder);
        }
        return Ok(profile);
    }
    if let Some(what) = unread::describe(&source.head) {
        bail!("it is {what}");
    }
    let names: Vec<_> = IMPORTERS.iter().map(|importer| importer.name).collect();
    bail!("its content is in no format that wallprof reads ({}); if it is text, save it as UTF-8", names.join(", "))
}
