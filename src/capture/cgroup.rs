//! A cgroup of version 2, with all those below it.

use anyhow::{Context, Result, bail};
use std::fs::{self, File};
use std::os::fd::{AsRawFd, RawFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// An open cgroup.
#[derive(Clone, Debug)]
pub struct Cgroup {
    pub path: PathBuf,
    /// The kernel's id for it.
    pub id: u64,
    folder: Arc<File>,
    /// Where the hierarchy of version 2 is mounted.
    mount: Option<PathBuf>,
}

fn listed_threads(folder: &Path) -> Vec<u32> {
    let listed = fs::read_to_string(folder.join("cgroup.threads")).unwrap_or_default();
    listed.lines().filter_map(|line| line.parse().ok()).filter(|&tid| tid != 0).collect()
}

fn unified_mount() -> Option<PathBuf> {
    let mounts = fs::read_to_string("/proc/self/mounts").ok()?;
    mounts.lines().find_map(|line| match Vec::from_iter(line.split(' '))[..] {
        [_, place, "cgroup2", ..] => Some(place.into()),
        _ => None,
    })
}

impl Cgroup {
    /// `name` is a folder, or a path from the root of the hierarchy as /proc/PID/cgroup gives it.
    pub fn open(name: &Path) -> Result<Self> {
        let mount = unified_mount();
        let in_hierarchy = mount.as_ref().map(|mount| mount.join(name.strip_prefix("/").unwrap_or(name)));
        let mut candidates = [Some(name.to_owned()), in_hierarchy].into_iter().flatten();
        let found = candidates.find(|path| !name.as_os_str().is_empty() && path.join("cgroup.procs").exists());
        let advice = match &mount {
            Some(mount) => format!("name a folder under {}", mount.display()),
            None => "mount version 2 with `mount -t cgroup2 none DIR`, and name a folder under it".into(),
        };
        let Some(path) = found else { bail!("{name:?} is not a cgroup; {advice}") };
        if !path.join("cgroup.threads").exists() {
            bail!("{name:?} is a cgroup of version 1, and only version 2 can be recorded; {advice}");
        }
        let folder = File::open(&path).with_context(|| format!("cannot open {path:?}; run wallprof with sudo"))?;
        Ok(Self { path: fs::canonicalize(path)?, id: folder.metadata()?.ino(), folder: Arc::new(folder), mount })
    }

    pub fn descriptor(&self) -> RawFd {
        self.folder.as_raw_fd()
    }

    /// Whether the thread is inside now.
    pub fn holds(&self, tid: u32) -> bool {
        let Ok(listing) = fs::read(format!("/proc/{tid}/cgroup")) else { return false };
        // The listing saves walking the tree. It is only a hint, since a cgroup namespace changes its paths.
        let listing = String::from_utf8_lossy(&listing);
        let name = listing.lines().find_map(|line| line.strip_prefix("0::/")).filter(|name| !name.contains(".."));
        let hint = self.mount.as_ref().zip(name).map(|(mount, name)| mount.join(name));
        hint.is_some_and(|folder| folder.starts_with(&self.path) && listed_threads(&folder).contains(&tid))
            || self.thread_ids().contains(&tid)
    }

    /// The threads in and below the cgroup, sorted. Those outside our pid namespace are left out.
    pub fn thread_ids(&self) -> Vec<u32> {
        let (mut tids, mut folders) = (Vec::new(), vec![self.path.clone()]);
        while let Some(folder) = folders.pop() {
            tids.extend(listed_threads(&folder));
            let entries = fs::read_dir(folder).into_iter().flatten().flatten();
            folders.extend(entries.filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir())).map(|e| e.path()));
        }
        tids.sort_unstable();
        tids.dedup();
        tids
    }
}
