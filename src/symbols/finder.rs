//! Looks for a build's files in the folders of `--symbols`, and then on debuginfod servers.

use super::build_id::{hex, open_build};
use super::debuginfod::{Artifact, Debuginfod};
use super::folders::Folders;
use crate::binary::{Binary, DebugSearch, Symbolizer, open_binary};
use crate::profile::Module;
use crate::runtimes::go;
use anyhow::{Context, Result};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;

/// Finds files by build id. The default one finds nothing but the files at their recorded paths. Clones share what they
/// learn.
#[derive(Clone, Default)]
pub struct Finder {
    pub(super) folders: Rc<Folders>,
    servers: Option<Rc<Debuginfod>>,
}

impl Finder {
    /// Searches `paths`, and then the servers of `DEBUGINFOD_URLS`.
    pub fn new(paths: &[PathBuf]) -> Result<Self> {
        for path in paths {
            let readable = if path.is_dir() { path.read_dir().map(drop) } else { path.metadata().map(drop) };
            readable.with_context(|| format!("cannot read {}, which --symbols names", path.display()))?;
        }
        Ok(Self { folders: Rc::new(Folders::new(paths)), servers: Debuginfod::from_environment().map(Rc::new) })
    }

    /// The file that holds this build's code, as a debug file does not.
    pub fn binary(&self, build_id: &str) -> Option<Binary> {
        let open = |path: &PathBuf| open_build(path, build_id).filter(Binary::has_code);
        self.folders.find(build_id).iter().find_map(open).or_else(|| open(&self.fetch(build_id, Artifact::Executable)?))
    }

    /// The file with a module's code, from its recorded path if the same build is still there. The error is a clause
    /// that says why there is none.
    pub fn code_of(&self, module: &Module) -> Result<Binary, &'static str> {
        let path = Path::new(&module.path);
        if !path.is_absolute() {
            return Err("its code is in no file");
        }
        if module.build_id.is_empty() {
            return Err(
                "the file holds no build id to know it by; link it with -Wl,--build-id, and record with wallprof",
            );
        }
        let found = open_build(path, &module.build_id).or_else(|| self.binary(&module.build_id));
        found.ok_or(match path.exists() {
            true => "the file there is another build, or unreadable; name a folder that has it with --symbols DIR",
            false => "it is not on this machine; name a folder that has it with --symbols DIR",
        })
    }

    /// Reads `binary` together with the best debug file there is for it.
    pub fn symbolizer(&self, module: &Module, binary: Arc<Binary>) -> Symbolizer {
        let mut files = if binary.has_lines() { Vec::new() } else { self.debug_files(&module.build_id) };
        let separate = files.first().and_then(|path| open_binary(path));
        // `dwz` moves the debug information that several files share to a supplement, with a build id of its own.
        if let Some(shared) = separate.as_ref().unwrap_or(&binary).supplement_id() {
            files.extend(self.debug_files(&hex(&shared)));
        }
        let path = module.path.clone().into();
        let directories = self.folders.find(&module.build_id).iter().filter_map(|path| path.parent().map(Into::into));
        go::attach_table(&binary);
        Symbolizer::new(
            binary,
            &DebugSearch { path, directories: directories.collect(), roots: vec!["/".into()], files },
        )
    }

    /// All files of this build, those with line tables first. The servers are asked only if no local file has lines.
    pub(super) fn debug_files(&self, build_id: &str) -> Vec<PathBuf> {
        let has_lines = |path: &PathBuf| open_binary(path).is_some_and(|file| file.has_lines());
        let (mut files, others): (Vec<_>, Vec<_>) = self.folders.find(build_id).iter().cloned().partition(has_lines);
        if files.is_empty() {
            files.extend(self.fetch(build_id, Artifact::DebugInfo));
        }
        files.extend(others);
        files
    }

    pub(super) fn fetch(&self, build_id: &str, artifact: Artifact) -> Option<PathBuf> {
        self.servers.as_ref()?.fetch(build_id, artifact)
    }

    /// Sentences about what went wrong since the last call.
    pub fn take_problems(&self) -> Vec<String> {
        self.servers.iter().flat_map(|servers| servers.problems.take()).chain(self.folders.problem.take()).collect()
    }
}
