//! The innermost functions that a table steps over, to reach the one that its reader means.

use super::{Measure, Query};
use crate::profile::{ModuleKind, StackId};
use regex::Regex;
use std::sync::LazyLock;

/// Functions that only pass a request for memory on, and the standard libraries' containers.
static WRAPPER: LazyLock<Regex> = LazyLock::new(|| {
    let patterns = [
        r"operator new.*",
        r"(__libc_|__GI_(__libc_)?|__)?(malloc|calloc|realloc|reallocarray|strdup|strndup)",
        r"x(m|c|z|re|nm|nre|2re|2nre|im|ic|ire|p)alloc(z|array)?|xmallocz_gently|do_xmalloc|x(str|strn|mem)dupz?",
        r"g_(try_)?(malloc|realloc)0?(_n)?|g_(strn?|mem)dup2?|g_slice_alloc0?|CRYPTO_(m|z|re)alloc",
        r"z(try)?(m|c|re)alloc(_usable)?|sqlite3_(m|re)alloc(64)?|sqlite3(Mem)?(Malloc|MallocZero|Realloc)",
        r"_?Py(Mem|Object)_(Raw)?(M|C|Re)alloc",
        r"__gnu_cxx::.*",
        r"std::(_|allocator|vector|basic_string|list|deque|map<|set<|multi|unordered_|make_|shared_ptr).*",
        r"(__rustc::)?__(rust|rdl|rg)_(alloc|alloc_zeroed|realloc)",
        r"(<|<[^:]* as )?(alloc|hashbrown|std::(alloc|collections)|std::sys::(.*::)?alloc)::.*",
        r"core::(iter|option|result)::.*",
    ];
    Regex::new(&format!("^(?:{})$", patterns.join("|"))).expect("the patterns are fixed")
});

pub fn is_wrapper(function: &str) -> bool {
    WRAPPER.is_match(function)
}

impl Query<'_> {
    /// How many of the stack's functions to step over. At least one is always left.
    pub(super) fn skipped_functions(&self, measure: &Measure, stack: StackId) -> usize {
        if *measure == Measure::Calls {
            // The compiler may place the counting call among the instructions of a function that it inlined.
            return self.functions.of(self.catalog[stack].frame).len() - 1;
        }
        if !measure.is_of_heap() || self.filter.keep_wrappers {
            return 0;
        }
        let is_wrapper = (self.tallies.wrappers)
            .get_or_init(|| self.functions.iter().map(|(_, function)| is_wrapper(&function.name)).collect());
        // In a stripped library, a wrapper's own helper has no name.
        let mut innermost = self.functions_of(stack);
        let is_helper = innermost.next().zip(innermost.next()).is_some_and(|(inner, outer)| {
            let (helper, wrapper) = (&self.functions[inner], &self.functions[outer]);
            is_wrapper[outer.index()] && helper.module == wrapper.module && helper.name.contains("+0x")
        });
        let mut functions = self.functions_of(stack).enumerate().skip(is_helper.into());
        let caller = functions.find(|(_, id)| !is_wrapper[id.index()]);
        caller.filter(|&(_, id)| self.functions[id].kind != ModuleKind::Marker).map_or(0, |(skipped, _)| skipped)
    }
}
