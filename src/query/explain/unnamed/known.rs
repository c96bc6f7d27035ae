//! The runtimes that wallprof knows by sight, and what makes each of them give names.

/// An interpreter or a JIT compiler.
#[derive(Debug, PartialEq)]
pub struct Runtime {
    /// What it runs, as in "Ruby code".
    pub name: &'static str,
    /// A clause on how to get names.
    pub advice: &'static str,
    /// The names of its programs and libraries, without `lib`, version and ending.
    files: &'static [&'static str],
    /// How the names of some of its functions begin. They give it away where it is linked into another program.
    functions: &'static [&'static str],
    /// The same for the functions under which scripts run. With [`ANY`], all of its time is taken for theirs.
    interpreter: &'static [&'static str],
    pub(super) compiles: bool,
    /// Whether the recorder can read its frames.
    pub(super) is_read: bool,
}

const ANY: &[&str] = &[""];
const INTERPRETER: Runtime =
    Runtime { name: "", advice: "", files: &[], functions: &[], interpreter: ANY, compiles: false, is_read: false };
const COMPILER: Runtime = Runtime { interpreter: &[], compiles: true, ..INTERPRETER };
const BOTH: Runtime = Runtime { compiles: true, ..INTERPRETER };
const RECORD_IT: &str = "`wallprof record` names it, unless given --no-scripts";

pub static UNKNOWN: Runtime = Runtime {
    name: "generated",
    advice: "if its compiler can write a perf map or a jitdump, turn that on",
    ..COMPILER
};

/// Where a process shows signs of several, the first that compiles gets its generated code.
pub static RUNTIMES: [Runtime; 15] = [
    // OpenJ9 has a `java` and a libjvm.so too.
    Runtime {
        name: "OpenJ9's Java",
        advice: "run java with -Xjit:perfTool to name what it compiles",
        files: &["j9vm", "j9jit"],
        ..BOTH
    },
    Runtime { name: "Java", advice: RECORD_IT, files: &["java", "jvm"], is_read: true, ..COMPILER },
    Runtime {
        name: "Node's JavaScript",
        advice: RECORD_IT,
        files: &["node", "nodejs"],
        interpreter: &["Builtins_"],
        is_read: true,
        ..COMPILER
    },
    Runtime {
        name: "Deno's JavaScript",
        advice: "run deno with --v8-flags=--perf-basic-prof,--interpreted-frames-native-stack",
        files: &["deno"],
        interpreter: &["Builtins_"],
        ..COMPILER
    },
    Runtime { name: "Bun's JavaScript", advice: "`bun --cpu-prof` can profile it", files: &["bun"], ..COMPILER },
    Runtime {
        name: ".NET",
        advice: "run it with DOTNET_PerfMapEnabled=1",
        files: &["dotnet", "coreclr", "clrjit", "memfd:doublemapper"],
        ..COMPILER
    },
    Runtime {
        name: "Mono",
        advice: "run mono with --jitmap",
        files: &["mono", "mono-sgen", "monosgen", "monobdwgc"],
        functions: &["mono_jit_", "mono_runtime_invoke"],
        ..COMPILER
    },
    Runtime {
        name: "BEAM (Erlang, Elixir)",
        advice: "run erl with +JPperf true, or set ERL_FLAGS to that",
        files: &["beam.smp"],
        ..BOTH
    },
    Runtime {
        name: "Julia",
        advice: "run it with ENABLE_JITPROFILING=1",
        files: &["julia", "julia-internal"],
        ..COMPILER
    },
    Runtime { name: "PyPy", advice: "PyPy's own profiler is vmprof", files: &["pypy"], ..BOTH },
    Runtime {
        name: "Ruby",
        advice: "run Ruby 3.3 or later with --yjit --yjit-perf to name what it compiles",
        files: &["ruby"],
        functions: &["rb_vm_exec", "vm_exec_core"],
        ..BOTH
    },
    Runtime {
        name: "PHP",
        advice: "turn on opcache.jit and set opcache.jit_debug=16 to name what it compiles",
        files: &["php", "php-fpm", "php-cgi", "mod_php"],
        functions: &["execute_ex", "zend_execute"],
        ..BOTH
    },
    Runtime {
        name: "LuaJIT",
        advice: "build LuaJIT with -DLUAJIT_USE_PERFTOOLS to name what it compiles, or use `luajit -jp`",
        files: &["luajit"],
        functions: &["lj_BC_", "lj_vm_", "lj_trace_"],
        ..BOTH
    },
    Runtime {
        name: "Lua",
        advice: "Lua has no way to give them, so stacks show its interpreter",
        files: &["lua"],
        functions: &["luaV_execute", "lua_pcall", "lua_resume"],
        ..INTERPRETER
    },
    Runtime {
        name: "Perl",
        advice: "Perl has no way to give them, but Devel::NYTProf can profile it",
        files: &["perl"],
        functions: &["Perl_runops_", "Perl_pp_"],
        ..INTERPRETER
    },
];

/// The index of the runtime that a program or library belongs to.
pub fn of_file(name: &str) -> Option<usize> {
    let name = name.strip_prefix("lib").unwrap_or(name);
    let is_version = |rest: &str| {
        let rest = rest.strip_prefix('-').unwrap_or(rest);
        // node.js and java.py are scripts.
        rest.is_empty() || rest.starts_with(|next: char| next.is_ascii_digit()) || rest.starts_with(".so")
    };
    RUNTIMES.iter().position(|one| one.files.iter().any(|file| name.strip_prefix(file).is_some_and(is_version)))
}

pub fn of_function(name: &str) -> Option<usize> {
    // A name that does not end in `_` is whole, but for a letter or a compiler's suffix, as in `lua_pcallk`.
    let matches = |start: &&str| {
        let is_whole = |rest: &str| rest.len() <= 1 || rest.starts_with('.');
        name.strip_prefix(start).is_some_and(|rest| start.ends_with('_') || is_whole(rest))
    };
    RUNTIMES.iter().position(|one| one.functions.iter().any(matches))
}

impl Runtime {
    pub(super) fn interprets_in(&self, function: &str) -> bool {
        self.interpreter.iter().any(|start| function.starts_with(start))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runtimes_are_told_from_names_that_only_begin_alike() {
        let name = |index: Option<usize>| index.map_or("", |index| RUNTIMES[index].name);
        for (file, runtime) in [
            ("libruby-3.1.so.3.1.2", "Ruby"),
            ("libphp8.2.so", "PHP"),
            ("php-fpm8.2", "PHP"),
            ("libluajit-5.1.so.2", "LuaJIT"),
            ("liblua5.4.so.0", "Lua"),
            ("libpypy3.9-c.so", "PyPy"),
            ("libj9vm29.so", "OpenJ9's Java"),
            ("libcoreclr.so", ".NET"),
            ("beam.smp", "BEAM (Erlang, Elixir)"),
            ("node_exporter", ""),
            ("node.py", ""),
            ("bunzip2", ""),
            ("monolith", ""),
            ("beam", ""),
        ] {
            assert_eq!(name(of_file(file)), runtime, "{file}");
        }
        for (function, runtime) in [("lua_pcallk", "Lua"), ("execute_ex.cold", "PHP"), ("execute_expression", "")] {
            assert_eq!(name(of_function(function)), runtime, "{function}");
        }
    }
}
