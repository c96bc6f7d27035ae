# A very small file with a function table in the layout of Go 1.20: one function with an inlined call, and one that
# changes stacks.
        .text
        .globl _start
_start:
outer:  push %rbp
        call switch
        pop %rbp
        ret
switch: mov 56(%rdx), %rsp
        call *%rdi
        mov 48(%rax), %rbx
        mov 192(%rbx), %rax
        mov 56(%rax), %rsp
        ret
end:

        .section .gopclntab, "a"
table:  .byte 0xf1, 0xff, 0xff, 0xff, 0, 0, 1, 8
        .quad 2, 1, 0, names - table, units - table, files - table, values - table, list - table
names:  .asciz "main.outer"
name1:  .asciz "runtime.systemstack"
name2:  .asciz "main.inner[go.shape.int]"
units:  .long 0
files:  .asciz "main.go"
values: .byte 0
sizes:  .byte 2, 1, 16, 6, 15, 1, 0
zero:   .byte 2, 64, 0
lines:  .byte 20, 1, 2, 63, 0
inline: .byte 0, 1, 2, 5, 1, 2, 0
list:   .long 0, entry0 - list, switch - outer, entry1 - list, end - outer
entry0: .long 0, 0, 0, 0, sizes - values, zero - values, lines - values, 3, 0, 1
        .byte 0, 0, 0, 4
        .long 0, 0, inline - values, -1, -1, -1, 0
entry1: .long switch - outer, name1 - names, 0, 0, zero - values, zero - values, lines - values, 0, 0, 1
        .byte 0, 6, 0, 0
calls:  .long 0, name2 - names, 0, 1

        .section .go.buildinfo, "aw"
        .quad 0

        .section .noptrdata, "aw"
        .balign 8
        .quad table
        .quad names, units - names, units - names, units, 1, 1, files, values - files, values - files
        .quad values, list - values, list - values, list, calls - list, calls - list, list, 3, 3
        .quad 0, outer, end, outer, end
        .fill 16, 8, 0
        .quad calls
