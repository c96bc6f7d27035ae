//! Formats other than our own, one file each, and the opening of a file of any format.

pub mod callgrind;
pub mod firefox;
pub mod folded;
pub mod gmon;
pub mod import;
pub mod perf_data;
mod perf_script;
pub mod perfetto;
mod pmcstat;
pub mod pprof;
pub mod proc_profile;
pub mod pyroscope;
mod timeline;
mod unread;

pub use import::Options;
pub use timeline::Timeline;

use crate::profile::{MAGIC, Profile};
use crate::symbols::{Finder, improve_names};
use anyhow::{Context, Result, bail};
use import::Source;
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

pub struct Importer {
    pub name: &'static str,
    /// Judges by the start of the content.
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
            let written_at = source.written_at;
            perf_data::import(source.into_file()?, written_at, &options.finder)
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
    Importer { name: "pprof", recognises: pprof::recognises, read: |source, _| pprof::import(source) },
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
pub fn open(path: &Path) -> Result<Profile> {
    open_with(path, &Finder::default())
}

/// Also gives frames the names that `finder` has for them.
pub fn open_with(path: &Path, finder: &Finder) -> Result<Profile> {
    open_all(path, &[], &Options { finder: finder.clone(), ..Options::default() })
}

/// `more` are summed with the first, which only gmon.out allows.
pub fn open_all(path: &Path, more: &[PathBuf], options: &Options) -> Result<Profile> {
    if more.is_empty() {
        return with_source(path, |source| read(source, options));
    }
    let mut importer = gmon::Importer::new(GMON, options)?;
    for path in std::iter::once(path).chain(more.iter().map(PathBuf::as_path)) {
        with_source(path, |source| match unread::describe(&source.head) {
            _ if gmon::recognises(&source.head) => importer.add(&source.into_bytes()?),
            Some(what) => bail!("it is {what}"),
            None => bail!("only gmon.out files can be named together; `wallprof merge` sums others"),
        })?;
    }
    importer.finish()
}

pub fn with_source<T>(path: &Path, read: impl FnOnce(Source) -> Result<T>) -> Result<T> {
    let read = |file: io::Result<File>| read(Source::of_file(file?)?);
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

pub fn read(source: Source, options: &Options) -> Result<Profile> {
    if let Some(importer) = IMPORTERS.iter().find(|importer| (importer.recognises)(&source.head)) {
        let mut profile = (importer.read)(source, options)?;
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
    bail!("its content is in no format that wallprof reads ({})", names.join(", "))
}
