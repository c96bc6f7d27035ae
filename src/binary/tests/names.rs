//! Demangling.

use super::fixture::{Build, lacks};
use crate::binary::demangle;

#[test]
fn names_read_as_in_the_source() {
    let table = [
        ("main", "main"),
        ("f", "f"),
        ("_Z", "_Z"),
        ("memcpy@@GLIBC_2.14", "memcpy"),
        ("parse.constprop.0.isra.0", "parse"),
        ("parse.part.0.cold", "parse"),
        ("parse.llvm.123456", "parse"),
        ("main.run.func1.2", "main.run.func1.2"),
        ("_Znwm", "operator new"),
        ("_ZN3foo3barEi.cold", "foo::bar"),
        ("_ZNK3foo3barEi", "foo::bar"),
        ("_Z3maxIiET_S0_S0_", "max<int>"),
        ("_ZN12_GLOBAL__N_14workEv", "(anonymous namespace)::work"),
        ("_ZZ4mainENKUliE_clEi", "main::{lambda(int)#1}::operator()"),
        ("_ZZ3runiENKUlvE0_clEv", "run(int)::{lambda()#2}::operator()"),
        ("_ZNSt6vectorIiSaIiEE9push_backERKi", "std::vector<int, std::allocator<int> >::push_back"),
        ("_ZNSt8functionIFviEE4swapERS1_", "std::function<void (int)>::swap"),
        ("_ZThn8_N3foo3barEi", "non-virtual thunk to foo::bar"),
        ("_Zli2_xy", "operator\"\" _x"),
        ("_ZN5unitsli3_kmEPKcm", "units::operator\"\" _km"),
        ("_ZNKR3foo3barEv", "foo::bar"),
        ("_ZNVO3foo3barEv", "foo::bar"),
        ("_ZN3fooIiJEE3barEv", "foo<int>::bar"),
        ("_ZN3fooILj8ELm1ELln2EE3barEv", "foo<8u, 1ul, -2l>::bar"),
        ("_ZN4core3fmt5write17h0123456789abcdefE.llvm.42", "core::fmt::write"),
        ("_ZN3app4main28_$u7b$$u7b$closure$u7d$$u7d$17h0123456789abcdefE", "app::main::{{closure}}"),
        ("_RINvCs1234_6arrays4spinAhj2_EB2_", "arrays::spin::<[u8; 2]>"),
    ];
    assert_eq!(table.map(|(symbol, _)| demangle(symbol).into_owned()), table.map(|(_, name)| name));
}

/// `f<P<T, T>>`, where `T` nests the same way, so that each level doubles the name.
fn doubling(levels: usize) -> String {
    let reference = |number: usize| format!("S{}_E", char::from_digit(number as u32, 36).unwrap().to_ascii_uppercase());
    format!("_Z1fI1PI{}4Leaf{}Evv", "S0_I".repeat(levels - 1), (1..=levels).map(reference).collect::<String>())
}

#[test]
fn a_long_name_is_whole_and_an_explosive_one_stays_mangled() {
    assert_eq!(demangle(&doubling(12)).matches("Leaf").count(), 4096);
    assert_eq!(demangle(&doubling(35)), doubling(35));
}

#[test]
fn deep_nesting_does_not_overflow_the_stack() {
    let nested = |depth| format!("_Z1fI{}i{}Evv", "1PI".repeat(depth), "E".repeat(depth));
    assert_eq!(demangle(&nested(60)).matches("P<").count(), 60);
    assert_eq!(demangle(&nested(50_000)), nested(50_000));
}

/// Without spaces, and with the short names for the types that have one.
fn plain(name: &str) -> String {
    let mut name = name.replace(' ', "").replace("decltype(nullptr)", "std::nullptr_t");
    name = name.replace("basic_string<char,std::char_traits<char>,std::allocator<char>>", "string");
    for short in ["string", "istream", "ostream", "iostream"] {
        name = name.replace(&format!("basic_{short}<char,std::char_traits<char>>"), short);
        name = name.replace(&format!("basic_{short}"), short);
    }
    name
}

/// How many functions `library` exports, and those of them that `c++filt` names otherwise.
fn differences_from_cxxfilt(library: &str) -> (usize, Vec<String>) {
    let script = format!(
        "nm -D --defined-only --without-symbol-versions $(cc -print-file-name={library}) \\
            | awk '$2 ~ /[TWi]/ && $3 ~ /^_Z/ {{ print $3 }}' > symbols
        c++filt --no-params < symbols > names"
    );
    let build = Build::new("symbols", "", &script);
    let [symbols, names] = ["symbols", "names"].map(|file| std::fs::read_to_string(build.path(file)).unwrap());
    let differences = symbols.lines().zip(names.lines()).filter_map(|(symbol, theirs)| {
        let ours = demangle(symbol);
        // `c++filt` keeps the parameters of a thunk's or a clone's function.
        let is_special = symbol.starts_with("_ZT") || symbol.starts_with("_ZG");
        let is_same = plain(theirs)
            .strip_prefix(&plain(&ours))
            .is_some_and(|rest| rest.is_empty() || is_special && rest.starts_with('('));
        (!is_same).then(|| format!("{symbol}\n{ours}\n{theirs}"))
    });
    (symbols.lines().count(), differences.collect())
}

#[test]
fn the_names_in_two_large_libraries_are_those_of_cxxfilt() {
    if lacks("c++filt") || lacks("llvm-ar-14") {
        return;
    }
    let (count, differences) = differences_from_cxxfilt("libstdc++.so.6");
    assert!(count > 4000 && differences.is_empty(), "of {count}: {}", differences.join("\n\n"));
    // cpp_demangle misplaces the parameters of a method whose lambda is a template argument.
    let (count, mut differences) = differences_from_cxxfilt("libLLVM-14.so.1");
    differences.retain(|difference| !difference.contains(" const::{lambda"));
    assert!(count > 20_000 && differences.is_empty(), "of {count}: {}", differences.join("\n\n"));
}
