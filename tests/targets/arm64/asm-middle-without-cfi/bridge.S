/* Calls its argument and then mixes a block with vector instructions, as a cipher mode does.
   It has no .cfi directives and keeps no frame pointer. */
    .text
    .globl asm_bridge
    .type asm_bridge, %function
asm_bridge:
    stp d8, d9, [sp, #-32]!
    stp x30, x19, [sp, #16]
    mov x19, x0
    movi v0.16b, #0
    str q0, [sp, #-16]!
    blr x19
    ldr q1, [sp], #16
    rev64 v0.4s, v1.4s
    eor v0.16b, v0.16b, v1.16b
    fmov x0, d0
    ldp x30, x19, [sp, #16]
    ldp d8, d9, [sp], #32
    ret
    .size asm_bridge, . - asm_bridge

    .section .note.GNU-stack, "", %progbits
