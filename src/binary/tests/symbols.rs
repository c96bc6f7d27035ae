//! Names and lines of programs compiled by `cc`.

use std::collections::BTreeSet;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use super::fixture::*;
use crate::binary::{Binary, DebugSearch, Stop, Symbolizer};

pub const PROGRAM: &str = "#include <unistd.h>
static inline __attribute__((always_inline)) void inner(void) {
    __asm__ volatile(\"marker: nop\");
}
__attribute__((noinline)) void __outer_alias(void) {
    inner();
    getppid();
}
void outer(void) __attribute__((weak, alias(\"__outer_alias\")));
int main(void) { outer(); return 0; }
";
const INLINED: &str = "outer:6 inner:3";

fn build(flags: &str, script: &str) -> (Build, u64) {
    let build = Build::new("a.c", PROGRAM, &format!("cc -O1 {flags} -c a.c; cc -Wl,--build-id -o full a.o; {script}"));
    let marker = build.address("full", "marker");
    (build, marker)
}

fn describe(symbolizer: &mut Symbolizer, address: u64) -> String {
    let symbols = symbolizer.lookup(address).symbols;
    symbols.iter().map(|symbol| format!("{}:{}", symbol.function, symbol.line)).collect::<Vec<_>>().join(" ")
}

#[test]
fn inlined_functions_and_lines_come_from_any_kind_of_dwarf() {
    if lacks("objcopy") {
        return;
    }
    let zlib = "objcopy --compress-debug-sections=zlib full";
    let zdebug = "objcopy --compress-debug-sections=zlib-gnu full";
    for (flags, script) in
        [("-gdwarf-4", ""), ("-gdwarf-5", ""), ("-g -gsplit-dwarf", ""), ("-g", zlib), ("-g", zdebug)]
    {
        let (build, marker) = build(flags, script);
        let mut symbolizer = build.symbolizer("full");
        assert_eq!(describe(&mut symbolizer, marker), INLINED, "{flags} {script}");
        assert!(symbolizer.lookup(marker).symbols[1].file.as_ref().unwrap().ends_with("/a.c"));
        assert!(symbolizer.problems().is_empty() && !symbolizer.is_stripped());
    }
}

#[test]
fn code_that_the_linker_dropped_names_nothing() {
    if lacks("ld.gold") || lacks("ld.lld") || lacks("clang-14") {
        return;
    }
    let dead = "#define TEN(x) x x x x x x x x x x
        volatile int sink;
        static inline __attribute__((always_inline)) void dead_inlined(void) { sink = sink * 7 + 1; }
        void dead(void) { TEN(TEN(TEN(dead_inlined();))) }
        void also_dead(void) { dead_inlined(); }\n";
    let build = Build::new(
        "a.c",
        &format!("{PROGRAM}{dead}"),
        "head -n 10 a.c > live.c; tail -n 5 a.c > dead.c; cc -O1 -c live.c",
    );
    for compiler in ["cc -gdwarf-4", "cc -gdwarf-5", "clang-14 -gdwarf-4", "clang-14 -gdwarf-5"] {
        build.run(&format!("{compiler} -O1 -ffunction-sections -c a.c; {compiler} -O1 -c dead.c"));
        for linker in ["bfd", "gold", "lld"] {
            // Dropped code in the live code's own unit, and a whole unit dropped beside code without lines.
            for (objects, expected) in [("a.o", INLINED), ("dead.o live.o", "outer:0")] {
                build.run(&format!("cc -fuse-ld={linker} -Wl,--gc-sections -o full {objects}"));
                let found = describe(&mut build.symbolizer("full"), build.address("full", "marker"));
                assert_eq!(found.replace("__outer_alias", "outer"), expected, "{compiler} {linker} {objects}");
            }
        }
    }
}

#[test]
fn a_file_without_section_headers_names_its_exports() {
    for hash in ["gnu", "sysv"] {
        let script = format!(
            "cc -rdynamic -Wl,--hash-style={hash} -o full a.o; cp full bare
            dd if=/dev/zero of=bare bs=1 seek=40 count=8 conv=notrunc"
        );
        let (build, marker) = build("", &script);
        let mut symbolizer = build.symbolizer("bare");
        let names: BTreeSet<_> = code_addresses(&build.open("full")).map(|at| describe(&mut symbolizer, at)).collect();
        assert_eq!(describe(&mut symbolizer, marker), "outer:0");
        assert!(["_start:0", "main:0", "getppid@plt:0"].iter().all(|name| names.contains(*name)), "{names:?}");
    }
}

#[test]
fn assembly_without_sizes_or_unwind_entries_is_named_as_far_as_it_runs() {
    let source = ".text\n.globl mix\nmix: push %rbx\nloop: dec %rdi\njnz loop\npop %rbx\nret\nret\n";
    let build = Build::new("a.s", source, "cc -nostdlib -shared -o full a.s");
    let (mut symbolizer, mix) = (build.symbolizer("full"), build.address("full", "mix"));
    assert_eq!([0, 1, 7, 8].map(|offset| describe(&mut symbolizer, mix + offset)), ["mix:0", "mix:0", "mix:0", ""]);
}

#[test]
fn a_zstd_section_is_expanded_only_to_its_stated_size() {
    let text = b"debug information ".repeat(50);
    let expand = |size: u64| {
        let section =
            [&2u64.to_le_bytes()[..], &size.to_le_bytes(), &[0; 8], &zstd::encode_all(&text[..], 1).unwrap()].concat();
        crate::binary::elf::compression::expand_section::<Vec<u8>>(&section[..], section.len() as u64, true)
    };
    assert_eq!(expand(900), Some(text.clone()));
    assert_eq!(expand(901), None);
    assert_eq!(expand(1 << 31), None);
}

#[test]
fn stripped_code_is_grouped_by_unwind_entry_and_never_named() {
    if lacks("objcopy") {
        return;
    }
    let (build, marker) = build("", "objcopy -S full stripped");
    let mut symbolizer = build.symbolizer("stripped");
    let location = symbolizer.lookup(marker);
    assert_eq!((location.function_start, location.symbols), (Some(build.address("full", "outer")), vec![]));
    assert!(symbolizer.is_stripped());
}

#[test]
fn a_symbol_names_only_the_code_that_it_covers() {
    let source = ".text\nsized: nop\n.size sized, 1\nnop\nsizeless: .cfi_startproc\nnop\nnop\n.cfi_endproc\nnop\n";
    let build = Build::new("a.s", source, "cc -nostdlib -shared -o a a.s");
    let (start, mut symbolizer) = (build.address("a", "sized"), build.symbolizer("a"));
    let names: Vec<_> = (start..start + 5).map(|address| describe(&mut symbolizer, address)).collect();
    assert_eq!(names, ["sized:0", "", "sizeless:0", "sizeless:0", ""]);
}

#[test]
fn a_compiler_s_marks_name_no_code() {
    let source = ".text\n.annobin_init.c.hot:\n_start: .cfi_startproc\nnop\n.annobin_init.c_end: nop\n.cfi_endproc\n";
    let build = Build::new("a.s", source, "cc -nostdlib -shared -o a a.s");
    let (start, mut symbolizer) = (build.address("a", "_start"), build.symbolizer("a"));
    assert_eq!([start, start + 1].map(|address| describe(&mut symbolizer, address)), ["_start:0"; 2]);
}

#[test]
fn a_32_bit_file_has_names() {
    let build = Build::new("a.s", ".text\nsmall: nop\n.size small, 1\n", "cc -m32 -nostdlib -shared -o a a.s");
    assert_eq!(describe(&mut build.symbolizer("a"), build.address("a", "small")), "small:0");
}

#[test]
fn plt_stubs_are_named_for_their_targets() {
    for flags in ["", "-Wl,-z,now", "-Wl,-z,ibtplt"] {
        let build = Build::new("a.c", PROGRAM, &format!("cc -s {flags} -o a a.c"));
        let mut symbolizer = build.symbolizer("a");
        let names: BTreeSet<_> =
            code_addresses(&build.open("a")).map(|address| describe(&mut symbolizer, address)).collect();
        assert!(names.contains("getppid@plt:0"), "{flags}: {names:?}");
    }
}

#[test]
fn a_debug_file_is_found_by_build_id() {
    if lacks("objcopy") {
        return;
    }
    let (build, marker) = build("-g", "objcopy -S full stripped");
    let id: String = build.open("full").build_id().unwrap().iter().map(|byte| format!("{byte:02x}")).collect();
    let folder = format!("root/usr/lib/debug/.build-id/{}", &id[..2]);
    build.run(&format!("mkdir -p {folder}; objcopy --only-keep-debug full {folder}/{}.debug", &id[2..]));
    assert_eq!(describe(&mut build.symbolizer("stripped"), marker), INLINED);
}

#[test]
fn a_linked_debug_file_is_used_only_if_it_matches() {
    if lacks("objcopy") {
        return;
    }
    for build_id in ["sha1", "none"] {
        let link = format!("cc -O1 -g -Wl,--build-id={build_id} a.c");
        let script = format!(
            "{link} -o full; objcopy --only-keep-debug full a.debug; objcopy -S --add-gnu-debuglink=a.debug full a"
        );
        let (build, marker) = build("", &script);
        assert_eq!(describe(&mut build.symbolizer("a"), marker), INLINED);

        build.run(&format!("{link} -Dinner=decoy -o a.debug"));
        let mut symbolizer = build.symbolizer("a");
        assert_eq!(describe(&mut symbolizer, marker), "");
        assert_eq!(symbolizer.problems(), ["The debug file a.debug is from another build, so it was not used."]);

        build.run("rm a.debug; mkfifo a.debug");
        assert!(build.symbolizer("a").is_stripped());
    }
}

#[test]
fn a_missing_split_file_is_reported_once() {
    if lacks("objcopy") {
        return;
    }
    let (build, marker) = build("-g -gsplit-dwarf", "rm a.dwo");
    let mut symbolizer = build.symbolizer("full");
    for _ in 0..2 {
        assert_eq!(symbolizer.lookup(marker).symbols.len(), 1);
    }
    assert!(matches!(symbolizer.problems(), [problem] if problem.contains("a.dwo is missing")));
}

#[test]
fn split_dwarf_is_found_in_a_package() {
    if lacks("objcopy") || lacks("dwp") {
        return;
    }
    let (build, marker) = build("-gdwarf-4 -gsplit-dwarf", "dwp -o full.dwp a.dwo; rm a.dwo");
    assert_eq!(describe(&mut build.symbolizer("full"), marker), INLINED);
}

#[test]
fn the_vdso_has_names_and_unwind_rules() {
    let maps = std::fs::read_to_string("/proc/self/maps").unwrap();
    let range = maps.lines().find(|line| line.ends_with("[vdso]")).unwrap().split([' ', '-']);
    let bounds: Vec<u64> = range.take(2).map(|bound| u64::from_str_radix(bound, 16).unwrap()).collect();
    let mut bytes = vec![0; (bounds[1] - bounds[0]) as usize];
    std::fs::File::open("/proc/self/mem").unwrap().read_exact_at(&mut bytes, bounds[0]).unwrap();
    let vdso = Arc::new(Binary::from_bytes(bytes).unwrap());
    let mut symbolizer = Symbolizer::new(vdso.clone(), &DebugSearch::default());
    let entry = code_addresses(&vdso).find(|&at| describe(&mut symbolizer, at).contains("clock_gettime")).unwrap();
    let outcome = Process::new(vdso, DebugSearch::default()).walk(&[(RIP, BIAS + entry), (RSP, STACK)], &[(STACK, 0)]);
    assert_eq!(outcome.summary(), (Stop::Root, vec![BIAS + entry]));
}

#[test]
fn mini_debug_info_names_local_functions() {
    if lacks("objcopy") {
        return;
    }
    let (build, marker) = build("", "objcopy --only-keep-debug full mini");
    let mut packed = Vec::new();
    lzma_rs::xz_compress(&mut &std::fs::read(build.path("mini")).unwrap()[..], &mut packed).unwrap();
    std::fs::write(build.path("mini.xz"), packed).unwrap();
    build.run("objcopy -S --add-section .gnu_debugdata=mini.xz full a");
    let mut symbolizer = build.symbolizer("a");
    assert_eq!(describe(&mut symbolizer, marker), "outer:0");
    assert!(!symbolizer.is_stripped());
}

#[test]
fn a_deleted_file_keeps_its_names_and_an_overwritten_one_has_none() {
    let (build, marker) = build("-g", "cp full deleted; cc -O1 -Douter=a_decoy_with_a_longer_name -o other a.c");
    let (deleted, overwritten) = (build.open("deleted"), build.open("full"));
    build.run("rm deleted; cat other > full");
    assert_eq!(describe(&mut Symbolizer::new(deleted, &build.search("deleted")), marker), INLINED);
    let mut symbolizer = Symbolizer::new(overwritten, &build.search("full"));
    assert_eq!(describe(&mut symbolizer, marker), "");
    assert!(matches!(symbolizer.problems(), [problem] if problem.contains("changed on disk")));
}

#[test]
fn the_bias_follows_the_code_segment_when_segments_share_a_page() {
    let header =
        [u64::from_le_bytes(*b"\x7fELF\x02\x01\x01\0"), 0, 3 | 62 << 16 | 1 << 32, 0, 64, 0, 64 << 32 | 56 << 48, 2];
    let data = [1 | 4 << 32, 0, 0, 0, 0x5f0, 0x5f0, 4096];
    let code = [1 | 5 << 32, 0x5f0, 0x15f0, 0x15f0, 0x100, 0x100, 4096];
    let binary =
        Binary::from_bytes([&header[..], &data, &code].concat().iter().flat_map(|word| word.to_le_bytes()).collect())
            .unwrap();
    assert_eq!(binary.load_bias(BIAS + 0x1000, 0x1000, 0), Some(BIAS));
    assert_eq!(binary.load_bias(BIAS, 0x1000, 0x1000), None);
}

/// With many units each is parsed alone, unless it refers to another, as link-time optimisation makes it do. Code
/// may have no lines, and a unit may be missing from the index.
#[test]
fn a_unit_parsed_alone_gives_the_names_of_the_whole() {
    let script = "for i in $(seq 34); do printf '.text\\nf%s: ret\\n' $i | as -g -o $i.o; done
        cc -O1 -g a.c *.o -Wl,-z,noexecstack -o plain; cc -O1 -g -flto a.c *.o -Wl,-z,noexecstack -o linked
        printf 'asm(\".text; lineless: nop; ret\"); int beside(void) { return 1; }' | cc -O1 -g -c -xc - -o bare.obj
        objcopy -R .debug_aranges 1.o; cc -O1 -g a.c bare.obj $(seq -f %g.o 2 34) -Wl,-z,noexecstack -o bare
        cc -O1 -g a.c *.o -Wl,-z,noexecstack -o unlisted
        for file in plain linked bare unlisted; do objcopy -R .debug_aranges $file $file.whole; done";
    let build = Build::new("a.c", PROGRAM, script);
    for file in ["plain", "linked", "bare", "unlisted"] {
        let (mut lazy, mut whole) = (build.symbolizer(file), build.symbolizer(&format!("{file}.whole")));
        let marker = build.address(file, "marker");
        assert_eq!(&*lazy.lookup(marker).symbols.last().unwrap().function, "inner");
        for address in std::iter::once(marker).chain(code_addresses(&build.open(file))) {
            assert_eq!(lazy.lookup(address), whole.lookup(address), "{file} at {address:#x}");
        }
        assert_eq!(lazy.problems(), [""; 0]);
    }
}
