//! Chooses the functions of a file that get uprobes.

use super::go_sites::{GoFile, UNSAFE_ENTRY, note_uncounted};
use super::spans::{SpanPattern, find_span_sites, is_return_site};
use crate::binary::{Binary, DebugSearch, demangle};
use crate::capture::{Role, Sites, UprobeRequest};
use crate::runtimes::go::is_go;
use regex::Regex;
use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;
use std::sync::Arc;

/// The most functions of one file whose calls are counted. Each uprobe costs every new process some microseconds, and
/// before Linux 6.6 far more.
const MOST_COUNTED: usize = 2000;

/// The part that a function plays in the allocator. These functions get return probes, which no exception can pass, so
/// `operator new` must never be one of them.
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

fn find_sites(
    file: File,
    path: &Path,
    pattern: Option<&Regex>,
    heap: bool,
    goroutines: bool,
    spans: &[SpanPattern],
) -> Sites {
    let mut sites = Sites::default();
    let Ok(binary) = Binary::open(file) else { return sites };
    let search = DebugSearch { path: path.into(), roots: vec!["/".into()], ..DebugSearch::default() };
    let mut refused = BTreeMap::new();
    binary.for_each_entry_point(&search, |name, offset| {
        sites.allocator.extend(role_of(name).map(|role| (offset, role)));
        sites.has_runtime |= name == "wallprof_hooks_heap";
        sites.has_sanitizer |= name == "__lsan_do_leak_check";
        if name == "_dl_debug_state" {
            sites.library_hook = Some(offset);
        }
        if pattern.is_some_and(|pattern| pattern.is_match(name) || pattern.is_match(&demangle(name))) {
            if binary.can_probe(offset) {
                sites.counted.push(offset);
            } else {
                refused.insert(offset, demangle(name).into_owned());
            }
        }
    });
    sites.allocator.sort_by_key(|site| site.0);
    sites.allocator.dedup_by_key(|site| site.0);
    sites.counted.sort_unstable();
    sites.counted.dedup();
    let go = is_go(&binary).then(|| GoFile::read(&binary));
    if let Some(None) = go {
        sites.has_uncounted = !std::mem::take(&mut sites.counted).is_empty();
        sites
            .problems
            .push("Go code gets no uprobes, since its function table is damaged or of an unknown version".into());
    }
    let (go, mut in_go) = (go.flatten(), Vec::new());
    if let Some((go, pattern)) = go.as_ref().zip(pattern) {
        sites.counted.retain(|&offset| !go.holds(offset));
        refused.retain(|&offset, _| !go.holds(offset));
        in_go = go.matching(pattern);
    }
    note_uncounted(&Vec::from_iter(refused.values().map(String::as_str)), UNSAFE_ENTRY, &mut sites);
    let count = sites.counted.len() + in_go.len();
    if count > MOST_COUNTED {
        (sites.counted, in_go, sites.has_uncounted) = (Vec::new(), Vec::new(), true);
        sites.problems.push(format!(
            "no calls are counted, since {count} functions match; narrow --calls to {MOST_COUNTED} a file"
        ));
    }
    go.iter().for_each(|go| go.add_sites(&in_go, heap, goroutines, &mut sites));
    sites.spans = find_span_sites(&binary, &search, spans, &mut sites.problems);
    sites
}

/// The uprobes for the heap, for counting calls, for goroutines and for spans, or `None` if none is wanted.
pub fn uprobe_request(
    heap: Option<u64>,
    pattern: Option<Regex>,
    goroutines: bool,
    traces_all: bool,
    spans: Vec<SpanPattern>,
) -> Option<UprobeRequest> {
    let calls = pattern.as_ref().map(Regex::to_string);
    let probes_all = calls.is_some() || goroutines || !spans.is_empty();
    (heap.is_some() || probes_all).then(|| UprobeRequest {
        traces_all: traces_all || probes_all,
        spans: spans.iter().map(SpanPattern::to_string).collect(),
        is_return_site,
        heap,
        calls,
        goroutines,
        find_sites: Arc::new(move |file, path| {
            find_sites(file, path, pattern.as_ref(), heap.is_some(), goroutines, &spans)
        }),
    })
}
