//! Chooses the functions of a file that get uprobes.

use crate::binary::{Binary, DebugSearch, demangle};
use crate::capture::bpf::{Role, Sites, UprobeRequest};
use regex::Regex;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;

/// In one file. Each costs every new process some microseconds, and before Linux 6.6 far more.
const MOST_COUNTED: usize = 2000;

/// These get return probes, which no exception can pass. So `operator new` must never be one of them.
fn role_of(name: &str) -> Option<Role> {
    Some(match name {
        "malloc" | "valloc" | "pvalloc" => Role::Malloc,
        "calloc" => Role::Calloc,
        "realloc" => Role::Realloc,
        "memalign" | "aligned_alloc" => Role::Memalign,
        "posix_memalign" => Role::PosixMemalign,
        "free" => Role::Free,
        _ => return None,
    })
}

fn find_sites(file: File, path: &Path, pattern: Option<&Regex>) -> Sites {
    let mut sites = Sites::default();
    let Ok(binary) = Binary::open(file) else { return sites };
    let search = DebugSearch { path: path.into(), roots: vec!["/".into()], ..DebugSearch::default() };
    binary.for_each_entry_point(&search, |name, offset| {
        sites.allocator.extend(role_of(name).map(|role| (offset, role)));
        sites.has_runtime |= name == "wallprof_hooks_heap";
        if name == "_dl_debug_state" {
            sites.library_hook = Some(offset);
        }
        if pattern.is_some_and(|pattern| pattern.is_match(name) || pattern.is_match(&demangle(name))) {
            sites.counted.push(offset);
        }
    });
    sites.allocator.sort_by_key(|site| site.0);
    sites.allocator.dedup_by_key(|site| site.0);
    sites.counted.sort_unstable();
    sites.counted.dedup();
    if sites.counted.len() > MOST_COUNTED {
        let count = std::mem::take(&mut sites.counted).len();
        sites.problem = Some(format!(
            "no calls are counted, since {count} functions match; narrow --calls to {MOST_COUNTED} a file"
        ));
    }
    sites
}

/// `None` if neither is wanted.
pub fn uprobe_request(heap: Option<u64>, pattern: Option<Regex>, traces_all: bool) -> Option<UprobeRequest> {
    let calls = pattern.as_ref().map(Regex::to_string);
    (heap.is_some() || calls.is_some()).then(|| UprobeRequest {
        traces_all: traces_all || calls.is_some(),
        heap,
        calls,
        find_sites: Arc::new(move |file, path| find_sites(file, path, pattern.as_ref())),
    })
}
