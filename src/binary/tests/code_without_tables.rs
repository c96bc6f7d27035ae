//! Walks that start in code that `.eh_frame` does not cover.

use super::fixture::*;
use crate::binary::Stop;

const SOURCE: &str = "
    .text
    .globl entry
root: .cfi_startproc
    .cfi_undefined rip
    call *%rax
in_root: nop
    .cfi_endproc
framed: .cfi_startproc
    .cfi_def_cfa rbp, 16
    call *%rax
in_framed: nop
    .cfi_endproc

init: sub $8, %rsp
in_init: mov root(%rip), %rax
    test %rax, %rax
    je 1f
    call *%rax
1:  add $8, %rsp
init_return: ret

destructors: cmpb $0, root(%rip)
    jne 1f
    push %rbp
    mov %rsp, %rbp
    call init
in_destructors: movb $1, root(%rip)
    pop %rbp
1:  ret

    mov $56, %eax
    syscall
after_clone: test %rax, %rax
    jl init
    je 1f
    ret
1:  hlt

sigreturn: mov $15, %rax
    syscall
past_sigreturn: ret

never_returns: push %rbx
    sub $16, %rsp
    call *%rdi
in_never_returns: call root
next_function: push %rbp
in_next_function: pop %rbp
    ret

switch: sub $24, %rsp
    jmp *%rax
case: call *%rdi
    jmp *%rdx

probes: lea -0x8000(%rsp), %r11
1:  sub $0x1000, %rsp
    cmp %r11, %rsp
    jne 1b
past_probes: call *%rdi
    add $0x8000, %rsp
    ret

realigns: mov %rsp, %rax
    push %rbx
    sub $64, %rsp
    and $-64, %rsp
    mov %rax, 8(%rsp)
    xor %eax, %eax
in_realigns: mov 8(%rsp), %rsp
    ret

vfork: pop %rdx
    mov $58, %eax
    syscall
in_vfork: push %rdx
    jmp root

entry: mov %rsp, %rdi
    call init
    and $-16, %rsp
    call init
in_entry: jmp *%rax

    .section .plt, \"ax\"
plt_header: push root(%rip)
plt_header_jump: jmp *root(%rip)
    nopl 0(%rax)
plt_stub: jmp *root(%rip)
plt_stub_push: .byte 0x68, 0, 0, 0, 0
plt_stub_jump: .byte 0xe9, 0, 0, 0, 0
";

fn assemble() -> (Process, impl Fn(&str) -> u64) {
    let build = Build::new("a.s", SOURCE, "cc -nostdlib -shared -Wl,-e,entry -o a a.s");
    (Process::new(build.open("a"), build.search("a")), move |label: &str| BIAS + build.address("a", label))
}

#[test]
fn functions_and_plt_stubs_are_read_for_their_frame_size() {
    let (mut process, at) = assemble();
    let sizes = [
        ("init", 0),
        ("in_init", 8),
        ("init_return", 0),
        ("destructors", 0),
        ("past_sigreturn", 0),
        ("in_never_returns", 24),
        ("next_function", 0),
        ("in_next_function", 8),
        ("case", 24),
        ("past_probes", 0x8000),
        ("plt_header", 8),
        ("plt_header_jump", 16),
        ("plt_stub", 0),
        ("plt_stub_push", 0),
        ("plt_stub_jump", 8),
    ];
    for (label, size) in sizes {
        let outcome = process.walk(&[(RIP, at(label)), (RSP, STACK)], &[(STACK + size, at("in_root"))]);
        assert_eq!(outcome.summary(), (Stop::Root, vec![at(label), at("in_root")]), "{label}");
    }
}

#[test]
fn a_caller_without_a_table_restores_what_it_pushed() {
    let (mut process, at) = assemble();
    let frames = ["init", "in_destructors", "in_framed", "in_root"].map(at);
    let words = [(STACK, frames[1]), (STACK + 8, STACK + 64), (STACK + 16, frames[2]), (STACK + 72, frames[3])];
    assert_eq!(process.walk(&[(RIP, frames[0]), (RSP, STACK)], &words).summary(), (Stop::Root, frames.to_vec()));
}

#[test]
fn a_return_address_is_found_past_a_realigned_stack_and_in_a_register() {
    let (mut process, at) = assemble();
    let (ip, root) = (at("in_realigns"), at("in_root"));
    let outcome = process.walk(&[(RIP, ip), (RSP, STACK)], &[(STACK + 8, STACK + 120), (STACK + 120, root)]);
    assert_eq!(outcome.summary(), (Stop::Root, vec![ip, root]));
    let ip = at("in_vfork");
    assert_eq!(process.walk(&[(RIP, ip), (RSP, STACK), (RDX, root)], &[]).summary(), (Stop::Root, vec![ip, root]));
}

#[test]
fn an_inferred_caller_must_follow_a_call() {
    let (mut process, at) = assemble();
    for word in [at("init_return"), 0] {
        let outcome = process.walk(&[(RIP, at("init")), (RSP, STACK)], &[(STACK, word)]);
        assert_eq!(outcome.summary(), (Stop::NoCall, vec![at("init")]));
    }
}

#[test]
fn after_clone_the_parent_returns_and_the_child_is_a_root() {
    let (mut process, at) = assemble();
    let (ip, root) = (at("after_clone"), at("in_root"));
    let mut walk =
        |rax: &[(u8, u64)]| process.walk(&[&[(RIP, ip), (RSP, STACK)], rax].concat(), &[(STACK, root)]).summary();
    assert_eq!(walk(&[(RAX, 4321)]), (Stop::Root, vec![ip, root]));
    assert_eq!(walk(&[]), (Stop::Root, vec![ip, root]));
    assert_eq!(walk(&[(RAX, 0)]), (Stop::Root, vec![ip]));
}

#[test]
fn the_entry_point_is_a_root() {
    let (mut process, at) = assemble();
    let outcome = process.walk(&[(RIP, at("init")), (RSP, STACK)], &[(STACK, at("in_entry"))]);
    assert_eq!(outcome.summary(), (Stop::Root, vec![at("init"), at("in_entry")]));
}

#[test]
fn a_signal_trampoline_is_recognised_by_its_code() {
    let (mut process, at) = assemble();
    let frames = ["init", "sigreturn", "framed", "in_root"].map(at);
    let (context, other) = (STACK + 8, STACK - 4096);
    let words = [
        (STACK, frames[1]),
        (context + 120, other + 32),
        (context + 160, other),
        (context + 168, frames[2]),
        (other + 40, frames[3]),
    ];
    assert_eq!(process.walk(&[(RIP, frames[0]), (RSP, STACK)], &words).summary(), (Stop::Root, frames.to_vec()));
}

#[test]
fn debug_frame_is_found_in_the_binary_or_its_debug_file() {
    if lacks("objcopy") {
        return;
    }
    let source = ".cfi_sections .debug_frame\n.text\nleaf: .cfi_startproc\n.cfi_def_cfa_offset 48\nhlt\n.cfi_endproc\n";
    let script = "cc -nostdlib -shared -o full a.s
        objcopy --only-keep-debug --compress-debug-sections=zlib full a.debug
        objcopy --strip-all --add-gnu-debuglink=a.debug full stripped";
    let build = Build::new("a.s", source, script);
    let leaf = BIAS + build.address("full", "leaf");
    for file in ["full", "stripped"] {
        let outcome =
            Process::new(build.open(file), build.search(file)).walk(&[(RIP, leaf), (RSP, STACK)], &[(STACK + 40, 0)]);
        assert_eq!(outcome.summary(), (Stop::Root, vec![leaf]), "{file}");
    }
}
