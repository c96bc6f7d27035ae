/* Saves registers, makes room on the stack and uses x29 and x30 for data. It has no .cfi directives. */
    .text
    .globl asm_mix
    .type asm_mix, %function
asm_mix:
    stp x19, x30, [sp, #-32]!
    str x29, [sp, #16]
    sub sp, sp, #32
    mov x29, #1
    mov x30, #3
1:  mul x29, x29, x29
    add x29, x29, x30
    subs x0, x0, #1
    b.ne 1b
    mov x0, x29
    add sp, sp, #32
    ldr x29, [sp, #16]
    ldp x19, x30, [sp], #32
    ret
    .size asm_mix, . - asm_mix

    .section .note.GNU-stack, "", %progbits
