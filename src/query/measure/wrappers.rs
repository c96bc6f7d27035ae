//! Allocator wrappers. A table of heap costs steps over them, to name the function that wanted the memory. A
//! table of goroutine waits steps over Go's runtime in the same way.

use super::table::Measure;
use crate::profile::{ModuleKind, StackId};
use crate::query::Query;
use regex::Regex;
use std::sync::LazyLock;

/// Functions that only pass a request for memory on, and the standard libraries' containers.
static WRAPPER: LazyLock<Regex> = LazyLock::new(|| {
    let patterns = [
        r"operator new.*",
        // These are seen only as the first to touch a page.
        r"_int_(malloc|realloc|memalign)|sysmalloc(_mmap)?|tcache_init|(__)?mem(set|cpy|move)(_(sse|avx|evex|erms).*)?",
        r"(__libc_|__GI_(__libc_)?|__)?(malloc|calloc|realloc|reallocarray|strdup|strndup)",
        r"x(m|c|z|re|nm|nre|2re|2nre|im|ic|ire|p)alloc(z|array)?|xmallocz_gently|do_xmalloc|x(str|strn|mem)dupz?",
        r"g_(try_)?(malloc|realloc)0?(_n)?|g_(strn?|mem)dup2?|g_slice_alloc0?|CRYPTO_(m|z|re)alloc",
        r"z(try)?(m|c|re)alloc(_usable)?|sqlite3_(m|re)alloc(64)?|sqlite3(Mem)?(Malloc|MallocZero|Realloc)",
        r"_?Py(Mem|Object)_(Raw)?(M|C|Re)alloc",
        r"__(sanitizer|(a|hwa|l|m|t)san)::.*|_?__interceptor_.*|Calloc|__libc_malloc_impl|default_malloc",
        r"__gnu_cxx::.*",
        r"std::(_|allocator|vector|basic_string|list|deque|map<|set<|multi|unordered_|make_|shared_ptr).*",
        r"(__rustc::)?__(rust|rdl|rg)_(alloc|alloc_zeroed|realloc)",
        r"(<|<[^:]* as )?(alloc|hashbrown|std::(alloc|collections)|std::sys::(.*::)?alloc)::.*",
        r"core::(iter|option|result)::.*",
        r"(runtime|sync|internal/[a-z/]+)\..*|time\.Sleep|reflect\.unsafe_New(Array)?",
    ];
    Regex::new(&format!("^(?:{})$", patterns.join("|"))).expect("the patterns are fixed")
});

/// Whether a function of this name only passes a request for memory on.
pub fn is_wrapper(function: &str) -> bool {
    WRAPPER.is_match(function)
}

/// Whether `measure` is of memory. An imported file has such measures as events of the same names.
fn counts_allocations(measure: &Measure) -> bool {
    let is_of_memory = |measure: &Measure| measure.is_of_heap() || measure.is_of_resident_memory();
    match measure {
        Measure::Event(metric) => {
            Measure::BUILT_IN.iter().any(|known| is_of_memory(known) && known.name() == metric.name)
        }
        built_in => is_of_memory(built_in),
    }
}

/// How many of the stack's innermost functions to step over. At least one function is always left.
pub fn skipped_functions(query: &Query, measure: &Measure, stack: StackId) -> usize {
    if *measure == Measure::Calls {
        // The compiler may place the counting call among the instructions of a function that it inlined.
        return query.functions.of(query.catalog[stack].frame).len() - 1;
    }
    if !(counts_allocations(measure) || *measure == Measure::GoroutineWait) || query.filter.keep_wrappers {
        return 0;
    }
    let is_wrapper =
        query.wrappers.get_or_init(|| query.functions.iter().map(|(_, function)| is_wrapper(&function.name)).collect());
    // In a stripped library, a wrapper's own helper has no name.
    let mut innermost = query.functions_of(stack);
    let is_helper = innermost.next().zip(innermost.next()).is_some_and(|(inner, outer)| {
        let (helper, wrapper) = (&query.functions[inner], &query.functions[outer]);
        is_wrapper[outer.index()] && helper.module == wrapper.module && helper.name.contains("+0x")
    });
    let mut functions = query.functions_of(stack).enumerate().skip(is_helper.into());
    let caller = functions.find(|(_, id)| !is_wrapper[id.index()]);
    caller.filter(|&(_, id)| query.functions[id].kind != ModuleKind::Marker).map_or(0, |(skipped, _)| skipped)
}
